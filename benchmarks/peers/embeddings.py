"""One period of a sampled loop in immrax, on a box or on a polytope.

Its closed-loop classes take feedback to be continuous, so the hold is put together here from its parts: at each sample
the network is bounded on the set, and the inputs join the set as states that do not move.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import immrax as irx
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.peers.program import Logic, Reachability

LONGEST_STEP = 0.25


def _kink(x: Any, low: float, high: float, leak: float) -> Any:
    if leak:
        return jnp.maximum(x, leak * x)
    x = jnp.maximum(x, low) if low > -math.inf else x
    return jnp.minimum(x, high) if high < math.inf else x


FUNCTIONS = {
    "KINK": _kink,
    "PRODUCT": jnp.multiply,
    "TANH": lambda x: 2 * jax.lax.logistic(2 * x) - 1,  # as in immrax's own networks
    "RECIPROCAL": lambda x: 1 / x,
    **{name.upper(): getattr(jnp, name) for name in ("square", "sqrt", "exp", "log", "sin", "cos")},
}


def _linear(matrix: np.ndarray, x: Any, bias: np.ndarray | None) -> Any:
    """`x` is an array, or a point of a set as (centre, frame, coordinates), which keeps a linear test exact."""
    if isinstance(x, tuple):
        value = (matrix @ x[1]) @ x[2] + matrix @ x[0]
    else:
        value = jnp.asarray(matrix) @ x if matrix.size > 1 else x if matrix.item() == 1 else matrix.item() * x
    return value + bias if bias is not None and bias.any() else value


class _Held(irx.System):
    """The plant, with its inputs as further states."""

    def __init__(self, task: Reachability) -> None:
        self.task, self.held = task, len(task.controller.results[0].bias)
        self.evolution, self.xlen = "continuous", len(task.starts[0]) + self.held

    def f(self, t: Any, x: Any, *disturbances: Any) -> Any:
        scalars = [vector[i : i + 1] for vector in (x, *disturbances) for i in range(len(vector))]
        return jnp.concatenate([*self.task.plant.run(scalars, FUNCTIONS, _linear), jnp.zeros(self.held)])


def _excess(logic: Logic, values: Any) -> Any:
    if isinstance(logic, int):
        return values[logic]
    parts = jnp.array([_excess(part, values) for part in logic[1]])
    return parts.max(initial=-jnp.inf) if logic[0] == "all" else parts.min(initial=jnp.inf)


def _solver(task: Reachability, method: Any) -> Callable[..., Any]:
    """One of immrax's integrators, set to take equal Tsit5 steps through one period."""
    steps, gusts = math.ceil(task.period / LONGEST_STEP), irx.interval(*map(jnp.asarray, task.disturbances))
    return partial(
        method.__wrapped__,  # under its own jit, it cannot be given `max_steps`
        t0=0.0,
        tf=task.period,
        inputs=[lambda t, x: gusts] if len(gusts) else [],
        dt=task.period / steps * (1 + 1e-9),  # so that rounding does not add a step
        max_steps=steps,
        throw=False,
    )


def _follow(task: Reachability, period: Callable[..., Any], start: Any) -> Any:
    """The tube's largest excess, and the states' bounds at the horizon.

    `period` gives the next set, and at each step the centre, frame and coordinates of the states and the inputs.
    """

    def tests(clock: Any, centre: Any, frame: Any, box: Any) -> Any:
        place = jnp.append(centre, clock), jnp.vstack([frame, jnp.zeros(len(frame))])
        values = irx.natif(lambda z: task.tests.run([(*place, z)], FUNCTIONS, _linear)[0])(box).upper
        return _excess(task.always, values), _excess(task.final, values)

    def step(state: Any, clock: Any) -> Any:
        state, (centres, frames, boxes) = period(state)
        always, final = jax.vmap(tests)(clock + jnp.linspace(0, 1, len(centres)), centres, frames, boxes)
        return state, (always.max(), final[-1], irx.interval(frames[-1]) @ boxes[-1] + centres[-1])

    always, final, bounds = jax.lax.scan(step, start, jnp.arange(task.periods))[1]
    end = bounds[-1, : len(task.starts[0])]
    return jnp.maximum(always.max(), final[-1]), jnp.stack([end.lower, end.upper])


def on_boxes(task: Reachability, cell: Any) -> Any:
    """CROWN, and the natural embedding."""
    system, flow = _Held(task), _solver(task, irx.System.compute_trajectory)
    size, n = system.xlen, cell.shape[1]

    def period(box: Any) -> Any:
        held = irx.crown(lambda x: task.controller.run([x], FUNCTIONS, _linear)[0])(box)(box)
        path = flow(irx.natemb(system), x0=jnp.concatenate([box.lower, held.lower, box.upper, held.upper])).ys
        boxes = irx.interval(path[:, :size], path[:, size:])
        return boxes[-1, :n], (jnp.zeros(boxes.shape), jnp.tile(jnp.eye(size), (len(path), 1, 1)), boxes)

    return _follow(task, period, irx.interval(*cell))


def on_polytopes(task: Reachability, cell: Any, square: Any) -> Any:
    """Fast-Lin, and the adjoint embedding. The frame is made orthogonal after each period if `square` is set."""
    system, flow = _Held(task), _solver(task, irx.AdjointEmbedding.compute_reachset)
    size, n = system.xlen, cell.shape[1]

    def period(state: Any) -> Any:
        centre, frame, inverse, box = state

        def control(z: Any) -> Any:
            return task.controller.run([(centre, frame, z)], FUNCTIONS, _linear)[0]

        bounds, held, beside = irx.fastlin(control)(box), control(jnp.zeros(n)), jnp.eye(size)[:, n:]
        frame = jnp.hstack([jnp.vstack([frame, bounds.C]), beside])
        inverse = jnp.hstack([jnp.vstack([inverse, -bounds.C @ inverse]), beside])
        offsets = jnp.concatenate([-box.lower, held - bounds.ld, box.upper, bounds.ud - held])
        start = irx.Polytope(jnp.concatenate([centre, held]), inverse, offsets)
        sets, (frames, _) = flow(irx.AdjointEmbedding(system, frame, jnp.zeros((0, size))), pt0=start).ys
        boxes, spread = irx.interval(-sets.y[:, :size], sets.y[:, size:]), frames[-1, :n]
        longest = jnp.argsort(-jnp.linalg.norm(spread, axis=0) * boxes[-1].pert)
        frame = jnp.where(square, jnp.linalg.qr(spread[:, longest])[0], spread[:, :n])
        inverse = jnp.linalg.inv(frame)
        return (sets.ox[-1, :n], frame, inverse, irx.interval(inverse @ spread) @ boxes[-1]), (sets.ox, frames, boxes)

    centre = cell.mean(axis=0)
    return _follow(task, period, (centre, jnp.eye(n), jnp.eye(n), irx.interval(*(cell - centre))))
