"""The row rule: Givens rotations without square roots, on variances rather than weights (Gentleman, 1973).

What is known of n variables is a *triangle*: a unit upper-triangular U, right-hand sides Z and variances D, with

    U x = Z + noise,    noise_i ~ N(0, D_i) independently.

D_i = inf says nothing, and D_i = 0 is exact. No product A'A is formed and no covariance is subtracted, so diffuse,
ordinary, stiff and exact rows mix without losing digits. The array `triangle` is [U Z], of shape (n, n + sides).
"""

import math

from gaussgm.core.arrays import LOG_2PI, Floats
from gaussgm.core.tolerances import CANCELLED
from gaussgm.runtime import helper, inline

# Dependence fades geometrically along a chain. A row's leading entry counts as zero below this share of its standard
# deviation, before dividing by it overflows.
NEGLIGIBLE_LEAD = 1e-100


@inline
def cancelled(value: float, size: float) -> bool:
    """Whether a sum whose largest term had this size is zero, but for rounding."""
    return abs(value) <= CANCELLED * size


@inline
def shares(a: float, known: float, variance: float) -> tuple[float, float, float]:
    """c, g and t for a row with leading entry a and this variance, which meets one with the variance `known`."""
    total = variance + a * a * known
    if total == 0.0:
        return 1.0, 0.0, 0.0
    return variance / total, a * known / total, total


@helper
def add_row(triangle: Floats, variances: Floats, row: Floats, variance: float, sizes: Floats) -> tuple[float, float]:
    """Add the measurement row[:n] x = row[n:] + noise. For each i in turn at which a = row[i] is not zero,

        if D_i is inf:  U_i = row / a,   D_i = s / a^2,   and stop
        otherwise:      t = s + a^2 D_i,   c = s / t,   g = a D_i / t
                        U_i, row = c U_i + g row, row - a U_i;   D_i = c D_i;   s = t

    where s starts as `variance`. An entry that has `cancelled` counts as zero. `sizes` is scratch space as long as
    the row, and ends with the largest term that was taken from each entry.

    Returns:
        (inf, a) if the row stopped, having determined a new direction. Otherwise (s, 1), and row[n:] is a residual
        with variance s. If s is 0 the row repeats exact ones, and contradicts them unless that has `cancelled` too.
    """
    count, width = triangle.shape
    for j in range(width):
        sizes[j] = 0.0
    if variance == math.inf:
        return variance, 1.0
    for i in range(count):
        a = row[i]
        if cancelled(a, sizes[i]):
            continue
        if variances[i] == math.inf:
            if a * a < NEGLIGIBLE_LEAD**2 * variance:
                continue
            for j in range(i + 1, width):
                triangle[i, j] = 0.0 if cancelled(row[j], sizes[j]) else row[j] / a
            variances[i] = variance / a / a
            return math.inf, a
        c, g, variance = shares(a, variances[i], variance)
        variances[i] *= c
        upper, rest, largest = triangle[i, i + 1 :], row[i + 1 :], sizes[i + 1 :]
        for j in range(width - i - 1):
            u, r = upper[j], rest[j]
            upper[j], rest[j] = c * u + g * r, r - a * u
            largest[j] = max(largest[j], abs(a * u))
    return variance, 1.0


@inline
def log_density(residual: float, variance: float, lead: float) -> float:
    """A row's term of the log evidence, from what `add_row` left and returned. Variables start flat, with density 1."""
    if variance == math.inf:
        return -math.log(abs(lead))
    if variance == 0.0:
        return 0.0
    return -0.5 * (LOG_2PI + math.log(variance) + residual * residual / variance)
