"""Building and reading a factor graph."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, Self

import numpy as np

from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.core.labels import align, align_measurements, align_to, as_labels, index_labels, require_hashable
from gaussgm.core.types import ArrayLike, Label, Labels, MatrixLike, Terms, Values
from gaussgm.gaussian import Gaussian
from gaussgm.models import measurements, priors, singles
from gaussgm.models.batches import EMPTY, Batch, one_factor, sparse_batch
from gaussgm.models.factor_rows import FactorRows, Residuals, addressed
from gaussgm.models.factor_store import FactorStore
from gaussgm.models.information import Information
from gaussgm.models.nodes import Nodes
from gaussgm.models.singles import Single
from gaussgm.sparse import densities
from gaussgm.sparse.problem import Problem

_NOTHING = FactorRows(Nodes([]), {}, EMPTY)


def _is_among(value: Any, graph: "FactorBuilder") -> bool:
    """Whether something that could be a list of labels, such as a tuple, is a label itself."""
    return isinstance(value, str) or (isinstance(value, Hashable) and value in graph)


class FactorBuilder:
    """The part of `FactorGraph` that adds, removes and reads factors."""

    def __init__(self) -> None:
        self._hold(FactorStore(_NOTHING))

    def _hold(self, store: FactorStore) -> None:
        self._store = store
        self._information: Information | None = None

    @classmethod
    def _of(cls, rows: FactorRows) -> Self:
        graph = cls()
        graph._hold(FactorStore(rows))
        return graph

    def _rows(self) -> FactorRows:
        return self._store.rows()

    def _posed(self) -> FactorRows:
        return self._rows()

    def _snapshot(self) -> Information:
        rows, information = self._rows(), self._information
        if information is None or information.factors is not rows:
            information = self._information = Information.of_factors(rows)
        return information

    def __copy__(self) -> Self:
        twin = type(self)()
        twin._hold(self._store.copy())
        return twin

    def copy(self) -> Self:
        """An independent copy."""
        return self.__copy__()

    # Variables

    def add_variable(self, label: Label, dim: int = 1) -> None:
        """Add a variable with `dim` components."""
        dim = checks.as_count(dim, "dim", 1)
        self._store.require_new(label)
        self._store.add_variable(label, dim)

    def add_variables(self, labels: Labels, dim: int = 1) -> None:
        """Add many variables of one dimension."""
        labels, dim = as_labels(labels, "labels"), checks.as_count(dim, "dim", 1)
        self._store.require_unused(index_labels(labels, "labels").keys())
        self._add_variables(labels, dim)

    def _add_variables(self, labels: Sequence[Hashable], dim: int) -> None:
        self._store.add_variables(labels, dim)

    def dim(self, label: Hashable) -> int:
        """The dimension of a variable."""
        try:
            return self._store.dims[label]
        except (KeyError, TypeError):
            raise KeyError(f"no variable is labelled {label!r}; add it with add_variable") from None

    # Factors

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

    def _listed(self, labels: Any, name: str) -> tuple[list[Hashable], int]:
        """One label or a list of them as a list, and their total dimension."""
        if type(labels) in (int, str) or not isinstance(labels, Iterable) or _is_among(labels, self):
            return [labels], self.dim(labels)
        labels = as_labels(labels, name)
        return labels, sum(map(self.dim, index_labels(labels, name)))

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

    # Reading

    def __len__(self) -> int:
        return len(self._store.dims)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.variables)

    def __contains__(self, label: Hashable) -> bool:
        return label in self._store.dims

    @property
    def variables(self) -> list[Hashable]:
        """The variables' labels, in order."""
        return list(self._store.dims)

    @property
    def factors(self) -> list[Hashable]:
        """The factors' names, in order."""
        return list(self._store.names)

    def scope(self, name: Hashable) -> list[Hashable]:
        """The variables of a factor."""
        rows = self._rows()
        positions = rows.scope(name)
        if positions is None:
            raise KeyError(f"no factor is named {name!r}")
        return rows.nodes.labels_at(positions)

    def _point(self, label: Hashable, value: Any) -> Floats:
        return checks.as_vector(value.mean if isinstance(value, Gaussian) else value, f"x[{label!r}]", self.dim(label))

    def residuals(self, x: ArrayLike | Values | Mapping[Any, Gaussian]) -> Mapping[Hashable, Floats]:
        """The whitened A x - z of each prior, measurement and conditional, by name.

        Args:
            x: An engine's result, an `OnlineFactorGraph`, a dict from labels to values, or a flat vector in the
                variables' order.

        Returns:
            A mapping from names to vectors. An exact row gives A x - z itself. Potentials have no residuals, nor do
            priors with a sparse precision or a null space.
        """
        rows = self._rows()
        values: Any = x
        if hasattr(values, "exact_variances") and list(values) == self.variables:
            values = values.mean
        elif hasattr(values, "keys") or hasattr(values, "joint"):
            values = np.concatenate([self._point(label, values[label]) for label in self])
        return Residuals(rows, checks.as_vector(values, "x", rows.nodes.size))

    def __repr__(self) -> str:
        variables, factors = display.counted(len(self), "variable"), display.counted(len(self._store.names), "factor")
        return f"{type(self).__name__}({variables}, {factors})"

    def _repr_html_(self) -> str:
        names = self.factors[: display.TABLE_ROWS]
        rows = [[text, checks.listing(self.scope(name))] for name, text in zip(names, display.label_texts(names))]
        return display.html_table(repr(self), ["factor", "variables"], rows, len(self._store.names))
