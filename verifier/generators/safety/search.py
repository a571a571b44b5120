"""Chooses how to show `safety`: the given set, a region of attraction, or cells that trajectories return to."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from verifier.checkers.converging import Converging, Step, as_stability
from verifier.generators.attraction.stability import find_stability
from verifier.generators.safety.barrier import find_barrier
from verifier.generators.safety.safe_set import largest_safe_set, safe_set_over
from verifier.generators.safety.survey import Survey, survey
from verifier.generators.search.answer import Search
from verifier.generators.search.falsifier import Falsifier
from verifier.problem.errors import BadInput
from verifier.problem.model import Loop, Safety, ends
from verifier.runtime.budget import Budget, OutOfTime, Standing

FALSIFIER_ROUNDS = 3
ALL_AT_REST = 0.95
"""If this share of the safe trajectories comes to rest at one point, its region of attraction is all there is."""
FEW_STATES = 3
"""With more, cells are too many to compete with a region of attraction, and are tried only if that fails."""
FIRST_SHARE = 0.7
"""Of the time, for the first of the two methods."""


@np.errstate(all="ignore")
def find_safety(loop: Loop, guarantee: Safety, budget: Budget) -> Search:
    if guarantee.invariant:
        return find_barrier(loop, guarantee, budget)
    seen, found = survey(loop, guarantee, budget), Search()
    if guarantee.start:
        falsifier = Falsifier(guarantee, seen.tuning, seen.periods)
        if witness := falsifier.falsify(None, FALSIFIER_ROUNDS, budget):
            return Search((witness,))
    whole = seen.resting >= ALL_AT_REST and not (guarantee.within_limits and not guarantee.start)
    if seen.rest and (whole or (len(loop.states) > FEW_STATES and not guarantee.start)):
        found = by_attraction(seen, budget.share(FIRST_SHARE))
        few = len(loop.states) <= FEW_STATES
        if found.certificates and not found.shortfalls and (whole or not few):
            return found
        budget.standing.answer = found = replace(found, shortfalls=())
    more = safe_set_over(seen, ends(guarantee.start), budget) if guarantee.start else largest_safe_set(seen, budget)
    if guarantee.start and more.certificates:
        return more
    return found + more


def by_attraction(seen: Survey, budget: Budget) -> Search:
    """A region of attraction of the rest point that the survey saw, as certificates of safety."""
    own = replace(budget, standing=Standing())  # its answers are about another guarantee
    try:
        found = find_stability(seen.loop, as_stability(seen.guarantee, seen.rest), own)
    except (BadInput, OutOfTime):
        return Search()
    steps = tuple(Converging(seen.rest, each) for each in found.certificates if isinstance(each, Step))
    return replace(found, certificates=steps) if len(steps) == len(found.certificates) else Search()
