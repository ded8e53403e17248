import numpy as np
import pytest
from cases import MATRICES, homework, pose_graph, random_model, real_matrix
from naive import spans
from numpy.testing import assert_allclose
from scipy import sparse

import gaussgm as gm
from benchmarks import gallery
from gaussgm.sparse.cholesky import Cholesky


def relative_error(result, reference):
    return np.abs(result - reference).max() / np.abs(reference).max()


@pytest.mark.parametrize("name", MATRICES)
def test_real_matrices_without_the_direct_solver(data, name, monkeypatch):
    h, J = real_matrix(data, name)
    graphs = [gm.GaussianGraph.from_information(potential, J) for potential in (h, 1)]
    references = [gm.exact(graph).mean for graph in graphs]
    monkeypatch.delattr(Cholesky, "__init__")
    for graph, reference in zip(graphs, references):
        result = gm.convergent_gabp(graph)
        assert relative_error(result.mean, reference) < 1e-7
    assert result.var.min() > 0


def test_intel(data):
    graph = pose_graph(*gallery.intel_measurements(data))
    result = gm.convergent_gabp(graph)
    assert relative_error(result.mean, gm.exact(graph).mean) < 1e-7
    assert result.var.min() > 0


def test_a_thousand_random_models():
    not_summable = loaded = 0
    for seed in range(1000):
        rng = np.random.default_rng(seed)
        margin = 10 ** rng.uniform(-4, 0)
        graph, h, J, _ = random_model(
            rng, rng.integers(4, 20), 1 + seed % 3, density=rng.uniform(0.2, 1), margin=margin
        )
        result = gm.convergent_gabp(graph)
        assert relative_error(result.mean, np.linalg.solve(J, h)) < 1e-7
        not_summable += np.linalg.eigvalsh(np.abs(J / J[0, 0] - np.eye(len(J))))[-1] > 1
        if seed % 10 == 0:
            assert result.var.min() > 0
            loaded += result.loading > 0
    assert not_summable > 700
    assert loaded > 10


@pytest.mark.parametrize("seed", range(40))
def test_barely_indefinite_and_singular_models_are_refused(seed):
    rng = np.random.default_rng(seed)
    margin = 0 if seed % 2 else -(10 ** rng.uniform(-7, -1))
    _, _, J, dims = random_model(rng, 70, 1 + seed % 3, density=0.08, margin=margin)
    for engine in (gm.convergent_gabp, gm.gabp, gm.exact):
        with pytest.raises(gm.NotPositiveDefiniteError, match="indefinite" if margin else "singular"):
            engine(gm.GaussianGraph.from_information(0, J, dims=dims))


@pytest.mark.parametrize("max_dim", [1, 3])
def test_variances_are_gabps_where_it_converges(mode, max_dim, rng):
    graph, h, J, _ = random_model(rng, 7, max_dim)
    result, plain = gm.convergent_gabp(graph), gm.gabp(graph)
    assert_allclose(result.mean, np.linalg.solve(J, h), atol=1e-10)
    assert result.loading == 0
    assert_allclose(result.var, plain.var, rtol=1e-8)
    assert_allclose(result.joint(graph.edges[0]).cov, plain.joint(graph.edges[0]).cov, atol=1e-8)
    clusters = gm.clustering.contiguous(graph, 2)
    assert_allclose(gm.convergent_gabp(graph, clusters).var, gm.gabp_m(graph, clusters).var, rtol=1e-8)


def test_one_feedback_node_makes_the_homework_exact(mode):
    result = gm.fmp(homework(0.4), 1)
    assert_allclose(result.var, [2.24867725, 2.14285714, 2.24867725, 1.2962963], rtol=1e-8)
    assert result.exact_variances
    assert result.feedback in ([0], [2])


@pytest.mark.parametrize("seed", range(8))
def test_a_full_feedback_set_is_exact_in_every_component(seed):
    rng = np.random.default_rng(seed)
    parts = [random_model(rng, count, 1 + seed % 3, margin=0.05) for count in (7, 3, 7, 1, 9, 4, 4)]
    J, h = sparse.block_diag([part[2] for part in parts]).toarray(), np.concatenate([part[1] for part in parts])
    dims = np.concatenate([part[3] for part in parts])
    graph, cov, rows = gm.GaussianGraph.from_information(h, J, dims=dims), np.linalg.inv(J), spans(dims)
    result = gm.fmp(graph)
    assert_allclose(result.mean, cov @ h, atol=1e-9)
    for labels in [*graph.edges, result.feedback, *([label] for label in graph.nodes)]:
        chosen = np.concatenate([rows[label] for label in labels])
        assert_allclose(result.joint(list(labels)).cov, cov[np.ix_(chosen, chosen)], atol=1e-9)
    assert_allclose(result.var, np.diag(cov), rtol=1e-9)


def test_a_few_feedback_nodes_improve_the_variances(rng):
    J = gallery.grid_laplacian((12, 12))
    graph, cov = gm.GaussianGraph.from_information(rng.standard_normal(144), J), np.linalg.inv(J.toarray())
    results = [gm.fmp(graph, count) for count in (0, 3, 15)]
    errors = [np.abs(result.var - np.diag(cov)).sum() for result in results]
    assert errors[0] > errors[1] > errors[2] > 0
    assert_allclose(results[0].var, gm.gabp(graph).var, rtol=1e-8)
    assert_allclose(results[2].mean, cov @ graph.h, atol=1e-7)
    assert not results[2].exact_variances
    assert gm.fmp(graph, [77, 5])[77].var[0] == pytest.approx(cov[77, 77])


def test_feedback_that_cannot_work_is_refused():
    with pytest.raises(gm.ModelError, match="smaller count"):
        gm.fmp(gm.templates.grid((300, 300), 0.2))
    with pytest.raises(gm.ConvergenceError, match="more feedback nodes"):
        gm.fmp(gm.templates.diabetes(), 0)
