"""Targets: sets from which a guarantee is already proved, so that it holds from all that flows into them.

See proofs/basin.md, targets. The usual one is a sublevel set of a Lyapunov function (Khalil, Nonlinear Systems).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from flint import arb

from verifier.bounds.flowpipes.flow import Flow
from verifier.bounds.matrices.intervals import above
from verifier.bounds.taylor_models.kernel import Sets, enclose
from verifier.checkers.claims import Claim, Matrix, Premise, Region, Vector, require
from verifier.checkers.local import core
from verifier.checkers.propagation import Extent, Mask, SetTest, meeting
from verifier.problem.conditions import Condition, Every, at_most
from verifier.problem.digits import ALL_DIGITS, figure
from verifier.problem.graph import Array, Node
from verifier.problem.model import Loop, Range, Stability, box_of, boxes_of, ends, inside, names


class Target(NamedTuple):
    """If `premise` holds, so does the guarantee from every state of a set that passes the `test` for its flow, with
    this decay `constant`. Unless it is `robust`, that is only so with the disturbances at zero.
    """

    test: Callable[[Flow], SetTest]
    premise: Premise
    constant: float
    robust: bool = False


def any_flow(test: SetTest, flow: Flow) -> SetTest:
    """For a target whose test is the same for each flow. Unlike a lambda, this can be sent to a worker."""
    return test


@dataclass(frozen=True)
class Sublevel(Region):
    """The guarantee holds from every start within the limits of the `states` where `function` <= `level`, for each
    value of the unknown `parameters`. For stability, it does so with this decay `constant`.
    """

    function: Node
    level: float
    states: tuple[Range, ...]
    parameters: tuple[Range, ...]
    constant: float = field(default=math.inf, kw_only=True)

    def implies(self, needed: Claim) -> bool:
        """A subclass may say more, and still meets a need for the plain claim."""
        alike = isinstance(self, type(needed)) and needed.subject == self.subject
        return isinstance(needed, Sublevel) and alike and self.covers(needed)

    def covers(self, needed: Sublevel) -> bool:
        same = (self.function, self.states, self.parameters) == (needed.function, needed.states, needed.parameters)
        return same and needed.level <= self.level and self.constant <= needed.constant

    def describe(self) -> str:
        level = figure(self.level, "down", ALL_DIGITS)
        return f"the guarantee holds from every start within the limits where a function is at most {level}"

    def contains(self, states: Array) -> Mask:
        top = enclose([self.function], boxes_of(names(self.states), states, states) | box_of(self.parameters))[1][:, 0]
        low, high = self.box()
        return (top <= self.level) & ((low <= states) & (states <= high)).all(axis=1)

    def box(self) -> tuple[Array, Array]:
        return ends(self.states)

    def target(self, name: str, kind: str) -> Target:
        """For a proof that takes this claim as its premise `name`, from a certificate of this `kind`."""
        condition = Every((at_most(self.function, self.level), inside(self.states)))
        return Target(partial(meeting, condition), Premise(name, kind, self), self.constant, robust=True)


class DecayBound(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The rest point x* lies from `low` to `high`. From the target on, |x(t) - x*| <= `constant` exp(-rate t)."""

    low: Vector
    high: Vector
    constant: float

    def premise(self, loop: Loop, guarantee: Stability) -> Premise:
        return core.needs_rest_point(loop, guarantee, self.low, self.high)

    def constant_from(self, extent: Extent, rate: float, periods: int, duration: float) -> float:
        """basin.md, Lemma 3: the constant for starts that stay within `extent` until they reach the target."""
        sides = zip(extent.low.tolist(), extent.high.tolist(), self.low, self.high, strict=True)
        gaps = [max(above(arb(b) - c), above(arb(d) - a), 0.0) for a, b, c, d in sides] if periods else []
        far = above(sum((arb(gap) ** 2 for gap in gaps), arb(0)).sqrt())
        require(math.isfinite(far) and self.constant >= 0, "its rest point or its constant is not a number")
        return above(arb(max(far, self.constant)) * (arb(rate) * periods * duration).exp())


def ellipsoid(loop: Loop, decay_bound: DecayBound, form: Matrix | None) -> Condition:
    """The sublevel set {V <= 1} of the core's quadratic form, wherever in the decay bound's box the rest point is."""
    return core.Core("", 0.0, decay_bound.low, decay_bound.high, form, angles=loop.angles).inside(names(loop.states))


def core_target(
    loop: Loop, guarantee: Stability, decay_bound: DecayBound, form: Matrix | None, pieces: tuple[core.Piece, ...] = ()
) -> Target:
    """The core with these `pieces`, or else with the matrix `form`."""
    test = partial(_piecewise, loop, pieces) if pieces else partial(meeting, ellipsoid(loop, decay_bound, form))
    premise = core.needs_core(loop, guarantee, decay_bound.low, decay_bound.high, form, decay_bound.constant, pieces)
    return Target(test, premise, decay_bound.constant)


def _piecewise(loop: Loop, pieces: tuple[core.Piece, ...], flow: Flow) -> SetTest:
    return partial(_in_pieces, [(piece, meeting(piece.inside(loop), flow)) for piece in pieces])


def _in_pieces(tests: list[tuple[core.Piece, SetTest]], sets: Sets) -> Mask:
    """Which sets have their parameters within one piece's, and lie in its ellipsoid."""
    found = np.zeros(len(sets), bool)
    for piece, in_ellipsoid in tests:
        columns = slice(len(piece.low), -1)  # a set has the states, the parameters and the period count
        own = ((piece.least <= sets.low[:, columns]) & (sets.high[:, columns] <= piece.most)).all(axis=1)
        if own.any():
            found[own] |= in_ellipsoid(sets[own])
    return found
