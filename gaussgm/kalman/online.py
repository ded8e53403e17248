"""The Kalman filter, one call at a time."""

from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.errors import ModelError
from gaussgm.gaussian import Gaussian
from gaussgm.kalman.running import Running
from gaussgm.kalman.start import Start
from gaussgm.models.dynamical_system import LinearDynamicalSystem, require_system
from gaussgm.models.system_parts import MOVING, OBSERVING, STEP_AXES, Parts


class OnlineKalmanFilter:
    """A Kalman filter in constant memory. It starts at x[0]. A call that fails leaves it as it was.

    Examples:
        >>> from gaussgm import templates
        >>> tracker = OnlineKalmanFilter(templates.local_level(1.0, observation_cov=4.0))
        >>> tracker.update(10.0)
        >>> tracker.predict()
        >>> tracker.state
        Gaussian(mean=[10.], cov=[[5.]])

    Attributes:
        system: The system that it follows.
        time: The step that `state` belongs to.
    """

    def __init__(self, system: LinearDynamicalSystem) -> None:
        self.system, self.time = require_system(system), 0
        self._varies = {names: bool(system._varying(names)) for names in (MOVING, OBSERVING)}
        self._parts = system._sliced_parts(slice(1), slice(1))
        self._running = Running(Start.of(system), self._parts)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _running=state["_running"].copy())

    def _parts_now(self, names: tuple[str, ...], overrides: dict[str, Any]) -> Parts:
        system, now = self.system, slice(self.time, self.time + 1)
        if not overrides and not self._varies[names]:
            return self._parts
        strays = sorted(overrides.keys() - set(names))
        if strays:
            raise TypeError(f"unexpected keyword {strays[0]!r}; this step takes {', '.join(names)}")
        system._require_steps([name for name in names if name not in overrides], self.time + 1)
        if overrides:
            keywords: dict[str, Any] = {
                "transition": np.eye(system.state_dim),
                "observation": 1,
                "process_cov": 0,
                "observation_cov": 0,
            }
            keywords |= {name: value for name, value in system._given.items() if name in names}
            keywords |= {name: system._values[name][now] for name in system._varying(names) if name not in overrides}
            keywords |= overrides
            if overrides.get("inputs") is not None:
                keywords["inputs"] = checks.as_vector(overrides["inputs"], "inputs")[None]
            if names is MOVING and np.ndim(keywords["transition"]) == 0:
                keywords["transition"] = np.full(
                    system.state_dim, checks.as_number(keywords["transition"], "transition")
                )
            system, now = LinearDynamicalSystem(**keywords, initial_cov="diffuse"), slice(1)
            if system.state_dim != self.system.state_dim:
                raise ModelError(
                    f"transition has shape {system.transition.shape}; expected {self.system.state_dim} states"
                )
            stacked = [name for name in system._varying(list(overrides)) if len(system._values[name]) != 1]
            if stacked:
                raise ModelError(
                    f"{stacked[0]} has {STEP_AXES[stacked[0]] + 1} axes; expected the value for this one step"
                )
        return system._sliced_parts(*((now, slice(0)) if names is MOVING else (slice(0), now)))

    def update(self, y: Any, **overrides: Any) -> None:
        """Condition on an observation of the current state. Time does not advance, so several sensors can take turns.

        NaN marks a missing component. `overrides` are `observation`, `observation_cov` or `observation_offset`, for
        this call alone.
        """
        parts, values = self._parts_now(OBSERVING, overrides), checks.as_floats(y, "y")
        sensors = parts.observation.shape[1]
        if values.size != sensors or (values.ndim > 1 and max(values.shape) != sensors):
            raise ModelError(f"y has shape {values.shape}; expected one number for each of {sensors} sensors")
        checks.require_finite(values, "y", allow_nan=True)
        self._running.update(*parts[3:], values.flatten())

    def predict(self, **overrides: Any) -> None:
        """Advance one step. `overrides` are keywords of the state equation, such as `inputs`, for this step alone."""
        if "inputs" not in overrides:
            self.system._require_inputs()
        self._running.predict(*self._parts_now(MOVING, overrides)[:3])
        self.time += 1

    @property
    def state(self) -> Gaussian:
        """The law of the current state. A component not yet determined has variance inf."""
        return Gaussian._of(self._running.law())

    @property
    def log_likelihood(self) -> float:
        """log p of all the observations so far."""
        return self._running.log_likelihood

    def __repr__(self) -> str:
        return f"OnlineKalmanFilter(time={self.time}, state={self.state})"
