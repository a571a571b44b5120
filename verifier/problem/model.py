"""A problem once it is read: the closed loop, and what is required of it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from verifier.problem.conditions import TRUE, Atom, Condition, Every, within
from verifier.problem.graph import Array, Node, constant, substitute, variable
from verifier.problem.rounding import exact, ideal

FORMAT = 2
"""Of the bundles that are written now."""
CLOCK = "#clock"
"""The variable behind `t`. It counts periods; without a period, steps or units of time."""
ROUNDING = "#rounding"
"""The disturbance that stands for all errors of execution, in a loop from `Loop.disturbed_by_rounding`."""
POSITION = "x"
"""The PDE's spatial variable."""


@dataclass(frozen=True)
class Range:
    """A named quantity and its limits, which may be infinite. An `angle` is a state on the circle."""

    name: str
    low: float
    high: float
    angle: bool = False


def names(ranges: Sequence[Range]) -> list[str]:
    return [r.name for r in ranges]


def ends(ranges: Sequence[Range]) -> tuple[Array, Array]:
    return np.array([r.low for r in ranges], dtype=float), np.array([r.high for r in ranges], dtype=float)


def box_of(ranges: Sequence[Range]) -> dict[str, tuple[float, float]]:
    """Each one's ends, by its name."""
    return {r.name: (r.low, r.high) for r in ranges}


def boxes_of(axes: Sequence[str], low: Array, high: Array) -> dict[str, tuple[Any, Any]]:
    """The same for the boxes with these corners, which are by box and axis."""
    return dict(zip(axes, zip(low.T, high.T, strict=True), strict=True))


def middles(ranges: Sequence[Range]) -> dict[str, float]:
    return {r.name: r.low / 2 + r.high / 2 for r in ranges}


def point(ranges: Sequence[Range], values: Sequence[float]) -> dict[str, float]:
    """The values by name. Raises ValueError unless there is one for each range, finite and within it."""
    if not all(r.low <= value <= r.high and math.isfinite(value) for r, value in zip(ranges, values, strict=True)):
        raise ValueError(f"the point {list(values)} is outside the ranges of {', '.join(names(ranges))}")
    return dict(zip(names(ranges), map(float, values), strict=True))


def grouped(values: Mapping[str, float], **groups: Sequence[Range]) -> dict[str, object]:
    """As a counterexample shows them: the values of each group that is not empty."""
    return {key: {r.name: values[r.name] for r in group} for key, group in groups.items() if group}


def inside(ranges: Sequence[Range]) -> Every:
    return Every(tuple(within(variable(r.name), r.low, r.high, r.name) for r in ranges))


@dataclass(frozen=True)
class End:
    """A boundary condition: `value` z + `slope` z_x = `drive` u. A factor that is zero is the constant zero."""

    value: Node
    slope: Node
    drive: Node


@dataclass(frozen=True)
class ReactionDiffusion:
    """The `[pde]` table. The coefficients use POSITION or `parameters`. Each sensor averages between two places, and
    errs by up to `noise`; with none, the controller reads the modes themselves. A start's neglected modes may be `tail`
    away from rest. `limits` has the profile's lower and upper one, which may use POSITION.
    """

    diffusion: Node
    reaction: Node
    parameters: tuple[Range, ...] = ()
    sensors: tuple[tuple[float, float], ...] = ()
    tail: float | None = None
    length: float = 1.0
    velocity: Node = field(default=constant(0))
    left: End = End(constant(0), constant(1), constant(0))
    right: End = End(constant(1), constant(0), constant(1))
    noise: float = 0.0
    limits: tuple[Node | None, Node | None] = (None, None)

    @property
    def is_limited(self) -> bool:
        return self.limits != (None, None)


@dataclass(frozen=True)
class Loop:
    """Plant and controller, as nodes over variables named after the ranges, and over CLOCK.

    `controller` uses no input. Each state is in `next` or in `derivative`, unless there is no plant.
    A model with `discretize` has had its step written into `next`.
    With a `pde`, the states are its first modes, and the equations are those that they obey if read exactly.
    With `noise`, the disturbances have at most that 2-norm: their ranges are a box around the ball, for proofs only.
    `controller` and `next` may bear the marks of `rounding`. Their enclosures then hold for every execution.
    """

    states: tuple[Range, ...]
    inputs: tuple[Range, ...] = ()
    disturbances: tuple[Range, ...] = ()
    parameters: tuple[Range, ...] = ()
    controller: Mapping[str, Node] = field(default_factory=dict)
    next: Mapping[str, Node] = field(default_factory=dict)
    derivative: Mapping[str, Node] = field(default_factory=dict)
    period: float | None = None
    discretize: Literal["rk4", "euler"] | None = None
    noise: float | None = None
    pde: ReactionDiffusion | None = None

    @property
    def timing(self) -> Literal["discrete", "continuous", "sampled"]:
        if not self.derivative:
            return "discrete"
        return "continuous" if self.period is None else "sampled"

    @property
    def angles(self) -> tuple[int, ...]:
        """The places of the states on the circle."""
        return tuple(i for i, state in enumerate(self.states) if state.angle)

    @property
    def limits(self) -> Condition:
        return inside(self.states + self.inputs)

    @cached_property
    def exact(self) -> Loop:
        """The loop with its networks in exact arithmetic. It is the loop itself if none is executed in floats."""
        return exact(self)

    @cached_property
    def ideal(self) -> Loop:
        """As `exact`, and without the steps of any quantiser. Rest points and convergence are about this loop."""
        return ideal(self)

    def closed(self, nodes: Sequence[Node]) -> list[Node]:
        """The nodes with each input replaced by the controller's expression for it."""
        return substitute(nodes, self.controller)

    def possible(self, disturbances: Sequence[float]) -> dict[str, float]:
        """The values by name. Raises ValueError unless the disturbances can take them together, as a witness needs."""
        values = point(self.disturbances, disturbances)
        if self.noise is not None and sum(Fraction(w) ** 2 for w in values.values()) > Fraction(self.noise) ** 2:
            raise ValueError(f"the noise {list(disturbances)} has a 2-norm above {self.noise!r}")
        return values

    def nominal(self) -> Loop:
        """The same loop with each disturbance held at zero."""
        loop = self.ideal if self.rounding_disturbs else self
        return replace(loop, disturbances=tuple(Range(r.name, 0.0, 0.0) for r in self.disturbances))

    def disturbed_by_rounding(self) -> Loop:
        """The same executions, with their errors counted among the disturbances. So its `nominal` loop is ideal."""
        return replace(self, disturbances=(*self.disturbances, Range(ROUNDING, 0.0, 0.0)))

    @property
    def rounding_disturbs(self) -> bool:
        return ROUNDING in names(self.disturbances)

    def dynamics(self) -> list[Node]:
        """Each state's next value or derivative under the controller, in the states' order."""
        equations = {**self.next, **self.derivative}
        return self.closed([equations[state.name] for state in self.states])

    def moves(self) -> dict[str, Node]:
        """The `dynamics`, by the states' names."""
        return dict(zip(names(self.states), self.dynamics(), strict=True))

    def duration(self, span: float) -> float:
        """Of one period, in units of t. Under continuous feedback it is the `span` that the caller chose."""
        return span if self.timing == "continuous" else self.period or 1.0


Rows = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Bound:
    """On a vector: the box with these half `sides`, or the ball within it. A vector keeps it if its `size` is at most
    `radius`. For a ball the size is the 2-norm; for a box it is the largest entry, as a share of its side.
    """

    sides: tuple[float, ...]
    is_box: bool = False

    @property
    def radius(self) -> float:
        return 1.0 if self.is_box else self.sides[0]

    @property
    def written(self) -> float | list[float]:
        return list(self.sides) if self.is_box else self.radius

    def size(self, vectors: Array) -> Array:
        """Along the last axis, in floats."""
        return np.asarray(
            np.abs(vectors / self.sides).max(axis=-1) if self.is_box else np.linalg.norm(vectors, axis=-1)
        )

    def share(self, vectors: Array) -> Array:
        """Each size as a share of what is allowed: at most 1 within the bound."""
        return self.size(vectors) / self.radius


@dataclass(frozen=True, kw_only=True)
class Mpc:
    """The `[mpc]` table. `plant` has no controller and no noise, and `reference` has the states, then the inputs.

    `memory` has the state that holds each input's last value, if the rate penalty can read it there.
    With `setpoints`, `references` has the reference as functions of them, and `reference` its value at their middle.
    `constraints` are on the states and inputs, and none is strict.
    """

    plant: Loop
    horizon: int
    reference: tuple[float, ...]
    Q: Rows
    R: Rows
    error: Bound
    noise: Bound
    tightening: Literal["lipschitz", "tube"]
    terminal_cost: Rows | None = None
    terminal_level: float | None = None
    rate_penalty: Rows | None = None
    memory: tuple[int, ...] = ()
    constraints: tuple[Atom, ...] = ()
    setpoints: tuple[Range, ...] = ()
    references: tuple[Node, ...] = ()

    @property
    def arguments(self) -> tuple[Range, ...]:
        """Of its law: the states, then the setpoints."""
        return self.plant.states + self.setpoints

    @property
    def results(self) -> list[Node]:
        """Of a step: the next states, then the constraints' excesses."""
        return [*self.plant.dynamics(), *(atom.excess for atom in self.constraints)]

    @property
    def closing(self) -> int:
        """The multiple of the rate penalty that a designed terminal cost puts on the last input; 0 for a given one."""
        return 2 if self.terminal_cost is None else 0


@dataclass(frozen=True)
class Probability:
    """With the `confidence`, a claim holds for at `least` this share of its starts and unknown parameters.

    The samples come from `source`, a digest of the claim as it was written. A reviewer's `seed` draws others.
    """

    least: float
    confidence: float
    seed: int | None = None
    source: str = ""


@dataclass(frozen=True, kw_only=True)
class Guarantee:
    """One `[guarantees.NAME]` table. `texts` has each expression as the user typed it, by key."""

    name: str
    assume: tuple[str, ...] = ()
    texts: Mapping[str, str] = field(default_factory=dict)
    probability: Probability | None = None


@dataclass(frozen=True, kw_only=True)
class Stability(Guarantee):
    """`near` has one constant node per state. `start` is the box `from`, and `rate` is per unit of `t`.

    The region must hold `share` of the starts that succeed. That is zero where `from` says what it must hold.
    """

    near: tuple[Node, ...]
    start: tuple[Range, ...] | None = None
    always: Condition = TRUE
    settles: Condition = TRUE
    rate: float = 0.0
    method: Literal["basin", "lmi"] = "basin"
    share: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Safety(Guarantee):
    """`start` is the box `from`. `invariant` uses states and unknown parameters only, and has no ties.

    With `within_limits`, the claim about a trajectory ends when it leaves the state limits.
    """

    start: tuple[Range, ...] | None = None
    always: Condition = TRUE
    invariant: Condition | None = None
    within_limits: bool = False
    share: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Lyapunov(Guarantee):
    """`function` uses states and unknown parameters only."""

    function: Node
    low: float
    high: float
    rate: float


@dataclass(frozen=True, kw_only=True)
class Reach(Guarantee):
    """`horizon` is the value of CLOCK at the end: a whole number, unless feedback is continuous."""

    horizon: float
    start: tuple[Range, ...]
    given: Condition = TRUE
    always: Condition = TRUE
    final: Condition = TRUE
    eventually: Condition | None = None


@dataclass(frozen=True, kw_only=True)
class Lipschitz(Guarantee):
    """`function` has one node per component, over states and unknown parameters."""

    function: tuple[Node, ...]
    at_most: float | None = None


@dataclass(frozen=True, kw_only=True)
class Property(Guarantee):
    """`given` uses states and unknown parameters only. `holds` may use disturbances too, but no input."""

    holds: Condition
    given: Condition = TRUE


@dataclass(frozen=True, kw_only=True)
class RobustMpc(Guarantee):
    mpc: Mpc


@dataclass(frozen=True, kw_only=True)
class Imitation(Guarantee):
    """`start` is the box `from`. The region must hold `share` of the MPC's feasible set."""

    mpc: Mpc
    start: tuple[Range, ...] | None = None
    share: float = 0.0


@dataclass(frozen=True)
class Problem:
    """`origin` names the file in messages. `files` is what a bundle keeps of it, by path inside the bundle.

    `format` is that of the bundles in which the file has this meaning. A problem that was built in Python
    has no file, and `sources` then has the places of the networks that it named, by their paths in a bundle.
    """

    title: str
    loop: Loop
    guarantees: Mapping[str, Guarantee]
    origin: str = "problem"
    files: Mapping[str, bytes] = field(default_factory=dict)
    mpc: Mpc | None = None
    format: int = FORMAT
    sources: Mapping[str, Path] = field(default_factory=dict)
