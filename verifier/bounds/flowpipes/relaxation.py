"""Affine relaxation of Heaviside steps: a slope and a remainder, so that enclosures keep a relay's feedback.

The loop that results has the very same trajectories. See proofs/choices.md.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from verifier.problem import functions as fn
from verifier.problem.graph import Node, Op, rewritten, substitute, variable
from verifier.problem.model import Loop, Range

LEAST_SIZE = 2.0**-200


def _relaxed_step(step: Node, strength: float) -> Node:
    """choices.md, Theorem 1: equal to the step whatever the slope is. The slope is zero where the step is decided."""
    x = step.args[0]
    slope = fn.abs_bound(strength * fn.abs_bound(step) * fn.abs_bound(1 - step) / (fn.abs_bound(x) + LEAST_SIZE))
    remainder = fn.select(step, 1 - slope * fn.relu(x), slope * fn.relu(-x))
    return slope * x + fn.hull(remainder)


def _relaxed(equations: Mapping[str, Node], strength: float) -> dict[str, Node]:
    def rule(node: Node) -> Node:
        if node.op is Op.SELECT and (step := node.args[0]).op is Op.STEP and step.data != fn.SEAM:
            return node.args[2] + _relaxed_step(step, strength) * (node.args[1] - node.args[2])
        return node

    return dict(zip(equations, rewritten([*equations.values()], rule), strict=True))


def relaxed_steps(loop: Loop, strength: float) -> Loop:
    """The plant reads a second copy of each input. Conditions read the first, which keeps its exact limits."""
    if loop.timing == "continuous":
        raise ValueError("continuous feedback has no steps to relax")
    # A name orders the operands of products, and so their rounding: saved certificates depend on this one.
    copies = {name: variable(f"#leaning {name}") for name in loop.controller}
    laws = {copies[name].data: law for name, law in _relaxed(loop.controller, strength).items()}

    def reading_copies(equations: Mapping[str, Node]) -> dict[str, Node]:
        return dict(zip(equations, substitute(list(equations.values()), copies), strict=True))

    return replace(
        loop,
        inputs=loop.inputs + tuple(Range(name, -math.inf, math.inf) for name in laws),
        controller={**loop.controller, **laws},
        next=_relaxed(reading_copies(loop.next), strength),
        derivative=reading_copies(loop.derivative),
    )
