"""The search for a `samples` certificate. It follows none of the claim's own samples: the checker does."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from verifier.checkers.probability.draws import BLOCK, claim_digest
from verifier.checkers.probability.samples import LONG, Samples, chosen_by
from verifier.checkers.probability.sequential import asked
from verifier.checkers.probability.tasks import task
from verifier.checkers.probability.trajectories import Follower, Trials
from verifier.generators.probability.attempts import TRIAL, affordable, chosen, ladder
from verifier.generators.probability.attractor import Ending, find_attractor
from verifier.generators.probability.safe_set import find_safe_set
from verifier.generators.probability.starts import MOST_TRIES, uniform_starts
from verifier.generators.search.answer import Cause, Search, Shortfall
from verifier.generators.search.schemes import Tuning, tune
from verifier.generators.search.shortfalls import ran_out
from verifier.problem.graph import Array
from verifier.problem.model import Guarantee, Imitation, Loop, Safety, Stability, names
from verifier.runtime.budget import Budget, OutOfTime
from verifier.simulation import trajectories

FEWEST_PERIODS = 32
"""Of a horizon under continuous feedback."""
PATIENCE = 1000
"""The periods in which a sample may fail, where there is no target to time it by."""


def find_samples(loop: Loop, guarantee: Guarantee, budget: Budget) -> Search:
    if not len(starts := uniform_starts(loop, guarantee, BLOCK)):
        reason = f"none of {MOST_TRIES:,} uniform starts meets `given`"
        advice = "narrow `from` around the starts that meet it; an equation leaves none to draw"
        return Search(shortfalls=(Shortfall("probability", reason, advice, cause=Cause.NOT_TRIED),))
    ending = Ending(Search(), duration=trajectories.horizon(loop, guarantee))
    try:
        with np.errstate(all="ignore"):
            if isinstance(guarantee, Stability):
                ending = find_attractor(loop, guarantee, starts, budget)
            elif isinstance(guarantee, Safety):
                ending = find_safe_set(loop, guarantee, starts, budget)
            elif isinstance(guarantee, Imitation):
                from verifier.generators.probability.imitation import find_labels  # it needs CasADi

                if not (ending := find_labels(loop, guarantee, starts, budget)).end:
                    return ending.found
            budget.standing.answer = ending.found
            with budget.enforced():
                certificate = _samples(loop, guarantee, ending, starts, budget)
    except OutOfTime:
        found, late = budget.standing.answer or ending.found, ran_out("probability", Cause.TIME, "before any sample")
        return replace(found, shortfalls=(*found.shortfalls, late))
    return replace(ending.found, certificates=(*ending.found.certificates, certificate))


def _samples(loop: Loop, guarantee: Guarantee, ending: Ending, starts: Array, budget: Budget) -> Samples:
    budget.progress("choosing how to follow the samples")
    tuning, duration = _tuning(loop, guarantee, starts[:TRIAL], budget), ending.duration
    length = loop.duration(tuning.span)
    periods = min(math.ceil(duration / length - 1e-9), 10**6) if duration else PATIENCE
    wanted, _ = task(loop, guarantee, ending.end)
    believed = "simulation" in guarantee.assume
    periods = max(periods, LONG) if believed and wanted.endless else periods
    attempts = chosen(wanted, ladder(tuning, periods, tuning.span), starts, believed)
    trials = Trials([Follower(wanted, attempt) for attempt in attempts])
    most = affordable(trials, starts, asked(guarantee), budget)
    return Samples(claim_digest(asked(guarantee), *chosen_by(ending.end)), most, attempts, ending.end)


def _tuning(loop: Loop, guarantee: Guarantee, starts: Array, budget: Budget) -> Tuning:
    """For the states that these starts pass before any of them breaks a condition."""
    horizon = trajectories.horizon(loop, guarantee)
    longest = horizon / FEWEST_PERIODS if horizon else math.inf
    if not loop.derivative:
        return tune(loop, starts)
    run = trajectories.follow(loop, starts, horizon, guarantee=guarantee, budget=budget.share(0.1))
    passed = np.stack([run.values[name] for name in names(loop.states + loop.parameters)], axis=-1)
    early = passed[: 1 + len(passed) // 4][run.times[: 1 + len(passed) // 4, None] < run.breaches()]
    return tune(loop, np.vstack([starts, np.random.default_rng(0).permutation(early)[: 2 * len(starts)]]), longest)
