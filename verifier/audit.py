"""A problem goes to the generators, their certificates to the checkers, and the theorems to the graph."""

from __future__ import annotations

import platform
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

import msgspec

from verifier.bounds import kernel
from verifier.checkers.claims import Rejected, identity
from verifier.generators import journal
from verifier.generators.gauge import gauge
from verifier.generators.resuming import Found, search_or_recall
from verifier.generators.search import Budget, Shortfall
from verifier.guarantee.bundle import MANIFEST, MOST_BYTES, REPORT, RESULT, VIEWS, read_bundle
from verifier.guarantee.judge import MOST_BYTES as MOST_CERTIFICATE_BYTES
from verifier.guarantee.judge import judge, located, obligations
from verifier.guarantee.saving import certificate_path, write_bundle
from verifier.problem.errors import BadInput
from verifier.problem.model import Guarantee, Loop, Problem, Reach
from verifier.problem.reader import read_bundled
from verifier.remote import Cluster, working
from verifier.report.matching import match
from verifier.report.result import Outcome, Result
from verifier.version import __version__, source_digest

Listener = Callable[[str], None]
_VIEWS_BYTES = 64 << 20  # of a bundle, kept for its report and result


def _silent(line: str) -> None:
    """Show nothing."""


def audit_problem(
    problem: Problem,
    *,
    time_limit: float = 600.0,
    workers: int | None = None,
    executor: Cluster | None = None,
    resume: str | PathLike[str] | None = None,
    progress: Listener = _silent,
    notice: Listener = _silent,
) -> Result:
    """Search for certificates for each guarantee, for at most `time_limit` seconds each, and check them.

    `executor` takes the large jobs. `resume` names a file that keeps the progress until the audit is finished.
    `progress` gets passing lines about the work, and `notice` those that the user should not miss.
    """
    if not time_limit > 0:
        raise BadInput(f"the time limit is {time_limit}; give a positive number of seconds")
    _refuse_early(problem)
    outcomes, seconds = dict[str, Outcome](), {"generate": 0.0, "check": 0.0}
    with working(workers, executor, notice), journal.journal_at(Path(resume), notice) if resume else nullcontext():
        _load_kernel(notice)
        for name, guarantee in problem.guarantees.items():
            room = MOST_BYTES - _VIEWS_BYTES - sum(map(len, Result(problem, outcomes, seconds).files.values()))
            with located(problem, guarantee):
                outcomes[name] = _audit(problem.loop, guarantee, time_limit, room, progress, seconds)
    return Result(problem, outcomes, seconds)


def _audit(
    loop: Loop, guarantee: Guarantee, limit: float, room: int, progress: Listener, seconds: dict[str, float]
) -> Outcome:
    """Adds the time that it takes to `seconds`. Saved progress that leads to a fault is passed over in a second try."""
    from verifier.generators import plan  # a check runs without the generators and their solvers

    progress(f"{guarantee.name}: searching")
    plan.prepare(loop, guarantee)
    start, saved = time.monotonic(), journal.current()
    for recalling in True, False:
        recalled, began = saved.recalled if saved else 0, time.monotonic()
        try:
            with journal.about(identity(loop, guarantee), recalling), gauge(progress, guarantee.name, limit) as say:
                found = search_or_recall(partial(plan.search, loop, guarantee), limit, say)
        except (Rejected, ValueError, LookupError, TypeError, ArithmeticError, AssertionError):
            if saved and saved.recalled > recalled:
                continue
            raise
        searched = time.monotonic()
        with gauge(progress, guarantee.name) as say:
            say("checking")
            outcome, rejected = _outcome(loop, guarantee, found, room)
        seconds["generate"] += searched - began
        seconds["check"] += time.monotonic() - searched
        if not (rejected and saved and saved.recalled > recalled):
            break
    if saved and found.cut_short and outcome.finding.verdict == "unproved":
        saved.unfinished = True
    progress(f"{guarantee.name}: simulating what was proved")
    return _cross_checked(loop, guarantee, outcome, time.monotonic() - start)


def check_bundle(
    folder: str | PathLike[str],
    *,
    problem: Problem | None = None,
    workers: int | None = None,
    executor: Cluster | None = None,
    progress: Listener = _silent,
    notice: Listener = _silent,
) -> Result:
    """Derive the result again from a bundle's problem and certificates. With `problem`, it must be about that one."""
    folder = Path(folder)
    bundle = read_bundle(folder)
    saved = read_bundled(folder)
    for path, content in saved.files.items():
        if bundle.files.get(path) != content:
            raise BadInput(f"{folder / path}: {MANIFEST} has no hash for this file, so the bundle is damaged")
    if bundle.manifest.certificates.keys() != saved.guarantees.keys():
        raise BadInput(f"{folder / MANIFEST}: its guarantees are not those of {saved.origin}; the bundle is damaged")
    if problem is not None:
        _require_same(saved, problem, folder)
    _refuse_early(saved)
    outcomes = {}
    with working(workers, executor, notice):
        _load_kernel(notice)
        start = time.monotonic()
        for name, guarantee in saved.guarantees.items():
            certificates = {path: bundle.files[path] for path in bundle.manifest.certificates[name]}
            with located(saved, guarantee), gauge(progress, name) as say:
                say("checking")
                finding, rejected = judge(saved.loop, guarantee, certificates)
            if rejected:
                failures = [f"{folder / path}: fails its check for {name!r}: {why}" for path, why in rejected.items()]
                raise BadInput("\n".join([*failures, "The bundle proves nothing; run `verifier audit` again."]))
            outcomes[name] = Outcome(finding, certificates)
        result = Result(saved, outcomes, {"generate": 0.0, "check": time.monotonic() - start})
    if RESULT in bundle.files and not result.agrees_with(bundle.files[RESULT]):
        return replace(result, stale=VIEWS)
    report = match(result, bundle, _versions()) if REPORT in bundle.files else "none"
    if report == "facts":
        notice(f"{folder / REPORT} has the checked verdicts, figures and premises; its wording cannot be compared.")
    return replace(result, stale=(RESULT,) * (RESULT not in bundle.files) + (REPORT,) * (report == "none"))


def save_bundle(result: Result, folder: str | PathLike[str]) -> Path:
    """Write the problem, its certificates, the result and the report to a folder. Returns the report's path."""
    from verifier.report.page import render  # a check draws nothing

    folder, versions = Path(folder), _versions()
    files = result.files
    views = {RESULT: f"{result.as_json()}\n".encode(), REPORT: render(result, files, versions).encode()}
    certificates = {name: list(outcome.certificates) for name, outcome in result.outcomes.items()}
    write_bundle(folder, files | views, certificates, versions)
    return folder / REPORT


def _refuse_early(problem: Problem) -> None:
    """Refuse what cannot be done before any time goes into the rest."""
    for guarantee in problem.guarantees.values():
        with located(problem, guarantee):
            obligations(problem.loop, guarantee)


def _load_kernel(notice: Listener) -> None:
    kernel.load(lambda: notice("Compiling the kernel. This happens once, and takes 10 to 20 seconds."))


def _outcome(loop: Loop, guarantee: Guarantee, found: Found, room: int) -> tuple[Outcome, bool]:
    """Check the certificates in the very form that the bundle keeps, and keep only those that pass and that fit in
    its `room`. Also says whether a checker rejected any.
    """
    from verifier.generators.obstacles import out_of_range

    certificates, kinds, faults = {}, {}, {}
    for kind, content in found.certificates:
        kinds[path := certificate_path(kind, content)] = kind
        if len(content) <= min(room, MOST_CERTIFICATE_BYTES):
            certificates[path], room = content, room - len(content)
        else:
            reason = f"the {kind} certificate has {len(content) >> 20} MB, and the bundle has no room for it"
            faults[path] = reason, "audit fewer guarantees at a time, or leave the claim more room"
    finding, rejected = judge(loop, guarantee, certificates)
    for path, why in rejected.items():
        faults[path] = (
            f"the checker rejected the {kinds[path]} certificate that the search made: {why}",
            "leave the claim a little more room, and please report this problem: the search should not offer it",
        )
    failures = [
        Shortfall(
            next((s.name for s in finding.steps if s.kind == kinds[path] and s.status != "proved"), kinds[path]), *fault
        )
        for path, fault in faults.items()
    ]
    kept = {path: content for path, content in certificates.items() if path not in rejected}
    shortfalls = (*found.shortfalls, *failures)
    if finding.verdict == "unproved" and not shortfalls:
        advice = "ask for less, raise --time-limit, or list it under `assume` if you have other evidence"
        shortfalls = tuple(Shortfall(name, "no certificate was found for it", advice) for name in finding.open_premises)
    if finding.verdict == "unproved":
        shortfalls += out_of_range(shortfalls[0].premise, loop, guarantee)
        if found.late and not any("--time-limit" in shortfall.advice for shortfall in shortfalls):
            shortfalls += (Shortfall(shortfalls[0].premise, "time ran out during the search", "raise --time-limit"),)
    return Outcome(finding, kept, shortfalls, found.notes), bool(rejected)


def _cross_checked(loop: Loop, guarantee: Guarantee, outcome: Outcome, seconds: float) -> Outcome:
    """Raises Contradiction if simulation shows that a checker is wrong. It takes a share of the audit's `seconds`."""
    from verifier.generators.crosscheck import cross_check

    least = 2.0 if isinstance(guarantee, Reach) else 0.25  # a horizon is worth waiting for
    note = cross_check(loop, guarantee, outcome.finding, Budget(time.monotonic() + min(least + seconds / 10, 5.0)))
    return replace(outcome, notes={**outcome.notes, "simulated": note}) if note else outcome


def _require_same(saved: Problem, problem: Problem, folder: Path) -> None:
    ours, theirs = ({name: identity(p.loop, g) for name, g in p.guarantees.items()} for p in (saved, problem))
    differing = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    if differing:
        changed = [
            path for path in {**saved.files, **problem.files} if saved.files.get(path) != problem.files.get(path)
        ]
        raise BadInput(
            f"{folder}: the bundle is not about {problem.origin}: they differ in guarantee {', '.join(differing)} "
            f"(changed: {', '.join(changed)}); run `verifier audit` on that problem"
        )


def _versions() -> Mapping[str, str]:
    """Of the trusted code."""
    import flint
    import numba
    import numpy

    libraries = {"numpy": numpy, "numba": numba, "python-flint": flint, "msgspec": msgspec}
    return {"verifier": __version__, "source": source_digest(), "python": platform.python_version()} | {
        name: library.__version__ for name, library in libraries.items()
    }
