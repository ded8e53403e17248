"""Ready-made dynamical systems.

Each takes `observation_cov` (0 by default, so that parts can be added), `initial_mean`, `initial_cov` and the `name`
that it has as a part of a sum. Each remembers its arguments, which `gaussgm.fit` estimates.
"""

import sys
from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ModelError
from gaussgm.core.types import ArrayLike, MatrixLike
from gaussgm.models import system_parts
from gaussgm.models.dynamical_system import InitialCov, LinearDynamicalSystem
from gaussgm.models.labelled_parts import in_order
from gaussgm.models.recipes import Recipe
from gaussgm.templates.discretisation import Durations, as_durations
from gaussgm.templates.formulas import TEMPLATES

# AR coefficients whose sizes add up to less than this have every root well inside the unit circle.
CLEARLY_STABLE = 0.99


def _system(
    template: str,
    arguments: dict[str, Any],
    observation_cov: MatrixLike,
    initial_mean: ArrayLike | None,
    initial_cov: InitialCov | None,
    name: str | None,
    sound: bool = False,
) -> LinearDynamicalSystem:
    """`sound` arguments make a valid system with one sensor, from a diffuse start or from the template's own."""
    family, own_start = TEMPLATES[template], initial_cov is None and template == "arima"
    given: dict[str, Any] = {"observation_cov": observation_cov} | ({} if own_start else {"initial_cov": initial_cov})
    usual = initial_mean is name is None and (own_start or (isinstance(initial_cov, str) and initial_cov == "diffuse"))
    if sound and usual and isinstance(observation_cov, (float, int)) and 0 <= observation_cov <= sys.float_info.max:
        given["observation_cov"] = np.array(float(observation_cov))
        return LinearDynamicalSystem._deferred(Recipe(given, family, arguments))
    given |= {key: value for key, value in (("initial_mean", initial_mean), ("name", name)) if value is not None}
    return LinearDynamicalSystem._of(Recipe({}, family, arguments).replaced(given))


def _variances(**values: float) -> dict[str, Any]:
    return {name: checks.as_number(value, name, 0) for name, value in values.items()}


def _coefficients(value: ArrayLike, name: str) -> Floats:
    return np.zeros(0) if isinstance(value, tuple) and not value else checks.as_vector(value, name)


def _noise(value: MatrixLike, name: str, size: int) -> Floats:
    """A constant covariance, left as the scalar, the diagonal or the matrix that says what is to be fitted."""
    cov = system_parts.checked_covariance(checks.as_array(value, name), name)
    if cov.shape not in ((), (size,), (size, size)):
        raise ModelError(f"{name} has shape {cov.shape}; expected a scalar, ({size},) or ({size}, {size})")
    return cov


def _regressors(X: Any) -> Floats:
    if checks.is_pandas(X) and X.isna().any(axis=None):
        raise ModelError(
            f"X has a missing value at {X.index[X.isna().to_numpy().nonzero()[0][0]]}. Fill it in, or give X.dropna() "
            "and leave those steps out of y"
        )
    return checks.as_array(system_parts.undated(X), "X")


def local_level(
    level_var: float,
    *,
    observation_cov: MatrixLike = 0,
    initial_mean: ArrayLike | None = None,
    initial_cov: InitialCov = "diffuse",
    name: str | None = None,
) -> LinearDynamicalSystem:
    """A random walk, observed with noise.

    Returns:
        A system with one state, "level".

    Examples:
        >>> local_level(1.0, observation_cov=4.0)
        LinearDynamicalSystem(local_level: 1 state, 1 observation, diffuse start)
    """
    arguments = _variances(level_var=level_var)
    return _system("local_level", arguments, observation_cov, initial_mean, initial_cov, name, sound=True)


def local_linear_trend(
    level_var: float,
    slope_var: float,
    *,
    observation_cov: MatrixLike = 0,
    initial_mean: ArrayLike | None = None,
    initial_cov: InitialCov = "diffuse",
    name: str | None = None,
) -> LinearDynamicalSystem:
    """A level, which is observed, and its slope. Each takes random steps.

    Returns:
        A system with the states "level" and "slope".
    """
    arguments = _variances(level_var=level_var, slope_var=slope_var)
    return _system("local_linear_trend", arguments, observation_cov, initial_mean, initial_cov, name, sound=True)


def seasonal(
    period: float,
    harmonics: int | None = None,
    var: float = 0.0,
    *,
    observation_cov: MatrixLike = 0,
    initial_mean: ArrayLike | None = None,
    initial_cov: InitialCov = "diffuse",
    name: str | None = None,
) -> LinearDynamicalSystem:
    """A sum of sinusoids whose coefficients drift with variance `var`. The period need not be whole.

    Returns:
        A system with two states for each harmonic, but one for a harmonic at exactly half the period. By default
        there are period // 2 harmonics.
    """
    period = checks.as_number(period, "period", 2)
    harmonics = int(period // 2) if harmonics is None else checks.as_count(harmonics, "harmonics", 1)
    if 2 * harmonics > period:
        raise ModelError(f"harmonics is {harmonics}; expected at most period / 2 = {period / 2:g}")
    if 2 * harmonics > system_parts.LARGEST_EXPANSION:
        raise ModelError(f"{harmonics:,} harmonics make too many states; give a smaller number as harmonics")
    arguments = {"period": period, "harmonics": harmonics} | _variances(var=var)
    return _system("seasonal", arguments, observation_cov, initial_mean, initial_cov, name, sound=True)


def damped_cycle(
    period: float,
    damping: float,
    var: float,
    *,
    observation_cov: MatrixLike = 0,
    initial_mean: ArrayLike | None = None,
    initial_cov: InitialCov = "stationary",
    name: str | None = None,
) -> LinearDynamicalSystem:
    """An oscillation that shrinks by the factor `damping`, from 0 to 1, at each step, and that noise keeps alive.

    Returns:
        A system with two states, of which the first, "cycle", is observed. Its variance is var / (1 - damping^2).
    """
    damping = checks.as_number(damping, "damping", 0)
    if damping > 1:
        raise ModelError(f"damping is {damping:g}; expected at most 1")
    arguments = {"period": checks.as_number(period, "period", 2), "damping": damping} | _variances(var=var)
    return _system("damped_cycle", arguments, observation_cov, initial_mean, initial_cov, name)


def regression(
    X: ArrayLike,
    var: MatrixLike = 0.0,
    *,
    observation_cov: MatrixLike = 0,
    initial_mean: ArrayLike | None = None,
    initial_cov: InitialCov = "diffuse",
    name: str | None = None,
) -> LinearDynamicalSystem:
    """y[t] = X[t] @ coefficients, where the coefficients take random steps with variance `var`, or one each.

    `X` has a row for each step, a forecast's included, and may be flat. A pandas object is matched to y by label.

    Returns:
        A system with a state for each column, named after it.

    Examples:
        >>> from gaussgm import kalman_smoother
        >>> line = regression([[1, 0], [1, 1], [1, 2]], observation_cov=1)
        >>> kalman_smoother(line, [1, 3, 5]).mean[-1].round(9)
        array([1., 2.])
    """
    values = _regressors(X)
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or not 0 < values.shape[1] <= system_parts.LARGEST_EXPANSION:
        raise ModelError(f"X has shape {values.shape}; expected a row for each step and a column for each regressor")
    labels = getattr(X, "columns", None)
    columns = [getattr(X, "name", None)] if labels is None else list(labels)
    var, initial_mean, initial_cov = (in_order(value, columns, columns) for value in (var, initial_mean, initial_cov))
    arguments = {"X": system_parts.dated_like(values, X), "var": _noise(var, "var", values.shape[1])}
    system = _system("regression", arguments, observation_cov, initial_mean, initial_cov, name)
    named = len(set(columns) - {None, ""}) == values.shape[1] and columns != list(range(len(columns)))
    return system.replace(state_names=columns) if named else system


def autoregressive(
    coefficients: ArrayLike,
    var: float,
    *,
    observation_cov: MatrixLike = 0,
    initial_mean: ArrayLike | None = None,
    initial_cov: InitialCov = "stationary",
    name: str | None = None,
) -> LinearDynamicalSystem:
    """u[t] = coefficients @ (u[t-1], u[t-2], ...) + noise.

    Returns:
        A system with the states u[t], u[t-1], ..., of which the first is observed.
    """
    coefficients = checks.as_vector(coefficients, "coefficients")
    if not len(coefficients):
        raise ModelError("coefficients is empty; expected at least one")
    arguments = {"coefficients": coefficients} | _variances(var=var)
    return _system("autoregressive", arguments, observation_cov, initial_mean, initial_cov, name)


def arima(
    ar: ArrayLike = (),
    ma: ArrayLike = (),
    var: float = 1.0,
    *,
    differences: int = 0,
    seasonal_ar: ArrayLike = (),
    seasonal_ma: ArrayLike = (),
    seasonal_differences: int = 0,
    period: int | None = None,
    observation_cov: MatrixLike = 0,
    initial_mean: ArrayLike | None = None,
    initial_cov: InitialCov | None = None,
    name: str | None = None,
) -> LinearDynamicalSystem:
    """A seasonal ARIMA process. With L the lag, s the period, and d and D the differences and seasonal differences:

        (1 - ar[0] L - ...) (1 - seasonal_ar[0] L^s - ...) (1 - L)^d (1 - L^s)^D y
            = (1 + ma[0] L + ...) (1 + seasonal_ma[0] L^s + ...) noise,   noise ~ N(0, var)

    By default the differenced series starts stationary and the rest diffuse, so the likelihood of a series with no
    gaps is that of its differences. For a mean, add `regression(np.ones(steps))`.

    Returns:
        A system whose first state, "arma", is the differenced series.

    Examples:
        >>> airline = arima(ma=[-0.4], differences=1, seasonal_ma=[-0.6], seasonal_differences=1, period=12)
        >>> airline.state_dim
        27
    """
    polynomials = {"ar": ar, "ma": ma, "seasonal_ar": seasonal_ar, "seasonal_ma": seasonal_ma}
    for key, order in polynomials.items():
        if type(order) is int and order:
            raise ModelError(f"{key} is {order}; expected coefficients, not an order, such as {key}=[0] * {order}")
    counts = {"differences": differences, "seasonal_differences": seasonal_differences}
    arguments = _variances(var=var) | {key: _coefficients(value, key) for key, value in polynomials.items()}
    arguments |= {key: checks.as_count(value, key) for key, value in counts.items()}
    arguments["period"] = None if period is None else checks.as_count(period, "period", 2)
    if period is None and (seasonal_differences or len(arguments["seasonal_ar"]) or len(arguments["seasonal_ma"])):
        raise ModelError("a seasonal term needs period=, the number of steps in a season")
    seasons = max(len(arguments["seasonal_ar"]), len(arguments["seasonal_ma"])) + arguments["seasonal_differences"]
    if (lags := seasons * (arguments["period"] or 0) + arguments["differences"]) > system_parts.LARGEST_EXPANSION:
        raise ModelError(f"the seasons and differences reach back {lags:,} steps, which makes too many states")
    stable = sum(map(abs, arguments["ar"].tolist() + arguments["seasonal_ar"].tolist())) < CLEARLY_STABLE
    return _system("arima", arguments, observation_cov, initial_mean, initial_cov, name, sound=stable)


def constant_velocity(
    dim: int,
    dt: ArrayLike | Durations,
    acceleration_var: float,
    *,
    observation_cov: MatrixLike = 0,
    initial_mean: ArrayLike | None = None,
    initial_cov: InitialCov = "diffuse",
    name: str | None = None,
) -> LinearDynamicalSystem:
    """Motion that is driven by continuous white acceleration.

    `dt` is a number, or the time from each step to the next. Timedeltas count in seconds.

    Returns:
        A system of `dim` positions, which are observed, and then their velocities.
    """
    arguments = {"dim": checks.as_count(dim, "dim", 1), "dt": as_durations(dt)}
    arguments |= _variances(acceleration_var=acceleration_var)
    return _system("constant_velocity", arguments, observation_cov, initial_mean, initial_cov, name)


def continuous(
    drift: MatrixLike,
    noise_density: MatrixLike,
    observation: MatrixLike,
    dt: ArrayLike | Durations,
    *,
    observation_cov: MatrixLike = 0,
    initial_mean: ArrayLike | None = None,
    initial_cov: InitialCov = "diffuse",
    name: str | None = None,
) -> LinearDynamicalSystem:
    """dx = drift x dt + noise, where the noise has covariance `noise_density` dt, observed at intervals of `dt`.

    `dt` is a number, or the time from each step to the next. Timedeltas count in seconds.

    Returns:
        The system that has exactly the same law at those times.

    Examples:
        >>> from math import log
        >>> decay = continuous(-log(2), 1.0, 1.0, dt=[1, 3])
        >>> decay.transition.ravel().round(9)
        array([0.5  , 0.125])
    """
    F, C = checks.as_array(drift, "drift"), checks.as_array(observation, "observation")
    sized = [array for array in (F, C, checks.as_array(noise_density, "noise_density")) if array.ndim]
    F = checks.as_square(F, "drift", sized[0].shape[-1] if sized else 1)
    arguments = {"drift": F, "noise_density": _noise(noise_density, "noise_density", len(F)), "observation": C}
    return _system("continuous", arguments | {"dt": as_durations(dt)}, observation_cov, initial_mean, initial_cov, name)
