"""Trajectories over time against the requirement: simulated ones, and a witness's."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np

from verifier.checkers.trajectory import Path
from verifier.problem.graph import Array
from verifier.problem.model import Guarantee, Loop, names
from verifier.report import words
from verifier.report.plots import charts, requirements
from verifier.report.plots.charts import HEIGHT, LOW, WIDTH, Chart, Layer, Plot
from verifier.report.record import Record
from verifier.runtime.budget import Budget
from verifier.simulation import trajectories
from verifier.simulation.trajectories import Trajectories

MOST_PLOTS = 8
MOST_CURVES = 64

Runs = Mapping[tuple[str, str], Trajectories]
"""Sets of trajectories by their label and style."""
SIMULATED = ("simulated", "simulated")


def quantities(loop: Loop, guarantee: Guarantee | None, most: int = MOST_PLOTS) -> list[str]:
    """States, inputs and disturbances. Where there are too many, those that the guarantee reads are kept."""
    every = names(loop.states + loop.inputs + loop.disturbances)
    read = requirements.watched(guarantee)
    return sorted(sorted(every, key=lambda name: name not in read)[:most], key=every.index)


def plane(loop: Loop, guarantee: Guarantee | None) -> tuple[str, str] | None:
    """The two states that one plot should pair: the only two, or the only two that the guarantee reads."""
    read = requirements.watched(guarantee)
    pair = [name for name in names(loop.states) if name in read or len(loop.states) == 2]
    return (pair[0], pair[1]) if len(pair) == 2 else None


def worth_seeing(run: Trajectories, name: str) -> Array:
    """The values up to a little after each breach, so that a trajectory that runs away does not set the scale."""
    last = np.r_[0.0, run.times[:-1]][:, None]
    return run.values[name][last <= run.breaches()]


def lines(x: charts.Axis, y: charts.Axis, runs: Runs, timed: bool) -> list[Layer]:
    """Each run's curves, and a mark where each first breaks a condition."""
    layers = []
    for (label, style), run in runs.items():
        ys = run.values[y.name][:, :MOST_CURVES]
        xs = np.broadcast_to(run.times[:, None], ys.shape) if timed else run.values[x.name][:, :MOST_CURVES]
        rows, columns = np.nonzero(run.times[:, None] == run.breaches()[:MOST_CURVES])
        layers.append(Layer(label, style, charts.curves(x, y, xs, ys)))
        layers.append(Layer("start", "start", None if timed else charts.marks(x, y, xs[0], ys[0])))
        layers.append(Layer("first breach", "counterexample", charts.marks(x, y, xs[rows, columns], ys[rows, columns])))
    return layers


def over_time(loop: Loop, guarantee: Guarantee | None, runs: Runs, shown: Sequence[str]) -> list[Plot]:
    """Each of the `shown` quantities over time, after the plane of two states if there is one to show."""
    end = trajectories.horizon(loop, guarantee)
    time = charts.axis(requirements.TIME, [run.times for run in runs.values()], WIDTH, 0.02)

    def scale(name: str, pixels: int) -> charts.Axis:
        values = np.concatenate([worth_seeing(run, name) for run in runs.values()])
        return charts.axis(name, [values, requirements.edges(loop, guarantee, name, values, time.high)], pixels)

    axes = [(time, scale(name, LOW), True) for name in shown]
    if pair := plane(loop, guarantee):
        axes.append((scale(pair[0], WIDTH), scale(pair[1], HEIGHT), False))
    return [
        Plot(x, y, [*requirements.layers(loop, guarantee, x, y, timed, end), *lines(x, y, runs, timed)])
        for x, y, timed in axes
    ]


def simulated(loop: Loop, guarantee: Guarantee | None, run: Trajectories) -> Iterator[Chart]:
    drawn = over_time(loop, guarantee, {SIMULATED: run}, quantities(loop, guarantee, 24))
    some = f" The first {MOST_CURVES} of {len(run):,} trajectories are drawn." * (len(run) > MOST_CURVES)
    yield Chart("Trajectories", "Simulated in floating point: this proves nothing." + some, drawn)


class _Case(msgspec.Struct):
    path: Path | None = None


class _Witness(msgspec.Struct):
    """The part of any certificate that holds a trajectory."""

    case: _Case | None = None


def witness(result: Record, name: str, budget: Budget) -> Iterator[Chart]:
    """The trajectory that refutes the guarantee, from its certificate's start and disturbances."""
    outcome, loop, guarantee = result.outcomes[name], result.problem.loop, result.problem.guarantees[name]
    cases = [
        msgspec.json.decode(text, type=_Witness).case for at, text in outcome.certificates.items() if "witness" in at
    ]
    paths = [case.path for case in cases if case and case.path]
    if not paths or not outcome.finding.refutation:
        return
    path, span = paths[0], paths[0].span / paths[0].division
    length = loop.duration(span)
    shown = (path.periods + path.share) * length
    duration = min(1.25 * shown + length, trajectories.horizon(loop, guarantee) or np.inf)
    disturbances = (
        (lambda count: np.array([path.disturbances[min(count, len(path.disturbances) - 1)]]))
        if path.disturbances
        else None
    )
    run = trajectories.follow(loop, np.array([path.start]), duration, disturbances, guarantee, span, budget)
    drawn = over_time(loop, guarantee, {("the witness", "witness"): run}, quantities(loop, guarantee))
    remark = f"The checker enclosed this trajectory up to t = {words.short(shown, side='down')}. The curve is simulated"
    yield Chart("The witness's trajectory", remark + f", up to t = {words.short(run.times[-1])}.", drawn)
