"""The user's own expert as a source of labels: a Python function, a CasADi function, a torch module or a network."""

from __future__ import annotations

import copy
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from verifier.bounds.threads import team
from verifier.problem.errors import BadInput, shown
from verifier.problem.graph import Array, Node
from verifier.problem.model import Loop, names
from verifier.problem.network import Network
from verifier.simulation.simulator import values_at
from verifier.training.labels import Labels

Expert = Callable[[Array], Labels]


def _labels(points: Array, inputs: Array) -> Labels:
    return Labels(points, np.where(np.isfinite(inputs).all(axis=1), 0.0, np.nan), inputs)


def network_expert(network: Network, loop: Loop, arguments: tuple[Node, ...]) -> Expert:
    """It is given the same arguments as the network that is trained."""
    if not network.takes(len(arguments)) or network.outputs != len(loop.inputs):
        raise BadInput(
            f"training: expert: it takes {network.inputs} numbers and gives {network.outputs}, but the controller's "
            f"network takes {len(arguments)} and gives {len(loop.inputs)}; name a network with the same ends"
        )
    outputs = network(arguments)
    return lambda points: _labels(points, values_at(loop, outputs, points).T)


def _is(value: object, library: str, *kind: str) -> bool:
    """Without importing the library."""
    found: Any = sys.modules.get(library)
    for name in kind if found else ():
        found = getattr(found, name)
    return bool(found) and isinstance(value, found)


def _solvers(function: Any) -> list[Any]:
    """The outermost solvers in a CasADi function. One may recover from a failure of those inside it."""
    if function.is_a("Nlpsol") or function.is_a("Conic"):
        return [function]
    return [solver for inner in function.find_functions(0) for solver in _solvers(inner)]


def _failed(solver: Any) -> bool:
    """In its last run, whose statistics are in the memory that it hands out next."""
    solver.release(memory := solver.checkout())
    try:
        return not solver.stats(memory)["success"]
    except RuntimeError:  # it has not run
        return False


def _casadi(function: Any, loop: Loop) -> Callable[[Array], object]:
    """It has no answer where a solver in it fails. Most solvers then raise nothing, and return their last iterate."""
    sizes, width = [function.numel_in(i) for i in range(function.n_in())], len(loop.states)
    if sizes not in ([width], [width, len(loop.parameters)]):
        more = f", or those and the {len(loop.parameters)} unknown parameters" * bool(loop.parameters)
        raise BadInput(
            f"expert: its inputs have the sizes {sizes}, but it is given the {width} states{more}; "
            "wrap the solver in a function from the state to the first input"
        )

    solvers = _solvers(function)

    def call(point: Array) -> object:
        try:
            found = function.call([point[:width], point[width:]][: len(sizes)])[0].full()
        except RuntimeError as error:
            if "KeyboardInterrupt" in str(error):
                raise KeyboardInterrupt from None
            return None
        return None if any(map(_failed, solvers)) else found

    return call


def _python(function: Callable[..., object], loop: Loop) -> Callable[[Array], object]:
    """It gets states and unknown parameters by their names, or else a vector of each. A lone `x` is the vector."""
    known, width = names(loop.states + loop.parameters), len(loop.states)
    try:
        given = inspect.signature(function).parameters.values()
    except ValueError:  # a compiled function may have no signature
        return lambda point: function(point[:width].copy())
    needed = [each for each in given if each.default is each.empty and not str(each).startswith("*")]
    named = {each.name for each in given if each.name in known and each.kind is not each.POSITIONAL_ONLY}
    if named - {"x"} and named >= {each.name for each in needed}:
        return lambda point: function(**{name: float(point[known.index(name)]) for name in named})
    vectors = 2 if loop.parameters and len(needed) == 2 else 1
    try:
        inspect.signature(function).bind(*range(vectors))
    except TypeError:
        raise BadInput(
            f"expert: nothing is known to give as its arguments ({', '.join(map(str, given))}); let it take the "
            "vector of states, or name each argument after a state or an unknown parameter"
        ) from None
    return lambda point: function(*np.split(point.copy(), [width])[:vectors])


def _module(module: Any, loop: Loop) -> Callable[[Array], object]:
    """A copy in evaluation mode is given a batch of one row of states."""
    import torch

    module = copy.deepcopy(module).eval().requires_grad_(False).cpu().double()
    return lambda point: module(torch.tensor(point[None, : len(loop.states)])).numpy()


def function_expert(function: Any, loop: Loop, progress: Callable[[str], None]) -> Expert:
    """It is called at one point at a time, in this thread, so it may keep a solver. None or NaN is no answer."""
    if not callable(function):
        raise BadInput(f"expert: {shown(function)} is not a function; a network's name goes under [training]")
    kind = _module if _is(function, "torch", "nn", "Module") else _python
    kind = _casadi if _is(function, "casadi", "Function") else kind
    call, inputs = kind(function, loop), names(loop.inputs)

    def answer(point: Array) -> Array:
        found = call(point)
        try:
            found = [found[name] for name in inputs] if isinstance(found, Mapping) else found
            values = np.full(len(inputs), np.nan) if found is None else np.asarray(found, dtype=float).ravel()
        except (TypeError, ValueError, KeyError):
            values = np.zeros(0)
        if len(values) != len(inputs):
            raise BadInput(
                f"expert: it gave {shown(found)}; return one number for each of {', '.join(inputs)}, which of a plan "
                "is the first step, or None where there is no answer"
            )
        return values

    def label(points: Array) -> Labels:
        rows = np.empty((len(points), len(inputs)))
        for index, point in enumerate(points):
            if index % 100 == 0:
                team().poll()
                progress(f"asking the expert: {index:,} of {len(points):,} states")
            rows[index] = answer(point)
        return _labels(points, rows)

    return label
