"""A disc breaks `spillover` only if it is too slow, and holds a root for a controller that is smooth at rest."""

import numpy as np
import pytest
from flint import acb, arb

from tests.loops import held, stated
from verifier.checkers.claims import Rejected
from verifier.checkers.local.equilibrium import Equilibrium
from verifier.checkers.pde import sensed_mode
from verifier.checkers.pde.sensed_mode import Characteristic, SensedMode

REST = Equilibrium((0.0,), (0.0,))


@pytest.fixture
def problem(monkeypatch):
    """An ordinary loop stands for the rod, with H(s) = 1 - 2 / (s - 1) - 2 / (s + 2), whose roots are 4 and -1."""
    function = Characteristic([arb(2), arb(2)], [arb(1), arb(-2)], arb(0))
    for name in "fixed", "steady", "sensed", "sensed_pde", "leaking":
        monkeypatch.setattr(sensed_mode, name, lambda loop, *_: loop)
    monkeypatch.setattr(sensed_mode, "sensed_rest", lambda *_: np.zeros((2, 1)))
    monkeypatch.setattr(sensed_mode, "characteristic", lambda *_: function)
    return lambda law: stated({"x'": "u - x"}, 'kind = "stability"; near = {x = 0}', held(law))


def checked(problem, centre):
    return sensed_mode.check(*problem, SensedMode((), 1, REST, (centre, 0.0, 0.01)))


@pytest.mark.parametrize(
    ("law", "centre", "message"),
    [("-x", -1.0, "not all too slow"), ("-x", 5.0, "hold an eigenvalue"), ("-x + sqrt(x**2)/4", 4.0, "smooth")],
)
def test_a_disc_that_is_wrong_in_one_respect(problem, law, centre, message):
    assert [theorem.claim.premise for theorem in checked(problem("-x"), 4.0)] == ["spillover"]
    with pytest.raises(Rejected, match=message):
        checked(problem(law), centre)


def test_a_constant_function_has_no_root_that_the_theorem_shows(monkeypatch):
    monkeypatch.setattr(Characteristic, "at", lambda *_: (acb(0), acb(0)))
    assert not Characteristic([], [], arb(0)).has_root(acb(1), 0.5)
