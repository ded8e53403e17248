"""The one wall that is no boundary of the model: how near to 1 double precision lets a stationary root come.

A search that is pressed against it finds no gain, though the peak may lie beyond, or there may be none.
"""

import math

import numpy as np

from gaussgm.kalman.passes import Passes
from gaussgm.learning.series import Group
from gaussgm.models.stationary import LARGEST_RADIUS

# A root is at the limit if its gap from 1 is under this.
AT_LIMIT = 10 * (1 - LARGEST_RADIUS)
# The step in the logarithm of that gap. It is long beside the root's rounding, and short beside a peak.
STEP = 0.1


def _levels(group: Group, gap: float) -> list[float]:
    """The log-likelihood with that gap widened by none, one and two steps."""
    system, levels = group.system, []
    for steps in range(3):
        shrinkage = np.where(system._stationary, 1 - gap * math.expm1(steps * STEP), 1)
        drawn_in = system.replace(transition=shrinkage[:, None] * system.transition)
        levels.append(float(Passes.of(drawn_in, group.y, group.lengths).log_likelihoods().sum()))
    return levels


def gain_beyond_limit(groups: list[Group]) -> float:
    """About what these systems' log-likelihood would gain if their roots could pass the limit; 0 if none is there.

    That is the top of a parabola in the logarithm of the gap, but no further than a likelihood that levels off gets.
    """
    levels = np.zeros(3)
    for group in (group for group in groups if group.system._stationary.any()):
        gap = 1 - np.abs(np.linalg.eigvals(group.system._stationary_transition())).max()
        if gap < AT_LIMIT:
            levels += _levels(group, gap)
    here, near, far = levels.tolist()
    slope, curvature = (3 * here - 4 * near + far) / (2 * STEP), (2 * near - here - far) / STEP**2
    return slope**2 / max(2 * curvature, slope) if slope > 0 else 0.0
