"""A design, its rest points and its witnesses: for each condition a case that breaks only that, and each rounding."""

import math
from dataclasses import replace as altered
from fractions import Fraction

import numpy as np
import pytest
from flint import arb
from msgspec.structs import replace

from tests.checkers.mpc.test_curvature import exact, simple
from tests.checkers.mpc.test_mpc_edges import (
    CONVEX,
    DESIGN,
    FINE,
    LAW,
    METRIC,
    ORIGIN,
    ROBUST,
    TABLES,
    UNDEFINED,
    changed,
    diagonal,
    imitation,
    mismatch,
)
from tests.loops import stated, true_at
from verifier.bounds.matrices import ellipsoids
from verifier.bounds.sets.partition import Partition
from verifier.bounds.taylor_models import kernel
from verifier.checkers import registry
from verifier.checkers.claims import Failure, Rejected
from verifier.checkers.local.equilibrium import Equilibrium
from verifier.checkers.mpc import iss, setpoints, tightening
from verifier.checkers.mpc.algebra import size_bound
from verifier.checkers.mpc.mismatch import excluded, reached
from verifier.checkers.mpc.plant_gain import Gains, Steep, broken
from verifier.checkers.mpc.setpoints import RestCurve
from verifier.checkers.mpc.tightening import Broken, Robust, Shown, Terminal
from verifier.checkers.mpc.tube import Tube, least_norm, rolled, tube
from verifier.problem.conditions import TRUE, at_most
from verifier.problem.graph import Op, constant, variable, walk
from verifier.problem.model import Bound, Range

STILL, BOX = (0.0,) * 4, Bound((0.001, 0.001), True)
CAPPED = {"constraints": (at_most(variable("x"), 0.9),)}
CURVE = RestCurve(0, ((0.0,), (0.0,)), 0.01, 0.6, Partition())
SIZES = np.random.default_rng(0).uniform(0.01, 0.1, 20).tolist()
ONE_TOO_NARROW = altered(imitation()[1].mpc.plant, inputs=(Range("u", -0.04, 0.04), Range("v", -1.0, 1.0)))


def following(more=""):
    """At the setpoint s, the plant rests at x = u = s."""
    tables = TABLES.replace("x = 0, y = 0, u = 0", 'x = "s", y = 0, u = "s"')
    tables = "[parameters]\ns = { between = [-0.2, 0.3] }" + tables
    return stated({"x": "x/2 + u/2" + more, "y": "y/2 + v/2"}, 'kind = "robust_mpc"', tables, "[-2, 2]")[1].mpc


@pytest.mark.parametrize(
    ("problem", "fields", "message"),
    [
        ({"terminal_cost": diagonal(2, 3)}, {}, "terminal cost is not the problem's"),
        ({"terminal_level": 0.9}, {}, "terminal level is not the problem's"),
        (CAPPED, {}, "gains do not fit the constraints"),
        ({}, {"steepest": (STILL,) * 3}, "more points than gains"),
        ({}, {"outer": 0.9}, "out of range"),
        ({}, {"spread": -5.0}, "out of range"),
        ({}, {"stretch": 0.999999}, "stretch is too low"),
        ({"noise": BOX}, {"stretch": math.nextafter(0.001 * 2**0.5, 0)}, "stretch is too low"),
        ({}, {"stretch": 1.0001}, "stretch is too high"),
        ({}, {"spread": 1.41}, "spread is too low"),
        ({}, {"curve": CURVE}, "rest points do not fit the setpoints"),
        ({"horizon": 3}, {"metric.contraction": 0.7}, "too far above the plant's"),
    ],
)
def test_a_wrong_design(problem, fields, message):
    with pytest.raises(Rejected, match=message):
        tube(imitation(**problem)[1].mpc, changed(DESIGN, fields))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        *(({"rate": rate}, "out of range") for rate in (-0.6, 1.0, 2.0)),
        *(({"radius": radius}, "out of range") for radius in (-0.01, 0.0, math.inf)),
        ({"terms": ((0.0,),)}, "matrices does not fit"),
        ({"terms": ((0.008,), (0.0,))}, "no rest point is shown"),
        ({"rate": 0.49}, "no rest point is shown"),
    ],
)
def test_a_wrong_curve_of_rest_points(fields, message):
    middle = following().reference[:2]
    design = replace(DESIGN, rest=Equilibrium(middle, middle), curve=CURVE)
    assert tube(following(), design)
    with pytest.raises(Rejected, match=message):
        tube(following(), replace(design, curve=replace(CURVE, **fields)))


def test_the_plant_is_defined_all_around_its_rest_points():
    """The law keeps v at zero, so the Jacobian does not have the logarithm."""
    mpc = following(" + v*log(y + 0.001)")
    setpoints.confirm(mpc, DESIGN.cost, DESIGN.law, replace(CURVE, radius=0.001))
    with pytest.raises(Rejected, match="no rest point is shown"):
        setpoints.confirm(mpc, DESIGN.cost, DESIGN.law, CURVE)


def test_a_curve_is_rounded_safely(monkeypatch):
    """Its enclosure is rounded up, and the residual that it allows down."""
    mpc, allowed, extent = following(), [], Fraction(ellipsoids.extents(DESIGN.cost)[0])
    monkeypatch.setattr(setpoints, "within", lambda _, low, high: allowed.append(high) or TRUE)
    for radius in SIZES:
        curve = replace(CURVE, radius=radius)
        sides = [node.data[1] for node in walk(setpoints.enclosed(mpc, DESIGN.cost, curve)) if node.op is Op.BETWEEN]
        setpoints.contraction(mpc, DESIGN.cost, DESIGN.law, curve)
        assert len(sides) == 2 and min(sides) >= Fraction(radius) * extent
        assert 0 < allowed[-1] <= (1 - Fraction(curve.rate)) * Fraction(radius) / 2


def test_the_reference_is_bounded_over_all_setpoints():
    plan = Tube(following(), replace(DESIGN, curve=RestCurve(1, ((0.01, 0.01), (0.0, 0.0)), 1e-9, 0.6, Partition())))
    assert plan.resting[:, 0] == pytest.approx([-0.2, 0.32], abs=1e-5)
    assert plan.moves[0] == pytest.approx(0.02, abs=1e-5)


def test_the_reference_moves_to_the_far_end_of_its_box():
    plan = Tube(simple().mpc, replace(DESIGN, rest=Equilibrium((0.0, -0.02), (0.01, 0.0))))
    assert plan.moves[:2] == pytest.approx([0.01, 0.02])


def test_a_premise_is_not_broken_at_a_setpoint_that_the_problem_lacks():
    terminal = Terminal(Tube(following(), replace(DESIGN, cost=diagonal(1, 1), curve=replace(CURVE, radius=1e-9))))
    assert not tightening.judged(terminal, "terminal_decrease", Broken((0.5, 0.0, 0.3)))
    with pytest.raises(ValueError):
        tightening.judged(terminal, "terminal_decrease", Broken((0.5, 0.0, 0.31)))


def test_limits_and_ceilings_are_rounded_inward():
    design = changed(DESIGN, {"metric.constraints": ((1.0, 0.3),)})
    for size in SIZES:
        plan = Tube(imitation(error=Bound((size, size)), **CAPPED)[1].mpc, design)
        assert (np.abs(exact(plan.limits[:, 0, 2:])) <= 1 - Fraction(size)).all()
        assert plan.ceilings[0, 0] <= -Fraction(0.3) * Fraction(size)


def test_the_box_of_a_terminal_set_is_rounded_outward():
    extent = Fraction(ellipsoids.extents(DESIGN.cost)[0])
    assert all(Fraction(Terminal(simple()).box(level)[0].high) ** 2 >= Fraction(level) * extent**2 for level in SIZES)


def test_an_attained_norm_is_rounded_down_and_passes_over_unknown_matrices():
    for size in SIZES:
        matrices = np.array([[[math.nan], [9.0]], [[size], [0.1]]])
        found = least_norm(matrices, matrices)
        assert found == pytest.approx(math.hypot(size, 0.1)) and Fraction(found) ** 2 <= (exact(matrices[1]) ** 2).sum()


def test_a_plan_keeps_its_limits_before_its_end():
    inputs = [[constant(-0.9), constant(0)]]
    kept = rolled(simple(), [variable("x"), variable("y")], inputs)[1]
    assert [true_at(kept, {"x": x, "y": 0.0}) for x in (1.99, 2.01)] == [True, False]


@pytest.mark.parametrize(
    ("bound", "values", "size"), [(Bound((1.0, 1.0)), (0.3, -0.4), 0.5), (Bound((0.1,), True), (-0.3,), 3)]
)
def test_a_size_counts_each_input_in_its_own_unit(bound, values, size):
    assert kernel.enclose([size_bound(bound, [*map(constant, values)])], {})[1] == pytest.approx([size])


@pytest.mark.parametrize(
    ("certificate", "fields", "message"),
    [
        (ROBUST, {"evidence": {"terminal_return": Shown(1.5, FINE, FINE)}}, "inner level is out of range"),
        (ROBUST, {"evidence": {"plant_gain": Steep((0.3, 0.7, 0.0, 0.0), STILL)}}, "breaks no gain"),
        (ROBUST, {"evidence": {"terminal_states": Shown(1.0, FINE, FINE)}}, "premise that takes none"),
        (ROBUST, {"evidence": {"terminal_constraints": Shown(0.0, FINE, FINE)}}, "premise that takes none"),
        (LAW, {"convexity.moduli": (0.5, 0.0, 0.5, 50.0)}, "moduli are not all positive"),
        (LAW, {"convexity.supply": ((-0.1, 9.0, 0.0, 0.0), *CONVEX.supply[1:])}, "supply is not symmetric"),
        (LAW, {"convexity.low": (-2.0, -2.0, 0.97, -1.0)}, "limits leave no plan"),
    ],
)
def test_a_wrong_certificate(certificate, fields, message):
    with pytest.raises(Rejected, match=message):
        registry.check(*imitation(), changed(certificate, fields))


def test_a_gain_of_zero_that_is_attained_is_no_failure():
    """No input moves the constraint."""
    certificate = changed(ROBUST, {"design.metric.constraints": ((1.01, 0.0),), "evidence": {}})
    claims = [theorem.claim for theorem in registry.check(*imitation(**CAPPED), certificate)]
    assert claims and "plant_gain" not in [claim.premise for claim in claims if isinstance(claim, Failure)]


@pytest.mark.parametrize("first", [STILL, (0.3, 0.7, 0.0, 0.0), (0.3, 0.0, 0.0, 0.0)])
def test_a_pair_that_attains_the_gains_of_a_constrained_plant_breaks_none(first):
    mpc, metric = imitation(**CAPPED)[1].mpc, replace(METRIC, contraction=0.5, constraints=((1.0, 0.0),))
    assert not broken(mpc, metric, Steep(first, STILL))
    assert broken(mpc, replace(metric, constraints=((0.3, 0.0),)), Steep(first, STILL)) == any(first)


def test_gains_serve_only_where_none_is_needed_lower():
    gains = Gains("", 0.5, 0.5, ((1.0, 1.0),))
    assert gains.implies(gains) and gains.implies(altered(gains, contraction=0.6, push=0.6))
    for lower in {"contraction": 0.4}, {"push": 0.4}, {"constraints": ((1.0, 0.9),)}:
        assert not gains.implies(altered(gains, **lower))


def test_one_design_is_not_robust_for_another():
    robust, other = Robust("", DESIGN), Robust("", replace(DESIGN, metric=replace(METRIC, contraction=0.52)))
    assert robust.implies(robust) and robust.implies(Robust("")) and not robust.implies(other)


def test_the_input_to_state_figures_are_rounded_up():
    for size in SIZES:
        plan = Tube(simple(horizon=2).mpc, replace(DESIGN, cost=diagonal(2 + size, 2), spread=5 + size))
        figures, multiple = iss.figures(plan), Fraction(float(f"{1.001 * (2 + size):.3e}"))
        assert arb(figures["cost_gain"]["error"]) >= iss.cost_gain(plan) * METRIC.input_gain
        assert Fraction(figures["local_iss_decay"]) ** 2 >= 1 - 1 / multiple


def test_no_gain_is_shown_without_a_disturbance_or_a_bound(monkeypatch):
    nothing = Bound((0.0, 0.0))
    assert list(iss.figures(simple(error=nothing, noise=nothing))) == ["iss_decay", "local_iss_decay"]
    monkeypatch.setattr(np.linalg, "eigvalsh", lambda _: [0.0])
    assert iss.figures(simple(horizon=2)) == {}


def test_a_mismatch_rests_on_the_law_of_its_design():
    [premise] = mismatch((0.5, 0.5))[0].premises
    assert (premise.name, premise.claim.design) == ("regularity", DESIGN) and premise.claim.sketch


@pytest.mark.parametrize(
    ("problem", "message"), [({"start": ""}, "names no starts"), ({"more": UNDEFINED}, "not shown to be defined")]
)
def test_a_witness_needs_a_start_and_a_trajectory(problem, message):
    assert reached(*imitation(), (0.3, 0.0), (ORIGIN,)) == pytest.approx(np.array([[0.1, 0.0]] * 2))
    with pytest.raises(Rejected, match=message):
        reached(*imitation(**problem), (0.3, 0.0), (ORIGIN,))


@pytest.mark.parametrize("is_box", [False, True])
def test_a_plan_at_just_the_error_is_not_excluded(is_box):
    condition, _ = excluded(imitation()[0], simple(error=Bound((0.0625,) * 2, is_box)), np.zeros((2, 2)), None)
    assert [true_at(condition, {"#0 0": u, "#0 1": 0.0}) for u in (0.0625, 0.0626)] == [False, True]


def test_a_plan_as_cheap_as_its_rival_is_not_excluded(monkeypatch):
    """Even if the rival's cost is enclosed exactly."""
    plan, loop = simple(), imitation()[0]
    monkeypatch.setattr(kernel, "enclose", lambda *_: np.array([[0.0, -1.0]] * 2))
    condition, _ = excluded(loop, plan, np.zeros((2, 2)), (ORIGIN,))
    assert [true_at(condition, {"#0 0": u, "#0 1": 0.0}) for u in (0.0, 0.01)] == [False, True]


def test_a_rival_is_feasible_from_the_whole_box():
    assert excluded(imitation()[0], simple(), np.array([ORIGIN, (1.0, 0.0)]), (ORIGIN,))
    with pytest.raises(Rejected, match="not shown to be feasible"):
        excluded(imitation()[0], simple(), np.array([ORIGIN, (1.9, 0.0)]), (ORIGIN,))


def test_limits_that_leave_an_input_no_value_leave_no_plan_to_exclude():
    with pytest.raises(Rejected, match="limits leave no plan"):
        excluded(imitation()[0], simple(plant=ONE_TOO_NARROW), np.zeros((2, 2)), None)
