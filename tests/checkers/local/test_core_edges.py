"""Sectors and cores that are wrong at one end, on one axis, or by one rounding."""

import math
from dataclasses import replace as altered
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from tests.cores import problem
from tests.loops import true_at
from verifier.bounds.matrices import intervals as matrices
from verifier.bounds.sets.partition import Partition
from verifier.checkers import registry
from verifier.checkers.claims import Rejected
from verifier.checkers.local import cone, core, lmi, quadratic, sector
from verifier.checkers.local.neighbourhood import Neighbourhood, shape
from verifier.checkers.local.sector import Bounds, Domain
from verifier.generators.local.sector import enclose_loop
from verifier.problem import functions as fn
from verifier.problem.evaluate import evaluate
from verifier.problem.graph import variable

UNIT = Domain((0.0,), (0.0,), ((1.0,),))
LINEAR = Bounds(UNIT, ((), ()), 1.0)
PERIOD = "[plant]\nperiod = 1"


def around(plant, rest=(0.0, 0.0), tables=""):
    return Neighbourhood(problem(plant, tables=tables)[0], np.repeat(np.array(rest)[:, None], len(plant), axis=1))


def enclosed(near, radius=0.5):
    return enclose_loop(near, np.eye(near.size) / radius, b"\0")


@pytest.mark.parametrize(
    ("text", "rest", "radius", "sharp"),
    [
        ("clip(x, -1, 0)", (0, 0), 0.5, (0,)),
        ("clip(x, -1, 0)", (0, 0), 2, ()),
        ("clip(x, -1, 0)", (-0.5, -0.5), 0.1, ()),
        ("clip(x, -1, 0)", (-0.1, 0), 0.5, ()),
        ("clip(x, 0, 1)", (0, 0.1), 0.5, ()),
    ],
)
def test_a_sharp_kink_is_at_rest_and_alone_on_the_domain(text, rest, radius, sharp):
    assert enclosed(around({"x": text}, rest), radius).certificate(False)[1].sharp == sharp


def test_two_kinks_in_one_place_are_not_sharp():
    near = around({"x": "clip(x, 0, 0)"})
    found = enclosed(near)
    assert sector.bounds(near, UNIT, found.domain, np.maximum(found.ranges, 0), found.transition).sharp == ()


def test_a_sharp_kink_keeps_its_side():
    near = around({"x": "min(x, 0)"})
    [step] = cone.advance(near, enclosed(near).certificate(False)[1], [variable("d")], 0)
    assert evaluate([step], {"d": np.array([-0.25, 0.25])})[0].tolist() == [-0.25, 0]


@pytest.mark.parametrize("end", [0, 1])
def test_every_interval_holds_at_both_ends(end):
    plant = {"x": "tanh(x)/2", "y": "tanh(y)/2"}
    good = enclosed(around(plant)).certificate(False)[0]
    intervals = np.array(good.intervals)
    intervals[end, 1] *= 0.9
    with pytest.raises(Rejected, match="may leave its interval"):
        registry.check(*problem(plant), replace(good, intervals=intervals.tolist()))


def test_a_sector_does_not_meet_one_with_a_lower_top():
    wide, narrow = (sector.Sectors("", Bounds(UNIT, ((0.0,), (top,)), 1.0)) for top in (2.0, 1.0))
    assert narrow.implies(wide) and not wide.implies(narrow)


@pytest.mark.parametrize(("true", "false"), [("max(x, 0) >= 0", "max(x, 0) > 0"), ("x < 2", "x < 2 or log(x) > 0")])
def test_always_holds_strictly_and_is_defined(true, false):
    certificate = enclosed(around({"x": "x/2"})).certificate(True)[0]
    assert registry.check(*problem({"x": "x/2"}, f'always = "{true}"'), certificate)
    with pytest.raises(Rejected, match="may be broken"):
        registry.check(*problem({"x": "x/2"}, f'always = "{false}"'), certificate)


def test_every_state_stays_strictly_within_the_tube():
    plant = {"x'": "-x", "y'": "-y"}
    near = around(plant, tables=PERIOD)
    good = enclosed(near).certificate(False)[0]
    ranges = near.values.ranges(good.splits, near.data(shape(good.domain.shape, 2)))
    reach = sector.between_samples(near, ranges, np.array(good.tube)).reach
    assert registry.check(*problem(plant, tables=PERIOD), replace(good, tube=tuple(np.nextafter(reach, 9))))
    with pytest.raises(Rejected, match="may leave the tube"):
        registry.check(*problem(plant, tables=PERIOD), replace(good, tube=(reach[0], 9.0)))


@pytest.mark.parametrize("side", [-1, 1])
def test_the_reach_starts_from_the_farther_end(monkeypatch, side):
    """The plant stands still, and its transition is given exactly, so that no other slack hides a rounding."""
    monkeypatch.setattr(matrices, "transition", lambda *given: (matrices.diagonal([1]),) * 2)
    near = around({"x'": "0*x"}, (-side * 1e-20,) * 2, PERIOD)
    ranges = np.sort([[side * 1.0], [side * -0.1]], axis=0).repeat(len(near.watched), axis=1)
    assert sector.between_samples(near, ranges, np.array([9.0])).reach[0] > 1


@pytest.mark.parametrize(
    ("plant", "tables", "flowing"), [({"x'": "-x"}, "", []), ({"x'": "m - x", "m": "x/4"}, PERIOD, [0])]
)
def test_only_what_flows_between_samples_has_a_transition(plant, tables, flowing):
    near = around(plant, tables=tables)
    assert (near.flowing, len(near.linear.gains)) == (flowing, 2 * len(flowing))


def test_an_operation_that_is_not_known_has_no_sector():
    loop = altered(problem({"x": "x"})[0], next={"x": fn.abs_bound(variable("x"))})
    with pytest.raises(Rejected, match="has no sector"):
        enclosed(Neighbourhood(loop, np.zeros((2, 1))))


def test_every_entry_of_a_shape_is_finite():
    with pytest.raises(Rejected, match="not a finite square matrix"):
        shape([[1.0, 0.0], [0.0, math.inf]], 2)


def test_every_node_is_defined_at_rest_and_on_the_domain():
    sound, broken = around({"x": "tanh(x)"}), around({"x": "0*log(x - 1) + x/2"})
    gap = sound.resting.copy()
    gap[:, -1] = math.nan
    for near, ranges in (sound, gap), (broken, np.ones_like(broken.resting)):
        with pytest.raises(Rejected, match="may be undefined there"):
            near.slopes(ranges, np.ones((2, 1, 1)))


@pytest.mark.parametrize("values", [(0, 1), (1, 1)])
def test_every_choice_stays_as_it_is_at_rest(values):
    near = around({"x": "(x/2 if x > 1 else x/4) + (x/8 if x > 2 else x/16)"})
    ranges = near.resting.copy()
    ranges[:, near.places(list(near.deviation.chosen))[0]] = values
    with pytest.raises(Rejected, match="may jump there"):
        near.slopes(ranges, np.ones((2, 1, 1)))


@pytest.mark.parametrize("slopes", [((0.0, 1.0), (1.0, 0.0)), ((0.0, 0.0), (1.0, math.inf))])
def test_every_sector_is_an_interval(slopes):
    with pytest.raises(Rejected, match="empty or not finite"):
        quadratic.given_slopes(around({"x": "tanh(x)", "y": "sin(y)"}), Bounds(UNIT, slopes, 1.0))


@pytest.mark.parametrize("ends", [(-1e-20, 1.0), (1.0, 1 + 2.0**-52), (-3.0, 0.1)])
def test_a_middle_and_its_radius_hold_both_ends(ends):
    middle, radius = (Fraction(float(it)) for it in quadratic._middle(np.array(ends)))
    assert middle - radius <= ends[0] and ends[1] <= middle + radius


def test_the_spill_is_never_rounded_down():
    rng, domain = np.random.default_rng(0), shape([[1.0]], 1)
    for _ in range(200):
        slopes, rows = np.sort(rng.random((2, 1)), axis=0), np.sort(rng.random((2, 1, 2)), axis=0)
        near = SimpleNamespace(size=1, linear=SimpleNamespace(gains=[0]), rows=lambda *_, rows=rows: (rows, rows, 0))
        found = quadratic.lure_system(near, domain, slopes, [0], ((1.0,),))
        steepest = Fraction(found.centre[0]) + Fraction(found.half[0])
        for spill, radius in zip(found.remainder[0], quadratic._middle(rows)[1][0], strict=False):
            assert spill >= steepest * Fraction(radius)


def test_there_is_one_multiplier_for_each_signal():
    certificate = lmi.Lmi(LINEAR, ((2.0,),), 0.0, quadratic.Multipliers((), ((1.0,),), ()))
    with pytest.raises(Rejected, match="missing or negative"):
        registry.check(*problem({"x": "x/2"}), certificate)


def test_the_matrix_of_a_core_is_symmetric():
    with pytest.raises(ValueError, match="not symmetric"):
        lmi.contained(((4.0, 1.0), (0.0, 4.0)), shape(np.eye(2), 2))


@pytest.mark.parametrize(("rate", "message"), [(math.inf, "rate is negative or not finite"), (1e3, "decay is not")])
def test_the_rate_and_the_constant_are_finite(rate, message):
    with pytest.raises(Rejected, match=message):
        lmi.conclusions(*problem({"x": "0*x"}), LINEAR, ((2.0,),), rate, 2)


@pytest.mark.parametrize(("size", "holds"), [(lmi.MOST_CORNER_STATES, True), (lmi.MOST_CORNER_STATES + 1, False)])
def test_only_so_many_corners_are_visited(size, holds):
    states, zeros = tuple(f"x{i}" for i in range(size)), (0.0,) * size
    _, guarantee = problem(dict.fromkeys(states, "0"), "from = {" + ", ".join(f"{x} = 0" for x in states) + "}")
    ball = core.Ellipsoid("", core.Core("", 0.0, zeros, zeros, np.eye(size).tolist()), states)
    assert lmi.holds_starts(ball, guarantee) == holds


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"steps": 0}, "out of range"), ({"steps": 65}, "out of range"), ({"P": ((0.5,),)}, "sticks out")],
)
def test_a_cone_lies_in_its_domain_and_takes_some_steps(changes, message):
    good = cone.Cone(LINEAR, ((2.0,),), 0.0, 1, (Partition(),) * 2)
    assert registry.check(*problem({"x": "x/2"}), good)
    with pytest.raises(Rejected, match=message):
        registry.check(*problem({"x": "x/2"}), replace(good, **changes))


@pytest.mark.parametrize(
    ("plant", "falls"), [({"x": "x/2"}, True), ({"x": "-x"}, False), ({"x'": "-x"}, True), ({"x'": "0*x"}, False)]
)
def test_a_cone_falls_strictly(plant, falls):
    condition = cone.condition(around(plant), shape([[1.0]], 1), LINEAR, ((4.0,),), 0.0, 1)
    assert true_at(condition, {"#ball 0": 1.0}) == falls


def test_a_start_is_in_an_ellipsoid_only_if_that_holds_wherever_the_rest_point_is():
    region = core.Ellipsoid("", core.Core("", 0.0, (-0.25,), (0.25,), ((1.0,),)), ("x",))
    assert region.contains(np.array([[-0.8], [-0.7], [0.7], [0.8]])).tolist() == [False, True, True, False]


def test_the_slope_of_a_norm_is_rounded_up():
    """The nearest double to the root of three is below it."""
    gains = around({"x": "sqrt(3*x**2 + 3*y**2)/4", "y": "y/2"}).linear.gains
    assert len(gains) == 2 and all(Fraction(gain.node.data[1]) ** 2 >= 3 for gain in gains)
