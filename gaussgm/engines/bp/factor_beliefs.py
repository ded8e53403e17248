"""The beliefs of the edges and factors of an iterate, and the Bethe approximation that they give.

A factor's belief is the factor times its nodes' cavities. It is needed only on the rows that the factor couples, where
its precision is K = F + blockdiag(M - Q), for the nodes' own marginal precisions M there. Then

    log det J  ~  sum over nodes of log det P  +  sum over factors of (log det K - sum over its nodes of log det M)

which is exact on a forest.
"""

import numpy as np

from gaussgm.core.arrays import Floats, gather_runs
from gaussgm.core.checks import canonical
from gaussgm.dense import small
from gaussgm.engines.bp.storage import Beliefs
from gaussgm.engines.bp.wiring import Wiring
from gaussgm.models.node_blocks import each_block
from gaussgm.models.nodes import Nodes
from gaussgm.sparse import patterns

NAME, CONSEQUENCE = "a belief of this iterate", "it has no Bethe approximation"


def inverses(layout: Nodes, blocks: Floats) -> Floats:
    return (
        1 / blocks if layout.all_scalar else each_block(layout, blocks, lambda a: small.inverse(a, NAME, CONSEQUENCE))
    )


def _logdet(layout: Nodes, blocks: Floats) -> float:
    if layout.all_scalar and (blocks > 0).all():
        return float(np.log(blocks).sum())
    roots = (small.inverse_root(blocks[entries], NAME, CONSEQUENCE) for _, _, entries in layout.by_dimension())
    return float(sum(small.root_logdet(root).sum() for root in roots))


class FactorBeliefs:
    """`M` has a block for each port. `K` has one for each of `factors`, whose rows are the ports' rows in `order`."""

    def __init__(self, wiring: Wiring, beliefs: Beliefs) -> None:
        self._wiring, self._beliefs, nodes, layout = wiring, beliefs, wiring.nodes, wiring.layout
        row, column = layout.block_entries()
        node = nodes.owner[wiring.model_rows[row]]
        entries = nodes.block_offsets[node] + wiring.rows[row] * nodes.dims[node] + wiring.rows[column]
        whole = layout.dims[layout.owner[row]] == nodes.dims[node]
        self.M = beliefs.P[entries]
        if not whole.all():
            self.M = np.where(whole, self.M, inverses(layout, beliefs.cov[entries]))
        ports = np.arange(len(layout))
        factor = np.where(wiring.senders < len(nodes), np.minimum(ports, wiring.following), wiring.senders + len(ports))
        sizes = np.bincount(factor, layout.dims).astype(np.int64)
        self.order = gather_runs(layout.offsets, np.argsort(factor, kind="stable"))
        self.factors = Nodes(range(np.count_nonzero(sizes)), sizes[sizes > 0])
        cavities = self.M - beliefs.Q + (wiring.held.J if wiring.textbook else 0)
        joint = canonical(layout.block_diagonal(cavities) + wiring.between_ports)
        self.K = patterns.split_blocks(patterns.submatrix(joint, self.order), self.factors.offsets)[0]

    def logdet(self) -> float:
        """The Bethe approximation of log det J."""
        of_nodes = _logdet(self._wiring.nodes, self._beliefs.P)
        return of_nodes + _logdet(self.factors, self.K) - _logdet(self._wiring.layout, self.M)
