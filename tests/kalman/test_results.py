import pickle

import numpy as np
import pytest
from cases import random_system, with_gaps
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gaussgm as gm
from gaussgm.templates import autoregressive, local_level, local_linear_trend, seasonal


def given_the_seen(dense, y):
    seen = np.flatnonzero(~np.isnan(y))
    gain = np.linalg.solve(dense.y_cov[np.ix_(seen, seen)], dense.y_cov[seen]).T
    return dense.y_mean + gain @ (y.ravel()[seen] - dense.y_mean[seen]), dense.y_cov - gain @ dense.y_cov[seen]


@pytest.mark.parametrize("units", [[1, 1], [1e-8, 1e8]])
def test_a_gap_is_filled_from_a_correlated_sensor(mode, units):
    noise = np.array([[1, 0.9], [0.9, 1]]) * np.outer(units, units)
    system = gm.LinearDynamicalSystem(
        transition=1, observation=np.c_[units], process_cov=0, observation_cov=noise, initial_cov=0
    )
    filled = gm.kalman_smoother(system, [[3 * units[0], np.nan]]).filled
    assert_allclose(filled.mean / units, [[3, 2.7]])
    assert_allclose(filled.cov[0] / np.outer(units, units), [[0, 0], [0, 0.19]])


@pytest.mark.parametrize("seed", range(6))
def test_filled_and_whitened_match_the_dense_joint(mode, seed):
    rng = np.random.default_rng(seed)
    system, dense = random_system(rng, 5, 4, 3, singular=seed % 2)
    y = with_gaps(system.simulate(5, rng)[1], rng, 0.4)
    filled, (mean, cov), seen = gm.kalman_smoother(system, y).filled, given_the_seen(dense, y), ~np.isnan(y)
    assert_allclose(filled.mean.ravel(), mean, atol=1e-8)
    assert_allclose(filled.cov, cov.reshape(5, 3, 5, 3)[range(5), :, range(5)], atol=1e-7)
    assert_array_equal(filled.mean[seen], y[seen])
    assert not filled.cov[seen].any()
    whitened, root = gm.kalman_filter(system, y).whitened_innovations, dense.y_cov[np.ix_(seen.ravel(), seen.ravel())]
    expected = np.linalg.solve(np.linalg.cholesky(root), y[seen] - dense.y_mean[seen.ravel()])
    assert_allclose(whitened[seen], expected, atol=1e-7)
    assert np.isnan(whitened[~seen]).all()


def test_an_innovation_of_infinite_or_zero_variance_is_not_whitened():
    whitened = gm.kalman_filter(local_level(2, observation_cov=1), [1, 5]).whitened_innovations
    assert_allclose(whitened.ravel(), [np.nan, 2])
    assert_allclose(gm.kalman_filter(local_level(0, initial_cov=4), [1, 1]).whitened_innovations.ravel(), [0.5, np.nan])


def test_components_are_the_shares_of_y(mode, rng):
    pushed = autoregressive([0.5], 1).replace(observation_offset=np.arange(40.0)[:, None])
    system = local_linear_trend(1, 0.1, observation_cov=1) + seasonal(4, var=0.1, name="year") + pushed
    smoothed = gm.kalman_smoother(system, with_gaps(system.simulate(30, rng)[1], rng, 0.1))
    trend, year, rest = smoothed.components.values()
    assert list(smoothed.components) == ["local_linear_trend", "year", "autoregressive"]
    assert_allclose(trend.mean + year.mean + rest.mean, smoothed.observations.mean)
    assert_allclose(rest.mean[:, 0], smoothed.mean[:, 5] + np.arange(30))
    assert_allclose(year.var[:, 0], smoothed.cov[:, [2, 4]][:, :, [2, 4]].sum((1, 2)))


def test_what_y_determines_of_undetermined_states_is_finite(rng):
    twins, y = local_level(1, observation_cov=2) + local_level(3), [1, np.nan, 2]
    smoothed, single = gm.kalman_smoother(twins, y), gm.kalman_smoother(local_level(4, observation_cov=2), y)
    assert_allclose(smoothed.filled.var, single.filled.var)
    assert np.isinf(smoothed.components["local_level_2"].var).all()
    ahead = gm.forecast(twins, y, 3)
    assert_allclose(ahead.sample(20_000, rng).var(0), ahead.observations.var, rtol=0.05)
    with pytest.raises(gm.NotPositiveDefiniteError):
        gm.forecast(twins, [], 3).sample(1)


def test_forecast_paths_have_the_joint_law(mode, rng):
    system, dense = random_system(rng, 5, 2, 2)
    y = system.simulate(5, rng)[1]
    y[2:] = np.nan
    ahead, (mean, cov) = pickle.loads(pickle.dumps(gm.forecast(system, y[:2], 3))), given_the_seen(dense, y)
    paths = ahead.sample(4000, rng)
    white = np.linalg.solve(np.linalg.cholesky(cov[4:, 4:]), (paths.reshape(4000, 6) - mean[4:]).T)
    assert np.abs(white @ white.T / 4000 - np.eye(6)).max() < 5 / np.sqrt(4000)
    assert_allclose(
        ahead.interval(0.5), np.quantile(paths, [0.25, 0.75], axis=0), atol=0.1 * ahead.observations.std.max()
    )
    assert tuple(ahead) == (ahead.states, ahead.observations)


def test_intervals():
    filtered = gm.kalman_filter(local_level(1, observation_cov=4), [np.nan, 3])
    assert_allclose(np.ravel(filtered[1:].interval(0.8)), stats.norm(3, 2).interval(0.8))
    assert np.ravel(filtered[:1].interval()).tolist() == [-np.inf, np.inf]
    with pytest.raises(gm.ModelError, match="probability"):
        filtered.interval(95)
