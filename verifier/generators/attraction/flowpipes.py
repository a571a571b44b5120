"""Follows a tree's cells until each is in the target or in proved cells, or is lost.

A cell that has flowed into unproved cells with a shorter simulated hitting time stops there, and waits for them.
"""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from verifier.bounds.flowpipes.flow import Flow, Period
from verifier.bounds.sets.cover import Cover
from verifier.bounds.threads import spread, team
from verifier.checkers.propagation import Extent, Indices, Mask, Propagation, ReachSets, SetTest, nowhere, swept
from verifier.generators.attraction.domain import fault_weights, reach_sets
from verifier.generators.search.cost import PERIOD, effort
from verifier.generators.search.schemes import noise
from verifier.generators.search.tree import Tree
from verifier.problem.graph import Array
from verifier.runtime.budget import Budget
from verifier.runtime.journal import remembered

FIRST_PERIODS = 12
"""A cell flows this many periods before it may wait, and twice as many each time that it waited in vain."""
LONGEST_WAIT = 6
"""In rounds. By then the cells that it waits for have been split several times, and may never be proved."""
MOST_NOISE = 0.25
"""A set whose noise symbols span this share of the states' range will not shrink again, so it is split."""
LARGE, FITTING = 4, 0.375
"""A cell of so many typical ones need not shrink if it fits in the region: its noise may be that share of its side."""
WIDTH_WEIGHT, SHAPE_WEIGHT = 0.03, 0.5
"""Of an axis' width against its effect, in choosing a split: so that no cell grows needle-thin, and so that it stays
near a typical shape, if one is known.
"""
LANDING_COST, NODE_COST = 3e-6, 4e-8
"""In the seconds of `work`: looking up where one cell is, and putting one node in a cover."""
_Saved: Any = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, float, float]
DELAY_FACTOR, DELAY_PERIODS = 1.5, 20
"""How much later than its slowest simulated start a cell may arrive, since enclosures arrive later than points."""
BATCH_WORK, LEAST_BATCH, BATCHES = 0.02, 512, 24
"""A batch is a thread's task, of this work a period. So many see the same proved cells, and make one checkpoint."""
NODES_PER_UPDATE = 500
"""The cover is rebuilt after one newly proved cell for so many nodes, since that is costly on a large tree."""


def _patience(times: Array) -> Array:
    """The periods that a cell is given, from its slowest simulated start."""
    return DELAY_FACTOR * times + DELAY_PERIODS


class Flowpipes:
    """The tree's `value` is a cell's arrival, and its `label` the cell's steps. `sizes` is about how far the states
    range. `work` is in rough seconds of one core, from a count of operations, so that no result depends on the machine.
    `extent` holds the flowpipe of every proved cell. `typical` may have the widths of a cell that just arrives.

    The `notes`, by node, and for nodes yet to come:
    time: the mean simulated time, if all its starts arrive;
    waited: the rounds that it has waited, in the box from `low` to `high`;
    sensitivity: by axis, how much that moved it towards where it, or its ancestor, was lost;
    survived: the periods until that loss.
    """

    def __init__(
        self,
        tree: Tree,
        propagation: Propagation,
        toward: tuple[Flow, SetTest],
        sizes: Array,
        budget: Budget,
        disturbed: float = 0,
        typical: Array | None = None,
    ) -> None:
        """`disturbed` is the `noise` that the disturbances themselves may cause."""
        self.tree, self.propagation, self.sizes, self.budget = tree, propagation, sizes, budget
        (self.flow, self.in_target), self.most_noise = toward, MOST_NOISE + disturbed
        self.work, self.effort, self.extent = 0.0, effort(self.flow), nowhere(self.flow.loop)
        self.typical, self._seconds, self._periods = typical, 0.0, 0.0
        vectors = [(name, kind, len(sizes)) for name, kind in (("low", "f8"), ("high", "f8"), ("sensitivity", "f4"))]
        self.notes = np.zeros(1, [("time", "f8"), ("waited", "i4"), ("survived", "i4"), *vectors])

    @property
    def pace(self) -> float:
        """The seconds on the clock that a cell has taken for a period. It only tells when the time is up."""
        return self._seconds / max(self._periods, 1)

    def oversize(self, nodes: Any) -> Array:
        """Each cell's volume, as a multiple of the typical one's."""
        return self._relative(nodes)[:, self.tree.low[0] < self.tree.high[0]].prod(axis=1)

    def _relative(self, nodes: Any) -> Array:
        if self.typical is None:
            return self.tree.shares(nodes)
        return (self.tree.high[nodes] - self.tree.low[nodes]) / np.maximum(self.typical, 1e-300)

    def split(self, nodes: Any) -> Any:
        """Halves these cells along the axes that did most to lose them, and returns the halves.

        Those that are larger than the typical cell go towards its shape.
        """
        effects, shares = (
            x / np.maximum(x.max(axis=1, keepdims=True), 1e-300)
            for x in (np.abs(self.notes["sensitivity"][nodes], dtype=float), self._relative(nodes))
        )
        if self.typical is not None:
            effects *= np.where(self.oversize(nodes) > 1, 0, WIDTH_WEIGHT / SHAPE_WEIGHT)[:, None]
        axes = np.argmax((effects + WIDTH_WEIGHT * shares) * (shares > 0), axis=1)
        halves, count = self.tree.split(nodes, axes), len(self.tree.axis)
        if count > len(self.notes):
            old, self.notes = self.notes, np.zeros(2 * count, self.notes.dtype)  # unwritten pages take no memory
            self.notes[: len(old)] = old
        self.notes["sensitivity"][nodes, axes] /= 2
        for name in "sensitivity", "survived":
            self.notes[name][halves] = np.repeat(self.notes[name][nodes], 2, axis=0)
        return halves

    @property
    def times(self) -> Array:
        return self.notes["time"][: len(self.tree.axis)]

    def _hitting_times(self) -> Cover:
        return self.tree.cover(np.where(self.tree.value < np.inf, -1.0, self.times))

    def wait(self, nodes: Any) -> None:
        """These waiting cells wait a round more, or stop waiting."""
        waited = self.notes["waited"]
        if len(nodes):
            going = _worth_waiting(self._hitting_times(), self.notes[nodes]) & (waited[nodes] < LONGEST_WAIT)
            waited[nodes] = np.where(going, waited[nodes] + 1, 0)

    def follow(self, nodes: Any, times: Array, side: float = 0.0) -> None:
        """Moves the cells until each lands, waits or is lost. `times` has the slowest simulated start of each.

        `side` is as in `Growth`.
        """
        order = np.argsort(times, kind="stable")
        size = max(self.flow.batch(self.propagation.forks) // self.propagation.parts.count(0), 1)
        size = min(size, max(int(BATCH_WORK / self.effort), LEAST_BATCH))
        for some in np.array_split(order, -(-len(nodes) // (size * BATCHES))) if len(nodes) else ():
            self._follow_or_recall(nodes[some], _patience(times[some]), size, side)

    def _follow_or_recall(self, nodes: Any, patience: Array, size: int, side: float) -> None:
        """A checkpoint, which holds all that the batches change. The work so far stands for the history."""
        tree, notes = self.tree, self.notes

        def step() -> tuple[Any, ...]:
            parts = np.array_split(np.arange(len(nodes)), -(-len(nodes) // size))[::-1]  # the longest first
            batches = (_Batch(self, nodes[part], patience[part], side) for part in parts)
            start = time.monotonic()
            with self.budget.enforced():
                for batch in spread(_followed, (tree.cover(), self._hitting_times()), batches, bool(team().remote)):
                    tree.value[batch.nodes], tree.label[batch.nodes] = batch.value, batch.label
                    notes[batch.nodes], self.extent = batch.notes, self.extent.join(batch.extent)
                    self.work, self._periods = self.work + batch.work, self._periods + batch.periods
            self._seconds += time.monotonic() - start
            return tree.value[nodes], tree.label[nodes], notes[nodes], *self.extent, self.work

        cells = nodes, tree.low[nodes], tree.high[nodes], notes[nodes]
        inputs = self.propagation, self.sizes, self.work, *cells, patience
        tree.value[nodes], tree.label[nodes], rows, *extent, self.work = remembered(step, _Saved, *inputs)
        notes[nodes], self.extent = rows.view(notes.dtype), Extent(*extent)

    def cascade(self, nodes: Any) -> None:
        """Marks the waiting cells that landed in proved ones, then those that landed in these, and so on."""
        while len(nodes):
            rest = self.tree.cover().worst(self.notes["low"][nodes], self.notes["high"][nodes])
            self.work += NODE_COST * len(self.tree.axis) + LANDING_COST * len(nodes)
            self.tree.value[nodes] = self.tree.label[nodes] + rest
            nodes = nodes[rest == np.inf] if (rest < np.inf).any() else nodes[:0]

    def arrivals(self, low: Array, high: Array, times: Array) -> Any:
        """Which of these boxes the flow can follow to the target, given the simulated time of a start in each."""
        watch = partial(self.give_up, _patience(times), np.full(len(times), self.most_noise))
        reach = reach_sets(self.propagation, self.flow, low, high, watch, self.propagation.forks)
        reach.into(self.in_target)
        return reach.kept

    def give_up(self, patience: Array, most_noise: Array, count: int, cell: Indices, period: Period) -> None:
        """Watches a propagation, and loses the sets that are too wide or too late."""
        self.budget.spend()
        going = (noise(period.sets, self.sizes) < most_noise[cell]) & (count + 1 <= patience[cell])
        period.high[~going, 0] = np.nan


class _Batch:
    """Cells that are followed together, with their own rows of the tree's arrays, so that batches share nothing."""

    def __init__(self, flowpipes: Flowpipes, nodes: Any, patience: Array, side: float) -> None:
        tree, self.flowpipes, self.nodes, self.patience = flowpipes.tree, flowpipes, nodes, patience
        self.low, self.high, self.notes = tree.low[nodes], tree.high[nodes], flowpipes.notes[nodes]
        self.value, self.label = tree.value[nodes], tree.label[nodes]
        large = (flowpipes.oversize(nodes) > LARGE) & (flowpipes.typical is not None)
        self.most_noise = np.maximum(flowpipes.most_noise, large * FITTING * side * len(flowpipes.sizes))
        self.work, self.periods, self.extent = 0.0, 0, nowhere(flowpipes.flow.loop)

    def follow(self, proved: Cover, times: Cover) -> None:
        flowpipes, propagation, notes = self.flowpipes, self.flowpipes.propagation, self.notes
        watch = partial(flowpipes.give_up, self.patience, self.most_noise)
        reach = reach_sets(propagation, flowpipes.flow, self.low, self.high, watch, propagation.forks)
        axes, may_wait = np.flatnonzero((self.low < self.high).any(axis=0)), np.maximum(2 * self.label, FIRST_PERIODS)
        fresh = next_test = 0
        while len(reach):
            if reach.count < next_test:
                self._advance(reach, axes)
                continue
            next_test = reach.count + 1 + reach.count // 8  # ever more seldom, since a test costs about a period
            here, landed = self._land(reach, proved)
            if (fresh := fresh + landed.sum()) > len(proved.axis) // NODES_PER_UPDATE:
                values = proved.value.copy()
                values[self.nodes] = self.value
                proved, fresh = replace(proved, value=values), 0
            late = here[~landed & (may_wait[here] <= reach.count)]
            notes["waited"][late] = _worth_waiting(times, notes[late])
            reach.stop((self.value[reach.cell] < np.inf) | (notes["waited"][reach.cell] > 0))

    def _advance(self, reach: ReachSets, axes: Indices) -> None:
        """One period. Notes how the cells' wide `axes` spread the sets that are lost in it."""
        before, cell, sizes = reach.sets, reach.cell, self.flowpipes.sizes
        source, period = reach.advance()
        self.work += len(source) * self.flowpipes.effort + PERIOD
        self.periods += 1 + int(np.count_nonzero(np.diff(cell)))
        if (lost := ~(period.violation <= 0)).any():
            own, weights = cell[source[lost]], fault_weights(self.flowpipes.flow.loop, period, sizes)[lost]
            slopes = weights[:, :, None] * before.linear[source[lost], : len(sizes), : len(axes)]
            self.notes["sensitivity"][own[:, None], axes] = _sensitivity(np.nan_to_num(slopes)).clip(-1e30, 1e30)
            self.notes["survived"][own] = reach.count
        if len(reach):
            self.extent = self.extent.join(swept(period, reach.kept[cell[source]]))

    def _land(self, reach: ReachSets, proved: Cover) -> tuple[Indices, Mask]:
        """Notes where the cells are, and gives them, and which have arrived. The sets of a cell are side by side."""
        width, firsts = self.low.shape[1], np.flatnonzero(np.diff(reach.cell, prepend=-1))
        here = reach.cell[firsts]
        low = self.notes["low"][here] = np.minimum.reduceat(reach.sets.low[:, :width], firsts)
        high = self.notes["high"][here] = np.maximum.reduceat(reach.sets.high[:, :width], firsts)
        in_target = np.logical_and.reduceat(self.flowpipes.in_target(reach.sets), firsts)
        remaining = np.where(in_target, 0.0, proved.worst(low, high) if reach.count else np.inf)
        self.label[here], self.value[here] = reach.count, reach.count + remaining
        self.work += LANDING_COST * len(here)
        return here, remaining < np.inf


def _followed(covers: tuple[Cover, Cover], batch: _Batch) -> _Batch:
    batch.follow(*covers)
    return batch


def _worth_waiting(times: Cover, notes: Any) -> Any:
    return (times.worst(notes["low"], notes["high"]) < notes["time"]) & (notes["time"] < np.inf)


def _sensitivity(slopes: Array) -> Array:
    """From slopes by cell, state and axis: their sizes added over the states, with the signs of the steepest state."""
    steepest = slopes[np.arange(len(slopes)), np.abs(slopes).sum(axis=2).argmax(axis=1)]
    return np.copysign(np.abs(slopes).sum(axis=1), steepest)
