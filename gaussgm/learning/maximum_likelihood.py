"""Fitting any parameters of a dynamical system by numerical maximum likelihood."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaussgm.core import checks, display
from gaussgm.core.arrays import Floats, read_only
from gaussgm.core.errors import GaussGMError, ModelError
from gaussgm.kalman.passes import Passes
from gaussgm.models.dynamical_system import LinearDynamicalSystem, require_system
from gaussgm.models.observations import align
from gaussgm.runtime import Progress

# Slopes are of the log-likelihood per observed number, against parameters in units of their own size.
DIFFERENCE_STEP, GOAL_SLOPE, FLAT_SLOPE = 1e-7, 2e-7, 1e-4
ROUNDS = 12
PLATEAU = 1e-3  # a change in the log-likelihood that counts as none


@dataclass(frozen=True, eq=False)
class MLEFit:
    """The result of `fit_mle`.

    Attributes:
        system: `build(parameters)`.
        log_likelihood: Its log-likelihood.
        converged: Whether the search ended at a local maximum.
        parameters: The best parameters found.
    """

    system: LinearDynamicalSystem
    log_likelihood: float
    converged: bool
    parameters: Floats

    def __repr__(self) -> str:
        outcome = "converged" if self.converged else "not converged"
        parameters = display.numbers_text(self.parameters)
        return f"MLEFit(log-likelihood {self.log_likelihood:.8g}, {outcome}, parameters {parameters})"


class _Search:
    """Minimises the negative log-likelihood per observed number, and remembers the best point that it tried."""

    def __init__(self, build: Callable[[Floats], LinearDynamicalSystem], start: Floats, y: Any, bar: Progress) -> None:
        self._build, self._bar = build, bar
        self.parameters, self.system = start, require_system(build(start.copy()))
        self._y = align(self.system, y)[1].values
        self._count = np.count_nonzero(~np.isnan(self._y))
        if not self._count or not len(start):
            raise ModelError("there is nothing to fit: y has no observed number, or start is empty")
        self.log_likelihood = float(Passes.of(self.system, self._y).log_likelihoods()[0])
        self._refused = False

    def _cost(self, parameters: Floats) -> float:
        self._bar.advance()
        try:
            system = require_system(self._build(parameters.copy()))
            if system.observation_dim != self._y.shape[1]:
                raise TypeError("build must return systems with the same number of observations")
            log_likelihood = float(Passes.of(system, self._y).log_likelihoods()[0])
        except (GaussGMError, OverflowError):  # such as a negative variance: a wall that the search backs away from
            self._refused = True
            return 10 - self.log_likelihood / self._count
        if log_likelihood > self.log_likelihood:
            self.parameters, self.system, self.log_likelihood = parameters, system, log_likelihood
        return -log_likelihood / self._count

    def _leaves_plateau(self) -> bool:
        """Far below its best value, the log of a variance has no slope. Scan each parameter that barely matters."""
        start, level = self.parameters, self.log_likelihood
        for step in np.diag(0.1 * np.maximum(np.abs(start), 1)):
            if abs(self._cost(start + step) * self._count + level) < PLATEAU:
                for sign in (1, -1):
                    for reach in 1.5 ** np.arange(1, 18):
                        if self._cost(start + sign * reach * step) * self._count + level > 1:
                            break
        return self.log_likelihood > level + PLATEAU

    def run(self, max_iter: int) -> bool:
        from scipy.optimize import minimize

        def cost(x: Floats) -> float:
            return self._cost(x * units)

        def cost_and_slope(x: Floats) -> tuple[float, Floats]:
            here = cost(x)
            return here, (
                np.array([cost(x + step) for step in DIFFERENCE_STEP * np.eye(len(x))]) - here
            ) / DIFFERENCE_STEP

        units = np.where(self.parameters == 0, 1.0, np.abs(self.parameters))
        for _ in range(ROUNDS):
            before, self._refused = self.log_likelihood, False
            options = {"maxiter": max_iter, "gtol": GOAL_SLOPE, "ftol": 1e-13}
            found = minimize(cost_and_slope, self.parameters / units, jac=True, method="L-BFGS-B", options=options)
            at_wall = self._refused
            if found.nit >= max_iter:
                return False
            # A slope that was flat in the old units may not be in those of a parameter that has grown.
            slope = np.abs(found.jac) * np.maximum(np.abs(found.x), 1)
            if self._leaves_plateau():
                units = np.where(self.parameters == 0, 1.0, np.abs(self.parameters))
                continue
            if slope.max() < FLAT_SLOPE and np.abs(found.x).max() < 100:
                return True
            if at_wall or slope.max() >= FLAT_SLOPE:  # at a wall or a kink, where slopes mislead
                simplex = {"xatol": 1e-7, "fatol": 1e-12, "maxiter": max_iter, "adaptive": True}
                found = minimize(cost, self.parameters / units, method="Nelder-Mead", options=simplex)
            if self.log_likelihood - before < 1e-9 * self._count:
                return bool(found.success)
            units = np.maximum(np.abs(self.parameters), units / 100)
        return False


def fit_mle(
    build: Callable[[Floats], LinearDynamicalSystem], start: Any, y: Any, *, max_iter: int = 1000, progress: bool = True
) -> MLEFit:
    """Maximise the likelihood of `y` over the parameters of `build`, by a local search from `start`.

    `build(parameters)` returns a system. Parameters that it refuses with a gaussgm error, such as a negative variance,
    count as impossible. The search is quickest when there are none: take variances as exponentials or squares.
    """
    with Progress("likelihood evaluations", show=progress) as bar, np.errstate(over="ignore"):
        search = _Search(build, checks.as_vector(start, "start"), y, bar)
        converged = search.run(checks.as_count(max_iter, "max_iter", 1))
    return MLEFit(search.system, search.log_likelihood, converged, read_only(search.parameters))
