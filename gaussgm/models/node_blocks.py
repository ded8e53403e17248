"""Square blocks, one for each node of a layout, that are stored one after another."""

from collections.abc import Callable

import numpy as np

from gaussgm.core.arrays import Floats, Ints, ranges
from gaussgm.dense import small
from gaussgm.dense.blocks import DEFINITE
from gaussgm.models.nodes import Nodes


def each_block(layout: Nodes, blocks: Floats, function: Callable[[Floats], Floats]) -> Floats:
    out = np.empty_like(blocks)
    for _, _, entries in layout.by_dimension():
        out[entries] = function(blocks[entries])
    return out


def other_form(layout: Nodes, vectors: Floats, blocks: Floats) -> tuple[Floats, Floats]:
    """Means and covariances from h and J, or the reverse. They are NaN where a block is not definite."""
    products, inverses = np.full(len(vectors), np.nan), np.full(len(blocks), np.nan)
    for _, rows, entries in layout.by_dimension():
        proper = np.asarray(np.isfinite(blocks[entries]).all((1, 2)))
        proper[proper] = small.definiteness(blocks[entries[proper]]) == DEFINITE
        inverses[entries[proper]] = inverse = small.inverse(blocks[entries[proper]], "a block", "it has no inverse")
        products[rows[proper]] = np.einsum("nab,nb->na", inverse, vectors[rows[proper]])
    return products, inverses


def components(layout: Nodes) -> Ints:
    """Each row's number within its node."""
    return ranges(0 * layout.dims, layout.dims)


def padded_rows(layout: Nodes, blocks: Floats, width: int) -> Floats:
    """The rows of every block, filled out with NaN."""
    rows = np.full((layout.size, width), np.nan)
    rows[np.arange(width) < layout.dims[layout.owner, None]] = blocks
    return rows
