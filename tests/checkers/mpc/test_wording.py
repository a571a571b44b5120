"""What is said of a robust MPC has the scope and the units of what is proved."""

import numpy as np
import pytest

from tests.generators.mpc.test_constraints_and_setpoints import BASIN
from tests.generators.mpc.test_mpc import finding, read
from verifier.checkers.claims import Failure
from verifier.checkers.mpc import tightening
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
