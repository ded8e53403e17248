"""From clusters of labels to the graph of supernodes."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np

from gaussgm.core.arrays import Ints, pointers
from gaussgm.core.errors import ModelError
from gaussgm.core.labels import as_labels
from gaussgm.models.information import Information, Model, snapshot
from gaussgm.models.markov_graph import GaussianGraph
from gaussgm.models.nodes import Nodes
from gaussgm.sparse import patterns


@dataclass(frozen=True, eq=False)
class Partition:
    """Supernode k has the original nodes order[starts[k]:starts[k + 1]]."""

    original: Nodes
    supernodes: Nodes
    order: Ints
    starts: Ints

    @classmethod
    def of(cls, nodes: Nodes, clusters: Any) -> "Partition":
        named = isinstance(clusters, Mapping)
        if isinstance(clusters, str | set) or not isinstance(clusters, Iterable):
            raise ModelError(
                f"clusters is {clusters!r}; expected a list of lists of labels, or a dict of them. "
                "For clusters of some size, see gaussgm.clustering.by_coupling"
            )
        groups = dict(clusters if isinstance(clusters, Mapping) else enumerate(clusters))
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
        return cls(nodes, Nodes(names, np.diff(pointers(nodes.dims[order])[starts])), order, starts)

    @property
    def rows(self) -> Ints:
        """The original row behind each row of the merged model."""
        return self.original.rows(self.order)

    def members(self) -> dict[Hashable, list[Hashable]]:
        return dict(zip(self.supernodes.labels, grouped_labels(self.original, self.order, self.starts)))

    def apply(self, model: Information) -> Information:
        rows = self.rows
        if (np.diff(rows) > 0).all():
            return Information(self.supernodes, model.h, model.J)
        return Information(self.supernodes, model.h[rows], patterns.submatrix(model.J, rows))


def grouped_labels(nodes: Nodes, order: Ints, starts: Ints) -> list[list[Hashable]]:
    labels, bounds = nodes.labels_at(order), starts.tolist()
    return [labels[start:stop] for start, stop in pairwise(bounds)]


def clustered(model: Model, clusters: Any) -> tuple[Information, Partition | None]:
    """A model's snapshot, merged if there are clusters."""
    information = snapshot(model)
    if clusters is None:
        return information, None
    partition = Partition.of(information.nodes, clusters)
    return partition.apply(information), partition


def merge(graph: Model, clusters: Any) -> GaussianGraph:
    """The graph of supernodes. Each stacks its members in the order listed.

    Args:
        graph: A `GaussianGraph` or a `FactorGraph`.
        clusters: A list of p lists of labels, which become supernodes 0..p-1, with the nodes left out as p, p+1, ...
            Or a dict from a name to such a list, in which case the nodes left out keep their labels.
    """
    model = snapshot(graph)
    return GaussianGraph._of(Partition.of(model.nodes, clusters).apply(model))
