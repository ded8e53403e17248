import math

import numpy as np
import pytest
from cases import CLUSTERS, MATRICES, homework, random_model, real_matrix
from numpy.testing import assert_allclose
from scipy import sparse

import gaussgm as gm
from benchmarks import gallery


def test_section_5_1():
    model = gm.templates.diabetes()
    plain, merged = gm.diagnose(model), gm.diagnose(model, CLUSTERS)
    assert plain.walk_radius == pytest.approx(1.4069, abs=5e-5)
    assert (plain.positive_definite, plain.walk_summable, plain.preconditioned_walk_summable) == (True, False, None)
    assert plain.iteration_bound(1e-10) == plain.covariance_bound(0) == math.inf
    assert "not guaranteed" in str(plain)
    assert "convergent_gabp" in str(plain)
    assert merged.preconditioned_radius == pytest.approx(0.6689, abs=5e-5)
    assert merged.preconditioned_walk_summable is True
    assert merged.iteration_bound(1e-10) == 66
    assert merged.covariance_bound(0) == pytest.approx(5.1914, abs=5e-5)
    assert "GaBP-m is guaranteed" in str(merged)
    error = gm.gabp_m(model, CLUSTERS).clusters[0].cov - gm.exact(model).joint([0, 1]).cov
    assert np.linalg.norm(error, np.inf) == pytest.approx(0.0929461, abs=5e-7)


@pytest.mark.parametrize(("r", "radius"), [(0.39, 0.999006), (0.4, 1.024621), (0.5, 1.280776)])
def test_homework(r, radius):
    report = gm.diagnose(homework(r))
    assert report.walk_radius == pytest.approx(radius, abs=1e-6)
    assert (report.walk_summable, report.positive_definite, report.is_forest) == (r == 0.39, r < 0.5, False)
    assert ("singular" in str(report)) == (r == 0.5)


@pytest.mark.parametrize("name", MATRICES)
def test_walk_radii_of_real_matrices(data, name):
    report = gm.diagnose(gm.GaussianGraph.from_information(*real_matrix(data, name)))
    assert report.walk_radius == pytest.approx(MATRICES[name][0], abs=1e-8)
    assert report.walk_summable == (MATRICES[name][0] < 1)
    assert report.positive_definite


@pytest.mark.parametrize("seed", range(30))
def test_errors_never_exceed_the_bounds(seed):
    rng = np.random.default_rng(seed)
    parts = [random_model(rng, count, 1 + seed % 3, density=0.45, sparse_blocks=seed % 2) for count in (6, 4, 1)]
    h, dims = (np.concatenate([part[k] for part in parts]) for k in (1, 3))
    graph = gm.GaussianGraph.from_information(h, sparse.block_diag([part[2] for part in parts]), dims=dims)
    report, exact, converged = gm.diagnose(graph), gm.exact(graph), gm.gabp(graph, tol=1e-13)
    assert report.diagonally_dominant
    for eps in (1e-2, 1e-8):
        assert np.abs(gm.gabp(graph, iterations=report.iteration_bound(eps)).mean - exact.mean).max() <= eps
    for node in graph:
        assert (
            np.linalg.norm(converged[node].cov - exact[node].cov, np.inf) <= report.covariance_bound(node) + 1e-12 < 1e9
        )


def test_the_bound_falls_with_the_length_of_the_shortest_return():
    for count in (3, 4, 9):  # the radius is 0.5, and the Perron vector is constant
        assert gm.diagnose(gm.templates.cycle(count, 0.25)).covariance_bound(0) == pytest.approx(2 * 0.5 ** (count - 1))
    assert gm.diagnose(gm.templates.chain(4, 0.25)).covariance_bound(0) == 0


def test_a_large_grid_has_its_closed_form_radius():
    assert gm.diagnose(gm.templates.grid((200, 200), 0.2)).walk_radius == pytest.approx(
        0.8 * np.cos(np.pi / 201), abs=1e-9
    )


def test_a_singular_laplacian_gets_no_guarantee():
    report = gm.diagnose(gm.GaussianGraph.from_information(0, gallery.grid_laplacian((30, 30), shift=0)))
    assert (report.walk_summable, report.diagonally_dominant, report.positive_definite) == (False, False, False)


@pytest.mark.parametrize("J", [np.zeros((0, 0)), [[2]], np.eye(300)])
def test_no_edges(J):
    report = gm.diagnose(gm.GaussianGraph.from_information(1, J))
    assert (report.walk_radius, report.iteration_bound(1e-9), report.is_forest) == (0, 0, True)
    assert "exact" in report._repr_html_()


def test_compare():
    model = gm.templates.diabetes()
    exact, approximate = gm.exact(model.marginal([5, 4, 3, 2, 1, 0])), gm.gabp_m(model, CLUSTERS, iterations=3)
    comparison, truth = gm.compare(approximate, exact), gm.exact(model)
    ratio = approximate.var / truth.var
    kl = (np.log(ratio) + 1 / ratio - 1 + (approximate.mean - truth.mean) ** 2 / approximate.var) / 2
    assert_allclose(comparison.kl, kl)
    assert_allclose(comparison.variance_ratio, ratio)
    assert comparison.mean_kl == pytest.approx(kl.mean())
    assert comparison.max_mean_error == pytest.approx(np.abs(approximate.mean - truth.mean).max())
    with pytest.raises(gm.ModelError, match="different nodes"):
        gm.compare(approximate, gm.exact(homework(0.1)))


@pytest.mark.parametrize("other", [{"a": 1, "b": -1}, {"a": 1, "b": 1}, {"a": 1, "b": -1, "d": 0}])
def test_the_bound_sees_cycles_of_factors_that_j_hides(mode, other):
    f = gm.FactorGraph()
    f.add_variables(["a", "b", "c", "d"])
    for label in f.variables:
        f.add_prior(label, 0, cov=1)
    for terms in ({"a": 1, "b": -1, "c": 0}, other):
        f.add_measurement(terms, 0, cov=0.1)
    report, error = gm.diagnose(f), np.abs(gm.gabp(f).var - gm.exact(f).var)
    assert report.covariance_bound("a") >= error[0] > 0.01
    assert report.covariance_bound("c") == error[2] == 0
