"""A bundle in which release 0.1.0 saved an MPC's certificates, with `regularity` from convexity over the limits."""

import json
from pathlib import Path

from verifier import check_bundle

BUNDLE = Path(__file__).parent / "format_1"


def test_the_bundle_has_the_verdicts_and_the_regions_that_it_saved():
    result, saved = check_bundle(BUNDLE), json.loads((BUNDLE / "result.json").read_text())["guarantees"]
    assert json.loads((BUNDLE / "manifest.json").read_text())["format"] == 1
    assert (result.verdict, result.stale) == ("proved", ())
    for name in "imitation", "stability":
        assert result.outcomes[name].finding.figures["region_volume"] == saved[name]["region_volume"]
