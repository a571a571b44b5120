"""Hand-made certificates for an MPC whose law is known, and for each condition one that breaks only that."""

import math
from dataclasses import replace as altered

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from tests.loops import judged, stated, tree, true_at
from verifier.bounds.flowpipes.flow import Flow, Scheme
from verifier.bounds.sets.partition import Method, Partition, slack
from verifier.checkers import registry
from verifier.checkers.claims import Failure, Rejected
from verifier.checkers.local.equilibrium import Equilibrium, Isolation
from verifier.checkers.mpc import coverage, plant_gain, regularity, retired, tightening
from verifier.checkers.mpc.mismatch import CheaperPlan, Mismatch
from verifier.checkers.mpc.tightening import Broken, Shown, Terminal
from verifier.checkers.mpc.tube import Design, Metric, Tube, tube
from verifier.checkers.propagation import Patch, propagate
from verifier.guarantee.judge import judge
from verifier.problem.conditions import TRUE, at_most
from verifier.problem.evaluate import evaluate
from verifier.problem.graph import constant, variable
from verifier.problem.model import Bound, Range

TABLES = """
[inputs]
u = [-1, 1]
v = [-1, 1]
[controller]
u = "-x/3"
v = "-y/201"
[mpc]
horizon = 1
reference = { x = 0, y = 0, u = 0, v = 0 }
Q = [1, 1]
R = [1, 100]
approximation_error = 0.05
noise = 0.001
tightening = "lipschitz"
"""
"""With the terminal cost 2 (x^2 + y^2), the controller is the MPC's law wherever no limit is active."""
UNDEFINED = " + 0*log(x - 5)"


def diagonal(*entries):
    return tuple(map(tuple, np.diag(np.array(entries, float)).tolist()))


def single(*numbers):
    return np.array(numbers, "<f4").tobytes()


def halves(low=-0.5, high=0.5, bottom=-0.5, top=0.5):
    return Patch((low, bottom), (high, top), b"\1\0\0", b"\1\1")


ORIGIN, ZERO, METHOD = (0.0, 0.0), diagonal(0, 0), Method(2, 16)
FINE, SPOT = Partition(tree(4, 2), METHOD), Patch(ORIGIN, ORIGIN, b"\0", b"\1")
METRIC = Metric(diagonal(1, 1), ZERO, 0.51, 0.51)
DESIGN = Design(Equilibrium(ORIGIN, ORIGIN), diagonal(2, 2), ZERO, 1.0, 2.0, METRIC, 1.000001, 5.0)
GAIN = plant_gain.PlantGain(METRIC, (Partition(), Partition()))
ROBUST = tightening.Tightening(DESIGN, dict.fromkeys(["terminal_decrease", "terminal_return"], Shown(1.0, FINE, FINE)))
CONVEX = retired.Convexity(
    low=(-2.0, -2.0, -1.0, -1.0),
    high=(2.0, 2.0, 1.0, 1.0),
    weights=diagonal(0.1, 0.1),
    moduli=(0.5, 0.5, 0.5, 50.0),
    storage=diagonal(0.1, 0.1),
    supply=diagonal(-0.1, -0.1, -0.1, -0.1),
    partitions=(Partition(),) * 5,
)
SKETCH = regularity.Sketch(halves(), bytes(4), b"\x40\x40", single(0, 0, 0, -1 / 3, 0, 0, 0, -1 / 201))
LAW = retired.ConvexRegularity(DESIGN, CONVEX, SKETCH, single(0, 4 / 3, 0, 0, 0, 400 / 201, 0, 0, 0), METHOD)
COVERED = coverage.Coverage(DESIGN, SKETCH, METHOD, halves(), b"\1\2", Scheme(1, 8, 8))


def imitation(more="", start="from = {x = [-0.4, 0.4], y = [-0.4, 0.4]}", **changes):
    plant = {"x": "x/2 + u/2" + more, "y": "y/2 + v/2"}
    loop, guarantee = stated(plant, f'kind = "imitation"; {start}', TABLES, "[-2, 2]")
    return loop, altered(guarantee, mpc=altered(guarantee.mpc, **changes))


def changed(record, fields):
    """A field within another is written with a dot."""
    for path, value in fields.items():
        name, _, inner = path.partition(".")
        record = replace(record, **{name: changed(getattr(record, name), {inner: value}) if inner else value})
    return record


def test_the_certificates_prove_the_guarantee():
    assert judged(*imitation(), GAIN, ROBUST, LAW, COVERED).verdict == "proved"
    assert len(registry.check(*imitation(start=""), COVERED)) == 2


GUESS = {"sketch.cells": SPOT, "sketch.labels": bytes(2), "sketch.radii": b"\x19"}
WRONG = [
    (GAIN, {"metric.contraction": 0.49}, "a gain is not shown"),
    (GAIN, {"metric.input_gain": 0.49}, "a gain is not shown"),
    (GAIN, {"metric.contraction": -0.6}, "is negative"),
    (GAIN, {"metric.input_gain": 0.0, "partitions": (Partition(),)}, "does not fit"),
    (ROBUST, {"design.law": diagonal(0, math.nan)}, "does not fit the MPC"),
    (ROBUST, {"design.cost": diagonal(2, -2), "evidence": {}}, "not positive definite"),
    (ROBUST, {"design.metric.gain": diagonal(0, 0.1)}, "it has a metric"),
    (ROBUST, {"design.metric.frame": diagonal(1, 0.9)}, "it has a metric"),
    (ROBUST, {"design.level": 0.0}, "one of its numbers is out of range"),
    (ROBUST, {"design.rest": Equilibrium((0.01, 0.0), (0.01, 0.0))}, "not exactly at rest"),
    (ROBUST, {"evidence": {"terminal_return": Shown(-1.0, FINE, FINE)}}, "inner level is out of range"),
    (LAW, {"convexity.moduli": (0.5,)}, "moduli are not all positive"),
    (LAW, {"convexity.weights": diagonal(1, 1, 1)}, "does not fit the MPC"),
    (LAW, {"convexity.storage": diagonal(-0.01, 0.1)}, "not positive definite"),
    (LAW, {"convexity.supply": diagonal(9, 9, 9, 9)}, "curvature is not shown on"),
    (LAW, {"convexity.moduli": (9.0,) * 4, "convexity.partitions": (Partition(),)}, "does not fit the problem"),
    (LAW, {"convexity.high": (0.25, 2.0, 1.0, 1.0)}, "not shown to be feasible"),
    (LAW, {"sketch.cells": halves(0.0, 3.0)}, "not shown to be feasible"),
    (LAW, {"sketch.cells": halves(bottom=1.5, top=1.9)}, "not shown to be feasible"),
    (LAW, {**GUESS, "convexity.low": (-2.0, -2.0, 0.0, -1.0)}, "not shown to be feasible"),
    (LAW, {"sketch.cells": halves(0.0, 1.0, -0.01, 0.01), "convexity.weights": diagonal(1, 1)}, "for the costates"),
    (LAW, {"sketch.radii": b"\x40\0"}, "within the radius"),
    (
        LAW,
        {**GUESS, "sketch.heads": single(0, 0, 0.01, *[0] * 5), "tails": single(-0.04, *[0] * 8)},
        "within the radius",
    ),
    (LAW, {"sketch.labels": bytes(2), "sketch.radii": b"\x40"}, "do not fit its data"),
    (LAW, {"sketch.radii": b"\x40"}, "do not fit its data"),
    (COVERED, {"sketch.cells": halves(0.0, 1.0), "sketch.heads": single(0, 0, 0, -0.28, 0, 0, 0, 0)}, "small enough"),
    (COVERED, {"steps": b"\1\1\1"}, "its steps do not fit"),
    (COVERED, {"steps": b"\1\0"}, "its steps do not fit"),
    (COVERED, {"starts": halves(high=0.6)}, "stay where the error is bounded"),
]


@pytest.mark.parametrize(("certificate", "fields", "message"), WRONG)
def test_a_wrong_certificate(certificate, fields, message):
    with pytest.raises(Rejected, match=message):
        registry.check(*imitation(), changed(certificate, fields))


@pytest.mark.parametrize(
    "change",
    [
        {"error": Bound((0.05, 0.05), True)},
        {"noise": Bound((0.001, 0.001), True)},
        {"constraints": (at_most(variable("x"), 9),)},
        {"setpoints": (Range("s", 0, 1),)},
    ],
)
def test_a_law_of_format_1_is_for_an_mpc_of_format_1(change):
    with pytest.raises(Rejected, match="format 1 has"):
        registry.check(*imitation(**change), LAW)


def test_it_is_about_an_mpc():
    with pytest.raises(Rejected, match="about an MPC, which this is not"):
        registry.check(*stated({"x": "x"}, 'kind = "stability"; near = {x = 0}'), GAIN)


def test_a_finding_is_about_one_design():
    texts = {str(x): msgspec.json.encode(changed(ROBUST, {"design.spread": x, "evidence": {}})) for x in (5.0, 6.0)}
    assert list(judge(*imitation(), texts)[1]) == ["6.0"]


def test_the_plant_is_defined_where_its_derivatives_are():
    loop, guarantee = imitation(UNDEFINED)
    with pytest.raises(Rejected, match="a gain is not shown"):
        registry.check(loop, guarantee, GAIN)
    with pytest.raises(Rejected, match="curvature is not shown"):
        retired.confirm(guarantee.mpc, CONVEX)
    terminal = Terminal(Tube(guarantee.mpc, DESIGN))
    assert not slack(terminal.near(1.0), terminal.box(1.0), FINE) >= 0
    flow = Flow(loop, TRUE, COVERED.scheme)
    with pytest.raises(Rejected):
        propagate(flow, flow.start(np.zeros((1, 2)), np.zeros((1, 2))), 1)


def test_the_rest_point_moves_a_little_on_every_axis():
    def moved(x):
        rest = Equilibrium((x - 1e-6, -1e-6), (x + 1e-6, 1e-6), Isolation(diagonal(-2, -2), (9.0, 9.0), Partition()))
        return tube(imitation(f" + {x / 2}")[1].mpc, replace(DESIGN, rest=rest))

    assert moved(0.07)
    with pytest.raises(Rejected, match="too far from the problem's reference"):
        moved(0.09)


@pytest.mark.parametrize("side", [{"low": (-2.0, -1.9, -1.0, -1.0)}, {"high": (2.0, 1.9, 1.0, 1.0)}])
def test_a_smaller_box_leaves_global_optimality_open(side):
    [theorem] = registry.check(*imitation(), replace(LAW, convexity=replace(CONVEX, **side)))
    assert [premise.name for premise in theorem.premises] == ["global_optimum"]


def mismatch(state, guess=0.5, **changes):
    sketch = regularity.Sketch(Patch(ORIGIN, (1.0, 1.0), b"\0", b"\1"), bytes(2), b"\0", single(0, 0, guess, *[0] * 5))
    problem = imitation(start="from = {x = [-2, 2], y = [-2, 2]}", **changes)
    return registry.check(*problem, Mismatch(DESIGN, sketch, state))


@pytest.mark.parametrize("outside", [(-0.5, 0.5), (1.5, 0.5)])
def test_a_mismatch_lies_in_its_cell(outside):
    assert mismatch((0.5, 0.5))
    with pytest.raises(Rejected, match="not in its cell"):
        mismatch(outside)


def test_an_error_that_is_only_attained_is_no_mismatch():
    with pytest.raises(Rejected, match="not shown to be too large"):
        mismatch(ORIGIN, 0.0, error=Bound((0.0, 0.0)))


def test_a_gain_that_is_only_attained_is_not_broken():
    mpc, still = imitation()[1].mpc, (0.0,) * 4
    steep = plant_gain.Steep((0.3, 0.7, 0.0, 0.0), still)
    assert [plant_gain.broken(mpc, replace(METRIC, contraction=c), steep) for c in (0.49, 0.5)] == [True, False]
    assert not plant_gain.broken(mpc, METRIC, plant_gain.Steep(still, still))
    with pytest.raises(Rejected, match="breaks no gain"):
        fields = {"design.metric.contraction": 0.49, "evidence": {"terminal_states": steep}}
        registry.check(*imitation(), changed(ROBUST, fields))


def terminal_states(limit, **design):
    """What the checker says of that premise, if x is within 1 and y is above minus the limit."""
    plant = altered(imitation()[1].mpc.plant, states=(Range("x", -1.0, 1.0), Range("y", -limit, 2.0)))
    theorems = registry.check(*imitation(plant=plant), tightening.Tightening(replace(DESIGN, **design), {}))
    claims = [theorem.claim for theorem in theorems]
    return [type(it) for it in claims if getattr(it, "name", getattr(it, "premise", "")) == "terminal_states"]


def test_the_terminal_set_keeps_every_limit():
    assert (terminal_states(1.0), terminal_states(0.9)) == ([tightening.Fact], [Failure])


def test_a_limit_that_is_only_attained_is_no_failure():
    """The set touches the limits of x, and is within a rounding of one of y's."""
    assert terminal_states(math.sqrt(2 / 3), cost=diagonal(2, 3)) == []


def flat(**changes):
    """The terminal cost x^2 + y^2, which falls by 3/4 of itself, and so by less than the stage cost."""
    return Terminal(Tube(imitation(**changes)[1].mpc, replace(DESIGN, cost=diagonal(1, 1), outer=1.0)))


def test_no_level_is_left_between_near_and_far():
    terminal = flat()
    far, near = terminal.far("terminal_decrease", 0.25), terminal.near(0.25)
    assert [true_at(far, {"x": x, "y": 0.0}) for x in (0.25, 0.5, 1.0, 1.5)] == [True, False, False, True]
    assert [true_at(near, {"x": x, "y": 0.0}) for x in (0.5, 0.75)] == [False, True]


@pytest.mark.parametrize(("name", "inner"), [("terminal_return", 0.5), ("terminal_decrease", 0.0)])
def test_both_near_and_far_are_shown(name, inner):
    with pytest.raises(Rejected, match="not shown on one of its cells"):
        tightening.judged(flat(), name, Shown(inner, FINE, FINE))


@pytest.mark.parametrize(("point", "weight"), [((2.0, 0.0), 1), ((1.0, 1e-10), 1), (ORIGIN, 1), ((0.3, 0.1), 0.75)])
def test_a_point_breaks_a_premise_only_within_the_set_and_strictly(point, weight):
    assert not tightening.judged(flat(), "terminal_decrease", Broken((0.5, 0.0)))
    with pytest.raises(Rejected, match="not shown to fail"):
        tightening.judged(flat(Q=diagonal(weight, weight)), "terminal_decrease", Broken(point))


@pytest.mark.parametrize(
    ("changes", "share"),
    [
        ({"rate_penalty": diagonal(3, 3)}, 12),
        ({"rate_penalty": diagonal(3, 3), "terminal_cost": DESIGN.cost, "memory": (1, 0)}, 6),
        ({"rate_penalty": diagonal(3, 3), "terminal_cost": DESIGN.cost}, 0),
        ({"terminal_cost": DESIGN.cost, "memory": (1, 0)}, 0),
    ],
)
def test_the_stage_cost_has_its_share_of_a_rate_penalty(changes, share):
    terminal = Terminal(Tube(imitation(**changes)[1].mpc, replace(DESIGN, law=diagonal(1, 0))))
    unit = [constant(1), constant(0)]
    assert evaluate([terminal.stage(unit, unit)], {})[0] == 2 + share


def test_a_region_that_misses_from_still_rests_on_its_premises():
    [region] = registry.check(*imitation(start="from = {x = [-1, 1], y = [-1, 1]}"), COVERED)
    assert sorted(premise.name for premise in region.premises) == ["regularity", "tightening"]


@pytest.mark.parametrize(
    ("rival", "reason"),
    [
        (((0.0, 0.0),), "infeasible or to cost more"),
        (None, "infeasible or to cost more"),
        (((-0.99, 0.0),), "not shown to be feasible"),
        (((0.0, 0.99),), "not shown to be feasible"),
    ],
)
def test_no_plan_is_a_witness_against_the_law_itself(rival, reason):
    with pytest.raises(Rejected, match=reason):
        registry.check(*imitation(), CheaperPlan(DESIGN, (0.3, 0.0), (), rival, FINE))


def test_a_rival_plan_ends_in_the_terminal_set():
    small = replace(DESIGN, level=0.1)
    with pytest.raises(Rejected, match="not shown to be feasible"):
        registry.check(*imitation(), CheaperPlan(small, (0.3, 0.0), (), ((0.9, 0.0),), FINE))
