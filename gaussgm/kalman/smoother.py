"""The backward pass of the Kalman smoother, in the notation of `kalman_state`.

It carries the score r and the information N of the later observations, so it inverts no covariance (Bryson and
Frazier): smoothed means = means + r P, and smoothed cov = P - P N P. Where that difference cancels, as in a long
gap, the step is redone in the form of Rauch, Tung and Striebel, as a sum of positive terms.
"""

import math

from gaussgm.core.arrays import Floats
from gaussgm.dense.blocks import copy, dot, multiply, scratch, set_diagonal, symmetrise
from gaussgm.kalman.kalman_state import ZERO_VARIANCE, Parts, Record, entry
from gaussgm.kalman.steps import predict, whiten_semidefinite
from gaussgm.kalman.unknown_start import independent_loadings
from gaussgm.runtime import Size, helper, inline, kernel, matrix_at, size_of

# The shares of a variance left by P - P N P at which the other form takes over, and at which it ends inside a gap.
# There N holds the rounding of the steep updates after the gap, which even mild cancellation would magnify.
CANCELLATION, CANCELLATION_IN_GAP = 1e-4, 0.5
# A gain from so ill-conditioned a matrix has few digits, too few if it must shrink a variance by this much.
NEAR_SINGULAR, STEEPEST_FALL = 1e11, 1e-8


@helper
def _backward_gain(parts: Parts, t: int, means: Floats, cov: Floats, data_sets: int, spare: Floats) -> float:
    """Leaves the predicted means in spare matrix 4, and the transposed gain inv(predicted cov) A P in 5.

    The inverse is a generalised one. Returns the predicted cov's condition, free of units.
    """
    d = len(cov)
    predicted_means, predicted = scratch(spare, 4, len(means), d), scratch(spare, 2, d, d)
    copy(predicted_means, means)
    copy(predicted, cov)
    predict(parts, t, predicted_means, predicted, data_sets, spare)
    whitener, pivots = scratch(spare, 3, d, d), scratch(spare, 0, 2, d)
    for i in range(d):
        pivots[0, i], pivots[1, i] = 10 * ZERO_VARIANCE * predicted[i, i], predicted[i, i]
    whiten_semidefinite(predicted, pivots, whitener)
    condition = 0.0
    for i in range(d):
        if pivots[0, i] == 0.0 and pivots[1, i] > 0.0:
            condition = math.inf
        for j in range(d):
            whitener[i, j] *= pivots[0, i]
            condition += whitener[i, j] ** 2 * pivots[1, j]
    multiply(predicted, whitener, scratch(spare, 1, d, d), 1.0, 0.0)
    multiply(scratch(spare, 5, d, d), whitener.T, predicted, 1.0, 0.0)
    return condition


@helper
def _from_next(parts: Parts, t: int, cov: Floats, next_cov: Floats, out: Floats, spare: Floats) -> None:
    """out = (I - GA) P (I - GA)' + G (Q + next_cov) G', with G' in spare matrix 5."""
    d = len(cov)
    gain, rest, product = scratch(spare, 5, d, d), scratch(spare, 0, d, d), scratch(spare, 1, d, d)
    set_diagonal(rest, 1.0)
    multiply(rest, gain.T, entry(parts.transition, t, d, d), -1.0, 1.0)
    multiply(product, rest, cov, 1.0, 0.0)
    multiply(out, product, rest.T, 1.0, 0.0)
    multiply(product, gain.T, entry(parts.process_cov, t, d, d), 1.0, 0.0)
    multiply(product, gain.T, next_cov, 1.0, 1.0)
    multiply(out, product, gain, 1.0, 1.0)
    for i in range(d):
        out[i, i] = max(out[i, i], 0.0)


@inline
def _through_update(
    record: Record, t: int, score: Floats, information: Floats, data_sets: int, p: int, spare: Floats
) -> None:
    """r += (e - r G') Z and N = Z'Z + L' N L, where Z = W C, G = W C P and L = I - G'Z."""
    rows, d = score.shape
    Z, G = matrix_at(record.whitened, 2 * t * p * d, p, d), matrix_at(record.whitened, (2 * t + 1) * p * d, p, d)
    errors, product = scratch(spare, 0, rows, p), scratch(spare, 1, p, d)
    copy(matrix_at(errors, 0, data_sets, p), entry(record.errors, t, data_sets, p))
    copy(matrix_at(errors, data_sets * p, rows - data_sets, p), entry(record.loading_errors, t, rows - data_sets, p))
    multiply(errors, score, G.T, -1.0, 1.0)
    multiply(score, errors, Z, 1.0, 1.0)
    multiply(product, G, information, 1.0, 0.0)
    multiply(information, product.T, Z, -1.0, 1.0)
    copy(product, Z)
    multiply(product, G, information, -1.0, 1.0)
    multiply(information, Z.T, product, 1.0, 1.0)


@inline
def _lacks_a_sensor(record: Record, t: int, p: int, d: int) -> bool:
    Z, lacking = matrix_at(record.whitened, 2 * t * p * d, p, d), False
    for i in range(p):
        lacking |= dot(Z[i], Z[i], d) == 0.0
    return lacking


@kernel
def run_smoother(
    parts: Parts,
    record: Record,
    start: Floats,
    loaded_steps: int,
    carried: Floats,
    cross: Floats,
    spare: Floats,
    states: Size,
    sensors: Size,
    begin: int,
    end: int,
) -> int:
    """Turn steps end..begin of the filter's record into smoothed ones, and fill `cross` unless it is empty.

    `carried` holds r, N, the smoothed means of the next step and whether it cancelled, and starts as zeros. Returns a
    step at which the filter's covariance was too large and too near singular to hold the answer, or -1.
    """
    d, p, data_sets = size_of(states), size_of(sensors), record.means.shape[1]
    information, unresolved = scratch(carried, 1, d, d), -1
    for t in range(end - 1, begin - 1, -1):
        k = len(start) if t < loaded_steps else 0
        rows, cov = data_sets + k, entry(record.cov, t, d, d)
        score, smoothed_means, means = (
            scratch(carried, 0, rows, d),
            scratch(carried, 2, rows, d),
            scratch(spare, 6, rows, d),
        )
        copy(matrix_at(means, 0, data_sets, d), entry(record.means, t, data_sets, d))
        copy(matrix_at(means, data_sets * d, k, d), entry(record.loadings, t, k, d))
        if t + 1 < len(record.cov):
            A, product, smoothed = entry(parts.transition, t, d, d), scratch(spare, 0, d, d), scratch(spare, 7, d, d)
            later = scratch(spare, 1, rows, d)
            copy(later, score)
            multiply(score, later, A, 1.0, 0.0)
            multiply(product, information, A, 1.0, 0.0)
            multiply(information, A.T, product, 1.0, 0.0)
            symmetrise(information)
            multiply(product, cov, information, 1.0, 0.0)
            copy(smoothed, cov)
            multiply(smoothed, product, cov, -1.0, 1.0)
            in_gap = carried[3, 0] > 0.0 and _lacks_a_sensor(record, t, p, d)
            cancelled = doubtful = False
            for i in range(d):
                cancelled |= smoothed[i, i] < CANCELLATION * cov[i, i]
                doubtful |= in_gap and smoothed[i, i] < CANCELLATION_IN_GAP * cov[i, i]
            gain, next_cov = scratch(spare, 5, d, d), entry(record.cov, t + 1, d, d)
            if cancelled or doubtful or len(cross):
                condition = _backward_gain(parts, t, means, cov, data_sets, spare)
                cancelled |= doubtful and condition <= NEAR_SINGULAR
                for i in range(d):
                    if condition > NEAR_SINGULAR and 0.0 < next_cov[i, i] < STEEPEST_FALL * cov[i, i]:
                        unresolved = t
            carried[3, 0] = cancelled
            if len(cross):
                multiply(entry(cross, t, d, d), gain.T, next_cov, 1.0, 0.0)
            if cancelled:
                _from_next(parts, t, cov, next_cov, smoothed, spare)
                surprise = scratch(spare, 4, rows, d)
                for c in range(rows):
                    for i in range(d):
                        surprise[c, i] = smoothed_means[c, i] - surprise[c, i]
                multiply(means, surprise, gain, 1.0, 1.0)
            else:
                multiply(means, score, cov, 1.0, 1.0)
            symmetrise(smoothed)
            copy(cov, smoothed)
        copy(smoothed_means, means)
        copy(entry(record.means, t, data_sets, d), means)
        if k:
            independent_loadings(entry(record.loadings, t, k, d), matrix_at(means, data_sets * d, k, d), start)
        _through_update(record, t, score, information, data_sets, p, spare)
    return unresolved
