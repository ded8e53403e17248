"""Figures computed by KFAS and Stata, and real series from end to end."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz

import gaussgm as gm
from gaussgm import templates


@pytest.fixture
def read(data):
    return lambda name: pd.read_csv(data / "series" / f"{name}.csv")


@pytest.mark.parametrize(
    ("start", "figures"),
    [(1e7, (-641.5855785, 1111.220258, 4030.532767)), ("diffuse", (-632.5456251, 1111.668319, 4032.157942))],
)
def test_nile(read, start, figures):
    smoothed = gm.kalman_smoother(
        templates.local_level(1469.1, observation_cov=15099, initial_cov=start), read("nile").volume
    )
    assert_allclose([smoothed.log_likelihood, smoothed.mean[0, 0], smoothed.var[0, 0]], figures, rtol=1e-9)


@pytest.mark.parametrize(
    ("to_variances", "start"),
    [(np.exp, [7, 9]), (np.exp, [0, 0]), (np.square, [10, 10]), (np.array, [1000, 1000]), (np.array, [1, 1])],
)
def test_nile_maximum_likelihood(read, to_variances, start):
    def build(parameters):
        level, noise = to_variances(parameters)
        return templates.local_level(level, observation_cov=noise)

    fit = gm.fit_mle(build, start, read("nile").volume)
    assert fit.converged
    assert_allclose(to_variances(fit.parameters), [1469.18, 15098.5], rtol=1e-4)


def test_nile_by_em(read):
    fit = gm.fit_em(templates.local_level(1000, observation_cov=10_000), read("nile").volume, tol=1e-13)
    assert fit.converged
    assert_allclose([fit.system.process_cov.item(), fit.system.observation_cov.item()], [1469.18, 15098.5], rtol=1e-4)


def test_kfas_three_series_with_gaps(read):
    y, expected = (
        read("macrodata")[["realgdp", "realcons", "realinv"]].diff().to_numpy()[1:].copy(),
        read("results_smoothing_R"),
    )
    y[0:50, 0] = y[19:70, 1] = y[39:90, 2] = y[119:130, [0, 2]] = np.nan
    system = gm.LinearDynamicalSystem(
        transition=np.eye(3), observation=1, process_cov=1, observation_cov=1, initial_cov=1e6
    )
    smoothed = gm.kalman_smoother(system, y)
    assert smoothed.log_likelihood == pytest.approx(-205310.9767, abs=1e-4)
    assert_allclose(smoothed.mean, expected.filter(like="alphahat"), atol=1e-7)
    assert_allclose(np.linalg.det(smoothed.cov), expected.detV, rtol=1e-4)  # KFAS loses six digits to the prior


@pytest.fixture
def wholesale(read):
    start = toeplitz([1.58276997, 1.24351589, 1.12706975])
    table = read("results_wpi1_ar3_stata")
    return templates.autoregressive([0.5270715, 0.0952613, 0.2580355], 0.5307459, initial_cov=start), table


def test_stata_autoregression(wholesale):
    system, table = wholesale
    y = np.diff(table.wpi)
    assert_allclose(gm.kalman_filter(system, y).mean, table[["sf1", "sf2", "sf3"]][1:], atol=1e-5)
    assert_allclose(gm.kalman_smoother(system, y).mean, table[["sm1", "sm2", "sm3"]][1:], atol=1e-5)
    stationary = gm.kalman_filter(system.replace(initial_cov="stationary"), y)
    assert_allclose(stationary.predicted[0].cov, system.initial_cov, rtol=1e-6)


def test_kfas_autoregression_with_a_gap(wholesale, read):
    (system, table), expected = wholesale, read("results_smoothing3_R")
    y = np.diff(table.wpi)
    y[9:20] = np.nan
    smoothed = gm.kalman_smoother(system, y)
    assert smoothed.log_likelihood == pytest.approx(-130.0310409, abs=1e-6)
    assert_allclose(smoothed.mean, expected.filter(like="alphahat"), atol=1e-8)
    assert_allclose(np.linalg.det(smoothed.cov), expected.detV, atol=1e-8)


@pytest.mark.parametrize(
    ("name", "system", "y"),
    [
        ("local_level", templates.local_level(8.253, observation_cov=1.993), [10.2394] + [1] * 9),
        (
            "local_linear_trend_missing",
            templates.local_linear_trend(8.253, 2.334, observation_cov=1.993),
            [10.2394, np.nan, 6.123123] + [1] * 7,
        ),
    ],
)
def test_kfas_exact_diffuse_start(read, name, system, y):
    expected, smoothed = read(f"results_exact_initial_{name}_R")[:-1], gm.kalman_smoother(system, y)
    assert smoothed.log_likelihood == pytest.approx(expected.llf[0], abs=1e-10)
    assert_allclose(smoothed.mean, expected.filter(like="alphahat"), atol=1e-10)
    assert_allclose(smoothed.cov.sum((1, 2)), expected.sumV, atol=1e-10)
    assert_allclose(gm.kalman_filter(system, y).mean[2:], expected.filter(like="att_")[2:], atol=1e-10)


def test_co2_is_fitted_filled_and_forecast(read):
    table = read("co2")
    co2 = pd.Series(table.co2.to_numpy(), pd.to_datetime(table.date.astype(str)))
    past, future = co2[:-104], co2[-104:]
    hidden = past.copy()
    hidden.iloc[1000:1010] = np.nan

    def build(parameters):
        level, slope, season, noise = np.exp(parameters)
        return templates.local_linear_trend(level, slope, observation_cov=noise) + templates.seasonal(
            365.25 / 7, 3, season
        )

    fit = gm.fit_mle(build, [-4, -10, -8, -2], hidden)
    assert fit.converged
    smoothed = gm.kalman_smoother(fit.system, hidden)
    filled = smoothed.observations.to_frame()["mean"][0]
    assert filled.notna().all()
    assert (filled - past).iloc[1000:1010].abs().max() < 1.5
    noisy = build([-4, -10, -8, -2])
    assert_allclose(
        gm.kalman_smoother(noisy, hidden).var.ravel(), gm.exact(templates.kalman(noisy, hidden)).var, rtol=1e-8
    )
    ahead = gm.forecast(fit.system, hidden, 104).observations.to_frame()
    assert ahead.index.equals(future.index)
    assert ((ahead["mean"][0] - future).abs() < 2 * ahead["std"][0]).mean() > 0.9
    assert ahead["std"][0].max() < 2.5
