"""The tables of the MPC and PDE pages give the saved bundles' figures, each on its safe side."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def cells(page, first):
    row = next(line for line in (ROOT / "docs" / page).read_text().splitlines() if line.startswith(f"| {first} |"))
    numbers = (re.findall(r"\d[\d,]*\.?\d*", cell) for cell in row.split("|")[2:])
    return [[float(number.replace(",", "")) for number in cell] for cell in numbers]


def saved(name):
    return json.loads((ROOT / "certificates" / name / "result.json").read_text())["guarantees"]


@pytest.mark.parametrize("name", ["fast", "slow", "three_modes"])
def test_the_pdes(name):
    for guarantee, (volume, overshoot) in zip(["ellipsoid", "main"], cells("pde.md", f"`{name}`")[3:5], strict=True):
        found = saved(f"heat_{name}")[guarantee]
        assert volume <= found["region_volume"] < 1.01 * volume and 0.99 * overshoot < found["overshoot"] <= overshoot


@pytest.mark.parametrize(("name", "whole"), [("double integrator", 12), ("drone", 3000), ("reactor", 0.4**4)])
def test_the_mpcs(name, whole):
    for guarantee, [share] in zip(["imitation", "stability"], cells("mpc.md", name)[:2], strict=True):
        found = saved(f"{name.replace(' ', '_')}_problem")[guarantee]
        assert share <= 100 * found["region_volume"] / whole < share + 0.1
