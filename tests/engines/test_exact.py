import numpy as np
import pytest
from cases import MATRICES, homework, random_model, real_matrix
from naive import spans
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.sparse.linalg import splu

import gaussgm as gm
from benchmarks import gallery
from gaussgm.sparse import ordering


def test_paper_example():
    result = gm.exact(gm.templates.diabetes())
    assert_allclose(result.mean, [0.0152591, -0.05118256, 0.48781031, 0.24558007, 0.12221012, -0.10454327], atol=1e-7)
    assert_allclose(result.var, [1.18920646, 1.16891393, 1.24347067, 1.39596854, 5.74837545, 5.66333395], rtol=1e-6)
    assert result.exact_variances


@pytest.mark.parametrize(
    ("r", "variances"),
    [(0.39, [2.09554555, 1.99476782, 2.09554555, 1.28016209]), (0.4, [2.24867725, 2.14285714, 2.24867725, 1.2962963])],
)
def test_homework(r, variances):
    assert_allclose(gm.exact(homework(r)).var, variances, rtol=1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_everything_matches_a_dense_inverse(mode, seed):
    rng = np.random.default_rng(seed)
    graph, h, J, dims = random_model(rng, 8 + 7 * seed, 1 + seed % 3, density=0.12, margin=0.05, sparse_blocks=seed > 3)
    result, cov, rows = gm.exact(graph), np.linalg.inv(J), spans(dims)
    far = np.concatenate([rows[5], rows[0], rows[3]])
    assert_allclose(result.joint([5, 0, 3]).cov, cov[np.ix_(far, far)], atol=1e-11)
    assert_allclose(result.mean, cov @ h, atol=1e-10)
    for label, own in enumerate(rows):
        assert_allclose(result[label].cov, cov[np.ix_(own, own)], atol=1e-11)
        assert_allclose(result[label].J, np.linalg.inv(cov[np.ix_(own, own)]), atol=1e-9)
    for u, v in graph.edges:
        both = np.concatenate([rows[v], rows[u]])
        assert_allclose(result.joint([v, u]).cov, cov[np.ix_(both, both)], atol=1e-11)
    assert result.logdet == pytest.approx(np.linalg.slogdet(J)[1])
    assert result.log_partition == pytest.approx(-stats.multivariate_normal(cov @ h, cov).logpdf(0 * h))
    sides = rng.standard_normal((len(h), 3))
    assert_allclose(result.solve(sides), cov @ sides, atol=1e-10)
    assert_allclose(result.solve(sides[:, 0]), cov @ sides[:, 0], atol=1e-10)


def check_against_splu(h, J, result):
    solver = splu(sparse.csc_array(J))
    reference, scale = solver.solve(h), np.sqrt(J.diagonal())
    assert np.abs((result.mean - reference) * scale).max() <= 1e-8 * np.abs(reference * scale).max()
    chosen = np.random.default_rng(0).choice(len(h), 25, replace=False)
    columns = solver.solve(sparse.eye_array(len(h), format="csc")[:, chosen].toarray())
    assert_allclose(result.var[chosen], columns[chosen, np.arange(25)], rtol=1e-8)


@pytest.mark.parametrize("name", MATRICES)
def test_real_matrices(data, name):
    h, J = real_matrix(data, name)
    result = gm.exact(gm.GaussianGraph.from_information(h, J))
    assert result.logdet == pytest.approx(MATRICES[name][1], rel=1e-9)
    check_against_splu(h, J, result)


def hubs_and_islands(rng):
    first = np.concatenate([np.zeros(3000, int), np.ones(3000, int), np.arange(3002, 5000, 2)])
    second = np.concatenate([np.arange(2, 3002), np.arange(2, 3002), np.arange(3003, 5000, 2)])
    return gallery.laplacian(first, second, 5010, 0.1, rng)


LARGE = {
    "square": lambda rng: gallery.grid_laplacian((150, 150)),
    "cube": lambda rng: gallery.grid_laplacian((18, 18, 18)),
    "mesh": lambda rng: gallery.mesh_laplacian(3000, 3),
    "dense": lambda rng: gm.templates.random_precision(700, 0.9, rng).J,
    "hubs": hubs_and_islands,
    "squares": lambda rng: sparse.block_diag([gallery.grid_laplacian((k, 90)) for k in (100, 1, 130)], format="csr"),
}


@pytest.mark.parametrize("shape", LARGE)
def test_large_models_and_any_number_of_threads(shape, rng):
    J = LARGE[shape](rng)
    h = rng.standard_normal(J.shape[0])
    graph = gm.GaussianGraph.from_information(h, J)
    serial, threaded = gm.exact(graph, workers=1), gm.exact(graph, workers=3)
    check_against_splu(h, J, threaded)
    assert_array_equal(serial.mean, threaded.mean)
    assert_array_equal(serial.var, threaded.var)


def test_orderings_fill_no_more_than_superlus_minimum_degree():
    J = gallery.grid_laplacian((60, 60))
    reference = splu(sparse.csc_array(J), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}).L.nnz
    for elimination in (ordering.by_minimum_degree(J), ordering.by_levels(J)):
        assert elimination.counts.sum() < 1.15 * reference


def test_samples_have_the_models_law(rng):
    graph, h, J, _ = random_model(rng, 40, 2, density=0.05)
    draws = gm.exact(graph).sample(20_000, rng=1)
    white = (draws - np.linalg.solve(J, h)) @ np.linalg.cholesky(J)
    assert np.abs(white.T @ white / len(white) - np.eye(len(h))).max() < 0.05
    assert_array_equal(draws, gm.exact(graph).sample(20_000, rng=1))


def test_a_weak_but_real_prior_is_not_called_singular():
    J = gallery.grid_laplacian((30, 30), shift=0).tolil()
    J[0, 0] += 1e-7
    assert gm.exact(gm.GaussianGraph.from_information(0, J))[0].var[0] == pytest.approx(1e7, rel=1e-4)


def test_a_factor_that_cannot_fit_is_refused_before_it_is_ordered(monkeypatch, rng):
    first, second = rng.integers(0, 200_000, (2, 600_000))
    J = gallery.laplacian(first[first != second], second[first != second], 200_000, 0.1, rng)
    monkeypatch.setattr(ordering, "_fits", lambda entries: entries < 1e8)
    with pytest.raises(gm.ModelError, match=r"200,000 rows needs about \d+ GB.*convergent_gabp"):
        gm.exact(gm.GaussianGraph.from_information(0, J))


def test_the_system_says_what_fits():
    assert ordering._fits(2 * ordering.SURELY_FITS)
    assert not ordering._fits(2**55)


@pytest.mark.parametrize("engine", [gm.exact, gm.gabp])
def test_an_indefinite_system_is_told_of_allow_indefinite(mode, engine):
    with pytest.raises(gm.NotPositiveDefiniteError, match="allow_indefinite=True"):
        engine(gm.GaussianGraph.from_information([1, 1], [[-1, 2], [2, 1]]))
