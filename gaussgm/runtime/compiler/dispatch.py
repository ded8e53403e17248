"""Getting a compiled kernel by the best way that works: cached, then uncached, then with plain Numba."""

import functools
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numba

from gaussgm.runtime.compiler import plain
from gaussgm.runtime.compiler.cache import CacheFiles
from gaussgm.runtime.compiler.sources import Sources

NOTICE = "gaussgm: compiling for this kind of job, once. `gaussgm compile` does every kind ahead."
# Compiling takes a time in proportion to the bytecode. This rate is within a factor of two for every kernel.
SECONDS_PER_BYTE = 2.5e-4


def is_disabled() -> bool:
    return bool(numba.config.DISABLE_JIT)


@functools.cache
def _announce() -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        print(NOTICE, file=sys.stderr, flush=True)


class Compiled:
    """A kernel that compiles on its first call.

    It tries dispatchers in turn. Kernels raise nothing, so an error comes before any work, and from Numba.

    Attributes:
        cached: Whether an earlier process has compiled it.
        seconds: About how long compiling takes, if not.
        current: The dispatcher that is tried first.
        files: Its cache, if there is a folder for one.
    """

    def __init__(self, function: Any, kernels: Sequence[Any]) -> None:
        self._function, self._kernels = function, kernels
        self._sources = Sources(function)
        self.cached, self.seconds = False, SECONDS_PER_BYTE * self._sources.size
        self.files: CacheFiles | None = None
        self._lock, self._error, self._rest = threading.Lock(), Exception(), self._in_turn()
        self.current = next(self._rest)

    def call(self, *arguments: Any) -> Any:
        way = self.current
        if not self.cached:
            _announce()
        while True:
            try:
                return way(*arguments)
            except Exception as error:
                way = self._after(way, error)

    def _tuned(self) -> Iterator[Any]:
        from gaussgm.runtime.compiler import lowering

        function, sources = self._function, self._sources
        lowering.register(sources.functions)
        function.__qualname__ = f"{function.__name__}.{sources.digest}"
        try:
            dispatcher = lowering.dispatcher(function, cache=True)
        except RuntimeError:  # no writable cache folder
            pass
        else:
            files = self.files = CacheFiles(dispatcher.stats.cache_path, function)
            self.cached = files.exist()
            if not self.cached:
                files.delete_stale(self._kernels)
            yield dispatcher
            if isinstance(self._error, numba.errors.NumbaError):
                return
            # A damaged file is now written afresh. After a full disk, the code is in memory already.
            files.delete()
            yield dispatcher
        yield lowering.dispatcher(function, cache=False)

    def _in_turn(self) -> Iterator[Any]:
        try:
            yield from self._tuned()
        except Exception as error:
            self._error = error
        cause, self.cached = self._error, False
        warnings.warn(
            f"gaussgm's compiler settings do not suit Numba {numba.__version__}, so {self._function.__name__} is "
            f"compiled with plain Numba, and is slower. The cause was {type(cause).__name__}: {cause}",
            RuntimeWarning,
            stacklevel=1,
        )
        yield plain.dispatcher(self._function)

    def _after(self, failed: Any, error: Exception) -> Any:
        """The next to try. Several threads may report one failure."""
        with self._lock:
            if failed is self.current:
                self._error, following = error, next(self._rest, None)
                if following is None:
                    raise error
                self.current = functools.partial(following)  # a retry must differ from what failed
            return self.current
