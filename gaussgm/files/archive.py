"""A document in an .npz file: its arrays are members, and the rest is JSON in the member "document"."""

import json
import math
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from gaussgm.core.errors import ModelError
from gaussgm.files.source import MAX_ARRAY_BYTES, parse_json

# The most that deflate can shrink anything.
MAX_COMPRESSION = 1032


def write(document: dict[str, Any], file: BinaryIO) -> None:
    arrays: dict[str, Any] = {}

    def set_aside(array: Any) -> dict[str, str]:
        arrays[name := f"array{len(arrays)}"] = array
        return {"array": name}

    text = json.dumps(document, default=set_aside)
    np.savez(file, document=np.frombuffer(text.encode(), np.uint8), **arrays)


def _member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Any:
    """As `np.load`, which would allocate whatever the header claims."""
    with archive.open(info) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(file)
        if dtype.kind not in "biuf":
            raise ValueError(f"{info.filename} holds {dtype} values; expected numbers")
        size = math.prod(shape) * dtype.itemsize
        if (
            size != info.file_size - file.tell()
            or min(shape, default=0) < 0
            or max(shape, default=0) > info.file_size + 2**20
        ):
            raise ValueError(f"{info.filename} claims shape {shape}, which its {info.file_size:,} bytes do not hold")
        return np.frombuffer(file.read(), dtype).reshape(shape, order="F" if fortran_order else "C")


def is_saved_model(path: Path) -> bool:
    """False for the .npz files of NumPy and SciPy. `read` says what is wrong with one that is neither."""
    try:
        with zipfile.ZipFile(path) as archive:
            return "document.npy" in archive.namelist()
    except Exception:
        return True


def read(path: Path) -> tuple[Any, int]:
    """The document, and the bytes that it takes unpacked."""
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            size = sum(info.file_size for info in archive.infolist())
            limit = min(MAX_ARRAY_BYTES, MAX_COMPRESSION * path.stat().st_size)
            if size > limit or any(
                info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for info in archive.infolist()
            ):
                raise ValueError(
                    f"it claims {size:,} bytes, against a limit of {limit:,}, or has an unknown compression"
                )
            arrays = {info.filename.removesuffix(".npy"): _member(archive, info) for info in archive.infolist()}
            text = arrays.pop("document").tobytes().decode()
        except MemoryError:
            raise
        except Exception as error:  # on a damaged file zipfile and NumPy raise all sorts
            raise ModelError(f"not a usable .npz model: {error}") from None
    return parse_json(text, arrays), size
