"""Samples of `imitation`: labels along their trajectories, and a patch around the rest point in which they end.

The labels are only the MPC's solutions, so they may be fitted to the claim's own samples: they change no start's fate.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product

import msgspec
import numpy as np

from verifier.bounds.flowpipes.flow import Scheme
from verifier.bounds.taylor_models import kernel
from verifier.bounds.taylor_models.kernel import Sets
from verifier.checkers.claims import Rejected
from verifier.checkers.mpc.curvature import Curvature
from verifier.checkers.mpc.regularity import Enclosure
from verifier.checkers.mpc.setpoints import augmented
from verifier.checkers.mpc.tightening import Tightening
from verifier.checkers.mpc.tube import Tube
from verifier.checkers.probability import imitation
from verifier.checkers.probability.draws import claim_digest, draw
from verifier.checkers.probability.imitation import MOST_LABELS, Comparison, Imitated
from verifier.checkers.probability.samples import chosen_by
from verifier.checkers.probability.sequential import MOST_DRAWS, Fate, Tally, asked
from verifier.checkers.probability.trajectories import Attempt, Follower, Trials
from verifier.checkers.propagation import Indices, Mask, Patch, Propagation
from verifier.generators.mpc.assessment import law_method
from verifier.generators.mpc.coverage import TIGHTENING_SHARE, curvature
from verifier.generators.mpc.labels import BACKOFF, FLOOR, excesses, labelled
from verifier.generators.mpc.planner import Planner, has_interior, rest_points
from verifier.generators.mpc.tightening import find_tightening
from verifier.generators.probability.attractor import Ending
from verifier.generators.search.answer import Cause, Shortfall
from verifier.generators.search.arrays import vector
from verifier.generators.search.resuming import stage
from verifier.generators.search.schemes import tune
from verifier.generators.search.tree import Tree
from verifier.problem.graph import Array
from verifier.problem.model import Imitation, Loop, boxes_of, ends, names
from verifier.runtime.budget import Budget, OutOfTime
from verifier.simulation import trajectories
from verifier.simulation.rollout import Rollout
from verifier.simulation.simulator import Simulator

DEPTH = 4
STEPS = 500
"""The most that a sample may take to reach the patch, and the patch to return."""
PATCH_SHARES = 0.1 * 3.0 ** -np.arange(6)
"""Of the limits, the half-widths of the patches that are tried. Samples reach a large one sooner."""
NOISE_FACTOR = 2.0
"""A patch is at least this many times as wide as what the noise reaches in simulation."""
MOST_HALVINGS, MOST_PATCH_CELLS = 6, 2048
"""Of a patch."""
FIRST_SOLVES = 8
"""Of the boxes that no label decides, so many are solved for at first; then twice as many of those still left."""
MOST_BYTES = 24 << 20
LEARNING_SHARE = 0.55
"""Of the time that is left. The check takes less than the labelling did."""


class Labeller(Comparison):
    """Solves the MPC wherever its labels decide nothing, and keeps the solutions that do."""

    def __init__(self, loop: Loop, planner: Planner, enclosure: Enclosure, curvature: Curvature) -> None:
        super().__init__(loop, enclosure, curvature, b"", law_method(len(loop.states)), DEPTH)
        self.planner = planner

    def sides(self, low: Array, high: Array) -> Indices:
        found, count = super().sides(low, high), FIRST_SOLVES
        left = np.flatnonzero((found == 0) & np.isfinite(high - low).all(axis=1))
        while len(left) and len(self.labels) + count <= min(MOST_LABELS, MOST_BYTES // (4 * self.labels.shape[1])):
            some, left, count = left[:count], left[count:], 2 * count
            solved, labels = self._labels(low[some], high[some])
            found[some[solved]] = sides = self.judged(low[some[solved]], high[some[solved]], labels)
            if sides.any():
                self.labels = np.vstack([self.labels, labels[sides != 0]])
                found[left] = super().sides(low[left], high[left])
                left = left[found[left] == 0]
        return found

    def far(self, sets: Sets) -> Mask:
        """A trajectory's first miss has its label already, from the attempt to show that it succeeds."""
        return np.asarray(super().sides(sets.low[:, : self.width], sets.high[:, : self.width]) == imitation.FAR)

    def _labels(self, low: Array, high: Array) -> tuple[Mask, Array]:
        """Which boxes' centres have a plan, and their labels: from tighter constraints, where the box breaks one."""
        planner, centres = self.planner, (low / 2 + high / 2).astype(np.float32).astype(float)
        plans = planner.solve(centres, np.tile(FLOOR * planner.sizes, (len(low), 1)))
        if not (solved := plans.solved).any():
            return solved, self.labels[:0]
        labels, centres, reach = labelled(planner, plans := plans[solved]), centres[solved], (high - low)[solved] / 2
        middle = excesses(planner, labels, centres)
        moves = (
            [excesses(planner, labels, centres + s * reach * axis) for s in (1, -1)] for axis in np.eye(self.width)
        )
        rise = np.nan_to_num(sum(np.maximum(*pair) - middle for pair in moves))
        if len(tight := np.flatnonzero((middle + rise > 0).any(axis=1))):
            backoff = np.where(middle + rise > 0, BACKOFF * (middle + rise) - middle, 0.0)[tight]
            again = planner.solve(centres[tight], FLOOR * planner.sizes + backoff, plans.inputs[tight])
            if again.solved.any():
                labels[tight[again.solved]] = labelled(planner, again[again.solved])
        return solved, labels.astype(float)


def find_labels(loop: Loop, guarantee: Imitation, starts: Array, budget: Budget) -> Ending:
    loop, guarantee = augmented(loop, guarantee)
    search = partial(find_tightening, guarantee.mpc, assume=guarantee.assume, share=TIGHTENING_SHARE)
    found = stage("tightening", search, budget)
    design = next((each.design for each in found.certificates if isinstance(each, Tightening)), None)
    robust = all(each.premise in guarantee.assume for each in found.shortfalls)
    if design is None or not robust or not has_interior(plan := Tube(guarantee.mpc, design)):
        return Ending(found)
    with budget.enforced():
        planner, enclosure = Planner(plan), Enclosure(plan)
        chosen, shortfalls = curvature(loop, guarantee, planner, enclosure, starts, budget)
        shortfalls = tuple(
            replace(each, premise=each.premise.replace("regularity", "probability")) for each in shortfalls
        )
        found = replace(found, shortfalls=found.shortfalls + shortfalls)
        end = chosen and _patch(loop, labeller := Labeller(loop, planner, enclosure, chosen))
    if not end:
        reason = "no set around the rest point was found in which the controller stays near the MPC's law"
        advice = "train the controller further there, or raise mpc.approximation_error"
        unfound = (Shortfall("probability", reason, advice, cause=Cause.NOT_FOUND),) * bool(chosen)
        return Ending(replace(found, shortfalls=found.shortfalls + unfound))
    with suppress(OutOfTime), budget.share(LEARNING_SHARE).enforced():
        _learn(loop, guarantee, labeller, end, budget)
    notes = {**found.notes, "MPC solves": f"{planner.solves:,}, for {len(labeller.labels):,} labels"}
    end = msgspec.structs.replace(end, labels=labeller.labels.astype("<f4").tobytes())
    return Ending(replace(found, notes=notes), end, STEPS * (loop.period or 1.0))


def _patch(loop: Loop, labeller: Labeller) -> Imitated | None:
    """The largest patch around the loop's own rest points that returns, in as few cells as will do, with no labels."""
    plan, width = labeller.planner.plan, labeller.width
    rests = np.resize(rest_points(plan, 4), (64, width))
    noise = trajectories.disturbances(loop, "extreme", len(rests), np.random.default_rng(0))
    passed = (Rollout(Simulator(loop), rests, noise).trace(STEPS)[0][STEPS // 2 :] - rests)[..., : plan.width]
    lowest, highest = passed.min(axis=(0, 1)), passed.max(axis=(0, 1))
    shift, least, spans = lowest / 2 + highest / 2, NOISE_FACTOR * (highest - lowest) / 2, np.ptp(ends(loop.states), 0)
    propagation, known = Propagation(Scheme(2 if width <= 4 else 1, 200, 8 * width + 8)), labeller.labels
    reaches = dict.fromkeys(vector(np.maximum(share * spans[: plan.width], least)) for share in PATCH_SHARES)
    for depth, reach in product(dict.fromkeys([0, min(width, MOST_HALVINGS), MOST_HALVINGS]), reaches):
        patch, labeller.labels = _around(plan, np.array([shift - reach, shift + reach]), depth), known
        if patch is None:
            continue
        with suppress(Rejected):
            imitation.returning(loop, labeller, patch, STEPS, propagation)
            return Imitated(plan.design, labeller.curvature, b"", labeller.method, DEPTH, patch, STEPS, propagation)
    return None


def _around(plan: Tube, offsets: Array, depth: int) -> Patch | None:
    """Cells that have the states within these two rows of offsets from the rest point of their own setpoints.

    They are halved until the states and the rest point vary about as much as the offsets do, and then `depth` times.
    """
    width, setpoints, sides = plan.width, plan.mpc.setpoints, offsets[1] - offsets[0]
    tree, cells = Tree(*np.hstack([plan.resting[:, :width] + offsets, ends(setpoints)])), np.zeros(1, int)
    moves = np.ptp(plan.resting[:, :width], axis=0) / sides
    sizes = np.append(1 + moves, [max(1, moves.max())] * len(setpoints))
    while (coarse := sizes.max() > 1.5) or depth:
        cells = tree.split(cells, np.full(len(cells), axis := sizes.argmax()))
        sizes[axis], depth, low, high = sizes[axis] / 2, depth - (not coarse), tree.low[cells], tree.high[cells]
        least, most = kernel.enclose(
            plan.reference[:width], boxes_of(names(setpoints), low[:, width:], high[:, width:])
        )
        cells = cells[((low[:, :width] <= most + offsets[1]) & (least + offsets[0] <= high[:, :width])).all(axis=1)]
        if len(cells) > MOST_PATCH_CELLS:
            return None
    tree.value[cells] = 0.0
    return tree.patch()[0]


def _learn(loop: Loop, guarantee: Imitation, labeller: Labeller, end: Imitated, budget: Budget) -> None:
    """On the samples that decide the claim, and on as many again, so that the labels serve a reviewer's own too."""
    ranges, seed = guarantee.start or (), claim_digest(asked(guarantee), *chosen_by(end))
    attempt = Attempt(tune(loop, np.array([end.patch.low])).scheme(0), STEPS)
    trials = Trials([Follower(imitation.following(loop, labeller, end.patch.cover()), attempt)])
    tally, blocks, last = Tally(np.zeros(len(Fate), np.intp), {}), 0, MOST_DRAWS
    while blocks < last:
        more = 1 + min(blocks // 8, 7)
        tally.counts[:] += np.bincount(trials.fates(*draw(seed, ranges, blocks, more)), minlength=len(Fate))
        blocks += more
        last = min(last, 2 * blocks) if tally.is_final(asked(guarantee)) else last
        budget.progress(f"{len(labeller.labels):,} labels along {tally.sizes[0]:,} trajectories")
    imitation.returning(loop, labeller, end.patch, end.steps, end.propagation)  # new labels may hide the patch's own
