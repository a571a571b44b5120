"""Lowers a bound on a gain by best-first branch and bound: the cells on which it is highest are split.

This is the Moore-Skelboe algorithm (Skelboe, "Computation of rational interval functions", BIT 1974), in batches. Its
size is first estimated from random paths (Knuth, "Estimating the efficiency of backtrack programs", 1975).
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from verifier.bounds.sets.partition import Method, Partition, Task
from verifier.bounds.sets.splits import Bisection
from verifier.checkers.lipschitz.jacobian import LipschitzBound
from verifier.checkers.lipschitz.slopes import SlopeBound
from verifier.generators.lipschitz.branching import Branching
from verifier.generators.search.driver import Refinement
from verifier.generators.search.tree import Nodes, Tree
from verifier.problem.digits import figure
from verifier.problem.graph import Array
from verifier.runtime.budget import Budget
from verifier.runtime.journal import remembered

MOST_NODES = 8_000_000
MOST_LEVELS, CAUTION = 3, 0.7
"""A cell far above the goal is halved up to this many times at once: this share of what it should need."""
QUICK_SEARCH = 3.0
"""Once `at_most` is settled, only this much goes into a closer bound, in the seconds of `kernel.cost`."""
SPLITS_PER_AXIS = 40
FEWEST, FIRST_BATCH, GROWTH, LARGEST_BATCH = 8, 256, 6, 20_000
"""A batch grows with one in `GROWTH` of the cells so far, so that the order stays close to best first."""
FIRST_REVIEW, REVIEW_EVERY, NEAR_GOAL, OVER_PLAN = 1000, 3, 1.1, 4
"""Progress is reviewed each time the cells have tripled, once the bound is near the plan's or the cells far over it."""
LEAST_FALL, LEAST_SHARE = 1.02, 0.15
"""It has stalled unless the bound fell by this factor, or by this share of the way to the aim, in logarithms."""
OUT_OF_REACH = 8
"""A trial ends at a depth that would take this many times the time that is left."""
LONGEST_TIMED = 0.1
"""Of the time left: after a cell that took more, no second one is timed."""
SLACK = 1 + 1e-7
"""Another processor's bounds may differ in their last digits."""
LONGEST = 400.0
"""The seconds that a trial plans with, where there is no time limit."""


@dataclass(frozen=True)
class Way:
    """`gains(task, low, high, aim)` bounds the gain on cells, with an excess that shrinks as their width to `order`.

    `places` takes points of a task's box to the states and parameters that they stand for.
    """

    tasks: Sequence[Task]
    gains: Callable[[Any, Array, Array, float], Array]
    order: float
    branching: Branching
    places: Callable[[Array], Array]
    method: Method
    certificate: Callable[[float, tuple[Partition, ...]], LipschitzBound | SlopeBound]

    @property
    def cost(self) -> float:
        return self.tasks[0].cost(self.method)

    @property
    def marks(self) -> object:
        """What tells it from the guarantee's other ways, in the journal."""
        return self.order, self.method, self.cost, len(self.tasks)


class Plan(NamedTuple):
    """About `cells` cells should show `goal`, and few of them lie above `depth` in the tree."""

    goal: float
    cells: float
    depth: int


def _within(low: Array, high: Array, rng: np.random.Generator) -> Array:
    return np.where(np.isfinite(high - low), low + rng.random(low.shape) * (high - low), np.clip(0.0, low, high))


def trial(way: Way, aim: float, budget: Budget) -> Plan:
    """A plan depends on the pace that was measured, so a resumed run with about as much time keeps the earlier one."""
    seconds = round(math.log2(max(min(budget.left, LONGEST), 1)))
    return remembered(partial(_trial, way, aim, budget), Plan, way.marks, aim, seconds)


def _within_reach(way: Way, low: Array, high: Array, aim: float, cells: float, budget: Budget) -> bool:
    """Whether so many of these cells could be afforded, where even a sample of them may be too much.

    The first call is slow for its setup, and the kernel takes eight cells in the time of one. So it is no reason to
    give up, unless it leaves no time to ask again.
    """
    for count in 1, 3:
        start, left = time.monotonic(), min(budget.left, LONGEST)
        way.gains(way.tasks[0], low[:count], high[:count], aim)
        if (seconds := time.monotonic() - start) * cells / count <= OUT_OF_REACH * left:
            return True
        if seconds > LONGEST_TIMED * left:
            break
    return False


@np.errstate(all="ignore")
def _trial(way: Way, aim: float, budget: Budget) -> Plan:
    """Follows a few random cells down the tree, until they meet the aim or all such cells would take far too long.

    Smaller cells can be much cheaper, so a depth that is out of reach does not rule out the next.
    """
    rng, task = np.random.default_rng(0), way.tasks[0]
    count = 8 + int(0.01 / (way.cost + 2e-4))
    low, high = np.tile(task.low, (count, 1)), np.tile(task.high, (count, 1))
    costly = count == 8  # then so are large cells, far more than small ones
    depth, done, pace, easy, plan = 0, 0.0, 0.0, {7 if costly else 0: math.inf}, Plan(math.inf, 0, 0)
    for step in [8 if costly else 6] + [2] * SPLITS_PER_AXIS:
        for _ in range(step):
            split = Bisection(np.take(task.axes, way.branching.shares(low, high, task.axes).argmax(axis=1)))
            halves = split.children(low, high)
            chosen = 2 * np.arange(len(low)) + rng.integers(2, size=len(low))
            low, high = (corners[chosen] for corners in halves)
        depth += step
        each = len(way.tasks) * 2.0**depth / count
        if costly and not pace and not _within_reach(way, low, high, aim, each * count, budget):
            break
        start = time.monotonic()
        values = way.gains(task, low, high, aim)
        pace = max(pace, len(low) / (time.monotonic() - start + 1e-9))
        affordable = min(min(budget.left, LONGEST) * pace, MOST_NODES / 4)
        easy[depth] = np.quantile(np.append(np.fmin(values, 1e300), np.zeros(count - len(low))), 0.25)
        cells, goal, failed = done + each * len(low), max(values.max(), aim), values > aim
        if cells <= affordable:
            plan = Plan(goal, cells, max(at for at, value in easy.items() if value > goal or at == min(easy)))
        low, high, done = low[failed], high[failed], done + each * np.count_nonzero(~failed)
        if not len(low) or cells > OUT_OF_REACH * affordable:
            break
    return plan


@np.errstate(all="ignore")
def descend(
    way: Way, plan: Plan, look: Callable[[Array], float], answered: Callable[[float], bool], budget: Budget
) -> tuple[tuple[float, LipschitzBound | SlopeBound] | None, bool]:
    """The bound with its certificate, and whether it stalled: if so, smaller cells of this kind do no better.

    `look` is shown points of the worst cells, and gives the bound to aim at. `answered` is shown the bound so far.
    """
    search = _Descent(way, plan, look, answered, budget)
    search.run()
    if not (upper := search.upper) < math.inf:
        return None, search.stalled
    upper = float(search.aim if upper <= search.aim else upper * SLACK)
    for tree in search.trees:  # a cell that did worse than its parent has that one's value, and is cut off here
        tree.axis[tree.value <= upper] = -1
    partitions = tuple(Partition(tree.written()[0], way.method) for tree in search.trees)
    return (upper, way.certificate(upper, partitions)), search.stalled


class _Descent(Refinement[Nodes]):
    """There is a tree for each task. A cell's `value` bounds its gain, and its `label` is its depth.

    A round works on the tree with the highest bound, which is `worst`. Its `waiting` cells have their parents' values.
    """

    def __init__(
        self, way: Way, plan: Plan, look: Callable[[Array], float], answered: Callable[[float], bool], budget: Budget
    ) -> None:
        super().__init__(budget)
        self.way, self.plan, self.look, self.answered = way, plan, look, answered
        self.trees, self.rng = [Tree(task.low, task.high) for task in way.tasks], np.random.default_rng(0)
        self.visited, self.stalled, self.review = 0, False, (FIRST_REVIEW, math.inf)
        self.aim = look(way.places(_within(self.trees[0].low, self.trees[0].high, self.rng)))
        self.waiting = [np.zeros(1, np.intp) for _ in self.trees]
        for k in range(len(self.trees)):
            for _ in range(max(plan.depth, 1)):
                self._halve(k, self.waiting[k], np.ones(len(self.waiting[k]), np.intp))
        self.upper, self.worst = math.inf, 0

    @property
    def batch(self) -> int:
        return int(max(min(FIRST_BATCH + self.visited // GROWTH, LARGEST_BATCH, self.affordable), FEWEST))

    def status(self) -> str:
        upper, aim = figure(self.upper, "up"), figure(self.aim, "up")
        return f"{self.visited:,} cells show a gain of at most {upper}; aiming at {aim}"

    def stop(self) -> bool:
        upper, visited, (due, before) = self.upper, self.visited, self.review
        if visited > due and (upper < NEAR_GOAL * self.plan.goal or visited > OVER_PLAN * self.plan.cells):
            self.stalled |= not upper * min(LEAST_FALL, (upper / self.aim) ** LEAST_SHARE) < before
            self.review = REVIEW_EVERY * visited, upper
        enough = visited * self.way.cost > QUICK_SEARCH and self.answered(upper * SLACK)
        return upper <= self.aim or enough or self.stalled or 2 * visited > MOST_NODES

    def rank(self) -> Nodes:
        cells, self.waiting[self.worst] = np.split(self.waiting[self.worst], [self.batch])
        return cells

    def evaluate(self, cells: Nodes) -> Nodes:
        """Once none waits in the worst tree, gives its cells that are above the aim, the highest first."""
        way, tree, aim = self.way, self.trees[self.worst], self.aim

        def gains(task: Task, low: Array, high: Array) -> Array:
            return way.gains(task, low, high, aim)

        corners, key = (tree.low[cells], tree.high[cells]), (way.marks, self.worst, aim)
        found = self.bounds(gains, way.tasks[self.worst], *corners, key, shared=False)
        tree.value[cells], self.visited = np.minimum(found, tree.value[cells]), self.visited + len(cells)
        tops = [each.value[each.axis < 0].max() for each in self.trees]
        self.upper, self.worst = max(tops), int(np.argmax(tops))
        some = _highest(tree, cells)[: 16 + len(cells) // 8]
        self.aim = self.look(way.places(_within(tree.low[some], tree.high[some], self.rng)))
        if len(self.waiting[self.worst]):
            return cells[:0]
        tree = self.trees[self.worst]
        return _highest(tree, np.flatnonzero((tree.axis < 0) & (tree.value > self.aim)))

    def split(self, cells: Nodes) -> None:
        """As many as fill a batch, each as often as its excess suggests."""
        tree, goal, axes = self.trees[self.worst], self.plan.goal, len(self.way.tasks[self.worst].axes)
        if len(cells):
            self.stalled = tree.label[cells[0]] > SPLITS_PER_AXIS * axes
            excess = np.log2(tree.value[cells] / max(goal if goal < self.upper else 0, self.aim))
            levels = np.clip(np.nan_to_num(CAUTION * axes / self.way.order * excess), 1, MOST_LEVELS).astype(int)
            count = max(1, int(np.searchsorted(np.cumsum(2**levels), self.batch)))
            self._halve(self.worst, cells[:count], levels[:count])

    def _halve(self, k: int, cells: Nodes, levels: NDArray[np.intp]) -> None:
        """Each of tree k's `cells` so many times over. The parts wait."""
        tree, axes = self.trees[k], self.way.tasks[k].axes
        parts, shares = [], self.way.branching.shares(tree.low[cells], tree.high[cells], axes)
        while len(cells):
            chosen = shares.argmax(axis=1)
            shares[np.arange(len(cells)), chosen] /= 2
            halves = tree.split(cells, np.take(axes, chosen))
            tree.label[halves] = np.repeat(tree.label[cells] + 1, 2)
            tree.value[halves] = np.repeat(tree.value[cells], 2)
            levels, shares = np.repeat(levels - 1, 2), np.repeat(shares, 2, axis=0)
            parts.append(halves[levels == 0])
            cells, levels, shares = halves[levels > 0], levels[levels > 0], shares[levels > 0]
        self.waiting[k] = np.concatenate(parts)


def _highest(tree: Tree, cells: Nodes) -> Nodes:
    return cells[np.argsort(-tree.value[cells], kind="stable")]
