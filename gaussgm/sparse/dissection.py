"""Multilevel nested dissection, which suits solid meshes.

A separator is eliminated after the two sides that it parts, so no fill joins them. It is found on a graph of about a
hundred groups of vertices, and improved on each finer graph on the way back (Karypis and Kumar). Pieces too small to
repay that are ordered by minimum degree.
"""

from functools import cached_property
from threading import Event
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Ints, Sparse, gather_runs, pointers
from gaussgm.runtime import Team
from gaussgm.runtime.threads import split_evenly
from gaussgm.sparse import minimum_degree, separators, traversal
from gaussgm.sparse.elimination import inverse_permutation
from gaussgm.sparse.separators import RANKS, SEPARATOR, Graph, Queue

# Set by measurement on tetrahedral meshes. Halving or doubling one changes the operations by a few percent.
LEAF_SIZE, COARSEST, GROUP_SIZE, SEEDS, SWEEPS, LEAST_PATIENCE = 1000, 100, 4, 3, 8, 20
# Leaves are ordered in lots of about this many rows, which stay in the cache.
LOT_ROWS = 3000
# A graph that keeps more than this share of its vertices, such as a star, does not coarsen.
STALLED = 0.8
# As Python: the steps of each kernel over a whole dissection, for each entry of the pattern.
STEPS = 20


class Piece(NamedTuple):
    """A connected graph, whose vertices have their places in the order from `start` on."""

    graph: Graph
    start: int
    cuts_left: int


def _contracted(graph: Graph, group: Ints, members: Ints, starts: Ints, steps: float) -> Graph:
    count, entries = len(starts) - 1, int((graph.indptr.take(members + 1) - graph.indptr.take(members)).sum())
    indices, edge_weights = np.empty((2, entries + 1), np.int32)
    out = Graph(np.empty(count + 1, np.int32), indices, edge_weights, np.empty(count, np.int32))
    separators.contract.for_work(steps)(graph, group, members, starts, out, np.zeros(count + 1, np.int32))
    return Graph(out.indptr, indices[: out.indptr[-1]], edge_weights[: out.indptr[-1]], out.weights)


def _induced(graph: Graph, members: Ints, steps: float) -> Graph:
    group, starts = np.full(len(graph.weights), len(members), np.int32), np.arange(len(members) + 1, dtype=np.int32)
    group[members] = starts[:-1]
    return _contracted(graph, group, members, starts, steps)


def _improve(graph: Graph, side: Ints, patience: int, steps: float) -> float:
    """Sweep the separator to and fro while that gains. Returns its ratio."""
    count, totals = len(side), np.bincount(side, graph.weights, 3).astype(np.int64)
    log, links = np.empty(2 * count, np.int32), np.empty((count + len(graph.indices), 2), np.int32)
    best, to = np.inf, int(totals[1] < totals[0])
    for _ in range(SWEEPS):
        (cut,) = (side == SEPARATOR).nonzero()
        log[: len(cut)] = cut
        queue = Queue(np.empty(count, np.int32), np.full(RANKS, -1, np.int32), links)
        ratio = separators.sweep.for_work(steps)(
            graph, side, totals, to, patience + len(cut) // 2, log, len(cut), queue
        )
        if ratio >= best:
            break
        best, to = ratio, 1 - to
    return best


def _bisect(graph: Graph, heaviest: int, steps: float) -> Ints:
    """The side of each vertex of a connected graph."""
    count = len(graph.weights)
    if count > COARSEST:
        group, members, starts = np.full(count, -1, np.int32), np.empty(count, np.int32), np.zeros(count + 1, np.int32)
        groups = separators.gather.for_work(steps)(graph, GROUP_SIZE, heaviest, group, members, starts)
        if groups < STALLED * count:
            side = _bisect(_contracted(graph, group, members, starts[: groups + 1], steps), heaviest, steps).take(group)
            _improve(graph, side, LEAST_PATIENCE, steps)
            return side
    # From a separator of one vertex, a patient sweep crosses the whole graph.
    sides = np.ones((SEEDS, count), np.int8)
    for k in range(SEEDS):
        sides[k, k * (count - 1) // (SEEDS - 1)] = SEPARATOR
    best: Ints = sides[np.argmin([_improve(graph, side, count, steps) for side in sides])]
    return best


class Dissection:
    """Each piece is rearranged within its own range of the order, so the pieces can be taken in any sequence."""

    def __init__(self, pattern: Sparse) -> None:
        self._pattern, self._steps = pattern, STEPS * pattern.nnz
        self._separators: list[range] = []
        self._pending: list[Piece] | None = None

    @cached_property
    def _whole(self) -> Graph:
        pattern = self._pattern
        return Graph(
            pattern.indptr, pattern.indices, np.ones(pattern.nnz, np.int32), np.ones(pattern.shape[0], np.int32)
        )

    @cached_property
    def _order(self) -> Ints:
        return np.arange(self._pattern.shape[0], dtype=np.int32)

    def _components(self) -> list[Piece]:
        count = len(self._order)
        # Balanced cuts need log2(count / LEAF_SIZE) rounds. A graph that takes many more has no good cuts.
        whole, indptr = Piece(self._whole, 0, 2 * (count // LEAF_SIZE).bit_length()), self._pattern.indptr
        dense = np.diff(indptr) > minimum_degree.dense_length(indptr)  # such as an effect on every node
        return self._divide(whole, dense * np.int8(SEPARATOR))

    def _divide(self, piece: Piece, side: Ints) -> list[Piece]:
        """Put the separator after the components that it leaves, and return the large ones.

        Numbering them breadth first keeps neighbours close in memory.
        """
        graph, start, cuts_left = piece
        count = len(side)
        depth, order = np.where(side == SEPARATOR, np.int32(1), np.int32(traversal.UNSEEN)), np.empty(count, np.int32)
        roots = np.arange(count, dtype=np.int32)
        end = traversal.search_from.for_work(self._steps)(graph.indptr, graph.indices, roots, depth, order)
        order[end:] = np.flatnonzero(side == SEPARATOR)
        self._order[start : start + count] = self._order[start : start + count].take(order)
        if end < count:
            self._separators.append(range(start + end, start + count))
        bounds = np.append(np.flatnonzero(depth.take(order[:end]) == 0), end)
        return [
            Piece(_induced(graph, order[bounds[k] : bounds[k + 1]], self._steps), start + int(bounds[k]), cuts_left - 1)
            for k in np.flatnonzero(np.diff(bounds) > LEAF_SIZE)
            if cuts_left
        ]

    def _split(self, piece: Piece) -> list[Piece]:
        side = _bisect(piece.graph, 2 * len(piece.graph.weights) // COARSEST, self._steps)
        return self._divide(piece, side) if np.bincount(side, minlength=3).all() else []

    def _order_leaves(self, rows: Ints) -> Ints:
        """By minimum degree, with the separators around them as a halo."""
        whole, halo = self._whole, np.zeros(len(self._order), bool)
        gathered = gather_runs(whole.indptr, rows)
        halo[whole.indices.take(gathered)] = True
        halo[rows] = False
        graph = _induced(whole, np.append(rows, np.flatnonzero(halo).astype(np.int32)), self._steps)
        tree, _ = minimum_degree.eliminate(graph.indptr, graph.indices, len(rows), self._steps)
        return rows.take(tree[0, :])

    def _finish(self, team: Team) -> Ints:
        order, whole = self._order, self._whole
        cuts = sorted(self._separators, key=lambda cut: cut.start)
        in_leaf = np.ones(len(order), bool)
        for cut in cuts:
            in_leaf[cut.start : cut.stop] = False
        bounds = np.unique([0, *(cut.stop for cut in cuts), len(order)])
        lots = [slice(bounds[a], bounds[b]) for a, b in split_evenly(bounds, len(order) // LOT_ROWS)]
        leaves = team.map(self._order_leaves, [order[lot][in_leaf[lot]] for lot in lots])
        # Sorted by their first neighbours, the rows that a separator shares with one child lie in long runs.
        rank = inverse_permutation(order)
        for cut in cuts:
            rows = order[cut.start : cut.stop]
            starts = pointers(whole.indptr[rows + 1] - whole.indptr[rows])[:-1]
            earliest = np.minimum.reduceat(rank.take(whole.indices.take(gather_runs(whole.indptr, rows))), starts)
            rows[:] = rows[np.argsort(earliest, kind="stable")]
        return np.concatenate([*leaves, order[~in_leaf]])

    def begin(self, enough: Event) -> None:
        """Work alone until told that it is `enough`. How far this gets makes no difference to the order."""
        while not enough.is_set() and self._pending != []:
            self._pending = (
                self._components() if self._pending is None else self._pending[1:] + self._split(self._pending[0])
            )

    def order(self, team: Team, operations: float = np.inf) -> Ints | None:
        """The order, or None once a separator shows that it would take more than these `operations`."""
        pieces, self._pending = self._components() if self._pending is None else self._pending, []
        # A separator of s rows takes s^3 / 3 itself, and the fronts just below it take more than twice that.
        while max(map(len, self._separators), default=0) ** 3 <= operations:
            if not pieces:
                return self._finish(team)
            pieces.sort(key=lambda piece: -len(piece.graph.indices))
            pieces = [part for parts in team.map(self._split, pieces) for part in parts]
        return None
