"""Conditioning, marginalising and converting keep names, digits and constants."""

import numpy as np
import precise
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gaussgm as gm
from benchmarks import gallery
from gaussgm.models import factor_operations

DIMS = [2, 1, 3, 1, 2]
COLUMNS = np.split(np.arange(sum(DIMS)), np.cumsum(DIMS)[:-1])


def model(seed, tight=1.0, origin=0.0):
    """A graph with every kind of factor, and the arguments of its reference."""
    rng, graph, measured = np.random.default_rng(seed), gm.FactorGraph(), []
    for label, dim in enumerate(DIMS):
        graph.add_variable(label, dim)
        graph.add_prior(label, origin + label, cov=4.0, name=("prior", label))
        measured.append((COLUMNS[label], np.eye(dim), np.full(dim, origin + label), 4.0))
    for i, j in [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0)]:
        A = rng.permutation([1.0, 2, 3, 5, 7, 11])[None, : DIMS[i] + DIMS[j]]
        z = A.sum(1) * origin + rng.integers(5)
        graph.add_measurement({i: A[:, : DIMS[i]], j: A[:, DIMS[i] :]}, z, cov=tight, name=(i, j))
        measured.append((np.append(COLUMNS[i], COLUMNS[j]), A, z, tight))
    Q, columns = np.array([[2.0, 1], [1, 2]]), np.append(COLUMNS[3], COLUMNS[1])
    graph.add_prior([3, 1], origin, precision=sparse.csr_array(Q), name="joint")
    return graph, {"measurements": measured, "weighted": [(columns, np.eye(2), [origin] * 2, Q)]}


def assert_matches(graph, expected, origin=0.0):
    result, rows = gm.exact(graph), np.concatenate([COLUMNS[label] for label in graph])
    assert_allclose(result.mean, expected.mean[rows], 1e-14, 1e-9)
    assert_allclose(result.var, expected.var[rows], 1e-8, 1e-25)
    assert_allclose(result.log_evidence, expected.log_evidence, atol=1e-9 + 1e-13 * origin)


@pytest.mark.parametrize(("tight", "origin"), [(1, 0), (1, 5e6), (1e-16, 0), (0, 0), (0, 1e9)])
@pytest.mark.parametrize("seed", range(2))
def test_condition_and_marginal(mode, seed, tight, origin):
    graph, factors = model(seed, tight, origin)
    given = graph.condition({1: origin + 2, 4: [origin, origin - 1]})
    assert given.factors == [name for name in graph.factors if name not in (("prior", 1), ("prior", 4))]
    assert given.scope((0, 1)) == [0]
    evidence = dict(zip([2, 7, 8], origin + np.array([2, 0, -1])))
    assert_matches(given, precise.factor_graph(9, evidence=evidence, **factors), origin)
    for keep, untouched in [([4, 0, 2], [0, 2, 4, (4, 0)]), ([3], [3]), ([4, 3, 2, 1, 0], None)]:
        kept = graph.marginal(keep)
        assert kept.variables == keep
        names = graph.factors if untouched is None else [("prior", k) if k in keep else k for k in untouched]
        assert kept.factors == names + [("marginal", k) for k in range(len(kept.factors) - len(names))]
        assert_matches(kept, precise.factor_graph(9, **factors), origin)
    assert_allclose(gm.exact(graph.marginal([])).log_evidence, gm.exact(graph).log_evidence, atol=1e-9 + 1e-13 * origin)


@pytest.mark.parametrize("origin", [0, 5e6])
def test_a_markov_graph_carries_the_constant(origin):
    graph, factors = model(0, origin=origin)
    markov, expected = graph.to_graph(), precise.factor_graph(9, **factors)
    back = markov.to_factors()
    for converted in (markov, back, markov.marginal([4, 1]), back.marginal([4, 1]), back.to_graph().marginal([2, 0])):
        assert_matches(converted, expected, origin)
    for converted in (markov.split(), gm.clustering.merge(markov, [[0, 3]]), gm.clustering.merge(graph, [[0, 3]])):
        assert_allclose(gm.exact(converted).log_evidence, expected.log_evidence, atol=1e-7)
    given = precise.factor_graph(9, evidence={2: origin + 1}, **factors)
    assert_matches(markov.condition({1: origin + 1}), given, origin)
    assert_matches(back.condition({1: origin + 1}), given, origin)
    factors["measurements"].append(([2], [[2.0]], [2 * origin], 3.0))
    assert_matches(markov.observe({1: 2}, 2 * origin, cov=3), precise.factor_graph(9, **factors), origin)


def test_log_partition_stays_that_of_h_and_J():
    graph = gm.FactorGraph()
    graph.add_variables(["a", "b"])
    graph.add_prior("a", 10, cov=1)
    graph.add_conditional("b", {"a": 1}, cov=1)
    graph.add_measurement({"b": 1}, 11, cov=1)
    result = gm.exact(graph.to_graph())
    assert_allclose([result.log_evidence, result.log_partition], [-1.634911, 111.62], atol=5e-3)
    assert_allclose(result.log_evidence, -1.634911, atol=1e-6)


def test_a_stiff_chain_keeps_its_vague_prior():
    graph = gm.FactorGraph()
    graph.add_variables(range(100))
    graph.add_prior(0, 5e6, cov=1e8)
    graph.add_measurements(sparse.eye_array(99, 100, k=1) - sparse.eye_array(99, 100), 1, cov=1e-10, name="steps")
    for kept in (graph.marginal([99, 50]), graph.to_graph().marginal([99, 50])):
        result = gm.exact(kept)
        assert_allclose([result.mean, result.var], [[5e6 + 99, 5e6 + 50], [1e8, 1e8]], 1e-10)
    kept = graph.marginal(range(90, 100))
    assert len(kept.residuals(gm.exact(kept))["steps"]) == 9
    kept.remove_factor("steps")
    assert kept.factors == [("marginal", 0)]


@pytest.mark.parametrize("keep", [[0], [0, 7], [3, 20, 39]])
@pytest.mark.parametrize("seed", range(4))
def test_what_nothing_determined_is_not_determined_by_marginalising(keep, seed):
    variances, graph = np.random.default_rng(seed).uniform(0.1, 3, 39), gm.FactorGraph()
    graph.add_variables(range(40))
    graph.add_measurements(sparse.eye_array(39, 40, k=1) - sparse.eye_array(39, 40), 1, cov=variances)
    markov = graph.to_graph()
    plain = gm.GaussianGraph.from_information(markov.h, markov.J)
    for form in (graph, markov, plain):
        kept = form.marginal(keep)
        with pytest.raises(gm.NotPositiveDefiniteError, match="singular"):
            gm.exact(kept)
    kept = plain.to_factors().marginal(keep)  # its nodes' own potentials are untouched, and cancel only in `exact`
    with pytest.raises(gm.NotPositiveDefiniteError, match="singular"):
        gm.exact(kept)


@pytest.mark.parametrize("keep", [[0, 29], [3, 4], [2, 11, 12, 25]])
@pytest.mark.parametrize("seed", range(4))
def test_a_marginal_is_singular_or_indefinite_as_the_whole_is(keep, seed, tmp_path):
    rng = np.random.default_rng(seed)
    bends = np.diff(np.eye(30), 2, axis=0) * 10 ** rng.uniform(-1, 1, (28, 1)) * 10 ** rng.uniform(-3, 3, 30)
    singular = bends.T @ bends
    indefinite = singular.copy()
    indefinite[keep[0], keep[0]] *= 0.999
    for J, truth in ((singular, "J is singular"), (indefinite, "J is indefinite")):
        graph = gm.GaussianGraph.from_information(0, J)
        kept, factors = graph.marginal(keep), graph.to_factors().marginal(keep)
        gm.save(kept, tmp_path / "kept.json")
        returned = gm.load(tmp_path / "kept.json"), gm.GaussianGraph.from_networkx(kept.to_networkx())
        for model in (kept, factors, factors.to_graph(), kept.marginal(keep[::-1]), *returned):
            for engine in (gm.exact, gm.gabp):
                with pytest.raises(gm.NotPositiveDefiniteError, match=truth):
                    engine(model)


def test_part_of_a_large_sparse_prior_goes():
    graph = gm.FactorGraph()
    graph.add_variables(range(64))
    Q = gallery.grid_laplacian((8, 8))
    graph.add_prior(range(64), np.arange(64.0), precision=Q)
    result = gm.exact(graph.marginal(range(5, 64)))
    assert_allclose([result.mean, result.var], [np.arange(5, 64), np.linalg.inv(Q.toarray()).diagonal()[5:]])
    assert abs(result.log_evidence) < 1e-11


@pytest.mark.parametrize(("noise", "origin"), [(1, 5e6), (1e-14, 0)])
def test_a_large_marginal_goes_through_J_only_if_that_keeps_its_digits(monkeypatch, noise, origin):
    monkeypatch.setattr(factor_operations, "TREE_NUMBERS", 0)
    graph, steps = gm.FactorGraph(), sparse.eye_array(99, 100, k=1) - sparse.eye_array(99, 100)
    graph.add_variables(range(100))
    graph.add_prior(1, origin + 1, cov=4)
    graph.add_measurements(steps, 1, cov=noise)
    kept = graph.marginal([99, 98, 0])
    result = gm.exact(kept)
    assert (("marginal", 0) in kept.residuals(result)) == (noise < 1)
    assert_allclose(result.mean - origin, [99, 98, 0], atol=1e-8)
    assert_allclose([*result.var, result.log_evidence], [*(4 + noise * np.array([98, 97, 1])), 0], 1e-9, 1e-9)


def test_refusals_name_their_cause():
    graph = gm.FactorGraph()
    graph.add_variables(["a", "b", "c"])
    graph.add_measurement({"a": 0.1, "b": 0.2}, 0.3, cov=0, name="tie")
    graph.add_prior("a", 0, cov=1)
    assert graph.condition({"a": 1, "b": 1}).factors == []
    with pytest.raises(gm.ModelError, match="impossible: they contradict 'tie'"):
        graph.condition({"a": 1, "b": 1.001})
    with pytest.raises(gm.NotPositiveDefiniteError, match="nothing determines 'c'"):
        graph.marginal("a")
    with pytest.raises(KeyError, match="'d'"):
        graph.marginal(["d"])
    for needs_J in (gm.FactorGraph.to_graph, gm.gabp, gm.fmp, gm.convergent_gabp):
        with pytest.raises(gm.NotPositiveDefiniteError, match=r"cov of 'tie' is singular\. Use exact"):
            needs_J(graph)


@pytest.mark.parametrize("tight", [1e-13, 1e-20])
@pytest.mark.parametrize("back", [gm.GaussianGraph.to_factors, gm.OnlineFactorGraph])
def test_a_stiff_graph_goes_back_to_factors_with_its_digits(back, tight):
    graph = model(0, tight)[0]
    before, after = gm.exact(graph), gm.exact(back(graph.to_graph()))
    assert_allclose(after.mean, before.mean, rtol=1e-9)
    assert_allclose(after.var, before.var, rtol=1e-9)
    assert after.log_evidence == pytest.approx(before.log_evidence)


def test_a_graph_that_lacks_a_prior_goes_back_to_factors_with_its_digits():
    graph = gm.FactorGraph()
    graph.add_variables(["a", "b"])
    graph.add_conditional("b", {"a": 0.7}, offset=1, cov=1e-14)
    back = graph.to_graph().to_factors()
    back.add_prior("a", 5, cov=3)
    assert_allclose(gm.exact(back).var, [3, 1.47])


def test_marginalising_an_exact_factor_with_an_empty_row():
    graph = gm.FactorGraph()
    graph.add_variables(["a", "b"])
    graph.add_prior("a", 5, cov=3)
    graph.add_measurement({"a": [[2], [0]], "b": [[-1], [0]]}, [0, 0], cov=0)
    assert_allclose(gm.exact(graph.marginal(["b"])).var, 12)


def test_residuals_at_an_online_graph_s_own_means():
    live = gm.OnlineFactorGraph()
    live.add_variables(range(2))
    live.add_measurements(np.array([[1, 0], [0, 1], [0, 1]]), [5, 6, 8], cov=1, name="seen")
    assert_allclose(live.residuals(live)["seen"], [0, 1, -1], atol=1e-12)


@pytest.mark.parametrize("kind", [gm.FactorGraph, gm.OnlineFactorGraph])
def test_an_empty_batch_of_measurements_can_be_removed(kind):
    graph = kind()
    graph.add_variables(range(2))
    graph.add_measurements(np.zeros((0, 2)), [], cov=1, name="frame")
    graph.remove_factor("frame")
    with pytest.raises(KeyError):
        graph.remove_factor("frame")
