"""A stability guarantee on a rod: that of its first modes, and the certificate that adds the others."""

from __future__ import annotations

import itertools
from contextlib import suppress
from dataclasses import replace

from verifier.checkers import core, registry
from verifier.checkers.basin import Basin
from verifier.checkers.claims import Certificate, Rejected
from verifier.checkers.cone import Cone
from verifier.checkers.equilibrium import Equilibrium
from verifier.checkers.lmi import Lmi
from verifier.checkers.rods import Approach, Overshoot
from verifier.checkers.spectrum import SlowMode, Spectrum
from verifier.generators.core import find_core
from verifier.generators.search import Budget, Search, Shortfall
from verifier.generators.stability import find_stability
from verifier.problem.model import Loop, Rod, Stability
from verifier.problem.rod.modes import is_uniform, mode
from verifier.problem.rod.reading import MOST_MODES

ROOM = 1 + 2.0**-20
"""For the roundings of another processor."""
MOST_CORNERS = 256


def find_spectrum(loop: Loop, rod: Rod, guarantee: Stability, budget: Budget) -> Search:
    if not mode(rod, len(loop.states) + 1).decay > guarantee.rate:
        return _too_few(loop, rod, guarantee, budget)
    if rod.sensors:
        from verifier.generators.spillover import find_spillover

        return find_spillover(loop, rod, guarantee, budget)
    found = find_stability(loop, guarantee, budget)
    inner = next((each for each in found.certificates if isinstance(each, Lmi | Cone)), None)
    if inner is None:
        return found
    [lag] = [t.claim.lag for t in registry.check(loop, guarantee, inner) if isinstance(t.claim, core.Shrinks)]
    least, shortfalls = Spectrum(inner.bounds, inner.P, lag * ROOM), found.shortfalls
    options = [least]
    for basin in (each for each in found.certificates if isinstance(each, Basin)):
        budget.progress("bounding the overshoot")
        premises = registry.check(loop, guarantee, basin)[0].premises
        [way] = [it.claim.approach for it in premises if isinstance(it.claim, Overshoot) and it.claim.approach]
        options.insert(
            0, Spectrum(inner.bounds, inner.P, lag * ROOM, Approach(way.constant * ROOM, way.arrival * ROOM))
        )
    for option in options:
        try:
            registry.check(loop, guarantee, option)
            return Search((*found.certificates, option), shortfalls, found.notes)
        except Rejected as error:
            shortfalls += (Shortfall("spectrum", str(error), "lower `rate`, or give the input finite limits"),)
    return replace(found, shortfalls=shortfalls)


def _too_few(loop: Loop, rod: Rod, guarantee: Stability, budget: Budget) -> Search:
    """How many modes it takes. With that, the first modes' core and a witness against the premise."""
    count, rate = len(loop.states), guarantee.rate
    slowest = float(mode(rod, count + 1).decay.lower())
    counts = range(1, (1000 if is_uniform(rod) else MOST_MODES) + 1)
    needed = next((each for each in counts if mode(rod, each + 1).decay > rate), None)
    does = f"decays at the rate {slowest:.6g}" if slowest > 0 else f"grows at the rate {-slowest + 0.0:.6g}"
    does = "neither grows nor decays" if abs(slowest) < 1e-12 else does
    enough = f"{needed} modes are needed" if needed else f"more than {MOST_MODES} modes are needed"
    reason = f"mode {count + 1}, which is not among the states, {does}; for the rate {rate:g}, {enough}"
    advice = "list that many under [states], with a controller for them" + ", or lower `rate`" * (slowest > 0)
    shortfall = Shortfall("spillover" if rod.sensors else "spectrum", reason, advice, slowest - rate)
    if rod.sensors:
        return Search(shortfalls=(shortfall,))
    found = find_core(loop, guarantee, budget)
    rest = next(((each.low, each.high) for each in found.certificates if isinstance(each, Equilibrium)), None)
    witnesses: tuple[Certificate, ...] = ()
    for values in itertools.islice(itertools.product(*((r.low, r.high) for r in rod.parameters)), MOST_CORNERS):
        with suppress(Rejected):
            registry.check(loop, guarantee, witness := SlowMode(values, rest))
            witnesses = (witness,)
            break
    return Search(found.certificates + witnesses, (shortfall, *found.shortfalls), found.notes)
