"""`spillover`: stability when the neglected modes leak into the averaging sensors that the controller reads.

That is observation spillover. The proof is a small-gain argument: the first modes are dissipative from the estimates'
errors to the input, by the LMI of `local.quadratic`, and the neglected modes have a known gain back.
See proofs/spectrum.md, Theorem 6, and Theorems 10 to 12 for the sensors' noise and for rounding.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec
import numpy as np
from flint import arb, arb_mat

from verifier.bounds.matrices import intervals
from verifier.bounds.matrices.ellipsoids import squares
from verifier.bounds.matrices.intervals import above, balls, below, definite, diagonal
from verifier.bounds.taylor_models import kernel
from verifier.bounds.threads import team
from verifier.checkers.claims import Certificate, Matrix, Rejected, Theorem, Vector, expect, identity, require
from verifier.checkers.local import core, equilibrium, lmi, sector
from verifier.checkers.local.equilibrium import Equilibrium
from verifier.checkers.local.neighbourhood import Neighbourhood, Shape
from verifier.checkers.local.quadratic import Multipliers, Supply, decay, given_slopes, lmi_matrix
from verifier.checkers.local.sector import Bounds, Sector
from verifier.checkers.pde.limits import tightened
from verifier.checkers.pde.premises import Sensed
from verifier.checkers.pde.spectrum import input_gain
from verifier.problem.conditions import TRUE, fully_defined, violation
from verifier.problem.digits import figure
from verifier.problem.graph import Array, Node, constant, substitute, variable
from verifier.problem.model import Guarantee, Loop, Range, ReactionDiffusion, Stability, box_of, names
from verifier.problem.pde.form import scaled
from verifier.problem.pde.modes import enclosed, has_closed_form, mode, residual_gain, stretch_factor
from verifier.problem.pde.sensors import Leak, leaks, noise_bounds, sharpened
from verifier.problem.sensitivities import execution_errors

MOST_ENCLOSED = 64
"""The most neglected modes that are enclosed one by one, unless they have a closed form."""


class Storage(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename={"input_weight": "credit"}):
    """The storage function V = d' P d falls at `rate`, but for the supply rate: `penalties` times the squared errors,
    less `input_weight` times the squared input.

    The sectors hold wherever V plus `weights` times the squared errors is at most 1.
    """

    P: Matrix
    rate: float
    weights: Vector
    penalties: Vector
    input_weight: float


class Spillover(Certificate, tag="spillover", frozen=True):
    """`rest` is about the `steady` loop; `sectors`, `bounds` and `multipliers` are about the `sensed` one.

    The starts have d' `region` d <= 1, which gives V <= `level`, and neglected modes within `tail` of rest.
    With `sharp`, the leaks are also bounded by the maximum principle, and the overshoot by Theorem 11.
    """

    summed: Annotated[int, msgspec.Meta(ge=1, le=4000)]
    rest: Equilibrium
    sectors: Sector
    bounds: Bounds
    storage: Storage
    multipliers: Multipliers
    region: Matrix
    level: float
    tail: float
    sharp: bool = False


@dataclass(frozen=True)
class Profiles(core.Ellipsoid):
    """The first modes lie in the ellipsoid, and the others are within `tail` of rest: in L2, or `everywhere`."""

    tail: float
    everywhere: bool = False

    def describe(self) -> str:
        return (
            "the guarantee holds from each profile with its first modes in an ellipsoid, "
            f"and the others within {figure(self.tail, 'down')} of the steady profile's"
            f"{' at every place' * self.everywhere}"
        )


def sensed_pde(loop: Loop) -> ReactionDiffusion:
    if loop.pde is None or not loop.pde.sensors:
        raise Rejected("it is about a [pde] with sensors")
    return loop.pde


def leaking(pde: ReactionDiffusion, size: int, summed: int, rate: float, sharp: bool = False) -> list[Leak]:
    """`leaks`, which can be stopped between the modes that it encloses."""
    require(has_closed_form(pde) or summed <= MOST_ENCLOSED, "it takes too many modes")
    for n in range(1, size + summed + 2):
        team().poll()
        mode(pde, n)
    require(not (sharp and pde.parameters), "its leaks need known parameters")
    found = leaks(pde, size, summed, rate)
    return sharpened(pde, found, rate) if sharp else found


def _with_errors(loop: Loop, errors: Sequence[Node]) -> Loop:
    estimates = {name: variable(name) + error for name, error in zip(names(loop.states), errors, strict=True)}
    laws = substitute(list(loop.controller.values()), estimates)
    return replace(loop, controller=dict(zip(loop.controller, laws, strict=True)), pde=None)


def _ratios(loop: Loop, found: Sequence[Leak]) -> list[arb]:
    """At rest, each error is this multiple of the first mode."""
    first = mode(sensed_pde(loop), 1)
    return [leak.steady * first.decay / first.gain for leak in found]


def steady(loop: Loop, found: Sequence[Leak]) -> Loop:
    """A loop with the same rest points as the PDE's first modes have under the sensors."""
    first = variable(loop.states[0].name)
    return _with_errors(
        loop, [enclosed(r, f"#the leak into mode {n}") * first for n, r in enumerate(_ratios(loop, found), 1)]
    )


def sensed(loop: Loop) -> Loop:
    """The first modes, then their estimates' errors as states that do not move."""
    errors = tuple(Range(f"#error of {state.name}", -math.inf, math.inf) for state in loop.states)
    wider = replace(_with_errors(loop, [*map(variable, names(errors))]), states=loop.states + errors)
    if loop.period is None:
        return replace(wider, derivative={**loop.derivative, **dict.fromkeys(names(errors), constant(0))})
    return replace(wider, next={name: variable(name) for name in names(errors)})


def sensed_rest(loop: Loop, found: Sequence[Leak], rest: Equilibrium) -> Array:
    """The rest point of the `sensed` loop, by end and state."""
    errors = intervals.ends(
        diagonal(_ratios(loop, found)) * balls(rest.low[:1] * len(found), rest.high[:1] * len(found))
    )
    return np.hstack([[rest.low, rest.high], np.array(errors)[:, :, 0]])


def blocks(form: Matrix, weights: Sequence[float]) -> Array:
    whole = np.diag([0.0] * len(form) + list(weights))
    whole[: len(form), : len(form)] = form
    return whole


def _dot(weights: Vector, left: Sequence[arb], right: Sequence[arb]) -> arb:
    return sum((w * a * b for w, a, b in zip(weights, left, right, strict=True)), arb(0))


def _root(ball: arb) -> arb:
    """At least the root of what the ball stands for, though the ball may reach below zero."""
    return ball.abs_upper().sqrt()


def _forced(loop: Loop, found: Sequence[Leak], rate: float) -> list[arb]:
    """Theorem 6: G."""
    return [leak.gain.upper() / period_decay(loop, rate) for leak in found]


def _cost(loop: Loop, found: Sequence[Leak], storage: Storage, free: Sequence[arb]) -> arb:
    """Theorem 6: c, for these F."""
    forced, penalties = _forced(loop, found, storage.rate), storage.penalties
    require(all(x >= 0 for x in penalties), "a penalty is negative")
    left = storage.input_weight - _dot(penalties, forced, forced)
    require(left > 0, "the spillover's gain is not small enough")
    return (_dot(penalties, free, free) + _dot(penalties, forced, free) ** 2 / left) / period_decay(
        loop, storage.rate
    ) ** 2


def free_gain(loop: Loop, count: int, leak: Leak, rate: float) -> arb:
    """Theorem 6: F, where `count` modes are read."""

    def fading(n: int) -> arb:
        gap = (mode(sensed_pde(loop), count + n).decay - rate).lower()
        return 2 * gap if loop.period is None else -(-2 * gap * loop.period).expm1()

    if not leak.first:
        return leak.norm.upper() / fading(1).sqrt()
    others = (leak.norm.upper() ** 2 - sum(d * d for d in leak.first)) / fading(len(leak.first) + 1)
    return _root(sum((d * d / fading(n) for n, d in enumerate(leak.first, 1)), others))


def gains(loop: Loop, found: Sequence[Leak], storage: Storage, steepness: float) -> tuple[arb, arb, arb]:
    """Theorem 6: c, g and N. `steepness` is the `input_gain`."""
    forced, norms = _forced(loop, found, storage.rate), [leak.norm.upper() for leak in found]
    cost = _cost(loop, found, storage, [free_gain(loop, len(found), leak, storage.rate) for leak in found])
    return cost, _dot(storage.weights, forced, forced).sqrt() * steepness, _dot(storage.weights, norms, norms).sqrt()


@dataclass(frozen=True)
class Persistent:
    """What noise and rounding do, in Theorems 10 and 12: each error's nu, the root of c', N', epsilon and e."""

    errors: list[arb]
    stored: arb
    size: arb
    rounding: arb
    drift: arb


def rounding_error(local: Neighbourhood, domain: Shape, splits: bytes) -> float:
    """At least the distance between the executed and the ideal input, on the domain."""
    if local.executed is local.loop:
        return 0.0
    errors = execution_errors(local.on_ellipsoid([variable(local.loop.inputs[0].name)], executed=True))
    error = float(local.ball(errors).ranges(splits, local.data(domain))[1, 0])
    require(error < math.inf, "the rounding of the input is not bounded")
    return error


def persistent(loop: Loop, found: Sequence[Leak], storage: Storage, rounding: float) -> Persistent | None:
    """None without noise and without `rounding`, which is the `rounding_error`."""
    if not ((pde := sensed_pde(loop)).noise or rounding):
        return None
    forced, twice, drift = _forced(loop, found, storage.rate), 2 * arb(storage.rate), arb(0)
    errors = [noise + gain * rounding for noise, gain in zip(noise_bounds(pde, len(found)), forced, strict=True)]
    fading = twice if loop.period is None else (twice * loop.period).expm1()
    if rounding:
        require(loop.period, "nothing is executed in continuous time")
        modes, period = [mode(pde, n + 1) for n in range(len(found))], arb(loop.period)
        step = arb_mat([[it.gain * period * (-it.decay * period).hypgeom_1f1(1, 2)] for it in modes])
        moved = _root((step.transpose() * balls(storage.P) * step)[0, 0]) * rounding
        drift = moved / -(-twice * period).expm1()
    stored = _root(_cost(loop, found, storage, [error / fading.sqrt() for error in errors]))
    return Persistent(errors, stored, _root(_dot(storage.weights, errors, errors)), arb(rounding), drift)


def usage(leaked: tuple[arb, arb, arb], noise: Persistent | None, tail: float) -> arb:
    """Theorems 6, 10 and 12: how much of the domain the errors take. `leaked` has the `gains`."""
    c, g, leak = leaked
    if noise is None:
        return c * tail * tail + (g + leak * tail) ** 2
    return (_root(c) * tail + noise.stored) ** 2 + (g + leak * tail + noise.size) ** 2 + 2 * noise.drift


def _peaks(
    loop: Loop, certificate: Spillover, found: Sequence[Leak], energy: arb, errors: Sequence[arb]
) -> tuple[arb, arb]:
    """Theorem 11: how far the first modes and the input are from rest, where V is at most `energy`, and the part of
    each error that the input does not cause is at most one of `errors`. The second may be infinite.
    """
    size, local = len(found), sector.neighbourhood(sensed(loop), certificate.bounds.domain)[0]
    unit = np.eye(2 * size)
    row = local.rows(unit, np.array([unit, unit]), given_slopes(local, certificate.bounds))[2][:, 2 * size]
    inverse, on_modes = intervals.inverse(certificate.storage.P), balls(*row[:, :size])
    on_errors = tuple(np.abs(row[:, size:]).max(axis=0).tolist())
    spread = arb(intervals.norm(inverse)) if loop.period is None else inverse.trace()
    direct = _root((on_modes.transpose() * inverse * on_modes)[0, 0] * energy)
    left = 1 - _dot(on_errors, _forced(loop, found, certificate.storage.rate), [arb(1)] * size)
    control = (direct + _dot(on_errors, errors, [arb(1)] * size)) / left if left > 0 else arb.pos_inf()
    return _root(spread * energy), control


def _settles(local: Neighbourhood, guarantee: Stability, states: arb, control: arb) -> bool:
    """Whether `settles` holds wherever the first modes and the input are within a little over these of rest."""
    loop, size = local.loop, local.size
    radii = np.array([above(states)] * size + [above(control)])
    low, high = equilibrium.widened(local.resting[:, : size + 1], radii)
    box = dict(zip(names(loop.states + loop.inputs), zip(low, high, strict=True), strict=True))
    box |= box_of(loop.parameters)
    return bool(kernel.enclose([violation(fully_defined(guarantee.settles))], box)[1][0] <= 0)


def period_decay(loop: Loop, rate: float) -> arb:
    """Theorem 6: theta."""
    return decay(loop, rate, int(loop.period is not None))


def check(loop: Loop, guarantee: Guarantee, certificate: Spillover) -> tuple[Theorem, ...]:
    guarantee, pde, size = expect(guarantee, Stability), sensed_pde(loop), len(loop.states)
    storage, bounds, tail, level = certificate.storage, certificate.bounds, certificate.tail, certificate.level
    require(storage.rate >= guarantee.rate and storage.rate > 0, "its rate is too low")
    require(tail >= (pde.tail or 0.0) and level > 0, "its tail or its level is too small")
    require(len(storage.P) == len(storage.weights) == len(storage.penalties) == size, "its sizes do not fit the loop")
    found, wider = leaking(pde, size, certificate.summed, storage.rate, certificate.sharp), sensed(loop)
    resting = [theorem.claim for theorem in equilibrium.check(steady(loop, found), guarantee, certificate.rest)]
    low, high = sensed_rest(loop, found, certificate.rest)
    local, domain = sector.neighbourhood(wider, bounds.domain)
    require((local.rest[0] <= low).all() and (high <= local.rest[1]).all(), "its sectors are about another rest point")
    [kept] = sector.check(wider, keeping := tightened(loop, guarantee), certificate.sectors)
    require(kept.claim.implies(sector.needs_sectors(wider, bounds, keeping).claim), "its sectors are not shown")
    lmi.contained(tuple(map(tuple, blocks(storage.P, storage.weights).tolist())), domain)
    axes, zeros = balls(*domain.axes), ((0.0,) * size,) * size
    form, cost = (
        axes.transpose() * balls(whole) * axes
        for whole in (blocks(storage.P, [0.0] * size), -blocks(zeros, storage.penalties))
    )
    supply = Supply(cost, storage.input_weight)
    dissipation = lmi_matrix(local, domain, bounds, form, storage.rate, certificate.multipliers, supply)
    require(definite(dissipation), "the inequality fails")

    steepness = input_gain(local, domain, bounds)
    c, g, leak = gains(loop, found, storage, steepness)
    noise = persistent(loop, found, storage, rounding_error(local, domain, certificate.sectors.splits))
    margin = 1 - (level + usage((c, g, leak), noise, tail))
    require(margin > 0, "the errors may take the loop out of its sectors")
    squares(certificate.region)
    require(definite(balls(certificate.region) * arb(level) - balls(storage.P)), "its region is above its level")
    start, slack, theta = c.max(intervals.norm(balls(storage.P))), 1 - g * g, period_decay(loop, storage.rate)
    factor = (g * leak + (leak * leak + slack * start).sqrt()) / slack / theta  # its K
    peaks = [factor * bounds.radius, factor * steepness]
    if certificate.sharp:
        closer = _peaks(loop, certificate, found, start, [leak.norm for leak in found])
        peaks = [a.min(b / theta) for a, b in zip(peaks, closer, strict=True)]
    spill, stretch = residual_gain(pde, size, storage.rate).upper().sqrt(), stretch_factor(pde)
    others = 1 + peaks[1] * spill
    overshoot = above(scaled((peaks[0] ** 2 + others * others).sqrt(), stretch))  # its M
    settles, ripple, executed = any(isinstance(claim, core.Settles) for claim in resting), 0.0, {}
    if noise:  # Theorems 10 and 12
        energy = (noise.stored + 2 * noise.drift) ** 2
        final = (g * noise.size + (noise.size * noise.size + slack * energy).sqrt()) / slack  # its s
        modes, control = _peaks(loop, certificate, found, energy, noise.errors)
        control = (final * steepness).min(control) + noise.rounding
        ripple = above((modes * modes + (control * spill) ** 2).sqrt() * stretch)
        settles = _settles(local, guarantee, modes, control)
        executed = {"rest_distance": above(modes)} if noise.rounding > 0 else {}
    require(overshoot < math.inf and ripple < math.inf, "the overshoot is not finite")

    subject, states, rest = identity(loop, guarantee), tuple(names(loop.states)), certificate.rest
    place = core.RestPoint("", rest.low, rest.high, states).figures()
    tail = float(pde.tail or 0.0) if pde.is_limited else tail  # the profile's limits are tightened for no more
    theorems = [Theorem(Sensed(subject, overshoot, tail, {**place, **executed}, ripple), margin=below(margin))]
    if guarantee.settles == TRUE or settles:
        inner = core.Core("", storage.rate, rest.low, rest.high, certificate.region)
        region = Profiles(subject, inner, states, tail, pde.is_limited)
        theorems += [Theorem(core.settled(loop, guarantee)), Theorem(region)]
        theorems += [Theorem(core.CoversStarts(subject))] * lmi.holds_starts(region, guarantee)
    return tuple(theorems)
