"""Shows or breaks each premise of a robust MPC with tightened constraints, and says what would pass.

The tightening by Lipschitz constants is that of Limón Marruedo, Álamo and Camacho, "Input-to-state stable MPC for
constrained discrete-time nonlinear systems with bounded additive uncertainties", CDC 2002. metric.py has the tube.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from verifier.bounds.matrices.intervals import above, below
from verifier.bounds.sets.partition import Partition
from verifier.checkers.claims import Rejected
from verifier.checkers.mpc import tightening
from verifier.checkers.mpc.plant_gain import Steep
from verifier.checkers.mpc.tightening import Broken, Shown, Terminal, Tightening
from verifier.checkers.mpc.tube import Tube, tube
from verifier.generators.mpc.terminal import Designed, find_design
from verifier.generators.search.answer import Cause, Search, Shortfall
from verifier.generators.search.arrays import vector
from verifier.generators.search.bisection import Stuck, prove
from verifier.generators.search.shortfalls import place, ran_out, shortfall
from verifier.problem.digits import digits_apart, figure
from verifier.problem.graph import Array
from verifier.problem.model import Mpc, names
from verifier.runtime.budget import Budget, OutOfTime

MOST_CELLS = 3_000_000
LEAST_TIME = 3.0
"""In seconds, for the design under any time limit: without one, no premise can even be stated."""
INNER_LEVELS, INNER_CELLS = 12, 5000
"""Near rest the decrease is shown from derivatives. So many ever smaller levels are tried, on so few cells each."""
GIVEN = "scale `terminal_cost` up or lower `terminal_level`, or leave both out to have them designed"


def find_tightening(mpc: Mpc, budget: Budget, assume: Collection[str] = (), share: float = 1.0) -> Search:
    """The proofs on cells get this `share` of the time."""
    try:
        with replace(budget, deadline=max(budget.deadline, time.monotonic() + LEAST_TIME)).enforced():
            stage = budget.share(share)
            designed = find_design(mpc, stage)
            if isinstance(designed, Shortfall):
                return Search(shortfalls=(designed,))
            plan = tube(mpc, designed.design)
            shortfalls = list(_closed_forms(plan, designed))
    except OutOfTime:
        return Search(shortfalls=(ran_out("tightening", Cause.TIME, "while the MPC was designed"),))
    except Rejected as error:
        reason = f"no design was found that the checker accepts: {error}"
        advice = "narrow the limits to where the plant is smooth"
        return Search(shortfalls=(Shortfall("tightening", reason, advice, cause=Cause.REJECTED),))
    design, gains = designed.design, designed.gains
    if isinstance(gains.shown, Shortfall) and gains.undefined and "plant_gain" in assume:
        return Search(shortfalls=(not_assumed(gains.shown),))
    evidence: dict[str, Shown | Broken | Steep] = {"plant_gain": gains.steep} if gains.steep else {}
    parts = [("terminal_constraints", 0.3)] * bool(mpc.constraints)
    for name, part in *parts, ("terminal_decrease", 0.6), ("terminal_return", 0.9):
        budget.progress(f"showing {name}")
        try:
            with budget.enforced():
                found, failure = _evidence(Terminal(plan), designed, name, stage.share(part))
        except OutOfTime:
            found, failure = None, ran_out(name, Cause.TIME, "before it was shown")
        evidence |= {name: found} if found else {}
        shortfalls += [failure] if failure else []
    state, drive = figure(design.metric.contraction, "up"), figure(design.metric.input_gain, "up")
    notes = {
        "plant gains": f"{state} for the state and {drive} for the input",
        "disturbance": "{} a step, of {} tolerated".format(*_disturbances(plan)),
    }
    certificate = Tightening(design, evidence)
    if isinstance(gains.shown, Shortfall):
        return Search((certificate,), (gains.shown, *shortfalls), notes)
    return Search((gains.shown, certificate), tuple(shortfalls), notes)


def not_assumed(failure: Shortfall) -> Shortfall:
    """For a premise that fails in floats, with no checked witness. The caller leaves out what would rest on it."""
    reason = f"{failure.reason}; that is seen in floating point, so nothing is built on assuming `{failure.premise}`"
    return replace(failure, reason=reason)


def _disturbances(plan: Tube) -> tuple[str, str]:
    """The one that is needed, and the one that is tolerated."""
    needed, tolerated = above(plan.disturbance), below(tightening.tolerated(plan))
    digits = min(digits_apart(needed, tolerated, 3), 8)
    return figure(needed, "up", digits), figure(tolerated, "down", digits)


def _closed_forms(plan: Tube, designed: Designed) -> Iterator[Shortfall]:
    mpc, margins = plan.mpc, {name: [*map(below, each)] for name, each in tightening.slacks(plan).items()}
    failed = {name: int(np.argmin(each)) for name, each in margins.items() if not np.min(each) >= 0}
    if not failed:
        return
    with np.errstate(all="ignore"):
        largest = designed.largest_error()
    remedies = "lower `noise` or change `horizon`" if mpc.noise.radius else "change `horizon`"
    advice = f"no `approximation_error` was found to pass with this design; {remedies}"
    if largest:
        sides = ", ".join(figure(side, "down") for side in largest)
        sides = f"[{sides}]" if mpc.error.is_box else sides
        advice = f"lower `approximation_error` to {sides}, the largest that seems to pass"
    advice += ', or set tightening = "tube"' * (mpc.tightening != "tube")
    advice += ", or leave out `terminal_level` and `terminal_cost`" * bool(mpc.terminal_level or mpc.terminal_cost)
    quantities = names(mpc.plant.states + mpc.plant.inputs)
    for name, at in failed.items():
        if name == "terminal_robustness":
            needed, tolerated = _disturbances(plan)
            reason = (
                f"the terminal set tolerates a disturbance of {tolerated} a step, "
                f"and the error and the noise make {needed}"
            )
        elif name == "tightened_limits":
            reason = f"by the last step, tightening leaves nothing of the limits of {quantities[at]}"
        else:
            index = at // 2 + plan.width * (name == "terminal_inputs")
            reason = (
                f"on the terminal set, {quantities[index]} passes its tightened {('lower', 'upper')[at % 2]} limit "
                f"of {figure(plan.limits[at % 2, -1, index], 'nearest')}"
            )
        yield Shortfall(name, reason, advice, margins[name][at], Cause.NO_MARGIN)


def _evidence(
    terminal: Terminal, designed: Designed, name: str, budget: Budget
) -> tuple[Shown | Broken | None, Shortfall | None]:
    design, mpc, sampled = designed.design, terminal.plan.mpc, designed.terminal
    states, decrease = mpc.arguments, name == "terminal_decrease"
    advice = GIVEN if mpc.terminal_cost or mpc.terminal_level else "lower `approximation_error`, or narrow the limits"
    advice += ", or narrow the setpoints" * bool(mpc.setpoints)
    ceilings = terminal.plan.ceilings[-1]
    what, most = {
        "terminal_decrease": ("the terminal cost's fall by the stage cost", -1.0),
        "terminal_return": ("the return to the terminal level", design.level),
        "terminal_constraints": ("the constraints under the terminal law", 0.0),
    }[name]

    def against(deviation: Array) -> tuple[Broken, Shortfall] | None:
        if not _breaks(terminal, name, broken := Broken(vector(deviation))):
            return None
        where = place(states, sampled.arguments(deviation))
        if name == "terminal_constraints":
            margins = ceilings - sampled.excesses(deviation[None])[0]
            reason = f"the terminal law breaks {mpc.constraints[margins.argmin()].text}, once tightened, at {where}"
            return broken, Shortfall(name, reason, advice, float(margins.min()), Cause.FALSE)
        [later], [fall] = sampled.values(deviation[None])
        what = f"is {figure(later, 'nearest')} after a step"
        what = f"falls by only {figure(fall, 'down')} of the stage cost" if decrease else what
        reason = f"the terminal cost {what}, from {where}"
        margin = float(fall - 1 if decrease else design.level - later)
        return broken, Shortfall(name, reason, advice, margin, Cause.FALSE)

    with np.errstate(all="ignore"):
        for scale in (1 - 1e-9, 1e-2, 1e-4) if decrease else (1 - 1e-9,):
            score, deviation = sampled.worst(name, design.outer**0.5 * scale, 30 if scale > 0.5 else 4, -ceilings)
            if score > most and (found := against(deviation)):
                return found

    inner = 0.0
    near: Partition | Stuck = Partition()
    for inner in (design.level * 0.25 ** np.arange(INNER_LEVELS)).tolist() if decrease else ():
        near = prove(terminal.near(inner), terminal.box(inner), budget, INNER_CELLS)
        if not isinstance(near, Stuck) or near.cause is Cause.TIME:
            break
    far = prove(terminal.far(name, inner), terminal.box(design.outer), budget, MOST_CELLS)
    if not isinstance(far, Stuck) and not isinstance(near, Stuck):
        return Shown(inner, near, far), None
    stuck = far if isinstance(far, Stuck) else near
    assert isinstance(stuck, Stuck)
    if found := against(stuck.point):
        return found
    stuck = replace(stuck, point=sampled.arguments(stuck.point))
    return None, shortfall(name, what if isinstance(far, Stuck) else f"the bound on {what}", states, stuck, advice)


def _breaks(terminal: Terminal, name: str, evidence: Broken) -> bool:
    try:
        return not tightening.judged(terminal, name, evidence)
    except Rejected:
        return False
