"""A guarantee's search, or a stage of it, as one step of the journal, so that a later run goes straight past it."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from verifier.generators import journal
from verifier.generators.search import Budget, Search, Shortfall
from verifier.guarantee.judge import decode, kind


class Found(NamedTuple):
    """A `Search` with its certificates as a bundle keeps them, each after its kind. `late`: its time ran out."""

    certificates: tuple[tuple[str, bytes], ...]
    shortfalls: tuple[Shortfall, ...]
    notes: dict[str, str]
    late: bool

    @property
    def cut_short(self) -> bool:
        """Whether more time might settle what is open. A stage's share of the time can end before the whole does."""
        return any(self.late or "time ran out" in shortfall.reason for shortfall in self.shortfalls)


def search_or_recall(search: Callable[[Budget], Search], seconds: float, progress: Callable[[str], None]) -> Found:
    """A search that its time limit ended with nothing open is recalled only under the same limit."""
    pages, start = journal.Pages("search", seconds), time.monotonic()
    if (found := pages.recall(Found)) is None:
        found = _written(search(budget := Budget(start + seconds, progress)), budget)
        if not found.cut_short and time.monotonic() - start >= journal.DEAR:
            pages.keep(found)
    return found


def stage(name: str, search: Callable[[Budget], Search], budget: Budget) -> Search:
    """A part of a guarantee's search that depends only on the guarantee and on `name`."""
    pages, start = journal.Pages("stage", name), time.monotonic()
    if found := pages.recall(Found):
        return Search(tuple(decode(text) for _, text in found.certificates), found.shortfalls, found.notes)
    answer = search(budget)
    dear = journal.current() and time.monotonic() - start >= journal.DEAR
    if dear and not ((found := _written(answer, budget)).late or found.cut_short):
        pages.keep(found)
    return answer


def _written(answer: Search, budget: Budget) -> Found:
    late = budget.left < 0
    certificates = tuple((kind(each), msgspec.json.encode(each)) for each in answer.certificates)
    return Found(certificates, answer.shortfalls, dict(answer.notes), late)
