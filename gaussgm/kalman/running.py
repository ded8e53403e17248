"""A belief that is moved on one step at a time, always in row form."""

import copy
from typing import Any, Self

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.kalman import row_steps
from gaussgm.kalman.diffuse import SHADOWS, TALLY, is_lost, take_belief
from gaussgm.kalman.moments import Moments, Undetermined
from gaussgm.kalman.passes import error_for, log_likelihoods_of, undecided
from gaussgm.kalman.readings import UNSET
from gaussgm.kalman.row_filter import take_row_work, write_cov
from gaussgm.kalman.row_steps import FINE, OVERFLOW
from gaussgm.kalman.start import UNSEEN, Start, load_start, measure_units
from gaussgm.kalman.vectors import fill
from gaussgm.kalman.workspace import Fields, Memory, size_for
from gaussgm.models.system_parts import Parts
from gaussgm.runtime import (
    kernel,
    matrix_at,
    on_lanes,
)

PREDICT, UPDATE, READ = range(3)
NO_READING = np.full((1, 1), np.nan)


@kernel
@on_lanes
def advance(
    part_arrays: tuple[Floats, ...],
    data: Floats,
    beliefs: Memory,
    tallies: Fields,
    memory: Memory,
    action: int,
    diffuse: int,
    t: int,
) -> int:
    """Move the first of two beliefs on, by way of the second, so that a fault changes nothing. Returns the fault.

    `data` is y, as one row, for an UPDATE. A READ fills its rows with the mean, the cov and a root of that.
    """
    parts, half, fault = Parts(*part_arrays), len(beliefs[0]) // 2, FINE
    d, p = parts.transition.shape[2], data.shape[1] if action == UPDATE else 1
    (readings, motion), end = take_row_work(memory, 0, d, p, p * (p > 1), 1)
    belief, _ = take_belief(beliefs, half, d, diffuse, 1 + SHADOWS)
    tallies[1] = tallies[0]
    tally = tallies[1]
    for i in range(half):
        beliefs[0][half + i], beliefs[1][half + i] = beliefs[0][i], beliefs[1][i]
    if action == READ:
        write_cov(belief.sources, matrix_at(data, 0, 1, d), matrix_at(data, d, d, d), matrix_at(data, d + d * d, d, d))
        return FINE
    measure_units(belief.sources.units, parts, motion.matrix)
    if action == UPDATE:
        readings.seen[0] = UNSET
        fault = row_steps.update(
            belief, tally, readings, parts, t, data, matrix_at(memory[0], end, 1, p)[0], motion.mean
        )
    else:
        row_steps.split_noise(motion.noise, parts.process_cov, parts.process_cov[:0], 0, belief.sources.units)
        row_steps.predict(belief, tally, parts.transition[0], parts.shift, motion)
        fault = FINE if row_steps.is_finite(belief.sources, tally["free"]) else OVERFLOW
    if fault == FINE:
        tallies[0] = tallies[1]
        for i in range(half):
            beliefs[0][i], beliefs[1][i] = beliefs[0][half + i], beliefs[1][half + i]
    return fault


@kernel
@on_lanes
def begin(
    part_arrays: tuple[Floats, ...],
    start: tuple[Floats, Floats, Floats],
    beliefs: Memory,
    tallies: Fields,
    memory: Memory,
) -> None:
    d = start[0].shape[1]
    (_, motion), _ = take_row_work(memory, 0, d, 1, 0, 1)
    belief, _ = take_belief(beliefs, 0, d, len(start[2]), 1 + SHADOWS)
    fill(belief.sources.units, UNSEEN)
    measure_units(belief.sources.units, Parts(*part_arrays), motion.matrix)
    load_start(belief, tallies[0], start, motion.shift)


class Running:
    """The law of the current state. Arguments are not checked, and are as in `Parts`, with one entry each.

    Attributes:
        time: How many predictions have been made.
    """

    def __init__(self, start: Start, parts: Parts | None = None) -> None:
        """`parts` are typical ones, if any are known. They set the scales on which pivots are chosen."""
        d, arrays = len(start.mean), start.for_kernels()
        nothing = np.zeros((0, d, d)), np.zeros((0, d)), np.zeros((0, d, d))
        self._moving, self._unseen = nothing if parts is None else parts[:3], nothing
        self._size, self._diffuse, self.time = d, len(arrays[2]), 0
        size = 2 * size_for(take_belief, d, self._diffuse, 1 + SHADOWS)
        self._beliefs, self._tallies = (np.zeros(size), np.zeros(size, np.int64)), np.zeros(2, TALLY)
        self._memories: dict[int, Memory] = {}
        first = nothing * 2 if parts is None else parts[:]
        begin.for_work(d**3)(first, arrays, self._beliefs, self._tallies, self._memory(1))

    def _memory(self, p: int) -> Memory:
        if p not in self._memories:
            size = size_for(take_row_work, self._size, p, p * (p > 1), 1) + p
            self._memories = {1: self._memories[1]} if self._memories else {}
            self._memories[p] = np.empty(size), np.empty(size, np.int64)
        return self._memories[p]

    def __getstate__(self) -> dict[str, Any]:
        beliefs = self._beliefs[0].copy(), self._beliefs[1].copy()
        return vars(self) | {"_beliefs": beliefs, "_tallies": self._tallies.copy(), "_memories": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._memory(1)

    def copy(self) -> Self:
        return copy.copy(self)

    def _advance(self, action: int, parts: tuple[Floats, ...], data: Floats, p: int) -> None:
        run = advance.for_work(1000 + 10 * (self._size + p) ** 2 * self._size)
        fault = run(parts, data, self._beliefs, self._tallies, self._memory(p), action, self._diffuse, self.time)
        if fault:
            raise error_for(fault, self.time)

    def predict(self, A: Floats, shift: Floats, Q: Floats) -> None:
        self._advance(PREDICT, (A, shift, Q, *self._unseen), NO_READING, 1)
        self._moving, self.time = (A, shift, Q), self.time + 1

    def update(self, C: Floats, offset: Floats, R: Floats, y: Floats) -> None:
        self._advance(UPDATE, (*self._moving, C, offset, R), y[None], len(y))

    def _read(self) -> tuple[Floats, Floats, Floats]:
        """The mean, the cov and its root, without the directions that are not determined."""
        d = self._size
        out = np.empty((2 * d + 1, d))
        self._advance(READ, self._unseen * 2, out, 1)
        return out[0], out[1 : d + 1], out[d + 1 :]

    def _free(self) -> Floats:
        """The free sources, each with its shadows."""
        belief, _ = take_belief(self._beliefs, 0, self._size, self._diffuse, 1 + SHADOWS)
        free = self._tallies["free"][0]
        shadows = belief.shadows[: SHADOWS * free].reshape(free, SHADOWS, self._size)
        return np.concatenate([belief.sources.vectors[:free, None], shadows], 1)

    def moments(self) -> Moments:
        """Of this one step. Its log-likelihood is left empty."""
        (mean, _, root), steps = self._read(), np.zeros(1, np.int64)
        free = (
            Undetermined(steps, self._free()[None], self._tallies["doubtful"][:1]) if self._tallies["free"][0] else None
        )
        moments = Moments(np.zeros(0), mean[None], root[None], np.zeros((0, 0, 0)), steps, free, None)
        if is_lost(self._tallies[0]):
            moments.give_up(steps)
        return moments

    def law(self) -> tuple[Floats, Floats]:
        """The mean and the cov, with inf where it is not determined."""
        if self._tallies["free"][0] or is_lost(self._tallies[0]):
            moments = self.moments()
            return moments.mean[0], moments.cov[0]
        return self._read()[:2]

    def start(self) -> Start:
        """This law, for a pass that starts here."""
        mean, _, root = self._read()
        return Start(mean, root.T, np.zeros(self._size, bool), self._free())

    @property
    def log_likelihood(self) -> float:
        tally = self._tallies[:1]
        if tally["doubtful"][0] or is_lost(self._tallies[0]):
            raise undecided(0)
        return float(log_likelihoods_of(tally)[0] - tally["log_volume"][0])

    @property
    def count(self) -> int:
        """How many readings had a prediction whose variance was finite and not 0."""
        return int(self._tallies["count"][0])

    @property
    def squares(self) -> float:
        """The sum of their squared errors over those variances."""
        return float(self._tallies["squares"][0])
