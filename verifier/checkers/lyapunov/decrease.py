"""`decrease`: a given Lyapunov function's condition, on each cell of a partition. See proofs/decrease.md.

It is Lyapunov's direct method between two levels, which gives ultimate boundedness (Khalil, Nonlinear Systems).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from verifier.bounds.sets.partition import Partition, slack
from verifier.bounds.taylor_models.kernel import enclose
from verifier.checkers.claims import Certificate, Theorem, Vector, expect, identity, require
from verifier.checkers.grouping import groupable, grouped_derivative
from verifier.checkers.targets import Sublevel
from verifier.problem import functions as fn
from verifier.problem.choices import bridged
from verifier.problem.conditions import Condition, Every, Some, at_most, below, defined, within
from verifier.problem.derivatives import along
from verifier.problem.digits import ALL_DIGITS, figure
from verifier.problem.graph import Node, Op, substitute, total, variable, walk
from verifier.problem.model import Guarantee, Loop, Lyapunov, Range, box_of
from verifier.problem.ties import anew, untied


class Decrease(Certificate, tag="decrease", frozen=True):
    """`state` is one at or below the top level, which shows that the claim is about something.

    With `limits`, that partition shows that the limits are kept, and `partition` only that the function falls.
    `grouped` chooses the form of the derivative in `grouping`.
    """

    state: Vector
    partition: Partition
    limits: Partition | None = None
    grouped: bool = False


@dataclass(frozen=True)
class Decreases(Sublevel):
    """The Lyapunov condition holds. Its region is the sublevel set at the top level."""

    low: float
    rate: float
    discrete: bool

    def describe(self) -> str:
        low, high, rate = (figure(x, "nearest", ALL_DIGITS) for x in (self.low, self.level, self.rate))
        kept = f"The states within the limits where the function is at most {high} are invariant"
        if enclose([self.function], box_of(self.states + self.parameters))[1][0] < self.low:
            return f"{kept}. No state within the limits lies between the levels, so only invariance is shown."
        if not self.discrete:
            return f"{kept}, and at those where it is at least {low}, its derivative is below -{rate} times its value."
        share = f"(1 - {rate}) times " * (self.rate > 0)
        return f"{kept}, and from each its next value is at most the larger of {low} and {share}its value."


def claim(loop: Loop, guarantee: Lyapunov) -> Decreases:
    region = guarantee.function, guarantee.high, loop.states, loop.parameters
    return Decreases(identity(loop, guarantee), *region, guarantee.low, guarantee.rate, loop.timing == "discrete")


def domain(loop: Loop) -> tuple[Range, ...]:
    return loop.states + loop.disturbances + loop.parameters


def _derivative(loop: Loop, value: Node) -> Node:
    """Along the flow. It is undefined where the value can jump, as it can at any time while a tie lasts."""
    moves = loop.moves()
    return total([*along([value], moves), *untied([value], moves)])


def needs(loop: Loop, guarantee: Lyapunov, grouped: bool = False) -> dict[str, Condition]:
    """What must hold wherever the function is at most its top level, by what a failure of each means.

    The last is the decrease itself.
    """
    value, moves = guarantee.function, loop.moves()
    needed: dict[str, Condition] = {
        f"the input {r.name} leaves its limits": within(loop.controller[r.name], r.low, r.high) for r in loop.inputs
    }
    for r in loop.states:
        x, move = variable(r.name), moves[r.name]
        if loop.timing == "discrete":
            needed[f"the next {r.name} leaves its limits"] = within(move, r.low, r.high)
        else:
            move = bridged(move)  # so that it is inward just past the limit too
            inward = Some((below(r.low, x), below(0, move))), Some((below(x, r.high), below(move, 0)))
            needed[f"the flow does not point inward at a limit of {r.name}"] = Every((defined(move), *inward))
    if loop.timing == "discrete":
        [after] = substitute(anew([value], "next"), moves)
        falls = at_most(after, guarantee.low), at_most(after + guarantee.rate * value, value)
    else:  # derivatives.md: the upper Dini derivative is one of the values that `along` encloses
        change = grouped_derivative(loop, value) if grouped and groupable(loop, value) else _derivative(loop, value)
        falls = below(value, guarantee.low), below(change, -guarantee.rate * value)
    return needed | {"the function does not decrease at the required rate": Some(falls)}


def _below_top(guarantee: Lyapunov, *needed: Condition) -> Condition:
    outside = below(guarantee.high, guarantee.function)
    return Every((defined(guarantee.function), Some((outside, Every(needed)))))


def condition(loop: Loop, guarantee: Lyapunov, grouped: bool = False) -> Condition:
    return _below_top(guarantee, *needs(loop, guarantee, grouped).values())


def parts(loop: Loop, guarantee: Lyapunov, grouped: bool = False) -> tuple[Condition, Condition]:
    """The condition in two: that the limits are kept, and that the function falls."""
    *kept, falls = needs(loop, guarantee, grouped).values()
    return _below_top(guarantee, *kept), _below_top(guarantee, falls)


def unbroken(loop: Loop, guarantee: Lyapunov, partition: Partition) -> bool:
    """decrease.md, Lemma 2: true only if no flow can take the function over its levels in one jump."""
    value = guarantee.function
    if loop.timing == "discrete" or not any(node.op in (Op.STEP, Op.FLOOR) for node in walk([value])):
        return True
    rate = _derivative(loop, value)
    aside = Some((below(fn.hull(value), guarantee.low), below(guarantee.high, fn.hull(value)), defined(rate)))
    whole = Partition(partition.splits, replace(partition.method, choices=0))
    return slack(aside, domain(loop), whole) >= 0


def check(loop: Loop, guarantee: Guarantee, certificate: Decrease) -> tuple[Theorem, ...]:
    """decrease.md, Theorems 1 and 3."""
    guarantee = expect(guarantee, Lyapunov)
    require(loop.timing != "sampled", "a Lyapunov guarantee takes no held input")
    shown = claim(loop, guarantee)
    require(shown.contains(np.array([certificate.state]))[0], "its state is not at or below the top level")
    proofs = [(condition(loop, guarantee, certificate.grouped), certificate.partition)]
    if certificate.limits is not None:
        kept, falls = parts(loop, guarantee, certificate.grouped)
        proofs = [(kept, certificate.limits), (falls, certificate.partition)]
    margin = math.inf
    for needed, partition in proofs:
        found = slack(needed, domain(loop), partition)
        require(found >= 0, "the Lyapunov condition is not shown on one of its cells")
        margin = min(margin, found)
    require(unbroken(loop, guarantee, certificate.partition), "the function may jump over its levels")
    return (Theorem(shown, margin=margin),)
