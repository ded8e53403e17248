"""What all readers share: the limits, decoding, and naming the file in an error."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gaussgm.core.errors import GaussGMError, ModelError

MAX_TEXT_BYTES = 2 * 2**30
MAX_ARRAY_BYTES = 16 * 2**30
MAX_DIMENSION = 4096  # of a variable, a factor or a state that a file gives by a scalar
MAX_LABEL_DEPTH = 32
# A file may imply this many more numbers than it holds, as a scalar covariance or an empty row does.
FREE_ENTRIES = 2**25
FREE_ROWS = 2**20


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Path]:
    try:
        yield Path(path)
    except (GaussGMError, KeyError) as error:
        raise ModelError(f"{os.fspath(path)}: {error.args[0]}") from None


def text_of(path: Path) -> str:
    size = path.stat().st_size
    if size > MAX_TEXT_BYTES:
        raise ModelError(f"the file has {size:,} bytes; the limit for text is {MAX_TEXT_BYTES:,}. Use .npz")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ModelError(f"byte {error.start} is not UTF-8 text; save the file as UTF-8") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries:
            raise ValueError(f"the key {key!r} appears twice in one object")
        entries[key] = value
    return entries


def parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except ValueError as error:
        raise ModelError(f"not valid JSON: {error}") from None
    except RecursionError:
        raise ModelError("the JSON is nested too deeply") from None


def excerpt(value: Any) -> str:
    text = repr(value) if isinstance(value, str | int | float | None) else f"a {type(value).__name__}"
    return text if len(text) <= 60 else f"{text[:57]}..."
