"""The data of a fit: series, grouped by the system that they share."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.errors import ModelError
from gaussgm.core.tolerances import CANCELLED
from gaussgm.core.types import ArrayLike
from gaussgm.models import panels
from gaussgm.models.dynamical_system import LinearDynamicalSystem, require_system
from gaussgm.models.observations import align
from gaussgm.models.panels import NamedSeries, Systems
from gaussgm.models.system_parts import Parts

SomeSystems = TypeVar("SomeSystems", bound=Systems)
Data: TypeAlias = ArrayLike | NamedSeries

# For a y of zeros. Its square is reached, in long strides, before a variance underflows.
SMALLEST_NOISE = 1e-120
# How far an offset may go: the larger of so many times the size of y, and so many times its spread.
MOST_SIZES, MOST_SPREADS = 1e2, 1e6
NO_MAXIMUM = "the system fits y exactly with no noise, as when y is constant, so the likelihood has no maximum"


class Group(NamedTuple):
    """Series that each start at step 0 of one system.

    Attributes:
        given: The system as the user gave it.
        system: That system, lined up with these series.
        y: The series, end to end.
        lengths: Theirs, if there are several.
    """

    given: LinearDynamicalSystem
    system: LinearDynamicalSystem
    y: Floats
    lengths: Ints | None

    @property
    def steps(self) -> int:
        return len(self.y) if self.lengths is None else int(self.lengths.max())


def grouped(system: Systems, y: Any) -> list[Group]:
    """The values are copies, which a result may keep."""
    if panels.is_many(y):
        panel = panels.align_many(system, y)
        groups = [
            Group(
                system[panel.names[members[0]]] if isinstance(system, Mapping) else system, own, values.copy(), lengths
            )
            for own, values, lengths, members in panel.groups
            if len(values)
        ]
    else:
        aligned, seen = align(given := require_system(system), y)
        groups = [Group(given, aligned, seen.values.copy(), None)]
    if all(np.isnan(group.y).all() for group in groups):
        raise ModelError("there is nothing to fit: y has no observed number")
    return groups


def is_rounding(log_likelihood: float, count: int, groups: list[Group]) -> bool:
    """Whether a likelihood is so high that the innovations can be no more than the rounding of y."""
    sizes = np.fmax.reduce([np.fmax.reduce(np.abs(group.y), initial=0) for group in groups])
    logs = [math.log(max(CANCELLED * size, SMALLEST_NOISE)) for size in sizes.tolist()]
    return bool(-log_likelihood < count * sum(logs) / len(logs))


class Reach:
    """Keeps offsets from going so far that y is lost in their rounding, which would look like a perfect fit.

    Nothing else stops an offset that a diffuse state takes up. Wherever the first call puts them is allowed.
    """

    def __init__(self, groups: list[Group]) -> None:
        y = np.concatenate([group.y for group in groups])
        top, bottom = np.fmax.reduce(y), np.fmin.reduce(y)
        limit = np.maximum(MOST_SIZES * np.maximum(top, -bottom), MOST_SPREADS * (top - bottom))
        self._usual = np.where(limit > 0, limit, np.inf)
        self._limits: dict[int, Floats] = {}

    def require(self, number: int, parts: Parts, mean: Floats) -> None:
        """For the group with this number."""
        C = parts.observation[0]
        far = np.abs(parts.offset).max(0) + np.abs(parts.shift @ C.T).max(0, initial=0)
        if np.count_nonzero(mean) or np.count_nonzero(parts.shift):
            # A state may show only at some steps, or only through others, within as many steps as there are states.
            moved = [np.vstack([mean, parts.shift[:1]])]
            for _ in range(1, len(mean) if len(parts.transition) else 0):
                moved.append(moved[-1] @ parts.transition[0].T)
            seen = parts.observation.reshape(-1, len(mean)) @ np.vstack(moved).T
            far = far + np.abs(seen).max(1).reshape(-1, len(C)).max(0)
        if number not in self._limits:
            self._limits[number] = np.maximum(self._usual, MOST_SIZES * far)
        if (far > self._limits[number]).any():
            raise ModelError("an offset is so large that y is lost in its rounding")
