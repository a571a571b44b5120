"""`plant_gain`: the Lipschitz constants of an MPC's plant, from its enclosed Jacobian. See proofs/mpc.md, Lemma 1."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Self

import msgspec

from verifier.bounds.sets.partition import Partition, slack
from verifier.bounds.taylor_models import kernel
from verifier.checkers.claims import Certificate, Claim, Premise, Theorem, Vector, require, subject
from verifier.checkers.mpc.algebra import minus, size, squared_norm
from verifier.checkers.mpc.tube import Metric, planned, quantities, slopes
from verifier.problem import functions as fn
from verifier.problem.conditions import Condition, Every, defined
from verifier.problem.digits import figure
from verifier.problem.graph import Node, Op, constant, substitute, variables, walk
from verifier.problem.model import Guarantee, Loop, Mpc, point


class PlantGain(Certificate, tag="plant_gain", frozen=True):
    """A partition of the limits for the metric's `contraction`, one for its `push`, and two for each constraint."""

    shown_as: ClassVar[str] = "lipschitz"
    metric: Metric
    partitions: tuple[Partition, ...]


class Steep(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag="steep", tag_field="case"):
    """Two points of the limits, with the states and then the inputs, whose steps end too far apart for the gains."""

    first: Vector
    second: Vector


@dataclass(frozen=True)
class Gains(Claim):
    """Within the limits the plant and the constraints are continuous, with these gains in the `subject`'s metric."""

    contraction: float
    push: float
    constraints: tuple[tuple[float, float], ...] = ()

    def covers(self, needed: Self) -> bool:
        return (
            self.contraction <= needed.contraction
            and self.push <= needed.push
            and self.constraints == needed.constraints
        )

    def describe(self) -> str:
        state, drive = figure(self.contraction, "up"), figure(self.push, "up")
        own = ", ".join(f"({figure(c, 'up')}, {figure(d, 'up')})" for c, d in self.constraints)
        also = f"; the constraints are continuous, with those two gains at most {own}" * bool(own)
        return f"a step grows an error by at most {state}, and an input's by at most {drive}{also}"


def needs_gain(mpc: Mpc, metric: Metric) -> Premise:
    about = subject(mpc.plant, mpc.error, mpc.constraints, metric.frame, metric.gain)
    claim = Gains(about, metric.contraction, metric.input_gain, metric.constraints)
    return Premise("plant_gain", "lipschitz", claim)


def conditions(mpc: Mpc, metric: Metric) -> list[Condition]:
    """mpc.md, Lemma 1: one for each gain."""
    first, *others = (slope.within(gain) for slope, gain in zip(slopes(mpc, metric), metric.gains, strict=True))
    step = mpc.results
    # The Jacobian misses a tie between constants, which makes it no function.
    ties = [n for n in walk(step) if n.op is Op.STEP and n.data not in ("if", fn.SEAM) and not variables([n])]
    single = [*step, *(Node(Op.SPIKE, tie.args) for tie in ties)]
    return [Every((first, *map(defined, single))), *others]


def broken(mpc: Mpc, metric: Metric, pair: Steep) -> bool:
    """True only if the pair shows that the plant does not have these gains. mpc.md, failures."""
    width, count, sides = len(mpc.plant.states), len(quantities(mpc)), []
    for end in (pair.first, pair.second):
        values = {name: constant(x) for name, x in point(quantities(mpc), end).items()}
        sides.append([*values.values(), *substitute(mpc.results, values)])
    moves = minus(*sides)
    error, after = moves[:width], moves[count : count + width]
    spare = size(mpc.error, minus(moves[width:count], fn.times(metric.gain, error)))
    grown, before = (fn.sqrt(squared_norm(fn.times(metric.frame, part))) for part in (after, error))
    changes = zip(
        [grown, *map(fn.absolute, moves[count + width :])], metric.gains[::2], metric.gains[1::2], strict=True
    )
    return bool((kernel.enclose([change - a * before - b * spare for change, a, b in changes], {})[0] > 0).any())


def check(loop: Loop, guarantee: Guarantee, certificate: PlantGain) -> tuple[Theorem, ...]:
    mpc, metric = planned(guarantee), certificate.metric
    require(all(gain >= 0 for gain in metric.gains), "one of its gains is negative")
    for condition, partition in zip(conditions(mpc, metric), certificate.partitions, strict=True):
        require(slack(condition, quantities(mpc), partition) >= 0, "a gain is not shown on a cell")
    return (Theorem(needs_gain(mpc, metric).claim),)
