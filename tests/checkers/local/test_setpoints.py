"""Rest points that move with unknown parameters."""

import math
from dataclasses import replace
from fractions import Fraction
from functools import cache

import msgspec
import numpy as np
import pytest

from tests.cores import own_intervals  # noqa: F401
from tests.loops import held, judged, read, source, stated, tree, true_at
from verifier import audit_problem
from verifier.checkers import registry
from verifier.checkers.attraction.basin import Basin
from verifier.checkers.claims import Rejected
from verifier.checkers.local import setpoints
from verifier.checkers.local.core import Core, CoversStarts
from verifier.generators.attraction.stability import find_stability
from verifier.generators.local.core import find_core
from verifier.problem.model import Range
from verifier.runtime.budget import Budget

TANK = {"x": "x + 0.3*tanh(2*(r - x))"}
TRACKS = 'kind = "stability"; near = {x = "r"}; from = {x = [0, 1]}; '


def unknown(**ranges):
    return "[parameters]\n" + "".join(f"{name} = {{ between = {ends} }}\n" for name, ends in ranges.items())


def audit(*arguments, **options):
    result = audit_problem(read(source(*arguments, **options)), time_limit=60)
    return result, result.as_dict()["guarantees"]["main"]


def test_each_setpoint_is_reached():
    _, main = audit(TANK, TRACKS + "settles = 'abs(x - r) <= 1e-9'", unknown(r=[0.2, 0.8]))
    assert main["verdict"] == "proved" and main["rest_points"]["x"] == pytest.approx([0.2, 0.8])


@pytest.mark.parametrize(("error", "verdict"), [(0.21, "proved"), (0.19, "refuted")])
def test_an_offset_that_is_largest_inside_the_range(error, verdict):
    plant = {"x": "0.5*x + 0.5*(r + 0.2*exp(-20*(r - 0.37)**2))"}
    _, main = audit(plant, TRACKS + f"settles = 'abs(x - r) <= {error}'", unknown(r=[0, 1]))
    assert main["verdict"] == verdict
    if verdict == "refuted":
        assert 0.2 * math.exp(-20 * (main["counterexample"]["parameters"]["r"] - 0.37) ** 2) > error


@pytest.mark.parametrize(("top", "verdict"), [(0.9, "proved"), (1.1, "refuted")])
def test_a_setpoint_that_is_unstable(top, verdict):
    assert audit({"x": "r + r*(x - r)"}, TRACKS + "method = 'basin'", unknown(r=[0, top]))[1]["verdict"] == verdict


@pytest.mark.parametrize(("limit", "verdict"), [(1.0, "proved"), (0.7, "refuted")])
def test_the_limits_do_not_move_with_the_setpoint(limit, verdict):
    keys = 'kind = "stability"; near = {x = "r"}'
    result, main = audit(TANK, keys, unknown(r=[0.2, 0.8]), f"[-1, {limit}]")
    assert main["verdict"] == verdict
    assert not result.contains([[limit + 1e-6], [-1.000001]]).any()


@pytest.mark.parametrize(("gain", "verdict"), [(-3, "proved"), (3, "unproved")])
def test_kinks_that_move_with_the_setpoint(gain, verdict):
    plant = {"x": f"r + 0.2*(x - r) + {gain}*max(y, 0)", "y": "0.2*y + 3*max(x - r, 0)"}
    keys = 'kind = "stability"; near = {x = "r", y = 0}; method = "lmi"'
    found = audit(plant, keys, unknown(r=[0.1, 0.7]))[1]["verdict"]
    assert found.replace("refuted", "unproved") == verdict


def test_the_region_serves_every_value():
    """The basin is |x - r| < 1, so the starts that serve for all r are -0.8 < x < 0.9."""
    plant = {"x": "r + clip(0.5*(x - r) + 0.5*(x - r)**3, -3, 3)"}
    result, main = audit(plant, 'kind = "stability"; near = {x = "r"}', unknown(r=[-0.1, 0.2]))
    assert main["verdict"] == "proved" and 1.5 < main["region_volume"] <= 1.7
    assert result.contains([[-0.801], [0.0], [0.901]]).tolist() == [False, True, False]


@pytest.mark.parametrize(("bound", "verdict"), [(0.45, "proved"), (0.3, "refuted")])
def test_a_mass_and_a_load_that_shift_the_rest_point(bound, verdict):
    plant = {"a'": "w", "w'": "5*sin(a) + (u + load)/mass"}
    keys = f"near = {{a = 0, w = 0}}; from = {{a = [-0.5, 0.5], w = [-1, 1]}}; settles = 'abs(a) <= {bound}'"
    tables = unknown(mass=[0.9, 1.4], load=[1, 2]) + held("-12*a - 4*w", 0.05)
    assert audit(plant, f'kind = "stability"; {keys}', tables)[1]["verdict"] == verdict


@pytest.mark.parametrize(("bound", "proved"), [(0.02, True), (0.008, False)])
def test_a_setpoint_under_disturbances(bound, proved):
    tables = unknown(r=[0.2, 0.8]) + "[disturbances]\nw = [-0.005, 0.005]"
    _, main = audit({"x": TANK["x"] + " + w"}, TRACKS + f"settles = 'abs(x - r) <= {bound}'", tables)
    assert (main["verdict"] == "proved") == proved


def test_a_basin_needs_the_very_pieces_that_were_proved():
    loop, guarantee = stated(TANK, TRACKS.replace("[0, 1]", "[-9.9, 9.9]") + "rate = 0", unknown(r=[0.2, 0.8]))
    cores, basin = find_stability(loop, guarantee, Budget()).certificates
    assert isinstance(basin, Basin) and judged(loop, guarantee, cores, basin).verdict == "proved"
    larger = tuple(msgspec.structs.replace(piece, P=((piece.P[0][0] / 2,),)) for piece in basin.pieces)
    assert judged(loop, guarantee, cores, msgspec.structs.replace(basin, pieces=larger)).verdict == "unproved"


@cache
def in_halves():
    """The rest point is r, with a core for each half of its range."""
    loop, guarantee = stated({"x": "(x + r)/2"}, 'kind = "stability"; near = {x = "r"}', unknown(r=[0, 1]))
    parts = []
    for half in [0.0], [0.5]:
        own = setpoints.shifted(setpoints.narrowed(loop, half, np.add(half, 0.5)), guarantee, ((1.0,),))
        parts.append(setpoints.Part(((1.0,),), *find_core(*own, Budget()).certificates))
    return loop, guarantee, setpoints.Setpoints(tree(1), tuple(parts))


def test_in_error_coordinates_the_limits_and_always_are_still_about_the_state():
    loop, guarantee = stated(TANK, TRACKS + "always = 'x <= 5'", unknown(r=[0, 1]))
    kept = setpoints.shifted(loop, guarantee, ((1.0,),))[1].always
    assert [true_at(kept, {"x": y, "r": 0.5}) for y in (-10.75, -10.25, 4.25, 4.75)] == [False, True, True, False]


@pytest.mark.parametrize("ends", [(0.0, 0.1), (-0.1, 0.0), (0.1, 0.3), (1e-30, 2e-30)])
def test_the_box_of_starts_grows_by_every_offset_and_rounds_outward(ends):
    loop, guarantee = stated(TANK, TRACKS.replace("[0, 1]", "[0.7, 1.1]"), unknown(r=[*ends]))
    for slope in 1, -1:
        [start] = setpoints.shifted(loop, guarantee, ((float(slope),),))[1].start
        exact = [Fraction(x) - slope * Fraction(r) for x in (0.7, 1.1) for r in ends]
        assert min(exact) - 1e-12 < start.low <= min(exact) and max(exact) <= start.high < max(exact) + 1e-12


def test_an_offset_must_be_finite_for_every_state():
    loop, guarantee = stated({"x": "x/2", "y": "y/2"}, 'kind = "stability"; near = {x = 0, y = 0}', unknown(r=[0, 1]))
    with pytest.raises(Rejected, match="not finite"):
        setpoints.shifted(loop, guarantee, ((1.0,), (1e300,)))


def test_each_part_needs_the_guarantees_rate():
    loop, guarantee, certificate = in_halves()
    assert judged(loop, guarantee, certificate).verdict == "proved"
    with pytest.raises(Rejected, match="has no core"):
        registry.check(loop, replace(guarantee, rate=5.0), certificate)


def test_the_claims_hold_for_the_worst_part():
    loop, guarantee, certificate = in_halves()
    cores = [Core("", 0.0, (0.0,), (0.0,), ((1.0,),), constant) for constant in (2.0, 3.0)]

    def shown(low, high):
        asked = replace(guarantee, start=(Range("x", low, high),))
        return {type(it.claim): it.claim for it in setpoints.conclusions(loop, asked, certificate, cores)}

    found = shown(0.1, 0.9)
    assert found[Core].low[0] <= 0 and found[Core].high[0] >= 1 and found[Core].constant == 3
    assert CoversStarts in found and CoversStarts not in shown(-0.25, 0.9) and CoversStarts not in shown(0.1, 1.25)
