"""The law of x[0], and the scales on which the row form compares the states."""

import math
from typing import NamedTuple, Self

import numpy as np

from gaussgm.core.arrays import Bools, Floats
from gaussgm.dense import small
from gaussgm.kalman.diffuse import SHADOWS, Belief
from gaussgm.kalman.row_steps import tidy
from gaussgm.kalman.vectors import assign, fill
from gaussgm.kalman.weighted import put
from gaussgm.kalman.workspace import Fields
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.system_parts import Parts
from gaussgm.runtime import helper

# The unit of a state that no sensor can see. It is a pivot only where no other state can be.
UNSEEN = 1e-60
# Units are rough. One is raised only by this factor or more, so that a loop in the transition cannot inflate them.
COARSENESS = 1e3


class Start(NamedTuple):
    """x[0] ~ N(mean, root root'), plus a flat prior on the states that are `diffuse`."""

    mean: Floats
    root: Floats  # (d, at most d), with rows of zeros for the diffuse states
    diffuse: Bools
    free: Floats | None = None  # flat directions in their place, each with its shadows: (k, 1 + SHADOWS, d)
    # The same law as a tracker's belief and tally, which keep the mean's digits and its rounding. For one series.
    resumed: tuple[Floats, Fields] | None = None

    @classmethod
    def of(cls, system: LinearDynamicalSystem) -> Self:
        return cls(system.initial_mean, system._start_root, system._start[1])

    @classmethod
    def of_law(cls, mean: Floats, cov: Floats) -> Self:
        """A state whose variance is inf is diffuse."""
        diffuse = cov.diagonal() == np.inf
        return cls(mean, small.square_root(np.where(diffuse | diffuse[:, None], 0.0, cov)), diffuse)

    def for_kernels(self) -> tuple[Floats, Floats, Floats]:
        """Writable copies: a row for each mean, a row for each source, and the free sources with their shadows."""
        states = self.diffuse.nonzero()[0]
        free = np.zeros((len(states), 1 + SHADOWS, len(self.diffuse)))
        free[np.arange(len(states)), 0, states] = 1.0
        return np.array(self.mean, ndmin=2), np.array(self.root.T, order="C"), free if self.free is None else self.free


@helper
def load_start(belief: Belief, tally: Fields, start: tuple[Floats, Floats, Floats], shift: Floats) -> None:
    """The belief's units must be set. `shift` is scratch space, with a row for each of its sides."""
    (means, roots, flat), sources, free = start, belief.sources, len(start[2])
    tally["determined"] = tally["count"] = tally["blurred"] = tally["lost"] = tally["unchecked"] = 0
    tally["stale"] = tally["fresh"] = tally["waited"] = 0
    tally["squares"] = tally["log_det"] = tally["log_stretch"] = tally["log_volume"] = tally["faded"] = tally[
        "sunk"
    ] = 0.0
    for j in range(free):
        put(belief.prior, j, flat[j, 0], 1.0)
        belief.prior.keys[j] = 0.0
        assign(belief.shadows[SHADOWS * j : SHADOWS * (j + 1)], flat[j, 1:])
        put(sources, j, flat[j, 0], math.inf)
    tally["free"], tally["clarity"] = free, 1.0
    tally["doubtful"] = tally["rounded"] = tally["shaken"] = False
    for j in range(len(roots)):
        put(sources, free + j, roots[j], 1.0)
    fill(belief.rounding.cov, 0.0)
    fill(belief.rounding.drift, 0.0)
    fill(belief.rounding.peaks, 0.0)
    fill(shift, 0.0)
    assign(shift[: len(means)], means)
    tidy(belief, tally, free + len(roots), shift)


@helper
def measure_units(units: Floats, parts: Parts, coupling: Floats) -> None:
    """Raise each state's unit to the most that it can move a sensor, against that sensor's noise in one step.

    A state that no sensor reads takes its unit through the transition. `coupling` is d x d scratch space.
    """
    C, R, Q, d = parts.observation, parts.observation_cov, parts.process_cov, len(units)
    for t in range(max(len(C), len(R)) if len(C) and len(R) else 0):
        for m in range(C.shape[1]):
            row, noise = C[min(t, len(C) - 1), m], R[min(t, len(R) - 1), m, m]
            for i in range(d if len(Q) else 0):
                noise += row[i] * row[i] * Q[min(t, len(Q) - 1), i, i]
            weight = 1.0 / math.sqrt(noise) if 0.0 < noise < math.inf else 1.0
            for i in range(d):
                units[i] = max(units[i], abs(row[i]) * weight)
    fill(coupling, 0.0)
    for t in range(len(parts.transition)):
        for j in range(d):
            for i in range(d):
                coupling[j, i] = max(coupling[j, i], abs(parts.transition[t, j, i]))
    for _ in range(d):
        raised = False
        for j in range(d):
            for i in range(d if units[j] > UNSEEN else 0):
                if i != j and units[j] * coupling[j, i] > COARSENESS * units[i]:
                    units[i], raised = units[j] * coupling[j, i], True
        if not raised:
            break
