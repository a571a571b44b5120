"""Each kind of guarantee, on a small and a large loop, and each command: whole, and as a call of the API."""

import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.families import TIME_LIMIT, member
from benchmarks.runs import ROOT, VERIFIER, Only, Run, audit, header, row, shown, timed, wrong

MODELS = ROOT / "models"
LOOPS = {"small": ((3, 24, 2), "Relu"), "large": ((5, 256, 2), "Tanh")}  # states, width and depth; the activation
KINDS = ("lyapunov", "reach", "probability", "stability", "safety", "property", "lipschitz")
SHIPPED = {  # a model and one of its guarantees
    "PDE": ("heat/fast.toml", "main"),
    "robust_mpc": ("double_integrator/problem.toml", "mpc"),
    "imitation": ("double_integrator/problem.toml", "imitation"),
}
WITH_REGION = ("lyapunov", "reach", "stability", "safety", "imitation")
TRAINED = {"train an MPC's imitation": "double_integrator/problem.toml", "train by ADMM": "heat/fast.toml"}
STARTS = 100_000
CALLS = ("read", "audit", "audit again", "save", "check", "contains", "compare", "simulate")
API = (sys.executable, "-m", "benchmarks.calls")


def _shipped(kind: str, folder: Path) -> Path:
    """A copy with one guarantee."""
    model, name = MODELS / SHIPPED[kind][0], SHIPPED[kind][1]
    path = shutil.copytree(model.parent, folder, dirs_exist_ok=True) / model.name
    head, *tables = re.split(r"(?m)^(?=\[guarantees\.)", path.read_text())
    path.write_text(head + next(table for table in tables if table.startswith(f"[guarantees.{name}]")))
    return path


def _starts(problem: Path) -> Path:
    """A table of random states within the limits."""
    limits, path = tomllib.loads(problem.read_text())["states"], problem.with_name("starts.csv")
    rows = np.random.default_rng(0).uniform(*np.transpose(list(limits.values())), (STARTS, len(limits)))
    np.savetxt(path, rows, "%.6f", ",", header=",".join(limits), comments="")
    return path


def _problems(only: Only) -> Iterator[tuple[str, Path, Path, list[Path]]]:
    """Each row's name, its problem, a place for its bundle, and a table of starts if it has a region."""
    for kind, size in [*product(KINDS, LOOPS), *product(SHIPPED, ["shipped"])]:
        if only.search(name := f"{kind}, {size}"):
            with tempfile.TemporaryDirectory() as own:
                folder = Path(own)
                problem = member(folder, *LOOPS[size], kind) if size in LOOPS else _shipped(kind, folder)
                yield name, problem, folder / "bundle", [_starts(problem)] if kind in WITH_REGION else []


def _limit(name: str) -> int:
    """A Lipschitz bound that does not close takes whatever time it is given."""
    return TIME_LIMIT if "lipschitz" in name else 600


def _cost(run: Run) -> str:
    return f"{shown(run.wall)} s, {run.megabytes:.0f} MB"


def _commands(only: Only) -> list[str]:
    missed = []
    print(f"\nWhole commands. `contains` is asked about {STARTS:,} starts, and `diff` checks the bundle twice.")
    header("kind", "verdict", "generating, s", "checking, s", "audit", "check", "contains", "diff", "simulate")
    for name, problem, bundle, starts in _problems(only):
        run, check = (
            audit(problem, "--time-limit", _limit(name), out=bundle),
            timed(*VERIFIER, "check", bundle, "--json"),
        )
        contains = _cost(timed(*VERIFIER, "contains", bundle, *starts)) if starts else ""
        others = timed(*VERIFIER, "diff", bundle, bundle), timed(*VERIFIER, "simulate", problem)
        seconds, verdict = run.result["seconds"].values(), "validated" if "probability" in name else "proved"
        row(name, run.result["verdict"], *seconds, _cost(run), _cost(check), contains, *map(_cost, others))
        missed += wrong(name, run, verdict) + wrong(f"the bundle of {name}", check, verdict)
    return missed


def main(only: Only) -> list[str]:
    missed = _commands(only)
    print("\nSeconds of the API's calls, in this order in one process. A first call includes its imports.")
    header("kind", *CALLS, "MB")
    for name, problem, bundle, starts in _problems(only):
        run = timed(*API, "audit", problem, _limit(name), bundle, *starts)
        row(name, *map(run.answer.get, CALLS), run.megabytes)
    header("", "command", "the API's call")
    for name in filter(only.search, TRAINED):
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            command = timed(*VERIFIER, "train", shutil.copy(MODELS / TRAINED[name], first))
            call = timed(*API, "train", shutil.copy(MODELS / TRAINED[name], second))
        row(name, _cost(command), f"{shown(call.answer['train'])} s, {call.megabytes:.0f} MB")
    return missed
