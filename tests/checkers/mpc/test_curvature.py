"""The parts of the second-order condition, each where it is sharp. Rounding is held against exact fractions."""

from dataclasses import replace as altered
from fractions import Fraction

import numpy as np
import pytest

from tests.checkers.mpc.test_gap import Rollout, clipped, constant_labels, drawn, enclosure
from tests.checkers.mpc.test_mpc_edges import DESIGN, UNDEFINED, imitation
from verifier.checkers.mpc.curvature import (
    Curvature,
    Derivatives,
    Riccati,
    affordable,
    first_moduli,
    middle_radius,
    widened,
)
from verifier.checkers.mpc.gap import Gap, Guess
from verifier.checkers.mpc.regularity import POINT, Enclosure
from verifier.checkers.mpc.tube import Tube
from verifier.problem.model import Range

exact = np.vectorize(Fraction, otypes=[object])


def simple(more="", **changes):
    """One step of x/2 + u/2 and y/2 + v/2. Half of the cost's second derivative is 1.5 in u, and 100.5 in v."""
    return Tube(imitation(more, **changes)[1].mpc, DESIGN)


def radius(plan, state, inputs, modulus, everywhere=True, multiplier=0.0):
    law, state = Enclosure(plan), np.array([state], float)
    labels = constant_labels(state, np.array([inputs]), np.array([[multiplier]]))
    return law.radii(law.guess(state, state, labels, POINT), Curvature((0.0, 0.0, modulus, 100.0), everywhere))[0]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_held_input_gains_its_slope_over_twice_its_width(sign):
    """The slope is 0.7, and the tightened limits are 0.2 apart. So the modulus may be 1.5 + 1.75."""
    plan = simple(plant=altered(simple().mpc.plant, inputs=(Range("u", -0.15, 0.15), Range("v", -1.0, 1.0))))
    assert [radius(plan, (sign, 0), (-sign, 0), modulus) < 1e-6 for modulus in (3.24, 3.26)] == [True, False]


def test_the_terminal_multiplier_adds_curvature():
    found = [radius(simple(), (0, 0), (0, 0), modulus, multiplier=1.0) for modulus in (1.99, 2.01)]
    assert found == pytest.approx([np.hypot(2**-0.5, 101**-0.5), np.inf])


def test_an_infeasible_guess_has_no_radius():
    assert [radius(simple(), (0, y), (0, 0), 1.0) < np.inf for y in (1.4, 1.42)] == [True, False]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_local_box_reaches_as_far_as_a_cheaper_plan_may(sign):
    """A guess at u has the box u +- 2 u here."""
    plan = simple(f" + 1e-9*abs(u - {0.3 * sign})")
    assert [radius(plan, (0, 0), (sign * u, 0), 1.499, False) < np.inf for u in (0.099, 0.101)] == [True, False]


@pytest.mark.parametrize("levels", range(4))
def test_the_means_of_a_quadratic_plant(levels):
    """The Hessian is constant. The Jacobian's mean is its value halfway, which is overshot by half a part."""
    plan, point = simple(" + 3*x*u + 5*u**2"), np.zeros((2, 1, 1, 4))
    guess, boxes = Guess(point, np.full((2, 1, 1, 2), 2.0), *[point] * 5), point.copy()
    boxes[1, ..., 2] = 1
    [(slopes, halves)] = Derivatives(plan).means(guess, boxes, Curvature((), levels=levels))
    far = 0.5 + 0.5 / 2**levels
    assert np.allclose(slopes[:, 0, 0], [[0.5, 0, 0.5, 0], [0.5 + 3 * far, 0, 0.5 + 10 * far, 0]])
    assert np.allclose(halves, [[0, 0, 3, 0], [0] * 4, [3, 0, 10, 0], [0] * 4])


def test_the_mean_hessian_weighs_the_near_end_more():
    """Half the Hessian of u^3 is 3 u. Its bounds on the halves of [0, 1] have the weights 3/4 and 1/4."""
    point = np.zeros((2, 1, 1, 4))
    guess, boxes = Guess(point, np.ones((2, 1, 1, 2)), *[point] * 5), point.copy()
    boxes[1, ..., 2] = 1
    [(_, halves)] = Derivatives(simple(" + u**3")).means(guess, boxes, Curvature((), levels=1))
    assert halves[1, 0, 2, 2] == pytest.approx(0.75 * 1.5 + 0.25 * 3)


def test_a_plant_that_is_undefined_has_no_derivatives():
    assert np.isnan(Derivatives(simple(UNDEFINED)).hull(np.zeros((2, 1, 4)), np.ones((2, 1, 2)), Curvature(()))).all()


def test_the_narrowed_boxes_hold_every_plan_that_is_no_dearer():
    law, rng = enclosure("plain"), np.random.default_rng(0)
    arguments, inputs, multipliers = drawn(law.plan, rng, 50)
    guess = law.guess(arguments, arguments, constant_labels(arguments, inputs, multipliers), POINT)
    boxes = affordable(law.plan, guess.cost)
    boxes[:, :, 0, :2] = arguments
    wide, _ = boxes.copy(), [*law.derivatives.means(guess, boxes, Curvature((), True, (), 2))]
    rivals = Rollout(law.plan, arguments, clipped(law.plan, rng.uniform(-0.6, 0.6, (200, *inputs.shape))))
    cheaper = (rivals.slack >= 0) & (rivals.cost <= guess.cost) & (guess.violation <= 0)
    assert cheaper.sum() > 1000 and ((boxes[0] <= rivals.points) & (rivals.points <= boxes[1]))[cheaper].all()
    assert (np.diff(boxes, axis=0) < np.diff(wide, axis=0))[..., 1:, :2].mean() > 0.5


@pytest.mark.parametrize("variant", ["plain", "rates", "memory"])
@pytest.mark.parametrize("spread", [0.0, 0.3])
def test_a_step_holds_its_form_at_the_corners_of_the_means(variant, spread):
    plan, rng, cells = enclosure(variant).plan, np.random.default_rng(0), 8
    riccati, size = Riccati(plan, -1), plan.width + 2
    later, halves = (x + x.mT for x in (rng.normal(size=(cells, n, n)) for n in (riccati.kept, size)))
    slopes = rng.normal(size=(cells, plan.width, size))
    later[::2], slopes[::2] = np.abs(later[::2]), np.abs(slopes[::2])  # so that the upper corner attains the radius
    middle, most, _ = riccati.step(1, later, *(np.array([x - spread, x + spread]) for x in (slopes, halves)))
    select = exact(riccati.select)
    own = exact(riccati.step(1, 0 * later, np.zeros((2, *slopes.shape)), np.zeros((2, *halves.shape)))[0])
    for sign in 1, -1:
        step = exact(slopes + sign * spread) @ select
        step = np.concatenate([step, np.tile(select[-2:], (cells, 1, 1))], axis=1)[:, : riccati.kept]
        form = own + select.T @ exact(halves + sign * spread) @ select + step.mT @ exact(later) @ step
        assert (np.abs(form - exact(middle)) <= exact(most)).all()
        assert sign < 0 or np.allclose((form - exact(middle)).astype(float)[::2], most[::2], atol=1e-8)


@pytest.mark.parametrize(("variant", "closing"), [("memory", 2), ("given cost", 0)])
def test_only_a_designed_terminal_cost_curves_in_the_last_input(variant, closing):
    plan = enclosure(variant).plan
    assert np.allclose(Riccati(plan, -1).last(np.ones(1))[0, -2:, -2:], closing * np.array(plan.mpc.rate_penalty))


def semidefinite(forms):
    (a, b), (c, d) = np.moveaxis(forms, 0, -1)
    return ((b == c) & (a >= 0) & (d >= 0) & (a * d >= b * c)).all()


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("scale", [0.0, 1e-320, 1.0, 1e9])
def test_a_bound_is_beyond_each_form_within_the_radius(side, scale):
    riccati, rng = Riccati(simple(), side), np.random.default_rng(0)
    middle, added, sizes = rng.normal(size=(50, 2, 2)), rng.normal(size=(50, 2)), rng.random((50, 2))
    most, sizes[:5] = scale * np.tril(rng.random(middle.shape)), 0
    middle[40:] = added[40:] = 0
    middle = middle + middle.mT
    found = exact(riccati.bounded(middle, most, sizes, added)) - exact(middle) - exact(np.eye(2) * added[:, None])
    for sign in 1, -1:
        corner = exact(np.maximum(most, most.mT) * [[1, sign], [sign, 1]])
        assert semidefinite(side * found - corner)


def test_an_elimination_stays_below_the_schur_complement():
    rng = np.random.default_rng(0)
    forms = rng.normal(size=(200, 2, 2))
    forms = forms + forms.mT
    forms[:100, 0, 0] = forms[:100, 0, 1] ** 2 / forms[:100, 1, 1]  # so that the terms cancel
    found, positive = Riccati(simple(), -1).minimised(forms, np.ones((200, 2)))[:, 0, 0], forms[:, 1, 1] > 0
    (a, b), (_, d) = np.moveaxis(exact(forms[positive]), 0, -1)
    assert (np.isnan(found) == ~positive).all() and (exact(found[positive]) <= a - b * b / d).all()


def test_each_first_input_has_its_own_modulus():
    plan, halves = simple(), np.zeros((2, 1, 4, 4))
    halves[..., 2, 3] = halves[..., 3, 2] = 5
    means = [(np.zeros((2, 1, 2, 4)), halves)]
    assert first_moduli(plan, Guess(*[np.zeros(1)] * 7), means, np.zeros((1, 1, 4)))[0] == pytest.approx([0.75, 75])


def test_a_box_is_rounded_outward():
    rng = np.random.default_rng(0)
    box = np.sort(rng.normal(size=(2, 300)) * 10.0 ** rng.integers(-20, 20, (2, 300)), axis=0)
    by = 10.0 ** rng.uniform(-20, 20, 300)
    (low, high), (least, most), (middle, half) = exact(box), exact(widened(box, by)), exact(middle_radius(box))
    assert ((least < low - exact(by)) & (high + exact(by) < most)).all()
    assert ((middle - half <= low) & (high <= middle + half)).all()


def test_a_gap_is_rounded_up():
    plan, rng = simple(), np.random.default_rng(0)
    slopes, moduli = np.tile(rng.random((300, 1, 2)), (2, 1, 1, 1)), 1 + rng.random(4)
    gap = Gap.of(plan, Guess(np.zeros((2, 300, 1, 4)), slopes, slopes, *np.zeros((4, 300))), moduli)
    shifts = exact(slopes[0]) / (2 * exact(moduli[2:]))
    assert (exact(gap.shifts) >= shifts).all()
    assert (exact(gap.total) >= (shifts * exact(slopes[0]) / 2).sum(axis=(1, 2))).all()
    with np.errstate(divide="ignore"):
        ends = gap.distances(moduli)[:, 0, 2:], gap.radii(moduli[2:], np.zeros((300, 2)))
    for end in ends:
        assert ((exact(end) - exact(gap.shifts[:, 0])) ** 2 * exact(moduli[2:]) >= exact(gap.total)[:, None]).all()
