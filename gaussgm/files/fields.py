"""Reading the fields of a document that may be anything."""

from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Ints
from gaussgm.core.errors import ModelError
from gaussgm.files.source import excerpt


def fields(value: Any, name: str, required: tuple[str, ...], optional: tuple[str, ...] = ()) -> dict[str, Any]:
    """An object with just these keys. A misspelt key is refused, as skipping it would change the model."""
    if type(value) is not dict:
        raise ModelError(f"{name} is {excerpt(value)}; expected an object with {checks.listing(required)}")
    for key in value:
        if key not in required + optional:
            raise ModelError(
                f"{name} has the unknown key {excerpt(key)}; expected {checks.listing(required + optional, 20)}"
            )
    for key in required:
        if key not in value:
            raise ModelError(f"{name} has no {key!r}")
    return value


def entries(value: Any, name: str) -> list[Any]:
    if type(value) is not list:
        raise ModelError(f"{name} is {excerpt(value)}; expected a list")
    return value


def whole_numbers(value: Any, name: str, low: int, high: int, count: int | None = None) -> Ints:
    """A flat array of numbers from `low` up to but not `high`."""
    numbers = checks.as_array(value, name)
    if numbers.ndim != 1 or count not in (None, len(numbers)):
        raise ModelError(
            f"{name} has shape {numbers.shape}; expected a list{'' if count is None else f' of {count} numbers'}"
        )
    bad = np.flatnonzero((numbers < low) | (numbers >= high) | (numbers != np.floor(numbers)))
    if len(bad):
        raise ModelError(f"{name}[{bad[0]}] is {numbers[bad[0]]:g}; expected a whole number from {low} to {high - 1}")
    return numbers.astype(np.int64)
