"""Counterexamples that are one trajectory, enclosed by the same flowpipes as a proof. See proofs/witness.md."""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction

import msgspec
import numpy as np

from verifier.bounds.flowpipes.flow import Flow, Scheme
from verifier.bounds.taylor_models.kernel import Sets
from verifier.checkers.claims import Matrix, Refutation, Theorem, Vector, identity, require
from verifier.checkers.given import meets
from verifier.checkers.propagation import (
    Division,
    ReachSets,
    Steps,
    meeting,
)
from verifier.problem.conditions import TRUE, Condition, Every, atoms, negate
from verifier.problem.digits import figure
from verifier.problem.graph import Array
from verifier.problem.model import Loop, Range, Reach, Safety, Stability, ends, inside, names, point
from verifier.problem.rounding import exact


class Path(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename={"disturbances": "pushes"}):
    """From `start` (the states, then the unknown parameters) for `periods` and a `share` of one more.

    `disturbances` has those of each period, the last included. Under continuous feedback a period is
    `span` / `division` units of time. With a `spread` for each entry of `start`, the start that meets `given` is only
    known to lie that near to it.
    """

    start: Vector
    periods: Steps
    scheme: Scheme
    disturbances: Matrix = ()
    share: float = 0.0
    span: float = 1.0
    division: Division = 1
    spread: Vector = ()


def _disturbed(loop: Loop, sets: Sets, path: Path, count: int) -> Sets:
    """With the disturbances of this period, which are carried as parameters after the real ones."""
    if not loop.disturbances:
        return sets
    values = list(loop.possible(path.disturbances[count]).values())
    return sets.with_values(slice(-1 - len(values), -1), values)


def start_box(loop: Loop, guarantee: Reach | Stability | Safety, path: Path) -> Array:
    """The path's start and parameters, as both corners of a box."""
    require(guarantee.start, "the guarantee names no starts")
    return np.array([[*point((guarantee.start or ()) + loop.parameters, path.start).values()]] * 2)


def begin(loop: Loop, box: Array, path: Path, keep: Condition) -> tuple[Flow, Sets]:
    """The flow of the path in exact arithmetic, which every claim covers, and its first set."""
    held = replace(loop.exact, parameters=loop.parameters + loop.disturbances, disturbances=())
    flow = Flow(held, exact(keep), path.scheme, Fraction(path.span) / path.division)
    box = np.pad(box, ((0, 0), (0, len(loop.disturbances))))
    return flow, flow.start(box[:1], box[1:])


def shown_start(loop: Loop, path: Path) -> dict[str, object]:
    """The start and the parameters, as a counterexample shows them."""
    width = len(loop.states)
    shown: dict[str, object] = {"state": dict(zip(names(loop.states), path.start, strict=False))}
    if loop.parameters:
        shown["parameters"] = point(loop.parameters, path.start[width:])
    return shown


def _leaving(loop: Loop, guarantee: Safety, invariant: Condition, path: Path) -> Refutation:
    """A start in `from` that is outside the given set, or a path from the set that breaks the guarantee."""
    box, subject = np.array([path.start] * 2), identity(loop, guarantee)
    within = Every((invariant, inside(loop.states)))
    anywhere = tuple(Range(s.name, -np.inf, np.inf) for s in loop.states) + loop.parameters
    if meets(within, anywhere, box):
        fault, shown = _fault(loop, guarantee, path, box)
        return Refutation(subject, f"From a state in the given set, {fault}.", ("invariance",), shown)
    require(meets(negate(within), anywhere, start_box(loop, guarantee, path)), "it starts on the edge")
    return Refutation(subject, "One of the starts is outside the given set.", ("region",), shown_start(loop, path))


def refuted_by(loop: Loop, guarantee: Reach | Stability | Safety, path: Path) -> Theorem:
    """The path breaks the limits or a condition, before `eventually` has ended its obligations."""
    if isinstance(guarantee, Safety) and guarantee.invariant:
        return Theorem(_leaving(loop, guarantee, guarantee.invariant, path))
    box = start_box(loop, guarantee, path)
    if isinstance(guarantee, Reach):
        box = box + np.outer([-1, 1], path.spread or [0.0])
        require(meets(guarantee.given, guarantee.start + loop.parameters, box), "its start does not meet `given`")
    fault, shown = _fault(loop, guarantee, path, box)
    broken = ("tube",) if isinstance(guarantee, Reach) else ("region",)
    near = f", within {figure(np.ptp(box, axis=0).max(), 'up', 1)} of the one shown" * bool((box[0] < box[1]).any())
    return Theorem(Refutation(identity(loop, guarantee), f"From one of the starts{near}, {fault}.", broken, shown))


def departure(loop: Loop, guarantee: Stability, path: Path, rest: Array) -> Refutation:
    """For a checker that has shown the rest point to be in the box `rest`, at the one value of each parameter."""
    box = np.hstack([rest, ends(loop.parameters)])
    require(path.start == tuple(box[0].tolist()), "its path does not start at the rest point")
    fault, shown = _fault(loop, guarantee, path, box)
    reason = f"from the rest point itself, {fault}"
    return Refutation(identity(loop, guarantee), reason, ("invariant_set", "region"), shown)


def _fault(loop: Loop, guarantee: Reach | Stability | Safety, path: Path, box: Array) -> tuple[str, dict[str, object]]:
    """What the trajectories from all of the box break, and the counterexample. witness.md, Theorems 3 and 4."""
    guarantee = exact(guarantee)
    reach = guarantee if isinstance(guarantee, Reach) else None
    waiting = negate(reach.eventually) if reach and reach.eventually else TRUE
    continuous = loop.timing == "continuous"
    domain = inside(loop.states) if isinstance(guarantee, Safety) and guarantee.within_limits else None
    flow, sets = begin(loop, box, path, domain or (waiting if continuous else TRUE))
    clock = (path.periods + Fraction(path.share)) * (Fraction(path.span) / path.division if continuous else 1)
    failures = {atom.text: negate(atom) for atom in atoms(loop.limits)} | {"`always`": negate(guarantee.always)}
    if isinstance(guarantee, Safety) and guarantee.invariant and (continuous or not path.share):
        failures["`invariant`"] = negate(guarantee.invariant)
    if domain:  # the claim has not ended by then
        failures = {text: Every((failure, domain)) for text, failure in failures.items()}
    if reach:
        require(clock <= reach.horizon, "it goes past the horizon")
        if clock == reach.horizon and not path.share:
            failures |= {"`finally`": negate(reach.final)} | ({"`eventually`": waiting} if reach.eventually else {})
    still_waiting, trajectory = meeting(waiting, flow), ReachSets(flow, sets)
    require(not path.share or (loop.derivative and path.share < 1), "it ends outside its last period")
    for count in range(path.periods + 1):
        sets = trajectory.sets = _disturbed(loop, trajectory.sets, path, count)
        if count < path.periods or path.share:
            require(waiting == TRUE or still_waiting(sets)[0], "`eventually` may hold on the way")
            sets, _, high = trajectory.advance()[1] if count < path.periods else flow.part_way(sets, path.share)
            require(high[0, 0] <= 0, "its trajectory cannot be enclosed")
    tops = flow.at_instant(list(failures.values()))(sets)[0]
    failed = [text for text, top in zip(failures, tops, strict=True) if top <= 0]
    require(failed, "its trajectory is not shown to break the guarantee")

    time = float(clock) * loop.duration(1.0)
    reached = dict(zip(names(loop.states), (0.5 * sets.low[0] + 0.5 * sets.high[0]).tolist(), strict=False))
    shown = shown_start(loop, path) | {"time": time, "reached": reached}
    if loop.disturbances:
        shown["disturbances"] = {w.name: [row[i] for row in path.disturbances] for i, w in enumerate(loop.disturbances)}
    return f"the trajectory breaks {' and '.join(failed)} at t = {figure(time, 'nearest')}", shown
