"""An immutable set of factors, and the views of it that engines read."""

from collections.abc import Container, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gaussgm.core.arrays import Bools, Floats, Ints, Sparse, gather_runs, pointers, read_only, run_numbers
from gaussgm.core.checks import canonical
from gaussgm.models.batches import Batch, Kind, potentials_apart
from gaussgm.models.nodes import Nodes
from gaussgm.sparse import densities, patterns
from gaussgm.sparse.problem import Potential, Problem
from gaussgm.sparse.residuals import precise_residual

# A message from one factor costs the cube of its size. Past this many variables, a sparse one is read as its edges.
JOINT_MESSAGE_LIMIT = 32
# The factors that marginalising makes are named (MARGINAL, 0), (MARGINAL, 1), ...
MARGINAL = "marginal"


def addressed(name: Hashable, names: Container[Hashable], groups: Mapping[Hashable, int]) -> list[Hashable]:
    """The factor with this name, or else what is left of those that were added under it together."""
    if name in names:
        return [name]
    return [member for member in zip(repeat(name), range(groups.get(name, 0))) if member in names]


class Couplings(NamedTuple):
    """The off-diagonal blocks of a model that has factors over three or more nodes.

    Rows are as in CSR, but an entry appears once for each such factor, or `group`, that holds it. Group -1 is the
    ordinary edges. Factors with the same scope form one group.
    """

    indptr: Ints
    indices: Ints
    data: Floats
    group: Ints
    scopes: Sparse  # (groups, nodes)
    of_factor: Ints  # each factor's group


@dataclass(frozen=True, eq=False)
class FactorRows:
    """exp(constant) times the factors of `batch`.

    `names` maps each name to its number, in order. `groups` says how many factors (name, 0), (name, 1), ... were added
    together under each name.
    """

    nodes: Nodes
    names: Mapping[Hashable, int]
    batch: Batch
    groups: Mapping[Hashable, int] = field(default_factory=dict)
    constant: float = 0.0
    semidefinite: bool = False  # as in `Problem`

    def __reduce__(self) -> tuple[Any, ...]:
        return FactorRows, (self.nodes, self.names, self.batch, self.groups, self.constant, self.semidefinite)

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
    def exact(self) -> Bools:
        """Whether each factor has a row without noise."""
        return np.diff(pointers(self.batch.variances == 0)[self.row_starts]) > 0

    def scope(self, name: Hashable) -> Ints | None:
        k = self.names.get(name)
        return None if k is None else self.batch.scopes[self.scope_starts[k] : self.scope_starts[k + 1]]

    def names_at(self, numbers: Ints) -> list[Hashable]:
        return list(map(list(self.names).__getitem__, numbers.tolist()))

    # The residual form

    @cached_property
    def joint_rows(self) -> Ints:
        """For each row of a potential, the row of J that it adds to; -1 for the rows of measurements."""
        batch = self.batch
        potential, rows = batch.kinds == Kind.POTENTIAL, np.full(len(batch.widths), -1)
        rows[np.repeat(potential, batch.heights)] = self.nodes.rows(
            batch.scopes[np.repeat(potential, batch.scope_sizes)]
        )
        return rows

    def moved(self, centres: Floats) -> Batch:
        """The same factors, with each row of a potential about another centre."""
        batch, step, factor = self.batch, centres - self.batch.centres, run_numbers(self.row_starts)
        if not step.any():
            return batch
        moving = np.bincount(factor, step != 0, len(batch.kinds)) > 0
        rows, pull = moving[factor], np.zeros(len(step))  # found precisely, as a step along a null space cancels
        pull[rows] = -precise_residual(pull[rows], potentials_apart(self.nodes, batch, moving), step[rows])
        changes = np.bincount(factor, (batch.targets - pull / 2) * step, len(moving))
        return batch._replace(constants=batch.constants + changes, targets=batch.targets - pull, centres=centres)

    @cached_property
    def problem(self) -> Problem:
        batch, potential, size = self.batch, None, self.nodes.size
        rows = np.flatnonzero(self.joint_rows >= 0)
        if len(rows):
            joint, centre, far = self.joint_rows[rows], np.zeros(size), batch.centres != 0
            centre[self.joint_rows[far]] = batch.centres[far]
            batch = self.moved(np.where(self.joint_rows >= 0, centre[self.joint_rows], 0.0))
            summing = patterns.from_entries(np.ones(len(rows)), joint, rows, (size, len(far)))
            potential = Potential(canonical(summing @ self.matrix), summing @ batch.targets, centre)
        said = batch.variances < np.inf
        A = self.matrix if said.all() else canonical(self.matrix[said])
        constant = self.constant + batch.constants.sum()
        return Problem(A, batch.targets[said], batch.variances[said], potential, constant, self.semidefinite)

    def names_of_rows(self, rows: Ints) -> list[Hashable]:
        """The factors that hold these rows of `problem`."""
        return self.names_at(np.unique(run_numbers(self.row_starts)[self.batch.variances < np.inf][rows]))

    # The information form

    def own_information(self, numbers: Iterable[int]) -> tuple[Ints, Floats, Floats]:
        """The sorted rows of J that some factors name, and their h and dense J on those."""
        batch, chosen = self.batch, np.fromiter(numbers, np.int64)
        columns = self.nodes.rows(np.unique(batch.scopes[gather_runs(self.scope_starts, chosen)]))
        rows = gather_runs(self.row_starts, chosen)
        block = patterns.dense_block(self.matrix, rows, columns)
        left = block / batch.variances[rows, None] + (self.joint_rows[rows, None] == columns)
        J = left.T @ block
        return columns, left.T @ batch.targets[rows] + block.T @ batch.centres[rows], (J + J.T) / 2

    def _halves(self) -> tuple[Sparse, Sparse]:
        """L and R, with a row for each of the batch's, such that J = L'R."""
        whitened = densities.scaled_rows(self.matrix, 1 / np.sqrt(self.batch.variances))
        rows = np.flatnonzero(self.joint_rows >= 0)
        if not len(rows):
            return whitened, whitened
        selector = patterns.from_entries(np.ones(len(rows)), rows, self.joint_rows[rows], whitened.shape)
        return whitened + selector, whitened + densities.scaled_rows(self.matrix, (self.joint_rows >= 0).astype(float))

    @cached_property
    def _joint_sizes(self) -> Ints:
        """How many variables each factor's messages join: its scope, or two if it is large and sparse."""
        sizes = self.batch.scope_sizes
        widest = np.maximum.reduceat(np.diff(self.matrix.indptr), self.row_starts[:-1]) if len(sizes) else sizes
        return np.where((sizes > JOINT_MESSAGE_LIMIT) & (2 * widest < sizes), 2, sizes)

    def _group_wide_factors(self) -> tuple[Ints, Sparse]:
        """The group of each factor over three or more variables (else -1), and the groups' scopes."""
        sizes = self._joint_sizes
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
        if self._joint_sizes.max(initial=0) < 3:
            return None
        size, owner = self.nodes.size, self.nodes.owner
        group, scopes = self._group_wide_factors()
        row_group = np.repeat(group, self.batch.heights)
        # With a private copy of the rows of J for each group, one product keeps the groups apart.
        left, right = self._halves()
        left = left.tocoo()
        keys, copies = np.unique(
            left.col.astype(np.int64) * (scopes.shape[0] + 1) + row_group[left.row] + 1, return_inverse=True
        )
        product = (patterns.from_entries(left.data, copies, left.row, (len(keys), left.shape[0])) @ right).tocoo()
        rows, groups = np.divmod(keys[product.row], scopes.shape[0] + 1)
        off = (owner[rows] != owner[product.col]) & (product.data != 0)
        indptr = pointers(np.bincount(rows[off], minlength=size)).astype(np.int32)
        columns, groups = product.col[off].astype(np.int32), groups[off].astype(np.int32) - 1
        return Couplings(indptr, columns, product.data[off], groups, scopes, group)


class Residuals(Mapping[Hashable, Floats]):
    """The whitened A x - z of each measurement, by name. An exact row has no noise, and is left as it is."""

    def __init__(self, factors: FactorRows, x: Floats) -> None:
        self._factors, batch = factors, factors.batch
        self._values = (factors.matrix @ x - batch.targets) / np.sqrt(np.where(batch.variances > 0, batch.variances, 1))
        self._measured = batch.kinds == Kind.MEASUREMENT

    def __getitem__(self, name: Hashable) -> Floats:
        factors = self._factors
        numbers = [factors.names[member] for member in addressed(name, factors.names, factors.groups)]
        if not numbers or not self._measured[numbers[0]]:
            raise KeyError(f"no measurement is named {name!r}")
        if len(numbers) == 1:
            return read_only(self._values[factors.row_starts[numbers[0]] : factors.row_starts[numbers[0] + 1]])
        return read_only(self._values[gather_runs(factors.row_starts, np.array(numbers))])

    def __iter__(self) -> Iterator[Hashable]:
        return (name for name, measured in zip(self._factors.names, self._measured.tolist()) if measured)

    def __len__(self) -> int:
        return int(self._measured.sum())

    def __repr__(self) -> str:
        return repr(dict(self)) if len(self) <= 20 else f"Residuals({len(self):,} measurements)"
