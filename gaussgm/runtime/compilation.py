"""Kernels are plain functions. They run as Python until the work makes compiling them worthwhile."""

import contextlib
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar

import numpy as np

from gaussgm.runtime.locks import ProcessLock

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

SECONDS_PER_STEP = 1e-6
# Seconds of running as Python that repay importing Numba, loading a cached kernel, and compiling one afresh.
WORTH_IMPORTING, WORTH_LOADING, WORTH_COMPILING = 0.2, 0.002, 0.5
# A kernel that is called this often is in a loop, however quick each call.
LOOP_CALLS = 500

_lock = ProcessLock()


def _mark(function: F, **options: Any) -> F:
    vars(function)["compiler_options"] = options
    return function


def helper(function: F) -> F:
    """Let kernels call this function."""
    return _mark(function)


def inline(function: F) -> F:
    """A helper that is compiled into its caller, so that constant sizes and strides reach its loops."""
    return _mark(function, forceinline=True)


def viewer(function: F) -> F:
    """An inlined helper that returns a `matrix_at`. Numba allows that only with reference counts, which then cancel."""
    return _mark(function, forceinline=True, _nrt=True)


def vectorised(function: F) -> F:
    """An inlined helper whose sums may be reordered."""
    return _mark(function, forceinline=True, fastmath={"contract", "reassoc"})


class kernel(Generic[P, R]):
    """An entry point. Callers validate, allocate and read its status.

    It allocates nothing, checks no bounds, raises nothing, and never computes a negative index.
    """

    _seconds_in_all: ClassVar[float] = 0.0
    _eager: ClassVar[bool] = False
    _functions: ClassVar[list[Callable[..., Any]]] = []

    def __init__(self, function: Callable[P, R]) -> None:
        self.as_python = function
        self._functions.append(function)
        self._prepared: Callable[P, R] | None = None
        self._compiled: Callable[P, R] | None = None
        self._seconds, self._calls, self._patience = 0.0, 0, WORTH_COMPILING

    def for_work(self, steps: float) -> Callable[P, R]:
        """The version to call for a job of about this many inner-loop steps."""
        if self._compiled is not None:
            return self._compiled
        expected = math.inf if self._eager else steps * SECONDS_PER_STEP
        if "gaussgm.runtime.compiler" not in sys.modules and kernel._seconds_in_all + expected < WORTH_IMPORTING:
            return self._interpret
        with _lock:
            prepared = self._prepared = self._prepared or self._prepare()
        if self._seconds + expected < self._patience and self._calls < LOOP_CALLS:
            return self._interpret
        self._compiled = prepared
        return prepared

    def _prepare(self) -> Callable[P, R]:
        try:
            from gaussgm.runtime.compiler import dispatch
        except ImportError as error:  # such as a NumPy too new for this Numba
            warnings.warn(f"Numba cannot be imported ({error}), so large jobs are slow", RuntimeWarning, stacklevel=1)
            return self._interpret
        if dispatch.is_disabled():
            return self._interpret
        compiled, cached = dispatch.lazily_compiled(self.as_python, self._functions)
        self._patience = WORTH_LOADING if cached else WORTH_COMPILING
        return compiled

    def _interpret(self, *args: P.args, **kwargs: P.kwargs) -> R:
        start = time.thread_time()
        with np.errstate(all="ignore"):  # compiled code overflows silently too, and callers check what comes back
            result = self.as_python(*args, **kwargs)
        spent = time.thread_time() - start
        self._seconds, self._calls = self._seconds + spent, self._calls + 1
        kernel._seconds_in_all += spent
        return result


@contextlib.contextmanager
def compiling_everything() -> Iterator[None]:
    """Every kernel that is called meanwhile compiles, however small its job."""
    before, kernel._eager = kernel._eager, True
    try:
        yield
    finally:
        kernel._eager = before
