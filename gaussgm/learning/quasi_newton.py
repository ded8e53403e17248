"""The steps of every climb: BFGS with Powell's damping, which backtracks until a step gains.

The caller evaluates each trial point and asks for the next, so the same steps serve Python and kernels. With s the step
that gained, c the fall of the slopes over it and H the inverse curvature (Nocedal and Wright, 2006, 6.17 and 18.15):

    H = (I - s c' / s'c) H (I - c s' / s'c) + s s' / s'c,        next trial = best + H slopes
"""

import math

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.runtime import helper, kernel

# The rows of a climb's `vectors`. H follows them.
TRIAL, SLOPES, BEST, BEST_SLOPES, DIRECTION, FALL, PUSHED, INVERSE = range(8)
# Its `numbers`: the value at BEST, the slope along DIRECTION, the share of DIRECTION being tried, and the steps taken.
LEVEL, RISE, SHARE, STEPS = range(4)
# One step may lower the curvature along itself to this share, and no further. That keeps H definite.
LEAST_CURVATURE = 0.2
# A step that does not gain is cut to no less than this share.
LEAST_CUT = 0.1


def new_climb(size: int) -> tuple[Floats, Floats]:
    """Its `vectors` and `numbers`. The first trial is zero, and H the identity."""
    return np.eye(INVERSE + size, size, -INVERSE), np.array([-math.inf, 0.0, 0.0, 0.0])


@helper
def restart(vectors: Floats, numbers: Floats, units: Floats) -> None:
    """From TRIAL, where the coordinates have about these standard errors."""
    numbers[LEVEL], numbers[RISE], numbers[SHARE], numbers[STEPS] = -math.inf, 0.0, 0.0, 0.0
    for i in range(len(units)):
        vectors[BEST, i] = vectors[TRIAL, i]
        for j in range(len(units)):
            vectors[INVERSE + i, j] = units[i] * units[i] if i == j else 0.0


@helper
def _times_inverse(vectors: Floats, source: int, target: int) -> float:
    """Set one row to H times another, and return their product."""
    product = 0.0
    for i in range(vectors.shape[1]):
        total = 0.0
        for j in range(vectors.shape[1]):
            total += vectors[INVERSE + i, j] * vectors[source, j]
        vectors[target, i] = total
        product += total * vectors[source, i]
    return product


@helper
def _learn_curvature(vectors: Floats, rise: float, share: float) -> None:
    direction, fall, pushed, size = vectors[DIRECTION], vectors[FALL], vectors[PUSHED], vectors.shape[1]
    bend = rise
    for i in range(size):
        bend -= direction[i] * vectors[SLOPES, i]
    expected = share * rise
    trust = 1.0 if bend >= LEAST_CURVATURE * expected else (1 - LEAST_CURVATURE) * expected / (expected - bend)
    bend = max(bend, LEAST_CURVATURE * expected)
    for i in range(size):
        fall[i] = (trust + (1 - trust) * share) * vectors[BEST_SLOPES, i] - trust * vectors[SLOPES, i]
    weight = share + _times_inverse(vectors, FALL, PUSHED) / bend
    for i in range(size):
        along, across = (weight * direction[i] - pushed[i]) / bend, direction[i] / bend
        for j in range(size):
            vectors[INVERSE + i, j] += along * direction[j] - across * pushed[j]


@helper
def advance(vectors: Floats, numbers: Floats, value: float, longest: float) -> float:
    """Given the value and the SLOPES at TRIAL, move TRIAL on. Returns what that would gain to first order.

    An impossible trial has the value -inf. No coordinate moves by more than `longest`.
    """
    gain, share, size = value - numbers[LEVEL], numbers[SHARE], vectors.shape[1]
    if gain > 0:
        if share:
            _learn_curvature(vectors, numbers[RISE], share)
            numbers[STEPS] += 1
        for i in range(size):
            vectors[BEST, i], vectors[BEST_SLOPES, i] = vectors[TRIAL, i], vectors[SLOPES, i]
        numbers[LEVEL], numbers[RISE], share = value, _times_inverse(vectors, SLOPES, DIRECTION), 1.0
        for i in range(size):
            share = min(share, longest / abs(vectors[DIRECTION, i]))
    elif share:
        top = 0.5 / (1 - gain / (share * numbers[RISE]))  # of the parabola
        share *= top if top > LEAST_CUT else LEAST_CUT
    for i in range(size):
        vectors[TRIAL, i] = vectors[BEST, i] + share * vectors[DIRECTION, i]
    numbers[SHARE] = share
    return float(share * numbers[RISE])


@kernel
def advanced(vectors: Floats, numbers: Floats, value: float) -> float:
    return advance(vectors, numbers, value, math.inf)
