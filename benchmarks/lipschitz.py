"""Lipschitz bounds, beside the gain that a checked pair of points attains, and beside LipSDP."""

import sys
from pathlib import Path

from benchmarks.families import members
from benchmarks.peers import tasks
from benchmarks.runs import Only, Run, audit, cases, header, row, wrong

SIZES = [(2, 16, 2), (2, 32, 3), (4, 32, 2), (6, 16, 3)]  # states, width, depth
SOLVER = "SCS"  # on these sizes, Clarabel is far slower
LIMIT = 10


def _compare(name: str, path: Path, repeats: int) -> tuple[Run, float | None]:
    """Prints one row. Gives our run, and LipSDP's time over ours if it finished."""
    ours = audit(path, "--time-limit", LIMIT, repeats=repeats)
    upper, lower = ours.main["upper"], ours.main["lower"]
    theirs = tasks.ask(sys.executable, "lipsdp", tasks.network(path), SOLVER, limit=2 * LIMIT)
    ratio, beside = None, ("stopped", "", "", "")
    if theirs:
        ratio, doubt = theirs["seconds"] / ours.seconds, "" if theirs["status"] == "optimal" else ", inaccurate"
        beside = f"{theirs['bound']:.6g}{doubt}", f"{theirs['bound'] / upper:.4g}", theirs["seconds"], ratio
    row(name, ours.result["verdict"], f"{upper:.6g}", f"{lower:.6g}", ours.seconds, ours.wall, ours.megabytes, *beside)
    return ours, ratio


def main(only: Only) -> list[str]:
    missed = []
    titles = (
        "verdict",
        "upper",
        "lower",
        "seconds",
        "whole command",
        "MB",
        "LipSDP",
        "over ours",
        "its seconds",
        "ratio",
    )
    print(f"\nLipSDP's time is that of building and solving its problem, with cvxpy and {SOLVER}.")
    header("case", *titles)
    for name, path, expected in cases("lipschitz_*", only):
        run, ratio = _compare(name, path, repeats=3)
        missed += wrong(name, run, expected)
        missed += [f"{name} is not within 1%"] * (run.main["upper"] > 1.01 * run.main["lower"])
        if ratio and ratio < 10:
            missed.append(f"{name} is {ratio:.2g} times as fast as LipSDP, not 10")
    print(f"\nRandom networks with biases, on [-1, 1], with --time-limit {LIMIT}.")
    header("network", *titles)
    for name, problem in members(SIZES, only):
        _compare(name, problem("lipschitz"), repeats=1)
    return missed
