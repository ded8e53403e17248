import itertools

import naive
import numpy as np
import pytest
from cases import CLUSTERS, random_model
from numpy.testing import assert_allclose

import gaussgm as gm


def test_a_triangle():
    triangle = gm.templates.cycle(3, 0.4)
    assert_allclose(gm.walk_sums(triangle, 0, 0, 5), [1, 0, 0.32, 0.128, 0.1536, 0.1024])
    assert_allclose(gm.walk_sums(triangle, 0, 0, 6, captured=True), [1, 0, 0.32, 0, 6 * 0.4**4, 0, 20 * 0.4**6])


def test_every_walk_counted_one_by_one(rng):
    graph, _, J, _ = random_model(rng, 5, density=0.7)
    step = np.eye(5) - J / J.diagonal()[:, None]
    for length in range(1, 6):
        walks = ((0, *middle, 3) for middle in itertools.product(range(5), repeat=length - 1))
        total = sum(np.prod(step[walk[:-1], walk[1:]]) for walk in walks)
        assert gm.walk_sums(graph, 0, 3, length)[-1] == pytest.approx(total / J[3, 3])


@pytest.mark.parametrize("seed", range(6))
def test_the_sums_are_the_covariance_and_gabp_s_variance(seed):
    graph, _, J, dims = random_model(np.random.default_rng(seed), 6, 1 + seed % 3, density=0.6)
    cov, rows = np.linalg.inv(J), naive.spans(dims)
    assert_allclose(np.atleast_2d(gm.walk_sums(graph, 1, 4, 120).sum(0)), cov[np.ix_(rows[1], rows[4])], atol=1e-9)
    captured = gm.walk_sums(graph, 2, 2, 80, captured=True)
    assert_allclose(np.atleast_2d(captured.sum(0)), gm.gabp(graph)[2].cov, atol=1e-9)
    assert_allclose(captured[:7], gm.walk_sums(gm.computation_tree(graph, 2, layers=4).graph, 0, 0, 6), atol=1e-14)


def test_supernodes_and_nodes_out_of_reach():
    model = gm.templates.diabetes()
    sums = gm.walk_sums(model, 0, 0, 60, captured=True, clusters=CLUSTERS)
    assert_allclose(sums.sum(0), gm.gabp_m(model, CLUSTERS).clusters[0].cov, atol=1e-8)
    apart = gm.GaussianGraph.from_information(0, np.diag([2.0, 4.0]))
    assert gm.walk_sums(apart, 0, 1, 2).tolist() == [0, 0, 0]
    assert gm.walk_sums(apart, 1, 1, 2, captured=True).tolist() == [0.25, 0, 0]


def test_refusals():
    model = gm.templates.diabetes()
    with pytest.raises(gm.ModelError, match="different nodes"):
        gm.walk_sums(model, 0, 1, 3, captured=True)
    with pytest.raises(gm.ModelError, match="overflow"):
        gm.walk_sums(model, 0, 1, 3000)


@pytest.mark.parametrize("layers", [1, 2, 5])
@pytest.mark.parametrize("max_dim", [1, 3])
def test_the_tree_of_a_message(layers, max_dim, rng):
    graph, h, J, dims = random_model(rng, 5, max_dim, density=0.8)
    (j, i), rows = graph.edges[0], naive.spans(dims)
    tree = gm.computation_tree(graph, message=(i, j), layers=layers)
    Q, v = next(itertools.islice(naive.algorithm_1(h, J, rows), layers - 1, None))[2:]
    for marginal in (tree.root_marginal(), gm.exact(tree.graph)[0]):
        assert_allclose(marginal.J, J[np.ix_(rows[j], rows[j])] + Q[i, j])
        assert_allclose(marginal.h, h[rows[j]] + v[i, j])
    assert tree.references[:2] == [j, i][:layers]
    assert tree.layer_sizes == np.bincount(tree.depths).tolist()
    assert tree.is_positive_definite


def test_copies_and_members():
    tree = gm.computation_tree(gm.templates.diabetes(), "a", layers=4, clusters=dict(zip("abc", CLUSTERS)))
    assert (tree.copies("a"), tree.copies("b"), tree.layer_sizes) == ([0, 5, 6], [1, 4], [1, 2, 2, 2])
    assert tree.members["c"] == [4, 5]
    assert "'a' = [0, 1]" in repr(tree)
    with pytest.raises(gm.ModelError, match="either"):
        gm.computation_tree(gm.templates.diabetes(), layers=2)
    with pytest.raises(KeyError, match="no edge"):
        gm.computation_tree(gm.templates.chain(3, 0.1), message=(0, 2), layers=2)
