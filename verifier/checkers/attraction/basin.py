"""`basin`: an inner approximation of the region of attraction, as a union of cells. See proofs/basin.md.

The flowpipe from each cell keeps the limits, and ends in a target or in cells that arrive there sooner. So the arrival
times are a ranking function, and no cells can rest on each other in a circle. This is cell mapping (Hsu, Cell-to-Cell
Mapping, 1987), with rigorous enclosures, and with a number of periods for each cell in place of one for all.
"""

from __future__ import annotations

import math

import numpy as np
from msgspec import structs

from verifier.bounds.flowpipes.flow import Flow
from verifier.bounds.sets.cover import Cover
from verifier.bounds.taylor_models.kernel import Sets
from verifier.bounds.threads import spread, team
from verifier.checkers.attraction.invariant import Attracts, including_zero, invariant_target
from verifier.checkers.cells import Cells
from verifier.checkers.claims import Certificate, Matrix, Theorem, expect, identity, require
from verifier.checkers.levels import LevelSet
from verifier.checkers.local import core
from verifier.checkers.propagation import Extent, Indices, Patch, Propagation, SetTest, Steps, nowhere, propagate, worst
from verifier.checkers.targets import DecayBound, Target, core_target
from verifier.problem.conditions import Every
from verifier.problem.model import Guarantee, Loop, Stability


class Basin(
    Certificate,
    tag="basin",
    frozen=True,
    rename={"decay_bound": "anchor", "propagation": "travel", "recurrent_set": "trap"},
):
    """Marked cell i of `patch`, in tree order, is propagated for `steps`[i] periods, and is in the target within
    `arrivals`[i] periods.

    The target is the core (a Lyapunov ellipsoid) with the matrix `form` or with these `pieces`, and then disturbances
    are zero; or else it is `recurrent_set`, to which trajectories return under all disturbances, or the
    `level_set` of a fitted Lyapunov function.
    """

    patch: Patch
    steps: tuple[Steps, ...]
    arrivals: tuple[Steps, ...]
    propagation: Propagation
    decay_bound: DecayBound
    form: Matrix | None = None
    recurrent_set: Patch | None = None
    pieces: tuple[core.Piece, ...] = ()
    level_set: LevelSet | None = None


def check(loop: Loop, guarantee: Guarantee, certificate: Basin) -> tuple[Theorem, ...]:
    guarantee, decay_bound = expect(guarantee, Stability), certificate.decay_bound
    form, recurrent_set, pieces = certificate.form, certificate.recurrent_set, certificate.pieces
    targets = form, recurrent_set, pieces or None, certificate.level_set
    require(sum(target is not None for target in targets) == 1, "it needs exactly one target")
    if certificate.level_set:
        target = certificate.level_set.target(loop, guarantee, decay_bound.constant)
    elif recurrent_set:
        target = invariant_target(loop, guarantee, recurrent_set, decay_bound.constant)
    else:
        target = core_target(loop, guarantee, decay_bound, form, pieces)
    return check_into(target, loop, guarantee, certificate)


def check_into(target: Target, loop: Loop, guarantee: Stability, certificate: Basin) -> tuple[Theorem, ...]:
    """What the certificate's cells show, given any target's premise."""
    patch, propagation = certificate.patch, certificate.propagation
    steps, arrivals = np.array(certificate.steps), np.array(certificate.arrivals)
    require(len(patch.low) == len(loop.states) and len(steps) == len(arrivals), "its sizes do not fit the loop")
    cells, flow = patch.cover(certificate.arrivals, loop.angles), flow_toward(target, loop, guarantee, propagation)

    # Theorem 1: every cell arrives in time.
    extent, starts = nowhere(loop), propagation.starts(flow, *cells.marked()[1:], shared=True)
    jobs = ((sets, steps[batch], arrivals[batch], (batch[-1] + 1) / len(steps)) for batch, sets in starts)
    for more, progress in spread(_arrive, (flow, target.test(flow), cells, propagation.forks), jobs):
        extent = extent.join(more)
        team().done(progress)

    # Lemma 3: the decay constant is max(farthest distance, the target's) exp(rate * latest arrival).
    decay_bound, latest = structs.replace(certificate.decay_bound, constant=target.constant), int(arrivals.max())
    constant = decay_bound.constant_from(extent, guarantee.rate, latest * bool(steps.any()), propagation.duration(loop))

    subject, premises = identity(loop, guarantee), (decay_bound.premise(loop, guarantee), target.premise)
    if loop.disturbances and not target.robust:  # only the undisturbed loop converges, which `invariant` needs
        undisturbed = Attracts(subject, patch.low, patch.high, constant, None if all(patch.marks) else patch)
        return (Theorem(undisturbed, premises, extent.margin),)
    region = Cells(subject, cells, constant, math.nextafter(latest * propagation.duration(loop), math.inf))
    claims = [region, core.CoversStarts(subject)] if guarantee.start and region.holds(guarantee.start) else [region]
    return tuple(Theorem(claim, premises + core.needs_settles(loop, guarantee), extent.margin) for claim in claims)


def flow_toward(target: Target, loop: Loop, guarantee: Stability, propagation: Propagation) -> Flow:
    """It keeps the limits and `always`, under the disturbances that the target allows."""
    return propagation.flow(
        including_zero(loop) if target.robust else loop.nominal(), Every((loop.limits, guarantee.always))
    )


def _arrive(
    common: tuple[Flow, SetTest, Cover, int], job: tuple[Sets, Indices, Indices, float]
) -> tuple[Extent, float]:
    """Requires each set of one batch to arrive in time. The job's `progress` is only passed on."""
    (flow, in_target, cells, forks), (starts, steps, arrivals, progress) = common, job
    arrived, extent = propagate(flow, starts, steps, forks)
    for own, sets in arrived:
        # Only a set that has moved may count on the cells that it is in, so their arrivals are below its own.
        remaining = np.where(in_target(sets), 0.0, np.where(steps[own] > 0, worst(cells, sets), np.inf))
        require((steps[own] + remaining <= arrivals[own]).all(), "one of its cells is not shown to arrive in time")
    return extent, progress
