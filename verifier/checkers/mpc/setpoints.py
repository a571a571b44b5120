"""The rest point of an MPC as a function of its setpoints. See proofs/mpc.md, setpoints.

A polynomial comes near it, and Banach's fixed-point theorem bounds the distance, in the norm of the terminal cost.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import reduce
from operator import mul
from typing import Annotated

import msgspec
import numpy as np
from flint import arb

from verifier.bounds.matrices import ellipsoids
from verifier.bounds.matrices.definiteness import semidefinite
from verifier.bounds.matrices.intervals import above, below
from verifier.bounds.sets.partition import Partition, slack
from verifier.checkers.claims import Matrix, require
from verifier.checkers.mpc.algebra import bilinear, minus, shaped
from verifier.problem import functions as fn
from verifier.problem.conditions import Condition, Every, defined, within
from verifier.problem.derivatives import jacobian
from verifier.problem.graph import Node, between, constant, rational, substitute, variable
from verifier.problem.model import Imitation, Loop, Mpc, boxes_of, names

MOST_DEGREE = 12
GRID_CELLS = 4096


class RestCurve(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The reference's states plus `terms` times the `monomials` are within `radius` of a rest point.

    That close to them, a step of the terminal law shrinks distances to at most `rate` times. `partition` is of the
    setpoints.
    """

    degree: Annotated[int, msgspec.Meta(ge=0, le=MOST_DEGREE)]
    terms: Matrix
    radius: float
    rate: float
    partition: Partition


def augmented(loop: Loop, guarantee: Imitation) -> tuple[Loop, Imitation]:
    """law.md, setpoints: the same claim, with each setpoint as a further state that never changes."""
    held = {name: variable(name) for name in names(loop.parameters)}
    whole = replace(loop, states=loop.states + loop.parameters, parameters=(), next={**loop.next, **held})
    return whole, replace(guarantee, start=guarantee.start and guarantee.start + loop.parameters)


def monomials(mpc: Mpc, degree: int) -> list[Node]:
    """Up to this total degree, in the setpoints scaled to about [-1, 1]."""
    scaled = [(variable(r.name) - (r.low / 2 + r.high / 2)) * (2 / (r.high - r.low)) for r in mpc.setpoints]
    factors = (it for count in range(degree + 1) for it in itertools.combinations_with_replacement(scaled, count))
    return [reduce(mul, each, constant(1)) for each in factors]


def fitted(mpc: Mpc, curve: RestCurve) -> list[Node]:
    basis = monomials(mpc, curve.degree)
    shaped(curve.terms, len(mpc.Q), len(basis))
    return [x + move for x, move in zip(mpc.references, fn.times(curve.terms, basis), strict=False)]


def steered(mpc: Mpc, law: Matrix, states: list[Node]) -> list[Node]:
    """The states, then the inputs of the terminal law through the file's reference."""
    moves = fn.times(law, minus(states, mpc.references[: len(states)]))
    return [*states, *(u + move for u, move in zip(mpc.references[len(states) :], moves, strict=True))]


def enclosed(mpc: Mpc, cost: Matrix, curve: RestCurve) -> list[Node]:
    """At each setpoint these hold all states within the radius of the fit, and so the rest point."""
    sides = [above(arb(curve.radius) * extent) for extent in ellipsoids.extents(cost)]
    rows = zip(fitted(mpc, curve), sides, names(mpc.plant.states), strict=True)
    return [x + between(-side, side, f"#{name}") for x, side, name in rows]


def contraction(mpc: Mpc, cost: Matrix, law: Matrix, curve: RestCurve) -> Condition:
    """mpc.md, setpoints."""
    states, centre = names(mpc.plant.states), fitted(mpc, curve)
    point = steered(mpc, law, [*map(variable, states)])
    step = substitute(mpc.plant.dynamics(), dict(zip(states + names(mpc.plant.inputs), point, strict=True)))
    residuals = minus(substitute(step, dict(zip(states, centre, strict=True))), centre)
    # Each of the n squares that make up the residual's cost has an equal share of what is allowed.
    most, squares = (1 - arb(curve.rate)) * curve.radius / arb(len(states)).sqrt(), ellipsoids.squares(cost)
    small = []
    for weight, row in squares:
        side = below(most / (arb(weight.numerator) / weight.denominator).sqrt())
        small.append(within(fn.dot([*map(rational, row)], residuals), -side, side))
    near = dict(zip(states, enclosed(mpc, cost, curve), strict=True))
    columns = [substitute(column, near) for column in zip(*jacobian(step, states), strict=True)]
    shrunk = [
        [fn.square(constant(curve.rate)) * cost[i][j] - bilinear(a, cost, columns[j]) for j in range(i + 1)]
        for i, a in enumerate(columns)
    ]
    return Every((*small, semidefinite(shrunk), *map(defined, substitute(step, near))))


def confirm(mpc: Mpc, cost: Matrix, law: Matrix, curve: RestCurve) -> None:
    require(0 <= curve.rate < 1 and 0 < curve.radius < np.inf, "a number of its rest points is out of range")
    shown = slack(contraction(mpc, cost, law, curve), mpc.setpoints, curve.partition) >= 0
    require(shown, "no rest point is shown for one of its setpoints")


def grid(mpc: Mpc) -> dict[str, tuple[object, object]]:
    """Boxes that cover the setpoints, as `kernel.enclose` takes them."""
    count = round(GRID_CELLS ** (1 / len(mpc.setpoints)))
    cuts = [np.clip(np.linspace(r.low, r.high, count + 1), r.low, r.high) for r in mpc.setpoints]
    low, high = (np.array([*itertools.product(*(each[part] for each in cuts))]) for part in (slice(-1), slice(1, None)))
    return boxes_of(names(mpc.setpoints), low, high)
