"""An MPC with coupled constraints and setpoints: its premises, against certificates that overstate them."""

import numpy as np
import pytest
from msgspec.structs import replace

from tests.generators.mpc.test_mpc import finding, read
from verifier import simulate
from verifier.checkers.claims import Rejected
from verifier.checkers.mpc import plant_gain, tightening
from verifier.checkers.mpc.plant_gain import Steep
from verifier.checkers.mpc.tightening import Broken
from verifier.checkers.mpc.tube import tube
from verifier.generators.mpc.planner import Planner
from verifier.generators.mpc.tightening import find_tightening
from verifier.problem.errors import BadInput
from verifier.problem.evaluate import evaluate
from verifier.runtime.budget import Budget

BASIN = """
[parameters]
s = { between = [0.8, 1.4] }
[states]
x = [0.2, 2]
[inputs]
u = [0, 2]
[plant.next]
x = "x + 0.3*(u - sqrt(x))"
[mpc]
horizon = 4
reference = { x = "s", u = "0.5 + 0.5*s" }
Q = [4]
R = [1]
approximation_error = 0.02
noise = 0.002
constraints = ["u*x <= 2.2", "u - x <= 0.7 and x**2 <= 3.5"]
[guarantees.main]
kind = "robust_mpc"
"""


@pytest.fixture(scope="module")
def basin(tmp_path_factory):
    problem = read(tmp_path_factory.mktemp("basin"), text=BASIN)
    return problem, *find_tightening(problem.mpc, Budget()).certificates


def check(checker, problem, certificate):
    return checker.check(problem.loop, problem.guarantees["main"], certificate)


def test_the_reference_rests_at_each_setpoint(basin):
    """The file's input is only a tangent of the one that rests."""
    problem, *certificates = basin
    found = finding(problem, certificates)
    assert found.verdict == "proved" and "terminal_constraints" in [step.name for step in found.steps]
    s = np.linspace(0.8, 1.4, 50)
    x, u = evaluate(tube(problem.mpc, certificates[1].design).reference, {"s": s})
    assert u == pytest.approx(np.sqrt(x), abs=1e-6)
    assert 0.99 < np.abs(x - s).max() / found.figures["reference_moved"]["x"] <= 1


def test_the_loop_keeps_its_constraints_and_its_plan(basin):
    problem, _, certificate = basin
    planner, rng = Planner(tube(problem.mpc, certificate.design)), np.random.default_rng(0)
    plans = planner.solve(rng.uniform([0.2, 0.8], [2, 1.4], (200, 2)))
    plans, nearest = plans[plans.solved], -np.inf
    for _ in range(12):
        (x, s), signs = plans.states.T, rng.choice([-1, 1], (2, len(plans.cost)))
        u = plans.inputs[:, 0] + 0.02 * signs[0]
        nearest = max(nearest, np.max([u * x - 2.2, u - x - 0.7, x**2 - 3.5]))
        plans = planner.solve(np.column_stack([x + 0.3 * (u - np.sqrt(x)) + 0.002 * signs[1], s]))
        assert plans.solved.all()
    assert len(x) > 100 and -1e-3 < nearest <= 1e-8 and np.abs(x - s).max() < 0.05


@pytest.mark.parametrize("change", ["terms", "rate", "radius", "none"])
def test_a_curve_that_misses_the_rest_points_is_rejected(basin, change):
    problem, _, certificate = basin
    curve = certificate.design.curve
    [[first, *others]] = curve.terms
    wrong = {"terms": ((first + 3 * curve.radius, *others),), "rate": 0.3, "radius": 1e-14}
    curve = replace(curve, **{change: wrong[change]}) if change in wrong else None
    with pytest.raises(Rejected, match="setpoints"):
        tube(problem.mpc, replace(certificate.design, curve=curve))


@pytest.mark.parametrize("which", [0, 1])
def test_the_gains_of_a_constraint_are_bounded_from_both_sides(basin, which):
    problem, gains, certificate = basin

    def scaled(factor):
        first, *others = gains.metric.constraints
        return replace(
            gains.metric, constraints=(tuple(x * factor ** (i == which) for i, x in enumerate(first)), *others)
        )

    with pytest.raises(Rejected, match="not shown"):
        check(plant_gain, problem, replace(gains, metric=scaled(0.99)))
    with pytest.raises(Rejected, match="another MPC"):
        tube(problem.mpc, replace(certificate.design, metric=scaled(1.5)))
    low = replace(certificate, design=replace(certificate.design, metric=scaled(0.99)))
    assert finding(problem, [gains, low]).verdict == "unproved"


def test_a_terminal_set_that_breaks_a_constraint_is_false(tmp_path):
    problem = read(tmp_path, ("noise =", "terminal_level = 1.5\nnoise ="), text=BASIN)
    search = find_tightening(problem.mpc, Budget())
    steps = finding(problem, search.certificates).steps
    assert "terminal_constraints" in [step.name for step in steps if step.status == "false"]
    assert any("u*x <= 2.2" in each.reason or "u - x" in each.reason for each in search.shortfalls)


def test_evidence_on_the_terminal_set_cannot_leave_part_of_it_out(basin):
    problem, _, certificate = basin
    design, evidence = certificate.design, certificate.evidence
    with pytest.raises(Rejected, match="inner level"):
        check(
            tightening, problem, replace(certificate, evidence={"terminal_constraints": evidence["terminal_decrease"]})
        )
    with pytest.raises(Rejected, match="not shown on one of its cells"):
        wider = replace(design, outer=3 * design.outer)
        check(
            tightening,
            problem,
            replace(certificate, design=wider, evidence={"terminal_constraints": evidence["terminal_constraints"]}),
        )
    with pytest.raises(ValueError, match="outside the ranges of s"):
        check(tightening, problem, replace(certificate, evidence={"terminal_constraints": Broken((0.0, 1.9))}))


def test_a_constraint_that_jumps_has_no_gain(tmp_path):
    problem = read(tmp_path, ("x**2 <= 3.5", "x + (0.1 if u > 1.7 else 0) <= 1.9"), text=BASIN)
    [certificate] = find_tightening(problem.mpc, Budget()).certificates
    assert isinstance(certificate.evidence["plant_gain"], Steep)
    assert "plant_gain" in [step.name for step in finding(problem, [certificate]).steps if step.status == "false"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (('"0.5 + 0.5*s"', "1.05"), "no rest point was found within"),
        (("2.2", "1.5"), "leaves no margin in u*x <= 1.5"),
    ],
)
def test_a_setpoint_that_cannot_be_held_is_named(tmp_path, change, reason):
    [shortfall] = find_tightening(read(tmp_path, change, text=BASIN).mpc, Budget()).shortfalls
    assert reason in shortfall.reason and "s = " in shortfall.reason + shortfall.advice


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("abs(u - x) <= 0.7", 2),
        ("3 >= 2*abs(u - 1) + max(x, u*x)", 4),
        ("min(x, 2 - u) >= 0.3", 2),
        ("abs(x - 3) >= 1", 1),
        ("max(x, u) >= 0.3", 1),
    ],
)
def test_an_outer_kink_is_read_as_its_sides(tmp_path, text, count):
    mpc = read(tmp_path, ("u*x <= 2.2", text), text=BASIN).mpc
    x, u = np.random.default_rng(0).uniform(-2, 4, (2, 1000))
    sides = evaluate([atom.excess for atom in mpc.constraints[:-2]], {"x": x, "u": u})
    holds = eval(text, {"x": x, "u": u, "max": np.maximum, "min": np.minimum})
    assert len(sides) == count and ((np.max(sides, axis=0) <= 0) == holds).all()


def test_a_simulation_holds_both_loops_to_the_constraints(tmp_path):
    greedy = ("[guarantees.main]", '[controller]\nu = "clip(sqrt(s) - 2*(x - s), 0, 2)"\n[guarantees.main]')
    compared = simulate(read(tmp_path, greedy, text=BASIN), starts=[[0.5]], time=20).comparison
    assert compared.controlled.breaches()[0] == 0 and compared.planned.breaches()[0] == np.inf
    assert compared.planned.values["x"][-1] == pytest.approx(compared.planned.values["s"][-1], abs=0.03)


def test_two_setpoints(tmp_path):
    changes = (
        ("[states]", "r = { between = [0, 0.1] }\n[states]"),
        ('"s", u = "0.5 + 0.5*s"', '"s - r", u = "sqrt(s - r)"'),
    )
    problem = read(tmp_path, *changes, text=BASIN)
    assert finding(problem, find_tightening(problem.mpc, Budget()).certificates).verdict == "proved"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("u*x <= 2.2", "u*x < 2.2"), "write <= or >="),
        (("u*x <= 2.2", "u*x == 2.2"), "no room for an error"),
        ((" and ", " or "), "offers a choice"),
        (("2.2", "s"), "with nothing else"),
        (("2.2", "t"), "with nothing else"),
        (('"u*x <= 2.2"', '"u*x"'), "expected a condition"),
        (("0.3*(u", "0.3*s*(u"), "plans with one model"),
        (('"s", u = "0.5 + 0.5*s"', "1, u = 1"), "use it in `reference`"),
        (('x = "s"', 'x = "s + u"'), "changes along a trajectory"),
    ],
)
def test_what_an_mpc_cannot_state_is_refused(tmp_path, change, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, change, text=BASIN)
