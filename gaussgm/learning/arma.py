"""The exact likelihood of a stationary ARMA series with no gaps, and its gradient, many times quicker than a filter's.

Write y = theta(L) x, where phi(L) x = noise. The past acts only through a, the m = max(p, q) values of x before the
first step. Their precision is P / var, and P needs no equation solved (Gohberg and Semencul, 1972). With earlier lags
taken as zero, let e = phi(L) y / theta(L), and let the columns of H be the impulse response of 1 / theta(L) at lags
0..m-1. Then e = noise + H B a is a regression with a prior, where B is the Bezoutian of the two polynomials:

    P[i, j] = P[i - 1, j - 1] + phi[i] phi[j] - phi[m - i] phi[m - j]
    B[i, j] = B[i - 1, j + 1] + phi[i] theta[j + 1] - theta[i] phi[j + 1]

    -2 log likelihood = n log(2 pi var) + log det(P + B H'H B) - log det P + (|e - H B a|^2 + a' P a) / var

at the best a.
"""

import math
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import LOG_2PI, Floats, Ints
from gaussgm.kalman.vectors import add_scaled, assign, divide, dot, fill, row_times
from gaussgm.runtime import helper, matrix_at

# A response this small is lost in the rounding of its first value, 1, even beside a large past.
DIED_AWAY = 1e-22

# The rows of `series`.
Y, IMPULSE, NOISE, RESPONSE, PULL = range(5)
# Its `figures`: the sum of the squared innovations, and how many times rounding was amplified.
SQUARES, CONDITION = range(2)


class Arma(NamedTuple):
    """A series, its orders and room to work. The coefficients are in one vector: ar, ma, seasonal_ar, seasonal_ma."""

    series: Floats
    orders: Ints  # where each of the four polynomials starts, and the last ends; then the period, q and m
    lags: Floats  # rows of m + 1 entries or more
    matrices: Floats  # of m rows and columns
    figures: Floats


def new_arma(y: Floats, counts: list[int], period: int) -> Arma:
    """`counts` has the number of coefficients in each polynomial."""
    p, q, P, Q = counts
    m = max(p + period * P, q + period * Q, 1)
    series = np.zeros((5, len(y)))
    series[Y], series[IMPULSE, 0] = y, 1
    orders = np.array([0, p, p + q, p + q + P, p + q + P + Q, period, q + period * Q, m])
    return Arma(series, orders, np.zeros((8, m + 2)), np.empty((7, m, m)), np.zeros(2))


@helper
def lagged(late: Floats, early: Floats, lag: int, length: int) -> float:
    """The sum over t < length of late[t] early[t - lag]."""
    return dot(late[lag:length], early[: max(length - lag, 0)])


@helper
def add_lagged(late: Floats, factor: float, early: Floats, lag: int, length: int) -> None:
    """late[t] += factor early[t - lag], for lag <= t < length."""
    add_scaled(late[lag:length], factor, early)


@helper
def _product(A: Floats, B: Floats, out: Floats) -> None:
    for i in range(len(A)):
        row_times(out[i], A[i], B)


@helper
def invert(M: Floats) -> tuple[float, float]:
    """In place, by Gauss-Jordan. Returns log det M and the trace of the inverse, or NaN unless M is definite."""
    m, log_det, trace = len(M), 0.0, 0.0
    for k in range(m):
        pivot = M[k, k]
        if not pivot > 0:
            return math.nan, math.nan
        log_det, M[k, k] = log_det + math.log(pivot), 1.0
        divide(M[k], M[k], pivot)
        for i in range(m):
            factor = M[i, k]
            if i != k and factor:
                M[i, k] = 0.0
                add_lagged(M[i], -factor, M[k], 0, m)
    for k in range(m):
        trace += M[k, k]
    return log_det, trace


@helper
def _divide(out: Floats, x: Floats, theta: Floats, q: int, length: int, step: int, floor: float) -> int:
    """out = x / theta(L^step). Returns the length, which ends once len(theta) values in a row are under `floor`."""
    last = before = 0.0  # the nearest lags would be slower to fetch from memory
    quiet = 0
    for done in range(length):
        t = done if step > 0 else length - 1 - done
        total = x[t]
        for k in range(min(done, q), 2, -1):
            total -= theta[k] * out[t - step * k]
        before, last = last, total - theta[2] * before - theta[1] * last
        out[t], quiet = last, quiet + 1 if abs(last) < floor else 0
        if quiet == len(theta):
            return done + 1
    return length


@helper
def _cross(out: Floats, g: Floats, h: Floats, length: int) -> None:
    """out[i, j] = the sum over t < length of g[t - i] h[t - j]."""
    for i in range(len(out)):
        for j in range(out.shape[1]):
            if i and j:
                out[i, j] = out[i - 1, j - 1] - (g[length - i] * h[length - j] if i <= length else 0.0)
            else:
                out[i, j] = lagged(h, g, i, length) if i else lagged(g, h, j, length)


@helper
def _multiply_out(arma: Arma, coefficients: Floats, slopes: Floats, backward: bool) -> None:
    """phi and theta, as products of plain and seasonal polynomials. Or, `backward`, pass their slopes on."""
    orders, lags = arma.orders, arma.lags
    for side in range(2):
        near, far, sign = orders[side] - 1, orders[side + 2] - 1, 2.0 * side - 1
        for j in range(orders[side + 3] - far):
            for i in range(orders[side + 1] - near):
                a, b = sign * coefficients[near + i] if i else 1.0, sign * coefficients[far + j] if j else 1.0
                lag = i + j * orders[5]
                if not backward:
                    lags[side, lag] += a * b
                if backward and i:
                    slopes[near + i] += sign * b * lags[side + 2, lag]
                if backward and j:
                    slopes[far + j] += sign * a * lags[side + 2, lag]


@helper
def _differentiate(arma: Arma, lasts: int, var: float) -> None:
    """The slopes in phi and theta. With M = P + B H'H B and the residual r, the log-likelihood has the slopes

    in P: (inv(P) - inv(M) - a a' / var) / 2,    in B: H'r a' / var - H'H B inv(M),    in H'H: -B inv(M) B / 2
    """
    series, lags, n, q, m = arma.series, arma.lags, arma.series.shape[1], arma.orders[6], arma.orders[7]
    work = arma.matrices
    phi, theta, by_phi, by_theta, past, pull = lags[0], lags[1], lags[2], lags[3], lags[4], series[PULL]
    by_P, B, inverse, by_B, K = work[0], work[1], work[2], work[5], work[6]
    _product(B, inverse, work[3])
    _product(work[3], B, K)
    _product(work[4], inverse, by_B)
    _divide(pull, series[NOISE], theta, q, n, -1, 0.0)
    for k in range(1, m + 1):
        by_phi[k], by_theta[k] = -lagged(pull, series[Y], k, n) / var, lagged(pull, series[NOISE], k, n) / var
    for i in range(m - 1, -1, -1):  # back through the two recursions
        for j in range(m):
            by_P[i, j] -= inverse[i, j] + past[i] * past[j] / var
            by_P[i, j] += by_P[i + 1, j + 1] if max(i, j) + 1 < m else 0.0
            by_B[i, j] = pull[i] * past[j] / var - by_B[i, j] + (by_B[i + 1, j - 1] if i + 1 < m and j else 0.0)
            by_phi[i] += by_P[i, j] * phi[j] + by_B[i, j] * theta[j + 1]
            by_phi[m - i] -= by_P[i, j] * phi[m - j]
            by_phi[j + 1] -= by_B[i, j] * theta[i]
            by_theta[j + 1] += by_B[i, j] * phi[i]
            by_theta[i] -= by_B[i, j] * phi[j + 1]
    # The response moves with theta[k] as minus itself, lagged by k and divided by theta(L) again.
    moves = matrix_at(work, 0, m + q, m)
    _divide(pull, series[RESPONSE], theta, q, lasts, 1, 0.0)
    _cross(moves, pull, series[RESPONSE], lasts)
    for k in range(1, q + 1):
        for i in range(m):
            by_theta[k] += lagged(K[i], moves[i + k], 0, m)


@helper
def log_likelihood(arma: Arma, coefficients: Floats, var: float, slopes: Floats) -> float:
    """For valid coefficients; NaN if rounding prevails. A `var` of 0 stands for the best. `slopes` may be empty."""
    series, lags, n, q, m = arma.series, arma.lags, arma.series.shape[1], arma.orders[6], arma.orders[7]
    work = arma.matrices
    phi, theta, past, seen, drawn = lags[0], lags[1], lags[4], lags[5], lags[6]
    P, B, M, gram, weighed = work[0], work[1], work[2], work[3], work[4]
    noise, response = series[NOISE], series[RESPONSE]
    fill(lags, 0.0)
    _multiply_out(arma, coefficients, slopes, False)
    assign(noise, series[Y])
    for k in range(1, m + 1):
        if phi[k]:
            add_lagged(noise, phi[k], series[Y], k, n)
    _divide(noise, noise, theta, q, n, 1, 0.0)
    lasts = _divide(response, series[IMPULSE], theta, q, n, 1, DIED_AWAY)
    _cross(gram, response, response, lasts)
    prior = work[5]
    for i in range(m):
        seen[i] = lagged(noise, response, i, lasts)
        for j in range(m):
            P[i, j] = prior[i, j] = phi[i] * phi[j] - phi[m - i] * phi[m - j] + (P[i - 1, j - 1] if i and j else 0.0)
            B[i, j] = phi[i] * theta[j + 1] - theta[i] * phi[j + 1] + (B[i - 1, j + 1] if i and j + 1 < m else 0.0)
    _product(gram, B, weighed)
    _product(B, weighed, M)
    for i in range(m):
        add_lagged(M[i], 1.0, P[i], 0, m)
        drawn[i] = lagged(B[i], seen, 0, m)
    (log_det, spread), (log_prior, prior_spread) = invert(M), invert(P)
    for i in range(m):
        past[i] = lagged(M[i], drawn, 0, m)
    squares = 0.0
    for i in range(m):
        add_lagged(noise, -lagged(B[i], past, 0, m), response, i, lasts)
        squares += past[i] * lagged(prior[i], past, 0, m)
    arma.figures[SQUARES] = squares = squares + lagged(noise, noise, 0, n)
    amplified = prior_spread + spread * gram[0, 0] * lagged(theta, theta, 0, m + 1)
    arma.figures[CONDITION] = amplified * lagged(phi, phi, 0, m + 1)
    var = var or squares / n
    if not (var > 0 and amplified > 0):
        return math.nan
    if len(slopes):
        fill(slopes, 0.0)
        _differentiate(arma, lasts, var)
        _multiply_out(arma, coefficients, slopes, True)
    return float(-(n * (LOG_2PI + math.log(var)) + log_det - log_prior + squares / var) / 2)
