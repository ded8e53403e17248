"""`exact` on stiff and exact factors."""

import numpy as np
import precise
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.sparse import csgraph

import gaussgm as gm
from benchmarks import gallery, stiff
from gaussgm.sparse import plan, row_factor


def built(size, rows, potentials=()):
    """A graph of scalars from ({variable: coefficient}, z, variance) and (variables, h, J)."""
    f = gm.FactorGraph()
    f.add_variables(range(size))
    for terms, z, variance in rows:
        f.add_measurement(terms, z, cov=variance)
    for variables, h, J in potentials:
        f.add_potential(list(variables), h=h, J=J)
    return f


def assert_precise(size, rows, potentials=()):
    result = gm.exact(built(size, rows, potentials))
    measurements = [(list(terms), [list(terms.values())], [z], [[s]]) for terms, z, s in rows]
    truth = precise.factor_graph(size, measurements, potentials)
    assert (np.abs(result.mean - truth.mean) <= 1e-7 * np.sqrt(truth.var) + np.spacing(np.abs(truth.mean))).all()
    assert_allclose(result.var, truth.var, rtol=1e-7)
    assert result.log_evidence == pytest.approx(truth.log_evidence, rel=1e-12, abs=1e-7)
    return result, truth


def chain(count, start, prior, step):
    return [({0: 1}, start, prior), *(({i: -1, i + 1: 1}, 1, step * (1 + i % 3 / 7)) for i in range(count - 1))]


@pytest.mark.parametrize("variance", [1e-13, 1e-14, 1e-100, 0])
def test_a_tight_factor_leaves_the_prior_alone(mode, variance):
    result = gm.exact(built(2, [({0: 1}, 5, 3), ({0: -0.7, 1: 1}, 1, variance)]))
    assert_allclose([*result.mean, *result.var], [5, 4.5, 3, 1.47 + variance], rtol=1e-14)
    assert result.log_evidence == pytest.approx(0, abs=1e-12)
    assert result.logdet == (pytest.approx(-np.log(3 * variance)) if variance else np.inf)


@pytest.mark.parametrize(
    "case", [(100, 5e6, 100, 1e-8), (10, 1.7e9, 1, 1e-8), (100, 0, 1e8, 1e-4), (10, 1.7e9, 1e-19, 1e-20)]
)
def test_chains_keep_their_prior(mode, case):
    count, start, prior, _ = case
    rows = chain(*case)
    for model in (built(count, rows), built(count, rows).to_graph()):
        result = gm.exact(model)
        assert_allclose(result.mean, start + np.arange(count), rtol=1e-15, atol=1e-9 * prior**0.5)
        assert_allclose(result.var, np.cumsum([row[2] for row in rows]), rtol=1e-12)
        assert result.log_evidence == pytest.approx(0, abs=1e-9)


def test_a_stiff_loop(mode):
    steps = [((0, 1), 30, 1e-6), ((1, 2), 30, 3), ((2, 3), 30, 1.3e-6), ((0, 3), 90, 5)]
    result, _ = assert_precise(4, [({0: 1}, 0, 1e6), *(({i: -1, j: 1}, z, s) for (i, j), z, s in steps)])
    assert_allclose(result.mean, [0, 30, 60, 90], atol=1e-9)


def test_evidence_survives_conversion():
    f = built(2, [({0: 1}, 10, 1), ({0: -1, 1: 1}, 0, 1), ({1: 1}, 11, 1)])
    assert gm.exact(f.to_graph()).log_evidence == pytest.approx(-1.634911, abs=1e-6)


@pytest.mark.parametrize("variance", [1, 1e-16])
def test_the_partition_function_is_that_of_h_and_J(variance):
    rows = [({0: 1}, 2, 3), ({0: -0.5, 1: 1}, 0, variance), ({1: 1}, 4, 2)]
    result, truth = assert_precise(2, rows)
    at_zero = sum(stats.norm(0, s**0.5).logpdf(z) for _, z, s in rows)
    assert result.log_partition == pytest.approx(truth.log_evidence - at_zero, rel=1e-12)


def test_an_exact_model_has_no_partition_function():
    with pytest.raises(gm.NotPositiveDefiniteError, match=r"'f0' is singular.*log_evidence"):
        _ = gm.exact(built(1, [({0: 1}, 2, 0)])).log_partition


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
@pytest.mark.parametrize("tight", [1e-20, 0])
def test_a_precise_difference_of_vague_variables(mode, order, tight):
    a, b, c = order
    assert_precise(3, [({a: 1}, 0.25, 1e-20), ({a: 1, b: -0.3, c: 0.3}, 0, tight), ({b: 1}, 1e9, 1e12)])


@pytest.mark.parametrize("seed", range(8))
def test_potentials_beside_stiff_rows(seed):
    rng = np.random.default_rng(seed)
    root = rng.standard_normal((3, 5))
    potentials = [(range(5), rng.standard_normal(5), root.T @ root), ([6], [0.5], [[1e-6]])]
    rows = [({i: 1, i + 1: rng.normal()}, rng.normal(), rng.choice([0, 1e-14, 1])) for i in range(2, 7)]
    assert_precise(8, rows, potentials)


def test_a_constraint_can_mend_an_indefinite_potential(mode):
    saddle = [([0, 1], [1, 0], [[-1, 0], [0, 3]])]
    result = gm.exact(built(2, [({0: 1, 1: -1}, 0, 0)], saddle))
    assert_allclose([*result.mean, *result.var], 0.5)
    with pytest.raises(gm.NotPositiveDefiniteError, match="indefinite"):
        gm.exact(built(2, [({0: 1, 1: -2}, 0, 0)], saddle))


def test_draws_keep_constraints_and_spreads():
    result, truth = assert_precise(4, [*chain(3, 7, 1e8, 1e-10), ({0: 1, 2: -1, 3: 1e-5}, 0, 0)])
    draws = result.sample(4000, rng=0)
    assert_allclose(draws[:, 2] - draws[:, 0], 1e-5 * draws[:, 3], atol=1e-10)
    assert_allclose(draws.var(0), truth.var, rtol=0.1)
    assert np.diff(draws[:, :2]).var() == pytest.approx(1e-10, rel=0.1)


# Singular models


@pytest.mark.parametrize("variance", [1, 1e-20, 0])
def test_what_floats_is_named(mode, variance):
    loop = [({i: 0.3, j: -0.3}, 0, variance) for i, j in ((2, 3), (3, 4), (4, 2))]
    with pytest.raises(gm.NotPositiveDefiniteError, match="singular") as error:
        gm.exact(built(6, [*chain(2, 0, 1e12, 1e-20), *loop]))
    assert error.value.nodes == [2, 3, 4, 5]


@pytest.mark.parametrize("seed", range(20))
def test_rows_that_differ_only_by_rounding_determine_nothing_more(seed):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((7, 4)) @ rng.standard_normal((4, 5)) * 10.0 ** rng.integers(-8, 8, 5)
    with pytest.raises(gm.NotPositiveDefiniteError, match="singular"):
        gm.exact(built(5, [(dict(enumerate(a)), 0, rng.choice([0, 1e-20, 1, 1e12])) for a in A]))


def test_a_growing_chain_is_not_singular():
    result = gm.exact(built(200, [({0: 1}, 1, 1), *(({i: -2, i + 1: 1}, 0, 1) for i in range(199))]))
    assert_allclose(result.mean, 2.0 ** np.arange(200), rtol=1e-12)
    assert_allclose(result.var, (4.0 ** np.arange(1, 201) - 1) / 3, rtol=1e-12)


@pytest.mark.parametrize("prior", [1e30, 1e60, 1e100, 1e300])
def test_a_prior_of_any_size_is_kept_or_refused(prior):
    try:
        result = gm.exact(stiff.surveyed_grid(12, 1e-8, prior))
    except gm.ModelError as error:
        assert prior > 1e30
        assert "too far apart" in str(error)
    else:
        assert_allclose(result.var, prior, rtol=1e-6)
        assert abs(result.mean[0]) < 1e-6 * prior**0.5


# Repeated and contradictory constraints


@pytest.mark.parametrize("origin", [0, 1e9])
@pytest.mark.parametrize("seed", range(6))
def test_constraints_that_repeat_but_for_rounding(seed, origin):
    rng = np.random.default_rng(seed)
    A, x = rng.standard_normal((4, 7)), origin + rng.standard_normal(7)
    A[1] = A[0] + 1e-4 * A[1]
    priors = [({i: 1}, origin, 10.0 ** rng.integers(0, 12)) for i in range(7)]
    rows, repeats = ([(dict(enumerate(a)), a @ x, 0) for a in B] for B in (A, rng.standard_normal((3, 4)) @ A))
    result, expected = gm.exact(built(7, [*priors, *rows, *repeats])), gm.exact(built(7, [*priors, *rows]))
    assert_allclose(result.mean, expected.mean, rtol=1e-9, atol=1e-9)
    assert_allclose(result.var, expected.var, rtol=1e-6)
    assert result.log_evidence == pytest.approx(expected.log_evidence, rel=1e-6 if not origin else 1e-3)


@pytest.mark.parametrize(("origin", "gap"), [(0, 1e-12), (1e9, 1e-3)])
def test_a_contradiction_names_its_factors_and_no_others(mode, origin, gap):
    f = built(6, [({0: 1}, origin, 1), ({3: 1, 4: -1}, 1, 0), ({3: 2, 4: -2}, 2, 0), ({4: 1, 5: 1}, 0, 0)])
    for name, (i, j, z) in {"ab": (0, 1, 0.1), "bc": (1, 2, 0.2), "cd": (2, 3, 5), "ac": (0, 2, 0.3)}.items():
        f.add_measurement({i: -1, j: 1}, z, cov=0, name=name)
    assert gm.exact(f).mean[2] == pytest.approx(origin + 0.3)
    f.remove_factor("ac")
    f.add_measurement({0: -1, 2: 1}, 0.3 + gap, cov=0, name="ac")
    with pytest.raises(gm.ModelError, match="factors 'ab', 'bc', 'ac' contradict each other"):
        gm.exact(f)


def test_a_contradiction_through_zeros():
    with pytest.raises(gm.ModelError, match="factors 'f0', 'f1', 'f2', 'f3', 'f4' contradict"):
        gm.exact(built(4, [({0: 1}, 0, 0), *(({i: 1, i + 1: -1}, 0, 0) for i in range(3)), ({3: 1}, 1e-30, 0)]))


def test_rows_without_terms():
    assert_precise(1, [({0: 0}, 2, 4), ({0: 1}, 1, 3)], [([0], [1], [[2]])])
    rows = [({0: 0}, 0, 0), ({0: 0}, 2, 4), ({0: 1}, 1, 0)]
    assert gm.exact(built(1, rows)).log_evidence == pytest.approx(stats.norm(0, 2).logpdf(2))
    with pytest.raises(gm.ModelError, match="factors 'f2', 'f3' contradict"):
        gm.exact(built(1, [*rows, ({0: 1}, 2, 0)]))
    with pytest.raises(gm.ModelError, match="factor 'f3' contradicts itself"):
        gm.exact(built(1, [*rows, ({0: 0}, 1, 0)]))


# Large models


@pytest.mark.parametrize("tight", [1e-20, 0])
def test_a_large_grid_equals_the_one_with_its_tight_edges_contracted(tight):
    side, rng = 40, np.random.default_rng(0)
    A, x = stiff.differences(side), rng.integers(-99, 99, side * side)
    bound = rng.random(A.shape[0]) < 0.3
    noise = np.where(bound, 0, rng.standard_normal(len(bound)))
    f = built(side * side, [({0: 1}, 1e9 + x[0], 1e12)])
    f.add_measurements(A, A @ x + noise, cov=np.where(bound, tight, 1.0))
    serial, result = gm.exact(f, workers=1), gm.exact(f, workers=3)
    assert_array_equal([serial.mean, serial.var], [result.mean, result.var])

    piece = csgraph.connected_components(A[bound].T @ A[bound])[1]
    members = sparse.eye_array(piece.max() + 1, format="csr")[piece][:, 1:]  # the first piece is held still
    B = A[~bound] @ members
    cov = np.linalg.inv((B.T @ B).toarray())
    assert_allclose(result.mean - 1e9 - x, members @ (cov @ (B.T @ noise[~bound])), atol=1e-6)
    assert_allclose(result.var, 1e12 + members @ cov.diagonal(), rtol=1e-13)
    gap = np.zeros(side * side)
    gap[[0, -1]] = -1, 1
    assert gap @ result.solve(gap) == pytest.approx(cov[piece[-1] - 1, piece[-1] - 1], rel=1e-9)


SYSTEMS = {
    "moving average": gm.templates.arima([0.5], [-0.6], differences=1),
    "fixed season": gm.templates.local_level(0.1, observation_cov=1) + gm.templates.seasonal(12, 2, 0.0),
    "decay": gm.LinearDynamicalSystem(
        transition=[[0.7, 0.3], [0.2, 0.6]], observation=[[1, 0]], process_cov=0, observation_cov=1, initial_cov=1
    ),
    "known start": gm.LinearDynamicalSystem(
        transition=0.5, observation=1, process_cov=0, observation_cov=1, initial_cov=0, initial_mean=3
    ),
}


@pytest.mark.parametrize("steps", [40, 90, 3000])
@pytest.mark.parametrize("name", SYSTEMS)
def test_a_system_with_singular_noise_equals_its_smoother(name, steps, rng):
    y = rng.standard_normal(steps)
    y[20:23] = np.nan
    result, smoothed = gm.exact(gm.templates.kalman_factors(SYSTEMS[name], y)), gm.kalman_smoother(SYSTEMS[name], y)
    assert_allclose(result.mean, smoothed.mean.ravel(), atol=1e-9)
    assert_allclose(result.var, smoothed.var.ravel(), rtol=1e-8, atol=1e-14)
    assert result.log_evidence == pytest.approx(smoothed.log_likelihood, rel=1e-11)


@pytest.mark.parametrize("seed", range(6))
def test_a_fading_chain_of_exact_rows_in_any_order(seed):
    rng, count = np.random.default_rng(seed), 1500
    name, rate = rng.permutation(count).tolist(), rng.choice([0.01, 0.3])
    rows = [({name[0]: 2}, 3, 0), *(({name[i]: -rate, name[i + 1]: 1}, 1, 0) for i in range(count - 1))]
    result = gm.exact(built(count, [rows[k] for k in rng.permutation(count)]))
    limit = 1 / (1 - rate)
    assert_allclose(result.mean[name], limit + (1.5 - limit) * rate ** np.arange(count), rtol=1e-14)
    assert result.var.max() < 1e-30
    assert result.log_evidence == pytest.approx(-np.log(2), abs=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_a_fading_state_seen_through_noise_in_any_order(seed):
    rng, count, prior = np.random.default_rng(seed), 1500, seed % 2
    name, fade, y = rng.permutation(count).tolist(), 0.9 ** np.arange(count), rng.standard_normal(count)
    rows = [({name[0]: 1}, 3, prior), *(({name[i]: -0.9, name[i + 1]: 1}, 1, 0) for i in range(count - 1))]
    expected = 10 - 7 * fade
    rows += [({name[i]: 1}, expected[i] + y[i], 1) for i in range(count)]
    result = gm.exact(built(count, [rows[k] for k in rng.permutation(len(rows))]))
    variance = prior / (1 + prior * fade @ fade)
    assert_allclose(result.mean[name], expected + fade * variance * (fade @ y), rtol=1e-10)
    assert_allclose(result.var[name], variance * fade**2, rtol=1e-8, atol=1e-30)
    gain = variance * (fade @ y) ** 2 - np.log1p(prior * fade @ fade)
    assert result.log_evidence == pytest.approx(stats.norm.logpdf(y).sum() + gain / 2, abs=1e-7)


def test_a_front_in_several_parts_gives_the_same_answers(monkeypatch):
    f = stiff.surveyed_grid(9, 0, 1e10)
    f.add_potential(list(range(81)), h=np.arange(81.0), J=gallery.grid_laplacian((9, 9)))
    whole = gm.exact(f)
    expected = whole.mean, whole.var, whole.log_evidence, whole.solve(np.arange(81.0))
    monkeypatch.setattr(row_factor, "PIECE_WORK", 3000)
    cut = gm.exact(f)
    for actual, wanted in zip((cut.mean, cut.var, cut.log_evidence, cut.solve(np.arange(81.0))), expected):
        assert_allclose(actual, wanted, rtol=1e-11)


def test_an_interruption_stops_every_thread(monkeypatch):
    f, calls = stiff.surveyed_grid(120, 0, 1e10), []

    def interrupt(self, amount):
        calls.append(amount)
        if len(calls) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(row_factor, "PIECE_WORK", 100_000)
    monkeypatch.setattr(row_factor, "Progress", type("Bar", (row_factor.Progress,), {"advance": interrupt}))
    with pytest.raises(KeyboardInterrupt):
        gm.exact(f, workers=2)
    assert len(calls) < 20


# init=


@pytest.mark.parametrize("tight", [1, 1e-16, 0])
def test_init_reuses_a_plan_that_fits(monkeypatch, tight):
    f = stiff.surveyed_grid(8, tight, 1e4)
    earlier = gm.exact(stiff.surveyed_grid(8, 2, 1))
    f.remove_factor(f.factors[5])
    fresh = gm.exact(f)
    monkeypatch.delattr(plan, "analyse")
    again = gm.exact(f, init=earlier)
    assert_allclose([again.mean, again.var], [fresh.mean, fresh.var], rtol=1e-8, atol=1e-8)
    assert again.log_evidence == pytest.approx(fresh.log_evidence)


def test_init_starts_afresh_if_it_does_not_fit():
    J, h = gallery.grid_laplacian((6, 6)), np.arange(36.0)
    scalars = gm.exact(gm.GaussianGraph.from_information(h, J))
    for earlier in (scalars, gm.exact(gm.templates.diabetes()), gm.exact(built(36, chain(36, 0, 1, 0)))):
        result = gm.exact(gm.GaussianGraph.from_information(h, J, dims=3), init=earlier)
        assert_allclose(result[1].cov, np.linalg.inv(J.toarray())[3:6, 3:6])
    with pytest.raises(gm.ModelError, match="init is a str; expected an earlier result of exact"):
        gm.exact(gm.templates.diabetes(), init="priors")
