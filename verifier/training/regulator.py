"""Training for a linear plant or a PDE's first modes: behaviour cloning of a linear MPC, then perhaps ADMM."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from verifier.problem.digits import ALL_DIGITS, digits_apart, figure
from verifier.problem.errors import BadInput
from verifier.problem.model import Problem, Stability
from verifier.problem.syntax.fields import at, one_of, with_keys
from verifier.runtime.outputs import Output
from verifier.training import admm
from verifier.training.expert import Expert, counted, demonstrations, positive, read_expert
from verifier.training.linear import Plant, linear_plant
from verifier.training.networks import clip_ends, unscaled
from verifier.training.output import Summary, save_network
from verifier.training.torch_modules import layers_of, perceptron
from verifier.validation.training import Training

KEYS = ["method", "period", "horizon", "Q", "R", "samples", "steps"]
ADMM_KEYS = ["rate", "rounds", "imitation_weight", "volume_weight", "penalty"]
BATCH, LEARNING_RATE = 512, 0.02
"""Of Adam; the rate is the peak of a one-cycle schedule, in units of the limits."""
TESTS = 1000
"""New states at which the imitation error is measured."""


@dataclass(frozen=True)
class Recipe:
    """`weights` is None for plain imitation."""

    plant: Plant
    law: Expert
    samples: int
    steps: int
    rate: float
    rounds: int
    weights: admm.Weights | None


def read_recipe(problem: Problem, training: Training) -> Recipe:
    plant, keys = linear_plant(problem.loop), training.options
    with at("training"):
        with at("method"):
            constrained = one_of(keys.get("method", "imitation"), ["imitation", "admm"]) == "admm"
        if not constrained and (unused := sorted(set(keys) & set(ADMM_KEYS))):
            raise BadInput(f'`{unused[0]}` is for method = "admm"; remove it, or use that method')
        with_keys(keys, [], KEYS + ADMM_KEYS)
        if constrained and (training.activation != "tanh" or sum(training.layers) > admm.MOST_NEURONS):
            raise BadInput(
                f'method = "admm" trains up to {admm.MOST_NEURONS} tanh neurons; change the layers or method'
            )
        rates = [each.rate for each in problem.guarantees.values() if isinstance(each, Stability)]
        defaults = {"imitation_weight": 10.0, "volume_weight": 1.0, "penalty": 10.0}
        weights = admm.Weights(*(positive(keys, key, value) for key, value in defaults.items()))
        return Recipe(
            plant,
            read_expert(plant, keys)[1],
            counted(keys, "samples", 4000, 100, 10**6),
            counted(keys, "steps", 500 if constrained else 8000, 1, 10**7),
            positive(keys, "rate", max(rates, default=0.0), zero=True),
            counted(keys, "rounds", 20, 1, 100),
            weights if constrained else None,
        )


def train_regulator(problem: Problem, training: Training, output: Output, progress: Callable[[str], None]) -> Summary:
    recipe, rng = read_recipe(problem, training), np.random.default_rng(training.seed)
    plant, plain, size = recipe.plant, recipe.weights is None, recipe.plant.size
    state_units, input_units = np.split(plant.units, [size])
    low, high = (torch.tensor(end / input_units).float() for end in clip_ends(problem.loop, training))
    *data, share = demonstrations(recipe.law, plant, recipe.samples, rng, progress)
    states, targets = (torch.tensor(part).float() for part in data)
    network = perceptron(size, training.layers, len(low), training.activation, bias=plain)

    def error() -> torch.Tensor:
        """Past a clip at which the expert sits too, the network makes no error."""
        batch = torch.randint(len(states), (BATCH,))
        outputs = network(torch.cat([torch.zeros(1, size), states[batch]]))
        miss, wanted = outputs[1:] - outputs[0] - targets[batch], targets[batch]
        saturated = ((wanted > high - 1e-4) & (miss > 0)) | ((wanted < low + 1e-4) & (miss < 0))
        return (miss * ~saturated).square().mean()

    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, LEARNING_RATE, total_steps=recipe.steps + 1)
    for step in range(recipe.steps):
        optimizer.zero_grad()
        (loss := error()).backward()
        optimizer.step()
        schedule.step()
        progress(f"imitating: step {step + 1:,} of {recipe.steps:,}, loss {figure(loss.item(), 'nearest', 3)}")
    if recipe.weights:
        admm.admm(network, error, plant, recipe.rate, recipe.weights, recipe.rounds, progress)

    tests, wanted, _ = demonstrations(recipe.law, plant, TESTS, rng, progress, near=False)
    with torch.no_grad():
        if plain:  # the origin becomes the rest point, up to rounding
            network[-1].bias -= network(torch.zeros(size))
        misses = (network(torch.tensor(tests).float()).clamp(low, high).numpy() - wanted) * input_units
    scaled = unscaled(layers_of(network), (0 * state_units, state_units), (0 * input_units, input_units))
    save_network(output, scaled, training.activation)
    rate = admm.local_rate(network, plant)
    missed = f", which misses the rate {figure(recipe.rate, 'nearest', ALL_DIGITS)}"
    feasible = share * ((plant.high - plant.low) * plant.units)[:size].prod()
    lines = [
        f"Wrote {output.path}, by {'plain imitation' if plain else 'ADMM'} with the seed {training.seed}.",
        f"The expert is feasible on a volume of about {figure(feasible, 'nearest', 3)}. "
        f"On {len(tests):,} new states there,",
        f"the imitation error is {figure(np.sqrt((misses**2).mean()), 'nearest', 3)} (root mean square), "
        f"and at most {figure(np.abs(misses).max(), 'up', 3)}.",
        f"At the origin the slowest mode decays at the rate {figure(rate, 'down', digits_apart(rate, recipe.rate, 3))}"
        f"{missed * (rate <= recipe.rate)}.",
        f"Nothing is proved yet: run `verifier audit {problem.origin}`.",
    ]
    return Summary.of(lines, True)
