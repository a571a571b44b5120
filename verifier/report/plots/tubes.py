"""The tube of a `reach` guarantee against its requirement, from following some of the certificate's cells again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

import msgspec
import numpy as np
from numpy.typing import NDArray

from verifier.bounds.flowpipes.flow import Period
from verifier.bounds.sets.cover import cover
from verifier.checkers.reach.flowpipes import Flowpipe, Tube
from verifier.checkers.reach.sweep import Sweep
from verifier.generators.search.cost import effort
from verifier.problem.conditions import conjuncts
from verifier.problem.graph import Array
from verifier.problem.model import CLOCK, Loop, Reach, ends, names
from verifier.report import words
from verifier.report.plots import charts, requirements
from verifier.report.plots.charts import HEIGHT, LOW, WIDTH, Chart, Layer, Plot
from verifier.report.plots.trajectories import SIMULATED, Runs, lines, over_time, plane, quantities, worth_seeing
from verifier.report.record import Record
from verifier.runtime.budget import Budget, OutOfTime
from verifier.simulation import trajectories

MOST_CELLS, MOST_SCHEMES = 256, 4
WORK = 0.4
"""In the seconds of `effort`."""


@dataclass(frozen=True)
class Bounds:
    """A row for each followed cell and period: the period, and bounds throughout it on the margin and each state."""

    periods: Array
    low: Array
    high: Array
    followed: int
    proved: int
    cut: bool

    def hull(self) -> tuple[Array, Array, Array]:
        """The same, with one row for each period."""
        order = np.argsort(self.periods, kind="stable")
        periods, firsts = np.unique(self.periods[order], return_index=True)
        return periods, np.fmin.reduceat(self.low[order], firsts), np.fmax.reduceat(self.high[order], firsts)


def follow(loop: Loop, guarantee: Reach, tube: Tube, budget: Budget) -> Bounds | None:
    """Follows as many proved cells as is quick, the outermost first."""
    codes = np.frombuffer(tube.cells, np.uint8)
    starts = cover(tube.splits, *ends(guarantee.start + loop.parameters), np.where(codes, 0, np.inf))
    places, low, high = starts.marked()
    schemes, counts = np.unique(codes[places], return_counts=True)
    rows: list[tuple[Array, Array, Array]] = []
    followed, cut, width = 0, True, len(loop.states)

    def watch(until: Budget, first: int, count: int, live: NDArray[np.intp], period: Period) -> None:
        count += first
        rows.append((np.full(len(live), count), period.low, period.high))
        if loop.timing == "discrete":  # the last instant starts no period
            after = (np.c_[np.full(len(live), np.nan), end[:, :width]] for end in (period.sets.low, period.sets.high))
            rows.append((np.full(len(live), count + 1), next(after), next(after)))
        until.spend()

    @cache
    def flowpipes(index: int) -> Flowpipe:
        return Flowpipe(loop, guarantee, tube.schemes[index], tube.division, tube.forks)

    with suppress(OutOfTime):
        for code in schemes[np.argsort(-counts)][:MOST_SCHEMES]:
            flowpipe = flowpipes(code - 1)
            own = np.flatnonzero(codes[places] == code)
            affordable = min(WORK / (effort(flowpipe.flow) * max(flowpipe.periods, 1)), MOST_CELLS)
            outermost = np.ravel([low[own].argmin(axis=0), high[own].argmax(axis=0)], order="F")
            order = dict.fromkeys([*outermost, *np.random.default_rng(0).permutation(len(own))[:MOST_CELLS]])
            chosen = own[list(order)[: max(int(affordable / min(len(schemes), MOST_SCHEMES)), 1)]]
            followed += len(chosen)
            flowpipe.follow(low[chosen], high[chosen], partial(watch, budget, 0), tube.junctions)
        for junction in tube.junctions:
            flowpipe = flowpipes(junction.scheme)
            first = junction.period
            flowpipe.follow(*junction.corners(loop), partial(watch, budget, first), tube.junctions, first)
        cut = False
    if not rows:
        return None
    periods, lows, highs = map(np.concatenate, zip(*rows, strict=True))
    return Bounds(periods, lows, highs, followed, len(places), cut)


def tube(result: Record, name: str, budget: Budget) -> Iterator[Chart]:
    loop, guarantee, outcome = result.problem.loop, result.problem.guarantees[name], result.outcomes[name]
    saved = [text for path, text in outcome.certificates.items() if path.startswith("certificates/reach-")]
    if not isinstance(guarantee, Reach) or not saved:
        return
    certificate = msgspec.json.decode(saved[0], type=Tube | Sweep)
    end = trajectories.horizon(loop, guarantee) or 0.0
    if isinstance(certificate, Sweep):  # it merges its boxes across instants, so they make no tube over time
        if runs := _simulated(loop, guarantee, 24, end, budget):
            drawn = over_time(loop, guarantee, runs, quantities(loop, guarantee))
            remark = "The proof follows every choice of a loop that jumps, and is not drawn. The curves prove nothing."
            yield Chart("Simulated trajectories", remark, drawn)
    elif bounds := follow(loop, guarantee, certificate, budget.share(0.8)):
        length = loop.duration(end / certificate.division)
        duration = min((bounds.periods.max() + 1) * length, end) if guarantee.eventually else end
        yield _chart(loop, guarantee, bounds, length, _simulated(loop, guarantee, 8, duration, budget))


def _simulated(loop: Loop, guarantee: Reach, count: int, duration: float, budget: Budget) -> Runs:
    rng = np.random.default_rng(0)
    if not len(starts := trajectories.some_starts(loop, guarantee, count, rng)):
        return {}
    disturbances = trajectories.disturbances(loop, "extreme", len(starts), rng)
    return {SIMULATED: trajectories.follow(loop, starts, duration, disturbances, guarantee, budget=budget).obliged()}


def _chart(loop: Loop, guarantee: Reach, bounds: Bounds, length: float, runs: Runs) -> Chart:
    """Each state over time, then the plane of two. A period takes `length` units of time."""
    (periods, low, high), end = bounds.hull(), trajectories.horizon(loop, guarantee) or 0.0
    # A discrete model claims nothing between samples, so its bounds are bars at the instants.
    spans = length * np.array((periods - 0.3, periods + 0.3) if loop.timing == "discrete" else (periods, periods + 1))
    time = charts.axis(requirements.TIME, [0.0, end], WIDTH, 0.02)
    column = {state: 1 + i for i, state in enumerate(names(loop.states))}

    def scale(state: str, pixels: int) -> charts.Axis:
        seen = [worth_seeing(run, state) for run in runs.values()]
        values = np.concatenate([low[:, column[state]], high[:, column[state]], *seen])
        return charts.axis(state, [values, requirements.edges(loop, guarantee, state, values, end)], pixels)

    def plot(x: charts.Axis, y: charts.Axis, *sides: Array) -> Plot:
        required = requirements.layers(loop, guarantee, x, y, x is time, end)
        proved = Layer("proved tube", "tube", charts.boxes(x, y, *sides))
        return Plot(x, y, [*required, proved, *lines(x, y, runs, x is time)])

    shown = [state for state in quantities(loop, guarantee) if state in column]
    drawn = [plot(time, scale(state, LOW), *spans, low[:, column[state]], high[:, column[state]]) for state in shown]
    reads = [requirements.reads(part) - {CLOCK} for part in conjuncts(guarantee.always)]
    if not all(len(read) == 1 and read <= column.keys() for read in reads):
        drawn.insert(0, _margin(time, spans, -high[:, 0], -low[:, 0]))
    if pair := plane(loop, guarantee):
        sides = [side[:, column[state]] for state in pair for side in (bounds.low, bounds.high)]
        drawn.append(plot(scale(pair[0], WIDTH), scale(pair[1], HEIGHT), *sides))
    return Chart("Tube", _remark(guarantee, bounds, len(column) - len(shown)), drawn)


def _margin(time: charts.Axis, spans: Array, least: Array, most: Array) -> Plot:
    """For an `always` that no single state's plot can show."""
    y = charts.axis("margin", [0.0, *(side[side < words.AMPLE] for side in (least, most))], LOW)
    layers = [
        Layer(requirements.FORBIDDEN, "forbidden", charts.boxes(time, y, -np.inf, np.inf, -np.inf, 0)),
        Layer("proved tube", "tube", charts.boxes(time, y, spans[0], spans[1], least, most)),
    ]
    return Plot(time, y, layers, "The least margin to the limits and 'always'.")


def _remark(guarantee: Reach, bounds: Bounds, hidden: int) -> str:
    whole = bounds.followed == bounds.proved
    cells = (
        "the proved starts" if whole else f"only {bounds.followed:,} of the {bounds.proved:,} proved cells of starts"
    )
    return (
        f"The boxes bound the trajectories from {cells}, each for one period; the checker's own sets are tighter. "
        + "They end where 'eventually' holds. " * (guarantee.eventually is not None)
        + "Drawing stopped before the horizon, to save time. " * bounds.cut
        + f"{hidden} of the states are not shown. " * bool(hidden)
        + "The curves are simulated, and prove nothing."
    )
