"""Filling the planned fronts by the row rule, children first."""

import math

from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.tolerances import EPSILON
from gaussgm.dense.rows import add_row, log_density
from gaussgm.runtime import helper, inline, kernel, one_signature
from gaussgm.sparse.cliques import blocks as b
from gaussgm.sparse.cliques.blocks import map_child, member, place_columns, rows_of, variances_start

# Rounding alone gives a variable about EPSILON^2 of the weight of its rows. With less than this share of that weight, a
# pivot is either undetermined or in a stiff model, and only witnesses can tell which.
DOUBTFUL_SHARE = EPSILON
# A row that is this many standard deviations from the origin keeps seven digits of its residual in doubles.
FAR = 1e-7 / EPSILON
# Entries that one call goes through before it lets Ctrl-C in.
BUDGET = 200_000_000


@inline
def fill(values: Floats, value: float) -> None:
    for j in range(len(values)):
        values[j] = value


@inline
def _tallest_first(cells: Ints, front: int) -> None:
    """Rows cost little while the triangle is empty."""
    link = best = front + b.CHILD
    while cells[link]:
        child, chosen = cells[link], cells[best]
        if cells[child + b.HEIGHT] - cells[child + b.WIDTH] > cells[chosen + b.HEIGHT] - cells[chosen + b.WIDTH]:
            best = link
        link = child + b.SIBLING
    if cells[best]:
        chosen, cells[best] = cells[best], cells[cells[best] + b.SIBLING]
        b.push(cells, front + b.CHILD, chosen, b.SIBLING)


@helper
def begin(cells: Ints, numbers: Floats, variables: Ints, front: int) -> None:
    """Sort the front's variables as they will be eliminated, so that its triangle is one in its parent too."""
    for k in range(cells[front + b.PIVOTS] + 1, cells[front + b.COUNT]):
        v, place = cells[member(front, k)], member(front, k)
        while place > member(front, 0) and variables[cells[place - b.MEMBER], b.RANK] > variables[v, b.RANK]:
            cells[place] = cells[place - b.MEMBER]
            place -= b.MEMBER
        cells[place] = v
    place_columns(cells, variables, front)
    _tallest_first(cells, front)
    start, size = variances_start(cells, front), cells[front + b.SIZE]
    fill(numbers[cells[front + b.ROWS] : start + 2 * size], 0.0)
    for i in range(size):
        numbers[cells[front + b.ROWS] + i * (cells[front + b.STRIDE] + 1)], numbers[start + i] = 1.0, math.inf


@helper
def _load(cells: Ints, block: int, source: Floats, i: int, places: Ints, row: Floats) -> None:
    """Row i of a block, in the columns of its parent."""
    fill(row, 0.0)
    for j in range(0 if cells[block + b.SERIAL] else i, cells[block + b.SIZE] + 1):
        row[places[j]] = source[i, j]


@helper
def sum_up(cells: Ints, numbers: Floats, front: int) -> None:
    """Add the children's totals to a front's own. A negative variance marks a pivot that is not definite."""
    evidence, determined, indefinite = numbers[front + b.EVIDENCE], 0, 0
    start, child = variances_start(cells, front), cells[front + b.CHILD]
    for i in range(cells[front + b.WIDTH]):
        determined += numbers[start + i] < math.inf
        indefinite += numbers[start + i] < 0.0
    while child:
        evidence += numbers[child + b.EVIDENCE]
        determined, indefinite = determined + cells[child + b.DETERMINED], indefinite + cells[child + b.INDEFINITE]
        child = cells[child + b.SIBLING]
    numbers[front + b.EVIDENCE] = evidence
    cells[front + b.DETERMINED], cells[front + b.INDEFINITE] = determined, indefinite


@helper
def add_weights(cells: Ints, numbers: Floats, child: int, places: Ints, weights: Floats) -> None:
    """Its subtree's part of the diagonal of J, which a front keeps after its variances."""
    source, noise = rows_of(cells, numbers, child), numbers[variances_start(cells, child) :]
    for i in range(cells[child + b.WIDTH], len(source)):
        if not cells[child + b.SERIAL]:
            weights[places[i]] += noise[len(source) + i]
        elif noise[i] > 0.0:
            for j in range(cells[child + b.SIZE]):
                weights[places[j]] += source[i, j] * source[i, j] / noise[i]


@inline
def is_vague(variance: float, weight: float) -> bool:
    return variance < math.inf and variance * weight * DOUBTFUL_SHARE > 1.0


@helper
def eliminate(cells: Ints, numbers: Floats, variables: Ints) -> int:
    """For a tree with no exact rows."""
    budget, spare = BUDGET, cells[b.END]
    while cells[b.FIRST_PLANNED]:
        front = cells[b.FIRST_PLANNED]
        size, stride, start = cells[front + b.SIZE], cells[front + b.STRIDE], variances_start(cells, front)
        if budget < 0 or spare + 3 * stride > len(cells):
            return b.PAUSED if budget < 0 else b.NO_ROOM
        row, sizes = numbers[spare : spare + stride], numbers[spare + stride : spare + 2 * stride]
        places, triangle = cells[spare + 2 * stride :], rows_of(cells, numbers, front)
        variances, weights, evidence = numbers[start : start + size], numbers[start + size :], 0.0
        begin(cells, numbers, variables, front)
        child = cells[front + b.CHILD]
        while child:
            source, noise = rows_of(cells, numbers, child), numbers[variances_start(cells, child) :]
            map_child(cells, variables, child, size, places)
            add_weights(cells, numbers, child, places, weights)
            for i in range(cells[child + b.WIDTH], len(source)):
                if noise[i] < math.inf:
                    _load(cells, child, source, i, places, row)
                    variance, lead = add_row(triangle, variances, row, noise[i], sizes)
                    evidence += log_density(row[size], variance, lead)
            budget, child = budget - len(source) * size * stride, cells[child + b.SIBLING]
        # All that a forgotten front knows is about to become a factor, so all of it must be sure.
        final = size if b.is_leftover(cells, front) else cells[front + b.WIDTH]
        for i in range(size):
            if (i < final and is_vague(variances[i], weights[i])) or triangle[i, size] ** 2 > FAR**2 * variances[i]:
                return b.IN_DOUBT
        numbers[front + b.EVIDENCE] = evidence
        sum_up(cells, numbers, front)
        cells[b.FIRST_PLANNED] = cells[front + b.NEXT]
    return b.DONE


@kernel
@one_signature
def prune(cells: Ints, numbers: Floats, variables: Ints, v: int) -> tuple[int, int, int, int, int, int, float]:
    """Forget v, if it is the one pivot of a front of `eliminate` that has only pieces under it.

    The front turns into a piece that holds the rows which it passed up, so nothing above it changes. Returns that piece
    or 0; the ends of two lists from PRUNED on, of the pieces that it replaces and of its variables; its height; where
    its numbers start and end; and its log constant.
    """
    front, count, refused = variables[v, b.FRONT], 0, (0, 0, 0, 0, 0, 0, 0.0)
    if not front or cells[front + b.STATE] != b.LIVE or cells[front + b.PIVOTS] > 1 or cells[front + b.COUNT] < 2:
        return refused
    size, width, stride = cells[front + b.SIZE], cells[front + b.WIDTH], cells[front + b.STRIDE]
    start, old, child, height = cells[front + b.ROWS], variances_start(cells, front), cells[front + b.CHILD], 0
    for i in range(size):
        if is_vague(numbers[old + i], numbers[old + size + i]) or (i < width and numbers[old + i] == math.inf):
            return refused
        height += i >= width and numbers[old + i] < math.inf
    while child and cells[child + b.SERIAL] and count + cells[front + b.COUNT] < b.PRUNED_MOST:
        cells[b.PRUNED + count], count, child = child, count + 1, cells[child + b.SIBLING]
    if child or not height:
        return refused
    end = start
    for piece in cells[b.PRUNED : b.PRUNED + count]:
        b.push(cells, b.FREE + cells[piece + b.CLASS], piece, b.NEXT)
    for k in range(1, cells[front + b.COUNT]):
        cells[member(front, k - 1)] = cells[b.PRUNED + count + k - 1] = cells[member(front, k)]
    for i in range(width, size):
        for j in range(width, size + 1 if numbers[old + i] < math.inf else 0):
            numbers[end], end = numbers[start + i * stride + j], end + 1
    for i in range(width, size):
        if numbers[old + i] < math.inf:
            numbers[end], end = numbers[old + i], end + 1
    cells[front + b.CHILD] = cells[front + b.PIVOTS] = cells[front + b.WIDTH] = 0
    cells[front + b.SIZE], cells[front + b.STRIDE], cells[front + b.HEIGHT] = size - width, size - width + 1, height
    cells[front + b.COUNT] -= 1
    cells[front + b.SERIAL], variables[v, b.FRONT], variables[v, b.DIM] = cells[b.CLOCK] + 1, 0, 0
    cells[b.CLOCK] += height
    cells[b.FORGOTTEN] += width
    middle, constant = b.PRUNED + count, float(numbers[front + b.EVIDENCE])
    return int(front), middle, int(middle + cells[front + b.COUNT]), int(height), int(start), int(end), constant
