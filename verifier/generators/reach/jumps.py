"""A reach guarantee for a loop that jumps. Four methods take turns, with more work in each round.

A plain flowpipe serves where jumps are small. One that is split at guards serves where each trajectory meets few. One
with an affine relaxation of each Heaviside step serves where a relay chatters, in any dimension. A sweep, which merges
sets on a grid, follows any switching, in few dimensions.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np

from verifier.bounds.flowpipes.flow import MOST_CHOICES
from verifier.checkers.claims import Rejected, Vector, require
from verifier.checkers.reach import sweep
from verifier.checkers.reach.flowpipes import Flowpipe, Tube
from verifier.checkers.reach.sweep import Sweep
from verifier.generators.search.answer import Search
from verifier.generators.search.cost import PERIOD, effort
from verifier.generators.search.methods import count_jumps, has_guards
from verifier.generators.search.schemes import Tuning
from verifier.problem.graph import Array
from verifier.problem.model import Reach, ends
from verifier.runtime.budget import Budget, OutOfTime, Turn

SLOPES = (1.0, 0.75)
"""Those that are tried for a step's relaxation, as `Tuning.relaxation`."""
FEWEST_KEPT, MOST_KEPT = 8, 32
"""The noise symbols that a relaxed flowpipe keeps for each state."""
FIRST_TURN = 0.25
"""In the work of a `Turn`."""
FEW = 3
"""In up to this many dimensions, sweeps go first, and get most of the time."""
STRIDES = (1, 16)
"""Merging at once stops the wrong side of a jump from running away; merging seldom keeps slanted sets tight."""
FIRST_STEADY = 64
"""The first period from which a sweep tries to show that its boxes repeat."""
FINEST = 24
"""A sweep's grid is halved at most this many times."""
BEHIND, LEAD = 0.25, 0.2
"""The share of a turn for a method once another has proved this share of the starts more."""
Attempt = Callable[[Budget], tuple[Search, float]]
"""Takes a search for a tube further. Gives its answer, and the share of the starts that is proved."""


def find_past_jumps(
    guarantee: Reach,
    tuning: Tuning,
    start: Vector,
    sizes: Array,
    splitting: Callable[[Tuning], Attempt],
    budget: Budget,
) -> Search:
    """`splitting` begins a search for a tube. `sizes` is about how far the states range."""
    plain = [replace(tuning, guards=True)] * has_guards(tuning.loop) + [tuning]
    with suppress(OutOfTime):
        relaxed, proof = _relaxed(guarantee, tuning, start, budget)
        if proof:
            return Search(
                (proof,),
                notes={"cells": "1" + ", with an affine relaxation of the jumps" * bool(proof.schemes[0].relaxation)},
            )
        plain += relaxed
    brief, sweeps = (_Sweeps(guarantee, tuning, start, sizes, stride) for stride in STRIDES)
    few = len(start) <= FEW
    forks = 2 ** (min(count_jumps(tuning.loop), MOST_CHOICES) / 2)  # of a typical box; a sweep's count leaves them out
    shares = [(brief, 0.25), (sweeps, 4.0)] if few else [(sweeps, 0.5 / forks)]
    best, seconds = Search(), FIRST_TURN
    attempts, proved = {index: splitting(option) for index, option in enumerate(plain)}, [0.0] * len(plain)

    def searches() -> int:
        return len(attempts) + sum(search.alive for search, _ in shares)

    def turn(seconds: float) -> Budget:
        return budget if searches() == 1 else replace(budget, turn=Turn(seconds))

    def swept() -> Search | None:
        for search, share in shares:
            with suppress(OutOfTime):
                if certificate := search.resume(
                    turn(seconds * share * (BEHIND if max(proved) > LEAD and not few else 1))
                ):
                    return Search((certificate,), notes={"sweep": f"up to {search.most:,} sets a period"})
        return None

    while not best.shortfalls or (budget.left > 0 and searches()):
        if few and (answer := swept()):
            return answer
        used = 0.0
        for index, attempt in list(attempts.items()):
            allowed = seconds * (BEHIND if proved[index] + LEAD < max(proved) else 1)
            found, proved[index] = attempt(own := turn(allowed))
            if not found.shortfalls:
                return found
            if proved[index] == max(proved) and (proved[index] or not plain[index].relaxation):
                best = found
            used += allowed - own.turn.work if own.turn else 0.0
            if not own.over:  # it gave up, so more time would not help
                del attempts[index]
        if not few and (answer := swept()):
            return answer
        seconds = max(3 * seconds, used)
    more = f"; following the jumps each way, {sweeps.failure}" * bool(sweeps.failure)
    return replace(best, shortfalls=tuple(replace(s, reason=s.reason + more) for s in best.shortfalls))


def _relaxed(guarantee: Reach, tuning: Tuning, start: Vector, budget: Budget) -> tuple[list[Tuning], Tube | None]:
    """Follows all starts as one cell. Gives a proof, or the relaxation that lasts longest if that outlasts none."""
    low, high = ends(guarantee.start + tuning.loop.parameters)
    relaxed = (replace(tuning, relaxation=slope, kept_per_state=FEWEST_KEPT, symbols=True) for slope in SLOPES)
    options, tried = [tuning, *relaxed], []
    while options:
        scheme = (option := options.pop(0)).scheme(int((low < high).sum()))
        flowpipe = Flowpipe(tuning.loop, guarantee, scheme, 1)
        [top], [life] = flowpipe.follow(low[None], high[None], lambda *_: budget.spend())
        if top <= 0:
            return [], Tube(start, b"\0", b"\1", (scheme,))
        tried.append((life, option))
        life, best = max(tried, key=lambda pair: pair[0])
        if not options and best.relaxation and best.kept_per_state == option.kept_per_state < MOST_KEPT:
            options.append(replace(best, kept_per_state=2 * best.kept_per_state))
    return [best] if best.relaxation else [], None


class _Sweeps:
    """Tries ever finer grids. `failure` says how the last attempt ended, and `reached` in which period."""

    def __init__(self, guarantee: Reach, tuning: Tuning, start: Vector, sizes: Array, stride: int) -> None:
        loop, self.stride = tuning.loop, stride
        low, high = ends(guarantee.start + loop.parameters)
        self.sizes = np.maximum(np.append(sizes, np.zeros(len(loop.parameters))), (high - low) / 4)
        scheme = replace(tuning, kept_per_state=2).scheme(len(low))
        self.flowpipe = Flowpipe(loop, guarantee, msgspec.structs.replace(scheme, order=1), 1)
        self.start, self.failure, self.most, self.reached = start, "", 0, 0
        self.options, self.effort = self._options(), 2e-6 + effort(self.flowpipe.flow)
        self.option = next(self.options, None)

    @property
    def alive(self) -> bool:
        return self.option is not None

    def _options(self) -> Iterator[Sweep]:
        flowpipe = self.flowpipe
        for level in range(-1, FINEST):
            widths = 2.0 ** (np.floor(np.log2(np.where(self.sizes > 0, self.sizes, 1))) - level)
            option = Sweep(self.start, flowpipe.flow.scheme, tuple(widths.tolist()), self.stride)
            steady = FIRST_STEADY
            while not flowpipe.guarantee.eventually and 2 * steady < flowpipe.periods:
                yield msgspec.structs.replace(option, steady=steady)
                if self.reached + 1 < steady:  # it failed before that made any difference
                    break
                steady *= 3
            else:
                yield option

    def resume(self, budget: Budget) -> Sweep | None:
        """The first that passes. An attempt that runs out of time is made again at the next call."""

        def watch(period: int, sets: int) -> None:
            budget.spend()
            budget.charge(sets * self.effort + 3 * PERIOD)
            self.most, self.reached = max(self.most, sets), max(self.reached, period)
            require(next(turns) <= 2 * self.flowpipe.periods, "the boxes do not settle")
            budget.progress(f"following the jumps each way: {sets:,} sets in period {period:,}")

        while self.option is not None:
            self.most, self.reached, turns = 0, 0, itertools.count()
            try:
                sweep.follow(self.flowpipe, self.option, watch)
                return self.option
            except Rejected as error:
                self.failure = f"{error} after {self.reached:,} periods"
                self.option = next(self.options, None)
            except ValueError:  # too many sets; but a coarse grid may only have let them run away
                self.option = (
                    None if self.option.widths[0] < self.sizes[0] / 64 or not self.most else next(self.options, None)
                )
        return None
