"""A transition, dense, sparse or banded, and how it moves a mean and a covariance."""

from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats, Ints
from gaussgm.kalman.symmetric import add_upper, multiply_upper
from gaussgm.kalman.vectors import assign, fill, multiply, row_times, transpose
from gaussgm.kalman.workspace import Memory, take, take_indices, take_vector
from gaussgm.runtime import LANES, helper, inline, interpreted, load, splat, store, transpose_tile

# A transition is multiplied entry by entry if it has this many states, and no more than this share of entries.
SPARSE_STATES, SPARSE_SHARE = 8, 0.2
# A BANDED one is sparse, with entries only on and beside its diagonal: trends, cycles, seasonals and their sums.
DENSE, SPARSE, BANDED = range(3)
# So many columns share the search for the entries of a sparse row.
SPAN = 4 * LANES


class Map(NamedTuple):
    """A matrix B, which is A forwards and A' backwards."""

    transposed: Floats
    kind: Ints  # one number. Unless it is DENSE, the next four hold B too.
    starts: Ints  # where each row's entries start
    columns: Ints
    values: Floats
    reach: Ints  # rows 0..i have entries in only the first reach[i] columns
    bands: Floats  # (3, d): B[i, i - 1], B[i, i] and B[i, i + 1]
    product: Floats  # P B', as `move_cov` left it
    before: Floats  # scratch
    rows: Floats  # scratch


@inline
def take_map(memory: Memory, at: int, d: int) -> tuple[Map, int]:
    transposed, at = take(memory, at, d, d)
    kind, at = take_indices(memory, at, 1)
    starts, at = take_indices(memory, at, d + 1)
    columns, at = take_indices(memory, at, d * d)
    values, at = take_vector(memory, at, d * d)
    reach, at = take_indices(memory, at, d)
    bands, at = take(memory, at, 3, d)
    product, at = take(memory, at, d, d)
    before, at = take(memory, at, d, d)
    rows, at = take(memory, at, LANES, (d + LANES - 1) & -LANES)
    return Map(transposed, kind, starts, columns, values, reach, bands, product, before, rows), at


def is_sparse(transition: Floats) -> bool:
    """Whether compiled kernels will multiply this stack entry by entry."""
    steps, d, _ = transition.shape
    return steps == 1 and d >= SPARSE_STATES and bool(np.count_nonzero(transition) <= SPARSE_SHARE * d * d)


@helper
def _find_entries(B: Map) -> int:
    """Returns its kind."""
    d, count, reach, kind = len(B.transposed), 0, 0, BANDED
    fill(B.bands, 0.0)
    B.starts[0] = 0
    for i in range(d):
        for k in range(d):
            if B.transposed[k, i] != 0.0:
                B.columns[count], B.values[count] = k, B.transposed[k, i]
                count, reach = count + 1, max(reach, k + 1)
                if abs(k - i) <= 1:
                    B.bands[k - i + 1, i] = B.transposed[k, i]
                else:
                    kind = SPARSE
        B.starts[i + 1], B.reach[i] = count, reach
    return kind if count <= SPARSE_SHARE * d * d else DENSE


@inline
def set_map(B: Map, A: Floats, forwards: bool, lasting: bool) -> None:
    """Only a `lasting` one is worth a search for zeros."""
    if forwards:
        transpose(B.transposed, A)
    else:
        assign(B.transposed, A)
    B.kind[0] = _find_entries(B) if lasting and len(A) >= SPARSE_STATES and not interpreted() else DENSE


@inline
def move_mean(B: Map, mean: Floats) -> None:
    """mean = B mean."""
    d, before = len(mean), B.before[0]
    assign(before, mean)
    if d < SPARSE_STATES or B.kind[0] == DENSE:
        row_times(mean, before, B.transposed)
        return
    for i in range(d):
        total = 0.0
        for k in range(B.starts[i], B.starts[i + 1]):
            total += B.values[k] * before[B.columns[k]]
        mean[i] = total


@inline
def _sparse_row(out: Floats, place: int, B: Map, i: int, matrix: Floats, j: int) -> None:
    """out[place] = B[i] matrix, in the SPAN of columns from j on."""
    a = b = c = e = splat(0.0)
    for k in range(B.starts[i], B.starts[i + 1]):
        row, value = B.columns[k], B.values[k]
        a, b = a + load(matrix, row, j) * value, b + load(matrix, row, j + LANES) * value
        c, e = c + load(matrix, row, j + 2 * LANES) * value, e + load(matrix, row, j + 3 * LANES) * value
    store(out, place, j, a)
    store(out, place, j + LANES, b)
    store(out, place, j + 2 * LANES, c)
    store(out, place, j + 3 * LANES, e)


@helper
def _move_sparse(B: Map, out: Floats, cov: Floats, whole: bool) -> None:
    """The upper triangle of B (B cov)', which needs only as much of B cov as the rows reach."""
    d = len(cov)
    for first in range(0, d, LANES):
        end = min(first + LANES, d)
        width = d if whole else B.reach[end - 1]
        for j in range(0, width, SPAN):
            for i in range(first, end):
                _sparse_row(B.rows, i - first, B, i, cov, j)
        for j in range(0, width, LANES):
            transpose_tile(B.product[:, first:], B.rows[: end - first, :d], 0, j)
    for first in range(0, d, LANES):
        for j in range(first, d, SPAN):
            for i in range(first, min(first + LANES, d)):
                _sparse_row(out, i, B, i, B.product, j)


@helper
def _move_banded(bands: Floats, out: Floats, cov: Floats) -> None:
    """The upper triangle, in one pass down each strip of columns, which holds three rows of cov B' in registers."""
    d, first, second = len(cov), bands[1, 0], bands[2, 0]
    out[0, 0] = first * (first * cov[0, 0] + second * cov[0, 1]) + second * (first * cov[1, 0] + second * cov[1, 1])
    for j in range(1, d, LANES):
        left, own, right = load(bands, 0, j), load(bands, 1, j), load(bands, 2, j)
        above = here = splat(0.0)
        for i in range(min(j + LANES, d) + 1):
            k = min(i, d - 1)
            below = load(cov, k, j - 1) * left + load(cov, k, j) * own + load(cov, k, j + 1) * right
            if i > 0:
                store(out, i - 1, j, above * bands[0, i - 1] + here * bands[1, i - 1] + below * bands[2, i - 1])
            above, here = here, below


@inline
def move_cov(B: Map, out: Floats, cov: Floats, noise: Floats, whole: bool) -> None:
    """out = B cov B' + noise, where `out` may be `cov`. Only if asked does it leave the `whole` of `B.product`."""
    if len(cov) < SPARSE_STATES or B.kind[0] == DENSE:
        multiply(B.product, cov, B.transposed, 1.0, 0.0)
        multiply_upper(B.before, B.transposed.T, B.product)
    elif B.kind[0] == BANDED and not whole:
        _move_banded(B.bands, B.before, cov)
    else:
        _move_sparse(B, B.before, cov, whole)
    add_upper(out, noise, 1.0, B.before)
