"""Computation trees: the tree on which exact inference gives an iterate of belief propagation."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gaussgm.analysis.pruning import PruningSteps
from gaussgm.clustering.partition import clustered
from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats, Ints, Sparse, block_entries, gather_runs, pointers, read_only, run_numbers
from gaussgm.core.errors import ConvergenceError, ModelError
from gaussgm.core.types import Clusters
from gaussgm.engines.bp.driver import SETTLED_CHANGE, Propagation
from gaussgm.engines.bp.results import BeliefMarginals
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.gaussian import Gaussian
from gaussgm.models.graphs import GaussianGraph
from gaussgm.models.information import Information, Model
from gaussgm.models.nodes import Nodes
from gaussgm.runtime import Progress
from gaussgm.sparse import forests, patterns

MAX_NODES = 10_000_000


class _Layers(NamedTuple):
    copies: Ints  # the position in the model of each tree node
    parents: Ints
    entries: Ints  # for each node but the root, the adjacency entry from its parent to it
    starts: Ints


def _same_to_rounding(now: Floats, before: Floats) -> bool:
    return bool(np.abs(now - before).max(initial=0) <= SETTLED_CHANGE * np.abs(before).max(initial=0))


class ComputationTree:
    """The result of `computation_tree`. Tree nodes are numbered by layer, and children in the model's node order.

    `size`, `root_marginal()` and `is_positive_definite` come from recursions and work at any depth. The other members
    build the tree, and refuse one of more than `max_nodes` nodes.

    Attributes:
        root: The label of the root.
        layers: The number of layers, counting the root.
    """

    def __init__(self, model: Information, root: Hashable, layers: int, max_nodes: int) -> None:
        self._model, self._root, self._max_nodes = model, model.nodes.position(root), max_nodes
        self.root, self.layers = root, layers

    # Recursions

    def _layer_sizes(self) -> Iterator[int]:
        """A layer is the number of its nodes that came along each directed edge."""
        adjacency = self._model.adjacency
        reached, totals = np.array([self._root]), np.ones(1, np.int64)
        edges = counts = np.zeros(0, np.int64)
        yield 1
        for _ in range(self.layers - 1):
            onward = gather_runs(adjacency.indptr, reached)
            fresh = np.repeat(totals, adjacency.indptr[reached + 1] - adjacency.indptr[reached])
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

    @cached_property
    def size(self) -> int:
        """The number of nodes, exactly."""
        return sum(self._layer_sizes())

    def _is_larger_than(self, limit: int) -> bool:
        total = 0
        return any((total := total + count) > limit for count in self._layer_sizes())

    @cached_property
    def _at_root(self) -> tuple[BeliefMarginals, bool]:
        """Belief propagation on the nodes that the tree reaches, the root first; and whether the tree is definite.

        After k iterations, the belief of a node within layers - 1 - k steps of the root is a Schur complement of part
        of the tree. Those beliefs include all the tree's pivots, and no other affects the root.
        """
        order, distance = forests.breadth_first(self._model.adjacency, np.array([self._root]))
        order = order[distance[order] < self.layers]
        distance, definite = distance[order], True
        with Propagation(Wiring(self._model.restricted(order))) as run, Progress("unrolling", self.layers) as bar:
            run.begin()
            for left in range(self.layers - 1, -1, -1):
                pivots = np.searchsorted(distance, min(left, len(order)), "right")
                definite = definite and not run.messages.status[:pivots].any()
                if left == 0:
                    break
                before = run.messages.view().v.copy() if run.settled else None
                run.step()
                bar.advance()
                if before is not None and _same_to_rounding(run.messages.view().v, before):
                    break  # further layers change nothing
        return BeliefMarginals(run, converged=False), definite

    def root_marginal(self) -> Gaussian:
        """The root's marginal, which is `gabp(model, iterations=layers - 1)[root]`."""
        result = self._at_root[0]
        marginal = result._marginal(0)
        if not (np.isfinite(marginal.h).all() and np.isfinite(marginal.J).all()):
            raise ConvergenceError(f"with {self.layers} layers a pivot is zero or the means overflow; use fewer layers")
        return marginal

    @property
    def is_positive_definite(self) -> bool:
        """Whether T_n is positive definite."""
        return self._at_root[1]

    # The tree itself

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
            onward = gather_runs(adjacency.indptr, layer)
            parent = np.repeat(np.arange(len(layer)), adjacency.indptr[layer + 1] - adjacency.indptr[layer])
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

    def pruning_steps(self) -> PruningSteps:
        """The paper's pruning procedure, last parent first: a sequence of steps that each keep the root's marginal."""
        return PruningSteps(self, self._unrolled, self._built.parents)

    def __repr__(self) -> str:
        size = "over 1e18 nodes" if self._is_larger_than(10**18) else display.counted(self.size, "node")
        return f"ComputationTree(root={self.root!r}, {display.counted(self.layers, 'layer')}, {size})"


def computation_tree(
    model: Model, root: Hashable, *, layers: int, clusters: Clusters | None = None, max_nodes: int = MAX_NODES
) -> ComputationTree:
    """Unroll synchronous belief propagation about `root`. Nothing is built until it is asked for.

    Args:
        model: A `GaussianGraph`, or a `FactorGraph` whose factors have at most two variables.
        root: A node's label or, with `clusters`, a supernode's name.
        layers: The paper's depth n, which counts the root. The root's marginal is iterate `layers - 1`.
        clusters: As for `clustering.merge`.
        max_nodes: The largest tree that may be built.

    Returns:
        The tree, on which exact inference gives that iterate.

    Examples:
        >>> import gaussgm as gm
        >>> gm.computation_tree(gm.templates.cycle(3, 0.4), 0, layers=3).references
        [0, 1, 2, 2, 1]
    """
    information, _ = clustered(model, clusters)
    if information.factors is not None and information.factors.couplings is not None:
        raise ModelError(
            "computation trees are for pairwise models, but a factor has three or more variables; use model.to_graph()"
        )
    return ComputationTree(
        information, root, checks.as_count(layers, "layers", 1), checks.as_count(max_nodes, "max_nodes", 1)
    )
