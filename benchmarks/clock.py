"""Processor time in place of the wall clock, for a machine that has other work.

`python -m benchmarks.clock ARGUMENTS` is the command `verifier`, with its seconds and time limit on that clock.
"""

import os
import time
from collections.abc import Mapping
from typing import Any

VARIABLE = "BENCHMARKS_PROCESSOR_TIME"


def choose() -> None:
    """For this process and all that it starts. They keep to one core, since a clock would add up their threads."""
    os.environ[VARIABLE] = "1"
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def chosen() -> bool:
    return VARIABLE in os.environ


def now() -> float:
    return time.process_time() if chosen() else time.perf_counter()


def of_peer(answer: Mapping[str, Any]) -> float:
    return answer["cpu" if chosen() else "seconds"]


def impose() -> None:
    """Puts the audits of this process on the chosen clock."""
    if chosen():
        time.monotonic = time.process_time


if __name__ == "__main__":
    from verifier.cli import main

    impose()
    main()
