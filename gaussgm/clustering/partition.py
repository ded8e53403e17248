"""From clusters of labels to the graph of supernodes."""

import gc
from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Ints, pointers, run_numbers
from gaussgm.core.errors import ModelError
from gaussgm.core.labels import as_labels
from gaussgm.core.types import Clusters
from gaussgm.models.graphs import GaussianGraph
from gaussgm.models.information import Information, Model, snapshot
from gaussgm.models.nodes import Nodes

LISTED_SUPERNODES = 6


class Partition(Nodes):
    """Supernodes that know their members. Supernode k has the original nodes order[starts[k]:starts[k + 1]]."""

    def __init__(self, original: Nodes, names: Sequence[Hashable], order: Ints, starts: Ints) -> None:
        super().__init__(names, np.diff(pointers(original.dims[order])[starts]))
        self.original, self.order, self.starts = original, order, starts

    @classmethod
    def of(cls, nodes: Nodes, clusters: Clusters) -> "Partition":
        named = isinstance(clusters, Mapping)
        if isinstance(clusters, str | set) or not isinstance(clusters, Iterable):
            raise ModelError(
                f"clusters is {clusters!r}; expected a list of lists of labels, or a dict of them. "
                "For clusters of some size, see gaussgm.clustering.by_coupling"
            )
        groups: dict[Hashable, Any] = dict(clusters if isinstance(clusters, Mapping) else enumerate(clusters))
        for name, group in groups.items():
            if isinstance(group, set | frozenset):
                groups[name] = sorted(group, key=nodes.position)
            elif type(group) is not list:
                groups[name] = as_labels(group, f"cluster {name!r}")
            if not groups[name]:
                raise ModelError(f"cluster {name!r} is empty; expected at least one label")
        listed = nodes.positions(list(chain.from_iterable(groups.values())), "clusters", distinct=False)
        repeats = np.flatnonzero(np.bincount(listed, minlength=1) > 1)
        if len(repeats):
            label = nodes.labels[repeats[0]]
            homes = [name for name, group in groups.items() for member in group if member == label]
            raise ModelError(f"node {label!r} is in clusters {homes[0]!r} and {homes[1]!r}; clusters must not overlap")
        rest = nodes.others(listed)
        names: Sequence[Hashable] = range(len(groups) + len(rest))
        if named:
            names = [*groups, *nodes.labels_at(rest)]
            clashes = [label for label in names[len(groups) :] if label in groups]
            if clashes:
                raise ModelError(f"{clashes[0]!r} names a cluster and also a node that is in none; rename the cluster")
        order = np.concatenate([listed, rest])
        starts = pointers(np.array([*map(len, groups.values()), *[1] * len(rest)], np.int64))
        return cls(nodes, names, order, starts)

    @property
    def original_rows(self) -> Ints:
        """The original row behind each row of the merged model."""
        return self.original.rows(self.order)

    def members(self) -> dict[Hashable, list[Hashable]]:
        return dict(zip(self.labels, grouped_labels(self.original, self.order, self.starts)))

    def members_at(self, position: int) -> list[Hashable]:
        return self.original.labels_at(self.order[self.starts[position] : self.starts[position + 1]])

    def spelled_out(self, position: int) -> str:
        return f"{self.labels[position]!r} = [{checks.listing(self.members_at(position))}]"

    def position(self, label: Hashable) -> int:
        if (position := self.find(label)) is not None:
            return position
        shown = "; ".join(map(self.spelled_out, range(min(len(self), LISTED_SUPERNODES))))
        more = f"; and {len(self) - LISTED_SUPERNODES:,} more" * (len(self) > LISTED_SUPERNODES)
        text = f"no supernode is named {label!r}. The supernodes and their members are {shown}{more}"
        if (node := self.original.find(label)) is not None:
            home = run_numbers(self.starts)[self.order == node][0]
            text += f". Node {label!r} is in supernode {self.labels[home]!r}"
        raise KeyError(text)

    def apply(self, model: Information, nodes: Nodes | None = None) -> Information:
        """The model on these supernodes, or on `nodes` of the same sizes."""
        rows, nodes = self.original_rows, self if nodes is None else nodes
        return model.rearranged(nodes, None if (np.diff(rows) > 0).all() else rows)


def describe(nodes: Nodes, position: int) -> str:
    """A node, or a supernode with its members, for a message."""
    if isinstance(nodes, Partition):
        return f"supernode {nodes.spelled_out(position)}"
    return f"node {nodes.labels[position]!r}"


def grouped_labels(nodes: Nodes, order: Ints, starts: Ints) -> list[list[Hashable]]:
    labels, bounds = nodes.labels_at(order), starts.tolist()
    # Every few hundred new lists would start a collection, and each of the larger ones walks all the lists so far.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return [labels[start:stop] for start, stop in pairwise(bounds)]
    finally:
        if collecting:
            gc.enable()


def clustered(model: Model, clusters: Clusters | None) -> tuple[Information, Partition | None]:
    """A model's snapshot, merged if there are clusters."""
    information = snapshot(model)
    if clusters is None:
        return information, None
    partition = Partition.of(information.nodes, clusters)
    return partition.apply(information), partition


def merge(graph: Model, clusters: Clusters) -> GaussianGraph:
    """The graph of supernodes. Each stacks its members in the order listed.

    Args:
        graph: A `GaussianGraph` or a `FactorGraph`.
        clusters: A list of p lists of labels, which become supernodes 0..p-1, with the nodes left out as p, p+1, ...
            Or a dict from a name to such a list, in which case the nodes left out keep their labels.

    Returns:
        The same distribution, with a vector node for each cluster.
    """
    model = snapshot(graph)
    partition = Partition.of(model.nodes, clusters)
    return GaussianGraph._of(partition.apply(model, Nodes(partition.labels, partition.dims)))
