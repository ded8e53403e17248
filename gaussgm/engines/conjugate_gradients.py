"""Conjugate gradients, preconditioned by a forward and a backward sweep of mean messages.

The variables are such that the forward precision sweep leaves identity blocks, and the matrix is L + I + E + L', with
L strictly lower and E block diagonal. CG runs on inv(I + L) A inv(I + L'), whose product with a vector takes just the
two sweeps (Eisenstat, 1981).
"""

from typing import NamedTuple

from gaussgm.core.arrays import Floats, Ints
from gaussgm.dense.blocks import dot
from gaussgm.runtime import inline, kernel

RUNNING, CONVERGED, FLAT = range(3)


class Rows(NamedTuple):
    indptr: Ints
    indices: Ints
    values: Floats


class Vectors(NamedTuple):
    solution: Floats
    residual: Floats
    direction: Floats
    backward: Floats  # the direction after the backward sweep, which is in the matrix's variables
    forward: Floats  # what the forward sweep adds to that, to make the product


@inline
def _row_product(rows: Rows, i: int, x: Floats) -> float:
    total = 0.0
    for entry in range(rows.indptr[i], rows.indptr[i + 1]):
        total += rows.values[entry] * x[rows.indices[entry]]
    return total


@kernel
def substitute(triangle: Rows, x: Floats, forward: bool) -> None:
    """x = inv(I + triangle) x."""
    for step in range(len(x)):
        i = step if forward else len(x) - 1 - step
        x[i] -= _row_product(triangle, i, x)


@kernel
def iterate(
    lower: Rows, upper: Rows, excess: Rows, vectors: Vectors, momentum: float, target: float, flat: float, norms: Floats
) -> tuple[int, int, float]:
    """Up to len(norms) iterations, each recording the largest entry of its residual.

    Returns their count, a status, and the `momentum`: the share of the old direction in the next.
    """
    x, r, p, t, s = vectors
    squared = dot(r, r, len(r))
    size = len(x)
    for count in range(len(norms)):
        length = 0.0
        for i in range(size - 1, -1, -1):
            p[i] = r[i] + momentum * p[i]
            t[i] = p[i] - _row_product(upper, i, t)
            length += t[i] * t[i]
        curvature = 0.0
        for i in range(size):
            s[i] = p[i] - t[i] + _row_product(excess, i, t) - _row_product(lower, i, s)
            curvature += p[i] * (t[i] + s[i])
        if not curvature > flat * length:
            return count, FLAT, 0.0
        step, before, squared, largest = squared / curvature, squared, 0.0, 0.0
        for i in range(size):
            x[i] += step * t[i]
            r[i] -= step * (t[i] + s[i])
            squared += r[i] * r[i]
            largest = max(largest, abs(r[i]))
        momentum, norms[count] = squared / before, largest
        if largest <= target:
            return count + 1, CONVERGED, momentum
    return len(norms), RUNNING, momentum
