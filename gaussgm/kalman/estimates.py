"""The Kalman filter, the smoother and the forecast. What is seldom read is computed by a second pass, on first use."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Seed, read_only
from gaussgm.core.errors import NotPositiveDefiniteError
from gaussgm.core.types import ArrayLike
from gaussgm.kalman import sensors
from gaussgm.kalman.moments import Moments
from gaussgm.kalman.passes import Passes
from gaussgm.kalman.trajectory import Trajectory
from gaussgm.models import recurrence
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.observations import Observations, align
from gaussgm.models.system_parts import Parts


class Estimates(Trajectory):
    """States estimated from y.

    Attributes:
        log_likelihood: log p(y). Under a diffuse start, the integral over a flat prior.
    """

    _kind: str

    def __init__(
        self,
        system: LinearDynamicalSystem,
        y: Observations,
        mean: Floats,
        cov: Floats,
        log_likelihood: float,
        progress: bool = False,
    ) -> None:
        """`system` and `y` are as `align` returns them."""
        self._system, self._y, self._progress, self.log_likelihood = system, y, progress, log_likelihood
        super().__init__(mean, cov, self._kind, y.times, state_names=system._recipe.state_names)

    def _new_pass(self) -> Passes:
        return Passes.of(self._system, self._y.values, progress=self._progress)

    def _headline(self) -> str:
        return f"{super()._headline()}, log-likelihood {self.log_likelihood:.8g}"


class FilteredStates(Estimates):
    """The result of `kalman_filter`: the law of x[t] given y[0..t]."""

    _kind = "Filtered states"

    @cached_property
    def _predictions(self) -> tuple[Trajectory, Floats, Floats]:
        run = self._new_pass()
        moments = run.filter(predicted=True)
        mean, cov = moments.through(*run.parts[3:])
        states = Trajectory(*moments.states(), "Predicted states", self._y.times, state_names=self._state_names)
        return states, self._y.values - mean, cov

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
        return self._new_pass().smooth(cross=True).cross_cov[:-1]

    @property
    def cross_cov(self) -> Floats:
        """Cov(x[t], x[t+1]), of shape (steps - 1, d, d)."""
        return read_only(self._cross_cov)

    @cached_property
    def _moments(self) -> tuple[Moments, Parts]:
        run = self._new_pass()
        return run.smooth(), run.parts

    def _observed_through(self, parts: Parts, kind: str) -> Trajectory:
        return Trajectory(*self._moments[0].through(*parts[3:]), kind, self._y.times, self._y.names)

    @cached_property
    def observations(self) -> Trajectory:
        """The law of a new observation at each step, with noise of its own."""
        return self._observed_through(self._moments[1], "Smoothed observations")

    @cached_property
    def filled(self) -> Trajectory:
        """The law of y itself: exact where it was seen, and given all that was seen where it is missing."""
        return self._observed_through(sensors.given_seen(self._moments[1], self._y.values), "Filled observations")

    @cached_property
    def components(self) -> Mapping[str, Trajectory]:
        """For each part of a sum, by its name, the law of its share of y. Sensor noise is in none of them."""
        parts, shares = self._moments[1], {}
        for name, (states, offset, _) in self._system._recipe.components.items():
            C = np.zeros_like(parts.observation)
            C[..., states] = parts.observation[..., states]
            offset, noise = np.atleast_2d(offset)[: len(self)], np.zeros((1, 1, 1))
            share = parts._replace(observation=C, offset=offset, observation_cov=noise)
            shares[name] = self._observed_through(share, f"Smoothed {name}")
        return shares

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """`n` whole paths from the posterior, of shape (n, steps, d)."""
        if np.isinf(self.var).any():
            raise NotPositiveDefiniteError("y does not determine every state, so there is no posterior to sample")
        return self.mean + self._new_pass().deviations(checks.as_count(n, "n"), np.random.default_rng(rng))


class _Laws(NamedTuple):
    states: Trajectory
    observations: Trajectory


class Forecast(_Laws):
    """The result of `forecast`.

    Attributes:
        states: The law of x at each future step.
        observations: The law of y at each future step, noise included.
    """

    _first_root: Floats  # of the first future state, without the directions that y does not determine
    _parts: Parts

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The lower and upper ends, each (steps, p), between which each future y falls with probability `level`."""
        return self.observations.interval(level)

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """`n` paths of the future y, of shape (n, steps, p). They show how the steps vary together."""
        if np.isinf(self.observations.var).any():
            raise NotPositiveDefiniteError("y does not determine the forecast, so there are no paths to sample")
        # Departures from the mean, so that the size of the mean costs them no digits.
        parts = self._parts._replace(shift=np.zeros((1, 1)), offset=np.zeros((1, 1)))
        start = np.zeros(len(self._first_root)), self._first_root
        _, y = recurrence.draw(parts, *start, len(self.states), checks.as_count(n, "n"), np.random.default_rng(rng))
        return self.observations.mean + y.swapaxes(0, 1)


def kalman_filter(system: LinearDynamicalSystem, y: ArrayLike, *, progress: bool = True) -> FilteredStates:
    """The law of each state given the observations so far.

    `y` has a row for each step, and may be flat if there is one sensor. NaN or a mask marks a missing component.

    Returns:
        A sequence of `Gaussian`, with the log-likelihood, the predictions and the innovations.

    Examples:
        >>> from gaussgm import templates
        >>> kalman_filter(templates.local_level(1, observation_cov=1), [0, 3]).mean.ravel().round(9)
        array([0., 2.])
    """
    system, seen = align(system, y)
    found = Passes.of(system, seen.values, progress=progress).filter()
    return FilteredStates(system, seen, found.mean, found.cov, float(found.log_likelihoods[0]), progress)


def kalman_smoother(system: LinearDynamicalSystem, y: ArrayLike, *, progress: bool = True) -> SmoothedStates:
    """The law of each state given all the observations. `y` is as for `kalman_filter`.

    Returns:
        A sequence of `Gaussian`, with the log-likelihood, the gaps of y filled, and the share of each part of a sum.

    Examples:
        >>> from gaussgm import templates
        >>> kalman_smoother(templates.local_level(1), [0, np.nan, 4]).filled[1]
        Gaussian(mean=[2.], cov=[[0.5]])
    """
    system, seen = align(system, y)
    found = Passes.of(system, seen.values, progress=progress).smooth()
    return SmoothedStates(system, seen, found.mean, found.cov, float(found.log_likelihoods[0]), progress)


def forecast(system: LinearDynamicalSystem, y: ArrayLike, steps: int, *, progress: bool = True) -> Forecast:
    """The law of the `steps` states and observations that follow `y`. Time-varying parts must reach that far.

    Returns:
        The `states` and the `observations`, on the labels that follow a regular pandas index, and `sample`.

    Examples:
        >>> from gaussgm import templates
        >>> forecast(templates.local_level(1, observation_cov=1), [3.0], 2).observations.var.ravel()
        array([3., 4.])
    """
    system, past = align(system, y, checks.as_count(steps, "steps", 1))
    length = len(past.values)
    run = Passes.of(system, np.vstack([past.values, np.full((steps, system.observation_dim), np.nan)]), None, progress)
    moments, parts = run.filter(origin=length), Parts(*(part[length:] if len(part) > 1 else part for part in run.parts))
    observations = moments.through(*parts[3:])
    result = Forecast(
        Trajectory(*moments.states(), "Forecast states", past.future, state_names=system.state_names),
        Trajectory(*observations, "Forecast observations", past.future, past.names),
    )
    result._first_root, result._parts = moments.root(0), parts
    return result
