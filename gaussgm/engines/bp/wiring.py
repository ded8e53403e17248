"""Who sends messages to whom.

A port is the place of one message. Ports are stored by receiving node. A port's sender is another node or, for a factor
over three or more nodes, a further vertex numbered after the nodes.
"""

from functools import cached_property

import numpy as np
from scipy import sparse

from gaussgm.core.arrays import Floats, Ints, Sparse, pointers, ranges, run_numbers
from gaussgm.core.checks import canonical
from gaussgm.core.tolerances import ROUNDING
from gaussgm.engines.bp.shares import Shares, Terms
from gaussgm.models.information import Information
from gaussgm.models.nodes import Nodes
from gaussgm.sparse import forests, patterns
from gaussgm.sparse.residuals import precise_residual


class Wiring:
    """A port covers the rows of its node that its factor couples, or with `whole` all of them.

    With `textbook`, factors hold their own shares of the nodes, and have a port to every variable that they name.
    """

    def __init__(self, model: Information, *, whole: bool = False, textbook: bool = False) -> None:
        self.model, self.nodes = model, model.nodes
        self.couplings = None if model.factors is None else model.factors.couplings
        self.textbook = textbook and model.factors is not None
        self.whole = whole or self.textbook
        self.scalar = self.nodes.all_scalar and self.couplings is None and not self.whole
        if self.scalar:
            self.ports: Sparse = model.edge_blocks
            return
        count, entries = len(self.nodes), self.couplings or model.edge_blocks
        self.entries = entries
        self.entry_senders = self.nodes.owner[entries.indices]
        vertices = count
        if self.couplings is not None:
            self.entry_senders = np.where(self.couplings.group < 0, self.entry_senders, count + self.couplings.group)
            vertices += self.couplings.scopes.shape[0]
        touched = patterns.summed(np.ones(len(entries.indices)), self.entry_senders, entries.indptr, vertices)
        self.ports = patterns.summed(touched.data, touched.indices, touched.indptr[self.nodes.offsets], vertices)
        if self.textbook:
            shares, senders = self.shares.messengers
            named = patterns.from_entries(np.ones(len(shares)), self.shares.node[shares], senders, self.ports.shape)
            self.ports = canonical(self.ports + named)
        if self.whole:
            dims = self.nodes.dims[self.receivers]
            self._row_starts, self._rows = pointers(dims), ranges(0 * dims, dims).astype(np.int32)
            return
        row = run_numbers(touched.indptr)
        node = self.nodes.owner[row]
        port = patterns.look_up(self.ports, node, touched.indices)
        shape = (self.ports.nnz, int(self.nodes.dims.max()))
        covered = patterns.from_entries(touched.data, port, row - self.nodes.offsets[node], shape)
        self._row_starts, self._rows = covered.indptr.astype(np.int64), covered.indices

    @cached_property
    def shares(self) -> Shares:
        assert self.model.factors is not None
        return Shares(self.model.factors, self.nodes)

    @cached_property
    def held(self) -> Terms:
        """The shares in each port's message, when it is a `textbook` one."""
        return self._at_ports(self.shares.terms)

    @cached_property
    def error_in_shares(self) -> float:
        """In standard deviations, for a factor's message. That is a difference of the stiffest terms in J_ii."""
        A, z, variances, *_ = self.model.problem
        with np.errstate(all="ignore"):
            sizes = np.repeat(np.abs(z) * np.sqrt(variances), np.diff(A.indptr))
            sizes *= np.abs(self.model.diagonal)[A.indices] / A.data**2
        return ROUNDING * float(sizes.max(initial=0, where=np.isfinite(sizes)))

    def _at_ports(self, terms: Terms) -> Terms:
        shares, senders = self.shares.messengers
        ports = patterns.look_up(self.ports, self.shares.node[shares], senders)
        return self.shares.summed(terms, shares, ports, self.layout)

    @cached_property
    def layout(self) -> Nodes:
        """The ports, as if each were a node with the rows that it covers."""
        return Nodes(range(self.ports.nnz), np.diff(self.row_starts))

    @cached_property
    def model_rows(self) -> Ints:
        """The row of J behind each row of `layout`."""
        return np.asarray(self.nodes.offsets[self.receivers[self.layout.owner]] + self.rows)

    @property
    def senders(self) -> Ints:
        return np.asarray(self.ports.indices)

    @property
    def receivers(self) -> Ints:
        return run_numbers(self.ports.indptr)

    @cached_property
    def row_starts(self) -> Ints:
        """Where each port's vectors start."""
        return np.arange(self.ports.nnz + 1) if self.scalar else self._row_starts

    @cached_property
    def square_starts(self) -> Ints:
        return self.row_starts if self.scalar else pointers(np.diff(self.row_starts) ** 2)

    @cached_property
    def rows(self) -> Ints:
        """The rows of its node that each port covers."""
        return np.zeros(self.ports.nnz, np.int32) if self.scalar else self._rows

    @cached_property
    def following(self) -> Ints:
        """The next port of the same factor, round a ring."""
        if self.couplings is None:
            return patterns.mirror_entries(self.ports)
        wide = self.senders >= len(self.nodes)
        following = np.empty(len(wide), np.int32)
        following[~wide] = patterns.look_up(self.ports, self.senders[~wide], self.receivers[~wide])
        ring = np.flatnonzero(wide)[np.argsort(self.senders[wide], kind="stable")]
        opens = np.diff(self.senders[ring], prepend=-1) > 0
        following[ring] = np.roll(ring, -1)
        following[ring[np.roll(opens, -1)]] = ring[opens]
        return following

    @cached_property
    def graph(self) -> Sparse:
        """The symmetric pattern of who is joined to whom, over all vertices."""
        if self.couplings is None:
            return self.ports
        members = self.ports[:, len(self.nodes) :].T.tocsr()
        members.resize(members.shape[0], self.ports.shape[1])
        return canonical(sparse.vstack([self.ports, members], format="csr"))

    @cached_property
    def leaves_first(self) -> Ints | None:
        """Every vertex before its parent, if nodes and factors form a forest."""
        return forests.leaves_first(self.graph)

    @cached_property
    def between_ports(self) -> Sparse:
        """Every factor's off-diagonal blocks, with a row and a column for each row of `layout`."""
        size, nodes = self.layout.size, self.nodes
        if self.scalar:
            return patterns.from_entries(self.ports.data, np.arange(size), self.following, (size, size))
        rows, columns, senders = run_numbers(self.entries.indptr), self.entries.indices, self.entry_senders
        keys = self.layout.owner.astype(np.int64) * nodes.size + self.model_rows

        def slots(rows: Ints, senders: Ints) -> Ints:
            return np.searchsorted(keys, patterns.look_up(self.ports, nodes.owner[rows], senders) * nodes.size + rows)

        back = np.where(senders < len(nodes), nodes.owner[rows], senders)
        return patterns.from_entries(self.entries.data, slots(rows, senders), slots(columns, back), (size, size))

    def mean_messages(self, Q: Floats, point: Floats, step: Floats, less: Floats | None = None) -> Floats:
        """Those of a fixed point with these precisions and the means point + step: v_ij = Q_ij mean_j - J_ji mean_i.

        Messages `less` are subtracted before anything is rounded.
        """
        layout, rows, across = self.layout, self.model_rows, self.between_ports
        slopes = np.zeros(layout.size)
        if self.textbook:
            # A factor's share cancels most of that, so its slope comes from its own rows where they tell.
            mean, held = (point + step)[rows], self.held
            rounded = held.h - across @ mean - layout.block_diagonal(held.J) @ mean
            precise = self._at_ports(self.shares.terms._replace(h=self.shares.slopes(point, step))).h
            slopes = np.where(self.shares.in_sparse_factor[self.nodes.owner[rows]], rounded, precise)
        rule = canonical(layout.block_diagonal(Q) if self.textbook else layout.block_diagonal(Q) - across)
        excess = precise_residual(np.zeros(layout.size) if less is None else less, rule, point[rows])
        return np.asarray(slopes + rule @ step[rows] - excess)

    def find_port(self, receiver: int, sender: int) -> int:
        return int(patterns.look_up(self.ports, np.array([receiver]), np.array([sender]))[0])

    def ring(self, port: int) -> list[int]:
        ring = [port]
        while (port := int(self.following[port])) != ring[0]:
            ring.append(port)
        return ring

    def receiver(self, port: int) -> int:
        return int(np.searchsorted(self.ports.indptr, np.int32(port), side="right")) - 1

    def factor_block(self, port: int, rows: Ints) -> Floats:
        """The off-diagonal blocks that a port's factor holds, on these rows of the model."""
        if self.couplings is None:
            return patterns.dense_block(self.model.edge_blocks, rows, rows)
        slots = self.layout.rows(np.array(self.ring(port)))
        placed = rows[:, None] == self.model_rows[slots]
        return np.asarray(placed @ patterns.dense_block(self.between_ports, slots, slots) @ placed.T)
