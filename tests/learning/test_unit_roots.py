"""Fits that end near a stationary root's limit, 1e-12 from the unit circle."""

import numpy as np
import pytest

import gaussgm as gm
from gaussgm.templates import arima, autoregressive, damped_cycle, local_level

STEPS = np.arange(100)
NOISE = np.random.default_rng(0).standard_normal(100)
WAVE = np.sin(2 * np.pi * STEPS / 9)
CONSTANT = np.full(30, 3.0)
NOISY = autoregressive([0.5], 1, observation_cov=1)


@pytest.mark.parametrize(
    ("hint", "y"),
    [
        (arima([0]), 1e7 + NOISE),
        (arima([0]), CONSTANT),
        (arima([0]), np.where(STEPS[:30] == 7, np.nan, CONSTANT)),
        (arima([0]), {"a": CONSTANT, "b": CONSTANT[:20]}),
        (arima([0], [0], differences=1), STEPS[:30] * 0.1),
        (arima([0], [0], differences=2), (-1.0) ** STEPS[:30]),
        (arima([0, 0], [0]), np.sin(STEPS[:50])),
        (arima(seasonal_ar=[0], period=9), WAVE + 1e-7 * NOISE),
        (autoregressive([0], 1), CONSTANT),
        (NOISY + local_level(1), (-1.0) ** STEPS),
        (damped_cycle(9, 0.5, 1), WAVE),
    ],
)
def test_a_fit_that_is_still_rising_at_the_limit_has_not_converged(hint, y):
    assert not gm.fit(hint, y).converged


def test_nor_has_it_by_em_or_in_parameters_of_the_users_own():
    y = 1e7 + NOISE
    assert not gm.fit_em(NOISY, y, learn=["transition", "process_cov"]).converged
    assert not gm.fit_mle(lambda p: autoregressive([np.tanh(p[0])], np.exp(p[1])), [0, 0], y).converged


@pytest.mark.parametrize("origin", [1e3, 1e4, 1e5, 3e5, 6e5])
@pytest.mark.parametrize("hint", [arima([0]), autoregressive([0], 1)])
def test_a_peak_just_short_of_the_limit_is_reached(hint, origin):
    y, gap = origin + NOISE, np.logspace(-14, -4, 4000)
    squares = gap * (2 - gap) * y[0] ** 2 + np.square(np.diff(y) + gap[:, None] * y[:-1]).sum(1)
    closed_form = (np.log(gap * (2 - gap)) - len(y) * (np.log(2 * np.pi * squares / len(y)) + 1)) / 2
    fit = gm.fit(hint, y)
    assert fit.converged and fit.log_likelihood == pytest.approx(closed_form.max(), abs=1e-4)


@pytest.mark.parametrize(
    ("hint", "signal"), [(NOISY, np.ones(100)), (damped_cycle(9, 0.5, 1, observation_cov=1), WAVE)]
)
def test_a_ridge_that_levels_off_towards_the_limit_is_followed_and_converges(hint, signal):
    """At its end the part is a fixed signal, whose size is drawn once."""
    y = 1e3 * signal + NOISE
    basis = signal[:, None] if hint is NOISY else np.column_stack([WAVE, np.cos(2 * np.pi * STEPS / 9)])
    sizes, (squares,), *_ = np.linalg.lstsq(basis, y)
    k, noise = len(sizes), squares / (len(y) - len(sizes))
    log_det = (len(y) - k) * np.log(noise) + np.linalg.slogdet(basis.T @ basis * np.mean(sizes**2))[1]
    fit = gm.fit(hint, y)
    assert fit.converged and fit.log_likelihood > -(len(y) * (np.log(2 * np.pi) + 1) + log_det) / 2 - 0.01
