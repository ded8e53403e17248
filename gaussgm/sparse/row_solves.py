"""Solves and covariances from the long triangle of `row_fronts`: U x = z + noise, with variances D."""

import math

from gaussgm.core.arrays import Floats, Ints
from gaussgm.dense.blocks import dot
from gaussgm.dense.long_rows import add_row, clear, zero
from gaussgm.dense.pairs import (
    ZERO,
    entry,
    load_pair,
    negated,
    rough_product,
    rough_sum,
    set_entry,
    store_pair,
    subtract_multiple,
    tidied,
    unless_cancelled,
)
from gaussgm.runtime import LANES, inline, kernel, largest, magnitudes, splat
from gaussgm.sparse.fronts import Fronts, front_column, front_shape
from gaussgm.sparse.row_fronts import Store, panel_of, spare_rows, square_of


@inline
def _settle(x: Floats, lane: int, panel: Floats, k: int, stop: int, first: int, rows: Ints, gathered: bool) -> None:
    """Row k of back substitution, over the panel's columns up to `stop`, for one lane of x.

    The panel's own columns are the rows of x from `first` on, and its others are `rows`, unless `gathered` after them.
    """
    width, total = len(panel) // 2, load_pair(x, first + k, lane)
    sizes = splat(0.0)
    for j in range(k + 1, stop):
        if panel[2 * k, j] != 0.0:
            known = load_pair(x, first + j if gathered or j < width else int(rows[j - width]), lane)
            term = rough_product(known, negated(entry(panel, k, j)))
            total, sizes = rough_sum(total, term), largest(sizes, magnitudes(term[0]))
    # A solve keeps what rounding leaves, because that is how its caller sees rounding grow.
    store_pair(x, first + k, lane, unless_cancelled(tidied(total), sizes) if gathered else tidied(total))


@kernel
def substitute_back(fronts: Fronts, panels: Floats, x: Floats, begin: int, end: int) -> None:
    """Over fronts end..begin, the columns of the long x become inv(U) x."""
    for s in range(end - 1, begin - 1, -1):
        panel, first, rows = panel_of(fronts, panels, s), int(fronts.first[s]), fronts.rows[fronts.row_start[s] :]
        for k in range(len(panel) // 2 - 1, -1, -1):
            for lane in range(0, x.shape[1], LANES):
                _settle(x, lane, panel, k, panel.shape[1], first, rows, False)


@kernel
def substitute_forward(fronts: Fronts, panels: Floats, x: Floats, begin: int, end: int) -> None:
    """Over fronts begin..end, the columns of the long x become inv(U') x."""
    for s in range(begin, end):
        panel, first, rows = panel_of(fronts, panels, s), int(fronts.first[s]), fronts.rows[fronts.row_start[s] :]
        width = len(panel) // 2
        for k in range(width):
            for j in range(k + 1, panel.shape[1]):
                if panel[2 * k, j] != 0.0:
                    target = first + j if j < width else int(rows[j - width])
                    subtract_multiple(x, target, entry(panel, k, j), x, first + k, 0)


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
            for lane in range(k & -LANES, size, LANES):  # F is upper triangular, so later rows have nothing here
                _settle(F, lane, panel, k, min(lane + LANES, size), 0, fronts.rows, True)
            row, weighted = fronts.order[fronts.first[s] + k], spare_rows(spare, size, size, 1)[1]
            for j in range(k, size):
                weighted[j] = F[2 * k, j] * weights[j]
            for e in range(fronts.indptr[row], fronts.indptr[row + 1]):
                other = fronts.rank[fronts.indices[e]]
                if other >= fronts.first[s] + k:
                    i = front_column(fronts, s, other)
                    inverse[e] = dot(weighted[i:], F[2 * i, i:], size - i)
        c = fronts.child[s] if parts == 1 or part >= parts else -1
        while c >= 0:
            _hand_down(fronts, store, c, F, weights, spare[F.size + 2 * F.shape[1] :], part % parts, parts)
            c = fronts.sibling[c]
