"""Random-walk priors through the calls that eliminate them piece by piece, against the same model as rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gaussgm as gm


def walks(size, order):
    """A graph with an intrinsic prior, one with its differences as rows, and the log ratio of their densities."""
    steps = np.diff(np.eye(size), order, axis=0)
    prior, rows = gm.FactorGraph(), gm.FactorGraph()
    for graph in (prior, rows):
        graph.add_variables(range(size))
    prior.add_prior(
        range(size), 0, precision=sparse.csr_array(steps.T @ steps), null_space=np.vander(range(size), order)
    )
    rows.add_measurements(steps, 0, cov=1)
    return prior, rows, np.linalg.slogdet(steps @ steps.T)[1] / 2


def online(graph, keep):
    return gm.OnlineFactorGraph(graph)


def marginal(graph, keep):
    return gm.exact(graph.marginal(keep))


def forgotten(graph, keep):
    live = gm.OnlineFactorGraph(graph)
    live.forget([label for label in graph if label not in keep][::2])
    return live


def through_a_graph(graph, keep):
    return gm.exact(graph.to_graph().marginal(keep))


def there_and_back(graph, keep):
    return gm.exact(graph.to_graph().to_factors())


def assert_same(result, truth, label, log_ratio):
    assert abs(result[label].mean - truth[label].mean) < 1e-5 * truth[label].std
    assert_allclose(result[label].var, truth[label].var, rtol=1e-6)
    assert result.log_evidence == pytest.approx(truth.log_evidence + log_ratio, abs=1e-5)


@pytest.mark.parametrize("solve", [online, marginal, forgotten])
@pytest.mark.parametrize("anchors", ["ends", "start", "constraints"])
@pytest.mark.parametrize("size", [20, 50])
def test_a_second_order_walk_with_little_else(mode, size, anchors, solve):
    *graphs, log_ratio = walks(size, 2)
    for graph in graphs:
        if anchors == "constraints":
            graph.add_measurements(np.vander(range(size), 2).T, [1, 2], cov=0)
        else:
            graph.add_measurements(np.eye(size)[[0, -1 if anchors == "ends" else 1]], [1, 2], cov=1)
    assert_same(solve(graphs[0], [5, size - 3]), gm.exact(graphs[1]), size - 3, log_ratio)


@pytest.mark.parametrize("solve", [online, marginal, forgotten, through_a_graph, there_and_back])
@pytest.mark.parametrize(("size", "order"), [(10, 1), (40, 2)])
def test_data_far_from_an_intrinsic_prior_s_centre(size, order, solve):
    *graphs, log_ratio = walks(size, order)
    for graph in graphs:
        graph.add_measurements(np.eye(size), 1e7 + np.cos(np.arange(size)), cov=1)
    assert_same(solve(graphs[0], [2, 7]), gm.exact(graphs[1]), 7, log_ratio)


@pytest.mark.parametrize("convert", [gm.FactorGraph.copy, gm.FactorGraph.to_graph])
def test_values_far_from_an_intrinsic_prior_s_centre(convert):
    *graphs, log_ratio = walks(12, 2)
    graphs[0] = convert(graphs[0])
    result, truth = (gm.exact(graph.condition({0: 1e7 + 0.1, 5: 1e7 + 1.3, 11: 1e7 - 0.7})) for graph in graphs)
    assert_same(result, truth, 7, log_ratio)


def weighted_walk(dtype):
    steps, graph = np.diff(np.eye(6), axis=0), gm.FactorGraph()
    Q = steps.T @ (np.array([[1], [7], [13], [9], [21]]) / 0.07 * steps)
    graph.add_variables(range(6))
    graph.add_prior(range(6), 0, precision=sparse.csr_array(Q.astype(dtype)), null_space=np.ones(6))
    return graph


def test_the_marginal_of_an_intrinsic_prior_is_flat():
    with pytest.raises(gm.NotPositiveDefiniteError, match="singular"):
        gm.exact(weighted_walk(float).marginal([0]))


def test_a_single_precision_prior_is_flat_along_its_null_space():
    graph = weighted_walk(np.float32)
    graph.add_prior(0, 3, cov=1e4)
    result = gm.exact(graph)[0]
    assert_allclose([result.mean[0], result.var[0]], [3, 1e4], rtol=1e-6)


@pytest.mark.parametrize("constrained", [False, True])
@pytest.mark.parametrize("origin", [1e6, 1e9])
@pytest.mark.parametrize("null_space", [np.full(40, 0.3), np.vander(np.arange(40), 2), None])
def test_the_rounding_of_a_row_sum_is_no_prior_on_the_level(null_space, origin, constrained, rng):
    steps = np.vstack([np.diff(np.eye(40), axis=0), np.eye(40)[7:] - np.eye(40)[:-7]])
    if np.ndim(null_space) != 1:
        steps = np.diff(np.eye(40), 2, axis=0)
    Q, data = steps.T * rng.uniform(0.5, 1.5, len(steps)) @ steps, rng.integers(-64, 64, 40) / 64

    def solved(shift):
        graph = gm.FactorGraph()
        graph.add_variables(range(40))
        graph.add_prior(range(40), 0, precision=sparse.csr_array(Q), null_space=null_space)
        graph.add_measurements(sparse.eye_array(40), shift + data, cov=100)
        if constrained:
            graph.add_measurement({0: 1, 39: -1}, 2, cov=0)
        return gm.exact(graph)

    near, far = solved(0), solved(origin)
    assert abs(far.log_evidence - near.log_evidence) < 1e-6
    assert np.abs(far.mean - origin - near.mean).max() < 1e-6


@pytest.mark.parametrize("null_space", [np.ones(40), None])
@pytest.mark.parametrize("engine", [gm.exact, gm.gabp])
def test_a_laplacian_with_weights_far_apart_is_flat_in_the_level(null_space, engine, rng):
    steps = np.vstack([np.diff(np.eye(40), axis=0), np.eye(40)[7:] - np.eye(40)[:-7]])
    weights = np.append(rng.uniform(1, 9, 39), 10 ** rng.uniform(-60, 0, 33))
    Q, (mean, data) = steps.T * weights @ steps, rng.integers(-64, 64, (2, 40)) / 64
    graph = gm.FactorGraph()
    graph.add_variables(range(40))
    graph.add_prior(range(40), mean, precision=sparse.csr_array(Q), null_space=null_space)
    graph.add_measurements(sparse.eye_array(40), 1e9 + data, cov=1)
    J, result = Q + np.eye(40), engine(graph)
    shift = np.linalg.solve(J, data - mean)
    assert_allclose(result.mean - 1e9, mean + shift, rtol=0, atol=1e-6 if engine is gm.exact else 1e-4)
    logdet = np.log(np.linalg.eigvalsh(Q)[1:]).sum() - np.linalg.slogdet(J)[1]
    evidence = (logdet - 39 * np.log(2 * np.pi) - (data - mean) @ Q @ shift) / 2
    assert gm.exact(graph).log_evidence == pytest.approx(evidence, abs=1e-6)
