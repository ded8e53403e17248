"""Residuals whose terms nearly cancel, in double-double arithmetic."""

import numpy as np

from gaussgm.core.arrays import Floats, Ints, Sparse
from gaussgm.dense.pairs import lengthened, plus_product
from gaussgm.runtime import kernel


@kernel
def _subtract(indptr: Ints, indices: Ints, values: Floats, z: Floats, x: Floats, out: Floats) -> None:
    """out = z - A x, where x and out are long."""
    for k in range(len(z)):
        total = z[k], 0.0
        for e in range(indptr[k], indptr[k + 1]):
            total = plus_product(total, (x[2 * indices[e]], x[2 * indices[e] + 1]), (-values[e], 0.0))
        out[2 * k], out[2 * k + 1] = total


def long_residual(z: Floats, A: Sparse, x: Floats) -> Floats:
    """z - A x, for a long x. The result is long too."""
    out = np.empty(2 * len(z))
    _subtract.for_work(3 * A.nnz)(A.indptr, A.indices, A.data, np.ascontiguousarray(z), x, out)
    return out


def precise_residual(z: Floats, A: Sparse, x: Floats) -> Floats:
    """z - A x, rounded only once."""
    return long_residual(z, A, lengthened(x))[::2].copy()
