"""A digest of all that a kernel bakes in when it is compiled. Numba itself notices edits only to the kernel's file."""

import hashlib
import typing
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _is_ours(module_name: str | None, package: str) -> bool:
    return (module_name or "").partition(".")[0] in (package, "gaussgm")


def _function_parts(function: FunctionType, package: str) -> Iterator[Any]:
    names: list[str] = []
    for code in _code_objects(function.__code__):
        constants = [value for value in code.co_consts if not isinstance(value, CodeType)]
        yield code.co_code, code.co_names, constants
        names += code.co_names
    yield function.__defaults__, vars(function), list(function.__annotations__.values())
    yield [cell.cell_contents for cell in function.__closure__ or ()]
    # A name may be a global, or an attribute of a module that is one.
    namespaces = [function.__globals__]
    for namespace in namespaces:
        for value in (namespace[name] for name in names if name in namespace):
            if not isinstance(value, ModuleType):
                yield value
            elif _is_ours(value.__name__, package) and not any(vars(value) is known for known in namespaces):
                namespaces.append(vars(value))


def _describe(value: Any, package: str, seen: set[Any]) -> Iterator[str]:
    parts: Any = ()
    value = getattr(value, "__wrapped__", value)
    if isinstance(value, FunctionType | type):
        yield f"{value.__module__}.{value.__name__}"
        if value not in seen and _is_ours(value.__module__, package):
            seen.add(value)
            is_function = isinstance(value, FunctionType)
            parts = _function_parts(value, package) if is_function else value.__annotations__.items()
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
        yield from _describe(part, package, seen)


def fingerprint(function: Any, *more: Any) -> str:
    """Covers the function, the helpers that it reaches, the constants that they read and the fields of their tuples."""
    texts = _describe((function, *more), function.__module__.partition(".")[0], set())
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:12]
