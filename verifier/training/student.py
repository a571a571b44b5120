"""A multilayer perceptron in NumPy, with the derivatives in its weights that a Gauss-Newton method needs.

It works in units where the ranges of its arguments and outputs are -1 to 1. Batches are by feature and sample.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit, ndtr

from verifier.problem.graph import Array
from verifier.training.networks import Layers, unscaled

ACTIVATIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array, Array], Array], float]] = {
    "tanh": (np.tanh, lambda x, y: 1 - y * y, 1.0),
    "relu": (lambda x: np.maximum(x, 0), lambda x, y: np.sign(y), 1.0),
    "sigmoid": (expit, lambda x, y: y * (1 - y), 0.25),
    "gelu": (lambda x: x * ndtr(x), lambda x, y: ndtr(x) + x * np.exp(-x * x / 2) / math.sqrt(math.tau), 1.129),
}
"""Each function, its slope from its argument and its value, and its largest slope."""
SCHATTEN = 16
"""The order of the Schatten norm that stands in for the spectral one where derivatives are needed."""
CHUNK = 1024
"""Samples at a time, so that their Jacobian stays in the cache."""


@dataclass(frozen=True)
class Student:
    """`weights` has each layer's matrix row by row, with the bias last in each row. `inner` and `outer` have the centre
    and the half-width of each argument and output.
    """

    widths: tuple[int, ...]
    activation: str
    inner: tuple[Array, Array]
    outer: tuple[Array, Array]
    weights: Array

    @staticmethod
    def random(
        hidden: tuple[int, ...], activation: str, arguments: Array, outputs: Array, rng: np.random.Generator
    ) -> Student:
        """`arguments` and `outputs` have the lowest and the highest values."""
        widths = (arguments.shape[1], *hidden, outputs.shape[1])
        weights = [rng.normal(0, (before + 1) ** -0.5, after * (before + 1)) for before, after in pairwise(widths)]
        inner, outer = (
            (box.mean(axis=0), np.where(box[0] < box[1], (box[1] - box[0]) / 2, 1.0)) for box in (arguments, outputs)
        )
        return Student(widths, activation, inner, outer, np.concatenate(weights))

    def moved(self, step: Array) -> Student:
        return replace(self, weights=self.weights + step)

    @cached_property
    def _matrices(self) -> list[Array]:
        shapes = [(after, before + 1) for before, after in pairwise(self.widths)]
        parts = np.split(self.weights, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
        return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]

    def layers(self) -> Layers:
        """In the problem's units."""
        return unscaled([(matrix[:, :-1], matrix[:, -1]) for matrix in self._matrices], self.inner, self.outer)

    def scaled(self, arguments: Array) -> Array:
        """A batch, from rows in the problem's units."""
        return np.ascontiguousarray(((arguments - self.inner[0]) / self.inner[1]).T)

    def _forward(self, batch: Array) -> tuple[list[Array], list[Array]]:
        """What each layer is given, and what it makes of that. The precision is the batch's."""
        given, made = [batch], list[Array]()
        for matrix in self._matrices:
            given += [ACTIVATIONS[self.activation][0](made[-1])] if made else []
            matrix = matrix.astype(batch.dtype, copy=False)
            made.append(matrix[:, :-1] @ given[-1] + matrix[:, -1:])
        return given, made

    def _backward(self, batch: Array, pulls: Array) -> list[tuple[Array, Array]]:
        """For each layer: the slopes of `pulls` times the outputs in its results, and its arguments above ones."""
        (given, made), slopes = self._forward(batch), [pulls]
        for matrix, before, after in zip(self._matrices[:0:-1], made[-2::-1], given[:0:-1], strict=True):
            carried = matrix[:, :-1].T.astype(batch.dtype) @ slopes[0]
            slopes.insert(0, carried * ACTIVATIONS[self.activation][1](before, after))
        return [(slope, np.vstack([x, np.ones_like(x[:1])])) for slope, x in zip(slopes, given, strict=True)]

    def __call__(self, batch: Array) -> Array:
        return np.hstack([self._forward(batch[:, some])[1][-1] for some in _chunks(batch)])

    def gradient(self, batch: Array, pulls: Array) -> Array:
        """Of the sum of `pulls` times the outputs."""
        parts = (self._backward(batch[:, some], pulls[:, some]) for some in _chunks(batch))
        return np.sum([np.concatenate([(slope @ x.T).ravel() for slope, x in part]) for part in parts], axis=0)

    def gram(self, batch: Array, pulls: Array) -> Array:
        """J'J, where a row of J is the gradient of one sample's `pulls` times its outputs. Single precision will do."""
        total = np.zeros((len(self.weights),) * 2)
        for some in _chunks(batch):
            layers = self._backward(batch[:, some].astype(np.float32), pulls[:, some].astype(np.float32))
            rows = np.vstack([(slope[:, None] * x).reshape(-1, x.shape[1]) for slope, x in layers])
            rows[np.abs(rows) < 1e-12] = 0  # their products would be subnormal, which is slow
            total += rows @ rows.T
        return total

    def gain(self) -> float:
        """The product of the layers' norms and the activations' slopes, in the problem's units."""
        norms = [float(np.linalg.norm(np.nan_to_num(weights), 2)) for weights, _ in self.layers()]
        return math.prod(norms) * ACTIVATIONS[self.activation][2] ** (len(norms) - 1)

    def within(self, most_gain: float) -> Student:
        """With all weight matrices shrunk by one factor, if the gain is above the bound."""
        if most_gain == math.inf or (gain := self.gain()) <= most_gain:
            return self
        factor = (most_gain / gain) ** (1 / len(self._matrices))
        shrunk = [np.hstack([matrix[:, :-1] * factor, matrix[:, -1:]]).ravel() for matrix in self._matrices]
        return replace(self, weights=np.concatenate(shrunk))

    def smooth_gain(self) -> float:
        """The logarithm of the product of the layers' Schatten norms."""
        return sum(math.log(np.linalg.norm(np.linalg.svdvals(weights), SCHATTEN)) for weights, _ in self.layers())

    def smooth_gain_slopes(self) -> tuple[Array, Array]:
        """The gradient of `smooth_gain`, and a positive semidefinite matrix above its Hessian.

        That has the divided differences of the singular values' powers (Lewis and Sendov, "Twice differentiable
        spectral functions", SIAM Journal on Matrix Analysis and Applications, 2001).
        """
        gradients, blocks = [], []
        for index, (weights, _) in enumerate(self.layers()):
            left, values, right = np.linalg.svd(weights)
            a, b = (np.pad(values / values[0], (0, size - len(values))) for size in weights.shape)
            differences = sum(np.outer(a**k, b ** (SCHATTEN - 2 - k)) for k in range(SCHATTEN - 1))
            left = left * (self.outer[1][:, None] if index == len(self._matrices) - 1 else 1)
            right = np.pad(right / (1 if index else self.inner[1]), ((0, 0), (0, 1)))
            size, basis = (a**SCHATTEN).sum() * values[0], np.kron(left, right.T)
            gradients.append(basis @ (np.eye(*weights.shape) * b ** (SCHATTEN - 1)).ravel() / size)
            blocks.append(basis * np.ravel(differences) @ basis.T / (size * values[0]))
        return np.concatenate(gradients), block_diag(*blocks)


def _chunks(batch: Array) -> list[slice]:
    return [slice(at, at + CHUNK) for at in range(0, max(batch.shape[1], 1), CHUNK)]
