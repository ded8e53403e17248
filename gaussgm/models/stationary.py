"""The law that a stable recursion x' = A x + shift + noise settles to."""

import math

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.core.tolerances import EPSILON

# Nearer to 1 than this, the rounding of A leaves the stationary variance under four digits.
LARGEST_RADIUS = 1 - 1e-12
# Enough doublings to sum a series that decays at LARGEST_RADIUS.
MOST_DOUBLINGS = 50
# The plain sum gives up after this many doublings, and stops at a power of A this small. Its residual then judges it.
PLAIN_DOUBLINGS, NEGLIGIBLE_POWER = 19, 1e-20
# The share of any variance by which the plain sum may be out.
PLAIN_ERROR = 1e-10
# Leading bits of which two numbers' product, and a sum of 2**11 such products, is exact.
EXACT_BITS = 21


def mean(A: Floats, shift: Floats) -> Floats:
    """The m with m = A m + shift."""
    from scipy.linalg import matrix_balance

    balanced, (scale, _) = matrix_balance(A, permute=False, separate=True)
    return np.asarray(scale * np.linalg.solve(np.eye(len(A)) - balanced, shift / scale))


def root(A: Floats, noise_root: Floats, least: Floats | float = 0.0) -> Floats:
    """A square S for which P = S S' solves P = A P A' + Q, given any such root of Q.

    P is the sum of A^k Q A'^k. It is summed as a root, because P itself, once rounded, may have lost its small
    directions; and in A's Schur basis, where squaring A cannot move its eigenvalues. Each round doubles the terms.

    If A came from a difference that may cancel, `least` is the `reach` that the noise would otherwise have.
    """
    if len(A) == 1:
        return np.asarray(np.linalg.norm(noise_root) / np.sqrt((1 - A) * (1 + A)))
    if (plain := plain_root(A, noise_root @ noise_root.T)) is not None:
        return plain
    S, scale = np.zeros_like(A), np.maximum(reach(A, noise_root), least)
    noisy = np.flatnonzero(scale)
    if not len(noisy):
        return S
    scale = scale[noisy, None]
    power, basis = _schur(A[np.ix_(noisy, noisy)] * scale.T / scale)
    rows = (noise_root[noisy] / scale).T @ basis
    for _ in range(MOST_DOUBLINGS):
        rows, power = np.asarray(np.linalg.qr(np.vstack([rows, rows @ power.T]), mode="r")), power @ power
        if np.abs(power).max() < np.finfo(float).eps:
            break
    S[noisy, : len(rows)] = scale * (basis @ rows.T)
    return S


def plain_root(A: Floats, Q: Floats) -> Floats | None:
    """`root`, several times sooner, by summing P itself. None unless A is stable and P is right in every direction.

    The error in P is the same sum over its residual, which is at most a small multiple of the diagonal of P.
    """
    from scipy.linalg.lapack import dpotrf

    P, powers = Q, [A]
    with np.errstate(over="ignore", invalid="ignore"):
        for done in range(1, PLAIN_DOUBLINGS):
            power = powers[-1]
            P, square = P + power.dot(P).dot(power.T), power.dot(power)
            if done % 3 == 0 and not np.abs(square).max() > NEGLIGIBLE_POWER:
                break
            powers.append(square)
        else:
            return None
        if not P.diagonal().min() > 0:
            return None
        deviations = np.sqrt(P.diagonal())
        residual = (np.abs(P - A.dot(P).dot(A.T) - Q) / deviations / deviations[:, None]).max()
        error = np.diag(P.diagonal() * (len(A) * (residual + EPSILON) / PLAIN_ERROR))
        for power in powers:
            error += power.dot(error).dot(power.T)
        if not math.isfinite(error.sum()) or dpotrf(P - error)[1]:
            return None
    return np.asarray(dpotrf(P, lower=True)[0], order="C")


def reach(A: Floats, noise_root: Floats) -> Floats:
    """How far the noise moves each state within d steps: units to work in. Powers of two, which scale exactly."""
    moved = np.zeros(len(A))
    for _ in range(len(A)):
        moved, noise_root = np.maximum(moved, np.abs(noise_root).max(1)), A @ noise_root
    return np.where(moved > 0, 2.0 ** np.frexp(moved)[1], 0.0)


def _schur(A: Floats) -> tuple[Floats, Floats]:
    """T and Z with A Z = Z T. T is triangular but for entries of the size of rounding, which close roots depend on."""
    from scipy.linalg import schur

    T, Z = schur(A)
    return T + Z.T @ _cancelling_product(np.hstack([A, -Z]), np.vstack([Z, T])), Z


def _cancelling_product(left: Floats, right: Floats) -> Floats:
    """left @ right with EXACT_BITS more bits than usual, by multiplying the leading bits apart from the rest."""

    def leading(matrix: Floats) -> Floats:
        last_bit = 2.0 ** (np.frexp(np.abs(matrix).max())[1] - EXACT_BITS)
        return np.asarray(np.round(matrix / last_bit) * last_bit)

    left_head, right_head = leading(left), leading(right)
    return left_head @ right_head + (left_head @ (right - right_head) + (left - left_head) @ right)
