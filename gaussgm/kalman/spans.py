"""Smoothing one long series on several threads, each of which takes a span of its steps.

Only r and N go from step to step, and they cost less than V = P - P N P. So every thread starts at the end of the
series, and passes over the later spans with r and N alone. All of them do the same arithmetic as one thread would, so
the result does not depend on how many there are.
"""

import numpy as np

from gaussgm.core.arrays import Floats, Ints
from gaussgm.kalman import maps, records
from gaussgm.kalman.workspace import Fields
from gaussgm.runtime.threads import usable_cores

# The least work of P N P, in multiply-adds, that repays a thread. About so much passes before one has started.
WORK_PER_SPAN = 20_000_000
# A further thread must take at least this share of the steps that the first does.
LEAST_SHARE = 0.25
# In multiply-adds for each entry of a matrix: what a product takes beyond its own, and a reading. Then a whole step.
HANDLING, READING, OVERHEAD = 25, 9, 12_000


def shares_for(transition: Floats, sensors: int, steps: int) -> Floats:
    """The lengths of spans on which the threads would end together, the earliest first. There may be just one."""
    d = transition.shape[-1]
    product = (1.5 * d + HANDLING) * d * d
    threads = min(usable_cores(), 1 + int(steps * product / WORK_PER_SPAN))
    passing = (HANDLING * d * d if maps.is_sparse(transition) else product) + READING * sensors * d * d + OVERHEAD
    shares: Floats = (product / (passing + product)) ** np.arange(threads)[::-1]
    shares = shares[shares >= LEAST_SHARE]
    shares[0] += 2 * WORK_PER_SPAN / max(steps * (passing + product), 1.0)  # the caller's thread has a head start
    return shares


def cut(cursor: Fields, shared: Ints, transition: Floats, sensors: int) -> Fields:
    """A cursor for each span, the earliest first. Steps that share settled covariances stay together."""
    steps = np.arange(cursor["switch"], len(shared))
    unsettled = steps[shared[cursor["switch"] :] == steps]
    shares = shares_for(transition, sensors, len(unsettled))
    firsts = np.unique(unsettled[(len(unsettled) * (shares.cumsum() - shares) / shares.sum()).astype(np.int64)])
    spans = np.repeat(cursor, len(firsts))
    spans["switch"], spans["passed"][:-1] = firsts, len(shared) - firsts[1:]
    return spans


def join(cursor: Fields, spans: Fields) -> None:
    """The series stands where its earliest span does, or goes back for the latest step that was not trusted."""
    cursor["stage"], cursor["at"] = spans["stage"][0], cursor["switch"]
    if (spans["stage"] == records.FILTERING_ROWS).any():
        cursor["stage"], cursor["earliest_switch"] = records.FILTERING_ROWS, spans["earliest_switch"].max()
