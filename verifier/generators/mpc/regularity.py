"""Covers the states where a controller follows an MPC, with cells that each have a guess of the optimal plan.

A guess is a label: the solution at one state, with its derivatives in the state. See proofs/law.md.
"""

from __future__ import annotations

import itertools
from typing import Any
from zlib import crc32

import numpy as np
from scipy.spatial import KDTree

from verifier.checkers.propagation import Mask
from verifier.generators.mpc.assessment import Assessment, Assessor
from verifier.generators.mpc.labels import BACKOFF, FLOOR, excesses, guessed, labelled
from verifier.generators.mpc.planner import Planner
from verifier.generators.search.driver import TreeRefinement
from verifier.generators.search.tree import Box, Nodes, Tree, halves_along
from verifier.problem.digits import percent
from verifier.problem.graph import Array
from verifier.problem.model import ends
from verifier.runtime.budget import Budget

BLIND, EDGE = 7, 14
"""Up to these depths, a cell whose centre fails is split anywhere, and next to cells with a chance."""
DEEPEST, USUAL_DEPTH = 26, 20
"""Cells are split up to the first. A centre has a chance if its label would serve a cell at the second."""
DEEPEST_NEEDED = 40
"""The limit instead, while a cell is open that the loop passes from `from`."""
LEAST_ACTIVE, ACTIVE_TRIALS = 0.2, 16
"""If a smaller share of the centres with an active constraint have a chance, only a few of a batch are solved."""
EXACT = 0.15
"""A label with at most this radius at a cell's centre, as a share of the error, saves solving the MPC there."""
CLEAR = 0.5
"""A cell that fails with a smaller estimated load may fail the second-order condition even at its centre."""
LEAST_GAIN = 0.02
"""The edge is left alone once the open cells are less than this share of the covered ones."""
LEAST_YIELD, MUCH_OPEN = 1e-3, 0.25
"""The search ends when a second's work adds less than the first share of the cover, unless the second is still open."""
SOLVE_COST, LEVEL_WORK, MOST_WORK = 15, 48.0, 240.0
"""The work of a solve, in enclosed guesses; and in rough seconds, the most of a level and of the search."""
MOST_CELLS, MOST_SOLVES = 300_000, 20_000
"""A level has at most so many cells. After so many solves, cells share the labels that there are."""
MOST_BYTES, MOST_LABELS = 4_000_000, 60_000
"""Of the labels in use. Past that, cells share those."""
AT_ONCE = 512
"""The cells that get labels together. Later ones can borrow those."""
MOST_DOUBTED = 512
"""The claim needs each cell that the loop passes from `from`. So many of a level are split even without a chance."""
NEAREST, MOST_SETS = 24, 3
"""Among so many nearest labels, the nearest with each of so many active sets is tried before a solve."""
MOST_CORNERS = 16
"""The corners of a cell at which a label's constraints are tried."""
TRIALS, MOST_ASPECT = 48, 8.0
"""A level's axis is chosen on so many cells, among the sides that are within this factor of the longest."""


class Sketcher(TreeRefinement):
    """A cell's `label` is a row of `labels`, or zero for none; its `value` is its radius, once it is covered."""

    def __init__(self, planner: Planner, assessor: Assessor, budget: Budget) -> None:
        super().__init__(Tree(*ends(planner.plan.mpc.arguments)), budget)
        self.planner, self.assessor, self.width = planner, assessor, assessor.width
        self.degree, self._spans = assessor.enclosure.degree, self.tree.high[0] - self.tree.low[0]
        self.labels: Any = np.zeros((1, assessor.enclosure.columns), np.float32)
        self._first_solve, self._rng = planner.solves, np.random.default_rng(0)
        self._finest = self._spans * 2.0 ** (-USUAL_DEPTH / self.width)
        self._active: list[bool] = []
        self.crowded = False
        """Whether the search ended because `from` needs more cells than a level has."""
        self._sets = np.zeros(1, int)
        """By label, a checksum of its active set; zero if its constraints were tightened."""
        signs = np.array([*itertools.islice(itertools.product((0, 1), repeat=self.width), 1024)])
        self._corners = signs[:: -(-len(signs) // MOST_CORNERS) | 1]

    def _settle(self, nodes: Nodes, rows: Nodes) -> Assessment:
        """Covers the cells that pass with these rows of the labels."""
        tree = self.tree
        found = self.assessor.assess(tree.low[nodes], tree.high[nodes], self.labels, rows)
        passed = found.proved < np.inf
        tree.value[nodes[passed]], tree.label[nodes[passed]] = found.proved[passed], rows[passed]
        return found

    def _centres(self, nodes: Nodes) -> Array:
        return self.tree.middles(nodes).astype(np.float32).astype(float)

    def _solved(self, nodes: Nodes, margins: Array) -> Nodes:
        """The rows of new labels at these cells' centres, from their own guesses; zero where there is no plan."""
        planner, centres, rows = self.planner, self._centres(nodes), np.zeros(len(nodes), int)
        for warm in True, False:
            some = np.flatnonzero((self.tree.label[nodes] > 0) == warm)
            guess = guessed(planner, self.labels[self.tree.label[nodes[some]]], centres[some], self.degree)
            plans = planner.solve(centres[some], margins[some], guess if warm else None, quick=warm)
            if plans.solved.any():
                rows[some[plans.solved]] = len(self.labels) + np.arange(plans.solved.sum())
                self.labels = np.vstack([self.labels, labelled(planner, plans := plans[plans.solved], self.degree)])
                signs = np.sign(np.hstack([plans.bounds, plans.multipliers])).astype(np.int8)
                self._sets = np.append(self._sets, [1 + crc32(row.tobytes()) for row in signs])
        return rows

    def _tightened(self, nodes: Nodes) -> Nodes:
        """Rows of labels from tighter constraints, where the cells' own break one at a corner."""
        planner, tree, count, rows = self.planner, self.tree, len(self._corners), np.zeros(len(nodes), int)
        labels = self.labels[tree.label[nodes]]
        corners = np.where(self._corners, tree.high[nodes, None], tree.low[nodes, None]).reshape(-1, self.width)
        most = np.nan_to_num(excesses(planner, np.repeat(labels, count, axis=0), corners, self.degree))
        most = most.reshape(len(nodes), count, len(planner.low)).max(axis=1)
        tight = most.max(axis=1) > 0
        backoff = BACKOFF * most[tight] - excesses(planner, labels[tight], self._centres(nodes[tight]), self.degree)
        rows[tight] = self._solved(nodes[tight], FLOOR * planner.sizes + np.where(most[tight] > 0, backoff, 0.0))
        self._sets[rows] = 0
        return rows

    def _neighbours(self, nodes: Nodes, full: bool) -> Nodes:
        """By rank and cell: the rows of the nearest labels that differ in their active sets, and then zeros."""
        known = self._used() if full else np.arange(len(self.labels))
        if not len(known := known[self._sets[known] > 0]):
            return np.zeros((0, len(nodes)), int)
        places, ranks = KDTree(self.labels[known, : self.width] / self._spans), 1 + np.arange(min(NEAREST, len(known)))
        sets = self._sets[rows := known[places.query(self._centres(nodes) / self._spans, ranks)[1]]]
        rows[np.tril(sets[:, :, None] == sets[:, None], -1).any(axis=2)] = 0
        return np.take_along_axis(rows, np.argsort(rows == 0, axis=1, kind="stable"), axis=1).T[:MOST_SETS]

    def _used(self) -> Nodes:
        return np.unique(self.tree.label[self.tree.value < np.inf])

    def _full(self) -> bool:
        used, solves = self._used(), self.planner.solves - self._first_solve
        size = 4 * int(np.count_nonzero(self.labels[used]))
        return len(used) + 2 * AT_ONCE >= MOST_LABELS or size >= MOST_BYTES or solves >= MOST_SOLVES

    def _relabel(self, nodes: Nodes, full: bool) -> Assessment:
        """Gives each cell a label that is exact at its centre: its own, a neighbour or a new one. Assesses it there."""
        tree, centres = self.tree, self._centres(nodes)
        found = self.assessor.assess(centres, centres, self.labels, tree.label[nodes], prove=False)

        def inexact() -> Nodes:
            return np.flatnonzero(~found.feasible | (found.radius > EXACT))

        for rows in self._neighbours(nodes, full):
            rows = rows[some := inexact()]
            rows[rows == tree.label[nodes[some]]] = 0
            other = self.assessor.assess(centres[some], centres[some], self.labels, rows, prove=False)
            better = other.feasible & ((other.radius < found.radius[some]) | ~found.feasible[some])
            tree.label[nodes[some[better]]], found[some[better]] = rows[better], other[better]
        if full:
            return found
        blocked = ~found.feasible & (found.radius <= EXACT)  # a constraint that the label leaves out is active
        some = inexact()
        some = some[~blocked[some] | self._active_pay | (np.cumsum(blocked[some]) <= ACTIVE_TRIALS)]
        rows = self._solved(nodes[some], np.tile(FLOOR * self.planner.sizes, (len(some), 1)))
        found[some] = self.assessor.assess(centres[some], centres[some], self.labels, rows)
        found.feasible[some] &= found.proved[some] < np.inf
        small = centres[some] - self._finest / 2, centres[some] + self._finest / 2
        found.radius[some] = self.assessor.assess(*small, self.labels, rows * found.feasible[some], False).radius
        tree.label[nodes[some[rows > 0]]] = rows[rows > 0]
        self._active += (found.load[some[blocked[some] & (rows > 0)]] < 1).tolist()
        return found

    @property
    def _active_pay(self) -> bool:
        """Whether cells with an active constraint have a chance. The law can be far too steep there."""
        recent = self._active[-AT_ONCE:]
        return bool(self._wanted) or len(recent) < AT_ONCE // 4 or float(np.mean(recent)) > LEAST_ACTIVE

    def _level(self, nodes: Nodes) -> tuple[Nodes, Assessment, Mask]:
        """Covers what it can, with few solves. Returns the other cells, their assessment, and whose centres pass."""
        tree, promising = self.tree, np.zeros(len(nodes), bool)
        found = self._settle(nodes, tree.label[nodes])
        shuffled = self._rng.permutation(np.flatnonzero(found.proved == np.inf))
        for part in (shuffled[at : at + AT_ONCE] for at in range(0, len(shuffled), AT_ONCE)):
            before, full = tree.label[nodes[part]], self._full()
            centres = self._relabel(nodes[part], full)
            promising[part] = centres.feasible & (centres.load < 1)
            changed = part[promising[part] & (tree.label[nodes[part]] != before)]
            found[changed] = self._settle(nodes[changed], tree.label[nodes[changed]])
            found.cost[part] = centres.cost
            odd = part[promising[part] & found.feasible[part] & (found.load[part] < CLEAR)]
            middles = self._centres(nodes[odd := odd[found.proved[odd] == np.inf]])
            promising[odd] = self.assessor.assess(middles, middles, self.labels, tree.label[nodes[odd]]).proved < np.inf
            tight = nodes[part[promising[part] & ~found.feasible[part] & (found.load[part] < 1)]]
            if len(tight) and not full and self._active_pay:
                self._settle(tight, self._tightened(tight))
        left = tree.value[nodes] == np.inf
        return nodes[left], found[left], promising[left]

    def _beside(self, nodes: Nodes, marks: Mask) -> Mask:
        """Which of these cells are marked, or share a face with a marked one."""
        tree = self.tree
        middles, sides, cover = tree.middles(nodes), tree.high[nodes] - tree.low[nodes], tree.cover(marks.astype(float))
        reaches = (sides * (1 + 2 * axis) / 4 for axis in np.eye(self.width))
        boxes = (np.clip([middles - reach, middles + reach], tree.low[0], tree.high[0]) for reach in reaches)
        return np.any([cover.worst(*box) > 0 for box in boxes], axis=0)

    def grow(self, anchors: Array, visited: Array | None, wanted: Box | None) -> None:
        """Level by level, always around the `anchors`. Once the edge stops paying, only holes are split.

        If only the `visited` states matter, cells are split around those and around the starts `wanted` instead.
        """
        self._anchors, self._visited, self._wanted = anchors, visited, wanted
        self.run()

    def status(self) -> str:
        done = percent(self.tree.proved(), "down")
        return f"{done} of the limits covered, {len(self.open):,} cells open, {self.planner.solves:,} solves"

    @property
    def _work(self) -> float:
        return self.assessor.work + SOLVE_COST * self.assessor.guess_cost * (self.planner.solves - self._first_solve)

    def evaluate(self, cells: Nodes) -> Nodes:
        before, count, start = self.tree.proved(), len(cells), self._work
        tree, depth, (cells, found, promising) = self.tree, self.round, self._level(cells)
        chance, covered = tree.value < np.inf, tree.proved()
        chance[cells[promising]] = chance[centre := tree.descend(0, self._anchors)] = True
        edge = self._beside(cells, ~chance)
        if depth < EDGE or not covered:
            kept = self._beside(cells, chance) | (depth < BLIND)
        elif tree.volumes(cells[promising]).sum() > LEAST_GAIN * covered:
            kept = promising
        else:
            kept = promising & ~edge
        needed = np.zeros(len(cells), bool)
        if self._visited is not None and self._wanted and depth >= BLIND:
            seen = np.isin(np.arange(len(chance)), tree.descend(0, self._visited)) | tree.meeting(self._wanted)
            near = self._beside(cells, seen) if depth <= EDGE else True  # beyond, cells outnumber the states
            kept, needed = near & (promising | (kept & (depth < EDGE))), seen[cells]
            kept |= needed & ((needed & ~promising).sum() <= MOST_DOUBTED)
        kept = kept | np.isin(cells, centre)
        work = self._work - start
        late = self._work > MOST_WORK / 2 or tree.volumes(cells[kept]).sum() < MUCH_OPEN * covered
        spent = self._work > MOST_WORK or (late and covered - before < LEAST_YIELD * work * before)
        if depth >= (DEEPEST_NEEDED if needed.any() else DEEPEST) or (spent and not self._wanted):
            return cells[:0]
        most = int(min(MOST_CELLS, LEVEL_WORK * count / (work + 1e-9))) // 2
        self.crowded = bool(needed.sum() > most or (depth >= DEEPEST and kept.sum() > most))
        if self.crowded or not kept[needed].all():
            return cells[:0]  # the claim is out of reach
        order = np.lexsort((found.cost, edge, ~promising, ~needed))  # a hole also costs the starts that pass through it
        return cells[order[kept[order]][:most]]

    def _axis(self, cells: Nodes) -> int:
        """That along which some of these cells, which have one shape, gain most by halving; else the longest."""
        tree, shares = self.tree, self.tree.shares(cells[:1])[0]
        axes = np.flatnonzero(MOST_ASPECT * shares > shares.max())
        some = self._rng.permutation(cells[tree.label[cells] > 0])[: TRIALS * (self.round >= self.width)]
        halves, rows = halves_along(tree.low[some], tree.high[some], axes), tree.label[some].repeat(2 * len(axes))
        found = self.assessor.assess(*halves, self.labels, rows, prove=False)
        scores = (np.log2(np.clip(found.radius, 0.4, 1e3)) + ~found.feasible).reshape(-1, len(axes), 2)
        return int(axes[np.argmin(scores.sum(axis=(0, 2)) / max(2 * len(some), 1) - 0.03 * np.log2(shares[axes]))])

    def split(self, cells: Nodes) -> None:
        self.open = self.tree.split(cells, np.full(len(cells), self._axis(cells))) if len(cells) else cells
        self.tree.label[self.open] = np.repeat(self.tree.label[cells], 2)
