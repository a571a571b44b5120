"""Boxes in which the flowpipes of many cells end, and which are followed in their place."""

import numpy as np
import pytest

from tests.loops import judged, read, scheme, source, stated, tree
from verifier import audit_problem
from verifier.checkers import registry
from verifier.checkers.claims import Rejected
from verifier.checkers.reach.flowpipes import Flowpipe, Junction, Tube
from verifier.generators.reach import splitting
from verifier.report.plots import tubes
from verifier.runtime.budget import Budget

WIDE = (-0.26, 0.26)


def tube(loop, *junctions):
    boxes = tuple(Junction(period, (low,), (high,), 0) for period, (low, high) in junctions)
    return Tube((1.0, *(p.high for p in loop.parameters)), tree(2), b"\1" * 4, (scheme(loop),), junctions=boxes)


def proves(keys, *junctions, step="x/2", tables=""):
    loop, guarantee = stated({"x": step}, f'kind = "reach"; horizon = 6; from = {{x = [-1, 1]}}; {keys}', tables)
    return judged(loop, guarantee, tube(loop, *junctions)).verdict == "proved"


@pytest.mark.parametrize(
    "junctions",
    [[(2, WIDE)], [(2, WIDE), (4, (-0.066, 0.066))], [(4, (-0.066, 0.066)), (2, WIDE), (2, WIDE)], [(2, (-0.26, 0.2))]],
)
@pytest.mark.parametrize(
    ("keys", "true", "false"),
    [
        ("finally = 'x <= ?'", 0.017, 0.015),
        ("always = 't < 5 or x <= ?'", 0.034, 0.031),
        ("always = 't > 1 or t < 1 or x <= ?'", 0.51, 0.49),
        ("eventually = 'abs(x) <= ?'", 0.017, 0.015),
        ("given = 'x >= 0.9'; finally = 'x <= ?'", 0.017, 0.015),
    ],
)
def test_junctions_prove_only_the_true_twin(junctions, keys, true, false):
    assert proves(keys.replace("?", str(true)), *junctions) and not proves(keys.replace("?", str(false)), *junctions)


@pytest.mark.parametrize(
    "junctions", [[(2, (0.0, 0.0))], [(3, (-0.1, 0.1)), (1, (-0.1, 0.1))], [(4, (-0.01, 0.01)), (1, (-0.1, 0.1))]]
)
def test_a_junction_serves_only_sets_that_are_in_it_at_its_own_instant(junctions):
    assert not proves("finally = 'x <= 0.015'", *junctions)


@pytest.mark.parametrize("junction", [(6, WIDE), (9, WIDE), (2, (0.3, -0.3)), (2, (-np.inf, np.inf))])
def test_a_junction_that_does_not_fit_is_refused(junction):
    assert proves("", (5, WIDE)) and not proves("", junction)


def on_a_plane(keys, *junctions):
    starts = "from = {x = [-1, 1], y = [-1, 1]}"
    loop, guarantee = stated({"x": "x/2", "y": "y/2"}, f'kind = "reach"; horizon = 6; {starts}; {keys}')
    boxes = tuple(Junction(2, low, high, 0) for low, high in junctions)
    return registry.check(loop, guarantee, Tube((1.0, 1.0), tree(0), b"\1", (scheme(loop),), junctions=boxes))


@pytest.mark.parametrize(
    ("claim", "low", "high"),
    [
        ("x >= -0.01", (-0.1, -0.3), (0.3, 0.3)),
        ("y >= -0.01", (-0.3, -0.1), (0.3, 0.3)),
        ("y <= 0.01", (-0.3, -0.3), (0.3, 0.1)),
    ],
)
def test_a_set_that_passes_one_face_of_a_junction_is_followed_on(claim, low, high):
    """The claim is true from the junction, and false from the starts."""
    with pytest.raises(Rejected, match="one of its cells"):
        on_a_plane(f"finally = '{claim}'", (low, high))


@pytest.mark.parametrize(
    "wrong", [((-0.3,), (0.3, 0.3)), ((-0.3, -0.3), (0.3,)), ((-0.3,), (0.3,)), ((-0.3, 0.3), (0.3, -0.3))]
)
def test_every_junction_has_an_interval_for_every_state(wrong):
    right = (-0.3, -0.3), (0.3, 0.3)
    assert on_a_plane("", right)
    with pytest.raises(Rejected, match="a junction does not fit"):
        on_a_plane("", right, wrong)


def test_a_junction_answers_for_every_parameter_value():
    options = {"step": "x/2 + (p if t > 3 else 0)", "tables": "[parameters]\np = { between = [-1, 1] }"}
    assert proves("finally = 'abs(x) <= 1.6'", (2, WIDE), **options)
    assert not any(proves(f"finally = '{side}x <= 1.5'", (2, WIDE), **options) for side in ("", "-"))


def test_cells_end_at_a_junction_and_the_plot_goes_on():
    loop, guarantee = stated({"x": "x/2"}, 'kind = "reach"; horizon = 6; from = {x = [-1, 1]}')
    made, low = tube(loop, (2, WIDE)), np.array([[-1.0], [-3.0]])
    assert Flowpipe(loop, guarantee, scheme(loop), 1).follow(low, low + 1, None, made.junctions)[1].tolist() == [2, 6]
    periods, _, high = tubes.follow(loop, guarantee, made, Budget()).hull()
    assert periods.tolist() == [*range(7)] and high[6, 1] == pytest.approx(0.26 / 16)


def test_the_search_finds_junctions_for_a_loop_that_settles(monkeypatch):
    monkeypatch.setattr(splitting, "MANY_CELLS", 2)
    text = source(
        {"x": "0.8*sin(x) + 0.1*sin(9*x)*x*x"},
        "kind = 'reach'; horizon = 500; from = {x = [-2, 2]}; always = 't < 1 or x <= 1.1'",
    )
    outcome = audit_problem(read(text)).outcomes["main"]
    assert outcome.finding.verdict == "proved" and b'"junctions":[{' in b"".join(outcome.certificates.values())
