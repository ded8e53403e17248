"""Files that release 0.2.0 wrote. They stand for users' files, so never write them again.

What each must hold is worked out here with dense arrays, from the model as it was typed.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal, norm

import gaussgm as gm


@pytest.fixture(params=[".json", ".npz"])
def load(request):
    return lambda name: gm.load(Path(__file__).parents[1] / "samples" / f"v2-{name}{request.param}")


def assert_posterior(result, mean, cov, A, z, noise):
    """x ~ N(mean, cov), and z = A x + noise."""
    A = np.array(A, float)
    spread = A @ cov @ A.T + noise
    gain = np.linalg.solve(spread, A @ cov).T
    assert_allclose(result.mean, mean + gain @ (z - A @ mean), rtol=1e-12)
    assert_allclose(result.var, np.diag(cov - gain @ A @ cov), atol=1e-12)
    assert_allclose(result.log_evidence, multivariate_normal(A @ mean, spread).logpdf(z), rtol=1e-9)


def test_exact_silent_and_bulk_factors(load):
    graph = load("constraints")
    assert graph.factors == ["joint", "tie", "half silent", ("pairs", 0), ("pairs", 1)]
    A = [[1, 1, -1], [1, 0, 0], [0, 1, 0], [0, 1, 1]]
    cov = np.array([[4, 1, 0], [1, 2, 0.5], [0, 0.5, 3]])
    assert_posterior(gm.exact(graph), np.array([1, 2, 3]), cov, A, [0.5, 2, 1, 4], np.diag([0, 0.5, 2, 2]))
    graph.remove_factor("pairs")
    assert len(graph.factors) == 3


def test_an_intrinsic_prior_far_from_the_origin_with_a_wide_constraint(load):
    """A random walk of 30 steps with precision 3, whose sum is fixed."""
    result, differences = gm.exact(load("intrinsic")), np.diff(np.eye(30), axis=0)
    assert_allclose(result.mean - 5e6, np.arange(30) - 14.5, atol=1e-8)
    assert_allclose(result.var, np.diag(np.linalg.pinv(3 * differences.T @ differences)), rtol=1e-10)
    assert_allclose(result.log_evidence, -np.log(30) / 2, rtol=1e-9)


def test_a_graph_with_dates_keeps_its_constant_and_its_digits(load):
    """N(1.7e9, 1), then two steps of 1 with variance 1e-8, given that the last is 1.7e9 + 3."""
    graph = load("dates")
    assert list(graph) == [pd.Timestamp("2024-03-30", tz="Europe/Paris"), pd.Period("2024-04", "M")]
    result = gm.exact(graph)
    assert_allclose(result.mean - 1.7e9, [1, 2], atol=1e-6)
    assert_allclose(result.log_evidence, norm(2, np.sqrt(1 + 2e-8)).logpdf(3), rtol=1e-6)


def test_an_online_graph_that_has_forgotten_its_past(load):
    """A unit random walk from N(0, 1), seen as 10 at each of three steps with unit noise."""
    live = load("online")
    assert (type(live), list(live)) == (gm.OnlineFactorGraph, [2])
    assert_allclose([live[2].mean[0], live[2].var[0]], [120 / 13, 8 / 13])
    cov = 1 + np.minimum.outer(range(3), range(3)) + np.eye(3)
    assert_allclose(live.log_evidence, multivariate_normal(cov=cov).logpdf([10, 10, 10]))


def test_a_sum_of_templates_with_a_dated_regressor(load):
    """A level from N(0, 4), an AR(1) with coefficient 0.5, and a coefficient from N(0, 9) on 1, 2, ..., 5."""
    system, y = load("structural"), pd.Series([1.0, 4, 2], pd.date_range("2024-03-30", periods=3))
    assert list(system.parts) == ["base", "noise", "prices"]
    lags, x = np.abs(np.subtract.outer(range(3), range(3))), np.array([2, 3, 4])
    cov = 4 + np.minimum.outer(range(3), range(3)) + 0.5**lags / 0.75 + 9 * np.outer(x, x) + 2 * np.eye(3)
    assert_allclose(gm.kalman_filter(system, y).log_likelihood, multivariate_normal(cov=cov).logpdf(y))
    assert_allclose(system.replace(process_cov=[1, 3, 0]).initial_cov, block_diag(4, 4, 9))
