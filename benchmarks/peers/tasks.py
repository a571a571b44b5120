"""Makes a peer's task from a problem file, and has its driver solve it. A peer never gets a harder job than ours."""

import os
import pickle
import tempfile
from pathlib import Path
from typing import Any

import verifier
from benchmarks.peers.program import Decrease, Logic, Program, Reachability
from benchmarks.peers.translation import translate
from benchmarks.runs import timed
from verifier.problem.conditions import TRUE, Atom, Condition, Every
from verifier.problem.derivatives import along
from verifier.problem.graph import Node, substitute
from verifier.problem.model import CLOCK, ends, names


def python(variable: str, peer: str) -> str | None:
    """The Python that an environment variable names for a peer."""
    if not os.environ.get(variable):
        print(f"\nSkipped {peer}: {variable} does not name a Python that can import it.")
    return os.environ.get(variable) or None


def ask(python: str, driver: str, *task: object, limit: float) -> Any:
    """The driver's answer with its peak `megabytes`, or None if its whole process takes over `limit` seconds."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "task"
        path.write_bytes(pickle.dumps(task))
        try:
            run = timed(python, "-m", f"benchmarks.peers.{driver}", path, limit=limit)
        except TimeoutError:
            return None
    return run.answer | {"megabytes": run.megabytes}


def network(path: Path) -> Program:
    """The function of a `lipschitz` problem."""
    problem = verifier.read_problem(path)
    return translate([names(problem.loop.states)], [problem.guarantees["main"].function])


def decrease(path: Path) -> Decrease:
    """The decrease condition of a `lyapunov` problem, without the limits to keep."""
    problem = verifier.read_problem(path)
    loop, goal = problem.loop.exact, problem.guarantees["main"]
    value, moves = goal.function, dict(zip(names(loop.states), loop.dynamics(), strict=True))
    change = substitute([value], moves)[0] - value if loop.timing == "discrete" else along([value], moves)[0]
    condition = translate([names(loop.states)], [[value, change + goal.rate * value]])
    return Decrease(condition, *ends(loop.states), (goal.low, goal.high))


def reachability(path: Path) -> Reachability | str:
    """A `reach` problem, or why it cannot be put that way."""
    problem = verifier.read_problem(path)
    loop, goal = problem.loop.exact, problem.guarantees["main"]
    if loop.timing != "sampled" or loop.next or loop.parameters or goal.given != TRUE or goal.eventually:
        return "only a sampled loop from a box, with no memory, parameters or deadline"
    states, inputs = names(loop.states), names(loop.inputs)
    controller = translate([states], [[loop.controller[name] for name in inputs]])
    if controller.layers() is None:
        return "only a plain network"
    plant = translate(
        [[name] for name in states + inputs + names(loop.disturbances)], [[loop.derivative[name]] for name in states]
    )
    values: list[Node] = []

    def logic(condition: Condition) -> Logic:
        if isinstance(condition, Atom):
            values.append(condition.excess)
            return len(values) - 1
        return "all" if isinstance(condition, Every) else "any", list(map(logic, condition.parts))

    always, final = logic(Every((loop.limits, goal.always))), logic(goal.final)
    tests = translate([[*states, *inputs, CLOCK]], [values])
    ranges = ends(goal.start), ends(loop.disturbances)
    return Reachability(controller, plant, tests, always, final, *ranges, loop.period, int(goal.horizon))
