"""Taylor model arithmetic: sums, dense layers and products. Each encloses its exact result. See proofs/kernel.md."""

from typing import Any

from verifier.bounds.taylor_models.lanes import (
    WIDTH,
    Lanes,
    Places,
    Rows,
    fma,
    inlined,
    kernel,
    larger,
    many_registers,
    peek,
    smaller,
    some,
    splat,
    where,
)
from verifier.bounds.taylor_models.rounding import LOOSE, TINY, ULP, UNKNOWN, above, add_up, divide_up, multiply_up
from verifier.bounds.taylor_models.values import (
    CENTRE,
    HIGH,
    LOW,
    RADIUS,
    SPREAD,
    TERMS,
    Basis,
    linear_spread,
    magnitude,
    settle,
    size,
    term,
)

BLOCK, PANEL = 4, 3
"""A layer computes so many outputs at a time, and up to so many rows of each, in registers."""


@kernel
def weighted_sum(out: Rows, work: Rows, places: Places, count: int, numbers: Rows) -> None:
    """`numbers` holds the bias and then the weights. The interval is exact wherever its ends are doubles."""
    bias = splat(peek(numbers, 0))
    below, high, norm, radius, rows = -bias, bias, abs(bias), splat(0.0), CENTRE + 1
    out[CENTRE] = bias
    for k in range(count):
        x, weight = work + places[k], peek(numbers, k + 1)
        for row in range(CENTRE, min(rows, size(x))):
            out[row] = fma(x[row], weight, out[row])
        for row in range(rows, size(x)):
            out[row] = x[row] * weight
        rows = max(rows, size(x))
        up, down = (x[HIGH], -x[LOW]) if weight >= 0 else (-x[LOW], x[HIGH])
        scale = splat(abs(weight))
        if abs(weight) != 1:
            up, down = multiply_up(up, scale), multiply_up(down, scale)
        high, below = add_up(high, up), add_up(below, down)
        norm, radius = fma(magnitude(x), scale, norm), fma(x[RADIUS], scale, radius)
    settle(out, rows, -below, high, fma(norm, (count + 1) * ULP, radius) * (1 + count * ULP))


@inlined
def span(height: int, count: int) -> int:
    """The rows that a layer's weights take on the tape."""
    return (-(-height // BLOCK) * BLOCK * count + WIDTH - 1) // WIDTH


@inlined
def roundoff_of(biases: Rows, height: int) -> tuple[float, float, float, Rows]:
    """What follows a layer's biases on the tape: `relative`, `of_result`, `largest` and `slack` of `Roundoff`."""
    marks = biases + (height + WIDTH - 1) // WIDTH
    return peek(marks, 0), peek(marks, 1), peek(marks, 2), marks + 3


@inlined
def _accumulate(sums: Any, columns: Rows, weight: float) -> Any:
    return fma(columns[0], weight, sums[0]), fma(columns[1], weight, sums[1]), fma(columns[2], weight, sums[2])


@inlined
def _store(out: Rows, sums: Any, rows: int) -> None:
    out[0] = sums[0]
    if rows > 1:
        out[1] = sums[1]
    if rows > 2:
        out[2] = sums[2]


@inlined
def _one_row(work: Rows, outs: Places, column: Rows, used: tuple[int, int], weights: Rows, start: int) -> None:
    """Of a block whose weights begin at `start`. These four sums are all that few registers hold."""
    a = b = c = d = splat(0.0)
    for k in range(used[0], used[1]):
        x, at = column[PANEL * k], start + BLOCK * k
        a, b = fma(x, peek(weights, at), a), fma(x, peek(weights, at + 1), b)
        c, d = fma(x, peek(weights, at + 2), c), fma(x, peek(weights, at + 3), d)
    work[outs[0]], work[outs[1]], work[outs[2]], work[outs[3]] = a, b, c, d


@kernel
def multiply(
    work: Rows, outs: Places, height: int, rows: int, columns: Rows, used: tuple[int, int], count: int, weights: Any
) -> None:
    """Writes weights @ columns into the first `rows` rows at each output's place.

    There are PANEL columns, interleaved. Their entries outside the range `used` are zero.
    """
    for block in range(0, height, BLOCK):
        if not many_registers():
            for row in range(min(rows, PANEL)):
                _one_row(work + row, outs + block, columns + row, used, weights, block * count)
            continue
        a = b = c = d = (splat(0.0), splat(0.0), splat(0.0))
        for k in range(used[0], used[1]):
            x, at = columns + PANEL * k, block * count + BLOCK * k
            a, b = _accumulate(a, x, peek(weights, at)), _accumulate(b, x, peek(weights, at + 1))
            c, d = _accumulate(c, x, peek(weights, at + 2)), _accumulate(d, x, peek(weights, at + 3))
        _store(work + outs[block], a, rows)
        _store(work + outs[block + 1], b, rows)
        _store(work + outs[block + 2], c, rows)
        _store(work + outs[block + 3], d, rows)


@kernel
def layer(work: Rows, places: Places, count: int, outs: Places, height: int, numbers: Any, columns: Rows) -> None:
    """`numbers` points to the weights, their sizes and the biases. `columns` has space for PANEL times `count` rows.

    The interval's half-width goes through the row HIGH, and its middle through SPREAD.
    """
    weights, sizes, biases = numbers
    roundoff, rows, peak = (count + 8) * ULP, CENTRE + 1, splat(0.0)
    relative, of_result, largest, slack = roundoff_of(biases, height)
    for k in range(count):
        x, own = work + places[k], columns + PANEL * k
        rows, extent = max(rows, size(x)), larger(abs(x[LOW]), abs(x[HIGH]))
        peak = larger(peak, extent)
        own[0], own[1] = fma(extent, roundoff, 0.5 * (x[HIGH] - x[LOW])), fma(magnitude(x), roundoff, x[RADIUS])
        own[0], own[1], own[2] = fma(extent, relative, own[0]), fma(extent, relative, own[1]), 0.0
    multiply(work + HIGH, outs, height, 2 + 0 * count, columns, (0 * count, count), count, sizes)
    first = 0
    for row in range(SPREAD, rows, PANEL):
        while size(work + places[first]) <= row:
            first += 1
        for k in range(first, count):
            x, own = work + places[k], columns + PANEL * k
            own[0] = 0.5 * (x[LOW] + x[HIGH]) if row == SPREAD else term(x, row)
            own[1], own[2] = term(x, row + 1), term(x, row + 2)
        last = PANEL * count  # a neuron's own symbol is in no other neuron
        while last > PANEL * first and not some(abs(columns[last - 1]) > 0.0):
            last -= 1
        multiply(work + row, outs, height, rows - row, columns, (first, -(-last // PANEL)), count, weights)
    overflow = where(peak > largest, UNKNOWN, 0.0)
    for j in range(height):
        out, bias, own_slack = work + outs[j], peek(biases, j), overflow + peek(slack, j)
        middle = out[SPREAD] + bias
        half = where(peak > 0.0, fma(out[HIGH], LOOSE + roundoff, fma(abs(middle), 2 * ULP, TINY)), 0.0)
        own_slack = fma(abs(middle) + half, of_result * LOOSE, own_slack)
        half = where(own_slack == 0.0, half, (half + fma(abs(middle), 2 * ULP, own_slack)) * LOOSE)
        out[CENTRE] += bias
        settle(out, rows, middle - half, middle + half, fma(out[RADIUS], 1 + roundoff, ULP * abs(bias)) + own_slack)


@inlined
def _rounded_top(top: Lanes, error: Lanes, absolute: float, splitter: float) -> Lanes:
    """At least every rounded value of a number up to `top`. `splitter` is as in `rounded`."""
    loose = add_up(top, error)
    if splitter < 0:
        return loose
    loose, scaled = where(top <= 0.0, smaller(loose, 0.0), loose), top * splitter
    if splitter == 0:
        return loose
    return where((scaled - (scaled - top) == top) & (abs(top) >= absolute), top, loose)  # Veltkamp's splitting


@kernel
def rounded(out: Rows, a: Rows, b: Rows, alone: bool, numbers: Rows) -> None:
    """a with an error that is relative to b, or if it is `alone`, to itself. See proofs/execution.md, Lemma 3.

    `numbers` has `relative`, `absolute`, the format's largest number, and a splitter: 2^(53 - p) + 1 if no number of p
    bits is passed, 0 if only zero is not, and otherwise -1.
    """
    relative, absolute, splitter = peek(numbers, 0), peek(numbers, 1), peek(numbers, 3)
    scale = larger(abs(b[LOW]), abs(b[HIGH]))
    error = fma(scale, relative, absolute) * LOOSE
    down = up = error
    if alone and relative < 1:
        down, up = fma(abs(a[LOW]), relative, absolute) * LOOSE, fma(abs(a[HIGH]), relative, absolute) * LOOSE
    low, high = -_rounded_top(-a[LOW], down, absolute, splitter), _rounded_top(a[HIGH], up, absolute, splitter)
    peak = larger(larger(abs(a[LOW]), abs(a[HIGH])), scale) + error
    for row in range(CENTRE, size(a)):
        out[row] = a[row]
    settle(out, size(a), low, high, where(peak < peek(numbers, 2), a[RADIUS] + error, UNKNOWN))


@inlined
def add_linear_product(out: Rows, a: Rows, b: Rows, factor: Lanes, basis: Basis) -> Lanes:
    """Adds factor (a's linear terms) (b's linear terms) to the terms of order two, and returns its constant part."""
    row, shift = basis.linear, splat(0.0)
    for i in range(TERMS, basis.linear):
        left, right = factor * a[i], factor * b[i]
        half = 0.5 * left * b[i]  # x x = 1/2 + (2 x x - 1)/2
        out[row] += half
        shift += half
        for j in range(i + 1, basis.linear):
            out[row + j - i] += fma(left, b[j], right * a[j])
        row += basis.linear - i
    return shift


@inlined
def _top(first: Lanes, last: Lanes, b: Rows, sharp: bool) -> Lanes:
    """At least each product of `first` or `last` with an end of b."""
    low, high = b[LOW], b[HIGH]
    if sharp:
        return larger(
            larger(multiply_up(first, low), multiply_up(first, high)),
            larger(multiply_up(last, low), multiply_up(last, high)),
        )
    return above(larger(larger(first * low, first * high), larger(last * low, last * high)))


@kernel
def product(out: Rows, a: Rows, b: Rows, basis: Basis, sharp: bool) -> None:
    """With `sharp`, the interval is exact wherever its ends are doubles."""
    a0, b0, shorter, rows = a[CENTRE], b[CENTRE], min(size(a), size(b)), max(size(a), size(b))
    quadratic = basis.symbols > basis.linear and shorter > TERMS
    rows = max(rows, basis.symbols) if quadratic else rows
    for row in range(TERMS, rows):
        out[row] = fma(a0, term(b, row), b0 * term(a, row))
    shift = kept = splat(0.0)
    if quadratic:
        shift = add_linear_product(out, a, b, splat(1.0), basis)
        kept = linear_spread(a, basis) * linear_spread(b, basis)
    for row in range(basis.linear if quadratic else TERMS, shorter):
        half = 0.5 * a[row] * b[row]  # the square of a term lies in [0, 1]
        shift += half
        kept += abs(half)
    out[CENTRE] = fma(a0, b0, shift)
    dropped = fma(a[SPREAD] * b[SPREAD], LOOSE, -kept)
    radius = fma(abs(a0), b[RADIUS], fma(abs(b0), a[RADIUS], fma(magnitude(a) * magnitude(b), 4 * ULP, dropped)))
    below, high = _top(-a[LOW], -a[HIGH], b, sharp), _top(a[LOW], a[HIGH], b, sharp)
    settle(out, rows, -below, high, radius)


@kernel
def narrow(out: Rows, a: Rows, b: Rows, result: Rows, is_quotient: bool) -> None:
    """Copies `result`, which is a / b or max(a, b), and gives it the exact interval of that operation."""
    low, high = larger(a[LOW], b[LOW]), larger(a[HIGH], b[HIGH])
    if is_quotient:
        low, high = result[HIGH], result[LOW]
        for i in range(LOW, HIGH + 1):
            for j in range(LOW, HIGH + 1):
                low, high = smaller(low, -divide_up(-a[i], b[j])), larger(high, divide_up(a[i], b[j]))
    for row in range(CENTRE, size(result)):
        out[row] = result[row]
    settle(out, size(result), larger(low, result[LOW]), smaller(high, result[HIGH]), result[RADIUS])
