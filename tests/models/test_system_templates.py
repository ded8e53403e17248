import copy
import datetime
import pickle

import mpmath
import numpy as np
import pandas as pd
import precise
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussgm as gm
from gaussgm.templates import arima, constant_velocity, continuous, damped_cycle, local_linear_trend, regression

ORDERS = [
    {"ar": [0.5, -0.2], "ma": [0.4]},
    {"ma": [0.3, 0.2, -0.4], "differences": 2},
    {"ar": [0.3], "ma": [-0.6], "differences": 1, "seasonal_ma": [-0.8], "seasonal_differences": 1, "period": 4},
    {"ar": [0.3], "seasonal_ar": [0.5, 0.2], "seasonal_differences": 2, "period": 3},
    {},
]


@pytest.mark.parametrize("orders", ORDERS)
def test_arima_matches_statsmodels(orders, rng):
    sarimax = pytest.importorskip("statsmodels.tsa.statespace.sarimax")
    system = arima(var=2, **orders)
    ar, ma, seasonal_ar, seasonal_ma = (orders.get(key, []) for key in ("ar", "ma", "seasonal_ar", "seasonal_ma"))
    order = len(ar), orders.get("differences", 0), len(ma)
    season = len(seasonal_ar), orders.get("seasonal_differences", 0), len(seasonal_ma), orders.get("period", 0)
    y, parameters = system.simulate(60, rng)[1][:, 0], [*ar, *ma, *seasonal_ar, *seasonal_ma, 2]
    differenced = sarimax.SARIMAX(y, order=order, seasonal_order=season, simple_differencing=True, tolerance=0)
    assert gm.kalman_filter(system, y).log_likelihood == pytest.approx(differenced.loglike(parameters))
    y[[20, 21, 45]] = np.nan
    theirs = sarimax.SARIMAX(y, order=order, seasonal_order=season, use_exact_diffuse=True).smooth(parameters)
    ours = gm.forecast(system, y, 9).observations
    assert_allclose(ours.mean[:, 0], theirs.forecast(9), rtol=1e-6, atol=1e-7)
    assert_allclose(ours.var[:, 0], theirs.get_forecast(9).var_pred_mean, rtol=1e-6)
    assert_allclose(
        gm.kalman_smoother(system, y).filled.mean[:, 0], theirs.smoother_results.smoothed_forecasts[0], 1e-6
    )


def test_the_published_likelihood_of_co2(data):
    weekly = pd.read_csv(data / "series/co2.csv")
    y = weekly["co2"].set_axis(pd.to_datetime(weekly["date"].astype(str))).resample("MS").mean().interpolate()
    system = arima(
        [0.2664], [-0.5930], 0.092335, differences=1, seasonal_ma=[-0.8573], seasonal_differences=1, period=12
    )
    assert gm.kalman_filter(system, y).log_likelihood == pytest.approx(-124.8951, abs=1e-4)


def test_a_structural_model_matches_statsmodels(rng):
    structural = pytest.importorskip("statsmodels.tsa.statespace.structural")
    X = rng.standard_normal((50, 2))
    system = local_linear_trend(0.3, 0.01, observation_cov=1) + damped_cycle(9, 0.8, 0.5, initial_cov="diffuse")
    system += regression(X)
    y = system.simulate(50, rng)[1] + X @ [[2], [-1]]
    options = {"cycle": True, "damped_cycle": True, "stochastic_cycle": True, "mle_regression": False}
    model = structural.UnobservedComponents(y, "lltrend", exog=X, use_exact_diffuse=True, **options)
    theirs, smoothed = model.smooth([1, 0.3, 0.01, 0.5, 2 * np.pi / 9, 0.8]), gm.kalman_smoother(system, y)
    assert_allclose(smoothed.mean, theirs.smoothed_state.T, atol=1e-6)
    assert_allclose(smoothed.components["damped_cycle"].var[6:, 0], theirs.cycle.smoothed_cov[6:], rtol=1e-6)
    whitened = gm.kalman_filter(system, y).whitened_innovations
    assert_allclose(whitened[6:], theirs.standardized_forecasts_error.T[6:], atol=1e-6)


def test_a_damped_cycle_has_its_autocovariance():
    system, lags = damped_cycle(7.5, 0.9, 2), np.arange(6)
    covariances = [(np.linalg.matrix_power(system.transition, k) @ system._start[0])[0, 0] for k in lags]
    assert_allclose(covariances, 2 / 0.19 * 0.9**lags * np.cos(2 * np.pi * lags / 7.5))


@pytest.mark.parametrize("units", [[1, 1, 1], [1e-8, 1, 1e8]])
def test_regression_is_least_squares_and_may_drift(mode, units, rng):
    X, y = rng.standard_normal((12, 3)), rng.standard_normal(12)
    smoothed = gm.kalman_smoother(regression(X * units, observation_cov=2), y)
    assert_allclose(smoothed.mean[0] * units, np.linalg.lstsq(X, y)[0])
    assert_allclose(smoothed.cov[0] * np.outer(units, units), 2 * np.linalg.inv(X.T @ X))
    keywords = {"observation_cov": 2, "initial_cov": "diffuse"}
    reference = precise.system(y, transition=np.eye(3), observation=X[:, None], process_cov=[1, 0, 3], **keywords)
    drifting = gm.kalman_smoother(regression(X * units, [1, 0, 3] / np.square(units), **keywords), y)
    assert_allclose(drifting.mean * units, reference.smoothed.mean)


def test_labelled_arguments_of_a_regression_follow_its_columns():
    X, by_name = pd.DataFrame({"a": [1, 2], "b": [3, 4]}), pd.Series({"b": 1, "a": 2})
    system = regression(X, by_name, initial_mean=by_name, initial_cov=by_name)
    assert_array_equal(
        [system.process_cov.diagonal(), system.initial_mean, system.initial_cov.diagonal()], [[2, 1]] * 3
    )
    with pytest.raises(gm.ModelError, match=r"\(from X\) covers 2 steps"):
        gm.forecast(system, [1, 2], 1)


def van_loan(drift, density, dt):
    d = len(drift)
    with mpmath.workdps(int(60 + dt * np.abs(np.linalg.eigvals(drift)).max())):
        block = mpmath.expm(mpmath.matrix(np.block([[-drift, density], [0 * drift, drift.T]]).tolist()) * dt)
        A = block[d:, d:].T
        return np.array(A.tolist(), float), np.array((A * block[:d, d:]).tolist(), float)


@pytest.mark.parametrize("spread", [0, 8])
@pytest.mark.parametrize(
    ("drift", "density"),
    [
        (np.eye(5, k=1), [0, 0, 0, 0, 1]),
        ([[0, 1], [-4, -0.1]], [0, 2]),
        ([[-30, 1], [0, -1e-4]], [1, 1e-10]),
        ([[0.2, 1, 0], [0, -1, 2], [0.3, 0, -1]], [1, 0, 2]),
    ],
)
def test_continuous_is_exact_for_any_step_in_any_units(drift, density, spread, rng):
    drift, density, steps = np.array(drift, float), np.diag(density), [30, 1e-9, 0.3, 0.3]
    u = 10 ** rng.uniform(-spread, spread, len(drift))
    system = continuous(drift * u[:, None] / u, density * np.outer(u, u), 1, [*steps, 0])
    for A, Q, dt in zip(system.transition, system.process_cov, steps):
        true_A, true_Q = van_loan(drift, density, dt)
        assert_allclose(A / u[:, None] * u, true_A, rtol=1e-11, atol=1e-300)
        scale = np.sqrt(np.outer(true_Q.diagonal(), true_Q.diagonal()))
        assert_allclose(Q / np.outer(u, u) / scale, true_Q / scale, atol=1e-12)
    assert_array_equal([system.transition[-1], system.process_cov[-1]], [np.eye(len(u)), 0 * drift])


def test_a_slow_state_keeps_its_digits_beside_a_fast_one():
    system = continuous([-1e9, -1e-3], 2, 1, 100)
    assert_allclose(system.transition.diagonal(), [0, np.exp(-0.1)], rtol=1e-14)
    assert_allclose(system.process_cov.diagonal(), [1e-9, -1e3 * np.expm1(-0.2)], rtol=1e-13)


@pytest.mark.parametrize(
    "dt",
    [
        np.array([500, 2000], "m8[ms]"),
        pd.to_timedelta([0.5, 2], "s"),
        pd.Series(pd.to_timedelta([0.5, 2], "s")),
        [datetime.timedelta(seconds=0.5), pd.Timedelta(seconds=2)],
        datetime.timedelta(seconds=2),
        pd.Timedelta(seconds=2),
        np.timedelta64(2, "s"),
    ],
)
def test_timedeltas_count_in_seconds(dt):
    expected = constant_velocity(1, [0.5, 2] if np.ndim(dt) else 2, 3)
    for system in (constant_velocity(1, dt, 3), continuous([[0, 1], [0, 0]], [0, 3], [1, 0], dt)):
        assert_allclose(system.transition, expected.transition)
        assert_allclose(system.process_cov, expected.process_cov)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: arima(seasonal_ma=[0.5]), "needs period"),
        (lambda: arima([1.0]), "eigenvalue of size 1"),
        (lambda: arima(differences=0.5), "whole number"),
        (lambda: damped_cycle(10, 1.1, 1), "at most 1"),
        (lambda: regression(np.ones((5, 2)), [1, 2, 3]), r"var has shape \(3,\)"),
        (lambda: regression([1, np.nan]), r"X\[1\] is nan"),
        (lambda: continuous(1, 1, 1, 1e4), "overflows"),
        (lambda: continuous(1, 1, 1, -1), "not negative"),
        (lambda: continuous(1, 1, 1, pd.Series(pd.date_range("2020", periods=3)).diff()), "to the next"),
        (lambda: continuous(1, 1, 1, np.timedelta64(1, "M")), "dt"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(gm.ModelError, match=message):
        build()


def test_an_order_is_not_taken_for_coefficients():
    with pytest.raises(gm.ModelError, match=r"not an order, such as ma=\[0\] \* 1"):
        gm.templates.arima(0, 1, 1)


def test_a_missing_regressor_is_named_by_its_label():
    with pytest.raises(gm.ModelError, match=r"missing value at 1990.*dropna"):
        gm.templates.regression(pd.Series([1.0, 2, 3], [1990, 1991, 1992]).shift())


@pytest.mark.parametrize("dt", [[0, 1], [1e-13, 1], 1e-9, 0, [], 1e6])
@pytest.mark.parametrize("rate", [1e-9, 1, 1e6])
def test_the_stationary_law_in_continuous_time_does_not_depend_on_dt(dt, rate):
    spring = continuous(rate * np.array([[0, 1], [-4, -0.1]]), [0, rate], [1, 0], dt, initial_cov="stationary")
    first = gm.kalman_filter(spring + gm.templates.autoregressive([0.5], 3), [np.nan])[0]
    assert_allclose(first.cov, np.diag([1.25, 5, 4]), rtol=1e-12, atol=1e-12)


def test_an_undamped_spring_has_no_stationary_law():
    with pytest.raises(gm.ModelError, match="eigenvalue of size 1"):
        continuous([[1, 2], [-3, -1]], 1, [1, 0], 0.1, initial_cov="stationary")


@pytest.mark.parametrize(
    "use", [lambda system: system, copy.deepcopy, lambda system: pickle.loads(pickle.dumps(system))]
)
def test_a_template_that_is_made_when_first_read(use):
    """A name makes it at once."""
    late, early = (gm.templates.arima([0.5], [0.2], differences=1, name=name) for name in (None, "arima"))
    assert repr(use(late)) == repr(early)
    np.testing.assert_array_equal(use(late).initial_cov, early.initial_cov)
    with pytest.raises(AttributeError, match="no attribute 'slope'"):
        gm.templates.local_level(1).slope  # noqa: B018
    for wrong in {"ar": [0.6, 0.6]}, {"observation_cov": -1}, {"observation_cov": np.nan}, {"initial_cov": "flat"}:
        with pytest.raises(gm.ModelError):
            gm.templates.arima(**wrong)
