import copy
import datetime
import gc
import os
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import precise
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats

import gaussgm as gm
from gaussgm import templates
from gaussgm.kalman import beliefs

SWEEP = 400 if os.environ.get("GAUSSGM_SWEEP") == "full" else 24
STEPS, LAG = 24, 4


def assert_same_law(found, mean, cov, tolerance=1e-6):
    """In standard deviations, and with inf in the same places."""
    var = np.diagonal(cov, axis1=-2, axis2=-1)
    assert_array_equal(np.isinf(found.var), np.isinf(var))
    known = np.isfinite(var)
    floor = 1e-9 * np.abs(mean)
    scale = np.where(known & (var > 0), np.sqrt(var), np.inf)
    assert (np.abs(found.mean - mean) <= tolerance * scale + floor)[known].all()
    pairs = known[..., :, None] & known[..., None, :]
    bound = tolerance * scale[..., :, None] * scale[..., None, :]
    assert (np.abs(found.cov[pairs] - cov[pairs]) <= bound[pairs]).all()


def hard_system(seed):
    """Keywords that differ at every step, in mixed units, and y. Sensors 0 and 1 are independent of sensor 2."""
    rng = np.random.default_rng(seed)
    d, kind = rng.integers(1, 5), seed % 6
    units = 2.0 ** rng.integers(-27, 28, d)
    A = rng.standard_normal((STEPS, d, d)) * (0.8 if kind == 1 else 0.4) + 0.6 * np.eye(d)
    noise, errors = rng.standard_normal((STEPS, d, d)), rng.standard_normal((STEPS, 3, 3))
    errors[:, :2, 2] = errors[:, 2, :2] = 0
    if kind == 2:
        noise[:, 1:] = 0
    if kind == 3:
        noise[rng.integers(STEPS, size=2)] *= 1e7
    if kind == 4:
        errors[:, 2] *= rng.choice([0, 1e-6, 1], (STEPS, 1))
    if kind == 5:
        noise *= 1e-6
    variances = [np.ones(d), np.full(d, np.inf), rng.choice([0, 1, 1e20, np.inf], d)][seed // 6 % 3]
    keywords = {
        "transition": units[:, None] * A / units,
        "process_cov": units[:, None] * (noise @ noise.swapaxes(1, 2)) * units,
        "transition_offset": units * rng.standard_normal((STEPS, d)),
        "observation": rng.standard_normal((STEPS, 3, d)) / units,
        "observation_cov": errors @ errors.swapaxes(1, 2),
        "observation_offset": rng.standard_normal((STEPS, 3)),
        "initial_cov": variances * units**2,
    }
    y = gm.LinearDynamicalSystem(**keywords | {"initial_cov": 0}).simulate(STEPS, rng)[1].copy()
    y[rng.random(y.shape) < 0.3] = np.nan
    y[: 1 if kind == 4 else 0, 2] = np.nan
    return keywords, y, rng


def sensor(keywords, t, rows):
    return {
        "observation": keywords["observation"][t, rows],
        "observation_cov": keywords["observation_cov"][t, rows, rows],
        "observation_offset": keywords["observation_offset"][t, rows],
    }


def follow_with_late_readings(seed):
    keywords, y, rng = hard_system(seed)
    tracker, arrived = gm.OnlineKalmanFilter(gm.LinearDynamicalSystem(**keywords), LAG), np.full(y.shape, np.nan)
    delays = rng.integers(LAG + 1, size=(STEPS, 2)) * (rng.random((STEPS, 2)) < 0.5)
    for t in range(STEPS):
        for when, which in np.argwhere(np.arange(STEPS)[:, None] + delays == t)[::-1]:
            rows = [slice(2), slice(2, 3)][which]
            used = tracker.update(y[when, rows], delay=t - when, **sensor(keywords, when, rows))
            assert used == np.isfinite(y[when, rows]).any()
            arrived[when, rows] = y[when, rows]
        if t in (1, 6, STEPS - 1):
            truth = precise.system(arrived[: t + 1], **keywords)
            assert_same_law(tracker.state, truth.filtered.mean[t], truth.filtered.cov[t])
            assert_same_law(tracker.smoothed, truth.smoothed.mean[-LAG - 1 :], truth.smoothed.cov[-LAG - 1 :])
            if np.isfinite(truth.smoothed.var).all():
                assert tracker.log_likelihood == pytest.approx(truth.log_likelihood, abs=1e-5)
        moving = ("transition", "process_cov", "transition_offset") if t % 2 else ()
        tracker.predict(**{name: keywords[name][t] for name in moving})


@pytest.mark.parametrize("mode", ["compiled"], indirect=True)
@pytest.mark.parametrize("seed", range(SWEEP))
def test_late_readings_of_hard_systems_give_what_high_precision_gives(mode, seed):
    follow_with_late_readings(seed)


@pytest.mark.parametrize("mode", ["interpreted"], indirect=True)
@pytest.mark.parametrize("seed", [0, 10])
def test_late_readings_without_the_compiler(mode, seed):
    follow_with_late_readings(seed)


def integrators(count):
    return {
        "transition": np.eye(count) + np.eye(count, k=1),
        "observation": np.eye(1, count),
        "process_cov": np.eye(count)[-1],
        "observation_cov": 1,
        "initial_cov": 1,
    }


@pytest.mark.parametrize("mode", ["compiled"], indirect=True)
@pytest.mark.parametrize(("count", "gap"), [(3, 10_000), (4, 1000), (5, 150)])
def test_integrators_keep_their_digits_over_a_long_gap(mode, count, gap, rng):
    keywords, y = integrators(count), np.concatenate([rng.normal(size=10), np.full(gap, np.nan), rng.normal(size=12)])
    truth = precise.system(y, **keywords, smooth=False).filtered
    tracker = gm.OnlineKalmanFilter(gm.LinearDynamicalSystem(**keywords))
    for t, value in enumerate(y):
        tracker.update(value)
        if t >= gap + 10:
            assert_same_law(tracker.state, truth.mean[t], truth.cov[t])
        tracker.predict()


@pytest.mark.parametrize(("count", "gap"), [(3, 10_000), (4, 1000), (5, 150)])
def test_integrators_keep_their_digits_over_one_long_step(mode, count, gap, rng):
    dt, y = np.where(np.arange(19) == 9, gap, 1.0), rng.normal(size=20)
    flow = np.eye(count, k=1), np.eye(count)[-1], np.eye(1, count)
    batch = templates.continuous(*flow, dt, observation_cov=1, initial_cov=1)
    keywords = integrators(count) | {"transition": batch.transition, "process_cov": batch.process_cov}
    truth = precise.system(y, **keywords, smooth=False).filtered
    tracker = gm.OnlineKalmanFilter(templates.continuous(*flow, 1, observation_cov=1, initial_cov=1))
    for t in range(19):
        tracker.update(y[t])
        assert_same_law(tracker.state, truth.mean[t], truth.cov[t])
        tracker.predict(dt=dt[t])


def test_a_sensor_without_noise_beside_an_unstable_state(mode, rng):
    keywords = {
        "transition": [[1.2, 0.1, 0], [0.1, 0.5, 0], [0, 0, 1]],
        "observation": [[1, 0, 0], [0, 0, 1]],
        "process_cov": 1,
        "observation_cov": [1, 0],
        "initial_cov": 1,
    }
    tracker, y = gm.OnlineKalmanFilter(gm.LinearDynamicalSystem(**keywords)), rng.normal(size=(121, 2))
    y[10:120, 0] = np.nan
    for t, row in enumerate(y):
        if t:
            tracker.predict()
        tracker.update(row)
    assert_allclose(tracker.state.var, precise.system(y, **keywords, smooth=False).filtered.var[-1], rtol=1e-9)


def test_the_window_keeps_the_digits_of_a_mean_that_grew_over_a_gap(mode, rng):
    keywords = {
        "transition": [[1.3, 0.4], [0.1, 0.5]],
        "observation": [1, 1],
        "process_cov": 1,
        "observation_cov": 1,
        "initial_cov": 1,
    }
    y = np.concatenate([[3.0], np.full(120, np.nan), rng.normal(size=3)])
    truth = precise.system(y, **keywords).smoothed
    assert_same_law(followed(gm.LinearDynamicalSystem(**keywords), y, 5).smoothed, truth.mean[-6:], truth.cov[-6:])


def test_the_window_knows_the_rounding_in_an_exact_prediction(mode):
    system, y = templates.seasonal(7, 1), np.sin(2 * np.pi * (np.arange(200) % 7) / 7)
    assert_allclose(followed(system, y, 2).smoothed.mean[:, 0], y[-3:], atol=1e-12)


@pytest.mark.parametrize("mode", ["compiled"], indirect=True)
@pytest.mark.parametrize(("days", "variance"), [(21, 176_678), (30, 6952.6), (45, 692.95)])
def test_slow_cycles_give_the_right_variance(mode, days, variance):
    system = templates.local_linear_trend(0.1, 1e-6, observation_cov=9) + templates.seasonal(365.25, 6, 1e-3)
    tracker = followed(system, np.zeros(days))
    tracker.predict()
    assert tracker.innovation(0).cov.item() == pytest.approx(variance, rel=1e-5)


@pytest.mark.parametrize("mode", ["compiled"], indirect=True)
def test_slow_cycles_are_right_at_every_call(mode, rng):
    system, y = (
        templates.local_level(0.1, observation_cov=9) + templates.seasonal(365.25, 4, 1e-3),
        rng.normal(size=260),
    )
    keywords = {name: getattr(system, name) for name in integrators(1)}
    tracker, truth = gm.OnlineKalmanFilter(system, lag=2), precise.system(y, **keywords, smooth=False)
    for t, value in enumerate(y):
        found = tracker.innovation(value)
        assert found.distance == pytest.approx((value - truth.expected.mean[t, 0]) ** 2 / truth.expected.var[t, 0])
        if t == 15:
            tracker = pickle.loads(pickle.dumps(tracker))
        tracker.update(value)
        assert_same_law(tracker.state, truth.filtered.mean[t], truth.filtered.cov[t])
        if t in (10, 20):
            early = precise.system(y[: t + 1], **keywords)
            assert_same_law(tracker.smoothed, early.smoothed.mean[-3:], early.smoothed.cov[-3:])
            assert tracker.innovation(0, delay=2).cov == pytest.approx(early.observations.cov[-3])
            assert tracker.log_likelihood == pytest.approx(early.log_likelihood)
            late = followed(system, [*y[: t - 2], np.nan, *y[t - 1 : t + 1]], lag=2)
            late.update(y[t - 2], delay=2)
            assert_same_law(late.state, truth.filtered.mean[t], truth.filtered.cov[t])
        tracker.predict()
    assert tracker.log_likelihood == pytest.approx(truth.log_likelihood)
    assert not isinstance(tracker._belief, beliefs.Rows)


def test_an_ordinary_system_leaves_the_row_form(rng):
    tracker = gm.OnlineKalmanFilter(templates.constant_velocity(2, 1, 1, observation_cov=1))
    for _ in range(10):
        tracker.update(rng.normal(size=2))
        tracker.predict()
    assert not isinstance(tracker._belief, beliefs.Rows)


def moving_target(steps, rng, **start):
    system = templates.constant_velocity(2, 0.5, 0.3, observation_cov=[[1, 0.6], [0.6, 2]], **start)
    return system, system.replace(initial_cov=1).simulate(steps, rng)[1].copy()


def followed(system, y, lag=0):
    """It ends after the last update."""
    tracker = gm.OnlineKalmanFilter(system, lag=lag)
    for t, row in enumerate(y):
        if t:
            tracker.predict()
        tracker.update(row)
    return tracker


def snapshot(tracker):
    smoothed = tracker.smoothed
    return (
        tracker.time,
        tracker.log_likelihood,
        tracker.state.mean.tolist(),
        smoothed.mean.tolist(),
        smoothed.cov.tolist(),
    )


@pytest.mark.parametrize("steps", [3, 12])
@pytest.mark.parametrize("delay", [0, 2])
@pytest.mark.parametrize("reading", [[1.5, -2.0], [np.nan, 3.0]])
def test_an_innovation_is_judged_against_all_that_is_known(mode, rng, steps, delay, reading):
    system, y = moving_target(steps, rng)
    tracker, truth = followed(system, y, 2), gm.kalman_smoother(system, y).observations[steps - 1 - delay]
    before, found = snapshot(tracker), tracker.innovation(reading, delay=delay)
    error, seen = reading - truth.mean, np.isfinite(reading)
    distance = error[seen] @ np.linalg.solve(truth.cov[np.ix_(seen, seen)], error[seen])
    assert_allclose(found.error, error)
    assert_allclose(found.cov, truth.cov)
    assert (found.distance, found.dof) == (pytest.approx(distance), seen.sum())
    assert found.p_value == pytest.approx(stats.chi2.sf(distance, seen.sum()))
    assert not tracker.update(reading, delay=delay, gate=found.p_value * 1.001)
    assert snapshot(tracker) == before
    assert tracker.update(reading, delay=delay, gate=found.p_value * 0.999) is True
    assert tracker.log_likelihood - before[1] == pytest.approx(
        truth.marginal(seen.nonzero()[0]).logpdf(np.array(reading)[seen])
    )


def test_what_nothing_predicts_passes_the_gate():
    tracker = gm.OnlineKalmanFilter(templates.constant_velocity(2, 1, 1, observation_cov=1))
    tracker.update([5, np.nan])
    found = tracker.innovation([8, 1e9])
    assert (found.distance, found.dof, found.cov[1, 1]) == (pytest.approx(4.5), 1, np.inf)
    assert tracker.update([np.nan, 1e9], gate=0.5)
    assert not tracker.update([np.nan, np.nan])
    assert tracker.innovation([np.nan, np.nan]).p_value == 1


def test_the_distance_keeps_its_digits_under_a_vague_prior_and_after_a_wild_reading():
    twice = gm.LinearDynamicalSystem(
        transition=1, observation=[[1], [1]], process_cov=1e30, observation_cov=1, initial_cov=1
    )
    tracker = gm.OnlineKalmanFilter(twice, lag=1)
    tracker.update([1e12, -1e12])
    tracker.predict()
    assert tracker.innovation([10, 13]).distance == pytest.approx(4.5)
    tracker.predict()
    assert tracker.innovation([10, 13], delay=1).distance == pytest.approx(4.5)


@pytest.mark.parametrize(("noise", "reading"), [(0, 3), (1, 1e200)])
def test_a_gate_stops_what_is_impossible(mode, noise, reading):
    tracker = gm.OnlineKalmanFilter(templates.local_level(0, observation_cov=noise, initial_cov=1))
    tracker.update(2)
    before, found = snapshot(tracker), tracker.innovation(reading)
    assert (found.distance, found.p_value) == (np.inf, 0)
    assert not tracker.update(reading, gate=1e-9)
    with pytest.raises(gm.ModelError, match="impossible"):
        tracker.update(reading)
    assert snapshot(tracker) == before
    assert tracker.update(2, gate=0.1)


@pytest.mark.parametrize("steps", [2, 12])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k: k.update(None), "y is None.*NaN"),
        (lambda k: k.update([1, 2, 3]), "expected 2 numbers"),
        (lambda k: k.update([1, np.inf]), r"y\[1\] is inf"),
        (lambda k: k.update([1, np.inf], gate=0.1, delay=1), r"y\[1\] is inf"),
        (lambda k: k.update([1, 2], gate=9.21), "p-value"),
        (lambda k: k.update([1, 2], delay=3), "lag=3"),
        (lambda k: k.update([1, 2], delay=-1), "at least 0"),
        (lambda k: k.update([1, 2], delay=0.5), "whole number"),
        (lambda k: k.update([1, 2], observation_cov=[[1, 1.001], [1.001, 1]]), "observation_cov has a negative"),
        (lambda k: k.update([1, 2], observation_cov=-1e-9, delay=1), "observation_cov has a negative"),
        (lambda k: k.update([1, 2], observation_cov=[[1, 0.5], [0, 1]]), "not symmetric"),
        (lambda k: k.update([np.nan, 2], observation_offset=[np.nan, 0]), "observation_offset.* is nan"),
        (lambda k: k.update(1, observation=[1, 0, 0, 0]), "observation_cov has shape"),
        (lambda k: k.update(1, observation=[1, 0, 0], observation_cov=1), "observation has shape"),
        (lambda k: k.predict(process_cov=-1e-9), "process_cov has a negative"),
        (lambda k: k.predict(process_cov=[2, -1], noise_gain=np.ones((4, 2))), "process_cov has a negative"),
        (lambda k: k.predict(transition=np.full((4, 4), np.nan)), r"transition\[0, 0\] is nan"),
        (lambda k: k.predict(transition=np.ones((3, 4, 4))), "this one step"),
        (lambda k: k.predict(transition=None), "transition is None"),
        (lambda k: k.predict(transition=1e200), "overflow"),
        (lambda k: k.predict(inputs=[1, 2, 3, np.nan]), "inputs.* is nan"),
        (lambda k: k.predict(control=np.ones((4, 2))), "no inputs"),
        (lambda k: k.predict(control=np.ones((4, 2)), inputs=[1, 2, 3]), "inputs has shape"),
        (lambda k: k.predict(dt=-1.0), "at least 0"),
        (lambda k: k.predict(dt=[1, 2]), "one number"),
        (lambda k: k.predict(dt=1e200), "overflows"),
        (lambda k: setattr(k, "state", np.zeros(4)), "expected a Gaussian"),
        (lambda k: setattr(k, "state", gm.Gaussian.from_moments(0, 1)), "dimension 1"),
        (lambda k: setattr(k, "state", gm.Gaussian.from_information(0, [1, 1, 1, -1])), "negative eigenvalue"),
        (lambda k: setattr(k, "state", gm.Gaussian.from_information(1, [1, 1, 1, 0])), "no law"),
    ],
)
def test_a_refused_call_names_its_cause_and_changes_nothing(rng, steps, call, message):
    tracker = followed(*moving_target(steps, rng), lag=2)
    before = snapshot(tracker)
    with pytest.raises(gm.ModelError, match=message):
        call(tracker)
    assert snapshot(tracker) == before


def test_an_interrupted_replay_changes_nothing(rng, monkeypatch):
    tracker = followed(*moving_target(12, rng), lag=3)
    before = snapshot(tracker)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(beliefs.Stepper, "predict", interrupt)
    with pytest.raises(KeyboardInterrupt):
        tracker.update([1, 2], delay=3)
    assert snapshot(tracker) == before


def test_the_caller_may_reuse_its_arrays(rng):
    system, y = moving_target(12, rng)
    tracker, row, A, R = (
        gm.OnlineKalmanFilter(system, lag=11),
        np.empty(2),
        np.empty((4, 4), order="F"),
        np.empty((2, 2)),
    )
    for t in range(12):
        row[:], A[:], R[:] = y[t], system.transition, system.observation_cov
        if t:
            tracker.predict(transition=A)
        tracker.update(row, observation_cov=R)
    row[:] = A[:] = R[:] = 0
    truth = gm.kalman_smoother(system, y)
    assert_same_law(tracker.smoothed, truth.mean, truth.cov)


@pytest.mark.parametrize("fork", [copy.copy, copy.deepcopy, lambda tracker: pickle.loads(pickle.dumps(tracker))])
@pytest.mark.parametrize("steps", [2, 12])
def test_a_copy_goes_on_alike_and_alone(rng, fork, steps):
    tracker = followed(*moving_target(steps, rng), lag=2)
    tracker.predict(dt=0.3)
    before, twin = snapshot(tracker), fork(tracker)
    for each in (twin, tracker):
        assert snapshot(each) == before
        each.update([1, 2])
        each.predict(dt=0.7)
        each.update([0, 1], delay=2)
    assert snapshot(twin) == snapshot(tracker) != before


def test_a_state_that_is_set_is_a_fresh_start(rng):
    system, y = moving_target(12, rng)
    tracker = followed(system, y[:6], lag=3)
    so_far, mean, cov = tracker.log_likelihood, [1, 2, 3, 4], [1, 0, 1e20, 2]
    tracker.state = gm.Gaussian.from_moments(mean, cov)
    assert (tracker.time, len(tracker.smoothed), tracker.log_likelihood) == (5, 1, so_far)
    with pytest.raises(gm.ModelError, match="0 earlier steps"):
        tracker.update([1, 2], delay=1)
    for row in y[6:]:
        tracker.update(row)
        tracker.predict()
    truth = gm.kalman_smoother(system.replace(initial_mean=mean, initial_cov=cov), [*y[6:], [np.nan] * 2])
    assert_same_law(tracker.smoothed, truth.mean[-4:], truth.cov[-4:])
    assert tracker.log_likelihood == pytest.approx(so_far + truth.log_likelihood)
    assert tracker.smoothed.to_frame(named=True)["mean"]["velocity_0"].index.tolist() == [8, 9, 10, 11]


def test_a_state_may_be_set_with_directions_unknown():
    tracker = gm.OnlineKalmanFilter(templates.constant_velocity(1, 1, 0, observation_cov=1))
    tracker.update(3)
    tracker.state = tracker.state
    assert_allclose([tracker.state.mean[0], *tracker.state.var], [3, 1, np.inf])
    tracker.predict()
    with pytest.raises(gm.ModelError, match="from_information"):
        tracker.state = tracker.state
    tracker.state = gm.Gaussian.from_information([3, -3], [[1, -1], [-1, 1]])  # position - velocity is N(3, 1)
    tracker.update(5)
    assert_same_law(tracker.state, np.array([5, 2]), np.array([[1, 1], [1, 2]]))
    tracker.state = gm.Gaussian.from_information(0, np.zeros((2, 2)))
    assert np.isinf(tracker.state.var).all()


@pytest.mark.parametrize("dt", [0.0, 1e-7, 0.3, 40.0])
def test_a_step_of_any_length_is_exact(dt, rng):
    F, W = np.array([[0, 1], [-2, -0.3]]), np.array([0.1, 1.0])
    start = {"initial_mean": [1, -1], "initial_cov": 1e-12}
    tracker = gm.OnlineKalmanFilter(templates.continuous(F, W, [1, 0], 1, **start))
    tracker.predict(dt=dt)
    A, settled = linalg.expm(F * dt), linalg.solve_continuous_lyapunov(F, -np.diag(W))
    assert_same_law(
        tracker.state, A @ [1, -1], settled + A @ (1e-12 * np.eye(2) - settled) @ A.T, 1e-3 if dt < 1e-3 else 1e-9
    )


def test_dt_moves_the_timed_parts_of_a_sum_as_the_batch_filter_does(rng):
    def built(dt):
        wobble = templates.continuous(-0.5, 1, 1, dt, initial_cov="stationary")
        return templates.constant_velocity(1, dt, 0.2, observation_cov=1) + templates.arima([0.5], [0.2]) + wobble

    seconds, y = [0.25, 2, 0, 1.5, 3, 0.5], rng.normal(size=7)
    forms = [np.float32(0.25), 2, 0, datetime.timedelta(seconds=1.5), pd.Timedelta("3s"), np.timedelta64(500, "ms")]
    tracker, truth = gm.OnlineKalmanFilter(built([1.0])), gm.kalman_filter(built(seconds), y)
    for dt, value in zip(forms, y):
        tracker.update(value)
        tracker.predict(dt=dt)
    assert_same_law(tracker.state, truth.predicted.mean[-1], truth.predicted.cov[-1], 1e-9)


def test_dt_needs_a_system_in_continuous_time():
    with pytest.raises(gm.ModelError, match="constant_velocity"):
        gm.OnlineKalmanFilter(templates.local_level(1)).predict(dt=1)
    tracker = gm.OnlineKalmanFilter(templates.constant_velocity(1, 1, 1, initial_cov=[0, 1]).replace(process_cov=1))
    with pytest.raises(gm.ModelError, match="process_cov was replaced"):
        tracker.predict(dt=2)
    tracker.predict(dt=2, process_cov=[1, 0])
    assert_allclose(tracker.state.cov, [[5, 2], [2, 1]])


def test_a_late_reading_uses_the_sensor_of_its_own_step():
    X = np.array([[1.0, 0], [1, 1], [1, 2]])
    tracker = gm.OnlineKalmanFilter(templates.regression(X, observation_cov=1), lag=2)
    tracker.predict()
    tracker.predict()
    for delay, value in enumerate([5, 3, 1]):
        tracker.update(value, delay=delay)
    assert_same_law(tracker.state, np.array([1, 2]), np.linalg.inv(X.T @ X))
    tracker.predict()
    with pytest.raises(gm.ModelError, match=r"observation \(from X\) covers 3 steps"):
        tracker.update(7)


@pytest.mark.parametrize("mode", ["compiled"], indirect=True)
@pytest.mark.parametrize("lag", [0, 5])
def test_memory_is_flat(mode, lag, rng):
    tracker, sizes = followed(*moving_target(20, rng), lag), []
    tracemalloc.start()
    for _ in range(3):
        for dt in rng.uniform(0.5, 1, 1000):
            tracker.predict(dt=dt)
            tracker.update([1.0, 2.0])
        gc.collect()
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 8000
