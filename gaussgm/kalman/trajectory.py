"""A sequence of Gaussians over time."""

from collections.abc import Sequence
from typing import Any, NoReturn, overload

import numpy as np

from gaussgm.core import display
from gaussgm.core.arrays import Floats, diagonals, read_only
from gaussgm.gaussian import Gaussian


class Trajectory(Sequence[Gaussian]):
    """A read-only sequence of `Gaussian`, one for each step. A component not yet determined has variance inf."""

    def __init__(self, mean: Floats, cov: Floats, kind: str, times: Any = None, names: Any = None) -> None:
        self._mean, self._cov, self._kind, self._names = mean.reshape(cov.shape[:2]), cov, kind, names
        self._times = range(len(cov)) if times is None else times

    def __len__(self) -> int:
        return len(self._cov)

    @overload
    def __getitem__(self, t: int) -> Gaussian: ...

    @overload
    def __getitem__(self, t: slice) -> "Trajectory": ...

    def __getitem__(self, t: int | slice) -> "Gaussian | Trajectory":
        if isinstance(t, slice):
            return Trajectory(self._mean[t], self._cov[t], self._kind, self._times[t], self._names)
        return Gaussian._of((self._mean[t.__index__()], self._cov[t]))

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a trajectory is a sequence of Gaussians, not an array; use .mean, .var or .cov")

    @property
    def mean(self) -> Floats:
        """Shape (steps, d)."""
        return read_only(self._mean)

    @property
    def cov(self) -> Floats:
        """Shape (steps, d, d)."""
        return read_only(self._cov)

    @property
    def var(self) -> Floats:
        """Shape (steps, d)."""
        return diagonals(self._cov)

    @property
    def std(self) -> Floats:
        """The square root of `var`."""
        return read_only(np.sqrt(self.var))

    def to_frame(self) -> Any:
        """A pandas table on the index that y came with. Its columns are (statistic, component): `frame["mean"][0]`."""
        import pandas

        columns = pandas.MultiIndex.from_product([["mean", "var", "std"], self._names or range(self._cov.shape[-1])])
        return pandas.DataFrame(np.hstack([self.mean, self.var, self.std]), self._times, columns)

    def _headline(self) -> str:
        return f"{self._kind}: {display.counted(len(self), 'step')} of dimension {self._cov.shape[-1]}"

    def _table(self) -> tuple[list[str], list[list[str]]]:
        shown = zip(self._times[: display.TABLE_ROWS // 2], self.mean, self.var)
        return ["time", "mean", "var"], [[str(t), *map(display.numbers_text, values)] for t, *values in shown]

    def __repr__(self) -> str:
        header, rows = self._table()
        more = f"\nand {len(self) - len(rows):,} more" if len(self) > len(rows) else ""
        return f"{self._headline()}\n{display.text_table(header, rows)}{more}"

    def _repr_html_(self) -> str:
        return display.html_table(self._headline(), *self._table(), len(self))
