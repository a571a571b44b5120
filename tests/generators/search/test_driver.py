"""The driver runs a strategy to its end or to the budget's, and keeps what was proved on the way."""

import time

import numpy as np
import pytest

from tests.loops import stated
from verifier.bounds.flowpipes.flow import Flow, Scheme
from verifier.bounds.threads import team, workers
from verifier.generators.mpc.returns import Returns
from verifier.generators.reach import find_tube
from verifier.generators.search.answer import Cause
from verifier.generators.search.driver import TreeRefinement
from verifier.generators.search.tree import Tree
from verifier.problem.conditions import TRUE
from verifier.runtime import journal
from verifier.runtime.budget import Budget, Turn


class Disc(TreeRefinement):
    """Fills the unit disc's first quadrant from inside, and charges one for each cell that it bounds."""

    def __init__(self, budget):
        super().__init__(Tree(np.zeros(2), np.ones(2)), budget)
        self.bounded = []

    def radii(self, _, low, high):
        self.bounded.append(len(low))
        return np.column_stack([np.hypot(*low.T), np.hypot(*high.T)])

    def status(self):
        return f"round {self.round}"

    def evaluate(self, cells):
        near, far = self.bounds(self.radii, None, self.tree.low[cells], self.tree.high[cells], "disc").T
        self.tree.value[cells[far <= 1]] = 0.0
        self.budget.charge(len(cells))
        return cells[(near < 1) & (far > 1) & (self.round < 14)]


@pytest.mark.parametrize("count", [1, 3])
def test_a_strategy_runs_to_its_end(count):
    lines = []
    with workers(count):
        assert (disc := Disc(Budget(progress=lines.append))).run()
    assert np.pi / 4 - 0.01 < disc.tree.proved() < np.pi / 4
    assert lines == [f"round {k}" for k in range(15)]
    assert (len(disc.bounded) > 15) == (count > 1)


def test_what_is_proved_stands_when_the_budget_ends():
    assert not (disc := Disc(Budget(turn=Turn(40)))).run()
    assert 0.3 < disc.tree.proved() < 0.75 and len(disc.open)
    team().poll()  # the budget does not outlast the run


def test_a_second_run_bounds_only_what_the_first_did_not(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "WORTH_KEEPING", 0.0)
    runs = [Disc(Budget(turn=Turn(40))), Disc(Budget())]
    for disc in runs:
        with journal.journal_at(tmp_path / "progress", lambda line: None) as saved:
            saved.unfinished = not disc.run()
    (whole := Disc(Budget())).run()
    assert runs[0].bounded + runs[1].bounded == whole.bounded and runs[1].tree.patch()[0] == whole.tree.patch()[0]


@pytest.mark.parametrize("late", [False, True])
def test_no_cell_counts_as_returning_that_there_was_no_time_to_follow(monkeypatch, late):
    loop, _ = stated({"x": "0.5*x"}, 'kind = "stability"; near = {x = 0}', limits="[-1, 1]")
    cells = Tree(-np.ones(1), np.ones(1)).cover(np.zeros(1))
    returns, keep = Returns(Flow(loop, TRUE, Scheme(1, 8, 8)), cells, np.ones(1), Budget(turn=Turn(1))), Returns._keep
    monkeypatch.setattr(Returns, "_keep", lambda self, nodes: (self.budget.charge(2 * late), keep(self, nodes)))
    returns.grow(None)
    assert returns.tree.proved() == (0 if late else 1)


def test_a_reach_search_without_time_says_so():
    loop, guarantee = stated({"x": "0.5*x"}, 'kind = "reach"; horizon = 3; from = {x = [0, 1]}; always = "x < 2"')
    [shortfall] = find_tube(loop, guarantee, Budget(time.monotonic() - 1)).shortfalls
    assert shortfall.cause is Cause.TIME
