import numpy as np
import pytest

from tests.cores import own_intervals, random_loop  # noqa: F401
from tests.loops import stated
from verifier.checkers import registry
from verifier.checkers.attraction.invariant import Attracts, Invariance
from verifier.generators.attraction.stability import find_stability
from verifier.generators.search import schemes
from verifier.generators.search.schemes import Tuning
from verifier.generators.search.symbols import cheapest_sharing
from verifier.runtime.budget import UNLIMITED
from verifier.simulation.hitting import BROKE, HittingTimes

STABLE = 'kind = "stability"; near = {x = 0}'
GUSTS = "[disturbances]\nw = [-0.2, 0.2]"


def test_a_start_must_arrive_under_opposite_disturbances():
    loop, _ = stated({"x": "0.5*x + 0.5*x**3 + w"}, STABLE, GUSTS, limits="[-1, 1]")
    rollouts = HittingTimes(Tuning(loop), loop.limits, lambda points: np.abs(points[:, 0]) < 0.5, UNLIMITED)
    assert (rollouts.times(np.tile([[0.95], [-0.95]], (8, 1)), patience=100) == BROKE).all()


@pytest.mark.parametrize("widths", [(128, 128), (48,) * 6])
def test_a_wide_perceptron_is_enclosed_as_a_whole(widths):
    loop = random_loop(0, 4, widths, "tanh", "discrete")[0]
    assert cheapest_sharing(Tuning(loop), np.zeros(4), np.ones(4)).scheme(4).mlps


@pytest.mark.parametrize(("widths", "symbols"), [((128, 128), False), ((48,) * 6, True)])
def test_otherwise_only_a_deep_network_gets_a_symbol_for_each_neuron(monkeypatch, widths, symbols):
    monkeypatch.setattr(schemes, "mlps_pay", lambda roots, narrow: False)
    loop = random_loop(0, 4, widths, "tanh", "discrete")[0]
    assert cheapest_sharing(Tuning(loop), np.zeros(4), np.ones(4)).symbols == symbols


def test_the_constants_that_the_search_passes_on_are_those_of_the_checks():
    loop, guarantee = stated({"x": "0.5*x + 0.2*w"}, STABLE + "; rate = 0.1", GUSTS, limits="[-1, 1]")
    *_, calm, invariant, region = find_stability(loop, guarantee, UNLIMITED).certificates
    [attracts], [holds] = (registry.check(loop, guarantee, each) for each in (calm, invariant))
    assert isinstance(attracts.claim, Attracts) and isinstance(holds.claim, Invariance)
    assert attracts.claim.constant <= invariant.decay_bound.constant <= 2 * attracts.claim.constant
    assert holds.claim.constant == region.decay_bound.constant
