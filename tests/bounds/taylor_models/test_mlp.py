"""The one instruction for a whole multilayer perceptron holds the true values, and is as tight as it should be."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, arb_series

from tests.bounds import scalar_lanes, uncompiled
from tests.bounds.trials import UNARY, X, Y, Z, awkward_cells, compare, layer, network, plain_cells
from verifier.bounds.taylor_models import kernel
from verifier.bounds.taylor_models.interpreter import MLP
from verifier.bounds.taylor_models.mlp import extraction
from verifier.bounds.taylor_models.tape import lower
from verifier.problem import functions as fn
from verifier.problem.evaluate import evaluate
from verifier.problem.graph import Layer, Node, Op, Roundoff, constant, dense, variable

ACTIVATIONS = {name: UNARY[name] for name in ("tanh", "relu", "leaky", "abs", "clip", "sigmoid")}
BENT = (fn.sin(X), Y * Z, Z)


def known(*trial, **options):
    """Asserts that the enclosures hold the true values, and gives the share of cells on which they are known."""
    return np.mean(list(compare(*trial, **options, mlps=True).values()))


def instructions(roots):
    return np.count_nonzero(lower("xyz", roots, mlps=True).code[:, 0] == MLP)


def results(roots, low, high, order=2, **lowering):
    names = [f"x{i}" for i in range(low.shape[1])] if low.shape[1] != 3 else "xyz"
    return kernel.run(lower(names, roots, **lowering), kernel.boxes(low, high, order), 2000, 0).sets


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_networks_hold_their_true_values(name):
    rng = np.random.default_rng(list(name.encode()))
    for widths in [2, 1], [9, 3, 2], [3, 6, 2, 3], [4, 3, 5, 3, 4, 8], [35, 2, 1]:
        roots = network(rng, ACTIVATIONS[name], widths, 1.5, BENT)
        assert instructions(roots) == 1
        assert known(rng, roots, *plain_cells(rng, 9, 3), samples=2) == 1


@pytest.mark.parametrize("scale", [1e-170, 1e-40, 1e-8, 1.0, 1e6, 1e40])
@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_they_do_so_at_any_size(name, scale):
    rng = np.random.default_rng(1)
    roots = network(rng, ACTIVATIONS[name], [3, 3, 2], scale)
    assert (known(rng, roots, *awkward_cells(rng, 24, 3)) > 0.1) == (scale < 1e30)
    point = plain_cells(rng, 8, 3)[0]
    assert known(rng, roots, point, point, samples=1) == (scale < 1e30)


def test_one_network_may_feed_another_and_be_repeated():
    rng = np.random.default_rng(2)
    inner = network(rng, fn.tanh, [5, 4, 2])
    roots = network(rng, fn.relu, [4, 4, 3], nodes=[inner[0] * X, inner[0] + Y, inner[1]])
    assert instructions(roots) == 2
    assert Op.LAYER not in lower("xyz", roots, mlps=True).code[:, 0]
    assert known(rng, roots, *plain_cells(rng, 16, 3), repeats=2, calls=2) == 1


def test_layers_may_mix_their_activations_and_some_outputs_may_be_unused():
    rng = np.random.default_rng(3)
    nodes = BENT
    for activation in fn.relu, fn.tanh, lambda x: x, fn.sigmoid, fn.absolute:
        nodes = [activation(node) for node in layer(rng, nodes, 5, 2.0)]
    outputs = layer(rng, nodes, 12)
    assert instructions(roots := [outputs[7], outputs[2]]) == 1
    assert known(rng, roots, *plain_cells(rng, 16, 3)) == 1


@pytest.mark.parametrize(
    "hidden",
    [
        lambda z: [*map(fn.sin, z)],
        lambda z: [fn.relu(z[0]), *map(fn.tanh, z[1:])],
        lambda z: [fn.leaky_relu(x, 0.1 * k) for k, x in enumerate(z)],
        lambda z: [fn.relu(fn.tanh(x)) for x in z],
        lambda z: [*map(UNARY["steep"], z)],
        lambda z: [*map(fn.relu, z[::-1])],
        lambda z: [*map(fn.relu, z[1:])],
    ],
)
def test_other_shapes_are_enclosed_node_by_node(hidden):
    rng = np.random.default_rng(4)
    roots = layer(rng, hidden(layer(rng, (X, Y, Z), 4)), 2)
    assert instructions(roots) == 0
    assert known(rng, roots, *plain_cells(rng, 4, 3)) == 1


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", ["relu", "tanh"])
@pytest.mark.parametrize("widths", [[40, 70, 2], [20, 20, 20, 20, 20, 1]])
def test_many_points_stay_within_the_radius_of_the_polynomial(name, widths, order):
    """The errors are far above rounding here, so plain floats can judge, and on many more points than Arb."""
    rng = np.random.default_rng(5)
    roots = network(rng, ACTIVATIONS[name], widths, 2.0, (X + 0.3 * Y * Z, X - Y + fn.absolute(Z), Z * Z + X))
    middle, half = rng.normal(size=(40, 3)), 2 ** rng.uniform(-7, 0.5, (40, 1))
    sets, t = (
        results(roots, middle - half, middle + half, order, mlps=True),
        rng.uniform(-1.6, 1.6, (500, 3)).clip(-1, 1),
    )
    pairs = [2 * t[:, i] ** 2 - 1 if i == j else t[:, i] * t[:, j] for i in range(3) for j in range(i, 3)]
    terms, used = np.column_stack([t, *pairs[: 6 * (order - 1)]]), []
    for cell in range(40):
        true = np.transpose(evaluate(roots, dict(zip("xyz", (middle[cell] + half[cell] * t).T, strict=True))))
        gaps = true - sets.centre[cell] - terms @ sets.generators[cell].T
        used.append((np.abs(gaps) / sets.remainder[cell]).max())
    assert 0.3 < max(used) <= 1


def test_the_relaxation_of_one_tanh_holds_on_every_interval_and_is_nearly_attained():
    neuron = dense(Layer(np.array([[1.0, 0, 0], [0, 0, 0]]), np.zeros(2)), (X, Y, Z))
    roots = dense(Layer(np.array([[1.0, 0]]), np.zeros(1)), [*map(fn.tanh, neuron)])
    middle, half = (x.ravel() for x in np.meshgrid(np.linspace(-6, 6, 61), 2 ** np.linspace(-6, 3, 46)))
    low, high = (np.column_stack([x, 0 * x, 0 * x]) for x in (middle - half, middle + half))
    sets, t = results(roots, low, high, mlps=True), np.linspace(-1, 1, 201)
    model = sets.centre + sets.generators[:, :, 0] * t + sets.generators[:, :, 3] * (2 * t * t - 1)
    used = np.abs(np.tanh(middle[:, None] + half[:, None] * t) - model).max(axis=1) / sets.remainder[:, 0]
    assert used.max() <= 1
    assert np.median(used) > 0.9


def test_the_fifth_derivative_of_tanh_is_as_stated():
    for x in np.linspace(0, 8, 81).tolist():
        fifth = 120 * (1 - 2 / ((2 * arb_series([x, 1], prec=6)).exp() + 1))[5]
        assert not abs(fifth) > 16 / arb(x).cosh() ** 2


def test_curvatures_cancel_on_sets_that_are_mostly_noise():
    rng = np.random.default_rng(6)
    roots, middle = network(rng, fn.tanh, [64, 64, 1], 1.5), rng.normal(size=(16, 3))
    whole, apart = (results(roots, middle - 0.03, middle + 0.03, 1, backward=True, mlps=m) for m in (True, False))
    assert np.median(apart.remainder / whole.remainder) > 2


def test_a_deep_network_of_kinks_is_about_as_tight_as_with_a_symbol_for_each_neuron():
    rng = np.random.default_rng(7)
    roots, middle = network(rng, fn.relu, [32] * 6 + [1], 1.4), rng.normal(size=(16, 3))
    whole, apart = (results(roots, middle - 0.03, middle + 0.03, mlps=m) for m in (True, False))
    assert np.median(whole.remainder / apart.remainder) < 1.1


def test_a_cell_does_not_depend_on_its_batch():
    rng = np.random.default_rng(8)
    roots, (low, high) = network(rng, fn.tanh, [9, 33, 9, 9, 3], nodes=BENT), plain_cells(rng, 11, 3)
    low[4, 0] = np.nan
    together = results(roots, low, high, mlps=True)
    assert np.isnan(together.low).any(axis=1).tolist() == [cell == 4 for cell in range(11)]
    for cell in 0, 5, 10:
        alone = results(roots, low[[cell]], high[[cell]], mlps=True)
        assert np.array_equal(alone.low[0], together.low[cell])
        assert np.array_equal(alone.generators[0], together.generators[cell])


@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_its_source_gives_the_same_bounds_uncompiled(name):
    """With one lane the sums go in another order, so the last bits may differ."""
    rng = np.random.default_rng(12)
    roots = network(rng, ACTIVATIONS[name], [5, 4, 3, 3, 2], 1.5, BENT)
    sets = kernel.boxes(*plain_cells(rng, 3, 3), 2)
    plain = uncompiled.kernel.run(uncompiled.tape.lower("xyz", watched=roots, mlps=True), sets, 8)
    np.testing.assert_allclose(kernel.run(lower("xyz", watched=roots, mlps=True), sets, 8)[1:3], plain[1:3], 1e-6)


@pytest.mark.parametrize("mlps", [True, False])
@pytest.mark.parametrize(("name", "order"), [("relu", 1), ("tanh", 1), ("tanh", 2)])
def test_the_number_of_registers_changes_no_bit(monkeypatch, name, order, mlps):
    rng, found = np.random.default_rng(13), []
    roots = network(rng, ACTIVATIONS[name], [5, 7, 3, 6, 3], 1.5, BENT)
    tape, sets = uncompiled.tape.lower("xyz", watched=roots, mlps=mlps), kernel.boxes(*plain_cells(rng, 3, 3), order)
    for many in True, False:
        monkeypatch.setattr(scalar_lanes, "MANY_REGISTERS", many)
        found.append(uncompiled.kernel.run(tape, sets, 8)[1:3])
    assert np.isfinite(found).all()
    np.testing.assert_array_equal(*found)


def executed(weights, bias, largest=1e30):
    marks = Roundoff("float32", 1e-3, 2e-3, np.abs(weights), np.full(len(bias), 1e-4), largest, (0.0, 0.0), "")
    return Layer(weights, bias, marks)


@pytest.mark.parametrize("activations", [(fn.relu, fn.tanh), (fn.tanh, None), (None, fn.relu)])
def test_the_worst_execution_is_within_the_radius_and_nearly_attains_it(activations):
    """With positive weights and inputs, the worst errors all have one sign."""
    rng = np.random.default_rng(9)
    layers = [executed(rng.uniform(0, 0.3, (h, w)), rng.uniform(0, 0.1, h)) for h, w in ((5, 3), (4, 5), (1, 4))]
    point = rng.uniform(0.1, 1, (1, 3))
    nodes, worst = (X, Y, Z), point[0]
    for own, activation in zip(layers, (*activations, None), strict=True):
        nodes, worst = dense(own, nodes), 1.003 * own.weights @ worst + 1.002 * own.bias + 1e-4
        if activation:
            nodes, worst = [*map(activation, nodes)], np.tanh(worst) if activation is fn.tanh else worst
    assert instructions(nodes) == 1
    for options in {"mlps": True}, {"backward": True}, {}:
        sets = results(nodes, point, point, **options)
        assert 0.95 < (worst[0] - sets.centre[0, 0]) / sets.remainder[0, 0] <= 1


@pytest.mark.parametrize("activation", [fn.relu, lambda x: x])
def test_an_operand_past_the_range_of_its_layer_is_unknown(activation):
    hidden = [*map(activation, dense(executed(np.full((2, 3), 10.0), np.zeros(2)), (X, Y, Z)))]
    hidden = [*map(fn.relu, dense(executed(np.ones((2, 2)), np.zeros(2), largest=100.0), hidden))]
    roots, points = dense(Layer(np.ones((1, 2)), np.zeros(1)), hidden), np.array([[1.0] * 3, [3.4] * 3])
    assert np.isnan(results(roots, points, points, mlps=True).low[:, 0]).tolist() == [False, True]


@pytest.mark.parametrize(
    ("inputs", "widths"), [(2, [2, 1]), (32, [3, 8]), (12, [33, 40, 33, 33, 33, 8]), (4, [300, 1])]
)
@pytest.mark.parametrize("name", ["relu", "tanh"])
def test_it_writes_nothing_past_its_workspace(monkeypatch, name, inputs, widths):
    rng, compiled, margins = np.random.default_rng(10), kernel._interpreter(), []

    class Guarded:
        load = compiled.load

        def __call__(self, *arguments):
            memory = np.full(len(arguments[-1]) + 100_000, 7.0)
            compiled(*arguments[:-1], memory)
            margins.append(memory[-100_000:])

    monkeypatch.setattr(kernel, "_interpreter", Guarded)
    nodes = [Node(Op.SIN, (variable(f"x{i}"),)) for i in range(inputs)]
    middle = rng.normal(size=(3, inputs))
    for order in 1, 2:
        results(network(rng, ACTIVATIONS[name], widths, nodes=nodes), middle - 0.5, middle + 0.5, order, mlps=True)
    assert len(margins) == 2
    assert (np.array(margins) == 7).all()


def test_symbols_past_the_limit_stay_in_the_radius(monkeypatch):
    monkeypatch.setattr(extraction, "MOST_SYMBOLS", 0)
    rng = np.random.default_rng(11)
    roots, middle = network(rng, fn.relu, [24, 24, 5, 5, 2], 1.5), rng.normal(size=(4, 3))
    assert known(rng, roots, middle - 1, middle + 1) == 1


def test_a_scaling_is_folded_in_quadratic_work(monkeypatch):
    """A sigmoid has a scaling on either side. Dense products would take minutes on a wide layer."""
    product, work = extraction._product, []

    def counted(left, right):
        work.append(min(np.count_nonzero(left) * right.shape[1], np.count_nonzero(right) * len(left)))
        return product(left, right)

    monkeypatch.setattr(extraction, "_product", counted)
    assert instructions(network(np.random.default_rng(13), fn.sigmoid, [64, 64, 1])) == 1
    assert max(work) < 3 * 64**2


@pytest.mark.parametrize(
    ("limit", "value", "widths"),
    [("MOST_INPUTS", 3, [2, 1]), ("MOST_WIDTH", 16, [16, 1]), ("MOST_NEURONS", 24, [9, 1])],
)
def test_a_network_past_a_limit_is_enclosed_node_by_node(monkeypatch, limit, value, widths):
    roots = network(np.random.default_rng(14), fn.tanh, widths)
    for most, count in (value, 1), (value - 1, 0):
        monkeypatch.setattr(extraction, limit, most)
        assert instructions(roots) == count


exactly = np.vectorize(Fraction, otypes=[object])


def allowed(layer, x):
    """The exact value of an `Affine` at a point, and the error that it may have there."""
    value = exactly(layer.weights) @ x + exactly(layer.bias)
    error = Fraction(layer.relative) * (exactly(layer.sizes) @ abs(x)) + exactly(layer.slack)
    return value, error + Fraction(layer.of_result) * abs(value)


def random_affine(rng, kind, scale):
    """Some errors are left out, so that no term of the bound hides behind another."""
    weights = scale * (np.diag(rng.normal(size=2)) if kind == "scaling" else rng.normal(size=(2, 2)))
    weights = abs(weights) if rng.random() < 0.5 else weights
    bias = rng.normal(size=2) * rng.choice([0, 1, 1e6, scale])
    relative, slack, of_result = rng.integers(2, size=3) * rng.uniform(0.1, 0.4, 3) * (kind == "executed")
    sizes = abs(weights) * (rng.choice([1, 2]) if kind == "executed" else 1)
    return extraction.Affine(weights, bias, relative, sizes, np.full(2, slack), np.inf, of_result)


@pytest.mark.parametrize("kinds", [*itertools.product(["exact", "scaling", "executed"], repeat=2)], ids="-".join)
def test_a_folded_layer_allows_each_extreme_execution_of_its_parts(kinds):
    rng, signs = np.random.default_rng(15), np.array([*itertools.product([-1, 1], repeat=2)], dtype=object)
    for _ in range(80):
        inner = random_affine(rng, kinds[0], rng.choice([1, 1, 1e-200, 1e-315]))
        outer = random_affine(rng, kinds[1], rng.choice([1, 1, 1e-200, 1e250]))
        x = exactly(rng.normal(size=2) * rng.choice([0, 1, 1e9]))
        middle, first = allowed(inner, x)
        for whole in inner.then(outer), inner.then(outer).by_terms():
            value, error = allowed(whole, x)
            for sign in signs:
                end, second = allowed(outer, middle + sign * first)
                assert (abs(end - value) + second <= error).all()


def test_a_folded_layer_keeps_the_range_of_each_part():
    rng = np.random.default_rng(16)
    for _ in range(100):
        inner = random_affine(rng, "executed", 1)._replace(largest=rng.choice([5.0, np.inf]), bias=rng.normal(size=2))
        outer = random_affine(rng, "executed", 1)._replace(largest=100.0, relative=0.1)
        largest = inner.then(outer).largest
        assert 1 < largest <= inner.largest
        for corner in itertools.product([-largest, largest], repeat=2):
            value, error = allowed(inner, exactly(corner))
            assert (abs(value) + error <= 100).all()


def test_an_error_that_is_relative_to_the_result_is_kept_in_full_when_it_joins_the_rest():
    rng = np.random.default_rng(17)
    for _ in range(1000):
        layer = random_affine(rng, "executed", rng.choice([1, 1e-320]))
        x = exactly(rng.random(2) * rng.choice([0, 1, 1e200]))
        assert (allowed(layer, x)[1] <= allowed(layer.by_terms(), x)[1]).all()


def one_neuron(weights, roundoff=None):
    hidden = dense(Layer(np.array([weights, [0, 0, 0]]), np.zeros(2), roundoff), (X, Y, Z))
    return dense(Layer(np.array([[1.0, 0]]), np.zeros(1)), [*map(fn.absolute, hidden)])


def test_rounding_is_bounded_where_weights_of_float32_cancel():
    points = np.random.default_rng(18).uniform(1, 2, (8, 3))
    points[:, 2] = 3 * points[:, 0] + 5 * points[:, 1]
    sets = results(one_neuron([3, 5, -1]), points, points, mlps=True)
    true = abs(exactly(points) @ [3, 5, -1])
    assert (abs(true - exactly(sets.centre[:, 0])) <= exactly(sets.remainder[:, 0])).all()


def test_a_weight_that_float32_moves_is_paid_for_whatever_its_size_is_said_to_be():
    sizes, point = np.array([[1.0, 0, 0], [0, 0, 0]]), np.ones((1, 3))
    marks = Roundoff("float64", 0.0, 0.0, sizes, np.zeros(2), np.inf, (0.0, 0.0), "")
    sets = results(one_neuron([1 - 2**-27, 0, 0], marks), point, point, mlps=True)
    assert sets.low[0, 0] <= 1 - 2**-27 <= sets.high[0, 0]


def test_a_leak_whose_products_could_underflow_is_enclosed_node_by_node():
    assert instructions(network(np.random.default_rng(19), lambda x: fn.leaky_relu(x, 1e-200), [2, 1])) == 0


def test_a_subnormal_bias_that_is_magnified_has_its_rounding_paid_for():
    inner, outer = Layer(np.ones((1, 1)), np.array([3e-315])), Layer(np.array([[1e250]]), np.zeros(1))
    value, error = allowed(extraction._affine(inner).then(extraction._affine(outer)), exactly([0.0]))
    assert 0 < abs(value - Fraction(3e-315) * Fraction(1e250)) <= error


def test_a_value_that_underflows_and_is_magnified_again_is_not_lost():
    nodes, point = (X, Y), np.ones((1, 3))
    for power in [-99] * 11 + [99] * 8:
        nodes = [*map(fn.absolute, dense(Layer(2.0**power * np.eye(2), np.zeros(2)), nodes))]
    roots = dense(Layer(np.array([[1.0, 0]]), np.zeros(1)), nodes)
    assert instructions(roots) == 1
    assert not results(roots, point, point, mlps=True).high[0, 0] < 2.0**-297


@pytest.mark.parametrize("activation", [fn.tanh, fn.sin])
def test_a_deep_executed_network_is_as_tight_on_constants_as_on_a_point(activation):
    rng, layers = np.random.default_rng(13), []
    for height, width in (32, 3), *[(32, 32)] * 4, (1, 32):
        weights = rng.normal(size=(height, width)) / width**0.5
        marks = Roundoff("float32", 1e-6, 0.0, np.abs(weights), np.zeros(height), 1e30, (0.0, 0.0), "")
        layers.append(Layer(weights, 0.2 * rng.normal(size=height), marks))

    def called(nodes):
        for own in layers[:-1]:
            nodes = [*map(activation, dense(own, nodes))]
        return dense(layers[-1], nodes)[0]

    zero = np.zeros((1, 3))
    on_constants, on_a_point = results([called([constant(0)] * 3), called((X, Y, Z))], zero, zero).remainder[0]
    assert 0.5 < on_constants / on_a_point < 1.2
