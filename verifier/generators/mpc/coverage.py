"""An `imitation` guarantee: the MPC's premises, the cells where the controller follows it, and the starts that stay."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from verifier.bounds.flowpipes.flow import Flow, Scheme
from verifier.checkers.mpc.coverage import Coverage
from verifier.checkers.mpc.curvature import Curvature
from verifier.checkers.mpc.regularity import Enclosure, Regularity
from verifier.checkers.mpc.setpoints import augmented
from verifier.checkers.mpc.tightening import Tightening
from verifier.checkers.mpc.tube import Tube
from verifier.generators.mpc.assessment import Assessor, law_method
from verifier.generators.mpc.curvature import Chooser
from verifier.generators.mpc.labels import labelled
from verifier.generators.mpc.mismatch import ADVICE, SCANNED, Falsifier, Miss
from verifier.generators.mpc.planner import Planner, Plans, has_interior, require_plannable, rest_points
from verifier.generators.mpc.regularity import Sketcher
from verifier.generators.mpc.returns import Returns, projection
from verifier.generators.mpc.tightening import find_tightening, not_assumed
from verifier.generators.search.answer import Cause, Search, Shortfall
from verifier.generators.search.resuming import stage
from verifier.generators.search.shortfalls import place, ran_out
from verifier.generators.search.tree import Box, Tree
from verifier.problem.conditions import TRUE
from verifier.problem.digits import figure, percent
from verifier.problem.graph import Array
from verifier.problem.model import Imitation, Loop, ends
from verifier.runtime.budget import Budget, OutOfTime
from verifier.simulation.rollout import Rollout
from verifier.simulation.sampling import scatter
from verifier.simulation.simulator import Simulator

SAMPLES = 512
"""States at which the MPC is solved before a proof is tried."""
STARTS, STEPS = 2048, 60
"""The cover grows first where so many trajectories from `from` go in so many steps."""
RESTS = 1, 17, 5, 3
"""By the number of setpoints: at so many values of each, the cover is refined around the rest point."""
TRIALS, CALIBRATION = 192, 64
"""The plans on which the second-order condition is tried, and those that calibrate the search."""
FEW_STATES = 3
"""With more, the search ends for lack of work, so a proof that costs more on each cell covers less."""
NEARLY_AS_LARGE, FLOOR_FACTOR = 0.9, 3.0
"""Where `global_optimum` is assumed, it is still proved if that keeps this share of the plans. Where it is not, it is
proved if that seems to keep so many times the least `share`.
"""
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
            imitation = _Imitation(*augmented(loop, guarantee), planner, budget)
            found = imitation.search(all(failure.premise in guarantee.assume for failure in robust.shortfalls))
    except OutOfTime:
        late = ran_out("coverage", Cause.TIME, "before the law was enclosed on cells")
        return replace(robust, shortfalls=(*robust.shortfalls, late))
    notes = {**robust.notes, **found.notes, "MPC solves": f"{planner.solves:,}"}
    if isinstance(found, _Unwitnessed) and "coverage" in guarantee.assume:
        return Search((), (*robust.shortfalls, *map(not_assumed, found.shortfalls)), notes)
    return Search(robust.certificates + found.certificates, robust.shortfalls + found.shortfalls, notes)


def curvature(
    loop: Loop, guarantee: Imitation, planner: Planner, enclosure: Enclosure, starts: Array, budget: Budget
) -> tuple[Curvature | None, tuple[Shortfall, ...]]:
    """For the plans from these starts, with what is missing for the MPC's global optimum."""
    imitation = _Imitation(loop, guarantee, planner, budget)
    plans = planner.solve(np.vstack([imitation.rests, starts[:TRIALS]]))
    if not (chosen := imitation.curvatures(enclosure, plans := plans[plans.solved])[0]):
        return None, (NOT_REGULAR,)
    if chosen[0].everywhere:
        return chosen[0], ()
    return (None, cheaper) if (cheaper := imitation.cheaper(plans.states)) else (chosen[0], imitation.only_local())


NOT_REGULAR = Shortfall(
    "regularity",
    "second-order sufficiency is not shown around any plan that was tried",
    "smooth the plant, or raise Q and R's smallest entries",
    cause=Cause.NOT_CONVEX,
)


def _open_starts(tree: Tree, wanted: Box) -> Array:
    """A start from `wanted` in each open cell that has one. The largest cells come first."""
    cells = np.flatnonzero(tree.meeting(wanted) & (tree.axis < 0) & (tree.value == np.inf))
    return np.clip(tree.middles(cells), *wanted)


class _Unwitnessed(Search):
    """The loop misses the law in floats, and no witness was found that a checker accepts."""


@dataclass(frozen=True)
class _Imitation:
    loop: Loop
    guarantee: Imitation
    planner: Planner
    budget: Budget
    suspects: list[Array] = field(default_factory=list)
    """Starts at which a proof failed."""

    @cached_property
    def rests(self) -> Array:
        return rest_points(self.planner.plan, RESTS[len(self.guarantee.mpc.setpoints)])

    @property
    def falsifier(self) -> Falsifier:
        return Falsifier(self.loop, self.guarantee, self.planner, self.budget)

    def survey(self) -> tuple[Shortfall, ...]:
        """What samples say of the later premises, where a proof of them would be in vain."""
        plans = self.planner.solve(
            np.random.default_rng(0).uniform(*ends(self.loop.states), (SAMPLES, len(self.loop.states)))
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
        asked = scatter(*ends(start), 64, np.random.default_rng(0)) if start else self.rests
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
        shortfalls = (self.falsifier.shortfall(miss),)
        if "coverage" in self.guarantee.assume:
            self.budget.standing.answer = Search(shortfalls=tuple(map(not_assumed, shortfalls)))
        with suppress(OutOfTime):
            if witness := self.falsifier.witness(miss):
                return Search(witness, (replace(shortfalls[0], cause=Cause.FALSE),))
        return _Unwitnessed(shortfalls=shortfalls)

    def _prove(self, asked: Array) -> Search:
        rng, start = np.random.default_rng(0), self.guarantee.start
        drawn = rng.uniform(*ends(self.loop.states), (2, SAMPLES, len(self.loop.states)))
        rests = np.resize(self.rests, drawn[1].shape)
        nearer = rests + np.geomspace(0.01, 1, SAMPLES)[:, None] * (drawn[1] - rests)
        visited = self._visited(*ends(start)) if start else None
        for states in (drawn[0] if visited is None else np.vstack([asked, rng.choice(visited, SAMPLES)])), nearer:
            plans = self.planner.solve(np.vstack([self.rests, states]))
            if len((good := plans[self.falsifier.errors(plans) < self.guarantee.mpc.error.radius]).cost) > SCANNED:
                break
        if not len(good.cost):
            reason = "at no state that was drawn is the solver's plan within the error of the controller"
            return Search(shortfalls=(Shortfall("coverage", reason, ADVICE, cause=Cause.FAILS_IN_SIMULATION),))
        enclosure, first = Enclosure(self.planner.plan, 2 if law_method(len(self.loop.states)).order == 2 else 1), None
        chosen, notes = self.curvatures(enclosure, good[:TRIALS], len(good.cost) / plans.solved.sum())
        samples = labelled(self.planner, good[:CALIBRATION], enclosure.degree)
        for each in chosen:
            found = self._within(Assessor(self.loop, enclosure, each, samples), visited)
            found = replace(found, notes={**notes, **found.notes})
            if not found.shortfalls:
                return found if each.everywhere else self._if_global(found)
            first = first or found
            if self.budget.left < 0 or found.shortfalls[0].cause is Cause.CELLS:
                break
        return first or Search(shortfalls=(NOT_REGULAR,))

    def curvatures(
        self, enclosure: Enclosure, plans: Plans, followed: float = 1.0
    ) -> tuple[list[Curvature], dict[str, str]]:
        """Those to try in turn, and a note on them. The plans stand for the share `followed` of the feasible set."""
        self.budget.progress("bounding the MPC's curvature")
        chooser, guarantee = Chooser(self.planner, enclosure, plans), self.guarantee
        near = chooser.local()
        far = chooser.everywhere(int(near.served.sum()))
        local, everywhere = float(near.served.mean()), float(far.served.mean())
        if guarantee.start:
            worthwhile = everywhere >= local
        elif "global_optimum" in guarantee.assume:
            cheap = len(self.loop.states) <= FEW_STATES or not far.curvature.halvings
            worthwhile = cheap and everywhere >= NEARLY_AS_LARGE * local
        else:
            worthwhile = everywhere >= min(NEARLY_AS_LARGE * local, FLOOR_FACTOR * guarantee.share / followed)
        shares = f"among all plans for {percent(everywhere, 'down')} of the states sampled, and near the guess for "
        shares += f"{percent(local, 'down')}, which is enough where `global_optimum` is assumed"
        notes = {"curvature": f"shown {shares}"} if everywhere < NEARLY_AS_LARGE * local else {}
        return [far.curvature] * bool(worthwhile and everywhere) + [near.curvature] * bool(local), notes

    def _if_global(self, found: Search) -> Search:
        """What rests on local optima is offered unless a cheaper plan is seen."""
        law = found.certificates[0]
        assert isinstance(law, Regularity)
        rng, (_, low, high) = np.random.default_rng(0), law.sketch.cells.cover().marked()
        cells = rng.integers(len(low), size=4 * SCANNED)
        if cheaper := self.cheaper(rng.uniform(low[cells], high[cells])):
            return Search(shortfalls=cheaper)
        return replace(found, shortfalls=self.only_local())

    def only_local(self) -> tuple[Shortfall, ...]:
        reason = "the MPC's cost is shown to be convex only near its plans, so a cheaper plan may exist further away"
        advice = 'narrow the limits, or take it on trust with assume = ["global_optimum"]'
        unproved = Shortfall("global_optimum", reason, advice, cause=Cause.NOT_CONVEX)
        return () if "global_optimum" in self.guarantee.assume else (unproved,)

    def cheaper(self, states: Array) -> tuple[Shortfall, ...]:
        """For a state with a cheaper plan than the solver's first: `global_optimum` fails there."""
        first = self.planner.solve(states)
        best = self.falsifier.cheapest(first)
        for state in best.states[first.solved & (best.cost < first.cost * (1 - 1e-5))]:
            reason = (
                "the MPC's cost is convex only near the plans that the solver finds first, and from "
                f"{place(self.loop.states, state)} a cheaper plan lies further away"
            )
            return (Shortfall("regularity", reason, "narrow the limits", cause=Cause.NOT_CONVEX),)
        return ()

    def _within(self, assessor: Assessor, visited: Array | None) -> Search:
        width, notes = len(self.loop.states), dict[str, str]()
        sketcher = Sketcher(self.planner, assessor, self.budget.share(SKETCH_SHARE))
        wanted, tree = ends(self.guarantee.start) if self.guarantee.start else None, sketcher.tree
        sketcher.grow(self.rests, visited, wanted)
        late = sketcher.budget.left < 0

        def unshown(reason: str, advice: str = ADVICE) -> tuple[Shortfall]:
            if late or self.budget.left < 0:
                reason, advice = f"time ran out, and {reason}", f"raise --time-limit, or {advice}"
                return (Shortfall("coverage", reason, advice, cause=Cause.TIME),)
            return (Shortfall("coverage", reason, advice, cause=Cause.CELLS if sketcher.crowded else Cause.TOO_WIDE),)

        if wanted:
            self.suspects.append(_open_starts(tree, wanted)[-512:])
        if not (tree.value < np.inf).any():
            return Search((), unshown("the error was not bounded on any cell"), notes)
        law = assessor.written(tree, sketcher.labels)
        scheme = Scheme(2 if width <= 4 else 1, 64, 4 * width + 4)
        returns = Returns(
            Flow(self.loop, TRUE, scheme), law.sketch.cells.cover(), np.array(assessor.pieces.scales), self.budget
        )
        returns.grow(wanted)
        share = percent(tree.volumes(np.flatnonzero(tree.value < np.inf)).sum(), "down")
        labels = len(law.sketch.heads) // (4 * assessor.head)
        notes["cover"] = f"{share} of the limits, in {len(law.sketch.radii):,} cells with {labels:,} labels"
        notes["cover"] += f"; the loop stays in it from {percent(returns.tree.proved(), 'down')}"
        starts, cells = returns.tree.patch()
        missing = unshown(*self._diagnosis(returns.tree, wanted)) if wanted and not returns.tree.holds(wanted) else ()
        if not len(cells):
            reason = f"the loop is not shown to stay in the {share} of the limits where the error is bounded"
            return Search((), missing or unshown(reason), notes)
        steps = returns.tree.label[cells].astype(np.uint8).tobytes()
        region = projection(self.guarantee.mpc, starts.cover()) if self.guarantee.mpc.setpoints else None
        if region and not any(region.marks):
            reason = "from no state is the loop shown to stay where the error is bounded at every setpoint"
            return Search((), missing or unshown(reason, f"narrow the setpoints, {ADVICE}"), notes)
        certificates = law, Coverage(law.design, law.sketch, law.method, starts, steps, scheme, region, assessor.pieces)
        return Search(certificates, missing, notes)

    def _diagnosis(self, region: Tree, wanted: Box) -> tuple[str, str]:
        """Why the region lacks some of these starts, and what to try."""
        where = place(self.loop.states, point := _open_starts(region, wanted)[0])
        reason = f"from part of `from`, near {where}, the loop is not shown to stay where the error is bounded"
        advice, passed = f"shrink `from`, {ADVICE}", self._visited(point, point, 2)
        if self.falsifier.errors(self.planner.solve(passed)).max() < self.guarantee.mpc.error.radius / 2:
            reason += "; it keeps within half of the error in simulation, but the bound on the law is too wide"
            advice = "keep `from` away from active constraints, raise `approximation_error`, or ask for a `probability`"
        return reason, advice

    def _visited(self, low: Array, high: Array, count: int = STARTS) -> Array:
        """States that the loop passes from this box."""
        starts = scatter(low, high, count, np.random.default_rng(0))
        return np.concatenate(Rollout(Simulator(self.loop), starts).trace(STEPS)[0])
