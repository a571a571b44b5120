"""Runs tapes on points in plain floats, compiled, for simulations with many steps. The results are never evidence."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from verifier.bounds.compiled import Compiled
from verifier.bounds.taylor_models import arithmetic, elementary, lanes
from verifier.bounds.taylor_models.arithmetic import BLOCK
from verifier.bounds.taylor_models.interpreter import SHARE
from verifier.bounds.taylor_models.lanes import (
    WIDTH,
    Rows,
    floor,
    fma,
    inlined,
    kernel,
    larger,
    many_registers,
    peek,
    places_at,
    poke,
    rows_at,
    smaller,
    some,
    splat,
    take_ticket,
    where,
)
from verifier.bounds.taylor_models.rounding import UNKNOWN
from verifier.bounds.taylor_models.tape import Tape
from verifier.bounds.threads import together
from verifier.problem.graph import Array, Op

_TAPE = "Tuple((i8[:, ::1], i8[::1], f8[::1], i8, i8))"
_SIGNATURE = (
    f"void(UniTuple({_TAPE}, 2), f8[:, ::1], f8[:, :, ::1], i8, f8[:, :, ::1], f8[:, :, ::1], i8[::1], f8[::1])"
)
WORK_PER_THREAD = 40_000
"""The instructions, on a batch each, that are worth starting another thread."""


@kernel
def _layer(work: Rows, operands: Any, count: int, height: int, weights: Rows, column: Rows) -> None:
    """As `arithmetic.layer`, but without the inputs that are zero in all lanes, and two blocks of outputs at a time if
    the registers hold them.
    """
    used, outs, biases = 0, operands + count, weights + 2 * arithmetic.span(height, count)
    for k in range(count):
        x = column[2 * used] = work[operands[k]]
        poke(column + (2 * used + 1), 0, float(BLOCK * k))
        used += some(~(x == 0.0))
    for block in range(0, height, 2 * BLOCK if many_registers() else BLOCK):
        other = min(block + BLOCK, (height - 1) // BLOCK * BLOCK)
        first = second = (splat(0.0), splat(0.0), splat(0.0), splat(0.0))
        for k in range(used):
            x, at = column[2 * k], int(peek(column + (2 * k + 1), 0))
            first = _accumulate(first, x, weights, block * count + at)
            if many_registers():
                second = _accumulate(second, x, weights, other * count + at)
        for j in range(BLOCK):
            work[outs[block + j]] = first[j] + peek(biases, block + j)
            if many_registers():
                work[outs[other + j]] = second[j] + peek(biases, other + j)


@inlined
def _accumulate(sums: Any, x: Any, weights: Rows, at: int) -> Any:
    a, b = fma(x, peek(weights, at), sums[0]), fma(x, peek(weights, at + 1), sums[1])
    return a, b, fma(x, peek(weights, at + 2), sums[2]), fma(x, peek(weights, at + 3), sums[3])


@kernel
def _execute(code: Any, places: Any, numbers: Rows, work: Rows, column: Rows) -> None:
    for i in range(len(code)):
        op, result, count, operands, own = code[i, 0], code[i, 1], code[i, 3], places + code[i, 2], numbers + code[i, 4]
        a, b, c, first = work[operands[0]], work[operands[1]], work[operands[2]], splat(peek(own, 0))
        if op == Op.SUM:
            value = first
            for k in range(count):
                value = fma(work[operands[k]], peek(own, k + 1), value)
        elif op == Op.TANH:
            value = fma(a, 0.0, elementary.tanh(a))
        elif op == Op.PRODUCT or op == Op.SQUARE:
            value = a * (b if op == Op.PRODUCT else a)
        elif op == Op.ROUNDED:
            value = floor(a + 0.5) if peek(own, 4) else a
        elif op > Op.SQUARE:
            outside = (a <= 0.0) if op == Op.LOG else (a == (0.0 if op == Op.RECIPROCAL else UNKNOWN))
            value = where(outside, UNKNOWN, fma(a, 0.0, elementary.value(op, a)[0]))
        elif op == Op.KINK:
            value = where(a < first, fma(a, peek(own, 2), first), smaller(peek(own, 1), a))
        elif op == Op.LAYER:
            _layer(work, operands, count, result, own, column)
            continue
        elif op == Op.ALL:
            value = a
            for k in range(count):
                value = larger(work[operands[k]], value) + 0.0 * work[operands[k]]
        elif op == Op.ANY:
            value = where(b == b, smaller(a, b), a)
        elif op == Op.STEP or op == Op.SELECT:
            b, c = (b, c) if op == Op.SELECT else (splat(1.0), splat(0.0))
            value = where(a > 0.0, b, where(a <= 0.0, c, UNKNOWN))
        elif op == Op.CONSTANT or op == Op.BETWEEN:
            value = 0.5 * first + 0.5 * peek(own, 1)
        else:
            value = floor(a) if op == Op.FLOOR else c if op == Op.QUOTIENT or op == Op.MAXIMUM else 0.0 * a
        work[result] = value


def _simulate(
    tapes: Any, starts: Any, given: Any, substeps: int, path: Any, seen: Any, ticket: Any, memory: Any
) -> None:
    width, rows = starts.shape[1], len(memory) // WIDTH // 4
    vector = rows_at(memory.ctypes.data)
    while True:
        start = WIDTH * take_ticket(ticket)
        if start >= len(starts):
            return
        used = min(WIDTH, len(starts) - start)
        for lane in range(WIDTH):
            for i in range(width):
                poke(vector + i, lane, starts[min(start + lane, len(starts) - 1), i])
        for period in range(len(path)):
            for lane in range(used):
                for i in range(given.shape[2]):
                    poke(
                        vector + (width - given.shape[2] + i),
                        lane,
                        given[period, min(start + lane, given.shape[1] - 1), i],
                    )
            for step in range(-1, substeps):
                code, slots, numbers, prologue, watched = tapes[min(step + 1, 1)]
                work, table = vector + rows * (min(step + 1, 1) + 1), places_at(slots.ctypes.data)
                for i in range(width):
                    work[i] = vector[i]
                skipped = prologue if period or step > 0 else 0
                _execute(code[skipped:], table, rows_at(numbers.ctypes.data), work, vector + 3 * rows)
                for i in range(width):
                    vector[i] = work[slots[width + i]]
                for i in range(watched):
                    for lane in range(used):
                        seen[period * substeps + step, i, start + lane] = peek(work + slots[2 * width + i], lane)
            for lane in range(used):
                for i in range(width):
                    path[period, start + lane, i] = peek(vector + i, lane)


@cache
def _compiled() -> Compiled:
    sources = b"".join(Path(str(module.__file__)).read_bytes() for module in (lanes, elementary, arithmetic))
    return Compiled(_simulate, _SIGNATURE, sources + repr(list(Op)).encode())


def load() -> None:
    _compiled().load()


def simulate(tapes: Sequence[Tape], starts: Array, given: Array, substeps: int) -> tuple[Array, Array]:
    """In each period, sets the last columns from `given` (by period and point), runs the first tape once and the
    second `substeps` times. Gives the points after each period, and the second tape's watched results in each run.
    """
    packed = tuple(
        (
            tape.code[keep := tape.code[:, 0] != SHARE],
            tape.slots,
            np.append(tape.numbers, np.zeros(WIDTH)),
            int(keep[: tape.prologue].sum()),
            tape.watched,
        )
        for tape in tapes
    )
    starts, given, ticket = (
        np.array(starts, dtype=float, order="C"),
        np.array(given, dtype=float, order="C"),
        np.zeros(1, np.int64),
    )
    path, seen = np.empty((len(given), *starts.shape)), np.empty((len(given) * substeps, tapes[1].watched, len(starts)))
    rows = max(max(tape.slot_count, tape.scratch) for tape in tapes)
    load()
    batches, length = -(-len(starts) // WIDTH), len(tapes[0].code) + substeps * len(tapes[1].code)
    together(
        lambda: _compiled()(packed, starts, given, substeps, path, seen, ticket, np.zeros(4 * WIDTH * rows)),
        min(batches, 1 + batches * len(given) * length // WORK_PER_THREAD),
    )
    return path, seen
