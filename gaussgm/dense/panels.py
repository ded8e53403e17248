"""Dense algebra for the fronts of a sparse factor, most of which are too small for BLAS and too large for plain loops.

Unlike `blocks`, these are compiled once and called, since no size is known ahead. Pass each matrix as a slice in both
directions, such as `a[:, :]`: a whole array has another type, and would compile a second copy.
"""

import math

from gaussgm.core.arrays import Floats
from gaussgm.dense.blocks import LOWER, NO, leading, multiply, solve_by_blas
from gaussgm.runtime import LANES, fortran, helper, inline, interpreted, load, splat, store

# BLAS takes products of more multiply-adds than this, and triangles with more rows.
PRODUCT_LIMIT, TRIANGLE_LIMIT = 20_000, 64
# Above this order, BLAS is quicker on one triangle of a symmetric product than on the whole.
SYMMETRIC_ORDER = 128
# A solve takes a panel in tiles this small, which BLAS multiplies without first copying them.
BAND, STRETCH = 24, 512
# How a product is stored. With UPPER, a is b', and what lands below the diagonal is undefined.
SET, ADD, UPPER = 0, 1, 2


@helper
def product(out: Floats, a: Floats, b: Floats, alpha: float, how: int) -> None:
    """out = alpha * a @ b, or out += that. Only `a` may be a transposed view."""
    beta, upper = 1.0 if how & ADD else 0.0, how & UPPER
    rows, columns, inner = out.shape[0], out.shape[1], a.shape[1]
    if (rows * columns * inner > PRODUCT_LIMIT and columns > LANES) or interpreted():
        if upper and rows > SYMMETRIC_ORDER:
            fortran("dsyrk", (LOWER, NO, rows, inner, alpha, b, leading(b), beta, out, leading(out)))
        else:
            multiply(out, a, b, alpha, beta)
        return
    # Four rows at a time share each load of b. Past the last row, that row is computed again.
    for i0 in range(0, rows, 4):
        i1, i2, i3 = min(i0 + 1, rows - 1), min(i0 + 2, rows - 1), min(i0 + 3, rows - 1)
        for j in range(i0 if upper else 0, columns, LANES):
            sum0 = sum1 = sum2 = sum3 = splat(0.0)
            for k in range(inner):
                lanes = load(b, k, j)
                sum0, sum1 = sum0 + lanes * a[i0, k], sum1 + lanes * a[i1, k]
                sum2, sum3 = sum2 + lanes * a[i2, k], sum3 + lanes * a[i3, k]
            sum0, sum1, sum2, sum3 = sum0 * alpha, sum1 * alpha, sum2 * alpha, sum3 * alpha
            if beta:
                sum0, sum1 = sum0 + load(out, i0, j), sum1 + load(out, i1, j)
                sum2, sum3 = sum2 + load(out, i2, j), sum3 + load(out, i3, j)
            store(out, i0, j, sum0)
            store(out, i1, j, sum1)
            store(out, i2, j, sum2)
            store(out, i3, j, sum3)


@inline
def _finish_rows(x: Floats, triangle: Floats, known: int, first: int, last: int, step: int) -> None:
    """Substitution for up to four rows of x, first..last by `step`, given the rows from `known` up to the first.

    They stay in registers. With fewer than four, the last is also computed wrongly, but that is stored first.
    """
    more = (last - first) * step
    i0, i1, i2, i3 = first, first + step * min(1, more), first + step * min(2, more), last
    scale0, scale1 = 1.0 / triangle[i0, i0], 1.0 / triangle[i1, i1]
    scale2, scale3 = 1.0 / triangle[i2, i2], 1.0 / triangle[i3, i3]
    for j in range(0, x.shape[1], LANES):
        x0, x1, x2, x3 = load(x, i0, j), load(x, i1, j), load(x, i2, j), load(x, i3, j)
        for done in range((first - known) * step):
            k = known + done * step
            lanes = load(x, k, j)
            x0, x1 = x0 - lanes * triangle[i0, k], x1 - lanes * triangle[i1, k]
            x2, x3 = x2 - lanes * triangle[i2, k], x3 - lanes * triangle[i3, k]
        x0 = x0 * scale0
        x1 = (x1 - x0 * triangle[i1, i0]) * scale1
        x2 = (x2 - x0 * triangle[i2, i0] - x1 * triangle[i2, i1]) * scale2
        store(x, i3, j, (x3 - x0 * triangle[i3, i0] - x1 * triangle[i3, i1] - x2 * triangle[i3, i2]) * scale3)
        store(x, i2, j, x2)
        store(x, i1, j, x1)
        store(x, i0, j, x0)


@inline
def factor_rows(panel: Floats) -> int:
    """[A11 A12] becomes [U11 U12], where A11 = U11' U11 and A12 = U11' U12. What is below the diagonal is undefined.

    Returns the first pivot that is not positive, or -1.
    """
    if interpreted():
        failed = fortran("dpotrf", (LOWER, len(panel), panel, leading(panel), 0)) - 1
        solve_by_blas(panel, panel[:, len(panel) :], True)
        return failed
    for start in range(0, len(panel), 4):
        stop = min(start + 4, len(panel))
        if start:
            product(panel[start:stop, start:], panel[:start, start:stop].T, panel[:start, start:], -1.0, ADD)
        for k in range(start, stop):
            if not panel[k, k] > 0.0:
                return k
            root = panel[k, k] = math.sqrt(panel[k, k])
            for j in range(k + 1, stop):
                panel[k, j] /= root
                for i in range(k + 1, j + 1):
                    panel[i, j] -= panel[k, i] * panel[k, j]
        _finish_rows(panel[:, stop:], panel.T, start, start, stop - 1, 1)
    return -1


@inline
def solve_rows(panel: Floats, x: Floats, transpose: bool) -> None:
    """With U = [[U11, U12], [0, I]] for a panel [U11 U12]: x = inv(U') x if `transpose`, else inv(U) x.

    The panel is read a band of rows at a time, so in the order that it is stored.
    """
    width, triangle = len(panel), panel.T if transpose else panel
    for done in range(0, width, BAND):
        count = min(BAND, width - done)
        start = done if transpose else width - done - count
        stop = start + count
        own = x[start:stop, :]
        for j in range(stop, 0 if transpose else len(x), STRETCH):
            product(own, panel[start:stop, j : j + STRETCH], x[j : j + STRETCH, :], -1.0, ADD)
        if interpreted():
            solve_by_blas(panel[start:, start:], own, transpose)
        known, step = (start, 1) if transpose else (stop - 1, -1)
        for k in range(0, 0 if interpreted() else count, 4):
            _finish_rows(x, triangle, known, known + step * k, known + step * min(k + 3, count - 1), step)
        for j in range(stop, len(x) if transpose else 0, STRETCH):
            product(x[j : j + STRETCH, :], triangle[j : j + STRETCH, start:stop], own, -1.0, ADD)
