"""The radius around a guess holds the optimum, however wrong the guess; and only the global one counts as global."""

import numpy as np
import pytest
from scipy.linalg import block_diag

from tests.generators.mpc.test_mpc import MEMORY, RATES, ROBUST, read
from tests.generators.mpc.test_mpc_as_written import LINE
from verifier.checkers.mpc.curvature import Curvature, affordable, first_moduli
from verifier.checkers.mpc.gap import Guess
from verifier.checkers.mpc.regularity import POINT, Enclosure
from verifier.checkers.mpc.tube import Tube, stage_weights
from verifier.generators.mpc.assessment import law_method
from verifier.generators.mpc.curvature import Chooser
from verifier.generators.mpc.labels import FLOOR, guessed, labelled
from verifier.generators.mpc.metric import Plant
from verifier.generators.mpc.planner import Planner, planner_for
from verifier.generators.mpc.terminal import find_design
from verifier.problem.model import ends
from verifier.runtime.budget import UNLIMITED

VARIANTS = pytest.mark.parametrize("changes", [[], [RATES], [RATES, *MEMORY]])


def sampled(planner, count, rng):
    states = rng.uniform(*ends(planner.plan.mpc.plant.states), (count, planner.plan.width)).astype(np.float32)
    plans = planner.solve(states.astype(float), np.tile(FLOOR * planner.sizes, (count, 1)))
    return plans[plans.solved]


@VARIANTS
def test_the_radius_holds_the_law_however_wrong_the_guess(tmp_path, changes):
    planner, rng = planner_for(read(tmp_path, ROBUST, *changes).mpc), np.random.default_rng(0)
    plans, width, enclosure = sampled(planner, 500, rng), planner.plan.width, Enclosure(planner.plan)
    labels, chooser = labelled(planner, plans).astype(float), Chooser(planner, enclosure, plans)
    for size, reach in (0, 0), (0.01, 0), (0.1, 0), (0, 0.03):
        wrong = labels + size * rng.normal(size=labels.shape) * (rng.random(labels.shape) < 0.2)
        wrong[:, :width], moves = plans.states, reach * rng.choice([-1, 1], plans.states.shape)
        guess = enclosure.guess(plans.states - reach, plans.states + reach, wrong, law_method(width))
        first = wrong[:, width] + (wrong[:, width + 1 : 2 * width + 1] * moves).sum(axis=1)
        law = planner.solve(plans.states + moves).inputs[:, 0]
        misses = np.abs(np.clip(first, planner.least[0], planner.most[0]) - law)
        for choice in chooser.local(), chooser.everywhere(len(labels)):
            radii = enclosure.radii(guess, choice.curvature)
            assert (radii < np.inf).sum() > 20 and (misses <= radii + 1e-7)[radii < np.inf].all()
            assert size or reach or np.median(radii) < planner.plan.mpc.error.radius / 5
            assert not size or planner.plan.mpc.memory or (misses / radii).max() > 0.1


@pytest.mark.parametrize("side", [-1, 1])
def test_a_multiplier_that_falls_to_zero_in_a_cell_is_not_charged_to_the_other_limit(tmp_path, side):
    narrow = ("v = [-1, 1]", "v = [-0.7, 0.7]"), (" - 0.02*v**3 + 0.02*sin(p)", ""), ("horizon = 4", "horizon = 8")
    planner = planner_for(read(tmp_path, ROBUST, *narrow).mpc)
    plans, enclosure = sampled(planner, 2000, np.random.default_rng(0)), Enclosure(planner.plan)
    curvature = Chooser(planner, enclosure, plans[:100]).everywhere(100).curvature
    only = ((plans.multipliers != 0).sum(axis=1) == 1) & ~plans.bounds.any(axis=1)
    sizes = side * plans.multipliers[:, :-1].sum(axis=1)
    plans, signs = plans[only & (sizes > 0)], np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    labels, corners = labelled(planner, plans), (plans.states[:, None] + 0.02 * signs).reshape(-1, 2)
    laws, guess = (
        planner.solve(corners),
        enclosure.guess(plans.states - 0.02, plans.states + 0.02, labels, law_method(2)),
    )
    misses = np.abs(guessed(planner, labels.repeat(4, axis=0), corners) - laws.inputs)[:, 0].reshape(-1, 4).max(axis=1)
    falls = ~laws.multipliers.any(axis=1).reshape(-1, 4).all(axis=1) & (guess.violation <= 0)
    radii = enclosure.radii(guess, curvature)[falls]
    assert falls.sum() > 2 and guess.slackness[falls].max() < 1e-5
    assert (misses[falls] <= radii).all() and misses[falls].max() > 1e-4 and np.median(radii) < 0.12


def condensed(plan, slopes, halves, added):
    """The form of law.md's Lemma 4 in a plan's inputs, for one input."""
    mpc, width, horizon = plan.mpc, plan.width, plan.mpc.horizon
    state, form = np.zeros((width, horizon)), np.zeros((horizon, horizon))
    for n in range(horizon):
        point = np.vstack([state, np.eye(horizon)[n]])
        form, state = form + point.T @ (stage_weights(mpc) + halves[n] + np.diag(added[n])) @ point, slopes[n] @ point
    changes = np.diff(np.eye(horizon), axis=0, prepend=0)[not mpc.memory :]
    rates = changes.T @ changes + block_diag(np.zeros((horizon - 1,) * 2), mpc.closing)
    return form + state.T @ plan.design.cost @ state + (mpc.rate_penalty or [[0]])[0][0] * rates


@VARIANTS
@pytest.mark.parametrize("spread", [0.0, 0.05])
def test_the_recursion_bounds_the_condensed_hessian(tmp_path, changes, spread):
    mpc, rng, cells = read(tmp_path, ROBUST, *changes).mpc, np.random.default_rng(0), 100
    plan, size = Tube(mpc, find_design(mpc, UNLIMITED).design), len(mpc.Q) + 1
    slopes = rng.normal(0, 0.5, (mpc.horizon, cells, plan.width, size))
    scales = np.geomspace(0.01, 3, cells)[:, None, None]
    halves = scales * rng.normal(0, 0.5, (mpc.horizon, cells, size, size))
    added, spreads = scales * rng.uniform(-0.3, 0.3, (cells, mpc.horizon, size)), scales * spread
    halves += halves.mT
    means = [tuple(np.array([x - spreads, x + spreads]) for x in step) for step in zip(slopes, halves, strict=True)]
    found = first_moduli(plan, Guess(*[np.zeros(cells)] * 7), means, added)[:, 0]
    assert 10 < np.isfinite(found).sum() < cells
    for cell in range(cells):
        off = spreads[cell] * rng.choice([-1, 1], (mpc.horizon, size, size))
        moved = slopes[:, cell] + off[:, 1:], halves[:, cell] + np.tril(off) + np.tril(off, -1).mT
        form = condensed(plan, *moved, added[cell])
        least = 1 / np.linalg.inv(form)[0, 0] if np.linalg.eigvalsh(form)[0] > 0 else np.nan
        assert not found[cell] > np.nan_to_num(least, nan=-1.0)
        assert spread or found[cell] == pytest.approx(least, rel=1e-6, nan_ok=True)


def test_a_local_optimum_is_not_taken_for_the_global_one(tmp_path):
    """With the input u sin(6 u) + u/2, two moves bring x/2 near zero, and the larger costs more."""
    changes = ("0.5*x + u", "0.5*x + 0.5*u + u*sin(6*u)"), ("R = [1]", "R = [0.01]"), ("0.02\n", "0.0002\n")
    planner = planner_for(read(tmp_path, *changes, text=LINE).mpc)
    states, enclosure = np.full((2, 1), -0.25), Enclosure(planner.plan)
    plans = planner.solve(states, guess=np.array([[0.1], [0.55]]))
    assert plans.solved.all() and plans.cost[0] < plans.cost[1] and plans.inputs[1] - plans.inputs[0] > 0.3
    guess = enclosure.guess(states, states, labelled(planner, plans), POINT)
    assert (enclosure.radii(guess, Curvature((0.01, 0.005))) < 0.01).all()
    for levels in range(4):
        assert enclosure.radii(guess, Curvature((0.0, 1e-4), True, (1,) * 8, levels))[1] == np.inf


def test_a_held_input_makes_up_for_a_concave_cost(tmp_path):
    """At x = 0.9 the cost is concave in u at its lower limit, and rises steeply from there."""
    changes = (
        ("0.5*x + u", "0.5*x + 0.02*u - 0.03*u**2"),
        ("R = [1]", "R = [0.001]"),
        ("noise =", "terminal_level = 0.5\nnoise ="),
    )
    planner = planner_for(read(tmp_path, *changes, text=LINE).mpc)
    plans, enclosure = planner.solve(np.array([[0.9]])), Enclosure(planner.plan)
    inputs = planner.least + np.array([[0], [0.01], [0.02]])
    assert plans.bounds[0, 0] < 0 and np.diff(planner.costs(np.full((3, 1), 0.9), inputs), 2) < 0
    guess = enclosure.guess(plans.states, plans.states, labelled(planner, plans), POINT)
    assert enclosure.radii(guess, Curvature((0.01, 0.001))) < 1e-9


def test_the_means_hold_the_step_and_its_remainder(tmp_path):
    bent = ("0.02*sin(p)", "0.05*sin(2*p) + 0.03*u*v**2")
    mpc, rng = read(tmp_path, ROBUST, bent).mpc, np.random.default_rng(0)
    planner, plant = Planner(Tube(mpc, find_design(mpc, UNLIMITED).design)), Plant(mpc)
    plans, enclosure = sampled(planner, 200, rng), Enclosure(planner.plan)
    guess = enclosure.guess(plans.states, plans.states, labelled(planner, plans), POINT)
    boxes = affordable(planner.plan, guess.cost)
    assert (boxes[0] <= guess.points[1]).all() and (guess.points[0] <= boxes[1]).all()
    assert (boxes[1] - boxes[0] < np.diff(planner.plan.limits, axis=0)).any()
    means = enclosure.derivatives.means(guess, boxes, Curvature((), True, (0, 1, 0, 1, 2), 2))
    for n, (slopes, halves) in enumerate(means):
        start, costates = guess.points[0, :, n], guess.costates[0, :, n]
        move = np.where(rng.random(start.shape) < 0.5, *boxes[:, :, n]) - start
        change = plant.step(start + move) - plant.step(start)
        remainder = (costates * (change - np.einsum("cij,cj->ci", plant.slopes(start), move))).sum(axis=1)
        first, second = slopes * move[:, None], halves * move[:, None] * move[:, :, None]
        for terms, value, axes in (first, change, 2), (second, remainder, (1, 2)):
            assert (terms.min(axis=0).sum(axis=axes) <= value + 1e-9).all()
            assert (value <= terms.max(axis=0).sum(axis=axes) + 1e-9).all()
