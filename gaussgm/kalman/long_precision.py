"""The textbook's filter and smoother in long decimals, for the few steps that doubles cannot resolve.

Slow cycles, such as yearly harmonics on daily data, act almost alike for weeks. What the data then say of a diffuse
start lies under the rounding of any transition in doubles, though the input determines it well.
"""

import decimal
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gaussgm.core.arrays import LOG_2PI, Floats
from gaussgm.kalman.start import Start
from gaussgm.models.system_parts import Parts

Decimals: TypeAlias = Any

# A flat prior is this variance. The smoother multiplies two of them, which leaves 120 digits.
VAGUE, ARITHMETIC = Decimal("1e180"), decimal.Context(prec=480)
# A variance above the first holds a share of VAGUE, and one under the second is rounding.
UNBOUNDED, NEGLIGIBLE = 1e100, 1e-100

_decimals: Any = np.frompyfunc(Decimal, 1, 1)


def _at(stack: Floats, t: int) -> Decimals:
    return _decimals(stack[t if len(stack) > 1 else 0])


def rounded_cov(cov: Decimals) -> Floats:
    found: Floats = cov.astype(float)
    return np.where(np.abs(found) > UNBOUNDED, np.copysign(np.inf, found), found * (np.abs(found) > NEGLIGIBLE))


class Law(NamedTuple):
    mean: Decimals
    cov: Decimals

    def rounded(self) -> tuple[Floats, Floats]:
        return self.mean.astype(float), rounded_cov(self.cov)

    def through(self, C: Floats, offset: Floats, R: Floats, t: int) -> "Law":
        """The law of C x + offset + N(0, R), with entry t of each stack."""
        with decimal.localcontext(ARITHMETIC):
            B = _at(C, t)
            return Law(B @ self.mean + _at(offset, t), B @ self.cov @ B.T + _at(R, t))


class LongPass:
    """The filter over y, of shape (steps, sensors)."""

    def __init__(self, parts: Parts, start: Start, y: Floats) -> None:
        self._parts, self.log_likelihood = parts, 0.0
        self.predicted, self.filtered, self._readings = list[Law](), list[Law](), list[list[Any]]()
        with decimal.localcontext(ARITHMETIC):
            mean, root, free = map(_decimals, start.for_kernels())
            law = Law(mean[0], root.T @ root + VAGUE * (free[:, 0].T @ free[:, 0]))
            for t, values in enumerate(y):
                self.predicted.append(law.through(*parts[:3], t - 1) if t else law)
                self.filtered.append(law := self._update(self.predicted[t], values, t))

    def _update(self, law: Law, y: Floats, t: int) -> Law:
        (mean, cov), seen, readings = law, ~np.isnan(y), []
        C, offset, R = (_at(part, t)[seen] for part in self._parts[3:])
        R, targets = R[:, seen], _decimals(y[seen]) - offset
        for i, row in enumerate(C):
            for j in range(i + 1, len(C) if R[i, i] > 0 else 0):  # make the later noises independent of this one
                share = R[j, i] / R[i, i]
                C[j], targets[j], R[j] = C[j] - share * row, targets[j] - share * targets[i], R[j] - share * R[i]
            spread = cov @ row
            error, F = targets[i] - row @ mean, row @ spread + R[i, i]
            if F > NEGLIGIBLE:
                gain = spread / F
                mean, cov = mean + gain * error, cov - np.outer(gain, spread)
                readings.append((row, error, F, gain))
                surprise = (F / VAGUE).ln() if F > UNBOUNDED else F.ln() + error * error / F + Decimal(LOG_2PI)
                self.log_likelihood -= float(surprise) / 2
        self._readings.append(readings)
        return Law(mean, cov)

    def smooth(self) -> tuple[list[Law], Floats]:
        """The smoothed laws, and Cov(x[t], x[t+1]) with zeros for the last step. r and N are as in `steps`."""
        steps, d = len(self.filtered), self._parts.observation.shape[2]
        slope, curvature, laws = _decimals(np.zeros(d)), _decimals(np.zeros((d, d))), []
        cross = np.zeros((steps, d, d))
        with decimal.localcontext(ARITHMETIC):
            for t in reversed(range(steps)):
                mean, cov = self.filtered[t]
                if t + 1 < steps:
                    A = _at(self._parts.transition, t)
                    moved = cov @ A.T
                    pull = moved @ curvature
                    cross[t] = rounded_cov(moved - pull @ self.predicted[t + 1].cov)
                    mean, cov = mean + moved @ slope, cov - pull @ moved.T
                    slope, curvature = slope @ A, A.T @ curvature @ A
                laws.append(Law(mean, cov))
                for row, error, F, gain in reversed(self._readings[t]):
                    link = curvature @ gain
                    slope = slope + row * (error / F - gain @ slope)
                    curvature = curvature - np.outer(row, link) + np.outer(row * (1 / F + gain @ link) - link, row)
        return laws[::-1], cross
