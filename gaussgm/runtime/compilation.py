"""Kernels are plain functions. They run as Python until the work makes compiling them worthwhile."""

import contextlib
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, TypeVar, cast

import numpy as np

from gaussgm.runtime.locks import ProcessLock

if TYPE_CHECKING:
    from gaussgm.runtime.compiler.dispatch import Compiled

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

SECONDS_PER_STEP = 1e-6
# Seconds of running as Python that repay importing Numba, and loading a cached kernel.
WORTH_IMPORTING, WORTH_LOADING = 0.2, 0.002
# A kernel that has run as Python for this share of the time that it takes to compile is likely to run as long again.
PATIENCE = 0.25
# A kernel `on_lanes` compiles in this share of the time that its size suggests.
LEAN_SHARE = 0.4
# Seconds that are too few to tally on disk for the next process.
NEGLIGIBLE = 0.02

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


def on_lanes(function: F) -> F:
    """Under `kernel`, for one whose long loops are all written on lanes. It compiles sooner, with none vectorised."""
    vars(function)["on_lanes"] = True
    return function


def one_signature(function: F) -> F:
    """Under `kernel`, for a brief one whose arguments always have the same types. Calls then skip a Python layer."""
    vars(function)["one_signature"] = True
    return function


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
        self._prepared: Compiled | None = None
        self._compiled: Callable[P, R] | None = None
        self._seconds, self._tallied, self._compilable = 0.0, 0.0, True

    def __repr__(self) -> str:
        """With no address, as it can enter the digest of a kernel that mentions the same name."""
        return f"kernel({self.as_python.__name__})"

    def for_work(self, steps: float) -> Callable[P, R]:
        """The version to call for a job of about this many inner-loop steps."""
        if self._compiled is not None:
            return self._compiled
        expected = math.inf if self._eager else steps * SECONDS_PER_STEP
        if "gaussgm.runtime.compiler" not in sys.modules and kernel._seconds_in_all + expected < WORTH_IMPORTING:
            return self._interpret
        with _lock:
            if self._compilable and self._prepared is None:
                self._prepare()
        if self._prepared is None or not self._repays(self._prepared, expected):
            return self._interpret
        call = self._first_call if hasattr(self.as_python, "one_signature") else self._prepared.call
        self._compiled = cast("Callable[P, R]", call)
        return self._compiled

    def _first_call(self, *arguments: Any) -> Any:
        """Once a call has worked, nothing is left to compile, and so nothing to fall back from."""
        assert self._prepared is not None
        result = self._prepared.call(*arguments)
        self._compiled = self._prepared.current
        return result

    def compiles_for(self, steps: float) -> bool:
        """Whether such a job runs compiled, and so gains from threads."""
        return self.for_work(steps) != self._interpret

    def _repays(self, prepared: "Compiled", expected: float) -> bool:
        if prepared.cached:
            return self._seconds + expected >= WORTH_LOADING
        seconds = prepared.seconds * (LEAN_SHARE if hasattr(self.as_python, "on_lanes") else 1.0)
        return expected >= seconds or self._seconds >= PATIENCE * seconds

    def _prepare(self) -> None:
        try:
            from gaussgm.runtime.compiler import dispatch
        except ImportError as error:  # such as a NumPy too new for this Numba
            warnings.warn(f"Numba cannot be imported ({error}), so large jobs are slow", RuntimeWarning, stacklevel=1)
            self._compilable = False
            return
        self._compilable = not dispatch.is_disabled()
        if self._compilable:
            self._prepared = dispatch.Compiled(self.as_python, self._functions)
            if self._prepared.files is not None:
                self._tallied = self._prepared.files.read_tally()
                self._seconds += self._tallied

    def _interpret(self, *args: P.args, **kwargs: P.kwargs) -> R:
        start = time.thread_time()
        with np.errstate(all="ignore"):  # compiled code overflows silently too, and callers check what comes back
            result = self.as_python(*args, **kwargs)
        spent = time.thread_time() - start
        self._seconds += spent
        kernel._seconds_in_all += spent
        # Otherwise a script that is run again and again would never compile.
        if self._seconds > self._tallied + NEGLIGIBLE and self._prepared and self._prepared.files:
            self._prepared.files.write_tally(self._seconds)
            self._tallied = self._seconds
        return result


@contextlib.contextmanager
def compiling_everything() -> Iterator[None]:
    """Every kernel that is called meanwhile compiles, however small its job."""
    before, kernel._eager = kernel._eager, True
    try:
        yield
    finally:
        kernel._eager = before
