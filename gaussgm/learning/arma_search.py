"""A whole search for the coefficients of an ARMA series in a few calls of one kernel, with the variance at its best.

It takes the steps of `ascent`, but does not look far for a way off a peak. It only confirms that there is none.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats, Ints
from gaussgm.learning import polynomials, quasi_newton
from gaussgm.learning.arma import CONDITION, SQUARES, Arma, log_likelihood, new_arma
from gaussgm.learning.ascent import LEVEL_SLOPE, NEAR_A_PEAK, NEAR_ANYWHERE, NEGLIGIBLE, ROUGHLY, has_settled
from gaussgm.learning.lag_regression import regress_on_lags
from gaussgm.learning.lines import DEEP, MOST_STEPS, PROMISING, STRIDE
from gaussgm.learning.quasi_newton import BEST, BEST_SLOPES, LEVEL, SLOPES, STEPS, TRIAL
from gaussgm.runtime import Progress, helper, kernel, on_lanes

# Beyond this amplification of rounding, the log-likelihood could be out by 1e-6, and the Kalman filter takes over.
WORST_CONDITION = 1e11
# The roots of a start that is not valid are drawn in by this factor at a time.
SHRINKAGE = 0.95
# Likelihoods in one call, between which Ctrl-C is heard.
BATCH = 50
# About how many likelihoods a search takes for each coefficient.
CALLS_PER_COEFFICIENT = 30
# A longer step in a coordinate may land where tanh is flat, or pass over a peak.
LONGEST_STEP = 1.0


def _band(radius: float, frequency: float) -> list[float]:
    """The factor of a polynomial that has a pair of roots at this frequency, in half turns a step."""
    return [-2 * radius * math.cos(math.pi * frequency), radius**2]


# Most further peaks have AR and MA roots that nearly cancel, to fit one narrow band of frequencies. So a search also
# starts with each of these factors in both polynomials, or in a longer moving average alone; and with two broad ones,
# if there are more than a few coefficients.
BANDS = [[-0.95], [0.95], _band(0.95, 1 / 8), _band(0.95, 1 / 2), _band(0.95, 7 / 8)]
BROAD_BANDS, FEW_COEFFICIENTS = [[0.5], _band(0.7, 0.7)], 3

# What the kernel does.
VALUE, GRADIENT, REGRESS, BEGIN, CLIMB, CONFIRM = range(6)
# What it does to each polynomial.
CHECK, PLACE, UNFOLD, PULL_BACK = range(4)


@helper
def _each(task: int, arma: Arma, coefficients: Floats, x: Floats, other: Floats) -> bool:
    """Returns whether all are valid, if asked to CHECK. `other` takes units, or holds slopes."""
    spare = arma.lags[7]
    for which in range(4):
        first, stop, sign = arma.orders[which], arma.orders[which + 1], 1.0 - 2 * (which & 1)
        if first == stop:
            continue
        values, own, others = coefficients[first:stop], x[first:stop], other[first:stop]
        if task == UNFOLD:
            polynomials.to_coefficients(own, len(own), sign, values)
        elif task == PULL_BACK:
            polynomials.pull_back(own, sign, others, spare)
        elif task == PLACE:
            polynomials.make_valid(values, sign, SHRINKAGE, spare)
            polynomials.to_coordinates(values, sign, arma.series.shape[1], own, others)
        elif not polynomials.to_partials(values, sign, spare):
            return False
    return True


@helper
def _climb(arma: Arma, coefficients: Floats, vectors: Floats, numbers: Floats, rival: float, calls: int) -> bool:
    """Returns whether it has settled."""
    for _ in range(calls):
        _each(UNFOLD, arma, coefficients, vectors[TRIAL], vectors[SLOPES])
        value, before = log_likelihood(arma, coefficients, 0.0, vectors[SLOPES]), numbers[LEVEL]
        value = value if arma.figures[CONDITION] < WORST_CONDITION else -math.inf
        _each(PULL_BACK, arma, coefficients, vectors[TRIAL], vectors[SLOPES])
        promise = quasi_newton.advance(vectors, numbers, value, LONGEST_STEP)
        if has_settled(numbers[LEVEL], abs(value - before), promise, rival):
            return True
    return False


@helper
def _falls_away(arma: Arma, coefficients: Floats, i: int, level: float, near: float) -> bool:
    """Whether the likelihood falls on both sides along one coefficient, deep or to a wall, past no promising peak.

    The first loss on each side is at most `near`.
    """
    origin, none, first = coefficients[i], coefficients[:0], 2 / math.sqrt(arma.series.shape[1])
    for side in range(2):
        reached, loss, step, walled, rising = 0.0, 0.0, first, False, False
        for _ in range(MOST_STEPS):
            coefficients[i], fallen = origin + (1 - 2 * side) * (reached + step), math.nan
            if _each(CHECK, arma, coefficients, coefficients, coefficients):
                fallen = level - log_likelihood(arma, coefficients, 0.0, none)
            coefficients[i] = origin
            if fallen < -NEGLIGIBLE or (rising and fallen > loss + NEGLIGIBLE):
                return False
            if math.isnan(fallen):
                step, walled = step / STRIDE, True
            elif not reached and fallen > near:
                first = step = step * math.sqrt(near / 1.5 / fallen)  # as on a parabola
            elif fallen > DEEP or (walled and abs(fallen - loss) < NEGLIGIBLE):
                break
            else:
                reached, loss, rising = reached + step, fallen, rising or fallen < min(loss, PROMISING) - NEGLIGIBLE
                step = step if walled else (STRIDE - 1) * reached
    return True


@kernel
@on_lanes
def _run(
    task: int,
    arrays: tuple[Floats, Ints, Floats, Floats, Floats],
    coefficients: Floats,
    vectors: Floats,
    numbers: Floats,
    count: int,
    given: float,
) -> float:
    """One kernel has every task, so that the likelihood is compiled once."""
    arma = Arma(*arrays)
    if task == REGRESS:
        return 1.0 * regress_on_lags(arma, coefficients)
    if task == CONFIRM:
        return 1.0 * _falls_away(arma, coefficients, count, numbers[LEVEL], given)
    if task <= GRADIENT:
        return log_likelihood(arma, coefficients, given, vectors[SLOPES][: len(coefficients) * task])
    if task == BEGIN:
        _each(PLACE, arma, coefficients, vectors[TRIAL], vectors[SLOPES])
        quasi_newton.restart(vectors, numbers, vectors[SLOPES])
    settled = _climb(arma, coefficients, vectors, numbers, given, count)
    _each(UNFOLD, arma, coefficients, vectors[BEST], vectors[SLOPES])
    return 1.0 * settled


class Peak(NamedTuple):
    level: float
    coefficients: Floats
    iterations: int
    flat: bool  # whether its slope is zero


class ArmaSearch:
    """For one series y, more than twice as long as its longest lag. `counts` has the length of each polynomial."""

    def __init__(self, y: Floats, counts: list[int], period: int) -> None:
        self._arma = new_arma(y, counts, period)
        self._arrays: Any = tuple(self._arma)
        *self._edges, _, q, m = self._arma.orders.tolist()
        self._size, self._count = sum(counts), len(y)
        self._vectors, self._numbers = quasi_newton.new_climb(self._size)
        # Chosen once: compiling part of the way through would cost more than finishing as Python.
        self._run = _run.for_work((len(y) * (q + 2) + 10 * m * m + 300) * CALLS_PER_COEFFICIENT * (self._size + 1))

    def _call(self, task: int, coefficients: Floats, count: int = 0, given: float = 0.0) -> float:
        return self._run(task, self._arrays, coefficients, self._vectors, self._numbers, count, given)

    def evaluated(self, coefficients: Floats, var: float, slopes: bool) -> tuple[float, float, Floats]:
        """The log-likelihood, which is NaN if it would lose digits; the sum of squares; and any slopes."""
        value, figures = self._call(GRADIENT if slopes else VALUE, coefficients, 0, var), self._arma.figures.tolist()
        return value if figures[CONDITION] < WORST_CONDITION else math.nan, figures[SQUARES], self._vectors[SLOPES]

    def _climbed(self, coefficients: Floats, rival: float, max_iter: int, bar: Progress) -> Peak:
        """A climb that crawls towards a unit root is given up."""
        task, level, steps = BEGIN, -math.inf, 0
        while True:
            settled = self._call(task, coefficients, min(max_iter - steps, BATCH), rival)
            numbers = self._numbers.tolist()
            task, gain, level, steps = CLIMB, numbers[LEVEL] - level, numbers[LEVEL], int(numbers[STEPS])
            if settled or steps >= max_iter or gain < NEGLIGIBLE / 10:
                slope = max(map(abs, self._vectors[BEST_SLOPES].tolist()), default=0) / math.sqrt(self._count)
                return Peak(level, coefficients, steps, slope < LEVEL_SLOPE)
            bar.advance(BATCH)

    def _starts(self) -> Iterator[Floats]:
        if self._size and self._call(REGRESS, regressed := np.empty(self._size)):
            yield regressed
        for ar, ma, end in self._edges[:3], self._edges[2:]:
            for factor in BANDS + BROAD_BANDS * (self._size > FEW_COEFFICIENTS):
                cancels = len(factor) <= ma - ar
                if len(factor) <= end - ma and (cancels or end - ma > 1):
                    start = [0.0] * self._size
                    start[ma : ma + len(factor)] = factor
                    if cancels:
                        start[ar : ar + len(factor)] = [-coefficient for coefficient in factor]
                    yield np.array(start)

    def peaks(self, hint: Floats, max_iter: int, bar: Progress) -> list[Peak]:
        """Where each start leads. The first is the highest, and the only one that is found closely."""
        peaks: list[Peak] = []
        for start in [*self._starts(), hint.copy()]:
            rival = peaks[0].level if peaks else -math.inf
            peak = self._climbed(start, rival, max_iter, bar)
            peaks.insert(0 if peak.level > rival + ROUGHLY else len(peaks), peak)
        return peaks

    def confirms(self, peak: Peak) -> bool:
        """Whether no change of one coefficient gains. Where rounding may have stopped the climb, that is not enough."""
        self._numbers[LEVEL], near = self._call(VALUE, peak.coefficients), NEAR_A_PEAK if peak.flat else NEAR_ANYWHERE
        clear = self._arma.figures[CONDITION] < WORST_CONDITION / 2
        return bool(clear) and all(self._call(CONFIRM, peak.coefficients, i, near) for i in range(self._size))
