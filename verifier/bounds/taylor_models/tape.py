"""Lowers nodes to the flat instructions that the interpreter runs."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from verifier.bounds.taylor_models.adjoint import RECORD_ROWS
from verifier.bounds.taylor_models.arithmetic import BLOCK, PANEL
from verifier.bounds.taylor_models.interpreter import (
    ISOLATE,
    MLP,
    PULL_BACK,
    RECORD,
    SHARE,
    TIGHTEN_UPPER,
    WIDE_PRODUCT,
)
from verifier.bounds.taylor_models.lanes import WIDTH
from verifier.bounds.taylor_models.mlp.composition import HEAD
from verifier.bounds.taylor_models.mlp.extraction import Mlp, fused
from verifier.bounds.taylor_models.networks import MOST_OUTPUTS, Networks, plain_networks
from verifier.bounds.taylor_models.rounding import HUGE, TINY, UNKNOWN
from verifier.problem.functions import BOUNDED
from verifier.problem.graph import Array, Layer, Node, Op, replace_nodes, walk
from verifier.problem.rounding import FORMATS

Integers = NDArray[np.int64]
FIELDS = 5
_NO_SYMBOL = frozenset({Op.CONSTANT, Op.VARIABLE, Op.SPIKE, Op.CEILING, Op.HULL, Op.TREND, Op.ALL, Op.ANY})
_THIRD_ONLY = frozenset({Op.QUOTIENT, Op.MAXIMUM})
_NO_USE_FOR_TERMS = frozenset({Op.STEP, Op.SPIKE, Op.FLOOR, Op.CEILING, Op.HULL, Op.TREND, Op.ALL})


@dataclass(frozen=True)
class Tape:
    """Instructions over numbered slots. The first `prologue` of them depend on no input, and run once per job.

    Slots from 0 to `inputs` hold the variables. `carried` results are returned whole, `watched` ones as intervals.
    `mlps` has the head of each MLP's numbers, and its count of inputs. Their workspace follows the slots.
    """

    code: Integers
    slots: Integers
    numbers: Array
    prologue: int
    inputs: int
    carried: int
    watched: int
    slot_count: int
    scratch: int
    shares: int
    isolates: bool
    mlps: tuple[tuple[tuple[int, ...], int], ...] = ()

    def placed(self, start: int, stride: int) -> tuple[Integers, Integers]:
        """The code and the slots, for a workspace in which slot k begins at row `start + stride k`."""
        code, ops = self.code.copy(), self.code[:, 0]
        np.copyto(code[:, 1], start + stride * code[:, 1], where=(ops != Op.LAYER.value) & (ops >= 0))
        code[ops == MLP, 1] = start + stride * self.slot_count
        return code, start + stride * self.slots


def _layer_numbers(layer: Layer, rows: list[int]) -> Array:
    """The wanted rows' weights, BLOCK rows interleaved; their sizes; the biases; and those of `roundoff_of`."""
    marks, width = layer.roundoff, layer.weights.shape[1]
    blocks = np.zeros((2, -(-len(rows) // BLOCK) * BLOCK, width))
    blocks[0, : len(rows)] = layer.weights[rows]
    blocks[1, : len(rows)] = marks.sizes[rows] if marks else np.abs(blocks[0, : len(rows)])
    span, line = (-(-count // WIDTH) * WIDTH for count in (blocks[0].size, len(rows)))
    numbers, after = np.zeros(2 * span + 2 * line + 3 * WIDTH), 2 * span + line
    for start, part in zip((0, span), blocks, strict=True):
        numbers[start : start + part.size] = part.reshape(-1, BLOCK, width).transpose(0, 2, 1).ravel()
    numbers[2 * span : 2 * span + len(rows)] = layer.bias[rows]
    if marks:
        numbers[after : after + 2] = marks.relative, marks.of_result
        numbers[after + 3 * WIDTH :][: len(rows)] = marks.slack[rows]
    if not np.abs(numbers).max() < HUGE:
        return numbers + UNKNOWN
    numbers[after + 2] = marks.largest if marks else math.inf
    return numbers


def _numbers(node: Node) -> Sequence[float]:
    """The node's constants. A factor outside the range that rounding is bounded for makes its result unknown."""
    op, data = node.op, node.data
    if data is None:
        return ()
    if op is Op.SUM or op is Op.KINK:
        for weight in data[1 if op is Op.SUM else 2 :]:
            if not (TINY <= abs(weight) < HUGE or weight == 0):
                return (UNKNOWN,) * len(data)
        return data
    if op is Op.ROUNDED:
        own = FORMATS[data.format]
        splitter = {"numbers": 2.0 ** (53 - own.bits) + 1, "sign": 0.0, "": -1.0}[data.keeps]
        return data.relative, data.absolute, own.largest, splitter, float(data.whole)
    if op is Op.STEP:
        return (TINY if data == "if" else 0.0,)
    return (data, data) if op is Op.CONSTANT else data[:2] if op is Op.BETWEEN else ()


def _aligned(chunks: Sequence[Sequence[float] | Array]) -> Array:
    """Joined, from the start of a cache line."""
    space = np.empty(sum(map(len, chunks)) + WIDTH)
    start = -space.ctypes.data // space.itemsize % WIDTH
    return np.concatenate(chunks, out=space[start : start + len(space) - WIDTH])


def _is_fixed(node: Node) -> bool:
    """Whether a node without operands is the same number, up to rounding, on every cell."""
    return node.op is Op.CONSTANT or (node.op is Op.BETWEEN and node.data[1] <= math.nextafter(node.data[0], math.inf))


def _is_executed(node: Node) -> bool:
    return node.op is Op.LAYER and isinstance(node.data, Layer) and node.data.roundoff is not None


class _Writer:
    """The instructions so far, with their operands' slots in `table` and their constants in `chunks` and `loose`.

    The first `scratch` rows of the workspace are PANEL vectors of `length` rows, and then the records of hidden layers.
    """

    def __init__(self, table: list[int], spare: int, length: int) -> None:
        self.code: list[int] = []
        self.loose: list[float] = []
        self.chunks: list[Sequence[float] | Array] = []
        self.mlps: list[tuple[tuple[int, ...], int]] = []
        self.plans: dict[bytes, list[int]] = {}
        self.table, self.spare, self.length, self.offset, self.scratch = table, spare, length, 0, PANEL * length

    def add(self, op: int, result: int, operands: Sequence[int], numbers: Sequence[float] = ()) -> None:
        self.code += op, result, len(self.table), len(operands), self.offset
        self.table += operands
        if numbers:
            self.loose += (*numbers, *[0.0] * (-len(numbers) % WIDTH))
            self.offset -= -len(numbers) // WIDTH

    def add_block(self, numbers: Array) -> None:
        self.chunks += self.loose, numbers
        self.loose, self.offset = [], self.offset + len(numbers) // WIDTH

    def add_mlp(self, mlp: Mlp, operands: list[int], outs: list[int]) -> None:
        self.add(MLP, 0, operands)
        self.add_block(mlp.numbers)
        self.table += outs
        self.mlps.append((tuple(map(int, mlp.numbers[:HEAD])), len(operands)))

    def add_layer(self, node: Node, operands: list[int], rows: list[Node], outs: list[int], nets: Networks) -> None:
        """With the steps of `adjoint` around it, if it is in a plain network. `plans` are as in `pull_back`."""
        plan = self.plans.get(node.key, [])
        if plan:
            self.add(RECORD, plan[1], operands)
            plan[2] = self.offset
        self.add(Op.LAYER, len(outs), operands)
        self.add_block(_layer_numbers(node.data, [row.data for row in rows]))
        self.table += outs + [self.spare] * (-len(outs) % BLOCK)
        if node.key in nets.after:
            self.add(ISOLATE, self.scratch, outs)
            self.plans[nets.after[node.key]] = [len(outs), self.scratch, 0, *plan]
            self.scratch += 1 + RECORD_ROWS * len(outs)
        elif plan:
            self.add(PULL_BACK, self.length, outs, (len(plan), *plan))


def _ordered(roots: Sequence[Node]) -> tuple[list[Node], set[bytes], dict[bytes, list[Node]]]:
    """The nodes but for rows, each after its operands; the keys of those that depend on no input, which come first;
    and the rows that are used, by layer.
    """
    fixed: set[bytes] = set()
    rows: dict[bytes, list[Node]] = defaultdict(list)
    groups: tuple[list[Node], list[Node], list[Node]] = ([], [], [])
    for node in walk(roots):
        args = node.args
        constant = args[0].key in fixed and all(arg.key in fixed for arg in args) if args else _is_fixed(node)
        if constant and not _is_executed(node):  # its errors need symbols, which the prologue has none of
            fixed.add(node.key)
        if node.op is Op.ROW:
            rows[args[0].key].append(node)
        else:  # unknown numbers come first, so that they get symbols while there are any
            groups[0 if node.key in fixed else 2 if args else 1].append(node)
    return [node for group in groups for node in group], fixed, rows


def _shared(order: Sequence[Node], rows: Mapping[bytes, list[Node]], carried: Sequence[Node]) -> set[bytes]:
    """The nodes whose terms go several ways, so that a symbol for their error can cancel."""
    uses = list(carried)
    for node in order:
        if node.op not in _NO_USE_FOR_TERMS:
            uses += node.args[2:] if node.op in _THIRD_ONLY else node.args[: 1 if node.op is Op.ROUNDED else None]
        if len(rows.get(node.key, ())) > 1 or isinstance(node.data, Mlp):
            uses += node.args
    return {key for key, count in Counter([node.key for node in uses]).items() if count > 1}


def mlp_outputs(roots: Sequence[Node], only_constant: bool = False) -> dict[Node, Node]:
    """As `extraction.fused`. One that reads another comes after it."""
    order, fixed, rows = _ordered(roots)
    outputs = fused(order, rows, plain_networks(order, rows, roots, fixed))
    return {old: new for old, new in outputs.items() if not only_constant or fixed >= {x.key for x in new.args[0].args}}


def with_mlps(roots: Sequence[Node], only_constant: bool = False) -> list[Node]:
    """The same values, with each multilayer perceptron as one layer whose data is an `Mlp`. No evaluator reads it."""
    return replace_nodes(roots, outputs) if (outputs := mlp_outputs(roots, only_constant)) else list(roots)


def lower(
    inputs: Sequence[str],
    carried: Sequence[Node] = (),
    watched: Sequence[Node] = (),
    backward: bool = False,
    squares: bool = False,
    sharp: bool = True,
    mlps: bool = False,
    symbols_at: Sequence[Node] | None = None,
) -> Tape:
    """`inputs` names the variables in order. When a tape is repeated, its carried results replace them in order.

    With `backward`, the hidden neurons of plain networks get no symbols, and their errors are carried as in `adjoint`.
    With `squares`, the watched results and the parts of violations get the upper bounds of `squares.tighten_upper`.
    `sharp` is as in `arithmetic.product`. With `mlps`, each multilayer perceptron is one instruction of `mlp`.
    One that is executed on constants always is, so that its rounding is bounded once, and tightly.
    Only the nodes `symbols_at` get noise symbols, if they are given. A long recursion needs them only between steps.
    """
    roots = with_mlps([*carried, *watched]) if mlps else [*carried, *watched]
    order, fixed, rows = _ordered(roots)
    if any(_is_executed(node) and all(arg.key in fixed for arg in node.args) for node in order):
        order, fixed, rows = _ordered(roots := with_mlps(roots, only_constant=True))
    carried, watched = roots[: len(carried)], roots[len(carried) :]
    nets = plain_networks(order, rows, roots, fixed) if backward else Networks({}, set())
    last_reader: dict[bytes, Node | None] = {arg.key: node for node in order for arg in node.args}
    shared, lasting = _shared(order, rows, carried) - nets.hidden - fixed, fixed | {root.key for root in roots}
    shared = shared if symbols_at is None else shared & {node.key for node in symbols_at}
    parts = (arg for node in order if node.op in (Op.ALL, Op.ANY) for arg in node.args)
    tightened = {node.key for node in (*watched, *parts)} if squares else set()

    # Variables are copied out of their slots if they are results, since `carry` writes those slots as it reads.
    slot: dict[bytes, int] = {}
    spare = max(len(inputs), len(carried))
    free, unused = list[int](), itertools.count(spare + 1)
    widest = max([MOST_OUTPUTS, *(len(node.args) for node in order if node.op is Op.LAYER)])
    writer, prologue = _Writer([*range(spare), *[0] * len(roots)], spare, widest + BLOCK), 0
    carried_keys = {root.key for root in carried}
    for node in order:
        op, key, operands, numbers = node.op, node.key, [slot[arg.key] for arg in node.args], _numbers(node)
        if op is Op.VARIABLE:
            if key not in carried_keys:
                slot[key] = inputs.index(node.data)
                lasting.add(key)
                continue
            op, operands, numbers = Op.SUM, [inputs.index(node.data)], (0.0, 1.0)
        elif op is Op.KINK and math.isnan(numbers[0]):
            op = Op.BETWEEN
        elif op is Op.SELECT and node.data == BOUNDED:
            operands.append(operands[-1])
        results = rows.get(key) or [node]
        for result in results:
            slot[result.key] = free.pop() if free else next(unused)
        if whole := isinstance(node.data, Mlp):
            writer.add_mlp(node.data, operands, [slot[row.key] for row in sorted(results, key=lambda row: row.data)])
        elif op is Op.LAYER:
            writer.add_layer(node, operands, results, [slot[row.key] for row in results], nets)
        else:
            writer.add(WIDE_PRODUCT if op is Op.PRODUCT and not sharp else op, slot[key], operands, numbers)
        for result in results:
            if result.key in tightened:
                writer.add(TIGHTEN_UPPER, writer.scratch, [slot[result.key]])
            if (
                result.key in shared
                and node.op not in _NO_SYMBOL
                and (len(results) == 1 or whole or key in writer.plans)
            ):
                writer.add(SHARE, slot[result.key], ())
        if key in fixed:
            prologue = len(writer.code) // FIELDS
        for arg in node.args:
            if last_reader[arg.key] is node and arg.key not in lasting:
                last_reader[arg.key] = None
                free.append(slot[arg.key])
    writer.table[spare : spare + len(roots)] = [slot[root.key] for root in roots]
    code = np.fromiter(map(int, writer.code), np.int64).reshape(-1, FIELDS)
    return Tape(
        code,
        np.array([*writer.table, 0, 0, 0], dtype=np.int64),
        _aligned([*writer.chunks, writer.loose]),
        prologue,
        len(inputs),
        len(carried),
        len(watched),
        next(unused),
        writer.scratch,
        int((code[:, 0] == SHARE).sum()),
        bool(nets.after),
        tuple(writer.mlps),
    )
