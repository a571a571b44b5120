"""The files that all families share, each at a guard that no family's own tests reach."""

from dataclasses import replace
from fractions import Fraction

import msgspec
import numpy as np
import pytest

from tests.loops import held, network, scheme, stated
from tests.pdes import rod_problem
from verifier.bounds.sets.partition import Partition
from verifier.checkers import registry
from verifier.checkers.claims import Refutation, Rejected
from verifier.checkers.grouping import groupable, grouped_derivative
from verifier.checkers.idealised import AsDisturbance
from verifier.checkers.lipschitz.jacobian import LipschitzBound, Pair
from verifier.checkers.propagation import Extent, Propagation, ReachSets
from verifier.checkers.targets import DecayBound
from verifier.checkers.trajectory import Path, departure
from verifier.checkers.witness import Steep, Violation, Witness
from verifier.problem.conditions import TRUE
from verifier.problem.evaluate import evaluate
from verifier.problem.graph import Layer, dense, variable
from verifier.problem.model import Lipschitz, Probability, Safety

STABLE = 'kind = "stability"; near = {x = 0}; from = {x = [0, 1]}; '


def refutation(loop, guarantee, start, periods=0, **fields):
    [theorem] = registry.check(loop, guarantee, Witness(Violation(Path(start, periods, scheme(loop), **fields))))
    return theorem.claim


def test_the_grouped_derivative_of_a_layer_along_a_quotient_without_inputs():
    loop, _ = stated({"x'": "u + x/(2 + y)", "y'": "x"}, 'kind = "safety"', held("-3*x"))
    value = dense(Layer(np.array([[2.0, 5.0], [1.0, 1.0]]), np.ones(2)), [variable("x"), variable("y")])[0]
    assert evaluate([grouped_derivative(loop, value)], {"x": 1.0, "y": 2.0})[0] == 2 * (-3 + 1 / 4) + 5


def test_only_continuous_feedback_is_grouped():
    loops = [stated({"x'": "u"}, STABLE, held("-x", period))[0] for period in (None, 0.1)]
    assert [groupable(loop, variable("x")) for loop in loops] == [True, False]


def test_rounding_is_a_disturbance_only_for_plain_stability_of_an_ordinary_loop_that_rounds():
    loop, guarantee = stated({"x": "u/2"}, STABLE, network("Tanh", arithmetic="float32") + held("net(x)"))
    assert registry.check(loop, guarantee, AsDisturbance()) == ()
    for other in (
        (loop.ideal, guarantee),
        (loop, Safety(name="main")),
        (loop, replace(guarantee, probability=Probability(0.9, 0.9))),
        (replace(loop, pde=rod_problem().loop.pde), guarantee),
    ):
        with pytest.raises(Rejected, match="no rounding"):
            registry.CHECKERS[AsDisturbance](*other, AsDisturbance())


def following(step, low, high, forks=0, **changes):
    loop, _ = stated({"x": step}, STABLE)
    flow = Propagation(msgspec.structs.replace(scheme(loop), **changes)).flow(loop, TRUE)
    return ReachSets(flow, flow.start(np.array(low)[:, None], np.array(high)[:, None]), forks=forks)


def test_each_set_stops_at_its_first_instant_in_the_target():
    reach, instants = following("x/2", [1.0, 4.0], [1.0, 4.0]), []

    def target(sets):
        instants.append(reach.count)
        assert instants == [0, 1, 2, 3][: len(instants)]
        return sets.high[:, 0] < 0.75

    assert [cell.tolist() for cell, _ in reach.into(target)] == [[0], [1]]
    assert reach.periods.tolist() == [1, 3] and not len(reach)


@pytest.mark.parametrize(("guards", "inner"), [(False, 4), (True, 5)])
def test_a_fork_follows_all_of_a_set_each_way_and_guards_only_its_parts(guards, inner):
    reach = following("x + 5 if x > 0 else x - 5", [-1.0], [1.0], 1, guards=guards)
    reach.advance()
    ends = np.sort(np.append(reach.sets.low[:, 0], reach.sets.high[:, 0]))
    assert ends == pytest.approx([-6, -inner, inner, 6], abs=1e-6)


def test_a_gain_is_checked_in_a_problem_with_a_pde():
    loop = rod_problem().loop
    guarantee = Lipschitz(name="gain", function=(2 * variable(loop.states[0].name),))
    [theorem] = registry.check(loop, guarantee, LipschitzBound(2.1, (Partition(),)))
    assert theorem.claim.upper == 2.1
    with pytest.raises(Rejected, match="not shown"):
        registry.check(loop, guarantee, LipschitzBound(1.9, (Partition(),)))


def test_a_quantiser_voids_no_counterexample_that_needs_no_rest_point(monkeypatch):
    monkeypatch.setattr(registry, "is_quantised", lambda _: True)
    assert isinstance(refutation(*stated({"x": "x/2"}, STABLE + 'always = "x < 0.9"'), (1.0,)), Refutation)
    steep = stated({"x": None}, 'kind = "lipschitz"; function = "2*x"; at_most = 1')
    [theorem] = registry.check(*steep, Witness(Steep(Pair((0.0,), (1.0,)))))
    assert theorem.claim.broken == ("gain",)


@pytest.mark.parametrize("side", [1, -1])
def test_the_distance_from_the_rest_point_is_rounded_up(side):
    for state, rest in np.random.default_rng(0).uniform([1, -1e-17], [2, 0], (20, 2)) * side:
        extent = Extent(np.array([state]), np.array([state]), 0.0)
        constant = DecayBound((rest,), (rest,), 0.0).constant_from(extent, 0.0, 1, 1.0)
        assert constant >= abs(Fraction(state) - Fraction(rest))
    extent = Extent(np.array([side], float), np.array([side], float), 0.0)
    assert DecayBound((-side * 1e-200,), (-side * 1e-200,), 0.0).constant_from(extent, 0.0, 1, 1.0) > 1


def test_a_counterexample_says_when_its_start_is_only_near_the_one_shown():
    problem = stated({"x": "x"}, 'kind = "reach"; horizon = 1; from = {x = [0, 1]}; always = "x < 0.25"')
    assert "within" not in refutation(*problem, (0.5,)).reason
    assert "within 0.02 of the one shown" in refutation(*problem, (0.5,), spread=(2.0**-7,)).reason


def test_a_departure_shows_the_rest_point_as_its_start():
    loop, guarantee = stated({"x": "x/2"}, STABLE + 'always = "x > 0.5"')
    assert departure(loop, guarantee, Path((0.0,), 0, scheme(loop)), np.zeros((2, 1))).counterexample["state"] == {
        "x": 0
    }
    with pytest.raises(Rejected, match="does not start at the rest point"):
        departure(loop, guarantee, Path((1.0,), 0, scheme(loop)), np.zeros((2, 1)))


def test_staying_within_the_limits_refutes_nothing():
    loop, guarantee = stated({"x": "x + 1"}, 'kind = "safety"; from = {x = [0, 1]}; always = "x < 2"')
    guarantee = replace(guarantee, within_limits=True)
    assert "breaks `always` at" in refutation(loop, guarantee, (0.5,), 2).reason
    with pytest.raises(Rejected, match="not shown to break"):
        refutation(loop, guarantee, (0.5,), 1)
