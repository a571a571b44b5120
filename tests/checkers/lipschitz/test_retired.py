"""A bundle in which release 0.1.0 saved `norm_product` and `lipsdp` certificates."""

import json
import math
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.checkers.lipschitz.test_gain_edges import problem
from tests.loops import read, source
from verifier import check_bundle
from verifier.checkers import registry
from verifier.checkers.claims import Rejected
from verifier.checkers.lipschitz.network import layered
from verifier.checkers.lipschitz.retired import LipSdp, NormProduct
from verifier.guarantee.judge import decode
from verifier.validation.problems import read_problem

BUNDLE = Path(__file__).parent / "retired_kinds"
PATHS = json.loads((BUNDLE / "manifest.json").read_text())["certificates"]
SAVED = {name: (BUNDLE / path).read_bytes() for name, [path] in PATHS.items()}


def test_the_bundle_has_the_verdicts_and_the_bounds_that_it_saved():
    result, saved = check_bundle(BUNDLE), json.loads((BUNDLE / "result.json").read_text())["guarantees"]
    assert (result.verdict, result.stale) == ("proved", ())
    assert {type(decode(text)) for text in SAVED.values()} == {NormProduct, LipSdp}
    for name, outcome in result.outcomes.items():
        assert outcome.finding.figures["upper"] == saved[name]["upper"]


def falsified(certificate):
    if isinstance(certificate, NormProduct):
        first, *rest = certificate.norms
        return [replace(certificate, norms=(*norms, *rest)) for norms in ([], [0.5 * first], [-first], [math.inf])]
    first, *rest = certificate.multipliers
    uppers = [replace(certificate, upper=factor * certificate.upper) for factor in (0.99, 0.0, -1.0, 1e200)]
    return uppers + [replace(certificate, multipliers=(*some, *rest)) for some in ([], [0.0], [-first])]


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_number_is_not_taken_on_trust(name):
    stated = read_problem(BUNDLE / "problem.toml")
    for certificate in falsified(decode(SAVED[name])):
        with pytest.raises(Rejected):
            registry.check(stated.loop, stated.guarantees[name], certificate)


def test_a_bound_that_is_barely_too_low_is_raised_to_one_that_is_proved():
    [theorem] = registry.check(*problem("2*x"), NormProduct((2 - 1e-7,)))
    assert 2 <= theorem.claim.upper < 2 + 1e-9
    with pytest.raises(Rejected):
        registry.check(*problem("2*x"), NormProduct((2 - 1e-5,)))


def uncertain(width=1e-5):
    """A network with eight uncertain weights, and a skip connection."""
    lows, others = (0.37, 0.37, 0.7, -0.63, -0.54, -0.71, -0.55, 0.47), (-74, 6, -57, -41, -14, 68, 22, -97)
    first = [f"tanh(p{i}*x + {other / 100}*y)" for i, other in enumerate(others)]
    mixed = " + ".join(f"{w / 100}*{h}" for w, h in zip((-45, -71, 74, 62, 61, 65, 49, 90), first, strict=True))
    keys = f'kind = "lipschitz"; function = "tanh({mixed}) - 0.7*tanh({first[0]} - {first[1]} + x)"'
    ranges = "".join(f"p{i} = {{ between = [{low}, {low + width}] }}\n" for i, low in enumerate(lows))
    found = read(source({"x": None, "y": None}, keys, f"[parameters]\n{ranges}", "[-inf, inf]"))
    return found.loop, found.guarantees["main"]


def test_saved_multipliers_pass_with_more_uncertain_weights_than_have_vertices():
    saved = LipSdp(
        2.7959239989499194,
        (10.281719481093399, 1.6862604789552798, 4.7891482640726, 8.08514835650701, 7.627419304652685,
         3.972635876074992, 4.624399471357131, 6.269281145922277, 3.0404974262527418, 2.829682636556878),
    )  # fmt: skip
    [theorem] = registry.check(*uncertain(), saved)
    assert theorem.claim.upper == saved.upper
    for certificate in falsified(saved):
        with pytest.raises(Rejected):
            registry.check(*uncertain(), certificate)
    with pytest.raises(Rejected):
        registry.check(*uncertain(0.1), saved)


@pytest.mark.parametrize(("upper", "holds"), [(2.01, True), (1.99, False)])
def test_the_matrix_of_lipsdp_is_definite_only_above_the_gain(upper, holds):
    assert LipSdp(upper, (8.0,)).holds(layered(*problem("2*tanh(x)"))) == holds


def test_saved_norms_are_checked_with_more_uncertain_weights_than_have_vertices():
    keys = 'kind = "lipschitz"; function = "' + " + ".join(f"p{i}*x" for i in range(7)) + '"'
    ranges = "".join(f"p{i} = {{ between = [0, 1] }}\n" for i in range(7))
    found = read(source({"x": None}, keys, f"[parameters]\n{ranges}"))
    [theorem] = registry.check(found.loop, found.guarantees["main"], NormProduct((7 - 1e-7,)))
    assert 7 <= theorem.claim.upper < 7 + 1e-9
