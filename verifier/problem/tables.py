"""Tables of numbers in CSV files, as programs and spreadsheets save them."""

import csv
import io
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from verifier.problem.document import decoded, file_bytes
from verifier.problem.errors import BadInput
from verifier.problem.fields import at, shown
from verifier.problem.graph import Array

MOST_BYTES = 32 * 2**20
MOST_CELLS = 4_000_000
MOST_TITLE_ROWS = 50
SEPARATORS = "\t;,| "
NUMBER = re.compile(r"[+-]?(?:[0-9]++[.,]?[0-9]*+|[.,][0-9]++)(?:[eE][+-]?[0-9]++)?")
THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1.234 can be a thousand and more

Lines = Sequence[str]
Row = tuple[int, list[str]]
"""A line's number and its cells."""


def read_table(path: Path, columns: Sequence[str] | None) -> Array:
    """One row of finite numbers for each row of the file that is not blank.

    With `columns`, those are picked by the header's names. Without, every column is read, and a header is optional.
    """
    with at(str(path)):
        return parse_table(file_bytes(path, MOST_BYTES), columns)[0]


def parse_table(content: bytes, columns: Sequence[str] | None) -> tuple[Array, Sequence[int]]:
    """The table, and the line of the file that each of its rows is on."""
    source = io.StringIO(decoded(content).replace("\N{MINUS SIGN}", "-"), newline="").readlines()
    separator, places, width, rows = _unnamed(source) if columns is None else _named(source, columns)
    if (first := next(rows, None)) is None:
        return np.zeros((0, len(places))), []
    line, row = first
    if "." in _marks([row[place] for place in places if place < len(row)], separator):
        table = _plain(source[line - 1 :], separator, width)
        if table is not None and len(table) * len(places) <= MOST_CELLS:
            return table[:, places], range(line, line + len(table))
    lines, cells = _cells(itertools.chain([first], rows), places, width)
    marks, values = _marks(cells, separator), np.empty(len(cells))
    for index, cell in enumerate(cells):
        try:
            values[index] = _number(cell, marks)
        except BadInput as error:
            row_index, column = divmod(index, len(places))
            name = shown(columns[column]) if columns else column + 1
            raise BadInput(f"line {lines[row_index]}, column {name}: {error}") from None
    return values.reshape(len(lines), len(places)), lines


def _plain(source: Lines, separator: str, width: int) -> Array | None:
    """Lines that hold nothing but finite numbers with decimal points, which NumPy reads ten times as fast."""
    try:
        table = np.loadtxt(source, delimiter=separator, comments=None, ndmin=2)
    except ValueError:
        return None
    whole = table.shape[1] == width and not "".join(source[len(table) :]).strip()  # or it skipped a blank line
    return table if whole and np.isfinite(table).all() else None


def _cells(rows: Iterator[Row], places: Sequence[int], width: int) -> tuple[list[int], list[str]]:
    """Each row's line, and the cells at these places, row after row."""
    lines, cells = [], []
    for line, row in rows:
        if any(row[width:]) or len(row) < width:
            raise BadInput(
                f"line {line} has {len(row)} cells, where {width} were expected; "
                "fill every cell, and beside decimal commas separate the cells with semicolons"
            )
        lines.append(line)
        cells += [row[place] for place in places]
        if len(cells) > MOST_CELLS:
            raise BadInput(f"a table has at most {MOST_CELLS:,} numbers; split the file")
    return lines, cells


def _marks(cells: Sequence[str], separator: str) -> set[str]:
    """A mark is known to be the decimal one from a number in which it cannot be marking thousands."""
    marks = {
        mark for mark in ".," if any(mark in c and NUMBER.fullmatch(c) and not THOUSANDS.fullmatch(c) for c in cells)
    }
    return marks if marks or separator in "\t;" else {"."}


def _number(cell: str, marks: set[str]) -> float:
    if not cell:
        raise BadInput("the cell is empty; fill it, or remove the row")
    if not NUMBER.fullmatch(cell) or not math.isfinite(value := float(cell.replace(",", "."))):
        raise BadInput(f"{shown(cell)} is not a finite number; write one like -1234.5, with no unit and no grouping")
    if THOUSANDS.fullmatch(cell) and marks != {cell[-4]}:
        raise BadInput(
            f"{shown(cell)} is ambiguous; write {cell}0 for a fraction, or {cell[:-4]}{cell[-3:]} for thousands"
        )
    return value


def _rows(source: Lines, separator: str, strict: bool = True) -> Iterator[Row]:
    """The rows that are not blank, with their cells trimmed."""
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=strict)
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


def _named(source: Lines, columns: Sequence[str]) -> tuple[str, list[int], int, Iterator[Row]]:
    """The separator, the columns' places, the header's width, and the rows below the header."""
    candidates: list[tuple[tuple[int, ...], int, str, list[str]]] = []
    for separator in SEPARATORS:
        for _, (line, row) in zip(range(MOST_TITLE_ROWS + 1), _rows(source, separator, strict=False), strict=False):
            if sum(map(_numeric, row)) >= len(columns):
                break  # numbers are never skipped as a title
            header = [row[0].removeprefix("#").strip(), *row[1:]]  # numpy.savetxt writes its header as a comment
            header = header[1:] if separator == " " and row[0] == "#" else header
            header = _respelled(header, columns)
            score = (len(set(columns) & set(header)), separator != " ", -line, len(header))
            candidates.append((score, line, separator, header))
    if not candidates:
        raise BadInput(f"there is no header; start the file with the line {shown(','.join(columns))}")
    _, first, separator, header = max(candidates, key=lambda candidate: candidate[0])
    for name in columns:
        if name not in header:
            raise BadInput(
                f"there is no column {shown(name)} in {shown(header)}; "
                f"start the table with a header that names {shown(','.join(columns))}"
            )
    for name, count in Counter(header).items():
        if name and count > 1:
            raise BadInput(f"line {first}: the header has {shown(name)} twice; remove or rename one")
    rows = (row for row in _rows(source, separator) if row[0] > first)
    return separator if len(header) > 1 else ",", [header.index(name) for name in columns], _width(header), rows


def _unnamed(source: Lines) -> tuple[str, list[int], int, Iterator[Row]]:
    """The same for a table whose header, if it has one, says nothing: it starts at the first row with a number."""
    last = next((line.rstrip() for line in reversed(source) if line.strip()), "")
    separator = next((separator for separator in SEPARATORS if separator in last), ",")
    rows = _rows(source, separator)
    for line, row in rows:
        # Split at spaces, a title falls apart into words, and one of them can be a number.
        if any(map(_numeric, row[:1] if separator == " " else row)):
            return separator, list(range(_width(row))), _width(row), itertools.chain([(line, row)], rows)
    raise BadInput("there is no row of numbers; save the table as CSV, with the encoding UTF-8")
