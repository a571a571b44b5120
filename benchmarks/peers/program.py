"""Functions as plain arrays that any library can evaluate, and the tasks that drivers are given in that form."""

import json
import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Affine:
    """bias + the sum of matrix @ vector, for each vector by its place in a program."""

    matrices: Mapping[int, np.ndarray]
    bias: np.ndarray


@dataclass(frozen=True)
class Stage:
    """An operation of the graph, by name, on each entry of its operands. A kink has `constants`: low, high and leak."""

    function: str
    operands: tuple[Affine, ...]
    constants: tuple[float, ...]


@dataclass(frozen=True)
class Program:
    """Its vectors are the inputs, and then the value of each stage."""

    stages: tuple[Stage, ...]
    results: tuple[Affine, ...]

    def run(
        self, inputs: Sequence[Any], functions: Mapping[str, Callable[..., Any]], linear: Callable[..., Any]
    ) -> list[Any]:
        """`linear(matrix, vector, bias)` is the library's; it gets a bias of None after the first term of a sum."""
        vectors = list(inputs)

        def value(affine: Affine) -> Any:
            terms = enumerate(affine.matrices.items())
            return reduce(add, [linear(matrix, vectors[at], None if k else affine.bias) for k, (at, matrix) in terms])

        for stage in self.stages:
            vectors.append(functions[stage.function](*map(value, stage.operands), *stage.constants))
        return list(map(value, self.results))

    def layers(self) -> list[Affine] | None:
        """The maps of a plain network, in which each stage reads only the one before; None for any other program."""
        maps = [*(operand for stage in self.stages for operand in stage.operands), *self.results]
        return maps if [list(affine.matrices) for affine in maps] == [[k] for k in range(len(maps))] else None


Logic = int | tuple[str, list["Logic"]]
"""The place of a value that must be at most zero, or "all" or "any" of several such conditions."""


@dataclass(frozen=True)
class Decrease:
    """On the box, V is outside `levels` or the change is negative. `condition` maps states to those two."""

    condition: Program
    low: np.ndarray
    high: np.ndarray
    levels: tuple[float, float]


@dataclass(frozen=True)
class Reachability:
    """A sampled loop from a box of starts. `plant` takes each state, input and disturbance as a vector of its own.

    `tests` maps the states, the inputs and the count of periods to the values that `always` and `final` are about.
    """

    controller: Program
    plant: Program
    tests: Program
    always: Logic
    final: Logic
    starts: tuple[np.ndarray, np.ndarray]
    disturbances: tuple[np.ndarray, np.ndarray]
    period: float
    periods: int


def serve(solve: Callable[..., Mapping[str, Any]]) -> None:
    """A driver's main: solves the task in the file that `tasks.ask` wrote, and prints the answer as a line of JSON."""
    print(json.dumps(solve(*pickle.loads(Path(sys.argv[1]).read_bytes()))))
