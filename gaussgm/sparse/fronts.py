"""The fronts of a multifrontal factor, and how a front exchanges entries with the matrix and with its children.

A supernode of `width` columns with `height` rows below has a panel [U11 U12] of shape (width, width + height) in the
factor, and a square of side `height` in the arena. Going up the tree, the square is the update that the supernode
passes to its parent. Coming down, it is that part of the inverse, which the parent hands back.
"""

from typing import NamedTuple

from gaussgm.core.arrays import Floats, Ints
from gaussgm.runtime import LANES, inline, load, matrix_at, store

ALL_STAGES = -1
# A square is moved in bands of this many rows, which stay in the cache while each run of columns is taken in turn.
BAND = 32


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
def _bisect(values: Ints, start: int, count: int, target: int) -> int:
    """How many of `count` ascending values from `start` on are below the target."""
    low, high = 0, count
    while low < high:
        middle = (low + high) >> 1
        if values[start + middle] < target:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def front_column(fronts: Fronts, s: int, column: int) -> int:
    width, height = front_shape(fronts, s)
    if column < fronts.first[s + 1]:
        return int(column - fronts.first[s])
    return width + _bisect(fronts.rows, fronts.row_start[s], height, column)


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


@inline
def exchange_entries(
    fronts: Fronts, values: Floats, s: int, panel: Floats, start: int, stop: int, local: Ints, inward: bool
) -> None:
    """Copy the pattern's entries, from the diagonal on, into rows start..stop of a panel, or else out of them.

    `local` is scratch, with room for each column of the factor.
    """
    first, width = fronts.first[s], len(panel)
    for k in range(width):
        local[first + k] = k
    for k in range(width, panel.shape[1]):
        local[fronts.rows[fronts.row_start[s] + k - width]] = k
    for k in range(start, stop):
        row = fronts.order[first + k]
        for entry in range(fronts.indptr[row], fronts.indptr[row + 1]):
            other = fronts.rank[fronts.indices[entry]]
            if other < first + k:
                continue
            if inward:
                panel[k, local[other]] = values[entry]
            else:
                values[entry] = panel[k, local[other]]


@inline
def exchange_squares(
    fronts: Fronts, arena: Floats, s: int, block: Floats, top: int, left: int, start: int, stop: int, inward: bool
) -> None:
    """Add the upper triangles of the children's squares to rows start..stop of `block`, or else fill the squares.

    The corner of `block` is entry (top, left) of the front. Runs of neighbouring columns move together, as lanes.
    Filling writes beyond a run, so a row's blocks must come from left to right.
    """
    places, c = fronts.in_parent, fronts.child[s]
    while c >= 0:
        base, height = fronts.row_start[c], front_shape(fronts, c)[1]
        square = matrix_at(arena, fronts.square_start[c], height, height)
        first_row = last_row = first_column = last_column = 0
        for k in range(height):
            place = places[base + k]
            first_row, last_row = first_row + (place < top + start), last_row + (place < top + stop)
            first_column, last_column = first_column + (place < left), last_column + (place < left + block.shape[1])
        for band in range(first_row, last_row, BAND):
            j = band if inward else first_column
            while j < last_column:
                column, end = places[base + j], j + 1
                while end < min(j + LANES, last_column) and places[base + end] - column == end - j:
                    end += 1
                column -= left
                if inward:
                    run = square[:, :end]
                    for i in range(band, min(band + BAND, last_row, end)):
                        row = places[base + i] - top
                        store(block, row, column, load(block, row, column) + load(run, i, j))
                else:
                    for i in range(band, min(band + BAND, last_row)):
                        store(square, i, j, load(block, places[base + i] - top, column))
                j = end
        c = fronts.sibling[c]
