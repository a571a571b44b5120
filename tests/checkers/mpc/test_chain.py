"""The constants of Theorem 13 bound what a solver shows, and are near it."""

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from tests.checkers.mpc.test_second_order import VARIANTS, sampled
from tests.generators.mpc.test_mpc import MEMORY, ROBUST, finding, read
from tests.generators.mpc.test_mpc_as_written import LINE
from verifier.checkers import registry
from verifier.checkers.chain import Chain
from verifier.checkers.claims import Rejected
from verifier.checkers.mpc.regularity import Enclosure
from verifier.checkers.mpc.sensitivity import Sensitivity
from verifier.generators.chain import with_chain
from verifier.generators.mpc.assessment import law_method
from verifier.generators.mpc.coverage import find_imitation
from verifier.generators.mpc.curvature import Chooser
from verifier.generators.mpc.labels import labelled
from verifier.generators.mpc.planner import planner_for
from verifier.report.quantities import figures
from verifier.runtime.budget import Budget

TWO_INPUTS = [
    ("[plant.next]", "w = [-3, 3]\n[plant.next]"),
    ("p + 0.5*v", "p + 0.5*v + 0.05*w"),
    ("[mpc]", 'w = "0"\n[mpc]'),
    ("u = 0 }", "u = 0, w = 0 }"),
    ("R = [1]", "R = [1, 0.02]"),
    ("0.12", "[0.03, 0.1]"),
]


def gains_and_slopes(planner, reach):
    """By cell: the proved gain, and the largest quotient of the solver's law over pairs of its states."""
    rng, enclosure, error = np.random.default_rng(0), Enclosure(planner.plan, 2), planner.plan.mpc.error
    plans = sampled(planner, 200, rng)
    labels, curvature = labelled(planner, plans, 2), Chooser(planner, enclosure, plans).local().curvature
    low, high, method = plans.states - reach, plans.states + reach, law_method(planner.plan.width)
    gains = Sensitivity(enclosure, curvature, method).gains(low, high, labels)
    shown = np.isfinite(gains + enclosure.radii(enclosure.guess(low, high, labels, method), curvature))
    states = rng.uniform(low[shown], high[shown], (5, *low[shown].shape))
    laws = np.array([planner.solve(x, guess=plans.inputs[shown]).inputs[:, : planner.count] for x in states])
    slopes = error.size(np.diff(laws, axis=0)) / np.linalg.norm(np.diff(states, axis=0), axis=2)
    return plans[shown], gains[shown], slopes.max(axis=0)


@pytest.mark.parametrize("changes", [*VARIANTS.args[1], TWO_INPUTS])
def test_the_gain_bounds_the_law_where_only_inputs_are_at_limits(tmp_path, changes):
    plans, gains, slopes = gains_and_slopes(planner_for(read(tmp_path, ROBUST, *changes).mpc), 0.01)
    assert len(gains) > 15 and not plans.multipliers.any() and (plans.bounds.any() or MEMORY[0] in changes)
    assert (slopes <= gains + 1e-4).all() and np.median(slopes / gains) > 0.25


def test_the_gain_holds_across_a_change_of_the_active_set(tmp_path):
    """The law is a clipped line: its gain is the line's, on a cell with the kink, and zero beyond."""
    changes = ("u = [-1, 1]", "u = [-0.2, 0.2]"), ("noise =", "terminal_cost = [2]\nnoise =")
    planner = planner_for(read(tmp_path, *changes, text=LINE).mpc)
    states, enclosure = np.array([[0.1], [0.53], [0.55], [0.6]]), Enclosure(planner.plan)
    plans, reach = planner.solve(states), 0.02
    sensitivity = Sensitivity(enclosure, Chooser(planner, enclosure, plans).local().curvature, law_method(1))
    gains = sensitivity.gains(states - reach, states + reach, labelled(planner, plans))
    assert gains == pytest.approx([1 / 3, 1 / 3, 1 / 3, 0], abs=1e-6) and (gains[:3] >= 1 / 3).all()


@pytest.fixture(scope="module")
def chained(tmp_path_factory):
    changes = ('"robust_mpc"', '"imitation"'), ('u = "0"', 'u = "0.005 - x/3"')
    problem = read(tmp_path_factory.mktemp("chain"), *changes, ("noise =", "terminal_cost = [2]\nnoise ="), text=LINE)
    loop, guarantee = problem.loop, problem.guarantees["main"]
    return problem, with_chain(loop, guarantee, find_imitation(loop, guarantee, Budget()), Budget()).certificates


def test_the_figures_are_those_of_the_theorem(chained):
    found = finding(*chained)
    known = found.figures
    assert found.verdict == "proved" and known["chain_share"] > 0.5
    assert 1 / 3 <= known["network_gain"] <= 0.51 and 1 / 3 <= known["mpc_gain"] < 0.334
    assert 0.005 <= known["data_error"] < 0.0051 and known["data_error"] <= known["enclosed_error"] + 1e-4 < 0.02
    slope = known["network_gain"] + known["mpc_gain"]
    assert known["delta"] == pytest.approx((0.02 - known["data_error"]) / slope)
    assert known["lipschitz_error"] == pytest.approx(known["data_error"] + slope * known["cover_radius"])
    _, low, high = chained[1][-1].law.sketch.cells.cover().marked()
    assert known["cover_radius"] == pytest.approx((high - low).max() / 2)


def test_a_figure_in_shares_says_so(chained, tmp_path):
    found, box = finding(*chained), read(tmp_path, ("= 0.02", "= [0.02]"), text=LINE).guarantees["main"]
    plain, shares = (dict(figures(found, each)) for each in (chained[0].guarantees["main"], box))
    assert "share" not in plain["L_NN, the controller's gain"] and "share" in shares["L_NN, the controller's gain"]
    assert "over the allowed 0.02" in plain["the error there, by Theorem 13"]


def test_no_verdict_rests_on_the_chain(chained):
    problem, (*others, chain) = chained
    assert finding(problem, others).verdict == "proved" and finding(problem, [chain]).verdict == "unproved"


def test_each_constant_is_checked(chained):
    (problem, (*_, chain)), guarantee = chained, chained[0].guarantees["main"]
    chain = msgspec.json.decode(msgspec.json.encode(chain), type=Chain)
    wrong = replace(chain.law.sketch, heads=(np.frombuffer(chain.law.sketch.heads, "<f4") / 2).tobytes())
    for false in (
        replace(chain, gain=replace(chain.gain, upper=0.33)),
        replace(chain, law=replace(chain.law, sketch=wrong)),
    ):
        with pytest.raises(Rejected):
            registry.check(problem.loop, guarantee, false)
