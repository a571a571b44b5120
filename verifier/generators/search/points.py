"""Falsification of a condition on a box: a search in floats for a point that meets its negation.

It climbs from many starts at once, since a network's worst points are often narrow peaks beside a wide plateau.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from verifier.bounds.threads import team
from verifier.generators.search.cost import MULTIPLY_ADD, PER_NODE, operations
from verifier.problem.conditions import Condition, violation
from verifier.problem.evaluate import Evaluator
from verifier.problem.graph import Array
from verifier.problem.model import Range, ends, names
from verifier.simulation.sampling import finite, improve, scatter

FEWEST, MOST_NUMBERS = 512, 2**21
"""The points of one search, and the coordinates in one of its batches."""
SAMPLED, ROUNDS, TRIES = 0.4, 16, 8
"""The share of a search's points that are starts. The others are random steps: so many rounds of so many for each."""
STRIDE, AFTER_GAIN, AFTER_MISS = 0.1, 1.3, 0.5
"""A climber's first step, as a share of the box, and the factors by which a round changes that."""
RIVALS = 2
"""After each quarter of the rounds, one climber in so many goes on, with as many times the tries."""


class PointSearch:
    """Each call of `find` draws new starts, and goes on from the `best` point so far."""

    def __init__(self, failure: Condition, box: Sequence[Range]) -> None:
        node, self._names, self._rng = violation(failure), names(box), np.random.default_rng(0)
        self._value, (self.low, self.high), work = Evaluator([node]), finite(*ends(box)), operations([node])
        self._cost = MULTIPLY_ADD * (work.weights + PER_NODE * (work.nodes + PER_NODE * len(box)))
        self.best = 0.5 * self.low + 0.5 * self.high

    def scores(self, points: Array) -> Array:
        """At least zero where a point seems to meet the failure."""
        team().poll()
        found = -self._value(dict(zip(self._names, points.T, strict=True)))[0]
        return np.where(np.isnan(found), -np.inf, found)

    def find(self, seconds: float, near: Array | None = None) -> Array | None:
        """The best point if it seems to fail, after about so many seconds by the cost model. `near` are more starts."""
        count, most = max(int(seconds / self._cost), FEWEST), max(MOST_NUMBERS // len(self.low), FEWEST)
        batches, near = -(-count // most), self.best[None] if near is None else np.clip(near, self.low, self.high)
        for _ in range(batches):
            starts = scatter(self.low, self.high, int(SAMPLED * count / batches), self._rng)
            if self._climb(np.vstack([self.best, near, starts]), count // batches) >= 0:
                return self.best
        return None

    def _climb(self, points: Array, count: int) -> float:
        scores, rng, tries = self.scores(points), self._rng, TRIES
        kept = np.argsort(-scores, kind="stable")[: max(int((1 - SAMPLED) * count / (ROUNDS * TRIES)), 4)]
        points, scores, stride = points[kept], scores[kept], np.full(len(kept), STRIDE)
        for done in range(1, ROUNDS + 1):
            if scores.max() > 0:
                break
            steps = rng.standard_normal((len(points), tries, len(self.low)))
            steps *= np.exp2(-4 * rng.random(steps.shape)) * stride[:, None, None]
            trials = np.clip(points[:, None] + steps * (self.high - self.low), self.low, self.high)
            stride *= np.where(improve(self.scores, points, scores, trials), AFTER_GAIN, AFTER_MISS)
            if done % (ROUNDS // 4) == 0 and len(points) >= RIVALS:
                kept, tries = np.argsort(-scores, kind="stable")[: len(points) // RIVALS], tries * RIVALS
                points, scores, stride = points[kept], scores[kept], stride[kept]
        self.best = points[scores.argmax()]
        return float(scores.max())
