"""Filling fronts as `exact` does: by the row rule of `long_rows`, with rank decided apart from it.

Exact rows have a triangle of their own, with its shadows, and meet the others only as pivots. Noisy rows are taken as
they are, however much has cancelled. So rounding may stand in for a row that is missing, which *witnesses* find out.
They are further *layers* of each front: triangles of the same rows, changed at random in their last bits. A pivot is
real if it is the same in all of them, either with the rows' own variances, which makes the test free of units, or with
even ones, so that no tight row's rounding drowns a vague row.

A tree starts with one layer, and is in doubt at the first pivot that needs witnesses.
"""

import math

from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.tolerances import AGREEMENT, EPSILON, JOLT, STEADY, TRIALS
from gaussgm.dense.long_rows import add_exact_row, add_row, zero
from gaussgm.dense.pairs import ZERO, entry, set_entry
from gaussgm.runtime import helper, inline, matrix_at, viewer
from gaussgm.sparse.cliques import blocks as b
from gaussgm.sparse.cliques.blocks import layer_size, map_child, rows_of, variances_start
from gaussgm.sparse.cliques.elimination import add_weights, begin, fill, is_vague, sum_up

# The layers with the rows' own variances come first, then those with even ones. The first of each is not jolted.
GROUP = 1 + TRIALS
WITNESSED = 2 * GROUP
ROW, COPY, MORE, WORK_ROWS = range(4)  # long rows of scratch space
# Vaguer than this, a pivot may come of the long arithmetic's own rounding, which can be the same in every witness.
RESOLVED = EPSILON**-3
PRIME = 2**31 - 1


@helper
def _chance(seed: int, j: int, k: int) -> float:
    """Between -1 and 1, and always the same for these three."""
    draw = seed % PRIME
    for salt in (j, k, j):
        draw = (draw * draw % PRIME * 1_103_515_245 + 12_345 + salt) % PRIME
    return 2 * draw / PRIME - 1.0


@viewer
def triangle_of(cells: Ints, numbers: Floats, front: int, layer: int) -> Floats:
    """A long matrix. The exact rows and their shadows follow the last layer."""
    size, stride = cells[front + b.HEIGHT], cells[front + b.STRIDE]
    return matrix_at(numbers, cells[front + b.ROWS] + layer * layer_size(size, stride), 2 * size, stride // 2)


@helper
def tail(cells: Ints, front: int, layer: int) -> int:
    """Where a layer's variances are. The exact rows have their logs there, and their shadows the rows' numbers."""
    return variances_start(cells, front) + layer * layer_size(cells[front + b.SIZE], cells[front + b.STRIDE])


@viewer
def work_row(cells: Ints, numbers: Floats, front: int, k: int) -> Floats:
    stride = cells[front + b.STRIDE]
    return matrix_at(numbers, cells[b.END] + k * stride, 2, stride // 2)


@helper
def _load(cells: Ints, numbers: Floats, block: int, layer: int, i: int, places: Ints, row: Floats) -> None:
    """Row i of a block, in the columns of its parent."""
    source = triangle_of(cells, numbers, block, layer)
    zero(row)
    for j in range(0 if cells[block + b.SERIAL] else i, cells[block + b.SIZE] + 1):
        set_entry(row, 0, places[j], entry(source, i, j))


@helper
def _add_to_layer(cells: Ints, numbers: Floats, front: int, layer: int, row: Floats, variance: float) -> float:
    start = tail(cells, front, layer)
    variances = numbers[start : start + cells[front + b.SIZE]]
    return add_row(triangle_of(cells, numbers, front, layer), variances, row, variance, 0)[1]


@helper
def add_everywhere(cells: Ints, numbers: Floats, front: int, variance: float, seed: int, jolt: float) -> float:
    """Add the work ROW, which is new to the tree, to every layer. Returns its term of the log evidence."""
    row, copy = work_row(cells, numbers, front, ROW), work_row(cells, numbers, front, COPY)
    for layer in range(1, cells[b.LAYERS]):
        zero(copy)
        even = 0.0
        for j in range(cells[front + b.SIZE]):
            change = jolt * row[0, j] * _chance(seed, j, layer) if layer % GROUP else 0.0
            set_entry(copy, 0, j, (row[0, j] + change, row[1, j]))
            even += row[0, j] * row[0, j]
        # Variances that were quite equal could make entries cancel which do not in the model.
        even *= 2 + _chance(seed, 0, 0) if variance else 0.0
        _add_to_layer(cells, numbers, front, layer, copy, variance if layer < GROUP else even)
    return _add_to_layer(cells, numbers, front, 0, row, variance)


@helper
def _is_rounding(rows: Floats, shadows: Floats, i: int, j: int) -> bool:
    return bool(abs(rows[2 * i, j]) <= AGREEMENT / EPSILON * max(abs(shadows[2 * i, j]), abs(shadows[2 * i + 1, j])))


@inline
def _add_exact_rows(cells: Ints, numbers: Floats, front: int, child: int, places: Ints) -> None:
    exact, size, serial = cells[b.LAYERS], cells[front + b.SIZE], cells[child + b.SERIAL]
    row, shadow = work_row(cells, numbers, front, ROW), work_row(cells, numbers, front, COPY)
    triangle, shadows = triangle_of(cells, numbers, front, exact), triangle_of(cells, numbers, front, exact + 1)
    logs, serials = numbers[tail(cells, front, exact) :], cells[tail(cells, front, exact + 1) :]
    for i in range(cells[child + b.WIDTH], cells[child + b.HEIGHT]):
        if serial and numbers[variances_start(cells, child) + i] == 0.0:
            number, log = serial + i, 0.0
            _load(cells, numbers, child, 0, i, places, row)
            for j in range(row.shape[1]):
                for k in range(2):
                    shadow[k, j] = EPSILON * row[0, j] * _chance(number, j, k)
        elif not serial and cells[tail(cells, child, exact + 1) + i] >= 0:
            number, log = cells[tail(cells, child, exact + 1) + i], numbers[tail(cells, child, exact) + i]
            _load(cells, numbers, child, exact, i, places, row)
            _load(cells, numbers, child, exact + 1, i, places, shadow)
        else:
            continue
        vanished = add_exact_row(triangle, shadows, serials[:size], logs, row, shadow, number, log)
        if not _is_rounding(row, shadow, 0, size):
            cells[b.CONTRADICTED] = max(cells[b.CONTRADICTED], vanished)


@inline
def _place_exact_pivots(cells: Ints, numbers: Floats, front: int) -> float:
    """Each witness takes them with one of their shadows as its jolt."""
    exact, evidence = cells[b.LAYERS], 0.0
    rows, shadows = triangle_of(cells, numbers, front, exact), triangle_of(cells, numbers, front, exact + 1)
    for i in range(cells[front + b.WIDTH]):
        if cells[tail(cells, front, exact + 1) + i] >= 0:
            evidence -= numbers[tail(cells, front, exact) + i]
            for layer in range(exact):
                triangle, trial = triangle_of(cells, numbers, front, layer), layer % GROUP
                numbers[tail(cells, front, layer) + i] = 0.0
                for j in range(i, cells[front + b.SIZE] + 1):
                    change = JOLT / EPSILON * shadows[2 * i + trial - 1, j] if trial and j > i else 0.0
                    set_entry(triangle, i, j, (rows[2 * i, j] + change, rows[2 * i + 1, j]))
    return evidence


@inline
def _add_noisy_rows(cells: Ints, numbers: Floats, front: int, child: int, places: Ints) -> float:
    row, serial, evidence = work_row(cells, numbers, front, ROW), cells[child + b.SERIAL], 0.0
    add_weights(cells, numbers, child, places, numbers[variances_start(cells, front) + cells[front + b.SIZE] :])
    for layer in range(1 if serial else cells[b.LAYERS]):
        for i in range(cells[child + b.WIDTH], cells[child + b.HEIGHT]):
            variance = numbers[tail(cells, child, layer) + i]
            if variance < math.inf and (variance > 0.0 or not serial):
                _load(cells, numbers, child, layer, i, places, row)
                if serial:
                    evidence += add_everywhere(cells, numbers, front, variance, serial + i, JOLT)
                else:
                    term = _add_to_layer(cells, numbers, front, layer, row, variance)
                    evidence += 0.0 if layer else term
    return evidence


@helper
def add_children(cells: Ints, numbers: Floats, variables: Ints, front: int) -> bool:
    """Returns whether there was room."""
    size, stride, layers = cells[front + b.SIZE], cells[front + b.STRIDE], cells[b.LAYERS]
    if cells[b.END] + (WORK_ROWS + 1) * stride > len(cells):
        return False
    places, evidence = cells[cells[b.END] + WORK_ROWS * stride :], 0.0
    begin(cells, numbers, variables, front)
    for layer in range(1, layers + 2 * cells[front + b.EXACT]):
        start = tail(cells, front, layer)
        fill(numbers[start - size * stride : start], 0.0)
        fill(numbers[start : start + size], math.inf)
        for i in range(size if layer > layers else 0):
            cells[start + i] = -1
    for noisy in range(1 - cells[front + b.EXACT], 2):
        child = cells[front + b.CHILD]
        while child:
            map_child(cells, variables, child, size, places)
            if noisy:
                evidence += _add_noisy_rows(cells, numbers, front, child, places)
            elif cells[child + b.EXACT]:
                _add_exact_rows(cells, numbers, front, child, places)
            child = cells[child + b.SIBLING]
        evidence += 0.0 if noisy else _place_exact_pivots(cells, numbers, front)
    numbers[front + b.EVIDENCE] = evidence
    return True


@helper
def _is_steady(cells: Ints, numbers: Floats, front: int, place: int, vagueness: float) -> bool:
    """Whether the witnesses bear out a number of the first layer. `vagueness` is its variance times its column's J."""
    step = layer_size(cells[front + b.SIZE], cells[front + b.STRIDE])
    for first in range(place if vagueness < RESOLVED else place + GROUP * step, place + WITNESSED * step, GROUP * step):
        steady = True
        for k in range(1, GROUP):
            steady &= abs(numbers[first + k * step] - numbers[first]) < STEADY * abs(numbers[first])
        if steady:
            return True
    return False


@helper
def settle(cells: Ints, numbers: Floats, front: int, i: int) -> bool:
    """Decide whether row i, which has met all others, leads with more than rounding. Returns False if in doubt.

    If it does not, x_i = 0 takes its place for a moment, which sends what else it says on to the later rows.
    """
    size, start = cells[front + b.SIZE], variances_start(cells, front)
    variance, weights, row = numbers[start + i], numbers[start + size :], work_row(cells, numbers, front, ROW)
    if variance == 0.0:
        u = rows_of(cells, numbers, front)[i]
        for j in range(i + 1, size):
            weights[j] += u[j] * u[j] * weights[i]
    elif cells[b.LAYERS] < WITNESSED:
        return not is_vague(variance, weights[i])
    elif not _is_steady(cells, numbers, front, start + i, variance * weights[i]):
        zero(row)
        row[0, i] = 1.0
        numbers[front + b.EVIDENCE] += add_everywhere(cells, numbers, front, 0.0, 0, 0.0)
        for layer in range(WITNESSED):
            numbers[tail(cells, front, layer) + i] = math.inf
    return True


@helper
def finish(cells: Ints, numbers: Floats, front: int) -> bool:
    """Rows that are about to become a factor leave their witnesses behind, so no rounding may stay in them."""
    size, start, rows = cells[front + b.SIZE], variances_start(cells, front), rows_of(cells, numbers, front)
    for i in range(cells[front + b.WIDTH], size if b.is_leftover(cells, front) else 0):
        if cells[front + b.EXACT]:
            exact = triangle_of(cells, numbers, front, cells[b.LAYERS])
            if _is_rounding(exact, triangle_of(cells, numbers, front, cells[b.LAYERS] + 1), i, size):
                set_entry(exact, i, size, ZERO)
        if not settle(cells, numbers, front, i):
            return False
        for j in range(i + 1, size if numbers[start + i] < math.inf else 0):
            variance = numbers[start + i] / rows[i, j] / rows[i, j] if rows[i, j] else math.inf
            weight, place = numbers[start + size + j], cells[front + b.ROWS] + i * rows.shape[1] + j
            if is_vague(variance, weight):
                if cells[b.LAYERS] < WITNESSED:
                    return False
                if not _is_steady(cells, numbers, front, place, variance * weight):
                    rows[i, j] = rows[i, rows.shape[1] // 2 + j] = 0.0
    sum_up(cells, numbers, front)
    return True
