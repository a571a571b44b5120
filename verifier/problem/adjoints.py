"""Reverse-mode algorithmic differentiation (Griewank and Walther, Evaluating Derivatives, 2008), made on the graph.

A Jacobian costs one pass for each output. The slopes are those of `derivatives`. See proofs/lipschitz.md, Lemma 4.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from verifier.problem.derivatives import ONE, ZERO, slope
from verifier.problem.graph import SMOOTH, Layer, Node, Op, dense, depending, variable, walk, weighted_sum
from verifier.problem.rounding import is_mark


class ReverseSweep:
    """Over `nodes`, given with operands first. `factors` has, for each that is no sum, layer or row, its operands with
    the derivatives with respect to them.
    """

    def __init__(self, nodes: Sequence[Node], factors: Mapping[Node, Sequence[tuple[Node, Node]]]) -> None:
        self._nodes, self._factors = nodes[::-1], factors
        self._transposed = {n: Layer(n.data.weights.T, np.zeros(len(n.args))) for n in nodes if n.op is Op.LAYER}

    def adjoints(self, root: Node) -> dict[Node, list[Node]]:
        """The root's derivative with respect to each of the nodes that it depends on; for a layer, by row."""
        terms: dict[Node, list[tuple[Node, float]]] = defaultdict(list, {root: [(ONE, 1.0)]})
        rows: dict[Node, dict[int, Node]] = defaultdict(dict)
        found = {}
        for node in (node for node in self._nodes if node in terms or node in rows):
            own = [weighted_sum([part for part, _ in terms[node]], [weight for _, weight in terms[node]])]
            if node.op is Op.ROW:
                rows[node.args[0]][node.data] = own[0]
            elif node.op is Op.LAYER:
                own = [rows[node].get(i, ZERO) for i in range(len(node.data.bias))]
                for arg, part in zip(node.args, dense(self._transposed[node], own), strict=True):
                    terms[arg].append((part, 1.0))
            elif node.op is Op.SUM:
                for arg, weight in zip(node.args, node.data[1:], strict=True):
                    terms[arg].append((own[0], weight))
            else:
                for arg, factor in self._factors[node]:
                    terms[arg].append((own[0] * factor, 1.0))
            found[node] = own
        return found


def can_jump(roots: Sequence[Node]) -> bool:
    return any(node.op in (Op.STEP, Op.FLOOR, Op.SPIKE, Op.SELECT) for node in walk(roots))


def gradients(roots: Sequence[Node], names: Sequence[str]) -> list[list[Node]]:
    """The same values as `derivatives.jacobian`, by root and then name. Raises ValueError if a root can jump."""
    nodes = walk(roots)
    nodes = [*filter(depending(nodes, names).__contains__, nodes)]
    sweep = ReverseSweep(nodes, {node: _factors(node) for node in nodes})
    return [[found.get(variable(name), [ZERO])[0] for name in names] for found in map(sweep.adjoints, roots)]


def _factors(node: Node) -> list[tuple[Node, Node]]:
    if node.op is Op.PRODUCT:
        return [(node.args[0], node.args[1]), (node.args[1], node.args[0])]
    if node.op in (Op.QUOTIENT, Op.MAXIMUM):
        return [(node.args[2], ONE)]
    if node.op in SMOOTH or node.op is Op.KINK:
        return [(node.args[0], slope(node))]
    if node.op not in (Op.VARIABLE, Op.SUM, Op.LAYER, Op.ROW) or is_mark(node):
        raise ValueError("a function that can jump has no Jacobian in reverse mode")
    return []
