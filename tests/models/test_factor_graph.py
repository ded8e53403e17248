import pickle
from itertools import islice

import naive
import numpy as np
import pandas as pd
import pytest
from cases import ENGINES, pose_graph, random_model
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import gaussgm as gm
from benchmarks import gallery


def random_factors(rng, scopes, max_dim):
    """(graph, h, J, dims, off-diagonal blocks by scope), with a prior on every variable."""
    dims = rng.integers(1, max_dim + 1, 1 + max(map(max, scopes)))
    rows, graph = naive.spans(dims), gm.FactorGraph()
    h, J, couplings = rng.standard_normal(dims.sum()), 4 * np.eye(dims.sum()), {}
    for label, dim in enumerate(dims):
        graph.add_variable(label, dim)
        graph.add_prior(label, h[rows[label]] / 4, precision=4)
    outside = np.repeat(np.arange(len(dims)), dims)[:, None] != np.repeat(np.arange(len(dims)), dims)
    for scope in scopes:
        A, z, R = np.zeros((2, dims.sum())), rng.standard_normal(2), np.array([[2, 0.5], [0.5, 3]])
        for label in scope:
            A[:, rows[label]] = rng.standard_normal((2, dims[label])) * (np.arange(dims[label]) != 1)
        graph.add_measurement({label: A[:, rows[label]] for label in scope}, z, cov=R)
        h, J = h + A.T @ np.linalg.solve(R, z), J + A.T @ np.linalg.solve(R, A)
        key = tuple(sorted(scope))
        couplings[key] = couplings.get(key, 0) + A.T @ np.linalg.solve(R, A) * outside
    return graph, h, J, dims, couplings


TREE = [(0, 1, 2), (2, 3), (5, 3, 4, 6), (2, 1, 0), (7, 0, 8)]
LOOPY = [(0, 1, 2), (1, 2, 3), (3, 4), (4, 0, 5), (1, 2), (5, 0, 4)]


@pytest.mark.parametrize("max_dim", [1, 3])
@pytest.mark.parametrize("schedule", ["auto", "synchronous", "sequential", "random"])
def test_a_tree_of_factors_is_exact(mode, max_dim, schedule, rng):
    graph, h, J, dims, _ = random_factors(rng, TREE, max_dim)
    result, cov = gm.gabp(graph, schedule=schedule, rng=0), np.linalg.inv(J)
    assert result.exact_variances
    assert gm.diagnose(graph).is_forest
    assert_allclose(result.mean, cov @ h, atol=1e-8)
    assert_allclose(result.var, np.diag(cov), rtol=1e-8)
    rows = np.concatenate([naive.spans(dims)[label] for label in (6, 3)])
    assert_allclose(result.joint([6, 3]).cov, cov[np.ix_(rows, rows)], atol=1e-9)
    belief = result.cavity(3, "f11") * result.message("f11", 3)
    assert_allclose(belief.cov, result[3].cov)
    assert_allclose((result.cavity(3, "f10") * result.message("f10", 3)).cov, result[3].cov)


@pytest.mark.parametrize("max_dim", [1, 3])
def test_loopy_iterates_are_true_factor_messages(mode, max_dim, rng):
    graph, h, J, dims, couplings = random_factors(rng, LOOPY, max_dim)
    blocks = [J[np.ix_(rows, rows)] for rows in naive.spans(dims)]
    for result, (mean, covariances) in islice(
        zip(gm.gabp_steps(graph), naive.factor_propagation(h, blocks, couplings, dims)), 6
    ):
        assert_allclose(result.mean, mean, atol=1e-12)
        assert_allclose(result.var, np.concatenate(list(map(np.diag, covariances))))


@pytest.mark.parametrize("engine", ENGINES)
def test_every_engine_takes_a_factor_graph(engine, rng):
    graph, h, J, *_ = random_factors(rng, LOOPY, 2)
    assert_allclose(ENGINES[engine](pickle.loads(pickle.dumps(graph))).mean, np.linalg.solve(J, h), atol=1e-8)


def test_evidence_and_residuals():
    graph = gm.FactorGraph()
    graph.add_variables(["x", "y"], 2)
    graph.add_prior("x", [1, 2], cov=[2, 3])
    graph.add_conditional("y", {"x": [[1, 1], [0, 1]]}, cov=0.5, offset=[1, 0], name="move")
    graph.add_measurement({"y": [1, -1]}, 5, precision=4, name="look")
    assert gm.exact(graph).log_evidence == pytest.approx(stats.norm(2, np.sqrt(2 + 1 + 0.25)).logpdf(5))
    residuals = graph.residuals({"y": [4, 2], "x": [1, 2]})
    assert list(residuals) == ["f0", "move", "look"]
    assert_allclose(np.concatenate(list(residuals.values())), [0, 0, 0, 0, -6])
    assert_allclose(graph.residuals(gm.exact(graph))["look"], 2 * (np.array([1, -1]) @ gm.exact(graph)["y"].mean - 5))


@pytest.mark.parametrize("noise", ["scalar", "vector", "stack"])
def test_bulk_is_one_at_a_time(noise, rng):
    A, z = sparse.random_array((12, 8), density=0.3, random_state=1).toarray() + np.eye(12, 8), rng.standard_normal(12)
    cov = {
        "scalar": 2.0,
        "vector": rng.uniform(1, 2, 12),
        "stack": np.array([[1, 0.4], [0.4, 2]]) * np.arange(1, 7)[:, None, None],
    }[noise]
    bulk, single = gm.FactorGraph(), gm.FactorGraph()
    for graph in (bulk, single):
        graph.add_variables(range(4), 2)
    names = bulk.add_measurements(sparse.csc_array(A), z, cov=cov, name="m")
    for k, rows in enumerate(np.split(np.arange(12), len(names))):
        terms = {i: A[rows, 2 * i : 2 * i + 2] for i in range(4) if A[rows, 2 * i : 2 * i + 2].any()}
        single.add_measurement(terms, z[rows], cov=cov if noise == "scalar" else cov[k], name=("m", k))
    for graph in (bulk, single):
        graph.remove_factor(("m", 5))
        graph.add_prior(2, 0, cov=1)
    assert bulk.factors == single.factors
    assert_allclose(bulk.to_graph().J.toarray(), single.to_graph().J.toarray(), atol=1e-14)
    assert gm.exact(bulk).log_evidence == pytest.approx(gm.exact(single).log_evidence)
    assert_allclose(gm.gabp(bulk, iterations=3).var, gm.gabp(single, iterations=3).var)


def test_removal_leaves_no_trace_and_copies_are_independent(rng):
    graph, *_ = random_factors(rng, LOOPY, 2)
    before, twin = graph.to_graph(), graph.copy()
    name = graph.add_measurement({0: np.ones(graph.dim(0)), 3: np.ones(graph.dim(3))}, 1e9, cov=1e-20)
    assert (0, 3) in graph.to_graph().edges
    assert name not in twin.factors
    graph.remove_factor(name)
    assert_array_equal(graph.to_graph().J.toarray(), before.J.toarray())
    assert_array_equal(graph.to_graph().h, before.h)


def test_a_graph_as_potentials(rng):
    graph, h, J, _ = random_model(rng, 6, 3, sparse_blocks=True)
    factors = graph.to_factors()
    assert_array_equal(factors.to_graph().J.toarray(), J)
    assert_array_equal(factors.to_graph().h, h)
    assert gm.exact(factors).log_evidence == pytest.approx(gm.exact(graph).log_partition)
    factors.remove_factor(("edge", *graph.edges[0]))
    assert factors.to_graph().edges == graph.edges[1:]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f: f.add_variable("a"), gm.ModelError, "already names a variable"),
        (lambda f: f.add_variables(["new", "f0"]), gm.ModelError, "already names a factor"),
        (lambda f: f.add_prior("a", 0, cov=1, name="b"), gm.ModelError, "already"),
        (lambda f: f.add_prior("c", 0, cov=1), KeyError, "'c'"),
        (lambda f: f.add_prior("a", 0), gm.ModelError, "exactly one"),
        (lambda f: f.add_prior("a", 0, cov=[1, -1]), gm.ModelError, "negative eigenvalue"),
        (lambda f: f.add_prior("a", 0, cov=[[0, 1e-9], [1e-9, 1]]), gm.ModelError, "semidefinite"),
        (lambda f: f.add_prior("a", 0, cov=1, name="f0"), gm.ModelError, "'f1', ... by default"),
        (lambda f: f.add_prior("a", 0, cov=[[1, 2], [2, 1]]), gm.ModelError, "negative eigenvalue"),
        (lambda f: f.add_prior("a", 0, cov=[[1, 0.5], [0, 1]]), gm.ModelError, "not symmetric"),
        (lambda f: f.add_measurement({"a": np.ones((2, 3))}, [0, 0], cov=1), gm.ModelError, r"'a' has shape \(2, 3\)"),
        (lambda f: f.add_measurement({"a": 1}, [0, np.nan], cov=1), gm.ModelError, r"z\[1\] is nan"),
        (lambda f: f.add_measurement({"a": [1, np.inf]}, 0, cov=1), gm.ModelError, "inf"),
        (lambda f: f.add_conditional("a", {"a": 1}, cov=1), gm.ModelError, "own parents"),
        (lambda f: f.add_potential(["a", "a"], J=1), gm.ModelError, "more than once"),
        (lambda f: f.add_measurements(np.eye(3), 0, cov=1), gm.ModelError, "3 columns; expected 4"),
        (lambda f: f.add_measurements(np.eye(4), 0, cov=[1, 1, -1, 1]), gm.ModelError, r"cov\[2\]"),
        (lambda f: f.remove_factor("f9"), KeyError, "f9"),
    ],
)
def test_a_failed_addition_changes_nothing(call, error, message):
    graph = gm.FactorGraph()
    graph.add_variables(["a", "b"], 2)
    graph.add_potential(["b", "a"], h=[1, 2, 3, 4], J=2)
    with pytest.raises(error, match=message):
        call(graph)
    assert (graph.variables, graph.factors) == (["a", "b"], ["f0"])
    assert_allclose(gm.exact(graph).mean, [1.5, 2, 0.5, 1])


def test_intel_marginals_equal_gtsams(data):
    gtsam = pytest.importorskip("gtsam")
    count, edges = gallery.intel_measurements(data)
    peer, identity = gtsam.GaussianFactorGraph(), np.eye(2)
    peer.add(0, 100 * identity, np.zeros(2), gtsam.noiseModel.Unit.Create(2))
    for i, j, offset, information in edges:
        root = np.linalg.cholesky(information).T
        peer.add(i, -root, j, root, root @ offset, gtsam.noiseModel.Unit.Create(2))
    solution, result = peer.optimize(), gm.exact(pose_graph(count, edges))
    marginals = gtsam.Marginals(peer, solution)
    for pose in range(count):
        assert_allclose(result[pose].mean, solution.at(pose), atol=1e-8)
        assert_allclose(result[pose].cov, marginals.marginalCovariance(pose), rtol=1e-7, atol=1e-11)


def test_pandas_is_aligned_by_label():
    J = pd.DataFrame([[4, 1, 0], [1, 3, 1], [0, 1, 2]], list("abc"), list("abc"))
    h = pd.Series([3, 2, 1], list("cba"))
    potential, measured = gm.FactorGraph(), gm.FactorGraph()
    for graph in (potential, measured):
        graph.add_variables(list("abc"))
    potential.add_potential(list("bca"), h=h, J=J)
    measured.add_measurements(J[list("cab")], h, cov=1)
    for result in (gm.exact(potential), gm.exact(measured), gm.Gaussian.from_information(h, J)):
        assert_allclose(result.mean, np.linalg.solve(J, [1, 2, 3]))


@pytest.mark.parametrize("kind", ["cov", "precision"])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda a: np.repeat(a, 2, -1)[..., ::2]])
def test_a_measurement_of_arrays_in_any_layout(kind, layout, rng):
    A, B, z, root = (rng.standard_normal(shape) for shape in [(3, 2), (3, 4), 3, (3, 3)])
    noise, graph = root @ root.T + np.eye(3), gm.FactorGraph()
    graph.add_variable("a", 2)
    graph.add_variable("b", 4)
    given = [layout(array.copy()) for array in (A, B, z, noise)]

    def add():
        return graph.add_measurement({"b": given[1], "a": given[0]}, given[2], **{kind: given[3]})

    for array in given:
        for bad in (np.nan, np.inf):
            kept, array.flat[-1] = array.flat[-1], bad
            with pytest.raises(gm.ModelError, match="expected a finite number"):
                add()
            array.flat[-1] = kept
    graph.remove_factor(add())
    add()
    graph.add_measurements(np.eye(6), 0, cov=1)
    for array, original in zip(given, (A, B, z, noise)):
        assert_array_equal(array, original)
        array[:] = 0
    H, W = np.hstack([A, B]), noise if kind == "precision" else np.linalg.inv(noise)
    assert_allclose(gm.exact(graph).mean, np.linalg.solve(H.T @ W @ H + np.eye(6), H.T @ W @ z))
