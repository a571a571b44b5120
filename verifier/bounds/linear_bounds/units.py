"""A piecewise linear violation as a network of leaky ReLUs, in blocks of WIDTH. See proofs/linear-bounds.md, units."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from verifier.bounds.taylor_models.kernel import enclose
from verifier.bounds.taylor_models.lanes import WIDTH
from verifier.bounds.taylor_models.rounding import HUGE
from verifier.problem.graph import Array, Node, Op, depending, variable, walk

MOST_UNITS, MOST_SOURCES = 2**14, 2**13
"""In all, and of one block."""
INEXACT = 2.0**-44
"""A constant that is no double, such as a third, may be this far from its weight, relative to its size."""


class NotPiecewiseLinear(ValueError):
    """The graph has another operation, or is past a limit."""


class Network(NamedTuple):
    """Unit WIDTH b + k is lane k of block b. The inputs are the first units, and the outputs the last level's.

    `levels` has the first block of each level and then the end. A block reads only earlier levels. Its row in `blocks`
    has its number of units, where its `sources` start and stop, and its first row in `numbers`. The rows there are
    the leaks, the biases, and then the weights of each source.
    """

    levels: NDArray[np.int64]
    blocks: NDArray[np.int64]
    sources: NDArray[np.int64]
    numbers: Array
    kinks: int


class _Unit(NamedTuple):
    """With z = bias + weights . sources, it is z where z >= 0 and else leak z. Sources are places in the list."""

    sources: tuple[int, ...]
    weights: ArrayLike
    bias: float = 0.0
    leak: float = 1.0


class _Lowering:
    """`affine` has each node as a unit that is added only once something reads it."""

    def __init__(self, inputs: Sequence[str]) -> None:
        self.units, self.depths = [_Unit((), ())] * len(inputs), [0] * len(inputs)
        self.places = {variable(name): place for place, name in enumerate(inputs)}
        self.affine = {node: _Unit((place,), (1.0,)) for node, place in self.places.items()}
        self.layers: dict[Node, tuple[int, ...]] = {}

    def add(self, unit: _Unit) -> int:
        self.depths.append(1 + max(map(self.depths.__getitem__, unit.sources), default=0))
        self.units.append(unit)
        return len(self.units) - 1

    def place(self, node: Node) -> int:
        if node not in self.places:
            self.places[node] = self.add(self.affine[node])
        return self.places[node]

    def above(self, node: Node, corner: float) -> int:
        """max(node - corner, 0)."""
        return self.add(_Unit((self.place(node),), (1.0,), -corner, 0.0))

    def lower(self, node: Node, constants: dict[Node, float]) -> _Unit:
        args = node.args
        match node.op:
            case Op.ROW:
                return _Unit(self.layers[args[0]], args[0].data.weights[node.data], args[0].data.bias[node.data])
            case Op.SUM:
                return _Unit(tuple(map(self.place, args)), node.data[1:], node.data[0])
            case Op.PRODUCT if args[0] in constants or args[1] in constants:
                factor, x = args if args[0] in constants else args[::-1]
                return _Unit((self.place(x),), (constants[factor],))
            case Op.QUOTIENT | Op.MAXIMUM:
                return self.affine[args[2]]
            case Op.KINK if node.data[:2] == (0, math.inf):
                self.places[node] = self.add(self.affine[args[0]]._replace(leak=node.data[2]))
                return _Unit((self.places[node],), (1.0,))
            case Op.KINK:  # a clip
                low, high, _ = node.data
                rising, bias = (self.above(args[0], low), low) if low > -math.inf else (self.place(args[0]), 0.0)
                level = (self.above(args[0], high),) if high < math.inf else ()
                return _Unit((rising, *level), (1.0, -1.0)[: 1 + len(level)], bias)
            case Op.ANY | Op.ALL:  # min(a, b) = a - max(a - b, 0), and max(a, b) = a + max(b - a, 0)
                sign, joint = -1.0 if node.op is Op.ANY else 1.0, self.affine[args[0]]
                for other in map(self.place, args[1:]):
                    first = self.add(joint)
                    joint = _Unit((first, self.add(_Unit((other, first), (sign, -sign), 0.0, 0.0))), (1.0, sign))
                return joint
        raise NotPiecewiseLinear(f"linear bounds take no {node.op.name}")


def _constants(nodes: Sequence[Node]) -> tuple[set[Node], dict[Node, float]]:
    """The nodes that depend on a variable, and the values of the others that those read."""
    varying = depending(nodes, {node.data for node in nodes if node.op is Op.VARIABLE})
    read = dict.fromkeys(arg for node in nodes if node in varying for arg in node.args if arg not in varying)
    values = {node: node.data for node in read if node.op is Op.CONSTANT}
    if computed := [node for node in read if node not in values]:
        low, high = enclose(computed, {})
        if not (high - low <= INEXACT * np.abs(low)).all():
            raise NotPiecewiseLinear("a constant is not known closely")
        values |= zip(computed, low.tolist(), strict=True)
    return varying, values


def network(inputs: Sequence[str], violation: Node) -> Network:
    """The violation is the largest of the network's outputs. Raises NotPiecewiseLinear."""
    state, clauses = _Lowering(inputs), violation.args if violation.op is Op.ALL else (violation,)
    varying, constants = _constants(nodes := walk([violation]))
    state.affine |= {node: _Unit((), (), value) for node, value in constants.items()}
    if violation not in varying:
        raise NotPiecewiseLinear("the condition reads no variable")
    for node in nodes:
        if node.op is Op.LAYER and node in varying:
            if node.data.roundoff:
                raise NotPiecewiseLinear("linear bounds take no layer with errors of execution")
            state.layers[node] = tuple(map(state.place, node.args))
        elif node in varying and node not in state.affine and not (node is violation and node.op is Op.ALL):
            state.affine[node] = state.lower(node, constants)
    levels: dict[int, list[int]] = defaultdict(list)
    for place in range(len(inputs), len(state.units)):
        levels[state.depths[place]].append(place)
    outputs = [state.add(state.affine[clause]) for clause in clauses]
    return _packed(state.units, len(inputs), [*(levels[depth] for depth in sorted(levels)), outputs])


def _packed(units: Sequence[_Unit], inputs: int, levels: Sequence[Sequence[int]]) -> Network:
    blocks, starts, position = [(0, 0, 0, 0)] * -(-inputs // WIDTH), [], {place: place for place in range(inputs)}
    sources, numbers, rows, read = list[int](), list[Array](), 0, list[int]()
    for level in levels:
        starts.append(len(blocks))
        for at in range(0, len(level), WIDTH):
            members, columns, joined = level[at : at + WIDTH], dict[tuple[int, ...], int](), list[int]()
            for own in dict.fromkeys(units[place].sources for place in members):
                columns[own] = 2 + len(joined)
                joined += own
            if len(joined) > MOST_SOURCES or WIDTH * len(blocks) > MOST_UNITS:
                raise NotPiecewiseLinear("the network is too large for linear bounds")
            if joined != read:  # the blocks of one layer share their list
                sources += map(position.__getitem__, read := joined)
            numbers.append(table := np.zeros((2 + len(read), WIDTH)))
            for lane, place in enumerate(members):
                own, weights, bias, leak = units[place]
                table[:2, lane], table[columns[own] : columns[own] + len(own), lane] = (leak, bias), weights
                position[place] = WIDTH * len(blocks) + lane
            blocks.append((len(members), len(sources) - len(read), len(sources), rows))
            rows += len(table)
    if not (np.abs(table := np.vstack(numbers)) < HUGE).all():
        raise NotPiecewiseLinear("a weight is too large")
    first, kinks = np.array([*starts, len(blocks)], np.int64), sum(unit.leak != 1 for unit in units)
    return Network(first, np.array(blocks, np.int64), np.array(sources, np.int64), table, kinks)
