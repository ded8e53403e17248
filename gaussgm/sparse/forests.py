"""Searches over a symmetric pattern."""

import numpy as np

from gaussgm.core.arrays import Ints, Sparse
from gaussgm.sparse import traversal


def breadth_first(pattern: Sparse, roots: Ints) -> tuple[Ints, Ints]:
    """The vertices reached, in order, and each vertex's depth (-1 if not reached). A root already seen is skipped."""
    count = pattern.shape[0]
    depth, order = np.full(count, traversal.UNSEEN, np.int32), np.empty(count, np.int32)
    reached = traversal.search_from.for_work(pattern.nnz + count)(
        pattern.indptr, pattern.indices, roots.astype(np.int32, copy=False), depth, order
    )
    return order[:reached], depth


def leaves_first(pattern: Sparse) -> Ints | None:
    """An order in which every vertex comes before its parent, or None if there is a cycle. The diagonal is empty."""
    count = pattern.shape[0]
    if pattern.nnz >= 2 * count > 0:
        return None
    order, depth = breadth_first(pattern, np.arange(count))
    return order[::-1] if pattern.nnz == 2 * np.count_nonzero(depth) else None


def components(pattern: Sparse) -> Ints:
    """Each vertex's connected component, numbered by first vertex."""
    order, depth = breadth_first(pattern, np.arange(pattern.shape[0]))
    component = np.empty_like(order)
    component[order] = np.cumsum(depth[order] == 0) - 1
    return component


def near(pattern: Sparse, root: int, steps: float) -> tuple[Ints, Ints]:
    """The vertices within this many steps of the root, nearest first, and their distances."""
    order, distance = breadth_first(pattern, np.array([root]))
    order = order[distance[order] <= steps]
    return order, distance[order]
