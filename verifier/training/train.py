"""`verifier train`: chooses the method by what the problem holds."""

import importlib.util
from collections.abc import Callable
from pathlib import Path

from verifier.problem.errors import BadInput
from verifier.problem.syntax.fields import at
from verifier.runtime.cluster import Cluster, working
from verifier.runtime.origin import sources
from verifier.training.output import Summary, network_output
from verifier.validation.problems import read_untrained


def train_problem(
    path: Path | str,
    progress: Callable[[str], None] = lambda line: None,
    *,
    expert: Callable[..., object] | None = None,
    workers: int | None = None,
    executor: Cluster | None = None,
    notice: Callable[[str], None] = lambda line: None,
    force: bool = False,
) -> Summary:
    """Writes the network that `[training]` describes, and returns a summary to show. `executor` solves the MPC.

    The network imitates `expert`, a function from the state to the inputs, if one is given.
    Only with `force` does it replace a file that training did not write as it is now.
    """
    problem, training = read_untrained(path)
    with working(workers, executor, notice), at(str(path)):
        if training is None or training.path is None:
            raise BadInput("there is no [training] table, so nothing to train; add one, as in docs/training.md")
        if training.path.suffix.lower() != ".onnx":
            raise BadInput(f"{training.path}: training writes ONNX; end the network's path with .onnx")
        if expert is not None and training.expert:
            raise BadInput("training: expert: another one is given to `train_problem`; leave out one of the two")
        inputs = [file for name, file in sources(Path(path)).items() if name != f"networks/{training.network}.onnx"]
        (output := network_output(training.path, inputs, force)).reserve()
        if problem.mpc or training.expert or expert is not None:
            from verifier.training.imitation import train_imitation

            return train_imitation(problem, training, output, expert, progress, notice)
        if importlib.util.find_spec("torch") is None:  # a linear plant, or a PDE's first modes
            raise BadInput("this training needs torch; install it with: pip install torch onnxscript")
        from verifier.training.regulator import train_regulator
        from verifier.training.torch_modules import repeatable

        with repeatable(training.seed):
            return train_regulator(problem, training, output, progress)
