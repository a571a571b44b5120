"""Where the samples of `stability` end: the core or the invariant set, and the recurrent sets that others end in."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from verifier.checkers.attraction.capture import recurrent_cells
from verifier.checkers.attraction.invariant import Invariant
from verifier.checkers.claims import Rejected
from verifier.checkers.probability.tasks import Attractor, End, RecurrentSet
from verifier.checkers.witness import Capture, Witness
from verifier.generators.attraction.counterexamples import SETTLING, find_counterexample
from verifier.generators.attraction.domain import SearchDomain, search_domain
from verifier.generators.attraction.invariant import find_invariant
from verifier.generators.attraction.setpoints import find_cores, promised_core
from verifier.generators.search.answer import Search
from verifier.generators.search.resuming import stage
from verifier.problem.graph import Array
from verifier.problem.model import Loop, Stability, middles
from verifier.problem.rounding import is_quantised
from verifier.runtime.budget import Budget
from verifier.simulation.hitting import FIRST_PATIENCE, LOST
from verifier.simulation.sampling import with_parameters

PATIENCE_FACTOR, LEAST_PATIENCE = 3, 100
"""A sample has this many times the slowest simulated arrival, and these periods more."""
MOST_OTHER_SETS = 8


class Ending(NamedTuple):
    """What was `found` for the premises, and how many units of time a sample may take to reach the `end`."""

    found: Search
    end: End = None
    duration: float | None = None


def find_attractor(loop: Loop, guarantee: Stability, starts: Array, budget: Budget) -> Ending:
    found = stage("cores", partial(find_cores, loop, guarantee), budget)
    found = replace(found, shortfalls=tuple(each for each in found.shortfalls if each.premise != "region"))
    if not (core := promised_core(loop, guarantee, found)[0]):
        return Ending(found)
    domain = search_domain(loop, guarantee, core, budget)
    decay_bound, patch = domain.decay_bound, None
    if loop.disturbances:
        inner, decay_bound = find_invariant(domain, decay_bound)
        found += inner
        if inner.shortfalls:
            return Ending(found)
        patch = next(each.patch for each in inner.certificates if isinstance(each, Invariant))
    budget.standing.answer, states = found, starts[:, : len(loop.states)]
    times = domain.rollouts(patch).times(states, patience=FIRST_PATIENCE)
    other_sets, longest = ((), 0) if is_quantised(loop) else _other_sets(domain, states[times == LOST])
    periods = LEAST_PATIENCE + PATIENCE_FACTOR * max(times.max(), longest)
    duration = periods * loop.duration(domain.tuning.span)
    return Ending(found, Attractor(decay_bound, core.P, core.pieces, patch, other_sets), duration)


def _other_sets(domain: SearchDomain, lost: Array) -> tuple[tuple[RecurrentSet, ...], int]:
    """Around where these starts end, for all values of the parameters; and the most periods that one took to enter."""
    loop, rest = domain.loop.exact.nominal(), (domain.core.low, domain.core.high)
    other_sets, longest = list[RecurrentSet](), 0
    simulator = replace(domain.tuning, loop=loop).simulator()
    last = with_parameters(lost, middles(loop.parameters).values())
    for _ in range(SETTLING // 100 * bool(len(lost))):
        last = simulator.run(last, 100)[0][-1]
    last = last[:, : len(loop.states)]
    while len(lost) and len(other_sets) < MOST_OTHER_SETS:
        witness, cells = find_counterexample(domain, (lost[0], lost[0])), None
        if isinstance(witness, Witness) and isinstance(case := witness.case, Capture):
            with suppress(Rejected):
                cells = recurrent_cells(loop, case.patch, case.steps, case.propagation, rest)
                other_sets.append(RecurrentSet(case.patch, case.steps, case.propagation))
                longest = max(longest, case.path.periods)
        if cells is None:
            break
        elsewhere = np.flatnonzero(cells.worst(last[1:], last[1:]) == np.inf) + 1
        lost, last = lost[elsewhere], last[elsewhere]
    return tuple(other_sets), longest
