"""Training on an `[mpc]` or on the user's own expert, held against references that training does not use."""

import dataclasses
import json
import math
import re
from pathlib import Path

import casadi as ca
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from typer.testing import CliRunner

from verifier import BadInput, audit_problem, read_problem, save_bundle, train_problem
from verifier.cli import app
from verifier.generators.mpc.planner import planner_for
from verifier.generators.search.shortfalls import place, places
from verifier.problem.model import Range
from verifier.training import aggregation, fitting
from verifier.training.experts import function_expert
from verifier.training.networks import as_onnx
from verifier.training.student import ACTIVATIONS, Student
from verifier.training.suspects import suspects
from verifier.validation.problems import read_untrained

PLANT = """
[networks]
policy = "policy.onnx"
[states]
p = [-2, 2]
v = [-1, 1]
[inputs]
u = [-1, 1]
[plant.next]
p = "p + 0.5*v"
v = "v + 0.5*u"
[controller]
u = "policy(p, v)"
[guarantees.stable]
kind = "stability"
near = { p = 0, v = 0 }
from = { p = [-0.5, 0.5], v = [-0.3, 0.3] }
"""
MPC = """
[mpc]
horizon = 4
reference = { p = 0, v = 0, u = 0 }
Q = [1, 1]
R = [1]
approximation_error = 0.12
noise = 0.001
tightening = "tube"
"""
TRAINING = "[training]\nsamples = 300\nsteps = 200\nlayers = [6]\n"
STATES = np.random.default_rng(1).uniform([-0.5, -0.3], [0.5, 0.3], (50, 2))
LAW = STATES @ [-0.4, -1.0]


@pytest.fixture(autouse=True)
def _briefly(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(aggregation, "ROUNDS", 2)
    monkeypatch.setattr(fitting, "MOST_STEPS", 50)


def written(*parts):
    Path("cart.toml").write_text("".join(parts))
    return Path("cart.toml")


def network(rows):
    return ReferenceEvaluator(onnx.load("policy.onnx")).run(None, {"state": rows.astype(np.float32)})[0][:, 0]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_derivatives_in_the_weights(activation):
    rng = np.random.default_rng(0)
    student = Student.random((4, 3), activation, np.array([[-1, 0.0], [3, 5]]), np.array([[0, 1.0], [1, 9]]), rng)
    batch, pulls, steps = rng.normal(size=(2, 7)), rng.normal(size=(2, 7)), 1e-6 * np.eye(len(student.weights))
    rows = np.array([((student.moved(d)(batch) - student.moved(-d)(batch)) * pulls).sum(0) / 2e-6 for d in steps])
    assert student.gradient(batch, pulls) == pytest.approx(rows.sum(axis=1), abs=1e-6)
    assert student.gram(batch, pulls) == pytest.approx(rows @ rows.T, abs=1e-4)
    slopes = [(student.moved(d).smooth_gain() - student.moved(-d).smooth_gain()) / 2e-6 for d in steps]
    assert student.smooth_gain_slopes()[0] == pytest.approx(slopes, abs=1e-6)


def test_an_mpc_is_followed_from_new_states():
    summary = train_problem(path := written(PLANT, MPC, TRAINING), workers=1)
    plans = planner_for(read_problem(path).mpc).solve(np.vstack([[0, 0], STATES]))
    errors = np.abs(network(plans.states) - plans.inputs[:, 0])
    assert summary.exit_code == 0 and plans.solved.all() and errors.max() < 0.06 and errors[0] < 1e-6


@pytest.mark.parametrize("cover", ['"adaptive"', '"uniform"\nmpc_gain = 0.1'])
def test_training_keeps_its_bound_and_resumes(cover):
    keys = f'cover = {cover}\nnetwork_gain = 1.5\nactivation = "gelu"\n'
    path = written(PLANT, MPC, TRAINING, keys, '[guarantees.g]\nkind = "lipschitz"\nfunction = "u"\nat_most = 1.5')
    first, content, again = train_problem(path), Path("policy.onnx").read_bytes(), train_problem(path)
    assert "of which 0 were read" in first and "meets network_gain = 1.5" in first
    assert re.search(r"([\d,]+) MPC solves, of which \1 were read", again)
    assert Path("policy.onnx").read_bytes() == content
    problem = read_problem(path)
    only = dataclasses.replace(problem, guarantees={"g": problem.guarantees["g"]})
    assert audit_problem(only, workers=1).verdict == "proved"


def test_a_miss_exits_with_4_and_says_what_to_change():
    done = CliRunner().invoke(app, ["train", str(written(PLANT, MPC, TRAINING, "data_error = 1e-6"))])
    assert done.exit_code == 4 and "MISSES data_error = 1e-06" in done.stdout
    assert "widen `layers` to [12]" in done.stdout and Path("policy.onnx").exists()


@pytest.mark.parametrize(("box", "code"), [("p = [-0.5, 0.5], v = [-0.3, 0.3]", 0), ("p = [0, 2], v = [0, 1]", 4)])
def test_starts_without_a_plan_are_a_miss(box, code):
    summary = train_problem(written(PLANT, MPC, f'[guarantees.i]\nkind = "imitation"\nfrom = {{ {box} }}\n', TRAINING))
    assert summary.exit_code == code and ("finds no plan from" in summary) == bool(code)


def test_false_premises_stop_training_before_any_label():
    source = PLANT + MPC.replace('tightening = "tube"', "terminal_level = 0.01") + TRAINING
    summary = train_problem(written(source))
    assert summary.exit_code == 4 and "terminal_robustness" in summary and "Try: " in summary
    assert not list(Path().glob("policy.*"))
    assert "Wrote" in train_problem(written(source, "ignore_premises = true"))


@pytest.mark.parametrize(("change", "verdict"), [("", "proved"), ("terminal_level = 0.01\n", "unproved")])
def test_a_design_is_audited_before_there_is_a_network(change, verdict):
    path = written(PLANT, MPC, change, TRAINING)
    done = CliRunner().invoke(app, ["audit", str(path), "--json", "--junit", "tests.xml"])
    result = json.loads(done.stdout)
    assert done.exit_code == 4 and result["verdict"] == "unproved" and not Path("cart.audit").exists()
    assert result["guarantees"]["mpc"]["verdict"] == verdict
    assert result["guarantees"]["stable"]["open_premises"] == ["network"]
    assert "run `verifier train`" in CliRunner().invoke(app, ["audit", str(path)]).stdout


def test_no_design_is_audited_for_a_plant_that_needs_the_network():
    path = written(PLANT.replace("0.5*u", "0.5*u + 0.01*policy(p, v)"), MPC, TRAINING)
    done = CliRunner().invoke(app, ["audit", str(path)])
    assert done.exit_code == 2 and "no such file" in done.stderr


def test_a_setpoint_and_a_constraint_are_followed():
    source = PLANT.replace("policy(p, v)", "policy(p, v, r)").replace("near = { p = 0", 'near = { p = "r"')
    source += "[parameters]\nr = { between = [-0.3, 0.3] }\n"
    source += MPC.replace("{ p = 0", '{ p = "r"') + 'constraints = ["v + u <= 0.9"]\n'
    summary = train_problem(path := written(source, TRAINING.replace("[6]", "[8, 8]")), workers=1)
    rows = np.insert(STATES, 2, np.linspace(-0.3, 0.3, len(STATES)), axis=1)
    plans = planner_for(read_problem(path).mpc).solve(rows)
    assert summary.exit_code == 0 and plans.solved.all()
    assert network(rows) == pytest.approx(plans.inputs[:, 0], abs=0.06)


QUIET = dict.fromkeys(["print_time", "print_header", "print_iteration", "print_status"], False)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize(
    ("kind", "solver", "options"),
    [
        ("nlp", "sqpmethod", {"qpsol": "daqp", **QUIET}),  # only this one raises an error
        ("nlp", "ipopt", {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes"}}),
        ("conic", "daqp", {"error_on_fail": False}),
    ],
)
def test_a_casadi_solver_that_fails_has_no_answer(kind, solver, options, wrapped):
    opti = ca.Opti(kind)
    x, u = opti.parameter(2), opti.variable()
    opti.minimize((u + 0.4 * x[0] + x[1]) ** 2)
    opti.subject_to([u <= 2 - x[0], u >= x[0] - 1])  # infeasible where p > 1.5
    opti.solver(solver, options)
    mpc, state = opti.to_function("mpc", [x], [u]), ca.MX.sym("state", 2)
    mpc = ca.Function("clipped", [state], [ca.fmin(mpc(state), 1)]) if wrapped else mpc
    loop, states = read_untrained(written(PLANT, TRAINING))[0].loop, np.array([[1.9, 0], [0.5, 0.1], [1.8, 0]])
    labels = function_expert(mpc, loop, print)(states)
    assert np.isnan(labels.cost).tolist() == [True, False, True] and labels.inputs[1] == pytest.approx([-0.3], abs=1e-6)
    if solver != "sqpmethod":
        assert not function_expert(lambda x: mpc(x).full(), loop, print)(states).cost.any()


@pytest.mark.parametrize(
    "expert",
    [
        lambda x: -0.4 * x[0] - x[1],
        lambda v, p, gain=0.4: {"u": -gain * p - v},
        lambda state: None if abs(state[0]) > 1.5 else [-0.4 * state[0] - state[1]],
    ],
)
def test_a_python_function_is_imitated(expert):
    assert train_problem(written(PLANT, TRAINING), expert=expert).exit_code == 0
    assert network(STATES) == pytest.approx(LAW, abs=0.02)


def test_a_torch_module_is_imitated_and_left_alone():
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Linear(2, 1, bias=False), torch.nn.Dropout())
    module[0].weight.data = torch.tensor([[-0.4, -1.0]])
    train_problem(written(PLANT, TRAINING), expert=module)
    assert network(STATES) == pytest.approx(LAW, abs=0.02)
    assert module.training and module[0].weight.dtype == torch.float32


def test_a_larger_network_is_imitated():
    weights = np.random.default_rng(0).normal(0, 0.01, (64, 2))
    layers = [(weights, np.zeros(64)), (np.array([[-0.4, -1.0]]) @ np.linalg.pinv(weights), np.zeros(1))]
    Path("large.onnx").write_bytes(as_onnx(layers, "tanh"))
    source = PLANT.replace("[states]", 'large = "large.onnx"\n[states]')
    assert train_problem(path := written(source, TRAINING, 'expert = "large"')).exit_code == 0
    assert network(STATES) == pytest.approx(LAW, abs=0.02)
    assert audit_problem(read_problem(path), workers=1).verdict == "proved"


def test_an_expert_is_given_the_unknown_parameters():
    source = PLANT.replace("policy(p, v)", "policy(p, v, k)") + "[parameters]\nk = { between = [0.2, 0.6] }\n"
    train_problem(written(source, TRAINING), expert=lambda x, given: -given[0] * x[0] - x[1])
    for k in 0.25, 0.55:
        assert network(np.insert(STATES, 2, k, axis=1)) == pytest.approx(STATES @ [-k, -1], abs=0.02)


def test_an_expert_that_cannot_be_followed_is_a_miss():
    summary = train_problem(written(PLANT, TRAINING), expert=lambda p, v: math.sin(40 * p))
    assert summary.exit_code == 4 and "MISSES" in summary and "Try: " in summary


@pytest.mark.parametrize(
    ("expert", "keys", "words"),
    [
        (lambda x: [1, 2], "", "return one number for each of u"),
        (lambda a, b: 0, "", r"its arguments \(a, b\)"),
        (lambda x: None, "", "no answer at any of 300 states"),
        ("policy", "", "is not a function"),
        (ca.Function("f", [x := ca.SX.sym("x", 3)], [x[0]]), "", r"sizes \[3\]"),
        (lambda x: 0, "cost_level = 1", "cost_level"),
        (lambda x: 0, "data_error = [1, 1]", "a list of 1"),
    ],
)
def test_a_bad_expert_is_refused(expert, keys, words):
    with pytest.raises(BadInput, match=words):
        train_problem(written(PLANT, TRAINING, keys), expert=expert)
    assert not Path("policy.onnx").exists()


def test_a_place_is_read_back():
    box = [Range("x[0]", -9, 9), Range("v_2", -9, 9)]
    text = f"at {place(box, np.array([-1.5, 2e-7]))}, in 3 steps from {place(box, np.array([0, 4.25]))}."
    assert places(text) == [{"x[0]": -1.5, "v_2": 2e-7}, {"x[0]": 0, "v_2": 4.25}]


def test_labels_are_added_where_the_last_audit_failed():
    train_problem(path := written(PLANT, TRAINING), expert=lambda p, v: 0.4 * p - v)
    save_bundle(result := audit_problem(problem := read_problem(path), workers=1), "cart.audit")
    start = list(result.as_dict()["guarantees"]["stable"]["counterexample"]["state"].values())
    assert start in suspects(problem).tolist()

    def asked_near():
        asked = []
        summary = train_problem(path, expert=lambda x: asked.append(x) or -0.4 * x[0] - x[1])
        return "the last audit failed" in summary, (np.abs(np.array(asked[:600]) - start).max(axis=1) < 0.05).sum()

    said, near = asked_near()
    Path("cart.audit/result.json").write_text("damaged")
    said_again, usual = asked_near()
    assert said and not said_again and near > usual + 20
