"""Hand-made basins and invariant sets. The core is taken as a premise, so that the tests can choose it."""

import math
from contextlib import nullcontext

import numpy as np
import pytest
from msgspec.structs import replace

from tests.loops import held, interval, judged, scheme, stated
from verifier.checkers.attraction.basin import Basin
from verifier.checkers.attraction.invariant import Invariant
from verifier.checkers.claims import Rejected, Theorem, identity
from verifier.checkers.local import core
from verifier.checkers.local.equilibrium import Equilibrium
from verifier.checkers.propagation import Patch, Propagation, within_faces
from verifier.checkers.registry import check
from verifier.checkers.targets import DecayBound
from verifier.guarantee.goals import goals
from verifier.guarantee.verdict import conclude
from verifier.problem.conditions import TRUE

FORM, ANCHOR = ((16.0,),), DecayBound((0.0,), (0.0,), 0.25)
"""The core is |x| <= 1/4."""
GUST = "[disturbances]\nw = [-0.1, 0.1]"


def problem(plant, keys="from = {x = [-1, 1]}", tables=""):
    return stated(plant, 'kind = "stability"; near = {x = 0}; ' + keys, tables)


def finding(loop, guarantee, *certificates):
    inner = core.needs_core(loop, guarantee, (0.0,), (0.0,), FORM, 0.25)
    theorems = [*check(loop, guarantee, Equilibrium((0.0,), (0.0,))), Theorem(inner.claim)]
    for certificate in certificates:
        try:
            theorems += check(loop, guarantee, certificate)
        except Rejected:
            continue
    return conclude(identity(loop, guarantee), goals(loop, guarantee), [("basin", theorem) for theorem in theorems])


def basin(loop, steps, arrivals=None, patch=None, **changes):
    patch = patch or interval(-1.0, 1.0, 3)
    steps = (steps,) * sum(patch.marks) if isinstance(steps, int) else steps
    return replace(Basin(patch, steps, arrivals or steps, Propagation(scheme(loop)), ANCHOR, FORM), **changes)


def test_cells_may_land_in_cells_that_arrive_sooner():
    loop, guarantee = problem({"x": "0.45*x"})
    steps = (1, 1, 1, 1, 1, 1, 1, 1)
    found = finding(loop, guarantee, basin(loop, steps, (2, 2, 1, 1, 1, 1, 2, 2)))
    assert found.verdict == "proved"
    assert 1.999 < found.figures["region_volume"] <= 2
    assert finding(loop, guarantee, basin(loop, steps)).verdict == "unproved"


@pytest.mark.parametrize("plant", [{"x": "x"}, {"x": "-x"}, {"x": "clip(2*x, -0.9, 0.9)"}, {"x'": "0*x"}])
@pytest.mark.parametrize(("steps", "arrivals"), [(0, 0), (0, 5), (1, 1), (1, 10**7), (2, 4)])
def test_cells_cannot_rest_on_each_other_in_a_circle(plant, steps, arrivals):
    loop, guarantee = problem(plant)
    assert not finding(loop, guarantee, basin(loop, steps, (arrivals,) * 8)).regions


@pytest.mark.parametrize(
    ("plant", "keys", "tables", "true", "false"),
    [
        ({"x": "0.4*x"}, "from = {x = [-1, ?]}", "", 1, 1.0000000000000002),
        ({"x": "0.4*x"}, 'from = {x = 0}; always = "x <= ?"', "", 1, 0.99),
        ({"x": "u"}, "from = {x = 0}", held("0.4*x", limits="[-1, ?]"), 0.4, 0.39),
        ({"x'": "u"}, 'from = {x = 0}; always = "x*u < ?"', held("-1.4*x", 1), 0.8, 0.5),
        ({"x": "p*x"}, "from = {x = 0}", "[parameters]\np = { between = [0, ?] }", 0.4, 1),
    ],
)
def test_a_basin_keeps_every_condition_for_every_parameter(plant, keys, tables, true, false):
    twins = [problem(plant, keys.replace("?", str(x)), tables.replace("?", str(x))) for x in (true, false)]
    assert [finding(*twin, basin(twin[0], 2)).verdict for twin in twins] == ["proved", "unproved"]


def test_from_may_touch_a_hole_but_not_enter_it():
    patch = interval(-1.0, 1.0, 3, [1, 1, 1, 1, 1, 0, 1, 1])
    twins = [problem({"x": "0.1*x"}, f"from = {{x = [-1, {top}]}}") for top in (0.25, 0.26, 1)]
    verdicts = [finding(*twin, basin(twin[0], 1, patch=patch)).verdict for twin in twins]
    assert verdicts == ["proved", "unproved", "unproved"]


@pytest.mark.parametrize(
    "changes",
    [
        {"form": ((0.5,),)},
        {"form": ((-1.0,),)},
        {"form": ()},
        {"form": None},
        {"recurrent_set": interval(-1.0, 1.0)},
        {"form": None, "recurrent_set": interval(-1.0, 1.0)},
        {"decay_bound": DecayBound((0.01,), (0.01,), 0.25)},
        {"decay_bound": DecayBound((), (), 0.25)},
        {"decay_bound": DecayBound((0.0,), (0.0,), 0.1)},
        {"decay_bound": DecayBound((0.0,), (0.0,), math.nan)},
        {"patch": Patch((-math.inf,), (math.inf,), b"\0", b"\1"), "arrivals": (2,)},
        {"patch": Patch((-1.0,), (1.0,), b"\0", b"\0"), "arrivals": ()},
    ],
)
def test_a_basin_rests_on_the_very_core_that_was_proved(changes):
    loop, guarantee = problem({"x": "0.4*x"})
    assert finding(loop, guarantee, basin(loop, 2)).regions
    assert not finding(loop, guarantee, replace(basin(loop, 2), **changes)).regions


def test_there_is_no_region_where_settles_fails():
    loop, guarantee = problem({"x": "0.4*x"}, 'settles = "x > 1"')
    assert not finding(loop, guarantee, basin(loop, 2)).regions


def test_the_constant_covers_a_late_arrival():
    """x' = -x from 1 is at exp(-t), and so needs a constant of exp(2) at t = 2 for a rate of 2."""
    loop, guarantee = problem({"x'": "-x"}, "rate = 2")
    assert finding(loop, guarantee, basin(loop, 2)).figures["constant"] >= math.exp(2)


def confined(plant, keys="", tables=GUST, **changes):
    loop, guarantee = problem(plant, keys, tables)
    decay_bound, propagation = DecayBound((0.0,), (0.0,), 1.0), Propagation(scheme(loop))
    invariant_set = replace(Invariant(interval(-0.3, 0.3, 2), 1, propagation, (-0.3,), (0.3,), decay_bound), **changes)
    calm = basin(loop, 3, patch=interval(-0.3, 0.3))
    outer = basin(loop, 4, form=None, recurrent_set=invariant_set.patch, decay_bound=decay_bound)
    return finding(loop, guarantee, calm, invariant_set, outer)


def test_an_invariant_set_holds_what_the_disturbances_can_do():
    """The states in [-0.2, 0.2] are visited again and again."""
    plant = {"x": "x/2 + w"}
    found = confined(plant, 'from = {x = [-1, 1]}; settles = "abs(x) <= 0.26"')
    assert (found.verdict, found.figures["invariant_set"]) == ("proved", {"x": [-0.3, 0.3]})
    assert found.regions[0].contains(np.array([[1.0], [1.01]])).tolist() == [True, False]
    for changes in {"patch": interval(-0.19, 0.19)}, {"steps": 0}, {"high": (0.19,)}, {"low": ()}, {"low": (-0.4,)}:
        assert "invariant_set" not in confined(plant, **changes).figures
    assert "invariant_set" not in confined(plant, 'settles = "abs(x) <= 0.19"').figures


def test_the_invariant_set_that_is_shown_serves_every_region():
    """Without the disturbance all converges, but w = 0.1 holds the state at 1.1."""
    loop, guarantee = problem({"x": "w*(11 if x > 0.9 else 1)"}, "from = {x = [1, 2]}; assume = ['core']", GUST)
    decay_bound, propagation = DecayBound((0.0,), (0.0,), 9.0), Propagation(scheme(loop))
    near, far = (
        Invariant(interval(-size, size), 1, propagation, (-size,), (size,), decay_bound) for size in (0.3, 2.0)
    )
    calm = basin(loop, 1, patch=interval(-2.0, 2.0))
    outer = basin(loop, 0, patch=interval(1.0, 2.0), form=None, recurrent_set=far.patch, decay_bound=decay_bound)
    for sets, verdict in ((near, far), "unproved"), ((far, near), "conditional"):
        found = judged(loop, guarantee, Equilibrium((0.0,), (0.0,)), calm, *sets, outer)
        shown = {step.claim.bounds for step in found.steps if step.name == "invariant_set" and step.needs}
        assert (found.verdict, [r.high for [r] in shown]) == (verdict, list(sets[0].high))


def test_a_disturbance_that_is_never_zero_does_not_hide_the_undisturbed_loop():
    """Without the disturbance, the second loop never leaves x = 1."""
    plants = [{"x": f"x/2 + w + (0.5 - 5*w if x > {edge} else 0)"} for edge in (2, 0.9)]
    verdicts = [confined(plant, "from = {x = 1}", "[disturbances]\nw = [0.09, 0.1]").verdict for plant in plants]
    assert verdicts == ["proved", "unproved"]


def test_the_region_has_no_hole_beside_the_rest_point():
    """In the second loop, the disturbance drives every negative start past the limits."""
    verdicts = [
        confined({"x": f"x/2 + {gain}*w*min(x, 0)"}, "", "[disturbances]\nw = [0, 0.1]", patch=interval(low, 0.3))
        for gain, low in ((0, -0.1), (100, 0.0))
    ]
    assert [found.verdict for found in verdicts] == ["proved", "unproved"]


def test_attraction_of_a_patch_is_not_that_of_its_box():
    loop, guarantee = problem({"x": "x/8 + w"}, tables=GUST)
    holed = replace(interval(-1.0, 1.0, 3), marks=b"\1\0\1\1\1\1\1\1")
    [[whole], [part]] = (check(loop, guarantee, basin(loop, 2, patch=patch)) for patch in (None, holed))
    assert (whole.claim.patch, part.claim.patch) == (None, holed)
    assert whole.claim.covers(part.claim) and part.claim.covers(part.claim)
    assert not part.claim.covers(whole.claim)


@pytest.mark.parametrize(("right", "left", "fits"), [(0.75, 0.75, True), (0.8, 0.75, False), (0.75, 0.8, False)])
def test_faces_hold_no_part_of_an_unmarked_cell(right, left, fits):
    loop, _ = problem({"x": "x/2"})
    patch = replace(interval(-1.0, 1.0, 3), marks=b"\0\1\1\1\1\1\1\0", faces=((1.0, right - 1e-9), (-1.0, left - 1e-9)))
    with nullcontext() if fits else pytest.raises(Rejected, match="not in its patch"):
        within_faces(Propagation(scheme(loop)).flow(loop, TRUE), patch)


@pytest.mark.parametrize("side", [-1.0, 1.0])
def test_a_state_on_a_face_or_on_the_box_is_not_in_the_interior(side):
    loop, _ = problem({"x": "x/2"})
    flow, states = Propagation(scheme(loop)).flow(loop, TRUE), side * np.array([[-1.0], [-0.99], [0.24], [0.25]])
    patch = interval(-1.0, 1.0, 2, [1, 1, 1, 0][:: int(side)])
    within = within_faces(flow, replace(patch, faces=((side, 0.25),)))
    assert within(flow.start(states, states)).tolist() == [False, True, True, False]
