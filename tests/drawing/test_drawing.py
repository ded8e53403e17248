import os
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from cases import AWKWARD_LABELS, CLUSTERS, awkward_graph, homework
from matplotlib import pyplot
from scipy.spatial.distance import pdist

import gaussgm as gm

needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
AS_TYPED = ["'1'" if label == "1" else str(label) for label in AWKWARD_LABELS]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def svg_texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


@needs_graphviz
def test_awkward_labels_come_out_as_typed(tmp_path):
    graph = awkward_graph()
    gm.draw(graph, tmp_path / "graph.svg")
    assert sorted(svg_texts((tmp_path / "graph.svg").read_bytes())) == sorted(AS_TYPED)
    tree = gm.computation_tree(graph, "node", layers=9)
    assert set(svg_texts(gm.draw(tree)._repr_svg_())) == set(AS_TYPED)
    awkward = {("a:b", "node"): '<b>\\N"&amp;\\'}
    assert {*awkward.values()} <= set(svg_texts(gm.draw(graph, edge_labels=awkward)._repr_svg_()))
    boxed = gm.draw(graph.to_factors(), clusters={'<i>"\\G': AWKWARD_LABELS})._repr_svg_()
    assert {'<i>"\\G', "('node', '<b>')", *AS_TYPED} <= set(svg_texts(boxed))


def test_dot_shows_signs_strengths_clusters_and_pruning():
    edges = gm.to_pydot(gm.templates.chain(3, [0.1, -0.6])).get_edges()
    assert [edge.get("style") for edge in edges] == ["solid", "dashed"]
    assert float(edges[0].get("penwidth")) < float(edges[1].get("penwidth"))
    boxes = gm.to_pydot(gm.templates.diabetes(), clusters=CLUSTERS).get_subgraphs()
    assert [[node.get("label") for node in box.get_nodes() if node.get("label")] for box in boxes] == [
        ['"0"', '"1"'],
        ['"2"', '"3"'],
        ['"4"', '"5"'],
    ]
    tree = gm.computation_tree(homework(0.3), 0, layers=3)
    nodes = [node for node in gm.to_pydot(tree).get_nodes() if node.get("label")]
    assert (
        len({(node.get("label"), node.get("fillcolor")) for node in nodes})
        == len({node.get("fillcolor") for node in nodes})
        == 4
    )
    step = tree.pruning_steps()[0]
    marked = [node.get_name() for node in gm.to_pydot(step).get_nodes() if node.get("penwidth")]
    assert marked == [f"n{k}" for k in (step.parent, *step.removed)]


def test_without_graphviz(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(gm.GaussGMError, match="install graphviz"):
        gm.draw(homework(0.3), tmp_path / "graph.svg")
    gm.draw(homework(0.3), tmp_path / "graph.dot")
    assert [path.name for path in tmp_path.iterdir()] == ["graph.dot"]


@pytest.mark.skipif(os.name != "posix", reason="needs a shell script")
@pytest.mark.parametrize(
    "words", ['There is no layout engine support for "neato"', 'Layout type: "nop2" not recognized']
)
def test_graphviz_without_its_neato_plugin(words, monkeypatch, tmp_path):
    (tmp_path / "dot").write_text(f"#!/bin/sh\necho '{words}' >&2\nexit 1\n")
    (tmp_path / "dot").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(gm.GaussGMError, match="apt install libgvplugin-neato-layout8"):
        gm.draw(homework(0.3))


@pytest.mark.parametrize(
    ("index", "tick"),
    [
        (pd.MultiIndex.from_product([[2020, 2021], ["$a", "b"]]), "2021, b"),
        (pd.interval_range(0, 4), "(3, 4]"),
        (pd.CategoricalIndex(list("wxyz")), "z"),
        (pd.Index(["a", "a", "b", "c"]), "c"),
        (pd.to_timedelta([0, 1, 2, 3], unit="min"), "150"),
        (pd.Index([10, 20, 30, 40], dtype="Int64"), "40"),
    ],
)
def test_a_trajectory_on_any_index(index, tick):
    smoothed = gm.kalman_smoother(gm.templates.local_level(1, observation_cov=1), y := pd.Series([1.0, 2, 4, 3], index))
    ax = gm.plot.trajectory(smoothed, y=y)
    ax.figure.canvas.draw()
    assert (ax.lines[1].get_ydata() == smoothed.mean[:, 0]).all()
    assert (np.diff(ax.lines[1].get_xydata()[:, 0]) > 0).all()
    assert tick in [label.get_text() for label in ax.get_xticklabels()]


def test_too_large_to_read():
    grid = gm.templates.grid((100, 100), 0.2)
    with pytest.raises(gm.ModelError, match="around="):
        gm.to_pydot(grid)
    with pytest.raises(gm.ModelError, match="fewer layers"):
        gm.plot.tree(gm.computation_tree(grid, 0, layers=10**6))
    assert len(gm.to_pydot(grid, around=5050, hops=2).get_edges()) == 16
    assert len(gm.to_pydot(grid.to_factors(), around=5050, hops=1).get_edges()) == 5 + 2 * 4


def test_matplotlib_graphs_and_trees():
    ax = gm.plot.graph(awkward_graph())
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.texts] == AS_TYPED
    assert len(gm.plot.graph(gm.templates.diabetes(), clusters=CLUSTERS).patches) == 3
    tree, own = gm.computation_tree(homework(0.3), 0, layers=4), pyplot.subplots()[1]
    assert gm.plot.tree(tree, ax=own) is own
    places = np.array([text.get_position() for text in own.texts])
    assert (places[:, 1] == -tree.depths).all()
    assert pdist(places).min() >= 1


def test_matplotlib_results():
    result = gm.gabp(homework(0.3))
    assert (gm.plot.convergence(result).lines[0].get_ydata() == result.history.residual).all()
    ax = gm.plot.marginals({"$bp": gm.gabp(awkward_graph()), "_exact": gm.exact(awkward_graph())})
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_xticklabels()] == AS_TYPED
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$bp", "_exact"]
    system = gm.templates.constant_velocity(2, 1, 1, observation_cov=1)
    y = system.simulate(9, 0)[1]
    filtered = gm.kalman_filter(system, y)
    assert (gm.plot.trajectory(filtered, component=2).lines[0].get_ydata()[1:] == filtered.mean[1:, 2]).all()
    assert (gm.plot.trajectory(filtered, component=(0, 1), y=y).lines[1].get_xydata() == filtered.mean[:, :2]).all()


def test_exact_factors_coefficients_and_supernodes():
    graph = gm.FactorGraph()
    graph.add_variables(["a", "b"])
    graph.add_prior("a", 0, cov=4)
    graph.add_measurement({"a": 0.7, "b": -1}, 0, cov=0, name="tie")
    texts = [text.get_text() for text in gm.plot.graph(graph, edge_labels=True).texts]
    assert texts == ["a", "b", "=", "1", "0.7", "-1", "f0", "tie"]
    tree = gm.computation_tree(gm.templates.diabetes(), "A", layers=2, clusters={"A": [0, 1], "B": [2, 3, 4]})
    assert [text.get_text() for text in gm.plot.tree(tree).texts] == ["A {0, 1}", "B {2, 3, 4}", "5"]


def test_part_of_a_factor_graph_with_a_very_wide_factor():
    graph = gm.templates.grid((70, 70), 0.2).to_factors()
    graph.add_measurement(dict.fromkeys(graph, 1), 0, cov=0, name="sum")
    assert len(gm.to_pydot(graph, around=700 + 35, hops=1).get_edges()) == 5 + 2 * 4 + 5
