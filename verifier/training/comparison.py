"""An MPC and its imitator in closed loop, from the same starts and under the same noise. It is never evidence."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

import numpy as np

from verifier.generators.mpc.planner import Planner
from verifier.problem.errors import BadInput
from verifier.problem.evaluate import Evaluator
from verifier.problem.graph import Array, variable
from verifier.problem.model import Guarantee, Loop, names
from verifier.simulation.comparison import Comparison
from verifier.simulation.monitor import Monitor
from verifier.simulation.rollout import DisturbanceSignal, Rollout
from verifier.simulation.simulator import Simulator, open_loop
from verifier.simulation.trajectories import Trajectories, follow

STEPS = 160
"""Unless a duration is given."""
MOST_SOLVES = 2_000_000
TIMED = 200
"""Single steps that are timed."""


def feasible_starts(planner: Planner, draw: Callable[[], Array], count: int, most_cost: float) -> Array:
    """The first `count` drawn states from which the MPC has a plan of at most this cost."""
    found = np.zeros((0, len(planner.plan.mpc.arguments)))
    for _ in range(50):
        plans = planner.solve(draw())
        found = np.vstack([found, plans.states[plans.solved & (plans.cost <= most_cost)]])
        if len(found) >= count:
            break
    if not len(found):
        raise BadInput("the MPC has no plan from any start that was drawn; name one with --start")
    return found[:count]


def _laws(planner: Planner, states: Array) -> Array:
    known, laws = np.flatnonzero(np.isfinite(states).all(axis=1)), np.full((len(states), planner.count), np.nan)
    plans = planner.solve(states[known])
    laws[known[plans.solved]] = plans.inputs[plans.solved, : planner.count]
    return laws


def _timed(step: Callable[[Array], object], states: Array) -> Array:
    clock = [time.perf_counter()]
    for state in states:
        step(state)
        clock.append(time.perf_counter())
    return np.diff(clock)


def _planned(loop: Loop, planner: Planner, starts: Array, run: Trajectories) -> Trajectories:
    """The MPC in closed loop under the disturbances of `run`. It keeps its shifted plan where it finds no better."""
    plans = planner.solve(starts)

    def signal(period: int) -> Array:
        nonlocal plans
        noise = [run.values[name][period] for name in names(loop.disturbances)]
        plans = planner.after(plans, rollout.points.copy()) if period else plans
        return np.column_stack([*noise, np.where(plans.feasible[:, None], plans.inputs[:, : planner.count], np.nan)])

    monitor, shown = Monitor((loop.limits, *planner.plan.mpc.constraints)), names(loop.states + loop.inputs)
    simulator = Simulator(open_loop(loop), [*monitor.margins, *map(variable, shown)], compile_after=math.inf)
    rollout = Rollout(simulator, starts, signal)
    watched = np.concatenate([values for _, values in rollout.until(len(run.times) - 1)])
    values = dict(zip(shown, watched[:, -len(shown) :].swapaxes(0, 1), strict=True))
    return Trajectories(run.times, {**run.values, **values}, monitor.excess(watched, 1, ends=False))


def compare(
    loop: Loop,
    guarantee: Guarantee | None,
    planner: Planner,
    starts: Array,
    duration: float | None,
    disturbances: DisturbanceSignal,
) -> Comparison:
    states, inputs = names(loop.states + loop.parameters), names(loop.inputs)
    duration = duration or STEPS * (loop.period or 1.0)
    if 2 * len(starts) * duration / (loop.period or 1.0) > MOST_SOLVES:
        raise BadInput(f"a comparison has at most {MOST_SOLVES:,} MPC solves; give a shorter --time, or fewer starts")
    run = follow(loop, starts, duration, disturbances, guarantee)
    visited, applied = (np.stack([run.values[name] for name in group], axis=2) for group in (states, inputs))
    errors = planner.plan.mpc.error.size(applied - [_laws(planner, instant) for instant in visited])

    some, law = visited[np.isfinite(errors)], Evaluator([loop.controller[name] for name in inputs])
    some = some[:: len(some) // TIMED + 1]
    seconds = {
        "MPC": _timed(lambda state: planner.solve(state[None]), some),
        "controller": _timed(lambda state: law(dict(zip(states, state, strict=True))), some),
    }
    return Comparison(run, _planned(loop, planner, starts, run), errors, planner.plan.mpc.error, seconds)
