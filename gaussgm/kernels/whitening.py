"""Dividing linear measurements by their noise."""

import math

from gaussgm.arrays import Floats
from gaussgm.checks import ASYMMETRY_TOLERANCE
from gaussgm.kernels.dense import ZERO_PIVOT, cholesky, copy, multiply, solve_triangle
from gaussgm.runtime import kernel, matrix_at


@kernel
def whiten(noise: Floats, is_precision: bool, rows: Floats, logdets: Floats, spare: Floats) -> int:
    """Give rows[k] unit noise in place, and record log det of its covariance. Returns the first bad noise, or -1.

    `noise` is a stack of covariances or precisions: one for each k, or one for all. It is overwritten.
    """
    _, size, width = rows.shape
    for k in range(len(rows)):
        root = matrix_at(noise, (k if len(noise) > 1 else 0) * size * size, size, size)
        own = matrix_at(rows, k * size * width, size, width)
        if k < len(noise):
            for i in range(size):
                spare[i, 0] = root[i, i]
                for j in range(i):
                    bound = ASYMMETRY_TOLERANCE * math.sqrt(abs(root[i, i])) * math.sqrt(abs(root[j, j]))
                    if abs(root[i, j] - root[j, i]) > bound:
                        return k
                    root[j, i], root[i, j] = 0.5 * (root[i, j] + root[j, i]), 0.0
            if cholesky(root) >= 0:
                return k
            for i in range(size):
                if not root[i, i] ** 2 > 4 * size * ZERO_PIVOT * spare[i, 0]:
                    return k
        total = 0.0
        for i in range(size):
            total += 2 * math.log(root[i, i])
        logdets[k] = -total if is_precision else total
        if is_precision:
            multiply(spare, root, own, 1.0, 0.0)
            copy(own, spare)
        else:
            solve_triangle(root, own, True)
    return -1
