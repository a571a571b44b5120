"""A local Lipschitz constant of an MPC's law, across changes of the inputs' active set. proofs/law.md, Theorem 4.

Under LICQ and strong second-order sufficiency the law is Lipschitz, and its directional derivative solves a quadratic
programme (Jittorntrum, "Solution point differentiability without strict complementarity in nonlinear programming",
1984). Two Riccati recursions bound that programme's cost to go, for every active set.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from verifier.bounds.sets.partition import Method
from verifier.bounds.taylor_models.rounding import LOOSE, TINY
from verifier.checkers.mpc.curvature import Curvature, Riccati
from verifier.checkers.mpc.gap import Gap, enclosed, guess_tape
from verifier.checkers.mpc.regularity import Enclosure
from verifier.problem.graph import Array


class Sensitivity:
    def __init__(self, enclosure: Enclosure, curvature: Curvature, method: Method) -> None:
        self.enclosure, self.method, self.plan = enclosure, method, enclosure.plan
        self.moduli, self.tape = np.array(curvature.moduli), guess_tape(self.plan, enclosure.degree, moved=True)

    def distances(self, low: Array, high: Array, labels: NDArray[np.floating]) -> Array:
        """law.md, Theorem 2: by cell, step and input, more than the optimal plan's distance from a feasible guess."""
        guess = self.enclosure.guess(low, high, labels, self.method)
        found = Gap.of(self.plan, guess, self.moduli).distances(self.moduli)[:, :, self.plan.width :]
        return np.where((guess.violation <= 0)[:, None, None], found, np.nan)

    @np.errstate(all="ignore")
    def gains(self, low: Array, high: Array, labels: NDArray[np.floating]) -> Array:
        """By cell, at least the size of the law's change over the 2-norm of the state's; NaN if that is not shown.

        Theorem 2 has to hold on the cells.
        """
        plan, width, count = self.plan, self.plan.width, len(self.plan.mpc.R)
        moves, bare = self.distances(low, high, labels).reshape(len(low), -1), labels.astype(float)
        bare[:, self.enclosure.inputs :] = 0.0  # without multipliers, the slopes are the cost's own
        near = enclosed(plan, self.tape, np.hstack([low, bare, -moves]), np.hstack([high, bare, moves]), self.method)
        means = [*self.enclosure.derivatives.means(near, near.points, Curvature(()))]
        (least, most), limits = near.points[..., width:], plan.limits[:, None, :, width:]
        loose, inside = ~((near.slopes[0] > 0) | (near.slopes[1] < 0)), (limits[0] < least) & (most < limits[1])
        nothing, below = np.zeros(near.points.shape[1:]), Riccati(plan, -1)
        (lower, sizes), (upper, _) = (
            (riccati.bounded(*(parts := riccati.first(nothing[:, 0, 0], means, nothing, free))), parts[2])
            for riccati, free in ((below, loose), (Riccati(plan, 1), inside))
        )
        apart = np.sqrt(np.einsum("cii->ci", upper - lower) * LOOSE + TINY)
        cross = (np.abs(upper + lower) + apart[:, :, None] * apart[:, None])[:, -count:, :width] / 2
        pivots = below.pivots(lower[:, -count:, -count:], sizes[:, -count:], loose[:, 0])
        weights = np.where(loose[:, 0], 1 / np.sqrt(pivots), 0.0)
        changes = weights * (weights * np.sqrt((cross**2).sum(axis=2) + TINY)).sum(axis=1, keepdims=True)
        found = plan.mpc.error.size(changes) * LOOSE + TINY
        return np.where((near.violation <= 0) & np.isfinite(lower + upper).all(axis=(1, 2)), found, np.nan)
