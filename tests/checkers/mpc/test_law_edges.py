"""Refusals and roundings of the law on cells, and its gain where a later input meets a limit."""

from dataclasses import replace as altered

import numpy as np
import pytest

from tests.checkers.mpc.test_curvature import exact, simple
from tests.checkers.mpc.test_gap import constant_labels
from tests.checkers.mpc.test_mpc_edges import METHOD, changed, diagonal
from tests.checkers.mpc.test_quadratic_guesses import LAW, curved
from verifier.checkers import registry
from verifier.checkers.claims import Rejected
from verifier.checkers.mpc import regularity
from verifier.checkers.mpc.curvature import Curvature, affordable
from verifier.checkers.mpc.gap import held
from verifier.checkers.mpc.regularity import MOST_NUMBERS, POINT, Confined, Enclosure, Sparse
from verifier.checkers.mpc.sensitivity import Sensitivity
from verifier.problem.model import Range


def narrow(limit, more="", **changes):
    plant = altered(simple(more).mpc.plant, inputs=(Range("u", -limit, limit), Range("v", -1.0, 1.0)))
    return simple(plant=plant, **changes)


def test_labels_that_would_fill_the_memory_are_refused():
    with pytest.raises(Rejected, match="labels do not fit"):
        Sparse(bytes(MOST_NUMBERS // 8 + 1), b"").table(MOST_NUMBERS // 8 + 1, 8)


def test_plans_near_their_guesses_need_not_be_in_a_box():
    near, boxed = Confined(""), Confined("", (-1.0,), (1.0,))
    assert near.implies(near) and not near.implies(boxed) and not boxed.implies(near)


def test_one_cell_without_the_second_order_condition_is_named():
    loose = changed(LAW, {"sketch.radii": b"\x40\x40"})
    assert registry.check(*curved(" + 1e-6*y**2*abs(x - 0.75)"), loose)
    with pytest.raises(Rejected, match="second-order condition"):
        registry.check(*curved(" + 1e-6*y**2*abs(x - 0.25)"), loose)


def test_the_gain_of_a_held_input_is_rounded_down(monkeypatch):
    """A modulus may cancel that gain, and then no later slack is of its size."""
    law, seen, moduli = Enclosure(narrow(0.15)), [], (0.0, 0.0, 1.5, 100.0)
    monkeypatch.setattr(regularity, "first_moduli", lambda *given: seen.append(given[-1]) or np.zeros((200, 2)))
    states = np.column_stack([np.random.default_rng(0).uniform(0.8, 1.2, 200), np.zeros(200)])
    guess = law.guess(states, states, constant_labels(states, np.tile([-1.0, 0], (200, 1)), np.zeros((200, 1))), POINT)
    law.radii(guess, Curvature(moduli, True))
    (low, high), pressure = exact(affordable(law.plan, guess.cost)[..., 2]), exact(held(law.plan, guess)[..., 0])
    gains = exact(seen[0][..., 2]) + exact(moduli)[2]
    assert ((gains > 0) & (gains <= pressure / (2 * (high - low)))).all()


@pytest.mark.parametrize("side", [0, 1])
def test_the_gain_holds_where_a_later_input_meets_its_limit(side):
    """The law is steeper once the second u is held. v is too dear to count."""
    plan = narrow(0.1, " + y", horizon=2, R=diagonal(1, 1e8))
    a, b = np.array([[0.5, 1], [0, 0.5]]), np.array([[0.5], [0]])
    drift, push = np.vstack([a, 2**0.5 * a @ a]), np.block([[b, 0 * b], [2**0.5 * a @ b, 2**0.5 * b]])
    hessian, cross = np.eye(2) + push.T @ push, push.T @ drift
    free, steep = -np.linalg.solve(hessian, cross), np.linalg.norm(cross[0]) / hessian[0, 0]
    inputs = np.array([0, plan.limits[side, 1, 2]])
    state = np.linalg.solve(free, inputs)[None]
    labels = constant_labels(state, np.column_stack([inputs, np.zeros(2)])[None], np.zeros((1, 3)))
    law, curvature, low, high = Enclosure(plan), Curvature((0.0, 0.0, 0.9, 9e7)), state - 1e-5, state + 1e-5
    assert law.radii(law.guess(low, high, labels, METHOD), curvature) < 1e-3
    assert 1.05 * np.linalg.norm(free[0]) < steep <= Sensitivity(law, curvature, METHOD).gains(low, high, labels) < 2
