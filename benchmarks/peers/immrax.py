"""immrax on a sampled loop. The starts are bisected until one of its embeddings proves each cell.

Install it with `pip install immrax` (0.3.8, which brings JAX for the CPU), in an environment of its own, and name that
environment's Python in IMMRAX_PYTHON.

It has the easier job. Rounding and the solver's error are ignored, the requirement is tested only at the solver's
steps, and its time is that of following the final cells once more: the search is free, and the compiling stands apart.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from benchmarks.peers.embeddings import on_boxes, on_polytopes
from benchmarks.peers.program import Reachability, serve

BATCH = 32
SPELL = 0.2  # seconds, over which a quick pass is averaged
METHODS = ((on_boxes,), (on_polytopes, False), (on_polytopes, True))
"""Each embedding with its options, cheapest first."""


def _batches(cells: np.ndarray) -> Iterator[np.ndarray]:
    """Full batches and then lone cells, so that only two shapes are compiled. A cell is its two corners."""
    full = len(cells) // BATCH * BATCH
    yield from cells[:full].reshape(-1, BATCH, *cells.shape[1:])
    yield from cells[full:]


def _halves(cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
    left, right, every = cells.copy(), cells.copy(), np.arange(len(cells))
    axis = ((cells[:, 1] - cells[:, 0]) * weights).argmax(axis=1)
    left[every, 1, axis] = right[every, 0, axis] = cells.mean(axis=1)[every, axis]
    return np.concatenate([left, right])


def solve(task: Reachability, limit: float) -> dict[str, Any]:
    """Each embedding has `limit` processor seconds. A cell is halved where it moves the first layer most."""
    jax.config.update("jax_enable_x64", True)
    weights = np.linalg.norm(task.controller.layers()[0].matrices[0], axis=0)
    compiling, spent = {}, defaultdict(float)

    @cache
    def compiled(embedding: Callable[..., Any], options: int, shape: tuple[int, ...]) -> Any:
        start, function = time.perf_counter(), partial(embedding, task)
        function = jax.vmap(function, (0, *[None] * options)) if len(shape) == 3 else function
        function = jax.jit(function).lower(np.zeros(shape), *[False] * options).compile()
        compiling[function] = time.perf_counter() - start
        return function

    def calls(method: tuple[Any, ...], cells: np.ndarray) -> list[partial[Any]]:
        embedding, *options = method
        return [partial(compiled(embedding, len(options), part.shape), part, *options) for part in _batches(cells)]

    def proves(method: tuple[Any, ...], cells: np.ndarray) -> np.ndarray:
        excesses = []
        for call in calls(method, cells) if spent[method[0]] < limit else ():
            if spent[method[0]] < limit:
                start = time.process_time()
                excesses += np.ravel(call()[0]).tolist()
                spent[method[0]] += time.process_time() - start
        return np.pad(np.array(excesses) <= 0, (0, len(cells) - len(excesses)))

    pending, proved = np.array([task.starts]), defaultdict(list)
    while len(pending):
        for method in METHODS:
            good = proves(method, pending)
            proved[method] += list(pending[good])
            pending = pending[~good]
        if len(pending) and min(spent.values()) >= limit:
            return {"proved": False, "cells": len(pending), "compiling": sum(compiling.values())}
        pending = _halves(pending, weights)
    final = [call for method, cells in proved.items() if cells for call in calls(method, np.array(cells))]
    ends = np.concatenate([np.reshape(call()[1], (-1, len(weights))) for call in final])
    wall, cpu, passes = time.perf_counter(), time.process_time(), 0
    while time.perf_counter() - wall < SPELL:
        jax.block_until_ready([call() for call in final])
        passes += 1
    return {
        "proved": True,
        "cells": len(ends) // 2,
        "ends": [ends.min(axis=0).tolist(), ends.max(axis=0).tolist()],
        "compiling": sum(compiling[function] for function in {call.func for call in final}),
        "seconds": (time.perf_counter() - wall) / passes,
        "cpu": (time.process_time() - cpu) / passes,
    }


if __name__ == "__main__":
    serve(solve)
