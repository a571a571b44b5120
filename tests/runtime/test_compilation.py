"""The compiled kernel computes what its source says, to the bit.

This is kept out of tests/bounds, which mutation testing runs: it would fail for any change to one of the two kernels.
"""

import numpy as np
import pytest

from tests.bounds import scalar_lanes, uncompiled
from tests.bounds.trials import awkward_cells, network, plain_cells, random_graph
from verifier.bounds.taylor_models import kernel, tape
from verifier.bounds.taylor_models.kernel import boxes
from verifier.bounds.taylor_models.values import CENTRE, LOW
from verifier.problem.functions import tanh


@pytest.mark.parametrize(("order", "many_registers"), [(1, True), (1, False), (2, True), (2, False)])
def test_the_compiled_kernel_gives_the_same_bits(monkeypatch, order, many_registers):
    monkeypatch.setattr(scalar_lanes, "MANY_REGISTERS", many_registers)
    rng = np.random.default_rng(order)
    for cells in [plain_cells, awkward_cells] * 4:
        roots = network(rng, tanh, [4, 5, 3], nodes=random_graph(rng, 20, 3))
        sets, backward = boxes(*cells(rng, 3, 3), order), rng.random() < 0.5
        ours, theirs = (
            run(lower("xyz", roots, roots, backward, squares=True), sets, 16, 5, 2)
            for run, lower in [(kernel.run, tape.lower), (uncompiled.kernel.run, uncompiled.tape.lower)]
        )
        np.testing.assert_array_equal(ours[1:3], theirs[1:3])
        np.testing.assert_array_equal(ours.sets._rows[:, :, LOW:CENTRE], theirs.sets._rows[:, :, LOW:CENTRE])
