"""Labels as JSON values, keeping their types."""

import datetime
import math
from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from types import ModuleType
from typing import Any

import numpy as np

from gaussgm.core.errors import ModelError
from gaussgm.files.source import MAX_LABEL_DEPTH, excerpt

PLAIN = {str, int, bool, type(None)}
NUMPY = ("bool_", "str_", "float32", "float64", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))


def load_pandas() -> ModuleType:
    try:
        import pandas
    except ImportError:
        raise ModelError("the file holds pandas labels: pip install pandas") from None
    return pandas  # type: ignore[no-any-return]


def zone_name(zone: Any) -> str | None:
    """The name of a zoneinfo or pytz time zone. Any other is kept as its offset, which gives the same instants."""
    return getattr(zone, "key", None) or getattr(zone, "zone", None)


def _timestamp(text: str, unit: str, zone: str | None) -> Hashable:
    stamp = load_pandas().Timestamp(text).as_unit(unit)
    return stamp if zone is None else stamp.tz_convert(zone)  # type: ignore[no-any-return]


def _unit(time: Any) -> str:
    unit, count = np.datetime_data(time.dtype)
    return unit if count == 1 else f"{count}{unit}"


# For each tag: the type, and how its value is written and read.
TAGGED: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Hashable]]] = {
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    **{f"numpy.{name}": (getattr(np, name), np.generic.item, getattr(np, name)) for name in NUMPY},
}
TAG_OF = {kind: tag for tag, (kind, _, _) in TAGGED.items()}
# For each tag: a label's parts, which are labels themselves, and how they are put together again.
COMPOUND: dict[str, tuple[Callable[[Any], Any], Callable[..., Hashable]]] = {
    "frozenset": (lambda label: sorted(label, key=repr), lambda *parts: frozenset(parts)),
    "timedelta": (lambda label: (label.days, label.seconds, label.microseconds), datetime.timedelta),
    "numpy.datetime64": (lambda label: (str(label), _unit(label)), np.datetime64),
    "numpy.timedelta64": (lambda label: (int(label.astype(np.int64)), _unit(label)), np.timedelta64),
    "pandas.Timestamp": (lambda label: (label.isoformat(), label.unit, zone_name(label.tz)), _timestamp),
    "pandas.Timedelta": (
        lambda label: (int(label.asm8.astype(np.int64)), label.unit),
        lambda count, unit: load_pandas().Timedelta(np.timedelta64(count, unit)),
    ),
    "pandas.Period": (
        lambda label: (int(label.ordinal), label.freqstr),
        lambda ordinal, freq: load_pandas().Period(ordinal=ordinal, freq=freq),
    ),
    "pandas.Interval": (
        lambda label: (label.left, label.right, label.closed),
        lambda *parts: load_pandas().Interval(*parts),
    ),
}


def _compound_tag(kind: type) -> str | None:
    package = kind.__module__.partition(".")[0]
    tag = kind.__name__ if package in ("builtins", "datetime") else f"{package}.{kind.__name__}"
    return tag if tag in COMPOUND else None


def _require_shallow(depth: int) -> None:
    if depth > MAX_LABEL_DEPTH:
        raise ModelError(f"a label is nested more than {MAX_LABEL_DEPTH} deep")


def encode(label: Any, depth: int = 0) -> Any:
    _require_shallow(depth)
    kind = type(label)
    finite = not isinstance(label, float | np.floating) or math.isfinite(label)
    if kind in PLAIN or (kind is float and finite):
        return label
    if kind is tuple:
        return [encode(part, depth + 1) for part in label]
    if kind in TAG_OF and finite:
        return {TAG_OF[kind]: TAGGED[TAG_OF[kind]][1](label)}
    if (tag := _compound_tag(kind)) and label == label:
        return {tag: [encode(part, depth + 1) for part in COMPOUND[tag][0](label)]}
    raise ModelError(
        f"the label {label!r}, a {kind.__name__}, cannot be saved; use text, finite numbers, dates, or tuples of those"
    )


def decode(value: Any, depth: int = 0) -> Hashable:
    _require_shallow(depth)
    if type(value) in PLAIN or (type(value) is float and math.isfinite(value)):
        return value  # type: ignore[no-any-return]
    if type(value) is list:
        return tuple([decode(part, depth + 1) for part in value])
    if type(value) is dict and len(value) == 1:
        ((tag, inner),) = value.items()
        try:
            if tag in COMPOUND and type(inner) is list:
                return COMPOUND[tag][1](*[decode(part, depth + 1) for part in inner])
            if tag in TAGGED and isinstance(inner, str | int | float):
                return TAGGED[tag][2](inner)
        except ModelError:
            raise
        except (TypeError, ValueError, OverflowError, KeyError, AttributeError, NotImplementedError) as error:
            raise ModelError(f"{excerpt(inner)} is not a {tag} label: {error}") from None
    raise ModelError(f"{excerpt(value)} is not a label; expected text, a number or a list of those")


def _are_flat(labels: Sequence[Any], sequence: type) -> bool:
    """Whether all are like ("step", 3). A million of them then take no call each."""
    return set(map(type, labels)) == {sequence} and set(map(type, chain.from_iterable(labels))) <= PLAIN


def encode_all(labels: Sequence[Hashable]) -> list[Any]:
    return list(labels) if set(map(type, labels)) <= PLAIN or _are_flat(labels, tuple) else list(map(encode, labels))


def decode_all(values: Any, name: str) -> list[Hashable]:
    if type(values) is not list:
        raise ModelError(f'"{name}" is {excerpt(values)}; expected a list of labels')
    if set(map(type, values)) <= PLAIN:
        return values
    return list(map(tuple if _are_flat(values, list) else decode, values))
