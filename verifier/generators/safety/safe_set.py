"""Finds cells that trajectories return to, where they need not converge: around `from`, or as many as it can."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from verifier.checkers.propagation import Mask, Propagation
from verifier.checkers.safety.safe_set import SafeSet, pieces
from verifier.generators.safety.candidates import Guess, guess
from verifier.generators.safety.recurrence import Recurrence
from verifier.generators.safety.survey import Survey, window
from verifier.generators.search.answer import Cause, Search, Shortfall
from verifier.generators.search.cost import FEW_NEURONS
from verifier.generators.search.methods import has_guards, jumps
from verifier.generators.search.shortfalls import LIMITS, place
from verifier.generators.search.tree import Box, Nodes, Tree, uniform_splits
from verifier.problem.graph import SMOOTH, Array, Op, walk
from verifier.problem.model import ends
from verifier.runtime.budget import Budget, OutOfTime

PERIODS = 128
"""That a cell has to return in, at first."""
ATTEMPTS, TIGHTER = 3, 8
"""Each has shorter steps with a remainder so many times smaller, and twice the periods. The last has a finer grid."""
DEEPER = 2.0**-4
"""A candidate is split down to this share of its side before it is given up, and further in each attempt."""
MOST_WORK = 60.0
"""In the seconds of the cost model. No growth goes past it."""
LEAST_LEFT, LEAST_GAIN = 0.01, 0.008
"""It ends when this share is left to gain, or when a halving of every axis gains this share for each second so far."""
CORNERS, MOST_CELLS = 4, 200_000
"""The corners of a cell that are simulated before it becomes a candidate, and the most cells of one level."""
FORKS = 2
"""A cell that meets jumps is followed as up to two to this power of sets, at first."""
START_HALVINGS = 10
"""Of `from`, in all, so that its pieces fit closely in turned axes."""
COARSE = 0.1
"""A cell with a longer side, as a share of the limits, is split even if none of its simulated corners is safe."""
PARAMETER_HALVINGS = 2
"""Of the unknown parameters, in all, for each attempt."""


def _recurrence(seen: Survey, guessed: Guess, attempt: int, budget: Budget) -> Recurrence:
    loop, count = seen.loop, len(seen.loop.parameters)
    nodes = walk(loop.dynamics())
    kinked = sum(node.op is Op.KINK for node in nodes) > FEW_NEURONS > sum(node.op in SMOOTH for node in nodes)
    tuning = replace(
        seen.tuning, halvings=seen.tuning.halvings + attempt * bool(loop.derivative), guards=has_guards(loop)
    )
    tuning = replace(tuning, tolerance=tuning.tolerance / TIGHTER**attempt)
    tuning = replace(tuning, kept_per_state=attempt) if kinked else tuning
    scheme = tuning.scheme(len(loop.states) + count)
    parts = uniform_splits(PARAMETER_HALVINGS * attempt * bool(count), count)
    propagation = Propagation(
        structs.replace(scheme, order=1) if kinked else scheme, tuning.span, parts, (FORKS + attempt) * jumps(loop)
    )
    return Recurrence(
        guessed,
        seen.guarantee,
        tuning,
        propagation,
        max(PERIODS, 3 * guessed.stride) << attempt,
        budget,
    )


def _touching(tree: Tree, boxes: Box, cells: Nodes) -> Mask:
    """Which cells touch one of the boxes."""
    low, high = tree.low[cells], tree.high[cells]
    near = np.flatnonzero(((low <= boxes[1].max(axis=0)) & (boxes[0].min(axis=0) <= high)).all(axis=1))
    found = np.zeros(len(cells), bool)
    for some in np.array_split(near, 1 + len(near) // 1024):
        found[some] = np.any(((low[some, None] <= boxes[1]) & (boxes[0] <= high[some, None])).all(axis=2), axis=1)
    return found


def _with_box(guessed: Guess, box: Box) -> Nodes:
    """The guessed cells, and those that cover the box."""
    tree = guessed.tree
    cells = np.flatnonzero(tree.axis < 0)
    cells = cells[_touching(tree, box, cells)]
    while (wide := ((tree.high - tree.low)[cells] > 1.5 * guessed.sides).any(axis=1)).any() and len(cells) < MOST_CELLS:
        halves = tree.split(cells[wide], ((tree.high - tree.low)[cells[wide]] / guessed.sides).argmax(axis=1))
        cells = np.append(cells[~wide], halves[_touching(tree, box, halves)])
    return np.union1d(guessed.cells, cells)


def _search(proved: SafeSet | None) -> Search:
    if not proved:
        return Search()
    cells = f"{sum(proved.patch.marks):,} cells, each back within {proved.steps:,} periods"
    return Search((proved,), notes={"safe set": cells})


def _unfound(seen: Survey, cause: Cause, stuck: Array | None = None) -> tuple[Shortfall, ...]:
    reason = "no set of cells was found that every trajectory returns to"
    if cause in LIMITS:
        reason = f"{LIMITS[cause]} before a set of cells was found that every trajectory returns to"
    elif cause is Cause.FAILS_IN_SIMULATION:
        reason = "no simulated trajectory stays safe within the limits"
    elif stuck is not None:
        reason += f": the enclosures from near {place(seen.loop.states, stuck)} do not stay safe and return"
    advice = "raise --time-limit, " * (cause is Cause.TIME) + "give a set as `invariant`, or "
    advice += "shrink `from`" if seen.guarantee.start else "name the starts that matter with `from`"
    return (Shortfall("region" if seen.guarantee.start else "invariance", reason, advice, cause=cause),)


def safe_set_over(seen: Survey, wanted: Box | None, budget: Budget) -> Search:
    """One that holds the box that is `wanted`; without one, a set around where the survey's trajectories end."""
    paths, stuck = seen.paths if wanted else seen.paths[len(seen.paths) // 2 :], None
    if wanted:  # where the claim ends at the limits, no trajectory may be left
        corners = np.where(np.random.default_rng(0).random((1, CORNERS**3, len(wanted[0]))) < 0.5, *wanted)
        paths = paths if paths.size else corners
    if not paths.size:
        return Search(shortfalls=_unfound(seen, Cause.FAILS_IN_SIMULATION))
    try:
        for attempt in range(ATTEMPTS):
            guessed = guess(seen, paths, wanted, None, attempt // 2, budget)
            search, cells, needed = _recurrence(seen, guessed, attempt, budget), guessed.cells, None
            starts = uniform_splits(START_HALVINGS * bool(wanted and guessed.frame.axes), len(seen.loop.states))
            if wanted:
                boxes = guessed.frame.boxes(pieces(guessed.frame, wanted, starts))
                cells, needed = _with_box(guessed, boxes), partial(_touching, guessed.tree, boxes)
            if search.settle(cells, DEEPER / 4**attempt, math.inf, needed, extending=True) and search.proved:
                return _search(structs.replace(search.proved, starts=starts))
            stuck = search.stuck
            budget.spend()
    except OutOfTime:
        return Search(shortfalls=_unfound(seen, Cause.TIME))
    return Search(shortfalls=_unfound(seen, Cause.TOO_WIDE, stuck))


def largest_safe_set(seen: Survey, budget: Budget) -> Search:
    """First around where simulated trajectories end. Then the rest of the limits is halved level by level, and each
    cell whose simulated corners are safe is a candidate.
    """
    search = None
    try:
        for attempt in range(ATTEMPTS):
            paths = (
                seen.paths[len(seen.paths) // 2 :]
                if seen.paths.size
                else np.mean(window(seen.loop), axis=0)[None, None]
            )
            guessed = guess(seen, paths, None, _root(seen), attempt // 2, budget)
            search = _recurrence(seen, guessed, attempt, budget)
            if search.settle(guessed.cells, 2.0 ** -(2 + attempt), MOST_WORK):
                _grow(search, seen.periods)
            if search.proved:
                return _search(search.proved)
            budget.spend()
    except OutOfTime:
        return _search(search.proved) if search and search.proved else Search(shortfalls=_unfound(seen, Cause.TIME))
    return Search(shortfalls=_unfound(seen, Cause.TOO_WIDE if seen.paths.size else Cause.FAILS_IN_SIMULATION))


def _root(seen: Survey) -> Box:
    """The limits, or where there are none, as far as the survey's trajectories go."""
    states = np.vstack([*window(seen.loop), seen.paths.reshape(-1, len(seen.loop.states))])
    return np.clip(states.min(axis=0), *ends(seen.loop.states)), np.clip(states.max(axis=0), *ends(seen.loop.states))


def _grow(search: Recurrence, periods: int) -> None:
    tree, began = search.tree, search.work
    cells, history = np.flatnonzero((tree.axis < 0) & (tree.value == np.inf)), [tree.proved()]
    width = tree.low.shape[1]
    while 0 < len(cells) <= MOST_CELLS and search.work < began + MOST_WORK:
        search.budget.standing.answer = _search(search.proved)
        safe = search.safe_corners(cells, CORNERS, periods, tree.cover())
        left, first = tree.volumes(cells) @ safe.mean(axis=0), len(tree.axis)
        candidates, finest = cells[safe.all(axis=0)], search.sizes(cells).max(axis=1).min() / 2
        if len(candidates) and not search.settle(candidates, finest, began + MOST_WORK):
            return
        history.append(proved := tree.proved())
        slow = len(history) > width and proved - history[-1 - width] <= LEAST_GAIN * proved * search.work
        coarse = tree.shares(cells).max(axis=1) > COARSE
        if (slow or left - (proved - history[-2]) <= LEAST_LEFT * proved) and not coarse.any():
            return
        cells = np.append(cells[safe.any(axis=0) | coarse], np.arange(first, len(tree.axis)))
        cells = tree.split(cells[(tree.axis[cells] < 0) & (tree.value[cells] == np.inf)])
