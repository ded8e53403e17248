"""The textbook's filter and smoother in long decimals, for the few steps that doubles cannot resolve.

Slow cycles, such as yearly harmonics on daily data, act almost alike for weeks. What the data then say of a diffuse
start lies under the rounding of any transition in doubles, though the input determines it well.
"""

import decimal
import math
from contextlib import AbstractContextManager
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gaussgm.core.arrays import LOG_2PI, Floats
from gaussgm.kalman.start import Start
from gaussgm.models.system_parts import Parts

Decimals: TypeAlias = Any

# Powers of ten. A flat prior is the first variance, and one above the second holds a share of it.
VAGUE, UNBOUNDED = 180, 100
# The smoother multiplies two vague variances, which leaves 120 digits. A variance under NEGLIGIBLE is rounding.
DIGITS, NEGLIGIBLE = 480, 1e-100
# The powers of ten by which a flat prior may fade before those numbers must grow, which they do in such steps.
SPARE = 40
# A pass is made if its steps, times the cube of the states, come to no more at DIGITS: a few seconds.
LONG_WORK = 2_000_000

_decimals: Any = np.frompyfunc(Decimal, 1, 1)


def margin_for(faded: float) -> int:
    """The further powers of ten to allow for, if a flat prior's deviation has fallen by a factor of exp(faded)."""
    return int(2 * faded / math.log(10) / SPARE) * SPARE


def is_affordable(steps: int, d: int, p: int, margin: int) -> bool:
    return steps * (d + p + 2) ** 3 * (1 + 4 * margin / DIGITS) ** 2 <= LONG_WORK


def _at(stack: Floats, t: int) -> Floats:
    return np.asarray(stack[t if len(stack) > 1 else 0])


def _times(A: Floats, B: Decimals) -> Decimals:
    """A B, without the products by 0 and with no long digits in A."""
    found = np.full((len(A), *B.shape[1:]), Decimal(0))
    for i, used in enumerate(A != 0):
        if used.any():
            found[i] = _decimals(A[i, used]) @ B[used]
    return found


class Surprise(NamedTuple):
    """A reading that was not predicted exactly."""

    row: Decimals
    error: Decimal
    variance: Decimal
    gain: Decimals


class Law(NamedTuple):
    """With the totals of the readings so far, as in a tally."""

    mean: Decimals
    cov: Decimals
    margin: int
    log_likelihood: float = 0.0
    readings: int = 0
    squares: Decimal = Decimal(0)

    @classmethod
    def of(cls, start: Start, margin: int) -> "Law":
        mean, root, free = map(_decimals, start.for_kernels())
        law = cls(mean[0], None, margin)
        with law.arithmetic():
            return law._replace(cov=root.T @ root + law._vague * (free[:, 0].T @ free[:, 0]))

    def arithmetic(self) -> AbstractContextManager[decimal.Context]:
        return decimal.localcontext(decimal.Context(prec=DIGITS + 4 * self.margin))

    @property
    def _vague(self) -> Decimal:
        return Decimal(f"1e{VAGUE + 2 * self.margin}")

    @property
    def _unbounded(self) -> Decimal:
        return Decimal(f"1e{UNBOUNDED + self.margin}")

    def rounded(self) -> tuple[Floats, Floats]:
        with np.errstate(over="ignore"):  # an unbounded variance may be beyond any float
            cov = self.cov.astype(float)
        cov[np.abs(cov) <= NEGLIGIBLE] = 0.0
        return self.mean.astype(float), np.where(np.abs(self.cov) > self._unbounded, np.copysign(np.inf, cov), cov)

    def mapped(self, B: Floats, offset: Floats, noise: Floats, root: Floats | None = None) -> "Law":
        """The law of B x + offset + N(0, noise). A `root` with root' root = noise is used in its place."""
        with self.arithmetic():
            added = _decimals(noise) if root is None else _times(root.T, _decimals(root))
            cov = _times(B, _times(B, self.cov).T) + added
            return self._replace(mean=_times(B, self.mean) + _decimals(offset), cov=cov)

    def through(self, C: Floats, offset: Floats, R: Floats, t: int) -> "Law":
        """As `mapped`, with entry t of each stack."""
        return self.mapped(_at(C, t), _at(offset, t), _at(R, t))

    def loadings(self, parts: Parts, steps: int) -> Floats:
        """Those of the y of each step on unit sources that make up this law, of shape (steps, p, d).

        They are moderate where y is predicted well, though the state's own may be huge. Unbounded sources are left out.
        """
        cov, root, found = self.cov, _decimals(np.zeros(self.cov.shape)), []
        with self.arithmetic():
            for k in range(len(cov)):
                i = cov.diagonal().argmax()
                if cov[i, i] > NEGLIGIBLE:
                    root[:, k] = cov[i] / cov[i, i].sqrt() * (cov[i, i] <= self._unbounded)
                    cov = cov - np.outer(cov[i], cov[i] / cov[i, i])
            for t in range(steps):
                root = _times(_at(parts.transition, t - 1), root) if t else root
                found.append(_times(_at(parts.observation, t), root))
        return np.array(found, float)

    def updated(self, C: Floats, offset: Floats, R: Floats, y: Floats) -> tuple["Law", list[Surprise]]:
        (mean, cov, margin, log_likelihood, count, squares), seen, found = self, ~np.isnan(y), []
        with self.arithmetic():
            C, R, targets = _decimals(C[seen]), _decimals(R[seen][:, seen]), _decimals(y[seen])
            targets -= _decimals(offset[seen])
            for i, row in enumerate(C):
                for j in range(i + 1, len(C) if R[i, i] > 0 else 0):  # make the later noises independent of this one
                    share = R[j, i] / R[i, i]
                    C[j], targets[j], R[j] = C[j] - share * row, targets[j] - share * targets[i], R[j] - share * R[i]
                spread = cov @ row
                error, F = targets[i] - row @ mean, row @ spread + R[i, i]
                if F > NEGLIGIBLE:
                    gain = spread / F
                    mean, cov = mean + gain * error, cov - np.outer(gain, spread)
                    found.append(Surprise(row, error, F, gain))
                    if self._unbounded < F:
                        log_likelihood -= _log(F / self._vague) / 2
                    else:
                        count, squares = count + 1, squares + error * error / F
                        log_likelihood -= (LOG_2PI + _log(F) + float(error * error / F)) / 2
        return Law(mean, cov, margin, log_likelihood, count, squares), found


def _log(value: Decimal) -> float:
    return float(value.ln(decimal.Context(prec=20)))


class LongPass:
    """The filter over y, of shape (steps, sensors), from the law of x[0]. `roots` are as in `Passes`."""

    def __init__(self, parts: Parts, roots: Floats, law: Law, y: Floats) -> None:
        self._transition = parts.transition
        self.predicted, self.filtered, self._surprises = list[Law](), list[Law](), list[list[Surprise]]()
        for t, values in enumerate(y):
            if t:
                A, shift, Q = (_at(part, t - 1) for part in parts[:3])
                law = law.mapped(A, shift, Q, _at(roots, t - 1) if len(roots) else None)
            self.predicted.append(law)
            C, offset, R = (_at(part, t) for part in parts[3:])
            law, surprises = law.updated(C, offset, R, values)
            self.filtered.append(law)
            self._surprises.append(surprises)

    def smooth(self, cross_cov: Floats | None = None) -> list[Law]:
        """The smoothed laws. Row t of `cross_cov` gets Cov(x[t], x[t+1]). r and N are as in `steps`."""
        steps, d = len(self.filtered), len(self.filtered[0].mean)
        slope, curvature, laws = _decimals(np.zeros(d)), _decimals(np.zeros((d, d))), []
        with self.filtered[0].arithmetic():
            for t in reversed(range(steps)):
                law = self.filtered[t]
                if t + 1 < steps:
                    A = _at(self._transition, t)
                    moved = _times(A, law.cov).T
                    pull = moved @ curvature
                    if cross_cov is not None:
                        cross_cov[t] = law._replace(cov=moved - pull @ self.predicted[t + 1].cov).rounded()[1]
                    law = law._replace(mean=law.mean + moved @ slope, cov=law.cov - pull @ moved.T)
                    slope, curvature = _times(A.T, slope), _times(A.T, _times(A.T, curvature).T)
                laws.append(law)
                for row, error, F, gain in reversed(self._surprises[t]):
                    link = curvature @ gain
                    slope = slope + row * (error / F - gain @ slope)
                    curvature = curvature - np.outer(row, link) + np.outer(row * (1 / F + gain @ link) - link, row)
        return laws[::-1]
