"""Short vectors and small contiguous matrices: by NumPy as Python, and by loops or lanes once compiled."""

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.dense.blocks import multiply as by_loops_or_blas
from gaussgm.runtime import (
    LANES,
    copy_entries,
    inline,
    interpreted,
    load,
    magnitudes,
    matrix_at,
    splat,
    store,
    sum_of,
    transpose_tile,
)

# Up to this many entries, plain loops beat lanes. Beyond so many, a copy repays a call of the C library.
FEW, MANY = 4, 64


@inline
def stride(width: int) -> int:
    """How much of a row `part` and `set_part` take: lanes once compiled, and as Python all of it."""
    return max(width, 1) if interpreted() else LANES


@inline
def part(matrix: Floats, i: int, j: int) -> Floats:
    if interpreted():
        return matrix[i].copy()  # type: ignore[no-any-return]
    return load(matrix, i, j)


@inline
def set_part(matrix: Floats, i: int, j: int, values: Floats) -> None:
    if interpreted():
        matrix[i] = values
    else:
        store(matrix, i, j, values)


@inline
def fill(matrix: Floats, value: float) -> None:
    if interpreted():
        matrix[:] = value
        return
    flat = matrix_at(matrix, 0, 1, matrix.size)
    for i in range(matrix.size):
        flat[0, i] = value


@inline
def assign(out: Floats, source: Floats) -> None:
    """Fill `out` from the start of `source`."""
    if interpreted():
        out.ravel()[:] = source.ravel()[: out.size]
        return
    target, flat = matrix_at(out, 0, 1, out.size), matrix_at(source, 0, 1, out.size)
    if out.size <= FEW:
        for i in range(out.size):
            target[0, i] = flat[0, i]
    elif out.size > MANY:
        copy_entries(target, flat)
    else:
        for i in range(0, out.size, LANES):
            store(target, 0, i, load(flat, 0, i))


@inline
def dot(x: Floats, y: Floats) -> float:
    if interpreted():
        return x @ y  # type: ignore[return-value]
    d, total = len(x), 0.0
    if d <= FEW:
        for j in range(d):
            total += x[j] * y[j]
        return total
    left, right, totals = matrix_at(x, 0, 1, d), matrix_at(y, 0, 1, d), splat(0.0)
    for j in range(0, d, LANES):
        totals = totals + load(left, 0, j) * load(right, 0, j)
    return sum_of(totals)


@inline
def dot_sizes(x: Floats, y: Floats) -> float:
    """|x| y."""
    if interpreted():
        return np.abs(x) @ y  # type: ignore[return-value]
    d, total = len(y), 0.0
    if d <= FEW:
        for j in range(d):
            total += abs(x[j]) * y[j]
        return total
    left, right, totals = matrix_at(x, 0, 1, d), matrix_at(y, 0, 1, d), splat(0.0)
    for j in range(0, d, LANES):
        totals = totals + magnitudes(load(left, 0, j)) * load(right, 0, j)
    return sum_of(totals)


@inline
def divide(out: Floats, x: Floats, divisor: float) -> None:
    d = len(out)
    if interpreted():
        out[:] = x / divisor
    elif d <= FEW:
        for j in range(d):
            out[j] = x[j] / divisor
    else:
        for j in range(0, d, LANES):
            store(matrix_at(out, 0, 1, d), 0, j, load(matrix_at(x, 0, 1, d), 0, j) / divisor)


@inline
def add_scaled(y: Floats, factor: float, x: Floats) -> None:
    """y += factor x, over the length of y."""
    if interpreted():
        y += factor * x[: len(y)]
        return
    out, source = matrix_at(y, 0, 1, y.size), matrix_at(x, 0, 1, y.size)
    if y.size <= FEW:
        for j in range(y.size):
            out[0, j] += factor * source[0, j]
    else:
        for j in range(0, y.size, LANES):
            store(out, 0, j, load(out, 0, j) + load(source, 0, j) * factor)


@inline
def row_times(out: Floats, x: Floats, matrix: Floats) -> None:
    """For a square matrix."""
    d = len(matrix)
    if interpreted():
        out[:] = x.dot(matrix)
    elif d <= FEW:
        for j in range(d):
            total = x[0] * matrix[0, j]
            for k in range(1, d):
                total += x[k] * matrix[k, j]
            out[j] = total
    else:
        target = matrix_at(out, 0, 1, d)
        for j in range(0, d, 2 * LANES):
            # Four sums, so that none waits for its last term.
            last, right = x[d - 1] if d & 1 else 0.0, j + LANES
            a, b, c, e = load(matrix, d - 1, j) * last, load(matrix, d - 1, right) * last, splat(0.0), splat(0.0)
            for k in range(0, d - 1, 2):
                a, b = a + load(matrix, k, j) * x[k], b + load(matrix, k, right) * x[k]
                c, e = c + load(matrix, k + 1, j) * x[k + 1], e + load(matrix, k + 1, right) * x[k + 1]
            store(target, 0, j, a + c)
            store(target, 0, right, b + e)


@inline
def add_outer(matrix: Floats, factor: float, x: Floats, y: Floats) -> None:
    """For a square matrix."""
    if interpreted():
        matrix += (factor * x).reshape(-1, 1) * y
        return
    d, row = len(y), matrix_at(y, 0, 1, len(y))
    if d <= FEW:
        for i in range(d):
            for j in range(d):
                matrix[i, j] += factor * x[i] * y[j]
    else:
        # Down the columns: a row's last lanes overlap the next row, whose load would wait for their store.
        for j in range(0, d, LANES):
            scaled = load(row, 0, j) * factor
            for i in range(d):
                store(matrix, i, j, load(matrix, i, j) + scaled * x[i])


@inline
def add_two_outers(matrix: Floats, x: Floats, y: Floats, z: Floats) -> None:
    """matrix += z' x - x' y, in one pass over a square matrix."""
    if interpreted():
        matrix[:] = matrix - x.reshape(-1, 1) * y + z.reshape(-1, 1) * x
        return
    d = len(x)
    if d <= FEW:
        for i in range(d):
            for j in range(d):
                matrix[i, j] = matrix[i, j] - x[i] * y[j] + z[i] * x[j]
    else:
        for j in range(0, d, LANES):
            xs, ys = load(matrix_at(x, 0, 1, d), 0, j), load(matrix_at(y, 0, 1, d), 0, j)
            for i in range(d):
                store(matrix, i, j, load(matrix, i, j) - ys * x[i] + xs * z[i])


@inline
def multiply(out: Floats, a: Floats, b: Floats, alpha: float, beta: float) -> None:
    """out = alpha a b + beta out. `a` and `b` may be transposed views."""
    if interpreted():
        out[:] = alpha * np.dot(a, b) + beta * out if beta else alpha * np.dot(a, b)
    else:
        by_loops_or_blas(out, a, b, alpha, beta)


@inline
def transpose(out: Floats, matrix: Floats) -> None:
    d = len(out)
    if interpreted():
        out[:] = matrix.T
    elif d <= FEW:
        for i in range(d):
            for j in range(d):
                out[i, j] = matrix[j, i]
    else:
        for i in range(0, d, LANES):
            for j in range(0, d, LANES):
                transpose_tile(out, matrix, i, j)
