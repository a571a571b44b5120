"""Searches for a partition on which a Lyapunov condition holds, or for a point at which it fails.

As in the falsifier of Chang, Roohi and Gao ("Neural Lyapunov control", NeurIPS 2019), but the partition is kept as a
certificate, and the condition is not weakened by a tolerance.
"""

from dataclasses import replace

import numpy as np

from verifier.bounds.sets.partition import Method, obligation
from verifier.bounds.taylor_models.kernel import enclose
from verifier.checkers.claims import Vector
from verifier.checkers.lyapunov import decrease
from verifier.checkers.witness import Point, Witness
from verifier.generators.lyapunov.partitions import cells, prove_decrease
from verifier.generators.search.answer import Cause, Search, Shortfall
from verifier.generators.search.bisection import Stuck
from verifier.generators.search.inhabitants import inhabitant
from verifier.generators.search.points import PointSearch
from verifier.generators.search.shortfalls import LIMITS, at_a_limit, place, shortfall
from verifier.problem.conditions import below, defined, negate, violation
from verifier.problem.digits import ALL_DIGITS, figure
from verifier.problem.graph import Array
from verifier.problem.model import Loop, Lyapunov
from verifier.problem.ties import untied
from verifier.runtime.budget import Budget
from verifier.simulation.sampling import admissible, climb, scatter

FALSIFYING, CLIMBS = 0.05, 40
"""Where bisection is stuck at no counterexample: the falsifier's work in floats, and then its rounds in the kernel."""


def find_decrease(loop: Loop, guarantee: Lyapunov, budget: Budget) -> Search:
    state = _inhabitant(loop, guarantee, budget)
    found = prove_decrease(loop, guarantee, state or (), budget)
    if not isinstance(found, Stuck):
        if state is None:
            reason = "no state was found at which the function is certainly at or below the top level"
            return Search(shortfalls=(Shortfall("decrease", reason, "raise the top level"),))
        if not decrease.unbroken(loop, guarantee, found.partition):
            reason = "the function may jump from below the bottom level to above the top one, so nothing is invariant"
            advice = "in continuous time, use one with no jump there"
            return Search(shortfalls=(Shortfall("decrease", reason, advice, cause=Cause.UNDEFINED),))
        return Search((found,), notes={"cells": f"{cells(found):,}"})

    box, condition = decrease.domain(loop), decrease.condition(loop, guarantee)
    broken = obligation(negate(condition), box)

    def possible(points: Array) -> Array:
        states, disturbances, rest = np.split(points, np.cumsum([len(loop.states), len(loop.disturbances)]), axis=1)
        return np.hstack([states, admissible(loop, disturbances), rest])

    def certainty(points: Array) -> Array:
        points = possible(points)
        return -broken.bound(points, points, Method(symbols=0))[1]

    points = found.point[None]
    if not certainty(points)[0] >= 0:
        search = PointSearch(negate(condition), box)
        search.find(FALSIFYING, points)
        starts = np.vstack([points, search.best, scatter(broken.low, broken.high, 256, np.random.default_rng(0))])
        points = climb(certainty, broken.low, broken.high, starts, CLIMBS, enough=0)[0]
    if certainty(points)[0] >= 0:
        return Search((Witness(Point(tuple(possible(points)[0].tolist()))),))
    return Search(shortfalls=(_shortfall(loop, guarantee, found),))


def _shortfall(loop: Loop, guarantee: Lyapunov, stuck: Stuck) -> Shortfall:
    """Names the part of the condition with the least margin where the search stopped."""
    box, needs = decrease.domain(loop), decrease.needs(loop, guarantee)
    needs = {"the function is undefined": defined(guarantee.function), **needs}
    at = {r.name: (x, x) for r, x in zip(box, stuck.point, strict=True)}
    tops = enclose([*map(violation, needs.values())], at)[1]
    worst = int(np.argmax(np.where(np.isnan(tops), np.inf, tops)))
    failure, need = list(needs.items())[worst]
    advice = "lower the top level"
    if worst == len(needs) - 1:
        advice += " or the rate" * (guarantee.rate > 0) + ", or raise the bottom level"
    found = shortfall("decrease", "the Lyapunov condition", box, stuck, advice)
    if found.cause in LIMITS:
        return at_a_limit(found, box, stuck, failure, advice)
    if not tops[worst] <= 0 and np.isnan(enclose(untied([violation(need)], ()), at)[1]).any():
        reason = (
            f"at {place(box, stuck.point)}, an `argmax` is tied, and may go either way at each instant; "
            f"it is then not excluded that {failure}"
        )
        advice = "use a function that serves however the tie is broken, or choose with `if`, which has no ties"
        return replace(found, reason=reason, advice=advice, cause=Cause.TIE)
    known = not tops[worst] <= 0 or np.isfinite(stuck.margin)
    return replace(found, reason=found.reason + f": it is not excluded there that {failure}" * bool(known))


def _inhabitant(loop: Loop, guarantee: Lyapunov, budget: Budget) -> Vector | None:
    empty = (
        f"levels: no state within the limits has a value of at most {figure(guarantee.high, 'down', ALL_DIGITS)}, "
        "so the claim is empty; raise the top level, or correct the function"
    )
    outside = below(guarantee.high, guarantee.function)
    return inhabitant(decrease.claim(loop, guarantee), outside, loop.states, loop.parameters, budget, empty)
