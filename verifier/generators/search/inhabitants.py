"""Finds a state in a set that the user gave, which shows that the claim about it is not empty."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from verifier.checkers.claims import Region, Vector
from verifier.generators.search.bisection import Stuck, prove
from verifier.problem.conditions import Condition
from verifier.problem.errors import BadInput
from verifier.problem.model import Range, ends
from verifier.runtime.budget import Budget
from verifier.simulation.sampling import scatter

SAMPLES = 64


def inhabitant(
    region: Region, outside: Condition, states: Sequence[Range], parameters: Sequence[Range], budget: Budget, empty: str
) -> Vector | None:
    """A state in the region. Raises BadInput with the message `empty` if all the `states` are certainly `outside`."""
    points = scatter(*ends(states), SAMPLES, np.random.default_rng(0))
    if not (inside := region.contains(points)).any():
        if not isinstance(found := prove(outside, [*states, *parameters], budget.share(0.5)), Stuck):
            raise BadInput(empty)
        points = found.point[None, : len(states)]
        inside = region.contains(points)
    return tuple(points[inside][0].tolist()) if inside.any() else None
