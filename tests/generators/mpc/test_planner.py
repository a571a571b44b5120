"""The solver finds a plan wherever the proof says that one exists, in any units."""

import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace

from tests.generators.mpc.test_mpc import ROBUST, read
from verifier.checkers.mpc.tube import Tube
from verifier.generators.mpc import planner as module
from verifier.generators.mpc.metric import Plant
from verifier.generators.mpc.planner import Planner, planner_for
from verifier.generators.search.arrays import matrix

STATES = np.random.default_rng(0).uniform([-2, -1], [2, 1], (200, 2))


@pytest.fixture(scope="module")
def planner(tmp_path_factory):
    return planner_for(read(tmp_path_factory.mktemp("cart"), ROBUST).mpc)


@pytest.mark.parametrize(("unit", "price"), [(2.0**20, 1.0), (2.0**-20, 2.0**30), (1.0, 2.0**-40)])
def test_units_change_no_plan(tmp_path, planner, unit, price):
    changes = [
        ("u = [-1, 1]", f"u = [{-unit}, {unit}]"),
        ("0.5*u", f"{0.5 / unit}*u"),
        ("Q = [1, 1]\nR = [1]", f"Q = [{price}, {price}]\nR = [{price / unit**2}]"),
        ("0.12", repr(0.12 * unit)),
    ]
    design, metric = planner.plan.design, planner.plan.design.metric
    metric = replace(metric, gain=matrix(unit * np.array(metric.gain)), input_gain=metric.input_gain / unit)
    cost, law = matrix(price * np.array(design.cost)), matrix(unit * np.array(design.law))
    design = replace(design, cost=cost, law=law, level=price * design.level, metric=metric)
    other = Planner(Tube(read(tmp_path, ROBUST, *changes).mpc, design))
    ours, theirs = planner.solve(STATES), other.solve(STATES)
    assert 40 < ours.solved.sum() < 200 and (ours.solved == theirs.solved).all()
    ours, theirs = ours[ours.solved], theirs[ours.solved]
    assert theirs.inputs / unit == pytest.approx(ours.inputs, abs=1e-6)
    moves = other.sensitivities(theirs)[:, :4] / unit
    assert moves == pytest.approx(planner.sensitivities(ours)[:, :4], rel=1e-4, abs=1e-5)


def test_a_cost_that_is_not_convex_at_the_guess_is_solved(tmp_path):
    """Far from rest, the wave's curvature outweighs the cost's own."""
    wavy = planner_for(
        read(tmp_path, ROBUST, ("0.5*u", "0.5*u + 0.04*sin(9*u)"), ("0.12", "0.01"), ("R = [1]", "R = [0.1]")).mpc
    )
    guesses = np.random.default_rng(0).uniform(wavy.least, wavy.most, (4000, 4))
    states = np.tile(STATES, (20, 1))
    known = np.isfinite(wavy.costs(states, guesses))
    plans = wavy.solve(states[known], guess=guesses[known])
    assert known.sum() > 10 and plans.solved.all()


def test_a_solver_that_gives_up_keeps_the_shifted_plan(planner, monkeypatch):
    plans = planner.solve(STATES)
    plans, plant, mpc = plans[plans.solved], Plant(planner.plan.mpc), planner.plan.mpc
    monkeypatch.setitem(module.OPTIONS, "max_iter", 0)
    monkeypatch.setitem(module.CAUTIOUS, "max_iter", 0)
    idle = Planner(dataclasses.replace(planner.plan))
    assert not idle.solve(plans.states).feasible.all()
    for _ in range(6):
        plans = idle.after(plans, plant.step(np.hstack([plans.states, plans.inputs[:, :1] + 0.99 * mpc.error.radius])))
        assert plans.feasible.all() and not plans.solved.all()
