"""Solves and covariances from the long triangle of `row_fronts`: U x = z + noise, with variances D."""

import math

from gaussgm.core.arrays import Floats, Ints
from gaussgm.dense.long_rows import add_row, clear, zero
from gaussgm.dense.pairs import ZERO, entry, plus_product, set_entry, subtract_multiple
from gaussgm.runtime import inline, kernel
from gaussgm.sparse.fronts import Fronts, front_column, front_shape
from gaussgm.sparse.row_fronts import Store, panel_of, spare_rows, square_of


@kernel
def residuals(indptr: Ints, indices: Ints, values: Floats, z: Floats, x: Floats, out: Floats) -> None:
    """out = z - A x, where x and out are long."""
    for k in range(len(z)):
        total = z[k], 0.0
        for e in range(indptr[k], indptr[k + 1]):
            total = plus_product(total, (x[2 * indices[e]], x[2 * indices[e] + 1]), (-values[e], 0.0))
        out[2 * k], out[2 * k + 1] = total


@kernel
def substitute(fronts: Fronts, panels: Floats, x: Floats, begin: int, end: int, forward: bool) -> None:
    """Over fronts begin..end, the columns of the long x become inv(U') x going forward, else inv(U) x."""
    for step in range(end - begin):
        s = begin + step if forward else end - 1 - step
        width, height = front_shape(fronts, s)
        panel, first, rows = panel_of(fronts, panels, s), int(fronts.first[s]), fronts.rows[fronts.row_start[s] :]
        # Each x is passed on once it is final, so that no sum in the inner loop waits for the one before.
        for turn in range(width if forward else width + height):
            done = turn if forward else width + height - 1 - turn
            source = first + done if done < width else int(rows[done - width])
            for other in range(done + 1 if forward else 0, width + height if forward else min(done, width)):
                a = entry(panel, done, other) if forward else entry(panel, other, done)
                if a[0] != 0.0:
                    subtract_multiple(x, first + other if other < width else int(rows[other - width]), a, x, source, 0)


@inline
def _covariance(F: Floats, weights: Floats, i: int, k: int) -> float:
    total = 0.0
    for j in range(k, len(weights)):
        total += F[2 * i, j] * weights[j] * F[2 * k, j]
    return total


@inline
def _receive(fronts: Fronts, store: Store, s: int, F: Floats, weights: Floats) -> None:
    """Start F as the identity, with the parent's factor in its last corner."""
    width, height = front_shape(fronts, s)
    square = square_of(fronts, store.arena, s)
    zero(F)
    for i in range(width):
        F[2 * i, i], weights[i] = 1.0, store.variances[fronts.first[s] + i]
    for i in range(height):
        weights[width + i] = store.passed[fronts.row_start[s] + i]
        for j in range(i, height):
            set_entry(F, width + i, width + j, entry(square, i, j))


@inline
def _hand_down(
    fronts: Fronts, store: Store, c: int, F: Floats, weights: Floats, spare: Floats, part: int, parts: int
) -> None:
    """Make a child's rows of F triangular again, keeping F diag(weights) F'.

    That is a sum of weighted squares of columns, as J is of rows, so the row rule does it, from the last variable to
    the first. Between parts, the triangle waits in the child's square.
    """
    square, place = square_of(fronts, store.arena, c), fronts.in_parent[fronts.row_start[c] :]
    height, passed = square.shape[1], store.passed[fronts.row_start[c] :]
    triangle, row = spare_rows(spare, height, 0, height), spare_rows(spare, height, height, 1)
    variances, last = spare_rows(spare, height, height + 1, 1)[0, :height], height - 1
    clear(variances)
    for i in range(height if part else 0):
        zero(spare_rows(spare, height, i, 1))
        variances[i] = 1.0 / passed[last - i]
        for j in range(i, height):
            set_entry(triangle, i, j, entry(square, last - j, last - i))
    reached = 0
    for j in range(len(weights) * part // parts, len(weights) * (part + 1) // parts):
        while reached < height and place[reached] <= j:
            reached += 1
        if reached and 1.0 / weights[j] < math.inf:
            zero(row)
            for i in range(reached):
                set_entry(row, 0, last - i, entry(F, place[i], j))
            add_row(triangle, variances, row, 1.0 / weights[j], height - reached)
    for i in range(height):
        passed[last - i] = 1.0 / variances[i]
        for j in range(i, height):
            set_entry(square, last - j, last - i, entry(triangle, i, j) if variances[i] != math.inf else ZERO)


@kernel
def spread(
    fronts: Fronts, store: Store, inverse: Floats, spare: Floats, begin: int, end: int, part: int, parts: int
) -> None:
    """Selected inversion in square-root form, for fronts end..begin. `inverse` is filled as by `fronts.invert`.

    A front's covariance is F diag(weights) F', for an upper-triangular F. The parent hands down the last corner of F,
    and the rows above it follow from U F = I. A variance is then a sum of squares, and nothing that is squared cancels.

    A large front takes 2 * parts calls: first for F, then for its children.
    """
    for s in range(end - 1, begin - 1, -1):
        width, height = front_shape(fronts, s)
        size, panel = width + height, panel_of(fronts, store.panels, s)
        F, weights = spare_rows(spare, size, 0, size), spare_rows(spare, size, size, 1)[0, :size]
        if part == 0:
            _receive(fronts, store, s, F, weights)
        for step in range(width * part // parts, min(width, width * (part + 1) // parts)):
            k = width - 1 - step
            for j in range(k + 1, size):
                if panel[2 * k, j] != 0.0:
                    subtract_multiple(F, k, entry(panel, k, j), F, j, j)
            row = fronts.order[fronts.first[s] + k]
            for e in range(fronts.indptr[row], fronts.indptr[row + 1]):
                other = fronts.rank[fronts.indices[e]]
                if other >= fronts.first[s] + k:
                    inverse[e] = _covariance(F, weights, k, front_column(fronts, s, other))
        c = fronts.child[s] if parts == 1 or part >= parts else -1
        while c >= 0:
            _hand_down(fronts, store, c, F, weights, spare[F.size + 2 * F.shape[1] :], part % parts, parts)
            c = fronts.sibling[c]
