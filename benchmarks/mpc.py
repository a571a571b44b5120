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
    "double_integrator": {"imitation": 0.5, "stability": 0.9},
    "drone": {"imitation": 0.22, "stability": 0.9},
    "reactor": {"imitation": 0.49, "stability": 0.9},
}
PUBLISHED_SOLVES = 6_417_883
PUBLISHED_ERRORS = {"drone": 1.3497, "reactor": 8.62e-4}
"""The largest distances from the law in closed loop."""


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
        missed += [f"{name}: training misses its data_error"] * ("MISSES" in training.output)
        missed += [f"{name}: {key} holds on under {least[key]:.0%}" for key in least if shares[key] < least[key]]
        if name == "reactor":
            missed += ["the reactor takes over a 50th of the published solves"] * (50 * solves > PUBLISHED_SOLVES)
            missed += ["the reactor takes over half an hour"] * (training.wall + run.wall > 1800)
            missed += ["the reactor takes over 4 GB"] * (peak > 4096)
    header("published network's shape", "largest error in closed loop", "published")
    for name in filter(only.search, PUBLISHED_ERRORS):
        comparison = timed(*VERIFIER, "simulate", MODELS / name / "paper.toml").output
        error = float(re.search(r"from the MPC's law: .*largest ([\d.e-]+),", comparison)[1])
        row(name, f"{error:g}", f"{PUBLISHED_ERRORS[name]:g}")
        missed += [f"{name}/paper.onnx has a larger error than the published one"] * (error > PUBLISHED_ERRORS[name])
        missed += wrong(f"{name}/paper.toml", audit(MODELS / name / "paper.toml"), "unproved")
    return missed
