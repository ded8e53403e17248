"""Reading the fields of a document that may be anything."""

from typing import Any

import numpy as np
from scipy import sparse

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Ints, Sparse
from gaussgm.core.errors import ModelError
from gaussgm.files.source import excerpt
from gaussgm.sparse import patterns


def fields(value: Any, name: str, required: tuple[str, ...], optional: tuple[str, ...] = ()) -> dict[str, Any]:
    """An object with just these keys. A misspelt key is refused, as skipping it would change the model."""
    if type(value) is not dict:
        raise ModelError(f"{name} is {excerpt(value)}; expected an object with {checks.listing(required)}")
    for key in value:
        if key not in required + optional:
            raise ModelError(
                f"{name} has the unknown key {excerpt(key)}; expected {checks.listing(required + optional, 20)}"
            )
    for key in required:
        if key not in value:
            raise ModelError(f"{name} has no {key!r}")
    return value


def entries(value: Any, name: str) -> list[Any]:
    if type(value) is not list:
        raise ModelError(f"{name} is {excerpt(value)}; expected a list")
    return value


def whole_numbers(value: Any, name: str, low: int, high: int, count: int | None = None) -> Ints:
    """A flat array of numbers from `low` up to but not `high`."""
    numbers = vector(value, name, count)
    bad = np.flatnonzero((numbers < low) | (numbers >= high) | (numbers != np.floor(numbers)))
    if len(bad):
        raise ModelError(f"{name}[{bad[0]}] is {numbers[bad[0]]:g}; expected a whole number from {low} to {high - 1}")
    return numbers.astype(np.int64)


def sparse_entries(matrix: Sparse) -> dict[str, Any]:
    listed = matrix.tocoo()
    return {"rows": listed.row, "columns": listed.col, "values": listed.data}


def sparse_matrix(value: Any, name: str, height: int, width: int) -> Sparse:
    values = checks.as_vector(fields(value, name, ("rows", "columns", "values"))["values"], f"the values of {name}")
    rows = whole_numbers(value["rows"], f"the rows of {name}", 0, height, len(values))
    columns = whole_numbers(value["columns"], f"the columns of {name}", 0, width, len(values))
    return patterns.from_entries(values, rows, columns, (height, width))


def symmetric_matrix(value: Any, name: str, size: int) -> Sparse:
    """From the entries of its upper triangle."""
    upper = sparse_matrix(value, name, size, size)
    if sparse.tril(upper, -1).nnz:
        raise ModelError(f"{name} has an entry below the diagonal; list only the upper triangle")
    return patterns.mirrored(upper)


def vector(value: Any, name: str, size: int | None = None) -> Floats:
    """A list that must be written out, as a scalar could stand for any length."""
    numbers = checks.as_array(value, name)
    if numbers.ndim != 1 or size not in (None, len(numbers)):
        raise ModelError(f"{name} has shape {numbers.shape}; expected a list{f' of {size} numbers' * bool(size)}")
    return numbers


def variances(value: Any, size: int) -> Floats:
    """JSON has no infinity, so there it is null."""
    numbers = checks.as_floats(
        [np.inf if x is None else x for x in value] if type(value) is list else value, "variances"
    )
    if numbers.shape != (size,) or not (numbers >= 0).all():
        raise ModelError(f"variances must be {size} numbers, none of them negative")
    return numbers
