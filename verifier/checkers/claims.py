"""What every checker shares: certificates go in, and theorems with their premises come out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from hashlib import blake2b
from typing import ClassVar, Self, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from verifier.problem.graph import Array, Node
from verifier.problem.model import Guarantee, Loop

Vector = tuple[float, ...]
Matrix = tuple[Vector, ...]
Kind = TypeVar("Kind", bound=Guarantee)


class Certificate(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind"):
    """Plain data that says how to check a claim. Nothing in it is trusted, its sizes included."""


class Rejected(Exception):
    """A certificate does not show its claim."""


def require(holds: object, failure: str) -> None:
    """Write `holds` so that NaN makes it false."""
    if not holds:
        raise Rejected(failure)


def expect(guarantee: Guarantee, kind: type[Kind]) -> Kind:
    if not isinstance(guarantee, kind):
        raise Rejected(f"it is for a {kind.__name__.lower()} guarantee, which this is not")
    return guarantee


@dataclass(frozen=True)
class Claim(ABC):
    """A statement about a `subject`: the digest of the functions and sets that it concerns."""

    subject: str
    statistical: ClassVar[bool] = False
    """Whether it holds only with some confidence. What rests on such a claim is validated, and never proved."""

    def implies(self, needed: Claim) -> bool:
        return isinstance(needed, type(self)) and needed.subject == self.subject and self.covers(needed)

    @abstractmethod
    def covers(self, needed: Self) -> bool:
        """Whether this claim's domain is at least as large as the needed one's, and its constants as good."""

    @abstractmethod
    def describe(self) -> str:
        """The statement in one plain sentence."""

    def figures(self) -> Mapping[str, object]:
        """Numbers that the result shows once the claim is established, by their key in its JSON."""
        return {}

    def chosen(self) -> object:
        """What the claim fixes that the problem leaves open, such as an MPC's design. A finding shows only one."""
        return None


@dataclass(frozen=True)
class Region(Claim):
    """The guarantee whose digest is `subject` holds from every start in a set."""

    @abstractmethod
    def contains(self, states: Array) -> NDArray[np.bool_]:
        """For each row of states, true only if it is certainly in the set."""

    @abstractmethod
    def box(self) -> tuple[Array, Array]:
        """The corners of a finite box around the set."""


@dataclass(frozen=True)
class Premise:
    """A claim that something rests on. Users write `name` under `assume`; `kind` is the certificate that shows it."""

    name: str
    kind: str
    claim: Claim


@dataclass(frozen=True)
class Theorem:
    """`claim` is true if the premises are. Only checkers make these. `margin` is by how much the check passed."""

    claim: Claim
    premises: tuple[Premise, ...] = ()
    margin: float | None = None

    def chosen(self) -> set[object]:
        """All that its claim and its premises fix."""
        return {self.claim.chosen(), *(premise.claim.chosen() for premise in self.premises)} - {None}


@dataclass(frozen=True)
class Refutation(Claim):
    """The guarantee whose digest is `subject` is false, and with it the premises named in `broken`."""

    reason: str
    broken: tuple[str, ...]
    counterexample: Mapping[str, object]

    def covers(self, needed: Self) -> bool:
        return True

    def describe(self) -> str:
        return self.reason


@dataclass(frozen=True)
class Failure(Claim):
    """The premise with this name is false, so it cannot be assumed. The guarantee may hold for other reasons."""

    premise: str
    reason: str

    def covers(self, needed: Self) -> bool:
        return self == needed

    def describe(self) -> str:
        return self.reason


def subject(*parts: object) -> str:
    """A digest of nodes, numbers, text, and records, sequences and mappings of them."""
    return blake2b(ascii(_plain(parts)).encode(), digest_size=32).hexdigest()


def identity(loop: Loop, guarantee: Guarantee) -> str:
    """The digest of a whole guarantee about a loop."""
    return subject(loop, guarantee)


def _plain(part: object) -> object:
    if isinstance(part, Node):
        return part.key
    if isinstance(part, Mapping):
        return {key: _plain(value) for key, value in part.items()}
    if isinstance(part, tuple | list):
        return [_plain(item) for item in part]
    if is_dataclass(part):
        return (type(part).__name__, [_plain(getattr(part, f.name)) for f in fields(part)])
    if part is None or isinstance(part, str | int | float):
        return part
    raise TypeError(f"{type(part).__name__} cannot be part of a subject")
