"""The shape of a computation tree, and the tree as a model."""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gaussgm.clustering.partition import Partition
from gaussgm.core import checks
from gaussgm.core.arrays import Ints, Sparse, block_entries, gather_runs, pointers, read_only, run_numbers
from gaussgm.core.errors import ModelError
from gaussgm.models.graphs import GaussianGraph
from gaussgm.models.information import Information
from gaussgm.models.nodes import Nodes
from gaussgm.sparse import patterns


class _Layers(NamedTuple):
    copies: Ints  # the position in the model of each tree node
    parents: Ints
    entries: Ints  # for each node but the root, the adjacency entry from its parent to it
    starts: Ints


class UnrolledTree:
    """The part of a `ComputationTree` that needs no message passing."""

    def __init__(
        self, model: Information, root: Hashable, layers: int, max_nodes: int, message: tuple[Hashable, Hashable] | None
    ) -> None:
        self._model, self._root, self._max_nodes = model, model.nodes.position(root), max_nodes
        self.root, self.layers, self.message = root, layers, message
        # The adjacency entries that lead from the root to its children.
        self._first: Ints = np.arange(*model.adjacency.indptr[self._root : self._root + 2])
        if message is not None:
            self._first = self._first[model.neighbours(self._root) == model.nodes.position(message[0])]
            if not len(self._first):
                raise KeyError(f"there is no edge between {message[0]!r} and {message[1]!r}")

    @property
    def members(self) -> Mapping[Hashable, list[Hashable]]:
        """The labels in each supernode. It is empty without clusters."""
        return self._model.nodes.members() if isinstance(self._model.nodes, Partition) else {}

    def _layer_sizes(self) -> Iterator[int]:
        """A layer is the number of its nodes that came along each directed edge."""
        adjacency = self._model.adjacency
        reached, totals = np.array([self._root]), np.ones(1, np.int64)
        edges = counts = np.zeros(0, np.int64)
        yield 1
        for depth in range(self.layers - 1):
            onward = gather_runs(adjacency.indptr, reached) if depth else self._first
            fresh = np.repeat(totals, adjacency.indptr[reached + 1] - adjacency.indptr[reached])[: len(onward)]
            back = patterns.look_up(adjacency, adjacency.indices[edges], self._tails(edges))
            fresh[np.searchsorted(onward, back)] -= counts
            edges, counts = onward[fresh > 0].astype(np.int64), fresh[fresh > 0]
            if not len(edges):
                return
            if counts.dtype != object and int(counts.max()) * len(counts) > 2**62:
                counts = counts.astype(object)
            yield int(counts.sum())
            reached, arrival = np.unique(adjacency.indices[edges], return_inverse=True)
            totals = np.zeros(len(reached), counts.dtype)
            np.add.at(totals, arrival, counts)

    def _tails(self, entries: Ints) -> Ints:
        indptr = self._model.adjacency.indptr
        return np.searchsorted(indptr, entries.astype(indptr.dtype), side="right") - 1

    @property
    def layer_sizes(self) -> list[int]:
        """The number of nodes in each layer, exactly. The list ends where the tree does."""
        return list(self._layer_sizes())

    @cached_property
    def size(self) -> int:
        """The number of nodes, exactly."""
        return sum(self._layer_sizes())

    def _is_larger_than(self, limit: int) -> bool:
        total = 0
        return any((total := total + count) > limit for count in self._layer_sizes())

    @cached_property
    def _built(self) -> _Layers:
        if self._is_larger_than(self._max_nodes):
            raise ModelError(
                f"the tree has more than max_nodes={self._max_nodes:,} nodes. Use fewer layers or raise max_nodes; "
                "size, root_marginal() and is_positive_definite need no tree"
            )
        adjacency = self._model.adjacency
        entries: list[Ints]
        copies, parents, entries = [np.array([self._root])], [np.array([-1])], [np.zeros(0, np.int64)]
        above, start = np.array([-1]), 0
        while len(copies) < self.layers:
            layer = copies[-1]
            onward = gather_runs(adjacency.indptr, layer) if len(copies) > 1 else self._first
            parent = np.repeat(np.arange(len(layer)), adjacency.indptr[layer + 1] - adjacency.indptr[layer])[
                : len(onward)
            ]
            reached = adjacency.indices[onward]
            forward = np.flatnonzero(reached != above[parent])
            if not len(forward):
                break
            parent = parent[forward]
            copies.append(reached[forward])
            parents.append(start + parent)
            entries.append(onward[forward])
            above, start = layer[parent], start + len(layer)
        return _Layers(*map(np.concatenate, (copies, parents, entries)), pointers(np.array(list(map(len, copies)))))  # type: ignore[call-arg]

    @property
    def references(self) -> list[Hashable]:
        """The label of the node that each tree node copies."""
        return self._model.nodes.labels_at(self._built.copies)

    def copies(self, label: Hashable) -> list[int]:
        """The tree nodes that copy this node or supernode."""
        found: list[int] = np.flatnonzero(self._built.copies == self._model.nodes.position(label)).tolist()
        return found

    @property
    def parents(self) -> Ints:
        """Each tree node's parent; -1 for the root."""
        return read_only(self._built.parents)

    @property
    def depths(self) -> Ints:
        """Each tree node's distance from the root."""
        return read_only(run_numbers(self._built.starts))

    @cached_property
    def _unrolled(self) -> Information:
        return self._unroll()

    def _unroll(self) -> Information:
        model, (copies, parents, entries, _) = self._model, self._built
        count, rows = len(copies), model.nodes.rows(copies)
        nodes = Nodes(range(count), 1 if model.nodes.all_scalar else model.nodes.dims[copies])
        if model.nodes.all_scalar:
            # Children are consecutive and follow their parent, so the upper triangle is already in CSR order.
            indptr = pointers(np.bincount(parents[1:], minlength=count)).astype(np.int32)
            upper = sparse.csr_array(
                (model.edge_blocks.data[entries], np.arange(1, count, dtype=np.int32), indptr), (count, count)
            )
            own = sparse.diags_array(model.node_blocks[copies], format="csr")
        else:
            above, below = block_entries(
                nodes.offsets[parents[1:]], nodes.dims[parents[1:]], nodes.offsets[1:-1], nodes.dims[1:]
            )
            values = patterns.values_at(model.J, rows[above], rows[below])
            upper = patterns.from_entries(values, above, below, (nodes.size, nodes.size))
            own = nodes.block_diagonal(model.node_blocks[gather_runs(model.nodes.block_offsets, copies)])
        return Information(nodes, model.h[rows], checks.canonical(upper + own + upper.T))

    @property
    def graph(self) -> GaussianGraph:
        """The tree as a model: the paper's T_n is its `J`, and t_n its `h`."""
        return GaussianGraph._of(self._unrolled)

    @property
    def row_extractor(self) -> Sparse:
        """The paper's E_n, for which t_n = E_n h. With clusters, its columns follow the merged graph."""
        rows = self._model.nodes.rows(self._built.copies)
        return patterns.from_entries(
            np.ones(len(rows)), np.arange(len(rows)), rows, (len(rows), self._model.nodes.size)
        )

    def line_topology(self) -> GaussianGraph:
        """The chain in which each layer is one node."""
        tree, starts = self._unrolled, self._built.starts
        layers = Nodes(range(len(starts) - 1), np.diff(tree.nodes.offsets[starts]))
        return GaussianGraph._of(tree.rearranged(layers))
