"""Cells and numbers in delimited text, as spreadsheets, MATLAB, R, pandas and NumPy write them."""

import csv
import io
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.files.source import excerpt

NUMBER = re.compile(r"[-+\u2212]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eEdD][-+\u2212]?[0-9]+)?")
GROUPED = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}")
# A spreadsheet's #DIV/0! or #N/A is a bad cell, not a comment.
COMMENT = re.compile(r"\s*(?:%|#(?![A-Z/0]+[!?]|N/A))|sep=.$")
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


def _delimiter(lines: list[str], ragged: bool) -> str:
    """Titles and headers can hold any punctuation, so in a table the rows at the end say what separates cells."""
    sample = [re.sub(r'"[^"]*"', "x", line) for line in (lines if ragged else lines[-3:])]
    for mark in ";\t|,":
        found = [mark in line for line in sample]
        if any(found) and (ragged or found[-1] or 2 * sum(found) > len(found)):
            return mark
    return " "


class Sheet:
    """The rows that hold anything, less comments, empty columns on the left and empty cells on the right."""

    def __init__(self, text: str, *, ragged: bool = False) -> None:
        lines = ["" if COMMENT.match(line) else line for line in text.split("\n")]
        self.delimiter = _delimiter([line for line in lines if line.strip()], ragged)
        reader = csv.reader(
            io.StringIO("\n".join(lines)), delimiter=self.delimiter, skipinitialspace=True, strict=False
        )
        try:
            rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise ModelError(f"line {reader.line_num}: {error}") from None
        rows = [row for row in rows if any(row.cells)]
        if not rows:
            raise ModelError("the file holds no rows")
        self.margin = min(next(k for k, cell in enumerate(row.cells) if cell) for row in rows)
        self.rows = [Row(row.line, row.cells[self.margin :]) for row in rows]
        for row in self.rows:
            while not row.cells[-1]:
                row.cells.pop()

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
                raise ModelError(f"line {row.line} has {len(row.cells)} values, but line {rows[0].line} has {width}")
        marked = [(row.line, cell) for row in rows for cell in row.cells[skip:] if "," in cell or "." in cell]
        comma = self.delimiter != "," and any("," in cell for _, cell in marked)
        # A semicolon goes with a decimal comma, and anything else with a point. The other mark might group thousands.
        if marked and comma != (self.delimiter == ";") and all(GROUPED.fullmatch(cell) for _, cell in marked):
            raise ModelError(
                f"line {marked[0][0]}: {marked[0][1]!r} could be a decimal or have a thousands separator. "
                "Save the file with commas between cells, decimal points and no thousands separators"
            )
        values = np.empty((len(rows), width - skip))
        for i, row in enumerate(rows):
            cells = row.cells[skip:]
            try:
                values[i] = [parse_number(cell, "", decimal_comma=comma) for cell in cells]
            except ModelError:
                for k, cell in enumerate(cells, self.margin + skip + 1):
                    parse_number(cell, f"line {row.line}, column {k}", decimal_comma=comma)
        return values
