"""Writing a file whole or not at all."""

import errno
import io
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gaussgm.core.types import FilePath


def _descriptor(path: Path) -> int | None:
    """The open descriptor that a name such as /dev/stdout stands for, even if a shell has sent it to a file."""
    if path.name.isdecimal() and path.parent.resolve() == Path("/dev/fd").resolve():
        return int(path.name)
    return _descriptor(path.parent / path.readlink()) if path.is_symlink() else None


def is_stream(path: FilePath) -> bool:
    """Whether this is a pipe, a device or a descriptor, rather than a file with contents to lose."""
    path = Path(path)
    return path.exists() and not path.is_dir() and (not path.is_file() or _descriptor(path) is not None)


def suffix_of(path: FilePath, for_stream: str) -> str:
    """What says which format to write. A pipe or a device seldom has a suffix."""
    return Path(path).suffix.lower() or (for_stream if is_stream(path) else "")


def _can_be_swapped(target: Path) -> bool:
    """Whether a new file can take this one's place with nobody the wiser: no other name, owner or mount is lost."""
    found = target.stat()
    mine = not hasattr(os, "geteuid") or found.st_uid == os.geteuid()
    return mine and found.st_nlink == 1 and not os.path.ismount(target) and os.access(target.parent, os.W_OK)


@contextmanager
def _through(path: Path) -> Iterator[BinaryIO]:
    yield (content := io.BytesIO())
    descriptor = _descriptor(path)
    with open(path if descriptor is None else os.dup(descriptor), "wb") as file:
        file.write(content.getbuffer())


@contextmanager
def _swapped(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """A file whose contents reach `path` only if the block ends without an error."""
    target, stream = Path(os.path.realpath(path)), is_stream(path)
    existing = not stream and target.exists()
    # The superuser may write anything, but a file marked read-only is still meant to be kept.
    if existing and not (os.access(target, os.W_OK) and stat.S_IMODE(target.stat().st_mode) & 0o222):
        raise PermissionError(errno.EACCES, "the file is read-only", os.fspath(path))
    try:
        with _through(Path(path)) if stream or (existing and not _can_be_swapped(target)) else _swapped(target) as file:
            yield file
    except OSError as error:
        if error.errno is not None:
            error.filename, error.filename2 = os.fspath(path), None  # the user knows nothing of the draft
        raise
