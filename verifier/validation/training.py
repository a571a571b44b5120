"""The `[training]` table: how `verifier train` makes a network. No proof depends on it. See docs/training.md."""

from dataclasses import dataclass, field
from pathlib import Path

from verifier.problem.errors import BadInput
from verifier.problem.graph import Node, Nodes, Op, packed, total
from verifier.problem.model import Problem
from verifier.problem.network import Network
from verifier.problem.syntax.document import parsed
from verifier.problem.syntax.fields import Table, at, one_of, section, table, whole
from verifier.problem.syntax.reader import PROBLEM_FILE
from verifier.problem.syntax.vocabulary import Function, entries

ACTIVATIONS = ("tanh", "relu", "sigmoid", "gelu")
MOST_LAYERS = 20
MOST_WIDTH = 2000
COMMON = ("network", "layers", "activation", "outputs", "seed", "expert")


@dataclass(frozen=True)
class Training:
    """`options` has the other keys as they were typed: the method that trains reads them, and refuses unknown ones.

    When a problem is read for training, `path` is where the network goes, and `calls` maps the arguments of each use
    of the network to the nodes that stand in for its outputs. `expert` is then the network that it imitates, if any.
    """

    network: str
    layers: tuple[int, ...]
    activation: str
    outputs: int
    seed: int
    options: Table
    path: Path | None = None
    calls: dict[tuple[Node, ...], tuple[Node, ...]] = field(default_factory=dict)
    expert_name: str | None = None
    expert: Network | None = None


def training_of(problem: Problem) -> Training | None:
    return read_training(parsed(problem.files.get(PROBLEM_FILE, b"")))


def read_training(document: Table) -> Training | None:
    if "training" not in document:
        return None
    networks, inputs = section(document, "networks"), len(section(document, "inputs"))
    with at("training"):
        return _training(table(document["training"]), networks, inputs)


def _training(keys: Table, networks: Table, inputs: int) -> Training:
    """`inputs` is how many inputs the loop has: unless told otherwise, the network gives them all."""
    with at("expert"):
        expert = one_of(keys["expert"], list(networks)) if "expert" in keys else None
    networks = {name: entry for name, entry in networks.items() if name != expert}
    if "network" not in keys and len(networks) != 1:
        raise BadInput('say which of [networks] is trained, with network = "NAME"; list it there with a path')
    with at("network"):
        network = one_of(keys.get("network", next(iter(networks), "")), list(networks))
    with at("layers"):
        widths = keys.get("layers", [10, 10])
        if not isinstance(widths, list) or not 1 <= len(widths) <= MOST_LAYERS:
            raise BadInput(f"expected the widths of 1 to {MOST_LAYERS} hidden layers, as in [10, 10]")
        layers = tuple(whole(width, 1, MOST_WIDTH) for width in widths)
    with at("activation"):
        activation = one_of(keys.get("activation", "tanh"), ACTIVATIONS)
    with at("outputs"):
        outputs = whole(keys.get("outputs", max(inputs, 1)), 1, MOST_WIDTH)
    with at("seed"):
        seed = whole(keys.get("seed", 0), 0, 2**32 - 1)
    options = {key: entry for key, entry in keys.items() if key not in COMMON}
    return Training(network, layers, activation, outputs, seed, options, expert_name=expert)


def stand_in(training: Training) -> Function:
    """A function in place of a network that is not trained yet. It notes each use in the table's `calls`."""
    outputs, calls = training.outputs, training.calls

    def call(*arguments: Nodes) -> Nodes:
        if not (inputs := tuple(entries(arguments))):
            raise BadInput("the network is given nothing; pass it the states")
        calls[inputs] = tuple(Node(Op.ERF, (total(inputs) + float(index),)) for index in range(outputs))
        return packed(calls[inputs], (outputs,) if outputs > 1 else ())

    return Function(call)
