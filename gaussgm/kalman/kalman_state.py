"""What the Kalman kernels work on.

A vague or diffuse part of x[0] never enters the covariance P, where it would swamp every other digit. It is a vector
of k unknowns s. `means` has one row for each data set and then one for each unknown, so that x ~ N(mean + s @ loadings,
P). What is known of s is the k rows of `start`, [U q D]: U is unit upper triangular, and the components of U s are
independent, with means q and variances D. D is inf where nothing is known, and 0 where it is known exactly.
"""

from typing import NamedTuple

from gaussgm.core.arrays import Floats
from gaussgm.models.system_parts import Parts as Parts
from gaussgm.runtime import matrix_at, viewer

# Fields of `totals`. UNKNOWNS is k, until the loadings have decayed to nothing. UNRESOLVED is the last step at which
# a variance cancelled to rounding, which is right only if some observation noise is zero. VANISHED is set when an
# unknown's loadings underflow before anything has been learned of it. FALLING is set after a steep update, and
# d more fields then hold the largest variances since that run of steep updates began.
TOTALS = 7
LOG_LIKELIHOOD, UNKNOWNS, LOADED_STEPS, UNRESOLVED, UPDATES, VANISHED, FALLING = range(TOTALS)
# What the filter records.
NOTHING, FILTERED, PREDICTED, FOR_SMOOTHER = range(4)
SPARE_MATRICES = 11

# Against the terms that each is the sum of.
ZERO_VARIANCE, ZERO_LOADING = 1e-14, 1e-11
FOUR_DIGITS_LEFT = 1e-12


class Belief(NamedTuple):
    means: Floats
    cov: Floats
    start: Floats
    totals: Floats
    sensitivity: Floats  # of the observations to each state: puts loadings into common units


class Record(NamedTuple):
    """By step. The filter alone fills `start`; only the smoother needs the last three."""

    means: Floats
    cov: Floats
    loadings: Floats
    start: Floats
    whitened: Floats  # W C and W C P, where W whitens the innovation
    errors: Floats
    loading_errors: Floats


@viewer
def entry(stack: Floats, t: int, rows: int, columns: int) -> Floats:
    return matrix_at(stack, (t if len(stack) > 1 else 0) * rows * columns, rows, columns)
