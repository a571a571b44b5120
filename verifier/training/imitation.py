"""Trains a network to imitate a robust MPC: feasible set, cover, labels, training, and a check. See docs/mpc.md."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from verifier.generators.mpc.planner import planner_for
from verifier.generators.search.driver import TreeRefinement
from verifier.generators.search.tree import Nodes, Tree
from verifier.problem.digits import ALL_DIGITS, digits_apart, figure, percent
from verifier.problem.errors import BadInput
from verifier.problem.model import Mpc, Problem, ends
from verifier.problem.syntax.fields import at, number, one_of, whole, with_keys
from verifier.runtime.budget import UNLIMITED, Budget
from verifier.runtime.outputs import Output
from verifier.training.fitting import Student
from verifier.training.labels import Labeller, Labels
from verifier.training.networks import clip_ends
from verifier.training.output import save_network
from verifier.validation.training import Training

SEED_DEPTH, ROUNDS = 12, 5
"""The levels of the first cover, and the most rounds of training, each at half the last one's rate."""
MOST_ADAPTIVE, MOST_UNIFORM = 60_000, 20_000_000
"""Of labels, each of which takes a solve."""
AMOUNTS = ("data_error", "network_gain", "mpc_gain", "cost_level", "learning_rate")


@dataclass(frozen=True)
class Options:
    """The keys of `[training]` beside an `[mpc]`."""

    data_error: float
    cover: str = "adaptive"
    network_gain: float | None = None
    mpc_gain: float | None = None
    cost_level: float = math.inf
    steps: int = 3000
    batch: int = 256
    learning_rate: float = 5e-3


def _options(training: Training, mpc: Mpc) -> Options:
    keys = with_keys(training.options, [], ["cover", "steps", "batch", *AMOUNTS])
    found: dict[str, Any] = {"data_error": min(mpc.error.sides) / 2}
    for key, value in keys.items():
        with at(key):
            if key == "cover":
                found[key] = one_of(value, ["adaptive", "uniform"])
            elif key not in AMOUNTS:
                found[key] = whole(value, 1, 10**8 if key == "steps" else 10**6)
            elif (amount := number(value)) > 0:
                found[key] = amount
            else:
                raise BadInput(f"{amount!r} is not above zero; raise it, or leave it out")
    options = Options(**found)
    if not options.data_error < min(mpc.error.sides):
        raise BadInput(
            f"data_error: it must be below mpc.approximation_error, which is {min(mpc.error.sides)!r}; lower it"
        )
    if options.cover == "uniform" and options.network_gain is None:
        raise BadInput('cover: the spacing of a "uniform" cover follows from `network_gain`; add that')
    if options.cover != "uniform" and options.mpc_gain is not None:
        raise BadInput('mpc_gain: an adaptive cover finds its own constants; remove it, or set cover = "uniform"')
    return options


def _steepest(labels: Labels) -> float:
    return float(np.linalg.norm(labels.slopes, 2, axis=(1, 2)).max())


class _Cover(TreeRefinement):
    """The open cells are those with a plan, and have the `labels` at their centres. Training uses `every` label."""

    def __init__(self, mpc: Mpc, options: Options, labeller: Labeller, student: Student) -> None:
        self.mpc, self.options, self.labeller, self.student = mpc, options, labeller, student
        super().__init__(Tree(*ends(mpc.plant.states)), UNLIMITED)
        nodes, self.finished = self.open, False
        for _ in range(SEED_DEPTH):
            nodes = self.tree.split(nodes)
        self.open, self.labels = self._labelled(nodes)
        if not len(self.open):
            raise BadInput(
                f"the MPC has no plan within `cost_level` from any of {len(nodes):,} states; lengthen mpc.horizon, "
                "narrow the limits, or audit `robust_mpc` to see what fails"
            )
        self.share, self.every = len(self.open) / len(nodes), self.labels

    def _labelled(self, nodes: Nodes) -> tuple[Nodes, Labels]:
        labels = self.labeller(self.tree.middles(nodes))
        return nodes[good := labels.cost <= self.options.cost_level], labels[good]

    def _fit(self, labels: Labels, rate: float) -> None:
        self.student.fit(labels, self.options.steps, self.options.batch, rate, self.labeller.progress)

    def adaptive(self) -> tuple[Labels, str]:
        """Splits the cells where the error at the centre and the local constants do not add up, and trains again."""
        self.run()
        share = percent(self.passed, "down")
        cover = f"An adaptive cover of {len(self.open):,} cells; the local estimate passes on {share} of it."
        return self.every, cover

    def stop(self) -> bool:
        return self.finished

    def evaluate(self, cells: Nodes) -> Nodes:
        tree, options = self.tree, self.options
        self._fit(self.every, options.learning_rate * 0.5**self.round)
        errors, slopes = self.student.misses(self.labels)
        swings = np.linalg.norm(slopes, axis=1) * (tree.high[cells] - tree.low[cells]) / 2
        failed = (errors + swings.sum(axis=1) > min(self.mpc.error.sides)) | (errors > options.data_error)
        self.passed = 1 - tree.volumes(cells[failed]).sum() / tree.volumes(cells).sum()
        self.axes = swings[failed].argmax(axis=1)
        spent = self.round == ROUNDS - 1 or self.labeller.count + 4 * failed.sum() > MOST_ADAPTIVE
        self.finished = bool(spent or not failed.any())
        return cells[failed]

    def split(self, cells: Nodes) -> None:
        """In four: where the error changes most, and then across the longest side."""
        if not self.finished:
            kept = ~np.isin(self.open, cells)
            parts, labels = self._labelled(self.tree.split(self.tree.split(cells, self.axes)))
            self.open, self.labels = np.append(self.open[kept], parts), self.labels[kept] + labels
            self.every += labels

    def uniform(self) -> tuple[Labels, str]:
        """A grid within delta of each state that is in or next to a feasible seed's cell."""
        tree, options = self.tree, self.options
        gain = options.mpc_gain or _steepest(self.labels)
        delta = (min(self.mpc.error.sides) - options.data_error) / (gain + (options.network_gain or 0))
        low, high, reach = tree.low[0], tree.high[0], (tree.high[-1] - tree.low[-1]) / 2
        counts = np.ceil((high - low) * math.sqrt(len(low)) / (2 * delta))
        if not counts.prod() * self.share <= MOST_UNIFORM:
            raise BadInput(
                f"training.cover: a uniform cover with delta = {figure(delta, 'nearest', 3)} has about "
                f"{figure(counts.prod() * self.share, 'nearest', 3)} states, and at most {MOST_UNIFORM:,} are "
                'labelled; set cover = "adaptive"'
            )
        feasible, kept = tree.cover(np.isin(np.arange(len(tree.axis)), self.open).astype(float)), []
        for start in range(0, int(counts.prod()), 10**6):
            places = np.unravel_index(np.arange(start, min(start + 10**6, int(counts.prod()))), counts.astype(int))
            points = low + (np.column_stack(places) + 0.5) * (high - low) / counts
            kept.append(points[feasible.worst(np.maximum(points - reach, low), np.minimum(points + reach, high)) > 0])
        labels = self.labeller(np.vstack(kept))
        labels = labels[labels.cost <= options.cost_level] + self.labels
        self._fit(labels, options.learning_rate)
        seen = f"the labels reach {figure(_steepest(labels), 'nearest', 5)}"
        spacing, taken = figure(delta, "up", 5), figure(gain, "nearest", 5)
        return labels, f"A uniform cover with delta = {spacing}, which takes the MPC's gain as {taken}; {seen}."


def train_imitation(problem: Problem, training: Training, output: Output, progress: Callable[[str], None]) -> str:
    assert problem.mpc
    mpc, path = problem.mpc, output.path
    with at("training"):
        options = _options(training, mpc)
    clip_ends(problem.loop, training)  # refuses any other controller
    planner, width = planner_for(mpc, Budget(progress=progress)), len(mpc.Q)
    limits, folder = planner.plan.limits[:, 0], path.with_suffix(".labels")
    student = Student(training, limits[:, :width], limits[:, width:], options.network_gain)
    cells = _Cover(mpc, options, labeller := Labeller(planner, folder, progress), student)
    labels, cover = cells.adaptive() if options.cover == "adaptive" else cells.uniform()
    error, gain = float(student.misses(labels)[0].max()), student.gain()
    save_network(output, student.layers(), training.activation, (limits[0, width:], limits[1, width:]))

    def checked(what: str, value: float, key: str, most: float | None) -> str:
        if most is None:
            return f"{what} is {figure(value, 'up', 4)}."
        shown, asked = figure(value, "up", digits_apart(value, most, 4)), figure(most, "nearest", ALL_DIGITS)
        return f"{what} is {shown}, which {'meets' if value <= most else 'MISSES'} {key} = {asked}."

    capped = " within cost_level" * (options.cost_level < math.inf)
    lines = [
        f"Wrote {path}.",
        f"The MPC has a plan{capped} on about {percent(cells.share, 'nearest')} of the limits.",
        cover,
        f"{labeller.count:,} MPC solves, of which {labeller.resumed:,} were read from {folder}.",
        checked(f"The largest error at the {len(labels.cost):,} labels", error, "data_error", options.data_error),
        checked("The product of the network's norms", gain, "network_gain", options.network_gain),
        "None of this is a proof: run `verifier audit`.",
    ]
    return "\n".join(lines) + "\n"
