"""Potentials in a clique tree. They may be indefinite, so they go up beside the rows, and become rows pivot by pivot.

A front keeps the long upper triangle M = [[J, h], [h', c]] of exp(-t'Jt / 2 + h't - c / 2), for t = x - centre. Where a
pivot's diagonal entry is well above 0, a step of Cholesky makes a row, which is added as any other. Elsewhere the
pivot's own row must make up for it, and `absorb` merges the two.

Rounding in the input changes t'Jt by a few last bits of t'Wt, where the weights W start as the diagonal of |J|.
Eliminating a pivot makes it a combination of the later variables, and W follows that. A bound on each diagonal entry
alone would double at every step of a second-order random walk, whose terms cancel.
"""

import math

from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.tolerances import CANCELLED, JOLT, ROUNDING
from gaussgm.dense.long_rows import absorb, zero
from gaussgm.dense.pairs import ONE, ZERO, entry, plus, plus_product, set_entry
from gaussgm.runtime import helper, inline, kernel, matrix_at, on_lanes, viewer
from gaussgm.sparse.cliques import blocks as b
from gaussgm.sparse.cliques.blocks import map_child, variances_start
from gaussgm.sparse.cliques.careful import COPY, MORE, ROW, add_children, add_everywhere, finish, settle, work_row
from gaussgm.sparse.cliques.elimination import BUDGET, fill

# Dividing by a diagonal entry that has kept this share of its weight magnifies little.
FIRM = 1e-3


@viewer
def matrix_of(cells: Ints, numbers: Floats, block: int) -> Floats:
    """M. A piece's has no last row."""
    height = cells[block + b.SIZE] + (not cells[block + b.SERIAL])
    return matrix_at(numbers, cells[block + b.POTENTIAL], 2 * height, cells[block + b.STRIDE] // 2)


@viewer
def weights_of(cells: Ints, numbers: Floats, block: int) -> Floats:
    """The centre, and then for a front the upper triangle of W."""
    size, is_front = cells[block + b.SIZE], not cells[block + b.SERIAL]
    start = cells[block + b.POTENTIAL] + (size + is_front) * cells[block + b.STRIDE]
    return matrix_at(numbers, start, 1 + size * is_front, size)


@inline
def _add_potential(cells: Ints, numbers: Floats, front: int, child: int, places: Ints) -> None:
    """Add what a child passes up, about the front's centre."""
    M, own = matrix_of(cells, numbers, front), matrix_of(cells, numbers, child)
    W, own_W = weights_of(cells, numbers, front), weights_of(cells, numbers, child)
    size, count, is_front = cells[front + b.SIZE], cells[child + b.SIZE], not cells[child + b.SERIAL]
    constant = entry(own, count, count) if is_front else ZERO
    for i in range(cells[child + b.WIDTH], count):
        here, slope = places[i], entry(own, i, count)
        for j in range(cells[child + b.WIDTH], count):
            there, value = places[j], entry(own, min(i, j), max(i, j))
            if there >= here:
                set_entry(M, here, there, plus(entry(M, here, there), value))
                W[1 + here, there] += own_W[1 + i, j] if is_front else abs(value[0]) * (i == j)
            if W[0, there] != own_W[0, j]:
                slope = plus_product(slope, value, plus((own_W[0, j], 0.0), (-W[0, there], 0.0)))
        set_entry(M, here, size, plus(entry(M, here, size), slope))
        step = plus((own_W[0, i], 0.0), (-W[0, here], 0.0))
        constant = plus_product(constant, plus(entry(own, i, count), slope), step)
    set_entry(M, size, size, plus(entry(M, size, size), constant))


@inline
def _assemble(cells: Ints, numbers: Floats, variables: Ints, front: int) -> None:
    size, start, places = cells[front + b.SIZE], cells[front + b.POTENTIAL], cells[cells[b.END] :]
    fill(numbers[start : start + (size + 1) * (cells[front + b.STRIDE] + size)], 0.0)
    centre = weights_of(cells, numbers, front)[0]
    for centred in range(2):
        child = cells[front + b.CHILD]
        while child:
            if cells[child + b.POTENTIAL]:
                map_child(cells, variables, child, size, places)
                if centred:
                    _add_potential(cells, numbers, front, child, places)
                else:
                    for i in range(cells[child + b.WIDTH], cells[child + b.SIZE]):
                        centre[places[i]] = centre[places[i]] or weights_of(cells, numbers, child)[0, i]
            child = cells[child + b.SIBLING]


@helper
def _pass_weights(W: Floats, i: int, shares: Floats) -> None:
    """W after t_i = -shares't."""
    for m in range(i + 1, len(W)):
        half = shares[m] * W[i, i] - W[i, m]
        for j in range(m, len(W)):
            W[m, j] += half * shares[j] - shares[m] * W[i, j]
        W[m, m] = abs(W[m, m])


@helper
def _shift(row: Floats, i: int, centre: Floats, sign: float) -> None:
    """From a row in t that leads at i to one in x, or back with a sign of -1."""
    size = len(centre)
    set_entry(row, 0, i, ONE)
    for j in range(i, size):
        set_entry(row, 0, size, plus_product(entry(row, 0, size), entry(row, 0, j), (sign * centre[j], 0.0)))


@inline
def _drop_rounding(M: Floats, W: Floats, i: int, shares: Floats) -> None:
    """Clear a pivot's row of J, if rounding is all that is left of it.

    That rounding is shaped like W, and what it put in the later rows offsets it. So all of it goes together, by taking
    the t_i at which W is least.
    """
    cancelled = True
    for m in range(i + 1, len(W)):
        cancelled &= M[2 * i, m] ** 2 <= CANCELLED**2 * W[i, i] * W[m, m]
        shares[m] = W[i, m] / W[i, i] if W[i, i] else 0.0
    for m in range(i + 1, len(W) if cancelled else 0):
        for j in range(m, len(W)):
            change = shares[m] * (M[2 * i, i] * shares[j] - M[2 * i, j]) - M[2 * i, m] * shares[j]
            set_entry(M, m, j, plus(entry(M, m, j), (change, 0.0)))
    if cancelled:
        _pass_weights(W, i, shares)
    for m in range(i, len(W)):
        if cancelled or m == i:
            set_entry(M, i, m, ZERO)
        if cancelled or m > i:
            W[i, m] = 0.0


@inline
def _eliminate_pivot(cells: Ints, numbers: Floats, front: int, i: int) -> float:
    """Returns a term of the log evidence. A pivot that fails gets a variance of inf if it is flat, and otherwise -1."""
    M, size, start = matrix_of(cells, numbers, front), cells[front + b.SIZE], variances_start(cells, front)
    centre, W = weights_of(cells, numbers, front)[0], weights_of(cells, numbers, front)[1:]
    merged, spare = work_row(cells, numbers, front, ROW), work_row(cells, numbers, front, COPY)
    u = matrix_at(numbers, cells[front + b.ROWS] + i * cells[front + b.STRIDE], 2, merged.shape[1])
    if abs(M[2 * i, i]) <= CANCELLED * W[i, i]:
        _drop_rounding(M, W, i, spare[0])
    k, known = M[2 * i, i], numbers[start + i]
    as_row = k > FIRM * W[i, i] or (k > 0.0 and k * known > 1.0)
    tolerance = CANCELLED * W[i, i] + ROUNDING / known if known else 0.0
    if known and not as_row and not 1 / known + k > tolerance:
        flat = 1 / known + k >= -tolerance
        for j in range(i + 1, size):
            flat &= (u[0, j] / known + M[2 * i, j]) ** 2 <= CANCELLED * W[i, i] * W[j, j]
        numbers[start + i] = math.inf if flat else -1.0
        return 0.0
    zero(merged)
    zero(spare)
    if as_row:
        u, known = work_row(cells, numbers, front, MORE), math.inf
        zero(u)
    _shift(u, i, centre, -1.0)
    variance, evidence = absorb(M, i, known, u, merged, spare)
    _pass_weights(W, i, merged[0])
    _shift(merged, i, centre, 1.0)
    if as_row:
        magnified = max(W[i, i] / k, 1.0)
        for j in range(i, size):
            numbers[start + size + j] += (magnified * merged[0, j]) ** 2 * k
        cells[b.CLOCK] += 1
        return evidence + add_everywhere(cells, numbers, front, variance, cells[b.CLOCK], JOLT * magnified)
    numbers[start + i] = variance
    for j in range(i + 1, size + 1):
        set_entry(u, 0, j, entry(merged, 0, j))
    return evidence


@kernel
@on_lanes
def eliminate_carefully(cells: Ints, numbers: Floats, variables: Ints) -> int:
    """Fill the planned fronts of a tree that has layers, with or without potentials."""
    budget = BUDGET
    while cells[b.FIRST_PLANNED] and budget > 0:
        front = cells[b.FIRST_PLANNED]
        if not add_children(cells, numbers, variables, front):
            return b.NO_ROOM
        if cells[front + b.POTENTIAL]:
            _assemble(cells, numbers, variables, front)
        for i in range(cells[front + b.WIDTH]):
            if not settle(cells, numbers, front, i):
                return b.IN_DOUBT
            if cells[front + b.POTENTIAL]:
                evidence = _eliminate_pivot(cells, numbers, front, i)
                numbers[front + b.EVIDENCE] += evidence
        if cells[front + b.POTENTIAL] and (cells[front + b.PARENT] == b.ROOT or b.is_leftover(cells, front)):
            M, size = matrix_of(cells, numbers, front), cells[front + b.SIZE]
            numbers[front + b.EVIDENCE] -= M[2 * size, size] / 2
            set_entry(M, size, size, ZERO)
        if not finish(cells, numbers, front):
            return b.IN_DOUBT
        cells[b.FIRST_PLANNED] = cells[front + b.NEXT]
        budget -= cells[b.LAYERS] * cells[front + b.STRIDE] ** 3
    return b.PAUSED if cells[b.FIRST_PLANNED] else b.DONE
