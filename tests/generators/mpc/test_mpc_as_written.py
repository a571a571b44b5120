"""The MPC that is certified is the one in the problem file, and an assumption takes no more on trust than it says."""

import pytest
from msgspec.structs import replace

from tests.generators.mpc.test_mpc import MEMORY, RATES, ROBUST, finding, read
from verifier.checkers.claims import Rejected
from verifier.checkers.mpc import tightening
from verifier.checkers.mpc.plant_gain import Steep
from verifier.checkers.mpc.tube import anchored, tube
from verifier.generators.local.equilibrium import find_rest_point
from verifier.generators.mpc.coverage import find_imitation
from verifier.generators.mpc.tightening import find_tightening
from verifier.problem.errors import BadInput
from verifier.runtime.budget import Budget

LINE = """
[states]
x = [-1, 1]
[inputs]
u = [-1, 1]
[plant.next]
x = "0.5*x + u"
[controller]
u = "0"
[mpc]
horizon = 1
reference = { x = 0, u = 0 }
Q = [1]
R = [1]
approximation_error = 0.02
noise = 0.001
[guarantees.main]
kind = "robust_mpc"
"""
GIVEN = ("noise =", "rate_penalty = [2]\nterminal_cost = [10, 4]\nnoise =")
REMEMBERED = [*MEMORY[:3], ("Q = [1]", "Q = [1, 0]")]


@pytest.mark.parametrize(("divisor", "verdict"), [(17, "proved"), (21, "unproved")])
def test_a_given_terminal_cost_gets_no_closing_term(tmp_path, divisor, verdict):
    """u^2 + 2 (u - last)^2 + 10 (x/2 + u)^2 + 4 u^2 is least at (2 last - 5 x) / 17; with 4 u^2 more, over 21."""
    imitation = ('"robust_mpc"', '"imitation"\nfrom = { x = [0.49, 0.5], last = [0, 0.01] }')
    law = ('u = "0"', f'u = "(2*last - 5*x) / {divisor}"')
    problem = read(tmp_path, GIVEN, *REMEMBERED, imitation, law, text=LINE)
    found = finding(problem, find_imitation(problem.loop, problem.guarantees["main"], Budget()).certificates)
    assert found.verdict == verdict
    assert [step.name for step in found.steps if step.status == "false"] == ["coverage"] * (verdict == "unproved")


def test_a_given_terminal_cost_must_pay_for_the_last_change(tmp_path):
    problem = read(tmp_path, GIVEN, *REMEMBERED, ("[10, 4]", "[10, 1]"), text=LINE)
    found = finding(problem, find_tightening(problem.mpc, Budget()).certificates)
    assert "terminal_decrease" in [step.name for step in found.steps if step.status == "false"]
    with pytest.raises(BadInput, match="no state holds it"):
        read(tmp_path, RATES, ("noise =", "terminal_cost = [10]\nnoise ="), text=LINE)


def test_a_law_cannot_lead_the_reference_away(tmp_path):
    """The reference misses rest by 0.001. Under u = 0.498 x + 0.001, the only rest point is x = 0.5."""
    problem = read(tmp_path, ("u = 0 }", "u = 0.001 }"), text=LINE)
    certificates = find_tightening(problem.mpc, Budget()).certificates
    found = finding(problem, certificates)
    assert found.verdict == "proved" and 0 < found.figures["reference"]["x"] < 0.002
    rest = find_rest_point(*anchored(problem.mpc, ((0.498,),)), Budget())
    assert rest.low[0] == pytest.approx(0.5)
    with pytest.raises(Rejected, match="too far"):
        tube(problem.mpc, replace(certificates[-1].design, law=((0.498,),), rest=rest))


def test_a_reference_far_from_rest_is_named(tmp_path):
    problem = read(tmp_path, ("u = 0 }", "u = 0.3 }"), text=LINE)
    search = find_tightening(problem.mpc, Budget())
    assert finding(problem, search.certificates).verdict == "unproved"
    [shortfall] = search.shortfalls
    assert shortfall.premise == "tightening" and "`reference`" in shortfall.advice and "x = " in shortfall.advice


@pytest.mark.parametrize("term", ["(0.3 if p > 1.5 else 0)", "(0.001 if u < -0.9 else 0)"])
def test_the_gain_of_a_plant_that_jumps_cannot_be_assumed(tmp_path, term):
    problem = read(tmp_path, ROBUST, ("0.02*sin(p)", term), ('"robust_mpc"', '"robust_mpc"\nassume = ["plant_gain"]'))
    [certificate] = find_tightening(problem.mpc, Budget()).certificates
    found = finding(problem, [certificate])
    assert found.verdict == "unproved" and "plant_gain" in [s.name for s in found.steps if s.status == "false"]
    gentle = replace(certificate, evidence={"plant_gain": Steep((0.0, 0.0, 0.0), (0.1, 0.0, 0.1))})
    with pytest.raises(Rejected, match="breaks no gain"):
        tightening.check(problem.loop, problem.guarantees["main"], gentle)
