"""The loops that grow clusters."""

from gaussgm.core.arrays import Floats, Ints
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


@kernel
def worth_pairing(first: Ints, second: Ints, tie: Floats, patience: float, strongest: Floats, chosen: Ints) -> int:
    """List the ties whose ends have none `patience` times stronger. Returns the count. `strongest` comes in zero."""
    for k in range(len(tie)):
        strongest[first[k]] = max(strongest[first[k]], tie[k])
        strongest[second[k]] = max(strongest[second[k]], tie[k])
    count = 0
    for k in range(len(tie)):
        chosen[count] = k
        count += patience * tie[k] >= max(strongest[first[k]], strongest[second[k]])
    return count


@kernel
def regroup_ties(first: Ints, second: Ints, tie: Floats, group: Ints, sizes: Ints, max_size: int) -> int:
    """Rename the ends by group, lower first, and keep the ties of groups that could still join. Returns the count."""
    count = 0
    for k in range(len(tie)):
        i, j = group[first[k]], group[second[k]]
        first[count], second[count], tie[count] = min(i, j), max(i, j), tie[k]
        count += (i != j) & (sizes[i] + sizes[j] <= max_size)
    return count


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
