"""Which generators serve which guarantee."""

from importlib import import_module

from verifier.bounds.linear_bounds.program import load as load_linear_bounds
from verifier.generators.lipschitz.gain import find_gain
from verifier.generators.lyapunov.decrease import find_decrease
from verifier.generators.property.cases import find_cases
from verifier.generators.reach.splitting import find_tube
from verifier.generators.search.answer import Search
from verifier.generators.search.exact import with_exact_fallback
from verifier.problem.errors import BadInput
from verifier.problem.model import (
    Guarantee,
    Imitation,
    Lipschitz,
    Loop,
    Lyapunov,
    Property,
    Reach,
    RobustMpc,
    Safety,
    Stability,
)
from verifier.runtime.budget import Budget
from verifier.simulation.floats import load as load_simulator

MOST_STATES = 200
"""Of `stability`, whose matrix inequality takes memory as their third power."""


def require_searchable(loop: Loop, guarantee: Guarantee) -> None:
    """Refuses a problem whose search could not keep to the limits on time and memory."""
    if isinstance(guarantee, Stability) and len(loop.states) > MOST_STATES:
        raise BadInput(f'stability takes at most {MOST_STATES} states; reduce the model, or use kind = "reach"')
    if isinstance(guarantee, Imitation):
        from verifier.generators.mpc.planner import require_plannable

        require_plannable(guarantee.mpc)


def prepare(loop: Loop, guarantee: Guarantee) -> None:
    """Imports the heavy libraries that the search will need, so that they are not timed with it."""
    if isinstance(guarantee, Stability | Safety | Reach):
        load_simulator()
    if isinstance(guarantee, Property):
        load_linear_bounds()
    if isinstance(guarantee, Stability):
        from verifier.generators.local import core

        core.prepare(loop)
    if isinstance(guarantee, RobustMpc | Imitation):
        import_module("scipy.optimize")
        import_module(f"verifier.generators.mpc.{'coverage' if isinstance(guarantee, Imitation) else 'tightening'}")


def search(loop: Loop, guarantee: Guarantee, budget: Budget) -> Search:
    if guarantee.probability:
        from verifier.generators.probability.samples import find_samples

        return find_samples(loop, guarantee, budget)
    return with_exact_fallback(_search, loop, guarantee, budget)


def _search(loop: Loop, guarantee: Guarantee, budget: Budget) -> Search:
    match guarantee:
        case Lyapunov():
            return find_decrease(loop, guarantee, budget)
        case Lipschitz():
            return find_gain(loop, guarantee, budget)
        case Property():
            return find_cases(loop, guarantee, budget)
        case RobustMpc():
            from verifier.generators.mpc.tightening import find_tightening

            return find_tightening(guarantee.mpc, budget, guarantee.assume)
        case Imitation():
            from verifier.generators.chain import with_chain
            from verifier.generators.mpc.coverage import find_imitation

            return with_chain(loop, guarantee, find_imitation(loop, guarantee, budget), budget)
        case Reach():
            return find_tube(loop, guarantee, budget)
        case Safety():
            from verifier.generators.safety.search import find_safety

            return find_safety(loop, guarantee, budget)
        case Stability() if loop.pde:
            from verifier.generators.pde.spectrum import find_spectrum

            return find_spectrum(loop, loop.pde, guarantee, budget)
        case Stability():
            from verifier.generators.attraction.stability import find_stability

            return find_stability(loop, guarantee, budget)
    raise TypeError(f"no generator serves {type(guarantee).__name__}")
