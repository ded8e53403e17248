"""Symmetric matrices. They are held whole, but little more than their upper triangle is computed."""

from gaussgm.core.arrays import Floats
from gaussgm.kalman.vectors import FEW, multiply
from gaussgm.runtime import LANES, helper, inline, interpreted, load, store, transpose_tile

# The fewest columns of a product that are worth a call of BLAS to themselves.
STRIP = 2 * LANES


@helper
def mirror(matrix: Floats) -> None:
    """Copy the upper triangle into the lower."""
    d = len(matrix)
    for first in range(0, d, LANES):
        for i in range(first + 1, min(first + LANES, d)):
            for j in range(first, i):
                matrix[i, j] = matrix[j, i]
        for j in range(first + LANES, d, LANES):
            transpose_tile(matrix, matrix, first, j)


@inline
def add_upper(out: Floats, base: Floats, sign: float, upper: Floats) -> None:
    """out = base + sign upper, from their upper triangles. `out` may be `base`, and a `base` with no columns is 0."""
    d = len(out)
    if interpreted():
        total = sign * upper + base if base.size else sign * upper
        out[:] = 0.5 * (total + total.T)
    elif d <= FEW:
        for i in range(d):
            for j in range(i, d):
                out[i, j] = out[j, i] = sign * upper[i, j] + (base[i, j] if base.size else 0.0)
    else:
        for j in range(0, d, LANES):
            for i in range(min(j + LANES, d)):
                store(out, i, j, load(base, i, j) + load(upper, i, j) * sign)
        mirror(out)


@inline
def multiply_upper(out: Floats, a: Floats, b: Floats) -> None:
    """At least the upper triangle of a b. A large one is found in strips that end at the diagonal."""
    d = len(out)
    width = d if interpreted() or d <= 2 * STRIP else max(STRIP, d // (4 * STRIP) * STRIP)
    for end in range(d, 0, -width):
        j = max(end - width, 0)
        multiply(out[:end, j:end], a[:end], b[:, j:end], 1.0, 0.0)
