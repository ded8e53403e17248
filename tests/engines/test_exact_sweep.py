"""`exact` on random factor graphs with every kind of noise, against high precision. GAUSSGM_SWEEP=full runs 1,000."""

import os

import numpy as np
import precise
import pytest
from numpy.testing import assert_allclose

import gaussgm as gm

FULL = os.environ.get("GAUSSGM_SWEEP") == "full"


def random_variances(rng, count, style):
    if style % 2:
        return rng.choice([0, 1e-20, 1e-14, 1e-8, 1, 1e6, 1e12], count)
    return np.where(rng.random(count) < 0.15, 0, 10 ** rng.uniform(-20, 12, count))


def random_entries(rng, shape, style):
    """Whole numbers make rows that depend on each other exactly, and quantities that cancel."""
    if style < 2:
        return rng.standard_normal(shape)
    entries = rng.choice([-1.0, 1, 1, 0, 2], shape)
    return np.where(entries.any(1, keepdims=True), entries, 1)


def random_graph(seed):
    """The dimensions, and each factor's (scope, A, z, variances). Exact rows hold exactly at one point."""
    rng, style = np.random.default_rng(seed), seed % 4
    dims = rng.integers(1, 1 + rng.choice([1, 3]), rng.integers(2, 13 if seed % 10 else 24))
    origin = rng.choice([0, 1e3, 1e6, 1e9]) * rng.choice([1, 1, 0], dims.sum())
    x = np.split(origin + rng.integers(-999, 999, dims.sum()) / 64, np.cumsum(dims)[:-1])
    factors = []

    def add(scope, A, variances):
        z = A @ np.concatenate([x[i] for i in scope]) + np.sqrt(variances) * rng.standard_normal(len(A))
        factors.append(([int(i) for i in scope], A, z, variances))

    for i, dim in enumerate(dims):
        others = rng.choice(i, min(i, rng.integers(0, 3)), replace=False)
        A = np.hstack([np.eye(dim), *(random_entries(rng, (dim, dims[j]), style) for j in others)])
        add([i, *others], A, random_variances(rng, dim, style))
    for _ in range(rng.integers(0, 2 * len(dims))):
        scope, height = rng.choice(len(dims), rng.integers(1, min(len(dims), 3) + 1), replace=False), rng.integers(1, 3)
        variances = random_variances(rng, height, style)
        if style < 2:  # z is rounded, so further exact rows would not quite agree with the first
            variances[variances == 0] = 1e-20
        add(scope, random_entries(rng, (height, dims[scope].sum()), style), variances)
    for scope, A, z, variances in list(factors):
        if not variances.all() and rng.random() < 0.3:
            factors.append((scope, 4 * A[variances == 0], 4 * z[variances == 0], variances[variances == 0]))
    return dims, [factors[k] for k in rng.permutation(len(factors))]


def built(dims, factors):
    graph = gm.FactorGraph()
    for label in np.arange(len(dims)).tolist():
        graph.add_variable(label, dims[label])
    for scope, A, z, variances in factors:
        graph.add_measurement(dict(zip(scope, np.hsplit(A, np.cumsum(dims[scope])[:-1]))), z, cov=variances)
    return graph


def reference(dims, factors):
    columns = np.split(np.arange(dims.sum()), np.cumsum(dims)[:-1])
    return precise.factor_graph(dims.sum(), [(np.concatenate([columns[i] for i in f[0]]), *f[1:]) for f in factors])


def check(seed):
    dims, factors = random_graph(seed)
    result, truth = gm.exact(built(dims, factors)), reference(dims, factors)
    # A true zero may keep the square of the 32nd digit of the largest deviation, and a mean that digit of the largest.
    std = np.sqrt(truth.var) + 1e-22 * np.sqrt(truth.var.max())
    allowed = 1e-6 * std + np.spacing(np.abs(truth.mean)) + 1e-27 * np.abs(truth.mean).max()
    assert (np.abs(result.mean - truth.mean) <= allowed).all()
    bound = 1e-6 * np.outer(std, std)
    assert (
        np.abs(result.solve(np.eye(len(std))) - truth.cov) <= bound + 1e-26 * std.max() ** 2 * (1 - np.eye(len(std)))
    ).all()
    assert (np.abs(result.joint(range(len(dims))).cov - truth.cov) <= bound).all()
    assert (np.abs(result.var - truth.var) <= bound.diagonal()).all()
    assert_allclose(result.log_evidence, truth.log_evidence, rtol=1e-9, atol=1e-6)

    exact = [k for k, factor in enumerate(factors) if not factor[3].all()]
    if exact:
        scope, A, z, variances = factors[exact[seed % len(exact)]]
        size = np.abs(A) @ np.abs(np.concatenate([result[i].mean for i in scope]))
        false = (scope, 3 * A, 3 * z + 1e-3 + 1e-9 * size + 1e-10 * np.abs(truth.mean).max(), variances)
        with pytest.raises(gm.ModelError, match=r"contradict") as error:
            gm.exact(built(dims, [*factors, false]))
        assert f"'f{len(factors)}'" in str(error.value) or "more" in str(error.value)


@pytest.mark.parametrize("seed", range(1000 if FULL else 40))
def test_random_graphs(seed):
    check(seed)


@pytest.mark.parametrize("seed", range(1, 5))
def test_either_way_that_kernels_run(mode, seed):
    check(seed)
