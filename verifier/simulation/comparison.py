"""The record of an MPC and its imitator in closed loop, which training/comparison.py makes and the report shows."""

from __future__ import annotations

from dataclasses import dataclass

from verifier.problem.graph import Array
from verifier.problem.model import Bound
from verifier.simulation.trajectories import Trajectories


@dataclass(frozen=True)
class Comparison:
    """`errors` has the controller's distance from the law along its own trajectories, by instant and trajectory.

    It is a size in the norm of the bound `allowed`. Where the MPC has no plan, they and `planned` are NaN.
    `seconds` has the times of single steps, by who took them.
    """

    controlled: Trajectories
    planned: Trajectories
    errors: Array
    allowed: Bound
    seconds: dict[str, Array]
