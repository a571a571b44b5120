"""Writes nodes of the expression graph as a program, in which a network's layers stay whole vectors."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from benchmarks.peers.program import Affine, Program, Stage
from verifier.problem.evaluate import evaluate
from verifier.problem.graph import Array, Node, Op, variable, walk

_AFFINE = (Op.SUM, Op.LAYER, Op.ROW, Op.QUOTIENT, Op.MAXIMUM)


def _shapes(moving: Sequence[Node]) -> dict[Node, int]:
    """Numbers the nodes, operands first. Those that are made alike from the same layers get the same number."""
    shapes: dict[Node, int] = {}
    numbers: dict[object, int] = {}
    for node in moving:
        alike = node.op, node.data if node.op is Op.KINK else None, frozenset(shapes.get(arg) for arg in node.args)
        shapes[node] = numbers.setdefault(node if node.op in (Op.VARIABLE, Op.LAYER) else alike, len(numbers))
    return shapes


def translate(inputs: Sequence[Sequence[str]], results: Sequence[Sequence[Node]]) -> Program:
    """`inputs` names the variables in each input vector, and `results` has the nodes of each result vector."""
    nodes, varying = walk(chain(*results)), {variable(name) for name in chain(*inputs)}
    for node in nodes:
        if not varying.isdisjoint(node.args):
            varying.add(node)
    moving = [node for node in nodes if node in varying]
    shapes, groups = _shapes(moving), defaultdict(list)
    for node in moving:
        if node.args and node.op not in _AFFINE and varying.issuperset(node.args):
            groups[shapes[node]].append(node)
    staged = [groups[shape] for shape in sorted(groups)]
    vectors = [*([variable(name) for name in names] for names in inputs), *staged]

    # Each node is a row over the entries of all the vectors, and last the number 1.
    signals = list(chain(*vectors))
    *units, one = np.eye(len(signals) + 1)
    fixed = [node for node in nodes if node not in varying and node.op is not Op.LAYER]
    rows = dict(zip(signals, units, strict=True))
    rows |= {node: value * one for node, value in zip(fixed, evaluate(fixed, {}), strict=True)}
    for node in moving:
        if node not in rows:
            rows[node] = _row(node, [rows[arg] for arg in node.args], one)
    cuts = np.cumsum([len(vector) for vector in vectors])

    def affine(entries: Sequence[Node]) -> Affine:
        *blocks, bias = np.split(np.array([rows[node] for node in entries]), cuts, axis=1)
        return Affine({at: block for at, block in enumerate(blocks) if block.any()} or {0: blocks[0]}, bias[:, 0])

    def stage(group: Sequence[Node]) -> Stage:
        operands = zip(*(sorted(node.args, key=shapes.__getitem__) for node in group), strict=True)
        return Stage(group[0].op.name, tuple(map(affine, operands)), group[0].data if group[0].op is Op.KINK else ())

    return Program(tuple(map(stage, staged)), tuple(map(affine, results)))


def _row(node: Node, operands: list[Array], one: Array) -> Array:
    match node.op:
        case Op.SUM:
            return node.data[0] * one + np.array(node.data[1:]) @ operands
        case Op.LAYER:
            return node.data.weights @ operands + np.outer(node.data.bias, one)
        case Op.ROW:
            return operands[0][node.data]
        case Op.QUOTIENT | Op.MAXIMUM:
            return operands[2]
        case Op.PRODUCT:  # one factor is a constant
            left, right = operands
            return left * right[-1] if left[:-1].any() else right * left[-1]
    raise NotImplementedError(f"{node.op.name} has no translation")
