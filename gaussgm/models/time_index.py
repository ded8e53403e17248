"""The pandas index of a series: its order, where its labels are in another, and how it goes on."""

import re
import warnings
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from gaussgm.core.arrays import Ints
from gaussgm.core.errors import ModelError

Index: TypeAlias = Any  # a pandas.Index; pandas is imported only by those who pass one

# Fractional labels are evenly spaced if their steps agree to this share, beyond the labels' own rounding.
EVEN_SPACING = 1e-6
# Layouts that pandas does not guess.
MONTHS_IN_WORDS = "%b %Y", "%B %Y", "%b-%Y", "%B-%Y"
QUARTERS = (
    r"(?P<year>\d{4})(?P<mark>[-: ]?[Qq])(?P<q>[1-4])",
    r"(?P<mark>[Qq])(?P<q>[1-4])(?P<gap>[- ]?)(?P<year>\d{4})",
)


def _native(index: Index) -> Index:
    """The same labels as pandas' own time types, if they are times that are held as objects, categories or Arrow."""
    import pandas

    if isinstance(index, pandas.MultiIndex | pandas.IntervalIndex) or index.dtype.kind in "iufb":
        return index
    if isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex | pandas.PeriodIndex):
        return index
    index = pandas.Index(index.tolist(), name=index.name, tupleize_cols=False)
    if index.inferred_type in ("date", "datetime"):
        return pandas.to_datetime(index, utc=getattr(index[0], "tzinfo", None) is not None)
    return index


def holds_times(index: Index) -> bool:
    """Whether the labels are dates, periods or durations."""
    return _native(index).inferred_type in ("datetime64", "period", "timedelta64")


def _clock(index: Index) -> Index | None:
    """What says when each step is, or None if the labels are mere names."""
    import pandas

    index = _native(index)
    if isinstance(index, pandas.MultiIndex):
        levels = [index.get_level_values(k) for k in range(index.nlevels)]
        clocks = [_clock(level) for level in levels if level.nunique() > 1]
        dated = [clock for clock in clocks if clock is not None and holds_times(clock)]
        if dated:
            return dated[0]
        counted = [clock for clock in clocks if clock is not None]
        if len(counted) < len(clocks):  # a count within names, such as (country, year), must not start again
            first = [level.nunique() > 1 for level in levels].index(True)
            return counted[0] if len(counted) == 1 and _clock(levels[first]) is None else None
        return pandas.MultiIndex.from_arrays(clocks) if clocks else None
    if index.inferred_type == "string":
        return _written_dates(index)
    # Whole numbers without a name are row numbers, which sorting a table by its dates leaves in any order.
    counts = index.dtype.kind == "f" or (index.dtype.kind in "iu" and index.name is not None)
    return index if counts or holds_times(index) or index.inferred_type in ("interval", "time") else None


def _layouts(index: Index) -> list[str]:
    """The formats in which its first label could be a date."""
    import pandas

    with warnings.catch_warnings(action="ignore"):  # that a guess is not the one asked for
        guesses = {pandas.tseries.api.guess_datetime_format(index[0], dayfirst=first) for first in (False, True)}
    return sorted(guesses - {None})


def _written_dates(index: Index) -> Index | None:
    """Text read as dates, if it is that. Where 01/02 could be either month, the reading that is in order."""
    import pandas

    if not len(index) or not re.search(r"\d{4}", str(index[0])):
        return None
    readings = []
    for layout in _layouts(index) or ["mixed"]:  # such as "2020Q3" or "Mar 2020"
        with suppress(ValueError, OverflowError), warnings.catch_warnings(action="ignore"):
            readings.append(
                pandas.to_datetime(index, format="ISO8601" if layout.startswith("%Y-") else layout, utc=True)
            )
    return max(readings, key=lambda dates: dates.is_monotonic_increasing, default=None)


def time_order(index: Index) -> Ints | slice:
    """What sorts its rows by time. Mere names stay as they are."""
    clock = _clock(index)
    return slice(None) if clock is None or clock.is_monotonic_increasing else clock.argsort(kind="stable")


def require_in_order(index: Index, name: str) -> None:
    clock = _clock(index)
    if clock is None or clock.is_monotonic_increasing:
        return
    if clock.nlevels == 1 and clock.hasnans:
        raise ModelError(f"row {clock.isna().argmax()} of {name} has no time in its index; drop that row, or date it")
    labels = clock.tolist()
    row = next((k for k in range(1, len(labels)) if not labels[k - 1] <= labels[k]), 1)
    before, after = index[row - 1 : row + 1].tolist()
    parsed = ", once its index holds dates and not text" * (index.inferred_type == "string")
    several = f". If it holds several series, give them as {{key: {name}.loc[key] for key in {name}.index.unique(0)}}"
    raise ModelError(
        f"{name} is not in time order: {after} comes after {before}. Sort it, oldest first, with "
        f"{name}.sort_index(){parsed}; or pass {name}.to_numpy() if its index is not time"
        + several
        * (index.nlevels > 1 and not clock.is_unique)
    )


def start_alike(first: Index, second: Index) -> bool:
    """Whether the shorter is the beginning of the longer."""
    return bool(_native(first[: len(second)]).equals(_native(second[: len(first)])))


def rows_of(index: Index, labels: Index, name: str) -> Ints:
    """The row of each of y's labels in the index of the part called `name`."""
    if len(index) >= len(labels) and start_alike(index, labels):
        return np.arange(len(labels))
    if not index.is_unique:
        raise ModelError(
            f"{name} has more than one row for {index[index.duplicated()][0]}, so y cannot be matched to it"
        )
    rows: Ints = _rows(index, labels)
    if (rows < 0).any():
        span = f"its index runs from {index[0]} to {index[-1]}" if len(index) else "it is empty"
        raise ModelError(
            f"{name} has no row for {labels[(rows < 0).argmax()]} ({span}). A pandas object is matched to the steps of "
            "y and of a forecast by label; give it every label, or pass .to_numpy() to go by position"
        )
    return rows


def row_or_end(index: Index, last: Index, name: str) -> int:
    """The row of the first label in `last`, or the length of the index if that label comes after all of it."""
    if _rows(index, last[:1])[0] < 0:
        clock = _clock(index[-1:].append(last[:1]))
        if clock is None or clock.is_monotonic_increasing:
            return len(index)
    return int(rows_of(index, last[:1], name)[0])


def _rows(index: Index, labels: Index) -> Any:
    if index.nlevels != labels.nlevels:
        return np.full(len(labels), -1)
    return _native(index).get_indexer(_native(labels))


def labels_after(index: Index, past: Index) -> Index:
    """The labels that follow `past` in `index`; none unless it has all of `past`, in order. It may have more."""
    if start_alike(index, past):
        return index[len(past) :]
    index = index[time_order(index)]
    rows = _rows(index, past) if index.is_unique else [-1]
    return index[rows[-1] + 1 :] if rows[0] >= 0 and (np.diff(rows) > 0).all() else index[:0]


def has_all(index: Index, labels: Index) -> bool:
    return not index.is_unique or bool((_rows(index, labels) >= 0).all())


def find(index: Index, key: Any) -> Any:
    """The position of a label, or the positions of several, of a slice or of a span such as "2020-03"."""
    import datetime

    import pandas

    def label(value: Any) -> Any:
        naive_day = type(value) is datetime.date or isinstance(value, np.datetime64)
        return pandas.Timestamp(value, tz=getattr(index, "tz", None)) if naive_day else value

    index = _native(index)
    if isinstance(key, slice):
        return index.slice_indexer(label(key.start), label(key.stop), key.step)
    if isinstance(key, Hashable):
        return index.get_loc(label(key))
    return np.hstack([np.zeros(0, int), *(np.arange(len(index))[index.get_loc(label(each))] for each in key)])


def continued(index: Index, steps: int) -> Index | None:
    """The `steps` labels that come next, of the same type; or None if the index is not regular."""
    import pandas

    if not len(index):
        return None
    if isinstance(index, pandas.MultiIndex):
        return _continued_levels(index, steps)
    if isinstance(index, pandas.IntervalIndex):
        left, right = continued(index.left, steps), continued(index.right, steps)
        irregular = left is None or right is None
        return None if irregular else pandas.IntervalIndex.from_arrays(left, right, index.closed, name=index.name)
    native = _native(index)
    if isinstance(native, pandas.DatetimeIndex):
        future = None
        with suppress(OverflowError, pandas.errors.OutOfBoundsDatetime):  # the rule runs off the calendar
            future = _continued_dates(native, steps)
        if future is not None and index.inferred_type == "date":
            future = pandas.Index(future.date)
    elif isinstance(native, pandas.PeriodIndex):
        ordinals = _continued_numbers(native.asi8, steps, native.freq.n)
        future = None if ordinals is None else pandas.PeriodIndex.from_ordinals(ordinals, freq=native.freq)
    elif isinstance(native, pandas.TimedeltaIndex) and native.freq is not None:
        future = pandas.timedelta_range(native[-1], periods=steps + 1, freq=native.freq)[1:]
    elif native.inferred_type == "string":
        return _continued_text(index, steps)
    elif native.dtype.kind in "iufm" and not native.hasnans:
        numbers = _continued_numbers(native.to_numpy(), steps, getattr(native, "step", 1))
        future = None if numbers is None else pandas.Index(numbers)
    else:
        return None
    return future.rename(index.name) if future is not None and future.is_monotonic_increasing else None


def _continued_text(index: Index, steps: int) -> Index | None:
    """Dates that are written as text go on in the same layout, if one layout reproduces them all."""
    import pandas

    if (quarters := _continued_quarters(index, steps)) is not None:
        return quarters
    dates = _written_dates(index)
    if dates is None or (future := continued(dates.tz_localize(None), steps)) is None:
        return None
    for layout in _layouts(index) or MONTHS_IN_WORDS:
        if (dates.strftime(layout) == index).all():
            return pandas.Index(future.strftime(layout), name=index.name)
    return None


def _continued_quarters(index: Index, steps: int) -> Index | None:
    """Such as "2020Q1" or "Q1 2020", for which strftime has no layout."""
    import pandas

    for pattern in QUARTERS:
        found = [match for label in index if (match := re.fullmatch(pattern, str(label)))]
        if len(found) == len(index):
            counts = _continued_numbers(np.array([4 * int(one["year"]) + int(one["q"]) - 1 for one in found]), steps, 1)
            if counts is not None:
                last = found[-1].groupdict()  # its pieces, in their order
                labels = ["".join((last | {"year": str(n // 4), "q": str(n % 4 + 1)}).values()) for n in counts]
                return pandas.Index(labels, name=index.name)
    return None


def _continued_levels(index: Index, steps: int) -> Index | None:
    """Levels that never change, such as a station's name, stay; the others must each be regular."""
    import pandas

    levels = [index.get_level_values(k) for k in range(index.nlevels)]
    future = [continued(level, steps) if level.nunique() > 1 else level[:1].repeat(steps) for level in levels]
    regular = len(index) > 1 and index.is_unique and all(level is not None for level in future)
    return pandas.MultiIndex.from_arrays(future, names=index.names) if regular else None


def _continued_numbers(labels: Any, steps: int, lone_step: int) -> Any:
    """An evenly rising sequence, carried on. `lone_step` serves when there is one number."""
    if labels.dtype.kind in "iu":
        labels = labels.astype(np.int64)  # a narrow type would wrap round
    if len(labels) == 1:
        return None if labels.dtype.kind == "m" else labels[0] + lone_step * np.arange(1, steps + 1)
    gaps = np.diff(labels)
    step, slack = gaps[0], 0 * gaps[0]
    if labels.dtype.kind == "f":
        step = (labels[-1] - labels[0]) / len(gaps)
        slack = EVEN_SPACING * step + 2 * np.spacing(np.abs(labels).max())
    even = step > slack and (np.abs(gaps - step) <= slack).all()
    return labels[-1] + step * np.arange(1, steps + 1) if even else None


def _continued_dates(dates: Index, steps: int) -> Index | None:
    """By the first rule that reproduces all the dates."""
    import pandas

    if dates.freq is not None and dates.tz is None:
        return pandas.date_range(dates[-1], periods=steps + 1, freq=dates.freq, unit=dates.unit)[1:]
    for candidate in _date_sequences(dates, len(dates) + steps):
        if candidate.tz is None and dates.tz is not None:
            # A time that the clocks skip moves to the end of the skip; one that they repeat is taken first time round.
            first = np.ones(len(candidate), bool)
            candidate = candidate.tz_localize(dates.tz, ambiguous=first, nonexistent="shift_forward")
        if (candidate[: len(dates)] == dates).all():
            return candidate[len(dates) :].as_unit(dates.unit)
    return None


def _date_sequences(dates: Index, count: int) -> Iterator[Index]:
    """Regular sequences that start as the dates do, the likeliest first. Calendar rules run on the wall clock."""
    import pandas

    def spaced(start: Any, step: Any) -> Index:
        return pandas.date_range(start, periods=count, freq=step, unit=dates.unit)

    def evenly() -> Index:
        return dates[0] + pandas.TimedeltaIndex((dates[1] - dates[0]).to_timedelta64() * np.arange(count))

    wall, step = dates.tz_localize(None), dates.freq
    days = wall.normalize()
    if step is None and (len(dates) < 2 or not dates.is_unique):
        return
    if isinstance(step, pandas.offsets.Tick) and not isinstance(step, pandas.offsets.Day):
        yield spaced(dates[0], step)
    if days.is_unique:
        # The commonest time of day, since a change of the clocks may have moved a few.
        times = (wall - days).value_counts()
        time_of_day = times.index[times == times.max()].min()
        wall = days + time_of_day
        months = np.diff(days.to_numpy().astype("datetime64[M]")).astype(int)
        if step is None and months[0] and (months == months[0]).all():
            firsts = spaced(days[0].replace(day=1), f"{months[0]}MS")
            day = 31 if days.is_month_end.all() else days.day.max()
            yield firsts + pandas.to_timedelta(np.minimum(day, firsts.days_in_month) - 1, "D") + time_of_day
    elif step is None:
        yield evenly()
    step = step or (pandas.DatetimeIndex(wall, freq="infer").freq if len(wall) > 2 else wall[1] - wall[0])
    if step:
        yield spaced(wall[0], step)
    if len(dates) > 1 and days.is_unique:
        yield evenly()
        if 13 <= (days[-1] - days[0]).days / (len(days) - 1) <= 17:
            yield from (spaced(wall[0], twice_monthly) for twice_monthly in ("SMS", "SME"))
