"""The sequential test, and what the verdict makes of it."""

import dataclasses

import msgspec
import numpy as np
import pytest

from tests.loops import held, interval, judged, scheme, stated
from verifier.bounds.threads import workers
from verifier.checkers import registry
from verifier.checkers.claims import Rejected
from verifier.checkers.probability import sequential
from verifier.checkers.probability.draws import claim_digest
from verifier.checkers.probability.samples import Samples
from verifier.checkers.probability.sequential import Share
from verifier.checkers.probability.tasks import Attractor, RecurrentSet, SafePatch
from verifier.checkers.probability.trajectories import Attempt
from verifier.checkers.propagation import Propagation
from verifier.checkers.reach.flowpipes import Tube
from verifier.checkers.targets import DecayBound
from verifier.checkers.trajectory import Path
from verifier.checkers.witness import Violation, Witness
from verifier.generators.attraction.setpoints import find_cores
from verifier.problem.conditions import at_most
from verifier.problem.graph import Node, Op, variable
from verifier.problem.model import Probability
from verifier.problem.rounding import Rounding
from verifier.runtime.budget import UNLIMITED

REACH = 'kind = "reach"; horizon = 1; from = {x = [0, 1]}; finally = "x <= 1.8"; '
"""Under x+ = 2 x, nine tenths of these starts succeed."""
BISTABLE = {"x": "x + 0.5*x*(x - 1)*(2 - x)"}
SETTLES = 'kind = "stability"; near = {x = 0}; from = {x = [0, 1.25]}; '
"""Four fifths of these starts converge to 0, and the others to 2."""


def samples(loop, guarantee, most=2**14, attractor=None, **options):
    return Samples(claim_digest(guarantee.probability), most, (Attempt(scheme(loop), 60, **options),), attractor)


def finding(keys, claim=REACH, **options):
    loop, guarantee = stated({"x": "2*x"}, claim + keys)
    return judged(loop, guarantee, samples(loop, guarantee, **options))


@pytest.mark.parametrize(("least", "verdict"), [(0.85, "validated"), (0.95, "refuted"), (0.9, "unproved")])
def test_the_verdict_follows_the_bounds(least, verdict):
    found = finding(f"probability = {least}")
    (lower, upper), counts = found.figures["probability"], found.figures["samples"]
    assert found.verdict == verdict
    assert lower < 0.9 < upper
    assert (lower >= least, upper < least) == (verdict == "validated", verdict == "refuted")
    assert counts["succeeded"] + counts["failed"] == counts["drawn"] >= (2**14 if verdict == "unproved" else 256)
    assert counts["drawn"] < (1.2 * 2**14 if verdict == "unproved" else 4000)
    assert len(found.figures["failing_starts"]) == min(counts["failed"], 200)
    assert all(start["x"] > 0.9 for start in found.figures["failing_starts"])
    assert "proved" not in {step.status for step in found.steps}
    assert not found.regions


def test_the_bounds_cover_the_truth_as_often_as_promised():
    """Each claim is near the truth, so that the test stops whenever luck favours it."""
    loop, guarantee = stated({"x": "2*x"}, REACH + "probability = 0.9")
    certificate, missed, stops = samples(loop, guarantee, 256), 0, set()
    for seed in range(60):
        wanted = Probability((0.85, 0.901, 0.93)[seed % 3], 0.9, seed, guarantee.probability.source)
        share = registry.check(loop, dataclasses.replace(guarantee, probability=wanted), certificate)[0].claim
        missed += not share.lower <= 0.9 <= share.upper
        stops.add(share.evidence["samples"]["drawn"])
    assert missed <= 6
    assert len(stops) > 2


def test_the_author_cannot_choose_the_samples_or_their_number():
    loop, guarantee = stated({"x": "2*x"}, REACH + "probability = 0.85")
    honest = samples(loop, guarantee)
    with pytest.raises(Rejected, match="not those that the claim's digest draws"):
        registry.check(loop, guarantee, msgspec.structs.replace(honest, digest="0" * 64))
    longer = judged(loop, guarantee, msgspec.structs.replace(honest, most=2**24))
    with workers(2):
        assert longer.figures == judged(loop, guarantee, honest).figures
    assert judged(loop, guarantee, msgspec.structs.replace(honest, most=1)).verdict == "unproved"


def test_a_lucky_digest_does_not_survive_a_reviewers_seed():
    """At a confidence of one half, a few tries find a horizon whose first samples all miss the failing 1%."""
    for horizon in range(1, 200):
        claim = f'kind = "reach"; horizon = {horizon}; from = {{x = [0, 1]}}; always = "x <= 0.99"'
        loop, guarantee = stated({"x": "0.5*x"}, f"{claim}; probability = 0.9915; confidence = 0.5")
        if judged(loop, guarantee, ground := samples(loop, guarantee, 256)).verdict == "validated":
            break
    else:
        pytest.fail("no lucky digest")
    reviewed = judged(
        loop, dataclasses.replace(guarantee, probability=dataclasses.replace(guarantee.probability, seed=12345)), ground
    )
    assert reviewed.verdict != "validated"
    assert (reviewed.figures["seed"], reviewed.figures["samples"]["drawn"]) == (12345, 1024)


def test_the_share_is_of_the_starts_that_meet_given():
    found = finding('given = "x >= 0.8"; probability = 0.7')
    assert found.verdict == "refuted"
    assert 0.1 < found.figures["probability"][0] < 0.5 < found.figures["probability"][1] < 0.7


def test_undecided_samples_count_against_the_claim_but_refute_nothing():
    found = finding("probability = 0.9", REACH.replace("x <= 1.8", "sqrt(1 - x) >= 0"))
    assert found.verdict == "unproved"
    assert found.figures["probability"][0] < 0.5 < found.figures["probability"][1] == 1
    assert found.figures["samples"]["drawn"] == 256
    assert all(start["x"] > 0.5 for start in found.figures["undecided_starts"])


def test_simulation_must_be_assumed():
    refused = finding("probability = 0.85", simulated=True)
    assert (refused.verdict, refused.open_premises, refused.figures) == ("unproved", ["simulation"], {})
    believed = finding('probability = 0.85; assume = ["simulation"]', simulated=True)
    assert (believed.verdict, believed.assumptions) == ("conditional", ["simulation"])
    assert believed.figures["probability"][0] >= 0.85
    assert finding('probability = 0.85; assume = ["simulation"]').verdict == "validated"
    assert finding('probability = 0.95; assume = ["simulation"]', simulated=True).verdict == "refuted"


def test_one_failing_start_refutes_no_probability():
    loop, guarantee = stated({"x": "2*x"}, REACH + "probability = 0.85")
    witness = Witness(Violation(Path((1.0,), 1, scheme(loop))))
    assert judged(loop, dataclasses.replace(guarantee, probability=None), witness).verdict == "refuted"
    assert judged(loop, guarantee, witness).verdict == "unproved"
    assert judged(loop, guarantee, witness, samples(loop, guarantee)).verdict == "validated"


def test_samples_prove_nothing_of_every_start_and_a_proof_is_no_sample():
    loop, guarantee = stated({"x": "x"}, REACH + "probability = 0.85")
    with pytest.raises(Rejected, match="probability"):
        registry.check(loop, dataclasses.replace(guarantee, probability=None), samples(loop, guarantee))
    assert judged(loop, guarantee, Tube((0.0,), b"\0", b"\1", (scheme(loop),))).verdict == "unproved"


def test_a_lower_share_meets_no_higher_one():
    assert Share("", 0.9, 0.99).implies(Share("", 0.9, 0.99))
    assert not Share("", 0.89, 0.99).implies(Share("", 0.9, 0.99))


@pytest.mark.parametrize(
    ("tables", "gain", "verdict"),
    [("", "1.1", "refuted"), ("[parameters]\nk = { between = [0.1, 1.01] }", "k", "unproved")],
)
def test_an_unstable_rest_point_refutes_unless_it_is_for_one_parameter_value(tables, gain, verdict):
    loop, guarantee = stated({"x": f"{gain}*x"}, SETTLES + "probability = 0.5", tables)
    certificates = find_cores(loop, guarantee, UNLIMITED).certificates
    assert judged(loop, dataclasses.replace(guarantee, probability=None), *certificates).verdict == "refuted"
    assert judged(loop, guarantee, *certificates).verdict == verdict


def converging(least, form=None, other_sets=(), rest=None, keys="", with_core=True):
    loop, guarantee = stated(BISTABLE, f"{SETTLES}{keys}probability = {least}")
    found = find_cores(loop, guarantee, UNLIMITED).certificates
    box = rest or (found[0].low, found[0].high)
    other_sets = tuple(RecurrentSet(interval(*ends), 3, Propagation(scheme(loop))) for ends in other_sets)
    attractor = Attractor(DecayBound(*box, 1e3), form or found[-1].P, other_sets=other_sets)
    return judged(loop, guarantee, *found[: 3 if with_core else 1], samples(loop, guarantee, 2048, attractor))


def test_a_sample_converges_only_into_a_proved_core():
    assert converging(0.6).verdict == "validated"
    for doubtful in converging(0.9, form=((0.01,),)), converging(0.6, with_core=False):
        assert doubtful.verdict == "unproved"
        assert "probability" not in doubtful.figures


def test_a_trap_makes_a_sample_fail():
    assert converging(0.95).verdict == "unproved"
    assert converging(0.95, other_sets=[(1.9, 2.1)]).verdict == "refuted"


@pytest.mark.parametrize(("other", "rest"), [((0.3, 0.9), None), ((-0.1, 0.1), None), ((-0.1, 0.1), ((2.0,), (2.0,)))])
def test_another_recurrent_set_must_return_and_miss_the_true_rest_point(other, rest):
    assert converging(0.6, other_sets=[other], rest=rest).verdict == "unproved"


def test_a_simulation_stands_for_all_time_only_if_it_is_long_and_says_so():
    claim = 'kind = "safety"; from = {x = [0, 1]}; probability = 0.9; assume = ["simulation"]'
    loop, guarantee = stated({"x": "x + 0.001"}, claim)

    def lasting(periods, simulated=True):
        attempt = Attempt(scheme(loop), periods, simulated=simulated)
        return judged(loop, guarantee, Samples(claim_digest(guarantee.probability), 256, (attempt,)))

    assert (lasting(1999).verdict, lasting(2000, simulated=False).verdict) == ("unproved", "unproved")
    found = lasting(2000)
    assert found.verdict == "conditional"
    assert "in simulation up to t = 2000 does so for ever" in found.steps[0].claim.describe()


def test_a_safe_sample_ends_only_in_a_proved_set():
    loop, guarantee = stated({"x": "2*x"}, 'kind = "safety"; from = {x = [0, 1]}; probability = 0.9')
    for end in SafePatch(interval(-1, 1)), Attractor(DecayBound((0.0,), (0.0,), 1.0), ((1.0,),), near=(0.0,)):
        assert judged(loop, guarantee, samples(loop, guarantee, attractor=end)).verdict == "unproved"
    given = dataclasses.replace(guarantee, invariant=at_most(variable("x"), 1))
    assert judged(loop, given, samples(loop, given)).verdict == "unproved"


def test_no_sample_fails_after_it_has_left_the_domain():
    """Between two samples it leaves the limits, and it breaks `always` only once it is back."""
    claim = 'kind = "safety"; limits = "domain"; always = "v >= 0"; from = {x = 9.5, v = 4}; probability = 0.5'
    loop, guarantee = stated({"x'": "v", "v'": "u"}, claim, held("-8", 1))
    assert judged(loop, guarantee, samples(loop, guarantee, 256)).figures["samples"]["failed"] == 0


def test_the_shortest_of_several_simulations_is_the_one_that_is_believed():
    claim = 'kind = "safety"; from = {x = [0, 1]}; probability = 0.9; assume = ["simulation"]'
    loop, guarantee = stated({"x": "x + 11"}, claim + '; limits = "domain"')

    def lasting(*periods):
        attempts = tuple(Attempt(scheme(loop), each, simulated=True) for each in periods)
        return judged(loop, guarantee, Samples(claim_digest(guarantee.probability), 256, attempts))

    assert lasting(3000, 5).verdict == "unproved"
    assert "up to t = 2500 " in lasting(3000, 2500).steps[0].claim.describe()


def test_a_converging_sample_keeps_always_on_its_way():
    assert converging(0.6, keys='always = "abs(x - 0.5) >= 0.15"; ').verdict == "refuted"


def test_the_point_of_an_attractor_has_to_fit():
    loop, guarantee = stated({"x": "0.5*x"}, 'kind = "safety"; from = {x = [0, 1]}; probability = 0.9')
    end = Attractor(DecayBound((0.0,), (0.0,), 1.0), ((1.0,),), near=(0.0, 0.0))
    with pytest.raises(Rejected, match="does not fit the loop"):
        registry.check(loop, guarantee, samples(loop, guarantee, attractor=end))


def test_an_upper_bound_that_equals_the_probability_refutes_nothing():
    assert not sequential.too_few(Share("", 0.5, 0.99, 0.9), Probability(0.9, 0.99))


def test_draws_end_even_if_none_meets_given(monkeypatch):
    drawn, draw = [], sequential.draw
    monkeypatch.setattr(sequential, "MOST_DRAWS", 20 * 256)
    monkeypatch.setattr(sequential, "draw", lambda *args: drawn.append(args[-1]) or draw(*args))
    assert finding('given = "x > 2"; probability = 0.9').figures["probability"] == [0, 1]
    assert drawn == [1] * 16 + [2, 2]


@pytest.mark.parametrize(
    ("undecided", "succeeded", "failed", "final"),
    [(5000, 5000, 0, True), (4000, 5000, 1000, False), (1000, 9000, 0, False), (0, 8000, 2000, True)],
)
def test_the_test_gives_up_only_if_neither_verdict_can_come(undecided, succeeded, failed, final):
    tally = sequential.Tally(np.array([undecided, succeeded, 0, failed, 0]), {})
    assert tally.is_final(Probability(0.9, 0.999)) == final


def quantised(claim):
    """It stalls at 0.4. Without the steps it converges to 1/15."""
    loop, guarantee = stated({"x": "x"}, 'kind = "stability"; near = {x = 0}; probability = 0.9; ' + claim)
    step = Node(Op.ROUNDED, (variable("x"),), Rounding("float32", 0.0, 0.5, "", "a step", whole=True))
    return dataclasses.replace(loop, next={"x": 0.9 * variable("x") - 0.5 * step + 0.04}), guarantee


def test_the_ripple_of_a_quantiser_is_no_trap():
    loop, guarantee = quantised("from = {x = [0.38, 0.42]}")
    other = RecurrentSet(interval(0.35, 0.45), 1, Propagation(scheme(loop)))
    end = Attractor(DecayBound((0.06,), (0.07,), 1.0), ((1e6,),), other_sets=(other,))
    with pytest.raises(Rejected, match="quantised"):
        registry.check(loop, guarantee, samples(loop, guarantee, attractor=end))


def test_a_quantised_loop_is_refuted_by_samples_that_break_a_condition():
    loop, guarantee = quantised('from = {x = [0, 1]}; always = "x <= 0.5"')
    found = judged(loop, guarantee, samples(loop, guarantee))
    assert found.verdict == "refuted"
    assert {step.name for step in found.steps if step.status == "validated"} == {"share", "shortage"}
