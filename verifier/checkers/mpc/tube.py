"""A robust MPC by constraint tightening: its design, and the tightened limits that follow. See proofs/mpc.md.

The scheme is that of the paper "Certified Neural Approximation of Robust Nonlinear Model Predictive Control". It
tightens by the plant's Lipschitz constants; we also allow a weighted norm and an ancillary feedback, as in tube MPC.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, chain, pairwise

import msgspec
import numpy as np
from flint import arb, arb_mat

from verifier.bounds.matrices import ellipsoids, intervals
from verifier.bounds.matrices.definiteness import norm_within
from verifier.bounds.matrices.intervals import above, below
from verifier.bounds.taylor_models import kernel
from verifier.checkers.claims import Matrix, Rejected, require
from verifier.checkers.local import equilibrium
from verifier.checkers.local.equilibrium import Equilibrium
from verifier.checkers.mpc import setpoints
from verifier.checkers.mpc.algebra import basis, bilinear, minus, shaped, solved, squared_box_gain
from verifier.checkers.mpc.setpoints import RestCurve
from verifier.problem import functions as fn
from verifier.problem.conditions import Condition, Every, at_most, within
from verifier.problem.derivatives import along, jacobian
from verifier.problem.graph import Array, Node, between, constant, substitute, total, variable
from verifier.problem.model import (
    Bound,
    Guarantee,
    Imitation,
    Loop,
    Mpc,
    Range,
    RobustMpc,
    Stability,
    ends,
    names,
    point,
)

MOST_MOVE = 0.02
"""Of each limit's width: how far a design may move the reference. Its law alone could lead to any rest point."""
MOST_STRETCH, MOST_TIGHTENING = 1.00001, 1.1
"""A design's `stretch` over its frame's norm, and its tightening over that of gains which the plant attains. A larger
number would be a valid bound, but would define another MPC.
"""
FIXED_POINTS = 4096


class Metric(
    msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, rename={"input_gain": "push"}
):
    """An error e has the size |`frame` e|, and the ancillary feedback adds `gain` e to the next plan's input.

    Then a step multiplies its size by at most `contraction`, and an error of size 1 in the input adds at most
    `input_gain`. That size is the one of the MPC's bound on the error. `constraints` has the same two gains
    for the value of each constraint.
    """

    frame: Matrix
    gain: Matrix
    contraction: float
    input_gain: float
    constraints: tuple[tuple[float, float], ...] = ()

    @property
    def gains(self) -> tuple[float, ...]:
        """In the order of `slopes`."""
        return self.contraction, self.input_gain, *chain(*self.constraints)


class Design(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The terminal `cost` and `law`, and the plant's `rest` point under that law. Plans end at or below `level`, and
    the law is needed up to `outer`. |frame e| is at most `stretch` times e's size as noise, and the cost at most
    (`spread` |frame e|)^2. `steepest` has points of the limits where the plant nearly attains the metric's gains.
    With setpoints, `rest` is that of their middle, and `curve` has all the rest points.
    """

    rest: Equilibrium
    cost: Matrix
    law: Matrix
    level: float
    outer: float
    metric: Metric
    stretch: float
    spread: float
    steepest: Matrix = ()
    curve: RestCurve | None = None


def planned(guarantee: Guarantee) -> Mpc:
    if not isinstance(guarantee, RobustMpc | Imitation):
        raise Rejected("it is for a guarantee about an MPC, which this is not")
    return guarantee.mpc


def stage_weights(mpc: Mpc) -> Array:
    width, size = len(mpc.Q), len(mpc.Q) + len(mpc.R)
    weights = np.zeros((size, size))
    weights[:width, :width], weights[width:, width:] = mpc.Q, mpc.R
    return weights


def quantities(mpc: Mpc) -> tuple[Range, ...]:
    """The states, then the inputs, with their limits."""
    return mpc.plant.states + mpc.plant.inputs


@dataclass(frozen=True)
class Slope:
    """A matrix that a gain bounds: in the 2-norm, or on the vectors of a bound that is a box. mpc.md, boxes."""

    rows: Sequence[Sequence[Node]]
    on: Bound | None = None

    def within(self, gain: float) -> Condition:
        if self.on and self.on.is_box:
            return at_most(squared_box_gain(self.rows, self.on), fn.square(constant(gain)))
        return norm_within(self.rows, constant(gain))

    def normed(self) -> Sequence[Sequence[Node]]:
        """A matrix whose 2-norm is the gain."""
        return [[fn.sqrt(squared_box_gain(self.rows, self.on))]] if self.on and self.on.is_box else self.rows


def slopes(mpc: Mpc, metric: Metric) -> list[Slope]:
    """mpc.md, Lemma 1: F (A + B K) F^-1, transposed, and F B. Then the same for each constraint in place of F f."""
    plant, width = mpc.plant, len(mpc.plant.states)
    shaped(metric.frame, width, width), shaped(metric.gain, len(plant.inputs), width)
    moved, errors = fn.times(metric.frame, plant.dynamics()), [solved(metric.frame, axis) for axis in basis(width)]
    directions = [dict(zip(names(quantities(mpc)), [*e, *fn.times(metric.gain, e)], strict=True)) for e in errors]
    found: list[Slope] = []
    for values in moved, *([atom.excess] for atom in mpc.constraints):
        grown = [along(values, direction) for direction in directions]
        found += Slope(grown), Slope(jacobian(values, names(plant.inputs)), mpc.error)
    return found


def least_norm(low: Array, high: Array) -> float:
    """mpc.md, pinned numbers: one of these interval matrices (matrix, row, column) has at least this 2-norm."""
    known = np.isfinite(low + high).all(axis=(1, 2), keepdims=True)
    low, high = np.where(known, low, 0.0), np.where(known, high, 0.0)
    at = np.argmax(np.linalg.norm(low / 2 + high / 2, 2, axis=(1, 2)) - np.linalg.norm(high - low, axis=(1, 2)))
    vector = intervals.balls(np.linalg.svd(low[at] / 2 + high[at] / 2)[2][0])  # any matrix and vector are sound
    image = intervals.balls(low[at], high[at]) * vector
    return max(below(sum((x.abs_lower() ** 2 for x in image.entries()), arb(0)).sqrt() / intervals.norm(vector)), 0.0)


def attained(mpc: Mpc, metric: Metric, steepest: Matrix) -> tuple[float, ...]:
    """At most the true gains, in the order of `slopes`: from these points, the reference, and fixed ones."""
    box = quantities(mpc)
    (low, high), given = ends(box), [[*point(box, row).values()] for row in (mpc.reference, *steepest)]
    shares = np.random.RandomState(0).uniform(-0.5, 1.5, (FIXED_POINTS, len(box)))  # NumPy never changes this stream
    points = np.vstack([given, np.clip(low + shares * (high - low), low, high)])
    values, found = {name: (x, x) for name, x in zip(names(box), points.T, strict=True)}, []
    for rows in map(Slope.normed, slopes(mpc, metric)):
        bounds = kernel.enclose([entry for row in rows for entry in row], values, symbols=0)
        found.append(least_norm(*(end.reshape(len(points), len(rows), -1) for end in bounds)))
    return tuple(found)


def growth(mpc: Mpc, contraction: float, input_gain: float, stretch: float) -> list[arb]:
    """The size, in the metric, of one step's error and noise after each step of a plan."""
    first = arb(input_gain) * mpc.error.radius + arb(stretch) * mpc.noise.radius
    return [*accumulate([contraction] * (mpc.horizon - 1), lambda size, factor: size * factor, initial=first)]


def backoffs(mpc: Mpc, gains: Sequence[float], stretch: float) -> list[list[arb]]:
    """mpc.md, constraints: by constraint and step of a plan, how much it is tightened."""
    sums = [*accumulate(growth(mpc, gains[0], gains[1], stretch)[:-1], initial=arb(0))]
    return [
        [arb(d) * mpc.error.radius + c * size for size in sums] for c, d in zip(gains[2::2], gains[3::2], strict=True)
    ]


def near_attained(mpc: Mpc, metric: Metric, stretch: float, least: Sequence[float]) -> bool:
    """Whether at each step the metric's gains tighten by at most MOST_TIGHTENING times what the `least` gains do."""
    ours, theirs = (
        chain(accumulate(growth(mpc, gains[0], gains[1], stretch)), *backoffs(mpc, gains, stretch))
        for gains in (metric.gains, least)
    )
    return all(a <= b * MOST_TIGHTENING for a, b in zip(ours, theirs, strict=True))


def anchored(mpc: Mpc, law: Matrix) -> tuple[Loop, Stability]:
    """The plant under the terminal law through the reference. Its nearest rest point takes the reference's place."""
    states = names(mpc.plant.states)
    moves = fn.times(law, [variable(name) - x for name, x in zip(states, mpc.reference, strict=False)])
    inputs = zip(names(mpc.plant.inputs), mpc.reference[len(states) :], moves, strict=True)
    near = tuple(map(constant, mpc.reference[: len(states)]))
    return replace(mpc.plant, controller={name: u + move for name, u, move in inputs}), Stability(name="", near=near)


@dataclass(frozen=True)
class Tube:
    """What follows from a design. Vectors have the states, then the inputs."""

    mpc: Mpc
    design: Design

    def __reduce__(self) -> tuple[type[Tube], tuple[Mpc, Design]]:
        """Arb's numbers cannot be sent to a worker, so it derives them again."""
        return Tube, (self.mpc, self.design)

    @property
    def width(self) -> int:
        return len(self.mpc.plant.states)

    @cached_property
    def reference(self) -> list[Node]:
        """With setpoints, these are functions of them."""
        if curve := self.design.curve:
            return setpoints.steered(self.mpc, self.design.law, setpoints.enclosed(self.mpc, self.design.cost, curve))
        loop, rest = anchored(self.mpc, self.design.law)[0], self.design.rest
        states = {n: between(a, b, f"#{n}") for n, a, b in zip(names(loop.states), rest.low, rest.high, strict=True)}
        return [*states.values(), *substitute(list(loop.controller.values()), states)]

    def _range(self, nodes: Sequence[Node]) -> Array:
        """Two rows that bound the nodes at all setpoints."""
        low, high = map(np.atleast_2d, kernel.enclose(nodes, setpoints.grid(self.mpc) if self.mpc.setpoints else {}))
        return np.array([low.min(axis=0), high.max(axis=0)])

    @cached_property
    def resting(self) -> Array:
        """Two rows, with the reference between them."""
        return self._range(self.reference)

    @cached_property
    def moves(self) -> Array:
        """How far the reference is from the file's, at most."""
        if self.mpc.setpoints:
            return np.asarray(np.abs(self._range(minus(self.reference, self.mpc.references))).max(axis=0))
        return np.asarray(np.abs(self.resting - self.mpc.reference).max(axis=0))

    def step(self, point: Sequence[Node]) -> list[Node]:
        return substitute(self.mpc.plant.dynamics(), dict(zip(names(quantities(self.mpc)), point, strict=True)))

    def constraints(self, point: Sequence[Node]) -> list[Node]:
        """At a step of a plan, each has to be at most its entry of `ceilings`."""
        excesses = [atom.excess for atom in self.mpc.constraints]
        return substitute(excesses, dict(zip(names(quantities(self.mpc)), point, strict=True)))

    def deviation(self, state: Sequence[Node]) -> list[Node]:
        return minus(state, self.reference[: self.width])

    def terminal_cost(self, state: Sequence[Node]) -> Node:
        return ellipsoids.value(self.design.cost, self.deviation(state))

    def changes(self, state: Sequence[Node], inputs: Sequence[Sequence[Node]]) -> list[list[Node]]:
        """mpc.md, rates: each step's inputs less those before. The first are held in the state, or do not change."""
        last = [state[i] for i in self.mpc.memory] or inputs[0]
        return [minus(now, before) for before, now in pairwise([last, *inputs])]

    @cached_property
    def attained(self) -> tuple[float, ...]:
        return attained(self.mpc, self.design.metric, self.design.steepest)

    @cached_property
    def sizes(self) -> list[arb]:
        return growth(self.mpc, self.design.metric.contraction, self.design.metric.input_gain, self.design.stretch)

    @property
    def disturbance(self) -> arb:
        """The most that the error and the noise move one step, in the metric."""
        return self.sizes[0]

    @cached_property
    def limits(self) -> Array:
        """mpc.md, the problem: the tightened limits, with the axes (lower or upper, step of a plan, quantity)."""
        metric, width = self.design.metric, self.width
        rows = intervals.balls(np.vstack([np.eye(width), metric.gain])) * intervals.inverse(metric.frame)
        reach = [sum((x.abs_upper() ** 2 for x in row), arb(0)).sqrt() for row in rows.tolist()]
        low, high = (end.tolist() for end in ends(quantities(self.mpc)))
        cuts, stages = [arb(0)] * width + [*map(arb, self.mpc.error.sides)], []
        for size in self.sizes:
            low = [above(end + cut) for end, cut in zip(low, cuts, strict=True)]
            high = [below(end - cut) for end, cut in zip(high, cuts, strict=True)]
            stages.append([low, high])
            cuts = [size * each for each in reach]
        return np.array(stages).transpose(1, 0, 2)

    @cached_property
    def ceilings(self) -> Array:
        """mpc.md, constraints: by step of a plan and constraint. They fall from step to step."""
        cuts = backoffs(self.mpc, self.design.metric.gains, self.design.stretch)
        steps = [[cut[0], *(b - a for a, b in pairwise(cut))] for cut in cuts]
        lowered = [[*accumulate(each, lambda end, step: below(end - step), initial=0.0)][1:] for each in steps]
        return np.reshape(lowered, (len(cuts), self.mpc.horizon)).T


def rolled(plan: Tube, state: Sequence[Node], inputs: Sequence[Sequence[Node]]) -> tuple[Node, Condition]:
    """A plan's cost, and that it keeps its states' limits, its constraints and its level. mpc.md, the problem."""
    mpc, width, costs, kept = plan.mpc, plan.width, list[Node](), list[Condition]()
    if mpc.rate_penalty:  # mpc.md, rates
        closing = minus(inputs[-1], plan.reference[width:])
        costs += [bilinear(change, mpc.rate_penalty, change) for change in plan.changes(state, inputs)]
        costs.append(mpc.closing * bilinear(closing, mpc.rate_penalty, closing))
    for n, now in enumerate(inputs):
        kept += [within(x, *limits) for x, limits in zip(state, plan.limits[:, n, :width].T.tolist(), strict=True)]
        kept += map(at_most, plan.constraints([*state, *now]), plan.ceilings[n].tolist())
        offset = minus([*state, *now], plan.reference)
        costs.append(bilinear(offset, stage_weights(mpc), offset))
        state = plan.step([*state, *now])
    ending = plan.terminal_cost(state)
    return total([*costs, ending]), Every((*kept, at_most(ending, plan.design.level)))


def _stretches(mpc: Mpc, design: Design, frame: Array, gram: arb_mat) -> tuple[bool, float]:
    """Whether the design's `stretch` is a bound, and a number that is at most the least such."""
    if not mpc.noise.is_box:
        enough = intervals.definite(intervals.diagonal([arb(design.stretch) ** 2] * len(frame)) - gram)
        return enough, least_norm(frame[None], frame[None])
    [gain] = Slope([[*map(constant, row)] for row in design.metric.frame], mpc.noise).normed()
    [low], [high] = kernel.enclose(gain, {})
    return bool(high <= design.stretch), float(low)


def tube(mpc: Mpc, design: Design) -> Tube:
    """Raises Rejected unless the design is one that the table allows, and its rest point and norms are right."""
    width, count, metric = len(mpc.plant.states), len(mpc.plant.inputs), design.metric
    cost, frame = shaped(design.cost, width, width), shaped(metric.frame, width, width)
    gain, _ = shaped(metric.gain, count, width), shaped(design.law, count, width)
    ellipsoids.squares(design.cost)
    require(mpc.terminal_cost in (None, design.cost), "its terminal cost is not the problem's")
    require(mpc.terminal_level in (None, design.level), "its terminal level is not the problem's")
    plain = (frame == np.eye(width)).all() and not gain.any()
    require(mpc.tightening == "tube" or plain, 'it has a metric, but the tightening is "lipschitz"')
    require(len(metric.constraints) == len(mpc.constraints), "its gains do not fit the constraints")
    require(len(design.steepest) <= len(metric.gains), "it has more points than gains")
    numbers = (*metric.gains, design.stretch, design.spread)
    require(0 < design.level <= design.outer and all(x >= 0 for x in numbers), "one of its numbers is out of range")
    gram = intervals.balls(frame).transpose() * intervals.balls(frame)
    enough, least = _stretches(mpc, design, frame, gram)
    require(enough, "its stretch is too low")
    require(intervals.definite(gram * arb(design.spread) ** 2 - intervals.balls(cost)), "its spread is too low")
    require(design.stretch <= arb(least) * MOST_STRETCH, "its stretch is too high")
    equilibrium.check(*anchored(mpc, design.law), design.rest)
    require(bool(design.curve) == bool(mpc.setpoints), "its rest points do not fit the setpoints")
    if design.curve:
        setpoints.confirm(mpc, design.cost, design.law, design.curve)
    plan, (low, high) = Tube(mpc, design), ends(quantities(mpc))
    require((plan.moves <= MOST_MOVE * (high - low)).all(), "its rest point is too far from the problem's reference")
    pinned = near_attained(mpc, metric, design.stretch, plan.attained)
    require(pinned, "its gains are too far above the plant's, so its tightened limits are those of another MPC")
    return plan
