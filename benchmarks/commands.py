"""Each kind of guarantee, and `check`, `contains` and `train`: as whole commands, and as calls of the API."""

import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.families import member
from benchmarks.runs import ROOT, VERIFIER, Only, Run, audit, header, row, shown, timed, wrong

MODELS = ROOT / "models"
GUARANTEES = {  # a model and one of its guarantees; the other kinds are generated
    "stability": ("pendulum", "main"),
    "lipschitz": ("pendulum", "gain"),
    "robust_mpc": ("double_integrator", "mpc"),
    "imitation": ("double_integrator", "imitation"),
}
KINDS = ("lyapunov", "reach", *GUARANTEES)
WITH_REGION = ("lyapunov", "reach", "stability", "imitation")
TRAINED = {"train an MPC's imitation": "double_integrator/problem.toml", "train by ADMM": "heat/fast.toml"}
STARTS = 100_000
CALLS = ("read", "audit", "audit again", "save", "check", "contains")
API = (sys.executable, "-m", "benchmarks.calls")


def _problem(kind: str, folder: Path) -> Path:
    """A problem with one guarantee."""
    if kind not in GUARANTEES:
        return member(folder, (4, 64, 3), "Tanh", kind)
    model, name = GUARANTEES[kind]
    path = shutil.copytree(MODELS / model, folder, dirs_exist_ok=True) / "problem.toml"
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
    """Each kind, its problem, a place for its bundle, and a table of starts if it has a region."""
    for kind in filter(only.search, KINDS):
        with tempfile.TemporaryDirectory() as folder:
            problem = _problem(kind, Path(folder))
            yield kind, problem, Path(folder) / "bundle", [_starts(problem)] if kind in WITH_REGION else []


def _cost(run: Run) -> str:
    return f"{shown(run.wall)} s, {run.megabytes:.0f} MB"


def main(only: Only) -> list[str]:
    missed = []
    print(f"\nWhole commands. `contains` is asked about {STARTS:,} starts.")
    header("kind", "verdict", "generating, s", "checking, s", "audit", "check", "contains")
    for kind, problem, bundle, starts in _problems(only):
        run, check = audit(problem, out=bundle), timed(*VERIFIER, "check", bundle, "--json")
        contains = _cost(timed(*VERIFIER, "contains", bundle, *starts)) if starts else ""
        seconds = run.result["seconds"]
        row(kind, run.result["verdict"], seconds["generate"], seconds["check"], _cost(run), _cost(check), contains)
        missed += wrong(kind, run, "proved") + wrong(f"the bundle of {kind}", check, "proved")
    print("\nSeconds of the API's calls, in this order in one process. A first call includes its imports.")
    header("kind", *CALLS, "MB")
    for kind, problem, bundle, starts in _problems(only):
        run = timed(*API, "audit", problem, bundle, *starts)
        row(kind, *map(run.answer.get, CALLS), run.megabytes)
    header("", "command", "the API's call")
    for name in filter(only.search, TRAINED):
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            command = timed(*VERIFIER, "train", shutil.copy(MODELS / TRAINED[name], first))
            call = timed(*API, "train", shutil.copy(MODELS / TRAINED[name], second))
        row(name, _cost(command), f"{shown(call.answer['train'])} s, {call.megabytes:.0f} MB")
    return missed
