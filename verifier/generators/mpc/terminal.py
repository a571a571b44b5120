"""Designs what an `[mpc]` table leaves out: the terminal cost, law and levels, and the metric.

The terminal ingredients come from the linearisation, as in Chen and Allgöwer, "A quasi-infinite horizon nonlinear model
predictive control scheme with guaranteed stability", Automatica, 1998. Our cost is a scaled Riccati matrix.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR
from functools import cached_property

import numpy as np

from verifier.checkers.mpc.tube import MOST_MOVE, Design, Metric, anchored, stage_weights
from verifier.generators.local.equilibrium import find_rest_point
from verifier.generators.mpc.metric import Measured, Plant, find_plant_gain, fit_metric, gain_on, over, tidied, tidy
from verifier.generators.mpc.setpoints import Rests, common_cost, fit_rests, prove_rests
from verifier.generators.search.answer import Cause, Shortfall
from verifier.generators.search.arrays import matrix
from verifier.generators.search.shortfalls import place
from verifier.problem.digits import percent
from verifier.problem.graph import Array, constant
from verifier.problem.model import Mpc, ends
from verifier.runtime.budget import Budget
from verifier.simulation.sampling import climb

FACTORS = (1.1, 1.5, 2.0, 3.0)
"""Multiples of the Riccati matrix to try as the terminal cost. Their excess pays for the plant's curvature."""
SLACK = 1.002
"""The factor by which a radius stays clear of its bound, so that the proof on cells has a margin."""
SAMPLES = 1500
"""Of the terminal set, most of them on its boundary."""
NEARLY_LARGEST = 0.8
"""The least multiple is taken whose terminal level is within this share of the best."""
ROUNDING = 1e-11
"""A smaller entry of the cost or the law, for its units, is taken for rounding, which varies with the processor."""
GAIN_SHARE = 0.7
"""Of the time, for the plant's gain, so that the terminal set can still be designed."""


def _largest(holds: Callable[[float], bool], low: float, high: float, steps: int = 24) -> float:
    """About the largest number up to `high` at which something holds, if it does at `low`. Both are positive."""
    if holds(high):
        return high
    for _ in range(steps):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if holds(middle) else (low, middle)
    return low


def _into_ball(rows: Array) -> Array:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1))


def _decrease_weights(mpc: Mpc) -> Array:
    """The form in the states and inputs that the terminal cost has to fall by."""
    changes = np.eye(len(mpc.Q) + len(mpc.R))[len(mpc.Q) :]
    if not mpc.closing:
        changes[range(len(mpc.memory)), list(mpc.memory)] = -1
    rates = changes.T @ np.array(mpc.rate_penalty) @ changes if mpc.rate_penalty else 0.0
    return np.asarray(stage_weights(mpc) + (4 if mpc.closing else 1) * rates)


@dataclass(frozen=True, eq=False)
class TerminalSet:
    """A terminal cost and law. A radius is the square root of a level of the cost.

    A place is a row with the deviations from the rest point, and then the setpoints.
    """

    plant: Plant
    rests: Rests
    cost: Array
    law: Array

    @cached_property
    def _axes(self) -> Array:
        return np.linalg.inv(np.linalg.cholesky(self.cost))

    @cached_property
    def _ball(self) -> Array:
        """Shares of the unit ball, and then of the setpoints' ranges, from -1 to 1."""
        rng, count = np.random.default_rng(0), len(self.plant.mpc.setpoints)
        ball = rng.standard_normal((SAMPLES, len(self.cost))) * np.where(rng.random((SAMPLES, 1)) < 0.7, 10, 0.4)
        return np.hstack([_into_ball(ball), np.clip(rng.uniform(-2, 2, (SAMPLES, count)), -1, 1)])

    def _places(self, shares: Array, radius: float) -> Array:
        (ball, along), (low, high) = np.hsplit(shares, [len(self.cost)]), ends(self.plant.mpc.setpoints)
        return np.hstack(
            [radius * _into_ball(ball) @ self._axes, np.clip(low + (along + 1) / 2 * (high - low), low, high)]
        )

    def _steered(self, places: Array) -> tuple[Array, Array]:
        """The rest points, and the deviations of the states and inputs."""
        deviations, setpoints = np.hsplit(places, [len(self.cost)])
        return self.rests(setpoints), np.hstack([deviations, deviations @ self.law.T])

    def arguments(self, place: Array) -> Array:
        """The states and setpoints there."""
        return place + np.pad(self._steered(place[None])[0][0, : len(self.cost)], (0, len(place) - len(self.cost)))

    def excesses(self, places: Array) -> Array:
        return np.nan_to_num(self.plant.excesses(np.add(*self._steered(places))), nan=np.inf)

    def values(self, places: Array) -> tuple[Array, Array]:
        """The cost after a step, and its fall as a share of the stage cost."""
        (rest, both), width = self._steered(places), len(self.cost)
        after = self.plant.step(rest + both) - rest[:, :width]
        pairs = ((after, self.cost), (both[:, :width], self.cost), (both, _decrease_weights(self.plant.mpc)))
        later, now, stage = (((rows @ np.array(weights)) * rows).sum(axis=1) for rows, weights in pairs)
        return np.nan_to_num(later, nan=np.inf), np.nan_to_num((now - later) / (stage + 1e-300), nan=-np.inf)

    def worst(self, name: str, radius: float, rounds: int = 0, backoffs: Array | float = 0.0) -> tuple[float, Array]:
        """The largest cost after a step, minus the least share of the fall, or the largest excess of a constraint with
        its backoff, as a share of what it has to spare at rest. Then the place that has it.
        """
        width, spare = len(self.cost), np.abs(self.distances[len(self.plant.box) :]) + 1e-300

        def score(shares: Array) -> Array:
            if name == "terminal_constraints":
                return np.asarray(((self.excesses(self._places(shares, radius)) + backoffs) / spare).max(axis=1))
            later, fall = self.values(self._places(shares, radius))
            central = np.linalg.norm(shares[:, :width], axis=1) < 1e-2
            return later if name == "terminal_return" else np.where(central, -np.inf, -fall)

        ones = np.ones(self._ball.shape[1])
        points, scores = climb(score, -ones, ones, self._ball, rounds)
        return float(scores[0]), self._places(points[:1], radius)[0]

    @cached_property
    def extents(self) -> Array:
        """How far each state and input reaches at radius one, and to first order each constraint."""
        reach = np.vstack([np.eye(len(self.cost)), self.law]) @ self._axes.T
        normals = self.plant.all_slopes(self.rests.samples)[:, len(self.cost) :]
        return np.append(np.linalg.norm(reach, axis=1), np.linalg.norm(normals @ reach, axis=2).max(axis=0))

    @cached_property
    def distances(self) -> Array:
        """From the rest points to each limit and constraint."""
        rests = self.rests.samples
        within = np.minimum(rests - self.plant.low, self.plant.high - rests)
        return np.asarray(np.hstack([within, -self.plant.excesses(rests)]).min(axis=0))

    @cached_property
    def widest(self) -> float:
        """The largest radius within the limits."""
        return float((self.distances / (self.extents + 1e-300)).min())

    @cached_property
    def decreasing(self) -> float:
        """The largest radius up to which the cost falls by the stage cost, with some margin; or zero."""
        least = 1e-4 * self.widest
        wanted = 1 + min(0.02, (-self.worst("terminal_decrease", least)[0] - 1) / 4)
        if wanted < 1 + 1e-5:
            return 0.0
        return _largest(lambda r: -self.worst("terminal_decrease", r, 6)[0] >= wanted, least, self.widest, 10)

    def spread(self, frame: Array) -> float:
        return 1 / float(np.linalg.svd(frame @ self._axes.T, compute_uv=False)[-1])

    def tightenings(self, frame: Array, gain: Array, gains: Sequence[float], error: float) -> tuple[Array, float]:
        """How much each limit and constraint shrinks by the last step, and how far a disturbance can move a plan's
        last radius. `error` takes the place of the radius of the MPC's bound.
        """
        mpc, width = self.plant.mpc, len(frame)
        powers = gains[0] ** np.arange(mpc.horizon, dtype=float)
        size = gains[1] * error + gain_on(mpc.noise, frame) * mpc.noise.radius
        reach = np.linalg.norm(np.vstack([np.eye(width), gain]) @ np.linalg.inv(frame), axis=1)
        direct = np.hstack([np.zeros(width), mpc.error.sides if mpc.error.is_box else np.ones(len(gain)), gains[3::2]])
        shrinkage = size * powers[:-1].sum() * np.append(reach, gains[2::2]) + error * direct
        return shrinkage, float(size * powers[-1] * self.spread(frame))

    def levels(self, metric: Metric, error: float) -> tuple[bool, float, float]:
        """Whether the premises seem to hold, the terminal level, and the outer level."""
        shrinkage, need = self.tightenings(np.array(metric.frame), np.array(metric.gain), metric.gains, error)
        radii, count = (self.distances - shrinkage) / (self.extents + 1e-300), len(self.plant.box)
        fitting = float(radii[:count].min() if radii.min() > 0 else radii.min()) / SLACK
        if fitting > 0 and self.plant.mpc.constraints:

            def kept(radius: float) -> bool:
                return self.worst("terminal_constraints", radius, 8, shrinkage[count:])[0] <= 1 - SLACK

            fitting = _largest(kept, 1e-4 * fitting, fitting, 14)
        most, level = min(fitting, self.decreasing), self.plant.mpc.terminal_level

        def returns(radius: float, rounds: int = 12) -> float:
            return self.worst("terminal_return", radius, rounds)[0] * (1 + 2e-4)

        if level is None:
            radius = most if most > 0 else self.decreasing or self.widest / 2
            top, bottom = max(radius - need * SLACK, 0) ** 2 / (1 + 1e-4), returns(radius)
            level = tidy(min(max(top, bottom, 1e-6 * radius**2), radius**2 / (1 + 1e-4)), 6, ROUND_FLOOR)
            return most > 0 and top >= bottom, level, tidy(radius**2, 6)
        radius = level**0.5 + need * SLACK
        if np.isfinite(radius) and returns(radius) <= level:
            return radius <= most, level, over(radius**2)
        radius = _largest(lambda r: returns(r, 8) <= level, level**0.5, min(radius, 100 * level**0.5), 16)
        return False, level, max(level, tidy(radius**2, 6, ROUND_FLOOR))

    def tube_share(self) -> Callable[[Array, Array, Sequence[float]], float]:
        """For a metric: about the largest share of a limit that the tube and the smallest terminal set take."""
        radius = self.decreasing or self.widest / 2
        shrink = max(1 - self.worst("terminal_return", radius, 6)[0] ** 0.5 / radius, 1e-6)

        def share(frame: Array, gain: Array, gains: Sequence[float]) -> float:
            shrinkage, need = self.tightenings(frame, gain, gains, self.plant.mpc.error.radius or 1e-9 * self.widest)
            shares = np.append((shrinkage + self.extents * need / shrink) / self.distances, need / shrink / radius)
            return float(np.linalg.norm(shares, 4))

        return share


@dataclass(frozen=True)
class Designed:
    design: Design
    terminal: TerminalSet
    gains: Measured

    def largest_error(self) -> list[float]:
        """The largest approximation error that seems to pass with this cost and metric: a radius, sides, or nothing."""
        error = self.terminal.plant.mpc.error

        def passes(trial: float) -> bool:
            return self.terminal.levels(self.design.metric, trial)[0]

        if not (error.radius and passes(1e-6 * error.radius)):
            return []
        radius = _largest(passes, 1e-6 * error.radius, error.radius, 14)
        return [tidy(radius * unit, 3, ROUND_FLOOR) for unit in (error.sides if error.is_box else [1.0])]


def _regulator(plant: Plant, cost: Array | None) -> tuple[Array, Array]:
    """The Riccati matrix, unless a cost is given, and the law that is best for it."""
    from scipy.linalg import solve_discrete_are

    a, b = np.split(plant.slopes(np.array([plant.mpc.reference]))[0], [plant.width], axis=1)
    (q, _), (cross, r) = (
        np.hsplit(rows, [plant.width]) for rows in np.vsplit(_decrease_weights(plant.mpc), [plant.width])
    )
    if cost is None:
        sizes = np.diag(1 / (plant.high - plant.low)[: plant.width])
        scaled = np.linalg.eigvalsh(np.linalg.inv(sizes) @ q @ np.linalg.inv(sizes))
        if scaled[0] <= 1e-9 * scaled[-1]:  # the cost has to fall in every direction, and strictly
            q = q + 1e-2 * (scaled[-1] or 1.0) * sizes**2
        cost = solve_discrete_are(a, b, q, r)
    law, spans = -np.linalg.solve(r + b.T @ cost @ b, b.T @ cost @ a + cross), plant.high - plant.low
    kept = np.abs(law) * spans[: plant.width] > ROUNDING * spans[plant.width :, None]
    return (cost + cost.T) / 2, np.where(kept, law, 0.0)


def _misplaced(plant: Plant, rests: Rests) -> Shortfall | None:
    """For a rest point that is outside the limits or constraints, or too far from the file's reference."""
    mpc, narrow = plant.mpc, ", or narrow the setpoints" * bool(plant.mpc.setpoints)
    advice = f"give a `reference` at which the plant can rest{narrow}"
    written = Rests(mpc, list(mpc.references)).samples if mpc.setpoints else np.array([mpc.reference])
    for setpoints, point, wanted in zip(rests.setpoints, rests.samples, written, strict=True):
        where = place((*plant.box, *mpc.setpoints), np.append(point, setpoints))
        if not ((plant.low < point) & (point < plant.high)).all():
            reason = f"the rest point nearest to the reference has {where}, which is outside the limits"
            return Shortfall("tightening", reason, advice, cause=Cause.NO_MARGIN)
        if (np.abs(point - wanted) > 0.99 * MOST_MOVE * (plant.high - plant.low)).any():
            within = percent(MOST_MOVE, "nearest")
            reason = f"no rest point was found within {within} of the limits' width from the reference"
            return Shortfall("tightening", reason, f"give a `reference` at which it can rest, such as {where}")
        for atom, excess in zip(mpc.constraints, plant.excesses(point[None])[0], strict=True):
            if not excess < 0:
                reason = f"the rest point has {where}, which leaves no margin in {atom.text}"
                return Shortfall("tightening", reason, f"move the `reference`{narrow}", cause=Cause.NO_MARGIN)
    return None


def find_design(mpc: Mpc, budget: Budget) -> Designed | Shortfall:
    """The design with the largest terminal set that seems to pass; failing that, the plainest one."""
    plant, given = Plant(mpc), None if mpc.terminal_cost is None else np.array(mpc.terminal_cost)
    budget.progress("designing the MPC")
    try:
        cost, law = _regulator(plant, given)
        np.linalg.cholesky(cost)
    except (np.linalg.LinAlgError, ValueError):
        reason = "no linear law was found that stabilises the plant at the reference"
        return Shortfall("tightening", reason, "check that the inputs can move each unstable state there")
    law = tidied(law, 6)
    rest = find_rest_point(*anchored(mpc, matrix(law)), budget)
    advice = "give a `reference` at which the plant can rest"
    if isinstance(rest, Shortfall):
        return replace(rest, premise="tightening", advice=advice)
    shift, curve = np.array(rest.low) - mpc.reference[: plant.width], None
    rests = Rests(mpc, [*map(constant, mpc.reference + np.concatenate([shift, law @ shift]))])
    if mpc.setpoints:
        with np.errstate(all="ignore"):
            if isinstance(fit := fit_rests(plant, law), Shortfall):
                return fit
        curve, rests = fit
    if failure := _misplaced(plant, rests):
        return failure
    factors = FACTORS if mpc.terminal_level is None else (1.0, *FACTORS)
    with np.errstate(all="ignore"):
        if mpc.setpoints and given is None and not TerminalSet(plant, rests, FACTORS[1] * cost, law).decreasing:
            cost = common_cost(plant, cost, law, rests)
        cost = np.where(cost**2 > ROUNDING**2 * np.outer(np.diag(cost), np.diag(cost)), cost, 0.0)
        costs = [tidied(factor * cost, 7) for factor in factors] if given is None else [given]
        terminals = [TerminalSet(plant, rests, each, law) for each in costs]
        frame, gain = np.eye(plant.width), np.zeros_like(law)
        if mpc.tightening == "tube":
            starts: list[tuple[Array, Array]] = [
                (np.diag(1 / (plant.high - plant.low)[: plant.width]), gain),
                (np.linalg.cholesky(cost).T.astype(float), law),
            ]
            frame, gain = fit_metric(plant, starts, terminals[len(terminals) // 2].tube_share(), budget.share(0.5))
        gains = find_plant_gain(plant, frame, gain, budget.share(GAIN_SHARE))
        metric = gains.metric
        options = [(terminal, *terminal.levels(metric, mpc.error.radius)) for terminal in terminals]
    sizes = [passes * level / terminal.cost[0, 0] for terminal, passes, level, _ in options]
    terminal, _, level, outer = options[int(np.argmax(np.array(sizes) >= NEARLY_LARGEST * max(sizes)))]
    norms = over(float(gain_on(mpc.noise, frame))), over(terminal.spread(frame))
    ingredients = matrix(terminal.cost), matrix(law)
    if isinstance(shown := curve and prove_rests(plant, *ingredients, curve, rests, budget), Shortfall):
        return shown
    design = Design(rest, *ingredients, level, outer, metric, *norms, gains.steepest, shown)
    return Designed(design, terminal, gains)
