"""`simulate`: trajectories of a problem's loop in plain floats."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np
from numpy.typing import ArrayLike

from verifier.problem.errors import BadInput, shown
from verifier.problem.graph import Array
from verifier.problem.model import Guarantee, Lipschitz, Loop, Problem, Property, names
from verifier.problem.precision import precision
from verifier.problem.syntax.fields import at, number
from verifier.report import listings
from verifier.report.record import state_rows
from verifier.runtime.origin import sources
from verifier.runtime.outputs import Output, is_stamped, stamped
from verifier.simulation import trajectories
from verifier.simulation.step import choose_step
from verifier.simulation.trajectories import Disturbances, Trajectories
from verifier.validation.tables import read_columns
from verifier.validation.training import training_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from verifier.simulation.comparison import Comparison

MOST_STARTS, MOST_PERIODS, MOST_VALUES = 10_000, 1_000_000, 50_000_000
COMPARED = 100
"""The starts from which a controller is compared with its MPC."""
FORMATS = (".csv", ".svg", ".html")
_UNSTAMPED = (
    rb'\s*<svg xmlns="[^"]*" class="plot" .*<text class="name right" x="12" y="22">.*</svg>\n?'
    rb"|\s*<!DOCTYPE html>\n.*<title>simulated: .*</html>\n?"
)


@dataclass(frozen=True)
class Simulation:
    """Trajectories, with the guarantee whose conditions they are held against. They prove nothing."""

    problem: Problem
    guarantee: Guarantee | None
    trajectories: Trajectories
    comparison: Comparison | None = None

    def save(self, path: str | PathLike[str], *, force: bool = False) -> None:
        """As a table (.csv), a picture (.svg) or a page (.html). Any file but an earlier simulation needs `force`."""
        self.save_to(output(Path(path), self.problem, force=force))

    def save_to(self, file: Output) -> None:
        if (suffix := file.path.suffix.lower()) == ".csv":
            file.write(listings.as_csv(self.trajectories).encode())
        else:
            file.write(stamped(self._drawn(suffix).encode(), "simulate"))

    def figures(self) -> list[Figure]:
        """What `save` draws, as Matplotlib figures."""
        from verifier.report.plots import drawing, views

        charts = views.simulation_charts(self.problem, self.guarantee, self.trajectories, self.comparison)
        return [drawing.figure([chart]) for chart in charts]

    def _drawn(self, suffix: str) -> str:
        from verifier.report.page import render_simulation

        return render_simulation(self.problem, self.guarantee, self.trajectories, suffix, self.comparison)

    def _repr_svg_(self) -> str:
        return self._drawn(".svg")

    def __str__(self) -> str:
        if self.comparison:
            from verifier.report.plots.comparison import sentences

            return "\n".join([*sentences(self.comparison), ""])
        return listings.as_table(self.trajectories)


def output(path: Path, problem: Problem, inputs: Collection[Path] = (), force: bool = False) -> Output:
    """The file that a simulation is saved in. It is never one of the problem's own, nor one of the other `inputs`."""
    if path.suffix.lower() not in FORMATS:
        raise BadInput(f"{path}: a simulation is saved as {', '.join(FORMATS)}; end the file's name with one of them")
    inputs = [*problem.sources.values(), *sources(Path(problem.origin)).values(), *inputs]

    def ours(content: bytes) -> bool:
        logged = content in problem.files.values()
        return not logged and (listings.is_listing(content) or is_stamped(content, "simulate", _UNSTAMPED))

    return Output(path, ours, "choose another with --out", inputs, force)


@precision()
def simulate(
    problem: Problem,
    starts: ArrayLike | None = None,
    *,
    guarantee: str | None = None,
    count: int | None = None,
    time: float | None = None,
    disturbances: Disturbances = "extreme",
    seed: int = 0,
) -> Simulation:
    """From each row of `starts`, or `count` of the guarantee's starts; for `time`, its horizon or until settled.

    A row has the states. The unknown parameters may follow, with NaN for one that is to be drawn.
    """
    loop, chosen = problem.loop, _guarantee(problem, guarantee)
    if not loop.next and not loop.derivative:
        raise BadInput(f"{problem.origin}: there is no plant to simulate; add [plant.next] or [plant.derivative]")
    if loop.inputs and not loop.controller:
        raise BadInput(f"{problem.origin}: there is no controller to simulate; add [controller]")
    count = (COMPARED if problem.mpc else 5) if count is None else count
    if disturbances not in get_args(Disturbances):
        raise BadInput(f"disturbances cannot be {disturbances!r}; choose from {', '.join(get_args(Disturbances))}")
    if time is not None and not 0 < time < math.inf:
        raise BadInput(f"the time to simulate is {time}; give a positive number")
    if seed < 0:
        raise BadInput(f"the seed is {seed}; give a whole number from 0 up")
    rng, states = np.random.default_rng(seed), None if starts is None else state_rows(loop, starts, loop.parameters)
    if not 0 < (count := count if states is None else len(states)) <= MOST_STARTS:
        raise BadInput(f"there are {count:,} starts to simulate; give between 1 and {MOST_STARTS:,}")
    points = trajectories.some_starts(loop, chosen, count, rng) if states is None else _given(loop, states, rng)
    if not len(points) or not np.isfinite(points).all():
        raise BadInput(f"{problem.origin}: no finite start was given or found; name one with --start")
    time = time or trajectories.horizon(loop, chosen)
    with np.errstate(all="ignore"):
        _require_small(loop, points, time)
        if problem.mpc:
            return _compared(problem, chosen, None if states is None else points, count, time, disturbances, rng)
        if loop.pde:
            return Simulation(problem, chosen, _profiles(problem, chosen, points, time, disturbances, rng))
        signal = trajectories.disturbances(loop, disturbances, len(points), rng)
        return Simulation(problem, chosen, trajectories.follow(loop, points, time, signal, chosen))


def _profiles(
    problem: Problem,
    guarantee: Guarantee | None,
    points: Array,
    time: float | None,
    disturbances: Disturbances,
    rng: np.random.Generator,
) -> Trajectories:
    """Of a PDE, beside the MPC that `[training]` describes. The sensors' noise is drawn as disturbances are."""
    from verifier.simulation.profiles import follow_pde, sensor_noise
    from verifier.training.pde_comparison import beside_expert

    noise = sensor_noise(problem.loop, disturbances, len(points), rng)
    return beside_expert(problem, points, follow_pde(problem.loop, points, time, guarantee, noise=noise))


def _compared(
    problem: Problem,
    guarantee: Guarantee | None,
    starts: Array | None,
    count: int,
    time: float | None,
    disturbances: Disturbances,
    rng: np.random.Generator,
) -> Simulation:
    """Beside the problem's MPC. Starts are drawn where it has a plan, within the cost that training went up to."""
    from verifier.generators.mpc.planner import planner_for
    from verifier.report.plots.comparison import columns
    from verifier.training import comparison

    assert problem.mpc
    loop = problem.loop
    with at(problem.origin):
        planner = planner_for(problem.mpc)
        if starts is None:
            with at("training", "cost_level"):
                training = training_of(problem)
                most = number(training.options.get("cost_level", 1e300)) if training else math.inf
            starts = comparison.feasible_starts(
                planner, lambda: trajectories.some_starts(loop, guarantee, count + 20, rng), count, most
            )
        signal = trajectories.disturbances(loop, disturbances, len(starts), rng)
        found = comparison.compare(loop, guarantee, planner, starts, time, signal)
    return Simulation(problem, guarantee, columns(loop, found), found)


def typed_start(loop: Loop, text: str) -> list[float]:
    """A start as `--start` takes it: theta=0.1,omega=0, and any of the unknown parameters."""
    pairs, states = [[word.strip() for word in part.split("=")] for part in text.split(",")], names(loop.states)
    try:
        values = {name: float(number) for name, number in pairs}
    except ValueError:
        values = {}
    example = ",".join(f"{name}=0.5" for name in states)
    fix = f"give each state one finite number, as in --start {example}"
    fix += f", and if you wish, any of {', '.join(names(loop.parameters))}" * bool(loop.parameters)
    with at(f"--start {text!r}"):
        for name in values:
            if name not in names(loop.states + loop.parameters):
                raise BadInput(f"{shown(name)} is neither a state nor a parameter with `between`; {fix}")
        if len(pairs) != len(values) or set(states) - values.keys() or not all(map(math.isfinite, values.values())):
            raise BadInput(fix)
    start = [values.get(name, math.nan) for name in names(loop.states + loop.parameters)]
    _require_in_range(loop, np.array([start]), lambda _: f"--start {text!r}")
    return start


def listed_starts(loop: Loop, path: Path) -> Array:
    """The starts in the file of `--states`."""
    rows, lines = read_columns(path, names(loop.states), names(loop.parameters))
    _require_in_range(loop, rows, lambda index: f"{path}: line {lines[index]}")
    return rows


def _require_in_range(loop: Loop, rows: Array, place: Callable[[int], str]) -> None:
    for r, values in zip(loop.parameters, rows.T[len(loop.states) :], strict=False):
        if outside := np.flatnonzero((values < r.low) | (values > r.high))[:1].tolist():
            raise BadInput(
                f"{place(outside[0])}: {r.name} = {float(values[outside[0]])!r} is outside its range "
                f"[{r.low!r}, {r.high!r}]; give a value within it, or widen its `between`"
            )


def _given(loop: Loop, rows: Array, rng: np.random.Generator) -> Array:
    """The user's starts, with a random value for each unknown parameter that they leave open."""
    _require_in_range(loop, rows, lambda index: f"start {index + 1}")
    points = trajectories.with_parameters(loop, rows[:, : len(loop.states)], rng)
    np.copyto(points[:, : rows.shape[1]], rows, where=~np.isnan(rows))
    return points


def _guarantee(problem: Problem, name: str | None) -> Guarantee | None:
    """The named one; else the first with `from`; else the first about trajectories."""
    if name is not None and name not in problem.guarantees:
        raise BadInput(f"{problem.origin}: no guarantee is named {name!r}; choose from {', '.join(problem.guarantees)}")
    able = [guarantee for guarantee in problem.guarantees.values() if not isinstance(guarantee, Lipschitz | Property)]
    first = min(able, key=lambda guarantee: not getattr(guarantee, "start", None), default=None)
    return first if name is None else problem.guarantees[name]


def _require_small(loop: Loop, points: Array, time: float | None) -> None:
    step = choose_step(loop, points)
    periods = trajectories.PATIENCE if time is None else time / (loop.period or step.span)
    steps = periods * (2 ** (step.halvings + 1) if loop.derivative else 1)
    width = len(loop.states + loop.inputs + loop.disturbances + loop.parameters)
    if periods > MOST_PERIODS or steps * len(points) * width > MOST_VALUES:
        raise BadInput(
            f"a simulation has at most {MOST_PERIODS:,} periods and {MOST_VALUES:,} values; "
            "give a shorter --time, or fewer starts"
        )
