"""AR and MA coefficients through their partial correlations, which are valid anywhere between -1 and 1.

Levinson's recursion adds one at a time:  a[k] = a[k - 1] - r[k] reversed(a[k - 1]), and then r[k].

The `sign` is 1 for an autoregression, whose partial correlations are tanh(x), as its likelihood falls away towards a
unit root. It is -1 for a moving average. Those are sin(x), as its maximum often lies on one.
"""

import math

from gaussgm.core.arrays import Floats
from gaussgm.models.stationary import LARGEST_RADIUS
from gaussgm.runtime import helper

Vector = Floats | list[float]

# How near to 1 a moving average's partial correlation may come. An autoregression's goes as far as a system allows:
# the gap of its peak from 1 is the square of the noise against the size of y, and a climb that cannot pass looks level.
EDGE = 1 - 1e-8


@helper
def _reflect(a: Vector, count: int, r: float, scale: float) -> None:
    """a = scale (a - r reversed(a)), over its first `count` entries."""
    for i in range((count + 1) // 2):
        one, other = a[i], a[count - 1 - i]
        a[i], a[count - 1 - i] = scale * (one - r * other), scale * (other - r * one)


@helper
def _partial(x: float, sign: float) -> float:
    return LARGEST_RADIUS * math.tanh(x) if sign > 0 else EDGE * math.sin(x)


@helper
def to_partials(values: Vector, sign: float, out: Vector) -> bool:
    """Returns whether the coefficients are valid."""
    for k in range(len(values)):
        out[k] = sign * values[k]
    for k in range(len(values) - 1, -1, -1):
        r = out[k]
        if not abs(r) < 1:
            return False
        _reflect(out, k, -r, 1 / (1 - r * r))
    return True


def is_valid(values: list[float], sign: float) -> bool:
    return to_partials(values, sign, values.copy())


@helper
def to_coordinates(values: Vector, sign: float, count: int, x: Vector, units: Vector) -> None:
    """Of valid coefficients, with a guess at each coordinate's standard error, given `count` numbers."""
    to_partials(values, sign, x)
    edge = LARGEST_RADIUS if sign > 0 else EDGE
    for k in range(len(x)):
        r = max(-edge, min(x[k] / edge, edge))
        x[k] = math.atanh(r) if sign > 0 else math.asin(r)
        units[k] = 1 / math.sqrt(1 + count * (1 - r * r if sign > 0 else 1.0))


@helper
def to_coefficients(x: Vector, count: int, sign: float, out: Vector) -> None:
    """Those of the first `count` coordinates."""
    for k in range(count):
        r = _partial(x[k], sign)
        _reflect(out, k, r, 1.0)
        out[k] = sign * r


@helper
def pull_back(x: Vector, sign: float, slopes: Vector, spare: Vector) -> None:
    """Turn the slopes in the coefficients into those in the coordinates."""
    for k in range(len(x) - 1, -1, -1):
        to_coefficients(x, k, sign, spare)
        slope, r = sign * slopes[k], _partial(x[k], sign)
        for i in range(k):
            slope -= slopes[i] * spare[k - 1 - i]
        slopes[k] = slope * (LARGEST_RADIUS - r * r / LARGEST_RADIUS if sign > 0 else EDGE * math.cos(x[k]))
        _reflect(slopes, k, r, 1.0)


@helper
def make_valid(values: Vector, sign: float, shrinkage: float, spare: Vector) -> None:
    """Draw every root of finite coefficients towards zero by this factor, until all are inside the unit circle."""
    while not to_partials(values, sign, spare):
        factor = 1.0
        for k in range(len(values)):
            factor *= shrinkage
            values[k] *= factor
