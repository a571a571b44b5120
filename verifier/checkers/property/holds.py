"""`property`: a condition on each cell of a partition, for each box in which it could fail. See proofs/property.md."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from verifier.bounds.sets.circle import with_turns
from verifier.bounds.sets.partition import Partition, slack
from verifier.checkers.claims import Certificate, Claim, Theorem, expect, identity, require
from verifier.checkers.property.choices import unfolded
from verifier.problem.conditions import Atom, Condition, Every, Some, atoms, conjuncts, negate
from verifier.problem.graph import Op
from verifier.problem.model import Guarantee, Loop, Property, Range

MOST_CASES = 256
"""Or as many as the longest `or` has parts. An `or` that would make more is left to the partitions."""


class Cases(Certificate, tag="property", frozen=True):
    """A partition for each of `cases`, in their order."""

    partitions: tuple[Partition, ...]


@dataclass(frozen=True)
class Holds(Claim):
    def covers(self, needed: Self) -> bool:
        return True

    def describe(self) -> str:
        return "`holds` is true at every state within the limits that meets `given`."


class Case(NamedTuple):
    """A counterexample of this case lies in the `box`, and meets the `failure`.

    The box has its wide sides first, since a partition can split only the first 255.
    """

    box: tuple[Range, ...]
    failure: Condition


def domain(loop: Loop) -> tuple[Range, ...]:
    """`goals` refuses a property that is not periodic in an angle."""
    return with_turns(loop.states) + loop.parameters + loop.disturbances


def _bound(part: Condition) -> Range | None:
    """The closure of the set where it holds, if it compares one variable with a number."""
    if not isinstance(part, Atom):
        return None
    node, sign, offset = part.excess, 1.0, 0.0  # the excess is sign node + offset
    while node.op is Op.SUM and node.data[1:] in ((1.0,), (-1.0,)) and offset == 0:
        node, sign, offset = node.args[0], sign * node.data[1], sign * node.data[0]
    if node.op is not Op.VARIABLE:
        return None
    return Range(node.data, -math.inf, -offset) if sign == 1 else Range(node.data, offset, math.inf)


def _alternatives(condition: Condition, most: int) -> list[list[Condition]]:
    """Lemma 2: up to `most` conjunctions whose disjunction is the condition. An `or` with no bound stays whole."""
    found: list[list[Condition]] = [[]]
    for part in conjuncts(condition):
        room = most // len(found)
        if isinstance(part, Some) and len(part.parts) <= room and any(map(_bound, atoms(part))):
            ways = [way for each in part.parts for way in _alternatives(each, room // len(part.parts))]
            found = [earlier + way for earlier in found for way in ways]
        else:
            for earlier in found:
                earlier.append(part)
    return found


def cases(loop: Loop, guarantee: Property) -> list[Case]:
    """Lemma 3: each counterexample belongs to one of these."""
    found, failure = [], unfolded(Every((guarantee.given, negate(guarantee.holds))))
    most = max([MOST_CASES, *(len(part.parts) for part in conjuncts(failure) if isinstance(part, Some))])
    for parts in _alternatives(failure, most):
        box, rest = {r.name: r for r in domain(loop)}, []
        for part in parts:
            if bound := _bound(part):
                old = box[bound.name]
                box[bound.name] = replace(old, low=max(old.low, bound.low), high=min(old.high, bound.high))
            if not bound or (isinstance(part, Atom) and part.strict):
                rest.append(part)
        if all(r.low <= r.high for r in box.values()):
            found.append(Case(tuple(sorted(box.values(), key=lambda r: r.low == r.high)), Every(tuple(rest))))
    return found


def check(loop: Loop, guarantee: Guarantee, certificate: Cases) -> tuple[Theorem, ...]:
    """property.md, Theorem 4."""
    needed, least = cases(loop, expect(guarantee, Property)), None
    for case, partition in zip(needed, certificate.partitions, strict=True):
        margin = slack(negate(case.failure), case.box, partition)
        require(margin >= 0, "the property is not shown on one of its cells")
        least = margin if least is None else min(least, margin)
    return (Theorem(Holds(identity(loop, guarantee)), margin=least),)
