"""The bound on the error of execution, with each perceptron in arrays, agrees with that of the graph."""

from itertools import pairwise, product

import numpy as np
import pytest

from verifier.bounds.execution import execution_bounds
from verifier.bounds.taylor_models.kernel import enclose
from verifier.problem import functions as fn
from verifier.problem.graph import Layer, Node, Op, dense, variable
from verifier.problem.rounding import FORMATS, Rounding, executed_layer
from verifier.problem.sensitivities import execution_errors

X = [variable("a"), variable("b")]
ACTIVATIONS = {"relu": fn.relu, "tanh": fn.tanh, "sigmoid": fn.sigmoid, "clip": lambda z: fn.clip(z, -0.5, 1)}


def network(inputs, sizes, activation, seed, name="float16"):
    rng, values = np.random.default_rng(seed), inputs
    for depth, (count, height) in enumerate(pairwise([len(inputs), *sizes])):
        layer = Layer(rng.normal(size=(height, count)) / count**0.5, rng.normal(size=height))
        operands = [*map(activation, values)] if depth else values
        if name:
            whole = executed_layer(layer, operands, FORMATS[name], f"{seed} {depth}")
            values = [Node(Op.ROW, (whole,), row) for row in range(height)]
        else:
            values = dense(layer, operands)
    return values


def boxes(half):
    centres = np.random.default_rng(0).normal(size=(2, 9))
    return {x.data: (centre - half, centre + half) for x, centre in zip(X, centres, strict=True)}


def shapes(activation):
    first = network(X, (12, 9, 3), activation, 1)
    rounded = [2 * Node(Op.ROUNDED, (x,), Rounding("float16", 0.01, 0.0, "", x.data)) + 1 for x in X]
    return {
        "plain": first,
        "some rows": first[::2],
        "inputs with errors": network(rounded, (12, 2), activation, 2),
        "one after another": network([first[0] + X[0], first[2] * X[1]], (10, 1), activation, 3),
        "an exact one after it": network(first, (10, 2), activation, 4, None),
    }


@pytest.mark.parametrize(("name", "half"), [*product(ACTIVATIONS, (0.0, 0.05))])
def test_it_agrees_with_the_graph(name, half):
    for shape, roots in shapes(ACTIVATIONS[name]).items():
        ratio = execution_bounds(roots, boxes(half)) / enclose(execution_errors(roots), boxes(half), symbols=0)[1]
        if shape in ("plain", "some rows"):
            assert ratio == pytest.approx(1, abs=0.02), shape
        else:  # the errors of several values no longer cancel, and the slopes on either side are enclosed apart
            assert 0.9 < ratio.min() <= ratio.max() < 20, shape


def test_an_exact_network_does_not_move_a_step():
    step = fn.step(network(X, (12, 1), fn.relu, 1, None)[0], "if")
    assert execution_bounds([step], boxes(5.0)).max() < 1e-100


def test_it_is_unknown_where_an_execution_may_overflow():
    assert np.isnan(execution_bounds(network(X, (12, 1), fn.relu, 1), boxes(1e5))).all()
