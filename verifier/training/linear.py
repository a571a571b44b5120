"""A linear plant in units of its limits, with its zero-order hold."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from verifier.problem.derivatives import jacobian
from verifier.problem.errors import BadInput, shown
from verifier.problem.evaluate import evaluate
from verifier.problem.graph import Array
from verifier.problem.model import CLOCK, Loop, ends, middles, names


@dataclass(frozen=True)
class Plant:
    """x' = A x + B u, or if there is a `period`, next x = A x + B u. Both are in `units`, the farther limits.

    `low`, `high` and `units` have the states, then the inputs.
    """

    A: Array
    B: Array
    period: float | None
    low: Array
    high: Array
    units: Array

    @property
    def size(self) -> int:
        return len(self.A)

    def held(self, period: float) -> Plant:
        """With the input held for that long, unless it is held already."""
        if self.period is not None:
            return self
        step = _transition(np.hstack([self.A, self.B]), period)
        return Plant(step[:, : self.size], step[:, self.size :], period, self.low, self.high, self.units)


def _transition(rates: Array, period: float) -> Array:
    return scipy.linalg.expm(np.pad(rates, ((0, rates.shape[1] - len(rates)), (0, 0))) * period)[: len(rates)]


def linear_plant(loop: Loop) -> Plant:
    """With no disturbance, and each unknown parameter in the middle of its range."""
    quantities, size = loop.states + loop.inputs, len(loop.states)
    if not (loop.inputs and (loop.next or loop.derivative)):
        raise BadInput("training needs a plant with an input; add [pde] or [plant], and [inputs]")
    for each in quantities:
        if not -np.inf < each.low < 0 < each.high < np.inf:
            raise BadInput(f"training steers to zero within finite limits; give {shown(each.name)} some around zero")
    (low, high), equations = ends(quantities), {**loop.next, **loop.derivative}
    units, moves = np.maximum(-low, high), [equations[state.name] for state in loop.states]
    fixed = middles(loop.parameters) | dict.fromkeys(names(loop.disturbances), 0.0)
    points = np.random.default_rng(0).uniform(low, high, (64, len(low)))
    values = fixed | dict(zip(names(quantities), points.T, strict=True)) | {CLOCK: np.arange(64.0)}
    slopes = [entry for row in jacobian(moves, names(quantities)) for entry in row]
    rows = np.array(evaluate(slopes, values))[:, 0].reshape(size, -1)
    misses = np.abs(np.array(evaluate(moves, values)) - rows @ points.T).max(axis=1)
    for state, miss, row in zip(loop.states, misses, rows, strict=True):
        if not miss <= 1e-9 * np.abs(row) @ units:
            raise BadInput(
                f"the equation of {shown(state.name)} is not linear in the states and inputs, with rest at zero; "
                "for a nonlinear plant, describe the expert under [mpc], or give your own, as in docs/training.md"
            )
    rows = rows * units / units[:size, None]
    if loop.timing == "sampled":
        flowing = np.array([[state.name in loop.derivative] for state in loop.states])
        rows = np.where(flowing, _transition(rows * flowing, loop.period or 1.0), rows)
    period = None if loop.timing == "continuous" else loop.period or 1.0
    return Plant(rows[:, :size], rows[:, size:], period, low / units, high / units, units)
