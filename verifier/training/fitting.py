"""Fits a network to labels, for a small largest error with small weights.

Adam starts, and the method of Levenberg and Marquardt goes on, as in Hagan and Menhaj, "Training feedforward networks
with the Marquardt algorithm", IEEE Transactions on Neural Networks, 1994. Its matrix comes from a sample of the labels.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from verifier.problem.graph import Array
from verifier.training.student import Student

AIM = 0.7
"""Of the tolerance. Errors above this count by their fourth power, and those far below by their square."""
QUADRATIC = 0.3
"""The weight of the square beside the fourth power, while some errors are above that."""
GOOD_ENOUGH = 1e-2
"""The objective is log(loss + GOOD_ENOUGH) plus the weight decay. So weights grow only while that pays in the error,
and no longer once the error is about a fifth of the tolerance. Large weights that cancel would widen every enclosure.
"""
BOUNDED_GOOD_ENOUGH = 1e-7
"""In its place under a bound on the gain, which keeps the network tame by itself."""
GIVEN_UP = 4.0
"""The most that a label costs which is not firm."""
GUIDES = 400
"""The objective has the loose labels' squared errors: their sum over this number."""
BARRIER, STEEPNESS = 0.3, 50
"""The penalty at the bound on the gain, and the power of the gain by which it falls below the bound."""
FEW_WEIGHTS, MOST_WEIGHTS = 1000, 3000
"""Each step factors a matrix of their order. So past the first there are fewer steps, and past the second only Adam."""
ROWS_PER_WEIGHT, FEWEST_ROWS, MOST_ROWS = 10, 2000, 8000
"""Of the Jacobian's sample."""
MOST_EMPHASIS = 16.0
"""On one label's squared error, so that one which cannot be met does not spoil the rest."""
MOST_STEPS, STAGE = 150, 25
"""Of Levenberg and Marquardt: in one fit, and between two adjustments of the loss to the errors."""


class Restraint(NamedTuple):
    """The bound on the product of the network's norms, and the factor on its weights' sum of squares."""

    most_gain: float
    decay: float


@dataclass(frozen=True)
class Targets:
    """In the student's units, by feature and sample. `side` is 1 or -1 where the law is on an upper or lower clip.

    A `firm` label has to be met. A `loose` one only guides the network where it need not follow the law. Any other is
    given up if it costs too much. `tolerance` is by output.
    """

    arguments: Array
    wanted: Array
    side: Array
    firm: NDArray[np.bool_]
    loose: NDArray[np.bool_]
    tolerance: Array

    def __getitem__(self, some: NDArray[np.intp]) -> Targets:
        return replace(self, **{name: part[..., some] for name, part in vars(self).items() if name != "tolerance"})

    def misses(self, student: Student) -> Array:
        """Going beyond a clip costs nothing where the law is on it."""
        misses = student(self.arguments) - self.wanted
        return np.where(misses * self.side > 0, 0.0, misses)


class _Loss:
    """Adjusted to the `misses` that a stage starts with. With z the squared error in `unit`s, let c = a z + z^2. A firm
    label costs 2 sqrt(1 + c) - 2, and one that may be given up c / (1 + c / GIVEN_UP), as in the estimator of Geman and
    McClure. The `aim` grows while most labels miss it, and a label's `emphasis` shrinks its unit from that.
    """

    def __init__(self, targets: Targets, misses: Array, most_gain: float, emphasis: Array | float = 1.0) -> None:
        self.targets, self.unit = targets, AIM * targets.tolerance[:, None]
        self.floor = GOOD_ENOUGH if most_gain == math.inf else BOUNDED_GOOD_ENOUGH
        squares = np.square(misses / self.unit).sum(axis=0)[~targets.loose]
        middle, high = np.quantile(squares, [0.5, 0.99]) if len(squares) else (0, 0)
        self.unit, self.linear = self.unit * max(middle, 1) ** 0.5, QUADRATIC * min(high, 1) + 1e-9
        self.aim, self.unit = self.unit, self.unit / np.sqrt(emphasis)
        self.count = max(int((~targets.loose).sum()), 1)

    def __call__(self, misses: Array) -> tuple[float, Array, Array]:
        """The value, its slopes in the misses, and for each miss a curvature that is not negative."""
        firm, loose = self.targets.firm, self.targets.loose
        z = np.square(misses / self.unit).sum(axis=0) * ~loose
        cost = z * (self.linear + z)
        root, kept = np.sqrt(1 + cost), 1 / (1 + cost / GIVEN_UP)
        fading = np.where(firm, 1 / root, kept**2)
        slope = (self.linear + 2 * z) * fading
        bend = slope + np.maximum(2 * z * (2 * fading - slope**2 * np.where(firm, fading / 2, 2 / GIVEN_UP / kept)), 0)
        total = (cost * np.where(firm, 2 / (root + 1), kept)).sum() / self.count + self.floor
        scale, guide = 2 / (self.unit**2 * total * self.count), 2 / GUIDES
        value = math.log(total) + guide / 2 * np.square(misses[:, loose]).sum()
        return value, np.where(loose, guide, slope * scale) * misses, np.where(loose, guide, bend * scale)


def adam(
    student: Student,
    targets: Targets,
    steps: int,
    batch: int,
    rate: float,
    restraint: Restraint,
    rng: np.random.Generator,
) -> Student:
    """With a cosine schedule, and the weights scaled back into the gain's bound after each step."""
    (most_gain, decay), (mean, square) = restraint, np.zeros((2, len(student.weights)))
    for step in range(1, steps + 1):
        some = targets[rng.integers(len(targets.firm), size=batch)]
        misses = some.misses(student)
        pulls = _Loss(some, misses, most_gain)(misses)[1]
        gradient = student.gradient(some.arguments, pulls) + 2 * decay * student.weights
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        direction = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-12)
        pace = rate * (0.505 + 0.495 * math.cos(math.pi * step / steps))
        student = student.moved(-pace * direction).within(0.98 * most_gain)
    return student


class _Stage:
    """The objective for some steps of Levenberg and Marquardt. An exponential barrier keeps the gain in its bound."""

    def __init__(self, student: Student, targets: Targets, restraint: Restraint, emphasis: Array) -> None:
        self.targets, (self.most_gain, self.decay) = targets, restraint
        self.loss = _Loss(targets, targets.misses(student), self.most_gain, emphasis)
        self.bound = student.smooth_gain() + math.log(self.most_gain / student.gain())

    def _barrier(self, student: Student) -> float:
        if self.most_gain == math.inf:
            return 0.0
        if student.gain() > self.most_gain * (1 - 1e-5):  # the file has single precision
            return math.inf
        return BARRIER * math.exp(min(STEEPNESS * (student.smooth_gain() - self.bound), 100))

    def value(self, student: Student) -> tuple[float, Array]:
        misses = self.targets.misses(student)
        return self.loss(misses)[0] + self.decay * float(student.weights @ student.weights) + self._barrier(
            student
        ), misses

    def model(self, student: Student, misses: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """The gradient, and the Gauss-Newton matrix of labels that are drawn with odds by their curvature."""
        (_, pulls, curvatures), arguments = self.loss(misses), self.targets.arguments
        curvatures = curvatures * (misses != 0)
        odds = curvatures + curvatures.mean() * (misses != 0) + 1e-300
        rows = np.clip(ROWS_PER_WEIGHT * len(student.weights), FEWEST_ROWS, MOST_ROWS)
        odds = np.minimum(rows * odds / odds.sum(), 1)
        outputs, samples = np.nonzero(rng.random(odds.shape) < odds)
        sizes = np.sqrt(curvatures / odds)[outputs, samples]
        matrix = student.gram(arguments[:, samples], np.eye(len(misses))[:, outputs] * sizes)
        matrix[np.diag_indices_from(matrix)] += 2 * self.decay
        gradient = student.gradient(arguments, pulls) + 2 * self.decay * student.weights
        if force := STEEPNESS * self._barrier(student):
            slope, bend = student.smooth_gain_slopes()
            gradient, matrix = gradient + force * slope, matrix + force * (bend + STEEPNESS * np.outer(slope, slope))
        return gradient, matrix


def marquardt(
    student: Student, targets: Targets, restraint: Restraint, rng: np.random.Generator, progress: Callable[[str], None]
) -> Student:
    """It ends when a stage gains less than a hundredth, with the firm labels met. Those that a stage leaves above the
    aim count for more in the next, as in Lawson's algorithm for the least largest error.
    """
    damping, identity, emphasis = 100.0, np.eye(len(student.weights)), np.ones(len(targets.firm))
    steps = MOST_STEPS * FEW_WEIGHTS // max(len(student.weights), FEW_WEIGHTS)
    for done in range(0, steps, STAGE):
        progress(f"training on {len(targets.firm):,} labels: step {done:,} of {steps:,}")
        stage = _Stage(student, targets, restraint, emphasis)
        first, _ = value, misses = stage.value(student)
        for _ in range(STAGE):
            gradient, matrix = stage.model(student, misses, rng)
            while damping < 1e15:
                try:
                    factor = cho_factor(matrix + damping * identity, overwrite_a=True, check_finite=False)
                    trial = student.moved(step := -cho_solve(factor, gradient, check_finite=False))
                    if (found := stage.value(trial))[0] < value:
                        ratio = (value - found[0]) / (step @ (damping * step - gradient) / 2)
                        student, (value, misses) = trial, found
                        damping *= max(1 / 3, 1 - (2 * ratio - 1) ** 3)
                        break
                except LinAlgError:
                    pass
                damping *= 3
            else:
                return student
        excess = np.square(misses / stage.loss.aim).sum(axis=0) * targets.firm
        if first - value < 0.01 and excess.max() <= 1:
            break
        emphasis = np.minimum(emphasis * np.clip(excess, 1, 4), MOST_EMPHASIS)
    return student


def pinned(student: Student, targets: Targets) -> Student:
    """With its last bias moved so that it meets these labels on average."""
    step = np.zeros_like(student.weights)
    row = student.widths[-2] + 1
    step[-1::-row][: student.widths[-1]] = -targets.misses(student).mean(axis=1)[::-1]
    return replace(student, weights=student.weights + step)
