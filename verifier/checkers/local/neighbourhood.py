"""Encloses a loop's nodes, and its gains' sectors, on an ellipsoid |R (x - rest)| <= 1. See proofs/core.md, "Sectors".

The tapes take the ellipsoid as data, so that a search can try many ellipsoids on one `Neighbourhood`.
An enclosure's first axis has the lower ends, then the upper ones. `ranges` and `resting` are then by `watched` node,
`slopes` by gain, and an interval matrix by row and column.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from flint import arb_mat

from verifier.bounds.matrices import ellipsoids, intervals
from verifier.bounds.matrices.intervals import Rows
from verifier.bounds.sets.ball import Ball, ball
from verifier.bounds.taylor_models import kernel
from verifier.bounds.taylor_models.chords import Chords, chords
from verifier.bounds.taylor_models.jacobians import Jacobian, jacobian
from verifier.bounds.taylor_models.tape import Tape, lower
from verifier.checkers.claims import require
from verifier.checkers.local.deviation import Deviation, Gain, deviation
from verifier.checkers.local.equilibrium import at_rest, pinned
from verifier.problem import functions as fn
from verifier.problem.derivatives import ZERO
from verifier.problem.functions import dot
from verifier.problem.graph import Array, Node, Op, between, substitute, variable
from verifier.problem.model import Loop, names
from verifier.problem.sensitivities import execution_errors

SYMBOLS = 1024


def numbered(label: str, *shape: int) -> Any:
    """An array of variables, whose names no problem file can have."""
    return np.array([variable(f"#{label} {i}") for i in range(int(np.prod(shape)))], dtype=object).reshape(shape)


def labels(*arrays: Any) -> list[str]:
    return [node.data for array in arrays for node in np.ravel(array)]


@dataclass(frozen=True)
class Shape:
    """R, and an enclosure of its inverse: the state's deviation is `axes` times a point z of the unit ball."""

    matrix: Array
    axes: Array

    def solved(self, nodes: Sequence[Node]) -> list[Node]:
        """Exactly the inverse of R times the nodes."""
        low, high = self.axes.tolist()
        rows = [[between(low[i][j], high[i][j], f"inverse {i} {j}") for j in range(len(low))] for i in range(len(low))]
        return [dot(row, nodes) for row in rows]


def shape(matrix: Rows | Array, size: int) -> Shape:
    square = np.array(matrix, dtype=float)
    require(square.shape == (size, size) and np.isfinite(square).all(), "the shape is not a finite square matrix")
    return Shape(square, np.array(intervals.ends(intervals.inverse(square.tolist()))))


def contained(form: Rows, domain: Shape) -> arb_mat:
    """P in the domain's coordinates, once its ellipsoid is known to lie in the domain."""
    ellipsoids.require_symmetric(form)
    axes = intervals.balls(*domain.axes)
    inner = axes.transpose() * intervals.balls(form) * axes
    require(
        intervals.definite(inner - intervals.diagonal([1] * len(form))),
        "the ellipsoid sticks out of the sectors' domain",
    )
    return inner


@dataclass(frozen=True)
class Linear:
    """The deviation graph with a variable for each gain, and one that is added to its result."""

    gains: tuple[Gain, ...]
    operands: tuple[Node, ...]
    results: tuple[Node, ...]
    moves: tuple[Node, ...]
    held: tuple[Node, ...]


@dataclass(frozen=True)
class Neighbourhood:
    """A loop around a box that holds its rest point. Sectors are the ideal `loop`'s; limits bind the `executed` one."""

    given: Loop
    rest: Array

    @property
    def loop(self) -> Loop:
        return self.given.ideal

    @property
    def executed(self) -> Loop:
        """Without disturbances, among which rounding may count."""
        return self.loop if self.given.rounding_disturbs else self.given

    @property
    def size(self) -> int:
        return len(self.loop.states)

    @cached_property
    def deviation(self) -> Deviation:
        return deviation(self.loop, self.rest)

    @cached_property
    def linear(self) -> Linear:
        found: list[tuple[Gain, Node, Node]] = []

        def apply(gain: Gain, operand: Node) -> Node:
            result = Node(Op.PRODUCT, (variable(f"#gain {len(found)}"), operand)) + variable(f"#cut {len(found)}")
            found.append((gain, operand, result))
            return result

        moves, held = self.deviation.propagate(numbered("deviation", self.size), apply)
        gains, operands, results = zip(*found, strict=True) if found else ((), (), ())
        return Linear(gains, operands, results, tuple(moves), tuple(held))

    @cached_property
    def watched(self) -> Mapping[Node, int]:
        """The nodes that are enclosed, with their places: states and inputs, `preactivations`, then the others."""
        loop = self.loop
        nodes = [*map(variable, names(loop.states + loop.inputs)), *self.preactivations]
        nodes += [gain.node for gain in self.linear.gains]
        nodes += [*self.deviation.frozen, *loop.next.values(), *loop.derivative.values()]
        return {node: place for place, node in enumerate(dict.fromkeys(nodes))}

    @cached_property
    def preactivations(self) -> list[Node]:
        """The pre-activations: each operand of a function with a sector."""
        return list(dict.fromkeys(gain.node for gain in self.linear.gains if gain.kind == "chord"))

    def places(self, nodes: Sequence[Node]) -> list[int]:
        return [self.watched[node] for node in nodes]

    @cached_property
    def resting(self) -> Array:
        return at_rest(self.loop, list(self.watched), self.rest)

    @cached_property
    def offsets(self) -> list[Node]:
        """The state's deviation, at the point of the ball."""
        return [fn.dot(row, numbered("ball", self.size)) for row in numbered("axis", self.size, self.size)]

    def on_ellipsoid(self, nodes: Sequence[Node], executed: bool = False) -> list[Node]:
        """The nodes under the controller, as functions of the point of the ball."""
        starts = zip(names(self.loop.states), numbered("rest", self.size), self.offsets, strict=True)
        loop = self.executed if executed else self.loop
        return substitute(pinned(loop, loop.closed(nodes)), {name: a + d for name, a, d in starts})

    def ball(self, nodes: Sequence[Node], *more: Any) -> Ball:
        """For nodes from `on_ellipsoid`. Its data are those of `data`, then the variables in `more`."""
        size = self.size
        return ball(
            nodes, labels(numbered("ball", size)), labels(numbered("rest", size), numbered("axis", size**2), *more)
        )

    def data(self, domain: Shape) -> Array:
        return np.hstack([self.rest, domain.axes.reshape(2, -1)])

    @cached_property
    def values(self) -> Ball:
        """Of `watched`. The plant flows under the executed inputs too, so the ranges hold those."""
        held = set(map(variable, names(self.loop.inputs))) if self.flowing else set()
        nodes = [self.executed.controller[node.data] if node in held else node for node in self.watched]
        return self.ball(self.on_ellipsoid(nodes))

    def _moved(self, values: Mapping[str, Node]) -> list[Node]:
        """Each row of a matrix times the next state, from its `values` or, where it flows, from those of the inputs."""
        size, inputs = self.size, [values[name] for name in names(self.loop.inputs)]
        moves = [values.get(name, ZERO) for name in names(self.loop.states)]
        for i, row in zip(self.flowing, self._flows, strict=True):
            moves[i] = fn.dot(row[size:], inputs)
        return [fn.dot(row, moves) for row in numbered("row", size, size)]

    @property
    def _flows(self) -> Any:
        return numbered("flow", len(self.flowing), self.size + len(self.loop.inputs))

    def _laws(self, executed: bool) -> dict[str, Node]:
        """The next states and the inputs, on the ellipsoid."""
        loop = self.executed if executed else self.loop
        laws = {name: variable(name) for name in names(loop.inputs)} | dict(loop.next)
        return dict(zip(laws, self.on_ellipsoid([*laws.values()], executed), strict=True))

    @cached_property
    def errors(self) -> Ball:
        """How far execution moves each row of a matrix times the next state. After those of `data`, its data are that
        matrix and the gains of the kind "flow".
        """
        roots = self._moved(self._laws(executed=True))
        return self.ball(execution_errors(roots), numbered("row", self.size, self.size), self._flows)

    @cached_property
    def differences(self) -> Tape:
        """Watches the same as `errors`, but as the executed less the ideal value. That suits a deep network."""
        ideal, size = self._laws(executed=False), self.size
        gaps = self._moved({name: value - ideal[name] for name, value in self._laws(executed=True).items()})
        data = numbered("rest", size), numbered("axis", size**2), numbered("row", size, size), self._flows
        return lower(labels(numbered("ball", size), *data), watched=gaps, mlps=True)

    @cached_property
    def _curves(self) -> list[tuple[Chords, list[int], list[int]]]:
        """For each function: its tape, its gains, and their operands' places."""
        users = defaultdict(list)
        for index, gain in enumerate(self.linear.gains):
            if gain.kind == "chord":
                users[gain.function].append(index)
        functions, gains = pinned(self.loop, self.loop.closed(list(users))), self.linear.gains
        return [
            (chords(function), indices, self.places([gains[k].node for k in indices]))
            for function, indices in zip(functions, users.values(), strict=True)
        ]

    @cached_property
    def plant(self) -> Jacobian:
        """Of a sampled loop's derivatives, with respect to states and inputs. What is held has a row of zeros."""
        quantities = names(self.loop.states + self.loop.inputs)
        return jacobian(pinned(self.loop, [self.loop.derivative.get(name, ZERO) for name in quantities]), quantities)

    @cached_property
    def flowing(self) -> list[int]:
        """The states that move between samples."""
        sampled = self.loop.timing == "sampled"
        return [i for i, name in enumerate(names(self.loop.states)) if sampled and name in self.loop.derivative]

    def slopes(self, ranges: Array, final: Array) -> Array:
        """Bounds each gain, where the watched nodes keep `ranges` and the plant's transition is in `final`."""
        require(np.isfinite(ranges).all() and np.isfinite(self.resting).all(), "the loop may be undefined there")
        frozen = ranges[:, self.places(self.deviation.frozen)]
        require((frozen[1] < frozen[0] + 1).all(), "the loop may jump there")  # they are whole numbers
        taken = all((ranges[0, self.watched[node]] > 0) == side for node, side in self.deviation.chosen.items())
        require(taken, "the loop may jump there")
        gains = self.linear.gains
        kinds, places = np.array([gain.kind for gain in gains], dtype=str), self.places([g.node for g in gains])
        slopes = np.where(kinds == "value", ranges[:, places], np.where(kinds == "rest", self.resting[:, places], 1.0))
        slopes[:, kinds == "flow"] = final[:, self.flowing].reshape(2, -1)
        for tape, indices, operands in self._curves:
            slopes[:, indices] = tape.slopes(self.resting[:, operands], ranges[:, operands])
        require(np.isfinite(slopes).all(), "a slope is not bounded there")
        return slopes

    @cached_property
    def _linear_tape(self) -> Tape:
        linear, size = self.linear, self.size
        count, rows = len(linear.gains), numbered("row", size, size)
        inputs = labels(numbered("deviation", size), numbered("cut", count), numbered("gain", count), rows)
        return lower(inputs, watched=[*linear.operands, *(fn.dot(row, linear.moves) for row in rows), *linear.held])

    def rows(self, matrix: Array, directions: Array, slopes: Array, channels: Sequence[int] = ()) -> list[Array]:
        """For the deviation `directions` p: interval matrices that map (p, the results of the gains in `channels`) to
        the gains' operands, to `matrix` times the next deviation or its derivative, and to the states and inputs."""
        size, count, cut = self.size, slopes.shape[1], np.array(channels, dtype=int)
        corners = np.zeros((2, size + len(cut), size + 2 * count + size**2))
        corners[:, :size, :size] = directions.transpose(0, 2, 1)
        corners[:, size + np.arange(len(cut)), size + cut] = 1
        corners[:, :, size + count : size + 2 * count] = slopes[:, None]
        corners[:, :, size + count + cut] = 0
        corners[:, :, size + 2 * count :] = matrix.ravel()
        found = kernel.run(self._linear_tape, kernel.boxes(corners[0], corners[1], 1, ()), SYMBOLS)
        return np.split(np.array([found.low.T, found.high.T]), [count, count + size], axis=1)
