"""Covers the states where a controller follows an MPC, with cells that each have a guess of the optimal plan.

A guess is a label: the solution at one state, with its sensitivity to the state. See proofs/law.md.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import Any

import numpy as np

from verifier.bounds.sets.partition import Method
from verifier.checkers.mpc.coverage import error_tape
from verifier.checkers.mpc.curvature import Curvature
from verifier.checkers.mpc.regularity import POINT, Enclosure, Regularity, Sketch, Sparse, batch, tops
from verifier.checkers.propagation import Mask
from verifier.generators.mpc.planner import Planner, Plans
from verifier.generators.search.driver import TreeRefinement
from verifier.generators.search.tree import Box, Nodes, Tree
from verifier.problem.digits import percent
from verifier.problem.graph import Array
from verifier.problem.model import Loop, ends
from verifier.runtime.budget import Budget

BLIND, EDGE = 7, 13
"""Up to these depths, a cell whose centre fails is split anywhere, and next to cells with a chance."""
DEEPEST = 24
EXACT = 40
"""A label with at most this radius at a cell's centre saves solving the MPC there."""
GOOD = 0.9
"""A label with a load below this at a cell's corners saves storing another."""
LEAST_GAIN = 0.06
"""The edge is left alone once the open cells are less than this share of the covered ones."""
MOST_CELLS, MOST_SOLVES = 60_000, 30_000
"""A level has at most so many cells, and none starts after so many solves."""
MOST_BYTES, MOST_LABELS = 1_500_000, 60_000
"""Of labels. Past that, cells share those in use."""
AT_ONCE = 256
"""The cells that get labels together. Later ones can borrow those."""
BACKOFF = 1.5
"""A constraint that a label breaks at a corner is tightened by this many times the excess."""
FLOOR = 2e-5
"""Every label keeps this share of each constraint free, for rounding."""
MOST_CORNERS, NEIGHBOUR = 16, 0.6
"""The corners of a cell that are solved for, and the step from its middle, in widths, that lands in the next cell."""


def law_method(width: int) -> Method:
    return Method(2 if width <= 6 else 1, 200)


class Sketcher(TreeRefinement):
    """A cell's `label` is a row of `labels`, or zero for none; its `value` is its radius, once it is covered.

    A load is a bound on the error, as a share of what is allowed; it is infinite if the plan may be infeasible.
    """

    def __init__(
        self, loop: Loop, planner: Planner, enclosure: Enclosure, curvature: Curvature, budget: Budget
    ) -> None:
        super().__init__(Tree(*ends(loop.states)), budget)
        self.planner, self.enclosure, self.curvature = planner, enclosure, curvature
        self.error, self.tape = planner.plan.mpc.error.radius, error_tape(loop, planner.plan)
        self.width = len(loop.states)
        self.head = self.tape.inputs - self.width - 1
        self.labels: Any = np.zeros((1, enclosure.columns), np.float32)
        self._kinds, self._batch = [b""], batch(planner.plan.mpc)
        self.method = law_method(self.width)
        signs = np.array([*itertools.islice(itertools.product((0, 1), repeat=self.width), 1024)])
        self._corners = (
            signs if len(signs) <= 8 else signs[signs.sum(axis=1) % 2 == 0][:: -(-len(signs) // MOST_CORNERS)]
        )

    def judge(self, low: Array, high: Array, labels: Array, method: Method) -> tuple[Array, Array]:
        """Each cell's load, and its radius in 256ths."""
        loads, radii = np.full((2, len(low)), np.inf)
        for part in np.array_split(np.arange(len(low)), 1 + len(low) // self._batch) if len(low) else ():
            heads = np.column_stack([labels[part, : self.head], np.zeros(len(part))])
            errors = tops(self.tape, low[part], high[part], heads, method)[:, 0] * (1 + 1e-6) / self.error
            guess = self.enclosure.guess(low[part], high[part], labels[part], method)
            if len(some := np.flatnonzero((guess.violation <= 0) & (errors >= 0))):
                found = self.enclosure.radii(guess[some], self.curvature)
                radii[part[some]] = np.ceil(found * (256.001 / self.error))
                loads[part[some]] = errors[some] + radii[part[some]] / 255.999
        return loads, radii

    def _corner_points(self, nodes: Nodes) -> Array:
        corners = np.where(self._corners, self.tree.high[nodes, None], self.tree.low[nodes, None])
        return corners.reshape(-1, self.width)

    def _settle(self, nodes: Nodes) -> Array:
        """Covers the cells that pass with their labels. Returns each one's load."""
        tree, (loads, radii) = self.tree, np.full((2, len(nodes)), np.inf)
        some = nodes[labelled := tree.label[nodes] > 0]
        found = self.judge(tree.low[some], tree.high[some], self.labels[tree.label[some]], self.method)
        loads[labelled], radii[labelled] = found
        tree.value[nodes[loads < 1]] = radii[loads < 1]
        return loads

    def _at_corners(self, nodes: Nodes, labels: Array) -> Array:
        """The largest load at each cell's corners, with its row of labels."""
        loads = np.zeros((len(nodes), len(self._corners)))
        for part in (slice(at, at + self._batch) for at in range(0, len(nodes), self._batch)):
            points, rows = self._corner_points(nodes[part]), np.repeat(labels[part], len(self._corners), axis=0)
            loads[part] = self.judge(points, points, rows, POINT)[0].reshape(-1, len(self._corners))
        return loads.max(axis=1)

    def _tightened(self, nodes: Nodes, plans: Plans, labels: Array) -> Array:
        """The labels, from tighter constraints where they would break one at a corner of their cell."""
        planner, count = self.planner, len(self._corners)
        excesses = planner.excesses(np.repeat(labels, count, axis=0), self._corner_points(nodes))
        excesses = np.nan_to_num(excesses).reshape(len(nodes), count, len(planner.low)).max(axis=1)
        tight = np.flatnonzero(excesses.max(axis=1) > 0)
        backoff = BACKOFF * excesses[tight] - planner.excesses(labels[tight], plans.states[tight])
        margins = FLOOR * planner.sizes + np.where(excesses[tight] > 0, backoff, 0.0)
        again = planner.solve(plans.states[tight], margins, plans.inputs[tight])
        if again.solved.any():
            labels[tight[again.solved]] = planner.labels(again[again.solved])
        return labels

    def _nearest(self, states: Array, kinds: list[bytes]) -> Nodes:
        """For each state, the nearest label in use whose active constraints are the same; zero if there is none."""
        used, spans = defaultdict(list), self.tree.high[0] - self.tree.low[0]
        for label in self._used().tolist():
            used[self._kinds[label]].append(label)
        found = np.zeros(len(states), int)
        for at, (state, kind) in enumerate(zip(states, kinds, strict=True)):
            if others := used[kind]:
                found[at] = others[(((self.labels[others, : self.width] - state) / spans) ** 2).sum(axis=1).argmin()]
        return found

    def _relabel(self, nodes: Nodes) -> Array:
        """Gives each cell a label in use that serves it, or else its centre's, and tries it. Returns centres' loads."""
        planner, tree, loads = self.planner, self.tree, np.full(len(nodes), np.inf)
        centres = tree.middles(nodes).astype(np.float32).astype(float)
        plans = planner.solve(centres, np.tile(FLOOR * planner.sizes, (len(nodes), 1)))
        solved, plans = np.flatnonzero(plans.solved), plans[plans.solved]
        if not len(solved):
            return loads
        labels = planner.labels(plans)
        loads[solved] = self.judge(plans.states, plans.states, labels, POINT)[0]
        promising = loads[solved] < 1
        nodes, plans, labels = nodes[solved[promising]], plans[promising], labels[promising]
        kinds = [*map(bytes, np.sign(np.hstack([plans.bounds, plans.multipliers])).astype(np.int8))]
        nearest, fits = self._nearest(plans.states, kinds), np.full(len(nodes), np.inf)
        fits[nearest > 0] = self._at_corners(nodes[nearest > 0], self.labels[nearest[nearest > 0]])
        tree.label[nodes] = np.where(nearest > 0, nearest, tree.label[nodes])
        own = np.flatnonzero(~(fits < GOOD))
        if len(own) and not self._full():
            labels = self._tightened(nodes[own], plans[own], labels[own])
            better = ~((mine := self._at_corners(nodes[own], labels)) > GOOD * fits[own])
            own = own[better]
            fits[own] = mine[better]
            tree.label[nodes[own]] = len(self.labels) + np.arange(len(own))
            self.labels, self._kinds = np.vstack([self.labels, labels[better]]), self._kinds + [kinds[i] for i in own]
        self._settle(nodes[fits < 1])
        return loads

    def _used(self) -> Nodes:
        return np.unique(self.tree.label[self.tree.value < np.inf])

    def _full(self) -> bool:
        return len(used := self._used()) >= MOST_LABELS or 4 * int(np.count_nonzero(self.labels[used])) >= MOST_BYTES

    def _borrow(self, nodes: Nodes) -> tuple[Nodes, Array]:
        """Of each cell's own label and its neighbours', the one that is most exact at its centre, with the load there.

        The label is zero if none is exact enough; once no more can be stored, any that passes there will do.
        """
        tree, steps = self.tree, NEIGHBOUR * np.vstack([np.zeros(self.width), np.eye(self.width), -np.eye(self.width)])
        centres, sizes = tree.middles(nodes), tree.high[nodes] - tree.low[nodes]
        around = (centres[:, None] + steps * sizes[:, None]).reshape(-1, self.width)
        labels = np.sort(tree.label[tree.descend(0, around)].reshape(-1, len(steps)), axis=1)
        rows, columns = np.nonzero(np.diff(labels, axis=1, prepend=0))
        loads, radii = np.full((2, *labels.shape), np.inf)
        found = self.judge(centres[rows], centres[rows], self.labels[labels[rows, columns]], POINT)
        loads[rows, columns], radii[rows, columns] = found[0], np.where(found[0] < np.inf, found[1], np.inf)
        best = np.arange(len(nodes)), radii.argmin(axis=1)
        return np.where(loads[best] < 1 if self._full() else radii[best] <= EXACT, labels[best], 0), loads[best]

    def _level(self, nodes: Nodes) -> tuple[Nodes, Array]:
        """Covers what it can, with as few solves as it can. Returns the other cells, and the loads at their centres."""
        tree, loads = self.tree, np.full(len(nodes), np.inf)
        parts = np.array_split(nodes, 1 + len(nodes) // (8 * self._batch))
        whole = np.concatenate([self._settle(part) for part in parts])
        shuffled = np.random.default_rng(0).permutation(np.flatnonzero(~(whole < 1)))
        for part in np.array_split(shuffled, 1 + len(shuffled) // AT_ONCE):
            if not len(part):
                break
            labels, loads[part] = self._borrow(nodes[part])
            changed = part[other := (labels > 0) & (labels != tree.label[nodes[part]])]
            tree.label[nodes[changed]] = labels[other]
            whole[changed] = self._settle(nodes[changed])
            infeasible = (whole[part] == np.inf) & (loads[part] < 1) & (not self._full())
            fresh = part[~(whole[part] < 1) & ((labels == 0) | infeasible)]
            loads[fresh] = np.minimum(self._relabel(nodes[fresh]), loads[fresh])
        left = tree.value[nodes] == np.inf
        return nodes[left], loads[left]

    def _beside(self, nodes: Nodes, marks: Mask) -> Mask:
        """Which of these cells touch a marked one."""
        tree = self.tree
        low, high, pad = tree.low[nodes], tree.high[nodes], (tree.high[nodes] - tree.low[nodes]) / 4
        around = np.maximum(low - pad, tree.low[0]), np.minimum(high + pad, tree.high[0])
        return tree.cover(marks.astype(float)).worst(*around) > 0

    def grow(self, anchors: Array, visited: Array | None, wanted: Box | None) -> None:
        """Level by level, always around the `anchors`. Once the edge stops paying, only holes are split.

        If only the `visited` states matter, cells are split around those and around the starts `wanted` instead.
        """
        self._anchors, self._visited, self._wanted = anchors, visited, wanted
        self.run()

    def status(self) -> str:
        done = percent(self.tree.proved(), "down")
        return f"{done} of the limits covered, {len(self.open):,} cells open, {self.planner.solves:,} solves"

    def evaluate(self, cells: Nodes) -> Nodes:
        tree, depth, (cells, loads) = self.tree, self.round, self._level(cells)
        chance, promising, covered = tree.value < np.inf, loads < 1, tree.proved()
        chance[cells[promising]] = chance[centre := tree.descend(0, self._anchors)] = True
        if depth < EDGE or not covered:
            kept = self._beside(cells, chance) | (depth < BLIND)
        elif tree.volumes(cells[promising]).sum() > LEAST_GAIN * covered:
            kept = promising
        else:
            kept = promising & ~self._beside(cells, ~chance)
        if self._visited is not None and self._wanted and depth >= BLIND:
            seen = np.isin(np.arange(len(chance)), tree.descend(0, self._visited))
            seen |= ((tree.low <= self._wanted[1]) & (tree.high >= self._wanted[0])).all(axis=1)
            near = self._beside(cells, seen) if depth <= EDGE else True  # beyond, cells outnumber the states
            kept = near & (promising | (kept & (depth < EDGE)))
        kept = kept | np.isin(cells, centre)
        most = MOST_CELLS // 2 if depth < DEEPEST and self.planner.solves <= MOST_SOLVES else 0
        return cells[kept][np.argsort(loads[kept], kind="stable")[:most]]

    def split(self, cells: Nodes) -> None:
        super().split(cells)
        self.tree.label[self.open] = np.repeat(self.tree.label[cells], 2)

    def written(self) -> Regularity:
        patch, cells = self.tree.patch()
        used, labels = np.unique(self.tree.label[cells], return_inverse=True)
        heads, tails = np.split(self.labels[used].astype("<f4"), [self.head], axis=1)
        radii = self.tree.value[cells].astype(np.uint8).tobytes()
        sketch = Sketch(patch, labels.astype("<u2").tobytes(), radii, heads.tobytes())
        sparse = Sparse(np.packbits(tails != 0).tobytes(), tails[tails != 0].tobytes())
        return Regularity(self.planner.plan.design, self.curvature, sketch, sparse, self.method)
