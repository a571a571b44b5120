"""Chooses how cells are enclosed. That decides the time that a proof takes, never whether it holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from verifier.bounds.flowpipes.guards import levels
from verifier.bounds.sets.partition import Method, Obligation
from verifier.bounds.taylor_models.tape import mlp_outputs
from verifier.problem.choices import jumps_with
from verifier.problem.graph import SMOOTH, Node, Op, walk
from verifier.problem.model import Loop, names

FEW_AXES, MOST_AXES = 8, 24
"""For order two: in general, and where the condition is close to a quadratic."""
CELLS_WITHOUT_SYMBOLS = 30_000
"""A first attempt without noise symbols is given up after so many."""
FEW_SYMBOLS, NARROW, WIDE = 32, 16, 128
"""So few symbols are always kept. A backward pass never pays on a narrow network, and a layer deeper if wide."""
WHOLE = 48
"""On a partition or a point, a wider perceptron is enclosed whole. A narrower one gains from its neurons' intervals."""
MOST_CHOICES = 7
"""Each undecided step that is tried both ways doubles a cell's cost."""
MOST_GUARDS = 500
FORKS = 4
"""The undecided jumps of a sample that a cell follows each way, or the log2 of the sets that it keeps at guards."""


def methods(task: Obligation, most: int, quadratic: bool) -> list[tuple[Method, int]]:
    """The methods to try in turn, each with the most cells that it may visit."""
    nodes, axes = walk([task.violation]), len(task.axes)
    order: Literal[1, 2] = 2 if axes <= (MOST_AXES if quadratic else FEW_AXES) else 1
    choices = min(axes + 3, MOST_CHOICES) if any(node.op is Op.STEP for node in nodes) else 0
    tight = Method(order, 2000, choices, backward_pays(nodes), squares=order == 2)
    if mlps_pay([task.violation], WHOLE):
        return [(replace(tight, mlps=True), most)]
    # Each smooth neuron takes a symbol on every cell, which costs time. But an error of order three costs cells.
    symbols = min(sum(node.op in SMOOTH for node in nodes), task.program(tight).new_symbols)
    if most > CELLS_WITHOUT_SYMBOLS / 10 and symbols > FEW_SYMBOLS:
        depth, width = _shape(nodes, SMOOTH)
        if min(width ** (max(depth - 1, 0) / 2), 1e9) ** (min(axes, 30) / 3) < 1 + symbols / (20 + axes * (axes + 3)):
            return [(replace(tight, symbols=0), min(most, CELLS_WITHOUT_SYMBOLS)), (tight, most)]
    return [(tight, most)]


def jumps(loop: Loop) -> bool:
    """Whether the step from one sample to the next is discontinuous."""
    moving = names(loop.states + loop.parameters + loop.disturbances)
    laws = loop.closed([*loop.controller.values(), *loop.next.values()])
    return loop.timing != "continuous" and any(jumps_with(law, moving) for law in laws)


def count_jumps(loop: Loop) -> int:
    """The steps and floors of one sample."""
    return sum(map(len, levels(loop.closed([*loop.controller.values(), *loop.next.values()]))))


def has_guards(loop: Loop) -> bool:
    """Whether the loop jumps, in few enough places for sets to be split at them: each is a quantity of every set."""
    return jumps(loop) and count_jumps(loop) <= MOST_GUARDS


def backward_pays(nodes: Sequence[Node]) -> bool:
    """Without symbols, each layer after the first that an error passes inflates it by about the root of its width.

    The backward pass undoes that at the outputs, but not in the hidden layers, where kinks suffer most from it.
    """
    if not _has_layer(nodes, NARROW):
        return False
    depth, width = _shape(nodes, SMOOTH | {Op.KINK})
    return width > NARROW and depth <= 2 + (width >= WIDE) + (depth > 2 and _shape(nodes, SMOOTH)[0] > 1)


def mlps_pay(roots: Sequence[Node], narrow: int = NARROW) -> bool:
    """Whether there is a multilayer perceptron wider than `narrow`, to be enclosed as a whole. Its outputs' errors are
    then unrelated, so not if a step compares them.
    """
    if not _has_layer(nodes := walk(roots), narrow):
        return False
    mlps = [row.args[0].data.widths for row in mlp_outputs(roots).values()]
    compared = any(node.op is Op.STEP for node in nodes) and any(widths[-1] > 1 for widths in mlps)
    return not compared and any(max(widths) > narrow for widths in mlps)


def outruns_linear_bounds(task: Obligation) -> bool:
    """Whether Taylor models should prove a piecewise linear condition sooner, though on more cells.

    Linear bounds cost the cube of the unstable neurons. They earn that back with many inputs, and where the outputs of
    a narrow network are compared, whose errors cancel.
    """
    if len(task.axes) > FEW_AXES or not mlps_pay([task.violation], WHOLE):
        return False
    mlps = [row.args[0].data for row in mlp_outputs([task.violation]).values()]
    return all(len(mlp.outputs) == 1 or max(mlp.widths) >= WIDE for mlp in mlps)


def _has_layer(nodes: Sequence[Node], narrow: int) -> bool:
    return any(len(node.args) > narrow and node.op is Op.LAYER for node in nodes)


def _shape(nodes: Sequence[Node], activations: frozenset[Op]) -> tuple[int, int]:
    """Of the deepest network with these activations: its number of hidden layers, and its width."""
    passed: dict[bytes, tuple[int, int, bool]] = {}
    deepest = (0, 0)
    for node in nodes:
        depth, width, erring = max([passed[arg.key] for arg in node.args], default=(0, 0, False))
        if node.op is Op.LAYER and erring and len(node.args) > 4:
            depth, width = depth + 1, max(width, len(node.args))
            deepest = max(deepest, (depth, width))
            depth, width = (depth, width) if len(node.data.bias) > 4 else (0, 0)  # a few outputs get symbols
        passed[node.key] = depth, width, node.op is not Op.LAYER and (erring or node.op in activations)
    return deepest
