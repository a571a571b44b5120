"""An MPC's design, and the optimisation problem that it and the `[mpc]` table define. See proofs/mpc.md."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import msgspec
import numpy as np
from flint import arb

from verifier.bounds import ellipsoids, kernel, matrices
from verifier.bounds.ellipsoids import above, below
from verifier.checkers import equilibrium
from verifier.checkers.claims import Matrix, Rejected, require
from verifier.checkers.equilibrium import Equilibrium
from verifier.problem import functions as fn
from verifier.problem.graph import Array, Node, between, constant, rational, substitute, variable
from verifier.problem.model import Guarantee, Imitation, Loop, Mpc, RobustMpc, Stability, ends, names

MOST_MOVE = 0.02
"""Of each limit's width: how far a design may move the reference. Its law alone could lead to any rest point."""


class Metric(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An error e has the size |`frame` e|, and the next plan answers it with `gain` e.

    Then a step multiplies its size by at most `contraction`, and an error of 1 in the input adds at most `push`.
    """

    frame: Matrix
    gain: Matrix
    contraction: float
    push: float


class Design(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The terminal `cost` and `law`, and the plant's `rest` point under that law. Plans end at or below `level`, and
    the law is needed up to `outer`. |frame e| is at most `stretch` |e|, and the cost at most (`spread` |frame e|)^2.
    """

    rest: Equilibrium
    cost: Matrix
    law: Matrix
    level: float
    outer: float
    metric: Metric
    stretch: float
    spread: float


def planned(guarantee: Guarantee) -> Mpc:
    if not isinstance(guarantee, RobustMpc | Imitation):
        raise Rejected("it is for a guarantee about an MPC, which this is not")
    return guarantee.mpc


def shaped(matrix: Matrix, rows: int, columns: int) -> Array:
    array = np.array(matrix, dtype=float)
    require(array.shape == (rows, columns) and np.isfinite(array).all(), "one of its matrices does not fit the MPC")
    return array


def solved(matrix: Matrix, nodes: Sequence[Node]) -> list[Node]:
    """Exactly the inverse of the matrix, times the nodes."""
    rows = [[rational(Fraction(int(x.p), int(x.q))) for x in row] for row in ellipsoids.exact(matrix).inv().tolist()]
    return [fn.dot(row, nodes) for row in rows]


def anchored(mpc: Mpc, law: Matrix) -> tuple[Loop, Stability]:
    """The plant under the terminal law through the reference. Its nearest rest point takes the reference's place."""
    states = names(mpc.plant.states)
    moves = fn.times(law, [variable(name) - x for name, x in zip(states, mpc.reference, strict=False)])
    inputs = zip(names(mpc.plant.inputs), mpc.reference[len(states) :], moves, strict=True)
    near = tuple(map(constant, mpc.reference[: len(states)]))
    return replace(mpc.plant, controller={name: u + move for name, u, move in inputs}), Stability(name="", near=near)


@dataclass(frozen=True)
class Tube:
    """What follows from a design. Vectors have the states, then the inputs."""

    mpc: Mpc
    design: Design

    @property
    def width(self) -> int:
        return len(self.mpc.plant.states)

    @cached_property
    def reference(self) -> list[Node]:
        loop, rest = anchored(self.mpc, self.design.law)[0], self.design.rest
        states = {n: between(a, b, f"#{n}") for n, a, b in zip(names(loop.states), rest.low, rest.high, strict=True)}
        return [*states.values(), *substitute(list(loop.controller.values()), states)]

    @cached_property
    def resting(self) -> Array:
        """Two rows, with the reference between them."""
        return np.array(kernel.enclose(self.reference, {}))

    def step(self, point: Sequence[Node]) -> list[Node]:
        plant = self.mpc.plant
        return substitute(plant.dynamics(), dict(zip(names(plant.states + plant.inputs), point, strict=True)))

    @property
    def disturbance(self) -> arb:
        """The most that the error and the noise move one step, in the metric."""
        return arb(self.design.metric.push) * self.mpc.error + arb(self.design.stretch) * self.mpc.noise

    @cached_property
    def limits(self) -> Array:
        """The lower and the upper limits of each step of a plan. mpc.md, the problem."""
        metric, width, error = self.design.metric, self.width, arb(self.mpc.error)
        rows = matrices.balls(np.vstack([np.eye(width), metric.gain])) * matrices.inverse(metric.frame)
        reach = [sum((x.abs_upper() ** 2 for x in row), arb(0)).sqrt() for row in rows.tolist()]
        low, high = (end.tolist() for end in ends(self.mpc.plant.states + self.mpc.plant.inputs))
        cuts, size, stages = [arb(0)] * width + [error] * len(metric.gain), self.disturbance, []
        for _ in range(self.mpc.horizon):
            low = [above(end + cut) for end, cut in zip(low, cuts, strict=True)]
            high = [below(end - cut) for end, cut in zip(high, cuts, strict=True)]
            stages.append([low, high])
            cuts, size = [size * each for each in reach], size * metric.contraction
        return np.array(stages).transpose(1, 0, 2)


def tube(mpc: Mpc, design: Design) -> Tube:
    """Raises Rejected unless the design is one that the table allows, and its rest point and norms are right."""
    width, count, metric = len(mpc.plant.states), len(mpc.plant.inputs), design.metric
    cost, frame = shaped(design.cost, width, width), shaped(metric.frame, width, width)
    gain, _ = shaped(metric.gain, count, width), shaped(design.law, count, width)
    ellipsoids.squares(design.cost)
    require(mpc.terminal_cost in (None, design.cost), "its terminal cost is not the problem's")
    require(mpc.terminal_level in (None, design.level), "its terminal level is not the problem's")
    plain = (frame == np.eye(width)).all() and not gain.any()
    require(mpc.tightening == "tube" or plain, 'it has a metric, but the tightening is "lipschitz"')
    numbers = (metric.contraction, metric.push, design.stretch, design.spread)
    require(0 < design.level <= design.outer and all(x >= 0 for x in numbers), "one of its numbers is out of range")
    gram = matrices.balls(frame).transpose() * matrices.balls(frame)
    require(matrices.definite(matrices.diagonal([arb(design.stretch) ** 2] * width) - gram), "its stretch is too low")
    require(matrices.definite(gram * arb(design.spread) ** 2 - matrices.balls(cost)), "its spread is too low")
    equilibrium.check(*anchored(mpc, design.law), design.rest)
    plan, (low, high) = Tube(mpc, design), ends(mpc.plant.states + mpc.plant.inputs)
    moves = np.abs(plan.resting - mpc.reference)
    require((moves <= MOST_MOVE * (high - low)).all(), "its rest point is too far from the problem's reference")
    return plan
