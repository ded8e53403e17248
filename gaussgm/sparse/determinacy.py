"""Whether a problem's rows determine every variable. That depends on their entries, and not on their variances."""

import numpy as np

from gaussgm.core.arrays import Floats, Ints, Sparse, run_numbers
from gaussgm.core.tolerances import EPSILON, JOLT, SEMIDEFINITE_TOLERANCE, STEADY, TRIALS
from gaussgm.sparse import densities
from gaussgm.sparse.definiteness import NotDefinite, try_cholesky
from gaussgm.sparse.plan import Job
from gaussgm.sparse.problem import Problem
from gaussgm.sparse.row_factor import RowFactor

BALANCING_SWEEPS = 3
# Rounding a singular J cannot bring its condition down to this.
SURELY_DEFINITE = 1 / (256 * EPSILON)


def balance(A: Sparse, diagonal: Floats | None = None) -> tuple[Floats, Floats]:
    """Variances for the rows, and units for the columns, that make the entries alike in size (Curtis and Reid, 1972).

    A column keeps the unit that a potential with this `diagonal` gives it.
    """
    row, logs, size = run_numbers(A.indptr), np.log(np.abs(A.data)), A.shape[1]
    lengths, counts = np.diff(A.indptr), np.maximum(np.bincount(A.indices, minlength=size), 1)
    diagonal = np.zeros(size) if diagonal is None else np.abs(diagonal)
    log_units = given = -np.log(np.where(diagonal > 0, diagonal, 1.0)) / 2
    for _ in range(BALANCING_SWEEPS if logs.any() or diagonal.any() else 0):
        row_logs = np.bincount(row, logs + log_units[A.indices], len(lengths)) / np.maximum(lengths, 1)
        log_units = np.where(diagonal > 0, given, np.bincount(A.indices, row_logs[row] - logs, size) / counts)
    units = np.exp(log_units)
    return np.asarray(np.bincount(row, np.square(A.data * units[A.indices]), len(lengths)), float), units


def reach(A: Sparse, sizes: Floats) -> Floats:
    """For each variable, the largest value at which it would fill one of its rows, whose terms have these sizes."""
    largest = np.zeros(A.shape[1])
    np.maximum.at(largest, A.indices, np.repeat(sizes, np.diff(A.indptr)) / np.abs(A.data))
    return largest


def _jolted(problem: Problem, rng: np.random.Generator) -> Problem:
    """Each row is also scaled, so that its sums round differently."""
    scale, potential = rng.uniform(1, 2, len(problem.z)), problem.potential
    A = densities.scaled_rows(problem.A, scale)
    A.data *= 1 + rng.uniform(-JOLT, JOLT, A.nnz)
    if potential is not None:
        J = potential.J.copy()
        J.data += np.abs(J.data) * JOLT * rng.uniform(0.5, 1, J.nnz) * (J.indices == run_numbers(J.indptr))
        potential = potential._replace(J=J)
    return problem._replace(A=A, variances=problem.variances * scale**2, potential=potential)


def require_determined(problem: Problem, job: Job) -> Floats:
    """Raise `NotDefinite` if some direction is free, or held only by the input's last bits. Returns the units."""
    potential = problem.potential
    variances, units = balance(problem.A, None if potential is None else potential.J.diagonal())
    even = problem._replace(z=np.zeros(len(variances)), variances=variances)
    attempt = try_cholesky(densities.information(even)[1], None, job)
    if attempt is not None and attempt.condition < SURELY_DEFINITE:
        return units
    if potential is not None:  # it may be indefinite, and then need the rows' full weight
        even = even._replace(variances=np.minimum(variances, problem.variances))
    factor, rng = RowFactor(even, job), np.random.default_rng(1972)
    free = ~(factor.variances < np.inf)
    for _ in range(0 if free.any() else TRIALS):
        free |= ~(np.abs(RowFactor(_jolted(even, rng), job).variances - factor.variances) <= STEADY * factor.variances)
    if free.any():
        raise failure(problem, factor, np.flatnonzero(free), units)
    return units


def failure(problem: Problem, factor: RowFactor, pivots: Ints, units: Floats) -> NotDefinite:
    """What is wrong, given the pivots that failed."""
    order, steps = factor.plan.fronts.order, np.zeros((2, 2 * len(units)))
    steps[0, 2 * pivots[0]] = units[order[pivots[0]]]
    steps[1, 2 * pivots] = units[order[pivots]] * np.random.default_rng(1972).uniform(1, 2, len(pivots))
    first, every = np.nan_to_num(factor.back_substituted(*steps)[..., 0] / units)
    if problem.potential is not None:
        # A semidefinite potential would be flat along the direction.
        direction, J = first * units, problem.potential.J
        if (
            np.abs(J @ direction * units).max()
            > SEMIDEFINITE_TOLERANCE**0.5 * (abs(J) @ np.abs(direction) * units).max()
        ):
            return NotDefinite.along(first, singular=False)
    return NotDefinite.along(every, singular=True)
