"""A progress bar that appears only once work has proved slow."""

import functools
import sys
import threading
import time
from typing import Any, Self

DELAY_SECONDS = 2.0


@functools.cache
def _bar_type() -> Any:
    from tqdm import tqdm

    # tqdm's own lock would fix multiprocessing's start method, and its monitor would leave a thread running.
    bar_type: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    bar_type.set_lock(threading.RLock())
    return bar_type


class Progress:
    def __init__(self, description: str, total: float | None = None, *, show: bool = True) -> None:
        self._description, self._total = description, total
        self._done = 0.0
        self._due = time.monotonic() + DELAY_SECONDS if show else float("inf")
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def advance(self, amount: float = 1) -> None:
        self._done += amount
        if self._bar is not None:
            self._bar.update(amount)
        elif time.monotonic() >= self._due:
            self._due = float("inf")
            if "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty()):
                self._bar = _bar_type()(
                    desc=self._description, total=self._total, initial=self._done, leave=False, unit_scale=True
                )
