"""The Kalman predict and update steps, and the filter's loop. `kalman_state` has the notation."""

import math

from gaussgm.core.arrays import LOG_2PI, Floats
from gaussgm.dense.blocks import copy, eliminate, multiply, scratch, set_diagonal, solve_triangle, symmetrise
from gaussgm.kalman.kalman_state import (
    FALLING,
    FILTERED,
    FOR_SMOOTHER,
    FOUR_DIGITS_LEFT,
    LOADED_STEPS,
    LOG_LIKELIHOOD,
    PREDICTED,
    TOTALS,
    UNKNOWNS,
    UNRESOLVED,
    ZERO_VARIANCE,
    Belief,
    Parts,
    Record,
    entry,
)
from gaussgm.kalman.unknown_start import has_decayed, independent_loadings, rebase, rebase_record, score_with_unknowns
from gaussgm.runtime import Size, helper, inline, kernel, matrix_at, size_of

STEEP_FALL = 1e-4  # a variance that falls by more than this in one update is recomputed in Joseph's form


@inline
def predict(parts: Parts, t: int, means: Floats, cov: Floats, data_sets: int, spare: Floats) -> None:
    """From x[t] to x[t + 1], in place. Leaves A P in spare matrix 1."""
    d = len(cov)
    A, shift = entry(parts.transition, t, d, d), entry(parts.shift, t, 1, d)
    before, product = scratch(spare, 0, len(means), d), scratch(spare, 1, d, d)
    copy(before, means)
    multiply(means, before, A.T, 1.0, 0.0)
    for c in range(data_sets):
        for i in range(d):
            means[c, i] += shift[0, i]
    multiply(product, A, cov, 1.0, 0.0)
    copy(cov, entry(parts.process_cov, t, d, d))
    multiply(cov, product, A.T, 1.0, 1.0)
    symmetrise(cov)


@inline
def whiten_semidefinite(matrix: Floats, floors: Floats, whitener: Floats) -> bool:
    """Find the lower-triangular W for which W matrix W' is diagonal, with ones and zeros. Overwrites `matrix`.

    A pivot at or below floors[0, i] is zero. Afterwards floors[0, i] is that diagonal. Returns whether it is all ones.
    """
    definite = True
    for i in range(len(matrix)):
        if matrix[i, i] > floors[0, i]:
            eliminate(matrix, i)
            floors[0, i] = 1.0
        else:
            for j in range(i, len(matrix)):
                matrix[i, j] = 1.0 if i == j else 0.0
            floors[0, i], definite = 0.0, False
    set_diagonal(whitener, 1.0)
    solve_triangle(matrix, whitener, True)
    return definite


@helper
def _refine(
    totals: Floats,
    cov: Floats,
    before: Floats,
    C: Floats,
    R: Floats,
    whitener: Floats,
    root_gain: Floats,
    spare: Floats,
) -> bool:
    """Joseph's form, (I - KC) P (I - KC)' + K R K', from cov = (I - KC) P. Returns False if digits ran out."""
    p, d = C.shape
    gain, noise, leftover = scratch(spare, 8, p, d), scratch(spare, 9, d, p), scratch(spare, 10, d, p)
    multiply(gain, whitener.T, root_gain, 1.0, 0.0)
    multiply(noise, gain.T, R, 1.0, 0.0)
    copy(leftover, noise)
    multiply(leftover, cov, C.T, 1.0, -1.0)
    multiply(cov, leftover, gain, -1.0, 1.0)
    resolved = True
    for i in range(d):
        from_noise, kept = 0.0, 1.0
        for m in range(p):
            from_noise += noise[i, m] * gain[m, i]
            kept -= gain[m, i] * C[m, i]
        totals[TOTALS + i] = max(totals[FALLING] * totals[TOTALS + i], before[0, i] * min(abs(kept), 1.0))
        resolved &= cov[i, i] >= FOUR_DIGITS_LEFT * totals[TOTALS + i]
        if cov[i, i] <= 0.0 or (cov[i, i] <= ZERO_VARIANCE * before[0, i] and from_noise <= 1e-26 * before[0, i]):
            for j in range(d):
                cov[i, j] = cov[j, i] = 0.0
    return resolved


@inline
def _update(parts: Parts, t: int, y: Floats, belief: Belief, means: Floats, cov: Floats, spare: Floats) -> bool:
    """Condition on y[t], in place. Returns False if it is impossible.

    A missing component is observed as 0 = 0 + unit noise, which changes nothing. Spare matrices 0, 3, 5 and 6 are left
    with C, the whitener W, the whitened errors and W C P.
    """
    d, (data_sets, p), rows = len(cov), y.shape, len(means)
    C, product, F, whitener = (
        scratch(spare, 0, p, d),
        scratch(spare, 1, p, d),
        scratch(spare, 2, p, p),
        scratch(spare, 3, p, p),
    )
    raw, errors, root_gain = scratch(spare, 4, rows, p), scratch(spare, 5, rows, p), scratch(spare, 6, p, d)
    variances, before = scratch(spare, 7, 1, p), matrix_at(spare, 7 * spare.shape[1] + p, 1, d)
    full_C, R, offset = (
        entry(parts.observation, t, p, d),
        entry(parts.observation_cov, t, p, p),
        entry(parts.offset, t, 1, p),
    )
    seen = 0
    for i in range(p):
        present = not math.isnan(y[0, i])
        seen += present
        size = R[i, i] if present else 0.0
        for j in range(d):
            C[i, j] = full_C[i, j] if present else 0.0
            size += C[i, j] * C[i, j] * cov[j, j]
        variances[0, i] = ZERO_VARIANCE * size
        for j in range(p):
            F[i, j] = R[i, j] if present and not math.isnan(y[0, j]) else 1.0 * (i == j)
    multiply(product, C, cov, 1.0, 0.0)
    multiply(F, product, C.T, 1.0, 1.0)
    definite = whiten_semidefinite(F, variances, whitener)
    if not definite:
        belief.totals[UNRESOLVED] = t
    multiply(raw, means, C.T, -1.0, 0.0)
    for c in range(data_sets):
        for i in range(p):
            raw[c, i] += 0.0 if math.isnan(y[0, i]) else y[c, i] - offset[0, i]
    multiply(errors, raw, whitener.T, 1.0, 0.0)

    log_likelihood, determinant = 0.0, 1.0
    for i in range(p):
        determinant *= F[i, i]
        if i == p - 1 or not 1e-100 < determinant < 1e100:
            log_likelihood, determinant = log_likelihood - math.log(determinant), 1.0
    if definite and rows == data_sets:
        log_likelihood -= 0.5 * seen * LOG_2PI
        for i in range(p):
            log_likelihood -= 0.5 * errors[0, i] * errors[0, i]
    elif not score_with_unknowns(belief, means, y, C, whitener, variances, errors, spare):
        return False
    belief.totals[LOG_LIKELIHOOD] += log_likelihood
    if not definite:
        for i in range(p):
            for j in range(p):
                whitener[i, j] *= variances[0, i]

    multiply(root_gain, whitener, product, 1.0, 0.0)
    multiply(means, errors, root_gain, 1.0, 1.0)
    for i in range(d):
        before[0, i] = cov[i, i]
    multiply(cov, root_gain.T, root_gain, -1.0, 1.0)
    steep = False
    for i in range(d):
        steep |= cov[i, i] < STEEP_FALL * before[0, i]
    if steep and not _refine(belief.totals, cov, before, C, R, whitener, root_gain, spare):
        belief.totals[UNRESOLVED] = t
    belief.totals[FALLING] = 1.0 if steep else 0.0
    symmetrise(cov)
    return True


@inline
def _store(record: Record, n: int, belief: Belief, means: Floats, cov: Floats, data_sets: int, what: int) -> None:
    d, k = len(cov), len(means) - data_sets
    copy(entry(record.means, n, data_sets, d), means)
    copy(entry(record.cov, n, d, d), cov)
    if k:
        belief.totals[LOADED_STEPS] = n + 1
        loadings = matrix_at(means, data_sets * d, k, d)
        if what == FOR_SMOOTHER:
            copy(entry(record.loadings, n, k, d), loadings)
        else:
            independent_loadings(entry(record.loadings, n, k, d), loadings, belief.start)
            for j in range(k):
                record.start[n, j, 0], record.start[n, j, 1] = belief.start[j, k], belief.start[j, k + data_sets]


@kernel
def run_filter(
    part_arrays: tuple[Floats, ...],
    y: Floats,
    belief_arrays: tuple[Floats, ...],
    record: Record | None,
    what: int,
    spare: Floats,
    states: Size,
    sensors: Size,
    origin: int,
    begin: int,
    end: int,
    last_prediction: int,
) -> int:
    """Steps begin..end: update with y[t - origin], record, and predict if t <= last_prediction.

    y has shape (steps, data sets, sensors). Returns the step whose observation is impossible, or -1.
    """
    parts, belief = Parts(*part_arrays), Belief(*belief_arrays)  # plain tuples are quicker to pass, which online counts
    d, p, data_sets = size_of(states), size_of(sensors), y.shape[1]
    cov = matrix_at(belief.cov, 0, d, d)
    for t in range(begin, end):
        n, k = t - origin, int(belief.totals[UNKNOWNS])
        means, now = matrix_at(belief.means, 0, data_sets + k, d), entry(y, n, data_sets, p)
        if record is not None and what == PREDICTED:
            _store(record, n, belief, means, cov, data_sets, what)
        missing = True
        for i in range(p):
            missing &= math.isnan(now[0, i])
        if not missing:
            if not _update(parts, t, now, belief, means, cov, spare):
                return t
            if record is not None and what == FOR_SMOOTHER:
                whitened = matrix_at(record.whitened, 2 * n * p * d, p, d)
                multiply(whitened, scratch(spare, 3, p, p), scratch(spare, 0, p, d), 1.0, 0.0)
                copy(matrix_at(record.whitened, (2 * n + 1) * p * d, p, d), scratch(spare, 6, p, d))
                copy(entry(record.errors, n, data_sets, p), scratch(spare, 5, data_sets, p))
                copy(entry(record.loading_errors, n, k, p), matrix_at(spare, 5 * spare.shape[1] + data_sets * p, k, p))
        if record is not None and what in (FILTERED, FOR_SMOOTHER):
            _store(record, n, belief, means, cov, data_sets, what)
        if t <= last_prediction:
            predict(parts, t, means, cov, data_sets, spare)
            loadings = matrix_at(means, data_sets * d, k, d)
            changed = k > 0 and rebase(belief, loadings, missing, spare)
            if record is not None and changed and what == FOR_SMOOTHER:
                rebase_record(record.loadings, n + 1, spare)
                rebase_record(record.loading_errors, n + 1, spare)
            if k and t % 8 == 7 and has_decayed(loadings, cov, belief.start, spare):
                belief.totals[UNKNOWNS] = 0
    return -1
