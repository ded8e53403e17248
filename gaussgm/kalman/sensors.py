"""Several sensors at one step: what those that were seen say of the others, and their errors made independent."""

import numpy as np

from gaussgm.core.arrays import Bools, Floats, diagonals
from gaussgm.core.tolerances import CANCELLED
from gaussgm.runtime import kernel


@kernel
def regress(rows: Floats, used: Bools, variances: Floats) -> None:
    """At each step, take out of every row of [cov, more] its regression on the `used` components, in their order.

    `variances` comes in as the diagonal of cov. A used component leaves with what it had left at its turn, or 0 if
    the earlier ones determine it. A used row is left alone after its turn.
    """
    steps, size, width = rows.shape
    for t in range(steps):
        for j in range(size):
            pivot = rows[t, j, j]
            variances[t, j] = pivot if used[t, j] and pivot > CANCELLED * variances[t, j] else 0.0
            for i in range(size if variances[t, j] else 0):
                if rows[t, i, j] != 0.0 and (i > j or not used[t, i]):
                    gain = rows[t, i, j] / pivot
                    for k in range(width):
                        rows[t, i, k] -= gain * rows[t, j, k]


def _regressed(cov: Floats, more: Floats, used: Bools) -> tuple[Floats, Floats, Floats]:
    """What `regress` leaves of cov, of `more`, and of the variances."""
    steps, size = used.shape
    rows = np.empty((steps, size, size + more.shape[-1]))
    rows[..., :size], rows[..., size:] = cov, more
    variances = diagonals(rows).copy()
    regress.for_work(rows.size * size)(rows, used, variances)
    return rows[..., :size], rows[..., size:], variances


def whitened(errors: Floats, cov: Floats) -> Floats:
    """inv(L) errors at each step, with L L' = cov. NaN where an error is missing, or has variance inf or 0."""
    used = ~np.isnan(errors) & np.isfinite(diagonals(cov))
    cov = np.where(used[:, :, None] & used[:, None, :], cov, 0.0)
    _, independent, variances = _regressed(cov, errors[..., None], used)
    return independent[..., 0] / np.sqrt(np.where(variances > 0, variances, np.nan))


def given_seen(C: Floats, offset: Floats, R: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """The observation equation of y given its own seen entries, whose noise is known once the state is.

    With K the regression of all the noise on the seen noise, y = (I - K)(C x + offset) + K y + the noise left over.
    """
    missing, known, d = np.isnan(y), np.nan_to_num(y), C.shape[-1]
    equation = np.empty((*y.shape, d + 1))
    equation[..., :d], equation[..., d] = C, offset - known
    noise, equation, _ = _regressed(R, equation, ~missing & missing.any(1, keepdims=True))
    noise, equation = noise * (missing[:, :, None] & missing[:, None, :]), equation * missing[..., None]
    own = np.arange(y.shape[1])
    noise[:, own, own] = noise[:, own, own].clip(0)
    return equation[..., :d], known + equation[..., d], noise
