"""Large fronts pull their updates straight from the panels of their descendants, as in left-looking Cholesky.

Squares passed up the tree would take more memory than the factor itself. So a front passes up only the rows that belong
to small fronts, and the ancestors of a large front count as large.
"""

from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Bools, Floats, Ints, gather_runs, pointers
from gaussgm.dense.panels import ADD, UPPER, product
from gaussgm.runtime import helper, matrix_at
from gaussgm.sparse.fronts import Fronts, exchange
from gaussgm.sparse.patterns import bisect
from gaussgm.sparse.symbolic import MAX_WIDTH

# A front with more rows is large: its square would not stay in the cache.
LARGE_FRONT = 600
# An update is computed this many columns at a time, in scratch space of this many entries.
TILE_COLUMNS = 768
TILE_ENTRIES = MAX_WIDTH * TILE_COLUMNS
# An update of more rows has its triangle computed apart, to spare the lower half.
SPLIT_ROWS = 64


class Pulls(NamedTuple):
    large: Bools  # for each front, and a last for the parent of roots
    passed: Ints  # rows of its square that each front passes up
    start: Ints  # where each front's pulls start
    sources: Ints  # for each pull: a descendant, and the range of its rows below that are the front's own columns


def plan_pulls(parent: Ints, size: Ints, supernode: Ints, row_start: Ints, rows: Ints) -> tuple[Pulls, Ints]:
    """The pulls, and the multiply-adds of each front's."""
    count, height = len(parent), np.diff(row_start)
    large = np.zeros(count + 1, bool)
    large[-1] = True
    for s in np.flatnonzero(size > LARGE_FRONT).tolist():
        while not large[s]:
            large[s], s = True, parent[s]
    if not large[:-1].any():
        none = np.zeros(count + 1, np.int64)
        return Pulls(large, height, none, np.zeros((0, 3), np.int64)), none[:-1]
    # A front has rows in a large one only if its last row is.
    fronts = np.flatnonzero(height)
    fronts = fronts[large[supernode[rows[row_start[fronts + 1] - 1]]]]
    # Cut their rows into runs with one owner. Each run that a large front owns is a pull.
    owners, ends = supernode.take(rows.take(gather_runs(row_start, fronts))), pointers(height[fronts])
    fresh = np.append(True, owners[1:] != owners[:-1])
    fresh[ends[:-1]] = True
    bounds = np.append(np.flatnonzero(fresh[: len(owners)]), len(owners))
    chosen = np.flatnonzero(large[owners[bounds[:-1]]])
    chosen = chosen[np.argsort(owners[bounds[chosen]], kind="stable")]
    which = np.searchsorted(ends, bounds[chosen], "right") - 1
    source, target = fronts[which], owners[bounds[chosen]]
    first, last = bounds[chosen] - ends[which], bounds[chosen + 1] - ends[which]
    passed = height - np.bincount(source, last - first, count).astype(np.int64)
    work = np.bincount(target, (size - height)[source] * (last - first) * (height[source] - first), count)
    starts = pointers(np.bincount(target, minlength=count))
    return Pulls(large, passed, starts, np.column_stack([source, first, last])), work.astype(np.int64)


@helper
def pull(
    fronts: Fronts,
    pulls: Pulls,
    panels: Floats,
    s: int,
    panel: Floats,
    start: int,
    stop: int,
    local: Ints,
    tile: Floats,
) -> None:
    """Subtract the descendants' updates from columns start..stop of a panel. The end of `local` is scratch."""
    places, block = local[len(fronts.order) :], panel[:, :stop]
    for k in range(pulls.start[s], pulls.start[s + 1]):
        d, first, last = pulls.sources[k, 0], pulls.sources[k, 1], pulls.sources[k, 2]
        base, width = fronts.row_start[d], fronts.first[d + 1] - fronts.first[d]
        height = fronts.row_start[d + 1] - base
        for i in range(first, height):
            places[i] = local[fronts.rows[base + i]]
        below = matrix_at(panels, fronts.panel_start[d], width, width + height)[:, width:]
        j = first + bisect(places, first, height - first, start)
        limit = first + bisect(places, first, height - first, stop)
        while j < limit:
            end = min(limit, last if j < last and last - first > SPLIT_ROWS else j + TILE_COLUMNS)
            bottom = min(last, end)
            top, left, rows, columns = places[first], places[j], bottom - first, end - j
            in_place = places[bottom - 1] - top < rows and places[end - 1] - left < columns
            target = panel[top : top + rows, left : left + columns]
            out = target if in_place else matrix_at(tile, 0, rows, columns)[:, :]
            how = ADD * in_place + UPPER * (j == first and end <= last)
            product(out, below[:, first:bottom].T, below[:, j:end], -1.0, how)
            if not in_place:
                exchange(block, 0, 0, out, places[first:bottom], places[j:end], True)
            j = end
