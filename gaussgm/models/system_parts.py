"""Checking the keywords of a dynamical system, and the observations that go with it."""

from typing import Any, NamedTuple

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Bools, Floats
from gaussgm.core.errors import ModelError
from gaussgm.dense import whitening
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


class PartlyDiffuse(NamedTuple):
    """The `initial_cov` of a sum of systems of which only some start diffuse.

    Attributes:
        cov: The covariance of the other components, with zeros for the diffuse ones.
        diffuse: Which components are diffuse.
    """

    cov: Floats
    diffuse: Bools


def state_dimension(given: dict[str, Any]) -> int:
    """From the first keyword that is not a scalar."""
    for name in ("transition", "observation", "noise_gain", "process_cov", "initial_cov", "initial_mean"):
        value = given.get(name)
        if isinstance(value, np.ndarray) and value.ndim and (name != "process_cov" or "noise_gain" not in given):
            size: int = value.shape[-2 if name == "noise_gain" and value.ndim > 1 else -1]
            if not size:
                raise ModelError(f"{name} has shape {value.shape}; expected at least one state")
            return size
    return 1


def matrix(value: Floats, name: str, rows: int | None, columns: int | None) -> Floats:
    """A matrix, or a stack of them. One of the sizes may be left to the value."""
    found = value.shape
    if value.ndim == 0:
        size = rows or columns or 1
        return value.reshape(1, 1) if size == 1 else value * np.eye(size)
    if value.ndim == 1:
        value = value[:, None] if columns == 1 or (columns is None and rows != 1) else value[None, :]
    if (
        value.ndim > 3
        or rows not in (None, value.shape[-2])
        or columns not in (None, value.shape[-1])
        or 0 in value.shape[-2:]
    ):
        raise ModelError(
            f"{name} has shape {found}; expected ({rows or 'any'}, {columns or 'any'}), "
            "or a stack of those with one for each step"
        )
    return value


def square(value: Floats, name: str, size: int) -> Floats:
    return matrix(np.diag(value) if value.ndim == 1 else value, name, size, size)


def _plainly_covariances(stack: Floats) -> bool:
    size = stack.shape[-1]
    count, screen = stack.size // size**2, whitening.screen_covariances.for_work(stack.size * size)
    with Team(large=stack.size > 1_000_000) as team:
        pieces = split_evenly(np.arange(count + 1), team.size)
        return all(team.map(lambda piece: screen(stack, np.empty((size, size)), *piece), pieces))


def covariance(value: Floats, name: str, size: int) -> Floats:
    stack = square(value, name, size)
    if not (_plainly_covariances(stack) if value.ndim > 1 else min(value.ravel().tolist()) >= 0):
        stack = checks.symmetrised(stack, name)
        checks.require_semidefinite(stack, name)
    return stack


def vector(value: Floats | None, name: str, size: int) -> Floats:
    """A vector, or one for each step."""
    if value is None:
        return np.zeros(size)
    if value.ndim == 2 and value.shape[1] == size:
        return value
    if value.ndim == 1 and len(value) != size:
        raise ModelError(f"{name} has shape {value.shape}; expected ({size},), or (steps, {size}) to vary with time")
    return checks.as_vector(value, name, size)


def by_step(value: Floats, name: str, width: int) -> Floats:
    """An array with a row for each step. A flat one is a column, and only when there is room for nothing else."""
    if value.ndim == 1 and (width == 1 or not len(value)):
        return value.reshape(-1, width)
    if value.ndim != 2 or value.shape[1] != width:
        raise ModelError(f"{name} has shape {value.shape}; expected (steps, {width})")
    return value


class Observations(NamedTuple):
    values: Floats  # (steps, sensors), NaN where missing
    times: Any = None  # the pandas index and column names, if y had them
    names: Any = None

    @classmethod
    def of(cls, y: Any, width: int) -> "Observations":
        values = by_step(checks.as_floats(y, "y"), "y", width)
        checks.require_finite(values, "y", allow_nan=True)
        if not checks.is_pandas(y):
            return cls(values)
        return cls(values, y.index, y.columns.tolist() if y.ndim == 2 else None)
