"""The weighted norm in which an MPC's tube is measured, and the plant's Lipschitz constants in it.

The tube follows Köhler, Müller and Allgöwer, "A novel constraint tightening approach for nonlinear robust model
predictive control", ACC 2018, with a constant quadratic metric and a linear feedback.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_HALF_EVEN, Context

import numpy as np

from verifier.bounds.sets.partition import Partition
from verifier.bounds.threads import team
from verifier.checkers.claims import Matrix
from verifier.checkers.mpc import plant_gain
from verifier.checkers.mpc.plant_gain import PlantGain, Steep
from verifier.checkers.mpc.tube import MOST_TIGHTENING, Metric, attained, near_attained
from verifier.generators.search.answer import Cause, Shortfall
from verifier.generators.search.arrays import matrix
from verifier.generators.search.bisection import Stuck, prove
from verifier.generators.search.shortfalls import place, shortfall
from verifier.problem.derivatives import jacobian
from verifier.problem.digits import figure, percent
from verifier.problem.evaluate import Evaluator
from verifier.problem.graph import Array
from verifier.problem.model import Bound, Mpc, ends, names
from verifier.runtime.budget import Budget, OutOfTime
from verifier.simulation.sampling import climb, scatter

ATTEMPTS = ((1.0002, 20_000), (1.001, 200_000), (1.005, 500_000), (1.03, 2_000_000), (1.08, 2_000_000))
"""How far above the largest gain found to aim, and with how many cells."""
ROUNDING = 1 + 1e-6
"""A gain that was seen in floats may be too large by this factor."""
POWERS = (300, 1000, 3000)
"""The p-norms that stand in turn for the largest gain, so that the fit has a smooth objective."""
EXCESS = percent(MOST_TIGHTENING - 1, "nearest")


def tidy(number: float, digits: int = 5, rounding: str = ROUND_HALF_EVEN) -> float:
    """Few digits, so that a design can be typed in, and seldom changes with the processor."""
    return float(Context(prec=digits, rounding=rounding).create_decimal(repr(float(number))))


def tidied(numbers: Array, digits: int = 5) -> Array:
    return np.reshape([tidy(number, digits) for number in numbers.flat], numbers.shape)


def over(number: float) -> float:
    return tidy(number * (1 + 1e-7) + 1e-30, 7, ROUND_CEILING)


class Plant:
    """An MPC's model in floats. A point is a row of the states, then the inputs."""

    def __init__(self, mpc: Mpc) -> None:
        plant = mpc.plant
        self.mpc, self.width, self.box = mpc, len(plant.states), plant.states + plant.inputs
        self.low, self.high = ends(self.box)
        self._step = Evaluator(plant.dynamics())
        self._excesses = Evaluator(mpc.results[self.width :])
        self._slopes = Evaluator([x for row in jacobian(mpc.results, names(self.box)) for x in row])

    def at(self, evaluator: Evaluator, points: Array) -> Array:
        team().poll()
        return np.stack(evaluator(dict(zip(names(self.box), points.T, strict=True))), axis=1)

    def step(self, points: Array) -> Array:
        return self.at(self._step, points)

    def excesses(self, points: Array) -> Array:
        """Of the constraints, by point."""
        return self.at(self._excesses, points) if self.mpc.constraints else points[:, :0]

    def slopes(self, points: Array) -> Array:
        """[A B] by point, row and column; zero where that is undefined."""
        return self.all_slopes(points)[:, : self.width]

    def all_slopes(self, points: Array) -> Array:
        """As `slopes`, with a further row for each constraint."""
        found = self.at(self._slopes, points).reshape(len(points), -1, len(self.box))
        return np.where(np.abs(found) < 1e100, found, 0.0)

    def samples(self, count: int) -> Array:
        return scatter(self.low, self.high, count, np.random.default_rng(0))


def gain_on(bound: Bound, matrices: Array) -> Array:
    """For each matrix, how much it grows a vector of size 1 in the bound's norm. mpc.md, boxes."""
    if not bound.is_box:
        return np.asarray(np.linalg.norm(matrices, 2, axis=(-2, -1)))
    scaled = matrices * bound.sides
    return np.asarray(np.sqrt(np.abs(scaled.swapaxes(-2, -1) @ scaled).sum(axis=(-2, -1))))


def gains(mpc: Mpc, slopes: Array, frame: Array, gain: Array) -> list[Array]:
    """Each of `Metric.gains` at each point, from `all_slopes`."""
    width, back, found = len(frame), np.linalg.inv(frame), list[Array]()
    for rows in frame @ slopes[:, :width], *(slopes[:, [row]] for row in range(width, slopes.shape[1])):
        closed = (rows[:, :, :width] + rows[:, :, width:] @ gain) @ back
        found += np.linalg.norm(closed, 2, axis=(1, 2)), gain_on(mpc.error, rows[:, :, width:])
    return found


def metric_of(frame: Array, gain: Array, numbers: Sequence[float]) -> Metric:
    """With these `gains`."""
    return Metric(
        matrix(frame), matrix(gain), numbers[0], numbers[1], tuple(zip(numbers[2::2], numbers[3::2], strict=True))
    )


def fit_metric(
    plant: Plant,
    starts: list[tuple[Array, Array]],
    objective: Callable[[Array, Array, Sequence[float]], float],
    budget: Budget,
) -> tuple[Array, Array]:
    """The frame and the gain with the least `objective` of them and their gains, by L-BFGS from some starts."""
    from scipy.optimize import minimize

    upper, everywhere = np.triu_indices(plant.width), plant.all_slopes(plant.samples(512))
    spans = plant.high - plant.low
    units = spans[plant.width :, None] / spans[: plant.width]

    def improved(first: Array, first_gain: Array) -> tuple[float, Array, Array]:
        def unpack(numbers: Array) -> tuple[Array, Array]:
            change = np.zeros_like(first)
            change[upper] = numbers[: len(upper[0])]
            np.fill_diagonal(change, np.exp(np.clip(np.diag(change), -20, 20)))
            return change @ first, first_gain + units * numbers[len(upper[0]) :].reshape(units.shape)

        def score(numbers: Array, slopes: Array, power: float) -> float:
            if power < np.inf:
                budget.spend()
            frame, gain = unpack(numbers)
            soft = (
                g.max() * np.linalg.norm(g / (g.max() + 1e-300), power) for g in gains(plant.mpc, slopes, frame, gain)
            )
            return float(np.nan_to_num(np.log(objective(frame, gain, [*soft])), nan=1e3, posinf=1e3, neginf=-1e3))

        numbers, chosen = np.zeros(len(upper[0]) + units.size), np.arange(0)
        for power in POWERS:
            worst = [np.argsort(-found)[:8] for found in gains(plant.mpc, everywhere, *unpack(numbers))]
            chosen = np.unique(np.concatenate([chosen, np.arange(256, 272), *worst]))
            with suppress(OutOfTime):
                options = {"maxiter": 40, "maxfun": 2000}
                numbers = minimize(score, numbers, (everywhere[chosen], power), "L-BFGS-B", options=options).x
        return score(numbers, everywhere, np.inf), *unpack(numbers)

    with np.errstate(all="ignore"):
        _, frame, gain = min((improved(*start) for start in starts), key=lambda found: found[0])
    return tidied(frame / np.linalg.norm(frame, 2), 4), tidied(gain, 4)


@dataclass(frozen=True)
class Measured:
    """A metric with its gains, and the points that come nearest to them.

    If the gains are not `shown`, they are the largest that were seen, and `steep` is any pair against those.
    `undefined`: the plant has no value in floats at a point of the limits.
    """

    metric: Metric
    steepest: Matrix
    shown: PlantGain | Shortfall
    steep: Steep | None = None
    undefined: bool = False


def find_plant_gain(plant: Plant, frame: Array, gain: Array, budget: Budget) -> Measured:
    def largest(which: int, points: Array) -> tuple[float, Array]:
        def score(points: Array) -> Array:
            return gains(plant.mpc, plant.all_slopes(points), frame, gain)[which]

        points, scores = climb(score, plant.low, plant.high, points, 20)
        return float(scores[0]), points[0]

    mpc, samples, stretch = plant.mpc, plant.samples(2048), over(float(gain_on(plant.mpc.noise, frame)))
    count, partitions = 2 + 2 * len(mpc.constraints), []
    seen, points = map(list, zip(*(largest(which, samples) for which in range(count)), strict=True))
    least = attained(mpc, metric_of(frame, gain, seen), matrix(np.array(points)))
    seen = [*map(max, seen, least)]

    def rounded(numbers: Sequence[float]) -> list[float]:
        """A constraint that does not vary with the inputs is not tightened for their error at all."""
        return [over(x) if x or which < 2 else 0.0 for which, x in enumerate(numbers)]

    bounds = rounded(seen)
    for which in range(count):
        found: Partition | Stuck | None = None
        for factor, most in ATTEMPTS:
            bounds[which] = tidy(seen[which] * factor + 1e-30 * (which < 2), 5, ROUND_CEILING)
            metric = metric_of(frame, gain, bounds)
            if found and not near_attained(mpc, metric, stretch, [x / ROUNDING for x in seen]):
                break
            found = prove(plant_gain.conditions(mpc, metric)[which], plant.box, budget, most)
            if not isinstance(found, Stuck) or found.cause is Cause.TIME:
                break
            if (nearby := largest(which, found.point[None]))[0] > seen[which]:
                seen[which], points[which] = nearby
        if isinstance(found, Partition):
            partitions.append(found)
            continue
        assert found is not None
        metric, steepest = metric_of(frame, gain, rounded(seen)), matrix(np.array(points))
        if not near_attained(mpc, metric, stretch, least := attained(mpc, metric, steepest)):  # as at a tie
            metric = metric_of(frame, gain, rounded(least))
        suspects = np.vstack([found.point, samples])
        if len(lost := suspects[np.isnan(np.hstack([plant.step(suspects), plant.excesses(suspects)])).any(axis=1)]):
            reason = (
                f"the plant{' or a constraint' * bool(mpc.constraints)} is undefined at {place(plant.box, lost[0])}"
            )
            failure = Shortfall("plant_gain", reason, "exclude that point by the limits", cause=Cause.UNDEFINED)
            return Measured(metric, steepest, failure, undefined=True)
        whose = "the plant's slope" if which < 2 else f"the slope of {mpc.constraints[which // 2 - 1].text}"
        what = f"the bound {figure(seen[which], 'up')} on {whose}, with up to {EXCESS} more tightening,"
        failure = shortfall("plant_gain", what, plant.box, found, "narrow the limits")
        return Measured(metric, steepest, failure, _steep(plant, metric, found.point))
    return Measured(metric, matrix(np.array(points)), PlantGain(metric, tuple(partitions)))


def _steep(plant: Plant, metric: Metric, point: Array) -> Steep | None:
    """A pair across the point that breaks the gains, as at a jump or a pole."""
    for share in np.geomspace(1e-1, 1e-13, 7):
        for move in share * np.diag(plant.high - plant.low):
            team().poll()
            first, second = (np.clip(point + side * move, plant.low, plant.high).tolist() for side in (-1, 1))
            if plant_gain.broken(plant.mpc, metric, pair := Steep(tuple(first), tuple(second))):
                return pair
    return None
