"""Reading means and covariances from the paths to the root.

The pivots' rows make up U x = z + noise, with variances D. For the wanted components E'x, solve U'W = E, which is zero
off their paths. Their mean is then W'z and their covariance W'DW, a sum in which nothing is subtracted.
"""

import math

from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.tolerances import CANCELLED, EPSILON
from gaussgm.dense.pairs import plus_product
from gaussgm.runtime import helper, inline, kernel, matrix_at, one_signature
from gaussgm.sparse.cliques import blocks as b
from gaussgm.sparse.cliques.blocks import map_columns, member, rows_of, variances_start
from gaussgm.sparse.cliques.elimination import eliminate
from gaussgm.sparse.cliques.planning import FRESH, plan

# Before this many steps, the caller gets the chance to compile.
MUCH_WORK = 20_000
# A reading is in doubt if rounding in W may be more than this share of its standard deviation.
ACCURACY = 1e-9


@inline
def _list_paths(cells: Ints, variables: Ints, wanted: int) -> tuple[int, int, int]:
    """List the fronts, children first, and give each pivot a COLUMN. Returns the first, and the counts of both."""
    cells[b.CLOCK] += 1
    first = fronts = columns = 0
    for m in range(wanted):
        front, head, last = variables[variables[m, b.ASKED], b.FRONT], first, 0
        while front > 0 and cells[front + b.MARK] != cells[b.CLOCK]:
            cells[front + b.MARK], cells[front + b.NEXT] = cells[b.CLOCK], first
            if last:
                cells[last + b.NEXT] = front
            else:
                head = front
            for k in range(cells[front + b.PIVOTS]):
                variables[cells[member(front, k)], b.COLUMN] = columns
                columns += variables[cells[member(front, k)], b.DIM]
            front, last, fronts = cells[front + b.PARENT], front, fronts + 1
        first = head
    return first, fronts, columns


@helper
def read(cells: Ints, numbers: Floats, variables: Ints, wanted: int, out: Floats, trusting: bool) -> int:
    """Write the covariance of the first `wanted` ASKED, then their mean. Returns how many fronts, or a status."""
    front, fronts, columns = _list_paths(cells, variables, wanted)
    count, spare = out.shape[1], cells[b.END]
    area, means = (columns + 2) * count, columns + 1
    if spare + means + 3 * area > len(cells):
        return b.NO_ROOM
    # Beside each entry of W are its low part, in a careful tree, and the largest term that went into it. Their last two
    # rows are for the means, and for bounds on the rounding of the answers.
    places, spare = cells[spare:], spare + means
    W, lows = matrix_at(numbers, spare, columns + 2, count), matrix_at(numbers, spare + area, columns + 2, count)
    sizes = matrix_at(numbers, spare + 2 * area, columns + 2, count)
    for k in range(3 * area):
        numbers[spare + k] = 0.0
    q = 0
    for m in range(wanted):
        v = variables[m, b.ASKED]
        if not variables[v, b.FRONT]:
            return b.UNDETERMINED
        for d in range(variables[v, b.DIM]):
            W[variables[v, b.COLUMN] + d, q] = sizes[variables[v, b.COLUMN] + d, q] = 1.0
            for r in range(count + 1):
                out[r, q] = 0.0
            q += 1
    while front:
        if cells[front + b.INDEFINITE]:
            return b.NOT_DEFINITE
        triangle, size = rows_of(cells, numbers, front), cells[front + b.SIZE]
        map_columns(cells, variables, front, 0, places)
        places[size], stride = means, cells[front + b.STRIDE]
        for i in range(cells[front + b.WIDTH]):
            variance, here = numbers[variances_start(cells, front) + i], places[i]
            for q in range(count):
                w, largest = W[here, q], sizes[here, q]
                if largest == 0.0:
                    continue
                if variance == math.inf:
                    return b.UNDETERMINED if trusting else b.UNSURE
                W[columns, q] += largest * abs(triangle[i, size])
                sizes[columns, q] += largest * largest * variance
                for r in range(q + 1):
                    out[q, r] += w * variance * W[here, r]
                for j in range(i + 1, size + 1):
                    there, term = places[j], w * triangle[i, j]
                    sizes[there, q] = max(sizes[there, q], abs(term))
                    if cells[b.LAYERS]:
                        u, rest = (triangle[i, j], triangle[i, stride // 2 + j]), (W[there, q], lows[there, q])
                        W[there, q], lows[there, q] = plus_product(rest, u, (-w, -lows[here, q]))
                    else:
                        W[there, q] -= term
        front = cells[front + b.NEXT]
    for q in range(count):
        out[count, q] = 0.0 - W[means, q]
        allowed = ACCURACY * math.sqrt(out[q, q])
        sure = EPSILON * math.sqrt(sizes[columns, q]) <= allowed
        if not (trusting or (sure and EPSILON * W[columns, q] <= allowed + CANCELLED * abs(out[count, q]))):
            return b.UNSURE
        if not (math.isfinite(out[count, q]) and math.isfinite(out[q, q])):
            return b.OVERFLOWED
        for r in range(q):
            out[r, q] = out[q, r]
    return fronts


@kernel
@one_signature
def solve(
    cells: Ints, numbers: Floats, variables: Ints, last_tier: int, wanted: int, out: Floats, trusting: bool
) -> int:
    """Plan, eliminate and `read`, going on from where it last stopped. It leaves long numbers UNFILLED."""
    if cells[b.POTENTIALS] and not cells[b.LAYERS]:
        return b.IN_DOUBT
    if not cells[b.FIRST_PLANNED] or cells[b.STAGE] != FRESH:
        status = plan(cells, variables, last_tier)
        if status or cells[b.WORK] > MUCH_WORK:
            return status or b.PAUSED
    if cells[b.FIRST_PLANNED]:
        status = b.UNFILLED if cells[b.LAYERS] else eliminate(cells, numbers, variables)
        if status:
            return status
    return read(cells, numbers, variables, wanted, out, trusting)


@kernel
def totals(cells: Ints, numbers: Floats) -> tuple[float, int, int]:
    """The log evidence, and how many pivots are determined and how many indefinite."""
    evidence, determined, indefinite, root = 0.0, -cells[b.FORGOTTEN], 0, cells[b.ROOTS]
    while root:
        evidence += numbers[root + b.EVIDENCE]
        determined, indefinite = determined + cells[root + b.DETERMINED], indefinite + cells[root + b.INDEFINITE]
        root = cells[root + b.SIBLING]
    return evidence, determined, indefinite
