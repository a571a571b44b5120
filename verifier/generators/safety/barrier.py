"""Searches for a partition on which a given set is invariant and safe, or for a state that leaves it.

A state is a suspect if one simulated period takes it out of the set. Most such states lie near the set's boundary, so
samples from outside the set are moved onto that.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
from msgspec import structs

from verifier.bounds.sets.circle import with_turns
from verifier.bounds.sets.partition import Method, Obligation, Partition, obligation
from verifier.checkers.claims import Rejected, Vector, identity
from verifier.checkers.propagation import Mask, Propagation
from verifier.checkers.safety import barrier
from verifier.checkers.trajectory import Path, refuted_by
from verifier.checkers.witness import Violation, Witness
from verifier.generators.search.answer import Cause, Search, Shortfall
from verifier.generators.search.bisection import MOST_CELLS, Stuck, bisect_task, prove
from verifier.generators.search.forecast import forecast
from verifier.generators.search.inhabitants import inhabitant
from verifier.generators.search.linear import suits
from verifier.generators.search.methods import FORKS, jumps, methods
from verifier.generators.search.schemes import Tuning, tune
from verifier.generators.search.shortfalls import LIMITS, at_a_limit, shortfall
from verifier.problem.conditions import negate, violation
from verifier.problem.evaluate import Evaluator
from verifier.problem.graph import Array
from verifier.problem.model import Loop, Safety, ends, names
from verifier.runtime.budget import Budget, OutOfTime
from verifier.simulation.monitor import Monitor, first_clear
from verifier.simulation.rollout import Rollout
from verifier.simulation.sampling import admissible, climb, scatter, toward_edge
from verifier.simulation.simulator import Simulator

SAMPLES, CLIMBS, SUSPECTS = 2048, 12, 3
"""The falsifier's starts and rounds, and how many of its worst states go to the checker."""
ANCHORS, HALVINGS = 64, 30
"""A state outside the set is moved towards the nearest of so many inside it, by so many steps of bisection."""
SPANS = 1.0, 2.0**-6, 2.0**-12
"""Under continuous feedback, the shares of a step that are simulated. A flow may leave the set and soon be back."""
LEAST_PAUSE = 0.1
"""In the seconds of the cost model. A shorter pause of a bisection is not worth a search."""
FIRST_CELLS, FORECAST_WIDTH, LONGEST = 20_000, 128, 1e5
"""A proof that needs more cells is planned: from so many cells a level, and for up to so many counted seconds."""
CHOICE_COST = 8
"""About how many times more a cell costs if its undecided steps are tried both ways."""
IN_A_PERIOD = "a trajectory breaks a condition within the period, or ends outside the set"
EMPTY = "invariant: no state within the limits meets it, so the claim is empty; correct it"
ROUNDING = 1e-11
"""A margin that is smaller than this is put down to rounding."""


class _Falsifier:
    """A row has a state, the unknown parameters, and then disturbances, which are held."""

    def __init__(self, loop: Loop, guarantee: Safety, state: Vector | None, budget: Budget) -> None:
        self.loop, self.guarantee, self.width = loop, guarantee, len(loop.states + loop.parameters)
        self.low, self.high = ends(with_turns(loop.states) + loop.parameters + loop.disturbances)
        self._excess = Evaluator([violation(barrier.given(guarantee))])
        self.budget, self._rng = budget, np.random.default_rng(0)
        self.rows = scatter(self.low, self.high, SAMPLES, self._rng)
        self.witness: Witness | None = None
        if state:
            self.rows[0, : len(state)] = state
        self.anchors = self.rows[self._inside(self.rows)][:ANCHORS]
        self.tuning = tune(loop, (self.anchors if len(self.anchors) else self.rows)[:, : self.width])

    def _inside(self, rows: Array) -> Mask:
        values = dict(zip(names(self.loop.states + self.loop.parameters), rows.T, strict=False))
        return np.asarray(self._excess(values)[0] < np.full(len(rows), -ROUNDING))

    def _pulled_in(self, rows: Array) -> Array:
        rows, outside = rows.copy(), np.flatnonzero(~self._inside(rows))
        if len(outside):
            outer, scale = rows[outside], np.maximum(self.high - self.low, 1e-300)
            gaps = np.abs((outer[:, None] - self.anchors) / scale)[..., : self.width].sum(axis=2)
            inner = np.hstack([self.anchors[gaps.argmin(axis=1), : self.width], outer[:, self.width :]])
            rows[outside] = toward_edge(self._inside, inner, outer, HALVINGS)
        return rows

    def _trace(self, simulator: Simulator, monitor: Monitor, rows: Array) -> Array:
        """How far each row breaks the guarantee, by instant and row."""
        held = admissible(self.loop, rows[None, :, self.width :])
        watched = Rollout(simulator, rows[:, : self.width], held).trace(1)[1]
        excess, leaves = monitor.robustness(watched[:, :-1], simulator.substeps, ends=False)[0], watched[-1, -1]
        if self.guarantee.within_limits:
            leaves = np.minimum(leaves, watched[:, -2].min(axis=0))
        excess[-1] = np.fmax(np.where(excess[-1] > 0, excess[-1], -np.inf), leaves)
        return np.where((excess > 0) | (np.arange(len(excess)) == len(excess) - 1)[:, None], excess, -np.inf)

    def falsify(self, rows: Array) -> bool:
        """Whether a search from these rows finds a witness."""
        monitor = Monitor.of(self.loop, self.guarantee)
        watched = [*monitor.margins, violation(barrier.given(self.guarantee))]
        for share in (SPANS if self.loop.timing == "continuous" else SPANS[:1]) if len(self.anchors) else ():
            simulator = Simulator(self.loop, watched, share * self.tuning.span, max(2**self.tuning.halvings, 4))

            def score(rows: Array, simulator: Simulator = simulator) -> Array:
                return self._trace(simulator, monitor, self._pulled_in(rows)).max(axis=0)

            worst, scores = climb(score, self.low, self.high, rows, CLIMBS, 0.0, self.budget)
            for row in self._pulled_in(worst[scores > 0][:SUSPECTS]):
                instant = int(first_clear(self._trace(simulator, monitor, row[None]))[0])
                if self.confirms(row, instant / simulator.substeps, simulator.span):
                    return True
        return False

    def confirms(self, row: Array, time: float, span: float = 1.0) -> bool:
        """Whether the checker accepts the row as a witness. The `time` is in periods."""
        held, start = tuple(admissible(self.loop, row[self.width :]).tolist()), tuple(row[: self.width].tolist())
        path = Path(start, int(time), self.tuning.for_points(), (held,) * (int(time) + 1) * bool(held), time % 1, span)
        with suppress(Rejected):
            refuted_by(self.loop, self.guarantee, path)
            self.witness = Witness(Violation(path))
        return bool(self.witness)

    def meanwhile(self, seconds: float) -> Array | None:
        """For the pauses of a bisection: a search from fresh rows, and any point of its domain once that succeeds."""
        found = seconds > LEAST_PAUSE and self.falsify(scatter(self.low, self.high, SAMPLES, self._rng))
        return ends(barrier.domain(self.loop))[0] if found else None

    def around(self, point: Array) -> bool:
        """Searches at all distances from a point of the checker's domain, which may lack the disturbances."""
        values, loop = dict(zip(names(barrier.domain(self.loop)), point.tolist(), strict=True)), self.loop
        row = np.array([values.get(r.name, r.low) for r in loop.states + loop.parameters + loop.disturbances])
        if self.witness or self.confirms(row, 0.0) or self.confirms(row, 1.0, SPANS[-1] * self.tuning.span):
            return True
        near = row + (self.rows - row) * 2.0 ** -np.linspace(40, 2, SAMPLES)[:, None]
        near[1::2, self.width :] = self.rows[1::2, self.width :]
        return self.falsify(near)


def find_barrier(loop: Loop, guarantee: Safety, budget: Budget) -> Search:
    region = barrier.claim(loop, guarantee)
    state = inhabitant(region, negate(region.condition), with_turns(loop.states), loop.parameters, budget, EMPTY)
    falsifier, starts, shortfalls = _Falsifier(loop, guarantee, state, budget), None, list[Shortfall]()
    if guarantee.start:
        condition, box = barrier.holds_starts(loop, guarantee)
        if not isinstance(held := prove(condition, box, budget, linear=True), Stuck):
            starts = held
        elif not falsifier.confirms(np.append(held.point, falsifier.low[falsifier.width :]), 0.0):
            shortfalls.append(shortfall("region", "`invariant` on `from`", box, held, "shrink `from`"))
    if falsifier.witness or falsifier.falsify(falsifier.rows):
        return Search((falsifier.witness,) if falsifier.witness else ())

    propagation, partitions, grouped = _propagation(falsifier.tuning), list[Partition](), False
    for failure in [IN_A_PERIOD] if propagation else barrier.needs(loop, guarantee):
        if propagation:
            task, key = barrier.one_period(loop, guarantee, propagation), (identity(loop, guarantee), propagation)
            found = bisect_task(task, key, budget, Method(), MOST_CELLS, falsifier.meanwhile)
        else:
            found, regrouped = _partition(loop, guarantee, failure, falsifier, budget)
            grouped |= regrouped
        if isinstance(found, Stuck):
            falsifier.around(found.point)
            if falsifier.witness:
                return Search((falsifier.witness,))
            return Search(shortfalls=(_shortfall(loop, failure, found), *shortfalls))
        partitions.append(found)
    if state is None:
        reason = "no state was found that is certainly in the set, for all values of the parameters"
        return Search(shortfalls=(Shortfall("invariance", reason, "enlarge the set"),))
    made = barrier.Barrier(state, tuple(partitions), starts, propagation, grouped)
    return Search((made,), tuple(shortfalls), {"cells": f"{sum(each.splits.count(0) for each in partitions):,}"})


def _propagation(tuning: Tuning) -> Propagation | None:
    if (loop := tuning.loop).timing != "sampled":
        return None
    finer = replace(tuning, halvings=tuning.halvings + 2)  # a step's motion is lost where the set meets a limit
    return Propagation(finer.scheme(len(loop.states + loop.parameters)), forks=FORKS * jumps(loop))


def _partition(
    loop: Loop, guarantee: Safety, failure: str, falsifier: _Falsifier, budget: Budget
) -> tuple[Partition | Stuck, bool]:
    """For the need that excludes this failure; and whether that is with grouped derivatives."""
    box, (plain, grouped) = barrier.domain(loop), (barrier.needs(loop, guarantee, g)[failure] for g in (False, True))
    if suits(obligation(plain, box)):
        return prove(plain, box, budget, linear=True, falsifier=falsifier.meanwhile), False
    if not isinstance(found := prove(plain, box, budget, FIRST_CELLS), Stuck) or found.cause is not Cause.CELLS:
        return found, False
    plans: list[tuple[float, Obligation, Method, bool]] = []
    for condition in dict.fromkeys([plain, grouped]):
        task = obligation(condition, box)
        tight = methods(task, MOST_CELLS, False)[-1][0]
        quick = structs.replace(tight, choices=0)
        for method in dict.fromkeys([structs.replace(quick, order=1, squares=False), quick, tight]):
            factor = 1 + CHOICE_COST * bool(method.choices)
            most = min([math.inf, *(plan[0] for plan in plans)]) / factor
            try:
                seconds = forecast([(task, method)], FORECAST_WIDTH, min(most, LONGEST), budget)
            except OutOfTime:
                return replace(found, cause=Cause.TIME), False
            if isinstance(seconds, Stuck):
                if method == tight:
                    return seconds, False
            else:
                plans.append((factor * float(seconds[0]), task, method, condition != plain))
    _, task, method, regrouped = min(plans[::-1], key=lambda plan: plan[0])
    key = identity(loop, guarantee), failure, regrouped, method
    return bisect_task(task, key, budget, method, MOST_CELLS, falsifier.meanwhile), regrouped


def _shortfall(loop: Loop, failure: str, stuck: Stuck) -> Shortfall:
    box = barrier.domain(loop)
    advice = "give the set some margin, or remove `invariant`, and the tool looks for a set of its own"
    found = shortfall("invariance", "the set's invariance", box, stuck, advice)
    if found.cause not in LIMITS:
        return replace(found, reason=f"{found.reason}: it is not excluded there that {failure}")
    return at_a_limit(found, box, stuck, failure, advice)
