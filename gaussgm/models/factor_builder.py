"""Building and reading a factor graph."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from typing import Any, Self

import numpy as np
from scipy import sparse

from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats, gather_runs
from gaussgm.core.errors import ModelError
from gaussgm.core.labels import align, align_measurements, as_labels, index_labels, require_hashable
from gaussgm.models import measurements
from gaussgm.models.factor_rows import Batch, FactorRows, Residuals, dense_batch, sparse_batch
from gaussgm.models.information import SNAPSHOT_LOCK, Information
from gaussgm.models.nodes import Nodes
from gaussgm.sparse import patterns


class FactorBuilder:
    """The part of `FactorGraph` that adds, removes and reads factors."""

    def __init__(self) -> None:
        self._positions: dict[Hashable, int] = {}
        self._dims: list[int] = []
        self._names: dict[Hashable, int] = {}  # a factor's number counts removed ones, until the next snapshot
        self._stored = 0
        self._next_default = 0
        self._batches: list[Batch] = []
        self._singles: list[tuple[list[int], Floats, float]] = []  # scope, rows and constant; not yet a batch
        self._cached: Information | None = None

    def _nodes(self) -> Nodes:
        return Nodes(list(self._positions), self._dims)

    def _flush_singles(self, nodes: Nodes) -> None:
        if self._singles:
            scopes, rows, constants = zip(*self._singles)
            sizes, heights = np.array(list(map(len, scopes))), np.array(list(map(len, rows)))
            members = np.fromiter(chain.from_iterable(scopes), np.int64)
            flat = np.concatenate(rows, axis=None)
            self._batches.append(dense_batch(nodes.offsets, sizes, members, heights, flat, np.array(constants)))
            self._singles = []

    def _rows(self) -> FactorRows:
        factors = self._snapshot().factors
        assert isinstance(factors, FactorRows)
        return factors

    def _snapshot(self) -> Information:
        with SNAPSHOT_LOCK:
            if self._cached is None:
                nodes = self._nodes()
                self._flush_singles(nodes)
                batch = Batch.joined(self._batches)
                if len(self._names) < self._stored:
                    batch = batch.take(np.fromiter(self._names.values(), np.int64))
                    self._names = index_labels(list(self._names), "names")
                self._batches, self._stored = [batch], len(self._names)
                self._cached = FactorRows(nodes, dict(self._names), batch).assemble()
            return self._cached

    def __copy__(self) -> Self:
        twin = type(self)()
        for name, value in vars(self).items():
            setattr(twin, name, value.copy() if isinstance(value, list | dict) else value)
        return twin

    def copy(self) -> Self:
        """An independent copy."""
        return self.__copy__()

    # Variables

    def _require_unused(self, labels: Any) -> None:
        for taken, kind in ((self._positions, "variable"), (self._names, "factor")):
            if not taken.keys().isdisjoint(labels):
                clash = next(label for label in labels if label in taken)
                raise ModelError(f"{clash!r} already names a {kind}; variables and factors must all differ")

    def add_variable(self, label: Hashable, dim: int = 1) -> None:
        """Add a variable with `dim` components."""
        require_hashable(label)
        dim = checks.as_count(dim, "dim", 1)
        self._require_unused((label,))
        self._positions[label] = len(self._dims)
        self._dims.append(dim)
        self._cached = None

    def add_variables(self, labels: Any, dim: int = 1) -> None:
        """Add many variables of one dimension."""
        positions = index_labels(as_labels(labels, "labels"), "labels", len(self._dims))
        dim = checks.as_count(dim, "dim", 1)
        self._require_unused(positions.keys())
        self._positions.update(positions)
        self._dims += [dim] * len(positions)
        self._cached = None

    def dim(self, label: Hashable) -> int:
        """The dimension of a variable."""
        try:
            return self._dims[self._positions[label]]
        except (KeyError, TypeError):
            raise KeyError(f"no variable is labelled {label!r}; add it with add_variable") from None

    # Factors

    def _default_name(self) -> str:
        while (name := f"f{self._next_default}") in self._names or name in self._positions or (name, 0) in self._names:
            self._next_default += 1
        self._next_default += 1
        return name

    def _add_single(self, labels: Any, rows: Floats, constant: float, name: Hashable) -> Hashable:
        if name is None:
            name = self._default_name()
        else:
            require_hashable(name)
            self._require_unused((name,))
        self._singles.append(([self._positions[label] for label in labels], rows, constant))
        self._names[name] = self._stored
        self._stored += 1
        self._cached = None
        return name

    def _add_batch(self, names: Sequence[Hashable], batch: Batch) -> None:
        numbers = index_labels(names, "names", self._stored)
        self._require_unused(numbers.keys())
        if self._singles:
            self._flush_singles(self._nodes())
        self._batches.append(batch)
        self._names.update(numbers)
        self._stored += len(names)
        self._cached = None

    def add_measurement(
        self, terms: Mapping[Any, Any], z: Any, *, cov: Any = None, precision: Any = None, name: Hashable = None
    ) -> Hashable:
        """Add z = sum of A x + noise, for `terms` `{label: A}`."""
        return self._add_single(
            terms, *measurements.whitened_measurement(terms, z, cov, precision, self.dim, "z"), name
        )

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
        single = isinstance(labels, str) or (isinstance(labels, Hashable) and labels in self._positions)
        labels = [labels] if single else as_labels(labels, "labels")
        size = sum(map(self.dim, index_labels(labels, "labels")))
        if not size:
            raise ModelError("labels is empty; a potential needs at least one variable")
        h, J, _ = align(h, J, labels, None, ("h", "J"))
        rows = np.column_stack([checks.as_symmetric(J, "J", size), checks.as_vector(h, "h", size)])
        return self._add_single(labels, rows, math.nan, name)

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
        nodes, A = self._nodes(), checks.as_sparse(A, "A")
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
        rows = measurements.side_by_side([np.eye(height), z.reshape(count, height, 1)], count, height)
        constants = measurements.whiten(rows, noise, kind)
        whitener = sparse.bsr_array((rows[:, :, :-1], np.arange(count), np.arange(count + 1)), (len(z), len(z)))
        whitened = checks.canonical(whitener.tocsr() @ A)
        names: list[Hashable] = list(zip(repeat(self._default_name() if name is None else name), range(count)))
        self._add_batch(names, sparse_batch(nodes, whitened, rows[:, :, -1].ravel(), height, constants))
        return names

    def remove_factor(self, name: Hashable) -> None:
        """Remove one factor."""
        if name not in self._names:
            raise KeyError(f"no factor is named {name!r}")
        del self._names[name]
        self._cached = None

    @classmethod
    def _of(cls, nodes: Nodes, names: Sequence[Hashable], batch: Batch) -> Self:
        graph = cls()
        graph._positions, graph._dims = index_labels(nodes.labels, "variables"), nodes.dims.tolist()
        graph._add_batch(names, batch)
        return graph

    @classmethod
    def _of_potentials(cls, model: Information) -> Self:
        nodes, upper = model.nodes, sparse.triu(model.adjacency, format="coo")
        count, edges = len(nodes), upper.nnz
        scopes = np.concatenate([np.arange(count), np.column_stack(upper.coords).ravel()])
        heights = np.concatenate([nodes.dims, nodes.dims[upper.row] + nodes.dims[upper.col]])
        # A node's rows hold its own block. An edge's rows are those of each end, and hold the other end's columns.
        joint_rows = nodes.rows(scopes)
        partner = np.repeat(
            np.concatenate([np.arange(count), scopes[count:].reshape(-1, 2)[:, ::-1].ravel()]), nodes.dims[scopes]
        )
        widths, columns = nodes.dims[partner], gather_runs(nodes.offsets, partner)
        values = patterns.values_at(model.J, np.repeat(joint_rows, widths), columns)
        targets = np.concatenate([model.h, np.zeros(len(joint_rows) - nodes.size)])
        sizes = np.repeat([1, 2], [count, edges])
        batch = Batch(heights, np.zeros(len(sizes)), sizes, scopes, widths, targets, joint_rows, columns, values)
        ends = nodes.labels_at(upper.row), nodes.labels_at(upper.col)
        return cls._of(nodes, [*zip(repeat("node"), nodes.labels), *zip(repeat("edge"), *ends)], batch)

    # Reading

    def __len__(self) -> int:
        return len(self._dims)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.variables)

    def __contains__(self, label: Hashable) -> bool:
        return label in self._positions

    @property
    def variables(self) -> list[Hashable]:
        """The variables' labels, in order."""
        return list(self._positions)

    @property
    def factors(self) -> list[Hashable]:
        """The factors' names, in order."""
        return list(self._names)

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
        return f"FactorGraph({display.counted(len(self), 'variable')}, {display.counted(len(self._names), 'factor')})"

    def _repr_html_(self) -> str:
        names = self.factors[: display.TABLE_ROWS]
        rows = [[text, checks.listing(self.scope(name))] for name, text in zip(names, display.label_texts(names))]
        return display.html_table(repr(self), ["factor", "variables"], rows, len(self._names))
