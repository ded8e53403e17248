"""Algebra on a `Problem`, the residual form of a density: no step goes through h = J mean."""

import numpy as np
from scipy import sparse

from gaussgm.core.arrays import LOG_2PI, Floats, Ints, Sparse
from gaussgm.core.checks import canonical
from gaussgm.core.errors import ModelError
from gaussgm.core.tolerances import MAGNIFICATION
from gaussgm.sparse import patterns
from gaussgm.sparse.problem import Potential, Problem
from gaussgm.sparse.residuals import precise_residual


def of_potential(h: Floats, J: Sparse, centre: Floats | None = None, constant: float = 0.0) -> Problem:
    potential = Potential(J, h, np.zeros(len(h)) if centre is None else centre)
    return Problem(canonical(sparse.csr_array((0, len(h)))), np.zeros(0), np.zeros(0), potential, constant)


def scaled_rows(matrix: Sparse, scale: Floats) -> Sparse:
    values = matrix.data * np.repeat(scale, np.diff(matrix.indptr))
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def information(problem: Problem) -> tuple[Floats, Sparse]:
    """h and J, if no row is exact."""
    with np.errstate(over="ignore", invalid="ignore"):
        scale = 1 / np.sqrt(problem.variances)
        whitened = scaled_rows(problem.A, scale)
        left = whitened.T.tocsr()
        h, J = left @ (problem.z * scale), left @ whitened
        if (potential := problem.potential) is not None:
            h, J = h + potential.h + potential.J @ potential.centre, J + potential.J
    for values, what in ((J.data, "precisions"), (h, "potentials")):
        if not np.isfinite(values).all():
            raise ModelError(f"the factors' {what} overflow float64; rescale the model")
    return h, canonical(J)


def gradient(problem: Problem, x: Floats) -> Floats:
    """h - J x, if no row is exact."""
    total: Floats = problem.A.T @ ((problem.z - problem.A @ x) / problem.variances)
    if (potential := problem.potential) is not None:
        total += potential.h - potential.J @ (x - potential.centre)
    return total


def log_normals(residuals: Floats, variances: Floats) -> Floats:
    """The log density of each residual. Exact rows and those that say nothing count as 1."""
    noisy = (variances > 0) & (variances < np.inf)
    safe = np.where(noisy, variances, 1.0)
    return np.where(noisy, -(LOG_2PI + np.log(safe) + np.square(residuals) / safe) / 2, 0.0)


def is_far(potential: Potential, x: Floats) -> bool:
    """Whether the terms of its log at x are so large that their rounding would show."""
    return bool(np.abs(potential.J.diagonal()) @ np.square(x - potential.centre) > MAGNIFICATION)


def recentred(potential: Potential, centre: Floats) -> tuple[Potential, float]:
    """The same potential about another centre, and its log there."""
    step = centre - potential.centre
    # A long step along a null space of J cancels.
    pull = -precise_residual(0 * step, potential.J, step) if is_far(potential, centre) else potential.J @ step
    return Potential(potential.J, potential.h - pull, centre), float((potential.h - pull / 2) @ step)


def about(problem: Problem, centre: Floats) -> Problem:
    """The same density, with its potential about another centre. Near the mean, its constant does not cancel."""
    if problem.potential is None:
        return problem
    potential, value = recentred(problem.potential, centre)
    return problem._replace(potential=potential, constant=problem.constant + value)


def log_density(problem: Problem, x: Floats) -> float:
    total = problem.constant + float(log_normals(problem.z - problem.A @ x, problem.variances).sum())
    return total if problem.potential is None else total + recentred(problem.potential, x)[1]


def restricted(problem: Problem, columns: Ints, x: Floats) -> Problem:
    """The density of these columns, in this order, with the others held at x."""
    held = x.copy()
    held[columns] = 0
    A, z = canonical(problem.A[:, columns]), problem.z - problem.A @ held
    live = np.diff(A.indptr) > 0
    potential, constant = problem.potential, problem.constant + log_normals(z[~live], problem.variances[~live]).sum()
    if potential is not None:
        held[columns] = potential.centre[columns]
        potential, value = recentred(potential, held)
        potential = Potential(patterns.submatrix(potential.J, columns), potential.h[columns], held[columns])
        constant += value
    return Problem(
        canonical(A[live]), z[live], problem.variances[live], potential, float(constant), problem.semidefinite
    )


def with_rows(problem: Problem, rows: Ints) -> Problem:
    return problem._replace(A=problem.A[rows], z=problem.z[rows], variances=problem.variances[rows])


def widened(problem: Problem, columns: Ints, size: int) -> Problem:
    """The same density among `size` variables, of which its own are these."""
    A, potential = problem.A, problem.potential
    A = canonical(sparse.csr_array((A.data, columns[A.indices], A.indptr), (A.shape[0], size), copy=True))
    if potential is not None:
        entries, vectors = potential.J.tocoo(), np.zeros((2, size))
        vectors[:, columns] = potential.h, potential.centre
        J = patterns.from_entries(entries.data, columns[entries.row], columns[entries.col], (size, size))
        potential = Potential(J, *vectors)
    return problem._replace(A=A, potential=potential)


def product(first: Problem, second: Problem) -> Problem:
    potential, constant = first.potential or second.potential, first.constant + second.constant
    if first.potential and second.potential:
        centre = np.where(first.potential.centre != 0, first.potential.centre, second.potential.centre)
        (one, log_one), (other, log_other) = recentred(first.potential, centre), recentred(second.potential, centre)
        potential = Potential(canonical(one.J + other.J), one.h + other.h, centre)
        constant += log_one + log_other
    A = canonical(sparse.vstack([first.A, second.A], format="csr"))
    z, variances = np.append(first.z, second.z), np.append(first.variances, second.variances)
    return Problem(A, z, variances, potential, constant, first.semidefinite and second.potential is None)
