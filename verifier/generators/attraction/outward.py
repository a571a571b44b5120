"""Grows a region of attraction that takes more cells than the time may allow, from the target outward.

A cell that lands in proved cells needs a few periods, and one that has to reach the core needs dozens, at a smaller
size. So the cells are taken in the order of a quadratic Lyapunov function, whose sublevel sets have no holes.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from verifier.bounds.sets.circle import toward
from verifier.generators.attraction.flowpipes import Flowpipes
from verifier.generators.attraction.growth import FEWEST, OVERSIZE, ROUND, Largest, least_of
from verifier.generators.attraction.sampled_starts import SampledStarts
from verifier.generators.search.tree import Nodes
from verifier.problem.graph import Array

MANY = 2**17
"""With fewer typical cells in the root, all are affordable, and the plain order also suits trajectories that go far."""
STARTS, TRANSIENT = 1024, 0.2
"""The trajectories that shape the sublevel sets, and the share of their length that is left out at the start."""
THICKNESS = 2.0
"""In typical cells. The box around a flowpipe's set has to fit into the sublevel sets."""
DISTANCE_POWER, HOLE_POWER = 3, 0.35
"""A cell's worth falls with its distance to the first power. If all its starts arrive, it would leave a hole that
others cannot land in, so its volume counts only to the second.
"""


class Metric(NamedTuple):
    """A state's distance is |`whitening` (state - `rest`)|."""

    rest: Array
    whitening: Array


def metric(starts: SampledStarts, rest: Array, typical: Array) -> Metric:
    """The Mahalanobis distance among the states that arriving trajectories pass.

    Their second moment solves a Lyapunov equation, so in a linear loop this distance falls along every trajectory.
    """
    tree, rollouts = starts.tree, starts.rollouts
    more = rollouts.rng.uniform(tree.low[0], tree.high[0], (STARTS, len(rest)))
    points, times = np.vstack([starts.points, more]), np.append(starts.times, rollouts.times(more))
    paths = rollouts.paths(points[times >= 0], int(np.median(times[times >= 0])) + 1)
    gaps = np.nan_to_num(paths[int(TRANSIENT * len(paths)) :].reshape(-1, len(rest)) - rest)
    gaps = toward(gaps, gaps, 0 * rest, tree.angles)[0] if tree.angles else gaps
    moment = gaps.T @ gaps / len(gaps) + np.diag((THICKNESS * typical) ** 2 + 1e-300)
    return Metric(rest, np.linalg.inv(np.linalg.cholesky(moment)))


class Outward(Largest):
    """For flowpipes with a `typical` cell."""

    def __init__(self, flowpipes: Flowpipes, starts: SampledStarts, other: float, rest: Array) -> None:
        super().__init__(flowpipes, starts, other)
        assert flowpipes.typical is not None
        self.typical, self.metric = flowpipes.typical, metric(starts, rest, flowpipes.typical)

    def rank(self) -> Nodes:
        """By volume, up to that of a typical cell, and by the distance of a cell's nearest part."""
        tree, oversize, (rest, whitening) = self.tree, self.flowpipes.oversize(self.open), self.metric
        promise = np.where(oversize > OVERSIZE, 1.0, self.gains / tree.volumes(self.open))
        half, lengths = (tree.high[self.open] - tree.low[self.open]) / 2, np.linalg.norm(whitening, axis=0)
        distance = np.linalg.norm((tree.middles(self.open) - rest) @ whitening.T, axis=1)
        distance = np.maximum(distance - np.linalg.norm(half * lengths, axis=1), 0)
        distance += np.linalg.norm(self.typical * lengths)
        worth = promise**2 * np.minimum(oversize, 1) ** np.where(promise < 1, 1, HOLE_POWER) / distance**DISTANCE_POWER
        worth[self._waiting] = 0
        return self.open[least_of(-worth, max(FEWEST, len(tree.axis) // ROUND)) & (worth > 0)]
