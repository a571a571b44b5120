"""The parts of `given`, and whether a small box holds a start that meets it. See proofs/witness.md, equations.

Equations are solved by the Poincare-Miranda theorem, with the signs on the box's faces enclosed.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from verifier.bounds.taylor_models.kernel import enclose
from verifier.problem.conditions import Atom, Condition, Every, conjuncts, fully_defined, violation
from verifier.problem.derivatives import along
from verifier.problem.functions import negative
from verifier.problem.graph import Array, Node, constant, variables
from verifier.problem.model import Range, names, point
from verifier.problem.ties import untied


def on_states(given: Condition, states: Sequence[str]) -> Condition:
    """`given`, less the conjuncts that only narrow the parameters."""
    return Every(tuple(part for part in conjuncts(given) if not variables([violation(part)]).isdisjoint(states)))


def equations(given: Condition) -> tuple[list[Node], Condition]:
    """The residuals that `given` sets to zero, and its other conjuncts."""
    parts = conjuncts(given)
    weak = dict.fromkeys(part.excess for part in parts if isinstance(part, Atom) and not part.strict)
    residuals: list[Node] = []
    for excess in weak:
        if negative(excess) in weak and negative(excess) not in residuals:
            residuals.append(excess)
    implied = {*residuals, *map(negative, residuals)}
    return residuals, Every(tuple(p for p in parts if not isinstance(p, Atom) or p.strict or p.excess not in implied))


def meets(given: Condition, ranges: Sequence[Range], box: Array) -> bool:
    """True only if some point of the box meets `given`. Raises ValueError unless its corners are within the ranges."""
    low, high = (point(ranges, corner) for corner in box)
    sides, wide = {name: (low[name], high[name]) for name in low}, [name for name in low if low[name] != high[name]]
    if not wide:
        return bool(enclose([violation(fully_defined(given))], sides)[1][0] <= 0)
    residuals, others = equations(given)
    slopes = [*along(residuals, dict.fromkeys(names(ranges), constant(1))), *untied(residuals, ())]
    tops = enclose([violation(fully_defined(others)), *residuals, *slopes], sides)[1]
    if not ((box[0] <= box[1]).all() and tops[0] <= 0 and np.isfinite(tops).all()):
        return False
    solved = np.zeros(len(residuals), bool)
    for name in wide:  # witness.md, Lemma 6: each axis solves the first equation left that changes sign across it
        (a, b), (c, d) = (enclose(residuals, sides | {name: (end[name], end[name])}) for end in (low, high))
        solved[np.flatnonzero(~solved & (((b <= 0) & (c >= 0)) | ((d <= 0) & (a >= 0))))[:1]] = True
    return bool(solved.all())
