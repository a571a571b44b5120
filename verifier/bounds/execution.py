"""Bounds how far execution moves a function, on boxes. See proofs/execution.md, Theorem 2.

`sensitivities` builds that bound as a graph, with a dozen nodes for each neuron. Here a multilayer perceptron (MLP)
takes the same reverse pass in arrays, and only the rest goes through the graph.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from verifier.bounds.taylor_models.kernel import enclose
from verifier.bounds.taylor_models.mlp.extraction import Activation, Mlp, Scaling
from verifier.bounds.taylor_models.rounding import LOOSE, TINY
from verifier.bounds.taylor_models.tape import mlp_outputs
from verifier.problem.derivatives import slope
from verifier.problem.graph import Array, Layer, Node, Op, replace_nodes, variable
from verifier.problem.rounding import Rounding
from verifier.problem.sensitivities import execution_errors

PAD = 2.0**-40
"""Of the sizes of its terms, more than the rounding of a sum over a layer."""


@np.errstate(all="ignore")
def execution_bounds(roots: Sequence[Node], boxes: Mapping[str, tuple[Any, Any]]) -> Array:
    """By box and root, at least how far any execution is from the ideal value, or NaN. `boxes` is as in `enclose`."""
    boxes, marks, networks = dict(boxes), dict[Node, Node](), defaultdict[Mlp, list[Node]](list)
    for row, fused in mlp_outputs(roots).items():
        if any(isinstance(stage, Layer) and stage.roundoff for stage in fused.args[0].data.stages):
            networks[fused.args[0].data].append(row)

    def by_graph(nodes: Sequence[Node]) -> Array:
        return enclose(execution_errors(replace_nodes(nodes, marks)), boxes, symbols=0)[1]

    for mlp, rows in networks.items():
        vectors = _vectors(mlp, rows)
        ends = np.array(enclose([node for vector in vectors for node in vector], boxes, symbols=0))
        intervals = np.split(ends, np.cumsum([*map(len, vectors)])[:-1], axis=-1)
        errors, gains = _reverse_pass(mlp, intervals)
        errors = (errors + _weighted(gains, by_graph(vectors[-1]))) * LOOSE + TINY
        for at, row in enumerate(rows):  # an output becomes its ideal value, with one mark for all its error
            value, error = (f"{name} of {row.key.hex()}" for name in ("value", "error"))
            boxes |= {value: tuple(intervals[0][..., at]), error: (errors[..., at], errors[..., at])}
            marks[row] = Node(Op.ROUNDED, (variable(value), variable(error)), Rounding("float64", 1.0, 0.0, "", ""))
    return by_graph(roots)


def _vectors(mlp: Mlp, rows: Sequence[Node]) -> list[Sequence[Node]]:
    """The outputs, and then the operands of each stage from the last to the first."""
    vectors = [rows]
    for stage in reversed(mlp.stages):
        operands = [node.args[0] for node in vectors[-1]]
        vectors.append(operands[0].args if isinstance(stage, Layer) else operands)
    return vectors


def _weighted(weights: Array, values: Array) -> Array:
    return (weights * values[..., None, :]).sum(axis=-1)


def _slopes(stage: Activation | Scaling, ends: Array) -> tuple[Array, Array]:
    """The middle and the radius of each neuron's slope, with an axis for the outputs."""
    if isinstance(stage, Scaling):
        return np.array(stage.factors), np.zeros(())
    node = Node(stage.op, (variable("x"),), stage.corners if stage.op is Op.KINK else None)
    low, high = (end[..., None, :, 0] for end in enclose([slope(node)], {"x": tuple(ends)}, symbols=0))
    return (low + high) / 2, (high - low) / 2 + PAD * (np.abs(low) + np.abs(high))


def _reverse_pass(mlp: Mlp, intervals: Sequence[Array]) -> tuple[Array, Array]:
    """By box and output: what the layers' own errors add up to, and for each input a bound on the slope.

    `intervals` has the two ends of each of the `_vectors`. An adjoint is within `radius` of `middle`.
    """
    middle, radius, errors = np.eye(len(mlp.outputs)), np.zeros(()), np.zeros(())
    for at, stage in enumerate(reversed(mlp.stages)):
        size = np.abs(middle) + radius
        if not isinstance(stage, Layer):
            factor, spread = _slopes(stage, intervals[at + 1])
            middle, radius = middle * factor, (radius + PAD * size) * np.abs(factor) + size * spread
        else:
            rows = slice(None) if at else list(mlp.outputs)
            if own := stage.roundoff:
                result, operands = (np.abs(ends).max(axis=0) for ends in intervals[at : at + 2])
                slips = own.relative * (operands @ own.sizes[rows].T) + own.slack[rows] + own.of_result * result
                errors = (errors + _weighted(size, slips * LOOSE + TINY)) * LOOSE
            middle, radius = middle @ stage.weights[rows], (radius + PAD * size) @ np.abs(stage.weights[rows])
        radius = radius * LOOSE + TINY
    return errors, (np.abs(middle) + radius) * LOOSE
