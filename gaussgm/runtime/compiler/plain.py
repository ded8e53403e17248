"""Kernels through Numba's documented interface alone, for when an internal that `lowering` needs has moved.

Primitives are compiled from their Python forms. It is several times slower, and nothing is cached.
"""

import ctypes
import functools
from types import FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import overload

from gaussgm.runtime import primitives
from gaussgm.runtime.compiler.sources import is_source, names_in


def _size_of(size: Any) -> Any: ...


def _fortran(name: Any, arguments: Any) -> Any: ...


def _addresses(arguments: Any, cells: Any) -> Any: ...


def _address(value: Any, cell: Any) -> Any: ...


@overload(_size_of, strict=False)
def _size_of_types(size: Any) -> Any:
    return (lambda size: len(size)) if isinstance(size, types.BaseTuple) else (lambda size: size)


@overload(_address, strict=False)
def _address_types(value: Any, cell: Any) -> Any:
    if isinstance(value, types.Array):
        return lambda value, cell: value.ctypes.data
    kind = np.float64 if isinstance(value, types.Float) else np.int64

    def store(value: Any, cell: Any) -> Any:
        cell.view(kind)[0] = value
        return cell.ctypes.data

    return store


@overload(_addresses, strict=False)
def _addresses_types(arguments: Any, cells: Any) -> Any:
    if not len(arguments):
        return lambda arguments, cells: ()
    return lambda arguments, cells: (_address(arguments[0], cells),) + _addresses(arguments[1:], cells[1:])  # noqa: RUF005


@overload(_fortran, prefer_literal=True, strict=False)
def _fortran_types(name: Any, arguments: Any) -> Any:
    if not isinstance(name, types.StringLiteral):
        return None
    kind = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arguments))
    routine = kind(primitives.routine_address(name.literal_value))

    def call(name: Any, arguments: Any) -> Any:
        cells = np.zeros(len(arguments), np.int64)
        routine(*_addresses(arguments, cells))
        return np.int32(cells[-1])

    return call


# Primitives whose Python forms will not do.
_REPLACED: dict[Any, Any] = {
    primitives.size_of: _size_of,
    primitives.fortran: _fortran,
    primitives.interpreted: numba.njit(lambda: False),
}


def _stand_in(value: Any, caller: FunctionType) -> Any:
    if not isinstance(value, FunctionType | ModuleType) or not is_source(value, caller):
        return value
    if isinstance(value, FunctionType):
        return _REPLACED.get(value) or dispatcher(value)
    module = ModuleType(value.__name__)
    vars(module).update(_namespace(vars(value), caller))
    return module


def _namespace(original: dict[str, Any], caller: FunctionType) -> dict[str, Any]:
    # A function's own name can only be an attribute there, as in `x.dot` within `dot`: kernels do not recurse.
    names = [name for name in names_in(caller) if name in original and original[name] is not caller]
    return original | {name: _stand_in(original[name], caller) for name in names}


@functools.cache
def dispatcher(function: FunctionType) -> Any:
    """It compiles a copy of the function, whose globals are compiled copies too."""
    namespace = _namespace(function.__globals__, function)
    twin = FunctionType(function.__code__, namespace, None, function.__defaults__, function.__closure__)
    return numba.njit(nogil=True, error_model="numpy")(twin)
