"""`samples`: bounds on the share of the starts from which a guarantee holds. See proofs/probability.md.

The certificate has no samples. It says how to follow them, and into which proved set.
"""

from __future__ import annotations

from typing import Annotated

import msgspec

from verifier.checkers.claims import Certificate, Premise, Refutation, Theorem, require
from verifier.checkers.probability import sequential
from verifier.checkers.probability.imitation import Imitated, Misses
from verifier.checkers.probability.sequential import Draws, Faithful, Shortage
from verifier.checkers.probability.tasks import End, task
from verifier.checkers.probability.trajectories import Attempt, Follower, Trials
from verifier.problem.model import Guarantee, Loop, grouped

LONG = 2000
"""The fewest periods for which a simulation may stand for all time."""
_OF_NO_START = frozenset({"core", "settles", "invariance"})
"""The premises that a guarantee states beside its share: of the rest point, or of the given set."""


class Samples(Certificate, tag="samples", frozen=True):
    """The samples of this `digest` are followed toward the `end` until they decide the claim, or number the `most`."""

    digest: str
    most: Draws
    attempts: Annotated[tuple[Attempt, ...], msgspec.Meta(min_length=1, max_length=8)]
    end: End = None


def chosen_by(end: End) -> tuple[object, ...]:
    """What the certificate fixes of which starts succeed: the design, and with it the law, of an MPC."""
    return (end.design,) if isinstance(end, Imitated) else ()


def check(loop: Loop, guarantee: Guarantee, certificate: Samples) -> tuple[Theorem, ...]:
    wanted, end = sequential.asked(guarantee), certificate.end
    seed = sequential.seed_of(wanted, certificate.digest, *chosen_by(end))
    asked, premises = task(loop, guarantee, end)
    endless = [attempt for attempt in certificate.attempts if attempt.simulated and asked.endless]
    require(all(attempt.periods >= LONG for attempt in endless), "its simulation is too short to stand for all time")
    trials = Trials([Follower(asked, attempt) for attempt in certificate.attempts])
    share, simulated = sequential.sampled_share(loop, guarantee, trials, seed, certificate.most)
    times = [it.periods * loop.duration(it.span) for it in endless]
    believed = Premise("simulation", "samples", Faithful(share.subject, min(times, default=None)))
    theorem = Theorem(share, premises + (believed,) * simulated, share.lower - wanted.least)
    if not (why := sequential.too_few(share, wanted)):
        return (theorem,)
    if isinstance(end, Imitated):  # another design has another law, so this refutes no guarantee
        return theorem, Theorem(Misses(share.subject, "probability", why, end.design), premises)
    shown = grouped(share.evidence["failing_starts"][0], state=loop.states, parameters=loop.parameters)
    shortage = Shortage(share.subject, f"{why.capitalize()}. This is one that fails.", ("probability",), shown)
    resting = tuple(each for each in premises if each.name == "rest_point")  # the other sets have to miss that point
    return theorem, Theorem(shortage, resting)


def bears_on_share(loop: Loop, theorem: Theorem) -> bool:
    """False for a counterexample that a claim about most starts allows: one start, or one value of the parameters."""
    claim = theorem.claim
    if not isinstance(claim, Refutation) or claim.statistical:
        return True
    return not loop.parameters and not _OF_NO_START.isdisjoint(claim.broken)
