"""What the results report, as arrays over the steps of one series, or of several laid end to end."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from gaussgm.core.arrays import Floats, Ints, pointers, ranges
from gaussgm.kalman import sensors
from gaussgm.kalman.moments import Moments
from gaussgm.kalman.passes import Passes
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.system_parts import Parts

Laws: TypeAlias = tuple[Floats, Floats]  # the means and the covariances, by step


def _at(stack: Floats, steps: Ints | slice) -> Floats:
    return stack[steps] if len(stack) > 1 else stack


@dataclass
class Run:
    """A system and its y, as `align` returns them. Each pass is made when it is first needed.

    Attributes:
        lengths: Those of the series in `values`, if there are several.
    """

    system: LinearDynamicalSystem
    values: Floats
    lengths: Ints | None
    progress: bool

    @cached_property
    def passes(self) -> Passes:
        return Passes.of(self.system, self.values, self.lengths, self.progress)

    @cached_property
    def _steps(self) -> Ints | slice:
        """The step of its series that each row of `values` is."""
        return slice(len(self.values)) if self.lengths is None else ranges(0 * self.lengths, self.lengths)

    @cached_property
    def _view(self) -> tuple[Floats, Floats, Floats]:
        C, offset, R = self.passes.parts[3:]
        return _at(C, self._steps), _at(offset, self._steps), _at(R, self._steps)

    @cached_property
    def _predicted(self) -> Moments:
        return self.passes.filter(predicted=True)

    def predicted(self) -> Laws:
        return self._predicted.mean, self._predicted.cov

    @cached_property
    def innovations(self) -> Laws:
        mean, cov = self._predicted.through(*self._view)
        return self.values - mean, cov

    @cached_property
    def smoothed(self) -> Moments:
        return self.passes.smooth()

    def observations(self) -> Laws:
        return self.smoothed.through(*self._view)

    def filled(self) -> Laws:
        return self.smoothed.through(*sensors.given_seen(*self._view, self.values))

    def component(self, name: str) -> Laws:
        states, offset, _ = self.system._recipe.components[name]
        C = np.zeros_like(self._view[0])
        C[..., states] = self._view[0][..., states]
        return self.smoothed.through(C, _at(np.atleast_2d(offset), self._steps), np.zeros((1, 1, 1)))

    def ahead(self, steps: int) -> "Ahead":
        lengths = np.array([len(self.values)]) if self.lengths is None else self.lengths
        padded = np.full((len(self.values) + steps * len(lengths), self.values.shape[1]), np.nan)
        padded[ranges(pointers(lengths + steps)[:-1], lengths)] = self.values
        passes = Passes.of(self.system, padded, lengths + steps, self.progress)
        states, future = passes.filter(origin=lengths), (lengths[:, None] + np.arange(steps)).ravel()
        observations = states.through(*(_at(part, future) for part in passes.parts[3:]))
        return Ahead(states, observations, passes.parts, lengths, steps)


@dataclass
class Ahead:
    """The steps that follow each series."""

    states: Moments
    observations: Laws
    parts: Parts
    lengths: Ints
    steps: int

    def parts_after(self, series: int) -> Parts:
        first = int(self.lengths[series])
        moves, views = slice(first, first + self.steps - 1), slice(first, first + self.steps)
        return Parts(*(_at(part, moves if k < 3 else views) for k, part in enumerate(self.parts)))
