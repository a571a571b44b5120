"""`safe_set`: a union of cells that every trajectory from it returns to, safely. See proofs/safety.md.

The set need not be invariant, only recurrent (Shen, Bichuch and Mallada, "Model-free learning of regions of attraction
via recurrent sets", CDC 2022). So a cell may take many periods to return, and a coarse patch will do.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
from flint import arb

from verifier.bounds.flowpipes.flow import BATCH, COUNT, Flow
from verifier.bounds.matrices import intervals
from verifier.bounds.sets.cover import Cover, cover
from verifier.bounds.taylor_models import kernel
from verifier.bounds.taylor_models.kernel import Sets
from verifier.bounds.taylor_models.tape import Tape, lower
from verifier.bounds.threads import spread, team
from verifier.checkers.cells import cells_volume
from verifier.checkers.claims import Certificate, Matrix, Premise, Region, Theorem, expect, identity, require
from verifier.checkers.local.core import CoversStarts
from verifier.checkers.local.neighbourhood import shape
from verifier.checkers.propagation import Mask, Patch, Propagation, ReachSets, Steps
from verifier.checkers.safety.premises import Safe
from verifier.checkers.targets import Target, any_flow
from verifier.problem import functions as fn
from verifier.problem.conditions import Condition, Every, Some, negate
from verifier.problem.graph import Array, variable
from verifier.problem.model import Guarantee, Loop, Safety, ends, inside, names


class SafeSet(Certificate, tag="safe_set", frozen=True):
    """Each trajectory from `patch` is back in it after one period or more, and within `steps` periods.

    With `axes`, the patch is in the coordinates z of the states x = `axes` z. `starts` is a split tree of
    `from`, each of whose cells is looked up in the patch.
    """

    patch: Patch
    steps: Steps
    propagation: Propagation
    axes: Matrix = ()
    starts: bytes = b"\0"


@dataclass(frozen=True)
class Frame:
    """The coordinates z of a loop's states x = `axes` z. Without axes, they are the states."""

    loop: Loop
    axes: Matrix = ()

    @cached_property
    def _tapes(self) -> tuple[Tape, Tape]:
        """To the states, and back. Both pass on the parameters and the period count."""
        size, quantities = len(self.loop.states), [*names(self.loop.states + self.loop.parameters), COUNT]
        require(np.shape(self.axes) == (size, size) and not self.loop.angles, "its axes do not fit the loop")
        first, others = [*map(variable, quantities[:size])], [*map(variable, quantities[size:])]
        back = shape(self.axes, size).solved(first)
        return lower(quantities, [*fn.times(self.axes, first), *others]), lower(quantities, [], back)

    def states(self, sets: Sets) -> Sets:
        """From sets of coordinates."""
        return kernel.run(self._tapes[0], sets, 0, sets.noise.shape[2]).sets if self.axes else sets

    def boxes(self, sets: Sets) -> tuple[Array, Array]:
        """Around the coordinates of these sets of states."""
        if not self.axes:
            return sets.low[:, : len(self.loop.states)], sets.high[:, : len(self.loop.states)]
        return kernel.run(self._tapes[1], sets, 0)[1:3]

    def sets(self, low: Array, high: Array) -> Sets:
        """These boxes as sets, with nothing that counts for the parameters."""
        padding = (0, 0), (0, len(self.loop.parameters) + 1)
        return kernel.boxes(np.pad(low, padding), np.pad(high, padding))


@dataclass(frozen=True)
class Recurrent(Region):
    """The guarantee holds from every start whose coordinates are in these cells."""

    patch: Patch
    frame: Frame

    def covers(self, needed: Self) -> bool:
        return (self.patch, self.frame.axes) == (needed.patch, needed.frame.axes)

    @cached_property
    def cells(self) -> Cover:
        require(len(self.patch.low) == len(self.frame.loop.states), "its patch does not fit the loop")
        return self.patch.cover(angles=self.frame.loop.angles)

    def describe(self) -> str:
        return f"every trajectory from {len(self.cells.marked()[0]):,} cells is safe, and returns to them"

    def figures(self) -> Mapping[str, object]:
        scale = abs(arb(intervals.exact(self.frame.axes).det())) if self.frame.axes else 1
        return {"region_volume": intervals.below(arb(cells_volume(self.cells)) * scale)}

    def test(self, sets: Sets) -> Mask:
        """Which sets of a flow lie in the region."""
        return self.cells.worst(*self.frame.boxes(sets)) < np.inf

    def contains(self, states: Array) -> Mask:
        return self.test(self.frame.sets(states, states))

    def box(self) -> tuple[Array, Array]:
        _, low, high = self.cells.marked()
        if self.frame.axes:
            sets = self.frame.states(self.frame.sets(low, high))
            low, high = sets.low[:, : low.shape[1]], sets.high[:, : low.shape[1]]
        return low.min(axis=0), high.max(axis=0)


def target(loop: Loop, guarantee: Safety, patch: Patch, axes: Matrix = ()) -> Target:
    """The patch of a `safe_set` certificate."""
    region = Recurrent(identity(loop, guarantee), patch, Frame(loop, axes))
    return Target(partial(any_flow, region.test), Premise("invariance", "safe_set", region), np.inf, robust=True)


def kept(loop: Loop, guarantee: Safety) -> Condition:
    """What a flowpipe has to keep."""
    if guarantee.within_limits:
        return Some((Every((inside(loop.inputs), guarantee.always)), negate(inside(loop.states))))
    return Every((loop.limits, guarantee.always))


def landing(guarantee: Safety, frame: Frame, sets: Sets) -> tuple[Mask, Array, Array]:
    """Which sets are past the end of the claim, and for the others a box of coordinates around all that is not."""
    (low, high), (floor, ceiling) = frame.boxes(sets), ends(frame.loop.states)
    if not guarantee.within_limits:
        return np.zeros(len(sets), bool), low, high
    gone = np.asarray(((sets.high[:, : len(floor)] < floor) | (sets.low[:, : len(floor)] > ceiling)).any(axis=1))
    return (gone, low, high) if frame.axes else (gone, np.maximum(low, floor), np.minimum(high, ceiling))


def pieces(frame: Frame, box: tuple[Array, Array], splits: bytes) -> Sets:
    """The cells of a split tree of a box of states."""
    require(len(splits) <= 2 * BATCH, "its starts have too many cells")
    return frame.sets(*cover(splits, *box, np.zeros(splits.count(0))).marked()[1:])


def check(loop: Loop, guarantee: Guarantee, certificate: SafeSet) -> tuple[Theorem, ...]:
    """safety.md, Theorem 5."""
    guarantee, patch, propagation = expect(guarantee, Safety), certificate.patch, certificate.propagation
    require(not guarantee.invariant, "the guarantee gives its own set")
    region = Recurrent(identity(loop, guarantee), patch, Frame(loop, certificate.axes))
    (low, high), (floor, ceiling) = region.box(), ends(loop.states)
    within = ((floor <= low) & (high <= ceiling)).all()  # otherwise the flow asks for that
    require(within or not guarantee.within_limits, "its patch goes past the limits")

    flow, (cells, low, high) = propagation.flow(loop, kept(loop, guarantee)), region.cells.marked()
    jobs = ((sets, (batch[-1] + 1) / len(cells)) for batch, sets in propagation.starts(flow, low, high, shared=True))
    margin = np.inf
    for least, progress in spread(_return, (flow, guarantee, region, certificate.steps, propagation.forks), jobs):
        margin = min(margin, least)
        team().done(progress)
    claims = [region, Safe(region.subject)]
    if guarantee.start and region.test(pieces(region.frame, ends(guarantee.start), certificate.starts)).all():
        claims.append(CoversStarts(region.subject))
    return tuple(Theorem(claim, margin=margin) for claim in claims)


def _return(common: tuple[Flow, Safety, Recurrent, int, int], job: tuple[Sets, float]) -> tuple[float, float]:
    """Requires each set of one batch to return. Gives the least margin; the job's `progress` is only passed on."""
    (flow, guarantee, region, steps, forks), (starts, progress) = common, job

    def back(sets: Sets) -> Mask:
        gone, low, high = landing(guarantee, region.frame, sets)
        return gone | (region.cells.worst(low, high) < np.inf)

    reach = ReachSets(flow, region.frame.states(starts), forks=forks)
    reach.advance()
    reach.into(back, steps)
    require(reach.kept.all(), "one of its cells is not shown to keep the limits and conditions")
    require(not len(reach) or back(reach.sets).all(), "one of its cells is not shown to return")
    return -float(reach.violation.max()), progress
