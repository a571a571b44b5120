"""The claims about an equilibrium (the *rest point*) and an invariant ellipsoid of starts that converge (its *core*).

All are about the loop with its disturbances at zero, and hold for each value of its unknown parameters.
See proofs/core.md.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from verifier.bounds.matrices import ellipsoids
from verifier.bounds.taylor_models import kernel
from verifier.checkers.claims import Claim, Matrix, Premise, Region, Vector, identity, subject
from verifier.problem.angles import wrapped
from verifier.problem.conditions import TRUE, Atom, Condition, substituted, violation
from verifier.problem.digits import PLACE_DIGITS, figure, interval
from verifier.problem.functions import times
from verifier.problem.graph import Array, Node, between, variable
from verifier.problem.model import Loop, Stability, boxes_of, names


def rest_subject(loop: Loop, guarantee: Stability) -> str:
    return subject(loop, guarantee.near)


def core_subject(loop: Loop, guarantee: Stability) -> str:
    return subject(loop, guarantee.near, guarantee.always)


def _encloses(outer: RestPoint | Core, inner: RestPoint | Core) -> bool:
    """Whether one claim's box for the rest point holds the other's. A box with no ends is the whole space."""
    if not outer.low and not outer.high:
        return True
    if not len(outer.low) == len(outer.high) == len(inner.low) == len(inner.high):
        return False
    return all(a <= b and c <= d for a, b, c, d in zip(outer.low, inner.low, inner.high, outer.high, strict=True))


@dataclass(frozen=True)
class RestPoint(Claim):
    """Exactly one rest point is nearest to `near`, and it lies in this box. `states` only labels the figures, and
    `moves` says there that the point depends on the unknown parameters.
    """

    low: Vector = ()
    high: Vector = ()
    states: tuple[str, ...] = ()
    moves: bool = False

    def covers(self, needed: Self) -> bool:
        return _encloses(needed, self)

    def describe(self) -> str:
        if not self.states:
            return "one rest point is nearer to `near` than any other"
        if self.moves or self.wide:
            sides = zip(self.states, self.low, self.high, strict=True)
            box = ", ".join(f"{name} in {interval(a, b)}" for name, a, b in sides)
            return "for each value of the parameters, " * self.moves + f"the rest point nearest to `near` has {box}"
        point = ", ".join(f"{name} = {figure(x, 'nearest', PLACE_DIGITS)}" for name, x in self.point().items())
        return f"the rest point nearest to `near` is at about {point}"

    @property
    def wide(self) -> bool:
        """Whether the box's middle would misplace the rest point when shown. No check depends on it."""
        return not all(
            math.isclose(a, b, rel_tol=1e-7, abs_tol=1e-10) for a, b in zip(self.low, self.high, strict=True)
        )

    def point(self) -> dict[str, float]:
        return {name: a / 2 + b / 2 for name, a, b in zip(self.states, self.low, self.high, strict=True)}

    def figures(self) -> Mapping[str, object]:
        if self.states and (self.moves or self.wide):
            return {"rest_points": {name: [a, b] for name, a, b in zip(self.states, self.low, self.high, strict=True)}}
        return {"rest_point": self.point()} if self.states else {}


@dataclass(frozen=True)
class Settles(Claim):
    """`settles` holds at the rest point."""

    def covers(self, needed: Self) -> bool:
        return True

    def describe(self) -> str:
        return "`settles` holds at the rest point"


def offsets(slopes: Matrix, parameters: Sequence[str]) -> list[Node]:
    """S p."""
    return times(slopes, [*map(variable, parameters)])


class Piece(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """For unknown parameters p from `least` to `most`: a core's P, around a rest point in the box plus `slopes` p."""

    least: Vector
    most: Vector
    slopes: Matrix
    low: Vector
    high: Vector
    P: Matrix

    def inside(self, loop: Loop) -> Condition:
        states = names(loop.states)
        moves = zip(states, offsets(self.slopes, names(loop.parameters)), strict=True)
        still = Core("", 0.0, self.low, self.high, self.P, angles=loop.angles).inside(states)
        return substituted(still, {name: variable(name) - offset for name, offset in moves})


@dataclass(frozen=True)
class Core(Claim):
    """The rest point lies in the box and is Lyapunov stable. Every start with (x - rest)' P (x - rest) <= 1, at a
    sampling instant, keeps the limits and `always` for ever and converges to it, at a Euclidean distance of at most
    `constant` exp(-`rate` t). Without P, that is so for some such ellipsoid, and for those of the `pieces`.
    `angles` has the places of the states on the circle. It is the ideal loop that converges; any execution of it
    does what `Executed` says.
    """

    rate: float
    low: Vector = ()
    high: Vector = ()
    P: Matrix | None = None
    constant: float = math.inf
    angles: tuple[int, ...] = ()
    pieces: tuple[Piece, ...] = ()

    def covers(self, needed: Self) -> bool:
        fast = self.rate >= needed.rate and self.constant <= needed.constant
        return fast and _encloses(needed, self) and needed.P in (None, self.P) and needed.pieces in ((), self.pieces)

    def describe(self) -> str:
        pace = f" at the rate {figure(self.rate, 'down')}" if self.rate else ""
        return (
            "with any disturbances at zero, the rest point is stable, "
            f"and every start in an ellipsoid around it keeps the limits and converges{pace}"
        )

    def figures(self) -> Mapping[str, object]:
        return {"constant": self.constant, "rate": self.rate}

    def inside(self, states: Sequence[str]) -> Condition:
        """True only for states in the ellipsoid, wherever in its box the rest point is. Its margin is V - 1.

        `states` names the variables. Raises ValueError unless the box is finite and P is positive definite.
        """
        ends = list(zip(states, self.low, self.high, strict=True))
        if self.P is None or not all(-math.inf < a <= b < math.inf for _, a, b in ends):
            raise ValueError("the core has no ellipsoid, or no finite box for its rest point")
        deviation = [variable(name) - between(a, b, f"rest of {name}") for name, a, b in ends]
        deviation = [wrapped(gap) if i in self.angles else gap for i, gap in enumerate(deviation)]
        return Atom(ellipsoids.upper_value(self.P, deviation) - 1, False, "the state is in the core")

    def box(self) -> tuple[Array, Array]:
        """The corners of a box around the ellipsoid."""
        reach = np.array(ellipsoids.extents(self.P or ()))
        return np.nextafter(self.low - reach, -np.inf), np.nextafter(self.high + reach, np.inf)


@dataclass(frozen=True)
class ExponentialDecay(Claim):
    """From every start with V = (x - rest)' P (x - rest) <= 1, and at any time t, the state at the last sample has
    |`shape` (x - rest)| <= `lag` sqrt(V) exp(-`rate` t) and <= 1, and the state converges to the rest point.
    """

    rate: float
    shape: Matrix
    P: Matrix
    lag: float

    def covers(self, needed: Self) -> bool:
        return self.rate >= needed.rate and self.lag <= needed.lag and (self.shape, self.P) == (needed.shape, needed.P)

    def describe(self) -> str:
        return "in the core, the states decay in proportion to their first distance from rest"


@dataclass(frozen=True)
class Executed(Claim):
    """From every start in the core with the matrix P, each execution keeps the limits and `always` for ever. From some
    time on it keeps `settles`, at a Euclidean distance from the rest point of at most `distance`.
    """

    P: Matrix | None = None
    distance: float = math.inf

    def covers(self, needed: Self) -> bool:
        return needed.P in (None, self.P)

    def describe(self) -> str:
        near = f"within {figure(self.distance, 'up')} of" if self.distance < math.inf else "near"
        return f"from the core, and undisturbed, the loop as it is executed keeps the limits, and ends {near} rest"

    def figures(self) -> Mapping[str, object]:
        return {"rest_distance": self.distance}


@dataclass(frozen=True)
class Ellipsoid(Region):
    """A core as the guarantee's region."""

    core: Core
    states: tuple[str, ...]

    def covers(self, needed: Self) -> bool:
        return self == needed

    def describe(self) -> str:
        return "the guarantee holds from every start in the core's ellipsoid"

    def figures(self) -> Mapping[str, object]:
        form, angles = self.core.P or (), self.core.angles
        volume = ellipsoids.common_volume(form, self.core.low, self.core.high)
        if angles and (widest := max(ellipsoids.extents(form)[i] for i in angles)) > 3.14:
            volume *= (3.14 / widest) ** len(form)  # angles.md, volumes: shrunk until it cannot overlap itself
        return {"region_volume": volume}

    def contains(self, states: Array) -> NDArray[np.bool_]:
        points = boxes_of(self.states, states, states)
        return kernel.enclose([violation(self.core.inside(self.states))], points)[1][:, 0] <= 0

    def box(self) -> tuple[Array, Array]:
        return self.core.box()


class FiniteArrival(Region):
    """A region whose starts keep the limits, are within `constant` exp(-rate t) of the rest point throughout, and by
    the time `arrival` have been, at some sample, in the target that its theorem's premises name.
    """

    constant: float
    arrival: float


@dataclass(frozen=True)
class CoversStarts(Claim):
    """Every start in the guarantee's box `from` is in the region that the same certificate shows."""

    def covers(self, needed: Self) -> bool:
        return True

    def describe(self) -> str:
        return "every start in `from` is in the region"


def needs_rest_point(loop: Loop, guarantee: Stability, low: Vector = (), high: Vector = ()) -> Premise:
    return Premise("rest_point", "equilibrium", RestPoint(rest_subject(loop, guarantee), low, high))


def settled(loop: Loop, guarantee: Stability) -> Settles:
    return Settles(subject(loop, guarantee.near, guarantee.settles))


def needs_settles(loop: Loop, guarantee: Stability) -> tuple[Premise, ...]:
    """Nothing is needed if the guarantee has no `settles`."""
    return (Premise("settles", "equilibrium", settled(loop, guarantee)),) if guarantee.settles != TRUE else ()


def needs_core(
    loop: Loop,
    guarantee: Stability,
    low: Vector = (),
    high: Vector = (),
    form: Matrix | None = None,
    constant: float = math.inf,
    pieces: tuple[Piece, ...] = (),
) -> Premise:
    """A core at the guarantee's rate: any one, or the one with these data."""
    claim = Core(core_subject(loop, guarantee), guarantee.rate, low, high, form, constant, pieces=pieces)
    return Premise("core", "lmi", claim)


def needs_execution(loop: Loop, guarantee: Stability, form: Matrix | None = None) -> tuple[Premise, ...]:
    """Nothing is needed of a loop that is exact without its disturbances."""
    if loop is loop.ideal or loop.rounding_disturbs:
        return ()
    return (Premise("execution", "lmi", Executed(identity(loop, guarantee), form)),)


def needs_shrinking(loop: Loop, guarantee: Stability, shape: Matrix, form: Matrix, lag: float) -> Premise:
    return Premise(
        "contraction", "lmi", ExponentialDecay(rest_subject(loop, guarantee), guarantee.rate, shape, form, lag)
    )


def needs_region(loop: Loop, guarantee: Stability) -> Premise:
    return Premise("region", "basin", CoversStarts(identity(loop, guarantee)))
