"""Potentials in a clique tree. They may be indefinite, so they go up beside the rows, and become rows pivot by pivot.

With t = x - centre, let the potential have diagonal entry k, further entries p and slope g at a pivot. If k is well
above 0, a step of Cholesky makes the row t_i + p't / k = g / k, with variance 1 / k, and takes pp' / k from the rest.

Otherwise the pivot's row t_i + u't = z, with variance D, must make up for it. Let V = 1 / (1 / D + k) and c = V / D.
Given the later variables, the pivot follows

    t_i + (c u + V p)'t = c z + V g + noise of variance V,

and integrating it out adds c k uu' - c (up' + pu') - V pp' to their J.

Rounding changes x'Jx by a few last bits of x'Wx, where the weights W start as the diagonal of |J|. Eliminating a pivot
makes it a combination of the later variables, and W follows that. A bound on each diagonal entry alone would double at
every step of a second-order random walk, whose terms cancel.
"""

import math

from gaussgm.core.arrays import LOG_2PI, Floats, Ints
from gaussgm.core.tolerances import CANCELLED, ROUNDING
from gaussgm.dense.shadows import BOUND, HIGH, LOW, SHADOW
from gaussgm.runtime import helper, inline, kernel
from gaussgm.sparse.cliques import blocks as b
from gaussgm.sparse.cliques.blocks import map_columns, place_columns, potential_of, rows_of, variances_start
from gaussgm.sparse.cliques.elimination import BUDGET, add_noisy, fill_carefully, sum_up, work_rows

# Dividing by a diagonal entry that has kept this share of its weight magnifies little.
FIRM = 1e-3


@inline
def _cancelled_share(eliminated: int) -> float:
    """What rounding may change in an entry of a row, relatively, after this many pivots."""
    return CANCELLED + 2 * ROUNDING * eliminated


@helper
def _add_potential(total: Floats, own: Floats, first: int, places: Ints, is_front: bool) -> float:
    """Add `own`, from its row `first` on, about the centre of `total`. Returns its log at that centre."""
    size, count, value = len(total), len(own), 0.0
    for i in range(first, count):
        pull = 0.0
        for j in range(first, count):
            entry = own[min(i, j), max(i, j)]
            if places[j] >= places[i]:
                total[places[i], places[j]] += entry
            elif is_front:
                total[places[i], places[j]] += own[max(i, j), min(i, j)]
            pull += entry * (total[places[j], size + 1] - own[j, count + 1])
        total[places[i], size] += own[i, count] - pull
        total[places[i], size + 2] += own[i, count + 2]
        value += (own[i, count] - pull / 2) * (total[places[i], size + 1] - own[i, count + 1])
    return value


@inline
def _assemble(cells: Ints, numbers: Floats, variables: Ints, front: int, places: Ints) -> float:
    total, size, value = potential_of(cells, numbers, front), cells[front + b.SIZE], 0.0
    for i in range(size):
        for j in range(size + 3):
            total[i, j] = 0.0
    place_columns(cells, variables, front)
    for centred in range(2):
        child = cells[front + b.CHILD]
        while child:
            if cells[child + b.POTENTIAL]:
                own = potential_of(cells, numbers, child)
                map_columns(cells, variables, child, cells[child + b.PIVOTS], places)
                if centred:
                    value += _add_potential(total, own, cells[child + b.WIDTH], places, not cells[child + b.SERIAL])
                else:
                    for i in range(cells[child + b.WIDTH], len(own)):
                        total[places[i], size + 1] = total[places[i], size + 1] or own[i, len(own) + 1]
            child = cells[child + b.SIBLING]
    return value


@helper
def _pass_weights(potential: Floats, i: int, shares: Floats) -> None:
    """W after t_i = -shares't."""
    size = len(potential)
    own = potential[i, size + 2]
    for m in range(i + 1, size):
        rest = potential[m]
        half = shares[m] * own - rest[i]
        for j in range(i + 1, m):
            rest[j] += half * shares[j] - shares[m] * potential[j, i]
        rest[size + 2] = abs(rest[size + 2] + shares[m] * (half - rest[i]))


@inline
def _drop_rounding(potential: Floats, i: int, shares: Floats) -> None:
    """Clear a pivot's row, if rounding is all that is left of it.

    That rounding is shaped like W, and what it put in the later rows offsets it. So all of it goes together, by taking
    the t_i at which W is least.
    """
    size, p = len(potential), potential[i]
    own, cancelled = p[size + 2], True
    for m in range(i + 1, size):
        cancelled &= p[m] * p[m] <= CANCELLED**2 * own * potential[m, size + 2]
    if cancelled and own > 0.0:
        for m in range(i + 1, size):
            shares[m] = potential[m, i] / own
        for m in range(i + 1, size):
            for j in range(m, size):
                potential[m, j] += shares[m] * (p[i] * shares[j] - p[j]) - p[m] * shares[j]
        _pass_weights(potential, i, shares)
        p[size + 2] = 0.0
    for m in range(i + 1, size):
        p[m], potential[m, i] = 0.0 if cancelled else p[m], 0.0


@inline
def _take_row(potential: Floats, i: int, k: float, tolerance: float, work: Floats) -> float:
    """A step of Cholesky, whose row is left in `work`. Returns the log of the constant that the row's density lacks."""
    size, p = len(potential), potential[i]
    for j in range(size + 1):
        entry = work[HIGH, j] = p[j] / k if j > i else 1.0 * (j == i)
        work[LOW, j], work[SHADOW, j], work[BOUND, j] = 0.0, tolerance * entry * (j > i), tolerance * abs(entry)
    for m in range(i, size):
        work[HIGH, size] += work[HIGH, m] * potential[m, size + 1]
    for m in range(i + 1, size):
        share, rest = work[HIGH, m], potential[m]
        if share != 0.0:
            for j in range(m, size + 1):
                rest[j] -= share * p[j]
    _pass_weights(potential, i, work[HIGH])
    return float(p[size] * p[size] / k + LOG_2PI - math.log(k)) / 2


@inline
def _absorb(potential: Floats, u: Floats, variances: Floats, i: int, k: float, tolerance: float) -> float:
    """Integrate pivot i, whose row is u, out of the potential. Returns its term of the evidence."""
    size, p, known = len(potential), potential[i], variances[i]
    g, weight = p[size], p[size + 2]
    if known > 0.0 and not 1 / known + k > tolerance * (abs(k) + 1 / known):
        singular = 1 / known + k >= -tolerance * (abs(k) + 1 / known)
        for j in range(i + 1, size):
            singular &= (u[j] / known + p[j]) ** 2 <= tolerance * weight * potential[j, size + 2]
        variances[i] = math.inf if singular else -1.0
        return 0.0
    c = 1 / (1 + known * k)
    variance = variances[i] = c * known
    for j in range(i, size):
        u[size] -= u[j] * potential[j, size + 1]
    z = u[size]
    for m in range(i + 1, size):
        along_u, along_p = c * (k * u[m] - p[m]), c * u[m] + variance * p[m]
        for j in range(m, size + 1):
            potential[m, j] += along_u * u[j] - along_p * p[j]
        potential[m, size + 2] += abs(along_u * u[m])
    u[size] = c * z + variance * g + p[size + 1]
    for j in range(i + 1, size):
        u[j] = c * u[j] + variance * p[j]
        u[size] += u[j] * potential[j, size + 1]
    _pass_weights(potential, i, u)
    return float(c * z * (g - k * z / 2) + (variance * g * g + math.log(c)) / 2)


@kernel
def eliminate_with_potentials(cells: Ints, numbers: Floats, variables: Ints) -> int:
    budget = BUDGET
    while cells[b.FIRST_PLANNED] and budget > 0:
        front = cells[b.FIRST_PLANNED]
        if not fill_carefully(cells, numbers, variables, front):
            return b.NO_ROOM
        if cells[front + b.POTENTIAL]:
            evidence = _assemble(cells, numbers, variables, front, cells[cells[b.END] :])
            potential, triangle = potential_of(cells, numbers, front), rows_of(cells, numbers, front)
            variances, work = numbers[variances_start(cells, front) :], work_rows(cells, numbers, front)
            tolerance = _cancelled_share(cells[front + b.DETERMINED] + cells[front + b.WIDTH])
            for i in range(cells[front + b.WIDTH]):
                # Lowered in its last bits, so that rounding cannot make what is left of a singular model definite.
                k, weight = potential[i, i] - ROUNDING * abs(potential[i, i]), potential[i, len(potential) + 2]
                if abs(k) <= CANCELLED * weight:
                    k = 0.0
                    _drop_rounding(potential, i, work[HIGH])
                if k > FIRM * weight or (k > 0.0 and k * variances[i] > 1.0):
                    evidence += _take_row(potential, i, k, tolerance, work)
                    evidence += add_noisy(cells, numbers, front, work, 1 / k)
                else:
                    evidence += _absorb(potential, triangle[i], variances, i, k, tolerance)
            numbers[front + b.OWN_EVIDENCE] += evidence
            sum_up(cells, numbers, front)
        cells[b.FIRST_PLANNED], budget = cells[front + b.NEXT], budget - 8 * cells[front + b.STRIDE] ** 3
    return b.PAUSED if cells[b.FIRST_PLANNED] else b.DONE
