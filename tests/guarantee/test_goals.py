"""What each kind of guarantee has to establish, and which loop its certificates are held against."""

from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from tests.loops import held, judged, network, stated
from verifier import BadInput, read_problem
from verifier.checkers.idealised import AsDisturbance, ExactOnly, can_be_disturbed
from verifier.checkers.local.equilibrium import Equilibrium
from verifier.checkers.probability import binomial, sequential
from verifier.guarantee.goals import goals
from verifier.guarantee.judge import AS_DISTURBANCE, EXACT_ONLY, judge

MODELS = Path(__file__).parents[2] / "models"
STABLE, STARTS = 'kind = "stability"; near = {x = 0}', "; from = {x = [-1, 1]}"
REACH, GUST = 'kind = "reach"; horizon = 1' + STARTS, "[disturbances]\nw = [-0.1, 0.1]"


@pytest.mark.parametrize(
    ("keys", "tables", "expected"),
    [
        ('kind = "lyapunov"; function = "x**2"; levels = [1, 2]; rate = 0', "", ["decrease"]),
        ('kind = "lipschitz"; function = "x"', "", ["gain"]),
        ('kind = "property"; holds = "x <= 11"', "", ["holds"]),
        (REACH, "", ["tube"]),
        (REACH + "; probability = 0.9", "", ["probability"]),
        (STABLE, "", ["rest_point", "core"]),
        (STABLE + STARTS, "", ["rest_point", "core", "region"]),
        (STABLE + STARTS + "; probability = 0.9", "", ["rest_point", "core", "probability"]),
        (STABLE + '; settles = "x <= 1"', GUST, ["rest_point", "core", "settles", "invariant_set"]),
    ],
)
def test_with_no_certificate_each_part_of_the_claim_is_open(keys, tables, expected):
    finding = judged(*stated({"x": "x/2"}, keys, tables))
    assert (finding.verdict, finding.open_premises) == ("unproved", expected)


def test_an_imitation_needs_the_design_the_law_and_the_coverage():
    problem = read_problem(MODELS / "double_integrator/problem.toml")
    needed = {type(it).__name__: [goal.name for goal in goals(problem.loop, it)] for it in problem.guarantees.values()}
    assert (needed["RobustMpc"], needed["Imitation"]) == (["tightening"], ["tightening", "regularity", "coverage"])


def test_a_probability_is_refused_only_beyond_what_the_most_samples_can_show():
    most = binomial.least_share(sequential.MOST_DRAWS, 0, 0.999999)
    assert goals(*stated({"x": "x/2"}, f"{REACH}; probability = {most!r}"))
    with pytest.raises(BadInput, match="samples"):
        goals(*stated({"x": "x/2"}, f"{REACH}; probability = {(1 + most) / 2!r}"))


def test_only_the_view_that_a_bundle_names_is_taken():
    loop, guarantee = stated({"x": "x/2 + u"}, STABLE, network() + held("net(x)/4"))
    assert judged(loop, guarantee).open_premises == ["rest_point", "core"]
    assert judged(loop, guarantee, ExactOnly()).open_premises == ["rest_point", "core", "execution"]
    assert judged(loop, guarantee, AsDisturbance()).open_premises == ["rest_point", "core", "invariant_set"]
    for view, about in (
        (EXACT_ONLY, (loop.ideal, guarantee)),
        (AS_DISTURBANCE, (loop, replace(guarantee, method="lmi"))),
    ):
        finding, rejected = judge(*about, {"view": view})
        assert (finding.open_premises, [*rejected]) == (["rest_point", "core"], ["view"])


def test_rounding_counts_as_a_disturbance_only_for_the_basin_of_an_executed_ordinary_loop():
    tables = network() + held("net(x)/4")
    loop, guarantee = stated({"x": "x/2 + u"}, STABLE, tables)
    assert can_be_disturbed(loop, guarantee)
    assert not can_be_disturbed(loop.ideal, guarantee)
    assert not can_be_disturbed(replace(loop, pde=read_problem(MODELS / "heat/slow.toml").loop.pde), guarantee)
    for keys in REACH, STABLE + STARTS + "; probability = 0.9":
        assert not can_be_disturbed(*stated({"x": "x/2 + u"}, keys, tables))


def test_a_certificate_for_another_kind_of_guarantee_is_refused():
    rest = msgspec.json.encode(Equilibrium((0.0,), (0.0,)))
    assert "for a stability guarantee" in str(judge(*stated({"x": "x/2"}, REACH), {"rest": rest})[1]["rest"])
