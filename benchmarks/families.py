"""Generated loops that nothing was tuned to: random stable plants, under random networks with a small gain.

This section has them in discrete time, and `flows` in continuous time.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.runs import Only, Run, audit, header, row, shown
from benchmarks.tenfold import LARGER, outgrown

SIZES = [(2, 16, 2), (2, 512, 3), (4, 64, 3), (6, 128, 6), (12, 64, 2)]  # states, width, depth
TIME_LIMIT = 10
PLANTS = {
    "discrete": ["[plant.next]"],
    "continuous": ["[plant.derivative]"],
    "sampled": ["[plant]", "period = 0.1", "[plant.derivative]"],
}


def write_network(path: Path, sizes: Sequence[int], activation: str, rng: np.random.Generator) -> None:
    nodes, weights, last = [], [], "x"
    for k, (columns, rows) in enumerate(pairwise(sizes)):
        matrix, bias = rng.standard_normal((rows, columns)) / columns**0.5, 0.2 * rng.standard_normal(rows)
        weights += [numpy_helper.from_array(a.astype(np.float32), f"{n}{k}") for n, a in (("W", matrix), ("b", bias))]
        nodes.append(helper.make_node("Gemm", [last, f"W{k}", f"b{k}"], [last := f"z{k}"], transB=1))
        if k < len(sizes) - 2:
            nodes.append(helper.make_node(activation, [last], [last := f"a{k}"]))
    ports = [
        [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, size])]
        for n, size in (("x", sizes[0]), (last, 1))
    ]
    onnx.save(helper.make_model(helper.make_graph(nodes, "policy", *ports, weights)), path)


def write_problem(
    folder: Path,
    kind: str,
    states: int,
    rng: np.random.Generator,
    timing: str = "discrete",
    horizons: int = 1,
    ripple: float = 0.0,
) -> Path:
    """A `ripple` of that size adds exactly zero to the plant, but only narrow cells can show it."""
    names, zero = [f"x{i}" for i in range(states)], ", ".join(["0"] * states)
    matrix, vector = 0.8 * np.linalg.qr(rng.standard_normal((states, states)))[0], ", ".join(names)
    starts, horizon = ", ".join(f"{x} = [0.1, 0.2]" for x in names), horizons * (40 if timing == "discrete" else 4)
    keys = {
        "lipschitz": f'function = "policy({vector})"',
        "lyapunov": f'function = "{" + ".join(f"{x}**2" for x in names)}"\nlevels = [0.01, 0.9]\nrate = 0.01',
        "reach": f'horizon = {horizon}\nfrom = {{ {starts} }}\nfinally = "abs(x0) < 0.01"',
        "property": f'holds = "abs(policy({vector})) <= 2"',
        "safety": 'always = "x0 <= 0.8"',
        "stability": f"near = {{ {', '.join(f'{x} = 0' for x in names)} }}",
    }
    keys["probability"] = f"{keys['reach']}\nprobability = 0.99"
    guarantee = ["[guarantees.main]", f'kind = "{"reach" if kind == "probability" else kind}"', keys[kind]]
    moves = [f"(A @ [{vector}])[{i}] + 0.03*sin({names[i - 1]})" for i in range(states)]
    moves[0] += " + 0.1*u" + f" + {ripple}*(sin(x0 + x1)**2 + cos(x0 + x1)**2 - 1)" * bool(ripple)
    lines = ["[parameters]", f"A = {matrix.round(6).tolist()}", "[networks]", 'policy = "policy.onnx"', "[states]"]
    lines += [f"{x} = [-1, 1]" for x in names] + ["[inputs]", "u = [-1, 1]", *PLANTS[timing]]
    lines += [f'{x} = "{move}{f" - 2*{x}" * (timing != "discrete")}"' for x, move in zip(names, moves, strict=True)]
    lines += ["[controller]", f'u = "clip(policy({vector}) - policy({zero}), -1, 1)"']
    (folder / "problem.toml").write_text("\n".join([*lines, *guarantee]))
    return folder / "problem.toml"


def member(folder: Path, size: tuple[int, int, int], activation: str, kind: str, **options: Any) -> Path:
    """Writes one problem of the families with its network, the same each time."""
    states, width, depth = size
    write_network(folder / "policy.onnx", [states, *[width] * depth, 1], activation, np.random.default_rng(1))
    return write_problem(folder, kind, states, np.random.default_rng(2), **options)


def members(sizes: Sequence[tuple[int, int, int]], only: Only) -> Iterator[tuple[str, Callable[..., Path]]]:
    """Each size's name, smooth and kinked, and a function from a kind and options to its problem."""
    with tempfile.TemporaryDirectory() as folder:
        for size, activation in product(sizes, ("Tanh", "Relu")):
            if only.search(name := f"{size[0]} states, {size[2]} x {size[1]} {activation.lower()}"):
                yield name, partial(member, Path(folder), size, activation)


def outcome(run: Run) -> str:
    main = run.main
    gap = f", {main['upper'] / main['lower'] - 1:.1%} above" if "upper" in main else ""
    volume = f", volume {main['region_volume']:.3g}" if "region_volume" in main else ""
    return f"{main['verdict']} in {run.seconds:.2g} s{gap}{volume}"


def survey(sizes: Sequence[tuple[int, int, int]], timing: str, kinds: Sequence[str], only: Only) -> list[str]:
    """One table. Lyapunov's cells and reach's horizon are also taken ten times, if that fits in twice the limit."""
    missed = []
    print(f"\nWith {timing} plants, and --time-limit {TIME_LIMIT}.")
    header("loop", *kinds, *(f"{kind}, tenfold" for kind in kinds if kind in LARGER), "MB")
    for name, written in members(sizes, only):
        problem = partial(written, timing=timing)
        runs = {kind: audit(problem(kind), "--time-limit", TIME_LIMIT) for kind in kinds}
        texts, peak = list(map(outcome, runs.values())), max(run.megabytes for run in runs.values())
        for kind, usual in runs.items():
            if kind in LARGER and usual.main["verdict"] == "proved" and 10 * usual.seconds < 2 * TIME_LIMIT:
                large, times = LARGER[kind](partial(problem, kind), usual, "--time-limit", 3 * TIME_LIMIT)
                texts.append(f"{outcome(large)}, {shown(large.seconds / usual.seconds)} times for {shown(times)}")
                missed += outgrown(f"{name}, {timing} {kind}", usual, large, times)
                peak = max(peak, large.megabytes)
            elif kind in LARGER:
                texts.append("not run")
        row(name, *texts, peak)
    return missed


def main(only: Only) -> list[str]:
    return survey(SIZES, "discrete", ("lyapunov", "reach", "lipschitz", "stability"), only)
