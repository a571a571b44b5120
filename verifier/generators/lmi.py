"""Searches for a large ellipsoid on which the matrix inequality holds: guess it, bound the loop on it, and solve.

The ellipsoid is its sectors' own domain, so V is |z|^2. For one shape, only the scale and the multipliers are
sought. The shape then moves by a step that weighs the volume gained against the sectors' widening.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import cvxpy as cp
import numpy as np

from verifier.bounds.matrices import definite
from verifier.checkers import lmi
from verifier.checkers.claims import Matrix, Rejected, require
from verifier.checkers.lmi import Lmi
from verifier.checkers.neighbourhood import Neighbourhood, Shape
from verifier.checkers.quadratic import Multipliers, relations, surplus
from verifier.checkers.sector import Sector
from verifier.generators.equilibrium import matrix, vector
from verifier.generators.fences import Fences
from verifier.generators.linearisation import Linearisation, fall, linearise
from verifier.generators.search import Budget
from verifier.generators.sector import Proposer, Survey, largest, survey
from verifier.generators.semidefinite import Inequality, inequality, solve
from verifier.problem.graph import Array

MARGIN = 1e-3
"""The least share of V's nominal fall that must be left in the worst case."""
PROBE = 1.02


@dataclass(frozen=True)
class Effort:
    """The most channels, changes of shape, and those of little use; the precision of scales; the work of a bound."""

    channels: int
    rounds: int
    patience: int
    tolerance: float
    work: float


ROUGH = Effort(channels=8, rounds=0, patience=1, tolerance=0.2, work=1e7)
QUICK = Effort(channels=8, rounds=10, patience=1, tolerance=0.04, work=1e7)
THOROUGH = Effort(channels=22, rounds=30, patience=2, tolerance=0.002, work=1e8)


@dataclass(frozen=True)
class Task:
    """`nominal` is the loop at its rest point."""

    near: Neighbourhood
    rate: float
    nominal: Linearisation
    fences: Fences
    splits: bytes
    effort: Effort
    budget: Budget
    proposer: Proposer | None = None


@dataclass(frozen=True)
class Solution:
    """`worst` is the covariance of the inequality's variables where its margin is least."""

    survey: Survey
    inequality: Inequality
    multipliers: Multipliers
    worst: Array

    @cached_property
    def margin(self) -> float:
        return self.inequality.margin(np.eye(len(self.rows)), self.multipliers.weights)

    @property
    def rows(self) -> Array:
        return self.survey.domain.matrix

    @property
    def log_volume(self) -> float:
        return float(-np.linalg.slogdet(self.rows)[1])


def root(form: Array) -> Array:
    """R with R' R = form."""
    return np.linalg.cholesky((form + form.T) / 2).T.astype(float)


def _principal(rows: Array, weights: Array) -> Array:
    """Orthogonal columns, the first of which follow the directions of the heaviest rows. Intervals lose least there."""
    scaled = rows * (np.sqrt(weights) / (np.linalg.norm(rows, axis=1) + 1e-300))[:, None]
    return np.linalg.eigh(np.nan_to_num(scaled.T @ scaled))[1][:, ::-1].astype(float)


def aligned(task: Task, rows: Array) -> Array:
    """The same ellipsoid, with its axes along the pre-activations that matter most."""
    operands = task.nominal.operands @ np.linalg.inv(rows)
    weights = np.linalg.norm(operands, axis=1) * np.linalg.norm(task.nominal.effects @ rows.T, axis=1)
    return _principal(operands, weights * [gain.kind == "chord" for gain in task.near.linear.gains]).T @ rows


def channels(near: Neighbourhood, impacts: Array, most: int) -> tuple[int, ...]:
    """The gains that matter most, and the plant's inputs, at which the absorbed ones gather."""
    ranked = [k for k in np.argsort(-impacts)[:most].tolist() if impacts[k] > 1e-3 * impacts.sum()]
    return tuple(sorted({*ranked, *(k for k, gain in enumerate(near.linear.gains) if gain.kind == "one")}))


def attempt(task: Task, found: Survey) -> Solution:
    """The best multipliers for V = |z|^2. Raises Rejected if V does not fall even at the rest point."""
    near, rows, axes = task.near, found.domain.matrix, found.domain.axes[0]
    identity, moves = np.eye(near.size), rows @ task.nominal.matrix @ axes
    falling, frame = np.linalg.eigh(fall(near.loop, identity, moves, identity, task.rate))
    require((falling > 0).all(), "V does not fall at the rest point")
    frame = frame / np.sqrt(falling)
    effects = task.nominal.effects @ rows.T @ (frame if near.loop.timing == "continuous" else moves @ frame)
    operands = task.nominal.operands @ axes @ frame
    impacts = (found.slopes[1] - found.slopes[0]) * np.linalg.norm(effects, axis=1) * np.linalg.norm(operands, axis=1)
    chosen = channels(near, impacts, task.effort.channels)
    impacts[list(chosen)] = 0
    turned = matrix(frame @ _principal(operands, impacts))
    system = inequality(near.loop, relations(near, found.domain, found.slopes, chosen, turned), turned, task.rate)
    weights, worst = system.multipliers(identity)
    return Solution(found, system, Multipliers(chosen, turned, vector(weights)), worst)


def carried(task: Task, solved: Solution, found: Survey) -> Solution:
    """The same multipliers on a multiple of the ellipsoid. They are nearly the best ones, and cost no solve."""
    given = solved.multipliers
    system = relations(task.near, found.domain, found.slopes, given.channels, given.frame)
    return replace(solved, survey=found, inequality=inequality(task.near.loop, system, given.frame, task.rate))


def rescale(task: Task, rows: Array) -> Solution | None:
    """The largest multiple of the ellipsoid that keeps the limits and has multipliers."""

    solved: dict[float, Solution] = {}

    def trial(scale: float) -> tuple[float, Solution | None]:
        try:
            found = survey(task.near, rows / scale, task.splits, task.proposer)
            loads, kept = task.fences.loads(found)
            if not kept:
                return loads.max(), None
            close = [known for at, known in solved.items() if abs(math.log(at / scale)) < 4 * task.effort.tolerance]
            solution = carried(task, close[-1], found) if close else solved.setdefault(scale, attempt(task, found))
        except Rejected:
            return math.nan, None
        load = max(loads.max(), (1 - solution.margin) / (1 - MARGIN))
        return load, solution if solution.margin > MARGIN else None

    return largest(trial, task.effort.tolerance, task.budget)


def robust(task: Task, rows: Array) -> Array | None:
    """A shape that has multipliers on a tiny domain, for a loop whose sectors stay wide there."""
    identity = np.eye(len(rows))
    for _ in range(5):
        rows = aligned(task, rows)
        try:
            solution = attempt(task, survey(task.near, rows, b"\0"))
        except Rejected:
            return None
        if solution.margin > 0.2 or task.budget.left < 0:
            break
        form, whole, constraints = solution.inequality.free()
        margin, size = cp.Variable(), whole.shape[0]
        constraints += [whole >> margin * solution.inequality.unit, cp.trace(form) == len(rows), form >> identity / 20]
        if not solve(cp.Problem(cp.Maximize(margin), constraints), size) or margin.value < solution.margin + 0.01:
            break
        rows = root(form.value) @ rows
    return rows if solution.margin > MARGIN else None


def _costs(task: Task, solution: Solution) -> Array:
    """C such that the margin drops by about trace(C (X - I)), with the sectors of the ellipsoid z' X^-1 z <= 1."""
    near, found, system = task.near, solution.survey, solution.inequality
    try:
        wider = survey(near, solution.rows / PROBE, task.splits)
        systems = (system, carried(task, solution, wider).inequality)
    except Rejected:
        return np.eye(near.size)
    before, after = (each.whole(np.eye(near.size), solution.multipliers.weights) for each in systems)
    loss = float((solution.worst * (before - after)).sum())
    tilted = linearise(near, 0.4 * found.slopes[0] + 0.6 * found.slopes[1])
    normals = tilted.operands @ found.domain.axes[0]
    operands = normals @ system.state
    effects = tilted.effects @ solution.rows.T @ (system.state if near.loop.timing == "continuous" else system.move)

    def mean(a: Array, b: Array) -> Array:
        return ((a @ solution.worst) * b).sum(axis=1)

    down, up = wider.slopes - found.slopes
    weights = (up + down) * mean(operands, effects) + (up - down) * np.sqrt(
        np.abs(mean(operands, operands) * mean(effects, effects))
    )
    kinds = np.array([gain.kind for gain in near.linear.gains], dtype=str)
    normals = np.where((kinds == "value")[:, None], np.roll(normals, 1, axis=0), normals)  # the other factor's row
    lengths = np.linalg.norm(normals, axis=1)
    weights, known = np.maximum(weights, 0), (kinds != "flow") & (lengths > 0)
    normals = normals[known] / lengths[known, None]
    costs = (normals.T * weights[known]) @ normals + (weights[~known].sum() + 1e-100) / near.size * np.eye(near.size)
    return costs * min(max(loss, 0), 1) / (PROBE**2 - 1) / np.trace(costs)


def _step(task: Task, solution: Solution, costs: Array, trust: float, holding: bool) -> Array | None:
    """The next shape. Its form is within a factor `trust` of the present one."""
    size, system = task.near.size, solution.inequality
    form, whole, constraints = system.free()
    identity, spread = np.eye(size), cp.Variable((size, size), symmetric=True)
    constraints += [
        cp.bmat([[form, identity], [identity, spread]]) >> 0,
        whole >> (MARGIN + cp.sum(cp.multiply(costs, spread - identity))) * system.unit,
        whole[:size, :size] >> 0,
        form << trust * identity,
        spread << trust * identity,
    ]
    if len(slabs := task.fences.slabs(solution.survey)):
        constraints.append(cp.sum(cp.multiply(slabs @ spread, slabs), axis=1) <= 1)
    goal = cp.trace(form)
    if holding:
        corners = task.fences.corners @ solution.rows.T
        corners = corners[np.argsort(-np.linalg.norm(corners, axis=1))[:256]]
        stretch = task.fences.stretch(solution.rows)
        levels = cp.sum(cp.multiply(corners @ form, corners), axis=1)
        if stretch < 1:
            constraints.append(levels <= max(stretch**2, 1 - 8 * task.effort.tolerance))
        else:
            goal = cp.max(levels) / stretch**2 + 0.01 * goal / size
    if not solve(cp.Problem(cp.Minimize(goal), constraints), whole.shape[0]) or np.linalg.eigvalsh(form.value)[0] <= 0:
        return None
    return aligned(task, root(form.value) @ solution.rows)


def improve(task: Task, best: Solution, holding: bool) -> Solution:
    """Reshapes the ellipsoid for volume. If `holding`, to hold `from` comes first."""

    def merit(solution: Solution) -> tuple[float, float]:
        return -max(task.fences.stretch(solution.rows), 1) if holding else 0, solution.log_volume

    trust, costs, idle = 16.0, None, 0
    for _ in range(task.effort.rounds if task.near.size > 1 else 0):
        if task.budget.left < 0 or idle == task.effort.patience or trust < 1 + 8 * task.effort.tolerance:
            break
        task.budget.progress(f"reshaping the core, at a volume of {volume(best):.4g}")
        costs = _costs(task, best) if costs is None else costs
        rows = _step(task, best, costs, trust, holding)
        found = None if rows is None else rescale(task, rows)
        if found is None or merit(found) <= merit(best):
            taken = (
                trust
                if rows is None
                else np.exp(2 * np.abs(np.log(np.linalg.svd(rows @ best.survey.domain.axes[0])[1])).max())
            )
            trust = min(trust, taken) ** 0.4
            continue
        gain = max(np.subtract(merit(found), merit(best)))
        idle = idle + 1 if gain < task.near.size * task.effort.tolerance else 0
        best, costs, trust = found, None, min(trust**1.5, 100)
    return best


def volume(solution: Solution) -> float:
    size = len(solution.rows)
    return math.pi ** (size / 2) / math.gamma(size / 2 + 1) * float(np.exp(solution.log_volume))


def inner_form(domain: Shape, factor: float = 1.0) -> Matrix | None:
    """`factor` R' R, raised until the checker sees its ellipsoid within the domain."""
    form = domain.matrix.T @ domain.matrix
    for room in (1e-9, 1e-6, 1e-3):
        try:
            lmi.contained(found := matrix((form + form.T) * (factor + room) / 2), domain)
        except (Rejected, ValueError):
            continue
        return found
    return None


def certificates(task: Task, solution: Solution) -> tuple[Sector, Lmi] | None:
    """None if the inequality does not survive rounding."""
    (sectors, bounds), domain = solution.survey.certificate(limits=True), solution.survey.domain
    form = inner_form(domain)
    if form is None or not definite(
        surplus(task.near, domain, bounds, lmi.contained(form, domain), task.rate, solution.multipliers)
    ):
        return None
    return sectors, Lmi(bounds, form, task.rate, solution.multipliers)
