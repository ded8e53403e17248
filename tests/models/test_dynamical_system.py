import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussgm as gm
from gaussgm import LinearDynamicalSystem
from gaussgm.models import stationary
from gaussgm.models.parameters import parameters_of, with_parameters
from gaussgm.templates import arima, autoregressive, local_level, local_linear_trend, regression, seasonal


def prior(system):
    return gm.forecast(system, [], 1).states[0]


def precise_stationary_cov(system):
    A, P = mpmath.matrix(system.transition.tolist()), mpmath.matrix(system.process_cov.tolist())
    while mpmath.mnorm(A, 1) > 1e-40:
        A, P = A * A, P + A * P * A.T
    return P


@pytest.mark.parametrize(
    "roots", [[0.95] * 6, [-0.95] * 6, [0.9] * 8, [0.99999] * 2, [1 - 1e-9], 0.97 * np.exp([0.3j, -0.3j] * 4)]
)
def test_a_stationary_start_is_right_in_every_direction(mode, roots):
    system = autoregressive(-np.poly(roots).real[1:], 1)
    with mpmath.workdps(80):
        P = precise_stationary_cov(system)
        white = mpmath.cholesky(P) ** -1 * mpmath.matrix(system._start_root.tolist())
        assert mpmath.mnorm(white * white.T - mpmath.eye(len(roots)), 1) < 5e-7
    assert prior(system).var[0] == pytest.approx(float(P[0, 0]), rel=1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_a_stationary_start_is_free_of_units(seed):
    rng = np.random.default_rng(seed)
    d = 10 + seed
    A, C, shift, units = rng.normal(size=(d, d)), rng.normal(size=d), rng.normal(size=d), 10 ** rng.uniform(-6, 6, d)
    A[d // 2 :, : d // 2] *= seed % 2
    A *= 0.95 / np.abs(np.linalg.eigvals(A)).max()
    noise = rng.random(d) * (np.arange(d) < (d if seed < 4 else 3))
    plain, scaled = (
        LinearDynamicalSystem(
            transition=A * u[:, None] / u,
            observation=C / u,
            process_cov=noise * u**2,
            observation_cov=1,
            transition_offset=shift * u,
            initial_cov="stationary",
        )
        for u in (np.ones(d), units)
    )
    start, y = prior(plain), plain.simulate(10, rng)[1]
    assert_allclose(A @ start.cov @ A.T + np.diag(noise), start.cov, atol=1e-10)
    assert_allclose(prior(scaled).cov / np.outer(units, units), start.cov, atol=1e-10)
    assert_allclose(scaled.initial_mean / units, A @ start.mean + shift, rtol=1e-10)
    assert gm.kalman_filter(scaled, y).log_likelihood == pytest.approx(gm.kalman_filter(plain, y).log_likelihood, 1e-10)


def test_replace_derives_the_start_of_a_sum_afresh(mode):
    system = autoregressive([0.5], 1) + local_level(1)
    assert_allclose(prior(system.replace(process_cov=[100, 1])).var, [400 / 3, np.inf])
    assert_allclose(prior(system.replace(transition=[0.8, 1])).var, [1 / 0.36, np.inf])
    assert_allclose(prior(system.replace(noise_gain=[2, 1], process_cov=3)).var, [16, np.inf])
    assert_allclose(system.replace(transition_offset=[3, 1]).initial_mean, [6, 0])
    nested = (system.replace(process_cov=[3, 1]) + autoregressive([0.5], 6, initial_mean=7)).replace(
        transition_offset=1
    )
    assert_allclose([prior(nested).mean, prior(nested).var], [[2, 0, 7], [4, np.inf, 8]])
    assert_allclose(nested.replace(initial_mean=None).initial_mean, [2, 0, 2])
    assert_array_equal(system.replace(initial_cov=2).replace(process_cov=9).initial_cov, 2 * np.eye(2))
    with pytest.raises(gm.ModelError, match="eigenvalue of size 1"):
        system.replace(transition=1)
    with pytest.raises(gm.ModelError, match="depend, through transition, on others"):
        system.replace(transition=[[0.5, 1], [0, 1]])


def test_replace_can_change_the_sizes():
    wider = local_level(2, observation_cov=3).replace(observation=np.ones((3, 2)))
    assert (wider.process_cov.diagonal().tolist(), wider.observation_cov.shape) == ([2, 2], (3, 3))
    changes = {"transition": np.eye(3), "observation": [1, 1, 1], "process_cov": 1, "transition_offset": 0}
    grown = (local_level(1) + local_level(2)).replace(**changes)
    assert (grown.state_names, grown.parts, grown.initial_cov) == (
        ["x0", "x1", "x2"],
        {"system": slice(0, 3)},
        "diffuse",
    )
    with pytest.raises(TypeError, match="level_var"):
        wider.replace(level_var=1)


@pytest.mark.parametrize("start", [[np.inf, 2], [[np.inf, 0], [0, 2]], [[np.inf, 5], [5, 2]]])
def test_inf_makes_a_state_diffuse(mode, start):
    system, y = local_linear_trend(1, 1, observation_cov=1, initial_cov=start), [1, 4, 2]
    smoothed, vague = gm.kalman_smoother(system, y), gm.kalman_smoother(system.replace(initial_cov=[1e20, 2]), y)
    assert_array_equal(system.initial_cov, [[np.inf, 0], [0, 2]])
    assert_allclose(smoothed.cov, vague.cov, atol=1e-12)
    assert smoothed.log_likelihood == pytest.approx(vague.log_likelihood + np.log(2e20 * np.pi) / 2)
    assert_array_equal(prior(system.replace(initial_cov=np.inf)).var, np.inf)


@pytest.mark.parametrize("start", [[-np.inf, 1], [np.nan, 1], np.full((2, 2), np.inf), [np.inf, -1]])
def test_only_a_variance_may_be_inf(start):
    with pytest.raises(gm.ModelError, match="initial_cov"):
        local_linear_trend(1, 1, initial_cov=start)


@pytest.mark.parametrize("keyword", ["observation_cov", "process_cov", "transition", "observation", "initial_cov"])
def test_a_long_flat_array_is_refused_before_it_is_expanded(keyword):
    expected = r"\(1, 1\)" if keyword == "initial_cov" else r"\(100000, 1, 1\)"
    fixed = LinearDynamicalSystem(transition=[[1]], observation=[[1]], process_cov=1, observation_cov=1, initial_cov=1)
    for system in (local_level(1), fixed):
        with pytest.raises(gm.ModelError, match=r"\(100000, 1, 1\)|" + expected):
            system.replace(**{keyword: np.ones(100_000)})


@pytest.mark.parametrize("steps", [20, 100_000])
@pytest.mark.parametrize("dated", [False, True])
def test_a_table_as_observation_is_told_its_shape(steps, dated):
    X = pd.DataFrame(np.ones((steps, 3)), pd.date_range("2020", periods=steps, freq="h") if dated else None)
    with pytest.raises(gm.ModelError, match=rf"\({steps}, 1, 3\)"):
        gm.kalman_filter(local_level(0, observation_cov=1).replace(observation=X), np.ones(steps))


def test_a_row_of_none_is_told_to_be_nan():
    with pytest.raises(gm.ModelError, match=r"y\[1\] is None.*NaN"):
        gm.kalman_filter(local_level(1).replace(observation=[1, 1]), [[1, 1], None, [2, 2]])


def test_a_sum_remembers_its_parts_and_their_names():
    X = pd.DataFrame({"price": [1, 2], "advert": [0, 1]})
    system = sum([local_linear_trend(1, 1), seasonal(2), seasonal(3), regression(X, name="market")])
    system = pickle.loads(pickle.dumps(system.replace(observation_cov=1)))
    assert system.parts == {
        "local_linear_trend": slice(0, 2),
        "seasonal": slice(2, 3),
        "seasonal_2": slice(3, 5),
        "market": slice(5, 7),
    }
    assert system.state_names[:4] == ["level", "slope", "seasonal.harmonic_1", "seasonal_2.harmonic_1"]
    assert gm.kalman_filter(system, [1, 2]).to_frame(named=True)["var"].columns[-2:].tolist() == ["price", "advert"]
    grouped = (seasonal(2) + seasonal(3)).replace(name="seasons") + local_level(1, name="base")
    assert grouped.parts == {"seasons": slice(0, 3), "base": slice(3, 4)}
    for bad in ({"name": 3}, {"state_names": ["a"]}, {"state_names": ["a", "b", "c", "a"]}):
        with pytest.raises(gm.ModelError, match="name"):
            grouped.replace(**bad)


def test_a_system_is_rebuilt_from_its_parameters():
    def build(level, ar, ma, noise):
        return local_level(level) + arima([ar], [ma], differences=1, observation_cov=noise)

    system = build(1, 0.1, 0.2, 3).replace(observation_offset=4)
    assert [(found.name, found.kind, found.value.tolist()) for found in parameters_of(system)] == [
        ("local_level.level_var", "variance", 1),
        ("arima.ar", "stationary", [0.1]),
        ("arima.ma", "invertible", [0.2]),
        ("arima.var", "variance", 1),
        ("observation_cov", "variance", 3),
    ]
    values = {"local_level.level_var": 5, "arima.ar": [0.6], "arima.ma": [0.7], "observation_cov": 8}
    rebuilt, direct = (gm.forecast(s, [1, 2], 2) for s in (with_parameters(system, values), build(5, 0.6, 0.7, 8)))
    assert_allclose(rebuilt.observations.cov, direct.observations.cov)
    assert [found.name for found in parameters_of(system.replace(process_cov=1, noise_gain=None))] == [
        "arima.ar",
        "observation_cov",
    ]


@pytest.mark.parametrize("seed", range(30))
def test_the_plain_stationary_sum_is_right_whenever_it_answers(seed):
    rng = np.random.default_rng(seed)
    roots = rng.uniform(-1, 1, 2 + seed % 4) * 0.3 ** (seed % 3) + 0.65 * (seed % 3 > 0)
    system = autoregressive(-np.poly(roots)[1:], 1)
    S = stationary.plain_root(system.transition, system.process_cov)
    assert S is not None or len(roots) > 2
    with mpmath.workdps(80):
        if S is not None:
            white = mpmath.cholesky(precise_stationary_cov(system)) ** -1 * mpmath.matrix(S.tolist())
            assert mpmath.mnorm(white * white.T - mpmath.eye(len(roots)), 1) < 1e-10
    for radius in (1, 1.01, 1e200):
        assert stationary.plain_root(np.diag([0.5, radius]), np.eye(2)) is None


def test_labelled_keywords_and_y_are_matched_by_name(tmp_path):
    states, sensors = ["level", "slope"], ["u", "v"]
    plain = {
        "transition": pd.DataFrame([[1, 1], [0, 0.5]], states, states),
        "observation": pd.DataFrame([[1, 0], [2, 3]], sensors, states),
        "process_cov": pd.Series([1, 0.1], states),
        "observation_cov": pd.DataFrame([[1, 0.5], [0.5, 9]], sensors, sensors),
        "observation_offset": pd.Series([0, 10], sensors),
        "control": pd.DataFrame([[1, 0], [3, 2]], states, ["push", "pull"]),
        "inputs": pd.DataFrame([[1, 5], [2, 7], [0, 0]], columns=["push", "pull"]),
        "initial_mean": pd.Series([4, -1], states),
        "initial_cov": pd.Series([np.inf, 2], states),
    }
    y = pd.DataFrame([[1, 14], [2, np.nan], [5, 21]], columns=sensors)
    truth = gm.kalman_filter(LinearDynamicalSystem(**{k: v.to_numpy() for k, v in plain.items()}), y.to_numpy())
    mixed = {name: value[::-1] if value.ndim == 1 else value.iloc[:, ::-1] for name, value in plain.items()}
    gm.save(LinearDynamicalSystem(**mixed), tmp_path / "system.json")
    for system in (LinearDynamicalSystem(**mixed), gm.load(tmp_path / "system.json")):
        assert_allclose(gm.kalman_filter(system, y[["v", "u"]]).mean, truth.mean)
        assert_allclose(gm.kalman_filter(system, dict.fromkeys("ab", y[["v", "u"]])).mean, [truth.mean] * 2)
        assert gm.kalman_smoother(system, y[["v", "u"]]).filled.to_frame()["mean"]["v"][0] == 14
        tracker = gm.OnlineKalmanFilter(system)
        tracker.update(y.loc[0, ["v", "u"]])
        assert_allclose(tracker.state.mean, truth.mean[0])
    assert system.replace(observation=[1, 0], observation_cov=1, observation_offset=0).observation_dim == 1
    with pytest.raises(gm.ModelError, match="sensors in different orders"):
        system + LinearDynamicalSystem(**plain | {"observation": plain["observation"][::-1]})
    trend = gm.templates.local_linear_trend(1, 1, initial_mean=plain["initial_mean"][::-1])
    assert_array_equal(trend.initial_mean, [4, -1])
    assert_array_equal(trend.replace(process_cov=plain["process_cov"][::-1]).process_cov, np.diag([1, 0.1]))


def test_a_noiseless_level_cannot_move_however_far_from_the_origin(mode):
    with pytest.raises(gm.ModelError, match="impossible"):
        gm.kalman_filter(local_level(0), [5e6, 5e6 + 5])
    assert gm.kalman_filter(local_level(0), [5e6, 5e6]).mean[-1, 0] == 5e6
