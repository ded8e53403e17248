"""The row rule of `long_rows` with shadows, so that it decides rank as it goes, a row at a time.

An entry's *shadow* is its first-order change when each number of the input changes at random, by up to CANCELLED of
itself. A leading entry determines nothing new unless it is larger than the shadows that went into it. That is free of
units, and holds however far from here the rounding arose.

Rows 2i and 2i + 1 of `extras` are the low parts and the shadows of row i of the triangle. Both start as zeros. `work`
holds the row that is being added.
"""

import math

from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.tolerances import CANCELLED, NEGLIGIBLE_LEAD
from gaussgm.dense.long_rows import LEADS
from gaussgm.dense.pairs import negated, plus_product, reciprocal, times
from gaussgm.dense.rows import log_density, shares
from gaussgm.runtime import helper

HIGH, LOW, SHADOW, BOUND, WORK_ROWS = range(5)
# This far below its shadow, an entry is the rounding of the long arithmetic itself, which has no shadow to tell by.
VANISHED = 2.0**-40
# Shadows are random, so those of entries that cancelled alike may be this far apart.
NARROWLY = 64.0
# A lead that is rounding against its whole column, too, must clear its shadows by this, as they may be small by chance.
FAINT_MARGIN = 2.0**10


@helper
def _drops(work: Floats, i: int, count: int, margin: float) -> bool:
    """Whether the leading entry counts as zero. If so, the entries that cancelled with it must not just scrape by."""
    if abs(work[HIGH, i]) > margin * work[BOUND, i]:
        return False
    for j in range(i + 1, count):
        if abs(work[HIGH, j]) <= NARROWLY * work[BOUND, j]:
            work[BOUND, j] = max(work[BOUND, j], abs(work[HIGH, j]))
    return True


@helper
def _exchange(triangle: Floats, extras: Floats, work: Floats, i: int) -> None:
    """U_i, row = row / a, U_i."""
    a, a_shadow, scale = work[HIGH, i], work[SHADOW, i], reciprocal((work[HIGH, i], work[LOW, i]))
    for j in range(i + 1, len(triangle) + 1):
        high, low = times((work[HIGH, j], work[LOW, j]), scale)
        triangle[i, j], work[HIGH, j] = high, triangle[i, j]
        extras[2 * i, j], work[LOW, j] = low, extras[2 * i, j]
        extras[2 * i + 1, j], work[SHADOW, j] = (work[SHADOW, j] - a_shadow * high) / a, extras[2 * i + 1, j]
        work[BOUND, j] = max(work[BOUND, j] / abs(a), abs(work[SHADOW, j]))
    triangle[i, i] = work[HIGH, i] = 1.0
    work[LOW, i] = work[SHADOW, i] = 0.0


@helper
def _reduce(triangle: Floats, extras: Floats, work: Floats, i: int, gain: float) -> None:
    """row = row - a U_i, and then U_i = U_i + gain row."""
    a, a_shadow = (work[HIGH, i], work[LOW, i]), work[SHADOW, i]
    for j in range(i + 1, len(triangle) + 1):
        u, u_shadow = (triangle[i, j], extras[2 * i, j]), extras[2 * i + 1, j]
        rest = plus_product((work[HIGH, j], work[LOW, j]), u, negated(a))
        work[BOUND, j] = max(work[BOUND, j], abs(a[0] * u_shadow) + abs(a_shadow * u[0]), CANCELLED * abs(a[0] * u[0]))
        work[SHADOW, j] -= a[0] * u_shadow + a_shadow * u[0]
        if abs(rest[0]) <= work[BOUND, j]:
            # It has cancelled, and must still look so wherever it goes, though its shadow may have cancelled by chance.
            work[SHADOW, j] = math.copysign(max(abs(work[SHADOW, j]), NARROWLY * abs(rest[0])), work[SHADOW, j])
            rest = (0.0, 0.0) if abs(rest[0]) <= VANISHED * work[BOUND, j] else rest
        work[HIGH, j], work[LOW, j] = rest
        triangle[i, j], extras[2 * i, j] = plus_product(u, rest, (gain, 0.0))
        extras[2 * i + 1, j] += gain * (work[SHADOW, j] - a_shadow * gain * rest[0])


@helper
def add_shadowed_row(triangle: Floats, extras: Floats, variances: Floats, work: Floats, variance: float) -> float:
    """Returns the row's term of the log evidence. The diagonal of J follows the `variances`."""
    log_scale = 0.0
    for i in range(len(triangle)):
        a, known = work[HIGH, i], variances[i]
        faint = a * a <= CANCELLED**2 * variance * variances[len(triangle) + i]
        if a == 0.0 or (known == math.inf and _drops(work, i, len(triangle), FAINT_MARGIN if faint else 1.0)):
            continue
        # In a row with real content, a cancelled lead only sets how two rows are mixed. Doubt on that would swamp both.
        for j in range(i + 1, len(triangle) if abs(a) <= work[BOUND, i] else 0):
            if abs(work[HIGH, j]) > FAINT_MARGIN * work[BOUND, j]:
                work[SHADOW, i] = 0.0
        if not a * known * a <= LEADS * variance:
            if abs(a) < NEGLIGIBLE_LEAD * math.sqrt(variance):
                continue
            _exchange(triangle, extras, work, i)
            log_scale -= math.log(abs(a))
            variances[i], variance, a = variance / a / a, known, 1.0
            if known == math.inf:
                return log_scale
        c, gain, variance = shares(a, variances[i], variance)
        variances[i] *= c
        _reduce(triangle, extras, work, i, gain)
    return log_scale + log_density(work[HIGH, len(triangle)], variance, 1.0)


@helper
def add_exact_row(
    triangle: Floats, extras: Floats, leads: Floats, serials: Ints, work: Floats, lead: float, serial: int
) -> int:
    """Add to a triangle of exact rows. Each row stands for its lead times itself; a lead of 0 marks an empty place.

    The earlier of two rows keeps the place. So whatever the order of elimination, a row is left over just when earlier
    ones imply it. Returns the serial of a row that is left over and contradicts them, or 0.
    """
    count = len(triangle)
    for i in range(count):
        a = work[HIGH, i]
        if a == 0.0 or _drops(work, i, count, 1.0):
            continue
        if leads[i] == 0.0 or serial < serials[i]:
            largest = 0.0
            for j in range(i, count):
                largest = max(largest, abs(work[HIGH, j]))
            if abs(a) < NEGLIGIBLE_LEAD * largest:
                continue
            _exchange(triangle, extras, work, i)
            leads[i], lead, serials[i], serial = lead * a, leads[i], serial, serials[i]
            if lead == 0.0:
                return 0
        _reduce(triangle, extras, work, i, 0.0)
    return serial if abs(work[HIGH, count]) > work[BOUND, count] else 0
