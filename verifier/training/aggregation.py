"""Trains in rounds, each with new labels where the network's own loop goes, and near its largest errors.

That is dataset aggregation: Ross, Gordon and Bagnell, "A reduction of imitation learning and structured prediction to
no-regret online learning", AISTATS 2011. Any expert can give the labels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from verifier.problem.errors import BadInput
from verifier.problem.graph import Array, Node, replace_nodes, variable
from verifier.problem.model import Loop, ends, names
from verifier.problem.network import onnx_network
from verifier.simulation.simulator import values_at
from verifier.simulation.trajectories import follow
from verifier.training import fitting
from verifier.training.fitting import Restraint, Targets
from verifier.training.labels import Labels
from verifier.training.networks import as_onnx
from verifier.training.options import Options
from verifier.training.student import Student
from verifier.validation.training import Training

Mask = NDArray[np.bool_]
ROUNDS = 6
DECAY, BOUNDED_DECAY = 1e-2, 1e-3
"""The weight decay at first, without and with a bound on the gain."""
EASING, MOST_GIVEN_UP = 2.0, 0.25
"""It is divided by this after a fit that nearly misses a firm label, or that gives up this share of the others."""
FINEST, LONGEST = 0.01, 4.0
"""In widths of the limits: the least distance between two labels along a trajectory, and how far it is labelled."""
NEAR_REST = 0.05
"""A trajectory that ends within this share of each width from the rest point has converged."""
BACKUP_STARTS, LAST_STATES = 300, 2
"""From so many starts the backups are compared; and a trajectory that fails gets so many guides."""
HOPELESS = 2
"""A label that the falsifier finds with this multiple of the tolerance is dropped, unless some have to be met."""
LEAST_FOLLOWED, NEARLY_ALL, LEAST_GAIN = 0.5, 0.9, 0.02
"""Shares of the starts: what has to be followed where no label is firm, what is worth finishing, and a round's gain."""
CLEARLY = 0.8
"""The rounds end when the errors at a whole round's new labels are within this share of the tolerance."""


@dataclass(frozen=True)
class Task:
    """What to imitate. A point has the states, then the unknown parameters. `box`, `clip` and each of `starts` have
    a row of lower ends and a row of upper ones.

    The network takes `arguments`, and is clipped to `clip`. It has to follow the `expert` from all of the `starts`.
    `rest` gives the rest point for each point's parameters, if that is known. The best of the `backups` guides the
    network where the expert has no answer; an expert that has any keeps the limits. At the `suspects`, a proof failed.
    """

    loop: Loop
    arguments: tuple[Node, ...]
    box: Array
    clip: Array
    expert: Callable[[Array], Labels]
    starts: tuple[Array, ...]
    suspects: Array
    rest: Callable[[Array], Array] | None = None
    backups: tuple[Mapping[str, Node], ...] = ()


@dataclass(frozen=True)
class Trial:
    """From new starts: `drawn` in all, `answered` by the expert within the cost level, and `followed` by the network
    within the tolerance at each of their trajectories' labels.
    """

    drawn: int
    answered: int
    followed: int


class Aggregation:
    """`labels` are those with an answer, and `firm` says which of them have to be met. `guides` are the backup's."""

    def __init__(self, task: Task, training: Training, options: Options, progress: Callable[[str], None]) -> None:
        self.task, self.training, self.options, self.progress = task, training, options, progress
        self.rng, self.widths = np.random.default_rng(training.seed), task.box[1] - task.box[0]
        self.labels = self.guides = Labels(task.box[:0], np.zeros(0), task.clip[:0])
        self.firm = np.zeros(0, bool)
        self.restraint = Restraint(options.network_gain, DECAY if options.network_gain == math.inf else BOUNDED_DECAY)
        self.seeds = task.expert(self._uniform(task.box, options.samples))
        self._add(self.seeds)
        self.backup = self._best_backup(self.seeds.states[:BACKUP_STARTS])
        if task.rest:
            far = self._uniform(task.box, options.samples // 4)
            rests = task.rest(far)
            self._add(task.expert(rests + (far - rests) * self.rng.random((len(far), 1)) ** 2))
        for box in task.starts:
            self._add(task.expert(self._uniform(box, options.samples // 4)), firm=True)
        if len(task.suspects):
            self._add(task.expert(self._around(task.suspects, options.samples // 4)))
        if not (self.labels.cost <= options.cost_level).any():
            raise BadInput(self._no_labels())
        arguments = self._arguments(np.vstack([self.seeds.states, self.labels.states]))
        seen = np.array([self.labels.inputs.min(axis=0), self.labels.inputs.max(axis=0)])
        ranges = np.array([np.nanmin(arguments, axis=0), np.nanmax(arguments, axis=0)])
        outputs = np.where(np.isfinite(task.clip).all(axis=0), task.clip, seen)
        self.student = Student.random(training.layers, training.activation, ranges, outputs, self.rng)
        self.tolerance = self.student.outer[1] / 50 if options.data_error is None else np.array(options.data_error)

    def _no_labels(self) -> str:
        tried = f"any of {len(self.seeds):,} states"
        if len(self.labels):
            return f"training: cost_level: the MPC has no plan within it from {tried}; raise it, or leave it out"
        return f"the expert has no answer at {tried}; lengthen its horizon, or narrow the limits"

    def _uniform(self, box: Array, count: int) -> Array:
        return self.rng.uniform(box[0], box[1], (count, box.shape[1]))

    def _around(self, points: Array, count: int) -> Array:
        """At distances from 0.2% to 5% of the limits. Unknown parameters move too."""
        centres = points[self.rng.integers(len(points), size=count)]
        steps = self.rng.normal(size=centres.shape) * 0.05 * 25 ** -self.rng.random((count, 1))
        return np.clip(centres + steps * self.widths, *self.task.box)

    def _arguments(self, points: Array) -> Array:
        return values_at(self.task.loop, self.task.arguments, points).T

    def _demanded(self, labels: Labels) -> Mask:
        return (labels.cost <= self.options.cost_level) & (self.options.demanded and not self.task.starts)

    def _add(self, labels: Labels, firm: bool | Mask = False) -> None:
        known = np.isfinite(labels.cost) & np.isfinite(self._arguments(labels.states)).all(axis=1)
        firm = firm | self._demanded(labels)
        clipped = replace(labels, inputs=np.clip(labels.inputs, *self.task.clip))
        self.labels, self.firm = self.labels + clipped[known], np.append(self.firm, firm[known])

    def _best_backup(self, starts: Array) -> Loop | None:
        """The loop under the first of those that converge from the most starts."""
        loops = [replace(self.task.loop, controller=law) for law in self.task.backups]
        return max(loops, key=lambda loop: self._converges(*self._paths(loop, starts)).sum(), default=None)

    def _guide(self, points: Array) -> None:
        if self.backup and len(points):
            inputs = values_at(self.backup, [variable(name) for name in names(self.backup.inputs)], points).T
            self.guides += Labels(points, np.zeros(len(points)), inputs)

    def _targets(self, labels: Labels, firm: bool | Mask = False, loose: bool | Mask = False) -> Targets:
        (centre, scale), (low, high) = self.student.outer, self.task.clip
        side = 1.0 * (labels.inputs >= high - 1e-6 * scale) - (labels.inputs <= low + 1e-6 * scale)
        wanted, flags = (labels.inputs - centre) / scale, np.zeros(len(labels), bool)
        arguments = self.student.scaled(self._arguments(labels.states))
        return Targets(arguments, wanted.T.copy(), side.T.copy(), flags | firm, flags | loose, self.tolerance / scale)

    def errors(self, labels: Labels) -> Array:
        """As shares of the tolerance. They are NaN where the expert has no answer."""
        (centre, scale), batch = self.student.outer, self.student.scaled(self._arguments(labels.states))
        misses = np.clip(centre + scale * self.student(batch).T, *self.task.clip)
        misses -= np.clip(labels.inputs, *self.task.clip)
        return np.linalg.norm(misses / self.tolerance, math.inf if self.tolerance.ndim else 2, axis=1)

    def fit(self, first: bool) -> None:
        options, small = self.options, len(self.student.weights) <= fitting.MOST_WEIGHTS
        unasked = ~self.firm & (self.labels.cost > options.cost_level)
        guides = np.ones(len(self.guides), bool)
        targets = self._targets(self.labels + self.guides, np.append(self.firm, ~guides), np.append(unasked, guides))
        if first or not small:
            self.progress(f"training on {len(targets.firm):,} labels")
            steps = (options.steps, options.batch, options.learning_rate / (1 if first else 4))
            self.student = fitting.adam(self.student, targets, *steps, self.restraint, self.rng)
        if small:
            self.student = fitting.marquardt(self.student, targets, self.restraint, self.rng, self.progress)
        errors = self.errors(self.labels)
        if (errors[self.firm] > CLEARLY).any() or (errors[~unasked] > 1).mean() > MOST_GIVEN_UP:
            self.restraint = self.restraint._replace(decay=self.restraint.decay / EASING)

    def pin(self) -> None:
        """Makes the expert's rest point the network's too, if the network is near it already."""
        if self.task.rest and not self.task.loop.parameters:
            rest = self.task.expert(self.task.rest(self.task.box[:1]))
            if self.errors(rest)[0] <= 1:
                self.student = fitting.pinned(self.student, self._targets(rest))

    def _closed_loop(self) -> Loop:
        """With the network as it would be saved."""
        loop, content = self.task.loop, as_onnx(self.student.layers(), self.training.activation, self.task.clip)
        outputs = onnx_network(Path(self.training.network), content)(self.task.arguments)
        made = dict(zip(self.training.calls[self.task.arguments], outputs, strict=True))
        laws = replace_nodes(list(loop.controller.values()), made)
        return replace(loop, controller=dict(zip(loop.controller, laws, strict=True)))

    def _paths(self, loop: Loop, starts: Array) -> tuple[Array, Mask]:
        """The points by instant and trajectory, with no disturbance, and whether each has kept the limits so far."""
        run, (low, high) = follow(loop, starts, independent=True), ends(loop.states + loop.parameters)
        points = np.stack([run.values[name] for name in names(loop.states + loop.parameters)], axis=2)
        return points, np.logical_and.accumulate(((low <= points) & (points <= high)).all(axis=2))

    @np.errstate(all="ignore")
    def _spaced(self, points: Array, inside: Mask, count: int) -> tuple[Array, NDArray[np.intp]]:
        """About `count` points past the starts, at even distances along the trajectories, and each one's trajectory."""
        steps = np.where(inside[1:], np.abs(np.diff(points, axis=0) / self.widths).max(axis=2, initial=0), 0)
        lengths = np.minimum(steps.cumsum(axis=0), LONGEST)
        spacing = FINEST
        while (new := np.diff(lengths // spacing, axis=0, prepend=0) > 0).sum() > count:
            spacing *= 1.2
        return points[1:][new], np.nonzero(new)[1]

    def _converges(self, points: Array, inside: Mask) -> Mask:
        assert self.task.rest
        return inside[-1] & (np.abs(points[-1] - self.task.rest(points[0])) <= NEAR_REST * self.widths).all(axis=1)

    def trial(self, count: int, keep: bool = False) -> tuple[Trial, float]:
        """Follows new starts, with about `count` labels. Also gives the largest error at those."""
        task, loop = self.task, self._closed_loop()
        drawn = task.expert(self._uniform(task.box, count // 6))
        starts = drawn[drawn.cost <= self.options.cost_level]
        answered = len(starts)
        if keep and len(task.suspects):
            near = task.expert(self._around(task.suspects, count // 20 + 1))
            starts += near[np.isfinite(near.cost)]
        optional = len(starts)
        for box in task.starts:
            starts += task.expert(self._uniform(box, count // 20 + 1))
        if not len(starts):
            return Trial(len(drawn), 0, 0), math.inf
        points, inside = self._paths(loop, starts.states)
        along, owners = self._spaced(points, inside, count)
        labels, owners = starts + task.expert(along), np.append(np.arange(len(starts)), owners)
        errors = self.errors(labels)
        missed = np.bincount(owners, ~(errors <= 1), len(starts)) > 0
        missed |= ~inside[-1] & bool(task.backups)
        if keep:
            self._add(labels, firm=owners >= optional)
        return Trial(len(drawn), answered, int((~missed[:answered]).sum())), float(np.nanmax(errors, initial=0))

    def _rescue(self, count: int) -> float:
        """Adds guides on the trajectories that fail, at the last states from which the backup would not, unless the
        network follows the expert there. So the backup takes over as late as it can, as a safety filter does.
        Gives the share of the starts that do not fail.
        """
        if not self.backup:
            return 1.0
        points, inside = self._paths(self._closed_loop(), starts := self._uniform(self.task.box, count))
        if not (lost := ~self._converges(points, inside)).any():
            return 1.0
        along, owners = self._spaced(points[:, lost], inside[:, lost], 4 * count)
        states, owners = np.vstack([starts[lost], along]), np.append(np.arange(lost.sum()), owners)
        saved = self._converges(*self._paths(self.backup, states))
        last = [np.flatnonzero(saved & (owners == each))[-LAST_STATES:] for each in range(lost.sum())]
        if len(states := states[np.concatenate(last)]):
            self._add(labels := self.task.expert(states))
            self._guide(states[~(self.errors(labels) <= 1) & ~self._demanded(labels)])
        return 1 - float(lost.mean())

    def _falsify(self, count: int) -> float:
        """Adds labels around the largest errors that have not been given up, and gives the largest error at those."""
        errors = self.errors(self.labels)
        wanted = self.firm | (errors < 1) & (self.labels.cost <= self.options.cost_level)
        worst = self.labels.states[np.argsort(np.where(wanted, -errors, 0))[: count // 8 + 1]]
        labels = self.task.expert(self._around(worst, count))
        labels = labels[labels.cost <= self.options.cost_level]
        errors = self.errors(labels)
        self._add(labels if self.firm.any() else labels[errors < HOPELESS])
        return float(errors.max(initial=0))

    def adaptive(self) -> None:
        """Where labels are being given up, the rounds end once one gains nothing: more would only grow the weights."""
        self.fit(first=True)
        before = np.zeros(2)
        for _ in range(ROUNDS):
            trial, worst = self.trial(self.options.samples * 3 // 4, keep=True)
            shares = np.array([trial.followed / max(trial.answered, 1), self._rescue(self.options.samples // 4)])
            giving_up = not self.firm.any() and LEAST_FOLLOWED + 5 * LEAST_GAIN < shares[0] < NEARLY_ALL
            if giving_up and (shares < before + LEAST_GAIN).all():
                break
            before = shares
            worst = max(worst, self._falsify(self.options.samples // 4))
            self.fit(first=False)
            if worst <= CLEARLY and trial.followed == trial.answered:
                break

    def exhaustive(self, cover: Labels) -> None:
        """Trains on a cover that is too large for one fit. Each round takes in its worst labels, and some at random."""
        count = self.options.samples
        self._add(cover[self.rng.integers(len(cover), size=count)], firm=True)
        self.fit(first=True)
        for _ in range(ROUNDS):
            worst = np.argsort(-self.errors(cover))[: 2 * count]
            self._add(cover[np.append(worst[: count // 20], self.rng.choice(worst, count // 5))], firm=True)
            self._add(cover[self.rng.integers(len(cover), size=count // 2)], firm=True)
            self.fit(first=False)

    def converging(self, count: int) -> float:
        """The share of so many new starts, anywhere within the limits, from which the loop converges within them."""
        return float(self._converges(*self._paths(self._closed_loop(), self._uniform(self.task.box, count))).mean())
