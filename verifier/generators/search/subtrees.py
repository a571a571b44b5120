"""The driver's depth-first form, for cells that do not depend on each other: whole subtrees go to the workers.

A step depends on its batch alone. So the tree is the same whoever takes the steps, and in whatever order. Only the open
batches have corners; of the rest of the tree, one byte is kept for each node.
"""

from __future__ import annotations

import heapq
import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from verifier.bounds.sets.splits import CHUNK, decode
from verifier.bounds.threads import POLL_SECONDS, team
from verifier.generators.search.answer import Cause
from verifier.generators.search.driver import Refinement
from verifier.problem.graph import Array
from verifier.runtime.budget import Budget, OutOfTime
from verifier.runtime.journal import Pages

LONGEST_BATCH = 1.5
"""In estimated seconds. A costlier batch is shared out cell by cell, and not as a subtree."""
SHORTEST_JOB, LONGEST_JOBS = 0.05, (0.5, 5.0)
"""In seconds: on a thread, and on a remote worker. A search that is shorter than one job saves no checkpoint."""
JOB_SHARE = 0.05
"""Between those, a job lasts this share of the time so far, which bounds the work that is done in vain."""
BATCHES_PER_JOB = 8


class Batch(NamedTuple):
    """Cells that are neighbours in one level of the tree, by cell and axis. `weights` come from the parent's step.

    `name` has a byte for each level above, so names sort depth first, and each level from left to right.
    """

    name: bytes
    low: Array
    high: Array
    weights: Array


class Step(NamedTuple):
    """`codes` are the batch's in the tree. The worst cell has the `corners` and the `margin`; with a `cause`, the
    search cannot go on there.
    """

    codes: bytes
    weights: np.ndarray
    corners: np.ndarray
    margin: float
    cause: Cause | None = None


class Job(NamedTuple):
    """Batches in order, whose subtrees are to be explored for about `seconds` or `cells`. `left` is the time limit."""

    batches: list[Batch]
    seconds: float
    cells: int
    left: float


Explored = tuple[dict[bytes, Step], list[Batch]]


def explore(take_step: Callable[[Batch], Step], job: Job) -> Explored:
    """Goes depth first. Gives the steps that it took by name, and the batches that it did not get to."""
    start, cells = time.monotonic(), 0
    steps, pending = dict[bytes, Step](), job.batches[::-1]
    with suppress(OutOfTime), Budget(start + job.left).enforced():
        while pending:
            step = steps[pending[-1].name] = take_step(pending[-1])
            pending += reversed(children(pending.pop(), step))
            cells += len(step.codes)
            if step.cause or cells > job.cells or time.monotonic() - start > job.seconds:
                break
    return steps, pending


def _offspring(name: bytes, step: Step) -> dict[bytes, slice]:
    """The batches that follow from a step: each one's name, and which of the halves it has."""
    halves = 2 * int(np.count_nonzero(np.frombuffer(step.codes, np.uint8)))
    return {name + bytes([at // CHUNK]): slice(at, min(at + CHUNK, halves)) for at in range(0, halves, CHUNK)}


def children(batch: Batch, step: Step) -> list[Batch]:
    codes = np.frombuffer(step.codes, np.uint8)
    failed = np.flatnonzero(codes)
    low, high = decode(codes[failed].tobytes()).children(batch.low.take(failed, 0), batch.high.take(failed, 0))
    return [Batch(name, low[some], high[some], step.weights) for name, some in _offspring(batch.name, step).items()]


class DepthFirst(Refinement[list[Batch]]):
    """Reads the steps depth first, however they arrive, so the answer is the one that a single thread would give.

    `key` identifies `take_step` in the checkpoints, `cost` is a cell's, and up to `most` cells are visited. The search
    ends with the tree's `levels`, or with a `cause` at the `worst` step. `done` estimates the share that has been read.
    """

    def __init__(
        self, take_step: Callable[[Batch], Step], root: Batch, key: object, cost: float, most: int, budget: Budget
    ) -> None:
        super().__init__(budget)
        self.levels, self.visited, self.done = list[bytearray](), 0, 0.0
        self.worst = Step(b"", root.weights, np.vstack([root.low, root.high]), math.nan)
        self.cause: Cause | None = None
        self._take_step, self._most, self._pages, self._start = take_step, most, Pages(key), time.monotonic()
        self._open, self._steps, self._unread = [root], dict[bytes, Step](), [(b"", 1.0)]  # `_open` is a heap
        self._end = b"\xff"  # the first batch that is known to be stuck; none after it matters
        self._running, self._recalled, crew = set[Future[Explored]](), 0, team()
        self._shares = (crew.remote or crew.size > 1) and cost * CHUNK < LONGEST_BATCH
        self._slots = 2 * crew.size if crew.remote else crew.size + 1
        self._per_job = 0  # the batches in each job of this round; with none, this thread explores one itself

    def run(self) -> bool:
        try:
            if not (finished := super().run()):  # a step further on may know of more than the lack of time
                self.worst = self._steps.get(self._end, self.worst)
                self.cause = self.worst.cause or Cause.TIME
            return finished
        finally:
            for future in self._running:
                future.cancel()

    def extended(self, most: int) -> int:
        """The cells that may be visited in all, asked when the `most` so far are used up."""
        return most

    def status(self) -> str:
        return f"{self.visited:,} cells" if self.round else ""

    def announce(self) -> None:
        super().announce()
        if self.round and self._pages.recalled == self._recalled:  # recalled steps say nothing of the pace
            team().done(self.done)
        self._recalled = self._pages.recalled

    def rank(self) -> list[Batch]:
        """The first open batches. Steps that an earlier run saved are entered on the way, for a little while."""
        alone = not self._running and not (self._shares and len(self._open) > 1)  # then the kernel shares out its cells
        self._per_job = 0 if alone else min(1 + max(len(self._open) - 1, 0) // self._slots, BATCHES_PER_JOB)
        count = 1 if alone else self._per_job * (self._slots - len(self._running))
        taken, until = list[Batch](), time.monotonic() + SHORTEST_JOB
        while self._open and len(taken) < count:
            if (batch := heapq.heappop(self._open)).name > self._end:
                self._open.clear()
            elif (step := self._pages.recall(Step, batch.name)) and len(step.codes) == len(batch.low):
                self._enter({batch.name: step})
                self.split(children(batch, step))
                if time.monotonic() > until:
                    break
            else:
                taken.append(batch)
        return taken

    def evaluate(self, cells: list[Batch]) -> list[Batch]:
        """Starts on the subtrees of these batches, and gives the batches that the jobs which have ended left open."""
        crew, size = team(), self._per_job
        seconds = max(JOB_SHARE * (time.monotonic() - self._start), SHORTEST_JOB)
        job = Job(cells, min(seconds, LONGEST_JOBS[bool(crew.remote)]), self._most - self.visited, self.budget.left)
        if size:
            for at in range(0, len(cells), size):
                self._running.add(crew.submit(explore, self._take_step, job._replace(batches=cells[at : at + size])))
            idle = self._open and len(self._running) < self._slots
            ended, self._running = wait(self._running, 0 if idle else POLL_SECONDS, FIRST_COMPLETED)
        results = [future.result() for future in ended] if size else [explore(self._take_step, job)]
        for steps, _ in results:
            self._enter(steps)
            for name, step in steps.items() if time.monotonic() - self._start > SHORTEST_JOB else ():
                self._pages.keep(step, name)
        return [batch for _, pending in results for batch in pending]

    def split(self, cells: list[Batch]) -> None:
        """The steps have halved them already."""
        for batch in cells:
            heapq.heappush(self._open, batch)

    def _enter(self, steps: Mapping[bytes, Step]) -> None:
        self._steps |= steps
        self._end = min([self._end, *(name for name, step in steps.items() if step.cause)])

    def stop(self) -> bool:
        while self._unread and self._unread[-1][0] in self._steps:
            name, share = self._unread.pop()
            step = self._steps.pop(name)
            self.visited, following = self.visited + len(step.codes), _offspring(name, step)
            if following or step.cause:
                self.worst = step
                if self.visited > self._most and not step.cause:
                    self._most = self.extended(self._most)
                self.cause = Cause.CELLS if self.visited > self._most and step.cause != Cause.NO_MARGIN else step.cause
                if self.cause:
                    return True
            if len(name) == len(self.levels):
                self.levels.append(bytearray())
            self.levels[len(name)] += step.codes
            halves = max((some.stop for some in following.values()), default=0)
            self._unread += [(k, share * (some.stop - some.start) / halves) for k, some in reversed(following.items())]
            self.done += 0.0 if following else share
        return not self._unread
