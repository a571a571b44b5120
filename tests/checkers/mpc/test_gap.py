"""law.md's Lemmas 3 to 5 and Theorem 2, against an MPC that is rolled out in plain floats, with no solver."""

from functools import cache

import numpy as np
import pytest

from tests.checkers.mpc.test_mpc_edges import diagonal
from tests.loops import stated
from verifier.bounds.sets.partition import Method, Partition
from verifier.checkers.claims import Rejected
from verifier.checkers.local.equilibrium import Equilibrium
from verifier.checkers.mpc.curvature import Curvature, affordable
from verifier.checkers.mpc.gap import Gap, Guess, held
from verifier.checkers.mpc.regularity import POINT, Enclosure, Sketch
from verifier.checkers.mpc.setpoints import RestCurve
from verifier.checkers.mpc.tube import Design, Metric, Tube, stage_weights
from verifier.checkers.propagation import Patch
from verifier.problem.evaluate import evaluate
from verifier.problem.model import names

PLANT = {"x": "0.8*x + 0.2*y + 0.4*u + 0.05*u*y + 0.02*sin(3*x)", "y": "0.5*y + 0.3*v - 0.1*u - 0.04*u**2"}
TABLES = """
[inputs]
u = [-0.5, 0.5]
v = [-0.5, 0.5]
[mpc]
horizon = 3
reference = { x = 0, y = 0, u = 0, v = 0 }
Q = [[1, 0.3], [0.3, 0.5]]
R = [[1, -0.4], [-0.4, 2]]
approximation_error = 0.05
noise = 0.001
"""
RATES = ("noise =", "rate_penalty = [[0.6, 0.2], [0.2, 0.3]]\nnoise =")
MEMORY = [RATES, ("u = 0,", "a = 0, b = 0, u = 0,"), ("[[1, 0.3], [0.3, 0.5]]", "[1, 0.5, 0, 0]")]
VARIANTS = {
    "plain": [],
    "rates": [RATES],
    "memory": MEMORY,
    "given cost": [*MEMORY, ("noise =", "terminal_cost = [2, 3, 2, 3]\nnoise =")],
    "semidefinite": [RATES, ("[[1, -0.4], [-0.4, 2]]", "[1, 0]"), ("[[1, 0.3], [0.3, 0.5]]", "[[1, 1], [1, 1]]")],
    "constraints": [("noise =", 'constraints = ["u + 0.3*x*v <= 0.3", "y - 0.2*u**2 >= -0.6"]\nnoise =')],
    "channels": [("0.05", "[0.05, 0.01]")],
    "setpoint": [("x = 0,", 'x = "s",'), ("[inputs]", "[parameters]\ns = { between = [-0.2, 0.3] }\n[inputs]")],
}
EACH = pytest.mark.parametrize("variant", VARIANTS)


@cache
def enclosure(variant, degree=1):
    """The design is not checked: the theorem holds for any limits, terminal cost and reference."""
    tables = TABLES
    for old, new in VARIANTS[variant]:
        assert old in tables
        tables = tables.replace(old, new)
    plant = PLANT | ({"a": "u", "b": "v"} if "a = 0" in tables else {})
    mpc, width = stated(plant, 'kind = "robust_mpc"', tables, "[-1, 1]")[1].mpc, len(plant)
    rest, law = Equilibrium((0.0,) * width, (0.0,) * width), ((0.0,) * width,) * 2
    metric = Metric(diagonal(*[1] * width), law, 0.9, 0.025 / mpc.error.radius, ((0.5, 1.0),) * len(mpc.constraints))
    curve = RestCurve(0, ((0.0,),) * width, 1e-12, 0.5, Partition()) if mpc.setpoints else None
    design = Design(rest, diagonal(*[2, 3] * (width // 2)), law, 1.0, 2.0, metric, 1.0, 5.0, curve=curve)
    return Enclosure(Tube(mpc, design), degree)


class Rollout:
    """From arguments (..., axis) and inputs (..., step, input). `slacks` are in the order of a label's multipliers."""

    def __init__(self, plan, arguments, inputs):
        mpc, width, (low, high) = plan.mpc, plan.width, plan.limits
        reference = np.zeros((*arguments.shape[:-1], 1, width + 2))
        reference[..., 0, 0] = arguments[..., -1] * len(mpc.setpoints)
        state, points, values = np.broadcast_to(arguments[..., :width], (*inputs.shape[:-2], width)), [], []
        for now in np.moveaxis(inputs, -2, 0):
            points.append(np.concatenate([state, now], axis=-1))
            given = dict(zip(names(mpc.plant.states + mpc.plant.inputs), np.moveaxis(points[-1], -1, 0), strict=True))
            state, value = np.split(np.stack(evaluate(mpc.results, given), axis=-1), [width], axis=-1)
            values.append(value)
        self.points, ending = np.stack(points, axis=-2), form(plan.design.cost, state - reference[..., 0, :width])
        self.cost = form(stage_weights(mpc), self.points - reference).sum(axis=-1) + ending
        if mpc.rate_penalty:
            before = self.points[..., :1, list(mpc.memory) or slice(width, None)]
            self.cost += form(mpc.rate_penalty, np.diff(inputs, axis=-2, prepend=before)).sum(axis=-1)
            self.cost += 2 * (mpc.terminal_cost is None) * form(mpc.rate_penalty, inputs[..., -1, :])
        self.above, self.below = (self.points - low)[..., :width], (high - self.points)[..., :width]
        self.spare, self.level = plan.ceilings - np.stack(values, axis=-2), plan.design.level - ending
        least = [part.min(axis=(-2, -1), initial=np.inf) for part in (self.above, self.below, self.spare)]
        self.slack = np.min([*least, self.level], axis=0)

    def slackness(self, multipliers):
        states, steps = self.above[..., 1:, :], self.above.shape[-2]
        mu, nu, m = np.split(multipliers, [states[0].size, -1], axis=1)
        mu, nu = mu.reshape(states.shape), np.maximum(nu, 0).reshape(len(nu), steps, -1)
        limits = np.where(mu > 0, mu * self.below[:, 1:], -mu * states).sum(axis=(1, 2))
        return limits + (nu * self.spare).sum(axis=(1, 2)) + np.maximum(m[:, 0], 0) * self.level


def form(matrix, vectors):
    return np.einsum("...i,ij,...j->...", vectors, np.array(matrix), vectors)


def constant_labels(arguments, inputs, multipliers):
    values = np.hstack([inputs.reshape(len(inputs), -1), multipliers])
    rows = np.pad(values[:, :, None], ((0, 0), (0, 0), (0, arguments.shape[1])))
    return np.hstack([arguments, rows.reshape(len(rows), -1)])


def drawn(plan, rng, count):
    """Arguments, inputs before they are clipped, and multipliers of either sign."""
    mpc = plan.mpc
    arguments = rng.uniform(-1, 1, (count, len(mpc.arguments)))
    arguments[:, plan.width :] = rng.uniform(-0.2, 0.3, (count, len(mpc.setpoints)))
    multipliers = rng.normal(size=(count, mpc.horizon * len(mpc.results) - plan.width + 1))
    return arguments, rng.uniform(-0.6, 0.6, (count, mpc.horizon, 2)), multipliers


def clipped(plan, inputs):
    return np.clip(inputs, *plan.limits[:, :, plan.width :])


def gradient(function, inputs):
    moves = 1e-6 * np.eye(inputs[0].size).reshape(-1, *inputs.shape[1:])
    return (
        np.transpose([function(inputs + move) - function(inputs - move) for move in moves]).reshape(inputs.shape) / 2e-6
    )


@EACH
def test_a_guess_has_the_lagrangian_of_the_rolled_out_plan(variant):
    plan, rng = enclosure(variant).plan, np.random.default_rng(0)
    arguments, inputs, multipliers = drawn(plan, rng, 200)
    guess = enclosure(variant).guess(arguments, arguments, constant_labels(arguments, inputs, multipliers), POINT)
    rolled = Rollout(plan, arguments, inputs := clipped(plan, inputs))

    def lagrangian(inputs):
        other = Rollout(plan, arguments, inputs)
        return other.cost - other.slackness(multipliers)

    assert np.allclose(guess.points, rolled.points) and np.allclose(guess.cost, rolled.cost)
    assert np.allclose(guess[3:5].points, rolled.points[3:5]) and np.allclose(guess[3:5].cost, rolled.cost[3:5])
    assert np.allclose(guess.slackness, rolled.slackness(multipliers))
    assert np.allclose(guess.slopes, gradient(lagrangian, inputs), atol=1e-7)
    assert np.allclose(guess.multiplier, np.maximum(multipliers[:, -1], 0))
    assert np.allclose(guess.violation, -rolled.slack) and 0 < (rolled.slack < 0).mean() < 1


@EACH
def test_every_plan_that_is_no_dearer_begins_within_the_radius(variant):
    """The guesses are on their way down the cost, and the rivals lie around its least."""
    law, rng, count = enclosure(variant), np.random.default_rng(1), 120
    plan, (arguments, inputs, multipliers) = law.plan, drawn(law.plan, rng, count)
    path = [clipped(plan, inputs)]
    for _ in range(40):
        path.append(clipped(plan, path[-1] - 0.1 * gradient(lambda u: Rollout(plan, arguments, u).cost, path[-1])))
    inputs = np.array(path)[rng.choice([0, 2, 5, 10, 20], count), np.arange(count)]
    multipliers *= rng.choice([0, 0, 0.001, 0.1], (count, 1))
    labels, reach = constant_labels(arguments, inputs, multipliers), rng.choice([0, 0, 0.01], (count, 1))
    guess = law.guess(arguments - reach, arguments + reach, labels, Method(2, 64))

    corners = arguments + reach * rng.choice([-1, 1], arguments.shape)
    corners[:, plan.width :] = np.clip(corners[:, plan.width :], -0.2, 0.3)
    sizes = np.abs(inputs - path[-1]).max(axis=(1, 2), keepdims=True) + reach[:, None]
    moves = rng.normal(size=(600, *inputs.shape)) * sizes * rng.random((600, count, 1, 1))
    moves[:300, :, 1:] *= 0.1
    rivals = Rollout(plan, corners, clipped(plan, path[-1] + moves))
    cheaper = (rivals.slack >= 0) & (rivals.cost <= Rollout(plan, corners, inputs).cost)
    far = np.where(cheaper, plan.mpc.error.size(rivals.points[..., 0, -2:] - inputs[:, 0]), 0).max(axis=0)
    boxes = affordable(plan, guess.cost)
    assert ((boxes[0] <= rivals.points) & (rivals.points <= boxes[1]))[cheaper].all()

    moduli = (0.0,) * plan.width + ((0.02, 0.02) if variant == "semidefinite" else (0.5, 1.0))
    radii = law.radii(guess, Curvature(moduli, True, (0, 1, plan.width), 1))
    assert (radii < np.inf).sum() > count / 3 and (far <= radii).all()
    assert (far / radii).max() > (0.1 if variant == "semidefinite" else 0.4)


def one_input(point, slope, slackness=0.0):
    """A guess whose only slope is in the first input of the first step. Each argument has two ends."""
    points, slopes = np.zeros((2, 1, 3, 4)), np.zeros((2, 1, 3, 2))
    points[:, 0, 0, 2], slopes[:, 0, 0, 0] = point, slope
    return Guess(points, points[..., :2], slopes, *np.array([[0.0], [0.0], [slackness], [0.0]]))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("point", "slope", "gap", "shift", "pressure"),
    [
        ((0, 0), (-0.2, 0.4), 0.02, 0.1, 0),
        ((-0.45, -0.44), (3, 4), 0.04, 0.01, 0),
        ((-0.45, -0.45), (3, 4), 0, 0, 3),
        ((-0.45, -0.45), (-0.4, 4), 0.02, 0.1, 0),
        ((-0.45, 0.45), (-40, -30), 36, 0.9, 0),
    ],
)
def test_the_gap_of_one_input(sign, point, slope, gap, shift, pressure):
    """Its limits are 0.45 from zero, and its modulus is 2."""
    plan, moduli = enclosure("plain").plan, np.array([4.0, 1.0, 2.0, 0.25])
    point = np.interp(sign * np.array(point), [-0.45, 0.45], plan.limits[:, 0, 2])
    guess = one_input(np.sort(point), np.sort(sign * np.array(slope)), slackness=1.0)
    found, pressed = Gap.of(plan, guess, moduli), held(plan, guess)
    assert (found.total[0], found.shifts[0, 0, 0], pressed[0, 0, 0]) == pytest.approx((1 + gap, shift, pressure))
    assert found.distances(moduli)[0, 0] == pytest.approx(np.sqrt((1 + gap) / moduli) + shift * np.eye(4)[2])
    with np.errstate(divide="ignore"):
        radius = found.radii(np.array([1.0, 1.0]), pressed[:, 0])[0, 0]
    assert radius == pytest.approx(2 / 3 if pressure else shift + np.sqrt(1 + gap))


def test_no_radius_underflows_to_zero():
    plan = enclosure("plain").plan
    gap = Gap.of(plan, one_input(plan.limits[0, 0, 2], 1e100), np.ones(4))
    assert plan.mpc.error.size(gap.radii(np.ones(2), np.full((1, 2), 1e100))) > 0


@pytest.mark.parametrize(("least", "most"), [(-0.21, 0.3), (-0.2, 0.31)])
def test_no_cell_has_a_setpoint_that_the_problem_lacks(least, most):
    def batches(least, most):
        cells = Patch((0.0, 0.0, least), (0.1, 0.1, most), b"\3\0\0", b"\1\1")
        return [*Sketch(cells, bytes(4), bytes(2), b"").batches(enclosure("setpoint").plan.mpc)]

    assert batches(-0.2, 0.3)
    with pytest.raises(Rejected, match="beyond the setpoints"):
        batches(least, most)
