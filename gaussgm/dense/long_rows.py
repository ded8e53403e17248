"""The row rule of `rows` in double-double arithmetic, for a long triangle [U Z] and a long matrix of one row.

Only the entries are long. Rounding a variance, or a gain made from variances, is the same as changing the noise of a
row in its last bit. Rounding an entry is not: in a loop of tight rows it invents knowledge of what they leave vague.
"""

import math

from gaussgm.core.arrays import LOG_2PI, Floats, Ints
from gaussgm.core.tolerances import LONG_CANCELLED, SHADOW_MARGIN
from gaussgm.dense.pairs import (
    ONE,
    ZERO,
    Pair,
    entry,
    load_pair,
    negated,
    plus,
    plus_product,
    reciprocal,
    set_entry,
    store_pair,
    subtract_multiple,
    times,
)
from gaussgm.dense.rows import log_density, shares
from gaussgm.runtime import LANES, helper, inline, splat
from gaussgm.runtime.lanes import store_whole

# A row takes the place of one that it is this many times more precise than. A gain is rounded, so this is how far the
# vaguer row's share of the result can magnify that.
LEADS = 1024.0
# The range of a variance that is neither 0 nor inf. A row is scaled down well before it leaves that.
TINY, VAST, UNWIELDY = 2.0**-1010, 2.0**1010, 2.0**900
SHRINK = 2.0**-250
# Along a chain of exact rows, an entry can fade step by step. This far below the largest it may not lead the row, which
# would overflow the others.
FADED = SHRINK
# A sum that cancels whatever the input is has no shadow, but still has the rounding of the steps that led to it.
FAINTEST_SHADOW = 1024 * LONG_CANCELLED


@helper
def zero(matrix: Floats) -> None:
    for i in range(len(matrix)):
        for j in range(0, matrix.shape[1], LANES):
            store_whole(matrix, i, j, splat(0.0))


@inline
def clear(variances: Floats) -> None:
    """Know nothing. A row of the triangle whose variance is inf is never read."""
    for i in range(len(variances)):
        variances[i] = math.inf


@inline
def _shrink(row: Floats, start: int) -> None:
    for j in range(start, row.shape[1]):
        set_entry(row, 0, j, (row[0, j] * SHRINK, row[1, j] * SHRINK))


@helper
def _exchange(triangle: Floats, i: int, row: Floats, a: Pair) -> None:
    """U_i, row = row / a, U_i."""
    scale = reciprocal(a)
    for j in range(i & -LANES, row.shape[1], LANES):
        displaced = load_pair(triangle, i, j)
        store_pair(triangle, i, j, times(load_pair(row, 0, j), scale))
        store_pair(row, 0, j, displaced)
    set_entry(triangle, i, i, ONE)


@helper
def add_row(triangle: Floats, variances: Floats, row: Floats, variance: float, start: int) -> tuple[float, float]:
    """Add the measurement row[:n] x = row[n:] + noise, which is zero before column `start`.

    For each i in turn at which a = row[i] is not zero, and with s the row's variance:

        if s / a^2 is far below D_i:   row / a and U_i change places; stop if D_i was inf
        t = s + a^2 D_i;   row = row - a U_i;   U_i = U_i + (a D_i / t) row;   D_i = D_i s / t;   s = t

    Returns:
        inf if the row stopped, or else the variance of the residual that is left in row[n:]. Then the row's term of
        the log evidence, for the first right-hand side.
    """
    count, log_scale = len(variances), 0.0
    for i in range(start, count):
        if row[0, i] == 0.0:
            continue
        if variance > UNWIELDY:
            _shrink(row, i)
            variance, log_scale = variance * SHRINK * SHRINK, log_scale + math.log(SHRINK)
        a, known = entry(row, 0, i), variances[i]
        if not a[0] * known * a[0] <= LEADS * variance:
            own = variance / a[0] / a[0]
            if not own <= VAST:
                set_entry(row, 0, i, ZERO)
                continue
            _exchange(triangle, i, row, a)
            variances[i] = max(own, TINY) if variance > 0.0 else 0.0
            if abs(a[0]) != 1.0:
                log_scale -= math.log(abs(a[0]))
            if known == math.inf:
                return known, log_scale
            a, known, variance = ONE, variances[i], known
        c, g, variance = shares(a[0], known, variance)
        variances[i] = known * c
        subtract_multiple(row, 0, a, triangle, i, i)
        for j in range(i & -LANES, row.shape[1], LANES):  # aligned lanes are quicker, and both rows start with zeros
            store_pair(triangle, i, j, plus_product(load_pair(triangle, i, j), load_pair(row, 0, j), (g, 0.0)))
    return variance, log_scale + log_density(row[0, count], variance, 1.0)


@helper
def add_exact_row(
    triangle: Floats, shadows: Floats, numbers: Ints, logs: Floats, row: Floats, shadow: Floats, number: int, log: float
) -> int:
    """Add an exact row to a triangle of exact rows, by Gaussian elimination that decides their rank.

    `numbers` says which row each slot holds, or -1. Of two that meet, the earlier stays, so a row vanishes just when
    earlier ones imply it. Returns the number of one that does, or -1. `logs` are of what each row has been divided by.

    An entry's two *shadows* are what two random changes in the last bits of the input do to it, to first order. They
    are stored as pairs are. An entry that is not well above its shadows is zero.
    """
    count = len(numbers)
    for i in range(count):
        if row[0, i] == 0.0:
            continue
        largest = 0.0
        for j in range(i, count):
            largest = max(largest, abs(row[0, j]))
        if largest * FADED > 1.0:
            _shrink(row, i)
            _shrink(shadow, i)
            largest, log = largest * SHRINK, log - math.log(SHRINK)
        a, da = entry(row, 0, i), entry(shadow, 0, i)
        faded = abs(a[0]) < FADED * largest
        if faded and numbers[i] < 0:
            set_entry(row, 0, i, ZERO)
            continue
        if numbers[i] < 0 or (number < numbers[i] and not faded):
            _exchange(triangle, i, row, a)
            for j in range(i, count):
                displaced, u = entry(shadows, i, j), triangle[2 * i, j]
                set_entry(shadows, i, j, ((shadow[0, j] - u * da[0]) / a[0], (shadow[1, j] - u * da[1]) / a[0]))
                set_entry(shadow, 0, j, displaced)
            numbers[i], number, logs[i], log = number, numbers[i], log + math.log(abs(a[0])), logs[i]
            if number < 0:
                break
            a, da = ONE, ZERO
        for j in range(i, count + 1):
            u = triangle[2 * i, j]
            if u != 0.0:
                value = plus_product(entry(row, 0, j), entry(triangle, i, j), negated(a))
                first = shadow[0, j] - a[0] * shadows[2 * i, j] - da[0] * u
                second = shadow[1, j] - a[0] * shadows[2 * i + 1, j] - da[1] * u
                # A z that is small beside its shadows is still a number, and needs them to be told from rounding.
                doubt = (abs(first) + abs(second)) * (j < count) + FAINTEST_SHADOW * abs(a[0] * u)
                vanishes = j == i or abs(value[0]) <= SHADOW_MARGIN * doubt
                set_entry(row, 0, j, ZERO if vanishes else value)
                set_entry(shadow, 0, j, ZERO if vanishes and j < count else (first, second))
    return number


@helper
def absorb(M: Floats, k: int, known: float, u: Floats, merged: Floats, v: Floats) -> tuple[float, float]:
    """Integrate x_k out of the product of the potential M and the row u, whose variance is D.

    With b row k of M, m = b_k, c = 1 / (1 + m D) and w = c D, the merged row is c u + w b, with variance w. What is
    left of the potential is M - b merged' - u v', for v = c (b - m u).

    Returns:
        w, or inf if the pivot is not positive; and a term of the log evidence.
    """
    size, m, flat = len(M) // 2 - 1, entry(M, k, k), known == math.inf
    steep = flat or abs(m[0] * known) > 1.0  # m D could overflow, so divide through by D
    weight = ZERO if flat or not steep else reciprocal((known, 0.0))
    pivot = plus(m, weight) if steep else plus_product(ONE, m, (known, 0.0))
    if not pivot[0] > 0.0:
        return math.inf, 0.0
    scale = reciprocal(pivot)
    c, w = (times(scale, weight), scale) if steep else (scale, times(scale, (known, 0.0)))
    for j in range(k + 1, size + 1):
        b, cu = entry(M, k, j), times(entry(u, 0, j), c)
        set_entry(merged, 0, j, plus_product(cu, b, w))
        set_entry(v, 0, j, plus_product(times(b, c), cu, negated(m)))
    for i in range(k + 1, size + 1):
        if M[2 * k, i] != 0.0:
            subtract_multiple(M, i, entry(M, k, i), merged, 0, i)
        if u[0, i] != 0.0:
            subtract_multiple(M, i, entry(u, 0, i), v, 0, i)
    return w[0], (math.log(scale[0]) + (LOG_2PI if flat else -math.log(known) if steep else 0.0)) / 2
