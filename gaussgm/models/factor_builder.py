"""Building and reading a factor graph."""

from collections.abc import Hashable, Iterator, Mapping
from itertools import repeat
from typing import Any, Self

import numpy as np

from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.core.labels import align, align_measurements, as_labels, index_labels, require_hashable
from gaussgm.models import measurements
from gaussgm.models.batches import EMPTY, Kind, Single, sparse_batch
from gaussgm.models.factor_rows import FactorRows, Residuals, addressed
from gaussgm.models.factor_store import FactorStore
from gaussgm.models.information import Information
from gaussgm.models.nodes import Nodes

_NOTHING = FactorRows(Nodes([]), {}, EMPTY)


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
            information = self._information = rows.assemble()
        return information

    def __copy__(self) -> Self:
        twin = type(self)()
        twin._hold(self._store.copy())
        return twin

    def copy(self) -> Self:
        """An independent copy."""
        return self.__copy__()

    # Variables

    def add_variable(self, label: Hashable, dim: int = 1) -> None:
        """Add a variable with `dim` components."""
        self._store.add_variables((label,), checks.as_count(dim, "dim", 1))

    def add_variables(self, labels: Any, dim: int = 1) -> None:
        """Add many variables of one dimension."""
        self._store.add_variables(as_labels(labels, "labels"), checks.as_count(dim, "dim", 1))

    def dim(self, label: Hashable) -> int:
        """The dimension of a variable."""
        try:
            return self._store.dims[self._store.positions[label]]
        except (KeyError, TypeError):
            raise KeyError(f"no variable is labelled {label!r}; add it with add_variable") from None

    # Factors

    def _new_name(self, name: Hashable) -> Hashable:
        if name is None:
            return self._store.default_name()
        require_hashable(name)
        self._store.require_unused((name,))
        return name

    def _add_single(
        self, kind: Kind, labels: Any, rows: Floats, variances: Floats, constant: float, name: Hashable
    ) -> Hashable:
        name, scope = self._new_name(name), list(map(self._store.positions.__getitem__, labels))
        self._store.append(name, Single(kind, scope, rows, variances, constant))
        return name

    def add_measurement(
        self, terms: Mapping[Any, Any], z: Any, *, cov: Any = None, precision: Any = None, name: Hashable = None
    ) -> Hashable:
        """Add z = sum of A x + noise, for `terms` `{label: A}`."""
        rows, variances, constant = measurements.independent_rows(terms, z, cov, precision, self.dim, "z")
        return self._add_single(Kind.MEASUREMENT, terms, rows, variances, constant, name)

    def add_prior(
        self, label: Hashable, mean: Any, *, cov: Any = None, precision: Any = None, name: Hashable = None
    ) -> Hashable:
        """Add x ~ N(mean, cov)."""
        mean = checks.as_vector(mean, "mean", self.dim(label))
        return self.add_measurement({label: 1.0}, mean, cov=cov, precision=precision, name=name)

    def add_conditional(
        self,
        child: Hashable,
        parents: Mapping[Any, Any],
        *,
        cov: Any = None,
        precision: Any = None,
        offset: Any = 0,
        name: Hashable = None,
    ) -> Hashable:
        """Add child = sum of A parent + offset + noise, for `parents` `{label: A}`."""
        offset = checks.as_vector(offset, "offset", self.dim(child))
        if not isinstance(parents, Mapping):
            raise ModelError(f"parents is a {type(parents).__name__}; expected a dict from labels to matrices")
        if child in parents:
            raise ModelError(f"{child!r} is among its own parents")
        terms = {child: 1.0} | {label: -checks.as_array(A, f"the matrix for {label!r}") for label, A in parents.items()}
        return self.add_measurement(terms, offset, cov=cov, precision=precision, name=name)

    def add_potential(self, labels: Any, *, h: Any = 0, J: Any, name: Hashable = None) -> Hashable:
        """Add exp(-x'Jx/2 + h'x), where x stacks these variables. J need not be definite."""
        single = isinstance(labels, str) or (isinstance(labels, Hashable) and labels in self)
        labels = [labels] if single else as_labels(labels, "labels")
        size = sum(map(self.dim, index_labels(labels, "labels")))
        if not size:
            raise ModelError("labels is empty; a potential needs at least one variable")
        h, J, _ = align(h, J, labels, None, ("h", "J"))
        rows = np.column_stack([checks.as_symmetric(J, "J", size), checks.as_vector(h, "h", size)])
        return self._add_single(Kind.POTENTIAL, labels, rows, np.full(size, np.inf), 0.0, name)

    def add_measurements(
        self, A: Any, z: Any, *, cov: Any = None, precision: Any = None, name: Hashable = None
    ) -> list[Hashable]:
        """Add many measurements z = A x + noise at once. They are named (name, 0), (name, 1), ...

        Args:
            A: A sparse or dense matrix whose columns are all the variables, in order.
            z: One number for each row.
            cov: A scalar or a vector, which makes each row a factor; or a stack of shape (k, m, m), which makes k
                factors of m rows.
            precision: In place of `cov`.
            name: The first half of each name.
        """
        noise, kind = measurements.noise_argument(cov, precision)
        A, z, noise = align_measurements(A, z, noise, self.variables)
        nodes, A = self._store.nodes(), checks.as_sparse(A, "A")
        if A.shape[1] != nodes.size:
            raise ModelError(f"A has {A.shape[1]} columns; expected {nodes.size}, the variables' total dimension")
        z = checks.as_vector(z, "z", A.shape[0])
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
        require_hashable(name)
        count, height = noise.shape[:2]
        parts = measurements.independent(noise, kind)
        A, z = parts.applied_to_sparse(A, z)
        batch = sparse_batch(nodes, A, z, parts.variances.ravel(), np.full(count, height), parts.constants)
        name = self._store.default_name() if name is None else name
        names: list[Hashable] = list(zip(repeat(name), range(count)))
        self._store.extend(names, batch, {name: count})
        return names

    def remove_factor(self, name: Hashable) -> None:
        """Remove one factor, or all that `add_measurements` added under this name."""
        names = addressed(name, self._store.names, self._store.groups)
        if not names:
            raise KeyError(f"no factor is named {name!r}")
        self._store.remove(names, name)

    # Reading

    def __len__(self) -> int:
        return len(self._store.positions)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.variables)

    def __contains__(self, label: Hashable) -> bool:
        return label in self._store.positions

    @property
    def variables(self) -> list[Hashable]:
        """The variables' labels, in order."""
        return list(self._store.positions)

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

    def residuals(self, x: Any) -> Mapping[Hashable, Floats]:
        """The whitened A x - z of each prior, measurement and conditional, by name.

        `x` is an engine's result, a dict from labels to values, or a flat vector in the variables' order.
        """
        rows = self._rows()
        nodes = rows.nodes
        if hasattr(x, "exact_variances"):
            x = x.mean if list(x) == self.variables else {label: x[label].mean for label in nodes.labels}
        if isinstance(x, Mapping) or checks.is_pandas(x):
            x = np.concatenate([checks.as_vector(x[label], f"x[{label!r}]", self.dim(label)) for label in nodes.labels])
        return Residuals(rows, checks.as_vector(x, "x", nodes.size))

    def __repr__(self) -> str:
        variables, factors = display.counted(len(self), "variable"), display.counted(len(self._store.names), "factor")
        return f"{type(self).__name__}({variables}, {factors})"

    def _repr_html_(self) -> str:
        names = self.factors[: display.TABLE_ROWS]
        rows = [[text, checks.listing(self.scope(name))] for name, text in zip(names, display.label_texts(names))]
        return display.html_table(repr(self), ["factor", "variables"], rows, len(self._store.names))
