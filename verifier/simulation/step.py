"""Chooses the integration step from the eigenvalues of the flow's Jacobian at sampled points."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from verifier.problem.derivatives import jacobian
from verifier.problem.graph import Array, Node
from verifier.problem.model import Loop, names
from verifier.simulation.simulator import Simulator, values_at

MOST_POINTS = 200
"""The Jacobian is sampled at so many points at most."""
QUANTILE = 0.9
"""A step is the shortest time constant at this share of the points, so that one stiff corner does not set it."""
STEPS_PER_MODE = 3
"""A fast mode that only decays may take a whole step. One that is slowest, oscillates or grows takes so many."""
MOST_HALVINGS = 10


@dataclass(frozen=True)
class Step:
    """A period takes 2 ** `halvings` steps. Under continuous feedback it lasts `span` units of time.

    `scales` has each flowing state's typical motion in a period. `stiffness` is the step over the shortest time
    constant that was seen.
    """

    loop: Loop
    span: float = 1.0
    halvings: int = 0
    scales: tuple[float, ...] = ()
    stiffness: float = 0.0

    def simulator(self, *watched: Node, finer: int = 0) -> Simulator:
        return Simulator(self.loop, watched, self.span, 2 ** (self.halvings + finer))


def choose_step(loop: Loop, points: Array, longest: float = math.inf) -> Step:
    """For trajectories through these points. Under continuous feedback a period is at most `longest`."""
    if not loop.derivative:
        return Step(loop)
    points = points[np.isfinite(points).all(axis=1)]
    points = points[:: -(-len(points) // MOST_POINTS)]
    speeds, jacobians = _linearised(loop, points)
    modes = np.linalg.eigvals(jacobians)
    fastest = np.abs(modes).max(axis=1)
    dominant = np.max([np.abs(modes).min(axis=1), np.abs(modes.imag).max(axis=1), modes.real.max(axis=1)], axis=0)
    rate = max(float(np.quantile(fastest, QUANTILE)), STEPS_PER_MODE * float(np.median(dominant)))
    span = loop.duration(min(1 / rate if rate > 0 else 1.0, longest))
    halvings = min(math.ceil(math.log2(max(rate * span, 1.0)) - 1e-9), MOST_HALVINGS)
    flowing = [names(loop.states).index(name) for name in loop.derivative]
    scales = span * speeds.mean(axis=0) + 1e-3 * np.abs(points[:, flowing]).mean(axis=0)
    scales = np.where(scales > 1e-100, scales, max(scales.max(), 1e-100) if scales.max() > 0 else 1.0)
    return Step(loop, span, halvings, tuple(np.minimum(scales, 1e100).tolist()), fastest.max() * span / 2**halvings)


def _linearised(loop: Loop, points: Array) -> tuple[Array, Array]:
    """The speeds, by point and flowing state, and the flow's Jacobian at each point. Zero where they are undefined."""
    rates, width = list(loop.derivative.values()), len(loop.derivative)
    rates = rates if loop.timing == "sampled" else loop.closed(rates)
    slopes = [entry for row in jacobian(rates, list(loop.derivative)) for entry in row]
    numbers = values_at(loop, [*rates, *slopes], points).T
    numbers = np.where(np.abs(numbers) < 1e100, numbers, 0.0)
    return np.abs(numbers[:, :width]), numbers[:, width:].reshape(-1, width, width)
