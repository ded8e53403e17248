"""Holding BLAS to one thread while kernels run: its own threads would fight ours, and reorder sums."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from gaussgm.runtime.locks import ProcessLock

_lock = ProcessLock()
_holders: list[list[int]] = []  # for each thread that holds the limit: what the shared limits were before the first


@functools.cache
def _libraries() -> tuple[list[Any], list[Any]]:
    """Those with a limit for each thread, and those with one that the whole process shares."""
    import scipy.linalg  # noqa: F401  (loads the BLAS that kernels call)
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController().select(user_api="blas").lib_controllers
    by_thread = [
        library
        for library in found
        if library.internal_api == "mkl" or (library.internal_api == "openblas" and library.threading_layer == "openmp")
    ]
    return by_thread, [library for library in found if library not in by_thread]


def _set_limits(libraries: list[Any], limits: list[int]) -> list[int]:
    """Returns the limits that they had."""
    before = [library.num_threads for library in libraries]
    for library, old, new in zip(libraries, before, limits):
        if old != new:
            # threadpoolctl lets one thread at a time own OpenBLAS's limit, and ignores the others.
            disown = getattr(library, "clear_controlling_thread", lambda force: None)
            disown(force=True)
            library.set_num_threads(new)
            disown(force=False)
    return before


def limit_own_thread() -> None:
    """For a thread that will end within another's `one_blas_thread`, which holds the shared limits."""
    by_thread, _ = _libraries()
    _set_limits(by_thread, [1] * len(by_thread))


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """For the calling thread. A shared limit is restored by whichever thread leaves last."""
    with _lock:
        by_thread, shared = _libraries()
        own = _set_limits(by_thread, [1] * len(by_thread))
        before = _set_limits(shared, [1] * len(shared))
        _holders.append(_holders[0] if _holders else before)
    try:
        yield
    finally:
        with _lock:
            _set_limits(by_thread, own)
            before = _holders.pop()
            if not _holders:
                _set_limits(shared, before)
