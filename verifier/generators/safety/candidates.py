"""Guesses a set that trajectories return to, by simulation: the cells of a grid that its own samples lead to.

This is the continuation algorithm of Dellnitz and Hohmann ("The computation of unstable manifolds using subdivision and
continuation", 1996), with several periods to a step. Each sample starts anywhere in its cell, which stands for what
enclosures will lose. On too coarse a grid that drives the cells into states that are not safe.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from verifier.bounds.sets.circle import HALF_TURN
from verifier.checkers.propagation import Mask
from verifier.checkers.safety.safe_set import Frame
from verifier.generators.safety.survey import Survey, window
from verifier.generators.search.arrays import matrix
from verifier.generators.search.tree import Box, Nodes, Tree
from verifier.problem.graph import Array
from verifier.problem.model import ends
from verifier.runtime.budget import Budget
from verifier.simulation import trajectories
from verifier.simulation.monitor import Monitor
from verifier.simulation.rollout import Rollout

FIRST_HALVINGS, FINER = 3, 6
"""Of each axis of the box around the trajectories, on the first grid; and how many finer grids are tried."""
MOST_CELLS, MOST_BITS = 150_000, 62
STRIDES = 6, 24, 96
"""The periods that a sample has to return in, before the cell that it has come to is added. They are tried in turn."""
FRESH, AGAIN, ROUNDS = 6, 4096, 40
"""In each of at most so many rounds, the samples of each new cell, and those of all cells together."""
SETTLED = 0.004
"""The guess is complete when a round adds no more than this share of its cells."""
TOLERATED, HOPELESS = 0.002, 0.03
"""Shares of the samples that are not safe. Some are to be expected where trajectories come near a limit."""
MARGIN = 0.25
"""As a share of a cell: how far inside a sample has to be, since an enclosure around it must fit too."""
SIGNALS, PERIODS = 128, 512
"""The disturbed trajectories that show how large the root must be."""
ENLARGEMENT, THINNEST = 8.0, 1e-3
"""The root is so many times as wide as those, and no axis counts as thinner than this share of the states' range."""
TURNING_GAIN = 2.0
"""The principal axes are taken if they make the box around the trajectories smaller by this factor."""


class Guess(NamedTuple):
    """`cells` of the `tree`, on a grid with these `sides`. Samples are back within the `stride`."""

    frame: Frame
    tree: Tree
    cells: Nodes
    sides: Array
    stride: int


class _Grid:
    """The root, with each axis halved its own number of times. A cell's key holds its place along each axis."""

    def __init__(self, frame: Frame, root: Box, halvings: Nodes) -> None:
        self.frame, self.root, self.halvings, self._counts = frame, root, halvings, 2**halvings
        self.sides, self._shifts = (root[1] - root[0]) / self._counts, np.cumsum(halvings) - halvings

    def keys(self, coordinates: Array) -> Nodes:
        """-1 outside the root."""
        places, angles = (
            np.where(self.sides > 0, (coordinates - self.root[0]) / self.sides, 0.0),
            self.frame.loop.angles,
        )
        places[:, angles] %= self._counts[list(angles)] * np.pi / HALF_TURN
        within = ((places >= 0) & (places <= self._counts)).all(axis=1)
        whole = np.clip(np.nan_to_num(places), 0, self._counts - 1).astype(np.intp)
        return np.where(within, (whole << self._shifts).sum(axis=1), -1)

    def points(self, keys: Nodes, shares: Array | float) -> Array:
        return self.root[0] + ((keys[:, None] >> self._shifts) % self._counts + shares) * self.sides

    def tree(self, keys: Nodes) -> tuple[Tree, Nodes]:
        tree, middles, holders = Tree(*self.root, self.frame.loop.angles), self.points(keys, 0.5), 0 * keys
        for level in range(self.halvings.max(), 0, -1):
            for axis in np.flatnonzero((self.sides > 0) & (self.halvings >= level)):
                tree.split(cells := np.flatnonzero(np.bincount(holders)), np.full(len(cells), axis))
                holders = tree.descend(holders, middles)
        return tree, holders


def coordinates_of(frame: Frame, states: Array) -> Array:
    """In plain floats."""
    return states @ np.linalg.inv(frame.axes).T if frame.axes else states


def states_of(frame: Frame, coordinates: Array) -> Array:
    return coordinates @ np.array(frame.axes).T if frame.axes else coordinates


def _rollout(seen: Survey, states: Array, rng: np.random.Generator) -> tuple[Rollout, Monitor]:
    """With random parameters, and disturbances that switch between their extremes."""
    loop, monitor = seen.loop, Monitor.of(seen.loop, seen.guarantee)
    signal = trajectories.disturbances(loop, "extreme", len(states), rng) if loop.disturbances else None
    return Rollout(seen.simulator, trajectories.with_parameters(loop, states, rng), signal), monitor


def _within(seen: Survey, states: Array) -> Mask:
    low, high = ends(seen.loop.states)
    return np.asarray(((low <= states) & (states <= high)).all(axis=-1))


def _visited(seen: Survey, paths: Array) -> Array:
    """The states of the paths, and of safe ones from their ends under the disturbances and unknown parameters."""
    width = paths.shape[2]
    if not (seen.loop.disturbances or seen.loop.parameters or len(paths) == 1):
        return paths.reshape(-1, width)
    starts = np.resize(np.vstack([paths[0], paths[-1]]), (2 * SIGNALS, width))
    rollout, monitor = _rollout(seen, starts, np.random.default_rng(0))
    path, watched = rollout.advance(PERIODS)
    more = path[:, monitor.safe(watched), :width]
    return np.vstack([paths.reshape(-1, width), more[np.logical_and.accumulate(_within(seen, more))]])


def _frame(seen: Survey, states: Array) -> Frame:
    """The principal axes of the states, if they are worth it."""
    sizes = np.ptp(states, axis=0)
    if seen.loop.angles or seen.guarantee.within_limits or not (sizes > 0).all():
        return Frame(seen.loop)
    turn = np.linalg.eigh(np.atleast_2d(np.cov((states / sizes).T)))[1]
    extents = np.maximum(np.ptp(states / sizes @ turn, axis=0), THINNEST)
    return Frame(seen.loop, matrix(sizes[:, None] * turn) if extents.prod() * TURNING_GAIN < 1 else ())


def _around(frame: Frame, states: Array, wanted: Box | None) -> tuple[Array, Array]:
    """The middle and the sides of a box of coordinates."""
    points, (floor, ceiling) = coordinates_of(frame, states), window(frame.loop)
    if wanted:
        points = np.vstack([points, *frame.boxes(frame.sets(wanted[0][None], wanted[1][None]))])
    sizes = np.ptp(points, axis=0)
    return points.min(axis=0) + sizes / 2, np.maximum(
        sizes, THINNEST * (sizes.max() if frame.axes else ceiling - floor)
    )


def _continued(seen: Survey, grid: _Grid, keys: Nodes, stride: int, budget: Budget) -> tuple[Nodes, float]:
    """These cells and all that their samples lead to, and the share of the samples that were not safe."""
    rng, fresh, width, tried, unsafe = np.random.default_rng(0), keys, len(grid.sides), 0, 0
    for _ in range(ROUNDS):
        budget.spend()
        some = np.append(np.repeat(fresh, FRESH), rng.choice(keys, min(AGAIN, FRESH * len(keys))))
        rollout, monitor = _rollout(seen, states_of(grid.frame, grid.points(some, rng.random((len(some), width)))), rng)
        while len(rollout.live) and rollout.count < stride:
            safe = monitor.safe(rollout.advance(1 + rollout.count // 8)[1])
            here = coordinates_of(grid.frame, states := rollout.points[:, :width])
            offsets = MARGIN * grid.sides * rng.choice([-1, 1], here.shape)
            near = [grid.keys(np.clip(here + offset, *grid.root)) for offset in (offsets, -offsets)]
            reached = np.array([grid.keys(here), *near])
            gone = seen.guarantee.within_limits & ~_within(seen, states)
            going = safe & ~gone & (keys[np.searchsorted(keys, reached).clip(max=len(keys) - 1)] != reached).any(axis=0)
            unsafe, reached = unsafe + int((~safe).sum()), reached[:, going]
            rollout.keep(going)
        tried, unsafe = tried + len(some), unsafe + int((reached[0] < 0).sum())
        fresh = np.setdiff1d(reached[reached >= 0], keys)
        keys = np.union1d(keys, fresh)
        if len(fresh) <= SETTLED * len(keys):
            return keys, unsafe / tried
        if unsafe > HOPELESS * tried or len(keys) > MOST_CELLS:
            break
    return keys, 1 + unsafe / tried


def guess(seen: Survey, paths: Array, wanted: Box | None, root: Box | None, finer: int, budget: Budget) -> Guess:
    """From these `paths`, by period, trajectory and state, and the box that is `wanted`. It skips `finer` grids.

    The `root` is by default a box around those.
    """
    states, angles, rng = _visited(seen, paths), list(seen.loop.angles), np.random.default_rng(0)
    frame = Frame(seen.loop) if root else _frame(seen, states)
    if root:
        sizes = root[1] - root[0]
    else:
        middle, sizes = _around(frame, states, wanted)
        limits = (-np.inf, np.inf) if frame.axes else ends(seen.loop.states)
        root = np.clip(middle - ENLARGEMENT / 2 * sizes, *limits), np.clip(middle + ENLARGEMENT / 2 * sizes, *limits)
    root[0][angles], root[1][angles] = -HALF_TURN, HALF_TURN
    states = np.vstack([states, rng.uniform(*wanted, (AGAIN, len(sizes)))]) if wanted else states
    coarsest = np.rint(np.log2(np.fmax((root[1] - root[0]) / sizes, 1))).astype(np.intp) + FIRST_HALVINGS + finer
    tried = []
    for stride in STRIDES:  # a short one is worth a finer grid, since enclosures grow with each period
        for more in range(FINER + 1):
            grid = _Grid(frame, root, np.minimum(coarsest + more, MOST_BITS // len(sizes)))
            first = np.setdiff1d(grid.keys(coordinates_of(frame, states)), [-1])
            keys, unsafe = _continued(seen, grid, first, stride, budget)
            tried.append((unsafe, grid, keys, stride))
            if unsafe <= TOLERATED or len(keys) << len(sizes) > 2 * MOST_CELLS:
                break
        if unsafe <= TOLERATED:
            break
    _, grid, keys, stride = min(tried, key=lambda entry: entry[0])
    return Guess(frame, *grid.tree(keys), np.maximum(grid.sides, 1e-300), stride)
