"""Data tables, and values for each node, with the labels that pandas attaches to them."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.core.labels import positions_in
from gaussgm.models.nodes import Nodes


def in_node_order(values: Any, nodes: Nodes, name: str) -> Any:
    """Put the rows of a pandas object into the order of scalar nodes, by label."""
    if not (checks.is_pandas(values) and nodes.all_scalar):
        return values
    return values.iloc[positions_in(values.index, list(nodes.labels), f"the index of {name}", "the model")]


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
