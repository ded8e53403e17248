import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gaussgm as gm
from gaussgm.drawing.series import components, diagnostics
from gaussgm.templates import local_level, seasonal

SYSTEM = local_level(1, observation_cov=1) + seasonal(4, var=0.1, name="$a_$")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(params=[pd.period_range("2000Q1", periods=40, freq="Q"), [f"week {k}" for k in range(40)]])
def y(request, rng):
    return pd.DataFrame(SYSTEM.simulate(40, rng)[1], request.param, ["sales"])


def test_each_part_has_a_panel(y):
    smoothed = gm.kalman_smoother(SYSTEM, y)
    top, level, season = components(smoothed, sensor="sales")
    top.figure.canvas.draw()
    assert season.get_title("left") == "$a_$"
    assert_allclose(top.lines[1].get_ydata(), y["sales"])
    assert_allclose(level.lines[0].get_ydata(), smoothed.mean[:, 0])


def test_an_undetermined_part_says_so(y):
    assert "not determine" in components(gm.kalman_smoother(SYSTEM + local_level(1), y))[1].get_title("left")


def test_diagnostics_show_the_autocorrelation(y):
    stattools = pytest.importorskip("statsmodels.tsa.stattools")
    y.iloc[20] = np.nan
    filtered, (figure, given) = gm.kalman_filter(SYSTEM, y), plt.subplots(2, 2)
    *_, quantiles, correlations = diagnostics(filtered, given, lags=5)
    figure.canvas.draw()
    errors = filtered.whitened_innovations[:, 0]
    expected = stattools.acf(errors, nlags=5, missing="conservative")[1:]
    assert_allclose([bar.get_height() for bar in correlations.patches], expected)
    assert_allclose(quantiles.lines[0].get_ydata(), np.sort(errors)[:35])


def test_bad_input():
    filtered, smoothed = gm.kalman_filter(SYSTEM, np.ones(5)), gm.kalman_smoother(SYSTEM, np.ones(5))
    for call, message in (
        (lambda: components(filtered), "kalman_smoother"),
        (lambda: diagnostics(smoothed), "kalman_filter"),
        (lambda: diagnostics(filtered), "nothing to check"),
        (lambda: components(smoothed, sensor=1), "below 1"),
        (lambda: components(smoothed, plt.gca()), "expected 3"),
    ):
        with pytest.raises(gm.ModelError, match=message):
            call()
