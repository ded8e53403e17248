"""The Kalman filter, the smoother and the forecast. What is seldom read is computed by a second pass, on first use."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Seed, read_only
from gaussgm.core.errors import ModelError, NotPositiveDefiniteError
from gaussgm.kalman.kalman_state import PREDICTED
from gaussgm.kalman.passes import Pass, log_likelihood
from gaussgm.kalman.trajectory import Trajectory
from gaussgm.models.dynamical_system import LinearDynamicalSystem, require_system
from gaussgm.models.system_parts import Observations

DRAWS_PER_PASS = 64


class Estimates(Trajectory):
    """States estimated from y.

    Attributes:
        log_likelihood: log p(y). Under a diffuse start, the integral over a flat prior.
    """

    def __init__(self, system: LinearDynamicalSystem, y: Any, progress: bool, *, smooth: bool) -> None:
        self._system, self._progress = require_system(system), progress
        self._y = Observations.of(y, system.observation_dim)
        run = self._new_pass()
        moments = run.smooth()[0] if smooth else run.filter()
        self.log_likelihood = log_likelihood(run.belief)
        super().__init__(*moments.states(), "Smoothed states" if smooth else "Filtered states", self._y.times)

    def _new_pass(self) -> Pass:
        return Pass(self._system, self._y.values[:, None], self._progress)

    def _headline(self) -> str:
        return f"{super()._headline()}, log-likelihood {self.log_likelihood:.8g}"


class FilteredStates(Estimates):
    """The result of `kalman_filter`: the law of x[t] given y[0..t]."""

    @cached_property
    def _predictions(self) -> tuple[Trajectory, Floats, Floats]:
        run = self._new_pass()
        moments = run.filter(PREDICTED)
        mean, cov = moments.observations(run.parts)
        return Trajectory(*moments.states(), "Predicted states", self._y.times), self._y.values - mean[:, 0], cov

    @property
    def predicted(self) -> Trajectory:
        """The law of x[t] given y[0..t-1]."""
        return self._predictions[0]

    @property
    def innovations(self) -> Floats:
        """y[t] less its prediction, of shape (steps, p). NaN where y is missing."""
        return read_only(self._predictions[1])

    @property
    def innovation_cov(self) -> Floats:
        """The covariance of the prediction of y[t], of shape (steps, p, p)."""
        return read_only(self._predictions[2])


class SmoothedStates(Estimates):
    """The result of `kalman_smoother`: the law of x[t] given all of y."""

    @cached_property
    def _cross_cov(self) -> Floats:
        moments, cross = self._new_pass().smooth(cross=True)
        return moments.cross_covariances(cross)

    @property
    def cross_cov(self) -> Floats:
        """Cov(x[t], x[t+1]), of shape (steps - 1, d, d)."""
        return read_only(self._cross_cov)

    @cached_property
    def observations(self) -> Trajectory:
        """The law of a new observation at each step, noise included. Its mean fills the gaps in y."""
        run = self._new_pass()
        return Trajectory(
            *run.smooth()[0].observations(run.parts), "Smoothed observations", self._y.times, self._y.names
        )

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """`n` whole paths from the posterior, of shape (n, steps, d)."""
        if np.isinf(self.var).any():
            raise NotPositiveDefiniteError("y does not determine every state, so there is no posterior to sample")
        generator, paths = np.random.default_rng(rng), np.empty((checks.as_count(n, "n"), *self.mean.shape))
        for first in range(0, n, DRAWS_PER_PASS):
            # The smoother's error on simulated data has the posterior's covariance (Durbin and Koopman, 2002).
            draws = min(DRAWS_PER_PASS, n - first)
            x, y = self._system._draw(len(self), draws, generator)
            if (np.abs(x).max(1) * 1e-13 > self.std + 1e-9 * np.abs(self.mean))[self.std > 0].any():
                raise ModelError(
                    "the system is too unstable to simulate over this many steps; "
                    "sample from exact(templates.kalman(system, y)) instead"
                )
            y = np.where(np.isnan(self._y.values[:, None]), np.nan, y)
            errors = x - Pass(self._system, y, self._progress).smooth()[0].states()[0]
            paths[first : first + draws] = self.mean + errors.swapaxes(0, 1)
        return paths


class Forecast(NamedTuple):
    """The result of `forecast`.

    Attributes:
        states: The law of x at each future step.
        observations: The law of y at each future step, noise included.
    """

    states: Trajectory
    observations: Trajectory


def kalman_filter(system: LinearDynamicalSystem, y: Any, *, progress: bool = True) -> FilteredStates:
    """The law of each state given the observations so far.

    `y` has a row for each step, and may be flat if there is one sensor. NaN or a mask marks a missing component.
    """
    return FilteredStates(system, y, progress, smooth=False)


def kalman_smoother(system: LinearDynamicalSystem, y: Any, *, progress: bool = True) -> SmoothedStates:
    """The law of each state given all the observations. `y` is as for `kalman_filter`."""
    return SmoothedStates(system, y, progress, smooth=True)


def _future_times(times: Any, length: int, steps: int) -> Any:
    """Continue a regular pandas index. Any other gives way to step numbers."""
    if times is not None and length:
        import pandas

        if isinstance(times, pandas.DatetimeIndex | pandas.TimedeltaIndex):
            step = times.freq or type(times)(times, freq="infer").freq
            if step is not None:
                spaced = pandas.date_range if isinstance(times, pandas.DatetimeIndex) else pandas.timedelta_range
                return spaced(times[-1], periods=steps + 1, freq=step, name=times.name)[1:]
        elif isinstance(times, pandas.PeriodIndex) or times.dtype.kind in "iuf":
            gaps = (
                np.diff(times.asi8 if isinstance(times, pandas.PeriodIndex) else times.to_numpy())
                if length > 1
                else np.ones(1, int)
            )
            if np.allclose(gaps, gaps[0], rtol=1e-6, atol=0):
                return pandas.Index([times[-1] + gaps[0] * k for k in range(1, steps + 1)], name=times.name)
    return range(length, length + steps)


def forecast(system: LinearDynamicalSystem, y: Any, steps: int, *, progress: bool = True) -> Forecast:
    """The law of the `steps` states and observations that follow `y`. Time-varying parts must reach that far."""
    past, steps = Observations.of(y, require_system(system).observation_dim), checks.as_count(steps, "steps", 1)
    length = len(past.values)
    run = Pass(system, np.vstack([past.values, np.full((steps, system.observation_dim), np.nan)])[:, None], progress)
    moments, times = run.filter(origin=length), _future_times(past.times, length, steps)
    observations = Trajectory(*moments.observations(run.parts, length), "Forecast observations", times, past.names)
    return Forecast(Trajectory(*moments.states(), "Forecast states", times), observations)
