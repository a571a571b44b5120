"""The share of the starts that some cells of starts and parameters prove. See proofs/reach.md, shares."""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from verifier.bounds.sets.cover import Cover
from verifier.bounds.sets.splits import Bisection
from verifier.bounds.taylor_models.kernel import enclose
from verifier.checkers.given import on_states
from verifier.checkers.propagation import Indices, Mask
from verifier.problem.conditions import Condition, fully_defined, negate, violation
from verifier.problem.graph import Array, variables
from verifier.problem.model import boxes_of

MOST_BOXES, DEEPEST = 2**14, 48
"""Boxes on the edge of `given` are halved up to these limits. What is left of them counts against the share."""


def _projected(cells: Cover, states: int) -> tuple[Array, Array, Indices, Mask]:
    """Boxes that divide the states' axes, and span the others: their corners, how often each was halved, and whether
    every cell that meets it is proved. Each box is paired with the nodes over it that hold an open cell.
    """
    low, high, depth = cells.low[:1], cells.high[:1], np.zeros(1, int)
    box, node, found = np.zeros(1, int), np.zeros(1, int), []
    while len(low):
        box, node = (part[cells.value[node] == np.inf] for part in (box, node))
        places = np.arange(len(low))
        proved = ~np.isin(places, box)
        done = proved | np.isin(places, box[cells.axis[node] < 0])
        found.append((low[done], high[done], depth[done], proved[done]))
        box, node = box[~done[box]], node[~done[box]]

        axis, first = cells.axis[node], cells.first[node]
        middle = cells.high[first, axis]
        cuts = (axis < states) & (low[box, axis] < middle) & (middle < high[box, axis])
        along = np.full(len(low), -1)
        along[box[cuts]] = axis[cuts]
        whole, cut = ~done & (along < 0), along >= 0
        halves = Bisection(along[cut]).children(low[cut], high[cut])
        low, high = np.vstack([low[whole], halves[0]]), np.vstack([high[whole], halves[1]])
        depth = np.append(depth[whole], np.repeat(depth[cut] + 1, 2))
        moved = np.where(cut, whole.sum() + 2 * np.cumsum(cut) - 2, np.cumsum(whole) - 1)[box]
        box, node = np.append(moved, moved[cut[box]] + 1), np.append(node, node[cut[box]])

        axis, first = cells.axis[node], cells.first[node]
        a, middle, b = low[box, axis], cells.high[first, axis], high[box, axis]
        waits = (axis < states) & (a < middle) & (middle < b)
        left, right = ~waits & ((a < middle) | (b <= middle)), ~waits & ((middle < b) | (middle <= a))
        box = np.concatenate([box[waits], box[left], box[right]])
        node = np.concatenate([node[waits], first[left], first[right] + 1])
    low, high, depth, proved = map(np.concatenate, zip(*found, strict=True))
    return low, high, depth, proved


def _volume(depths: Indices) -> Fraction:
    return sum((Fraction(count, 2**depth) for depth, count in enumerate(np.bincount(depths).tolist())), Fraction(0))


def proved_share(cells: Cover, axes: list[str], states: int, given: Condition) -> float:
    """A lower bound on the share, among the starts that meet `given`, of those proved for every parameter value.

    `axes` names the states, then the parameters. It is 1 only if no cell is open.
    """
    if cells.value[0] < np.inf:
        return 1.0
    low, high, depth, proved = _projected(cells, states)
    violations = [violation(fully_defined(on_states(given, axes[:states]))), violation(negate(given))]
    used = variables(violations)
    wide = np.array([i for i in range(states) if axes[i] in used and cells.low[0, i] < cells.high[0, i]], int)
    good, other, spare = Fraction(0), Fraction(0), MOST_BOXES
    while len(low):
        meets, misses = (enclose(violations, boxes_of(axes, low, high))[1] <= 0).T
        edge = ~meets & ~misses
        spare -= 2 * edge.sum()
        edge &= (depth < DEEPEST) & (spare >= 0 and len(wide) > 0)
        good += _volume(depth[meets & proved])
        other += _volume(depth[~(meets & proved) & ~misses & ~edge])
        low, high = Bisection(wide[depth[edge] % max(len(wide), 1)]).children(low[edge], high[edge])
        depth, proved = np.repeat(depth[edge] + 1, 2), np.repeat(proved[edge], 2)
    share = good / (good + other) if good else good
    return float(share) if float(share) <= share < 1 else math.nextafter(float(share), 0)
