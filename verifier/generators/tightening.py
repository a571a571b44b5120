"""Shows or breaks each premise of a robust MPC, and says what would pass."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from verifier.bounds.ellipsoids import below
from verifier.bounds.partition import Partition
from verifier.checkers import tightening
from verifier.checkers.claims import Rejected
from verifier.checkers.plant_gain import Steep
from verifier.checkers.tightening import Broken, Shown, Terminal, Tightening
from verifier.checkers.tube import Tube, tube
from verifier.generators.bisection import Stuck, prove
from verifier.generators.equilibrium import vector
from verifier.generators.obstacles import place, shortfall
from verifier.generators.search import Budget, Search, Shortfall
from verifier.generators.terminal import Designed, find_design
from verifier.problem.model import Mpc, names

MOST_CELLS = 3_000_000
ADVICE = "scale `terminal_cost` up or lower `terminal_level`, or leave both out to have them designed"


def find_tightening(mpc: Mpc, budget: Budget) -> Search:
    designed = find_design(mpc, budget)
    if isinstance(designed, Shortfall):
        return Search(shortfalls=(designed,))
    plan, design = tube(mpc, designed.design), designed.design
    evidence: dict[str, Shown | Broken | Steep] = {"plant_gain": designed.steep} if designed.steep else {}
    shortfalls = list(_closed_forms(plan, designed))
    for name in ("terminal_decrease", "terminal_return"):
        budget.progress(f"showing {name}")
        found, failure = _evidence(Terminal(plan), designed, name, budget)
        evidence |= {name: found} if found else {}
        shortfalls += [failure] if failure else []
    notes = {
        "plant gains": f"{design.metric.contraction:g} for the state and {design.metric.push:g} for the input",
        "disturbance": f"{float(plan.disturbance):.3g} a step, of {below(tightening.tolerated(plan)):.3g} tolerated",
        "terminal levels": f"{design.level:g} for a plan's end, and {design.outer:g} for the terminal law",
    }
    certificate = Tightening(design, evidence)
    if isinstance(designed.gain, Shortfall):
        return Search((certificate,), (designed.gain, *shortfalls), notes)
    return Search((designed.gain, certificate), tuple(shortfalls), notes)


def _closed_forms(plan: Tube, designed: Designed) -> Iterator[Shortfall]:
    mpc, rooms = plan.mpc, {name: [*map(below, room)] for name, room in tightening.rooms(plan).items()}
    failed = {name: int(np.argmin(room)) for name, room in rooms.items() if not np.min(room) >= 0}
    if not failed:
        return
    with np.errstate(all="ignore"):
        largest = designed.largest_error()
    advice = f"lower `approximation_error` to {largest:g}, the largest that seems to pass" if largest else ""
    advice = advice or "no `approximation_error` would pass with this design; lower `noise` or change `horizon`"
    advice += ', or set tightening = "tube"' * (mpc.tightening != "tube")
    advice += ", or leave out `terminal_level` and `terminal_cost`" * bool(mpc.terminal_level or mpc.terminal_cost)
    quantities = names(mpc.plant.states + mpc.plant.inputs)
    for name, at in failed.items():
        if name == "terminal_robustness":
            reason = (
                f"the terminal set tolerates a disturbance of {below(tightening.tolerated(plan)):.3g} a step, "
                f"and the error and the noise make {float(plan.disturbance):.3g}"
            )
        elif name == "tightened_limits":
            reason = f"by the last step, tightening leaves nothing of the limits of {quantities[at]}"
        else:
            index = at // 2 + plan.width * (name == "terminal_inputs")
            reason = (
                f"on the terminal set, {quantities[index]} passes its tightened {('lower', 'upper')[at % 2]} limit "
                f"of {plan.limits[at % 2, -1, index]:.4g}"
            )
        yield Shortfall(name, reason, advice, rooms[name][at])


def _evidence(
    terminal: Terminal, designed: Designed, name: str, budget: Budget
) -> tuple[Shown | Broken | None, Shortfall | None]:
    design, states, ending = designed.design, terminal.plan.mpc.plant.states, designed.ending
    with np.errstate(all="ignore"):
        score, deviation = ending.worst(name, design.outer**0.5 * (1 - 1e-9), 30)
    decrease = name == "terminal_decrease"
    margin = -score - 1 if decrease else design.level - score
    if margin < 0 and _breaks(terminal, name, broken := Broken(vector(deviation))):
        what = f"falls by only {-score:.6g} of the stage cost" if decrease else f"is {score:.6g} after a step"
        where = place(states, ending.rest[: len(states)] + deviation)
        return broken, Shortfall(name, f"the terminal cost {what}, from {where}", ADVICE, margin)

    inner, near = 0.0, Partition()
    for trial in design.level * 0.25 ** np.arange(12) if decrease else ():
        shown = prove(terminal.near(float(trial)), terminal.box(float(trial)), budget, 5000)
        if not isinstance(shown, Stuck):
            inner, near = float(trial), shown
            break
    if decrease and not inner:
        reason = "next to the reference, the terminal cost falls by the stage cost with no room to spare, if at all"
        return None, Shortfall(name, reason, ADVICE, margin)
    far = prove(terminal.far(name, inner), terminal.box(design.outer), budget, MOST_CELLS)
    if not isinstance(far, Stuck):
        return Shown(inner, near, far), None
    broken, stuck = Broken(vector(far.point)), Stuck(far.point + ending.rest[: len(states)], far.margin, far.cause)
    return broken if _breaks(terminal, name, broken) else None, shortfall(name, "the premise", states, stuck, ADVICE)


def _breaks(terminal: Terminal, name: str, evidence: Broken) -> bool:
    try:
        return not tightening.judged(terminal, name, evidence)
    except Rejected:
        return False
