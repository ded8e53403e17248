"""A progress bar that appears only once work has proved slow."""

import sys
import time
from typing import Any, Self

DELAY_SECONDS = 2.0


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
                from tqdm import tqdm

                self._bar = tqdm(
                    desc=self._description, total=self._total, initial=self._done, leave=False, unit_scale=True
                )
