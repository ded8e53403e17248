"""Fill-reducing orderings of a symmetric pattern."""

import math
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Ints, Sparse
from gaussgm.core.errors import ModelError
from gaussgm.runtime import Team
from gaussgm.sparse import minimum_degree, symbolic, traversal

NATURAL_ORDER_LIMIT = 32
DISSECTION_ROWS = 20_000
LEAF_SIZE = 8
SURELY_FITS = 2**27


class Elimination(NamedTuple):
    """A postordered elimination tree. `size` counts each column's subtree, and `counts` its entries in the factor."""

    order: Ints
    rank: Ints
    parent: Ints
    size: Ints
    counts: Ints

    @property
    def operations(self) -> float:
        return float(np.square(self.counts, dtype=np.float64).sum())


def _front_entries(height: int) -> int:
    """The least that a clique of this size needs: its triangle in the factor, and a square while it is factored."""
    return 3 * int(height) ** 2 // 2


def _fits(entries: int) -> bool:
    """Whether the system would grant this many floats. None is touched, so asking costs nothing."""
    try:
        np.empty(entries if entries > SURELY_FITS else 0)
    except MemoryError:
        return False
    return True


def inverse_permutation(order: Ints) -> Ints:
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order), dtype=order.dtype)
    return rank


def by_minimum_degree(pattern: Sparse) -> Ints:
    count, work = pattern.shape[0], 50 * pattern.nnz
    vertices = np.empty(count, minimum_degree.VERTEX).view(np.recarray)
    pool = np.empty(2 * pattern.nnz + 2 * count, np.int32)
    queues, chains = np.full(count + 1, -1, np.int32), np.full(4 * count + 4, -1, np.int32)
    marks, run, order = np.zeros(count, np.int64), np.zeros(6, np.int64), np.empty(count, np.int32)
    dense_degree = max(16, int(10 * math.sqrt(count)))
    minimum_degree.prepare.for_work(work)(pattern.indptr, pattern.indices, dense_degree, vertices, pool, queues, run)
    order[run[minimum_degree.WANTED] :] = np.flatnonzero(vertices.weight == 0)
    while run[minimum_degree.PLACED] < run[minimum_degree.WANTED]:
        if run[minimum_degree.POOL_END] + count > len(pool):
            pool = np.concatenate([pool, np.empty_like(pool)])
        minimum_degree.eliminate_some.for_work(work)(vertices, pool, queues, chains, marks, run, order, 1_000_000)
        if not _fits(_front_entries(run[minimum_degree.LARGEST_CLIQUE])):
            # No order of the rest can help, and finding a good one would take minutes.
            placed = order[: run[minimum_degree.PLACED]]
            return np.append(placed, np.delete(np.arange(count, dtype=np.int32), placed))
    return order


def by_dissection(pattern: Sparse) -> Ints:
    count = pattern.shape[0]
    order, depth, queue = np.arange(count, dtype=np.int32), np.zeros(count, np.int32), np.empty(count, np.int32)
    stack, pending = np.empty((count // LEAF_SIZE + 2, 2), np.int64), 1
    stack[0] = 0, count
    dissect = traversal.dissect.for_work(50 * pattern.nnz)
    indptr, indices = pattern.indptr, pattern.indices
    # Balanced cuts need log2(count) rounds. A graph that takes many more has no good cuts, and this order will lose.
    for _ in range(2 * count.bit_length()):
        pending = dissect(indptr, indices, order, depth, queue, stack, pending, LEAF_SIZE, count)
    return order


def eliminate_in_order(pattern: Sparse, order: Ints) -> Elimination:
    count, work = len(order), 3 * pattern.nnz
    parent, place, counts = (np.empty(count, np.int32) for _ in range(3))
    size, spare = np.ones(count, np.int32), np.empty((3, count), np.int32)
    arrays = pattern.indptr, pattern.indices
    symbolic.elimination_tree.for_work(work)(*arrays, order, inverse_permutation(order), parent, spare[0])
    symbolic.postorder.for_work(work)(parent, size, place, spare[0])
    moved = inverse_permutation(place)
    order, size, parent = order[moved], size[moved], np.append(place, np.int32(-1))[parent[moved]]
    rank = inverse_permutation(order)
    symbolic.column_counts.for_work(work)(*arrays, order, rank, parent, size, counts, spare)
    return Elimination(order, rank, parent, size, counts)


def choose_elimination(pattern: Sparse, team: Team) -> Elimination:
    count = pattern.shape[0]
    if count <= NATURAL_ORDER_LIMIT:
        return eliminate_in_order(pattern, np.arange(count, dtype=np.int32))
    methods = [by_minimum_degree]
    # Dissection wins on regular meshes, often by 2 or 3 times, and loses elsewhere. With two cores, trying it is free.
    if count >= DISSECTION_ROWS and pattern.nnz > 4 * count:
        methods.append(by_dissection)
    candidates = team.map(lambda method: eliminate_in_order(pattern, method(pattern)), methods)
    best = min(candidates, key=lambda elimination: elimination.operations)
    entries = int(best.counts.sum(dtype=np.int64)) + max(int(best.counts.max()) - symbolic.MAX_WIDTH, 0) ** 2
    if not _fits(entries):
        raise ModelError(
            f"exact inference on these {count:,} rows needs about {8e-9 * entries:,.0f} GB, more than there is: "
            "the graph has no small separators, so its factor fills in. Use convergent_gabp(model), whose means are "
            "exact and whose memory is that of the model, or gabp(model)"
        )
    return best
