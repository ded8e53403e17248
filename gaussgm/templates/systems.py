"""Ready-made dynamical systems.

Each takes `observation_cov` (0 by default, so that components can be added), `initial_mean` and `initial_cov`.
"""

from typing import Any

import numpy as np

from gaussgm.core import checks
from gaussgm.core.errors import ModelError
from gaussgm.models.dynamical_system import LinearDynamicalSystem


def _system(
    transition: Any, observation: Any, process_cov: Any, keywords: tuple[Any, Any, Any]
) -> LinearDynamicalSystem:
    observation_cov, initial_mean, initial_cov = keywords
    return LinearDynamicalSystem(
        transition=transition,
        observation=observation,
        process_cov=process_cov,
        observation_cov=observation_cov,
        initial_mean=initial_mean,
        initial_cov=initial_cov,
    )


def local_level(
    level_var: float, *, observation_cov: Any = 0, initial_mean: Any = None, initial_cov: Any = "diffuse"
) -> LinearDynamicalSystem:
    """A random walk, observed with noise."""
    return _system(1.0, 1.0, checks.as_number(level_var, "level_var", 0), (observation_cov, initial_mean, initial_cov))


def local_linear_trend(
    level_var: float,
    slope_var: float,
    *,
    observation_cov: Any = 0,
    initial_mean: Any = None,
    initial_cov: Any = "diffuse",
) -> LinearDynamicalSystem:
    """The states are a level, which is observed, and its slope. Each takes random steps."""
    variances = [checks.as_number(level_var, "level_var", 0), checks.as_number(slope_var, "slope_var", 0)]
    return _system([[1, 1], [0, 1]], [1, 0], variances, (observation_cov, initial_mean, initial_cov))


def seasonal(
    period: float,
    harmonics: int | None = None,
    var: float = 0.0,
    *,
    observation_cov: Any = 0,
    initial_mean: Any = None,
    initial_cov: Any = "diffuse",
) -> LinearDynamicalSystem:
    """A sum of sinusoids whose coefficients drift with variance `var`. The period need not be whole.

    Each harmonic has two states, but one at exactly half the period has one. By default there are period // 2.
    """
    period = checks.as_number(period, "period", 2)
    harmonics = int(period // 2) if harmonics is None else checks.as_count(harmonics, "harmonics", 1)
    if 2 * harmonics > period:
        raise ModelError(f"harmonics is {harmonics}; expected at most period / 2 = {period / 2:g}")
    angles, first = 2 * np.pi * np.arange(1, harmonics + 1) / period, 2 * np.arange(harmonics)
    A = np.diag(np.repeat(np.cos(angles), 2))
    A[first, first + 1], A[first + 1, first] = np.sin(angles), -np.sin(angles)
    d = 2 * harmonics - (2 * harmonics == period)
    keywords = observation_cov, initial_mean, initial_cov
    return _system(A[:d, :d], np.arange(d) % 2 == 0, checks.as_number(var, "var", 0), keywords)


def constant_velocity(
    dim: int,
    dt: Any,
    acceleration_var: float,
    *,
    observation_cov: Any = 0,
    initial_mean: Any = None,
    initial_cov: Any = "diffuse",
) -> LinearDynamicalSystem:
    """`dim` positions, which are observed, then their velocities, driven by continuous white acceleration.

    `dt` is a scalar, or the time from each step to the next.
    """
    identity, dt = np.eye(checks.as_count(dim, "dim", 1)), checks.as_array(dt, "dt")
    if dt.ndim > 1 or (dt < 0).any():
        raise ModelError("dt must be a number, or one for each step, and not negative")
    dt, variance = dt[..., None, None], checks.as_number(acceleration_var, "acceleration_var", 0)
    A = np.kron(np.eye(2) + dt * np.eye(2, k=1), identity)
    Q = np.kron(variance * dt ** np.array([[3, 2], [2, 1]]) / [[3, 2], [2, 1]], identity)
    return _system(A, np.eye(dim, 2 * dim), Q, (observation_cov, initial_mean, initial_cov))


def autoregressive(
    coefficients: Any,
    var: float,
    *,
    observation_cov: Any = 0,
    initial_mean: Any = None,
    initial_cov: Any = "stationary",
) -> LinearDynamicalSystem:
    """u[t] = coefficients @ (u[t-1], u[t-2], ...) + noise. The state is (u[t], u[t-1], ...), and u[t] is observed."""
    coefficients = checks.as_vector(coefficients, "coefficients")
    if not len(coefficients):
        raise ModelError("coefficients is empty; expected at least one")
    A, first = np.eye(len(coefficients), k=-1), np.eye(len(coefficients))[0]
    A[0] = coefficients
    return _system(A, first, checks.as_number(var, "var", 0) * first, (observation_cov, initial_mean, initial_cov))
