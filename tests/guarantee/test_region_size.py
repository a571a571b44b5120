"""The premise `size` and the figures beside it, also in bundles from which a region has been taken out."""

import json
from dataclasses import replace

import msgspec
import pytest

from tests.guarantee.test_verdict import Interval
from tests.loops import interval, read, scheme, source, stated
from verifier import audit_problem, check_bundle, save_bundle
from verifier.checkers.attraction.basin import Basin
from verifier.checkers.propagation import Propagation
from verifier.checkers.targets import DecayBound
from verifier.guarantee.judge import decode, judge
from verifier.guarantee.size import Size, rests_on_estimate, share_of_limits, sized
from verifier.guarantee.verdict import Finding
from verifier.problem.model import Range

STABLE = 'kind = "stability"; near = {x = 0}'


@pytest.mark.parametrize(("keys", "verdict"), [("", "unproved"), ("; share = 0", "proved")])
def test_an_invariant_set_with_no_region_has_no_size(keys, verdict):
    problem = read(source({"x": "0.5*x + w"}, STABLE + keys, "[disturbances]\nw = [-0.01, 0.01]"))
    loop, guarantee = problem.loop, problem.guarantees["main"]
    outcome = audit_problem(problem, workers=1).outcomes["main"]
    assert outcome.finding.verdict == "proved"
    inner = {
        path: text
        for path, text in outcome.certificates.items()
        if not (isinstance(found := decode(text), Basin) and found.recurrent_set)
    }
    finding = judge(loop, guarantee, inner)[0]
    assert (finding.verdict, finding.regions) == ("proved", ())
    for estimate in (None, 1.0):
        assert sized(loop, guarantee, finding, estimate).verdict == verdict


def test_an_older_format_does_not_take_away_a_share_that_is_written(tmp_path):
    """The ellipsoid reaches the nearer limit, so it holds a fifth of the starts."""
    problem = read(source({"x": "0.5*x"}, STABLE + '; method = "lmi"; share = 0.5', limits="[-1, 9]"))
    save_bundle(audit_problem(problem, workers=1), tmp_path)
    manifest = tmp_path / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 1}))
    finding = check_bundle(tmp_path, problem=problem, workers=1).outcomes["main"].finding
    assert (finding.verdict, finding.open_premises) == ("unproved", ["size"])


def test_a_region_that_rests_on_an_assumption_which_is_not_shown_has_no_size():
    """The goals need no assumption. The cells lie in a larger core, which is only taken on trust."""
    keys = STABLE + '; method = "lmi"; share = 0.5; assume = ["core"]'
    problem = read(source({"x": "0.5*x"}, keys, limits="[-1, 9]"))
    loop, guarantee = problem.loop, problem.guarantees["main"]
    own = audit_problem(problem, workers=1).outcomes["main"].certificates
    cells = Basin(
        interval(-0.9, 8.9), (0,), (0,), Propagation(scheme(loop)), DecayBound((0.0,), (0.0,), 99.0), ((1e-3,),)
    )
    finding, rejected = judge(loop, guarantee, {**own, "cells": msgspec.json.encode(cells)})
    assert (finding.verdict, finding.assumptions, rejected) == ("proved", [], {})
    assert sized(loop, guarantee, finding, None).open_premises == ["size"]


def around_zero(size):
    return Interval("", size, {"region_volume": 2.0 * size})


def proved(*sizes, assumed=()):
    return Finding("proved", (), {}, tuple(map(around_zero, sizes)), None, tuple(map(around_zero, assumed)))


def asking(share, limits="[-8, 8]"):
    return stated({"x": "x/2"}, f"{STABLE}; share = {share}", limits=limits)


def test_the_figures_are_those_of_all_regions_within_the_limits():
    figures = sized(*asking(0.1), proved(1, 2), 0.5).figures
    assert figures == {"extent": {"x": [-2, 2]}, "share_of_limits": 0.25, "share_of_basin": 0.5}
    assert sized(*asking(0.1), proved(2), 0.125).figures["share_of_basin"] == 0.25
    assert sized(*asking(0.1, "[-1, 1.5]"), proved(2), None).figures["extent"] == {"x": [-1, 1.5]}
    assert "share_of_basin" not in sized(*asking(0.1), proved(2), None).figures
    assert "share_of_basin" not in sized(*asking(0.1), proved(2, assumed=[4]), 0.5).figures


@pytest.mark.parametrize("limits", [(0.0, float("inf")), (-float("inf"), 0.0), (1.0, 1.0)])
def test_limits_with_no_finite_volume_have_no_share(limits):
    loop, guarantee = asking(0.1)
    loop = replace(loop, states=(*loop.states, Range("y", *limits)))

    class Square(Interval):
        def box(self):
            return [-1, -1], [1, 1]

    finding = replace(proved(), regions=(Square("", 1, {"region_volume": 4.0}),))
    assert share_of_limits(loop, finding.regions) == 0
    assert "share_of_limits" not in sized(loop, guarantee, finding, None).figures


@pytest.mark.parametrize(
    ("sizes", "share", "estimate", "needed", "verdict"),
    [
        ([2], 0.5, 0.5, True, "proved"),
        ([2], 0.5, 0.49, False, "unproved"),
        ([2], 0.25, 0.5, False, "proved"),
        ([2], 0.25, 0.0, False, "proved"),
        ([], 0.5, 1.0, False, "unproved"),
    ],
)
def test_the_estimate_counts_only_where_the_share_of_the_limits_is_too_small(sizes, share, estimate, needed, verdict):
    given = *asking(share), proved(*sizes), estimate
    assert (rests_on_estimate(*given), sized(*given).verdict) == (needed, verdict)


def test_a_small_region_is_named_beside_other_open_premises():
    assert sized(*asking(0.5), replace(proved(2), verdict="unproved"), None).open_premises == ["size"]
    assert Size("", 0.5, "").implies(Size("", 0.5, "")) and not Size("", 0.25, "").implies(Size("", 0.5, ""))
