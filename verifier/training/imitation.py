"""Trains a network to imitate a robust MPC, or an expert of the user's, and says how well. See docs/training.md."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from verifier.generators.mpc.planner import Planner, planner_for, require_plannable
from verifier.generators.mpc.tightening import find_tightening
from verifier.generators.search.answer import Cause
from verifier.generators.search.shortfalls import place
from verifier.problem import functions as fn
from verifier.problem.digits import ALL_DIGITS, digits_apart, figure, percent
from verifier.problem.errors import BadInput, shown
from verifier.problem.graph import Array, Node, variable
from verifier.problem.model import Guarantee, Imitation, Loop, Mpc, Problem, Stability, ends, names
from verifier.problem.syntax.fields import at
from verifier.runtime.budget import Budget
from verifier.runtime.outputs import Output
from verifier.simulation.sampling import scatter
from verifier.simulation.simulator import values_at
from verifier.training.aggregation import LEAST_FOLLOWED, Aggregation, Task, Trial
from verifier.training.experts import function_expert, network_expert
from verifier.training.labels import Labeller, Labels
from verifier.training.networks import whole_law
from verifier.training.options import read_options
from verifier.training.output import Summary, save_network
from verifier.training.suspects import suspects
from verifier.training.uniform import uniform_cover
from verifier.validation.training import Training

Listener = Callable[[str], None]
PREMISES_TIME = 400.0
"""In seconds: what an audit's search has by default."""
TRIED_STARTS = 512
"""Of `from`, to see whether the MPC has a plan there."""
BACKUP_GAINS = (1, 1 / 2, 1 / 4, 1 / 8)
"""Multiples of an MPC's terminal law, to guide the network outside the feasible set. A gentle one may keep limits."""


def _box(loop: Loop, guarantees: Iterable[Guarantee]) -> Array:
    """The limits. An angle takes a whole turn, and a missing limit is that of the guarantees' starts."""
    box = np.array(ends(loop.states + loop.parameters))
    box[:, loop.angles] = [[-math.pi], [math.pi]]
    if starts := _starts(loop, guarantees):
        low, high = np.min(starts, axis=0)[0], np.max(starts, axis=0)[1]
        box = np.where(np.isinf(box), [low - (high - low) / 2, high + (high - low) / 2], box)
    for each, low, high in zip(loop.states, *box, strict=False):
        if not -1e100 < low < high < 1e100:
            raise BadInput(f"training draws states within their limits; give {shown(each.name)} finite ones")
    return box


def _starts(loop: Loop, guarantees: Iterable[Guarantee]) -> tuple[Array, ...]:
    """The boxes `from`, with the unknown parameters. One with a probability need not be followed from everywhere."""
    boxes = {start: None for each in guarantees if not each.probability and (start := getattr(each, "start", None))}
    return tuple(box for start in boxes if np.isfinite(box := np.array(ends(start + loop.parameters))).all())


def _own_task(problem: Problem, training: Training, expert: object, progress: Listener) -> Task:
    loop, guarantees = problem.loop, problem.guarantees.values()
    if loop.pde or not (loop.inputs and (loop.next or loop.derivative)):
        raise BadInput("an expert is imitated on a [plant] with [inputs], and not on a [pde]; describe such a plant")
    arguments, (low, high) = whole_law(loop, training)
    clip = np.array([np.maximum(low, ends(loop.inputs)[0]), np.minimum(high, ends(loop.inputs)[1])])
    if training.expert:
        label = network_expert(training.expert, loop, arguments)
    else:
        label = function_expert(expert, loop, progress)
    near = next((each.near for each in guarantees if isinstance(each, Stability)), None)

    def rest(points: Array) -> Array:
        return np.hstack([values_at(loop, near or (), points).T, points[:, len(loop.states) :]])

    box = _box(loop, guarantees)
    return Task(loop, arguments, box, clip, label, _starts(loop, guarantees), suspects(problem), rest if near else None)


def _mpc_task(problem: Problem, arguments: tuple[Node, ...], planner: Planner, labeller: Labeller) -> Task:
    plan = planner.plan
    loop = replace(plan.mpc.plant, controller=problem.loop.controller, parameters=plan.mpc.setpoints)
    clip = plan.limits[:, 0, plan.width :]
    moves = fn.times(plan.design.law, plan.deviation([*map(variable, names(loop.states))]))
    inputs = [*zip(names(loop.inputs), plan.reference[plan.width :], moves, clip.T, strict=True)]
    backups = tuple({name: fn.clip(u + gain * du, *limits) for name, u, du, limits in inputs} for gain in BACKUP_GAINS)
    starts = _starts(loop, (each for each in problem.guarantees.values() if isinstance(each, Imitation)))

    def rest(points: Array) -> Array:
        return np.hstack([values_at(loop, plan.reference[: plan.width], points).T, points[:, plan.width :]])

    return Task(loop, arguments, _box(loop, ()), clip, labeller, starts, suspects(problem), rest, backups)


def _false_premises(mpc: Mpc, progress: Listener, notice: Listener) -> list[str]:
    """A line for each premise of `robust_mpc` that is false. One that is only open is no reason not to train."""
    progress("checking the MPC's premises")
    lines = []
    for each in find_tightening(mpc, Budget(time.monotonic() + PREMISES_TIME, progress=progress)).shortfalls:
        if each.cause in (Cause.FALSE, Cause.NO_MARGIN):
            lines.append(f"  {each.premise}: {each.reason}.\n    Try: {each.advice}.")
        else:
            notice(f"The MPC's premise `{each.premise}` is open, so an audit may fail: {each.reason}.")
    return lines


def _checked(what: str, value: float, key: str, most: float) -> str:
    if most == math.inf:
        return f"{what} is {figure(value, 'up', 4)}."
    found, asked = figure(value, "up", digits_apart(value, most, 4)), figure(most, "nearest", ALL_DIGITS)
    return f"{what} is {found}, which {'meets' if value <= most else 'MISSES'} {key} = {asked}."


def _error(run: Aggregation, errors: Array, labels: str) -> str:
    what, worst = f"The largest error at the {len(errors):,} {labels}", float(errors.max())
    if not run.tolerance.ndim:
        return _checked(what, worst * float(run.tolerance), "data_error", float(run.tolerance))
    each = ", ".join(figure(float(bound), "nearest", 4) for bound in run.tolerance)
    times = figure(worst, "up", digits_apart(worst, 1, 3))
    return f"{what} is {times} times its bound, which {'meets' if worst <= 1 else 'MISSES'} data_error = [{each}]."


def _accuracy(run: Aggregation, required: Labels, trial: Trial, mpc: Mpc | None) -> tuple[list[str], bool]:
    """The sentences on the error, and whether it is met: at the `required` labels, or with none from enough starts."""
    share, capped = trial.followed / max(trial.answered, 1), " within cost_level" * (run.options.cost_level < math.inf)
    where = f"The MPC has a plan{capped}" if mpc else "The expert answers"
    lines = [
        f"{where} on about {percent(trial.answered / trial.drawn, 'nearest', 2)} of the limits.",
        f"From {trial.followed:,} of {trial.answered:,} new starts there ({percent(share, 'down')}), the simulated "
        "loop stays within data_error at each state that was sampled.",
    ]
    errors = run.errors(required or run.labels)
    met = bool(errors.max() <= 1 if required else share >= LEAST_FOLLOWED)
    if required or (errors.max() <= 1 and met):
        lines.append(_error(run, errors, "labels" if len(errors) >= len(run.labels) else "labels that count"))
    else:
        asked = f"{'meets' if met else 'MISSES'} the {percent(LEAST_FOLLOWED, 'nearest')} that is asked"
        lines.append(f"That {asked} where no `data_error`, `cost_level` or `from` is given.")
        if missed := (errors > 1).sum():
            bound = ", ".join(figure(float(each), "nearest", 4) for each in np.ravel(run.tolerance))
            lines.append(
                f"At {missed:,} of the {len(errors):,} labels the error is above the default data_error ({bound}), "
                f"by a factor of up to {figure(errors.max(), 'up', 3)}. Expect no proof near those."
            )
    return lines + ([] if met else [_advice(run, required, mpc)]), met


def _advice(run: Aggregation, required: Labels, mpc: Mpc | None) -> str:
    ways = [f"widen `layers` to {[2 * width for width in run.training.layers]}"]
    ways += ["raise `network_gain`"] * (run.student.gain() > 0.8 * run.options.network_gain)
    ways += ["raise `data_error`" + ", and mpc.approximation_error with it" * bool(mpc)]
    ways += ["narrow `from`"] * bool(run.task.starts)
    labels = run.labels + required
    if mpc and not run.task.starts and len(missed := labels.cost[run.errors(labels) > 1]):
        share = (run.seeds.cost < missed.min()).mean()
        level = f"set cost_level = {figure(missed.min(), 'down', 2)}, below which it is met"
        ways += [f"{level}, on about {percent(share, 'nearest', 2)} of the limits"] * bool(share >= 0.01)
    return f"Try: {'; or '.join(ways)}."


def _without_a_plan(task: Task, planner: Planner) -> list[str]:
    """The sentences on the starts of `from` at which the MPC has no law to imitate, if any are found."""
    for box in task.starts:
        starts = scatter(box[0], box[1], TRIED_STARTS, np.random.default_rng(0))
        if len(lost := starts[~planner.solve(starts).feasible]):
            where = place(task.loop.states + task.loop.parameters, lost[0])
            return [
                f"The solver finds no plan from {len(lost):,} of {len(starts):,} starts in `from`, such as {where}. "
                "No network can imitate the MPC there.",
                "Try: narrow `from`; or lengthen mpc.horizon.",
            ]
    return []


def train_imitation(
    problem: Problem, training: Training, output: Output, expert: object, progress: Listener, notice: Listener
) -> Summary:
    mpc = None if training.expert or expert is not None else problem.mpc
    with at("training"):
        options = read_options(training.options, len(problem.loop.inputs), mpc)
    lines, cover = [f"Wrote {output.path}."], None
    if mpc:
        arguments = whole_law(problem.loop, training)[0]
        require_plannable(mpc)
        if not options.ignore_premises and (false := _false_premises(mpc, progress, notice)):
            first = "Nothing was trained: no network can inherit this MPC's guarantees, since its premises are false."
            return Summary.of(
                [first, *false, "To train all the same, set ignore_premises = true in [training]."], False
            )
        planner = planner_for(mpc, Budget(progress=progress))
        labeller = Labeller(planner, output.path.with_suffix(".labels"), progress)
        run = Aggregation(_mpc_task(problem, arguments, planner, labeller), training, options, progress)
    else:
        run = Aggregation(_own_task(problem, training, expert, progress), training, options, progress)
    if options.cover == "uniform":
        cover, sentence = uniform_cover(run, planner)
        lines.append(sentence)
        run.exhaustive(cover)
    else:
        run.adaptive()
    run.pin()
    trial = run.trial(2 * options.samples)[0]
    save_network(output, run.student.layers(), training.activation, run.task.clip)
    if len(run.task.suspects):
        lines.append(f"Labels were added around {len(run.task.suspects)} states at which the last audit failed.")
    if mpc:
        lines.append(f"{labeller.count:,} MPC solves, of which {labeller.resumed:,} were read from {labeller.folder}.")
    lines.append(
        _checked("The product of the network's norms", run.student.gain(), "network_gain", options.network_gain)
    )
    if run.task.rest:
        share = percent(run.converging(options.samples // 4), "down", 2)
        lines.append(f"From about {share} of the limits, the simulated loop keeps them and converges.")
    accuracy, met = _accuracy(run, cover or run.labels[run.firm], trial, mpc)
    planless = _without_a_plan(run.task, planner) if mpc else []
    lines += [*accuracy, *planless, "None of this is a proof: run `verifier audit`."]
    return Summary.of(lines, met and not planless)
