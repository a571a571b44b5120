"""Times the API's calls in a new process, and prints their seconds as JSON. A first call includes its imports.

python -m benchmarks.calls train PROBLEM
python -m benchmarks.calls audit PROBLEM BUNDLE [STATES.csv]
"""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import verifier


def main(action: str, path: str, bundle: str = "", states: str = "") -> dict[str, float]:
    seconds = {}

    def clocked(name: str, call: Callable[[], Any]) -> Any:
        start, result = time.perf_counter(), call()
        seconds[name] = time.perf_counter() - start
        return result

    if action == "train":
        clocked("train", lambda: verifier.train_problem(path))
        return seconds
    problem = clocked("read", lambda: verifier.read_problem(path))
    clocked("audit", lambda: verifier.audit_problem(problem))
    result = clocked("audit again", lambda: verifier.audit_problem(problem))
    clocked("save", lambda: verifier.save_bundle(result, bundle))
    result = clocked("check", lambda: verifier.check_bundle(bundle))
    if states:
        rows = np.loadtxt(states, delimiter=",", skiprows=1)
        clocked("contains", lambda: result.contains(rows))
    return seconds


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
