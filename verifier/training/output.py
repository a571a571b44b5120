"""The file that training writes. It holds its own hash, by which a later run knows it to be unedited."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Self

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto

from verifier.guarantee.bundle import digest
from verifier.problem.errors import BadInput
from verifier.problem.graph import Array
from verifier.runtime.outputs import Output
from verifier.training.networks import Layers, as_onnx


class Summary(str):
    """What training says of its work. `exit_code` is 4 if it missed what was asked, and else 0."""

    exit_code = 0

    @classmethod
    def of(cls, lines: Iterable[str], met: bool) -> Self:
        summary = cls("".join(f"{line}\n" for line in lines))
        summary.exit_code = 0 if met else 4
        return summary


def network_output(path: Path, inputs: Collection[Path], force: bool) -> Output:
    return Output(path, _is_trained, "give the network another path under [networks]", inputs, force)


def save_network(file: Output, layers: Layers, activation: str, clip: Array | None = None) -> None:
    """Replaces the file in one step, so that a failure leaves the old network whole. A link's target stays."""
    if not all(np.isfinite(array).all() for layer in layers for array in layer):
        raise BadInput("training diverged, so nothing was written; try another seed, or rescale the problem")
    model = ModelProto.FromString(as_onnx(layers, activation, clip))
    model.doc_string = _stamp(model)
    file.write(model.SerializeToString(), through_link=False)


def _is_trained(content: bytes) -> bool:
    """Release 0.1.0 wrote no hash, so its networks are known by their producer alone."""
    try:
        model = ModelProto.FromString(content)
    except DecodeError:
        return False
    stamp = model.doc_string
    model.ClearField("doc_string")
    return (model.producer_name, model.graph.name) == ("verifier", "controller") and stamp in ("", _stamp(model))


def _stamp(model: ModelProto) -> str:
    return f"verifier train, SHA-256 {digest(model.SerializeToString())}"
