"""The two equations of a system at one step, with the overrides of one call."""

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.kalman.passes import mixed_roots
from gaussgm.models import labelled_parts, system_parts
from gaussgm.models.dynamical_system import LinearDynamicalSystem
from gaussgm.models.labelled_parts import INPUTS, SENSORS, STATES
from gaussgm.models.system_parts import MOVING, OBSERVING, REQUIRED, STEP_AXES
from gaussgm.templates.discretisation import as_duration
from gaussgm.templates.timed import Timed

FLOAT64 = np.dtype(np.float64)

# The observation equation at one step: observation, offset and observation_cov.
View: TypeAlias = tuple[Floats, Floats, Floats]


class Move:
    """The state equation at one step. `mixed` are the noise_gain and the process_cov that made `cov`, if any did."""

    def __init__(self, transition: Floats, shift: Floats, cov: Floats, mixed: tuple[Floats, Floats] | None) -> None:
        self.transition, self.shift, self.cov, self.mixed = transition, shift, cov, mixed

    @cached_property
    def root(self) -> Floats | None:
        """An S with S'S = cov, if rounding in `cov` could hide a weak source."""
        return mixed_roots(self.mixed[0][None], self.mixed[1][None])[0] if self.mixed else None


class Schedule:
    """It brings overrides to full shape, in arrays of their own. `Stepper` checks their entries."""

    def __init__(self, system: LinearDynamicalSystem) -> None:
        system._require_one_calendar()
        self._system, self._d = system, system.state_dim
        values = {name: v if v is None else np.require(v, None, ["C", "W"]) for name, v in system._values.items()}
        self._moving, self._observing = ({name: values[name] for name in names} for names in (MOVING, OBSERVING))
        self._varying_moves, self._varying_views = system._varying(MOVING), system._varying(OBSERVING)
        # What was a scalar, or left out, still fits when an override changes a size.
        given: dict[str, Any] = dict.fromkeys(STEP_AXES) | system._recipe.given
        self._scalars = {name: given[name] for name in STEP_AXES if not np.ndim(given[name])}
        self._usual_move: Move | None = None
        self._usual_view: View | None = None
        if not self._varying_moves and system.control is None:
            self._usual_move = self.move(0, {})
        if not self._varying_views:
            self._usual_view = self.view(0, {})

    def __reduce__(self) -> tuple[type, tuple[LinearDynamicalSystem]]:
        return Schedule, (self._system,)

    def _keywords(
        self, usual: dict[str, Any], varying: list[str], t: int, overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        keywords = usual.copy()
        for name in varying:
            if name not in overrides:
                if t >= len(usual[name]):
                    self._system._require_steps([name], t + 1)
                keywords[name] = usual[name][t]
        for name, value in overrides.items():
            if name not in usual:
                raise TypeError(f"unexpected keyword {name!r}; this step takes {', '.join(usual)}")
            if type(value) is np.ndarray and value.dtype is FLOAT64:
                keywords[name] = value.copy()
            elif checks.is_pandas(value):
                keywords[name] = checks.as_floats(self._matched(overrides)[name], name)
            else:
                keywords[name] = None if value is None and name not in REQUIRED else checks.as_floats(value, name)
        return keywords

    def sensor_names(self, overrides: Mapping[str, Any]) -> Sequence[Hashable] | None:
        """Those of one observation. An `observation` that is given brings its own, or none."""
        if "observation" not in overrides:
            return self._system._recipe.sensor_names
        return labelled_parts.matched(overrides, {}).get(SENSORS)

    def _matched(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        recipe = self._system._recipe
        known = {STATES: recipe._named_states, SENSORS: self.sensor_names(overrides), INPUTS: recipe.input_names}
        return labelled_parts.matched(overrides, known)

    def _matrix(self, value: Floats, name: str, rows: int | None, columns: int | None) -> Floats:
        value = _for_one_step(value, name)
        if rows and rows == columns:
            return system_parts.square(value, name, rows)
        return system_parts.matrix(value, name, rows, columns)

    def _noise(self, value: Floats, name: str, size: int, overrides: Mapping[str, Any]) -> Floats:
        return self._matrix(value if name in overrides else self._scalars.get(name, value), name, size, size)

    def _vector(self, value: Floats | None, name: str, size: int, overrides: Mapping[str, Any]) -> Floats:
        value = value if name in overrides else self._scalars.get(name, value)
        return np.zeros(size) if value is None else checks.as_vector(value, name, size)

    def move(self, t: int, overrides: Mapping[str, Any]) -> Move:
        """From x[t] to x[t + 1]."""
        if not overrides and self._usual_move:
            return self._usual_move
        A, Q, gain, B, inputs, shift = self._keywords(self._moving, self._varying_moves, t, overrides).values()
        d, mixed = self._d, None
        if A.shape != (d, d):
            A = self._matrix(A, "transition", d, d)
        if shift is None or shift.shape != (d,):
            shift = self._vector(shift, "transition_offset", d, overrides)
        if gain is not None:
            gain = self._matrix(gain, "noise_gain", d, None)
            Q = self._noise(Q, "process_cov", gain.shape[1], overrides)
            if "process_cov" in overrides:  # the product could hide a negative variance
                system_parts.converted({"process_cov": Q})
            Q, mixed = gain @ Q @ gain.T, (gain, Q) if len(Q) > 1 else None
        elif Q.shape != (d, d):
            Q = self._noise(Q, "process_cov", d, overrides)
        if inputs is not None:
            B = None if B is None else self._matrix(B, "control", d, None)
            inputs = _one_row(inputs, "inputs", d if B is None else B.shape[1])
            shift = shift + (inputs if B is None else B.dot(inputs))
        elif B is not None and "inputs" not in overrides:
            raise ModelError("the system has control but no inputs; give this step's as predict(inputs=)")
        return Move(A, shift, Q, mixed)

    def view(self, t: int, overrides: Mapping[str, Any]) -> View:
        """From x[t] to an observation."""
        if not overrides and self._usual_view:
            return self._usual_view
        C, R, offset = self._keywords(self._observing, self._varying_views, t, overrides).values()
        if C.ndim != 2 or C.shape[1] != self._d or not len(C):
            C = self._matrix(C, "observation", None, self._d)
        p = len(C)
        if R.shape != (p, p):
            R = self._noise(R, "observation_cov", p, overrides)
        if offset is None or offset.shape != (p,):
            offset = self._vector(offset, "observation_offset", p, overrides)
        return C, offset, R

    @cached_property
    def _timed(self) -> tuple[Timed, "Schedule"]:
        timed = Timed(self._system)
        return timed, Schedule(timed.at_rest)

    def move_by(self, dt: Any, t: int, overrides: Mapping[str, Any]) -> Move:
        """As `move`, with the parts that are in continuous time taken over `dt`."""
        timed, rest = self._timed
        for name in timed.replaced - overrides.keys() if timed.replaced else ():
            raise ModelError(f"this system's {name} was replaced, so dt cannot decide it; give {name}= as well")
        move, (own_A, own_Q) = rest.move(t, overrides), timed.flow.step(as_duration(dt))
        A, Q, mixed = move.transition, move.cov, move.mixed
        if "transition" not in overrides:
            A = own_A if timed.entries is None else np.where(timed.entries, own_A, A)
        if "process_cov" not in overrides:
            if "noise_gain" in overrides:
                raise ModelError("dt gives the noise of the states themselves; with noise_gain, give process_cov too")
            Q, mixed = own_Q if timed.entries is None else Q + own_Q, None
        return Move(A, move.shift, Q, mixed)


def _for_one_step(value: Floats, name: str) -> Floats:
    if value.ndim > 2 and value.shape[:-2] != (1,):
        raise ModelError(f"{name} has {value.ndim} axes; expected the value for this one step")
    return value[0] if value.ndim > 2 else value


def _one_row(value: Floats, name: str, size: int) -> Floats:
    if value.shape == (size,):
        return value
    if value.size != size or (value.ndim > 1 and max(value.shape) != size):
        raise ModelError(f"{name} has shape {value.shape}; expected ({size},), for this one step")
    return value.reshape(size)
