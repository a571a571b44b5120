"""The searches' cost model: about the seconds of one core that work takes, from a count of its operations.

A search that decides by this count, and not by the clock, finds the same certificate on every machine.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from verifier.bounds.flowpipes.flow import Flow, Scheme
from verifier.bounds.taylor_models.mlp.extraction import Activation, Mlp
from verifier.bounds.taylor_models.tape import Tape, with_mlps
from verifier.problem.graph import SMOOTH, Layer, Node, Op, walk
from verifier.problem.model import Loop

MULTIPLY_ADD = 5e-11
"""The seconds of one, in a layer's vectorised product."""
PER_NODE = 20
"""Any other operation takes as long as this many multiply-adds, on each term of a Taylor model."""
FIXED_TERMS = 10
"""A Taylor model's polynomial and remainder cost as much as this many noise symbols."""
FEW_TERMS = 36
"""Terms of degree two are counted beyond so many."""
PER_CELL = 500
"""The multiply-adds, for each term, that copying and reducing a cell's set are worth."""
PERIOD = 2e-4
"""The seconds that a period takes, however few its cells are."""
GUARDED = 4
"""The factor on that for splitting sets at guards, and merging them."""
SIMULATED = 25
"""So many simulated periods cost as much as one of a flowpipe."""
BACKWARD = 1.2
"""The factor that a backward pass through a network adds."""
PER_NEURON, UNSTABLE = 400, 0.1
"""In an MLP that is enclosed as a whole: the multiply-adds that a kink is worth, and the share that is unstable."""
FEW_NEURONS = 48
"""Noise symbols for up to this many neurons cost next to nothing."""


class Operations(NamedTuple):
    """Of one evaluation: the weights in layers, and the other nodes."""

    weights: int
    nodes: int

    def multiply_adds(self, symbols: float) -> float:
        """For a Taylor model with so many noise symbols."""
        return (self.weights + PER_NODE * self.nodes) * (FIXED_TERMS + symbols)


def operations(code: Iterable[Node] | Tape) -> Operations:
    if isinstance(code, Tape):  # it holds each weight twice
        return Operations(len(code.numbers) // 2, len(code.code))
    nodes = walk(code)
    layers = [node.data.weights.size for node in nodes if isinstance(node.data, Layer)]
    return Operations(sum(layers), len(nodes) - len(layers))


def neurons(loop: Loop) -> float:
    """About how many have a relaxation error on a cell. Most piecewise linear ones are stable there."""
    return sum((node.op in SMOOTH) + (node.op is Op.KINK) / 4 for node in walk(loop.dynamics()))


def _mlp_multiply_adds(mlp: Mlp, terms: int) -> float:
    """On a cell with so many terms of degree two. Half of a layer of kinks is inactive."""
    smooth, widths = Activation(Op.TANH, (0.0, 0.0, 0.0)) in mlp.stages, mlp.widths
    rows, deep = widths[0] + 5 + smooth * terms, max(len(widths) - 4 - smooth, 0)
    symbols = deep * max(widths) * (0.5 if smooth else UNSTABLE)
    weights = sum(a * b for a, b in pairwise(widths)) * (1 if smooth else 0.5)
    return weights * (rows + symbols) + sum(widths) * PER_NEURON * (1 + smooth)


def period_cost(loop: Loop, scheme: Scheme) -> float:
    """The seconds that a cell takes for a period."""
    errors = 0 if scheme.backward or scheme.mlps else neurons(loop)
    terms = (scheme.order - 1) * len(loop.states) * (len(loop.states) + 1) // 2
    rows = scheme.kept + max(terms - FEW_TERMS, 0)

    def cost(nodes: Iterable[Node], symbols: int) -> float:
        shared = max(min(errors, symbols) - FEW_NEURONS, 0) / 4  # the symbols that a layer multiplies, on average
        return operations(nodes).multiply_adds(rows + shared) * (BACKWARD if scheme.backward else 1)

    field = loop.dynamics() if loop.timing == "continuous" else loop.derivative.values()
    sample = [] if loop.timing == "continuous" else [*loop.controller.values(), *loop.next.values()]
    steps = 2 ** scheme.subdivisions[0].halvings * scheme.subdivisions[0].rule.order * 3 if scheme.subdivisions else 0
    fixed: float = PER_CELL * (FIXED_TERMS + scheme.kept)
    if scheme.mlps:
        sample = with_mlps(sample)
        fixed += sum(_mlp_multiply_adds(node.data, terms) for node in walk(sample) if isinstance(node.data, Mlp))
    return MULTIPLY_ADD * (fixed + cost(sample, scheme.symbols) + steps * cost(field, scheme.plant_symbols))


def effort(flow: Flow) -> float:
    return period_cost(flow.loop, flow.scheme)
