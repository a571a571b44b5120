"""A function as layers of slope-restricted activations, with interval matrices between them. See proofs/layers.md.

This is the form that LipSDP takes (Fazlyab, Robey, Hassani, Morari and Pappas, NeurIPS 2019). Here it is read from any
expression graph, so a layer may feed every later one, and a weight may depend on unknown parameters.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from verifier.bounds.matrices.feedback import UNDERFLOW, Block, Chain, midpoint_radius
from verifier.bounds.taylor_models.kernel import enclose
from verifier.bounds.taylor_models.rounding import ULP
from verifier.checkers.claims import Rejected, require
from verifier.problem.graph import Array, Node, Op, depending, variable, walk
from verifier.problem.model import Lipschitz, Loop, box_of, names
from verifier.problem.ties import untied

SLOPES = {
    Op.TANH: (0.0, 1.0),
    Op.ATAN: (0.0, 1.0),
    Op.SOFTPLUS: (0.0, 1.0),
    Op.ERF: (0.0, 1.1284),
    Op.SIN: (-1.0, 1.0),
    Op.COS: (-1.0, 1.0),
}
GATES = {Op.ERF: (-0.129, 1.129), Op.TANH: (-0.1, 1.1)}
"""The slopes of x (1 + g(c x)) / 2, for any c: GELU and SiLU. layers.md, slopes."""

ROUNDING = 2.0**-44
"""A constant factor, such as a third, counts as known if its range is no wider, relative to its size."""
MOST_UNCERTAIN = 6
"""`vertices` takes the ends of this many factors, and leaves the others as intervals."""


class Unit(NamedTuple):
    """A node that depends on the states. A neuron has `slopes`, which hold on the whole line.

    A multiple has the range of its constant `factor`.
    """

    node: Node
    args: tuple[Node, ...]
    slopes: tuple[float, float] | None = None
    factor: tuple[float, float] = (1.0, 1.0)

    @property
    def uncertain(self) -> bool:
        return self.factor[1] - self.factor[0] > ROUNDING * abs(self.factor[0])


@dataclass(frozen=True)
class Network:
    """`units` is in the order of the graph, and `neurons` in that of the chain's layers."""

    inputs: Sequence[Node]
    outputs: Sequence[Node]
    units: Sequence[Unit]
    chain: Chain
    neurons: Sequence[Unit]


def _activation(node: Node, varying: set[Node]) -> tuple[Node, tuple[float, float]] | None:
    """The node's preactivation and slopes, if it is a neuron."""
    if node.op is Op.KINK:
        return node.args[0], (min(node.data[2], 1.0), max(node.data[2], 1.0))
    if node.op in SLOPES:
        return node.args[0], SLOPES[node.op]
    for x, gate in (node.args, node.args[::-1]) if node.op is Op.PRODUCT else ():
        if gate.op is Op.SUM and gate.data == (0.5, 0.5) and gate.args[0].op in GATES:
            scaled = gate.args[0].args[0]
            scaled = scaled.args[2] if scaled.op is Op.QUOTIENT else scaled
            multiple = scaled.op is Op.PRODUCT or (scaled.op is Op.SUM and scaled.data[:-1] == (0.0,))
            if scaled == x or (multiple and [arg for arg in scaled.args if arg in varying] == [x]):
                return x, GATES[gate.args[0].op]
    return None


def _units(loop: Loop, guarantee: Lipschitz) -> list[Unit]:
    nodes = walk(guarantee.function)
    varying = depending(nodes, names(loop.states))
    fixed = [n for n in [*guarantee.function, *(a for m in varying for a in m.args)] if n not in varying]
    fixed = list(dict.fromkeys([*fixed, *untied(fixed, ())]))  # choices.md, Lemma 6
    low, high = enclose(fixed, box_of(loop.parameters)) if fixed else np.zeros((2, 0))
    require(np.isfinite([low, high]).all(), "a constant of the function may be undefined or tied")
    factors = dict(zip(fixed, zip(low, high, strict=True), strict=True))

    found = {node: neuron for node in nodes if node in varying and (neuron := _activation(node, varying))}
    needed = set(guarantee.function)
    for node in reversed(nodes):
        if node in needed:
            needed.update(found[node][:1] if node in found else node.args)
    units = []
    for node in (node for node in nodes if node in varying and node in needed):
        if node in found:
            units.append(Unit(node, found[node][:1], slopes=found[node][1]))
        elif node.op in (Op.VARIABLE, Op.LAYER, Op.ROW, Op.SUM):
            units.append(Unit(node, node.args))
        elif node.op in (Op.QUOTIENT, Op.MAXIMUM):
            units.append(Unit(node, node.args[2:]))
        elif node.op is Op.PRODUCT and not varying.issuperset(node.args):
            factor, x = sorted(node.args, key=varying.__contains__)
            units.append(Unit(node, (x,), factor=factors[factor]))
        else:
            raise Rejected("the function is not made of linear maps and activations of bounded slope")
    return units


class _Rows(NamedTuple):
    """Increments as linear maps of the signals' increments. The signals are the states, then the neurons.

    `entries` has the axes (midpoint or radius, row, signal from `start` on). `layers` are those that the rows read.
    """

    start: int
    entries: Array
    layers: frozenset[int]


def _stacked(parts: Sequence[_Rows | None]) -> _Rows:
    """One row for each part. None is a node that does not depend on the states."""
    known = [(i, part) for i, part in enumerate(parts) if part]
    start = min((part.start for _, part in known), default=0)
    stop = max((part.start + part.entries.shape[2] for _, part in known), default=0)
    entries = np.zeros((2, len(parts), stop - start))
    for i, part in known:
        entries[:, i, part.start - start :][:, : part.entries.shape[2]] = part.entries[:, 0]
    return _Rows(start, entries, frozenset[int]().union(*(part.layers for _, part in known)))


def _times(weights: Array, uncertainty: float, rows: _Rows) -> _Rows:
    """layers.md, Lemma 1: encloses the product with every matrix whose entries are within `uncertainty` of these."""
    (middle, radius), rounding = rows.entries, (weights.shape[1] + 1) * ULP
    excess = np.abs(weights) @ (radius + rounding * np.abs(middle)) + uncertainty * (np.abs(middle) + radius).sum(
        axis=0
    )
    return rows._replace(entries=np.stack([weights @ middle, excess * (1 + 4 * rounding) + UNDERFLOW]))


@np.errstate(all="ignore")  # an overflow leaves an infinite radius, with which no bound passes
def _assembled(inputs: Sequence[Node], outputs: Sequence[Node], units: Sequence[Unit]) -> Network:
    depths: dict[Node, int] = {}
    for unit in units:
        depths[unit.node] = max([depths.get(arg, 0) for arg in unit.args], default=0) + bool(unit.slopes)
    neurons = sorted((unit for unit in units if unit.slopes), key=lambda unit: depths[unit.node])
    signals, one = [*inputs, *(unit.node for unit in neurons)], np.array([[[1.0]], [[0.0]]])
    rows = {node: _Rows(place, one, frozenset([depths.get(node, 0)])) for place, node in enumerate(signals)}
    for node, args, _, factor in (unit for unit in units if unit.node not in rows):
        if node.op is Op.ROW:
            rows[node] = rows[args[0]]._replace(entries=rows[args[0]].entries[:, None, node.data])
        else:
            weights, radius = midpoint_radius(*np.reshape(factor, (2, 1, 1)))
            if node.op in (Op.LAYER, Op.SUM):
                weights = node.data.weights if node.op is Op.LAYER else np.array([node.data[1:]])
            rows[node] = _times(weights, radius.item(), _stacked([rows.get(arg) for arg in args]))
    hidden = range(1, 1 + max(depths.values(), default=0))
    targets = [*([unit.args[0] for unit in neurons if depths[unit.node] == k] for k in hidden), outputs]
    heights = [len(inputs), *map(len, targets)]
    edges = [0, *accumulate(heights)]

    def blocks(nodes: Sequence[Node]) -> dict[int, Block]:
        start, entries, layers = _stacked([rows.get(node) for node in nodes])
        whole = np.pad(entries, ((0, 0), (0, 0), (start, len(signals) - start - entries.shape[2])))
        return {j: Block(*whole[:, :, edges[j] : edges[j + 1]].mT.copy()) for j in sorted(layers)}

    return Network(inputs, outputs, units, Chain(heights, [*map(blocks, targets)]), neurons)


def layered(loop: Loop, guarantee: Lipschitz) -> Network:
    """Raises Rejected unless the function is made of neurons and linear maps alone, and is defined everywhere."""
    return _assembled([*map(variable, names(loop.states))], guarantee.function, _units(loop, guarantee))


def vertices(net: Network) -> Iterator[Network]:
    """layers.md, Lemma 2: the network with its uncertain factors at their ends, in every combination."""
    uncertain = [unit for unit in net.units if unit.uncertain][:MOST_UNCERTAIN]
    for ends in product(*(unit.factor for unit in uncertain)):
        fixed = {unit.node: unit._replace(factor=(end, end)) for unit, end in zip(uncertain, ends, strict=True)}
        yield _assembled(net.inputs, net.outputs, [fixed.get(unit.node, unit) for unit in net.units]) if fixed else net
