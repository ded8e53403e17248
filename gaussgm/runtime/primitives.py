"""The few operations that kernels need and Numba lacks, as Python. `lowering` has their compiled forms."""

import ctypes
import functools
import importlib
from typing import Any, TypeAlias

import numpy as np

from gaussgm.core.arrays import Floats

Size: TypeAlias = int | tuple[int, ...]

ROUTINES = {"dgemm": "blas", "dsyrk": "blas", "dtrsm": "blas", "dpotrf": "lapack"}


def fixed_size(size: int) -> Size:
    """A size that is part of its type. A kernel compiles once for each, with its loops unrolled."""
    return (0,) * size


def size_of(size: Size) -> int:
    return len(size) if isinstance(size, tuple) else size


def interpreted() -> bool:
    """False once compiled. As Python, a call of BLAS is quicker than even the shortest loop."""
    return True


def matrix_at(storage: Floats, start: int, rows: int, columns: int) -> Floats:
    """A row-major matrix that shares the memory of a contiguous array, from its entry `start` on."""
    assert storage.flags.c_contiguous
    return storage.reshape(-1)[start : start + rows * columns].reshape(rows, columns)


@functools.cache
def routine_address(name: str) -> int:
    capsule = importlib.import_module(f"scipy.linalg.cython_{ROUTINES[name]}").__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return int(get_pointer(capsule, get_name(capsule)))


def fortran(name: str, arguments: tuple[Any, ...]) -> int:
    """Call SciPy's BLAS or LAPACK. Letters go as their codes. Returns the last argument if it is LAPACK's `info`.

    SciPy's integers have 32 bits or 64. Each goes as 64, which a little-endian machine reads as either.
    """
    cells = [
        value
        if isinstance(value, np.ndarray)
        else np.array(value, np.float64 if isinstance(value, float) else np.int64)
        for value in arguments
    ]
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(cells))(routine_address(name))
    routine(*[cell.ctypes.data for cell in cells])
    return int(cells[-1].astype(np.int32))
