"""Samples of `imitation`: at each step the controller is near the MPC's law. See proofs/probability.md, Lemma 4.

This is the validation along closed-loop trajectories of Hertneck, Koehler, Trimpe and Allgoewer (arXiv 1806.04167).
Here a duality gap bounds the law, so no MPC is solved; and a sample ends in a set from which it succeeds for ever.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Annotated

import msgspec
import numpy as np

from verifier.bounds.sets.cover import Cover
from verifier.bounds.sets.partition import Method
from verifier.bounds.sets.splits import Bisection
from verifier.bounds.taylor_models.kernel import Sets
from verifier.bounds.taylor_models.tape import lower
from verifier.checkers.claims import Premise, require
from verifier.checkers.mpc.algebra import size, size_bound
from verifier.checkers.mpc.coverage import RADIUS, misses
from verifier.checkers.mpc.curvature import Curvature
from verifier.checkers.mpc.mismatch import Missed
from verifier.checkers.mpc.regularity import Enclosure, batch, needs_confined, table, tops
from verifier.checkers.mpc.setpoints import augmented
from verifier.checkers.mpc.tightening import needs_robust
from verifier.checkers.mpc.tube import Design, tube
from verifier.checkers.probability.trajectories import Task
from verifier.checkers.propagation import Indices, Mask, Patch, Propagation, ReachSets, Steps, covered
from verifier.checkers.targets import any_flow
from verifier.problem.conditions import TRUE
from verifier.problem.graph import Array, variable
from verifier.problem.model import Imitation, Loop, ends

MOST_LABELS = 2**16
RANKS = 0, 1, 4, 12
"""A box is tried with its nearest labels, in these groups."""
GRID = 2**14
"""Distances are whole numbers on this grid over the limits, so that the nearest labels are the same everywhere."""
NEAR, FAR = 1, -1


class Imitated(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag="imitated"):
    """`labels` has whole rows as in a `regularity` certificate. A box of states may be halved `depth` times.

    Each trajectory from `patch` is back in it within `steps`, and near the law on its way.
    """

    design: Design
    curvature: Curvature
    labels: bytes
    method: Method
    depth: Annotated[int, msgspec.Meta(ge=0, le=8)]
    patch: Patch
    steps: Steps
    propagation: Propagation


@dataclass(frozen=True)
class Misses(Missed):
    """With the guarantee's confidence, the law of this design is followed from too few starts."""

    statistical = True


class Comparison:
    """Of the controller with the law, on boxes of states."""

    def __init__(
        self, loop: Loop, enclosure: Enclosure, curvature: Curvature, labels: bytes, method: Method, depth: int
    ) -> None:
        data, errors = misses(loop, plan := enclosure.plan, enclosure.degree)
        bound, radius = plan.mpc.error, variable(RADIUS)
        most, least = size_bound(bound, errors) + radius, size(bound, errors) - radius
        self.enclosure, self.curvature, self._tape = enclosure, curvature, lower(data, watched=[most, -least])
        self.mpc, self.width, self.method, self.depth = plan.mpc, len(plan.mpc.arguments), method, depth
        self.labels, (self._low, high) = table(labels, enclosure.columns), ends(plan.mpc.arguments)
        self._spans = high - self._low
        require(len(self.labels) <= MOST_LABELS, "it has too many labels")

    def judged(self, low: Array, high: Array, labels: Array) -> Indices:
        """law.md, Theorem 2: NEAR or FAR where each box's own label shows that of all its states, and else zero."""
        found, count = np.zeros(len(low), np.intp), batch(self.mpc)
        for part in (slice(at, at + count) for at in range(0, len(low), count)):
            guess = self.enclosure.guess(low[part], high[part], labels[part], self.method)
            radius = self.enclosure.radii(guess, self.curvature)
            heads = np.column_stack([labels[part, : self._tape.inputs - self.width - 1], radius])
            most, least = tops(self._tape, low[part], high[part], heads, self.method).T * [[1], [-1]]
            sides = np.select([most <= self.mpc.error.radius, least > self.mpc.error.radius], [NEAR, FAR])
            found[part] = np.where(radius < np.inf, sides, 0)
        return found

    def _nearest(self, states: Array) -> Indices:
        """By state, the first labels in the order of their distance. Every number here is exact."""
        places = (np.nan_to_num((x - self._low) / self._spans) for x in (states, self.labels[:, : self.width]))
        points, centres = (np.round(GRID * np.clip(x, 0, 1)) for x in places)
        count, found = min(RANKS[-1], len(centres)), []
        own = (centres**2).sum(axis=1) * MOST_LABELS + np.arange(len(centres))
        for part in np.array_split(points, 1 + len(points) * len(centres) // 2**22):
            keys = np.partition(own - (2 * MOST_LABELS * part) @ centres.T, count - 1, axis=1)[:, :count]
            found.append((np.sort(keys, axis=1) % MOST_LABELS).astype(np.intp))
        return np.vstack(found)

    def sides(self, low: Array, high: Array) -> Indices:
        """As `judged`, by any of the nearest labels."""
        found, left = np.zeros(len(low), np.intp), np.arange(len(low) * bool(len(self.labels)))
        nearest = self._nearest(low / 2 + high / 2) if len(left) else np.zeros((0, 0), np.intp)
        for first, last in pairwise(RANKS):
            tried = nearest[left, first:last]
            boxes = left.repeat(tried.shape[1])
            sides = self.judged(low[boxes], high[boxes], self.labels[tried.ravel()])
            found[boxes[sides != 0]] = sides[sides != 0]
            left = left[found[left] == 0]
        return found

    def _near(self, low: Array, high: Array, depth: int) -> Mask:
        sides = self.sides(low, high)
        near, wide = sides == NEAR, np.flatnonzero((sides == 0) & (depth > 0))
        middles = low[wide] / 2 + high[wide] / 2
        if len(wide := wide[self.sides(middles, middles) == NEAR]):
            halves = Bisection(((high - low)[wide] / self._spans).argmax(axis=1)).children(low[wide], high[wide])
            near[wide] = self._near(*halves, depth - 1).reshape(-1, 2).all(axis=1)
        return np.asarray(near)

    def near(self, sets: Sets) -> Mask:
        """True only where the MPC is feasible on all of a set, and the controller within the error of its law."""
        return self._near(sets.low[:, : self.width], sets.high[:, : self.width], self.depth)

    def far(self, sets: Sets) -> Mask:
        """True only where the controller is beyond the error on all of a set."""
        return np.asarray(self.sides(sets.low[:, : self.width], sets.high[:, : self.width]) == FAR)


def returning(loop: Loop, comparison: Comparison, patch: Patch, steps: int, propagation: Propagation) -> Cover:
    """law.md, Theorem 3: the patch's cells. Requires them to return, by way of states that are near the law."""
    require(len(patch.low) == len(loop.states), "its patch does not fit the loop")
    cells, flow = patch.cover(), propagation.flow(loop, TRUE)
    for _, starts in propagation.starts(flow, *cells.marked()[1:]):
        reach = ReachSets(flow, starts, within=comparison.near)
        reach.advance()
        reach.into(partial(covered, cells), steps)
        require(reach.kept.all() and not len(reach), "one of its cells is not shown to return near the law")
    return cells


def following(loop: Loop, comparison: Comparison, cells: Cover) -> Task:
    return Task(
        loop, loop.limits, partial(any_flow, partial(covered, cells)), captured=comparison.far, within=comparison.near
    )


def task(loop: Loop, guarantee: Imitation, end: Imitated) -> tuple[Task, tuple[Premise, ...]]:
    mpc, (loop, _) = guarantee.mpc, augmented(loop, guarantee)
    comparison = Comparison(loop, Enclosure(tube(mpc, end.design)), end.curvature, end.labels, end.method, end.depth)
    cells = returning(loop, comparison, end.patch, end.steps, end.propagation)
    return following(loop, comparison, cells), (needs_robust(mpc, end.design), *needs_confined(mpc, end.curvature))
