"""An MPC beside its imitator: as sentences, as columns, and as plots."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from verifier.problem.digits import figure
from verifier.problem.graph import Array
from verifier.problem.model import Guarantee, Loop, names
from verifier.report import words
from verifier.report.plots import charts, requirements, trajectories
from verifier.report.plots.charts import HEIGHT, LOW, WIDTH, Chart, Layer, Plot
from verifier.simulation.comparison import Comparison
from verifier.simulation.trajectories import Trajectories


def _error(comparison: Comparison) -> str:
    return "distance from the MPC's law" + ", as a share of its bound" * comparison.allowed.is_box


def _spread(numbers: Array) -> str:
    known = numbers[np.isfinite(numbers)]
    if not known.size:
        return "none"
    largest, smallest = figure(known.max(), "up", 3), figure(known.min(), "down", 3)
    return f"mean {figure(known.mean(), 'nearest', 3)}, largest {largest}, smallest {smallest}"


def sentences(comparison: Comparison) -> list[str]:
    runs, errors = {"controller": comparison.controlled, "MPC": comparison.planned}, comparison.errors
    allowed = comparison.allowed.radius
    broken = [f"{int((run.breaches() < np.inf).sum())} under the {name}" for name, run in runs.items()]
    return [
        f"{errors.shape[1]:,} starts and {len(errors) - 1:,} steps, with the same noise under controller and MPC.",
        f"Trajectories that break a condition or lose their plan: {' and '.join(broken)}.",
        f"The controller's {_error(comparison)}: {_spread(errors)}.",
        f"Of {errors.size:,} states, it is above {words.exact(allowed)} "
        f"at {int((errors > allowed).sum()):,}, and the MPC has no plan at {int(np.isnan(errors).sum()):,}.",
        *(f"Milliseconds a step, {name}: {_spread(1e3 * times)}." for name, times in comparison.seconds.items()),
        "A simulation proves nothing.",
    ]


def columns(loop: Loop, comparison: Comparison) -> Trajectories:
    """The controller's trajectories, with the MPC's and the error as further quantities."""
    planned = {f"mpc[{name}]": comparison.planned.values[name] for name in names(loop.states + loop.inputs)}
    values = {**comparison.controlled.values, **planned, "error[law]": comparison.errors}
    return replace(comparison.controlled, values=values)


def chart(loop: Loop, guarantee: Guarantee | None, comparison: Comparison) -> Chart:
    runs = {("MPC", "compared"): comparison.planned, ("controller", "simulated"): comparison.controlled}
    drawn = trajectories.over_time(loop, guarantee, runs, names(loop.states + loop.inputs))
    states = names(loop.states)
    for pair in zip(states[::2], states[1::2], strict=False) if len(states) > 2 else ():
        x, y = (
            charts.axis(name, [trajectories.worth_seeing(run, name) for run in runs.values()], size)
            for name, size in zip(pair, (WIDTH, HEIGHT), strict=True)
        )
        drawn.append(Plot(x, y, trajectories.lines(x, y, runs, False)))
    times, errors = comparison.controlled.times[:, None], comparison.errors
    x, y = charts.axis(requirements.TIME, [times], WIDTH, 0.02), charts.axis("error", [errors, 0.0], LOW)
    drawn.append(
        Plot(x, y, [Layer("controller", "simulated", charts.curves(x, y, times, errors[:, :400]))], _error(comparison))
    )
    some = f" The first {trajectories.MOST_CURVES} are drawn." * (errors.shape[1] > trajectories.MOST_CURVES)
    return Chart("The controller beside the MPC", " ".join(sentences(comparison)) + some, drawn)
