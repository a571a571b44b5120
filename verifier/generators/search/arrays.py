"""Arrays as the plain numbers that a certificate holds, the middle of a box, and the scale of a loop's states."""

import numpy as np

from verifier.checkers.claims import Matrix, Vector
from verifier.problem.graph import Array
from verifier.problem.model import Loop, ends


def vector(numbers: Array) -> Vector:
    return tuple((np.asarray(numbers, dtype=float) + 0.0).tolist())


def matrix(numbers: Array) -> Matrix:
    return tuple(map(vector, numbers))


def middle(low: Array, high: Array) -> Array:
    """Of boxes, which may be infinite."""
    return np.clip(0.5 * np.maximum(low, -1e300) + 0.5 * np.minimum(high, 1e300), low, high)


def units(loop: Loop, point: Array) -> Array:
    """A typical size for each state's deviation from the point."""
    low, high = ends(loop.states)
    gaps = np.abs([point - low, high - point])
    gap = np.where(np.isfinite(gaps), gaps, 0).max(axis=0)
    return np.where(gap > 0, gap, np.maximum(np.abs(point), 1))
