"""What every kind of certificate must pass: a round trip, tampering, another problem, and an altered weight."""

import dataclasses
import math
import random
import resource
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from pathlib import Path

import msgspec
import numpy as np
import pytest

from tests.checkers.lipschitz.test_retired import SAVED as RETIRED
from tests.checkers.mpc.test_mpc_edges import LAW as RETIRED_LAW
from tests.conformance_examples import EXAMPLES
from tests.cores import own_intervals  # noqa: F401
from tests.loops import judged, read, stated, tree
from verifier import BadInput, audit_problem, check_bundle
from verifier.bounds.flowpipes.flow import Scheme
from verifier.bounds.threads import workers
from verifier.checkers import registry
from verifier.checkers.claims import Rejected, identity
from verifier.checkers.propagation import Patch
from verifier.checkers.reach.flowpipes import Tube
from verifier.guarantee import judge
from verifier.guarantee.bundle import Bundle, Manifest
from verifier.guarantee.verdict import conclude
from verifier.report.matching import match
from verifier.report.page import render
from verifier.runtime.saving import Destination

MOST_CHANGES = 160
"""Of one certificate. Raise it to 10_000 to change every field in every way."""
each_example = pytest.mark.parametrize("name", EXAMPLES)


@cache
def audited(name, true):
    example = EXAMPLES[name]
    problem = read(example.text.replace("?", str(example.true if true else example.false)))
    return audit_problem(problem, time_limit=20, workers=1)


def saved(name, true):
    return audited(name, true).outcomes["main"].certificates


def pooled(name, true, texts):
    """What follows from all the certificates that pass, taken together. Only Rejected may come from the others."""
    problem, checked = audited(name, true).problem, []
    loop, guarantee = problem.loop, problem.guarantees["main"]
    if judge.AS_DISTURBANCE in saved(name, True).values():
        loop = loop.disturbed_by_rounding()
    for text in dict.fromkeys(texts):
        try:
            with suppress(Rejected):
                checked += [("any", theorem) for theorem in registry.check(loop, guarantee, judge.decode(text))]
        except Exception as error:
            error.add_note(f"from {text[:2000]}")
            raise
    return conclude(identity(loop, guarantee), judge.obligations(loop, guarantee), checked)


def assert_true(name, texts):
    """The false twin is not proved. The true one is, and no figure or region of it goes past the known truth."""
    example, texts = EXAMPLES[name], [*saved(name, True).values(), *saved(name, False).values(), *texts]
    assert pooled(name, False, texts).verdict in ("refuted", "unproved")
    finding = pooled(name, True, texts)
    assert finding.verdict == example.verdict
    for key, (low, high) in example.truth.items():
        least, most = np.broadcast_to(finding.figures[key], 2)  # two bounds must hold the truth between them
        assert (low <= most, least <= high) == (True, True), key
    for region in finding.regions if example.outside else ():
        assert not region.contains(np.array(example.outside)).any()


def scaled(value, factor):
    if isinstance(value, list):
        return [scaled(item, factor) for item in value]
    return value * factor if isinstance(value, float) else value


def replacements(value):
    match value:
        case bool():
            return [not value, None]
        case int():
            return [value + 1, value - 1, 2 * value, -value, 0, 10**18, None]
        case float():
            return [value * 0.9, value * 1.1, -value, 0.0, 5e-324, 1e30, 1e308, math.nan]
        case bytes():
            return [value[:-1], value + b"\0", value[::-1], b"", bytes(len(value)), b"\1" * len(value), b"\xff\0\0"]
        case list():
            return [value[:-1], value + value[-1:], value[::-1], [], None, scaled(value, 0.5), scaled(value, 2.0)]
        case dict():
            return [None, {}]
    return ["", [], None]


def places(value, path=()):
    yield path, value
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from places(item, (*path, key))


def with_value(whole, path, value):
    if not path:
        return value
    copy = whole.copy()
    copy[path[0]] = with_value(whole[path[0]], path[1:], value)
    return copy


def opened(text, rng):
    """A certificate as plain data, and the path and value of each field. Of a list's entries, one stands for all."""
    whole = msgspec.to_builtins(judge.decode(text), builtin_types=(bytes,))
    whole = msgspec.msgpack.decode(msgspec.msgpack.encode(whole))  # with lists for tuples
    found = list(places(whole))
    rng.shuffle(found)
    return whole, {tuple(k if isinstance(k, str) else 0 for k in path): (path, old) for path, old in found}.values()


def tampered(text):
    """Each field, in as many ways as MOST_CHANGES leaves room for."""
    whole, fields = opened(text, rng := random.Random(0))
    share = max(MOST_CHANGES // len(fields), 1)
    ways = [(path, replacements(old)) for path, old in fields]
    return [
        msgspec.json.encode(with_value(whole, path, new))
        for path, news in ways
        for new in rng.sample(news, min(share, len(news)))
    ]


def swollen(text, length=20_000):
    """Small certificates with sizes whose square is enormous: each list of numbers long, and each patch wide too."""
    whole, fields = opened(text, random.Random(0))
    for path, old in fields:
        if old and isinstance(old, list) and len(msgspec.json.encode(old[0])) < 100 and not isinstance(old[0], dict):
            yield with_value(whole, path, old[:1] * length)
        elif isinstance(old, dict) and "marks" in old:
            wide = {"low": [0.0] * length, "high": [1.0] * length, "splits": tree(11), "marks": b"\1" * 2**11}
            yield with_value(whole, path, wide)


@contextmanager
def memory_cap(megabytes):
    """Beyond what the process has now."""
    before, pages = resource.getrlimit(resource.RLIMIT_AS), int(Path("/proc/self/statm").read_text().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + (megabytes << 20), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.parametrize("kind", registry.KINDS, ids=lambda kind: kind.__name__)
def test_every_kind_has_an_example(kind):
    texts = (text for name in EXAMPLES for true in (True, False) for text in saved(name, true).values())
    texts = chain(RETIRED.values(), [msgspec.json.encode(RETIRED_LAW)], texts)
    assert any(type(judge.decode(text)) is kind for text in texts), "add a problem to tests/conformance_examples.py"


def bundled(folder, problem, certificates, estimate=None):
    estimates = {} if estimate is None else {"main": estimate}
    Destination(folder, force=True).write({**problem.files, **certificates}, {"main": [*certificates]}, {}, estimates)
    return folder


@each_example
@pytest.mark.parametrize("true", [True, False])
def test_a_bundle_gives_the_same_finding_again(name, true, tmp_path):
    result = audited(name, true)
    assert (result.verdict == EXAMPLES[name].verdict) == true
    folder = bundled(tmp_path / "bundle", result.problem, saved(name, true), result.outcomes["main"].finding.estimate)
    again = check_bundle(folder, problem=result.problem)
    before, after = (r.outcomes["main"].finding for r in (result, again))
    assert (before.verdict, before.figures, before.open_premises) == (after.verdict, after.figures, after.open_premises)
    for text in saved(name, true).values():
        assert msgspec.json.encode(judge.decode(text)) == text
    page = render(result, result.files, {}, False)
    views = {"result.json": f"{result.as_json()}\n".encode(), "report.html": page.encode()}
    assert match(dataclasses.replace(again, stale=None), Bundle(Manifest(1, {}, {}, {}), views), {}) == dict.fromkeys(
        views, "whole"
    )


@each_example
def test_a_tampered_certificate_fails_cleanly_or_shows_something_true(name):
    texts = [new for true in (True, False) for text in saved(name, true).values() for new in tampered(text)]
    kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert_true(name, texts)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < kilobytes + 500_000


@each_example
@pytest.mark.parametrize("true", [True, False])
def test_a_small_certificate_cannot_ask_for_much_memory(name, true):
    texts = [msgspec.json.encode(new) for text in saved(name, true).values() for new in swollen(text)]
    with memory_cap(800), workers(1):
        assert (pooled(name, true, [*texts, *saved(name, true).values()]).verdict == EXAMPLES[name].verdict) == true


def test_many_cells_with_many_symbols_are_followed_in_small_batches():
    names = [f"x{i}" for i in range(15)]
    box = ", ".join(f"{name} = [0, 1]" for name in names)
    loop, guarantee = stated({x: f"0.5*{x}" for x in names}, f'kind = "reach"; horizon = 1; from = {{{box}}}')
    greedy = Tube((0.0,) * 15, tree(12), b"\1" * 2**12, (Scheme(2, 0, 2000),))  # 1.1 GB in one batch
    with memory_cap(800), workers(1):
        assert judged(loop, guarantee, greedy).verdict == "proved"


@pytest.mark.parametrize("item", [b"0,", b"[", b'{"a":'])
def test_a_certificate_of_too_many_items_is_refused_unread(item):
    with memory_cap(200), pytest.raises(Rejected, match="too large"):
        judge.decode(b'{"kind": "decrease", "state": [' + item * judge.MOST_ITEMS)


def test_a_split_tree_that_would_fill_the_memory_is_refused():
    with memory_cap(200), pytest.raises(ValueError, match="too large"):
        Patch((0.0,) * 1000, (1.0,) * 1000, tree(17), b"\1" * 2**17).cover()


@each_example
def test_what_an_audit_had_no_time_for_can_be_assumed(name):
    text = EXAMPLES[name].text.replace("?", str(EXAMPLES[name].true))
    outcome = audit_problem(read(text), time_limit=1e-9, workers=1).outcomes["main"]
    if outcome.finding.verdict != EXAMPLES[name].verdict:
        assert any("--time-limit" in shortfall.advice for shortfall in outcome.shortfalls)
        trusting = read(f"{text}\nassume = {outcome.finding.open_premises}")
        assert audit_problem(trusting, time_limit=1e-9, workers=1).verdict == "conditional"


@each_example
def test_the_certificates_of_other_problems_show_nothing_false(name):
    assert_true(name, [text for other in EXAMPLES for true in (True, False) for text in saved(other, true).values()])


@each_example
def test_a_bundle_does_not_serve_an_altered_weight(name, tmp_path):
    right, altered = audited(name, True).problem, audited(name, False).problem
    with pytest.raises(BadInput, match="is not about"):
        check_bundle(bundled(tmp_path / "right", right, saved(name, True)), problem=altered)
    with suppress(BadInput):
        assert check_bundle(bundled(tmp_path / "altered", altered, saved(name, True))).exit_code
