"""`tightening`: the terminal conditions for robust recursive feasibility, each shown or broken.

The tightened limits themselves are in `tube`. See proofs/mpc.md, Theorem 1.
It follows Theorem 5 of "Certified Neural Approximation of Robust Nonlinear Model
Predictive Control", and adds a weighted norm, an ancillary feedback and a penalty on the input's rate.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import msgspec
import numpy as np
from flint import arb

from verifier.bounds.matrices import ellipsoids, intervals
from verifier.bounds.matrices.definiteness import semidefinite
from verifier.bounds.matrices.intervals import above, below
from verifier.bounds.sets.partition import Partition, slack
from verifier.bounds.taylor_models import kernel
from verifier.checkers.claims import Certificate, Claim, Failure, Premise, Theorem, Vector, require, subject
from verifier.checkers.mpc import iss
from verifier.checkers.mpc.algebra import basis, bilinear
from verifier.checkers.mpc.plant_gain import Steep, broken, needs_gain
from verifier.checkers.mpc.tube import Design, Tube, planned, quantities, tube
from verifier.problem import conditions
from verifier.problem import functions as fn
from verifier.problem.conditions import Condition, Every, Some, at_most, defined
from verifier.problem.derivatives import jacobian
from verifier.problem.graph import Node, variable
from verifier.problem.model import Guarantee, Loop, Mpc, Range, names, point

PREMISES = {
    "tightened_limits": "the tightened limits leave room at every step",
    "terminal_states": "the terminal set lies within the tightened state limits",
    "terminal_inputs": "on the terminal set, the terminal law keeps the tightened input limits",
    "terminal_constraints": "on the terminal set, the terminal law keeps the tightened constraints",
    "terminal_robustness": "a disturbed plan still ends in the terminal set",
    "terminal_decrease": "on the terminal set, the terminal cost falls by at least the stage cost",
    "terminal_return": "one step of the terminal law leads from the terminal set to the terminal level",
}
ON_CELLS = ("terminal_decrease", "terminal_return", "terminal_constraints")


def premises_of(mpc: Mpc) -> list[str]:
    return [name for name in PREMISES if name != "terminal_constraints" or mpc.constraints]


class Shown(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag="shown", tag_field="case"):
    """Up to the level `inner` the premise follows from the Jacobian, on `near`; above it from values, on `far`."""

    inner: float
    near: Partition
    far: Partition


class Broken(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag="broken", tag_field="case"):
    """The premise fails at this deviation from the reference. Any setpoints follow it."""

    deviation: Vector


class Tightening(Certificate, tag="tightening", frozen=True):
    """`evidence` is for the premises ON_CELLS, by name, and against `plant_gain`.

    The other premises have closed forms.
    """

    design: Design
    evidence: dict[str, Shown | Broken | Steep]


@dataclass(frozen=True)
class Fact(Claim):
    """One of PREMISES, for a design. Each has the design's figures, so they are shown whatever else is assumed."""

    design: Design
    name: str
    shown: Mapping[str, object] = field(default_factory=dict, compare=False)

    def covers(self, needed: Self) -> bool:
        return self == needed

    def describe(self) -> str:
        return PREMISES[self.name]

    def figures(self) -> Mapping[str, object]:
        return self.shown


@dataclass(frozen=True)
class Robust(Claim):
    """The MPC with this design, or with some design, is recursively feasible under its error and noise."""

    design: Design | None = None
    shown: Mapping[str, object] = field(default_factory=dict, compare=False)

    def covers(self, needed: Self) -> bool:
        return needed.design in (None, self.design)

    def chosen(self) -> Design | None:
        return self.design

    def describe(self) -> str:
        return "under the error and the noise, the MPC stays feasible and the loop keeps its limits"

    def figures(self) -> Mapping[str, object]:
        return self.shown


def described(plan: Tube) -> dict[str, object]:
    """Every number of the design that the MPC's law or a premise's statement depends on."""
    design, metric, keys = plan.design, plan.design.metric, names(quantities(plan.mpc))
    rests = [
        a / 2 + b / 2 if math.isclose(a, b, rel_tol=1e-7, abs_tol=1e-10) else [a, b] for a, b in plan.resting.T.tolist()
    ]
    found: dict[str, object] = {
        "reference": dict(zip(keys, rests, strict=True)),
        "terminal_level": design.level,
        "terminal_cost": design.cost,
        "terminal_law": design.law,
        "terminal_set_level": design.outer,
        "plant_gains": {"contraction": metric.contraction, "push": metric.input_gain, "stretch": design.stretch},
        "tightened_limits": dict(zip(keys, plan.limits[:, -1].T.tolist(), strict=True)),
    }
    if plan.mpc.setpoints:
        found["reference_moved"] = dict(zip(keys, plan.moves.tolist(), strict=True))
    if texts := [atom.text for atom in plan.mpc.constraints]:
        rows = zip(texts, metric.constraints, (0 - plan.ceilings[-1]).tolist(), strict=True)
        found["tightened_constraints"] = [
            {"constraint": text, "gains": list(gains), "margin": margin} for text, gains, margin in rows
        ]
    return found | ({"tube_frame": metric.frame, "tube_gain": metric.gain} if plan.mpc.tightening == "tube" else {})


def needs_robust(mpc: Mpc, design: Design | None = None) -> Premise:
    return Premise("tightening", "tightening", Robust(subject(mpc), design))


def tolerated(plan: Tube) -> arb:
    """mpc.md, Theorem 1: the largest disturbance, in the metric, that `terminal_robustness` allows."""
    design = plan.design
    shrunk = arb(design.metric.contraction) ** (plan.mpc.horizon - 1) * design.spread
    return (arb(design.outer).sqrt() - arb(design.level).sqrt()) / shrunk


def slacks(plan: Tube) -> dict[str, list[arb]]:
    """mpc.md, Theorem 1: for each premise with a closed form, the numbers that must not be negative."""
    design, (low, high) = plan.design, plan.limits[:, -1].tolist()
    rows = intervals.balls(np.vstack([np.eye(plan.width), design.law]))
    squares = rows * intervals.inverse(design.cost) * rows.transpose() * design.outer
    sides = []
    for i, ends in enumerate(plan.resting.T.tolist()):
        rest, extent = arb(ends[0]).union(arb(ends[1])), squares[i, i].nonnegative_part().sqrt()
        sides += [rest - extent - low[i], high[i] - extent - rest]
    return {
        "tightened_limits": [arb(b) - a for a, b in zip(low, high, strict=True)],
        "terminal_states": sides[: 2 * plan.width],
        "terminal_inputs": sides[2 * plan.width :],
        "terminal_robustness": [tolerated(plan) - plan.disturbance],
    }


@dataclass(frozen=True)
class Terminal:
    """The terminal law's step, over variables named after the states that hold their deviations, and setpoints."""

    plan: Tube

    def box(self, level: float) -> list[Range]:
        extents = [above(arb(level).sqrt() * extent) for extent in ellipsoids.extents(self.plan.design.cost)]
        sides = [Range(state.name, -x, x) for state, x in zip(self.plan.mpc.plant.states, extents, strict=True)]
        return [*sides, *self.plan.mpc.setpoints]

    def stage(self, left: list[Node], right: list[Node]) -> Node:
        """The stage cost under the law, as a bilinear form, with its share of a rate penalty. mpc.md, rates."""
        mpc, law = self.plan.mpc, self.plan.design.law
        a, b = fn.times(law, left), fn.times(law, right)
        rate: Node | float = 0
        if mpc.rate_penalty and mpc.closing:
            rate = 4 * bilinear(a, mpc.rate_penalty, b)
        elif mpc.rate_penalty and mpc.memory:
            [c], [d] = self.plan.changes(left, [a]), self.plan.changes(right, [b])
            rate = bilinear(c, mpc.rate_penalty, d)
        return bilinear(left, mpc.Q, right) + bilinear(a, mpc.R, b) + rate

    def steered(self) -> tuple[list[Node], list[Node]]:
        """The deviation, and the states and inputs there."""
        plan, now = self.plan, [variable(name) for name in names(self.plan.mpc.plant.states)]
        return now, [r + d for r, d in zip(plan.reference, [*now, *fn.times(plan.design.law, now)], strict=True)]

    def nodes(self) -> tuple[list[Node], list[Node]]:
        """The deviation, now and a step later."""
        now, both = self.steered()
        return now, self.plan.deviation(self.plan.step(both))

    def excess(self, name: str) -> list[Node]:
        """The terminal cost, and then what the premise needs to be at most zero."""
        design, (now, later) = self.plan.design, self.nodes()
        before, after = ellipsoids.value(design.cost, now), ellipsoids.value(design.cost, later)
        if name == "terminal_constraints":
            values = zip(self.plan.constraints(self.steered()[1]), self.plan.ceilings[-1].tolist(), strict=True)
            return [before, *(value - ceiling for value, ceiling in values)]
        return [before, after - before + self.stage(now, now) if name == "terminal_decrease" else after - design.level]

    def far(self, name: str, inner: float) -> Condition:
        value, first, *others = self.excess(name)
        outside = conditions.below(value, inner), conditions.below(self.plan.design.outer, value)
        return Some((*outside, Every(tuple(at_most(x, 0) for x in (first, *others))) if others else at_most(first, 0)))

    def near(self, inner: float) -> Condition:
        """mpc.md, Lemma 2: P - the stage cost - A' P A is positive semidefinite."""
        (now, after), cost = self.nodes(), self.plan.design.cost
        columns = list(zip(*jacobian(after, names(self.plan.mpc.plant.states)), strict=True))
        units = basis(len(now))
        matrix = [
            [cost[i][j] - self.stage(units[i], units[j]) - bilinear(a, cost, columns[j]) for j in range(i + 1)]
            for i, a in enumerate(columns)
        ]
        holds = Every((semidefinite(matrix), *map(defined, after)))
        return Some((conditions.below(inner, ellipsoids.value(cost, now)), holds))


def judged(terminal: Terminal, name: str, evidence: Shown | Broken) -> bool:
    """Whether the premise holds. Raises Rejected unless the evidence shows that it does, or that it does not."""
    design, mpc = terminal.plan.design, terminal.plan.mpc
    if isinstance(evidence, Broken):
        point(mpc.setpoints, evidence.deviation[len(mpc.Q) :])
        place = {r.name: (x, x) for r, x in zip(mpc.arguments, evidence.deviation, strict=True)}
        low, high = kernel.enclose(terminal.excess(name), place)
        require(high[0] <= design.outer and (low[1:] > 0).any(), f"{name} is not shown to fail at its point")
        return False
    # The fall of the cost up to `inner` also keeps the next state at or below that level.
    require(0 <= evidence.inner <= design.level * (name != "terminal_constraints"), "its inner level is out of range")
    near = slack(terminal.near(evidence.inner), terminal.box(evidence.inner), evidence.near) if evidence.inner else 0
    far = slack(terminal.far(name, evidence.inner), terminal.box(design.outer), evidence.far)
    require(near >= 0 and far >= 0, f"{name} is not shown on one of its cells")
    return True


def check(loop: Loop, guarantee: Guarantee, certificate: Tightening) -> tuple[Theorem, ...]:
    mpc, design = planned(guarantee), certificate.design
    plan, about = tube(mpc, design), subject(mpc)
    known: dict[str, bool] = {}
    margins = {}
    for name, numbers in slacks(plan).items():
        if (holds := all(x >= 0 for x in numbers)) or any(x < 0 for x in numbers):
            known[name], margins[name] = holds, min(map(below, numbers))
    steep = any(seen > gain for seen, gain in zip(plan.attained, design.metric.gains, strict=True))
    for name, evidence in certificate.evidence.items():
        if isinstance(evidence, Steep):
            require(name == "plant_gain" and broken(mpc, design.metric, evidence), "its pair breaks no gain")
            steep = True
            continue
        require(name in ON_CELLS and name in premises_of(mpc), "it has evidence for a premise that takes none")
        known[name] = judged(Terminal(plan), name, evidence)
    grown = "a step grows an error" + ", or an error moves a constraint," * bool(mpc.constraints)
    failures = [Theorem(Failure(about, "plant_gain", f"{grown} by more than the design allows"))] * steep
    shown = described(plan)
    facts = [
        Theorem(Fact(about, design, name, shown), margin=margins.get(name))
        if holds
        else Theorem(Failure(about, name, f"it is false that {PREMISES[name]}"))
        for name, holds in known.items()
    ]
    premises = [Premise(name, "tightening", Fact(about, design, name)) for name in premises_of(mpc)]
    robust = Theorem(Robust(about, design, iss.figures(plan)), (needs_gain(mpc, design.metric), *premises))
    return (*facts, *failures, robust)
