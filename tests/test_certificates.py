"""The saved bundles: each must still open, pass its check with no solver, and be about its model as that is today."""

import json
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
from typer.testing import CliRunner

ABSENT = ["torch", "cvxpy", "casadi", "z3", "auto_LiRPA", "scs", "clarabel", "scipy", "matplotlib", "onnxruntime"]
ROOT = Path(__file__).parents[1]
MODELS = {f"{path.parent.name}_{path.stem}": path for path in ROOT.glob("models/*/*.toml")}
BUNDLES = sorted(path.name for path in (ROOT / "certificates").iterdir() if path.is_dir())
VOLUMES = {
    "double_integrator_problem": {"imitation": 0.55 * 12, "stability": 0.9 * 12},
    "drone_problem": {"imitation": 0.27 * 3000, "stability": 0.9 * 3000},
    "reactor_problem": {"imitation": 0.5 * 0.4**4, "stability": 0.9 * 0.4**4},
    "tank_problem": {"imitation": 0.5 * 0.6},
    "heat_fast": {"ellipsoid": 30},
    "heat_slow": {"ellipsoid": 95, "main": 140},
    "heat_three_modes": {"ellipsoid": 5000, "main": 10_000},
}


def check(name):
    """Runs the command, in a process where those libraries cannot be imported."""
    assert not any(map(sys.modules.get, ABSENT))
    sys.modules.update(dict.fromkeys(ABSENT))
    from verifier.cli import app

    arguments = ["check", str(ROOT / "certificates" / name), "--problem", str(MODELS[name]), "--json"]
    outcome = CliRunner().invoke(app, arguments, catch_exceptions=False)
    return outcome.exit_code, outcome.stdout, outcome.stderr


@pytest.fixture(scope="module")
def fresh_process():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield process


@pytest.mark.parametrize("name", sorted({*BUNDLES, *VOLUMES}))
def test_a_saved_bundle_passes_its_check(fresh_process, name):
    code, printed, messages = fresh_process.submit(check, name).result()
    assert code == (4 if name.endswith("_paper") else 0), messages
    result = json.loads(printed)
    assert (result["verdict"], result["stale"]) == ("unproved" if code else "proved", [])
    for guarantee, least in VOLUMES.get(name, {}).items():
        assert result["guarantees"][guarantee]["region_volume"] >= least
