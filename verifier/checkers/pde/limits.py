"""Limits on the profile itself, as conditions on its first modes. See proofs/spectrum.md, Theorem 8.

This is constraint tightening. At each place, the neglected modes add at most what the input can make of them within
a range, and what is left of a start's `tail`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from flint import arb

from verifier.bounds.matrices.intervals import above, below
from verifier.bounds.threads import team
from verifier.problem import functions as fn
from verifier.problem.conditions import TRUE, Atom, Condition, Every
from verifier.problem.graph import constant, variable
from verifier.problem.model import Loop, Range, ReactionDiffusion, Stability, inside, names
from verifier.problem.pde.form import form, number, position
from verifier.problem.pde.modes import Mode, enclosed, mode, stretch_factor
from verifier.problem.pde.responses import SUMMED, responses
from verifier.problem.pde.series import precise
from verifier.problem.pde.shooting import Shot, about, extremes, hull

FACES, PARTS = 64, 4
"""Each limit gives a condition on each of so many equal spans, whose neglected modes are enclosed in so many parts."""
MOST_TAKEN = 0.75
"""The input's range is narrowed if its margin would take more than this share of a limit. Any range is sound."""
TEXT = "the profile's limits"


@dataclass(frozen=True)
class Neglected:
    """On one span, the neglected modes stay near `steady` times the middle of the input's range: within `gain` times
    half of that range, plus `kept` times the `tail`.
    """

    steady: arb
    gain: arb
    kept: arb


@lru_cache(maxsize=4)
def neglected(pde: ReactionDiffusion, count: int) -> list[Neglected]:
    """Lemmas 5 and 6, for each span of the normal form."""
    for n in range(1, count + SUMMED + 2):
        team().poll()
        mode(pde, n)
    with precise():
        parts = list(pairwise(j / (FACES * PARTS) for j in range(FACES * PARTS + 1)))

        def values(profile: Mode | Shot) -> list[arb]:
            return [profile.values(*part) for part in parts]

        normal, (_, r, _, q), beyond = form(pde), extremes(pde), mode(pde, count + SUMMED + 1).decay
        growth = (q + normal.drift**2 * r).max(0)  # Lemma 6: its lambda, m and Z
        weight = beyond + 4 * normal.heating + 16 * normal.heating**2 * r
        size = (2 * (1 / weight + (r / weight).sqrt()) * (beyond + growth + weight)).sqrt() * stretch_factor(pde)
        forced = responses(pde, count, 0.0, values, [size] * len(parts), [[(j, arb(1))] for j in range(len(parts))])
        later = [mode(pde, n) for n in range(count + 1, count + SUMMED + 1)]
        shares = [[x.abs_upper() / (each.decay + growth) for x in values(each)] for each in later]
        kept = [
            1 + growth * sum((x * x for x in row), (size / (beyond + growth)) ** 2).sqrt()
            for row in zip(*shares, strict=True)
        ]
        return [
            Neglected(*map(hull, ([it.steady for it in forced[own]], [it.gain for it in forced[own]], kept[own])))
            for own in (slice(j, j + PARTS) for j in range(0, len(parts), PARTS))
        ]


def _sides(pde: ReactionDiffusion, count: int, control: Range) -> Iterator[tuple[int, int, arb, arb, arb]]:
    """For each span and limit: the span's index, the limit's sign, and three terms of how far it is broken. They are
    the limit's own, that of the input within `control`, and that of the tail. Call it in `precise`.
    """
    middle, half = (arb(control.high) + control.low) / 2, (arb(control.high) - control.low) / 2
    for j, rest in enumerate(neglected(pde, count)):
        place, free = position(pde, arb(j / FACES).union((j + 1) / FACES)), about(rest.kept * arb(pde.tail))
        for sign, limit in zip((-1, 1), pde.limits, strict=True):
            if limit is not None:
                yield (
                    j,
                    sign,
                    -sign * number(pde, limit, place),
                    sign * rest.steady * middle + about(rest.gain * half),
                    free,
                )


def _narrowed(pde: ReactionDiffusion, count: int, control: Range) -> Range:
    """The input's limits, shrunk toward zero until the first modes have a margin there."""
    terms = [(-above(own + free), above(forced)) for _, _, own, forced, free in _sides(pde, count, control)]
    if not (control.low < 0 < control.high and all(margin > 0 for margin, _ in terms)):
        return control
    share = min([1.0, *(MOST_TAKEN * margin / taken for margin, taken in terms if taken > 0)])
    return Range(control.name, share * control.low, share * control.high)


def _faces(pde: ReactionDiffusion, states: tuple[Range, ...], control: Range, end: Callable[[arb], float]) -> Condition:
    """That each limit holds on each span, with the neglected modes at this `end` of how far they may break it."""
    found = []
    for j, sign, own, forced, free in _sides(pde, len(states), control):
        shapes = [sign * mode(pde, n + 1).values(j / FACES, (j + 1) / FACES) for n in range(len(states))]
        reach = sum((x * arb(s.low).union(s.high) for x, s in zip(shapes, states, strict=True)), arb(0))
        if not reach + (offset := end(own + forced + free)) <= 0:  # otherwise the states' limits imply it
            row = [enclosed(x, f"#{sign} mode {n} on span {j}") for n, x in enumerate(shapes, 1)]
            found.append(Atom(fn.dot(row, [*map(variable, names(states))]) + offset, False, TEXT))
    return Every(tuple(found))


@lru_cache(maxsize=4)
def _conditions(pde: ReactionDiffusion, states: tuple[Range, ...], control: Range) -> tuple[Condition, Condition]:
    """Theorem 8: the tightened one, and the relaxed one."""
    if not mode(pde, len(states) + 1).decay > 0:  # nothing is known of the neglected modes
        return Atom(constant(1), False, TEXT), TRUE
    with precise():
        narrow = _narrowed(pde, len(states), control)
        inner = _faces(pde, states, narrow, above), *[inside([narrow])] * (narrow != control)
        return Every(inner), _faces(pde, states, control, below)


def _with_condition(loop: Loop, guarantee: Stability, which: int) -> Stability:
    if loop.pde is None or not loop.pde.is_limited:
        return guarantee
    return replace(guarantee, always=Every((guarantee.always, _conditions(loop.pde, loop.states, *loop.inputs)[which])))


def reworded(reason: str, guarantee: Stability) -> str:
    """Of a refutation, whose `always` had the profile's limits too."""
    return reason.replace("`always`", "`always` or " * (guarantee.always != TRUE) + "the profile's limit")


def tightened(loop: Loop, guarantee: Stability) -> Stability:
    """If the first modes keep its `always` and the limits, the profile keeps its own limits."""
    return _with_condition(loop, guarantee, 0)


def relaxed(loop: Loop, guarantee: Stability) -> Stability:
    """If the first modes break it, the profile breaks the guarantee."""
    return _with_condition(loop, guarantee, 1)
