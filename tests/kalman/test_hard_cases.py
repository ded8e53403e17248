"""Systems on which a filter in covariance form loses its digits, or misjudges what y determines."""

import collections
import os

import hard_systems
import numpy as np
import precise
import pytest
from numpy.testing import assert_allclose

import gaussgm as gm
from gaussgm import templates
from gaussgm.kalman import long_precision, sharpening
from gaussgm.runtime import compiling_everything

SYSTEMS = 1000 if os.environ.get("GAUSSGM_SWEEP") == "full" else 20


def keywords_of(system):
    names = "transition", "observation", "process_cov", "observation_cov", "initial_cov", "noise_gain"
    return {name: getattr(system, name) for name in names}


def assert_precise(system, y):
    keywords = keywords_of(system)
    assert hard_systems.our_errors(keywords, y, hard_systems.reference(keywords, y)).max() < 1e-8


def integrators(order):
    A = np.eye(order) + np.eye(order, k=1)
    return gm.LinearDynamicalSystem(
        transition=A, observation=np.eye(1, order), process_cov=A[-1], observation_cov=1, initial_cov=1
    )


def test_seeded_hard_systems():
    """An answer may miss only if one ulp in the input moves the truth as far, or if it says that rank is undecided."""
    outcomes = collections.defaultdict(list)
    with compiling_everything():
        for seed in [*range(SYSTEMS), 260, 678, 797, 869, 910, 1162, 3060]:
            keywords, y = hard_systems.hard_system(seed)
            outcomes[hard_systems.outcome(keywords, y)].append(seed)
    print({kind: len(set(seeds)) for kind, seeds in outcomes.items()})
    assert not outcomes["wrong"]
    assert len(outcomes["undecided"]) <= SYSTEMS / 100
    assert len(outcomes["right"]) >= 0.9 * SYSTEMS


@pytest.mark.parametrize("seed", [3, 4, 7, 10, 36, 62])
def test_the_likelihood_of_a_start_that_is_partly_determined_after_a_gap(seed):
    """Its modes fade at different rates, so the determining readings are almost alike as functions of the start."""
    keywords, y = hard_systems.partly_determined(seed)
    found = gm.kalman_filter(gm.LinearDynamicalSystem(**keywords), y)
    assert np.isinf(found.var[-1]).any()
    truth = hard_systems.reference(keywords | {"smooth": False}, y)
    assert found.log_likelihood == pytest.approx(truth.log_likelihood, abs=1e-9)


@pytest.mark.parametrize("seed", [35, 81, 134, 149])
def test_that_likelihood_is_right_or_refused_when_the_job_is_too_large_for_long_precision(seed, monkeypatch, rng):
    keywords, y = hard_systems.partly_determined(seed)
    y = np.vstack([y, rng.standard_normal((len(y), 1))])
    system, truth = gm.LinearDynamicalSystem(**keywords), hard_systems.reference(keywords | {"smooth": False}, y)
    monkeypatch.setattr(sharpening, "is_affordable", lambda steps, *_: steps < len(y))
    assert gm.kalman_filter(system, y).log_likelihood == pytest.approx(truth.log_likelihood, abs=1e-6)
    assert_allclose(gm.kalman_smoother(system, np.array([y, y])).log_likelihood, truth.log_likelihood, atol=1e-6)
    monkeypatch.undo()
    monkeypatch.setattr(long_precision, "LONG_WORK", 0)
    with pytest.raises(gm.ModelError, match="double precision cannot tell"):
        gm.kalman_filter(system, y)
    tracker = gm.OnlineKalmanFilter(system)
    for value in y:
        tracker.update(value)
        tracker.predict()
    with pytest.raises(gm.ModelError, match="double precision cannot tell"):
        assert tracker.log_likelihood


@pytest.mark.parametrize("seed", [5, 39, 56, 83, 135])
def test_a_diffuse_start_that_fades_before_it_is_determined(seed):
    with compiling_everything():
        assert hard_systems.outcome(*hard_systems.fading(seed)) == "right"


@pytest.mark.parametrize("seed", [5, 56, 83, 89])
def test_without_long_precision_what_has_faded_is_inf_and_not_wrong(seed, monkeypatch):
    monkeypatch.setattr(long_precision, "LONG_WORK", 0)
    keywords, y = hard_systems.fading(seed)
    found, truth = gm.kalman_smoother(gm.LinearDynamicalSystem(**keywords), y), hard_systems.reference(keywords, y)
    known = np.isfinite(found.var)
    assert known[-15:].all()
    assert_allclose(found.var[known], truth.smoothed.var[known], rtol=1e-2)


def test_a_seasonal_is_smoothed_back_over_a_gap_beside_a_damped_trend(rng):
    damped = templates.local_linear_trend(0.1, 1e-3, observation_cov=1).replace(transition=[[1, 1], [0, 0.5]])
    with compiling_everything():
        assert_precise(damped + templates.seasonal(3, var=0.1), np.r_[np.full(70, np.nan), rng.standard_normal(10)])


def test_a_late_regressor_in_other_units_has_not_faded(rng, monkeypatch):
    monkeypatch.setattr(long_precision, "LONG_WORK", 0)
    X, y = np.column_stack([rng.standard_normal(100), np.arange(100) > 50]), rng.standard_normal(100)
    trend = templates.local_linear_trend(0.1, 1e-3, observation_cov=1)
    plain, scaled = (gm.kalman_smoother(trend + templates.regression(X * units), y) for units in (1, [1e12, 1e-9]))
    assert_allclose(scaled.std * [1, 1, 1e12, 1e-9], plain.std)
    assert scaled.sample(2, 0).shape == (2, 100, 4)


def test_a_regression_on_harmonics(mode, rng):
    t = np.arange(144.0)
    X = np.column_stack([t**0, t, *(wave(k * np.pi * t / 6) for k in (1, 2) for wave in (np.cos, np.sin))])
    y = X @ rng.standard_normal(6) + rng.standard_normal(144)
    coefficients, (squares,), *_ = np.linalg.lstsq(X, y, rcond=None)
    smoothed = gm.kalman_smoother(templates.regression(X, observation_cov=1), y)
    assert_allclose(smoothed.log_likelihood, -(138 * np.log(2 * np.pi) + np.linalg.slogdet(X.T @ X)[1] + squares) / 2)
    assert_allclose(smoothed.mean[0], coefficients, rtol=1e-9)


def test_a_line_on_timestamps(mode, rng):
    t = np.arange(60.0)
    y = 3 + 0.5 * t + rng.standard_normal(60)
    smoothed = gm.kalman_smoother(templates.regression(np.column_stack([t**0, 1.7e12 + t]), observation_cov=1), y)
    line, cov = np.polyfit(t, y, 1, cov="unscaled")
    # One ulp of a timestamp is 2e-4 of a step.
    assert_allclose(smoothed.mean[:, 1], line[0], atol=2e-4 * np.sqrt(cov[0, 0]) * 10)
    assert_allclose(smoothed.var[:, 1], cov[0, 0], rtol=2e-4)
    assert_allclose(smoothed.observations.mean[:, 0], np.polyval(line, t), atol=2e-3)


def test_a_quartic_in_calendar_year(mode, rng):
    year = 1990 + np.arange(120) / 12
    y = 0.01 * (year - 1995) ** 4 + rng.standard_normal(120)
    system = templates.regression(np.vander(year, 5), observation_cov=1)
    smoothed = gm.kalman_smoother(system, y)
    assert_precise(system, y)
    centred, cov = np.polyfit(year - 1995, y, 4, cov="unscaled")
    # Rounding year**4 to a double moves the truth by about this much.
    assert_allclose(smoothed.var[:, 0], cov[0, 0], rtol=1e-3)
    assert_allclose(smoothed.mean[:, 0], centred[0], atol=1e-2 * np.sqrt(cov[0, 0]))


@pytest.mark.parametrize(("days", "variance"), [(21, 176_678), (30, 6952.6), (45, 692.95)])
def test_yearly_harmonics_from_a_few_days(days, variance):
    system = templates.local_linear_trend(0.1, 1e-6, observation_cov=9) + templates.seasonal(365.25, 6, 1e-3)
    ahead = gm.forecast(system, np.zeros(days), 3)
    assert ahead.var[0, 0] == pytest.approx(variance, rel=1e-5)
    assert_allclose(ahead.sample(20_000, rng=0).var(0), ahead.var, rtol=0.05)


@pytest.mark.parametrize("days", [16, 130])
def test_slow_cycles_are_right_at_every_step(days, rng):
    system = templates.local_level(0.1, observation_cov=9) + templates.seasonal(365.25, 5, 1e-3)
    y = np.where(rng.random(days) < 0.1, np.nan, rng.standard_normal(days))
    truth, filtered = precise.system(y, **keywords_of(system)), gm.kalman_filter(system, y)
    assert hard_systems.our_errors(keywords_of(system), y, truth).max() < 1e-6
    assert_allclose(filtered.innovation_cov, truth.expected.cov, rtol=1e-6)
    deviations = np.sqrt(truth.smoothed.var)
    errors = gm.kalman_smoother(system, y).cross_cov - truth.cross_cov
    assert (np.abs(errors) < 1e-6 * deviations[:-1, :, None] * deviations[1:, None]).all()


def test_without_long_precision_slow_cycles_are_inf_or_refused(monkeypatch):
    monkeypatch.setattr(long_precision, "LONG_WORK", 0)
    system = templates.local_linear_trend(0.1, 1e-6, observation_cov=9) + templates.seasonal(365.25, 6, 1e-3)
    for days in (21, 30):
        with pytest.raises(gm.ModelError, match="cannot tell"):
            gm.forecast(system, np.zeros(days), 1)
    tracker, tracked = gm.OnlineKalmanFilter(system), []
    for _ in range(70):
        tracker.update(0)
        tracked.append(tracker.state.var)
        tracker.predict()
    truth = precise.system(np.zeros(70), **keywords_of(system), smooth=False).filtered.var
    for found in (gm.kalman_filter(system, np.zeros(70)).var, np.array(tracked)):
        assert np.isfinite(found[60:]).all()
        assert_allclose(found[np.isfinite(found)], truth[np.isfinite(found)], rtol=1e-2)


def test_two_equal_seasonals_are_not_told_apart(mode):
    system = templates.local_linear_trend(0.1, 1e-6, observation_cov=9) + templates.seasonal(12, 2, 0.01)
    ahead = gm.forecast(system + templates.seasonal(12, 2, 0.02), np.zeros(60), 1)
    assert ahead.observations.var.item() == pytest.approx(12.0684, abs=5e-5)
    assert np.isinf(ahead.states.var[0]).tolist() == [False] * 2 + [True] * 8


@pytest.mark.parametrize("noise", [0, 1])
def test_an_unstable_state_in_a_gap_beside_an_exact_sensor(mode, noise):
    system = gm.LinearDynamicalSystem(
        transition=[[1.2, 0.1, 0], [0.1, 0.5, 0], [0, 0, 1]],
        observation=[[1, 0, 0], [0, 0, 1]],
        process_cov=1,
        observation_cov=[1, noise],
        initial_cov=1,
    )
    y = np.sin(np.arange(260.0)).reshape(130, 2)
    y[10:120, 0] = np.nan
    assert_allclose(gm.kalman_smoother(system, y).var[120, :2], [0.506, 1.314], atol=5e-4)
    assert_precise(system, y)


def test_a_break_in_a_trend_seen_without_noise(mode):
    noise = np.eye(2) * np.where(np.arange(19) == 9, 1e13, 0.01)[:, None, None]
    system, y = templates.local_linear_trend(1, 1).replace(process_cov=noise), np.sin(np.arange(20.0))
    assert gm.kalman_smoother(system, y).var[11, 1] == pytest.approx(0.00472, abs=5e-6)
    assert_precise(system, y)


@pytest.mark.parametrize(("order", "gap"), [(3, 10_000), (4, 1000), (5, 150)])
def test_integrators_across_a_long_gap(order, gap):
    system, y = integrators(order), np.sin(np.arange(24.0))
    moves, noises = (precise.numbers([part] * 23) for part in (system.transition, system.process_cov))
    whole = np.eye(order, dtype=int).astype(object)
    A, power, noise = system.transition.astype(int).astype(object), whole, 0 * whole
    for _ in range(gap + 1):
        power, noise = A @ power, noise + np.outer(power[:, -1], power[:, -1])
    moves[11], noises[11] = precise.numbers(power), precise.numbers(noise)
    truth = precise.system(y, **keywords_of(system) | {"transition": moves, "process_cov": noises})
    rows, kept = np.insert(y, 12, np.full(gap, np.nan)), np.r_[:12, gap + 12 : gap + 24]
    one_step = system.replace(transition=precise.floats(moves), process_cov=precise.floats(noises))
    for model, series, steps in ((system, rows, kept), (one_step, y, np.arange(24))):
        filtered, smoothed = gm.kalman_filter(model, series), gm.kalman_smoother(model, series)
        for found, true in ((filtered, truth.filtered), (smoothed, truth.smoothed)):
            assert_allclose(found.var[steps], true.var, rtol=1e-6)
            assert (np.abs(found.mean[steps] - true.mean) < 1e-6 * np.sqrt(true.var)).all()
        assert smoothed.log_likelihood == pytest.approx(truth.log_likelihood, abs=1e-6)
        tracker = gm.OnlineKalmanFilter(model)
        for t, value in enumerate(series):
            if t:
                tracker.predict()
            tracker.update(value)
            if t == steps[14]:
                assert_allclose(tracker.state.var, truth.filtered.var[14], rtol=1e-6)
        assert tracker.log_likelihood == pytest.approx(truth.log_likelihood, abs=1e-6)


def test_draws_under_a_vague_start(mode):
    system, y = templates.local_level(1, observation_cov=1, initial_cov=1e30), [1.0, 2.0, 4.0]
    paths, truth = gm.kalman_smoother(system, y).sample(4000, 0)[..., 0], precise.system(y, **keywords_of(system))
    assert_allclose(paths.mean(0), truth.smoothed.mean[:, 0], atol=0.05)
    assert_allclose(np.cov(paths.T).diagonal(), truth.smoothed.var[:, 0], atol=0.05)
    assert_allclose(np.cov(paths.T).diagonal(1), truth.cross_cov.ravel(), atol=0.05)


def test_a_sensor_that_starts_late(rng):
    system, y = templates.constant_velocity(2, 1, 1, observation_cov=1), rng.standard_normal((100_000, 2))
    y[:-30, 1] = np.nan
    smoothed, axis = gm.kalman_smoother(system, y), templates.constant_velocity(1, 1, 1, observation_cov=1)
    first, second = gm.kalman_smoother(axis, y[:, 0]), gm.kalman_smoother(axis, y[-30:, 1])
    assert_allclose(smoothed.mean[:, ::2], first.mean, atol=1e-9)
    assert_allclose(smoothed.mean[-30:, 1::2], second.mean, atol=1e-9)
    assert_allclose(smoothed.var[-30:, 1::2], second.var, rtol=1e-9)
    assert smoothed.log_likelihood == pytest.approx(first.log_likelihood + second.log_likelihood, abs=1e-5)


@pytest.mark.parametrize("y", [[5e6, 5e6 + 5], [5e6, 5e6 + 1e-5], [1e-20, 1.000001e-20]])
def test_a_constant_that_changes_is_impossible(mode, y):
    with pytest.raises(gm.ModelError, match=r"y\[1\] is impossible"):
        gm.kalman_filter(templates.local_level(0), y)
    assert gm.kalman_filter(templates.local_level(0), y[:1] * 3).mean[-1] == y[0]


@pytest.mark.parametrize(("period", "steps"), [(4, 50), (12, 2300)])
def test_a_computed_sine_is_a_wave_without_noise(period, steps):
    wave, y = templates.seasonal(period, 1), np.sin(2 * np.pi * np.arange(steps) / period)
    assert_allclose(gm.kalman_filter(wave, y).mean[:, 0], y, atol=1e-11)
    tracker = gm.OnlineKalmanFilter(wave)
    for value in y:
        assert tracker.update(value)
        tracker.predict()
    y[-1] += 1e-8
    with pytest.raises(gm.ModelError, match=rf"y\[{steps - 1}\] is impossible"):
        gm.kalman_filter(wave, y)


def test_a_diffuse_state_that_decays_over_a_long_gap(mode):
    damped, y = templates.local_linear_trend(1, 1, observation_cov=1).replace(transition=[[1, 1], [0, 0.5]]), [1, 2, 4]
    late, alone = gm.kalman_filter(damped, [np.nan] * 600 + y), gm.kalman_filter(damped, y)
    assert_allclose(late.mean[-1], alone.mean[-1])
    assert_allclose(late.cov[-1], alone.cov[-1])
    assert late.log_likelihood == pytest.approx(alone.log_likelihood + 600 * np.log(2))


@pytest.mark.parametrize("seed", range(6))
def test_seasonal_arima_with_gaps_far_from_the_origin(seed):
    """Its covariance is singular, and rounding leaves sources that are not really there."""
    rng = np.random.default_rng(seed)
    ar, ma, seasonal_ar, seasonal_ma = rng.uniform(-0.9, 0.9, (4, 1))
    system = templates.arima(
        ar, ma, differences=1, seasonal_ar=seasonal_ar, seasonal_ma=seasonal_ma, seasonal_differences=1, period=4
    )
    y = np.where(rng.random((20, 150, 1)) < 0.15, np.nan, system.simulate(150, rng)[1])
    near, far = gm.kalman_smoother(system, y), gm.kalman_smoother(system, y + 1e6)
    assert_allclose(far.log_likelihood, near.log_likelihood, atol=1e-6)
    assert_allclose(far.observations.mean - 1e6, near.observations.mean, atol=1e-6)


def test_an_exact_reading_replaces_a_huge_mean(mode):
    system = templates.local_level(1, initial_mean=-7e15, initial_cov=4e32)
    assert gm.kalman_smoother(system, [0.0448, 0.145]).mean.ravel().tolist() == [0.0448, 0.145]


def test_a_computed_sine_is_a_seasonal_without_noise(mode):
    y = np.sin(2 * np.pi * np.arange(400) / 12)
    assert_allclose(gm.kalman_smoother(templates.seasonal(12, 1), y).observations.mean[:, 0], y, atol=1e-11)


def test_a_state_that_dies_beside_an_exact_sensor(mode):
    """Passed back, what later readings say of it loses all its weight."""
    system = gm.LinearDynamicalSystem(
        transition=np.diag([1, 0.3, 0.01, 0.01]),
        observation=[-0.105, -0.206, 0.071, 0.311],
        process_cov=[0, 0, 0, 1],
        observation_cov=0,
        initial_cov=1,
    )
    y = system.simulate(700, 1)[1]
    found, truth = gm.kalman_smoother(system, y), precise.system(y, **keywords_of(system)).smoothed
    assert_allclose(found.mean, truth.mean, atol=1e-9)
    assert_allclose(found.var[:20], truth.var[:20], rtol=1e-7)


@pytest.mark.parametrize("slope", [0.1, 1 / 3, 0.25])
def test_a_noiseless_line_far_from_zero_keeps_its_slope(mode, slope):
    """Each reading agrees with its prediction, and so keeps the rounding of the earlier steps from building up."""
    system, y = templates.local_linear_trend(0, 0), 1e9 + slope * np.arange(1000)
    for found in (gm.kalman_filter(system, y), gm.kalman_smoother(system, y)):
        assert_allclose(found.mean[:, 0], y, rtol=0, atol=8 * np.spacing(1e9))
        assert_allclose(found.mean[1:, 1], slope, rtol=0, atol=2 * np.spacing(1e9))


T = np.arange(1000.0)


@pytest.mark.parametrize(
    ("system", "y"),
    [
        (templates.local_linear_trend(0, 0), 1e9 + 0.1 * T),
        (templates.local_linear_trend(0, 0), np.cumsum([1e9] + [1 / 3] * 999)),
        (templates.local_linear_trend(0, 0) + templates.seasonal(4), 1e6 + 0.1 * T + np.tile([1.3, -0.7, 0, 2], 250)),
        (integrators(3).replace(process_cov=0, observation_cov=0), 0.1 * T**2 - 140 * T + 49_000),
        (integrators(5).replace(process_cov=0, observation_cov=0), np.polyval([1e-3, -0.7, 3.1, 1 / 3, 1e5], T)),
        (templates.local_level(0).replace(transition=2.01), 3.3 * 2.01**T),
        (templates.local_level(0).replace(transition=0.6), 3.3 * 0.6**T),
    ],
)
def test_a_late_contradiction_is_judged_by_the_rounding_of_one_step(system, y):
    with compiling_everything():
        gm.kalman_smoother(system, y)
        tracker = gm.OnlineKalmanFilter(system)
        for value in y[:-1]:
            tracker.update(value)
            tracker.predict()
        wrong = y[-1] * (1 + (1e-12 if 1e-100 < y[-1] < 1e100 else 1e-10))
        with pytest.raises(gm.ModelError, match=r"y\[999\] is impossible"):
            gm.kalman_filter(system, [*y[:-1], wrong])
        with pytest.raises(gm.ModelError, match="impossible"):
            tracker.update(wrong)
        assert tracker.update(y[-1])


def test_rounding_that_errs_alike_over_a_long_gap_is_no_contradiction():
    y = np.cumsum([1e9] + [0.1] * 300_000)
    y[500:-1] = np.nan
    assert gm.kalman_filter(templates.local_linear_trend(0, 0), y).mean[-1, 0] == pytest.approx(y[-1], abs=0.1)


def test_a_repeated_reading_holds_an_unstable_error_in_check():
    """The first sensor gives the noise, and leaves an error that triples at each step. The second sees that error."""
    system = gm.LinearDynamicalSystem(
        transition=[[0.3, 1], [0, 0]], noise_gain=[1, 3], process_cov=1, observation=[[1, 0], [0.7, 1.1]],
        observation_cov=0, initial_cov=1,
    )  # fmt: skip
    x, y = system.simulate(800, 0)
    assert_allclose(gm.kalman_filter(system, y).mean, x, atol=1e-11)


@pytest.mark.parametrize("seed", [131, 717, 971, 1347])
def test_the_first_steps_keep_their_digits_where_the_forms_meet(seed):
    rng = np.random.default_rng(seed)
    level = templates.local_level(10 ** rng.uniform(-3, 0), observation_cov=1)
    period, harmonics, var = rng.choice([7, 12, 24, 52]), rng.integers(1, 4), rng.choice([0, 1e-3, 0.1])
    system, y = level + templates.seasonal(period, harmonics, var), rng.standard_normal(rng.integers(30, 200))
    y[rng.integers(25) :][: rng.integers(5)] = np.nan
    truth = gm.exact(templates.kalman_factors(system, y))
    assert_allclose(gm.kalman_smoother(system, y).var.ravel(), truth.var, rtol=1e-8)
