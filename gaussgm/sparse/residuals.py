"""Residuals whose terms nearly cancel, in NumPy alone, so that nothing has to be compiled."""

import numpy as np

from gaussgm.core.arrays import Floats, Sparse, run_numbers

# The bits of a float to keep, so that the product of two is exact.
LEADING_BITS = -(2**27)


def _leading(values: Floats) -> Floats:
    return (values.view(np.int64) & LEADING_BITS).view(np.float64)


def precise_residual(b: Floats, matrix: Sparse, x: Floats) -> Floats:
    """b - matrix x, with some twenty more bits in the sums than a float has."""
    row, factors = run_numbers(matrix.indptr), x[matrix.indices]
    left, right = _leading(matrix.data), _leading(factors)
    products = left * right
    # Adding and taking away a number this large rounds a row's products to a grid on which they sum exactly.
    grid = 4 * np.bincount(row, np.abs(products), len(b))[row]
    coarse = (products + grid) - grid
    rest = (products - coarse) + left * (factors - right) + (matrix.data - left) * factors
    return (b - np.bincount(row, coarse, len(b))) - np.bincount(row, rest, len(b))
