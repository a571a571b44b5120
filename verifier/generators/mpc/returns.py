"""An invariant set within some cells: the starts that stay in those, and come back among themselves.

This is set-oriented subdivision (Dellnitz and Hohmann, "A subdivision algorithm for the computation of unstable
manifolds and global attractors", 1997), but from the inside, and a cell may take many steps to return.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from verifier.bounds.flowpipes.flow import BATCH, Flow
from verifier.bounds.sets.cover import Cover
from verifier.checkers.mpc.coverage import with_setpoints
from verifier.checkers.propagation import Mask, Patch, ReachSets, covered
from verifier.generators.mpc.regularity import DEEPEST_NEEDED
from verifier.generators.search.driver import TreeRefinement
from verifier.generators.search.tree import Box, Nodes, Tree
from verifier.problem.digits import percent
from verifier.problem.graph import Array
from verifier.problem.model import Mpc, ends
from verifier.runtime.budget import Budget, OutOfTime
from verifier.simulation.simulator import Simulator

MOST_STEPS = 120
"""A certificate has one byte for a cell's steps."""
MOST_CELLS, DEEPEST = 500_000, 28
"""Of a level, and of levels but for the starts that are asked for."""
LEAST_GAIN, GAIN_A_CELL, MUCH_OPEN = 0.003, 3e-8, 0.3
"""The search ends when two levels in a row, or one crowded one, add less than the first share of the region and the
second for each cell; but not while the third is still open.
"""


class Returns(TreeRefinement):
    """A cell's `label` is its steps, and its `value` is zero while it is taken to be in the region."""

    def __init__(self, flow: Flow, cells: Cover, scales: Array, budget: Budget) -> None:
        super().__init__(Tree(*ends(flow.loop.states)), budget)
        self.flow, self.cells, self._simulator, self._rng = flow, cells, Simulator(flow.loop), np.random.default_rng(0)
        self._scales, self._gains = scales, list[float]()
        self._twins = np.zeros(1, int)
        """By node, a node of the cover that holds it."""
        self._nearby = replace(cells, value=(cells.value < np.inf).astype(float))

    def grow(self, wanted: Box | None) -> None:
        """Level by level: as large as is worth it, and on until it holds `wanted`."""
        self._wanted = wanted
        self.run()

    def status(self) -> str:
        return f"the region has {percent(self.tree.proved(), 'down')} of the limits; {len(self.open):,} cells open"

    def evaluate(self, cells: Nodes) -> Nodes:
        tree, wanted, before = self.tree, self._wanted, self.tree.proved()
        low, high, central = tree.low[cells], tree.high[cells], self.stays(tree.middles(cells))
        inside = self.cells.worst(low, high) < np.inf
        self._keep(cells[central & inside])
        if wanted is not None and tree.holds(wanted):
            return cells[:0]
        volume, failed = tree.proved(), tree.value[cells] > 0
        self._gains.append(volume - before)
        if volume:  # a cell on the cover's edge is split as far as the cover is
            edge = (self.cells.axis[self._twins[cells]] >= 0) & ~inside
            promising = failed & (central | self.stays(self._rng.uniform(low, high)) | edge)
        else:
            promising = self._nearby.worst(low, high) > 0
        promising &= self.round < DEEPEST and self._pays(len(cells), tree.volumes(cells[promising]).sum())
        if wanted is not None:
            needed = failed & tree.meeting(wanted, cells)
            if 2 * needed.sum() <= MOST_CELLS and self.stays(np.clip(tree.middles(cells[needed]), *wanted)).all():
                promising |= needed & (self.round < DEEPEST_NEEDED)
        order = np.argsort(~central, kind="stable")
        return cells[order[promising[order]][: MOST_CELLS // 2]]

    def _pays(self, count: int, left: float) -> bool:
        """Whether to go on after a level of so many cells, with this share of the limits still open."""
        volume, crowded = self.tree.proved(), 2 * count > MOST_CELLS
        gain = min(max(self._gains[-1 if crowded else -2 :]), left)
        if crowded and not gain:
            return False
        return gain >= (LEAST_GAIN + GAIN_A_CELL * count) * volume or left >= MUCH_OPEN * volume

    def split(self, cells: Nodes) -> None:
        """As the cover is split, so that the edges of the two agree. Inside it, by the `scales`."""
        twins, longest = self._twins[cells], ((self.tree.high - self.tree.low)[cells] / self._scales).argmax(axis=1)
        inner = (self.cells.axis[twins] >= 0) & (self.cells.value[twins] == np.inf)
        self.open = self.tree.split(cells, np.where(inner, self.cells.axis[twins], longest))
        self._twins = np.append(self._twins, np.where(inner, self.cells.first[twins] + [[0], [1]], twins).T)

    def stays(self, points: Array) -> Mask:
        """Which starts stay in the cells in simulation, without noise, or until they are in the region."""
        stayed, live, region = np.ones(len(points), bool), np.arange(len(points)), self.tree.cover()
        for _ in range(MOST_STEPS // 2):
            stayed[live] = self.cells.worst(points, points) < np.inf
            going = stayed[live] & ~(region.worst(points, points) < np.inf)
            if not going.any():
                break
            live, points = live[going], self._simulator.period(points[going])[0]
        return stayed

    def _keep(self, nodes: Nodes) -> None:
        """Takes all these cells into the region, then drops those that do not return, until none is dropped."""
        tree, again, boxes = self.tree, np.arange(len(nodes)), np.empty((len(nodes), 2, self.tree.low.shape[1]))
        tree.value[nodes] = 0.0
        while len(again):
            boxes[again] = self._returns(nodes[again])
            tree.value[nodes[np.isnan(boxes[:, 0, 0])]] = np.inf
            again = np.flatnonzero((tree.value[nodes] == 0) & ~(tree.cover().worst(boxes[:, 0], boxes[:, 1]) < np.inf))

    def _returns(self, nodes: Nodes) -> Array:
        """Where each cell is first back in the region, by cell, corner and state; NaN if that is not shown in time."""
        tree, region, width = self.tree, self.tree.cover(), self.tree.low.shape[1]
        boxes = np.full((len(nodes), 2, width), np.nan)
        with suppress(OutOfTime):  # `_keep` must finish, or cells would stay in the region unproved
            for at in range(0, len(nodes), BATCH):
                some = nodes[at : at + BATCH]
                starts = self.flow.start(tree.low[some], tree.high[some])
                reach = ReachSets(self.flow, starts, within=partial(covered, self.cells))
                reach.advance()
                for cell, sets in reach.into(partial(covered, region), MOST_STEPS + 1):
                    boxes[at + cell] = np.stack([sets.low[:, :width], sets.high[:, :width]], axis=1)
                    tree.label[some[cell]] = reach.periods[cell]
        return boxes


def projection(mpc: Mpc, starts: Cover) -> Patch:
    """The states that are among these starts with every value of the setpoints."""
    tree, cells, widths = Tree(*ends(mpc.plant.states)), np.zeros(1, int), (starts.high - starts.low).T
    marked = [replace(starts, value=np.where(starts.value < np.inf, -side, -np.inf)) for side in widths[: len(mpc.Q)]]
    while len(cells):
        boxes = with_setpoints(mpc, tree.low[cells], tree.high[cells])
        tree.value[cells] = starts.worst(*boxes)
        narrowest = -np.transpose([each.worst(*boxes) for each in marked])
        ratios = (tree.high[cells] - tree.low[cells]) / narrowest
        partly = (tree.value[cells] == np.inf) & (ratios.max(axis=1) > 1.5)
        cells = tree.split(cells[partly], ratios[partly].argmax(axis=1))
    return tree.patch()[0]
