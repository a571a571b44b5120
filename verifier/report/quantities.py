"""The numbers that a finding reports, each with its label and rounded to its safe side."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from verifier.guarantee.verdict import Finding
from verifier.problem.digits import ALL_DIGITS, DIGITS, Side, digits_apart, interval, percent
from verifier.problem.model import Guarantee, Imitation, Lipschitz, RobustMpc
from verifier.report.words import exact, place, short

_FIGURES = {
    "rest_point": ("rest point", ""),
    "rest_points": ("range of the rest point", "within "),
    "region_volume": ("volume of the proved region", "at least "),
    "constant": ("decay constant", "at most "),
    "rate": ("decay rate", "at least "),
    "overshoot": ("overshoot of the profile", "at most "),
    "core_overshoot": ("overshoot from the core", "at most "),
    "tail": ("neglected modes' distance from rest", "up to "),
    "ripple": ("ripple", "at most "),
    "upper": ("Lipschitz constant, upper bound", ""),
    "lower": ("Lipschitz constant, lower bound", ""),
    "iss_gain": ("input-to-state gain, in the norm of Q", "at most "),
    "iss_decay": ("its decay factor", "at most "),
    "local_iss_gain": ("input-to-state gain below the terminal set level", "at most "),
    "local_iss_decay": ("its decay factor there", "at most "),
    "cost_gain": ("gain of a step on the optimal cost's root", "at most "),
    "chain_law": ("the paper's chain, on which no verdict rests, is about this law", ""),
    "chain_share": ("its cells, as a share of the limits", "at least "),
    "network_gain": ("L_NN, the controller's gain", "at most "),
    "mpc_gain": ("L_MPC, the law's gain on those cells", "at most "),
    "data_error": ("eps_D, the error at their centres", "at most "),
    "delta": ("delta, the distance from a centre that Theorem 13 allows", "at least "),
    "cover_radius": ("the largest distance from a centre in those cells", "at most "),
    "lipschitz_error": ("the error there, by Theorem 13", "at most "),
    "enclosed_error": ("the error there, by enclosures", "at most "),
    "invariant_set": ("invariant set", "within "),
    "proved_share": ("proved share", ""),
    "arithmetic": ("networks executed in", ""),
    "rounding": ("rounding of their outputs", "at most "),
    "reference_moved": ("rest point's distance from the file's reference", "at most "),
    "rest_distance": ("executed loop's final distance from rest", "at most "),
}
"""Each figure's label and qualifier, in the order in which they are shown."""
_SIDES: Mapping[str, Side] = {
    **dict.fromkeys(("region_volume", "rate", "tail", "lower", "proved_share", "chain_share", "delta"), "down"),
    **dict.fromkeys(("network_gain", "mpc_gain", "data_error", "cover_radius"), "up"),
    **dict.fromkeys(("lipschitz_error", "enclosed_error"), "up"),
    **dict.fromkeys(("constant", "overshoot", "core_overshoot", "ripple", "upper", "rounding", "rest_distance"), "up"),
    **dict.fromkeys(("iss_gain", "local_iss_gain", "local_iss_decay", "cost_gain", "reference_moved"), "up"),
}
_GAINS = ("iss_gain", "local_iss_gain", "cost_gain")
_OF_THE_ERROR = ("network_gain", "mpc_gain", "data_error", "lipschitz_error", "enclosed_error")
_BOXES = ("rest_points", "invariant_set", "extent")
"""The figures that are a box around a set."""
SAMPLES = ("failing_starts", "undecided_starts")
"""The figures that are drawn, and not spelt out."""
_SHARES = ("share_of_limits", "assumed_share", "share_of_basin")
SIZES = (*_SHARES, "extent", "probability", "confidence", "samples", "seed", *SAMPLES)
"""The figures that stand beside the verdict of a region or a probability."""


def spelt(key: str, known: Mapping[str, Any], digits: int = DIGITS) -> str:
    """One of the `known` figures, on its safe side. One whose safe side is not known here has all its digits."""
    value = known[key]
    if key in _BOXES:
        return exact({name: interval(*ends) for name, ends in value.items()})
    if key == "rest_point":
        return place(value, [known[other] for other in _BOXES if other in known])
    if key in ("lower", "upper") and {"lower", "upper"} <= known.keys():
        digits = digits_apart(known["lower"], known["upper"], digits)
    return short(value, digits, _SIDES[key]) if key in _SIDES else exact(value)


def figures(finding: Finding, guarantee: Guarantee | None = None) -> list[tuple[str, str]]:
    """Each figure but the SIZES, by its label. With the guarantee, a bound can be told from the one it asks for."""
    rows, known = [], finding.figures
    asked = guarantee.at_most if isinstance(guarantee, Lipschitz) else None
    for key in sorted(known, key=lambda key: [*_FIGURES, key].index(key)):
        label, qualifier = _FIGURES.get(key, (key.replace("_", " "), ""))
        digits = digits_apart(known[key], asked) if asked is not None and key in ("lower", "upper") else DIGITS
        if key not in SIZES and (key != "rate" or known[key]):
            rows.append((label, qualifier + spelt(key, known, digits) + _remark(key, known, guarantee)))
    return rows


def _remark(key: str, known: Mapping[str, Any], guarantee: Guarantee | None) -> str:
    """What an MPC's figure needs to be read right. One from a list of bounds is not in any channel's own unit."""
    if not isinstance(guarantee, RobustMpc | Imitation):
        return ""
    bounds, remarks = {"error": guarantee.mpc.error, "noise": guarantee.mpc.noise}, []
    sources = bounds if key in _GAINS else ["error"] if key in _OF_THE_ERROR else []
    if boxes := [name for name in sources if bounds[name].is_box]:
        remarks.append(f"{' and '.join(boxes)} measured as a share of the bounds")
    if key == "lipschitz_error" and known[key] > bounds["error"].radius:
        remarks.append(f"over the allowed {exact(bounds['error'].radius)}, so that theorem does not suffice here")
    if key == "local_iss_gain":
        reach = sum(gain * bounds[name].radius for name, gain in known[key].items())
        remarks += ["the full error and noise may leave that level"] * (reach**2 > known.get("terminal_set_level", 0))
    return f" ({'; '.join(remarks)})" * bool(remarks)


def size(known: Mapping[str, Any], kind: str) -> list[tuple[str, str]]:
    """The SIZES among the figures of a guarantee of this kind, by their labels."""
    rows = _probability(known) if "probability" in known else []
    if (share := known.get("share_of_limits")) is not None:
        rows.append(("region's share of the limits", f"at least {percent(share, 'down')}"))
    if (share := known.get("assumed_share")) is not None:
        rows.append(("region's share of the limits, under the assumptions", f"at least {percent(share, 'down')}"))
    if (share := known.get("share_of_basin")) is not None:
        whole = {"imitation": "MPC's feasible set", "safety": "safe starts"}.get(kind, "basin")
        whole += "" if "share_of_limits" in known else " near it"  # along a state with no limit, only so far is sampled
        rows.append(
            (
                f"region's share of the {whole}",
                f"about {percent(share, 'down', 2)}, estimated by simulation in the audit",
            )
        )
    if known.get("extent"):
        rows.append(("extent, a box around the region", f"{spelt('extent', known)} (the box itself is not proved)"))
    return rows


def _probability(known: Mapping[str, Any]) -> list[tuple[str, str]]:
    (lower, upper), counts = known["probability"], known["samples"]
    digits = max(digits_apart(lower, upper, 3), digits_apart(lower, 1, 3))
    bounds = f"from {percent(lower, 'down', digits)} to {percent(upper, 'up', digits)}"
    simulated = f" ({counts['simulated']:,} of them in simulation only)" * bool(counts["simulated"])
    fates = f"{counts['succeeded']:,} succeed{simulated}, {counts['failed']:,} fail, {counts['undecided']:,} undecided"
    source = f"the reviewer's seed {known['seed']}" if "seed" in known else "the claim's digest"
    sure = percent(known["confidence"], "down", ALL_DIGITS)
    rows = [
        ("share of the starts that succeed", f"{bounds}, with a confidence of {sure}"),
        ("samples", f"{counts['drawn']:,}, drawn from {source}: {fates}"),
    ]
    if failing := known["failing_starts"]:
        rows.append(("the first that fails", short(failing[0])))
    return rows
