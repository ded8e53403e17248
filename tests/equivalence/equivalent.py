"""Runs a check on equivalent inputs, and demands equivalent answers.

A check is a function of a `Change`. It writes one small problem, whose numbers are of order one, in the change's units,
origin, order and containers; calls the library; and returns a dict of answers, converted back. See
test_equivalent_gaussians.py for short ones. Every test_*.py in this folder counts towards test_every_call.py.
"""

import functools
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gaussgm as gm

UNITS = ("rescale", "shift", "reorder", "rescale+shift+reorder")
SPARSE = ("csr_matrix", *(f"{name}_array" for name in ("csr", "csc", "coo", "bsr", "dia", "dok", "lil")))
FILES = ("json", "npz")
USUAL = (*UNITS, "pandas+reorder", *FILES)
SEEDS = range(40 if os.environ.get("GAUSSGM_SWEEP") == "full" else 3)
# An origin of 1e9 leaves a number of order one with seven digits, and a few dozen operations cost two of them.
TOLERANCE, SHIFTED_TOLERANCE = 1e-7, 2e-5

CHECKS = []
COMPUTE_NOTHING = set()


def computes_nothing(*names):
    """Excuse public calls, named as test_every_call.py names them, that only store, look up, draw or write."""
    COMPUTE_NOTHING.update(names)


def sixteenths(values):
    """Rounded so that products with a whole origin are exact: a shifted problem is then the very same problem."""
    return np.round(np.asarray(values) * 16) / 16


class Axis:
    """Variables as a change presents them: x' = scale (x + origin), in another order and with other labels.

    Methods named for a quantity convert it to the new form, and those ending in `_back` to the original.
    """

    def __init__(self, dims, scale, origin, order, labels):
        self.dims, self.scale, self.origin, self.order, self.labels = np.asarray(dims), scale, origin, order, labels
        self.spans = np.split(np.arange(len(scale)), np.cumsum(dims)[:-1])
        self.rows = np.concatenate([self.spans[i] for i in order])
        self.places = np.argsort(self.rows)
        self.new_labels, self.new_dims = [labels[i] for i in order], self.dims[order]
        self.log_scale = np.log(scale).sum()

    def part(self, *nodes):
        """These variables alone, in this order."""
        rows, nodes = np.concatenate([self.spans[i] for i in nodes]), list(nodes)
        return Axis(self.dims[nodes], self.scale[rows], self.origin[rows], range(len(nodes)), self.named(nodes))

    def named(self, nodes):
        return [self.labels[i] for i in nodes]

    def nodes_back(self, labels):
        return [self.labels.index(label) for label in labels]

    def step(self, dx):
        return (self.scale * dx)[..., self.rows]

    def step_back(self, dx):
        return np.asarray(dx)[..., self.places] / self.scale

    def point(self, x):
        return self.step(x + self.origin)

    def point_back(self, x):
        return self.step_back(x) - self.origin

    def var_back(self, var):
        return self.step_back(var) / self.scale

    def cov(self, cov):
        return self.step(self.step(cov).swapaxes(-1, -2)).swapaxes(-1, -2)

    def cov_back(self, cov):
        return self.step_back(self.step_back(cov).swapaxes(-1, -2)).swapaxes(-1, -2)

    def precision(self, J):
        return self.cov(J / np.outer(self.scale, self.scale) ** 2)

    def precision_back(self, J):
        return self.cov_back(J.toarray() if sparse.issparse(J) else J) * np.outer(self.scale, self.scale) ** 2

    def information(self, h, J):
        return ((h + J @ self.origin) / self.scale)[self.rows], self.precision(J)

    def matrix(self, A, source):
        """A linear map from `source` to these variables."""
        return (self.scale[:, None] * A / source.scale)[..., self.rows, :][..., source.rows]

    def matrix_back(self, A, source):
        return A[..., self.places, :][..., source.places] * source.scale / self.scale[:, None]

    def offset(self, b, A, source):
        """The constant of x = A source + b."""
        return self.point(b - A @ source.origin)

    def law_back(self, law):
        """The mean and covariance of a Gaussian, or of one for each step, as one array."""
        return np.concatenate([self.point_back(law.mean)[..., None], self.cov_back(law.cov)], axis=-1)


class Change:
    """One way to write a problem. `rng` draws the problem, the same for every kind; `"x" in change` tests the kind."""

    def __init__(self, kind, seed):
        self._kinds, self._draws = kind.split("+"), np.random.default_rng([seed, 1])
        self.rng = np.random.default_rng(seed)

    def __contains__(self, kind):
        return kind in self._kinds

    def axis(self, dims, *, rescale=True, shift=True, reorder=True):
        """Variables of these dimensions, or this many scalars. Turn off what the answer rightly depends on."""
        dims = np.ones(dims, int) if np.isscalar(dims) else dims
        size, count = sum(dims), len(dims)
        scale, origin = 10 ** self._draws.uniform(-8, 8, size), np.round(self._draws.uniform(-1e9, 1e9, size))
        order, names = self._draws.permutation(count), self._draws.permutation(count).tolist()
        reorder = reorder and "reorder" in self
        return Axis(
            dims,
            scale if rescale and "rescale" in self else np.ones(size),
            origin if shift and "shift" in self else np.zeros(size),
            order if reorder else range(count),
            [name if name % 2 else f"node {name}" for name in names] if reorder else list(range(count)),
        )

    def matrix(self, values):
        """In the change's container."""
        for kind in SPARSE:
            if kind in self:
                return getattr(sparse, kind)(values)
        return pd.DataFrame(values) if "pandas" in self else values

    def table(self, values, columns=None):
        """Rows of data: on dates, if the container is pandas."""
        return pd.DataFrame(values, pd.date_range("2020", periods=len(values)), columns) if "pandas" in self else values

    def model(self, model):
        """After a trip through a file, if that is the change."""
        for kind in FILES:
            if kind in self:
                with tempfile.TemporaryDirectory() as folder:
                    gm.save(model, Path(folder) / f"model.{kind}")
                    return gm.load(Path(folder) / f"model.{kind}")
        return model


def equivalent(kinds=USUAL, *, tolerance=TOLERANCE, seeds=SEEDS):
    """Turn a check into a test for each kind of change."""

    def as_test(check):
        CHECKS.append(check)
        original = functools.cache(lambda seed: check(Change("none", seed)))

        @pytest.mark.parametrize("kind", kinds)
        def test(kind):
            limit = max(tolerance, SHIFTED_TOLERANCE * ("shift" in kind))
            for seed in seeds:
                answers = check(Change(kind, seed))
                assert answers.keys() == original(seed).keys()
                for name, expected in original(seed).items():
                    found, expected = np.asarray(answers[name], float), np.asarray(expected, float)
                    assert np.isfinite(expected).any(), f"{name} has nothing to compare"
                    assert_allclose(found, expected, limit, limit, err_msg=f"{name}, seed {seed}")

        return test

    return as_test
