"""The one way in for y: checking it, and lining a system's pandas parts up with its index."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.models import labelled_parts, system_parts, time_index
from gaussgm.models.dynamical_system import LinearDynamicalSystem, require_system
from gaussgm.models.system_parts import Dated


class Observations(NamedTuple):
    """A series.

    Attributes:
        values: Of shape (steps, sensors), with NaN where missing.
        times: Its pandas index, if it had one.
        names: Its columns, if it had them.
        future: The labels of the steps to be forecast, or else their numbers.
    """

    values: Floats
    times: time_index.Index = None
    names: list[Hashable] | None = None
    future: time_index.Index = None


def align(system: LinearDynamicalSystem, y: Any, ahead: int = 0) -> tuple[LinearDynamicalSystem, Observations]:
    """The system over y and `ahead` more steps, with entry t of every part for step t; and y itself."""
    sensors = require_system(system)._recipe.sensor_names
    y = labelled_parts.in_order(y, None, sensors) if sensors and getattr(y, "ndim", 0) == 2 else y
    values = _values(system, y)
    numbers = range(len(values), len(values) + ahead)
    if not checks.is_pandas(y):
        return system, Observations(values, future=numbers)
    time_index.require_in_order(y.index, "y")
    names, future = y.columns.tolist() if y.ndim == 2 else None, _future(system, y.index, ahead)
    labels = y.index.append(future) if system._dated and len(future) else y.index

    def rows(name: str, part: Dated, moving: bool) -> Floats:
        if name == "dt":
            return _durations(part, labels[: numbers.stop - 1], labels[numbers.stop - 1 :])
        found = part.values[time_index.rows_of(part.times, labels[: numbers.stop - moving], name)]
        order = labelled_parts.order_of(part.columns or (), names) if name == "observation_offset" else None
        return found if order is None else found[:, order]

    if system._dated and len(y):
        system = LinearDynamicalSystem._of(system._recipe.looked_up(rows))
    return system, Observations(values, y.index, names, future if len(future) == ahead else numbers)


def _durations(dt: Dated, labels: time_index.Index, last: time_index.Index) -> Floats:
    """The time from each label to the next, and then to the label `last`. Rows that y skips still pass."""
    order = time_index.time_order(dt.times)
    values, times = dt.values[order], dt.times[order]
    rows = time_index.rows_of(times, labels, "dt")
    if not len(rows) or not times.is_unique:
        return values[rows]
    end = time_index.row_or_end(times, last, "dt") if len(last) else rows[-1] + 1
    if (np.diff(np.append(rows, end)) <= 0).any():
        raise ModelError("the labels of y repeat, or are in another order than those of dt; give dt as an array")
    return np.add.reduceat(values[:end], rows)


def _future(system: LinearDynamicalSystem, times: time_index.Index, ahead: int) -> time_index.Index:
    """Up to `ahead` labels. A dated part supplies them where `times` is irregular, or too rounded to be looked up."""
    if not ahead or not len(times):
        return times[:0]
    regular = time_index.continued(times, ahead)
    if regular is not None and times.dtype.kind != "f":
        for name, part in system._dated:  # with a dated dt, times may be even by chance, as any two are
            if name == "transition" and not time_index.has_all(part.times, regular[: max(ahead - 1, 1)]):
                known = time_index.labels_after(part.times, times)
                return known[:ahead] if len(known) >= max(ahead - 1, 1) else regular
        return regular
    known = max((time_index.labels_after(part.times, times) for _, part in system._dated), key=len, default=times[:0])
    if regular is None:
        return known[:ahead]
    shared = min(len(known), ahead)
    slack = time_index.EVEN_SPACING * abs(regular[0] - times[-1]) if shared else 0
    agree = np.allclose(known[:shared], regular[:shared], rtol=0, atol=slack)
    return known[:shared].append(regular[shared:]).rename(times.name) if shared and agree else regular


def _values(system: LinearDynamicalSystem, y: Any) -> Floats:
    sensors = system.observation_dim
    if isinstance(y, Mapping):
        raise ModelError("y is a dict; expected one series, with a row for each step")
    try:
        values = checks.as_floats(y, "y")
    except ModelError:
        _require_one_series(y, sensors)
        raise
    if sensors == 1 and values.ndim == 2 and values.shape[1] > 1:
        raise ModelError(
            f"y has shape {values.shape}; expected (steps, 1), as the system has one sensor. For many series, give "
            + ("dict(y.items())" if checks.is_pandas(y) else f"(series, steps, 1), such as {(*values.shape, 1)}")
        )
    if sensors > 1 and system.observation.ndim == 2 and values.ndim and 0 < values.size == len(values) <= sensors:
        raise ModelError(
            f"y has shape {values.shape}; expected (steps, {sensors}), as each row of observation is a sensor. "
            + system_parts.table_advice(system.observation, "observation")
        )
    values = system_parts.by_step(values, "y", sensors)
    checks.require_finite(values, "y", allow_nan=True)
    return values


def _require_one_series(y: Any, sensors: int) -> None:
    missing = "np.nan" if sensors == 1 else f"[np.nan] * {sensors}"
    for row, value in enumerate(y if isinstance(y, list | tuple) else ()):
        if value is None:
            raise ModelError(f"y[{row}] is None; mark row {row} as missing with NaN: {missing}") from None
    if isinstance(y, list | tuple) and len(lengths := {len(row) for row in y if hasattr(row, "__len__")}) > 1:
        raise ModelError(
            f"the rows of y have from {min(lengths)} to {max(lengths)} entries; expected {sensors} in each. Series of "
            "different lengths go in a dict, such as dict(enumerate(y))"
        ) from None
