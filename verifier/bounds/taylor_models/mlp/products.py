"""Matrix products on one cell, with neurons in the lanes. Inputs that are zero are skipped.

A layer's values are in *blocks* of WIDTH neurons, `stride` rows apart. A matrix is stored by group of GROUP blocks of
outputs, then by input, and then by block. Its entries are float32, since memory limits the speed on wide layers.
"""

from typing import Any, NamedTuple

from verifier.bounds.taylor_models.lanes import (
    WIDTH,
    Places,
    Rows,
    fma,
    inlined,
    kernel,
    many_registers,
    peek,
    singles,
    splat,
)

GROUP, PANEL = 4, 4
"""Up to so many blocks of outputs are computed at a time, and so many rows of each, in registers."""
_BITS = WIDTH.bit_length() - 1


class Product(NamedTuple):
    """From `width` inputs at `x`, of which the first `used` in `listed` are not zero, to `height` outputs at `out`."""

    out: Rows
    x: Rows
    stride: int
    listed: Places
    used: int
    width: int
    height: int


@inlined
def blocks(neurons: int) -> int:
    return (neurons + WIDTH - 1) >> _BITS


@inlined
def place(neuron: int, stride: int) -> int:
    """Of its first row, for `peek` and `poke`."""
    return (neuron >> _BITS) * stride * WIDTH + (neuron & WIDTH - 1)


@inlined
def _accumulate(sums: Any, w: Any, x: float) -> Any:
    return fma(w[0], x, sums[0]), fma(w[1], x, sums[1]), fma(w[2], x, sums[2]), fma(w[3], x, sums[3])


@inlined
def _store(out: Rows, stride: int, sums: Any, whole: bool) -> None:
    out[0], out[stride] = sums[:2]
    if whole:
        out[2 * stride], out[3 * stride] = sums[2:]


@inlined
def _tile(job: Product, out: Rows, x: Rows, weights: Rows, rows: int, absolute: bool, whole: bool) -> None:
    """So many `rows` of a `whole` group, or of half of one. The last three arguments are constants in each call, so
    that the compiler drops the sums that are not stored.
    """
    a = b = c = d = (splat(0.0), splat(0.0), splat(0.0), splat(0.0))
    for i in range(job.used):
        k = job.listed[i]
        at, own = place(k, job.stride), weights + GROUP // 2 * k
        w = singles(own, 0), singles(own, 1), singles(own, 2 * whole), singles(own, 3 * whole)
        w = (abs(w[0]), abs(w[1]), abs(w[2]), abs(w[3])) if absolute else w
        a, b = _accumulate(a, w, peek(x, at)), _accumulate(b, w, peek(x + 1, at))
        c, d = _accumulate(c, w, peek(x + 2, at)), _accumulate(d, w, peek(x + 3, at))
    _store(out, job.stride, a, whole)
    if rows > 1:
        _store(out + 1, job.stride, b, whole)
    if rows > 2:
        _store(out + 2, job.stride, c, whole)
        _store(out + 3, job.stride, d, whole)


@inlined
def _panel(job: Product, out: Rows, x: Rows, weights: Rows, rows: int, absolute: bool) -> None:
    """So many `rows` of a group, in tiles whose sums stay in registers."""
    if many_registers() or rows == 1:
        _tile(job, out, x, weights, rows, absolute, True)
    else:
        for half in range(2):
            _tile(job, out + 2 * half * job.stride, x, weights + half, rows, absolute, False)


@kernel
def multiply(job: Product, weights: Rows, sizes: Rows, first: int, end: int) -> None:
    """The rows from `first` to `end` by the weights. It may write one row more.

    If `first` is 2, then also row 0 by the weights' absolute values, and row 1 by those of `sizes`.
    """
    panel = PANEL if many_registers() else 2
    for block in range(0, blocks(job.height), GROUP):
        out, own = job.out + block * job.stride, weights + block // 2 * job.width
        if first and sizes != weights:
            _panel(job, out, job.x, own, 1, True)
            _panel(job, out + 1, job.x + 1, sizes + block // 2 * job.width, 1, True)
        elif first:
            _panel(job, out, job.x, own, 2, True)
        for row in range(first, end, panel):
            if min(end - row, panel) > 2:
                _panel(job, out + row, job.x + row, own, PANEL, False)
            elif end - row > 1:
                _panel(job, out + row, job.x + row, own, 2, False)
            else:
                _panel(job, out + row, job.x + row, own, 1, False)
