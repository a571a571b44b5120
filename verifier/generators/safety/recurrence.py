"""Refines a union of candidate cells until every trajectory from it returns to it, safely.

This is the viability kernel algorithm (Saint-Pierre, "Approximation of the viability kernel", 1994), except that a
cell has many periods to return, and that one which fails is split before it is given up.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from verifier.bounds.flowpipes.flow import Period
from verifier.bounds.sets.cover import Cover
from verifier.checkers.propagation import Indices, Mask, Propagation, ReachSets
from verifier.checkers.safety.safe_set import SafeSet, kept, landing
from verifier.generators.safety.candidates import Guess, coordinates_of, states_of
from verifier.generators.search.cost import PERIOD, SIMULATED, effort
from verifier.generators.search.driver import TreeRefinement
from verifier.generators.search.schemes import Tuning
from verifier.generators.search.tree import Nodes, halves_along
from verifier.problem.graph import Array
from verifier.problem.model import Safety
from verifier.runtime.budget import Budget
from verifier.simulation.survival import survivors

SAMPLES = 2
"""The corners of a failed cell that are simulated, to tell a cell that is too wide from one that is not safe."""
WIDEST = 8
"""A set that is so many times as wide as the grid's cells, and as its own, will not return."""
NARROW, ROUNDS_PER_STRIDE = 2.0, 4
"""A set that is at most so many grid cells wide may end in new candidates, after one stride for each so many rounds.

New candidates are larger than the set. Unless they come ever later, they can lead further out for ever.
"""
MANY_FINEST = 0.05
"""If this share of the cells fails at the finest size, it is the enclosures that are too coarse."""
DROPPED = -1
"""The label of a cell that was given up."""
NEEDED = 2.0**-10
"""How much further a cell is split if it must be proved."""
GUARDED = 4e-5
"""In the seconds of `work`: cutting and merging one set at the jumps of a sample."""
TRIAL_COST, FEWEST_TRIALS, MOST_TRIALS = 8, 16, 128
"""Trial splits take up to one in so many of a round's cells, and are made on at least and at most so many cells."""
FUTILE, MANY_OPEN = 1.9, 20_000
"""The search is stuck if its open cells keep growing by this factor a round, and are so many."""
NODE_COST = 1e-7
"""In the seconds of `work`: putting one node in a cover, or looking up one box."""


class _Followed(NamedTuple):
    """By cell: whether it `failed`, and its `periods`. By set that ended: its cell, its box, and if that is outside."""

    failed: Mask
    periods: Indices
    owners: Indices
    boxes: Array
    outside: Mask


class Recurrence(TreeRefinement):
    """The tree's cells with the value 0 are the candidates. The `open` ones are not yet known to return to those.

    `work` is in rough seconds of one core, from a count of operations. A cell has a few times the `stride` to return,
    and in later rounds, when the cells are smaller, up to `periods`. While the set is `extending`, the cells in
    which flowpipes end become candidates too.
    """

    def __init__(
        self, guess: Guess, guarantee: Safety, tuning: Tuning, propagation: Propagation, periods: int, budget: Budget
    ) -> None:
        super().__init__(guess.tree, budget)
        self.frame, self.sides, self.stride, self.periods = guess.frame, guess.sides, guess.stride, periods
        self.guarantee, self.tuning, self.propagation = guarantee, tuning, propagation
        self.flow = propagation.flow(self.frame.loop, kept(self.frame.loop, guarantee))
        self.work, self._effort, self._rng = 0.0, effort(self.flow), np.random.default_rng(0)
        self.extending, self._added = False, self.open[:0]
        self.proved: SafeSet | None = None
        self.stuck: Array | None = None
        self._owners, self._boxes = np.zeros(0, np.intp), np.zeros((2, 0, len(self.sides)))
        self._finest, self._most, self._weights, self._counts = 0.0, 0.0, np.ones(len(self.sides)), list[int]()
        self._needed: Callable[[Nodes], Mask] = lambda cells: np.zeros(len(cells), bool)

    def sizes(self, cells: Nodes) -> Array:
        """By cell and axis, in sides of the guess's grid."""
        return (self.tree.high[cells] - self.tree.low[cells]) / self.sides

    def settle(
        self,
        cells: Nodes,
        finest: float,
        most: float,
        needed: Callable[[Nodes], Mask] | None = None,
        extending: bool = False,
    ) -> bool:
        """Adds what it can of these cells to what is `proved`. False if the time or the `most` work is spent first.

        A cell is given up below the size `finest`. One that is `needed` is split much further, and
        then the search is `stuck` at it.
        """
        self.tree.value[cells], self.open, self._finest, self._most = 0.0, cells, finest, most
        if self.propagation.scheme.guards:  # how sets are merged depends on which have landed, so on the whole patch
            self.open = np.flatnonzero((self.tree.axis < 0) & (self.tree.value == 0))
        self._needed, self._counts, self.round, self.extending = needed or self._needed, [], 0, extending
        if not self.run() or len(self.open) or self.stuck is not None:
            return False
        self._owners, self._boxes = self._owners[:0], self._boxes[:, :0]
        if self.extending and self.propagation.scheme.guards:
            self.stride = max(self.stride, int(self.tree.label.max()))
            return self.settle(cells[:0], finest, most)
        if len(marked := self.tree.patch()[1]):
            steps = int(self.tree.label[marked].max())
            self.proved = SafeSet(self.tree.patch()[0], steps, self.propagation, self.frame.axes)
        return True

    def status(self) -> str:
        return f"looking for a safe set: {len(self.open):,} cells open"

    def stop(self) -> bool:
        """Splitting no longer helps if nearly all halves fail, through two splits of every axis."""
        self._counts.append(count := len(self.open))
        levels = 2 * self.tree.low.shape[1] + 1
        if len(self._counts) > levels and count > max(self._counts[-1 - levels] * FUTILE**levels, MANY_OPEN):
            self.stuck = states_of(self.frame, self.tree.middles(self.open[:1]))[0]
        return not count or self.work > self._most or self.stuck is not None

    def evaluate(self, cells: Nodes) -> Nodes:
        """Gives the cells that fail. Of the others, it notes the periods they took, and boxes around their ends."""
        tree, found = self.tree, self._follow(self.tree.low[cells], self.tree.high[cells], self.tree.cover())
        tree.label[cells], own = found.periods, ~found.failed[found.owners]
        self._owners = np.append(self._owners, cells[found.owners[own]])
        self._boxes = np.concatenate([self._boxes, found.boxes[:, own]], axis=1)
        self._added = self._extend(found.boxes[:, own & found.outside])
        return cells[found.failed]

    def _follow(self, first: Array, last: Array, cover: Cover) -> _Followed:
        """From cells with these corners. While the set is `extending`, a narrow one may also end outside it."""
        failed, periods = np.zeros(len(first), bool), np.zeros(len(first), np.intp)
        widest, owners, boxes, outside = WIDEST * np.maximum(self.sides, last - first), [], [], []
        dropped = self.tree.cover(np.where(self.tree.label == DROPPED, np.inf, 0.0)) if self.extending else None

        late = min(self.stride * max(self.round / ROUNDS_PER_STRIDE, 1), self.periods / 2)

        def count(number: int, cell: Indices, period: Period) -> None:
            self.work += len(cell) * (self._effort + GUARDED * self.propagation.scheme.guards) + PERIOD

        for batch, sets in self.propagation.starts(self.flow, first, last):
            reach = ReachSets(self.flow, self.frame.states(sets), forks=self.propagation.forks, watch=count)
            while len(reach) and reach.count < min(self.stride * (2 + self.round / 2), self.periods):
                reach.advance()
                own, (gone, low, high) = batch[reach.cell], landing(self.guarantee, self.frame, reach.sets)
                back, periods[own] = ~gone & (cover.worst(low, high) < np.inf), np.maximum(periods[own], reach.count)
                ends = back.copy()
                if dropped and reach.count >= late:
                    ends |= ~gone & (high - low <= NARROW * self.sides).all(axis=1) & (dropped.worst(low, high) == 0)
                owners.append(own[ends])
                boxes.append(np.array([low[ends], high[ends]]))
                outside.append(~back[ends])
                reach.violation[reach.cell[~(gone | ends | (high - low <= widest[own]).all(axis=1))]] = np.inf
                reach.stop(gone | ends | ~reach.kept[reach.cell])
            failed[batch[~reach.kept]] = failed[batch[reach.cell]] = True
        return _Followed(
            failed, periods, np.concatenate(owners), np.concatenate(boxes, axis=1), np.concatenate(outside)
        )

    def _extend(self, boxes: Array) -> Nodes:
        """Makes candidates of the cells that these boxes touch, no larger than the grid's, and gives the new ones."""
        tree, added, (low, high) = self.tree, [np.zeros(0, np.intp)], boxes
        nodes, box = np.zeros(len(low), np.intp), np.arange(len(low))
        while len(nodes):
            free = np.unique(nodes[(tree.axis[nodes] < 0) & (tree.value[nodes] == np.inf)])
            wide = self.sizes(free).max(axis=1) > 1.5
            tree.split(free[wide], self.sizes(free[wide]).argmax(axis=1))
            tree.value[free[~wide]] = 0.0
            added.append(free[~wide])
            nodes, box = nodes[inner := tree.axis[nodes] >= 0], box[inner]
            first, axis = tree.first[nodes], tree.axis[nodes]
            below, above = low[box, axis] <= tree.high[first, axis], high[box, axis] > tree.high[first, axis]
            nodes, box = np.append(first[below], first[above] + 1), np.append(box[below], box[above])
        return np.concatenate(added)

    def _axes(self, cells: Nodes) -> Indices:
        """To split along: the longest side, weighted by how many halves it has saved in trials, per unit of width."""
        tree, axes = self.tree, np.flatnonzero(self.tree.low[0] < self.tree.high[0])
        if len(axes) > 1 and len(cells) >= TRIAL_COST * 2 * len(axes) * FEWEST_TRIALS:
            some = self._rng.choice(cells, min(len(cells) // (TRIAL_COST * 2 * len(axes)), MOST_TRIALS), replace=False)
            failed = self._follow(*halves_along(tree.low[some], tree.high[some], axes), tree.cover()).failed
            saved = (~failed).reshape(len(some), len(axes), 2).sum(axis=(0, 2)) + 1.0
            gains = saved / self.sizes(some).mean(axis=0)[axes]
            self._weights[axes] = np.sqrt(self._weights[axes] * gains / gains.max())
        return np.argmax(self.sizes(cells) * self._weights, axis=1)

    def _forget(self, cells: Nodes) -> None:
        others = ~np.isin(self._owners, cells, kind="table")
        self._owners, self._boxes = self._owners[others], self._boxes[:, others]

    def split(self, cells: Nodes) -> None:
        """Splits the cells that may yet return, drops the others, and opens again what had landed in those."""
        tree, needed = self.tree, self._needed(cells)
        sizes = (self.sizes(cells) * self._weights / self._weights.max()).max(axis=1, initial=0.0)
        if (hopeless := needed & (sizes < self._finest * NEEDED)).any():
            self.stuck = states_of(self.frame, tree.middles(cells[hopeless]))[0]
        worth = sizes > self._finest
        if self.extending and (finest := cells[~worth]).size > max(
            MANY_FINEST * (tree.value == 0).sum(), FEWEST_TRIALS
        ):
            self.stuck = states_of(self.frame, tree.middles(finest))[0]
        worth[worth & ~needed] = self.safe_corners(cells[worth & ~needed], SAMPLES, self.periods).all(axis=0)
        axes = self._axes(cells[worth | needed])
        tree.value[cells] = np.inf
        self.open = tree.split(cells[worth | needed], axes)
        tree.value[self.open] = 0.0
        self.open = np.append(self.open, self._added)
        if not (worth | needed).all():
            tree.label[cells[~(worth | needed)]] = DROPPED
            again = np.unique(self._owners[tree.cover().worst(*self._boxes) == np.inf])
            self._forget(again)
            self.open = np.append(self.open, again)
        self.work += NODE_COST * (len(tree.axis) + len(self._owners))

    def safe_corners(self, cells: Nodes, count: int, periods: int, cover: Cover | None = None) -> Mask:
        """By corner and cell: whether a simulation is safe until it is back in the candidates, or else in the `cover`.

        The corners are random, in opposite pairs. Without a `cover`, one that is not back in time is not safe.
        """
        if not len(cells):
            return np.zeros((count, 0), bool)
        tree, within = self.tree, cover or self.tree.cover()
        sides = self._rng.random((count // 2, *tree.low[cells].shape)) < 0.5
        corners = np.where(np.vstack([sides, ~sides]), tree.low[cells], tree.high[cells]).reshape(-1, sides.shape[2])

        def back(points: Array) -> Mask:
            self.work += len(points) * 8 * self._effort / SIMULATED
            coordinates = coordinates_of(self.frame, points[:, : sides.shape[2]])
            return within.worst(coordinates, coordinates) < np.inf

        safe = survivors(
            self.tuning, self.guarantee, states_of(self.frame, corners), periods, back, self.budget, cover is None
        )
        return safe.reshape(count, -1)
