"""What a sample of each kind of guarantee must do, and the proved set that it ends in. See proofs/probability.md."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Annotated

import msgspec

from verifier.bounds.flowpipes.flow import Flow
from verifier.bounds.taylor_models.kernel import Sets
from verifier.checkers import converging
from verifier.checkers.attraction.capture import recurrent_cells
from verifier.checkers.attraction.invariant import including_zero, invariant_target
from verifier.checkers.claims import Matrix, Premise, Vector, expect, require
from verifier.checkers.local import core
from verifier.checkers.probability import imitation
from verifier.checkers.probability.trajectories import Task
from verifier.checkers.propagation import Mask, Patch, Propagation, SetTest, Steps, covered, meeting, none
from verifier.checkers.safety import barrier, safe_set
from verifier.checkers.targets import DecayBound, Target, core_target
from verifier.problem.conditions import TRUE, Every, negate
from verifier.problem.model import Guarantee, Imitation, Loop, Reach, Safety, Stability, inside
from verifier.problem.rounding import is_quantised


class RecurrentSet(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A patch away from the rest point, to which its states return every `steps` periods without disturbances."""

    patch: Patch
    steps: Steps
    propagation: Propagation


class Attractor(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag="attractor"):
    """The core or the invariant set, as in a `basin` certificate. For `safety`, it is that of the point `near`."""

    decay_bound: DecayBound
    form: Matrix | None = None
    pieces: tuple[core.Piece, ...] = ()
    recurrent_set: Patch | None = None
    other_sets: Annotated[tuple[RecurrentSet, ...], msgspec.Meta(max_length=16)] = ()
    near: Vector = ()

    def target(self, loop: Loop, guarantee: Stability) -> Target:
        if not loop.disturbances:
            return core_target(loop, guarantee, self.decay_bound, self.form, self.pieces)
        patch = self.recurrent_set or Patch((), (), b"", b"")
        return invariant_target(loop, guarantee, patch, self.decay_bound.constant)


class SafePatch(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag="safe_set"):
    """The set of a `safe_set` certificate."""

    patch: Patch
    axes: Matrix = ()


End = Attractor | SafePatch | imitation.Imitated | None
Planned = tuple[Task, tuple[Premise, ...]]
"""A task, and the premises under which a start that does it succeeds."""


def task(loop: Loop, guarantee: Guarantee, end: End) -> Planned:
    """With no `end`, no sample is shown to succeed for ever, though some may fail."""
    if isinstance(guarantee, Reach):
        require(end is None, "a horizon needs no set to end in")  # an idle design would choose the samples
        keep, goal = Every((loop.limits, guarantee.always)), guarantee.eventually
        arrived = partial(meeting, Every((keep, goal))) if goal else None
        final, waiting = Every((guarantee.final, goal or TRUE)), negate(goal) if goal else TRUE
        between = waiting if loop.timing == "continuous" else TRUE
        return Task(loop, keep, arrived, guarantee.horizon, final, guarantee.given, waiting, between), ()
    if isinstance(end, imitation.Imitated):
        return imitation.task(loop, expect(guarantee, Imitation), end)
    if isinstance(guarantee, Safety):
        return _safe(loop, guarantee, end)
    return _converging(loop, expect(guarantee, Stability), end)


def _converging(loop: Loop, guarantee: Stability, end: End) -> Planned:
    plain = Task(including_zero(loop), Every((loop.limits, guarantee.always)), captured=none, witnesses=loop)
    if not isinstance(end, Attractor):
        return plain, ()
    rest, target, others = end.decay_bound, end.target(loop, guarantee), end.other_sets
    require(not (others and is_quantised(loop)), "convergence is not claimed of a quantised loop, so no set refutes it")
    still = loop.exact.nominal()
    covers = [recurrent_cells(still, it.patch, it.steps, it.propagation, (rest.low, rest.high)) for it in others]
    captured = partial(_any, [partial(covered, cells) for cells in covers])
    return plain._replace(arrived=target.test, captured=captured), (rest.premise(loop, guarantee), target.premise)


def _safe(loop: Loop, guarantee: Safety, end: End) -> Planned:
    target = None
    if guarantee.invariant:
        target = barrier.target(loop, guarantee)
    elif isinstance(end, SafePatch):
        target = safe_set.target(loop, guarantee, end.patch, end.axes)
    elif isinstance(end, Attractor):
        require(len(end.near) == len(loop.states), "its point does not fit the loop")
        target = converging.target(loop, guarantee, end.target(loop, converging.as_stability(guarantee, end.near)))
    domain = inside(loop.states) if guarantee.within_limits else TRUE
    gone, keep = partial(meeting, negate(domain)), safe_set.kept(loop, guarantee)
    plain = Task(loop, keep, gone, waiting=domain, between=domain, endless=not target)
    if target is None:
        return plain, ()
    return plain._replace(arrived=partial(_any_for, [gone, target.test])), (target.premise,)


def _any(tests: list[SetTest], sets: Sets) -> Mask:
    found = none(sets)
    for test in tests:
        found |= test(sets)
    return found


def _any_for(tests: list[Callable[[Flow], SetTest]], flow: Flow) -> SetTest:
    return partial(_any, [test(flow) for test in tests])
