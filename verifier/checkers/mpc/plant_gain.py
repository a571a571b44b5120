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
    """A partition of the limits for the metric's `contraction`, and one for its `push`."""

    shown_as: ClassVar[str] = "lipschitz"
    metric: Metric
    partitions: tuple[Partition, Partition]


class Steep(msgspec.Struct, frozen=True, forbid_unknown_fields=True, tag="steep", tag_field="case"):
    """Two points of the limits, with the states and then the inputs, whose steps end too far apart for the gains."""

    first: Vector
    second: Vector


@dataclass(frozen=True)
class Gains(Claim):
    """Within the limits the plant is defined and continuous, with these gains in the metric that `subject` names."""

    contraction: float
    push: float

    def covers(self, needed: Self) -> bool:
        return self.contraction <= needed.contraction and self.push <= needed.push

    def describe(self) -> str:
        state, drive = figure(self.contraction, "up"), figure(self.push, "up")
        return f"a step grows an error by at most {state}, and an input's by at most {drive}"


def needs_gain(mpc: Mpc, metric: Metric) -> Premise:
    claim = Gains(subject(mpc.plant, mpc.error, metric.frame, metric.gain), metric.contraction, metric.input_gain)
    return Premise("plant_gain", "lipschitz", claim)


def conditions(mpc: Mpc, metric: Metric) -> tuple[Condition, Condition]:
    """mpc.md, Lemma 1."""
    states, inputs = slopes(mpc, metric)
    step = mpc.plant.dynamics()  # the Jacobian misses a tie between constants, which makes it no function
    ties = [n for n in walk(step) if n.op is Op.STEP and n.data not in ("if", fn.SEAM) and not variables([n])]
    single = [*step, *(Node(Op.SPIKE, tie.args) for tie in ties)]
    whole = Every((states.within(metric.contraction), *map(defined, single)))
    return whole, inputs.within(metric.input_gain)


def broken(mpc: Mpc, metric: Metric, pair: Steep) -> bool:
    """True only if the pair shows that the plant does not have these gains. mpc.md, failures."""
    width, sides = len(mpc.plant.states), []
    for end in (pair.first, pair.second):
        values = {name: constant(x) for name, x in point(quantities(mpc), end).items()}
        sides.append([*values.values(), *substitute(mpc.plant.dynamics(), values)])
    moves = minus(*sides)
    error, after = moves[:width], moves[-width:]
    spare = minus(moves[width:-width], fn.times(metric.gain, error))
    grown, before = (fn.sqrt(squared_norm(fn.times(metric.frame, part))) for part in (after, error))
    excess = grown - metric.contraction * before - metric.input_gain * size(mpc.error, spare)
    return bool(kernel.enclose([excess], {})[0][0] > 0)


def check(loop: Loop, guarantee: Guarantee, certificate: PlantGain) -> tuple[Theorem, ...]:
    mpc, metric = planned(guarantee), certificate.metric
    require(metric.contraction >= 0 and metric.input_gain >= 0, "one of its gains is negative")
    for condition, partition in zip(conditions(mpc, metric), certificate.partitions, strict=True):
        require(slack(condition, quantities(mpc), partition) >= 0, "a gain is not shown on a cell")
    return (Theorem(needs_gain(mpc, metric).claim),)
