"""`barrier`: the set that `invariant` gives is invariant and safe, on each cell of a partition. See proofs/safety.md.

In continuous time this is a barrier certificate (Prajna and Jadbabaie, "Safety verification of hybrid systems using
barrier certificates", HSCC 2004), checked on the boundary only. The inequality there is strict: the weak one of
Nagumo's theorem shows nothing where the barrier's gradient is zero, or where solutions are not unique.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from verifier.bounds.flowpipes.flow import COUNT, Flow
from verifier.bounds.methods import Method, Program
from verifier.bounds.sets.circle import HALF_TURN, with_turns
from verifier.bounds.sets.partition import Partition, Task, extent, obligation, slack, slack_of
from verifier.bounds.sets.paving import Paving, paving
from verifier.bounds.taylor_models.kernel import Sets, enclose
from verifier.checkers.claims import Certificate, Premise, Region, Theorem, Vector, expect, identity, require
from verifier.checkers.grouping import groupable, grouped_derivative
from verifier.checkers.local.core import CoversStarts
from verifier.checkers.propagation import Mask, Propagation, meeting
from verifier.checkers.safety.premises import Safe
from verifier.checkers.targets import Target
from verifier.problem.choices import bridged, jumps_with
from verifier.problem.conditions import (
    Atom,
    Condition,
    Every,
    Some,
    atoms,
    below,
    conjuncts,
    defined,
    each_atom,
    fully_defined,
    negate,
    substituted,
    violation,
)
from verifier.problem.derivatives import along
from verifier.problem.graph import Array, variable
from verifier.problem.model import Guarantee, Loop, Range, Safety, box_of, boxes_of, ends, inside, names


class Barrier(Certificate, tag="barrier", frozen=True):
    """`state` is in the set, which shows that the claim is about something. `starts` is a partition of `from`.

    There is one of the `partitions` for each of `needs`, whose derivatives may be `grouped`. A sampled loop has only
    one, and a `propagation` by which each of its cells is followed for a period.
    """

    state: Vector
    partitions: tuple[Partition, ...]
    starts: Partition | None = None
    propagation: Propagation | None = None
    grouped: bool = False


@dataclass(frozen=True)
class Given(Region):
    """The guarantee holds from each of these `states` that meets the `condition` for all values of the `parameters`."""

    condition: Condition
    states: tuple[Range, ...]
    parameters: tuple[Range, ...]

    def covers(self, needed: Self) -> bool:
        return self == needed

    def describe(self) -> str:
        return "the guarantee holds from every start within the limits that meets `invariant`"

    @cached_property
    def _paving(self) -> Paving:
        return paving(self.condition, with_turns(self.states), self.parameters)

    def figures(self) -> Mapping[str, object]:
        turns = (3.14159 / HALF_TURN) ** sum(state.angle for state in self.states)  # no more than this can overlap
        whole = self._paving.whole
        return {"region_volume": max(self._paving.volume - whole * (1 - turns), 0.0)}

    def contains(self, states: Array) -> Mask:
        box = boxes_of(names(self.states), states, states)
        within = violation(Every((self.condition, inside(self.states))))
        return np.asarray(enclose([within], box | box_of(self.parameters))[1][:, 0] <= 0)

    def box(self) -> tuple[Array, Array]:
        return self._paving.low, self._paving.high


def given(guarantee: Safety) -> Condition:
    require(guarantee.invariant, "the guarantee has no `invariant`")
    return guarantee.invariant or Every()


def claim(loop: Loop, guarantee: Safety) -> Given:
    return Given(identity(loop, guarantee), given(guarantee), loop.states, loop.parameters)


def target(loop: Loop, guarantee: Safety) -> Target:
    """The given set."""
    test = partial(meeting, Every((given(guarantee), inside(loop.states))))
    premise = Premise("invariance", "barrier", Safe(identity(loop, guarantee), given=True))
    return Target(test, premise, np.inf, robust=True)


def domain(loop: Loop) -> tuple[Range, ...]:
    """A flowpipe holds all the disturbances by itself."""
    return with_turns(loop.states) + loop.disturbances * (loop.timing != "sampled") + loop.parameters


def _implied(part: Condition, known: Condition) -> bool:
    """Whether a comparison is one of the conjuncts of `known`, or the weak form of one."""
    return isinstance(part, Atom) and any(
        isinstance(other, Atom) and other.excess == part.excess and other.strict >= part.strict
        for other in conjuncts(known)
    )


def _inward(loop: Loop, condition: Condition, grouped: bool = False) -> Condition:
    """safety.md, Lemma 2: where the condition is about to change, the flow crosses strictly into it."""
    if isinstance(condition, Atom):
        if grouped and groupable(loop, condition.excess):
            rate = grouped_derivative(loop, condition.excess)
        else:
            [rate] = along([condition.excess], loop.moves())
        return Some((below(rate, 0), below(value := bridged(condition.excess), 0), below(0, value)))
    each = Every(tuple(_inward(loop, part, grouped) for part in condition.parts))
    return Some((each, _strict(negate(condition) if isinstance(condition, Every) else condition)))


def _strict(condition: Condition) -> Condition:
    """The condition holds here and nearby."""
    return each_atom(condition, lambda atom: Atom(bridged(atom.excess), True, atom.text))


def needs(loop: Loop, guarantee: Safety, grouped: bool = False) -> dict[str, Condition]:
    """Without a held input: what must hold at every point of the domain, by what a failure of each means."""
    invariant, moves = given(guarantee), loop.moves()
    limits, outside = inside(loop.states), negate(invariant)
    always = Every(tuple(part for part in conjuncts(guarantee.always) if not _implied(part, invariant)))
    needed: dict[str, Condition] = {
        "an input leaves its limits": substituted(inside(loop.inputs), loop.controller),
        "`always` fails": substituted(fully_defined(always), loop.controller),
    }
    if loop.timing == "discrete":
        stays, within = substituted(invariant, moves), substituted(limits, moves)
        if guarantee.within_limits:
            needed["the next state is undefined"] = Every(tuple(map(defined, moves.values())))
            needed["the next state is outside the set"] = Some((stays, negate(within)))
        else:
            needed |= {"the next state leaves its limits": within, "the next state is outside the set": stays}
        return {failure: Some((need, outside)) for failure, need in needed.items()}

    needed = {failure: Some((need, outside)) for failure, need in needed.items()}
    # Strict comparisons do not close the set, so what follows is asked of its closure.
    needed["the flow is undefined"] = Some((Every(tuple(map(defined, moves.values()))), _strict(outside)))
    needed["`invariant` is undefined"] = Every(tuple(defined(atom.excess) for atom in atoms(invariant)))
    laws, rates = ({name: bridged(node) for name, node in part.items()} for part in (loop.controller, loop.derivative))
    loop = replace(loop, controller=laws, derivative=rates)
    needed["the flow does not point strictly into the set"] = _inward(loop, invariant, grouped)
    if not guarantee.within_limits:
        faces = Every(tuple(_inward(loop, atom) for atom in atoms(limits)))
        needed["the flow does not point strictly inward at a limit"] = Some((faces, _strict(outside)))
    return needed


def holds_starts(loop: Loop, guarantee: Safety) -> tuple[Condition, tuple[Range, ...]]:
    """The condition that `from` is in the set, and the box on which it must hold."""
    return Every((given(guarantee), inside(loop.states))), (guarantee.start or ()) + loop.parameters


@dataclass(frozen=True)
class OnePeriod(Task):
    """That a sampled loop's trajectories from the set are safe for a period, and are then in it. safety.md, Theorem 4.

    The flow's last parameters are the values that the comparisons of `invariant` had at the start. So a cell may
    straddle the set's boundary, and nothing is asked of its part outside.
    """

    outside: Task
    begin: Program = field(repr=False)
    flow: Flow
    forks: int
    returned: Callable[[Sets], Array]

    def bound(self, low: Array, high: Array, method: Method) -> tuple[Array, Array]:
        lower, upper = self.outside.bound(low, high, method)
        unsettled, batch = np.flatnonzero(~(upper <= 0)), self.flow.batch(self.forks)
        for cells in (unsettled[at : at + batch] for at in range(0, len(unsettled), batch)):
            first, last = (np.pad(end[cells], ((0, 0), (0, 1))) for end in (low, high))
            boxes = self.flow.scheme.at_samples.boxes(first, last, self.axes)
            owner, _, period = self.flow.fork(self.begin.run(boxes).sets, self.forks)
            top, negated = self.returned(period.sets).T
            lower[cells] = upper[cells] = -np.inf
            with np.errstate(invalid="ignore"):  # NaN spreads
                np.maximum.at(upper, cells[owner], np.maximum(period.violation, top))
                np.maximum.at(lower, cells[owner], np.maximum(period.low[:, 0], -negated))
        return lower, upper

    def cost(self, method: Method) -> float:
        steps = 2 ** self.flow.scheme.subdivisions[0].halvings
        return self.outside.cost(method) * 2 + 2e-5 * steps


def one_period(loop: Loop, guarantee: Safety, propagation: Propagation) -> OnePeriod:
    invariant, box, limits = given(guarantee), domain(loop), inside(loop.states)
    first = {atom.excess: f"#first {place}" for place, atom in enumerate(atoms(invariant))}
    excused = [negate(each_atom(invariant, lambda atom: replace(atom, excess=variable(first[atom.excess]))))]
    excused += [negate(limits)] * guarantee.within_limits

    def lasting(part: Condition) -> Condition:
        """Lemma 3: a comparison that holds at the start goes on holding, if its excess never rises while positive."""
        known = _implied(part, Every((invariant, limits)))
        if not (known and isinstance(part, Atom)) or part.strict or jumps_with(part.excess, names(loop.states)):
            return part
        return Some((Atom(along([part.excess], loop.derivative)[0]), Atom(bridged(part.excess))))

    kept = Every((inside(loop.inputs), guarantee.always, *[limits] * (not guarantee.within_limits)))
    keep = Every(tuple(Some((lasting(part), *excused)) for part in conjuncts(kept)))
    jumping = [state for state in loop.states if state.name in loop.next]
    returns = Some((Every((invariant, inside(jumping))), *excused))
    remembering = replace(loop, parameters=loop.parameters + tuple(Range(x, -np.inf, np.inf) for x in first.values()))
    flow = propagation.flow(remembering, keep)
    carried = [*map(variable, names(box)), *first, variable(COUNT)]
    begin = propagation.scheme.at_samples.compile([*names(box), COUNT], carried, [])
    returned = flow.at_instant([returns, negate(returns)])
    return OnePeriod(*extent(box), obligation(negate(invariant), box), begin, flow, propagation.forks, returned)


def check(loop: Loop, guarantee: Guarantee, certificate: Barrier) -> tuple[Theorem, ...]:
    """safety.md, Theorems 1, 2 and 4."""
    guarantee, propagation = expect(guarantee, Safety), certificate.propagation
    region = claim(loop, guarantee)
    require(np.isfinite(ends(domain(loop))).all(), "the limits are not finite")
    require(region.contains(np.array([certificate.state]))[0], "its state is not in the set")
    require(bool(propagation) == (loop.timing == "sampled"), "a sampled loop, and no other, needs a propagation")
    if propagation:
        tasks: list[Task] = [one_period(loop, guarantee, propagation)]
    else:
        tasks = [obligation(need, domain(loop)) for need in needs(loop, guarantee, certificate.grouped).values()]
    margins = [slack_of(task, partition) for task, partition in zip(tasks, certificate.partitions, strict=True)]
    require(all(each >= 0 for each in margins), "the set is not shown to be invariant and safe on one of its cells")
    margin = min(margins)
    theorems = [Theorem(region, margin=margin), Theorem(Safe(region.subject, given=True), margin=margin)]
    if certificate.starts:
        require(guarantee.start, "the guarantee names no starts")
        require((held := slack(*holds_starts(loop, guarantee), certificate.starts)) >= 0, "`from` is not in the set")
        theorems.append(Theorem(CoversStarts(region.subject), margin=held))
    return tuple(theorems)
