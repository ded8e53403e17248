"""A strict reader of Matrix Market files. SciPy's misreads some and crashes on others."""

import io
import re
import warnings
from collections.abc import Iterator
from itertools import islice

import numpy as np

from gaussgm.core.arrays import Floats, Sparse
from gaussgm.core.errors import ModelError
from gaussgm.files.delimited import parse_number
from gaussgm.files.source import FREE_ROWS, excerpt
from gaussgm.sparse import patterns

REFUSED = {
    "pattern": "the file holds only a pattern, with no values",
    "complex": "the matrix is complex; expected a real one",
    "hermitian": "the matrix is complex Hermitian; expected a real one",
    "skew-symmetric": "the matrix is skew-symmetric; expected a symmetric one",
}
BANNER = re.compile(
    r"%%matrixmarket (matrix|vector) (coordinate|array) (?:real|double|integer|unsigned-integer) (general|symmetric)"
)


def _content(text: str) -> Iterator[tuple[int, int, list[str]]]:
    """The line number, the offset of the line's end and the fields of each line that is not blank or a comment."""
    for number, line in enumerate(re.finditer(r"[^\n]*\n?", text), 1):
        if fields := line[0].partition("%")[0].split():
            yield number, line.end(), fields


def _line_of(text: str, entry: int) -> int:
    return next(islice(_content(text), entry + 1, None))[0]


def _table(text: str, start: int, width: int) -> Floats:
    try:
        with warnings.catch_warnings(action="ignore"):  # of an empty body, which the caller counts
            table = np.loadtxt(io.StringIO(text[start:].replace("D", "E").replace("d", "e")), comments="%", ndmin=2)
        if not table.size or (table.shape[1] == width and np.isfinite(table).all()):
            return table.reshape(-1, width)
    except ValueError:
        pass
    # Only now go line by line, to say where the fault is.
    rows = []
    for number, _, fields in islice(_content(text), 1, None):
        if len(fields) != width:
            raise ModelError(f"line {number} has {len(fields)} fields; expected {width}")
        rows.append([parse_number(field, f"line {number}") for field in fields])
    return np.array(rows).reshape(-1, width)


def read(text: str) -> Sparse:
    words = text.lstrip()[:1000].partition("\n")[0].lower().split()
    for word in words[3:5]:
        if word in REFUSED:
            raise ModelError(f"line 1: {REFUSED[word]}")
    banner = BANNER.fullmatch(" ".join(words))
    if not banner:
        raise ModelError(
            f"line 1 is {excerpt(' '.join(words))}; "
            "expected '%%MatrixMarket matrix coordinate real symmetric' or the like"
        )
    listed, symmetric = banner[2] == "coordinate", banner[3] == "symmetric"
    line, start, fields = next(_content(text), (2, 0, []))
    # A vector leaves out its number of columns, and each entry's column, though some programs write them anyway.
    axes = 1 if banner[1] == "vector" and len(fields) != 2 + listed else 2
    if len(fields) != axes + listed or not all(re.fullmatch(r"[0-9]{1,18}", field) for field in fields):
        raise ModelError(
            f"line {line} is {excerpt(' '.join(fields))}; "
            f"expected the numbers of rows{', columns' * (axes - 1)}{' and entries' * listed}"
        )
    height, width, *claimed = map(int, fields if axes == 2 else [fields[0], "1", *fields[1:]])
    if symmetric and height != width:
        raise ModelError(f"line {line}: a symmetric matrix cannot be {height} by {width}")
    count = claimed[0] if listed else height * (height + 1) // 2 if symmetric else height * width
    table = _table(text, start, axes + 1 if listed else 1)
    if len(table) != count:
        raise ModelError(f"line {line} promises {count:,} entries, but the file holds {len(table):,}")
    if max(height, width) > 2 * count + FREE_ROWS:
        raise ModelError(
            f"line {line} claims {max(height, width):,} rows or columns, far more than {count:,} entries can fill"
        )
    if listed:
        places = table[:, :2] if axes == 2 else np.column_stack([table[:, 0], np.ones(count)])
        bad = np.flatnonzero(((places < 1) | (places > [height, width]) | (places % 1 != 0)).any(1))
        if len(bad):
            i, j = places[bad[0]]
            raise ModelError(
                f"line {_line_of(text, bad[0])}: ({i:g}, {j:g}) is not a place "
                f"in a {height} by {width} matrix, counted from 1"
            )
        rows, columns = places.T.astype(np.int64) - 1
    else:
        columns, rows = np.triu_indices(height) if symmetric else np.divmod(np.arange(count), max(height, 1))
    values, shape = table[:, -1], (height, width)
    if not symmetric:
        return patterns.from_entries(values, rows, columns, shape)
    upper, lower = np.flatnonzero(rows < columns), np.flatnonzero(rows > columns)
    for k in upper[np.isin(columns[upper] * height + rows[upper], rows[lower] * height + columns[lower])]:
        raise ModelError(
            f"line {_line_of(text, k)}: entry ({rows[k] + 1}, {columns[k] + 1}) is given in both triangles of a "
            "symmetric file. Keep one triangle, or write 'general' in line 1"
        )
    return patterns.mirrored(patterns.from_entries(values, np.minimum(rows, columns), np.maximum(rows, columns), shape))
