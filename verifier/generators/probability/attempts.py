"""Chooses how samples are followed, and how many the time allows, by trials on starts that are not the claim's own."""

from __future__ import annotations

import math
import time
from dataclasses import replace

import msgspec
import numpy as np

from verifier.checkers.probability.binomial import share_between
from verifier.checkers.probability.draws import BLOCK
from verifier.checkers.probability.sequential import MOST_DRAWS, Experiment, Fate, fates
from verifier.checkers.probability.trajectories import Attempt, Follower, Task, Trials
from verifier.generators.search.methods import FORKS, jumps
from verifier.generators.search.schemes import Tuning
from verifier.problem.graph import Array
from verifier.problem.model import Probability
from verifier.runtime.budget import Budget

TRIAL = 16
"""The starts on which each way is tried."""
TOLERABLE = 0.1
"""A first attempt may leave this share undecided, for the tighter ones after it."""
KEPT = 1, 4, 8, 16
"""Noise symbols for each state."""
FINER = 8
"""Under continuous feedback, the last attempt's periods are this many times shorter, and so are its tubes."""
PILOT_SHARE = 0.02
"""Of the time. A trial for the pace that would take more has fewer starts."""
AMPLE = 16
"""With time for this many times the samples that are needed, their limit is a round number."""


def ladder(tuning: Tuning, periods: int, span: float) -> list[Attempt]:
    """From the cheapest attempt to the tightest. What widens a single trajectory is mostly the symbols it drops."""
    loop, forks = tuning.loop, FORKS * jumps(tuning.loop)
    rungs = [Attempt(replace(tuning, kept_per_state=kept).scheme(0), periods, span) for kept in KEPT]
    if forks:
        rungs[2:] = [Attempt(replace(tuning, guards=True).scheme(0), periods, span, forks)]
    tight = replace(tuning, halvings=tuning.halvings + 1, tolerance=1e-5, kept_per_state=KEPT[-1], retries=6)
    shorter, scheme = FINER if loop.timing == "continuous" else 1, replace(tight, guards=bool(forks)).scheme(0)
    return [*dict.fromkeys([*rungs, Attempt(scheme, min(shorter * periods, 10**6), span / shorter, forks)])]


def chosen(task: Task, rungs: list[Attempt], starts: Array, simulation: bool) -> tuple[Attempt, ...]:
    """The first rung that decides most starts, the next and the last. Failing that, the best; and `simulation` last."""
    last, shares = (msgspec.structs.replace(rungs[1], simulated=True),) * simulation, list[float]()
    for at, rung in enumerate(rungs):
        some = starts[: TRIAL // 4 if rung.forks else TRIAL]
        shares.append((fates(Trials([Follower(task, rung)]), some, some) == Fate.UNDECIDED).mean())
        if shares[-1] <= TOLERABLE:
            return *dict.fromkeys([*rungs[at : at + 2], rungs[-1]]), *last
    return last or (rungs[int(np.argmin(shares))],)


def needed(count: int, hits: int, misses: int, wanted: Probability) -> float:
    """About how many samples decide the claim, if they fare as these did."""
    for size in np.geomspace(BLOCK, MOST_DRAWS, 65).astype(int).tolist():
        lower, upper = share_between(size, size * hits // count, size * misses // count, wanted.confidence)
        if not lower < wanted.least <= upper:
            return size
    return math.inf


def affordable(experiment: Experiment, starts: Array, wanted: Probability, budget: Budget) -> int:
    """The most samples to draw. The check follows them, in the time that the search leaves."""
    began = time.monotonic()
    if (fates(experiment, starts[:TRIAL], starts[:TRIAL]) == Fate.UNDECIDED).all():  # this also builds the tapes
        return BLOCK
    if (time.monotonic() - began) * len(starts) / TRIAL > PILOT_SHARE * budget.left:
        starts = starts[: 4 * TRIAL]
    began = time.monotonic()
    undecided, succeeded, simulated, failed, _ = np.bincount(fates(experiment, starts, starts), minlength=5).tolist()
    most = max(int(len(starts) * budget.left / (time.monotonic() - began)), BLOCK)
    need = needed(len(starts), succeeded + simulated, failed, wanted)
    if undecided > TOLERABLE * len(starts) and need == math.inf:
        return min(most, 4 * BLOCK)
    return min(4 ** int(math.log(most, 4)) if most > AMPLE * need else most, MOST_DRAWS)
