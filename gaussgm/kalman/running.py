"""One step of the tracker in row form, which is right whatever the variances."""

from typing import TypeAlias

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.kalman import row_steps
from gaussgm.kalman.diffuse import SHADOWS, TALLY, is_lost, take_belief
from gaussgm.kalman.faults import undecided
from gaussgm.kalman.long_precision import Law, margin_for
from gaussgm.kalman.moments import Moments, Undetermined, overflow
from gaussgm.kalman.passes import EMPTY, log_likelihoods_of
from gaussgm.kalman.readings import UNSET
from gaussgm.kalman.row_filter import take_row_work, write_cov
from gaussgm.kalman.row_steps import FINE, OVERFLOW
from gaussgm.kalman.schedule import Move, View
from gaussgm.kalman.start import UNSEEN, Start, load_start, measure_units
from gaussgm.kalman.trail import Reading, Trail
from gaussgm.kalman.vectors import fill
from gaussgm.kalman.weighted import Stack
from gaussgm.kalman.workspace import Fields, Memory, new_memory, size_for
from gaussgm.models.system_parts import Parts
from gaussgm.runtime import inline, kernel, matrix_at, on_lanes

# A belief's numbers, its tally and its law.
Held: TypeAlias = tuple[Floats, Fields, Floats]

NO_VIEW, NO_Y = (EMPTY, np.zeros((0, 0)), EMPTY), np.zeros(0)


@inline
def _write(sources: Stack, law: Floats) -> None:
    """The rows of `law` are the mean, the cov and a root of that, without the directions that are not determined."""
    d = law.shape[1]
    write_cov(sources, matrix_at(law, 0, 1, d), matrix_at(law, d, d, d), matrix_at(law, d + d * d, d, d))


@kernel
@on_lanes
def begin(held: Held, start: tuple[Floats, Floats, Floats], typical: tuple[Floats, ...], memory: Memory) -> None:
    floats, tallies, law = held
    (_, motion), end = take_row_work(memory, 0, law.shape[1], 1, 0, 1)
    belief, _ = take_belief((floats, memory[1][end:]), 0, law.shape[1], len(start[2]), 1)
    fill(belief.sources.units, UNSEEN)
    measure_units(belief.sources.units, Parts(*typical), motion.matrix)
    load_start(belief, tallies[0], start, motion.shift)
    _write(belief.sources, law)


@kernel
@on_lanes
def step(
    held: Held, before: Fields, arrays: tuple[Floats, ...], y: Floats, memory: Memory, diffuse: int, t: int
) -> tuple[int, int, float]:
    """Update a belief in place, from the tally `before`, or predict if y is empty.

    `arrays` are the parts, with the latest move, and its noise's root. Returns the fault, and y's count and squares.
    """
    (floats, tallies, law), parts = held, Parts(*arrays[:6])
    d, p, tallies[0] = law.shape[1], len(y), before[0]
    (readings, motion), end = take_row_work(memory, 0, d, p, p * (p > 1), 1)
    (belief, _), tally = take_belief((floats, memory[1][end:]), 0, d, diffuse, 1), tallies[0]
    measure_units(belief.sources.units, parts, motion.matrix)
    tally["squares"] = 0.0
    if p:
        readings.seen[0], precisions = UNSET, matrix_at(memory[0], end, 1, p)[0]
        fault = row_steps.update(belief, tally, readings, parts, t, matrix_at(y, 0, 1, p), precisions, motion.mean)
    else:
        row_steps.split_noise(motion.noise, parts.process_cov, arrays[6], 0, belief.sources.units)
        row_steps.predict(belief, tally, matrix_at(parts.transition, 0, d, d), parts.shift, motion)
        fault = FINE if row_steps.is_finite(belief.sources, tally["free"]) else OVERFLOW
    squares = tally["squares"]
    tally["squares"] += before[0]["squares"]
    _write(belief.sources, law)
    return fault, tally["count"] - before[0]["count"], squares


def memory_for_rows(d: int, p: int) -> Memory:
    return new_memory(size_for(take_row_work, d, p, p, 1) + p + size_for(take_belief, d, d, 1))


class Rows:
    """A belief in row form. A step makes another, and leaves this one as it is.

    Once its diffuse start has been in doubt, its answers come from long precision, for as long as it has a trail.

    Attributes:
        earlier: The log-likelihood from before the row form began.
        age: The steps since then.
        sharp: Its law in long precision, if its answers come from that.
    """

    __slots__ = ("_diffuse", "_floats", "_law", "_move", "_tallies", "_trail", "age", "earlier", "sharp")

    def __init__(
        self, floats: Floats, d: int, diffuse: int, move: tuple[Floats, ...], earlier: float, age: int
    ) -> None:
        """A kernel must then fill its tally and its law."""
        self._floats, self._tallies, self._law = floats, np.empty(1, TALLY), np.empty((2 * d + 1, d))
        self._diffuse, self._move, self.earlier, self.age = diffuse, move, earlier, age
        self._trail: Trail | None = None
        self.sharp: Law | None = None

    @classmethod
    def of(cls, start: Start, typical: Parts, earlier: float, memory: Memory) -> "Rows":
        """`typical` parts set the scales on which pivots are chosen."""
        d, arrays = len(start.mean), start.for_kernels()
        floats = np.zeros(size_for(take_belief, d, len(arrays[2]), 1))
        rows = cls(floats, d, len(arrays[2]), typical[:3], earlier, 0)
        rows._tallies, rows._trail = np.zeros(1, TALLY), Trail(start) if rows._diffuse else None
        begin.for_work(_cost(d, 0))((floats, rows._tallies, rows._law), arrays, typical[:], memory)
        return rows

    def _follow(self, trail: Trail, call: Move | Reading, sensors: int) -> None:
        tally = self._tallies[0]
        needed = tally["shaken"] or tally["stale"]
        if needed or tally["free"]:
            margin = margin_for(tally["faded"])
            self._trail = trail.then(call, sensors, margin)
            if self._trail and needed:
                self._trail = self._trail.followed(margin)
                self.sharp = self._trail.law

    def long_law(self, margin: int) -> Law:
        """Its law in long precision, for a belief that came before a `sharp` one."""
        assert self._trail
        law = self._trail.followed(margin).law
        assert law
        return law

    def _stepped(self, arrays: tuple[Floats, ...], y: Floats, memory: Memory) -> "tuple[Rows | None, int, float]":
        d = self._law.shape[1]
        new = Rows(self._floats.copy(), d, self._diffuse, arrays[:3], self.earlier, self.age + 1)
        fault, count, squares = step.for_work(_cost(d, len(y)))(
            (new._floats, new._tallies, new._law), self._tallies, arrays, y, memory, self._diffuse, self.age
        )
        return new if fault == FINE else None, int(count), float(squares)

    def predicted(self, move: Move, memory: Memory) -> "Rows":
        parts, root = (move.transition[None], move.shift[None], move.cov[None]), move.root
        new = self._stepped((*parts, *NO_VIEW, EMPTY if root is None else root[None]), NO_Y, memory)[0]
        if new is None:
            raise overflow()
        if self._trail:
            new._follow(self._trail, move, 1)
        return new

    def updated(self, view: View, y: Floats, memory: Memory) -> "tuple[Rows | None, int, float]":
        """None if y is impossible. Also how many readings had a finite variance above 0, and their squared distance."""
        C, offset, R = view
        new, count, squares = self._stepped((*self._move, C[None], offset[None], R[None], EMPTY), y, memory)
        if new and self._trail:
            new._follow(self._trail, (view, y), len(y))
        if new and new.sharp:
            before = self.long_law(new.sharp.margin)
            with before.arithmetic():
                count, squares = new.sharp.readings - before.readings, float(new.sharp.squares - before.squares)
        return new, count, squares

    def _free(self) -> Floats:
        """The free sources, each with its shadows, and then zeros for the other diffuse states."""
        d, count = self._law.shape[1], self._tallies["free"][0]
        belief, _ = take_belief((self._floats, np.empty(0, np.int64)), 0, d, self._diffuse, 1)
        free = np.zeros((self._diffuse, 1 + SHADOWS, d))
        free[:count, 0], free[:count, 1:] = (
            belief.sources.vectors[:count],
            belief.shadows.reshape(-1, SHADOWS, d)[:count],
        )
        return free

    @property
    def is_lost(self) -> bool:
        """Whether rounding has left it no digits."""
        return not self.sharp and is_lost(self._tallies[0])

    def moments(self) -> Moments:
        """Of this one step. Its log-likelihood is left empty."""
        steps, root, free = np.zeros(1, np.int64), self._law[None, -self._law.shape[1] :].copy(), None
        if self._tallies["free"][0]:
            free = Undetermined(steps, self._free()[None], self._tallies["doubtful"])
        moments = Moments(np.zeros(0), self._law[:1].copy(), root, EMPTY, steps, free, None)
        if self.sharp:
            moments.amend(0, [self.sharp])
        elif self.is_lost:
            moments.give_up(steps)
        return moments

    def law(self) -> tuple[Floats, Floats]:
        """The mean and the cov, with inf where it is not determined."""
        if self.sharp:
            return self.sharp.rounded()
        if self._diffuse and (self._tallies["free"][0] or self.is_lost):
            moments = self.moments()
            return moments.mean[0], moments.cov[0]
        return self._law[0], self._law[1 : self._law.shape[1] + 1]

    @property
    def is_determined(self) -> bool:
        return not (self._diffuse and self._tallies["free"][0])

    def start(self) -> Start:
        """For a pass that goes on from here."""
        d, tallies = self._law.shape[1], self._tallies.copy()
        tallies["count"] = tallies["blurred"] = tallies["lost"] = tallies["stale"] = 0
        tallies["resumed"] = True
        return Start(self._law[0], self._law[-d:].T, np.zeros(d, bool), self._free(), (self._floats, tallies))

    @property
    def log_likelihood(self) -> float:
        tally = self._tallies[0]
        if self.sharp:
            return self.earlier + self.sharp.log_likelihood
        if tally["doubtful"] or self.is_lost or (tally["stale"] and tally["determined"] < self._diffuse):
            raise undecided(0)
        return self.earlier + float(log_likelihoods_of(tally) - tally["log_volume"])


def _cost(d: int, p: int) -> int:
    """The microseconds that a step takes as Python."""
    return 300 + 20 * d * (d + 2 * p) * (1 + d // 8)
