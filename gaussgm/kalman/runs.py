"""What the results report, as arrays over the steps of one series, or of several laid end to end."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from gaussgm.core.arrays import Floats, Ints, at_steps, diagonals, pointers, ranges, transposed
from gaussgm.core.errors import NotPositiveDefiniteError
from gaussgm.kalman import sensors
from gaussgm.kalman.moments import Moments
from gaussgm.kalman.passes import Passes
from gaussgm.models import recurrence
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.system_parts import Parts

Laws: TypeAlias = tuple[Floats, Floats]  # the means and the covariances, by step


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
        return at_steps(C, self._steps), at_steps(offset, self._steps), at_steps(R, self._steps)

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
        return self.smoothed.through(C, at_steps(np.atleast_2d(offset), self._steps), np.zeros((1, 1, 1)))

    def ahead(self, steps: int) -> "Ahead":
        lengths = np.array([len(self.values)]) if self.lengths is None else self.lengths
        padded = np.full((len(self.values) + steps * len(lengths), self.values.shape[1]), np.nan)
        padded[ranges(pointers(lengths + steps)[:-1], lengths)] = self.values
        passes = Passes.of(self.system, padded, lengths + steps, self.progress)
        states, future = passes.filter(origin=lengths), (lengths[:, None] + np.arange(steps)).ravel()
        observations = states.through(*(at_steps(part, future) for part in passes.parts[3:]))
        return Ahead(states, observations, passes.parts, lengths, steps)


@dataclass
class Ahead:
    """The steps that follow each series."""

    states: Moments
    observations: Laws
    parts: Parts
    lengths: Ints
    steps: int

    def _parts_from(self, first: int) -> Parts:
        """Without offsets: departures from the mean lose no digits to its size."""
        moves, views = slice(first, first + self.steps - 1), slice(first, first + self.steps)
        parts = Parts(*(at_steps(part, moves if k < 3 else views) for k, part in enumerate(self.parts)))
        return parts._replace(shift=np.zeros((1, 1)), offset=np.zeros((1, 1)))

    def sample(self, series: Ints, n: int, rng: np.random.Generator) -> Floats:
        """Paths of the future y of these series, of shape (series, n, steps, p)."""
        (mean, cov), firsts, d = self.observations, series * self.steps, self.states.mean.shape[1]
        rows = firsts[:, None] + np.arange(self.steps)
        if np.isinf(diagonals(cov)[rows]).any():
            raise NotPositiveDefiniteError("y does not determine the forecast, so there are no paths to sample")
        paths, sources = np.repeat(mean[rows][:, None], n, 1), rng.standard_normal((len(series), n, d))
        starts = sources @ transposed(self.states.roots(firsts))
        for k in np.isin(firsts, list(self.states.long_laws)).nonzero()[0]:
            loadings = self.states.long_laws[firsts[k]].loadings(self._parts_from(self.lengths[series[k]]), self.steps)
            paths[k], starts[k] = paths[k] + np.einsum("tpd,nd->ntp", loadings, sources[k]), 0.0
        lengths = self.lengths[series] * (max(map(len, self.parts)) > 1)
        for length in np.unique(lengths):  # the series that end together have the same future parts
            own = starts[lengths == length]
            start = own.reshape(-1, d), np.zeros((d, 0))
            y = recurrence.draw(self._parts_from(length), *start, self.steps, len(own) * n, rng)[1]
            paths[lengths == length] += y.swapaxes(0, 1).reshape(len(own), *paths.shape[1:])
        return paths
