"""A core under rounding: what `execution` shows is true of the executed loop, and nothing less passes for it."""

from dataclasses import replace as changed
from functools import cache
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
from flint import arb, ctx
from msgspec.structs import replace

from tests.loops import held, judged, network, read, source, stated, tree
from verifier import audit_problem
from verifier.bounds.matrices.intervals import balls
from verifier.bounds.taylor_models import kernel
from verifier.checkers import registry
from verifier.checkers.claims import Rejected
from verifier.checkers.idealised import AsDisturbance, ExactOnly
from verifier.checkers.local import execution as rounding
from verifier.checkers.local import sector
from verifier.checkers.local.cone import Cone
from verifier.checkers.local.core import Executed
from verifier.checkers.local.equilibrium import Equilibrium
from verifier.checkers.local.lmi import Lmi
from verifier.checkers.local.neighbourhood import shape
from verifier.checkers.local.sector import neighbourhood
from verifier.guarantee.judge import AS_DISTURBANCE, decode
from verifier.problem.conditions import at_most
from verifier.problem.functions import absolute
from verifier.problem.graph import variable
from verifier.simulation.simulator import Simulator

STABLE = 'kind = "stability"; near = {x = 0}; method = "lmi"'


def coarse(offset):
    """The network rounds x + offset. An offset that no float32 holds makes it err at rest too."""
    return f"({offset}.3 - net(x + {offset}.3))"


LOOPS = {
    "discrete": source({"x": "1.1*x + 0.1*x**3 + 0.5*u"}, STABLE, network() + held(coarse(1000))),
    "sampled": source({"x'": "x + 0.2*x**3 + 3*u"}, STABLE, network() + held(coarse(1000), 0.25)),
    "two flows": source(
        {"x'": "x + 3*u", "y'": "x - y"}, STABLE.replace("x = 0", "x = 0, y = 0"), network() + held(coarse(1000), 0.25)
    ),
    "setpoint": source(
        {"x": "x + 0.1*(x - r) + 0.5*u"},
        STABLE.replace("x = 0", 'x = "r"'),
        "[parameters]\nr = {between = [0, 1]}\n" + network() + held("r + " + coarse(1000)),
    ),
    "kinks at rest": source(
        {"x": "0.2*x + 0.7*y + u", "y": "-1.6*max(x, 0) + 0.3*min(y, 0)"},
        STABLE.replace("x = 0", "x = 0, y = 0"),
        network() + held(f"0.9*max(-x, 0) + 0.01*{coarse(100)}"),
    ),
}


@cache
def audited(name):
    problem = read(LOOPS[name])
    outcome = audit_problem(problem, time_limit=120, workers=1).outcomes["main"]
    return problem.loop, problem.guarantees["main"], outcome.finding, [*map(decode, outcome.certificates.values())]


@pytest.mark.parametrize("name", LOOPS)
def test_the_executed_loop_ends_within_the_reported_distance(name):
    loop, _, finding, certificates = audited(name)
    assert finding.verdict == "proved"
    assert any(isinstance(each, Cone) for each in certificates) == (name == "kinks at rest")
    width, rest = len(loop.states), 0.7 * len(loop.parameters)
    starts = rest + np.random.default_rng(0).uniform(-0.01, 0.01, (16, width))
    starts = np.hstack([starts, np.full((16, len(loop.parameters)), rest)])
    path = Simulator(loop, substeps=4, compile_after=np.inf).run(starts, 150)[0]
    seen = np.linalg.norm(path[100:, :, :width] - rest, axis=2).max()
    assert 0 < seen <= finding.figures["rest_distance"] < (2e-3 if name == "kinks at rest" else 300 * seen)


@pytest.mark.parametrize("name", ["discrete", "kinks at rest"])
def test_a_core_without_its_execution_proves_no_region(name):
    loop, guarantee, _, (*others, core) = audited(name)
    finding = judged(loop, guarantee, *others, replace(core, execution=None))
    assert (finding.verdict, finding.open_premises, finding.regions) == ("unproved", ["execution"], ())


def refused(name, match, loop=None, guarantee=None, **fields):
    own_loop, own_guarantee, _, (*_, core) = audited(name)
    with pytest.raises(Rejected, match=match):
        registry.check(loop or own_loop, guarantee or own_guarantee, replace(core, **fields))


def test_the_core_has_to_contract_by_more_than_rounding_adds():
    refused("discrete", "out of its core", rate=0.0)
    refused("discrete", "out of its core", rate=1e-9)
    refused("kinks at rest", "out of its core", noise=0.0)
    refused("kinks at rest", "out of its core", noise=1e-12)
    refused("kinks at rest", "may not fall", noise=0.5)
    refused("discrete", "out of its core", loop=read(LOOPS["discrete"].replace("1000", "10000000")).loop)
    refused("discrete", "has none", loop=audited("discrete")[0].ideal)


def test_the_inner_stage_is_checked_like_the_core():
    execution = audited("discrete")[3][-1].execution
    stage, domain = execution.inner, execution.inner.bounds.domain
    narrow = tuple(zip(*[[sum(pair) / 2] * 2 for pair in zip(*stage.bounds.slopes, strict=True)], strict=True))
    for match, fields in {
        "too small": {"P": ((100 * stage.P[0][0],),)},
        "sticks out": {"P": ((stage.P[0][0] / 2,),)},
        "inner stage fails": {"rate": 10.0},
        "out of its inner stage": {"rate": 1e-9},
        "inner sectors are not shown": {"bounds": replace(stage.bounds, slopes=narrow)},
        "different rest points": {"bounds": replace(stage.bounds, domain=replace(domain, low=(-1.0,)))},
        "another ellipsoid": {"sectors": replace(stage.sectors, domain=replace(domain, shape=((1e9,),)))},
    }.items():
        refused("discrete", match, execution=replace(execution, inner=replace(stage, **fields)))


def test_the_end_holds_between_samples_and_meets_settles():
    _, guarantee, finding, (*_, core) = audited("sampled")
    refused("sampled", "last tube", execution=replace(core.execution, tube=(core.execution.tube[0] / 4,)))
    tight = changed(guarantee, settles=at_most(absolute(variable("x")), finding.figures["rest_distance"] / 4))
    refused("sampled", "meeting `settles`", guarantee=tight)


def test_the_limits_bind_the_executed_input():
    text = source({"x": "0.5*x + 0.1*u"}, STABLE, network() + held(coarse(250000), limits="[-0.005, 0.005]"))
    outcome = audit_problem(read(text), workers=1).outcomes["main"]
    assert (outcome.finding.verdict, outcome.finding.open_premises) == ("unproved", ["execution"])


def test_a_proof_in_exact_arithmetic_passes_for_no_more():
    loop, guarantee, _, certificates = audited("discrete")
    plain = [replace(each, execution=None) if isinstance(each, Lmi) else each for each in certificates]
    finding = judged(loop, guarantee, ExactOnly(), *plain)
    assert (finding.verdict, finding.open_premises, finding.regions) == ("unproved", ["execution"], ())
    assert judged(loop, guarantee, AsDisturbance(), *plain).verdict == "unproved"
    finding = judged(loop, changed(guarantee, method="basin"), AsDisturbance(), *plain)
    assert (finding.open_premises, finding.regions) == (["invariant_set"], ())
    for mark in ExactOnly(), AsDisturbance():
        with pytest.raises(Rejected, match="no rounding"):
            registry.check(loop.ideal, guarantee, decode(msgspec.json.encode(mark)))


def test_rounding_too_coarse_for_a_core_counts_as_a_disturbance():
    plant = {"x": "1.25*x + 0.5*u + w - (0.001 if x > 0.002 else 0)"}
    tables = network() + held(coarse(250000)) + "[disturbances]\nw = [-1e-6, 1e-6]"
    problem = read(source(plant, 'kind = "stability"; near = {x = 0}', tables))
    outcome = audit_problem(problem, workers=1).outcomes["main"]
    finding = outcome.finding
    assert AS_DISTURBANCE in outcome.certificates.values()
    path = Simulator(problem.loop, compile_after=np.inf).run(np.linspace(-5, 5, 16)[:, None], 150)[0]
    assert finding.verdict == "proved"
    assert 0.002 < np.abs(path[100:]).max() <= finding.figures["rest_distance"] < 0.1


def test_the_execution_rests_on_the_sectors_and_on_the_rest_point():
    loop, guarantee, _, (rest, sectors, core) = audited("discrete")
    assert "rest_distance" in judged(loop, guarantee, rest, sectors, core).figures
    for other in rest, sectors:
        assert "rest_distance" not in judged(loop, guarantee, other, core).figures


def test_the_execution_of_one_ellipsoid_does_not_serve_another():
    small, large = ((4.0,),), ((1.0,),)
    assert Executed("", small).implies(Executed("", small)) and Executed("", small).implies(Executed(""))
    assert not Executed("", small).implies(Executed("", large))


def test_the_stages_share_both_ends_of_the_rest_points_box():
    loop, guarantee, _, (*_, core) = audited("discrete")

    def around(stage, low, high):
        domain = replace(stage.bounds.domain, low=(low,), high=(high,))
        sectors = {"sectors": replace(stage.sectors, domain=domain)} if stage is not core else {}
        return replace(stage, bounds=replace(stage.bounds, domain=domain), **sectors)

    def checked(*ends):
        execution = replace(core.execution, inner=around(core.execution.inner, *ends))
        return registry.check(loop, guarantee, replace(around(core, low, high), execution=execution))

    low, high = core.bounds.domain.low[0] - 1e-15, core.bounds.domain.high[0] + 1e-15
    assert checked(low, high)
    for ends in (low, low), (high, high):
        with pytest.raises(Rejected, match="different rest points"):
            checked(*ends)


def test_every_state_that_flows_keeps_its_last_tube():
    loop, guarantee, _, (*_, core) = audited("two flows")
    for scales in (0.25, 1), (1, 0.25):
        tube = tuple(np.multiply(core.execution.tube, scales).tolist())
        refused("two flows", "last tube", execution=replace(core.execution, tube=tube))
    assert registry.check(loop, guarantee, core)


def test_the_last_tube_is_kept_strictly(monkeypatch):
    loop, guarantee, _, (*_, core) = audited("sampled")
    transition, local = sector.between_samples, neighbourhood(loop, core.bounds.domain)[0]
    monkeypatch.setattr(sector, "between_samples", lambda *given: changed(transition(*given), reach=given[2]))
    with pytest.raises(Rejected, match="last tube"):
        rounding.distance(local, guarantee, shape([[1e3]], 1), core.execution)


def test_settles_has_to_hold_on_every_cell_of_the_last_ellipsoid():
    _, guarantee, finding, (*_, core) = audited("discrete")
    one_side = changed(guarantee, settles=at_most(variable("x"), finding.figures["rest_distance"] / 2))
    refused("discrete", "meeting `settles`", guarantee=one_side, execution=replace(core.execution, splits=tree(1)))


def test_the_gain_from_an_error_is_that_of_the_steepest_direction():
    with ctx.workprec(200):
        assert rounding._steepest(balls([[1.0, 0.1], [0.1, 4.0]])) ** 2 > arb(4) + 0.1


@pytest.mark.parametrize("width", [0.0, 2.0**-10])
def test_the_final_level_is_strictly_above_the_theorems_number(monkeypatch, width):
    """For a cone with a noise of 1/2 in one state, that is s (2 s + 1) times the error, where s is the steepness."""
    loop, _, _, (*_, core) = audited("discrete")
    monkeypatch.setattr(rounding, "_steepest", lambda form: arb(1, width))
    monkeypatch.setattr(rounding, "step_error", lambda *given: 0.125)
    local = neighbourhood(loop, core.bounds.domain)[0]
    least = (1 + width) * (3 + 2 * width) / 8
    assert least < rounding.final_level(local, core.bounds, core.P, 0.0, 0.5, b"\0") < 1.001 * least


@pytest.mark.parametrize(
    ("first", "low", "high", "error"),
    [
        ([3.0, 4.0], [-9.0, -9.0], [9.0, 9.0], 5.0),
        ([9.0, 9.0], [-3.0, -1.0], [1.0, 4.0], 5.0),
        ([0.0, 9.0], [-1.0, -4.0], [1.0, 1.0], 4.0),
        ([1.0, np.nan], [-1.0, np.nan], [1.0, np.nan], np.inf),
    ],
)
def test_a_steps_error_is_the_better_of_two_bounds_on_both_sides(monkeypatch, first, low, high, error):
    local = SimpleNamespace(
        size=2,
        linear=SimpleNamespace(gains=[]),
        data=lambda domain: np.zeros((2, 0)),
        errors=SimpleNamespace(ranges=lambda *given: np.array([first, first])),
        differences=SimpleNamespace(mlps=True),
    )
    monkeypatch.setattr(kernel, "run", lambda *given: SimpleNamespace(low=np.array([low]), high=np.array([high])))
    assert error <= rounding.step_error(local, shape(np.eye(2), 2), np.zeros((2, 0)), b"\0") <= 1.001 * error


def test_the_distance_is_that_of_the_worst_setpoint():
    loop, guarantee, _, [*_, whole] = audited("setpoint")
    [part] = whole.parts
    rough = replace(part, core=replace(part.core, execution=replace(part.core.execution, inner=None)))
    found = [
        judged(loop, guarantee, replace(whole, splits=tree(1), parts=parts)).figures["rest_distance"]
        for parts in [(part, part), (rough, part), (part, rough)]
    ]
    assert 1.1 * found[0] < min(found[1:])


@pytest.mark.parametrize(("bound", "status"), [(1e-3, "proved"), (1e-6, "open")])
def test_a_network_that_only_settles_calls_is_executed_too(bound, status):
    settles = f'; settles = "abs({coarse(1000)}) <= {bound}"'
    loop, guarantee = stated({"x": "x/2"}, STABLE + settles, network(arithmetic="float32"))
    steps = judged(loop, guarantee, Equilibrium((0.0,), (0.0,))).steps
    assert {step.name: step.status for step in steps}["settles"] == status
