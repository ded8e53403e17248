import os

import numpy as np
import precise
import pytest
from numpy.testing import assert_allclose
from scipy import linalg

import gaussgm as gm
from gaussgm import templates


def assert_close(cov, truth, scale=None, tolerance=1e-7):
    scale = np.sqrt(np.diagonal(truth)) if scale is None else scale
    assert (np.abs(cov - truth) <= tolerance * np.outer(scale, scale)).all()


@pytest.mark.parametrize("seed", range(400 if os.environ.get("GAUSSGM_SWEEP") == "full" else 12))
def test_it_solves_the_riccati_equation_in_any_units(seed):
    rng = np.random.default_rng(seed)
    d, p = rng.integers(1, 7), rng.integers(1, 4)
    A, C, G = rng.normal(size=(d, d)) * 0.6, rng.normal(size=(p, d)), rng.normal(size=(d, rng.integers(p, 7)))
    errors = rng.normal(size=(p, p))
    errors[0] *= seed % 2
    P = linalg.solve_discrete_are(A.T, C.T, G @ G.T, errors @ errors.T)
    F = C @ P @ C.T + errors @ errors.T
    K, x, z = P @ C.T @ np.linalg.inv(F), 10 ** rng.uniform(-8, 8, d), 10 ** rng.uniform(-8, 8, p)
    found = gm.steady_state(
        gm.LinearDynamicalSystem(
            transition=A * x[:, None] / x,
            observation=C * z[:, None] / x,
            noise_gain=G * x[:, None],
            process_cov=1,
            observation_cov=errors @ errors.T * np.outer(z, z),
            initial_cov=0,
        )
    )
    assert_close(found.predicted_cov / np.outer(x, x), P)
    assert_close(found.innovation_cov / np.outer(z, z), F)
    assert_close(found.filtered_cov / np.outer(x, x), P - K @ F @ K.T, np.sqrt(P.diagonal()))
    assert_allclose(found.gain / x[:, None] * z, K, atol=1e-6 * np.abs(K).max())


@pytest.mark.parametrize("ratio", [0, 1e-16, 1e-6, 1, 1e20])
@pytest.mark.parametrize("unit", [1e-20, 1e20])
def test_a_local_level_has_its_closed_form(mode, ratio, unit):
    found = gm.steady_state(templates.local_level(ratio * unit, observation_cov=unit))
    P = (ratio + np.sqrt(ratio**2 + 4 * ratio)) / 2
    assert_allclose([found.predicted_cov / unit, found.filtered_cov / unit], [[[P]], [[P / (P + 1)]]], rtol=1e-7)


@pytest.mark.parametrize(
    "system",
    [
        templates.arima([0.5], [0.4], differences=1, seasonal_ma=[-0.3], seasonal_differences=1, period=3),
        templates.arima(ma=[2.0]),
        templates.constant_velocity(2, 0.5, 1),
        templates.autoregressive([0.5], 1, observation_cov=1) + templates.autoregressive([0.5], 2),
        templates.local_level(0, observation_cov=1).replace(transition=1.5),
        templates.local_level(1).replace(observation=[[1], [2]]),
        templates.local_linear_trend(0, 1).replace(transition=[2, 0.5], observation=1, observation_cov=[0, 1]),
    ],
    ids=["arima", "not invertible", "exact", "unseen but stable", "unstable", "two exact sensors", "known"],
)
def test_it_is_where_a_precise_filter_ends_up(system):
    keywords = {name: getattr(system, name) for name in ("transition", "observation", "process_cov", "noise_gain")}
    y = np.zeros((60, system.observation_dim))
    truth = precise.system(y, **keywords, observation_cov=system.observation_cov, initial_cov=1, smooth=False)
    found = gm.steady_state(system)
    assert_allclose(found.predicted_cov, truth.predicted.cov[-1], atol=1e-9)
    assert_allclose(found.filtered_cov, truth.filtered.cov[-1], atol=1e-9)


@pytest.mark.parametrize("period", [4, 12, 24])
@pytest.mark.parametrize("var", [1e-12, 1, 1e12])
@pytest.mark.parametrize("ar", [[], [0.5, -0.3]])
def test_an_invertible_arima_ends_up_with_only_its_own_noise(period, var, ar):
    seasons = {"seasonal_ma": [-0.6], "seasonal_differences": 1, "period": period}
    system = templates.arima(ar, [-0.4], var, differences=1, **seasons)
    found = gm.steady_state(system)
    assert_allclose(found.predicted_cov / var, system.noise_gain @ system.noise_gain.T, atol=1e-9)


def test_states_without_noise_end_up_known():
    level = gm.steady_state(templates.local_level(1, observation_cov=2))
    found = gm.steady_state(templates.local_linear_trend(1, 0, observation_cov=2) + templates.seasonal(365.25, 3))
    assert_allclose(found.predicted_cov, linalg.block_diag(level.predicted_cov, np.zeros((7, 7))))
    assert_allclose(found.gain[:, 0], [0.5, *[0] * 7])


def test_a_unit_root_in_the_moving_average_settles_in_the_limit():
    assert gm.steady_state(templates.arima(ma=[-1.0], var=3)).innovation_cov == pytest.approx(3, rel=1e-6)


@pytest.mark.parametrize("period", [4, 12])
@pytest.mark.parametrize("differences", [0, 1, 2])
def test_so_does_a_seasonal_one(period, differences):
    seasons = {"seasonal_ma": [-1.0], "seasonal_differences": 1, "period": period}
    system = templates.arima([0.3], [-0.4], differences=differences, **seasons)
    assert_allclose(gm.steady_state(system).predicted_cov, system.noise_gain @ system.noise_gain.T, atol=1e-7)


def test_slow_cycles_that_drift_match_a_long_filter():
    system = templates.local_linear_trend(0.1, 1e-6, observation_cov=9) + templates.seasonal(365.25, 6, 1e-3)
    assert_close(gm.steady_state(system).filtered_cov, gm.kalman_filter(system, np.zeros(40_000)).cov[-1])


@pytest.mark.parametrize(
    ("system", "message"),
    [
        (templates.local_level(1, observation_cov=1) + templates.local_level(1), "no steady state"),
        (templates.local_level(0, observation_cov=1) + templates.local_level(0), "no steady state"),
        (templates.local_level(1, observation_cov=1).replace(transition=3, observation=0), "no steady state"),
        (templates.regression([1, 2, 3]), "observation varies with time"),
        (templates.local_level(1e-30, observation_cov=1), "too slowly"),
    ],
)
def test_what_does_not_settle_is_refused(system, message):
    with pytest.raises(gm.ModelError, match=message):
        gm.steady_state(system)
