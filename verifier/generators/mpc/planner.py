"""Solves an MPC by single shooting and SQP, with casadi. Nothing here is evidence.

The solver works in shares of the limits, so that units do not matter. Where Newton's steps fail, as on a Hessian that
is not convex, Gauss-Newton steps take over (Nocedal and Wright, "Numerical Optimization", section 10.3).
A solution's neighbours are guessed from the parametric sensitivities of its KKT system (Fiacco, "Sensitivity analysis
for nonlinear programming using penalty methods", Mathematical Programming, 1976).
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import casadi as ca
import numpy as np
from numpy.typing import NDArray

from verifier.bounds.threads import portion, spread, team
from verifier.checkers.mpc.tube import Design, Tube, stage_weights, tube
from verifier.generators.mpc.copies import Copies
from verifier.generators.mpc.metric import Plant
from verifier.generators.mpc.setpoints import Rests, setpoint_grid
from verifier.generators.mpc.terminal import find_design
from verifier.generators.search.answer import Shortfall
from verifier.problem.errors import BadInput
from verifier.problem.graph import Array, Node, Op, walk
from verifier.problem.model import Mpc, ends, names
from verifier.runtime.budget import UNLIMITED, Budget
from verifier.runtime.journal import remembered

FUNCTIONS: Mapping[Op, Any] = {
    Op.PRODUCT: lambda a, b: a * b,
    Op.QUOTIENT: lambda a, b, _: a / b,
    Op.MAXIMUM: lambda a, b, _: ca.fmax(a, b),
    Op.STEP: lambda a: a > 0,
    Op.FLOOR: ca.floor,
    Op.SELECT: ca.if_else,
    Op.SQUARE: lambda a: a * a,
    Op.RECIPROCAL: lambda a: 1 / a,
    Op.SQRT: ca.sqrt,
    Op.EXP: ca.exp,
    Op.LOG: ca.log,
    Op.SIN: ca.sin,
    Op.COS: ca.cos,
    Op.TANH: ca.tanh,
    Op.ATAN: ca.atan,
    Op.ERF: ca.erf,
    Op.SOFTPLUS: lambda a: ca.logsumexp(ca.vertcat(0, a)),
}
OPTIONS: dict[str, Any] = {
    **{"qpsol": "daqp", "qpsol_options": {"error_on_fail": False, "daqp": {"primal_tol": 1e-10}}},
    **{"max_iter": 25, "tol_pr": 1e-8, "tol_du": 1e-6},
    **dict.fromkeys(["print_time", "print_header", "print_iteration", "print_status", "show_eval_warnings"], False),
    **{"error_on_fail": False, "calc_lam_p": False},
}
CAUTIOUS: dict[str, Any] = {"max_iter": 25, "max_iter_ls": 6, "beta": 0.4, "tol_du": 1e-5}
"""For Gauss-Newton steps, which converge slowly. Newton's steps then finish."""
NEARLY_FEASIBLE = 1e-3
"""Of a constraint's range: a plan that breaks none by more is worth finishing."""
ACTIVE = 1e-9
"""A multiplier up to this, in the solver's units, is taken as zero."""
CHUNK, CHUNK_NUMBERS = 256, 2**22
"""Sensitivities are solved for this many plans at a time, in matrices of at most so many numbers together."""
DIFFERENCE = 1e-4
"""Of the limits: the step of a difference quotient."""
MOST_EXPANDED = 600_000
"""Up to this many operations of the plant, times the directions of a Hessian, a plan is one scalar expression. That is
the quickest to solve. Past it, the plan calls the plant's step as a function, which is quick to build.
"""
MOST_UNKNOWNS, MOST_QUANTITIES = 256, 2000
"""Of one plan: its inputs, and those with its states. The solver is dense, and cannot be stopped within a step."""
MOST_MARGIN = 0.4
"""Of a constraint's range. It is under a half, so that the two sides' margins leave some of it."""


def symbolic(roots: Sequence[Node], values: Mapping[str, Any]) -> Any:
    """The nodes as a casadi column."""
    made: dict[Node, Any] = {}
    for node in walk(roots):
        args = [made[arg] for arg in node.args]
        match node.op:
            case Op.CONSTANT:
                made[node] = ca.SX(node.data)
            case Op.BETWEEN:
                made[node] = ca.SX(node.data[0] / 2 + node.data[1] / 2)
            case Op.VARIABLE:
                made[node] = values[node.data]
            case Op.SUM:
                made[node] = sum((w * x for w, x in zip(node.data[1:], args, strict=True)), node.data[0])
            case Op.LAYER:
                made[node] = ca.DM(node.data.weights) @ ca.vertcat(*args) + node.data.bias
            case Op.ROW:
                made[node] = args[0][node.data]
            case Op.KINK:
                clipped = ca.fmin(ca.fmax(args[0], node.data[0]), node.data[1])
                made[node] = clipped + node.data[2] * (args[0] - clipped)
            case _:
                made[node] = FUNCTIONS[node.op](*args)
    return ca.vertcat(*[made[root] for root in roots])


def each(function: Any, *rows: Array) -> list[Array]:
    """The function's results for each row of its arguments, as rows. A row that fails leaves the others alone."""
    given = [np.ascontiguousarray(part, dtype=float) for part in rows]
    results = [np.full((len(rows[0]), function.nnz_out(i)), np.nan) for i in range(function.n_out())]
    buffer, evaluate = function.buffer()
    poll = team().poll
    for row in range(len(rows[0])):
        poll()
        for i, part in enumerate(given):
            buffer.set_arg(i, part[row].data)
        for i, part in enumerate(results):
            buffer.set_res(i, part[row].data)
        try:
            evaluate()
        except RuntimeError as error:  # casadi reports Ctrl-C so
            raise KeyboardInterrupt if "KeyboardInterrupt" in str(error) else error from None
    return results


@dataclass(frozen=True)
class Plans:
    """A row for each state. `multipliers` are those of the constraints, and `bounds` those of the inputs' limits.

    Both are zero where inactive. A row that is not `solved` has a plan that is only feasible, or an infinite cost.
    """

    states: Array
    solved: NDArray[np.bool_]
    cost: Array
    inputs: Array
    bounds: Array
    multipliers: Array

    def __getitem__(self, rows: Any) -> Plans:
        return Plans(*(part[rows] for part in vars(self).values()))

    @property
    def feasible(self) -> NDArray[np.bool_]:
        return np.isfinite(self.cost)


def require_plannable(mpc: Mpc) -> None:
    count, size = len(mpc.R), len(mpc.Q) + len(mpc.R)
    if (longest := min(MOST_UNKNOWNS // count, MOST_QUANTITIES // size)) < mpc.horizon:
        raise BadInput(
            f"mpc: horizon: a plan that is solved has at most {MOST_UNKNOWNS} inputs over all its steps, and "
            f"{MOST_QUANTITIES:,} inputs and states; shorten the horizon to {longest}, or ask for `robust_mpc` alone"
        )


def _guesses(plan: Tube, step: Any, resting: Any) -> tuple[Any, Any]:
    """Functions for a plan's inputs: the terminal law's from a state; Theorem 1's from (state, plan, next state)."""
    width, horizon, design = plan.width, plan.mpc.horizon, plan.design
    x, y, u = (
        ca.MX.sym("x", resting.size1_in(0)),
        ca.MX.sym("y", resting.size1_in(0)),
        ca.MX.sym("u", len(design.law) * horizon),
    )

    def steered(state: Any, targets: Sequence[tuple[Any, Any, Any]]) -> Any:
        inputs = []
        for n, (target, nominal, gain) in enumerate(targets):
            wanted = nominal + ca.DM(gain) @ (state - target)
            inputs.append(ca.fmin(ca.fmax(wanted, plan.limits[0, n, width:]), plan.limits[1, n, width:]))
            state = step(ca.vertcat(state, inputs[-1]))
        return ca.densify(ca.vertcat(*inputs))

    terminal, state, old = (resting(y)[:width], resting(y)[width:], design.law), x[:width], []
    for now in ca.vertsplit(u, len(design.law)):
        old.append((state, now, design.metric.gain))
        state = step(ca.vertcat(state, now))
    first = ca.Function("first", [y], [steered(y[:width], [terminal] * horizon)])
    return first, ca.Function("shifted", [x, u, y], [steered(y[:width], [*old[1:], terminal])])


def _gauss_newton(slopes: Any, weights: Sequence[Array], unit: float, sizes: Array) -> Any:
    """The Lagrangian's Hessian without the plant's curvature, from the `slopes` of the terms that the cost squares."""
    shares, x = slopes.mx_in()
    objective, multipliers = ca.MX.sym("objective"), ca.MX.sym("multipliers", len(sizes))
    rows, last = slopes(shares, x), len(weights[-1])
    whole = rows.T @ (ca.diagcat(*(ca.sparsify(ca.DM(block)) for block in weights)) @ rows)
    terminal = rows[-last:, :].T @ (ca.DM(weights[-1]) @ rows[-last:, :])
    hessian = 2 * (objective / unit * whole + ca.fmax(multipliers[-1], 0) / sizes[-1] * terminal)
    return ca.Function("convex", [shares, x, objective, multipliers], [ca.densify(hessian)])


class Planner:
    """The unknowns are a plan's inputs. The constraints are its states from step 1 to N - 1, then the MPC's own
    at each step, then the terminal cost. A row of `states` has the MPC's `arguments`: any setpoints come last.

    `solves` counts the problems solved so far.
    """

    def __init__(self, plan: Tube) -> None:
        mpc, design, width = plan.mpc, plan.design, plan.width
        require_plannable(mpc)
        self.plan, self.solves, self.count = plan, 0, len(mpc.R)
        z, given = ca.SX.sym("z", width + self.count), ca.SX.sym("given", len(mpc.arguments))
        resting = ca.Function(
            "rest", [given], [symbolic(plan.reference, {r.name: given[i] for i, r in enumerate(mpc.arguments)})]
        )
        values = {name: z[i] for i, name in enumerate(names(mpc.plant.states + mpc.plant.inputs))}
        moved = symbolic(mpc.plant.dynamics(), values)
        step, linearised = (ca.Function("step", [z], [out], {"cse": True}) for out in (moved, ca.jacobian(moved, z)))
        excesses = ca.Function("excesses", [z], [ca.SX(symbolic([atom.excess for atom in mpc.constraints], values))])
        work = step.n_instructions() * mpc.horizon * (width + self.count * mpc.horizon)
        kind: Any = ca.SX if work <= MOST_EXPANDED else ca.MX
        x, u = kind.sym("x", len(mpc.arguments)), kind.sym("u", self.count * mpc.horizon)
        inputs, states, rest = ca.vertsplit(u, self.count), [x[:width]], resting(x)
        for now in inputs:
            states.append(step(ca.vertcat(states[-1], now)))
        terms = [(stage_weights(mpc), ca.vertcat(*point) - rest) for point in zip(states, inputs, strict=False)]
        if mpc.rate_penalty:
            before = [x[list(mpc.memory)] if mpc.memory else inputs[0], *inputs]
            changes = [a - b for a, b in zip(inputs, before, strict=False)] + [inputs[-1] - rest[width:]] * mpc.closing
            terms += [(np.array(mpc.rate_penalty), change) for change in changes]
        terms.append((np.array(design.cost), states[-1] - rest[:width]))
        costs = [ca.bilin(ca.DM(weights), term, term) for weights, term in terms]
        coupled = [excesses(ca.vertcat(*point)) for point in zip(states, inputs, strict=False)]
        cost, limited = sum(costs), ca.vertcat(*states[1:-1], *coupled, costs[-1])
        own = np.append(plan.ceilings, design.level)
        self.low = np.append(plan.limits[0, 1:, :width], np.full(len(own), -np.inf))
        self.high = np.append(plan.limits[1, 1:, :width], own)
        self.least, self.most = (end[:, width:].ravel() for end in plan.limits)
        plant = Plant(mpc)
        ranges = np.ptp(np.nan_to_num(plant.excesses(plant.samples(256))), axis=0)
        widths = np.tile(np.ptp(plan.limits[:, 0, :width], axis=0), mpc.horizon - 1)
        self.sizes = np.hstack([widths, np.tile(np.where(ranges > 0, ranges, 1.0), mpc.horizon), design.level])

        multipliers = kind.sym("multipliers", len(self.low))
        slope = ca.gradient(cost + ca.dot(multipliers, limited), u)
        team().poll()
        curvature = ca.jacobian(ca.vertcat(slope, limited), ca.vertcat(u, x))
        self._curvature = ca.Function("curvature", [x, u, multipliers], [ca.vec(ca.densify(curvature.T))])
        self._first, self._shifted = _guesses(plan, step, resting)
        self._limited = ca.Function("limited", [x, u], [ca.densify(limited)])
        self._cost = ca.Function("cost", [x, u], [ca.densify(cost)])
        self._slope = ca.Function("slope", [x, u, multipliers], [ca.densify(slope)])

        self._spans = self.most - self.least
        nominal = np.array(linearised(mpc.reference))[:, width:]
        bend = np.diag(np.add(mpc.R, mpc.rate_penalty or 0.0) + nominal.T @ np.array(design.cost) @ nominal)
        self._unit = float(np.nan_to_num(bend @ self._spans[: self.count] ** 2)) or design.level
        """Of cost: about that of one step's inputs, each moved across its limits."""
        shares = kind.sym("shares", len(self.least))
        posed = ca.Function("posed", [u, x], [cost / self._unit, limited / self.sizes, *(term for _, term in terms)])
        objective, constraints, *residuals = posed(self.least + self._spans * shares, x)
        problem = {"x": shares, "p": x, "f": objective, "g": constraints}
        team().poll()
        self._newton = ca.nlpsol("mpc", "sqpmethod", problem, OPTIONS)
        slopes = ca.Function("slopes", [shares, x], [ca.jacobian(ca.vertcat(*residuals), shares)])
        convex = _gauss_newton(slopes, [weights for weights, _ in terms], self._unit, self.sizes)
        team().poll()
        reused = {"hess_lag": convex, "jac_fg": self._newton.get_function("nlp_jac_fg")}
        self._cautious = ca.nlpsol("mpc", "sqpmethod", problem, OPTIONS | CAUTIOUS | reused)
        self._copies = Copies(Planner, plan)

    def share(self, function: Callable[[Planner, Any], Any], parts: Iterable[Any]) -> Iterator[Any]:
        """Gives `function(planner, part)` for each part in order, from planners like this one on all the workers."""
        return spread(Copies.use, self._copies, ((function, part) for part in parts))

    def _attempt(self, solver: Any, states: Array, low: Array, high: Array, guess: Array) -> list[Any]:
        """The fields of Plans after `states`, from one run of a solver, whether it succeeds or not."""
        start, nothing = np.clip((guess - self.least) / self._spans, 0, 1), np.zeros(guess.shape)
        given = start, states, nothing, nothing + 1, low / self.sizes, high / self.sizes, nothing, np.zeros(low.shape)
        shares, cost, limited, bounds, multipliers = each(solver, *given)[:5]
        inputs = self.least + self._spans * shares
        bounds, multipliers = (np.where(np.abs(m) > ACTIVE, m * self._unit, 0.0) for m in (bounds, multipliers))
        bounds, multipliers, cost = bounds / self._spans, multipliers / self.sizes, cost[:, 0] * self._unit
        residual = np.abs(each(self._slope, states, inputs, multipliers)[0] + bounds) @ self._spans
        outside = np.hstack([given[4] - limited, limited - given[5], -shares, shares - 1]).max(axis=1)
        solved = (outside < 1e-6) & (residual < 1e-4 * (cost + self.high[-1]) + 1e-6 * len(self.least) * self._unit)
        return [solved, cost, inputs, bounds, multipliers]

    def _optimise(self, given: Sequence[Array]) -> list[Array]:
        """The fields of Plans after `states`, by row of the states, the constraints' ends, the guess and `quick`."""
        count = len(given[0])
        if team().remote and (size := portion(count, count)) < count:
            parts = ([rows[k : k + size] for rows in given] for k in range(0, count, size))
            return [np.concatenate(results) for results in zip(*self.share(Planner._optimise, parts), strict=True)]
        states, low, high, guess, quick = given
        with np.errstate(all="ignore"):
            found = self._attempt(self._newton, states, low, high, guess)
            again = np.flatnonzero(~found[0])
            found[1][again] = self.costs(states[again], guess[again])
            if not len(again := again[(quick[again] == 0) | (found[1][again] < np.inf)]):
                return found
            second = self._attempt(self._cautious, states[again], low[again], high[again], guess[again])
            close = np.isfinite(self.costs(states[again], second[2], NEARLY_FEASIBLE))
            near = again[close]
            third = self._attempt(self._newton, states[near], low[near], high[near], second[2][close])
            trials = np.clip([second[2], guess[again]], self.least, self.most)
            costs = np.stack([self.costs(states[again], inputs) for inputs in trials])
        found[1][again], found[2][again] = costs.min(axis=0), trials[costs.argmin(axis=0), range(len(again))]
        for rows, results in ((again, second), (near, third)):
            for field, result in zip(found, results, strict=True):
                field[rows[results[0]]] = result[results[0]]
        return found

    def solve(
        self, states: Array, margins: Array | None = None, guess: Array | None = None, quick: bool = False
    ) -> Plans:
        """Local optima, with the constraints drawn in by `margins`. `solved` is false where none was found.

        The default guess follows the terminal law, so it is feasible wherever that law's plan is. If `quick`, a
        guess that is not feasible gets Newton's steps only.
        """
        self.solves += len(states)
        margins = np.zeros((len(states), len(self.low))) if margins is None else margins
        margins = np.minimum(margins, MOST_MARGIN * np.minimum(self.high - self.low, self.sizes))
        given = (
            states,
            self.low + margins,
            self.high - margins,
            each(self._first, states)[0] if guess is None else guess,
            np.full(len(states), quick),
        )
        solved, cost, *rest = remembered(lambda: self._optimise(given), list[np.ndarray], self.plan.design, given)
        lowest, highest = self.plan.limits[:, 0, : self.plan.width]
        within = ((lowest <= states[:, : len(lowest)]) & (states[:, : len(lowest)] <= highest)).all(axis=1)
        return Plans(states, solved & within, np.where(within, cost, np.inf), *rest)

    def after(self, before: Plans, states: Array) -> Plans:
        """The plans a step later. Each starts from Theorem 1's shifted plan, which the proof shows to be feasible."""
        shifted = each(self._shifted, before.states, before.inputs, states)[0]
        return self.solve(states, guess=np.where(before.feasible[:, None], shifted, each(self._first, states)[0]))

    def costs(self, states: Array, inputs: Array, tolerance: float = 0.0) -> Array:
        """Of each row of inputs from its state; infinite where that breaks a constraint by over this share of it."""
        outside, [cost] = self.excesses(states, inputs), each(self._cost, states, inputs)
        kept = (outside <= tolerance * self.sizes).all(axis=1) & (cost[:, 0] >= 0)
        return np.where(kept, cost[:, 0], np.inf)

    def sensitivities(self, plans: Plans, degree: int = 1) -> Array:
        """By plan, unknown and monomial of the state: the Taylor coefficients of the inputs and then of the
        multipliers, while the active set stays.
        """
        size, rows = len(self.least), len(self.least) + len(self.low)
        if len(plans.states) > (chunk := min(CHUNK, max(CHUNK_NUMBERS // rows**2, 1))):
            starts = range(0, len(plans.states), chunk)
            return np.concatenate([self.sensitivities(plans[at : at + chunk], degree) for at in starts])
        [slopes] = each(self._curvature, plans.states, plans.inputs, plans.multipliers)
        units = np.append(self._spans, self._unit / self.sizes)[:, None]
        slopes = slopes.reshape(-1, rows, size + plans.states.shape[1])
        system = np.zeros((len(slopes), rows, rows))
        system[:, :, :size], system[:, :size, size:] = slopes[:, :, :size], slopes[:, size:, :size].mT
        moving = np.hstack([plans.bounds == 0, plans.multipliers != 0])[:, :, None]
        system = np.where(moving & moving.mT, np.nan_to_num(system * units * units.T / self._unit), 0.0)
        system[:, range(rows), range(rows)] += np.where(moving[:, :, 0], -1e-11, 1.0)

        def response(forcing: Array) -> Array:
            return np.asarray(-np.linalg.solve(system, np.nan_to_num(forcing) * moving * units / self._unit) * units)

        first = response(slopes[:, :, size:])
        return first if degree == 1 else np.concatenate([first, response(self._second_order(plans, first))], axis=2)

    def _second_order(self, plans: Plans, first: Array) -> Array:
        """The terms of degree 2 in the KKT conditions' residual along the `first` derivatives, which has none of 1."""
        size, steps = len(self.least), DIFFERENCE * np.ptp(ends(self.plan.mpc.arguments), axis=0)

        def residual(move: Array) -> Array:
            states, (inputs, multipliers) = plans.states + move, np.split(first @ move, [size], axis=1)
            given = states, plans.inputs + inputs, plans.multipliers + multipliers
            return np.hstack([*each(self._slope, *given), *each(self._limited, *given[:2])])

        middle, moves = residual(0 * steps), np.diag(steps)
        own = [residual(move) - middle for move in moves]

        def term(i: int, j: int) -> Array:
            return own[i] if i == j else residual(moves[i] + moves[j]) - middle - own[i] - own[j]

        pairs = combinations_with_replacement(range(len(steps)), 2)
        return np.stack([term(i, j) / (steps[i] * steps[j]) for i, j in pairs], axis=2)

    def excesses(self, states: Array, inputs: Array) -> Array:
        """By how much each row of inputs breaks each constraint, from its own row of states."""
        [limited] = each(self._limited, states, inputs)
        return np.maximum(self.low - limited, limited - self.high)


def rest_points(plan: Tube, count: int) -> Array:
    """Rows of the law's arguments: the states at rest, at so many values of each setpoint."""
    setpoints = setpoint_grid(plan.mpc, count)
    return np.hstack([Rests(plan.mpc, plan.reference[: plan.width])(setpoints), setpoints])


def has_interior(plan: Tube) -> bool:
    """Whether tightening leaves something of every limit."""
    return bool((plan.limits[0] < plan.limits[1]).all())


def feasible(mpc: Mpc, design: Design, starts: Array, budget: Budget) -> NDArray[np.bool_]:
    """For each row of states, whether the solver finds a plan at the setpoints' ends and middles. Raises OutOfTime."""
    with budget.enforced():
        if not has_interior(plan := tube(mpc, design)):
            return np.zeros(len(starts), bool)
        planner, found = Planner(plan), np.ones(len(starts), bool)
        for setpoints in setpoint_grid(mpc, 3):
            found[found] = planner.solve(np.hstack([starts, np.tile(setpoints, (len(starts), 1))])[found]).feasible
        return found


def planner_for(mpc: Mpc, budget: Budget = UNLIMITED) -> Planner:
    """For the design that an audit of this MPC uses."""
    require_plannable(mpc)
    designed = find_design(mpc, budget)
    if isinstance(designed, Shortfall):
        raise BadInput(f"mpc: {designed.reason}; {designed.advice}")
    if not has_interior(plan := tube(mpc, designed.design)):
        raise BadInput("mpc: tightening leaves nothing of the limits; audit `robust_mpc` to see what would pass")
    return Planner(plan)
