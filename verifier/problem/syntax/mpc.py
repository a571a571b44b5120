"""The `[mpc]` table: the robust MPC that a controller imitates. See docs/mpc.md."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product

from flint import fmpq, fmpq_mat

from verifier.problem import functions as fn
from verifier.problem.conditions import Atom, Condition, Every, atoms
from verifier.problem.errors import BadInput, shown
from verifier.problem.graph import Node, Op, constant, substitute, variable, variables, weighted_sum
from verifier.problem.model import CLOCK, Bound, Loop, Mpc, Range, Rows, middles, names
from verifier.problem.syntax.declarations import fixed
from verifier.problem.syntax.expressions import meaning
from verifier.problem.syntax.fields import Table, at, one_of, text, whole, with_keys
from verifier.problem.syntax.scope import Scope
from verifier.problem.syntax.values import condition, numbers, scalar

MOST_STEPS = 200
MOST_SIZE = 32
MOST_CONSTRAINTS, MOST_SETPOINTS = 16, 3
REQUIRED = ["horizon", "reference", "Q", "R", "approximation_error", "noise"]
OPTIONAL = ["rate_penalty", "terminal_level", "terminal_cost", "tightening", "constraints"]


def read_mpc(value: object, loop: Loop, scope: Scope) -> tuple[Mpc, Loop]:
    """The MPC, and the loop with its noise."""
    keys = with_keys(value, REQUIRED, OPTIONAL)
    _suitable(loop)
    with at("horizon"):
        horizon = whole(keys["horizon"], 1, MOST_STEPS)
    with at("tightening"):
        tightening = one_of(keys.get("tightening", "lipschitz"), ["lipschitz", "tube"])
    states, inputs = len(loop.states), len(loop.inputs)
    reference, references = _reference(keys["reference"], loop, scope)
    with at("constraints"):
        constraints = _constraints(keys.get("constraints", []), loop, scope)
    mpc = Mpc(
        plant=replace(loop, controller={}, parameters=()),
        horizon=horizon,
        reference=reference,
        setpoints=loop.parameters,
        references=references if loop.parameters else (),
        constraints=constraints,
        Q=_weights(keys, "Q", states, scope, strict=False),
        R=_weights(keys, "R", inputs, scope, strict="rate_penalty" not in keys),
        error=_bound(keys, "approximation_error", loop.inputs, scope),
        noise=_bound(keys, "noise", loop.states, scope),
        tightening=tightening,
    )
    if mpc.error.is_box and not all(mpc.error.sides):
        raise BadInput("approximation_error: an entry is zero; give each input a bound above zero, or write one 0")
    if "terminal_cost" in keys:
        mpc = replace(mpc, terminal_cost=_weights(keys, "terminal_cost", states, scope, strict=True))
    if "terminal_level" in keys:
        with at("terminal_level"):
            mpc = replace(mpc, terminal_level=_amount(keys["terminal_level"], scope))
        if not mpc.terminal_level:
            raise BadInput("terminal_level: it must be above zero; leave it out to have one chosen")
    if "rate_penalty" in keys:
        mpc = replace(mpc, rate_penalty=_weights(keys, "rate_penalty", inputs, scope, False), memory=_memory(loop))
        if _least_sign(mpc.R, mpc.rate_penalty or ()) <= 0:
            raise BadInput("R: with rate_penalty it leaves some input free of cost; raise the diagonal of either")
        if not (mpc.closing or mpc.memory) and any(map(any, mpc.rate_penalty or ())):
            raise BadInput(
                "rate_penalty: the given terminal_cost cannot price a plan's last input, since no state holds it; "
                "add a state whose next value is each input, or leave out terminal_cost"
            )
    return mpc, _noisy(loop, mpc.noise)


def _suitable(loop: Loop) -> None:
    if loop.disturbances:
        raise BadInput("`noise` is this file's disturbance; remove [disturbances], and cover them with `noise`")
    if loop.derivative or not loop.next:
        raise BadInput('an MPC plans in steps; write [plant.next], or add `period` and discretize = "rk4" to [plant]')
    if not loop.inputs:
        raise BadInput("there is no input to plan; add [inputs]")
    for r in loop.parameters:
        if r.name in variables(list(loop.next.values())) or r.low == r.high:
            raise BadInput(f"an MPC plans with one model; give {shown(r.name)} a single value")
    if CLOCK in variables([*loop.next.values(), *loop.controller.values()]):
        raise BadInput("the plant or the controller uses the time t, which an MPC does not plan with; take t out")
    if len(loop.states + loop.inputs) > MOST_SIZE:
        raise BadInput(f"an MPC has at most {MOST_SIZE} states and inputs together; reduce the model")
    for r in loop.states + loop.inputs:
        if not -1e100 < r.low < r.high < 1e100:
            raise BadInput(f"an MPC needs finite limits with room between them; give {shown(r.name)} such limits")


def _amount(value: object, scope: Scope) -> float:
    if not 0 <= (amount := fixed(value, scope)) < 1e100:
        raise BadInput(f"{amount!r} is negative or too large; write a number from 0 to 1e100")
    return amount


def _bound(keys: Table, key: str, channels: tuple[Range, ...], scope: Scope) -> Bound:
    """A ball from one number, and a box from a list."""
    with at(key):
        if not isinstance(value := keys[key], list | dict):
            return Bound((_amount(value, scope),) * len(channels))
        if isinstance(value, dict) or len(value) != len(channels):
            order = names(channels)
            fix = f"expected a number, or a list with one for each of {', '.join(order)}; found {shown(value)}"
            if isinstance(value, dict) and value.keys() == set(order):
                fix += f"; write {key} = {shown([value[name] for name in order])}"
            raise BadInput(fix)
        sides = tuple(_amount(entry, scope) for entry in value)
        return Bound(sides, is_box=any(sides))


def _reference(value: object, loop: Loop, scope: Scope) -> tuple[tuple[float, ...], tuple[Node, ...]]:
    """At the middle of the setpoints, and as functions of them. Each unknown parameter has to be a setpoint."""
    with at("reference"):
        entries = with_keys(value, names(loop.states + loop.inputs), noun="state or input")
    found, nodes, middle = [], [], {name: constant(x) for name, x in middles(loop.parameters).items()}
    for r in loop.states + loop.inputs:
        with at("reference", r.name):
            node = scalar(meaning(entry, scope)) if isinstance(entry := entries[r.name], str) and middle else None
            if node is None or not variables([node]):
                node = constant(fixed(entry, scope, rounded=True))
            if (estimate := scope.estimate(*substitute([node], middle))) is None:
                raise BadInput(f"{shown(entry)} changes along a trajectory; use numbers and [parameters] only")
            if not r.low < estimate < r.high:
                raise BadInput(f"{estimate!r} is not strictly within the limits [{r.low!r}, {r.high!r}]; move it in")
            found.append(estimate)
            nodes.append(node)
    for r in loop.parameters:
        if r.name not in variables(nodes):
            raise BadInput(
                f"an MPC plans with one model; give {shown(r.name)} a single value, or use it in `reference`"
            )
    if len(middle) > MOST_SETPOINTS:
        raise BadInput(f"reference: an MPC has at most {MOST_SETPOINTS} setpoints; give the others a single value")
    return tuple(found), tuple(nodes)


def _constraints(value: object, loop: Loop, scope: Scope) -> tuple[Atom, ...]:
    """From a condition, or a list of them."""

    def joined(part: Condition) -> bool:
        return isinstance(part, Atom) or (isinstance(part, Every) and all(map(joined, part.parts)))

    found = []
    for entry in value if isinstance(value, list) else [value]:
        if not joined(meant := condition(meaning(text(entry), scope))):
            raise BadInput(f"{shown(entry)} offers a choice; join comparisons by `and` only")
        for atom in atoms(meant):
            if atom.strict:
                raise BadInput(f"an optimal plan may lie on the edge of {shown(atom.text)}; write <= or >=")
            if any(other.excess == fn.negative(atom.excess) for other in atoms(meant)):
                raise BadInput(f"{shown(atom.text)} leaves no room for an error; write <= or >= with some to spare")
            if not (used := variables([atom.excess])) or used - {*names(loop.states + loop.inputs)}:
                raise BadInput(f"{shown(atom.text)} has to vary with the states and inputs, and with nothing else")
            found += [replace(atom, excess=piece) for piece in islice(_pieces(atom.excess), MOST_CONSTRAINTS + 1)]
    if len(found) > MOST_CONSTRAINTS:
        raise BadInput(f"an MPC has at most {MOST_CONSTRAINTS} comparisons, each `abs` doubling one; leave some out")
    return tuple(found)


def _pieces(node: Node, sign: float = 1.0, depth: int = 4) -> Iterator[Node]:
    """Nodes whose largest is this one, or whose least for the sign -1. So `abs` and `max` leave no kink in a bound."""
    if depth and node.op is Op.SUM:
        terms = zip(node.args, node.data[1:], strict=True)
        choices = [[*islice(_pieces(x, math.copysign(1, sign * w), depth - 1), MOST_CONSTRAINTS + 1)] for x, w in terms]
        yield from (weighted_sum(args, node.data[1:], node.data[0]) for args in product(*choices))
    elif depth and node.op is Op.QUOTIENT and (divisor := node.args[1]).op is Op.CONSTANT:
        yield from (x / divisor for x in _pieces(node.args[0], math.copysign(1, sign * divisor.data), depth - 1))
    elif depth and sign > 0 and (node.op is Op.MAXIMUM or (node.op is Op.KINK and node == fn.absolute(node.args[0]))):
        for side in node.args[:2] if node.op is Op.MAXIMUM else (node.args[0], -node.args[0]):
            yield from _pieces(side, sign, depth - 1)
    else:
        yield node


def _weights(keys: Table, key: str, size: int, scope: Scope, strict: bool) -> Rows:
    """A symmetric matrix, from its rows, its diagonal or the name of either. It is definite, or else semidefinite."""
    with at(key):
        value = keys[key]
        if isinstance(value, str):
            nodes = numbers(meaning(value, scope))
            if any(node.op is not Op.CONSTANT for node in nodes.flat):
                raise BadInput(f"{shown(value)} is not exactly a table of numbers; write the numbers out")
            value = [[n.data for n in row] for row in nodes] if nodes.ndim == 2 else [n.data for n in nodes.flat]
        rows = value if isinstance(value, list) else [value]
        if not any(isinstance(row, list) for row in rows):
            rows = [[entry if i == j else 0 for j in range(size)] for i, entry in enumerate(rows)]
        if len(rows) != size or not all(isinstance(row, list) and len(row) == size for row in rows):
            raise BadInput(f"expected a diagonal of {size} numbers, or {size} rows of {size}; found {shown(value)}")
        matrix = tuple(tuple(fixed(entry, scope) for entry in row) for row in rows)
        if max(abs(entry) for row in matrix for entry in row) > 1e100:
            raise BadInput("an entry is above 1e100; rescale the cost")
        if matrix != tuple(zip(*matrix, strict=True)):
            raise BadInput("the matrix is not symmetric; make each entry equal to its mirror image")
        if _least_sign(matrix) < strict:
            raise BadInput(f"the matrix is not positive {'' if strict else 'semi'}definite; raise its diagonal")
        return matrix


def _least_sign(*terms: Rows) -> int:
    """Of the eigenvalues of a sum of symmetric matrices."""
    first, *others = (fmpq_mat([[fmpq(*x.as_integer_ratio()) for x in row] for row in term]) for term in terms)
    # The eigenvalues are real, so none is negative just when det(s I + matrix) has no negative coefficient.
    signs = (-sum(others, first)).charpoly().coeffs()
    return -1 if min(signs) < 0 else int(signs[0] > 0)


def _memory(loop: Loop) -> tuple[int, ...]:
    """For each input, the state whose next value it is; or nothing, if no input has one."""
    holders = {loop.next[name]: index for index, name in enumerate(names(loop.states))}
    missing = [name for name in names(loop.inputs) if variable(name) not in holders]
    if missing and len(missing) < len(loop.inputs):
        raise BadInput(
            f"rate_penalty: some inputs are remembered by a state, but {shown(missing[0])} is not; "
            "add a state whose next value is that input"
        )
    return () if missing else tuple(holders[variable(name)] for name in names(loop.inputs))


def _noisy(loop: Loop, noise: Bound) -> Loop:
    if not noise.radius:
        return loop
    ranges = {s.name: Range(f"noise[{s.name}]", -x, x) for s, x in zip(loop.states, noise.sides, strict=True) if x}
    moved = {name: loop.next[name] + variable(r.name) for name, r in ranges.items()}
    ball = None if noise.is_box else noise.radius
    return replace(loop, disturbances=tuple(ranges.values()), next={**loop.next, **moved}, noise=ball)
