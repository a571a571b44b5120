"""Says why a search stopped, in the user's terms."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace

from verifier.bounds.supervision import Stopped
from verifier.checkers.claims import Rejected
from verifier.generators.search.answer import Cause, Shortfall
from verifier.generators.search.bisection import Stuck
from verifier.guarantee.verdict import Finding
from verifier.problem.conditions import TRUE, Atom, Condition, Every, atoms, conjuncts
from verifier.problem.digits import digits_apart, figure, percent
from verifier.problem.graph import Array, Node, Op, walk
from verifier.problem.model import Guarantee, Loop, Range

LARGE, SMALL = 1e60, 1e-100
"""Past these, a number or its square comes near the ends of the kernel's range."""
MUCH_DONE = 0.1
"""With less than this share of the work done, more time is not the first advice."""
MORE = {Cause.TIME: "raise --time-limit", Cause.MEMORY: "use fewer --workers, or ask for less"}
LIMITS = {Cause.TIME: "time ran out", Cause.CELLS: "the limit on cells was reached"}


def place(box: Sequence[Range], point: Array) -> str:
    """With digits enough to place the point within a narrow range that is far from zero."""
    shown = [(r, x) for r, x in zip(box, point, strict=False) if not r.name.startswith("#")]
    return ", ".join(f"{r.name} = {figure(x, 'nearest', digits_apart(r.low, r.high))}" for r, x in shown)


def places(text: str) -> list[dict[str, float]]:
    """Each `place` in a sentence, by its variables' names."""
    entry = r"([\w\[\]]+) = (-?\d+(?:\.\d+)?(?:e[-+]\d+)?)"
    runs = re.finditer(f"{entry}(?:, {entry})*", text)
    return [{name: float(value) for name, value in re.findall(entry, run[0])} for run in runs]


def named(conditions: Mapping[str, Condition]) -> dict[str, Condition]:
    """Each conjunct of these conditions, which are by their keys in a problem file, by its name in a sentence."""
    found: dict[str, Condition] = {}
    for key, condition in conditions.items():
        for part in conjuncts(condition):  # the two halves of an equation have one text
            text = ", ".join(dict.fromkeys(atom.text for atom in atoms(part)))
            text = text if isinstance(part, Atom) else f"the alternatives with {text}"
            name = f"the limit {text}" if key == "limits" else f"`{key}` ({text})"
            found[name] = Every((found.get(name, TRUE), part))
    return found


def time_advice(done: float, otherwise: str) -> str:
    """`done` is the share of the work that the time allowed."""
    if done >= MUCH_DONE:
        return f"{MORE[Cause.TIME]}, or {otherwise}"
    return f"{otherwise}; so little was done that a larger --time-limit alone may not be enough"


def shortfall(premise: str, what: str, box: Sequence[Range], stuck: Stuck, advice: str) -> Shortfall:
    """Where branch and bound was stuck. `what` names the condition, and `advice` says how to give it more margin."""
    where, endless = place(box, stuck.point), [r.name for r in box if math.isinf(r.low) or math.isinf(r.high)]
    if stuck.cause in LIMITS:
        cause, reason = stuck.cause, f"{LIMITS[stuck.cause]} with {what} open near {where}"
        advice = f"{MORE[cause]}, or {advice}" if cause is Cause.TIME else advice
    elif not math.isnan(stuck.margin):
        cause, reason = Cause.NO_MARGIN, f"{what} fails, or holds with no margin for rounding, at {where}"
    elif endless:
        cause, advice = Cause.UNDEFINED, "give finite limits under [states]"
        reason = f"{what} is undefined or has no finite bound within the infinite limits of {', '.join(endless)}"
    else:
        cause, reason = Cause.UNDEFINED, f"{what} is undefined, jumps or has no finite bound at or next to {where}"
        advice = "look for a division by zero, a root, a logarithm or a jump there, and exclude it by the limits"
    return Shortfall(premise, reason, advice, float(stuck.margin) if math.isfinite(stuck.margin) else None, cause)


def at_a_limit(found: Shortfall, box: Sequence[Range], stuck: Stuck, failure: str, advice: str) -> Shortfall:
    """For a `shortfall` at one of the LIMITS: how much was done, and the `failure` that is still possible."""
    reason = (
        f"{LIMITS[found.cause]} with about {percent(stuck.done, 'down', 2)} of the search done; "
        f"near {place(box, stuck.point)}, it is not yet excluded that {failure}"
    )
    return replace(
        found, reason=reason, advice=time_advice(stuck.done, advice) if found.cause is Cause.TIME else advice
    )


def ran_out(premise: str, cause: Cause, when: str) -> Shortfall:
    """Of time or of memory."""
    return Shortfall(premise, f"{cause} ran out {when}", MORE[cause], cause=cause)


def left_out(finding: Finding, kind: str, why: Rejected | Stopped | int) -> Shortfall:
    """Why a certificate that the search made is not in the bundle. A number is its size, in bytes."""
    premise = next((step.name for step in finding.steps if step.kind == kind and step.status != "proved"), kind)
    if isinstance(why, Stopped):
        return ran_out(premise, Cause(why.resource), f"during the check of the {kind} certificate that the search made")
    if isinstance(why, Rejected):
        reason = f"the checker rejected the {kind} certificate that the search made: {why}"
        advice = "leave the claim a little more margin, and please report this problem: the search should not offer it"
        return Shortfall(premise, reason, advice, cause=Cause.REJECTED)
    reason = f"the {kind} certificate has {why >> 20} MB, and the bundle has no room for it"
    return Shortfall(
        premise, reason, "audit fewer guarantees at a time, or leave the claim more margin", cause=Cause.CELLS
    )


def completed(
    loop: Loop, guarantee: Guarantee, finding: Finding, given: tuple[Shortfall, ...], late: bool, stopped: Cause | None
) -> tuple[Shortfall, ...]:
    """The shortfalls of an unproved guarantee: at least one, and one for any limit that the search met."""
    found = list(given)
    unnamed = [name for name in finding.open_premises if all(each.premise != name for each in given)]
    if stopped or (late and not given):
        found += [ran_out(name, stopped or Cause.TIME, "before a certificate was found for it") for name in unnamed]
    if not found:
        advice = "ask for less, or list it under `assume` if you have other evidence"
        found = [Shortfall(name, "no certificate was found for it", advice) for name in unnamed]
    if late and all(each.cause != Cause.TIME for each in found):
        found.append(ran_out(found[0].premise, Cause.TIME, "during the search"))
    return (*found, *_out_of_range(found[0].premise, loop, guarantee))


def _out_of_range(premise: str, loop: Loop, guarantee: Guarantee) -> tuple[Shortfall, ...]:
    """A warning if the problem has a number so large or so small that it may be the real obstacle."""
    odd = [x for x in _numbers((loop, guarantee)) if LARGE < abs(x) < math.inf or 0 < abs(x) < SMALL]
    reason = "the problem has the number {}, and values beyond 1e135 or 1e-135 are lost, in products too"
    advice = "choose units that bring it nearer to 1; for no limit, write inf"
    return (
        (Shortfall(premise, reason.format(figure(odd[0], "nearest", 3)), advice, cause=Cause.OUT_OF_RANGE),)
        if odd
        else ()
    )


def _numbers(part: object) -> Iterator[float]:
    if isinstance(part, float):
        yield part
    elif isinstance(part, Node):
        yield from _numbers([node.data for node in walk([part]) if node.op is not Op.ROUNDED])
    elif isinstance(part, Mapping | tuple | list):
        for item in part.values() if isinstance(part, Mapping) else part:
            yield from _numbers(item)
    elif is_dataclass(part):
        yield from _numbers([getattr(part, field.name) for field in fields(part)])
