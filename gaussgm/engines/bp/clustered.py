"""Marginals of supernodes, read by the original labels."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TypeVar

import numpy as np

from gaussgm.clustering.partition import Partition
from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.errors import ModelError
from gaussgm.engines.bp.messages import Messages
from gaussgm.engines.bp.results import BeliefMarginals, IterativeMarginals
from gaussgm.gaussian import Gaussian
from gaussgm.models.information import Information
from gaussgm.sparse.elimination import inverse_permutation

Result = TypeVar("Result", bound=IterativeMarginals)


class ClusteredMarginals(IterativeMarginals):
    """The result of an engine that was given clusters. Labels and order are the original model's.

    Attributes:
        clusters: The supernodes' marginals, by supernode name.
    """

    def __init__(self, clusters: IterativeMarginals, original: Information) -> None:
        partition = clusters._nodes
        assert isinstance(partition, Partition)
        self.clusters, self._partition, self._model = clusters, partition, original
        self.converged, self.iterations, self._record = clusters.converged, clusters.iterations, clusters._record
        self._repetition = clusters._repetition
        self._merged_row = inverse_permutation(partition.original_rows)
        super().__init__(partition.original, clusters._mean[self._merged_row], exact_variances=clusters.exact_variances)

    def _origin(self) -> str:
        return f"{self.clusters._origin()} on {len(self.clusters):,} supernodes"

    @cached_property
    def _members(self) -> dict[Hashable, list[Hashable]]:
        return self._partition.members()

    @property
    def members(self) -> Mapping[Hashable, list[Hashable]]:
        """The labels in each supernode."""
        return MappingProxyType(self._members)

    def _compute_blocks(self) -> Floats:
        merged = self._partition
        rows, columns = (self._merged_row[index] for index in self._nodes.block_entries())
        owner = merged.owner[rows]
        start = merged.offsets[owner]
        return self.clusters._blocks[
            merged.block_offsets[owner] + (rows - start) * merged.dims[owner] + columns - start
        ]

    def _marginal(self, position: int) -> Gaussian:
        marginal = super()._marginal(position)
        home = self._partition.owner[self._merged_row[self._nodes.offsets[position]]]
        if self.clusters._marginal(home)._moments is not None:
            return marginal
        # The supernode's belief is indefinite, so this is no law. Like the belief, it has only an information form.
        J = np.asarray(np.linalg.pinv(marginal.cov, hermitian=True), np.float64)
        return Gaussian._of(information=(J @ marginal.mean, J))

    def _covariance(self, rows: Ints) -> Floats:
        return self.clusters._covariance(self._merged_row[rows])

    def _beliefs(self) -> BeliefMarginals:
        if not isinstance(self.clusters, BeliefMarginals):
            raise ModelError("convergent_gabp keeps no mean messages; use gabp_m to inspect them")
        return self.clusters

    @property
    def messages(self) -> Messages:
        """Every message between supernodes, by `(sender, receiver)`. It has `to_frame()`."""
        return self._beliefs().messages

    @property
    def log_partition(self) -> float:
        """The Bethe approximation, on the supernodes, of the log of the integral of exp(-x'Jx/2 + h'x)."""
        return self._beliefs().log_partition

    @property
    def log_evidence(self) -> float:
        """The same for the product of all the factors, with their constants."""
        return self._beliefs().log_evidence

    def message(self, i: Hashable, j: Hashable) -> Gaussian:
        """The message from supernode `i` to supernode `j`."""
        return self._beliefs().message(i, j)

    def cavity(self, i: Hashable, j: Hashable) -> Gaussian:
        """Supernode `i`'s belief without the message from supernode `j`."""
        return self._beliefs().cavity(i, j)

    @property
    def loading(self) -> float:
        """The diagonal loading that the variances needed. Only `convergent_gabp` adds any."""
        return float(getattr(self.clusters, "loading", 0.0))


def in_original_labels(result: Result, original: Information) -> Result | ClusteredMarginals:
    return ClusteredMarginals(result, original) if isinstance(result._nodes, Partition) else result
