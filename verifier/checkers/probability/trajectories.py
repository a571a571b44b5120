"""Follows single starts by flowpipes, to show that they succeed or that they fail. See proofs/probability.md."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from hashlib import shake_256
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from verifier.bounds.flowpipes.flow import Flow, Scheme
from verifier.bounds.taylor_models.kernel import Sets
from verifier.checkers.probability.sequential import Fate
from verifier.checkers.propagation import (
    Division,
    Forks,
    Indices,
    Mask,
    ReachSets,
    SetTest,
    horizon_periods,
    meeting,
    none,
    with_ties,
)
from verifier.problem.conditions import TRUE, Condition, Every, Some, negate
from verifier.problem.graph import Array
from verifier.problem.model import Loop, Range, ends
from verifier.problem.rounding import exact

CORNER_AXES = 3
"""The corners of the disturbances that are tried differ along so many axes. Further ones repeat those."""
HOLD = 4
"""The switching disturbance stays at a corner for so many periods."""


class Attempt(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One way to follow a start: for up to `periods`, of `span` units of time under continuous feedback. A horizon
    overrides both, or is divided into `periods`. Up to `forks` undecided jumps are followed each way.

    A `simulated` attempt forgets the enclosure's width after each period.
    """

    scheme: Scheme
    periods: Division
    span: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    forks: Forks = 0
    simulated: bool = False


class Task(NamedTuple):
    """What a start that meets `given` must do in the `loop`: `keep` a condition until it passes the test of having
    `arrived`, or else until a `horizon`, and meet `final` there.

    A trajectory that breaks those fails, if `waiting` has held at the earlier sampling instants, and `between` all
    along. So does one with no disturbance that is `captured`; without that test, zero need not be a disturbance. The
    disturbances of `witnesses` take the place of the loop's there. If the task is `endless`, it is enough for a
    simulation to last. To succeed, it must also pass `within` at the start of each period.
    """

    loop: Loop
    keep: Condition
    arrived: Callable[[Flow], SetTest] | None = None
    horizon: float | None = None
    final: Condition = TRUE
    given: Condition = TRUE
    waiting: Condition = TRUE
    between: Condition = TRUE
    captured: SetTest | None = None
    witnesses: Loop | None = None
    endless: bool = False
    within: SetTest | None = None


def corners(loop: Loop) -> list[tuple[float, ...]]:
    """Some extreme disturbances that are possible: corners of their box, or the ends of a ball's axes."""
    sides = [(w.low, w.high) for w in loop.disturbances]
    if loop.noise is not None:
        axes = np.eye(len(sides))[: CORNER_AXES + 1] * loop.noise
        return [*dict.fromkeys(map(tuple, np.vstack([axes, -axes]).tolist()))] or [()]
    picks = itertools.product((0, 1), repeat=CORNER_AXES)
    return [*dict.fromkeys(tuple(side[pick[i % CORNER_AXES]] for i, side in enumerate(sides)) for pick in picks)]


def _held(loop: Loop, values: Sequence[float]) -> Loop:
    return replace(loop, disturbances=tuple(Range(name, w, w) for name, w in loop.possible(values).items()))


class _Stage(NamedTuple):
    """A flow with its tests. `ending` is for the last instant."""

    flow: Flow
    test: SetTest
    ending: SetTest


@dataclass(frozen=True)
class Follower:
    """The boxes of each method are by sample, and by state or unknown parameter."""

    task: Task
    attempt: Attempt

    @cached_property
    def timing(self) -> tuple[int, Fraction]:
        """The number of periods, and the span of one under continuous feedback."""
        horizon, count = self.task.horizon, self.attempt.periods
        return (
            (count, Fraction(self.attempt.span)) if horizon is None else horizon_periods(self.task.loop, horizon, count)
        )

    @cached_property
    def _exact(self) -> Task:
        """Exact arithmetic is one of the ways in which the loop may be executed."""
        return exact(self.task)

    def _toward_success(self, task: Task, loop: Loop, scheme: Scheme, lasts: bool) -> _Stage:
        flow = Flow(with_ties(loop), task.keep, scheme, self.timing[1])
        ending = meeting(Every((task.keep, task.final)), flow) if lasts else none
        return _Stage(flow, task.arrived(flow) if task.arrived else none, ending)

    def _toward_failure(self, loop: Loop) -> tuple[_Stage, SetTest]:
        """With a test of whether the obligations go on after an instant. As in witness.md, Theorem 3."""
        task, broken = self._exact, negate(self._exact.keep)
        flow = Flow(loop, task.between, self.attempt.scheme, self.timing[1])
        ending = broken if task.horizon is None else Some((broken, negate(task.final)))
        return _Stage(flow, meeting(broken, flow), meeting(ending, flow)), meeting(task.waiting, flow)

    @cached_property
    def whole(self) -> _Stage:
        """Under all disturbances."""
        return self._toward_success(self.task, self.task.loop, self.attempt.scheme, self.task.horizon is not None)

    @cached_property
    def _loops(self) -> list[Loop]:
        """With the disturbances held at each corner. Where a trajectory can be captured, the first has none."""
        loop = self._exact.witnesses or self._exact.loop
        held = [_held(loop, values) for values in corners(loop)]
        return [loop.nominal(), *held[: len(held) * bool(loop.disturbances)]] if self.task.captured else held

    @cached_property
    def _simulations(self) -> list[_Stage]:
        """A single period of a point needs no noise symbols."""
        bare = msgspec.structs.replace(self.attempt.scheme, symbols=0, kept=0, backward=False)
        lasts = self.task.horizon is not None or self.task.endless
        return [self._toward_success(self._exact, loop, bare, lasts) for loop in self._loops]

    @cached_property
    def _refutations(self) -> list[tuple[_Stage, SetTest]]:
        return [*map(self._toward_failure, self._loops)]

    @cached_property
    def _signals(self) -> list[bytes]:
        """For each period, which of the `_loops` acts: each throughout, then a switching among the corners."""
        count, periods = len(self._loops), self.timing[0]
        held, first = [bytes([k]) * (periods + 1) for k in range(count)], int(self.task.captured is not None)
        if count - first < 2:
            return held
        picks = np.frombuffer(shake_256(b"switching").digest(periods // HOLD + 1), np.uint8) % (count - first) + first
        return [*held, picks.repeat(HOLD).tobytes()]

    def start(self, low: Array, high: Array, count: int = 0) -> Sets:
        """After `count` periods. The boxes are too small for their axes to be worth variables."""
        clock = np.full((len(low), 1), float(count))
        return self.attempt.scheme.at_samples.boxes(np.hstack([low, clock]), np.hstack([high, clock]), ())

    def succeed(self, low: Array, high: Array) -> Mask:
        """Lemma 2: true only where all of the box succeeds, under all disturbances."""
        reach = ReachSets(self.whole.flow, self.start(low, high), forks=self.attempt.forks, within=self.task.within)
        reach.into(self.whole.test, self.timing[0])
        unfinished = reach.cell[~self.whole.ending(reach.sets)] if len(reach) else reach.cell
        return reach.kept & ~np.isin(np.arange(len(low)), unfinished)

    def simulate(self, low: Array, high: Array) -> Mask:
        """Whether a point of each box seems to succeed, under each signal. It proves nothing."""
        good = np.ones(len(low), bool)
        for signal in self._signals:
            live, good = np.flatnonzero(good), np.zeros_like(good)
            points = low[live]
            for count in range(self.timing[0] + 1):
                if not len(live):
                    break
                (flow, arrived, ending), sets = self._simulations[signal[count]], self.start(points, points, count)
                good[live] = there = (arrived if count < self.timing[0] else ending)(sets)
                if count == self.timing[0] or there.all():
                    break
                period = flow.advance(sets[~there])
                kept = (period.violation <= 0) & (self.task.within(sets[~there]) if self.task.within else True)
                live, points = live[~there][kept], period.sets.centre[kept, :-1]
        return good

    def fail(self, low: Array, high: Array) -> Mask:
        """Lemma 3: true only where all of the box fails, under one of the signals."""
        failed, last = np.zeros(len(low), bool), self.timing[0]
        floor, ceiling = ends(self.task.loop.states)
        for number, signal in enumerate(self._signals):
            live, captured = np.flatnonzero(~failed), self.task.captured if number == 0 else None
            sets = self.start(low[live], high[live])
            for count in range(last + 1):
                if not len(live):
                    break
                (flow, broken, ending), waiting = self._refutations[signal[count]]
                failed[live] = (broken if count < last else ending)(sets) | (captured or none)(sets)
                going = ~failed[live] & waiting(sets)
                if count == last or not going.any():
                    break
                period = flow.advance(sets[going])
                # A set that passes both ends of a limit is too wide to be worth following.
                wide = (period.sets.low[:, : len(floor)] < floor) & (period.sets.high[:, : len(floor)] > ceiling)
                enclosed = (period.violation <= 0) & ~wide.any(axis=1)
                live, sets = live[going][enclosed], period.sets[enclosed]
        return failed


@dataclass(frozen=True)
class Trials:
    """An Experiment. Each follower in turn tries the samples that are still undecided."""

    followers: Sequence[Follower]

    @property
    def batch(self) -> int:
        return min(each.whole.flow.batch(each.attempt.forks) for each in self.followers)

    @cached_property
    def _given(self) -> Callable[[Sets], Array]:
        given = self.followers[0].task.given
        return self.followers[0].whole.flow.at_instant([given, negate(given)])

    def fates(self, low: Array, high: Array) -> Indices:
        meets, misses = self._given(self.followers[0].start(low, high)).T <= 0
        found = np.where(misses, Fate.EXCLUDED, Fate.UNDECIDED)
        for each in self.followers:
            success = (Fate.SIMULATED, each.simulate) if each.attempt.simulated else (Fate.SUCCEEDED, each.succeed)
            for fate, test in success, (Fate.FAILED, each.fail):
                if len(left := np.flatnonzero(meets & (found == Fate.UNDECIDED))):
                    found[left[test(low[left], high[left])]] = fate
        return found
