"""Where each of many series is, among the arrays of the groups that share a system."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats, pointers, ranges, read_only
from gaussgm.core.errors import ModelError
from gaussgm.kalman.faults import SeriesError
from gaussgm.kalman.moments import Moments
from gaussgm.kalman.runs import Run
from gaussgm.models.observations import Observations
from gaussgm.models.panels import Panel, blaming

if TYPE_CHECKING:
    import pandas

R = TypeVar("R")


class Roster:
    """By position, each series' group, its rank there, its first row there and its length."""

    def __init__(self, panel: Panel, progress: bool, ahead: int = 0) -> None:
        """With `ahead`, the rows are those of a forecast of so many steps."""
        self.panel, self.ahead = panel, ahead
        self.runs = [Run(group.system, group.values, group.lengths, progress) for group in panel.groups]
        self.groups, self.ranks, self.starts, self.lengths = np.empty((4, len(panel.names)), np.int64)
        for number, (_, _, lengths, members) in enumerate(panel.groups):
            lengths = np.full(len(members), ahead) if ahead else lengths
            self.groups[members], self.ranks[members] = number, np.arange(len(members))
            self.starts[members], self.lengths[members] = pointers(lengths)[:-1], lengths

    @cached_property
    def positions(self) -> dict[Hashable, int]:
        return {name: position for position, name in enumerate(self.panel.names)}

    def position(self, name: Hashable) -> int:
        if name not in self.positions:
            raise KeyError(f"no series is named {name!r}; there are {checks.listing(self.panel.names)}")
        return self.positions[name]

    def each(self, work: Callable[[Run], R]) -> list[R]:
        """`work` on each group. An error names the series at fault."""
        found = []
        for run, group in zip(self.runs, self.panel.groups):
            try:
                found.append(work(run))
            except ModelError as error:
                rank = error.series if isinstance(error, SeriesError) else group.lengths.argmax()
                with blaming(self.panel.names[group.members[rank]]):
                    raise
        return found

    def rows(self, position: int) -> slice:
        return slice(self.starts[position], self.starts[position] + self.lengths[position])

    def series(self, position: int) -> Observations:
        if self.panel.series is not None:
            return self.panel.series[position]
        steps = int(self.panel.groups[0].lengths[0])
        values = self.runs[0].values[position * steps : (position + 1) * steps]
        return Observations(values, future=range(steps, steps + self.ahead))

    def times(self, position: int) -> Any:
        series = self.series(position)
        return series.future if self.ahead else range(len(series.values)) if series.times is None else series.times

    def stacked(self, arrays: Sequence[Floats], name: str) -> Floats:
        """From an array by step for each group to one array (series, steps, ...)."""
        steps, shapes = int(self.lengths.max(initial=0)), {array.shape[1:] for array in arrays}
        if (self.lengths != steps).any() or len(shapes) > 1:
            unequal = "dimensions" if len(shapes) > 1 else f"lengths, from {self.lengths.min():,} to {steps:,}"
            raise ModelError(
                f"the series have different {unequal}, so they make no array; read result[name].{name}, or to_frame()"
            )
        if len(arrays) == 1:
            return read_only(arrays[0].reshape(len(self.lengths), steps, *arrays[0].shape[1:]))
        stack = np.empty((len(self.lengths), steps, *arrays[0].shape[1:]))
        for array, group in zip(arrays, self.panel.groups):
            stack[group.members] = array.reshape(len(group.members), *stack.shape[1:])
        return read_only(stack)

    def log_likelihoods(self, found: Sequence[Moments]) -> Floats:
        values = np.empty(len(self.lengths))
        for moments, group in zip(found, self.panel.groups):
            values[group.members] = moments.log_likelihoods
        return read_only(values)

    def index(self) -> "pandas.MultiIndex":
        """(series, time) for every row, in the order of the series."""
        import pandas

        names = pandas.Index(self.panel.names, tupleize_cols=False, name="series").repeat(self.lengths)
        if self.panel.series is None or all(series.times is None for series in self.panel.series):
            firsts = 0 * self.lengths
            for group in self.panel.groups if self.ahead else ():
                firsts[group.members] = group.lengths
            times = pandas.Index(ranges(firsts, self.lengths))
        else:
            each = [self.times(position) for position in range(len(self.lengths))]
            first, *rest = (pandas.Index(own) if isinstance(own, range) else own for own in each)
            times = first.append(rest)
        if times.nlevels == 1 and times.name is None:
            times = times.rename("time")
        return pandas.MultiIndex.from_arrays([names, *(times.get_level_values(k) for k in range(times.nlevels))])
