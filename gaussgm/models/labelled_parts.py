"""Keywords that are pandas objects, with the names of states and sensors on their axes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from gaussgm.core import checks
from gaussgm.core.errors import ModelError

STATES, SENSORS, INPUTS = "state_names", "sensor_names", "input_names"
# What the rows and the columns of a table may name. A Series may name either.
AXES = {
    "transition": (STATES, STATES),
    "observation": (SENSORS, STATES),
    "process_cov": (STATES, STATES),
    "observation_cov": (SENSORS, SENSORS),
    "noise_gain": (STATES, None),
    "control": (STATES, INPUTS),
    "inputs": (None, INPUTS),
    "transition_offset": (None, STATES),
    "observation_offset": (None, SENSORS),
    "initial_mean": (STATES, STATES),
    "initial_cov": (STATES, STATES),
}
# The axes that fix the order of the others.
LEADING = (("transition", 0), ("observation", 0), ("observation", 1), ("control", 1))


def order_of(labels: Sequence[Hashable], wanted: Sequence[Hashable] | None) -> list[int] | None:
    """Where each of `wanted` is among `labels`, if those are the same ones in another order."""
    if wanted is None or len(labels) != len(wanted) or list(labels) == list(wanted):
        return None
    places = {label: k for k, label in enumerate(labels)}
    if len(places) == len(wanted) and places.keys() == set(wanted):
        return [places[label] for label in wanted]
    for label, there in zip(wanted, labels):
        if isinstance(label, str) and label in places and label != there:
            raise ModelError(
                f"the names {checks.listing(list(labels))} match {checks.listing(list(wanted))} only in part, and "
                f"{label!r} is in another place. Give the same names, or pass .to_numpy() to go by position"
            )
    return None


def in_order(value: Any, *axes: Sequence[Hashable] | None) -> Any:
    """A pandas object with each axis that has just these labels put into their order. Anything else is unchanged."""
    for k, wanted in enumerate(axes if checks.is_pandas(value) else ()):
        axis = min(k, value.ndim - 1)
        if wanted is not None and len(wanted) == value.shape[axis]:
            order = order_of(value.axes[axis].tolist(), wanted)
            value = value if order is None else value.take(order, axis=axis)
    return value


def matched(keywords: Mapping[str, Any], known: Mapping[str, Sequence[Hashable] | None]) -> dict[str, Any]:
    """The keywords, with their labelled axes in one order. Tables also name sensors, inputs and unnamed states."""
    orders, found = dict(known), dict(keywords)
    if known.get(INPUTS) and keywords.keys() >= {"control", "inputs"}:  # a new pair owes nothing to the old names
        orders[INPUTS] = found[INPUTS] = None
    for name, axis in LEADING:
        value, kind = keywords.get(name, ()), str(AXES[name][axis])
        if checks.is_pandas(value) and value.ndim == 2 and value.axes[axis].is_unique:
            labels = value.axes[axis].tolist()
            if set(labels) != set(orders.get(kind) or ()):
                orders[kind] = labels
    for name in keywords.keys() & AXES:
        found[name] = in_order(keywords[name], *(orders.get(str(kind)) for kind in AXES[name]))
    if known.get(STATES) is None and (states := orders.get(STATES)) and all(isinstance(name, str) for name in states):
        found[STATES] = states
    B, inputs = found.get("control", ()), found.get("inputs", ())
    for table in (table for table in (inputs, B) if checks.is_pandas(table) and table.ndim == 2):
        if table.columns.is_unique and table.columns.inferred_type == "string":
            found[INPUTS] = table.columns.tolist()
    C = found.get("observation", ())
    if checks.is_pandas(C) and C.ndim == 2 and C.index.is_unique and C.index.inferred_type == "string":
        found[SENSORS] = orders[SENSORS]
    elif "observation" in found and (sensors := known.get(SENSORS)):  # new numbers for the same sensors, as from a fit
        same = not checks.is_pandas(C) and checks.as_array(C, "observation").shape[-2:-1] == (len(sensors),)
        found[SENSORS] = sensors if same else None
    return found
