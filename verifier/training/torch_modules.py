"""A perceptron in torch, and a seeding that makes its training repeatable and leaves torch as the caller had it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from threading import Lock

import numpy as np
import torch

from verifier.training.networks import Layers

ACTIVATIONS = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU, "sigmoid": torch.nn.Sigmoid, "gelu": torch.nn.GELU}
_TORCH_STATE = Lock()
"""torch's random numbers and its number of threads belong to the process, so one training runs at a time."""


def perceptron(inputs: int, widths: Sequence[int], outputs: int, activation: str, bias: bool = True) -> torch.nn.Module:
    """Dense layers with the activation between them. Seed torch first."""
    modules = []
    for before, after in pairwise([inputs, *widths, outputs]):
        modules += [torch.nn.Linear(before, after, bias=bias), ACTIVATIONS[activation]()]
    return torch.nn.Sequential(*modules[:-1])


def layers_of(network: torch.nn.Module) -> Layers:
    return [
        (
            layer.weight.detach().double().numpy().copy(),
            np.zeros(layer.out_features) if layer.bias is None else layer.bias.detach().double().numpy().copy(),
        )
        for layer in network[::2]
    ]


@contextmanager
def repeatable(seed: int) -> Iterator[None]:
    """Within this block torch is seeded and uses one thread, so that the result does not depend on the cores."""
    with _TORCH_STATE, torch.random.fork_rng(devices=[]):
        threads = torch.get_num_threads()
        torch.default_generator.manual_seed(seed)
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
