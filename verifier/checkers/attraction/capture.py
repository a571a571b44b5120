"""A counterexample to convergence: a trajectory into a recurrent set off the rest point. See proofs/witness.md."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from verifier.bounds.sets.circle import apart
from verifier.bounds.sets.cover import Cover
from verifier.checkers.attraction.invariant import round_trip
from verifier.checkers.claims import Refutation, Theorem, Vector, identity, require
from verifier.checkers.local import core
from verifier.checkers.propagation import Patch, Propagation, covered, propagate
from verifier.checkers.trajectory import Path, begin, shown_start, start_box
from verifier.problem.conditions import TRUE
from verifier.problem.model import Loop, Range, Stability, names


def recurrent_cells(
    loop: Loop, patch: Patch, steps: int, propagation: Propagation, rest: tuple[Vector, Vector]
) -> Cover:
    """The patch's cells. Requires them to miss the box `rest`, and their states to return to them for ever."""
    require(len(patch.low) == len(loop.states), "its patch does not fit the loop")
    cells = patch.cover(angles=loop.angles)
    require(len(rest[0]) == len(rest[1]) == len(loop.states), "its box for the rest point does not fit the loop")
    misses = apart(*cells.marked()[1:], (np.array(rest[0]), np.array(rest[1])), loop.angles)
    require(misses.all(), "its patch may hold the rest point")
    round_trip(propagation.flow(loop, TRUE), propagation, patch, steps)
    return cells


def capture(
    loop: Loop,
    guarantee: Stability,
    path: Path,
    patch: Patch,
    steps: int,
    propagation: Propagation,
    rest: tuple[Vector, Vector],
) -> Theorem:
    """Theorem 5: without disturbances, the path enters a patch that it returns to for ever, and that misses `rest`."""
    fixed = zip(names(loop.parameters), path.start[len(loop.states) :], strict=True)
    undisturbed = replace(loop.exact.nominal(), parameters=tuple(Range(name, value, value) for name, value in fixed))
    flow, sets = begin(undisturbed, start_box(loop, guarantee, path), path, TRUE)
    cells = recurrent_cells(undisturbed, patch, steps, propagation, rest)
    _, low, high = cells.marked()
    [(_, end)], _ = propagate(flow, sets, path.periods)
    require(covered(cells, end)[0], "its trajectory is not shown to enter its patch")

    sides = zip(names(loop.states), low.min(axis=0).tolist(), high.max(axis=0).tolist(), strict=True)
    shown = shown_start(loop, path) | {
        "time": path.periods * loop.duration(path.span / path.division),
        "trapped_in": {k: [a, b] for k, a, b in sides},
    }
    reason = "From one of the starts, the trajectory is trapped away from the rest point, and never converges to it."
    refutation = Refutation(identity(loop, guarantee), reason, ("region",), shown)
    return Theorem(refutation, (core.needs_rest_point(loop, guarantee, *rest),))
