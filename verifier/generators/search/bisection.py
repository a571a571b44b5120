"""Interval bisection: finds a partition on whose cells a condition can be shown, or the place where it cannot.

This is set inversion (Jaulin and Walter, "Set inversion via interval analysis for nonlinear bounded-error estimation",
Automatica 1993), with Taylor models for intervals, and with the axis to split chosen by trial on a few cells.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from verifier.bounds.sets.partition import Method, Obligation, Partition, Task, obligation
from verifier.generators.search.answer import Cause
from verifier.generators.search.arrays import middle
from verifier.generators.search.linear import LINEAR, MOST_AXES, linear_step, suits
from verifier.generators.search.methods import methods, outruns_linear_bounds
from verifier.generators.search.subtrees import Batch, DepthFirst, Step
from verifier.generators.search.tree import halves_along
from verifier.problem.conditions import Condition
from verifier.problem.graph import Array
from verifier.problem.model import Range
from verifier.runtime.budget import Budget

MOST_CELLS = 190_000_000
"""A tree has a byte for each cell visited, and one of this size still fits in a certificate."""
SAMPLE = 12
"""The cells of a batch on which splits and single points are tried."""
LARGE_BATCH = 50 * SAMPLE
"""In a batch of so many cells, trial splits cost little. They are made on every level, and on twice the sample."""
SPLITS_PER_AXIS = 80
"""More than a float has bits."""
WORSE, SPREAD, OVERDUE, WIDTH = 5, 2, 0.15, 0.04
"""Weights in an axis's score: of the fall of the worse half's upper bound, which only a smaller error brings about; of
a narrower enclosure; of each split that it lags by; and of its relative width. The halves' mean fall has the weight 1.
"""
FALSIFYING, FIRST_PAUSE = 0.15, 0.1
"""A falsifier gets this share of the work, in pauses: after so many of the cost model's seconds, and as they double."""
Falsifier = Callable[[float], Array | None]
"""Given the cost model's seconds to spend, it may find a point at which the condition is false."""
Extension = Callable[[], int]
"""Asked once, when a search has visited its most cells. Gives the number up to which it may go on."""


@dataclass(frozen=True)
class Stuck:
    """Where the search stopped, the margin there (NaN if undefined), and about the share of it that was `done`.

    `cause` is NO_MARGIN if the condition cannot be shown even at that one point, so it is false or has no margin.
    It is TOO_WIDE if the cells cannot be split further, and else TIME or CELLS.
    """

    point: Array
    margin: float
    cause: Cause
    done: float = 0.0


def prove(
    condition: Condition,
    box: Sequence[Range],
    budget: Budget,
    most: int = MOST_CELLS,
    quadratic: bool = False,
    linear: bool = False,
    falsifier: Falsifier | None = None,
) -> Partition | Stuck:
    """`bisect` with a method that suits the condition, which with `quadratic` is taken to be close to one.

    With `linear`, a piecewise linear one may get linear bounds first. Taylor models follow if those leave no margin.
    """
    task = obligation(condition, box)
    if linear and not outruns_linear_bounds(task) and suits(task):
        found = _bisect(task, budget, LINEAR, most, falsifier)
        if not isinstance(found, Stuck) or found.cause in (Cause.TIME, Cause.CELLS):
            return found
        if not task.bound(found.point[None], found.point[None], Method())[1][0] <= 0:
            return found
    return in_turn(task, methods(task, most, quadratic), budget, falsifier)


def in_turn(
    task: Obligation,
    attempts: Sequence[tuple[Method, int]],
    budget: Budget,
    falsifier: Falsifier | None = None,
    extension: Extension | None = None,
) -> Partition | Stuck:
    """Each method with its most cells, until one does not run out of them. The last may ask for an `extension`."""
    for left, (method, cells) in zip(reversed(range(len(attempts))), attempts, strict=True):
        found = _bisect(task, budget, method, cells, falsifier, None if left else extension)
        if not isinstance(found, Stuck) or found.cause != Cause.CELLS:
            break
    return found


def bisect(
    condition: Condition, box: Sequence[Range], budget: Budget, method: Method, most: int = MOST_CELLS
) -> Partition | Stuck:
    """`most` limits the cells that are visited."""
    return _bisect(obligation(condition, box), budget, method, most)


class _Falsified(DepthFirst):
    """Depth first, a search can stay long in one part of the box. So it pauses for a falsifier, which sees it all."""

    def __init__(
        self,
        task: Task,
        method: Method,
        key: object,
        most: int,
        budget: Budget,
        falsifier: Falsifier | None,
        extension: Extension | None,
    ) -> None:
        step = partial(linear_step, task) if method.linear and isinstance(task, Obligation) else partial(_step, task)
        self.falsifier, self.cost, self.due = falsifier, task.cost(method), FIRST_PAUSE
        self._extension = extension
        root = Batch(b"", task.low[None], task.high[None], np.ones(1))
        super().__init__(partial(step, method), root, key, self.cost, most, budget)

    def extended(self, most: int) -> int:
        ask, self._extension = self._extension, None
        return min(ask(), MOST_CELLS) if ask else most

    def stop(self) -> bool:
        if (over := super().stop()) or not self.falsifier or self.visited * self.cost < self.due:
            return over
        point, self.due = self.falsifier(FALSIFYING * self.due), 2 * self.due
        if point is not None:
            self.worst, self.cause = self.worst._replace(corners=np.array([point, point])), Cause.NO_MARGIN
        return point is not None


def _bisect(
    task: Obligation,
    budget: Budget,
    method: Method,
    most: int,
    falsifier: Falsifier | None = None,
    extension: Extension | None = None,
) -> Partition | Stuck:
    key = task.violation.key, task.names, task.low, task.high, method
    return bisect_task(task, key, budget, method, most, falsifier, extension)


def bisect_task(
    task: Task,
    key: object,
    budget: Budget,
    method: Method,
    most: int,
    falsifier: Falsifier | None = None,
    extension: Extension | None = None,
) -> Partition | Stuck:
    """`key` is plain data that identifies the task and the method in checkpoints."""
    search = _Falsified(task, method, key, min(most, MOST_CELLS), budget, falsifier, extension)
    search.run()
    if search.cause:
        return Stuck(middle(*search.worst.corners), search.worst.margin, search.cause, search.done)
    return Partition(b"".join(search.levels), method)


def _step(task: Task, method: Method, batch: Batch) -> Step:
    (name, low, high, weights), axes = batch, np.array(task.axes)
    bottom, top = task.bound(low, high, method)
    failed, codes = np.flatnonzero(~(top <= 0)), np.zeros(len(low), np.uint8)
    if not len(failed):
        return Step(codes.tobytes(), weights, np.zeros(0), 0.0)
    low, high, bottom, top = low.take(failed, 0), high.take(failed, 0), bottom[failed], top[failed]
    spent = len(name) > SPLITS_PER_AXIS * len(axes) or not task.axes
    if (len(name) % 4 == 2 or spent) and (bad := _bad_point(task, low, high, bottom + top, method)):
        return Step(codes.tobytes(), weights, np.array([bad[0], bad[0]]), bad[1], Cause.NO_MARGIN)
    worst = np.argmax(top)
    corners, margin = np.array([low[worst], high[worst]]), float(-top[worst])
    if spent:
        return Step(codes.tobytes(), weights, corners, margin, Cause.TOO_WIDE)
    if len(axes) > 1 and (len(name) % 2 == 0 or len(low) > LARGE_BATCH):
        weights = axis_weights(task, low, high, bottom, top, method)
    codes[failed] = axes[np.argmax((high[:, axes] - low[:, axes]) * weights * (axes < MOST_AXES), axis=1)] + 1
    return Step(codes.tobytes(), weights, corners, margin)


def _bad_point(task: Task, low: Array, high: Array, badness: Array, method: Method) -> tuple[Array, float] | None:
    """Tries the middles and two corners of the cells that look worst. Gives one that fails, and its margin."""
    worst = np.argsort(np.where(np.isnan(badness), -np.inf, -badness))[:SAMPLE]
    points = np.concatenate([middle(low[worst], high[worst]), low[worst], high[worst]])
    tops = task.bound(points, points, method)[1]
    if (tops <= 0).all():
        return None
    at = np.argmax(np.where(np.isnan(tops), 1e-300, tops))
    return points[at], float(-tops[at])


def axis_weights(task: Task, low: Array, high: Array, bottom: Array, top: Array, method: Method) -> Array:
    """What halving each axis gains per unit of its width, in the margin's top and in its spread, on a few cells.

    Choosing for each cell alone is worse: noise in one trial then keeps splitting an axis that no longer matters.
    """
    count = SAMPLE * (1 + (len(low) > LARGE_BATCH))
    axes, some = np.array(task.axes), slice(None, None, -(-len(low) // count) | 1)
    low, high, before = low[some], high[some], np.array([top, top - bottom])[:, some, None, None]
    bottom, top = task.bound(*halves_along(low, high, axes), method)
    after = np.array([top, top - bottom]).reshape(2, len(low), len(axes), 2)
    left = np.where(np.isnan(after), 1.0, np.where(np.isnan(before), 0.0, np.clip(after / (before + 1e-300), 0.0, 1.0)))
    (lower, narrower), worse = 1.0 - left.mean(axis=(1, 3)), 1.0 - left[0].max(axis=2).mean(axis=0)
    widths = np.exp(np.log(high[:, axes] - low[:, axes] + 1e-300).mean(axis=0))
    relative = widths / (task.high[axes] - task.low[axes])
    # Near a gap in an `or` an axis may gain nothing yet. Unless it changes nothing at all, it must not fall behind.
    overdue = OVERDUE * np.log2(relative / relative.min()) * (after != before).any(axis=(0, 1, 3))
    return (lower + WORSE * worse + SPREAD * narrower + overdue + WIDTH * relative / relative.max()) / widths
