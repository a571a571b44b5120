"""Where the samples of `safety` end: the given set, an attractor, or cells that trajectories return to."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import msgspec

from verifier.checkers.converging import Converging, Step, as_stability
from verifier.checkers.probability.samples import LONG
from verifier.checkers.probability.tasks import Attractor, SafePatch
from verifier.checkers.safety.safe_set import SafeSet
from verifier.generators.probability.attractor import Ending, find_attractor
from verifier.generators.safety.barrier import find_barrier
from verifier.generators.safety.safe_set import safe_set_over
from verifier.generators.safety.search import ALL_AT_REST
from verifier.generators.safety.survey import Survey, survey
from verifier.generators.search.answer import Search
from verifier.problem.errors import BadInput
from verifier.problem.graph import Array
from verifier.problem.model import Loop, Safety
from verifier.runtime.budget import Budget, OutOfTime, Standing

PATIENCE = 2
"""A sample has this many times the periods in which the survey's trajectories settled."""
SET_SHARE = 0.4
"""Of the time, for each way to find a set."""


def find_safe_set(loop: Loop, guarantee: Safety, starts: Array, budget: Budget) -> Ending:
    seen = survey(loop, guarantee, budget)
    length = loop.duration(seen.tuning.span)
    duration = PATIENCE * seen.periods * length
    if guarantee.invariant:
        return Ending(find_barrier(loop, replace(guarantee, start=None), budget), None, duration)
    if seen.resting >= ALL_AT_REST and (ending := _at_rest(seen, starts, budget)):
        return ending
    found = Search()
    with suppress(OutOfTime):
        found = safe_set_over(seen, None, budget.share(SET_SHARE))
    if cells := next((each for each in found.certificates if isinstance(each, SafeSet)), None):
        return Ending(found, SafePatch(cells.patch, cells.axes), duration)
    if 0 < seen.resting < ALL_AT_REST and (ending := _at_rest(seen, starts, budget)):
        return ending
    shortfalls = tuple(replace(each, premise="probability") for each in found.shortfalls)
    believed = "simulation" in guarantee.assume
    return Ending(Search(shortfalls=() if believed else shortfalls), None, max(duration, LONG * length * believed))


def _at_rest(seen: Survey, starts: Array, budget: Budget) -> Ending | None:
    own = replace(budget.share(SET_SHARE), standing=Standing())  # its answers are about another guarantee
    try:
        found, end, duration = find_attractor(seen.loop, as_stability(seen.guarantee, seen.rest), starts, own)
    except (BadInput, OutOfTime):
        return None
    if not isinstance(end, Attractor):
        return None
    steps = tuple(Converging(seen.rest, each) for each in found.certificates if isinstance(each, Step))
    return Ending(Search(steps, (), found.notes), msgspec.structs.replace(end, other_sets=(), near=seen.rest), duration)
