"""`proved_share` on the edge of `given`: it is a close lower bound, and its work is bounded."""

import numpy as np
import pytest

from tests.loops import stated, tree
from verifier.bounds.sets.cover import cover
from verifier.bounds.sets.splits import Bisection
from verifier.checkers.reach import shares


@pytest.fixture(autouse=True)
def halvings(monkeypatch):
    """How many boxes each round halves. A loop that passes the limits fails, and does not hang."""
    counts = []

    def counted(axes):
        counts.append(len(axes))
        assert len(counts) < 100 and 2 * sum(counts) < shares.MOST_BOXES + 100
        return Bisection(axes)

    monkeypatch.setattr(shares, "Bisection", counted)
    return counts


def share(given, splits=b"\1\0\0", proved=(1, 0), high=(1, 1, 1)):
    """Of the states x and y, with a parameter p. By default the lower half of x is proved."""
    keys = f'kind = "reach"; horizon = 1; from = {{x = [0, 1], y = [0, 1]}}; given = "{given}"'
    _, guarantee = stated({"x": "x", "y": "y"}, keys, "[parameters]\np = { between = [0, 1] }")
    cells = cover(splits, np.zeros(3), np.array(high, float), np.where(proved, 0, np.inf))
    return shares.proved_share(cells, list("xyp"), 2, guarantee.given)


def test_cells_that_are_split_along_a_parameter_first_are_projected():
    assert share("x <= 2", b"\3\1\2\0\0\0\0", (1, 0, 0, 1)) == 0.25
    assert share("x <= 2", tree(3, 3), (1, 1, 1, 0, 1, 1, 0, 0)) == 0.5


@pytest.mark.parametrize(("given", "high"), [("x <= 0.8", (1, 1, 1)), ("x + y <= 0.8", (1, 0, 1))])
def test_only_axes_that_can_decide_given_are_halved(halvings, given, high):
    assert 0.625 - 1e-9 < share(given, high=high) <= 0.625
    assert len(halvings) <= shares.DEEPEST + 5


def test_a_slanted_edge_is_followed_along_both_axes():
    assert 0.74 < share("x + y <= 1") <= 0.75


def test_a_start_at_which_given_is_undefined_is_not_counted_as_proved():
    assert share("x < 9 or log(x - 0.6) > 0") == 0


def test_an_edge_that_no_halving_can_decide_counts_against_the_share():
    assert share("y < p - 0.5", high=(1, 0, 1)) == 0


def test_the_share_is_below_one_even_if_given_excuses_every_open_cell():
    assert share("x <= 2 and p > 5") < 1
