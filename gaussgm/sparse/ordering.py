"""Choosing a fill-reducing order for a symmetric pattern."""

import numpy as np

from gaussgm.core.arrays import Sparse
from gaussgm.core.errors import ModelError
from gaussgm.runtime import Team
from gaussgm.sparse import minimum_degree, symbolic, traversal
from gaussgm.sparse.dissection import by_separators
from gaussgm.sparse.elimination import Elimination, eliminate_in_order

NATURAL_ORDER_LIMIT = 32
# A lattice has at least this many rows, and this share of them have one length.
LATTICE_ROWS, LATTICE_SHARE = 20_000, 0.4
LEAF_SIZE = 8
# Finding separators can repay its time from this many operations, in all and for each entry of the pattern.
HEAVY, HEAVY_FOR_AN_ENTRY = 2e9, 12_000
SURELY_FITS = 2**27


def _fits(entries: int) -> bool:
    """Whether the system would grant this many floats. None is touched, so asking costs nothing."""
    try:
        np.empty(entries if entries > SURELY_FITS else 0)
    except MemoryError:
        return False
    return True


def _clique_fits(size: int) -> bool:
    """It needs its triangle in the factor, and a square while it is factored."""
    return _fits(3 * size**2 // 2)


def by_minimum_degree(pattern: Sparse) -> Elimination:
    count = pattern.shape[0]
    tree, whole = minimum_degree.eliminate(pattern.indptr, pattern.indices, count, 50 * pattern.nnz, _clique_fits)
    return Elimination(*tree) if whole else eliminate_in_order(pattern, tree[0])


def by_levels(pattern: Sparse) -> Elimination:
    """Nested dissection on the levels of breadth-first searches, which cut a lattice along its diagonals."""
    count = pattern.shape[0]
    order, depth, queue = np.arange(count, dtype=np.int32), np.zeros(count, np.int32), np.empty(count, np.int32)
    stack, pending = np.empty((count // LEAF_SIZE + 2, 2), np.int64), 1
    stack[0] = 0, count
    dissect = traversal.dissect.for_work(20 * pattern.nnz)
    indptr, indices = pattern.indptr, pattern.indices
    # Balanced cuts need log2(count) rounds. A graph that takes many more has no good cuts, and this order will lose.
    for _ in range(2 * count.bit_length()):
        pending = dissect(indptr, indices, order, depth, queue, stack, pending, LEAF_SIZE, count)
    return eliminate_in_order(pattern, order)


def _is_lattice(pattern: Sparse) -> bool:
    count = pattern.shape[0]
    if count < LATTICE_ROWS or pattern.nnz <= 4 * count:
        return False
    return bool(np.bincount(np.diff(pattern.indptr)).max() >= LATTICE_SHARE * count)


def choose_elimination(pattern: Sparse, team: Team) -> Elimination:
    """The order with the fewest operations, among those that are likely to repay finding them."""
    count = pattern.shape[0]
    if count <= NATURAL_ORDER_LIMIT:
        return eliminate_in_order(pattern, np.arange(count, dtype=np.int32))
    methods = [by_minimum_degree, by_levels] if _is_lattice(pattern) else [by_minimum_degree]
    candidates = team.map(lambda method: method(pattern), methods)
    operations = [candidate.operations for candidate in candidates]
    # Where levels halve the work of minimum degree, they are as good as any separators.
    if min(operations) > max(HEAVY, HEAVY_FOR_AN_ENTRY * pattern.nnz, operations[0] / 2):
        order = by_separators(pattern, team, min(operations))
        if order is not None:
            candidates.append(eliminate_in_order(pattern, order))
            operations.append(candidates[-1].operations)
    best = candidates[int(np.argmin(operations))]
    entries = int(best.counts.sum(dtype=np.int64)) + max(int(best.counts.max()) - symbolic.MAX_WIDTH, 0) ** 2
    if not _fits(entries):
        raise ModelError(
            f"exact inference on these {count:,} rows needs about {8e-9 * entries:,.0f} GB, more than there is: "
            "the graph has no small separators, so its factor fills in. Use convergent_gabp(model), whose means are "
            "exact and whose memory is that of the model, or gabp(model)"
        )
    return best
