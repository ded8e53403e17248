"""Exact steps of a system in continuous time."""

import datetime
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, diagonals, transposed
from gaussgm.core.errors import ModelError
from gaussgm.dense import small
from gaussgm.models.system_parts import Dated, dated_like, undated

Duration: TypeAlias = float | datetime.timedelta | np.timedelta64
Durations: TypeAlias = datetime.timedelta | Sequence[datetime.timedelta]

# Terms that bring exp(1)'s series below rounding. A chain of d integrators needs 2 d more to reach every entry.
SERIES_TERMS = 19
# Stands for a step of no length, at which no term can overflow.
SHORTEST_EXPONENT = -1022


def as_durations(dt: Any) -> Floats | Dated:
    """One duration, or one for each step, as numbers. Timedeltas become seconds."""
    seconds = np.asarray(undated(dt))
    if seconds.dtype.kind == "m":
        if np.datetime_data(seconds.dtype)[0] in ("Y", "M"):
            raise ModelError("dt is in months or years, which have no fixed length; give days, or plain numbers")
        seconds = seconds / np.timedelta64(1, "s")
    elif seconds.dtype == object and all(isinstance(value, datetime.timedelta) for value in seconds.flat):
        seconds = np.reshape([value / datetime.timedelta(seconds=1) for value in seconds.flat], seconds.shape)
    seconds = checks.as_floats(seconds, "dt")
    if seconds.ndim == 1 and np.isnan(seconds[:1]).any():
        raise ModelError("dt[0] is missing. dt[t] is the time from step t to the next, as from np.diff(times)")
    if seconds.ndim == 1 and np.isnan(seconds[-1:]).any():  # as times.diff().shift(-1) ends: there is no next step
        return as_durations(dt.iloc[:-1] if checks.is_pandas(dt) else seconds[:-1])
    checks.require_finite(seconds, "dt")
    if seconds.ndim > 1 or (seconds < 0).any():
        raise ModelError("dt must be a number, or one for each step, and not negative")
    return dated_like(seconds, dt)


def as_duration(dt: Any) -> float:
    if isinstance(dt, float) and 0 <= dt < math.inf:
        return dt
    if type(dt) is datetime.timedelta:
        dt = dt.total_seconds()
    return checks.as_number(dt if isinstance(dt, int | float) else undated(as_durations(dt)), "dt", 0)


class Flow:
    """For dx = F x dt + noise of density W: A = exp(F dt) and Q = the integral of exp(F s) W exp(F s)' up to dt.

    Both are summed as series for a short step, which is then doubled. The usual exponential of one block matrix
    holds exp(-F dt) too, and overflows on a long step of a stable system.
    """

    def __init__(self, drift: Floats, density: Floats) -> None:
        self._drift, self._density, self._identity = drift, density, np.eye(len(drift))
        # The Perron root of |F| bounds the growth of every term, in any units of the states.
        self._rate = float(np.abs(np.linalg.eigvals(np.abs(drift))).max())
        self._series: dict[int, tuple[Floats, Floats]] = {}

    def _terms(self, exponent: int) -> tuple[Floats, Floats]:
        """The powers k from 1, and the terms of two series for a step of h = 2^exponent, side by side.

        A - I = the sum of (F h)^k / k!, and Q = the sum of h^k L^(k-1)(W) / k! with L(W) = F W + W F'.
        """
        if exponent not in self._series:
            d = len(self._drift)
            terms = np.zeros((SERIES_TERMS + 2 * d, 2, d, d))
            with np.errstate(over="ignore", invalid="ignore"):
                terms[0] = step, _ = np.ldexp(self._drift, exponent), np.ldexp(self._density, exponent)
                for k in range(1, len(terms)):
                    terms[k] = step @ terms[k - 1] / (k + 1)
                    terms[k, 1] += terms[k, 1].T.copy()
                    if not terms[k].any():
                        break
            _require_finite(terms)
            self._series[exponent] = np.arange(1.0, k + 2), terms[: k + 1].reshape(k + 1, -1)
        return self._series[exponent]

    def step(self, dt: float) -> tuple[Floats, Floats]:
        """A and Q for one step."""
        if 2 * self._rate * dt >= 1:
            return self.steps(np.array(dt))
        fraction, exponent = math.frexp(dt)
        powers, terms = self._terms(exponent if dt else SHORTEST_EXPONENT)
        sums = (fraction**powers).dot(terms).reshape(2, len(self._drift), -1)
        return sums[0] + self._identity, sums[1]

    def steps(self, dt: Floats) -> tuple[Floats, Floats]:
        """A and Q for each entry of `dt`."""
        durations, which = np.unique(dt, return_inverse=True) if dt.ndim else (dt[None], np.zeros((), int))
        doublings = np.maximum(np.frexp(2 * self._rate * durations)[1], 0)
        short, d = np.ldexp(durations, -doublings), len(self._drift)
        exponent = math.frexp(short.max())[1] if short.any() else SHORTEST_EXPONENT
        powers, terms = self._terms(exponent)
        weights = np.vander(np.ldexp(short, -exponent), len(powers) + 1, increasing=True)[:, 1:]
        change, Q = (weights @ terms).reshape(-1, 2, d, d).swapaxes(0, 1)
        A, excess = change + self._identity, diagonals(change).copy()
        with np.errstate(over="ignore", invalid="ignore"):
            for done in range(doublings.max(initial=0)):
                longer = slice(doublings.searchsorted(done, "right"), None)
                A[longer], Q[longer], excess[longer] = _doubled(A[longer], Q[longer], excess[longer])
        _require_finite(A, Q)
        return A.take(which.reshape(dt.shape), 0), small.symmetric_part(Q).take(which.reshape(dt.shape), 0)


def _require_finite(*arrays: Floats) -> None:
    if not all(map(checks.all_finite, arrays)):
        raise ModelError("the drift is so unstable, or dt so long, that one step overflows float64")


def _doubled(A: Floats, Q: Floats, excess: Floats) -> tuple[Floats, Floats, Floats]:
    """Two steps as one. `excess` is diag(A) - 1, which keeps the digits of a slow state beside a fast one."""
    own, square = np.arange(A.shape[-1]), A @ A
    loops = A * transposed(A)
    loops[:, own, own] = 0
    excess = excess * (2 + excess) + loops.sum(-1)
    square[:, own, own] = np.where(np.abs(excess) < 0.5, 1 + excess, diagonals(square))
    return square, Q + A @ Q @ transposed(A), excess
