"""The expression graph: scalar nodes over the reals, identified by a digest of their structure.

Building a node never rounds and never drops an operand, so `0 * (1 / x)` stays undefined at zero.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import IntEnum, auto
from fractions import Fraction
from functools import cached_property
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Nodes = NDArray[Any]
"""An array of nodes."""


class Op(IntEnum):
    """What a node computes. The comment gives its `data` and its value, for operands a, b, c."""

    CONSTANT = auto()  # value
    VARIABLE = auto()  # name
    BETWEEN = auto()  # (low, high, tag): a number that is only known to lie in that range
    SUM = auto()  # (bias, *weights): bias + weights . operands
    LAYER = auto()  # Layer: weights @ operands + bias, read through ROW nodes
    ROW = auto()  # index: one entry of the layer a
    PRODUCT = auto()  # a b
    QUOTIENT = auto()  # c, which equals a / b
    MAXIMUM = auto()  # c, which equals max(a, b)
    KINK = auto()  # (low, high, leak): a clipped to [low, high]; a leak needs [0, inf], and is the slope below zero
    STEP = auto()  # tag: 1 where a > 0, 0 where a < 0, and where a = 0 either, or 0 if the tag is "if"
    FLOOR = auto()
    SPIKE = auto()  # the derivative of a step: 0 where a is not 0, and undefined where it is
    SELECT = auto()  # b where a is 1 and c where a is 0; only the chosen one has to be defined
    CEILING = auto()  # a number that is at least |a| on the whole cell being enclosed
    HULL = auto()  # any number in the interval that a has on the cell being enclosed
    TREND = auto()  # a number on each cell; the kernel takes about the slope of a against b
    ALL = auto()  # the largest of the violations
    ANY = auto()  # a violation that is at most zero only where one of the violations a and b is
    SQUARE = auto()
    RECIPROCAL = auto()
    SQRT = auto()
    EXP = auto()
    LOG = auto()
    SIN = auto()
    COS = auto()
    TANH = auto()
    ATAN = auto()
    ERF = auto()
    SOFTPLUS = auto()
    ROUNDED = auto()  # rounding.Rounding: a, but for an error of execution that is bounded by the last operand


SMOOTH = frozenset(op for op in Op if Op.SQUARE <= op <= Op.SOFTPLUS)


class Roundoff(NamedTuple):
    """A layer as executed in a `format`: each row is off by at most `relative` (`sizes` @ |operands|) + `slack`, and
    `of_result` times its own exact size.

    The sizes are at least the weights'. Every row is undefined if an operand is above `largest` in size.
    `operands` has the relative and the absolute error of each operand, which that bound includes.
    """

    format: str
    relative: float
    of_result: float
    sizes: Array
    slack: Array
    largest: float
    operands: tuple[float, float]
    tag: str


class Layer:
    """A dense layer's `weights` (output, input) and `bias` (output), digested once however often it is applied."""

    def __init__(self, weights: Array, bias: Array, roundoff: Roundoff | None = None) -> None:
        self.weights = np.array(weights, dtype=np.float64, order="C")
        self.bias = np.array(bias, dtype=np.float64)
        self.weights.flags.writeable = self.bias.flags.writeable = False
        self.roundoff = roundoff
        marks = [x.tobytes() if isinstance(x, np.ndarray) else b"%a" % (x,) for x in roundoff or ()]
        self.key = blake2b(b"".join([self.weights.tobytes(), self.bias.tobytes(), *marks]), digest_size=32).hexdigest()

    @cached_property
    def exact(self) -> Layer:
        return Layer(self.weights, self.bias) if self.roundoff else self

    @cached_property
    def unbiased(self) -> Layer:
        return Layer(self.weights, np.zeros_like(self.bias))

    def __repr__(self) -> str:
        return f"Layer({self.weights.shape}, {self.key})"


class Node:
    """One operation on other nodes. Nodes of the same structure are equal, and have the same `key`."""

    __slots__ = ("args", "data", "key", "op")

    def __init__(self, op: Op, args: tuple[Node, ...] = (), data: Any = None) -> None:
        self.op, self.args, self.data = op, args, data
        head = b"%d %d %a" % (op, len(args), data)
        self.key: bytes = blake2b(b"".join([head, *[a.key for a in args]]), digest_size=32).digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.key[:4].hex()} {self.data!r}>"

    def __add__(self, other: Operand) -> Node:
        return weighted_sum((self, lift(other)), (1.0, 1.0))

    def __sub__(self, other: Operand) -> Node:
        return weighted_sum((self, lift(other)), (1.0, -1.0))

    def __rsub__(self, other: Operand) -> Node:
        return lift(other) - self

    def __neg__(self) -> Node:
        return weighted_sum((self,), (-1.0,))

    def __mul__(self, other: Operand) -> Node:
        other = lift(other)
        if self.op is Op.CONSTANT:
            return weighted_sum((other,), (self.data,))
        if other.op is Op.CONSTANT:
            return weighted_sum((self,), (other.data,))
        if self.key == other.key:
            return Node(Op.SQUARE, (self,))
        return Node(Op.PRODUCT, (self, other) if self.key < other.key else (other, self))

    def __truediv__(self, other: Operand) -> Node:
        other = lift(other)
        if other.op is Op.CONSTANT and abs(math.frexp(other.data)[0]) == 0.5 and math.isfinite(1 / other.data):
            return self * (1 / other.data)  # a power of two has an exact reciprocal
        return Node(Op.QUOTIENT, (self, other, self * Node(Op.RECIPROCAL, (other,))))

    def __rtruediv__(self, other: Operand) -> Node:
        return lift(other) / self

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Node | float


def constant(value: float) -> Node:
    return Node(Op.CONSTANT, (), float(value) + 0.0)


def lift(value: Operand) -> Node:
    return value if isinstance(value, Node) else constant(value)


def variable(name: str) -> Node:
    return Node(Op.VARIABLE, (), name)


def between(low: float, high: float, tag: str) -> Node:
    """An unknown number in a range. Nodes with the same range and tag are the same number.

    So a tag must be one that no name in a problem file can produce: put a space in it.
    """
    return constant(low) if low == high else Node(Op.BETWEEN, (), (float(low), float(high), tag))


def rational(value: Fraction) -> Node:
    """Exactly `value`, which need not be a double."""
    near = float(value)
    low = near if near <= value else math.nextafter(near, -math.inf)
    high = near if near >= value else math.nextafter(near, math.inf)
    return between(low, high, str(value))


def _exact(x: float, y: float, z: float) -> float | None:
    """x y + z if that is a double."""
    value = x * y + z
    if not math.isfinite(value):
        return None
    trivial = x == 0 or y == 0 or (z == 0 and (abs(x) == 1 or abs(y) == 1))
    return value if trivial or Fraction(x) * Fraction(y) + Fraction(z) == value else None


def weighted_sum(nodes: Iterable[Node], weights: Iterable[float], bias: float = 0.0) -> Node:
    """bias + weights . nodes, with constants, repeated terms and plain multiples merged where that is exact."""
    args: list[Node] = []
    factors: list[float] = []
    places: dict[bytes, int] = {}
    bias = float(bias)
    for node, weight in zip(nodes, map(float, weights), strict=True):
        multiple = node.op is Op.SUM and len(node.args) == 1 and node.data[0] == 0
        if multiple and (merged := _exact(weight, node.data[1], 0.0)) is not None:
            node, weight = node.args[0], merged
        if node.op is Op.CONSTANT and (merged := _exact(weight, node.data, bias)) is not None:
            bias = merged
        elif node.key in places and (merged := _exact(1.0, weight, factors[places[node.key]])) is not None:
            factors[places[node.key]] = merged
        else:
            places[node.key] = len(args)
            args.append(node)
            factors.append(weight)
    if not args:
        return constant(bias)
    if factors == [1.0] and bias == 0:
        return args[0]
    return Node(Op.SUM, tuple(args), (bias + 0.0, *factors))


def total(nodes: Sequence[Node]) -> Node:
    return weighted_sum(nodes, [1.0] * len(nodes))


def dense(layer: Layer, nodes: Sequence[Node]) -> list[Node]:
    """layer.weights @ nodes + layer.bias."""
    if layer.weights.shape != (len(layer.bias), len(nodes)):
        raise ValueError(f"a layer of shape {layer.weights.shape} got {len(nodes)} operands")
    if len(nodes) <= 1:  # a plain scaling, whose limits a sum keeps to the last bit
        return [weighted_sum(nodes, row, bias) for row, bias in zip(layer.weights, layer.bias, strict=True)]
    whole = Node(Op.LAYER, tuple(nodes), layer)
    return [Node(Op.ROW, (whole,), index) for index in range(len(layer.bias))]


def packed(nodes: Sequence[Node], shape: Sequence[int] = ()) -> Nodes:
    return np.fromiter(nodes, dtype=object, count=len(nodes)).reshape(shape)


def walk(roots: Iterable[Node]) -> list[Node]:
    """Each node that the roots depend on, once, with operands before their users."""
    order: list[Node] = []
    seen: set[bytes] = set()
    path: list[Node] = []
    pending = [iter(roots)]  # the roots, then the operands that are left of each node on the path
    while pending:
        for node in pending[-1]:
            if node.key not in seen:
                seen.add(node.key)
                if len(node.args) == 1 and node.args[0].key in seen:  # as most neurons are
                    order.append(node)
                    continue
                path.append(node)
                pending.append(iter(node.args))
                break
        else:
            pending.pop()
            if path:
                order.append(path.pop())
    return order


def variables(roots: Iterable[Node]) -> set[str]:
    return {node.data for node in walk(roots) if node.op is Op.VARIABLE}


def depending(nodes: Sequence[Node], names: Collection[str]) -> set[Node]:
    """Those of the nodes, given with operands first, that use a named variable."""
    moving: set[Node] = set()
    for node in nodes:
        if (node.op is Op.VARIABLE and node.data in names) or not moving.isdisjoint(node.args):
            moving.add(node)
    return moving


def rewritten(roots: Sequence[Node], rule: Callable[[Node], Node]) -> list[Node]:
    """The roots with the rule applied to each node, after its operands were rewritten. No sums are merged."""
    new: dict[Node, Node] = {}
    for node in walk(roots):
        args = tuple([new[arg] for arg in node.args])
        new[node] = rule(node if args == node.args else Node(node.op, args, node.data))
    return [new[root] for root in roots]


def substitute(roots: Sequence[Node], values: Mapping[str, Node]) -> list[Node]:
    """The roots with the named variables replaced, all at once."""
    return replace_nodes(roots, {variable(name): value for name, value in values.items()})


def replace_nodes(roots: Sequence[Node], values: Mapping[Node, Node]) -> list[Node]:
    """The roots with these nodes replaced, all at once."""
    new = {node.key: value for node, value in values.items()}
    for node in walk(roots):
        if node.key not in new and any(arg.key in new for arg in node.args):
            args = tuple([new.get(arg.key, arg) for arg in node.args])
            if node.op is Op.SUM:
                new[node.key] = weighted_sum(args, node.data[1:], node.data[0])
            else:
                new[node.key] = Node(node.op, args, node.data)
    return [new.get(root.key, root) for root in roots]
