"""Dense algebra on views of row-major matrices: loops on small ones, BLAS on the rest.

A Cholesky factor is the upper triangle U of A = U'U, which Fortran sees as a lower one.
"""

import math

from gaussgm.core.arrays import Floats
from gaussgm.dense.strips import ZERO_PIVOT, invert_definite, solve_definite
from gaussgm.runtime import LANES, fortran, helper, inline, load, matrix_at, prefetch, splat, store, vectorised, viewer

NO, TRANSPOSE, LOWER, RIGHT = (ord(letter) for letter in "NTLR")

# Multiply-adds up to which loops beat a call to BLAS.
PRODUCT_LOOP_LIMIT = 200
SOLVE_LOOP_LIMIT = 1000
CHOLESKY_LOOP_ORDER, INVERSE_LOOP_ORDER, SOLVE_LOOP_ORDER = 16, 64, 32
GRAM_AS_PRODUCT_ORDER = 48
PREFETCH_DISTANCE = 512

# What a symmetric matrix turned out to be, from best to worst.
DEFINITE, INDEFINITE, SINGULAR = 0, 1, 2


@viewer
def scratch(spare: Floats, which: int, rows: int, columns: int) -> Floats:
    return matrix_at(spare, which * spare.shape[1], rows, columns)


@vectorised
def dot(x: Floats, y: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += x[i] * y[i]
    return total


@inline
def add_multiple(y: Floats, factor: float, x: Floats, count: int) -> None:
    for i in range(count):
        y[i] += factor * x[i]


@inline
def copy(out: Floats, a: Floats) -> None:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = a[i, j]


@inline
def set_diagonal(out: Floats, value: float) -> None:
    """out = value * I."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = value if i == j else 0.0


@inline
def symmetrise(a: Floats) -> None:
    for i in range(a.shape[0]):
        for j in range(i):
            a[i, j] = a[j, i] = 0.5 * (a[i, j] + a[j, i])


@inline
def _leading(a: Floats) -> int:
    return max(a.strides[0] // 8, a.shape[1]) if a.strides[1] == 8 else max(a.strides[1] // 8, a.shape[0])


@inline
def multiply(out: Floats, a: Floats, b: Floats, alpha: float, beta: float) -> None:
    """out = alpha * a @ b + beta * out. `a` and `b` may be transposed views."""
    rows, columns, inner = out.shape[0], out.shape[1], a.shape[1]
    if rows * columns * inner > PRODUCT_LOOP_LIMIT:
        form_a, form_b = NO if a.strides[1] == 8 else TRANSPOSE, NO if b.strides[1] == 8 else TRANSPOSE
        fortran(
            "dgemm",
            (form_b, form_a, columns, rows, inner, alpha, b, _leading(b), a, _leading(a), beta, out, _leading(out)),
        )
        return
    for i in range(rows):
        for j in range(columns):
            total = 0.0
            for k in range(inner):
                total += a[i, k] * b[k, j]
            out[i, j] = alpha * total if beta == 0.0 else alpha * total + beta * out[i, j]


@inline
def apply_rows(out: Floats, x: Floats, a: Floats, alpha: float, beta: float) -> None:
    """As `multiply`, for a single row x, where BLAS never repays the call. It prefetches the matrices after `a`."""
    for j in range(0, a.shape[1], LANES):
        total = splat(0.0)
        for k in range(len(a)):
            prefetch(a, PREFETCH_DISTANCE + j * len(a) + k * LANES)
            total = total + load(a, k, j) * x[0, k]
        store(out, 0, j, total * alpha if beta == 0.0 else total * alpha + load(out, 0, j) * beta)


@inline
def negated_gram(out: Floats, a: Floats) -> None:
    """The upper triangle of out = -a'a."""
    inner, order = a.shape
    if order > GRAM_AS_PRODUCT_ORDER:
        fortran("dsyrk", (LOWER, NO, order, inner, -1.0, a, _leading(a), 0.0, out, _leading(out)))
    else:  # twice the arithmetic, but BLAS has a quick path for small products
        multiply(out, a.T, a, -1.0, 0.0)


@inline
def eliminate(a: Floats, k: int) -> None:
    """One step of Cholesky, on the positive pivot a[k, k]."""
    order = a.shape[0]
    a[k, k] = math.sqrt(a[k, k])
    for j in range(k + 1, order):
        a[k, j] /= a[k, k]
    for i in range(k + 1, order):
        factor = a[k, i]
        for j in range(i, order):
            a[i, j] -= factor * a[k, j]


@inline
def cholesky(a: Floats) -> int:
    """Factor in place. Returns the first pivot that is not positive, or -1."""
    order = a.shape[0]
    if order > CHOLESKY_LOOP_ORDER:
        return fortran("dpotrf", (LOWER, order, a, _leading(a), 0)) - 1
    for k in range(order):
        if not a[k, k] > 0.0:
            return k
        eliminate(a, k)
    return -1


@inline
def solve_triangle(u: Floats, b: Floats, transpose: bool) -> None:
    """b = inv(U') b if `transpose`, else inv(U) b."""
    order, columns = b.shape
    if order * order * columns > SOLVE_LOOP_LIMIT:
        form = TRANSPOSE if transpose else NO
        fortran("dtrsm", (RIGHT, LOWER, form, NO, columns, order, 1.0, u, _leading(u), b, _leading(b)))
        return
    for step in range(order):
        i = step if transpose else order - 1 - step
        reciprocal = 1.0 / u[i, i]
        for j in range(columns):
            total = b[i, j]
            for done in range(step):
                k = done if transpose else order - 1 - done
                total -= (u[k, i] if transpose else u[i, k]) * b[k, j]
            b[i, j] = total * reciprocal


@helper
def _solve_with_row_swaps(a: Floats, b: Floats, original: Floats) -> int:
    order = a.shape[0]
    for k in range(order):
        best = k
        for i in range(k + 1, order):
            if abs(a[i, k]) > abs(a[best, k]):
                best = i
        if not abs(a[best, k]) > ZERO_PIVOT * math.sqrt(abs(original[k, k])) * math.sqrt(abs(original[best, best])):
            set_diagonal(b, math.nan)
            return SINGULAR
        for j in range(order):
            a[k, j], a[best, j] = a[best, j], a[k, j]
        for j in range(b.shape[1]):
            b[k, j], b[best, j] = b[best, j], b[k, j]
        for i in range(k + 1, order):
            factor = -a[i, k] / a[k, k]
            add_multiple(a[i], factor, a[k], order)
            add_multiple(b[i], factor, b[k], b.shape[1])
    solve_triangle(a, b, False)
    return INDEFINITE


@helper
def solve_factored(u: Floats, b: Floats) -> None:
    """b = inv(U'U) b."""
    solve_triangle(u, b, True)
    solve_triangle(u, b, False)


@helper
def _solve_in_place(a: Floats, b: Floats, spare: Floats) -> int:
    factor = matrix_at(spare, 0, len(a), len(a))
    copy(factor, a)
    if cholesky(factor) >= 0:
        copy(factor, a)
        return _solve_with_row_swaps(factor, b, a)
    solve_factored(factor, b)
    for k in range(len(a)):
        if not factor[k, k] * factor[k, k] > ZERO_PIVOT * a[k, k]:
            return SINGULAR
    return DEFINITE


@inline
def solve_symmetric(a: Floats, b: Floats, out: Floats, spare: Floats) -> int:
    """out = inv(a) b, whatever the signs of a. Returns what a turned out to be. `spare` has `spare_size` entries."""
    if len(a) <= SOLVE_LOOP_ORDER and solve_definite(a, b, out, spare):
        return DEFINITE
    copy(out, b)
    return _solve_in_place(a, out, spare)


@inline
def invert_symmetric(a: Floats, out: Floats, spare: Floats) -> int:
    """As `solve_symmetric`, for the inverse, which is exactly symmetric."""
    if len(a) <= INVERSE_LOOP_ORDER and invert_definite(a, out, spare):
        return DEFINITE
    set_diagonal(out, 1.0)
    status = _solve_in_place(a, out, spare)
    symmetrise(out)
    return status
