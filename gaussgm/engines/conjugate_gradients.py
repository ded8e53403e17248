"""Conjugate gradients, preconditioned by a forward and a backward sweep of mean messages.

The variables are such that the forward precision sweep leaves identity blocks, and the matrix is L + I + E + L', with
L strictly lower and E block diagonal. CG runs on inv(I + L) A inv(I + L'), whose product with a vector takes just the
two sweeps (Eisenstat, 1981).
"""

from typing import NamedTuple

from gaussgm.core.arrays import Floats, Ints
from gaussgm.runtime import inline, kernel

RUNNING, CONVERGED, FLAT = range(3)


class Rows(NamedTuple):
    indptr: Ints
    indices: Ints
    values: Floats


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
    lower: Rows, upper: Rows, excess: Rows, vectors: Floats, carried: Floats, target: float, flat: float, norms: Floats
) -> tuple[int, int]:
    """Up to len(norms) iterations, each recording the largest entry of its residual. Returns their count and a status.

    `vectors` are the solution, the residual, the direction, the direction in the matrix's variables, and a spare.
    `carried` is the residual's squared norm, and the share of the old direction in the next.
    """
    x, r, p, t, s = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    size = len(x)
    for count in range(len(norms)):
        length, momentum = 0.0, carried[1]
        for i in range(size - 1, -1, -1):
            p[i] = r[i] + momentum * p[i]
            t[i] = p[i] - _row_product(upper, i, t)
            length += t[i] * t[i]
        curvature = 0.0
        for i in range(size):
            s[i] = p[i] - t[i] + _row_product(excess, i, t) - _row_product(lower, i, s)
            curvature += p[i] * (t[i] + s[i])
        if not curvature > flat * length:
            return count, FLAT
        step, squared, largest = carried[0] / curvature, 0.0, 0.0
        for i in range(size):
            x[i] += step * t[i]
            r[i] -= step * (t[i] + s[i])
            squared += r[i] * r[i]
            largest = max(largest, abs(r[i]))
        carried[0], carried[1], norms[count] = squared, squared / carried[0], largest
        if largest <= target:
            return count + 1, CONVERGED
    return len(norms), RUNNING
