"""Telling a definite matrix from a singular or an indefinite one, and finding the direction that offends."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from gaussgm.core.arrays import Floats, Ints, Sparse
from gaussgm.core.checks import canonical
from gaussgm.core.tolerances import ROUNDING, SEMIDEFINITE_TOLERANCE
from gaussgm.sparse import patterns
from gaussgm.sparse.cholesky import Cholesky, PivotFailure
from gaussgm.sparse.plan import Job

# A component this small, against the largest, is not part of a direction.
NEGLIGIBLE = 1e-4
# Below this condition a matrix is far from singular, and its least curvature need not be looked at.
PLAINLY_DEFINITE = 1e6


class NotDefinite(Exception):
    """Carries the rows along which a matrix fails, for a layer with labels to report."""

    def __init__(self, rows: Ints, *, singular: bool) -> None:
        self.rows, self.singular = rows, singular

    @classmethod
    def along(cls, unit_free_direction: Floats, *, singular: bool) -> "NotDefinite":
        size = np.abs(unit_free_direction)
        return cls(np.flatnonzero(size > NEGLIGIBLE * size.max()), singular=singular)


@lru_cache(maxsize=2)
def _uniform(size: int) -> Floats:
    return np.random.default_rng(2019).uniform(-1, 1, size)


def probe(size: int) -> Floats:
    """A fixed vector that no direction of a real model is orthogonal to."""
    return _uniform(size).copy()


def require_positive_diagonal(matrix: Sparse, diagonal: Floats) -> None:
    if diagonal.min(initial=1) > 0:
        return
    negative = (diagonal < 0) | ((diagonal == 0) & (abs(matrix) @ np.ones(len(diagonal)) > 0))
    raise NotDefinite(np.flatnonzero(negative if negative.any() else diagonal == 0), singular=not negative.any())


def require_curvature(matrix: Sparse, x: Floats, root_diagonal: Floats) -> None:
    """Raise unless x'Ax is positive by more than the rounding in A."""
    x = x / np.abs(x * root_diagonal).max()
    curvature, bound = x @ (matrix @ x), np.abs(x) @ (abs(matrix) @ np.abs(x))
    if not curvature > 4 * ROUNDING * bound:
        raise NotDefinite.along(x * root_diagonal, singular=curvature > -SEMIDEFINITE_TOLERANCE * bound)


class Attempt(NamedTuple):
    factor: Cholesky
    solution: Floats
    condition: float  # about the reciprocal of the least eigenvalue, once the diagonal is scaled to 1
    weakest: Floats  # about its eigenvector, in the matrix's own units


def try_cholesky(matrix: Sparse, h: Floats | None, job: Job, diagonal: Floats | None = None) -> Attempt | None:
    """Factor, and solve for h. Returns None if a pivot is not positive."""
    diagonal = matrix.diagonal() if diagonal is None else diagonal
    if not diagonal.min(initial=1) > 0:
        return None
    matrix, plan = job.planned(matrix)
    try:
        factor = Cholesky(matrix, job.workers, job.progress, plan)
    except PivotFailure:
        return None
    # Rounding can leave a singular matrix with positive pivots of any size. Inverse iteration cannot miss it.
    root, start = np.sqrt(diagonal), probe(len(diagonal))
    solutions = factor.solve(np.column_stack([start * root] if h is None else [h, start * root]).T)
    with np.errstate(all="ignore"):
        end = solutions[-1] * root
        condition = float(np.square(end).sum() / abs((end * start).sum())) if len(end) else 1.0
    return Attempt(factor, solutions[0].copy(), condition, solutions[-1])


def factor_and_solve(matrix: Sparse, h: Floats, job: Job) -> tuple[Cholesky, Floats]:
    """Factor a matrix that must be definite, and solve for h. Raises `NotDefinite`."""
    diagonal = matrix.diagonal()
    require_positive_diagonal(matrix, diagonal)
    attempt = try_cholesky(matrix, h, job, diagonal)
    if attempt is None:
        raise _explain(matrix, diagonal, job.workers)
    if not attempt.condition < PLAINLY_DEFINITE:
        require_curvature(matrix, attempt.weakest, np.sqrt(diagonal))
    return attempt.factor, attempt.solution


def _explain(matrix: Sparse, diagonal: Floats, workers: int | None) -> NotDefinite:
    root = np.sqrt(diagonal)
    shifted = canonical(matrix + sparse.diags_array(SEMIDEFINITE_TOLERANCE * diagonal))
    try:
        factor = Cholesky(shifted, workers)
    except PivotFailure as failure:
        rows, last = failure.rows[:-1], failure.rows[-1:]
        coupling = patterns.dense_block(shifted, last, rows)[0]
        direction = np.zeros(len(root))
        direction[last] = 1
        try:
            direction[rows] = -Cholesky(patterns.submatrix(shifted, rows), workers).solve(coupling[None])[0]
        except PivotFailure:  # so close to the edge that another order of elimination tips it over
            direction[rows] = 1 / root[rows]
        return NotDefinite.along(direction * root, singular=False)
    # With weights of one sign, a floating component cannot cancel itself out of the direction.
    direction = 2 + probe(len(root))
    for _ in range(3):
        direction = factor.solve(direction[None] * root)[0] * root
    return NotDefinite.along(direction, singular=True)
