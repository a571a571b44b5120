"""Chooses how a Lyapunov condition is split up and enclosed, and finds the partitions.

A small proof takes the whole condition on one partition. A large one pays for a forecast of each form and method,
and starts again with the best of them, unless going on is cheaper.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from msgspec import structs

from verifier.bounds.sets.partition import Method, obligation
from verifier.checkers.claims import Vector
from verifier.checkers.grouping import groupable
from verifier.checkers.lyapunov import decrease
from verifier.checkers.lyapunov.decrease import Decrease
from verifier.generators.search.answer import Cause
from verifier.generators.search.bisection import MOST_CELLS, Stuck, bisect, in_turn, prove
from verifier.generators.search.forecast import forecast
from verifier.generators.search.methods import CELLS_WITHOUT_SYMBOLS, methods
from verifier.problem.model import Loop, Lyapunov
from verifier.runtime.budget import Budget, OutOfTime

SMALL_CELLS, SMALL_SECONDS = 250_000, 10.0
"""A proof is large if it visits more cells than this, or takes more counted seconds."""
SUNK, OVERRUN = 8.0, 2.0
"""A new start is simply made if it is forecast to take so many times the work that it gives up. Otherwise the first
search may go on, to this multiple of the work at which the two would be even.
"""
WIDTH = 256
"""The cells on each level of a forecast that only compares rivals."""
FOR_GROUPING = 4.0
"""The plain derivative is taken only if it looks this many times cheaper. It loses most in the thin layer where a steep
controller switches, which a forecast can miss.
"""


@dataclass(frozen=True)
class Plan:
    """How to show the decrease, and the counted `seconds` that the search is forecast to take, at `cost` a cell."""

    grouped: bool
    method: Method
    seconds: float
    cost: float


def prove_decrease(loop: Loop, guarantee: Lyapunov, state: Vector, budget: Budget) -> Decrease | Stuck:
    task = obligation(decrease.condition(loop, guarantee), decrease.domain(loop))
    attempts = methods(task, MOST_CELLS, True)
    cost = task.cost(tight := attempts[-1][0])
    small = min(max(int(SMALL_SECONDS / cost), CELLS_WITHOUT_SYMBOLS), SMALL_CELLS)
    planned = cache(partial(plan, loop, guarantee, WIDTH, math.inf, budget))

    def extension() -> int:
        """The first search goes on if what is left of it looks cheaper than a new start."""
        if isinstance(rival := planned(), Stuck) or rival.seconds > SUNK * small * cost:
            return small
        even = small * cost + rival.seconds
        seconds = forecast([(task, tight)], WIDTH, even, budget)
        return small if isinstance(seconds, Stuck) or seconds[0] > even else int(OVERRUN * even / cost)

    whole = in_turn(task, [(method, min(most, small)) for method, most in attempts], budget, extension=extension)
    if not isinstance(whole, Stuck):
        return Decrease(state, whole)
    if whole.cause is not Cause.CELLS:
        return whole
    try:
        chosen = planned()
    except OutOfTime:
        return replace(whole, cause=Cause.TIME)
    return chosen if isinstance(chosen, Stuck) else follow(chosen, loop, guarantee, state, budget)


def plan(loop: Loop, guarantee: Lyapunov, width: int, most: float, budget: Budget) -> Plan | Stuck:
    """The cheapest form of the derivative, with or without noise symbols. `width` and `most` are as in `forecast`."""
    forms = [True, False] if loop.inputs and groupable(loop, guarantee.function) else [False]
    tasks = [obligation(decrease.parts(loop, guarantee, grouped)[1], decrease.domain(loop)) for grouped in forms]
    tight = [methods(task, MOST_CELLS, True)[-1][0] for task in tasks]
    plans: list[Plan] = []
    for grouped, task, method in zip(forms, tasks, tight, strict=True):
        rivals = [method, structs.replace(method, symbols=0)]
        limit = min([most, *(other.seconds / FOR_GROUPING for other in plans)])
        if isinstance(seconds := forecast([(task, rival) for rival in rivals], width, limit, budget), Stuck):
            return seconds
        best = rivals[int(np.argmin(seconds))]
        plans.append(Plan(grouped, best, float(seconds.min()), task.cost(best)))
    return min(plans, key=lambda each: each.seconds)


def follow(
    chosen: Plan, loop: Loop, guarantee: Lyapunov, state: Vector, budget: Budget, most: int = MOST_CELLS
) -> Decrease | Stuck:
    """The limits come first, since they take few cells. `most` limits the cells that the decrease may visit."""
    box, (kept, falls) = decrease.domain(loop), decrease.parts(loop, guarantee, chosen.grouped)
    if isinstance(limits := prove(kept, box, budget, quadratic=True), Stuck):
        return replace(limits, done=0.0)
    found = bisect(falls, box, budget, chosen.method, most)
    return found if isinstance(found, Stuck) else Decrease(state, found, limits, chosen.grouped)


def cells(certificate: Decrease) -> int:
    return sum(partition.splits.count(0) for partition in (certificate.partition, certificate.limits) if partition)
