"""Factors as the small dense pieces that a clique tree takes."""

import numpy as np
from scipy import sparse

from gaussgm.core.arrays import Bools, Floats, Ints, pointers
from gaussgm.models.batches import Batch, Kind, own_columns, pairwise_batch, sparse_batch
from gaussgm.models.factor_rows import JOINT_MESSAGE_LIMIT, FactorRows
from gaussgm.models.nodes import Nodes
from gaussgm.sparse import patterns
from gaussgm.sparse.cliques.tree import NOTHING, CliqueTree

# A few rows over more columns than this, such as a sum-to-zero constraint, would make one dense front of them all.
WIDE = 256


def is_wide(height: Ints | int, columns: Ints | int) -> Bools | bool:
    return (columns > WIDE) & (8 * height < columns)


def least_layers(batch: Batch) -> int:
    return int(not batch.variances.all() or (batch.kinds == Kind.POTENTIAL).any())


def column_counts(nodes: Nodes, batch: Batch) -> Ints:
    return np.diff(pointers(nodes.dims[batch.scopes])[pointers(batch.scope_sizes)])


def _apart(nodes: Nodes, batch: Batch) -> Batch:
    """One factor as a piece for each row or, for a potential, for each node and edge."""
    factor = FactorRows(nodes, {}, batch)
    potential = factor.problem.potential
    if potential is None:
        count = len(batch.targets)
        pieces = sparse_batch(
            nodes, factor.matrix, batch.targets, batch.variances, np.ones(count, np.int64), np.zeros(count)
        )
    else:
        entries = potential.J.tocoo()
        ends, shape = (nodes.owner[entries.row], nodes.owner[entries.col]), (len(nodes), len(nodes))
        edges = sparse.triu(patterns.from_entries(np.ones(entries.nnz), *ends, shape), 1, format="coo")
        pieces = pairwise_batch(nodes, edges.row, edges.col, potential)
        pieces = pieces.take(np.append(batch.scopes, len(nodes) + np.arange(edges.nnz)))
    pieces.constants[0] = batch.constants[0]
    return pieces


def apart(nodes: Nodes, batch: Batch) -> Batch:
    """Every factor in pieces."""
    return Batch.joined([_apart(nodes, batch.take(np.array([k]))) for k in range(len(batch.kinds))])


def split(nodes: Nodes, batch: Batch) -> tuple[Batch, Ints]:
    """The pieces, and the factor of each. Only factors that are large and sparse have more than one."""
    entries = np.diff(pointers(batch.widths)[pointers(batch.heights)])
    large = (batch.scope_sizes > JOINT_MESSAGE_LIMIT) & (2 * entries < batch.heights * column_counts(nodes, batch))
    whole, broken = np.flatnonzero(~large), np.flatnonzero(large)
    if not len(broken):
        return batch, whole
    parts = [_apart(nodes, batch.take(broken[k : k + 1])) for k in range(len(broken))]
    owners = np.append(whole, np.repeat(broken, [len(part.kinds) for part in parts]))
    order = np.argsort(owners, kind="stable")
    return Batch.joined([batch.take(whole), *parts]).take(order), owners[order]


def _dense_rows(nodes: Nodes, batch: Batch, columns: Ints) -> Floats:
    """Each factor's [A z] or [J h], flattened one after another: the reverse of `dense_batch`."""
    row_starts = pointers(np.repeat(columns + 1, batch.heights))
    places = np.repeat(row_starts[:-1], batch.widths) + own_columns(nodes, batch)
    rows = np.bincount(places, batch.values, row_starts[-1]).astype(np.float64, copy=False)
    rows[row_starts[1:] - 1] = batch.targets
    return rows


def plant(tree: CliqueTree, nodes: Nodes, numbers: Ints, pieces: Batch) -> Ints:
    """Add pieces to a tree in which `nodes` have these numbers. Returns theirs."""
    columns, is_potential = column_counts(nodes, pieces), pieces.kinds == Kind.POTENTIAL
    scopes = np.insert(numbers[pieces.scopes], pointers(pieces.scope_sizes)[:-1][columns == 0], NOTHING)
    sizes = np.maximum(pieces.scope_sizes, 1), pieces.heights * (columns + 1), pieces.heights
    extra = np.where(np.repeat(is_potential, pieces.heights), pieces.centres, pieces.variances)
    starts = np.column_stack([pointers(size) for size in sizes])
    return tree.add_pieces(scopes, _dense_rows(nodes, pieces, columns), extra, starts, is_potential, pieces.constants)
