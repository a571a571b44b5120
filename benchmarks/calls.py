"""Times the API's calls in a new process, and prints their seconds as JSON. A first call includes its imports.

python -m benchmarks.calls train PROBLEM
python -m benchmarks.calls audit PROBLEM TIME_LIMIT BUNDLE [STATES.csv]
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

import verifier
from benchmarks import clock


def main(action: str, path: str, limit: str = "", bundle: str = "", states: str = "") -> dict[str, float]:
    seconds = {}

    def clocked(name: str, call: Callable[[], Any]) -> Any:
        start, result = clock.now(), call()
        seconds[name] = clock.now() - start
        return result

    if action == "train":
        clocked("train", lambda: verifier.train_problem(path))
        return seconds
    problem = clocked("read", lambda: verifier.read_problem(path))
    clocked("audit", lambda: verifier.audit_problem(problem, time_limit=float(limit)))
    result = clocked("audit again", lambda: verifier.audit_problem(problem, time_limit=float(limit)))
    clocked("save", lambda: verifier.save_bundle(result, bundle))
    result = clocked("check", lambda: verifier.check_bundle(bundle))
    clocked("compare", lambda: verifier.compare(result, result))
    clocked("simulate", lambda: verifier.simulate(problem))
    if states:
        rows = np.loadtxt(states, delimiter=",", skiprows=1)
        clocked("contains", lambda: result.contains(rows))
    return seconds


if __name__ == "__main__":
    clock.impose()
    print(json.dumps(main(*sys.argv[1:])))
