"""An `imitation` guarantee: the MPC's premises, the cells where the controller follows it, and the starts that stay."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from verifier.bounds.flow import Flow, Scheme
from verifier.checkers.claims import Certificate
from verifier.checkers.convexity import Convexity
from verifier.checkers.coverage import Coverage, Mismatch
from verifier.checkers.tightening import Tightening
from verifier.checkers.tube import tube
from verifier.generators.convexity import find_convexity
from verifier.generators.equilibrium import vector
from verifier.generators.metric import Plant
from verifier.generators.obstacles import place
from verifier.generators.planner import Planner, Plans
from verifier.generators.regularity import FLOOR, POINT, Sketcher
from verifier.generators.resuming import stage
from verifier.generators.returns import Returns
from verifier.generators.sampling import scatter
from verifier.generators.search import Budget, Search, Shortfall
from verifier.generators.simulation import Simulator
from verifier.generators.tightening import find_tightening
from verifier.generators.tree import Tree
from verifier.problem.conditions import TRUE
from verifier.problem.evaluate import Evaluator
from verifier.problem.graph import Array
from verifier.problem.model import Imitation, Loop, ends, names

ADVICE = "train the network further or make it larger, or raise `approximation_error`"


def find_imitation(loop: Loop, guarantee: Imitation, budget: Budget) -> Search:
    robust = stage("tightening", partial(find_tightening, guarantee.mpc), budget.share(0.25))
    plans = [tube(guarantee.mpc, found.design) for found in robust.certificates if isinstance(found, Tightening)]
    if not (plans and (plans[0].limits[0] < plans[0].limits[1]).all()):
        return robust
    planner = Planner(plans[0])
    imitation = _Imitation(loop, guarantee, Plant(guarantee.mpc), planner, budget)
    with np.errstate(all="ignore"):
        if any(failure.premise not in guarantee.assume for failure in robust.shortfalls):
            return replace(robust, shortfalls=robust.shortfalls + imitation.survey())
        found = imitation.search()
    notes = {**robust.notes, **found.notes, "MPC solves": f"{planner.solves:,}"}
    return Search(robust.certificates + found.certificates, found.shortfalls, notes)


@dataclass(frozen=True)
class _Imitation:
    loop: Loop
    guarantee: Imitation
    plant: Plant
    planner: Planner
    budget: Budget

    @property
    def rest(self) -> Array:
        return np.array(self.planner.plan.design.rest.low)

    def errors(self, plans: Plans) -> Array:
        """The controller's distance from the plans' first inputs; infinite where there is no plan."""
        values = dict(zip(names(self.loop.states), plans.states.T, strict=True))
        inputs = np.stack(Evaluator([self.loop.controller[name] for name in names(self.loop.inputs)])(values), axis=1)
        misses = np.linalg.norm(inputs - plans.inputs[:, : inputs.shape[1]], axis=1)
        return np.where(plans.solved & (misses >= 0), misses, np.inf)

    def survey(self) -> tuple[Shortfall, ...]:
        """What samples say of the later premises, where a proof of them would be in vain."""
        plans = self.planner.solve(np.random.default_rng(0).uniform(*ends(self.loop.states), (512, self.plant.width)))
        if not len((plans := plans[plans.solved]).cost):
            return ()
        slopes = np.linalg.norm(self.planner.sensitivities(plans)[:, : self.planner.count], 2, axis=(1, 2))
        errors, allowed, states = self.errors(plans), self.guarantee.mpc.error, self.loop.states
        start, advice = f"not tried; at {len(errors)} feasible states drawn,", "repair the premises of the MPC first"
        steep = f"{start} the law's slope reaches {slopes.max():.4g}, at {place(states, plans.states[slopes.argmax()])}"
        far = f"{start} the error reaches {errors.max():.4g}, at {place(states, plans.states[errors.argmax()])}"
        margin = allowed - float(errors.max()) if errors.max() > allowed else None
        return Shortfall("regularity", steep, advice), Shortfall("coverage", far, advice, margin)

    def search(self) -> Search:
        rng, start, plant = np.random.default_rng(0), self.guarantee.start, self.plant
        shares = np.minimum(np.geomspace(0.01, 30, 512), 1)[:, None]
        asked = scatter(*ends(start), 64, rng) if start else self.rest[None]
        around = self.rest + shares * (rng.uniform(*ends(self.loop.states), (512, plant.width)) - self.rest)
        plans = self.planner.solve(np.vstack([asked, around]))
        errors = self.errors(plans)
        worst = int(errors[: len(asked)].argmax())
        if errors[worst] == np.inf and not plans.solved[worst]:
            reason = f"the MPC was not found to be feasible at {place(self.loop.states, asked[worst])}"
            return Search(shortfalls=(Shortfall("coverage", reason, "shrink `from`, or lengthen `horizon`"),))
        good = plans[(errors < self.guarantee.mpc.error) | (np.arange(len(errors)) == worst)]
        found = self._within(plant.low, plant.high, good, plans[[worst]], errors[worst])
        if not found.shortfalls or errors[worst] >= self.guarantee.mpc.error:
            return found

        # The plant may bend too much somewhere within the limits, but not where the plans go.
        good = good[: len(asked)] if start else good[good.cost <= np.quantile(good.cost, 0.5)]
        points, state = [np.append(self.rest, self.planner.plan.resting[0, plant.width :])[None]], good.states
        for inputs in np.split(good.inputs, self.guarantee.mpc.horizon, axis=1):
            points.append(np.hstack([state, inputs]))
            state = plant.step(points[-1])
        low, high, spans = np.vstack(points).min(axis=0), np.vstack(points).max(axis=0), plant.high - plant.low
        room = 0.2 * (high - low) + 0.02 * spans
        low, high = np.maximum(low - room, plant.low), np.minimum(high + room, plant.high)
        if found.notes.get("curvature") is None or (high - low == spans).all() or self.budget.left < 0:
            return found
        local = self._within(low, high, good, plans[[worst]], errors[worst])
        if local.shortfalls:
            return found
        reason = "the MPC's cost is shown to be convex only near its plans, so a cheaper plan may exist further away"
        advice = 'narrow the limits, or take it on trust with assume = ["global_optimum"]'
        trusted = "global_optimum" in self.guarantee.assume
        return Search(
            local.certificates, () if trusted else (Shortfall("global_optimum", reason, advice),), local.notes
        )

    def _within(self, low: Array, high: Array, good: Plans, worst: Plans, error: float) -> Search:
        """With the curvature bounded on this box. `worst` is the plan that the controller misses most, by `error`."""
        mpc, planner, width = self.guarantee.mpc, self.planner, self.plant.width
        rows = planner.labels(good)[:, width :: 1 + width]
        costates = rows[:, len(planner.least) : -1].reshape(len(rows), mpc.horizon, width).astype(float)
        convexity = find_convexity(self.plant, low, high, costates, self.budget.share(0.25))
        if error >= mpc.error:
            reason = f"at {place(self.loop.states, worst.states[0])}, the controller is {error:.4g} from the MPC's law"
            witness = () if isinstance(convexity, Shortfall) else self._mismatch(convexity, worst.states, error)
            return Search(witness, (Shortfall("coverage", reason, ADVICE, mpc.error - error),))
        if isinstance(convexity, Shortfall):
            return Search((), (convexity,), {"curvature": "not bounded"})
        priced = float((np.abs(costates @ np.array(convexity.weights).T).sum(axis=2).max(axis=1) <= 1).mean())
        notes = {"curvature": f"bounded for {priced:.0%} of the plans sampled"} if priced < 1 else {}

        sketcher = Sketcher(self.loop, planner, convexity, self.budget.share(0.6))
        wanted = ends(self.guarantee.start) if self.guarantee.start else None
        sketcher.grow(self.rest, self._visited(*wanted) if wanted else None)
        if not (sketcher.tree.value < np.inf).any():
            return Search((), (Shortfall("coverage", "the error was not bounded on any cell", ADVICE),), notes)
        law = sketcher.written()
        scheme = Scheme(2 if width <= 4 else 1, 64, 4 * width + 4)
        returns = Returns(Flow(self.loop, TRUE, scheme), law.sketch.cells.cover(), self.budget)
        returns.grow(wanted)
        share = sketcher.tree.volumes(np.flatnonzero(sketcher.tree.value < np.inf)).sum()
        labels = len(law.sketch.heads) // (4 * sketcher.head)
        notes["cover"] = f"{share:.1%} of the limits, in {len(law.sketch.radii):,} cells with {labels:,} labels"
        starts, cells = returns.tree.patch()
        if not len(cells):
            reason = "the loop is not shown to stay in the cells where the error is bounded"
            return Search((), (Shortfall("coverage", reason, f"raise --time-limit, {ADVICE}"),), notes)
        steps = returns.tree.label[cells].astype(np.uint8).tobytes()
        certificates = law, Coverage(law.design, law.sketch, law.method, starts, steps, scheme)
        if wanted is None or starts.cover().worst(wanted[0][None], wanted[1][None])[0] < np.inf:
            return Search(certificates, notes=notes)
        points = scatter(*wanted, 4096, np.random.default_rng(0))
        where = place(self.loop.states, points[starts.cover().worst(points, points).argmax()])
        reason = f"from part of `from`, near {where}, the loop is not shown to stay where the error is bounded"
        return Search(certificates, (Shortfall("coverage", reason, f"shrink `from`, {ADVICE}"),), notes)

    def _visited(self, low: Array, high: Array) -> Array:
        """States that the loop passes from this box."""
        starts = scatter(low, high, 2048, np.random.default_rng(0))
        return np.vstack([starts, *Simulator(self.loop).run(starts, 60)[0]])

    def _mismatch(self, convexity: Convexity, states: Array, error: float) -> tuple[Certificate, ...]:
        """A witness that the error at a start is too large, if the law can be enclosed there tightly enough."""
        planner, allowed = self.planner, self.guarantee.mpc.error
        plans = planner.solve(states, FLOOR * planner.sizes[None])
        if not (self.guarantee.start and plans.solved[0] and error < np.inf):
            return ()
        sketcher = Sketcher(self.loop, planner, convexity, self.budget)
        sketcher.tree, sketcher.labels, sketcher.method = Tree(states[0], states[0]), planner.labels(plans), POINT
        [load], sketcher.tree.value = sketcher.judge(states, states, sketcher.labels, POINT)
        radius = sketcher.tree.value[0] / 256
        if not (radius < 1 and 1.001 < load - 2 * radius < np.inf and error > allowed):
            return ()
        law = sketcher.written()
        return law, Mismatch(law.design, law.sketch, vector(states[0]))
