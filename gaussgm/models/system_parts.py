"""The keywords of a dynamical system: converting what users give, and bringing it to full shape."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, transposed
from gaussgm.core.errors import ModelError
from gaussgm.core.labels import as_labels, index_labels
from gaussgm.dense import small, whitening
from gaussgm.models import time_index
from gaussgm.runtime import Team, split_evenly

# The axes of each keyword at one step. One more, in front, is time.
STEP_AXES = {
    "transition": 2,
    "observation": 2,
    "process_cov": 2,
    "observation_cov": 2,
    "noise_gain": 2,
    "control": 2,
    "inputs": 1,
    "transition_offset": 1,
    "observation_offset": 1,
}
OBSERVING = ("observation", "observation_cov", "observation_offset")
MOVING = tuple(name for name in STEP_AXES if name not in OBSERVING)
REQUIRED = ("transition", "observation", "process_cov", "observation_cov", "initial_cov")
NAMES = ("state_names", "sensor_names", "input_names")
KEYWORDS = (*STEP_AXES, "initial_cov", "initial_mean", "name", *NAMES)
STARTS = ("diffuse", "stationary")
# Beyond this, one identity matrix takes 2 GB. So long an axis is time, given in the wrong place.
LARGEST_EXPANSION = 2**14


class Parts(NamedTuple):
    """A system as engines read it. Each array has one entry for all steps, or one for each.

    x[t+1] = transition x[t] + shift + N(0, process_cov),   y[t] = observation x[t] + offset + N(0, observation_cov)
    """

    transition: Floats
    shift: Floats
    process_cov: Floats
    observation: Floats
    offset: Floats
    observation_cov: Floats


class Dated(NamedTuple):
    """A value for each label of a pandas index."""

    values: Floats
    times: time_index.Index
    columns: list[Hashable] | None = None


def undated(value: Any) -> Any:
    return value.values if isinstance(value, Dated) else value


def dated_like(values: Floats, given: Any) -> Floats | Dated:
    """`values`, on the index of `given` if it has one."""
    if isinstance(given, Dated):
        return given._replace(values=values)
    if not checks.is_pandas(given):
        return values
    return Dated(values, given.index, given.columns.tolist() if given.ndim == 2 else None)


def converted(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Users' keywords as checked arrays. Scalars stay scalars, so that they still fit if `replace` changes a size."""
    for name in (name for name in keywords if name not in KEYWORDS):
        raise TypeError(f"unexpected keyword {name!r}; a system takes {', '.join(KEYWORDS[:-2])}")
    return {name: _converted(name, value) for name, value in keywords.items()}


def _converted(name: str, value: Any) -> Any:
    if value is None and name not in REQUIRED:
        return None
    if name == "name":
        if not isinstance(value, str) or not value:
            raise ModelError(f"name is {value!r}; expected some text")
        return value
    if name in NAMES:
        return tuple(index_labels(as_labels(value, name), name))
    if name == "initial_cov":
        return _start(value)
    array = checks.as_array(undated(value), name)
    if name in STEP_AXES and _is_by_step(name, value):
        if array.ndim == 2 and STEP_AXES[name] == 2:
            raise ModelError(f"{name} is a table with a row for each date. {table_advice(array, name)}")
        array = array.reshape(-1, *[1] * STEP_AXES[name]) if array.ndim == 1 else array
        return dated_like(checked_covariance(array, name) if name.endswith("_cov") else array, value)
    return checked_covariance(array, name) if name.endswith("_cov") else array


def _is_by_step(name: str, value: Any) -> bool:
    """Whether the index of a pandas object labels steps, and not states or sensors."""
    if not checks.is_pandas(value):
        return isinstance(value, Dated)
    return name == "inputs" or value.ndim > STEP_AXES[name] or time_index.holds_times(value.index)


def table_advice(table: Floats, name: str) -> str:
    steps, columns = table.shape
    advice = f"To vary with time, {name} needs three axes, such as ({steps}, 1, {columns})"
    return advice + ("; templates.regression does that for a table of regressors" if name == "observation" else "")


def checked_covariance(value: Floats, name: str) -> Floats:
    """Check a scalar, a diagonal, a matrix or a stack, of any size."""
    if value.ndim < 2:
        if value.size and (value.min() if value.ndim else value.item()) < 0:
            raise ModelError(
                f"{name} has a negative eigenvalue ({value.min():.3g}); a covariance must be positive semidefinite"
            )
    elif value.ndim <= 3 and value.size and value.shape[-1] == value.shape[-2] and not _plainly_covariances(value):
        value = checks.symmetrised(value, name)
        checks.require_semidefinite(value, name)
    return value


def _plainly_covariances(value: Floats) -> bool:
    size = value.shape[-1]
    count, screen = value.size // size**2, whitening.screen_covariances.for_work(value.size * size)
    with Team(large=value.size > 1_000_000) as team:
        pieces = split_evenly(np.arange(count + 1), team.size)
        return all(team.map(lambda piece: screen(value, np.empty((size, size)), *piece), pieces))


def _start(value: Any) -> str | Floats:
    """An `initial_cov`, which may have inf on its diagonal."""
    if isinstance(value, str):
        if value not in STARTS:
            raise ModelError(f"initial_cov is {value!r}; expected a covariance or one of {STARTS}")
        return value
    cov = checks.as_floats(value, "initial_cov")
    if cov.ndim > 2 or (cov.ndim == 2 and cov.shape[0] != cov.shape[1]):
        raise ModelError(f"initial_cov has shape {cov.shape}; expected a scalar, a diagonal or a square matrix")
    diffuse = np.diag(cov.diagonal() == np.inf) if cov.ndim == 2 else cov == np.inf
    finite = np.where(diffuse, 0.0, cov)
    for index in np.argwhere(~np.isfinite(finite))[:1]:
        raise ModelError(
            f"initial_cov{index.tolist() or ''} is {finite[tuple(index)]}; expected a finite number. Only a variance "
            "may be inf, which makes that state diffuse, as in np.diag([np.inf, 1])"
        )
    if cov.ndim == 2:  # beside an infinite variance, a finite covariance is no correlation at all
        finite[diffuse.any(0)] = finite[:, diffuse.any(0)] = 0
    return np.where(diffuse, np.inf, checked_covariance(finite, "initial_cov"))


def full_shapes(given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords of the two equations as matrices and vectors, each with a time axis in front if it varies."""
    d = _state_dimension(given)
    A, C = square(given["transition"], "transition", d), matrix(given["observation"], "observation", None, d)
    p = C.shape[-2]
    if p > LARGEST_EXPANSION and C.ndim == 2 and given["observation_cov"].ndim < 2:
        raise ModelError(f"observation has {p:,} rows, each of which is a sensor. {table_advice(C, 'observation')}")
    gain, B, inputs = given.get("noise_gain"), given.get("control"), given.get("inputs")
    gain = None if gain is None else matrix(gain, "noise_gain", d, None)
    B = None if B is None else matrix(B, "control", d, None)
    return {
        "transition": A,
        "observation": C,
        "process_cov": square(given["process_cov"], "process_cov", d if gain is None else gain.shape[-1]),
        "observation_cov": square(given["observation_cov"], "observation_cov", p),
        "noise_gain": gain,
        "control": B,
        "inputs": None if inputs is None else by_step(inputs, "inputs", d if B is None else B.shape[-1]),
        "transition_offset": vector(given.get("transition_offset"), "transition_offset", d),
        "observation_offset": vector(given.get("observation_offset"), "observation_offset", p),
    }


def _state_dimension(given: Mapping[str, Any]) -> int:
    """From the first keyword that is not a scalar."""
    for name in ("transition", "observation", "noise_gain", "process_cov", "initial_cov", "initial_mean"):
        value = given.get(name)
        if isinstance(value, np.ndarray) and value.ndim and (name != "process_cov" or given.get("noise_gain") is None):
            size: int = value.shape[-2 if name == "noise_gain" and value.ndim > 1 else -1]
            if not size:
                raise ModelError(f"{name} has shape {value.shape}; expected at least one state")
            if size > LARGEST_EXPANSION and given["transition"].ndim < 2:
                raise ModelError(
                    f"{name} has shape {value.shape}, which makes {size:,} states. To vary with time, a matrix needs "
                    f"three axes, such as ({size}, 1, 1)"
                )
            return size
    return 1


def _wrong_shape(value: Floats, name: str, rows: int | None, columns: int | None) -> ModelError:
    one_step = f"{rows or 'any'}, {columns or 'any'}"
    if name == "initial_cov":
        return ModelError(f"{name} has shape {value.shape}; expected ({one_step})")
    steps = len(value) if value.ndim < 3 and len(value) > max(rows or 1, columns or 1) else "steps"
    by_time = f"{steps}, {rows or 1}, {columns or 1}"
    return ModelError(f"{name} has shape {value.shape}; expected ({one_step}), or ({by_time}) to vary with time")


def matrix(value: Floats, name: str, rows: int | None, columns: int | None) -> Floats:
    """A matrix, or a stack of them. One of the sizes may be left to the value."""
    if value.ndim == 0:
        size = rows or columns or 1
        return np.array(value, ndmin=2) if size == 1 else np.diag(np.full(size, value))
    full = value
    if value.ndim == 1:
        full = value[:, None] if columns == 1 or (columns is None and rows != 1) else value[None, :]
    height, width = full.shape[-2:]
    if full.ndim > 3 or (rows or height, columns or width) != (height, width) or not height * width:
        raise _wrong_shape(value, name, rows, columns)
    return full


def square(value: Floats, name: str, size: int) -> Floats:
    if value.ndim != 1:
        return matrix(value, name, size, size)
    if len(value) != size:
        raise _wrong_shape(value, name, size, size)
    return np.diag(value)


def vector(value: Floats | None, name: str, size: int) -> Floats:
    """A vector, or one for each step."""
    if value is None:
        return np.zeros(size)
    if value.ndim == 2 and value.shape[1] == size:
        return value
    if value.ndim > 2 or (value.ndim and value.size != size):
        raise ModelError(f"{name} has shape {value.shape}; expected ({size},), or (steps, {size}) to vary with time")
    return checks.as_vector(value, name, size)


def by_step(value: Floats, name: str, width: int) -> Floats:
    """An array with a row for each step. A flat one is a column, and only when there is room for nothing else."""
    if value.ndim == 1 and (width == 1 or not len(value)):
        return value.reshape(-1, width)
    if value.ndim != 2 or value.shape[1] != width:
        raise ModelError(f"{name} has shape {value.shape}; expected (steps, {width})")
    return value


def stack(values: Mapping[str, Any], name: str, steps: slice) -> Floats:
    """A keyword at full shape, with a time axis, which has length 1 if nothing varies."""
    value: Floats = values[name]
    return value[steps] if value.ndim > STEP_AXES[name] else value[None]


def sliced(values: Mapping[str, Any], moves: slice, views: slice) -> Parts:
    """Keywords at full shape as `Parts`: the state equation for the steps `moves`, and the other for `views`."""
    shift, noise = stack(values, "transition_offset", moves), stack(values, "process_cov", moves)
    if values["inputs"] is not None:
        pushes = stack(values, "inputs", moves)
        if values["control"] is not None:
            pushes = (stack(values, "control", moves) @ pushes[..., None])[..., 0]
        shift = shift + pushes
    if values["noise_gain"] is not None:
        gain = stack(values, "noise_gain", moves)
        noise = small.symmetric_part(gain @ noise @ transposed(gain))
    seeing = (stack(values, name, views) for name in ("observation", "observation_offset", "observation_cov"))
    return Parts(*map(np.ascontiguousarray, (stack(values, "transition", moves), shift, noise, *seeing)))
