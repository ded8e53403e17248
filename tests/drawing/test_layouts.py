"""Where things go, read back from what Matplotlib and Graphviz really draw."""

import json
import re
import shutil
import subprocess
from itertools import combinations, pairwise

import networkx
import numpy as np
import pytest
from cases import CLUSTERS, awkward_graph, homework
from matplotlib import pyplot
from numpy.testing import assert_allclose

import gaussgm as gm
from gaussgm import templates

LEVEL = templates.local_level(1, observation_cov=1, initial_cov=1)
GRID = templates.grid((4, 4), 0.2)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def in_matplotlib(x, **options):
    """Each vertex's box, each line's points, and each text's place, in points on the page."""
    ax = gm.plot.graph(x, **options)
    ax.figure.set_dpi(72)
    ax.figure.canvas.draw()
    (shapes,) = ax.collections
    boxes = [path.get_extents(shapes.get_transform()).get_points() for path in shapes.get_paths()]
    lines = [ax.transData.transform(line.get_xydata()) for line in ax.lines]
    return boxes, lines, {text.get_text(): ax.transData.transform(text.get_position()) for text in ax.texts}


def in_graphviz(x, **options):
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    source = gm.to_pydot(x, **options).to_string().encode()
    drawn = json.loads(subprocess.run(["dot", "-Tjson"], input=source, capture_output=True, check=True).stdout)
    nodes = [node for node in drawn["objects"] if "pos" in node]
    centres = [np.array(node["pos"].split(","), float) for node in nodes]
    boxes = [
        centre + np.outer([-36, 36], [float(node["width"]), float(node["height"])])
        for centre, node in zip(centres, nodes)
    ]
    t = np.linspace(0, 1, 8)[:, None]
    cubic = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    splines = [np.array(edge["_draw_"][-1]["points"]) for edge in drawn["edges"]]
    lines = [np.vstack([cubic @ spline[k : k + 4] for k in range(0, len(spline) - 1, 3)]) for spline in splines]
    return (
        boxes,
        lines,
        {node["label"] or re.sub("<.*?>", "", node["xlabel"]): centre for node, centre in zip(nodes, centres)},
    )


@pytest.fixture(params=[in_matplotlib, in_graphviz])
def drawn(request):
    return request.param


def coordinates(places, labels):
    """In steps from the first label to the second, across and down."""
    points = np.array([places[str(label)] for label in labels])
    return (points - points[0]) * [1, -1] / np.abs(points[1] - points[0]).max()


@pytest.mark.parametrize("shape", [(2, 2), (4, 4), (3, 7), (6, 2), (2, 15), (1, 5), (12, 13)])
def test_a_grid_is_a_lattice(shape, drawn):
    places = drawn(templates.grid(shape, 0.2))[2]
    assert_allclose(coordinates(places, range(np.prod(shape)))[:, ::-1], list(np.ndindex(shape)), atol=0.02)


@pytest.mark.parametrize("steps", [2, 3, 6])
def test_an_hmm_is_a_ladder(steps, drawn):
    model = templates.hmm(LEVEL, steps)
    assert_allclose(coordinates(drawn(model)[2], model), list(np.ndindex(steps, 2)), atol=0.02)


def test_a_kalman_factor_graph_is_a_row(drawn):
    places = drawn(templates.kalman_factors(LEVEL, [1, 2, 3, 4]))[2]
    assert_allclose(coordinates(places, range(4)), [[t, 0] for t in range(4)], atol=0.01)
    for t in range(3):
        assert places[str(t)][0] < places[f"transition {t}"][0] < places[str(t + 1)][0]
        assert places[f"observation {t}"][1] < places[str(t)][1]
    assert places["prior"][0] < places["0"][0]


@pytest.mark.parametrize("count", [3, 5, 8])
def test_a_cycle_is_a_regular_polygon(count, drawn):
    points = coordinates(drawn(templates.cycle(count, 0.2))[2], range(count))
    assert_allclose(np.linalg.norm(points - np.roll(points, 1, 0), axis=1), 1, atol=0.01)
    assert np.ptp(np.linalg.norm(points - points.mean(0), axis=1)) < 0.01


def with_a_wide_factor():
    graph = GRID.to_factors()
    graph.add_measurement(dict.fromkeys(graph, 1), 0, cov=1)
    return graph


def tangle(seed):
    edges = networkx.to_numpy_array(networkx.gnm_random_graph(25, 40, seed))
    return gm.GaussianGraph.from_information(0, np.eye(25) - 0.1 * edges)


CROWDED = {
    "rows": lambda: (GRID, {"clusters": gm.clustering.contiguous(GRID, 4)}),
    "diagonals": lambda: (GRID, {"clusters": [[0, 5, 10, 15], [3, 6, 9, 12]]}),
    "paper": lambda: (templates.diabetes(), {"clusters": CLUSTERS}),
    "in a line": lambda: (templates.diabetes(), {"pos": {k: (5e6 + 1e-3 * k, 0) for k in range(6)}}),
    "wide": lambda: (with_a_wide_factor(), {}),
    "cube": lambda: (templates.grid((3, 3, 3), 0.1), {}),
    "labels": lambda: (awkward_graph().to_factors(), {}),
    "tree": lambda: (gm.computation_tree(templates.diabetes(), 0, layers=3), {}),
    **{f"tangle {seed}": lambda seed=seed: (tangle(seed), {}) for seed in range(2)},
}


@pytest.mark.parametrize("name", CROWDED)
def test_a_line_touches_only_the_two_vertices_that_it_joins(name, drawn):
    x, options = CROWDED[name]()
    boxes, lines, _ = drawn(x, **options)
    centres, radii = np.mean(boxes, 1), np.diff(boxes, axis=1)[:, 0] / 2
    for line in lines:
        dense = np.vstack([np.linspace(a, b, int(np.linalg.norm(b - a)) + 2) for a, b in pairwise(line)])
        nearest = np.linalg.norm((dense[:, None] - centres) / (radii + 2), axis=2).min(0)
        assert (nearest < 1).sum() == 2
    assert len(lines) == len(gm.to_pydot(x, **options).get_edges())


@pytest.mark.parametrize(
    ("x", "options"),
    [
        (templates.kalman_factors(LEVEL, [1, 2, 3, 4]), {}),
        (templates.grid((2, 3), 0.2).to_factors(), {}),
        (homework(0.3), {"edge_labels": True}),
        (templates.diabetes(), {"clusters": CLUSTERS, "edge_labels": "J"}),
    ],
)
def test_texts_are_legible_and_apart(x, options):
    ax = gm.plot.graph(x, **options)
    ax.figure.canvas.draw()
    assert min(text.get_fontsize() for text in ax.texts) >= 9.5
    extents = [text.get_window_extent() for text in ax.texts]
    assert not any(a.overlaps(b) for a, b in combinations(extents, 2))
    assert all(ax.figure.bbox.contains(*corner) for extent in extents for corner in extent.corners())


def test_texts_shrink_with_the_axes():
    ax = gm.plot.graph(GRID)
    before = ax.texts[0].get_fontsize()
    ax.figure.set_size_inches(ax.figure.get_size_inches() / 2)
    ax.figure.canvas.draw()
    assert ax.texts[0].get_fontsize() == pytest.approx(before / 2, rel=0.1)


@pytest.mark.parametrize("scale", [1e-8, 1, 1e8])
def test_given_positions(scale, drawn):
    places = np.array([[0, 0], [1, 0], [3, 2], [0, -1]])
    pos = dict(enumerate((places + 1000) * scale))
    for model in (homework(0.3), homework(0.3).to_factors()):
        assert_allclose(coordinates(drawn(model, pos=pos)[2], range(4)), places * [1, -1], atol=0.02)
    assert_allclose([text.get_position() for text in gm.plot.graph(homework(0.3), pos=pos).texts], list(pos.values()))
    with pytest.raises(gm.ModelError, match="no place for 1"):
        drawn(homework(0.3), pos={0: (0, 0)})


def test_edge_labels():
    graph = gm.GaussianGraph.from_information(0, [[4, -1, 0], [-1, 1, 0.6], [0, 0.6, 9]], labels=list("abc"))
    for choice, texts in [(True, ["0.5", "-0.2"]), ("J", ["-1", "0.6"]), ({("c", "b"): "$w"}, ["$w"]), (False, [])]:
        assert [text.get_text() for text in gm.plot.graph(graph, edge_labels=choice).texts[3:]] == texts
    with pytest.raises(gm.ModelError, match="two ends of an edge"):
        gm.to_pydot(graph, edge_labels={("a", "c"): 1})


def test_a_graph_in_the_colours_of_its_tree():
    for model, root in ((homework(0.3), 2), (GRID, 5)):
        tree = gm.computation_tree(model, root, layers=3)
        of_tree, of_graph = (
            {(node.get("label"), node.get("fillcolor")) for node in dot.get_nodes()}
            for dot in (gm.to_pydot(tree), gm.to_pydot(model, colors=tree))
        )
        assert of_tree <= of_graph


@pytest.mark.parametrize("units", [[1, 1], [1e-8, 1e8]])
def test_an_ellipse_is_a_contour(units):
    cov, mean = np.array([[2, -1.2], [-1.2, 1]]) * np.outer(units, units), np.multiply([5, -3], units)
    ax = gm.plot.ellipse(gm.Gaussian.from_moments(mean, cov), width=[1, 2.5], label="posterior")
    for line, width in zip(ax.lines, [1, 2.5], strict=True):
        offsets = (line.get_xydata() - mean) / units
        assert_allclose((offsets @ np.linalg.inv([[2, -1.2], [-1.2, 1]]) * offsets).sum(1), width**2)
        assert_allclose(offsets.max(0), width * np.sqrt([2, 1]), rtol=1e-3)
    assert ax.get_legend_handles_labels()[1] == ["posterior"]


def test_a_singular_ellipse_is_a_line():
    law = gm.Gaussian.from_moments([0, 9, 1], [[1, 0, 2], [0, 1, 0], [2, 0, 4]])
    across, up = gm.plot.ellipse(law, components=(0, 2)).lines[0].get_data()
    assert_allclose(up, 1 + 2 * across, atol=1e-7)
    with pytest.raises(gm.ModelError, match="two components"):
        gm.plot.ellipse(law.marginal([0]))
