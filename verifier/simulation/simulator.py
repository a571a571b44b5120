"""The closed loop in plain floats: its own step map, or classical fourth-order Runge-Kutta with a fixed step."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from verifier.bounds.taylor_models.tape import Tape, lower
from verifier.problem.discretize import rk4
from verifier.problem.evaluate import Evaluator, evaluate
from verifier.problem.graph import Array, Node, constant, substitute, variable
from verifier.problem.model import CLOCK, Loop, names
from verifier.problem.rounding import exact
from verifier.simulation import floats

TIME = "#time"
BATCH = 64
"""The periods that compiled code takes between two looks at the budget."""


class Simulator:
    """Moves many points at once, by `substeps` Runge-Kutta steps a period, and reads the `watched` nodes on the way.

    A point is a row of the states, then the unknown parameters. Disturbances are held through a period. Under
    continuous feedback a period is `span` units of time. For the first `compile_after` steps it uses NumPy,
    which is slower, but loads no compiled code and shares no arithmetic with the kernel. If it always
    does, it also runs each executed network in that network's own type.
    """

    def __init__(
        self, loop: Loop, watched: Sequence[Node] = (), span: float = 1.0, substeps: int = 1, compile_after: float = 0
    ) -> None:
        self.loop, self.substeps, self._compile_after = loop, substeps if loop.derivative else 1, compile_after
        self.span = loop.duration(span)
        self._tick, sampled = span if loop.timing == "continuous" else 1.0, loop.timing == "sampled"
        # In a sampled loop a state of `next` waits in a column of its own, which is the one that a point shows.
        own = names(loop.states + loop.parameters)
        shown = [f"#next {name}" if sampled and name in loop.next else name for name in own]
        held = [*loop.next, *loop.controller] if sampled else []
        self._names, self._width = [*shown, *held, *names(loop.disturbances), CLOCK], len(own)

        sample: dict[str, Node] = {}
        if sampled:
            due = {name: variable(f"#next {name}") for name in loop.next}
            values = substitute(loop.closed([*loop.next.values(), *loop.controller.values()]), due)
            sample = due | dict(zip([*(node.data for node in due.values()), *loop.controller], values, strict=True))
        nodes = [*(loop.derivative or loop.next).values(), *watched]
        nodes = nodes if sampled else loop.closed(nodes)
        step = dict(zip(loop.derivative or loop.next, nodes, strict=False))
        if loop.derivative:
            field = dict(zip(step, substitute(list(step.values()), {CLOCK: variable(TIME)}), strict=True))
            moved = rk4(field | {TIME: constant(self._tick / self.span)}, self.span / self.substeps)
            step = dict(zip(step, substitute([moved[name] for name in step], {TIME: variable(CLOCK)}), strict=True))
        step[CLOCK] = variable(CLOCK) + self._tick / self.substeps
        self._stages = [[stage.get(name, variable(name)) for name in self._names] for stage in (sample, step)]
        self._watched = nodes[len(nodes) - len(watched) :]

    @cached_property
    def _tapes(self) -> list[Tape]:
        sample, step, watched = exact((*map(tuple, self._stages), tuple(self._watched)))
        return [lower(self._names, sample), lower(self._names, step, watched)]

    @cached_property
    def _evaluators(self) -> list[Evaluator]:
        executed = self._compile_after == np.inf
        return [Evaluator(self._stages[0], executed), Evaluator([*self._stages[1], *self._watched], executed)]

    def _compiled(self, count: int) -> bool:
        return count * self.substeps >= self._compile_after

    def batch(self, count: int) -> int:
        return BATCH if self._compiled(count) else 1

    def run(
        self, points: Array, periods: int, disturbances: Array | None = None, count: int = 0
    ) -> tuple[Array, Array]:
        """The points after each period, and the watched values at the start of each substep, by node and point.

        `disturbances` is by period, point and name, and is broadcast; they are zero without it. `count` periods
        have gone by at the start.
        """
        given = np.zeros((periods, 1 if disturbances is None else len(points), len(self.loop.disturbances) + 1))
        given[..., :-1] = 0 if disturbances is None else disturbances
        given[..., -1] = (count + np.arange(periods)[:, None]) * self._tick
        starts = np.hstack([points, np.zeros((len(points), len(self._names) - self._width))])
        if self._compiled(count):
            path, seen = floats.simulate(self._tapes, starts, given, self.substeps)
            return path[:, :, : self._width], seen
        columns, passed, watched = list(starts.T), [], list[Array]()
        for row in given:
            columns[-row.shape[1] :] = np.broadcast_to(row.T, (row.shape[1], len(points)))
            for evaluator in [self._evaluators[0], *[self._evaluators[1]] * self.substeps]:
                results = evaluator(dict(zip(self._names, columns, strict=True)))
                watched += results[len(columns) :]
                columns = results[: len(columns)]
            passed.append(np.transpose(columns[: self._width]))
        return np.array(passed), np.reshape(watched, (periods * self.substeps, len(self._watched), len(points)))

    def period(self, points: Array) -> tuple[Array, Array]:
        path, seen = self.run(points, 1)
        return path[0], seen


def open_loop(loop: Loop) -> Loop:
    """The plant alone. Its inputs are given from outside, as disturbances after its own."""
    return replace(loop, inputs=(), controller={}, disturbances=loop.disturbances + loop.inputs)


def values_at(loop: Loop, nodes: Sequence[Node], points: Array) -> Array:
    """By node and point: the values in closed loop, at time zero and without disturbances."""
    values = dict(zip(names(loop.states + loop.parameters), points.T, strict=True))
    return np.array(evaluate(loop.closed(nodes), values | dict.fromkeys([*names(loop.disturbances), CLOCK], 0.0)))
