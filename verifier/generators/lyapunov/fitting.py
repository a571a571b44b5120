"""Fits a Lyapunov function on its own sublevel set {V <= 1}, which grows from the core while the fit keeps up.

A network is led by the equation of a cost to go, V' = -x' Q x, which fixes V from the inside outwards, as Zubov's does
(Liu, Meng, Fitzsimmons and Zhou, "Physics-informed neural network Lyapunov functions", Automatica 2025). A local
search's counterexamples then mend it (Chang, Roohi and Gao, "Neural Lyapunov control", NeurIPS 2019). Each round is one
Levenberg-Marquardt step, since a stiff loop makes the problem too ill-conditioned for gradient descent.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from copy import copy, deepcopy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_continuous_lyapunov, solve_discrete_lyapunov

from verifier.generators.lyapunov.candidate import Candidate
from verifier.generators.lyapunov.samples import Dynamics, Linearisation, Moves, in_ball
from verifier.problem.graph import Array

PARTICLES, STRIDES = 3000, (0.4, 0.2, 0.2)
"""They stay uniform in the set by these steps of differential evolution (ter Braak, 2006)."""
SAMPLED, KEPT_OUT, SHELL = 0.2, 0.08, -0.4
"""Values of log V: up to which the set is sampled, above which a failing point is wanted, and where its rim begins."""
OVERHANG = 0.05
"""The particles may go this share of the limits beyond them, where they push the set back."""
PAST, LIMIT_COPIES = 1.001, 30
"""The point that stands for a limit is this far out, and weighs as much as so many samples."""
MARGIN = 0.6
"""V is wanted to fall at this share of the rate that the slowest mode allows. A proof then needs few cells."""
LEAVING = 1.0
"""The weight of log V where a failing point is cheaper to leave out of the set than to mend."""
FAST = 0.02
"""A residual is divided by one plus this much of its point's relative speed, or the fast modes would rule the fit."""
SLOWER = 0.2
"""The weight of a fall that is steeper than the cost to go has it."""
CLIMBERS, WORST, AMONG, TRIES, CLIMBS = 128, 32, 600, 4, (0.1, 0.03, 0.01)
"""The local search starts from the WORST points and from others AMONG the worst, with TRIES steps of each length."""
REMEMBERED, ACTIVE, GUIDES = 3000, 1000, 500
"""The counterexamples that are kept; the worst points that a step is solved for; and those for the cost to go."""
SHARPNESS = 1.5
"""The spread of a neuron's first weights, where the set has the radius one."""
GAIN, WIDEST = 0.7, 0.4
"""The share of the gap to the volume aimed for that a round closes, and the most log widening that it makes."""
LEAST_DAMPING, ANCHOR, ATTEMPTS, NEWTON_STEPS = 1e-3, 10.0, 5, 3
"""ANCHOR weighs a change of volume within a step. The others bound the damping, its increases, and the active sets."""


class Aims(NamedTuple):
    """The weights of the cost to go, of the decrease, and of small outer and hidden weights, which make proofs cheap;
    and the most that log V may change in a step.
    """

    guide: float
    decrease: float
    outer: float
    hidden: float
    stride: float


GROWING, MENDING = Aims(1.0, 0.03, 1e-3, 1e-5, 1.0), Aims(0.05, 1.0, 1e-4, 1e-6, 0.5)
QUADRATIC = Aims(0.0, 1.0, 0.0, 0.0, 0.15)
"""A quadratic cannot follow a cost to go, and needs no guide."""


class Scores(NamedTuple):
    """By point: log V; its `rate` of change, as a share of the best decay; the `weight` of that; the `excess`, which is
    positive where the margin is missed; and whether that excess is the one for `leaving` the set.
    """

    log: Array
    rate: Array
    weight: Array
    excess: Array
    leaving: NDArray[np.bool_]


class Fit:
    """The function and all points are in coordinates z with x = rest + `axes` z, in which the set is about a unit ball.

    After a round, `failing` is the share of the samples in the set where V does not fall or a limit is broken, and
    `clear` is the least log V of any known point that does not fall at a part of the margin, or zero.
    """

    def __init__(self, dynamics: Dynamics, linear: Linearisation, neurons: int) -> None:
        size, self.dynamics, self.rng = len(dynamics.rest), dynamics, np.random.default_rng(0)
        self.decay = -math.expm1(-2 * linear.slowest) if dynamics.discrete else 2 * linear.slowest
        self.margins = np.minimum(dynamics.high - dynamics.rest, dynamics.rest - dynamics.low)
        slope = (linear.matrix * self.margins / self.margins[:, None]).T
        solve = solve_discrete_lyapunov if dynamics.discrete else solve_continuous_lyapunov
        form = solve(slope, np.eye(size) if dynamics.discrete else -np.eye(size))
        axes = self.margins[:, None] * np.linalg.inv(np.linalg.cholesky(form).T)
        self.cost = math.exp(np.linalg.slogdet(axes.T @ dynamics.core @ axes)[1] / size)  # as large as the core
        self.axes = axes / self.cost**0.5
        hidden, biases = SHARPNESS * self.rng.standard_normal((neurons, size)), self.rng.standard_normal(neurons)
        self.function = Candidate(np.eye(size), np.zeros((size, neurons)), hidden, biases)
        self.particles, self.counterexamples = in_ball(PARTICLES, size, self.rng), np.zeros((0, size))
        self.damping, self.failing, self.clear, self.aim = LEAST_DAMPING, 1.0, -math.inf, self.log_volume

    def copied(self) -> Fit:
        """Arrays are replaced and never changed, so they can be shared."""
        other = copy(self)
        other.rng = deepcopy(self.rng)
        return other

    @property
    def log_volume(self) -> float:
        """Up to a constant, and roughly: that of the particles' ellipsoid of inertia."""
        return float(np.linalg.slogdet(self.axes)[1])

    @property
    def reach(self) -> float:
        """The largest share of the way to a limit that the set covers."""
        return float((np.abs(self.particles @ self.axes.T) / self.margins).max())

    def coordinates(self, states: Array) -> Array:
        return np.linalg.solve(self.axes, (states - self.dynamics.rest).T).T

    @property
    def network(self) -> bool:
        return bool(len(self.function.biases))

    def grow(self, log_factor: float) -> None:
        """Aims for a set that is wider by this factor, in logarithms, but never for more than two such steps."""
        change = log_factor * len(self.axes)
        self.aim = min(self.aim + change, max(self.log_volume + 2 * change, self.aim))

    def _steer(self) -> None:
        """Sets the level so that the volume follows its aim. Left alone, a set that fails spreads into new faults."""
        widening = float(np.clip(GAIN * (self.aim - self.log_volume) / len(self.axes), -WIDEST, WIDEST))
        self._scale(math.exp(-2 * widening))
        self.particles = self.particles * math.exp(widening * (0.5 if self.network else 1))

    def _scale(self, factor: float) -> None:
        self.function, self.cost = self.function.times(factor), self.cost * factor

    def improve(self, aims: Aims, thorough: bool = False) -> None:
        """One round. A `thorough` one also makes a long search for the slowest fall within the set."""
        self._steer()
        self._resample()
        nearest = 0.5 / np.linalg.eigvalsh(self.axes.T @ self.dynamics.core @ self.axes)[-1] ** 0.5
        shares = min(nearest, 0.1) ** (self.rng.random((PARTICLES // 2, 1)) ** 2)  # every scale down to the core's
        points = np.vstack([self.particles, shares * self.particles[: PARTICLES // 2], self.counterexamples])
        points = np.vstack([points, *[self._on_limits()] * LIMIT_COPIES])
        moves = self.dynamics.moves(points, self.axes)
        scores = self._scores(self.function, moves)
        found = self._climb(points, scores, lambda seen: seen.excess, CLIMBS)
        if thorough:
            lengths = np.geomspace(2 * CLIMBS[0], CLIMBS[-1], len(self.axes) ** 2 // 2 + 2)
            slowest = self._climb(points, scores, lambda seen: np.where(seen.log < 0, seen.rate, -np.inf), lengths)
            found = np.vstack([found, slowest])
        self.counterexamples = np.vstack([self.counterexamples, found])[-(ACTIVE if aims is GROWING else REMEMBERED) :]
        moves = moves.joined(self.dynamics.moves(found, self.axes))
        scores = self._scores(self.function, moves)
        fails = (moves.broken | (scores.rate > 0)) & (scores.log < 0)
        self.failing = float(fails[: PARTICLES * 3 // 2].mean())
        self.clear = float(
            scores.log.min(where=moves.broken | (scores.rate > -MARGIN / (6 if thorough else 4)), initial=0.0)
        )
        self._step(aims, moves, scores)

    def _resample(self) -> None:
        """Moves the particles, and takes new coordinates from them."""
        points, low, high = self.particles, self.dynamics.low, self.dynamics.high
        logs = self.function.log(points)
        inside = logs <= max(SAMPLED, np.median(logs))
        points = np.where(inside[:, None], points, self.rng.choice(points[inside], PARTICLES))
        for stride in STRIDES:
            trials = points + stride * (self.rng.permutation(points) - np.roll(points, 1, axis=0))
            shares = (self.dynamics.rest + trials @ self.axes.T - low) / (high - low)
            taken = (self.function.log(trials) < SAMPLED) & (np.abs(shares - 0.5) < 0.5 + OVERHANG).all(axis=1)
            points = np.where(taken[:, None], trials, points)
        turn = np.linalg.cholesky(points.T @ points * (points.shape[1] + 2) / PARTICLES)
        back = np.linalg.inv(turn).T
        self.axes, self.function = self.axes @ turn, self.function.after(turn)
        self.particles, self.counterexamples = points @ back, self.counterexamples @ back

    def _on_limits(self) -> Array:
        """Just past each limit, where an ellipsoid would touch it first. Samples seldom come near such a tip."""
        inverse = np.linalg.inv(np.eye(len(self.axes)) if self.network else self.function.linear)
        directions = self.axes @ inverse @ inverse.T
        directions /= (directions * self.axes).sum(axis=1, keepdims=True)
        gaps = np.array([self.dynamics.low, self.dynamics.high]) - self.dynamics.rest
        return np.vstack([*(PAST * gaps[:, :, None] * directions)])

    def _scores(self, function: Candidate, moves: Moves) -> Scores:
        logs, time = function.log(moves.points), moves.time * self.decay
        rate = np.expm1(function.log(moves.following) - logs) / time
        speed = np.linalg.norm(moves.following - moves.points, axis=1) / np.linalg.norm(moves.points, axis=1) / time
        weight, outside = 1 / (1 + FAST * speed), LEAVING * (KEPT_OUT - logs)
        short = np.where(moves.broken, np.inf, weight * (rate + MARGIN))
        return Scores(logs, rate, weight, np.fmin(short, outside), outside < short)

    def _climb(
        self, points: Array, scores: Scores, badness: Callable[[Scores], Array], lengths: Iterable[float]
    ) -> Array:
        order = np.argsort(-(excess := badness(scores)))
        starts = np.concatenate([order[:WORST], self.rng.choice(order[:AMONG], CLIMBERS - WORST)])
        points, excess, each = points[starts], excess[starts], np.arange(CLIMBERS)
        for length in lengths:
            steps = np.subtract(*self.rng.choice(self.particles, (2, TRIES, CLIMBERS)))
            trials = points + length * np.linalg.norm(points, axis=1, keepdims=True) * steps
            found = badness(self._scores(self.function, self.dynamics.moves(np.vstack([*trials]), self.axes)))
            trials, found = np.vstack([points[None], trials]), np.vstack([excess, found.reshape(TRIES, -1)])
            points, excess = trials[found.argmax(axis=0), each], found.max(axis=0)
        return points

    def _unguided(self, moves: Moves, scores: Scores) -> tuple[Array, Array]:
        """The residual of V' = -x' Q x, as a share of its right side; and its slope against the rate."""
        cost = self.cost * ((moves.points @ self.axes.T / self.margins) ** 2).sum(axis=1)
        slope = self.decay * np.exp(scores.log) / cost
        weight = scores.weight * np.where(slope * scores.rate > -1, 1, SLOWER)
        return weight * (slope * scores.rate + 1), weight * slope

    def _slopes(self, moves: Moves, scores: Scores) -> tuple[Array, Array]:
        """Of log V and of the rate, by point and weight."""
        here, time = self.function.slopes(moves.points), moves.time * self.decay
        return here, (self.function.slopes(moves.following) - here) * (scores.rate + 1 / time)[:, None]

    def _step(self, aims: Aims, moves: Moves, scores: Scores) -> None:
        function, share = self.function, aims.decrease / (PARTICLES / 2)
        guides, active = np.r_[:GUIDES, PARTICLES : PARTICLES + GUIDES // 2], np.argsort(-scores.excess)[:ACTIVE]
        shell = np.flatnonzero(scores.log[:GUIDES] >= min(SHELL, np.median(scores.log[:GUIDES])))
        led, decay = moves.only(guides), function.by_part(0, aims.outer, aims.hidden, aims.hidden)

        def loss(trial: Candidate, found: Scores) -> float:
            missed, drift = np.maximum(found.excess, 0), (found.log - scores.log)[shell].mean()
            unguided = (self._unguided(led, _only(found, guides))[0] ** 2).mean()
            return float(share * missed @ missed + aims.guide * unguided + decay @ trial.weights**2 + ANCHOR * drift**2)

        own = _only(scores, active)
        here, rates = self._slopes(moves.only(active), own)
        rows = np.where(own.leaving[:, None], -LEAVING * here, own.weight[:, None] * rates) * share**0.5
        seen = _only(scores, guides)
        (here, rates), (residuals, factors) = self._slopes(led, seen), self._unguided(led, seen)
        slopes, drift = factors[:, None] * (rates + seen.rate[:, None] * here), here[shell].mean(axis=0)
        curvature = np.diag(decay) + ANCHOR * np.outer(drift, drift) + aims.guide * slopes.T @ slopes / len(guides)
        gradient = decay * function.weights + aims.guide * slopes.T @ residuals / len(guides)
        blunt = 1 / (1 + (function.hidden**2).sum(axis=1))
        metric = ANCHOR * here.T @ here / len(guides) + np.diag(function.by_part(1, 1, blunt[:, None], blunt))
        before = loss(function, scores)
        for _ in range(ATTEMPTS):
            step = _least_step(curvature + self.damping * metric, gradient, rows, own.excess * share**0.5)
            trial = function.moved(step * aims.stride / max(np.abs(here @ step).max(), aims.stride))
            if loss(trial, after := self._scores(trial, moves)) <= before:
                self.function, self.damping = trial, max(self.damping / 2, LEAST_DAMPING)
                self._scale(math.exp((scores.log - after.log)[shell].mean()))
                return
            self.damping = min(4 * self.damping, 1 / LEAST_DAMPING)


def _only(scores: Scores, rows: NDArray[np.intp]) -> Scores:
    return Scores._make(part[rows] for part in scores)


def _least_step(curvature: Array, gradient: Array, rows: Array, excess: Array) -> Array:
    """About the d that minimises d' `curvature` d + 2 `gradient` d + |max(`excess` + `rows` d, 0)|^2."""

    def model(step: Array) -> float:
        return float(step @ (curvature @ step + 2 * gradient) + (np.maximum(excess + rows @ step, 0) ** 2).sum())

    step = np.zeros(len(gradient))
    for _ in range(NEWTON_STEPS):
        active = excess + rows @ step > 0
        own = rows[active]
        newton = -np.linalg.solve(curvature + own.T @ own, gradient + own.T @ excess[active])
        step = min([step + length * (newton - step) for length in (1, 0.5, 0.2, 0.05)], key=model)
    return step
