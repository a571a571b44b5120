"""One guarantee's search as a whole step of the journal, so that a later run goes straight to its check."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from verifier.generators import journal
from verifier.generators.search import Budget, Search, Shortfall
from verifier.guarantee.judge import kind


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
    pages, start = journal.Pages("search", seconds), time.monotonic()
    if (found := pages.recall(Found)) is None:
        answer = search(budget := Budget(start + seconds, progress))
        late = budget.left < 0
        certificates = tuple((kind(each), msgspec.json.encode(each)) for each in answer.certificates)
        found = Found(certificates, answer.shortfalls, dict(answer.notes), late)
        if not found.cut_short and time.monotonic() - start >= journal.DEAR:
            pages.keep(found)
    return found
