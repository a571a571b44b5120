"""Looks for a state that the loop reaches where it misses the MPC's law, and for a witness that a checker accepts."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from verifier.checkers import registry
from verifier.checkers.claims import Certificate, Rejected
from verifier.checkers.mpc.mismatch import CheaperPlan, Mismatch, excluded, reached
from verifier.checkers.mpc.regularity import Enclosure
from verifier.generators.mpc.assessment import Assessor
from verifier.generators.mpc.curvature import Chooser
from verifier.generators.mpc.labels import labelled
from verifier.generators.mpc.planner import Planner, Plans, rest_points
from verifier.generators.search.answer import Cause, Shortfall
from verifier.generators.search.arrays import matrix, vector
from verifier.generators.search.bisection import Stuck, prove
from verifier.generators.search.shortfalls import place
from verifier.generators.search.tree import Tree
from verifier.problem.digits import digits_apart, figure
from verifier.problem.graph import Array, variable
from verifier.problem.model import Imitation, Loop, ends, names
from verifier.runtime.budget import Budget
from verifier.simulation.rollout import Rollout
from verifier.simulation.sampling import admissible, climb, scatter
from verifier.simulation.simulator import Simulator, values_at

MARGINS = 2e-5, 2e-6, 2e-7
"""The shares of each constraint that a witness's plan keeps free, in turn. All are above the solver's error."""
ADVICE = "bring the controller nearer to the law, as by more training, or raise `approximation_error`"
TRAJECTORIES, STEPS = 32, 24
"""So many trajectories are compared with the law for so many steps, each of which costs a solve."""
CLEAR = 1.05
"""An error of this multiple of the allowed one is likely to be confirmed. The earliest such are tried first."""
SCANNED, TRIALS = 12, 2048
"""So many plans are compared with so many others each."""
MOST_CELLS = 300_000


@dataclass(frozen=True)
class Miss:
    """From `start`, under the `noises` of each step, the loop comes to the state of `plan`, with this `error`."""

    start: Array
    noises: Array
    plan: Plans
    error: float


@dataclass(frozen=True)
class Falsifier:
    loop: Loop
    guarantee: Imitation
    planner: Planner
    budget: Budget

    def errors(self, plans: Plans) -> Array:
        """The controller's distance from the plans' first inputs; infinite where there is no plan."""
        inputs = values_at(self.loop, [*map(variable, names(self.loop.inputs))], plans.states).T
        misses = self.guarantee.mpc.error.size(inputs - plans.inputs[:, : inputs.shape[1]])
        return np.where(plans.solved & (misses >= 0), misses, np.inf)

    def cheapest(self, plans: Plans) -> Plans:
        """Each plan, or a cheaper one: from random plans, and from those that differ from it in one input."""
        planner, rng, size = self.planner, np.random.default_rng(0), len(self.planner.least)
        guesses, lowest = np.nan_to_num(plans.inputs), np.full(len(plans.cost), np.inf)
        for row, state in enumerate(plans.states):
            trials = rng.uniform(planner.least, planner.most, (TRIALS, size))
            moved = np.minimum(rng.geometric(min(2 / size, 0.5), (TRIALS, 1)) - 1, size - 1) == np.arange(size)
            trials = np.where(moved | (rng.random((TRIALS, 1)) < 0.25), trials, guesses[row])
            costs = planner.costs(np.tile(state, (TRIALS, 1)), trials)
            guesses[row], lowest[row] = trials[costs.argmin()], costs.min()
        again, parts = planner.solve(plans.states, guess=guesses), {k: v.copy() for k, v in vars(plans).items()}
        known = np.where(plans.solved, plans.cost * (1 - 1e-6), np.inf)
        for name, part in parts.items():
            np.copyto(part.T, getattr(again, name).T, where=again.solved & (again.cost < known))
        found = Plans(**parts)
        rough = lowest < np.where(
            found.solved, found.cost * (1 - 1e-6), np.inf
        )  # the solver can leave a narrow local minimum
        found.solved[rough], found.cost[rough], found.inputs[rough] = True, lowest[rough], guesses[rough]
        return found

    def worst(self, starts: Array, steps: int = 0, scan: bool = False) -> Miss | None:
        """The clearest miss within so many steps from these starts. With `scan`, other local optima are tried too."""
        loop, rng = self.loop, np.random.default_rng(0)
        noises = admissible(loop, 1e9 * rng.standard_normal((1, len(starts), len(loop.disturbances))))
        pushed = np.arange(len(starts)) % 2  # constant: none, or the largest in some direction
        noises = np.clip(noises, *ends(loop.disturbances)) * pushed[:, None]
        states = np.vstack([starts, *(Rollout(Simulator(loop), starts, noises).advance(steps)[0] if steps else ())])
        rows = np.flatnonzero(np.isfinite(states).all(axis=1))
        plans = self.planner.solve(states[rows])
        errors, allowed = self.errors(plans), self.guarantee.mpc.error.radius
        first = rows // len(starts) == (rows // len(starts))[np.argmax(errors > CLEAR * allowed)]
        order = np.lexsort((-errors, ~(first & (errors > CLEAR * allowed))))
        chosen = order[:SCANNED][errors[order[:SCANNED]] > allowed]
        if scan:
            chosen = np.append(chosen, np.geomspace(1, len(rows), SCANNED).astype(int) - 1)
        for at in chosen:
            plan = self.cheapest(plans[[at]])
            if (error := float(self.errors(plan)[0])) > allowed:
                count, start = divmod(rows[at], len(starts))
                return Miss(starts[start], noises[:, start].repeat(count, axis=0), plan, error)
        return None

    def search(self, suspects: Array) -> Miss | None:
        """From the `suspects`, which are starts, and from all over `from`; without that, from the reference."""
        if not self.guarantee.start:
            return self.worst(rest_points(self.planner.plan, 3), STEPS, scan=True)
        low, high = ends(self.guarantee.start)
        starts = np.vstack([suspects, scatter(low, high, 1024, np.random.default_rng(0))])
        starts, _ = climb(
            lambda x: self.errors(self.planner.solve(x)), low, high, starts, 4, self.guarantee.mpc.error.radius
        )
        others = scatter(low, high, TRAJECTORIES, np.random.default_rng(1))
        return self.worst(starts) or self.worst(np.vstack([starts, others]), STEPS, scan=True)

    def shortfall(self, miss: Miss) -> Shortfall:
        where, allowed = f"at {place(self.loop.states, miss.plan.states[0])}", self.guarantee.mpc.error.radius
        if len(miss.noises):
            where += f", which the loop reaches in {len(miss.noises)} steps from {place(self.loop.states, miss.start)}"
        if not miss.plan.solved[0]:
            advice = "shrink `from`, or lengthen `horizon`" if self.guarantee.start else ADVICE
            reason = f"the MPC was not found to be feasible {where}"
            return Shortfall("coverage", reason, advice, cause=Cause.FAILS_IN_SIMULATION)
        if miss.error == np.inf:
            reason = f"the controller is undefined {where}"
            return Shortfall("coverage", reason, "exclude that state by `from`", cause=Cause.UNDEFINED)
        error = figure(miss.error, "nearest", digits_apart(miss.error, allowed, 4))
        error += " times its bound" * self.guarantee.mpc.error.is_box
        reason = f"{where}, the controller is {error} from the best plan that the solver found"
        return Shortfall("coverage", reason, ADVICE, allowed - miss.error, Cause.FAILS_IN_SIMULATION)

    def witness(self, miss: Miss) -> tuple[Certificate, ...]:
        """By a search of all plans if they are short, since that needs no convexity; else by the duality gap first."""
        ways = [self._by_plans, self._by_gap]
        for way in ways if len(self.planner.least) <= 4 else reversed(ways):
            with suppress(Rejected):
                if found := way(miss, reached(self.loop, self.guarantee, vector(miss.start), matrix(miss.noises))):
                    return found
        return ()

    def _by_plans(self, miss: Miss, box: Array) -> tuple[Certificate, ...]:
        planner, plan, cheaper = self.planner, miss.plan, None
        if plan.solved[0]:
            inside = planner.solve(plan.states, MARGINS[-1] * planner.sizes[None], plan.inputs)
            kept = inside.solved[0] and inside.cost[0] <= plan.cost[0] * (1 + 1e-3)
            inputs = np.clip((inside if kept else plan).inputs[0], planner.least, planner.most)
            cheaper = matrix(inputs.reshape(-1, planner.count))
        found = prove(*excluded(self.loop, planner.plan, box, cheaper), self.budget.share(0.5), MOST_CELLS)
        if isinstance(found, Stuck):
            return ()
        return (CheaperPlan(planner.plan.design, vector(miss.start), matrix(miss.noises), cheaper, found),)

    def _by_gap(self, miss: Miss, box: Array) -> tuple[Certificate, ...]:
        if not miss.plan.solved[0]:
            return ()
        planner, enclosure = self.planner, Enclosure(self.planner.plan)
        curvature = Chooser(planner, enclosure, miss.plan).everywhere(1).curvature
        assessor, tree = Assessor(self.loop, enclosure, curvature, labelled(planner, miss.plan)), Tree(*box)
        for margin in MARGINS:  # the margin to an active limit adds to the gap
            plans = planner.solve(miss.plan.states, margin * planner.sizes[None], miss.plan.inputs)
            if plans.solved[0]:
                labels = labelled(planner, plans)
                radii = enclosure.radii(enclosure.guess(box[:1], box[1:], labels, assessor.method), curvature)
                tree.value = np.ceil(radii * (256.001 / assessor.error))
                if tree.value[0] < 256 and assessor.errors(box[:1], box[1:], labels)[0] - tree.value[0] / 256 > 1.001:
                    law = assessor.written(tree, labels)
                    witness = Mismatch(law.design, law.sketch, vector(miss.start), matrix(miss.noises))
                    registry.check(self.loop, self.guarantee, witness)
                    return law, witness
        return ()
