"""Says which part of a reach guarantee is not shown for a cell of starts, and what could help."""

from __future__ import annotations

import time
from bisect import bisect_left
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from verifier.bounds.flowpipes.flow import Flow, Period
from verifier.bounds.taylor_models.kernel import Sets
from verifier.checkers.given import meets
from verifier.checkers.propagation import horizon_periods
from verifier.checkers.reach.flowpipes import Flowpipe
from verifier.generators.search.answer import Cause
from verifier.generators.search.shortfalls import named
from verifier.generators.search.tree import Nodes
from verifier.problem.conditions import TRUE, Every, negate
from verifier.problem.digits import figure
from verifier.problem.graph import Array, walk
from verifier.problem.model import Loop, Reach
from verifier.problem.ties import is_tie
from verifier.runtime.budget import Budget, OutOfTime

GRACE = 1.0
"""The seconds that naming the condition may take once the time has run out."""


@dataclass(frozen=True)
class Unmet:
    """`name` is None if the trajectories themselves have no enclosure. `top` is the margin, and NaN if unknown.

    With `false`, the condition's negation holds on the whole enclosure.
    """

    name: str | None
    top: float
    false: bool
    when: str

    @property
    def cause(self) -> Cause:
        return Cause.UNDEFINED if np.isnan(self.top) else Cause.FAILS_IN_SIMULATION if self.false else Cause.TOO_WIDE


def smaller(loop: Loop, guarantee: Reach) -> str:
    """The advice to ask for less, by what this problem has."""
    sets = {"`from`": guarantee.start, "the parameters' ranges": loop.parameters, "the disturbances": loop.disturbances}
    wide = [name for name, ranges in sets.items() if any(r.low < r.high for r in ranges)]
    ways = [f"shrink {' or '.join(wide)}"] * bool(wide) + ["shorten the horizon"] * (guarantee.eventually is None)
    return ", or ".join(ways) or "widen `eventually`"


def unmet(loop: Loop, flowpipe: Flowpipe, low: Array, high: Array, budget: Budget) -> Unmet | None:
    """The first conjunct that is not shown on the cell. None if the cell passes, or if there is no time to tell."""
    budget = Budget(time.monotonic() + max(budget.left, GRACE))
    with suppress(OutOfTime), budget.enforced(), np.errstate(all="ignore"):
        ends = [flowpipe.flow.start(low[None], high[None])] * 2

        def watch(count: int, live: Nodes, period: Period) -> None:
            ends[:] = ends[1], period.sets[~flowpipe.arrived(period.sets)] if flowpipe.forks else period.sets

        [top], [life] = flowpipe.follow(low[None], high[None], watch)
        if not top <= 0:
            return _first(loop, flowpipe, ends[int(life == flowpipe.periods)], int(life))
    return None


def _first(loop: Loop, flowpipe: Flowpipe, sets: Sets, count: int) -> Unmet:
    """`sets` are those after `count` periods, from which the cell gets no further."""
    guarantee, span = flowpipe.guarantee, horizon_periods(loop, flowpipe.guarantee.horizon, flowpipe.periods)[1]
    length = loop.duration(float(span))
    now, then = (figure(k * length, "nearest") for k in (count, count + 1))
    parts = named({"limits": loop.limits, "always": guarantee.always})
    if count == flowpipe.periods:
        parts |= named({"finally": guarantee.final, "eventually": guarantee.eventually or TRUE})
    violations = flowpipe.flow.at_instant([*parts.values(), *map(negate, parts.values())])(sets)
    tops, negations = violations.max(axis=0, initial=-np.inf).reshape(2, -1)
    for name, top, negation in zip(parts, tops, negations, strict=True):
        if not top <= 0:
            return Unmet(name, float(top), bool(negation <= 0), f"at t = {now}")

    def through(first: int) -> float:
        flow = Flow(flowpipe.flow.loop, Every(tuple(parts.values())[:first]), flowpipe.flow.scheme, span)
        return float(flow.advance(sets).violation.max(initial=-np.inf))

    first = bisect_left(range(len(parts)), True, key=lambda k: not through(k) <= 0) if loop.derivative else 0
    if not first:
        return Unmet(None, np.nan, False, f"after t = {now}")
    return Unmet(list(parts)[first - 1], through(first), False, f"between t = {now} and {then}")


def explained(loop: Loop, guarantee: Reach, found: Unmet, start: Array) -> tuple[str, str]:
    """What is known to be wrong on the cell around this start, and the advice if the search has given up there."""
    if np.isnan(found.top):
        cause = f"{found.name or 'the trajectory'} is undefined or has no finite enclosure {found.when}"
        escapes = ", or a finite escape time" * bool(loop.derivative)
        return cause, f"look there for a division by zero, or a root or logarithm of a negative number{escapes}"
    excess = figure(found.top, "up", 3)
    if not found.false:
        cause = f"{found.name} is not shown {found.when}: its enclosure passes the bound by {excess}"
        if any(map(is_tie, walk([*loop.dynamics(), *loop.controller.values()]))):
            cause += ", with any tie in `argmax` taken both ways"
        return cause, f"leave that condition more margin, or {smaller(loop, guarantee)}"
    cause = f"{found.name} fails {found.when}, by up to {excess}"
    if not meets(guarantee.given, guarantee.start + loop.parameters, np.array([start, start])):
        advice = "write `given` as inequalities with a gap between them, or take that start out of `from`"
        return f"{cause}, and it is not shown whether that start meets `given`", advice
    return f"{cause}, but no witness was confirmed", "look at that start with `verifier simulate`"
