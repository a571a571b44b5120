"""How much of a box meets a condition, so that a claim about no start, or about hardly any, can say so.

The bound comes from set inversion (Jaulin and Walter, Automatica, 1993): bisect the box, and drop each cell on which
the condition is certainly false. Only the outer approximation is kept.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from verifier.bounds.sets.splits import Bisection
from verifier.bounds.taylor_models.kernel import enclose
from verifier.problem.conditions import Atom, Condition, Every, at_most, below, conjuncts, negate, violation
from verifier.problem.derivatives import jacobian
from verifier.problem.evaluate import Evaluator
from verifier.problem.graph import Array, Node, Op, walk
from verifier.problem.model import Loop, Lyapunov, Range, box_of, boxes_of, ends, names
from verifier.simulation.sampling import finite

SAMPLES, MOST_CELLS, MOST_HALVINGS = 2048, 4096, 64
SMALL = 0.01
"""A share of the box below this is worth a sentence."""


@dataclass(frozen=True)
class Volume:
    """`most` bounds the share of the box that meets the condition, and `empty` says that no point does. Both are
    certain. `hits` counts the uniform samples that meet it, and `found` says that some point was seen to.
    """

    hits: int
    found: bool
    most: float = 1.0
    empty: bool = False


def jumps(node: Node) -> bool:
    return any(part.op in (Op.STEP, Op.FLOOR) for part in walk([node]))


@lru_cache(maxsize=16)
def volume(condition: Condition, box: tuple[Range, ...]) -> Volume:
    """Shares are measured along the sides that have a width. The work is counted, so each run gives the same."""
    value, (low, high) = Evaluator([violation(condition)]), finite(*ends(box))

    def count(points: Array) -> int:
        return int((value(dict(zip(names(box), points.T, strict=True)))[0] <= np.zeros(len(points))).sum())

    shares = np.random.default_rng(0).random((SAMPLES, len(box)))
    if (hits := count(np.clip(low * (1 - shares) + high * shares, low, high))) > 2 * SMALL * SAMPLES:
        return Volume(hits, True)
    wide, fails = np.flatnonzero(low < high), violation(negate(condition))
    lows, highs, found, cells = low[None], high[None], hits > 0, 0
    for halving in range(MOST_HALVINGS):
        kept = ~(enclose([fails], boxes_of(names(box), lows, highs))[1][:, 0] <= 0)
        lows, highs, cells = lows[kept], highs[kept], cells + len(kept)
        if not len(lows):
            return Volume(0, False, 0.0, empty=True)
        found = found or count(lows / 2 + highs / 2) > 0
        if not len(wide) or cells + 2 * len(lows) > MOST_CELLS:
            break
        lows, highs = Bisection(np.full(len(lows), wide[halving % len(wide)])).children(lows, highs)
    most = ((highs / 2 - lows / 2)[:, wide] / (high / 2 - low / 2)[wide]).prod(axis=1).sum() * (1 + 2.0**-30)
    return Volume(hits, found, 0.0 if _on_a_surface(condition, box) else min(float(most), 1.0))


def top_set(loop: Loop, guarantee: Lyapunov) -> Volume:
    return volume(at_most(guarantee.function, guarantee.high), loop.states + loop.parameters)


def band(loop: Loop, guarantee: Lyapunov) -> Volume:
    """The states above the lower level. Only a V that jumps can get above the top one without passing between."""
    value = guarantee.function
    parts = [below(guarantee.low, value)] + [at_most(value, guarantee.high)] * jumps(value)
    return volume(Every(tuple(parts)), loop.states + loop.parameters)


def _terms(node: Node, sign: float) -> tuple[object, ...]:
    """Of the node times the sign: its constant, then each term with its weight, in an order that no sign changes."""
    (bias, *weights), args = (node.data, node.args) if node.op is Op.SUM else ((0.0, 1.0), (node,))
    if node.op is Op.SUM and node.data == (0.0, -1.0):
        return _terms(args[0], -sign)
    return sign * bias, *sorted((arg.key, sign * weight) for arg, weight in zip(args, weights, strict=True))


def _on_a_surface(condition: Condition, box: tuple[Range, ...]) -> bool:
    """Whether it demands f = 0 of some f that is strictly monotonic along a side of the box."""
    excesses = {_terms(part.excess, 1): part.excess for part in conjuncts(condition) if isinstance(part, Atom)}
    zeros = [excess for excess in excesses.values() if _terms(excess, -1) in excesses and not jumps(excess)]
    if not zeros or not (wide := [side.name for side in box if side.low < side.high]):
        return False
    slopes = [slope for row in jacobian(zeros, wide) for slope in row]
    low, high = enclose(slopes, box_of(box))
    return bool(((low > 0) | (high < 0)).any())
