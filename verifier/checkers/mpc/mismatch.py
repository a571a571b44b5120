"""Witnesses against `coverage`: a state that the loop reaches, where it misses the MPC's law. See proofs/mpc.md."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, ClassVar

import msgspec
import numpy as np

from verifier.bounds.sets.partition import Partition, slack
from verifier.bounds.taylor_models import kernel
from verifier.checkers.claims import Certificate, Failure, Matrix, Theorem, Vector, expect, identity, require
from verifier.checkers.mpc.algebra import minus, shaped, size, squared_norm
from verifier.checkers.mpc.coverage import RADIUS, misses
from verifier.checkers.mpc.regularity import Sketch, needs_law
from verifier.checkers.mpc.setpoints import augmented
from verifier.checkers.mpc.tube import Design, Tube, rolled, tube
from verifier.problem import functions as fn
from verifier.problem.conditions import Condition, Some, below, negate, substituted, violation
from verifier.problem.digits import figure
from verifier.problem.graph import Array, Node, between, constant, substitute, variable
from verifier.problem.model import Guarantee, Imitation, Loop, Range, names, point

Noises = Annotated[Matrix, msgspec.Meta(max_length=255)]


class Mismatch(Certificate, tag="mismatch", frozen=True):
    """From `state`, under the `noises` of each step, the loop comes to the sketch's first cell. There the controller
    is further from the cell's guess than the error and the radius together.
    """

    shown_as: ClassVar[str] = "witness"
    design: Design
    sketch: Sketch
    state: Vector
    noises: Noises = ()


class CheaperPlan(Certificate, tag="cheaper_plan", frozen=True):
    """The loop goes as for a Mismatch. Where it ends, `partition` shows that each plan which begins within the error
    of the controller is infeasible, or costs more than the plan with these `inputs`, if there is one.
    """

    shown_as: ClassVar[str] = "witness"
    design: Design
    state: Vector
    noises: Noises
    inputs: Matrix | None
    partition: Partition


@dataclass(frozen=True)
class Missed(Failure):
    """`coverage` is false for the MPC with this design. Another design has another law."""

    design: Design

    def chosen(self) -> Design:
        return self.design


def reached(loop: Loop, guarantee: Imitation, state: Vector, noises: Matrix) -> Array:
    """Two rows that bound the loop's state after these steps from a start in `from`. Setpoints follow both."""
    loop, guarantee = augmented(loop, guarantee)
    require(guarantee.start, "the guarantee names no starts")
    nodes, step = [*map(constant, point(guarantee.start or (), state).values())], loop.dynamics()
    for noise in noises:
        given = {name: constant(w) for name, w in loop.possible(noise).items()}
        nodes = substitute(step, dict(zip(names(loop.states), nodes, strict=True)) | given)
    box = np.array(kernel.enclose(nodes, {}) if noises else (state, state), dtype=float)
    require(np.isfinite(box).all(), "its trajectory is not shown to be defined")
    return box


def _failure(loop: Loop, guarantee: Imitation, certificate: Mismatch | CheaperPlan, what: str) -> Missed:
    where = f"after {len(certificate.noises)} steps from" if certificate.noises else "at"
    start = ", ".join(
        f"{name} = {x!r}" for name, x in zip(names(guarantee.mpc.arguments), certificate.state, strict=True)
    )
    return Missed(identity(loop, guarantee), "coverage", f"{where} {start}, {what}", certificate.design)


def check(loop: Loop, guarantee: Guarantee, certificate: Mismatch) -> tuple[Theorem, ...]:
    guarantee, sketch = expect(guarantee, Imitation), certificate.sketch
    mpc, (data, errors) = guarantee.mpc, misses(loop, tube(guarantee.mpc, certificate.design), sketch.degree)
    box = reached(loop, guarantee, certificate.state, certificate.noises)
    low, high, labels, radii = next(sketch.batches(mpc))
    require((low[0] <= box).all() and (box <= high[0]).all(), "its state is not in its cell")
    numbers = [*sketch.table(mpc)[labels[0]], radii[0]]
    least = size(mpc.error, errors) - variable(RADIUS)
    sides = [*box.T, *zip(numbers, numbers, strict=True)]
    [error], _ = kernel.enclose([least], {name: (a, b) for name, (a, b) in zip(data, sides, strict=True)})
    require(error > mpc.error.radius, "the error at its state is not shown to be too large")
    what = f"the error is at least {figure(error, 'down')}" + " times its bound" * mpc.error.is_box
    failure = _failure(loop, guarantee, certificate, what)
    return (Theorem(failure, (needs_law(mpc, certificate.design, sketch),)),)


def excluded(loop: Loop, plan: Tube, box: Array, rival: Matrix | None) -> tuple[Condition, list[Range]]:
    """That a plan from the state in the box is not both optimal and near the controller, and the box of all plans."""
    mpc, count, (low, high) = plan.mpc, len(loop.inputs), plan.limits[:, :, plan.width :]
    state = {name: between(a, b, f"#reached {name}") for name, a, b in zip(names(mpc.arguments), *box, strict=True)}

    def outcome(inputs: list[list[Node]]) -> tuple[Node, Condition]:
        cost, kept = rolled(plan, [*map(variable, names(mpc.plant.states))], inputs)
        return substitute([cost], state)[0], substituted(kept, state)

    sides = [[Range(f"#{n} {i}", low[n, i], high[n, i]) for i in range(count)] for n in range(mpc.horizon)]
    inputs = [[variable(side.name) for side in step] for step in sides]
    cost, kept = outcome(inputs)
    applied = substitute([loop.controller[name] for name in names(loop.inputs)], state)
    miss, radius = minus(inputs[0], applied), constant(mpc.error.radius)
    far = below(radius, size(mpc.error, miss)) if mpc.error.is_box else below(fn.square(radius), squared_norm(miss))
    reasons = [far, negate(kept)]
    if rival is not None:
        given = shaped(rival, mpc.horizon, count)
        rival_cost, feasible = outcome([[*map(constant, row)] for row in rival])
        most, excess = kernel.enclose([rival_cost, violation(feasible)], {})[1]
        require((low <= given).all() and (given <= high).all() and excess <= 0, "its plan is not shown to be feasible")
        reasons.append(below(most, cost))
    require((low <= high).all(), "the limits leave no plan")
    return Some(tuple(reasons)), [side for step in sides for side in step]


def check_cheaper(loop: Loop, guarantee: Guarantee, certificate: CheaperPlan) -> tuple[Theorem, ...]:
    guarantee = expect(guarantee, Imitation)
    plan, box = tube(guarantee.mpc, certificate.design), reached(loop, guarantee, certificate.state, certificate.noises)
    least = slack(*excluded(loop, plan, box, certificate.inputs), certificate.partition)
    require(least >= 0, "a plan near the controller is not shown to be infeasible or to cost more")
    what = "no optimal plan begins within the approximation error of the controller"
    return (Theorem(_failure(loop, guarantee, certificate, what)),)
