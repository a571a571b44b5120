"""Cells on which to follow a region's transient: the region's own, halved where their enclosures lose too much."""

from __future__ import annotations

import numpy as np

from verifier.bounds.sets.cover import Cover
from verifier.checkers.pde.transient import Follower, Transient
from verifier.checkers.propagation import Propagation
from verifier.generators.search.driver import TreeRefinement
from verifier.generators.search.tree import Nodes, Tree
from verifier.runtime.budget import Budget

ROUNDS = 8
"""A cell is halved at most so often."""
LOOSE = 2.0
"""A cell is halved if one of its constants is this many times the worst of any cell's centre."""
PATIENCE = 1.5
"""A cell is followed for so many times the region's latest arrival."""


class _Halving(TreeRefinement):
    def __init__(
        self, cells: Cover, follower: Follower, propagation: Propagation, periods: int, budget: Budget
    ) -> None:
        super().__init__(Tree.like(cells), budget)
        self.open = np.flatnonzero((cells.axis < 0) & (cells.value < np.inf))
        self.follower, self.propagation, self.periods, self.failed = follower, propagation, periods, False
        self.attained = np.array(follower.peaks) * follower.sigma

    def status(self) -> str:
        return f"bounding the overshoot on {len(self.open):,} cells"

    def evaluate(self, cells: Nodes) -> Nodes:
        tree, last = self.tree, self.round == ROUNDS
        found = self.follower.constants(self.propagation, self.periods, tree.low[cells], tree.high[cells])
        if len(loose := cells[(found > LOOSE * self.attained).any(axis=1)]):
            centres = self.follower.constants(self.propagation, self.periods, *[tree.middles(loose)] * 2)
            self.failed = not np.isfinite(found if last else centres).all()
            self.attained = np.maximum(self.attained, centres.max(axis=0))
        done = (found <= LOOSE * self.attained).all(axis=1) | last | self.failed
        tree.value[cells[done]] = 0
        return cells[~done]


def find_transient(
    cells: Cover, follower: Follower, propagation: Propagation, arrival: float, budget: Budget
) -> Transient | None:
    """For the marked cells, whose starts are in the core by the time `arrival`. None if some cannot be followed."""
    periods = int(PATIENCE * arrival / propagation.duration(follower.local.loop)) + 1
    search = _Halving(cells, follower, propagation, periods, budget)
    with np.errstate(all="ignore"):
        return Transient(search.tree.patch()[0], propagation, periods) if search.run() and not search.failed else None
