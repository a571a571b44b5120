"""The law is -0.236 x, and the controller leaves it by 0.05 at x = 0.9: nine tenths of the starts succeed."""

import dataclasses
from contextlib import suppress
from functools import cache
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from tests.conformance_examples import EXAMPLES
from tests.loops import interval, judged, read, scheme, stated
from verifier import audit_problem
from verifier.bounds.taylor_models import kernel
from verifier.checkers import registry
from verifier.checkers.claims import Rejected
from verifier.checkers.mpc.regularity import Enclosure
from verifier.checkers.mpc.tube import tube
from verifier.checkers.probability.draws import claim_digest
from verifier.checkers.probability.imitation import FAR, MOST_LABELS, NEAR, Comparison, returning
from verifier.checkers.probability.samples import Samples, chosen_by
from verifier.checkers.probability.sequential import seed_of
from verifier.checkers.probability.tasks import task
from verifier.checkers.probability.trajectories import Attempt, Follower
from verifier.generators.probability.fallback import with_fallback
from verifier.generators.search.answer import Cause, Shortfall
from verifier.guarantee.judge import decode
from verifier.runtime.budget import UNLIMITED

replace = msgspec.structs.replace


@cache
def audited():
    result = audit_problem(read(EXAMPLES["a share that imitates"].text.replace("?", "0.85")), workers=1)
    *others, samples = map(decode, result.outcomes["main"].certificates.values())
    return result.problem.loop, result.problem.guarantees["main"], others, samples


def comparison(**changes):
    loop, guarantee, _, samples = audited()
    end = replace(samples.end, **changes)
    enclosure = Enclosure(tube(guarantee.mpc, end.design))
    return Comparison(loop, enclosure, end.curvature, end.labels, end.method, end.depth)


def test_the_share_that_follows_the_law():
    loop, guarantee, others, samples = audited()
    found = judged(loop, guarantee, *others, samples)
    assert (found.verdict, found.figures["samples"]["undecided"]) == ("validated", 0)
    assert 0.9 < min(start["x"] for start in found.figures["failing_starts"]) < 0.93
    assert judged(loop, guarantee, samples).verdict == "unproved"


def test_too_few_make_the_premise_false_for_this_design_and_refute_nothing():
    loop, guarantee, others, samples = audited()
    greedy = dataclasses.replace(
        guarantee,
        probability=dataclasses.replace(guarantee.probability, least=0.99, confidence=0.999),
        assume=("probability",),
    )
    found = judged(loop, greedy, *others, samples)
    assert found.verdict == "unproved"
    assert [step.status for step in found.steps if step.name == "probability"] == ["false"]


def test_a_box_is_near_or_far_only_as_a_whole():
    low, high = np.array([[0.1, 0.85, 0.95, 2.5], [0.2, 0.95, 0.96, 2.5]])[..., None]
    assert comparison().sides(low, high).tolist() == [NEAR, 0, FAR, 0]
    assert comparison()._near(np.array([[0.5], [0.5]]), np.array([[0.89], [0.91]]), 4).tolist() == [True, False]


def test_a_label_that_is_no_solution_decides_nothing():
    compared, states = comparison(), np.array([[0.5], [0.95]])
    for column in 1, 3, -4:  # the first input, the next, and a costate
        labels = compared.labels[[0, 0]]
        labels[:, column] += 0.3 if column > 0 else 1e4
        assert compared.judged(states, states, labels).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"patch": interval(-1, 1)}, "not shown to return"),
        ({"patch": interval(0.1, 0.2)}, "not shown to return"),
        ({"patch": interval(-0.0001, 0.0001)}, "not shown to return"),
        ({"labels": b""}, "not shown to return"),
        ({"patch": replace(interval(-1, 1), low=(0, 0), high=(1, 1))}, "does not fit the loop"),
    ],
)
def test_the_patch_must_return_near_the_law(changes, message):
    loop, guarantee, _, samples = audited()
    with pytest.raises(Rejected, match=message):
        registry.check(loop, guarantee, replace(samples, end=replace(samples.end, steps=20, **changes)))


def test_the_curvature_is_checked_and_a_local_one_is_a_premise():
    loop, guarantee, others, samples = audited()
    strong = replace(samples.end, curvature=replace(samples.end.curvature, moduli=(9.0, 9.0)))
    with pytest.raises(Rejected, match="near the law"):
        registry.check(loop, guarantee, replace(samples, end=strong))
    local = replace(samples, end=replace(samples.end, curvature=replace(samples.end.curvature, everywhere=False)))
    assert judged(loop, guarantee, *others, local).open_premises == ["global_optimum"]


def test_the_design_is_part_of_the_digest():
    _, guarantee, _, samples = audited()
    other = replace(samples.end, design=replace(samples.end.design, level=samples.end.design.level / 2))
    assert (
        samples.digest
        == claim_digest(guarantee.probability, *chosen_by(samples.end))
        != claim_digest(guarantee.probability, *chosen_by(other))
    )


def test_labels_are_limited():
    with pytest.raises(Rejected, match="too many labels"):
        comparison(labels=bytes(4 * comparison().labels.shape[1] * (MOST_LABELS + 1)))


def test_where_no_cover_is_proved_the_mpc_is_solved_along_simulated_starts():
    loop, guarantee, others, _ = audited()
    every = dataclasses.replace(guarantee, probability=None)
    late = (Shortfall("coverage", "time ran out", "wait", cause=Cause.TIME),)
    [shortfall] = with_fallback(loop, every, judged(loop, every, *others), late, UNLIMITED)
    assert "follow the MPC" in shortfall.reason
    assert "`probability = 0.8`" in shortfall.advice


def returns(patch, steps, near):
    loop, _, _, samples = audited()
    with suppress(Rejected):
        return bool(returning(loop, SimpleNamespace(near=near), patch, steps, samples.end.propagation))
    return False


def test_every_cell_of_the_patch_has_to_return_and_to_stay_near():
    def anywhere(sets):
        return np.ones(len(sets), bool)

    assert returns(interval(-0.2, 0.2, 1), 20, anywhere)
    assert not returns(interval(0.1, 0.2), 20, anywhere)
    assert not returns(interval(-0.2, 0.2, 1), 20, lambda sets: sets.low[:, 0] < -0.1)


def test_a_set_is_far_only_as_a_whole_and_is_halved_only_so_often():
    sets = kernel.boxes(np.array([[0.85], [0.95], [0.95]]), np.array([[0.96], [0.96], [2.5]]))
    assert comparison().far(sets).tolist() == [False, True, False]
    compared, asked = comparison(depth=2), []
    compared.sides = lambda low, high: asked.append(len(low)) or np.where((low == high)[:, 0], NEAR, 0)
    assert not compared.near(sets[:1]).any()
    assert max(asked) == 4


def test_a_label_without_the_second_order_condition_decides_nothing():
    steep = comparison(curvature=replace(audited()[3].end.curvature, moduli=(9.0, 9.0)))
    assert steep.sides(np.array([[0.5]]), np.array([[0.5]])).tolist() == [0]


def test_the_share_and_its_failure_are_about_one_design_and_one_box_of_plans():
    loop, guarantee, _, samples = audited()
    local = replace(samples.end, curvature=replace(samples.end.curvature, everywhere=False))
    greedy = dataclasses.replace(
        guarantee, probability=dataclasses.replace(guarantee.probability, least=0.99, confidence=0.999)
    )
    theorems = registry.check(loop, greedy, replace(samples, end=local))
    assert [[premise.name for premise in it.premises] for it in theorems] == [["tightening", "global_optimum"]] * 2


def test_a_simulated_sample_must_be_near_the_law_too():
    loop, guarantee, _, samples = audited()
    attempt, starts = replace(samples.attempts[0], simulated=True), np.array([[0.5], [0.95]])
    assert Follower(task(loop, guarantee, samples.end)[0], attempt).simulate(starts, starts).tolist() == [True, False]


def test_an_error_that_may_equal_the_bound_is_not_far(monkeypatch):
    compared = comparison()
    monkeypatch.setattr(compared.enclosure, "radii", lambda *_: np.zeros(1))
    monkeypatch.setattr("verifier.checkers.probability.imitation.tops", lambda *_: np.array([[0.06, -0.05]]))
    assert compared.judged(np.zeros((1, 1)), np.zeros((1, 1)), compared.labels[:1]).tolist() == [0]


def test_a_design_cannot_choose_the_samples_of_another_kind():
    claim = 'kind = "reach"; horizon = 1; from = {x = [0, 1]}; probability = 0.9'
    (loop, guarantee), end = stated({"x": "x"}, claim), audited()[-1].end
    chosen = Samples(claim_digest(guarantee.probability, *chosen_by(end)), 256, (Attempt(scheme(loop), 1),), end)
    with pytest.raises(Rejected, match="no set to end in"):
        registry.check(loop, guarantee, chosen)


def test_no_design_has_a_part_in_a_reviewers_samples():
    """Zero and minus zero make equal designs, which one bundle could hold side by side."""
    wanted = dataclasses.replace(audited()[1].probability, seed=7)
    designs = [replace(audited()[-1].end.design, spread=zero) for zero in (0.0, -0.0)]
    seeds = {seed_of(wanted, claim_digest(wanted, design), design) for design in designs}
    assert len(seeds) == 1
    assert seed_of(dataclasses.replace(wanted, seed=8), claim_digest(wanted)) not in seeds
