"""Exact steps of a system in continuous time."""

import datetime
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, diagonals, transposed
from gaussgm.core.errors import ModelError
from gaussgm.dense import small
from gaussgm.models.system_parts import Dated, dated_like, undated

Durations: TypeAlias = datetime.timedelta | Sequence[datetime.timedelta]

# Terms that bring exp(1)'s series below rounding. A chain of d integrators needs 2 d more to reach every entry.
SERIES_TERMS = 19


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
        raise ModelError("dt[0] is missing. dt[t] is the time from step t to the next, which np.diff(times) gives")
    checks.require_finite(seconds, "dt")
    if seconds.ndim > 1 or (seconds < 0).any():
        raise ModelError("dt must be a number, or one for each step, and not negative")
    return dated_like(seconds, dt)


def discretised(drift: Floats, density: Floats, dt: Floats) -> tuple[Floats, Floats]:
    """For dx = F x dt + noise of density W: A = exp(F dt) and Q = the integral of exp(F s) W exp(F s)' up to dt.

    Both are summed as series for a short step, which is then doubled. The usual exponential of one block matrix
    holds exp(-F dt) too, and overflows on a long step of a stable system.
    """
    durations, which = np.unique(dt, return_inverse=True)
    # The Perron root of |F| bounds the growth of every term, in any units of the states.
    rate = np.abs(np.linalg.eigvals(np.abs(drift))).max()
    doublings = np.frexp(2 * rate * durations)[1].clip(0)
    change, Q = _short_step(drift, density, np.ldexp(durations, -doublings))
    A, excess = change + np.eye(len(drift)), diagonals(change).copy()
    with np.errstate(over="ignore", invalid="ignore"):
        for done in range(doublings.max(initial=0)):
            longer = slice(np.searchsorted(doublings, done, "right"), None)
            A[longer], Q[longer], excess[longer] = _doubled(A[longer], Q[longer], excess[longer])
    if not (np.isfinite(A).all() and np.isfinite(Q).all()):
        raise ModelError(f"drift is so unstable that a step of dt = {durations[-1]:g} overflows float64")
    return A[which.reshape(dt.shape)], small.symmetric_part(Q)[which.reshape(dt.shape)]


def _short_step(drift: Floats, density: Floats, h: Floats) -> tuple[Floats, Floats]:
    """A - I = the sum of (F h)^k / k!, and Q = the sum of h^k L^(k-1)(W) / k! with L(W) = F W + W F', from k = 1."""
    unit, d = h.max(initial=0) or 1.0, len(drift)
    step, terms = drift * unit, np.empty((SERIES_TERMS + 2 * d, 2, d, d))
    terms[0] = step, density * unit
    for k in range(1, len(terms)):
        terms[k] = step @ terms[k - 1] / (k + 1)
        terms[k, 1] += terms[k, 1].T.copy()
    sums = np.tensordot(np.vander(h / unit, len(terms) + 1, increasing=True)[:, 1:], terms, 1)
    return sums[:, 0], sums[:, 1]


def _doubled(A: Floats, Q: Floats, excess: Floats) -> tuple[Floats, Floats, Floats]:
    """Two steps as one. `excess` is diag(A) - 1, which keeps the digits of a slow state beside a fast one."""
    own, square = np.arange(A.shape[-1]), A @ A
    loops = A * transposed(A)
    loops[:, own, own] = 0
    excess = excess * (2 + excess) + loops.sum(-1)
    square[:, own, own] = np.where(np.abs(excess) < 0.5, 1 + excess, diagonals(square))
    return square, Q + A @ Q @ transposed(A), excess
