"""Small problems of any kind from a few words, and hand-made schemes to follow them with."""

import tempfile
from functools import cache
from pathlib import Path

import msgspec
import numpy as np

from verifier.bounds.flowpipes.flow import Scheme, Subdivision
from verifier.bounds.flowpipes.taylor import Rule
from verifier.checkers.propagation import Patch
from verifier.guarantee.judge import judge
from verifier.problem.conditions import violation
from verifier.problem.evaluate import evaluate
from verifier.validation.problems import read_problem


def source(plant, guarantee, tables="", limits="[-10, 10]"):
    """`plant` maps each state to its next value, to its derivative if its name ends in a prime, or to None."""
    lines = [tables, "[states]", *(f"{name.rstrip(chr(39))} = {limits}" for name in plant)]
    for table, flowing in ("next", False), ("derivative", True):
        equations = [f'{k.rstrip(chr(39))} = "{text}"' for k, text in plant.items() if text and ("'" in k) == flowing]
        lines += [f"[plant.{table}]", *equations] if equations else []
    return "\n".join([*lines, "[guarantees.main]", guarantee.replace("; ", "\n")])


def read(text):
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "problem.toml").write_text(text)
        return read_problem(Path(folder) / "problem.toml")


_FILES = tempfile.TemporaryDirectory()


@cache
def network(activation="Identity", dtype="float32", arithmetic=None):
    """The table of a network `net` of one input, which is that operator alone."""
    from onnx import helper

    ends = [[helper.make_tensor_value_info(x, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), [1])] for x in "xy"]
    graph = helper.make_graph([helper.make_node(activation, ["x"], ["y"])], "net", *ends)
    path = Path(_FILES.name) / f"{activation}.{dtype}.onnx"
    path.write_bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString())
    return f"[networks]\nnet = {{ path = '{path}'" + f", arithmetic = '{arithmetic}'" * bool(arithmetic) + " }\n"


def stated(*arguments, **options):
    """The loop and the guarantee of `source(...)`."""
    problem = read(source(*arguments, **options))
    return problem.loop, problem.guarantees["main"]


def held(law, period=None, limits="[-100, 100]"):
    """The tables of one input `u`."""
    return f'[inputs]\nu = {limits}\n[controller]\nu = "{law}"\n' + (f"[plant]\nperiod = {period}\n" if period else "")


def scheme(loop, halvings=3, order=4, flat=False, kept=24, polynomial=2):
    """Taylor steps of this order, and then of order two for cells that meet a kink."""
    rungs = [Subdivision(halvings, Rule(order, 0.2, 0.01, flat)), Subdivision(halvings + 2, Rule(2, 0.5, 0.1, flat))]
    return Scheme(polynomial, 16, kept, tuple(rungs) if loop.derivative else (), 8, (1.0,) * len(loop.derivative))


def tree(depth, width=1):
    """The split tree that halves each axis in turn, `depth` times in all."""
    return b"".join(bytes([1 + level % width]) * 2**level for level in range(depth)) + bytes(2**depth)


def interval(low, high, depth=0, marks=None):
    """A patch of one state, in equal cells from left to right."""
    return Patch((low,), (high,), tree(depth), bytes(marks or np.ones(2**depth, np.uint8)))


def true_at(condition, point):
    """In plain floating point, which is exact for the small dyadic numbers of a test."""
    return bool(evaluate([violation(condition)], point)[0] <= 0)


def judged(loop, guarantee, *certificates):
    """The finding from certificates that have been saved and read again. Those that fail are left out."""
    return judge(loop, guarantee, {str(i): msgspec.json.encode(c) for i, c in enumerate(certificates)})[0]
