"""The figures of `chain` from given bounds on given cells, against rational arithmetic."""

import math
from dataclasses import replace as altered
from fractions import Fraction

import numpy as np
import pytest
from msgspec.structs import replace

from tests.generators.mpc.test_mpc import read
from tests.generators.mpc.test_mpc_as_written import LINE
from verifier.checkers import chain, registry
from verifier.checkers.claims import Rejected
from verifier.generators.chain import with_chain
from verifier.generators.mpc.coverage import find_imitation
from verifier.runtime.budget import Budget


@pytest.fixture(scope="module")
def proof(tmp_path_factory):
    """Errors are in shares of 0.02, so the allowed error is 1."""
    changes = ('"robust_mpc"', '"imitation"'), ('u = "0"', 'u = "0.005 - x/3"'), ("= 0.02", "= [0.02]")
    problem = read(tmp_path_factory.mktemp("chain"), *changes, ("noise =", "terminal_cost = [2]\nnoise ="), text=LINE)
    stated = problem.loop, problem.guarantees["main"]
    return *stated, with_chain(*stated, find_imitation(*stated, Budget()), Budget()).certificates[-1]


@pytest.fixture
def shown(proof, monkeypatch):
    """The figures from batches of cells (low, high, gain, distance from the guess at the centre, error).

    The network is at the guess, and each cell's radius is 2.
    """

    now = {}

    def cells(*_):
        for batch in now["batches"]:
            now["batch"] = batch
            yield batch[:, :1], batch[:, 1:2], np.zeros(len(batch), int), np.full(len(batch), 2.0)

    def figures(*batches):
        now["batches"] = [np.array(batch, float) for batch in batches]
        [theorem] = registry.check(*proof)
        return theorem.claim.figures()

    monkeypatch.setattr(chain.regularity, "check", lambda *_: ())
    monkeypatch.setattr(chain.regularity.Sketch, "batches", cells)
    monkeypatch.setattr(chain.Sensitivity, "gains", lambda *_: now["batch"][:, 2])
    monkeypatch.setattr(chain.Sensitivity, "distances", lambda *_: now["batch"][:, 3, None, None])
    monkeypatch.setattr(chain.Pieces, "errors", lambda *_: now["batch"][:, 4])
    monkeypatch.setattr(chain, "tops", lambda tape, low, high, data, method: data[:, -1:])
    return figures


def test_the_law_and_the_gain_are_both_checked(proof):
    loop, guarantee, found = proof
    exact = replace(found.law.sketch, radii=bytes(len(found.law.sketch.radii)))
    [theorem] = registry.check(*proof)
    assert theorem.claim.implies(theorem.claim) and not theorem.claim.implies(altered(theorem.claim, cells=10**6))
    for false in (
        replace(found, law=replace(found.law, sketch=exact)),
        replace(found, gain=replace(found.gain, upper=16.0)),
    ):
        with pytest.raises(Rejected):
            registry.check(loop, guarantee, false)


def test_each_constant_is_the_worst_of_all_cells_in_all_batches(shown):
    small, large = (0, 0.25, 1, 0.002, 0.125), (0, 1, 3, 0.01, 0.75)
    for batches in ([small, large], [small]), ([small], [large, small]):
        found = shown(*batches)
        constants = [found[key] for key in ("mpc_gain", "data_error", "cover_radius", "enclosed_error")]
        assert constants == pytest.approx([3, 0.5, 0.5, 0.75])


@pytest.mark.parametrize("batches", [[], [[(0, 1, math.inf, 0, 0)]], [[(0, 1, 1, 0, 0)], [(0, 1, 1, 0, math.nan)]]])
def test_every_constant_is_finite_on_some_cells(shown, batches):
    with pytest.raises(Rejected, match="constants are not shown"):
        shown(*batches)


def test_a_data_error_above_the_allowed_one_leaves_no_neighbourhood(shown):
    found = shown([(0, 1, 1, 1, 0)])
    assert (found["data_error"], found["delta"]) == (2, 0)


@pytest.mark.parametrize(("low", "high"), [(-1e-20, 1.0), (0.0, 1e-170), (1.0, 1 + 3 * 2.0**-52)])
def test_the_cover_radius_reaches_both_ends_of_a_cell(shown, low, high):
    assert shown([(low, high, 1, 0, 0)])["cover_radius"] >= (Fraction(high) - Fraction(low)) / 2


def test_each_figure_is_rounded_to_its_safe_side(shown):
    for gain, distance, width in np.random.default_rng(0).uniform(0, [9, 0.02, 1e-16], (12, 3)).tolist():
        found = shown([(0, width, gain, distance, 0)])
        error, slope = Fraction(found["data_error"]), Fraction(gain) + Fraction(found["network_gain"])
        assert error >= Fraction(distance) / Fraction(0.02)
        assert 0 < found["delta"] <= (1 - error) / slope
        assert found["lipschitz_error"] >= error + slope * Fraction(found["cover_radius"])


@pytest.mark.parametrize(("sides", "volume"), [((2.0, 5.0), 1.0), ((7e-162, 1e-162), 5e-324)])
def test_the_share_is_rounded_down(shown, monkeypatch, sides, volume):
    monkeypatch.setattr(chain, "ends", lambda _: (np.zeros(2), np.array(sides)))
    monkeypatch.setattr(chain, "cells_volume", lambda _: volume)
    assert shown([(0, 1, 1, 0, 0)])["chain_share"] <= Fraction(volume) / math.prod(map(Fraction, sides))
