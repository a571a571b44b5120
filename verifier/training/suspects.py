"""The states at which the last audit of a problem failed, from the result in its bundle."""

from pathlib import Path

import msgspec
import numpy as np

from verifier.generators.search.shortfalls import places
from verifier.guarantee.bundle import RESULT, read_manifest, read_member
from verifier.problem.errors import BadInput
from verifier.problem.graph import Array
from verifier.problem.model import Problem, middles
from verifier.runtime.origin import recorded_file


class _Shortfall(msgspec.Struct):
    reason: str


class _Counterexample(msgspec.Struct):
    state: dict[str, float] = {}
    parameters: dict[str, float] = {}


class _Guarantee(msgspec.Struct):
    shortfalls: list[_Shortfall]
    counterexample: _Counterexample | None = None


class _Result(msgspec.Struct):
    guarantees: dict[str, _Guarantee]


def _last_result(path: Path) -> _Result:
    """From where `audit` puts its bundle by default, or from beside the problem. Another problem's is passed over."""
    for folder in Path(f"{path.stem}.audit"), path.with_suffix(".audit"):
        try:
            if (file := recorded_file(folder, read_manifest(folder))) is None or file.samefile(path):
                return msgspec.json.decode(read_member(folder, RESULT), type=_Result)
        except (BadInput, msgspec.DecodeError):
            continue
    return _Result({})


def suspects(problem: Problem) -> Array:
    """Rows of the states and then the unknown parameters: counterexamples, and the places that shortfalls name."""
    loop, found = problem.loop, []
    for guarantee in _last_result(Path(problem.origin)).guarantees.values():
        found += [each for shortfall in guarantee.shortfalls for each in places(shortfall.reason)]
        found += [example.state | example.parameters] if (example := guarantee.counterexample) else []
    usual = dict(zip((each.name for each in loop.parameters), middles(loop.parameters), strict=True))
    rows = np.array([[(usual | at).get(each.name, np.nan) for each in loop.states + loop.parameters] for at in found])
    rows = rows.reshape(-1, len(loop.states + loop.parameters))
    return np.unique(rows[np.isfinite(rows).all(axis=1)], axis=0)
