"""A start for AR and MA coefficients, whose likelihood often has several peaks (Hannan and Rissanen, 1982).

A long autoregression stands in for the noise. Regressing the series on its own lags and those of that noise then gives
all the coefficients at once.
"""

import math

from gaussgm.core.arrays import Floats
from gaussgm.core.tolerances import EPSILON
from gaussgm.learning.arma import NOISE, PULL, Arma, Y, invert, lagged
from gaussgm.runtime import helper, matrix_at

# A longer series gives no better a start.
MOST_STEPS = 5000
RIDGE = math.sqrt(EPSILON)


@helper
def _whiten(arma: Arma, n: int, order: int) -> None:
    """Leave in NOISE the errors of Burg's autoregression."""
    forward, backward = arma.series[NOISE], arma.series[PULL]
    for t in range(n):
        forward[t] = backward[t] = arma.series[Y, t]
    for lag in range(1, order + 1):
        ahead, count = forward[lag:], n - lag
        energy = lagged(ahead, ahead, 0, count) + lagged(backward, backward, 0, count)
        r = 2 * lagged(ahead, backward, 0, count) / energy
        for t in range(count):
            ahead[t], backward[t] = ahead[t] - r * backward[t], backward[t] - r * ahead[t]


@helper
def _regressor(arma: Arma, i: int) -> tuple[int, int]:
    """The series that coefficient i multiplies, and its lag."""
    which = 0
    while i >= arma.orders[which + 1]:
        which += 1
    return NOISE if which & 1 else Y, (i - arma.orders[which] + 1) * (arma.orders[5] if which > 1 else 1)


@helper
def regress_on_lags(arma: Arma, coefficients: Floats) -> bool:
    """Returns whether the series allowed it. The coefficients may not be valid."""
    n, size, q, m = min(arma.series.shape[1], MOST_STEPS), len(coefficients), arma.orders[6], arma.orders[7]
    order = min(max(2 * q + m, int(math.log(n + 1) ** 2 / 2)), n // 4) if q else 0
    first = order + m
    if n < 2 * first + 4:
        return False
    _whiten(arma, n, order)
    gram, target = matrix_at(arma.matrices, 0, size, size), arma.series[PULL]
    for i in range(size):
        row, lag = _regressor(arma, i)
        column = arma.series[row][first - lag :]
        target[i] = lagged(arma.series[Y], column, first, n)
        for j in range(i + 1):
            row, lag = _regressor(arma, j)
            gram[i, j] = gram[j, i] = lagged(arma.series[row], column, first - lag, n - lag)
        gram[i, i] *= 1 + RIDGE
    total = invert(gram)[0]
    for i in range(size):
        coefficients[i] = lagged(gram[i], target, 0, size)
        total += coefficients[i]
    return math.isfinite(total)
