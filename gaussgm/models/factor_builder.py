"""Adding factors to a factor graph."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.errors import ModelError
from gaussgm.core.labels import align, align_measurements, align_to, require_hashable
from gaussgm.core.types import ArrayLike, Label, Labels, MatrixLike, Terms
from gaussgm.gaussian import Gaussian
from gaussgm.models import measurements, priors, singles
from gaussgm.models.batches import Batch, one_factor, sparse_batch
from gaussgm.models.factor_holder import FactorHolder
from gaussgm.models.factor_rows import addressed
from gaussgm.models.singles import Single
from gaussgm.sparse import densities
from gaussgm.sparse.problem import Problem


class FactorBuilder(FactorHolder):
    """The part of `FactorGraph` that adds and removes factors."""

    def _append(self, name: Hashable, factor: Single) -> None:
        self._store.append(name, factor)

    def _extend(self, names: Sequence[Hashable], batch: Batch, groups: Mapping[Hashable, int]) -> None:
        self._store.extend(names, batch, groups)

    def _remove(self, names: Sequence[Hashable], group: Hashable) -> None:
        self._store.remove(names, group)

    def _add_single(self, factor: Single, name: Hashable) -> Hashable:
        if name is None:
            self._append(name := self._store.default_name(), factor)
            self._store.use_default_name()
        else:
            self._store.require_new(name)
            self._append(name, factor)
        return name

    def _add_batch(self, batch: Batch, name: Hashable, *, grouped: bool) -> list[Hashable]:
        require_hashable(name)
        stem, count = self._store.default_name() if name is None else name, len(batch.kinds)
        names: list[Hashable] = list(zip(repeat(stem), range(count))) if grouped else [stem]
        self._extend(names, batch, {stem: count} if grouped else {})
        if name is None:
            self._store.use_default_name()
        return names

    def add_measurement(
        self,
        terms: Terms,
        z: ArrayLike,
        *,
        cov: MatrixLike | None = None,
        precision: MatrixLike | None = None,
        name: Hashable = None,
    ) -> Hashable:
        """Add z = sum of A x + noise.

        Args:
            terms: `{label: A}`. A scalar A is a multiple of the identity.
            z: A number or a vector.
            cov: The noise's covariance. It may be singular, and `cov=0` makes a constraint.
            precision: In place of `cov`. Where it is singular, the factor says nothing.
            name: The factor's name.

        Returns:
            The factor's name.
        """
        noise = cov if precision is None else precision if cov is None else None
        factor = measurements.plain_measurement(terms, z, noise, cov is None, self._store.dims) or singles.of_rows(
            terms, *measurements.independent_rows(terms, z, cov, precision, self.dim, "z")
        )
        return self._add_single(factor, name)

    def _scope(self, labels: Any, name: str) -> tuple[list[Hashable], int]:
        labels, size = self._listed(labels, name)
        if not labels:
            raise ModelError(f"{name} is empty; a factor needs at least one variable")
        return labels, size

    def _add_sparse(self, labels: list[Hashable], problem: Problem, name: Hashable) -> Hashable:
        """Add a factor whose rows, or whose potential, are over these variables."""
        nodes = self._store.nodes()
        scope = np.fromiter(map(nodes.position, labels), np.int64, len(labels))
        return self._add_batch(one_factor(scope, nodes.rows(scope), problem), name, grouped=False)[0]

    def add_prior(
        self,
        label: Label | Labels,
        mean: ArrayLike | Gaussian,
        *,
        cov: MatrixLike | None = None,
        precision: MatrixLike | None = None,
        null_space: MatrixLike | None = None,
        name: Label = None,
    ) -> Label:
        """Add x ~ N(mean, cov), where x is one variable or stacks a list of them.

        Args:
            label: A label, or a list of labels.
            mean: A vector, a scalar that fills one, or a `Gaussian` in place of the mean and the noise.
            cov: A covariance, which may be singular.
            precision: In place of `cov`. It may be singular, and a sparse one stays sparse.
            null_space: Columns that span the null space of `precision`. The prior is then intrinsic: it is flat along
                them, and is normalised by the product of the other eigenvalues.
            name: The factor's name.

        Returns:
            The factor's name.
        """
        labels, size = self._scope(label, "label")
        if isinstance(mean, Gaussian):
            if any(given is not None for given in (cov, precision, null_space)):
                raise ModelError("a Gaussian brings its own covariance; give no cov=, precision= or null_space=")
            return self._add_single(singles.of_rows(labels, *priors.of_gaussian(mean, size)), name)
        noise, kind = measurements.noise_argument(cov, precision)
        if size == len(labels) > 1:
            mean, noise = align_to(labels, mean, noise, ("mean", kind))
        mean = checks.as_vector(mean, "mean", size)
        problem = priors.sparse_prior(mean, noise, kind, null_space)
        if problem is not None:
            return self._add_sparse(labels, problem, name)
        rows = measurements.decorrelated(np.column_stack([np.eye(size), mean]), noise, kind)
        return self._add_single(singles.of_rows(labels, *rows), name)

    def add_conditional(
        self,
        child: Hashable,
        parents: Terms,
        *,
        cov: MatrixLike | None = None,
        precision: MatrixLike | None = None,
        offset: ArrayLike = 0,
        name: Hashable = None,
    ) -> Hashable:
        """Add child = sum of A parent + offset + noise, for `parents` `{label: A}`.

        Returns:
            The factor's name.
        """
        offset = checks.as_vector(offset, "offset", self.dim(child))
        if not isinstance(parents, Mapping):
            raise ModelError(f"parents is a {type(parents).__name__}; expected a dict from labels to matrices")
        if child in parents:
            raise ModelError(f"{child!r} is among its own parents")
        terms = {child: 1.0} | {label: -checks.as_array(A, f"the matrix for {label!r}") for label, A in parents.items()}
        return self.add_measurement(terms, offset, cov=cov, precision=precision, name=name)

    def add_potential(self, labels: Label | Labels, *, h: ArrayLike = 0, J: MatrixLike, name: Label = None) -> Label:
        """Add exp(-x'Jx/2 + h'x), where x stacks these variables. J need not be definite; a sparse one stays sparse.

        Returns:
            The factor's name.
        """
        labels, size = self._scope(labels, "labels")
        h, J, _ = align(h, J, labels, None, ("h", "J"))
        h, matrix = checks.as_vector(h, "h", size), priors.sparse_symmetric(J, "J", size)
        if matrix is not None:
            return self._add_sparse(labels, densities.of_potential(h, matrix), name)
        rows = np.column_stack([checks.as_symmetric(J, "J", size), h])
        return self._add_single(singles.of_potential(labels, rows, np.zeros(size)), name)

    def add_measurements(
        self,
        A: MatrixLike,
        z: ArrayLike,
        *,
        cov: ArrayLike | None = None,
        precision: ArrayLike | None = None,
        name: Hashable = None,
    ) -> list[Hashable]:
        """Add many measurements z = A x + noise at once. They are named (name, 0), (name, 1), ...

        Args:
            A: A sparse or dense matrix whose columns are all the variables, in order.
            z: One number for each row.
            cov: A scalar or a vector, which makes each row a factor; or a stack of shape (k, m, m), which makes k
                factors of m rows.
            precision: In place of `cov`.
            name: The first half of each name. It addresses them all in `remove_factor` and `residuals`.

        Returns:
            The factors' names.
        """
        noise, kind = measurements.noise_argument(cov, precision)
        A, z, noise = align_measurements(A, z, noise, self.variables)
        nodes, rows = self._store.nodes(), checks.as_sparse(A, "A")
        if rows.shape[1] != nodes.size:
            raise ModelError(f"A has {rows.shape[1]} columns; expected {nodes.size}, the variables' total dimension")
        z = checks.as_vector(z, "z", rows.shape[0])
        noise = checks.as_array(noise, kind)
        if noise.ndim < 2:
            noise = checks.as_vector(noise, kind, len(z))[:, None, None]
        if (
            noise.ndim != 3
            or noise.shape[1] != noise.shape[2]
            or len(noise) * noise.shape[1] != len(z)
            or not noise.shape[1]
        ):
            raise ModelError(
                f"{kind} has shape {noise.shape}; expected a scalar, a vector of length {len(z)} "
                f"or a stack (k, m, m) with k * m = {len(z)}"
            )
        count, height = noise.shape[:2]
        parts = measurements.independent(noise, kind)
        rows, z = parts.applied_to_sparse(rows, z)
        batch = sparse_batch(nodes, rows, z, parts.variances.ravel(), np.full(count, height), parts.constants)
        return self._add_batch(batch, name, grouped=True)

    def remove_factor(self, name: Hashable) -> None:
        """Remove one factor, or all that `add_measurements` added under this name."""
        names = addressed(name, self._store.names, self._store.groups)
        if not names and self._store.groups.get(name) != 0:
            raise KeyError(f"no factor is named {name!r}")
        self._remove(names, name)
