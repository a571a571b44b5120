"""Splits the starts until every cell's flowpipe meets the requirement, or finds a trajectory that breaks it.

Simulation guides the partition, as in Xiang, Tran, Yang and Johnson ("Reachable set estimation for neural network
control systems: a simulation-guided approach", 2021). Here trials also choose the axis, the step and the symbols.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from verifier.bounds.flowpipes.flow import BATCH
from verifier.bounds.taylor_models.kernel import enclose
from verifier.checkers.reach.flowpipes import Flowpipe, Junction, Tube
from verifier.checkers.reach.shares import proved_share
from verifier.checkers.witness import Witness
from verifier.generators.reach.jumps import Attempt, find_past_jumps
from verifier.generators.reach.junctions import find_junctions
from verifier.generators.reach.trials import gain, given_up, noise_floor, trial, worth
from verifier.generators.reach.unmet import explained, smaller, unmet
from verifier.generators.search.answer import Cause, Search, Shortfall
from verifier.generators.search.bisection import Stuck, prove
from verifier.generators.search.cost import GUARDED, PERIOD, effort
from verifier.generators.search.driver import TreeRefinement
from verifier.generators.search.falsifier import Falsifier
from verifier.generators.search.methods import FORKS, jumps
from verifier.generators.search.projection import Projection
from verifier.generators.search.schemes import QUADRATIC_UP_TO, Tuning, tune
from verifier.generators.search.shortfalls import LIMITS, place, time_advice
from verifier.generators.search.tree import Nodes, Tree, halves_along
from verifier.problem.conditions import fully_defined, negate, violation
from verifier.problem.digits import figure, percent
from verifier.problem.errors import BadInput
from verifier.problem.graph import Array
from verifier.problem.model import Loop, Reach, boxes_of, ends, names
from verifier.runtime.budget import Budget
from verifier.simulation.sampling import scatter

FEWEST_PERIODS, MOST_PERIODS = 16, 100_000
"""Into which the horizon is divided under continuous feedback."""
MOST_CELLS, FINEST = 5_000_000, 1e-12
"""The search ends at a tree of this size, or at a cell with this share of the starts' width."""
CELLS_PER_TRIAL, MOST_TRIALS = 24, 8
"""Splits are tried on so few of the failed cells that this costs less than the round did."""
BRIEF, THOROUGH, FALSIFY_EVERY = 4, 12, 4
"""The falsifier's rounds during the search and before giving up, and the search's rounds between its calls."""
LEAST_WORTH, LEAST_GAIN = 0.01, 0.04
"""What a tighter scheme must be worth where a single start fails, and what a split is taken to gain in any case."""
WIDTH = 0.02
"""The weight of an axis's width beside its gain, so that none is left unsplit for ever."""
FEW_PASS = 0.1
"""If a smaller share of the cells pass, the others are halved twice."""
STEP_STARTS, SURVEYED = 32, 64
"""The starts that choose the first step, and those that are simulated. A few suffice, since trials correct both."""
MANY_CELLS, JUNCTION_STARTS = 256, 128
"""Junctions are sought once a round has so many cells, around so many simulated starts."""
LARGE_ROUND, PILOT = 1024, 24
"""Before a round of so many cells, so many of them show whether more noise symbols would make it cheaper."""
MUCH_SHORTER = 0.3
"""The survey is repeated only if the flow further on needs less than this share of the step."""


def find_tube(loop: Loop, guarantee: Reach, budget: Budget) -> Search:
    start, exact = _inhabitant(loop, guarantee, budget)
    budget.progress("simulating")
    tuning, falsifier, rows, traced = _survey(loop, guarantee, start)
    witness = falsifier.confirm(rows, traced, budget)
    if witness := witness or (None if exact else falsifier.falsify(None, THOROUGH, budget)):
        return Search((witness,))
    if not exact:
        reason = "no start was found that meets `given` exactly, which a proof needs to show that it is not empty"
        return Search(shortfalls=(Shortfall("tube", reason, "let `given` hold on a set with some width"),))
    states = traced[2].reshape(-1, len(start))[:, : len(loop.states)]
    states = states[(np.abs(states) < 1e100).all(axis=1)]
    sizes = states.std(axis=0) + 1e-6 * np.abs(states).mean(axis=0) if len(states) else np.ones(len(loop.states))
    sizes = np.where(sizes > 0, sizes, 1.0)

    def splitting(tuning: Tuning) -> Attempt:
        return partial(_split, _Splitter(guarantee, tuning, falsifier, sizes, budget), start)

    if jumps(loop):
        return find_past_jumps(guarantee, tuning, tuple(start.tolist()), sizes, splitting, budget)
    return splitting(tuning)(budget)[0]


def _split(splitter: _Splitter, start: Array, budget: Budget) -> tuple[Search, float]:
    """Goes on from where the splitter stopped. Also gives the share of the starts that is proved."""
    splitter.budget = budget
    with np.errstate(all="ignore"):
        cause = splitter.cause if splitter.run() else Cause.TIME
        if splitter.witness:
            return Search((splitter.witness,)), 0.0
        shortfalls = (splitter.shortfall(cause),) if cause else ()
    splits, cells = splitter.tree.written()
    codes = splitter.tree.label[cells].astype(np.uint8)
    schemes, forks = tuple(splitter.schemes), splitter.flowpipe.forks
    tube = Tube(tuple(start.tolist()), splits, codes.tobytes(), schemes, splitter.division, forks, splitter.junctions)
    notes = {"cells": f"{np.count_nonzero(codes):,}" + ", split again at the jumps" * bool(forks)}
    return Search((tube,) if codes.any() else (), shortfalls, notes), splitter.tree.proved()


def _inhabitant(loop: Loop, guarantee: Reach, budget: Budget) -> tuple[Array, bool]:
    """A start, and whether it certainly meets `given`. Raises BadInput if there is certainly none."""
    ranges = guarantee.start + loop.parameters

    def first(points: Array) -> Array | None:
        box = boxes_of(names(ranges), points, points)
        return next(iter(points[enclose([violation(fully_defined(guarantee.given))], box)[1][:, 0] <= 0]), None)

    points = scatter(*ends(ranges), 64, np.random.default_rng(0))
    if (start := first(points)) is not None:
        return start, True
    moved = Projection(guarantee.given, ranges)(points)[0]
    if (start := first(np.vstack([moved, np.clip(moved.round(6), *ends(ranges))]))) is not None:
        return start, True
    found = prove(negate(guarantee.given), ranges, budget.share(0.5))
    if not isinstance(found, Stuck):
        raise BadInput("given: no start in `from` meets it, so the claim is empty; widen `from` or weaken `given`")
    return found.point, first(found.point[None]) is not None


def _survey(loop: Loop, guarantee: Reach, start: Array) -> tuple[Tuning, Falsifier, Array, tuple[Array, Array, Array]]:
    """Simulates some starts, again with a shorter step if the flow turns faster further on."""
    longest = guarantee.horizon / FEWEST_PERIODS
    tuning = tune(
        loop, scatter(*ends(guarantee.start + loop.parameters), STEP_STARTS, np.random.default_rng(0)), longest
    )
    for _ in range(3):
        periods = int(guarantee.horizon)
        if loop.timing == "continuous":
            periods = 2 ** math.ceil(math.log2(min(guarantee.horizon / tuning.span, MOST_PERIODS)) - 1e-9)
            tuning = replace(tuning, span=guarantee.horizon / periods)
        falsifier = Falsifier(guarantee, tuning, periods)
        rows = falsifier.candidates(SURVEYED)
        rows[0, : len(start)] = start
        traced = falsifier.trace(rows)
        later = tune(loop, traced[2].reshape(-1, len(start)), longest)
        if later.span / 2**later.halvings > MUCH_SHORTER * tuning.span / 2**tuning.halvings or not loop.derivative:
            break
        tuning = later if loop.timing == "sampled" else replace(later, span=max(later.span, tuning.span / 8))
    scales = tuple(scale * falsifier.tuning.span / later.span for scale in later.scales)
    return replace(falsifier.tuning, scales=scales, retries=later.retries + 1), falsifier, rows, traced


class _Splitter(TreeRefinement):
    """Propagates the open cells, then tries on a few that failed what helps most: which split, or a tighter scheme.

    A proved cell's `label` counts from 1 in `schemes`. It ends with no open cell, a `witness`, or a `cause` to give up.
    `worst` has the worst cell's corners, its margin, and the periods that it survived.
    """

    def __init__(self, guarantee: Reach, tuning: Tuning, falsifier: Falsifier, sizes: Array, budget: Budget) -> None:
        self.guarantee, self.falsifier, self.sizes = guarantee, falsifier, sizes
        self.ranges = guarantee.start + tuning.loop.parameters
        super().__init__(Tree(*ends(self.ranges)), budget)
        self.axes = np.flatnonzero(self.tree.low[0] < self.tree.high[0])
        self.division = falsifier.periods if tuning.loop.timing == "continuous" else 1
        self.tuning, self.flowpipe = tuning, self._flowpipe(tuning)
        self.schemes, self._next_falsifying = [self.flowpipe.flow.scheme], 0
        self.worst: tuple[Array, Array, float, int] | None = None
        self._tried: dict[int, list[float]] = {}  # this round's margins and lives, in case it is cut short
        self.junctions, self._sought = tuple[Junction, ...](), 0
        self._next_floor = 0.0  # the round from which `_raise_sizes` may try
        self.witness: Witness | None = None
        self.cause: Cause | None = None

    def _flowpipe(self, tuning: Tuning) -> Flowpipe:
        return Flowpipe(tuning.loop, self.guarantee, tuning.scheme(len(self.axes)), self.division, FORKS)

    def _trial(self, flowpipe: Flowpipe, low: Array, high: Array) -> Array:
        key = flowpipe.flow.scheme, flowpipe.periods, self.sizes, self.junctions
        rows = self.bounds(partial(trial, self.sizes, self.junctions), flowpipe, low, high, key)
        if self.budget.turn:
            periods = (1 + rows[:, 1].max() * (flowpipe.periods + 1)) * (GUARDED if flowpipe.forks else 1)
            self.budget.charge(rows[:, -1].sum() * effort(flowpipe.flow) + periods * PERIOD)
        return rows

    def status(self) -> str:
        return f"{percent(self.tree.proved(), 'down')} done, {len(self.open):,} cells open"

    def stop(self) -> bool:
        return super().stop() or bool(self.witness or self.cause)

    def rank(self) -> Nodes:
        """A round that was cut short may have proved some of the open cells."""
        return self.open[self.tree.value[self.open] == np.inf]

    def evaluate(self, cells: Nodes) -> Nodes:
        """Gives the cells that fail, the worst first."""
        tree, batch = self.tree, min(BATCH // 4, self.flowpipe.flow.batch(self.flowpipe.forks))
        if len(cells) >= MANY_CELLS and not self.junctions and self._sought < len(self.schemes):
            self._seek_junctions()
        if len(cells) >= LARGE_ROUND and not self._tried:
            self._pilot(np.random.default_rng(0).choice(cells, PILOT, replace=False))
        fresh = np.array([cell for cell in cells.tolist() if cell not in self._tried], np.intp)
        for nodes in np.array_split(fresh, -(-len(fresh) // batch)) if len(fresh) else ():
            rows = self._trial(self.flowpipe, tree.low[nodes], tree.high[nodes])
            if self._raise_sizes(nodes[given_up(rows, self.sizes)]):
                rows = self._trial(self.flowpipe, tree.low[nodes], tree.high[nodes])
            self._tried.update(zip(nodes.tolist(), rows[:, :2].tolist(), strict=True))
            proved = nodes[rows[:, 0] <= 0]
            tree.value[proved], tree.label[proved] = 0.0, len(self.schemes)
            self.announce()
        tops, lives = np.reshape([self._tried[cell] for cell in cells.tolist()], (-1, 2)).T
        failed = np.flatnonzero(~(tops <= 0))
        failed = failed[np.lexsort((-tops[failed], lives[failed]))]
        for at in failed[:1]:
            life = round(lives[at] * (self.flowpipe.periods + 1))
            self.worst = tree.low[cells[at]].copy(), tree.high[cells[at]].copy(), tops[at], life
        return cells[failed]

    def _raise_sizes(self, noisy: Nodes) -> bool:
        """To the noise of one start, if cells were given up for theirs. Rounding may drive a state that hardly moves
        in simulation, and its noise then says nothing about the cell. Gives whether a size was raised.
        """
        if self.round < self._next_floor or not len(noisy):
            return False
        floor = noise_floor(self.flowpipe, self.tree.middles(noisy)[0], len(self.sizes))
        self._next_floor, raised = math.inf if floor.any() else self.round + FALSIFY_EVERY, floor > 2 * self.sizes
        self.sizes = np.where(raised, floor, self.sizes)
        return bool(raised.any())

    def _seek_junctions(self) -> None:
        """They only end flowpipes early, so what is proved stays so. That may not hold of sets that are merged."""
        width, quadratic = len(self.sizes), self.flowpipe.flow.scheme.order == 2
        if not (self.flowpipe.forks or (quadratic and len(self.ranges) > 2 * QUADRATIC_UP_TO)):
            path = self.falsifier.trace(self.falsifier.candidates(JUNCTION_STARTS))[2][:, :, :width]
            self.junctions = find_junctions(self.flowpipe, len(self.schemes) - 1, path, self.sizes)
        self._sought = len(self.schemes)

    def _pilot(self, some: Nodes) -> None:
        """Adopts the cheapest tighter scheme if it takes less work for each cell that it proves."""

        def work(flowpipe: Flowpipe) -> float:
            rows = self._trial(flowpipe, self.tree.low[some], self.tree.high[some])
            return float(rows[:, -1].sum() / (1 + (rows[:, 0] <= 0).sum()))

        for tuning, cost in self.tuning.moves()[:1]:
            if cost * work(flowpipe := self._flowpipe(tuning)) < work(self.flowpipe):
                self._adopt(tuning, flowpipe)

    def _adopt(self, tuning: Tuning, flowpipe: Flowpipe) -> None:
        self.tuning, self.flowpipe, self._tried = tuning, flowpipe, {}
        self.schemes.append(flowpipe.flow.scheme)

    def split(self, cells: Nodes) -> None:
        """Unless a tighter scheme is worth more. Where even a cell's middle fails, no split can help."""
        tree, passed, self.open = self.tree, 1 - len(cells) / len(self.open), cells
        if not len(cells):
            return
        some = cells[:: -(-len(cells) // min(1 + len(cells) // CELLS_PER_TRIAL, MOST_TRIALS))]
        gains, parents, points = self._weigh_splits(some)
        if (blocked := ~(points[:, 0] <= 0)).any():
            middles = tree.middles(some[blocked])
            if self.round >= self._next_falsifying:
                self.witness = self.falsifier.falsify(middles, BRIEF, self.budget)
                self._next_falsifying = self.round + FALSIFY_EVERY
            if not (self.witness or self._tighten(middles, middles, points[blocked], LEAST_WORTH)):
                self._give_up(middles)
            return
        rival = worth(max(gains.max(initial=0), LEAST_GAIN), 2)
        if not len(self.axes) or tree.shares(cells).max(axis=1).min() < FINEST:
            self._give_up(tree.middles(some))
        elif len(tree.axis) > MOST_CELLS:
            self.cause = Cause.CELLS
        elif not (self.round % 2 and self._tighten(tree.low[some], tree.high[some], parents, rival)):
            widths = np.exp(np.log(tree.shares(some)[:, self.axes]).mean(axis=0))
            weights = (gains + WIDTH * widths / widths.max()) / widths
            for _ in range(3 if len(cells) <= 2 else 2 if passed < FEW_PASS else 1):
                chosen = np.argmax(tree.shares(self.open)[:, self.axes] * weights, axis=1)
                self.open, self._tried = tree.split(self.open, self.axes[chosen]), {}

    def _weigh_splits(self, some: Nodes) -> tuple[Array, Array, Array]:
        """The gain of halving each axis, the cells' own trials, and those of their middle points."""
        low, high, middle, count = self.tree.low[some], self.tree.high[some], self.tree.middles(some), len(self.axes)
        halves = halves_along(low, high, self.axes)
        rows = self._trial(self.flowpipe, np.vstack([low, middle, halves[0]]), np.vstack([high, middle, halves[1]]))
        parents, points, children = np.split(rows, [len(some), 2 * len(some)])
        gains = gain(parents[:, None, None], children.reshape(len(some), count, 2, rows.shape[1]), by_margin=True)
        return np.maximum(gains.mean(axis=(0, 2)), 0), parents, points

    def _tighten(self, low: Array, high: Array, before: Array, rival: float) -> bool:
        """Adopts the scheme that gains most on these cells for its cost, if that is worth more than the rival."""
        best = None
        for tuning, cost in self.tuning.moves():
            flowpipe = self._flowpipe(tuning)
            gained = gain(before, self._trial(flowpipe, low, high), by_margin=low is high).mean()
            if worth(gained, cost) > rival:
                best, rival = (tuning, flowpipe), worth(gained, cost)
        if best:
            self._adopt(*best)
        return best is not None

    def _give_up(self, middles: Array) -> None:
        falsify = partial(self.falsifier.falsify, rounds=THOROUGH, budget=self.budget)
        self.witness, self.cause = falsify(middles) or falsify(None), Cause.TOO_WIDE
        if not self.witness:
            [top], [life] = self.flowpipe.follow(middles[:1], middles[:1])
            self.worst = (middles[0], middles[0], top, int(life)) if not top <= 0 else self.worst

    def shortfall(self, cause: Cause) -> Shortfall:
        loop, guarantee = self.tuning.loop, self.guarantee
        share = proved_share(self.tree.cover(), names(self.ranges), len(loop.states), guarantee.given)
        done = f"{percent(share, 'down')} of the starts are proved"
        done += " for all parameter values" * bool(loop.parameters)
        limit, less = LIMITS.get(cause), smaller(loop, guarantee)
        advice = time_advice(self.tree.proved(), less) if cause is Cause.TIME else less
        if self.worst is None:
            reason = f"{limit} before the starts were first followed to the end: {done}"
            return Shortfall("tube", reason, advice, cause=cause)
        low, high, top, life = self.worst
        time = life * loop.duration(self.tuning.span)
        fault = f"the enclosure is followed up to t = {figure(time, 'nearest')}"
        resumes = self.budget.over and self.budget.left > 0  # only its turn has ended
        if not resumes and (found := unmet(loop, self.flowpipe, low, high, self.budget)):
            top, (fault, fix) = found.top, explained(loop, guarantee, found, 0.5 * low + 0.5 * high)
            advice, cause = (advice, cause) if limit else (fix, found.cause)
        fault = f"from {'near ' * bool((low < high).any())}{place(self.ranges, 0.5 * low + 0.5 * high)}, {fault}"
        reason = f"{limit}: {done}; {fault}" if limit else f"{fault}; {done}"
        return Shortfall("tube", reason, advice, -float(top) if math.isfinite(top) else None, cause)
