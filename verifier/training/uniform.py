"""The uniform cover of Algorithm 1 in "Certified Neural Approximation of Robust Nonlinear Model Predictive Control"."""

import math

import numpy as np
from scipy.ndimage import maximum_filter

from verifier.generators.mpc.planner import Planner
from verifier.problem.digits import figure
from verifier.problem.errors import BadInput
from verifier.training.aggregation import Aggregation
from verifier.training.labels import Labels

MOST_LABELS = 20_000_000
BLOCK = 10**6
"""Points of the grid that are made at a time."""


def uniform_cover(run: Aggregation, planner: Planner) -> tuple[Labels, str]:
    """The labels of a grid that is within delta of each state, and a sentence on it. The grid is laid over those cells
    of a coarse one that have a corner with a plan.
    """
    options, (low, high) = run.options, run.task.box
    plans = planner.solve(run.seeds.states[run.seeds.cost <= options.cost_level])
    slopes = planner.sensitivities(plans[plans.solved])[:, : planner.count]
    steepest = float(np.linalg.norm(slopes, 2, axis=(1, 2)).max(initial=0))
    gain = options.mpc_gain or steepest
    delta = float(np.min(planner.plan.mpc.error.sides - run.tolerance)) / (gain + options.network_gain)
    counts, share = np.ceil((high - low) * math.sqrt(len(low)) / (2 * delta)), len(plans.cost) / len(run.seeds)
    if not counts.prod() * share <= MOST_LABELS or not counts.prod() <= 100 * MOST_LABELS:
        raise BadInput(
            f"training: cover: a uniform cover with delta = {figure(delta, 'nearest', 3)} has about "
            f"{figure(counts.prod() * share, 'nearest', 3)} states, and at most {MOST_LABELS:,} are "
            'labelled; set cover = "adaptive"'
        )
    coarse = np.minimum(counts, math.ceil((4 * options.samples) ** (1 / len(low)))).astype(int)
    corners = low + np.indices(coarse + 1).reshape(len(low), -1).T / coarse * (high - low)
    feasible = run.task.expert(np.minimum(corners, high)).cost <= options.cost_level
    wanted, kept, total = maximum_filter(feasible.reshape(coarse + 1), 2, origin=-1), [], int(counts.prod())
    for start in range(0, total, BLOCK):
        places = np.unravel_index(np.arange(start, min(start + BLOCK, total)), counts.astype(int))
        shares = (np.column_stack(places) + 0.5) / counts
        kept.append(low + shares[wanted[*(shares * coarse).astype(int).T]] * (high - low))
    labels = run.task.expert(np.vstack(kept))
    labels = labels[labels.cost <= options.cost_level] + run.labels[run.labels.cost <= options.cost_level]
    spacing, taken, seen = figure(delta, "up", 5), figure(gain, "nearest", 5), figure(steepest, "nearest", 5)
    return (
        labels,
        f"A uniform cover with delta = {spacing}, for an MPC's gain of {taken}; samples reach {seen}.",
    )
