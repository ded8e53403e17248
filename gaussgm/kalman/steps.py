"""The Kalman steps in covariance form: the textbook's, and the quickest.

A difference of covariances can cancel, so a *probe* goes with the means. It is the error of a filter whose state is
jittered by as much as rounding could move the covariance: probe probe' epsilon estimates the error in P. A variance is
trusted while the probe's square is at most TRUSTED times as large.
"""

import math
from typing import NamedTuple

from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.tolerances import ROUNDING
from gaussgm.kalman.vectors import (
    add_outer,
    add_scaled,
    add_two_outers,
    assign,
    dot,
    mirror,
    multiply,
    multiply_symmetric,
    row_times,
    transpose,
)
from gaussgm.kalman.workspace import Memory, jitter, take, take_indices, take_vector
from gaussgm.runtime import (
    LANES,
    helper,
    inline,
    interpreted,
    load,
    splat,
    store,
)

# It leaves ten digits, of which four are a margin for a probe that is small by chance.
TRUSTED = 1e6
# A covariance that one step moves by no more than this, against its own deviations, has settled.
SETTLED = 4 * ROUNDING
# A transition is multiplied entry by entry if it has this many states, and no more than this share of entries.
SPARSE_STATES, SPARSE_SHARE = 8, 0.2


class Law(NamedTuple):
    """Forwards, N(means, cov). Backwards, r and N: the slope and curvature of the later readings' log density."""

    means: Floats  # a row for each data set, then the probe
    cov: Floats


@inline
def take_law(memory: Memory, at: int, d: int, sets: int) -> tuple[Law, int]:
    means, at = take(memory, at, sets + 1, d)
    cov, at = take(memory, at, d, d)
    return Law(means, cov), at


class Map(NamedTuple):
    """A matrix B, which is A forwards and A' backwards."""

    transposed: Floats
    starts: Ints  # if B is sparse, where each row's entries start; otherwise starts[d] is -1
    columns: Ints
    values: Floats
    product: Floats  # P B', as `move_cov` left it
    before: Floats  # scratch


@inline
def take_map(memory: Memory, at: int, d: int) -> tuple[Map, int]:
    transposed, at = take(memory, at, d, d)
    starts, at = take_indices(memory, at, d + 1)
    columns, at = take_indices(memory, at, d * d)
    values, at = take_vector(memory, at, d * d)
    product, at = take(memory, at, d, d)
    before, at = take(memory, at, d, d)
    return Map(transposed, starts, columns, values, product, before), at


@inline
def set_map(B: Map, A: Floats, forwards: bool, lasting: bool) -> None:
    """Only a `lasting` one is worth a search for zeros."""
    d, count = len(A), 0
    if forwards:
        transpose(B.transposed, A)
    else:
        assign(B.transposed, A)
    B.starts[d] = -1
    if lasting and d >= SPARSE_STATES and not interpreted():
        for i in range(d):
            B.starts[i] = count
            for k in range(d):
                B.columns[count], B.values[count] = k, B.transposed[k, i]
                count += B.transposed[k, i] != 0.0
        if count <= SPARSE_SHARE * d * d:
            B.starts[d] = count


@inline
def move_mean(B: Map, mean: Floats) -> None:
    """mean = B mean."""
    d, before = len(mean), B.before[0]
    assign(before, mean)
    if d < SPARSE_STATES or B.starts[d] < 0:
        row_times(mean, before, B.transposed)
        return
    for i in range(d):
        total = 0.0
        for k in range(B.starts[i], B.starts[i + 1]):
            total += B.values[k] * before[B.columns[k]]
        mean[i] = total


@helper
def _sparse_times(out: Floats, B: Map, matrix: Floats, upper: bool) -> None:
    """out = B matrix, or at least its `upper` triangle. Four sets of lanes share the search for a row's entries."""
    for j in range(0, len(out), 4 * LANES):
        for i in range(min(j + 4 * LANES, len(out)) if upper else len(out)):
            a = b = c = e = splat(0.0)
            for k in range(B.starts[i], B.starts[i + 1]):
                row, value = B.columns[k], B.values[k]
                a, b = a + load(matrix, row, j) * value, b + load(matrix, row, j + LANES) * value
                c, e = c + load(matrix, row, j + 2 * LANES) * value, e + load(matrix, row, j + 3 * LANES) * value
            store(out, i, j, a)
            store(out, i, j + LANES, b)
            store(out, i, j + 2 * LANES, c)
            store(out, i, j + 3 * LANES, e)


@inline
def move_cov(B: Map, out: Floats, cov: Floats) -> None:
    """out = B cov B'. They may be one array."""
    d = len(cov)
    if d < SPARSE_STATES or B.starts[d] < 0:
        multiply(B.product, cov, B.transposed, 1.0, 0.0)
        multiply_symmetric(out, B.transposed.T, B.product, 1.0, 0.0)
    else:
        _sparse_times(B.before, B, cov, False)
        transpose(B.product, B.before)
        _sparse_times(out, B, B.product, True)
        mirror(out)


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
        move_cov(A, cov, cov)
        add_scaled(cov, 1.0, Q)


@inline
def innovation(cov: Floats, row: Floats, variance: float, spread: Floats) -> float:
    """F = c P c' + r, the variance of a reading's error. Leaves P c' in `spread`."""
    row_times(spread, row, cov)
    return dot(row, spread) + variance


@inline
def correct_cov(cov: Floats, spread: Floats, F: float, gain: Floats) -> None:
    """K = P c' / F,   P = P - K c P."""
    for i in range(len(gain)):
        gain[i] = spread[i] / F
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
def smooth_cov(smoothed: Floats, cov: Floats, curvature: Floats, spare: Floats) -> None:
    """V = P - P N P."""
    assign(smoothed, cov)
    multiply(spare, cov, curvature, 1.0, 0.0)
    multiply_symmetric(smoothed, spare, cov, -1.0, 1.0)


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
