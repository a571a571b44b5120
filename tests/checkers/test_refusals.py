"""Each condition of a checker refuses a certificate that breaks it. `make mutants` finds those that lack a row here."""

import random

import msgspec
import numpy as np
import pytest

from tests.conformance_examples import EXAMPLES, STABLE
from tests.cores import own_intervals  # noqa: F401
from tests.loops import read, source, stated
from tests.test_conformance import audited, opened, places, saved, with_value
from verifier.checkers import registry
from verifier.checkers.claims import Rejected
from verifier.checkers.local import cone
from verifier.checkers.local.neighbourhood import Neighbourhood
from verifier.checkers.pde import spillover
from verifier.generators.local.sector import enclose_loop
from verifier.guarantee import judge
from verifier.problem.graph import variable

ROD, SETPOINT = "rod with sensors", "setpoint"
BASIN, REACH, JUMPS, MISMATCH = (
    ("basin", False),
    ("reach", False),
    ("jumps", False),
    ("imitation over a long horizon", False),
)
PAIR = {"first": [0.0, 0.0], "second": [1.0, 0.0]}
CHANGED_CERTIFICATES = [
    ("invariant set", "basin", {"trap.low": []}, "its invariant set does not fit"),
    ("basin", "basin", {"arrivals": []}, "its sizes do not fit"),
    ("basin", "basin", {"form": None}, "exactly one target"),
    ("basin", "basin", {"patch.marks": b""}, "differ in count"),
    ("basin", "basin", {"patch.high": []}, "no cell, or no box"),
    ("basin", "basin", {"anchor.constant": -1.0}, "constant is not a number"),
    ("basin", "equilibrium", {"low": []}, "one number for each state"),
    ("basin", "equilibrium", {"low": [1.0], "high": [-1.0]}, "its box is not finite"),
    ("basin", "sector", {"domain.shape": []}, "not a finite square matrix"),
    ("basin", "sector", {"intervals.1.1": 1e308}, "a slope is not bounded"),
    ("basin", "sector", {"intervals": [[], []]}, "one interval for each"),
    ("basin", "lmi", {"multipliers.channels": [0, 0]}, "not gains in order"),
    ("basin", "lmi", {"multipliers.channels": list(range(401))}, "more than 400 channels"),
    ("basin", "lmi", {"multipliers.frame": []}, "the frame is not a square"),
    ("basin", "lmi", {"multipliers.weights.0": -1e-9}, "missing or negative"),
    ("basin", "lmi", {"bounds.slopes": [[], []]}, "one sector for each gain"),
    ("basin", "lmi", {"bounds.slopes.1.1": 1e308}, "gains are not bounded"),
    ("core", "lmi", {"bounds.slopes.1.0": 1e308}, "gains are out of range"),
    ("core", "sector", {"tube.0": 1e308}, "jump or be undefined between samples"),
    (("core", False), "instability", {"form.0": []}, "not symmetric"),
    ("invariant set", "sector", {"domain.high.0": 1e308}, "may be undefined there"),
    ("invariant set", "invariant", {"steps": 0}, "its steps do not fit"),
    ("gain of neurons", "slopes", {"multipliers.values": []}, "one multiplier for each neuron"),
    ("gain of neurons", "slopes", {"multipliers.values.0": -1e-9}, "is negative"),
    ("gain of neurons", "slopes", {"upper": -2.0}, "is negative"),
    ("imitation", "plant_gain", {"metric.push": -0.6}, "one of its gains is negative"),
    ("imitation", "plant_gain", {"metric.gain": []}, "does not fit the MPC"),
    ("imitation", "tightening", {"design.metric.frame": [[0.5]]}, "it has a metric"),
    ("imitation", "tightening", {"design.outer": 1e-3}, "one of its numbers is out of range"),
    ("imitation", "tightening", {"design.stretch": 0.9}, "its stretch is too low"),
    ("imitation", "tightening", {"design.spread": 0.1}, "its spread is too low"),
    ("imitation", "tightening", {"evidence.terminal_decrease.inner": 1e3}, "inner level is out of range"),
    ("imitation", "tightening", {"design.law": [[0.0]]}, "is not shown on one of its cells"),
    ("imitation", "tightening", {"evidence": {"terminal_decrease": {"case": "broken", "deviation": [0.1]}}}, "to fail"),
    (
        "imitation",
        "tightening",
        {"evidence": {"terminal_states": {"case": "broken", "deviation": [0.1]}}},
        "takes none",
    ),
    ("imitation", "second_order", {"curvature.moduli.1": 0.0}, "curvature does not fit"),
    ("imitation", "second_order", {"curvature.moduli.0": -1.0}, "curvature does not fit"),
    ("imitation", "second_order", {"curvature.moduli": [1.0]}, "curvature does not fit"),
    ("imitation", "second_order", {"curvature.halvings": [2]}, "curvature does not fit"),
    ("imitation", "second_order", {"curvature.moduli.1": 9.0}, "second-order condition"),
    ("imitation", "second_order", {"tails.marks": b""}, "labels do not fit"),
    ("imitation", "second_order", {"sketch.cells.low": []}, "do not fit the plant"),
    ("imitation", "second_order", {"sketch.labels": b""}, "do not fit its data"),
    ("imitation", "second_order", {"design.stretch": 1e30}, "stretch is too high"),
    ("imitation", "coverage", {"starts.low": []}, "its starts do not fit"),
    ("imitation", "coverage", {"starts.high": [4.0]}, "stay where the error is bounded"),
    ("imitation", "coverage", {"starts.high": [1.0]}, "not shown to return"),
    (MISMATCH, "mismatch", {"state": [0.01]}, "not in its cell"),
    (SETPOINT, "setpoints", {"parts.0.slopes.0.0": 1e308}, "slopes are not finite"),
    (SETPOINT, "setpoints", {"parts.0.core.bounds.swing": 0.0}, "has no core"),
    ((SETPOINT, False), "bad_setpoint", {"growth": None}, "nothing is shown to fail"),
    ("rod", "spectrum", {"lag": 1e308}, "overshoot is not finite"),
    ("rod", "spectrum", {"approach": {"constant": -1.0, "arrival": 0.0}}, "is negative"),
    (ROD, "spillover", {"storage.rate": 0.0}, "its rate is too low"),
    (ROD, "spillover", {"tail": -0.1}, "its tail or its level is too small"),
    (ROD, "spillover", {"storage.weights": []}, "its sizes do not fit"),
    (ROD, "spillover", {"storage.credit": 1e6}, "the inequality fails"),
    (ROD, "spillover", {"storage.credit": 0.0}, "gain is not small enough"),
    ("imitation", "tightening", {"evidence": {"plant_gain": {"case": "steep", **PAIR}}}, "breaks no gain"),
    (ROD, "spillover", {"bounds.domain.low.0": 1e-3, "bounds.domain.high.0": 1e-3}, "about another rest point"),
    (ROD, "spillover", {"bounds.swing": 0.0}, "its sectors are not shown"),
    (ROD, "spillover", {"tail": 1e30}, "out of its sectors"),
    (ROD, "spillover", {"level": 1e-9}, "above its level"),
    (REACH, "witness", {"case.path.periods": 3}, "past the horizon"),
    (JUMPS, "witness", {"case.path.share": 0.5}, "outside its last period"),
    (JUMPS, "witness", {"case.path.scheme.lean": 5e-324}, "cannot be enclosed"),
    (BASIN, "witness", {"case.patch.low": []}, "its patch does not fit"),
    (BASIN, "witness", {"case.rest.0": []}, "for the rest point does not fit"),
    (BASIN, "witness", {"case.path.periods": 0}, "not shown to enter its patch"),
]
"""The example (its true twin, unless it says otherwise), the kind, the fields' new values, and the refusal."""

CHANGED_PROBLEMS = [
    ("imitation", "tightening", ("[mpc]", "[mpc]\nterminal_level = 0.123"), "terminal level is not the problem's"),
    ("imitation", "tightening", ("[mpc]", "[mpc]\nterminal_cost = [[7]]"), "terminal cost is not the problem's"),
    (MISMATCH, "mismatch", ("from = {x = [-0.5, 0.5]}", ""), "names no starts"),
    (MISMATCH, "mismatch", ("-?*x", "-0.236*x"), "not shown to be too large"),
    ("imitation", "second_order", ("noise = ", "noise = 9 #"), "not shown to be feasible"),
    (BASIN, "witness", ("from = {x = [-0.99, 0.99]}", ""), "names no starts"),
    (JUMPS, "witness", ("horizon", 'given = "x > 0.2"\nhorizon'), "does not meet `given`"),
    (JUMPS, "witness", ("horizon", 'eventually = "abs(x) <= 0.1"\nhorizon'), "may hold on the way"),
    ("jumps", "sweep", ("horizon", 'finally = "x <= 0"\nhorizon'), "met at the horizon"),
    (SETPOINT, "setpoints", ("near", 'settles = "x <= 0"\nnear'), "`settles` is not shown"),
    (SETPOINT, "setpoints", ("{ between = [-1, 1] }", "0"), "a loop with unknown parameters"),
    (ROD, "spillover", ("near", "rate = 100\nnear"), "its rate is too low"),
]
"""The example, the kind, a replacement in the problem's text, and the refusal."""


def refusal(example, kind, fields=(), edit=("", "")):
    name, true = (example, True) if isinstance(example, str) else example
    wholes = (opened(text, random.Random(0))[0] for text in saved(name, true).values())
    found = ((it, {".".join(map(str, path)): path for path, _ in places(it)}) for it in wholes if it["kind"] == kind)
    whole, paths = next(pair for pair in found if set(fields) <= set(pair[1]))
    for field in fields:
        whole = with_value(whole, paths[field], fields[field])
    twins = EXAMPLES[name]
    problem = read(twins.text.replace(*edit, 1).replace("?", str(twins.true if true else twins.false)))
    with pytest.raises(Rejected) as raised:
        registry.check(problem.loop, problem.guarantees["main"], judge.decode(msgspec.json.encode(whole)))
    return raised


@pytest.mark.parametrize(("example", "kind", "fields", "message"), CHANGED_CERTIFICATES)
def test_a_changed_certificate(example, kind, fields, message):
    refusal(example, kind, fields).match(message)


@pytest.mark.parametrize(("example", "kind", "edit", "message"), CHANGED_PROBLEMS)
def test_a_changed_problem(example, kind, edit, message):
    refusal(example, kind, edit=edit).match(message)


def test_a_cone_takes_no_steps_in_continuous_time():
    refusal("cone", "cone", {"steps": 2}, ("[plant.next]", "[plant.derivative]")).match("has no steps")


def test_only_a_kink_is_sharp():
    loop, _ = stated({"x": "0.5*tanh(x)"}, STABLE + 'method = "lmi"')
    near = Neighbourhood(loop, np.zeros((2, 1)))
    bounds = enclose_loop(near, np.eye(1), b"\0").certificate(limits=False)[1]
    with pytest.raises(Rejected, match="is no kink"):
        cone.advance(near, msgspec.structs.replace(bounds, sharp=(0,)), [variable("x")], 0)


def test_a_rod_that_varies_has_few_modes_summed():
    refusal(ROD, "spillover", {"summed": 65}, ('diffusion = "1"', 'diffusion = "1 + x"')).match("too many modes")


def test_no_penalty_is_negative():
    loop = audited(ROD, True).problem.loop
    storage = spillover.Storage(((1.0,),), 0.1, (1.0,), (-1.0,), 1.0)
    with pytest.raises(Rejected, match="a penalty is negative"):
        spillover.gains(loop, spillover.leaks(loop.pde, 1, 8, 0.1), storage, 1.0)


@pytest.mark.parametrize(
    ("example", "text", "message"),
    [
        (("jumps", True), source({"x'": "-x"}, 'kind = "reach"; horizon = 1; from = {x = 0}'), "discrete or sampled"),
    ],
)
def test_a_kind_of_loop_that_the_theorem_is_not_about(example, text, message):
    [certificate], problem = map(judge.decode, saved(*example).values()), read(text)
    with pytest.raises(Rejected, match=message):
        registry.check(problem.loop, problem.guarantees["main"], certificate)


def test_the_rest_point_of_a_design_is_near_the_reference():
    rest = {"kind": "equilibrium", "low": [0.999], "high": [1.001]}
    rest["isolation"] = {"inverse": [[-2.0]], "room": [20.0], "partition": {}}
    text = "?*x + 0.5*u", "0.5*x + 0.5"
    refusal("robust mpc", "tightening", {"design.rest": rest}, text).match("too far from the problem's reference")


def test_a_sector_is_for_the_branch_that_is_taken_at_rest():
    near = Neighbourhood(stated({"x": "0.5*x if x > 1 else 0.1*x"}, STABLE + "rate = 0")[0], np.zeros((2, 1)))
    ranges = near.resting.copy()
    assert near.slopes(ranges, np.ones((2, 1, 1))).shape[0] == 2
    [selector] = near.places(list(near.deviation.chosen))
    ranges[:, selector] = 1 - ranges[:, selector]
    with pytest.raises(Rejected, match="may jump there"):
        near.slopes(ranges, np.ones((2, 1, 1)))


@pytest.mark.parametrize("step", ["0.5*x if x < 0.5 else 3", "0.5*((x + 0.5) % 1 - 0.5)"])
def test_no_sector_reaches_across_a_jump(step):
    loop, _ = stated({"x": step}, 'kind = "stability"; near = {x = 0}')
    near = Neighbourhood(loop, np.zeros((2, 1)))
    assert enclose_loop(near, np.array([[1 / 0.4]]), b"\0")
    with pytest.raises(Rejected, match="may jump there"):
        enclose_loop(near, np.array([[1 / 0.6]]), b"\0")
