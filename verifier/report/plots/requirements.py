"""What a guarantee forbids and asks for, as layers of a plot whose axes are states, inputs or the time."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from verifier.problem.conditions import TRUE, Condition, Every, atoms, conjuncts, negate, violation
from verifier.problem.evaluate import Evaluator
from verifier.problem.graph import Array, variables
from verifier.problem.model import CLOCK, Guarantee, Loop, names
from verifier.report.plots import charts
from verifier.report.plots.charts import Area, Axis, Layer

TIME = "t"
"""The name of the time axis."""
FINAL = 12
"""`finally` is a bar this many pixels wide, at the horizon."""
FORBIDDEN = "forbidden by the limits or 'always'"


def reads(condition: Condition) -> set[str]:
    return variables(atom.excess for atom in atoms(condition))


def conditions(guarantee: Guarantee | None) -> dict[str, Condition]:
    """The guarantee's own conditions, by their key in the problem file."""
    found = {key: getattr(guarantee, key, None) for key in ("always", "final", "eventually")}
    return {key.replace("final", "finally"): value for key, value in found.items() if value not in (None, TRUE)}


def watched(guarantee: Guarantee | None) -> set[str]:
    """What the guarantee's own conditions read."""
    return reads(Every(tuple(conditions(guarantee).values())))


def _about(condition: Condition, shown: set[str]) -> Every:
    """The parts that a plot of these variables can show."""
    return Every(tuple(part for part in conjuncts(condition) if {CLOCK} != reads(part) <= shown))


def edges(loop: Loop, guarantee: Guarantee | None, name: str, values: Array, end: float) -> list[float]:
    """Thresholds on one quantity that are near enough to its values to belong in their plot."""
    values = values[np.abs(values) < 1e100]
    if not len(values):
        return []
    low, high, found = float(values.min()), float(values.max()), []
    for key, condition in {"limits": loop.limits, **conditions(guarantee)}.items():
        excesses = [atom.excess for atom in atoms(_about(condition, {name, CLOCK}))]
        reach = (high - low or abs(high) or 1.0) * (0.5 if key == "limits" else 4)
        line = np.linspace(low - reach, high + reach, 2000)
        for excess in Evaluator(excesses)({name: line, CLOCK: end / (loop.period or 1.0)}) if excesses else ():
            found += line[1:][np.diff(excess <= 0)].tolist()
    return found


def layers(loop: Loop, guarantee: Guarantee | None, x: Axis, y: Axis, timed: bool, end: float | None) -> list[Layer]:
    """`timed` says that x is the time; `end` is the horizon, if there is one."""
    shown, own = {CLOCK if timed else x.name, y.name}, conditions(guarantee)

    def where(condition: Condition, across: Axis = x, fixed: Mapping[str, float] | None = None) -> Area | None:
        value = Evaluator([violation(condition)])

        def inside(xs: Array, ys: Array) -> NDArray[np.bool_]:
            first = {CLOCK: xs / (loop.period or 1.0)} if timed else {x.name: xs}
            return value({**first, y.name: ys, **(fixed or {})})[0] <= 0

        return charts.area(across, y, inside)

    drawn = []
    for key in ("eventually", "finally"):
        if not (wanted := _about(own.get(key, TRUE), shown)).parts:
            continue
        if key == "eventually" or not timed:
            drawn.append(Layer(f"'{key}' asks for this", "target", where(wanted)))
        elif end is not None and end <= x.high:
            bar = Axis(x.name, end - FINAL / 2 * x.pixel, end + FINAL / 2 * x.pixel, FINAL)
            drawn.append(
                Layer("'finally' asks for this", "target", where(wanted, bar, {CLOCK: end / (loop.period or 1.0)}))
            )
    keep = _about(Every((loop.limits, own.get("always", TRUE))), shown & {CLOCK, *names(loop.states + loop.inputs)})
    return [*drawn, Layer(FORBIDDEN, "forbidden", where(negate(keep)) if keep.parts else None)]
