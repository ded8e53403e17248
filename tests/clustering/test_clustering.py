import networkx as nx
import numpy as np
import pytest
from cases import CLUSTERS, random_model
from numpy.testing import assert_allclose, assert_array_equal

import gaussgm as gm
from benchmarks import gallery
from gaussgm import clustering


def test_merge_names_and_orders():
    model = gm.templates.diabetes()
    merged, order = clustering.merge(model, [[4, 1], [5]]), [4, 1, 5, 0, 2, 3]
    assert [(node, merged.dim(node)) for node in merged] == [(0, 2), (1, 1), (2, 1), (3, 1), (4, 1)]
    assert_array_equal(merged.J.toarray(), model.J.toarray()[np.ix_(order, order)])
    assert_array_equal(merged.h, model.h[order])
    assert clustering.merge(model, {"pair": [4, 1]}).nodes == ["pair", 0, 2, 3, 5]
    assert gm.gabp_m(model, {"a": [1, 0], "b": [2, 3], "c": {4, 5}}).message("a", "c").dim == 2


@pytest.mark.parametrize(
    ("clusters", "message"),
    [
        ([[0, 1], [1, 2]], "node 1 is in clusters 0 and 1"),
        ([[0], []], "empty"),
        ({3: [0, 1]}, "rename"),
        (2, "by_coupling"),
        ([0, 1], "list of labels"),
    ],
)
def test_bad_clusters(clusters, message):
    with pytest.raises(gm.ModelError, match=message):
        clustering.merge(gm.templates.diabetes(), clusters)


def test_simple_choosers():
    chain = gm.templates.chain(7, 0.1)
    assert clustering.contiguous(chain, 3) == [[0, 1, 2], [3, 4, 5], [6]]
    drawn = clustering.random(chain, 3, rng=1)
    assert drawn == clustering.random(chain, 3, rng=1) != clustering.random(chain, 3, rng=2)
    assert sorted(np.concatenate(drawn)) == list(range(7))


def test_by_coupling_keeps_strong_ties_inside(mode):
    assert clustering.by_coupling(gm.templates.diabetes(), 2) == CLUSTERS
    assert clustering.by_coupling(gm.templates.chain(6, [0.5, 0.4, 0.01, 0.3, 0.5]), 3) == [[0, 1, 2], [3, 4, 5]]


def test_by_coupling_halves_the_error_on_a_grid(rng):
    graph = gm.GaussianGraph.from_information(rng.standard_normal(3600), gallery.grid_laplacian((60, 60)))
    clusters, exact = clustering.by_coupling(graph, 25), gm.exact(graph)
    assert max(map(len, clusters)) <= 25
    assert gm.compare(gm.gabp_m(graph, clusters), exact).mean_kl < gm.compare(gm.gabp(graph), exact).mean_kl / 2


@pytest.mark.parametrize("seed", range(15))
def test_to_forest(seed):
    rng = np.random.default_rng(seed)
    graph, _, J, _ = random_model(rng, 25, 2, density=0.02 + seed / 100, margin=0.1)
    clusters = clustering.to_forest(graph)
    assert nx.is_forest(clustering.merge(graph, clusters).to_networkx())
    assert_allclose(gm.gabp_m(graph, clusters).var, np.diag(np.linalg.inv(J)), rtol=1e-9)
    tree, *_ = random_model(rng, 12, tree=True, density=0)
    assert clustering.to_forest(tree) == [[node] for node in tree]
