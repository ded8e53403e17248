"""Preconditioned walk-summability, and the bounds that follow from it (Kamper, Steel and du Preez, 2019, section 4).

A block-diagonal T turns J into T'JT = I - R. With r the spectral radius of |R| and v its Perron vector,

    kappa_1 = max v / min v       kappa_2 = kappa_1 / (1 - r)       kappa_3 = |I - R| |inv(T) mean|
    error of the means after n iterations  <=  kappa_1 kappa_2 kappa_3 |T| r^n

in infinity norms. Each connected component of |R| has its own constants.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from gaussgm.clustering.partition import Partition, describe
from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Sparse, transposed
from gaussgm.core.errors import ConvergenceError, ModelError, NotPositiveDefiniteError
from gaussgm.core.types import MatrixLike
from gaussgm.dense import small
from gaussgm.dense.blocks import DEFINITE
from gaussgm.engines.definiteness import require_definite
from gaussgm.models.information import Information
from gaussgm.models.node_blocks import each_block
from gaussgm.models.nodes import Nodes
from gaussgm.models.validity import solved
from gaussgm.sparse import forests, patterns, perron

# Lanczos errs low. A radius this close to 1 is shown to be below it by a test of definiteness.
CLOSE_TO_ONE = 1e-4
# Above this, 1 - radius has lost its digits.
ROUNDED_RADIUS = 1 - 1e-13


def obstacle(model: Information) -> NotPositiveDefiniteError | ConvergenceError | None:
    """What message passing raises before it starts."""
    try:
        require_definite(model)
    except (NotPositiveDefiniteError, ConvergenceError) as error:
        return error
    return None


def as_preconditioner(given: MatrixLike | Mapping[Any, MatrixLike], nodes: Nodes) -> Floats:
    """Its blocks, one after another."""
    if isinstance(given, Mapping):
        blocks = np.equal(*nodes.block_entries()).astype(float)
        for label, block in given.items():
            dim = nodes.dims[position := nodes.position(label)]
            nodes.block(blocks, position)[:] = checks.as_matrix(block, f"preconditioner[{label!r}]", dim, dim)
        matrix = nodes.block_diagonal(blocks)
    else:
        matrix = checks.as_sparse(given, "preconditioner")
        if matrix.shape != (nodes.size, nodes.size):
            raise ModelError(f"preconditioner has shape {matrix.shape}; expected {(nodes.size, nodes.size)}, like J")
        matrix = patterns.submatrix(matrix, nodes.original_rows) if isinstance(nodes, Partition) else matrix
    matrix = checks.symmetrised_sparse(matrix, "preconditioner", nodes.describe_row)
    blocks, between = patterns.split_blocks(matrix, nodes.offsets)
    if between.nnz:
        first, second = (describe(nodes, nodes.owner[index[0]]) for index in between.nonzero())
        raise ModelError(f"preconditioner joins {first} and {second}; expected zeros between them")
    for chosen, _, entries in nodes.by_dimension():
        if len(bad := chosen[small.definiteness(blocks[entries]) != DEFINITE]):
            raise ModelError(f"the preconditioner's block for {describe(nodes, bad[0])} is not positive definite")
    return blocks


def _inverse_square_roots(stack: Floats) -> Floats:
    whitener = small.inverse_root(stack, "a node's block", "it has no root")
    left, _, right = np.linalg.svd(whitener)
    return small.symmetric_part(transposed(left @ right) @ whitener)


class Walks:
    """|R| as `weights`, given T as `change` and a matrix `edges` for which T' edges T is -R beside its diagonal."""

    def __init__(self, change: Sparse, edges: Sparse) -> None:
        self.change = change
        product = change.T @ edges @ change
        self.weights = checks.canonical(sparse.csr_array(abs(product + product.T) / 2))
        self.weights = checks.canonical(self.weights - sparse.diags_array(self.weights.diagonal()))

    @classmethod
    def plain(cls, model: Information) -> Self | None:
        return cls(sparse.diags_array(model.scale, format="csr"), model.J) if (model.diagonal > 0).all() else None

    @classmethod
    def preconditioned(cls, model: Information, blocks: Floats | None) -> Self | None:
        if blocks is not None:
            given = model.nodes.block_diagonal(blocks)
            diagonal = (given @ model.J).multiply(given).sum(1)
            return cls(sparse.csr_array(given * diagonal**-0.5), model.J) if (diagonal > 0).all() else None
        try:
            roots = each_block(model.nodes, model.node_blocks, _inverse_square_roots)
        except NotPositiveDefiniteError:
            return None
        return cls(model.nodes.block_diagonal(roots), model.edge_blocks)

    @cached_property
    def radius(self) -> float:
        # This start is the eigenvector itself for a Laplacian. The floor keeps every component in it.
        start = 1 / self.change.diagonal()
        return perron.spectral_radius(self.weights, np.maximum(start, start.max(initial=0) / 100))

    @cached_property
    def summable(self) -> bool:
        if not 1 - CLOSE_TO_ONE < self.radius < 1:
            return self.radius < 1
        size = self.weights.shape[0]
        comparison = checks.canonical(sparse.eye_array(size, format="csr") - self.weights)
        return obstacle(Information(Nodes(range(size)), np.zeros(size), comparison)) is None


class Constants(NamedTuple):
    """The paper's constants.

    Attributes:
        kappa_1: The largest entry of the Perron vector of |R| over the smallest.
        kappa_2: kappa_1 / (1 - radius), which bounds the inverse of every computation tree.
        kappa_3: The norm of the preconditioned J times that of the preconditioned mean.
        kappa_4: kappa_1 kappa_2 kappa_3.
    """

    kappa_1: float
    kappa_2: float
    kappa_3: float
    kappa_4: float


class Bounds:
    """Arrays have an entry for each component."""

    def __init__(self, model: Information, walks: Walks) -> None:
        self._model, self._walks, self._component = model, walks, forests.components(walks.weights)
        self._radius, self._kappa_1 = perron.perron_pairs(walks.weights, self._component)
        with np.errstate(over="ignore", divide="ignore"):
            self._kappa_2 = np.where(self._radius < ROUNDED_RADIUS, self._kappa_1 / (1 - self._radius), np.inf)
            self._amplification = self._kappa_1 * self._kappa_2
        self._row_sums, self._column_sums = abs(walks.change).sum(1), abs(walks.change).sum(0)

    def _largest(self, values: Floats) -> Floats:
        return perron.per_component(np.maximum, values, self._component)

    @cached_property
    def _kappa_3(self) -> Floats:
        model, walks = self._model, self._walks
        if not walks.summable:
            return np.full(len(self._radius), np.inf)
        blocks = patterns.split_blocks(checks.canonical(walks.change.copy()), model.nodes.offsets)[0]
        inverses = each_block(model.nodes, blocks, lambda a: np.asarray(np.linalg.inv(a), float))
        mean = model.nodes.block_diagonal(inverses) @ solved(model).mean
        return self._largest(1 + walks.weights.sum(1)) * self._largest(np.abs(mean))

    @property
    def constants(self) -> Constants:
        first, second = (float(kappa.max(initial=1)) for kappa in (self._kappa_1, self._kappa_2))
        third = float(self._kappa_3.max(initial=0))
        return Constants(first, second, third, third and first * second * third)

    @cached_property
    def _first_errors(self) -> tuple[Floats, Floats]:
        """The log of the bound at iterate 0, and the radius, for the components whose means are not right at once."""
        # A node's rows can lie in different components of |R|, and the preconditioner mixes them.
        owner = self._model.nodes.owner
        norm = self._largest(perron.per_component(np.maximum, self._row_sums, owner)[owner])
        needed = (self._kappa_3 > 0) & (self._radius > 0)
        return np.log(self._amplification[needed]) + np.log((self._kappa_3 * norm)[needed]), self._radius[needed]

    def on_means(self, n: int) -> float:
        start, radius = self._first_errors
        with np.errstate(over="ignore"):
            return float(np.exp(start + n * np.log(radius)).max(initial=0))

    def on_iterations(self, eps: float) -> float:
        start, radius = self._first_errors
        if not np.isfinite(start).all():
            return math.inf
        return math.ceil(float(((math.log(eps) - start) / np.log(radius)).max(initial=0)))

    def on_covariance(self, position: int, first_return: float) -> float:
        rows = self._model.nodes.span(position)
        mine = self._component[rows]
        if np.isinf(self._amplification[mine]).any():
            return math.inf
        norms = self._row_sums[rows].max() * self._column_sums[rows].max()
        return float((self._amplification[mine] * self._radius[mine] ** (first_return - 1)).max() * norms)
