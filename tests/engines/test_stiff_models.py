"""Message passing is right to a thousandth of a standard deviation, or says to use `exact`."""

import os
from fractions import Fraction
from functools import partial

import cases
import numpy as np
import precise
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gaussgm as gm
from gaussgm.sparse.residuals import precise_residual

ENGINES = cases.ENGINES | {
    "priors": partial(gm.gabp, init="priors", schedule="sequential"),
    "residual": partial(gm.gabp, schedule="residual"),
}
PASSING = [name for name in cases.ENGINES if name != "exact"]


def built(size, measurements):
    """A factor graph of scalars from (columns, coefficients, z, variance), and its marginals in high precision."""
    f = gm.FactorGraph()
    f.add_variables(range(size))
    for columns, A, z, variance in measurements:
        f.add_measurement(dict(zip(columns, A)), z, cov=variance)
    return f, precise.factor_graph(size, [(list(c), [list(A)], [z], [[s]]) for c, A, z, s in measurements])


def chain(count, start, prior, step):
    steps = [((i, i + 1), (-1, 1), 1, step * (1 + i % 3 / 7)) for i in range(count - 1)]
    return built(count, [((0,), (1,), start, prior), *steps])


def assert_right(result, truth):
    allowed = 1e-3 * np.sqrt(truth.var) + 4 * np.spacing(np.abs(truth.mean))
    assert (np.abs(result.mean - truth.mean) <= allowed).all()
    if result.exact_variances:
        assert_allclose(result.var, truth.var, rtol=2e-3)


@pytest.mark.parametrize("name", PASSING)
@pytest.mark.parametrize("case", [(40, 5e6, 100, 1e-8), (10, 1.7e9, 1, 1e-8)])
def test_chains_far_from_the_origin(mode, name, case):
    f, truth = chain(*case)
    for model in (f, f.to_graph()):
        assert_right(ENGINES[name](model), truth)


def test_refined_beliefs_and_messages_agree():
    f, truth = chain(10, 1.7e9, 1, 1e-8)
    result = gm.gabp(f)
    assert result[4].mean == pytest.approx(truth.mean[4], abs=1e-3)
    assert (result[4].h / result[4].J).item() == pytest.approx(result.mean[4], rel=1e-15)


@pytest.mark.parametrize("options", [{}, {"init": "priors", "schedule": "sequential"}])
@pytest.mark.parametrize(("start", "step"), [(5, 1e-10), (5e6, 1e-4), (1.7e9, 1e-4), (1.7e9, 1e-8)])
def test_refined_messages_are_still_the_kalman_filter(start, step, options):
    rows = [((0,), (1,), start, 1), ((0, 1), (-1, 1), 0, step), ((1,), (1,), start + 2, 1), ((1, 2), (-1, 1), 1, step)]
    later = [((2,), (1,), start - 1, 1), ((2, 3), (-1, 1), 0, step)]
    result = gm.gabp(built(4, rows + later)[0], **options)
    for law, truth, k in [
        (result.message("f3", 2), built(3, rows)[1], 2),
        (result.cavity(1, "f3"), built(2, rows[:3])[1], 1),
        (result.cavity(2, "f4"), built(3, rows)[1], 2),
    ]:
        assert_allclose([law.mean[0], (law.h / law.J).item()], truth.mean[k], rtol=0, atol=1e-4)
        assert_allclose(law.var, truth.var[k], rtol=1e-4)
    flat = result.message("f5", 2)
    assert not flat.h.any() and not flat.J.any()


@pytest.mark.parametrize("scope", [2, 3])
@pytest.mark.parametrize("dim", [1, 2])
def test_refined_messages_are_a_fixed_point(dim, scope):
    f, rng = gm.FactorGraph(), np.random.default_rng(0)
    f.add_variables(range(5), dim)
    for k in range(5):
        f.add_prior(k, 1e9 + rng.normal(size=dim), cov=1)
    for first in range(0, 4, scope - 1):
        f.add_measurement(dict(zip(range(first, 5), [1] * (scope - 1) + [1 - scope])), [1] * dim, cov=1e-8)
    result = gm.gabp(f)
    again = gm.gabp(f, init=result, iterations=0)
    assert_allclose(again.mean, result.mean, rtol=1e-6)  # rounding, magnified by the stiffness


def test_a_stiff_loop_through_a_feedback_node(mode):
    steps = [((0, 1), 30, 1e-6), ((1, 2), 30, 3), ((2, 3), 30, 1.3e-6), ((0, 3), 90, 5)]
    f, truth = built(4, [((0,), (1,), 0, 1e6), *((ends, (-1, 1), z, s) for ends, z, s in steps)])
    result = gm.fmp(f)
    assert_right(result, truth)
    assert_allclose(result.mean, [0, 30, 60, 90], atol=0.1)


@pytest.mark.parametrize("name", PASSING)
@pytest.mark.parametrize("variance", [1e-13, 1e-14, 1e-20])
def test_a_valid_model_is_never_called_singular(mode, name, variance):
    pair = built(2, [((0,), (1,), 5, 3), ((0, 1), (-0.7, 1), 1, variance)])[0]
    for model in (pair, chain(20, 0, 1e8, 1e8 * variance)[0]):
        with pytest.raises(gm.ConvergenceError, match=r"valid, but too stiff.*exact\(model\)"):
            ENGINES[name](model)
        report = gm.diagnose(model)
        assert report.positive_definite
        assert "exact(model)" in str(report)


@pytest.mark.parametrize("name", PASSING)
def test_exact_factors_are_refused_by_name(name):
    f = chain(3, 0, 1, 1)[0]
    f.add_measurement({0: 1, 2: 1}, 0, cov=0, name="balance")
    with pytest.raises(gm.GaussGMError, match=r"'balance'.*exact"):
        ENGINES[name](f)


@pytest.mark.parametrize("seed", range(1000 if os.environ.get("GAUSSGM_SWEEP") == "full" else 15))
def test_random_stiff_models(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(3, 10)
    x = rng.normal(size=size) + rng.choice([0, 1e3, 1e6, 1e9])
    scopes = [(0,), *((rng.integers(i), i) for i in range(1, size))]
    scopes += [rng.choice(size, rng.integers(1, 4), replace=False) for _ in range(seed % 4)]
    spread, measurements = rng.uniform(0, 10), []
    for scope in scopes:
        A, variance = rng.normal(size=len(scope)), 10 ** rng.uniform(-spread, spread / 2)
        measurements.append((list(map(int, scope)), A, A @ x[list(scope)] + rng.normal() * variance**0.5, variance))
    f, truth = built(size, measurements)
    refusals = []
    for name in [*PASSING, "priors", "residual"]:
        try:
            assert_right(ENGINES[name](f), truth)
        except gm.ConvergenceError as error:
            assert "exact(model)" in str(error)
            refusals.append(name)
    if (truth.var * f.to_graph().J.diagonal()).sum() < 1e11:
        assert not {"convergent", "convergent_m", "fmp"} & set(refusals)


@pytest.mark.parametrize("condition", [7e5, 1e9])
@pytest.mark.parametrize("seed", range(4))
def test_an_ill_conditioned_chain_of_vectors_beside_a_cycle(mode, seed, condition):
    rng = np.random.default_rng(seed)
    near = np.abs(np.subtract.outer(*[np.arange(20) // 4] * 2)) <= 1
    J = rng.normal(size=(20, 20)) * near
    values = np.linalg.eigvalsh(J := J + J.T)
    J = sparse.block_diag([J + (np.ptp(values) / condition - values[0]) * np.eye(20), np.eye(3) + 0.2]).toarray()
    h = rng.normal(size=23)
    result = gm.gabp(gm.GaussianGraph.from_information(h, J, dims=[4] * 5 + [1] * 3))
    truth = precise.graph(h, J)
    assert_right(result, truth)
    assert_allclose(result.var[:20], truth.var[:20], rtol=1e-4)


def test_the_precise_residual_keeps_what_cancels(rng):
    A, x = rng.normal(size=(5, 7)) * 10.0 ** rng.integers(-8, 8, (5, 1)), 1e9 + rng.normal(size=7)
    b = A @ x
    truth = [float(Fraction(c) - sum(Fraction(a) * Fraction(y) for a, y in zip(row, x))) for c, row in zip(b, A)]
    assert (np.abs(precise_residual(b, sparse.csr_array(A), x) - truth) <= 1e-22 * (np.abs(A) @ x)).all()


def test_merging_keeps_the_evidence():
    f, truth = chain(6, 1e6, 2, 0.1)
    merged = gm.clustering.merge(f, [[4, 1], [0, 5]])
    assert gm.exact(merged).log_evidence == pytest.approx(truth.log_evidence, abs=1e-6)


def test_intervals():
    lower, upper = gm.gabp(gm.GaussianGraph.from_information([4, 0], np.diag([4.0, 1]))).interval()
    assert_allclose([lower, upper], [[1 - 0.979982, -1.959964], [1.979982, 1.959964]], atol=1e-6)
