"""The way in for many series: an array (series, steps, sensors), or a dict from names to series of any lengths."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.errors import ModelError
from gaussgm.core.types import ArrayLike
from gaussgm.models import labelled_parts
from gaussgm.models.dynamical_system import LinearDynamicalSystem, require_system
from gaussgm.models.observations import Observations, align

# The key of a Mapping is invariant, so Hashable there would refuse a dict[str, ...].
NamedSeries: TypeAlias = Mapping[Any, ArrayLike]
Systems: TypeAlias = LinearDynamicalSystem | Mapping[Any, LinearDynamicalSystem]


class Group(NamedTuple):
    """Series that share a system, each from its step 0.

    Attributes:
        system: As `align` returns it.
        values: Of shape (steps, sensors), series after series.
        lengths: The steps of each.
        members: The position of each among all the series.
    """

    system: LinearDynamicalSystem
    values: Floats
    lengths: Ints
    members: Ints


class Panel(NamedTuple):
    """Many series.

    Attributes:
        names: The keys of a dict, or the positions in an array.
        groups: One for each distinct system.
        series: Each with its labels, or None if they came as one array.
    """

    names: Sequence[Hashable]
    groups: list[Group]
    series: list[Observations] | None


def is_many(y: Any) -> bool:
    axes = 0
    while isinstance(y, list | tuple) and y and axes < 3:
        y, axes = y[0], axes + 1
    return axes + getattr(y, "ndim", 0) == 3 or (not axes and isinstance(y, Mapping))


@contextlib.contextmanager
def blaming(name: Hashable) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"in series {name!r}: {error}") from None


def align_many(system: Systems, y: Any, ahead: int = 0) -> Panel:
    """As `align`, for a y that `is_many`. `system` may be a dict with the same keys."""
    if isinstance(y, Mapping):
        return _align_each(system, y, ahead)
    try:
        values = checks.as_floats(y, "y")
    except ModelError as error:
        raise ModelError(f"{error}. Series of different lengths go in a dict, such as dict(enumerate(y))") from None
    if isinstance(system, Mapping) or (isinstance(y, list | tuple) and checks.is_pandas(y[0])):
        return _align_each(system, dict(enumerate(y if isinstance(y, list | tuple) else values)), ahead)
    count, steps, sensors = values.shape
    if not count:
        raise ModelError(f"y has shape {values.shape}; expected at least one series")
    if sensors != require_system(system).observation_dim:
        raise ModelError(f"y has shape {values.shape}; expected (series, steps, {system.observation_dim})")
    checks.require_finite(values, "y", allow_nan=True)
    group = Group(system, values.reshape(-1, sensors), np.full(count, steps), np.arange(count))
    return Panel(range(count), [group], None)


def _align_each(system: Systems, y: NamedSeries, ahead: int) -> Panel:
    if not y:
        raise ModelError("y is an empty dict; expected at least one series")
    if isinstance(system, Mapping):
        for name in (name for name in (*y, *system) if name not in y or name not in system):
            having, lacking = ("y", "system") if name in y else ("system", "y")
            raise ModelError(f"{having} has the key {name!r}, but {lacking} does not; expected the same keys")
    series: list[Observations] = []
    sharing: dict[LinearDynamicalSystem, list[int]] = {}
    matched: dict[Hashable, tuple[LinearDynamicalSystem, Observations]] = {}
    columns: dict[LinearDynamicalSystem, list[Hashable]] = {}
    for position, (name, one) in enumerate(y.items()):
        own = system[name] if isinstance(system, Mapping) else system
        with blaming(name):
            if checks.is_pandas(one) and np.ndim(one) == 2:
                one = _in_shared_order(require_system(own), one, columns)
            labels = _labels(one)
            if labels and (require_system(own), labels) in matched:
                aligned, seen = matched[own, labels]
                plain = checks.as_floats(labelled_parts.in_order(one, None, seen.names), "y")
                seen = seen._replace(values=align(own, plain)[1].values)
            else:
                aligned, seen = matched[own, labels] = align(own, one, ahead)
        series.append(seen)
        sharing.setdefault(aligned, []).append(position)
    return Panel(list(y), [_group(shared, members, series) for shared, members in sharing.items()], series)


def _in_shared_order(system: LinearDynamicalSystem, y: Any, first: dict[LinearDynamicalSystem, list[Hashable]]) -> Any:
    """A table whose columns the system does not name follows the first such table, which `first` remembers."""
    columns = y.columns.tolist()
    if set(columns) == set(system._recipe.sensor_names or ()):
        return y
    return labelled_parts.in_order(y, None, first.setdefault(system, columns))


def _labels(y: Any) -> Hashable:
    """Equal for series on the same dates and columns, which need matching to their system only once. Or else None."""
    if not checks.is_pandas(y):
        return None
    index, columns = y.index, tuple(y.columns) if y.ndim == 2 else None
    numbers = index.asi8 if hasattr(index, "freq") else index.to_numpy()
    if numbers.dtype == object:
        return None
    spacing = getattr(index, "freq", None), getattr(index, "step", None)
    return index.dtype, index.name, spacing, numbers.tobytes(), columns


def _group(system: LinearDynamicalSystem, members: list[int], series: list[Observations]) -> Group:
    values = [series[member].values for member in members]
    return Group(system, np.concatenate(values), np.array([len(one) for one in values]), np.array(members))
