"""Searches for a partition on which a Lyapunov condition holds, or for a point at which it fails."""

import numpy as np

from verifier.bounds.partition import Method, obligation
from verifier.checkers import decrease
from verifier.checkers.claims import Vector
from verifier.checkers.witness import Point, Witness
from verifier.generators.bisection import Stuck, prove
from verifier.generators.obstacles import shortfall
from verifier.generators.sampling import admissible, climb, scatter
from verifier.generators.search import Budget, Search, Shortfall
from verifier.problem.conditions import below, negate
from verifier.problem.errors import BadInput
from verifier.problem.graph import Array
from verifier.problem.model import Loop, Lyapunov, ends

ADVICE = "lower the top level or the rate, or raise the bottom level"


def find_decrease(loop: Loop, guarantee: Lyapunov, budget: Budget) -> Search:
    state = _inhabitant(loop, guarantee, budget)
    box, condition = decrease.domain(loop), decrease.condition(loop, guarantee)
    found = prove(condition, box, budget, quadratic=True)
    if not isinstance(found, Stuck):
        if state is None:
            reason = "no state was found at which the function is certainly at or below the top level"
            return Search(shortfalls=(Shortfall("decrease", reason, "raise the top level"),))
        if not decrease.unbroken(loop, guarantee, found):
            reason = "the function may jump from below the bottom level to above the top one, so nothing is invariant"
            return Search(shortfalls=(Shortfall("decrease", reason, "in continuous time, use one with no jump there"),))
        return Search((decrease.Decrease(state, found),), notes={"cells": f"{found.splits.count(0):,}"})

    broken = obligation(negate(condition), box)

    def possible(points: Array) -> Array:
        states, pushes, rest = np.split(points, np.cumsum([len(loop.states), len(loop.disturbances)]), axis=1)
        return np.hstack([states, admissible(loop, pushes), rest])

    def certainty(points: Array) -> Array:
        points = possible(points)
        return -broken.bound(points, points, Method(symbols=0))[1]

    points = found.point[None]
    if not certainty(points)[0] >= 0:
        starts = np.concatenate([points, scatter(broken.low, broken.high, 20_000, np.random.default_rng(0))])
        points = climb(certainty, broken.low, broken.high, starts, 40, enough=0)[0]
    if certainty(points)[0] >= 0:
        return Search((Witness(Point(tuple(possible(points)[0].tolist()))),))
    return Search(shortfalls=(shortfall("decrease", "the Lyapunov condition", box, found, ADVICE),))


def _inhabitant(loop: Loop, guarantee: Lyapunov, budget: Budget) -> Vector | None:
    """A state at or below the top level. Raises BadInput if there is certainly none."""
    region, (low, high) = decrease.claim(loop, guarantee), ends(loop.states)
    states = scatter(low, high, 8, np.random.default_rng(0))
    if not (inside := region.contains(states)).any():
        found = prove(below(guarantee.high, guarantee.function), loop.states + loop.parameters, budget.share(0.5))
        if not isinstance(found, Stuck):
            raise BadInput(
                f"levels: no state within the limits has a value of at most {guarantee.high:g}, so the claim is empty; "
                "raise the top level, or correct the function"
            )
        states = found.point[None, : len(low)]
        inside = region.contains(states)
    return tuple(states[inside][0].tolist()) if inside.any() else None
