"""An `imitation` guarantee: the MPC's premises, the cells where the controller follows it, and the starts that stay."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from verifier.bounds.flowpipes.flow import Flow, Scheme
from verifier.checkers.mpc.convexity import Convexity
from verifier.checkers.mpc.coverage import Coverage
from verifier.checkers.mpc.regularity import Regularity
from verifier.checkers.mpc.tightening import Tightening
from verifier.checkers.mpc.tube import Tube
from verifier.generators.mpc.convexity import find_convexity
from verifier.generators.mpc.metric import Plant
from verifier.generators.mpc.mismatch import ADVICE, SCANNED, Falsifier, Miss
from verifier.generators.mpc.planner import Planner, Plans, has_interior, require_plannable
from verifier.generators.mpc.regularity import Sketcher
from verifier.generators.mpc.returns import Returns
from verifier.generators.mpc.tightening import find_tightening, not_assumed
from verifier.generators.search.answer import Cause, Search, Shortfall
from verifier.generators.search.resuming import stage
from verifier.generators.search.shortfalls import place, ran_out
from verifier.problem.conditions import TRUE
from verifier.problem.digits import figure, percent
from verifier.problem.graph import Array
from verifier.problem.model import Imitation, Loop, ends
from verifier.runtime.budget import Budget, OutOfTime
from verifier.simulation.rollout import Rollout
from verifier.simulation.sampling import scatter
from verifier.simulation.simulator import Simulator, open_loop

SAMPLES = 512
"""States at which the MPC is solved before a proof is tried."""
STARTS, STEPS = 2048, 60
"""The cover grows first where so many trajectories from `from` go in so many steps."""
PADDING, LEAST_PADDING = 0.2, 0.02
"""A box around the plans is widened by these shares of its own sides and of the limits."""
TIGHTENING_SHARE, PROOF_SHARE, SKETCH_SHARE = 0.25, 0.85, 0.7
"""Of the time that is left. The rest is for the law's cells, for a witness, and for the region's cells, in turn."""


def find_imitation(loop: Loop, guarantee: Imitation, budget: Budget) -> Search:
    mpc = guarantee.mpc
    require_plannable(mpc)
    robust = stage("tightening", partial(find_tightening, mpc, assume=guarantee.assume, share=TIGHTENING_SHARE), budget)
    design = next((found.design for found in robust.certificates if isinstance(found, Tightening)), None)
    if design is None or not has_interior(plan := Tube(mpc, design)):
        return robust
    try:
        with np.errstate(all="ignore"), budget.enforced():
            planner = Planner(plan)
            imitation = _Imitation(loop, guarantee, Plant(mpc), planner, budget)
            found = imitation.search(all(failure.premise in guarantee.assume for failure in robust.shortfalls))
    except OutOfTime:
        late = ran_out("coverage", Cause.TIME, "before the law was enclosed on cells")
        return replace(robust, shortfalls=(*robust.shortfalls, late))
    notes = {**robust.notes, **found.notes, "MPC solves": f"{planner.solves:,}"}
    if isinstance(found, _Unwitnessed) and "coverage" in guarantee.assume:
        return Search((), (*robust.shortfalls, *map(not_assumed, found.shortfalls)), notes)
    return Search(robust.certificates + found.certificates, robust.shortfalls + found.shortfalls, notes)


def curvature(
    loop: Loop, guarantee: Imitation, planner: Planner, starts: Array, budget: Budget
) -> tuple[Convexity | None, tuple[Shortfall, ...]]:
    """For the plans from these starts, with what is missing for the MPC's global optimum."""
    return _Imitation(loop, guarantee, Plant(guarantee.mpc), planner, budget).curvature(starts)


def _served(convexity: Convexity, costates: Array) -> float:
    """The share of the plans whose costates the bound is for."""
    return float((np.abs(costates @ np.array(convexity.weights).T).sum(axis=2).max(axis=1) <= 1).mean())


class _Unwitnessed(Search):
    """The loop misses the law in floats, and no witness was found that a checker accepts."""


@dataclass(frozen=True)
class _Imitation:
    loop: Loop
    guarantee: Imitation
    plant: Plant
    planner: Planner
    budget: Budget
    suspects: list[Array] = field(default_factory=list)
    """Starts at which a proof failed."""

    @property
    def rest(self) -> Array:
        return np.array(self.planner.plan.design.rest.low)

    @property
    def falsifier(self) -> Falsifier:
        return Falsifier(self.loop, self.guarantee, self.planner, self.budget)

    def survey(self) -> tuple[Shortfall, ...]:
        """What samples say of the later premises, where a proof of them would be in vain."""
        plans = self.planner.solve(
            np.random.default_rng(0).uniform(*ends(self.loop.states), (SAMPLES, self.plant.width))
        )
        if not len((plans := plans[plans.solved]).cost):
            return ()
        slopes = np.linalg.norm(self.planner.sensitivities(plans)[:, : self.planner.count], 2, axis=(1, 2))
        errors, allowed = self.falsifier.errors(plans), self.guarantee.mpc.error.radius
        steep, far = (
            f"not tried; at {len(errors)} feasible states drawn, {what} reaches {figure(each.max(), 'nearest', 4)}, "
            f"at {place(self.loop.states, plans.states[each.argmax()])}"
            for what, each in (("the law's slope", slopes), ("the error", errors))
        )
        advice = "repair the premises of the MPC first"
        margin = allowed - float(errors.max()) if errors.max() > allowed else None
        return Shortfall("regularity", steep, advice, cause=Cause.NOT_TRIED), Shortfall(
            "coverage", far, advice, margin, Cause.NOT_TRIED
        )

    def search(self, robust: bool) -> Search:
        """A proof is tried only if the MPC is `robust`. Unless that needs no assumption, a witness is looked for."""
        start, falsifier = self.guarantee.start, self.falsifier
        asked = scatter(*ends(start), 64, np.random.default_rng(0)) if start else self.rest[None]
        nowhere, trusting = asked[:0], {"coverage", "global_optimum"} & {*self.guarantee.assume}
        if miss := falsifier.search(nowhere) if trusting else falsifier.worst(asked):
            return self._against(miss)
        share = self.budget.share(PROOF_SHARE)
        found = replace(self, budget=share)._prove(asked) if robust else Search(shortfalls=self.survey())
        with suppress(OutOfTime):
            if found.shortfalls and start and (miss := falsifier.search(np.vstack([nowhere, *self.suspects]))):
                return self._against(miss)
        return found

    def _against(self, miss: Miss) -> Search:
        def convexity() -> Convexity | Shortfall:
            return self._convexity(self.plant.low, self.plant.high, miss.plan)[0]

        shortfalls = (self.falsifier.shortfall(miss),)
        if "coverage" in self.guarantee.assume:
            self.budget.standing.answer = Search(shortfalls=tuple(map(not_assumed, shortfalls)))
        with suppress(OutOfTime):
            if witness := self.falsifier.witness(miss, convexity):
                return Search(witness, (replace(shortfalls[0], cause=Cause.FALSE),))
        return _Unwitnessed(shortfalls=shortfalls)

    def _prove(self, asked: Array) -> Search:
        rng, start, plant = np.random.default_rng(0), self.guarantee.start, self.plant
        shares = np.minimum(np.geomspace(0.01, 30, SAMPLES), 1)[:, None]
        around = self.rest + shares * (rng.uniform(*ends(self.loop.states), (SAMPLES, plant.width)) - self.rest)
        plans = self.planner.solve(np.vstack([asked, around]))
        good = plans[self.falsifier.errors(plans) < self.guarantee.mpc.error.radius]
        if not len(good.cost):
            reason = "at no state that was drawn is the solver's plan within the error of the controller"
            return Search(shortfalls=(Shortfall("coverage", reason, ADVICE, cause=Cause.FAILS_IN_SIMULATION),))
        found = self._within(plant.low, plant.high, good)
        if not found.shortfalls:
            return found

        # The plant may be too curved somewhere within the limits, but not where the plans go.
        good = good[: len(asked)] if start else good[good.cost <= np.quantile(good.cost, 0.5)]
        (low, high), spans = self._around(good), plant.high - plant.low
        if found.notes.get("curvature") is None or (high - low == spans).all() or self.budget.left < 0:
            return found
        local = self._within(low, high, good)
        if local.shortfalls:
            return found
        law = local.certificates[0]
        assert isinstance(law, Regularity)
        rng, (_, low, high) = np.random.default_rng(0), law.sketch.cells.cover().marked()
        cells = rng.integers(len(low), size=4 * SCANNED)
        if leaving := self._leaving(law.convexity, rng.uniform(low[cells], high[cells])):
            return Search(shortfalls=leaving)
        return replace(local, shortfalls=self._only_local())

    def _only_local(self) -> tuple[Shortfall, ...]:
        reason = "the MPC's cost is shown to be convex only near its plans, so a cheaper plan may exist further away"
        advice = 'narrow the limits, or take it on trust with assume = ["global_optimum"]'
        unproved = Shortfall("global_optimum", reason, advice, cause=Cause.NOT_CONVEX)
        return () if "global_optimum" in self.guarantee.assume else (unproved,)

    def _around(self, plans: Plans) -> tuple[Array, Array]:
        """A box of states and inputs that holds these plans with some margin."""
        plant = self.plant
        points = np.vstack([np.append(self.rest, self.planner.plan.resting[0, plant.width :]), *self._passed(plans)])
        low, high = points.min(axis=0), points.max(axis=0)
        padding = PADDING * (high - low) + LEAST_PADDING * (plant.high - plant.low)
        return np.maximum(low - padding, plant.low), np.minimum(high + padding, plant.high)

    def curvature(self, starts: Array) -> tuple[Convexity | None, tuple[Shortfall, ...]]:
        """For the plans from these starts: on all of the limits if that serves each of them, and else around them."""
        plans = self.planner.solve(np.vstack([self.rest, starts]))
        whole, costates = self._convexity(self.plant.low, self.plant.high, plans := plans[plans.solved])
        if isinstance(whole, Convexity) and (_served(whole, costates) == 1 or self._only_local()):
            return whole, ()
        local = self._convexity(*self._around(plans), plans)[0]
        if isinstance(local, Shortfall):
            return (whole, ()) if isinstance(whole, Convexity) else (None, (local,))
        if leaving := self._leaving(local, plans.states):
            return None, leaving
        return local, self._only_local()

    def _passed(self, plans: Plans) -> Array:
        """The states and inputs, by step and plan."""
        mpc = self.guarantee.mpc
        inputs = np.array(np.split(plans.inputs, mpc.horizon, axis=1))
        rollout = Rollout(Simulator(open_loop(mpc.plant), compile_after=np.inf), plans.states, inputs)
        return np.concatenate([rollout.trace(mpc.horizon - 1)[0], inputs], axis=2)

    def _leaving(self, convexity: Convexity, states: Array) -> tuple[Shortfall, ...]:
        """For a state whose cheapest known plan leaves the curvature's box: `global_optimum` fails there."""
        first = self.planner.solve(states)
        best = self.falsifier.cheapest(first)
        points = self._passed(best)
        outside = ((points < convexity.low) | (points > convexity.high)).any(axis=(0, 2))
        for state in best.states[outside & first.solved & (best.cost < first.cost)]:
            reason = (
                "the MPC's cost is convex only near the plans that the solver finds first, and from "
                f"{place(self.loop.states, state)} a cheaper plan lies further away"
            )
            return (Shortfall("regularity", reason, "narrow the limits", cause=Cause.NOT_CONVEX),)
        return ()

    def _convexity(self, low: Array, high: Array, plans: Plans) -> tuple[Convexity | Shortfall, Array]:
        """On this box, for the plans' costates, which come back with it."""
        planner, width = self.planner, self.plant.width
        rows = planner.labels(plans)[:, width :: 1 + width][:, len(planner.least) : -1]
        costates = np.nan_to_num(rows.reshape(len(rows), self.guarantee.mpc.horizon, width).astype(float))
        return find_convexity(self.plant, low, high, costates, self.budget.share(0.5)), costates

    def _within(self, low: Array, high: Array, good: Plans) -> Search:
        """With the curvature bounded on this box."""
        (convexity, costates), width = self._convexity(low, high, good), self.plant.width
        if isinstance(convexity, Shortfall):
            return Search((), (convexity,), {"curvature": "not bounded"})
        covered = _served(convexity, costates)
        notes = {"curvature": f"bounded for {percent(covered, 'down')} of the plans sampled"} if covered < 1 else {}

        sketcher = Sketcher(self.loop, self.planner, convexity, self.budget.share(SKETCH_SHARE))
        wanted, tree = ends(self.guarantee.start) if self.guarantee.start else None, sketcher.tree
        sketcher.grow(self.rest, self._visited(*wanted) if wanted else None)
        late = sketcher.budget.left < 0

        def unshown(reason: str, advice: str = ADVICE) -> tuple[Shortfall]:
            if late or self.budget.left < 0:
                reason, advice = f"time ran out, and {reason}", f"raise --time-limit, or {advice}"
                return (Shortfall("coverage", reason, advice, cause=Cause.TIME),)
            return (Shortfall("coverage", reason, advice, cause=Cause.TOO_WIDE),)

        if wanted:
            inside = ((tree.low <= wanted[1]) & (tree.high >= wanted[0])).all(axis=1)
            smallest = np.flatnonzero(inside & (tree.axis < 0) & (tree.value == np.inf))[-512:]
            self.suspects.append(np.clip(tree.low[smallest] / 2 + tree.high[smallest] / 2, *wanted))
        if not (tree.value < np.inf).any():
            return Search((), unshown("the error was not bounded on any cell"), notes)
        law = sketcher.written()
        scheme = Scheme(2 if width <= 4 else 1, 64, 4 * width + 4)
        returns = Returns(Flow(self.loop, TRUE, scheme), law.sketch.cells.cover(), self.budget)
        returns.grow(wanted)
        share = percent(tree.volumes(np.flatnonzero(tree.value < np.inf)).sum(), "down")
        labels = len(law.sketch.heads) // (4 * sketcher.head)
        notes["cover"] = f"{share} of the limits, in {len(law.sketch.radii):,} cells with {labels:,} labels"
        starts, cells = returns.tree.patch()
        if not len(cells):
            reason = f"the loop is not shown to stay in the {share} of the limits where the error is bounded"
            return Search((), unshown(reason), notes)
        steps = returns.tree.label[cells].astype(np.uint8).tobytes()
        certificates = law, Coverage(law.design, law.sketch, law.method, starts, steps, scheme)
        if wanted is None or starts.cover().worst(wanted[0][None], wanted[1][None])[0] < np.inf:
            return Search(certificates, notes=notes)
        points = scatter(*wanted, 4096, np.random.default_rng(0))
        where = place(self.loop.states, points[starts.cover().worst(points, points).argmax()])
        reason = f"from part of `from`, near {where}, the loop is not shown to stay where the error is bounded"
        return Search(certificates, unshown(reason, f"shrink `from`, {ADVICE}"), notes)

    def _visited(self, low: Array, high: Array) -> Array:
        """States that the loop passes from this box."""
        starts = scatter(low, high, STARTS, np.random.default_rng(0))
        return np.concatenate(Rollout(Simulator(self.loop), starts).trace(STEPS)[0])
