"""Runs the trusted reader of a problem file, with the checks that can only refuse it, and collects a bundle's files."""

import itertools
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from verifier.problem.errors import BadInput
from verifier.problem.evaluate import evaluate
from verifier.problem.graph import Node
from verifier.problem.model import Problem, RobustMpc
from verifier.problem.syntax.fields import at, text
from verifier.problem.syntax.reader import PROBLEM_FILE, Reader, in_bundle
from verifier.runtime.origin import CONTROLLER_LOG
from verifier.validation.networks import compared, refuse_checkpoint
from verifier.validation.samples import checked_controller, checked_samples
from verifier.validation.training import Training, read_training, stand_in
from verifier.validation.writing import dumped, with_paths


def read_problem(path: Path | str) -> Problem:
    """The problem in a file. Anything wrong with it raises BadInput."""
    return _read(Path(path), Path(path).parent.joinpath)[0]


def read_untrained(path: Path | str) -> tuple[Problem, Training | None]:
    """For training only: the problem with a stand-in for the network that `[training]` makes, and that table."""
    return _read(Path(path), Path(path).parent.joinpath, untrained=True)


def read_design(path: Path) -> tuple[Problem, Problem] | None:
    """If the network that is to imitate an `[mpc]` has no file yet: the problem without it, which asks for
    `robust_mpc` alone, and the whole one as `read_untrained` gives it.
    """
    with at(str(path)):
        document = Reader(path, path.parent.joinpath, estimate).document
    if not {"mpc", "training"} <= document.keys():
        return None
    whole, training = read_untrained(path)
    if not (training and training.path) or os.path.lexists(training.path):
        return None
    robust = [name for name, each in whole.guarantees.items() if isinstance(each, RobustMpc)]
    guarantees = {name: document["guarantees"][name] for name in robust}
    unused = next(name for count in itertools.count() if (name := f"mpc{count or ''}") not in whole.guarantees)
    design = {key: value for key, value in document.items() if key not in ("controller", "training", "samples")}
    design["networks"] = {name: entry for name, entry in document["networks"].items() if name != training.network}
    design["guarantees"] = guarantees or {unused: {"kind": "robust_mpc"}}
    with TemporaryDirectory() as folder:
        (file := Path(folder, PROBLEM_FILE)).write_text(dumped(design), "utf-8")
        try:
            return replace(_read(file, path.parent.joinpath)[0], origin=str(path)), whole
        except BadInput:  # more than the controller needs the network
            return None


def read_bundled(folder: Path, executes: bool = True) -> Problem:
    """The problem that a bundle is about. `executes` is as for `Reader`."""
    with at(str(folder)):
        path = in_bundle(folder, PROBLEM_FILE)
    return _read(path, partial(in_bundle, folder), executes=executes)[0]


def estimate(node: Node) -> float:
    """The value in floats of a node without variables."""
    return evaluate([node], {})[0].item()


def _read(
    path: Path, locate: Callable[[str], Path], untrained: bool = False, executes: bool = True
) -> tuple[Problem, Training | None]:
    with at(str(path)):
        reader = Reader(path, locate, estimate, executes)
        training = read_training(reader.document)
        paths: dict[tuple[str, str], str] = {}
        files: dict[str, bytes] = {}
        for name, entry in reader.networks.items():
            with at("networks", name):
                file = locate(entry["path"])
                if untrained and training and name == training.network:
                    training = replace(training, path=file)
                    reader.scope.bind(name, stand_in(training))
                    continue
                refuse_checkpoint(file)
                network = compared(file, reader.load(name))
                if training and name == training.expert_name:
                    training = replace(training, expert=network)
                paths[name, "path"] = f"networks/{name}{network.suffix}"
                files[paths[name, "path"]] = network.content
                if "samples" in entry:
                    paths[name, "samples"] = f"networks/{name}.samples.csv"
                    files[paths[name, "samples"]] = checked_samples(network, locate(entry["samples"]))
        problem = reader.problem()
        if "samples" in reader.document:
            with at("samples"):
                log = locate(text(reader.document["samples"]))
                if not (untrained and training):
                    files[CONTROLLER_LOG] = checked_controller(problem.loop, log)
        source = with_paths(reader.content, reader.document, paths, CONTROLLER_LOG)
        return replace(problem, files={PROBLEM_FILE: source} | files), training
