"""The gradient of the log-likelihood, from the smoother's backward pass.

Each equation of a system reads target = B x + offset + noise. Let u be the slope of the log-likelihood in the offset,
D minus its curvature, and K how the smoothed mean of x moves with the target. Then (Koopman and Shephard, 1992)

    d / d offset = u,    d / d cov(noise) = (u u' - D) / 2,    d / d B = u mean' - K'

None of these inverts the noise's covariance, so they hold where it is singular.
"""

from typing import NamedTuple

from gaussgm.core.arrays import Floats
from gaussgm.kalman.vectors import assign
from gaussgm.kalman.weighted import Factor
from gaussgm.kalman.workspace import Memory, entry, take, take_vector
from gaussgm.runtime import (
    helper,
    inline,
)


class Gradient(NamedTuple):
    """Each is shaped as the part that it belongs to, and d log-likelihood = sum(gradient * d part)."""

    transition: Floats
    shift: Floats
    process_cov: Floats
    observation: Floats
    offset: Floats
    observation_cov: Floats
    initial_mean: Floats
    initial_cov: Floats


class Terms(NamedTuple):
    """Of one equation at one step."""

    slope: Floats  # u
    curvature: Floats  # D; or its diagonal, as one column
    pull: Floats  # K'


@inline
def take_terms(memory: Memory, at: int, size: int, columns: int, d: int) -> tuple[Terms, int]:
    slope, at = take_vector(memory, at, size)
    curvature, at = take(memory, at, size, columns)
    pull, at = take(memory, at, size, d)
    return Terms(slope, curvature, pull), at


@inline
def add_terms(B: Floats, offset: Floats, noise: Floats, t: int, terms: Terms, mean: Floats) -> None:
    """Add one step to an equation's three gradients, but not to B if it is empty."""
    (size, columns), d, u = terms.curvature.shape, len(mean), terms.slope
    own_offset, own_noise = entry(offset, t, 1, size), entry(noise, t, size, size)
    for i in range(size):
        slope = u[i]
        own_offset[0, i] += slope
        if columns < size:
            own_noise[i, i] += 0.5 * (slope * u[i] - terms.curvature[i, 0])
        else:
            for j in range(size):
                own_noise[i, j] += 0.5 * (slope * u[j] - terms.curvature[i, j])
        if len(B):
            own = entry(B, t, size, d)
            for k in range(d):
                own[i, k] += slope * mean[k] - terms.pull[i, k]


@helper
def recorrelate(out: Terms, terms: Terms, noise: Factor) -> None:
    """Terms of the readings inv(L) y, as terms of y: multiply by inv(L)' on each side that is a reading's."""
    assign(out.slope, terms.slope)
    assign(out.curvature, terms.curvature)
    assign(out.pull, terms.pull)
    size = len(noise.variances)
    for done in range(size - 1, -1, -1):
        p = noise.order[done]
        for i in range(size):
            share = noise.vectors[p, i]
            if i != p and share != 0.0:
                out.slope[p] -= share * out.slope[i]
                for k in range(out.pull.shape[1]):
                    out.pull[p, k] -= share * out.pull[i, k]
                for k in range(size):
                    out.curvature[p, k] -= share * out.curvature[i, k]
                for k in range(size):
                    out.curvature[k, p] -= share * out.curvature[k, i]
