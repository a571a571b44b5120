"""The transient of the first modes and the input, followed from each of some cells until it is in the core.

It gives the constants of Theorem 2 start by start, in place of the worst of each factor over a whole region.
See proofs/spectrum.md, Theorem 9.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import msgspec
import numpy as np
from flint import arb

from verifier.bounds.flowpipes.flow import Period
from verifier.bounds.matrices.intervals import above
from verifier.bounds.taylor_models.kernel import enclose
from verifier.checkers.claims import Matrix, require
from verifier.checkers.local.neighbourhood import Neighbourhood
from verifier.checkers.propagation import Patch, Propagation, ReachSets, Steps, meeting
from verifier.checkers.targets import DecayBound, ellipsoid
from verifier.problem.conditions import TRUE
from verifier.problem.graph import Array
from verifier.problem.model import box_of, boxes_of, names

ROUNDING = 1 + 2.0**-40
"""Covers the relative errors of a norm of up to 32 differences, and of a few products and quotients."""
TINY = 2.0**-500
"""Covers the squares and quotients that underflow."""


class Transient(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Each marked cell of `patch` is in the core within so many `periods`."""

    patch: Patch
    propagation: Propagation
    periods: Steps


def _farthest(low: Array, high: Array, rest: Array) -> Array:
    """For each box, at least the largest distance to a point of the box `rest`, but for ROUNDING."""
    return np.linalg.norm(np.maximum(high - rest[0], rest[1] - low), axis=1) + TINY


@dataclass(frozen=True)
class Follower:
    """From the core with the matrix `form`, the distances of the first modes and the input from rest are at most
    `peaks` exp(-`rate` t). Outside it, the first modes are at least 1 / `sigma` from rest.
    """

    local: Neighbourhood
    form: Matrix
    rate: float
    sigma: float
    peaks: tuple[float, float]

    def constants(self, propagation: Propagation, periods: int, low: Array, high: Array) -> Array:
        """Theorem 9: a and b for each cell's starts outside the core. Infinite unless it is shown to arrive."""
        loop, rest = replace(self.local.loop, pde=None), self.local.rest
        flow, found = propagation.flow(loop, TRUE), np.zeros((len(low), 2))
        first, last = map(tuple, rest.tolist())
        in_core = meeting(ellipsoid(loop, DecayBound(first, last, math.inf), self.form), flow)
        for cells, starts in propagation.starts(flow, low, high):
            reach, peaks = ReachSets(flow, starts, forks=propagation.forks), np.zeros((len(starts), 2))
            for count in range(periods + 1):
                arrived = in_core(reach.sets)
                weights = [above((arb(self.rate) * propagation.duration(loop) * k).exp()) for k in (count, count + 1)]
                np.maximum.at(peaks, reach.cell[arrived], np.array(self.peaks) * weights[0])
                reach.stop(arrived)
                if not len(reach) or count == periods:
                    break
                owners, (source, period) = reach.cell, reach.advance()
                np.maximum.at(peaks, owners[source], self._distances(period) * weights[1])
                if not len(reach):
                    break
            peaks[reach.cell] = peaks[~reach.kept] = np.inf
            np.maximum.at(found, cells, np.where(np.isnan(peaks), np.inf, peaks))
        nearest = np.linalg.norm(np.maximum(np.maximum(low - rest[1], rest[0] - high), 0), axis=1) - TINY
        nearest = np.where(np.isfinite(nearest), nearest, 0)
        return found / np.maximum(nearest, 1 / self.sigma)[:, None] * ROUNDING + TINY

    def _distances(self, period: Period) -> Array:
        """By set: how far the first modes and the input are from rest throughout a period, if they keep the limits."""
        local, (low, high) = self.local, (period.state_low, period.state_high)
        loop, [limits] = local.loop, local.loop.inputs
        least, most = enclose(
            [*loop.controller.values()], boxes_of(names(loop.states), low, high) | box_of(loop.parameters)
        )
        control = np.fmax(least, limits.low), np.fmin(most, limits.high), local.resting[:, local.size : local.size + 1]
        return np.column_stack([_farthest(low, high, local.rest), _farthest(*control)])

    def worst(self, transient: Transient) -> Array:
        """The largest a and b of its cells."""
        require(len(transient.patch.low) == self.local.size, "its cells do not fit the loop")
        cells = transient.patch.cover().marked()[1:]
        return self.constants(transient.propagation, transient.periods, *cells).max(axis=0)
