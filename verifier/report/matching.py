"""Whether a bundle's report still states what its certificates prove. Nothing is derived from the page."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from verifier.generators.search import Shortfall
from verifier.guarantee.bundle import REPORT, RESULT, Bundle
from verifier.guarantee.verdict import Finding
from verifier.report import words
from verifier.report.result import Result, alike

_NUMBER = re.compile(r"(?<![\w.])(-?\d{1,30}(?:\.\d{1,30})?(?:e[-+]\d{1,3})?)(?!\w)")
_DRAWN = "div|h3|p|span|code|figure|figcaption|svg|g|path|text"
_PICTURE = re.compile(rf'<section class="figure">(?:[^<]++|</?(?:{_DRAWN})\b(?![^<>]*style\s*=)[^<>]*>)*+</section>')


def match(result: Result, bundle: Bundle, versions: Mapping[str, str]) -> Literal["whole", "facts", "none"]:
    """How much of the saved page is as `result` has it. `versions` are those that would be saved now.

    The page is written again, without pictures. If that gives other words, and other code wrote the saved page or the
    search's remarks are lost, then only its facts can be compared.
    """
    from verifier.report.page import render

    saved, remarked = bundle.files[REPORT].decode(errors="replace"), _with_remarks(result, bundle.files.get(RESULT))
    fresh = render(remarked or result, result.files, bundle.manifest.versions, pictures=False)
    if len(text := _PICTURE.sub("", saved)) < 2 * len(fresh) and alike(_pieces(fresh), _pieces(text)):
        return "whole"
    excused = remarked is None or bundle.manifest.versions != versions
    return "facts" if excused and _same_facts(result, text, fresh) else "none"


def _with_remarks(result: Result, saved: bytes | None) -> Result | None:
    """With the times and the search's remarks of a saved result, which no check can derive."""
    try:
        whole, outcomes = json.loads(saved or b""), {}
        for name, outcome in result.outcomes.items():
            entry = whole["guarantees"][name]
            shortfalls = tuple(
                Shortfall(str(it["premise"]), str(it["reason"]), str(it["advice"]), _float(it["margin"]))
                for it in entry["shortfalls"]
            )
            outcomes[name] = replace(outcome, shortfalls=shortfalls, notes=dict(entry["notes"]))
        return replace(result, outcomes=outcomes, seconds={k: float(whole["seconds"][k]) for k in result.seconds})
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return None


def _float(number: Any) -> float | None:
    return None if number is None else float(number)


def _pieces(page: str) -> list[str | float]:
    """The page's numbers, and the text between them."""
    return [float(it) if i % 2 else it for i, it in enumerate(_NUMBER.split(" ".join(page.split())))]


def _numbers(text: str) -> list[float]:
    return [float(it) for it in _NUMBER.findall(html.unescape(text).replace("\N{MINUS SIGN}", "-"))]


def _inside(page: str, start: str, end: str) -> list[str]:
    """What follows each opening tag that begins with `start`, up to `end`."""
    return [part.partition(">")[2].partition(end)[0] for part in page.split(start)[1:]]


def _texts(page: str, start: str, end: str) -> list[str]:
    return [html.unescape(re.sub(r"<[^<>]*>", "", part)).strip() for part in _inside(page, start, end)]


def _same_facts(result: Result, saved: str, fresh: str) -> bool:
    """What no rewording changes. Every release's page must keep the marks that are looked for here."""
    claims, details = (_inside(saved, f'<section class="{name}', "</section>") for name in ("claim ", "detail"))
    titles = [title.partition(":")[0] for title in _texts(saved, "<title", "</title>")[:1]]
    verdicts = titles + _texts(saved, "<strong", "</strong>")
    if verdicts != [result.verdict] * 2 or not len(claims) == len(details) == len(result.outcomes):
        return False
    known = set(map(abs, _numbers(" ".join(_texts(fresh, "<body", "</body>")))))
    return all(
        _same_claim(name, outcome.finding, claim, known) and _same_premises(outcome.finding, detail)
        for (name, outcome), claim, detail in zip(result.outcomes.items(), claims, details, strict=True)
    )


def _same_claim(name: str, finding: Finding, section: str, known: set[float]) -> bool:
    sentences, _, table = section.partition("<dl>")
    figures = [_numbers(value) for _, value in words.figures(finding)]
    bold = [", ".join(finding.open_premises)] if finding.open_premises and not finding.refutation else []
    bold += [step.name for step in finding.steps if step.status == "assumed" and not step.needs]
    return (
        _texts(section, "<a ", "</a>") + _texts(section, '<span class="tag', "</span>")
        == [name.strip(), finding.verdict]
        and set(map(abs, _numbers(sentences))) <= known
        and alike(figures, [_numbers(value) for value in _texts(table, "<dd", "</dd>")[: len(figures)]])
        and _texts(table, "<b", "</b>") == bold
    )


def _same_premises(finding: Finding, section: str) -> bool:
    rows = [_texts(row, "<td", "</td>")[:3] for row in _inside(section, '<tr id="', "</tr>")]
    steps = [[step.name, step.status, step.kind] for step in finding.steps]
    return _texts(section, '<span class="tag', "</span>")[:1] == [finding.verdict] and rows == steps
