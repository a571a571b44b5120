"""`execution`: a core holds for the loop as executed too, which ends near the rest point.

Rounding is a small disturbance of a loop that contracts, so this is input-to-state stability with an ultimate bound
(Khalil, Nonlinear Systems, 2002). See proofs/execution.md, Theorems 3 and 4.
"""

from __future__ import annotations

import math
from dataclasses import replace

import msgspec
import numpy as np
from flint import arb, arb_mat

from verifier.bounds.matrices import intervals
from verifier.bounds.matrices.intervals import above, balls, definite
from verifier.bounds.sets.ball import SYMBOLS
from verifier.bounds.taylor_models import kernel
from verifier.bounds.taylor_models.sets import boxes
from verifier.checkers.claims import Matrix, Theorem, Vector, identity, require
from verifier.checkers.local import core, sector
from verifier.checkers.local.neighbourhood import Neighbourhood, Shape, contained, shape
from verifier.checkers.local.quadratic import Multipliers, decay, given_slopes, lmi_matrix
from verifier.checkers.local.sector import Bounds, Sector
from verifier.problem.conditions import TRUE
from verifier.problem.model import Stability

REFINEMENTS, LEAST_LEVEL = 16, 2.0**-40
NEGLIGIBLE, MOST_QUADRATIC = 2.0**-8, 16
"""For an MLP, a second bound on the error is sought from this share of the domain on, with up to so many states."""


class Stage(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A smaller ellipsoid that contracts faster, with the fields of a `sector` and of an `lmi` certificate."""

    sectors: Sector
    bounds: Bounds
    P: Matrix
    rate: float
    multipliers: Multipliers


class Execution(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`splits` is a split tree of the ball, for the bounds on rounding. Trajectories pass through the `inner` stage,
    if any, and in the end the states that flow stay within `tube` of the rest point.
    """

    splits: bytes
    inner: Stage | None
    tube: Vector


def step_error(local: Neighbourhood, domain: Shape, slopes: np.ndarray, splits: bytes) -> float:
    """At least the distance between the executed and the ideal next state, on the domain and in its coordinates."""
    flows = slopes[:, [gain.kind == "flow" for gain in local.linear.gains]]
    data = np.hstack([local.data(domain), [domain.matrix.ravel()] * 2, flows])
    errors = local.errors.ranges(splits, data)[1]
    if not errors.max() < NEGLIGIBLE and local.size <= MOST_QUADRATIC and local.differences.mlps:
        low, high = np.hstack([np.outer([-1.0, 1.0], np.ones(local.size)), data])[:, None]
        gaps = kernel.run(local.differences, boxes(low, high, 2, range(local.size)), SYMBOLS)
        errors = np.fmin(errors, np.maximum(-gaps.low[0], gaps.high[0]))  # either bound holds
    return intervals.norm(balls(errors)) if np.isfinite(errors).all() else math.inf


def _steepest(form: arb_mat) -> arb:
    """At least the root of a symmetric matrix's largest eigenvalue, by its row sums."""
    return arb(max(above(sum(map(arb, row), arb(0))) for row in intervals.sizes(form).tolist())).sqrt()


def final_level(
    local: Neighbourhood, bounds: Bounds, form: Matrix, rate: float, noise: float | None, splits: bytes
) -> float:
    """Theorem 3: if this is below 1, executions from V <= 1 stay in the domain, and end with sqrt(V) at most this.

    V falls at `rate` in each ideal step; or, with a cone's `noise`, over several steps that are so far off.
    """
    domain = shape(bounds.domain.shape, local.size)
    slopes, steepest = given_slopes(local, bounds), _steepest(contained(form, domain))
    margin = 1 - decay(local.loop, rate) if noise is None else arb(noise)
    gain = steepest * (1 / margin if noise is None else steepest * arb(local.size).sqrt() / margin + 1)
    level = 1.0
    for _ in range(REFINEMENTS if margin > 0 else 0):  # nearer to rest, the numbers and their errors are smaller
        error = step_error(local, replace(scaled(domain, level), matrix=domain.matrix), slopes, splits)
        last, level = level, min(level, math.nextafter(above(gain * error), math.inf))
        if not LEAST_LEVEL < level < 0.95 * last:
            break
    return max(level, LEAST_LEVEL)


def scaled(domain: Shape, level: float) -> Shape:
    return Shape(domain.matrix / level, np.array(intervals.ends(balls(*domain.axes) * arb(level))))


def _inner_level(local: Neighbourhood, outer: Bounds, form: Matrix, level: float, execution: Execution) -> float:
    """The `final_level` of the inner stage, once that is shown to hold the outer one's."""
    stage = execution.inner
    assert stage is not None
    given = stage.bounds.domain
    require((given.low, given.high) == (outer.domain.low, outer.domain.high), "its stages have different rest points")
    require(stage.sectors.domain == given, "its inner sectors are about another ellipsoid")
    domain = shape(given.shape, local.size)
    shown = sector.Sectors("", sector.confirmed(local, domain, stage.sectors)[0])
    require(shown.covers(sector.Sectors("", stage.bounds)), "its inner sectors are not shown")
    inner, axes = contained(stage.P, domain), balls(*domain.axes)
    require(definite(axes.transpose() * balls(form) * axes - inner * arb(level) ** 2), "its inner stage is too small")
    falls = lmi_matrix(local, domain, stage.bounds, inner, stage.rate, stage.multipliers)
    require(definite(falls), "the matrix inequality of its inner stage fails")
    return final_level(local, stage.bounds, stage.P, stage.rate, None, execution.splits)


def distance(local: Neighbourhood, guarantee: Stability, last: Shape, execution: Execution) -> float:
    """Theorem 4: of all trajectories that are in this ellipsoid at the samples. They must keep `settles`."""
    tube = np.array(execution.tube, dtype=float).reshape(len(local.flowing))
    ranges = local.values.ranges(execution.splits, local.data(last)) if local.flowing else local.resting
    transition = sector.between_samples(local, ranges, tube)
    require((transition.reach < tube).all(), "a state may leave its last tube between samples")
    if guarantee.settles != TRUE:
        task = sector.limits(local, replace(guarantee, always=guarantee.settles))
        for _, tops in task.excesses.over(execution.splits, task.data(last, transition)):
            require(task.kept(tops).all(), "rounding may keep the loop from meeting `settles`")
    if not local.flowing:
        return intervals.norm(balls(*last.axes))
    extents = np.array([intervals.norm(balls(*row)) for row in last.axes.transpose(1, 0, 2)])
    extents[local.flowing] = tube
    return intervals.norm(balls(extents))


def theorems(
    local: Neighbourhood,
    guarantee: Stability,
    bounds: Bounds,
    form: Matrix,
    rate: float,
    noise: float | None,
    execution: Execution | None,
) -> tuple[Theorem, ...]:
    """For a checker that has shown V to fall as in `final_level`, wherever the bounds hold."""
    if execution is None:
        return ()
    loop, last = local.executed, bounds
    require(loop is not loop.ideal, "it bounds the rounding of a loop that has none")
    first = level = final_level(local, bounds, form, rate, noise, execution.splits)
    require(level < 1, "rounding may take the loop out of its core")
    if execution.inner:
        level, last = _inner_level(local, bounds, form, level, execution), execution.inner.bounds
        require(level < 1, "rounding may take the loop out of its inner stage")
    far = distance(local, guarantee, scaled(shape(last.domain.shape, local.size), level), execution)
    rest = core.needs_rest_point(loop, guarantee, bounds.domain.low, bounds.domain.high)
    claim = core.Executed(identity(loop, guarantee), form, far)
    return (Theorem(claim, (rest, sector.needs_sectors(loop, bounds, guarantee)), 1 - first),)
