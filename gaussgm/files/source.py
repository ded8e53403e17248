"""What all readers share: the limits, decoding, and naming the file in an error."""

import gzip
import json
import os
import zlib
from collections import Counter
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
_PIECE = 2**24


@contextmanager
def reading(path: str | os.PathLike[str]) -> Iterator[Path]:
    try:
        yield Path(path)
    except (GaussGMError, KeyError) as error:
        raise ModelError(f"{os.fspath(path)}: {error.args[0]}") from None
    except RecursionError:
        raise ModelError(f"{os.fspath(path)}: the file is nested too deeply") from None


def text_of(path: Path) -> str:
    too_long = ModelError(f"the file holds more than the limit for text, {MAX_TEXT_BYTES:,} bytes. Use .npz")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise too_long
    pieces: list[str] = []
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            while piece := file.read(_PIECE):  # a compressed file or a pipe does not say how long it is
                pieces.append(piece)
                if len(pieces) * _PIECE > MAX_TEXT_BYTES:
                    raise too_long
    except UnicodeDecodeError:
        raise ModelError("the file is not UTF-8 text; save it as UTF-8") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ModelError(f"not a usable .gz file: {error}") from None
    return "".join(pieces)


def parse_json(text: str, arrays: dict[str, Any] | None = None) -> Any:
    """In an archive, {"array": name} stands for one of `arrays`."""

    def as_object(pairs: list[tuple[str, Any]]) -> Any:
        entries = dict(pairs)
        if len(entries) < len(pairs):
            raise ValueError(
                f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} appears twice in one object"
            )
        if arrays is None or list(entries) != ["array"]:
            return entries
        if type(entries["array"]) is not str or entries["array"] not in arrays:
            raise ValueError(f"the archive has no array {excerpt(entries['array'])}")
        return arrays[entries["array"]]

    try:
        return json.loads(text, object_pairs_hook=as_object)
    except ValueError as error:
        raise ModelError(f"not valid JSON: {error}") from None


def excerpt(value: Any) -> str:
    text = repr(value) if isinstance(value, str | int | float | None) else f"a {type(value).__name__}"
    return text if len(text) <= 60 else f"{text[:57]}..."
