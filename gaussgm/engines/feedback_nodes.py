"""The greedy choice of feedback nodes."""

import numpy as np

from gaussgm.core.arrays import Bools, Floats, Ints, Sparse
from gaussgm.models.information import Information
from gaussgm.runtime import inline, kernel


def choose_feedback(model: Information, count: int) -> Ints:
    """At most this many nodes, and no more than break every cycle."""
    return _peeled(model.edge_strengths(), count)[0]


def on_cycles(graph: Sparse) -> Bools:
    """Whether each vertex is on a cycle, or on a path between two."""
    return _peeled(graph, 0)[1] >= 0


def _peeled(strengths: Sparse, count: int) -> tuple[Ints, Ints]:
    """The nodes chosen, and the degrees that are left."""
    score, degree = strengths @ np.ones(strengths.shape[0]), np.diff(strengths.indptr)
    chosen = np.empty(min(count, len(score)), np.int64)
    found = _choose.for_work(10 * (strengths.nnz + len(score)))(
        strengths.indptr, strengths.indices, strengths.data, degree, score, score.copy(),
        np.argsort(-score, kind="stable"), np.empty(len(score), np.int64), chosen,
    )  # fmt: skip
    return chosen[:found], degree


@inline
def _sift_down(heap: Ints, key: Floats, size: int, k: int) -> None:
    while 2 * k + 1 < size:
        child = 2 * k + 1
        if child + 1 < size and key[heap[child + 1]] > key[heap[child]]:
            child += 1
        if key[heap[child]] <= key[heap[k]]:
            return
        heap[k], heap[child] = heap[child], heap[k]
        k = child


@inline
def _remove(indptr: Ints, indices: Ints, weights: Floats, degree: Ints, score: Floats, pending: Ints, i: int) -> None:
    """Remove a node, and then every node that this leaves on no cycle. A removed node has degree -1."""
    pending[0], count, degree[i] = i, 1, -1
    while count:
        count -= 1
        i = pending[count]
        for entry in range(indptr[i], indptr[i + 1]):
            j = indices[entry]
            if degree[j] >= 0:
                degree[j] -= 1
                score[j] -= weights[entry]
                if degree[j] <= 1:
                    pending[count], degree[j] = j, -1
                    count += 1


@kernel
def _choose(
    indptr: Ints,
    indices: Ints,
    weights: Floats,
    degree: Ints,
    score: Floats,
    key: Floats,
    heap: Ints,
    pending: Ints,
    chosen: Ints,
) -> int:
    """Choose the most strongly coupled node left on a cycle, until none is or `chosen` is full. Returns the count.

    `heap` comes in sorted by `key`, a copy of `score` that is brought up to date only when a node reaches the top.
    """
    for i in range(len(degree)):
        if 0 <= degree[i] <= 1:
            _remove(indptr, indices, weights, degree, score, pending, i)
    size, count = len(heap), 0
    while size and count < len(chosen):
        i = heap[0]
        if degree[i] < 0:
            size -= 1
            heap[0] = heap[size]
        elif key[i] > score[i]:
            key[i] = score[i]
        else:
            chosen[count] = i
            count += 1
            _remove(indptr, indices, weights, degree, score, pending, i)
        _sift_down(heap, key, size, 0)
    return count
