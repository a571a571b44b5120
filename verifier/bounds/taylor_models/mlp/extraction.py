"""Finds the multilayer perceptrons in a graph, and folds the affine maps between two activations into one.

See proofs/mlp.md, folding. Matrix products here go term by term, and not through BLAS, so that they round alike on
every machine.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from verifier.bounds.taylor_models.lanes import WIDTH
from verifier.bounds.taylor_models.mlp.composition import HEAD
from verifier.bounds.taylor_models.mlp.expansion import LARGEST, LAYER_ROWS, MODEST
from verifier.bounds.taylor_models.mlp.products import GROUP
from verifier.bounds.taylor_models.networks import Networks
from verifier.bounds.taylor_models.rounding import LOOSE, TINY, ULP
from verifier.problem.graph import Array, Layer, Node, Op, replace_nodes

MOST_INPUTS, MOST_WIDTH, MOST_NEURONS = 32, 4096, 2**14
"""A larger network is enclosed node by node. The last two, in whole blocks, bound the roundings in a sum."""
MOST_SYMBOLS = 1024
KINK_WORTH, SMOOTH_WORTH = 2.0**-7, 2.0**-17
"""From this share of its range, a neuron's radius becomes a symbol. That needs two later layers, or three if smooth."""


class Activation(NamedTuple):
    op: Op
    corners: tuple[float, float, float]


class Scaling(NamedTuple):
    """Of each neuron by itself."""

    biases: tuple[float, ...]
    factors: tuple[float, ...]


Stage = Layer | Activation | Scaling


class Affine(NamedTuple):
    """weights @ x + bias, but for an error up to relative (sizes @ |x|) + slack, and `of_result` times its own size.
    Undefined if |x| > `largest`.
    """

    weights: Array
    bias: Array
    relative: float
    sizes: Array
    slack: Array
    largest: float
    of_result: float = 0.0

    @property
    def errors(self) -> Array:
        """`relative` times `sizes`, with TINY for an underflow. Zeros stay, so that a scaling remains sparse."""
        return self.relative * self.sizes + TINY * (self.sizes != 0)

    def by_terms(self) -> Affine:
        """With `of_result` as a part of the other two."""
        slack = (self.slack + self.of_result * np.abs(self.bias)) * LOOSE + TINY
        sizes = (self.relative * self.sizes + self.of_result * np.abs(self.weights)) * LOOSE + TINY
        if np.array_equal(self.sizes, np.abs(self.weights)):
            return self._replace(relative=(self.relative + self.of_result) * LOOSE, slack=slack, of_result=0.0)
        return self._replace(relative=1.0, sizes=sizes, slack=slack, of_result=0.0)

    def then(self, outer: Affine) -> Affine:
        """Lemma 5."""
        if not (share := self.of_result + outer.of_result):
            return self._then(outer)
        is_scaling = np.count_nonzero(outer.weights, axis=1).max() <= 1 and not outer.relative
        if self.of_result and not is_scaling:
            return self.by_terms().then(outer)
        whole, grow = self._then(outer), (1 + share) * LOOSE
        slack = (whole.slack + self.of_result * np.abs(outer.bias)) * grow
        return whole._replace(sizes=whole.sizes * grow, slack=slack, largest=whole.largest / grow, of_result=share)

    def _then(self, outer: Affine) -> Affine:
        size, rounding = np.abs(outer.weights), (len(self.bias) + 2) * ULP
        inner_error = np.column_stack([self.errors, self.slack + TINY])
        inner = np.column_stack([self.weights, self.bias])
        whole, inner_size = _product(outer.weights, inner), np.abs(inner)
        error = _product(size, inner_error + rounding * inner_size)
        error += _product(outer.errors, inner_size + inner_error)
        error[:, -1] += outer.slack + ULP * np.abs(outer.bias)
        margin = outer.largest / LOOSE - (inner_size + inner_error)[:, -1].max()
        largest = min(self.largest, margin / (inner_size + inner_error)[:, :-1].sum(axis=1).max())
        error = error * LOOSE + TINY
        return Affine(whole[:, :-1], whole[:, -1] + outer.bias, 1.0, error[:, :-1], error[:, -1], largest)


def _product(left: Array, right: Array) -> Array:
    """It skips the zeros of the sparser factor. Each entry's terms are added in the same order either way."""
    if np.count_nonzero(right) * left.size < np.count_nonzero(left) * right.size:
        return _product(right.T, left.T).T
    total = np.zeros((len(left), right.shape[1]))
    for column, row in zip(left.T, right, strict=True):
        used = np.flatnonzero(column)
        total[used] += column[used, None] * row
    return total


def _affine(stage: Layer | Scaling) -> Affine:
    layer = stage if isinstance(stage, Layer) else Layer(np.diag(stage.factors), np.array(stage.biases))
    if marks := layer.roundoff:
        return Affine(
            layer.weights, layer.bias, marks.relative, marks.sizes, marks.slack, marks.largest, marks.of_result
        )
    return Affine(layer.weights, layer.bias, 0.0, np.abs(layer.weights), np.zeros_like(layer.bias), math.inf)


def _packed(matrix: Array) -> Array:
    """As in `products`: rounded to float32, with two entries in the bytes of each double."""
    padded = np.pad(matrix.astype(np.float32), ((0, -len(matrix) % (GROUP * WIDTH)), (0, 0)))
    return padded.reshape(-1, GROUP * WIDTH, matrix.shape[1]).transpose(0, 2, 1).ravel().view(np.float64)


@dataclass(frozen=True)
class Mlp:
    """Its `stages` in order, and the rows of the last layer that are wanted. `key` is a digest of both."""

    stages: tuple[Stage, ...]
    outputs: tuple[int, ...]
    key: bytes

    def __repr__(self) -> str:
        return f"Mlp({self.key.hex()}, {self.outputs})"

    @property
    def widths(self) -> list[int]:
        """Of the inputs, of each layer with an activation, and of the outputs."""
        layers, widths = [stage for stage in self.stages if isinstance(stage, Layer)], list[int]()
        for stage in self.stages:
            if isinstance(stage, Layer):
                height = len(stage.bias)
            elif isinstance(stage, Activation):
                widths.append(height)
        return [layers[0].weights.shape[1], *widths, len(self.outputs)]

    @cached_property
    def numbers(self) -> Array:
        """For the tape: the head that `composition` describes, the fields of each layer, and what those point to."""
        with np.errstate(all="ignore"):
            return _numbers(self.stages, self.outputs)


def _folded(stages: Sequence[Stage], outputs: Sequence[int]) -> tuple[list[Affine], list[Activation]]:
    layers: list[Affine] = []
    activations: list[Activation] = []
    for stage in stages:
        if isinstance(stage, Activation):
            activations.append(stage)
        else:
            layers.append(layers.pop().then(_affine(stage)) if len(layers) > len(activations) else _affine(stage))
    last, rows = layers.pop(), list(outputs)
    last = last.by_terms() if last.of_result else last
    parts = {name: getattr(last, name)[rows] for name in ("weights", "bias", "sizes", "slack")}
    return [*layers, last._replace(**parts)], activations


@lru_cache(maxsize=8)
def _numbers(stages: tuple[Stage, ...], outputs: tuple[int, ...]) -> Array:
    layers, activations = _folded(stages, outputs)
    fields, chunks, symbols = np.zeros((len(layers), LAYER_ROWS * WIDTH)), list[Array](), 0

    def stored(numbers: Array) -> int:
        chunks.append(numbers)
        return (HEAD + fields.size + sum(map(len, chunks[:-1]))) // WIDTH

    for depth, layer in enumerate(layers):
        (height, count), rounded = layer.weights.shape, layer.weights.astype(np.float32).astype(np.float64)
        size, moved = np.abs(rounded), np.abs(layer.weights - rounded)
        ours, weights = (count + height + 16) * ULP, stored(_packed(layer.weights))
        if not moved.any() and np.array_equal(layer.sizes, size):
            relative, sizes = (layer.relative + ours) * LOOSE, weights
        else:  # 2^-22 and 2^-126 cover the rounding of these sizes to float32
            errors = layer.relative * layer.sizes + ours * size + moved + 2.0**-126
            relative, sizes = 1 + 2.0**-22, stored(_packed(errors))
        pairs = np.array([layer.bias, (layer.slack + ULP * np.abs(layer.bias)) * LOOSE + TINY])
        biases = np.pad(pairs, ((0, 0), (0, -height % WIDTH))).reshape(2, -1, WIDTH).transpose(1, 0, 2).ravel()
        places = weights, sizes, stored(_packed(layer.weights.T)) if depth else 0, stored(biases)
        fields[depth, :8] = count, height, *places, relative, layer.largest
        if depth < len(activations):
            smooth, later = activations[depth].op is Op.TANH, len(activations) - 1 - depth
            worth = (SMOOTH_WORTH if smooth else KINK_WORTH) if later >= 2 + smooth else math.inf
            fields[depth, 8:14] = smooth, *activations[depth].corners, worth, layer.of_result
            symbols += height * (worth < math.inf)
    widths = [-(-count // WIDTH) for count in (layers[0].weights.shape[1], *(len(layer.bias) for layer in layers))]
    curved = any(activation.op is Op.TANH for activation in activations)
    widest = -(-max(widths) // GROUP) * GROUP
    head = [len(layers), len(outputs), widest, sum(widths[1:-1]), min(symbols, MOST_SYMBOLS), curved, 0, 0]
    parts = (part for layer in layers for part in (layer.weights, layer.bias, layer.sizes, layer.slack))
    if not all(np.abs(part).max() < MODEST for part in parts):
        fields[:, LARGEST] = -1.0
    return np.concatenate([head, fields.ravel(), *chunks])


def _between(operands: Sequence[Node]) -> list[Stage] | None:
    """The stages from the rows of the layer before to these operands, if all go through one activation at most."""
    stages: list[Stage] = []
    while len(kinds := {(node.op, len(node.args)) for node in operands}) == 1:
        op, count = kinds.pop()
        if op is Op.ROW:
            return stages[::-1] if sum(isinstance(stage, Activation) for stage in stages) <= 1 else None
        if op is Op.SUM and count == 1:
            stages.append(Scaling(*zip(*(node.data for node in operands), strict=True)))
        elif op in (Op.KINK, Op.TANH) and len(shapes := {node.data for node in operands}) == 1:
            corners = shapes.pop() or (0.0, 0.0, 0.0)
            if not (abs(corners[2]) <= 1 and (corners[2] == 0 or abs(corners[2]) >= TINY)):
                return None
            stages.append(Activation(op, corners))
        else:
            return None
        operands = [node.args[0] for node in operands]
    return None


def fused(order: Sequence[Node], rows: Mapping[bytes, list[Node]], nets: Networks) -> dict[Node, Node]:
    """For each output of an MLP, the same value as a row of one layer, whose data is the whole `Mlp`.

    `order`, `rows` and `nets` are as in `networks.plain_networks`.
    """
    layers = {node.key: node for node in order if node.op is Op.LAYER}
    before = {after: layers[key] for key, after in nets.after.items()}
    found: dict[Node, Node] = {}
    for last in (node for key, node in layers.items() if key in before and key not in nets.after):
        first, stages = last, list[Stage]([last.data])
        while first.key in before and (between := _between(first.args)) is not None:
            earlier = before[first.key]
            if [row.data for row in rows[earlier.key]] != [*range(len(earlier.data.bias))]:
                break
            first, stages = earlier, [earlier.data, *between, *stages]
        widths = [WIDTH * -(-len(stage.bias) // WIDTH) for stage in stages if isinstance(stage, Layer)]
        fits = len(first.args) <= MOST_INPUTS and max(widths) <= MOST_WIDTH and sum(widths) <= MOST_NEURONS
        if fits and any(isinstance(stage, Activation) for stage in stages):
            mlp = Mlp(tuple(stages), tuple(row.data for row in rows[last.key]), last.key)
            layer = Node(Op.LAYER, tuple(replace_nodes(first.args, found)), mlp)
            found |= {row: Node(Op.ROW, (layer,), at) for at, row in enumerate(rows[last.key])}
    return found
