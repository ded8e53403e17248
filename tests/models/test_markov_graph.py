import copy
import pickle

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from cases import random_model
from naive import spans
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gaussgm as gm
from gaussgm import GaussianGraph, templates

J3 = np.array([[4, 1, 0], [1, 3, -1], [0, -1, 2]])


def mixed():
    graph = GaussianGraph()
    graph.add_node("z", h=[1, 2], J=[[4, 1], [1, 5]])
    graph.add_node(7, J=3)
    graph.add_node("a", h=[0, 1], J=6)
    graph.add_edge("a", "z", J=[[1, 2], [0, -1]])
    graph.add_edge("z", 7, J=[0.5, 0])
    graph.add_edge(7, "a", J=0)
    return graph


def test_node_by_node():
    graph = mixed()
    expected = [[4, 1, 0.5, 1, 0], [1, 5, 0, 2, -1], [0.5, 0, 3, 0, 0], [1, 2, 0, 6, 0], [0, -1, 0, 0, 6]]
    assert_array_equal(graph.J.toarray(), expected)
    assert_array_equal(graph.h, [1, 2, 0, 0, 1])
    assert (graph.nodes, graph.edges, graph.neighbors("z")) == (["z", 7, "a"], [("a", "z"), ("z", 7)], [7, "a"])
    assert_array_equal(graph.block("z", "a"), [[1, 0], [2, -1]])
    assert graph.split().nodes == [("z", 0), ("z", 1), 7, ("a", 0), ("a", 1)]
    assert repr(graph) == "GaussianGraph(3 nodes, 5 variables, 2 edges)"


@pytest.mark.parametrize("read_first", [False, True])
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda g: g.add_node(7, J=1), gm.ModelError, "already"),
        (lambda g: g.add_node([1], J=1), gm.ModelError, "hashable"),
        (lambda g: g.add_node("n", J=np.nan), gm.ModelError, "J of node 'n' is nan"),
        (lambda g: g.add_node("n", h=1j, J=1), gm.ModelError, "complex"),
        (lambda g: g.add_node("n", h=[1, 2, 3], J=np.eye(2)), gm.ModelError, r"\(3,\); expected a vector of length 2"),
        (lambda g: g.add_node("n", J=[[1, 1], [0, 1]]), gm.ModelError, "not symmetric"),
        (lambda g: g.add_edge(7, "z", J=[1, 1]), gm.ModelError, "already"),
        (lambda g: g.add_edge(7, 7, J=1), gm.ModelError, "self-loop"),
        (lambda g: g.add_edge(7, "a", J=[[1], [1]]), gm.ModelError, r"expected shape \(1, 2\)"),
        (lambda g: g.add_edge(7, "a", J=[1, np.inf]), gm.ModelError, "inf"),
        (lambda g: g.add_edge(7, "nobody", J=1), KeyError, "nobody"),
    ],
)
def test_a_failed_addition_changes_nothing(call, error, message, read_first):
    graph = mixed()
    if read_first:
        repr(graph)
    with pytest.raises(error, match=message):
        call(graph)
    assert (graph.nodes, graph.edges) == (mixed().nodes, mixed().edges)
    assert_array_equal(graph.J.toarray(), mixed().J.toarray())


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        np.asmatrix,
        np.asfortranarray,
        pd.DataFrame,
        sparse.coo_matrix,
        sparse.csc_array,
        sparse.dok_array,
        sparse.dia_array,
        sparse.lil_array,
        sparse.bsr_array,
    ],
)
def test_any_form_of_matrix(form):
    graph = GaussianGraph.from_information(np.array([[1], [2], [3]]), form(J3))
    assert_array_equal(graph.J.toarray(), J3)
    assert (graph.nodes, graph.h.tolist()) == ([0, 1, 2], [1, 2, 3])


def test_pandas_is_aligned_by_label():
    J = pd.DataFrame(J3, list("abc"), list("abc"))
    graph = GaussianGraph.from_information(pd.Series([3, 1, 2], list("cab")), J.loc[list("bca")])
    assert (graph.nodes, graph.h.tolist()) == (list("abc"), [1, 2, 3])
    assert_array_equal(graph.J.toarray(), J3)
    assert_allclose(gm.exact(graph).solve(pd.Series([3, 1, 2], list("cab"))), np.linalg.solve(J3, [1, 2, 3]))
    assert_array_equal(GaussianGraph.from_information(0, J, labels=list("cba")).J.toarray(), J3[::-1, ::-1])
    with pytest.raises(gm.ModelError, match="differ in 'c'"):
        GaussianGraph.from_information(pd.Series([1, 2, 3], list("abx")), J)


@pytest.mark.parametrize(
    ("h", "J", "options", "message"),
    [
        (J3, [1, 2, 3], {}, "swapped"),
        (0, np.triu(J3), {}, "one triangle"),
        (0, J3 + np.eye(3, k=1) * 1e-4, {"labels": list("abc")}, r"J\['a', 'b'\] is 1.0001 but J\['b', 'a'\] is 1"),
        ([1, 2], J3, {}, "length 3"),
        ([1, np.nan, 2], J3, {}, r"h\[1\] is nan"),
        (0, sparse.csr_array(np.diag([1, np.inf])), {}, r"J\[1, 1\] is inf"),
        (0, sparse.csr_array(J3 * 1j), {}, "complex"),
        (0, J3[:2], {}, "square"),
        (0, [[1, 2], [3]], {}, "rectangular"),
        (0, [["1"]], {}, "text"),
        (0, J3, {"labels": list("aab")}, "more than once"),
        (0, J3, {"labels": list("ab")}, "2 entries; expected 3"),
        (0, J3, {"dims": [2, 2]}, "cover 4 rows"),
    ],
)
def test_bad_matrices(h, J, options, message):
    with pytest.raises(gm.ModelError, match=message):
        GaussianGraph.from_information(h, J, **options)


def test_nothing_is_aliased():
    h, J = np.ones(3), sparse.csr_array(J3, dtype=float)
    graph = GaussianGraph.from_information(h, J)
    h[0] = J.data[0] = graph.J.data[0] = 99
    twin = copy.copy(graph)
    twin.add_node("extra", J=1)
    assert (graph.h[0], graph.J[0, 0], len(graph)) == (1, 4, 3)
    assert pickle.loads(pickle.dumps(twin)).nodes == [0, 1, 2, "extra"]
    with pytest.raises(KeyError):
        graph.dim(-1)


def test_from_moments_finds_the_missing_edges():
    graph = GaussianGraph.from_moments([1, 2, 3], np.linalg.inv(J3))
    assert graph.edges == [(0, 1), (1, 2)]
    assert_allclose(gm.exact(graph).mean, [1, 2, 3])
    assert_allclose(graph.partial_correlations().toarray()[1], [-1 / np.sqrt(12), 1, 1 / np.sqrt(6)])
    assert graph.is_separated(0, [2], given=1)
    assert not graph.is_separated(0, 2)


@pytest.mark.parametrize("seed", range(10))
def test_condition_marginal_and_observe_match_the_covariance_form(seed):
    rng = np.random.default_rng(seed)
    graph, h, J, dims = random_model(rng, 12, 1 + seed % 3, density=0.15, sparse_blocks=seed > 6)
    cov, rows, chosen = np.linalg.inv(J), spans(dims), rng.permutation(12)[:5].tolist()
    mean, some = cov @ h, np.concatenate([rows[node] for node in chosen])
    rest = np.setdiff1d(np.arange(len(h)), some)

    def assert_law(derived, expected_mean, expected_cov):
        assert_allclose(np.linalg.inv(derived.J.toarray()), expected_cov, atol=1e-12)
        assert_allclose(expected_cov @ derived.h, expected_mean, atol=1e-12)

    assert graph.marginal(chosen).nodes == chosen
    assert_law(graph.marginal(chosen), mean[some], cov[np.ix_(some, some)])
    x = rng.standard_normal(len(h))
    gain = cov[np.ix_(rest, some)] @ np.linalg.inv(cov[np.ix_(some, some)])
    given = graph.condition({node: x[rows[node]] for node in chosen})
    assert_law(given, mean[rest] + gain @ (x - mean)[some], cov[np.ix_(rest, rest)] - gain @ cov[np.ix_(some, rest)])
    C, R = np.zeros((2, len(h))), np.array([[1, 0.3], [0.3, 2]])
    C[:, some] = rng.standard_normal((2, len(some)))
    gain = cov @ C.T @ np.linalg.inv(C @ cov @ C.T + R)
    seen = graph.observe({node: C[:, rows[node]] for node in chosen}, [1, 2], cov=R)
    assert_law(seen, mean + gain @ ([1, 2] - C @ mean), cov - gain @ C @ cov)


def test_marginalising_a_chain_leaves_a_chain():
    thinned = templates.chain(20_001, 0.4).marginal(range(0, 20_001, 2))
    assert len(thinned.edges) == 10_000
    assert thinned.block(2, 4).item() == pytest.approx(-0.16)


def test_networkx_both_ways():
    for graph in (mixed(), templates.diabetes()):
        G = graph.to_networkx()
        backwards = nx.Graph()
        backwards.add_nodes_from(reversed(list(G.nodes(data=True))))
        backwards.add_edges_from(G.edges(data=True))
        for restored in (GaussianGraph.from_networkx(G), GaussianGraph.from_networkx(backwards).marginal(graph.nodes)):
            assert_array_equal(restored.J.toarray(), graph.J.toarray())
            assert_array_equal(restored.h, graph.h)
    with pytest.raises(gm.ModelError, match='no attribute "J"'):
        GaussianGraph.from_networkx(nx.path_graph(2))


def far_chain(dim):
    """Its means are 1.7e9 + 0..5, its variances about 1 and its evidence 1. h and J hold none of that."""
    factors = gm.FactorGraph()
    factors.add_variables(range(6), dim)
    factors.add_prior(0, 1.7e9, cov=1)
    for t in range(5):
        factors.add_measurement({t: -1, t + 1: 1}, np.ones(dim), cov=1e-12 * (t + 1))
    return factors.to_graph()


def through_graphml(G):
    return nx.parse_graphml("".join(nx.generate_graphml(G)), node_type=int)


@pytest.mark.parametrize(("dim", "trip"), [(1, through_graphml), (1, nx.Graph), (2, nx.Graph)])
def test_networkx_carries_the_constant_and_the_digits(dim, trip):
    G, shuffled = far_chain(dim).to_networkx(), nx.Graph()
    shuffled.add_nodes_from([3, 5, 0, 1, 4, 2])
    shuffled.update(G)
    shuffled.graph.update(source="a survey", checksum=0)
    nx.set_node_attributes(shuffled, "left", "position")
    result = gm.exact(GaussianGraph.from_networkx(nx.relabel_nodes(trip(shuffled), "abcdef".__getitem__)))
    assert list(result) == list("dfabec")
    assert_allclose(result.mean - 1.7e9, np.repeat([3, 5, 0, 1, 4, 2], dim), atol=1e-6)
    assert_allclose(result.var, 1, rtol=1e-9)
    assert abs(result.log_evidence) < 1e-6


def test_networkx_carries_a_potential_about_its_centre():
    mean, cov = 5e9 + np.arange(3), 1e-4 * np.linalg.inv(J3)
    G = nx.Graph()
    G.add_nodes_from([2, 0, 1])
    G.update(GaussianGraph.from_moments(mean, cov).to_networkx())
    assert_array_equal(gm.exact(GaussianGraph.from_networkx(G)).mean, mean[[2, 0, 1]])


def test_an_edited_networkx_graph_is_its_h_and_J():
    original = GaussianGraph.from_moments([1, 2, 3], np.linalg.inv(J3))
    pulled, grown, cut = (original.to_networkx() for _ in range(3))
    pulled.nodes[1]["h"] += 1
    grown.add_node(3, h=4, J=2)
    cut.remove_node(0)
    for G in (pulled, grown, cut):
        graph = GaussianGraph.from_networkx(G)
        assert_allclose(gm.exact(graph).mean, np.linalg.solve(graph.J.toarray(), [G.nodes[n]["h"] for n in G]))


def test_graph_templates():
    assert_allclose(templates.cycle(4, 0.3).partial_correlations().toarray()[0], [1, 0.3, 0, 0.3])
    grid = templates.grid((2, 3), 0.2, h=[[1, 2, 3], [4, 5, 6]])
    assert (grid.neighbors(1), grid.h[3]) == ([0, 2, 4], 4)
    for size, radius in ((2, 0.5), (30, 0.99), (31, 1.5), (5, 3.9)):
        spectrum = np.linalg.eigvalsh(templates.random_precision(size, radius, rng=0).J.toarray())
        assert np.abs(1 - spectrum).max() == pytest.approx(radius)
        assert spectrum[0] > 0
