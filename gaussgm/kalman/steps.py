"""The Kalman steps in covariance form: the textbook's, and the quickest.

A difference of covariances can cancel, so a *probe* goes with the means. It is the error of a filter whose state is
jittered by as much as rounding could move the covariance: probe probe' epsilon estimates the error in P. A variance is
trusted while the probe's square is at most TRUSTED times as large.
"""

import math
from typing import NamedTuple

from gaussgm.core.arrays import Floats
from gaussgm.core.tolerances import ROUNDING
from gaussgm.kalman.maps import Map, move_cov, move_mean
from gaussgm.kalman.symmetric import add_upper, multiply_upper
from gaussgm.kalman.vectors import add_outer, add_scaled, add_two_outers, divide, dot, multiply, row_times
from gaussgm.kalman.workspace import Memory, jitter, take
from gaussgm.runtime import inline

# It leaves ten digits, of which four are a margin for a probe that is small by chance.
TRUSTED = 1e6
# A covariance that one step moves by no more than this, against its own deviations, has settled.
SETTLED = 4 * ROUNDING


class Law(NamedTuple):
    """Forwards, N(means, cov). Backwards, r and N: the slope and curvature of the later readings' log density."""

    means: Floats  # a row for each data set, then the probe
    cov: Floats


@inline
def take_law(memory: Memory, at: int, d: int, sets: int) -> tuple[Law, int]:
    means, at = take(memory, at, sets + 1, d)
    cov, at = take(memory, at, d, d)
    return Law(means, cov), at


@inline
def deviations_of(deviations: Floats, cov: Floats) -> None:
    for i in range(len(cov)):
        deviations[i] = math.sqrt(abs(cov[i, i]))


@inline
def shake(probe: Floats, deviations: Floats, turn: int) -> None:
    """Add the rounding of a covariance with these deviations."""
    for i in range(len(probe)):
        probe[i] += deviations[i] * jitter(turn, i)


@inline
def is_trusted(probe: Floats, cov: Floats) -> bool:
    trusted = True
    for i in range(len(probe)):
        trusted &= probe[i] * probe[i] <= TRUSTED * cov[i, i] < math.inf
    return trusted


@inline
def has_settled(cov: Floats, before: Floats, deviations: Floats) -> bool:
    for i in range(len(cov)):
        for j in range(i + 1):
            if not abs(cov[i, j] - before[i, j]) <= SETTLED * deviations[i] * deviations[j]:
                return False
    return True


@inline
def predict(law: Law, A: Map, shift: Floats, Q: Floats, settled: bool) -> None:
    """m = A m + shift,   P = A P A' + Q. If P has `settled`, it and the probe stay as they are."""
    means, cov = law
    for c in range(len(means) - settled):
        move_mean(A, means[c])
    for c in range(len(shift)):
        add_scaled(means[c], 1.0, shift[c])
    if not settled:
        move_cov(A, cov, cov, Q, False)


@inline
def innovation(cov: Floats, row: Floats, variance: float, spread: Floats) -> float:
    """F = c P c' + r, the variance of a reading's error. Leaves P c' in `spread`."""
    row_times(spread, row, cov)
    return dot(row, spread) + variance


@inline
def correct_cov(cov: Floats, spread: Floats, F: float, gain: Floats) -> None:
    """K = P c' / F,   P = P - K c P."""
    divide(gain, spread, F)
    add_outer(cov, -1.0, gain, spread)


@inline
def correct_mean(mean: Floats, row: Floats, target: float, gain: Floats) -> float:
    """e = y - c m,   m = m + K e. Returns e."""
    error = target - dot(row, mean)
    add_scaled(mean, error, gain)
    return error


@inline
def pinned_by(row: Floats, variance: float) -> int:
    """The state that a reading gives with no noise and no other state, or -1. It is set, so it has no rounding."""
    count, state = 0, 0
    for i in range(len(row) if variance == 0.0 else 0):
        if row[i] != 0.0:
            count, state = count + 1, i
    return state if count == 1 else -1


@inline
def smooth_mean(mean: Floats, cov: Floats, slope: Floats, change: Floats) -> None:
    """m = m + P r, where m and P are filtered (Bryson and Frazier). It inverts no covariance."""
    row_times(change, slope, cov)
    add_scaled(mean, 1.0, change)


@inline
def smooth_cov(smoothed: Floats, cov: Floats, curvature: Floats, scratch: Map) -> None:
    """V = P - P N P, where V may take the place of P."""
    multiply(scratch.product, cov, curvature, 1.0, 0.0)
    multiply_upper(scratch.before, scratch.product, cov)
    add_upper(smoothed, cov, -1.0, scratch.before)


@inline
def recall_slope(slope: Floats, row: Floats, weighted_error: float, gain: Floats) -> float:
    """Back through a reading: u = e / F - K' r,   r = r + c' u. Returns u."""
    score = weighted_error - dot(gain, slope)
    add_scaled(slope, score, row)
    return score


@inline
def recall_curvature(
    curvature: Floats, row: Floats, precision: float, gain: Floats, link: Floats, spare: Floats
) -> float:
    """Back through a reading: D = 1 / F + K' N K,   h = c' D - N K,   N = N + h c - c' K' N. Returns D and leaves h."""
    row_times(spare, gain, curvature)
    own = precision + dot(gain, spare)
    for i in range(len(row)):
        link[i] = own * row[i] - spare[i]
    add_two_outers(curvature, row, spare, link)
    return own
