"""Each part of a given set's invariance, on twins: the same partitions prove the true one, and not the false one."""

import dataclasses
import math

import numpy as np
import pytest
from msgspec.structs import replace

from tests.loops import held, judged, read, scheme, source, stated, tree
from verifier import BadInput
from verifier.bounds.sets.circle import HALF_TURN
from verifier.bounds.sets.partition import Method, Partition
from verifier.checkers import registry
from verifier.checkers.claims import Rejected
from verifier.checkers.propagation import Propagation
from verifier.checkers.safety import barrier
from verifier.checkers.trajectory import Path
from verifier.checkers.witness import Violation, Witness
from verifier.problem import functions as fn
from verifier.problem.conditions import at_most
from verifier.problem.graph import variable
from verifier.problem.model import Range

GUST = "[disturbances]\nw = [-0.1, ?]"
DOMAIN, PERIOD = '; limits = "domain"', "[plant]\nperiod = 0.5"
HALF = 'invariant = "abs(x) <= 0.5"'

# The plant, its tables and the keys, with one gap; and what makes it true and false. The limits are [-1, 1].
TWINS = {
    "next state": ({"x": "?*x"}, "", HALF, 0.99, 1.01),
    "next limit": ({"x": "? + 0*x"}, "", 'invariant = "x >= 0"', 1, 1.01),
    "always": ({"x": "0.5*x"}, "", HALF + '; always = "x <= ?"', 0.51, 0.49),
    "always is the set": ({"x": "0.5*x"}, "", 'invariant = "x <= 0.3"; always = "x ? 0.3"', "<=", "<"),
    "always is the open set": ({"x": "0.5*x"}, "", 'invariant = "x ? 0.3"; always = "x < 0.3"', "<", "<="),
    "always is defined": ({"x": "0.5*x"}, "", HALF + '; always = "x <= 2 or log(x + ?) <= 9"', 0.6, 0.4),
    "always beside a union": ({"x": "0.5*x"}, "", 'invariant = "x <= 0 or x <= 0.3"; always = "x <= ?"', 0.4, 0.2),
    "input": ({"x": "u"}, held("x/2", limits="[-1, ?]"), HALF, 0.26, 0.24),
    "disturbance": ({"x": "0.5*x + w"}, GUST, HALF, 0.24, 0.26),
    "parameter": ({"x": "p*x"}, "[parameters]\np = { between = [0, ?] }", HALF, 0.9, 1.1),
    "leaving the domain": ({"x": "x + 0.3"}, "", 'invariant = "x >= 0"?', DOMAIN, ""),
    "next state in the domain": ({"x": "x + ?"}, "", 'invariant = "abs(x) <= 0.2"' + DOMAIN, 1.21, 1.19),
    "defined in the domain": ({"x": "x + 2", "y": "log(y + ?)"}, "", 'invariant = "x >= 0"' + DOMAIN, 1.1, 0.9),
    "flow": ({"x'": "w - x"}, GUST, HALF, 0.49, 0.51),
    "only the boundary counts": ({"x'": "x*(? - x**2)"}, "", HALF, 0.24, 0.26),
    "gradient of zero": ({"x'": "1 - 2*x"}, "", 'invariant = "?"', "x <= 0.7", "x**3 <= 0"),
    "solutions that are not unique": ({"x'": "sqrt(abs(x)) - ?"}, "", 'invariant = "x <= 0"' + DOMAIN, 0.1, 0),
    "both sides of a kink": ({"x'": "?"}, "", 'invariant = "max(x, 0.5*x) <= 0"' + DOMAIN, -0.1, 0.1),
    "a ridge of zeros": ({"x'": "-1"}, "", 'invariant = "? <= 0"' + DOMAIN, "x", "abs(x)"),
    "a plateau of zeros": ({"x'": "1"}, "", 'invariant = "? <= 0"' + DOMAIN, "-x", "max(x, 0)"),
    "flow at a limit": ({"x'": "? - x"}, "", 'invariant = "x >= 0"', 0.9, 1.1),
    "tangent to a limit": ({"x'": "sqrt(max(x - 1, 0)) - ?*x"}, "", 'invariant = "x >= -2"', 0.1, 0),
    "flow out of the domain": ({"x'": "1"}, "", 'invariant = "x >= 0"?', DOMAIN, ""),
    "open set at a limit": ({"x'": "? + 0*x"}, "", 'invariant = "x > 0"' + DOMAIN, 1, -1),
    "flow is defined": ({"x'": "-x + 0*log(abs(x) + ?)"}, "", HALF, 0.1, -0.1),
    "barrier is defined": ({"x'": "1"}, "", 'invariant = "x >= -0.5 or log(abs(x) + ?) >= 9"' + DOMAIN, 0.1, -0.1),
    "union": ({"x'": "?"}, "", 'invariant = "abs(x) <= 0.3 or x >= 0.2"' + DOMAIN, 1, -1),
    "gap in a union": ({"x'": "1"}, "", 'invariant = "abs(x) <= 0.25 or x > ?"' + DOMAIN, 0.2, 0.3),
    "intersection": ({"x'": "-x"}, "", 'invariant = "x <= 0.5 and x >= -0.5 and x >= ?"', -0.9, 0.1),
    "sampled": ({"x'": "u"}, held("-?*x", 0.5), HALF, 3.9, 4.1),
    "sampled input": ({"x'": "u"}, held("-x", 0.5, "[-1, ?]"), HALF, 0.51, 0.49),
    "sampled at a limit": ({"x'": "u"}, held("? - x", 0.5), 'invariant = "x >= 0"', 0.9, 1.1),
    "sampled out of the domain": ({"x'": "1"}, PERIOD, 'invariant = "x >= 0"?', DOMAIN, ""),
    "sampled jump": ({"x'": "u"}, held("-? if x > 0 else ?", 0.5), HALF, 0.9, 1.1),
    "sampled next state": ({"x'": "-x", "y": "? + 0*y"}, PERIOD, HALF, 0.9, 1.1),
    "sampled next state in a domain": ({"x'": "-x", "y": "1.1 + 0*y"}, PERIOD, HALF + "?", DOMAIN, ""),
    "edge of always": ({"x'": "u"}, held("-x", 0.5), 'invariant = "x <= 0.3"; always = "x <= ?"', 0.3, 0.29),
    "open always": ({"x'": "u"}, held("-x", 0.5), 'invariant = "x <= 0.3"; always = "x ? 0.3"', "<=", "<"),
    "falling from above": ({"x'": "u"}, held("-0.2 - x/2", 0.5), 'invariant = "x <= 0.3"; always = "x <= ?"', 0.4, 0),
    "between samples": (
        {"x'": "6.283*y", "y'": "-6.283*x - y"},
        PERIOD,
        'invariant = "x**2 + 4*y**2 <= 0.25"; always = "y <= ?"',
        0.55,
        0.4,
    ),
}


def problem(plant, keys, tables="", limits="[-1, 1]"):
    return stated(plant, f'kind = "safety"; {keys}', tables, limits)


def certificate(loop, guarantee, state=None):
    width = len(barrier.domain(loop))
    partition, region = Partition(tree(4 + 2 * width, width), Method(2, 16, 2)), barrier.claim(loop, guarantee)
    states = np.outer([0, 0.25, -0.25], np.ones(len(loop.states)))
    state = state or tuple(states[region.contains(states).argmax()].tolist())
    if loop.timing == "sampled":
        return barrier.Barrier(state, (partition,), propagation=Propagation(scheme(loop), forks=2))
    return barrier.Barrier(state, (partition,) * len(barrier.needs(loop, guarantee)))


@pytest.mark.parametrize("name", TWINS)
def test_only_the_true_twin_is_proved(name):
    plant, tables, keys, *values = TWINS[name]
    verdicts = []
    for value in map(str, values):
        filled = {state: text.replace("?", value) for state, text in plant.items()}
        twin = problem(filled, keys.replace("?", value), tables.replace("?", value))
        verdicts.append(judged(*twin, certificate(*twin)).verdict)
    assert verdicts == ["proved", "unproved"]


@pytest.mark.parametrize(("gain", "verdict"), [(2, "proved"), (0.5, "unproved")])
def test_grouped_derivatives_decide_alike(gain, verdict):
    twin = problem({"x'": "x + u"}, 'invariant = "x**2 <= 0.25"', held(f"-{gain}*tanh(x)"))
    assert judged(*twin, replace(certificate(*twin), grouped=True)).verdict == verdict


@pytest.mark.parametrize(("box", "verdict"), [("[0, 0.4]", "proved"), ("[-0.6, 0]", "unproved"), ("1.1", "unproved")])
def test_the_starts_must_be_in_the_set_and_the_limits(box, verdict):
    twin = problem({"x": "0.5*x"}, f'invariant = "x >= -0.5"; from = {{x = {box}}}')
    assert judged(*twin, replace(certificate(*twin), starts=Partition())).verdict == verdict
    assert judged(*twin, certificate(*twin)).open_premises == ["region"]


def test_a_certificate_must_fit_its_guarantee():
    loop, guarantee = problem({"x": "0.5*x"}, HALF)
    good, sampled = certificate(loop, guarantee), problem({"x'": "-x"}, HALF, PERIOD)
    for twin, bad, words in [
        ((loop, guarantee), replace(good, state=(0.6,)), "not in the set"),
        ((loop, guarantee), replace(good, partitions=good.partitions[:-1]), "does not fit"),
        ((loop, guarantee), replace(good, starts=Partition()), "names no starts"),
        ((loop, guarantee), replace(good, propagation=Propagation(scheme(loop))), "needs a propagation"),
        (sampled, replace(certificate(*sampled), propagation=None), "needs a propagation"),
        ((dataclasses.replace(loop, states=(Range("x", -1, math.inf),)), guarantee), good, "not finite"),
        (problem({"x": "0.5*x"}, ""), good, "no `invariant`"),
    ]:
        with pytest.raises(Rejected, match=words):
            registry.check(*twin, bad)


def test_the_region_is_the_set_for_all_parameters():
    twin = problem({"x": "0.5*x"}, 'invariant = "x <= p"', "[parameters]\np = { between = [0.25, 0.5] }")
    [region] = judged(*twin, certificate(*twin)).regions
    assert region.contains(np.array([[-1.01], [-1], [0.25], [0.26]])).tolist() == [False, True, True, False]
    assert 1.249 < region.figures()["region_volume"] <= 1.25
    assert region.box()[0] == -1
    assert region.box()[1] >= 0.25


def test_the_region_holds_for_the_largest_parameter_too_and_implies_no_other():
    twin = problem({"x": "0.5*x"}, 'invariant = "x >= p"', "[parameters]\np = { between = [-0.5, -0.25] }")
    region = barrier.claim(*twin)
    assert region.contains(np.array([[-0.25], [-0.26]])).tolist() == [True, False]
    assert not region.implies(dataclasses.replace(region, parameters=()))


def test_the_target_is_the_set_within_the_limits():
    loop, guarantee = problem({"x": "0.5*x"}, 'invariant = "x >= 0"')
    flow, points = Propagation(scheme(loop)).flow(loop, loop.limits), np.array([[-0.1], [0.5], [1.1]])
    assert barrier.target(loop, guarantee).test(flow)(flow.start(points, points)).tolist() == [False, True, False]


@pytest.mark.parametrize(("function", "differs"), [("x**2 + y**2", True), ("x + sqrt(x**2 + y**2)", False)])
def test_the_derivative_of_a_norm_is_never_grouped(function, differs):
    twin = problem({"x'": "x + u", "y'": "-y"}, f'invariant = "{function} <= 0.25"', held("-2*tanh(x)"))
    assert (barrier.needs(*twin, grouped=True) != barrier.needs(*twin)) == differs


@pytest.mark.parametrize(("level", "verdict"), [(-1e-9, "proved"), (3e-9, "proved"), (1e-9, "unproved")])
def test_a_flow_may_not_leave_by_the_jump_of_a_softplus(level, verdict):
    """PyTorch's softplus rises by 2e-9 as z falls through 20, so it passes a level in between with no zero."""
    loop, guarantee = problem({"x'": "-1"}, HALF + DOMAIN, limits="[19.999999995, 20.000000006]")
    z = variable("x")
    softplus = fn.select(fn.step(z - 20, "if"), z, fn.softplus(z))
    twin = loop, dataclasses.replace(guarantee, invariant=at_most(softplus, 20 + level))
    assert judged(*twin, certificate(*twin, state=(19.999999995,))).verdict == verdict


@pytest.mark.parametrize(("level", "verdict"), [(-1e-9, "proved"), (1e-9, "unproved")])
def test_a_flow_may_not_pass_a_limit_by_the_jump_of_a_softplus(level, verdict):
    """The flow is inward on the limit x = 20, and with the higher level outward just past it."""
    loop, guarantee = problem({"x'": "-x"}, 'invariant = "x >= -2"', limits="[19.999999995, 20]")
    z = variable("x")
    softplus = fn.select(fn.step(z - 20, "if"), z, fn.softplus(z))
    twin = dataclasses.replace(loop, derivative={"x": 20 + level - softplus}), guarantee
    assert judged(*twin, certificate(*twin, state=(20.0,))).verdict == verdict


def test_a_refuted_set_does_not_deny_that_another_is_safe():
    loop, guarantee = problem({"x": "0.6 + 0*x"}, HALF)
    step = judged(loop, guarantee, Witness(Violation(Path((0.0,), 1, scheme(loop))))).steps[0]
    assert step.status == "false"
    assert step.claim.describe().startswith("the given set is invariant")


def test_an_angle_counts_for_one_turn():
    twin = problem({"x'": "-sin(x)"}, 'invariant = "cos(x) >= -2"', limits='"angle"')
    [region] = judged(*twin, certificate(*twin)).regions
    assert 6.283 < region.figures()["region_volume"] <= 2 * math.pi
    assert barrier.domain(twin[0]) == (Range("x", -HALF_TURN, HALF_TURN),)
    assert math.pi < HALF_TURN


# The plant, tables and keys; the path's start, periods and share; and the premise that is false, if any.
PATHS = {
    "leaves the set": ({"x": "2*x"}, "", HALF, 0.3, 1, 0, "invariance"),
    "stays in the set": ({"x": "2*x"}, "", HALF, 0.2, 1, 0, None),
    "starts outside": ({"x": "2*x"}, "", HALF, 0.6, 1, 0, None),
    "starts past a limit": ({"x": "0.5*x"}, "", 'invariant = "x >= 0"', 1.5, 0, 0, None),
    "start of from outside": ({"x": "0.5*x"}, "", HALF + "; from = {x = [0, 0.7]}", 0.6, 0, 0, "region"),
    "start beyond from": ({"x": "0.5*x"}, "", HALF + "; from = {x = [0, 0.4]}", 0.6, 0, 0, None),
    "start on the edge": ({"x": "0.5*x"}, "", 'invariant = "sin(x) <= sin(0.5)"; from = {x = 0.5}', 0.5, 0, 0, None),
    "outside between samples": ({"x'": "1"}, PERIOD, HALF, 0.4, 0, 0.5, None),
    "outside at a sample": ({"x'": "1"}, PERIOD, HALF, 0.4, 1, 0, "invariance"),
    "outside in mid-flow": ({"x'": "1"}, "", HALF, 0.4, 0, 0.25, "invariance"),
    "past a limit": ({"x": "x + 0.7"}, "", "from = {x = 0.5}", 0.5, 1, 0, "region"),
    "past the domain": ({"x": "x + 0.7"}, "", 'from = {x = 0.5}; always = "x <= 1"' + DOMAIN, 0.5, 1, 0, None),
    "back in the domain": ({"x": "2.7 - 3*x"}, "", 'from = {x = 0.5}; always = "x >= 0"' + DOMAIN, 0.5, 2, 0, None),
    "within the domain": ({"x": "x - 0.7"}, "", 'from = {x = 0.5}; always = "x >= 0"' + DOMAIN, 0.5, 1, 0, "region"),
}


@pytest.mark.parametrize("name", PATHS)
def test_what_a_path_refutes(name):
    plant, tables, keys, start, periods, share, broken = PATHS[name]
    loop, guarantee = problem(plant, keys, tables)
    finding = judged(loop, guarantee, Witness(Violation(Path((start,), periods, scheme(loop), share=share))))
    assert (finding.refutation and finding.refutation.broken) == (broken and (broken,))


@pytest.mark.parametrize(
    ("plant", "keys", "limits", "words"),
    [
        ({"x": "u"}, 'invariant = "u <= 0"', "[-1, 1]", "invariant: this depends on"),
        ({"x": "u"}, 'invariant = "x <= t"', "[-1, 1]", "uses the time t"),
        ({"x": "u + t"}, "", "[-1, 1]", "uses the time t"),
        ({"x": "u"}, 'invariant = "argmax([x, 0]) <= 0"', "[-1, 1]", "either way at a tie"),
        ({"x'": "u"}, 'invariant = "(1 if x > 0 else -1) <= 0"', "[-1, 1]", "jumps as the state moves"),
        ({"x": "u"}, HALF, "[-1, inf]", "needs finite limits"),
        ({"x": "u"}, 'limits = "none"', "[-1, 1]", "limits: .*domain"),
        ({"x": "u"}, "from = {x = [0, 2]}" + DOMAIN, "[-1, 1]", "goes past the limits"),
    ],
)
def test_a_claim_without_a_meaning_is_bad_input(plant, keys, limits, words):
    with pytest.raises(BadInput, match=words):
        read(source(plant, f'kind = "safety"; {keys}', held("-x"), limits))
