"""The one optimiser: quasi-Newton steps, in coordinates that the likelihood's own curvature frees of units.

A slope of zero proves little. The log of a negligible variance has none, nor has its root. So each climb is followed by
a sweep, which looks along every parameter at every scale, and a fit has converged only when neither gains.
"""

import math
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Bools, Floats
from gaussgm.core.tolerances import EPSILON
from gaussgm.dense import small
from gaussgm.learning import lines, quasi_newton, ridges, unit_roots
from gaussgm.learning.charts import Chart
from gaussgm.learning.quasi_newton import BEST, BEST_SLOPES, SLOPES, TRIAL
from gaussgm.learning.surface import IMPOSSIBLE, Surface
from gaussgm.runtime import Progress, helper

# All of these are changes of the log-likelihood, so none has units.
NEGLIGIBLE = 1e-4  # a tenth of the gain that `converged` rules out
SETTLED = 1e-10  # where a climb stops: the parameters are within about 1e-5 standard errors
ROUGHLY = 1e-3  # where a climb stops that need only find out which peak it is on
NEAR_A_PEAK, NEAR_ANYWHERE = 3.0, 5e-3  # a sweep's finest loss, where the slope is known to be zero and elsewhere
CURVED = 0.01, 4.0  # second differences that measure a curvature
LEVEL_SLOPE = 1e-3  # for each unit of a coordinate
# The rounding of a log-likelihood, against its size.
RELATIVE_NOISE = 1e-12
# The least step, in standard errors, over which gradients are differenced.
LEAST_STEP = 1e-3
# A curvature within this factor of the least that can be measured may be mostly error, so it is measured again.
CLEARLY_CURVED = 100
# In a valley that takes stages, they go on until every curvature is this near 1.
NEARLY_WHITE = 0.5
ROUNDS = 30
# Quasi-Newton steps learn a curvature in about one step for each parameter. This many more must show a gain.
PATIENCE = 20


class Frame(NamedTuple):
    """Directions of about one standard error each, in a chart.

    Attributes:
        chart: Its origin is where they were measured.
        basis: A column for each direction. None leads into a wall that is at hand.
        remoteness: How many standard errors the farthest coordinate is from zero.
        unknown: Once the curvature is measured, the directions that have none.
    """

    chart: Chart
    basis: Floats
    remoteness: float = 1.0
    unknown: Bools | None = None

    @property
    def step(self) -> float:
        """The share of a direction over which a central difference best survives the rounding of the coordinates."""
        return max(LEAST_STEP, math.cbrt(EPSILON * self.remoteness))


@helper
def has_settled(level: float, gain: float, promise: float, rival: float) -> bool:
    """Whether a climb may stop, given its last gain and the promise of its next step. Below `rival` it is rough."""
    if level < rival + ROUGHLY and max(gain, promise) < ROUGHLY * (1 + rival - level):
        return True
    return not promise > max(SETTLED, RELATIVE_NOISE * abs(level) / 10)


class Ascent:
    """A search for a maximum. `parameters` and `level` are the best so far; `history` has each iteration's level."""

    def __init__(self, surface: Surface, start: Floats, level: float, count: int, bar: Progress) -> None:
        self._surface, self._bar = surface, bar
        self.parameters, self.level, self.count = start, level, count
        self.history: list[float] = []
        self._measured: tuple[float, Frame] | None = None
        self._units: dict[int, float] = {}  # of the coordinates, as last measured
        self._peaked: dict[int, float] = {}  # for a parameter, the level at which a sweep saw it fall on both sides
        self._idle = False  # whether the last sweep saw one on which next to nothing depends

    def _value(self, parameters: Floats) -> float:
        self._bar.advance()
        try:
            value = self._surface.value(parameters)
        except IMPOSSIBLE:
            return -math.inf
        return value if math.isfinite(value) else -math.inf

    def _slopes(self, frame: Frame, z: Floats, rough: bool) -> tuple[float, Floats]:
        self._bar.advance()
        try:
            x = frame.chart.origin + frame.basis.dot(z)
            find = self._surface.rough_slopes if rough else self._surface.slopes
            value, slopes = find(frame.chart, x, frame.basis, frame.step)
        except IMPOSSIBLE:
            return -math.inf, z * math.nan
        return (value, slopes) if math.isfinite(value + sum(slopes.tolist())) else (-math.inf, z * math.nan)

    def _along_parameter(self, chart: Chart, i: int, distance: float) -> float:
        moved = self.parameters.copy()
        moved[i] += distance
        if moved[i] == self.parameters[i]:
            return 0.0
        return self._value(moved) - self.level if chart.allows(moved, i) else -math.inf

    def _along(self, chart: Chart, direction: Floats, distance: float) -> float:
        try:
            return self._value(chart.parameters(chart.origin + distance * direction)) - self.level
        except OverflowError:
            return -math.inf

    def _bend(self, line: lines.Line, guess: float) -> tuple[float, float, float]:
        """A distance over which a line's curvature shows, or 0, and the change at each side."""
        sides = {0.0: (0.0, 0.0)}

        def size(distance: float) -> float:
            sides[distance] = line(distance), line(-distance)
            return abs(sum(sides[distance])) / (1 + RELATIVE_NOISE * abs(self.level) / NEGLIGIBLE)

        distance = lines.distance_to(size, guess, *CURVED)
        return distance, *sides[distance]

    def _axes(self, measure_all: bool) -> Frame:
        """Each coordinate in its own standard error, with the others held."""
        chart = self._surface.chart(self.parameters)
        units = chart.units.copy()
        for i in (np.isnan(units) | measure_all).nonzero()[0].tolist():
            if self._surface.opaque and self._peaked.get(i) == self.level:
                units[i] = self._units[i]
                continue
            guess = units[i] if units[i] > 0 else self._units.get(i) or abs(chart.origin[i]) / 10 or 0.1
            distance, *changes = self._bend(partial(self._along, chart, np.eye(1, len(units), i)[0]), guess)
            units[i] = self._units[i] = distance and distance / math.sqrt(abs(sum(changes)))
        free = units > 0
        return Frame(chart, np.diag(units)[:, free], np.abs(chart.origin[free] / units[free]).max(initial=1))

    def _whitened(self) -> Frame:
        """Directions in which the curvature is the identity. A valley too long to measure at once takes stages."""
        frame = self._axes(measure_all=True)
        step, weakest = frame.step, 10 * frame.step**2
        # Parameters are that closely tied only through their distance from zero. A longer valley is simply flat.
        length, enough = frame.remoteness, CLEARLY_CURVED * weakest
        while length >= 1 and frame.basis.size:
            self._bar.advance(2 * frame.basis.shape[1])
            try:
                hessian = self._surface.curvature(frame.chart, frame.basis, step)
            except IMPOSSIBLE:
                break
            if not np.isfinite(hessian).all():
                break
            curvatures, directions = np.linalg.eigh(small.symmetric_part(hessian))
            basis = frame.basis @ directions / np.sqrt(np.maximum(np.abs(curvatures), weakest))
            frame = frame._replace(basis=basis, unknown=curvatures < weakest)
            least = np.abs(curvatures).min()
            length *= math.sqrt(max(least, weakest)) * (least < enough)
            enough = max(enough, NEARLY_WHITE)
        self._measured = self.level, frame
        return frame

    def _climb(self, frame: Frame, max_iter: int, rival: float = -math.inf) -> bool:
        """Take quasi-Newton steps, but only rough ones below `rival`. Returns whether they ended at a slope of zero."""
        base, size, first = self.level, frame.basis.shape[1], len(self.history)
        if not size or max_iter < 1:
            return not size
        vectors, numbers = quasi_newton.new_climb(size)
        advance, rough = quasi_newton.advanced.for_work(5 * size**2), frame.remoteness * LEAST_STEP < 1
        top, gain, count, patience = -math.inf, math.inf, 0, size + PATIENCE
        while True:
            value, vectors[SLOPES] = self._slopes(frame, vectors[TRIAL], rough)
            promise = advance(vectors, numbers, value)
            if value > top:
                if top > -math.inf:
                    self.history.append(max(base, value))  # each step that gains is an iteration
                top, gain, count, done = value, value - top, self._surface.count, len(self.history) - first
                if done >= max_iter or (done > patience and top < self.history[-1 - patience] + ROUGHLY):
                    break
            if has_settled(top, gain, promise, rival):
                break
        if top > base:
            self.parameters = frame.chart.parameters(frame.chart.origin + frame.basis.dot(vectors[BEST]))
            self.level, self.count = top, count
        # Units hold only near where they were measured, and parameters far from zero may be tied in a long valley.
        valley = max(frame.remoteness, *map(abs, vectors[BEST].tolist()), 10) / 10
        return top > base - NEGLIGIBLE and valley * max(map(abs, vectors[BEST_SLOPES].tolist())) < LEVEL_SLOPE

    def _guesses(self, frame: Frame) -> list[float]:
        """How far each parameter moves in a standard error or two."""
        chart, unknown = frame.chart, np.isnan(frame.chart.units)
        moves = chart.parameters(chart.origin + np.where(unknown, 0, chart.units)) - chart.parameters(chart.origin)
        sizes = [math.hypot(*row) if own else abs(move) for row, own, move in zip(frame.basis, unknown, moves.tolist())]
        return [1.5 * size if size > 0 else abs(at) or 1.0 for size, at in zip(sizes, self.parameters.tolist())]

    def _sweep(self, frame: Frame, near: float) -> bool:
        """Move each parameter in turn to the best value that it can find. Returns whether any gained."""
        before, self._idle = self.level, False
        for i, guess in enumerate(self._guesses(frame)):
            rounding, at = RELATIVE_NOISE * abs(self.level), float(self.parameters[i])
            line, noise = partial(self._along_parameter, frame.chart, i), NEGLIGIBLE + rounding
            gains = lines.explored(line, guess, [-at, -2 * at], noise, max(near, 100 * noise))
            found = {at: gain for at, gain in gains.items() if at and gain > -math.inf}
            falls = [at for at, gain in found.items() if gain < -CURVED[0] - noise]
            self._idle |= not falls
            if len(falls) == len(found) and min(falls, default=0) < 0 < max(falls):
                self._peaked[i] = self.level
                if self._surface.opaque:  # then the parameters are the coordinates
                    nearest = min(falls, key=abs)
                    self._units[i] = abs(nearest) / math.sqrt(-2 * found[nearest])
            distance = max(gains, key=gains.__getitem__)
            if gains[distance] <= noise:  # but a maximum on a wall at zero is given as zero, and not as 1e-18
                distance = -at * (gains.get(-at, -1) >= -rounding and gains.get(-2 * at) == -math.inf)
            if distance:
                self.parameters = self.parameters.copy()
                self.parameters[i] += distance
                self.level, self.count = self._value(self.parameters), self._surface.count
        return self.level > before + NEGLIGIBLE

    def run(self, max_iter: int, others: Iterable[tuple[Floats, float]] = ()) -> bool:
        """Returns whether it reached a maximum within `max_iter` iterations.

        `others` are further starts, with their levels. The search goes on from the highest peak that any leads to, and
        then from the end of any flat ridge that rises. No single parameter leads off a ridge, such as that of a process
        which forgets all between two readings.
        """
        converged = self._reach_peak(max_iter, others)
        for _ in range(ROUNDS):
            if not (converged and self._follow_ridges()):
                return converged and not self._is_cut_short()
            history, self.history = self.history, []
            converged = self._reach_peak(max_iter - len(history), ())
            self.history = history + (self.history or [self.level])
        return False

    def _is_cut_short(self) -> bool:
        """Whether the likelihood is still rising where a stationary root can go no nearer to 1."""
        return unit_roots.gain_beyond_limit(self._surface.stationary_groups(self.parameters)) > ROUGHLY / 2

    def _reach_peak(self, max_iter: int, others: Iterable[tuple[Floats, float]]) -> bool:
        start, frame = self.level, self._axes(measure_all=False)
        flat = self._climb(frame, max_iter)
        for parameters, level in others:
            other = Ascent(self._surface, parameters, level, self.count, self._bar)
            other_frame = other._axes(measure_all=False)
            other_flat = other._climb(other_frame, max_iter, rival=self.level)
            if other.level > self.level + ROUGHLY:
                self.parameters, self.level, self.count = other.parameters, other.level, other.count
                self.history, frame, flat = other.history, other_frame, other_flat
        converged = self._finish(frame, flat, max_iter)
        if self.history or self.level > start:
            self.history[-1:] = [self.level]  # a sweep counts with the iteration before it
        return converged

    def _finish(self, frame: Frame, flat: bool, max_iter: int) -> bool:
        """After a climb, sweep and climb in turn until neither gains."""
        stalled = False  # on a ridge that rises for ever, but by next to nothing
        for _ in range(ROUNDS):
            if len(self.history) >= max_iter and not flat:
                return False
            gained = self._sweep(frame, NEAR_A_PEAK if flat else NEAR_ANYWHERE)
            if (flat or stalled) and not gained:
                return True
            frame, before = self._whitened(), self.level
            flat = self._climb(frame, max_iter - len(self.history))
            if not gained and self.level < before + NEGLIGIBLE:
                return flat or len(self.history) < max_iter
            stalled = self.level < before + 10 * ROUGHLY and len(self.history) < max_iter
        return False

    def _follow_ridges(self) -> bool:
        """Returns whether one rose. A system is spared the Hessian unless a part of it has died away."""
        if not (self._surface.opaque or self._idle):
            return False
        frame = self._whitened()
        flat = () if frame.unknown is None else ridges.directions(frame.basis, frame.unknown)
        return any(self._follow(frame.chart, direction) for direction in flat)

    def _follow(self, chart: Chart, direction: Floats) -> bool:
        """Move to the best point on a line, if that is clearly better."""
        line, noise = partial(self._along, chart, direction), NEGLIGIBLE + RELATIVE_NOISE * abs(self.level)
        gains = lines.explored(line, 1.0, [], noise, max(NEAR_ANYWHERE, 100 * noise))
        distance = max(gains, key=gains.__getitem__)
        if gains[distance] <= 10 * noise:
            return False
        self.parameters = chart.parameters(chart.origin + distance * direction)
        self.level, self.count = self._value(self.parameters), self._surface.count
        return True

    def _freedoms(self, frame: Frame) -> tuple[Bools, Bools]:
        """The parameters that are on a boundary, and those on which nothing depends."""
        bounded, idle = np.zeros((2, len(self.parameters)), bool)
        for i, guess in enumerate(self._guesses(frame)):
            if self._peaked.get(i) == self.level:
                continue
            line = partial(self._along_parameter, frame.chart, i)
            distance, *changes = self._bend(line, guess)
            idle[i] = not distance and all(abs(line(guess * far)) < NEGLIGIBLE for far in (0.1, 1, 10))
            bounded[i] = not distance or max(changes) > -NEGLIGIBLE  # it could move one way at no cost, if at all
        bounded[frame.chart.edges()] = True
        return bounded & ~idle, idle

    def errors(self) -> tuple[Floats, Floats]:
        """Standard errors and the inverse of the observed information: NaN on a boundary, and inf if undetermined."""
        with self._surface.searching():
            return self._errors()

    def _errors(self) -> tuple[Floats, Floats]:
        fresh = self._measured and self.level - self._measured[0] < 100 * SETTLED
        frame = self._measured[1] if self._measured and fresh else self._whitened()
        chart, (bounded, idle) = frame.chart, self._freedoms(frame)
        steps = frame.step * frame.basis.T
        moves = [chart.parameters(chart.origin + z) - chart.parameters(chart.origin - z) for z in steps]
        root = np.reshape(moves, (-1, len(bounded))) / (2 * frame.step)
        units = np.abs(root).max(0, initial=0)  # a variance's error may have no square
        root /= np.where(units > 0, units, 1)
        flat = np.ones(len(root), bool) if frame.unknown is None else frame.unknown
        cov: Floats = root[~flat].T @ root[~flat]
        # A flat direction that leads to a boundary is held, like the parameter there.
        shares = np.square(root[:, bounded])
        open_ended = flat & ~(2 * shares > shares.sum(0)).any(1)
        loose = np.flatnonzero(idle | (np.square(root[open_ended]).sum(0) > cov.diagonal()))
        errors, cov = units * np.sqrt(cov.diagonal()), units[:, None] * cov * units
        errors[loose] = cov[loose, loose] = math.inf
        errors[bounded] = cov[bounded] = cov[:, bounded] = math.nan
        return errors, cov
