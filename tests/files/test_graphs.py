"""A saved graph keeps its exact factors, constants, bulk names and digits."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gaussgm as gm
from gaussgm import templates


def far_chain():
    graph = gm.FactorGraph()
    graph.add_variables(range(30))
    graph.add_prior(0, 1.7e9, cov=1)
    graph.add_measurements(
        sparse.eye_array(29, 30, k=1) - sparse.eye_array(29, 30), np.ones(29), cov=1e-8, name="steps"
    )
    return graph


def singular():
    graph = gm.FactorGraph()
    graph.add_variables(["a", "b"], 2)
    graph.add_prior("a", [5, 6], cov=[[3, 1], [1, 2]])
    graph.add_conditional("b", {"a": 0.7}, cov=[[1, 1], [1, 1]], offset=1, name="half exact")
    graph.add_measurement({"b": 1}, [4, 9], precision=[2, 0], name="half silent")
    return graph


def large_factors():
    graph = templates.grid((25, 20), 0.2, h=1).to_factors()
    graph.add_measurement(dict.fromkeys(range(499, -1, -1), 1), 3, cov=2, name="sum")
    graph.add_potential(range(40, 10, -1), h=2, J=templates.chain(30, 0.4).J, name="sparse")
    return graph


def intrinsic():
    graph = gm.FactorGraph()
    graph.add_variables(range(40))
    differences = sparse.eye_array(39, 40, k=1) - sparse.eye_array(39, 40)
    graph.add_prior(list(range(40)), 5e6, precision=3 * differences.T @ differences, null_space=np.ones((40, 1)))
    graph.add_prior([3, 1], [5e6 + 1, 5e6], cov=[[2, 1], [1, 2]])
    return graph


def constrained():
    graph = intrinsic()
    graph.add_measurement(dict.fromkeys(graph, 1), 2e8, cov=0, name="sum")
    return graph


def window():
    live = gm.OnlineFactorGraph(far_chain())
    live.forget(range(20))
    return live


def moments():
    return gm.GaussianGraph.from_moments([5e9, -3], [[2, 1], [1, 3]], labels=["a", "b"])


MODELS = {
    "far chain": far_chain,
    "far chain as a graph": lambda: far_chain().to_graph(),
    "conditioned graph": lambda: far_chain().to_graph().condition({7: 1.7e9 + 7.5}),
    "large factors": large_factors,
    "singular": singular,
    "intrinsic": intrinsic,
    "constrained": constrained,
    "marginal factors": lambda: constrained().marginal(range(2, 30)),
    "conditioned factors": lambda: constrained().condition({1: 5e6, 3: 5e6 + 1}),
    "online": window,
    "moments": moments,
    "moments as factors": lambda: moments().to_factors(),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("mode", ["interpreted"], indirect=True)  # the two paths agree only to rounding
def test_a_saved_graph_gives_the_same_bits(name, saved, mode):
    model = MODELS[name]()
    loaded = saved(model)
    assert (repr(loaded), list(loaded)) == (repr(model), list(model))
    ours, theirs = gm.exact(loaded), gm.exact(model)
    assert_array_equal(ours.mean, theirs.mean)
    assert_array_equal(ours.var, theirs.var)
    assert ours.log_evidence == theirs.log_evidence


def test_exact_and_silent_rows_stay_so(saved):
    loaded, x = saved(singular()), np.array([1.0, 2, 4, 8])
    np.testing.assert_equal(dict(loaded.residuals(x)), dict(singular().residuals(x)))
    with pytest.raises(gm.NotPositiveDefiniteError, match="'half exact'"):
        loaded.to_graph()
    loaded.remove_factor("half exact")
    assert_allclose(loaded.to_graph().block("b", "b"), [[2, 0], [0, 0]])


def test_a_saved_online_graph_carries_on(saved):
    live = saved(window())
    live.add_variable(30)
    live.add_measurement({29: -1, 30: 1}, 1, cov=2)
    live.forget(range(20, 30))
    assert_allclose([live[30].mean[0] - 1.7e9, live[30].var[0]], [30, 3 + 29e-8], rtol=1e-8)


def test_a_bulk_name_still_addresses_its_factors(saved):
    graph = far_chain()
    graph.remove_factor(("steps", 3))
    loaded = saved(graph)
    assert_allclose(loaded.residuals(np.zeros(30))["steps"], np.full(28, -1e4))
    loaded.remove_factor("steps")
    assert loaded.factors == ["f0"]


def test_an_edit_of_h_outranks_what_the_graph_was_made_from(tmp_path):
    gm.save(moments(), path := tmp_path / "model.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"h": [1, 0]}))
    assert_allclose(gm.exact(gm.load(path)).mean, [2, 1])
    gm.save(moments(), path)
    assert_allclose(gm.exact(gm.load(path, h=[0, 1])).mean, [1, 3])


def test_a_factor_typed_above_saved_ones_takes_none_of_their_names(tmp_path):
    gm.save(singular(), path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["factors"].insert(0, {"terms": [["a", 1]], "z": [0, 0], "cov": 1})
    path.write_text(json.dumps(document))
    assert gm.load(path).factors == ["f1", "f0", "half exact", "half silent"]


def test_very_many_factors_are_flat_arrays_in_json_too(tmp_path):
    graph = singular()
    graph.add_measurements(np.ones((10_001, 4)), np.arange(10_001.0), cov=2, name="many")
    gm.save(graph, path := tmp_path / "model.json")
    assert json.loads(path.read_text())["factors"]["variances"].count(None) == 1
    np.testing.assert_equal(gm.load(path)._rows().batch, graph._rows().batch)
    assert gm.load(path).factors == graph.factors


def test_a_sparse_factor_stays_sparse_in_json(tmp_path):
    graph = gm.FactorGraph()
    graph.add_variables(range(2000))
    graph.add_potential(range(2000), J=templates.chain(2000, 0.4).J)
    gm.save(graph, tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 200_000
