"""What every generator shares: its time limit, its progress line, and the form of its answer."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from verifier.bounds.threads import changed, team
from verifier.checkers.claims import Certificate


class OutOfTime(Exception):
    """Leaves a search from deep inside. Whoever catches it answers with what is proved so far."""


@dataclass(frozen=True)
class Budget:
    """`deadline` is on the clock of `time.monotonic`. `progress` shows one short line to the user."""

    deadline: float = math.inf
    progress: Callable[[str], None] = lambda line: None

    @property
    def left(self) -> float:
        return self.deadline - time.monotonic()

    def spend(self) -> None:
        if self.left < 0:
            raise OutOfTime

    def enforced(self) -> AbstractContextManager[None]:
        """Inside this block, OutOfTime also comes from the middle of a long run of the kernel."""
        outer = team().pulse

        def pulse() -> None:
            outer()
            self.spend()

        return changed(pulse=pulse)

    def share(self, fraction: float) -> "Budget":
        """A budget for one stage, which leaves the rest of the time to later ones."""
        return Budget(time.monotonic() + fraction * self.left, self.progress)


UNLIMITED = Budget()


@dataclass(frozen=True)
class Shortfall:
    """Why the named premise is still open, what to try, and by how much it misses (a negative margin)."""

    premise: str
    reason: str
    advice: str
    margin: float | None = None


@dataclass(frozen=True)
class Search:
    """A generator's answer. `notes` says how it was found, for the report; none of it is evidence."""

    certificates: tuple[Certificate, ...] = ()
    shortfalls: tuple[Shortfall, ...] = ()
    notes: Mapping[str, str] = field(default_factory=dict)
