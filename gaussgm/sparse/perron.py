"""The largest eigenvalue of a symmetric matrix with no negative entry, and its eigenvector."""

import numpy as np
from scipy import sparse

from gaussgm.core.arrays import Floats, Ints, Sparse
from gaussgm.core.checks import canonical
from gaussgm.runtime import Progress
from gaussgm.sparse.cholesky import Cholesky

DENSE_SIZE = 200
MIN_STEPS, MAX_STEPS, MAX_PRODUCT_ENTRIES = 2000, 20_000, 1e10
SHIFT_MARGIN = 1e-9


def spectral_radius(matrix: Sparse, start: Floats) -> float:
    """From below, by Lanczos from a positive vector.

    ARPACK keeps a basis and restarts, and so takes minutes on a large grid, whose top eigenvalues differ by 1e-5.
    The value alone needs neither.
    """
    from scipy.linalg import blas, eigvalsh_tridiagonal

    if len(start) <= DENSE_SIZE or not matrix.nnz:
        return float(np.linalg.eigvalsh(matrix.toarray())[-1]) if matrix.nnz else 0.0
    limit = int(np.clip(MAX_PRODUCT_ENTRIES / (matrix.nnz + 5 * len(start)), MIN_STEPS, MAX_STEPS))
    previous, vector = np.zeros(len(start)), start / np.linalg.norm(start)
    diagonal, off, radius, check = [], [0.0], 0.0, 30
    with Progress("walk radius") as bar:
        for step in range(1, limit + 1):
            product = blas.daxpy(previous, matrix @ vector, a=-off[-1])
            diagonal.append(blas.ddot(product, vector))
            product = blas.daxpy(vector, product, a=-diagonal[-1])
            off.append(blas.ddot(product, product) ** 0.5)
            exhausted = off[-1] <= 1e-14 * diagonal[0]
            if exhausted or step in (check, limit):
                top = eigvalsh_tridiagonal(diagonal, off[1:-1], select="i", select_range=(step - 1, step - 1))
                before, radius, check = radius, float(top[0]), step + max(30, step // 4)
                if exhausted or radius - before <= 1e-12 * radius:
                    break
            previous, vector = vector, blas.dscal(1 / off[-1], product)
            bar.advance()
    return radius


def per_component(ufunc: np.ufunc, values: Floats, component: Ints) -> Floats:
    result = np.empty(component.max(initial=-1) + 1)
    result[component] = values
    ufunc.at(result, component, values)
    return result


def perron_pairs(matrix: Sparse, component: Ints) -> tuple[Floats, Floats]:
    """For each component, the radius r and the ratio of the largest entry of its Perron vector v to the smallest.

    Noda's iteration keeps v positive, with matrix v <= r v, so bounds built on the pair hold even if it stops early.
    """
    vector, plan = np.ones(len(component)), None
    radii = per_component(np.maximum, matrix @ vector, component)
    for _ in range(40):
        shift = np.where(radii > 0, radii * (1 + SHIFT_MARGIN), 1.0)[component]
        factor = Cholesky(canonical(sparse.diags_array(shift) - matrix), plan=plan)  # only its diagonal changes
        before, vector, plan = vector, factor.solve(vector[None])[0], factor.plan
        del factor  # or two would be in memory at once
        vector = np.maximum(vector / per_component(np.maximum, vector, component)[component], 1e-280)
        radii = per_component(np.maximum, matrix @ vector / vector, component)
        if np.abs(vector / before - 1).max(initial=0) < 1e-7:
            break
    return radii, 1 / per_component(np.minimum, vector, component)
