"""Training and auditing the shared process-control problems from nothing, with default settings."""

import tempfile
from pathlib import Path

import tomlkit

from benchmarks.runs import VERIFIER, Only, audit, cases, header, row, timed, wrong

LEAST_SHARES = {
    "two_tanks": {"imitation": 0.5, "stability": 0.0},
    "quadruple_tank": {"imitation": 0.1, "stability": 0.8},
    "reactor": {"imitation": 0.1, "stability": 0.0},
}
CONDITIONAL = ("quadruple_tank", "reactor")
"""These assume `global_optimum`."""
MOST_SECONDS, MOST_MEGABYTES = 600, 4096


def main(only: Only) -> list[str]:
    missed = []
    header("problem", "verdict", "imitation", "stability", "training, s", "audit, s", "peak MB")
    for name, path, _ in (case for stem in LEAST_SHARES for case in cases(stem, only, "process")):
        document, least = tomlkit.parse(path.read_text()), LEAST_SHARES[name]
        if name in CONDITIONAL:
            document["guarantees"]["imitation"]["assume"] = ["global_optimum"]
        with tempfile.TemporaryDirectory() as folder:
            (problem := Path(folder) / path.name).write_text(tomlkit.dumps(document))
            training = timed(*VERIFIER, "train", problem)
            run = audit(problem)
        found, peak = run.result["guarantees"], max(training.megabytes, run.megabytes)
        shares = {key: found[key].get("assumed_share") or found[key].get("share_of_limits", 0.0) for key in least}
        row(name, run.result["verdict"], *(f"{share:.1%}" for share in shares.values()), training.wall, run.wall, peak)
        missed += wrong(name, run, "conditional" if name in CONDITIONAL else "proved")
        missed += [f"{name}: {key} holds on under {least[key]:.0%}" for key in least if shares[key] < least[key]]
        missed += [f"{name} takes over ten minutes"] * (training.wall + run.wall > MOST_SECONDS)
        missed += [f"{name} takes over 4 GB"] * (peak > MOST_MEGABYTES)
    return missed
