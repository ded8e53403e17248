"""Threads for kernels. Work is cut into the same pieces however many threads there are, so results never vary."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np

from gaussgm.core.arrays import Ints
from gaussgm.core.checks import as_count
from gaussgm.runtime.locks import ProcessLock

T = TypeVar("T")
R = TypeVar("R")


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (loads the BLAS that kernels call)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Holds BLAS to one thread while any team is at work: its own threads would fight ours and reorder sums.

    Only the thread that set a limit can lift it, and the last team to finish need not be the first, so a thread of
    its own does both.
    """

    def __init__(self) -> None:
        self._lock = ProcessLock()
        self._teams = 0

    def acquire(self) -> None:
        with self._lock:
            if self._teams == 0:
                self._keeper = ThreadPoolExecutor(1, "gaussgm-blas")
                self._limit = self._keeper.submit(lambda: _blas().limit(limits=1).__enter__()).result()
            self._teams += 1

    def release(self) -> None:
        with self._lock:
            self._teams -= 1
            if self._teams == 0:
                self._keeper.submit(self._limit.__exit__, None, None, None)
                self._keeper.shutdown()


_serial_blas = _SerialBlas()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Team:
    """The threads of one job. They last for a `with` block, so none is left for a fork to lose."""

    def __init__(self, workers: int | None = None, *, large: bool = True) -> None:
        requested = None if workers is None else as_count(workers, "workers", 1)
        self.size = (requested or usable_cores()) if large else 1
        self._large = large
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        if self._large:
            _serial_blas.acquire()
        if self.size > 1:
            self._pool = ThreadPoolExecutor(self.size - 1, "gaussgm")
        return self

    def __exit__(self, *exception: object) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None
        if self._large:
            _serial_blas.release()

    def map(self, function: Callable[[T], R], pieces: Sequence[T]) -> list[R]:
        """`function` of each piece, in order. The calling thread works too, and hears Ctrl-C between pieces."""
        if self._pool is None or len(pieces) < 2:
            return [function(piece) for piece in pieces]
        results: list[Any] = [None] * len(pieces)
        waiting = iter(range(len(pieces)))

        def work() -> None:
            try:
                for k in waiting:
                    results[k] = function(pieces[k])
            finally:
                for _ in waiting:  # after an error or Ctrl-C, leave the other threads nothing to start
                    pass

        others = [self._pool.submit(work) for _ in range(min(self.size, len(pieces)) - 1)]
        work()
        for other in others:
            other.result()
        return results


def split_evenly(cumulative_work: Ints, pieces: int) -> list[tuple[int, int]]:
    """At most `pieces` consecutive ranges of items, of about equal work; `cumulative_work` starts at 0."""
    count = len(cumulative_work) - 1
    if pieces <= 1:
        return [(0, count)]
    cuts = np.searchsorted(cumulative_work, np.linspace(0, cumulative_work[-1], pieces + 1)[1:-1].astype(np.int64))
    bounds = np.unique([0, *cuts, count]).tolist()
    return list(pairwise(bounds))
