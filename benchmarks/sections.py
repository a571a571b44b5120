"""The sections, each of which is a module whose `main` prints tables and returns the targets that it missed."""

import importlib
import multiprocessing
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.families import member
from benchmarks.runs import Only, audit

SECTIONS = {
    "lyapunov": "the shared cases, beside alpha-beta-CROWN and auto_LiRPA",
    "lipschitz": "the shared cases and networks with biases, beside LipSDP",
    "stability": "the shared cases, beside their simulated basins",
    "reach": "the shared cases, beside published times and immrax",
    "policies": "published reinforcement-learning policies, at the default time limit",
    "agents": "Stable-Baselines3's default policies on two Gymnasium tasks",
    "properties": "ACAS Xu, beside Marabou",
    "arithmetic": "each case as executed, beside the same in exact arithmetic",
    "families": "generated loops in discrete time",
    "flows": "generated loops in continuous time",
    "commands": "each kind of guarantee and each command, small and large, and the same through the API",
    "scaling": "two workers, ten times the cells, and the first run",
    "kernel": "its share of the peak multiply-add rate",
    "pde": "the PDE's scenarios",
    "mpc": "training and auditing each approximate MPC",
    "process": "training and auditing the shared process-control problems",
}
ON_ONE_CORE = {
    "lyapunov",
    "stability",
    "policies",
    "arithmetic",
    "families",
    "flows",
    "commands",
    "kernel",
    "properties",
}
"""The sections all of whose timings can be in processor time."""


def warm_up() -> None:
    """Fills the cache of compiled code, so that no row pays for it."""
    with tempfile.TemporaryDirectory() as folder:
        audit(member(Path(folder), (2, 16, 2), "Tanh", "reach"))


def _main(name: str, only: Only) -> list[str]:
    return importlib.import_module(f"benchmarks.{name}").main(only)


def measure(name: str, only: Only) -> list[str]:
    """Runs a section in a new process, as `runs.timed` needs. A failure is a miss, so that the others still run."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        try:
            return fresh.submit(_main, name, only).result()
        except Exception:
            traceback.print_exc()
            return [f"the section {name} failed"]
