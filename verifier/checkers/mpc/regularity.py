"""`regularity`: on each cell the MPC is feasible, and its law is near an affine guess. See proofs/mpc.md, Theorem 2.

"Certified Neural Approximation of Robust Nonlinear Model Predictive Control" gets a Lipschitz law from LICQ,
second-order sufficiency and strict complementarity. Here, strong convexity turns a duality gap into a distance instead.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from verifier.bounds.matrices import ellipsoids
from verifier.bounds.sets.partition import Method
from verifier.bounds.taylor_models import kernel
from verifier.bounds.taylor_models.tape import Tape, lower
from verifier.checkers.claims import Certificate, Claim, Premise, Theorem, Vector, require, subject
from verifier.checkers.mpc.algebra import minus, size_bound, solved
from verifier.checkers.mpc.convexity import Convexity, confirm, stage_weights
from verifier.checkers.mpc.tube import Design, Tube, planned, quantities, tube
from verifier.checkers.propagation import Patch
from verifier.problem import functions as fn
from verifier.problem.conditions import Condition, Every, at_most, below, violation, within
from verifier.problem.derivatives import jacobian
from verifier.problem.digits import interval
from verifier.problem.graph import Array, Node, substitute, total, variable
from verifier.problem.model import Bound, Guarantee, Loop, Mpc, ends, names

BATCH, BATCH_NUMBERS = 1024, 2**23
"""Cells are enclosed this many at a time, with at most so many numbers in their first sets."""


def batch(mpc: Mpc) -> int:
    width, size = len(mpc.Q), len(mpc.Q) + len(mpc.R)
    return min(BATCH, max(BATCH_NUMBERS // ((mpc.horizon * size + 3) * (1 + width) * (4 + width)), 1))


class Sketch(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """For each marked cell, a label (two bytes) and a radius (one byte, in 256ths of the approximation error).

    For each label, `heads` has a centre, then for each input its value there and its slopes, in single precision.
    """

    cells: Patch
    labels: bytes
    radii: bytes
    heads: bytes

    def batches(self, mpc: Mpc) -> Iterator[tuple[Array, Array, NDArray[np.uint16], NDArray[np.floating]]]:
        """The cells' lower and upper corners (cell, state), labels and radii."""
        require(len(self.cells.low) == len(mpc.Q), "its cells do not fit the plant")
        _, low, high = self.cells.cover().marked()
        labels, radii = (
            np.frombuffer(self.labels, "<u2"),
            np.frombuffer(self.radii, np.uint8) * (mpc.error.radius / 256),
        )
        require(len(low) == len(labels) == len(radii), "its cells do not fit its data")
        size = batch(mpc)
        for at in range(0, len(low), size):
            yield low[at : at + size], high[at : at + size], labels[at : at + size], radii[at : at + size]


class Regularity(Certificate, tag="regularity", frozen=True):
    """`tails` goes on where a label's head ends: the later inputs, the costates, and the terminal multiplier."""

    design: Design
    convexity: Convexity
    sketch: Sketch
    tails: bytes
    method: Method


@dataclass(frozen=True)
class Law(Claim):
    """On each cell the MPC is feasible, and each optimal plan's first input is within the radius of the guess.

    Without a design and a sketch, that is so for some.
    """

    design: Design | None
    sketch: Sketch | None

    def covers(self, needed: Self) -> bool:
        return self == needed or (needed.design, needed.sketch) == (None, None)

    def chosen(self) -> Design | None:
        return self.design

    def describe(self) -> str:
        cells = f"each of {len(self.sketch.radii):,} cells" if self.sketch else "some cells"
        return f"on {cells} the MPC is feasible, and its law is near an affine guess"


@dataclass(frozen=True)
class Confined(Claim):
    """No checker shows this. From the sketch's cells, the optimal plans of the MPC stay between `low` and `high`."""

    low: Vector
    high: Vector

    def covers(self, needed: Self) -> bool:
        return self == needed

    def describe(self) -> str:
        box = ", ".join(interval(a, b) for a, b in zip(self.low, self.high, strict=True))
        return f"the local optima within {box} are the global ones: none as cheap leaves that box"


def needs_law(mpc: Mpc, design: Design | None = None, sketch: Sketch | None = None) -> Premise:
    return Premise("regularity", "regularity", Law(subject(mpc), design, sketch))


def needs_confined(mpc: Mpc, convexity: Convexity) -> tuple[Premise, ...]:
    """Nothing is needed if the curvature is bounded on all of the limits."""
    low, high = ends(quantities(mpc))
    if (convexity.low <= low).all() and (high <= convexity.high).all():
        return ()
    return (Premise("global_optimum", "regularity", Confined(subject(mpc), convexity.low, convexity.high)),)


def table(data: bytes, columns: int) -> Array:
    return np.frombuffer(data, "<f4").astype(float).reshape(-1, columns)


def guesses(mpc: Mpc, count: int) -> tuple[list[str], list[Node]]:
    """The names of the states and of a label's numbers, and its first `count` affine functions."""
    states = names(mpc.plant.states)
    data = [f"#label {i}" for i in range(len(states) + count * (1 + len(states)))]
    numbers = iter(map(variable, data))
    offsets = [variable(name) - next(numbers) for name in states]
    return states + data, [total([next(numbers), *(next(numbers) * d for d in offsets)]) for _ in range(count)]


def within_limits(plan: Tube, step: int, inputs: Sequence[Node]) -> list[Node]:
    return [
        fn.clip(u, *limits) for u, limits in zip(inputs, plan.limits[:, step, plan.width :].T.tolist(), strict=True)
    ]


def law_radius(error: Bound, shifts: Sequence[Node], gap: Node, moduli: Sequence[float]) -> Node:
    """mpc.md, Theorem 2: at least the size of `shifts` + a, if the sum of `moduli` a^2 is at most the gap."""
    if error.is_box:
        return size_bound(
            error, [fn.abs_bound(t) + fn.sqrt(fn.abs_bound(gap / d)) for t, d in zip(shifts, moduli, strict=True)]
        )
    return size_bound(error, shifts) + fn.sqrt(fn.abs_bound(gap / min(moduli)))


def tops(tape: Tape, low: Array, high: Array, data: Array, method: Method) -> Array:
    """Upper bounds on the tape's watched nodes, on each cell with its own numbers."""
    axes = range(low.shape[1] if (low < high).any() else 0)
    sets = kernel.boxes(np.hstack([low, data]), np.hstack([high, data]), method.order, axes)
    return kernel.run(tape, sets, method.symbols).high


def _rate_slopes(plan: Tube, start: list[Node], inputs: list[list[Node]]) -> list[list[Node]]:
    """mpc.md, rates: the penalty's gradient in each step's inputs."""
    closing = [plan.mpc.closing * change for change in minus(plan.reference[plan.width :], inputs[-1])]
    penalty, changes = plan.mpc.rate_penalty or np.zeros_like(plan.mpc.R), [*plan.changes(start, inputs), closing]
    return [fn.times(penalty, [2 * x for x in minus(*pair)]) for pair in pairwise(changes)]


def plan_tape(plan: Tube, convexity: Convexity) -> Tape:
    """Watches the margin of the guessed plan's feasibility, that of its costates, and the radius. mpc.md, Theorem 2."""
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
    rates = _rate_slopes(plan, state, inputs)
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
    radius = law_radius(mpc.error, shifts, total(gaps), convexity.moduli[width:])
    # mpc.md, local optima: the best plans in the box touch none of its sides, but for those that are limits.
    kept += [below(fn.sqrt(fn.abs_bound(total(gaps) / d)), clearance) for clearance, d in clearances]
    bounded = [at_most(total([*map(fn.absolute, fn.times(convexity.weights, p))]), 1) for p in costates]
    return lower(data, watched=[violation(Every((*kept, at_most(0, spare)))), violation(Every(tuple(bounded))), radius])


def check(loop: Loop, guarantee: Guarantee, certificate: Regularity) -> tuple[Theorem, ...]:
    mpc, convexity, sketch = planned(guarantee), certificate.convexity, certificate.sketch
    plan, width, count = tube(mpc, certificate.design), len(mpc.Q), len(mpc.R)
    confirm(mpc, convexity)
    tape, heads = plan_tape(plan, convexity), table(sketch.heads, width + count * (1 + width))
    data = np.hstack([heads, table(certificate.tails, tape.inputs - width - heads.shape[1])])
    for low, high, labels, radii in sketch.batches(mpc):
        feasible, bounded, radius = tops(tape, low, high, data[labels], certificate.method).T
        require((feasible <= 0).all(), "the plan of one of its cells is not shown to be feasible")
        require((bounded <= 0).all(), "the curvature is not shown for the costates of one of its cells")
        require((radius <= radii).all(), "the law is not shown to be within the radius of one of its cells")
    return (Theorem(needs_law(mpc, certificate.design, sketch).claim, needs_confined(mpc, convexity)),)
