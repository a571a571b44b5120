"""Finds a `sublevel` certificate: a region of attraction from a Lyapunov function that is fitted here.

It serves where cells cannot tile the region: a stiff loop, whose flowpipes need thousands of steps, or many states.
A quadratic comes first, and then a network. Of each, the largest set whose proof is forecast to fit the time is proved.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from verifier.bounds.sets.partition import Partition
from verifier.bounds.taylor_models.kernel import enclose
from verifier.checkers.claims import Rejected
from verifier.checkers.levels import LevelSet
from verifier.checkers.local.core import Core
from verifier.checkers.lyapunov import sublevel
from verifier.checkers.lyapunov.sublevel import Descent, Floor
from verifier.checkers.targets import DecayBound, ellipsoid
from verifier.generators.lyapunov.fitting import GROWING, MARGIN, MENDING, QUADRATIC, SAMPLED, Fit
from verifier.generators.lyapunov.partitions import cells, follow, plan
from verifier.generators.lyapunov.samples import Dynamics, in_ball
from verifier.generators.search.answer import Cause, Search
from verifier.generators.search.arrays import matrix, vector
from verifier.generators.search.bisection import Stuck, prove
from verifier.problem.graph import substitute
from verifier.problem.model import Loop, Lyapunov, Stability, ends
from verifier.problem.rounding import is_quantised
from verifier.runtime.budget import Budget, OutOfTime
from verifier.simulation.sampling import scatter

NETWORK_STATES, NEURONS_PER_STATE = 6, 6
"""In more states, bisection proves no network."""
GROWTH, LEAP, SMALL = 0.1, 0.35, 0.1
"""The log widening in a round that keeps up; and that of a faultless quadratic, until it reaches this share of the way
to a limit.
"""
KEEPS_UP = 0.0005, 0.01
"""A quadratic, and a network, grows while it fails at less than this share of the samples. Mending removes those."""
ADVANCE, RETREAT, AT_THE_RIM = 0.015, -0.005, -0.1
"""After that, the log widening in a round whose faults are all above this log V, and in any other."""
ROUNDS, PATIENCE, RUNG = 250, 25, 0.03
"""A stage of growth ends after so many rounds, or after so many in which the set has not gained this log widening."""
FOR_PROOFS = 0.6
"""Growth also ends when only this share of its time is left."""
STRIKES = 3
"""While it is mended, a set shrinks only after so many rounds in a row with a fault inside its rim."""
MENDS, CALM, DEEPEST_CUT = 60, 10, -0.5
"""The most rounds of mending; the last ones, which set the level; and the least log V that it may be lowered to."""
SAFETY, BOX, BOTTOM = 0.97, 1.3, 0.5
"""Factors: on that level; on the samples' hull, for the proof's box; and on the least value on the core's boundary."""
SLOW_RATE, BRISK_RATE = 0.01, 0.15
"""Of the margin: the rate that is proved; and that where the guarantee has one, whose constant then depends on it."""
ROUNDING = 20.0
"""At the floor, a step with the whole margin takes back half of this many times what rounding adds."""
WIDTH = 1024
"""The cells on each level of a forecast."""
OVERRUN, LEAST_CELLS, LONGEST = 8.0, 1_000_000, 3600.0
"""A proof is given up at this multiple of its forecast, or these cells if that is more. None may count more seconds."""
MOST_CELLS = 30_000_000
"""So that the certificate stays under 50 MB."""
PROOFS, RUNGS = 3, 6
"""The counterexamples from proofs that one set is mended for, and the sets that are tried of one kind."""
WORTH = 1.3
"""A set is proved only if it has about this many times the volume of the best so far."""
STARTS, HELD = 256, -0.3
"""A set has grown enough for `from` when log V is below HELD at so many of its points."""


@dataclass(frozen=True)
class Proved:
    """A certificate, and the decay `constant` of its region."""

    certificate: Descent
    constant: float

    @property
    def answer(self) -> Search:
        count = len(self.certificate.region.function.biases)
        function = f"a network of {count} neurons" if count else "a quadratic"
        return Search(
            (self.certificate,), notes={"sublevel": f"{function}, on {cells(self.certificate.falls):,} cells"}
        )


def find_sublevel(
    dynamics: Dynamics, guarantee: Stability, core: Core, budget: Budget, unexecuted: bool = False
) -> Proved | None:
    """The largest that is proved, or the first that holds `from`. The loop is one that `suitability.applies` to.

    With `unexecuted`, the core is too small to outweigh rounding, so the certificate has to.
    """
    search = _Search(dynamics, guarantee, DecayBound(core.low, core.high, core.constant), budget, unexecuted)
    size, linear = len(dynamics.rest), dynamics.linearised()
    with suppress(OutOfTime), budget.enforced():
        for neurons in [0, NEURONS_PER_STATE * size] if size <= NETWORK_STATES else [0]:
            if linear.slowest > 0 and not (search.best and search.best.certificate.starts):
                with suppress(np.linalg.LinAlgError):  # the set has collapsed
                    search.settle(search.grown(Fit(dynamics, linear, neurons)))
    return search.best


class _Search:
    def __init__(
        self, dynamics: Dynamics, guarantee: Stability, decay_bound: DecayBound, budget: Budget, unexecuted: bool
    ) -> None:
        self.dynamics, self.loop, self.guarantee = dynamics, dynamics.loop, guarantee
        self.decay_bound, self.budget, self._unexecuted = decay_bound, budget, unexecuted
        self.best: Proved | None = None
        self._least = -np.linalg.slogdet(dynamics.core)[1] / 2  # the log volume to beat, as in `Fit`

    def grown(self, fit: Fit) -> list[Fit]:
        """The fit at growing volumes: quickly while it nearly keeps up, and then slowly, mended as it goes."""
        rungs, start, reserve = [fit], self.guarantee.start, FOR_PROOFS * min(self.budget.left, LONGEST)
        starts = scatter(*ends(start), STARTS, np.random.default_rng(0)) if start else None
        for quick in True, False:
            fit, idle, record = rungs[-1].copied(), 0, -math.inf
            for _ in range(ROUNDS):
                self._improve(fit, quick)
                good, idle = fit.failing <= KEEPS_UP[fit.network] if quick else fit.clear > AT_THE_RIM, idle + 1
                if good and starts is not None and fit.function.log(fit.coordinates(starts)).max() < HELD:
                    return [*rungs, fit]
                if good and fit.log_volume > record + RUNG * len(fit.axes):
                    record, idle = fit.log_volume, 0
                    rungs = [*(rung for rung in rungs if rung.log_volume < record), fit.copied()]
                if idle > PATIENCE * (2 - quick) or self.budget.left < reserve:
                    break
                leap = not (fit.network or fit.clear) and fit.reach < SMALL
                fit.grow(good * (LEAP if leap else GROWTH) if quick else ADVANCE if good else RETREAT)
        return rungs

    def _improve(self, fit: Fit, quick: bool = False, thorough: bool = False) -> None:
        self.budget.spend()
        self.budget.progress("fitting a Lyapunov function")
        fit.improve(QUADRATIC if not fit.network else GROWING if quick else MENDING, thorough)

    def settle(self, rungs: list[Fit]) -> None:
        """Proves the largest that can be. The steps down grow longer, so that a few reach a small set."""
        for down in range(RUNGS):
            fit = rungs[max(len(rungs) - 1 - (2**down - 1), 0)]
            for _ in range(PROOFS):
                if fit.log_volume < self._least + math.log(WORTH):
                    return
                if (region := self._mended(fit)) is None:
                    break
                log_volume = fit.log_volume + len(fit.axes) / 2 * math.log(region.level)
                if log_volume < self._least + math.log(WORTH):
                    break
                found = self._proved(fit, region)
                if isinstance(found, Proved):
                    self.best, self._least = found, log_volume
                    return
                if found and found.cause is Cause.ROUNDING:  # a smaller set has the same floor
                    return
                if found is None or found.cause is not Cause.NO_MARGIN:
                    break
                fit.counterexamples = np.vstack([fit.counterexamples, fit.coordinates(found.point[None])])

    def _mended(self, fit: Fit) -> LevelSet | None:
        """The set up to the lowest level at which the last rounds found a fault."""
        clear, fit.aim = list[float](), fit.log_volume
        while len(clear) < MENDS and not (len(clear) >= CALM and min(clear[-CALM:]) > AT_THE_RIM):
            self._improve(fit, thorough=True)
            clear.append(fit.clear)
            fit.grow(0 if max(clear[-STRIKES:]) > AT_THE_RIM or len(clear) < CALM else RETREAT)
        if (cut := min(clear[-1], float(np.quantile(clear[-CALM:], 0.25)))) < DEEPEST_CUT:
            return None
        function, level = fit.function.after(np.linalg.inv(fit.axes)), SAFETY * math.exp(cut)
        gaps = np.vstack([fit.particles, fit.counterexamples]) @ fit.axes.T
        gaps = gaps[function.log(gaps) < SAMPLED]
        if not fit.network:  # an ellipsoid's volume is known only if all of it is within the box
            reach = np.linalg.norm(np.linalg.inv(function.linear), axis=1)
            level, gaps = min(level, 0.999 * (fit.margins / reach).min() ** 2), np.array([-reach, reach])
        rest, limits = self.dynamics.rest, (self.dynamics.low, self.dynamics.high)
        low, high = (np.clip(rest + BOX * end, *limits) for end in (gaps.min(axis=0), gaps.max(axis=0)))
        return LevelSet(function.written(rest), level, vector(low), vector(high))

    def _bottom(self, fit: Fit) -> float:
        """A level whose set lies in the core, if V is close to a quadratic there."""
        size = len(fit.axes)
        axes = np.linalg.solve(fit.axes, np.linalg.inv(np.linalg.cholesky(self.dynamics.core).T))
        function = fit.function.after(axes)
        slope = function.linear + function.outer / (1 + np.exp(-function.biases)) @ function.hidden
        flattest, points = np.linalg.svd(slope)[2][-1], in_ball(STARTS * size, size, fit.rng)
        points = np.vstack([flattest, -flattest, points / np.linalg.norm(points, axis=1, keepdims=True)])
        return BOTTOM * math.exp(function.log(points).min())

    def _floor(self, boxed: Loop, falling: Lyapunov, fit: Fit) -> float | None:
        """The level below which rounding may undo the decrease, if it is above the bottom or the core needs it."""
        if boxed is boxed.ideal or is_quantised(boxed):
            return None
        [after] = substitute([falling.function], boxed.moves())
        rest = {r.name: (x, x) for r, x in zip(boxed.states, self.dynamics.rest, strict=True)}
        level = float(enclose([after], rest)[1][0]) * (ROUNDING / (MARGIN * fit.decay)) ** 2
        return max(level, 2 * falling.low) if self._unexecuted or not level < falling.low else None

    def _proved(self, fit: Fit, region: LevelSet) -> Proved | Stuck | None:
        """None if it would take too long, or for want of a part that no counterexample mends."""
        loop, guarantee, budget, form = self.loop, self.guarantee, self.budget, matrix(self.dynamics.core)
        bottom, rate = self._bottom(fit), MARGIN * fit.decay * (BRISK_RATE if guarantee.rate else SLOW_RATE)
        try:
            boxed, falling = sublevel.as_lyapunov(loop, region, min(bottom, region.level / 4), rate)
            constant = sublevel.decay_constant(boxed, guarantee, falling, self.decay_bound)
        except Rejected:
            return None
        floor, affordable = self._floor(boxed, falling, fit), min(budget.left, LONGEST)
        if not constant < math.inf:
            return None
        nested = sublevel.nested(loop, guarantee, falling, ellipsoid(loop, self.decay_bound, form), floor)
        if floor is not None and not floor < region.level / 2:
            return Stuck(self.dynamics.rest, math.nan, Cause.ROUNDING)
        if isinstance(sets := prove(nested, boxed.states, budget, LEAST_CELLS, quadratic=True), Stuck):
            unsettled = floor and fit.function.log(fit.coordinates(sets.point[None]))[0] < math.log(2 * floor)
            return replace(sets, cause=Cause.ROUNDING) if unsettled else sets
        upper, rest = replace(falling, low=floor or falling.low), vector(self.dynamics.rest)
        if isinstance(chosen := plan(boxed, upper, WIDTH, affordable, budget), Stuck):
            return chosen
        if not (chosen.seconds <= affordable and (visits := chosen.seconds / chosen.cost) <= MOST_CELLS / 2):
            return None
        most, below_floor = int(np.clip(OVERRUN * visits, LEAST_CELLS, MOST_CELLS)), None
        if floor:
            lower = follow(chosen, boxed.ideal, replace(falling, high=floor), rest, budget, most)
            if isinstance(lower, Stuck):
                return lower
            below_floor = Floor(floor, lower)
        if isinstance(falls := follow(chosen, boxed, upper, rest, budget, most), Stuck):
            return falls
        held = sublevel.holding(boxed, falling)
        starts = prove(held, guarantee.start, budget, LEAST_CELLS, quadratic=True) if guarantee.start else None
        parts = falls, sets, self.decay_bound, form, starts if isinstance(starts, Partition) else None, below_floor
        return Proved(Descent(region, falling.low, rate, *parts), constant)
