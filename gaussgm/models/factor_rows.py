"""Factors as flat arrays, and their assembly into h and J.

Every factor is some rows over all the variables. A measurement's rows are its whitened [A z]. A potential's are the
rows of its [J h], and each says which row of the joint J it adds to.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gaussgm.core.arrays import Floats, Ints, Sparse, gather_runs, pointers, read_only, run_numbers
from gaussgm.core.checks import canonical
from gaussgm.models.information import Couplings, Information
from gaussgm.models.nodes import Nodes
from gaussgm.models.validity import require_in_range
from gaussgm.sparse import patterns

MEASURED = -1


class Batch(NamedTuple):
    """Consecutive factors."""

    heights: Ints  # for each factor: its rows,
    constants: Floats  # the log of its density's constant,
    scope_sizes: Ints  # and how many variables it names
    scopes: Ints
    widths: Ints  # for each row: its entries,
    targets: Floats  # its z or h,
    joint_rows: Ints  # and the row of J that it adds to, or MEASURED
    columns: Ints
    values: Floats

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        return cls(*map(np.concatenate, zip(EMPTY, *batches)))

    def take(self, chosen: Ints) -> "Batch":
        rows = gather_runs(pointers(self.heights), chosen)
        entries = gather_runs(pointers(self.widths), rows)
        scopes = self.scopes[gather_runs(pointers(self.scope_sizes), chosen)]
        return Batch(
            self.heights[chosen], self.constants[chosen], self.scope_sizes[chosen], scopes,
            self.widths[rows], self.targets[rows], self.joint_rows[rows], self.columns[entries], self.values[entries],
        )  # fmt: skip


_NO_INTS, _NO_FLOATS = np.zeros(0, np.int64), np.zeros(0)
EMPTY = Batch(_NO_INTS, _NO_FLOATS, _NO_INTS, _NO_INTS, _NO_INTS, _NO_FLOATS, _NO_INTS, _NO_INTS, _NO_FLOATS)


def dense_batch(
    offsets: Ints, scope_sizes: Ints, scopes: Ints, heights: Ints, rows: Floats, constants: Floats
) -> Batch:
    """From dense [A z] or [J h] over each factor's scope, flattened in a row. A NaN constant marks a potential."""
    columns = gather_runs(offsets, scopes)
    column_starts = pointers(offsets[scopes + 1] - offsets[scopes])[pointers(scope_sizes)]
    factor = np.repeat(np.arange(len(heights)), heights)
    widths = np.diff(column_starts)[factor]
    ends = np.cumsum(widths + 1) - 1
    potentials = np.isnan(constants)
    joint_rows = np.full(len(factor), MEASURED)
    joint_rows[potentials[factor]] = columns[gather_runs(column_starts, np.flatnonzero(potentials))]
    return Batch(
        heights, np.where(potentials, 0.0, constants), scope_sizes, scopes,
        widths, rows[ends], joint_rows, columns[gather_runs(column_starts, factor)], np.delete(rows, ends),
    )  # fmt: skip


@dataclass(frozen=True, eq=False)
class FactorRows:
    """An immutable set of factors. `names` maps each name to its number in `batch`."""

    nodes: Nodes
    names: Mapping[Hashable, int]
    batch: Batch

    @cached_property
    def row_starts(self) -> Ints:
        return pointers(self.batch.heights)

    @cached_property
    def scope_starts(self) -> Ints:
        return pointers(self.batch.scope_sizes)

    @cached_property
    def matrix(self) -> Sparse:
        batch = self.batch
        shape = (len(batch.widths), self.nodes.size)
        return canonical(sparse.csr_array((batch.values, batch.columns, pointers(batch.widths)), shape, copy=True))

    @cached_property
    def _left(self) -> Sparse:
        """The L for which J = L' matrix and h = L' targets."""
        measured = self.batch.joint_rows == MEASURED
        if measured.all():
            return self.matrix
        rows = np.flatnonzero(~measured)
        selector = patterns.from_entries(np.ones(len(rows)), rows, self.batch.joint_rows[rows], self.matrix.shape)
        return canonical(sparse.diags_array(measured.astype(float)) @ self.matrix + selector)

    def assemble(self) -> Information:
        left = self._left.T.tocsr()
        J = canonical(left @ self.matrix)
        require_in_range(J.data, "the factors' precisions")
        return Information(self.nodes, require_in_range(left @ self.batch.targets, "the factors' potentials"), J, self)

    def scope(self, name: Hashable) -> Ints | None:
        k = self.names.get(name)
        return None if k is None else self.batch.scopes[self.scope_starts[k] : self.scope_starts[k + 1]]

    def log_product(self, x: Floats) -> float:
        """The log of the product of all the factors at x, with the measurements' constants."""
        batch, products = self.batch, self.matrix @ x
        measured = batch.joint_rows == MEASURED
        misfit = (products - batch.targets)[measured]
        potential = (batch.targets - products / 2)[~measured] @ x[batch.joint_rows[~measured]]
        return float(batch.constants.sum() - misfit @ misfit / 2 + potential)

    def _group_wide_factors(self) -> tuple[Ints, Sparse]:
        """The group of each factor over three or more variables (else -1), and the groups' scopes."""
        sizes = self.batch.scope_sizes
        group, members, counts = np.full(len(sizes), -1), [], list[int]()
        for size in np.unique(sizes[sizes > 2]).tolist():
            chosen = np.flatnonzero(sizes == size)
            scopes = np.sort(self.batch.scopes[gather_runs(self.scope_starts, chosen)].reshape(-1, size))
            order = np.lexsort(scopes.T[::-1])
            fresh = np.append(True, (np.diff(scopes[order], axis=0) != 0).any(1))
            group[chosen[order]] = len(counts) + np.cumsum(fresh) - 1
            members.append(scopes[order[fresh]].ravel())
            counts += [size] * int(fresh.sum())
        flat = np.concatenate(members)
        shape = (len(counts), len(self.nodes))
        return group, canonical(sparse.csr_array((np.ones(len(flat)), flat, pointers(np.array(counts))), shape))

    @cached_property
    def couplings(self) -> Couplings | None:
        if self.batch.scope_sizes.max(initial=0) < 3:
            return None
        size, owner = self.nodes.size, self.nodes.owner
        group, scopes = self._group_wide_factors()
        row_group = np.repeat(group, self.batch.heights)
        # With a private copy of the rows of J for each group, one product keeps the groups apart.
        left = self._left.tocoo()
        keys, copies = np.unique(
            left.col.astype(np.int64) * (scopes.shape[0] + 1) + row_group[left.row] + 1, return_inverse=True
        )
        product = (patterns.from_entries(left.data, copies, left.row, (len(keys), left.shape[0])) @ self.matrix).tocoo()
        rows, groups = np.divmod(keys[product.row], scopes.shape[0] + 1)
        off = (owner[rows] != owner[product.col]) & (product.data != 0)
        indptr = pointers(np.bincount(rows[off], minlength=size)).astype(np.int32)
        return Couplings(
            indptr, product.col[off].astype(np.int32), product.data[off], groups[off].astype(np.int32) - 1, scopes
        )


class Residuals(Mapping[Hashable, Floats]):
    """The whitened A x - z of each measurement, by name."""

    def __init__(self, factors: FactorRows, x: Floats) -> None:
        self._factors = factors
        self._values = read_only(factors.matrix @ x - factors.batch.targets)
        self._measured = factors.batch.joint_rows[factors.row_starts[:-1]] == MEASURED

    def __getitem__(self, name: Hashable) -> Floats:
        k = self._factors.names.get(name)
        if k is None or not self._measured[k]:
            raise KeyError(f"no measurement is named {name!r}")
        return self._values[self._factors.row_starts[k] : self._factors.row_starts[k + 1]]

    def __iter__(self) -> Iterator[Hashable]:
        return (name for name, measured in zip(self._factors.names, self._measured.tolist()) if measured)

    def __len__(self) -> int:
        return int(self._measured.sum())

    def __repr__(self) -> str:
        return repr(dict(self)) if len(self) <= 20 else f"Residuals({len(self):,} measurements)"


def sparse_batch(nodes: Nodes, rows: Sparse, targets: Floats, height: int, constants: Floats) -> Batch:
    """From whitened sparse measurements of `height` rows each."""
    count = len(constants)
    factor = run_numbers(rows.indptr[::height])
    scopes = patterns.from_entries(np.ones(rows.nnz), factor, nodes.owner[rows.indices], (count, len(nodes)))
    return Batch(
        np.full(count, height), constants, np.diff(scopes.indptr), scopes.indices,
        np.diff(rows.indptr), targets, np.full(len(targets), MEASURED), rows.indices, rows.data,
    )  # fmt: skip
