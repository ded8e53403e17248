"""Matrices, vectors and clusters from delimited text, with whatever labels they carry."""

import re
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.core.labels import index_labels
from gaussgm.files.delimited import SAMPLE_LINES, Row, Sheet, is_number
from gaussgm.files.source import excerpt
from gaussgm.models.nodes import Nodes

WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
WRITTEN_AS_FLOAT = re.compile(r"-?[0-9]\.[0-9]+e\+[0-9]{2}")  # as NumPy and MATLAB write even whole numbers
MIDNIGHT = re.compile(r"[ T]00:00:00(\.0*)?$")  # which a date is written without
MISSING = {"na", "nan", "n/a", "null", "none", "inf", "-inf", "-", "?"}


def _is_numbering(names: Sequence[str]) -> bool:
    """Whether these are the row or column numbers that R or pandas adds unasked."""
    return any(list(names) == [str(k + first) for k in range(len(names))] for first in (0, 1))


def _is_float(cell: str) -> bool:
    """Whether this is a float as Python, and so pandas, writes one."""
    return (
        is_number(cell) and "," not in cell and cell.isascii() and "d" not in cell.lower() and repr(float(cell)) == cell
    )


def _could_be_labels(cells: list[str]) -> bool:
    """Numbers can be labels if they differ, and are all written alike: as 7 and 001 are, or 0.5 and 1.0."""
    alike = all(re.fullmatch("-?[0-9]+", cell) for cell in cells) or all(map(_is_float, cells))
    return not all(map(is_number, cells)) or (alike and len(set(cells)) == len(cells))


def _is_header(cells: list[str], rows_below: int) -> bool:
    """Whether a first row is names. One mistyped number does not make it so."""
    if not any(map(is_number, cells)):
        return True
    if len(cells) == rows_below:  # no room for a corner
        return _is_numbering(cells) or sum(map(is_number, cells)) < len(cells) - 1 or not is_number(cells[-1])
    corner = cells[0].lower()
    plain = corner not in MISSING and not re.search(r"\d", corner.removeprefix("unnamed: 0"))
    return plain and len(cells) == rows_below + 1 and _could_be_labels(cells[1:])


def _typed(names: list[str]) -> list[Hashable]:
    if all(map(WHOLE.fullmatch, names)):
        return list(map(int, names))
    return list(map(float, names)) if all(map(_is_float, names)) else list(names)


def matrix(text: str) -> tuple[Floats, list[Hashable] | None]:
    sheet = Sheet(text)
    sheet.drop_titles()
    first, *rest = sheet.rows
    short_header = bool(rest) and len(first.cells) == len(rest) == len(rest[0].cells) - 1 and _is_numbering(first.cells)
    spare_row = len(first.cells) == len(rest) > 1 and first.cells != rest[0].cells and _could_be_labels(first.cells)
    header = first.cells if rest and (short_header or spare_row or _is_header(first.cells, len(rest))) else None
    body = sheet.rows if header is None else rest
    names = [row.cells[0] for row in body]
    named = len(body[0].cells) == len(body) + 1 and (header is not None or not any(map(is_number, names)))
    values = sheet.numbers(body, int(named))
    size = len(values)
    if values.shape[1] != size:
        raise ModelError(
            f"lines {body[0].line} to {body[-1].line} hold {size} rows of {values.shape[1]} numbers; "
            "expected a square matrix"
        )
    if header is not None:
        header = header[1:] if named and len(header) == size + 1 else header
        if len(header) != size or not all(header):
            raise ModelError(f"line {first.line} names {sum(map(bool, header))} columns; expected {size}")
    labels = header or (names if named else None)
    if header and named and names != header:
        if set(names) == set(header):
            order = list(map(index_labels(names, "the first column").__getitem__, header))
            values, body = values[order], [body[k] for k in order]
        elif _is_numbering(header) and not _is_numbering(names):
            labels = names
        elif not _is_numbering(names) or (any(map(is_number, header)) and not all(map(is_number, header))):
            row, column = next((row, name) for row, name in zip(body, header) if row.cells[0] != name)
            raise ModelError(
                f"line {row.line} is named {excerpt(row.cells[0])}, but its column is named {excerpt(column)}"
            )
    for i, j in checks.asymmetric_entries(values)[:1]:
        raise ModelError(
            f"line {body[i].line} has {values[i, j]:.10g} for column {j + 1}, but line {body[j].line} has "
            f"{values[j, i]:.10g} for column {i + 1}: the matrix is not symmetric. Both triangles must be filled in"
        )
    return values, None if labels is None else _typed(labels)


class LabelFinder:
    """Finds nodes by the text of their labels, which is all that a file or a command line has."""

    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes

    @cached_property
    def _positions(self) -> dict[str, int]:
        texts = display.label_texts(self._nodes.labels)
        dates = {MIDNIGHT.sub("", text): k for k, text in enumerate(texts) if ":" in text}
        return dates | dict(zip(texts, range(len(texts))))

    def __contains__(self, text: object) -> bool:
        return self.find(str(text)) is not None

    def find(self, text: str) -> int | None:
        position = None if isinstance(self._nodes.labels, range) else self._positions.get(text)
        if position is None and WRITTEN_AS_FLOAT.fullmatch(text):
            return self._nodes.find(float(text))
        return self._nodes.find(int(text)) if position is None and WHOLE.fullmatch(text) else position

    def label(self, text: str, place: str) -> Hashable:
        position = self.find(text)
        if position is None:
            raise ModelError(
                f"{place}: no node is labelled {excerpt(text)}; the labels are {checks.listing(self._nodes.labels)}"
            )
        return self._nodes.labels[position]


def _plain_column(sheet: Sheet, size: int) -> Floats:
    first, *rest = sheet.rows
    # pandas heads a lone column with 0, and writes the floats below it with a point.
    numbered = first.cells == ["0"] and len(rest) == size and not any(WHOLE.fullmatch(row.cells[0]) for row in rest)
    if first.cells == ["0"] and len(rest) == size and not numbered:
        raise ModelError(
            f"line {first.line} could be a header or one number too many; remove it, or make it a name such as h"
        )
    return sheet.numbers(rest if rest and (numbered or not is_number(first.cells[0])) else sheet.rows, 0)


def _named_column(sheet: Sheet, size: int) -> tuple[Floats, list[str]]:
    first, *rest = sheet.rows
    corner, title = first.cells[0], first.cells[-1]
    headed = not corner or not is_number(title) or (title == "0" and len(rest) == size and not is_number(corner))
    body = rest if headed and rest else sheet.rows
    values, names = sheet.numbers(body, 1), [row.cells[0] for row in body]
    if sheet.delimiter == "," and all(map(is_number, names)) and not (headed and len(first.cells) == 2):
        raise ModelError(
            f"line {body[0].line} could be a label and a value, or one number with a decimal comma. "
            "Add a header line such as node,h or use decimal points"
        )
    return values, names


def _keep_columns(sheet: Sheet, *wanted: str) -> None:
    """If a header has these names, the table's other columns and their order do not matter."""
    for start, header in enumerate(sheet.rows[:SAMPLE_LINES]):
        titles = list(map(str.lower, header.cells))
        if all(titles.count(title) == 1 for title in wanted):
            rows, columns = sheet.rows[start:], list(map(titles.index, wanted))
            # With one row below it, the header may be the labels of nodes.
            if len(rows) > 2 and all(max(columns) < len(row.cells) <= len(titles) for row in rows):
                sheet.rows = [Row(row.line, [row.cells[k] for k in columns]) for row in rows]
            return


def vector(text: str, nodes: Nodes, name: str) -> Floats:
    """One row or one column, with or without a header. If it names its entries, they are matched to the nodes."""
    sheet, size = Sheet(text, LabelFinder(nodes)), nodes.size
    _keep_columns(sheet, "node", name)
    sheet.drop_titles()
    first, last = sheet.rows[0].cells, sheet.rows[-1].cells
    names: list[str] | None = None
    if len(last) == 1:
        values = _plain_column(sheet, size)
    elif len(sheet.rows) == 1:
        values = sheet.numbers(sheet.rows, int(not is_number(last[0])))
    elif (
        len(sheet.rows) == 2
        and size > 1
        and len(last) in (size, size + 1)
        and (len(last) > 2 or (_is_header(first, size) and is_number(last[0])))
    ):
        values, names = sheet.numbers(sheet.rows[1:], len(last) - size), first[-size:]
    elif len(last) == 2:
        values, names = _named_column(sheet, size)
    else:
        raise ModelError(
            f"line {sheet.rows[-1].line} has {len(last)} values; expected one column, or one row of {size} numbers"
        )
    if values.size != size or (names is not None and len(names) != size):
        raise ModelError(
            f"the file holds {len(names or values.ravel())} entries; expected {size}, one for each row of J"
        )
    return values.ravel() if names is None else _by_name(values.ravel(), names, nodes)


def _by_name(values: Floats, names: list[str], nodes: Nodes) -> Floats:
    finder = LabelFinder(nodes)
    found = list(map(finder.find, names))
    if _is_numbering(names) and (None in found or not nodes.all_scalar):
        return values
    if not nodes.all_scalar:
        raise ModelError("the entries are named, but the model has vector nodes; give h as one plain column")
    labels = [finder.label(name, f"entry {k}") for k, name in enumerate(names, 1)]
    return values[np.argsort(nodes.positions(labels, "the file"))]


def clusters(text: str, nodes: Nodes) -> Any:
    """A line of labels for each cluster; or two columns under a header such as node,cluster."""
    finder = LabelFinder(nodes)
    rows = Sheet(text, finder, ragged=True).rows

    def label(row: Row, cell: str) -> Hashable:
        return finder.label(cell, f"line {row.line}")

    header = next(
        (k for k, row in enumerate(rows) if len(row.cells) > 1 and "cluster" in map(str.lower, row.cells)), None
    )
    if header is None or all(cell in finder for cell in rows[header].cells if cell.lower() == "cluster"):
        return [[label(row, cell) for cell in row.cells if cell] for row in rows]
    titles = list(map(str.lower, rows[header].cells))
    cluster = titles.index("cluster")
    node = titles.index("node") if "node" in titles else abs(cluster - 1)  # other columns may hold row numbers
    groups: dict[str, list[Hashable]] = {}
    for row in rows[header + 1 :]:
        if not max(node, cluster) < len(row.cells) <= len(titles) or not row.cells[cluster]:
            raise ModelError(
                f"line {row.line} has {display.counted(len(row.cells), 'value')}; expected a node and its cluster"
            )
        groups.setdefault(row.cells[cluster], []).append(label(row, row.cells[node]))
    if not groups:
        raise ModelError(f"line {rows[header].line} is a header with no rows below it")
    return groups
