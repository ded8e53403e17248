"""The Kalman filter, the smoother and the forecast, for one series or for many."""

from typing import overload

from gaussgm.core import checks
from gaussgm.core.types import ArrayLike
from gaussgm.kalman.many import ManyFiltered, ManyForecasts, ManySmoothed
from gaussgm.kalman.results import FilteredStates, Forecast, SmoothedStates
from gaussgm.kalman.roster import Roster
from gaussgm.kalman.runs import Run
from gaussgm.models.dynamical_system import LinearDynamicalSystem, require_system
from gaussgm.models.observations import Observations, align
from gaussgm.models.panels import NamedSeries, Systems, align_many, is_many


def _one(system: Systems, y: object, progress: bool, ahead: int = 0) -> tuple[Run, Observations]:
    aligned, seen = align(require_system(system), y, ahead)
    return Run(aligned, seen.values, None, progress), seen


@overload
def kalman_filter(system: LinearDynamicalSystem, y: ArrayLike, *, progress: bool = True) -> FilteredStates: ...


@overload
def kalman_filter(system: Systems, y: NamedSeries, *, progress: bool = True) -> ManyFiltered: ...


@overload
def kalman_filter(
    system: Systems, y: ArrayLike | NamedSeries, *, progress: bool = True
) -> FilteredStates | ManyFiltered: ...


def kalman_filter(
    system: Systems, y: ArrayLike | NamedSeries, *, progress: bool = True
) -> FilteredStates | ManyFiltered:
    """The law of each state given the observations so far.

    Args:
        system: The model. For many series it may be a dict, with the keys of y.
        y: A row for each step; it may be flat if there is one sensor. NaN or a mask marks a missing component. Many
            series are an array (series, steps, sensors), or a dict from names to series of any lengths.
        progress: Whether slow work shows a bar.

    Returns:
        A sequence of `Gaussian`, with the log-likelihood, the predictions and the innovations. For many series, a
        mapping from each name or position to that.

    Examples:
        >>> from gaussgm import templates
        >>> kalman_filter(templates.local_level(1, observation_cov=1), [0, 3]).mean.ravel().round(9)
        array([0., 2.])
    """
    if is_many(y):
        roster = Roster(align_many(system, y), progress)
        return ManyFiltered(roster, roster.each(lambda run: run.passes.filter()))
    run, seen = _one(system, y, progress)
    found = run.passes.filter()
    return FilteredStates(run, seen, found.mean, found.cov, float(found.log_likelihoods[0]))


@overload
def kalman_smoother(system: LinearDynamicalSystem, y: ArrayLike, *, progress: bool = True) -> SmoothedStates: ...


@overload
def kalman_smoother(system: Systems, y: NamedSeries, *, progress: bool = True) -> ManySmoothed: ...


@overload
def kalman_smoother(
    system: Systems, y: ArrayLike | NamedSeries, *, progress: bool = True
) -> SmoothedStates | ManySmoothed: ...


def kalman_smoother(
    system: Systems, y: ArrayLike | NamedSeries, *, progress: bool = True
) -> SmoothedStates | ManySmoothed:
    """The law of each state given all the observations. The arguments are those of `kalman_filter`.

    Returns:
        A sequence of `Gaussian`, with the log-likelihood, the gaps of y filled, and the share of each part of a sum.
        For many series, a mapping from each name or position to that.

    Examples:
        >>> from math import nan
        >>> from gaussgm import templates
        >>> kalman_smoother(templates.local_level(1), [0, nan, 4]).filled[1]
        Gaussian(mean=[2.], cov=[[0.5]])
        >>> kalman_smoother(templates.local_level(1), {"a": [0, nan, 4], "b": [1, nan, 7]}).mean[:, 1, 0].round(9)
        array([2., 4.])
    """
    if is_many(y):
        roster = Roster(align_many(system, y), progress)
        return ManySmoothed(roster, roster.each(lambda run: run.smoothed))
    run, seen = _one(system, y, progress)
    found = run.smoothed
    return SmoothedStates(run, seen, found.mean, found.cov, float(found.log_likelihoods[0]))


@overload
def forecast(system: LinearDynamicalSystem, y: ArrayLike, steps: int, *, progress: bool = True) -> Forecast: ...


@overload
def forecast(system: Systems, y: NamedSeries, steps: int, *, progress: bool = True) -> ManyForecasts: ...


@overload
def forecast(
    system: Systems, y: ArrayLike | NamedSeries, steps: int, *, progress: bool = True
) -> Forecast | ManyForecasts: ...


def forecast(
    system: Systems, y: ArrayLike | NamedSeries, steps: int, *, progress: bool = True
) -> Forecast | ManyForecasts:
    """The law of the `steps` states and observations that follow `y`. Time-varying parts must reach that far.

    The other arguments are those of `kalman_filter`.

    Returns:
        The `states` and the `observations`, on the labels that follow a regular pandas index, and `sample`. For many
        series, a mapping from each name or position to that.

    Examples:
        >>> from gaussgm import templates
        >>> forecast(templates.local_level(1, observation_cov=1), [3.0], 2).observations.var.ravel()
        array([3., 4.])
    """
    steps = checks.as_count(steps, "steps", 1)
    if is_many(y):
        return ManyForecasts(Roster(align_many(system, y, steps), progress, steps))
    run, past = _one(system, y, progress, steps)
    return Forecast._of(run.ahead(steps), 0, run.system, past)
