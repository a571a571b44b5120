"""`coverage`: the controller is near the MPC's law on cells that the loop never leaves. See proofs/law.md.

This is the bound on the approximation error that Hertneck, Koehler, Trimpe and Allgoewer ask for ("Learning an
approximate model predictive controller with guarantees", 2018). They validate it on samples; here it is enclosed.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Self

import msgspec
import numpy as np

from verifier.bounds.flowpipes.flow import Flow, Scheme
from verifier.bounds.sets.partition import Method
from verifier.bounds.sets.splits import CHUNK, Bisection
from verifier.bounds.taylor_models.tape import Tape, lower
from verifier.checkers.cells import Cells
from verifier.checkers.claims import Certificate, Claim, Premise, Theorem, Vector, expect, identity, require
from verifier.checkers.mpc.algebra import size_bound
from verifier.checkers.mpc.gap import guesses, within_limits
from verifier.checkers.mpc.regularity import Sketch, needs_law, tops
from verifier.checkers.mpc.setpoints import augmented
from verifier.checkers.mpc.tightening import needs_robust
from verifier.checkers.mpc.tube import Design, Tube, tube
from verifier.checkers.propagation import Patch, Propagation, covered, propagate
from verifier.problem.conditions import TRUE
from verifier.problem.graph import Array, Node, variable
from verifier.problem.model import Guarantee, Imitation, Loop, Mpc, ends, names

RADIUS = "#radius"


class Pieces(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Where the error is not shown on a cell, it is halved up to `depth` times, across its longest side in `scales`."""

    depth: Annotated[int, msgspec.Meta(ge=0, le=16)] = 0
    scales: Vector = ()

    def errors(self, tape: Tape, low: Array, high: Array, data: Array, method: Method, most: float) -> Array:
        """Upper bounds from `error_tape`, by cell. A piece whose middle exceeds `most` is not halved."""
        require(not self.depth or len(self.scales) == low.shape[1], "its pieces do not fit the loop")
        found = tops(tape, low, high, data, method)[:, 0]
        if not self.depth or not len(wide := np.flatnonzero(~(found <= most))):
            return found
        middles, finer = low[wide] / 2 + high[wide] / 2, Pieces(self.depth - 1, self.scales)
        wide = wide[tops(tape, middles, middles, data[wide], Method(1, 0))[:, 0] <= most]
        for part in (wide[at : at + CHUNK // 2] for at in range(0, len(wide), CHUNK // 2)):
            halves = Bisection(((high - low)[part] / self.scales).argmax(axis=1)).children(low[part], high[part])
            found[part] = finer.errors(tape, *halves, data[part].repeat(2, axis=0), method, most).reshape(-1, 2).max(1)
        return found


class Coverage(Certificate, tag="coverage", frozen=True, omit_defaults=True):
    """Each cell of `starts` is back among them after its `steps`, one byte each, by way of the sketch's cells.

    Those cells have the states, then any setpoints. Then `region` has states that are starts with every setpoint.
    """

    design: Design
    sketch: Sketch
    method: Method
    starts: Patch
    steps: bytes
    scheme: Scheme
    region: Patch | None = None
    pieces: Pieces = Pieces()


@dataclass(frozen=True)
class Imitates(Claim):
    """The guarantee whose digest is `subject` holds, on some region that holds its `from`."""

    def covers(self, needed: Self) -> bool:
        return True

    def describe(self) -> str:
        return "the controller is within the approximation error of the MPC's law wherever the loop goes"


@dataclass(frozen=True)
class Starts(Cells):
    def figures(self) -> Mapping[str, object]:
        return {"region_volume": super().figures()["region_volume"]}


def needs_coverage(loop: Loop, guarantee: Imitation) -> Premise:
    return Premise("coverage", "coverage", Imitates(identity(loop, guarantee)))


def misses(loop: Loop, plan: Tube, degree: int = 1) -> tuple[list[str], list[Node]]:
    """The controller less a label's guess. Its variables are the states, the label's head and the radius."""
    data, guessed = guesses(plan.mpc, len(loop.inputs), degree)
    pairs = zip(names(loop.inputs), within_limits(plan, 0, guessed), strict=True)
    return [*data, RADIUS], [loop.controller[name] - guess for name, guess in pairs]


def error_tape(loop: Loop, plan: Tube, degree: int) -> Tape:
    """Watches a bound on the distance from the controller to the law."""
    data, errors = misses(loop, plan, degree)
    return lower(data, watched=[size_bound(plan.mpc.error, errors) + variable(RADIUS)])


def with_setpoints(mpc: Mpc, low: Array, high: Array) -> tuple[Array, Array]:
    """These boxes of states, each with all values of the setpoints."""
    least, most = (np.tile(end, (len(low), 1)) for end in ends(mpc.setpoints))
    return np.hstack([low, least]), np.hstack([high, most])


def check(given: Loop, guarantee: Guarantee, certificate: Coverage) -> tuple[Theorem, ...]:
    guarantee, sketch = expect(guarantee, Imitation), certificate.sketch
    loop, _ = augmented(given, guarantee)
    mpc, tape = guarantee.mpc, error_tape(loop, tube(guarantee.mpc, certificate.design), sketch.degree)
    heads, pieces, largest = sketch.table(mpc), certificate.pieces, 0.0
    for low, high, labels, radii in sketch.batches(mpc):
        errors = pieces.errors(
            tape, low, high, np.column_stack([heads[labels], radii]), certificate.method, mpc.error.radius
        )
        require((errors <= mpc.error.radius).all(), "the error is not shown to be small enough on one of its cells")
        largest = max(largest, float(errors.max()))

    require(len(certificate.starts.low) == len(loop.states), "its starts do not fit the loop")
    starts, steps = certificate.starts.cover(), np.frombuffer(certificate.steps, np.uint8).astype(np.intp)
    flow, cells, (_, low, high) = Flow(loop, TRUE, certificate.scheme), sketch.cells.cover(), starts.marked()
    require(len(low) == len(steps) and steps.all(), "its steps do not fit its starts")
    failure = "one of its starts is not shown to stay where the error is bounded"
    for batch, sets in Propagation(certificate.scheme).starts(flow, low, high):  # law.md, Theorem 3
        arrived, _ = propagate(flow, sets, steps[batch], within=partial(covered, cells), failure=failure)
        require(all(covered(starts, last).all() for _, last in arrived), "one of its starts is not shown to return")
    premises = needs_robust(mpc, certificate.design), needs_law(mpc, certificate.design, sketch)
    states = (certificate.region or certificate.starts).cover()
    require(states.low.shape[1] == len(given.states), "its region does not fit the loop")
    held = starts.worst(*with_setpoints(mpc, *states.marked()[1:])) < np.inf
    require(held.all(), "its region is not among its starts at every setpoint")
    region = Starts(identity(given, guarantee), states, math.inf)
    if guarantee.start and not region.holds(guarantee.start):
        return (Theorem(region, premises),)
    margin = mpc.error.radius - largest
    return Theorem(region, premises), Theorem(needs_coverage(given, guarantee).claim, premises, margin)
