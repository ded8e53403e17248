"""What every engine reads: an immutable snapshot of a model, as flat arrays."""

import zlib
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from gaussgm.core.arrays import Floats, Ints, Sparse
from gaussgm.core.checks import listing
from gaussgm.core.errors import ModelError, NotPositiveDefiniteError
from gaussgm.models.factor_rows import FactorRows
from gaussgm.models.nodes import Nodes
from gaussgm.runtime.locks import ProcessLock
from gaussgm.sparse import densities, patterns
from gaussgm.sparse.problem import Problem

# Reading a model folds in its latest additions, and several threads may read it at once.
SNAPSHOT_LOCK = ProcessLock()


@dataclass(frozen=True, eq=False)
class Information:
    """The density exp(-x'Jx/2 + h'x). J is symmetric, and canonical as `checks.canonical` defines.

    h and J cannot hold a constant, the digits of a mean far from the origin, or a vague factor beside a stiff one. So a
    model that came from factors or moments keeps them as its `source`.
    """

    nodes: Nodes
    h: Floats
    J: Sparse
    factors: FactorRows | None = None
    source: Problem | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Information, (self.nodes, self.h, self.J, self.factors, self.source)

    @classmethod
    def of(cls, nodes: Nodes, source: Problem) -> "Information":
        return cls(nodes, *densities.information(source), source=source)

    @classmethod
    def of_factors(cls, factors: FactorRows) -> "Information":
        batch, exact = factors.batch, factors.exact
        if exact.any():
            raise NotPositiveDefiniteError(
                f"the model has no J, because the cov of {listing(factors.names_at(np.flatnonzero(exact)))} is "
                "singular. Use exact, which takes exact factors as they are, or give them some noise",
                factors.nodes.labels_at(np.unique(batch.scopes[np.repeat(exact, batch.scope_sizes)])),
            )
        return cls(factors.nodes, *densities.information(factors.problem), factors, factors.problem)

    @cached_property
    def problem(self) -> Problem:
        """The same density, in the most accurate form that is known."""
        return self.source or densities.of_potential(self.h, self.J)

    def names_of_rows(self, rows: Ints) -> list[Hashable]:
        """A Markov graph has no factors to name."""
        return []

    def checksum(self) -> int:
        """Of h and J. Saved files hold it, so it must never change."""
        upper = sparse.triu(self.J, format="coo")
        return zlib.crc32(np.concatenate([self.h + 0.0, upper.row, upper.col, upper.data]).astype("<f8").tobytes())

    def gradient(self, x: Floats) -> Floats:
        """h - J x."""
        return densities.gradient(self.problem, x)

    def log_density(self, x: Floats) -> float:
        return densities.log_density(self.problem, x)

    def rearranged(self, nodes: Nodes, rows: Ints | None = None) -> "Information":
        """The density over other nodes, whose rows are these, with any others held at zero, or are all in order."""
        if rows is None:
            return Information(nodes, self.h, self.J, source=self.source)
        source = self.source and densities.restricted(self.source, rows, np.zeros(self.nodes.size))
        return Information(nodes, self.h[rows], patterns.submatrix(self.J, rows), source=source)

    @cached_property
    def diagonal(self) -> Floats:
        return np.asarray(self.J.diagonal())

    @cached_property
    def scale(self) -> Floats:
        """1 / sqrt|J_ii|, which frees a row of its units; 1 where J_ii is zero."""
        return 1 / np.sqrt(np.where(self.diagonal == 0, 1.0, np.abs(self.diagonal)))

    @cached_property
    def _split(self) -> tuple[Floats, Sparse]:
        return patterns.split_blocks(self.J, self.nodes.offsets)

    @property
    def node_blocks(self) -> Floats:
        return self._split[0]

    @property
    def edge_blocks(self) -> Sparse:
        """J without the nodes' own blocks."""
        return self._split[1]

    @cached_property
    def adjacency(self) -> Sparse:
        """One stored entry for each edge, each way. The values mean nothing."""
        edges = self.edge_blocks
        if self.nodes.all_scalar:
            return edges
        return patterns.sum_blocks(edges, np.ones(edges.nnz), self.nodes.offsets, self.nodes.owner)

    def edge_strengths(self) -> Sparse:
        """For each edge, the root of the sum of its squared partial correlations."""
        edges = patterns.scaled(self.edge_blocks, self.scale)
        # The floor keeps an edge whose square underflows.
        squares = np.maximum(np.square(edges.data), np.finfo(float).tiny)
        return patterns.sum_blocks(edges, squares, self.nodes.offsets, self.nodes.owner).sqrt()

    def neighbours(self, position: int) -> Ints:
        start, stop = self.adjacency.indptr[position : position + 2]
        return np.asarray(self.adjacency.indices[start:stop])

    def block(self, i: int, j: int) -> Floats:
        offsets = self.nodes.offsets
        return patterns.dense_block(
            self.J, np.arange(offsets[i], offsets[i + 1]), np.arange(offsets[j], offsets[j + 1])
        )

    def restricted(self, positions: Ints) -> "Information":
        """These nodes, in this order, with the others held at zero."""
        return self.rearranged(self.nodes.take(positions), self.nodes.rows(positions))


# A model as `exact` reads it, without forming J.
Posed = Information | FactorRows


class Model(Protocol):
    """A `GaussianGraph` or a `FactorGraph`."""

    def _snapshot(self) -> Information: ...

    def _posed(self) -> Posed: ...


def _require_graph(model: Model) -> Model:
    if hasattr(model, "_snapshot"):
        return model
    advice = (
        "Pass its .graph, as in exact(tree.graph)"
        if hasattr(type(model), "graph") or "graph" in getattr(type(model), "__annotations__", ())
        else "Build one from matrices with GaussianGraph.from_information(h, J), "
        "or from a dynamical system with templates.kalman(system, y)"
    )
    raise ModelError(f"the model is a {type(model).__name__}; expected a GaussianGraph or a FactorGraph. {advice}")


def snapshot(model: Model) -> Information:
    return _require_graph(model)._snapshot()


def posed(model: Model) -> Posed:
    return _require_graph(model)._posed()
