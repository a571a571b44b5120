"""The graph and the verdicts, on claims of the form `this function is bounded on [-size, size]`."""

from dataclasses import dataclass, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from verifier.checkers.claims import Claim, Failure, Premise, Refutation, Region, Theorem
from verifier.guarantee.graph import Circular
from verifier.guarantee.verdict import Contradiction, conclude, worst


@dataclass(frozen=True)
class Bounded(Claim):
    size: float = 1.0
    shown: dict = field(default_factory=dict)

    def covers(self, needed):
        return self.size >= needed.size

    def describe(self):
        return f"{self.subject} is bounded up to {self.size}"

    def figures(self):
        return self.shown


@dataclass(frozen=True)
class Interval(Bounded, Region):
    def contains(self, states):
        return abs(states[:, 0]) <= self.size

    def box(self):
        return [-self.size], [self.size]


def need(name, size=1.0):
    return Premise(name, "toy", Bounded(name, size))


def shows(name, *premises, size=1.0, **figures):
    return Theorem(Bounded(name, size, figures), tuple(map(need, premises)), margin=0.5)


def refutes(subject, *premises, broken=()):
    return Theorem(Refutation(subject, "it diverges", broken, {"state": {"x": 1.0}}), tuple(map(need, premises)))


def judged(goals, *theorems, assume=()):
    goals = [need(goal) if isinstance(goal, str) else goal for goal in goals]
    return conclude("main", goals, [("toy", theorem) for theorem in theorems], assume)


def statuses(finding):
    return {step.name: step.status for step in finding.steps}


def test_a_chain_is_proved_in_any_order():
    chain = [shows("a", "b"), shows("b", "c"), shows("c")]
    for theorems in (chain, chain[::-1]):
        finding = judged("a", *theorems)
        assert (finding.verdict, finding.open_premises) == ("proved", [])
        assert [(step.name, step.needs) for step in finding.steps] == [("c", ()), ("b", (0,)), ("a", (1,))]


@pytest.mark.parametrize(
    ("claim", "verdict"), [(Bounded("a", 2), "proved"), (Bounded("a", 1.9), "unproved"), (Bounded("z", 9), "unproved")]
)
def test_a_premise_needs_the_same_subject_and_a_large_enough_domain(claim, verdict):
    assert judged([need("a", 2)], Theorem(claim)).verdict == verdict


def test_meeting_one_premise_does_not_meet_another_of_the_same_name():
    finding = judged([need("a", 1), need("a", 2)], shows("a"))
    assert (finding.verdict, [step.status for step in finding.steps]) == ("unproved", ["proved", "open"])


def test_every_open_leaf_is_named_and_what_rests_on_it_is_marked():
    finding = judged("ad", shows("a", "b", "c", "e"), shows("e"))
    assert finding.open_premises == ["b", "c", "d"]
    assert [(step.status, step.rests_on) for step in finding.steps if step.name == "a"] == [("open", ("b", "c"))]


def test_a_shared_premise_is_shown_once():
    assert [step.name for step in judged("ab", shows("a", "c"), shows("b", "c"), shows("c")).steps] == list("cab")


def test_assumptions_are_carried_upward():
    finding = judged("a", shows("a", "b"), shows("b", "c"), assume=["c"])
    assert (finding.verdict, finding.assumptions, finding.open_premises) == ("conditional", ["c"], [])
    assert set(statuses(finding).values()) == {"assumed"}


def test_one_assumption_does_not_hide_another_open_premise():
    finding = judged("a", shows("a", "b", "c"), assume=["b"])
    assert (finding.verdict, finding.open_premises, statuses(finding)["a"]) == ("unproved", ["c"], "open")


def test_an_assumed_premise_that_is_proved_anyway_is_proved():
    finding = judged("a", shows("a", "x"), shows("a", "b"), shows("b"), assume=["a", "b", "x"])
    assert (finding.verdict, finding.assumptions) == ("proved", [])


@pytest.mark.parametrize("cycle", [[shows("a", "a")], [shows("a", "b"), shows("b", "c"), shows("c", "a")]])
def test_a_cycle_is_refused(cycle):
    with pytest.raises(Circular, match=r"circular: .*needs") as caught:
        judged("a", shows("z"), *cycle)
    assert caught.value.theorems == set(range(1, len(cycle) + 1))


@pytest.mark.parametrize(("below", "verdict"), [([shows("b")], "proved"), ([], "unproved")])
def test_a_theorem_may_strengthen_its_own_premise(below, verdict):
    assert judged([need("a", 5)], shows("a", "a", size=5), shows("a", "b"), *below).verdict == verdict


def test_a_refutation_beats_an_assumption():
    finding = judged("ab", shows("b"), refutes("main", broken=("a",)), assume=["a"])
    assert (finding.verdict, finding.assumptions, statuses(finding)["a"]) == ("refuted", [], "false")
    assert finding.refutation.counterexample == {"state": {"x": 1.0}}


@pytest.mark.parametrize("witness", [refutes("other"), refutes("main", "open"), refutes("main", "trusted")])
def test_a_refutation_counts_only_if_it_is_ours_and_established(witness):
    finding = judged("a", witness, assume=["trusted"])
    assert (finding.verdict, finding.refutation) == ("unproved", None)


@pytest.mark.parametrize(("assume", "verdict"), [("ab", "unproved"), ("ac", "conditional")])
def test_assumptions_that_contradict_each_other_are_not_granted(assume, verdict):
    failure = Theorem(Failure("main", "a", "it fails"), (need("b"),))
    assert judged("a", failure, assume=list(assume)).verdict == verdict


def test_the_least_is_taken_on_trust():
    assert judged("a", shows("a", "b"), assume=["a", "b"]).assumptions == ["b"]
    finding = judged("a", shows("a", "b"), assume=["a"])
    assert (finding.verdict, finding.assumptions) == ("conditional", ["a"])


def test_a_failure_counts_only_if_it_is_established():
    failures = [Theorem(Failure("main", "a", "it fails"), premises) for premises in ((), (need("open"),))]
    assert [statuses(judged("a", failure))["a"] for failure in failures] == ["false", "open"]


def test_a_premise_that_is_proved_is_not_shown_as_false():
    assert statuses(judged("ab", shows("a"), refutes("main", broken=("a", "b"))))["a"] == "proved"


@pytest.mark.parametrize("second", [need("a", 0.5), need("a", 2), Premise("b", "toy", Bounded("a"))])
def test_open_premises_that_differ_are_all_shown(second):
    assert len(judged([need("a"), second]).steps) == 2


def test_both_proved_and_refuted_is_a_fault():
    with pytest.raises(Contradiction):
        judged("a", shows("a"), refutes("main"))


def test_no_goal_is_never_proved():
    with pytest.raises(Contradiction):
        judged("")


def test_figures_are_the_best_proved_ones():
    finding = judged(
        "a",
        shows("a", region_volume=1.0, upper=3.0, lower=1.0, constant=2.0),
        shows("b", region_volume=2.0, upper=2.0, lower=1.5, constant=7.0),
        shows("c", "trusted", region_volume=8.0),
        shows("d", "open", upper=0.0),
        assume=["trusted"],
    )
    assert finding.figures == {"region_volume": 2.0, "upper": 2.0, "lower": 1.5, "constant": 7.0}


def test_regions_are_ours_and_rest_on_nothing():
    regions = [Interval("main", 1), Interval("other", 2), Interval("main", 3), Interval("main", 4)]
    premises = [(), (), (need("trusted"),), (need("open"),)]
    finding = judged("a", *map(Theorem, regions, premises), assume=["trusted"])
    assert (finding.verdict, finding.regions) == ("unproved", (regions[0],))


def test_a_region_on_trust_is_ours_and_rests_on_the_verdicts_own_assumptions():
    claims = [Interval("main", 1), Interval("main", 2), Interval("other", 3), Bounded("main", 4), Interval("main", 5)]
    premises = [(), *[(need("a"),)] * 3, (need("b"),)]
    theorems = [*map(Theorem, claims, premises)]
    finding = judged("a", *theorems, assume="ab")
    assert (finding.verdict, finding.regions, finding.assumed_regions) == ("conditional", (claims[0],), (claims[1],))
    assert judged("a", *theorems, refutes("main"), assume="ab").assumed_regions == ()


@dataclass(frozen=True)
class Sampled(Bounded):
    statistical = True


@pytest.mark.parametrize(
    ("others", "assume", "verdict"), [([shows("a")], "", "validated"), ([], "a", "conditional"), ([], "", "unproved")]
)
def test_samples_count_no_more_than_their_premises(others, assume, verdict):
    share = Sampled("share", shown={"probability": [0.9, 1.0]})
    finding = judged([Premise("share", "toy", share)], Theorem(share, (need("a"),)), *others, assume=[*assume])
    assert (finding.verdict, "probability" in finding.figures) == (verdict, verdict != "unproved")


def test_the_worst_verdict_wins():
    order = ["proved", "conditional", "unproved", "refuted"]
    assert [worst(order[:n]) for n in range(1, 5)] == order


letters = st.sampled_from("abcdef")


@given(st.lists(st.tuples(letters, st.lists(letters, max_size=3)), max_size=8), st.sets(letters, max_size=2))
def test_verdicts_agree_with_forward_chaining(rules, assume):
    def derivable(known):
        for _ in rules:
            known = known | {head for head, body in rules if known.issuperset(body)}
        return known

    theorems = [shows(head, *body) for head, body in rules]
    try:
        finding = judged("a", *theorems, assume=assume)
    except Circular:
        heads = {head for head, _ in rules}
        assert heads - derivable(assume | (set("abcdef") - heads))
        return
    expected = "proved" if "a" in derivable(set()) else "conditional" if "a" in derivable(assume) else "unproved"
    assert finding.verdict == expected
    assert all(step.name in derivable(set()) for step in finding.steps if step.status == "proved")
    if expected == "unproved":
        assert judged("a", *theorems, assume={*assume, *finding.open_premises}).verdict == "conditional"
