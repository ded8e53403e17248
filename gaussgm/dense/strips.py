"""Symmetric matrices of up to a few dozen rows, for which a call to LAPACK costs more than the arithmetic.

Each routine works in `spare`, on strips: LANES columns of the matrix, with their rows one after another. Whole,
aligned rows are several times quicker to update than the ragged ones of the matrix itself. A routine gives up at a
pivot that is not clearly positive.
"""

from gaussgm.core.arrays import Floats
from gaussgm.runtime import LANES, inline, load, matrix_at, splat, store, viewer, with_lane

# A pivot this small, against its own diagonal, is rounding.
ZERO_PIVOT = 1e-15


def spare_size(order: int) -> int:
    """Enough entries for matrices, and right-hand sides, of this order. A multiple of LANES."""
    return (order + 2) * LANES * (order // LANES + 2)


@viewer
def _strip(spare: Floats, order: int, column: int) -> Floats:
    """The strip that starts at this column."""
    return matrix_at(spare, column * order, order, LANES)


@inline
def _entry(spare: Floats, order: int, i: int, j: int) -> float:
    return float(_strip(spare, order, j & -LANES)[i, j & (LANES - 1)])


@inline
def _copy_to_strips(a: Floats, spare: Floats) -> int:
    """Returns the number of columns that the strips take."""
    order = len(a)
    for column in range(0, order, LANES):
        for i in range(order):
            store(_strip(spare, order, column), i, 0, load(a, i, column))
    return (order + LANES - 1) & -LANES


@inline
def invert_definite(a: Floats, out: Floats, spare: Floats) -> bool:
    """out = inv(a), exactly symmetric. Gauss-Jordan in its symmetric form, which leaves -inv(a) below the diagonal."""
    order = len(a)
    pivot_row = _copy_to_strips(a, spare) * order
    factors = matrix_at(spare, pivot_row, 1, order)
    for k in range(order):
        pivot = _entry(spare, order, k, k)
        if not pivot > ZERO_PIVOT * abs(a[k, k]):
            return False
        reciprocal = 1.0 / pivot
        for column in range(0, order, LANES):
            strip, saved = _strip(spare, order, column), matrix_at(spare, pivot_row + column, 1, LANES)
            store(saved, 0, 0, with_lane(load(strip, k, 0), k - column, -1.0))
            store(strip, k, 0, splat(0.0))
        for column in range(0, order, LANES):
            strip, saved = _strip(spare, order, column), matrix_at(spare, pivot_row + column, 1, LANES)
            row = load(saved, 0, 0) * reciprocal
            # Later pivots read only their own rows: below the diagonal where it is swept, and above it elsewhere.
            first, last = (column, order) if column <= k else (k & -LANES, min(order, column + LANES))
            for i in range(first, last):
                store(strip, i, 0, with_lane(load(strip, i, 0), k - column, 0.0) - row * factors[0, i])
    for i in range(order):
        for j in range(i + 1):
            out[i, j] = out[j, i] = -_entry(spare, order, i, j)
    return True


@inline
def solve_definite(a: Floats, b: Floats, out: Floats, spare: Floats) -> bool:
    """out = inv(a) b, by a = U' inv(D) U, where D is the diagonal of U."""
    order = len(a)
    width = _copy_to_strips(a, spare)
    x, reciprocals = _strip(spare, order, width), matrix_at(spare, (width + LANES) * order, 1, order)
    for k in range(order):
        pivot = _entry(spare, order, k, k)
        if not pivot > ZERO_PIVOT * abs(a[k, k]):
            return False
        reciprocals[0, k] = reciprocal = 1.0 / pivot
        for column in range(k & -LANES, order, LANES):
            strip = _strip(spare, order, column)
            row = load(strip, k, 0) * reciprocal
            for i in range(k + 1, min(order, column + LANES)):
                store(strip, i, 0, load(strip, i, 0) - row * _entry(spare, order, k, i))
    for column in range(0, b.shape[1], LANES):
        for i in range(order):
            total = load(b, i, column)
            for k in range(i):
                total = total - load(x, k, 0) * _entry(spare, order, k, i)
            store(x, i, 0, total * reciprocals[0, i])
        for i in range(order - 1, -1, -1):
            total = splat(0.0)
            for k in range(order - 1, i, -1):
                total = total + load(x, k, 0) * _entry(spare, order, i, k)
            total = load(x, i, 0) - total * reciprocals[0, i]
            store(x, i, 0, total)
            store(out, i, column, total)
    return True
