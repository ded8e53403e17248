"""What the page holds, read from its data. `test_browser.py` looks at what it shows."""

import json
import re

import numpy as np
import pytest
from cases import CLUSTERS, homework
from numpy.testing import assert_allclose
from scipy.linalg import block_diag

import gaussgm as gm
from gaussgm import templates

LEVEL = templates.local_level(1, observation_cov=1, initial_cov=1)


def data_of(model, **options):
    return json.loads(re.search('application/json">(.*?)</script>', gm.explore(model, **options).html)[1])


def numbers(form):
    """h and J, side by side."""
    return np.hstack([np.array(form["h"], float), np.array(form["J"], float)])


def survey():
    """A loop, with a vector, a factor of three variables, and two factors that share a scope."""
    graph = gm.FactorGraph()
    graph.add_variables(["a", "b", "c"])
    graph.add_variable("pose", 2)
    for label in "abc":
        graph.add_prior(label, 1, cov=2)
    graph.add_prior("pose", [0, 1], cov=4, name="gps")
    graph.add_measurement({"c": 1, "a": 2, "b": 1}, 5, cov=0.5, name="total")
    graph.add_measurement({"pose": -1, "a": [[1], [0]]}, [1, 0], cov=1, name="sight")
    graph.add_measurement({"c": 1, "pose": [1, 1]}, 2, cov=1, name="range")
    graph.add_measurement({"pose": [1, 0], "c": -1}, 1, cov=3, name="bearing")
    return graph


def with_a_sparse_factor():
    graph = gm.FactorGraph()
    graph.add_variables(range(36))
    graph.add_potential(range(36), h=1, J=templates.grid((6, 6), 0.2).J)
    graph.add_measurement({0: 1, 7: -1}, 2, cov=1)
    return graph


RUNS = {
    "cycle": (homework(0.3), {}),
    "damped": (homework(0.3), {"damping": 0.25}),
    "sequential": (homework(0.3), {"schedule": "sequential"}),
    "random": (homework(0.3), {"schedule": "random", "rng": 1}),
    "listed": (homework(0.3), {"schedule": [(0, 1), (1, 2), (2, 0)]}),
    "given": (homework(0.3), {"init": {(0, 1): gm.Gaussian.from_information([1], [[0.5]])}}),
    "clusters": (templates.diabetes(), {"clusters": CLUSTERS}),
    "factors": (survey(), {}),
    "priors": (survey(), {"init": "priors"}),
    "priors in turn": (survey(), {"init": "priors", "schedule": "sequential", "damping": 0.5}),
    "sparse factor": (with_a_sparse_factor(), {}),
}


@pytest.mark.parametrize("name", RUNS)
def test_the_arithmetic_adds_up_to_the_digits_shown(name):
    model, options = RUNS[name]
    data, damping, checked = data_of(model, iterations=4, **options), options.get("damping", 0), 0
    for entry in data["sums"]:
        parts = [data["own"][entry["node"]], *(data["messages"][k]["values"][n] for k, n in entry["inputs"])]
        assert_allclose(sum(map(numbers, filter(None, parts))), numbers(entry["total"]), atol=5e-3)
    for message in data["messages"]:
        rule, old = message.get("rule", {}), message["values"][0]
        for value in filter(None, message["values"][1:]) if "across" in rule else ():
            totals = [numbers(data["sums"][k]["total"]) for k in value["sums"]]
            h, J = np.concatenate([t[:, 0] for t in totals]), block_diag(*(t[:, 1:] for t in totals))
            others = np.column_stack([h, J]) + (numbers(rule["others"]) if "others" in rule else 0)
            across = np.array(rule["across"], float)
            fresh = -across @ np.linalg.solve(others[:, 1:], np.column_stack([others[:, 0], across.T]))
            fresh += numbers(rule["own"]) if "own" in rule else 0
            assert_allclose((1 - damping) * fresh + damping * numbers(old), numbers(value), atol=5e-3)
            old, checked = value, checked + 1
    assert checked >= 12


def unrolled(data, number, model, tree):
    """Adds to `tree` the nodes and edges below a sum, and returns the top one."""
    node, top = data["sums"][number]["node"], len(tree)
    tree.add_node(top, h=model.h[node], J=model.block(node, node))
    for k, sent in data["sums"][number]["inputs"]:
        for below in data["messages"][k]["values"][sent].get("sums", []):
            tree.add_edge(top, unrolled(data, below, model, tree), J=model.block(node, data["sums"][below]["node"]))
    return top


@pytest.mark.parametrize("name", ["cycle", "sequential", "random", "listed"])
def test_a_belief_is_the_exact_marginal_in_its_tree_under_any_schedule(name):
    model, options = RUNS[name]
    data = data_of(model, iterations=3, **options)
    for n, iterate in enumerate(gm.trace(model, 3, **options)):
        for root, sums in enumerate(data["beliefs"]):
            unrolled(data, sums[n], model, tree := gm.GaussianGraph())
            marginal = gm.exact(tree)[0]
            assert_allclose([marginal.mean, marginal.var], [iterate[root].mean, iterate[root].var])
            assert data["sums"][sums[n]]["size"] == f"{len(tree):,}"


def test_deep_trees_have_the_size_and_definiteness_of_computation_tree():
    data = data_of(templates.diabetes(), iterations=8)
    trees = [gm.computation_tree(templates.diabetes(), 2, layers=n + 1) for n in range(9)]
    shown = [(data["sums"][k]["size"], not data["sums"][k]["indefinite"]) for k in data["beliefs"][2]]
    assert shown == [(f"{tree.size:,}", tree.is_positive_definite) for tree in trees]
    assert {definite for _, definite in shown} == {True, False}


@pytest.mark.parametrize("options", [{}, {"schedule": "sequential"}, {"clusters": [[0, 1], [2], [3]]}])
def test_sums_keep_their_digits_beside_tight_edges_far_from_the_origin(options):
    graph = gm.FactorGraph()
    graph.add_variables(range(4))
    for k in range(4):
        graph.add_prior(k, 1.7e9 + 2 * k, cov=1.3)
    for k, cov in enumerate([1e-8, 1.1e-8, 1]):
        graph.add_measurement({k: -1, k + 1: 1}, 1, cov=cov)
    data = data_of(graph.to_graph(), **options)
    means = [np.array(data["sums"][sums[-1]]["total"]["mean"], float).ravel() for sums in data["beliefs"]]
    assert_allclose(np.concatenate(means), gm.exact(graph).mean, rtol=0, atol=2e-3)


def test_the_verdict():
    diverges = gm.GaussianGraph.from_information([1, 2, 3, 4], 0.66 * np.eye(4) + 0.34)
    assert re.match(r"The variances settle, but the means diverge.* 1\.07 .*damping=", data_of(diverges)["verdict"])
    assert data_of(diverges, damping=0.3)["verdict"].startswith("Synchronous and undamped")
    assert "variances do not settle" in data_of(templates.diabetes())["verdict"]
    assert "means become exact" in data_of(templates.diabetes(), clusters=CLUSTERS)["verdict"]


def test_a_run_is_shown_for_as_long_as_it_can_go_on():
    frustrated = gm.GaussianGraph.from_information(1, 0.5 * np.eye(5) + 0.5)  # four messages of -1/4 cancel J_ii
    data = data_of(frustrated)
    assert data["last"] == 0
    assert "zero at iteration 1" in data["stopped"]


def test_clusters_may_be_an_iterator():
    assert data_of(templates.diabetes(), clusters=iter(CLUSTERS)) == data_of(templates.diabetes(), clusters=CLUSTERS)


def test_a_part_does_not_spread_through_a_wide_factor():
    graph = templates.chain(60, 0.2, h=1).to_factors()
    graph.add_measurement(dict.fromkeys(graph, 1), 0, cov=1, name="sum")
    assert [row["name"] for row in data_of(graph, around=30, hops=1, iterations=1)["rows"]] == ["29", "30", "31"]


def test_a_part_has_the_numbers_of_the_whole():
    grid = templates.grid((30, 30), 0.2, h=np.arange(900.0))
    data = data_of(grid, around=100, hops=1, iterations=5)
    labels = [int(row["name"]) for row in data["rows"]]
    assert labels == [70, 99, 100, 101, 130]
    assert_allclose(
        [float(row["means"][5]) for row in data["rows"]], gm.gabp(grid, iterations=5).mean[labels], atol=1e-4
    )


@pytest.mark.parametrize(("unit", "origin"), [(1e-8, 0), (1e8, 0), (1, 1.7e9)])
def test_means_keep_their_digits_in_any_units(unit, origin):
    system = templates.local_level(unit**2, observation_cov=unit**2, initial_cov=unit**2, initial_mean=origin)
    rows = data_of(templates.kalman_factors(system, origin + unit * np.array([10, 10, 10])), init="priors")["rows"]
    for shown in ([row["means"][-1] for row in rows], [row["exact"][0] for row in rows]):
        assert_allclose((np.array(shown, float) - origin) / unit, np.array([80, 110, 120]) / 13, atol=1e-3)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (templates.grid((40, 40), 0.2), {}, "1,600 nodes.*around="),
        (templates.random_precision(30, 0.5, 0), {}, "435 links.*around="),
        (templates.chain(9, 0.2), {"around": 0, "root": 8}, "more than hops=2"),
        (templates.grid((9, 9), 0.2), {"iterations": 500}, "fewer iterations"),
        (homework(0.3), {"iterations": 501}, "trace"),
        (homework(0.3), {"path": "page.svg"}, r"\.html"),
        (gm.GaussianGraph(), {}, "no nodes"),
    ],
)
def test_what_is_refused(model, options, message):
    with pytest.raises(gm.ModelError, match=message):
        gm.explore(model, **options)
