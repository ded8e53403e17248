"""Dense algebra on views of row-major matrices: loops on small ones, BLAS on the rest.

Loops along a row take it LANES entries at a time. A Cholesky factor is the upper triangle U of A = U'U, which Fortran
sees as a lower one.
"""

import math

from gaussgm.core.arrays import Floats
from gaussgm.core.tolerances import ROUNDING
from gaussgm.runtime import LANES, fortran, helper, inline, load, matrix_at, prefetch, splat, store, vectorised, viewer
from gaussgm.runtime.lanes import load_whole, store_whole, with_lane

NO, TRANSPOSE, LOWER, RIGHT = (ord(letter) for letter in "NTLR")

# Multiply-adds up to which loops beat a call to BLAS.
PRODUCT_LOOP_LIMIT = 200
SOLVE_LOOP_LIMIT = 1000
CHOLESKY_LOOP_ORDER, SOLVE_LOOP_ORDER = 16, 64
PREFETCH_DISTANCE = 512

# What a symmetric matrix turned out to be, from best to worst.
DEFINITE, INDEFINITE, SINGULAR = 0, 1, 2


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
def leading(a: Floats) -> int:
    return max(a.strides[0] // 8, a.shape[1]) if a.strides[1] == 8 else max(a.strides[1] // 8, a.shape[0])


@inline
def multiply(out: Floats, a: Floats, b: Floats, alpha: float, beta: float) -> None:
    """out = alpha * a @ b + beta * out. `a` and `b` may be transposed views."""
    rows, columns, inner = out.shape[0], out.shape[1], a.shape[1]
    if rows * columns * inner > PRODUCT_LOOP_LIMIT:
        form_a, form_b = NO if a.strides[1] == 8 else TRANSPOSE, NO if b.strides[1] == 8 else TRANSPOSE
        fortran(
            "dgemm",
            (form_b, form_a, columns, rows, inner, alpha, b, leading(b), a, leading(a), beta, out, leading(out)),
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
def failed_pivot(a: Floats) -> int:
    """Eliminate in place. Returns the first pivot that is not positive, or -1. Each row is then a multiple of U's."""
    if len(a) > CHOLESKY_LOOP_ORDER:
        return fortran("dpotrf", (LOWER, len(a), a, leading(a), 0)) - 1
    for k in range(len(a)):  # rows this short would overlap as lanes
        if not a[k, k] > 0.0:
            return k
        for i in range(k + 1, len(a)):
            factor = a[k, i] / a[k, k]
            for j in range(i, len(a)):
                a[i, j] -= factor * a[k, j]
    return -1


@inline
def cholesky(a: Floats) -> int:
    """As `failed_pivot`, but leave U itself."""
    failed = failed_pivot(a)
    for k in range(len(a) if failed < 0 and len(a) <= CHOLESKY_LOOP_ORDER else 0):
        scale = 1.0 / math.sqrt(a[k, k])
        for j in range(k, len(a)):
            a[k, j] *= scale
    return failed


@inline
def substitute(u: Floats, b: Floats, out: Floats, transpose: bool) -> None:
    """out = inv(U') b if `transpose`, else inv(U) b. They may be one array."""
    order = len(b)
    for step in range(order):
        i = step if transpose else order - 1 - step
        reciprocal = 1.0 / u[i, i]
        for j in range(0, out.shape[1], LANES):
            total = load(b, i, j)
            for done in range(step):
                k = done if transpose else order - 1 - done
                total = total - load(out, k, j) * (u[k, i] if transpose else u[i, k])
            store(out, i, j, total * reciprocal)


@inline
def solve_by_blas(u: Floats, b: Floats, transpose: bool) -> None:
    """b = inv(U') b if `transpose`, else inv(U) b."""
    form = TRANSPOSE if transpose else NO
    fortran("dtrsm", (RIGHT, LOWER, form, NO, b.shape[1], len(b), 1.0, u, leading(u), b, leading(b)))


@helper
def solve_factored(u: Floats, b: Floats) -> None:
    """b = inv(U'U) b."""
    if len(b) * b.size > SOLVE_LOOP_LIMIT:
        solve_by_blas(u, b, True)
        solve_by_blas(u, b, False)
    else:
        substitute(u, b, b, True)
        substitute(u, b, b, False)


@inline
def positive_pivot(pivot: float, diagonal: float) -> bool:
    """Whether elimination has left more of a diagonal entry than rounding could."""
    return pivot > ROUNDING * abs(diagonal)


@inline
def whole_lanes(count: int) -> int:
    return (count + LANES - 1) & -LANES


def spare_size(order: int) -> int:
    """Enough entries for a matrix of this order beside its right-hand sides. A multiple of LANES."""
    return 2 * order * whole_lanes(order)


@viewer
def _side_by_side(a: Floats, b: Floats, spare: Floats) -> Floats:
    """[a b], each padded: whole, aligned lanes are several times quicker to update than ragged ones."""
    middle = whole_lanes(len(a))
    both = matrix_at(spare, 0, len(a), middle + whole_lanes(b.shape[1]))
    for i in range(len(a)):
        for j in range(0, both.shape[1], LANES):
            store(both, i, j, load(a, i, j) if j < middle else load(b, i, j - middle))
    return both


@inline
def _triangulate(both: Floats, a: Floats, swap_rows: bool) -> bool:
    """Gaussian elimination on [a b]. Returns whether every pivot served.

    Without row swaps a pivot must be positive, and symmetry spares the lower triangle.
    """
    for k in range(len(a)):
        if swap_rows:
            best = k
            for i in range(k + 1, len(a)):
                best = i if abs(both[i, k]) > abs(both[best, k]) else best
            if not positive_pivot(abs(both[best, k]), math.sqrt(abs(a[k, k])) * math.sqrt(abs(a[best, best]))):
                return False
            for j in range(both.shape[1]):
                both[k, j], both[best, j] = both[best, j], both[k, j]
        elif not positive_pivot(both[k, k], a[k, k]):
            return False
        reciprocal = 1.0 / both[k, k]
        for j in range(both.shape[1] - LANES, k - LANES, -LANES):
            row = load(both, k, j) * reciprocal
            for i in range(k + 1, len(a) if swap_rows else min(len(a), j + LANES)):
                store(both, i, j, load(both, i, j) - row * (both[i, k] if swap_rows else both[k, i]))
    return True


@inline
def solve_definite(a: Floats, b: Floats, out: Floats, spare: Floats) -> bool:
    """out = inv(a) b, if a is definite."""
    both = _side_by_side(a, b, spare)
    if not _triangulate(both, a, False):
        return False
    substitute(both, both[:, whole_lanes(len(a)) :], out, False)
    return True


@inline
def invert_definite(a: Floats, out: Floats, spare: Floats) -> bool:
    """out = inv(a), if a is definite. Gauss-Jordan in place, on the lanes that later steps read.

    Step k takes c c' / pivot from the matrix, for its row c with -1 in place of the pivot, once row and column k
    are zeroed. The matrix stays symmetric, and ends as -inv(a).
    """
    order, swept = len(a), _side_by_side(a, a[:, :0], spare)
    c = matrix_at(spare, swept.size, 1, swept.shape[1])
    for k in range(order):
        pivot = swept[k, k]
        if not positive_pivot(pivot, a[k, k]):
            return False
        reciprocal = 1.0 / pivot
        for j in range(0, order, LANES):
            store_whole(c, 0, j, with_lane(load_whole(swept, k, j), k - j, -1.0))
            store_whole(swept, k, j, splat(0.0))
        for j in range(0, order, LANES):
            row = load_whole(c, 0, j) * reciprocal
            # Those below the diagonal in the columns that are done, and above it in the others.
            for i in range(j if j <= k else k & -LANES, order if j <= k else min(order, j + LANES)):
                store_whole(swept, i, j, with_lane(load_whole(swept, i, j), k - j, 0.0) - row * c[0, i])
    for i in range(order):
        for j in range(i + 1):
            out[i, j] = out[j, i] = -swept[i, j]
    return True


@helper
def _solve_large_or_indefinite(a: Floats, b: Floats, out: Floats, spare: Floats) -> int:
    if len(a) > SOLVE_LOOP_ORDER:
        factor = matrix_at(spare, 0, len(a), len(a))
        copy(factor, a)
        if cholesky(factor) < 0:
            copy(out, b)
            solve_factored(factor, out)
            for k in range(len(a)):
                if not positive_pivot(factor[k, k] * factor[k, k], a[k, k]):
                    return SINGULAR
            return DEFINITE
    both = _side_by_side(a, b, spare)
    if _triangulate(both, a, True):
        substitute(both, both[:, whole_lanes(len(a)) :], out, False)
        return INDEFINITE
    set_diagonal(out, math.nan)
    return SINGULAR


@inline
def solve_symmetric(a: Floats, b: Floats, out: Floats, spare: Floats) -> int:
    """out = inv(a) b, whatever the signs of a. Returns what a turned out to be. `spare` has `spare_size` entries."""
    if len(a) <= SOLVE_LOOP_ORDER and solve_definite(a, b, out, spare):
        return DEFINITE
    return _solve_large_or_indefinite(a, b, out, spare)


@inline
def invert_symmetric(a: Floats, out: Floats, spare: Floats) -> int:
    """As `solve_symmetric`, for the inverse, which is exactly symmetric."""
    if len(a) <= SOLVE_LOOP_ORDER and invert_definite(a, out, spare):
        return DEFINITE
    set_diagonal(out, 1.0)
    status = _solve_large_or_indefinite(a, out, out, spare)
    symmetrise(out)
    return status
