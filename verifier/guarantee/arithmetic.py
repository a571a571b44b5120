"""What a finding says of the arithmetic: the type in which the networks run, and a bound on their rounding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from verifier.bounds.execution import execution_bounds
from verifier.bounds.matrices.intervals import balls, norm
from verifier.checkers.claims import Region
from verifier.checkers.local.core import RestPoint
from verifier.guarantee.verdict import Finding
from verifier.problem.graph import Array, variables
from verifier.problem.model import CLOCK, Guarantee, Lipschitz, Loop, Reach, RobustMpc, box_of, boxes_of, ends, names
from verifier.problem.rounding import formats, is_quantised, nodes_in
from verifier.problem.sensitivities import network_outputs

HALVINGS = 6
MOST_OUTPUTS = 32
"""A recurrent state can have hundreds. The bound is then for the controller's own."""


def arithmetic(loop: Loop, guarantee: Guarantee) -> str | None:
    """The name of the least precise type that the claim covers; None if it is about exact arithmetic."""
    used = [] if isinstance(guarantee, Lipschitz | RobustMpc) else formats((loop, guarantee))
    return used[0] + ", quantised" * is_quantised((loop, guarantee)) if used else None


def _box(loop: Loop, guarantee: Guarantee, regions: Sequence[Region]) -> tuple[Array, Array]:
    """The state limits, and where one is infinite the extent of the regions or of `from`."""
    boxes = [region.box() for region in regions] + [ends(start) for start in [getattr(guarantee, "start", ())] if start]
    low, high = ends(loop.states)
    if boxes:
        low = np.where(np.isfinite(low), low, np.min([box[0] for box in boxes], axis=0))
        high = np.where(np.isfinite(high), high, np.max([box[1] for box in boxes], axis=0))
    return low, high


def rounding_bound(loop: Loop, guarantee: Guarantee, regions: Sequence[Region] = ()) -> float:
    """On `_box`, at least how far any execution moves an output of a network. Infinite if that is not known."""
    outputs = network_outputs(loop.closed(nodes_in((loop.controller, loop.next, guarantee))))
    outputs = outputs if len(outputs) <= MOST_OUTPUTS else network_outputs([*loop.controller.values()]) or outputs
    used, (low, high) = variables(outputs), (end[None] for end in _box(loop, guarantee, regions))
    axes = [i for i, name in enumerate(names(loop.states)) if name in used]
    for axis in (axes * HALVINGS)[:HALVINGS]:
        middle = np.where(np.arange(low.shape[1]) == axis, low / 2 + high / 2, np.nan)
        low, high = np.vstack([low, np.fmax(low, middle)]), np.vstack([np.fmin(high, middle), high])
    box = boxes_of(names(loop.states), low, high)
    others = box_of(loop.parameters + loop.disturbances)
    others[CLOCK] = 0.0, guarantee.horizon if isinstance(guarantee, Reach) else 0.0
    bound = float(execution_bounds(outputs, box | others).max())
    return bound if bound < math.inf else math.inf


def with_rest_distance(finding: Finding) -> Finding:
    """Where rounding counts as a disturbance, the loop ends in the invariant set."""
    rests = [it.claim for it in finding.steps if isinstance(it.claim, RestPoint) and it.status == "proved"]
    if not rests or "invariant_set" not in finding.figures:
        return finding
    box = balls(*np.transpose([*finding.figures["invariant_set"].values()]))
    far = norm(box - balls(rests[0].low, rests[0].high))
    return replace(finding, figures={**finding.figures, "rest_distance": far})


@np.errstate(all="ignore")
def with_arithmetic(loop: Loop, guarantee: Guarantee, finding: Finding) -> Finding:
    if not (name := arithmetic(loop, guarantee)):
        return finding
    figures = {**finding.figures, "arithmetic": name}
    if not finding.refutation and (bound := rounding_bound(loop, guarantee, finding.regions)) < math.inf:
        figures["rounding"] = bound
    return replace(finding, figures=figures)
