"""A guess of an MPC's plan on a cell, and how far its duality gap lets the optimal plan be. proofs/law.md, Theorem 2.

The guess is a label: the inputs and the multipliers as polynomials in the state. The costates follow from the
adjoint equation, so the Lagrangian's gradient is left only in the inputs.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise
from typing import Any

import numpy as np

from verifier.bounds.sets.partition import Method
from verifier.bounds.taylor_models import kernel
from verifier.bounds.taylor_models.rounding import LOOSE, TINY
from verifier.bounds.taylor_models.tape import Tape, lower
from verifier.checkers.mpc.algebra import minus
from verifier.checkers.mpc.tube import Tube, quantities, rolled, stage_weights
from verifier.problem import functions as fn
from verifier.problem.adjoints import can_jump, gradients
from verifier.problem.conditions import violation
from verifier.problem.derivatives import jacobian
from verifier.problem.graph import Array, Node, constant, substitute, total, variable
from verifier.problem.model import Mpc, names


def monomials(offsets: Sequence[Any], degree: int) -> list[Any]:
    """Those of degree 1, and then any of degree 2."""
    return [*offsets, *(a * b for a, b in combinations_with_replacement(offsets, 2) if degree == 2)]


def guesses(mpc: Mpc, count: int, degree: int = 1, affine: int = 0) -> tuple[list[str], list[Node]]:
    """The names of the law's arguments and of a label's numbers; and its `count` polynomials, then `affine` ones."""
    states = names(mpc.arguments)
    data = [f"#label {i}" for i in range(len(states))]
    terms, found = monomials(minus([*map(variable, states)], [*map(variable, data)]), degree), []
    for used in [terms] * count + [terms[: len(states)]] * affine:
        data += (own := [f"#label {len(data) + i}" for i in range(1 + len(used))])
        found.append(total([variable(own[0]), *(variable(name) * x for name, x in zip(own[1:], used, strict=True))]))
    return states + data, found


def numbers(mpc: Mpc, count: int, degree: int) -> int:
    """Of a label, up to the end of its first `count` polynomials."""
    return len(guesses(mpc, count, degree)[0]) - len(mpc.arguments)


def within_limits(plan: Tube, step: int, inputs: Sequence[Node]) -> list[Node]:
    return [
        fn.clip(u, *limits) for u, limits in zip(inputs, plan.limits[:, step, plan.width :].T.tolist(), strict=True)
    ]


def rate_slopes(plan: Tube, start: list[Node], inputs: list[list[Node]]) -> list[list[Node]]:
    """mpc.md, rates: the penalty's gradient in each step's inputs."""
    closing = [plan.mpc.closing * change for change in minus(plan.reference[plan.width :], inputs[-1])]
    penalty, changes = plan.mpc.rate_penalty or np.zeros_like(plan.mpc.R), [*plan.changes(start, inputs), closing]
    return [fn.times(penalty, [2 * x for x in minus(*pair)]) for pair in pairwise(changes)]


def pulled_back(mpc: Mpc) -> tuple[list[str], list[Node]]:
    """The names of a step's quantities, its costates p and its constraints' multipliers nu, and the gradient of
    p' f + nu' g in those quantities.
    """
    axes, costates = names(quantities(mpc)), [f"#costate {i}" for i in range(len(mpc.results))]
    weighed = [fn.dot([*map(variable, costates)], mpc.results)]
    return axes + costates, (jacobian if can_jump(weighed) else gradients)(weighed, axes)[0]


def one_sided(multiplier: Node, centre: dict[str, Node]) -> tuple[Node, Node]:
    """Those of a state's upper and lower limit, both at least zero. The sign at the `centre` says which is used."""
    above = fn.step(substitute([multiplier], centre)[0], "side")
    return fn.select(above, fn.relu(multiplier), 0), fn.select(above, 0, fn.relu(-multiplier))


def guess_tape(plan: Tube, degree: int, moved: bool = False) -> Tape:
    """Watches the fields of `Guess`. If `moved`, each input is moved by one more variable, within its limits."""
    mpc, width, count, steps = plan.mpc, plan.width, len(plan.mpc.R), range(plan.mpc.horizon)
    data, guessed = guesses(mpc, len(steps) * count, degree, len(steps) * len(mpc.results) - width + 1)
    functions = iter(guessed)
    inputs = [within_limits(plan, n, [next(functions) for _ in range(count)]) for n in steps]
    centre = dict(zip(data[: len(mpc.arguments)], map(variable, data[len(mpc.arguments) :]), strict=False))
    sides = [[one_sided(next(functions), centre) for _ in range(width * bool(n))] for n in steps]
    multipliers = [[above - below for above, below in step] or [constant(0)] * width for step in sides]
    prices = [[fn.relu(next(functions)) for _ in mpc.constraints] for _ in steps]
    if moved:
        data += (moves := [f"#move {n} {i}" for n in steps for i in range(count)])
        shifts = iter(map(variable, moves))
        inputs = [within_limits(plan, n, [u + next(shifts) for u in inputs[n]]) for n in steps]
    states = [[*map(variable, data[:width])]]
    for n in steps:
        states.append(plan.step([*states[n], *inputs[n]]))
    cost, kept = rolled(plan, states[0], inputs)

    terminal, last = fn.relu(next(functions)), plan.deviation(states[-1])
    slackness = [terminal * (plan.design.level - plan.terminal_cost(states[-1]))]
    costate = [2 * (1 + terminal) * x for x in fn.times(plan.design.cost, last)]
    (axes, template), rates = pulled_back(mpc), rate_slopes(plan, states[0], inputs)
    watched, between = list[Node](), [x for step in inputs + states for x in step]
    for n in reversed(steps):
        point, (low, high) = [*states[n], *inputs[n]], plan.limits[:, n].tolist()
        own = fn.times(2 * stage_weights(mpc), minus(point, plan.reference))
        carried = substitute(template, dict(zip(axes, point + costate + prices[n], strict=True)))
        slopes = [total(terms) for terms in zip(own, carried, multipliers[n] + rates[n], strict=True)]
        watched, costate = [*point, *costate, *prices[n], *slopes[width:], *watched], slopes[:width]
        between += costate
        for m, value, ceiling in zip(prices[n], plan.constraints(point), plan.ceilings[n].tolist(), strict=True):
            slackness.append(m * (ceiling - value))
        for (above, below), x, a, b in zip(sides[n], states[n], low, high, strict=False):
            slackness += [above * (b - x), below * (x - a)]
    return lower(data, watched=[*watched, terminal, cost, total(slackness), violation(kept)], symbols_at=between)


@dataclass(frozen=True)
class Guess:
    """Ranges over each cell. The first three are by (lower or upper, cell, step, entry), and the others by cell.

    `points` has the states, then the inputs. A step's `costates` weigh the next state, and then its constraints.
    `slopes` is the Lagrangian's gradient in the inputs. `multiplier` is at most the terminal one. `cost`, the sum
    `slackness` of each multiplier times its constraint's slack, and the `violation` are upper bounds.
    """

    points: Array
    costates: Array
    slopes: Array
    multiplier: Array
    cost: Array
    slackness: Array
    violation: Array

    def __getitem__(self, cells: object) -> Guess:
        return Guess(*(part[:, cells] if part.ndim > 1 else part[cells] for part in vars(self).values()))


def run(tape: Tape, low: Array, high: Array, variables: int, method: Method) -> Array:
    """The watched nodes, by (lower or upper, cell, node). The first inputs are the Taylor models' variables."""
    wide = (low < high)[:, :variables].any()
    outcome = kernel.run(tape, kernel.boxes(low, high, method.order, range(variables * wide)), method.symbols)
    return np.array([outcome.low, outcome.high])


def enclosed(plan: Tube, tape: Tape, low: Array, high: Array, method: Method) -> Guess:
    """From the ranges of the tape's inputs, by cell."""
    found, size = run(tape, low, high, len(plan.mpc.arguments), method), plan.limits.shape[2]
    steps = found[:, :, :-4].reshape(2, len(low), plan.mpc.horizon, 2 * size + len(plan.mpc.constraints))
    points, costates, slopes = np.split(steps, [size, size + len(plan.mpc.results)], axis=3)
    # Clipping keeps an input within its limits only if they leave it a value.
    known = np.isfinite(found).all(axis=(0, 2)) & (plan.limits[0] <= plan.limits[1]).all()
    cost, slackness, excess = found[1, :, -3:].T
    return Guess(points, costates, slopes, found[0, :, -4], cost, slackness, np.where(known, excess, np.inf))


def held(plan: Tube, guess: Guess) -> Array:
    """By cell, step and input: at most the multiplier of the limit that the input is on, on the whole cell; or 0."""
    (low, high), (least, most) = guess.points[..., plan.width :], plan.limits[:, None, :, plan.width :]
    pressed = np.where(high <= least, guess.slopes[0], np.where(low >= most, -guess.slopes[1], 0.0))
    return np.maximum(pressed, 0.0)


@dataclass(frozen=True)
class Gap:
    """law.md, Theorem 2. By cell, `total` is at least G. By cell, step and input, `shifts` is at least |t|."""

    total: Array
    shifts: Array

    @staticmethod
    def of(plan: Tube, guess: Guess, moduli: Array) -> Gap:
        """No term here is negative, so LOOSE covers the rounding of a few hundred of them."""
        (low, high), (least, most) = guess.points[..., plan.width :], plan.limits[:, None, :, plan.width :]
        slopes, rooms = np.maximum([guess.slopes[1], -guess.slopes[0]], 0), np.maximum([high - least, most - low], 0)
        free = slopes / (2 * moduli[plan.width :])
        gaps = (slopes * np.minimum(free / 2, rooms)).max(axis=0).sum(axis=(1, 2)) + np.maximum(guess.slackness, 0)
        return Gap(gaps * LOOSE + TINY, np.minimum(free, rooms).max(axis=0) * LOOSE + TINY)

    def distances(self, moduli: Array) -> Array:
        """By cell, step and quantity: more than the distance from the guess to a plan that is no dearer."""
        found = np.sqrt(self.total[:, None, None] / moduli).repeat(self.shifts.shape[1], axis=1)
        found[:, :, -self.shifts.shape[2] :] += self.shifts
        return found * LOOSE

    def radii(self, first: Array, pressure: Array) -> Array:
        """That distance in the first inputs, from their own moduli and the `held` multipliers, by cell and input.

        It is at least TINY, so that its square does not underflow in a norm.
        """
        total = self.total[:, None]
        return np.minimum(self.shifts[:, 0] + np.sqrt(total / first), 2 * total / pressure) * LOOSE + TINY
