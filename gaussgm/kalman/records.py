"""Where each series stands, and what the forward pass leaves for the backward one.

A series is in row form up to its `switch`, and in covariance form from there on. It goes through the stages in order.
When the covariance form is not trusted at some step, the switch moves beyond it and the series goes back.
"""

from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Bools, Floats, Ints
from gaussgm.kalman.workspace import Fields
from gaussgm.runtime import inline

FAILED, FILTERING_ROWS, FILTERING_COVARIANCES, SMOOTHING_COVARIANCES, SMOOTHING_ROWS, DONE = range(-1, 5)
# What the filter records.
NOTHING, FILTERED, PREDICTED, FOR_SMOOTHER = range(4)

CURSOR = np.dtype(
    [
        ("first", np.int64),  # the row of y at which the series starts
        ("length", np.int64),
        ("origin", np.int64),  # the first step that is recorded
        ("place", np.int64),  # the row of the record for that step
        ("stage", np.int64),
        ("at", np.int64),  # forwards, the next step; backwards, the last one done
        ("switch", np.int64),
        ("earliest_switch", np.int64),
        ("before", np.int64),  # how many of the first steps are other threads' to record
        ("after", np.int64),  # and of the last
        ("fault", np.int64),  # what went wrong, if it FAILED
        ("rows", np.int64),  # how many stand for the later observations
        ("determined", np.int64),  # how many free sources those determine
        ("blurred", np.int64),  # how many steps lead up to the last whose smoothed law lost digits in row form
        ("lost", np.int64),  # the same for those that have none left
        ("count", np.int64),  # these three as in a tally, over both forms; log_det includes the diffuse start's volume
        ("squares", np.float64),
        ("log_det", np.float64),
    ],
    align=True,
)


class Record(NamedTuple):
    """By step. A stack of length 1 holds the latest step only, and an empty one is not wanted."""

    means: Floats  # (steps, data sets, d)
    cov: Floats  # in row form, a root of it: the sources, as rows
    cross: Floats
    precisions: Floats  # (steps, 1, p): of the innovations


class Gains(NamedTuple):
    """What the covariance form adds, by step. Where it has settled, the steps share the entries of an earlier one."""

    shared: Ints  # that step, whose `cov`, `precisions` and `gains` hold
    gains: Floats  # (steps, p, d)
    errors: Floats  # (steps, data sets, p): times their precisions
    probes: Floats  # (steps, 1, d + p): the probe and its errors


class Free(NamedTuple):
    """By step from the origin, and then by series: the free sources."""

    counts: Ints
    doubtful: Bools
    sources: Floats  # (steps, series, diffuse states, 1 + SHADOWS, d): each, then its shadows


@inline
def is_own(cursor: Fields, shared: int) -> bool:
    """Whether this thread records a step. Those that share a row of the record all go with the first of them."""
    return bool(cursor["before"] <= shared - cursor["place"] < cursor["length"] - cursor["after"])


@inline
def retreat(cursor: Fields, t: int, d: int) -> None:
    """Go back to the row form, and stay in it until well after step t, so that the work repeated stays linear."""
    cursor["stage"], cursor["at"], cursor["earliest_switch"] = FILTERING_ROWS, cursor["switch"], t + t // 2 + d + 2
