"""Hand-made `second_order` and `coverage` certificates for an MPC whose law is a known quadratic."""

import math
from dataclasses import replace as altered

import msgspec
import numpy as np
import pytest
from msgspec.structs import replace

from tests.checkers.mpc import test_mpc_edges as edges
from tests.checkers.mpc.test_mpc_edges import COVERED, DESIGN, METHOD, SPOT, changed, halves, single
from tests.checkers.mpc.test_second_order import VARIANTS, sampled
from tests.generators.mpc.test_mpc import ROBUST, read
from verifier.bounds.sets.partition import Method
from verifier.checkers import registry
from verifier.checkers.claims import Rejected
from verifier.checkers.mpc.coverage import Pieces, error_tape
from verifier.checkers.mpc.curvature import Curvature
from verifier.checkers.mpc.mismatch import Mismatch
from verifier.checkers.mpc.regularity import Enclosure, Regularity, Sketch, Sparse
from verifier.checkers.mpc.tube import tube
from verifier.checkers.probability.imitation import FAR, NEAR, Comparison
from verifier.checkers.propagation import Patch
from verifier.generators.mpc.assessment import law_method
from verifier.generators.mpc.curvature import Chooser
from verifier.generators.mpc.labels import guessed, labelled
from verifier.generators.mpc.planner import planner_for
from verifier.guarantee.judge import decode
from verifier.problem import functions as fn
from verifier.problem.graph import variable
from verifier.problem.model import Range

X = variable("x")
LAW_OF_U = -X / 3 - X * X / 15


def curved(more="", controller=LAW_OF_U, **changes):
    """u^2 + 2 (x/2 + x^2/10 + u/2)^2 is least at LAW_OF_U."""
    loop, guarantee = edges.imitation(" + x**2/10" + more, **changes)
    return altered(loop, controller={**loop.controller, "u": controller}), guarantee


def heads(xx=-1 / 15, xy=0.0, yy=0.0):
    return single(0, 0, 0, -1 / 3, 0, xx, xy, yy, 0, 0, -1 / 201, 0, 0, 0)


SKETCH = Sketch(halves(), bytes(4), b"\1\1", heads(), 2)
AFFINE = replace(edges.SKETCH, radii=SKETCH.radii)
LAW = Regularity(DESIGN, Curvature((0.5, 0.5, 1.4, 100.0), True), SKETCH, Sparse(b"\0", b""), METHOD)
COVERAGE = replace(COVERED, sketch=SKETCH)


def test_a_quadratic_guess_is_the_law_where_an_affine_one_is_far():
    [law] = registry.check(*curved(), LAW)
    region, covered = registry.check(*curved(), COVERAGE)
    assert not law.premises and law.claim.implies(covered.premises[1].claim)
    assert [premise.name for premise in covered.premises] == ["tightening", "regularity"]
    assert region.premises == covered.premises
    with pytest.raises(Rejected, match="within the radius"):  # at x = 1/2 it is 1/60 off, or 85.3 in these units
        registry.check(*curved(), changed(LAW, {"sketch": AFFINE, "sketch.radii": bytes([85, 85])}))
    [other] = registry.check(*curved(), changed(LAW, {"sketch": AFFINE, "sketch.radii": b"\xff\xff"}))
    assert not other.claim.implies(covered.premises[1].claim)


def test_the_same_numbers_in_another_degree_are_another_claim():
    """56 numbers are four quadratic heads, or seven affine ones."""
    sketch = Sketch(SPOT, bytes(2), b"\1", bytes(4 * 56))
    affine, quadratic = (
        registry.check(*curved(), changed(LAW, {"sketch": sketch, "sketch.degree": degree, "tails.marks": marks}))[0]
        for degree, marks in ((1, bytes(3)), (2, bytes(2)))
    )
    assert not affine.claim.implies(quadratic.claim) and not quadratic.claim.implies(affine.claim)


def test_a_law_that_is_shown_only_near_its_guess_rests_on_the_global_optimum():
    [law] = registry.check(*curved(), changed(LAW, {"curvature.everywhere": False}))
    assert [premise.name for premise in law.premises] == ["global_optimum"]


WRONG = [
    (LAW, {"sketch.heads": heads(xx=-0.065)}, "within the radius"),
    (LAW, {"sketch.heads": heads(xy=0.001)}, "within the radius"),
    (LAW, {"sketch.heads": heads(yy=0.001)}, "within the radius"),
    (LAW, {"sketch.heads": heads(yy=math.nan)}, "not shown to be feasible"),
    (LAW, {"sketch.heads": heads(yy=math.inf)}, "not shown to be feasible"),
    (LAW, {"sketch.degree": 1}, "does not fit the problem"),
    (LAW, {"sketch.labels": b"\0\0\1\0"}, "does not fit the problem"),
    (LAW, {"sketch.radii": b"\1\0"}, "within the radius"),
    (LAW, {"sketch.cells": halves(bottom=1.5, top=1.9)}, "not shown to be feasible"),
    (LAW, {"sketch.cells": halves(0.0, 2.0)}, "not shown to be feasible"),
    (LAW, {"sketch.cells.low": (0.0,)}, "do not fit the plant"),
    (LAW, {"tails.marks": bytes(2)}, "labels do not fit"),
    (LAW, {"tails": Sparse(b"\x80", single(math.nan))}, "not shown to be feasible"),
    (LAW, {"tails": Sparse(b"\x80", single(0.01))}, "within the radius"),
    (LAW, {"curvature.moduli": (0.5, 0.5, 1.51, 100.0)}, "second-order condition"),
    (LAW, {"curvature.moduli": (0.5, 0.5, 1.4, 100.51)}, "second-order condition"),
    (LAW, {"curvature.moduli": (0.5, 0.5, math.inf, 100.0)}, "second-order condition"),
    (LAW, {"curvature.moduli": (0.5, 0.5, math.nan, 100.0)}, "curvature does not fit"),
    (LAW, {"curvature.moduli": (0.5, 0.5, 0.0, 100.0)}, "curvature does not fit"),
    (LAW, {"curvature.moduli": (-0.5, 0.5, 1.4, 100.0)}, "curvature does not fit"),
    (LAW, {"curvature.moduli": (0.5, 0.5, 1.4)}, "curvature does not fit"),
    (LAW, {"curvature.halvings": (0, 4)}, "curvature does not fit"),
    (edges.LAW, {"sketch": SKETCH}, "format 1 has affine guesses"),
    (COVERAGE, {"sketch.heads": heads(yy=0.2)}, "small enough"),
    (COVERAGE, {"sketch.heads": heads(yy=0.2), "pieces": Pieces(6, (1.0, 1.0))}, "small enough"),
    (COVERAGE, {"sketch.heads": heads(yy=math.nan), "pieces": Pieces(6, (1.0, 1.0))}, "small enough"),
    (COVERAGE, {"pieces": Pieces(1, (1.0,))}, "pieces do not fit"),
    (COVERAGE, {"starts.low": (0.0,)}, "starts do not fit"),
    (COVERAGE, {"starts": halves(-0.0005, 0.4), "steps": b"\1\1"}, "not shown to return"),
    (COVERAGE, {"starts": halves(-0.0005, 0.4), "steps": b"\2\1"}, "not shown to return"),
    (COVERAGE, {"region": Patch((0.0,), (0.1,), b"\0", b"\1")}, "region does not fit"),
    (COVERAGE, {"region": halves(high=0.6)}, "not among its starts"),
]


@pytest.mark.parametrize(("certificate", "fields", "message"), WRONG)
def test_a_wrong_certificate(certificate, fields, message):
    with pytest.raises(Rejected, match=message):
        registry.check(*curved(), changed(certificate, fields))


@pytest.mark.parametrize(
    ("certificate", "fields"),
    [
        (LAW, {"sketch.degree": 3}),
        (LAW, {"curvature.levels": 4}),
        (LAW, {"curvature.halvings": (-1,)}),
        (LAW, {"curvature.halvings": (0,) * 11}),
        (COVERAGE, {"pieces": Pieces(-1, (1.0, 1.0))}),
        (COVERAGE, {"pieces": Pieces(17, (1.0, 1.0))}),
    ],
)
def test_a_number_out_of_its_range_is_not_read(certificate, fields):
    assert decode(msgspec.json.encode(certificate)) == certificate
    with pytest.raises(Rejected, match="not a well-formed certificate"):
        decode(msgspec.json.encode(changed(certificate, fields)))


@pytest.mark.parametrize("everywhere", [False, True])
def test_limits_that_leave_an_input_no_value_leave_no_plan(everywhere):
    """The error of 0.05 turns the limits of u inside out."""
    plant = altered(curved()[1].mpc.plant, inputs=(Range("u", -0.04, 0.04), Range("v", -1.0, 1.0)))
    fields = {"curvature.everywhere": everywhere, "sketch.cells": halves(-0.01, 0.01), "sketch.radii": b"\xff\xff"}
    with pytest.raises(Rejected, match="not shown to be feasible"):
        registry.check(*curved(plant=plant), changed(LAW, fields))


@pytest.mark.parametrize(
    "term",
    [
        "0.001*abs(u - 0.25)",
        "0.001*(abs(u - 0.25) - max(u - 0.25, 0))",
        "0.001*u*min(u, 0.25)",
        "0.001*sqrt((u - 0.25)**2)",
        "(0.001 if u > 0.25 else 0)",
    ],
)
def test_a_kink_or_a_jump_among_the_cheaper_plans_leaves_only_a_local_law(term):
    """The guess keeps u within 1/6 of zero, and a plan that is no dearer may have it at 1/4."""
    problem, loose = curved(f" + y**2*{term}"), changed(LAW, {"sketch.radii": b"\x40\x40"})
    assert registry.check(*problem, changed(loose, {"curvature.everywhere": False}))
    for halvings in (), (2, 2, 2):
        with pytest.raises(Rejected, match="second-order condition"):
            registry.check(*problem, changed(loose, {"curvature.halvings": halvings}))


def test_a_mismatch_reads_the_quadratic_terms():
    problem, cell = curved(), {"sketch.cells": replace(SPOT, high=(0.4, 0.4)), "sketch.labels": bytes(2)}
    witness = changed(Mismatch(DESIGN, SKETCH, (0.4, 0.4)), {**cell, "sketch.radii": b"\0"})
    assert registry.check(*problem, changed(witness, {"sketch.heads": heads(xy=0.32)}))
    with pytest.raises(Rejected, match="not shown to be too large"):
        registry.check(*problem, changed(witness, {"sketch.heads": heads(xy=0.31)}))


@pytest.mark.parametrize(("offset", "side"), [(0.045, NEAR), (-0.045, NEAR), (0.055, FAR), (-0.055, FAR)])
def test_a_sample_is_compared_with_the_quadratic_terms(offset, side):
    loop, guarantee = curved(controller=LAW_OF_U + offset)
    enclosure, state = Enclosure(tube(guarantee.mpc, DESIGN), 2), np.array([[0.5, 0.5]])
    comparison = Comparison(loop, enclosure, LAW.curvature, heads() + single(0, 0, 0), METHOD, 0)
    assert comparison.sides(state, state) == side


def test_pieces_show_an_error_that_a_whole_cell_hides():
    problem = curved(controller=LAW_OF_U + 0.04 * (fn.sin(20 * X) * fn.cos(20 * X) * 2))
    problem = problem[0], altered(problem[1], start=None)
    assert registry.check(*problem, replace(COVERAGE, pieces=Pieces(6, (1.0, 100.0))))
    for pieces in Pieces(), Pieces(6, (100.0, 1.0)):
        with pytest.raises(Rejected, match="small enough"):
            registry.check(*problem, replace(COVERAGE, pieces=pieces))


@pytest.mark.parametrize("scales", [(1.0, 1.0), (1.0, 9.0), (0.0, 0.0), (-1.0, math.nan)])
def test_pieces_bound_the_error_of_each_cell_by_its_own_numbers(scales):
    """The controller has a narrow peak at x = 0.3, which the middles of most pieces miss."""
    loop, guarantee = curved(controller=LAW_OF_U + fn.relu(0.03 - 10 * fn.absolute(X - 0.3)))
    tape, rng = error_tape(loop, tube(guarantee.mpc, DESIGN), 2), np.random.default_rng(0)
    low = rng.uniform(-0.5, 0.4, (300, 2))
    high, radii = low + rng.uniform(0, 0.5, low.shape), rng.uniform(0, 0.06, len(low))
    data = np.column_stack([np.tile(SKETCH.table(guarantee.mpc), (len(low), 1)), radii])
    true = radii + np.maximum(0.03 - 10 * np.abs(np.clip(0.3, low[:, 0], high[:, 0]) - 0.3), 0)
    with np.errstate(all="ignore"):
        whole, found = (Pieces(depth, scales).errors(tape, low, high, data, Method(1, 0), 0.05) for depth in (0, 8))
    assert (found >= true - 1e-7).all() and (true > 0.05).sum() > 50
    assert not scales[0] > 0 or (found <= 0.05).sum() > (whole <= 0.05).sum()


@VARIANTS
def test_the_solvers_quadratic_guesses_hold_the_law_and_are_much_tighter(tmp_path, changes):
    bent = ("0.02*sin(p)", "0.02*sin(2*p)")
    planner, rng = planner_for(read(tmp_path, ROBUST, bent, *changes).mpc), np.random.default_rng(0)
    plans, reach, radii = sampled(planner, 150, rng), 0.02, {}
    curvature = Chooser(planner, Enclosure(planner.plan), plans).local().curvature
    corners = plans.states + reach * rng.choice([-1, 1], plans.states.shape)
    law, method = planner.solve(corners).inputs[:, 0], law_method(planner.plan.width)
    for degree in 1, 2:
        enclosure, labels = Enclosure(planner.plan, degree), labelled(planner, plans, degree).astype(float)
        guess = enclosure.guess(plans.states - reach, plans.states + reach, labels, method)
        radii[degree] = enclosure.radii(guess, curvature)
        misses = np.abs(guessed(planner, labels, corners, degree)[:, 0] - law)
        assert (misses <= radii[degree] + 1e-7)[radii[degree] < np.inf].all()
    free = ~plans.bounds.any(axis=1) & (radii[1] < np.inf) & (np.abs(plans.multipliers).max(axis=1) < 1e-6)
    assert free.sum() > 5 and np.median(radii[2][free] / radii[1][free]) < 0.25
