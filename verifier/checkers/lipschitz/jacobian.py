"""`lipschitz`: a bound on any function's gain, by the mean value inequality. See proofs/lipschitz.md.

Taylor models enclose the Jacobian on each cell of a partition. The claim and its lower bound serve `slopes` too.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec

from verifier.bounds.matrices.definiteness import norm_within
from verifier.bounds.sets.partition import Partition, slack
from verifier.bounds.taylor_models.kernel import enclose
from verifier.checkers.claims import Certificate, Claim, Theorem, Vector, expect, require, subject
from verifier.problem import functions as fn
from verifier.problem.adjoints import gradients
from verifier.problem.conditions import Condition, Every, defined
from verifier.problem.derivatives import jacobian
from verifier.problem.digits import ALL_DIGITS, figure
from verifier.problem.graph import Node, Op, constant, depending, replace_nodes, substitute, total, variable, walk
from verifier.problem.model import Guarantee, Lipschitz, Loop, Range, box_of, names, point
from verifier.problem.ties import untied

GAIN, SHARE = "#gain", "#share"


class Pair(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Two states, and the values of the unknown parameters."""

    first: Vector
    second: Vector
    parameters: Vector = ()


class LipschitzBound(Certificate, tag="lipschitz", frozen=True):
    """One partition for each of `pieces(...)`. `pair` shows how far below `upper` the true constant can be.

    `reverse` builds the Jacobian from the outputs backward.
    """

    upper: float
    partitions: tuple[Partition, ...]
    apex: Vector | None = None
    pair: Pair | None = None
    reverse: bool = False


@dataclass(frozen=True)
class Gain(Claim):
    """The function's Lipschitz constant over the state limits, in the 2-norm, lies between these."""

    upper: float
    lower: float = 0.0

    def covers(self, needed: Self) -> bool:
        return self.upper <= needed.upper and self.lower >= needed.lower

    def describe(self) -> str:
        bound = f"at most {figure(self.upper, 'up', ALL_DIGITS)}" if self.upper < math.inf else "finite"
        return f"Within the state limits, the function's Lipschitz constant in the 2-norm is {bound}."

    def figures(self) -> Mapping[str, object]:
        return {"upper": self.upper, "lower": self.lower}


def gain_subject(loop: Loop, guarantee: Lipschitz) -> str:
    return subject(guarantee.function, loop.states, loop.parameters)


def gain_between(loop: Loop, guarantee: Lipschitz, pair: Pair) -> float:
    """lipschitz.md, Lemma 3: a lower bound on the Lipschitz constant."""
    ends = [point(loop.states, state) | point(loop.parameters, pair.parameters) for state in (pair.first, pair.second)]
    before, after = (substitute(guarantee.function, {k: constant(v) for k, v in end.items()}) for end in ends)
    rise = total([fn.square(a - b) for a, b in zip(before, after, strict=True)])
    run = total([fn.square(constant(a) - b) for a, b in zip(pair.first, pair.second, strict=True)])
    low = float(enclose([fn.sqrt(rise / run)], {})[0][0])
    return low if low > 0 else 0.0


def _steps_through(apex: Mapping[str, float], roots: Sequence[Node], loop: Loop) -> list[Node]:
    """lipschitz.md, Lemma 2: the steps whose operand is zero at the apex, and proportional to the distance from it."""
    order = walk(roots)
    nodes = [node for node in order if node.op is not Op.LAYER]
    low, high = enclose(nodes, {k: (v, v) for k, v in apex.items()} | box_of(loop.parameters))
    exact = {node: a for node, a, b in zip(nodes, low, high, strict=True) if a == b}
    moving, curved = depending(order, apex), set[Node]()
    for node in order:
        if node in moving:
            homogeneous = node.op in (Op.VARIABLE, Op.SUM, Op.LAYER, Op.ROW, Op.MAXIMUM, Op.QUOTIENT)
            if node.op is Op.PRODUCT:
                homogeneous = not moving.issuperset(node.args)
            if node.op is Op.KINK:
                homogeneous = all(math.isinf(end) or end == exact.get(node.args[0]) for end in node.data[:2])
            if not homogeneous or not curved.isdisjoint(node.args):
                curved.add(node)
    return [n for n in nodes if n.op is Op.STEP and n.args[0] not in curved and exact.get(n.args[0]) == 0]


def along_rays(loop: Loop, nodes: Sequence[Node], apex: Vector | None) -> tuple[list[Node], list[tuple[Range, ...]]]:
    """lipschitz.md, Theorem 2: nodes and boxes that stand for these nodes over the limits and the parameters.

    With an apex, a box is a face of the limits times the share of the way from the apex to that face.
    Kinks that meet at the apex, as in a network without biases, then no longer meet.
    """
    if apex is None:
        return list(nodes), [(*loop.states, *loop.parameters)]
    centre = point(loop.states, apex)
    moved = {variable(k): v + variable(SHARE) * (variable(k) - v) for k, v in centre.items()}
    boxes = [
        (*loop.states[:i], replace(r, low=end, high=end), *loop.states[i + 1 :], Range(SHARE, 0, 1), *loop.parameters)
        for i, r in enumerate(loop.states)
        for end in (r.low, r.high)
        if end != centre[r.name]
    ]
    return replace_nodes(nodes, moved | {step: step for step in _steps_through(centre, nodes, loop)}), boxes


def pieces(
    loop: Loop, guarantee: Lipschitz, upper: float, apex: Vector | None, reverse: bool
) -> tuple[Condition, list[tuple[Range, ...]]]:
    """lipschitz.md, Theorem 1: the condition that the gain is at most `upper`, and the boxes on which it must hold."""
    rows, width = (gradients if reverse else jacobian)(guarantee.function, names(loop.states)), len(loop.states)
    values = [*guarantee.function, *untied(guarantee.function, names(loop.states))]
    flat, boxes = along_rays(loop, [entry for row in rows for entry in row] + values, apex)
    norm = norm_within([flat[i * width : (i + 1) * width] for i in range(len(rows))], variable(GAIN))
    condition = Every((norm, *map(defined, flat[len(rows) * width :])))
    return condition, [(*box, Range(GAIN, upper, upper)) for box in boxes]


def check(loop: Loop, guarantee: Guarantee, certificate: LipschitzBound) -> tuple[Theorem, ...]:
    guarantee = expect(guarantee, Lipschitz)
    condition, boxes = pieces(loop, guarantee, certificate.upper, certificate.apex, certificate.reverse)
    require(certificate.upper >= 0 and 0 < len(boxes) == len(certificate.partitions), "its bound or pieces are wrong")
    for box, partition in zip(boxes, certificate.partitions, strict=True):
        require(slack(condition, box, partition) >= 0, "the bound is not shown on one of its cells")
    return (bounded(loop, guarantee, certificate.upper, certificate.pair),)


def bounded(loop: Loop, guarantee: Lipschitz, upper: float, pair: Pair | None) -> Theorem:
    """For a checker that has shown `upper`."""
    lower = gain_between(loop, guarantee, pair) if pair else 0.0
    margin = None if guarantee.at_most is None else guarantee.at_most - upper
    return Theorem(Gain(gain_subject(loop, guarantee), upper, lower), margin=margin)
