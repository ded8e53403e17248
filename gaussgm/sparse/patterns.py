"""Rearrangements of canonical sparse matrices."""

import numpy as np
from scipy import sparse

from gaussgm.core.arrays import Floats, Ints, Sparse
from gaussgm.core.checks import canonical
from gaussgm.runtime import inline, kernel


def from_entries(values: Floats, rows: Ints, columns: Ints, shape: tuple[int, int]) -> Sparse:
    return canonical(sparse.csr_array((values, (rows, columns)), shape))


def scaled(matrix: Sparse, scale: Floats) -> Sparse:
    """diag(scale) A diag(scale)."""
    values = matrix.data * scale[matrix.indices] * np.repeat(scale, np.diff(matrix.indptr))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def mirrored(upper: Sparse) -> Sparse:
    """The symmetric matrix with this upper triangle."""
    return canonical(sparse.csr_array(upper + sparse.triu(upper, 1).T))


def submatrix(matrix: Sparse, rows: Ints) -> Sparse:
    return canonical(matrix[rows][:, rows])


@kernel
def _split_blocks(
    indptr: Ints,
    indices: Ints,
    values: Floats,
    offsets: Ints,
    blocks: Floats,
    off_indptr: Ints,
    off_indices: Ints,
    off_values: Floats,
) -> None:
    """Part a matrix into its dense diagonal blocks, which come in as zeros, and a CSR matrix of the rest."""
    block = kept = 0
    for node in range(len(offsets) - 1):
        start, stop = offsets[node], offsets[node + 1]
        for row in range(start, stop):
            for entry in range(indptr[row], indptr[row + 1]):
                column = indices[entry]
                if start <= column < stop:
                    blocks[block + column - start] = values[entry]
                else:
                    off_indices[kept], off_values[kept] = column, values[entry]
                    kept += 1
            off_indptr[row + 1] = kept
            block += stop - start


def split_blocks(matrix: Sparse, offsets: Ints) -> tuple[Floats, Sparse]:
    """The diagonal blocks, dense and one after another, and the rest of the matrix."""
    blocks = np.zeros(np.square(np.diff(offsets)).sum())
    indptr, indices, values = np.zeros_like(matrix.indptr), np.empty_like(matrix.indices), np.empty_like(matrix.data)
    _split_blocks.for_work(matrix.nnz)(
        matrix.indptr, matrix.indices, matrix.data, offsets, blocks, indptr, indices, values
    )
    rest = sparse.csr_array((values[: indptr[-1]], indices[: indptr[-1]], indptr), matrix.shape)
    return blocks, rest


def sum_blocks(matrix: Sparse, values: Floats, offsets: Ints, owner: Ints) -> Sparse:
    """One entry per block: the sum of `values`, which stand in for the matrix's own."""
    if len(offsets) == len(matrix.indptr):
        return canonical(sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape, copy=True))
    return summed(values, owner[matrix.indices], matrix.indptr[offsets], len(offsets) - 1)


def summed(values: Floats, indices: Ints, indptr: Ints, columns: int) -> Sparse:
    """A canonical matrix from CSR arrays that are mostly duplicates. A product sums them without sorting them."""
    repeated = sparse.csr_array((values, indices, indptr), (len(indptr) - 1, columns))
    return canonical(repeated @ sparse.eye_array(columns, format="csr"))


def mirror_entries(pattern: Sparse) -> Ints:
    """For each entry (i, j) of a symmetric pattern, where (j, i) is stored."""
    numbers = np.arange(pattern.nnz, dtype=pattern.indices.dtype)
    return np.asarray(sparse.csr_array((numbers, pattern.indices, pattern.indptr), pattern.shape).tocsc().data)


@inline
def bisect(values: Ints, start: int, count: int, target: int) -> int:
    """How many of `count` ascending values from `start` on are below the target."""
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        if values[start + middle] < target:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _look_up(indptr: Ints, indices: Ints, rows: Ints, columns: Ints, found: Ints) -> None:
    for k in range(len(rows)):
        start, stop = indptr[rows[k]], indptr[rows[k] + 1]
        place = start + bisect(indices, start, stop - start, columns[k])
        found[k] = place if place < stop and indices[place] == columns[k] else -1


def look_up(pattern: Sparse, rows: Ints, columns: Ints) -> Ints:
    """Where each (row, column) is stored, or -1."""
    found = np.empty(len(rows), np.int64)
    _look_up.for_work(4 * len(rows))(
        pattern.indptr, pattern.indices, rows.astype(np.int64, copy=False), columns.astype(np.int64, copy=False), found
    )
    return found


def values_at(matrix: Sparse, rows: Ints, columns: Ints) -> Floats:
    """matrix[rows, columns], with zeros where nothing is stored."""
    found = look_up(matrix, rows, columns)
    values = np.zeros(len(found))
    values[found >= 0] = matrix.data[found[found >= 0]]
    return values


def dense_block(matrix: Sparse, rows: Ints, columns: Ints) -> Floats:
    """matrix[rows][:, columns], in time that depends on the block alone."""
    values = values_at(matrix, np.repeat(rows, len(columns)), np.tile(columns, len(rows)))
    return values.reshape(len(rows), len(columns))


def with_entries(matrix: Sparse, rows: Ints, columns: Ints) -> Sparse:
    """The same matrix, storing a zero at each of these places, in row-major order, where it stored nothing."""
    missing = look_up(matrix, rows, columns) < 0
    if not missing.any():
        return matrix
    marks = from_entries(np.full(missing.sum(), np.inf), rows[missing], columns[missing], matrix.shape)
    padded = canonical(matrix + marks)
    padded.data[np.isinf(padded.data)] = 0
    return padded


def dominance(matrix: Sparse, scale: Floats) -> float:
    """The largest share of its diagonal that a row's other entries add up to, once the columns are scaled."""
    own = matrix.diagonal() * scale
    if not (own > 0).all():
        return np.inf
    sizes = sparse.csr_array((np.abs(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
    return float((sizes @ scale / own).max(initial=1)) - 1
