"""Whether a box holds a start that meets `given`: for each guard, a box that fails only that one."""

import numpy as np
import pytest

from tests.loops import stated
from verifier.checkers.given import meets

REACH = 'kind = "reach"; horizon = 1; always = "x < 9"; from = {x = [-1, 1], y = [-1, 1]}; '


@pytest.mark.parametrize(
    ("given", "low", "high", "met"),
    [
        ("x == y", (0.1, 0.25), (0.4, 0.25), True),
        ("x == -y", (0.1, -0.25), (0.4, -0.25), True),
        ("x == y and x <= 0.9", (0.1, 0.25), (0.4, 0.25), True),
        ("x == y", (0.3, 0.25), (0.4, 0.25), False),
        ("x == y", (0.1, 0.25), (0.2, 0.25), False),
        ("x == y", (0.4, 0.25), (0.1, 0.25), False),  # the corners are the wrong way round
        ("x <= y and x > y", (0.1, 0.25), (0.4, 0.25), False),
        ("x < y and x > y", (0.1, 0.25), (0.4, 0.25), False),
        ("x == y and x > 0.3", (0.1, 0.25), (0.4, 0.25), False),
        ("x == y and (x < 9 or log(x - 0.3) > 0)", (0.1, 0.25), (0.4, 0.25), False),
        ("x < 9 or log(x - 0.3) > 0", (0.25, 0.25), (0.25, 0.25), False),
        ("1/(x - y) == 0", (0.1, 0.25), (0.4, 0.25), False),  # the sign changes at a pole
        ("(1 if x > y else -1) == 0", (0.1, 0.25), (0.4, 0.25), False),  # or at a jump
        ("x == 0.2 and x == 0.3", (0.1, 0.25), (0.4, 0.25), False),  # one axis solves one equation
        ("x == 0.2 and y == 0.3", (0.1, 0.25), (0.4, 0.35), True),
    ],
)
def test_a_box_meets_given(given, low, high, met):
    _, guarantee = stated({"x": "x/2", "y": "y/2"}, f'{REACH}given = "{given}"')
    assert meets(guarantee.given, guarantee.start, np.array([low, high])) is met
