"""Chooses the enclosure scheme of a flowpipe for a given step: the orders, and the noise symbols that are kept."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import msgspec
import numpy as np

from verifier.bounds.flowpipes.flow import Scheme, Subdivision
from verifier.bounds.flowpipes.taylor import Rule
from verifier.bounds.taylor_models.kernel import Sets
from verifier.generators.search.cost import FEW_NEURONS
from verifier.generators.search.methods import NARROW, WHOLE, backward_pays, mlps_pay
from verifier.problem.derivatives import Motion
from verifier.problem.functions import norm_terms
from verifier.problem.graph import SMOOTH, Array, Op, variables, walk
from verifier.problem.model import CLOCK, Loop, names
from verifier.simulation.step import MOST_HALVINGS, Step, choose_step

MOST_SYMBOLS = 1000
"""Noise symbols for the network's errors, and those that are kept from one period to the next."""
QUADRATIC_UP_TO = 8
"""With more wide directions than this, Taylor models of order two cost more than they save in cells."""
FEW_KINKS = 8
"""With fewer in the flow, most steps pass none, so a high order is still tried first."""
TOLERANCE = 0.02
"""The remainder that a step may have at first, as a share of its motion."""
MOST_KEPT, LASTING_KEPT = 64, 12
"""Noise symbols for each state: the most that is tried, and the first with disturbances, whose symbols are large."""
KEPT_COST, STEP_COST, BOTH_COST, SHARING_COST = 1.5, 1.8, 2.7, 2.5
"""Rough factors on a cell's cost: for twice the kept symbols, half the step, both, and a symbol for each neuron."""


@dataclass(frozen=True)
class Tuning(Step):
    """A cell may halve the step `retries` times more. `kept_per_state` counts noise symbols. `relaxation` is the slope
    of a jump's affine relaxation, if any. With `wide_cells`, a network in the flow is never tried at a high order.
    `guards` is as in `Scheme`. With `quadratic`, the order is two however many directions are wide.
    """

    tolerance: float = TOLERANCE
    kept_per_state: int = 4
    retries: int = 4
    symbols: bool | None = None
    relaxation: float = 0.0
    wide_cells: bool = False
    guards: bool = False
    quadratic: bool = False

    @property
    def shares_errors(self) -> bool:
        """Whether each neuron's error gets a symbol. At first only where few have one, as with kinks on small cells."""
        if self.symbols is not None:
            return self.symbols
        return sum(node.op in SMOOTH for node in walk(self.loop.dynamics())) <= FEW_NEURONS

    def scheme(self, wide: int) -> Scheme:
        """For cells that are wide in so many directions."""
        loop = self.loop
        count = len(loop.states) + len(loop.parameters) + 1
        count += len(loop.inputs) + len(loop.next) + 1 if loop.timing == "sampled" else 0
        moves = loop.dynamics()
        field = walk(moves if loop.timing == "continuous" else loop.derivative.values())
        moving = Motion(field, [*loop.derivative, CLOCK, *names(loop.disturbances)], 1).nodes
        kinks = sum(node.op is Op.KINK for node in Motion(field, loop.derivative, 1).nodes)
        neural = any(node.op is Op.LAYER for node in field)
        at_samples = loop.timing != "continuous" and not self.symbols
        backward = at_samples and backward_pays(walk(moves))
        symbols = MOST_SYMBOLS if self.shares_errors or backward else 0
        kept = min(count + self.kept_per_state * (len(loop.states) + 2), MOST_SYMBOLS)
        plant = symbols if neural and self.symbols is not False and (kinks or self.symbols) else 0
        attempts = self._attempts(kinks, neural) if loop.derivative else ()
        if attempts and not kinks and any(map(norm_terms, moving)):  # a norm is smooth, except for a kink at zero
            attempts += tuple(attempt for attempt in self._attempts(1, neural) if attempt not in attempts)
        plant += 1 + 3 * len(variables(field) & set(names(loop.disturbances)))
        order: Literal[1, 2] = 2 if wide <= QUADRATIC_UP_TO or self.quadratic else 1
        return Scheme(
            order,
            symbols + 8,
            kept,
            attempts,
            min(plant, 2 * MOST_SYMBOLS),
            self.scales,
            self.relaxation,
            backward,
            sharp=True,
            guards=self.guards,
            mlps=at_samples and mlps_pay(moves, NARROW if wide else WHOLE),
        )

    def _attempts(self, kinks: int, neural: bool) -> tuple[Subdivision, ...]:
        """The step sizes and Taylor orders to try in turn, until a period is enclosed."""
        h, order = self.halvings, (4 if neural else 6) + (2 if self.tolerance < 1e-5 else 0)
        rule, depth = Rule(order, self.tolerance, 0.0, not neural), self.retries
        attempts = [Subdivision(h + more, rule) for more in range(depth)]
        if kinks or (neural and order == 4):  # only order two passes a kink, or a steep neuron on a wide cell
            h, rule, depth = h + 2 + round(math.log(TOLERANCE / self.tolerance, 8)), Rule(2, 0.1, 0.0, False), depth - 2
            attempts = [
                *attempts[: kinks < FEW_KINKS and not self.wide_cells],
                *(Subdivision(h + more, rule) for more in range(depth)),
            ]
        # From a standstill there is no motion to measure the remainder against.
        rule = msgspec.structs.replace(rule, tolerance=2 * rule.tolerance, floor=rule.tolerance)
        attempts += [Subdivision(h + more, rule) for more in (2, depth)[depth < 5 :]]
        return tuple(attempt for attempt in attempts if attempt.halvings <= 16)

    def moves(self) -> list[tuple[Tuning, float]]:
        """Tighter tunings, each with about the factor by which it raises a cell's cost."""
        moves = (
            [(replace(self, kept_per_state=2 * self.kept_per_state), KEPT_COST)]
            if self.kept_per_state < MOST_KEPT
            else []
        )
        if self.loop.derivative and self.halvings < MOST_HALVINGS:
            moves.append((replace(self, halvings=self.halvings + 1, tolerance=self.tolerance / 2), STEP_COST))
        if len(moves) == 2:  # more steps drop more symbols, so either alone may gain nothing
            moves.append((replace(moves[1][0], kept_per_state=2 * self.kept_per_state), BOTH_COST))
        if not self.symbols and (self.loop.timing == "continuous" or not self.shares_errors):
            moves.append((replace(self, symbols=True), SHARING_COST))
        return moves

    def for_points(self) -> Scheme:
        """The tightest, for one trajectory. An MLP as a whole would round its weights to float32."""
        tight = replace(self, halvings=self.halvings + 1, tolerance=1e-6, kept_per_state=8, retries=6, symbols=False)
        return msgspec.structs.replace(tight.scheme(0), mlps=False)


def tune(loop: Loop, points: Array, longest: float = math.inf) -> Tuning:
    """For trajectories through these points. Under continuous feedback a period is at most `longest`."""
    step = choose_step(loop, points, longest)
    retries = min(int(math.log2(max(step.stiffness / 2, 1.0))), 6)  # for the stiffest points
    lasting = loop.derivative and loop.disturbances and len(loop.states) <= 4
    return Tuning(**vars(step), kept_per_state=LASTING_KEPT if lasting else 4, retries=4 + retries)


def point_scheme(step: Step) -> Scheme:
    """For the enclosure of a single trajectory."""
    return Tuning(**vars(step)).for_points()


def noise(sets: Sets, sizes: Array) -> Array:
    """For each cell, the width of the states that its polynomial does not account for, in units of `sizes`."""
    return np.abs(sets.noise[:, : len(sizes)]).sum(axis=2) @ (1 / sizes)
