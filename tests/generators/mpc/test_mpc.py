"""A robust MPC and its imitator, from the problem file to the verdict."""

import dataclasses
from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from tests.conformance_examples import MPC
from tests.loops import source
from verifier import audit_problem, check_bundle
from verifier.checkers import trajectory, witness
from verifier.checkers.claims import Rejected
from verifier.checkers.mpc import coverage, plant_gain, regularity, tightening
from verifier.checkers.mpc.tube import tube
from verifier.cli import app
from verifier.generators.mpc.coverage import find_imitation
from verifier.generators.mpc.metric import Plant
from verifier.generators.mpc.planner import Planner, planner_for
from verifier.generators.mpc.tightening import find_tightening
from verifier.generators.search.answer import Cause
from verifier.guarantee.judge import judge
from verifier.guarantee.size import sized
from verifier.problem.errors import BadInput
from verifier.problem.evaluate import evaluate
from verifier.problem.model import ends, names
from verifier.runtime.budget import Budget
from verifier.simulating import simulate
from verifier.validation.problems import read_problem

MODELS = Path(__file__).parents[3] / "models"

CART = """
[states]
p = [-2, 2]
v = [-1, 1]
[inputs]
u = [-1, 1]
[plant.next]
p = "p + 0.5*v"
v = "v + 0.5*u - 0.02*v**3 + 0.02*sin(p)"
[controller]
u = "clip(-0.65*p - 1.3*v, -0.8, 0.8)"
[mpc]
horizon = 4
reference = { p = 0, v = 0, u = 0 }
Q = [1, 1]
R = [1]
approximation_error = 0.12
noise = 0.001
tightening = "tube"
[guarantees.main]
kind = "imitation"
from = { p = [-0.2, 0.2], v = [-0.1, 0.1] }
"""
ROBUST = ('"imitation"\nfrom = { p = [-0.2, 0.2], v = [-0.1, 0.1] }', '"robust_mpc"')
RATES = ("noise =", "rate_penalty = [0.1]\nnoise =")
MEMORY = [
    ("[inputs]", "last = [-2, 2]\n[inputs]"),
    ("[controller]", 'last = "u"\n[controller]'),
    ("u = 0 }", "last = 0, u = 0 }"),
    ("Q = [1, 1]", "Q = [1, 1, 0]"),
    ("0.12", "0.03"),
]


def read(folder, *changes, text=CART):
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    (folder / "problem.toml").write_text(text)
    return read_problem(folder / "problem.toml")


def finding(problem, certificates):
    [guarantee] = problem.guarantees.values()
    encoded = {str(i): msgspec.json.encode(certificate) for i, certificate in enumerate(certificates)}
    found, rejected = judge(problem.loop, guarantee, encoded)
    assert not rejected
    return found


@pytest.fixture(scope="module")
def cart(tmp_path_factory):
    problem = read(tmp_path_factory.mktemp("cart"))
    search = find_imitation(problem.loop, problem.guarantees["main"], Budget())
    assert not search.shortfalls
    return problem, search.certificates


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("[inputs]", "[disturbances]\nw = [0, 1]\n[inputs]"), "remove .disturbances."),
        (("[plant.next]", "[plant.derivative]"), "plans in steps"),
        (("p = [-2, 2]", "p = [-2, inf]"), "finite limits"),
        (("[inputs]", "[parameters]\nm = { between = [1, 2] }\n[inputs]"), "one model"),
        (("horizon = 4", "horizon = 0"), "mpc: horizon"),
        (("v = 0, u", "v = 1, u"), "reference.v: 1.0 is not strictly within"),
        (("Q = [1, 1]", "Q = [1]"), "diagonal of 2"),
        (("Q = [1, 1]", "Q = [[1, 2], [2, 1]]"), "not positive semidefinite"),
        (("Q = [1, 1]", "Q = [[1, 0.5], [0, 1]]"), "not symmetric"),
        (("R = [1]", "R = 0"), "not positive definite"),
        (("noise = 0.001", "noise = -1"), "negative"),
        (("noise =", "terminal_level = 0\nnoise ="), "above zero"),
        (('"tube"', '"tubes"'), "did you mean 'tube'"),
        (("0.12", "0"), "no error at all"),
        (('[controller]\nu = "clip(-0.65*p - 1.3*v, -0.8, 0.8)"', ""), "needs a controller"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, change, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, change)


def test_weights_can_be_numbers_rows_or_names(tmp_path):
    changes = (
        ("Q = [1, 1]", 'Q = "W"'),
        ("R = [1]", "R = 2"),
        ("[inputs]", "[parameters]\nW = [[1, 1], [1, 1]]\n[inputs]"),
    )
    mpc = read(tmp_path, *changes).mpc
    assert (mpc.Q, mpc.R) == (((1, 1), (1, 1)), ((2,),))


SQUARE = """
[states]
a = [-1, 1]
b = [-1, 1]
[inputs]
u = [-1, 1]
[plant.next]
a = "u"
b = "0"
[controller]
u = "0"
[mpc]
horizon = 2
reference = { a = 0, b = 0, u = 0 }
Q = [1, 1]
R = [1]
approximation_error = 0.1
noise = 0.1
[guarantees.reach]
kind = "reach"
horizon = 2
from = { a = 0, b = 0 }
always = "a + b <= LIMIT"
[guarantees.lyapunov]
kind = "lyapunov"
function = "(a + b)**2 / LIMIT**2"
levels = [1, 2]
rate = 0.5
"""


@pytest.mark.parametrize(("limit", "verdict"), [("0.13", "refuted"), ("0.16", "unproved"), ("0.21", "proved")])
def test_no_refutation_rests_on_a_corner_of_the_noise(tmp_path, limit, verdict):
    """a + b reaches 0.141 in the ball, and 0.2 in the box around it."""
    result = audit_problem(read(tmp_path, ("LIMIT", limit), text=SQUARE), time_limit=3, workers=1)
    assert [outcome.finding.verdict for outcome in result.outcomes.values()] == [verdict] * 2


def test_the_checker_refuses_noise_outside_the_ball(tmp_path):
    problem = read(tmp_path, ("LIMIT", "0.13"), text=SQUARE)
    loop, reach, lyapunov = problem.loop, *problem.guarantees.values()

    def cases(w):
        path = trajectory.Path((0.0, 0.0), 1, coverage.Scheme(1, 0, 0), ((w, w), (0.0, 0.0)))
        return (reach, witness.Violation(path)), (lyapunov, witness.Point((0.0, 0.0, w, w)))

    for guarantee, case in cases(0.07):
        assert witness.check(loop, guarantee, witness.Witness(case))
    for guarantee, case in cases(0.071):
        with pytest.raises(ValueError, match="2-norm"):
            witness.check(loop, guarantee, witness.Witness(case))


@pytest.mark.parametrize(
    ("model", "false", "tolerated", "needed"),
    [
        ("reactor", ["terminal_states", "terminal_robustness", "terminal_decrease"], 0.0017, 0.0034),
        ("drone", ["terminal_robustness", "terminal_decrease"], 0.033, 0.151),
    ],
)
def test_the_published_parameters_fail_by_name(model, false, tolerated, needed):
    problem = read_problem(MODELS / model / "paper.toml")
    trusting = dataclasses.replace(problem.guarantees["mpc"], assume=tuple(false))
    search = find_tightening(problem.mpc, Budget())
    found = finding(dataclasses.replace(problem, guarantees={"mpc": trusting}), search.certificates)
    assert found.verdict == "unproved"
    assert [step.name for step in found.steps if step.status == "false"] == found.open_premises == false
    plan = tube(problem.mpc, search.certificates[-1].design)
    assert (float(tightening.tolerated(plan)), float(plan.disturbance)) == pytest.approx((tolerated, needed), rel=0.02)


def test_where_the_mpc_fails_samples_speak_for_the_later_premises():
    problem = read_problem(MODELS / "reactor" / "paper.toml")
    *_, steep, far = find_imitation(problem.loop, problem.guarantees["imitation"], Budget()).shortfalls
    assert steep.premise == "regularity" and float(steep.reason.split("reaches ")[1].split(",")[0]) > 3.1531
    assert far.premise == "coverage" and far.margin < 0 and steep.cause is far.cause is Cause.NOT_TRIED


def test_the_largest_error_that_is_advised_passes(tmp_path):
    problem = read(tmp_path, ROBUST, ('"tube"', '"lipschitz"'))
    advice = find_tightening(problem.mpc, Budget()).shortfalls[0].advice
    largest = float(advice.split(" to ")[1].split(",")[0])
    for error, verdict in ((largest, "proved"), (1.05 * largest, "unproved")):
        problem = read(tmp_path, ROBUST, ('"tube"', '"lipschitz"'), ("0.12", repr(error)))
        assert finding(problem, find_tightening(problem.mpc, Budget()).certificates).verdict == verdict


@pytest.mark.parametrize("changes", [[], [RATES], [RATES, *MEMORY]])
def test_a_proved_mpc_stays_feasible_under_the_worst_errors(tmp_path, changes):
    problem = read(tmp_path, ROBUST, *changes)
    mpc, rng = problem.mpc, np.random.default_rng(0)
    assert finding(problem, find_tightening(mpc, Budget()).certificates).verdict == "proved"
    planner, plant = planner_for(mpc), Plant(mpc)
    plans = planner.solve(rng.uniform(*ends(mpc.plant.states), (300, plant.width)))
    plans = plans[plans.solved]
    assert len(plans.cost) > 30
    calm = planner.solve(plant.step(np.hstack([plans.states, plans.inputs[:, :1]])))
    assert (calm.cost <= plans.cost - (plans.states[:, :2] ** 2).sum(axis=1) - plans.inputs[:, 0] ** 2 + 1e-6).all()
    for _ in range(6):
        noise = rng.normal(size=plans.states.shape)
        inputs = plans.inputs[:, :1] + mpc.error.radius * rng.choice([-1, 1], (len(noise), 1))
        moved = plant.step(np.hstack([plans.states, inputs]))
        plans = planner.solve(moved + mpc.noise.radius * noise / np.linalg.norm(noise, axis=1, keepdims=True))
        assert plans.solved.all()


def test_imitation_is_proved_and_true(cart):
    problem, certificates = cart
    found, loop = finding(*cart), problem.loop
    assert found.verdict == "proved"
    assert {step.kind for step in found.steps} == {"lipschitz", "tightening", "regularity", "coverage"}
    _, low, high = certificates[2].sketch.cells.cover().marked()
    states = np.where(np.random.default_rng(0).random(low.shape) < 0.5, low, high)
    plans = planner_for(problem.mpc).solve(states)
    [inputs] = evaluate([loop.controller["u"]], dict(zip(names(loop.states), states.T, strict=True)))
    assert plans.solved.all() and 0.08 < np.abs(inputs - plans.inputs[:, 0]).max() <= 0.12


def test_each_certificate_is_needed(cart):
    problem, certificates = cart
    for at in range(len(certificates)):
        assert finding(problem, certificates[:at] + certificates[at + 1 :]).verdict == "unproved"


def test_tampering_is_rejected(cart):
    problem, (gain, robust, law, covered) = cart
    design, sketch, curvature = robust.design, law.sketch, law.curvature
    wrong = [
        (plant_gain, replace(gain, metric=replace(gain.metric, contraction=0.99 * gain.metric.contraction))),
        (plant_gain, replace(gain, metric=replace(gain.metric, input_gain=0.99 * gain.metric.input_gain))),
        (tightening, replace(robust, design=replace(design, spread=0.99 * design.spread))),
        (tightening, replace(robust, design=replace(design, stretch=0.99 * design.stretch))),
        (tightening, replace(robust, design=replace(design, level=0.3 * design.level))),
        (tightening, replace(robust, design=replace(design, law=((0.0, 0.0),)))),
        (tightening, replace(robust, design=replace(design, rest=replace(design.rest, high=(0.1, 0.0))))),
        (tightening, replace(robust, evidence={"terminal_return": tightening.Broken((0.1, 0.0))})),
        (regularity, replace(law, sketch=replace(sketch, radii=bytes(len(sketch.radii))))),
        (regularity, replace(law, tails=replace(law.tails, values=bytes(len(law.tails.values))))),
        (regularity, replace(law, curvature=replace(curvature, moduli=tuple(3 * d for d in curvature.moduli)))),
        (coverage, replace(covered, sketch=replace(sketch, radii=b"\xff" * len(sketch.radii)))),
        (coverage, replace(covered, steps=bytes(len(covered.steps)))),
        (coverage, replace(covered, starts=replace(covered.starts, high=(6.0, 3.0)))),
    ]
    for checker, certificate in wrong:
        with pytest.raises((Rejected, ValueError)):
            checker.check(problem.loop, problem.guarantees["main"], certificate)


@pytest.mark.parametrize(("scores", "verdict"), [("0, 1", "proved"), ("1, 1", "unproved")])
def test_a_plant_with_a_tie_between_constants_has_no_gain(tmp_path, scores, verdict):
    """A plan may break the tie one way and the plant the other, which no slope accounts for."""
    plant = {"x": f"1.1*x + 0.5*u + [0.7, 0][argmax([{scores}])]*max(x - 1.5, 0)"}
    problem = read(tmp_path, text=source(plant, 'kind = "robust_mpc"', MPC, "[-2, 2]"))
    found = audit_problem(problem, workers=1).outcomes["main"].finding
    assert (found.verdict, "plant_gain" in found.open_premises) == (verdict, verdict == "unproved")


def test_certificates_of_two_designs_do_not_join(cart):
    problem, (gain, robust, law, covered) = cart
    other = replace(robust, design=replace(robust.design, stretch=robust.design.stretch * (1 + 1e-9)))
    for certificates in ((gain, other, law, covered), (gain, other, robust, law, covered)):
        encoded = {str(i): msgspec.json.encode(certificate) for i, certificate in enumerate(certificates)}
        found, rejected = judge(problem.loop, problem.guarantees["main"], encoded)
        assert (found.verdict, found.regions) == ("unproved", ()) and "another design" in str(rejected["2"])


def test_a_controller_that_misses_the_law_gets_a_witness(tmp_path):
    problem = read(tmp_path, ("-0.65*p", "-2*p"))
    search = find_imitation(problem.loop, problem.guarantees["main"], Budget())
    found = finding(problem, search.certificates)
    assert (found.verdict, search.shortfalls[0].margin < 0) == ("unproved", True)
    assert [step.name for step in found.steps if step.status == "false"] == ["coverage"]


def test_a_bend_far_from_the_plans_leaves_global_optimality_open(tmp_path):
    preactivations = ("0.02*sin(p)", "0.02*sin(p) + 0.01*max(u - 0.5, 0)")
    problem = read(tmp_path, preactivations)
    certificates = find_imitation(problem.loop, problem.guarantees["main"], Budget()).certificates
    assert finding(problem, certificates).open_premises == ["global_optimum"]
    trusting = read(tmp_path, preactivations, ("from =", 'assume = ["global_optimum"]\nfrom ='))
    found = finding(trusting, certificates)
    assert (found.verdict, found.assumptions, found.regions) == ("conditional", ["global_optimum"], ())
    figures = sized(trusting.loop, trusting.guarantees["main"], found, None).figures
    assert figures["assumed_share"] >= 0.4 * 0.2 / 8 and not {"share_of_limits", "region_volume"} & figures.keys()


def test_the_comparison_shares_its_noise(cart, tmp_path):
    run = simulate(cart[0], count=8, time=20, disturbances="random")
    values, errors = run.trajectories.values, run.comparison.errors
    assert errors.shape == (21, 8) and 0 < errors.max() < 0.12
    for p, v in (("p", "v"), ("mpc[p]", "mpc[v]")):
        assert values[p][1:] - values[p][:-1] - 0.5 * values[v][:-1] == pytest.approx(values["noise[p]"][:-1])
    assert 0 < np.hypot(values["noise[p]"], values["noise[v]"]).max() <= 0.001
    run.save(tmp_path / "both.svg")
    assert ">MPC</text>" in (tmp_path / "both.svg").read_text() and "Milliseconds a step, MPC" in str(run)


@pytest.mark.parametrize(("options", "first"), [([], "2 starts and 3 steps"), (["--csv"], "trajectory,t,")])
def test_a_comparison_that_is_saved_is_printed_too(tmp_path, options, first):
    words = ["simulate", read(tmp_path).origin, "--count", "2", "--time", "3", "--out", str(tmp_path / "both.csv")]
    printed = CliRunner().invoke(app, [*words, *options], catch_exceptions=False).stdout
    assert printed.startswith(first) and ("Milliseconds" in printed) != bool(options)
    assert "error[law]" in (tmp_path / "both.csv").read_text()


def test_the_double_integrator_is_proved_with_active_constraints():
    problem = read_problem(MODELS / "double_integrator" / "problem.toml")
    result = audit_problem(problem, workers=1)
    assert {name: outcome.finding.verdict for name, outcome in result.outcomes.items()} == dict.fromkeys(
        ["mpc", "imitation", "stability"], "proved"
    )
    states = np.random.default_rng(0).uniform(*ends(problem.loop.states), (1000, 2))
    plans = planner_for(problem.mpc).solve(states[result.contains(states, "imitation")])
    assert plans.solved.all() and len(plans.cost) > 400
    assert (np.abs(plans.bounds) > 1e-6).any() and (np.abs(plans.multipliers[:, :-1]) > 1e-6).any()


@pytest.mark.parametrize("model", ["double_integrator", "drone", "reactor"])
def test_the_saved_bundles_prove_the_models(model):
    problem = read_problem(MODELS / model / "problem.toml")
    result = check_bundle(MODELS.parent / "certificates" / f"{model}_problem", problem=problem, workers=1)
    assert result.verdict == "proved"
    low, high = ends(problem.loop.states)
    states = np.random.default_rng(0).uniform(low, high, (500, len(low)))
    states = states[result.contains(states, "imitation")]
    design = next(text for path, text in result.outcomes["mpc"].certificates.items() if "tightening" in path)
    plan = tube(problem.mpc, msgspec.json.decode(design, type=tightening.Tightening).design)
    plans = Planner(plan).solve(states)
    [inputs] = evaluate(
        [*problem.loop.controller.values()], dict(zip(names(problem.loop.states), states.T, strict=True))
    )
    assert (
        len(states) > 50
        and plans.solved.all()
        and np.abs(inputs - plans.inputs[:, 0]).max() <= problem.mpc.error.radius
    )
