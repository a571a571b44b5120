"""Forecasts the work of a bisection from a sample of its tree, before the work is done.

This is Knuth's estimator ("Estimating the efficiency of backtrack programs", Mathematics of Computation 1975), with
a population of cells on each level in place of one, and with more of them where the margin is small.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from verifier.bounds.sets.partition import Method, Obligation
from verifier.bounds.sets.splits import Bisection
from verifier.generators.search.answer import Cause
from verifier.generators.search.arrays import middle
from verifier.generators.search.bisection import SPLITS_PER_AXIS, Stuck, axis_weights
from verifier.problem.graph import Array
from verifier.runtime.budget import Budget

HARDEST = 100.0
"""A cell's excess over its middle's margin counts up to this ratio towards its chance of being followed."""
CAPPINGS = 5
"""The rounds in which chances above one are capped, and the others raised."""


def forecast(rivals: Sequence[tuple[Obligation, Method]], width: int, most: float, budget: Budget) -> Array | Stuck:
    """The counted seconds that each way of showing one condition would take, or a point at which it fails.

    The rivals are tried on the same cells, about `width` a level. One is given up, with an infinite forecast, once it
    is past `most` or past one that has finished. A small part of the box that needs most of the cells may be missed.
    """
    first, rng = rivals[0][0], np.random.default_rng(0)
    costs, axes = np.array([task.cost(method) for task, method in rivals]), np.array(first.axes)
    low, high, counts, seconds = first.low[None], first.high[None], np.ones(1), np.zeros(len(rivals))
    unshown = np.ones((len(rivals), 1), bool)  # by rival and cell
    for _ in range(SPLITS_PER_AXIS * len(axes)):
        budget.spend()
        seconds += costs * (unshown @ counts)
        bounds = np.zeros((len(rivals), 2, len(low)))
        for (task, method), own, found in zip(rivals, unshown, bounds, strict=True):
            if own.any():
                found[:, own] = task.bound(low[own], high[own], method)
                own &= ~(found[1] <= 0)
        seconds[seconds > seconds.min(where=~unshown.any(axis=1), initial=most)] = np.inf
        unshown[np.isinf(seconds)] = False
        if not len(cells := np.flatnonzero(unshown.any(axis=0))):
            return seconds
        leader = int(np.argmin(np.where(unshown.any(axis=1), costs * (unshown @ counts), np.inf)))
        (task, method), own, points = rivals[leader], unshown[leader], middle(low[cells], high[cells])
        margins = -task.bound(points, points, method)[1]
        if not margins[worst := np.argmin(margins)] >= 0:
            return Stuck(points[worst], float(margins[worst]), Cause.NO_MARGIN)
        weights = axis_weights(task, low[own], high[own], bounds[leader, 0, own], bounds[leader, 1, own], method)
        excess = np.nan_to_num(np.maximum(bounds[leader, 1, cells], 0) / (margins + 1e-300), nan=HARDEST)
        chances = _chances(counts[cells] * np.sqrt(1 + np.minimum(excess, HARDEST)), width // 2)
        drawn = np.diff(np.floor(np.append(0, chances).cumsum() + rng.random())) > 0  # systematic sampling
        counts, cells = np.repeat((counts[cells] / chances)[drawn], 2), cells[drawn]
        split = Bisection(axes[np.argmax((high - low)[cells][:, axes] * weights, axis=1)])
        (low, high), unshown = split.children(low[cells], high[cells]), np.repeat(unshown[:, cells], 2, axis=1)
    return np.where(unshown.any(axis=1), np.inf, seconds)


def _chances(weights: Array, count: int) -> Array:
    """In proportion to the weights, but at most one; about `count` in all."""
    if len(weights) <= count:
        return np.ones(len(weights))
    for _ in range(CAPPINGS):
        weights = np.minimum(weights * (count / weights.sum()), 1.0)
    return weights
