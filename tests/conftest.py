import os
from pathlib import Path

import matplotlib
import numpy as np
import pytest

from gaussgm.runtime import compilation

matplotlib.use("Agg")


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which are other people's and are not in the repository."""
    if not os.environ.get("GAUSSGM_DATA"):
        pytest.skip("GAUSSGM_DATA does not point to the public data sets")
    return Path(os.environ["GAUSSGM_DATA"])


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(params=["interpreted", "compiled"])
def mode(request, monkeypatch):
    """Force every kernel to run one way."""
    if request.param == "interpreted":
        monkeypatch.setattr(compilation.kernel, "for_work", lambda self, steps: self._interpret)
    else:
        monkeypatch.setattr(compilation, "SECONDS_PER_STEP", 1e9)
    return request.param
