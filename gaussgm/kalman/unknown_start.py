"""What the Kalman filter learns of the unknown part of its start. `kalman_state` has the notation."""

import math

from gaussgm.core.arrays import LOG_2PI, Floats
from gaussgm.dense.blocks import add_multiple, copy, multiply, scratch, set_diagonal, solve_triangle
from gaussgm.kalman.kalman_state import (
    LOG_LIKELIHOOD,
    UPDATES,
    VANISHED,
    ZERO_LOADING,
    Belief,
    entry,
)
from gaussgm.runtime import helper, inline, matrix_at

NEGLIGIBLE_DEVIATIONS = 1e-14
UNDERFLOW = 1e-140  # a loading whose square is about to turn denormal
NEARLY_PARALLEL = 1e-3  # the squared sine of the angle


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
def score_with_unknowns(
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
    belief.totals[UPDATES] += 1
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
def has_decayed(loadings: Floats, cov: Floats, start: Floats, spare: Floats) -> bool:
    """Whether the unknowns no longer move any state by more than its rounding."""
    k, d = loadings.shape
    for j in range(k):
        for i in range(d):
            if abs(loadings[j, i]) < UNDERFLOW:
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
def _is_untouched(start: Floats, j: int) -> bool:
    """Whether no observation has involved this diffuse unknown."""
    untouched = bool(start[j, start.shape[1] - 1] == math.inf)
    for i in range(j):
        untouched &= start[i, j] == 0.0
    return untouched


@inline
def _product(x: Floats, y: Floats, weight: Floats) -> float:
    total = 0.0
    for i in range(len(weight)):
        total += (x[i] * weight[i]) * (y[i] * weight[i])
    return total


@helper
def _part_loadings(belief: Belief, loadings: Floats, change: Floats, spare: Floats) -> bool:
    """Gram-Schmidt on the untouched unknowns, if any is nearly in the span of the others. Repeats it on `change`."""
    k, d = loadings.shape
    weight, parted, moves, needed = belief.sensitivity, scratch(spare, 0, k, d), scratch(spare, 1, k, k), False
    copy(parted, loadings)
    copy(moves, change)
    for j in range(k):
        if not _is_untouched(belief.start, j):
            continue
        before = _product(loadings[j], loadings[j], weight)
        if 0.0 < before < (1e10 * UNDERFLOW) ** 2:
            belief.totals[VANISHED] = 1
        elif before == 0.0:  # never observable, so only which of its loadings are zero matters
            for n in range(d):
                loadings[j, n] = parted[j, n] = loadings[j, n] * (1e50 if abs(loadings[j, n]) < 1e-50 else 1.0)
        for i in range(j):
            size = _product(parted[i], parted[i], weight) if _is_untouched(belief.start, i) else 0.0
            if size > 0.0:
                share = -_product(parted[i], parted[j], weight) / size
                add_multiple(parted[j], share, parted[i], d)
                add_multiple(moves[j], share, moves[i], k)
        needed |= _product(parted[j], parted[j], weight) < NEARLY_PARALLEL * before
        for n in range(d):
            if abs(parted[j, n]) <= ZERO_LOADING * abs(loadings[j, n]):
                parted[j, n] = 0.0
    if needed:
        copy(loadings, parted)
        copy(change, moves)
    return needed


@helper
def rebase(belief: Belief, loadings: Floats, in_gap: bool, spare: Floats) -> bool:
    """Keep the loadings of undetermined unknowns apart. Returns whether they were multiplied by spare matrix 2.

    While nothing is observed they all turn towards the slowest mode, and rounding would erase the others. Flat priors
    allow any change of unknowns, and one with determinant 1 leaves the likelihood alone.
    """
    (k, d), start = loadings.shape, belief.start
    free = touched = False
    for j in range(k):
        if start[j, start.shape[1] - 1] == math.inf:
            free, touched = True, touched or not _is_untouched(start, j)
    if not free:
        return False
    change = scratch(spare, 2, k, k)
    set_diagonal(change, 1.0)
    # After d updates, what is still undetermined is so for good, and keeping U keeps its rounding recognisable.
    touched &= in_gap and belief.totals[UPDATES] < d
    if touched:
        independent = scratch(spare, 0, k, d)
        independent_loadings(independent, loadings, start)
        copy(loadings, independent)
        solve_triangle(start, change, True)
        for i in range(k):
            for j in range(i + 1, k):
                start[i, j] = 0.0
    return _part_loadings(belief, loadings, change, spare) or touched


@helper
def rebase_record(stack: Floats, steps: int, spare: Floats) -> None:
    """Bring what was recorded of the unknowns before a `rebase` into line with it."""
    _, k, width = stack.shape
    before = scratch(spare, 0, k, width)
    for n in range(steps):
        copy(before, entry(stack, n, k, width))
        multiply(entry(stack, n, k, width), scratch(spare, 2, k, k), before, 1.0, 0.0)
