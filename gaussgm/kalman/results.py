"""What the filter, the smoother and the forecast return for one series. What is seldom read is found on first use."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Seed, read_only
from gaussgm.core.errors import NotPositiveDefiniteError
from gaussgm.kalman import sensors
from gaussgm.kalman.runs import Ahead, Laws, Run
from gaussgm.kalman.trajectory import Trajectory
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.observations import Observations

if TYPE_CHECKING:
    import pandas


class Estimates(Trajectory):
    """States estimated from y.

    Attributes:
        log_likelihood: log p(y). Under a diffuse start, the integral over a flat prior.
    """

    _kind: str

    def __init__(self, run: Run, y: Observations, mean: Floats, cov: Floats, log_likelihood: float) -> None:
        self._run, self._y, self.log_likelihood = run, y, log_likelihood
        super().__init__(mean, cov, self._kind, y.times, state_names=run.system._recipe.state_names)

    def _headline(self) -> str:
        return f"{super()._headline()}, log-likelihood {self.log_likelihood:.8g}"


class FilteredStates(Estimates):
    """The result of `kalman_filter`: the law of x[t] given y[0..t]."""

    _kind = "Filtered states"

    @cached_property
    def predicted(self) -> Trajectory:
        """The law of x[t] given y[0..t-1]."""
        return Trajectory(*self._run.predicted(), "Predicted states", self._y.times, state_names=self._state_names)

    @property
    def innovations(self) -> Floats:
        """y[t] less its prediction, of shape (steps, p). NaN where y is missing."""
        return read_only(self._run.innovations[0])

    @property
    def innovation_cov(self) -> Floats:
        """The covariance of the prediction of y[t], of shape (steps, p, p)."""
        return read_only(self._run.innovations[1])

    @property
    def whitened_innovations(self) -> Floats:
        """The innovations over the Cholesky factor of their covariance: independent N(0, 1) if the system is right.

        Of shape (steps, p). NaN where y is missing, or where its prediction has variance inf or 0.
        """
        return read_only(sensors.whitened(self.innovations, self.innovation_cov))


class SmoothedStates(Estimates):
    """The result of `kalman_smoother`: the law of x[t] given all of y."""

    _kind = "Smoothed states"

    @cached_property
    def _cross_cov(self) -> Floats:
        return self._run.passes.smooth(cross=True).cross_cov[:-1]

    @property
    def cross_cov(self) -> Floats:
        """Cov(x[t], x[t+1]), of shape (steps - 1, d, d)."""
        return read_only(self._cross_cov)

    def _of_y(self, laws: Laws, kind: str) -> Trajectory:
        return Trajectory(*laws, kind, self._y.times, self._y.names)

    @cached_property
    def observations(self) -> Trajectory:
        """The law of a new observation at each step, with noise of its own."""
        return self._of_y(self._run.observations(), "Smoothed observations")

    @cached_property
    def filled(self) -> Trajectory:
        """The law of y itself: exact where it was seen, and given all that was seen where it is missing."""
        return self._of_y(self._run.filled(), "Filled observations")

    @cached_property
    def components(self) -> Mapping[str, Trajectory]:
        """For each part of a sum, by its name, the law of its share of y. Sensor noise is in none of them."""
        names = self._run.system._recipe.components
        return {name: self._of_y(self._run.component(name), f"Smoothed {name}") for name in names}

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw whole paths of the states from their posterior.

        Returns:
            An array of shape (n, steps, d).
        """
        if np.isinf(self.var).any():
            raise NotPositiveDefiniteError("y does not determine every state, so there is no posterior to sample")
        return self.mean + self._run.passes.deviations(checks.as_count(n, "n"), np.random.default_rng(rng))


class _Laws(NamedTuple):
    states: Trajectory
    observations: Trajectory


class Forecast(_Laws):
    """The result of `forecast`.

    Attributes:
        states: The law of x at each future step.
        observations: The law of y at each future step, noise included.
    """

    _ahead: Ahead
    _series: int

    @classmethod
    def _of(cls, ahead: Ahead, series: int, system: LinearDynamicalSystem, y: Observations) -> Self:
        rows = slice(series * ahead.steps, (series + 1) * ahead.steps)
        states = ahead.states.mean[rows], ahead.states.cov[rows]
        mean, cov = ahead.observations
        result = cls(
            Trajectory(*states, "Forecast states", y.future, state_names=system._recipe.state_names),
            Trajectory(mean[rows], cov[rows], "Forecast observations", y.future, y.names),
        )
        result._ahead, result._series = ahead, series
        return result

    @property
    def mean(self) -> Floats:
        """That of the future y, of shape (steps, p)."""
        return self.observations.mean

    @property
    def var(self) -> Floats:
        """That of the future y, of shape (steps, p)."""
        return self.observations.var

    @property
    def std(self) -> Floats:
        """The square root of `var`."""
        return self.observations.std

    @property
    def cov(self) -> Floats:
        """That of the future y at each step, of shape (steps, p, p)."""
        return self.observations.cov

    def to_frame(self) -> "pandas.DataFrame":
        """The table of `observations`.

        Returns:
            A row for each future step, and columns (statistic, sensor).
        """
        return self.observations.to_frame()

    def __repr__(self) -> str:
        return repr(self.observations)

    def _repr_html_(self) -> str:
        return self.observations._repr_html_()

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The central interval that holds each future y with probability `level`.

        Returns:
            The lower and the upper ends, each of shape (steps, p).
        """
        return self.observations.interval(level)

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw paths of the future y, which show how the steps vary together.

        Returns:
            An array of shape (n, steps, p).
        """
        paths = self._ahead.sample(np.array([self._series]), checks.as_count(n, "n"), np.random.default_rng(rng))
        return paths.reshape(paths.shape[1:])
