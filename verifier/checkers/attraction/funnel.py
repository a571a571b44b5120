"""`funnel`: one parallelotope flows into the core, and what breaks a limit on the way is cut off.

The cuts are the preimages of the limits, as for a maximal output admissible set (Gilbert and Tan, IEEE Transactions on
Automatic Control, 1991), but taken from affine enclosures of a nonlinear loop. See proofs/funnel.md.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from flint import arb

from verifier.bounds.flowpipes.flow import Flow
from verifier.bounds.matrices import intervals
from verifier.bounds.sets.cuts import cut_share
from verifier.bounds.taylor_models import kernel
from verifier.bounds.taylor_models.kernel import Sets
from verifier.bounds.taylor_models.tape import Tape, lower
from verifier.checkers.claims import Certificate, Matrix, Region, Theorem, Vector, expect, identity, require
from verifier.checkers.local import core
from verifier.checkers.local.neighbourhood import labels, numbered, shape
from verifier.checkers.propagation import Mask, Propagation, Steps, propagate
from verifier.checkers.targets import DecayBound, core_target, ellipsoid
from verifier.problem import functions as fn
from verifier.problem.conditions import Atom, Every, conjuncts, violation
from verifier.problem.graph import Array, weighted_sum
from verifier.problem.model import Guarantee, Loop, Stability, boxes_of, ends

MOST_CUTS = 1000
Cut = tuple[Vector, float]
"""It leaves the points t with slopes . t <= bound."""


class Funnel(Certificate, tag="funnel", frozen=True, rename={"decay_bound": "anchor", "propagation": "travel"}):
    """The starts `centre` + `axes` t, for t in the cube [-1, 1]^n, are in the core with the matrix `form` after
    `steps` periods.
    """

    centre: Vector
    axes: Matrix
    steps: Steps
    propagation: Propagation
    decay_bound: DecayBound
    form: Matrix


@dataclass(frozen=True)
class Polytope(Region):
    """The guarantee holds, with this decay constant, from every start of a funnel whose t is left by all `cuts`."""

    centre: Vector
    axes: Matrix
    cuts: tuple[Cut, ...] = field(repr=False)
    constant: float

    def covers(self, needed: Self) -> bool:
        return self == needed

    def describe(self) -> str:
        return f"the guarantee holds from every start in a polytope with {2 * len(self.axes) + len(self.cuts):,} sides"

    def figures(self) -> Mapping[str, object]:
        whole = abs(arb(intervals.exact(self.axes).det())) * 2 ** len(self.axes)
        volume = intervals.below(whole * (1 - sum(cut_share(*cut) for cut in self.cuts)))  # Theorem 2
        return {"region_volume": volume if 0 < volume < math.inf else 0.0, "constant": self.constant}

    def contains(self, states: Array) -> Mask:
        own = numbered("state", len(self.axes))
        point = shape(self.axes, len(own)).solved([x - c for x, c in zip(own, self.centre, strict=True)])
        excesses = [fn.absolute(t) - 1 for t in point] + [weighted_sum(point, g) - bound for g, bound in self.cuts]
        return np.asarray((kernel.enclose(excesses, boxes_of(labels(own), states, states))[1] <= 0).all(axis=1))

    def box(self) -> tuple[Array, Array]:
        return hull(self.centre, self.axes)


def hull(centre: Vector, axes: Matrix) -> tuple[Array, Array]:
    reach = np.nextafter([math.fsum(map(abs, row)) for row in axes], np.inf)
    return np.nextafter(centre - reach, -np.inf), np.nextafter(centre + reach, np.inf)


def start(flow: Flow, centre: Vector, axes: Matrix) -> Sets:
    """One set, whose variables are exactly t. The unknown parameters are plain intervals."""
    size = len(flow.loop.states)
    require(np.shape([centre, *axes]) == (size + 1, size), "its sizes do not fit the loop")
    require(np.isfinite([centre, *axes]).all() and intervals.exact(axes).det() != 0, "it has no volume")
    low, high = (
        np.hstack([*pair, 0])[None] for pair in zip(hull(centre, axes), ends(flow.loop.parameters), strict=True)
    )
    return kernel.boxes(low, high, flow.scheme.order, range(size)).with_parallelotope(centre, axes)


def flowpipe(loop: Loop, guarantee: Stability, propagation: Propagation) -> tuple[Flow, Tape]:
    """A flow that keeps what cannot be cut, and a tape for the violations of the rest: discrete-time comparisons."""
    parts = conjuncts(Every((loop.limits, guarantee.always)))
    plain = [part for part in parts if isinstance(part, Atom) and loop.timing == "discrete"]
    flow = propagation.flow(loop, Every(tuple(part for part in parts if part not in plain)))
    return flow, lower(flow.names, loop.closed([*map(violation, plain)]), backward=propagation.scheme.backward)


def cuts(violations: Sets) -> Iterator[Cut]:
    """Theorem 1, for the violations on one set. Raises Rejected if one may be undefined."""
    require(np.isfinite(violations.high).all(), "a limit or `always` may be undefined on the way")
    for at in zip(*np.nonzero(violations.high > 0), strict=True):
        slopes, others = np.split(violations.generators[at], [violations.variables])
        offset = math.fsum([violations.centre[at], violations.remainder[at], *np.abs(others)])
        yield tuple(slopes.tolist()), -math.nextafter(offset, math.inf)


def check(loop: Loop, guarantee: Guarantee, certificate: Funnel) -> tuple[Theorem, ...]:
    guarantee, decay_bound, propagation = expect(guarantee, Stability), certificate.decay_bound, certificate.propagation
    require(not (loop.disturbances or loop.angles), "it takes no disturbances or angles")
    (flow, violations), found = flowpipe(loop, guarantee, propagation), list[Cut]()

    def cut(sets: Sets) -> Mask:
        """What these cuts leave of the set keeps the comparisons."""
        found.extend(cuts(kernel.run(violations, sets, propagation.scheme.symbols).sets))
        require(len(found) <= MOST_CUTS, f"it needs more than {MOST_CUTS} cuts")
        return np.ones(1, bool)

    starts = start(flow, certificate.centre, certificate.axes)
    failure = "it is not shown to keep the limits and conditions"
    [(_, last)], extent = propagate(flow, starts, certificate.steps, within=cut, failure=failure)
    level = float(flow.at_instant([ellipsoid(loop, decay_bound, certificate.form)])(last)[0, 0])
    require(level <= 0, "it is not shown to arrive in the core")
    constant = decay_bound.constant_from(extent, guarantee.rate, certificate.steps, propagation.duration(loop))
    region = Polytope(identity(loop, guarantee), certificate.centre, certificate.axes, tuple(found), constant)
    premises = decay_bound.premise(loop, guarantee), core_target(loop, guarantee, decay_bound, certificate.form).premise
    return (Theorem(region, premises + core.needs_settles(loop, guarantee), -level),)
