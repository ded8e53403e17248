"""Collections of labels, and aligning the pandas objects that carry them."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.errors import ModelError


def as_labels(labels: Any, name: str) -> list[Hashable]:
    """Labels as a list of plain Python values. NumPy's dates stay as they are: Python has no nanoseconds."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise ModelError(f"{name} is {labels!r}; expected a list of labels")
    if isinstance(labels, set | frozenset):
        raise ModelError(f"{name} is a set, which has no order; expected a list of labels")
    if isinstance(labels, np.ndarray) and labels.dtype.kind in "mM":
        return list(labels)
    return labels.tolist() if hasattr(labels, "tolist") else list(labels)


def require_hashable(label: Any) -> None:
    try:
        hash(label)
    except TypeError:
        raise ModelError(f"the label {label!r} is not hashable; use a string, a number or a tuple") from None


def index_labels(labels: Sequence[Hashable], name: str, start: int = 0) -> dict[Hashable, int]:
    try:
        positions = dict(zip(labels, range(start, start + len(labels))))
    except TypeError:
        for label in labels:
            require_hashable(label)
        raise
    if len(positions) < len(labels):
        repeated = next(label for k, label in enumerate(labels, start) if positions[label] != k)
        raise ModelError(f"{name} has {repeated!r} more than once; labels must differ")
    return positions


def positions_in(found: Any, wanted: list[Hashable], name: str, source: str) -> list[int]:
    positions = index_labels(found.tolist(), name)
    strays = [label for label in wanted if label not in positions] or list(positions.keys() - set(wanted))
    if strays:
        raise ModelError(f"{name} and {source} differ in {checks.listing(strays)}; expected the same labels")
    return [positions[label] for label in wanted]


def align(vector: Any, matrix: Any, labels: Any, dims: Any, names: tuple[str, str]) -> tuple[Any, Any, Any]:
    """Put a pandas vector and matrix into one order. Their labels become the nodes', unless `labels` renames them."""
    order: list[Hashable] | None = None
    if checks.is_pandas(matrix) and matrix.ndim == 2 and matrix.shape[0] == matrix.shape[1]:
        order, default = matrix.columns.tolist(), list(range(len(matrix)))
        if order == default:
            order = matrix.index.tolist()
        # An axis that nobody labelled follows the other; otherwise rows are matched to columns.
        both_labelled = default not in (matrix.index.tolist(), matrix.columns.tolist())
        if both_labelled or set(order) == set(default):
            rows = positions_in(matrix.index, order, f"the index of {names[1]}", "its columns")
            matrix = matrix.iloc[rows, positions_in(matrix.columns, order, f"the columns of {names[1]}", "its index")]
    if checks.is_pandas(vector):
        order = vector.index.tolist() if order is None else order
        vector = vector.iloc[positions_in(vector.index, order, f"the index of {names[0]}", names[1])]
    if order is None or dims is not None:
        return vector, matrix, labels
    labels = order if labels is None else as_labels(labels, "labels")
    if labels != order and len(labels) == len(order) and set(labels) == set(order):
        rows = list(map(index_labels(order, "labels").__getitem__, labels))
        matrix = (
            matrix.iloc[rows, rows] if checks.is_pandas(matrix) else checks.as_sparse(matrix, names[1])[rows][:, rows]
        )
        vector = checks.as_vector(vector, names[0], len(rows))[rows]
    return vector, matrix, labels


def align_to(labels: list[Hashable], vector: Any, noise: Any, names: tuple[str, str]) -> tuple[Any, Any]:
    """Put a pandas vector, and a pandas matrix or diagonal, into the order of these labels."""
    vector, noise = (
        value.iloc[positions_in(value.index, labels, f"the index of {name}", "the labels")]
        if checks.is_pandas(value) and value.ndim == 1 and not _is_unlabelled(value.index, labels)
        else value
        for value, name in zip((vector, noise), names)
    )
    if checks.is_pandas(noise) and noise.ndim == 2:
        noise = align(np.zeros(len(noise)), noise, labels, None, names)[1]
    return vector, noise


def _is_unlabelled(index: Any, labels: list[Hashable]) -> bool:
    found = index.tolist()
    return bool(found == list(range(len(found))) and set(found) != set(labels))


def align_measurements(A: Any, z: Any, noise: Any, variables: list[Hashable]) -> tuple[Any, Any, Any]:
    """Match the columns of a pandas A to the variables, and the rows of a pandas z and noise to A's, by label."""
    rows: list[Hashable] = next((value.index.tolist() for value in (A, z) if checks.is_pandas(value)), [])
    z, noise = (
        value.iloc[positions_in(value.index, rows, f"the index of {name}", "the other arguments")]
        if checks.is_pandas(value) and rows and value.index.tolist() != rows
        else value
        for value, name in ((z, "z"), (noise, "the noise"))
    )
    columns = A.columns.tolist() if checks.is_pandas(A) and A.ndim == 2 else None
    if columns and len(columns) == len(variables) and not _is_unlabelled(A.columns, variables):
        A = A.iloc[:, positions_in(A.columns, variables, "the columns of A", "the variables")]
    return A, z, noise
