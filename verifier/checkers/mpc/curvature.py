"""The second-order condition of an MPC around a guessed plan, by a Riccati recursion. proofs/law.md, Lemmas 3 to 5.

At one plan, positive pivots of this recursion are second-order sufficiency (Dunn and Bertsekas, "Efficient dynamic
programming implementations of Newton's method for unconstrained optimal control problems", 1989). Here it runs on
interval matrices, which hold the plant's mean derivatives between the guess and any plan within some boxes.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Annotated

import msgspec
import numpy as np

from verifier.bounds.matrices import ellipsoids
from verifier.bounds.sets.partition import Method
from verifier.bounds.sets.splits import CHUNK, Bisection
from verifier.bounds.taylor_models.rounding import LOOSE, TINY
from verifier.bounds.taylor_models.tape import lower
from verifier.checkers.claims import Vector
from verifier.checkers.mpc.gap import Guess, pulled_back, run
from verifier.checkers.mpc.tube import Tube, stage_weights
from verifier.checkers.propagation import Mask
from verifier.problem.derivatives import jacobian
from verifier.problem.graph import Array

ROUNDING = LOOSE - 1
"""Of the sum of its terms' sizes: more than the rounding of any entry that is computed here."""


class Curvature(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The cost grows at least with these `moduli`, in each state and input: among all plans if `everywhere`, and else
    near the guess. A box is enclosed in pieces, by `halvings` of these axes. Means are taken in 2^`levels` parts.
    """

    moduli: Vector
    everywhere: bool = False
    halvings: Annotated[tuple[Annotated[int, msgspec.Meta(ge=0)], ...], msgspec.Meta(max_length=10)] = ()
    levels: Annotated[int, msgspec.Meta(ge=0, le=3)] = 0
    method: Method = Method(1, 0)


def widened(box: Array, by: Array | float = 0.0) -> Array:
    """By (lower or upper, ...): more than `by` further out, and past the rounding of the ends themselves."""
    pad = (by + ROUNDING * np.abs(box).max(axis=0)) * LOOSE + TINY
    return np.array([box[0] - pad, box[1] + pad])


def common(first: Array, second: Array) -> Array:
    """Of two boxes around the same thing. The second may be unknown."""
    return np.array([np.fmax(first[0], second[0]), np.fmin(first[1], second[1])])


def middle_radius(box: Array) -> tuple[Array, Array]:
    return box[0] / 2 + box[1] / 2, (box[1] - box[0]) / 2 + ROUNDING * np.abs(box).max(axis=0)


class Derivatives:
    """Encloses a step f, its Jacobian and half the Hessian of p' f + nu' g, on boxes."""

    def __init__(self, plan: Tube) -> None:
        (axes, slopes), step = pulled_back(plan.mpc), plan.mpc.plant.dynamics()
        self.plan, self.size = plan, len(slopes)
        first, second = (jacobian(nodes, axes[: self.size]) for nodes in (step, slopes))
        halves = [0.5 * second[max(i, j)][min(i, j)] for i in range(self.size) for j in range(self.size)]
        self.tape = lower(axes, watched=[*step, *(entry for row in first for entry in row), *halves])

    def hull(self, box: Array, costates: Array, curvature: Curvature) -> Array:
        """All three in a row, by (lower or upper, cell, entry); NaN where any of them may be undefined."""
        found, count = [], max(CHUNK >> len(curvature.halvings), 1)
        for at in range(0, box.shape[1], count):
            low, high = whole = np.concatenate([box, costates], axis=2)[:, at : at + count]
            for axis in curvature.halvings:
                low, high = Bisection(np.full(len(low), axis)).children(low, high)
            pieces = run(self.tape, low, high, self.size, curvature.method)
            pieces = pieces.reshape(2, whole.shape[1], -1, self.tape.watched)
            found.append([pieces[0].min(axis=1), pieces[1].max(axis=1)])
        hull = np.concatenate(found, axis=1)
        return np.where(np.isfinite(hull).all(axis=(0, 2), keepdims=True), hull, np.nan)

    def means(self, guess: Guess, boxes: Array, curvature: Curvature) -> Iterator[tuple[Array, Array]]:
        """law.md, Lemma 3: each step's mean Jacobian and half Hessian, from the guess to a plan within the boxes.

        With `everywhere`, each box's states are first narrowed, in place, to what the one before can reach.
        """
        width, size, shares = self.plan.width, self.size, np.linspace(1, 0, 2**curvature.levels + 1)
        for n in range(boxes.shape[2]):
            box, point, total = boxes[:, :, n], guess.points[:, :, n], 0.0
            for far, near in pairwise(shares):  # dyadic, so that the weights are exact and sum to one
                part = box if far == 1 else common(box, widened((1 - far) * point + far * box, _rounding(box)))
                hull = self.hull(part, guess.costates[:, :, n], curvature)
                if far == 1 and curvature.everywhere and n + 1 < boxes.shape[2]:
                    boxes[:, :, n + 1, :width] = common(boxes[:, :, n + 1, :width], hull[:, :, :width])
                weights = np.repeat([far - near, (1 - near) ** 2 - (1 - far) ** 2], [width * size, size * size])
                total = total + weights * widened(hull[:, :, width:])
            first, second = np.split(total, [width * size], axis=2)
            yield first.reshape(2, -1, width, size), second.reshape(2, -1, size, size)


def _rounding(box: Array) -> Array:
    return np.asarray(ROUNDING * np.abs(box).max(axis=0))


def affordable(plan: Tube, cost: Array) -> Array:
    """law.md, Lemma 5: by (lower or upper, cell, step, quantity), boxes that hold each plan of at most this cost."""
    extents = np.full(plan.limits.shape[2], np.inf)
    for offset, weights in (0, np.array(plan.mpc.Q)), (plan.width, np.array(plan.mpc.R)):
        with suppress(ValueError):  # a singular form confines nothing
            ellipsoids.squares(part := weights[np.ix_(*[used := np.flatnonzero(np.diag(weights))] * 2)].tolist())
            extents[offset + used] = ellipsoids.extents(part) if part else []
    around = widened(plan.resting[:, None, None], np.sqrt(cost)[:, None, None] * extents)
    return common(plan.limits[:, None], around)


class Riccati:
    """law.md, Lemma 4. Forms are by cell, row and column. A step's form has the states, the inputs, and before those
    the last inputs, if there is a rate penalty. With the `side` -1 all are bounded from below, and with 1 from above.
    """

    def __init__(self, plan: Tube, side: int) -> None:
        mpc, width, count = plan.mpc, plan.width, len(plan.mpc.R)
        self.plan, self.side, self.kept = plan, side, width + count * bool(mpc.rate_penalty)
        self.places = np.array([*range(width), *range(self.kept, self.kept + count)])
        self.select = np.eye(self.kept + count)[self.places]
        self.rate = np.array(mpc.rate_penalty or np.zeros((count, count)))

    def last(self, multiplier: Array) -> Array:
        """The form at the end of a plan, with this terminal multiplier."""
        width, form = self.plan.width, np.zeros((len(multiplier), self.kept, self.kept))
        form[:, :width, :width] = (1 + multiplier[:, None, None]) * np.array(self.plan.design.cost)
        if self.kept > width:
            form[:, width:, width:] = self.plan.mpc.closing * self.rate
        return self.bounded(form, ROUNDING * np.abs(form), np.einsum("cii->ci", form))

    def step(self, n: int, later: Array, slopes: Array, halves: Array) -> tuple[Array, Array, Array]:
        """The middle and the radius of step n's form with the `later` one, and the sizes of its diagonal."""
        mpc, width, select, count = self.plan.mpc, self.plan.width, self.select, len(self.rate)
        (near, spread), (bend, doubt) = middle_radius(slopes @ select), middle_radius(select.T @ halves @ select)
        inputs, change = select[width:], select[width:].copy()
        if self.kept > width:
            near = np.concatenate([near, np.broadcast_to(inputs, (len(near), *inputs.shape))], axis=1)
            spread = np.pad(spread, ((0, 0), (0, count), (0, 0)))
            change -= np.eye(count, len(select.T), width) if n else select[list(mpc.memory)] if mpc.memory else inputs
        own, rate = select.T @ stage_weights(mpc) @ select, change.T @ self.rate @ change
        weighed, most = near.mT @ later, np.abs(near) + spread
        sizes = np.abs(own) + np.abs(rate) + np.abs(bend) + doubt + most.mT @ np.abs(later) @ most
        cross = np.abs(weighed) @ spread
        radius = doubt + cross + cross.mT + spread.mT @ np.abs(later) @ spread + ROUNDING * sizes
        return own + rate + bend + weighed @ near, radius, np.einsum("cii->ci", sizes)

    def bounded(self, middle: Array, radius: Array, sizes: Array, added: Array | float = 0.0) -> Array:
        """A bound on each symmetric matrix within the radius, plus the diagonal `added`. Any `sizes` are sound."""
        scales, lower = np.sqrt(sizes + ROUNDING * sizes.max(axis=1, keepdims=True) + TINY), np.tril(middle)
        sums = (np.maximum(radius, radius.mT) / scales[:, None]).sum(axis=2) * scales
        pad = (sums + ROUNDING * (np.abs(np.einsum("cii->ci", middle)) + np.abs(added))) * LOOSE + TINY
        return np.asarray(lower + np.tril(middle, -1).mT + np.eye(len(scales.T)) * (added + self.side * pad)[:, None])

    def minimised(self, form: Array, sizes: Array, free: Mask | bool = True) -> Array:
        """Over its last variable, or with that at zero where not `free`. NaN unless a free one's pivot is positive."""
        pivot, row, rest = form[:, -1, -1], form[:, -1, :-1], form[:, :-1, :-1]
        part = row[:, :, None] * (row / np.where(pivot > TINY, pivot, np.nan)[:, None])[:, None]
        part = np.where(np.reshape(free, (-1, 1, 1)), part, 0.0)
        return self.bounded(rest - part, ROUNDING * (np.abs(rest) + np.abs(part)), sizes[:, : row.shape[1]])

    def first(
        self, multiplier: Array, means: list[tuple[Array, Array]], added: Array, free: Mask | None = None
    ) -> tuple[Array, Array, Array]:
        """The first `step`, minimised over the later inputs that are `free`, by cell, step and input."""
        form = self.last(multiplier)
        for n in range(len(means) - 1, 0, -1):
            middle, radius, sizes = self.step(n, form, *means[n])
            form = self.bounded(middle, radius, sizes, added[:, n] @ self.select)
            for i in reversed(range(len(self.rate))):
                form = self.minimised(form, sizes, free is None or free[:, n, i])
        return self.step(0, form, *means[0])

    def pivots(self, whole: Array, sizes: Array, free: Mask | None = None) -> Array:
        """By cell and input: the form is at least this times the input's square, with the others `free` or zero."""
        count, found = len(self.rate), []
        for order in (np.roll(np.arange(count), -i) for i in range(count)):
            form = whole[:, order][:, :, order]
            for i in order[:0:-1]:
                form = self.minimised(form, sizes[:, order], free is None or free[:, i])
            found.append(form[:, 0, 0])
        return np.transpose(found)


def first_moduli(plan: Tube, guess: Guess, means: list[tuple[Array, Array]], added: Array) -> Array:
    """law.md, Lemma 4: by cell and input, the modulus of the first step, less its entry of the moduli.

    `added`, by cell, step and quantity, is the gain of the held inputs less the moduli. NaN where the condition fails.
    """
    riccati, own = Riccati(plan, -1), slice(-len(plan.mpc.R), None)  # the plans share their first state
    middle, radius, sizes = riccati.first(np.maximum(guess.multiplier, 0), means, added)
    whole = riccati.bounded(middle[:, own, own], radius[:, own, own], sizes[:, own], added[:, 0, own])
    found = riccati.pivots(whole, sizes[:, own])
    return np.where((found >= 0).all(axis=1, keepdims=True), found, np.nan)
