import naive
import numpy as np
import pytest
from cases import CLUSTERS, homework, random_model
from numpy.testing import assert_allclose

import gaussgm as gm


def appendix_c():
    graph = gm.GaussianGraph()
    for label in (1, 2, 3, 4):
        graph.add_node(label, h=label, J=1)
    for u, v in ((1, 2), (1, 3), (2, 3), (2, 4)):
        graph.add_edge(u, v, J=0.05 * (u + v))
    return graph


def dense_root(graph):
    cov, dim = np.linalg.inv(graph.J.toarray()), graph.dim(0)
    return (cov @ graph.h)[:dim], cov[:dim, :dim]


def test_appendix_c():
    tree = gm.computation_tree(appendix_c(), 1, layers=4)
    assert tree.references == [1, 2, 3, 3, 4, 2, 1, 1, 4]
    assert tree.parents.tolist() == [-1, 0, 0, 1, 1, 2, 3, 5, 5]
    assert tree.depths.tolist() == [0, 1, 1, 2, 2, 2, 3, 3, 3]
    assert [(step.parent, step.removed) for step in tree.pruning_steps()] == [
        (5, [7, 8]),
        (3, [6]),
        (2, [5]),
        (1, [3, 4]),
        (0, [1, 2]),
    ]
    line = tree.line_topology()
    assert [line.dim(layer) for layer in line.nodes] == [1, 2, 3, 3]
    assert line.edges == [(0, 1), (1, 2), (2, 3)]
    leftover = (tree.graph.J @ tree.row_extractor - tree.row_extractor @ appendix_c().J).toarray()
    assert_allclose(leftover, np.vstack([np.zeros((6, 4)), [0, -0.15, 0, 0], [0, 0, -0.2, 0], np.zeros(4)]))


def test_homework():
    assert [gm.computation_tree(homework(0.5), 0, layers=n).size for n in range(1, 7)] == [1, 4, 8, 14, 24, 38]
    for r, last in ((0.4, 33), (0.5, 2)):
        assert gm.computation_tree(homework(r), 0, layers=last).is_positive_definite
        assert not gm.computation_tree(homework(r), 0, layers=last + 1).is_positive_definite


@pytest.mark.parametrize("seed", range(40))
def test_the_tree_is_the_iterate(seed):
    rng = np.random.default_rng(seed)
    model, *_ = random_model(rng, 6, 1 + seed % 2, density=0.6, margin=0.1, sparse_blocks=seed % 5 == 0)
    clusters = gm.clustering.random(model, 2, rng) if seed % 4 == 0 else None
    graph = model if clusters is None else gm.clustering.merge(model, clusters)
    root, layers = int(rng.integers(len(graph))), int(rng.integers(1, 5))
    tree = gm.computation_tree(model, root, layers=layers, clusters=clusters)
    expected = naive.unroll({node: graph.neighbors(node) for node in graph}, root, layers)
    assert list(zip(tree.references, tree.parents)) == expected
    assert tree.size == len(expected)

    mean, cov = dense_root(tree.graph)
    iterate, rows = gm.gabp(graph, iterations=layers - 1), naive.spans([graph.dim(node) for node in graph])[root]
    assert_allclose(iterate.mean[rows], mean, rtol=1e-7, atol=1e-9)
    for marginal in (iterate[root], tree.root_marginal()):
        assert_allclose(marginal.J, np.linalg.inv(cov), rtol=1e-7, atol=1e-9)
        assert_allclose(marginal.h, np.linalg.solve(cov, mean), rtol=1e-7, atol=1e-9)
    T, E = tree.graph.J.toarray(), tree.row_extractor.toarray()
    assert tree.is_positive_definite == (np.linalg.eigvalsh(T)[0] > 0)

    inner = sum(tree.graph.dim(k) for k in range(tree.size) if tree.depths[k] < layers - 1)
    assert_allclose((T @ E)[:inner], (E @ graph.J.toarray())[:inner], atol=1e-13)  # Corollary 1
    assert_allclose(tree.graph.h, E @ graph.h)
    for step in tree.pruning_steps():
        for found, kept in zip(dense_root(step.graph), (mean, cov)):
            assert_allclose(found, kept, rtol=1e-7, atol=1e-9)
        assert len(step.graph) == step.removed[0]


def test_recursions_work_where_no_tree_fits():
    diabetes = gm.templates.diabetes()
    tree = gm.computation_tree(diabetes, 0, layers=500)
    assert tree.size == 1 + 5 * (4**499 - 1) // 3
    assert not tree.is_positive_definite
    assert "over 1e18" in repr(tree)
    with pytest.raises(gm.ModelError, match="max_nodes"):
        _ = tree.graph
    deep = gm.computation_tree(diabetes, 0, layers=10**12, clusters=CLUSTERS)
    assert_allclose(deep.root_marginal().var, [1.26635901, 1.15875419], rtol=1e-6)
    assert deep.is_positive_definite
    assert gm.computation_tree(gm.templates.chain(5, 0.3), 2, layers=10**12).references == [2, 1, 3, 0, 4]


def test_bad_input():
    with pytest.raises(KeyError):
        gm.computation_tree(homework(0.3), 7, layers=2)
    with pytest.raises(gm.ModelError, match="layers"):
        gm.computation_tree(homework(0.3), 0, layers=0)
    graph = gm.FactorGraph()
    graph.add_variables(["a", "b", "c"])
    graph.add_measurement({"a": 1, "b": 1, "c": 1}, 0, cov=1)
    with pytest.raises(gm.ModelError, match="pairwise"):
        gm.computation_tree(graph, "a", layers=2)
