"""The rounding in a belief's mean, which decides whether a reading without noise agrees with an exact prediction.

It has a Kalman filter of its own. Each step and each reading is taken to have a noise of one ulp, and the error that
they leave in the mean has the covariance E. A reading that is predicted exactly is an observation of that error. Its
miss is judged against its variance, and then corrects the mean, so rounding does not build up along the series.
"""

import math
from typing import NamedTuple

from gaussgm.core.arrays import Floats
from gaussgm.core.tolerances import EPSILON, ROUNDING
from gaussgm.kalman import steps
from gaussgm.kalman.symmetric import mirror, multiply_upper
from gaussgm.kalman.vectors import add_outer, add_scaled, dot, fill, multiply, row_times
from gaussgm.kalman.weighted import HEAVIEST, LIGHTEST, product
from gaussgm.kalman.workspace import Memory, take, take_vector
from gaussgm.runtime import helper, inline

# How far a noiseless reading may miss its prediction, in deviations of the rounding in the two. It was computed too.
ALLOWED_MISS = 64.0


class Rounding(NamedTuple):
    cov: Floats  # E
    drift: Floats  # what the misses say should be added to the mean. The next step does so.
    peaks: Floats  # the largest that each state has been at an exact prediction, fading as the state itself does
    spread: Floats  # scratch
    gain: Floats


@inline
def take_rounding(memory: Memory, at: int, d: int) -> tuple[Rounding, int]:
    cov, at = take(memory, at, d, d)
    drift, at = take_vector(memory, at, d)
    peaks, at = take_vector(memory, at, d)
    spread, at = take_vector(memory, at, d)
    gain, at = take_vector(memory, at, d)
    return Rounding(cov, drift, peaks, spread, gain), at


@helper
def carry(rounding: Rounding, A: Floats, sizes: Floats, unchecked: int, shift: Floats, spare: Floats) -> None:
    """E = A E A' + the rounding of sums of these `sizes`. The drift is added to `shift`.

    Rounding may err alike at every step, so over k `unchecked` steps its variance grows as k^2.
    """
    multiply(spare, rounding.cov, A.T, 1.0, 0.0)
    multiply_upper(rounding.cov, A, spare)
    mirror(rounding.cov)
    for i in range(len(A)):
        rounding.cov[i, i] += (2 * unchecked + 1) * (EPSILON * sizes[i]) * (EPSILON * sizes[i])
        rounding.peaks[i] *= min(abs(A[i, i]), 1.0)
        shift[i] += dot(A[i], rounding.drift)
    fill(rounding.drift, 0.0)


@helper
def correct(rounding: Rounding, row: Floats, gain: Floats, variance: float, miss: float) -> None:
    """E = (I - K c) E (I - K c)' + K r K', for any gain K. Its own rounding is added, which keeps it definite."""
    cov, spread = rounding.cov, rounding.spread
    total, terms = steps.innovation(cov, row, variance, spread), 0.0
    for i in range(len(row)):
        terms += row[i] * row[i] * abs(cov[i, i])
    for i in range(len(row)):
        cov[i, i] += ROUNDING * len(row) * (abs(cov[i, i]) + gain[i] * gain[i] * terms)
    add_scaled(spread, -0.5 * total, gain)
    add_outer(cov, -1.0, gain, spread)
    add_outer(cov, -1.0, spread, gain)
    steps.correct_mean(rounding.drift, row, miss, gain)


@helper
def agrees(rounding: Rounding, row: Floats, mean: Floats, miss: float, error: float, t: int) -> bool:
    """Take in a miss at step t, whose reading has this `error`. Returns whether it is no more than rounding.

    A reading may be a sum whose terms are as large as the states have been, as where a parabola touches zero.
    """
    for i in range(len(row)):
        rounding.peaks[i] = max(rounding.peaks[i], abs(mean[i]))
    error += EPSILON * product(rounding.peaks, row)[1]
    row_times(rounding.gain, row, rounding.cov)
    total, left = abs(dot(row, rounding.gain)) + error * error, abs(miss - dot(row, rounding.drift))
    if not LIGHTEST < total < HEAVIEST:  # float64 cannot hold the squares, so each of the t steps gets the same share
        return bool(left <= ALLOWED_MISS * (t + 1) * error + LIGHTEST)
    for i in range(len(row)):
        rounding.gain[i] /= total
    correct(rounding, row, rounding.gain, error * error, miss)
    return bool(left <= ALLOWED_MISS * math.sqrt(total))
