import math
import os
from functools import partial

import naive
import numpy as np
import pytest
from cases import CLUSTERS, MATRICES, homework, random_model, real_matrix
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import gaussgm as gm
from benchmarks import gallery


def test_section_5_1():
    model = gm.templates.diabetes()
    plain, merged = gm.diagnose(model), gm.diagnose(model, CLUSTERS)
    assert plain.walk_radius == pytest.approx(1.4069, abs=5e-5)
    assert (plain.positive_definite, plain.walk_summable, plain.preconditioned_walk_summable) == (True, False, None)
    assert plain.iteration_bound(1e-10) == plain.covariance_bound(0) == math.inf
    assert "will not converge" in str(plain)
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


def test_means_that_diverge_beside_variances_that_converge(mode):
    model = gm.GaussianGraph.from_information([1, 2, 3, 4], 0.66 * np.eye(4) + 0.34)
    report = gm.diagnose(model)
    assert report.variances_converge
    assert report.mean_radius == pytest.approx(1.0673, abs=5e-5)
    assert gm.gabp(model, damping=report.damping).iterations <= gm.gabp(model, damping=0.3).iterations == 56
    with pytest.raises(gm.ConvergenceError) as caught:
        gm.gabp(model)
    assert caught.value.advice[0].options == {"damping": report.damping}
    for text in (str(caught.value), " ".join(str(report).split())):
        assert f"Try gabp(model, damping={report.damping})" in text


@pytest.mark.parametrize("case", ["small", "large", "clustered", "slow"])
def test_every_repair_in_the_advice_works(case):
    model, engine = circulant(301 if case == "large" else 24, [1, 2], 0.27), gm.gabp
    if case == "clustered":
        model = gm.GaussianGraph.from_information(np.arange(8), np.kron(0.66 * np.eye(4) + 0.34, np.eye(2)))
        engine = partial(gm.gabp_m, clusters=gm.clustering.contiguous(model, 2))
    if case == "slow":
        model = gm.GaussianGraph.from_information([1, 2, 3, 4], 1.3332 * np.eye(4) - 0.3332)
    with pytest.raises(gm.ConvergenceError) as caught:
        engine(model)
    repairs = [remedy.options for remedy in caught.value.advice[:-5]]
    assert [list(options) for options in repairs] == ([["max_iter"]] if case == "slow" else [["damping"], ["schedule"]])
    assert ("gabp_m(model, clusters, damping=0.3)" in str(caught.value)) == (case == "clustered")
    for options in repairs:
        assert_allclose(engine(model, **options).mean, gm.exact(model).mean, atol=1e-4)


def frustrated(seed):
    """A valid model, often not walk-summable: of scalars, of vectors, or of factors over three variables."""
    rng = np.random.default_rng(seed)
    count = rng.integers(4, 10)
    if seed % 4 == 3:
        f = gm.FactorGraph()
        f.add_variables(range(count))
        for label in range(count):
            f.add_prior(label, rng.normal(), cov=10 ** rng.uniform(-0.5, 1.5))
        for _ in range(rng.integers(3, 3 * count)):
            f.add_measurement(dict(zip(rng.choice(count, 3, replace=False).tolist(), rng.normal(1, 1, 3))), 1, cov=1)
        return f
    dims = rng.integers(1, 2 + seed % 4, count)
    owner = np.repeat(np.arange(count), dims)
    joined = (rng.random((count, count)) < rng.uniform(0.4, 1))[owner][:, owner]
    J = np.tril(rng.normal(rng.choice([0, 3]), 1, joined.shape) * joined, -1)
    J = J + J.T - np.linalg.eigvalsh(J + J.T)[0] * rng.uniform(1.05, 2.2) * np.eye(len(J)) + 0.01 * np.eye(len(J))
    return gm.GaussianGraph.from_information(rng.normal(size=len(J)), J, dims=dims)


def outcome(model, **options):
    try:
        assert_allclose(gm.gabp(model, **options).mean, gm.exact(model).mean, atol=1e-6)
    except gm.ConvergenceError as error:
        return "variances" if "precision of" in error.cause else "means"
    return "converges"


def test_diagnose_predicts_what_gabp_does():
    seen = []
    for seed in range(1100 if os.environ.get("GAUSSGM_SWEEP") == "full" else 32):
        report = gm.diagnose(model := frustrated(seed))
        if abs(report.mean_radius - 1) < 0.01:
            continue
        seen.append(
            "variances" if not report.variances_converge else "means" if report.mean_radius > 1 else "converges"
        )
        # Means can blow up before a precision turns negative.
        assert outcome(model) in ({"variances", "means"} if seen[-1] == "variances" else {seen[-1]}), seed
        assert ("will not converge" in str(report)) == (seen[-1] != "converges") == (report.damping != 0)
        if seen[-1] != "converges":
            assert (outcome(model, damping=report.damping or 0.8) == "converges") == (report.damping is not None), seed
    assert set(seen) == {"variances", "means", "converges"}


@pytest.mark.parametrize("seed", range(4))
def test_the_mean_radius_is_that_of_algorithm_1(seed):
    graph, _, J, dims = random_model(np.random.default_rng(seed), 6, 1 + seed, density=0.6, sparse_blocks=seed > 1)
    rows, result = naive.spans(dims), gm.gabp(graph, tol=1e-13)
    edges = list(result.messages)
    blocks = [[np.zeros((dims[j], dims[i])) for _, i in edges] for _, j in edges]
    for a, (i, j) in enumerate(edges):
        for b, (k, receiver) in enumerate(edges):
            if receiver == i and k != j:
                blocks[a][b] = -J[np.ix_(rows[j], rows[i])] @ result.cavity(i, j).cov
    assert gm.diagnose(graph).mean_radius == pytest.approx(np.abs(np.linalg.eigvals(np.block(blocks))).max(), abs=1e-6)


def circulant(count, offsets, value):
    first = np.zeros(count)
    first[offsets] = value
    J = sparse.csr_array(linalg.circulant(first))
    return gm.GaussianGraph.from_information(np.sin(np.arange(count) ** 2), J + J.T + sparse.eye_array(count))


@pytest.mark.parametrize(("offsets", "value"), [([1], 0.45), ([1, 2], 0.27), ([1, 7, 30], 0.1)])
def test_the_mean_radius_of_a_large_regular_graph(offsets, value):
    model, others = circulant(301, offsets, value), 2 * len(offsets) - 1
    cavity = (1 + np.sqrt(1 - 4 * others * value**2)) / 2
    report = gm.diagnose(model)
    assert report.mean_radius == pytest.approx(others * value / cavity, rel=1e-5)
    assert outcome(model, damping=report.damping) == "converges"


def test_a_long_tail_does_not_blur_the_mean_radius():
    model = gm.templates.cycle(3, 0.05)
    for k in range(3, 90):
        model.add_node(k, h=0, J=1)
        model.add_edge(k - 1, k, J=0.49)
    assert 0.05 < gm.diagnose(model).mean_radius < 0.08


def test_the_kappas_and_the_mean_bound():
    model = gm.templates.diabetes()
    report, truth = gm.diagnose(model, CLUSTERS), gm.exact(model).mean
    root = linalg.block_diag(*(linalg.inv(linalg.sqrtm(model.J.toarray()[np.ix_(c, c)])) for c in CLUSTERS))
    S = root @ model.J.toarray() @ root
    values, vectors = np.linalg.eigh(np.abs(np.eye(6) - S))
    first = np.abs(vectors[:, -1]).max() / np.abs(vectors[:, -1]).min()
    kappas = [first, first / (1 - values[-1]), np.linalg.norm(S, np.inf) * np.abs(np.linalg.solve(root, truth)).max()]
    assert_allclose(report.constants, [*kappas, np.prod(kappas)], rtol=1e-6)
    assert report.mean_bound(66) <= 1e-10 < report.mean_bound(65)
    for n, iterate in enumerate(gm.trace(model, 12, CLUSTERS)):
        assert np.abs(iterate.mean - truth).max() <= report.mean_bound(n)
    assert gm.diagnose(model).mean_bound(5) == gm.diagnose(model).constants.kappa_4 == math.inf


def test_a_preconditioner_of_one_s_own():
    model, clusters = gm.templates.diabetes(), [[5, 4], [0, 1], [3, 2]]
    given = linalg.block_diag(np.eye(2), [[2, -0.4], [-0.4, 1]], [[1, -0.6], [-0.6, 1]])
    S = given @ model.J.toarray() @ given
    radius = np.linalg.eigvalsh(np.abs(np.eye(6) - S / np.sqrt(np.outer(S.diagonal(), S.diagonal()))))[-1]
    for form in (given, sparse.csr_array(given), {0: given[4:, 4:], 2: [[1, -0.4], [-0.4, 2]]}):
        report = gm.diagnose(model, clusters, preconditioner=form)
        assert report.preconditioned_radius == pytest.approx(radius)
        assert (
            np.abs(gm.gabp_m(model, clusters, iterations=9).mean - gm.exact(model).mean).max()
            < report.mean_bound(9)
            < 1e3
        )
    for wrong, text in (
        (np.eye(6) + 0.1, r"joins supernode 0 = \[5, 4\]"),
        (-np.eye(6), "definite"),
        (np.eye(2), "shape"),
    ):
        with pytest.raises(gm.ModelError, match=text):
            gm.diagnose(model, clusters, preconditioner=wrong)
