"""Building and reading a pairwise Markov graph."""

from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats, Ints, Sparse, block_entries, read_only
from gaussgm.core.errors import ModelError
from gaussgm.core.labels import align, require_hashable
from gaussgm.core.types import ArrayLike, Label, Labels, MatrixLike
from gaussgm.models import carried, operations
from gaussgm.models.information import SNAPSHOT_LOCK, Information
from gaussgm.models.nodes import Nodes
from gaussgm.sparse import patterns

if TYPE_CHECKING:
    import networkx

_PLAIN = (float, int)
_NO_EDGES = np.zeros((0, 2), np.int64)
_EMPTY = Information(Nodes(range(0)), np.zeros(0), checks.canonical(sparse.csr_array((0, 0))))


class PairwiseGraph:
    """The part of `GaussianGraph` that builds a graph node by node, and reads it."""

    def __init__(self) -> None:
        self._set_arrays(_EMPTY, _NO_EDGES)

    def _set_arrays(self, model: Information, added_edges: Ints) -> None:
        self._arrays = model
        self._added_edges = added_edges  # those that came through add_edge, in order
        # Additions wait here until something reads the model, so that each costs constant time.
        self._new_positions: dict[Hashable, int] = {}
        self._new_vector_dims: dict[int, int] = {}
        self._new_h: list[float] = []
        self._new_blocks: list[float] = []
        self._new_edges: dict[tuple[int, int], Any] = {}

    @classmethod
    def _of(cls, model: Information, added_edges: Ints = _NO_EDGES) -> Self:
        graph = cls()
        graph._set_arrays(model if model.factors is None else model.rearranged(model.nodes), added_edges)
        return graph

    def _posed(self) -> Information:
        return self._snapshot()

    def _snapshot(self) -> Information:
        with SNAPSHOT_LOCK:
            if self._new_positions or self._new_edges:
                self._absorb_additions()
            return self._arrays

    def _absorb_additions(self) -> None:
        old = self._arrays
        dims = np.concatenate([old.nodes.dims, np.ones(len(self._new_positions), np.int64)])
        dims[list(self._new_vector_dims)] = list(self._new_vector_dims.values())
        nodes = Nodes([*old.nodes.labels, *self._new_positions], dims) if self._new_positions else old.nodes
        starts, new = nodes.offsets[:-1], slice(len(old.nodes), None)
        pairs = np.array(list(self._new_edges), np.int64).reshape(-1, 2)
        rows, columns = block_entries(starts[pairs[:, 0]], dims[pairs[:, 0]], starts[pairs[:, 1]], dims[pairs[:, 1]])
        values: Any = list(self._new_edges.values())
        if len(values) < len(rows):
            values = np.concatenate(values, axis=None)
        own_rows, own_columns = block_entries(starts[new], dims[new], starts[new], dims[new])
        added = patterns.from_entries(
            np.concatenate([self._new_blocks, values, values]),
            np.concatenate([own_rows, rows, columns]),
            np.concatenate([own_columns, columns, rows]),
            (nodes.size, nodes.size),
        )
        self._set_arrays(
            operations.extended(old, nodes, self._new_h, added), np.concatenate([self._added_edges, pairs])
        )

    def __copy__(self) -> Self:
        return self._of(self._snapshot(), self._added_edges)

    def copy(self) -> Self:
        """An independent copy."""
        return self.__copy__()

    # Building

    def _position(self, label: Hashable) -> int:
        require_hashable(label)
        position = self._new_positions.get(label)
        return self._arrays.nodes.position(label) if position is None else position

    def _dim_at(self, position: int) -> int:
        dims = self._arrays.nodes.dims
        return int(dims[position]) if position < len(dims) else self._new_vector_dims.get(position, 1)

    def add_node(self, label: Hashable, *, h: ArrayLike = 0, J: MatrixLike) -> None:
        """Add a node with its part of h and its diagonal block of J. A scalar J is a multiple of the identity."""
        require_hashable(label)
        if label in self:
            raise ModelError(f"there is already a node labelled {label!r}")
        position = len(self)
        if isinstance(h, _PLAIN) and isinstance(J, _PLAIN) and abs(h) + abs(J) < 1e308:
            self._new_h.append(float(h))
            self._new_blocks.append(float(J))
        else:
            h, J, _ = align(h, J, None, None, ("h", "J"))
            h, J = checks.as_vector_and_symmetric(h, J, (f"h of node {label!r}", f"J of node {label!r}"))
            if not len(h):
                raise ModelError(f"J of node {label!r} is empty; expected a dimension of at least 1")
            self._new_h += h.tolist()
            self._new_blocks += J.ravel().tolist()
            if len(h) > 1:
                self._new_vector_dims[position] = len(h)
        self._new_positions[label] = position

    def add_edge(self, u: Hashable, v: Hashable, *, J: MatrixLike) -> None:
        """Add an edge. `J` is the (dim u, dim v) block of the joint J. A zero block is no edge."""
        try:
            i, j = self._new_positions[u], self._new_positions[v]
            all_new = True
        except (KeyError, TypeError):
            i, j, all_new = self._position(u), self._position(v), False
        if i == j:
            raise ModelError(f"the edge ({u!r}, {v!r}) is a self-loop; a node's own block is the J of add_node")
        edges = self._new_edges
        stored = not all_new and max(i, j) < len(self._arrays.nodes) and self._arrays.block(i, j).any()
        if stored or (i, j) in edges or (j, i) in edges:
            raise ModelError(f"there is already an edge between {u!r} and {v!r}")
        if all_new and not self._new_vector_dims and isinstance(J, _PLAIN) and -1e308 < J < 1e308:
            if J:
                edges[i, j] = float(J)
            return
        block = checks.as_matrix(J, f"J of edge ({u!r}, {v!r})", self._dim_at(i), self._dim_at(j))
        if block.any():
            edges[i, j] = block if block.size > 1 else block.item()

    # Reading

    def __len__(self) -> int:
        return len(self._arrays.nodes.labels) + len(self._new_positions)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.nodes)

    def __contains__(self, label: Hashable) -> bool:
        return label in self._new_positions or self._arrays.nodes.find(label) is not None

    @property
    def h(self) -> Floats:
        """The potential vector, read-only."""
        return read_only(self._snapshot().h)

    @property
    def J(self) -> Sparse:
        """A copy of the precision matrix, as a `scipy.sparse.csr_array`."""
        return self._snapshot().J.copy()

    @property
    def nodes(self) -> list[Hashable]:
        """The labels, in order."""
        return [*self._arrays.nodes.labels, *self._new_positions]

    @property
    def edges(self) -> list[tuple[Hashable, Hashable]]:
        """Pairs of labels: those from a matrix row by row, then those from `add_edge` as they were added."""
        model = self._snapshot()
        upper = sparse.triu(model.adjacency, format="csr")
        added = patterns.look_up(upper, self._added_edges.min(1), self._added_edges.max(1))
        pairs = np.concatenate([np.delete(np.column_stack(upper.tocoo().coords), added, axis=0), self._added_edges])
        return list(zip(model.nodes.labels_at(pairs[:, 0]), model.nodes.labels_at(pairs[:, 1])))

    def neighbors(self, n: Hashable) -> list[Hashable]:
        """The nodes that share an edge with `n`, in node order."""
        model = self._snapshot()
        return model.nodes.labels_at(model.neighbours(model.nodes.position(n)))

    def dim(self, n: Hashable) -> int:
        """The dimension of a node."""
        return self._dim_at(self._position(n))

    def block(self, u: Hashable, v: Hashable) -> Floats:
        """The (dim u, dim v) block of J."""
        model = self._snapshot()
        return model.block(model.nodes.position(u), model.nodes.position(v))

    def to_networkx(self) -> "networkx.Graph[Any]":
        """A `networkx.Graph` with attributes "h" and "J": floats for scalar nodes, and otherwise arrays.

        An edge with an array also has "rows", the node that the block's rows belong to. Relabelling leaves attributes
        as they were, so the edge repeats that label as "rows_key", and each node has its own as "key".

        If this graph was made from factors or moments, attributes whose names start with "gaussgm_" hold its constant
        and the digits that h and J lose. They are ignored once h or J is edited.
        """
        import networkx

        model, G = self._snapshot(), networkx.Graph()
        nodes, upper = model.nodes, sparse.triu(model.adjacency, format="coo")
        if nodes.all_scalar:
            values = zip(nodes.labels, model.h.tolist(), model.diagonal.tolist())
            G.add_nodes_from((label, {"h": h, "J": J}) for label, h, J in values)
            ends = nodes.labels_at(upper.row), nodes.labels_at(upper.col)
            G.add_weighted_edges_from(zip(*ends, upper.data.tolist()), "J")
        else:
            for i, label in enumerate(nodes.labels):
                G.add_node(label, h=model.h[nodes.span(i)].copy(), J=model.block(i, i), key=label)
            for i, j in zip(upper.row.tolist(), upper.col.tolist()):
                first = nodes.labels[i]
                G.add_edge(first, nodes.labels[j], J=model.block(i, j), rows=first, rows_key=first)
        carried.attach(G, model)
        return G

    def is_separated(self, a: Label | Labels, b: Label | Labels, given: Label | Labels = ()) -> bool:
        """Whether every path from `a` to `b` passes through `given`. Each is a label or a list of labels."""
        model = self._snapshot()
        groups = [list(group) if isinstance(group, set) else group for group in (a, b, given)]
        return operations.separated(model, *(model.nodes.positions(group, "nodes", distinct=False) for group in groups))

    def partial_correlations(self) -> Sparse:
        """-J_ij / sqrt(J_ii J_jj) as a sparse matrix with a unit diagonal."""
        model = self._snapshot()
        if (model.diagonal <= 0).any():
            row = int(np.argmax(model.diagonal <= 0))
            raise ModelError(
                f"J of node {model.nodes.describe_row(row)} is {model.diagonal[row]:g}; expected more than 0"
            )
        correlations = -patterns.scaled(model.J, model.scale)
        correlations.setdiag(1)
        return correlations

    def __repr__(self) -> str:
        model = self._snapshot()
        variables = "" if model.nodes.all_scalar else f", {model.nodes.size:,} variables"
        edges = display.counted(model.adjacency.nnz // 2, "edge")
        return f"GaussianGraph({display.counted(len(self), 'node')}{variables}, {edges})"

    def _repr_html_(self) -> str:
        model = self._snapshot()
        nodes = model.nodes
        rows = [
            [
                text,
                display.numbers_text(model.h[nodes.span(i)]),
                display.numbers_text(nodes.block(model.node_blocks, i)),
                checks.listing(nodes.labels_at(model.neighbours(i))),
            ]
            for i, text in enumerate(display.label_texts(nodes.labels[: display.TABLE_ROWS]))
        ]
        return display.html_table(repr(self), ["node", "h", "J", "neighbours"], rows, len(nodes))
