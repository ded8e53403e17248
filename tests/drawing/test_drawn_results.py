"""Beliefs and messages on the graph."""

import re
from itertools import combinations

import numpy as np
import pytest
from cases import CLUSTERS, homework
from matplotlib import pyplot
from numpy.testing import assert_allclose
from test_drawing import needs_graphviz, svg_texts
from test_explore import LEVEL, survey

import gaussgm as gm
from gaussgm import templates


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def texts(x, **options):
    return [(text.get_text(), np.array(text.get_position())) for text in gm.plot.graph(x, **options).texts]


@pytest.mark.parametrize("engine", [gm.exact, gm.gabp, gm.fmp, gm.convergent_gabp])
@pytest.mark.parametrize("model", [templates.grid((3, 3), 0.2, h=np.arange(9.0)), homework(0.3).to_factors()])
def test_each_belief_is_nearest_to_its_own_node(engine, model):
    result = engine(model)
    written = texts(result)
    nodes = np.array([place for _, place in written[: len(result)]])
    beliefs = {np.linalg.norm(nodes - place, axis=1).argmin(): text for text, place in written if "±" in text}
    shown = [list(map(float, beliefs[k].split("±"))) for k in range(len(result))]
    assert_allclose(shown, np.column_stack([result.mean, result.std]), rtol=6e-3)


def test_each_message_is_at_the_end_that_receives_it():
    model = templates.chain(3, [0.5, 0.2], h=[1, 2, 3])
    messages = sorted((place[0], text) for text, place in texts(gm.gabp(model, iterations=1)) if "J" in text)
    # -r² and r h, of the sender: 1 to 0, 0 to 1, 2 to 1, 1 to 2.
    assert [text for _, text in messages] == ["J -0.25\nh 1", "J -0.25\nh 0.5", "J -0.04\nh 0.6", "J -0.04\nh 0.4"]
    assert not any("J" in text for text, _ in texts(gm.gabp(model), edge_labels=False))


def test_a_factor_graph_has_the_textbook_messages():
    written = [text for text, _ in texts(gm.gabp(templates.kalman_factors(LEVEL, [10, 10, 10])))]
    assert {"J 0.667\nh 3.33", "J 1.67\nh 13.3"} <= set(written)  # the prediction N(5, 1.5), and the filter's N(8, 0.6)
    assert {"range & bearing", "total"} <= {text for text, _ in texts(gm.gabp(survey()))}
    assert {"range", "bearing"} <= {text for text, _ in texts(gm.exact(survey()))}


def test_beliefs_that_are_no_density_say_so():
    start = gm.gabp(templates.kalman_factors(LEVEL, [10, np.nan]), init="priors", iterations=0)
    assert {"5 ± 0.707", "no belief yet"} <= {text for text, _ in texts(start)}
    assert "improper\nJ -144" in [text for text, _ in texts(gm.gabp(templates.diabetes(), iterations=3))]


def test_a_variable_that_is_known_exactly():
    graph = survey()
    graph.add_measurement({"b": 2}, 2.46912, cov=0, name="pin")
    assert {"1.23456 ± 0", "=", "pin"} <= {text for text, _ in texts(gm.exact(graph))}
    with pytest.raises(gm.NotPositiveDefiniteError, match="'pin'"):
        gm.explore(graph)


def test_an_online_graph_is_drawn_as_its_factors():
    live = gm.OnlineFactorGraph(templates.kalman_factors(LEVEL, [10, 10, 10]))
    live.forget(0)
    assert {"1", "2", "transition 1", "observation 2"} < {text for text, _ in texts(live)}
    assert "9.231 ± 0.784" in [text for text, _ in texts(gm.gabp(live))]


def test_supernodes_are_vertices_with_messages_and_boxes_without():
    result = gm.gabp_m(templates.diabetes(), CLUSTERS)
    assert [text for text, _ in texts(result)[:3]] == ["0 {0, 1}", "1 {2, 3}", "2 {4, 5}"]
    assert len(gm.to_pydot(result, pos={k: (k, k % 3) for k in range(6)}).get_edges()) == 3
    for plain in (
        gm.to_pydot(result, edge_labels=False),
        gm.to_pydot(gm.convergent_gabp(templates.diabetes(), CLUSTERS)),
    ):
        assert (len(plain.get_subgraphs()), len(plain.get_edges())) == (3, 15)


@needs_graphviz
def test_both_back_ends_write_the_same_texts():
    result = gm.gabp(survey())
    lines = [line for text, _ in texts(result) for line in text.split("\n")]
    assert sorted(svg_texts(gm.draw(result)._repr_svg_())) == sorted(lines)


@pytest.mark.parametrize(
    "model", [homework(0.3), templates.kalman_factors(LEVEL, [1, 2, 3, 4]), survey(), templates.grid((3, 3), 0.2, h=1)]
)
def test_texts_keep_apart(model):
    ax = gm.plot.graph(gm.gabp(model))
    ax.figure.canvas.draw()
    assert not any(a.overlaps(b) for a, b in combinations([text.get_window_extent() for text in ax.texts], 2))


def test_part_of_a_large_result():
    result = gm.gabp(templates.grid((30, 30), 0.2, h=1))
    source = gm.to_pydot(result, around=465, hops=1).to_string()
    assert (len(re.findall("±", source)), len(re.findall("J -", source))) == (5, 8)
    with pytest.raises(gm.ModelError, match="around="):
        gm.to_pydot(result)
