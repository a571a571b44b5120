"""No execution of a network leaves its enclosure: not ONNX Runtime's, not torch's, and no shuffled sum."""

from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from verifier.bounds.execution import execution_bounds
from verifier.bounds.taylor_models import kernel
from verifier.bounds.taylor_models.tape import lower
from verifier.problem.errors import BadInput
from verifier.problem.evaluate import Evaluator
from verifier.problem.network import onnx_network
from verifier.problem.onnx import execution
from verifier.problem.onnx.operators import OPERATORS
from verifier.problem.rounding import exact, formats, ideal
from verifier.problem.sensitivities import execution_errors
from verifier.validation.networks import compared

onnxruntime = pytest.importorskip("onnxruntime")
onnxruntime.set_default_logger_severity(4)
TYPES = ("float16", "float32", "float64")
HERE = Path("network.onnx")


def model(nodes, weights, shape, dtype, opset=20):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    weights = {name: np.asarray(w) for name, w in weights.items()}
    stored = [numpy_helper.from_array(w.astype(dtype) if w.dtype == float else w, name) for name, w in weights.items()]
    ends = [[helper.make_tensor_value_info(name, element, size)] for name, size in (("x", shape), ("y", None))]
    graph = helper.make_graph(nodes, "network", *ends, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10).SerializeToString()


def executed(content, arithmetic=None):
    network = compared(HERE, onnx_network(HERE, content))
    return network.executed(arithmetic or network.own_type, HERE)


def runtime(content, points, shape, dtype):
    """By optimisation level, point and output. Nothing if the runtime lacks an operator in this type."""
    found, levels = [], onnxruntime.GraphOptimizationLevel
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    for level in levels.ORT_DISABLE_ALL, levels.ORT_ENABLE_ALL:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level, options.intra_op_num_threads = level, 1
        try:
            session = onnxruntime.InferenceSession(content, options)
            found.append([session.run(None, {"x": x.astype(dtype).reshape(shape)})[0].ravel() for x in points])
        except (errors.NotImplemented, errors.InvalidGraph, errors.RuntimeException):
            assert np.dtype(dtype) != np.float32
            return []
    return found


def assert_enclosed(network, points, runs, width=0.0):
    """On a cell around each point: within the interval, and within the affine form at that point. Gives the share of
    the enclosures that are known.
    """
    runs, count = np.array(runs, dtype=float), points.shape[1]
    half = width * (1 + np.abs(points))
    for options in {}, {"backward": True}, {"mlps": True}:
        tape = lower(network.arguments, network.results, **options)
        sets = kernel.run(tape, kernel.boxes(points - half, points + half, 1, range(count * bool(width))), 64).sets
        known = np.isfinite(sets.low)
        assert ((sets.low <= runs) & (runs <= sets.high))[:, known].all()
        slack = sets.remainder + 2.0**-50 * (np.abs(sets.centre) + np.abs(sets.linear).sum(axis=2) / (width or 1))
        assert (np.abs(runs - sets.centre) <= slack)[:, known].all()
    return known.mean()


def shuffled(rng, layers, activations, x, dtype):
    """Adds in a random order, fused or not, flushing subnormal numbers or not."""
    fused, flush, tiny = *rng.integers(2, size=2), np.finfo(dtype).smallest_normal

    def kept(values):
        values = values.astype(dtype)
        return np.where(np.abs(values) < tiny, dtype(0), values) if flush else values

    x = kept(x)
    for (weights, bias), activation in zip(layers, activations, strict=True):
        terms = kept(weights).astype(np.longdouble) * x[:, None, :]
        terms = np.dstack([terms if fused else kept(terms), np.broadcast_to(kept(bias), terms.shape[:2])])
        order = np.argsort(terms if rng.integers(2) else rng.random(terms.shape), axis=2)  # sorted ones lose most
        x = np.zeros(terms.shape[:2], dtype)
        for term in np.moveaxis(np.take_along_axis(terms, order, 2), 2, 0):
            x = kept(x + term)
        x = kept(NUMPY[activation](x.astype(np.longdouble)))
    return x


NUMPY = {
    "Identity": np.positive,
    "Relu": lambda x: np.maximum(x, 0),
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "LeakyRelu": lambda x: np.maximum(x, x * np.float32(0.01)),
}


def random_network(rng, style, dtype):
    widths = [rng.integers(1, 6), *rng.integers(1, 48, rng.integers(1, 4)), rng.integers(1, 4)]
    large, centre, layers = (10 if dtype is np.float16 else 1e4), np.zeros(widths[0]), []
    for inputs, outputs in pairwise(widths):
        weights, bias = rng.normal(size=(outputs, inputs)) / inputs**0.5, rng.normal(size=outputs)
        if style == "graded":
            weights *= large ** rng.uniform(-1, 0.5, weights.shape)
        if style == "cancelling" and layers:  # pairs of equal neurons, with large weights of opposite signs
            pairs = inputs // 2
            for part in layers[-1]:
                part[pairs : 2 * pairs] = part[:pairs]
            weights[:, : 2 * pairs] += large * np.kron([1, -1], rng.normal(size=(outputs, pairs)))
        if style == "offset" and not layers:
            centre = large * rng.normal(size=inputs)
            bias -= weights @ centre
        if style == "subnormal":
            weights *= np.finfo(dtype).smallest_normal ** rng.choice([0, 0, 0.5, 1], weights.shape)
            bias *= np.finfo(dtype).smallest_normal
        layers.append((weights.astype(dtype), bias.astype(dtype)))
    return layers, [*rng.choice(list(NUMPY), len(layers))], centre + rng.normal(size=(24, widths[0])) * 3


def under_torch(layers, activations, points, dtype):
    torch = pytest.importorskip("torch")
    x = torch.tensor(points.astype(dtype))
    for (weights, bias), activation in zip(layers, activations, strict=True):
        x = torch.nn.functional.linear(x, torch.tensor(weights), torch.tensor(bias))
        x = torch.nn.functional.leaky_relu(x, float(np.float32(0.01))) if activation == "LeakyRelu" else x
        x = {"Relu": torch.relu, "Tanh": torch.tanh, "Sigmoid": torch.sigmoid}.get(activation, torch.clone)(x)
    return x.numpy()


@pytest.mark.parametrize("style", ["plain", "graded", "cancelling", "offset", "subnormal"])
@pytest.mark.parametrize("name", TYPES)
@np.errstate(all="ignore")
def test_random_networks(name, style, trials=4):
    dtype, rng, known = np.dtype(name).type, np.random.default_rng([*name.encode(), *style.encode()]), []
    for _ in range(trials):
        (layers, activations, points), nodes, stored, last = random_network(rng, style, dtype), [], {}, "x"
        for k, ((weights, bias), activation) in enumerate(zip(layers, activations, strict=True)):
            stored |= {f"w{k}": weights.T, f"b{k}": bias}
            if rng.integers(2):
                nodes.append(helper.make_node("Gemm", [last, f"w{k}", f"b{k}"], [f"s{k}"]))
            else:
                nodes.append(helper.make_node("MatMul", [last, f"w{k}"], [f"p{k}"]))
                nodes.append(helper.make_node("Add", [f"p{k}", f"b{k}"], [f"s{k}"]))
            nodes.append(helper.make_node(activation, [f"s{k}"], [last := "y" if k + 1 == len(layers) else f"h{k}"]))
        network = executed(content := model(nodes, stored, shape := [1, points.shape[1]], dtype))
        assert formats(network.results) == [name]
        columns = dict(zip(network.arguments, points.T, strict=True))
        runs = [*runtime(content, points, shape, dtype), under_torch(layers, activations, points, dtype)]
        runs += [shuffled(rng, layers, activations, points, dtype) for _ in range(4)]
        runs.append(np.transpose(Evaluator(network.results, executed=True)(columns)))
        known += [assert_enclosed(network, points, runs, width) for width in (0.0, 1e-3)]

        at_points = {name: (x, x) for name, x in columns.items()}
        low, high = kernel.enclose(exact(network.results), at_points)
        bound = kernel.enclose(execution_errors(network.results), at_points)[1]
        off = np.maximum(low - np.array(runs, dtype=float), np.array(runs, dtype=float) - high)
        assert not (off > bound).any()
        assert not (off > execution_bounds(network.results, at_points)).any()
    assert np.mean(known) > 0.5  # float16 may overflow


def one(op, *weights, shape=(1, 12), opset=20, **attributes):
    names = [f"w{k}" for k in range(len(weights))]
    return (
        [helper.make_node(op, ["x", *names], ["y"], **attributes)],
        dict(zip(names, weights, strict=True)),
        shape,
        opset,
    )


R = np.random.default_rng(0).normal
UNARY = "Abs Atan Celu Cos Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Log LogSoftmax Mish Neg Reciprocal Selu"
UNARY += " Sigmoid Sin Softmax Softplus Softsign Sqrt Tan Tanh Floor Round Sign ReduceL1 ReduceL2 ReduceLogSumExp"
UNARY += " ReduceMax ReduceMean ReduceProd ReduceSum ReduceSumSquare"
SINGLE = {op: one(op) for op in UNARY.split()}
SINGLE |= {op: one(op, R(size=12)) for op in ("Add", "Sub", "Mul", "Div", "Max", "PRelu")}
SINGLE |= {op: one(op, 100 * R(size=12), R(size=12), R(size=12)) for op in ("Sum", "Mean")}
SINGLE |= {
    "Gelu by tanh": one("Gelu", approximate="tanh"),
    "Pow": one("Pow", 2.0),
    "Pow of a third": one("Pow", 1 / 3),
    "Clip": one("Clip", -0.3, 0.7),
    "scaled Gemm": one("Gemm", R(size=(12, 3)), 100 * R(size=3), alpha=0.3, beta=1.7),
    "narrow Gemm": one("Gemm", R(size=(1, 5)), R(size=5), shape=(1, 1), alpha=0.3),
    "Conv": one("Conv", R(size=(2, 2, 3)), 100 * R(size=2), shape=(1, 2, 6)),
    "Einsum": one("Einsum", R(size=(12, 3)), equation="bi,ij->bj"),
    "Einsum of three": one("Einsum", R(size=(2, 2)), R(size=2), shape=(1, 2), equation="bi,ij,j->b"),
    "Einsum with a lone sum": one("Einsum", R(size=3), equation="bi,j->bj"),
    "Ceil": one("Ceil"),
    "Mod": one("Mod", 0.7, fmod=1),
    "Pad": one("Pad", np.array([0, 1, 0, 2]), 0.3),
    "MaxPool": one("MaxPool", shape=(1, 2, 6), kernel_shape=[3]),
    "ScatterND": one("ScatterND", np.zeros((3, 1), int), 30 * R(size=(3, 12)), reduction="add"),
    "RNN": one("RNN", R(size=(1, 3, 4)), R(size=(1, 3, 3)), R(size=(1, 6)), shape=(3, 1, 4), hidden_size=3),
    "GRU as torch's": one(
        "GRU",
        *(R(size=(1, *n)) for n in [(9, 4), (9, 3), (18,)]),
        shape=(3, 1, 4),
        hidden_size=3,
        linear_before_reset=1,
    ),
    "AveragePool": one("AveragePool", shape=(1, 2, 6), kernel_shape=[3]),
    "BatchNormalization": one("BatchNormalization", R(size=12), R(size=12), 30 * R(size=12), R(size=12) ** 2 + 0.01),
    "LayerNormalization": one("LayerNormalization", R(size=12), R(size=12)),
    "RMSNormalization": one("RMSNormalization", R(size=12), opset=23),
    "LSTM": one("LSTM", R(size=(1, 12, 4)), R(size=(1, 12, 3)), R(size=(1, 24)), shape=(3, 1, 4), hidden_size=3),
    "GRU": one("GRU", R(size=(1, 9, 4)), R(size=(1, 9, 3)), R(size=(1, 18)), shape=(3, 1, 4), hidden_size=3),
}


@pytest.mark.parametrize("op", SINGLE)
@np.errstate(all="ignore")
def test_each_operator_keeps_its_stated_error(op, count=48):
    nodes, weights, shape, opset = SINGLE[op]
    rng, compared_types = np.random.default_rng(1), 0
    points = rng.normal(size=(count, np.prod(shape))) * 10 ** rng.uniform(-3, 1.3, (count, 1))
    points += 30 * rng.normal(size=(count, 1)) * (rng.random((count, 1)) < 0.2)
    for name in TYPES:
        content = model(nodes, weights, shape, name, opset)
        if runs := runtime(content, points, shape, name):
            compared_types += assert_enclosed(executed(content), points, runs) > 0.3
    assert compared_types


def test_the_tanh_of_onnx_runtime_is_enclosed_where_it_passes_one():
    content, points = model(*one("Tanh", shape=(1, 400))[:3], "float32"), np.linspace(8, 9.1, 3200).reshape(8, -1)
    assert assert_enclosed(executed(content), points, runtime(content, points, (1, 400), "float32")) == 1


def test_every_operator_has_an_error_model():
    tables = execution.MOVING, execution.EXACT, execution.WRITTEN_OUT, execution.STATED, execution.SOFT
    assert set(OPERATORS).difference(*tables) == {"Cast", "CastLike", "LayerNormalization", "QuantizeLinear", "Range"}


def test_an_operator_without_one_is_refused(monkeypatch):
    monkeypatch.setattr(execution, "WRITTEN_OUT", execution.WRITTEN_OUT - {"Exp"})
    with pytest.raises(BadInput, match=r'\(Exp\): its error in float32 is not known.*arithmetic = "exact"'):
        executed(model(*one("Exp")[:3], "float32"))


@pytest.mark.parametrize("name", TYPES)
def test_a_clip_and_its_multiples_keep_their_range(name):
    nodes = [helper.make_node("Clip", ["x", "low", "high"], ["c"]), helper.make_node("Mul", ["c", "gain"], ["y"])]
    network = executed(model(nodes, {"low": -1.0, "high": 0.5, "gain": 0.3}, [1], name))
    low, high = kernel.enclose(network.results, {network.arguments[0]: (-7, 9)})
    gain = float(np.dtype(name).type(0.3))
    assert (low[0], high[0]) == (-gain, gain / 2)


@pytest.mark.parametrize(
    ("case", "fine", "overflows"),
    [
        (one("Gemm", np.array([[100.0], [-100.0]]), shape=(1, 2)), 100, 1000),  # only its terms do
        (one("ReduceSum", shape=(1, 4)), 1000, 20000),
        (one("Exp", shape=(1, 2)), 11, 11.1),
        (one("Relu", shape=(1, 2)), 65000, 66000),
    ],
)
def test_overflow_is_undefined(case, fine, overflows):
    network = executed(model(*case[:3], "float16"))
    tops = kernel.enclose(network.results, dict.fromkeys(network.arguments, ([fine, overflows],) * 2))[1]
    assert np.isfinite(tops[0]).all() and np.isnan(tops[1]).all()


def test_a_contraction_may_overflow_in_another_order():
    case = one("Einsum", np.full(1, 2.0**-9), np.full(1, 2.0**9), shape=(1,), equation="i,i,i->")
    network = executed(model(*case[:3], "float16"))
    tops = kernel.enclose(network.results, {network.arguments[0]: ([1, 200],) * 2})[1]
    assert np.isfinite(tops[0]).all() and np.isnan(tops[1]).all()


def test_an_integer_that_may_overflow_is_undefined():
    nodes = [helper.make_node("Cast", ["x"], ["i"], to=TensorProto.INT32), helper.make_node("Mul", ["i", "k"], ["p"])]
    nodes.append(helper.make_node("Cast", ["p"], ["y"], to=TensorProto.FLOAT))
    network = executed(model(nodes, {"k": np.int32(2**20)}, [1], "float32"))
    tops = kernel.enclose(network.results, {network.arguments[0]: ([3.5, 2048.5],) * 2})[1]
    assert np.isfinite(tops[0]).all() and np.isnan(tops[1]).all()


def test_a_normalisation_of_doubles_computes_in_float32_by_default():
    for stash, expected in ({}, "float32"), ({"stash_type": TensorProto.DOUBLE}, "float64"):
        content = model(*one("LayerNormalization", R(size=12), **stash)[:3], "float64")
        assert onnx_network(HERE, content).own_type == expected


def test_a_condition_that_rounding_changes_is_refused():
    result = [helper.make_tensor_value_info("z", TensorProto.FLOAT, None)]
    sides = [helper.make_graph([helper.make_node(op, ["x"], ["z"])], op, [], result) for op in ("Neg", "Abs")]
    nodes = [helper.make_node("Add", ["one", "tiny"], ["sum"]), helper.make_node("Greater", ["sum", "one"], ["test"])]
    nodes.append(helper.make_node("If", ["test"], ["y"], then_branch=sides[0], else_branch=sides[1]))
    executed(model(nodes, {"one": 1.0, "tiny": 0.5}, [1], "float32"))
    with pytest.raises(BadInput, match="decides which nodes run"):
        executed(model(nodes, {"one": 1.0, "tiny": 2.0**-30}, [1], "float32"))


def test_a_narrower_type_also_rounds_the_weights():
    weights, points = {"w0": R(size=(12, 3)) * [1, 1e-6, 30], "w1": R(size=3)}, R(size=(16, 12))
    for case in one("Gemm", *weights.values()), one("Mul", R(size=12)), one("Clip", -0.3, 0.7), one("Add", R(size=12)):
        runs = runtime(model(*case[:3], "float16"), points, case[2], "float16")
        assert assert_enclosed(executed(model(*case[:3], "float64"), "float16"), points, runs) == 1


def test_the_least_precise_type_in_a_file_counts():
    nodes = [helper.make_node("Cast", ["x"], ["h"], to=TensorProto.FLOAT16)]
    nodes.append(helper.make_node("Cast", ["h"], ["y"], to=TensorProto.DOUBLE))
    network, points = executed(content := model(nodes, {}, [4], "float64")), R(size=(8, 4))
    assert formats(network.results) == ["float16"]
    assert assert_enclosed(network, points, [points.astype(np.float16), *runtime(content, points, [4], "float64")]) == 1


def test_equal_operators_round_independently():
    nodes = [helper.make_node("Tanh", ["x"], [name]) for name in "ab"] + [helper.make_node("Sub", ["a", "b"], ["y"])]
    network = executed(model(nodes, {}, [1], "float32"))
    assert kernel.enclose(network.results, {network.arguments[0]: (0.5, 0.5)})[1] > 2.0**-20


@pytest.mark.parametrize(("per_channel", "signed"), [(False, True), (True, False)])
def test_a_statically_quantised_network(tmp_path, per_channel, signed):
    quantization = pytest.importorskip("onnxruntime.quantization")
    nodes, stored, rng = [], {}, np.random.default_rng(2)
    for k, (last, shape, activation, out) in enumerate([("x", (3, 16), "Relu", "h"), ("h", (16, 2), "Tanh", "y")]):
        stored |= {f"w{k}": rng.normal(size=shape) / 3, f"b{k}": rng.normal(size=shape[1]) / 3}
        nodes += [helper.make_node("Gemm", [last, f"w{k}", f"b{k}"], [f"s{k}"])]
        nodes += [helper.make_node(activation, [f"s{k}"], [out])]
    (tmp_path / "a.onnx").write_bytes(model(nodes, stored, [1, 3], "float32"))
    points = rng.uniform(-1.2, 1.2, (200, 3))
    rows = ({"x": x[None].astype(np.float32)} for x in points[:50])
    reader = type("Reader", (), {"get_next": lambda self: next(rows, None)})()
    kind = quantization.QuantType.QInt8 if signed else quantization.QuantType.QUInt8
    files = tmp_path / "a.onnx", tmp_path / "b.onnx"
    quantization.quantize_static(*files, reader, activation_type=kind, per_channel=per_channel, reduce_range=True)
    network = executed(content := files[1].read_bytes())
    runs, columns = runtime(content, points, [1, 3], "float32"), dict(zip(network.arguments, points.T, strict=True))
    plain = [np.transpose(Evaluator(form(network.results))(columns)) for form in (exact, ideal)]
    assert assert_enclosed(network, points, [*runs, *plain]) == 1
    assert np.isclose(runs[0], plain[0], atol=1e-6).mean() > 0.98 > np.isclose(runs[0], plain[1], atol=1e-6).mean()
    low, high = kernel.enclose(network.results, {name: (x, x) for name, x in columns.items()})
    assert (high - low).max() < 0.1


def test_a_quantiser_rounds_halves_to_even_and_saturates():
    nodes = [helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["q"])]
    nodes.append(helper.make_node("DequantizeLinear", ["q", "scale", "zero"], ["y"]))
    network = onnx_network(HERE, model(nodes, {"scale": 0.25, "zero": np.int8(120)}, [1], "float32"))
    points = np.array([0.125, 0.375, -0.625, 5, -100])
    found = Evaluator(network.results)({network.arguments[0]: points})[0]
    assert [*map(Fraction, found)] == [0, Fraction(1, 2), Fraction(-1, 2), Fraction(7, 4), -62]


def test_arithmetic_on_short_integers_is_refused():
    nodes = [helper.make_node("QuantizeLinear", ["x", "scale"], ["q"]), helper.make_node("Add", ["q", "q"], ["r"])]
    nodes.append(helper.make_node("DequantizeLinear", ["r", "scale"], ["y"]))
    with pytest.raises(BadInput, match="may wrap around"):
        onnx_network(HERE, model(nodes, {"scale": 0.25}, [1], "float32"))
