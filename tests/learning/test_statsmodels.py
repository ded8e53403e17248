"""Fits of the series that statsmodels ships: a likelihood as high as its own, and the same errors and forecasts."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gaussgm as gm
from gaussgm.runtime.blas import one_blas_thread
from gaussgm.templates import arima, autoregressive, local_level, local_linear_trend, regression, seasonal

sm = pytest.importorskip("statsmodels.api")
AHEAD = 6


@pytest.fixture(autouse=True)
def quick_peer():
    """On small matrices, BLAS's threads slow statsmodels many times."""
    with one_blas_thread():
        yield


@pytest.fixture(scope="module")
def macro():
    return sm.datasets.macrodata.load().data


@pytest.fixture(scope="module")
def co2():
    return sm.datasets.co2.load().data.co2.resample("MS").mean().interpolate().to_numpy()


def compare(fit, y, model, order, offset=0.0, errors=1e-3, **future):
    """`order` puts our parameters in theirs. Their likelihood also counts log(2 pi) / 2 for each diffuse state."""
    with warnings.catch_warnings(action="ignore"):
        theirs = model.fit(disp=False, maxiter=200, return_params=True)
        at_ours = model.smooth(fit.parameters[order], cov_type="approx")
    assert fit.converged
    assert fit.log_likelihood - offset * np.log(2 * np.pi) / 2 == pytest.approx(at_ours.llf, abs=1e-5)
    assert at_ours.llf > model.loglike(theirs) - 1e-7
    assert_allclose(fit.std_errors[order], at_ours.bse, rtol=errors)
    ours, expected = gm.forecast(fit.system, y, AHEAD).observations, at_ours.get_forecast(AHEAD, **future)
    assert_allclose(ours.mean.squeeze(), expected.predicted_mean, rtol=1e-6)
    variances = expected.var_pred_mean
    assert_allclose(ours.cov.squeeze(), variances, rtol=1e-5)


def test_the_nile():
    y = sm.datasets.nile.load().data.volume.to_numpy()
    fit = gm.fit(local_level(1, observation_cov=1), y)
    assert_allclose([*fit.parameters, *fit.std_errors], [1469.18, 15098.5, 1280.4, 3145.5], rtol=2e-5)
    compare(fit, y, sm.tsa.UnobservedComponents(y, "llevel", use_exact_diffuse=True), [1, 0], 1)


def test_seasonal_arima(co2):
    fit = gm.fit(arima([0], [0], differences=1, seasonal_ma=[0], seasonal_differences=1, period=12), co2)
    assert_allclose([*fit.parameters, fit.log_likelihood], [0.2664, -0.5930, -0.8573, 0.092335, -124.8951], atol=5e-5)
    with warnings.catch_warnings(action="ignore"):
        model = sm.tsa.SARIMAX(co2, None, (1, 1, 1), (0, 1, 1, 12), simple_differencing=True)
        theirs = model.smooth(fit.parameters, cov_type="approx")
    assert_allclose([fit.aic, fit.bic, *fit.std_errors], [theirs.aic, theirs.bic, *theirs.bse], rtol=1e-4)


def test_an_arima_with_several_peaks(co2):
    fit = gm.fit(arima([0, 0], [0, 0], differences=1), co2)
    with warnings.catch_warnings(action="ignore"):
        model = sm.tsa.SARIMAX(np.diff(co2), order=(2, 0, 2))
        assert fit.log_likelihood > model.loglike(model.fit(disp=False, return_params=True)) + 33
    assert fit.log_likelihood == pytest.approx(model.loglike(fit.parameters), abs=1e-4)


@pytest.mark.parametrize(("name", "p", "q"), [("cpi", 3, 3), ("realgdp", 4, 4), ("realgdp", 2, 1), ("infl", 2, 3)])
def test_arimas_whose_roots_nearly_cancel(macro, name, p, q):
    y = macro[name].to_numpy() if name == "infl" else 100 * np.log(macro[name].to_numpy())
    fit, model = gm.fit(arima([0] * p, [0] * q, differences=1), y), sm.tsa.SARIMAX(np.diff(y), order=(p, 0, q))
    with warnings.catch_warnings(action="ignore"):
        theirs = model.fit(disp=False, maxiter=500, return_params=True)
    assert fit.converged and fit.log_likelihood > model.loglike(theirs) - 1e-6
    assert fit.log_likelihood == pytest.approx(gm.kalman_filter(fit.system, y).log_likelihood, abs=1e-6)


def test_a_moving_average_with_two_peaks(macro):
    y = np.diff(100 * np.log(macro["pop"].to_numpy()[15:]), 2)
    with warnings.catch_warnings(action="ignore"):
        theirs = sm.tsa.SARIMAX(y, order=(0, 0, 3)).fit(disp=False, cov_type="none").llf
    assert gm.fit(arima(ma=[0, 0, 0]), y).log_likelihood > theirs - 1e-5


def test_arima_with_regressors_as_states(macro):
    y, X = 100 * np.log(macro.realcons.to_numpy()[:-AHEAD]), 100 * np.log(macro[["realdpi", "m1"]].to_numpy())
    X = np.column_stack([X - X.mean(0), np.arange(len(X))]) / 10
    fit = gm.fit(arima([0], [0], differences=1) + regression(X), y)
    model = sm.tsa.SARIMAX(y, X[:-AHEAD], (1, 1, 1), mle_regression=False, use_exact_diffuse=True)
    compare(fit, y, model, [0, 1, 2], 4, exog=X[-AHEAD:])


def test_arima_with_regressors_as_parameters(macro):
    y, X = macro.infl.to_numpy()[1:-AHEAD], sm.add_constant(macro.tbilrate.to_numpy()[1:])

    def build(p):
        return arima([p[2]], [p[3]], p[4]).replace(observation_offset=X @ p[:2, None])

    fit = gm.fit_mle(build, [0, 0, 0, 0, 1], y)
    compare(fit, y, sm.tsa.SARIMAX(y, X[:-AHEAD], (1, 0, 1)), np.arange(5), exog=X[-AHEAD:])


def test_trend_and_seasonal(co2):
    y = co2[:240]
    fit = gm.fit(local_linear_trend(1, 1, observation_cov=1) + seasonal(12, 2, 1), y)
    seasons = [{"period": 12, "harmonics": 2}]
    model = sm.tsa.UnobservedComponents(y, "lltrend", freq_seasonal=seasons, use_exact_diffuse=True)
    compare(fit, y, model, [3, 0, 1, 2], 6, errors=0.02)


@pytest.mark.parametrize("name", ["elnino", "m1"])
def test_a_trend_and_an_autoregression_each_take_what_they_explain_better(name, macro):
    y = 100 * np.log(macro.m1) if name == "m1" else sm.datasets.elnino.load().data.iloc[:20, 1:].to_numpy().ravel()

    def build(p):
        return local_linear_trend(p[1], p[2], observation_cov=p[0]) + autoregressive(p[4:], p[3])

    with warnings.catch_warnings(action="ignore"):
        theirs = sm.tsa.UnobservedComponents(y, "lltrend", autoregressive=2).fit(disp=False, return_params=True)
    assert (
        gm.fit(build([1, 1, 1, 1, 0, 0]), y).log_likelihood > gm.kalman_filter(build(theirs), y).log_likelihood - 1e-6
    )


def test_a_dynamic_factor(macro):
    growth = 100 * np.diff(np.log(macro[["realgdp", "realcons", "realinv", "realdpi", "m1"]].to_numpy()), axis=0)
    y = (growth - growth.mean(0))[:, 1:]
    hint = gm.LinearDynamicalSystem(
        transition=0, observation=np.ones((4, 1)), process_cov=1, observation_cov=1, initial_cov="stationary"
    )
    fit = gm.fit(hint, y, learn={"transition": "full", "observation": "full", "observation_cov": "diagonal"})
    compare(fit, y, sm.tsa.DynamicFactor(y, 1, 1), np.roll(np.arange(9), -1))
