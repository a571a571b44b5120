"""The same problem with ten times the work, and what that may cost."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.runs import Run, audit, wrong

TRIES = 6


def more_cells(problem: Callable[..., Path], usual: Run, *options: object, ripple: float = 100.0) -> tuple[Run, float]:
    """Raises the ripple until the proof has ten times the cells. Gives the run, and the factor that it reached."""
    for _ in range(TRIES):
        run = audit(problem(ripple=round(ripple)), *options)
        if not run.cells or (times := run.cells / usual.cells) >= 10:
            break
        ripple *= (11 / times) ** 1.5
    return run, times if run.cells else 10


def longer(problem: Callable[..., Path], usual: Run, *options: object) -> tuple[Run, float]:
    return audit(problem(horizons=10), *options), 10


LARGER = {"lyapunov": more_cells, "reach": longer}


def outgrown(name: str, usual: Run, large: Run, times: float) -> list[str]:
    """The targets missed by a run of so many times the work: 12 times the time for 10, and linear memory."""
    name, slower = f"{name} at {times:.3g} times the work", large.seconds / usual.seconds
    missed = wrong(name, large, "proved") + [f"{name} takes {slower:.3g} times the time"] * (slower > 1.2 * times)
    return missed + [f"{name} takes more than linear memory"] * (large.megabytes > times * usual.megabytes)
