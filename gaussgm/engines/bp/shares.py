"""Each factor's share of each variable that it names: its own diagonal block of J, and its part of h.

In the paper's messages a node holds all of these. In a textbook's, each belongs to the factor's message.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Bools, Floats, Ints, Sparse, gather_runs, pointers, ranges, run_numbers
from gaussgm.core.checks import canonical
from gaussgm.models.batches import own_columns
from gaussgm.models.factor_rows import FactorRows
from gaussgm.models.nodes import Nodes
from gaussgm.sparse import densities, patterns
from gaussgm.sparse.residuals import precise_residual


class Terms(NamedTuple):
    """Vectors and square blocks, one after another."""

    h: Floats
    J: Floats


class Shares:
    """Share s is that of factor `factor[s]` in node `node[s]`. A factor's shares are consecutive."""

    def __init__(self, factors: FactorRows, nodes: Nodes) -> None:
        self._factors, self._nodes, sizes = factors, nodes, factors.batch.scope_sizes
        self.starts = pointers(sizes)
        self.factor, self.node = run_numbers(self.starts), factors.batch.scopes
        self.layout = Nodes(range(len(self.node)), nodes.dims[self.node])
        self.group = np.full(len(sizes), -1) if factors.couplings is None else factors.couplings.of_factor
        # A large sparse factor is read as its edges, and leaves its shares with the nodes.
        self.joins: Bools = (sizes == 2) | (self.group >= 0)
        self.as_edges: Bools = (sizes > 2) & ~self.joins

    @cached_property
    def in_sparse_factor(self) -> Bools:
        """Whether each node is in a factor that is read as its edges, which other factors' messages may then carry."""
        return np.bincount(self.node, self.as_edges[self.factor], len(self._nodes)) > 0

    def _apart(self) -> tuple[Sparse, Sparse, Sparse]:
        """L and R with J = L R, and the row of J that each row of a potential is.

        With a private copy of its variables for each factor, one product keeps the factors apart.
        """
        batch, rows = self._factors.batch, np.flatnonzero(self._factors.joint_rows >= 0)
        row, shape = run_numbers(pointers(batch.widths)), (len(batch.widths), self.layout.size)
        first = np.repeat(self.layout.offsets[self.starts[:-1]], batch.heights)
        right = patterns.from_entries(batch.values, row, first[row] + own_columns(self._nodes, batch), shape)
        own = first + ranges(0 * batch.heights, batch.heights)
        selector = patterns.from_entries(np.ones(len(rows)), rows, own[rows], shape)
        return (densities.scaled_rows(right, 1 / batch.variances) + selector).T.tocsr(), right, selector

    @cached_property
    def terms(self) -> Terms:
        (left, right, _), batch = self._apart(), self._factors.batch
        blocks = patterns.split_blocks(canonical(left @ right), self.layout.offsets)[0]
        return Terms(left @ batch.targets + right.T @ batch.centres, blocks)

    def slopes(self, point: Floats, step: Floats) -> Floats:
        """The gradient of each factor's log in each of its variables, at the unrounded sum point + step."""
        (left, right, selector), batch, rows = self._apart(), self._factors.batch, self._nodes.rows(self.node)
        residuals = precise_residual(batch.targets, right, point[rows] - selector.T @ batch.centres)
        return np.asarray(left @ precise_residual(residuals, right, step[rows]))

    def summed(self, terms: Terms, chosen: Ints, homes: Ints, layout: Nodes) -> Terms:
        """The chosen shares, each added to its home in `layout`."""

        def add(values: Floats, source: Ints, target: Ints) -> Floats:
            return np.bincount(gather_runs(target, homes), values[gather_runs(source, chosen)], target[-1]).astype(
                float
            )

        return Terms(
            add(terms.h, self.layout.offsets, layout.offsets),
            add(terms.J, self.layout.block_offsets, layout.block_offsets),
        )

    def at_nodes(self, of_factors: Bools) -> Terms:
        chosen = np.flatnonzero(of_factors[self.factor])
        return self.summed(self.terms, chosen, self.node[chosen], self._nodes)

    @cached_property
    def messengers(self) -> tuple[Ints, Ints]:
        """The shares of the factors that join variables, and the vertex that sends the message with each."""
        chosen = np.flatnonzero(self.joins[self.factor])
        group, first = self.group[self.factor[chosen]], self.starts[self.factor[chosen]]
        other_end = self.node[first] + self.node[first + 1] - self.node[chosen]
        return chosen, np.where(group < 0, other_end, len(self._nodes) + group)
