import copy
import pickle
from itertools import islice

import naive
import numpy as np
import pandas as pd
import pytest
from cases import random_system, with_gaps
from naive import DenseSystem
from numpy.testing import assert_allclose, assert_array_equal

import gaussgm as gm
from gaussgm import templates


def blocks(cov, lag=0):
    steps = np.arange(len(cov) - lag)
    return cov[steps, :, steps + lag, :]


def dense_twin(system, steps, start):
    parts = system.transition, system.transition_offset, system.process_cov, system.observation
    parts += system.observation_offset, system.observation_cov
    return DenseSystem(
        steps, system.initial_mean, start, *(np.broadcast_to(part, (steps, *part.shape)) for part in parts)
    )


def assert_smoother_matches(system, dense, y, diffuse=False, atol=1e-7):
    mean, cov, log_likelihood = dense.posterior(y, diffuse=diffuse)
    smoothed = gm.kalman_smoother(system, y)
    assert_allclose(smoothed.mean, mean, atol=atol)
    assert_allclose(smoothed.cov, blocks(cov), atol=atol)
    assert_allclose(smoothed.cross_cov, blocks(cov, 1), atol=atol)
    assert smoothed.log_likelihood == pytest.approx(log_likelihood, abs=atol)
    assert_array_equal(smoothed.cov, smoothed.cov.swapaxes(1, 2))
    assert smoothed.var.min() >= 0
    return smoothed


@pytest.mark.parametrize("seed", range(24))
def test_filter_and_smoother_match_the_dense_joint(mode, seed):
    rng = np.random.default_rng(seed)
    steps, d, p = rng.choice([1, 3, 7]), rng.choice([1, 2, 3, 7]), rng.integers(1, 4)
    singular = seed % 2 and p <= max(d - 1, 1)
    system, dense = random_system(rng, steps, d, p, singular=singular)
    y = with_gaps(system.simulate(steps, rng)[1], rng, (0, 0.3, 0.3, 1)[seed // 2 % 4])
    smoothed = assert_smoother_matches(system, dense, y)
    C, R, offset = system.observation, system.observation_cov, system.observation_offset
    assert_allclose(smoothed.observations.cov, C @ smoothed.cov @ C.swapaxes(1, 2) + R, atol=1e-9)
    filtered, online = gm.kalman_filter(system, np.ma.masked_invalid(y)), gm.OnlineKalmanFilter(system)
    for t in range(steps):
        for states, seen in ((filtered, t + 1), (filtered.predicted, t)):
            mean, cov, _ = dense.posterior(y, seen)
            assert_allclose(states[t].mean, mean[t], atol=1e-8)
            assert_allclose(states[t].cov, cov[t, :, t], atol=1e-8)
        assert_allclose(filtered.innovations[t], y[t] - C[t] @ mean[t] - offset[t], atol=1e-8)
        assert_allclose(filtered.innovation_cov[t], C[t] @ cov[t, :, t] @ C[t].T + R[t], atol=1e-7)
        online.update(y[t])
        assert_allclose(online.state.mean, filtered.mean[t], atol=1e-9)
        assert_allclose(online.state.cov, filtered.cov[t], atol=1e-9)
        online.predict()
    assert online.log_likelihood == pytest.approx(smoothed.log_likelihood) == filtered.log_likelihood
    ahead, (mean, cov, _) = gm.forecast(system, y[: steps // 2], steps - steps // 2), dense.posterior(y, steps // 2)
    assert_allclose(ahead.states.cov, blocks(cov)[steps // 2 :], atol=1e-8)
    assert_allclose(ahead.observations.mean, (np.einsum("tij,tj->ti", C, mean) + offset)[steps // 2 :], atol=1e-8)


@pytest.mark.parametrize("seed", range(16))
def test_diffuse_and_vague_starts_match_the_dense_joint(mode, seed):
    rng = np.random.default_rng(seed)
    d, p, diffuse = 2 + seed % 3, 1 + seed % 2, seed < 10
    start = "diffuse" if diffuse else np.diag(np.resize([3e4, 1], d))
    system, dense = random_system(rng, 12, d, p, singular=seed % 4 > 1 and p < d, initial_cov=start)
    assert_smoother_matches(system, dense, with_gaps(system.simulate(12, rng)[1], rng, 0.15), diffuse, atol=1e-5)


def test_every_route_to_the_posterior_agrees(rng):
    system, dense = random_system(rng, 9, 3, 2)
    y = system.simulate(9, rng)[1]
    joint = templates.hmm(system, 9)
    assert_allclose(gm.exact(joint).joint([f"y{t}" for t in range(9)]).cov, dense.y_cov, atol=1e-7)
    y[[2, 8]] = np.nan
    hidden = joint.condition({f"y{t}": y[t] for t in range(9) if t not in (2, 8)}).marginal([f"x{t}" for t in range(9)])
    assert_allclose(gm.exact(hidden).mean, gm.kalman_smoother(system, y).mean.ravel(), atol=1e-8)
    assert_allclose(gm.exact(hidden).var, gm.kalman_smoother(system, y).var.ravel(), atol=1e-8)
    y[4, 0] = np.nan
    smoothed, chain, factors = (
        gm.kalman_smoother(system, y),
        templates.kalman(system, y),
        templates.kalman_factors(system, y),
    )
    for result in (gm.exact(chain), gm.gabp(chain), gm.exact(factors), gm.gabp(factors)):
        assert_allclose(result.mean, smoothed.mean.ravel(), atol=1e-9)
        assert_allclose([result[t].cov for t in range(9)], smoothed.cov, atol=1e-9)
    assert gm.exact(factors).log_evidence == pytest.approx(smoothed.log_likelihood)
    assert factors.factors[:2] == ["prior", ("transition", 0)]
    assert ("observation", 2) not in factors.factors
    # Node t's own block holds the start of the next transition, which the filter has not seen.
    filtered, forward = (
        gm.kalman_filter(system, y),
        gm.gabp(chain, schedule=[(t, t + 1) for t in range(8)], iterations=1),
    )
    for t in range(8):
        A, G = system.transition[t], system.noise_gain[t]
        precision = np.linalg.inv(G @ system.process_cov[t] @ G.T)
        shift = system.control[t] @ system.inputs[t] + system.transition_offset[t]
        belief = forward[t] / gm.Gaussian.from_information(-A.T @ precision @ shift, A.T @ precision @ A)
        assert_allclose(belief.mean, filtered.mean[t], atol=1e-8)
        assert_allclose(belief.cov, filtered.cov[t], atol=1e-8)


def test_simulation_and_posterior_samples_have_the_right_law(rng):
    system, dense = random_system(rng, 4, 2, 2)

    def assert_law(draws, mean, cov):
        white = np.linalg.solve(np.linalg.cholesky(cov), (draws.reshape(len(draws), -1) - mean).T)
        assert np.abs(white @ white.T / len(draws) - np.eye(len(mean))).max() < 5 / np.sqrt(len(draws))

    assert_law(np.array([system.simulate(4, rng)[1] for _ in range(2000)]), dense.y_mean, dense.y_cov)
    y = with_gaps(system.simulate(4, rng)[1], rng)
    for diffuse in (False, True):
        mean, cov, _ = dense.posterior(y, diffuse=diffuse)
        model = system.replace(initial_cov="diffuse") if diffuse else system
        assert_law(gm.kalman_smoother(model, y).sample(10_000, rng), mean.ravel(), cov.reshape(8, 8))


def test_tracker_with_velocity_observed_only():
    system = templates.constant_velocity(2, 0.1, 1.0).replace(
        observation=np.eye(2, 4, 2), initial_cov=1, process_cov=0.1, observation_cov=1
    )
    assert_allclose(
        gm.kalman_filter(system, np.zeros((101, 2))).var[-1], [11.98482851] * 2 + [0.27015621] * 2, rtol=1e-8
    )


@pytest.mark.parametrize("start", [1e10, 1e30, "diffuse"])
def test_vague_prior(mode, start):
    system = templates.local_linear_trend(1e-6, 0, observation_cov=1e-4, initial_cov=start)
    variances = gm.kalman_smoother(system, np.arange(50.0)).var
    assert_allclose(variances[[0, -1]], [[1.242147183717e-05, 3.306482631233e-08]] * 2, rtol=1e-9)


def test_a_long_gap_keeps_its_digits(rng):
    """A gap of many short steps is one long step, and the information form is accurate for that."""
    system = templates.constant_velocity(1, 1.0, 1.0, observation_cov=0.01)
    y = system.simulate(10_020, rng)[1]
    kept = np.r_[:10, 10_009:10_020]
    y[10:10_010] = np.nan
    short = templates.constant_velocity(1, np.diff(kept), 1.0, observation_cov=0.01)
    reference, smoothed = gm.exact(templates.kalman(short, y[kept])), gm.kalman_smoother(system, y)
    assert_allclose(smoothed.var[kept].ravel(), reference.var, rtol=1e-8)
    assert np.abs((smoothed.mean[kept].ravel() - reference.mean) / reference.std).max() < 1e-6


@pytest.mark.parametrize(("order", "gap"), [(3, 1000), (4, 200)])
def test_variances_inside_a_long_gap_keep_their_digits(order, gap):
    A, seen = np.eye(order) + np.eye(order, k=1), np.repeat([True, False, True], [12, gap, 12])
    system = gm.LinearDynamicalSystem(
        transition=A, observation=np.eye(1, order), process_cov=np.eye(order), observation_cov=1, initial_cov=1
    )
    smoothed = gm.kalman_smoother(system, np.where(seen, 0, np.nan))
    assert_allclose(smoothed.var, naive.long_precision_variances(A, seen), rtol=1e-7)


def test_tiny_observation_noise(mode):
    variances = gm.kalman_smoother(templates.local_level(1e6, observation_cov=1e-12, initial_cov=1), np.arange(5.0)).var
    assert_allclose(variances, 1e-12, rtol=1e-9)


@pytest.mark.parametrize("theta", [0.5, 1.0, 2.0])
def test_moving_average_observed_without_noise(theta, rng):
    noise = np.outer([1, theta], [1, theta])
    start = noise + np.diag([theta**2, 0])
    system = gm.LinearDynamicalSystem(
        transition=[[0, 1], [0, 0]], observation=[1, 0], process_cov=noise, observation_cov=0, initial_cov="stationary"
    )
    y = system.simulate(150, rng)[1]
    y[[100, 101, 120]] = np.nan
    assert_smoother_matches(system, dense_twin(system, 150, start), y)
    assert_smoother_matches(system.replace(initial_cov=1e5 * start), dense_twin(system, 150, 1e5 * start), y, atol=1e-6)


def test_an_unstable_state_without_process_noise(rng):
    x = rng.standard_normal(400)
    system = gm.LinearDynamicalSystem(
        transition=1.5,
        observation=1,
        process_cov=0,
        observation_cov=1,
        inputs=x[1:] - 1.5 * x[:-1],
        initial_cov="diffuse",
    )
    noise, growth = rng.standard_normal(400), 1.5 ** np.arange(-399.0, 1)
    smoothed = gm.kalman_smoother(system, x + noise)
    assert_allclose(smoothed.mean[:, 0], x + growth * (growth @ noise) / (growth @ growth), atol=1e-8)
    assert_allclose(smoothed.var[:, 0], growth**2 / (growth @ growth), atol=1e-10)


@pytest.mark.parametrize("start", ["diffuse", 1.0, 1e8])
def test_no_noise_at_all(mode, start):
    system, line = templates.local_linear_trend(0, 0, initial_cov=start), 3 + 0.7 * np.arange(20)
    smoothed = gm.kalman_smoother(system, line)
    assert_allclose(smoothed.mean, np.column_stack([line, np.full(20, 0.7)]))
    assert_allclose(smoothed.cov, 0, atol=1e-15)
    line[9] += 1
    with pytest.raises(gm.ModelError, match=r"y\[9\] is impossible"):
        gm.kalman_filter(system, line)


def test_what_is_not_determined_has_infinite_variance(mode):
    trend = templates.local_linear_trend(1, 1, observation_cov=2)
    filtered = gm.kalman_filter(trend, [np.nan, 1, 2])
    assert_allclose(filtered.var, [[np.inf, np.inf], [2, np.inf], [2, 6]])
    assert np.isinf(filtered.innovation_cov).all()
    nothing = gm.kalman_smoother(trend, [np.nan] * 3)
    assert np.isinf(nothing.var).all()
    assert nothing.log_likelihood == 0
    y = np.sin(np.arange(60))
    twins = gm.kalman_smoother(templates.local_level(1, observation_cov=2) + templates.local_level(3), y)
    single = gm.kalman_smoother(templates.local_level(4, observation_cov=2), y)
    assert np.isinf(twins.var).all()
    assert_allclose(twins.observations.var, single.observations.var)
    assert_allclose(twins.observations.mean, single.mean, atol=1e-10)
    with pytest.raises(gm.NotPositiveDefiniteError):
        twins.sample(1)


@pytest.mark.parametrize("steps", [300, 6000])
def test_long_series_match_the_sparse_solver(steps, rng):
    system = templates.constant_velocity(2, 0.5, 0.3, observation_cov=[[1, 0.3], [0.3, 2]])
    y = with_gaps(system.simulate(steps, rng)[1], rng)
    smoothed, reference = gm.kalman_smoother(system, y), gm.exact(templates.kalman_factors(system, y))
    assert_allclose(smoothed.mean.ravel(), reference.mean, atol=1e-7)
    assert_allclose(smoothed.var.ravel(), reference.var, rtol=1e-9)
    assert smoothed.log_likelihood == pytest.approx(reference.log_evidence, rel=1e-10)


def test_a_system_large_enough_for_blas_matches_its_graph(mode, rng):
    system = templates.local_linear_trend(0.1, 0.01, observation_cov=1) + templates.seasonal(20, 8, 0.1)
    y = with_gaps(system.simulate(45, rng)[1], rng, 0.1)
    smoothed, reference = gm.kalman_smoother(system, y), gm.exact(templates.kalman(system, y))
    assert_allclose(smoothed.mean.ravel(), reference.mean, atol=1e-8)
    assert_allclose(smoothed.var.ravel(), reference.var, rtol=1e-8)


def test_units_do_not_matter(rng):
    system = templates.local_linear_trend(0.1, 0.01, observation_cov=1) + templates.seasonal(12, 2, 0.01)
    y, units = with_gaps(system.simulate(80, rng)[1], rng), 10.0 ** np.array([6, -6, 3, -5, 0, 6])
    scaled = system.replace(
        transition=system.transition * np.outer(units, 1 / units),
        observation=1e-5 * system.observation / units,
        process_cov=system.process_cov * np.outer(units, units),
        observation_cov=1e-10,
    )
    for engine in (gm.kalman_filter, gm.kalman_smoother):
        result, reference = engine(scaled, 1e-5 * y), engine(system, y)
        assert_allclose(result.var / units**2, reference.var, rtol=1e-6)
        assert_allclose(result.mean[20:] / units, reference.mean[20:], atol=1e-7)


def test_a_sum_of_diffuse_and_stationary_parts(rng):
    system = templates.local_level(0.2, observation_cov=0.5) + templates.autoregressive([0.8], 0.36)
    y = system.simulate(30, rng)[1]
    reference = gm.kalman_smoother(system.replace(initial_cov=[1e14, 1]), y)
    for result in (gm.kalman_smoother(system, y), gm.exact(templates.kalman(system, y))):
        assert_allclose(result.mean.ravel(), reference.mean.ravel(), atol=1e-9)
        assert_allclose(result.var.ravel(), reference.var.ravel(), rtol=1e-9)


def test_a_sum_adds_the_laws_of_the_observations(rng):
    (first, first_law), (second, second_law) = random_system(rng, 5, 2, 2), random_system(rng, 5, 3, 2, singular=True)
    prior = gm.forecast(first + second, [], 5).observations
    assert_allclose(prior.mean.ravel(), first_law.y_mean + second_law.y_mean)
    assert_allclose(prior.var.ravel(), np.diag(first_law.y_cov + second_law.y_cov))


def test_seasonal_repeats_and_sums_to_zero(rng):
    for period in (4, 7):
        y = templates.seasonal(period, initial_cov=1).simulate(3 * period, rng)[1].reshape(3, period)
        assert_allclose(y, y[[0, 0, 0]], atol=1e-12)
        assert abs(y[0].sum()) < 1e-12 < y.std()


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2020-01-31", periods=8, freq="ME"),
        pd.DatetimeIndex(pd.date_range("2020-03-25", periods=8, tz="Europe/Paris").to_list()),
        pd.period_range("2020Q1", periods=8, freq="Q"),
        pd.Index(np.arange(1870, 1910, 5), name="year"),
    ],
)
def test_a_pandas_index_comes_back_and_is_extended(times):
    system, y = (
        templates.local_level(1, observation_cov=1),
        pd.DataFrame({"flow": [1, 2, None, 4, 5]}, times[:5], dtype="Float64"),
    )
    assert gm.kalman_smoother(system, y).to_frame().index.equals(times[:5])
    frame = gm.forecast(system, y, 3).observations.to_frame()
    assert frame.index.equals(times[5:])
    assert frame["mean"].columns.tolist() == ["flow"]
    assert gm.forecast(system, y.iloc[[0, 1, 3, 4]], 2).states.to_frame().index.tolist() == [4, 5]


def test_online_overrides_and_several_updates_a_step(rng):
    system, _ = random_system(rng, 4, 3, 2, initial_cov="diffuse")
    system = system.replace(observation_cov=[1.0, 2.0])
    y = system.simulate(4, rng)[1]
    plain = gm.LinearDynamicalSystem(
        transition=np.eye(3), observation=1, process_cov=1, observation_cov=1, initial_cov="diffuse"
    )
    online = gm.OnlineKalmanFilter(plain)
    for t in range(4):
        if t:
            names = ("transition", "process_cov", "noise_gain", "control", "inputs", "transition_offset")
            online.predict(**{name: getattr(system, name)[t - 1] for name in names})
        for k in (1, 0):
            sensor = {"observation": system.observation[t, k], "observation_offset": system.observation_offset[t, k]}
            online.update(y[t, k], observation_cov=k + 1, **sensor)
        online = pickle.loads(pickle.dumps(online))
    filtered = gm.kalman_filter(system, y)
    assert_allclose(online.state.mean, filtered.mean[-1])
    assert_allclose(online.state.cov, filtered.cov[-1])
    assert online.log_likelihood == pytest.approx(filtered.log_likelihood)
    fork = copy.copy(online)
    fork.predict()
    assert_allclose(fork.state.cov, online.state.cov + np.eye(3))


def test_a_failed_online_step_changes_nothing():
    online = gm.OnlineKalmanFilter(templates.local_level(0, initial_cov=1))
    online.update(2)
    before = repr(online), online.log_likelihood
    for call in (lambda: online.update(3), lambda: online.update([1, 2]), lambda: online.predict(process_cov=-1)):
        with pytest.raises(gm.ModelError):
            call()
    with pytest.raises(TypeError, match="transition"):
        online.update(2, transition=1)
    assert (repr(online), online.log_likelihood) == before


def test_singular_noise_has_no_graph():
    system = templates.local_linear_trend(1, 0, observation_cov=1)
    for build, argument in ((templates.kalman, [1, 2, 4]), (templates.hmm, 3)):
        with pytest.raises(gm.NotPositiveDefiniteError, match=r"process_cov is singular.*kalman_smoother.*jitter"):
            build(system, argument)
    nearly = gm.exact(templates.kalman(system, [1, 2, 4], jitter=1e-8))
    assert_allclose(nearly.mean, gm.kalman_smoother(system, [1, 2, 4]).mean.ravel(), atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "y", "message"),
    [
        ({"transition": np.ones((2, 3))}, [1], "transition has shape"),
        ({"observation": [1, 2, 3]}, [1], "observation has shape"),
        ({"process_cov": [1, -1]}, [1], "negative eigenvalue"),
        ({"process_cov": [[1, 0.5], [0, 1]]}, [1], "not symmetric"),
        ({"observation_cov": np.nan}, [1], "observation_cov is nan"),
        ({"initial_cov": "vague"}, [1], "diffuse"),
        ({"initial_cov": "stationary"}, [1], "eigenvalue of size 1"),
        ({"observation_offset": [1, 2, 3]}, [1, 2, 3], r"\(steps, 1\)"),
        ({"transition": np.ones((1, 2, 2))}, [1, 2, 3], "transition covers 1 step; expected at least 2"),
        ({"control": [1, 0]}, [1, 2], "no inputs"),
        ({"observation": 1}, [1, 2], r"y has shape \(2,\); expected \(steps, 2\)"),
        ({}, [1, np.inf], r"y\[1, 0\] is inf"),
        ({"transition": 1e3, "initial_cov": 1}, np.ones(200), "overflow"),
    ],
)
def test_bad_input(changes, y, message):
    with pytest.raises(gm.ModelError, match=message):
        gm.kalman_smoother(templates.local_linear_trend(1, 1, observation_cov=1).replace(**changes), y)


def test_systems_are_immutable_and_pickle():
    A = np.eye(2)
    system = gm.LinearDynamicalSystem(transition=A, observation=[1, 0], process_cov=2, observation_cov=1, initial_cov=1)
    A[0, 0] = 5
    system = pickle.loads(pickle.dumps(system))
    assert_array_equal(system.transition, np.eye(2))
    with pytest.raises(AttributeError, match="replace"):
        system.transition = A
    with pytest.raises(ValueError, match="read-only"):
        system.process_cov[0, 0] = 1
    smoothed = pickle.loads(pickle.dumps(gm.kalman_smoother(system, [1, 2, 3])))
    assert [state.dim for state in islice(smoothed, 5)] == [2, 2, 2]
    assert_array_equal(smoothed[1:].mean, smoothed.mean[1:])


@pytest.mark.parametrize("gap", [5, 30, 100])
def test_a_long_gap_before_a_diffuse_start_is_determined(mode, gap):
    """With an invertible transition, the state after the gap is as unknown as before it."""
    system = templates.autoregressive([0.5, 0.3, 0.1], 1, observation_cov=1, initial_cov="diffuse")
    y = np.concatenate([[np.nan] * gap, 3 * np.sin(np.arange(20))])
    smoothed, late = gm.kalman_smoother(system, y), gm.kalman_smoother(system, y[-20:])
    assert_allclose(smoothed.mean[gap:], late.mean, atol=1e-8)
    assert_allclose(smoothed.cov[gap:], late.cov, rtol=1e-7, atol=1e-8)
    assert smoothed.log_likelihood == pytest.approx(late.log_likelihood - gap * np.log(0.1))
    assert_allclose(
        smoothed.mean[0], np.linalg.matrix_power(np.linalg.inv(system.transition), gap) @ late.mean[0], rtol=1e-7
    )


@pytest.mark.parametrize(
    "y", [list(np.ma.array([[1.0], [99], [1]], mask=[[0], [1], [0]])), [1, pd.NA, 1], [1, None, 1]]
)
def test_other_marks_of_a_missing_value(y):
    assert_allclose(gm.kalman_filter(templates.local_level(1, observation_cov=1), y).var[:, 0], [1, 2, 0.75])
