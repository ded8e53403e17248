"""Priors on many variables at once: sparse, intrinsic, or from a `Gaussian`."""

from typing import Any

import numpy as np
from scipy import sparse

from gaussgm.core import checks
from gaussgm.core.arrays import LOG_2PI, Floats, Ints, Sparse, run_numbers
from gaussgm.core.errors import ModelError, NotPositiveDefiniteError
from gaussgm.core.tolerances import ASYMMETRY_TOLERANCE, CANCELLED, LONG_CANCELLED, MAGNIFICATION
from gaussgm.gaussian import Gaussian
from gaussgm.models import measurements
from gaussgm.models.information import Information
from gaussgm.sparse import densities, patterns
from gaussgm.sparse.cholesky import Cholesky
from gaussgm.sparse.definiteness import NotDefinite, factor_and_solve
from gaussgm.sparse.plan import Job
from gaussgm.sparse.problem import Problem
from gaussgm.sparse.residuals import precise_residual

# A diagonal with more entries than this is not worth holding as a dense matrix.
DENSE_DIAGONAL_LIMIT = 32
# Finding a null space costs a factorisation or two for each of its directions.
NULL_DIRECTIONS_SOUGHT = 16
# Inverting a covariance loses half the digits once a variable's variance is this many times that given all the others.
INFLATION_LIMIT = 1e8


def _diagonal(values: Floats) -> Sparse:
    return checks.canonical(sparse.diags_array(values, format="csr"))


def sparse_symmetric(value: Any, name: str, size: int) -> Sparse | None:
    """A symmetric matrix in sparse form, unless it is given densely or is a short diagonal."""
    if not sparse.issparse(value) or value.ndim < 2:
        values = checks.as_array(value, name)
        return (
            _diagonal(np.full(size, values)) if size > DENSE_DIAGONAL_LIMIT and values.shape in ((), (size,)) else None
        )
    if value.shape != (size, size):
        raise ModelError(f"{name} has shape {value.shape}; expected shape ({size}, {size})")
    return checks.symmetrised_sparse(checks.as_sparse(value, name), name, str)


def sparse_prior(mean: Floats, noise: Any, kind: str, null_space: Any) -> Problem | None:
    """The prior, unless it is best held as dense rows."""
    size = len(mean)
    matrix = sparse_symmetric(noise, kind, size)
    if null_space is not None:
        if kind != "precision":
            raise ModelError("null_space= goes with precision=; a singular cov makes a prior exact, not intrinsic")
        matrix = checks.as_sparse(checks.as_symmetric(noise, kind, size), kind) if matrix is None else matrix
    elif matrix is None:
        return None
    elif matrix.nnz == np.count_nonzero(diagonal := matrix.diagonal()):
        variances = measurements.diagonal_variances(diagonal, kind, size)
        if variances is None:
            raise ModelError(
                f"{kind} has a negative eigenvalue ({diagonal.min():.3g}); it must be positive semidefinite"
            )
        return Problem(_diagonal(np.ones(size)), mean, variances)
    elif kind == "cov":
        return None
    N = None if null_space is None else _as_null_space(null_space, size)
    matrix = _summing_to_zero(matrix if N is None else _flat_along(matrix, N))
    rank, logdet = _found_rank(matrix) if N is None else _given_rank(matrix, N)
    constant = (logdet - rank * LOG_2PI) / 2
    rows = _as_differences(matrix, mean, constant) if rank < size else None
    return rows or densities.of_potential(np.zeros(size), matrix, mean, constant)


def _factor(Q: Sparse, free: Ints) -> Cholesky:
    """Of Q on these rows. Raises `NotDefinite` only if it is singular there."""
    inner = Q if len(free) == Q.shape[0] else patterns.submatrix(Q, free)
    try:
        return factor_and_solve(inner, np.zeros(len(free)), Job())[0]
    except NotDefinite as failure:
        if failure.singular:
            raise
        rows = checks.listing(free[failure.rows].tolist())
        raise ModelError(f"precision has a negative eigenvalue, along rows {rows}; it must be semidefinite") from None


def _is_null(Q: Sparse, vectors: Floats) -> bool:
    """Whether Q sends each column to zero, to the digits that a typed or single-precision matrix has."""
    root = np.sqrt(np.abs(Q.diagonal()))[:, None]
    return bool((np.abs(Q @ vectors) <= ASYMMETRY_TOLERANCE * root * np.abs(root * vectors).max(0)).all())


def _log_volume(vectors: Floats) -> float:
    """log det N'N."""
    return 2 * float(np.log(np.linalg.svd(vectors, compute_uv=False)).sum())


def _as_null_space(value: Any, size: int) -> Floats:
    N = checks.as_array(value, "null_space")
    N = N[:, None] if N.ndim == 1 else N
    if N.ndim != 2 or len(N) != size or N.shape[1] > size:
        raise ModelError(f"null_space has shape {N.shape}; expected {size} rows, and a column for each direction")
    return N


def _summing_to_zero(Q: Sparse) -> Sparse:
    """If Q's rows sum to zero but for rounding, Q with last bits that make that exact, unless a weak entry feels it.

    Far from the prior's mean, even the last bit of a row's sum shows in the evidence.
    """
    ones = np.ones(Q.shape[0])
    sizes = abs(Q) @ ones
    last_bits = np.spacing(sizes)
    grid = np.maximum(last_bits[run_numbers(Q.indptr)], last_bits[Q.indices])
    if (np.abs(Q @ ones) > CANCELLED * sizes).any() or (grid * MAGNIFICATION > np.abs(Q.data)).any():
        return Q
    Q = sparse.csr_array((np.round(Q.data / grid) * grid, Q.indices, Q.indptr), Q.shape)
    return checks.canonical(Q - _diagonal(Q @ ones))


def _as_differences(Q: Sparse, mean: Floats, constant: float) -> Problem | None:
    """A Laplacian whose weights are too far apart for its rows to sum to exactly zero, as a row for each edge."""
    sums = np.abs(precise_residual(np.zeros(len(mean)), Q, np.ones(len(mean))))
    if not sums.any() or (sums > 2 * CANCELLED * Q.diagonal()).any() or (edges := sparse.triu(Q, 1)).max() > 0:
        return None
    weaker_end = np.minimum(Q.diagonal()[edges.row], Q.diagonal()[edges.col])
    felt = -edges.data > np.maximum(LONG_CANCELLED * weaker_end, np.finfo(float).tiny)
    picks, variances = _diagonal(np.ones(len(mean))), -1 / edges.data[felt]
    A = checks.canonical(picks[edges.row[felt]] - picks[edges.col[felt]])
    return Problem(A, A @ mean, variances, None, constant - densities.log_normals(0 * variances, variances).sum())


def _flat_along(Q: Sparse, N: Floats) -> Sparse:
    """Q with the diagonal that makes Q N zero, if its entries were rounded and N has a column for each piece of a map.

    Left as it is, such a Q would put a weak prior, or a negative one, on each piece's level.
    """
    level = N.sum(1)
    if np.count_nonzero(N, axis=1).max(initial=0) > 1:
        return Q
    excess, diagonal = (Q @ level) / np.where(level != 0, level, np.inf), np.abs(Q.diagonal())
    if (np.abs(excess) > ASYMMETRY_TOLERANCE * diagonal).any():
        return Q
    return checks.canonical(Q - _diagonal(excess)) if (np.abs(excess) > CANCELLED * diagonal).any() else Q


def _given_rank(Q: Sparse, N: Floats) -> tuple[int, float]:
    """The rank of Q, and the log of the product of its non-zero eigenvalues.

    Pin one row for each column of the null space N. That product is then det Q[free, free] det N'N / det N[pinned]^2.
    """
    from scipy.linalg import qr

    (size, count), diagonal = N.shape, Q.diagonal()
    unit_free = N * np.sqrt(np.where(diagonal > 0, diagonal, 1.0))[:, None]
    lengths = np.linalg.norm(unit_free, axis=0)
    if not lengths.all() or (count and np.linalg.matrix_rank(unit_free / lengths) < count):
        raise ModelError("the columns of null_space depend on one another; give one for each direction")
    if not _is_null(Q, N):
        raise ModelError("precision @ null_space is not zero; expected columns that span the null space of precision")
    pinned = qr((unit_free / lengths).T, mode="r", pivoting=True)[1][:count] if count else np.zeros(0, np.int64)
    try:
        logdet = _factor(Q, np.delete(np.arange(size), pinned)).logdet()
    except NotDefinite:
        raise ModelError(
            "precision is singular in more directions than null_space spans. "
            "A map in several pieces needs a column for each piece, islands included"
        ) from None
    return size - count, logdet + _log_volume(N / lengths) - _log_volume((N / lengths)[pinned])


def _found_rank(Q: Sparse) -> tuple[int, float]:
    """As `_given_rank`, pinning rows until the rest are definite."""
    size, used = Q.shape[0], np.flatnonzero(np.diff(Q.indptr))
    free, pinned = used, list[int]()
    for _ in range(NULL_DIRECTIONS_SOUGHT + 1):
        try:
            factor = _factor(Q, free)
        except NotDefinite as failure:
            pinned.append(int(free[failure.rows[0]]))
            free = np.delete(free, failure.rows[0])
            continue
        N = np.zeros((size, len(pinned)))
        N[pinned, range(len(pinned))] = 1
        if pinned:
            N[free] = -factor.solve(Q[pinned][:, free].toarray()).T
        if _is_null(Q, N):
            return len(free), factor.logdet() + _log_volume(N)
        break
    raise ModelError("precision is singular; give null_space=, with columns that span the directions it leaves free")


def of_gaussian(law: Gaussian, size: int) -> tuple[Floats, Floats, float]:
    """Independent rows [A z], their variances and a log constant, from whichever form a Gaussian was given in."""
    if law.dim != size:
        raise ModelError(f"the Gaussian has dimension {law.dim}; expected {size}")
    if law._given_moments:
        known = np.isfinite(law.var)
        cov = np.where(np.outer(known, known), law.cov, np.eye(size))
        rows = np.column_stack([np.eye(size), np.where(known, law.mean, 0.0)])
        rows, variances, constant = measurements.decorrelated(rows, cov, "cov")
        return rows, np.where(known, variances, np.inf), constant
    # With J = T' diag(1 / variances) T, the rows T x = z have T'(z / variances) = h.
    centre, slope = law._anchored()
    try:
        T, variances, constant = measurements.decorrelated(np.eye(size), law.J, "precision")
    except ModelError:
        raise NotPositiveDefiniteError("the Gaussian's J is indefinite, so it is no prior; use add_potential") from None
    pulls, said = np.linalg.solve(T.T, slope), variances < np.inf
    if (np.abs(pulls) > ASYMMETRY_TOLERANCE * (np.abs(T.T) @ np.abs(pulls * said)))[~said].any():
        raise NotPositiveDefiniteError(
            "the Gaussian's h pulls where its J is flat, so it is no prior; use add_potential"
        )
    return np.column_stack([T, T @ centre + pulls * np.where(said, variances, 0.0)]), variances, constant


def behind_moments(mean: Floats, cov: Floats, model: Information) -> Problem:
    """The residual form of a model whose J is inv(cov) and whose h is J mean."""
    size, constant = len(mean), float(model.h @ mean) / 2
    if model.J.nnz < size**2 or (model.diagonal * cov.diagonal()).max(initial=0) < INFLATION_LIMIT:
        return densities.of_potential(np.zeros(size), model.J, mean, constant)
    rows, variances, _ = measurements.decorrelated(np.column_stack([np.eye(size), mean]), cov, "cov")
    constant -= densities.log_normals(np.zeros(size), variances).sum()
    return Problem(checks.as_sparse(rows[:, :-1], "cov"), rows[:, -1].copy(), variances, None, constant)
