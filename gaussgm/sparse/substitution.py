"""Triangular solves over a range of supernodes.

Columns start..stop of `target` become inv(U') `source` going forward, else inv(U) `source`. Their rows are in the
matrix's own order, and they may be one array. Each front has a slot in the arena, through which it passes sums up to
its parent, or is handed the solution so far. So subtrees share nothing.
"""

from typing import NamedTuple

from gaussgm.core.arrays import Floats, Ints
from gaussgm.dense.blocks import add_multiple, dot, whole_lanes
from gaussgm.dense.panels import solve_rows
from gaussgm.runtime import LANES, inline, kernel, load, matrix_at, splat, store
from gaussgm.sparse.fronts import Fronts, front_shape


class Sweep(NamedTuple):
    begin: int  # the supernodes
    end: int
    start: int  # the columns
    stop: int
    forward: bool


@inline
def _exchange_rows(fronts: Fronts, slots: Ints, work: Floats, s: int, inward: bool) -> None:
    """Add the rows below each child to the front's, or else copy them from the front's."""
    c = fronts.child[s]
    while c >= 0:
        width, height = front_shape(fronts, c)
        for k in range(height):
            childs, own = slots[c] + width + k, slots[s] + fronts.in_parent[fronts.row_start[c] + k]
            for j in range(0, work.shape[1], LANES):
                if inward:
                    store(work, own, j, load(work, own, j) + load(work, childs, j))
                else:
                    store(work, childs, j, load(work, own, j))
        c = fronts.sibling[c]


@kernel
def many(
    fronts: Fronts, slots: Ints, panels: Floats, source: Floats, target: Floats, arena: Floats, sweep: Sweep
) -> None:
    """With lanes across the vectors. A slot is rows of the arena."""
    begin, end, start, stop, forward = sweep
    source, target, offset = source[:, start:stop], target[:, start:stop], start % arena.shape[1]
    work = arena[:, offset : offset + whole_lanes(stop - start)]
    for step in range(end - begin):
        s = begin + step if forward else end - 1 - step
        width, height = front_shape(fronts, s)
        x, rows = work[slots[s] : slots[s] + width + height, :], fronts.order[fronts.first[s] :]
        for k in range(width + height * forward):
            for j in range(0, x.shape[1], LANES):
                store(x, k, j, load(source, rows[k], j) if k < width else splat(0.0))
        if forward:
            _exchange_rows(fronts, slots, work, s, True)
        solve_rows(matrix_at(panels, fronts.panel_start[s], width, width + height)[:, :], x, forward)
        if not forward:
            _exchange_rows(fronts, slots, work, s, False)
        for k in range(width):
            for j in range(0, x.shape[1], LANES):
                store(target, rows[k], j, load(x, k, j))


@kernel
def few(
    fronts: Fronts, slots: Ints, panels: Floats, source: Floats, target: Floats, arena: Floats, sweep: Sweep
) -> None:
    """With lanes along the factor's rows. Each vector has a row of the arena."""
    begin, end, start, stop, forward = sweep
    for step in range(end - begin):
        s = begin + step if forward else end - 1 - step
        width, height = front_shape(fronts, s)
        size, slot, first = width + height, slots[s], fronts.first[s]
        panel = matrix_at(panels, fronts.panel_start[s], width, size)
        for v in range(start, stop):
            work = arena[v]
            for k in range(width):
                work[slot + k] = source[fronts.order[first + k], v]
            for k in range(width, size if forward else 0):
                work[slot + k] = 0.0
            if forward:
                _exchange_entries(fronts, slots, work, s, True)
        for done in range(width):
            k = done if forward else width - 1 - done
            row, scale = panel[k, k + 1 :], 1.0 / panel[k, k]
            for v in range(start, stop):
                later = arena[v, slot + k + 1 :]
                if forward:
                    arena[v, slot + k] *= scale
                    add_multiple(later, -arena[v, slot + k], row, len(row))
                else:
                    arena[v, slot + k] = (arena[v, slot + k] - dot(row, later, len(row))) * scale
        for v in range(start, stop):
            if not forward:
                _exchange_entries(fronts, slots, arena[v], s, False)
            for k in range(width):
                target[fronts.order[first + k], v] = arena[v, slot + k]


@inline
def _exchange_entries(fronts: Fronts, slots: Ints, work: Floats, s: int, inward: bool) -> None:
    """As `_exchange_rows`, for one vector."""
    c = fronts.child[s]
    while c >= 0:
        width, height = front_shape(fronts, c)
        below, slot, base = slots[c] + width, slots[s], fronts.row_start[c]
        for k in range(height):
            if inward:
                work[slot + fronts.in_parent[base + k]] += work[below + k]
            else:
                work[below + k] = work[slot + fronts.in_parent[base + k]]
        c = fronts.sibling[c]
