"""The kernel cache, and what happens when it or Numba lets us down."""

import ctypes
import sys

import numpy as np
import pytest
from children import printed
from llvmlite import binding

from gaussgm.runtime import fortran, interpreted, kernel, primitives
from gaussgm.runtime.compiler import lowering, plain

KERNELS = """
from gaussgm.runtime import kernel
from toy.helpers import Pair, shifted

@kernel
def answer(pair: Pair) -> int:
    return shifted(pair.first)
"""
HELPERS = """
from typing import NamedTuple
from gaussgm.runtime import inline
from toy import constants

class Pair(NamedTuple):
    first: int
    second: int

@inline
def shifted(x):
    return x + constants.SHIFT
"""
ASK = """
import sys, warnings
warnings.simplefilter("error")
from numba.core import event
from toy import helpers, kernels
{prelude}
with event.install_recorder("numba:compile") as compilations:
    answer = kernels.answer.for_work(1e9)(helpers.Pair(first=1, second=2))
print(answer, "compiled" if compilations.buffer else "loaded")
"""


class Toy:
    """A package with one kernel."""

    def __init__(self, root):
        self.root = root
        (root / "toy").mkdir()
        for name, text in {"__init__": "", "kernels": KERNELS, "helpers": HELPERS, "constants": "SHIFT = 10"}.items():
            (root / "toy" / f"{name}.py").write_text(text)

    def edit(self, name, old, new):
        path = self.root / "toy" / f"{name}.py"
        path.write_text(path.read_text().replace(old, new))

    def ask(self, prelude=""):
        return " ".join(printed(ASK.format(prelude=prelude), path=[self.root], NUMBA_CACHE_DIR=self.root / "cache"))

    def files(self):
        return sorted((self.root / "cache").rglob("*.nb?"))


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path)


def test_a_change_anywhere_recompiles_and_leaves_no_stale_file(toy):
    assert [toy.ask(), toy.ask()] == ["11 compiled", "11 loaded"]
    toy.edit("constants", "10", "20")
    assert toy.ask() == "21 compiled"
    toy.edit("helpers", "    first: int\n    second: int", "    second: int\n    first: int")
    assert toy.ask() == "21 compiled"
    toy.edit("kernels", "def answer", "def renamed")
    assert toy.ask("kernels.answer = kernels.renamed") == "21 compiled"
    assert [path.suffix for path in toy.files()] == [".nbc", ".nbi"]


def test_kernels_of_modules_that_are_not_imported_stay_cached(toy):
    (toy.root / "toy" / "later.py").write_text(KERNELS)
    later = "from toy import later as kernels"
    assert [toy.ask(later), toy.ask(), toy.ask(later)] == ["11 compiled", "11 compiled", "11 loaded"]


SLOW_CALL = """
import itertools, time, numba
from numba.core import event
from gaussgm.runtime.compiler import dispatch
from toy import helpers, kernels
dispatch.SECONDS_PER_BYTE = 1 / dispatch.Sources(kernels.answer.as_python).size  # a second to compile
time.thread_time = itertools.count(step=0.15).__next__  # each call as Python takes 0.15 s
with event.install_recorder("numba:compile") as compilations:
    print(kernels.answer.for_work({steps})(helpers.Pair(1, 2)), bool(compilations.buffer))
"""


@pytest.mark.parametrize(("steps", "compiles"), [(9e5, ["False", "False", "True"]), (11e5, ["True"])])
def test_a_job_compiles_once_that_saves_time_over_all_its_runs(toy, steps, compiles):
    options = {"path": [toy.root], "NUMBA_CACHE_DIR": toy.root / "cache"}
    assert [printed(SLOW_CALL.format(steps=steps), **options) for _ in compiles] == [["11", c] for c in compiles]


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_an_empty_cache_file_is_written_afresh(toy, suffix):
    toy.ask()
    (damaged,) = (path for path in toy.files() if path.suffix == suffix)
    damaged.write_bytes(b"")
    assert [toy.ask(), toy.ask()] == ["11 compiled", "11 loaded"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits")
def test_a_full_disk_costs_only_the_cache(toy):
    assert toy.ask("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))") == "11 compiled"
    assert not toy.files()


LARGE_JOB = """
import sys, warnings
import numpy as np
{prelude}
import gaussgm as gm
from gaussgm.runtime import compilation
compilation.SECONDS_PER_STEP = 1e9
graph = gm.templates.random_precision(70, 0.9, rng=0)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    result = gm.exact(graph)
    cov = np.linalg.inv(graph.J.toarray())
    print(np.allclose(result.mean, cov @ graph.h, 1e-11, 0), np.allclose(result.var, cov.diagonal(), 1e-11, 0))
print(any("{warning}" in str(warning.message) for warning in caught))
"""


@pytest.mark.parametrize(
    ("prelude", "warning"),
    [
        ("import os; os.environ['NUMBA_DISABLE_JIT'] = '1'", None),
        ("sys.modules['numba'] = None", "Numba cannot be imported"),
        ("import numba.core.typed_passes; del numba.core.typed_passes.NativeLowering", "plain Numba"),
    ],
)
def test_a_large_job_without_the_usual_compiler(prelude, warning):
    code = LARGE_JOB.format(prelude=prelude, warning=warning or "")
    assert printed(code) == ["True", "True", str(bool(warning))]


def test_an_internal_that_fails_only_when_compiling(toy):
    prelude = (
        "from gaussgm.runtime.compiler import pipeline; pipeline._Lower.lower_inst = None; warnings.resetwarnings()"
    )
    assert toy.ask(prelude) == "11 compiled"


@pytest.mark.parametrize("integer", [ctypes.c_int32, ctypes.c_int64])
def test_blas_with_integers_of_either_width(mode, integer, monkeypatch):
    seen = []

    @ctypes.CFUNCTYPE(None, *[ctypes.POINTER(integer)] * 3)
    def routine(rows, columns, info):
        seen.extend([rows[0], columns[0]])
        info[0] = -7

    name, address = f"probe{ctypes.sizeof(integer)}", ctypes.cast(routine, ctypes.c_void_p).value
    monkeypatch.setattr(primitives, "routine_address", lambda name: address)
    run = {"probe4": lambda n: fortran("probe4", (n, 2 * n, 0)), "probe8": lambda n: fortran("probe8", (n, 2 * n, 0))}
    call = run[name]
    if mode == "compiled":
        binding.add_symbol(f"gaussgm_{name}", address)
        call = lowering.dispatcher(call, cache=False)
    assert (call(np.int32(5)), seen) == (-7, [5, 10])


def test_a_kernel_knows_how_it_runs():
    def ask():
        return interpreted()

    assert [ask(), lowering.dispatcher(ask, cache=False)(), plain.dispatcher(ask)()] == [True, False, False]


def test_no_digest_depends_on_the_process():
    code = """
        from gaussgm import *
        from gaussgm.runtime import kernel
        from gaussgm.runtime.compiler.sources import Sources
        print(*[Sources(function).digest for function in kernel._functions])
    """
    first, second = (printed(code, PYTHONHASHSEED=seed) for seed in (1, 2))
    assert first == second
    assert len(set(first)) == len(first) > len(kernel._functions) / 2
