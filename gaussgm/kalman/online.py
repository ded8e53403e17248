"""The Kalman filter, one call at a time."""

import math
from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.gaussian import Gaussian
from gaussgm.kalman import kalman_state, passes
from gaussgm.kalman import steps as kalman_steps
from gaussgm.kalman.kalman_state import Belief, Parts
from gaussgm.kalman.start import first_belief
from gaussgm.models.dynamical_system import LinearDynamicalSystem, require_system
from gaussgm.models.system_parts import MOVING, OBSERVING, STEP_AXES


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
        belief = first_belief(system, self._parts, 1)
        # In one buffer, the state is saved before each step by one copy.
        self._layout = [array.shape for array in belief]
        self._buffer = np.concatenate(belief, axis=None)
        self._bind()

    def _bind(self) -> None:
        pieces = np.split(self._buffer, np.cumsum([math.prod(shape) for shape in self._layout])[:-1])
        self._belief = Belief(*(piece.reshape(shape) for piece, shape in zip(pieces, self._layout)))
        self._spare = passes.spare_for(self._belief, self.system.observation_dim)
        self._work = passes.step_work(self._belief, self.system.observation_dim)
        self._unseen = np.full((1, 1, 1), np.nan)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _buffer=state["_buffer"].copy())
        self._bind()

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

    def _step(self, parts: Parts, y: Floats, last_prediction: int) -> None:
        belief, sensors, t, saved = self._belief, y.shape[2], self.time, self._buffer.copy()
        spare = self._spare if sensors <= self.system.observation_dim else passes.spare_for(belief, sensors)
        run, d = kalman_steps.run_filter.for_work(self._work), len(belief.cov)
        impossible = run(
            parts[:], y, belief[:], None, kalman_state.NOTHING, spare, d, sensors, t, t, t + 1, last_prediction
        )
        try:
            passes.require_sound(parts, belief, impossible)
        except ModelError:
            self._buffer[:] = saved
            raise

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
        self._step(parts, values.reshape(1, 1, sensors), -1)

    def predict(self, **overrides: Any) -> None:
        """Advance one step. `overrides` are keywords of the state equation, such as `inputs`, for this step alone."""
        if "inputs" not in overrides:
            self.system._require_inputs()
        self._step(self._parts_now(MOVING, overrides), self._unseen, self.time)
        self.time += 1

    @property
    def state(self) -> Gaussian:
        """The law of the current state. A component not yet determined has variance inf."""
        belief = self._belief
        if belief.totals[kalman_state.UNKNOWNS] == 0 and math.isfinite(
            self._buffer[: belief.means.size + belief.cov.size].sum()
        ):
            return Gaussian._of((belief.means[0].copy(), belief.cov.copy()))
        record = passes.new_record(belief, 1, 1, 1, kalman_state.FILTERED)
        belief.totals[kalman_state.LOADED_STEPS] = 0
        kalman_steps.run_filter.for_work(self._work)(
            self._parts,
            self._unseen,
            belief,
            record,
            kalman_state.FILTERED,
            self._spare,
            len(belief.cov),
            1,
            0,
            0,
            1,
            -1,
        )
        mean, cov = passes.filtered_moments(belief, record).states()
        return Gaussian._of((mean[0, 0], cov[0]))

    @property
    def log_likelihood(self) -> float:
        """log p of all the observations so far."""
        return passes.log_likelihood(self._belief)

    def __repr__(self) -> str:
        return f"OnlineKalmanFilter(time={self.time}, state={self.state})"
