"""The constants of the paper's Theorem 13, on the covered cells nearest the reference. See `checkers.chain`."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np

from verifier.checkers.chain import Chain, network_gain
from verifier.checkers.lipschitz.jacobian import LipschitzBound
from verifier.checkers.lipschitz.slopes import SlopeBound
from verifier.checkers.mpc.coverage import Coverage
from verifier.checkers.mpc.regularity import Enclosure, Regularity, batch, labels_of
from verifier.checkers.mpc.sensitivity import Sensitivity
from verifier.checkers.mpc.tube import Tube
from verifier.generators.lipschitz.gain import find_gain
from verifier.generators.lipschitz.steepest import Gains
from verifier.generators.mpc.assessment import written
from verifier.generators.search.answer import Search
from verifier.generators.search.tree import Tree
from verifier.problem.model import Imitation, Loop, Mpc
from verifier.runtime.budget import Budget, OutOfTime
from verifier.simulation.sampling import scatter

MOST_CELLS = 1024
SAMPLES, LOOSER = 1024, 1.5
"""The controller's gain is bounded to within this factor of the largest among so many samples."""
MOST_SECONDS = 10.0
"""For that."""


def with_chain(loop: Loop, guarantee: Imitation, found: Search, budget: Budget) -> Search:
    """With a `chain` certificate, if the search has covered some cells and the constants are found in time."""
    kinds = {type(each): each for each in found.certificates}
    law, coverage = kinds.get(Regularity), kinds.get(Coverage)
    if isinstance(law, Regularity) and isinstance(coverage, Coverage):
        budget.standing.answer = found
        budget.progress("proving the constants of the paper's bound")
        own = Budget(time.monotonic() + budget.left / 2)  # its answers and its lateness are not the guarantee's
        with suppress(OutOfTime), own.enforced():
            if (near := _with_gains(guarantee.mpc, law)) and (gain := _gain(loop.ideal, guarantee.mpc, own)):
                return replace(found, certificates=(*found.certificates, Chain(near, gain, coverage.pieces)))
    return found


def _with_gains(mpc: Mpc, law: Regularity) -> Regularity | None:
    """On those of the nearest cells where the law's gain is shown."""
    enclosure, cover = Enclosure(Tube(mpc, law.design), law.sketch.degree), law.sketch.cells.cover()
    tree, labels, width = Tree.like(cover), labels_of(enclosure, law), len(mpc.Q)
    nodes = np.flatnonzero((cover.axis < 0) & (cover.value < np.inf))
    tree.label[nodes], radii = np.frombuffer(law.sketch.labels, "<u2"), np.frombuffer(law.sketch.radii, np.uint8)
    offsets = (tree.middles(nodes)[:, :width] - mpc.reference[:width]) / (tree.high - tree.low)[0, :width]
    nearest = np.argsort(np.linalg.norm(offsets, axis=1), kind="stable")[:MOST_CELLS]
    sensitivity = Sensitivity(enclosure, law.curvature, law.method)
    for part in np.array_split(nearest, -(-len(nearest) // batch(mpc))):
        gains = sensitivity.gains(tree.low[nodes[part]], tree.high[nodes[part]], labels[tree.label[nodes[part]]])
        tree.value[nodes[part]] = np.where(gains < np.inf, radii[part], np.inf)
    return written(enclosure, law.curvature, law.method, tree, labels) if tree.proved() else None


def _gain(loop: Loop, mpc: Mpc, budget: Budget) -> LipschitzBound | SlopeBound | None:
    gains = Gains(loop, asked := network_gain(loop, mpc))
    seen = gains.norms(scatter(gains.low, gains.high, SAMPLES, np.random.default_rng(0))).max()
    brief = Budget(min(budget.deadline, time.monotonic() + MOST_SECONDS))
    found = find_gain(loop, replace(asked, at_most=LOOSER * float(seen) + 1e-9), brief).certificates
    return next((each for each in found if isinstance(each, LipschitzBound | SlopeBound)), None)
