"""The API leaves the settings of the process as they were, and neither they nor other threads change its results."""

import importlib.util
import shutil
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from pathlib import Path
from threading import Barrier, Event

import numpy as np
import pytest
from flint import ctx

import verifier
from tests.long_runs import essence, problem
from verifier.problem.pde.series import BITS, ORDER, precise
from verifier.problem.precision import DEFAULT, precision
from verifier.runtime.quiet import quiet
from verifier.simulation import oracle

ROOT = Path(__file__).parents[2]


def settings():
    return ctx.prec, ctx.cap


@pytest.fixture
def users_own(monkeypatch):
    monkeypatch.setattr(ctx, "prec", 7)
    monkeypatch.setattr(ctx, "cap", 2)
    yield
    assert settings() == (7, 2)


def test_a_thread_keeps_its_precision_while_others_ask_for_theirs(users_own):
    def work(block, expected):
        for _ in range(30):
            with precision():
                with block():
                    Event().wait(0.001)
                    assert settings() == expected
                Event().wait(0.001)
                assert settings() == DEFAULT

    kinds = [(precise, (BITS, ORDER + 1)), (oracle.precisely, (oracle.BITS, DEFAULT[1])), (precision, DEFAULT)]
    with ThreadPoolExecutor(6) as pool:
        for job in [pool.submit(work, *kind) for kind in kinds * 2]:
            job.result()


def test_a_thread_with_the_callers_context_does_not_wait_for_it(users_own):
    with precision(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(copy_context().run, precision(99)(settings)).result(60) == (99, DEFAULT[1])
        assert settings() == DEFAULT


def test_a_block_that_was_abandoned_ends_with_its_caller(users_own):
    with precision():
        context, abandoned = copy_context(), precise()
        context.run(abandoned.__enter__)
    assert settings() == (7, 2)
    with precision(99):
        context.run(abandoned.__exit__, None, None, None)
        assert ctx.prec == 99


def test_only_the_quiet_threads_warnings_are_hidden():
    with warnings.catch_warnings(record=True, action="always") as seen, ThreadPoolExecutor(1) as pool:
        before, theirs = list(warnings.filters), quiet()
        with quiet():
            warnings.warn("ours", stacklevel=1)
            pool.submit(warnings.warn, "the user's").result()
            pool.submit(theirs.__enter__).result()
        pool.submit(theirs.__exit__, None, None, None).result()
        assert warnings.filters == before
    assert [str(warning.message) for warning in seen] == ["the user's"]


def test_the_users_settings_change_no_result(monkeypatch):
    expected = essence(verifier.audit_problem(problem("stability"), workers=1))
    monkeypatch.setattr(ctx, "prec", 7)
    monkeypatch.setattr(ctx, "cap", 2)
    with np.errstate(all="raise"):
        assert essence(verifier.audit_problem(problem("stability"), workers=1)) == expected
        assert set(np.geterr().values()) == {"raise"}
    assert settings() == (7, 2)


def test_audits_run_side_by_side_and_swallow_no_print(capsys):
    def audit():
        first = [both]
        found = verifier.audit_problem(
            problem("stability"), workers=1, progress=lambda line: first and first.pop().wait(120)
        )
        return essence(found)

    expected, both = essence(verifier.audit_problem(problem("stability"), workers=1)), Barrier(2)
    before, count = (sys.stdout, sys.stderr, settings()), 0
    with ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(audit) for _ in range(2)]
        while not all(job.done() for job in jobs):
            print(count := count + 1)
            Event().wait(0.002)
    assert [job.result() for job in jobs] == [expected] * 2
    assert (sys.stdout, sys.stderr, settings()) == before
    assert len(capsys.readouterr().out.split()) == count


FIRST_AUDIT = """
import logging, os, signal, sys, warnings
import cvxpy, numpy, scipy.optimize, torch, verifier
from torch.onnx._internal.torchscript_exporter._globals import GLOBALS
from tests.long_runs import problem

def state():
    switches = torch._C._jit_set_profiling_executor, torch._C._jit_set_profiling_mode
    positions = [switch(True) for switch in switches]
    return {
        "torch": (positions, torch.get_num_threads(), torch.get_default_dtype(), GLOBALS.export_onnx_opset_version),
        "seeds": (torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist()),
        "logging": (list(logging.root.handlers), logging.root.level, logging.root.manager.disable),
        "python": (sys.stdout, sys.stderr, sys.getrecursionlimit(), signal.getsignal(signal.SIGINT)),
        "warnings": list(warnings.filters),
        "environment": dict(os.environ),
    }

torch.set_default_dtype(torch.float64)
state()
before = state()
result = verifier.audit_problem(problem("stability"), workers=1)
changed = {name: (before[name], value) for name, value in state().items() if value != before[name]}
assert not changed, changed
assert "auto_LiRPA proposed" in result.as_json(), result.outcomes["stability"].notes
"""


def test_the_first_use_of_auto_lirpa_changes_no_setting_and_prints_nothing():
    if not importlib.util.find_spec("auto_LiRPA"):
        pytest.skip("needs auto_LiRPA, which `make` installs")
    done = subprocess.run([sys.executable, "-c", FIRST_AUDIT], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_reports_are_made_with_the_default_precision(users_own, monkeypatch, tmp_path):
    result = verifier.check_bundle(ROOT / "certificates" / "heat_sensors", workers=1)
    monkeypatch.setattr("verifier.report.page.render", lambda *_, **__: f"{ctx.prec} bits")
    assert result.verdict == "proved" and "53 bits" in result._repr_html_()
    assert verifier.save_bundle(result, tmp_path / "bundle").read_text() == "53 bits"


def test_training_leaves_torch_as_it_was(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("verifier.training.regulator.train_regulator", lambda *_: torch.rand(1).item())
    path = shutil.copy(ROOT / "models" / "heat" / "slow.toml", tmp_path)
    threads = torch.get_num_threads()
    torch.set_num_threads(3)
    state = torch.get_rng_state()
    try:
        assert verifier.train_problem(path) == verifier.train_problem(path)
        assert torch.get_num_threads() == 3 and torch.equal(torch.get_rng_state(), state)
    finally:
        torch.set_num_threads(threads)
