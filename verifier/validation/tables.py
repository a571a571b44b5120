"""Tables of numbers in CSV files, as programs and spreadsheets save them."""

import csv
import io
import itertools
import math
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from verifier.problem.errors import BadInput, shown
from verifier.problem.graph import Array
from verifier.problem.syntax.document import decoded, file_bytes
from verifier.problem.syntax.fields import at

MOST_BYTES = 512 * 2**20
MOST_CELLS = 20_000_000  # these fit into the bytes at full precision
MOST_TITLE_ROWS = 50
MOST_LAST_BYTES = 2**20  # searched for the last row
SEPARATORS = "\t;,| "
NUMBER = re.compile(r"[+-]?(?:[0-9]++[.,]?[0-9]*+|[.,][0-9]++)(?:[eE][+-]?[0-9]++)?")
THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1.234 can be a thousand and more
SUMMARY = re.compile(
    r"(?:(?:\S+ )?(?:sub)?totals?|total of .*|sum|average|avg|mean|median|summe|gesamt|totale|totaal|somme)"
    r"(?: \(.*\))?[ :.]*",
    re.IGNORECASE,
)

Row = tuple[int, list[str]]
"""A line's number and its cells."""


def read_table(path: Path, columns: Sequence[str] | None) -> Array:
    """One row of finite numbers for each row of the file that is not blank.

    With `columns`, those are picked by the header's names. Without, every column is read, and a header is optional.
    """
    with at(str(path)):
        return parse_table(file_bytes(path, MOST_BYTES), columns)[0]


def read_columns(path: Path, columns: Sequence[str], optional: Sequence[str]) -> tuple[Array, Sequence[int]]:
    """These columns and then the `optional` ones, which are NaN where the header lacks them; and each row's line."""
    with at(str(path)):
        content = file_bytes(path, MOST_BYTES)
        header = _header(_tidied(content), columns, optional)[2]
        found = [*columns, *(name for name in optional if name in header)]
        table, lines = parse_table(content, found)
    read, absent = dict(zip(found, table.T, strict=True)), np.full(len(table), np.nan)
    return np.column_stack([read.get(name, absent) for name in (*columns, *optional)]), lines


def parse_table(content: bytes, columns: Sequence[str] | None) -> tuple[Array, Sequence[int]]:
    """The table (row, column), and the line of the file that each of its rows is on."""
    content = _tidied(content)
    separator, places, width, rows = _unnamed(content) if columns is None else _named(content, columns)
    if (first := next(rows, None)) is None:
        return np.zeros((0, len(places))), []
    line, row = first
    count = content.count(b"\n") + content.count(b"\r") - content.count(b"\r\n") + 2 - line
    if count * len(places) > MOST_CELLS:
        raise BadInput(f"a table has at most {MOST_CELLS:,} cells in the columns that are read; split the file")
    marks = {_mark(row[place]) for place in places if place < len(row)}
    if count * width <= MOST_CELLS and "." in _decimal(marks, separator):
        table = _plain(itertools.islice(_lines(content), line - 1, None), separator)
        if table is not None and table.shape == (count, width):  # or it skipped a blank line
            return table[:, places], range(line, line + count)
    labels = [shown(name) for name in columns] if columns else [str(place + 1) for place in places]
    return _numbers(_records(itertools.chain([first], rows), places, width), labels, separator)


def _tidied(content: bytes) -> bytes:
    return decoded(content).replace("\N{MINUS SIGN}", "-").encode().rstrip(b" \r\n")


def _lines(content: bytes) -> Iterator[str]:
    """One at a time, so that a long file is never held as separate strings."""
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")


def _plain(lines: Iterable[str], separator: str) -> Array | None:
    """Lines that hold nothing but finite numbers with decimal points, which NumPy reads ten times as fast."""
    try:
        table = np.loadtxt(lines, delimiter=separator, comments=None, ndmin=2)
    except ValueError:
        return None
    return table if np.isfinite(table).all() else None


def _records(rows: Iterator[Row], places: Sequence[int], width: int) -> Iterator[Row]:
    """Each row's cells at these places. A row that may sum up the others is refused."""
    others = sorted(set(range(width)) - set(places))
    numbered = 0  # the rows so far, while each has a number in a first column that is not read
    for count, (line, row) in enumerate(rows):
        if any(row[width:]) or len(row) < width:
            raise BadInput(
                f"line {line} has {len(row)} cells, where {width} were expected; "
                "fill every cell, and beside decimal commas separate the cells with semicolons"
            )
        for place in others:
            if SUMMARY.fullmatch(row[place]):
                raise _summary(line, row[place])
        numbered += numbered == count and 0 in others[:1] and _numeric(row[0])
        yield line, [row[place] for place in places]
    if numbered == count > 1 and row[0][:1].isalpha():
        raise _summary(line, row[0])


def _summary(line: int, label: str) -> BadInput:
    return BadInput(f"line {line}: the row {shown(label)} may sum up the others; remove it, or give it another label")


def _numbers(rows: Iterator[Row], labels: Sequence[str], separator: str) -> tuple[Array, Sequence[int]]:
    """The rows as numbers, and their lines. `labels` name the columns in messages."""
    values, lines = array("d"), array("q")
    marks: set[str] = set()
    ambiguous: dict[str, str] = {}  # for each mark, the message about the first cell in which it may mark thousands
    for line, cells in rows:
        lines.append(line)
        for label, cell in zip(labels, cells, strict=True):
            if not NUMBER.fullmatch(cell) or not math.isfinite(value := float(cell.replace(",", "."))):
                fault = f"{shown(cell)} is not a finite number; write one like -1234.5, with no unit and no grouping"
                fault = fault if cell else "the cell is empty; fill it, or remove the row"
                raise BadInput(f"line {line}, column {label}: {fault}")
            values.append(value)
            if mark := _mark(cell):
                marks.add(mark)
            elif THOUSANDS.fullmatch(cell) and cell[-4] not in ambiguous:
                ambiguous[cell[-4]] = (
                    f"line {line}, column {label}: {shown(cell)} is ambiguous; "
                    f"write {cell}0 for a fraction, or {cell[:-4]}{cell[-3:]} for thousands"
                )
    for mark, message in ambiguous.items():
        if _decimal(marks, separator) != {mark}:
            raise BadInput(message)
    return np.frombuffer(values).reshape(len(lines), len(labels)), lines


def _mark(cell: str) -> str:
    """The number's decimal mark, if it has one that cannot be marking thousands."""
    return "" if THOUSANDS.fullmatch(cell) else "." if "." in cell else "," if "," in cell else ""


def _decimal(marks: set[str], separator: str) -> set[str]:
    """The decimal marks of a table whose numbers have shown these."""
    return marks - {""} or (set() if separator in "\t;" else {"."})


def _rows(content: bytes, separator: str, strict: bool = True) -> Iterator[Row]:
    """The rows that are not blank, with their cells trimmed."""
    reader = csv.reader(_lines(content), delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise BadInput(f"line {reader.line_num}: {error}; check the quotes, and save the file as CSV") from None


def _numeric(cell: str) -> bool:
    """Whether the cell is meant as a number, even as one that is refused."""
    return bool(NUMBER.fullmatch(cell)) or cell.lstrip("+-").lower() in ("nan", "inf", "infinity", "#n/a")


def _width(row: list[str]) -> int:
    return max(place for place, cell in enumerate(row) if cell) + 1


def _respelled(header: list[str], columns: Sequence[str]) -> list[str]:
    """The header with THETA as theta, where that can mean nothing else. Single letters, as t and T, stay apart."""
    counts, present = Counter(name.casefold() for name in columns), set(header)
    missing = {n.casefold(): n for n in columns if len(n) > 1 and counts[n.casefold()] == 1 and n not in present}
    return [missing.get(cell.casefold(), cell) for cell in header]


def _header(content: bytes, columns: Sequence[str], optional: Sequence[str] = ()) -> tuple[int, str, list[str]]:
    """The line, the separator and the cells of the row that names most of the columns."""
    candidates: list[tuple[tuple[int, ...], int, str, list[str]]] = []
    for separator in SEPARATORS:
        for _, (line, row) in zip(range(MOST_TITLE_ROWS + 1), _rows(content, separator, strict=False), strict=False):
            if sum(map(_numeric, row)) >= len(columns):
                break  # numbers are never skipped as a title
            header = [row[0].removeprefix("#").strip(), *row[1:]]  # numpy.savetxt writes its header as a comment
            header = header[1:] if separator == " " and row[0] == "#" else header
            header = _respelled(header, [*columns, *optional])
            score = (len(set(columns) & set(header)), separator != " ", -line, len(header))
            candidates.append((score, line, separator, header))
    if not candidates:
        raise BadInput(f"there is no header; start the file with the line {shown(','.join(columns))}")
    return max(candidates, key=lambda candidate: candidate[0])[1:]


def _named(content: bytes, columns: Sequence[str]) -> tuple[str, list[int], int, Iterator[Row]]:
    """The separator, the columns' places, the header's width, and the rows below the header."""
    first, separator, header = _header(content, columns)
    for name in columns:
        if name not in header:
            raise BadInput(
                f"there is no column {shown(name)} in {shown(header)}; "
                f"start the table with a header that names {shown(','.join(columns))}"
            )
    for name, count in Counter(header).items():
        if name and count > 1:
            raise BadInput(f"line {first}: the header has {shown(name)} twice; remove or rename one")
    rows = (row for row in _rows(content, separator) if row[0] > first)
    return separator if len(header) > 1 else ",", [header.index(name) for name in columns], _width(header), rows


def _unnamed(content: bytes) -> tuple[str, list[int], int, Iterator[Row]]:
    """The same for a table whose header, if it has one, says nothing: it starts at the first row with a number."""
    last = next(reversed(content[-MOST_LAST_BYTES:].decode(errors="ignore").rstrip().splitlines()), "")
    separator = next((separator for separator in SEPARATORS if separator in last), ",")
    rows = _rows(content, separator)
    for line, row in rows:
        # Split at spaces, a title falls apart into words, and one of them can be a number.
        if any(map(_numeric, row[:1] if separator == " " else row)):
            return separator, list(range(_width(row))), _width(row), itertools.chain([(line, row)], rows)
    raise BadInput("there is no row of numbers; save the table as CSV, with the encoding UTF-8")
