"""The Kalman filter, one call at a time."""

import copy
import math
from dataclasses import dataclass
from typing import Self, TypedDict, Unpack

import numpy as np

from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats, read_only
from gaussgm.core.errors import ModelError
from gaussgm.core.types import ArrayLike, MatrixLike
from gaussgm.gaussian import Gaussian
from gaussgm.kalman import beliefs, window
from gaussgm.kalman.beliefs import Belief, RuledOut, Stepper
from gaussgm.kalman.schedule import Schedule
from gaussgm.kalman.start import Start
from gaussgm.kalman.trail import Reading
from gaussgm.kalman.trajectory import Trajectory
from gaussgm.kalman.window import Step
from gaussgm.models.dynamical_system import LinearDynamicalSystem, require_system
from gaussgm.models.labelled_parts import in_order
from gaussgm.templates.discretisation import Duration


class Sensor(TypedDict, total=False):
    observation: MatrixLike
    observation_cov: MatrixLike
    observation_offset: ArrayLike | None


class Motion(TypedDict, total=False):
    transition: MatrixLike
    process_cov: MatrixLike
    noise_gain: MatrixLike | None
    control: MatrixLike | None
    inputs: ArrayLike | None
    transition_offset: ArrayLike | None


@dataclass(frozen=True, eq=False)
class Innovation:
    """How far an observation is from what the tracker expects.

    Attributes:
        error: y less its prediction, of shape (p,). NaN where y is missing.
        cov: The covariance of that, of shape (p, p), with inf where nothing predicts y yet.
        distance: The squared Mahalanobis distance, error' inv(cov) error, over the components that were seen. It is
            inf if a system without noise rules y out.
        dof: Its degrees of freedom: those components, less any that are predicted exactly or not at all.
    """

    error: Floats
    cov: Floats
    distance: float
    dof: int

    @property
    def p_value(self) -> float:
        """The chance of so large a distance, if the system is right."""
        return _p_value(self.dof, self.distance)


def _p_value(dof: int, distance: float) -> float:
    import scipy.special

    return float(scipy.special.chdtrc(dof, distance)) if dof else float(distance < math.inf)


class OnlineKalmanFilter:
    """A Kalman filter that takes one call at a time, in constant memory. A call that fails leaves it as it was.

    It starts at x[0]. With `lag`, it keeps that many earlier steps, to smooth them and to take late observations.

    Examples:
        >>> from gaussgm import templates
        >>> tracker = OnlineKalmanFilter(templates.local_level(1.0, observation_cov=4.0))
        >>> tracker.update(10.0)
        True
        >>> tracker.predict()
        >>> tracker.state
        Gaussian(mean=[10.], cov=[[5.]])
        >>> tracker.update(50.0, gate=0.001)
        False
    """

    def __init__(self, system: LinearDynamicalSystem, lag: int = 0) -> None:
        self._system, self._time, self._lag = require_system(system), 0, checks.as_count(lag, "lag")
        self._schedule, self._stepper = Schedule(system), Stepper(beliefs.typical_parts(system))
        self._restart(self._stepper.begin(Start.of(system)))

    def _restart(self, belief: Belief, doubt: str | None = None) -> None:
        self._doubt = doubt  # why the log-likelihood from before is not known
        self._past: list[Step] = []
        self._readings: tuple[Reading, ...] = ()
        self._belief = self._predicted = belief

    def __copy__(self) -> Self:
        fork = object.__new__(type(self))
        vars(fork).update(vars(self), _past=self._past.copy(), _stepper=copy.copy(self._stepper))
        return fork

    @property
    def system(self) -> LinearDynamicalSystem:
        """The system that it follows."""
        return self._system

    @property
    def time(self) -> int:
        """The step that `state` belongs to."""
        return self._time

    @property
    def lag(self) -> int:
        """How many earlier steps it keeps."""
        return self._lag

    def predict(self, *, dt: Duration | None = None, **overrides: Unpack[Motion]) -> None:
        """Advance one step.

        Args:
            dt: The length of this step, for `constant_velocity` and `continuous`. A timedelta counts in seconds.
            **overrides: Keywords of the state equation, such as `inputs`, for this step alone.
        """
        t = self._time
        move = self._schedule.move(t, overrides) if dt is None else self._schedule.move_by(dt, t, overrides)
        belief = self._stepper.predict(self._belief, move, overrides)
        if self._lag:
            ended = [Step(self._predicted, self._readings, move)]
            self._belief, self._predicted, self._readings, self._time = belief, belief, (), t + 1
            self._past += ended
            del self._past[: -self._lag]
        else:
            self._belief, self._time = belief, t + 1

    def update(self, y: ArrayLike, *, gate: float | None = None, delay: int = 0, **overrides: Unpack[Sensor]) -> bool:
        """Condition on an observation. Time does not advance, so several sensors can take turns.

        Args:
            y: One number for each sensor. NaN marks a missing one.
            gate: Ignore y if the `p_value` of its innovation is below this, such as 0.001.
            delay: How many steps ago y was measured, up to `lag`. The result is as if it had come in time.
            **overrides: `observation`, `observation_cov` or `observation_offset`, for this call alone.

        Returns:
            Whether y was used. It is not if the gate stops it, or if all of it is missing.
        """
        if gate is not None and not 0 <= (gate := checks.as_number(gate, "gate")) <= 1:
            raise ModelError(f"gate is {gate:g}; expected the smallest p-value to accept, such as 0.001")
        view, y = self._reading(y, delay, overrides)
        try:
            if delay:
                steps, belief, dof, distance = self._with_late((view, y), delay, overrides, bool(gate))
            else:
                belief, dof, distance = self._stepper.update(self._belief, view, y, overrides)
        except RuledOut:
            if gate:
                return False
            raise
        if (gate and _p_value(dof, distance) < gate) or (not dof and np.isnan(y).all()):
            return False
        if delay:
            self._past[-delay:], self._predicted = steps[:-1], steps[-1].predicted
        elif self._lag:
            self._readings += ((view, y),)
        self._belief = belief
        return True

    def innovation(self, y: ArrayLike, *, delay: int = 0, **overrides: Unpack[Sensor]) -> Innovation:
        """Compare an observation with its prediction, and change nothing. The arguments are those of `update`.

        Returns:
            Its `error`, `cov`, `distance` and `p_value`, given all that the tracker has taken in.
        """
        view, y = self._reading(y, delay, overrides)
        try:
            if delay:
                dof, distance = self._with_late((view, y), delay, overrides, True)[2:]
            else:
                dof, distance = self._stepper.update(self._belief, view, y, overrides)[1:]
        except RuledOut:
            dof, distance = int(np.isfinite(y).sum()), math.inf
        if delay:
            mean, cov = window.first_seen_through(self._last(delay), self._belief, view)
        else:
            mean, cov = beliefs.seen_through(self._belief, view)
        return Innovation(read_only(y - mean), read_only(cov), distance, dof)

    def _reading(self, y: ArrayLike, delay: int, overrides: Sensor) -> Reading:
        if (delay or type(delay) is not int) and checks.as_count(delay, "delay") > len(self._past):
            kept = display.counted(len(self._past), "earlier step")
            advice = f"make it with lag={delay} or more" if delay > self._lag else "it knows of none before those"
            raise ModelError(f"delay is {delay}, but the tracker has {kept}; {advice}")
        view = self._schedule.view(self._time - delay, overrides)
        if y is None:
            raise ModelError("y is None; mark a missing observation with NaN, or leave out the update")
        if type(y) is not np.ndarray and checks.is_pandas(y):
            names = self._schedule.sensor_names(overrides)
            y = in_order(y, names, names)
        values, sensors = checks.as_floats(y, "y"), len(view[0])
        if values.shape != (sensors,):
            if values.size != sensors or (values.ndim > 1 and max(values.shape) != sensors):
                wanted = display.counted(sensors, "number")
                raise ModelError(f"y has shape {values.shape}; expected {wanted}, one for each of the sensors")
            values = values.reshape(sensors)
        return view, values

    def _last(self, earlier: int) -> list[Step]:
        """That many steps, and then the present one."""
        return [*self._past[-earlier:], Step(self._predicted, self._readings, None)]

    def _with_late(
        self, late: Reading, delay: int, overrides: Sensor, judged: bool
    ) -> tuple[list[Step], Belief, int, float]:
        """As `window.replayed`. If the reading is to be `judged`, the count and the distance are what it adds."""
        self._stepper.require_valid(late[0], overrides)
        steps, belief, count, distance = window.replayed(self._stepper, self._last(delay), late)
        others = window.replayed(self._stepper, self._last(delay), None)[2:] if judged else (count, distance)
        return steps, belief, count - others[0], max(distance - others[1], 0.0)

    @property
    def state(self) -> Gaussian:
        """The law of the current state. A component not yet determined has variance inf.

        Setting it starts afresh from that law, so the earlier steps are dropped. `time` and `log_likelihood` go on.
        """
        return Gaussian._of(beliefs.moments_of(self._belief))

    @state.setter
    def state(self, law: Gaussian) -> None:
        try:
            so_far, doubt = self.log_likelihood, None
        except ModelError as error:  # a tracker that is lost can still be given a state
            so_far, doubt = 0.0, str(error)
        self._restart(self._stepper.begin_from(law, so_far), doubt)

    @property
    def smoothed(self) -> Trajectory:
        """The last `lag` + 1 states, oldest first, given every observation so far. At first there are fewer."""
        if self._past and beliefs.is_lost(self._belief):
            d, steps = self._system.state_dim, len(self._past) + 1
            mean, cov = np.zeros((steps, d)), np.full((steps, d, d), np.inf)
        elif self._past:
            mean, cov = window.smoothed(self._last(len(self._past)), self._belief)
        else:
            mean, cov = (array[None] for array in beliefs.moments_of(self._belief))
        times = range(self._time - len(self._past), self._time + 1)
        return Trajectory(mean, cov, "Smoothed states", times, state_names=self._system._recipe.state_names)

    @property
    def log_likelihood(self) -> float:
        """log p of all the observations that were used."""
        if self._doubt:
            raise ModelError(self._doubt)
        return beliefs.log_likelihood_of(self._belief)

    def __repr__(self) -> str:
        return f"OnlineKalmanFilter(time={self._time}, {f'lag={self._lag}, ' * bool(self._lag)}state={self.state})"
