"""A design cannot define another MPC, a false premise of an MPC cannot be assumed, and its search keeps its limits."""

import numpy as np
import pytest
from msgspec.structs import replace

from tests.checkers.mpc.test_mpc_edges import DESIGN, GAIN, METHOD, ORIGIN, ROBUST, changed, imitation
from tests.loops import judged, read, source, tree
from verifier import audit_problem
from verifier.bounds.sets.partition import Partition
from verifier.checkers import registry
from verifier.checkers.claims import Failure, Rejected
from verifier.checkers.mpc.mismatch import CheaperPlan, reached, rolled
from verifier.checkers.mpc.tube import tube
from verifier.generators.mpc import mismatch
from verifier.generators.mpc.coverage import find_imitation
from verifier.generators.mpc.planner import feasible, planner_for
from verifier.generators.search.answer import Cause
from verifier.problem.errors import BadInput
from verifier.problem.evaluate import evaluate
from verifier.problem.graph import constant
from verifier.runtime.budget import Budget, OutOfTime

LATER = 'assume = ["regularity", "coverage"]'


def planned(plant, law, asks, horizon=3, weight=1, keys="", limits="[-2, 2]", error=0.02):
    reference = ", ".join(f"{name} = 0" for name in [*plant, "u"])
    tables = f'[inputs]\nu = [-1, 1]\n[controller]\nu = "{law}"\n[mpc]\nhorizon = {horizon}\n{keys}\n'
    tables += f"reference = {{ {reference} }}\nQ = {[1] * len(plant)}\nR = [{weight}]\n"
    kind = "" if "kind" in asks else 'kind = "imitation"; '
    return read(source(plant, kind + asks, tables + f"approximation_error = {error}\nnoise = 0.001", limits))


def outcome(problem):
    return audit_problem(problem, time_limit=120, workers=1).outcomes["main"]


def false(found):
    return [step.name for step in found.finding.steps if step.status == "false"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"stretch": 140.0}, "stretch is too high"),
        ({"stretch": 1.001}, "stretch is too high"),
        ({"metric.input_gain": 0.6}, "another MPC"),
        ({"metric.contraction": 0.7}, "another MPC"),
        ({"metric.contraction": 0.0, "metric.input_gain": 0.7}, "another MPC"),
        ({"metric.input_gain": 0.6, "steepest": ((9.0, 0.0, 0.0, 0.0),)}, "outside the ranges"),
    ],
)
def test_an_overstated_number_is_rejected(fields, message):
    mpc = imitation(horizon=4)[1].mpc
    assert tube(mpc, DESIGN).attained == pytest.approx((0.5, 0.5))
    with pytest.raises((Rejected, ValueError), match=message):
        tube(mpc, changed(DESIGN, fields))


def test_a_small_excess_cannot_add_up_over_a_long_horizon():
    design = changed(DESIGN, {"metric.contraction": 1.02})
    assert tube(imitation(" + x/2", horizon=3)[1].mpc, design)
    with pytest.raises(Rejected, match="another MPC"):
        tube(imitation(" + x/2", horizon=40)[1].mpc, design)


def test_a_narrow_peak_of_the_gain_needs_its_point():
    mpc, design = imitation(" + 1e-7*tanh(1e7*(u - 0.3))*y/2")[1].mpc, changed(DESIGN, {"metric.input_gain": 1.51})
    assert tube(mpc, replace(design, steepest=((0.0, 2.0, 0.3, 0.0),)))
    with pytest.raises(Rejected, match="another MPC"):
        tube(mpc, design)


@pytest.mark.parametrize("gain", ["contraction", "input_gain"])
def test_an_understated_gain_is_false_with_no_evidence(gain):
    theorems = registry.check(*imitation(), changed(ROBUST, {f"design.metric.{gain}": 0.4}))
    assert "plant_gain" in [it.claim.premise for it in theorems if isinstance(it.claim, Failure)]


@pytest.mark.parametrize("certificates", [(GAIN, ROBUST), (ROBUST,)])
def test_the_design_is_shown_whatever_is_open(certificates):
    figures = judged(*imitation(), *certificates).figures
    assert figures["plant_gains"] == {"contraction": 0.51, "push": 0.51, "stretch": DESIGN.stretch}
    assert figures["tightened_limits"]["u"] == pytest.approx([-0.95, 0.95])
    assert (figures["terminal_cost"], figures["terminal_law"], figures["terminal_level"]) == (
        DESIGN.cost,
        DESIGN.law,
        1,
    )


@pytest.mark.parametrize(
    ("plant", "law", "start", "keys"),
    [
        pytest.param({"x": "0.9*x + u", "y": "2.4*u"}, "-0.3*x", "x = [1, 1.2], y = 0", {"weight": 1e-3}, id="limit"),
        pytest.param({"x": "0.5*x + 0.5*u"}, "-0.236*x + (0.2 if abs(x) < 0.4 else 0)", "x = [0.9, 1]", {}, id="later"),
        pytest.param({"x": "0.5*x + 0.5*u"}, "-0.236*x + (0.2 if x < 0.4 else 0)", "x = 1", {"horizon": 12}, id="long"),
        pytest.param({"x": "0.5*x + 0.5*u + 0.1*abs(u)"}, "0.3*x", "x = [0.9, 1]", {"horizon": 2}, id="kink"),
        pytest.param({"x": "1.2*x + 0.1*u"}, "-1", "x = 1.9", {"error": 0.001}, id="infeasible"),
        pytest.param({"x": "0.5*x + 0.5*u"}, "0.3*x", "x = 1", {"keys": "terminal_cost = [0.1]"}, id="two false"),
    ],
)
def test_false_coverage_cannot_be_assumed(plant, law, start, keys):
    found = outcome(planned(plant, law, f"from = {{{start}}}; {LATER}", **keys))
    assert found.finding.verdict == "unproved" and "coverage" in false(found)


def test_true_coverage_can_be_assumed():
    found = outcome(planned({"x": "0.5*x + 0.5*u + 0.001*abs(u)"}, "-0.236*x", f"from = {{x = [-1, 1]}}; {LATER}"))
    assert (found.finding.verdict, false(found)) == ("conditional", [])


def test_a_miss_with_no_witness_leaves_nothing_to_assume(monkeypatch):
    monkeypatch.setattr(mismatch.Falsifier, "witness", lambda *_: ())
    found = outcome(planned({"x": "0.5*x + 0.5*u"}, "0.3*x", f"from = {{x = 1}}; {LATER}"))
    assert found.finding.verdict == "unproved" and found.shortfalls[0].cause == Cause.FAILS_IN_SIMULATION


@pytest.mark.parametrize("assume", ["[]", '["global_optimum"]'])
def test_a_narrow_well_is_found(assume):
    plant = {"x": "0.5*x + 0.1*u - 0.4*x*exp(-2000*(u + 0.4)**2)"}
    asks = f"from = {{x = [-0.6, -0.55]}}; assume = {assume}"
    found = outcome(planned(plant, "-0.55*x", asks, horizon=2, weight=0.1, limits="[-1, 1]", error=0.02))
    assert (found.finding.verdict, false(found)) == ("unproved", ["coverage"])


def test_global_optimality_is_not_offered_against_a_cheaper_plan(monkeypatch):
    monkeypatch.setattr(mismatch.Falsifier, "search", lambda *_: None)
    plant = {"x": "0.5*x + 0.1*u - 0.4*x*exp(-2000*(u + 0.6)**2)"}
    asks = 'from = {x = [-0.6, -0.55]}; assume = ["global_optimum"]'
    found = outcome(planned(plant, "-0.55*x", asks, horizon=2, weight=0.1, limits="[-1, 1]", error=0.02))
    assert found.finding.verdict == "unproved"
    assert (found.shortfalls[0].premise, found.shortfalls[0].cause) == ("regularity", Cause.NOT_CONVEX)
    assert "a cheaper plan lies further away" in found.shortfalls[0].reason


def test_an_undefined_plant_has_no_gain_to_assume():
    asks = 'kind = "robust_mpc"; assume = ["plant_gain"]'
    found = outcome(planned({"x": "0.5*x + 0.5*u + 0*sqrt(x + 1.9)"}, "0", asks))
    assert found.finding.verdict == "unproved" and found.shortfalls[0].cause == Cause.UNDEFINED


def test_a_cost_that_rises_only_next_to_the_reference_cannot_be_assumed():
    asks, keys = 'kind = "robust_mpc"; assume = ["terminal_decrease"]', "terminal_cost = [2]"
    found = outcome(planned({"x": "0.5*x + 0.5*u + 0.6*x*exp(-1e6*x**2)"}, "0", asks, keys=keys, error=0.001))
    assert (found.finding.verdict, false(found)) == ("unproved", ["terminal_decrease"])


def test_a_cheaper_plan_is_checked():
    """From (0.4, 0) the law is u = -x / 3. One controller is that, and the other is 0.2 from it."""
    loop, guarantee = imitation()
    wrong = type(loop)(**vars(loop) | {"controller": {**loop.controller, "u": loop.controller["u"] + 0.2}})
    witness = CheaperPlan(DESIGN, (0.4, 0.0), (), ((-0.4 / 3, 0.0),), Partition(tree(16, 2), METHOD))
    assert registry.check(wrong, guarantee, witness)[0].claim.premise == "coverage"
    for tried, fields, message in [
        (loop, {}, "not shown to be infeasible or to cost more"),
        (wrong, {"inputs": None}, "not shown to be infeasible or to cost more"),
        (wrong, {"inputs": ((0.9, 0.0),)}, "not shown to be infeasible or to cost more"),
        (wrong, {"inputs": ((-0.96, 0.0),)}, "not shown to be feasible"),
        (wrong, {"design.level": 0.01}, "not shown to be feasible"),
        (wrong, {"state": (0.5, 0.0)}, "outside the ranges"),
        (wrong, {"noises": ((0.001, 0.001),)}, "2-norm"),
    ]:
        with pytest.raises(Rejected, match=message):
            registry.check(tried, guarantee, changed(witness, fields))
    assert reached(loop, guarantee, (0.3, 0.0), ((0.001, 0.0), ORIGIN))[:, 0] == pytest.approx([0.101 / 3] * 2)


@pytest.mark.parametrize("keys", ["", "rate_penalty = [2]"])
@pytest.mark.parametrize("plant", [{"x": "0.5*x + 0.5*u"}, {"x": "0.5*x + 0.5*u", "last": "u"}])
def test_the_checker_and_the_solver_price_a_plan_alike(plant, keys):
    planner = planner_for(planned(plant, "0", "from = {x = 0, last = 0}" if "last" in plant else "", keys=keys).mpc)
    state, inputs = np.array([[0.3, -0.2][: len(plant)]]), np.array([[0.1, -0.3, 0.05]])
    cost, _ = rolled(planner.plan, [*map(constant, state[0])], [[constant(u)] for u in inputs[0]])
    assert evaluate([cost], {})[0] == pytest.approx(planner.costs(state, inputs)[0])


def test_the_feasible_set_is_sampled():
    mpc = imitation()[1].mpc
    starts = np.array([[0.0, 0.0], [1.9, 0.0], [2.0, 2.0], [3.0, 0.0]])
    assert feasible(mpc, DESIGN, starts, Budget()).tolist() == [True, True, False, False]
    with pytest.raises(OutOfTime):
        feasible(mpc, DESIGN, starts, Budget(0.0))


def test_no_time_ends_the_search_at_once():
    search = find_imitation(*imitation(), Budget(0.0))
    assert not {"Regularity", "Coverage"} & {type(each).__name__ for each in search.certificates}
    assert search.shortfalls[-1].premise == "coverage" and search.shortfalls[-1].cause == Cause.TIME


def test_a_plan_that_is_too_large_is_refused():
    with pytest.raises(BadInput, match="shorten the horizon to 128"):
        find_imitation(*imitation(horizon=200), Budget())
