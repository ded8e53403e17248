"""The volume of the part of a diffuse start that y determines, which is a constant in the log-likelihood.

The flat prior is the limit of N(0, k I) on the diffuse states. What is left of it at any step is k times a sum of
sources, the *prior*. A determining reading has the variance k F under it, and adds log(F) / 2 to the log of the volume.

Over a gap, a mode that decays falls any distance behind one that lasts. So the terms are kept in a triangle, heaviest
first, and a term's deviation is held as its logarithm, in `keys`.
"""

import math

from gaussgm.core.arrays import Floats, Ints
from gaussgm.kalman.vectors import assign, dot_sizes, fill, transpose
from gaussgm.kalman.weighted import EXACT_CANCELLED, Stack, largest_entry, product, rotate, swap, transform
from gaussgm.runtime import helper

# The logarithm of a ratio of variances that float64 can hold.
WIDEST = 690.0


@helper
def _heaviest(prior: Stack, first: int, end: int) -> int:
    """The term whose lead has the largest deviation, or -1 if there are no leads."""
    best, most = -1, -math.inf
    for j in range(first, end):
        if prior.leads[j] != 0.0 and prior.keys[j] + math.log(abs(prior.leads[j])) > most:
            best, most = j, prior.keys[j] + math.log(abs(prior.leads[j]))
    return best


@helper
def _gather(prior: Stack, heaviest: int, first: int, end: int) -> None:
    """Rotate the leads of these terms into the heaviest, which then comes first."""
    leads, keys, lead = prior.leads, prior.keys, prior.leads[heaviest]
    swap(prior, first, heaviest)
    leads[heaviest] = leads[first]
    keys[first] += math.log(abs(lead))
    for i in range(len(prior.units)):
        prior.vectors[first, i] /= lead
        prior.sizes[first, i] = 0.0
    prior.weights[first] = 1.0
    for j in range(first + 1, end):
        if leads[j] != 0.0:
            held, prior.weights[j] = prior.weights[first], math.exp(min(2.0 * (keys[j] - keys[first]), WIDEST))
            rotate(prior, first, j, leads[j], True, EXACT_CANCELLED)
            keys[j] += 0.5 * math.log(held / prior.weights[first])
    keys[first] += 0.5 * math.log(prior.weights[first])


@helper
def move(
    prior: Stack, first: int, A: Floats, free: Floats, pivots: Ints, matrix: Floats, before: Floats
) -> tuple[float, float]:
    """Take the terms from `first` on through a step that the `free` sources have taken. The last two are scratch.

    They are put back in the span of those, whose rank is known, and then in a triangle. Returns the log of the
    smallest deviation, and that of their product on the scale of the `units`.
    """
    vectors, end, least, total = prior.vectors, len(prior.vectors) - 1, 0.0, 0.0
    transpose(matrix, A)
    transform(prior, first, end, matrix, before)
    fill(matrix, 0.0)
    for k in range(len(free)):
        assign(matrix[pivots[k]], free[k])
    transform(prior, first, end, matrix, before)
    for p in range(first, end):
        for j in range(p, end):
            prior.leads[j] = dot_sizes(vectors[j], prior.units)
        heaviest = _heaviest(prior, p, end)
        if heaviest < 0:
            break
        i = largest_entry(prior, heaviest)
        for j in range(p, end):
            prior.leads[j] = vectors[j, i]
        _gather(prior, heaviest, p, end)
        least, total = min(least, prior.keys[p]), total + prior.keys[p] + math.log(prior.units[i])
    return least, total


@helper
def determine(prior: Stack, first: int, row: Floats) -> float:
    """Take in a determining reading, which uses up the first term. Returns log(F) / 2.

    A lead that may be rounding counts only if no other is clear: on a heavy term it would hide those of the light ones.
    """
    end = len(prior.vectors) - 1
    for tolerance in (EXACT_CANCELLED, 0.0):
        for j in range(first, end):
            lead, terms = product(prior.vectors[j], row)
            prior.leads[j] = lead if abs(lead) > tolerance * terms else 0.0
        heaviest = _heaviest(prior, first, end)
        if heaviest >= 0:
            _gather(prior, heaviest, first, end)
            return float(prior.keys[first])
    return math.nan
