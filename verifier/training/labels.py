"""Labels states with an MPC's law, on all workers. Labels are kept on disk, so that an interrupted run resumes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from verifier.bounds.threads import team
from verifier.checkers.claims import subject
from verifier.generators.mpc.planner import Planner
from verifier.problem.graph import Array
from verifier.runtime.gauge import gauge
from verifier.runtime.journal import Journal, Pages

CHUNK = 500
"""The states in one task, and in one checkpoint."""


@dataclass(frozen=True)
class Labels:
    """A row for each state: the optimal cost, which is NaN if there is no plan, and the law. Any unknown parameters
    follow the states. An expert that has no cost gives zero.
    """

    states: Array
    cost: Array
    inputs: Array

    def __len__(self) -> int:
        return len(self.cost)

    def __getitem__(self, rows: object) -> Labels:
        return Labels(*(part[rows] for part in vars(self).values()))

    def __add__(self, other: Labels) -> Labels:
        return Labels(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))


def _rows(planner: Planner, states: Array) -> Array:
    plans = planner.solve(states)
    return np.where(plans.solved[:, None], np.column_stack([plans.cost, plans.inputs[:, : planner.count]]), np.nan)


class Labeller:
    """`folder` keeps the labels. Of `count` so far, `resumed` came from there."""

    def __init__(self, planner: Planner, folder: Path, progress: Callable[[str], None]) -> None:
        self.planner, self.folder, self.progress = planner, folder, progress
        self.count = self.resumed = 0

    def __call__(self, states: Array) -> Labels:
        plan, table, missing = self.planner.plan, np.empty((len(states), 1 + self.planner.count)), []
        with closing(Journal(self.folder / "solves", self.progress)) as journal, gauge(self.progress, "labels") as say:
            pages = Pages(subject(plan.mpc), plan.design, journal=journal)
            for some in (slice(at, at + CHUNK) for at in range(0, len(states), CHUNK)):
                rows = pages.recall(np.ndarray, states[some].tobytes())
                if rows is None or rows.shape != table[some].shape:
                    missing.append(some)
                else:
                    table[some], self.resumed = rows, self.resumed + len(rows)
            solved = self.planner.share(_rows, (states[some] for some in missing))
            for done, (some, rows) in enumerate(zip(missing, solved, strict=True), 1):
                table[some] = rows
                pages.keep(rows, states[some].tobytes())
                say(f"{max(len(states) - (len(missing) - done) * CHUNK, len(rows)):,} of {len(states):,} states")
                team().done(done / len(missing))
        self.count += len(states)
        return Labels(states, table[:, 0], table[:, 1:])
