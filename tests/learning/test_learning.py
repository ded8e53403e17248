import numpy as np
import pandas as pd
import pytest
from cases import with_gaps
from numpy.testing import assert_allclose

import gaussgm as gm
from gaussgm import templates


def test_exam_marks(data):
    marks = pd.read_csv(data / "tables" / "marks.csv")
    correlations = gm.GaussianGraph.from_data(marks).partial_correlations()
    assert_allclose(
        [correlations[0, 1], correlations[2, 3], correlations[0, 3]], [0.32928814, 0.43185649, -0.00160892], atol=1e-8
    )
    fit = gm.fit_graph(marks, [["mechanics", "vectors", "algebra"], ["algebra", "analysis", "statistics"]])
    assert (fit.deviance, fit.dof) == (pytest.approx(0.895712, abs=1e-6), 4)
    assert fit.p_value == pytest.approx(np.exp(-0.895712 / 2) * (1 + 0.895712 / 2))
    assert fit.graph.is_separated("mechanics", ["analysis", "statistics"], given="algebra")


def test_frets_heads(data):
    correlations = gm.GaussianGraph.from_data(
        pd.read_csv(data / "tables" / "frets.csv", index_col=0)
    ).partial_correlations()
    assert_allclose([correlations[0, 1], correlations[2, 3]], [0.4252, 0.6256], atol=5e-5)


def test_a_cycle_matches_the_sample_on_its_edges(rng):
    table = rng.standard_normal((60, 5)) @ rng.standard_normal((5, 5)) * [1e-4, 1, 1e4, 1, 1] + 3
    edges = [(0, 1), (0, 4), (1, 2), (2, 3), (3, 4)]
    fit = gm.fit_graph(table, edges)
    assert fit.graph.edges == edges
    fitted, kept = gm.exact(fit.graph).joint(range(5)), fit.graph.J.toarray() != 0
    assert_allclose(fitted.cov[kept], np.cov(table.T, ddof=0)[kept], rtol=1e-8)
    assert_allclose(fitted.mean, table.mean(0))


@pytest.mark.parametrize(
    "learn",
    [
        ["process_cov", "observation_cov"],
        ["transition", "control", "transition_offset", "process_cov"],
        ["observation", "observation_offset", "observation_cov", "initial_mean", "initial_cov"],
    ],
)
def test_em_with_gaps_never_falls_and_ends_where_the_slope_is_zero(learn, rng):
    truth = gm.LinearDynamicalSystem(
        transition=[[0.8, 0.2], [-0.3, 0.6]],
        observation=[[1, 0], [0, 1], [1, 1]],
        process_cov=[2, 1],
        observation_cov=0.4 * np.eye(3) + 0.2,
        initial_cov=1,
        control=[1, -1],
        inputs=rng.standard_normal(300),
    )
    y = with_gaps(truth.simulate(300, rng)[1], rng)
    fit = gm.fit_em(truth.replace(**{name: 0.7 * getattr(truth, name) for name in learn}), y, learn, max_iter=600)
    assert np.diff(fit.log_likelihoods).min() > -1e-9
    assert fit.log_likelihood == pytest.approx(gm.kalman_filter(fit.system, y).log_likelihood)
    assert fit.log_likelihood > gm.kalman_filter(truth, y).log_likelihood
    for name in learn[:3]:
        nudged = [fit.system.replace(**{name: getattr(fit.system, name) * factor}) for factor in (0.98, 1.02)]
        assert all(gm.kalman_filter(system, y).log_likelihood < fit.log_likelihood for system in nudged)


def test_em_with_a_noise_gain_and_a_diffuse_start(rng):
    truth = templates.local_linear_trend(0, 0, observation_cov=1).replace(noise_gain=[0.5, 1], process_cov=0.3)
    y = with_gaps(truth.simulate(200, rng)[1], rng)
    fit = gm.fit_em(truth.replace(process_cov=1), y, tol=1e-12)
    direct = gm.fit_mle(lambda p: truth.replace(process_cov=np.exp(p[0]), observation_cov=np.exp(p[1])), [0, 0], y)
    assert np.diff(fit.log_likelihoods).min() > -1e-9
    assert_allclose(
        [fit.system.process_cov.item(), fit.system.observation_cov.item()], np.exp(direct.parameters), rtol=1e-3
    )


def test_a_maximum_on_the_boundary(rng):
    y = np.tile([1.0, -1.0], 30)
    fit = gm.fit_mle(lambda p: templates.local_level(p[0], observation_cov=p[1]), [1, 1], y)
    assert fit.converged
    assert_allclose(fit.parameters, [0, y.var(ddof=1)], atol=1e-4)


def test_what_cannot_be_fitted_is_refused(rng):
    level, y = templates.local_level(1, observation_cov=1), np.arange(5.0)
    for system, learn in (
        (level, ["noise"]),
        (level, ["initial_mean"]),
    ):
        with pytest.raises(gm.ModelError, match="learn"):
            gm.fit_em(system, y, learn)
    assert not gm.fit_em(level, y, max_iter=2).converged
    with pytest.raises(gm.ModelError, match="level_var"):
        gm.fit_mle(lambda p: templates.local_level(p[0]), [-1], y)
    with pytest.raises(gm.NotPositiveDefiniteError, match="more cases"):
        gm.fit_graph(rng.standard_normal((3, 4)), [(0, 1)])


def test_em_is_the_same_far_from_zero():
    y = templates.autoregressive([0.8], 1, observation_cov=0.1).simulate(200, 0)[1]
    start, learn = (
        templates.local_level(1, observation_cov=0.1, initial_cov=1),
        ["transition", "transition_offset", "process_cov"],
    )
    near, far = (
        gm.fit_em(
            start.replace(transition=0.3, transition_offset=0.7 * origin, initial_mean=origin),
            y + origin,
            learn,
            max_iter=30,
        )
        for origin in (0, 1e7)
    )
    assert far.system.transition.item() == pytest.approx(near.system.transition.item(), abs=1e-6)
    assert near.system.transition.item() == pytest.approx(0.8, abs=0.1)


def test_a_plateau_is_not_a_maximum():
    y = templates.local_level(1e3, observation_cov=1e4).simulate(100, 0)[1]

    def build(parameters):
        return templates.local_level(np.exp(parameters[0]), observation_cov=np.exp(parameters[1]))

    best = gm.fit_mle(build, [7, 9], y)
    for scale in (1, 1e2, 1e4):
        assert_allclose(gm.fit_mle(build, [0, 0], scale * y).parameters, best.parameters + 2 * np.log(scale), atol=1e-3)
    assert gm.fit_em(build([-7, 7]), y).log_likelihood == pytest.approx(best.log_likelihood, abs=1e-6)
