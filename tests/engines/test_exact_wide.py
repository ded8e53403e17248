"""`exact` on factors over very many variables, and on intrinsic priors, against dense algebra."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import gaussgm as gm
from benchmarks import gallery, stiff
from gaussgm.sparse.stiff import Stiff

LOG_2PI = np.log(2 * np.pi)


def constrained(J, h, B, z):
    """Mean, covariance and log integral of exp(-x'Jx/2 + h'x) times the point mass at B x = z."""
    basis, start = linalg.null_space(B), np.linalg.lstsq(B, z, rcond=None)[0]
    inner = basis.T @ J @ basis
    cov = basis @ np.linalg.solve(inner, basis.T)
    mean = start + cov @ (h - J @ start)
    volume = len(inner) * LOG_2PI - np.linalg.slogdet(inner)[1] - np.linalg.slogdet(B @ B.T)[1]
    return mean, cov, h @ mean - mean @ J @ mean / 2 + volume / 2


def assert_matches(result, mean, cov, log_evidence):
    assert_allclose(result.mean, mean, atol=1e-8)
    assert_allclose(result.joint([7, 100, 3]).cov, cov[np.ix_([7, 100, 3], [7, 100, 3])], atol=1e-9)
    assert_allclose(result.var, cov.diagonal(), rtol=1e-7, atol=1e-13)
    assert_allclose(result.solve(np.cos(mean)), cov @ np.cos(mean), atol=1e-7)
    assert result.log_evidence == pytest.approx(log_evidence, abs=1e-7)


def field(J, h):
    f = gm.FactorGraph()
    f.add_variables(range(len(h)))
    f.add_potential(list(range(len(h))), h=h, J=J)
    return f


@pytest.mark.parametrize("shift", [0.1, 0])
@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("count", [1, 3])
def test_wide_constraints(shift, narrow, count, rng):
    J, h = gallery.grid_laplacian((18, 18), shift), rng.standard_normal(324)
    B = np.vstack(
        [np.ones(324), rng.standard_normal((count - 1, 324)), (np.eye(324)[4] - np.eye(324)[5])[None][:narrow]]
    )
    f, z = field(J, h), rng.standard_normal(len(B))
    f.add_measurements(B, z, cov=0)
    result, (mean, cov, log_evidence) = gm.exact(f), constrained(J.toarray(), h, B, z)
    assert_matches(result, mean, cov, log_evidence)
    draws = result.sample(2000, rng=0)
    assert_allclose(draws @ B.T, np.tile(z, (2000, 1)), atol=1e-9)
    assert np.abs(np.cov(draws.T) - cov).max() < 0.15 * cov.max()


@pytest.mark.parametrize("variance", [1e-20, 1e-3, 10])
@pytest.mark.parametrize("tight", [1, 1e-12])
def test_a_noisy_sum_is_a_constraint_with_one_more_variable(variance, tight):
    f, g = stiff.surveyed_grid(17, tight, 3), stiff.surveyed_grid(17, tight, 3)
    f.add_measurement(dict.fromkeys(range(289), 1), 50, cov=variance)
    g.add_variables(range(289, 289 + 17))
    for k in range(17):
        g.add_measurement(dict.fromkeys(range(17 * k, 17 * k + 17), 1) | {289 + k: -1}, 0, cov=0)
    g.add_measurement(dict.fromkeys(range(289, 289 + 17), 1), 50, cov=variance)
    result, expected = gm.exact(f), gm.exact(g)
    assert_allclose([result.mean, result.var], [expected.mean[:289], expected.var[:289]], rtol=1e-8)
    assert result.log_evidence == pytest.approx(expected.log_evidence, rel=1e-10)
    without = gm.exact(stiff.surveyed_grid(17, tight, 3))
    assert result.logdet == pytest.approx(without.logdet + np.log1p(without.solve(np.ones(289)).sum() / variance))


def test_a_sum_that_pins_down_a_vague_variable():
    f, variances = gm.FactorGraph(), np.append(1e12, np.full(299, 1e-6))
    f.add_variables(range(300))
    f.add_measurements(sparse.eye_array(300), np.ones(300), cov=variances)
    f.add_measurement(dict.fromkeys(range(300), 1), 0, cov=0)
    assert gm.exact(f).joint([0]).var[0] == pytest.approx(299e-6, rel=1e-9)
    assert_allclose(gm.exact(f).var, [299e-6, *variances[1:]], rtol=1e-9)
    assert gm.exact(f).mean[0] == pytest.approx(-299, rel=1e-12)


def test_wide_rows_that_repeat_contradict_or_leave_something_free(rng):
    J, h = gallery.grid_laplacian((18, 18), 0), rng.standard_normal(324)
    f = field(J, h)
    f.add_measurement({i: (-1) ** i for i in range(324)}, 0, cov=0, name="balance")
    with pytest.raises(gm.NotPositiveDefiniteError, match="singular: nothing determines 0, 1"):
        gm.exact(f)
    f.remove_factor("balance")
    f.add_measurement(dict.fromkeys(range(324), 1), 1, cov=0, name="sum")
    f.add_measurement(dict.fromkeys(range(324), 1 / 324), 1 / 324, cov=0, name="mean")
    assert_matches(gm.exact(f), *constrained(J.toarray(), h, np.ones((1, 324)), [1]))
    f.add_measurement(dict.fromkeys(range(324), 2), 3, cov=0, name="twice")
    with pytest.raises(gm.ModelError, match="factors 'sum', 'twice' contradict"):
        gm.exact(f)


@pytest.mark.parametrize("tight", [1, 0])
def test_a_sum_to_zero_row_makes_no_clique(tight):
    f = stiff.surveyed_grid(70, tight, 1)
    f.remove_factor(f.factors[-1])
    f.add_measurement(dict.fromkeys(range(4900), 1), 0, cov=0)
    assert gm.exact(f).var.min() > 0
    tracemalloc.start()
    result = gm.exact(f)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert abs(result.mean.sum()) < 1e-8
    assert peak < 4900**2


@pytest.mark.parametrize("intercept", [False, True])
def test_the_besag_model_of_germany(data, intercept):
    lines = [list(map(int, line.split())) for line in (data / "graphs" / "germany.graph").read_text().splitlines()[1:]]
    table, n, tau = np.loadtxt(data / "graphs" / "oral.txt"), 544, 12.5
    W = np.zeros((n, n))
    for region, _, *neighbours in filter(None, lines):
        W[region - 1, np.array(neighbours) - 1] = 1
    Q, y, noise = tau * (np.diag(W.sum(1)) - W), np.log(table[:, 2] / table[:, 1]), 1 / table[:, 2]
    A = np.hstack([np.eye(n), np.ones((n, int(intercept)))])
    B = np.append(np.ones(n), np.zeros(int(intercept)))[None]

    f = gm.FactorGraph()
    f.add_variables(range(A.shape[1]))
    f.add_prior(list(range(n)), 0, precision=sparse.csr_array(Q), null_space=np.ones(n))
    f.add_measurements(A, y, cov=noise)
    f.add_measurement(dict.fromkeys(range(n), 1), 0, cov=0)

    J = np.pad(Q, (0, int(intercept))) + A.T @ (A / noise[:, None])
    mean, cov, log_integral = constrained(J, A.T @ (y / noise), B, [0])
    prior = np.log(np.linalg.eigvalsh(Q)[1:]).sum() - (n - 1) * LOG_2PI
    assert_matches(gm.exact(f), mean, cov, log_integral + (prior - (LOG_2PI + np.log(noise) + y**2 / noise).sum()) / 2)


def test_a_table_whose_rows_and_columns_sum_to_zero(rng):
    side = 60
    y, unit, ones = rng.standard_normal((side, side)), sparse.eye_array(side), np.ones((1, side))
    f = gm.FactorGraph()
    f.add_variables(range(y.size))
    f.add_measurements(sparse.eye_array(y.size), y.ravel(), cov=1)
    f.add_measurements(sparse.vstack([sparse.kron(unit, ones), sparse.kron(ones, unit)]), np.zeros(2 * side), cov=0)
    result = gm.exact(f)
    assert_allclose(result.mean, (y - y.mean(0) - y.mean(1)[:, None] + y.mean()).ravel(), atol=1e-12)
    assert_allclose(result.var, (1 - 1 / side) ** 2, rtol=1e-12)


def test_many_long_noisy_sums(rng):
    y = rng.standard_normal((520, 300))
    f = gm.FactorGraph()
    f.add_variables(range(y.size))
    f.add_measurements(sparse.eye_array(y.size), y.ravel(), cov=1)
    f.add_measurements(sparse.kron(sparse.eye_array(520), np.ones((1, 300))), np.zeros(520), cov=2)
    assert_allclose(gm.exact(f).mean, (y - y.sum(1, keepdims=True) / 302).ravel(), atol=1e-12)


def test_partial_sums_that_cancel_leave_no_false_constraint(monkeypatch):
    monkeypatch.delattr(Stiff, "_softened")
    f = stiff.surveyed_grid(200, 0, 1)
    anchored = gm.exact(f).mean
    f.remove_factor(f.factors[-1])
    f.add_measurement(dict.fromkeys(range(200 * 200), 1), 0, cov=0)
    assert_allclose(gm.exact(f).mean, anchored - anchored.mean(), atol=1e-10)
