"""The network that is trained, and the ONNX file that it becomes."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from verifier.problem.errors import BadInput
from verifier.problem.graph import Array, Node, Op, variable
from verifier.problem.model import Loop, names
from verifier.validation.training import Training

Layers = list[tuple[Array, Array]]
"""Weights and bias, for each dense layer."""


def whole_law(loop: Loop, training: Training) -> tuple[tuple[Node, ...], Array]:
    """The network's arguments, and two rows with the ends at which the controller clips its outputs. The controller
    may do nothing else.
    """
    laws = [loop.controller[name] for name in names(loop.inputs) if name in loop.controller]
    clips = [law.op is Op.KINK and not law.data[2] for law in laws]
    bare = tuple(law.args[0] if clip else law for law, clip in zip(laws, clips, strict=True))
    for arguments, outputs in training.calls.items():
        if outputs == bare:
            ends = [law.data[:2] if clip else (-np.inf, np.inf) for law, clip in zip(laws, clips, strict=True)]
            return arguments, np.array(ends).T
    raise BadInput(f"controller: training makes the whole law; write each input as {_use(loop, training)}")


def clip_ends(loop: Loop, training: Training) -> Array:
    """As `whole_law`, for a network that has to take the states in order."""
    arguments, ends = whole_law(loop, training)
    if arguments != tuple(map(variable, names(loop.states))):
        raise BadInput(f"controller: pass the states in order; write each input as {_use(loop, training)}")
    return ends


def _use(loop: Loop, training: Training) -> str:
    return f"{training.network}({', '.join(names(loop.states))}){'[i]' * (len(loop.inputs) > 1)}, or a clip of that"


def unscaled(layers: Layers, inputs: tuple[Array, Array], outputs: tuple[Array, Array]) -> Layers:
    """The layers of x -> centre + scale * network((x - centre) / scale). Each pair is (centre, scale)."""
    result = list(layers)
    weights, bias = result[0]
    result[0] = (weights / inputs[1], bias - weights @ (inputs[0] / inputs[1]))
    weights, bias = result[-1]
    result[-1] = (outputs[1][:, None] * weights, outputs[1] * bias + outputs[0])
    return result


def as_onnx(layers: Layers, activation: str, clip: Array | None = None) -> bytes:
    """A graph in float32, from a batch `state` to a batch `input`. `clip` has the lowest and highest outputs."""
    steps: list[tuple[str, Sequence[Array]]] = []
    for weights, bias in layers:
        steps += [("Gemm", (weights.T, bias)), (activation.capitalize(), ())]
    steps.pop()
    for operator, limits, toward in () if clip is None else (("Max", clip[0], np.inf), ("Min", clip[1], -np.inf)):
        if np.isfinite(limits).any():
            steps.append((operator, [_inward(np.clip(limits, -1e30, 1e30), toward)]))
    values = ["state", *(f"value{index}" for index in range(1, len(steps))), "input"]
    nodes, constants = [], []
    for index, (operator, arrays) in enumerate(steps):
        held = [numpy_helper.from_array(a.astype(np.float32), f"constant{index}_{i}") for i, a in enumerate(arrays)]
        nodes.append(helper.make_node(operator, [values[index], *(t.name for t in held)], [values[index + 1]]))
        constants += held
    first, last = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", size])
        for name, size in (("state", layers[0][0].shape[1]), ("input", len(layers[-1][1])))
    )
    graph = helper.make_graph(nodes, "controller", [first], [last], constants)
    opset, version = (20, 9) if activation == "gelu" else (17, 8)
    model = helper.make_model(
        graph, producer_name="verifier", opset_imports=[helper.make_opsetid("", opset)], ir_version=version
    )
    return model.SerializeToString()


def _inward(limits: Array, toward: float) -> Array:
    """Limits in float32 that lie within the given ones."""
    near = limits.astype(np.float32)
    outside = near < limits if toward > 0 else near > limits
    return np.where(outside, np.nextafter(near, np.float32(toward)), near)
