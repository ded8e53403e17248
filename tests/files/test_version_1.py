"""Files that release 0.1.0 wrote. They stand for users' files, so never write them again.

What each must hold is worked out here with dense arrays, from the model as it was typed.
"""

import datetime
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

import gaussgm as gm


@pytest.fixture(params=[".json", ".npz", "saved again as .json", "saved again as .npz"])
def load(request, tmp_path):
    def load(name):
        suffix = request.param.split()[-1]
        model = gm.load(Path(__file__).parents[1] / "samples" / f"v1-{name}{suffix}")
        if request.param != suffix:
            gm.save(model, tmp_path / f"model{suffix}")
            model = gm.load(tmp_path / f"model{suffix}")
        return model

    return load


def assert_posterior(graph, A, z, noise, h=0, J=0):
    """z = A x + noise, times the potential (h, J)."""
    precision = A.T @ np.linalg.solve(noise, A) + J
    mean = np.linalg.solve(precision, A.T @ np.linalg.solve(noise, z) + h)
    at_mean = multivariate_normal(z, noise).logpdf(A @ mean) + mean @ (h - np.dot(J, mean) / 2)
    result = gm.exact(graph)
    assert_allclose(result.mean, mean, rtol=1e-8)
    assert_allclose(result.var, np.diag(np.linalg.inv(precision)), rtol=1e-12)
    evidence = at_mean - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
    # The file holds z divided by its noise, and so rounded.
    assert_allclose(result.log_evidence, evidence, rtol=1e-12, atol=np.spacing(z.max()))


def test_every_kind_of_factor(load):
    graph = load("survey")
    assert [(label, graph.dim(label)) for label in graph] == [("p", 2), ("q", 2), ("bias", 1)]
    assert {name: graph.scope(name) for name in graph.factors} == {
        "start": ["p"],
        "f0": ["bias"],
        "step": ["q", "p"],
        "zero term": ["q", "bias", "p"],
        ("pairs", 0): ["p", "q", "bias"],
        ("pairs", 1): ["q", "bias"],
        "indefinite": ["bias", "q"],
    }
    rows = [  # A and z
        [1, 0, 0, 0, 0, 5e6], [0, 1, 0, 0, 0, -3], [0, 0, 0, 0, 1, 0], [-1, -0.5, 1, 0, 0, 1], [0, -1, 0, 1, 0, 2],
        [0, 0, 0, 1, 1, 1], [1, 0, -1, 0, 0, 1], [0, 1, 0, 0, 1, -2], [0, 0, 0, 1, 0, 0], [0, 0, 0, 1, 1, 0.5],
    ]  # fmt: skip
    noise = block_diag([[4, 1], [1, 2]], 4, 0.5, 0.25, 3, [[2, 1], [1, 2]], 1, 4)
    J = block_diag(np.zeros((3, 3)), [[-0.125, 0.25], [0.25, 0]])
    assert_posterior(graph, np.array(rows)[:, :5], np.array(rows)[:, 5], noise, np.array([0, 0, 0, -1, 1]), J)
    assert_allclose(graph.residuals(np.zeros(5))["step"], [-np.sqrt(2), -4])
    graph.remove_factor("pairs")
    assert len(graph.factors) == 5


def test_kalman_factors_keep_their_evidence(load):
    graph = load("kalman_factors")
    assert graph.factors == [*(("transition", t) for t in range(3)), *(("observation", t) for t in (0, 2, 3))]
    A, noises = np.zeros((9, 8)), []
    for t, dt in enumerate([1, 2, 0.5]):
        A[2 * t : 2 * t + 2, 2 * t : 2 * t + 4] = [[-1, -dt, 1, 0], [0, -1, 0, 1]]
        noises.append(0.3 * np.array([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]]))
    A[[6, 7, 8], [0, 4, 6]] = 1
    assert_posterior(graph, A, np.array([0] * 6 + [1, 2, 4]), block_diag(*noises, 2 * np.eye(3)), np.zeros(8))


def test_a_sparse_graph_with_every_type_of_label(load):
    graph = load("labels")
    labels = [
        2.5,
        None,
        False,
        b"\0",
        (("a",), ()),
        frozenset({1, "b"}),
        np.int32(9),
        10**30,
        datetime.date(2020, 1, 2),
    ]
    labels += [datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC), "é", np.float32(0.5), *range(100, 110)]
    assert [(type(label), label) for label in graph] == [(type(label), label) for label in labels]
    ring = np.roll(np.eye(22), 1, 0)
    assert_array_equal(graph.J.toarray(), np.eye(22) - (ring + ring.T) / 4)
    assert_array_equal(graph.h, np.arange(22))


def test_a_driven_system_that_varies_with_time(load):
    system = load("driven")
    expected = {
        "transition": [[1, 1], [0, 0.5]],
        "observation": [[1, 0]],
        "noise_gain": [[1], [2]],
        "process_cov": [[0.5]],
        "observation_cov": [[[1]], [[2]], [[3]], [[4]]],
        "control": [[0], [1]],
        "inputs": [[1], [-1], [2]],
        "observation_offset": [[0], [1], [0], [1]],
    }
    assert {name: getattr(system, name).tolist() for name in expected} == expected
    assert system.initial_cov == "diffuse"


def test_a_sum_that_starts_partly_diffuse(load):
    """A trend and an AR(1) with mean 2 and variance 4. One observation says nothing of the slope or of the AR part."""
    first = gm.kalman_filter(load("sum"), [7.0, 8.0])
    assert_allclose(first.mean[0, [0, 2]], [5, 2])
    assert_allclose(first.var[0], [5, np.inf, 4])


def test_a_stationary_start_with_an_offset(load):
    """An AR(2) with coefficients 0.5 and 0.2, unit noise and a constant of 1."""
    unseen = gm.kalman_filter(load("stationary"), [np.nan])
    assert_allclose(unseen.mean[0], 1 / 0.3)
    assert_allclose(unseen.var[0], 0.8 / (1.2 * (0.8**2 - 0.5**2)))
