"""Rounding: kernel.md, directed rounding, completing a value, and sums.

The kernel's functions run on a small IEEE format, over all its numbers in range. The constants shrink with it.
"""

import pytest
import z3

from proofs.terms import decide, larger, real, rebound, size, smaller, twins
from verifier.bounds.taylor_models import rounding, values
from verifier.bounds.taylor_models.values import CENTRE, HIGH, LOW, RADIUS, TERMS

ULP, TINY, HUGE = 2.0**-3, 2.0**-4, 2.0**4
WIDE, NARROW = z3.FPSort(5, 4), z3.FPSort(4, 4)
"""Products need the wider exponent, so that their errors do not underflow. z3 only adds in the narrower one."""
UP, DOWN = z3.RTP(), z3.RTN()


def small(function, sort, **names):
    def number(x):
        return x if z3.is_expr(x) else z3.FPVal(x, sort)

    assert z3.get_default_rounding_mode().eq(z3.RNE())
    lanes = {
        "fma": lambda a, b, c: z3.fpFMA(z3.RNE(), number(a), number(b), number(c)),
        "where": lambda test, a, b: z3.If(test, number(a), number(b)),
        "abs": z3.fpAbs,
        "larger": larger,
        "smaller": smaller,
    }
    return rebound(function, **lanes | {"ULP": ULP, "TINY": TINY, "HUGE": HUGE} | names)


def in_range(x):
    return z3.Or(z3.fpIsZero(x), z3.And(z3.fpAbs(x) >= TINY, z3.fpAbs(x) <= HUGE))


@twins
@pytest.mark.parametrize(
    ("function", "exact", "sort"),
    [(rounding.add_up, z3.fpAdd, NARROW), (rounding.multiply_up, z3.fpMul, WIDE), (rounding.divide_up, z3.fpDiv, WIDE)],
    ids=["sum", "product", "quotient"],
)
def test_a_result_rounded_up_is_no_less_and_exact_where_it_can_be(function, exact, sort, false):
    """The twin has a quarter of ULP."""
    a, b = z3.FPs("a b", sort)
    found, up = small(function, sort, ULP=ULP / 4 if false else ULP)(a, b), exact(UP, a, b)
    premises = [in_range(a), in_range(b), *[z3.Not(z3.fpIsZero(b))] * (exact is z3.fpDiv)]
    decide(false, premises, z3.And(found >= up, z3.Implies(z3.fpEQ(up, exact(DOWN, a, b)), z3.fpEQ(found, up))))


@twins
def test_settle_cuts_an_interval_outside_the_value(false):
    """For a value with no terms. The twin allows nothing for the rounding of the centre."""
    centre, radius = z3.FPs("centre radius", NARROW)
    out, wide = {CENTRE: centre}, z3.FPVal(128.0, NARROW)
    slack = {"LOOSE": 1 + 2 * ULP, "ULP": 0.0 if false else ULP}
    settle = small(values.settle, NARROW, some=lambda _: False, poke=lambda *_: None, **slack)
    settle(out, TERMS, -wide, wide, radius)  # `some` skips what only widens or flattens the result
    held = out[LOW] <= z3.fpSub(DOWN, centre, radius), out[HIGH] >= z3.fpAdd(UP, centre, radius), out[RADIUS] >= radius
    decide(false, [in_range(centre), in_range(radius), radius >= 0], z3.And(held))


@twins
def test_one_more_fma_keeps_the_error_of_a_chain_in_bound(false):
    """The standard model for doubles, by induction: n operations err by at most 2 n u times the sum of the terms'
    sizes, here scaled to 1. `allowed` is 2 n u. The twin allows the new operation half its rounding."""
    u = real(rounding.ULP / 2)
    allowed, error, exact, slip = z3.Reals("allowed error exact slip")
    premises = [allowed >= 0, allowed <= 1, size(error) <= allowed, size(exact) <= 1, size(slip) <= u]
    decide(false, premises, size((exact + error) * (1 + slip) - exact) <= allowed + (u / 2 if false else 2 * u))


@twins
def test_loose_covers_its_roundings(false):
    """The standard model for doubles. After n roundings, a sum of products of numbers that are not negative has at
    least 1 - n u of its value. The twin has 17,000 of them."""
    u, (n, kept, slip) = real(rounding.ULP / 2), z3.Reals("n kept slip")
    premises = [n >= 0, n <= (17_000 if false else 16_000), kept >= 1 - n * u, size(slip) <= u]
    decide(false, premises, z3.And(kept * (1 + slip) >= 1 - (n + 1) * u, kept * real(rounding.LOOSE) * (1 + slip) >= 1))


@twins
def test_completing_a_square_bounds_a_variable_away(false):
    """kernel.md, completing squares. The twin lets the variable's own square count for nothing."""
    x, square, line, pivot = z3.Reals("x square line pivot")
    own = 0 if false else larger(square + pivot, 0)
    decide(false, [pivot > 0, size(x) <= 1], 4 * pivot * (square * x * x + x * line - own) <= line * line)
