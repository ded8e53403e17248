"""Linear measurements z = A x + noise. Every way of adding one ends in independent rows with their variances."""

import functools
from array import array
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray  # `np.ndarray` takes longer to look up than most of the checks that use it
from scipy import sparse

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Sparse, diagonals
from gaussgm.core.errors import ModelError
from gaussgm.core.tolerances import CANCELLED
from gaussgm.dense.whitening import decorrelate, decorrelate_rows
from gaussgm.models.singles import NOISY, NUMBERS, Single, joined

_PLAIN = {float, int, np.float64}
FLOAT64 = np.dtype(np.float64)
# Up to this many rows, checking a measurement costs more than its arithmetic, so the usual forms have short cuts.
SMALL = 16
_WIDTHS = {width: np.float64(width).tobytes() for width in range(1, SMALL + 1)}


class Noise(NamedTuple):
    """Noises e[k] such that transforms[k] e[k] has independent components with variances[k].

    A singular precision is normalised by the product of its other eigenvalues, for which `constants` makes up.
    """

    transforms: Floats | None  # None if they are independent as they stand
    variances: Floats
    constants: Floats

    def applied(self, rows: Floats) -> Floats:
        """The independent rows of a stack of [A z]."""
        if self.transforms is None:
            return rows
        mixed = self.transforms @ rows
        if not self.variances.all():
            # An exact row turns any trace of rounding into a constraint.
            rounding = np.abs(mixed) <= CANCELLED * (np.abs(self.transforms) @ np.abs(rows))
            rounding[..., -1] &= rounding[..., :-1].all(-1)
            mixed[rounding] = 0
        return mixed

    def applied_to_sparse(self, A: Sparse, z: Floats) -> tuple[Sparse, Floats]:
        if self.transforms is None:
            return A, z
        count = len(self.transforms)
        transform = sparse.bsr_array(
            (self.transforms, np.arange(count), np.arange(count + 1)), (len(z), len(z))
        ).tocsr()
        mixed, targets = transform @ A, transform @ z
        if not self.variances.all():
            mixed = checks.canonical(mixed.multiply(abs(mixed) - CANCELLED * (abs(transform) @ abs(A)) > 0).tocsr())
            targets[(np.diff(mixed.indptr) == 0) & (np.abs(targets) <= CANCELLED * (abs(transform) @ np.abs(z)))] = 0
        return checks.canonical(mixed), targets


def noise_argument(cov: Any, precision: Any) -> tuple[Any, str]:
    if (cov is None) == (precision is None):
        raise ModelError("give the noise as exactly one of cov= and precision=")
    return (cov, "cov") if precision is None else (precision, "precision")


def independent(stack: Floats, name: str) -> Noise:
    """From a stack of covariances, or of precisions if that is its name. They may be singular."""
    count, size = stack.shape[:2]
    transforms, pivots, constants = None, diagonals(stack).copy(), np.zeros(count)
    if np.count_nonzero(stack) > np.count_nonzero(pivots) or (pivots < 0).any():
        transforms = np.empty(stack.shape)
        failed = decorrelate.for_work(stack.size * (size + 4))(
            stack.copy(), name == "precision", transforms, pivots, np.empty((size, size)), np.empty(size, np.int64)
        )
        if failed >= 0:
            where = f"{name}[{failed}]" if count > 1 else name
            checks.require_semidefinite(checks.symmetrised(stack[failed], where), where)
            raise ModelError(f"{where} has entries too large for its diagonal; it must be positive semidefinite")
    if name != "precision":
        return Noise(transforms, pivots, constants)
    if transforms is not None and not pivots.all():
        # With L the columns that count, the product of the eigenvalues is det(L'L) times that of the pivots.
        for k in np.flatnonzero(~pivots.all(1)):
            constants[k] = np.log(np.linalg.svd(transforms[k][pivots[k] > 0], compute_uv=False)).sum()
    with np.errstate(divide="ignore", over="ignore"):
        return Noise(transforms, 1 / np.abs(pivots), constants)


@functools.lru_cache(maxsize=64)
def _scaled_identity(scale: float, size: int) -> Floats:
    return scale * np.eye(size)


def measurement_rows(terms: Any, z: Floats, dim_of: Callable[[Any], int], name: str) -> Floats:
    """[A_1 ... A_k z] for terms {label: A}."""
    if type(terms) is not dict and not isinstance(terms, Mapping):
        raise ModelError(f"{name} is a {type(terms).__name__}; expected a dict from labels to matrices")
    # In a loop, or over a million terms, checking each block would take most of the time.
    height, blocks = len(z), []
    if height == 1 and _PLAIN.issuperset(map(type, terms.values())) and sum(map(dim_of, terms)) == len(terms):
        try:
            rows = np.array([[*terms.values(), z[0]]], np.float64)
        except OverflowError as error:
            raise ModelError(f"{name} must hold real numbers: {error}") from None
    else:
        for label, A in terms.items():
            width = dim_of(label)
            if type(A) is ndarray and A.dtype is FLOAT64 and A.shape == (height, width):
                blocks.append(A)
            elif type(A) in _PLAIN and height == width <= SMALL and -1e308 < A < 1e308:
                blocks.append(_scaled_identity(A, width))
            else:
                blocks.append(_block(label, A, height, width))
        blocks.append(z[:, None])
        rows = np.ascontiguousarray(np.concatenate(blocks, 1))
    if not checks.all_finite(rows):
        for label, A in terms.items():
            _block(label, A, height, dim_of(label))
        checks.require_finite(z, "z")
    return rows


def _block(label: Any, A: Any, height: int, width: int) -> Floats:
    return checks.as_matrix(A, f"the matrix for {label!r}", height, width)


def diagonal_variances(noise: Any, name: str, size: int) -> Floats | None:
    """The variances, if a noise is given as a scalar or a diagonal."""
    if type(noise) in _PLAIN and 0 < noise < 1e308:
        return np.array([float(noise) if name == "cov" else 1 / float(noise)] * size)
    if sparse.issparse(noise):
        return None
    values = checks.as_array(noise, name)
    if values.shape not in ((), (size,)) or values.min() < 0:
        return None
    with np.errstate(divide="ignore", over="ignore"):
        return np.full(size, np.abs(values) if name == "cov" else 1 / np.abs(values))


def independent_rows(
    terms: Any, z: Any, cov: Any, precision: Any, dim_of: Callable[[Any], int], z_name: str
) -> tuple[Floats, Floats, float]:
    """One measurement's independent rows [A z], their variances, and its log constant."""
    if not (type(z) is ndarray and z.ndim == 1 and z.dtype is FLOAT64 and z_name == "z"):
        z = np.array([z]) if type(z) in (float, np.float64) and -1e308 < z < 1e308 else checks.as_vector(z, z_name)
    rows = measurement_rows(terms, z, dim_of, "terms")
    if not terms or not len(rows):
        raise ModelError(f"a measurement needs at least one variable, and at least one number in {z_name}")
    return decorrelated(rows, *noise_argument(cov, precision))


def _scalar_measurement(terms: Any, z: Any, noise: Any, is_precision: bool, dims: Mapping[Any, int]) -> Single | None:
    numbers = [*terms.values(), z, noise]
    for value in numbers:
        if type(value) not in _PLAIN or not -1e308 < value < 1e308:
            return None
    if noise <= 0 or set(map(dims.get, terms)) != {1}:
        return None
    numbers[-1] = 1 / float(noise) if is_precision else noise
    return tuple(terms), 1, bytearray(array("d", numbers)), 0.0, NOISY


def plain_measurement(terms: Any, z: Any, noise: Any, is_precision: bool, dims: Mapping[Any, int]) -> Single | None:
    """The short cut for small arrays of floats, which join quickest as bytes. None if anything needs a closer look."""
    if type(terms) is not dict or not terms:
        return None
    if type(noise) is not ndarray or type(z) is not ndarray:
        return _scalar_measurement(terms, z, noise, is_precision, dims)
    height = z.size
    if z.dtype is not FLOAT64 or noise.dtype is not FLOAT64 or z.ndim != 1 or noise.shape != (height, height):
        return None
    blocks = [noise.tobytes(), z.tobytes()]
    for label, A in terms.items():
        width = dims.get(label, 0)
        if width not in _WIDTHS or type(A) is not ndarray or A.dtype is not FLOAT64 or A.shape != (height, width):
            return None
        blocks.append(_WIDTHS[width] + A.tobytes())
    memory = joined(blocks) * 2
    end = height in _WIDTHS and decorrelate_rows.for_work(len(memory))(memory, height, len(terms), is_precision)
    return (tuple(terms), height, memory[:end], 0.0, NOISY) if end else None


def decorrelated(rows: Floats, given: Any, name: str) -> tuple[Floats, Floats, float]:
    size, width = rows.shape
    if type(given) is ndarray and given.ndim == 2:
        if plain := plain_measurement({0: rows[:, :-1]}, rows[:, -1], given, name == "precision", {0: width - 1}):
            numbers = np.frombuffer(plain[NUMBERS])
            return numbers[:-size].reshape(size, width), numbers[-size:], 0.0
    elif (variances := diagonal_variances(given, name, size)) is not None:
        return rows, variances, 0.0
    noise = independent(checks.as_square(given, name, size)[None], name)
    return noise.applied(rows[None])[0], noise.variances[0], float(noise.constants[0])
