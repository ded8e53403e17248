"""Cells and numbers in delimited text, as spreadsheets, MATLAB, R, pandas and NumPy write them."""

import csv
import io
import math
import re
from collections.abc import Container, Sequence
from itertools import chain, count, product
from typing import NamedTuple

import numpy as np

from gaussgm.core import display
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.files.source import excerpt

NUMBER = re.compile(r"[-+\u2212]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eEdD][-+\u2212]?[0-9]+)?")
GROUPED = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}")
# A spreadsheet's #DIV/0! or #N/A is a bad cell, not a comment.
COMMENT = re.compile(r"\s*(?:%|#(?![A-Z/0]+[!?]|N/A))|sep=.$")
DELIMITERS = ";\t|,"  # in order of precedence, before spaces
SAMPLE_LINES = 200
_TO_PYTHON = str.maketrans("dD,\u2212", "ee.-")


class Row(NamedTuple):
    line: int
    cells: list[str]


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def parse_number(cell: str, place: str, *, decimal_comma: bool = False) -> float:
    if not is_number(cell):
        raise ModelError(
            f"{place} is empty; expected a number" if not cell else f"{place}: {excerpt(cell)} is not a number"
        )
    if ("." if decimal_comma else ",") in cell:
        found = (
            "a point, but other numbers have a decimal comma" if decimal_comma else "a comma; expected a decimal point"
        )
        raise ModelError(f"{place}: {excerpt(cell)} has {found}")
    number = float(cell.translate(_TO_PYTHON))
    if math.isinf(number):
        raise ModelError(f"{place}: {excerpt(cell)} is too large for float64")
    return number


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_data(cells: list[str]) -> bool:
    """Whether these are numbers, after what may be a label."""
    return len(cells) > 1 and all(map(is_number, cells[1:]))


def _table_delimiter(lines: list[str]) -> str:
    """Titles, headers and labels can hold any punctuation, so the numbers at the end say what separates cells."""
    plain = [line for line in lines if not COMMENT.match(line)]
    for last, marks in ((plain[-1:], DELIMITERS + " "), (lines[-1:], DELIMITERS)):
        for line, mark in product(last, marks):
            if _is_data(_cells(line, mark)):
                return mark
    # The last row has one cell, or a bad one.
    sample = [re.sub(r'"[^"]*"', "x", line) for line in plain[-3:]]
    for mark in sorted(DELIMITERS, key=lambda mark: -sum(map(is_number, _cells("".join(sample[-1:]), mark)))):
        found = [mark in line for line in sample]
        if any(found) and (found[-1] or 2 * sum(found) > len(found)):
            return mark
    return " "


def _list_delimiter(lines: list[str], labels: Container[str]) -> str:
    """The one that gives the most labels."""

    def merit(mark: str) -> tuple[int, bool]:
        return sum(cell in labels for line in lines for cell in _cells(line, mark)), any(mark in line for line in lines)

    return max(DELIMITERS + " ", key=merit)


def _comments(lines: list[str], delimiter: str, labels: Container[str]) -> set[int]:
    """Which lines are comments. A label may start with # or % too, as "% fat" does."""
    cells = {k: _cells(line, delimiter) for k, line in enumerate(lines) if "#" in line or "%" in line or "sep=" in line}
    headings = {cell for row in cells.values() for cell in row[1:]} - {"#", "%"}
    comments = {k for k in cells if COMMENT.match(lines[k])}
    comments -= {k for k, row in cells.items() if row and (row[0] in labels or (row[0] in headings and len(row) > 1))}
    # A header sits on the first row, and is as wide. NumPy starts a comment with "# ", and prose has spaces.
    top = next((k for k, line in enumerate(lines) if line.strip() and k not in comments), 0)
    if top - 1 in comments and delimiter != " " and not re.search(rf"^# |{re.escape(delimiter)} ", lines[top - 1]):
        below = _cells(lines[top], delimiter)
        if _is_data(below) and below[0] and len(below) == len(cells[top - 1]):
            comments.remove(top - 1)
    return comments


class Sheet:
    """The rows that hold anything, less comments, empty columns on the left and empty cells on the right.

    Args:
        text: The file's.
        labels: Those that it is known to use.
        ragged: Whether it holds lists of labels rather than a table of numbers.
    """

    def __init__(self, text: str, labels: Container[str] = (), *, ragged: bool = False) -> None:
        lines = text.split("\n")
        filled = [line for line in lines if line.strip(DELIMITERS + " ")]
        self.delimiter = _list_delimiter(filled[-SAMPLE_LINES:], labels) if ragged else _table_delimiter(filled)
        for k in _comments(lines, self.delimiter, labels):
            lines[k] = ""
        reader = csv.reader(
            io.StringIO("\n".join(lines)), delimiter=self.delimiter, skipinitialspace=True, strict=False
        )
        try:
            rows = [Row(reader.line_num, kept) for cells in reader if any(kept := list(map(str.strip, cells)))]
        except csv.Error as error:
            raise ModelError(f"line {reader.line_num}: {error}") from None
        if not rows:
            raise ModelError("the file holds no rows")
        self.margin = next(k for k in count() if any(row.cells[k] for row in rows))
        self.rows = rows
        for _, cells in rows:
            del cells[: self.margin]
            while not cells[-1]:
                cells.pop()

    def drop_titles(self) -> None:
        """Remove the lines of words above a table that are not as wide as its header would be."""
        width, start = len(self.rows[-1].cells), 0
        for row, below in zip(self.rows, self.rows[1:]):
            words = [cell for cell in row.cells if cell]
            if is_number(words[0]) or (len(words) > 1 and is_number(words[1]) and len(row.cells) == width):
                break
            header_below = not any(map(is_number, below.cells[1:] or below.cells)) or not below.cells[0]
            header_below &= width == 1 or len(row.cells) != width  # else it is the header, over a bad cell
            if not (header_below or len(row.cells) > width or len(row.cells) < max(width - 1, min(width, 2))):
                break
            start += 1
        self.rows = self.rows[start:]

    def numbers(self, rows: Sequence[Row], skip: int) -> Floats:
        """The cells after the first `skip` of each row, which must all be as long as the first."""
        width = len(rows[0].cells)
        for row in rows:
            if len(row.cells) != width:
                found = display.counted(len(row.cells), "value")
                raise ModelError(f"line {row.line} has {found}, but line {rows[0].line} has {width}")
        cells = [cell for row in rows for cell in row.cells[skip:]]
        text = " ".join(cells)
        comma = self.delimiter != "," and "," in text
        marked = (cell for cell in cells if "," in cell or "." in cell)
        # A semicolon goes with a decimal comma, and anything else with a point. The other mark might group thousands.
        if (
            comma != (self.delimiter == ";")
            and (first := next(marked, ""))
            and all(map(GROUPED.fullmatch, chain([first], marked)))
        ):
            raise ModelError(
                f"line {rows[cells.index(first) // (width - skip)].line}: {first!r} could be a decimal or have a "
                "thousands separator. "
                "Save the file with commas between cells, decimal points and no thousands separators"
            )
        sound = all(map(NUMBER.fullmatch, cells)) and ("." if comma else ",") not in text
        values = np.array(text.translate(_TO_PYTHON).split() if sound else [np.inf], float)
        for row in rows if np.isinf(values).any() else ():  # to say what is wrong, and where
            for k, cell in enumerate(row.cells[skip:], self.margin + skip + 1):
                parse_number(cell, f"line {row.line}, column {k}", decimal_comma=comma)
        return values.reshape(len(rows), width - skip)
