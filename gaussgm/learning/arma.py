"""The exact likelihood of a stationary ARMA series with no gaps, and its gradient, many times quicker than a filter's.

With lags before the first step taken as zero,  phi(L) y = theta(L) noise + z.  The past acts only through z, on the
first m = max(p, q) steps, and z ~ N(0, var V). Let e = phi(L) y / theta(L), let h be the impulse response of
1 / theta(L), and let the columns of H be h at lags 0..m-1.
Then e = noise + H z is a regression with a prior, and

    -2 log likelihood = n log(2 pi var) + log det(I + H'H V) + (|e - H z|^2 + z' inv(V) z) / var   at the best z.
"""

import math
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import LOG_2PI, Floats
from gaussgm.core.tolerances import EPSILON
from gaussgm.runtime import helper, kernel, vectorised

# Beyond this size of H'H V or of a power of the transition, half the digits could go, and the Kalman filter takes over.
WORST_CONDITION, WORST_GROWTH = 1e8, 1e2
MOST_DOUBLINGS = 40
# A response this small is dropped before it becomes subnormal, which is slow.
DIED_AWAY = 1e-100


class Workspace(NamedTuple):
    noise: Floats  # e, and then e - H z
    response: Floats  # h
    pull: Floats  # the gradient in a series, passed back through 1 / theta(L)
    drive: Floats  # c = phi + theta, by which noise enters z:  V = A V A' + c c'
    weights: Floats  # inv(V) z
    past: Floats  # z
    squares: Floats  # first, the sum of the squared whitened innovations
    V: Floats
    gram: Floats  # H'H
    inverse: Floats  # of I + H'H V
    adjoint: Floats
    power: Floats
    left: Floats
    right: Floats


@helper
def _product(A: Floats, B: Floats, out: Floats) -> None:
    for i in range(len(A)):
        for j in range(len(A)):
            out[i, j] = 0.0
        for k in range(len(A)):
            if A[i, k] != 0.0:
                for j in range(len(A)):
                    out[i, j] += A[i, k] * B[k, j]


@helper
def _sum_powers(phi: Floats, transposed: bool, X: Floats, work: Workspace) -> bool:
    """X = the sum of A^k X A'^k, by doubling, for the companion matrix A of phi. Returns whether it kept its digits."""
    m, A, left = len(X), work.power, work.left
    for i in range(m):
        for j in range(m):
            row, column = (j, i) if transposed else (i, j)
            A[i, j] = (phi[row] if column == 0 else 0.0) + (column == row + 1)
    for _ in range(MOST_DOUBLINGS):
        _product(A, X, left)
        _product(A, A, work.right)
        for i in range(m):
            for j in range(m):
                for k in range(m):
                    X[i, j] += left[i, k] * A[j, k]
        largest = 0.0
        for i in range(m):
            for j in range(m):
                A[i, j] = work.right[i, j]
                largest = max(largest, abs(A[i, j]))
        if not EPSILON < largest**2 < WORST_GROWTH**2:
            return bool(largest < 1)
    return False


@helper
def _invert(M: Floats, inverse: Floats) -> float:
    """Gauss-Jordan elimination with row exchanges, which destroys M. Returns log |det M|."""
    m, log_det = len(M), 0.0
    for i in range(m):
        for j in range(m):
            inverse[i, j] = i == j
    for k in range(m):
        best = k
        for i in range(k, m):
            best = i if abs(M[i, k]) > abs(M[best, k]) else best
        pivot = M[best, k]
        log_det += math.log(abs(pivot))
        for j in range(m):
            M[best, j], M[k, j] = M[k, j], M[best, j] / pivot
            inverse[best, j], inverse[k, j] = inverse[k, j], inverse[best, j] / pivot
        for i in range(m):
            factor = M[i, k]
            for j in range(m if i != k else 0):
                M[i, j] -= factor * M[k, j]
                inverse[i, j] -= factor * inverse[k, j]
    return log_det


@helper
def _divide(series: Floats, theta: Floats, length: int) -> None:
    """series / theta(L), in place."""
    for t in range(length):
        total = series[t]
        for k in range(min(t, len(theta)), 0, -1):
            total -= theta[k - 1] * series[t - k]
        series[t] = total


@helper
def _respond(theta: Floats, h: Floats) -> int:
    """Fill h. Returns how many steps it lasts, with room for its lags."""
    alive = 0
    for t in range(len(h)):
        if t > alive + len(theta):
            return t
        total = 1.0 * (t == 0)
        for k in range(min(t, len(theta)), 0, -1):
            total -= theta[k - 1] * h[t - k]
        h[t], alive = (total, t) if abs(total) > DIED_AWAY else (0.0, alive)
    return len(h)


@vectorised
def _lagged(late: Floats, early: Floats, lag: int, length: int) -> float:
    """The sum over t < length of late[t] early[t - lag]."""
    total = 0.0
    for t in range(length - lag):
        total += late[t + lag] * early[t]
    return total


@helper
def _regress(lasts: int, work: Workspace) -> float:
    """Find z, and take H z from the noise. Returns log det(I + H'H V), or NaN if that is ill-conditioned."""
    m, h, gram, M = len(work.V), work.response, work.gram, work.left
    for lag in range(m):
        total = _lagged(h, h, lag, lasts - m + lag)
        for i in range(m - 1, lag - 1, -1):
            total += h[lasts - 1 - i] * h[lasts - 1 - i + lag]
            gram[i, i - lag] = gram[i - lag, i] = total
    _product(gram, work.V, M)
    for i in range(m):
        M[i, i] += 1
        work.past[i] = _lagged(work.noise, h, i, lasts)
        if not gram[0, 0] * work.V[i, i] < WORST_CONDITION:
            return math.nan
    log_det = _invert(M, work.inverse)
    for i in range(m):
        work.weights[i] = _lagged(work.inverse[i], work.past, 0, m)
    for i in range(m):
        work.past[i] = z = _lagged(work.V[i], work.weights, 0, m)
        for t in range(lasts - i):
            work.noise[t + i] -= z * h[t]
    return log_det


@helper
def _through_determinant(theta: Floats, lasts: int, work: Workspace, slopes: Floats) -> None:
    """Add theta's effect on the determinant through H:  -tr(K H' dH), with K = V inv(I + H'H V)."""
    m, K, h, pull = len(work.V), work.left, work.response, work.pull
    _product(work.V, work.inverse, K)
    for t in range(lasts):
        pull[t] = 0.0
    for i in range(m):
        for j in range(m):
            first = max(i - j, 0)
            for t in range(lasts - j - first):
                pull[first + t] += K[i, j] * h[max(j - i, 0) + t]
    _divide(h, theta, lasts)
    for k in range(len(theta)):
        slopes[1, k] += _lagged(pull, h, k + 1, lasts)


@helper
def _through_start(phi: Floats, var: float, work: Workspace, slopes: Floats) -> None:
    """Add the effects through V, by the adjoint of its equation."""
    m, adjoint = len(phi), work.adjoint
    _product(work.inverse, work.gram, adjoint)
    for i in range(m):
        for j in range(m):
            adjoint[i, j] = work.weights[i] * work.weights[j] / var - adjoint[i, j]
    _sum_powers(phi, True, adjoint, work)
    for i in range(m):
        for j in range(m):
            moved = phi[j] * work.V[0, 0] + (work.V[j + 1, 0] if j + 1 < m else 0.0)  # (A V)[j, 0]
            slopes[0, i] += adjoint[i, j] * (work.drive[j] + moved)
            slopes[1, i] += adjoint[i, j] * work.drive[j]


@kernel
def _evaluate(y: Floats, phi: Floats, theta: Floats, var: float, work: Workspace, slopes: Floats) -> float:
    """The log-likelihood, or NaN. phi has m entries. Rows of `slopes`, if any, take the gradient in phi, theta, var."""
    n, m, noise = len(y), len(phi), work.noise
    for i in range(m):
        work.drive[i] = phi[i] + (theta[i] if i < len(theta) else 0.0)
        for j in range(i + 1):
            work.V[i, j] = work.V[j, i] = work.drive[i] * work.drive[j]
    if not _sum_powers(phi, False, work.V, work):
        return math.nan
    for t in range(n):
        noise[t] = y[t]
    for k in range(m):
        for t in range(n - k - 1 if phi[k] else 0):
            noise[t + k + 1] -= phi[k] * y[t]
    _divide(noise, theta, n)
    lasts = _respond(theta, work.response)
    for t in range(lasts, min(lasts + m, n)):
        work.response[t] = 0.0
    lasts = min(lasts + m, n)
    log_det = _regress(lasts, work)
    squares = _lagged(noise, noise, 0, n) + _lagged(work.past, work.weights, 0, m)
    work.squares[0] = squares / var
    if len(slopes) and not math.isnan(log_det):
        for t in range(n - 1, -1, -1):
            total = noise[t]
            for k in range(min(n - 1 - t, len(theta)), 0, -1):
                total -= theta[k - 1] * work.pull[t + k]
            work.pull[t] = total
        for k in range(m):
            slopes[0, k] = _lagged(work.pull, y, k + 1, n) / var
            slopes[1, k] = _lagged(work.pull, noise, k + 1, n) / var
        slopes[2, 0] = (squares / var - n) / (2 * var)
        _through_determinant(theta, lasts, work, slopes)
        _through_start(phi, var, work, slopes)
    return -(n * (LOG_2PI + math.log(var)) + log_det + squares / var) / 2


class ArmaLikelihood:
    """For one series, longer than the `order` m. Calls share a workspace."""

    def __init__(self, y: Floats, order: int) -> None:
        self._y, self._order = y, order
        self._work = Workspace(*np.zeros((3, len(y))), *np.zeros((4, order)), *np.zeros((7, order, order)))
        self._steps = 20 * len(y) * order

    @property
    def squares(self) -> float:
        return float(self._work.squares[0])

    def __call__(self, phi: list[float], theta: list[float], var: float, slopes: bool) -> tuple[float, Floats]:
        """The log-likelihood, which is NaN if it would lose digits; and rows of its gradient in phi, theta and var."""
        padded, gradient = np.array(phi + [0.0] * (self._order - len(phi))), np.zeros((3 * slopes, self._order))
        run = _evaluate.for_work(self._steps)
        return run(self._y, padded, np.array(theta, float), var, self._work, gradient), gradient
