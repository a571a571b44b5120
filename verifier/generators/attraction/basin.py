"""Inner approximations of a region of attraction: the largest around a target, or one that holds a given box."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from verifier.checkers.attraction.basin import Basin
from verifier.checkers.propagation import Patch
from verifier.checkers.targets import DecayBound
from verifier.generators.attraction.calibration import calibrate
from verifier.generators.attraction.counterexamples import find_counterexample
from verifier.generators.attraction.domain import SearchDomain
from verifier.generators.attraction.flowpipes import Flowpipes
from verifier.generators.attraction.funnel import find_funnel
from verifier.generators.attraction.growth import LEAST_WORK, Covering, Growth, Largest
from verifier.generators.attraction.outward import MANY, Outward
from verifier.generators.attraction.sampled_starts import SampledStarts
from verifier.generators.local.core import FEW_STATES
from verifier.generators.search.answer import Cause, Search, Shortfall
from verifier.generators.search.schemes import Tuning
from verifier.generators.search.shortfalls import LIMITS, named, place, time_advice
from verifier.generators.search.tree import Box, Tree
from verifier.problem.digits import percent
from verifier.problem.graph import Array
from verifier.runtime.budget import OutOfTime
from verifier.simulation.hitting import BROKE, FIRST_PATIENCE, HittingTimes
from verifier.simulation.sampling import scatter

BEYOND = 1.5
"""The search domain reaches this many times as far from the equilibrium as the starts that arrive in simulation."""
DEPTHS, NEARLY_ALL, NEARLY_BEST = (0, 2, 4, 6), 0.85, 0.1
"""The halvings of the parameters that are tried until this share arrives. The first within this of the best is kept."""
FINEST = 2.0**-14, 2.0**-30
"""The smallest cells, as shares of the box, in the first attempt to cover it and in the second."""
WELL_DAMPED = 1500
"""A loop that settles in so many periods outweighs the errors of a low order and of few symbols."""
BOX_STARTS, TRIAL_STARTS = 64, 16
"""Simulated in a box that must be held; and enclosed, which costs far more, to choose the parameters' halvings."""
ROUGH_SAMPLES, FINE_SAMPLES = 256, 1024
"""To estimate a share of a box: roughly for a choice of method, and to a few percent for a message."""


class _Target:
    """The core, a level set or an invariant set; and a box around the simulated starts that reach it."""

    def __init__(
        self, domain: SearchDomain, decay_bound: DecayBound, invariant: Patch | None, wanted: Box | None
    ) -> None:
        self.decay_bound, self.invariant, self.level_set = decay_bound, invariant, domain.level_set
        self.form = None if invariant or domain.level_set else domain.core.P
        self.pieces, self.rollouts = () if invariant else domain.core.pieces, domain.rollouts(invariant)
        self.points = np.vstack([domain.points, *([scatter(*wanted, BOX_STARTS, self.rollouts.rng)] if wanted else [])])
        domain.budget.progress("simulating")
        self.times = self.rollouts.times(self.points, patience=FIRST_PATIENCE)
        corners = [invariant.low, invariant.high] if invariant else []
        seen, rest = np.vstack([self.points[self.times >= 0], *domain.core_box, *corners]), domain.rest
        low, high = (np.clip(rest + BEYOND * (end - rest), *domain.outer) for end in (seen.min(0), seen.max(0)))
        self.root = (np.minimum(low, wanted[0]), np.maximum(high, wanted[1])) if wanted else (low, high)
        self.depth = self._depth(domain)

    def _flowpipes(self, domain: SearchDomain, root: Box, depth: int, typical: Array | None = None) -> Flowpipes:
        propagation, sizes = domain.propagation(depth), np.maximum(self.root[1] - self.root[0], 1e-300)
        invariant = self.invariant
        toward = domain.toward(propagation, self.decay_bound, invariant)
        spread = float((np.subtract(invariant.high, invariant.low) / sizes).sum()) / 2 if invariant else 0.0
        return Flowpipes(Tree(*root, domain.loop.angles), propagation, toward, sizes, domain.budget, spread, typical)

    def cells(self, domain: SearchDomain, root: Box, typical: Array | None = None) -> tuple[Flowpipes, SampledStarts]:
        """What a `Growth` in this box works on."""
        flowpipes = self._flowpipes(domain, root, self.depth, typical)
        return flowpipes, SampledStarts(flowpipes.tree, self.rollouts, self.points, self.times)

    def calibrated(self, domain: SearchDomain, root: Box) -> tuple[SearchDomain, Array | None]:
        """With a better tuning, and the widths of a typical cell, if this box takes many."""
        domain.budget.progress("sizing the cells")

        def build(tuning: Tuning) -> Flowpipes:
            return self._flowpipes(replace(domain, tuning=tuning), root, self.depth)

        found = calibrate(domain.tuning, build, self.points, self.times)
        return (replace(domain, tuning=found.tuning), found.typical) if found else (domain, None)

    def _depth(self, domain: SearchDomain) -> int:
        """How often to halve the unknown parameters, so that nearly all single starts are followed to the target."""
        good = np.flatnonzero(self.times >= 0)
        if not domain.loop.parameters or not len(good):
            return 0
        some, arrived = good[:: -(-len(good) // TRIAL_STARTS)], []
        for depth in DEPTHS:
            flowpipes = self._flowpipes(domain, self.root, depth)
            arrived.append(flowpipes.arrivals(self.points[some], self.points[some], self.times[some]).mean())
            if arrived[-1] > NEARLY_ALL:
                break
        return DEPTHS[int(np.argmax(np.array(arrived) > max(arrived) - NEARLY_BEST))]

    def _uniform(self, count: int) -> Array:
        return self.rollouts.rng.uniform(*self.root, (count, len(self.root[0])))

    def within_share(self) -> float:
        """Of the root, that of the target."""
        return float(self.rollouts.arrived(self._uniform(FINE_SAMPLES)).mean())

    def arriving_share(self) -> float:
        return float((self.rollouts.times(self._uniform(ROUGH_SAMPLES)) >= 0).mean())

    def answer(self, growth: Growth, shortfalls: tuple[Shortfall, ...] = ()) -> Search:
        patch, cells = growth.tree.patch()
        steps, arrivals = tuple(growth.tree.label[cells].tolist()), tuple(growth.tree.value[cells].astype(int).tolist())
        target = self.decay_bound, self.form, self.invariant, self.pieces, self.level_set
        made = Basin(patch, steps, arrivals, growth.flowpipes.propagation, *target)
        cut = ", until time ran out" * (growth.budget.left < 0 or growth.budget.standing.late)
        return Search((made,) if len(cells) else (), shortfalls, {"basin": f"{len(cells):,} cells{cut}"})


def largest_basin(domain: SearchDomain, decay_bound: DecayBound, invariant_set: Patch | None, funnels: bool) -> Search:
    """Cells first with few states, and a funnel first with many. The other follows if half the basin is still open."""
    loop, target = domain.loop, _Target(domain, decay_bound, invariant_set, None)
    whole, periods = np.prod(target.root[1] - target.root[0]), target.times.max()
    plain = not (invariant_set or target.pieces)

    def cells(other: float = 0.0) -> tuple[Search, float]:
        cheap = replace(domain, tuning=replace(domain.tuning, kept_per_state=2, wide_cells=True))
        own, typical = target.calibrated(cheap if plain and periods < WELL_DAMPED else domain, target.root)
        flowpipes, starts = target.cells(own, target.root, typical)
        if typical is not None and flowpipes.oversize([0])[0] > MANY:
            growth: Largest = Outward(flowpipes, starts, other / whole, domain.rest)
        else:
            growth = Largest(flowpipes, starts, other / whole)
        growth.run()
        return target.answer(growth), whole * growth.tree.proved()

    def funnel() -> tuple[Search, float]:
        return find_funnel(domain, decay_bound, target.root, int(periods))

    if not plain or loop.angles or not funnels:
        return cells(whole * target.within_share() if domain.level_set else 0.0)[0]
    enough, few = whole * target.arriving_share() / 2, len(loop.states) <= FEW_STATES
    found, volume = cells() if few else funnel()
    if volume > enough or domain.budget.left < 0:
        return found
    return found + (funnel() if few else cells(volume))[0]


def basin_over(domain: SearchDomain, decay_bound: DecayBound, invariant_set: Patch | None, wanted: Box) -> Search:
    """A basin that holds the box `from`, or a witness against it."""
    return _over(domain, decay_bound, invariant_set, wanted, alone=False)[0]


def undisturbed_basin(domain: SearchDomain, decay_bound: DecayBound, wanted: Box) -> tuple[Search, float]:
    """An undisturbed basin that is exactly the box around the invariant set, and at least its decay constant."""
    found, flowpipes = _over(domain, decay_bound, None, wanted, alone=True)
    if found.shortfalls:
        return found, math.inf
    latest, duration = int(flowpipes.tree.cover().value[0]), flowpipes.propagation.duration(domain.loop)
    return found, decay_bound.constant_from(flowpipes.extent, domain.guarantee.rate, latest, duration)


def _simulated_failure(domain: SearchDomain, rollouts: HittingTimes, start: Array) -> str:
    """Names a condition that the simulation from this start breaks, if there is one."""
    tuning = replace(domain.tuning, loop=rollouts.loop)
    for name, condition in named({"limits": domain.loop.limits, "always": domain.guarantee.always}).items():
        alone = HittingTimes(tuning, condition, rollouts.arrived, domain.budget)
        if alone.times(start[None], patience=4 * rollouts.patience + 1)[0] == BROKE:
            return f"in simulation it breaks {name}, but no witness was confirmed"
    return "simulation fails there too: it does not arrive"


def _over(
    domain: SearchDomain, decay_bound: DecayBound, invariant_set: Patch | None, wanted: Box, alone: bool
) -> tuple[Search, Flowpipes]:
    target = _Target(domain, decay_bound, invariant_set, wanted)
    cause, fault = Cause.TOO_WIDE, "the enclosures stay too wide"
    helped = not alone and len(domain.rest) <= FEW_STATES
    domain, typical = target.calibrated(domain, wanted)
    growth = Covering(*target.cells(domain, wanted, typical), wanted, 2 * LEAST_WORK if helped else math.inf, FINEST[0])
    try:
        for last in (False, True):
            if not growth.run():
                raise OutOfTime
            if (stuck := growth.stuck) is None:
                return target.answer(growth), growth.flowpipes
            if not alone and (witness := find_counterexample(domain, (stuck, stuck))):
                return Search((witness,)), growth.flowpipes
            if (failure := growth.starts.failure(*wanted)) is not None:
                cause, fault = Cause.FAILS_IN_SIMULATION, _simulated_failure(domain, target.rollouts, failure)
                stuck = failure
                break
            if not last:  # out of work, so cells around the box may help; or out of resolution, so tighter steps may
                spent = growth.flowpipes.work > growth.most
                around = typical if typical is not None and typical.all() else None
                cells = target.cells(domain, target.root, around) if spent else target.cells(domain.finer(), wanted)
                growth = Covering(*cells, wanted, math.inf, FINEST[1])
    except OutOfTime:
        cause, fault, stuck = Cause.TIME, LIMITS[Cause.TIME], np.clip(growth.tree.low[growth.open[-1]], *wanted)
    name, what = ("undisturbed", "the invariant set") if alone else ("region", "`from`")
    starts = np.random.default_rng(0).uniform(*wanted, (FINE_SAMPLES, len(wanted[0])))
    done = min(float((growth.tree.cover().worst(starts, starts) < np.inf).mean()), 0.999)
    reason = (
        f"part of {what} is not shown to converge, near {place(domain.loop.states, np.array(stuck))}: {fault}; "
        f"about {percent(done, 'down', 2)} of it is proved"
    )
    advice = "shrink the disturbances" if alone else "shrink `from`, or remove it to see the largest region"
    shortfalls = (Shortfall(name, reason, time_advice(done, advice) if cause is Cause.TIME else advice, cause=cause),)
    return Search(shortfalls=shortfalls) if alone else target.answer(growth, shortfalls), growth.flowpipes
