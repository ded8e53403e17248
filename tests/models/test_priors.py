import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.sparse.csgraph import laplacian

import gaussgm as gm

COV = np.array([[2, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 0.8]])


def variables(count, dim=1):
    graph = gm.FactorGraph()
    graph.add_variables(range(count), dim)
    return graph


def seen_with_unit_noise(graph, y):
    graph.add_measurements(sparse.eye_array(len(y)), y, cov=1)
    return gm.exact(graph)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda m: (m, {"cov": COV}),
        lambda m: (m, {"cov": sparse.csr_array(COV)}),
        lambda m: (m, {"precision": np.linalg.inv(COV)}),
        lambda m: (m, {"precision": sparse.coo_array(np.linalg.inv(COV))}),
        lambda m: (m, {"precision": np.linalg.inv(COV), "null_space": np.zeros((3, 0))}),
        lambda m: (
            pd.Series(m, [2, 0, 1]).sort_index(),
            {"cov": pd.DataFrame(COV, [2, 0, 1], [2, 0, 1]).iloc[::-1, ::-1]},
        ),
        lambda m: (gm.Gaussian.from_moments(m, COV), {}),
        lambda m: (gm.Gaussian.from_moments(m, COV) * gm.Gaussian.from_information(np.zeros(3), 0), {}),
    ],
)
@pytest.mark.parametrize("origin", [0, 1e9])
def test_a_joint_prior_is_normalised(mode, arguments, origin):
    graph, mean, y, order = variables(3), np.array([1.0, -2, 0.5]), np.array([0.5, 1, 2]), [2, 0, 1]
    given, noise = arguments(origin + mean)
    graph.add_prior(order, given, **noise)
    result = seen_with_unit_noise(graph, origin + y)
    expected = mean + COV @ np.linalg.solve(COV + np.eye(3), y[order] - mean)
    assert_allclose(result.mean[order] - origin, expected, atol=1e-6)
    assert result.log_evidence == pytest.approx(stats.multivariate_normal(mean, COV + np.eye(3)).logpdf(y[order]))


def islands():
    """The Laplacian of two paths and an island, and its null space."""
    pieces = np.repeat([0, 1, 2], [30, 9, 1])
    neighbours = sparse.diags_array((pieces[1:] == pieces[:-1]) * np.linspace(1, 3, 39), offsets=1, shape=(40, 40))
    return sparse.csr_array(laplacian(neighbours + neighbours.T)), np.eye(3)[pieces]


@pytest.mark.parametrize("given", ["sparse and spanned", "dense and spanned", "sparse", "dense"])
def test_an_intrinsic_prior_is_normalised_by_its_other_eigenvalues(mode, given, rng):
    (Q, N), graph, mean, y = islands(), variables(40), rng.standard_normal(40), rng.standard_normal(40)
    null_space = N @ rng.standard_normal((3, 3)) if "spanned" in given else None
    graph.add_prior(range(40), mean, precision=Q if "sparse" in given else Q.toarray(), null_space=null_space)
    result, (values, vectors) = seen_with_unit_noise(graph, y), np.linalg.eigh(Q.toarray())
    assert_allclose(result.mean, np.linalg.solve(Q + np.eye(40), Q @ mean + y))
    contrasts = stats.norm(0, np.sqrt(1 + 1 / values[3:])).logpdf((y - mean) @ vectors[:, 3:])
    assert result.log_evidence == pytest.approx(contrasts.sum())


def test_a_gaussian_that_knows_only_some_directions():
    graph = variables(1, 2)
    graph.add_prior(0, gm.Gaussian.from_information([6, -6], [[2, -2], [-2, 2]]))
    graph.add_measurement({0: [0, 1]}, 1, cov=1)
    assert_allclose(gm.exact(graph).mean, [4, 1])
    assert_allclose(gm.exact(graph).var, [1.5, 1])


def test_a_long_diagonal_prior_is_sparse():
    graph, size = variables(50_000), 50_000
    graph.add_prior(range(size), 3, cov=2, name="prior")
    assert gm.exact(graph).log_evidence == pytest.approx(0, abs=1e-8)
    assert_allclose(graph.residuals(np.full(size, 5.0))["prior"], np.sqrt(2))


Q, N = islands()


@pytest.mark.parametrize(
    ("mean", "options", "message"),
    [
        (0, {"precision": Q, "null_space": N[:, :2]}, "more directions"),
        (0, {"precision": Q, "null_space": N[:, [0, 0, 1]]}, "depend on one another"),
        (0, {"precision": Q, "null_space": np.arange(40)}, "not zero"),
        (0, {"precision": Q, "null_space": N.T}, "40 rows"),
        (0, {"cov": Q, "null_space": N}, "goes with precision"),
        (0, {"precision": -Q, "null_space": N}, "negative eigenvalue"),
        (0, {"precision": Q - 0.5 * sparse.eye_array(40)}, "negative eigenvalue"),
        (0, {"precision": sparse.triu(Q)}, "one triangle"),
        (0, {"precision": Q[:5, :5]}, r"expected shape \(40, 40\)"),
        (0, {"cov": -1}, "negative eigenvalue"),
        (gm.Gaussian.from_moments(np.zeros(40), 1), {"cov": 1}, "its own covariance"),
        (gm.Gaussian.from_moments(0, 1), {}, "dimension 1"),
        (gm.Gaussian.from_information(np.zeros(40), -1), {}, "add_potential"),
        (gm.Gaussian.from_information(np.ones(40), 0), {}, "add_potential"),
    ],
)
def test_bad_priors(mean, options, message):
    graph = variables(40)
    with pytest.raises(gm.GaussGMError, match=message):
        graph.add_prior(range(40), mean, **options)
    assert not graph.factors
