"""Times a command in a process of its own, and prints tables."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from benchmarks import clock

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
VERIFIER = (sys.executable, "-m", "benchmarks.clock" if clock.chosen() else "verifier")
VERDICTS = (0, 3, 4, 5)
"""The exit codes that come with a result."""
LONGEST = 1800.0

Only = re.Pattern[str]
"""Which rows to measure: those with a match in their name."""


@dataclass(frozen=True)
class Run:
    """`output` is what the process printed; `wall` is its whole life in seconds, on the chosen clock;
    `megabytes` is its peak memory.
    """

    output: str
    wall: float
    megabytes: float

    @property
    def result(self) -> Any:
        return json.loads(self.output)

    @property
    def answer(self) -> Any:
        """The JSON on the last line."""
        return json.loads(self.output.splitlines()[-1])

    @property
    def main(self) -> Any:
        return self.result["guarantees"]["main"]

    @property
    def seconds(self) -> float:
        return sum(self.result["seconds"].values())

    @property
    def cells(self) -> int | None:
        count = self.main["notes"].get("cells")
        return int(count.replace(",", "")) if count else None


def timed(*command: object, limit: float = LONGEST, environment: Mapping[str, str] | None = None) -> Run:
    """Raises TimeoutError after `limit` seconds, and ChildProcessError if the command fails.

    Linux counts this process's peak memory into a child's, so measure from a process that has stayed small.
    """
    arguments, variables = list(map(str, command)), {**os.environ, **(environment or {})}
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        with subprocess.Popen(
            arguments, stdout=subprocess.PIPE, stderr=errors, text=True, cwd=ROOT, env=variables
        ) as child:
            timer = threading.Timer(limit, child.kill)
            timer.daemon = True
            timer.start()
            output, (_, status, usage) = child.stdout.read(), os.wait4(child.pid, 0)
            timer.cancel()
        wall = time.perf_counter() - start
        if wall >= limit:
            raise TimeoutError(f"{' '.join(arguments)} took over {limit:g} s")
        if os.waitstatus_to_exitcode(status) not in VERDICTS:
            errors.seek(0)
            raise ChildProcessError(f"{' '.join(arguments)} failed:\n{errors.read()}")
    whole = usage.ru_utime + usage.ru_stime if clock.chosen() else wall
    return Run(output, whole, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def audit(problem: Path, *options: object, repeats: int = 1, out: Path | None = None) -> Run:
    """The run of median time. The bundle is kept if `out` gives it a place."""
    with tempfile.TemporaryDirectory() as folder:
        command = (*VERIFIER, "audit", problem, "--json", "--out", out or Path(folder) / "bundle", *options)
        return sorted((timed(*command) for _ in range(repeats)), key=lambda run: run.seconds)[repeats // 2]


def audit_exactly(problem: Path, repeats: int = 1) -> Run:
    """With every network in exact arithmetic, as the peers take it."""
    document = tomllib.loads(problem.read_text())
    for holder in document, *(entry for entry in document.get("networks", {}).values() if isinstance(entry, dict)):
        holder |= {key: str(problem.parent / holder[key]) for key in ("path", "samples") if key in holder}
    for name, entry in document.get("networks", {}).items():
        entry = entry if isinstance(entry, dict) else {"path": str(problem.parent / entry)}
        document["networks"][name] = entry | {"arithmetic": "exact"}
    with tempfile.TemporaryDirectory() as folder:
        (copy := Path(folder) / problem.name).write_text(tomlkit.dumps(document))
        return audit(copy, repeats=repeats)


def cases(pattern: str, only: Only, folder: str = "cases") -> list[tuple[str, Path, str]]:
    """Each shared case's name, path and right verdict."""
    paths = sorted(SHARED.glob(f"{folder}/{pattern}.toml"))
    if not paths:
        print(f"Skipped {pattern}: the cases in ../shared are not part of this repository.", file=sys.stderr)
    wanted = (path for path in paths if only.search(path.stem))
    return [(path.stem, path, path.read_text().splitlines()[0].removeprefix("# expect: ")) for path in wanted]


def wrong(name: str, run: Run, expected: str) -> list[str]:
    return [f"{name} is {run.result['verdict']}, not {expected}"] * (run.result["verdict"] != expected)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(shown, cells))} |", flush=True)


def shown(cell: object) -> str:
    if isinstance(cell, int | float):
        return f"{cell:,.0f}" if cell >= 999.5 else f"{cell:.3g}"
    return "" if cell is None else str(cell)
