"""Making an iteration's means right where a small residual J mean - h does not show that they are.

Far from the origin, or beside a stiff factor, h has lost the digits that matter. So the origin is moved to the means
found so far, in the model's own rows, and the iteration solves for what is left. With r the residual, free of units,

    |error of any mean| <= |r| / sqrt(curvature)    standard deviations.
"""

import math
from collections.abc import Callable

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.core.errors import ConvergenceError
from gaussgm.core.tolerances import ROUNDING
from gaussgm.engines.sweeps import USE_EXACT
from gaussgm.models.information import Information
from gaussgm.sparse import densities
from gaussgm.sparse.problem import Potential, Problem
from gaussgm.sparse.residuals import precise_residual

# The error allowed in a mean, in standard deviations. It leaves room for the curvature being an estimate.
ACCURACY = 1e-4
# Corrections in a row that may fail to halve the residual, which need not fall as steadily as the error does.
SETBACKS = 3


def _length(x: Floats) -> float:
    """The 2-norm, without overflow."""
    largest = float(np.abs(x).max(initial=0))
    return largest * math.sqrt(np.square(x / largest).sum()) if 0 < largest < math.inf else largest


def _about(problem: Problem, origin: Floats) -> Problem:
    """The same density, up to a constant, as one of x - origin."""
    if (potential := problem.potential) is not None:
        h = precise_residual(potential.h, potential.J, origin - potential.centre)
        potential = Potential(potential.J, h, np.zeros(len(h)))
    return problem._replace(z=precise_residual(problem.z, problem.A, origin), potential=potential)


def precise_gradient(model: Information, mean: Floats) -> Floats:
    """h - J mean, from residuals that have kept their digits."""
    return densities.gradient(_about(model.problem, mean), np.zeros(len(mean)))


def precise_log_density(model: Information, point: Floats, step: Floats) -> float:
    """At point + step, without rounding that sum."""
    return densities.log_density(_about(densities.about(model.problem, point), point), step)


def is_accurate(model: Information, mean: Floats, curvature: float, residual: float) -> bool:
    """Whether the largest entry of J mean - h, free of units, shows at once that `mean` needs no correction."""
    worst = residual + ROUNDING * np.abs(mean / model.scale).max(initial=0)
    return model.source is None and bool(worst * math.sqrt(len(mean)) <= ACCURACY * math.sqrt(curvature))


def correction(
    model: Information, mean: Floats, curvature: float, solve: Callable[[Floats], Floats], slack: float = 0.0
) -> Floats:
    """What to add to `mean`. `solve` roughly inverts J, and a residual within `slack` is accepted in any case."""
    goal, total = max(ACCURACY * math.sqrt(curvature), slack), np.zeros(len(mean))

    if _length(model.gradient(mean) * model.scale) + ROUNDING * _length(mean / model.scale) <= goal:
        return total
    problem, step, lowest, setbacks = model.problem, mean, math.inf, 0
    while setbacks < SETBACKS:
        problem = _about(problem, step)
        residual = densities.gradient(problem, np.zeros(len(mean)))
        size = _length(residual * model.scale)
        if size <= goal:
            return total
        if not math.isfinite(size):
            break
        lowest, setbacks = (size, 0) if size < lowest / 2 else (lowest, setbacks + 1)
        step = solve(residual)
        total += step
    raise ConvergenceError("rounding keeps message passing from the means of this model", advice=USE_EXACT)
