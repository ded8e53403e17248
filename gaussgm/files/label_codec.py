"""Labels as JSON values, keeping their types."""

import datetime
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from gaussgm.core.errors import ModelError
from gaussgm.files.source import MAX_LABEL_DEPTH, excerpt

PLAIN = {str, int, bool, type(None)}
NUMPY = ("bool_", "str_", "float32", "float64", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
# For each tag: the type, and how its value is written and read.
TAGGED: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Hashable]]] = {
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    **{f"numpy.{name}": (getattr(np, name), np.generic.item, getattr(np, name)) for name in NUMPY},
}
TAG_OF = {kind: tag for tag, (kind, _, _) in TAGGED.items()}


def _require_shallow(depth: int) -> None:
    if depth > MAX_LABEL_DEPTH:
        raise ModelError(f"a label is nested more than {MAX_LABEL_DEPTH} deep")


def encode(label: Any, depth: int = 0) -> Any:
    _require_shallow(depth)
    kind = type(label)
    finite = not isinstance(label, float | np.floating) or math.isfinite(label)
    if kind in PLAIN or (kind is float and finite):
        return label
    if kind in (tuple, frozenset):
        parts = [encode(part, depth + 1) for part in label]
        return parts if kind is tuple else {"frozenset": sorted(parts, key=repr)}
    if kind in TAG_OF and finite:
        return {TAG_OF[kind]: TAGGED[TAG_OF[kind]][1](label)}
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
        if tag == "frozenset" and type(inner) is list:
            return frozenset(decode(part, depth + 1) for part in inner)
        if tag in TAGGED and isinstance(inner, str | int | float):
            try:
                return TAGGED[tag][2](inner)
            except (TypeError, ValueError, OverflowError):
                raise ModelError(f"{excerpt(inner)} is not a {tag} label") from None
    raise ModelError(f"{excerpt(value)} is not a label; expected text, a number or a list of those")


def encode_all(labels: Sequence[Hashable]) -> list[Any]:
    return list(labels) if set(map(type, labels)) <= PLAIN else list(map(encode, labels))


def decode_all(values: Any, name: str) -> list[Hashable]:
    if type(values) is not list:
        raise ModelError(f'"{name}" is {excerpt(values)}; expected a list of labels')
    return values if set(map(type, values)) <= PLAIN else list(map(decode, values))
