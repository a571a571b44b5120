"""The PDE's scenarios: each controller's time per step, its imitation error, and its volumes and overshoots."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from onnx.numpy_helper import to_array

import verifier
from benchmarks.runs import ROOT, Only, header, row, shown
from verifier.problem.graph import Array
from verifier.problem.model import Loop, Problem, Stability, ends
from verifier.report.result import Result
from verifier.simulation.profiles import NORM, follow_pde
from verifier.simulation.sampling import in_regions, within_regions
from verifier.simulation.simulator import Simulator
from verifier.training.expert import demonstrations
from verifier.training.regulator import read_recipe
from verifier.validation.training import training_of

FOLDER = ROOT / "models" / "heat"
SCENARIOS = ("fast", "slow", "three_modes", "slow_plain", "three_modes_plain", "varying")
TARGETS = {
    ("fast", "ellipsoid"): (30, 0),
    ("slow", "ellipsoid"): (95, 0),
    ("three_modes", "ellipsoid"): (5000, 0),
    **{(name, "main"): (140, 0.9) for name in ("slow", "slow_plain")},
    **{(name, "main"): (10_000, 0.8) for name in ("three_modes", "three_modes_plain")},
}
"""The least volume, and the least share of the simulated basin."""
STARTS, PROFILES = 20_000, 100
OTHERS = ("sensors", "robin", "tube")
"""Scenarios of which only the proofs are measured."""
LOOSEST = 10
"""The most that a proved overshoot may be, in multiples of the simulated one."""


def milliseconds(law: Callable[[Array], object], states: Array) -> float:
    """Of processor time, for one state at a time."""
    start = time.process_time()
    for state in states:
        law(state)
    return (time.process_time() - start) / len(states) * 1e3


def network(path: Path, limit: float) -> Callable[[Array], float]:
    """The trained file's layers in NumPy, with the controller's clip."""
    arrays = [to_array(tensor).astype(float) for tensor in onnx.load(path).graph.initializer]
    *hidden, (last, offset) = zip(arrays[::2], arrays[1::2], strict=True)

    def law(state: Array) -> float:
        for weights, bias in hidden:
            state = np.tanh(state @ weights + bias)
        return min(max((state @ last + offset)[0], -limit), limit)

    return law


def simulated_basin(loop: Loop) -> float:
    """The volume of random starts that keep the limits and come near the origin, good to about 1%."""
    low, high = ends(loop.states)
    points, simulator = np.random.default_rng(0).uniform(low, high, (STARTS, len(low))), Simulator(loop, span=0.01)
    arrived = 0
    for _ in range(2000):
        points = simulator.period(points)[0]
        near = (np.abs(points) < 0.002 * high).all(axis=1)
        arrived, points = arrived + near.sum(), points[~near & ((low <= points) & (points <= high)).all(axis=1)]
        if not len(points):
            break
    return float(arrived / STARTS * (high - low).prod())


def simulated_overshoot(result: Result, key: str) -> float:
    """The worst of random starts in the region, which have no neglected modes. Half have only a first mode."""
    guarantee, regions = result.problem.guarantees[key], result.outcomes[key].finding.regions
    assert isinstance(guarantee, Stability)
    starts = within_regions(regions, PROFILES, np.random.default_rng(0))
    starts = np.vstack([starts, starts * np.eye(starts.shape[1])[0]])
    starts = starts[in_regions(regions, starts) & (np.abs(starts).max(axis=1) > 1e-3)]
    run = follow_pde(result.problem.loop, starts)
    ratios = run.values[NORM] / run.values[NORM][0]
    return float((ratios * np.exp(guarantee.rate * run.times[:, None]))[ratios > 1e-3].max())


def _volumes(name: str, problem: Problem, basin: float) -> tuple[dict[str, str], list[str]]:
    """What each guarantee proves, and the targets that are missed."""
    texts, missed = {}, []
    for key, outcome in (result := verifier.audit_problem(problem)).outcomes.items():
        figures, verdict = outcome.finding.figures, outcome.finding.verdict
        volume, overshoot = figures.get("region_volume", 0.0), figures.get("overshoot", np.inf)
        part = f" ({volume / basin:.1%})" if basin else ""
        texts[key] = f"{verdict}, volume {shown(volume)}{part}, overshoot {shown(overshoot)}"
        if outcome.finding.regions:
            texts[key] += f" (simulated {shown(worst := simulated_overshoot(result, key))})"
            missed += [f"{name}.{key} has the overshoot {overshoot:.3g}, for {worst:.3g}"] * (
                overshoot > LOOSEST * worst
            )
        least, share = TARGETS.get((name, key), (0, 0))
        if verdict != "proved" or volume < max(least, share * basin):
            missed.append(f"{name}.{key} is {verdict} with the volume {volume:.5g}, of {max(least, share * basin):.5g}")
    return texts, missed


def main(only: Only) -> list[str]:
    missed = []
    print("\nTimes are the processor's. The error is the root mean square, with the largest in brackets.")
    header("scenario", "MPC, ms", "network, ms", "error", "simulated basin", "ellipsoid", "main", "audit, s")
    for name in filter(only.search, SCENARIOS):
        problem = verifier.read_problem(FOLDER / f"{name}.toml")
        training = training_of(problem)
        assert training is not None
        recipe = read_recipe(problem, training)
        states, disturbances, _ = demonstrations(
            recipe.law, recipe.plant, 1000, np.random.default_rng(1), str, near=False
        )
        units, limit = recipe.plant.units[:-1], float(recipe.plant.units[-1])
        law, basin = network(FOLDER / f"{name}.onnx", limit), simulated_basin(problem.loop)
        misses = np.abs([law(state) for state in states * units] - disturbances[:, 0] * limit)
        steps = milliseconds(recipe.law, states), milliseconds(law, np.tile(states * units, (20, 1)))
        error, start = f"{np.sqrt(np.mean(misses**2)):.2f} ({misses.max():.1f})", time.process_time()
        texts, short = _volumes(name, problem, basin)
        row(name, *steps, error, basin, texts.get("ellipsoid"), texts.get("main"), time.process_time() - start)
        missed += short
    for name in filter(only.search, OTHERS):
        start = time.process_time()
        texts, short = _volumes(name, verifier.read_problem(FOLDER / f"{name}.toml"), 0.0)
        row(name, *[None] * 5, texts["main"], time.process_time() - start)
        missed += short
    return missed
