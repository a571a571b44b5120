"""Seeded samples of boxes and regions, and a random local search for a function's largest value."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from verifier.checkers.claims import Region
from verifier.problem.graph import Array
from verifier.problem.model import Loop
from verifier.runtime.budget import UNLIMITED, Budget

FAR = 1e3
"""How far a search looks along an axis with no limit."""
ELITE, TRIES = 8, 32
"""The local search improves so many points, each by the best of so many random steps in a round."""
STRIDE, AFTER_GAIN, AFTER_MISS = 0.2, 0.9, 0.4
"""Its first step, as a share of the box, and the factors by which a round shrinks that."""
ON_FACE = 0.7
"""The chance that a boundary sample's coordinate is at an end of its range, where extremes usually are."""


def finite(low: Array, high: Array, reach: Array | float = FAR) -> tuple[Array, Array]:
    """The box, with infinite ends brought in to where a search can look."""
    low = np.where(np.isinf(low), np.minimum(high, 0) - reach, low)
    return low, np.where(np.isinf(high), np.maximum(low, 0) + reach, high)


def with_parameters(states: Array, values: Iterable[float]) -> Array:
    """Each row of states, followed by these values of the unknown parameters."""
    return np.hstack([states, np.tile([*values], (len(states), 1))])


def scatter(low: Array, high: Array, count: int, rng: np.random.Generator) -> Array:
    """Points of a finite box: its middle, the point nearest to the origin, then uniform ones, many on its faces."""
    shares = rng.random((count, len(low)))
    edge = slice(count // 2, None)
    shares[edge] = np.where(rng.random(shares[edge].shape) < ON_FACE, shares[edge].round(), shares[edge])
    points = low + shares * (high - low)
    points[0], points[1] = 0.5 * low + 0.5 * high, 0
    return np.clip(points, low, high)


def admissible(loop: Loop, disturbances: Array) -> Array:
    """The disturbances, along the last axis, drawn into the ball if they are an MPC's noise."""
    if loop.noise is None:
        return disturbances
    radius = loop.noise * (1 - 1e-12)
    return disturbances * (radius / np.maximum(np.linalg.norm(disturbances, axis=-1, keepdims=True), radius))


def in_regions(regions: Sequence[Region], states: Array) -> NDArray[np.bool_]:
    """For each row of states, whether it is certainly in one of the regions."""
    inside = np.zeros(len(states), dtype=bool)
    for region in regions:
        undecided = np.flatnonzero(~inside & np.isfinite(states).all(axis=1))
        if len(undecided):
            inside[undecided] = region.contains(states[undecided])
    return inside


def around(regions: Sequence[Region]) -> tuple[Array, Array]:
    """The corners of a box that holds the regions."""
    corners = np.array([region.box() for region in regions], dtype=float)
    return corners[:, 0].min(axis=0), corners[:, 1].max(axis=0)


def within_regions(regions: Sequence[Region], count: int, rng: np.random.Generator) -> Array:
    """At most `count` states in the regions, many of them near the edge. None are found if they are too thin."""
    points = np.vstack([scatter(*finite(*region.box()), max(count, 256), rng) for region in regions])
    points = np.vstack([points[:2], rng.permutation(points[2:])])
    if not (inside := in_regions(regions, points)).any():
        return points[:0]
    inner, outer = np.resize(points[inside], points[:count].shape), points[:count]
    inner[inside[:count]] = outer[inside[:count]]
    return toward_edge(partial(in_regions, regions), inner, outer, 0 if inside[:count].all() else 8)


def toward_edge(inside: Callable[[Array], NDArray[np.bool_]], inner: Array, outer: Array, halvings: int) -> Array:
    """Each row of `inner`, moved by bisection toward that of `outer` as far as it stays `inside`."""
    for _ in range(halvings):
        good = inside(middle := inner / 2 + outer / 2)[:, None]
        inner, outer = np.where(good, middle, inner), np.where(good, outer, middle)
    return inner


def climb(
    score: Callable[[Array], Array],
    low: Array,
    high: Array,
    points: Array,
    rounds: int,
    enough: float = np.inf,
    budget: Budget = UNLIMITED,
) -> tuple[Array, Array]:
    """Improves the best few of the points by random steps that shrink. Returns them and their scores, best first."""
    rng, scores = np.random.default_rng(0), _known(score(points))
    best = np.argsort(-scores)[:ELITE]
    points, scores, stride = points[best], scores[best], np.full(len(best), STRIDE)
    for _ in range(rounds):
        if scores.max() > enough or budget.left < 0:
            break
        steps = rng.standard_normal((len(points), TRIES, len(low))) * rng.random((len(points), TRIES, 1))
        trials = np.clip(points[:, None] + steps * stride[:, None, None] * (high - low), low, high)
        stride *= np.where(improve(score, points, scores, trials), AFTER_GAIN, AFTER_MISS)
    best = np.argsort(-scores)
    return points[best], scores[best]


def improve(score: Callable[[Array], Array], points: Array, scores: Array, trials: Array) -> NDArray[np.bool_]:
    """Moves each point to the best of its `trials` (point, trial, axis) if that scores higher, and says which moved.

    `points` and `scores` are changed in place.
    """
    found = _known(score(trials.reshape(-1, points.shape[1]))).reshape(trials.shape[:2])
    better = found.max(axis=1) > scores
    points[better] = trials[np.arange(len(points)), found.argmax(axis=1)][better]
    scores[better] = found.max(axis=1)[better]
    return better


def _known(scores: Array) -> Array:
    return np.where(np.isnan(scores), -np.inf, scores)
