"""A state at which a property fails, confirmed with rounding bounded. See proofs/property.md."""

import numpy as np

from verifier.bounds.taylor_models.kernel import enclose
from verifier.checkers.claims import Refutation, Vector, identity, require
from verifier.checkers.given import meets
from verifier.problem.conditions import TRUE, atoms, negate, violation
from verifier.problem.digits import figure
from verifier.problem.model import Loop, Property, grouped, point
from verifier.problem.rounding import exact

MOST_NAMED = 4
"""Of the comparisons that fail."""


def refuted_at(loop: Loop, guarantee: Property, values: Vector, spread: Vector) -> Refutation:
    """property.md, Theorem 5."""
    ranges, given, holds = loop.states + loop.parameters, exact(guarantee.given), exact(guarantee.holds)
    at, disturbances = point(ranges, values[: len(ranges)]), loop.possible(values[len(ranges) :])
    box = np.array(values[: len(ranges)]) + np.outer([-1, 1], spread or [0.0])
    require(meets(given, ranges, box), "its state does not meet `given`")
    sides = dict(zip(at, box.T, strict=True)) | {name: (w, w) for name, w in disturbances.items()}
    comparisons = atoms(holds)
    low, high = enclose([violation(negate(holds)), *(atom.excess for atom in comparisons)], sides)
    require(high[0] <= 0, "the property is not shown to fail at its state")

    shown = grouped(at | disturbances, state=loop.states, parameters=loop.parameters, disturbances=loop.disturbances)
    amounts = {atom.text: by for atom, by in zip(comparisons, low[1:], strict=True) if by > 0}
    failed = [f"{text} fails by {figure(by, 'down', 3)}" for text, by in amounts.items()]
    named = "; ".join([*failed[:MOST_NAMED], *["and more"] * (len(failed) > MOST_NAMED)])
    where = "At a state" + " that meets `given`" * (given != TRUE)
    where += f", within {figure(np.ptp(box, axis=0).max(), 'up', 1)} of the one shown" * any(spread)
    reason = f"{where}, `holds` is false{': ' * bool(named)}{named}."
    return Refutation(identity(loop, guarantee), reason, ("holds",), shown)
