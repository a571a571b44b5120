"""What partitions and flows ask of a bounding method, and the two of them: Taylor models, and linear bounds.

Another method implements `BoundingMethod`, and gets a field, with a default, in the records by which certificates
choose one: `Method` here, and `flowpipes.flow.Scheme`. It must meet the enclosure theorem of proofs/kernel.md.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal, Protocol

import msgspec

from verifier.bounds.linear_bounds.program import LinearProgram
from verifier.bounds.linear_bounds.units import network
from verifier.bounds.taylor_models import kernel
from verifier.bounds.taylor_models.kernel import Outcome
from verifier.bounds.taylor_models.sets import Sets, boxes, storage
from verifier.bounds.taylor_models.tape import Tape, lower
from verifier.problem.graph import Array, Node

Symbols = Annotated[int, msgspec.Meta(ge=0, le=2000)]
_lower = lru_cache(maxsize=8)(lower)
"""A check mostly asks for the tapes that its search ended with. Nodes are equal only if their digests are."""


class Program(Protocol):
    """A graph, ready to be enclosed on many cells."""

    def run(self, sets: Sets, repeats: int = 1, choices: Array | None = None) -> Outcome:
        """Encloses the carried results after `repeats` runs, each fed by the last, and the watched ones in all runs.

        `choices` has a number for each cell, as in partitions.md. A method that reports no undecided step gets none.
        """

    def cost(self, sets: Sets) -> float:
        """Very roughly, the seconds of one core for one run on one cell. It only decides how work is shared out."""

    @property
    def new_symbols(self) -> int:
        """The most noise symbols that one run adds. Generators weigh methods by it."""


class BoundingMethod(Protocol):
    def boxes(self, low: Array, high: Array, axes: Sequence[int]) -> Sets:
        """Sets that hold these boxes, given by cell and quantity. The dependence on `axes` is worth tracking."""

    def compile(self, inputs: Sequence[str], carried: Sequence[Node], watched: Sequence[Node]) -> Program:
        """`inputs` names the sets' quantities. `carried` results are returned as sets, `watched` ones as intervals."""

    def storage(self, axes: int) -> int:
        """About how many numbers a carried result takes on one cell, for boxes with so many axes."""


@dataclass(frozen=True)
class TaylorModels:
    """Polynomials of `order`. A run may add `symbols` noise symbols, and `kept` are left after it.

    The other fields are as in `tape.lower`.
    """

    order: int
    symbols: int
    kept: int = 0
    backward: bool = False
    squares: bool = False
    sharp: bool = True
    mlps: bool = False

    def boxes(self, low: Array, high: Array, axes: Sequence[int]) -> Sets:
        return boxes(low, high, self.order, axes)

    def compile(self, inputs: Sequence[str], carried: Sequence[Node], watched: Sequence[Node]) -> TaylorProgram:
        tape = _lower(tuple(inputs), tuple(carried), tuple(watched), self.backward, self.squares, self.sharp, self.mlps)
        return TaylorProgram(tape, self.symbols, self.kept)

    def storage(self, axes: int) -> int:
        return storage(axes, self.order) + self.kept


@dataclass(frozen=True)
class TaylorProgram:
    tape: Tape
    symbols: int
    kept: int

    def run(self, sets: Sets, repeats: int = 1, choices: Array | None = None) -> Outcome:
        return kernel.run(self.tape, sets, self.symbols, self.kept, repeats, choices)

    def cost(self, sets: Sets) -> float:
        return kernel.cost(self.tape, sets, self.symbols, self.kept)

    @property
    def new_symbols(self) -> int:
        return min(self.symbols, self.tape.shares)


@dataclass(frozen=True)
class LinearBounds:
    """For one piecewise linear violation, with up to `symbols` unstable neurons. Anything else raises ValueError."""

    symbols: int

    def boxes(self, low: Array, high: Array, axes: Sequence[int]) -> Sets:
        return boxes(low, high, 1, axes)

    def compile(self, inputs: Sequence[str], carried: Sequence[Node], watched: Sequence[Node]) -> LinearProgram:
        if carried or len(watched) != 1:
            raise ValueError("linear bounds are for one condition")
        net = network(inputs, watched[0])
        return LinearProgram(net, len(inputs), min(self.symbols, net.kinks))

    def storage(self, axes: int) -> int:
        return storage(axes, 1)


class Method(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How cells are enclosed: the polynomials' order, the most noise symbols, and the most steps tried both ways.

    `backward`, `squares` and `mlps` are as in `tape.lower`. With `linear`, LinearBounds replace Taylor models.
    """

    order: Literal[1, 2] = 1
    symbols: Symbols = 64
    choices: Annotated[int, msgspec.Meta(ge=0, le=12)] = 0
    backward: bool = False
    squares: bool = False
    linear: bool = False
    mlps: bool = False

    @property
    def bounding(self) -> BoundingMethod:
        if self.linear:
            return LinearBounds(self.symbols)
        return TaylorModels(self.order, self.symbols, backward=self.backward, squares=self.squares, mlps=self.mlps)
