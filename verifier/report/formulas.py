"""Claims and equations in mathematics, as they were parsed. It is all plain text, which wraps and prints."""

# ruff: noqa: RUF001

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping
from typing import Any

from verifier.guarantee.bundle import PROBLEM, digest
from verifier.problem.model import (
    Bound,
    Guarantee,
    Imitation,
    Lipschitz,
    Loop,
    Lyapunov,
    Problem,
    Property,
    Reach,
    RobustMpc,
    Safety,
    Stability,
)
from verifier.problem.syntax.document import parsed
from verifier.problem.syntax.parsing import parse
from verifier.report.claims import horizon
from verifier.report.convergence import convergence
from verifier.report.volumes import band, top_set
from verifier.report.words import exact, one_line

MISS = "u(t) − mpc(x(t))"
LONGEST, MOST_EQUATIONS = 400, 60
_SIGNS = {"<=": "≤", ">=": "≥", "==": "=", "!=": "≠", " * ": "·", " / ": "/", " ** ": "^", "-": "−"}
_WORDS = {"and": "∧", "or": "∨", "not": "¬", "pi": "π"}
_RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class _Grouped(ast.NodeTransformer):
    """Brackets what readers misread: what is under `not`, and a quotient that is then multiplied or divided."""

    def visit(self, node: Any) -> Any:
        node = self.generic_visit(node)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            node.operand = ast.Name(f"({ast.unparse(node.operand)})")
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Div):
            quotient = isinstance(node.left, ast.BinOp) and isinstance(node.left.op, ast.Div)
            node.left = ast.Name(f"({ast.unparse(node.left)})") if quotient else node.left
        return node


def formula(value: object) -> str:
    if len(str(value)) > LONGEST:
        return "(a long expression: see the problem file)"
    text = ast.unparse(_Grouped().visit(parse(value).tree))
    text = re.sub(r" \*\* (\d+)(?![\d.e]| \*\*)", lambda match: match[1].translate(_RAISED), text)
    for sign, symbol in _SIGNS.items():
        text = text.replace(sign, symbol)
    return re.sub(r"\w+", lambda match: _WORDS.get(match[0], match[0]), text)


def networks(problem: Problem) -> list[str]:
    """Each network's file in the bundle, with its hash."""
    lines = []
    for name, entry in parsed(problem.files.get(PROBLEM, b"")).get("networks", {}).items():
        keys = {"path": entry} if isinstance(entry, str) else dict(entry)
        path = keys.pop("path")
        options = "".join(f", {key} {value}" for key, value in keys.items())
        lines.append(f"network {name}: {path}{options}, SHA-256 {digest(problem.files[path])}")
    return lines


def equations(problem: Problem, whole: bool = False) -> list[str]:
    """The fixed parameters, the definitions, the plant and the controller.

    With `whole`, nothing is left out, and a long entry is as it was typed.
    """
    document = parsed(problem.files.get(PROBLEM, b""))
    plant = document.get("plant", {})
    tables: Mapping[str, Mapping[str, Any]] = {
        "{} = {}": {k: v for k, v in document.get("parameters", {}).items() if not isinstance(v, dict)},
        "{} := {}": document.get("definitions", {}),
        "d {}/dt = {}": plant.get("derivative", {}),
        "next {} = {}": plant.get("next", {}),
        "input {} = {}": document.get("controller", {}),
    }
    lines = []
    for form, table in tables.items():
        shown = list(table.items())[: None if whole else MOST_EQUATIONS]
        for name, value in shown:
            text = str(value)
            lines.append(form.format(name, one_line(text) if whole and len(text) > LONGEST else formula(text)))
        lines += [f"and {len(table) - len(shown):,} more: see the problem file"] * (len(table) > len(shown))
    for section in ("pde", "mpc"):
        for key, value in document.get(section, {}).items():
            typed = f"({exact(value)})" if isinstance(value, dict) else exact(value)
            lines.append(f"{section}.{key} = {typed if whole or len(typed) <= LONGEST else formula(typed)}")
    return lines


def claim(loop: Loop, guarantee: Guarantee) -> list[str]:
    """One line for each part of the claim. x is the state and u the input; X and U are their limits."""
    return list(_parts(loop, guarantee, {key: formula(text) for key, text in guarantee.texts.items()}))


def _within(vector: str, bound: Bound) -> str:
    return f"|{vector}| ≤ {exact(bound.written)} by entry" if bound.is_box else f"‖{vector}‖₂ ≤ {exact(bound.radius)}"


def _success(loop: Loop, guarantee: Guarantee, texts: Mapping[str, str], kept: str) -> str:
    if isinstance(guarantee, Reach):
        end, final = horizon(loop, guarantee), texts.get("finally")
        if "eventually" in texts:
            last = f",  and ({final}) if the first T is {end}" if final else ""
            return f"∃ T ≤ {end} with ({texts['eventually']}) at t = T,  and ∀ t ≤ T: {kept}{last}"
        return f"∀ t ≤ {end}: {kept}" + (f",  and ({final}) at t = {end}" if final else "")
    if isinstance(guarantee, Imitation):
        return f"∀ t ≥ 0: {_within(MISS, guarantee.mpc.error)} ∧ x(t) is feasible ∧ {kept}"
    if isinstance(guarantee, Safety):
        return f"∀ t ≥ 0{' until x leaves X' * guarantee.within_limits}: {kept}"
    ending = "∃ T: x(t) ∈ S for t ≥ T;  and x(t) → x* at w = 0" if loop.disturbances else "x(t) → x*"
    return f"∀ t ≥ 0: {kept},  and {ending}"


def _parts(loop: Loop, guarantee: Guarantee, texts: Mapping[str, str]) -> Iterator[str]:
    limits, every = "x(t) ∈ X" + " ∧ u(t) ∈ U" * bool(loop.inputs), ", w(·) ∈ W" * bool(loop.disturbances)
    if isinstance(guarantee, RobustMpc | Imitation):
        limits += "".join(dict.fromkeys(f" ∧ ({atom.text})" for atom in guarantee.mpc.constraints))
    kept = limits + (f" ∧ ({texts['always']})" if "always" in texts else "")
    values = ", ".join(f"{p.name} ∈ {exact([p.low, p.high])}".replace("-", "−") for p in loop.parameters)
    if wanted := guarantee.probability:
        given = f" given ({texts['given']})" if "given" in texts else ""
        drawn = f"uniform x(0) ∈ from{f', {values}' * bool(values)}{given}"
        yield f"P(success) ≥ {exact(wanted.least)} with confidence {exact(wanted.confidence)},  for {drawn}"
        yield f"success :⇔ {f'∀ {every[2:]}: ' * bool(every)}{_success(loop, guarantee, texts, kept)}"
        return
    if values and not isinstance(guarantee, Reach):
        yield f"for each constant {values}:"
    match guarantee:
        case Stability():
            nominal = ", w = 0" * bool(loop.disturbances)
            wording = convergence(loop, guarantee)
            settles = f", and {texts['settles']} there" if "settles" in texts else ""
            required = "; from ⊆ R" * bool(guarantee.start)
            yield f"x* is a stable rest point{' at w = 0' * bool(nominal)}{settles}{required}"
            yield f"∀ x(0) ∈ R{wording.starts_formula}{nominal}, t ≥ 0:  {kept}{wording.decay_formula},  and x(t) → x*"
            if loop.disturbances:
                yield f"∀ x(0) ∈ R{every}, t ≥ 0:  {kept},  and ∃ T: x(t) ∈ S for t ≥ T"
        case Safety():
            if "invariant" in texts:
                yield f"R := {{x ∈ X: {texts['invariant']}}}"
                kept += " ∧ x(t) ∈ R" + " at each sample" * (loop.timing == "sampled")
            until = " with x(s) ∈ X for all s ≤ t" * guarantee.within_limits
            yield f"∀ x(0) ∈ R{every}, t ≥ 0{until}:  {kept}" + ";  from ⊆ R" * bool(guarantee.start)
        case Lyapunov():
            low, high, rate = exact(guarantee.low), exact(guarantee.high), exact(guarantee.rate)
            every, inputs = every.replace("(·)", ""), "u ∈ U ∧ " * bool(loop.inputs)
            yield f"V(x) := {texts.get('function', 'the function')}"
            if loop.timing == "discrete":
                falls = f"V(x⁺) ≤ max({low}, (1 − {rate})·V(x))"
                yield f"∀ x ∈ X{every}:  V(x) ≤ {high} ⇒ {inputs}x⁺ ∈ X ∧ {falls}"
            else:
                yield f"∀ x ∈ X{every}:  {low} ≤ V(x) ≤ {high} ⇒ D⁺V(x) < −{rate}·V(x)"
                yield f"∀ x ∈ X{every}:  V(x) ≤ {high} ⇒ {inputs}(x ∈ ∂X ⇒ dx/dt points into X)"
            if top_set(loop, guarantee).empty:
                yield f"no x ∈ X has V(x) ≤ {high}, so this is empty"
            elif band(loop, guarantee).empty:
                yield f"no x ∈ X has {low} < V(x) ≤ {high}, so this is invariance only"
        case Reach():
            end, given = horizon(loop, guarantee), f" with ({texts['given']})" if "given" in texts else ""
            starts = f"∀ x(0) ∈ from{f', constant {values}' * bool(values)}{given}{every}"
            if "eventually" in texts:
                yield f"{starts}:  ∃ T ≤ {end} with ({texts['eventually']}) at t = T,  and ∀ t ≤ T: {kept}"
            else:
                yield f"{starts}, 0 ≤ t ≤ {end}:  {kept}"
            if "finally" in texts:
                unless = ", unless some T is earlier" * ("eventually" in texts)
                yield f"for those, at t = {end}{unless}:  {texts['finally']}"
        case Lipschitz():
            bound = "L" if guarantee.at_most is None else exact(guarantee.at_most)
            yield f"f(x) := {texts.get('function', 'the function')}"
            yield f"∀ x, y ∈ X:  ‖f(x) − f(y)‖₂ ≤ {bound}·‖x − y‖₂"
        case Property():
            given = f" with ({texts['given']})" if "given" in texts else ""
            yield f"∀ x ∈ X{given}{every.replace('(·)', '')}:  {texts.get('holds', 'the condition holds')}"
        case RobustMpc() | Imitation():
            close, noise = _within(MISS, guarantee.mpc.error), _within("w(t)", guarantee.mpc.noise)
            if isinstance(guarantee, RobustMpc):
                yield f"∀ feasible x(0), {close}, {noise}, t ≥ 0:  x(t) is feasible ∧ {limits}"
            else:
                yield f"∀ x(0) ∈ R, {noise}, t ≥ 0:  {close} ∧ x(t) is feasible ∧ {limits}"
