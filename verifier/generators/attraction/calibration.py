"""Finds by trial how large a cell can be, in which shape and under which scheme, where a region takes many cells.

Small boxes around simulated starts are followed to the target. With n states, half the side means 2^n times the cells,
so a few seconds of such trials save most of a long search.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from verifier.bounds.flowpipes.flow import Period
from verifier.checkers.propagation import Indices, none
from verifier.generators.attraction.domain import reach_sets
from verifier.generators.attraction.flowpipes import Flowpipes
from verifier.generators.search.schemes import Tuning
from verifier.problem.graph import Array

TRIAL_STARTS = 24
EASY = 15
"""Nothing is tried if most boxes arrive that are the root halved so many times."""
HALVINGS_PER_AXIS = 10
"""No smaller box is tried. Where those fail too, the size is not what fails."""
PERIODS = 10
"""The errors of so many periods show which axes cause them."""
RESHAPINGS, DAMPING, LEAST_EFFECT = 2, 0.7, 0.02
"""An axis is narrowed by its effect on the errors to the power DAMPING, since the effects change with the shape."""
LEAST_KEPT = 4
"""Noise symbols for each state. With fewer, their errors wrap, and cells are several times smaller."""
MOST_QUADRATIC = 16
"""Taylor models of order two are tried with up to so many states."""
RANGE = 1.5
"""After a change, each box's size is sought within so many halvings for each axis, around the one before."""
AFFORDABLE = 20.0
"""In the seconds of the cost model. Once the whole root takes less, no further scheme is tried."""


class Calibration(NamedTuple):
    """The widths of a `typical` cell that arrives under the `tuning`."""

    tuning: Tuning
    typical: Array


class _Trial(NamedTuple):
    """By start, the `depths`: how often the volume of the box with the widths `shape` is halved until it arrives."""

    tuning: Tuning
    flowpipes: Flowpipes
    shape: Array
    depths: Array

    @property
    def cost(self) -> float:
        """The logarithm of the work for a unit of volume."""
        return float(self.depths.mean() + np.log2(self.flowpipes.effort))


class _TrialStarts(NamedTuple):
    points: Array
    times: Array

    def widths(self, shape: Array, depths: Array) -> Array:
        return np.outer(2 ** (-depths / np.count_nonzero(shape)), shape)

    def arrive(self, flowpipes: Flowpipes, shape: Array, depths: Array) -> Array:
        half = self.widths(shape, depths) / 2
        return flowpipes.arrivals(self.points - half, self.points + half, self.times)

    def bisected(self, trial: _Trial, halvings: float) -> _Trial:
        """With each depth found anew, to about one, within so many `halvings` for each axis."""
        depths, reach = trial.depths, max(halvings * np.count_nonzero(trial.shape), 4)
        for step in range(round(np.log2(reach)) + 1):
            arrived = self.arrive(trial.flowpipes, trial.shape, depths)
            depths = depths + np.where(arrived, -1, 1) * reach / 2 ** (step + 1)
        return trial._replace(depths=depths)

    def reshaped(self, trial: _Trial) -> _Trial:
        """With the same volume, and narrower along the axes whose halving lowers the errors most."""
        flowpipes, axes = trial.flowpipes, np.flatnonzero(trial.shape)
        factors = 1 - np.vstack([0 * trial.shape, np.eye(len(trial.shape))[axes]]) / 2
        half = (factors[:, None] * self.widths(trial.shape, trial.depths + 1) / 2).reshape(-1, len(trial.shape))
        points, errors = np.tile(self.points, (len(factors), 1)), np.full(len(half), np.nan)

        def measure(count: int, cell: Indices, period: Period) -> None:
            flowpipes.budget.spend()
            if count == PERIODS - 1:
                sets = period.sets.select(slice(len(flowpipes.sizes)))
                nonlinear = np.abs(sets.generators).sum(axis=2) - np.abs(sets.linear).sum(axis=2) + sets.remainder
                np.fmax.at(errors, cell, nonlinear @ (1 / flowpipes.sizes))

        propagation = flowpipes.propagation
        reach = reach_sets(propagation, flowpipes.flow, points - half, points + half, measure, propagation.forks)
        reach.into(none, PERIODS)
        whole, *halved = errors.reshape(len(factors), -1)
        gains = (1 - np.array(halved) / whole)[:, np.isfinite(halved / whole).all(axis=0)]
        scales = np.maximum(np.median(gains, axis=1) if gains.size else np.ones(len(axes)), LEAST_EFFECT) ** -DAMPING
        shape = trial.shape.copy()
        shape[axes] *= scales / np.exp(np.log(scales).mean())
        return trial._replace(shape=shape)


def calibrate(tuning: Tuning, build: Callable[[Tuning], Flowpipes], points: Array, times: Array) -> Calibration | None:
    """For cells in the root of what `build` gives, from simulated starts. None if large cells arrive, or none do."""
    first = build(tuning)
    low, high = first.tree.low[0], first.tree.high[0]
    good = np.flatnonzero((times > 0) & ((low <= points) & (points <= high)).all(axis=1))
    if not (len(good) and (low < high).any()):
        return None
    some = good[np.argsort(times[good], kind="stable")][:: -(-len(good) // TRIAL_STARTS)]
    starts, deepest = _TrialStarts(points[some], times[some]), HALVINGS_PER_AXIS * np.count_nonzero(low < high)
    if starts.arrive(first, high - low, np.full(len(some), min(EASY, deepest))).mean() >= 0.5:
        return None
    tuning = replace(tuning, kept_per_state=max(tuning.kept_per_state, LEAST_KEPT))
    middle = np.full(len(some), deepest / 2)
    best = starts.bisected(_Trial(tuning, build(tuning), high - low, middle), HALVINGS_PER_AXIS / 2)
    if not (arrived := best.depths < deepest - 1).any():
        return None
    starts = _TrialStarts(starts.points[arrived], starts.times[arrived])
    best = best._replace(depths=best.depths[arrived])
    for _ in range(RESHAPINGS):
        best = min(best, starts.bisected(starts.reshaped(best), RANGE), key=lambda trial: trial.cost)
    while 2**best.cost * starts.times.mean() > AFFORDABLE:
        trials = (best._replace(tuning=move, flowpipes=build(move)) for move in _moves(best.tuning))
        better = (own for trial in trials if (own := starts.bisected(trial, RANGE)).cost < best.cost)
        if (found := next(better, None)) is None:
            break
        best = found
    return Calibration(best.tuning, starts.widths(best.shape, np.median(best.depths, keepdims=True))[0])


def _moves(tuning: Tuning) -> list[Tuning]:
    """The likeliest gains first."""
    states = len(tuning.loop.states)
    curved = [replace(tuning, quadratic=True)] * (tuning.scheme(states).order == 1 and states <= MOST_QUADRATIC)
    few = [replace(tuning, kept_per_state=3 * LEAST_KEPT // 2)] * (tuning.kept_per_state == LEAST_KEPT)
    return [*curved, *few, *(move for move, _ in tuning.moves())]
