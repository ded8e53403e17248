"""The row rule, against the covariance form in high precision."""

import math

import mpmath
import numpy as np
import pytest

from gaussgm.dense import rows
from gaussgm.runtime import kernel


@kernel
def add_all(triangle, variances, table, noise, sizes):
    total = 0.0
    for k in range(len(table)):
        noise[k], lead = rows.add_row(triangle, variances, table[k], noise[k], sizes)
        total += rows.log_density(table[k, len(triangle)], noise[k], lead)
    return total


def eliminated(table, noise, count):
    table, noise = np.array(table, float), np.array(noise, float)
    triangle, variances = np.eye(count, table.shape[1]), np.full(count, np.inf)
    evidence = add_all.for_work(1)(triangle, variances, table, noise, np.empty(table.shape[1]))
    return triangle, variances, evidence, table[:, count:], noise


@pytest.mark.parametrize("tight", [1e-8, 1e-20, 0])
def test_tight_rows_keep_their_digits(mode, tight):
    rng = np.random.default_rng(0)
    A, noise = rng.standard_normal((12, 6)), rng.permutation([tight] * 3 + [1.0] * 8 + [1e12])
    Z = A @ rng.standard_normal((6, 2)) + np.sqrt(noise)[:, None] * rng.standard_normal((12, 2))
    triangle, variances, evidence, _, _ = eliminated(np.hstack([A, Z]), noise, 6)
    with mpmath.workdps(150):
        weights = mpmath.diag([1 / mpmath.mpf(s or "1e-60") for s in noise])
        A, Z = mpmath.matrix(A), mpmath.matrix(Z)
        cov = (A.T * weights * A) ** -1
        mean = cov * A.T * weights * Z
        misfit = (A * mean - Z)[:, 0]
        logdets = mpmath.log(mpmath.det(cov) * mpmath.fprod(weights[k, k] for k in range(12)))
        expected = (logdets - 6 * mpmath.log(2 * mpmath.pi) - (misfit.T * weights * misfit)[0]) / 2
    inverse = np.linalg.inv(triangle[:, :6])
    np.testing.assert_allclose(inverse @ triangle[:, 6:], np.array(mean.tolist(), float), atol=1e-11)
    np.testing.assert_allclose(inverse**2 @ variances, [float(cov[i, i]) for i in range(6)], rtol=1e-11)
    assert evidence == pytest.approx(float(expected), abs=1e-10)


def test_a_repeated_exact_row_determines_nothing_new(mode):
    first, second = np.array([0.3, 0.7, 0.1, 1.0]), np.array([0.9, -0.2, 0.6, 2.0])
    repeat = 0.7 * first + 0.1 * second
    table = [first, second, repeat, repeat + np.array([0, 0, 0, 0.5]), [0, 0, 1, 5]]
    _, variances, _, residuals, left = eliminated(table, [0, 0, 0, 0, math.inf], 3)
    assert variances.tolist() == [0, 0, math.inf]
    assert left[2:4].tolist() == [0, 0]
    np.testing.assert_allclose(residuals[2:4, 0], [0, 0.5], atol=1e-15)
