"""Fits a patch between the limits and the minimal robust positively invariant set, where the two are close.

That set is enclosed in zonotopes, by following the rest point until they stop growing, as Rakovic, Kerrigan, Kouramas
and Mayne do for linear loops ("Invariant approximations of the minimal robust positively invariant set", 2005). The
patch is a box around them, less the cells that may break a condition. A face separates each of those from them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from verifier.bounds.flowpipes.flow import Flow
from verifier.bounds.taylor_models.kernel import Sets
from verifier.checkers.attraction.basin import Basin
from verifier.checkers.attraction.invariant import extents, including_zero
from verifier.checkers.claims import Rejected
from verifier.checkers.propagation import MOST_FACES, Extent, Indices, Patch, Propagation, ReachSets
from verifier.checkers.targets import DecayBound
from verifier.generators.attraction.domain import (
    LEAST_SIZE,
    SearchDomain,
    fault_weights,
    finished,
    reach_sets,
    spending,
)
from verifier.generators.search.answer import Cause
from verifier.generators.search.arrays import matrix, vector
from verifier.generators.search.driver import TreeRefinement
from verifier.generators.search.shortfalls import named, place
from verifier.generators.search.tree import Nodes, Tree
from verifier.problem.conditions import Condition, Every, atoms, within
from verifier.problem.graph import Array, variable
from verifier.problem.model import ends
from verifier.runtime.budget import OutOfTime

MOST_CELLS = 20_000
"""With the tightest scheme. The others get a tenth, since a tighter one usually needs far fewer."""
FINEST = 2.0**-9
"""A cell's widths, as shares of the box's."""
SETTLED = 1e-3
"""The zonotopes have stopped when they grow by less than this share in the last third of their periods."""
LEAST_GAP = 0.004
"""Between the zonotopes and a face, as a share of their width across it."""
TIGHTENINGS = ((1, 2), (2, 4), (4, 4), (6, 8))
"""More halvings of a step, and a factor on the symbols that are kept."""
FACE_ITERATIONS, FACE_SETBACK = 60, 0.01
"""Gilbert's algorithm converges slowly, so a close cell is split instead. A face is off its cell by this share."""
OWN_WEIGHT, LIMIT_WEIGHT = 0.1, 0.9
"""The box ends at most at this mean of the zonotopes' side and the limit, which leaves its cells a margin."""
WIDTH_WEIGHT = 0.1
"""Of an axis's width, beside its effect on the failure, so that the widest is split where none has an effect."""


class Unfit(Exception):
    """Why no patch was found with one scheme. `requirement` names one that would be easier to keep if it were wider."""

    def __init__(self, reason: str, requirement: str = "", cause: Cause = Cause.TOO_WIDE) -> None:
        super().__init__(reason)
        self.cause, self.advice = cause, "shrink the disturbances" + f", or widen {requirement}" * bool(requirement)


def requirements(domain: SearchDomain) -> dict[str, Condition]:
    """What the invariant set must keep, by name."""
    return named({"limits": domain.loop.limits, "always": domain.guarantee.always, "settles": domain.guarantee.settles})


def tightened(domain: SearchDomain) -> list[SearchDomain]:
    """With ever shorter steps and more symbols. The excess of a disturbance's enclosure is about a step's length."""
    tuning = domain.tuning
    moves = [
        replace(tuning, halvings=tuning.halvings + h, kept_per_state=k * tuning.kept_per_state, symbols=True)
        for h, k in TIGHTENINGS
    ]
    return [domain, *(replace(domain, tuning=move) for move in moves if move.halvings <= 12)]


def disturbed_propagation(domain: SearchDomain) -> Propagation:
    """For an invariant set."""
    return domain.propagation(2 * bool(domain.loop.parameters))


def _reach(domain: SearchDomain, flow: Flow, low: Array, high: Array) -> ReachSets:
    return reach_sets(disturbed_propagation(domain), flow, low, high, spending(domain.budget))


def _unfit(domain: SearchDomain, sets: Sets, what: str) -> Unfit:
    """Names a condition that these sets are not shown to keep for one more period."""
    for name, condition in requirements(domain).items():
        domain.budget.spend()
        if (
            disturbed_propagation(domain).flow(including_zero(domain.loop), condition).advance(sets).high[:, 0] > 0
        ).any():
            return Unfit(f"{what} is not shown to keep {name}", name)
    return Unfit(f"the enclosure of {what} is lost")


class Minimal(NamedTuple):
    """About the minimal invariant set: the sets that the rest point grows to, their box, and the periods it takes."""

    sets: Sets
    low: Array
    high: Array
    steps: int


def minimal_set(domain: SearchDomain, longest: int) -> Minimal:
    """Raises Unfit."""
    width, what = len(domain.rest), "the set that the disturbances reach from the rest point"
    flow = disturbed_propagation(domain).flow(
        including_zero(domain.loop), Every((domain.keep, domain.guarantee.settles))
    )
    reach, sizes = _reach(domain, flow, domain.rest[None], domain.rest[None]), list[Array]()
    for count in range(longest):
        before, (_, (sets, _, _)) = reach.sets, reach.advance()
        if not len(reach):
            raise _unfit(domain, before, what)
        low, high = sets.low[:, :width].min(axis=0), sets.high[:, :width].max(axis=0)
        sizes.append(high - low + 1e-6 * domain.reach)
        if count > 2 * width + 2 and (sizes[-1] <= (1 + SETTLED) * sizes[2 * count // 3]).all():
            return Minimal(sets, low, high, 3 * count // 4 + 1)
    raise Unfit(f"the enclosure of {what} still grows after {longest:,} periods")


class Fitted(NamedTuple):
    """An undisturbed basin whose patch is back in itself after `steps`, with the `extents` of that."""

    undisturbed: Basin
    steps: int
    extents: tuple[Extent, Extent]


def fitted_patch(domain: SearchDomain, decay_bound: DecayBound, longest: int) -> Fitted:
    """With the first scheme that is tight enough. Raises Unfit."""
    *coarse, finest = tightened(domain)
    for attempt in coarse:
        try:
            return _Fitter(attempt, decay_bound, longest, MOST_CELLS // 10).fit()
        except Unfit:
            continue
    return _Fitter(finest, decay_bound, longest, MOST_CELLS).fit()


class _Zonotopes:
    """The convex hull of some sets' states. Arrays are by set, state and generator."""

    def __init__(self, sets: Sets, width: int) -> None:
        states = sets.select(slice(width))
        self.centres = states.centre
        self.generators = np.concatenate([states.generators, states.remainder[:, :, None] * np.eye(width)], axis=2)

    def furthest(self, direction: Array) -> Array:
        signs = np.sign(direction @ self.generators)
        points = self.centres + (self.generators * signs[:, None]).sum(axis=2)
        return points[(points @ direction).argmax()]

    def face(self, low: Array, high: Array, sizes: Array) -> Array | None:
        """A half-space that holds them and leaves out the box, by Gilbert's minimum-distance algorithm (1966)."""
        gap = low / 2 + high / 2 - self.centres[0]
        for _ in range(FACE_ITERATIONS):
            normal = gap / sizes**2
            corner, top = np.where(normal > 0, low, high), self.furthest(normal)
            clearance, width = normal @ (corner - top), normal @ (top - self.furthest(-normal))
            if clearance > max(LEAST_GAP * width, 0.5 * normal @ gap):
                return np.append(normal, normal @ corner - FACE_SETBACK * clearance) / np.abs(normal * sizes).max()
            step = corner - top - gap
            if not (share := -(normal @ step) / max(step @ (step / sizes**2), 1e-300)) > 1e-6:
                break
            gap = gap + min(share, 1.0) * step
        return None


class _Fitter(TreeRefinement):
    """With one scheme and up to `most` cells. A cell's `label` is its periods to the core without disturbances."""

    def __init__(self, domain: SearchDomain, decay_bound: DecayBound, longest: int, most: int) -> None:
        self.domain, self.decay_bound, self.longest, self.most = domain, decay_bound, longest, most
        self.width = len(domain.rest)
        self.loop, self.propagation = including_zero(domain.loop), disturbed_propagation(domain)
        self.flow = self.propagation.flow(self.loop, domain.keep)
        self.undisturbed, self.in_core = domain.toward(self.propagation, decay_bound)
        minimal, low, high, self.steps = minimal_set(domain, 4 * longest)
        self.sizes, (floor, ceiling) = high - low + LEAST_SIZE * domain.reach, ends(self.loop.states)
        tree = Tree(
            np.maximum(low - self.sizes / 4, OWN_WEIGHT * low + LIMIT_WEIGHT * floor),
            np.minimum(high + self.sizes / 4, OWN_WEIGHT * high + LIMIT_WEIGHT * ceiling),
        )
        super().__init__(tree, domain.budget)
        sides = [atoms(within(variable(s.name), s.low, s.high, s.name)) for s in self.loop.states]
        near = np.transpose([low - floor, ceiling - high]) < LEAST_GAP * self.sizes[:, None]
        self.touched = [side[-end] for side, row in zip(sides, near, strict=True) for end in (0, 1) if row[end]]
        self.hull, self.faces = _Zonotopes(minimal, self.width), np.zeros((0, self.width + 1))

    def status(self) -> str:
        return f"fitting an invariant set within the limits: {len(self.open):,} cells open"

    def evaluate(self, cells: Nodes) -> Nodes:
        tree, (effects, unfit) = self.tree, self._follow(cells)
        needed = [at for at in np.flatnonzero(tree.value[cells] > 0) if not self._cut_off(cells[at])]
        shares = tree.shares(cells[needed])
        if len(tree.axis) + 2 * len(needed) > 2 * self.most or (shares.max(axis=1) < FINEST).any():
            raise unfit(int(needed[0]))
        effects = effects[needed] / np.maximum(effects[needed].max(axis=1, keepdims=True), 1e-300)
        self.axes = np.argmax(effects + WIDTH_WEIGHT * shares / shares.max(axis=1)[:, None], axis=1)
        return cells[needed]

    def split(self, cells: Nodes) -> None:
        self.open = self.tree.split(cells, self.axes)

    def _cut_off(self, node: int) -> bool:
        """Whether a face leaves the cell out. One is added if need be."""
        self.budget.spend()
        low, high, faces = self.tree.low[node], self.tree.high[node], self.faces
        if (np.minimum(faces[:, :-1] * low, faces[:, :-1] * high).sum(axis=1) > faces[:, -1] + 1e-9).any():
            return True
        if len(faces) < MOST_FACES and (face := self.hull.face(low, high, self.sizes)) is not None:
            self.faces = np.vstack([faces, face])
        return self.faces is not faces

    def _follow(self, nodes: Nodes) -> tuple[Array, Callable[[int], Unfit]]:
        """Gives the value 0 to the cells that return to the box, and that reach the core without disturbances.

        Returns how much each axis of each cell moved it where it failed, and a function that says why a cell failed.
        """
        tree, width = self.tree, self.width
        low, high = tree.low[nodes], tree.high[nodes]
        reach, effects, last = _reach(self.domain, self.flow, low, high), np.zeros_like(low), dict[int, Sets]()
        while len(reach) and reach.count < self.steps:
            before, cell, (_, period) = reach.sets, reach.cell, reach.advance()
            weights = fault_weights(self.loop, period, self.sizes)
            for at in np.flatnonzero(~(period.violation <= 0)):
                slopes = np.nan_to_num(period.sets.generators[at, :width, :width])
                effects[cell[at]], last[cell[at]] = weights[at] @ np.abs(slopes), before[[at]]
        back = (tree.low[0] < reach.sets.low[:, :width]) & (reach.sets.high[:, :width] < tree.high[0])
        reach.stop(back.all(axis=1))
        failed = ~finished(reach)
        returned = np.flatnonzero(~failed)
        if len(returned):
            tree.label[nodes[returned]] = periods = self._to_core(low[returned], high[returned])
            tree.value[nodes[returned[periods >= 0]]] = 0.0

        def unfit(at: int) -> Unfit:
            near = f"a trajectory from near {place(self.loop.states, low[at] / 2 + high[at] / 2)}"
            if at in last:
                return _unfit(self.domain, last[at], f"{near}, at or next to the set that the disturbances reach,")
            if failed[at] and self.touched:
                what = "the set that the disturbances reach is too close to"
                return Unfit(f"{what} the limit {self.touched[0].text}", "that limit")
            fails = "to return under the disturbances" if failed[at] else "to converge without the disturbances"
            return Unfit(f"{near} is not shown {fails}")

        return effects, unfit

    def _to_core(self, low: Array, high: Array) -> Indices:
        """For each cell, the periods after which it is in the core for all parameters, or -1."""
        reach = _reach(self.domain, self.undisturbed, low, high)
        reach.into(lambda sets: ~np.isin(reach.cell, reach.cell[~self.in_core(sets)]), 4 * self.longest)
        return np.where(finished(reach), reach.periods, -1)

    def fit(self) -> Fitted:
        if not self.run():
            raise OutOfTime
        tree, marked, core = self.tree, self.tree.value == 0, self.domain.core
        tree.value[:] = 0.0  # so that no two cells are merged, since each may need a face of its own
        splits, cells = tree.written()
        patch = Patch(vector(tree.low[0]), vector(tree.high[0]), splits, marked[cells].tobytes(), matrix(self.faces))
        periods = tuple(tree.label[cells[marked[cells]]].tolist())
        try:
            both = extents(self.domain.loop, self.domain.guarantee, patch, self.steps, self.propagation)
        except Rejected as error:
            raise Unfit(f"a set of {len(periods):,} cells was fitted within the limits, but {error}") from None
        form = None if core.pieces else core.P
        basin = Basin(patch, periods, periods, self.propagation, self.decay_bound, form, None, core.pieces)
        return Fitted(basin, self.steps, both)
