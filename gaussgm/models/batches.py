"""Factors as flat arrays. Every factor is some sparse rows over all the variables.

A measurement is exp(constant) times the product over its rows of N(target; row x, variance). The rows are independent
and are not whitened, so a variance may be 0, for an exact row, or inf, for one that says nothing and counts as 1.

A potential is exp(constant - (x - c)' J (x - c) / 2 + h'(x - c)). It has the rows of J, one for each component of its
scope in turn, with h as their targets and c as their centres. Their variances are inf.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Bools, Floats, Ints, Sparse, gather_runs, pointers, run_numbers
from gaussgm.models.nodes import Nodes
from gaussgm.sparse import densities, patterns
from gaussgm.sparse.problem import Potential, Problem


class Kind(IntEnum):
    MEASUREMENT = 0
    POTENTIAL = 1


class Batch(NamedTuple):
    """Consecutive factors."""

    # For each factor
    kinds: Ints
    heights: Ints  # how many rows it has
    constants: Floats
    scope_sizes: Ints  # how many variables it names
    scopes: Ints  # and their positions, factor after factor
    # For each row
    widths: Ints  # how many entries it has
    targets: Floats
    variances: Floats
    centres: Floats
    # For each entry
    columns: Ints
    values: Floats

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> "Batch":
        return batches[0] if len(batches) == 1 else cls(*map(np.concatenate, zip(EMPTY, *batches)))

    def take(self, chosen: Ints) -> "Batch":
        rows = gather_runs(pointers(self.heights), chosen)
        entries = gather_runs(pointers(self.widths), rows)
        return Batch(
            self.kinds[chosen], self.heights[chosen], self.constants[chosen], self.scope_sizes[chosen],
            self.scopes[gather_runs(pointers(self.scope_sizes), chosen)],
            self.widths[rows], self.targets[rows], self.variances[rows], self.centres[rows],
            self.columns[entries], self.values[entries],
        )  # fmt: skip

    def renumbered(self, nodes: Nodes, kept: Ints) -> "Batch":
        """Over `nodes.take(kept)`, which must hold every variable that is named."""
        positions, columns = np.empty(len(nodes), np.int64), np.empty(nodes.size, np.int64)
        positions[kept], columns[nodes.rows(kept)] = np.arange(len(kept)), np.arange(nodes.dims[kept].sum())
        return self._replace(scopes=positions[self.scopes], columns=columns[self.columns])

    def relabelled(self, old: Nodes, new: Nodes) -> "Batch":
        """Over other nodes, which must hold the label of every variable that is named."""
        used, positions = np.unique(self.scopes), np.zeros(len(old), np.int64)
        positions[used] = list(map(new.position, old.labels_at(used)))
        shifts = (new.offsets[positions] - old.offsets[:-1])[old.owner[self.columns]]
        return self._replace(scopes=positions[self.scopes], columns=self.columns + shifts)


_INTS, _FLOATS = np.zeros(0, np.int64), np.zeros(0)
EMPTY = Batch(_INTS, _INTS, _FLOATS, _INTS, _INTS, _INTS, _FLOATS, _FLOATS, _FLOATS, _INTS, _FLOATS)


def dense_batch(
    nodes: Nodes,
    kinds: Ints,
    heights: Ints,
    constants: Floats,
    sizes: Ints,
    scopes: Ints,
    rows: Floats,
    variances: Floats,
) -> Batch:
    """From each factor's dense [A z] or [J h], flattened one after another."""
    column_starts = pointers(nodes.dims[scopes])[pointers(sizes)]
    factor = np.repeat(np.arange(len(heights)), heights)
    widths = np.diff(column_starts)[factor]
    ends = np.cumsum(widths + 1) - 1
    columns = nodes.rows(scopes)[gather_runs(column_starts, factor)]
    return Batch(
        kinds, heights, constants, sizes, scopes,
        widths, rows[ends], variances, np.zeros(len(widths)), columns, np.delete(rows, ends),
    )  # fmt: skip


def sparse_batch(nodes: Nodes, A: Sparse, z: Floats, variances: Floats, heights: Ints, constants: Floats) -> Batch:
    """From measurements with independent rows. Each names the variables that it has entries for."""
    count, factor = len(heights), run_numbers(A.indptr[pointers(heights)])
    scopes = patterns.from_entries(np.ones(A.nnz), factor, nodes.owner[A.indices], (count, len(nodes)))
    return Batch(
        np.full(count, Kind.MEASUREMENT), heights, constants, np.diff(scopes.indptr), scopes.indices,
        np.diff(A.indptr), z, variances, np.zeros(len(z)), A.indices, A.data,
    )  # fmt: skip


def one_factor(scope: Ints, columns: Ints, problem: Problem) -> Batch:
    """From a problem over `columns`, which are those of the scope, that has only rows or only a potential."""
    kind, matrix, rows = Kind.MEASUREMENT, problem.A, (problem.z, problem.variances, np.zeros(len(problem.z)))
    if (potential := problem.potential) is not None:
        kind, matrix, rows = Kind.POTENTIAL, potential.J, (potential.h, np.full(len(columns), np.inf), potential.centre)
    return Batch(
        np.array([kind]), np.array([matrix.shape[0]]), np.array([problem.constant]), np.array([len(scope)]), scope,
        np.diff(matrix.indptr), *rows, columns[matrix.indices], matrix.data,
    )  # fmt: skip


def own_columns(nodes: Nodes, batch: Batch) -> Ints:
    """Where each entry's column is among those of its factor's scope."""
    factors, owner = np.arange(len(batch.kinds)), nodes.owner[batch.columns]
    factor = np.repeat(np.repeat(factors, batch.heights), batch.widths)
    keys = np.repeat(factors, batch.scope_sizes) * len(nodes) + batch.scopes
    order = np.argsort(keys, kind="stable")
    member = order[np.searchsorted(keys[order], factor * len(nodes) + owner)]
    starts = pointers(nodes.dims[batch.scopes])
    return starts[member] - starts[pointers(batch.scope_sizes)][factor] + batch.columns - nodes.offsets[owner]


def potentials_apart(nodes: Nodes, batch: Batch, chosen: Bools) -> Sparse:
    """The J of each chosen potential in turn, as the diagonal blocks of one matrix."""
    own = batch.take(np.flatnonzero(chosen))
    row, first = run_numbers(pointers(own.widths)), np.repeat(pointers(own.heights)[:-1], own.heights)
    return patterns.from_entries(own.values, row, first[row] + own_columns(nodes, own), (len(first), len(first)))


def are_priors(batch: Batch) -> Bools:
    """Which factors are normalised potentials. One that is intrinsic may hold the mean far from its own centre."""
    return np.asarray((batch.kinds == Kind.POTENTIAL) & (batch.constants != 0))


def of_problem(nodes: Nodes, problem: Problem) -> Batch:
    """A factor for a problem's rows and one for its potential, over the variables that they use. No constant."""
    A, potential, batches = problem.A, problem.potential, [EMPTY]
    if A.shape[0]:
        heights = np.array([A.shape[0]])
        batches.append(sparse_batch(nodes, A, problem.z, problem.variances, heights, np.zeros(1)))
    if potential is not None and (used := np.flatnonzero(np.diff(potential.J.indptr) | (potential.h != 0))).size:
        scope = np.unique(nodes.owner[used]).astype(np.int64)
        rows = nodes.rows(scope)
        own = densities.of_potential(potential.h[rows], patterns.submatrix(potential.J, rows), potential.centre[rows])
        batches.append(one_factor(scope, rows, own))
    return Batch.joined(batches)


def pairwise_batch(nodes: Nodes, first: Ints, second: Ints, potential: Potential) -> Batch:
    """A potential for each node, then one for each of these edges, whose product is `potential`."""
    count, edges = len(nodes), np.column_stack([first, second])
    scopes = np.concatenate([np.arange(count), edges.ravel()])
    heights = np.concatenate([nodes.dims, nodes.dims[edges].sum(1)])
    # A node's rows hold its own block. An edge's rows are those of each end, and hold the other end's columns.
    rows, partner = nodes.rows(scopes), np.repeat(np.append(np.arange(count), edges[:, ::-1]), nodes.dims[scopes])
    widths, columns = nodes.dims[partner], nodes.rows(partner)
    return Batch(
        np.full(len(heights), Kind.POTENTIAL), heights, np.zeros(len(heights)),
        np.repeat([1, 2], [count, len(edges)]), scopes,
        widths, np.pad(potential.h, (0, len(rows) - nodes.size)), np.full(len(rows), np.inf), potential.centre[rows],
        columns, patterns.values_at(potential.J, np.repeat(rows, widths), columns),
    )  # fmt: skip
