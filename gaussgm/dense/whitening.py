"""Checking noise covariances, and dividing linear measurements by them."""

import math

from gaussgm.core.arrays import LOG_2PI, Floats
from gaussgm.core.checks import ASYMMETRY_TOLERANCE, SEMIDEFINITE_TOLERANCE
from gaussgm.dense.blocks import cholesky, copy, multiply, solve_triangle
from gaussgm.dense.strips import ZERO_PIVOT
from gaussgm.runtime import inline, kernel, matrix_at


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


@kernel
def whiten(noise: Floats, is_precision: bool, rows: Floats, constants: Floats, spare: Floats) -> int:
    """Give rows[k] unit noise in place, and record its log constant. Returns the first bad noise, or -1.

    `noise` is a stack of covariances or precisions: one for each k, or one for all. It is overwritten.
    """
    _, size, width = rows.shape
    for k in range(len(rows)):
        root = matrix_at(noise, (k if len(noise) > 1 else 0) * size * size, size, size)
        own = matrix_at(rows, k * size * width, size, width)
        if k < len(noise):
            for i in range(size):
                spare[i, 0] = root[i, i]
            if not _averaged(root) or cholesky(root) >= 0:
                return k
            for i in range(size):
                for j in range(i):
                    root[i, j] = 0.0
                if not root[i, i] ** 2 > 4 * size * ZERO_PIVOT * spare[i, 0]:
                    return k
        total = 0.0
        for i in range(size):
            total += 2 * math.log(root[i, i])
        constants[k] = -0.5 * (size * LOG_2PI + (-total if is_precision else total))
        if is_precision:
            multiply(spare, root, own, 1.0, 0.0)
            copy(own, spare)
        else:
            solve_triangle(root, own, True)
    return -1


@kernel
def screen_covariances(stack: Floats, spare: Floats, start: int, stop: int) -> bool:
    """Symmetrise matrices start..stop in place, as long as each is plainly a covariance. Returns whether all were."""
    size = len(spare)
    for k in range(start, stop):
        matrix = matrix_at(stack, k * size * size, size, size)
        if not _averaged(matrix):
            return False
        copy(spare, matrix)
        for i in range(size):
            # A variance of zero passes only with zeros beside it.
            spare[i, i] = spare[i, i] * (1 + SEMIDEFINITE_TOLERANCE / 2) if spare[i, i] != 0.0 else 1e-300
        if cholesky(spare) >= 0:
            return False
    return True
