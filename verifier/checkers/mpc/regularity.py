"""`regularity`: on each cell the MPC is feasible, and its law is near a guess. See proofs/law.md, Theorem 2.

"Certified Neural Approximation of Robust Nonlinear Model Predictive Control" gets a Lipschitz law from LICQ,
second-order sufficiency and strict complementarity. Here, second-order sufficiency on each cell turns a duality gap
into a distance, which needs neither of the other two.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from verifier.bounds.sets.partition import Method
from verifier.bounds.taylor_models.rounding import LOOSE
from verifier.bounds.taylor_models.tape import Tape
from verifier.bounds.threads import spread, team
from verifier.checkers.claims import Certificate, Claim, Premise, Theorem, Vector, require, subject
from verifier.checkers.mpc.curvature import Curvature, Derivatives, affordable, common, first_moduli, widened
from verifier.checkers.mpc.gap import Gap, Guess, enclosed, guess_tape, held, numbers, run
from verifier.checkers.mpc.tube import Design, Tube, planned, tube
from verifier.checkers.propagation import Patch
from verifier.problem.digits import interval
from verifier.problem.graph import Array
from verifier.problem.model import Guarantee, Loop, Mpc, ends

BATCH, BATCH_NUMBERS = 1024, 2**23
"""Cells are enclosed this many at a time, with at most so many numbers in their first sets and their derivatives."""
MOST_NUMBERS = 2**26
"""Of a certificate's labels together."""
POINT = Method(1, 1024)
"""For single states. Without symbols, their rounding would grow with each step of a plan."""


def batch(mpc: Mpc) -> int:
    width, size = len(mpc.arguments), len(mpc.results) + len(mpc.R)
    return min(BATCH, max(BATCH_NUMBERS // ((mpc.horizon * size + 3) * (1 + size) * (4 + width)), 1))


class Sketch(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """For each marked cell, a label (two bytes) and a radius (one byte, in 256ths of the approximation error).

    For each label, `heads` has a centre, then for each input a polynomial of this `degree`, in single precision.
    """

    cells: Patch
    labels: bytes
    radii: bytes
    heads: bytes
    degree: Literal[1, 2] = 1

    def table(self, mpc: Mpc) -> Array:
        """The heads, by label."""
        return table(self.heads, numbers(mpc, len(mpc.R), self.degree))

    def batches(self, mpc: Mpc) -> Iterator[tuple[Array, Array, NDArray[np.uint16], NDArray[np.floating]]]:
        """The cells' lower and upper corners (cell, state), labels and radii."""
        require(len(self.cells.low) == len(mpc.arguments), "its cells do not fit the plant")
        _, low, high = self.cells.cover().marked()
        (least, most), width = ends(mpc.setpoints), len(mpc.Q)  # the reference is enclosed only for those setpoints
        require(((least <= low[:, width:]) & (high[:, width:] <= most)).all(), "its cells go beyond the setpoints")
        labels = np.frombuffer(self.labels, "<u2")
        radii = np.frombuffer(self.radii, np.uint8) * (mpc.error.radius / 256)
        require(len(low) == len(labels) == len(radii), "its cells do not fit its data")
        size = batch(mpc)
        for at in range(0, len(low), size):
            yield low[at : at + size], high[at : at + size], labels[at : at + size], radii[at : at + size]


class Sparse(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Numbers in single precision: a bit for each in `marks`, and in `values` those that are marked. The rest are 0."""

    marks: bytes
    values: bytes

    def table(self, rows: int, columns: int) -> NDArray[np.float32]:
        require(-(-rows * columns // 8) == len(self.marks) <= MOST_NUMBERS // 8, "its labels do not fit the MPC")
        found = np.zeros(rows * columns, np.float32)
        values, marks = np.frombuffer(self.values, "<f4"), np.frombuffer(self.marks, np.uint8)
        found[np.unpackbits(marks, count=len(found)).astype(bool)] = values
        return found.reshape(rows, columns)


class Regularity(Certificate, tag="second_order", frozen=True):
    """`tails` goes on where a label's head ends: the later inputs, then the multipliers of the constraints."""

    shown_as: ClassVar[str] = "regularity"
    design: Design
    curvature: Curvature
    sketch: Sketch
    tails: Sparse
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
        return f"on {cells} the MPC is feasible, and its law is near a guess"


@dataclass(frozen=True)
class Confined(Claim):
    """No checker shows this. From each cell, the optimal plans stay near its guess; or between `low` and `high`."""

    low: Vector = ()
    high: Vector = ()

    def covers(self, needed: Self) -> bool:
        return self == needed

    def describe(self) -> str:
        box = ", ".join(interval(a, b) for a, b in zip(self.low, self.high, strict=True))
        if box:
            return f"the local optima within {box} are the global ones: none as cheap leaves that box"
        return "the local optima that are proved are the global ones: no plan further from their guesses is as cheap"


def needs_law(mpc: Mpc, design: Design | None = None, sketch: Sketch | None = None) -> Premise:
    return Premise("regularity", "regularity", Law(subject(mpc), design, sketch))


def needs_confined(mpc: Mpc, curvature: Curvature) -> tuple[Premise, ...]:
    return () if curvature.everywhere else (Premise("global_optimum", "regularity", Confined(subject(mpc))),)


def table(data: bytes, columns: int) -> Array:
    return np.frombuffer(data, "<f4").astype(float).reshape(-1, columns)


def tops(tape: Tape, low: Array, high: Array, data: Array, method: Method) -> Array:
    """Upper bounds on the tape's watched nodes, on each cell with its own numbers."""
    return np.asarray(run(tape, np.hstack([low, data]), np.hstack([high, data]), low.shape[1], method)[1])


class Enclosure:
    """Of the law on cells. A label has `columns` numbers, of which the first `inputs` give its inputs."""

    def __init__(self, plan: Tube, degree: Literal[1, 2] = 1) -> None:
        self.plan, self.degree, self.tape, self.derivatives = plan, degree, guess_tape(plan, degree), Derivatives(plan)
        self.inputs = numbers(plan.mpc, plan.mpc.horizon * len(plan.mpc.R), degree)
        self.columns = self.tape.inputs - len(plan.mpc.arguments)

    def guess(self, low: Array, high: Array, labels: NDArray[np.floating], method: Method) -> Guess:
        return enclosed(self.plan, self.tape, np.hstack([low, labels]), np.hstack([high, labels]), method)

    @np.errstate(all="ignore")
    def radii(self, guess: Guess, curvature: Curvature) -> Array:
        """law.md, Theorem 2: by cell, at least the size of the law less the guess; infinite where that is not shown."""
        plan, width, moduli = self.plan, self.plan.width, np.array(curvature.moduli)
        fits = len(moduli) == plan.limits.shape[2] and all(axis < len(moduli) for axis in curvature.halvings)
        require(fits and (moduli >= 0).all() and (moduli[width:] > 0).all(), "its curvature does not fit the MPC")
        gap, pressure = Gap.of(plan, guess, moduli), held(plan, guess)
        if curvature.everywhere:
            boxes = affordable(plan, guess.cost)
        else:
            boxes = common(plan.limits[:, None], widened(guess.points, gap.distances(moduli)))
        boxes[:, :, 0, :width] = guess.points[:, :, 0, :width]
        added = np.zeros(boxes.shape[1:]) - moduli
        added[..., width:] += pressure / (2 * LOOSE * (boxes[1] - boxes[0])[..., width:])
        surplus = first_moduli(plan, guess, [*self.derivatives.means(guess, boxes, curvature)], added)
        radii = plan.mpc.error.size(gap.radii(moduli[width:] + surplus, pressure[:, 0])) * LOOSE
        return np.where((guess.violation <= 0) & (radii >= 0), radii, np.inf)


def _shown(common: tuple[Enclosure, Curvature, Method], cells: tuple[Array, Array, Array, Array]) -> int:
    (enclosure, curvature, method), (low, high, labels, radii) = common, cells
    guess = enclosure.guess(low, high, labels, method)
    require((guess.violation <= 0).all(), "the plan of one of its cells is not shown to be feasible")
    found = enclosure.radii(guess, curvature)
    require((found < np.inf).all(), "the second-order condition is not shown on one of its cells")
    require((found <= radii).all(), "the law is not shown to be within the radius of one of its cells")
    return len(low)


def labels_of(enclosure: Enclosure, certificate: Regularity) -> NDArray[np.float32]:
    heads = certificate.sketch.table(enclosure.plan.mpc).astype(np.float32)
    return np.hstack([heads, certificate.tails.table(len(heads), enclosure.columns - heads.shape[1])])


def check(loop: Loop, guarantee: Guarantee, certificate: Regularity) -> tuple[Theorem, ...]:
    mpc, sketch, done = planned(guarantee), certificate.sketch, 0
    labels = labels_of(enclosure := Enclosure(tube(mpc, certificate.design), sketch.degree), certificate)
    batches = ((low, high, labels[used], radii) for low, high, used, radii in sketch.batches(mpc))
    for count in spread(_shown, (enclosure, certificate.curvature, certificate.method), batches):
        team().done((done := done + count) / len(sketch.radii))
    return (Theorem(needs_law(mpc, certificate.design, sketch).claim, needs_confined(mpc, certificate.curvature)),)
