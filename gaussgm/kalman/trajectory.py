"""A sequence of Gaussians over time."""

import operator
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, overload

import numpy as np

from gaussgm.core import display
from gaussgm.core.arrays import Floats, diagonals, read_only
from gaussgm.core.display import Tabulated
from gaussgm.core.intervals import central_interval
from gaussgm.gaussian import Gaussian
from gaussgm.models import time_index

if TYPE_CHECKING:
    import pandas


def _is_positional(key: Any) -> bool:
    if isinstance(key, slice):
        return all(end is None or _is_positional(end) for end in (key.start, key.stop))
    return isinstance(key, int) or (not isinstance(key, tuple) and np.asarray(key).dtype.kind in "iub")


class Trajectory(Sequence[Gaussian], Tabulated):
    """A read-only sequence of `Gaussian`, one for each step. A component not yet determined has variance inf.

    Whole numbers index it by position. Any other key, such as a date or a slice of dates, is looked up in y's index.
    """

    def __init__(
        self,
        mean: Floats,
        cov: Floats,
        kind: str,
        times: time_index.Index = None,
        names: Sequence[Hashable] | None = None,
        *,
        state_names: Sequence[Hashable] | None = None,
    ) -> None:
        self._state_names = state_names
        self._mean, self._cov, self._kind, self._names = mean.reshape(cov.shape[:2]), cov, kind, names
        self._times = range(len(cov)) if times is None else times

    def __len__(self) -> int:
        return len(self._cov)

    @overload
    def __getitem__(self, t: int) -> Gaussian: ...

    @overload
    def __getitem__(self, t: slice) -> "Trajectory": ...

    @overload
    def __getitem__(self, t: Hashable) -> Any: ...

    def __getitem__(self, t: Any) -> "Gaussian | Trajectory":
        if not _is_positional(t):
            t = self._position(t)
        elif isinstance(t, slice):
            self._require_positions(t)
        if isinstance(t, slice) or np.ndim(t):
            chosen = self._mean[t], self._cov[t], self._kind, self._times_at(t), self._names
            return Trajectory(*chosen, state_names=self._state_names)
        if not -len(self) <= operator.index(t) < len(self):
            raise self._out_of_range(t)
        return Gaussian._of((self._mean[operator.index(t)], self._cov[operator.index(t)]))

    def _require_positions(self, steps: slice) -> None:
        """Refuse a slice that lies beyond the last step, or whose end can only be a label, as in [:1910]."""
        low, high = (steps.stop, steps.start) if (steps.step or 1) < 0 else (steps.start, steps.stop)
        if low is not None and low > len(self):
            raise self._out_of_range(low, high)
        if high is not None and self._has_numbers() and len(self) < self._times[0] <= high <= self._times[-1]:
            raise self._out_of_range(high)

    def _has_numbers(self) -> bool:
        return not isinstance(self._times, range) and len(self) > 0 and self._times.dtype.kind in "iuf"

    def _out_of_range(self, step: int, until: int | None = None) -> IndexError:
        advice = "; whole numbers are positions, counted from 0"
        if not isinstance(self._times, range):
            form = "{}.0" if self._has_numbers() else '"{}"'
            key = ":".join(form.format(end) for end in (step, until) if end is not None)
            advice = "; whole numbers are positions, not labels of the index"
            if self._has_numbers() or time_index.holds_times(self._times):
                advice += f". To select by label, write it as in [{key}]"
        return IndexError(f"step {step} is out of range for {display.counted(len(self), 'step')}{advice}")

    def _times_at(self, steps: Any) -> time_index.Index:
        if isinstance(self._times, range) and not isinstance(steps, slice):
            raise TypeError("steps without a pandas index take one number or a slice; index .mean or .cov instead")
        return self._times[steps]

    def _position(self, label: Any) -> Any:
        if isinstance(self._times, range):
            raise KeyError(f"{label!r} is not a step number, and these steps have no pandas index to look it up in")
        if isinstance(label, tuple) and self._times.nlevels == 1 and label not in self._times.tolist():
            raise KeyError(f"{label!r} is not in the index; for one component of one step, index .mean or .var")
        try:
            return time_index.find(self._times, label)
        except KeyError:
            span = f", which runs from {self._times[0]} to {self._times[-1]}" if len(self) else ""
            raise KeyError(f"{label!r} is not in the index{span}") from None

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

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The central interval that holds each component with probability `level`.

        Returns:
            The lower and the upper ends, each of shape (steps, d).
        """
        return central_interval(self.mean, self.std, level)

    def to_frame(self, named: bool = False) -> "pandas.DataFrame":
        """A pandas table on the index that y came with.

        Returns:
            Columns (statistic, component), as in `frame["mean"][0]`. States are numbered, or with `named` they go by
            the system's `state_names`. Observations go by the columns of y.
        """
        import pandas

        names = (self._state_names if named else None) or self._names or range(self._cov.shape[-1])
        columns = pandas.MultiIndex.from_product([["mean", "var", "std"], pandas.Index(names, tupleize_cols=False)])
        return pandas.DataFrame(np.hstack([self.mean, self.var, self.std]), self._times, columns)

    def _headline(self) -> str:
        return f"{self._kind}: {display.counted(len(self), 'step')} of dimension {self._cov.shape[-1]}"

    def _table(self) -> tuple[list[str], list[list[str]]]:
        shown = zip(self._times[: display.TABLE_ROWS // 2], self.mean, self.var)
        return ["time", "mean", "var"], [[str(t), *map(display.numbers_text, values)] for t, *values in shown]
