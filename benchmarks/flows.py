"""The generated loops in continuous time, under continuous and under sampled feedback."""

from benchmarks.families import survey
from benchmarks.runs import Only

SIZES = [(2, 16, 2), (4, 64, 3), (12, 32, 2)]  # states, width, depth


def main(only: Only) -> list[str]:
    missed = survey(SIZES, "continuous", ("lyapunov", "reach", "stability"), only)
    return missed + survey(SIZES, "sampled", ("reach", "stability"), only)
