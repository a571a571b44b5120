"""The ARCH-COMP cases, beside published times and beside immrax.

The published times come from other hardware, so they are only a guide. They ignore rounding, so the column "exact"
has our seconds with the network in exact arithmetic. Ratios use the default, which covers its execution.
"""

import statistics
from pathlib import Path

import numpy as np

import verifier
from benchmarks.peers import tasks
from benchmarks.runs import Only, Run, audit, audit_exactly, cases, header, row, wrong
from verifier.problem.model import names

PUBLISHED = {  # the best entry of 2026, and CORA.cpp; both as the CORA.cpp repository lists them
    "reach_acc": (0.49, 0.27),
    "reach_airplane": (1.92, 0.53),
    "reach_attitude": (5.23, 0.42),
    "reach_cartpole": (227.0, 37.0),
    "reach_docking": ("unsolved", 157.0),
    "reach_double_pendulum": (67.3, 45.0),
    "reach_nav": (134.9, 4.7),
    "reach_pendulum": (4.08, 0.041),
    "reach_quadrotor": (33.4, 1.70),
    "reach_tora_remain": (2.85, 1.12),
    "reach_tora_sigmoid": (0.15, 0.28),
    "reach_unicycle": (7.09, 0.45),
}
PEER_SEARCH = 7.0
PEER_LIMIT = 600.0


def _holds_simulations(path: Path, low: list[float], high: list[float]) -> bool:
    """Whether trajectories end within a peer's bounds, up to a thousandth of their size for the solvers' errors."""
    problem = verifier.read_problem(path)
    values = verifier.simulate(problem, count=200).trajectories.values
    ends = np.array([values[name][-1] for name in names(problem.loop.states)]).T
    slip = 1e-3 * np.abs([low, high]).max(axis=0) + 1e-9
    return bool(((low - slip <= ends) & (ends <= high + slip)).all())


def _beside_immrax(python: str, runs: dict[Path, Run]) -> list[str]:
    missed = []
    print(f"\nimmrax cannot refute. Each of its two embeddings may search for {PEER_SEARCH:g} s, or for our time.")
    print("A ratio is its time over ours.")
    header("case", "immrax", "its cells", "its seconds", "its compiling", "our seconds", "ratio", "with its compiling")
    for path, ours in runs.items():
        task, search = tasks.reachability(path), max(PEER_SEARCH, ours.seconds)
        answer = None if isinstance(task, str) else tasks.ask(python, "immrax", task, search, limit=PEER_LIMIT)
        if not answer:
            why = f"skipped: {task}" if isinstance(task, str) else f"stopped after {PEER_LIMIT:g} s"
            row(path.stem, why, "", "", "", ours.seconds, "", "")
        elif not answer["proved"]:
            row(path.stem, "unproved", f"{answer['cells']} left", "", answer["compiling"], ours.seconds, "", "")
        else:
            status = "proved" if _holds_simulations(path, *answer["ends"]) else "a trajectory leaves its tube"
            times = answer["seconds"], answer["compiling"]
            ratio, whole = times[0] / ours.seconds, sum(times) / ours.seconds
            row(path.stem, status, answer["cells"], *times, ours.seconds, ratio, whole)
            if ratio < 2 and status == "proved":
                missed.append(f"{path.stem}: the ratio to immrax is {ratio:.2g}, not 2; {whole:.0f} with its compiling")
    return missed


def main(only: Only) -> list[str]:
    missed, ratios, provable = [], [], {}
    header("case", "verdict", "cells", "seconds", "exact", "ARCH-COMP 2026", "CORA.cpp", "the better, over ours", "MB")
    for name, path, expected in cases("reach_*", only):
        run = audit(path)
        run = audit(path, repeats=3) if run.seconds < 1 else run
        missed += wrong(name, run, expected)
        provable |= {path: run} if expected == "proved" else {}
        published, ratio = PUBLISHED.get(name, ("", "")), None
        if name in PUBLISHED:
            ratios.append(ratio := min(time for time in published if isinstance(time, float)) / run.seconds)
        exact = audit_exactly(path, repeats=3 if run.seconds < 1 else 1).seconds
        row(name, run.result["verdict"], run.cells, run.seconds, exact, *published, ratio, run.megabytes)
    if ratios:
        print(f"\nGeometric mean of the ratios: {(mean := statistics.geometric_mean(ratios)):.2g}")
        missed += [f"the mean ratio to the published times is {mean:.2g}, not 2"] * (mean < 2)
    if provable and (python := tasks.python("IMMRAX_PYTHON", "immrax")):
        missed += _beside_immrax(python, provable)
    return missed
