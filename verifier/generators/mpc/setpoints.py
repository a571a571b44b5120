"""Fits an MPC's rest point as a polynomial in its setpoints, and shows how near that comes."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from verifier.bounds.sets.partition import Partition
from verifier.checkers.claims import Matrix
from verifier.checkers.mpc.setpoints import RestCurve, contraction, fitted, monomials, steered
from verifier.generators.mpc.metric import Plant, tidied, tidy
from verifier.generators.search.answer import Cause, Shortfall
from verifier.generators.search.arrays import matrix
from verifier.generators.search.bisection import Stuck, prove
from verifier.generators.search.shortfalls import place, shortfall
from verifier.problem.evaluate import Evaluator
from verifier.problem.graph import Array, Node
from verifier.problem.model import Mpc, ends, names
from verifier.runtime.budget import Budget

DEGREES = {1: 12, 2: 8, 3: 5}
"""The highest that is tried, by the number of setpoints."""
EXACT = 1e-8
"""Of the limits: a fit this close needs no higher degree."""
NEWTON_STEPS = 20
ATTEMPTS = ((1e-6, 4000), (1e-5, 20_000), (1e-4, 100_000), (1e-3, 300_000))
"""The radius as a share of the limits, and the cells that it may take. The terminal set cannot be smaller than it."""


def setpoint_grid(mpc: Mpc, count: int) -> Array:
    """Chebyshev points, so many along each setpoint, with the ends. Without setpoints, one empty row."""
    shares = (1 - np.cos(np.linspace(0, np.pi, count))) / 2
    return np.array([*itertools.product(*(np.interp(shares, (0, 1), (r.low, r.high)) for r in mpc.setpoints))])


def _values(mpc: Mpc, nodes: Evaluator, setpoints: Array) -> Array:
    found = nodes(dict(zip(names(mpc.setpoints), setpoints.T, strict=True)))
    return np.stack([np.broadcast_to(column, len(setpoints)) for column in found], axis=1)


@dataclass(frozen=True)
class Rests:
    """The states and inputs at rest, in floats, for rows of setpoints."""

    mpc: Mpc
    nodes: list[Node]

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.nodes)

    def __call__(self, setpoints: Array) -> Array:
        return _values(self.mpc, self._evaluator, setpoints)

    @cached_property
    def setpoints(self) -> Array:
        return setpoint_grid(self.mpc, 2 * DEGREES.get(len(self.mpc.setpoints), 0) + 1)

    @cached_property
    def samples(self) -> Array:
        return self(self.setpoints)


def fit_rests(plant: Plant, law: Array) -> tuple[RestCurve, Rests] | Shortfall:
    """By Newton's method at some setpoints, and least squares. The curve has no radius and no proof yet."""
    mpc, width = plant.mpc, plant.width
    written, lift = Rests(mpc, list(mpc.references)), np.vstack([np.eye(width), law])
    points, spans = written.samples.copy(), (plant.high - plant.low)[:width]
    for _ in range(NEWTON_STEPS):
        residuals = plant.step(points) - points[:, :width]
        steps = np.linalg.pinv(plant.slopes(points) @ lift - np.eye(width)) @ residuals[:, :, None]
        points -= steps[:, :, 0] @ lift.T
    if not (resting := (np.abs(residuals) < EXACT * spans).all(axis=1)).all():
        reason = f"no rest point was found near the reference at {place(mpc.setpoints, written.setpoints[~resting][0])}"
        return Shortfall(
            "tightening", reason, "give a `reference` at which the plant can rest, or narrow the setpoints"
        )
    moves = (points - written.samples)[:, :width]
    for degree in range(DEGREES[len(mpc.setpoints)] + 1):
        basis = Rests(mpc, monomials(mpc, degree)).samples
        terms = np.asarray(np.linalg.lstsq(basis, moves)[0], dtype=float)
        terms = tidied(np.where(np.abs(terms) > 1e-3 * EXACT * spans, terms, 0.0), 10)
        if (np.abs(basis @ terms - moves) < EXACT * spans).all():
            break
    curve = RestCurve(degree, matrix(terms.T), 0.0, 0.0, Partition())
    return curve, Rests(mpc, steered(mpc, matrix(law), fitted(mpc, curve)))


def common_cost(plant: Plant, cost: Array, law: Array, rests: Rests) -> Array:
    """The least terminal cost that falls under the law at each setpoint as `cost` does at their middle, to first order.

    That is a common quadratic Lyapunov function, from an LMI. If none is found, it is `cost`.
    """
    import cvxpy as cp

    from verifier.generators.search.semidefinite import solve

    root, unit, points = np.linalg.cholesky(cost).T, np.eye(plant.width), rests(setpoint_grid(plant.mpc, 3))
    closed = root @ plant.slopes(points) @ np.vstack([unit, law]) @ np.linalg.inv(root)
    middle, form = closed[len(closed) // 2], cp.Variable(unit.shape, symmetric=True)
    falls = [form - each.T @ form @ each >> unit - middle.T @ middle for each in closed]
    found = solve(cp.Problem(cp.Minimize(cp.trace(form)), [form >> unit, *falls]), plant.width)
    if not (found and np.linalg.eigvalsh(form.value)[0] > 0):
        return cost
    return np.asarray((whole := root.T @ form.value @ root) / 2 + whole.T / 2)


def prove_rests(
    plant: Plant, cost: Matrix, law: Matrix, curve: RestCurve, rests: Rests, budget: Budget
) -> RestCurve | Shortfall:
    mpc, root, advice = plant.mpc, np.linalg.cholesky(cost).T, "narrow the setpoints"
    closed = root @ plant.slopes(rests.samples) @ np.vstack([np.eye(plant.width), law]) @ np.linalg.inv(root)
    if not (rates := np.linalg.norm(closed, 2, axis=(1, 2))).max() < 1:
        where = place(mpc.setpoints, rests.setpoints[rates.argmax()])
        reason = f"no one terminal cost was found that falls under the terminal law at each setpoint, as at {where}"
        return Shortfall("tightening", reason, advice, cause=Cause.NO_MARGIN)
    whole = (np.ptp(ends(mpc.plant.states), axis=0) / np.linalg.norm(np.linalg.inv(root), axis=1)).min()
    for share, most in ATTEMPTS:
        curve = replace(curve, radius=tidy(share * whole, 2), rate=float(0.75 * rates.max() + 0.25))
        found = prove(contraction(mpc, cost, law, curve), mpc.setpoints, budget, most)
        if not isinstance(found, Stuck):
            return replace(curve, partition=found)
        if found.cause is Cause.TIME:
            break
    assert isinstance(found, Stuck)
    return shortfall("tightening", "a rest point near the reference", mpc.setpoints, found, advice)
