"""Tries labels on cells as the checkers do, with a cheap estimate first, so that a hopeless cell costs little."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from verifier.bounds.sets.partition import Method
from verifier.bounds.taylor_models import kernel
from verifier.bounds.threads import portion, spread
from verifier.checkers.mpc.coverage import Pieces, error_tape
from verifier.checkers.mpc.curvature import Curvature
from verifier.checkers.mpc.gap import Gap, Guess, held, numbers
from verifier.checkers.mpc.regularity import POINT, Enclosure, Regularity, Sketch, Sparse, batch, tops
from verifier.checkers.mpc.tube import Tube
from verifier.checkers.propagation import Mask
from verifier.generators.search.arrays import vector
from verifier.generators.search.tree import Nodes, Tree
from verifier.problem.graph import Array
from verifier.problem.model import Loop, ends

WORTH_TRYING = 1.3
"""A cell's second-order condition is tried if its estimated load is below this."""
HALVINGS = 10
"""Of a cell, for the controller's enclosure alone. A piece costs a hundredth of what the law does."""
USED_SYMBOLS, RICCATI_COST = 0.5, 2e-7
"""The share of its symbols that a guess has on average, and the seconds for an entry of one step's form."""
SMALL = 2.0**-7
"""Of the limits: the side of the cells on which the estimate is calibrated."""


def law_method(width: int) -> Method:
    return Method(2 if width <= 6 else 1, POINT.symbols)


@np.errstate(all="ignore")
def crude_radii(plan: Tube, guess: Guess, moduli: Array) -> Array:
    """Those of law.md's Theorem 2 without the first step's own moduli, which need the Riccati recursion."""
    return plan.mpc.error.size(Gap.of(plan, guess, moduli).radii(moduli[plan.width :], held(plan, guess)[:, 0]))


@dataclass(frozen=True)
class Assessment:
    """By cell. The `radius` of the law around the guess is an estimate, and the `miss` of the controller is that at
    the centre: both are shares of the allowed error. Where the cell is proved, its radius in 256ths is `proved`.
    """

    radius: Array
    miss: Array
    cost: Array
    feasible: Mask
    proved: Array

    @property
    def load(self) -> Array:
        return self.radius + self.miss

    @property
    def worth_trying(self) -> Mask:
        return self.feasible & (self.load < WORTH_TRYING) & (self.miss < 1)

    def __getitem__(self, cells: Any) -> Assessment:
        return Assessment(*(part[cells] for part in vars(self).values()))

    def __setitem__(self, cells: Any, other: Assessment) -> None:
        for part, new in zip(vars(self).values(), vars(other).values(), strict=True):
            part[cells] = new

    @staticmethod
    def failed(count: int) -> Assessment:
        radius, miss, cost, proved = np.full((4, count), np.inf)
        return Assessment(radius, miss, cost, np.zeros(count, bool), proved)


class Assessor:
    """It is calibrated around the centres of the `samples`, which are labels.

    `work` so far is in rough seconds, from a count of operations, so that it is the same on every machine.
    """

    def __init__(self, loop: Loop, enclosure: Enclosure, curvature: Curvature, samples: Array) -> None:
        self.enclosure, self.curvature, self.width = enclosure, curvature, len(loop.states)
        self.tape, self.error = error_tape(loop, enclosure.plan, enclosure.degree), enclosure.plan.mpc.error.radius
        self.head, self.method = self.tape.inputs - self.width - 1, law_method(self.width)
        point = kernel.boxes(np.zeros((1, self.width)), np.zeros((1, self.width)), self.method.order)
        step = kernel.cost(enclosure.derivatives.tape, point, 0) * 2 ** (len(curvature.halvings) + curvature.levels)
        self.work, self.guess_cost = 0.0, kernel.cost(enclosure.tape, point, self.method.symbols) * USED_SYMBOLS
        self._proof_cost = enclosure.plan.mpc.horizon * (step + RICCATI_COST * len(curvature.moduli) ** 2)
        spans, centres = np.ptp(ends(loop.states), axis=0), samples[:, : self.width]
        guess = enclosure.guess(centres - SMALL * spans / 2, centres + SMALL * spans / 2, samples, self.method)
        ratios = enclosure.radii(guess, curvature) / self._crude(guess)
        self._ratio = float(np.quantile(known, 0.25)) if len(known := ratios[np.isfinite(ratios)]) else 0.0

        def error(sides: Array) -> float:
            found = self.errors(centres - sides / 2, centres + sides / 2, samples) - self.errors(
                centres, centres, samples
            )
            return float(np.log(np.fmin(np.maximum(found, 0.02), 1e3)).mean())

        self.pieces = Pieces(HALVINGS, vector(_best_shape(error, spans / 4, 4 * self.width)))

    def _crude(self, guess: Guess) -> Array:
        return crude_radii(self.enclosure.plan, guess, np.array(self.curvature.moduli))

    def errors(self, low: Array, high: Array, labels: Array) -> Array:
        """Bounds on the controller's distance from each guess, as shares of the allowed error."""
        heads = np.column_stack([labels[:, : self.head], np.zeros(len(labels))])
        return tops(self.tape, low, high, heads, self.method)[:, 0] / self.error

    @np.errstate(all="ignore")
    def _batch(self, job: tuple[Array, Array, Array, bool]) -> Assessment:
        low, high, labels, prove = job
        guess, middles = self.enclosure.guess(low, high, labels, self.method), low / 2 + high / 2
        rough = self._ratio * self._crude(guess) / self.error, self.errors(middles, middles, labels), guess.cost
        radius, miss, cost = np.where(np.isnan(rough), np.inf, rough)
        found = Assessment(radius, miss, cost, guess.violation <= 0, np.full(len(low), np.inf))
        if prove and len(some := np.flatnonzero(found.worth_trying)):
            radii = np.ceil(self.enclosure.radii(guess[some], self.curvature) * (256.001 / self.error))
            if len(some := some[fits := radii / 256 + miss[some] < 1]):
                heads = np.column_stack([labels[some, : self.head], radii[fits] * (self.error / 256)])
                errors = self.pieces.errors(self.tape, low[some], high[some], heads, self.method, self.error)
                found.proved[some] = np.where(errors <= self.error, radii[fits], np.inf)
        return found

    def assess(self, low: Array, high: Array, labels: Array, rows: Nodes, prove: bool = True) -> Assessment:
        """Each cell with its row of the labels. Row 0 stands for no label."""
        found, cells = Assessment.failed(len(low)), np.flatnonzero(rows)
        size = portion(len(cells), batch(self.enclosure.plan.mpc))
        parts = [cells[at : at + size] for at in range(0, len(cells), size)]
        jobs = ((low[part], high[part], labels[rows[part]], prove) for part in parts)
        for part, result in zip(parts, spread(Assessor._batch, self, jobs), strict=True):
            found[part] = result
        self.work += len(cells) * self.guess_cost + prove * int(found.worth_trying.sum()) * self._proof_cost
        return found

    def written(self, tree: Tree, labels: Array) -> Regularity:
        return written(self.enclosure, self.curvature, self.method, tree, labels)


def written(enclosure: Enclosure, curvature: Curvature, method: Method, tree: Tree, labels: Any) -> Regularity:
    """For the tree's proved cells, whose `label` is a row of the labels and whose `value` is a radius in 256ths."""
    (patch, cells), mpc = tree.patch(), enclosure.plan.mpc
    used, rows = np.unique(tree.label[cells], return_inverse=True)
    heads, tails = np.split(labels[used].astype("<f4"), [numbers(mpc, len(mpc.R), enclosure.degree)], axis=1)
    radii = tree.value[cells].astype(np.uint8).tobytes()
    sketch = Sketch(patch, rows.astype("<u2").tobytes(), radii, heads.tobytes(), enclosure.degree)
    sparse = Sparse(np.packbits(tails != 0).tobytes(), tails[tails != 0].tobytes())
    return Regularity(enclosure.plan.design, curvature, sketch, sparse, method)


def _best_shape(score: Callable[[Array], float], sides: Array, halvings: int) -> Array:
    """Greedily halves the side that lowers the score most, while any does."""
    least = score(sides)
    for _ in range(halvings):
        trials = sides / (1 + np.eye(len(sides)))
        if not min(scores := [*map(score, trials)]) < least:
            break
        sides, least = trials[np.argmin(scores)], min(scores)
    return sides
