"""The manual's recipe for separate fits, on a cluster of two processes."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gaussgm as gm
from gaussgm.templates import local_level

distributed = pytest.importorskip("distributed", reason="the tutorials extra is not installed")


def test_a_cluster_gives_the_serial_answers_and_survives_bad_series(rng):
    page = (Path(__file__).parents[2] / "docs" / "fitting.md").read_text("utf-8")
    (code,) = (code for code in re.findall(r"(?s)```python\n(.*?)```", page) if "dask" in code)
    recipe = {"__name__": "__main__", "gm": gm, "local_level": local_level}
    exec(code.partition("if __name__")[0], recipe)
    good = {f"site {k}": rng.standard_normal(20 + k).cumsum() + rng.standard_normal(20 + k) for k in range(5)}
    bad = {"empty": np.full(9, np.nan), "stuck": np.ones(9), "text": ["a", "b"], "infinite": [1, np.inf, 2]}
    with distributed.Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        fits = recipe["fit_each"](client, bad | good)
    assert all(isinstance(fits[name], gm.ModelError) for name in bad)
    for name, series in good.items():
        serial = gm.fit(local_level(1, observation_cov=1), series)
        assert fits[name].converged
        assert_allclose(fits[name].to_frame(), serial.to_frame(), rtol=1e-4)
        assert_allclose(fits[name].system.process_cov, serial.system.process_cov, rtol=1e-4)
