"""The loops that grow clusters."""

from gaussgm.core.arrays import Ints
from gaussgm.runtime import inline, kernel


@inline
def _leader(leader: Ints, i: int) -> int:
    while leader[i] != i:
        leader[i] = leader[leader[i]]
        i = leader[i]
    return i


@kernel
def join_along(
    first: Ints, second: Ints, sizes: Ints, max_size: int, pairs_only: bool, leader: Ints, taken: Ints
) -> None:
    """Join the ends of each edge in turn, where the union fits. Afterwards `leader` names each node's group."""
    for k in range(len(first)):
        i, j = _leader(leader, first[k]), _leader(leader, second[k])
        if i != j and sizes[i] + sizes[j] <= max_size and not (pairs_only and (taken[i] or taken[j])):
            i, j = min(i, j), max(i, j)
            leader[j] = i
            sizes[i] += sizes[j]
            taken[i] = 1
    for i in range(len(leader)):
        leader[i] = _leader(leader, i)


@inline
def _unite(leader: Ints, i: int, j: int) -> None:
    leader[_leader(leader, i)] = _leader(leader, j)


@kernel
def join_layers(outer: Ints, inner: Ints, depth: Ints, leader: Ints, parent: Ints) -> None:
    """Join the ends of each edge within a layer, then all the parents of each group. Edges come deepest first."""
    start = 0
    while start < len(outer):
        stop = start
        while stop < len(outer) and depth[outer[stop]] == depth[outer[start]]:
            if depth[inner[stop]] == depth[outer[stop]]:
                _unite(leader, outer[stop], inner[stop])
            stop += 1
        for k in range(start, stop):
            if depth[inner[k]] < depth[outer[k]]:
                group = _leader(leader, outer[k])
                if parent[group] >= 0:
                    _unite(leader, inner[k], parent[group])
                parent[group] = inner[k]
        start = stop
    for i in range(len(leader)):
        leader[i] = _leader(leader, i)
