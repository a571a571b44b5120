"""A label is one plan with its derivatives in the state, from which the plans of nearby states are guessed.

It has its centre, a polynomial of degree 1 or 2 for each input, and an affine function for each multiplier, in the
order of `checkers.mpc.gap.guesses`.
"""

from __future__ import annotations

import numpy as np

from verifier.checkers.mpc.gap import monomials
from verifier.generators.mpc.planner import Planner, Plans
from verifier.problem.graph import Array

BACKOFF = 1.5
"""A constraint that a label breaks on a cell is tightened by this many times the excess."""
FLOOR = 2e-6
"""Every label keeps this share of each constraint free, for rounding. Times its multiplier, that adds to the gap."""


def labelled(planner: Planner, plans: Plans, degree: int = 1) -> Array:
    """Each plan's label. A saturated input stays saturated."""
    size, count = len(planner.least), len(plans.states)
    values = np.hstack([plans.inputs + np.sign(plans.bounds) * (planner.most - planner.least), plans.multipliers])
    rows = np.concatenate([values[:, :, None], planner.sensitivities(plans, degree)], axis=2)
    parts = rows[:, :size], rows[:, size:, : 1 + plans.states.shape[1]]
    return np.hstack([plans.states, *(part.reshape(count, -1) for part in parts)]).astype(np.float32)


def guessed(planner: Planner, labels: Array, states: Array, degree: int = 1) -> Array:
    """Each label's inputs at its own row of states."""
    width, size = states.shape[1], len(planner.least)
    terms = np.array([np.ones(len(states)), *monomials([*(states - labels[:, :width]).T], degree)])
    rows = labels[:, width : width + size * len(terms)].reshape(len(labels), size, len(terms))
    return np.clip(np.einsum("pij,jp->pi", rows, terms), planner.least, planner.most)


def excesses(planner: Planner, labels: Array, states: Array, degree: int = 1) -> Array:
    """By how much each label's guess breaks each constraint, at its own row of states."""
    return planner.excesses(states, guessed(planner, labels, states, degree))
