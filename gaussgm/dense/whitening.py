"""Checking noise covariances, and making their components independent."""

import math

import numpy as np

from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.tolerances import ASYMMETRY_TOLERANCE, ROUNDING, SEMIDEFINITE_TOLERANCE
from gaussgm.dense.blocks import copy, failed_pivot
from gaussgm.runtime import helper, inline, kernel, matrix_at, one_signature, viewer

# Rows are eliminated in their own order, as in a Cholesky factor, unless a pivot is this small against its diagonal
# entry. It might then be a zero that rounding has amplified, which only taking the largest pivots first can tell.
PIVOT_BELOW = 1e-8
# A pivot that is positive, and too small to bear any entry beside it.
ROOM_AT_ZERO = 1e-300


@inline
def _averaged(matrix: Floats) -> bool:
    """Average the triangles, unless they differ by more than rounding."""
    for i in range(len(matrix)):
        for j in range(i):
            if matrix[i, j] != matrix[j, i]:
                bound = ASYMMETRY_TOLERANCE * math.sqrt(abs(matrix[i, i])) * math.sqrt(abs(matrix[j, j]))
                if not abs(matrix[i, j] - matrix[j, i]) <= bound:
                    return False
                matrix[i, j] = matrix[j, i] = matrix[i, j] / 2 + matrix[j, i] / 2
    return True


@helper
def _share(rest: Floats, matrix: Floats, i: int) -> float:
    """How much of a diagonal entry the rows eliminated so far leave unexplained."""
    return float(rest[i, i] / matrix[i, i]) if matrix[i, i] > 0.0 else 0.0


@helper
def _is_rounding(rest: Floats, matrix: Floats, rows: Ints) -> bool:
    for i in rows:
        for j in rows:
            if not abs(rest[i, j]) <= SEMIDEFINITE_TOLERANCE * math.sqrt(abs(matrix[i, i])) * math.sqrt(
                abs(matrix[j, j])
            ):
                return False
    return True


@helper
def _eliminate(
    matrix: Floats, is_precision: bool, pivoting: bool, transform: Floats, pivots: Floats, rest: Floats, order: Ints
) -> bool:
    """matrix = L diag(pivots) L'. `transform` becomes inv(L), or L' for a precision. Returns whether that worked."""
    size = len(matrix)
    for i in range(size):
        order[i], pivots[i] = i, 0.0
        for j in range(size):
            rest[i, j], transform[i, j] = matrix[i, j], 1.0 if i == j else 0.0
    for step in range(size):
        for k in range(step + 1, size if pivoting else 0):
            if _share(rest, matrix, order[k]) > _share(rest, matrix, order[step]):
                order[k], order[step] = order[step], order[k]
        p = order[step]
        if not _share(rest, matrix, p) > (4 * size * ROUNDING if pivoting else PIVOT_BELOW):
            return pivoting and _is_rounding(rest, matrix, order[step:])
        pivots[p] = rest[p, p]
        for i in order[step + 1 :]:
            multiplier = rest[p, i] / rest[p, p]
            for j in range(size):
                rest[i, j] -= multiplier * rest[p, j]
            if is_precision:
                transform[p, i] = multiplier
            else:
                for j in range(size):
                    transform[i, j] -= multiplier * transform[p, j]
    return True


@kernel
def decorrelate(
    noise: Floats, is_precision: bool, transforms: Floats, pivots: Floats, rest: Floats, order: Ints
) -> int:
    """For each noise in a stack, find a T of determinant 1 that makes its components independent.

    The pivots are their variances, or their precisions, and may be zero. No square root is taken, so that what should
    cancel in T A does. Returns the first noise that is not symmetric and semidefinite, or -1.
    """
    size = len(rest)
    for k in range(len(noise)):
        matrix, transform = (
            matrix_at(noise, k * size * size, size, size),
            matrix_at(transforms, k * size * size, size, size),
        )
        if not _averaged(matrix):
            return k
        for attempt in range(2):
            if _eliminate(matrix, is_precision, attempt > 0, transform, pivots[k], rest, order):
                break
            if attempt > 0:
                return k
    return -1


@inline
def is_plain_covariance(matrix: Floats, spare: Floats) -> bool:
    """Whether it is symmetric and semidefinite beyond doubt. It is symmetrised in place."""
    if not _averaged(matrix):
        return False
    copy(spare, matrix)
    for i in range(len(spare)):
        # A variance of zero passes only with zeros beside it.
        spare[i, i] = spare[i, i] * (1 + SEMIDEFINITE_TOLERANCE / 2) if spare[i, i] != 0.0 else ROOM_AT_ZERO
    return failed_pivot(spare) < 0


@viewer
def floats_in(memory: bytearray) -> Floats:
    return np.frombuffer(memory, np.float64)


@kernel
@one_signature
def decorrelate_rows(memory: bytearray, size: int, blocks: int, is_precision: bool) -> int:
    """Write one measurement's independent rows T [A z], then their variances, over the first half of `memory`.

    Its second half holds the noise, z, and each block of A after its width. Returns how many bytes were written, or 0
    unless all is finite and the noise is plainly definite.
    """
    floats = floats_in(memory)
    given = floats[len(floats) // 2 :]
    columns, start, column = (len(given) - blocks) // size - size, size * (size + 1), 0
    noise, rows, variances = (
        matrix_at(given, 0, size, size),
        matrix_at(floats, 0, size, columns),
        floats[size * columns :],
    )
    for value in given:
        if not math.isfinite(value):
            return 0
    for _ in range(blocks):
        width = int(given[start])
        for i in range(size):
            for j in range(width):
                rows[i, column + j] = given[start + 1 + i * width + j]
        start, column = start + 1 + size * width, column + width
    if not _averaged(noise):
        return 0
    for k in range(size):
        rows[k, column], variances[k] = given[size * size + k], noise[k, k]
    # With noise = L D L', T is inv(L), or L' for a precision.
    for k in range(size):
        if not (variances[k] > 0.0 and noise[k, k] > PIVOT_BELOW * variances[k]):
            return 0
        variances[k] = 1 / noise[k, k] if is_precision else noise[k, k]
        for i in range(k + 1, size):
            multiplier = noise[k, i] / noise[k, k]
            for j in range(i, size):
                noise[i, j] -= multiplier * noise[k, j]
            for j in range(columns):
                if is_precision:
                    rows[k, j] += multiplier * rows[i, j]
                else:
                    rows[i, j] -= multiplier * rows[k, j]
    return size * (columns + 1) * floats.itemsize


@kernel
def screen_covariances(stack: Floats, spare: Floats, start: int, stop: int) -> bool:
    """Symmetrise matrices start..stop in place, as long as each is plainly a covariance. Returns whether all were."""
    size = len(spare)
    for k in range(start, stop):  # noqa: SIM110
        if not is_plain_covariance(matrix_at(stack, k * size * size, size, size), spare):
            return False
    return True
