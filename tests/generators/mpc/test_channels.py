"""An error and a noise with a bound for each channel, and an R that leaves the inputs to a rate penalty."""

import itertools

import numpy as np
import pytest
from msgspec.structs import replace

from tests.generators.mpc.test_mpc import MEMORY, ROBUST, finding, read
from verifier.checkers.claims import Rejected
from verifier.checkers.mpc import plant_gain
from verifier.checkers.mpc.tube import tube
from verifier.generators.mpc.coverage import find_imitation
from verifier.generators.mpc.mismatch import Falsifier
from verifier.generators.mpc.planner import planner_for
from verifier.generators.mpc.tightening import find_tightening
from verifier.problem.errors import BadInput
from verifier.runtime.budget import Budget

HEATER = """
[states]
x = [-1, 1]
y = [-100, 100]
[inputs]
u = [-1, 1]
q = [-1000, 1000]
[plant.next]
x = "0.5*x + u + 0.0002*q"
y = "0.5*y + 0.1*q"
[controller]
u = "0"
q = "0"
[mpc]
horizon = 2
reference = { x = 0, y = 0, u = 0, q = 0 }
Q = [1, 1e-4]
R = [1000, 1e-3]
approximation_error = [0.02, 10]
noise = [0, 0.5]
tightening = "tube"
[guarantees.main]
kind = "imitation"
from = { x = [-0.1, 0.1], y = [-10, 10] }
"""


@pytest.fixture(scope="module")
def heater(tmp_path_factory):
    problem = read(tmp_path_factory.mktemp("heater"), text=HEATER)
    return problem, *find_tightening(problem.mpc, Budget()).certificates


def test_the_tube_holds_each_corner_of_both_boxes(heater):
    problem, _, certificate = heater
    plan, frame = tube(problem.mpc, certificate.design), np.array(certificate.design.metric.frame)
    corners = np.array([*itertools.product((-0.02, 0.02), (-10, 10), (-0.5, 0.5))])
    moves = corners @ np.array([[1, 0], [0.0002, 0.1], [0, 1]])
    assert 0.9 < np.linalg.norm(moves @ frame.T, axis=1).max() / float(plan.disturbance) <= 1
    assert plan.limits[1, 0] == pytest.approx([1, 100, 0.98, 990])
    assert [(r.name, r.high) for r in problem.loop.disturbances] == [("noise[y]", 0.5)]


def test_gains_that_miss_a_corner_are_rejected(heater):
    problem, gains, certificate = heater
    design = certificate.design
    for factor, message in ((0.999, "too low"), (1.001, "too high")):
        with pytest.raises(Rejected, match=message):
            tube(problem.mpc, replace(design, stretch=factor * design.stretch))
    lower = replace(gains, metric=replace(gains.metric, input_gain=0.999 * gains.metric.input_gain))
    with pytest.raises(Rejected, match="not shown"):
        plant_gain.check(problem.loop, problem.guarantees["main"], lower)


@pytest.mark.parametrize(("u", "q", "verdict"), [(0.018, 9, "proved"), (0.022, 0, "unproved"), (0, -11, "unproved")])
def test_each_input_has_its_own_error(tmp_path, u, q, verdict):
    """Inputs are so dear that the law is within 0.0005 and 0.5 of zero."""
    problem = read(tmp_path, ('u = "0"\nq = "0"', f'u = "{u}"\nq = "{q}"'), text=HEATER)
    found = finding(problem, find_imitation(problem.loop, problem.guarantees["main"], Budget()).certificates)
    assert found.verdict == verdict
    assert [step.name for step in found.steps if step.status == "false"] == ["coverage"] * (verdict == "unproved")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("[0.02, 10]", "[0.02]"), "one for each of u, q"),
        (("[0.02, 10]", "{ q = 10, u = 0.02 }"), r"write approximation_error = \[0.02, 10\]"),
        (("[0, 0.5]", "{ other = 0.5 }"), "noise: expected a number, or a list with one for each of"),
        (("[0.02, 10]", "[0.02, 0]"), "an entry is zero"),
        (("[0, 0.5]", "[-1, 0.5]"), "negative"),
        (("R = [1000, 1e-3]", "R = [1000, 0]"), "not positive definite"),
        (("R = [1000, 1e-3]", "R = [1000, 0]\nrate_penalty = [1, 0]"), "free of cost"),
    ],
)
def test_bad_bounds_and_weights_are_named(tmp_path, change, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, change, text=HEATER)


@pytest.mark.parametrize("memory", [[], MEMORY])
def test_a_rate_penalty_can_stand_for_r(tmp_path, memory):
    problem = read(tmp_path, ROBUST, *memory, ("R = [1]", "R = [0]\nrate_penalty = [0.3]"))
    assert finding(problem, find_tightening(problem.mpc, Budget()).certificates).verdict == "proved"


def test_the_search_for_a_miss_keeps_the_noise_in_its_box(tmp_path):
    """The controller is wrong only near x = 0.05, where the loop comes after one step."""
    changes = ('u = "0"', 'u = "max(0.1 - 5*abs(x - 0.05), 0)"'), ("[-0.1, 0.1]", "[0.099, 0.1]")
    problem = read(tmp_path, *changes, text=HEATER)
    falsifier = Falsifier(problem.loop, problem.guarantees["main"], planner_for(problem.mpc), Budget())
    miss = falsifier.worst(np.full((2, 2), [0.1, 0.0]), 1)
    assert miss.error < np.inf and (np.abs(miss.noises) <= 0.5).all() and falsifier.witness(miss)
