"""Boxes of states, some of which are angles on the circle. See proofs/angles.md.

Corners are arrays by box and state.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from verifier.bounds.sets.splits import Indices
from verifier.problem.graph import Array
from verifier.problem.model import Range

TURN = 2 * math.pi
"""Below a turn, by less than 2^-51."""
HALF_TURN = 3.1416
"""A little over half a turn."""


def with_turns(states: Sequence[Range]) -> tuple[Range, ...]:
    """The limits, with a little over one turn for each angle. That is enough for what is periodic in them."""
    return tuple(Range(s.name, -HALF_TURN, HALF_TURN) if s.angle else s for s in states)


def turned(low: Array, high: Array, turns: Array) -> tuple[Array, Array]:
    """Encloses the intervals less these whole numbers of turns; exactly, where that is none."""
    with np.errstate(invalid="ignore", over="ignore"):
        below, above = (np.where(turns == 0, 0, (8 * np.abs(turns) + np.abs(end)) * 2.0**-50) for end in (low, high))
        return low - turns * TURN - below, high - turns * TURN + above


def toward(low: Array, high: Array, centre: Array, angles: Sequence[int]) -> tuple[Array, Array]:
    """Encloses the copy of each box that is about nearest to `centre`."""
    turns = np.round((0.5 * low + 0.5 * high - centre) / TURN)
    return turned(low, high, np.where(np.isin(np.arange(len(centre)), angles), turns, 0.0))


def folded(low: Array, high: Array, root: tuple[Array, Array], angles: Sequence[int]) -> tuple[Indices, Array, Array]:
    """Boxes that hold these on the circle, and lie in `root` if it is wide enough; and which of these each is from."""
    owner, low, high = np.arange(len(low)), low.copy(), high.copy()
    for i in angles:
        low[:, i], high[:, i] = turned(low[:, i], high[:, i], np.floor((low[:, i] - root[0][i]) / TURN))
        over = np.flatnonzero((low[:, i] < root[1][i]) & (root[1][i] < high[:, i]))
        rest_low, rest_high = low[over], high[over]
        rest_low[:, i], rest_high[:, i] = turned(np.full(len(over), root[1][i]), high[over, i], np.ones(len(over)))
        high[over, i] = root[1][i]
        owner, low, high = np.append(owner, owner[over]), np.vstack([low, rest_low]), np.vstack([high, rest_high])
    return owner, low, high


def apart(low: Array, high: Array, other: tuple[Array, Array], angles: Sequence[int]) -> NDArray[np.bool_]:
    """For each box, true only if it has no point in common with the other one, however many turns away."""
    clear = (high < other[0]) | (low > other[1])
    for i in angles:
        turns = np.floor((low[:, i] - other[1][i]) / TURN)
        past, short = turned(low[:, i], high[:, i], turns)[0], turned(low[:, i], high[:, i], turns + 1)[1]
        clear[:, i] = (past > other[1][i]) & (short < other[0][i])
    return np.asarray(clear.any(axis=1))
