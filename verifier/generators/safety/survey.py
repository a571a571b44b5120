"""A first look at a loop by simulation: which starts stay safe, and whether they come to rest."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from verifier.checkers.claims import Vector
from verifier.generators.search.arrays import vector
from verifier.generators.search.schemes import Tuning, tune
from verifier.problem.graph import Array
from verifier.problem.model import Loop, Safety, ends, middles
from verifier.runtime.budget import Budget
from verifier.simulation.monitor import Monitor
from verifier.simulation.rollout import Rollout
from verifier.simulation.sampling import finite, scatter, with_parameters
from verifier.simulation.simulator import Simulator
from verifier.simulation.survival import longest_period

STARTS = 128
FIRST_PERIODS, MOST_PERIODS = 256, 4096
"""The simulation is doubled until the trajectories have come to rest, or have stopped closing in."""
CLOSING = 0.8
"""They are closing in while a doubling leaves less than this share of their motion."""
AT_REST, SAME_POINT = 1e-3, 0.02
"""As shares of the range of all trajectories: the motion that is left at rest, and the distance of two such ends."""
WINDOW, NEAREST = 10.0, 1e-3
"""Starts lie within so many units where a state has no limit. Half are drawn in, down to this share of the box."""


@dataclass(frozen=True)
class Survey:
    """`paths` has the undisturbed trajectories that stay safe for `periods`, by period, trajectory and state.

    `rest` is the point at which most of them come to rest, if any do, and `resting` the share of those that do so.
    """

    loop: Loop
    guarantee: Safety
    tuning: Tuning
    periods: int
    paths: Array
    rest: Vector
    resting: float

    @cached_property
    def simulator(self) -> Simulator:
        """It watches what the guarantee's monitor reads."""
        return self.tuning.simulator(*Monitor.of(self.loop, self.guarantee).margins)


def window(loop: Loop) -> tuple[Array, Array]:
    """The limits, made finite. An angle has one turn."""
    return finite(*ends(loop.states), np.array([np.pi if state.angle else WINDOW for state in loop.states]))


def _starts(loop: Loop, guarantee: Safety) -> Array:
    rng = np.random.default_rng(0)
    if guarantee.start:
        return scatter(*ends(guarantee.start), STARTS, rng)
    low, high = window(loop)
    centres = np.resize([low / 2 + high / 2, np.clip(0, low, high)], (2 * STARTS, len(low)))
    shares = NEAREST ** np.maximum(rng.uniform(-1, 1, (2 * STARTS, 1)), 0)
    return centres + shares * (rng.uniform(low, high, centres.shape) - centres)


def survey(loop: Loop, guarantee: Safety, budget: Budget) -> Survey:
    budget.progress("simulating")
    starts, width, angles = _starts(loop, guarantee), len(loop.states), list(loop.angles)
    points = with_parameters(starts, middles(loop.parameters).values())
    tuning, monitor = tune(loop, points, longest_period(loop, points)), Monitor.of(loop, guarantee)
    rollout, paths, before = Rollout(tuning.simulator(*monitor.margins), points), starts[None], np.inf
    while True:
        path, watched = rollout.advance(max(rollout.count, FIRST_PERIODS))
        safe = monitor.safe(watched)
        if guarantee.within_limits:
            safe &= (watched[:, -1] > 0).all(axis=0)
        rollout.keep(safe)
        paths = np.vstack([paths, path[..., :width]])[:, safe]
        if not safe.any():
            return Survey(loop, guarantee, tuning, rollout.count, paths, (), 0.0)
        sizes = np.ptp(paths, axis=(0, 1)) + 1e-300
        motion = (np.ptp(paths[-rollout.count // 4 :], axis=0) / sizes).max(axis=1)
        moving = float(np.quantile(motion, 0.75))
        if moving < AT_REST or moving > CLOSING * before or rollout.count >= MOST_PERIODS or budget.over:
            break
        before = moving
    passed = np.hstack(
        [paths.reshape(-1, width), np.resize(points[:, width:], (paths[..., 0].size, len(loop.parameters)))]
    )
    passed = np.vstack([points, passed[np.random.default_rng(0).integers(len(passed), size=len(points))]])
    tuning = tune(loop, passed, tuning.span)  # the starts may be where the loop is slowest
    paths[..., angles] = (paths[..., angles] + np.pi) % (2 * np.pi) - np.pi
    if not len(last := paths[-1, motion < AT_REST]):
        return Survey(loop, guarantee, tuning, rollout.count, paths, (), 0.0)
    gaps = np.abs(last[:, None] - last)
    gaps[..., angles] = np.minimum(gaps[..., angles], 2 * np.pi - gaps[..., angles])
    together = (gaps <= SAME_POINT * sizes).all(axis=2).sum(axis=1)
    rest = vector(last[together.argmax()])
    return Survey(loop, guarantee, tuning, rollout.count, paths, rest, float(together.max() / len(motion)))
