"""Kernels that find a small set of vertices whose removal parts a graph in two."""

from typing import NamedTuple

from gaussgm.core.arrays import Ints
from gaussgm.runtime import inline, kernel

# A vertex's side is 0, 1 or SEPARATOR. It is UNPRICED for a moment as it joins the separator.
SEPARATOR, UNPRICED = 2, 3
# Moves are ranked by their cost: this many ranks in all, and this many for the weight of an average vertex.
RANKS, RANKS_A_VERTEX = 128, 4.0


class Graph(NamedTuple):
    """A vertex or an edge of a coarse graph weighs as many as it stands for."""

    indptr: Ints
    indices: Ints
    edge_weights: Ints
    weights: Ints


@kernel
def gather(graph: Graph, size: int, heaviest: int, group: Ints, members: Ints, starts: Ints) -> int:
    """Group each free vertex with up to `size` - 1 free neighbours, the most tightly joined first.

    `group` comes in as -1. Returns the number of groups.
    """
    indptr, indices, edge_weights, weights = graph
    groups = end = 0
    for root in range(len(weights)):
        if group[root] >= 0:
            continue
        chosen, weight = root, 0
        while chosen >= 0:
            group[chosen], members[end] = groups, chosen
            end += 1
            weight += weights[chosen]
            chosen, tightest = -1, 0
            if end - starts[groups] < size and weight < heaviest:
                for entry in range(indptr[root], indptr[root + 1]):
                    tie = edge_weights[entry] * (group[indices[entry]] < 0)
                    if tie > tightest:
                        chosen, tightest = indices[entry], tie
        groups += 1
        starts[groups] = end
    return groups


@kernel
def contract(graph: Graph, group: Ints, members: Ints, starts: Ints, out: Graph, ties: Ints) -> None:
    """The graph of the groups. Vertices in the group after the last are dropped.

    `out` needs one entry to spare. `ties` comes in as zeros, one more than there are groups.
    """
    indptr, indices, edge_weights, weights = graph
    out_indptr, out_indices, out_edge_weights, out_weights = out
    end = out_indptr[0] = 0
    for g in range(len(out_weights)):
        ties[g] = ties[len(out_weights)] = 1  # as if seen, so that neither is listed
        weight = 0
        for k in range(starts[g], starts[g + 1]):
            i = members[k]
            weight += weights[i]
            for entry in range(indptr[i], indptr[i + 1]):
                other = out_indices[end] = group[indices[entry]]
                end += ties[other] == 0  # a branch here could not be predicted
                ties[other] += edge_weights[entry]
        for entry in range(out_indptr[g], end):
            out_edge_weights[entry], ties[out_indices[entry]] = ties[out_indices[entry]], 0
        out_indptr[g + 1], out_weights[g], ties[g] = end, weight, 0


class Queue(NamedTuple):
    """The moves out of the separator: for each rank, a stack that is linked through `links`."""

    costs: Ints  # the weight that a vertex's move would add to the separator
    heads: Ints
    links: Ints  # rows of (vertex, next row)


@inline
def _push(queue: Queue, row: int, i: int, unit: float) -> int:
    rank = min(max(int(queue.costs[i] * unit) + RANKS // 4, 0), RANKS - 1)
    queue.links[row, 0], queue.links[row, 1] = i, queue.heads[rank]
    queue.heads[rank] = row
    return rank


@inline
def _ratio(cut: int, near: int, far: int) -> float:
    """|S| / (|A| |B|). The small terms make an empty separator prefer balance, and an empty side the worst of all."""
    return (cut + 0.5) / ((near + 1e-3) * (far + 1e-3))


@kernel
def sweep(
    graph: Graph, side: Ints, totals: Ints, to: int, patience: int, log: Ints, logged: int, queue: Queue
) -> float:
    """Push the separator away from side `to`, and leave it where its `_ratio` was least. Returns that.

    Moving a vertex out of the separator draws in its neighbours on the far side. The cheapest move goes first, even at
    a loss, until `patience` moves have brought no gain (Fiduccia and Mattheyses). Costs only fall, so a vertex is
    queued again rather than moved in the queue.

    `totals` is the weight of each side. `log` starts with the `logged` vertices of the separator, and goes on with
    each that changes sides, so that the moves after the best can be undone.
    """
    indptr, indices, _, weights = graph
    costs, heads, links = queue
    far = 1 - to
    near_weight, far_weight, cut_weight = totals[to], totals[far], totals[SEPARATOR]
    unit = RANKS_A_VERTEX * len(weights) / (near_weight + far_weight + cut_weight)
    best, kept = _ratio(cut_weight, near_weight, far_weight), logged
    priced = used = lowest = idle = 0
    while idle < patience and lowest < RANKS:
        while priced < logged:
            i = log[priced]
            cost = -weights[i]
            for entry in range(indptr[i], indptr[i + 1]):
                cost += weights[indices[entry]] * (side[indices[entry]] == far)
            side[i], costs[i] = SEPARATOR, cost
            lowest = min(lowest, _push(queue, used, i, unit))
            priced, used = priced + 1, used + 1
        if heads[lowest] < 0:
            lowest += 1
            continue
        i, heads[lowest] = links[heads[lowest], 0], links[heads[lowest], 1]
        if side[i] != SEPARATOR:
            continue
        side[i], log[logged] = to, i
        priced = logged = logged + 1
        near_weight += weights[i]
        cut_weight -= weights[i]
        for entry in range(indptr[i], indptr[i + 1]):
            j = indices[entry]
            if side[j] == far:
                side[j], log[logged] = UNPRICED, j
                logged += 1
                far_weight -= weights[j]
                cut_weight += weights[j]
                for other in range(indptr[j], indptr[j + 1]):
                    k = indices[other]
                    if side[k] == SEPARATOR:
                        costs[k] -= weights[j]
                        lowest = min(lowest, _push(queue, used, k, unit))
                        used += 1
        idle += 1
        ratio = _ratio(cut_weight, near_weight, far_weight)
        if ratio < best:
            best, kept, idle = ratio, logged, 0
            totals[to], totals[far], totals[SEPARATOR] = near_weight, far_weight, cut_weight
    for k in range(logged - 1, kept - 1, -1):
        side[log[k]] = SEPARATOR if side[log[k]] == to else far
    return best
