"""Estimates the share of the successful starts that a region holds, by adaptive importance sampling.

A start succeeds unless simulation shows that it never reaches the region; for `imitation`, if the MPC has a plan.
The samples are seeded and the work is counted, so the estimate does not depend on the machine. Their weights are the
balance heuristic of Veach and Guibas, "Optimally combining sampling techniques for Monte Carlo rendering", 1995.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from verifier.bounds.sets.circle import TURN
from verifier.bounds.supervision import Stopped, supervised
from verifier.checkers.claims import Region
from verifier.checkers.local.core import RestPoint
from verifier.checkers.mpc.tube import Design
from verifier.checkers.pde.limits import relaxed
from verifier.checkers.propagation import Mask
from verifier.generators.search.answer import Cause, Shortfall
from verifier.generators.search.cost import operations
from verifier.guarantee import size
from verifier.guarantee.verdict import Finding
from verifier.problem.conditions import Every
from verifier.problem.digits import interval, percent
from verifier.problem.graph import Array
from verifier.problem.model import Guarantee, Imitation, Loop, Safety, Stability, ends
from verifier.runtime.budget import UNLIMITED
from verifier.simulation.failures import failures
from verifier.simulation.sampling import around, in_regions, with_parameters, within_regions
from verifier.simulation.step import choose_step
from verifier.simulation.survival import longest_period, survivors

Succeeds = Callable[[Array], Mask]
"""For each row of states, whether that start succeeds."""
SAMPLES, FEWEST_SAMPLES = 1024, 256
WEIGHTS = 2e7
"""A loop gets fewer samples if they would take more multiplications than this in each period."""
LEVELS, LEVEL_RATIO = 8, 4.0
"""Between the region's box and the limits lie up to so many boxes, whose volumes differ by at least this factor."""
ALL_OF_IT = 0.999
"""A region with more of the limits than this needs no estimate."""
THINNEST = 1e-12
PLENTY, ROUNDS, ENLARGEMENT, GROWING, SEEDS = 30, 16, 6.0, 1.3, 64
"""Unless PLENTY succeed in the largest box, each round draws from ENLARGEMENT times the box around the successes, until
two rounds grow that by less than the factor GROWING. SEEDS states of the region are among them from the start.
"""
WORK, NODE_WEIGHTS = 1e10, 20
"""The multiplications that one round's simulation may take, where a node counts as so many weights."""
SAFE_PERIODS = 512, 8192
"""The fewest and the most for which a start of `safety` is simulated."""
DIVERGED = 1e3
"""A trajectory fails when it is this many times as far out as the starts are drawn."""
FAR = 10.0
"""Where a state has no limit, starts are drawn as far as the region reaches, and this many units if that is more."""


def share_of_basin(
    loop: Loop, guarantee: Stability | Safety | Imitation, finding: Finding, deadline: float
) -> float | None:
    """None if there is no region, or no estimate by the `deadline`."""
    if regions := finding.regions + finding.assumed_regions:
        test = _feasible if isinstance(guarantee, Imitation) else _safe if isinstance(guarantee, Safety) else _converges
        succeeds, given = partial(test, loop, guarantee, finding), bool(getattr(guarantee, "invariant", None))
        with suppress(Stopped), np.errstate(all="ignore"):
            return supervised(partial(estimate, loop, regions, succeeds, given), deadline)
    return None


class _Mixture:
    """Samples of the unit cube, each uniform in one of some parallelotopes. `points` are by sample and axis."""

    def __init__(self, width: int) -> None:
        self.points, self._parts = np.zeros((0, width)), list[tuple[Array, Array, int]]()
        self._rng = np.random.default_rng(0)

    def draw(self, centre: Array, axes: Array, count: int) -> None:
        """From centre + t `axes`, for t in [-1, 1]^n."""
        self._parts.append((centre, axes, count))
        self.points = np.vstack([self.points, centre + self._rng.uniform(-1, 1, (count, len(centre))) @ axes])

    def weights(self) -> Array:
        """The share of the cube that each sample stands for."""
        density, first = np.zeros(len(self.points)), 0
        for centre, axes, count in self._parts:
            within = (np.abs(np.linalg.solve(axes.T, (self.points - centre).T)) <= 1).all(axis=0)
            within[first : (first := first + count)] = True
            density += within * count / max(abs(np.linalg.det(2 * axes)), 1e-300)
        return 1 / density


def estimate(loop: Loop, regions: Sequence[Region], succeeds: Succeeds, rough: bool = False) -> float:
    """Starts come from boxes that grow from the one around the regions to the limits, so that a set of any size
    between the two is seen. Where few succeed, more come from boxes along the principal axes of those that do.
    If the regions' proved volume is only a `rough` bound, the samples measure them too.
    """
    if (certain := size.share_of_limits(loop, regions)) > ALL_OF_IT:
        return certain
    outer, total = _outer(loop, regions), _samples(loop)
    widths, free = outer[1] - outer[0], outer[0] < outer[1]
    low, high = (np.clip((end - outer[0])[free] / widths[free], 0, 1) for end in around(regions))
    sides, samples = np.maximum(high - low, THINNEST), _Mixture(len(low))
    levels = min(math.ceil(-np.log(sides).sum() / math.log(LEVEL_RATIO)), LEVELS)
    parts = np.ones(levels + 1)
    parts[[0, -1]] = 2 + levels / 2
    for part, half in zip(parts, sides ** np.linspace(1, 0, levels + 1)[:, None] / 2, strict=True):
        samples.draw(np.clip(low / 2 + high / 2, half, 1 - half), np.diag(half), int(total * part / parts.sum()))

    anywhere = slice(len(samples.points) - int(total * parts[-1] / parts.sum()), len(samples.points))
    (inside, good), spans = np.zeros((2, 0), bool), list[float]()
    known = (within_regions(regions, SEEDS, np.random.default_rng(0)) - outer[0])[:, free] / widths[free]
    for _ in range(ROUNDS):
        fresh = samples.points[len(good) :]
        starts = np.tile(outer[0], (len(fresh), 1))
        starts[:, free] += fresh * widths[free]
        proved = in_regions(regions, starts)
        found, untried = proved.copy(), ~proved & ((fresh >= 0) & (fresh <= 1)).all(axis=1)
        found[untried] = succeeds(starts[untried]) if untried.any() else False
        inside, good, weights = np.append(inside, proved), np.append(good, found), samples.weights()
        successes = np.vstack([known, samples.points[good]])
        if good[anywhere].sum() >= PLENTY or len(successes) <= 2 * len(sides):
            break
        centre, axes = _principal_box(successes)
        spans.append(np.linalg.slogdet(axes)[1])
        if len(spans) > 2 and spans[-1] < spans[-3] + math.log(GROWING):
            break
        samples.draw(centre, axes, total // 4)
    volume = size.volume(regions)
    held = math.exp(math.log(volume) - np.log(widths[free]).sum()) if volume else weights[inside].sum()
    held = max(held, weights[inside].sum()) if rough else held
    missed = max(weights[good & ~inside].sum(), weights.min() / 2)  # where none was seen, half a sample may be missing
    return float(held / (held + missed))


def _principal_box(points: Array) -> tuple[Array, Array]:
    """The centre and the axes of a box that holds the points, enlarged along each of their principal axes."""
    turn = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[2]
    low, high = (points @ turn.T).min(axis=0), (points @ turn.T).max(axis=0)
    halves = np.maximum((high - low) / 2, THINNEST) * ENLARGEMENT ** (1 / len(low))
    return (low / 2 + high / 2) @ turn, halves[:, None] * turn


def _outer(loop: Loop, regions: Sequence[Region]) -> tuple[Array, Array]:
    (low, high), (first, last) = ends(loop.states), around(regions)
    middle = first / 2 + last / 2
    reach = np.maximum(last - middle, FAR * np.maximum(np.abs(middle), 1))
    reach[list(loop.angles)], circle = TURN / 2, np.array([state.angle for state in loop.states])
    low = np.where(np.isinf(low) | circle, middle - reach, low)
    return low, np.where(np.isinf(high) | circle, middle + reach, high)


def _samples(loop: Loop) -> int:
    return int(np.clip(WEIGHTS / sum(operations(loop.dynamics())), FEWEST_SAMPLES, SAMPLES))


def _substeps(loop: Loop) -> float:
    """Of all trajectories together, that the WORK allows."""
    weights, nodes = operations(loop.dynamics())
    return WORK / (weights + NODE_WEIGHTS * (nodes + 10 * len(loop.states)))


def _feasible(loop: Loop, guarantee: Any, finding: Finding, starts: Array) -> Mask:
    """Whether the solver finds a plan from each start, for the one design that the finding is about."""
    from verifier.generators.mpc.planner import feasible  # a check runs without it

    design = next(chosen for step in finding.steps if isinstance(chosen := step.claim.chosen(), Design))
    return feasible(guarantee.mpc, design, starts, UNLIMITED)


def _safe(loop: Loop, guarantee: Any, finding: Finding, starts: Array) -> Mask:
    """Whether each start stays safe, until it is in the region or the simulation's work is spent."""
    regions, width = finding.regions + finding.assumed_regions, len(loop.states)
    points = with_parameters(starts, ends(loop.parameters)[0])
    step = choose_step(loop, points, longest_period(loop, points))
    periods = int(np.clip(_substeps(loop) / (len(starts) << step.halvings), *SAFE_PERIODS))
    return survivors(step, guarantee, starts, periods, lambda points: in_regions(regions, points[:, :width]))


def _converges(loop: Loop, guarantee: Any, finding: Finding, starts: Array) -> Mask:
    """Whether each start may reach the region, or where the parameters can move the rest point, by simulation."""
    regions, width = finding.regions + finding.assumed_regions, len(loop.states)
    boxes = [region.box() for region in regions]
    rests = [(s.claim.low, s.claim.high) for s in finding.steps if isinstance(s.claim, RestPoint) and s.claim.low]

    def in_any(boxes: Sequence[tuple[Any, Any]], states: Array) -> Mask:
        turning = np.isin(np.arange(width), loop.angles)
        found = [(turning | ((low <= states) & (states <= high))).all(axis=1) for low, high in boxes]
        return np.any([np.zeros(len(states), bool), *found], axis=0)

    def arrived(points: Array) -> Mask:
        near = in_any(boxes, states := points[:, :width])
        near[near] = in_regions(regions, states[near])
        return near | in_any(rests if loop.parameters and not loop.angles else [], states)

    typical = with_parameters(starts, ends(loop.parameters)[0])
    (low, high), keep = _outer(loop, regions), Every((loop.limits, relaxed(loop, guarantee).always))
    bounds, rest = (low - DIVERGED * (high - low), high + DIVERGED * (high - low)), np.mean((rests or boxes)[0], axis=0)
    return ~failures(choose_step(loop, typical), keep, arrived, starts, rest, bounds, _substeps(loop))


def drawn_within(loop: Loop, finding: Finding) -> str:
    """Where the starts were drawn along the states that have no limit, if there are any."""
    sides = zip(loop.states, *_outer(loop, finding.regions + finding.assumed_regions), strict=True)
    ranges = [f"{s.name} in {interval(a, b)}" for s, a, b in sides if not s.angle and math.isinf(s.high - s.low)]
    return f"only starts with {', '.join(ranges)} are counted" * bool(ranges)


def too_small(loop: Loop, guarantee: Guarantee, finding: Finding, late: bool) -> Shortfall:
    """Why `size` is open."""
    if not finding.regions + finding.assumed_regions:
        return Shortfall("size", "no region is proved", "see the other premises", cause=Cause.TOO_SMALL)
    certain = size.share_of_limits(loop, finding.regions + finding.assumed_regions)
    asked = f"`share` asks for {percent(size.floor(guarantee), 'up', 6)}"
    if finding.estimate is None:
        reason = f"the region fills {percent(certain, 'down')} of the limits, and time ran out before its share of "
        reason += f"{size.whole(guarantee)} was estimated; {asked}"
        return Shortfall("size", reason, "raise --time-limit", cause=Cause.TIME)
    share = max(finding.estimate, certain)
    reason = f"the proved region holds about {percent(share, 'down', 2)} of {size.whole(guarantee)}, and {asked}"
    advice = "name the starts that matter with `from`, or lower `share` if this region is enough"
    if window := drawn_within(loop, finding):
        reason, advice = f"{reason}; {window}", f"give every state finite limits, {advice}"
    return Shortfall("size", reason, "raise --time-limit, " * late + advice, cause=Cause.TOO_SMALL)
