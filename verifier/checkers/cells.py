"""The claim that a guarantee holds from a union of cells. See proofs/basin.md, arrival."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from verifier.bounds.sets.circle import TURN
from verifier.bounds.sets.cover import Cover
from verifier.bounds.sets.paving import volume
from verifier.checkers.local import core
from verifier.problem.graph import Array
from verifier.problem.model import Range, ends


@dataclass(frozen=True)
class Cells(core.FiniteArrival):
    """The guarantee holds from every start in these cells, with this decay constant."""

    cells: Cover = field(compare=False)
    constant: float
    arrival: float = math.inf

    def covers(self, needed: Self) -> bool:
        return self is needed

    def describe(self) -> str:
        return f"the guarantee holds from every start in {len(self.cells.marked()[0]):,} cells"

    def figures(self) -> Mapping[str, object]:
        return {"region_volume": cells_volume(self.cells), "constant": self.constant}

    def contains(self, states: Array) -> NDArray[np.bool_]:
        return self.cells.worst(states, states) < np.inf

    def box(self) -> tuple[Array, Array]:
        _, low, high = self.cells.marked()
        return low.min(axis=0), high.max(axis=0)

    def holds(self, box: tuple[Range, ...]) -> bool:
        """True only if the cells cover the box."""
        return bool(self.cells.worst(*(end[None] for end in ends(box)))[0] < np.inf)


def cells_volume(cells: Cover) -> float:
    """At most that of the marked cells."""
    _, low, high = cells.marked()
    for i in cells.angles:  # only the first turn counts
        high[:, i] = np.clip(np.nextafter(cells.low[0, i] + TURN, -np.inf), low[:, i], high[:, i])
    return volume(low, high)
