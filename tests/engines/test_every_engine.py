"""What users of other tools ran into."""

import pickle

import numpy as np
import pytest
from cases import AWKWARD_LABELS, ENGINES, awkward_graph, pose_graph, random_model
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gaussgm as gm
from benchmarks import gallery


@pytest.fixture(params=ENGINES)
def engine(request):
    return ENGINES[request.param]


@pytest.mark.parametrize("factor", [0, 1e-12, 1e12])
def test_the_size_of_h_does_not_matter(engine, factor, rng):
    graph, h, J, dims = random_model(rng, 8, 2)
    result = engine(gm.GaussianGraph.from_information(factor * h, J, dims=dims))
    assert_allclose(result.mean, factor * np.linalg.solve(J, h), rtol=0, atol=factor * 1e-8)
    assert_allclose(result.var, engine(graph).var, rtol=1e-8)


def test_units_do_not_matter(engine, rng):
    graph, h, J, dims = random_model(rng, 8, 2)
    units = 10 ** rng.uniform(-6, 6, len(h))
    result = engine(gm.GaussianGraph.from_information(h * units, J * np.outer(units, units), dims=dims))
    assert_allclose(result.mean * units, np.linalg.solve(J, h), atol=1e-8)
    assert_allclose(result.var * units**2, engine(graph).var, rtol=1e-8)


def test_map_coordinates(engine, rng):
    J = gallery.grid_laplacian((8, 8), shift=0.05)
    mean = 1e7 + rng.standard_normal(64)
    assert_allclose(engine(gm.GaussianGraph.from_information(J @ mean, J)).mean, mean, rtol=0, atol=1e-5)


def test_an_indefinite_model_that_h_misses(engine):
    with pytest.raises(gm.NotPositiveDefiniteError, match="indefinite") as caught:
        engine(gm.GaussianGraph.from_information(0, 1.15 * np.eye(10) - 0.15))
    assert len(caught.value.nodes) >= 8


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize("count", [4, 90])
def test_a_pose_graph_without_a_prior(engine, closed, count, rng):
    ends = [(i, (i + 1) % count) for i in range(count - 1 + closed)]
    graph = pose_graph(count, [(i, j, [1, 0], np.diag(10 ** rng.uniform(-1, 3, 2))) for i, j in ends], anchored=False)
    graph.add_variable("fixed")
    graph.add_prior("fixed", 0, cov=1)
    with pytest.raises(gm.NotPositiveDefiniteError, match="singular") as caught:
        engine(graph)
    assert caught.value.nodes == list(range(count))
    assert "indefinite" not in str(caught.value)


def test_one_unconstrained_variable(engine):
    graph = gm.FactorGraph()
    graph.add_variables(["seen", "free", "other"])
    graph.add_prior("seen", 0, cov=1)
    graph.add_prior("other", 0, cov=1)
    with pytest.raises(gm.NotPositiveDefiniteError, match=r"singular.*'free'") as caught:
        engine(graph)
    assert pickle.loads(pickle.dumps(caught.value)).nodes == ["free"]


@pytest.mark.parametrize("name", ["exact", "gabp", "convergent", "fmp"])
@pytest.mark.parametrize("shape", ["chain", "star"])
def test_a_million_nodes(name, shape, rng):
    later = np.arange(1, 10**6)
    J = gallery.laplacian(later - 1 if shape == "chain" else 0 * later, later, 10**6, 0.1, rng)
    mean = rng.standard_normal(10**6)
    result = ENGINES[name](gm.GaussianGraph.from_information(J @ mean, J))
    assert np.abs(result.mean - mean).max() < 1e-7
    assert result.exact_variances
    assert result.var.min() > 0


@pytest.mark.parametrize("J", [np.zeros((0, 0)), [[2.0]], np.diag([1.0, 2, 4]), np.kron(np.eye(2), [[2, 1], [1, 2]])])
def test_degenerate_graphs(engine, J):
    h = np.arange(len(J)) + 1.0
    result = engine(gm.GaussianGraph.from_information(h, J))
    assert_allclose(result.mean, np.linalg.solve(J, h), atol=1e-12)
    assert_allclose(result.var, np.diag(np.linalg.inv(J)))
    assert len(result.to_frame()) == len(J)
    assert str(len(J)) in repr(result)


def test_stored_zeros_and_unsorted_duplicates(engine):
    J = sparse.csr_array(([1.0, 0, 1, 1, 2, 1, 0, 4], [1, 2, 0, 0, 1, 0, 0, 2], [0, 4, 6, 8]), (3, 3))
    graph = gm.GaussianGraph.from_information([3, 3, 4], J)
    assert graph.edges == [(0, 1)]
    assert_allclose(engine(graph).mean, 1)
    assert J.nnz == 8


def test_joint_has_the_order_asked_for(engine):
    graph = gm.GaussianGraph.from_information([1, 2, 3], [[2, 1, 0], [1, 3, 1], [0, 1, 5]], labels=["a", "b", "c"])
    cov = np.linalg.inv(graph.J.toarray())
    for labels, rows in ((["b", "a"], [1, 0]), (["c", "b"], [2, 1])):
        joint = engine(graph).joint(labels)
        assert_allclose(joint.cov, cov[np.ix_(rows, rows)])
        assert_allclose(joint.mean, (cov @ graph.h)[rows])


def test_results_are_read_only_snapshots_that_pickle(engine):
    graph = awkward_graph()
    result, reference = engine(graph), engine(graph)
    graph.add_node("late", J=1)
    graph.add_edge("late", "node", J=0.2)
    for copy in (result, pickle.loads(pickle.dumps(result))):
        assert list(copy) == AWKWARD_LABELS == copy.to_frame().index.tolist()
        assert_array_equal(copy.var, reference.var)
        assert copy[1].mean != copy["1"].mean
        for array in (copy.mean, copy.var, copy["é"].cov, copy["é"].h):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 0
    assert result != reference
    assert "<b>" not in result._repr_html_()
    with pytest.raises(KeyError, match="late"):
        result["late"]
    with pytest.raises(TypeError, match="mean"):
        np.asarray(result)


def test_a_matrix_is_not_a_model(engine):
    with pytest.raises(gm.ModelError, match="from_information"):
        engine(np.eye(2))


@pytest.mark.parametrize("prior", [1e4, 1e7, 1e10])
def test_weak_priors_on_nodes_that_an_edge_touches_in_part(engine, prior):
    graph, A = gm.FactorGraph(), np.array([[1, 2, 0, 3, 4, 0], [1, 1, 1, 0, 0, 0]])
    for label in "ab":
        graph.add_variable(label, 3)
        graph.add_prior(label, 10, cov=prior)
    graph.add_measurements(A, 1, cov=1)
    gain = prior * A.T @ np.linalg.inv(prior * A @ A.T + np.eye(2))
    result = engine(graph)
    assert result.exact_variances
    assert_allclose(result.var, prior * (1 - np.diag(gain @ A)), rtol=1e-14 * prior)
    assert_allclose(result.mean, 10 + gain @ (1 - 10 * A.sum(1)), atol=1e-13 * prior)
