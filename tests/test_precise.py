"""The references agree with closed forms, and with each other."""

from itertools import pairwise

import numpy as np
import precise
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm


@pytest.mark.parametrize("variance", [1e-20, 0])
def test_a_tight_link_passes_the_prior_on(variance):
    answer = precise.factor_graph(2, [([0], 1, 5, 3), ([0, 1], [-0.7, 1], 1, variance)])
    assert_allclose([*answer.mean, *answer.var, answer.log_evidence], [5, 4.5, 3, 1.47, 0], atol=1e-14)


def test_evidence_repeated_rows_and_singular_precisions():
    chain = [([0], 1, 10, 1), ([0, 1], [-1, 1], 0, 1)]
    once = precise.factor_graph(2, chain, evidence={1: 11})
    twice = precise.factor_graph(2, [*chain, ([1], 1, 11, 0)], evidence={1: 11})
    weighted = precise.factor_graph(2, chain, weighted=[([0, 1], np.eye(2), [3, 11], [0, 1])])
    assert once.log_evidence == twice.log_evidence == pytest.approx(norm.logpdf(1, scale=2**0.5))
    assert weighted.log_evidence == pytest.approx(norm.logpdf(1, scale=3**0.5))
    assert np.isinf(precise.graph([0, 0], [[1, -1], [-1, 1]]).var).all()


def test_a_system_is_its_factor_graph(rng):
    steps, A, C = 5, rng.normal(size=(2, 2)), rng.normal(size=(2, 2))
    Q, R, y = np.ones((2, 2)), [[1, 0.9], [0.9, 1]], rng.normal(size=(steps, 2))
    y[1], y[3, 0] = np.nan, np.nan
    keywords = {"transition": A, "observation": C, "process_cov": Q, "observation_cov": R}
    system = precise.system(y, **keywords, initial_cov=[np.inf, 2], transition_offset=[1, 2], observation_offset=3)
    x, seen = np.arange(4 * steps).reshape(2, steps, 2)
    factors = [([1], 1, 0, 2)]
    factors += [([*x[t], *x[t + 1]], np.hstack([-A, np.eye(2)]), [1, 2], Q) for t in range(steps - 1)]
    factors += [([*x[t], *seen[t]], np.hstack([-C, np.eye(2)]), [3, 3], R) for t in range(steps)]
    graph = precise.factor_graph(4 * steps, factors, evidence=dict(zip(seen[~np.isnan(y)], y[~np.isnan(y)])))
    assert system.log_likelihood == pytest.approx(graph.log_evidence, rel=1e-14)
    for law, columns in [(system.smoothed, x), (system.filled, seen)]:
        assert_allclose(law.mean, graph.mean[columns], rtol=1e-14)
        assert_allclose(law.cov, [graph.cov[np.ix_(at, at)] for at in columns], rtol=1e-14)
    assert_allclose(system.cross_cov, [graph.cov[np.ix_(*pair)] for pair in pairwise(x)], rtol=1e-14)


def test_a_stationary_start():
    keywords = {"transition": 0.5, "observation": 1, "process_cov": 3, "observation_cov": 0, "transition_offset": 1}
    answer = precise.system([np.nan, 1], **keywords, initial_cov="stationary")
    assert_allclose([answer.predicted.mean, answer.predicted.var], [[[2], [2]], [[4], [4]]])
    assert answer.log_likelihood == pytest.approx(norm.logpdf(1, 2, 2))
