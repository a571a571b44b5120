"""The form of every generator's answer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto

from verifier.checkers.claims import Certificate
from verifier.guarantee.judge import kind


class Cause(StrEnum):
    """What kind of obstacle left a premise open. Code branches on this, and never on a shortfall's words."""

    TIME = auto()
    MEMORY = auto()
    CELLS = auto()  # the limit on cells, or on a certificate's size
    NO_MARGIN = auto()  # false at a point, or true with no margin for rounding
    UNDEFINED = auto()  # undefined, discontinuous or unbounded
    TOO_WIDE = auto()  # the enclosures lose too much
    ROUNDING = auto()  # of a network as it is executed
    TIE = auto()  # an `argmax` may go either way
    FAILS_IN_SIMULATION = auto()  # but no witness was confirmed
    FALSE = auto()  # a checked witness contradicts the premise
    MARGINAL = auto()  # the linearisation decides nothing
    NOT_ISOLATED = auto()  # of an equilibrium
    TOO_SMALL = auto()  # of a region
    OUT_OF_RANGE = auto()  # a number of the problem is too large or too small for the kernel
    REJECTED = auto()  # by the checker, which is a fault of the search
    NOT_CONVEX = auto()  # an MPC's cost is not shown to have one minimum
    NOT_TRIED = auto()  # since an earlier premise failed, or the method does not apply
    NOT_FOUND = auto()  # the search has no more to say


@dataclass(frozen=True)
class Shortfall:
    """Why the named premise is still open, what to try, and by how much it misses (a negative margin)."""

    premise: str
    reason: str
    advice: str
    margin: float | None = None
    cause: Cause = Cause.NOT_FOUND


@dataclass(frozen=True)
class Search:
    """A generator's answer. `notes` says how it was found, for the report; none of it is evidence."""

    certificates: tuple[Certificate, ...] = ()
    shortfalls: tuple[Shortfall, ...] = ()
    notes: Mapping[str, str] = field(default_factory=dict)

    def __add__(self, more: Search) -> Search:
        notes = {**self.notes, **more.notes}
        return Search(self.certificates + more.certificates, self.shortfalls + more.shortfalls, notes)

    @property
    def refutes(self) -> bool:
        return any(kind(each) == "witness" for each in self.certificates)
