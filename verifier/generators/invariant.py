"""Finds a small invariant set under disturbances, and shows that it lies in the undisturbed region."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from verifier.checkers.claims import Rejected
from verifier.checkers.invariant import Anchor, Invariant, extents, with_zero
from verifier.generators.basin import calm_basin
from verifier.generators.equilibrium import vector
from verifier.generators.search import Search, Shortfall
from verifier.generators.surroundings import FIRST_PATIENCE, Surroundings
from verifier.generators.traps import patches, return_time
from verifier.generators.witness import Hunter
from verifier.problem.graph import Array
from verifier.problem.model import Range

TRIES = 3
"""Patches that return but do not give `settles`, before a tighter scheme is tried."""


def find_invariant(around: Surroundings, anchor: Anchor) -> tuple[Search, Anchor]:
    """A `basin` certificate and then an `invariant` one, with the anchor for its patch; or a shortfall."""
    around.budget.progress("looking for an invariant set")
    loop, guarantee, longest = around.loop, around.guarantee, _patience(around)
    cloud = _cloud(around, min(longest, 3000))
    low, high = cloud.min(axis=0), cloud.max(axis=0)
    room = high - low + 1e-3 * around.reach
    shapes = [(low[None] - share * room, high[None] + share * room) for share in (0.25, 1.0)]
    shapes += [(cloud - share * room, cloud + share * room) for share in (0.25, 0.08)]
    cause = "no small set was found that trajectories return to"
    for attempt in (around, around.finer()):
        travel, tries = attempt.travel(2 * bool(loop.parameters)), TRIES
        flow = travel.flow(with_zero(loop), around.keep)
        for patch in (patch for shape in shapes for patch in patches(*shape)):
            if not tries or not (steps := return_time(flow, travel, patch, longest, around.budget, settle=True)):
                continue
            try:
                first, last = extents(loop, guarantee, patch, steps, travel)
            except Rejected:
                cause, tries = "`settles` is not shown on the invariant set", tries - 1
                continue
            calm, constant = calm_basin(around, anchor, (last.low, last.high))
            if calm.shortfalls:
                return calm, anchor
            within = Anchor(anchor.low, anchor.high, constant)
            made = Invariant(patch, steps, travel, vector(last.low), vector(last.high), within)
            constant = within.constant_from(first, guarantee.rate, steps, travel.duration(loop))
            return Search((*calm.certificates, made)), Anchor(anchor.low, anchor.high, constant)
    spread = ", ".join(f"{s.name} from {a:.4g} to {b:.4g}" for s, a, b in zip(loop.states, low, high, strict=True))
    advice = "shrink the disturbances, or widen `settles` or the limits"
    reason = f"{cause}; in simulation the disturbances move {spread}"
    return Search(shortfalls=(Shortfall("invariant_set", reason, advice),)), anchor


def _patience(around: Surroundings) -> int:
    """Several times the periods that nearby starts take to reach the core."""
    distances = np.abs((around.points - around.rest) / (around.outer[1] - around.outer[0])).max(axis=1)
    return 200 + 5 * int(
        around.prober().times(around.points[np.argsort(distances)[:256:8]], patience=FIRST_PATIENCE).max()
    )


def _cloud(around: Surroundings, periods: int) -> Array:
    """States that switching disturbances reach from the rest point."""
    rest = tuple(Range(s.name, x, x) for s, x in zip(around.loop.states, around.rest.tolist(), strict=True))
    hunter = Hunter(replace(around.guarantee, start=rest), replace(around.tuning, loop=with_zero(around.loop)), periods)
    states = hunter.trace(hunter.candidates(128))[2][:, :, : len(rest)].reshape(-1, len(rest))
    states = states[np.isfinite(states).all(axis=1)]
    return np.vstack(
        [states[:: -(-len(states) // 300) | 1], states[states.argmin(axis=0)], states[states.argmax(axis=0)]]
    )
