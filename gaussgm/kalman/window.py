"""The tracker's last few steps, kept so that it can smooth them and go over them again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats, Ints, transposed
from gaussgm.dense import small
from gaussgm.kalman.beliefs import Belief, Stepper, start_of
from gaussgm.kalman.long_precision import Law, LongPass, is_affordable
from gaussgm.kalman.passes import EMPTY, Passes
from gaussgm.kalman.running import Rows
from gaussgm.kalman.schedule import Move, View
from gaussgm.kalman.trail import Reading
from gaussgm.models.system_parts import Parts


class Step(NamedTuple):
    """What happened at one time."""

    predicted: Belief  # before any of its readings
    readings: tuple[Reading, ...]
    move: Move | None  # to the next, if there is one yet


def replayed(stepper: Stepper, steps: Sequence[Step], late: Reading | None) -> tuple[list[Step], Belief, int, float]:
    """The steps with one more reading in the first, the belief at their end, and the count and distance of all."""
    belief, done, count, distance = steps[0].predicted, list[Step](), 0, 0.0
    for _, readings, move in steps:
        if late and not done:
            readings = (*readings, late)
        done.append(Step(belief, readings, move))
        for view, y in readings:
            belief, seen, squares = stepper.update(belief, view, y)
            count, distance = count + seen, distance + squares
        if move:
            belief = stepper.predict(belief, move)
    return done, belief, count, distance


def _as_series(steps: Sequence[Step]) -> tuple[Passes, Ints]:
    """Also the row that each step has. A pass takes one reading at a step, so each further one gets a step at rest."""
    start, counts = start_of(steps[0].predicted), [max(len(step.readings), 1) for step in steps]
    rows, d, total = np.cumsum(counts) - 1, len(start.mean), sum(counts)
    p = max((len(y) for step in steps for _, y in step.readings), default=1)
    A, shift, Q = np.tile(np.eye(d), (total, 1, 1)), np.zeros((total, d)), np.zeros((total, d, d))
    C, offset, R = np.zeros((total, p, d)), np.zeros((total, p)), np.zeros((total, p, p))
    values = np.full((total, p), np.nan)
    for last, (_, readings, move) in zip(rows.tolist(), steps):
        for row, (view, y) in enumerate(readings, last + 1 - len(readings)):
            own = slice(len(y))
            (C[row, own], offset[row, own], R[row, own, own]), values[row, own] = view, y
        if move:
            A[last], shift[last], Q[last] = move.transition, move.shift, move.cov
    known = {row: step.move.root for row, step in zip(rows.tolist(), steps) if step.move and step.move.mixed}
    roots = transposed(small.square_root(Q)).copy() if known else EMPTY
    for row, root in known.items():
        roots[row] = root
    return Passes(Parts(A, shift, Q, C, offset, R), start, values, noise_roots=roots), rows


def _in_long_precision(passes: Passes, steps: Sequence[Step], now: Belief) -> list[Law] | None:
    """The smoothed laws, if any of these steps was taken in long precision."""
    first, (_, p, d) = steps[0].predicted, passes.parts.observation.shape
    beliefs = *(step.predicted for step in steps), now
    margins = [belief.sharp.margin for belief in beliefs if isinstance(belief, Rows) and belief.sharp]
    if not (margins and isinstance(first, Rows) and is_affordable(len(steps) - 2, d, p, max(margins))):
        return None
    return LongPass(passes.parts, passes.noise_roots, first.long_law(max(margins)), passes.y).smooth()


def smoothed(steps: Sequence[Step], now: Belief) -> tuple[Floats, Floats]:
    """The means and covs given every reading. `now` is the belief at their end."""
    passes, rows = _as_series(steps)
    if laws := _in_long_precision(passes, steps, now):
        means, covs = zip(*(laws[row].rounded() for row in rows))
        return np.array(means), np.array(covs)
    moments = passes.smooth()
    return moments.mean[rows], moments.cov[rows]


def first_seen_through(steps: Sequence[Step], now: Belief, view: View) -> tuple[Floats, Floats]:
    """The mean and cov of an observation at the first step, given every reading."""
    passes, _ = _as_series(steps)
    if laws := _in_long_precision(passes, steps, now):
        return laws[0].mapped(*view).rounded()
    mean, cov = passes.smooth().through(*(part[None] for part in view))
    return mean[0], cov[0]
