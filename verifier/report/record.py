"""What an audit or a check found, and its JSON form. Every view reads this; `result.Result` adds the views."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from verifier.generators.search.answer import Shortfall
from verifier.guarantee.verdict import EXIT_CODES, Finding, Step, Verdict, worst
from verifier.problem.errors import BadInput
from verifier.problem.model import Lipschitz, Loop, Problem, Property, Range, RobustMpc, Stability, names
from verifier.problem.precision import precision
from verifier.report.words import AMPLE
from verifier.simulation.sampling import in_regions


@dataclass(frozen=True)
class Outcome:
    """One guarantee's finding and certificates. `shortfalls` and `notes` are the search's, and not evidence."""

    finding: Finding
    certificates: Mapping[str, bytes]
    shortfalls: tuple[Shortfall, ...] = ()
    notes: Mapping[str, str] = field(default_factory=dict)

    def margin(self, step: Step) -> float | None:
        """The margin of the step's check or, for an open one, by how much the search missed it."""
        if step.status in ("proved", "validated") or step.needs:
            return step.margin if step.margin is not None and step.margin < AMPLE else None
        return next((s.margin for s in self.shortfalls if s.premise == step.name and s.margin is not None), None)


@dataclass(frozen=True)
class Record:
    """`stale` names the files of a checked bundle that no longer show what its certificates prove."""

    problem: Problem
    outcomes: Mapping[str, Outcome]
    seconds: Mapping[str, float]
    stale: tuple[str, ...] | None = None

    @property
    def verdict(self) -> Verdict:
        return worst(outcome.finding.verdict for outcome in self.outcomes.values())

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]

    def region_owner(self, guarantee: str | None = None) -> str:
        """The guarantee whose region is meant: the named one, else the only one, else the only `stability`.

        The problem alone decides, so that no guarantee answers for another one that has failed.
        """
        guarantees, origin = self.problem.guarantees, self.problem.origin
        able = [name for name in guarantees if not isinstance(guarantees[name], Lipschitz | Property)]
        if not able:
            raise BadInput(f"{origin}: no guarantee here has a region of starts")
        if guarantee is not None:
            if guarantee not in able:
                raise BadInput(f"{origin}: no guarantee with a region is named {guarantee!r}; use {', '.join(able)}")
            return guarantee
        able = [name for name in able if not isinstance(guarantees[name], RobustMpc)] or able
        chosen = [name for name in able if isinstance(guarantees[name], Stability)] or able
        if len(chosen) > 1:
            raise BadInput(f"{origin}: several guarantees have a region; pick from {', '.join(able)} with --guarantee")
        return chosen[0]

    @precision()
    def contains(self, states: ArrayLike, guarantee: str | None = None) -> NDArray[np.bool_]:
        """For each row of states, in the problem's order, whether it is certainly in the proved region."""
        rows = state_rows(self.problem.loop, states)
        return in_regions(self.outcomes[self.region_owner(guarantee)].finding.regions, rows)

    @property
    def files(self) -> dict[str, bytes]:
        """The problem, its networks and the certificates, by their path in a bundle."""
        saved = {path: text for outcome in self.outcomes.values() for path, text in outcome.certificates.items()}
        return {**self.problem.files, **saved}

    @precision()
    def as_dict(self) -> dict[str, Any]:
        """The JSON object. A number that is not finite becomes null."""
        guarantees = {name: _guarantee(outcome) for name, outcome in self.outcomes.items()}
        whole = {"verdict": self.verdict, "seconds": self.seconds, "guarantees": guarantees}
        return plain(whole if self.stale is None else whole | {"stale": self.stale})

    def as_json(self) -> str:
        return json.dumps(self.as_dict(), indent=2, allow_nan=False)


def state_rows(loop: Loop, states: ArrayLike, optional: tuple[Range, ...] = ()) -> NDArray[np.float64]:
    """The states that a user gave, as one row a start. All of the `optional` columns may follow them."""
    columns = names(loop.states)
    fix = f"give one row a start, with columns {', '.join(columns)}"
    fix += f", and if you wish, then {', '.join(names(optional))}" * bool(optional)
    try:
        rows = np.asarray(states, dtype=np.float64)
    except (TypeError, ValueError):
        raise BadInput(f"states are not a table of numbers; {fix}") from None
    if rows.ndim != 2 or rows.shape[1] not in (len(columns), len(columns) + len(optional)):
        raise BadInput(f"states have shape {rows.shape}; {fix}")
    return rows


def _guarantee(outcome: Outcome) -> dict[str, Any]:
    finding = outcome.finding
    premises = [
        {
            "name": step.name,
            "kind": step.kind,
            "status": step.status,
            "margin": outcome.margin(step),
            "statement": step.claim.describe(),
            "needs": step.needs,
            "rests_on": step.rests_on,
        }
        for step in finding.steps
    ]
    entry: dict[str, Any] = {
        "verdict": finding.verdict,
        "premises": premises,
        "open_premises": finding.open_premises,
        "assumptions": finding.assumptions,
        "shortfalls": [asdict(shortfall) for shortfall in outcome.shortfalls],
        "notes": outcome.notes,
    }
    if finding.refutation:
        entry |= {"reason": finding.refutation.reason, "counterexample": finding.refutation.counterexample}
    return entry | {key: value for key, value in finding.figures.items() if key not in entry}


def plain(value: Any, finite: bool = True) -> Any:
    """In lists, dictionaries and Python's numbers. With `finite`, any other number becomes None."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist(), finite)
    if isinstance(value, Mapping):
        return {key: plain(item, finite) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, finite) for item in value]
    return None if finite and isinstance(value, float) and not math.isfinite(value) else value


def alike(ours: Any, theirs: Any) -> bool:
    """Equal, but for the last digits, which may differ between processors."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(alike(ours[key], theirs[key]) for key in ours)
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(alike, ours, theirs))
    if isinstance(ours, float) and isinstance(theirs, int | float):
        return math.isclose(ours, theirs, rel_tol=1e-6, abs_tol=1e-12)
    return bool(ours == theirs)
