"""Searches for a rest point, and for an ellipsoid of starts that converge to it.

It tries the LMI (`lmi`, `reshaping`), then `cone` where kinks sit on the rest point, then a proof of `instability`.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from verifier.checkers.claims import Refutation, Rejected
from verifier.checkers.local import equilibrium
from verifier.checkers.local.cone import Cone
from verifier.checkers.local.core import Settles
from verifier.checkers.local.deviation import Gain
from verifier.checkers.local.lmi import Lmi
from verifier.checkers.local.neighbourhood import Neighbourhood
from verifier.checkers.local.sector import Sector
from verifier.generators.local import execution, lirpa, lmi
from verifier.generators.local.cone import find_cone
from verifier.generators.local.constraint_margins import constraint_margins
from verifier.generators.local.equilibrium import find_rest_point
from verifier.generators.local.instability import find_growth
from verifier.generators.local.linearisation import balanced, exponents, linearise, lyapunov, slopes_at_rest
from verifier.generators.local.quadratic import MOST_FREE_STATES
from verifier.generators.local.reshaping import improve, robust
from verifier.generators.local.sector import TINY_DOMAIN, enclose_loop, splits
from verifier.generators.search.answer import Cause, Search, Shortfall
from verifier.generators.search.arrays import units
from verifier.generators.search.shortfalls import place, ran_out
from verifier.problem.conditions import atoms
from verifier.problem.digits import ALL_DIGITS, digits_apart, figure
from verifier.problem.graph import Array, Op, walk
from verifier.problem.model import Loop, Stability
from verifier.runtime.budget import Budget

WIDE_CHANNELS = 64
"""The last resort where sectors stay wide at rest: more multipliers, and a slower solve."""
MANY_NEURONS = 300
"""With more, each bound on the loop is slow enough to ration."""
WORTHWHILE = 0.15
"""If more multipliers widen each axis by this share, the shape is worth improving again."""
FEW_STATES = 4
"""Up to here, cells can tile a region."""
CLOSE = 1e-3
"""A rate within this share of the claimed one, or of one per period, is called too close."""
OWN = "the intervals are our own"
WIDE_TOLERANCE = 0.1
"""On the scale, with `WIDE_CHANNELS`. Each trial is then a large LMI, so few are made."""


def prepare(loop: Loop) -> None:
    """Imports the heavy libraries, so that they are not timed with the search."""
    if _proposes(loop):
        lirpa.library()


def _proposes(loop: Loop) -> bool:
    return len(loop.states) <= MOST_FREE_STATES and lirpa.suits(loop.ideal)


def find_core(loop: Loop, guarantee: Stability, budget: Budget) -> Search:
    """Certificates for the rest point and then for its core or against it; and why any is missing."""
    budget.progress("looking for the rest point")
    rest = find_rest_point(loop, guarantee, budget)
    if isinstance(rest, Shortfall):
        return Search(shortfalls=(rest,))
    claims = [theorem.claim for theorem in equilibrium.conclusions(loop, guarantee, rest)]
    if any(isinstance(claim, Refutation) for claim in claims):
        return Search((rest,))
    local, shortfalls = Neighbourhood(loop, np.array([rest.low, rest.high])), []
    where = place(loop.states, local.rest.mean(axis=0))
    if not any(isinstance(claim, Settles) for claim in claims):
        reason = f"`settles` is undefined, or too close to call, at the rest point {where}"
        advice = "leave `settles` some margin around the rest point"
        shortfalls.append(Shortfall("settles", reason, advice, cause=Cause.NO_MARGIN))
    budget.progress("looking for a core")
    with np.errstate(all="ignore"):
        found = _around(local, guarantee, where, budget)
    return Search((rest, *found.certificates), (*shortfalls, *found.shortfalls), found.notes)


def _around(local: Neighbourhood, guarantee: Stability, where: str, budget: Budget) -> Search:
    loop, rate = local.loop, guarantee.rate
    try:
        slopes = slopes_at_rest(local)
    except Rejected as error:
        advice = "a loop converges only if it is continuous, with finite slopes, around its rest point"
        reason = f"the rest point is at {where}, and {error}"
        return Search(shortfalls=(Shortfall("sectors", reason, advice, cause=Cause.UNDEFINED),))
    nominal = linearise(local, slopes.mean(axis=0))
    sizes = balanced(loop, nominal.matrix, units(loop, local.rest.mean(axis=0)))
    growth = float(exponents(loop, nominal.matrix).max())
    uncertain = slopes[1] - slopes[0] > 1e-6 * np.abs(slopes).max(axis=0) + 1e-12
    wide = bool(uncertain.any())
    effort = _effort(local, guarantee)
    task = lmi.Task(
        local, rate, nominal, constraint_margins(local, guarantee), splits(local, effort.work), effort, budget
    )

    rows = _first_shape(task, sizes) if growth < -rate else None
    found = None if rows is None else _by_lmi(task, guarantee, rows, wide)
    if found is None and wide:
        if pair := find_cone(task, sizes):
            notes = {"core": "by cones, since kinks sit on the rest point", "sectors": OWN}
            found = _core(task, guarantee, pair, notes)
        elif rows is not None and len(local.linear.gains) > effort.channels:
            more = replace(effort, channels=WIDE_CHANNELS, rounds=0, tolerance=WIDE_TOLERANCE)
            found = _by_lmi(replace(task, effort=more), guarantee, rows, wide)
    if found is None and (refuting := find_growth(local, nominal, sizes, rate, budget)):
        found = Search(refuting)
    return found or Search(shortfalls=(_obstacle(task, where, growth, uncertain, sizes),))


def _effort(local: Neighbourhood, guarantee: Stability) -> lmi.Effort:
    """With a large network and few states, cells gain the volume for less than a better core does."""
    if guarantee.method == "lmi":
        return lmi.THOROUGH
    return lmi.ROUGH if len(local.preactivations) > MANY_NEURONS and local.size <= FEW_STATES else lmi.QUICK


def _first_shape(task: lmi.Task, sizes: Array) -> Array | None:
    """From the Lyapunov equation at the rest point, with a reach of about one unit."""
    try:
        form = lyapunov(task.local.loop, task.nominal.matrix * sizes / sizes[:, None], task.rate)
        rows = lmi.root(form / np.linalg.eigvalsh(form)[0]) / sizes
        return lmi.aligned(task, rows) if np.isfinite(rows).all() else None
    except np.linalg.LinAlgError:
        return None


def _by_lmi(task: lmi.Task, guarantee: Stability, rows: Array, wide: bool) -> Search | None:
    if wide:
        if (tiny := robust(task, rows / TINY_DOMAIN)) is None:
            return None
        rows = tiny * TINY_DOMAIN
    first = lmi.rescale(task, rows * 4)
    if first is None:
        return None
    executed = task.local.executed is not task.local.loop
    if executed:
        task, first = execution.with_margin(task, first)
    best = improve(task, first, holding=False)
    if task.effort.rounds and len(task.local.preactivations) > task.effort.channels < lmi.THOROUGH.channels:
        task = replace(task, effort=replace(task.effort, channels=lmi.THOROUGH.channels, rounds=2))
        finer = lmi.rescale(task, best.rows) or best
        worthwhile = finer.log_volume > best.log_volume + WORTHWHILE * task.local.size
        best = improve(task, finer, holding=False) if worthwhile else finer
    stretch = task.margins.stretch(best.rows)
    if stretch > 1 and (guarantee.method == "lmi" or stretch < 2):
        holding = improve(task, best, holding=True)
        best = holding if task.margins.stretch(holding.rows) < 1 else best
    if executed:  # the shape has changed, and with it what rounding adds
        task, best = execution.with_margin(task, best)
    proposed, note = _proposed(task, best)
    for solution, source in ((proposed, note), (best, OWN if proposed else note), (first, OWN)):
        if solution and (pair := lmi.certificates(task, solution)):
            return _core(task, guarantee, pair, {"sectors": source})
    return None


def _proposed(task: lmi.Task, own: lmi.Solution) -> tuple[lmi.Solution | None, str]:
    """The same shape with auto_LiRPA's intervals, unless they cost too much; and whose intervals serve."""
    count = len(task.local.preactivations)
    if not count:
        return None, "the loop needs no intervals"
    suited = _proposes(task.local.loop)
    if suited and lirpa.library() is None:
        return None, f"{OWN}, since auto_LiRPA is not installed"
    if not suited or (offer := lirpa.proposer(task.local, own.enclosure.domain)) is None:
        return None, f"{OWN}, since auto_LiRPA lacks the loop's operators or the loop is too large for it"
    try:
        found = lmi.rescale(replace(task, proposer=offer[0]), own.rows)
    except Exception as error:  # whatever goes wrong in there, our own intervals serve
        return None, f"{OWN}, since auto_LiRPA failed ({type(error).__name__})"
    lost = found is not None and task.margins.stretch(own.rows) < 1 <= task.margins.stretch(found.rows)
    if found is None or lost or found.log_volume < own.log_volume - 5 * task.local.size * task.effort.tolerance:
        return None, f"{OWN}, since those that auto_LiRPA proposed gave a smaller core"
    return found, f"auto_LiRPA proposed {offer[1]} of the {count} intervals"


def _core(task: lmi.Task, guarantee: Stability, pair: tuple[Sector, Lmi | Cone], notes: dict[str, str]) -> Search:
    if task.local.executed is not task.local.loop:
        if isinstance(made := execution.executed(task, guarantee, pair[1]), Shortfall):
            return Search(pair, (made,), notes)
        pair = pair[0], made
    form, corners = np.array(pair[1].P), task.margins.corners
    level = float(((corners @ form) * corners).sum(axis=1).max(initial=0))
    if guarantee.method != "lmi" or (level < 1 and (guarantee.start is None or len(corners))):
        return Search(pair, (), notes)
    reason = "the ellipsoid does not hold the box `from`" + (
        f": it would have to grow {figure(level**0.5, 'up', 3)}-fold" if level else ""
    )
    advice = 'remove `method = "lmi"`, so that the region grows beyond the ellipsoid, or shrink `from`'
    return Search(pair, (Shortfall("region", reason, advice, 1 - level if level else None, Cause.TOO_SMALL),), notes)


def _obstacle(task: lmi.Task, where: str, growth: float, uncertain: NDArray[np.bool_], sizes: Array) -> Shortfall:
    """Why there is neither a core nor a refutation. `uncertain` marks the gains that have no one value at rest."""
    local, rate = task.local, task.rate
    if task.budget.left < 0:
        return ran_out("core", Cause.TIME, f"before a core was found around {where}")
    try:
        tops, kept = enclose_loop(local, np.diag(1 / sizes) / TINY_DOMAIN**2, b"\0").excesses(task.margins.limits)
    except Rejected as error:
        reason = f"the rest point is at {where}, and however small a set around it is taken, {error}"
        return Shortfall(
            "sectors", reason, "move jumps, roots and divisions away from the rest point", cause=Cause.UNDEFINED
        )
    if not kept:
        texts = [atom.text for atom, top in zip(atoms(task.margins.limits.condition), tops, strict=True) if not top < 0]
        reason = f"the rest point {where} has no margin around it within {' and '.join(dict.fromkeys(texts))}"
        return Shortfall("core", reason, "widen the limits or `always` around the rest point", 0.0, Cause.NO_MARGIN)
    if uncertain.any():
        return _uncertain_slopes(
            local, where, [gain for gain, on in zip(local.linear.gains, uncertain, strict=True) if on]
        )
    close = CLOSE * (rate or 1 / (local.loop.period or 1))
    if growth < -rate - close:
        reason = (
            f"the linearisation at the rest point {where} decays at the rate {figure(-growth, 'down')}, but no "
            "quadratic Lyapunov function for it could be verified with rounding bounded"
        )
        advice = "choose units in which the states' sizes and speeds are more alike"
        return Shortfall("core", reason, advice, cause=Cause.TOO_WIDE)
    if growth > -rate + close:
        reason = (
            f"in the linearisation at the rest point {where}, the slowest mode goes as "
            f"exp({figure(growth, 'nearest')} t), which misses the claim, but no witness of that was confirmed"
        )
        advice = "lower `rate`, or " * (growth < 0) + "damp that mode"
        return Shortfall("core", reason, advice, -growth - rate, Cause.FAILS_IN_SIMULATION)
    if not rate:
        reason = f"the rest point {where} is marginal: its slowest mode neither decays nor grows by enough to prove it"
        return Shortfall("core", reason, "give the loop damping in that mode", -growth + 0.0, Cause.MARGINAL)
    pace, asked = figure(-growth, "nearest", digits_apart(-growth, rate)), figure(rate, "nearest", ALL_DIGITS)
    reason = f"the slowest mode at the rest point {where} decays at the rate {pace}: too close to {asked} to call"
    return Shortfall("core", reason, "lower `rate`", -growth - rate, Cause.MARGINAL)


def _uncertain_slopes(local: Neighbourhood, where: str, gains: list[Gain]) -> Shortfall:
    """These gains have no one value at the rest point."""
    kinked = any(node.op in (Op.KINK, Op.MAXIMUM) for node in walk(gain.function for gain in gains))
    if causes := ["unknown parameters"] * bool(local.loop.parameters) + ["kinks"] * kinked:
        reason = (
            f"with its {' and '.join(causes)} at the rest point {where}, no quadratic function was found that falls "
            "or grows there"
        )
        return Shortfall("core", reason, "simulate from next to the rest point; if it converges, give it more damping")
    reason = (
        f"the rest point {where} is enclosed only to within {figure(np.ptp(local.rest, axis=0).max(), 'up', 2)}, and "
        "the bounds on the loop's slopes over that box are too wide for any quadratic function that was tried"
    )
    advice = "give `near` as the exact rest point if there is one, and look for large terms or weights that cancel"
    return Shortfall("core", reason, advice, cause=Cause.TOO_WIDE)
