"""Small dense symmetric matrices, singly or in stacks. Every judgement is free of units."""

import numpy as np

from gaussgm.core.arrays import Floats, Ints, diagonals, transposed
from gaussgm.core.checks import unit_diagonal
from gaussgm.core.errors import NotPositiveDefiniteError
from gaussgm.core.tolerances import CANCELLED, ROUNDING, SEMIDEFINITE_TOLERANCE
from gaussgm.dense.blocks import DEFINITE, INDEFINITE, SINGULAR


def definiteness(stack: Floats) -> Ints:
    """DEFINITE, SINGULAR or INDEFINITE, for each matrix. This is the one test for dense matrices."""
    lowest = np.linalg.eigvalsh(unit_diagonal(stack)[0]).min(-1, initial=1)
    return np.select(
        [lowest > ROUNDING * stack.shape[-1], lowest >= -SEMIDEFINITE_TOLERANCE], [DEFINITE, SINGULAR], INDEFINITE
    )


def symmetric_part(stack: Floats) -> Floats:
    return (stack + transposed(stack)) / 2


def inverse_root(stack: Floats, name: str, consequence: str) -> Floats:
    """The lower-triangular W with W A W' = I, for each positive-definite A."""
    scaled, scale = unit_diagonal(stack)
    try:
        root = np.tril(np.linalg.inv(np.linalg.cholesky(scaled)))
        # The sum of squares is the trace of the inverse: rounding can leave a singular matrix with positive pivots.
        if (np.square(root).sum((-1, -2)) * ROUNDING < 1).all():
            whitener: Floats = root / scale[..., None, :]
            return whitener
    except np.linalg.LinAlgError:
        pass
    kind = "indefinite" if (definiteness(stack) == INDEFINITE).any() else "singular"
    raise NotPositiveDefiniteError(f"{name} is {kind}, so {consequence}")


def inverse(stack: Floats, name: str, consequence: str) -> Floats:
    root = inverse_root(stack, name, consequence)
    return symmetric_part(transposed(root) @ root)


def root_logdet(root: Floats) -> Floats:
    """log det A, given its `inverse_root`."""
    logdet: Floats = -2 * np.log(diagonals(root)).sum(-1)
    return logdet


def square_root(stack: Floats) -> Floats:
    """An S with S S' = A, for each semidefinite A. Directions without variance give columns of zeros."""
    scaled, scale = unit_diagonal(stack)
    values, vectors = np.linalg.eigh(scaled)
    values = np.where(values > ROUNDING * stack.shape[-1], values, 0.0)
    root: Floats = (scale * (diagonals(stack) > 0))[..., :, None] * vectors * np.sqrt(values)[..., None, :]
    return root


def pseudo_inverse(matrix: Floats) -> Floats:
    """A generalised inverse of a semidefinite matrix."""
    scaled, scale = unit_diagonal(matrix)
    return np.asarray(np.linalg.pinv(scaled, CANCELLED * len(matrix), hermitian=True) / np.outer(scale, scale))
