"""How far one engine's marginals are from another's."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussgm.core.arrays import Floats, gather_runs, read_only
from gaussgm.core.errors import ModelError, NotPositiveDefiniteError
from gaussgm.engines.marginals import Marginals
from gaussgm.gaussian import divergences
from gaussgm.models.nodes import Nodes


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare`. Arrays follow the order of the approximate result.

    Attributes:
        kl: KL(exact || approximate) for each node.
        mean_kl: Its average.
        max_mean_error: The largest absolute difference between the means.
        variance_ratio: Approximate over exact, for each component.
    """

    kl: Floats
    mean_kl: float
    max_mean_error: float
    variance_ratio: Floats
    _nodes: Nodes

    @cached_property
    def kl_by_node(self) -> dict[Hashable, float]:
        """`kl`, by label."""
        return dict(zip(self._nodes.labels, self.kl.tolist()))

    def __repr__(self) -> str:
        ratios = self.variance_ratio if len(self.variance_ratio) else np.ones(1)
        return (
            f"Comparison(mean KL {self.mean_kl:.3g}, largest error in a mean {self.max_mean_error:.3g}, "
            f"variance ratios {ratios.min():.4g} to {ratios.max():.4g})"
        )


def compare(approximate: Marginals, exact: Marginals) -> Comparison:
    """Compare two results for the same nodes, matched by label.

    Returns:
        The KL divergence for each node, the largest error in a mean, and the ratios of the variances.

    Examples:
        >>> import gaussgm as gm
        >>> triangle = gm.templates.cycle(3, 0.4)
        >>> gm.compare(gm.gabp(triangle), gm.exact(triangle)).variance_ratio.round(4)
        array([0.7778, 0.7778, 0.7778])
    """
    if not (isinstance(approximate, Marginals) and isinstance(exact, Marginals)):
        raise ModelError("compare takes two results of engines, such as compare(gabp(model), exact(model))")
    nodes, other = approximate._nodes, exact._nodes
    positions = np.arange(len(nodes))
    if nodes.labels != other.labels:
        found = list(map(other.find, nodes.labels))
        positions = np.array([position for position in found if position is not None], int)
    if not len(positions) == len(nodes) == len(other) or (other.dims[positions] != nodes.dims).any():
        raise ModelError("the results have different nodes or dimensions; expected results for the same model")
    mean, blocks = exact.mean[other.rows(positions)], exact._blocks[gather_runs(other.block_offsets, positions)]
    if flat := nodes.labels_at(np.unique(nodes.owner[np.isnan(approximate.mean + mean)])):
        raise NotPositiveDefiniteError(f"node {flat[0]!r} has no belief yet in this iterate; compare a later one", flat)
    kl = np.empty(len(nodes))
    for chosen, rows, entries in nodes.by_dimension():
        kl[chosen] = divergences(mean[rows], blocks[entries], approximate.mean[rows], approximate._blocks[entries])
    error, ratio = np.abs(approximate.mean - mean).max(initial=0), approximate.var / nodes.block_diagonals(blocks)
    return Comparison(read_only(kl), float(kl.sum() / max(len(kl), 1)), float(error), read_only(ratio), nodes)
