"""Training and auditing each approximate MPC from nothing, beside the published solves."""

import re
import shutil
import tempfile
import tomllib
from math import prod
from pathlib import Path

from benchmarks.runs import ROOT, VERIFIER, Only, audit, header, row, timed, wrong

MODELS = ROOT / "models"
LEAST_SHARES = {
    "double_integrator": {"imitation": 0.0, "stability": 0.0},
    "drone": {"imitation": 0.0, "stability": 0.4},
    "reactor": {"imitation": 0.25, "stability": 0.5},
}
PUBLISHED_SOLVES = 6_417_883


def main(only: Only) -> list[str]:
    missed = []
    header("model", "verdict", "imitation", "stability", "MPC solves", "training, s", "audit, s", "peak MB")
    for name in filter(only.search, LEAST_SHARES):
        least = LEAST_SHARES[name]
        with tempfile.TemporaryDirectory() as folder:
            problem = Path(shutil.copy(MODELS / name / "problem.toml", folder))
            volume = prod(high - low for low, high in tomllib.loads(problem.read_text())["states"].values())
            training = timed(*VERIFIER, "train", problem)
            run = audit(problem)
        found = run.result["guarantees"]
        shares = {key: found[key].get("region_volume", 0.0) / volume for key in least}
        counts = (
            re.search(r"([\d,]+) MPC solves", training.output)[1],
            found["imitation"]["notes"].get("MPC solves", "0"),
        )
        solves, peak = sum(int(count.replace(",", "")) for count in counts), max(training.megabytes, run.megabytes)
        percents = [f"{share:.1%}" for share in shares.values()]
        row(name, run.result["verdict"], *percents, f"{solves:,}", training.wall, run.wall, peak)
        missed += wrong(name, run, "proved")
        missed += [f"{name}: {key} holds on under {least[key]:.0%}" for key in least if shares[key] < least[key]]
        if name == "reactor":
            missed += ["the reactor takes over a 50th of the published solves"] * (50 * solves > PUBLISHED_SOLVES)
            missed += ["the reactor takes over half an hour"] * (training.wall + run.wall > 1800)
            missed += ["the reactor takes over 4 GB"] * (peak > 4096)
    for name in filter(only.search, ("drone", "reactor")):
        missed += wrong(f"{name}/paper.toml", audit(MODELS / name / "paper.toml"), "unproved")
    return missed
