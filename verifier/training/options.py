"""The keys of `[training]` for imitating an `[mpc]`, or an expert of the user's. See docs/training.md."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from verifier.problem.errors import BadInput, shown
from verifier.problem.model import Mpc
from verifier.problem.syntax.fields import Table, at, number, one_of, whole, with_keys

COUNTS = {"samples": (100, 10**6), "steps": (1, 10**8), "batch": (1, 10**6)}
KEYS = [*COUNTS, "data_error", "network_gain", "learning_rate"]
MPC_KEYS = ["cover", "mpc_gain", "cost_level", "ignore_premises"]


@dataclass(frozen=True)
class Options:
    """`data_error` bounds the 2-norm of the error or, as a tuple, each input's. It is `demanded` at each label within
    the `cost_level` if the user gave either key.
    """

    data_error: float | tuple[float, ...] | None = None
    demanded: bool = False
    cover: str = "adaptive"
    network_gain: float = math.inf
    mpc_gain: float | None = None
    cost_level: float = math.inf
    ignore_premises: bool = False
    samples: int = 4000
    steps: int = 3000
    batch: int = 256
    learning_rate: float = 5e-3


def _positive(value: object) -> float:
    if (amount := number(value)) > 0:
        return amount
    raise BadInput(f"{amount!r} is not above zero; raise it, or leave it out")


def read_options(keys: Table, inputs: int, mpc: Mpc | None) -> Options:
    found: dict[str, Any] = {"demanded": "data_error" in keys or "cost_level" in keys}
    for key, value in with_keys(keys, [], KEYS + MPC_KEYS * bool(mpc)).items():
        with at(key):
            if key == "cover":
                found[key] = one_of(value, ["adaptive", "uniform"])
            elif key == "ignore_premises":
                if not isinstance(value, bool):
                    raise BadInput(f"expected true or false, but found {shown(value)}")
                found[key] = value
            elif key in COUNTS:
                found[key] = whole(value, *COUNTS[key])
            elif key == "data_error" and isinstance(value, list):
                if len(value) != inputs:
                    raise BadInput(f"expected one number, or a list of {inputs} with one for each input")
                found[key] = tuple(map(_positive, value))
            else:
                found[key] = _positive(value)
    if mpc is None:
        return Options(**found)
    if not min(sides := mpc.error.sides):
        raise BadInput("no network meets an mpc.approximation_error of zero; raise that")
    found.setdefault("data_error", tuple(side / 2 for side in sides) if mpc.error.is_box else sides[0] / 2)
    options = Options(**found)
    bound = np.array(options.data_error)
    if not (mpc.error.share(bound) if bound.ndim else bound / min(sides)) < 1:
        allowed = [float(side) for side in sides] if mpc.error.is_box else float(sides[0])
        raise BadInput(f"data_error: it must be below mpc.approximation_error, which is {allowed!r}; lower it")
    if options.cover == "uniform" and options.network_gain == math.inf:
        raise BadInput('cover: the spacing of a "uniform" cover follows from `network_gain`; add that')
    if options.cover != "uniform" and options.mpc_gain is not None:
        raise BadInput('mpc_gain: an adaptive cover finds its own constants; remove it, or set cover = "uniform"')
    return options
