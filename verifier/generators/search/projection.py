"""Gauss-Newton projection of starts onto the set where `given` holds, which random ones miss if it is thin."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from verifier.checkers.claims import Vector
from verifier.checkers.given import equations
from verifier.problem.conditions import Condition, conjuncts, violation
from verifier.problem.evaluate import Evaluator
from verifier.problem.graph import Array
from verifier.problem.model import Range, ends, names

ITERATIONS = 10
"""Enough for quadratic convergence; a start that needs more is dropped."""
DIFFERENCE, INSIDE, ROUNDING = 1e-7, 1e-9, 1e-12
"""As shares of the ranges: a finite difference, how far inside an inequality or a range a start is put, and the
error that is allowed in an equation.
"""


class Projection:
    """The Gauss-Newton method, on the equations of `given` and on those of its inequalities that a start misses."""

    def __init__(self, given: Condition, ranges: Sequence[Range]) -> None:
        residuals, others = equations(given)
        self.equations, self.names, (self.low, self.high) = len(residuals), names(ranges), ends(ranges)
        self._values = Evaluator([*residuals, *map(violation, conjuncts(others))]) if conjuncts(given) else None

    def _at(self, points: Array) -> Array:
        assert self._values
        columns = self._values(dict(zip(self.names, points.T, strict=True)))
        return np.stack([np.broadcast_to(column, len(points)) for column in columns], axis=1)

    def _linear(self, points: Array) -> tuple[Array, Array]:
        """The conjuncts' values by point, and their slopes across each whole range."""
        values, steps = self._at(points), np.diag(DIFFERENCE * (self.high - self.low))
        slopes = np.stack([self._at(points + step) - values for step in steps], axis=2) / DIFFERENCE
        return values, np.nan_to_num(slopes, posinf=0, neginf=0)

    def _errors(self, points: Array, slopes: Array) -> Array:
        sizes = 1 + np.abs(points) / np.where(self.low < self.high, self.high - self.low, np.inf)
        return ROUNDING * (np.abs(slopes) * sizes[:, None]).sum(axis=2)

    @np.errstate(all="ignore")
    def __call__(self, points: Array) -> tuple[Array, NDArray[np.bool_]]:
        """The points, moved where they have to be, and which of them then meet `given` up to rounding."""
        if self._values is None:
            return points, np.ones(len(points), bool)
        points, width = points.copy(), self.high - self.low
        values = self._at(points)
        exact = np.arange(values.shape[1]) < self.equations
        met = np.asarray(np.where(exact, values == 0, values <= 0).all(axis=1))
        points[~met] = np.clip(points[~met], self.low + INSIDE * width, self.high - INSIDE * width)
        for _ in range(ITERATIONS):
            if not len(live := np.flatnonzero(~met)):
                break
            here = points[live]
            values, slopes = self._linear(here)
            met[live] = np.where(exact, np.abs(values) <= 0.01 * self._errors(here, slopes), values <= 0).all(axis=1)
            active = (exact | (values > 0)) & np.isfinite(values)
            wanted = np.where(active, values + ~exact * INSIDE * np.abs(slopes).sum(axis=2), 0)
            free, step = np.ones(here.shape, bool), np.zeros(here.shape)
            for _ in range(2):  # the second time without the axes that would leave their range
                step = (np.linalg.pinv(slopes * active[:, :, None] * free[:, None]) @ wanted[:, :, None])[:, :, 0]
                free = ~(((here <= self.low) & (step > 0)) | ((here >= self.high) & (step < 0)))
            points[live] = np.clip(here - np.nan_to_num(step * width) * ~met[live, None], self.low, self.high)
        return points, met

    @np.errstate(all="ignore")
    def spread(self, point: Array) -> Vector:
        """A small box around the point, with an axis for each equation across which its residual changes sign."""
        if not self.equations:
            return ()
        slopes = self._linear(point[None])[1][:, : self.equations]
        usable, axes = np.abs(slopes[0]) * ((self.low < point) & (point < self.high)), np.zeros(self.equations, int)
        for row in np.argsort(np.count_nonzero(usable, axis=1)):
            axes[row] = usable[row].argmax()
            usable[:, axes[row]] = 0
        pivots, spread = np.abs(slopes[0][:, axes]), np.zeros(len(point))
        spread[axes] = np.linalg.pinv(2 * np.diag(np.diag(pivots)) - pivots) @ self._errors(point[None], slopes)[0]
        return tuple(np.abs(spread * (self.high - self.low)).tolist())
