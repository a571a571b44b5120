"""The tutorial and the API's examples, run as a reader would run them."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import verifier

ROOT = Path(__file__).parents[1]
TUTORIAL, API, TRAINING = ((ROOT / "docs" / f"{name}.md").read_text() for name in ("tutorial", "api", "training"))
FILES = dict(re.findall(r'```\w+ title="(.+?)"\n(.*?)```', TUTORIAL + API + TRAINING, re.DOTALL))


@pytest.fixture(autouse=True)
def _in_the_readers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    Path("absent").mkdir()
    Path("absent/torch.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'absent'}{os.pathsep}{ROOT}")  # the commands run without torch
    shutil.copy(ROOT / "models" / "pendulum" / "controller.onnx", tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


def shell(command):
    return subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_the_tutorial():
    steps = "".join(re.findall(r"```console\n(.*?)```", TUTORIAL, re.DOTALL)).split("$ ")[1:]
    assert len(steps) >= 10
    for command, *expected in map(str.splitlines, steps):
        done = shell(command)
        assert done.returncode == 0, done.stdout
        assert all(line in done.stdout for line in expected), done.stdout


def test_every_example_has_a_name_to_run_it_by():
    assert "```python\n" not in TUTORIAL + API + TRAINING


@pytest.mark.parametrize("name", ["results.py", "figures.py", "saturated.py", "alone.py"])
def test_an_example(name):
    assert "problem" in runpy.run_path(name)


@pytest.mark.parametrize("name", ["torch_policy.py", "casadi_model.py", "test_controller.py"])
def test_a_walk_through_is_short(name):
    assert len([line for line in FILES[name].splitlines() if line]) <= 20


def test_a_torch_policy_with_a_python_plant():
    pytest.importorskip("torch")
    built = runpy.run_path("torch_policy.py")["problem"]
    assert verifier.check_bundle("upright.audit", problem=built).verdict == "proved"


def test_an_agent_to_a_report_in_a_dozen_lines():
    pytest.importorskip("stable_baselines3")
    assert len([line for line in FILES["mountain_car.py"].splitlines() if line]) <= 12
    assert runpy.run_path("mountain_car.py")["result"].verdict == "proved"
    assert Path("car.audit/report.html").is_file()


def test_a_casadi_model_through_training_to_a_report():
    built = runpy.run_path("casadi_model.py")["result"]
    assert verifier.check_bundle("cart.audit", problem=built.problem).verdict == "proved"
    assert "could not be drawn" not in Path("cart.audit/report.html").read_text()


def test_the_users_own_mpc_through_training_to_a_proof():
    made = runpy.run_path("own_mpc.py")
    mpc = made["opti"].to_function("mpc", [made["start"]], [made["plan"][0]])
    [[force]] = ReferenceEvaluator("own.onnx").run(None, {"state": np.array([[0.8, 0.4]], "f4")})[0]
    assert made["result"].verdict == "proved" and force == pytest.approx(float(mpc([0.8, 0.4])), abs=0.02)


def test_a_retrained_network_that_breaks_a_guarantee_fails_pytest():
    done = shell("pytest -q test_controller.py test_deployed.py")
    assert (done.returncode, "3 passed" in done.stdout) == (0, True), done.stdout
    model = onnx.load("controller.onnx")
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) / 2, tensor.name))
    onnx.save(model, "controller.onnx")
    done = shell("pytest -q test_controller.py")
    assert done.returncode == 1
    for text in API.partition("AssertionError: ")[2].partition("\n")[0].split("..."):
        assert text.strip() in done.stdout
    assert "counterexample" in done.stdout
