"""The tightening recurrence and the coverage bound: mpc.md, Theorems 1 to 3."""

from types import SimpleNamespace as Record

import numpy as np
import pytest
import z3

from proofs.terms import Matrix, Terms, decide, real, rebound, size, twins, watched
from verifier.checkers.mpc import coverage, tightening
from verifier.checkers.mpc.tube import Tube, growth
from verifier.problem import functions as fn
from verifier.problem.graph import variable
from verifier.problem.model import Bound, Loop, Range

HORIZON = 4
RHO, PUSH, STRETCH, ERROR, NOISE = NUMBERS = z3.Reals("rho push stretch error noise")
PLANT = Loop((Range("x", -1, 1),), (Range("u", -1, 1),))


def same(x):
    return x


def plan(**design):
    """A plan whose numbers are terms."""
    metric = Record(contraction=RHO, input_gain=PUSH, gain=[[-3.0]], frame=[[2.0]])
    found = Record(design=Record(metric=metric, stretch=STRETCH, **design), width=1)
    found.mpc = Record(plant=PLANT, horizon=HORIZON, error=Bound((ERROR,)), noise=Bound((NOISE,)))
    found.sizes = rebound(growth, arb=same)(found.mpc, RHO, PUSH, STRETCH)
    return found


@pytest.fixture
def limits(monkeypatch):
    """Any limits, and what `Tube.limits` makes of them without rounding."""
    monkeypatch.setattr(z3.ArithRef, "abs_upper", size, raising=False)
    monkeypatch.setattr(z3.ArithRef, "sqrt", lambda x: z3.simplify(z3.Sqrt(x)), raising=False)
    box = np.array([z3.Reals("x_low u_low"), z3.Reals("x_high u_high")])

    def balls(rows):
        return Matrix([[*map(real, row)] for row in rows.tolist()])

    exact = Record(balls=balls, inverse=lambda rows: balls(np.linalg.inv(rows)))
    return box, rebound(Tube.limits.func, arb=real, above=same, below=same, ends=lambda _: box, intervals=exact)(plan())


def inside(point, box):
    return z3.And([z3.And(low <= value, value <= high) for low, value, high in zip(box[0], point, box[1], strict=True)])


@twins
def test_an_input_within_the_error_keeps_its_limits(limits, false):
    """The twin allows twice the error."""
    (box, stages), (x, u, miss) = limits, z3.Reals("x u miss")
    decide(false, [inside([x, u], stages[:, 0]), size(miss) <= (1 + false) * ERROR], inside([x, u + miss], box))


@twins
@pytest.mark.parametrize("n", range(HORIZON - 1))
def test_a_disturbed_plan_keeps_the_limits_of_the_step_before(limits, n, false):
    """The twin has the error shrink one step late."""
    (_, stages), (x, u, e) = limits, z3.Reals("x u e")
    most = z3.Product(PUSH * ERROR + STRETCH * NOISE, *[RHO] * (n + false))
    premises = [*(number >= 0 for number in NUMBERS), inside([x, u], stages[:, n + 1]), size(2 * e) <= most]
    decide(false, premises, inside([x + e, u - 3 * e], stages[:, n]))


@twins
def test_a_tolerated_disturbance_ends_in_the_terminal_set(false):
    """`level` and `outer` stand for their roots. The twin has the error shrink for one more step."""
    level, outer, spread, w, end, e = z3.Reals("level outer spread w end e")
    roots = {name: Record(sqrt=lambda root=root: root) for name, root in (("level", level), ("outer", outer))}
    most = rebound(tightening.tolerated, arb=same)(plan(spread=spread, **roots))
    moved = z3.Product(spread, w, *[RHO] * (HORIZON - 1 + false))
    premises = [RHO > 0, spread > 0, w >= 0, w <= most, size(end) <= level, size(e) <= moved]
    decide(false, premises, size(end + e) <= outer)


@twins
def test_the_gap_of_one_entry(false):
    """The formulas of `retired.plan_tape`, for d = 1 and limits measured from z. The twin has no gap."""
    g, a, low, high = map(variable, ["g", "a", "low", "high"])
    free = g / -2
    shift = fn.clip(free, low, high)
    gap, terms = shift * (2 * free - shift), Terms()
    bound = fn.square(a - shift) - (0 if false else gap)
    decide(false, [terms(low) <= terms(a), terms(a) <= terms(high)], terms(g * a + a * a) >= terms(bound))


@twins
def test_the_bound_on_a_gap(false):
    """As `Gap.of` has it, for d = 1, g >= 0 and a limit that is `room` below. The twin divides by 5."""
    g, a, room = z3.Reals("g a room")
    most = z3.If(g / (4 + false) < room, g / (4 + false), room) * g
    decide(false, [g >= 0, room >= 0, a >= -room], g * a + a * a >= -most)


@twins
def test_an_entry_off_the_diagonal_is_paid_on_it(false):
    """`Riccati.bounded`, with the ratio s of two scales. The twin pays half."""
    x, y, entry, radius, s = z3.Reals("x y entry radius s")
    paid = radius * (s * s * x * x + y * y)
    decide(false, [s > 0, size(entry) <= radius], 2 * entry * x * y * s * (1 + false) >= -paid)


@twins
def test_the_gap_of_the_last_state(false):
    """The twin divides by 5."""
    q, e, cost, m = z3.Reals("q e cost m")
    decide(false, [cost > 0, m >= 0], q * e + (1 + m) * cost * e * e >= -q * q / cost / ((4 + false) * (1 + m)))


@twins
@pytest.mark.parametrize("count", [1, 2])
def test_the_coverage_bound(count, false):
    """What `coverage.error_tape` encloses is at least the distance from the controller to any law within the radius
    of the guess. Its misses are the controller less the guess. The twin has a law twice as far off."""
    misses, terms = [variable(f"miss {i}") for i in range(count)], Terms()
    ball = Record(mpc=Record(error=Bound((1.0,) * count)))
    [bound] = rebound(coverage.error_tape, lower=watched, misses=lambda *_: ([], misses))(None, ball, 1)
    radius, off = terms(variable(coverage.RADIUS)), z3.Reals([f"off {i}" for i in range(count)])
    most, apart = terms(bound), [terms(miss) - x for miss, x in zip(misses, off, strict=True)]
    near = sum(x * x for x in off) <= (4 if false else 1) * radius * radius
    scaled = radius == 1 if count > 1 else radius >= 0  # both sides have degree one
    decide(false, [*terms.facts, scaled, near], z3.And(most >= 0, sum(x * x for x in apart) <= most * most))
