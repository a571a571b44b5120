"""`chain`: the error bound of Theorem 13 in "Certified Neural Approximation of Robust Nonlinear Model Predictive
Control", with each of its constants proved. See proofs/law.md, Theorem 4. It is shown, and no verdict rests on it.

Each cell is one of the paper's neighbourhoods, and its centre is a data point. Networks are in exact arithmetic.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from verifier.bounds.taylor_models.rounding import LOOSE, TINY
from verifier.checkers.cells import cells_volume
from verifier.checkers.claims import Certificate, Claim, Theorem, expect, identity, require
from verifier.checkers.lipschitz import jacobian, slopes
from verifier.checkers.mpc import regularity
from verifier.checkers.mpc.coverage import Pieces, error_tape
from verifier.checkers.mpc.regularity import Enclosure, Regularity, labels_of, tops
from verifier.checkers.mpc.sensitivity import Sensitivity
from verifier.checkers.mpc.tube import Design, tube
from verifier.problem.model import Guarantee, Imitation, Lipschitz, Loop, Mpc, ends, names


class Chain(Certificate, tag="chain", frozen=True):
    """`law` has the cells, and `gain` bounds the controller's Lipschitz constant."""

    shown_as: ClassVar[str] = "constants"
    law: Regularity
    gain: jacobian.LipschitzBound | slopes.SlopeBound
    pieces: Pieces


@dataclass(frozen=True)
class Chained(Claim):
    design: Design
    cells: int
    everywhere: bool
    shown: Mapping[str, object] = field(compare=False)

    def covers(self, needed: Self) -> bool:
        return self == needed

    def chosen(self) -> Design:
        return self.design

    def describe(self) -> str:
        law = "the MPC's law" if self.everywhere else "the law of the MPC's local optima"
        return f"on {self.cells:,} cells where only inputs' limits can be active, {law} has the constants of Theorem 13"

    def figures(self) -> Mapping[str, object]:
        return self.shown


def network_gain(loop: Loop, mpc: Mpc) -> Lipschitz:
    """The gain of the controller, whose 2-norm is at least its size as an error."""
    inputs = zip(names(loop.inputs), mpc.error.sides, strict=True)
    controller = (loop.controller[name] / side if mpc.error.is_box else loop.controller[name] for name, side in inputs)
    return Lipschitz(name="", function=tuple(controller))


def check(given: Loop, guarantee: Guarantee, certificate: Chain) -> tuple[Theorem, ...]:
    loop, mpc, law = given.ideal, expect(guarantee, Imitation).mpc, certificate.law
    regularity.check(loop, guarantee, law)
    checker = slopes.check if isinstance(certificate.gain, slopes.SlopeBound) else jacobian.check
    checker(loop, network_gain(loop, mpc), certificate.gain)  # type: ignore[arg-type]
    enclosure = Enclosure(tube(mpc, law.design), law.sketch.degree)
    sensitivity, tape = (
        Sensitivity(enclosure, law.curvature, law.method),
        error_tape(loop, enclosure.plan, enclosure.degree),
    )
    labels, heads, width, found = labels_of(enclosure, law), law.sketch.table(mpc), len(mpc.Q), []
    for low, high, used, radii in law.sketch.batches(mpc):
        first, last = low.copy(), high.copy()  # a centre keeps the cell's setpoints
        first[:, :width] = last[:, :width] = np.clip(low / 2 + high / 2, low, high)[:, :width]
        off = mpc.error.size(sensitivity.distances(first, last, labels[used])[:, 0]) * LOOSE
        at_centres = tops(tape, first, last, np.column_stack([heads[used], np.fmin(off, radii)]), law.method)[:, 0]
        reach = np.linalg.norm(np.maximum(first - low, high - last)[:, :width], axis=1) * LOOSE + TINY
        data = np.column_stack([heads[used], radii])
        errors = certificate.pieces.errors(tape, low, high, data, law.method, mpc.error.radius)
        found.append(np.max([sensitivity.gains(low, high, labels[used]), at_centres, reach, errors], axis=1))
    require(found and np.isfinite(found).all(), "its constants are not shown on one of its cells")
    gain, data_error, reach, error = np.max(found, axis=0).tolist()
    slope = (gain + certificate.gain.upper) * LOOSE
    cells = law.sketch.cells.cover()
    shown = {
        "chain_law": "the MPC's" if law.curvature.everywhere else "that of local optima, which may not be global",
        "chain_share": cells_volume(cells) / float(np.ptp(ends(mpc.arguments), axis=0).prod() * LOOSE + TINY),
        "network_gain": certificate.gain.upper,
        "mpc_gain": gain,
        "data_error": data_error,
        "delta": max(mpc.error.radius - data_error, 0.0) / slope / LOOSE,
        "cover_radius": reach,
        "lipschitz_error": (data_error + slope * reach) * LOOSE,
        "enclosed_error": error,
    }
    about = identity(given, guarantee)
    return (Theorem(Chained(about, law.design, len(law.sketch.radii), law.curvature.everywhere, shown)),)
