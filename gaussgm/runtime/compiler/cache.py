"""The files in which Numba keeps one kernel."""

import contextlib
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_PYTHON = f".py{sys.version_info.major}{sys.version_info.minor}"


def _stem(function: Any) -> str:
    return f"{Path(function.__code__.co_filename).stem}.{function.__name__}"


def _delete(paths: Iterable[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()


class CacheFiles:
    """Numba names them module.function.digest-line.pyXY, with an index in .nbi and each signature in a .nbc.

    The .nbt file is ours. It tallies the seconds that the kernel has run as Python, for want of the others.
    """

    def __init__(self, folder: str, function: Any) -> None:
        self._folder, self._stem, self._source = Path(folder), _stem(function), Path(function.__code__.co_filename)
        self._prefix = f"{self._stem}.{function.__qualname__.rpartition('.')[2]}-{function.__code__.co_firstlineno}."
        self._tally = self._folder / f"{self._prefix}{_PYTHON[1:]}.nbt"

    def _in_folder(self) -> list[Path]:
        return list(self._folder.glob(f"*{_PYTHON}*.nb[ict]"))

    def exist(self) -> bool:
        return any(path.name.startswith(self._prefix) and path != self._tally for path in self._in_folder())

    def read_tally(self) -> float:
        try:
            return float(self._tally.read_text())
        except (OSError, ValueError):
            return 0.0

    def write_tally(self, seconds: float) -> None:
        with contextlib.suppress(OSError):
            self._tally.write_text(str(seconds))

    def delete(self) -> None:
        _delete(path for path in self._in_folder() if path.name.startswith(self._prefix))

    def delete_stale(self, kernels: Iterable[Any]) -> None:
        """Earlier versions of this kernel, and kernels that are no more. The folder serves one folder of source."""
        others = {_stem(function) for function in kernels} - {self._stem}
        # Other modules may not be imported yet, so their kernels are unknown.
        others |= {path.stem for path in self._source.parent.glob("*.py")} - {self._source.stem}
        live = (self._prefix, *(f"{stem}." for stem in others))
        _delete(path for path in self._in_folder() if not path.name.startswith(live))
