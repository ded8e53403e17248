"""One step of the tracker in covariance form, which is refused unless it keeps its digits in every direction.

Rounding moves entry ij of a new covariance by about epsilon s[i] s[j], where s[i] is the size of the terms that state
i's deviation was computed from. So if P - diag(s^2) / TRUSTED is positive definite, the variance of every combination
of states is right to TRUSTED epsilon. Later steps cannot magnify such an error, so the tracker never has to go back.

A *law* is an array of shape (d + 2, d): the mean, the covariance, and a row that starts with the log-likelihood.
"""

import math
from typing import NamedTuple

from gaussgm.core.arrays import LOG_2PI, Floats, Ints
from gaussgm.dense.blocks import failed_pivot, symmetrise
from gaussgm.dense.whitening import is_plain_covariance
from gaussgm.kalman import steps
from gaussgm.kalman.maps import Map, set_map, take_map
from gaussgm.kalman.readings import UNSET, Readings, aim, read, take_readings
from gaussgm.kalman.steps import TRUSTED, Law
from gaussgm.kalman.vectors import assign
from gaussgm.kalman.workspace import Memory, take, take_vector
from gaussgm.models.system_parts import Parts
from gaussgm.runtime import helper, kernel, matrix_at, on_lanes, vectorised, viewer

REFUSED = -1
# The product of two variances that are above this does not underflow.
SMALLEST = 1e-150


class Work(NamedTuple):
    transition: Map
    sizes: Floats
    spread: Floats
    gain: Floats
    spare: Floats
    readings: Readings


@viewer
def take_work(memory: Memory, at: int, d: int, p: int, correlated: int) -> tuple[Work, int]:
    transition, at = take_map(memory, at, d)
    sizes, at = take_vector(memory, at, d)
    spread, at = take_vector(memory, at, d)
    gain, at = take_vector(memory, at, d)
    spare, at = take(memory, at, max(d, p), max(d, p))
    readings, at = take_readings(memory, at, d, p, correlated, 1)
    return Work(transition, sizes, spread, gain, spare, readings), at


@vectorised
def _is_finite(array: Floats) -> bool:
    flat, total = matrix_at(array, 0, 1, array.size), 0.0
    for i in range(array.size):
        total += flat[0, i]
    return math.isfinite(total)


@helper
def _is_plain(matrix: Floats, vector: Floats, noise: Floats, spare: Floats) -> bool:
    finite = _is_finite(matrix) and _is_finite(vector) and _is_finite(noise)
    return finite and is_plain_covariance(noise, matrix_at(spare, 0, len(noise), len(noise)))


@helper
def _is_sound(law: Floats, sizes: Floats, spare: Floats) -> bool:
    d, sound = len(sizes), _is_finite(law)
    margin = matrix_at(spare, 0, d, d)
    assign(margin, matrix_at(law, d, d, d))
    for i in range(d):
        sound &= margin[i, i] > SMALLEST
        margin[i, i] -= sizes[i] * sizes[i] / TRUSTED
    return sound and failed_pivot(margin) < 0


@kernel
@on_lanes
def is_plain(matrix: Floats, vector: Floats, noise: Floats, spare: Floats) -> bool:
    """Whether the parts of an equation are valid beyond doubt."""
    return _is_plain(matrix, vector, noise, spare)


@kernel
@on_lanes
def is_sound(law: Floats, sizes: Floats, spare: Floats) -> bool:
    """Whether a law keeps its digits when it is held as a covariance."""
    return _is_sound(law, sizes, spare)


@kernel
@on_lanes
def predict(
    before: Floats, after: Floats, A: Floats, shift: Floats, Q: Floats, unchecked: bool, floats: Floats, indices: Ints
) -> bool:
    """Fill the law `after`. Returns whether it stands."""
    d = len(A)
    work, _ = take_work((floats, indices), 0, d, 0, 0)
    if unchecked and not _is_plain(A, shift, Q, work.spare):
        return False
    assign(after, before)
    law = Law(matrix_at(after, 0, 1, d), matrix_at(after, d, d, d))
    steps.deviations_of(work.spread, law.cov)
    for i in range(d):
        work.sizes[i] = math.sqrt(abs(Q[i, i]))
        for k in range(d):
            work.sizes[i] += abs(A[i, k]) * work.spread[k]
    set_map(work.transition, A, True, True)
    steps.predict(law, work.transition, matrix_at(shift, 0, 1, d), Q, False)
    return _is_sound(after, work.sizes, work.spare)


@kernel
@on_lanes
def update(
    before: Floats,
    after: Floats,
    C: Floats,
    offset: Floats,
    R: Floats,
    y: Floats,
    unchecked: bool,
    floats: Floats,
    indices: Ints,
) -> tuple[int, float]:
    """Fill the law `after`. Returns how many readings were seen, or REFUSED, and their squared distance."""
    (p, d), correlated, count, squares, log_det = C.shape, 0, 0, 0.0, 0.0
    for i in range(p):
        for j in range(p):
            correlated = p if i != j and R[i, j] != 0.0 else correlated
    work, _ = take_work((floats, indices), 0, d, p, correlated)
    if unchecked and not _is_plain(C, offset, R, work.spare):
        return REFUSED, 0.0
    assign(after, before)
    cov, readings, now = matrix_at(after, d, d, d), work.readings, matrix_at(y, 0, 1, p)
    steps.deviations_of(work.sizes, cov)
    for i in range(d):
        work.spread[i] = 1.0 / work.sizes[i]
    readings.seen[0], parts = UNSET, Parts(C, offset, R, C, offset, R)
    aim(readings, parts, 0, now, work.spread)
    read(readings, parts, 0, now)
    for i in range(p):
        if readings.seen[i]:
            F = steps.innovation(cov, readings.rows[i], readings.variances[i], work.spread)
            if not F > SMALLEST:
                return REFUSED, 0.0
            steps.correct_cov(cov, work.spread, F, work.gain)
            error = steps.correct_mean(after[0], readings.rows[i], readings.targets[i, 0], work.gain)
            count, squares, log_det = count + 1, squares + error / F * error, log_det + math.log(F)
    symmetrise(cov)
    after[d + 1, 0] -= 0.5 * (count * LOG_2PI + log_det + squares)
    return count if _is_sound(after, work.sizes, work.spare) else REFUSED, squares
