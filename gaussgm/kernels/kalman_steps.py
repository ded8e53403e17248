"""The Kalman predict and update steps, and the filter's loop.

A vague or diffuse part of x[0] never enters the covariance P, where it would swamp every other digit. It is a vector
of k unknowns s. `means` has one row for each data set and then one for each unknown, so that x ~ N(mean + s @ loadings,
P). What is known of s is the k rows of `start`, [U q D]: U is unit upper triangular, and the components of U s are
independent, with means q and variances D. D is inf where nothing is known, and 0 where it is known exactly.
"""

import math
from typing import NamedTuple

from gaussgm.arrays import LOG_2PI, Floats
from gaussgm.kernels.dense import copy, eliminate, multiply, set_diagonal, solve_triangle, symmetrise
from gaussgm.runtime import Size, helper, inline, kernel, matrix_at, size_of, viewer

# Fields of `totals`. UNKNOWNS is k, until the loadings have decayed to nothing. UNRESOLVED is the last step at which
# a variance cancelled to rounding, which is right only if some observation noise is zero.
LOG_LIKELIHOOD, UNKNOWNS, LOADED_STEPS, UNRESOLVED = range(4)
# What the filter records.
NOTHING, FILTERED, PREDICTED, FOR_SMOOTHER = range(4)
SPARE_MATRICES = 11

ZERO_VARIANCE = 1e-14  # against the terms that it is the sum of
ZERO_LOADING = 1e-11
NEGLIGIBLE_DEVIATIONS = 1e-14
STEEP_FALL = 1e-4  # a variance that falls by more than this in one update is recomputed in Joseph's form


class Parts(NamedTuple):
    """Each has one entry for all steps, or one for each."""

    transition: Floats
    shift: Floats
    process_cov: Floats
    observation: Floats
    offset: Floats
    observation_cov: Floats


class Belief(NamedTuple):
    means: Floats
    cov: Floats
    start: Floats
    totals: Floats
    sensitivity: Floats  # of the observations to each state: puts loadings into common units


class Record(NamedTuple):
    """By step. The filter alone fills `start`; only the smoother needs the last three."""

    means: Floats
    cov: Floats
    loadings: Floats
    start: Floats
    whitened: Floats  # W C and W C P, where W whitens the innovation
    errors: Floats
    loading_errors: Floats


@viewer
def entry(stack: Floats, t: int, rows: int, columns: int) -> Floats:
    return matrix_at(stack, (t if len(stack) > 1 else 0) * rows * columns, rows, columns)


@viewer
def scratch(spare: Floats, which: int, rows: int, columns: int) -> Floats:
    return matrix_at(spare, which * spare.shape[1], rows, columns)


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
def _absorb(start: Floats, row: Floats, noise: Floats, variance: float) -> tuple[float, float]:
    """Fold row[:k] @ s = row[k:] into `start`, by Givens rotations without square roots (Gentleman, 1973).

    Leaves the prediction errors in row[k:]. Returns their variance, which is inf if the row went to determine a new
    unknown, and then the log of the Jacobian of that.
    """
    k, last = len(start), start.shape[1] - 1
    for j in range(k):
        x, known = row[j], start[j, last]
        if x == 0.0 or (abs(x) <= noise[j] and (variance == 0.0 or known == math.inf)):
            continue
        if known == math.inf:
            for column in range(j + 1, last):
                start[j, column] = row[column] / x
            start[j, last] = variance / x / x
            return math.inf, -math.log(abs(x))
        total = variance + x * x * known
        keep, take = (variance / total, x * known / total) if total > 0.0 else (1.0, 0.0)
        for column in range(j + 1, last):
            old = start[j, column]
            start[j, column] = keep * old + take * row[column]
            row[column] -= x * old
            if column < k:
                noise[column] += ZERO_LOADING * abs(x * old)
        start[j, last], variance = known * keep, total
    return variance, 0.0


@helper
def _score_with_unknowns(
    belief: Belief,
    means: Floats,
    y: Floats,
    C: Floats,
    whitener: Floats,
    variances: Floats,
    errors: Floats,
    spare: Floats,
) -> bool:
    """Add whitened errors to `start` and to the likelihood. Returns False if a noiseless one is impossible."""
    data_sets, (p, d) = len(y), C.shape
    k = len(means) - data_sets
    row, noise, sizes = spare[8], spare[9], spare[10]
    start = matrix_at(belief.start, 0, k, k + data_sets + 1)
    for i in range(p):
        if math.isnan(y[0, i]):
            continue
        # Rounding in this row is judged by the size of the terms that it is the sum of.
        for j in range(k):
            row[j], noise[j] = -errors[data_sets + j, i], 0.0
        for c in range(data_sets):
            row[k + c] = errors[c, i]
        size = 0.0
        fragile = variances[0, i] == 0.0
        for j in range(k):
            fragile |= start[j, k + data_sets] == math.inf
        if fragile:
            for n in range(d):
                sizes[n] = 0.0
                for m in range(i + 1):
                    sizes[n] += abs(whitener[i, m] * C[m, n])
                size += sizes[n] * abs(means[0, n])
            for j in range(k):
                largest = 0.0
                for n in range(d):
                    largest = max(largest, abs(means[data_sets + j, n]) * belief.sensitivity[n])
                for n in range(d):
                    term = (
                        largest / belief.sensitivity[n] if belief.sensitivity[n] > 0.0 else abs(means[data_sets + j, n])
                    )
                    noise[j] += ZERO_LOADING * sizes[n] * term
                size += abs(row[j] * start[j, k])
        variance, jacobian = _absorb(start, row, noise, variances[0, i])
        if variance == math.inf:
            belief.totals[LOG_LIKELIHOOD] += jacobian
        elif variance > 0.0:
            belief.totals[LOG_LIKELIHOOD] -= 0.5 * (LOG_2PI + math.log(variance) + row[k] * row[k] / variance)
        elif abs(row[k]) > 1e-6 * (size + abs(y[0, i])):
            return False
    return True


@helper
def _refine(
    cov: Floats, before: Floats, C: Floats, R: Floats, whitener: Floats, root_gain: Floats, spare: Floats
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
        resolved &= cov[i, i] >= 1e-12 * before[0, i] * min(abs(kept), 1.0)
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
    elif not _score_with_unknowns(belief, means, y, C, whitener, variances, errors, spare):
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
    if steep and not _refine(cov, before, C, R, whitener, root_gain, spare):
        belief.totals[UNRESOLVED] = t
    symmetrise(cov)
    return True


@helper
def independent_loadings(out: Floats, loadings: Floats, start: Floats) -> None:
    """The loadings on the independent components U s."""
    copy(out, loadings)
    solve_triangle(start, out, True)
    for j in range(len(out)):
        if start[j, start.shape[1] - 1] == math.inf:
            for i in range(out.shape[1]):
                if abs(out[j, i]) <= ZERO_LOADING * abs(loadings[j, i]):
                    out[j, i] = 0.0


@helper
def _has_decayed(loadings: Floats, cov: Floats, start: Floats, spare: Floats) -> bool:
    """Whether the unknowns no longer move any state by more than its rounding."""
    k, d = loadings.shape
    for j in range(k):
        for i in range(d):
            if abs(loadings[j, i]) < 1e-140:  # before they turn denormal, and slow
                loadings[j, i] = 0.0
    independent = scratch(spare, 0, k, d)
    independent_loadings(independent, loadings, start)
    for j in range(k):
        reach = math.sqrt(start[j, start.shape[1] - 1])
        for column in range(k, start.shape[1] - 1):
            reach = max(reach, abs(start[j, column]))
        for i in range(d):
            if (
                independent[j, i] != 0.0
                and not (independent[j, i] * reach) ** 2 <= NEGLIGIBLE_DEVIATIONS**2 * cov[i, i]
            ):
                return False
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
            if k and t % 8 == 7 and _has_decayed(matrix_at(means, data_sets * d, k, d), cov, belief.start, spare):
                belief.totals[UNKNOWNS] = 0
    return -1
