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
from gaussgm.learning.series import Group
from gaussgm.models.parameters import values_with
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


class BandedLikelihood:
    """Of one series, in the two noises of a system that is constant, wholly diffuse and has one sensor."""

    @staticmethod
    def suits(groups: list[Group]) -> bool:
        group, *others = groups
        system, values, d = group.system, group.system._values, group.system.state_dim
        if others or group.lengths is not None or group.y.shape[1] > 1 or d > MOST_STATES or len(group.y) <= 2 * d:
            return False
        plain = values["inputs"] is None and values["control"] is None and not system._varying(list(STEP_AXES))
        if not plain or any(values["transition_offset"].tolist() + values["observation_offset"].tolist()):
            return False
        return min(system._recipe.start.cov.diagonal().tolist()) == math.inf and not np.isnan(group.y).any()

    def __init__(self, group: Group) -> None:
        A, row, y = group.system._values["transition"], group.system._values["observation"][0], group.y[:, 0]
        d, delta = len(A), np.poly(A).real if len(A) > 1 else np.array([1, -A[0, 0]])
        # Horner's rule gives the weight in w of the state noise at each lag, and leaves C delta(A), which is 0.
        M, views = np.empty((2, d + 1, d))
        M[0] = views[0] = row
        for lag in range(d):
            M[lag + 1], views[lag + 1] = M[lag] @ A + delta[lag + 1] * row, views[lag] @ A
        by_state = np.array([(M[: d - lag].T @ M[lag:d]).ravel() for lag in range(d + 1)])
        by_sensor, by_diagonal = np.correlate(delta, delta, "full")[d:, None], by_state[:, :: d + 1]
        self._by_noise = [
            np.concatenate([by, by_sensor], 1) for by in (by_diagonal.sum(1)[:, None], by_diagonal, by_state)
        ]
        rounding = CANCELLED * sum(map(abs, delta.tolist()))
        has_level = abs(sum(delta.tolist())) <= rounding  # then the origin is nothing but rounding
        self._w = np.correlate(y - has_level * y[0], delta[::-1])
        self.count, self.squares = len(self._w), 0.0
        self._work = np.empty((len(y) + 1, d + 1)), np.empty(len(y) + 1), np.empty((4, d + 1))
        self._shares = np.array([0.5] + [1.0] * d)
        if d == 1:
            self._usable, log_volume = bool(row[0]), math.log(abs(row[0]) or 1)
        else:
            scaled = views[:d] / np.maximum(np.abs(views[:d]).max(0), np.finfo(float).tiny)
            cancels = (np.abs(M[d]) <= rounding * np.abs(views).max(0)).all()
            self._usable = bool(cancels and np.linalg.cond(scaled) < WORST_CONDITION)
            log_volume = float(np.linalg.slogdet(views[:d])[1])
        self._constant = self.count * LOG_2PI + 2 * log_volume

    def autocovariances(self, process_cov: Floats, observation_cov: Floats) -> Floats:
        """`process_cov` may be a scalar or a diagonal."""
        return self._by_noise[process_cov.ndim].dot([*process_cov.ravel().tolist(), observation_cov.item()])  # type: ignore[no-any-return]

    def __call__(self, gamma: Floats) -> float:
        """The log-likelihood at these autocovariances, or NaN if it would lose digits."""
        if not self._usable:
            return math.nan
        run = _evaluate.for_work(self.count * len(gamma) * (len(gamma) + 3))
        log_det, self.squares = run(self._w, gamma, *self._work)
        if not gamma[0] * self._work[2][1, 0] < WORST_CONDITION * self.count:
            return math.nan
        return -(self._constant + log_det + self.squares) / 2

    def slopes(self, silent: bool = False) -> Floats:
        """The last call's gradient in the autocovariances. If `silent`, it is for a w of zeros."""
        sums = self._work[2]
        return self._shares * (-sums[1] if silent else sums[0] - sums[1])  # type: ignore[no-any-return]


class Banded(FreeSystems):
    """For variances alone."""

    uses_blas = False

    @staticmethod
    def suits(problem: Problem) -> bool:
        return len(problem.freedom.variances) == len(problem.freedom.names) and BandedLikelihood.suits(problem.groups)

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        group, hint = problem.groups[0], self.freedom.hint
        self._likelihood = BandedLikelihood(group)

        def autocovariances(parameters: Floats) -> Floats:
            filled = {block.name: block.filled(parameters) for block in self.freedom.blocks}
            values = values_with(group.system, filled)
            noise, gain = filled.get("process_cov", values["process_cov"]), values["noise_gain"]
            noise = noise if gain is None else gain @ noise @ gain.T
            return self._likelihood.autocovariances(noise, values["observation_cov"])

        self._held = autocovariances(np.zeros(len(hint)))
        self._each = (np.array([autocovariances(one) for one in np.diag(hint)]) - self._held) / hint[:, None]

    def _evaluated(self, parameters: Floats) -> float:
        self.freedom.require_valid(parameters)
        value = self._likelihood(self._held + parameters.dot(self._each))
        self.count, self.squares = self._likelihood.count, self._likelihood.squares
        return value

    def value(self, parameters: Floats) -> float:
        return super().value(parameters) if math.isnan(value := self._evaluated(parameters)) else value

    def gradient(self, parameters: Floats, silent: bool = False) -> tuple[float, Floats]:
        if math.isnan(value := self._evaluated(parameters)):
            return super().gradient(parameters, silent)
        return value + silent * self.squares / 2, self._each.dot(self._likelihood.slopes(silent))
