"""The input-to-state gain of a robust MPC, from the root of its optimal cost. See proofs/mpc.md, the gain.

The optimal cost is an ISS Lyapunov function, as in Limón Marruedo, Álamo and Camacho, "Input-to-state stable MPC for
constrained discrete-time nonlinear systems with bounded additive uncertainties", CDC 2002. Its root is a norm of the
plan, so the triangle inequality takes the place of their Lipschitz constants of the costs.
"""

from __future__ import annotations

import math
from contextlib import suppress

import numpy as np
from flint import arb, arb_mat

from verifier.bounds.matrices import intervals
from verifier.bounds.matrices.intervals import above, balls
from verifier.checkers.mpc.tube import Tube, stage_weights
from verifier.problem.graph import Array


def ratio(form: arb_mat, base: arb_mat) -> arb:
    """A multiple of `base` that is at least `form`; infinite if none is shown."""
    with suppress(np.linalg.LinAlgError):
        root = np.linalg.inv(np.linalg.cholesky(intervals.ends(base)[1]))
        largest = np.linalg.eigvalsh(root @ intervals.ends(form)[1] @ root.T)[-1]
        guess = arb(float(f"{1.001 * largest + 1e-30:.3e}"))  # few digits, so that it seldom changes with the processor
        if intervals.definite(base * guess - form):  # so any guess is sound
            return guess
    return arb(math.inf)


def _form(rows: Array, weights: Array) -> arb_mat:
    return balls(rows.T) * balls(weights) * balls(rows)


def _rates(plan: Tube) -> tuple[Array, Array]:
    """The rate penalty, and the rows that read the last inputs from the state. Either may be zero."""
    mpc, count = plan.mpc, len(plan.mpc.R)
    held = np.eye(plan.width)[list(mpc.memory)] if mpc.memory else np.zeros((count, plan.width))
    return np.array(mpc.rate_penalty or np.zeros((count, count))), held


def cost_gain(plan: Tube) -> arb:
    """gamma: a disturbance of size 1 in the metric adds at most this to the root of the shifted plan's cost."""
    mpc, metric, (rate, held) = plan.mpc, plan.design.metric, _rates(plan)
    gain, gram = np.array(metric.gain), _form(np.array(metric.frame), np.eye(plan.width))
    stage = ratio(_form(np.vstack([np.eye(plan.width), gain]), stage_weights(mpc)), gram)
    before, feedback = (ratio(_form(rows, rate), gram).sqrt() for rows in (held, gain))
    total, size = arb(0), arb(1)
    for _ in range(mpc.horizon - 1):
        total += stage * size**2 + (feedback * size + before) ** 2
        before, size = feedback * size, size * metric.contraction
    return (total + mpc.closing * before**2 + (size * plan.design.spread) ** 2).sqrt()


def most_cost(plan: Tube) -> arb:
    """M: at least the cost of every feasible plan."""
    mpc, (rate, _), ((low, high), (least, most)) = plan.mpc, _rates(plan), (plan.limits, plan.resting)

    def largest(weights: Array, differences: arb_mat) -> arb:
        return _form(intervals.sizes(differences), np.abs(weights))[0, 0]

    offsets = [balls(a, b) - balls(least, most) for a, b in zip(low, high, strict=True)]
    inputs = balls(low[0, plan.width :], high[0, plan.width :])
    last = balls(low[0, list(mpc.memory)], high[0, list(mpc.memory)]) if mpc.memory else inputs
    rates = largest(rate, inputs - last) + (mpc.horizon - 1 + mpc.closing) * largest(rate, inputs - inputs)
    return sum((largest(stage_weights(mpc), offset) for offset in offsets), rates + plan.design.level)


def figures(plan: Tube) -> dict[str, object]:
    """True under the premises of Theorem 1. Without a definite Q, there is only the gain of the cost."""
    mpc, design, (rate, held), gamma = plan.mpc, plan.design, _rates(plan), cost_gain(plan)
    multiple = ratio(balls(design.cost) + _form(held, rate) * mpc.closing, balls(mpc.Q)).max(arb(1))
    gains, decays = {"cost_gain": gamma}, {}
    if multiple.is_finite():
        for prefix, share in ("", (design.outer / most_cost(plan)).min(arb(1))), ("local_", arb(1)):
            decays[f"{prefix}iss_decay"] = decay = (1 - share / multiple).nonnegative_part().sqrt()
            gains[f"{prefix}iss_gain"] = gamma * (1 + decay) * multiple / share  # that is gamma / (1 - decay)
    sources = ("error", mpc.error, design.metric.input_gain), ("noise", mpc.noise, design.stretch)
    # Nothing is shown beyond the bounds: where one is zero, the least disturbance can leave the MPC without a plan.
    units = {source: unit for source, bound, unit in sources if bound.radius}
    shown = {
        key: {source: above(gain * unit) for source, unit in units.items()}
        for key, gain in gains.items()
        if units and gain.is_finite()
    }
    return shown | {key: above(decay) for key, decay in decays.items() if decay.is_finite()}
