"""For a proof that was not finished: the share of simulated starts that succeed, and the probability to ask for."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from verifier.checkers.mpc.tightening import Robust
from verifier.checkers.mpc.tube import tube
from verifier.checkers.probability.binomial import least_share
from verifier.checkers.propagation import Mask
from verifier.generators.probability.advice import round_below
from verifier.generators.probability.starts import uniform_starts
from verifier.generators.search.answer import Cause, Shortfall
from verifier.guarantee.verdict import Finding
from verifier.problem.digits import figure, percent
from verifier.problem.evaluate import evaluate
from verifier.problem.graph import Array
from verifier.problem.model import Guarantee, Imitation, Loop, Reach, Safety, Stability, ends, names
from verifier.runtime.budget import Budget
from verifier.simulation import trajectories
from verifier.simulation.trajectories import Trajectories

CAUSES = Cause.TIME, Cause.MEMORY, Cause.CELLS, Cause.TOO_WIDE
STARTS = 500
LIKELY = 0.9
"""The confidence with which the simulated starts bear out a suggested probability."""
NEAR, NEAR_DISTURBED = 0.05, 0.3
"""A simulated start has converged if it ends within this share of the farthest distance from the rest point."""
COMPARED = 0, 1, 2, 3, 5, 8, 13, 21, 34
"""The steps at which a controller is compared with its MPC."""


def with_fallback(
    loop: Loop, guarantee: Guarantee, finding: Finding, shortfalls: tuple[Shortfall, ...], budget: Budget
) -> tuple[Shortfall, ...]:
    """The first shortfall that samples may get past also has what simulation shows, and the line to add."""
    at = next((at for at, each in enumerate(shortfalls) if each.cause in CAUSES), None)
    if (
        at is None
        or guarantee.probability
        or loop.pde
        or not isinstance(guarantee, Reach | Stability | Safety | Imitation)
    ):
        return shortfalls
    box = guarantee.start or loop.states
    if not np.isfinite(ends(box)).all():
        return shortfalls
    with np.errstate(all="ignore"):
        if not len(starts := uniform_starts(loop, replace(guarantee, start=box), STARTS)):
            return shortfalls
        good, verb = _simulated(loop, guarantee, finding, starts, budget)
    hits, count = int(good.sum()), len(starts)
    seen = f"in simulation {hits} of {count} uniform starts {verb} ({percent(hits / count, 'nearest')})"
    least = round_below(least_share(count, count - hits, LIKELY))
    sides = ", ".join(f"{r.name} = [{r.low!r}, {r.high!r}]" for r in box)
    lines = f"`probability = {least}`" + ("" if guarantee.start else f" and `from = {{ {sides} }}`, with no `share`,")
    instead = f"; for a validated claim instead, add {lines} to [guarantees.{guarantee.name}]" if least else ""
    advised = replace(shortfalls[at], reason=f"{shortfalls[at].reason}; {seen}", advice=shortfalls[at].advice + instead)
    return (*shortfalls[:at], advised, *shortfalls[at + 1 :])


def _simulated(loop: Loop, guarantee: Guarantee, finding: Finding, starts: Array, budget: Budget) -> tuple[Mask, str]:
    """Which starts seem to succeed, and in words what they were seen to do."""
    disturbances = trajectories.disturbances(loop, "extreme", len(starts), np.random.default_rng(0))
    own = budget.share(0.3 if isinstance(guarantee, Imitation) else 1)
    run = trajectories.follow(loop, starts, trajectories.horizon(loop, guarantee), disturbances, guarantee, budget=own)
    good = run.breaches() == np.inf
    if isinstance(guarantee, Imitation) and (followed := _following(loop, guarantee, finding, run, good, budget)):
        return followed
    if run.cut or isinstance(guarantee, Safety | Imitation):
        return good, f"break no condition up to t = {figure(run.times[-1], 'down', 3)}"
    if isinstance(guarantee, Stability):
        good = good & _converged(loop, guarantee, finding, run, good)
    return good, "succeed"


def _following(
    loop: Loop, guarantee: Imitation, finding: Finding, run: Trajectories, safe: Mask, budget: Budget
) -> tuple[Mask, str] | None:
    """As `_simulated`, if the MPC has a design and there is time to solve it."""
    designs = [step.claim.design for step in finding.steps if isinstance(step.claim, Robust) and step.claim.design]
    if not designs or budget.left < 1:
        return None
    from verifier.generators.mpc.planner import Planner

    planner, good, steps = Planner(tube(guarantee.mpc, designs[0])), safe.copy(), 0
    for step in COMPARED:
        if step >= len(run.times) or not good.any() or (steps and budget.left < 1):
            break
        states, inputs = (
            np.stack([run.values[r.name][step, good] for r in it], axis=1)
            for it in (guarantee.mpc.arguments, loop.inputs)
        )
        plans, steps = planner.solve(states), steps + 1
        good[good] = plans.solved & (guarantee.mpc.error.share(inputs - plans.inputs[:, : len(loop.inputs)]) <= 1)
    return good, f"follow the MPC at each of {steps} steps that were compared"


def _converged(loop: Loop, guarantee: Stability, finding: Finding, run: Trajectories, safe: Mask) -> Mask:
    """Whether each trajectory ends near the rest point, or in the box around the invariant set."""
    states, figures = names(loop.states), finding.figures
    near = evaluate(guarantee.near, {r.name: run.values[r.name][0] for r in loop.parameters})
    rest = [figures.get("rest_point", {}).get(name, guess) for name, guess in zip(states, near, strict=True)]
    gaps = np.array([run.values[name] - x for name, x in zip(states, rest, strict=True)])
    gaps[list(loop.angles)] = (gaps[list(loop.angles)] + np.pi) % (2 * np.pi) - np.pi
    sizes = np.abs(gaps[:, :, safe]).max(axis=(1, 2), initial=0.0)
    spread = [np.ptp(figures.get("invariant_set", {}).get(name, 0.0)) for name in states]
    share = NEAR_DISTURBED if loop.disturbances else NEAR
    return np.asarray((share * sizes + spread >= np.abs(gaps[:, -1]).T).all(axis=1))
