"""Each kind of guarantee's claim in sentences, for the terminal and the page alike."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from verifier.guarantee.arithmetic import arithmetic
from verifier.guarantee.bundle import PROBLEM
from verifier.guarantee.verdict import Verdict
from verifier.problem.conditions import atoms
from verifier.problem.digits import ALL_DIGITS, DIGITS, percent
from verifier.problem.graph import Op, variables
from verifier.problem.model import (
    Guarantee,
    Imitation,
    Lipschitz,
    Loop,
    Lyapunov,
    Probability,
    Problem,
    Property,
    Reach,
    RobustMpc,
    Safety,
    Stability,
    names,
)
from verifier.problem.rounding import is_quantised
from verifier.problem.syntax.document import parsed
from verifier.problem.syntax.scope import whole_periods
from verifier.report.convergence import convergence
from verifier.report.volumes import SAMPLES, SMALL, Volume, band, top_set, volume
from verifier.report.words import box, exact, kind, one_line, short

_CAVEATS: Mapping[Verdict, str] = {
    "validated": "(validated on samples, not proved)",
    "conditional": "(rests on assumptions)",
    "unproved": "(not proved)",
    "refuted": "(false)",
}


def judged_claim(problem: Problem, name: str, verdict: Verdict) -> str:
    """The claim as one paragraph, which starts by saying so if it is not proved."""
    return " ".join([_CAVEATS.get(verdict, ""), *claim(problem, problem.guarantees[name])]).strip()


def claim(problem: Problem, guarantee: Guarantee) -> list[str]:
    """The guarantee's claim as sentences, whatever its verdict. If the claim is true, each is true by itself."""
    return _about_the_model(problem, guarantee) + _arithmetic(problem, guarantee)


def _arithmetic(problem: Problem, guarantee: Guarantee) -> list[str]:
    loop = problem.loop
    if not (name := arithmetic(loop, guarantee)):
        if isinstance(guarantee, Lipschitz | RobustMpc) or not any(
            p.endswith((".onnx", ".nnet")) for p in problem.files
        ):
            return []
        since = ", as in every bundle of format 1" * (problem.format == 1)
        return [f"The networks are taken in exact arithmetic{since}; rounding in a deployed one is not covered."]
    runs = f"every execution of the networks in {name}, with sums in any order"
    if not isinstance(guarantee, Stability):
        return [f"This holds for {runs}, and in exact arithmetic."]
    ideal = "exact arithmetic" + ", without the quantisers' steps" * is_quantised(loop)
    texts, calm = _texts(guarantee), "without disturbances " * bool(loop.disturbances)
    settles = f", where {texts['settles']}" if "settles" in texts else ""
    starts = "a start that succeeds" if guarantee.probability else convergence(loop, guarantee).starts
    calm += "in its first modes " * bool(loop.pde)
    return [
        f"The rest point, its stability and the convergence are those of {ideal}.",
        f"Under {runs}, {starts} keeps {_kept(texts)} for ever, "
        f"and {calm}ends within the reported distance of the rest point{settles}.",
    ]


def _about_the_model(problem: Problem, guarantee: Guarantee) -> list[str]:
    loop = problem.loop
    if guarantee.probability:
        return _sampled(problem, guarantee, guarantee.probability)
    match guarantee:
        case Stability():
            sentences = _stability(loop, guarantee, _near(problem, guarantee))
        case Safety():
            sentences = _safety(loop, guarantee)
        case Lyapunov():
            sentences = _lyapunov(loop, guarantee)
        case Reach():
            return _reach(loop, guarantee)
        case Property():
            return _property(loop, guarantee)
        case RobustMpc() | Imitation():
            sentences = _planned(guarantee)
        case Lipschitz():
            bound = "finite" if guarantee.at_most is None else f"at most {exact(guarantee.at_most)}"
            function = _texts(guarantee).get("function", "the function")
            sentences = [f"Over the state limits, the 2-norm Lipschitz constant of {function} is {bound}."]
        case _:
            raise TypeError(f"no wording for {kind(guarantee)}")
    return sentences + [f"This holds for each constant value of {box(loop.parameters)}."] * bool(loop.parameters)


def _sampled(problem: Problem, guarantee: Guarantee, wanted: Probability) -> list[str]:
    """No sentence here is about every start."""
    loop, texts = problem.loop, _texts(guarantee)
    drawn = f"starts with {box(getattr(guarantee, 'start', ()))}"
    drawn += f" and constant values of {box(loop.parameters)}" * bool(loop.parameters)
    drawn += f" that meet {texts['given']}" if "given" in texts else ""
    least, sure = (percent(share, "down", ALL_DIGITS) for share in (wanted.least, wanted.confidence))
    share = (
        f"With a confidence of {sure}, at least {least} of the {drawn}, drawn uniformly, succeed; the others may fail."
    )
    every = ", for every disturbance," * bool(loop.disturbances)
    if isinstance(guarantee, Reach):
        return [share, *_requirement(loop, guarantee, f"A start succeeds if{every}", "a trajectory that succeeds")]
    if isinstance(guarantee, Imitation):
        return [share, *_planned(replace(guarantee, start=None), "A start succeeds if")]
    if isinstance(guarantee, Safety):
        kept, others = f"{_kept(texts)} for ever", list[str]()
        if guarantee.within_limits:
            kept = f"{_kept(texts).replace('the limits', 'the input limits', 1)} while it is within the state limits"
            others.append("A trajectory may leave the state limits, and nothing is claimed of it from then on.")
        if "invariant" in texts:
            others.append(f"The states within the limits with {texts['invariant']} all succeed.")
            others.append(f"A trajectory from that set {_returns(loop, guarantee)}.")
        return [share, f"A start succeeds if{every} it keeps {kept}.", *others]
    if not isinstance(guarantee, Stability):
        raise TypeError(f"no wording for the probability of {kind(guarantee)}")
    rate = f" at the rate {exact(guarantee.rate)}" * bool(guarantee.rate)
    end = f"converges to the rest point{rate}"
    end = f"enters an invariant set, and without disturbances keeps them too and {end}" if loop.disturbances else end
    rest = f"The rest point nearest to {_near(problem, guarantee)} is Lyapunov stable"
    rest += f" and attracts{rate}" * bool(rate)
    rest += " with the disturbances at zero" * bool(loop.disturbances)
    where = "there and on the invariant set" if loop.disturbances else "there"
    rest += f", and {texts['settles']} {where}." if "settles" in texts else "."
    return [share, f"A start succeeds if{every} it keeps {_kept(texts)} for ever, and {end}.", rest]


def _texts(guarantee: Guarantee) -> dict[str, str]:
    """Each expression, in brackets if a sentence's own "and" could be read as a part of it."""
    lines = {key: one_line(text) for key, text in guarantee.texts.items()}
    return {key: f"({line})" if re.search(r"\b(or|if)\b", line) else line for key, line in lines.items()}


def _kept(texts: Mapping[str, str]) -> str:
    return f"the limits and {texts['always']}" if "always" in texts else "the limits"


def _near(problem: Problem, guarantee: Stability) -> str:
    """Each entry as a number or, where it is none, as it was typed."""
    entries = dict(zip(names(problem.loop.states), guarantee.near, strict=True))
    numbers = {name: node.data for name, node in entries.items() if node.op is Op.CONSTANT}
    if len(numbers) == len(entries):
        return exact(numbers)
    typed = parsed(problem.files[PROBLEM])["guarantees"][guarantee.name]["near"]
    return exact({name: numbers.get(name, typed[name]) for name in entries})


def _stability(loop: Loop, guarantee: Stability, near: str) -> list[str]:
    texts, wording = _texts(guarantee), convergence(loop, guarantee)
    starts = wording.starts
    clauses = [
        f"the rest point nearest to {near} is Lyapunov stable (nearest in the max norm)",
        f"{starts}{wording.nearby} keeps {_kept(texts)} for ever and converges to the rest point",
    ]
    if "settles" in texts:
        clauses.append(f"at the rest point, {texts['settles']}")
    if wording.decay:
        clauses.append(f"from {starts}, {wording.decay}")
    scope = "with the disturbances at zero, " * bool(loop.disturbances)
    sentences = [f"{text[0].upper()}{text[1:]}." for text in (scope + clause for clause in clauses)]
    if loop.disturbances:
        settles = f", on which {texts['settles']}" if "settles" in texts else ""
        sentences.append(
            f"Under all disturbances, {starts} keeps {_kept(texts)} for ever, "
            f"and enters an invariant set inside the undisturbed region{settles}."
        )
    return [*sentences, *wording.notes, *_region(guarantee, "the starts that succeed in simulation")]


def _safety(loop: Loop, guarantee: Safety) -> list[str]:
    texts, sentences = _texts(guarantee), []
    every = "Under all disturbances, every" if loop.disturbances else "Every"
    when = {"discrete": ", at every sample", "sampled": ", between samples too", "continuous": ""}[loop.timing]
    if guarantee.within_limits:
        kept = " and ".join(["the input limits"] * bool(loop.inputs) + [texts["always"]] if "always" in texts else [])
        kept = kept or ("the input limits" if loop.inputs else "a defined state")
        sentences += [
            f"{every} start in the region keeps {kept}{when}, for as long as it stays within the state limits.",
            "A trajectory may leave the state limits, and nothing is claimed of it from then on.",
        ]
    else:
        sentences.append(f"{every} start in the region keeps {_kept(texts)} for ever{when}.")
    if "invariant" in texts:
        sentences.append(
            f"The region is the states within the limits with {texts['invariant']}, "
            f"and a trajectory from it {_returns(loop, guarantee)}."
        )
    return [*sentences, "Nothing has to converge.", *_region(guarantee, "the starts that succeed in simulation")]


def _returns(loop: Loop, guarantee: Safety) -> str:
    back = "is in it again at each sample" if loop.timing == "sampled" else "stays in it"
    return back + " until then" * guarantee.within_limits


def _region(guarantee: Stability | Safety | Imitation, whole: str) -> list[str]:
    """What the region has to hold."""
    if guarantee.start:
        return [f"The region holds every start with {box(guarantee.start)}."]
    if guarantee.share:
        least = percent(guarantee.share, "down", ALL_DIGITS)
        return [f"The region holds at least {least} of {whole}; that share is an estimate from samples."]
    return []


def _scarce(size: Volume, condition: str, point: str, whole: str) -> list[str]:
    """A sentence, if the condition leaves next to nothing of the box."""
    if size.empty:
        return [f"No {point} {whole} meets {condition}, so the claim is empty."]
    which = f"The {point}s that meet {condition}"
    if size.most == 0:
        return [f"{which} have no volume among the {point}s {whole}: they lie on a surface."]
    if size.most < SMALL:
        share, caveat = percent(size.most, "up", 2), "" if size.found else ", and there may be none"
        return [f"{which} have little or no volume, at most {share} of all {point}s {whole}{caveat}."]
    if size.hits < SMALL * SAMPLES:
        caveat = "so there may be none" if not size.found else "so they may have little or no volume"
        return [f"Of {SAMPLES:,} random {point}s {whole}, {size.hits or 'none'} met {condition}, {caveat}."]
    return []


def _lyapunov(loop: Loop, guarantee: Lyapunov) -> list[str]:
    low, high, rate = exact(guarantee.low), exact(guarantee.high), exact(guarantee.rate)
    every = ", and for every disturbance" * bool(loop.disturbances)
    stays = f"So a start within the limits with V <= {high} keeps the limits and V <= {high} for ever"
    if loop.timing == "discrete":
        condition = (
            f"where V <= {high}, the inputs and the next state keep their limits, "
            f"and V(next) <= max({low}, (1 - {rate}) V)"
        )
        follows = f"{stays}, and after k steps V is at most max({low}, (1 - {rate})^k times its first value)."
        if guarantee.rate == 0:
            follows = f"{stays}. With rate = 0 that is invariance only: V need not fall, and nothing need converge."
    else:
        ceiling = f"-{rate} V" if guarantee.rate else "0"
        condition = (
            f"where {low} <= V <= {high}, the upper Dini derivative of V is below {ceiling}; where V <= {high}, "
            "the inputs keep their limits and the flow points strictly inward at the state limits"
        )
        follows = f"{stays}, and at time t its V is at most max({low}, exp(-{rate} t) times its first value)."
        if guarantee.rate == 0:
            follows = f"{stays}, and its V falls for as long as it is above {low}, at no stated speed."
    hole = (
        f"Once such a trajectory has V <= {low} it stays so, and nothing more is claimed: "
        "the state need not converge to a rest point."
    )
    named = f"The Lyapunov function V is {_texts(guarantee).get('function', 'the function')}."
    checked, top = f"At each state within the limits{every}: {condition}.", top_set(loop, guarantee)
    point, whole = "state", "within the limits"
    if loop.parameters:
        point, whole = "combination", "of a state within the limits and the parameters"
    scarce = _scarce(top, f"V <= {high}", point, whole)
    if top.empty:
        return [named, *scarce]
    between, invariance = band(loop, guarantee), "only invariance is shown: V need not fall, and nothing need converge"
    if between.empty:
        stays = f"Every start within the limits with V <= {high} keeps the limits and V <= {high} for ever"
        stays += f"{every.replace(' and', '')}."
        return [named, stays, *scarce, f"No state within the limits has {low} < V <= {high}, so {invariance}."]
    if not between.found:
        caveat = f"A search found no state within the limits with {low} < V <= {high}; if there is none, {invariance}."
        return [named, checked, f"{stays}.", *scarce, caveat]
    return [named, checked, follows, hole, *scarce]


def _property(loop: Loop, guarantee: Property) -> list[str]:
    texts, where = _texts(guarantee), "At each state within the limits"
    where += f" and each value of {box(loop.parameters)}" * bool(loop.parameters)
    if "given" in texts:
        where += f" that {'together meet' if loop.parameters else 'meets'} {texts['given']}"
    where += ", and for every disturbance" * bool(loop.disturbances)
    sentences = [f"{where}: {texts.get('holds', 'the condition holds')}."]
    sentences += ["Nothing is claimed about trajectories."] * bool(loop.next or loop.derivative)
    if "given" in texts:
        point = "combination" if loop.parameters else "state"
        size = volume(guarantee.given, loop.states + loop.parameters)
        sentences += _scarce(size, texts["given"], point, "within the limits")
    return sentences


def horizon(loop: Loop, guarantee: Reach) -> str:
    """The time at the end: the shortest number that counts as that many periods."""
    if loop.period is None:
        return exact(guarantee.horizon)
    times = [short(guarantee.horizon * loop.period, digits) for digits in range(DIGITS, ALL_DIGITS + 1)]
    return next((time for time in times if whole_periods(float(time), loop.period) == guarantee.horizon), times[-1])


def _requirement(loop: Loop, guarantee: Reach, opening: str, which: str) -> list[str]:
    texts, end = _texts(guarantee), horizon(loop, guarantee)
    kept = f"{_kept(texts)} hold {'at every sample' if loop.timing == 'discrete' else 'at all times'}"
    if "eventually" in texts:
        instant = "time" if loop.timing == "continuous" else "sampling instant"
        sentences = [
            f"{opening} there is a {instant} T from 0 to {end} at which {texts['eventually']}, "
            f"and {kept} up to and at T.",
            "Nothing is claimed after the first such T.",
        ]
        if "finally" in texts:
            sentences.append(f"Only where the first such T is {end} itself is {texts['finally']} claimed, at T.")
    else:
        sentences = [f"{opening} {kept} up to t = {end}."]
        if "finally" in texts:
            sentences.append(f"At t = {end}, {which} has {texts['finally']}.")
    return sentences


def _reach(loop: Loop, guarantee: Reach) -> list[str]:
    texts = _texts(guarantee)
    read = variables(atom.excess for atom in atoms(guarantee.given))
    narrowed = [name for name in names(loop.parameters) if name in read]
    starts = f"From every start with {box(guarantee.start)}"
    values = f"each constant value of {box(loop.parameters)}"
    if narrowed:
        starts += f" and {values} that together meet {texts['given']}"
    else:
        starts += f" that meets {texts['given']}" if "given" in texts else ""
        starts += f", for {values}" * bool(loop.parameters)
    starts += ", and for every disturbance" * bool(loop.disturbances)
    sentences = _requirement(loop, guarantee, f"{starts},", "each of those trajectories")
    if narrowed:
        sentences.append(f"Nothing is claimed for values of {', '.join(narrowed)} that do not meet {texts['given']}.")
    if "given" in texts:
        point, whole = ("combination", "in the box of starts and parameters") if narrowed else ("start", "in the box")
        sentences += _scarce(volume(guarantee.given, guarantee.start + loop.parameters), texts["given"], point, whole)
    return sentences


def _planned(guarantee: RobustMpc | Imitation, opening: str = "From every start in the region") -> list[str]:
    mpc = guarantee.mpc
    error, noise = (
        exact(bound.written) + (f" in {', '.join(names(channels))}" if bound.is_box else " in the 2-norm")
        for bound, channels in ((mpc.error, mpc.plant.inputs), (mpc.noise, mpc.plant.states))
    )
    kept = " and ".join(["the limits", *dict.fromkeys(atom.text for atom in mpc.constraints)])
    inherited = (
        f"the MPC stays feasible, {kept} hold for ever, and its optimal cost falls by the stage cost at each step, "
        "up to a term in the error and the noise"
    )
    if isinstance(guarantee, RobustMpc):
        sentences = [
            f"From every state where the MPC is feasible, with input errors up to {error} and noise up to {noise}, "
            f"{inherited}."
        ]
    else:
        sentences = [
            f"{opening}, with noise up to {noise}, the controller's distance from the MPC's law stays within "
            f"{error} for ever.",
            f"So along those trajectories {inherited}.",
            *_region(guarantee, "the MPC's feasible set"),
        ]
    if mpc.setpoints:
        sentences.append("Costs and gains are about the plant's rest point, which can differ from the setpoint.")
    if mpc.rate_penalty and mpc.closing:
        sentences.append("The designed terminal cost has twice the rate penalty on the last input's offset from rest.")
    if mpc.rate_penalty and not mpc.memory:
        sentences.append("No state holds the last input, so the rate penalty counts the changes within a plan only.")
    return sentences
