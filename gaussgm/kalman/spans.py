"""Smoothing one long series on several threads, each of which takes a span of its steps.

The recursions for P, r and N go from step to step, but they cost less than recording P and finding V = P - P N P. So
every thread runs the whole filter, and goes back from the end of the series, but records and smooths its own span only.
None waits for another. All do the same arithmetic as one thread would, so the result does not depend on their number.
"""

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.kalman import maps, records
from gaussgm.kalman.workspace import Fields
from gaussgm.runtime.threads import usable_cores

# The least work of P N P, in multiply-adds, that repays a thread.
WORK_PER_SPAN = 20_000_000
# The caller takes this much more, as the others start late.
HEAD_START = 90_000_000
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
    shares[0] += HEAD_START / max(steps * (passing + product), 1.0)
    return shares


def cut(cursor: Fields, shares: Floats) -> Fields:
    """A cursor for each span of the steps after the switch."""
    spans, first, length = np.repeat(cursor, len(shares)), int(cursor["switch"]), int(cursor["length"])
    bounds = first + ((length - first) / shares.sum() * shares.cumsum()[:-1]).astype(np.int64)
    spans["before"][1:], spans["after"][:-1] = bounds, length - bounds
    return spans


def join(cursors: Fields, spans: Fields) -> None:
    """The series stands where its earliest span does, or goes back for the latest step that was not trusted."""
    cursors[:], cursors["after"] = spans[:1], 0
    if records.FILTERING_ROWS in spans["stage"].tolist():
        cursors["stage"], cursors["at"] = records.FILTERING_ROWS, cursors["switch"]
        cursors["earliest_switch"] = spans["earliest_switch"].max()
