"""`verifier simulate`, on loops whose trajectories follow by hand."""

import io
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from typer.testing import CliRunner

import verifier
from verifier.cli import app
from verifier.generators.search.schemes import point_scheme
from verifier.runtime.budget import UNLIMITED
from verifier.simulation.crosscheck import cross_check

HELD = """
title = "<b>held & \\u0001"
[states]
x = [-2, 2]
[inputs]
u = [-9, 9]
[disturbances]
w = [-0.5, 0.25]
[plant]
period = 0.5
[plant.derivative]
x = "u + w"
[controller]
u = "-x"
[guarantees.main]
kind = "reach"
horizon = 2
from = { x = [0.5, 1] }
"""


@pytest.fixture(autouse=True)
def _problem(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.toml").write_text(HELD)


def run(*arguments):
    return CliRunner().invoke(app, ["simulate", "p.toml", *arguments], catch_exceptions=False)


def table(*arguments):
    return np.genfromtxt(io.StringIO(run("--csv", *arguments).stdout), delimiter=",", names=True)


def test_the_input_is_held_between_samples():
    rows = table("--start", "x=1", "--disturbances", "zero")
    assert rows["t"][[0, -1]].tolist() == [0, 2]
    assert rows["u"] == pytest.approx(-(0.5 ** (rows["t"] // 0.5)))
    assert rows["x"] == pytest.approx(-rows["u"] * (1 - rows["t"] % 0.5))


def test_continuous_feedback_runs_until_it_settles():
    Path("p.toml").write_text(
        HELD.replace("period = 0.5", "").replace("horizon = 2", "near = { x = 0 }").replace("reach", "stability")
    )
    rows = table("--start", "x=1", "--disturbances", "zero")
    assert rows["x"] == pytest.approx(np.exp(-rows["t"]), abs=1e-3)
    assert 5 < rows["t"][-1] < 50
    assert table("--start", "x=1", "--time", "0.7")["t"][-1] == pytest.approx(0.7)


def test_starts_and_disturbances_are_seeded_and_within_their_ranges():
    rows = table("--count", "20")
    starts = rows["x"][rows["t"] == 0]
    assert (len(starts), starts.min(), starts.max(), set(rows["w"])) == (20, 0.5, 1, {-0.5, 0.25})
    assert (rows == table("--count", "20")).all()
    assert (rows != table("--count", "20", "--seed", "1")).any()
    assert len(set(table("--disturbances", "random")["w"])) == 25


def test_starts_come_from_options_and_a_file():
    Path("starts.csv").write_text("note;x\na;0,25\nb;3\n")
    rows = table("--start", "x = -1", "--states", "starts.csv")
    assert rows["x"][rows["t"] == 0].tolist() == [-1, 0.25, 3]
    assert "Trajectory 2 breaks a condition at t = 0." in run("--states", "starts.csv").stdout


UNKNOWN = HELD.replace('"-x"', '"gain*(goal - x)"') + "[parameters]\ngoal = { between = [0, 1] }\n"
UNKNOWN += "gain = { between = [1, 2] }\n"


def test_a_start_may_give_unknown_parameters_and_the_others_are_drawn():
    Path("p.toml").write_text(UNKNOWN)
    Path("starts.csv").write_text("Gain;note;x\n1,5;a;0,25\n1;b;0\n")
    Path("bare.csv").write_text("x\n0.25\n0\n")
    rows = table("--start", "gain = 2, x = -1, goal = 1", "--start", "x=1,goal=0", "--states", "starts.csv")
    drawn = table("--start", "x=-1", "--start", "x=1", "--states", "bare.csv")
    rows, drawn = rows[rows["t"] == 0], drawn[drawn["t"] == 0]
    assert rows["gain"].tolist() == [2, drawn["gain"][1], 1.5, 1] and len(set(drawn["gain"])) == 4
    assert rows["goal"].tolist() == [1, 0, *drawn["goal"][2:]]
    assert rows["u"] == pytest.approx(rows["gain"] * (rows["goal"] - [-1, 1, 0.25, 0]))
    values = verifier.simulate(verifier.read_problem("p.toml"), [[0, 0.5, np.nan]]).trajectories.values
    assert values["goal"][0, 0] == 0.5 and 1 < values["gain"][0, 0] < 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--start x=1,gain=2.5", "--start 'x=1,gain=2.5': gain = 2.5 is outside its range [1.0, 2.0]"),
        ("--states starts.csv", "starts.csv: line 4: goal = -0.1 is outside its range [0.0, 1.0]"),
        ("--start x=1,w=0", "'w' is neither a state nor a parameter"),
        ("--start x=1,gain=nan", "finite"),
        ("--start gain=1", "any of goal, gain"),
    ],
)
def test_a_bad_value_of_an_unknown_parameter_is_named(arguments, message):
    Path("p.toml").write_text(UNKNOWN)
    Path("starts.csv").write_text("x,goal\n0,1\n\n0,-0.1\n")
    outcome = run(*arguments.split())
    assert (outcome.exit_code, outcome.stdout) == (2, "") and message in outcome.stderr


@pytest.mark.parametrize(
    ("starts", "message"),
    [([[0, 0, 1], [0, 0, np.inf]], "start 2: gain = inf is outside"), ([[0, 0]], "then goal, gain")],
)
def test_bad_rows_of_unknown_parameters(starts, message):
    Path("p.toml").write_text(UNKNOWN)
    with pytest.raises(verifier.BadInput, match=message):
        verifier.simulate(verifier.read_problem("p.toml"), starts)


@pytest.mark.parametrize(
    ("keys", "breach"),
    [
        ('always = "x > 0.3"', pytest.approx(0.92, abs=0.03)),
        ('finally = "x > 0.3"', 2),
        ('eventually = "x < 0"', 2),
        ('always = "x > 0.3"\neventually = "x < 0.6"', np.inf),
    ],
)
def test_a_breach_follows_the_guarantees_meaning(keys, breach):
    Path("p.toml").write_text(HELD + keys)
    simulation = verifier.simulate(verifier.read_problem("p.toml"), [[1]], disturbances="zero")
    assert simulation.trajectories.breaches()[0] == breach


def test_pictures_are_well_formed_and_keep_text_as_text():
    assert run("--out", "new/p.svg").exit_code == run("--out", "p.html").exit_code == 0
    assert r"<b>held & \x01" in ElementTree.parse("new/p.svg").getroot().itertext()
    assert "&lt;b&gt;held" in Path("p.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--start y=1", "x=0.5"),
        ("--start x=nan", "finite"),
        ("--start x=1,x=2", "each state one"),
        ("--start x=1 --count 2", "one or the other"),
        ("--count 0", "between 1"),
        ("--time nan", "positive"),
        ("--time 1e300", "shorter --time"),
        ("--seed -1", "seed"),
        ("--disturbances worst", "extreme"),
        ("--guarantee other", "main"),
        ("--out p.toml", ".svg"),
        ("--out p.toml/a.csv", "cannot write"),
    ],
)
def test_bad_arguments(arguments, message):
    outcome = run(*arguments.split())
    assert (outcome.exit_code, outcome.stdout, Path("p.toml").read_text()) == (2, "", HELD)
    assert message in outcome.stderr


@pytest.mark.parametrize("disturbances", ["extreme", "random"])
def test_a_long_simulation_goes_on_compiled_with_the_same_result(monkeypatch, disturbances):
    Path("p.toml").write_text(HELD.replace('"-x"', '"sin(t) - x"'))
    problem = verifier.read_problem("p.toml")
    quick = verifier.simulate(problem, time=200, disturbances=disturbances).trajectories
    monkeypatch.setattr("verifier.simulation.trajectories.SLOW_STEPS", 10**9)
    slow = verifier.simulate(problem, time=200, disturbances=disturbances).trajectories
    assert quick.times.tolist() == slow.times.tolist()
    for name, values in slow.values.items():
        assert quick.values[name] == pytest.approx(values, abs=1e-12)


def test_the_closing_simulation_of_an_audit_is_never_the_compiled_one(monkeypatch):
    problem = verifier.read_problem("p.toml")
    finding = verifier.audit_problem(problem, workers=1).outcomes["main"].finding
    monkeypatch.setattr("verifier.simulation.trajectories.SLOW_STEPS", 0)
    monkeypatch.delattr("verifier.simulation.floats.simulate")
    assert "no contradiction" in cross_check(problem.loop, problem.guarantees["main"], finding, UNLIMITED, point_scheme)
