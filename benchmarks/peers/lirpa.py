"""auto_LiRPA's CROWN bounds with plain bisection, on a decrease condition: float32, no limits, and no certificate.

Install auto_LiRPA 0.7 from github.com/Verified-Intelligence/auto_LiRPA with `pip install .`, in an environment of its
own; alpha-beta-CROWN, from the same owner, brings it along. Then name that environment's Python in PEER_PYTHON.
"""

import math
import time
from typing import Any

import numpy as np
import torch
from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm
from torch.nn import functional

from benchmarks.peers.program import Decrease, Program, serve

BATCH = 4096


def _kink(x: Any, low: float, high: float, leak: float) -> Any:
    if leak:
        return x.abs() if leak == -1 else functional.leaky_relu(x, leak)
    if low > -math.inf:
        x = functional.relu(x - low) + low if low else functional.relu(x)
    return high - functional.relu(high - x) if high < math.inf else x


FUNCTIONS = {
    "KINK": _kink,
    "PRODUCT": torch.mul,
    "SQUARE": lambda x: x**2,
    **{name.upper(): getattr(torch, name) for name in ("reciprocal", "sqrt", "exp", "log", "sin", "cos", "tanh")},
}


def _module(program: Program, example: Any) -> Any:
    """A module has to own its weights, so a first run makes a layer for each matrix."""
    layers, places = torch.nn.ModuleList(), {}

    def linear(matrix: np.ndarray, x: Any, bias: np.ndarray | None) -> Any:
        if id(matrix) not in places:
            places[id(matrix)] = len(layers)
            layers.append(layer := torch.nn.Linear(*matrix.shape[::-1], bias=bias is not None))
            layer.weight.data = torch.tensor(matrix, dtype=torch.float32)
            if bias is not None:
                layer.bias.data = torch.tensor(bias, dtype=torch.float32)
        return layers[places[id(matrix)]](x)

    class Module(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            return program.run([x], FUNCTIONS, linear)[0]

    module = Module()
    module.layers = layers
    module(example)
    return module.eval()


@torch.no_grad()
def solve(task: Decrease, limit: float) -> dict[str, Any]:
    """Halves each open box across its widest side, relative to the whole box."""
    wall, cpu = time.perf_counter(), time.process_time()
    pending = torch.tensor(np.array([[task.low, task.high]]), dtype=torch.float32)
    whole, boxes = pending[0, 1] - pending[0, 0], 0
    bounded = BoundedModule(_module(task.condition, pending[:, 0]), pending[:, 0])
    while len(pending) and time.perf_counter() - wall < limit:
        batch, pending = pending[-BATCH:], pending[:-BATCH]
        box = BoundedTensor(batch.mean(1), PerturbationLpNorm(x_L=batch[:, 0], x_U=batch[:, 1]))
        low, high = bounded.compute_bounds(x=(box,), method="CROWN")
        boxes += len(batch)
        left = batch[~((high[:, 0] < task.levels[0]) | (low[:, 0] > task.levels[1]) | (high[:, 1] < 0))]
        right, every = left.clone(), torch.arange(len(left))
        axis = ((left[:, 1] - left[:, 0]) / whole).argmax(1)
        left[every, 1, axis] = right[every, 0, axis] = left.mean(1)[every, axis]
        pending = torch.cat([pending, left, right])
    return {
        "status": "stopped" if len(pending) else "verified",
        "boxes": boxes,
        "seconds": time.perf_counter() - wall,
        "cpu": time.process_time() - cpu,
    }


if __name__ == "__main__":
    serve(solve)
