"""One step's observation as independent scalar readings, rows[i] x = targets[:, i] + noise of variances[i].

Both forms take the readings one at a time, so independent sensors cost linear time in their number.
"""

import math
from typing import NamedTuple

from gaussgm.core.arrays import Floats, Ints
from gaussgm.kalman.vectors import assign
from gaussgm.kalman.weighted import Factor, decorrelate, factorise, take_factor
from gaussgm.kalman.workspace import Memory, entry, take, take_indices, take_vector
from gaussgm.models.system_parts import Parts
from gaussgm.runtime import inline

UNSET = -1


class Readings(NamedTuple):
    seen: Ints  # whether each sensor is. seen[0] must start as UNSET.
    rows: Floats
    variances: Floats
    targets: Floats  # (sensors, data sets)
    noise: Factor  # of the sensors that are seen; empty if they are independent


@inline
def take_readings(memory: Memory, at: int, d: int, p: int, correlated: int, sets: int) -> tuple[Readings, int]:
    """`correlated` is p, or 0 if the sensors' noises are independent."""
    seen, at = take_indices(memory, at, p)
    rows, at = take(memory, at, p, d)
    variances, at = take_vector(memory, at, p)
    targets, at = take(memory, at, p, sets)
    noise, at = take_factor(memory, at, correlated)
    return Readings(seen, rows, variances, targets, noise), at


@inline
def aim(readings: Readings, parts: Parts, t: int, y: Floats, units: Floats) -> bool:
    """Bring the rows and variances up to step t, where y is (data sets, sensors). Returns whether they changed."""
    seen, rows, variances, _, noise = readings
    (p, d), correlated = rows.shape, len(noise.variances)
    stale = seen[0] == UNSET or len(parts.observation) > 1 or len(parts.observation_cov) > 1
    changed = stale
    for i in range(p):
        present = not math.isnan(y[0, i])
        changed |= seen[i] != present
        seen[i] = present
    if stale or (changed and correlated > 0):
        R = entry(parts.observation_cov, t, p, p)
        assign(rows, entry(parts.observation, t, p, d))
        for i in range(p):
            variances[i] = R[i, i]
        for i in range(correlated):
            # The noisiest sensor goes first: a multiple of a precise one would swamp the others' rows.
            signal = 0.0
            for k in range(d):
                signal += abs(rows[i, k]) / units[k]
            noise.priority[i] = 1.0 / (signal * signal) if signal * signal > 0.0 else math.inf
            for j in range(correlated):
                noise.vectors[i, j] = R[i, j] if seen[i] and seen[j] else 0.0
        factorise(noise, correlated)
        decorrelate(noise, correlated, rows, True)
        assign(variances[:correlated], noise.variances)
    return bool(changed)


@inline
def read(readings: Readings, parts: Parts, t: int, y: Floats) -> None:
    """Fill the targets of the data sets that y has. Any further columns have been filled as if they were y too."""
    sets, p = y.shape
    offset = entry(parts.offset, t, 1, p)
    for i in range(p):
        for c in range(sets):
            readings.targets[i, c] = y[c, i] - offset[0, i]
    decorrelate(readings.noise, len(readings.noise.variances), readings.targets, False)
