"""Chooses the moduli of the second-order condition, and how finely the plant's derivatives are enclosed for it.

Each choice is tried on small cells around some sampled plans. See proofs/law.md.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from verifier.bounds.taylor_models import kernel
from verifier.checkers.mpc.curvature import Curvature
from verifier.checkers.mpc.gap import Guess
from verifier.checkers.mpc.regularity import POINT, Enclosure
from verifier.generators.mpc.assessment import crude_radii, law_method
from verifier.generators.mpc.labels import labelled
from verifier.generators.mpc.metric import tidied
from verifier.generators.mpc.planner import Planner, Plans
from verifier.generators.search.arrays import vector
from verifier.generators.search.tree import Mask
from verifier.problem.graph import Array
from verifier.problem.model import ends

FACTORS = (0.8, 0.5, 0.3, 0.15, 0.07, 0.02, 0.004)
"""The inputs' moduli that are tried, as shares of one step's curvature at rest. Larger ones make smaller radii."""
STATE_SHARE = 0.05
"""The states' moduli are that much less again, of the terminal cost. They only confine a local optimum."""
REACH = 0.01
"""Of the limits: how far the plans of a trial cell spread."""
NEARLY = 0.96
"""A cheaper choice is taken if it serves this share of the plans that the best one does."""
MOST_SECONDS = 3e-3
"""For the derivatives of one cell, as the kernel counts them."""
MOST_HALVINGS = 9
LARGE_CELLS, SHRINKING, MOST_SHRINKINGS = 64, 0.7, 8
"""So many cells of a useful size are found, by shrinking them by this factor."""


@dataclass(frozen=True)
class Choice:
    curvature: Curvature
    served: Mask
    """Which of the sampled plans it is shown for."""


class Chooser:
    def __init__(self, planner: Planner, enclosure: Enclosure, plans: Plans) -> None:
        plan, width = planner.plan, planner.plan.width
        self.enclosure, self.plan = enclosure, plan
        guess = enclosure.guess(plans.states, plans.states, labels := labelled(planner, plans, enclosure.degree), POINT)
        low, high = plan.limits[:, None]
        pad = REACH * (high - low) * ((low < guess.points[0]) & (guess.points[1] < high))
        points = np.clip(guess.points + np.array([-pad, pad]), low, high)
        self.guess = Guess(**vars(guess) | {"points": points, "violation": np.zeros(len(plans.cost))})
        rest, cost = plan.resting.mean(axis=0), np.array(plan.design.cost)
        drive = self._at(rest[None], np.zeros((1, len(plan.mpc.results))))[0][0][:, width:]
        step = np.array(plan.mpc.R) + drive.T @ cost @ drive + np.array(plan.mpc.rate_penalty or 0.0)
        self._base = np.append(STATE_SHARE * _diagonal_below(cost), _diagonal_below(step))
        self._large = self._large_cells(plans.states[:LARGE_CELLS], labels[:LARGE_CELLS])

    def _at(self, points: Array, costates: Array) -> tuple[Array, Array]:
        """The Jacobian and half the Hessian at each point."""
        width, size = self.plan.width, points.shape[1]
        found = self.enclosure.derivatives.hull(np.array([points] * 2), np.array([costates] * 2), Curvature(()))[0]
        _, first, second = np.split(np.nan_to_num(found), [width, width + width * size], axis=1)
        return first.reshape(-1, width, size), second.reshape(-1, size, size)

    def _tried(self, curvature: Curvature, factor: float) -> Choice:
        moduli = tidied(factor * self._base, 3)
        if curvature.everywhere:
            moduli[: self.plan.width] = 0
        curvature = replace(curvature, moduli=vector(moduli))
        return Choice(curvature, self.enclosure.radii(self.guess, curvature) < np.inf)

    def _strongest(self, curvature: Curvature) -> Choice:
        """Of the moduli that lose few plans, those that prove most of the large cells; the larger in a tie."""
        weakest = best = self._tried(curvature, FACTORS[-1])
        most = -1
        for factor in FACTORS[:-1] if weakest.served.any() else ():
            if (each := self._tried(curvature, factor)).served.sum() >= NEARLY * weakest.served.sum():
                count = (self.enclosure.radii(self._large, each.curvature) < self.plan.mpc.error.radius).sum()
                if count <= most:
                    break
                best, most = each, int(count)
        return best

    def _large_cells(self, states: Array, labels: Array) -> Guess:
        """Around each state, about the largest cell whose duality gap is small enough."""
        (low, high), plan, method = ends(self.plan.mpc.arguments), self.plan, law_method(states.shape[1])
        reaches, moduli = np.full((len(states), 1), 1 / 16), FACTORS[1] * self._base
        for _ in range(MOST_SHRINKINGS):
            least, most = np.clip(states + np.array([-reaches, reaches]) * (high - low), low, high)
            guess = self.enclosure.guess(least, most, labels, method)
            small = crude_radii(plan, guess, moduli) < plan.mpc.error.radius / 2
            reaches[~(small & (guess.violation <= 0))] *= SHRINKING
        return guess

    def _halvings(self) -> list[int]:
        """Each halves the axis along which the derivatives then change the most, in the units of the moduli."""
        width, rng, (low, high) = self.plan.width, np.random.default_rng(0), self.plan.limits[:, 0]
        points, scales = rng.uniform(low, high, (64, len(low))), np.sqrt(self._base)
        costates = rng.choice(np.concatenate(np.nan_to_num(self.guess.costates[0])), len(points))
        changes, found = [], []
        for axis in np.eye(len(low), dtype=bool):
            (a, b), (c, d) = (self._at(np.where(axis, end, points), costates) for end in (low, high))
            parts = scales[:width, None] * (a - c) / scales, (b - d) / np.outer(scales, scales)
            changes.append(sum(np.abs(part).sum(axis=(1, 2)).mean() for part in parts))
        for _ in range(MOST_HALVINGS if max(changes) else 0):
            found.append(int(np.argmax(changes)))
            changes[found[-1]] /= 2
        return found

    def local(self) -> Choice:
        return self._strongest(Curvature(()))

    def everywhere(self, enough: int) -> Choice:
        """As coarse as serves nearly `enough` plans, or as many as can be afforded."""
        tape, halvings, tried = self.enclosure.derivatives.tape, self._halvings(), list[Choice]()
        piece = kernel.cost(tape, kernel.boxes(*np.zeros((2, 1, tape.inputs))), 0) * self.plan.mpc.horizon
        for count, levels in sorted(
            ((count, min(count // 2, 2)) for count in range(len(halvings) + 1)), key=lambda pair: sum(pair)
        ):
            if tried and (piece * 2 ** (count + levels) > MOST_SECONDS or tried[-1].served.sum() >= NEARLY * enough):
                break
            tried.append(self._tried(Curvature((), True, tuple(halvings[:count]), levels), FACTORS[-3]))
        most = max(each.served.sum() for each in tried)
        return self._strongest(next(each for each in tried if each.served.sum() >= NEARLY * most).curvature)


def _diagonal_below(form: Array) -> Array:
    """The largest multiple of a definite matrix's diagonal that is at most the matrix."""
    diagonal = np.diag(form)
    return np.asarray(diagonal * np.linalg.eigvalsh(form / np.sqrt(np.outer(diagonal, diagonal)))[0])
