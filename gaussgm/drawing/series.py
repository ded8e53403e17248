"""Pictures of a fitted series: its parts, and whether its innovations look like noise."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.core.intervals import central_interval
from gaussgm.drawing.axes import band, pyplot, time_axis
from gaussgm.drawing.marks import MARK, NEUTRAL
from gaussgm.kalman.results import Estimates, FilteredStates, SmoothedStates

if TYPE_CHECKING:
    from collections.abc import Iterable

    from matplotlib.axes import Axes

# More points than this in a quantile plot add ink and time, and no information.
MOST_QUANTILES = 2000


def _panels(ax: "Iterable[Axes] | None", rows: int, columns: int, height: float, **options: Any) -> list[Any]:
    if ax is None:
        ax = pyplot().subplots(rows, columns, figsize=(8, height * rows), layout="constrained", **options)[1]
    panels = np.ravel(np.asarray(ax, object)).tolist()
    if len(panels) != rows * columns:
        raise ModelError(f"ax has {len(panels)} axes; expected {rows * columns}, one for each panel")
    return list(panels)


def _column(result: Estimates, sensor: Hashable) -> int:
    names, count = result._y.names or [], result._y.values.shape[1]
    if isinstance(sensor, int | np.integer) and -count <= sensor < count:
        return int(sensor)
    if sensor not in names:
        choices = f", or one of {checks.listing(names)}" if names else ""
        raise ModelError(f"sensor is {sensor!r}; expected a number below {count}{choices}")
    return names.index(sensor)


def components(
    smoothed: SmoothedStates, ax: "Iterable[Axes] | None" = None, *, sensor: Hashable = 0, width: float = 2.0
) -> "list[Axes]":
    """A series, and below it the share of each part of its system.

    Args:
        smoothed: A result of `kalman_smoother`.
        ax: Where to draw: one for the series, and one for each part.
        sensor: Which column of y, by number or by name.
        width: Of the bands, in standard deviations.

    Returns:
        The axes, from the top. The first has y as dots, in the band of a new observation.
    """
    if not isinstance(smoothed, SmoothedStates):
        raise ModelError(f"smoothed is a {type(smoothed).__name__}; expected a result of kalman_smoother")
    k, laws = _column(smoothed, sensor), [("observations", smoothed.observations), *smoothed.components.items()]
    panels = _panels(ax, len(laws), 1, 1.7, sharex=True)
    for panel, (name, law) in zip(panels, laws):
        times = time_axis(panel, smoothed._times)
        band(panel, times, law.mean[:, k], width * law.std[:, k])
        undetermined = " (y does not determine it)" if np.isinf(law.var[:, k]).all() else ""
        panel.set_title(display.printable(name) + undetermined, loc="left", fontsize="medium", parse_math=False)
    panels[0].plot(times, smoothed._y.values[:, k], ".", color=NEUTRAL, markersize=3, zorder=1)
    return panels


def diagnostics(
    filtered: FilteredStates, ax: "Iterable[Axes] | None" = None, *, sensor: Hashable = 0, lags: int = 24
) -> "list[Axes]":
    """Whether the whitened innovations are independent N(0, 1), as they are if the system is right.

    Args:
        filtered: A result of `kalman_filter`.
        ax: Where to draw: four axes.
        sensor: Which column of y, by number or by name.
        lags: How many autocorrelations to show.

    Returns:
        The axes: the innovations over time, their histogram, their quantiles, and their autocorrelations. Dashed
        lines enclose 95% of what a right system gives.
    """
    if not isinstance(filtered, FilteredStates):
        raise ModelError(f"filtered is a {type(filtered).__name__}; expected a result of kalman_filter")
    errors, lags = filtered.whitened_innovations[:, _column(filtered, sensor)], checks.as_count(lags, "lags", 1)
    ordered = np.sort(errors[~np.isnan(errors)])
    if len(ordered) < 2:
        raise ModelError("there is nothing to check: y has under two observations beyond those that fix the start")
    panels = over_time, histogram, quantiles, correlations = _panels(ax, 2, 2, 2.8)
    limits = np.array(central_interval(np.zeros(1), np.ones(1), 0.95))
    over_time.plot(time_axis(over_time, filtered._times), errors, ".-", linewidth=0.6, markersize=2)
    for limit in limits:
        over_time.axhline(limit[0], color=NEUTRAL, linestyle="--", linewidth=1)
    over_time.set(title="whitened innovations")
    over_time.tick_params("x", labelrotation=30)
    _distribution(histogram, quantiles, ordered)
    shown, values, pairs = _autocorrelations(errors, min(lags, len(errors) - 1))
    correlations.bar(shown, values, 0.4)
    correlations.plot(shown, (limits * np.sqrt(pairs) / len(ordered)).T, "--", color=NEUTRAL, linewidth=1)
    correlations.locator_params("x", integer=True)
    correlations.set(title="autocorrelation", xlabel="lag")
    return panels


def _distribution(histogram: Any, quantiles: Any, ordered: Floats) -> None:
    from scipy.special import ndtri

    count, x = len(ordered), np.linspace(-4, 4, 200)
    histogram.hist(ordered, int(np.clip(count**0.5, 5, 60)), density=True, alpha=0.5)
    histogram.plot(x, np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi), color=MARK)
    histogram.set(title="histogram, and N(0, 1)")
    expected = ndtri((np.arange(count) + 0.5) / count)
    # Thinned evenly along the axis, which keeps every point of the tails.
    kept = np.unique((expected * MOST_QUANTILES / 8).round(), return_index=True)[1]
    quantiles.plot(expected[kept], ordered[kept], ".", markersize=3)
    quantiles.axline((0, 0), slope=1, color=MARK, linewidth=1)
    quantiles.set(title="quantiles", xlabel="of N(0, 1)", ylabel="of the innovations")


def _autocorrelations(errors: Floats, lags: int) -> tuple[range, Floats, Floats]:
    """Lags from 1, the correlation at each, and how many pairs it rests on. A gap keeps its place in time."""
    seen, shown = 1.0 * ~np.isnan(errors), range(1, lags + 1)
    centred = np.nan_to_num(errors - np.nanmean(errors))
    products, pairs = (np.array([values[lag:] @ values[:-lag] for lag in shown]) for values in (centred, seen))
    return shown, products / (centred @ centred or 1.0), pairs
