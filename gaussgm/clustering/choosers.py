"""Ways to choose clusters."""

from collections.abc import Hashable

import numpy as np
from scipy import sparse

from gaussgm.clustering import greedy
from gaussgm.clustering.partition import grouped_labels
from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Ints, Seed, Sparse, pointers
from gaussgm.models.information import Model, snapshot
from gaussgm.models.nodes import Nodes
from gaussgm.sparse import forests, patterns

Clusters = list[list[Hashable]]

# Two clusters pair up only if neither has a tie this many times stronger, in squared partial correlation.
PATIENCE = 4.0


def _in_runs(nodes: Nodes, order: Ints, size: int) -> Clusters:
    size = checks.as_count(size, "size", 1)
    return grouped_labels(nodes, order, np.append(np.arange(0, len(order), size), len(order)))


def _by_group(nodes: Nodes, group: Ints) -> Clusters:
    """One cluster for each value of `group`, listed by first member."""
    first = np.full(len(group), len(group))
    np.minimum.at(first, group, np.arange(len(group)))
    sizes = np.bincount(first[group])
    return grouped_labels(nodes, np.argsort(first[group], kind="stable"), pointers(sizes[sizes > 0]))


def contiguous(graph: Model, size: int) -> Clusters:
    """Runs of `size` consecutive nodes. The last may be shorter.

    Returns:
        Lists of labels, for `gabp_m` or `merge`.
    """
    nodes = snapshot(graph).nodes
    return _in_runs(nodes, np.arange(len(nodes)), size)


def random(graph: Model, size: int, rng: Seed = None) -> Clusters:
    """Clusters of `size` nodes drawn at random. The last may be smaller.

    Returns:
        Lists of labels, for `gabp_m` or `merge`.
    """
    nodes = snapshot(graph).nodes
    return _in_runs(nodes, np.random.default_rng(rng).permutation(len(nodes)), size)


def _join(first: Ints, second: Ints, sizes: Ints, max_size: int, *, pairs_only: bool = False) -> Ints:
    """Each node's group, numbered from 0, after joining along these edges in turn."""
    leader = np.arange(len(sizes))
    greedy.join_along.for_work(5 * (len(first) + len(sizes)))(
        first.astype(np.int64), second.astype(np.int64), sizes.astype(np.int64), max_size, pairs_only, leader,
        np.zeros(len(sizes), np.int8),
    )  # fmt: skip
    group: Ints = (np.cumsum(leader == np.arange(len(sizes))) - 1)[leader]
    return group


def by_coupling(graph: Model, max_size: int) -> Clusters:
    """Clusters of at most `max_size` nodes that keep the strongest partial correlations inside.

    Clusters pair up in rounds, strongest tie first. The tie between two clusters is the sum of the squared partial
    correlations between them, which favours compact clusters that close many short cycles. This usually helps GaBP-m
    to converge, but does not promise it.

    Returns:
        Lists of labels, for `gabp_m` or `merge`.

    Examples:
        >>> import gaussgm as gm
        >>> gm.clustering.by_coupling(gm.templates.diabetes(), 2)
        [[0, 1], [2, 3], [4, 5]]
    """
    model = snapshot(graph)
    max_size = min(checks.as_count(max_size, "max_size", 1), len(model.nodes))
    ties: Sparse = sparse.triu(model.edge_strengths().power(2), format="coo")
    cluster: Ints = np.arange(len(model.nodes))
    sizes = np.ones_like(cluster)
    rounds = max_size.bit_length() + 2
    for done in range(rounds + 1):
        if not ties.nnz:
            break
        # The last round joins all that it can: a hub would otherwise gain only one leaf a round.
        chosen = _worth_pairing(ties) if done < rounds else np.arange(ties.nnz)
        chosen = chosen[_strongest_first(ties.data[chosen])]
        group = _join(ties.row[chosen], ties.col[chosen], sizes, max_size, pairs_only=done < rounds)
        cluster = group[cluster]
        sizes = np.bincount(cluster)
        kept = greedy.regroup_ties.for_work(3 * ties.nnz)(ties.row, ties.col, ties.data, group, sizes, max_size)
        ties = patterns.from_entries(ties.data[:kept], ties.row[:kept], ties.col[:kept], (len(sizes),) * 2).tocoo()
    return _by_group(model.nodes, cluster)


def _strongest_first(ties: Floats) -> Ints:
    """Ties that agree to seven digits keep their order. One sort of packed keys is far quicker than an argsort."""
    weakness = ~np.minimum(ties, 1e30).astype(np.float32).view(np.uint32)
    keys = np.sort(weakness.astype(np.uint64) << np.uint64(32) | np.arange(len(ties), dtype=np.uint64))
    return np.asarray(keys.view(np.int64) & (2**32 - 1))


def _worth_pairing(ties: Sparse) -> Ints:
    chosen = np.empty(ties.nnz, np.int64)
    choose = greedy.worth_pairing.for_work(3 * ties.nnz)
    return chosen[: choose(ties.row, ties.col, ties.data, PATIENCE, np.zeros(ties.shape[0]), chosen)]


def to_forest(graph: Model) -> Clusters:
    """Clusters whose merged graph has no cycle, so that GaBP-m is exact.

    Nodes share a cluster when they are equally far from a root and are joined by a path that comes no nearer to it.
    A forest stays as it is. On a grid the clusters are its diagonals.

    Returns:
        Lists of labels, for `gabp_m` or `merge`.
    """
    model = snapshot(graph)
    adjacency, count = model.adjacency, len(model.nodes)
    # The last node that one search reaches is on the rim, where a second search finds thinner layers.
    order, depth = forests.breadth_first(adjacency, forests.breadth_first(adjacency, np.arange(count))[0][::-1])
    edges = adjacency.tocoo()
    inward = depth[edges.row] >= depth[edges.col]
    outer, inner = edges.row[inward], edges.col[inward]
    deepest_first = np.argsort(-depth[outer], kind="stable")
    leader = np.arange(count)
    greedy.join_layers.for_work(5 * (len(outer) + len(order)))(
        outer[deepest_first], inner[deepest_first], depth, leader, np.full(count, -1)
    )
    return _by_group(model.nodes, leader)
