"""Finds a core for every value of the unknown parameters: it follows the rest point, and halves them where it must."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from verifier.checkers import registry
from verifier.checkers.claims import Certificate, Claim, Matrix, Rejected
from verifier.checkers.local import lmi, setpoints
from verifier.checkers.local.cone import Cone
from verifier.checkers.local.core import Core, CoversStarts
from verifier.checkers.local.equilibrium import Equilibrium
from verifier.checkers.local.instability import Instability
from verifier.checkers.local.lmi import Lmi
from verifier.checkers.local.sector import Sector
from verifier.checkers.local.setpoints import BadSetpoint, Part, Setpoints, narrowed, shifted
from verifier.generators.attraction.counterexamples import find_departure
from verifier.generators.local.core import find_core
from verifier.generators.local.equilibrium import find_rest_point
from verifier.generators.search.answer import Cause, Search, Shortfall
from verifier.generators.search.arrays import matrix, units, vector
from verifier.generators.search.driver import TreeRefinement
from verifier.generators.search.shortfalls import place, time_advice
from verifier.generators.search.tree import Nodes, Tree
from verifier.problem.conditions import TRUE
from verifier.problem.digits import interval, percent
from verifier.problem.graph import Array
from verifier.problem.model import Loop, Stability, ends
from verifier.runtime.budget import Budget, OutOfTime

DEEPEST = 8
"""Halvings of the parameters. Each part needs a core of its own, and multiplies the cost of a basin."""
MOST_UNCERTAINTY = 0.3
"""The rest point's box may take up this share of a part's core."""
DEPARTURE_SHARE = 0.2
"""Of the time, for a witness from the rest point. Most claims are true, so the proof gets most of it."""


class _Settled(Exception):
    """One value or part of the parameters decides the search, with this answer."""

    def __init__(self, answer: Search) -> None:
        self.answer = answer


def find_cores(loop: Loop, guarantee: Stability, budget: Budget) -> Search:
    """As `find_core`. The parameters are halved in turn, as in a basin's `Propagation`.

    With no `from` to search for a witness, the rest point is tried first.
    """
    if not guarantee.start and (witness := find_departure(loop, guarantee, budget.share(DEPARTURE_SHARE))):
        return Search((witness,))
    if not loop.parameters:
        return find_core(loop, guarantee, budget)
    try:
        return _Family(loop, guarantee, budget).search()
    except _Settled as settled:
        return settled.answer


def promised(loop: Loop, guarantee: Stability, certificate: Certificate) -> list[Claim]:
    """What a core's certificate will show if it passes its check. Other kinds promise nothing."""
    match certificate:
        case Lmi(bounds, form, rate):
            theorems = lmi.conclusions(loop, guarantee, bounds, form, rate)
        case Cone(bounds, form, rate, steps):
            theorems = lmi.conclusions(loop, guarantee, bounds, form, rate, steps)
        case Setpoints():
            claims = (promised(loop, replace(guarantee, start=None), part.core)[0] for part in certificate.parts)
            theorems = setpoints.conclusions(loop, guarantee, certificate, [c for c in claims if isinstance(c, Core)])
        case _:
            theorems = ()
    return [theorem.claim for theorem in theorems]


def promised_core(loop: Loop, guarantee: Stability, found: Search) -> tuple[Core | None, bool]:
    """The core that was `found`, if any, and whether it holds `from`."""
    claims = [claim for certificate in found.certificates for claim in promised(loop, guarantee, certificate)]
    core = next((claim for claim in claims if isinstance(claim, Core)), None)
    return core, any(isinstance(claim, CoversStarts) for claim in claims)


class _Family(TreeRefinement):
    """Depth first, so that a part with no core ends the search early. A cell's `label` is its depth."""

    interruptible = False

    def __init__(self, loop: Loop, guarantee: Stability, budget: Budget) -> None:
        super().__init__(Tree(*ends(loop.parameters)), budget)
        self.loop, self.guarantee, self.found = loop, guarantee, Search()
        self.parts: dict[int, Part] = {}
        self.rests: dict[tuple[float, ...], Array] = {}
        self.examined: set[tuple[float, ...]] = set()

    def rank(self) -> Nodes:
        return self.open[-1:]

    def evaluate(self, cells: Nodes) -> Nodes:
        [node], tree = cells, self.tree
        low, high, depth = tree.low[node], tree.high[node], tree.label[node]
        slopes, own = self._slopes(low, high), narrowed(self.loop, low, high)
        plain = not depth and not np.any(slopes)
        self.found = find_core(*((own, self.guarantee) if plain else shifted(own, self.guarantee, slopes)), self.budget)
        if part := _part(slopes, self.found, strict=depth < DEEPEST):
            if plain:
                raise _Settled(self.found)
            self.parts[node], tree.value[node] = part, 0.0
            return cells[:0]
        for values in (0.5 * low + 0.5 * high, *(() if depth % 4 else _faces(low, high))):
            self._examine(values)
        if depth == DEEPEST or self.budget.left < 0:
            raise _Settled(self._stuck(low, high))
        return cells

    def split(self, cells: Nodes) -> None:
        depths = self.tree.label[cells]
        halves = self.tree.split(cells, depths % len(self.loop.parameters))
        self.tree.label[halves], self.open = np.repeat(depths + 1, 2), np.append(self.open[:-1], halves)

    def search(self) -> Search:
        if not self.run():
            raise OutOfTime
        splits, cells = self.tree.written()
        certificate = Setpoints(splits, tuple(self.parts[cell] for cell in cells))
        notes = {**self.found.notes, "parameters": f"{len(cells)} part{'s' * (len(cells) > 1)}"}
        ungrown = self.guarantee.method == "lmi" and self.guarantee.start
        if ungrown and not promised_core(self.loop, self.guarantee, Search((certificate,)))[1]:
            reason = "the ellipsoids do not hold the box `from` for every value of the parameters"
            advice = 'remove `method = "lmi"`, so that the region grows beyond them, or shrink `from`'
            return Search((certificate,), (Shortfall("region", reason, advice, cause=Cause.TOO_SMALL),), notes)
        return Search((certificate,), notes=notes)

    def _slopes(self, low: Array, high: Array) -> Matrix:
        """Of the rest point's secants across the box. A slope next to a round number is taken to be that."""
        rests = np.array([self._rest(values) for values in _faces(low, high)])
        moves = rests[len(low) :] - rests[: len(low)]
        moves = np.where(np.abs(moves) > 1e-11 * units(self.loop, rests[0]), moves, 0.0)
        slopes = moves.T / np.where(high > low, high - low, 1.0)
        return matrix(np.vectorize(lambda slope: float(f"{slope:.9g}"))(slopes))

    def _rest(self, values: Array) -> Array:
        if (key := vector(values)) not in self.rests:
            rest = find_rest_point(narrowed(self.loop, values, values), self.guarantee, self.budget)
            if isinstance(rest, Shortfall):
                raise _Settled(Search(shortfalls=(self._at(values, rest),)))
            self._refute(BadSetpoint(key, rest))
            self.rests[key] = 0.5 * np.array(rest.low) + 0.5 * np.array(rest.high)
        return self.rests[key]

    def _examine(self, values: Array) -> None:
        """Ends the search if there is no core even for these values alone."""
        if (key := vector(values)) in self.examined:
            return
        self.examined.add(key)
        found = find_core(narrowed(self.loop, values, values), self.guarantee, self.budget)
        match found.certificates:
            case (Equilibrium() as rest, Sector() as sectors, Instability() as growth):
                self._refute(BadSetpoint(key, rest, (sectors, growth)))
            case (Equilibrium() as rest,):
                self._refute(BadSetpoint(key, rest))
        if shortfalls := [self._at(values, s) for s in found.shortfalls if s.premise != "region"]:
            raise _Settled(Search(shortfalls=tuple(shortfalls)))

    def _refute(self, witness: BadSetpoint) -> None:
        try:
            registry.check(self.loop, self.guarantee, witness)
        except Rejected:
            return
        raise _Settled(Search((witness,)))

    def _at(self, values: Array, shortfall: Shortfall) -> Shortfall:
        return replace(shortfall, reason=f"with {place(self.loop.parameters, values)}, {shortfall.reason}")

    def _stuck(self, low: Array, high: Array) -> Search:
        premise = next((s.premise for s in self.found.shortfalls if s.premise != "region"), "core")
        sides = zip(self.loop.parameters, low, high, strict=True)
        where = ", ".join(f"{r.name} in {interval(a, b)}" for r, a, b in sides)
        late, done = self.budget.left < 0, self.tree.proved()
        why = "time ran out" if late else f"they are halved only {DEEPEST} times"
        reason = (
            f"`{premise}` is shown for single values of the parameters, and for {percent(done, 'down')} of their "
            f"range, but not for all of {where}, and {why}"
        )
        advice = "narrow the parameters" + ", or leave `settles` more margin" * (self.guarantee.settles != TRUE)
        advice = time_advice(done, advice) if late else advice
        return Search(shortfalls=(Shortfall(premise, reason, advice, cause=Cause.TIME if late else Cause.CELLS),))


def _faces(low: Array, high: Array) -> Array:
    """The middles of a box's lower faces, then of its upper ones."""
    return np.vstack([np.where(np.eye(len(low), dtype=bool), end, 0.5 * low + 0.5 * high) for end in (low, high)])


def _part(slopes: Matrix, found: Search, strict: bool) -> Part | None:
    match found.certificates:
        case (Equilibrium() as rest, Sector() as sectors, Lmi() | Cone() as inner):
            uncertainty = (np.array(rest.high) - rest.low) @ np.sqrt(np.diag(inner.P))
            if all(s.premise == "region" for s in found.shortfalls) and (uncertainty < MOST_UNCERTAINTY or not strict):
                return Part(slopes, rest, sectors, inner)
    return None
