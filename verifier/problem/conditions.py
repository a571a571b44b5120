"""Conditions: comparisons joined by and and or, and the violation that stands for one in the graph."""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce

from verifier.problem.digits import ALL_DIGITS, figure
from verifier.problem.graph import Node, Op, Operand, constant, lift, substitute

MOST_CLAUSES = 32
AMPLE = 1e100
"""The violation of a condition that cannot fail where it is defined."""


@dataclass(frozen=True)
class Atom:
    """excess <= 0, or excess < 0 if strict. `text` names it in messages."""

    excess: Node
    strict: bool = False
    text: str = ""


@dataclass(frozen=True)
class Every:
    parts: tuple[Condition, ...] = ()


@dataclass(frozen=True)
class Some:
    parts: tuple[Condition, ...]


Condition = Atom | Every | Some
TRUE = Every()


def at_most(a: Operand, b: Operand, text: str = "") -> Atom:
    return Atom(lift(a) - b, False, text)


def below(a: Operand, b: Operand, text: str = "") -> Atom:
    return Atom(lift(a) - b, True, text)


def within(value: Node, low: float, high: float, name: str = "") -> Every:
    """low <= value <= high. With no finite end, it still needs the value to be defined."""
    ends = [at_most(low, value, f"{name} >= {figure(low, 'nearest', ALL_DIGITS)}")] if low > -math.inf else []
    ends += [at_most(value, high, f"{name} <= {figure(high, 'nearest', ALL_DIGITS)}")] if high < math.inf else []
    return Every(tuple(ends) or (defined(value, name),))


def defined(value: Node, name: str = "") -> Atom:
    return Atom(0 * value - AMPLE, False, f"{name} is defined")


def negate(condition: Condition) -> Condition:
    if isinstance(condition, Atom):
        return Atom(-condition.excess, not condition.strict, f"not ({condition.text})")
    parts = tuple(map(negate, condition.parts))
    return Some(parts) if isinstance(condition, Every) else Every(parts)


def atoms(condition: Condition) -> list[Atom]:
    return [condition] if isinstance(condition, Atom) else [a for part in condition.parts for a in atoms(part)]


def conjuncts(condition: Condition) -> list[Condition]:
    return [c for part in condition.parts for c in conjuncts(part)] if isinstance(condition, Every) else [condition]


def each_atom(condition: Condition, change: Callable[[Atom], Atom]) -> Condition:
    """With each comparison changed, in the order of `atoms`."""
    if isinstance(condition, Atom):
        return change(condition)
    return type(condition)(tuple(each_atom(part, change) for part in condition.parts))


def fully_defined(condition: Condition) -> Condition:
    """The condition, with every comparison in it defined, also those that an `or` makes unnecessary."""
    if isinstance(condition, Atom):
        return condition
    if isinstance(condition, Every):
        return Every(tuple(map(fully_defined, condition.parts)))
    return Every((condition, *(defined(atom.excess, atom.text) for atom in atoms(condition))))


def substituted(condition: Condition, values: Mapping[str, Node]) -> Condition:
    excesses = iter(substitute([atom.excess for atom in atoms(condition)], values))
    return each_atom(condition, lambda atom: replace(atom, excess=next(excesses)))


def violation(condition: Condition) -> Node:
    """A node that is at most zero only where the condition holds. One true part of an `or` is enough."""
    return _all(_clauses(condition))


def _all(violations: Iterable[Node]) -> Node:
    parts = tuple(dict.fromkeys(violations)) or (constant(-AMPLE),)
    return parts[0] if len(parts) == 1 else Node(Op.ALL, parts)


def _clauses(condition: Condition) -> list[Node]:
    """Margins that must all be met. An `or` goes inside an `and`, where the kernel can weigh its two sides."""
    if isinstance(condition, Atom):
        return [condition.excess + sys.float_info.min if condition.strict else condition.excess]
    parts = [_clauses(part) for part in condition.parts]
    if isinstance(condition, Every):
        return [clause for part in parts for clause in part]
    if not parts:
        return [constant(1)]
    if math.prod(map(len, parts)) > MOST_CLAUSES:
        parts = [[_all(part)] for part in parts]
    return [reduce(lambda a, b: Node(Op.ANY, (a, b)), choice) for choice in itertools.product(*parts)]
