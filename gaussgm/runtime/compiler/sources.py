"""All that a kernel bakes in when it is compiled: the helpers that it reaches, and the constants that they read."""

import hashlib
import typing
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

_COMPILER = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def names_in(function: FunctionType) -> list[str]:
    """The globals and attributes that a function mentions."""
    return [name for code in _code_objects(function.__code__) for name in code.co_names]


def is_source(value: Any, kernel: Any) -> bool:
    """Whether a module, function or class is compiled with a kernel, rather than being one that Numba knows."""
    module = value.__name__ if isinstance(value, ModuleType) else value.__module__ or ""
    return module.partition(".")[0] in ("gaussgm", kernel.__module__.partition(".")[0])


def _read_by(function: FunctionType) -> Iterator[Any]:
    for code in _code_objects(function.__code__):
        yield code.co_code, code.co_names, [value for value in code.co_consts if not isinstance(value, CodeType)]
    yield function.__defaults__, vars(function), list(function.__annotations__.values())
    yield [cell.cell_contents for cell in function.__closure__ or ()]
    # A name may be a global, or an attribute of a module that is one.
    names, namespaces = names_in(function), [function.__globals__]
    for namespace in namespaces:
        for value in (namespace[name] for name in names if name in namespace):
            if not isinstance(value, ModuleType):
                yield value
            elif is_source(value, function) and not any(vars(value) is known for known in namespaces):
                namespaces.append(vars(value))


class Sources:
    """A walk from one kernel.

    Attributes:
        functions: Those that it reaches.
        size: Their bytes of bytecode.
        digest: Of their code, their constants and the fields of their tuples. Numba's own cache notices edits only to
            the kernel's file.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel, self._seen = kernel, list[Any]()
        self.digest = hashlib.sha256("\0".join(self._describe([kernel, _COMPILER])).encode()).hexdigest()[:12]
        self.functions = [value for value in self._seen if isinstance(value, FunctionType)]
        self.size = sum(len(code.co_code) for function in self.functions for code in _code_objects(function.__code__))

    def _describe(self, value: Any) -> Iterator[str]:
        parts: Any = ()
        value = getattr(value, "__wrapped__", value)
        if isinstance(value, FunctionType | type):
            yield f"{value.__module__}.{value.__name__}"
            if value not in self._seen and is_source(value, self._kernel):
                self._seen.append(value)
                parts = _read_by(value) if isinstance(value, FunctionType) else value.__annotations__.items()
        elif isinstance(value, dict | tuple | list):
            yield str(len(value))
            parts = value.items() if isinstance(value, dict) else value
        elif isinstance(value, set | frozenset):
            parts = sorted(value, key=repr)
        elif isinstance(value, np.ndarray):
            parts = value.dtype, value.shape, value.tobytes()
        elif typing.get_args(value):
            parts = typing.get_args(value)
        else:
            yield repr(value)
        for part in parts:
            yield from self._describe(part)
