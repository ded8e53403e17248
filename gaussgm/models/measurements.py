"""Linear measurements z = A x + noise. Every way of adding one goes through `whiten`."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError, NotPositiveDefiniteError
from gaussgm.dense import small, whitening

NO_INFORMATION_FORM = "it has no information form. Give it some noise, or use condition() for a value known exactly"


def noise_argument(cov: Any, precision: Any) -> tuple[Any, str]:
    if (cov is None) == (precision is None):
        raise ModelError("give the noise as exactly one of cov= and precision=")
    return (cov, "cov") if precision is None else (precision, "precision")


def side_by_side(blocks: list[Floats], count: int, size: int) -> Floats:
    """A stack of rows [A z] from its blocks, each one for all or one for each. It is row-major, as kernels need."""
    rows = np.empty((count, size, sum(block.shape[-1] for block in blocks)))
    return np.concatenate([np.broadcast_to(block, (count, size, block.shape[-1])) for block in blocks], 2, out=rows)


def whiten(rows: Floats, noise: Floats, name: str, consequence: str = NO_INFORMATION_FORM) -> Floats:
    """Give a stack of rows [A z] unit noise, in place. Returns the log of each density's constant.

    `noise` is a stack of covariances, or of precisions if that is its name: one for each, or one for all.
    """
    count, size, width = rows.shape
    constants = np.empty(count)
    failed = whitening.whiten.for_work(size * (rows.size + 4))(
        noise.copy(), name == "precision", rows, constants, np.empty((size, width))
    )
    if failed >= 0:
        where = f"{name}[{failed}]" if len(noise) > 1 else name
        culprit = checks.symmetrised(noise[failed], where)
        checks.require_semidefinite(culprit, where)
        small.inverse_root(culprit, where, consequence)
        raise NotPositiveDefiniteError(f"{where} is singular to rounding, so {consequence}")
    return constants


def measurement_rows(terms: Any, z: Floats, dim_of: Callable[[Any], int], name: str) -> Floats:
    """[A_1 ... A_k z] for terms {label: A}."""
    if type(terms) is not dict and not isinstance(terms, Mapping):
        raise ModelError(f"{name} is a {type(terms).__name__}; expected a dict from labels to matrices")
    blocks = [A for label, A in terms.items() if checks.is_ready(A, (len(z), dim_of(label)))]
    if len(blocks) == len(terms):  # the usual case in a loop, where checking each block would take most of the time
        rows = np.concatenate([*blocks, z[:, None]], axis=1)
        if rows.flags.c_contiguous and rows.size < 200 and math.isfinite(sum(rows.ravel().tolist())):
            return rows
    blocks = [checks.as_matrix(A, f"the matrix for {label!r}", len(z), dim_of(label)) for label, A in terms.items()]
    return np.ascontiguousarray(np.concatenate([*blocks, z[:, None]], axis=1))


def whitened_measurement(
    terms: Any, z: Any, cov: Any, precision: Any, dim_of: Callable[[Any], int], z_name: str
) -> tuple[Floats, float]:
    """One measurement's rows [A z] with unit noise, and the log of its density's constant."""
    rows = measurement_rows(terms, checks.as_vector(z, z_name), dim_of, "terms")
    if not terms or not len(rows):
        raise ModelError(f"a measurement needs at least one variable, and at least one number in {z_name}")
    noise, name = noise_argument(cov, precision)
    return rows, float(whiten(rows[None], checks.as_square(noise, name, len(rows))[None], name)[0])
