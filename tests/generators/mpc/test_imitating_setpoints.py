"""`imitation` of an MPC with constraints and a setpoint: its radius, its region, and its witnesses."""

import numpy as np
import pytest
from msgspec.structs import replace

from tests.generators.mpc.test_constraints_and_setpoints import BASIN
from tests.generators.mpc.test_mpc import finding, read
from verifier import audit_problem
from verifier.checkers import registry
from verifier.checkers.claims import Rejected
from verifier.checkers.mpc.curvature import Curvature
from verifier.checkers.mpc.mismatch import CheaperPlan, Mismatch
from verifier.checkers.mpc.regularity import POINT, Enclosure
from verifier.checkers.mpc.tube import tube
from verifier.checkers.propagation import Patch
from verifier.generators.mpc.assessment import law_method
from verifier.generators.mpc.coverage import find_imitation
from verifier.generators.mpc.curvature import Chooser
from verifier.generators.mpc.labels import FLOOR, labelled
from verifier.generators.mpc.mismatch import Falsifier
from verifier.generators.mpc.planner import Planner, planner_for
from verifier.generators.probability.imitation import _around
from verifier.runtime.budget import Budget

LAW = "min(sqrt(s) - 1.15*(x - s), x + 0.63)"
"""Near the MPC's law, with the constraint on u - x as it is tightened."""


def imitating(folder, *changes, keys="from = { x = [0.7, 1.5] }", law=LAW):
    tables = ('kind = "robust_mpc"', f'kind = "imitation"\n{keys}\n[controller]\nu = "{law}"')
    return read(folder, ("0.5 + 0.5*s", "sqrt(s)"), ("0.02\n", "0.07\n"), tables, *changes, text=BASIN)


@pytest.fixture(scope="module")
def proved(tmp_path_factory):
    problem = imitating(tmp_path_factory.mktemp("basin"))
    return problem, find_imitation(problem.loop, problem.guarantees["main"], Budget()).certificates


def test_the_region_serves_every_setpoint(proved):
    problem, certificates = proved
    found, rng = finding(problem, certificates), np.random.default_rng(0)
    assert found.verdict == "proved"
    x, s = rng.uniform(0.2, 2, 200), rng.choice([0.8, 1.1, 1.4], 200)
    x, s = (each[found.regions[0].contains(x[:, None])] for each in (x, s))
    planner, nearest = Planner(tube(problem.mpc, certificates[-1].design)), -np.inf
    for _ in range(8):
        plans, u = planner.solve(np.column_stack([x, s])), np.minimum(s**0.5 - 1.15 * (x - s), x + 0.63)
        assert plans.solved.all() and np.abs(plans.inputs[:, 0] - u).max() <= 0.07
        x, nearest = x + 0.3 * (u - x**0.5), max(nearest, (plans.inputs[:, 0] - x).max())
    assert nearest == pytest.approx(0.63, abs=1e-3)


@pytest.mark.parametrize(
    ("region", "message"),
    [(None, "region does not fit"), (Patch((0.2,), (1.0,), b"\0", b"\1"), "at every setpoint")],
)
def test_a_region_must_lie_among_the_starts(proved, region, message):
    problem, certificates = proved
    with pytest.raises(Rejected, match=message):
        registry.check(problem.loop, problem.guarantees["main"], replace(certificates[-1], region=region))


def test_starts_for_part_of_the_setpoints_prove_nothing(proved):
    problem, (*_, covered) = proved
    starts = Patch((0.75, 0.8), (1.25, 1.1), b"\0", b"\1")
    part = replace(covered, starts=starts, steps=b"\x0a", region=Patch((0.8,), (1.2,), b"\0", b"\1"))
    with pytest.raises(Rejected, match="at every setpoint"):
        registry.check(problem.loop, problem.guarantees["main"], part)


def test_the_radius_holds_the_law_on_a_curved_constraint(tmp_path):
    problem = imitating(tmp_path, ("u - x <= 0.7", "u**2/2 - x*u/4 <= 0.75"), ("0.07\n", "0.01\n"))
    planner, rng = planner_for(problem.mpc), np.random.default_rng(0)
    states = rng.uniform([0.3, 0.82], [1.8, 1.38], (400, 2)).astype(np.float32).astype(float)
    enclosure = Enclosure(planner.plan)
    for margin, size, reach in (FLOOR, 0, 0), (0.01, 0, 0), (0.01, 0.02, 0), (0.01, 0, 0.01):
        plans = planner.solve(states, np.tile(margin * planner.sizes, (len(states), 1)))
        plans = plans[plans.solved & (plans.multipliers[:, 4] > 0)]
        labels, moves = labelled(planner, plans).astype(float), reach * rng.choice([-1, 1], plans.states.shape)
        labels[:, 2:] += size * rng.normal(size=labels[:, 2:].shape) * (rng.random(labels[:, 2:].shape) < 0.2)
        guess = enclosure.guess(plans.states - reach, plans.states + reach, labels, law_method(2))
        first = labels[:, 2] + (labels[:, 3:5] * moves).sum(axis=1)
        misses = np.abs(first - planner.solve(plans.states + moves).inputs[:, 0])
        radii = enclosure.radii(guess, Chooser(planner, enclosure, plans).everywhere(len(labels)).curvature)
        assert (radii < np.inf).sum() > 20 and (misses <= radii + 1e-7).all()
        assert np.median(radii) < 0.01 if margin == FLOOR else (misses / radii).max() > 0.1
    opposite = np.hstack([labels[:, :2], -labels[:, 2:]])
    assert not enclosure.guess(plans.states, plans.states, opposite, POINT).costates[:, :, 0, 2].round(12).any()
    labels[:, 2] += 0.1
    assert (enclosure.guess(plans.states, plans.states, labels, POINT).violation > 0).all()


def test_a_constraint_that_parts_the_plans_hides_no_cheaper_one(tmp_path):
    """It forbids the inputs from 1.25 to 1.45, so each of those two is a local optimum."""
    changes = ("u*x <= 2.2", "(u - 1.35)**2 >= 0.01"), ("0.07\n", "1e-6\n"), ("0.002", "0"), ("n = 4", "n = 1")
    planner = planner_for(imitating(tmp_path, *changes, ("[0.8, 1.4]", "[0.99, 1.01]"), ("[4]", "[40]")).mpc)
    states, enclosure = np.full((2, 2), [0.8671875, 1.0]), Enclosure(planner.plan)
    plans = planner.solve(states, np.tile(FLOOR * planner.sizes, (2, 1)), np.array([[1.24], [1.46]]))
    assert plans.solved.all() and plans.inputs[:, 0] == pytest.approx([1.25, 1.45], abs=1e-3)
    guess = enclosure.guess(states, states, labelled(planner, plans), POINT)
    radii = enclosure.radii(guess, Curvature((0.0, 1e-3), True, (0, 0, 0)))
    assert (guess.violation <= 0).all() and radii[plans.cost.argmax()] >= 0.2


@pytest.mark.parametrize("way", ["_by_plans", "_by_gap"])
@pytest.mark.parametrize("law", ["sqrt(s) - 1.15*(x - s)", LAW.replace("(x - s)", "(x - min(s, 1.3))")])
def test_a_controller_that_ignores_a_constraint_or_a_setpoint_has_a_witness(tmp_path, monkeypatch, law, way):
    monkeypatch.setattr(Falsifier, {"_by_plans": "_by_gap", "_by_gap": "_by_plans"}[way], lambda *_: ())
    problem = imitating(tmp_path, ("n = 4", "n = 2"), keys="from = { x = [0.85, 1.2] }", law=law)
    *others, witness = find_imitation(problem.loop, problem.guarantees["main"], Budget()).certificates
    assert isinstance(witness, Mismatch if way == "_by_gap" else CheaperPlan) and witness.state[1] > 1.3
    assert [step.name for step in finding(problem, [*others, witness]).steps if step.status == "false"] == ["coverage"]
    for setpoint in 1.1, 1.41:
        with pytest.raises(Rejected):
            registry.check(
                problem.loop, problem.guarantees["main"], replace(witness, state=(witness.state[0], setpoint))
            )


def test_samples_draw_their_setpoints(tmp_path):
    """The controller is wrong from the highest starts, for the lowest setpoints only."""
    law = f"{LAW} + 20*max(0.9 - s, 0)*max(x - 1.3, 0)"
    problem = imitating(tmp_path, keys="from = { x = [0.7, 1.5] }\nprobability = 0.9", law=law)
    found = audit_problem(problem, workers=1).outcomes["main"].finding
    assert found.verdict == "validated" and found.figures["failing_starts"]
    assert all(start["x"] > 1.3 and start["s"] < 0.9 for start in found.figures["failing_starts"])


def test_samples_end_in_thin_cells_along_the_rest_points(tmp_path):
    plan = planner_for(imitating(tmp_path).mpc).plan
    cells = _around(plan, np.array([[-0.004], [0.004]]), 1).cover()
    s = np.linspace(0.8, 1.4, 500)
    for offset in -0.0039, 0.0039:
        points = np.column_stack([s + offset, s])
        assert (cells.worst(points, points) < np.inf).all()
    _, low, high = cells.marked()
    assert (high - low).max() <= 0.012 and len(low) < 400
