"""Exact linear algebra on vectors of expressions, for the MPC's checkers."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce

import numpy as np

from verifier.bounds.matrices import ellipsoids
from verifier.checkers.claims import Matrix, require
from verifier.problem import functions as fn
from verifier.problem.graph import Array, Node, constant, rational, total
from verifier.problem.model import Bound


def shaped(matrix: Matrix, rows: int, columns: int) -> Array:
    array = np.array(matrix, dtype=float)
    require(array.shape == (rows, columns) and np.isfinite(array).all(), "one of its matrices does not fit the MPC")
    return array


def basis(size: int) -> list[list[Node]]:
    return [[constant(i == j) for j in range(size)] for i in range(size)]


def minus(left: Sequence[Node], right: Sequence[Node]) -> list[Node]:
    return [a - b for a, b in zip(left, right, strict=True)]


def squared_norm(nodes: Sequence[Node]) -> Node:
    return total([*map(fn.square, nodes)])


def size(bound: Bound, nodes: Sequence[Node]) -> Node:
    """In the norm whose ball the bound is. See `Bound.size`."""
    if not bound.is_box:
        return fn.sqrt(squared_norm(nodes))
    return reduce(fn.maximum, [fn.absolute(x) / side for x, side in zip(nodes, bound.sides, strict=True)])


def size_bound(bound: Bound, nodes: Sequence[Node]) -> Node:
    """At least the size, on the whole cell."""
    most = [*map(fn.abs_bound, nodes)]
    return most[0] if len(most) == 1 and not bound.is_box else size(bound, most)


def squared_box_gain(rows: Sequence[Sequence[Node]], box: Bound) -> Node:
    """mpc.md, boxes: at least |M v|^2 for each v in the box, where M has these rows."""
    columns = [[x * side for x in column] for column, side in zip(zip(*rows, strict=True), box.sides, strict=True)]
    across = [2 * fn.absolute(fn.dot(a, b)) for i, a in enumerate(columns) for b in columns[:i]]
    return total([*map(squared_norm, columns), *across])


def bilinear(left: Sequence[Node], matrix: Matrix | Array, right: Sequence[Node]) -> Node:
    return fn.dot(left, fn.times(matrix, right))


def solved(matrix: Matrix, nodes: Sequence[Node]) -> list[Node]:
    """The inverse of the matrix, times the nodes."""
    rows = [[rational(Fraction(int(x.p), int(x.q))) for x in row] for row in ellipsoids.exact(matrix).inv().tolist()]
    return [fn.dot(row, nodes) for row in rows]
