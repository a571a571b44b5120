"""Tells whether it is rounding that leaves a guarantee open, by searching once more in exact arithmetic.

Before that, rounding that is too coarse for a core is tried as a disturbance.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from verifier.bounds.taylor_models.kernel import enclose
from verifier.checkers.claims import identity
from verifier.checkers.idealised import AsDisturbance, ExactOnly, can_be_disturbed
from verifier.generators.search.answer import Cause, Search, Shortfall
from verifier.guarantee.arithmetic import arithmetic, rounding_bound
from verifier.problem.digits import figure
from verifier.problem.graph import variables
from verifier.problem.model import Guarantee, Imitation, Loop
from verifier.problem.rounding import ideal, is_quantised
from verifier.runtime import journal
from verifier.runtime.budget import Budget, OutOfTime, Standing

Searcher = Callable[[Loop, Guarantee, Budget], Search]
UNRELATED = {
    Cause.TIME,
    Cause.MEMORY,
    Cause.FALSE,
    Cause.MARGINAL,
    Cause.NOT_ISOLATED,
    Cause.NOT_CONVEX,
    Cause.FAILS_IN_SIMULATION,
}
"""Obstacles that exact arithmetic does not remove. Simulation is in doubles, so only a quantiser shows in it."""
SLIGHT = 0.02
"""Of an MPC's approximation error: less rounding than this is not worth a second cover."""
FAR = 1e3
"""Stands for a state's infinite limit, in the look at whether an input saturates."""


def saturating(loop: Loop) -> list[str]:
    """The inputs that keep their limits everywhere in exact arithmetic, and not in every execution."""
    box = dict.fromkeys(sorted(variables(loop.controller.values())), (-FAR, FAR))
    box |= {r.name: (r.low, r.high) for r in loop.states + loop.parameters if r.high - r.low < np.inf}

    def kept(own: Loop) -> list[bool]:
        ranges = zip(*enclose([own.controller[r.name] for r in own.inputs], box, symbols=0), own.inputs, strict=True)
        return [r.low <= low and high <= r.high for low, high, r in ranges]

    if not loop.controller or all(np.isinf([r.low, r.high]).all() for r in loop.inputs) or all(executed := kept(loop)):
        return []
    return [r.name for r, a, b in zip(loop.inputs, kept(loop.ideal), executed, strict=True) if a and not b]


def _complete(search: Searcher, loop: Loop, guarantee: Guarantee, budget: Budget) -> Search | None:
    """Its answer about another view of the loop, unless that leaves a premise open."""
    try:
        with journal.about(identity(loop, guarantee)):
            found = search(loop, guarantee, replace(budget, standing=Standing()))
    except OutOfTime:
        return None
    return found if all(each.premise in guarantee.assume for each in found.shortfalls) else None


def with_exact_fallback(search: Searcher, loop: Loop, guarantee: Guarantee, budget: Budget) -> Search:
    """The search's answer; or, if only exact arithmetic is proved, that proof with the premise `execution` open."""
    found = search(loop, guarantee, budget)
    if not (name := arithmetic(loop, guarantee)) or found.refutes:
        return found
    clip = ""
    if inputs := ", ".join(saturating(loop)):
        clip = f"clip {inputs} to the limits in [controller], and in what is deployed"
        note = f"{inputs} can pass a limit by a rounding, as a saturated tanh does; no such start is proved, so {clip}"
        advised = tuple(replace(it, advice=f"{clip}; or else {it.advice}") for it in found.shortfalls)
        found = replace(found, shortfalls=advised, notes={**found.notes, "saturation": note})
    causes = {each.cause for each in found.shortfalls if each.premise not in guarantee.assume}
    unrelated = UNRELATED - {Cause.FAILS_IN_SIMULATION} if is_quantised(loop) else UNRELATED
    if not causes or (causes & unrelated and Cause.ROUNDING not in causes) or budget.over:
        return found
    slight = SLIGHT * min(guarantee.mpc.error.sides) if isinstance(guarantee, Imitation) and not clip else 0.0
    if slight and rounding_bound(loop, guarantee) < slight:
        return found
    budget.standing.answer = found
    if Cause.ROUNDING in causes and can_be_disturbed(loop, guarantee):
        budget.progress("taking rounding as a disturbance")
        other = _complete(search, loop.disturbed_by_rounding(), guarantee, budget)
        if other and not other.refutes:
            notes = {**other.notes, "execution": "too coarse for the core, so it counts among the disturbances"}
            return Search((AsDisturbance(), *other.certificates), other.shortfalls, notes)
    budget.progress("trying exact arithmetic")
    if not (other := _complete(search, loop.ideal, ideal(guarantee), budget)):
        return found
    if other.refutes:
        return found if is_quantised(loop) else other
    own = next((each for each in found.shortfalls if each.cause is Cause.ROUNDING), found.shortfalls[0])
    bound = rounding_bound(loop, guarantee)
    size = f", where a network's output is off by up to {figure(bound, 'up', 2)}" if bound < np.inf else ""
    reason = f"the claim is proved without rounding, but not as executed ({name}){size}: {own.reason}"
    advice = 'leave the claim more margin, or use a wider type; arithmetic = "exact" under [networks] ignores rounding'
    advice = own.advice if own.cause is Cause.ROUNDING else clip or advice
    shortfall = Shortfall("execution", reason, advice, own.margin, Cause.ROUNDING)
    return Search((ExactOnly(), *other.certificates), (shortfall,), other.notes)
