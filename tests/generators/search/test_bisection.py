"""Branch and bound and its check give one answer, however the work is shared out or cut up."""

import operator
import time
import tracemalloc
from contextlib import nullcontext

import msgspec
import numpy as np
import pytest

from tests.bounds.trials import network
from verifier.bounds.sets import partition
from verifier.bounds.sets.partition import Method, Partition, cells, obligation, slack, subtrees
from verifier.bounds.taylor_models import kernel
from verifier.bounds.threads import changed, spread, workers
from verifier.generators.search import bisection
from verifier.generators.search import subtrees as depth_first
from verifier.generators.search.answer import Cause
from verifier.generators.search.bisection import Stuck, bisect
from verifier.guarantee import judge
from verifier.problem import functions as fn
from verifier.problem.conditions import at_most
from verifier.problem.graph import variable
from verifier.problem.model import Range
from verifier.runtime.budget import UNLIMITED, Budget, OutOfTime

X, Y = variable("x"), variable("y")
BOX = (Range("x", -1.0, 1.0), Range("y", -1.0, 1.0))
ONE = fn.square(fn.sin(9 * X * Y)) + fn.square(fn.cos(9 * X * Y))
TRUE = at_most(ONE, 1.01)
DENTS = [fn.exp(-1e4 * (fn.square(X - x) + fn.square(Y - y))) for x, y in [(0.71, 0.83), (-0.37, 0.9), (0.9, -0.6)]]
FALSE = at_most(ONE + 0.02 * (DENTS[0] + DENTS[1] + DENTS[2]), 1.01)
METHOD = Method(2, 0)


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(depth_first, "CHUNK", 128)
    monkeypatch.setattr(depth_first, "SHORTEST_JOB", 0.0)
    monkeypatch.setattr(kernel, "SLICE", 1e-3)


def plain(answer):
    return (answer.cause, answer.point.tolist(), answer.margin) if isinstance(answer, Stuck) else answer


@pytest.mark.parametrize(
    ("condition", "most", "cause"), [(TRUE, 10**6, None), (TRUE, 3000, Cause.CELLS), (FALSE, 10**6, Cause.NO_MARGIN)]
)
def test_the_answer_is_that_of_one_thread_in_one_go(small_steps, monkeypatch, condition, most, cause):
    answers = []
    for count in 1, 2, 5:
        with workers(count):
            answers.append(plain(bisect(condition, BOX, UNLIMITED, METHOD, most)))
    monkeypatch.setattr(depth_first, "SHORTEST_JOB", 1e9)
    monkeypatch.setattr(depth_first, "LONGEST_JOBS", (1e9, 1e9))
    whole = plain(bisect(condition, BOX, UNLIMITED, METHOD, most))
    assert answers == [whole] * 3
    assert whole[0] == cause if cause else len(whole.splits) > 5000


def test_the_slack_is_that_of_the_whole_tree(monkeypatch):
    found = bisect(TRUE, BOX, UNLIMITED, METHOD)
    whole, shares = slack(TRUE, BOX, found), []
    monkeypatch.setattr(kernel, "SLICE", 1e-9)
    with workers(3), changed(done=shares.append):
        assert slack(TRUE, BOX, found) == whole >= 0
        assert len(shares) > 8 and shares == sorted(shares) and 0.98 < shares[-1] <= 1
        for dent in DENTS:
            assert slack(at_most(ONE + 0.02 * dent, 1.01), BOX, found) < 0


def corners(trees):
    return sorted(map(tuple, np.vstack([np.hstack(batch[1:]) for tree in trees for batch in cells(*tree)]).tolist()))


@pytest.mark.parametrize("most", [1, 50, 400])
def test_subtrees_have_the_cells_of_their_tree(most):
    tree = bisect(at_most(ONE, 1.2), BOX, UNLIMITED, METHOD).splits, -np.ones(2), np.ones(2)
    parts = list(subtrees(*tree, most))
    assert max(len(part[0]) for part in parts) <= most < len(tree[0])
    assert corners(parts) == corners([tree])


@pytest.mark.parametrize("splits", [b"", b"\0\0\0", b"\1\0", b"\1\0\0\0", b"\3\0\0", b"\1\0\3\0\0", b"\1\1\1\0\0\0"])
def test_what_is_no_tree_has_no_subtrees(splits):
    with pytest.raises(ValueError, match="not a split tree"):
        corners(subtrees(splits, -np.ones(2), np.ones(2), 1))


def test_a_check_needs_a_few_bytes_for_each_node(monkeypatch):
    monkeypatch.setattr("verifier.bounds.sets.splits.CHUNK", 2048)
    tree = Partition(b"\1" * (2**21 - 1) + b"\0" * 2**21, Method(1, 0))
    slack(at_most(X, 2), BOX[:1], Partition())
    tracemalloc.start()
    room = slack(at_most(X, 2), BOX[:1], tree)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert room > 0.99 and peak < 4 * len(tree.splits)


def test_the_largest_tree_fits_in_a_certificate():
    """The limit is noticed at a batch that splits, and before that each level may have one more batch."""
    nodes = bisection.MOST_CELLS + 200 * partition.CHUNK
    assert len(msgspec.json.encode(bytes(3000))) / 3000 * nodes < judge.MOST_BYTES


@pytest.mark.parametrize("limited", [False, True])
def test_a_time_limit_ends_a_batch_in_the_middle(monkeypatch, limited):
    task, sizes, run = obligation(TRUE, BOX), [], kernel._run
    points = np.random.default_rng(0).uniform(-1, 1, (1000, 2))
    whole = task.bound(points, points + 0.1, METHOD)
    budget = Budget(time.monotonic() + 1000)

    def counted(tape, part):
        sizes.append(len(part[0]))
        if limited and len(sizes) == 3:
            object.__setattr__(budget, "deadline", 0.0)
        return run(tape, part)

    monkeypatch.setattr(kernel, "SLICE", 1e-9)
    monkeypatch.setattr(kernel, "_run", counted)
    with pytest.raises(OutOfTime) if limited else nullcontext(), budget.enforced():
        assert np.array_equal(task.bound(points, points + 0.1, METHOD), whole)
    assert sum(sizes) == (24 if limited else 1000)


def test_a_task_on_a_thread_can_spread_work_of_its_own():
    def inner(factor, count):
        return sum(spread(operator.mul, factor, range(count)))

    with workers(2):
        assert list(spread(inner, 2, range(30))) == [count * (count - 1) for count in range(30)]


@pytest.mark.parametrize(
    ("inputs", "width", "compared", "linear"),
    [(3, 24, False, True), (3, 64, False, False), (3, 64, True, True), (3, 128, True, False), (9, 128, False, True)],
)
def test_a_wide_network_of_few_inputs_gets_taylor_models(inputs, width, compared, linear):
    box = [Range(f"x{i}", -1.0, 1.0) for i in range(inputs)]
    first, second = network(np.random.default_rng(0), fn.relu, [width, 2], nodes=[variable(r.name) for r in box])
    condition = at_most(first - second if compared else first, 1e3)
    found = bisection.prove(condition, box, UNLIMITED, linear=True)
    assert found.method.linear == linear and slack(condition, box, found) > 0
