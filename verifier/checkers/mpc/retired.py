"""The `regularity` certificate of bundle format 1. No search makes it now. See proofs/law.md, format 1.

Its labels have costates in place of multipliers, and one bound on the curvature serves every step of every plan: a
dissipation inequality (Willems, 1972) lets a step that is not convex by itself draw on the others.
"""

from __future__ import annotations

import msgspec
import numpy as np

from verifier.bounds.matrices import ellipsoids
from verifier.bounds.matrices.definiteness import semidefinite
from verifier.bounds.sets.partition import Method, Partition, slack
from verifier.bounds.taylor_models.tape import Tape, lower
from verifier.checkers.claims import Certificate, Matrix, Premise, Theorem, Vector, require, subject
from verifier.checkers.mpc.algebra import basis, bilinear, minus, shaped, size_bound, solved
from verifier.checkers.mpc.gap import guesses, rate_slopes, within_limits
from verifier.checkers.mpc.regularity import Confined, Sketch, needs_law, table, tops
from verifier.checkers.mpc.tube import Design, Tube, planned, quantities, stage_weights, tube
from verifier.problem import functions as fn
from verifier.problem.conditions import Condition, Every, at_most, below, defined, violation, within
from verifier.problem.derivatives import jacobian
from verifier.problem.graph import Node, constant, substitute, total, variable
from verifier.problem.model import Guarantee, Loop, Mpc, Range, ends, names


class Convexity(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Between `low` and `high`, and for each costate p with |`weights` p|_1 <= 1, a step's curvature plus `supply` is
    at least the diagonal `moduli`. The `storage` shows that the supply sums to no more than zero along a plan.
    """

    low: Vector
    high: Vector
    weights: Matrix
    moduli: Vector
    storage: Matrix
    supply: Matrix
    partitions: tuple[Partition, ...] = ()


class ConvexRegularity(Certificate, tag="regularity", frozen=True):
    """`tails` goes on where a label's head ends: the later inputs, the costates, and the terminal multiplier."""

    design: Design
    convexity: Convexity
    sketch: Sketch
    tails: bytes
    method: Method


def domain(mpc: Mpc, convexity: Convexity) -> list[Range]:
    sides = zip(quantities(mpc), convexity.low, convexity.high, strict=True)
    return [Range(r.name, low, high) for r, low, high in sides]


def conditions(mpc: Mpc, convexity: Convexity) -> list[Condition]:
    """law.md, Lemma 7: that of the storage, then one for each corner of the costates' set."""
    step, axes = mpc.plant.dynamics(), names(quantities(mpc))
    width, size, own = len(step), len(axes), stage_weights(mpc)
    require(len(convexity.moduli) == size and all(d > 0 for d in convexity.moduli), "its moduli are not all positive")
    supply, storage = shaped(convexity.supply, size, size), np.zeros((size, size))
    storage[:width, :width], moduli = shaped(convexity.storage, width, width), np.diag(convexity.moduli)
    shaped(convexity.weights, width, width)
    ellipsoids.squares(convexity.storage)
    require((supply == supply.T).all(), "its supply is not symmetric")
    columns = list(zip(*jacobian(step, axes), strict=True))
    stored = [
        [constant(storage[i, j]) - supply[i, j] - bilinear(a, convexity.storage, columns[j]) for j in range(i + 1)]
        for i, a in enumerate(columns)
    ]
    found: list[Condition] = [Every((semidefinite(stored), *map(defined, step)))]
    for corner in (solved(convexity.weights, axis) for axis in basis(width)):
        hessian = jacobian(jacobian([fn.dot(corner, step)], axes)[0], axes)
        for half in (0.5, -0.5):
            rows = [
                [half * row[j] + own[i, j] + supply[i, j] - moduli[i, j] for j in range(i + 1)]
                for i, row in enumerate(hessian)
            ]
            found.append(semidefinite(rows))
    return found


def confirm(mpc: Mpc, convexity: Convexity) -> None:
    box = domain(mpc, convexity)
    for condition, partition in zip(conditions(mpc, convexity), convexity.partitions, strict=True):
        require(slack(condition, box, partition) >= 0, "the curvature is not shown on one of its cells")


def needs_confined(mpc: Mpc, convexity: Convexity) -> tuple[Premise, ...]:
    """Nothing is needed if the curvature is bounded on all of the limits."""
    low, high = ends(quantities(mpc))
    if (convexity.low <= low).all() and (high <= convexity.high).all():
        return ()
    return (Premise("global_optimum", "regularity", Confined(subject(mpc), convexity.low, convexity.high)),)


def plan_tape(plan: Tube, convexity: Convexity) -> Tape:
    """Watches the margin of the guessed plan's feasibility, that of its costates, and the radius. law.md, Theorem 5."""
    mpc, design, width, count = plan.mpc, plan.design, plan.width, len(plan.mpc.R)
    data, guessed = guesses(mpc, mpc.horizon * (count + width) + 1)
    inputs = [within_limits(plan, n, guessed[n * count : (n + 1) * count]) for n in range(mpc.horizon)]
    costates = [guessed[mpc.horizon * count + n * width :][:width] for n in range(mpc.horizon)]
    low, high = np.maximum(plan.limits[0], convexity.low), np.minimum(plan.limits[1], convexity.high)
    require((low <= high).all(), "the limits leave no plan")

    axes, adjoints = names(quantities(mpc)), [f"#costate {i}" for i in range(width)]
    step = mpc.plant.dynamics()
    template = [*step, *jacobian([fn.dot([*map(variable, adjoints)], step)], axes)[0]]
    state = [*map(variable, axes[:width])]
    rates = rate_slopes(plan, state, inputs)
    kept: list[Condition] = []
    gaps, shifts = [], []
    clearances: list[tuple[Node, float]] = []
    for n in range(mpc.horizon):
        point = [*state, *inputs[n]]
        found = substitute(template, dict(zip(axes + adjoints, point + costates[n], strict=True)))
        own = fn.times(2 * stage_weights(mpc), minus(point, plan.reference))
        others = [*(-p for p in costates[n - 1]), *rates[n]]
        for i, (z, d) in enumerate(zip(point, convexity.moduli, strict=True)):
            kept.append(within(z, low[n, i], high[n, i]))
            if n or i >= width:  # the least of g t + d t^2 within the limits is at `shift`, and is minus the gap
                free = total([own[i], found[width + i], others[i]]) / (-2 * d)
                shift = fn.clip(z + free, low[n, i], high[n, i]) - z
                gaps.append(d * (shift * (2 * free - shift)))
                shifts += [shift] * (n == 0)
                clearances += [(z + shift - low[n, i], d)] if low[n, i] > plan.limits[0, n, i] else []
                clearances += [(-(z + shift - high[n, i]), d)] if high[n, i] < plan.limits[1, n, i] else []
        state = found[:width]

    multiplier, last = fn.relu(guessed[-1]), plan.deviation(state)
    spare = design.level - ellipsoids.value(design.cost, last)
    slope = [2 * (1 + multiplier) * x - p for x, p in zip(fn.times(design.cost, last), costates[-1], strict=True)]
    gaps += [multiplier * spare, fn.dot(slope, solved(design.cost, slope)) / (4 * (1 + multiplier))]
    radius = size_bound(mpc.error, shifts) + fn.sqrt(fn.abs_bound(total(gaps) / min(convexity.moduli[width:])))
    # law.md, Theorem 5: the best plans in the box touch none of its sides, but for those that are limits.
    kept += [below(fn.sqrt(fn.abs_bound(total(gaps) / d)), clearance) for clearance, d in clearances]
    bounded = [at_most(total([*map(fn.absolute, fn.times(convexity.weights, p))]), 1) for p in costates]
    return lower(data, watched=[violation(Every((*kept, at_most(0, spare)))), violation(Every(tuple(bounded))), radius])


def check(loop: Loop, guarantee: Guarantee, certificate: ConvexRegularity) -> tuple[Theorem, ...]:
    mpc, convexity, sketch = planned(guarantee), certificate.convexity, certificate.sketch
    require(not (mpc.error.is_box or mpc.noise.is_box), "format 1 has one bound on the error, and one on the noise")
    require(not (mpc.constraints or mpc.setpoints), "format 1 has no constraints and no setpoints")
    require(sketch.degree == 1, "format 1 has affine guesses")
    plan, width = tube(mpc, certificate.design), len(mpc.Q)
    confirm(mpc, convexity)
    tape, heads = plan_tape(plan, convexity), sketch.table(mpc)
    data = np.hstack([heads, table(certificate.tails, tape.inputs - width - heads.shape[1])])
    for low, high, labels, radii in sketch.batches(mpc):
        feasible, bounded, radius = tops(tape, low, high, data[labels], certificate.method).T
        require((feasible <= 0).all(), "the plan of one of its cells is not shown to be feasible")
        require((bounded <= 0).all(), "the curvature is not shown for the costates of one of its cells")
        require((radius <= radii).all(), "the law is not shown to be within the radius of one of its cells")
    return (Theorem(needs_law(mpc, certificate.design, sketch).claim, needs_confined(mpc, convexity)),)
