"""models/tank, against an MPC and a plant that are written again here with SciPy, from the manual and the result."""

import tomllib
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import minimize

from tests.generators.mpc.test_mpc import read
from verifier import audit_problem, read_problem

MODEL = Path(__file__).parents[2] / "models/tank"
TEXT = (MODEL / "problem.toml").read_text()
ALONE = "\n[".join(
    table
    for table in TEXT.split("\n[")
    if not table.startswith(("networks", "controller", "training", "guarantees.imitation", "guarantees.settling"))
)
MPC = tomllib.loads(TEXT)["mpc"]
LOW, HIGH = np.array([[0.3, 0, 0], [1.6, 4, 4]])
[ERROR], NOISE, WEIGHTS = MPC["approximation_error"], np.array(MPC["noise"]), np.array(MPC["Q"] + MPC["R"])


def rates(_, state, demand):
    level, flow = state
    return np.array([(flow - 1.6 * np.sqrt(level)) / (60 + 40 * level), (demand - flow) / 12])


def exact_step(state, demand):
    return solve_ivp(rates, (0, 5), state, "DOP853", args=(demand,), rtol=1e-10, atol=1e-12).y[:, -1]


def planned_step(state, demand):
    """Eight midpoint steps, in place of the proof's one step of RK4."""
    for _ in range(8):
        state = state + 5 / 8 * rates(0, state + 5 / 16 * rates(0, state, demand), demand)
    return state


class Mpc:
    """By multiple shooting and SLSQP. The tightening is that of proofs/mpc.md."""

    def __init__(self, figures):
        gains, [power] = figures["plant_gains"], figures["tightened_constraints"]
        sizes = (gains["push"] + gains["stretch"]) * gains["contraction"] ** np.arange(MPC["horizon"] - 1)
        sums = np.append(0, np.cumsum(sizes))
        reach = np.linalg.norm(
            np.vstack([np.eye(2), figures["tube_gain"]]) @ np.linalg.inv(figures["tube_frame"]), axis=1
        )
        self.cuts = np.outer(sums, reach) + np.array([0, 0, ERROR])
        self.power = 8 - power["gains"][1] - power["gains"][0] * sums
        self.cost, self.level = np.array(figures["terminal_cost"]), figures["terminal_level"]

    def solve(self, state, setpoint):
        """The first input, and the optimal cost."""
        rest, steps = np.array([setpoint, *[1.6 * setpoint**0.5] * 2]), len(self.cuts)

        def parts(unknowns):
            points = np.append(state, unknowns[:-2]).reshape(steps, 3)
            return points, (unknowns[-2:] - rest[:2]) @ self.cost @ (unknowns[-2:] - rest[:2])

        def cost(unknowns):
            points, terminal = parts(unknowns)
            return ((points - rest) ** 2 @ WEIGHTS).sum() + terminal

        def defects(unknowns):
            points, _ = parts(unknowns)
            return (planned_step(points[:, :2].T, points[:, 2]).T - np.vstack([points[1:, :2], unknowns[-2:]])).ravel()

        def margins(unknowns):
            points, terminal = parts(unknowns)
            return np.append(self.power - points[:, 2] * (2 + points[:, 0]), self.level - terminal)

        bounds = [*zip((LOW + self.cuts).flat[2:], (HIGH - self.cuts).flat[2:], strict=True), (0, 9), (0, 9)]
        found = minimize(
            cost,
            np.resize(rest, 3 * steps + 2)[2:],
            method="SLSQP",
            bounds=bounds,
            constraints=[{"type": "eq", "fun": defects}, {"type": "ineq", "fun": margins}],
            options={"ftol": 1e-8, "maxiter": 200},
        )
        assert found.success
        return found.x[0], found.fun


@pytest.fixture(scope="module")
def figures(tmp_path_factory):
    finding = audit_problem(read(tmp_path_factory.mktemp("tank"), text=ALONE), workers=1).outcomes["mpc"].finding
    assert finding.verdict == "proved"
    return finding.figures


def test_the_tightened_limits_are_those_of_the_manual(figures):
    mpc = Mpc(figures)
    limits = np.transpose([*figures["tightened_limits"].values()])
    assert limits == pytest.approx(np.array([LOW + mpc.cuts[-1], HIGH - mpc.cuts[-1]]))
    assert figures["tightened_constraints"][0]["margin"] == pytest.approx(8 - mpc.power[-1])


@pytest.mark.parametrize(
    ("start", "setpoint", "sign"), [((0.65, 1.2), 1.1, -1), ((1.15, 1.8), 0.7, 1), ((0.8, 1.2), 0.93, 1)]
)
def test_the_network_follows_the_mpc_on_the_true_plant(figures, start, setpoint, sign):
    """The noise leaves a fifth of its bound for the error of the discretisation."""
    mpc, network = Mpc(figures), onnxruntime.InferenceSession(MODEL / "controller.onnx")
    state, powers, allowed = np.array(start), [], None
    for step in range(60):
        [outputs] = network.run(None, {network.get_inputs()[0].name: np.float32([[*state, setpoint]])})
        demand = outputs.item()
        if step % 16 < 2:
            law, cost = mpc.solve(state, setpoint)
            assert abs(demand - law) <= ERROR and (step % 16 == 0 or cost**0.5 <= allowed)
            stage = (np.append(state, law) - [setpoint, *[1.6 * setpoint**0.5] * 2]) ** 2 @ WEIGHTS
            allowed = (cost - stage) ** 0.5 + sum(figures["cost_gain"].values())
        assert (np.clip([*state, demand], LOW, HIGH) == [*state, demand]).all()
        powers.append(demand * (2 + state[0]))
        state = exact_step(state, demand) + 0.8 * sign * NOISE
    assert abs(state[0] - setpoint) <= 0.02
    assert max(powers) <= 8 and (max(powers) > 7.4) == (sign < 0)


def test_one_terminal_cost_serves_setpoints_over_most_of_the_tank(tmp_path):
    """No multiple of the Riccati matrix at their middle does."""
    assert audit_problem(read(tmp_path, ("[0.7, 1.1]", "[0.4, 1.45]"), text=ALONE), workers=1).verdict == "proved"


def test_the_search_proves_the_model():
    assert audit_problem(read_problem(MODEL / "problem.toml")).verdict == "proved"
