"""The number of samples that the time allows comes from their pace alone."""

from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pytest

from verifier.checkers.probability.sequential import Fate
from verifier.generators.probability import attempts
from verifier.problem.model import Probability


def test_building_tapes_is_no_part_of_the_pace(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(attempts, "time", clock)

    class Experiment:
        @cached_property
        def batch(self):
            clock.now += 1
            return 1000

        def fates(self, low, high):
            clock.now += len(low) / 1000
            return np.full(len(low), Fate.SUCCEEDED)

    wanted = Probability(0.999, 0.999999)
    most = attempts.affordable(Experiment(), np.zeros((256, 2)), wanted, SimpleNamespace(left=20.0))
    assert most == pytest.approx(20_000, abs=1)
