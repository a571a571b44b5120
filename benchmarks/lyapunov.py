"""Lyapunov conditions, beside alpha-beta-CROWN and beside auto_LiRPA with plain bisection, on the same cores.

Install alpha-beta-CROWN from github.com/Verified-Intelligence/alpha-beta-CROWN as its README says, in an environment of
its own, and name that environment's Python in PEER_PYTHON. Its driver comes with the shared cases.

The peers ignore rounding, so they are compared with our seconds in exact arithmetic, which the column "exact" has.
"""

import statistics
from pathlib import Path

from benchmarks import clock
from benchmarks.peers import tasks
from benchmarks.runs import SHARED, Only, Run, audit, audit_exactly, cases, header, row, timed, wrong

WITH_PEERS = ("lyapunov_path_tracking", "lyapunov_pendulum", "lyapunov_pendulum_quadratic", "lyapunov_vanderpol")
PEER_LIMIT = 120


def _beside_peers(python: str, runs: dict[Path, Run]) -> list[str]:
    missed, ratios = [], []
    print(f"\nA peer is stopped after {PEER_LIMIT} s, and is then taken to have finished. Ratios are theirs over ours.")
    header(
        "case", "seconds", "alpha-beta-CROWN", "auto_LiRPA", "the better's ratio", "whole command", "alpha-beta-CROWN's"
    )
    for path, ours in runs.items():
        crown = timed(python, SHARED / "peers" / "time_abcrown.py", path, PEER_LIMIT)
        plain = tasks.ask(python, "lirpa", tasks.decrease(path), PEER_LIMIT, limit=10 * PEER_LIMIT)
        answers, name = (
            [crown.answer, plain or {"status": "stopped", "seconds": PEER_LIMIT, "cpu": PEER_LIMIT}],
            path.stem,
        )
        ratios.append(ratio := min(map(clock.of_peer, answers)) / ours.seconds)
        missed += [f"{name} is {ratio:.0f} times faster than the better peer, not 50"] * (ratio < 50)
        missed += [f"{name}: the whole command takes over a quarter of the peer's"] * (ours.wall > crown.wall / 4)
        texts = (f"{answer['status']} in {clock.of_peer(answer):.3g} s" for answer in answers)
        row(name, ours.seconds, *texts, ratio, ours.wall, crown.wall)
    print(f"\nGeometric mean of the ratios: {(mean := statistics.geometric_mean(ratios)):.0f}")
    return missed + [f"the mean ratio to the better peer is {mean:.0f}, not 100"] * (mean < 100)


def main(only: Only) -> list[str]:
    missed, compared = [], {}
    header("case", "verdict", "cells", "seconds", "exact", "whole command", "MB")
    for name, path, expected in cases("lyapunov_*", only):
        run = audit(path, repeats=5 if name in WITH_PEERS else 1)
        missed += wrong(name, run, expected)
        missed += [f"{name} takes {run.megabytes:.0f} MB"] * (run.megabytes > (500 if name in WITH_PEERS else 4000))
        exact = audit_exactly(path, repeats=5 if name in WITH_PEERS else 1)
        compared |= {path: exact} if name in WITH_PEERS else {}
        row(name, run.result["verdict"], run.cells, run.seconds, exact.seconds, run.wall, run.megabytes)
    if compared and (python := tasks.python("PEER_PYTHON", "alpha-beta-CROWN and auto_LiRPA")):
        missed += _beside_peers(python, compared)
    return missed
