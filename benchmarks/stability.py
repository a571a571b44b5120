"""Proved regions, beside the volume of the basin that simulation finds."""

from benchmarks.runs import Only, audit, cases, header, row, wrong

BASINS = {
    "stability_pendulum": 28.7,
    "stability_pendulum_gusts": 26.5,
    "stability_pendulum_offset": 27.2,
    "stability_pendulum_relu": 26.9,
    "stability_ppo": 6.12,
    "stability_vanderpol": 198,
    "stability_vanderpol_sampled": 198,
    "stability_vehicle": 449,
}


def main(only: Only) -> list[str]:
    missed = []
    header("case", "verdict", "volume", "of the basin", "seconds", "whole command", "MB")
    for name, path, expected in cases("stability_*", only):
        run = audit(path)
        missed += wrong(name, run, expected) + [f"{name} takes {run.megabytes:.0f} MB"] * (run.megabytes > 2000)
        volume = share = ""
        if name in BASINS:
            volume = run.main.get("region_volume", 0.0)
            share, least = f"{volume / BASINS[name]:.1%}", 0.95 if len(run.main["rest_point"]) == 2 else 0.8
            missed += [f"{name} proves {share} of its basin"] * (not least <= volume / BASINS[name] <= 1.01)
        row(name, run.result["verdict"], volume, share, run.seconds, run.wall, run.megabytes)
    return missed
