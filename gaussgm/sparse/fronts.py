"""Multifrontal Cholesky, selected inversion and triangular solves.

A supernode of `width` columns with `height` rows below has a panel [U11 U12] of shape (width, width + height) in the
factor, and a square of side `height` in the arena. Going up the tree, the square is the update that the supernode
passes to its parent. Coming down, it is that part of the inverse, which the parent hands back.

The work on a front is a sequence of stages, and each stage is `parts` pieces that can run at once.
"""

from typing import NamedTuple

from gaussgm.core.arrays import Floats, Ints
from gaussgm.dense.blocks import (
    cholesky,
    multiply,
    negated_gram,
    set_diagonal,
    solve_triangle,
)
from gaussgm.runtime import LANES, inline, kernel, load, matrix_at, store

ALL_STAGES = -1
FACTOR_STAGES = 4
INVERSE_STAGES = 5
# Entries of a panel times lanes of vectors, from which BLAS repays gathering a front's rows.
GATHERED_PRODUCT = 600


class Fronts(NamedTuple):
    indptr: Ints  # the matrix's pattern, in its own numbering
    indices: Ints
    order: Ints  # the matrix's row for each column of the factor
    rank: Ints  # the inverse of order
    first: Ints  # each supernode's first column
    row_start: Ints
    rows: Ints
    in_parent: Ints
    child: Ints
    sibling: Ints
    panel_start: Ints
    square_start: Ints


@inline
def front_shape(fronts: Fronts, s: int) -> tuple[int, int]:
    return int(fronts.first[s + 1] - fronts.first[s]), int(fronts.row_start[s + 1] - fronts.row_start[s])


@inline
def _share(count: int, part: int, parts: int) -> tuple[int, int]:
    if parts == 1:
        return 0, count
    return count * part // parts, count * (part + 1) // parts


@inline
def _bisect(values: Ints, count: int, target: int) -> int:
    """How many of the first `count` ascending values are below the target."""
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        if values[middle] < target:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def front_column(fronts: Fronts, s: int, column: int) -> int:
    width, height = front_shape(fronts, s)
    if column < fronts.first[s + 1]:
        return int(column - fronts.first[s])
    return width + _bisect(fronts.rows[fronts.row_start[s] :], height, column)


@inline
def add_children(fronts: Fronts, arena: Floats, s: int, out: Floats, shift: int, start: int, stop: int) -> None:
    """Add the children's updates to rows start..stop of `out`, whose corner is entry (shift, shift) of the front."""
    c = fronts.child[s]
    while c >= 0:
        height = front_shape(fronts, c)[1]
        place = fronts.in_parent[fronts.row_start[c] :]
        for i in range(height):
            row = place[i] - shift
            if row >= stop:
                break
            if row >= start:
                update = matrix_at(arena, fronts.square_start[c] + i * height + i, 1, height - i)
                target = out[row]
                later = place[i:]
                for j in range(height - i):
                    target[later[j] - shift] += update[0, j]
        c = fronts.sibling[c]


@inline
def place_entries(fronts: Fronts, values: Floats, s: int, out: Floats, start: int, stop: int) -> None:
    """Write the matrix's own entries, from the diagonal on, into rows start..stop of the front."""
    for k in range(start, stop):
        column = fronts.first[s] + k
        row = fronts.order[column]
        for entry in range(fronts.indptr[row], fronts.indptr[row + 1]):
            other = fronts.rank[fronts.indices[entry]]
            if other >= column:
                out[k, front_column(fronts, s, other)] = values[entry]


@kernel
def factor(
    fronts: Fronts,
    values: Floats,
    panels: Floats,
    arena: Floats,
    begin: int,
    end: int,
    stage: int,
    part: int,
    parts: int,
) -> int:
    """Factor supernodes begin..end into zeroed panels. Returns the first column whose pivot fails, or -1."""
    for s in range(begin, end):
        width, height = front_shape(fronts, s)
        panel = matrix_at(panels, fronts.panel_start[s], width, width + height)
        square = matrix_at(arena, fronts.square_start[s], height, height)
        if stage in (ALL_STAGES, 0):
            start, stop = _share(width, part, parts)
            place_entries(fronts, values, s, panel, start, stop)
            add_children(fronts, arena, s, panel, 0, start, stop)
        if stage in (ALL_STAGES, 1) and part == 0:
            failed = cholesky(panel[:, :width])
            if failed >= 0:
                return int(fronts.first[s] + failed)
        start, stop = _share(height, part, parts)
        below = panel[:, width + start : width + stop]
        if stage in (ALL_STAGES, 2):
            solve_triangle(panel, below, True)
        if stage in (ALL_STAGES, 3):
            negated_gram(square[start:stop, start:stop], below)
            if stop < height:
                multiply(square[start:stop, stop:], below.T, panel[:, width + stop :], -1.0, 0.0)
            add_children(fronts, arena, s, square, width, start, stop)
    return -1


@inline
def _hand_down(fronts: Fronts, arena: Floats, s: int, top: Floats, square: Floats, part: int, parts: int) -> None:
    """Fill the children's squares from this front's inverse, whose first rows are `top`."""
    width = top.shape[0]
    c = fronts.child[s]
    while c >= 0:
        height = front_shape(fronts, c)[1]
        place = fronts.in_parent[fronts.row_start[c] :]
        out = matrix_at(arena, fronts.square_start[c], height, height)
        inside = _bisect(place, height, width)
        later = place[inside:]
        start, stop = _share(height, part, parts)
        for i in range(start, stop):
            row = place[i]
            if i < inside:
                source = top[row]
                for j in range(height):
                    out[i, j] = source[place[j]]
            else:
                for j in range(inside):
                    out[i, j] = top[place[j], row]
                source, target = square[row - width], out[i, inside:]
                for j in range(height - inside):
                    target[j] = source[later[j] - width]
        c = fronts.sibling[c]


@kernel
def invert(
    fronts: Fronts,
    panels: Floats,
    arena: Floats,
    spare: Floats,
    inverse: Floats,
    begin: int,
    end: int,
    stage: int,
    part: int,
    parts: int,
) -> int:
    """The Takahashi recurrences for supernodes end..begin. Of each symmetric pair of entries in the matrix's pattern,
    `inverse` gets the one in the row that is eliminated first.

    With Y = inv(U11) U12: Z12 = -Y Z22 and Z11 = inv(U11) inv(U11)' - Y Z12'.
    """
    for s in range(end - 1, begin - 1, -1):
        width, height = front_shape(fronts, s)
        panel = matrix_at(panels, fronts.panel_start[s], width, width + height)
        square = matrix_at(arena, fronts.square_start[s], height, height)
        top = matrix_at(spare, 0, width, width + height)
        gain = matrix_at(spare, width * (width + height), width, height)
        root = matrix_at(spare, width * (width + 2 * height), width, width)
        start, stop = _share(height, part, parts)
        if stage in (ALL_STAGES, 0) and part == 0:
            set_diagonal(root, 1.0)
            solve_triangle(panel, root, False)
        if stage in (ALL_STAGES, 1):
            multiply(gain[:, start:stop], root, panel[:, width + start : width + stop], 1.0, 0.0)
        if stage in (ALL_STAGES, 2):
            multiply(top[:, width + start : width + stop], gain, square[:, start:stop], -1.0, 0.0)
        if stage in (ALL_STAGES, 3):
            start, stop = _share(width, part, parts)
            multiply(top[start:stop, :width], root[start:stop, start:], root[:, start:].T, 1.0, 0.0)
            multiply(top[start:stop, :width], gain[start:stop, :], top[:, width:].T, -1.0, 1.0)
            for k in range(start, stop):
                column = fronts.first[s] + k
                row = fronts.order[column]
                for entry in range(fronts.indptr[row], fronts.indptr[row + 1]):
                    other = fronts.rank[fronts.indices[entry]]
                    if other >= column:
                        inverse[entry] = top[k, front_column(fronts, s, other)]
        if stage in (ALL_STAGES, 4):
            _hand_down(fronts, arena, s, top, square, part, parts)
    return -1


@inline
def _couple_by_lanes(coupling: Floats, rows: Ints, own: Floats, x: Floats, forward: bool) -> None:
    """x[rows] -= U12' own going forward, else own -= U12 x[rows]."""
    width, height = coupling.shape
    for j in range(0, x.shape[1], LANES):
        if forward:
            for i in range(height):
                total = load(x, rows[i], j)
                for k in range(width):
                    total = total - load(own, k, j) * coupling[k, i]
                store(x, rows[i], j, total)
        else:
            for k in range(width):
                total = load(own, k, j)
                for i in range(height):
                    total = total - load(x, rows[i], j) * coupling[k, i]
                store(own, k, j, total)


@inline
def _couple_by_blas(coupling: Floats, rows: Ints, own: Floats, x: Floats, forward: bool, below: Floats) -> None:
    if forward:
        multiply(below, coupling.T, own, 1.0, 0.0)
    for i in range(len(below)):
        for j in range(0, x.shape[1], LANES):
            if forward:
                store(x, rows[i], j, load(x, rows[i], j) - load(below, i, j))
            else:
                store(below, i, j, load(x, rows[i], j))
    if not forward:
        multiply(own, coupling, below, -1.0, 1.0)


@kernel
def substitute(fronts: Fronts, panels: Floats, x: Floats, spare: Floats, forward: bool) -> None:
    """The columns of x become inv(U') x going forward, else inv(U) x."""
    count, vectors = len(fronts.first) - 1, x.shape[1]
    for step in range(count):
        s = step if forward else count - 1 - step
        width, height = front_shape(fronts, s)
        panel = matrix_at(panels, fronts.panel_start[s], width, width + height)
        own, rows = matrix_at(x, fronts.first[s] * vectors, width, vectors), fronts.rows[fronts.row_start[s] :]
        for turn in range(2):
            if (turn == 0) == forward:
                solve_triangle(panel, own, forward)
            elif width * height * (1 + vectors // LANES) > GATHERED_PRODUCT:
                _couple_by_blas(panel[:, width:], rows, own, x, forward, matrix_at(spare, 0, height, vectors))
            else:
                _couple_by_lanes(panel[:, width:], rows, own, x, forward)
