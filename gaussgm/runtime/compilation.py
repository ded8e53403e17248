"""Kernels are plain functions. They run as Python until the work makes compiling them worthwhile."""

import sys
import time
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from gaussgm.runtime.locks import ProcessLock

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

SECONDS_PER_STEP = 1e-6
# Seconds that one kernel may spend as Python. Importing Numba takes longer than loading one more cached kernel.
PATIENCE_BEFORE_NUMBA = 0.15
PATIENCE_AFTER_NUMBA = 0.01

_unregistered: list[tuple[Callable[..., Any], dict[str, Any]]] = []
_lock = ProcessLock()


def helper(function: F) -> F:
    """Let kernels call this function."""
    _unregistered.append((function, {}))
    return function


def inline(function: F) -> F:
    """A helper that is compiled into its caller, so that constant sizes and strides reach its loops."""
    _unregistered.append((function, {"forceinline": True}))
    return function


def viewer(function: F) -> F:
    """An inlined helper that returns a `matrix_at`. Numba allows that only with reference counts, which then cancel."""
    _unregistered.append((function, {"forceinline": True, "_nrt": True}))
    return function


def vectorised(function: F) -> F:
    """An inlined helper whose sums may be reordered."""
    _unregistered.append((function, {"forceinline": True, "fastmath": {"contract", "reassoc"}}))
    return function


class kernel(Generic[P, R]):
    """An entry point. It allocates nothing and checks no bounds: callers validate, allocate and read its status."""

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self._compiled: Callable[P, R] | None = None
        self._seconds = 0.0

    def for_work(self, steps: float) -> Callable[P, R]:
        """The version to call for a job of about this many inner-loop steps."""
        if self._compiled is None:
            patience = PATIENCE_AFTER_NUMBA if "gaussgm.runtime.lowering" in sys.modules else PATIENCE_BEFORE_NUMBA
            if self._seconds + steps * SECONDS_PER_STEP < patience:
                return self._interpret
            with _lock:
                from gaussgm.runtime import lowering

                while _unregistered:
                    lowering.register(*_unregistered.pop())
                self._compiled = self._compiled or lowering.compile_entry(self._function)
        return self._compiled

    def _interpret(self, *args: P.args, **kwargs: P.kwargs) -> R:
        start = time.perf_counter()
        with np.errstate(all="ignore"):  # compiled code overflows silently too, and callers check what comes back
            result = self._function(*args, **kwargs)
        self._seconds += time.perf_counter() - start
        return result
