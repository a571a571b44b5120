"""Lipschitz certificates that are wrong in one respect, and functions that are almost networks."""

import math
from dataclasses import replace
from fractions import Fraction

import pytest

from tests.loops import stated, true_at
from verifier.bounds.matrices.definiteness import semidefinite
from verifier.bounds.sets.partition import Method, Partition
from verifier.checkers import registry
from verifier.checkers.claims import Rejected
from verifier.checkers.lipschitz import jacobian
from verifier.checkers.lipschitz.jacobian import LipschitzBound, Pair
from verifier.checkers.lipschitz.network import layered
from verifier.checkers.lipschitz.slopes import Multipliers, SlopeBound
from verifier.checkers.witness import Steep, Witness
from verifier.problem import functions as fn
from verifier.problem.graph import constant, variable, weighted_sum
from verifier.problem.model import Lipschitz, Loop, Range

X, P = variable("x"), variable("p")


def problem(function):
    keys = f'kind = "lipschitz"; function = "{function}"'
    return stated({"x": None}, keys, "[parameters]\np = { between = [0, 2] }", "[-1, 1]")


def built(function):
    return Loop((Range("x", -1, 1),), parameters=(Range("p", 0, 2),)), Lipschitz(name="g", function=(function,))


def test_a_neuron_lies_deeper_than_all_that_it_reads():
    assert layered(*problem("tanh(x + 5*tanh(x))")).chain.heights == [1, 1, 1, 1]


def test_the_roundings_of_every_output_are_counted():
    middle, radius = layered(*problem("[x, x/3]")).chain.blocks[0][0]
    assert 0 < abs(Fraction(middle[0, 1]) - Fraction(1, 3)) <= radius[0, 1] < 1e-14


@pytest.mark.parametrize(
    ("function", "changes", "message"),
    [
        ("x + 1e40*tanh(x)", {}, "not shown on one of its cells"),
        ("p*tanh(x)", {"upper": 1.99}, "not shown on one of its cells"),
        ("p*tanh(x)", {"upper": 1.99, "layerwise": True}, "not shown on its cell"),
        ("1e100*tanh(1e100*tanh(1e100*tanh(1e100*x)))", {"layerwise": True}, "not shown on its cell"),
        ("tanh(x)", {"layerwise": True, "apex": (1.0,)}, "for one cell"),
        ("tanh(x)", {"layerwise": True, "partitions": ()}, "for one cell"),
        ("tanh(x)", {"multipliers": Multipliers(1.5, ())}, "one multiplier for each neuron"),
        ("tanh(x)", {"multipliers": Multipliers(1.5, (-1.0,))}, "is negative"),
        ("tanh(x)", {"multipliers": Multipliers(math.nan, (1.0,))}, "not shown on its cell"),
        ("tanh(x)", {"multipliers": Multipliers(2.5, (0.3,))}, "not shown on its cell"),
        ("3*tanh(x)", {}, "not shown on one of its cells"),
        ("tanh(x)", {"upper": -1.0}, "negative or not finite"),
        ("tanh(x)", {"upper": math.inf}, "negative or not finite"),
        ("tanh(x)", {"partitions": ()}, "one partition for each piece"),
        ("tanh(x)", {"partitions": (Partition(method=Method(choices=1)),)}, "not one for slopes"),
    ],
)
def test_a_wrong_bound_from_slopes(function, changes, message):
    with pytest.raises(Rejected, match=message):
        registry.check(*problem(function), SlopeBound(**({"upper": 2.0, "partitions": (Partition(),)} | changes)))


@pytest.mark.parametrize(
    "function",
    [
        X * weighted_sum([fn.tanh(X)], [0.5], 9.0),
        X * weighted_sum([fn.sin(X)], [0.5], 0.5),
        X * weighted_sum([fn.tanh(fn.sin(X))], [0.5], 0.5),
        X * weighted_sum([fn.tanh(X + 3)], [0.5], 0.5),
        fn.select(fn.step(P - 1, "if"), X, 2 * X),
    ],
)
def test_what_is_almost_a_gate_or_a_factor_is_refused(function):
    with pytest.raises(Rejected, match="not made of"):
        layered(*built(function))


@pytest.mark.parametrize("ends", [(0.0, math.inf), (-math.inf, 0.0)])
def test_a_factor_is_bounded_at_both_ends(monkeypatch, ends):
    monkeypatch.setattr("verifier.checkers.lipschitz.network.enclose", lambda *given: [[end] for end in ends])
    with pytest.raises(Rejected, match="may be undefined"):
        layered(*built(P * X))


def test_every_pivot_is_positive():
    matrices = [[[constant(first)], [constant(0), constant(1)]] for first in (1, -1)]
    assert [true_at(semidefinite(matrix), {}) for matrix in matrices] == [True, False]


@pytest.mark.parametrize(
    ("operand", "through"), [(X, True), (X - 0.5, False), (X * X - X, False), (fn.clip(X, 0, 0.25) - X / 2, False)]
)
def test_only_a_straight_step_at_the_apex_is_the_same_along_a_ray(operand, through):
    step = fn.step(operand, "if")
    assert (step in jacobian._steps_through({"x": 0.0}, [step], built(X)[0])) == through


def test_the_function_is_defined_where_its_derivative_is():
    assert registry.check(*problem("x + 0*log(x + 5)"), LipschitzBound(2.0, (Partition(),)))
    with pytest.raises(Rejected, match="not shown on one of its cells"):
        registry.check(*problem("x + 0*log(x - 5)"), LipschitzBound(2.0, (Partition(),)))


@pytest.mark.parametrize(("end", "apex"), [(1.0, None), (0.0, (0.0,))])
def test_there_is_some_piece_and_each_has_a_partition(end, apex):
    with pytest.raises(Rejected, match="pieces are wrong"):
        registry.check(Loop((Range("x", 0.0, end),)), built(X)[1], LipschitzBound(2.0, (), apex))


def test_the_slopes_are_taken_on_some_piece():
    with pytest.raises(Rejected, match="leaves no piece"):
        registry.check(Loop((Range("x", 0.0, 0.0),)), built(X)[1], SlopeBound(2.0, (), (0.0,)))


def test_a_gain_that_is_only_attained_refutes_nothing():
    loop, guarantee = problem("p")
    with pytest.raises(Rejected, match="not too large"):
        registry.check(loop, replace(guarantee, at_most=0.0), Witness(Steep(Pair((0.0,), (1.0,), (1.0,)))))


@pytest.mark.parametrize("divisor", [3, 7, 10])
def test_the_gain_between_two_states_is_rounded_down(divisor):
    gain = jacobian.gain_between(*problem(f"x/{divisor}"), Pair((0.0,), (1.0,), (1.0,)))
    assert 1 / divisor - 1e-9 < gain <= Fraction(1, divisor)
