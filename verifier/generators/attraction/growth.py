"""Grows a region of attraction by branch and bound on flowpipes, with simulation to rank the cells.

A cell is proved once its flowpipe enters the target or cells that are proved already. The others are split.
"""

from __future__ import annotations

import time

import numpy as np

from verifier.bounds.flowpipes.flow import BATCH
from verifier.checkers.propagation import Mask
from verifier.generators.attraction.flowpipes import Flowpipes
from verifier.generators.attraction.sampled_starts import SampledStarts
from verifier.generators.search.cost import SIMULATED
from verifier.generators.search.driver import TreeRefinement
from verifier.generators.search.tree import Box, Nodes
from verifier.problem.digits import percent
from verifier.problem.graph import Array
from verifier.runtime.budget import OutOfTime
from verifier.simulation.hitting import LOST

LEAST_WORK, MOST_WORK = 10.0, 120.0
"""In the seconds of the cost model. Slow progress is tolerated for about the first, and waiting until the second."""
LONG_WORK = 1500.0
"""About what two cores do within the default time limit."""
LEAST_LEFT = 0.01
"""The growth ends when simulation leaves this share to be gained."""
LEAST_GAIN, NEARLY_ALL = 0.02, 0.92
"""It goes on while the last half of its work added this share, until it has that share of the simulated basin."""
MOST_BYTES, NODE_BYTES, STATE_BYTES = 2.4e9, 170, 75
"""The search's memory, and about what a node takes with its simulated starts: in all, and more for each state."""
CHECK_SHARE, CHECK_MARGIN = 0.5, 1.3
"""The time that a check has beyond the search's, as a share of that; and the factor on the check's estimate."""
MANY_WAITING = 0.3
"""Progress does not count as slow while waiting cells have this share of what is to be gained."""
FEWEST = 256
"""A round takes at least this many cells and a third of the open ones, since a period has a cost of its own."""
ROUND = 16
"""On a large tree it takes one cell for so many nodes, since its bookkeeping visits them all."""
FINEST_INNER = 2.0**-9
"""Smaller cells near the target, as shares of the root, are not preferred to others."""
PERIODS_PER_SPLIT = 6
"""A split direction is reused, without a new flowpipe, once for each so many periods that the cell survived."""
PER_START = 1e-6
"""The seconds that keeping a simulated start for a round costs."""
OVERSIZE = 16.0
"""A cell with more than this many times the volume of a typical one is at first split without a flowpipe."""
EARLY = 10
"""The search is young until it has proved 1/EARLY of what is open."""


class Growth(TreeRefinement):
    """`gains` has each open cell's volume that simulation says could be proved.

    Simulation shows the `straddling` cells to lie across the boundary of the region of attraction.
    No cell is followed that is larger than `ceiling` typical ones.
    """

    def __init__(self, flowpipes: Flowpipes, starts: SampledStarts) -> None:
        super().__init__(flowpipes.tree, flowpipes.budget)
        self.flowpipes, self.starts, self.gains = flowpipes, starts, np.zeros(1)
        self._fresh, self.straddling, self.ceiling = self.open, self.open[:0], OVERSIZE

    @property
    def side(self) -> float:
        """Of a cube with the region's volume, as a share of the root's. It is zero where the region has no say."""
        return 0.0

    @property
    def _waiting(self) -> Mask:
        return self.flowpipes.notes["waited"][self.open] > 0

    def _simulate(self, needed: Mask) -> None:
        """Samples the new cells, and renews `gains`. Cells with none are closed, unless needed."""
        tree, flowpipes, starts = self.tree, self.flowpipes, self.starts
        times = np.where(tree.value < np.inf, flowpipes.times, np.inf if needed.any() else LOST)
        times[self.open] = np.inf
        known, before = tree.cover(times), starts.rollouts.steps
        across = starts.add_cells(self._fresh, flowpipes.notes["sensitivity"][self._fresh], lambda x: known.worst(x, x))
        self.straddling = np.append(self.straddling, self._fresh[across])
        steps = starts.rollouts.steps - before
        flowpipes.work += steps * flowpipes.effort / SIMULATED + PER_START * len(starts.times)
        good = starts.promise(self.open)
        flowpipes.times[self.open] = np.where(good == 1, starts.mean_times(self.open), np.inf)
        self.open = self.open[kept := (good > 0) | needed]
        flowpipes.wait(self.open[self._waiting])
        self.gains = good[kept] * tree.volumes(self.open)

    def _best(self, gains: Array, most: int) -> Mask:
        """Among the cells that do not wait. While those that do are worth more, small ones may be holding them up."""
        idle = self._waiting
        if gains[idle].sum() > gains[~idle].sum():
            gains = np.where((gains > 0) & (self.flowpipes.times[self.open] < np.inf), gains.max(), gains)
        gains = np.where(idle, 0, gains)
        count = max(int((gains > gains.max(initial=0) / 3).sum()), FEWEST, len(gains) // 3)
        return least_of(-gains, min(count, most)) & (gains > 0)

    def evaluate(self, cells: Nodes) -> Nodes:
        flowpipes, notes = self.flowpipes, self.flowpipes.notes
        doomed = np.isin(cells, self.straddling, kind="table") & (notes["survived"][cells] > 0)
        doomed |= flowpipes.typical is not None and flowpipes.oversize(cells) > self.ceiling
        if (~doomed).sum() < min(FEWEST, 2 * doomed.sum()):  # too few to propagate: they stay for the next round
            cells, doomed = cells[doomed], doomed[doomed]
        notes["survived"][cells[doomed]] -= PERIODS_PER_SPLIT
        flowpipes.follow(cells[~doomed], self.starts.slowest(cells[~doomed]), self.side)
        flowpipes.cascade(self.open[self._waiting])
        if flowpipes.typical is not None:  # larger cells arrive once there is more to land in
            largest = flowpipes.oversize(cells[self.tree.value[cells] < np.inf]).max(initial=0)
            self.ceiling = max(OVERSIZE, 0.7 * self.ceiling, 4 * largest)
        return cells[(self.tree.value[cells] == np.inf) & (notes["waited"][cells] == 0)]

    def split(self, cells: Nodes) -> None:
        self._fresh = self.flowpipes.split(cells)
        kept = (self.tree.axis[self.open] < 0) & (self.tree.value[self.open] == np.inf)
        self.open = np.append(self.open[kept], self._fresh)


def least_of(keys: Array, count: int) -> Mask:
    """Which are the `count` smallest."""
    chosen = np.zeros(len(keys), bool)
    chosen[np.argsort(keys, kind="stable")[:count]] = True
    return chosen


class Largest(Growth):
    """Until little is left to gain, or the last half of the work added little.

    `other` is the share of the root that other certificates prove.
    """

    def __init__(self, flowpipes: Flowpipes, starts: SampledStarts, other: float) -> None:
        super().__init__(flowpipes, starts)
        self.proved, self.other, self.history, self.began = 0.0, other, [(0.0, 0.0)], time.monotonic()

    @property
    def side(self) -> float:
        return float(self.proved ** (1 / len(self.flowpipes.sizes)))

    def status(self) -> str:
        done = percent(self.proved / (self.proved + self.gains.sum() + 1e-300), "down", 2)
        return f"growing the region: {done} of the simulated basin"

    def stop(self) -> bool:
        if not len(self.open):
            return True
        self._leave_time_to_check()
        self._simulate(np.zeros(len(self.open), bool))
        self.proved = proved = self.tree.proved()
        left, work = self.gains.sum(), self.flowpipes.work
        self.history.append((work, proved))
        earlier = next(share for then, share in reversed(self.history) if then <= work / 2)
        full = len(self.tree.axis) * (NODE_BYTES + STATE_BYTES * len(self.flowpipes.sizes)) > MOST_BYTES
        return bool(left <= LEAST_LEFT * proved or full or self._slow(proved - earlier, left, work))

    def _slow(self, gained: float, left: float, work: float) -> bool:
        """Given what the last half of the work has `gained`. Near the end, that has to grow with the work."""
        starting = self.flowpipes.typical is not None and not self.proved and not self.other
        if (starting or self.gains[self._waiting].sum() > MANY_WAITING * left) and work < MOST_WORK:
            return False
        if self.proved > NEARLY_ALL * (self.proved + left):
            return work > LEAST_WORK / 2 and gained <= self.proved * work / (2 * MOST_WORK)
        hopeless = self.proved * LONG_WORK < self.other * work  # at this pace, the cells stay the smaller region
        return work > 3 * LEAST_WORK and (hopeless or gained <= LEAST_GAIN * self.proved)

    def _leave_time_to_check(self) -> None:
        tree, budget = self.tree, self.budget
        check = CHECK_MARGIN * self.flowpipes.pace * tree.label[(tree.axis < 0) & (tree.value < np.inf)].sum()
        if check > budget.left + CHECK_SHARE * (budget.deadline - self.began):
            budget.standing.late = True
            raise OutOfTime

    def rank(self) -> Nodes:
        """At first by hitting time: until the nearest cells are proved, the others go far and are split too often."""
        if self.proved < self.gains.sum() / EARLY and self.flowpipes.work < LEAST_WORK / 2:
            ready = ~self._waiting & (self.tree.shares(self.open).max(axis=1) > FINEST_INNER)
            if ready.any():
                return self.open[ready & least_of(np.where(ready, self.starts.slowest(self.open), np.inf), FEWEST)]
        return self.open[self._best(self.gains, max(BATCH, len(self.tree.axis) // ROUND))]


class Covering(Growth):
    """Until the box `wanted` is proved, with help from cells around it.

    It is `stuck` at a state that fails in simulation, after the `most` work, or at a cell that is finer than `finest`.
    """

    def __init__(self, flowpipes: Flowpipes, starts: SampledStarts, wanted: Box, most: float, finest: float) -> None:
        super().__init__(flowpipes, starts)
        self.wanted, self.most, self.finest = wanted, most, finest
        self.stuck: Array | None = None

    @property
    def _needed(self) -> Mask:
        return self.tree.meeting(self.wanted, self.open)

    def status(self) -> str:
        return f"covering the starts: {self._needed.sum():,} cells open"

    def stop(self) -> bool:
        if (tree := self.tree).holds(self.wanted):
            return True
        self._simulate(self._needed)
        needed = self.open[self._needed]
        smallest, self.stuck = needed[[tree.volumes(needed).argmin()]], self.starts.failure(*self.wanted)
        spent = self.flowpipes.work > self.most or (len(tree.axis) > 1 and tree.shares(smallest).max() < self.finest)
        if self.stuck is None and spent:
            self.stuck = np.clip(tree.middles(smallest)[0], *self.wanted)
        return self.stuck is not None

    def rank(self) -> Nodes:
        """The largest cells in the box, and about twice as many around it."""
        needed = self._needed
        chosen = self._best(
            np.where(needed, self.tree.volumes(self.open) + 1e-300, 0), max(BATCH // 2, len(self.tree.axis) // ROUND)
        )
        return self.open[chosen | self._best(np.where(needed, 0, self.gains), 2 * chosen.sum() + FEWEST // 4)]
