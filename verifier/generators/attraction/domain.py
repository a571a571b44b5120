"""The search domain outside a core: how far out the searches look, and how they simulate and move sets there."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from verifier.bounds.flowpipes.flow import Flow, Period
from verifier.bounds.sets.circle import TURN, toward
from verifier.bounds.taylor_models.kernel import Sets
from verifier.checkers.attraction.basin import flow_toward
from verifier.checkers.attraction.invariant import including_zero, invariant_target
from verifier.checkers.levels import LevelSet
from verifier.checkers.local.core import Core
from verifier.checkers.propagation import Mask, Patch, Propagation, ReachSets, SetTest, Watch
from verifier.checkers.targets import DecayBound, core_target
from verifier.generators.search.methods import FORKS, has_guards, jumps
from verifier.generators.search.schemes import Tuning, tune
from verifier.generators.search.symbols import cheapest_sharing
from verifier.generators.search.tree import uniform_splits
from verifier.problem.conditions import Condition, Every
from verifier.problem.graph import Array
from verifier.problem.model import Loop, Stability, ends
from verifier.runtime.budget import Budget
from verifier.simulation.hitting import HittingTimes
from verifier.simulation.sampling import scatter, with_parameters

FAR = 100.0
"""Where a state has no limit, the region is sought this many times as far out as the core reaches."""
DEEPEST = 8
"""Halvings of the unknown parameters. Each doubles the cost of a cell."""
CORE_LEVEL = 0.8
"""A simulated start has arrived below this level of the core, which leaves a margin for its cell's width."""
POINTS = 512
LEAST_SIZE = 1e-3
"""Added to a set's widths, as a share of the core's, so that a flat set has a scale on every axis."""
WITHIN_LIMITS = 0.05
"""The weight of a state that keeps its limits. It decides a split only where none is broken."""
TINY_CORE = 2e-3
"""If the core has a smaller share of the domain, the step is chosen near it, since far states say little of it."""


@dataclass(frozen=True)
class SearchDomain:
    """`outer` is a finite box within the limits. `points` are starts in it, at all distances from the rest point.

    A proved `level_set` takes the place of the core as the target.
    """

    loop: Loop
    guarantee: Stability
    core: Core
    tuning: Tuning
    budget: Budget
    outer: tuple[Array, Array]
    points: Array
    level_set: LevelSet | None = None

    @property
    def rest(self) -> Array:
        return 0.5 * np.array(self.core.low) + 0.5 * np.array(self.core.high)

    @cached_property
    def reach(self) -> Array:
        """Of the core, along each axis."""
        return self.core_box[1] - self.rest

    @cached_property
    def core_box(self) -> tuple[Array, Array]:
        return _box(self.core)

    @property
    def decay_bound(self) -> DecayBound:
        """From the core."""
        return DecayBound(self.core.low, self.core.high, self.core.constant)

    @property
    def keep(self) -> Condition:
        return Every((self.loop.limits, self.guarantee.always))

    def finer(self) -> SearchDomain:
        """With shorter steps and more symbols."""
        tuning = replace(
            self.tuning, halvings=self.tuning.halvings + 2, kept_per_state=3 * self.tuning.kept_per_state, symbols=True
        )
        return replace(self, tuning=tuning)

    def rollouts(self, invariant_set: Patch | None = None) -> HittingTimes:
        """Towards the invariant set under the disturbances, or towards the core without them."""
        core, angles, width = self.core, self.loop.angles, len(self.rest)
        inside = invariant_set.cover(angles=angles) if invariant_set else None

        level = self.level_set and self.level_set.claim(self.loop, self.guarantee, np.inf)

        def near(gaps: Array, form: Any) -> Any:
            gaps = toward(gaps, gaps, np.zeros(width), angles)[0] if angles else gaps
            return ((gaps @ np.array(form)) * gaps).sum(axis=1) < CORE_LEVEL

        def arrived(points: Array) -> Any:
            states, values = points[:, :width], points[:, width:]
            if inside:
                return inside.worst(states, states) < np.inf
            if level:
                return level.contains(states)
            if not core.pieces:
                return near(states - self.rest, core.P)
            found = np.zeros(len(points), bool)
            for piece in core.pieces:
                own = ((piece.least <= values) & (values <= piece.most)).all(axis=1)
                found[own] |= near(states[own] - values[own] @ np.array(piece.slopes).T - piece.low, piece.P)
            return found

        loop = including_zero(self.loop) if invariant_set else self.loop.nominal()
        return HittingTimes(replace(self.tuning, loop=loop), self.keep, arrived, self.budget)

    def toward(
        self, propagation: Propagation, decay_bound: DecayBound, invariant_set: Patch | None = None
    ) -> tuple[Flow, SetTest]:
        """The flow into the invariant set or else the core, and that target's test."""
        if invariant_set:
            target = invariant_target(self.loop, self.guarantee, invariant_set, decay_bound.constant)
        elif self.level_set:
            target = self.level_set.target(self.loop, self.guarantee, decay_bound.constant)
        else:
            target = core_target(self.loop, self.guarantee, decay_bound, self.core.P, self.core.pieces)
        flow = flow_toward(target, self.loop, self.guarantee, propagation)
        return flow, target.test(flow)

    def propagation(self, depth: int = 0) -> Propagation:
        """With the unknown parameters halved `depth` times more than for the core's narrowest piece."""
        count, (low, high) = len(self.loop.parameters), ends(self.loop.parameters)
        shares = [((np.array(p.most) - p.least) / (high - low))[low < high] for p in self.core.pieces]
        halvings = [
            (round(-np.log2(x)) - 1) * count + i + 1
            for row in shares
            for i, x in zip(np.flatnonzero(low < high), row, strict=True)
        ]
        depth = max(min(depth + max([0, *halvings]), DEEPEST), max([0, *halvings]))
        parts = uniform_splits(depth, count)
        return Propagation(
            self.tuning.scheme(len(self.loop.states) + count), self.tuning.span, parts, FORKS * jumps(self.loop)
        )


def reach_sets(
    propagation: Propagation, flow: Flow, low: Array, high: Array, watch: Watch, forks: int = 0
) -> ReachSets:
    """From these cells, by cell and state, each with all parts of the unknown parameters."""
    cells, batches = zip(*propagation.starts(flow, low, high), strict=True)
    return ReachSets(flow, Sets.join(batches), np.concatenate(cells), forks, watch=watch)


def spending(budget: Budget) -> Watch:
    """Ends a propagation when the time is up."""
    return lambda *period: budget.spend()


def finished(reach: ReachSets) -> Mask:
    """Which cells are neither lost nor still followed."""
    return reach.kept & ~np.isin(np.arange(len(reach.kept)), reach.cell)


def fault_weights(loop: Loop, period: Period, sizes: Array) -> Array:
    """By set and state: how much a state's width counts towards losing a set. Those past a limit count most."""
    floor, ceiling = ends(loop.states)
    return (((period.state_low < floor) | (period.state_high > ceiling)) + WITHIN_LIMITS) / sizes


def _box(core: Core) -> tuple[Array, Array]:
    """Around the core, for all values of the parameters."""
    boxes = np.array([replace(core, P=form).box() for form in [piece.P for piece in core.pieces] or [core.P or ()]])
    return boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)


def search_domain(loop: Loop, guarantee: Stability, core: Core, budget: Budget) -> SearchDomain:
    rest, rng, (low, high) = np.mean([core.low, core.high], axis=0), np.random.default_rng(0), ends(loop.states)
    reach, start = _box(core)[1] - rest, ends(guarantee.start) if guarantee.start else (rest, rest)
    for i in loop.angles:  # a little over a turn, so that rounding leaves no gap
        low[i], high[i] = rest[i] - 0.5000001 * TURN, rest[i] + 0.5000001 * TURN
    bounded = np.isfinite([low, high]).all()
    low = np.where(np.isinf(low), np.minimum(rest - FAR * reach, 2 * start[0] - rest), low)
    high = np.where(np.isinf(high), np.maximum(rest + FAR * reach, 2 * start[1] - rest), high)
    nearest = min(float((reach / (high - low)).min()), 1.0)
    shares = nearest ** np.maximum(rng.uniform(-1, 1, (POINTS, 1)), 0)
    points = rest + shares * (rng.uniform(low, high, (POINTS, len(rest))) - rest)
    typical = points if bounded and nearest > TINY_CORE else rest + np.clip(points - rest, -3 * reach, 3 * reach)
    typical = np.vstack([typical[:128], scatter(start[0], start[1], 64, rng)] if guarantee.start else [typical[:192]])
    tuning = tune(loop, with_parameters(typical, ends(loop.parameters)[0]))
    if guarantee.start and has_guards(loop):  # the largest region can do without the cells along a jump
        tuning = replace(tuning, guards=True)
    tuning = cheapest_sharing(tuning, rest, (high - low) / 4)
    return SearchDomain(loop, guarantee, core, tuning, budget, (low, high), points)
