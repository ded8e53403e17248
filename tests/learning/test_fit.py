import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gaussgm as gm
from gaussgm.templates import arima, autoregressive, damped_cycle, local_level, local_linear_trend, regression, seasonal

LEVEL = local_level(1, observation_cov=1)
SCALES = [1e-10, 1e3, 1e8, 1e9, 1e12]


@pytest.fixture(scope="module")
def nile():
    return pytest.importorskip("statsmodels.datasets").nile.load().data.volume.to_numpy()


@pytest.fixture
def walk(rng):
    return local_level(0.5, observation_cov=1).simulate(80, rng)[1][:, 0].copy()


def test_em_leaves_a_plateau(nile):
    fit = gm.fit_em(local_level(1, observation_cov=(100 * nile).var()), 100 * nile)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(-1088.4575, abs=1e-4)
    assert np.diff(fit.log_likelihoods).min() > -1e-9


def test_em_moves_what_has_no_noise():
    fit = gm.fit_em(local_level(1, observation_cov=1, initial_cov=0), [5] * 20, learn=["initial_mean"])
    assert fit.converged and fit.system.initial_mean == pytest.approx([5])
    fit = gm.fit_em(local_level(0, observation_cov=1), np.arange(0, 40, 2), learn=["transition_offset"])
    assert fit.converged and fit.system.transition_offset == pytest.approx([2])


@pytest.mark.parametrize("scale", SCALES)
def test_fit_mle_from_zeros_in_any_units(nile, scale):
    fit = gm.fit_mle(lambda p: local_level(np.exp(p[0]), observation_cov=np.exp(p[1])), [0, 0], scale * nile)
    assert fit.converged
    assert_allclose(np.exp(fit.parameters) / scale**2, [1469.18, 15098.5], rtol=1e-4)

    def build(p):
        return autoregressive([p[0]], np.exp(p[1])).replace(transition_offset=p[2])

    fit = gm.fit_mle(build, [0, 0, 0], scale * nile)
    assert fit.converged
    assert fit.log_likelihood + 100 * np.log(scale) == pytest.approx(-639.952159, abs=1e-5)


@pytest.mark.parametrize(("scale", "origin"), [(1e-10, 0), (1e12, 0), (1, 1e9), (1e12, -1e7)])
def test_units_and_origin(walk, scale, origin):
    hints = [
        (local_linear_trend(1, 1, observation_cov=1) + seasonal(4, var=1), None),
        (arima([0], [0], differences=1), None),
        (arima([0], [0]), ["observation_offset"]),
        (autoregressive([0], 1), ["transition_offset"]),
    ]
    for hint, learn in hints:
        plain, fit = gm.fit(hint, walk, learn=learn), gm.fit(hint, scale * (walk + origin), learn=learn)
        assert fit.converged and plain.converged
        assert fit.log_likelihood + fit.count * np.log(scale) == pytest.approx(plain.log_likelihood, abs=1e-4)
        for k, name in enumerate(fit.names):
            if "offset" not in name:
                unit, error = scale**2 if name.endswith(("var", "cov")) else 1, plain.std_errors[k]
                assert fit.parameters[k] / unit == pytest.approx(plain.parameters[k], abs=np.nan_to_num(error) / 100)
                assert fit.std_errors[k] / unit == pytest.approx(error, rel=0.02, nan_ok=True)


def test_a_constant_plus_noise_has_textbook_answers(rng):
    y, n = 3 + 2 * rng.standard_normal(50), 50
    fit = gm.fit(local_level(0, observation_cov=1, initial_cov=0), y, learn=["initial_mean"])
    assert fit.names == ["observation_cov", "initial_mean"]
    assert_allclose(fit.parameters, [y.var(), y.mean()], rtol=1e-6)
    assert_allclose(fit.parameter_cov, np.diag([2 * y.var() ** 2 / n, y.var() / n]), rtol=1e-4, atol=1e-6)
    assert fit.aic == pytest.approx(4 + n * (1 + np.log(2 * np.pi * y.var())))
    assert fit.bic - fit.aic == pytest.approx(2 * np.log(n) - 4)
    assert fit.to_frame().loc["initial_mean"].tolist() == [fit.parameters[1], fit.std_errors[1]]
    assert repr(fit).splitlines()[3].split()[:2] == ["initial_mean", f"{y.mean():.6g}"]


def test_a_boundary_is_exact_and_marked():
    y = np.tile([1.0, -1.0], 30)
    for fit in gm.fit(LEVEL, y), gm.fit_mle(lambda p: local_level(p[0], observation_cov=p[1]), [1, 1], y):
        assert fit.converged and fit.parameters[0] == 0
        assert_allclose(fit.std_errors, [np.nan, y.var(ddof=1) * math.sqrt(2 / 59)], rtol=1e-3)
        assert "on a boundary" in repr(fit).splitlines()[2]
    fit = gm.fit_mle(lambda p: local_level(np.exp(p[0]), observation_cov=np.exp(p[1])), [0, 0], y)
    assert_allclose(fit.std_errors, [np.nan, math.sqrt(2 / 59)], rtol=1e-3)


def test_a_moving_average_on_the_unit_circle():
    fit = gm.fit(arima(ma=[0], differences=1), np.tile([1.0, -1.0], 30))
    assert fit.converged and -1 < fit.parameters[0] < -1 + 1e-4
    assert np.isnan(fit.std_errors).tolist() == [True, False]


def test_what_the_data_do_not_determine_is_marked(walk):
    twice = gm.fit(LEVEL + local_level(2, initial_cov=0), walk)
    once = gm.fit(LEVEL, walk)
    assert twice.converged and twice.parameters[:2].sum() == pytest.approx(once.parameters[0], rel=1e-4)
    assert_allclose(twice.std_errors, [np.inf, np.inf, once.std_errors[1]], rtol=1e-3)
    unused = gm.fit_mle(lambda p: local_level(np.exp(p[0]), observation_cov=1), [0, 3], walk)
    assert np.isinf(unused.std_errors).tolist() == [False, True] and "undetermined" in repr(unused)


@pytest.mark.parametrize(("scale", "origin"), [(1, 0), (1e-10, 0), (1e12, 1e3)])
@pytest.mark.parametrize("keyword", ["observation_offset", "transition_offset"])
def test_an_offset_that_a_diffuse_state_takes_up_changes_nothing(walk, keyword, scale, origin):
    y, trend = scale * (walk + origin), local_linear_trend(1, 0, observation_cov=1)
    mask, plain = np.array([True, False])[: getattr(trend, keyword).size], gm.fit(trend, y)

    def build(p):
        return local_linear_trend(np.exp(p[0]), 0, observation_cov=np.exp(p[1])).replace(**{keyword: p[2] * mask})

    built = gm.fit_mle(build, [*np.log(plain.parameters), 0], y)
    for fit in gm.fit(trend, y, learn={keyword: mask}), built:
        assert fit.converged and fit.log_likelihood == pytest.approx(plain.log_likelihood, abs=1e-4)
        assert np.isfinite(fit.std_errors).tolist() == [True, True, False]


def test_nor_does_one_that_y_shows_only_later(walk):
    y, t = walk[:50], np.arange(50.0)
    level = local_level(1, observation_cov=1)
    plain = gm.fit(level + gm.templates.regression(t), y).log_likelihood
    twice = level + gm.templates.regression(t, initial_cov=0) + gm.templates.regression(t)
    assert gm.fit(twice, y, learn=["initial_mean"]).log_likelihood == pytest.approx(plain, abs=1e-4)

    chain = np.eye(3) + np.eye(3, k=1)
    bend = gm.LinearDynamicalSystem(
        transition=chain, observation=[1, 0, 0], process_cov=[1, 0, 0], observation_cov=1, initial_cov="diffuse"
    )
    noises = {"process_cov": "diagonal", "observation_cov": "full"}
    fit = gm.fit(bend, y, learn=noises | {"transition_offset": [False, True, False]})
    assert fit.log_likelihood == pytest.approx(gm.fit(bend, y, learn=noises).log_likelihood, abs=1e-4)
    assert np.isinf(fit.std_errors).tolist() == [True, False, False]


def test_zero_stays_zero_and_fixed_stays_put(walk):
    system = local_linear_trend(1, 0, observation_cov=1) + arima([0.2, 0.1], [0.3], name="swell")
    everything = ["local_linear_trend.level_var", "swell.ar[0]", "swell.ar[1]", "swell.ma[0]", "swell.var"]
    for fixed, names in [
        (["swell"], [everything[0], "observation_cov"]),
        ("observation_cov", everything),
        (["swell.ar[1]", "ma", "observation_cov", "level_var"], ["swell.ar[0]", "swell.var"]),
    ]:
        fit = gm.fit(system, walk, fixed=fixed)
        assert fit.names == names and fit.converged and fit.system.process_cov[1, 1] == 0
    assert (fit.system.transition[3, 2], fit.system.noise_gain[3, 2], fit.system.observation_cov) == (0.1, 0.3, 1)
    with pytest.raises(gm.ModelError, match=r"fixed has 'slope'; expected some of .*swell.var"):
        gm.fit(system, walk, fixed=["slope"])


@pytest.mark.parametrize("fitter", [gm.fit, gm.fit_em])
def test_structured_matrices_of_a_state_that_is_seen_exactly(fitter, rng):
    """Then the state equation is a plain regression."""
    A = np.array([[0.6, 0.2, 0], [0, 0.5, 0], [0.1, 0, -0.4]])
    truth = gm.LinearDynamicalSystem(
        transition=A, observation=1, process_cov=[1, 2, 3], observation_cov=0, initial_cov=1
    )
    x = truth.simulate(200, rng)[1]
    errors = x[1:] - x[:-1] @ A.T
    S, block = errors.T @ errors / 199, np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]], bool)
    for structure, expected in [
        ("full", S),
        ("diagonal", np.diag(S.diagonal())),
        ("scalar", np.eye(3) * S.trace() / 3),
        (block, S * block),
    ]:
        assert_allclose(fitter(truth, x, learn={"process_cov": structure}).system.process_cov, expected, atol=1e-4)

    band = np.abs(np.subtract.outer(range(3), range(3))) < 2  # no formula gives this one, but its slope must vanish
    Q = fitter(truth, x, learn={"process_cov": band}).system.process_cov
    assert Q[0, 2] == 0 and np.abs((np.linalg.inv(Q) @ (S - Q) @ np.linalg.inv(Q))[band]).max() < 1e-4

    fitted = fitter(truth.replace(transition=0), x, learn={"transition": A != 0, "process_cov": "diagonal"}).system
    for row, free in enumerate(A != 0):
        assert_allclose(fitted.transition[row, free], np.linalg.lstsq(x[:-1, free], x[1:, row])[0], atol=1e-5)
    assert not fitted.transition[A == 0].any()
    tied = fitter(truth.replace(process_cov=1), x, learn={"transition": "scalar"}).system.transition
    assert_allclose(tied, np.eye(3) * np.vdot(x[1:], x[:-1]) / np.vdot(x[:-1], x[:-1]), atol=1e-5)


@pytest.mark.parametrize("fitter", [gm.fit, gm.fit_em])
def test_many_series_share_their_parameters(fitter, rng):
    y = rng.standard_normal((5, 12, 1)) + 100 * rng.standard_normal((5, 1, 1))
    hint, learn = local_level(0, observation_cov=1), ["observation_cov"]
    assert fitter(hint, y, learn=learn).system.observation_cov.item() == pytest.approx(y.var(1, ddof=1).mean(), 1e-5)

    ragged = {name: y[k, : 4 + 2 * k, 0] for k, name in enumerate("abcde")}
    X = {name: rng.standard_normal((len(one), 2)) for name, one in ragged.items()}
    fit = fitter({name: regression(X[name], observation_cov=1) for name in X}, ragged, learn=learn)
    pooled = sum(np.linalg.lstsq(X[name], ragged[name])[1][0] for name in X) / sum(len(x) - 2 for x in X.values())
    assert [system.observation_cov.item() for system in fit.system.values()] == pytest.approx([pooled] * 5, 1e-5)
    assert_allclose(fit.system["c"].observation[:, 0], X["c"])


def test_dated_regressors_are_matched_to_each_series(rng):
    dates = pd.date_range("2020", periods=40)
    X = pd.Series(rng.standard_normal(40), dates, name="price")
    whole = 3 * X + rng.standard_normal(40)
    y = {"early": whole[:25], "late": whole[10:]}
    squares = sum(np.linalg.lstsq(X[one.index].to_frame(), one)[1][0] for one in y.values())
    fit = gm.fit(regression(X, observation_cov=1), y)
    built = gm.fit_mle(lambda p: regression(X, observation_cov=p[0]), {"noise": 1}, y)
    assert_allclose([*fit.parameters, *built.parameters], squares / 53, rtol=1e-5)
    assert built.names == ["noise"] and gm.forecast(fit.system, y["early"], 3).states.mean[0] == pytest.approx(
        3, abs=0.5
    )


@pytest.mark.parametrize(("scale", "origin"), [(1, 0), (1e-9, 0), (1e10, 1e6)])
def test_variance_components_of_a_factor_graph(scale, origin, rng):
    """A balanced one-way layout, whose restricted estimates are those of the analysis of variance."""
    y = scale * (origin + 2 * rng.standard_normal((8, 1)) + rng.standard_normal((8, 5)))

    def build(p):
        graph = gm.FactorGraph()
        graph.add_variables(["mean", *range(8)])
        for group in range(8):
            graph.add_measurement({group: 1, "mean": -1}, 0, cov=np.exp(p[0]))
            graph.add_measurement({group: np.ones((5, 1))}, y[group], cov=np.exp(p[1]))
        return graph

    fit, within = gm.fit_mle(build, [0, 0]), y.var(1, ddof=1).mean()
    assert fit.converged and fit.count == 39 and fit.log_likelihood == pytest.approx(gm.exact(fit.model).log_evidence)
    assert_allclose(np.exp(fit.parameters), [y.mean(1).var(ddof=1) - within / 5, within], rtol=1e-4)
    assert fit.std_errors[1] == pytest.approx(math.sqrt(2 / 32), rel=1e-3)


def test_a_result_does_not_change_with_its_inputs_and_pickles(walk):
    expected, fit = gm.fit(LEVEL, walk).std_errors, gm.fit(LEVEL, walk)
    walk[:] = 0
    copy = pickle.loads(pickle.dumps(fit))
    assert_allclose([fit.std_errors, copy.std_errors], [expected, expected])
    assert repr(copy) == repr(fit)


def test_not_converged(walk):
    assert not gm.fit(LEVEL, walk, max_iter=1).converged
    assert not gm.fit(arima([0], [0]), walk, max_iter=1).converged
    assert not gm.fit_mle(lambda p: local_level(0, observation_cov=np.exp(p[0])), [0], [2.0] * 9).converged


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y: gm.fit(LEVEL, y, learn="process_cov, transition"), "learn is"),
        (lambda y: gm.fit(LEVEL, y, learn={"process_cov": "diag"}), "expected one of"),
        (lambda y: gm.fit(LEVEL, y, learn={"process_cov": [[1]]}), "boolean mask"),
        (lambda y: gm.fit(LEVEL, y, learn={"process_cov": [[True, True]]}), r"shape \(1, 1\)"),
        (lambda y: gm.fit(regression(y), y, learn=["observation"]), "varies with time"),
        (lambda y: gm.fit(local_level(0), y), "nothing to fit"),
        (lambda y: gm.fit(LEVEL, np.nan * y), "no observed number"),
        (lambda y: gm.fit(LEVEL, y[:1]), "no more numbers than the diffuse start"),
        (lambda y: gm.fit(LEVEL, 0 * y + 3), "no maximum"),
        (lambda y: gm.fit(arima([0], differences=1), 0 * y + 3), "no maximum"),
        (lambda y: gm.fit(LEVEL + seasonal(7), 0 * y + 0.1), "no maximum"),
        (lambda y: gm.fit(arima([0], [0]), 0 * y), "no maximum"),
        (lambda y: gm.fit(arima(seasonal_ma=[0], period=10**7), y), "too many states"),
        (lambda y: gm.fit(LEVEL, 0 * y), "no maximum"),
        (lambda y: gm.fit_em(LEVEL, 0 * y), "no maximum"),
        (lambda y: gm.fit_em(LEVEL, 0 * y + 3), "no maximum"),
        (lambda y: gm.fit(LEVEL + regression(y[:5]), y), "covers 5 steps"),
        (lambda y: gm.fit({1: LEVEL, 2: arima()}, {1: y, 2: y}), "must be the same"),
        (lambda y: gm.fit({1: LEVEL, 2: LEVEL}, y), "expected a LinearDynamicalSystem"),
        (lambda y: gm.fit_mle(LEVEL, [0], y), "use fit"),
        (lambda y: gm.fit_mle(lambda p: LEVEL, [0]), "a system and its y"),
        (lambda y: gm.fit_mle(lambda p: gm.FactorGraph(), [0], y), "leave out y"),
    ],
)
def test_mistakes_are_named(call, message, walk):
    with pytest.raises(gm.ModelError, match=message):
        call(walk)


@pytest.mark.parametrize("origin", [1e5, 6e5, 3e6, 1e7])
def test_standard_errors_in_a_long_valley_do_not_depend_on_the_origin(origin):
    def build(p):
        return gm.templates.autoregressive([p[0]], np.exp(p[1])).replace(transition_offset=p[2])

    y = build([0.5, 0, 0]).simulate(50, rng=0)[1]
    near, far = (gm.fit_mle(build, [0, 0, 0], y + shift).std_errors[:2] for shift in (0, origin))
    assert far == pytest.approx(near, rel=2e-3)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dt", [3600, 86400])
def test_a_search_leaves_the_ridge_where_a_process_forgets_all_between_readings(seed, dt):
    def build(p):
        rate, density, noise = np.exp(p)
        return gm.templates.continuous(-rate, density, 1, dt, observation_cov=noise, initial_cov="stationary")

    y = autoregressive([0.8], 1, observation_cov=0.25).simulate(200, rng=seed)[1]
    best = gm.fit(autoregressive([0.5], 1, observation_cov=1), y)  # the same laws, in discrete time
    found = gm.fit_mle(build, np.zeros(3), y)
    assert found.converged
    assert found.log_likelihood == pytest.approx(best.log_likelihood, abs=1e-3)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
@pytest.mark.parametrize("hint", [LEVEL, arima(ma=[0], differences=1)])
def test_the_error_of_a_variance_whose_own_variance_is_out_of_range(hint, scale, walk):
    plain, fit = gm.fit(hint, walk), gm.fit(hint, scale * walk)
    units = [1 if name == "ma[0]" else scale**2 for name in fit.names]
    assert_allclose(fit.std_errors / units, plain.std_errors, rtol=1e-3)


@pytest.mark.parametrize("seed", [13, 38, 54])
def test_a_cycle_does_not_depend_on_its_hint(seed):
    rng = np.random.default_rng(seed)
    truth = damped_cycle(9, rng.uniform(0.5, 0.99), 10 ** rng.uniform(-3, 0)) + local_level(0.1, observation_cov=1)
    y = truth.simulate(150, rng)[1]
    found = [gm.fit(damped_cycle(9, *hint) + LEVEL, y).log_likelihood for hint in [(0, 1), (0.5, 1), (0.99, 0.01)]]
    assert np.ptp(found) < 1e-3


@pytest.mark.parametrize("hint", [arima(differences=1), arima([0, 0], [0], differences=1), arima([0], [0, 0])])
def test_an_arima_in_one_kernel_and_by_the_general_search(hint, walk, mode):
    quick, general = gm.fit(hint, walk), gm.fit(hint, walk, fixed=["observation_cov"])
    assert quick.converged and quick.names == general.names and quick.count == general.count
    assert quick.log_likelihood == pytest.approx(general.log_likelihood, abs=1e-6)
    assert_allclose([quick.parameters, quick.std_errors], [general.parameters, general.std_errors], rtol=1e-3)
    copy = pickle.loads(pickle.dumps(quick))
    assert gm.kalman_filter(copy.system, walk).log_likelihood == pytest.approx(quick.log_likelihood, abs=1e-9)


def test_an_autoregression_too_near_its_unit_roots_for_the_kernel(rng):
    y = rng.standard_normal(3000).cumsum().cumsum()[1000:1200] + 1e6
    fit = gm.fit(arima([0, 0]), y)
    assert fit.log_likelihood == pytest.approx(gm.kalman_filter(fit.system, y).log_likelihood, abs=1e-6)
    assert fit.converged and fit.parameters == pytest.approx([2, -1, 1], abs=0.3)


@pytest.mark.parametrize("far", [-60, -700, -5863, -1e6])
@pytest.mark.parametrize("which", [0, 1])
def test_a_logarithm_comes_back_from_far_out_on_its_plateau(which, far):
    y = local_level(1, observation_cov=0.1).simulate(60, rng=1)[1]
    best = gm.fit(LEVEL, y)
    start = np.where(np.arange(2) == which, far, np.log(best.parameters))
    fit = gm.fit_mle(lambda p: local_level(np.exp(p[0]), observation_cov=np.exp(p[1])), start, y)
    assert fit.converged and fit.log_likelihood == pytest.approx(best.log_likelihood, abs=1e-4)
