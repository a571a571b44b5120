"""A region of attraction from its core outwards: the invariant set under disturbances, the basin, or a witness."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from verifier.checkers.attraction.invariant import Invariant
from verifier.checkers.local.core import Core
from verifier.checkers.targets import DecayBound
from verifier.generators.attraction.basin import basin_over, largest_basin
from verifier.generators.attraction.counterexamples import find_counterexample
from verifier.generators.attraction.domain import SearchDomain, search_domain
from verifier.generators.attraction.invariant import as_tight_as, find_invariant
from verifier.generators.attraction.setpoints import find_cores, promised_core
from verifier.generators.lyapunov.suitability import sublevel_first
from verifier.generators.search.answer import Cause, Search
from verifier.generators.search.falsifier import Falsifier
from verifier.generators.search.resuming import stage
from verifier.generators.search.schemes import tune
from verifier.generators.search.shortfalls import ran_out
from verifier.problem.model import Loop, Stability, ends
from verifier.runtime.budget import Budget, OutOfTime
from verifier.simulation.sampling import scatter

STARTS, PERIODS = 64, 1000
"""Without a core there is no hitting time to go by, so the falsifier's step and horizon come from these."""
TILED_STATES = 3
"""With more, cells cannot even tile a fitted sublevel set, so they follow it only to cover `from`."""
FIRST_PERIODS = 200
"""The look for a counterexample before any proof is this short, since most claims are true."""


def find_stability(loop: Loop, guarantee: Stability, budget: Budget) -> Search:
    if guarantee.start and guarantee.method != "lmi":
        budget.progress("simulating")
        with np.errstate(all="ignore"):
            falsifier = _falsifier(loop, guarantee, FIRST_PERIODS)
            if witness := falsifier.confirm(falsifier.candidates(STARTS), budget=budget):
                return Search((witness,))
    return find_region(loop, guarantee, stage("cores", partial(find_cores, loop, guarantee), budget), budget)


def find_region(loop: Loop, guarantee: Stability, found: Search, budget: Budget, funnels: bool = True) -> Search:
    """What was `found` around the rest point, and what grows from it. Without `funnels`, only cells are tried."""
    core, covered = promised_core(loop, guarantee, found)
    if guarantee.method == "lmi" or covered:
        return found
    if any(each.cause is Cause.ROUNDING for each in found.shortfalls):
        return _despite_rounding(loop, guarantee, found, core, budget) if core and funnels else found
    more = Search()
    try:
        with np.errstate(all="ignore"):
            if core:
                more = _outwards(search_domain(loop, guarantee, core, budget), funnels)
            elif guarantee.start and found.shortfalls:
                witness = _falsifier(loop, guarantee, PERIODS).falsify(None, 2, budget)
                more = Search((witness,) if witness else ())
    except OutOfTime:
        names = ["invariant_set"] * bool(loop.disturbances) + ["region"] * bool(guarantee.start)
        more = Search(shortfalls=tuple(ran_out(name, Cause.TIME, "before any of it was proved") for name in names))
    return found + more


@np.errstate(all="ignore")
def _despite_rounding(loop: Loop, guarantee: Stability, found: Search, core: Core, budget: Budget) -> Search:
    """A sublevel set can hold the executions that the core is too small for."""
    with suppress(OutOfTime):
        outer = search_domain(loop, guarantee, core, budget).outer
        fitted = sublevel_first(loop, guarantee, core, outer, budget, unexecuted=True)
        if fitted and (fitted.certificate.starts or not guarantee.start):
            others = tuple(each for each in found.shortfalls if each.cause is not Cause.ROUNDING)
            return replace(found, shortfalls=others) + fitted.answer
    return found


def _falsifier(loop: Loop, guarantee: Stability, periods: int) -> Falsifier:
    starts = scatter(*ends((guarantee.start or ()) + loop.parameters), STARTS, np.random.default_rng(0))
    return Falsifier(guarantee, tune(loop, starts), periods)


def _outwards(domain: SearchDomain, funnels: bool) -> Search:
    loop, guarantee, core = domain.loop, domain.guarantee, domain.core
    start = ends(guarantee.start) if guarantee.start else None
    if start and (witness := find_counterexample(domain, start)):
        return Search((witness,))
    decay_bound, invariant_set, inner = domain.decay_bound, None, Search()
    if funnels and (fitted := sublevel_first(loop, guarantee, core, domain.outer, domain.budget)):
        if fitted.certificate.starts or (not start and len(loop.states) > TILED_STATES):
            return fitted.answer
        decay_bound = DecayBound(core.low, core.high, fitted.constant)
        return _beyond(fitted.answer, replace(domain, level_set=fitted.certificate.region), decay_bound)
    if loop.disturbances:
        inner, decay_bound = find_invariant(domain, decay_bound)
        if inner.shortfalls:
            return inner
        last = inner.certificates[-1]
        assert isinstance(last, Invariant)
        invariant_set, domain = last.patch, as_tight_as(domain, last)
    if start:
        region = basin_over(domain, decay_bound, invariant_set, start)
    else:
        region = largest_basin(domain, decay_bound, invariant_set, funnels)
    return replace(region, certificates=inner.certificates + region.certificates)


def _beyond(fitted: Search, domain: SearchDomain, decay_bound: DecayBound) -> Search:
    """A sublevel set, which stands however the time ends, and the cells that flow into it."""
    start, standing = domain.guarantee.start, domain.budget.standing
    so_far = standing.answer or Search()
    standing.answer = replace(so_far, certificates=so_far.certificates + fitted.certificates)
    try:
        more = (
            basin_over(domain, decay_bound, None, ends(start))
            if start
            else largest_basin(domain, decay_bound, None, False)
        )
    except OutOfTime:
        more = Search(shortfalls=(ran_out("region", Cause.TIME, "before all of it was proved"),) * bool(start))
    return fitted + more
