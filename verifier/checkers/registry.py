"""Every kind of certificate, and its checker."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from verifier.checkers import chain, converging, idealised, witness
from verifier.checkers.attraction import basin, funnel, invariant
from verifier.checkers.claims import Certificate, Refutation, Rejected, Theorem
from verifier.checkers.lipschitz import jacobian, retired, slopes
from verifier.checkers.local import cone, equilibrium, instability, lmi, sector, setpoints
from verifier.checkers.lyapunov import decrease, sublevel
from verifier.checkers.mpc import coverage, mismatch, plant_gain, regularity, tightening
from verifier.checkers.mpc import retired as retired_mpc
from verifier.checkers.pde import lifting, sensed_mode, spectrum, spillover
from verifier.checkers.probability import samples
from verifier.checkers.property import holds
from verifier.checkers.reach import flowpipes, sweep
from verifier.checkers.safety import barrier, safe_set
from verifier.problem.model import Guarantee, Loop, Stability
from verifier.problem.rounding import is_quantised


def _converging(loop: Loop, guarantee: Guarantee, certificate: converging.Converging) -> tuple[Theorem, ...]:
    return converging.check(loop, guarantee, certificate, lambda stability: check(loop, stability, certificate.step))


CHECKERS: Mapping[type[Certificate], Callable[[Loop, Guarantee, Any], tuple[Theorem, ...]]] = {
    decrease.Decrease: decrease.check,
    jacobian.LipschitzBound: jacobian.check,
    retired.NormProduct: retired.check,
    retired.LipSdp: retired.check,
    slopes.SlopeBound: slopes.check,
    holds.Cases: holds.check,
    witness.Witness: witness.check,
    idealised.ExactOnly: idealised.check,
    idealised.AsDisturbance: idealised.check,
    equilibrium.Equilibrium: equilibrium.check,
    sector.Sector: sector.check,
    lmi.Lmi: lmi.check,
    cone.Cone: cone.check,
    instability.Instability: instability.check,
    setpoints.Setpoints: setpoints.check,
    setpoints.BadSetpoint: setpoints.check_witness,
    basin.Basin: basin.check,
    funnel.Funnel: funnel.check,
    sublevel.Descent: sublevel.check,
    invariant.Invariant: invariant.check,
    barrier.Barrier: barrier.check,
    safe_set.SafeSet: safe_set.check,
    converging.Converging: _converging,
    flowpipes.Tube: flowpipes.check,
    sweep.Sweep: sweep.check,
    spectrum.Spectrum: spectrum.check,
    spectrum.SlowMode: spectrum.check_slow_mode,
    spillover.Spillover: spillover.check,
    sensed_mode.SensedMode: sensed_mode.check,
    plant_gain.PlantGain: plant_gain.check,
    tightening.Tightening: tightening.check,
    regularity.Regularity: regularity.check,
    retired_mpc.ConvexRegularity: retired_mpc.check,
    coverage.Coverage: coverage.check,
    chain.Chain: chain.check,
    mismatch.Mismatch: mismatch.check,
    mismatch.CheaperPlan: mismatch.check_cheaper,
    samples.Samples: samples.check,
}
KINDS = tuple(CHECKERS)
_OF_A_PDE = spectrum.Spectrum | spectrum.SlowMode | spillover.Spillover | sensed_mode.SensedMode
"""Every other kind is about an ordinary loop."""


@np.errstate(all="ignore")  # a certificate's numbers may overflow, and neither NaN nor infinity passes a check
def check(loop: Loop, guarantee: Guarantee, certificate: Certificate) -> tuple[Theorem, ...]:
    """The theorems that the certificate shows. Raises Rejected if it fails, or if its sizes do not fit the problem."""
    checker = CHECKERS[type(certificate)]
    try:
        if loop.pde and isinstance(guarantee, Stability) and not isinstance(certificate, _OF_A_PDE):
            theorems = lifting.lifted(loop, guarantee, lambda modes, asked: checker(modes, asked, certificate))
        else:
            theorems = checker(loop, guarantee, certificate)
        theorems = tuple(each for each in theorems if not guarantee.probability or samples.bears_on_share(loop, each))
    except (ValueError, IndexError, OverflowError, ZeroDivisionError) as error:
        raise Rejected(f"it does not fit the problem: {error}") from error
    followed = isinstance(getattr(certificate, "case", certificate), witness.Violation | samples.Samples)
    if isinstance(guarantee, Stability) and not followed:
        # The other counterexamples start from the ideal loop's rest point, which a quantised loop need not have.
        theorems = tuple(it for it in theorems if not (isinstance(it.claim, Refutation) and is_quantised(loop)))
    return theorems
