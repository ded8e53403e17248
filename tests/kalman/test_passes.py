"""The passes on raw arrays: the gradient, and each way in which work is saved or cut up."""

from dataclasses import replace

import numpy as np
import precise
import pytest
from cases import with_gaps
from numpy.testing import assert_allclose, assert_array_equal

import gaussgm as gm
from gaussgm import templates
from gaussgm.kalman import batch, passes, spans
from gaussgm.kalman.passes import Passes
from gaussgm.runtime import compiling_everything
from gaussgm.runtime.compiler import plain

KEYWORDS = {
    "transition": "transition",
    "transition_offset": "shift",
    "process_cov": "process_cov",
    "observation": "observation",
    "observation_offset": "offset",
    "observation_cov": "observation_cov",
    "initial_mean": "initial_mean",
    "initial_cov": "initial_cov",
}
DEAR = "transition", "observation", "observation_cov"


def random_keywords(rng, d, p, singular=False, lead=()):
    def cov(size):
        root = rng.integers(-4, 5, (*lead, size, size)) / 4 + 2 * np.eye(size)
        root[..., 0] *= not singular
        return root @ root.swapaxes(-1, -2)

    return {
        "transition": 0.9 * np.linalg.qr(rng.standard_normal((*lead, d, d)))[0],
        "transition_offset": rng.standard_normal((*lead, d)),
        "process_cov": cov(d),
        "observation": rng.standard_normal((*lead, p, d)),
        "observation_offset": rng.standard_normal((*lead, p)),
        "observation_cov": cov(p),
        "initial_mean": rng.standard_normal(d),
        "initial_cov": np.eye(d),
    }


def assert_same(found, expected):
    for name in ("log_likelihoods", "mean", "cov", "cross_cov"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("kind", ["plain", "singular", "diffuse", "partly diffuse", "varying", "settling", "stiff"])
def test_the_gradient_matches_precise_differences(mode, kind, rng):
    steps = {"settling": 70, "stiff": 30}.get(kind, 9)
    keywords = random_keywords(rng, 3, 2, kind == "singular", (steps,) * (kind == "varying"))
    y = with_gaps(gm.LinearDynamicalSystem(**keywords).simulate(steps, rng)[1], rng, 0.2 * (kind != "settling"))
    start = {"diffuse": [np.inf] * 3, "partly diffuse": [1, np.inf, 2], "stiff": [1e14, 1, 1]}.get(kind, [1.0] * 3)
    keywords["initial_cov"] = np.diag(start)
    run, step = Passes.of(gm.LinearDynamicalSystem(**keywords), y), precise.mp.mpf(10) ** -40
    gradients = [replace(run, row_form=rows).gradient(DEAR)[1] for rows in (False, True)]
    level = precise.system(y, **keywords, smooth=False).precise_log_likelihood
    for keyword, name in KEYWORDS.items():
        change = rng.standard_normal(keywords[keyword].shape)
        change = change + change.swapaxes(-1, -2) if name.endswith("_cov") else change
        if name == "initial_cov":
            change *= np.outer(np.isfinite(start), np.isfinite(start))
        moved = keywords | {keyword: precise.numbers(keywords[keyword]) + step * precise.numbers(change)}
        slope = float((precise.system(y, **moved, smooth=False).precise_log_likelihood - level) / step)
        for part in (getattr(gradient, name) for gradient in gradients):
            assert np.sum(part * (change[: len(part)] if kind == "varying" else change)) == pytest.approx(
                slope, 1e-7, 1e-9
            )


@pytest.mark.parametrize("d", [1, 3, 9])
def test_settled_covariances_are_those_of_the_row_form(d, rng):
    system = gm.LinearDynamicalSystem(**random_keywords(rng, d, 2))
    y = system.simulate(1200, rng)[1].copy()
    y[400, 0] = y[800:803] = np.nan
    run = Passes.of(system, y)
    rows = replace(run, row_form=True)
    assert_same(run.smooth(cross=True), rows.smooth(cross=True))
    assert_same(run.filter(predicted=True, origin=300), rows.filter(predicted=True, origin=300))
    assert_array_equal(run.filter().cov[350], run.filter().cov[399])


def test_a_slow_drift_is_not_taken_for_settling():
    system = templates.local_level(1e-17, observation_cov=1e17, initial_cov=1)
    assert gm.kalman_filter(system, np.zeros(100_000)).var[-1, 0] == pytest.approx(1, rel=1e-10)
    system = templates.local_level(0, observation_cov=1e10, initial_cov=1)
    assert gm.kalman_filter(system, np.zeros(100_000)).var[-1, 0] == pytest.approx(1 / (1 + 1e-5), rel=1e-10)


@pytest.mark.parametrize("start", [1, "diffuse"])
def test_a_sparse_transition_with_an_empty_row(start, rng):
    system = templates.seasonal(19, var=0.1, observation_cov=1) + templates.autoregressive([0.0], 1)
    system = system.replace(initial_cov=start)
    run = Passes.of(system, with_gaps(system.simulate(90, rng)[1], rng, 0.1) if start == 1 else rng.random((90, 1)))
    with compiling_everything():  # as Python, every transition is dense
        assert_same(run.smooth(cross=True), replace(run, row_form=True).smooth(cross=True))


@pytest.mark.parametrize("start", [1, 1e20, "diffuse"])
def test_cutting_the_work_up_changes_nothing(start, rng, monkeypatch):
    system = gm.LinearDynamicalSystem(**random_keywords(rng, 3, 2) | {"initial_cov": start})
    lengths = np.array([30, 0, 1, 45, 4, 30])
    y = with_gaps(rng.standard_normal((lengths.sum(), 2)), rng)
    y[31:60] = np.nan
    alone = [Passes.of(system, series) for series in np.split(y, lengths.cumsum()[:-1])]
    smoothed, gradients = [run.smooth() for run in alone], [run.gradient(DEAR)[1] for run in alone]
    monkeypatch.setattr(batch, "WORK_PER_CALL", 2000)
    monkeypatch.setattr(passes, "WORK_PER_BATCH", 8000)
    together = Passes.of(system, y, lengths)
    for name in ("log_likelihoods", "mean", "cov"):
        expected = np.concatenate([getattr(one, name) for one in smoothed])
        assert_allclose(getattr(together.smooth(), name), expected, rtol=1e-9, atol=1e-9)
    for found, shares in zip(together.gradient(DEAR)[1], zip(*gradients)):
        assert_allclose(found, sum(share for share in shares if share.size), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("kind", ["gaps", "settling", "diffuse", "stiff backwards"])
def test_one_series_has_the_same_bits_on_any_number_of_threads(kind, rng, monkeypatch):
    keywords = random_keywords(rng, 9, 2) | {"initial_cov": "diffuse" if kind == "diffuse" else 1}
    y = with_gaps(rng.standard_normal((900, 2)), rng, 0.002 if kind == "settling" else 0.1)
    if kind == "stiff backwards":  # later readings say ever more about the early states, so P - P N P cancels
        keywords |= {"transition": keywords["transition"] / 0.9 * 1.008, "process_cov": 0}
    run, found, cuts = Passes.of(gm.LinearDynamicalSystem(**keywords), y), [], []
    cut = spans.cut
    monkeypatch.setattr(spans, "cut", lambda *arguments: cuts.append(cut(*arguments)) or cuts[-1])
    monkeypatch.setattr(spans, "WORK_PER_SPAN", 1)
    monkeypatch.setattr(spans, "LEAST_SHARE", 0)
    monkeypatch.setattr(spans, "OVERHEAD", 0)
    monkeypatch.setattr(passes, "WORK_PER_BATCH", 1000)
    for threads in (1, 2, 3):
        monkeypatch.setattr(spans, "usable_cores", lambda threads=threads: threads)
        with compiling_everything():
            found.append(run.smooth(cross=True))
    assert {len(cursors) for cursors in cuts} == {2, 3}
    assert (len(cuts) > 2) == (kind == "stiff backwards")
    for name in ("log_likelihoods", "mean", "cov", "cross_cov"):
        for other in found[1:]:
            assert_array_equal(getattr(other, name), getattr(found[0], name))


def test_independent_sensors_are_one_sensor_of_their_mean(rng):
    y = rng.standard_normal((40, 500))
    many = gm.LinearDynamicalSystem(
        transition=1, observation=np.ones((500, 1)), process_cov=1, observation_cov=1, initial_cov="diffuse"
    )
    found, one = (
        gm.kalman_smoother(many, y),
        gm.kalman_smoother(templates.local_level(1, observation_cov=1 / 500), y.mean(1)),
    )
    assert_allclose(found.mean, one.mean, atol=1e-12)
    assert_allclose(found.var, one.var)


def test_plain_numba_can_take_every_kernel():
    """It follows each name that a function mentions, attributes too, so none may be the function's own."""
    kernels = batch.filter_rows, batch.filter_covariances, batch.smooth_covariances, batch.smooth_rows
    for kernel in (*kernels, batch.score_covariances):
        assert plain.dispatcher(kernel.as_python).__name__ == kernel.as_python.__name__


@pytest.mark.parametrize("kind", ["dense", "sparse", "banded"])
@pytest.mark.parametrize("d", [5, 9, 17, 32, 33, 53, 130])
def test_products_by_strips_and_lanes_match_the_textbook(d, kind, rng):
    keywords = random_keywords(rng, d, 2) | {"process_cov": np.eye(d) + 0.1}
    A, C, Q, R = (keywords[name] for name in ("transition", "observation", "process_cov", "observation_cov"))
    if kind == "sparse":
        A *= rng.random((d, d)) < 0.1
        A[1] = 0
    elif kind == "banded":
        A[:] = rng.uniform(-0.6, 0.6, (d, d)) * (np.tri(d, k=1) - np.tri(d, k=-2))
    predicted, filtered = [np.eye(d)], []
    for _ in range(6):
        P = predicted[-1]
        filtered.append(P - P @ C.T @ np.linalg.solve(C @ P @ C.T + R, C @ P))
        predicted.append(A @ filtered[-1] @ A.T + Q)
    cov, cross = np.array(filtered), np.zeros((6, d, d))
    for t in range(4, -1, -1):
        gain = np.linalg.solve(predicted[t + 1], A @ filtered[t]).T
        cov[t], cross[t] = filtered[t] + gain @ (cov[t + 1] - predicted[t + 1]) @ gain.T, gain @ cov[t + 1]
    run = Passes.of(gm.LinearDynamicalSystem(**keywords), rng.standard_normal((6, 2)))
    with compiling_everything():
        found = run.smooth(cross=True)
        assert_allclose(run.smooth().cov, cov, rtol=0, atol=1e-11)
    assert not len(found._rooted)  # the row form would hide a wrong product
    assert_allclose(found.cov, cov, rtol=0, atol=1e-11)
    assert_allclose(found.cross_cov, cross, rtol=0, atol=1e-11)
    assert_array_equal(found.cov, found.cov.swapaxes(1, 2))
