"""Messages as a course shows them: by factor, from the textbook's start, and in tables."""

import pickle
from itertools import islice

import naive
import numpy as np
import pytest
from cases import CLUSTERS, homework, random_model
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gaussgm as gm
from benchmarks import gallery

LOOPY = [(0, 1, 2), (2, 1, 3), (3, 4), (4, 0, 5), (1, 2), (5, 6)]
TREE = [(0, 1, 2), (2, 3), (5, 3, 4, 6)]


def random_factors(seed, scopes, priors=range(7)):
    """A factor graph, its factors for `naive`, and its dims. Some factors leave a component or a variable out."""
    rng, f, factors = np.random.default_rng(seed), gm.FactorGraph(), {}
    dims = rng.integers(1, 2 + seed % 3, 7)
    for label, dim in enumerate(dims):
        f.add_variable(label, dim)
    for k, scope in enumerate([*((i,) for i in priors), *scopes]):
        size, everywhere = dims[list(scope)].sum(), len(priors) == 7
        height = size if len(scope) == 1 or not everywhere else 2
        A, z = rng.normal(size=(height, size)) + 2 * np.eye(height, size), rng.normal(size=height)
        A[:, 0] *= not (everywhere and len(scope) > 1 and k % 2)
        if k % 3:
            blocks = {i: A[:, rows] for i, rows in zip(scope, naive.spans(dims[list(scope)]))}
            f.add_measurement(blocks, z, cov=2, name=f"m{k}")
        else:
            f.add_potential(list(scope), h=A.T @ z / 2, J=A.T @ A / 2, name=f"m{k}")
        factors[f"m{k}"] = scope, A.T @ z / 2, A.T @ A / 2
    return f, factors, dims


def assert_same(gaussian, h, J, tolerance=1e-9):
    assert_allclose(gaussian.h, h, tolerance, tolerance)
    assert_allclose(gaussian.J, J, tolerance, tolerance)


def level():
    system = gm.templates.local_level(1, observation_cov=1, initial_cov=1)
    return gm.templates.kalman_factors(system, [10, 10, 10])


@pytest.mark.parametrize("options", [{}, {"init": "priors"}, {"schedule": "residual"}, {"schedule": "synchronous"}])
def test_the_forward_pass_is_the_kalman_filter(mode, options):
    result = gm.gabp(level(), **options)
    prediction, filtered = result.message(("transition", 0), 1), result.cavity(1, ("transition", 1))
    assert_allclose([prediction.mean, prediction.var, filtered.mean, filtered.var], [[5], [1.5], [8], [0.6]])
    assert_same(result.message(1, ("transition", 1)), filtered.h, filtered.J)
    assert_same(result.message(("observation", 1), 1), [10], [[1]])
    assert_same(result.message(("prior", ("observation", 0)), 0), [10], [[2]])
    assert result.message(0, 1).J.item() == pytest.approx(-1 / 3)


@pytest.mark.parametrize("priors", [range(7), [0]])
@pytest.mark.parametrize("seed", range(6))
def test_every_iterate_from_the_priors_is_the_textbook_s(mode, seed, priors):
    f, factors, dims = random_factors(seed, LOOPY, priors)
    damping = 0.3 * (seed > 3)
    references = list(islice(naive.textbook_propagation(factors, dims, damping), 6))
    assert len(references) == 6
    for result, reference in zip(gm.trace(f, 5, init="priors", damping=damping), references):
        assert set(result.messages) == set(reference)
        for key, message in reference.items():
            assert_same(result.messages[key], *message)
            others = [reference[other] for other in reference if other[1] == key[1] and other != key]
            assert_same(result.cavity(*key[::-1]), *(sum(part[k] for part in others) + 0 * message[k] for k in (0, 1)))


@pytest.mark.parametrize("schedule", ["synchronous", "sequential", "residual"])
@pytest.mark.parametrize("seed", range(3))
def test_every_start_ends_at_the_textbook_s_messages(seed, schedule):
    f, factors, dims = random_factors(seed, LOOPY)
    reference = next(islice(naive.textbook_propagation(factors, dims), 120, None))
    for init in (None, "priors"):
        result = gm.gabp(f, init=init, schedule=schedule, tol=1e-12)
        for key, message in reference.items():
            assert_same(result.message(*key), *message, 1e-8)
        assert_allclose(result.mean, gm.exact(f).mean, atol=1e-9)
        assert_allclose(result.joint([2, 3]).cov, gm.gabp(f).joint([2, 3]).cov, atol=1e-7)
        assert result.log_partition == pytest.approx(gm.gabp(f).log_partition, abs=1e-7)


@pytest.mark.parametrize("schedule", ["synchronous", "sequential"])
def test_flat_messages_stay_flat_until_news_arrives(schedule, rng):
    f, side = gm.FactorGraph(), 22
    f.add_variables(range(side**2))
    f.add_prior(side**2 - 1, 3, cov=1)
    for i, j in zip(*gallery.grid_edges((side, side))):
        f.add_measurement({int(i): -rng.uniform(0.9, 1.1), int(j): 1}, rng.normal(), cov=rng.uniform(0.5, 2))
    distance = np.add.outer(*[np.arange(side)[::-1]] * 2).ravel()
    if schedule == "synchronous":
        early = gm.gabp(f, init="priors", iterations=40)
        assert_array_equal(np.isinf(early.var), distance > 40)
        assert_array_equal(np.isnan(early.mean), distance > 40)
    assert (gm.gabp(f, init="priors", iterations=42, schedule=schedule).var > 0).all()


def test_a_state_that_is_seen_in_part_starts_without_a_belief():
    system = gm.templates.constant_velocity(1, 1.0, 1.0, observation_cov=1.0, initial_cov="diffuse")
    y = [1.0, 2.5, 2.9, 4.2, 5.0]
    steps = gm.trace(gm.templates.kalman_factors(system, y), 4, init="priors")
    assert np.isnan(steps[0].mean).all()
    with pytest.raises(gm.NotPositiveDefiniteError, match="no belief yet"):
        gm.compare(steps[0], steps[4])
    assert_allclose(steps[4].mean, gm.kalman_smoother(system, y).mean.ravel())
    assert_allclose(steps[4].cavity(3, ("transition", 3)).cov, gm.kalman_filter(system, y).cov[3])


def test_a_start_from_which_no_factor_can_speak_is_an_error():
    f = gm.FactorGraph()
    f.add_variables(["a", "b", "c"])
    for first, second in ("ab", "bc", "ca"):
        f.add_measurement({first: 1, second: 1}, 1, cov=1)
    with pytest.raises(gm.ConvergenceError, match="stays flat"):
        gm.gabp(f, init="priors")
    with pytest.raises(gm.ModelError, match="clusters"):
        gm.gabp_m(f, [["a", "b"]], init="priors")


@pytest.mark.parametrize("init", [None, "priors"])
def test_a_run_goes_on_from_its_result_or_its_messages(init):
    for model in (random_factors(2, LOOPY)[0], random_model(np.random.default_rng(1), 6, 3, sparse_blocks=True)[0]):
        steps = gm.trace(model, 5, init=init)
        for start in (steps[2], steps[2].messages, dict(steps[2].messages)):
            assert_allclose(gm.gabp(model, init=start, iterations=3).mean, steps[5].mean, atol=1e-11)


def test_given_messages():
    given = gm.Gaussian.from_information(0.5, -0.25)
    start = gm.gabp(homework(0.3), init={(1, 0): given}, iterations=0)
    assert_allclose([start.mean[:2], start.var[:2]], [[2, 2], [4 / 3, 1]])
    assert_allclose(gm.gabp(homework(0.3), init={(1, 0): given}).mean, gm.exact(homework(0.3)).mean)
    for init, text in (({0: given}, "pair"), ({(1, 0): 3}, "Gaussian"), ("prior", "priors")):
        with pytest.raises(gm.ModelError, match=text):
            gm.gabp(homework(0.3), init=init)


@pytest.mark.parametrize("max_dim", [1, 3])
def test_the_residual_schedule_sends_the_largest_change(mode, max_dim, rng):
    graph, h, J, dims = random_model(rng, 5, max_dim, density=0.8)
    rows, scale, order = naive.spans(dims), J.diagonal() ** -0.5, []
    edges = graph.edges + [(j, i) for i, j in graph.edges]

    def after(sent):
        return next(islice(naive.algorithm_1(h, J, rows, order=sent), 1, None))[2:]

    def change(edge):
        (Q, v), (new_Q, new_v), unit = now, after([*order, edge]), scale[rows[edge[1]]]
        return max(*np.abs(new_Q[edge] - Q[edge]).diagonal() * unit**2, *np.abs(new_v[edge] - v[edge]) * unit)

    for _ in edges:
        now = after(order)
        order.append(max(edges, key=change))
    result, (Q, v) = gm.gabp(graph, schedule="residual", iterations=1), after(order)
    assert result._sent() == order
    for edge in edges:
        assert_same(result.message(*edge), v[edge], Q[edge])


def test_the_residual_schedule_settles_precisions_beside_far_means():
    J = gallery.grid_laplacian((5, 5), 0.3)
    graph = gm.GaussianGraph.from_information(J @ np.full(25, 1e9), J)
    assert_allclose(gm.gabp(graph, schedule="residual").var, gm.gabp(graph).var, rtol=1e-7)


def test_a_listed_schedule_may_name_every_message_of_a_textbook():
    order = [
        ("prior", 0),
        (0, ("transition", 0)),
        (("transition", 0), 1),
        (1, ("transition", 1)),
        (("transition", 1), 2),
    ]
    result = gm.gabp(level(), init="priors", schedule=order, iterations=1)
    assert_allclose(result.mean, [5, 8, 120 / 13])


def test_the_paper_s_rule_alone_ignores_the_precisions():
    model = gm.templates.cycle(4, 0.4, h=0)
    assert gm.gabp(model, tol=None, residual_tol=1e-8).iterations == 0 < gm.gabp(model, residual_tol=1e-8).iterations
    assert gm.gabp_m(gm.templates.diabetes(), CLUSTERS, tol=None, residual_tol=1e-10).iterations == 19
    assert not gm.gabp(
        gm.templates.chain(4, 0.4, h=0), schedule="synchronous", tol=None, residual_tol=1
    ).exact_variances
    with pytest.raises(gm.ModelError, match="residual_tol"):
        gm.gabp(model, tol=None)


@pytest.mark.parametrize("seed", range(6))
def test_bethe_is_exact_on_trees(seed):
    graph = random_model(np.random.default_rng(seed), 7, 1 + seed % 3, tree=True, density=0, sparse_blocks=seed > 2)[0]
    for model in (graph, random_factors(seed, TREE)[0]):
        pairwise = model if model is graph else model.to_graph()
        h, J = pairwise.h, pairwise.J.toarray()
        truth = (h @ np.linalg.solve(J, h) - np.linalg.slogdet(J / (2 * np.pi))[1]) / 2
        assert gm.gabp(model).log_partition == pytest.approx(truth, abs=1e-9)
        assert gm.gabp_m(model, gm.clustering.to_forest(model)).log_partition == pytest.approx(truth, abs=1e-9)
    system = gm.templates.local_level(1, observation_cov=1, initial_cov=1)
    assert gm.gabp(level()).log_evidence == pytest.approx(gm.kalman_filter(system, [10, 10, 10]).log_likelihood)


def test_bethe_on_a_cycle_is_that_of_the_endless_chain():
    logdet = 5 * np.log((1 + np.sqrt(1 - 4 * 0.4**2)) / 2)
    assert gm.gabp(gm.templates.cycle(5, 0.4, h=0)).log_partition == pytest.approx((5 * np.log(2 * np.pi) - logdet) / 2)
    with pytest.raises(gm.NotPositiveDefiniteError, match="improper"):
        _ = gm.gabp(gm.templates.diabetes(), iterations=2).log_partition


def test_factors_with_one_scope_send_together():
    f = level()
    f.add_measurement({1: 1, 0: -1}, 0, cov=1, name="again")
    result, both = gm.gabp(f), (("transition", 0), "again")
    assert (both, 1) in list(result.messages)
    assert_allclose([result.message(both[::-1], 1).mean, result.message(both, 1).var], [[5], [1]])
    with pytest.raises(gm.ModelError, match=r"together.*'again'"):
        result.message("again", 1)
    with pytest.raises(KeyError, match="no message to 2"):
        result.message("prior", 2)
    assert ("again", 1) not in result.messages


@pytest.mark.parametrize("init", [None, "priors"])
def test_a_belief_is_its_messages_and_what_a_sparse_prior_leaves_it(init):
    f = gm.FactorGraph()
    f.add_variables(range(36))
    f.add_prior(range(36), 1, precision=gallery.grid_laplacian((6, 6), 1), name="field")
    f.add_measurement({0: 1, 1: 2}, 3, cov=1, name="pair")
    f.add_measurement({0: 1}, 3, cov=1, name="one")
    result = gm.gabp(f, init=init)
    assert result._senders(0) == ["pair", "one", 6]
    parts = [result._own(0), *(result.message(sender, 0) for sender in result._senders(0))]
    assert_same(result[0], sum(part.h for part in parts), sum(part.J for part in parts))
    assert result._potential("pair", 0)[2][0, 1] == f.to_graph().J[0, 1]
    with pytest.raises(gm.ModelError, match="edges"):
        result.message("field", 0)


def test_tables():
    model = homework(0.3)
    steps, references = gm.trace(model, 3), naive.algorithm_1(model.h, model.J.toarray(), naive.spans([1] * 4))
    for k, (P, z, Q, v) in zip(range(4), references):
        assert_allclose(steps.beliefs.loc[k, "mean"], np.ravel(z) / np.ravel(P))
        for edge in Q:
            assert_allclose(steps.messages.loc[(k, *edge), ["h", "J"]], [v[edge].item(), Q[edge].item()])
    assert len(steps[1].messages) == len(steps.messages) / 4 == 10
    table = pickle.loads(pickle.dumps(gm.trace(level(), 2, init="priors"))).messages
    assert_allclose(np.ravel(table.loc[(2, ("transition", 0), 1), ["mean", "var"]]), [5, 1.5])
    merged = gm.trace(gm.templates.diabetes(), 2, CLUSTERS)
    assert_array_equal(merged.messages.loc[(2, 1, 0), ["J[0]", "J[1]"]], merged[2].message(1, 0).J)
    assert "iteration" in repr(merged)
    assert "6 messages" in merged[1].messages._repr_html_()


@pytest.mark.parametrize("options", [{}, {"init": "priors"}, {"schedule": "residual"}, {"init": {}}])
@pytest.mark.parametrize("size", [0, 2])
def test_no_edges(size, options):
    graph = gm.GaussianGraph.from_information(1, sparse.eye_array(size))
    for model in (graph, graph.to_factors()):
        assert gm.gabp(model, **options).log_partition == pytest.approx(size * (1 + np.log(2 * np.pi)) / 2)
        assert len(gm.trace(model, 1, **options).messages) == 2 * size * (model is not graph)
