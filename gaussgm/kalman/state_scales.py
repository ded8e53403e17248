"""Rough scales of a dynamical system's states, which keep the filter's thresholds free of units."""

import math

from gaussgm.core.arrays import Floats
from gaussgm.kalman.kalman_state import Parts
from gaussgm.runtime import kernel

SAMPLED_STEPS = 64


@kernel
def measure(parts: Parts, noise: Floats, sensitivity: Floats, coupling: Floats) -> None:
    """For each state: the least variance that reaches it, and the most it moves an observation.

    `noise` comes in as inf, and the others as zeros. A state that has no figure takes one through the transition.
    """
    d = len(noise)
    for t in range(0, len(parts.process_cov), 1 + len(parts.process_cov) // SAMPLED_STEPS):
        for i in range(d):
            if parts.process_cov[t, i, i] > 0.0:
                noise[i] = min(noise[i], parts.process_cov[t, i, i])
    steps = (
        max(len(parts.observation), len(parts.observation_cov))
        if len(parts.observation) * len(parts.observation_cov)
        else 0
    )
    for t in range(0, steps, 1 + steps // SAMPLED_STEPS):
        C, R = (
            parts.observation[min(t, len(parts.observation) - 1)],
            parts.observation_cov[min(t, len(parts.observation_cov) - 1)],
        )
        for m in range(len(C)):
            for i in range(d):
                sensitivity[i] = max(sensitivity[i], abs(C[m, i]))
                if R[m, m] > 0.0 and C[m, i] != 0.0:
                    noise[i] = min(noise[i], R[m, m] / C[m, i] ** 2)
    for t in range(0, len(parts.transition), 1 + len(parts.transition) // SAMPLED_STEPS):
        for i in range(d):
            for j in range(d):
                coupling[i, j] = max(coupling[i, j], abs(parts.transition[t, i, j]))
    for _ in range(d):
        changed = False
        for i in range(d):
            least, most = noise[i], sensitivity[i]
            for j in range(d):
                if noise[i] == math.inf and coupling[j, i] > 0.0:
                    least = min(least, noise[j] / coupling[j, i] ** 2)
                if noise[i] == math.inf and coupling[i, j] > 0.0:
                    least = min(least, noise[j] * coupling[i, j] ** 2)
                if sensitivity[i] == 0.0:
                    most = max(most, sensitivity[j] * coupling[j, i])
            changed |= least != noise[i] or most != sensitivity[i]
            noise[i], sensitivity[i] = least, most
        if not changed:
            break
    for i in range(d):
        if not 0.0 < noise[i] < math.inf:
            noise[i] = 1.0
