"""A state's multiplier keeps the side of its label's centre, against plans that are rolled out in plain floats."""

import math
from dataclasses import replace as altered

import numpy as np
import pytest

from tests.checkers.mpc.test_curvature import simple
from tests.checkers.mpc.test_gap import Rollout, clipped, drawn, enclosure, gradient
from verifier.bounds.sets.partition import Method
from verifier.checkers.mpc.curvature import Curvature
from verifier.checkers.mpc.gap import enclosed, guess_tape
from verifier.checkers.mpc.regularity import POINT, Enclosure
from verifier.problem.model import Bound, Range

METHODS = Method(1, 0), Method(2, 64), Method(2, 3, choices=12, backward=True, squares=True, linear=True, mlps=True)


def affine_labels(centres, inputs, values, slopes, degree=1):
    """The inputs are constant."""
    count, width = centres.shape
    terms = width + (degree == 2) * width * (width + 1) // 2
    first = np.pad(inputs.reshape(count, -1, 1), ((0, 0), (0, 0), (0, terms)))
    return np.hstack([centres, first.reshape(count, -1), np.dstack([values, slopes]).reshape(count, -1)])


def between(ends, values):
    return ((ends[0] - 1e-6 <= values) & (values <= ends[1] + 1e-6)).all()


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize(("variant", "degree"), [("memory", 1), ("constraints", 2), ("setpoint", 1), ("setpoint", 2)])
def test_a_cell_holds_the_lagrangian_of_the_side_at_the_centre(variant, degree, moved):
    """The centre may be outside the cell. Where a multiplier is zero there, both sides are held."""
    plan, rng, count = enclosure(variant).plan, np.random.default_rng(0), 200
    arguments, inputs, values = drawn(plan, rng, count)
    values *= rng.choice([0.0, -0.0, 1e-45, 0.01, 1], values.shape)
    centres = arguments + rng.choice([0, 0.3], (count, 1)) * rng.normal(size=arguments.shape)
    slopes, reach = rng.normal(size=(*values.shape, arguments.shape[1])), rng.choice([0, 0.05], (count, 1))
    labels, moves = affine_labels(centres, inputs, values, slopes, degree), np.tile(reach, 6 * moved)
    low, high = (np.hstack([arguments + sign * reach, labels, sign * moves]) for sign in (-1, 1))
    tape, limited = guess_tape(plan, degree, moved), (plan.mpc.horizon - 1) * plan.width
    guesses = [enclosed(plan, tape, low, high, method) for method in METHODS]
    for _ in range(4):
        states = arguments + reach * rng.choice([-1, 0, 1], arguments.shape)
        now = clipped(plan, clipped(plan, inputs) + moved * reach[:, None] * rng.choice([-1, 1], inputs.shape))
        multipliers = values + np.einsum("cmi,ci->cm", slopes, states - centres)
        sides = np.where(values == 0, rng.choice([-1, 1], values.shape), np.sign(values))[:, :limited]
        multipliers[:, :limited] = sides * np.maximum(sides * multipliers[:, :limited], 0)

        def lagrangian(now, states=states, multipliers=multipliers):
            rolled = Rollout(plan, states, now)
            return rolled.cost - rolled.slackness(multipliers)

        slope, slackness = gradient(lagrangian, now), Rollout(plan, states, now).slackness(multipliers)
        sharp = (reach[:, 0] == 0) & values[:, :limited].all(axis=1)
        for guess in guesses:
            assert between(guess.slopes, slope) and (slackness <= guess.slackness + 1e-9).all()
            assert sharp.any() and np.allclose(guess.slackness[sharp], slackness[sharp])


@pytest.mark.parametrize("number", [math.nan, math.inf, -math.inf])
@pytest.mark.parametrize("value", [-0.01, 0.0, 0.01])
def test_no_unknown_number_of_a_label_is_selected_away(value, number):
    law, state = enclosure("setpoint"), np.array([[0.1, 0.1, 0.0]])
    label = affine_labels(state, np.zeros((1, 3, 2)), np.full((1, 5), value), np.zeros((1, 5, 3)))
    labels = np.where(np.eye(law.columns + 1, law.columns, dtype=bool), number, label)
    states = state.repeat(len(labels), axis=0)
    for method in METHODS:
        with np.errstate(all="ignore"):
            *unknown, known = law.guess(states - 0.01, states + 0.01, labels, method).violation
        assert known <= 0 and (np.array(unknown) == np.inf).all()


@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize("side", [-1, 1])
def test_the_radius_holds_the_law_where_a_limit_of_a_state_becomes_active(side, everywhere):
    """From x+ = (3 x + u) / 2 on, a plan costs 4 x+^2. So u = -3 x / 2, unless x+ then passes its limit."""
    states = Range("x", -1.0, 0.3) if side > 0 else Range("x", -0.3, 1.0), Range("y", -2.0, 2.0)
    plant, rng, count = altered(simple(" + x").mpc.plant, states=states), np.random.default_rng(0), 600
    plan = simple(horizon=2, plant=plant, noise=Bound((0.1, 0.1)))
    law, limit = Enclosure(plan), abs(plan.limits[int(side > 0), 1, 0])
    x = side * rng.uniform(0.2, 0.29, count)
    after = side * np.minimum(0.75 * np.abs(x), limit)
    best, multiplier = 2 * after - 3 * x, 12 * x - 16 * after
    after = after - side * rng.choice([1e-9, 1e-3], count)
    inputs, values, slopes = np.zeros((count, 2, 2)), np.zeros((count, 3)), np.zeros((count, 3, 2))
    inputs[:, 0, 0], inputs[:, 1, 0] = 2 * after - 3 * x, -after
    arguments = np.column_stack([x, 0 * x])
    centres = arguments - rng.choice([-0.05, 0, 0.05], (count, 1))
    values[:, 0] = rng.choice([0, -1, 1, 1], count) * multiplier
    slopes[:, 0, 0] = rng.choice([0, -12, 12], count)
    guess = law.guess(arguments, arguments, affine_labels(centres, inputs, values, slopes), POINT)
    radii, misses = law.radii(guess, Curvature((0.0, 0.0, 0.9, 90.0), everywhere)), np.abs(inputs[:, 0, 0] - best)
    active = np.abs(multiplier) > 0.01
    assert (misses <= radii).all() and (radii < np.inf).all()
    assert 100 < active.sum() < count - 100 and radii[active].min() < 1e-4 and (misses / radii).max() > 0.2
