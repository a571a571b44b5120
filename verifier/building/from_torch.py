"""A `torch.nn.Module` as an ONNX file, with a log of its outputs that the file has to reproduce."""

from __future__ import annotations

import copy
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any

import numpy as np

from verifier.problem.errors import BadInput

SAMPLES = 96


def input_width(module: Any, otherwise: int) -> int:
    """That of its first linear layer, unless it does not run on that."""
    import torch

    first = next((part.in_features for part in module.modules() if isinstance(part, torch.nn.Linear)), otherwise)
    with suppress(Exception), torch.no_grad():
        model, zeros = _ready(module, first)
        model(zeros)
        return first
    return otherwise


def exported(module: Any, width: int) -> tuple[bytes, bytes]:
    """The module on one row of `width` numbers, in evaluation mode: as ONNX, and as CSV."""
    import torch

    model, zeros = _ready(module, width)
    rng = np.random.default_rng(0)
    rows = torch.tensor(rng.standard_normal((SAMPLES, width)) * 10 ** rng.uniform(-2, 1, (SAMPLES, 1))).to(zeros.dtype)
    try:
        with torch.no_grad():
            outputs: Sequence[Any] = [model(row[None].clone()) for row in rows]
    except Exception as error:
        raise BadInput(f"the module does not run on a row of {width} numbers: {error}") from error
    if not isinstance(outputs[0], torch.Tensor):
        raise BadInput("the module returns more than one tensor; wrap it in one that returns only the action")
    table = torch.cat([rows.double(), torch.stack([output.ravel().double() for output in outputs])], dim=1).numpy()
    try:
        with _quiet():
            proto = torch.onnx.export(model, (zeros,), verbose=False).model_proto
    except Exception as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise BadInput(
            f"torch cannot export the module ({cause}); write any `if` on a value with torch.where"
        ) from error
    graph = proto.graph
    for part in [proto, graph, *graph.node, *graph.input, *graph.output, *graph.value_info]:
        del part.metadata_props[:]  # stack traces, with this machine's paths
    lines = [",".join(f"{value:.17e}" for value in row) for row in table if np.isfinite(row).all()]
    return proto.SerializeToString(deterministic=True), "\n".join([*lines, ""]).encode()


def _ready(module: Any, width: int) -> tuple[Any, Any]:
    """A copy to run, which leaves the user's module as it is, and an input for it."""
    import torch

    model = copy.deepcopy(module).cpu().eval()
    return model, torch.zeros(1, width, dtype=next((p.dtype for p in model.parameters()), torch.float32))


@contextmanager
def _quiet() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)
