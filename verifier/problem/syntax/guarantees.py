"""The `[guarantees.NAME]` tables, and the rules that make each kind a meaningful claim."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from verifier.problem.choices import jumps_with
from verifier.problem.conditions import TRUE, Condition, atoms, substituted
from verifier.problem.digits import figure
from verifier.problem.errors import BadInput, shown
from verifier.problem.graph import Node, constant, variables, walk
from verifier.problem.model import (
    CLOCK,
    Guarantee,
    Imitation,
    Lipschitz,
    Loop,
    Lyapunov,
    Mpc,
    Probability,
    Property,
    Range,
    Reach,
    RobustMpc,
    Safety,
    Stability,
    names,
)
from verifier.problem.rounding import exact
from verifier.problem.syntax.declarations import fixed, pair
from verifier.problem.syntax.expressions import meaning
from verifier.problem.syntax.fields import Table, at, one_of, section, text, with_keys
from verifier.problem.syntax.scope import Scope, nearest, typed, whole_periods
from verifier.problem.syntax.values import condition, numbers, scalar
from verifier.problem.ties import is_tie

MOST_GUARANTEES = 1000
MOST_PERIODS = 10**6
DEFAULT_SHARE = 0.01
"""Of the starts that succeed, what a region must hold unless the file says otherwise."""
DEFAULT_CONFIDENCE = 0.999999
SAMPLED = ("reach", "stability", "safety", "imitation")
"""The kinds that take a `probability`."""
EXPRESSIONS = ("function", "given", "always", "finally", "eventually", "settles", "invariant", "holds")


@dataclass(frozen=True)
class _Entry:
    """One guarantee's table, with what its keys are read against."""

    name: str
    keys: Table
    loop: Loop
    scope: Scope
    mpc: Mpc | None

    def amount(self, key: str) -> float:
        """A number that is zero if left out, and never negative."""
        with at(key):
            if (value := fixed(self.keys.get(key, 0), self.scope)) < 0:
                raise BadInput(f"{value!r} is negative; write zero or more")
            return value

    def condition(self, key: str, timed: bool = True) -> Condition:
        if key not in self.keys:
            return TRUE
        with at(key):
            result = condition(meaning(self.keys[key], self.scope))
            if not timed:
                _timeless(atom.excess for atom in atoms(result))
            return result

    def start(self) -> tuple[Range, ...]:
        with at("from"):
            box = with_keys(self.keys["from"], names(self.loop.states), noun="state")
        ranges = []
        for name in names(self.loop.states):
            with at("from", name):
                ends = box[name] if isinstance(box[name], list | dict) else [box[name]] * 2
                ranges.append(Range(name, *pair(ends, self.scope)))
        return tuple(ranges)

    def share(self) -> float:
        """A region that is `from`, `invariant` or the ellipsoid of "lmi" has no floor by default."""
        if "share" not in self.keys:
            named = "from" in self.keys or "invariant" in self.keys
            return 0.0 if named or self.keys.get("method") == "lmi" else DEFAULT_SHARE
        if (share := self.amount("share")) >= 1:
            raise BadInput(f"share: {share!r} is not below 1; write a fraction, such as 0.5 for half of the starts")
        if share and "from" in self.keys:
            raise BadInput("share: `from` already says what the region must hold; remove one of the two")
        return share

    def probability(self) -> Probability | None:
        if "probability" not in self.keys:
            if "confidence" in self.keys:
                raise BadInput("confidence: it is that of a `probability`; add one, or remove this key")
            return None
        if not 0 < (least := self.amount("probability")) < 1:
            fix = "write a fraction, such as 0.999; for every start, remove this key"
            raise BadInput(f"probability: {least!r} is not between 0 and 1; {fix}")
        confidence = self.amount("confidence") if "confidence" in self.keys else DEFAULT_CONFIDENCE
        if not 0.5 <= confidence < 1:
            raise BadInput(f"confidence: {confidence!r} is not from 0.5 to below 1; write a fraction, such as 0.9999")
        if "from" not in self.keys:
            raise BadInput("probability: it is a share of the starts in `from`; add that box")
        if self.loop.pde:
            raise BadInput("probability: a PDE's starts are profiles, which cannot be drawn uniformly; remove this key")
        return Probability(least, confidence)

    def only_states(self, nodes: Iterable[Node]) -> None:
        _confined(nodes, self.loop.states + self.loop.parameters, "states and parameters")


def _confined(nodes: Iterable[Node], allowed: Sequence[Range], what: str) -> None:
    if others := sorted(variables(nodes) - set(names(allowed))):
        raise BadInput(f"this depends on {typed(others[0])}; write it in {what} only")


def _timeless(nodes: Iterable[Node], subject: str = "this") -> None:
    if CLOCK in variables(nodes):
        raise BadInput(f'{subject} uses the time t, which only kind = "reach" allows; take t out, or use that kind')


def _stability(entry: _Entry) -> Stability:
    loop = entry.loop
    with at("near"):
        point = with_keys(entry.keys["near"], names(loop.states), noun="state")
    near = []
    for name in names(loop.states):
        with at("near", name):
            near.append(scalar(meaning(point[name], entry.scope)))
            _confined(near[-1:], loop.parameters, "numbers and parameters")
            if not math.isfinite(entry.scope.estimate(near[-1]) or 0):
                raise BadInput(f"{shown(point[name])} has no finite value; write a number")
    with at("method"):
        method = one_of(entry.keys.get("method", "basin"), ["basin", "lmi"])
    return Stability(
        name=entry.name,
        near=exact(tuple(near)),
        start=entry.start() if "from" in entry.keys else None,
        always=entry.condition("always", timed=False),
        settles=entry.condition("settles", timed=False),
        rate=entry.amount("rate"),
        method=method,
        share=entry.share(),
    )


def _invariant(entry: _Entry) -> Condition:
    loop, invariant = entry.loop, exact(entry.condition("invariant", timed=False))
    with at("invariant"):
        entry.only_states(excesses := [atom.excess for atom in atoms(invariant)])
        if any(map(is_tie, walk(excesses))):
            raise BadInput("an argmax or argmin may go either way at a tie, so this is no set; use max, min or `if`")
        if loop.timing == "continuous" and any(jumps_with(excess, names(loop.states)) for excess in excesses):
            raise BadInput("this jumps as the state moves, so a flow could leave the set unseen; use `and` and `or`")
        for state in loop.states:
            if not state.angle and (math.isinf(state.low) or math.isinf(state.high)):
                raise BadInput(f"a given set needs finite limits; give {shown(state.name)} some under [states]")
    return invariant


def _safety(entry: _Entry) -> Safety:
    with at("limits"):
        within_limits = one_of(entry.keys.get("limits", "kept"), ["kept", "domain"]) == "domain"
    start = entry.start() if "from" in entry.keys else None
    for side, state in zip(start if start and within_limits else (), entry.loop.states, strict=False):
        if side.low < state.low or side.high > state.high:
            with at("from", side.name):
                raise BadInput('this goes past the limits, where limits = "domain" claims nothing; narrow it')
    return Safety(
        name=entry.name,
        start=start,
        always=entry.condition("always", timed=False),
        invariant=_invariant(entry) if "invariant" in entry.keys else None,
        within_limits=within_limits,
        share=entry.share(),
    )


def _lyapunov(entry: _Entry) -> Lyapunov:
    loop = entry.loop
    if loop.timing == "sampled":
        raise BadInput('kind = "lyapunov" takes no held input; remove `period`, add `discretize`, or use "stability"')
    for state in loop.states:
        if math.isinf(state.low) or math.isinf(state.high):
            raise BadInput(f'kind = "lyapunov" needs finite limits; give {shown(state.name)} some under [states]')
    with at("function"):
        function = exact(scalar(meaning(entry.keys["function"], entry.scope)))
        entry.only_states([function])
    with at("levels"):
        low, high = pair(entry.keys["levels"], entry.scope)
        if not 0 <= low < high:
            raise BadInput(f"found [{low!r}, {high!r}]; write [low, high] with 0 <= low < high")
    if (rate := entry.amount("rate")) > 1 and loop.timing == "discrete":
        raise BadInput(f"rate: {rate!r} is above 1; in discrete time, write the part of V that each step takes off")
    return Lyapunov(name=entry.name, function=function, low=low, high=high, rate=rate)


def _horizon(entry: _Entry) -> float:
    loop, written = entry.loop, entry.keys["horizon"]
    counted = loop.period is not None and isinstance(written, str)
    time = nearest(scalar(meaning(written, entry.scope))) if counted else None
    time = fixed(written, entry.scope) if time is None else time
    if time <= 0:
        raise BadInput("the horizon must be above zero")
    if loop.timing == "continuous":
        return time
    if time / (loop.period or 1) > MOST_PERIODS:
        raise BadInput(f'a horizon is at most {MOST_PERIODS:,} steps; for all time, use kind = "stability"')
    if loop.period is None:
        if not time.is_integer():
            raise BadInput(
                f"without a period the horizon counts steps; write a whole number, such as {math.ceil(time)}"
            )
        return time
    if not (count := whole_periods(time, loop.period)):
        above = figure(max(math.ceil(time / loop.period), 1) * loop.period, "nearest", 15)
        raise BadInput(f"{time!r} is not a whole number of periods of {loop.period!r}; the next that is, is {above}")
    return float(count)


def _reach(entry: _Entry) -> Reach:
    with at("horizon"):
        horizon = _horizon(entry)
    given = substituted(substituted(entry.condition("given"), entry.loop.controller), {CLOCK: constant(0)})
    with at("given"):
        entry.only_states(atom.excess for atom in atoms(given))
    return Reach(
        name=entry.name,
        horizon=horizon,
        start=entry.start(),
        given=exact(given),
        always=entry.condition("always"),
        final=entry.condition("finally"),
        eventually=entry.condition("eventually") if "eventually" in entry.keys else None,
    )


def _lipschitz(entry: _Entry) -> Lipschitz:
    with at("function"):
        function = entry.loop.closed(list(numbers(meaning(entry.keys["function"], entry.scope)).flat))
        entry.only_states(function)
    at_most = entry.amount("at_most") if "at_most" in entry.keys else None
    return Lipschitz(name=entry.name, function=exact(tuple(function)), at_most=at_most)


def _property(entry: _Entry) -> Property:
    holds, given = (substituted(entry.condition(key), entry.loop.controller) for key in ("holds", "given"))
    with at("holds"):
        _timeless(excesses := [atom.excess for atom in atoms(holds)])
        if free := sorted(variables(excesses) & set(names(entry.loop.inputs))):
            raise BadInput(f"this depends on the input {shown(free[0])}; add [controller], with an expression for it")
    with at("given"):
        entry.only_states(atom.excess for atom in atoms(given))
    return Property(name=entry.name, holds=holds, given=given)


def _planned(entry: _Entry) -> RobustMpc | Imitation:
    if entry.mpc is None:
        raise BadInput(f"kind = {shown(entry.keys['kind'])} is about an MPC; add an [mpc] table")
    if entry.keys["kind"] == "robust_mpc":
        return RobustMpc(name=entry.name, mpc=entry.mpc)
    if not entry.mpc.error.radius:
        raise BadInput("no controller can be shown to have no error at all; raise mpc.approximation_error above zero")
    start = entry.start() if "from" in entry.keys else None
    return Imitation(name=entry.name, mpc=entry.mpc, start=start, share=entry.share())


KINDS: Mapping[str, tuple[Callable[[_Entry], Guarantee], list[str], list[str]]] = {
    "stability": (_stability, ["near"], ["from", "always", "settles", "rate", "method", "share"]),
    "safety": (_safety, [], ["from", "always", "invariant", "limits", "share"]),
    "lyapunov": (_lyapunov, ["function", "levels", "rate"], []),
    "reach": (_reach, ["horizon", "from"], ["given", "always", "finally", "eventually"]),
    "lipschitz": (_lipschitz, ["function"], ["at_most"]),
    "property": (_property, ["holds"], ["given"]),
    "robust_mpc": (_planned, [], []),
    "imitation": (_planned, [], ["from", "share"]),
}
"""Each kind's reader, required keys and optional keys."""


def _guarantee(entry: _Entry) -> Guarantee:
    keys, loop = entry.keys, entry.loop
    if "kind" not in keys:
        raise BadInput(f"the key 'kind' is missing; add it, as one of {', '.join(map(shown, KINDS))}")
    with at("kind"):
        kind = one_of(keys["kind"], list(KINDS))
    read, required, optional = KINDS[kind]
    with_keys(keys, ["kind", *required], ["assume", *optional, *["probability", "confidence"] * (kind in SAMPLED)])
    if kind not in ("lipschitz", "property") and not (loop.next or loop.derivative):
        raise BadInput(f'kind = "{kind}" needs a plant; add [plant.next] or [plant.derivative]')
    if kind not in ("lipschitz", "property", "robust_mpc") and loop.inputs and not loop.controller:
        raise BadInput(f'kind = "{kind}" needs a controller; add [controller], with an expression for each input')
    if kind in ("stability", "safety", "lyapunov"):
        _timeless([*loop.dynamics(), *loop.controller.values()], "the plant or the controller")
    with at("assume"):
        if not isinstance(assume := keys.get("assume", []), list):
            raise BadInput(f'expected a list of names, as in ["premise"], but found {shown(assume)}')
        premises = tuple(dict.fromkeys(map(text, assume)))
    guarantee = replace(read(entry), probability=entry.probability())
    return replace(guarantee, assume=premises, texts={key: str(keys[key]) for key in EXPRESSIONS if key in keys})


def read_guarantees(document: Table, loop: Loop, scope: Scope, mpc: Mpc | None = None) -> dict[str, Guarantee]:
    if not (entries := section(document, "guarantees")):
        raise BadInput("there is no guarantee, so nothing to prove; add [guarantees.main] with a `kind`")
    if len(entries) > MOST_GUARANTEES:
        raise BadInput(f"a problem has at most {MOST_GUARANTEES} guarantees; split the file")
    guarantees: dict[str, Guarantee] = {}
    for name, keys in entries.items():
        with at("guarantees", name):
            if not isinstance(keys, dict):
                raise BadInput("each guarantee is a table of its own; put its keys under [guarantees.NAME]")
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,100}", name):
                raise BadInput("this becomes a file's name; use up to 100 of A-Z, a-z, 0-9, _ and -")
            if name.lower() in map(str.lower, guarantees):
                raise BadInput("this becomes a file's name, and differs from another only in case; rename it")
            guarantees[name] = _guarantee(_Entry(name, keys, loop, scope, mpc))
    return guarantees
