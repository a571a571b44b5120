"""The premise `size`: a region holds at least a share of the starts that succeed.

That share is an estimate. So it can withhold a verdict that the checkers would give, but it never grants one.
The default floor is DEFAULT_SHARE in problem/syntax/guarantees.py, and generators/size.py makes the estimate.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from flint import arb

from verifier.bounds.matrices.intervals import below
from verifier.checkers.claims import Claim, Region, identity
from verifier.guarantee.verdict import Finding, Status, Step
from verifier.problem.digits import percent
from verifier.problem.model import Guarantee, Imitation, Loop, Safety, Stability


@dataclass(frozen=True)
class Size(Claim):
    """The region holds at least `share` of the starts in `whole`, which is in words."""

    share: float
    whole: str

    def covers(self, needed: Self) -> bool:
        return self.share >= needed.share

    def describe(self) -> str:
        return f"by an estimate, the region holds at least {percent(self.share, 'down', 6)} of {self.whole}"


def whole(guarantee: Guarantee) -> str:
    """What the share is a share of."""
    return "the MPC's feasible set" if isinstance(guarantee, Imitation) else "the starts that succeed in simulation"


def floor(guarantee: Guarantee) -> float:
    """The least share that the guarantee asks for."""
    return guarantee.share if isinstance(guarantee, Stability | Safety | Imitation) else 0.0


def volume(regions: Sequence[Region]) -> float:
    """At most that of their union."""
    volumes: list[Any] = [region.figures().get("region_volume", 0.0) for region in regions]
    return float(max(volumes, default=0.0))


def share_of_limits(loop: Loop, regions: Sequence[Region]) -> float:
    """At most the share of the state limits that the regions fill; zero if a limit is infinite or has no width."""
    limits = math.prod((2 * arb.pi() if s.angle else arb(s.high) - s.low for s in loop.states), start=arb(1))
    return min(max(below(volume(regions) / limits), 0.0), 1.0) if limits.is_finite() and limits > 0 else 0.0


def rests_on_estimate(loop: Loop, guarantee: Guarantee, finding: Finding, estimate: float | None) -> bool:
    """Whether the region is large enough by this estimate, and not by its share of the limits."""
    regions = finding.regions + finding.assumed_regions
    return bool(regions) and share_of_limits(loop, regions) < floor(guarantee) <= (estimate or 0.0)


def sized(loop: Loop, guarantee: Guarantee, finding: Finding, estimate: float | None) -> Finding:
    """The finding with its region's size, of which `estimate` is the share of the starts that succeed.

    Those starts lie within the limits. So without an estimate, the share of the limits stands in for it.
    Under disturbances, the other premises can be proved with no region at all. Its size is then zero.
    """
    regions = finding.regions + finding.assumed_regions
    if guarantee.probability:  # the claim is about `from`, and the region only where its samples end
        return finding
    if not (isinstance(guarantee, Stability | Safety | Imitation) and (regions or finding.verdict == "proved")):
        return finding
    estimate = estimate if regions else None
    certain, figures = share_of_limits(loop, regions), dict(finding.figures)
    share = max(certain, estimate or 0.0)
    if finding.regions:
        corners = np.array([region.box() for region in finding.regions])
        sides = zip(loop.states, corners[:, 0].min(axis=0).tolist(), corners[:, 1].max(axis=0).tolist(), strict=True)
        figures["extent"] = {s.name: [a, b] if s.angle else [max(a, s.low), min(b, s.high)] for s, a, b in sides}
        if all(s.angle or 0 < s.high - s.low < math.inf for s in loop.states):
            figures["share_of_limits"] = share_of_limits(loop, finding.regions)
        if estimate is not None and not finding.assumed_regions:
            figures["share_of_basin"] = share
    if certain > share_of_limits(loop, finding.regions):
        figures["assumed_share"] = certain
    finding = replace(finding, figures=figures, estimate=estimate)
    if not guarantee.share or finding.refutation:
        return finding
    status: Status = "proved" if share >= guarantee.share else "assumed" if "size" in guarantee.assume else "open"
    step = Step("size", "simulation", status, Size(identity(loop, guarantee), guarantee.share, whole(guarantee)))
    return finding.needing(step)
