"""Rearrangements of canonical sparse matrices."""

import numpy as np
from scipy import sparse

from gaussgm.core.arrays import Floats, Ints, Sparse, pointers
from gaussgm.core.checks import canonical
from gaussgm.sparse import pattern_kernels


def from_entries(values: Floats, rows: Ints, columns: Ints, shape: tuple[int, int]) -> Sparse:
    return canonical(sparse.csr_array((values, (rows, columns)), shape))


def scaled(matrix: Sparse, scale: Floats) -> Sparse:
    """diag(scale) A diag(scale)."""
    values = matrix.data * scale[matrix.indices] * np.repeat(scale, np.diff(matrix.indptr))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def submatrix(matrix: Sparse, rows: Ints) -> Sparse:
    return canonical(matrix[rows][:, rows])


def split_blocks(matrix: Sparse, offsets: Ints) -> tuple[Floats, Sparse]:
    """The diagonal blocks, dense and one after another, and the rest of the matrix."""
    blocks = np.zeros(np.square(np.diff(offsets)).sum())
    indptr, indices, values = np.zeros_like(matrix.indptr), np.empty_like(matrix.indices), np.empty_like(matrix.data)
    pattern_kernels.split_blocks.for_work(matrix.nnz)(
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
    mirror: Ints = np.empty_like(pattern.indices)
    pattern_kernels.mirror_entries.for_work(pattern.nnz)(pattern.indptr, pattern.indices, pattern.indptr.copy(), mirror)
    return mirror


def look_up(pattern: Sparse, rows: Ints, columns: Ints) -> Ints:
    found = np.empty(len(rows), np.int64)
    pattern_kernels.look_up.for_work(4 * len(rows))(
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
    size, rows, columns = matrix.shape[0], rows[missing], columns[missing]
    marks = sparse.csr_array(
        (np.full(len(rows), np.inf), columns, pointers(np.bincount(rows, minlength=size))), matrix.shape
    )
    padded = canonical(matrix + marks)
    padded.data[np.isinf(padded.data)] = 0
    return padded


def dominance(matrix: Sparse, scale: Floats) -> float:
    """The largest share of its diagonal that a row's other entries add up to, once the columns are scaled."""
    return pattern_kernels.dominance.for_work(matrix.nnz)(matrix.indptr, matrix.indices, matrix.data, scale)
