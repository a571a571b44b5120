"""The forecast of a bisection, and the route that a large Lyapunov condition takes."""

import math

import pytest

from tests.loops import held, judged, stated
from verifier.bounds.sets.partition import Method, obligation
from verifier.generators.lyapunov import partitions
from verifier.generators.lyapunov.decrease import find_decrease
from verifier.generators.search.bisection import bisect
from verifier.generators.search.forecast import forecast
from verifier.problem import functions as fn
from verifier.problem.conditions import below
from verifier.problem.graph import variable
from verifier.problem.model import Range
from verifier.runtime.budget import UNLIMITED

X, Y = variable("x"), variable("y")
BOX = Range("x", -2, 2), Range("y", -2, 2)
ZERO = fn.sin(X + Y) - fn.sin(X) * fn.cos(Y) - fn.cos(X) * fn.sin(Y)


def test_a_forecast_is_close_to_the_work_and_gives_up_on_a_rival_that_has_lost():
    task, first, second = obligation(below(ZERO, 2e-3), BOX), Method(1), Method(2)
    visited = len(bisect(below(ZERO, 2e-3), BOX, UNLIMITED, first).splits)
    assert visited > 10_000
    assert forecast([(task, first)], 256, math.inf, UNLIMITED)[0] / task.cost(first) == pytest.approx(visited, rel=0.4)
    slow, fast = forecast([(task, first), (task, second)], 256, math.inf, UNLIMITED)
    assert fast < slow == math.inf
    assert forecast([(task, second)], 256, fast / 2, UNLIMITED)[0] == math.inf


def test_a_forecast_names_a_point_where_the_condition_fails():
    stuck = forecast([(obligation(below(X * Y, 3.5), BOX), Method(2))], 64, math.inf, UNLIMITED)
    assert stuck.point.prod() >= 3.5


@pytest.mark.parametrize(("gain", "limit", "verdict"), [(-3, 3, "proved"), (-0.5, 3, "refuted"), (-3, 2.9, "refuted")])
def test_the_route_of_large_proofs_gives_the_same_verdicts(monkeypatch, gain, limit, verdict):
    monkeypatch.setattr(partitions, "SMALL_CELLS", 1)
    keys = 'kind = "lyapunov"; function = "tanh(x**2 + y**2)"; levels = [0.01, 0.7]; rate = 0'
    tables = held(f"{gain}*tanh(40*x)", limits=f"[{-limit}, {limit}]")
    problem = stated({"x'": "x + y + u", "y'": "-x - y"}, keys, tables, "[-2, 2]")
    found = find_decrease(*problem, UNLIMITED).certificates
    assert judged(*problem, *found).verdict == verdict
    assert verdict == "refuted" or found[0].limits is not None


def test_a_search_that_is_nearly_done_goes_on_past_its_cells(monkeypatch):
    keys = 'kind = "lyapunov"; function = "x**2 + y**2"; levels = [0.01, 1]; rate = 0'
    ripple = "20*(sin(x + y)**2 + cos(x + y)**2 - 1)"
    problem = stated({"x": f"0.8*y + {ripple}", "y": "-0.8*x"}, keys, "", "[-2, 2]")
    [whole] = find_decrease(*problem, UNLIMITED).certificates
    visited = len(whole.partition.splits)
    assert visited > 500
    monkeypatch.setattr(partitions, "SMALL_CELLS", 3 * visited // 4)
    assert find_decrease(*problem, UNLIMITED).certificates == (whole,)
    monkeypatch.setattr(partitions, "SMALL_CELLS", visited // 100)
    [anew] = find_decrease(*problem, UNLIMITED).certificates
    assert anew.limits is not None and judged(*problem, anew).verdict == "proved"
