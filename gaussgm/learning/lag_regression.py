"""A second start for AR and MA coefficients, whose likelihood often has several peaks (Hannan and Rissanen, 1982).

A long autoregression stands in for the noise. Regressing the series on its own lags and those of that noise then gives
all the coefficients at once.
"""

import math

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.core.tolerances import EPSILON
from gaussgm.learning.charts import partial_correlations
from gaussgm.learning.freedom import HELD, Block

# Each root is drawn towards zero by this factor until all are inside the unit circle.
SHRINKAGE = 0.95
# A longer series gives no better a start.
MOST_STEPS = 5000


def _fitted(design: Floats, target: Floats) -> Floats:
    """Least squares, which need only be rough."""
    gram = design @ design.T
    gram.flat[:: len(gram) + 1] *= 1 + math.sqrt(EPSILON)
    return np.asarray(np.linalg.solve(gram, design @ target), float)


def _lagged(series: Floats, lags: list[int], first: int) -> list[Floats]:
    return [series[first - lag : len(series) - lag] for lag in lags]


def regress_on_lags(series: Floats, blocks: list[Block], period: int, long: bool, parameters: Floats) -> None:
    """Set the parameters of one template's polynomials, if its stationary `series` is long enough.

    Unless `long`, the autoregression has only twice the moving average's lags, which often leads to another peak.
    """
    blocks, series = [block for block in blocks if HELD not in block.slots], series[:MOST_STEPS]
    strides = [period if "seasonal_" in block.name.rpartition(".")[2] else 1 for block in blocks]
    lags = [list(range(stride, stride * block.value.size + 1, stride)) for block, stride in zip(blocks, strides)]
    farthest = max((own[-1] for own in lags), default=0)
    order = 2 * max((own[-1] for block, own in zip(blocks, lags) if block.kind == "invertible"), default=0)
    if order and long:
        order = min(max(order + farthest, int(math.log(len(series) + 1) ** 2 / 2)), len(series) // 4)
    if not blocks or len(series) < 2 * (order + farthest) + 4:
        return
    noise = np.zeros(len(series))
    if order:
        past = np.array(_lagged(series, list(range(1, order + 1)), order))
        noise[order:] = series[order:] - _fitted(past, series[order:]) @ past
    first = order + farthest
    rows = [_lagged(series if block.kind == "stationary" else noise, own, first) for block, own in zip(blocks, lags)]
    found = _fitted(np.array([row for own in rows for row in own]), series[first:]).tolist()
    for block in blocks if all(map(math.isfinite, found)) else ():
        own, found, sign = found[: block.value.size], found[block.value.size :], 1 if block.kind == "stationary" else -1
        while partial_correlations([sign * value for value in own]) is None:
            own = [value * SHRINKAGE**lag for lag, value in enumerate(own, 1)]
        parameters[block.slots] = own
