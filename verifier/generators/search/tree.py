"""A split tree that grows cell by cell, and is written out in the order that certificates use."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

from verifier.bounds.sets.cover import Cover
from verifier.bounds.sets.splits import Bisection
from verifier.checkers.propagation import Mask, Patch
from verifier.problem.graph import Array

Nodes = NDArray[np.intp]
Box = tuple[Array, Array]


def halves_along(low: Array, high: Array, axes: NDArray[np.intp]) -> Box:
    """Each cell's two halves along each of the axes, by cell and then by axis."""
    split = Bisection(np.tile(axes, len(low)))
    return split.children(np.repeat(low, len(axes), axis=0), np.repeat(high, len(axes), axis=0))


def uniform_splits(depth: int, width: int) -> bytes:
    """The split tree of this depth that halves each of so many axes in turn."""
    return b"".join(bytes([1 + level % width]) * 2**level for level in range(depth)) + bytes(2**depth)


class Tree:
    """Arrays by node, as in `Cover`. A cell is proved once its `value` is finite; `label` is for the caller."""

    def __init__(self, low: Array, high: Array, angles: tuple[int, ...] = ()) -> None:
        self.low, self.high = np.array([low], dtype=float), np.array([high], dtype=float)
        self.axis, self.first, self.label = np.full(1, -1), np.zeros(1, int), np.zeros(1, int)
        self.value, self.angles = np.full(1, np.inf), angles

    @classmethod
    def like(cls, cells: Cover) -> Tree:
        """With the same cells, of which none is proved."""
        tree = cls(cells.low[0], cells.high[0], cells.angles)
        tree.axis, tree.first, tree.low, tree.high = map(np.copy, (cells.axis, cells.first, cells.low, cells.high))
        tree.value, tree.label = np.full(len(tree.axis), np.inf), np.zeros(len(tree.axis), int)
        return tree

    def split(self, nodes: Nodes, axes: NDArray[np.intp] | None = None) -> Nodes:
        """Halves these cells, by default across their longest sides, and returns the halves, side by side."""
        axes = self.shares(nodes).argmax(axis=1) if axes is None else axes
        halves = len(self.axis) + np.arange(2 * len(nodes))
        low, high = Bisection(axes).children(self.low[nodes], self.high[nodes])
        self.axis[nodes], self.first[nodes] = axes, halves[::2]
        self.low, self.high = np.concatenate([self.low, low]), np.concatenate([self.high, high])
        self.axis, self.value = (
            np.append(self.axis, np.full(len(low), -1)),
            np.append(self.value, np.full(len(low), np.inf)),
        )
        self.first, self.label = (np.append(old, np.zeros(len(low), int)) for old in (self.first, self.label))
        return halves

    def middles(self, nodes: Nodes) -> Array:
        return self.low[nodes] / 2 + self.high[nodes] / 2

    def shares(self, nodes: Nodes | Mask | list[int]) -> Array:
        """Each cell's widths, as shares of the root's. They are zero where the root has no width."""
        return (self.high[nodes] - self.low[nodes]) / np.maximum(self.high[0] - self.low[0], 1e-300)

    def volumes(self, nodes: Nodes | Mask | list[int]) -> Array:
        """As shares of the root's."""
        return self.shares(nodes)[:, self.high[0] > self.low[0]].prod(axis=1)

    def proved(self) -> float:
        """The proved cells' share of the root."""
        return float(self.volumes((self.axis < 0) & (self.value < np.inf)).sum())

    def holds(self, box: Box) -> bool:
        """Whether the proved cells cover the box."""
        return bool(self.cover().worst(box[0][None], box[1][None])[0] < np.inf)

    def meeting(self, box: Box, nodes: Nodes | slice = slice(None)) -> Mask:
        """Which nodes have a part of the box. A common face counts only where the box is flat."""
        low, high = self.low[nodes], self.high[nodes]
        touching, crossing = (low <= box[1]) & (high >= box[0]), (low < box[1]) & (high > box[0])
        return np.asarray(np.where(box[0] < box[1], crossing, touching).all(axis=1))

    def descend(self, start: ArrayLike, points: Array) -> Nodes:
        """The cell that holds each point, given a node that does, or one for all."""
        nodes = np.full(len(points), start)
        while len(inner := np.flatnonzero(self.axis[nodes] >= 0)):
            first, axis = self.first[nodes[inner]], self.axis[nodes[inner]]
            nodes[inner] = first + (points[inner, axis] > self.high[first, axis])
        return nodes

    def cover(self, values: Array | None = None) -> Cover:
        """With the cells' own values, or with these, one for each node."""
        values = self.value.copy() if values is None else values
        return Cover(self.axis, self.first, self.low, self.high, values, self.angles)

    def written(self) -> tuple[bytes, Nodes]:
        """The splits and the cells in their order, with every branch that holds no proved cell cut off."""
        useful, levels = self.value < np.inf, [np.zeros(1, int)]
        while len(inner := levels[-1][self.axis[levels[-1]] >= 0]):
            levels.append((self.first[inner, None] + [0, 1]).ravel())
        parents = [level[self.axis[level] >= 0] for level in levels[:-1]]
        for inner in reversed(parents):
            useful[inner] = useful[self.first[inner]] | useful[self.first[inner] + 1]
        shown = np.zeros(len(useful), bool)
        shown[0] = True
        for inner in parents:
            shown[self.first[inner]] = shown[self.first[inner] + 1] = useful[inner]
        order = np.concatenate(levels)
        order = order[shown[order]]
        axes = np.where(useful[order], self.axis[order], -1)
        return Bisection(axes).encode(), order[axes < 0]

    def patch(self) -> tuple[Patch, Nodes]:
        """The proved cells as a patch, and their nodes in its order."""
        splits, cells = self.written()
        marks = self.value[cells] < np.inf
        return Patch(tuple(self.low[0].tolist()), tuple(self.high[0].tolist()), splits, marks.tobytes()), cells[marks]
