import pickle
from itertools import islice

import naive
import numpy as np
import pytest
from cases import CLUSTERS, homework, random_model
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gaussgm as gm
from benchmarks import gallery
from gaussgm.dense import blocks as dense
from gaussgm.engines.bp import block_messages, driver
from gaussgm.engines.bp.driver import Propagation
from gaussgm.engines.bp.wiring import Wiring


def assert_same_iterate(result, reference):
    P, z, Q, v = reference
    assert_allclose(result.mean, np.concatenate(list(map(np.linalg.solve, P, z))), rtol=1e-9, atol=1e-11)
    assert_allclose(result.var, np.concatenate([np.diag(np.linalg.inv(block)) for block in P]), rtol=1e-9)
    for i, j in Q:
        assert_allclose(result.message(i, j).J, Q[i, j], rtol=1e-9, atol=1e-11)
        assert_allclose(result.message(i, j).h, v[i, j], rtol=1e-9, atol=1e-11)
        assert_allclose(result.cavity(i, j).J, P[i] - Q[j, i], rtol=1e-9, atol=1e-11)


def test_paper_example(mode):
    result = gm.gabp_m(gm.templates.diabetes(), CLUSTERS, residual_tol=1e-10)
    assert (result.converged, result.iterations, result.exact_variances) == (True, 19, False)
    assert_allclose(result.mean, [0.0152591, -0.05118256, 0.48781031, 0.24558007, 0.12221012, -0.10454327], atol=1e-7)
    assert_allclose(result.var, [1.26635901, 1.15875419, 1.25244004, 1.43314495, 5.76553263, 5.61548558], rtol=1e-6)
    assert len(result.history.residual) == len(result.history.precision_change) == 19
    assert result.history.residual[-1] <= 1e-10 < result.history.residual[-2]
    assert "approximate variances" in repr(result)
    assert result.members[1] == [2, 3]


def test_plain_gabp_fails_on_the_paper_example_with_advice(mode):
    with pytest.raises(gm.ConvergenceError, match=r"negative at iteration 2.*convergent_gabp.*gabp_m") as caught:
        gm.gabp(gm.templates.diabetes())
    last = caught.value.result
    assert (last.iterations, last.converged) == (2, False)
    assert last.var.min() < 0
    with pytest.raises(gm.NotPositiveDefiniteError):
        _ = last.std


def test_homework():
    result = gm.gabp(homework(0.39))
    assert_allclose(result.var, [3.313043, 2.427587] * 2, rtol=1e-6)
    assert result.cavity(0, 1).J.item() == pytest.approx(0.51728683, rel=1e-7)
    for damping in (0, 0.5):
        with pytest.raises(gm.ConvergenceError):
            gm.gabp(homework(0.4), damping=damping)


@pytest.mark.parametrize("seed", range(12))
def test_every_iterate_is_algorithm_1(mode, seed):
    rng = np.random.default_rng(seed)
    graph, h, J, dims = random_model(rng, 5, (1, 3, 5)[seed % 3], density=0.7, sparse_blocks=seed % 2)
    damping = 0.3 * (seed > 7)
    steps = list(islice(gm.gabp_steps(graph, damping=damping), 30 if mode == "compiled" else 5))
    for result, reference in zip(steps, naive.algorithm_1(h, J, naive.spans(dims), damping)):
        assert_same_iterate(result, reference)
    assert_array_equal(gm.gabp(graph, iterations=4, damping=damping).mean, steps[4].mean)


@pytest.mark.parametrize("seed", range(8))
def test_clustered_iterates_whatever_the_signs(mode, seed):
    rng = np.random.default_rng(seed)
    graph, h, J, _ = random_model(rng, 11, density=(0.25, 0.9)[seed % 2], margin=0.02)
    clusters = gm.clustering.random(graph, 1 + seed % 4, rng)
    for result, reference in zip(islice(gm.gabp_steps(graph, clusters), 6), naive.algorithm_1(h, J, clusters)):
        assert_same_iterate(result.clusters, reference)
        assert_array_equal(result.mean[np.concatenate(clusters)], result.clusters.mean)
        assert_array_equal(result.var[np.concatenate(clusters)], result.clusters.var)


@pytest.mark.parametrize("size", [7, 8, 9, 16, 17, 24, 32, 33, 64, 65])
def test_supernodes_either_side_of_each_lane_and_of_blas_give_the_same_iterates(mode, size, rng):
    graph = gm.templates.random_precision(2 * size + 3, 0.8, rng)
    clusters = gm.clustering.contiguous(graph, size)
    reference = next(islice(naive.algorithm_1(graph.h, graph.J.toarray(), clusters), 3, None))
    result = gm.gabp_m(graph, clusters, iterations=3).clusters
    assert_same_iterate(result, reference)
    assert_array_equal(result[0].cov, result[0].cov.T)


@pytest.mark.parametrize("mode", ["interpreted"], indirect=True)
@pytest.mark.parametrize("schedule", ["synchronous", "sequential"])
def test_nothing_is_factorised_once_precisions_have_settled(mode, schedule, monkeypatch, rng):
    J = gallery.grid_laplacian((4, 4), 0.3).toarray()
    J[:2, :2] += 1e5 * np.array([[1, -1], [-1, 1]])  # makes the first supernode too ill-conditioned to invert
    graph = gm.GaussianGraph.from_information(rng.standard_normal(16), J)
    steps = gm.gabp_steps(graph, [[0, 1, 4, 5], [2, 3, 6, 7], [8, 9, 12, 13], [10, 11, 14, 15]], schedule=schedule)
    next(islice(steps, 25, None))
    for name in ("cholesky", "invert_symmetric", "send_precision", "_eliminate_other_rows"):
        monkeypatch.delattr(block_messages, name)
    for name in ("cholesky", "invert_definite", "solve_definite"):
        monkeypatch.delattr(dense, name)
    assert_allclose(next(islice(steps, 40, None)).mean, np.linalg.solve(J, graph.h), rtol=1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_listed_and_sequential_schedules(mode, seed):
    rng = np.random.default_rng(seed)
    graph, h, J, dims = random_model(rng, 5, (1, 4)[seed % 2], density=0.7, sparse_blocks=seed > 2)
    both_ways = graph.edges + [(j, i) for i, j in graph.edges]
    listed = [both_ways[k] for k in rng.integers(len(both_ways), size=15)]
    sequential = sorted(graph.edges) + sorted(((j, i) for i, j in graph.edges), reverse=True)
    for schedule, order in ((listed, listed), ("sequential", sequential)):
        references = naive.algorithm_1(h, J, naive.spans(dims), 0.1 * seed, order)
        for result, reference in zip(
            islice(gm.gabp_steps(graph, schedule=schedule, damping=0.1 * seed), 4), references
        ):
            assert_same_iterate(result, reference)


@pytest.mark.parametrize("seed", range(8))
def test_schedules_agree(seed):
    graph, h, J, _ = random_model(np.random.default_rng(seed), 8, 1 + seed % 3, sparse_blocks=seed % 2)
    reference = gm.gabp(graph, schedule="synchronous")
    everything = graph.edges + [(j, i) for i, j in graph.edges]
    for options in (
        {"schedule": "sequential"},
        {"schedule": "random", "rng": 0},
        {"schedule": everything},
        {"damping": 0.7},
    ):
        result = gm.gabp(graph, **options)
        assert_allclose(result.mean, np.linalg.solve(J, h), atol=1e-8)
        assert_allclose(result.var, reference.var, rtol=1e-8)


@pytest.mark.parametrize("seed", range(8))
def test_trees_are_exact(mode, seed):
    graph, h, J, dims = random_model(
        np.random.default_rng(seed), 9, 1 + seed % 4, tree=True, margin=0.01, sparse_blocks=seed > 4
    )
    cov, rows = np.linalg.inv(J), naive.spans(dims)
    for schedule in ("auto", "synchronous"):
        result = gm.gabp(graph, schedule=schedule)
        assert result.exact_variances
        assert_allclose(result.mean, cov @ h, rtol=1e-8, atol=1e-8)
        assert_allclose(result.var, np.diag(cov), rtol=1e-8)
        for u, v in graph.edges:
            both = np.concatenate([rows[v], rows[u]])
            assert_allclose(result.joint([v, u]).cov, cov[np.ix_(both, both)], rtol=1e-7, atol=1e-9)


def test_lemma_3_iterates_follow_a_block_diagonal_change_of_variables(rng):
    graph, h, J, dims = random_model(rng, 5, 3, density=0.8)
    change = sparse.block_diag([rng.standard_normal((d, d)) + 3 * np.eye(d) for d in dims]).toarray()
    changed = gm.GaussianGraph.from_information(change.T @ h, change.T @ J @ change, dims=dims)
    for before, after in islice(zip(gm.gabp_steps(graph), gm.gabp_steps(changed)), 8):
        assert_allclose(before.mean, change @ after.mean, atol=1e-10)
        for label, rows in enumerate(naive.spans(dims)):
            block = change[np.ix_(rows, rows)]
            assert_allclose(before[label].cov, block @ after[label].cov @ block.T, atol=1e-10)


@pytest.mark.parametrize("dim", [1, 3])
def test_large_grids_with_any_number_of_threads(dim, rng):
    coupling = np.eye(dim) + 0.2
    J = sparse.kron(gallery.grid_laplacian((210 // dim + 20, 200 // dim), 0.5), coupling)
    graph = gm.GaussianGraph.from_information(rng.standard_normal(J.shape[0]), J, dims=dim)
    serial, threaded = gm.gabp(graph, workers=1), gm.gabp(graph, workers=3)
    assert np.abs(J @ serial.mean - graph.h).max() < 1e-8
    assert_array_equal(serial.mean, threaded.mean)
    assert_array_equal(serial.var, threaded.var)
    scalar = gm.gabp(gm.GaussianGraph.from_information(0, gallery.grid_laplacian((210 // dim + 20, 200 // dim), 0.5)))
    assert_allclose(serial.var, np.kron(scalar.var, np.diag(np.linalg.inv(coupling))), rtol=1e-7)


@pytest.mark.parametrize("max_dim", [1, 3])
def test_warm_starts(max_dim, rng):
    graph, h, J, dims = random_model(rng, 12, max_dim, density=0.4)
    cold = gm.gabp(graph)
    assert gm.gabp(graph, init=cold).iterations <= 2 < cold.iterations
    assert_array_equal(
        gm.gabp(graph, init=gm.gabp(graph, iterations=3), iterations=2).mean, gm.gabp(graph, iterations=5).mean
    )
    graph.add_node("new", h=1, J=50)
    graph.add_edge("new", 0, J=np.full((1, dims[0]), 0.01))
    warm = gm.gabp(graph, init=cold)
    assert warm.iterations < cold.iterations
    assert_allclose(warm.mean, np.linalg.solve(graph.J.toarray(), graph.h), atol=1e-8)
    for factor, potential in ((1, 0 * h), (1e-3, h)):
        changed = gm.GaussianGraph.from_information(potential, factor * J, dims=dims)
        result = gm.gabp(changed, init=cold)
        assert_allclose(result.mean, np.linalg.solve(factor * J, potential), atol=1e-5)
        assert_allclose(result.var, gm.gabp(changed).var, rtol=1e-7)


def test_ridge_regression_as_an_indefinite_system(rng):
    A, y, penalty = rng.standard_normal((12, 4)) / 4, rng.standard_normal(12), 3.0
    graph = gm.GaussianGraph.from_information(
        np.append(y, np.zeros(4)), np.block([[-np.eye(12), A], [A.T, penalty * np.eye(4)]])
    )
    expected = np.linalg.solve(A.T @ A + penalty * np.eye(4), A.T @ y)
    assert_allclose(gm.gabp(graph, allow_indefinite=True).mean[12:], expected, atol=1e-8)
    assert_allclose(gm.gabp_m(graph, [[0, 12], [13, 14, 1]], allow_indefinite=True).mean[12:], expected, atol=1e-8)
    with pytest.raises(gm.NotPositiveDefiniteError):
        gm.gabp(graph)


def test_failures_are_errors_not_answers(mode):
    with pytest.raises(gm.ConvergenceError, match="max_iter=3") as caught:
        gm.gabp(homework(0.39), max_iter=3)
    assert caught.value.result.iterations == 3
    with pytest.raises(gm.ConvergenceError, match="zero at iteration 1"):
        gm.gabp(gm.GaussianGraph.from_information([1, 1], [[1, 1], [1, 1]]), iterations=2)
    with pytest.raises(gm.ConvergenceError, match="diverge"):
        gm.gabp(gm.GaussianGraph.from_information(np.arange(8), 0.83 * np.eye(8) + 0.17))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"damping": 1}, "damping"),
        ({"damping": -0.1}, "damping"),
        ({"schedule": "fast"}, "schedule"),
        ({"schedule": [(0, 1)]}, "never sends"),
        ({"schedule": [0]}, "pair"),
        ({"iterations": -1}, "iterations"),
        ({"iterations": 1.5}, "whole number"),
        ({"tol": float("nan")}, "tol"),
        ({"workers": 0}, "workers"),
        ({"init": 3}, "init"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(gm.ModelError, match=message):
        gm.gabp(homework(0.3), **options)


def test_questions_without_an_answer():
    result = gm.gabp(homework(0.3))
    with pytest.raises(KeyError, match="no edge"):
        result.message(1, 3)
    with pytest.raises(gm.ModelError, match="one edge"):
        result.joint([1, 3])


@pytest.mark.parametrize("schedule", ["synchronous", "sequential"])
def test_damping_does_not_stop_before_a_weak_direction_has_settled(schedule, rng):
    _, _, J, dims = random_model(rng, 4, 3, tree=True, density=0, margin=1e-7)
    result = gm.gabp(gm.GaussianGraph.from_information(0, J, dims=dims), schedule=schedule, damping=0.5)
    assert_allclose(result.var, np.diag(np.linalg.inv(J)), rtol=1e-6)


@pytest.mark.parametrize("schedule", ["synchronous", "sequential"])
@pytest.mark.parametrize("seed", range(6))
def test_a_huge_passing_residual_on_a_tree_is_not_divergence(schedule, seed):
    _, h, J, dims = random_model(np.random.default_rng(seed), 5, 9, tree=True, density=0, margin=1e-10)
    result = gm.gabp(gm.GaussianGraph.from_information(h, J, dims=dims), schedule=schedule)
    mean = np.linalg.solve(J, h)
    assert_allclose(result.mean, mean, atol=1e-15 * np.linalg.cond(J) * np.abs(mean).max())


def test_a_failed_iterate_makes_a_table(mode):
    with pytest.raises(gm.ConvergenceError) as caught:
        gm.gabp(gm.templates.diabetes())
    table = caught.value.result.to_frame()
    assert (table["var"] < 0).any()
    assert_array_equal(table["std"].isna(), table["var"] < 0)


def test_an_unknown_supernode_is_called_one():
    model, clusters = gm.templates.diabetes(), {"x": [0, 1], "y": [2, 3], "z": [4, 5]}
    result = gm.gabp_m(model, clusters)
    for ask in (
        lambda: result.message(3, "x"),
        lambda: result.cavity(3, "x"),
        lambda: result.clusters[3],
        lambda: gm.gabp_m(model, clusters, schedule=[("x", 3)]),
        lambda: gm.computation_tree(model, 3, layers=2, clusters=clusters),
        lambda: gm.diagnose(model, clusters).covariance_bound(3),
    ):
        with pytest.raises(KeyError, match=r"no supernode is named 3.*'y' = \[2, 3\].*Node 3 is in supernode 'y'"):
            ask()


def scalar_iterates(h, J, damping):
    """Algorithm 1 on sparse matrices. Yields the means, the variances and the residual."""
    edges = sparse.triu(J, 1, "coo")
    to, sender, coupling = np.append(edges.row, edges.col), np.append(edges.col, edges.row), np.tile(edges.data, 2)
    Q, v = np.zeros((2, len(to)))
    while True:
        P, z = J.diagonal() + np.bincount(to, Q, len(h)), h + np.bincount(to, v, len(h))
        yield z / P, 1 / P, np.abs((J @ (z / P) - h) / np.sqrt(J.diagonal())).max()
        gain = -coupling / (P[sender] - np.roll(Q, edges.nnz))
        new = gain * coupling, gain * (z[sender] - np.roll(v, edges.nnz))
        Q, v = ((1 - damping) * fresh + damping * old for fresh, old in zip(new, (Q, v)))


def large_matrix(shape, rng):
    if shape == "mesh":
        return gallery.mesh_laplacian(20_000, shift=1)
    if shape == "scattered":
        first, second = rng.integers(20_000, size=(2, 40_000))
        first[:3000] = 0
        return gallery.laplacian(first[first != second], second[first != second], 20_000, 1, rng)
    first, second = gallery.grid_edges(shape)
    kept = rng.random(len(first)) < 0.99
    return gallery.laplacian(first[kept], second[kept], np.prod(shape), 1, rng)


@pytest.mark.parametrize("shape", [(250, 101), (45, 20, 40), "mesh", "scattered"])
def test_large_graphs_have_the_same_iterates_and_count_with_any_threads(shape, rng):
    J = large_matrix(shape, rng)
    h, damping = rng.standard_normal(J.shape[0]), 0.2 * (shape == "mesh")
    graph = gm.GaussianGraph.from_information(h, J)
    results = [gm.gabp(graph, damping=damping, workers=workers) for workers in (1, 2, 7)]
    count, residuals = results[0].iterations, []
    for mean, var, residual in islice(scalar_iterates(h, J, damping), count + 1):
        residuals.append(residual)
        last = mean, var
    assert residuals[-1] <= 1e-9 < min(residuals[:-1])
    assert_allclose(results[0].history.residual, residuals[1:], rtol=1e-6, atol=1e-13)
    assert_allclose([results[0].mean, results[0].var], last, rtol=1e-12, atol=1e-14)
    resumed = gm.gabp(graph, damping=damping, init=gm.gabp(graph, damping=damping, iterations=5), iterations=count - 5)
    assert_allclose(resumed.mean, results[0].mean, atol=1e-14)
    for result in (*results[1:], gm.gabp(graph, damping=damping, iterations=count)):
        assert_array_equal([result.mean, result.var], [results[0].mean, results[0].var])
        assert_array_equal(result.history, results[0].history)


def test_a_run_that_ends_sooner_than_expected_goes_back(monkeypatch):
    graph = gm.templates.grid((6, 6), 0.24, h=np.arange(36))
    expected = gm.gabp(graph)
    monkeypatch.setattr(driver._Watch, "steps_to", lambda *_: 11)
    result = gm.gabp(graph)
    assert result.iterations == expected.iterations
    assert_array_equal(result.mean, expected.mean)
    assert_array_equal(result.message(0, 1).h, expected.message(0, 1).h)


def test_residuals_that_a_large_run_skips_change_nothing(rng):
    J = gallery.grid_laplacian((150, 140), 0.2)
    h = rng.standard_normal(J.shape[0])
    result = pickle.loads(pickle.dumps(gm.gabp(gm.GaussianGraph.from_information(h, J))))
    assert result._repetition is not None
    residuals = [residual for *_, residual in islice(scalar_iterates(h, J, 0), 1, result.iterations + 1)]
    assert residuals[-1] <= 1e-9 < min(residuals[:-1])
    assert_allclose(result.history.residual, residuals, rtol=1e-6, atol=1e-13)


def test_a_residual_that_drops_suddenly_is_not_skipped():
    J = sparse.kron(sparse.eye_array(400), gm.templates.chain(120, 0.4).J, format="csr")
    h = np.tile(1e5 * (np.arange(120) == 0), 400)
    graph = gm.GaussianGraph.from_information(h, J)
    with Propagation(Wiring(graph._snapshot())) as run:
        run.begin()
        while not run.settled:
            run.step()
        run.skip_residuals_above(target := run.residuals[-1] / 100)
        for _ in range(10):
            run.step(100)
    expected = [residual for *_, residual in islice(scalar_iterates(h, J, 0), run.iteration + 1)]
    assert expected[-1] < target
    assert_allclose(run.residuals, expected, rtol=1e-4, atol=1e-10)
    assert_array_equal(run.messages.view().mean[0], gm.gabp(graph, iterations=run.iteration).mean)
