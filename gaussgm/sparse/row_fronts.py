"""The row rule, front by front, on the plan of a Cholesky factor and in double-double arithmetic.

A front's triangle takes in the rows that its children left over, and the model's rows that start in it. Its first
`width` rows are final, and go to its panel. The others go to its square, for the parent. Panels and squares are those
of `fronts`, but long, and a row's z is kept in place of its leading 1.

There are three passes up the tree: exact rows among themselves, then noisy rows, then the potential.
"""

import math
from typing import NamedTuple

from gaussgm.core.arrays import Bools, Floats, Ints
from gaussgm.dense.long_rows import absorb, add_exact_row, add_row, clear, zero
from gaussgm.dense.pairs import entry, long_matrix, plus, plus_product, set_entry
from gaussgm.runtime import LANES, helper, inline, kernel, viewer
from gaussgm.sparse.fronts import Fronts, front_column, front_shape


class Rows(NamedTuple):
    """Some of the model's rows, in order of the front where each starts."""

    indptr: Ints
    columns: Ints  # within that front
    values: Floats
    z: Floats  # long
    variances: Floats
    leads: Ints  # each row's first column in the factor
    front_start: Ints


class Store(NamedTuple):
    """What a pass reads and writes. Arrays that are `passed` have an entry for each of `Fronts.rows`."""

    panels: Floats
    variances: Floats  # D
    arena: Floats
    passed: Floats
    log_evidence: Floats  # a pair for each front


class Shadows(NamedTuple):
    """What `add_exact_row` needs beside a `Store`."""

    values: Floats  # two for each entry of the rows
    numbers: Ints  # of the rows, in the model's order
    dropped: Bools  # at 1 + each number
    arena: Floats
    passed_numbers: Ints


@inline
def padded(size: int) -> int:
    """Room for this many columns and z, in whole lanes."""
    return (size + LANES) & -LANES


def spare_size(size: int) -> int:
    """The floats that any kernel needs for a front: two long triangles, and a few rows."""
    return 4 * (size + 4) * padded(size)


@viewer
def spare_rows(spare: Floats, size: int, start: int, count: int) -> Floats:
    return long_matrix(spare, start * padded(size), count, padded(size))


@viewer
def panel_of(fronts: Fronts, panels: Floats, s: int) -> Floats:
    width, height = front_shape(fronts, s)
    return long_matrix(panels, fronts.panel_start[s], width, width + height)


@viewer
def square_of(fronts: Fronts, arena: Floats, s: int) -> Floats:
    height = front_shape(fronts, s)[1]
    return long_matrix(arena, fronts.square_start[s], height, height)


@helper
def _pack(triangle: Floats, i: int, out: Floats) -> None:
    """Store row i of the triangle's last corner that is as wide as `out`."""
    size = len(triangle) // 2
    shift = size - out.shape[1]
    for j in range(i, out.shape[1]):
        set_entry(out, i, j, entry(triangle, shift + i, shift + j if j > i else size))


@helper
def _unpack(panel: Floats, i: int, out: Floats) -> None:
    """The reverse of `_pack`, into a matrix of one row."""
    zero(out)
    for j in range(i, panel.shape[1]):
        set_entry(out, 0, j if j > i else panel.shape[1], entry(panel, i, j))
    out[0, i] = 1.0


@helper
def _scatter(square: Floats, i: int, place: Ints, size: int, out: Floats) -> None:
    """As `_unpack`, from a child's columns to its parent's."""
    zero(out)
    for j in range(i, square.shape[1]):
        set_entry(out, 0, place[j] if j > i else size, entry(square, i, j))
    out[0, place[i]] = 1.0


@inline
def _model_row(rows: Rows, k: int, size: int, out: Floats) -> None:
    zero(out)
    for e in range(rows.indptr[k], rows.indptr[k + 1]):
        out[0, rows.columns[e]] = rows.values[e]
    set_entry(out, 0, size, (rows.z[2 * k], rows.z[2 * k + 1]))


@kernel
def gather_rows(fronts: Fronts, indptr: Ints, ranks: Ints, values: Floats, numbers: Ints, rows: Rows) -> None:
    """Fill in the entries of `rows`, which have these numbers in a matrix whose columns are the factor's."""
    for s in range(len(rows.front_start) - 1):
        for k in range(rows.front_start[s], rows.front_start[s + 1]):
            start = indptr[numbers[k]] - rows.indptr[k]
            for e in range(rows.indptr[k], rows.indptr[k + 1]):
                rows.columns[e], rows.values[e] = front_column(fronts, s, ranks[start + e]), values[start + e]


@kernel
def eliminate_exact(
    fronts: Fronts, rows: Rows, store: Store, shadows: Shadows, spare: Floats, slots: Ints, begin: int, end: int
) -> None:
    """Put the exact rows of fronts begin..end in echelon form. Each that is final gets a variance of 0.

    Here `store.passed` holds the log of what each row has been divided by.
    """
    for s in range(begin, end):
        width, height = front_shape(fronts, s)
        size, numbers = width + height, slots[: width + height]
        triangle, shaded = spare_rows(spare, size, 0, size), spare_rows(spare, size, size, size)
        row, shadow = spare_rows(spare, size, 2 * size, 1), spare_rows(spare, size, 2 * size + 1, 1)
        logs = spare_rows(spare, size, 2 * size + 2, 1)[0]
        for i in range(size):
            numbers[i] = -1
        c = fronts.child[s]
        while c >= 0:
            place = fronts.in_parent[fronts.row_start[c] :]
            for i in range(front_shape(fronts, c)[1]):
                number, log = shadows.passed_numbers[fronts.row_start[c] + i], store.passed[fronts.row_start[c] + i]
                if number >= 0:
                    _scatter(square_of(fronts, store.arena, c), i, place, size, row)
                    _scatter(square_of(fronts, shadows.arena, c), i, place, size, shadow)
                    shadow[0, place[i]] = 0.0
                    shadows.dropped[1 + add_exact_row(triangle, shaded, numbers, logs, row, shadow, number, log)] = True
            c = fronts.sibling[c]
        for k in range(rows.front_start[s], rows.front_start[s + 1]):
            _model_row(rows, k, size, row)
            zero(shadow)
            for e in range(rows.indptr[k], rows.indptr[k + 1]):
                set_entry(shadow, 0, rows.columns[e], (shadows.values[0, e], shadows.values[1, e]))
            vanished = add_exact_row(triangle, shaded, numbers, logs, row, shadow, shadows.numbers[k], 0.0)
            shadows.dropped[1 + vanished] = True
        for i in range(width):
            if numbers[i] >= 0:
                _pack(triangle, i, panel_of(fronts, store.panels, s))
                store.variances[fronts.first[s] + i] = 0.0
                store.log_evidence[s, 0] -= logs[i]
        for i in range(height):
            shadows.passed_numbers[fronts.row_start[s] + i] = numbers[width + i]
            if numbers[width + i] >= 0:
                store.passed[fronts.row_start[s] + i] = logs[width + i]
                _pack(triangle, i, square_of(fronts, store.arena, s))
                _pack(shaded, i, square_of(fronts, shadows.arena, s))


@kernel
def eliminate_noisy(
    fronts: Fronts, rows: Rows, store: Store, spare: Floats, begin: int, end: int, part: int, parts: int
) -> None:
    """Add the noisy rows of fronts begin..end to their exact ones. A large front takes its rows in several parts."""
    for s in range(begin, end):
        width, height = front_shape(fronts, s)
        size, first, panel = width + height, fronts.first[s], panel_of(fronts, store.panels, s)
        triangle, row = spare_rows(spare, size, 0, size), spare_rows(spare, size, size, 1)
        variances, total = spare_rows(spare, size, size + 1, 1)[0, :size], 0.0
        if part == 0:
            clear(variances)
            for i in range(width):
                if store.variances[first + i] == 0.0:
                    variances[i] = 0.0
                    _unpack(panel, i, spare_rows(spare, size, i, 1))
        c = fronts.child[s]
        while c >= 0:
            square, place = square_of(fronts, store.arena, c), fronts.in_parent[fronts.row_start[c] :]
            for i in range(part, square.shape[1], parts):
                variance = store.passed[fronts.row_start[c] + i]
                if variance != math.inf:
                    _scatter(square, i, place, size, row)
                    total += add_row(triangle, variances, row, variance, int(place[i]))[1]
            c = fronts.sibling[c]
        for k in range(rows.front_start[s] + part, rows.front_start[s + 1], parts):
            _model_row(rows, k, size, row)
            total += add_row(triangle, variances, row, rows.variances[k], int(rows.leads[k] - first))[1]
        store.log_evidence[s, 0] += total
        if part == parts - 1:
            for i in range(width):
                store.variances[first + i] = variances[i]
                if variances[i] != math.inf:
                    _pack(triangle, i, panel)
            for i in range(height):
                store.passed[fronts.row_start[s] + i] = variances[width + i]
                if variances[width + i] != math.inf:
                    _pack(triangle, i, square_of(fronts, store.arena, s))


@inline
def _assemble(fronts: Fronts, J: Floats, h: Floats, store: Store, s: int, M: Floats) -> None:
    """The upper triangle of [[J, h], [h', 0]] for a front: the potential's own entries, and the children's."""
    size = len(M) // 2 - 1
    zero(M)
    for column in range(fronts.first[s], fronts.first[s + 1]):
        k, row = column - fronts.first[s], fronts.order[column]
        M[2 * k, size] = h[row]
        for e in range(fronts.indptr[row], fronts.indptr[row + 1]):
            if fronts.rank[fronts.indices[e]] >= column:
                M[2 * k, front_column(fronts, s, fronts.rank[fronts.indices[e]])] = J[e]
    c = fronts.child[s]
    while c >= 0:
        square, start = square_of(fronts, store.arena, c), fronts.row_start[c]
        for i in range(square.shape[1]):
            k = fronts.in_parent[start + i]
            pull = store.passed[2 * (start + i)], store.passed[2 * (start + i) + 1]
            set_entry(M, k, size, plus(entry(M, k, size), pull))
            for j in range(i, square.shape[1]):
                place = fronts.in_parent[start + j]
                set_entry(M, k, place, plus(entry(M, k, place), entry(square, i, j)))
        c = fronts.sibling[c]


@kernel
def absorb_potential(
    fronts: Fronts, J: Floats, h: Floats, store: Store, spare: Floats, begin: int, end: int, part: int, parts: int
) -> None:
    """Multiply the rows of fronts begin..end by exp(-x'Jx / 2 + h'x). Here `store.passed` holds h, as pairs."""
    for s in range(begin, end):
        width, height = front_shape(fronts, s)
        size, panel = width + height, panel_of(fronts, store.panels, s)
        M, u = spare_rows(spare, size, 0, size + 1), spare_rows(spare, size, size + 1, 1)
        merged, v = spare_rows(spare, size, size + 2, 1), spare_rows(spare, size, size + 3, 1)
        if part == 0:
            _assemble(fronts, J, h, store, s, M)
        for k in range(width * part // parts, width * (part + 1) // parts):
            _unpack(panel, k, u)
            zero(spare_rows(spare, size, size + 2, 2))
            column = fronts.first[s] + k
            store.variances[column], term = absorb(M, k, store.variances[column], u, merged, v)
            store.log_evidence[s, 0] += term
            for j in range(k, size):
                set_entry(panel, k, j, entry(merged, 0, j if j > k else size))
        if part == parts - 1:
            square, start = square_of(fronts, store.arena, s), fronts.row_start[s]
            for i in range(height):
                store.passed[2 * (start + i)], store.passed[2 * (start + i) + 1] = entry(M, width + i, size)
                for j in range(i, height):
                    set_entry(square, i, j, entry(M, width + i, width + j))
            constant = plus_product((store.log_evidence[s, 0], 0.0), entry(M, size, size), (-0.5, 0.0))
            store.log_evidence[s, 0], store.log_evidence[s, 1] = constant
