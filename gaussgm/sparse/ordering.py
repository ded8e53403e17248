"""Choosing a fill-reducing order for a symmetric pattern."""

from collections.abc import Callable
from threading import Event

import numpy as np

from gaussgm.core.arrays import Ints, Sparse
from gaussgm.core.errors import ModelError
from gaussgm.runtime import Team
from gaussgm.sparse import minimum_degree, symbolic, traversal
from gaussgm.sparse.dissection import Dissection
from gaussgm.sparse.elimination import Elimination, eliminate_in_order

NATURAL_ORDER_LIMIT = 32
# From this many rows a second method runs beside minimum degree.
SECOND_METHOD_ROWS = 20_000
# In a lattice, this share of the rows have one length. In a solid mesh, a row has this many entries on average.
LATTICE_SHARE, SOLID_ROW = 0.4, 10
# In neither do rows far longer than the average hold more than this share of the entries.
HUB_SHARE = 0.03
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
    count, steps = pattern.shape[0], 80 * pattern.nnz
    tree, whole = minimum_degree.eliminate(pattern.indptr, pattern.indices, count, steps, _clique_fits)
    return Elimination(*tree) if whole else eliminate_in_order(pattern, tree[0])


def by_levels(pattern: Sparse) -> Elimination:
    """Nested dissection on the levels of breadth-first searches, which cut a lattice along its diagonals."""
    count = pattern.shape[0]
    dense = np.diff(pattern.indptr) > minimum_degree.dense_length(pattern.indptr)
    order, depth = np.argsort(dense, kind="stable").astype(np.int32), np.full(count, traversal.SEPARATOR, np.int32)
    queue, stack = np.empty(count, np.int32), np.empty((count // traversal.LEAF_SIZE + 2, 2), np.int64)
    pending = 0 if dense.all() else 1
    stack[0] = 0, count - np.count_nonzero(dense)
    dissect = traversal.dissect.for_work(20 * pattern.nnz)
    # Balanced cuts need log2(count) rounds. A graph that takes many more has no good cuts, and this order will lose.
    for _ in range(2 * count.bit_length()):
        pending = dissect(pattern.indptr, pattern.indices, order, depth, queue, stack, pending)
    return eliminate_in_order(pattern, order)


def _mesh_lengths(pattern: Sparse) -> Ints:
    """How many rows have each length, dense rows apart. None is counted if hubs rule out a mesh, as in a power law."""
    tally = np.bincount(np.diff(pattern.indptr))[: minimum_degree.dense_length(pattern.indptr) + 1]
    entries = tally * np.arange(len(tally))
    in_hubs = entries[minimum_degree.LONG_ROW * pattern.nnz // pattern.shape[0] + 1 :].sum()
    return tally if in_hubs <= HUB_SHARE * pattern.nnz else np.zeros_like(tally)


def _first_candidates(pattern: Sparse, dissection: Dissection, team: Team) -> list[Elimination]:
    """Minimum degree comes first. A second thread tries levels on a lattice, or makes a start on a solid mesh."""
    count, done = pattern.shape[0], Event()

    def first() -> Elimination:
        try:
            return by_minimum_degree(pattern)
        finally:
            done.set()

    methods: list[Callable[[], Elimination | None]] = [first]
    if count >= SECOND_METHOD_ROWS:
        tally = _mesh_lengths(pattern)
        entries = tally @ np.arange(len(tally))
        if entries > 4 * count and tally.max() >= LATTICE_SHARE * count:
            methods.append(lambda: by_levels(pattern))
        elif entries > SOLID_ROW * count:
            methods.append(lambda: dissection.begin(done))
    return list(filter(None, team.map(lambda method: method(), methods)))


def choose_elimination(pattern: Sparse, team: Team) -> Elimination:
    """The order with the fewest operations, among those that are likely to repay finding them."""
    count = pattern.shape[0]
    if count <= NATURAL_ORDER_LIMIT:
        return eliminate_in_order(pattern, np.arange(count, dtype=np.int32))
    dissection = Dissection(pattern)
    candidates = _first_candidates(pattern, dissection, team)
    operations = [candidate.operations for candidate in candidates]
    # Where levels halve the work of minimum degree, they are as good as any separators.
    heavy = min(operations) > max(HEAVY, HEAVY_FOR_AN_ENTRY * pattern.nnz, operations[0] / 2)
    if heavy and _mesh_lengths(pattern).any():
        order = dissection.order(team, min(operations))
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
