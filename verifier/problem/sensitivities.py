"""How far execution moves a function from its exact value: each mark's error, times the sensitivity to it.

This is a running error analysis in reverse mode (Linnainmaa, "Taylor expansion of the accumulated rounding error",
BIT 1976), with each slope enclosed so that no higher order is lost. See proofs/execution.md, Theorem 2.
"""

from collections.abc import Sequence

from verifier.problem import functions as fn
from verifier.problem.adjoints import ReverseSweep
from verifier.problem.derivatives import ONE, slope
from verifier.problem.graph import SMOOTH, Layer, Node, Op, dense, total, walk
from verifier.problem.rounding import SLACK, is_mark


def _some(x: Node, user: Node, place: int = 0) -> Node:
    """A number in x's interval on the cell, unrelated to any other."""
    return x if x.op is Op.CONSTANT else Node(Op.HULL, (x,), f"{user.key.hex()} {place}")


def _own_errors(node: Node) -> list[Node]:
    """At least the error that the node makes itself; for a layer, by row. A step or a floor may jump."""
    if node.op in (Op.STEP, Op.FLOOR):
        return [fn.abs_bound(_some(node, node) - _some(node, node, 1))]
    if node.op is Op.ROUNDED:
        return [node.data.relative * fn.abs_bound(node.args[-1]) + node.data.absolute]
    marks = node.data.roundoff
    errors = dense(Layer(marks.sizes * (marks.relative * SLACK), marks.slack), [*map(fn.abs_bound, node.args)])
    return [error + marks.of_result * fn.abs_bound(Node(Op.ROW, (node,), j)) for j, error in enumerate(errors)]


def _slopes(node: Node) -> list[tuple[Node, Node]]:
    """Pairs of an operand and a factor, whose products with the operands' errors add up to what the node passes on."""
    args = node.args
    if node.op in SMOOTH or node.op is Op.KINK:
        return [(args[0], _some(slope(Node(node.op, (_some(args[0], node),), node.data)), node, 1))]
    match node.op:
        case Op.ROUNDED:
            return [(args[0], ONE)]
        case Op.QUOTIENT | Op.MAXIMUM:
            return [(args[2], ONE)]
        case Op.PRODUCT:
            return [(args[0], _some(args[1], node)), (args[1], _some(args[0], node, 1))]
        case Op.SELECT:
            chosen = _some(args[0], node)
            return [(args[1], chosen), (args[2], 1 - chosen), (args[0], _some(args[1] - args[2], node, 1))]
        case Op.STEP | Op.FLOOR:
            return []
    raise ValueError(f"{node.op.name} passes on no known error")


def execution_errors(roots: Sequence[Node]) -> list[Node]:
    """For each root, a number on each cell. At no point of it is any execution further from the ideal value."""
    moved: dict[Node, None] = {}
    for node in walk(roots):
        if is_mark(node) or any(arg in moved for arg in node.args):
            moved[node] = None
    errors = {node: _own_errors(node) for node in moved if is_mark(node) or node.op in (Op.STEP, Op.FLOOR)}
    linear = Op.SUM, Op.LAYER, Op.ROW
    sweep = ReverseSweep([*moved], {node: _slopes(node) for node in moved if node.op not in linear})

    def bound(root: Node) -> Node:
        shares = [0 * root]  # undefined where an execution may overflow
        for node, own in sweep.adjoints(root).items():
            shares += [fn.abs_bound(a) * error for a, error in zip(own, errors.get(node, ()), strict=False)]
        return fn.abs_bound(total(shares))

    return [*map(bound, roots)]


def network_outputs(roots: Sequence[Node]) -> list[Node]:
    """The last values behind the roots that are rounded: those that no other mark depends on."""
    nodes = walk(roots)
    inner = set(walk(arg for node in nodes if is_mark(node) for arg in node.args))
    rounded = (n for n in nodes if n.op is Op.ROUNDED or (n.op is Op.ROW and is_mark(n.args[0])))
    return [node for node in rounded if node not in inner]
