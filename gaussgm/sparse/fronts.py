"""Multifrontal Cholesky, selected inversion and triangular solves.

A supernode of `width` columns with `height` rows below has a panel [U11 U12] of shape (width, width + height) in the
factor, and a square of side `height` in the arena. Going up the tree, the square is the update that the supernode
passes to its parent. Coming down, it is that part of the inverse, which the parent hands back.

The work on a front is a sequence of stages, and each stage is `parts` pieces that can run at once.
"""

from typing import NamedTuple

from gaussgm.core.arrays import Floats, Ints
from gaussgm.dense.blocks import (
    add_multiple,
    cholesky,
    dot,
    multiply,
    negated_gram,
    set_diagonal,
    solve_triangle,
)
from gaussgm.runtime import inline, kernel, matrix_at

ALL_STAGES = -1
FACTOR_STAGES = 4
INVERSE_STAGES = 5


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
def _shape(fronts: Fronts, s: int) -> tuple[int, int]:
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
def _front_column(fronts: Fronts, s: int, column: int) -> int:
    width, height = _shape(fronts, s)
    if column < fronts.first[s + 1]:
        return int(column - fronts.first[s])
    return width + _bisect(fronts.rows[fronts.row_start[s] :], height, column)


@inline
def _add_children(fronts: Fronts, arena: Floats, s: int, out: Floats, shift: int, start: int, stop: int) -> None:
    """Add the children's updates to rows start..stop of `out`, whose corner is entry (shift, shift) of the front."""
    c = fronts.child[s]
    while c >= 0:
        height = _shape(fronts, c)[1]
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
        width, height = _shape(fronts, s)
        panel = matrix_at(panels, fronts.panel_start[s], width, width + height)
        square = matrix_at(arena, fronts.square_start[s], height, height)
        if stage in (ALL_STAGES, 0):
            start, stop = _share(width, part, parts)
            for k in range(start, stop):
                column = fronts.first[s] + k
                row = fronts.order[column]
                for entry in range(fronts.indptr[row], fronts.indptr[row + 1]):
                    other = fronts.rank[fronts.indices[entry]]
                    if other >= column:
                        panel[k, _front_column(fronts, s, other)] = values[entry]
            _add_children(fronts, arena, s, panel, 0, start, stop)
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
            _add_children(fronts, arena, s, square, width, start, stop)
    return -1


@inline
def _hand_down(fronts: Fronts, arena: Floats, s: int, top: Floats, square: Floats, part: int, parts: int) -> None:
    """Fill the children's squares from this front's inverse, whose first rows are `top`."""
    width = top.shape[0]
    c = fronts.child[s]
    while c >= 0:
        height = _shape(fronts, c)[1]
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

    With Y = inv(U11) U12: Z12 = -Y Z22 and Z11 = inv(U11' U11) - Y Z12'.
    """
    for s in range(end - 1, begin - 1, -1):
        width, height = _shape(fronts, s)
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
                        inverse[entry] = top[k, _front_column(fronts, s, other)]
        if stage in (ALL_STAGES, 4):
            _hand_down(fronts, arena, s, top, square, part, parts)
    return -1


@kernel
def substitute(fronts: Fronts, panels: Floats, x: Floats, local: Floats, forward: bool) -> None:
    """Each row of x becomes inv(U') x going forward, else inv(U) x."""
    count = len(fronts.first) - 1
    for step in range(count):
        s = step if forward else count - 1 - step
        width, height = _shape(fronts, s)
        size, first = width + height, fronts.first[s]
        panel = matrix_at(panels, fronts.panel_start[s], width, size)
        rows = fronts.rows[fronts.row_start[s] :]
        for c in range(x.shape[0]):
            for k in range(width):
                local[k] = x[c, first + k]
            for k in range(height):
                local[width + k] = x[c, rows[k]]
            if forward:
                for k in range(width):
                    if local[k] != 0.0:
                        local[k] /= panel[k, k]
                        add_multiple(local[k + 1 :], -local[k], panel[k, k + 1 :], size - k - 1)
                for k in range(height):
                    x[c, rows[k]] = local[width + k]
            else:
                for k in range(width - 1, -1, -1):
                    local[k] = (local[k] - dot(panel[k, k + 1 :], local[k + 1 :], size - k - 1)) / panel[k, k]
            for k in range(width):
                x[c, first + k] = local[k]
