"""The data of a fit: series, grouped by the system that they share."""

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

SomeSystems = TypeVar("SomeSystems", bound=Systems)
Data: TypeAlias = ArrayLike | NamedSeries

# The square of a smaller noise is near underflow.
SMALLEST_NOISE = 1e-150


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
    return bool(-log_likelihood < count * np.log(np.maximum(CANCELLED * sizes, SMALLEST_NOISE)).mean())
