"""Small problems that take many steps, for the tests of sharing and resuming."""

import verifier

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


def problem(*kinds, gain=1.0):
    return verifier.build_problem(**tables(*kinds, gain=gain))


def essence(result):
    """The verdicts, the certificates' bytes, and the checks' margins."""
    return {
        name: (outcome.finding.verdict, dict(outcome.certificates), [step.margin for step in outcome.finding.steps])
        for name, outcome in result.outcomes.items()
    }
