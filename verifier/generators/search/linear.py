"""A step of bisection with linear bounds, which also say where to split and where the condition may fail.

A cell is split along the input to which the unstable neurons that loosen its bound are most sensitive. The corner at
which its bound is attained is tried as a counterexample, as in Reluval (Wang and others, USENIX Security 2018).
"""

from __future__ import annotations

import numpy as np

from verifier.bounds.linear_bounds.program import LinearProgram
from verifier.bounds.linear_bounds.units import NotPiecewiseLinear
from verifier.bounds.sets.partition import Method, Obligation
from verifier.generators.search.answer import Cause
from verifier.generators.search.arrays import middle
from verifier.generators.search.subtrees import Batch, Step
from verifier.problem.graph import Array

LINEAR = Method(symbols=2000, linear=True)
FEWEST_KINKS = 16
"""With fewer, Taylor models are as quick, and their intervals are exact where a limit is attained."""
MOST_AXES = 255
"""A split tree has a byte for an axis."""
DEEPEST_PER_AXIS, DEEPEST = 60, 600
"""Levels of the tree, by which its cells are as narrow as doubles allow, or which no finished proof has."""
TRIED = 256
"""The cells of a batch in which points are tried: half with the highest bounds, and half evenly from all."""
SLOPE, WIDTH = 0.05, 1e-3
"""Weights in an axis's score, beside the blame: of the bound's slope, and of the relative width. They break ties."""


def suits(task: Obligation) -> bool:
    """Whether the condition is piecewise linear, and large enough for linear bounds to pay."""
    try:
        return bool(task.axes) and task.axes[0] < MOST_AXES and task.program(LINEAR).new_symbols >= FEWEST_KINKS
    except NotPiecewiseLinear:
        return False


def linear_step(task: Obligation, method: Method, batch: Batch) -> Step:
    (name, low, high, weights), axes, program = batch, np.array(task.axes), task.program(method)
    assert isinstance(program, LinearProgram)
    ends, hints = program.bounds(method.bounding.boxes(low, high, task.axes))
    failed, codes = np.flatnonzero(~(ends[:, 1] <= 0)), np.zeros(len(low), np.uint8)
    if not len(failed):
        return Step(codes.tobytes(), weights, np.zeros(0), 0.0)
    low, high, top, (blame, slopes) = low[failed], high[failed], ends[failed, 1], hints[failed].swapaxes(0, 1)
    order = np.argsort(-top, kind="stable")
    tried = np.union1d(order[: TRIED // 2], order[:: 1 + 2 * len(order) // TRIED])
    points = _suspects(low[tried], high[tried], axes, slopes[tried])
    values = program.bounds(method.bounding.boxes(points, points, ()))[0][:, 1]
    if not values[at := np.argmax(values)] <= 0:
        return Step(codes.tobytes(), weights, points[[at, at]], float(-values[at]), Cause.NO_MARGIN)
    corners, margin = np.array([low[order[0]], high[order[0]]]), float(-top[order[0]])
    if len(name) > min(DEEPEST_PER_AXIS * len(axes), DEEPEST):
        return Step(codes.tobytes(), weights, corners, margin, Cause.TOO_WIDE)
    scores = np.nan_to_num(blame + SLOPE * np.abs(slopes), posinf=0.0)
    widths = (high - low)[:, axes] / (task.high - task.low)[axes]
    widths /= widths.max(axis=1, keepdims=True) + 1e-300
    scores += WIDTH * (scores.max(axis=1, keepdims=True) + 1e-100) * widths
    codes[failed] = axes[np.argmax(scores[:, axes < MOST_AXES], axis=1)] + 1
    return Step(codes.tobytes(), weights, corners, margin)


def _suspects(low: Array, high: Array, axes: np.ndarray, slopes: Array) -> Array:
    """Each cell's middle, and the corner that its slopes point to."""
    middles = middle(low, high)
    corners = middles.copy()
    corners[:, axes] = np.where(slopes > 0, high[:, axes], low[:, axes])
    return np.vstack([middles, corners])
