"""Matrices and data tables, with the labels that pandas attaches to them."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from gaussgm import checks
from gaussgm.arrays import Floats
from gaussgm.errors import ModelError
from gaussgm.models.nodes import Nodes, as_labels, index_labels


def _aligned(found: Any, wanted: list[Hashable], name: str, source: str) -> list[int]:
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
            rows = _aligned(matrix.index, order, f"the index of {names[1]}", "its columns")
            matrix = matrix.iloc[rows, _aligned(matrix.columns, order, f"the columns of {names[1]}", "its index")]
    if checks.is_pandas(vector):
        order = vector.index.tolist() if order is None else order
        vector = vector.iloc[_aligned(vector.index, order, f"the index of {names[0]}", names[1])]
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


def in_node_order(values: Any, nodes: Nodes, name: str) -> Any:
    """Put the rows of a pandas object into the order of scalar nodes, by label."""
    if not (checks.is_pandas(values) and nodes.all_scalar):
        return values
    return values.iloc[_aligned(values.index, list(nodes.labels), f"the index of {name}", "the model")]


def sample_moments(table: Any, ddof: int) -> tuple[Floats, Floats, int, list[Hashable] | None]:
    """The mean, the covariance, the number of rows and the column labels of a data table."""
    data, ddof = checks.as_array(table, "table"), checks.as_count(ddof, "ddof")
    if data.ndim != 2 or len(data) <= max(ddof, 1) or not data.size:
        raise ModelError(f"table has shape {data.shape}; expected a column for each variable and a row for each case")
    labels = table.columns.tolist() if checks.is_pandas(table) else None
    constant = np.flatnonzero(np.ptp(data, axis=0) == 0)
    if len(constant):
        raise ModelError(
            f"column {labels[constant[0]] if labels else int(constant[0])!r} of table is constant; drop it"
        )
    return data.mean(0), np.atleast_2d(np.cov(data, rowvar=False, ddof=ddof)), len(data), labels
