"""Holds simulated trajectories against a guarantee's `always`, `finally` and `eventually`.

The measure is the robustness of signal temporal logic (Donzé and Maler, "Robust satisfaction of temporal logic over
real-valued signals", FORMATS 2010). Ours has the sign of a margin, so positive means broken, and it is kept for each
instant, because a counterexample has to name one. With `eventually`, the formula is "`always` until `eventually`".
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from verifier.problem.conditions import TRUE, Condition, Some, negate, violation
from verifier.problem.graph import Array, Node
from verifier.problem.model import Guarantee, Imitation, Loop, Reach, RobustMpc, Safety, inside

CLEAR = 0.01
"""An excess that no enclosure of a single trajectory should miss."""


@dataclass(frozen=True)
class Monitor:
    """Each method takes the `watched` values by instant, node and trajectory, whose first nodes are the `margins`.

    The parts of `always` are watched apart, since one may fail where another is undefined. `eventually` counts at the
    start of a period, which has `substeps` instants, or at any time if feedback is `continuous`. It ends a
    trajectory's obligations, and is itself one of them if it is `due`.
    """

    always: tuple[Condition, ...]
    final: Condition = TRUE
    eventually: Condition | None = None
    continuous: bool = False
    due: bool = True

    @classmethod
    def of(cls, loop: Loop, guarantee: Guarantee | None) -> Monitor:
        always = inside(loop.states), inside(loop.inputs), getattr(guarantee, "always", TRUE)
        if isinstance(guarantee, Reach):
            return cls(always, guarantee.final, guarantee.eventually, loop.timing == "continuous")
        if isinstance(guarantee, Safety) and guarantee.within_limits:
            gone = negate(always[0])
            return cls(tuple(Some((part, gone)) for part in always[1:]), TRUE, gone, continuous=True, due=False)
        return cls(always + (guarantee.mpc.constraints if isinstance(guarantee, RobustMpc | Imitation) else ()))

    @cached_property
    def margins(self) -> list[Node]:
        ending = [self.final, self.eventually] if self.eventually else [self.final] * (self.final != TRUE)
        return [violation(condition) for condition in (*self.always, *ending)]

    def safe(self, watched: Array) -> NDArray[np.bool_]:
        """For each trajectory, whether `always` is defined and holds at all of these instants."""
        return np.asarray((watched[:, : len(self.always)] <= 0).all(axis=(0, 1)))

    @np.errstate(all="ignore")
    def robustness(self, watched: Array, substeps: int, ends: bool = True) -> tuple[Array, Array]:
        """By instant and trajectory: how far the guarantee is broken, and by what share of a step before that instant.

        If it `ends`, the last instant is the horizon. A part of `always` that is undefined is passed over.
        """
        always = np.fmax.reduce(watched[:, : len(self.always)], axis=1)
        excess, early = always.copy(), np.zeros(always.shape)
        if ends and self.due:
            excess[-1] = np.fmax.reduce(watched[-1, : len(self.margins)], axis=0)
        if not self.eventually:
            return excess, early
        arrival, waited = self._arrival(watched, substeps)
        excess = np.minimum(excess, waited)
        if self.continuous:  # `always` binds up to the arrival, which lies within a step: interpolate both margins
            excess[1:], gap = np.minimum(excess, arrival)[1:], always - arrival
            back = np.where((gap[:-1] < 0) & (gap[1:] > 0), gap[1:] / (gap[1:] - gap[:-1]), np.nan)
            crossing = np.minimum(always[1:] - back * (always[1:] - always[:-1]), waited[1:])
            worse = crossing > excess[1:]
            excess[1:][worse], early[1:][worse] = crossing[worse], back[worse]
        return excess, early

    def excess(self, watched: Array, substeps: int, ends: bool) -> Array:
        """The robustness for a report: NaN where an obligation is undefined, minus infinity after `eventually` held."""
        parts, watched = len(self.always), watched.copy()
        undefined = np.asarray(np.isnan(watched[:, :parts]).any(axis=1))
        if ends and self.final != TRUE:
            undefined[-1] |= np.isnan(watched[-1, parts])
        released = np.zeros_like(undefined)
        if self.eventually:  # it does not hold where it is undefined
            watched[:, parts + 1][np.isnan(watched[:, parts + 1])] = np.inf
            released = self._arrival(watched, substeps)[1] <= 0
        return np.select([released, undefined], [-np.inf, np.nan], self.robustness(watched, substeps, ends)[0])

    def _arrival(self, watched: Array, substeps: int) -> tuple[Array, Array]:
        """By instant and trajectory: the margin of `eventually`, and the least that it was at earlier instants."""
        arrival = watched[:, len(self.always) + 1]
        if not self.continuous:
            arrival = np.repeat(arrival[::substeps], substeps, axis=0)[: len(watched)]
        return arrival, np.minimum.accumulate(np.vstack([np.full(arrival.shape[1], np.inf), arrival[:-1]]))


def first_clear(excess: Array) -> NDArray[np.intp]:
    """For each trajectory, the instant for a counterexample: clearly broken, but before the state runs away."""
    worst = excess.max(axis=0)
    return np.asarray((excess >= np.where(worst > 0, np.minimum(worst / 2, CLEAR), worst)).argmax(axis=0))
