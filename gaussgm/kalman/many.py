"""Results for many series. The series that share a system are worked on together, with no loop over them."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats, Seed, diagonals, pointers, ranges, read_only
from gaussgm.core.display import Tabulated
from gaussgm.core.intervals import central_interval
from gaussgm.kalman import sensors
from gaussgm.kalman.moments import Moments
from gaussgm.kalman.results import Estimates, FilteredStates, Forecast, SmoothedStates
from gaussgm.kalman.roster import Roster
from gaussgm.kalman.runs import Laws, Run
from gaussgm.kalman.trajectory import Trajectory

if TYPE_CHECKING:
    import pandas

T = TypeVar("T")
E = TypeVar("E", bound=Estimates)


class Many(Mapping[Hashable, T], Tabulated):
    """Maps the name of each series, or its position in an array, to its own result.

    `mean`, `var`, `std` and `cov` have the series on their first axis, and need them to be equally long.
    """

    def __init__(self, roster: Roster, laws: Sequence[Laws], kind: str, of_states: bool = True) -> None:
        self._roster, self._laws, self._kind, self._of_states = roster, laws, kind, of_states
        self._made: dict[int, T] = {}

    @abstractmethod
    def _make(self, position: int) -> T: ...

    def _laws_of(self, position: int) -> Laws:
        (mean, cov), rows = self._laws[self._roster.groups[position]], self._roster.rows(position)
        return mean[rows], cov[rows]

    def _trajectory(self, position: int, laws: Laws, times: Any) -> Trajectory:
        if self._of_states:
            names = self._roster.runs[self._roster.groups[position]].system._recipe.state_names
            return Trajectory(*laws, self._kind, times, state_names=names)
        return Trajectory(*laws, self._kind, times, self._roster.series(position).names)

    def __len__(self) -> int:
        return len(self._roster.lengths)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._roster.panel.names)

    def __contains__(self, name: object) -> bool:
        return name in self._roster.positions

    def __getitem__(self, name: Hashable) -> T:
        if isinstance(self._roster.panel.names, range) and isinstance(name, int) and -len(self) <= name < 0:
            name += len(self)
        position = self._roster.position(name)
        if position not in self._made:
            self._made[position] = self._make(position)
        return self._made[position]

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("this maps each series to its result, and is not an array; use .mean, .var or .cov")

    @cached_property
    def mean(self) -> Floats:
        """Shape (series, steps, d)."""
        return self._roster.stacked([mean for mean, _ in self._laws], "mean")

    @cached_property
    def cov(self) -> Floats:
        """Shape (series, steps, d, d)."""
        return self._roster.stacked([cov for _, cov in self._laws], "cov")

    @cached_property
    def var(self) -> Floats:
        """Shape (series, steps, d)."""
        return self._roster.stacked([diagonals(cov) for _, cov in self._laws], "var")

    @property
    def std(self) -> Floats:
        """The square root of `var`."""
        return read_only(np.sqrt(self.var))

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The central interval that holds each component with probability `level`.

        Returns:
            The lower and the upper ends, each of shape (series, steps, d).
        """
        return central_interval(self.mean, self.std, level)

    def to_frame(self, named: bool = False) -> "pandas.DataFrame":
        """The tables of all the series, one below another. They may have any lengths.

        Returns:
            Rows (series, time), and columns as for one series.
        """
        import pandas

        roster, frames = self._roster, []
        columns = [series.names for series in roster.panel.series or ()]
        if not self._of_states and any(names != columns[0] for names in columns):
            frames = [self._trajectory(k, self._laws_of(k), None).to_frame() for k in range(len(self))]
            return pandas.concat(frames).set_axis(roster.index())
        for laws, group in zip(self._laws, roster.panel.groups):
            frames.append(self._trajectory(group.members[0], laws, None).to_frame(named))
        firsts = pointers(np.array([len(frame) for frame in frames]))[roster.groups] + roster.starts
        return pandas.concat(frames).take(ranges(firsts, roster.lengths)).set_axis(roster.index())

    def _headline(self) -> str:
        return f"{self._kind}: {len(self):,} series"

    def _table(self) -> tuple[list[str], list[list[str]]]:
        rows = []
        for position, name in enumerate(self._roster.panel.names[: display.TABLE_ROWS // 2]):
            mean, cov = self._laws_of(position)
            last = [display.numbers_text(law) for law in (mean[-1], cov[-1].diagonal())] if len(mean) else ["", ""]
            rows.append([display.printable(str(name)), f"{len(mean):,}", *last])
        return ["series", "steps", "last mean", "last var"], rows


class ManyTrajectories(Many[Trajectory]):
    """A `Trajectory` for each of many series."""

    def _make(self, position: int) -> Trajectory:
        return self._trajectory(position, self._laws_of(position), self._roster.times(position))


class ManyEstimates(Many[E]):
    """States estimated from many series.

    Attributes:
        log_likelihood: One for each series, in their order.
    """

    _one: type[E]

    def __init__(self, roster: Roster, found: Sequence[Moments]) -> None:
        super().__init__(roster, [(moments.mean, moments.cov) for moments in found], self._one._kind)
        self.log_likelihood = roster.log_likelihoods(found)

    def _make(self, position: int) -> E:
        shared, y = self._roster.runs[self._roster.groups[position]], self._roster.series(position)
        run = Run(shared.system, y.values, None, shared.progress)
        return self._one(run, y, *self._laws_of(position), float(self.log_likelihood[position]))

    def _headline(self) -> str:
        return f"{super()._headline()}, log-likelihood {self.log_likelihood.sum():.8g} in all"


class ManyFiltered(ManyEstimates[FilteredStates]):
    """The result of `kalman_filter` on many series. What follows is as for one, with the series in front."""

    _one = FilteredStates

    @cached_property
    def predicted(self) -> ManyTrajectories:
        """The law of x[t] given y[0..t-1]."""
        return ManyTrajectories(self._roster, self._roster.each(Run.predicted), "Predicted states")

    @cached_property
    def _innovations(self) -> list[Laws]:
        return self._roster.each(lambda run: run.innovations)

    @cached_property
    def innovations(self) -> Floats:
        """y[t] less its prediction, of shape (series, steps, p)."""
        return self._roster.stacked([errors for errors, _ in self._innovations], "innovations")

    @cached_property
    def innovation_cov(self) -> Floats:
        """Their covariances, of shape (series, steps, p, p)."""
        return self._roster.stacked([cov for _, cov in self._innovations], "innovation_cov")

    @cached_property
    def whitened_innovations(self) -> Floats:
        """Independent N(0, 1) if the system is right, of shape (series, steps, p)."""
        return self._roster.stacked([sensors.whitened(*laws) for laws in self._innovations], "whitened_innovations")


class ManySmoothed(ManyEstimates[SmoothedStates]):
    """The result of `kalman_smoother` on many series. What follows is as for one, with the series in front."""

    _one = SmoothedStates

    def _of_y(self, laws: Callable[[Run], Laws], kind: str) -> ManyTrajectories:
        return ManyTrajectories(self._roster, self._roster.each(laws), kind, of_states=False)

    @cached_property
    def observations(self) -> ManyTrajectories:
        """The law of a new observation at each step, with noise of its own."""
        return self._of_y(Run.observations, "Smoothed observations")

    @cached_property
    def filled(self) -> ManyTrajectories:
        """The law of y itself: exact where it was seen."""
        return self._of_y(Run.filled, "Filled observations")

    @cached_property
    def components(self) -> Mapping[str, ManyTrajectories]:
        """For each part that every series' system has, by its name, the law of its share of y."""
        parts = [run.system._recipe.components for run in self._roster.runs]
        shared = [name for name in parts[0] if all(name in own for own in parts)]
        return {name: self._of_y(partial(Run.component, name=name), f"Smoothed {name}") for name in shared}


class ManyForecasts(Many[Forecast]):
    """The result of `forecast` on many series. `mean`, `interval`, `to_frame` and the like are of the future y.

    Attributes:
        states: The law of x at each future step.
        observations: The law of y at each future step, noise included.
        log_likelihood: That of each series, in their order.
    """

    def __init__(self, roster: Roster) -> None:
        self._ahead = roster.each(lambda run: run.ahead(roster.ahead))
        super().__init__(roster, [ahead.observations for ahead in self._ahead], "Forecast observations", False)
        self.observations = ManyTrajectories(roster, self._laws, self._kind, of_states=False)
        states = [ahead.states for ahead in self._ahead]
        self.states = ManyTrajectories(roster, [(moments.mean, moments.cov) for moments in states], "Forecast states")
        self.log_likelihood = roster.log_likelihoods(states)

    def sample(self, n: int, rng: Seed = None) -> Floats:
        """Draw paths of each series' future y. The series are independent of each other.

        Returns:
            An array of shape (series, n, steps, p).
        """
        n, generator = checks.as_count(n, "n"), np.random.default_rng(rng)
        drawn = (ahead.sample(np.arange(len(ahead.lengths)), n, generator).swapaxes(1, 2) for ahead in self._ahead)
        by_step = [paths.reshape(len(paths) * paths.shape[1], *paths.shape[2:]) for paths in drawn]
        return self._roster.stacked(by_step, "sample(n)").swapaxes(1, 2).copy()

    def _make(self, position: int) -> Forecast:
        group, y = self._roster.groups[position], self._roster.series(position)
        return Forecast._of(self._ahead[group], self._roster.ranks[position], self._roster.runs[group].system, y)
