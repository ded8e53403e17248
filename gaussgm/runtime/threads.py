"""Threads for kernels. Work is cut into the same pieces however many threads there are, so results never vary."""

import _thread
import contextlib
import os
from collections.abc import Callable, Sequence
from itertools import pairwise
from queue import SimpleQueue
from typing import Any, Self, TypeVar

import numpy as np

from gaussgm.core.arrays import Ints
from gaussgm.core.checks import as_count
from gaussgm.runtime.blas import limit_own_thread, one_blas_thread

T = TypeVar("T")
R = TypeVar("R")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _serve(jobs: SimpleQueue[Callable[[], None] | None], ended: SimpleQueue[None]) -> None:
    try:
        limit_own_thread()
        while job := jobs.get():
            job()
    finally:
        ended.put(None)


class Team:
    """The threads of one job. They last for a `with` block, so none is left for a fork to lose.

    They are bare threads: an executor takes no work once the main thread has ended, and `Thread.start` waits for an
    idle core to wake, which can take half a millisecond.
    """

    def __init__(self, workers: int | None = None, *, large: bool = True) -> None:
        requested = None if workers is None else as_count(workers, "workers", 1)
        self.size = (requested or usable_cores()) if large else 1
        self._large = large
        self._hired, self._busy = 0, False

    def __enter__(self) -> Self:
        if self._large:
            self._blas_limit = one_blas_thread()
            self._blas_limit.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            for _ in range(self._hired):
                self._jobs.put(None)
            for _ in range(self._hired if self._busy else 0):  # idle ones end by themselves
                self._ended.get()
        finally:
            self._hired = 0
            if self._large:
                self._blas_limit.__exit__(None, None, None)

    def _hire(self, count: int) -> int:
        """Have up to this many threads beside the caller's. Returns how many there are."""
        if not self._hired:
            self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
            self._ended: SimpleQueue[None] = SimpleQueue()
        with contextlib.suppress(RuntimeError):  # a process that may start no more makes do
            while self._hired < count:
                _thread.start_new_thread(_serve, (self._jobs, self._ended))
                self._hired += 1
        return min(count, self._hired)

    def map(self, function: Callable[[T], R], pieces: Sequence[T]) -> list[R]:
        """`function` of each piece, in order. The calling thread works too, and hears Ctrl-C between pieces."""
        if self.size < 2 or len(pieces) < 2:
            return [function(piece) for piece in pieces]
        results: list[Any] = [None] * len(pieces)
        waiting, outcomes = iter(range(len(pieces))), SimpleQueue[BaseException | None]()

        def work() -> None:
            try:
                for k in waiting:
                    results[k] = function(pieces[k])
                outcomes.put(None)
            except BaseException as error:
                for _ in waiting:  # leave the other threads nothing to start
                    pass
                outcomes.put(error)

        others, self._busy = self._hire(min(self.size, len(pieces)) - 1), True
        for _ in range(others):
            self._jobs.put(work)
        work()
        errors, self._busy = [outcomes.get() for _ in range(others + 1)], False
        for error in filter(None, errors):
            raise error
        return results


def split_evenly(cumulative_work: Ints, pieces: int) -> list[tuple[int, int]]:
    """At most `pieces` consecutive ranges of items, of about equal work; `cumulative_work` starts at 0."""
    count = len(cumulative_work) - 1
    if pieces <= 1:
        return [(0, count)]
    cuts = np.searchsorted(cumulative_work, np.linspace(0, cumulative_work[-1], pieces + 1)[1:-1].astype(np.int64))
    bounds = np.unique([0, *cuts, count]).tolist()
    return list(pairwise(bounds))
