"""`witness`: a counterexample to a guarantee, confirmed in rigorous arithmetic. See proofs/witness.md.

Like the registry, this module stands above the families: one kind of certificate has a case for each.
"""

from __future__ import annotations

import math

import msgspec

from verifier.bounds.taylor_models.kernel import enclose
from verifier.checkers.attraction.capture import capture
from verifier.checkers.claims import Certificate, Refutation, Theorem, Vector, expect, identity, require
from verifier.checkers.lipschitz.jacobian import Pair, gain_between
from verifier.checkers.lyapunov import decrease
from verifier.checkers.propagation import Patch, Propagation, Steps
from verifier.checkers.property.counterexample import refuted_at
from verifier.checkers.trajectory import Path, refuted_by
from verifier.problem.conditions import at_most, negate, violation
from verifier.problem.digits import ALL_DIGITS, digits_apart, figure
from verifier.problem.model import (
    Guarantee,
    Lipschitz,
    Loop,
    Lyapunov,
    Property,
    Reach,
    Safety,
    Stability,
    grouped,
    names,
    point,
)


class Case(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="case"):
    pass


class Point(Case, tag="point", frozen=True):
    """A state, then disturbances and unknown parameters, at which a Lyapunov condition fails."""

    values: Vector


class Counterexample(Case, tag="counterexample", frozen=True):
    """A state and unknown parameters, then disturbances, at which a property fails. `spread` is as in a `Path`."""

    values: Vector
    spread: Vector = ()


class Steep(Case, tag="pair", frozen=True):
    """Two states between which a function changes by more than its claimed gain allows."""

    pair: Pair


class Violation(Case, tag="violation", frozen=True):
    """A trajectory that breaks the limits or a condition."""

    path: Path


class Capture(Case, tag="capture", frozen=True, rename={"propagation": "travel"}):
    """A trajectory into a patch that it returns to every `steps` periods. `rest` is the box of the rest point."""

    path: Path
    patch: Patch
    steps: Steps
    propagation: Propagation
    rest: tuple[Vector, Vector]


class Witness(Certificate, tag="witness", frozen=True):
    case: Point | Counterexample | Steep | Violation | Capture


def _point(loop: Loop, guarantee: Lyapunov, case: Point) -> Refutation:
    values, needs = point(decrease.domain(loop), case.values), decrease.needs(loop.exact, guarantee)
    loop.possible([values[name] for name in names(loop.disturbances)])
    conditions = [at_most(guarantee.function, guarantee.high), *map(negate, needs.values())]
    inside, *failures = enclose([*map(violation, conditions)], {k: (v, v) for k, v in values.items()})[1] <= 0
    require(inside and any(failures), "the Lyapunov condition is not shown to fail at its point")
    shown = grouped(values, state=loop.states, disturbances=loop.disturbances, parameters=loop.parameters)
    reasons = " and ".join(reason for reason, failed in zip(needs, failures, strict=True) if failed)
    reason = f"At a state where the function is at most its top level, {reasons}."
    return Refutation(identity(loop, guarantee), reason, ("decrease",), shown)


def _pair(loop: Loop, guarantee: Lipschitz, pair: Pair) -> Refutation:
    gain = gain_between(loop, guarantee, pair)
    limit = math.inf if guarantee.at_most is None else guarantee.at_most
    require(gain > limit, "the gain between its points is not too large")
    shown = {"state": point(loop.states, pair.first), "other_state": point(loop.states, pair.second)}
    shown |= {"parameters": point(loop.parameters, pair.parameters)} if loop.parameters else {}
    least, most = figure(gain, "down", digits_apart(gain, limit)), figure(limit, "nearest", ALL_DIGITS)
    reason = f"Between two states the gain is at least {least}, which is above {most}."
    return Refutation(identity(loop, guarantee), reason, ("gain",), shown)


def check(loop: Loop, guarantee: Guarantee, certificate: Witness) -> tuple[Theorem, ...]:
    match certificate.case:
        case Point() as case:
            return (Theorem(_point(loop, expect(guarantee, Lyapunov), case)),)
        case Counterexample(values=values, spread=spread):
            return (Theorem(refuted_at(loop, expect(guarantee, Property), values, spread)),)
        case Steep(pair=pair):
            return (Theorem(_pair(loop, expect(guarantee, Lipschitz), pair)),)
        case Violation(path=path):
            followed = guarantee if isinstance(guarantee, Reach | Safety) else expect(guarantee, Stability)
            return (refuted_by(loop, followed, path),)
        case Capture(path=path, patch=patch, steps=steps, propagation=propagation, rest=rest):
            return (capture(loop, expect(guarantee, Stability), path, patch, steps, propagation, rest),)
