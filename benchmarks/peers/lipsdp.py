"""LipSDP in its neuron form, with diagonal multipliers, through cvxpy. It needs nothing that the project does not.

Its bound holds on all of space and ignores the biases. The solver's answer is taken on trust.
"""

import time
from itertools import pairwise
from typing import Any

import cvxpy as cp
import numpy as np

from benchmarks.peers.program import Program, Stage, serve


def _slopes(stage: Stage) -> tuple[float, float]:
    if stage.function not in ("TANH", "KINK"):
        raise NotImplementedError(f"{stage.function} has no sector here")
    return (stage.constants[2] if stage.constants else 0.0), 1.0


def _problem(network: Program) -> cp.Problem:
    """The least squared gain. The matrix is a form in the inputs and the neurons' values."""
    *hidden, last = (affine.matrices[k] for k, affine in enumerate(network.layers()))
    cuts = np.cumsum([0, *(weights.shape[1] for weights in (*hidden, last))])
    picks = [np.eye(cuts[-1])[start:stop] for start, stop in pairwise(cuts)]
    square, output = cp.Variable(), last @ picks[-1]
    form = output.T @ output - square * (picks[0].T @ picks[0])
    for weights, stage, (before, after) in zip(hidden, network.stages, pairwise(picks), strict=True):
        (least, most), operand = _slopes(stage), weights @ before
        sector = (after - least * operand).T @ cp.diag(cp.Variable(len(after), nonneg=True)) @ (most * operand - after)
        form += sector + sector.T
    return cp.Problem(cp.Minimize(square), [form << 0])


def solve(network: Program, solver: str) -> dict[str, Any]:
    _problem(network).get_problem_data(solver)  # so that cvxpy's own imports are not timed
    wall, cpu = time.perf_counter(), time.process_time()
    problem = _problem(network)
    bound = float(np.sqrt(problem.solve(solver)))
    return {
        "status": problem.status,
        "bound": bound,
        "seconds": time.perf_counter() - wall,
        "cpu": time.process_time() - cpu,
    }


if __name__ == "__main__":
    serve(solve)
