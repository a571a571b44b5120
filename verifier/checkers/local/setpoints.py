"""`setpoints`: a rest point that moves with the unknown parameters p, and `bad_setpoint`, a witness at one value.

On each part of the parameters' range, the loop is written in y = x - S p, where its rest point hardly moves, and has a
core of its own. See proofs/setpoints.md.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import ClassVar, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from verifier.bounds.sets.cover import cover
from verifier.bounds.taylor_models.kernel import enclose
from verifier.checkers import trajectory
from verifier.checkers.claims import (
    Certificate,
    Claim,
    Matrix,
    Refutation,
    Region,
    Theorem,
    Vector,
    expect,
    identity,
    require,
)
from verifier.checkers.local import cone, core, equilibrium, instability, lmi, sector
from verifier.problem.conditions import TRUE, Every, substituted
from verifier.problem.derivatives import ONE
from verifier.problem.digits import figure
from verifier.problem.graph import Array, Node, Op, rational, substitute, total, variable, walk
from verifier.problem.model import Guarantee, Loop, Range, Stability, box_of, ends, inside, names, point

MOST_TERMS = 64


class Part(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`slopes` is S, with a row for each state. The certificates are about the loop in y."""

    slopes: Matrix
    rest: equilibrium.Equilibrium
    sectors: sector.Sector
    core: lmi.Lmi | cone.Cone


class Setpoints(Certificate, tag="setpoints", frozen=True):
    """A split tree of the unknown parameters, and a part for each of its cells."""

    splits: bytes
    parts: tuple[Part, ...]


class BadSetpoint(Certificate, tag="bad_setpoint", frozen=True):
    """With the unknown parameters at `values`, the rest point breaks a condition, `growth` shows it unstable, or
    disturbances take the `path` from it to where it breaks one.
    """

    shown_as: ClassVar[str] = "witness"

    values: Vector
    rest: equilibrium.Equilibrium
    growth: tuple[sector.Sector, instability.Instability] | None = None
    path: trajectory.Path | None = None


@dataclass(frozen=True)
class Ellipsoids(Region):
    """The starts that are in the core for every value of the parameters."""

    parts: tuple[core.Ellipsoid, ...]

    def covers(self, needed: Self) -> bool:
        return self == needed

    def describe(self) -> str:
        return "the guarantee holds from every start that is in the core for all values of the parameters"

    def figures(self) -> Mapping[str, object]:
        return self.parts[0].figures() if len(self.parts) == 1 else {"region_volume": 0.0}

    def contains(self, states: Array) -> NDArray[np.bool_]:
        return np.logical_and.reduce([part.contains(states) for part in self.parts])

    def box(self) -> tuple[Array, Array]:
        return self.parts[0].box()


def narrowed(loop: Loop, low: Iterable[float], high: Iterable[float]) -> Loop:
    sides = zip(names(loop.parameters), map(float, low), map(float, high), strict=True)
    return replace(loop, parameters=tuple(Range(*side) for side in sides))


def _moved(loop: Loop, ranges: Sequence[Range], offsets: Sequence[Node]) -> tuple[Range, ...]:
    """Holds each range plus its offset, for all values of the parameters."""
    least, most = enclose(offsets, box_of(loop.parameters))
    require(np.isfinite([least, most]).all(), "its slopes are not finite")
    (low, high), still = ends(ranges), (least == 0) & (most == 0)
    low = np.where(still, low, np.nextafter(low + least, -np.inf))
    high = np.where(still, high, np.nextafter(high + most, np.inf))
    return tuple(replace(r, low=a, high=b) for r, a, b in zip(ranges, low.tolist(), high.tolist(), strict=True))


def _cancelled(roots: Sequence[Node], parameters: Collection[Node]) -> list[Node]:
    """The same values, with nested sums written out wherever a parameter then drops out, as in (y + p) - p.

    Only then is a kink on the tracking error exactly on the rest point.
    """
    new: dict[Node, Node] = {}
    forms: dict[Node, dict[Node, Fraction]] = {}
    for node in walk(roots):
        args = tuple(new[arg] for arg in node.args)
        new[node] = Node(node.op, args, node.data)
        if node.op is Op.SUM:
            form = defaultdict(Fraction, {ONE: Fraction(node.data[0])})
            for arg, weight in zip(node.args, node.data[1:], strict=True):
                for term, factor in forms.get(arg, {new[arg]: Fraction(1)}).items():
                    form[term] += Fraction(weight) * factor
            kept = {term: factor for term, factor in form.items() if factor or term not in parameters}
            if len(kept) < len(form):
                new[node] = total([rational(factor) * term for term, factor in kept.items()])
            if len(kept) <= MOST_TERMS and all(factor.denominator < 2**200 for factor in kept.values()):
                forms[node] = kept
    return [new[root] for root in roots]


def shifted(loop: Loop, guarantee: Stability, slopes: Matrix) -> tuple[Loop, Stability]:
    """setpoints.md, Theorem 1: the same loop and guarantee in y, under the states' own names. `always` takes over
    the limits of the states that move.
    """
    offsets = dict(zip(names(loop.states), core.offsets(slopes, names(loop.parameters)), strict=True))
    states = {name: variable(name) + offset for name, offset in offsets.items()}
    back = [-offset for offset in offsets.values()]

    parameters = set(map(variable, names(loop.parameters)))

    def in_y(equations: Mapping[str, Node]) -> dict[str, Node]:
        return dict(zip(equations, _cancelled(substitute(list(equations.values()), states), parameters), strict=True))

    limits = inside([state for state, row in zip(loop.states, slopes, strict=True) if any(row)])
    return replace(
        loop,
        states=_moved(loop, loop.states, back),
        controller=in_y(loop.controller),
        next=in_y({name: node - offsets[name] for name, node in loop.next.items()}),
        derivative=in_y(loop.derivative),
    ), replace(
        guarantee,
        near=tuple(near + offset for near, offset in zip(guarantee.near, back, strict=True)),
        start=guarantee.start and _moved(loop, guarantee.start, back),
        always=substituted(Every((limits, guarantee.always)), states),
        settles=substituted(guarantee.settles, states),
    )


def _established(theorems: Iterable[Theorem]) -> list[Claim]:
    """The claims whose premises are met by earlier ones."""
    claims: list[Claim] = []
    for theorem in theorems:
        if all(any(claim.implies(premise.claim) for claim in claims) for premise in theorem.premises):
            claims.append(theorem.claim)
    return claims


def _core(loop: Loop, guarantee: Stability, part: Part) -> tuple[core.Core, list[float]]:
    """The core in y that the part shows, and the distance from rest at which executions end, if there are any."""
    own = shifted(loop, guarantee, part.slopes)
    last = lmi.check(*own, part.core) if isinstance(part.core, lmi.Lmi) else cone.check(*own, part.core)
    claims = _established([*equilibrium.check(*own, part.rest), *sector.check(*own, part.sectors), *last[::-1]])
    inner = last[0].claim
    assert isinstance(inner, core.Core)
    require(inner in claims and inner.implies(core.needs_core(*own).claim), "one of its parts has no core")
    settles = guarantee.settles == TRUE or core.settled(*own) in claims
    require(settles, "`settles` is not shown on one of its parts")
    return inner, [claim.distance for claim in claims if isinstance(claim, core.Executed)]


def _placed(loop: Loop, part: Part, inner: core.Core) -> tuple[core.Piece, core.Core]:
    """The core in y as a piece, and in x with a box that holds the rest point for all these parameters."""
    rest = [Range(*side) for side in zip(names(loop.states), inner.low, inner.high, strict=True)]
    moved = _moved(loop, rest, core.offsets(part.slopes, names(loop.parameters)))
    low, high, least, most = (tuple(end.tolist()) for end in (*ends(moved), *ends(loop.parameters)))
    return core.Piece(least, most, part.slopes, inner.low, inner.high, part.core.P), replace(inner, low=low, high=high)


def _parts(loop: Loop, certificate: Setpoints) -> list[tuple[Loop, Part]]:
    _, least, most = cover(certificate.splits, *ends(loop.parameters), np.zeros(len(certificate.parts))).marked()
    return [(narrowed(loop, *box), part) for *box, part in zip(least, most, certificate.parts, strict=True)]


def check(loop: Loop, guarantee: Guarantee, certificate: Setpoints) -> tuple[Theorem, ...]:
    guarantee = expect(guarantee, Stability)
    require(loop.parameters, "it is about a loop with unknown parameters")
    shown = [_core(own, guarantee, part) for own, part in _parts(loop, certificate)]
    theorems = conclusions(loop, guarantee, certificate, [inner for inner, _ in shown])
    if distances := [far for _, some in shown for far in some]:
        theorems += (Theorem(core.Executed(identity(loop, guarantee), None, max(distances))),)
    return theorems


def conclusions(
    loop: Loop, guarantee: Stability, certificate: Setpoints, shown: Sequence[core.Core]
) -> tuple[Theorem, ...]:
    """Theorem 2: what follows once each part has shown its core in y."""
    found = [_placed(*each, inner) for each, inner in zip(_parts(loop, certificate), shown, strict=True)]
    (pieces, cores), states = zip(*found, strict=True), tuple(names(loop.states))
    low = tuple(np.min([inner.low for inner in cores], axis=0).tolist())
    high = tuple(np.max([inner.high for inner in cores], axis=0).tolist())
    rate, constant = min(inner.rate for inner in cores), max(inner.constant for inner in cores)
    claims = [
        core.RestPoint(core.rest_subject(loop, guarantee), low, high, states, moves=True),
        core.Core(core.core_subject(loop, guarantee), rate, low, high, None, constant, loop.angles, pieces),
        core.settled(loop, guarantee),
    ]
    if not loop.disturbances:
        region = Ellipsoids(identity(loop, guarantee), tuple(core.Ellipsoid("", inner, states) for inner in cores))
        holds = all(lmi.holds_starts(part, guarantee) for part in region.parts)
        claims += [region, *[core.CoversStarts(region.subject)] * holds]
    return tuple(map(Theorem, claims))


def check_witness(loop: Loop, guarantee: Guarantee, certificate: BadSetpoint) -> tuple[Theorem, ...]:
    values = point(loop.parameters, certificate.values)
    own = narrowed(loop, certificate.values, certificate.values)
    theorems = [*equilibrium.check(own, guarantee, certificate.rest)]
    if growth := certificate.growth:
        theorems += [*sector.check(own, guarantee, growth[0]), *instability.check(own, guarantee, growth[1])]
    found = [claim for claim in _established(theorems) if isinstance(claim, Refutation)]
    if certificate.path:
        rest = equilibrium.rest_box(own, certificate.rest.low, certificate.rest.high)
        found.append(trajectory.departure(own, expect(guarantee, Stability), certificate.path, rest))
    require(found, "nothing is shown to fail at its values of the parameters")
    setting = ", ".join(f"{name} = {figure(value, 'nearest')}" for name, value in values.items())
    reason = f"with {setting}, " * bool(values) + found[0].reason
    shown = {**found[0].counterexample, **({"parameters": values} if values else {})}
    return (Theorem(Refutation(identity(loop, guarantee), reason, found[0].broken, shown)),)
