"""The linear MPC, plain imitation and ADMM."""

import importlib.util

import numpy as np
import pytest
from typer.testing import CliRunner

import verifier
from tests.cores import own_intervals  # noqa: F401
from tests.pdes import rod_problem, text
from verifier.cli import app
from verifier.problem.evaluate import evaluate
from verifier.training.expert import expert
from verifier.training.linear import linear_plant
from verifier.training.train import train_problem

torch = pytest.importorskip("torch")

NETWORK = '[networks]\npolicy = "nets/policy.onnx"\n'
QUICK = "[training]\nlayers = [4]\nhorizon = 10\nsamples = 200\nsteps = 200\n"
ROD = text(law="clip(policy(z1), -20, 20)", asks='rate = 1\nmethod = "lmi"', tables=f"{NETWORK}{QUICK}period = 0.02\n")
CART = f"""{NETWORK}{QUICK}method = "admm"
rounds = 5
[states]
a = [-2, 2]
b = [-3, 3]
[inputs]
u = [-4, 4]
[controller]
u = "policy(a, b)"
[guarantees.main]
kind = "stability"
near = {{ a = 0, b = 0 }}
method = "lmi"
rate = 0.02
"""


def written(folder, source):
    (path := folder / "problem.toml").write_text(source)
    return path


def test_the_expert_solves_the_mpc():
    """Against the textbook form, with the terminal set as a long stretch of the LQR law."""
    import cvxpy as cp
    from scipy.linalg import solve_discrete_are

    plant = linear_plant(rod_problem(q="24", modes=2, limit=2).loop).held(0.02)
    law, units = expert(plant, 12, 2 * np.eye(2), np.eye(1)), plant.units
    a, b = plant.A * units[:2, None] / units[:2], plant.B * units[:2, None] / units[2]
    cost = solve_discrete_are(a, b, 2 * np.eye(2), np.eye(1))
    gain = -np.linalg.solve(1 + b.T @ cost @ b, b.T @ cost @ a)
    start, x, u = cp.Parameter(2), cp.Variable((2, 61)), cp.Variable((1, 60))
    rules = [x[:, 0] == start, x[:, 1:] == a @ x[:, :-1] + b @ u, u[:, 12:] == gain @ x[:, 12:-1]]
    goal = 2 * cp.sum_squares(x[:, :12]) + cp.sum_squares(u[:, :12]) + cp.quad_form(x[:, 12], cost)
    mpc, kinds = cp.Problem(cp.Minimize(goal), [*rules, cp.abs(x) <= 2, cp.abs(u) <= 20]), set()
    for state in np.random.default_rng(0).uniform(-1, 1, (40, 2)) * [0.3, 1]:
        start.value = state * units[:2]
        mpc.solve(cp.CLARABEL)
        if (ours := law(state)) is None:
            assert "infeasible" in mpc.status
        else:
            assert ours * 20 == pytest.approx(u.value[:, 0], abs=1e-2)
        kinds.add(None if ours is None else bool(np.allclose(ours, law.gain @ state)))
    assert kinds == {None, True, False}


def test_the_transformed_network_is_the_network():
    from verifier.training.admm import transformed
    from verifier.training.torch_modules import perceptron

    torch.manual_seed(0)
    network, rim = perceptron(2, [3, 4], 1, "tanh", bias=False), 3 * torch.randn(50, 2)
    gains, unit = transformed(network, rim).detach(), 7**0.5
    with torch.no_grad():
        operands = torch.cat([network[:1](rim), network[:3](rim)], dim=1)
        reach = operands.abs().amax(dim=0) + 1e-3
        least = reach.tanh() / reach
        deviations = (2 * operands.tanh() - (1 + least) * operands) / (1 - least)
        assert (deviations.abs() <= operands.abs() + 1e-4).all()
        expected = torch.cat([network(rim), operands / unit], dim=1)
    assert torch.allclose(torch.cat([rim, deviations / unit], dim=1) @ gains.T, expected, atol=1e-4)


def test_the_command_trains_the_same_network_for_a_seed(tmp_path):
    path, network = written(tmp_path, ROD), tmp_path / "nets" / "policy.onnx"
    done = CliRunner().invoke(app, ["train", str(path)])
    assert (done.exit_code, "imitation error" in done.stdout) == (0, True), done.output
    problem, first = verifier.read_problem(path), network.read_bytes()
    assert verifier.audit_problem(problem, workers=1).verdict == "proved"
    law = expert(linear_plant(problem.loop).held(0.02), 10, np.eye(1), np.eye(1))
    assert evaluate([problem.loop.controller["u"]], {"z1": 1.0})[0] == pytest.approx(
        20 * law(np.array([0.2]))[0], abs=1
    )
    train_problem(path)
    assert network.read_bytes() == first
    train_problem(written(tmp_path, ROD.replace("[training]", "[training]\nseed = 1")))
    assert network.read_bytes() != first


@pytest.mark.parametrize(
    "source",
    [
        CART.replace("rounds", "period = 0.1\nrounds") + '[plant.derivative]\na = "b"\nb = "a + u"',
        CART + '[plant]\nperiod = 0.1\n[plant.derivative]\na = "b"\nb = "a + u"',
        CART + '[plant.next]\na = "a + 0.1*b"\nb = "b + 0.1*(a + u)"',
    ],
    ids=["continuous", "held", "discrete"],
)
def test_admm_on_a_linear_plant(tmp_path, source):
    lines = []
    train_problem(path := written(tmp_path, source), lines.append)
    finding = verifier.audit_problem(verifier.read_problem(path), workers=1).outcomes["main"].finding
    assert finding.verdict == "proved"
    assert finding.figures["region_volume"] > 6  # of 24 within the limits
    assert any("round 5:" in line for line in lines)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (ROD.replace("period = 0.02", ""), "add `period`"),
        (ROD.replace("horizon", "horizen"), "did you mean 'horizon'"),
        (ROD.replace("samples = 200", "samples = 2.5"), "training: samples: expected a whole number"),
        (ROD.replace("samples = 200", "Q = [1, 2]"), "a list of 1"),
        (ROD.replace("samples = 200", "R = 0"), "above zero"),
        (ROD.replace("samples = 200", "rounds = 3"), 'is for method = "admm"'),
        (ROD.replace("samples = 200", 'method = "admm"\nactivation = "relu"'), "tanh neurons"),
        (ROD.replace("layers = [4]", "layers = []"), "hidden layers"),
        (ROD.replace("policy(z1)", "2*policy(z1)"), r"write each input as policy\(z1\)"),
        (ROD.replace("policy(z1)", "policy(2*z1)"), "write each input as"),
        (ROD.replace("[-5, 5]", "[-inf, inf]"), "finite limits"),
        (ROD.replace("policy.onnx", "policy.pt"), "writes ONNX"),
        (ROD.replace("nets/", "problem.toml/"), "cannot write there"),
        (CART + '[plant.next]\na = "a + b"\nb = "sin(a) + u"', "'b' is not linear"),
        (CART + '[plant.next]\na = "2*a"\nb = "u"', "no input can stabilise"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_refusals_write_nothing(tmp_path, source, message):
    with pytest.raises(verifier.BadInput, match=message):
        train_problem(written(tmp_path, source))
    assert [path.name for path in tmp_path.iterdir()] == ["problem.toml"]


def test_without_torch(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(verifier.BadInput, match=r"pip install torch"):
        train_problem(written(tmp_path, ROD))
