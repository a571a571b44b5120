"""The 186 ACAS Xu instances of VNN-COMP, in this one process, from reading the files to the checked verdict.

ACASXU names the folder `benchmarks/acasxu_2023` of github.com/ChristopherBrix/vnncomp2024_benchmarks, unpacked.
MARABOU names Marabou's program, which `pip install maraboupy` puts in an environment of its own.
It is timed only by the wall clock.
"""

import csv
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import verifier
from benchmarks import clock
from benchmarks.runs import Only, header, row
from verifier.bounds.linear_bounds import program
from verifier.bounds.threads import cores

TARGET, PEER_LIMIT = 40, 30
"""Seconds: for all instances, and for one run of the peer."""


def published(network: str, number: int) -> str:
    """The answers of VNN-COMP 2024, in our words."""
    sat = {2: network not in ("1_1", "1_7", "1_8", "1_9", "3_3", "4_2"), 7: True, 8: True}
    sat |= dict.fromkeys((3, 4), network in ("1_7", "1_8", "1_9"))
    return "refuted" if sat.get(number) else "proved"


def _marabou(executable: str, network: Path, query: Path) -> float:
    """Its seconds, or the limit if it gives no answer."""
    start = time.perf_counter()
    try:
        command = [executable, str(network), str(query), "--verbosity=0", f"--num-workers={cores()}"]
        output = subprocess.run(command, capture_output=True, text=True, timeout=PEER_LIMIT, check=False).stdout
    except subprocess.TimeoutExpired:
        return PEER_LIMIT
    return time.perf_counter() - start if re.search(r"^(un)?sat$", output, re.MULTILINE) else PEER_LIMIT


def main(only: Only) -> list[str]:
    if "ACASXU" not in os.environ:
        print("Skipped ACAS Xu: set ACASXU to its folder, which is not part of this repository.", file=sys.stderr)
        return []
    program.load()  # the first run compiles it
    folder, peer, missed = Path(os.environ["ACASXU"]), None if clock.chosen() else os.environ.get("MARABOU"), []
    runs: dict[int, list[tuple[str, float, int, float]]] = defaultdict(list)
    for network, query, _ in csv.reader((folder / "instances.csv").read_text().splitlines()):
        name, number = re.findall(r"\d_\d", network)[0], int(re.findall(r"\d+", query)[0])
        if only.search(label := f"property {number} of {name}"):
            start = clock.now()
            result = verifier.audit_problem(verifier.read_vnnlib(folder / network, folder / query))
            seconds, cells = clock.now() - start, result.outcomes["safe"].notes.get("cells", "0")
            theirs = _marabou(peer, folder / network, folder / query) if peer else 0.0
            runs[number].append((result.verdict, seconds, int(cells.replace(",", "")), theirs))
            missed += [f"{label} is {result.verdict}"] * (result.verdict != published(name, number))
    every = [run for some in runs.values() for run in some]
    titles = "property", "proved", "refuted", "seconds", "the longest", "most cells"
    header(*titles, *[f"Marabou, at most {PEER_LIMIT} each"] * bool(peer))
    for title, some in [*runs.items(), ("all", every)] if runs else ():
        verdicts, times, counts, peers = zip(*some, strict=True)
        figures = verdicts.count("proved"), verdicts.count("refuted"), sum(times), max(times), max(counts)
        row(str(title), *figures, *[sum(peers)] * bool(peer))
    total = sum(run[1] for run in every)
    return missed + [f"ACAS Xu takes {total:.0f} s, not {TARGET}"] * (total > TARGET)
