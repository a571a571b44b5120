"""Small problems that take many steps, for the tests of sharing and resuming."""

from dataclasses import replace

import numpy as np

import verifier
from verifier.problem import functions as fn
from verifier.problem.graph import Layer, dense, variable

KINDS = ["lyapunov", "lipschitz", "network", "reach", "stability"]
PLANT = {"states": {"x": (-2, 2), "y": (-2, 2)}, "inputs": {"u": (-1, 1)}, "controller": {"u": "-0.5*tanh(x)"}}
GUARANTEES = {
    # The sines cancel, but only small cells show that.
    "lyapunov": {
        "kind": "lyapunov",
        "function": "x**2 + y**2 + 100*(sin(20*x*y)**2 + cos(20*x*y)**2 - 1)",
        "levels": [0.01, 1.2],
        "rate": 0.1,
    },
    "lipschitz": {"kind": "lipschitz", "function": "x + sin(4*x*y)**2 + cos(4*x*y)**2"},
    "reach": {
        "kind": "reach",
        "horizon": 6,
        "from": {"x": (-1, 1), "y": (-1, 1)},
        "always": "sin(9*x*y)**2 + cos(9*x*y)**2 < 1.3",
    },
    "stability": {"kind": "stability", "near": {"x": 0, "y": 0}, "always": "abs(x + y) < 2"},
}


def tables(*kinds, gain=1.0):
    following = {"x": f"{gain}*x + u + 0.1*x*y", "y": "0.5*y + 0.2*x**3"}
    return PLANT | {"next": following, "guarantees": {kind: GUARANTEES[kind] for kind in kinds}}


def _network():
    """The gain of a kinked network, which is bounded in another way."""
    rng, signals, base = np.random.default_rng(0), [variable("x"), variable("y")], problem("lipschitz")
    for width in 40, 40, 1:
        layer = Layer(rng.normal(size=(width, len(signals))), rng.normal(size=width))
        signals = [fn.relu(node) if width > 1 else node for node in dense(layer, signals)]
    guarantee = replace(base.guarantees["lipschitz"], name="network", function=tuple(signals))
    return replace(base, guarantees={"network": guarantee})


def problem(*kinds, gain=1.0):
    if kinds == ("network",):
        return _network()
    return verifier.build_problem(**tables(*kinds, gain=gain))


def essence(result):
    """The verdicts, the certificates' bytes, and the checks' margins."""
    return {
        name: (outcome.finding.verdict, dict(outcome.certificates), [step.margin for step in outcome.finding.steps])
        for name, outcome in result.outcomes.items()
    }
