"""The fronts of a multifrontal factor, and how a front exchanges entries with the matrix and with its children.

A supernode of `width` columns with `height` rows below has a panel [U11 U12] of shape (width, width + height) in the
factor, and a square of side `height` in the arena. Going up the tree, the square is the update that the supernode
passes to its parent. Coming down, it is that part of the inverse, which the parent hands back.
"""

from typing import NamedTuple

from gaussgm.core.arrays import Floats, Ints
from gaussgm.runtime import LANES, helper, inline, load, matrix_at, store
from gaussgm.sparse.patterns import bisect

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


class Step(NamedTuple):
    """Supernodes begin..end; or one stage of a large front, in one of its `parts`, which can run at once."""

    begin: int
    end: int
    stage: int
    part: int
    parts: int


@inline
def front_shape(fronts: Fronts, s: int) -> tuple[int, int]:
    return int(fronts.first[s + 1] - fronts.first[s]), int(fronts.row_start[s + 1] - fronts.row_start[s])


@inline
def front_column(fronts: Fronts, s: int, column: int) -> int:
    width, height = front_shape(fronts, s)
    if column < fronts.first[s + 1]:
        return int(column - fronts.first[s])
    return width + bisect(fronts.rows, fronts.row_start[s], height, column)


@inline
def number_columns(fronts: Fronts, s: int, local: Ints) -> None:
    """Note in `local`, which has room for each column of the factor, where this front's columns lie in it."""
    width, height = front_shape(fronts, s)
    for k in range(width):
        local[fronts.first[s] + k] = k
    for k in range(height):
        local[fronts.rows[fronts.row_start[s] + k]] = width + k


@inline
def exchange_entries(
    fronts: Fronts, values: Floats, s: int, panel: Floats, start: int, stop: int, local: Ints, inward: bool
) -> None:
    """Copy the pattern's entries, from the diagonal on, into rows start..stop of a panel, or else out of them."""
    first = fronts.first[s]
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


@helper
def exchange(block: Floats, top: int, left: int, piece: Floats, rows: Ints, columns: Ints, inward: bool) -> None:
    """Add piece[i, j] to block[rows[i] - top, columns[j] - left], or else copy it from there.

    Runs of neighbouring columns move together, as lanes. Adding may skip what lies below the front's diagonal.
    """
    for band in range(0, len(rows), BAND):
        j, band_end = 0, min(band + BAND, len(rows))
        upper = band
        while j < len(columns):
            column, end = columns[j], j + 1
            while end < min(j + LANES, len(columns)) and columns[end] - column == end - j:
                end += 1
            if inward:
                while upper < band_end and rows[upper] < column + end - j:
                    upper += 1
                run = piece[:, :end]
                for i in range(band, upper):
                    store(
                        block, rows[i] - top, column - left, load(block, rows[i] - top, column - left) + load(run, i, j)
                    )
            else:
                for i in range(band, band_end):  # what lands beyond the run is replaced by the next
                    store(piece, i, j, load(block, rows[i] - top, column - left))
            j = end


@helper
def exchange_squares(
    fronts: Fronts, arena: Floats, s: int, block: Floats, top: int, left: int, start: int, stop: int, inward: bool
) -> None:
    """`exchange` between the children's squares and rows start..stop of a block whose corner is (top, left)."""
    c = fronts.child[s]
    while c >= 0:
        places = fronts.in_parent[fronts.row_start[c] : fronts.row_start[c + 1]]
        first_row = last_row = first_column = last_column = 0
        for place in places:
            first_row, last_row = first_row + (place < top + start), last_row + (place < top + stop)
            first_column, last_column = first_column + (place < left), last_column + (place < left + block.shape[1])
        piece = matrix_at(arena, fronts.square_start[c], last_row, len(places))[first_row:, first_column:last_column]
        exchange(block[:, :], top, left, piece, places[first_row:last_row], places[first_column:last_column], inward)
        c = fronts.sibling[c]
