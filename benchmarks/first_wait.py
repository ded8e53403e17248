"""Whole processes with an empty kernel cache: what a user waits for on the first day."""

import os
import subprocess
import sys
import tempfile

from benchmarks.timing import Row

PRELUDE = "import numpy as np; import gaussgm as gm; from gaussgm import templates as t\n"
WALK = "y = np.random.default_rng(0).standard_normal({}).cumsum(0)\n"
JOBS = {
    "`fit_em` on five numbers": "gm.fit_em(t.local_level(1, observation_cov=1), [1.0, 3.0, 2.0, 5.0, 4.0])",
    "a 2,000-step smoother": WALK.format((2000, 2))
    + "gm.kalman_smoother(t.constant_velocity(2, 1, 1, observation_cov=1), y).var",
    "`gabp_m` on a 40x40 grid": "g = t.grid((40, 40), 0.2, h=1); gm.gabp_m(g, gm.clustering.by_coupling(g, 16)).var",
    "`exact` on a 100x100 grid": "gm.exact(t.grid((100, 100), 0.2, h=1)).var",
}


def process(code):
    with tempfile.TemporaryDirectory() as empty:
        subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"NUMBA_CACHE_DIR": empty})
    return []


def startup():
    peers = {"`import scipy.sparse.linalg`": lambda: process("import scipy.sparse.linalg")}

    def row(name, code, imports):
        return Row(f"A whole process, empty cache: {name}", lambda: process(PRELUDE + code), peers, 1 / imports)

    yield row("the paper's example", "gm.gabp_m(t.diabetes(), [[0, 1], [2, 3], [4, 5]]).var", 3)
    yield from (row(name, code, 20) for name, code in JOBS.items())
