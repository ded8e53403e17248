"""Coercion of users' arguments to fresh float64 arrays, with errors that name the argument and the entry."""

import math
import numbers
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from gaussgm.core.arrays import Floats, Ints, Sparse, diagonals, transposed
from gaussgm.core.errors import ModelError
from gaussgm.core.tolerances import ASYMMETRY_TOLERANCE, SEMIDEFINITE_TOLERANCE

MAX_ENTRIES = 2**31 - 1
_FLOAT64, _PLAIN_FLOATS = np.dtype(np.float64), (float, np.float64)


def is_pandas(value: Any) -> bool:
    return hasattr(value, "iloc")


def listing(items: Sequence[Any], limit: int = 8) -> str:
    shown = ", ".join(repr(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def _entry(name: str, index: Sequence[Any]) -> str:
    return f"{name}[{', '.join(str(i) for i in index)}]" if len(index) else name


def _sound(matrix: Any, name: str) -> Any:
    """A sparse matrix rebuilt from its own arrays. SciPy converts without checking, and a bad index crashes Python."""
    try:
        if matrix.format == "lil":
            lengths = list(map(len, matrix.rows))
            if len(lengths) != matrix.shape[0] or lengths != list(map(len, matrix.data)):
                raise ValueError("its lists of columns and of values differ in length")
            matrix = matrix.tocsr()
        elif matrix.format == "dok":
            matrix = matrix.tocoo()
        if matrix.format == "coo":
            return sparse.coo_array((matrix.data, matrix.coords), matrix.shape)
        if matrix.format == "dia":
            return sparse.dia_array((matrix.data, matrix.offsets), matrix.shape)
        if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
            raise ValueError("indptr must not decrease")
        matrix = type(matrix)((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
        matrix.check_format(full_check=True)
        if matrix.format == "bsr" and np.remainder(matrix.shape, matrix.blocksize).any():
            raise ValueError("its blocks do not tile its shape")
    except (ValueError, TypeError, OverflowError) as error:
        raise ModelError(f"{name} is a corrupt sparse matrix: {error}") from None
    return matrix


def _is_plain(value: Any) -> bool:
    return type(value) in _PLAIN_FLOATS or (type(value) is int and value.bit_length() < 64)


def as_floats(value: Any, name: str) -> Floats:
    """A new C-ordered array, in which masked and missing entries are NaN."""
    if _is_plain(value) or (type(value) is np.ndarray and value.dtype is _FLOAT64):
        return np.array(value, _FLOAT64, order="C")
    if value is None:
        raise ModelError(f"{name} is None; expected real numbers")
    if sparse.issparse(value):
        value = _sound(value, name).toarray()
    try:
        if is_pandas(value):
            value = value.to_numpy()
        elif isinstance(value, list | tuple) and any(
            issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, value))
        ):
            value = np.ma.stack(value)
        array = np.asarray(value)
        if array.dtype == object and "pandas" in sys.modules:
            array = np.where(sys.modules["pandas"].isna(array), np.nan, array)
        if array.dtype.kind not in "biufO":
            found = {"c": "complex numbers", "U": "text", "S": "text"}.get(array.dtype.kind, f"{array.dtype} values")
            raise TypeError(f"it holds {found}")
        floats = np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelError(f"{name} must be a rectangular array of real numbers: {error}") from None
    if isinstance(value, np.ma.MaskedArray):
        floats[np.ma.getmaskarray(value)] = np.nan
    return floats


def all_finite(array: Floats) -> bool:
    # Summing a short list is several times quicker than a NumPy reduction, and models are built from short ones.
    return (array.size <= 64 and math.isfinite(sum(array.ravel().tolist()))) or bool(np.isfinite(array).all())


def require_finite(array: Floats, name: str, *, allow_nan: bool = False) -> None:
    if all_finite(array):
        return
    bad = np.isinf(array) if allow_nan else ~np.isfinite(array)
    if bad.any():
        index = tuple(np.argwhere(bad)[0])
        raise ModelError(f"{_entry(name, index)} is {array[index]}; expected a finite number")


def as_array(value: Any, name: str) -> Floats:
    array = as_floats(value, name)
    require_finite(array, name)
    return array


def as_number(value: Any, name: str, minimum: float = -math.inf, *, exclusive: bool = False) -> float:
    if _is_plain(value) and minimum < value < math.inf:
        return float(value)
    array = as_array(value, name)
    if array.size != 1:
        raise ModelError(f"{name} has shape {array.shape}; expected one number")
    number = float(array.item())
    if number < minimum or (exclusive and number == minimum):
        raise ModelError(f"{name} is {number:g}; expected {'more than' if exclusive else 'at least'} {minimum:g}")
    return number


def as_count(value: Any, name: str, minimum: int = 0) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, numbers.Integral)):
        raise ModelError(f"{name} is {value!r}; expected a whole number")
    if int(value) < minimum:
        raise ModelError(f"{name} is {value}; expected at least {minimum}")
    return int(value)


def as_vector(value: Any, name: str, size: int | None = None) -> Floats:
    """A row, a column or a flat array as a vector. A scalar fills it."""
    array = as_array(value, name)
    if array.ndim == 0:
        return np.full(1 if size is None else size, array)
    if array.ndim == 2 and 1 in array.shape:
        array = array.ravel()
    if array.ndim != 1 or (size is not None and len(array) != size):
        expected = "a vector" if size is None else f"a vector of length {size}"
        raise ModelError(f"{name} has shape {array.shape}; expected {expected}")
    return array


def as_matrix(value: Any, name: str, rows: int | None, columns: int) -> Floats:
    """A matrix. A scalar is a multiple of the identity; a flat array is the only row or the only column."""
    array = as_array(value, name)
    found = array.shape
    if array.ndim == 0 and (rows in (None, columns) or array == 0):
        return array * np.eye(columns if rows is None else rows, columns)
    if array.ndim == 1:
        array = array[:, None] if columns == 1 else array[None, :]
    if array.ndim != 2 or array.shape[1] != columns or rows not in (None, len(array)):
        expected = f"a matrix with {columns} columns" if rows is None else f"shape ({rows}, {columns})"
        raise ModelError(f"{name} has shape {found}; expected {expected}")
    return array


def as_square(value: Any, name: str, size: int | None = None) -> Floats:
    """A square matrix. A scalar is a multiple of the identity and a flat array is a diagonal."""
    array = as_array(value, name)
    found = array.shape
    if array.ndim == 0:
        return array * np.eye(1 if size is None else size)
    if array.ndim == 1 and size in (None, len(array)):
        array = np.diag(array)
    if array.ndim != 2 or array.shape[0] != array.shape[1] or size not in (None, len(array)):
        expected = "a square matrix" if size is None else f"a scalar, {size} diagonal entries or shape ({size}, {size})"
        raise ModelError(f"{name} has shape {found}; expected {expected}")
    return array


def _asymmetry(upper: str, above: float, lower: str, below: float) -> str:
    return f"not symmetric: {upper} is {above:.10g} but {lower} is {below:.10g}"


def asymmetric_entries(stack: Floats) -> Ints:
    """The indices at which a matrix, or each in a stack, differs from its transpose by more than rounding."""
    scale = np.sqrt(np.abs(diagonals(stack)))
    return np.argwhere(
        np.abs(stack / 2 - transposed(stack) / 2) > ASYMMETRY_TOLERANCE / 2 * scale[..., :, None] * scale[..., None, :]
    )


def symmetrised(stack: Floats, name: str) -> Floats:
    """Average away the rounding between the triangles of a matrix, or of each in a stack."""
    mirror = transposed(stack)
    if (stack == mirror).all():
        return stack
    for *which, i, j in asymmetric_entries(stack)[:1]:
        upper, lower = (*which, i, j), (*which, j, i)
        raise ModelError(
            f"{name} is {_asymmetry(_entry(name, upper), stack[upper], _entry(name, lower), stack[lower])}"
        )
    return np.ascontiguousarray(stack / 2 + mirror / 2)


def as_symmetric(value: Any, name: str, size: int | None = None) -> Floats:
    return symmetrised(as_square(value, name, size), name)


def as_vector_and_symmetric(vector: Any, matrix: Any, names: tuple[str, str]) -> tuple[Floats, Floats]:
    """(h, J) or (mean, cov), of one dimension. Whichever is a scalar takes the other's."""
    values, square = as_vector(vector, names[0]), as_array(matrix, names[1])
    square = as_symmetric(square, names[1], len(values) if square.ndim == 0 else None)
    return as_vector(vector, names[0], len(square)), square


def unit_diagonal(stack: Floats) -> tuple[Floats, Floats]:
    """Symmetric matrices freed of units, and the scales removed. A zero on the diagonal stays."""
    scale = np.sqrt(np.abs(diagonals(stack)))
    scale = np.where(scale > 0, scale, 1.0)
    return stack / scale[..., :, None] / scale[..., None, :], scale


def require_semidefinite(stack: Floats, name: str) -> None:
    if stack.size == 0:
        return
    scaled, _ = unit_diagonal(stack)
    bad = np.linalg.eigvalsh(scaled)[..., 0] < -SEMIDEFINITE_TOLERANCE if stack.shape[-1] > 1 else scaled[..., 0, 0] < 0
    if bad.any():
        index = tuple(np.argwhere(bad)[0])
        raise ModelError(
            f"{_entry(name, index)} has a negative eigenvalue ({np.linalg.eigvalsh(stack[index])[0]:.3g}); "
            "it must be positive semidefinite"
        )


def as_covariance(value: Any, name: str, size: int | None = None) -> Floats:
    matrix = as_symmetric(value, name, size)
    require_semidefinite(matrix, name)
    return matrix


def canonical(matrix: Sparse) -> Sparse:
    """Put a CSR array that the caller owns into the one form that kernels take: sorted, no zeros, 32-bit indices."""
    matrix.sum_duplicates()
    if not matrix.data.all():
        matrix.eliminate_zeros()
    if max(matrix.nnz, *matrix.shape) > MAX_ENTRIES:
        raise ModelError(f"the matrix has {matrix.nnz:,} entries; the limit is {MAX_ENTRIES:,}")
    matrix.indptr = matrix.indptr.astype(np.int32, copy=False)
    matrix.indices = matrix.indices.astype(np.int32, copy=False)
    return matrix


def as_sparse(value: Any, name: str) -> Sparse:
    if not sparse.issparse(value):
        value = as_array(value, name)
        value = value.reshape(value.size, value.size) if value.size <= 1 and value.ndim < 2 else value
    if value.ndim != 2:
        raise ModelError(f"{name} has shape {value.shape}; expected a matrix")
    if value.dtype.kind not in "biuf":
        raise ModelError(f"{name} holds {value.dtype} values; expected real numbers")
    if isinstance(value, np.ndarray):
        stored = value != 0
        columns = np.broadcast_to(np.arange(value.shape[1], dtype=np.int32), value.shape)[stored]
        return canonical(sparse.csr_array((value[stored], columns, np.append(0, stored.sum(1).cumsum())), value.shape))
    # Convert first: duplicates of a narrow integer type would overflow as they are summed.
    value = _sound(value, name)
    matrix = canonical(sparse.csr_array(value.astype(np.float64, copy=False), copy=value.format == "csr"))
    if not np.isfinite(matrix.data).all():
        entries = matrix.tocoo()
        k = np.flatnonzero(~np.isfinite(entries.data))[0]
        raise ModelError(f"{name}[{entries.row[k]}, {entries.col[k]}] is {entries.data[k]}; expected a finite number")
    return matrix


def symmetrised_sparse(matrix: Sparse, name: str, describe: Callable[[int], str]) -> Sparse:
    """As `symmetrised`, for a canonical sparse matrix whose rows `describe` names."""
    mirror = matrix.T.tocsr()
    if all(np.array_equal(getattr(matrix, part), getattr(mirror, part)) for part in ("indptr", "indices", "data")):
        return matrix
    scale = np.sqrt(np.abs(matrix.diagonal()))
    gap = (matrix - mirror).tocoo()
    bad = np.flatnonzero(np.abs(gap.data) > ASYMMETRY_TOLERANCE * scale[gap.row] * scale[gap.col])
    if len(bad):
        i, j = int(gap.row[bad[0]]), int(gap.col[bad[0]])
        upper, lower = _entry(name, [describe(i), describe(j)]), _entry(name, [describe(j), describe(i)])
        message = f"{name} is {_asymmetry(upper, matrix[i, j], lower, matrix[j, i])}"
        if not sparse.tril(matrix, -1).nnz or not sparse.triu(matrix, 1).nnz:
            message += ". Only one triangle is filled in; give both"
        raise ModelError(message)
    return canonical(matrix / 2 + mirror / 2)
