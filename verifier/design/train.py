"""`verifier train`: chooses the method by what the problem holds."""

import importlib.util
import os
from collections.abc import Callable
from pathlib import Path

from verifier.problem.errors import BadInput
from verifier.problem.fields import at
from verifier.problem.reader import read_problem
from verifier.remote import Cluster, working


def train_problem(
    path: Path | str,
    progress: Callable[[str], None] = lambda line: None,
    *,
    workers: int | None = None,
    executor: Cluster | None = None,
    notice: Callable[[str], None] = lambda line: None,
) -> str:
    """Writes the network that `[training]` describes, and returns a summary to show. `executor` solves the MPC."""
    problem = read_problem(path, untrained=True)
    with working(workers, executor, notice), at(str(path)):
        if (training := problem.training) is None or training.path is None:
            raise BadInput("there is no [training] table, so nothing to train; add one, as in docs/training.md")
        _writable(training.path)
        if importlib.util.find_spec("torch") is None:
            raise BadInput("training needs torch; install it with: pip install torch onnxscript")
        import torch

        torch.manual_seed(training.seed)
        torch.set_num_threads(1)  # the networks are small, and the result must not depend on the number of cores
        if problem.mpc:
            from verifier.design.imitation import train_imitation

            return train_imitation(problem, training, training.path, progress)
        from verifier.design.regulator import train_regulator

        return train_regulator(problem, training, training.path, progress)


def _writable(path: Path) -> None:
    if path.suffix.lower() != ".onnx":
        raise BadInput(f"{path}: training writes ONNX; end the network's path with .onnx")
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if os.path.isdir(path) or not (os.path.isdir(folder) and os.access(folder, os.W_OK)):  # noqa: PTH112
        raise BadInput(f"{path}: the network cannot be written there; give it another path under [networks]")
