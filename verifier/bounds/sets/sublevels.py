"""A lower bound on the volume of a sublevel set, and a box around it. See proofs/sublevel.md, Lemma 2.

It is set inversion, as in `paving`, but a cell on the boundary also counts with the part that an affine bound keeps.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from verifier.bounds.methods import TaylorModels
from verifier.bounds.sets.paving import MOST_HALVINGS, volume
from verifier.bounds.sets.splits import CHUNK, Bisection
from verifier.bounds.taylor_models.sets import Sets
from verifier.problem.graph import Array, Node
from verifier.problem.model import Range, ends, names

METHOD = TaylorModels(order=2, symbols=0)
SLACK = 2.0**-30
"""Covers the roundings in a cell's share."""
CLOSE = 0.02
"""Cells are split until those on the boundary have this share of the volume of those inside."""


def measured(excess: Node, box: Sequence[Range], most: int) -> tuple[float, Array, Array]:
    """Of the points of a finite box where `excess` <= 0: at most their volume, and the corners of a box around them.

    About `most` cells are visited.
    """
    program, axes, (floor, ceiling) = METHOD.compile(names(box), [excess], ()), range(len(box)), ends(box)
    low, high, inner, corners, visited = floor[None], ceiling[None], [], [], 0
    for halving in range(MOST_HALVINGS + 1):
        starts = range(0, len(low), CHUNK)
        sets = Sets.join(
            [program.run(METHOD.boxes(low[k : k + CHUNK], high[k : k + CHUNK], axes)).sets for k in starts]
        )
        within = sets.high[:, 0] <= 0
        undecided, visited = ~(within | (sets.low[:, 0] > 0)), visited + len(low)
        inner.append(volume(low[within], high[within]))
        corners += [low[within].min(axis=0), high[within].max(axis=0)] if within.any() else []
        low, high, sets = low[undecided], high[undecided], sets[undecided]
        if volume(low, high) <= CLOSE * sum(inner) or visited + 2 * len(low) > most or halving == MOST_HALVINGS:
            break
        slopes, widths = np.nan_to_num(np.abs(sets.linear[:, 0])).sum(axis=0), (high - low)[0] / (ceiling - floor)
        # Any axis would be sound. Width counts for more, since cells centred on a plane of symmetry have no slope.
        axis = np.argmax(slopes / (slopes.max() + 1e-300) + 1.5 * widths / widths.max())
        low, high = Bisection(np.full(len(low), axis)).children(low, high)
    hull = np.vstack([*corners, low, high])
    total = math.fsum([*inner, _kept(sets, low, high)]) * (1 - SLACK)
    return (total, hull.min(axis=0), hull.max(axis=0)) if len(hull) else (0.0, floor, ceiling)


def _kept(sets: Sets, low: Array, high: Array) -> float:
    """At most the volume of the parts of these cells in which the one quantity is at most zero."""
    size = low.shape[1]
    reach = np.abs(sets.linear[:, 0]).sum(axis=1)
    rest = (sets.remainder[:, 0] + np.abs(sets.generators[:, 0, size:]).sum(axis=1)) * (1 + SLACK)
    margin = np.clip(-(sets.centre[:, 0] + rest) / reach - SLACK, -1, 1)
    share = np.where(margin < 0, (1 + margin) ** size, 1 + margin) / 2
    # The variables range over a little more than the cell, since its middle is rounded.
    spanned = 2 * METHOD.boxes(low, high, range(size)).linear.max(axis=2)
    kept = share - SLACK - ((spanned / (high - low)).prod(axis=1) - 1)
    some = kept > 0
    volumes = np.cumprod((high - low)[some], axis=1)
    exact = ((volumes > 1e-200) & (volumes < 1e300)).all(axis=1)
    return math.fsum((kept[some] * volumes[:, -1])[exact])
