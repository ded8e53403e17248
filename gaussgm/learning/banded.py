"""The likelihood of a structural model on a series with no gaps, as that of its differences.

Let delta be the characteristic polynomial of the transition. Then w = delta(L) y is free of the start, and is a moving
average of the noises. So its covariance S is a banded Toeplitz matrix, which is linear in the variances:

    -2 log likelihood = n log(2 pi) + log det S + w' inv(S) w + 2 log |det O|,     d / d S = (u u' - inv(S)) / 2

where u = inv(S) w, and O = [C; C A; ...] maps the diffuse start to the first values of y.
"""

import math

import numpy as np

from gaussgm.core.arrays import LOG_2PI, Floats
from gaussgm.core.tolerances import CANCELLED
from gaussgm.dense.blocks import dot
from gaussgm.learning.free_systems import FreeSystems, Problem
from gaussgm.models.system_parts import STEP_AXES
from gaussgm.runtime import kernel

# How many times rounding may be amplified. Beyond it, as when several variances are 0, the filter takes over.
WORST_CONDITION = 1e4
# Past this many states, the coefficients of delta have lost too many digits to be worth trying.
MOST_STATES = 30


@kernel
def _evaluate(w: Floats, gamma: Floats, band: Floats, u: Floats, sums: Floats) -> tuple[float, float]:
    """log det S and w' inv(S) w. The rows of `sums` take the sums along each diagonal of u u' and of inv(S).

    Row t of `band` is column t of S from the diagonal down, then of S = L D L', and last of inv(S). It has spare rows.
    """
    n, width, log_det, squares = len(w), len(gamma), 0.0, 0.0
    for t in range(n + width):
        u[t] = w[t] if t < n else 0.0
        for k in range(width):
            band[t, k] = gamma[k] if t + k < n else 0.0
    for t in range(n):
        pivot = band[t, 0]
        if not pivot > 0:
            return math.nan, math.nan
        for i in range(1, width):
            share = band[t, i] / pivot
            for k in range(width - i):
                band[t + i, k] -= share * band[t, i + k]
            band[t, i] = share
            u[t + i] -= share * u[t]
        log_det, squares = log_det + math.log(pivot), squares + u[t] * u[t] / pivot
    for k in range(width):
        sums[0, k] = sums[1, k] = 0.0
    column, row = sums[2], sums[3]
    for t in range(n - 1, -1, -1):  # Takahashi's recursion:  inv(S) = inv(D) inv(L) + (I - L') inv(S)
        inverse, u[t] = 1 / band[t, 0], u[t] / band[t, 0]
        for i in range(1, width):
            column[i], row[i] = band[t, i], 0.0
            u[t] -= column[i] * u[t + i]
        for i in range(1, width):
            row[i] -= dot(band[t + i], column[i:], width - i)
            for k in range(1, width - i):
                row[i + k] -= band[t + i, k] * column[i]
        row[0] = inverse - dot(row[1:], column[1:], width - 1)
        for k in range(width):
            band[t, k] = row[k]
            sums[0, k] += u[t] * u[t + k]
            sums[1, k] += row[k]
    return log_det, squares


class Banded(FreeSystems):
    """For variances alone, of a system that is constant, wholly diffuse and has one sensor."""

    @staticmethod
    def suits(problem: Problem) -> bool:
        (group, *others), freedom = problem.groups, problem.freedom
        system, d = group.system, group.system.state_dim
        if others or group.lengths is not None or len(freedom.variances) < len(freedom.names):
            return False
        values = system._values
        plain = values["inputs"] is None and values["control"] is None and not system._varying(list(STEP_AXES))
        if not plain or values["transition_offset"].any() or values["observation_offset"].any():
            return False
        diffuse = (system._recipe.start.cov.diagonal() == math.inf).all()
        return bool(
            diffuse
            and group.y.shape[1] == 1
            and d <= MOST_STATES
            and len(group.y) > 2 * d
            and not np.isnan(group.y).any()
        )

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        (group, matrices), k = self._matrices[0], len(self.freedom.names)
        A, row, y = group.system.transition, group.system.observation[0], group.y[:, 0]
        d, delta = len(A), np.poly(A).real if len(A) > 1 else np.array([1, -A[0, 0]])
        # Horner's rule gives the weight in w of the state noise at each lag, and leaves C delta(A), which is 0.
        weights, views = [row], [row]
        for coefficient in delta[1:].tolist():
            weights.append(weights[-1] @ A + coefficient * row)
            views.append(views[-1] @ A)
        M, (_, log_volume) = np.array(weights[:d]), np.linalg.slogdet(views[:d])

        def autocovariances(parameters: Floats) -> Floats:
            parts = matrices.at(parameters).parts
            products = parts.observation_cov[0, 0, 0] * np.outer(delta, delta)
            products[:d, :d] += M @ parts.process_cov[0] @ M.T
            return np.array([products.trace(lag) for lag in range(d + 1)])

        self._held, hint = autocovariances(np.zeros(k)), self.freedom.hint
        self._each = (np.array([autocovariances(one) for one in np.diag(hint)]) - self._held) / hint[:, None]
        self._pull = self._each * np.append(0.5, np.ones(d))
        has_level = abs(delta.sum()) <= CANCELLED * np.abs(delta).sum()  # then the origin is nothing but rounding
        self._w = np.convolve(y - has_level * y[0], delta, "valid")
        self._constant = len(self._w) * LOG_2PI + 2 * float(log_volume)
        self._work = np.empty((len(y) + 1, d + 1)), np.empty(len(y) + 1), np.empty((4, d + 1))
        scaled = np.array(views[:d]) / np.maximum(np.abs(views[:d]).max(0), np.finfo(float).tiny)
        observable = row[0] != 0 if d == 1 else np.linalg.cond(scaled) < WORST_CONDITION
        cancels = (np.abs(weights[d]) <= CANCELLED * np.abs(delta).sum() * np.abs(views).max(0)).all()
        self._usable = bool(observable and cancels)

    def _evaluated(self, parameters: Floats) -> float:
        """The log-likelihood, or NaN if it would lose digits."""
        if not self._usable:
            return math.nan
        self.freedom.require_valid(parameters)
        gamma, self.count = self._held + parameters @ self._each, len(self._w)
        run = _evaluate.for_work(self.count * len(gamma) * (len(gamma) + 3))
        log_det, self.squares = run(self._w, gamma, *self._work)
        if not gamma[0] * self._work[2][1, 0] < WORST_CONDITION * self.count:
            return math.nan
        return -(self._constant + log_det + self.squares) / 2

    def value(self, parameters: Floats) -> float:
        return super().value(parameters) if math.isnan(value := self._evaluated(parameters)) else value

    def gradient(self, parameters: Floats, silent: bool = False) -> tuple[float, Floats]:
        if math.isnan(value := self._evaluated(parameters)):
            return super().gradient(parameters, silent)
        sums = self._work[2]
        if silent:
            return value + self.squares / 2, -self._pull @ sums[1]
        return value, self._pull @ (sums[0] - sums[1])
