"""The matrices of each ready-made system, from arguments that `templates.systems` has checked."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.models.recipes import Template
from gaussgm.models.stationary import LARGEST_RADIUS
from gaussgm.models.system_parts import Dated, square, undated
from gaussgm.templates.discretisation import Flow

Keywords = dict[str, Any]
NOISE, STATE_EQUATION = ("variance", "process_cov"), ("transition", "process_cov")


def _keywords(transition: Any, observation: Any, process_cov: Any, names: list[str]) -> Keywords:
    return {
        "transition": np.asarray(transition, float),
        "observation": np.asarray(observation, float),
        "process_cov": np.asarray(process_cov, float),
        "state_names": tuple(names),
    }


def _rotations(counts: Floats, period: float) -> Floats:
    """Blocks that each turn so many times in a period. A quarter or a half turn is exact."""
    turns = np.exp(2j * np.pi * counts / period)
    turns = np.where(4 * counts % period == 0, turns.round(), turns)
    A, first = np.diag(np.repeat(turns.real, 2)), 2 * np.arange(len(turns))
    A[first, first + 1], A[first + 1, first] = turns.imag, -turns.imag
    return A


def _local_level(level_var: float) -> Keywords:
    return _keywords(1, 1, level_var, ["level"])


def _local_linear_trend(level_var: float, slope_var: float) -> Keywords:
    return _keywords([[1, 1], [0, 1]], [1, 0], [level_var, slope_var], ["level", "slope"])


def _seasonal(period: float, harmonics: int, var: float) -> Keywords:
    d, A = 2 * harmonics - (2 * harmonics == period), _rotations(np.arange(1.0, harmonics + 1), period)
    names = [f"harmonic_{k // 2 + 1}{'_quadrature' * (k % 2)}" for k in range(d)]
    return _keywords(A[:d, :d].copy(), np.arange(d) % 2 == 0, var, names)


def _damped_cycle(period: float, damping: float, var: float) -> Keywords:
    return _keywords(damping * _rotations(np.ones(1), period), [1, 0], var, ["cycle", "cycle_quadrature"])


def _regression(X: Floats, var: Floats) -> Keywords:
    count = X.shape[1]
    return _keywords(np.eye(count), X[:, None, :], var, [f"coefficient_{k}" for k in range(count)])


def _autoregressive(coefficients: Floats, var: float) -> Keywords:
    A, first = np.eye(len(coefficients), k=-1), np.eye(1, len(coefficients))[0]
    A[0] = coefficients
    return _keywords(A, first, var * first, ["ar", *(f"ar_lag_{k}" for k in range(1, len(A)))])


def _lag_polynomial(plain: Floats, seasonal: Floats, period: int) -> Floats:
    """(1 + plain[0] L + ...)(1 + seasonal[0] L^period + ...), from the constant term up."""
    first, second = np.ones(len(plain) + 1), np.zeros(len(seasonal) * period + 1)
    first[1:], second[0], second[period::period] = plain, 1, seasonal
    return np.convolve(first, second)


def _arima(
    ar: Floats,
    ma: Floats,
    var: float,
    differences: int,
    seasonal_ar: Floats,
    seasonal_ma: Floats,
    seasonal_differences: int,
    period: int | None,
) -> Keywords:
    """The ARMA part in Harvey's form; then, to undo each difference v[t] - v[t - lag], the last `lag` values of v."""
    period = period or 1
    phi, theta = -_lag_polynomial(-ar, -seasonal_ar, period)[1:], _lag_polynomial(ma, seasonal_ma, period)
    order, lags = max(len(phi), len(theta)), [period] * seasonal_differences + [1] * differences
    d = order + sum(lags)
    A, output, gain = np.zeros((d, d)), np.eye(1, d)[0], np.zeros((d, 1))
    A[:order, :order], gain[: len(theta), 0] = np.eye(order, k=1), theta
    A[: len(phi), 0] = phi
    names = ["arma", *(f"arma_{k}" for k in range(1, order))]
    for integral, lag in enumerate(lags, 1):
        first = len(names)
        output[first + lag - 1] = 1
        A[first : first + lag, first : first + lag] = np.eye(lag, k=-1)
        A[first] = output
        names += [f"integral_{integral}_lag_{k}" for k in range(1, lag + 1)]
    stationary = np.arange(d) < order
    start = {"initial_cov": np.where(stationary, 0, np.inf), "stationary": 1.0 * stationary}
    return _keywords(A, output, var, names) | {"noise_gain": gain} | (start if lags else {"initial_cov": "stationary"})


def _constant_velocity(dim: int, dt: Floats, acceleration_var: float) -> Keywords:
    A, Q = np.zeros((2, *dt.shape, 2 * dim, 2 * dim))
    x, v, dt = np.arange(dim), dim + np.arange(dim), dt[..., None]
    A[..., x, x] = A[..., v, v] = 1
    A[..., x, v] = dt
    Q[..., x, x], Q[..., v, v] = acceleration_var * dt**3 / 3, acceleration_var * dt
    Q[..., x, v] = Q[..., v, x] = acceleration_var * dt**2 / 2
    names = [f"{kind}_{k}" for kind in ("position", "velocity") for k in range(dim)]
    return _keywords(A, np.eye(dim, 2 * dim), Q, names)


def _constant_velocity_drift(dim: int, acceleration_var: float, **_: Any) -> tuple[Floats, Floats]:
    return np.eye(2 * dim, k=dim), np.diag(np.repeat([0.0, acceleration_var], dim))


def _continuous_drift(drift: Floats, noise_density: Floats, **_: Any) -> tuple[Floats, Floats]:
    return drift, square(noise_density, "noise_density", len(drift))


def _continuous(drift: Floats, noise_density: Floats, observation: Floats, dt: Floats) -> Keywords:
    A, Q = Flow(*_continuous_drift(drift, noise_density)).steps(dt)
    return _keywords(A, observation, Q, [f"x{k}" for k in range(len(drift))])


def _continuous_settling(drift: Floats, dt: Floats | Dated, **_: Any) -> Keywords:
    """A step as long as the slowest decay. Every step has the same stationary law, but a short one rounds it away."""
    rates = np.linalg.eigvals(drift)
    slowest = -rates.real.max()
    if not slowest > (1 - LARGEST_RADIUS) * np.abs(rates).max() or np.array_equal(undated(dt), 1 / slowest):
        return {}
    return {"dt": np.array(1 / slowest)}


# From the arguments of a template in continuous time to its drift and its noise density.
DRIFTS: dict[str, Callable[..., tuple[Floats, Floats]]] = {
    "constant_velocity": _constant_velocity_drift,
    "continuous": _continuous_drift,
}

TEMPLATES = {
    template.name: template
    for template in (
        Template("local_level", _local_level, {"level_var": NOISE}),
        Template("local_linear_trend", _local_linear_trend, {"level_var": NOISE, "slope_var": NOISE}),
        Template("seasonal", _seasonal, {"var": NOISE}),
        Template(
            "damped_cycle",
            _damped_cycle,
            {"period": ("period", "transition"), "damping": ("damping", "transition"), "var": NOISE},
        ),
        Template("regression", _regression, {"var": NOISE}, ("observation",)),
        Template("autoregressive", _autoregressive, {"coefficients": ("stationary", "transition"), "var": NOISE}),
        Template(
            "arima",
            _arima,
            {
                "ar": ("stationary", "transition"),
                "ma": ("invertible", "noise_gain"),
                "seasonal_ar": ("stationary", "transition"),
                "seasonal_ma": ("invertible", "noise_gain"),
                "var": NOISE,
            },
        ),
        Template("constant_velocity", _constant_velocity, {"acceleration_var": NOISE}, STATE_EQUATION),
        Template(
            "continuous",
            _continuous,
            {"drift": ("free", *STATE_EQUATION), "noise_density": NOISE},
            STATE_EQUATION,
            _continuous_settling,
        ),
    )
}
