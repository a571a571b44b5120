"""Set propagation: follows cells of starts into a target, while they keep a condition. See proofs/basin.md.

The method is flowpipe construction (Chen, Abraham and Sankaranarayanan, "Taylor model flowpipe construction for
non-linear hybrid systems", RTSS 2012), on many cells at once. Where a set meets a jump, it may fork and be followed
each way: all of it, or under a scheme with `guards` its part on each side. Each cell starts at time zero, which is
right for all times since only `reach` may use `t`. Checkers call `propagate`, and searches drive `ReachSets`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from verifier.bounds.flowpipes.flow import BATCH, MOST_CHOICES, Flow, Period, Scheme
from verifier.bounds.sets.cover import Cover, cover
from verifier.bounds.taylor_models.kernel import Sets, enclose
from verifier.bounds.threads import portion
from verifier.checkers.claims import Matrix, Vector, require
from verifier.problem.conditions import Condition, Every, below
from verifier.problem.graph import Array, variable, variables, weighted_sum
from verifier.problem.model import Loop, boxes_of, ends, names
from verifier.problem.ties import switching, untied

MOST_FACES = 1000
Steps = Annotated[int, msgspec.Meta(ge=0, le=10**7)]
Forks = Annotated[int, msgspec.Meta(ge=0, le=MOST_CHOICES)]
Division = Annotated[int, msgspec.Meta(ge=1, le=10**6)]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
SetTest = Callable[[Sets], Mask]
"""For each set, true only if all of it has some property."""
Watch = Callable[[int, Indices, Period], None]
"""Is shown each period: its number, each set's cell, and its bounds. A NaN written to those gives a set up."""


class Patch(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A union of cells, or subpaving: a box of states, a split tree of it, and a mark for each cell that belongs.

    `faces` may give a polytope within the marked cells, as rows (a, b) for a . x < b: each other cell is beyond a face.
    """

    low: Vector
    high: Vector
    splits: bytes
    marks: bytes
    faces: Annotated[Matrix, msgspec.Meta(max_length=MOST_FACES)] = ()

    def cover(self, values: Sequence[float] | None = None, angles: tuple[int, ...] = ()) -> Cover:
        """The marked cells have these values, or zero; the others have infinity."""
        marks = np.frombuffer(self.marks, np.uint8) > 0
        numbers = np.where(marks, 0.0, np.inf)
        if values is not None:
            require(len(values) == marks.sum(), "its cells and their numbers differ in count")
            numbers[marks] = values
        require(marks.any() and len(self.low) == len(self.high), "it has no cell, or no box")
        return cover(self.splits, np.array(self.low), np.array(self.high), numbers, angles)


def with_ties(loop: Loop) -> Loop:
    """choices.md, Lemma 7: the loop whose flowpipes hold this one's trajectories, however their ties are broken."""
    marks = untied(loop.dynamics(), ()) if loop.timing == "continuous" else []
    used = variables(marks)
    box = dict.fromkeys(sorted(used), (-math.inf, math.inf))
    box |= {r.name: (r.low, r.high) for r in loop.parameters if r.name in used}
    return switching(loop) if marks and np.isnan(enclose(marks, box)[1]).any() else loop


def horizon_periods(loop: Loop, horizon: float, division: int) -> tuple[int, Fraction]:
    """The number of periods to the horizon, and the span of one under continuous feedback."""
    count = division if loop.timing == "continuous" else int(horizon)
    return count, Fraction(horizon) / count


class Propagation(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How cells are moved: the scheme, the span of a period under continuous feedback, and a split tree of the
    unknown parameters, each of whose parts is followed from each cell. On the way into a basin's target, up to
    `forks` undecided jumps are followed each way.
    """

    scheme: Scheme
    span: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    parts: bytes = b"\0"
    forks: Forks = 0

    def flow(self, loop: Loop, keep: Condition) -> Flow:
        return Flow(with_ties(loop), keep, self.scheme, Fraction(self.span))

    def duration(self, loop: Loop) -> float:
        return loop.duration(self.span)

    def starts(self, flow: Flow, low: Array, high: Array, shared: bool = False) -> Iterator[tuple[Indices, Sets]]:
        """Each cell with each part of the parameters, in batches of (the cells' indices, their sets).

        `low` and `high` are by cell and state. If the batches are to be `shared`, there are enough for all workers.
        """
        _, part_low, part_high = cover(self.parts, *ends(flow.loop.parameters), np.zeros(self.parts.count(0))).marked()
        count, batch = len(low) * len(part_low), flow.batch(self.forks)
        batch = portion(count, batch) if shared else batch
        for at in range(0, count, batch):
            cell, part = np.divmod(np.arange(at, min(at + batch, count)), len(part_low))
            yield cell, flow.start(np.hstack([low[cell], part_low[part]]), np.hstack([high[cell], part_high[part]]))


class Extent(NamedTuple):
    """A box around the states along some trajectories, and their condition's least `margin`: minus its violation."""

    low: Array
    high: Array
    margin: float

    def join(self, other: Extent) -> Extent:
        return Extent(
            np.minimum(self.low, other.low), np.maximum(self.high, other.high), min(self.margin, other.margin)
        )


def nowhere(loop: Loop) -> Extent:
    return Extent(np.full(len(loop.states), np.inf), np.full(len(loop.states), -np.inf), np.inf)


def swept(period: Period, which: Mask | slice = slice(None)) -> Extent:
    """The extent of these sets through one period."""
    low, high = period.state_low[which].min(axis=0), period.state_high[which].max(axis=0)
    return Extent(low, high, margin=-float(period.violation[which].max()))


class ReachSets:
    """The sets that some cells have reached after `count` periods of `flow`. basin.md, Lemma 2.

    `cell` has each set's cell; by default, each set is one. A cell is lost, with all its sets, once one is not shown
    to keep the flow's condition through a period, or fails `within` at the start of one. Up to `forks` undecided
    jumps of a set are followed each way. Under a scheme with `guards` there is no end to the forks, unless `forks` is
    zero: what comes of each of the `sets` is merged again, down to 2 ** `forks`.

    By cell: `violation` is the condition's largest so far (at most zero while it holds), and `periods` counts those
    that were completed.
    """

    def __init__(
        self,
        flow: Flow,
        sets: Sets,
        cell: Indices | None = None,
        forks: int = 0,
        within: SetTest | None = None,
        watch: Watch | None = None,
    ) -> None:
        self.flow, self.sets, self.count = flow, sets, 0
        self.cell = np.arange(len(sets)) if cell is None else cell
        self.violation = np.full(self.cell.max(initial=-1) + 1, -np.inf)
        self.periods = np.zeros(len(self.violation), np.intp)
        self._spare, self._within, self._watch = np.full(len(sets), forks), within, watch
        self._forks, self._origin = forks, np.arange(len(sets))

    def __len__(self) -> int:
        return len(self.cell)

    @property
    def kept(self) -> Mask:
        """Which cells are not lost."""
        return self.violation <= 0

    def stop(self, which: Mask) -> None:
        """Follows these sets no further."""
        if which.any():
            self.sets, self.cell, self._spare = self.sets[~which], self.cell[~which], self._spare[~which]
            self._origin = self._origin[~which]

    def advance(self) -> tuple[Indices, Period]:
        """Moves on by one period. Gives all of its results, the lost ones too, and the set that each came from."""
        if self._within:
            self.violation[self.cell[~self._within(self.sets)]] = np.inf
        if self._forks and self.flow.scheme.guards:
            source, period = self.flow.branch(self.sets, self._origin, 2**self._forks)
            self._spare = self._spare[source]
        elif self._forks:
            source, self._spare, period = self.flow.fork(self.sets, self._spare)
        else:
            source, period = np.arange(len(self)), self.flow.advance(self.sets)
        self.sets, self.cell, self._origin = period.sets, self.cell[source], self._origin[source]
        if self._watch:
            self._watch(self.count, self.cell, period)
        with np.errstate(invalid="ignore"):  # NaN spreads
            np.maximum.at(self.violation, self.cell, period.violation)
        self.stop(~(self.violation[self.cell] <= 0))
        self.periods[self.cell] = self.count = self.count + 1
        return source, period

    def into(self, target: SetTest, last: float = math.inf) -> list[tuple[Indices, Sets]]:
        """Stops each set at its first instant before `last` in the target. Gives those, in groups, with their cells.

        The sets that neither arrive nor are lost remain, at the instant `last`.
        """
        arrived = []
        while len(self) and self.count < last:
            if (there := target(self.sets)).any():
                arrived.append((self.cell[there], self.sets[there]))
                self.stop(there)
            if len(self):
                self.advance()
        return arrived


def propagate(
    flow: Flow,
    sets: Sets,
    steps: Indices | int,
    forks: int = 0,
    within: SetTest | None = None,
    failure: str = "one of its cells is not shown to keep the limits and conditions",
) -> tuple[list[tuple[Indices, Sets]], Extent]:
    """Where each set is after its own `steps`, as from `ReachSets.into`, and the extent until then.

    Raises Rejected with the `failure` if a set is lost.
    """
    due, extent = np.broadcast_to(steps, len(sets)), nowhere(flow.loop)

    def watch(count: int, cell: Indices, period: Period) -> None:
        nonlocal extent
        require(reach.kept.all() and (period.violation <= 0).all(), failure)
        extent = extent.join(swept(period))

    reach = ReachSets(flow, sets, forks=forks, within=within, watch=watch)
    arrived = reach.into(lambda _: due[reach.cell] <= reach.count)
    return arrived, extent


def worst(cells: Cover, sets: Sets) -> Array:
    """For each set, the largest value of the cells that its states lie in."""
    width = cells.low.shape[1]
    return cells.worst(sets.low[:, :width], sets.high[:, :width])


def covered(cells: Cover, sets: Sets) -> Mask:
    """Which sets lie in the marked cells."""
    return worst(cells, sets) < np.inf


def within_faces(flow: Flow, patch: Patch) -> SetTest:
    """basin.md, Lemma 4: a test of which sets are within the patch's faces and its box, and so in its interior."""
    if not patch.faces:
        return none
    states = names(flow.loop.states)
    sides = [below(weighted_sum(map(variable, states), face[:-1]), face[-1]) for face in patch.faces]
    _, low, high = msgspec.structs.replace(patch, marks=bytes(not mark for mark in patch.marks)).cover().marked()
    for at in range(0, len(low), BATCH):
        cells = boxes_of(states, low[at : at + BATCH], high[at : at + BATCH])
        beyond = enclose([side.excess for side in sides], cells)[0] >= 0
        require(beyond.any(axis=1).all(), "its faces hold part of a cell that is not in its patch")
    for x, a, b in zip(map(variable, states), patch.low, patch.high, strict=True):
        sides += below(a, x), below(x, b)
    return meeting(Every(tuple(sides)), flow)


def none(sets: Sets) -> Mask:
    """The test for an empty target."""
    return np.zeros(len(sets), bool)


def meeting(condition: Condition, flow: Flow) -> SetTest:
    """A test of which sets meet the condition, at a sampling instant."""
    return partial(_met, flow.at_instant([condition]))


def _met(violations: Callable[[Sets], Array], sets: Sets) -> Mask:
    return violations(sets)[:, 0] <= 0
