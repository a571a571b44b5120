"""Finds a small robust positively invariant set, and shows that it lies in the undisturbed region.

It first tries patches around the states that sampled disturbances reach, then one that is fitted to the limits.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np

from verifier.bounds.taylor_models.kernel import enclose
from verifier.checkers.attraction import basin
from verifier.checkers.attraction.invariant import Attracts, Invariant, extents, including_zero
from verifier.checkers.claims import Rejected
from verifier.checkers.propagation import Extent, Patch, Propagation
from verifier.checkers.targets import DecayBound
from verifier.generators.attraction.basin import undisturbed_basin
from verifier.generators.attraction.domain import LEAST_SIZE, SearchDomain
from verifier.generators.attraction.polytopes import (
    Unfit,
    disturbed_propagation,
    fitted_patch,
    minimal_set,
    requirements,
    tightened,
)
from verifier.generators.attraction.recurrence import patches, return_time
from verifier.generators.search.answer import Cause, Search, Shortfall
from verifier.generators.search.arrays import vector
from verifier.generators.search.falsifier import Falsifier
from verifier.problem.conditions import violation
from verifier.problem.digits import interval
from verifier.problem.evaluate import evaluate
from verifier.problem.graph import Array, variable, variables
from verifier.problem.model import Loop, Range, box_of, names
from verifier.problem.sensitivities import execution_errors
from verifier.simulation.hitting import FIRST_PATIENCE

TRIES = 3
"""Patches that return but do not give `settles`, before a tighter scheme is tried."""
BOX_MARGINS, SAMPLE_MARGINS = (0.25, 1.0), (0.25, 0.08)
"""Around the simulated states' box, then around each of them, as shares of that box. One box is the cheapest patch."""
LONGEST_SIMULATION = 3000
"""In periods. The samples only suggest a shape, so they need not fill the set."""
SIGNALS, MOST_SAMPLES = 128, 300
"""The disturbances that are simulated, and the states that are kept of them, each of which a patch must cover."""
LEAST_PATIENCE, PATIENCE_FACTOR = 200, 5
"""A patch has these periods and this many hitting times to return, since enclosures settle later than points."""


def find_invariant(domain: SearchDomain, decay_bound: DecayBound) -> tuple[Search, DecayBound]:
    """A `basin` certificate and then an `invariant` one, with the decay bound for its patch; or a shortfall."""
    domain.budget.progress("looking for an invariant set")
    longest = _patience(domain)
    samples = _sampled_states(domain, min(longest, LONGEST_SIMULATION))
    if found := _around_samples(domain, decay_bound, samples, longest):
        return found
    try:
        _screen(domain, samples)
        undisturbed, steps, both = fitted_patch(domain, decay_bound, longest)
    except Unfit as unfit:
        sides = zip(domain.loop.states, samples.min(axis=0), samples.max(axis=0), strict=True)
        spread = ", ".join(f"{s.name} over {interval(low, high)}" for s, low, high in sides)
        reason = f"{unfit}; in simulation the disturbances move {spread}"
        return Search(shortfalls=(Shortfall("invariant_set", reason, unfit.advice, cause=unfit.cause),)), decay_bound
    [theorem] = basin.check(domain.loop, domain.guarantee, undisturbed)
    assert isinstance(theorem.claim, Attracts)
    within = DecayBound(decay_bound.low, decay_bound.high, theorem.claim.constant)
    made, decay_bound = _invariant(domain, undisturbed.patch, steps, undisturbed.propagation, both, within)
    return Search((undisturbed, msgspec.structs.replace(made, patch_converges=True))), decay_bound


def as_tight_as(domain: SearchDomain, invariant: Invariant) -> SearchDomain:
    """For the way into its patch. A patch that is fitted to one scheme's enclosures does not hold a coarser one's."""
    attempts = tightened(domain) if invariant.patch_converges else []
    return next(
        (attempt for attempt in attempts if attempt.propagation().scheme == invariant.propagation.scheme), domain
    )


def _around_samples(
    domain: SearchDomain, decay_bound: DecayBound, samples: Array, longest: int
) -> tuple[Search, DecayBound] | None:
    """From a patch with a generous margin around the simulated states, which serves unless a limit is near."""
    loop, low, high = domain.loop, samples.min(axis=0), samples.max(axis=0)
    widths = high - low + LEAST_SIZE * domain.reach
    shapes = [(low[None] - share * widths, high[None] + share * widths) for share in BOX_MARGINS]
    shapes += [(samples - share * widths, samples + share * widths) for share in SAMPLE_MARGINS]
    with suppress(Unfit):  # a shape that is smaller than the enclosures seldom returns, however it is split
        _, least, most, _ = minimal_set(domain, longest)
        sizes = most - least + LEAST_SIZE * domain.reach
        shapes.append((least[None] - sizes / 4, most[None] + sizes / 4))
        shapes.sort(key=lambda shape: not ((shape[0].min(axis=0) < least) & (most < shape[1].max(axis=0))).all())
    for attempt in (domain, domain.finer()):
        propagation, tries = disturbed_propagation(attempt), TRIES
        flow = propagation.flow(including_zero(loop), domain.keep)
        for patch in (patch for shape in shapes for patch in patches(*shape)):
            if not tries or not (steps := return_time(flow, propagation, patch, longest, domain.budget, settle=True)):
                continue
            try:
                first, last = extents(loop, domain.guarantee, patch, steps, propagation)
            except Rejected:
                tries -= 1
                continue
            undisturbed, constant = undisturbed_basin(domain, decay_bound, (last.low, last.high))
            if undisturbed.shortfalls:
                domain.budget.spend()
                return None
            within = DecayBound(decay_bound.low, decay_bound.high, constant)
            made, decay_bound = _invariant(domain, patch, steps, propagation, (first, last), within)
            return Search((*undisturbed.certificates, made)), decay_bound
    return None


def _invariant(
    domain: SearchDomain,
    patch: Patch,
    steps: int,
    propagation: Propagation,
    both: tuple[Extent, Extent],
    within: DecayBound,
) -> tuple[Invariant, DecayBound]:
    """From `both` of its `extents`, and the undisturbed basin's decay bound. Also gives that of its patch."""
    made = Invariant(patch, steps, propagation, vector(both[1].low), vector(both[1].high), within)
    constant = within.constant_from(both[0], domain.guarantee.rate, steps, propagation.duration(domain.loop))
    return made, DecayBound(within.low, within.high, constant)


def _screen(domain: SearchDomain, samples: Array) -> None:
    """Raises Unfit if a simulated state breaks a requirement that depends on nothing but the states."""
    states = dict(zip(names(domain.loop.states), samples.T, strict=True))
    for name, condition in requirements(domain).items():
        [excess] = domain.loop.closed([violation(condition)])
        if variables([excess]) <= states.keys() and (evaluate([excess], states)[0] > 0).any():
            raise Unfit(f"a simulated trajectory from the rest point breaks {name}", name, Cause.FAILS_IN_SIMULATION)


def _patience(domain: SearchDomain) -> int:
    """Several times the periods that nearby starts take to reach the core."""
    distances = np.abs((domain.points - domain.rest) / (domain.outer[1] - domain.outer[0])).max(axis=1)
    return LEAST_PATIENCE + PATIENCE_FACTOR * int(
        domain.rollouts().times(domain.points[np.argsort(distances)[:256:8]], patience=FIRST_PATIENCE).max()
    )


def _simulated_loop(domain: SearchDomain) -> Loop:
    """Simulation does not show the worst rounding. So where that counts, each input gets a disturbance of its size."""
    loop = including_zero(domain.loop)
    if not loop.rounding_disturbs:
        return loop
    near = dict(zip(names(loop.states), zip(*domain.core_box, strict=True), strict=True))
    box = near | box_of(loop.parameters + loop.disturbances)
    sizes = np.nan_to_num(enclose(execution_errors([*loop.controller.values()]), box)[1]).tolist()
    errors = tuple(Range(f"#error of {name}", -size, size) for name, size in zip(loop.controller, sizes, strict=True))
    laws = {name: law + variable(w.name) for (name, law), w in zip(loop.ideal.controller.items(), errors, strict=True)}
    return replace(loop.ideal, controller=laws, disturbances=loop.disturbances + errors)


def _sampled_states(domain: SearchDomain, periods: int) -> Array:
    """States that switching disturbances reach from the rest point."""
    rest = tuple(Range(s.name, x, x) for s, x in zip(domain.loop.states, domain.rest.tolist(), strict=True))
    falsifier = Falsifier(
        replace(domain.guarantee, start=rest), replace(domain.tuning, loop=_simulated_loop(domain)), periods
    )
    states = falsifier.trace(falsifier.candidates(SIGNALS))[2][:, :, : len(rest)].reshape(-1, len(rest))
    states = states[np.isfinite(states).all(axis=1)]
    return np.vstack(
        [states[:: -(-len(states) // MOST_SAMPLES) | 1], states[states.argmin(axis=0)], states[states.argmax(axis=0)]]
    )
