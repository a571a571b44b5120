"""The input-to-state gain: by hand for one state, and against the solver's optimal costs."""

import numpy as np
import pytest
from msgspec.structs import replace

from tests.checkers.mpc.test_mpc_edges import DESIGN, GAIN, ROBUST, diagonal, imitation
from tests.generators.mpc import test_mpc
from tests.generators.mpc.test_mpc import MEMORY, RATES, read
from tests.loops import judged
from verifier.bounds.matrices.intervals import above, balls
from verifier.checkers.mpc import iss
from verifier.checkers.mpc.tube import Tube, stage_weights
from verifier.generators.mpc.metric import Plant
from verifier.generators.mpc.planner import planner_for
from verifier.problem.model import ends


def test_the_figures_by_hand():
    """Three steps of the contraction 0.51, with P = 2 Q, and a spread of 5."""
    plan = Tube(imitation(horizon=3)[1].mpc, DESIGN)
    gamma, figures = (1 + 0.51**2 + 25 * 0.51**4) ** 0.5, iss.figures(plan)
    most = (plan.limits[1] ** 2 @ [1, 1, 1, 100]).sum() + 1
    for key, decay in ("iss", (1 - 1 / most) ** 0.5), ("local_iss", 0.5**0.5):
        assert decay <= figures[f"{key}_decay"] == pytest.approx(decay, rel=1e-3)
        assert 1 <= figures[f"{key}_gain"]["noise"] * (1 - decay) / gamma < 1.005
    assert figures["cost_gain"] == pytest.approx({"error": 0.51 * gamma, "noise": gamma}, rel=1e-3)


def test_the_rate_penalty_by_hand():
    """Only the first input answers an error, by half of it. The second state holds that input."""
    mpc = imitation(horizon=2, rate_penalty=diagonal(4, 0), memory=(1, 0))[1].mpc
    plan = Tube(mpc, replace(DESIGN, metric=replace(DESIGN.metric, gain=diagonal(0.5, 0))))
    assert above(iss.cost_gain(plan)) ** 2 == pytest.approx(1.25 + (1 + 2) ** 2 + 2 * 1 + (5 * 0.51) ** 2, rel=1e-3)
    assert iss.figures(plan)["local_iss_decay"] ** 2 == pytest.approx(1 - 1 / (2 + 2 * 4), rel=1e-3)
    most = (plan.limits[1] ** 2 @ [1, 1, 1, 100]).sum() + 1 + 4 * (2.95**2 + 3 * 1.9**2)
    assert above(iss.most_cost(plan)) == pytest.approx(most, rel=1e-6)


def test_a_singular_weight_gives_no_gain_on_the_state():
    assert list(iss.figures(Tube(imitation(Q=diagonal(1, 0))[1].mpc, DESIGN))) == ["cost_gain"]


def test_a_guessed_ratio_is_checked(monkeypatch):
    monkeypatch.setattr(np.linalg, "eigvalsh", lambda _: [1.9])
    assert not iss.ratio(balls(diagonal(2, 1)), balls(diagonal(1, 1))).is_finite()


def test_the_gain_is_shown_only_once_its_premises_are_proved():
    assert "iss_gain" in judged(*imitation(), GAIN, ROBUST).figures
    assert "iss_gain" not in judged(*imitation(), ROBUST).figures


@pytest.mark.parametrize("changes", [[], [RATES], [RATES, *MEMORY]])
def test_the_optimal_cost_obeys_the_gains(tmp_path, changes):
    mpc, rng = read(tmp_path, test_mpc.ROBUST, *changes).mpc, np.random.default_rng(0)
    planner = planner_for(mpc)
    figures, width = iss.figures(planner.plan), len(mpc.Q)
    plans = planner.solve(rng.uniform(*ends(mpc.plant.states), (400, width)) * np.geomspace(1e-4, 1, 400)[:, None])
    plans = plans[plans.solved]
    points, noises = np.column_stack([plans.states, plans.inputs[:, 0]]), rng.normal(size=plans.states.shape)
    noises *= mpc.noise.radius / np.linalg.norm(noises, axis=1, keepdims=True)
    errors = np.outer(rng.choice([-1, 1], len(points)), np.eye(width + 1)[-1]) * mpc.error.radius
    later = planner.after(plans, Plant(mpc).step(points + errors) + noises).cost ** 0.5
    added = figures["cost_gain"]["error"] * mpc.error.radius + figures["cost_gain"]["noise"] * mpc.noise.radius
    left = np.maximum(plans.cost - ((points @ stage_weights(mpc)) * points).sum(axis=1), 0) ** 0.5
    assert 0.2 * added < (later - left).max() <= added
    assert plans.cost.max() <= above(iss.most_cost(planner.plan))
    if "iss_decay" in figures:
        decays = np.where(plans.cost <= planner.plan.design.outer, figures["local_iss_decay"], figures["iss_decay"])
        assert (left <= decays * plans.cost**0.5 + 1e-7).all()
