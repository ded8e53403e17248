"""Several sensors at one step: what those that were seen say of the others, and their errors made independent."""

import numpy as np

from gaussgm.core.arrays import Bools, Floats, diagonals
from gaussgm.core.tolerances import CANCELLED
from gaussgm.models.system_parts import Parts


def _regressed(cov: Floats, used: Bools, sides: Floats) -> tuple[Floats, Floats, Floats]:
    """For stacks: take out of each component its regression on the `used` ones, which go in order.

    Returns the covariance that is left, `sides` after the same row operations, and the variance that each used
    component had left at its turn, which is 0 if the earlier ones determine it.
    """
    cov, floors, pivots = cov.copy(), CANCELLED * diagonals(cov), np.zeros(used.shape)
    for j in range(used.shape[1]):
        informative = used[:, j] & (cov[:, j, j] > floors[:, j])
        pivots[:, j] = np.where(informative, cov[:, j, j], 0)
        gain = cov[:, :, j] / np.where(informative, pivots[:, j], np.inf)[:, None]
        gain[:, j] = 0
        if gain.any():
            cov, sides = cov - gain[..., None] * cov[:, None, j], sides - gain[..., None] * sides[:, None, j]
        cov[used[:, j], j] = cov[used[:, j], :, j] = 0
    return cov, sides, pivots


def whitened(errors: Floats, cov: Floats) -> Floats:
    """inv(L) errors at each step, with L L' = cov. NaN where an error is missing, or has variance inf or 0."""
    used = ~np.isnan(errors) & np.isfinite(diagonals(cov))
    cov = np.where(used[:, :, None] & used[:, None, :], cov, 0.0)
    _, sides, variances = _regressed(cov, used, np.where(used, errors, 0.0)[..., None])
    return sides[..., 0] / np.sqrt(np.where(variances > 0, variances, np.nan))


def given_seen(parts: Parts, y: Floats) -> Parts:
    """The observation equation of y given its own seen entries, whose noise is known once the state is.

    With K the regression of all the noise on the seen noise, y = (I - K)(C x + offset) + K y + the noise left over.
    """
    seen, R, sensors = ~np.isnan(y), parts.observation_cov, y.shape[1]
    patterns, which = np.unique(seen, axis=0, return_inverse=True) if len(R) == 1 else (seen, np.arange(len(y)))
    shape = len(patterns), sensors, sensors
    noise, rest, _ = _regressed(np.broadcast_to(R, shape), patterns, np.broadcast_to(np.eye(sensors), shape))
    own = np.arange(sensors)
    noise[:, own, own] = noise[:, own, own].clip(0)
    rest, known = (rest * ~patterns[..., None])[which.ravel()], np.where(seen, y, 0.0)
    offset = known + (rest @ (parts.offset - known)[..., None])[..., 0]
    return parts._replace(observation=rest @ parts.observation, offset=offset, observation_cov=noise[which.ravel()])
