"""A comparison is fair only if the peer is given our own functions."""

import sys

import numpy as np
import pytest

import verifier
from benchmarks.families import member
from benchmarks.peers import lipsdp, tasks
from benchmarks.peers.translation import translate
from benchmarks.runs import timed
from verifier.problem.derivatives import along
from verifier.problem.evaluate import FUNCTIONS, evaluate
from verifier.problem.functions import maximum, tanh
from verifier.problem.graph import variable

NUMPY = {op.name: function for op, function in FUNCTIONS.items()} | {
    "KINK": lambda x, low, high, leak: np.clip(x, low, high) + leak * np.minimum(x, 0)
}


def run(program, *inputs):
    return program.run(inputs, NUMPY, lambda matrix, x, bias: matrix @ x + (0 if bias is None else bias))


@pytest.mark.parametrize("activation", ["Tanh", "Relu"])
def test_a_program_has_the_values_of_its_nodes(tmp_path, activation):
    problem = verifier.read_problem(member(tmp_path, (3, 8, 2), activation, "lipschitz"))
    x, y, z = map(variable, ("x0", "x1", "x2"))
    nodes = [*problem.loop.dynamics(), maximum(x, y) / 3 + x * y / (2 + z * z), 0 * x + 1]
    if activation == "Tanh":
        nodes += along(problem.guarantees["main"].function, {"x0": y, "x1": x * z})
    program = translate([["x0", "x1"], ["x2"]], [nodes])
    for point in np.random.default_rng(0).uniform(-1, 1, (5, 3)):
        expected = evaluate(nodes, dict(zip(("x0", "x1", "x2"), point, strict=True)))
        np.testing.assert_allclose(run(program, point[:2], point[2:])[0], expected, atol=1e-12)
    assert program.layers() is None


def test_a_sampled_loop_keeps_its_network_in_whole_layers(tmp_path):
    task = tasks.reachability(member(tmp_path, (3, 8, 2), "Relu", "reach", timing="sampled"))
    assert [len(layer.bias) for layer in task.controller.layers()] == [8, 8, 1, 1]  # the clip is a layer too
    assert (task.period, task.periods) == (0.1, 40)


def test_lipsdp_is_exact_on_one_neuron():
    neuron = 3 * tanh(3 * variable("x") + 4 * variable("y") + 1)
    assert lipsdp.solve(translate([["x", "y"]], [[neuron]]), "SCS")["bound"] == pytest.approx(15, rel=1e-3)


def test_a_command_that_fails_or_overruns_gives_no_time():
    with pytest.raises(ChildProcessError, match="broken"):
        timed(sys.executable, "-c", "exit('broken')")
    with pytest.raises(TimeoutError):
        timed(sys.executable, "-c", "import time; time.sleep(60)", limit=0.1)
