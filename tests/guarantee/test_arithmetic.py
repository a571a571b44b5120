"""The figures `rounding` and `rest_distance` of a finding."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tests.guarantee.test_verdict import Bounded, Interval
from tests.loops import held, network, stated
from verifier.checkers.claims import Refutation
from verifier.checkers.local.core import RestPoint
from verifier.guarantee.arithmetic import rounding_bound, with_arithmetic, with_rest_distance
from verifier.guarantee.verdict import Finding, Step

STABLE = 'kind = "stability"; near = {x = 0}'
NOTHING = Finding("unproved", (), {}, (), None)


def passing_on(limits, law="net(x)"):
    """The network only rounds its input to float32."""
    return stated({"x": "u"}, STABLE, network() + held(law), limits)


def rounded_off(low, high):
    points = np.linspace(low, high, 100_001)
    return np.abs(points - points.astype(np.float32)).max()


@pytest.mark.parametrize("limits", [[-1, 5000], [-5000, 1]])
def test_the_rounding_is_that_of_the_worst_state(limits):
    assert rounded_off(*limits) <= rounding_bound(*passing_on(limits)) < 4 * rounded_off(*limits)


@pytest.mark.parametrize("limits", ["[-1, inf]", "[-inf, 1]"])
def test_with_no_limit_the_rounding_covers_every_region(limits):
    regions = [Interval("", 1.0), Interval("", 5000.0)]
    assert rounded_off(0, 5000) <= rounding_bound(*passing_on(limits), regions) < 4 * rounded_off(0, 5000)
    assert rounding_bound(*passing_on(limits)) == math.inf


def test_the_rounding_is_shown_only_if_it_is_known_and_the_claim_stands():
    refuted = replace(NOTHING, refutation=Refutation("", "it diverges", (), {}))
    assert [*with_arithmetic(*passing_on([-1, 1]), NOTHING).figures] == ["arithmetic", "rounding"]
    assert [*with_arithmetic(*passing_on([-1, 1]), refuted).figures] == ["arithmetic"]
    assert [*with_arithmetic(*passing_on("[-inf, inf]"), NOTHING).figures] == ["arithmetic"]


def test_the_distance_is_from_the_rest_point_that_is_proved():
    steps = (
        Step("other", "toy", "proved", Bounded("")),
        Step("rest_point", "equilibrium", "assumed", RestPoint("", (0.5,), (0.5,))),
        Step("rest_point", "equilibrium", "proved", RestPoint("", (-0.25,), (0.0,))),
    )
    finding = replace(NOTHING, steps=steps, figures={"invariant_set": {"x": [-0.5, 1.0]}})
    assert 1.25 <= with_rest_distance(finding).figures["rest_distance"] < 1.2501
    assert "rest_distance" not in with_rest_distance(replace(finding, steps=steps[:2])).figures
