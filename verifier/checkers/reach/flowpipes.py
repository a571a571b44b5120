"""`reach`: the flowpipe from each cell of the starts meets the requirement. See proofs/reach.md.

This is bounded-time reachability with Taylor models, as in Flow* (Chen, Abraham and Sankaranarayanan, CAV 2013). The
partition of the starts, and each cell's order and step, are fixed by the certificate.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Annotated, Self

import msgspec
import numpy as np

from verifier.bounds.flowpipes.flow import Flow, Scheme
from verifier.bounds.sets.cover import Cover, cover
from verifier.bounds.taylor_models.kernel import Sets, enclose
from verifier.bounds.threads import portion, spread, team
from verifier.checkers.claims import Certificate, Claim, Region, Theorem, Vector, expect, identity, require
from verifier.checkers.given import on_states
from verifier.checkers.propagation import (
    Division,
    Forks,
    Indices,
    Mask,
    ReachSets,
    Watch,
    horizon_periods,
    meeting,
    none,
    with_ties,
)
from verifier.checkers.reach.shares import proved_share
from verifier.problem.conditions import TRUE, Condition, Every, fully_defined, negate, violation
from verifier.problem.graph import Array
from verifier.problem.model import Guarantee, Loop, Range, Reach, boxes_of, ends, names, point

MOST_JUNCTIONS = 64


class Junction(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A box of states from which, after so many periods, the rest of the requirement is met under the `scheme` with
    this index. So a set that is in it then need not be followed further.
    """

    period: Annotated[int, msgspec.Meta(ge=1)]
    low: Vector
    high: Vector
    scheme: Annotated[int, msgspec.Meta(ge=0)]

    def corners(self, loop: Loop) -> tuple[Array, Array]:
        """As one cell, with all values of the unknown parameters."""
        least, most = ends(loop.parameters)
        return np.append(self.low, least)[None], np.append(self.high, most)[None]

    def holds(self, sets: Sets) -> Mask:
        states = sets.select(slice(len(self.low)))
        return np.asarray(((self.low <= states.low) & (states.high <= self.high)).all(axis=1))


class Tube(Certificate, tag="reach", frozen=True):
    """`splits` divides the starts and the unknown parameters. `cells` has, for each cell, 1 + the index of its scheme,
    or 0 if it is left open. `start` meets `given`. Continuous feedback is followed in `division` equal periods.
    `forks` is as in `ReachSets`, for the schemes with `guards`.
    """

    start: Vector
    splits: bytes
    cells: bytes
    schemes: tuple[Scheme, ...]
    division: Division = 1
    forks: Forks = 0
    junctions: Annotated[tuple[Junction, ...], msgspec.Meta(max_length=MOST_JUNCTIONS)] = ()


@dataclass(frozen=True)
class Reaches(Claim):
    """Every start in `from` that meets `given` meets the requirement."""

    guarantee: Reach | None = field(default=None, compare=False)

    def covers(self, needed: Self) -> bool:
        return True

    def describe(self) -> str:
        if self.guarantee is None:
            return "every trajectory that the guarantee is about meets its requirement"
        those = "" if self.guarantee.given == TRUE else ", where they and the parameters meet `given`,"
        if self.guarantee.eventually:
            end = "meets `eventually` by the horizon, and keeps the requirement until it first does"
            return f"every trajectory from the starts{those} {end}"
        return f"every trajectory from the starts{those} meets the requirement up to the horizon"


@dataclass(frozen=True)
class Starts(Region):
    """The starts in these cells that meet `given`, for every value of the unknown parameters that it admits."""

    cells: Cover = field(compare=False)
    ranges: tuple[Range, ...]
    states: int
    given: Condition

    def covers(self, needed: Self) -> bool:
        return self is needed

    def describe(self) -> str:
        cells = "whose cells are proved for all parameter values" if self.ranges[self.states :] else "in a proved cell"
        return f"the guarantee holds from every start {cells}" + ", where `given` is met" * (self.given != TRUE)

    def figures(self) -> Mapping[str, object]:
        return {"proved_share": self.share}

    @cached_property
    def share(self) -> float:
        return proved_share(self.cells, names(self.ranges), self.states, self.given)

    def contains(self, states: Array) -> Mask:
        low, high = (np.hstack([states, np.tile(end[self.states :], (len(states), 1))]) for end in ends(self.ranges))
        asked = on_states(self.given, names(self.ranges[: self.states]))
        given = enclose([violation(fully_defined(asked))], boxes_of(names(self.ranges), low, high))[1][:, 0] <= 0
        return given & (self.cells.worst(low, high) < np.inf)

    def box(self) -> tuple[Array, Array]:
        return ends(self.ranges[: self.states])


class Flowpipe:
    """Follows cells of starts to the horizon under one scheme.

    `excused` tests which sets of starts hold none that meets `given`, and `arrived` which sets have no more
    obligations, since `eventually` holds.
    """

    def __init__(self, loop: Loop, guarantee: Reach, scheme: Scheme, division: int, forks: int = 0) -> None:
        keep, self.guarantee = Every((loop.limits, guarantee.always)), guarantee
        self.periods, span = horizon_periods(loop, guarantee.horizon, division)
        self.flow = Flow(with_ties(loop), keep, scheme, span)
        self.forks = forks * scheme.guards
        self.excused = meeting(negate(guarantee.given), self.flow)
        self.arrived = meeting(Every((keep, guarantee.eventually)), self.flow) if guarantee.eventually else none
        self._ending = self.flow.at_instant([Every((keep, guarantee.final, guarantee.eventually or TRUE))])

    def ending(self, sets: Sets) -> Array:
        """Each set's largest margin, if this is the horizon."""
        return self._ending(sets)[:, 0]

    def follow(
        self, low: Array, high: Array, watch: Watch | None = None, junctions: Sequence[Junction] = (), first: int = 0
    ) -> tuple[Array, Indices]:
        """reach.md, tube: each cell's largest margin, which is at most zero if it is proved, and the periods that it
        completed. The corners are by cell, and by state or unknown parameter. They are those after `first` periods.
        """
        reach = ReachSets(self.flow, self.flow.start(low, high, (first, first)), forks=self.forks, watch=watch)
        if not first:
            reach.stop(self.excused(reach.sets))
        for junction in junctions:
            reach.into(self.arrived, junction.period - first)
            if first < junction.period == first + reach.count:
                reach.stop(junction.holds(reach.sets))
        reach.into(self.arrived, self.periods - first)
        if len(reach):
            with np.errstate(invalid="ignore"):  # NaN spreads
                np.maximum.at(reach.violation, reach.cell, self.ending(reach.sets))
        return reach.violation, reach.periods


def starts(loop: Loop, guarantee: Reach, start: Vector, splits: bytes, values: Array) -> Starts:
    """The claim about the cells with finite values. Requires the one start to meet `given`, so that some start does."""
    ranges = guarantee.start + loop.parameters
    box = {name: (x, x) for name, x in point(ranges, start).items()}
    require(enclose([violation(fully_defined(guarantee.given))], box)[1][0] <= 0, "its start does not meet `given`")
    cells = cover(splits, *ends(ranges), values, loop.angles)
    return Starts(identity(loop, guarantee), cells, ranges, len(loop.states), guarantee.given)


def _tops(common: tuple[Flowpipe, Sequence[Junction]], cells: tuple[Array, Array]) -> Array:
    return common[0].follow(*cells, junctions=common[1])[0]


def check(loop: Loop, guarantee: Guarantee, certificate: Tube) -> tuple[Theorem, ...]:
    guarantee, codes = expect(guarantee, Reach), np.frombuffer(certificate.cells, np.uint8)
    proved = starts(loop, guarantee, certificate.start, certificate.splits, np.where(codes > 0, 0.0, np.inf))
    places, low, high = proved.cells.marked()
    least, done, junctions = np.inf, 0, certificate.junctions

    @cache
    def under(index: int) -> Flowpipe:
        return Flowpipe(loop, guarantee, certificate.schemes[index], certificate.division, certificate.forks)

    count, width = horizon_periods(loop, guarantee.horizon, certificate.division)[0], len(loop.states)
    fit = all(own.period < count and len(own.low) == len(own.high) == width for own in junctions)
    require(fit and all(np.less_equal(own.low, own.high).all() for own in junctions), "a junction does not fit")
    for own in junctions:  # reach.md, junctions
        [top] = under(own.scheme).follow(*own.corners(loop), None, junctions, own.period)[0]
        require(top <= 0, "the tube from one of its junctions is not shown to meet the requirement")
        least = min(least, -float(top))
    for code in np.unique(codes[places]).tolist():
        flowpipe = under(code - 1)
        cells = np.flatnonzero(codes[places] == code)
        batches = np.array_split(cells, -(-len(cells) // portion(len(cells), flowpipe.flow.batch(flowpipe.forks))))
        for tops in spread(_tops, (flowpipe, junctions), ((low[batch], high[batch]) for batch in batches)):
            require(tops.max() <= 0, "the tube from one of its cells is not shown to meet the requirement")
            least, done = min(least, -float(tops.max())), done + len(tops)
            team().done(done / len(places))
    region = Theorem(proved)
    return (Theorem(Reaches(proved.subject, guarantee), margin=least), region) if codes.all() else (region,)
