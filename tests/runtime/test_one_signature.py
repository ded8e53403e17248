"""A kernel marked `one_signature` is called directly, but only after a call has worked."""

from types import SimpleNamespace

import numba
import numpy as np
import pytest

from gaussgm.runtime import compiling_everything, kernel, one_signature
from gaussgm.runtime.compiler import lowering


def total(values):
    return values[0] + values[1]


def test_the_first_call_still_falls_back_to_plain_numba(monkeypatch, tmp_path):
    def broken(*_):
        raise numba.errors.NumbaError("an internal has moved")

    broken.stats = SimpleNamespace(cache_path=str(tmp_path))
    monkeypatch.setattr(lowering, "dispatcher", lambda function, cache: broken)
    marked = kernel(one_signature(total))
    with compiling_everything(), pytest.warns(RuntimeWarning, match="plain Numba"):
        assert marked.for_work(1)(np.array([1.0, 2.0])) == 3
    assert marked.for_work(1) is marked._prepared.current
    assert marked.for_work(1)(np.array([3.0, 2.0])) == 5
