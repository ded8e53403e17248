import tracemalloc
from functools import partial

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gaussgm as gm

J3 = np.array([[4.0, 1, 0], [1, 3, -1], [0, -1, 2]])


def shift_indices(matrix):
    matrix.indices += 1


def negate_an_index(matrix):
    matrix.indices[0] = -1


def disorder_pointers(matrix):
    matrix.indptr[1:] = [5, 0, 0]


def overrun(matrix):
    matrix.indptr[-1] = 10**6


def drop_values(matrix):
    matrix.data = matrix.data[:1]


def shift_rows(matrix):
    matrix.row[:] += 1


def stray_column(matrix):
    matrix.rows[0][0] = 10**6


def extra_values(matrix):
    matrix.data[0] += [1.0] * 1000


CORRUPTIONS = [
    *(
        (form, damage)
        for form in (sparse.csr_array, sparse.csc_array, sparse.csc_matrix, partial(sparse.bsr_array, blocksize=(1, 1)))
        for damage in (shift_indices, negate_an_index, disorder_pointers, overrun, drop_values)
    ),
    (sparse.coo_array, shift_rows),
    (sparse.coo_matrix, drop_values),
    (sparse.dia_array, drop_values),
    (sparse.lil_array, stray_column),
    (sparse.lil_array, extra_values),
]


@pytest.mark.parametrize(("form", "damage"), CORRUPTIONS)
def test_corrupt_sparse_input_is_refused_wherever_it_enters(form, damage):
    bad, factors = form(J3), gm.FactorGraph()
    damage(bad)
    factors.add_variable("x", 3)
    for call in (
        lambda: gm.GaussianGraph.from_information(0, bad),
        lambda: gm.GaussianGraph.from_information(pd.Series([1, 2, 3], list("abc")), bad, labels=list("cab")),
        lambda: gm.GaussianGraph.from_moments(0, bad),
        lambda: gm.GaussianGraph().add_node("x", J=bad),
        lambda: gm.Gaussian.from_information(0, bad),
        lambda: gm.LinearDynamicalSystem(
            transition=bad, observation=np.eye(3), process_cov=1, observation_cov=1, initial_cov=1
        ),
        lambda: factors.add_potential("x", J=bad),
        lambda: factors.add_prior("x", 0, precision=bad),
        lambda: factors.add_measurement({"x": bad}, [0, 0, 0], cov=1),
        lambda: factors.add_measurements(bad, 0, cov=1),
    ):
        with pytest.raises(gm.ModelError, match="corrupt sparse matrix"):
            call()


def test_a_sparse_matrix_that_was_edited_in_place_is_read_as_it_now_is():
    J = sparse.csr_array(J3)
    assert J.has_sorted_indices
    J.indices[:2], J.data[:2] = [1, 0], [1, 4]
    assert_allclose(gm.exact(gm.GaussianGraph.from_information(1, J)).mean, np.linalg.solve(J3, np.ones(3)))
    assert J.indices[:2].tolist() == [1, 0]


@pytest.mark.parametrize("dense_diagonal", [False, True])
def test_a_sparse_potential_stays_sparse(mode, dense_diagonal):
    size = 10_000 if mode == "compiled" else 1000
    chain, graph = gm.templates.chain(size, 0.0 if dense_diagonal else 0.4, h=1), gm.FactorGraph()
    graph.add_variables(range(size))
    tracemalloc.start()
    graph.add_potential(range(size), h=1, J=np.ones(size) if dense_diagonal else chain.J)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * size
    assert (graph.to_graph().J != chain.J).nnz == 0
    assert_allclose(gm.gabp(graph).var, gm.exact(chain).var)


@pytest.mark.parametrize(
    "labels",
    [
        pd.date_range("2024-01-01", periods=3, tz="Europe/Paris"),
        np.array(["2024-01-01", "2024-01-02", "2024-01-03"], "datetime64[ns]"),
        np.array(["2024-01", "2024-02", "2024-03"], "datetime64[M]"),
        np.array([1, 2, 3], "timedelta64[ns]"),
    ],
)
def test_dates_are_labels(labels):
    graph, factors = gm.GaussianGraph.from_information(1, J3, labels=labels), gm.FactorGraph()
    factors.add_variables(labels)
    factors.add_potential(labels, h=1, J=J3)
    for found in (graph.nodes, factors.variables, graph.marginal(labels).nodes):
        assert [(type(label), label) for label in found] == [(type(label), label) for label in labels]
    assert gm.exact(factors)[labels[1]].mean == pytest.approx(np.linalg.solve(J3, np.ones(3))[1])


@pytest.mark.parametrize("labels", [["c", "a", "b"], [2, 0, 1], [1, 0, 2]])
@pytest.mark.parametrize("ordering", ["default", "sorted", "increasing degree"])
def test_networkx_may_relabel_and_reorder(labels, ordering, rng):
    root = rng.standard_normal((6, 6))
    graph = gm.GaussianGraph.from_information(1, root @ root.T + np.eye(6), labels=labels, dims=2)
    renamed = nx.convert_node_labels_to_integers(graph.to_networkx(), ordering=ordering, label_attribute="was")
    shuffled = nx.Graph()
    shuffled.add_nodes_from(reversed(list(renamed.nodes(data=True))))
    shuffled.add_edges_from(renamed.edges(data=True))
    for G in (renamed, shuffled):
        restored = gm.GaussianGraph.from_networkx(G)
        for u, v in G.edges:
            assert_array_equal(restored.block(u, v), graph.block(G.nodes[u]["was"], G.nodes[v]["was"]))


def test_rows_must_name_an_end_of_the_edge():
    G = nx.Graph()
    G.add_nodes_from("ab", J=np.eye(2))
    G.add_edge("a", "b", J=[[0, 0.5], [0, 0]], rows="b")
    assert gm.GaussianGraph.from_networkx(G).block("b", "a")[0, 1] == 0.5
    with pytest.raises(gm.ModelError, match="one of its two nodes"):
        gm.GaussianGraph.from_networkx(nx.convert_node_labels_to_integers(G))


def test_a_tree_is_not_a_model_but_holds_one():
    with pytest.raises(gm.ModelError, match=r"tree\.graph"):
        gm.exact(gm.computation_tree(gm.templates.cycle(3, 0.3), 0, layers=2))
