"""What is said of a robust MPC has the scope and the units of what is proved."""

import casadi as ca
import numpy as np
import pytest

from tests.generators.mpc.test_constraints_and_setpoints import BASIN
from tests.generators.mpc.test_mpc import finding, read
from verifier.checkers.claims import Failure
from verifier.checkers.mpc import tightening
from verifier.generators.mpc.planner import planner_for
from verifier.generators.mpc.tightening import find_tightening
from verifier.problem.evaluate import evaluate
from verifier.report import quantities
from verifier.runtime.budget import Budget

GAINS = ("iss_gain", "local_iss_gain", "cost_gain")


def proved(folder, *changes):
    problem = read(folder, *changes, text=BASIN)
    found = finding(problem, find_tightening(problem.mpc, Budget()).certificates)
    assert found.verdict == "proved"
    return found, dict(quantities.figures(found, problem.guarantees["main"]))


@pytest.mark.parametrize(
    ("error", "noise", "sources"), [("0.02", "0", ["error"]), ("0", "0.002", ["noise"]), ("0", "[0]", [])]
)
def test_a_source_that_is_not_allowed_for_has_no_gain(tmp_path, error, noise, sources):
    found, _ = proved(tmp_path, ("0.02\nnoise = 0.002", f"{error}\nnoise = {noise}"))
    assert [list(found.figures.get(key, ())) for key in GAINS] == [sources] * 3
    assert found.figures["local_iss_decay"] < 1


def test_figures_and_premises_say_what_they_are_about(tmp_path):
    found, rows = proved(tmp_path, ("= 0.02", "= [0.02]"))
    assert sum(text.endswith("(error measured as a share of the bounds)") for text in rows.values()) == len(GAINS)
    assert rows["rest point's distance from the file's reference"].startswith("at most x = ")
    [gains] = [step.claim for step in found.steps if step.name == "plant_gain"]
    assert gains.describe().partition("constraints")[2].count("(") == 3


def test_a_constraint_that_jumps_is_not_blamed_on_the_plant(tmp_path):
    problem = read(tmp_path, ("x**2 <= 3.5", "x + (0.1 if u > 1.7 else 0) <= 1.9"), text=BASIN)
    [certificate] = find_tightening(problem.mpc, Budget()).certificates
    claims = [theorem.claim for theorem in tightening.check(problem.loop, problem.guarantees["main"], certificate)]
    [failure] = [claim for claim in claims if isinstance(claim, Failure) and claim.premise == "plant_gain"]
    assert "constraint" in failure.reason


@pytest.mark.parametrize(
    ("text", "count"),
    [("abs(u - x)/0.1 <= 7", 2), ("abs(u - x)/-3 >= -0.5", 2), ("abs(u - x)/-3 <= -0.5", 1), ("abs(u)/x <= 2", 1)],
)
def test_a_rate_limit_that_divides_by_the_period_is_read_as_its_sides(tmp_path, text, count):
    mpc = read(tmp_path, ("u*x <= 2.2", text), text=BASIN).mpc
    x, u = np.random.default_rng(0).uniform(-2, 4, (2, 1000))
    sides = evaluate([atom.excess for atom in mpc.constraints[:-2]], {"x": x, "u": u})
    assert len(sides) == count and ((np.max(sides, axis=0) <= 0) == eval(text, {"x": x, "u": u})).all()


LAGS = """
[states]
a = [-2, 2]
b = [-10, 10]
[inputs]
u = [-1, 1]
[plant.next]
a = "0.9*a + 0.02*b"
b = "0.8*b + 2*u"
[mpc]
horizon = 5
reference = { a = 0, b = 0, u = 0 }
Q = [4, 0.01]
R = [0.1]
constraints = ["3*a + b + u >= -3"]
"""


@pytest.mark.parametrize(
    ("keys", "e", "w"),
    [
        ("approximation_error = 0.01\nnoise = 0.002", 0.01, 0.002),
        ('approximation_error = [0.01]\nnoise = [0.002, 0.02]\ntightening = "tube"', 1, 1),
    ],
)
def test_the_manuals_formulas_rebuild_the_mpc_from_its_result(tmp_path, keys, e, w):
    problem = read(tmp_path, text=LAGS + keys + '\n[guarantees.main]\nkind = "robust_mpc"')
    shown = finding(problem, find_tightening(problem.mpc, Budget()).certificates).figures
    gains, [constraint] = shown["plant_gains"], shown["tightened_constraints"]
    rows = np.vstack([np.eye(2), shown.get("tube_gain", [[0, 0]])]) @ np.linalg.inv(shown.get("tube_frame", np.eye(2)))
    opti = ca.Opti()
    start, u = opti.parameter(2), opti.variable(5)
    x, cost = start, 0
    for n in range(5):
        s = (gains["push"] * e + gains["stretch"] * w) * sum(gains["contraction"] ** k for k in range(n))
        room = [2, 10, 1 - 0.01] - s * np.linalg.norm(rows, axis=1)
        margin = np.dot(constraint["gains"], [s, e])
        opti.subject_to(opti.bounded(-room, ca.vertcat(x, u[n]), room))
        opti.subject_to(-3 - (3 * x[0] + x[1] + u[n]) <= -margin)
        cost += 4 * x[0] ** 2 + 0.01 * x[1] ** 2 + 0.1 * u[n] ** 2
        x = ca.vertcat(0.9 * x[0] + 0.02 * x[1], 0.8 * x[1] + 2 * u[n])
    assert room == pytest.approx([high for _, high in shown["tightened_limits"].values()])
    assert margin == pytest.approx(constraint["margin"])
    ending = ca.bilin(ca.DM(np.array(shown["terminal_cost"])), x, x)
    opti.subject_to(ending <= shown["terminal_level"])
    opti.minimize(cost + ending)
    opti.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes"})
    plans, active = planner_for(problem.mpc).solve(np.random.default_rng(0).uniform([-1, -8], [1, 8], (30, 2))), 0
    for state, solved, inputs, least in zip(plans.states, plans.solved, plans.inputs, plans.cost, strict=True):
        opti.set_value(start, state)
        if not solved:
            with pytest.raises(RuntimeError, match="Infeasible"):
                opti.solve()
            continue
        solution = opti.solve()
        assert solution.value(u) == pytest.approx(inputs, abs=1e-4)
        assert solution.value(opti.f) == pytest.approx(least, rel=1e-5)
        active += np.abs(solution.value(opti.lam_g)).max() > 1e-3
    assert active >= 3 and not plans.solved.all()
