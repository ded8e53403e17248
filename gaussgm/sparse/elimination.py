"""An order of elimination with its tree, and the supernodes that the tree is cut into."""

from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Ints, Sparse
from gaussgm.sparse import symbolic


class Elimination(NamedTuple):
    """For each column of the factor: its row in the matrix, a later column that holds all its rows, and its entries."""

    order: Ints
    parent: Ints
    counts: Ints

    @property
    def operations(self) -> float:
        return float(np.square(self.counts, dtype=np.float64).sum())


class Supernodes(NamedTuple):
    """Runs of columns that are stored as one dense panel. Each follows the others of its subtree."""

    order: Ints
    first: Ints  # each one's first column, and then the number of columns
    parent: Ints  # a column of the parent, or -1
    height: Ints  # rows below it
    subtree: Ints  # columns in its subtree


def inverse_permutation(order: Ints) -> Ints:
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order), dtype=order.dtype)
    return rank


def _postorder(parent: Ints, width: Ints) -> tuple[Ints, Ints, Ints]:
    """Each column's new place, with a last -1 for the roots' parent; the column at each place; its subtree's size."""
    count = len(parent)
    place, size = np.full(count + 1, -1, np.int32), np.ones(count, np.int32)
    symbolic.postorder.for_work(2 * count)(parent, width, size, place, np.empty((3, count + 1), np.int32))
    return place, inverse_permutation(place[:-1]), size


def eliminate_in_order(pattern: Sparse, order: Ints) -> Elimination:
    count, arrays = len(order), (pattern.indptr, pattern.indices)
    (parent, counts), spare = np.empty((2, count), np.int32), np.empty((3, count), np.int32)
    symbolic.elimination_tree.for_work(pattern.nnz)(*arrays, order, inverse_permutation(order), parent, spare[0])
    place, moved, size = _postorder(parent, np.ones(count, np.int32))
    order, size, parent[:] = order.take(moved), size.take(moved), place.take(parent.take(moved))
    symbolic.column_counts.for_work(pattern.nnz)(
        *arrays, order, inverse_permutation(order), parent, size, counts, spare
    )
    return Elimination(order, parent, counts)


def find_supernodes(elimination: Elimination) -> Supernodes:
    order, parent, counts = elimination
    width = np.ones(len(order), np.int32)
    symbolic.merge_columns.for_work(2 * len(order))(parent, counts, width, np.zeros(len(order), np.int64))
    place, moved, size = _postorder(parent, width)
    last = np.flatnonzero(width.take(moved) > 0)
    tops, first = moved[last], np.zeros(len(last) + 1, np.int32)
    first[1:] = last + 1
    return Supernodes(order.take(moved), first, place.take(parent.take(tops)), counts.take(tops) - 1, size.take(tops))
