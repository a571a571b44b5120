"""The result of an audit before the network is trained, when only the design of its MPC can be checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

from verifier.checkers.claims import Claim
from verifier.generators.search.answer import Cause, Shortfall
from verifier.guarantee.verdict import Finding, Step
from verifier.problem.model import Problem
from verifier.report.result import Outcome, Result


@dataclass(frozen=True)
class _Exists(Claim):
    def covers(self, needed: Self) -> bool:
        return True

    def describe(self) -> str:
        return "the network exists"


def with_untried(design: Result, whole: Problem) -> Result:
    """The audit of a design, as a result for the `whole` problem. Its other guarantees are unproved."""
    finding = Finding("unproved", (Step("network", "all", "open", _Exists("")),), {}, (), None)
    advice = "run `verifier train`, then audit again"
    shortfall = Shortfall("network", "its file does not exist yet", advice, cause=Cause.NOT_TRIED)
    outcomes: Mapping[str, Outcome] = dict.fromkeys(whole.guarantees, Outcome(finding, {}, (shortfall,)))
    guarantees = {**whole.guarantees, **design.problem.guarantees}
    return replace(design, problem=replace(whole, guarantees=guarantees), outcomes={**outcomes, **design.outcomes})
