"""JSON schemas of a result, a manifest and a certificate. `python -m verifier.report.schemas FOLDER` writes them."""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from verifier.checkers.registry import KINDS
from verifier.generators.search.answer import Cause
from verifier.guarantee.bundle import Manifest
from verifier.guarantee.verdict import Status, Verdict

Number = float | None
"""Null stands for a number that is missing or not finite."""
Seconds = Annotated[float, msgspec.Meta(ge=0)]


class Premise(msgspec.Struct):
    """`needs` has positions in the list of premises. `rests_on` names the open, assumed or false ones below it."""

    name: str
    kind: str
    status: Status
    margin: Number
    statement: str
    needs: list[Annotated[int, msgspec.Meta(ge=0)]]
    rests_on: list[str]


class Shortfall(msgspec.Struct):
    """Why the search left a premise open. It is not evidence."""

    premise: str
    reason: str
    advice: str
    margin: Number
    cause: Cause | msgspec.UnsetType = msgspec.UNSET


class Samples(msgspec.Struct):
    """The `drawn` ones have succeeded, failed or are undecided. Of the first, some may be only `simulated`."""

    drawn: int
    succeeded: int
    failed: int
    undecided: int
    simulated: int


class Guarantee(msgspec.Struct):
    """Figures appear only when proved with no assumption, but for `assumed_share`. Each kind may add its own.

    `share_of_basin` is an estimate by simulation, and `extent` is a box around the region that is not itself proved.
    `probability` has two bounds that hold with the `confidence`, and under the `assumptions`.
    """

    verdict: Verdict
    premises: list[Premise]
    open_premises: list[str]
    assumptions: list[str]
    shortfalls: list[Shortfall]
    notes: dict[str, str]
    reason: str | msgspec.UnsetType = msgspec.UNSET
    counterexample: dict[str, Any] | msgspec.UnsetType = msgspec.UNSET
    rest_point: dict[str, Number] | msgspec.UnsetType = msgspec.UNSET
    rest_points: dict[str, tuple[Number, Number]] | msgspec.UnsetType = msgspec.UNSET
    invariant_set: dict[str, tuple[Number, Number]] | msgspec.UnsetType = msgspec.UNSET
    region_volume: Number | msgspec.UnsetType = msgspec.UNSET
    share_of_limits: Number | msgspec.UnsetType = msgspec.UNSET
    assumed_share: Number | msgspec.UnsetType = msgspec.UNSET
    share_of_basin: Number | msgspec.UnsetType = msgspec.UNSET
    extent: dict[str, tuple[Number, Number]] | msgspec.UnsetType = msgspec.UNSET
    proved_share: Number | msgspec.UnsetType = msgspec.UNSET
    constant: Number | msgspec.UnsetType = msgspec.UNSET
    rate: Number | msgspec.UnsetType = msgspec.UNSET
    upper: Number | msgspec.UnsetType = msgspec.UNSET
    lower: Number | msgspec.UnsetType = msgspec.UNSET
    probability: tuple[float, float] | msgspec.UnsetType = msgspec.UNSET
    confidence: float | msgspec.UnsetType = msgspec.UNSET
    samples: Samples | msgspec.UnsetType = msgspec.UNSET
    failing_starts: list[dict[str, float]] | msgspec.UnsetType = msgspec.UNSET
    undecided_starts: list[dict[str, float]] | msgspec.UnsetType = msgspec.UNSET
    seed: int | msgspec.UnsetType = msgspec.UNSET


class Times(msgspec.Struct):
    generate: Seconds
    check: Seconds


class Result(msgspec.Struct):
    """What `audit --json` and `check --json` print, and what result.json holds. Later releases may add keys."""

    verdict: Verdict
    seconds: Times
    guarantees: Annotated[dict[str, Guarantee], msgspec.Meta(min_length=1)]
    stale: list[Literal["result.json", "report.html"]] | msgspec.UnsetType = msgspec.UNSET


def schemas() -> Mapping[str, str]:
    """Each schema's text, by the name of its file."""
    records = {"result": Result, "manifest": Manifest, "certificate": reduce(or_, KINDS)}
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        f"{name}.schema.json": json.dumps(dialect | msgspec.json.schema(record), indent=1) + "\n"
        for name, record in records.items()
    }


if __name__ == "__main__":
    for file, text in schemas().items():
        Path(sys.argv[1], file).write_text(text)
