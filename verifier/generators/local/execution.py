"""Leaves a core a margin for the rounding of an executed network, and finds how close to rest the loop then comes."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np

from verifier.checkers.claims import Rejected
from verifier.checkers.local import execution
from verifier.checkers.local.cone import Cone
from verifier.checkers.local.execution import Execution, Stage
from verifier.checkers.local.lmi import Lmi
from verifier.checkers.local.neighbourhood import shape
from verifier.generators.local import lmi
from verifier.generators.local.sector import Enclosure, enclose_loop
from verifier.generators.search.answer import Cause, Shortfall
from verifier.generators.search.arrays import vector
from verifier.problem.digits import figure
from verifier.problem.model import Stability
from verifier.problem.rounding import formats, is_quantised

WHOLE = b"\0"
LEAST_MARGIN, MOST_MARGIN = 1.5, 30.0
"""What a step takes off sqrt(V), in multiples of what rounding adds. The loop ends within the inverse of the core."""
SHARE_OF_FALL = 0.01
"""Between those two, rounding gets this share of the fall at the rest point, over the number of states."""
SHRINKING = (0.7, 0.5, 0.3)
"""The scales of a core that are tried where no rate outweighs rounding."""
INNER_RATES = (0.9, 0.5, 0.15)
"""An inner stage is tried at these shares of the rate at the rest point."""
WORTH_A_STAGE = 3.0
"""The least factor by which an inner stage has to be faster."""
ADVICE = (
    'scale the network\'s inputs so that they are small at rest, or use a wider type; arithmetic = "exact" ignores it'
)


def error(task: lmi.Task, found: Enclosure) -> float:
    """Of one step, as a share of the ellipsoid. The partition serves only where one cell gives no bound."""
    whole = execution.step_error(task.local, found.domain, found.slopes, WHOLE)
    return whole if whole < math.inf else execution.step_error(task.local, found.domain, found.slopes, task.splits)


def _rate(task: lmi.Task, fall: float) -> float:
    return -math.log1p(-fall) / (task.local.loop.period or 1.0) if fall < 1 else math.inf


def _fall_at_rest(task: lmi.Task, rows: np.ndarray) -> float:
    return 1 - float(np.linalg.norm(rows @ task.nominal.matrix @ np.linalg.inv(rows), 2))


def with_margin(task: lmi.Task, solution: lmi.Solution) -> tuple[lmi.Task, lmi.Solution]:
    """The same shape at a rate that outweighs rounding, by LEAST_MARGIN times or more. Unchanged if there is none."""
    size, trial, found = task.local.size, task, solution
    for _ in range(3):  # a smaller ellipsoid feels rounding more
        added = error(task, found.enclosure)
        if trial.rate > _rate(task, (1 + LEAST_MARGIN) / 2 * added):
            return trial, found
        spare = SHARE_OF_FALL / size * _fall_at_rest(task, found.rows)
        trial = replace(task, rate=_rate(task, min(max(spare, LEAST_MARGIN * added), MOST_MARGIN * added)))
        if trial.rate == math.inf or (smaller := lmi.rescale(trial, found.rows)) is None:
            break
        found = smaller
    whole = error(task, solution.enclosure)
    for scale in SHRINKING:  # on a deep network, the bound on the error falls faster than the size
        with suppress(Rejected):
            enclosure = enclose_loop(task.local, solution.rows / scale, task.splits)
            if not (added := error(task, enclosure)) < whole:
                break
            trial = replace(task, rate=max(_rate(task, LEAST_MARGIN * added), task.rate))
            if trial.rate < math.inf and (found := lmi.attempt(trial, enclosure)).margin > lmi.MARGIN:
                return trial, found
    return task, solution


def _stage(task: lmi.Task, core: Lmi, level: float) -> Stage | None:
    """The same shape, around the level at which the core's own bound ends."""
    rows = np.array(core.bounds.domain.shape) / (level * 1.01)
    fastest = _rate(task, _fall_at_rest(task, rows))
    rates = [rate for share in INNER_RATES if WORTH_A_STAGE * core.rate < (rate := share * min(fastest, 1e3))]
    with suppress(Rejected):
        found = enclose_loop(task.local, rows, task.splits) if rates else None
        for rate in rates:
            assert found is not None
            solution = lmi.attempt(faster := replace(task, rate=rate, proposer=None), found)
            if solution.margin > lmi.MARGIN and (pair := lmi.certificates(faster, solution, limits=False)):
                return Stage(pair[0], pair[1].bounds, pair[1].P, rate, pair[1].multipliers)
    return None


def executed(task: lmi.Task, guarantee: Stability, core: Lmi | Cone) -> Lmi | Cone | Shortfall:
    """The core's certificate with its `execution`."""
    local, noise = task.local, core.noise if isinstance(core, Cone) else None
    for splits in dict.fromkeys((WHOLE, task.splits)):
        if (level := execution.final_level(local, core.bounds, core.P, core.rate, noise, splits)) < 1:
            break
    else:
        return _too_coarse(task, core)
    inner, last = _stage(task, core, level) if isinstance(core, Lmi) else None, core.bounds
    if inner and (within := execution.final_level(local, inner.bounds, inner.P, inner.rate, None, splits)) < 1:
        level, last = within, inner.bounds
    else:
        inner = None
    end, far = execution.scaled(shape(last.domain.shape, local.size), level), math.inf
    with suppress(Rejected):
        tube = enclose_loop(local, end.matrix / 1.001, splits).tube if local.flowing else np.zeros(0)
        made = Execution(splits, inner, vector(tube))
        far = float(np.linalg.norm(end.axes[0]))
        execution.distance(local, guarantee, end, made)
        return msgspec.structs.replace(core, execution=made)
    if far == math.inf:
        return _too_coarse(task, core)
    reason = f"{_named(task)} lets the loop end up to {figure(far, 'up', 2)} from rest, which is too far for `settles`"
    return Shortfall("execution", reason, f"leave `settles` more margin, or {ADVICE}", cause=Cause.ROUNDING)


def _named(task: lmi.Task) -> str:
    loop = task.local.executed
    return "quantisation" if is_quantised(loop) else f"rounding in {formats(loop)[0]}"


def _too_coarse(task: lmi.Task, core: Lmi | Cone) -> Shortfall:
    domain = shape(core.bounds.domain.shape, task.local.size)
    added = execution.step_error(task.local, domain, np.array(core.bounds.slopes), task.splits)
    if added == math.inf:
        reason = f"around the rest point, {_named(task)} may make the network overflow, or a choice go the other way"
        return Shortfall("execution", reason, ADVICE, cause=Cause.ROUNDING)
    fall = max(_fall_at_rest(task, domain.matrix), 0.0)
    reason = (
        f"{_named(task)} may move a step by {figure(added, 'up', 2)} of the core's radius, and the loop is shown to "
        f"take back at most {figure(fall, 'up', 2)} of it"
    )
    return Shortfall("execution", reason, ADVICE, min(fall - added, 0.0) or None, Cause.ROUNDING)
