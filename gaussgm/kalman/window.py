"""The tracker's last few steps, kept so that it can smooth them and go over them again."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from gaussgm.core.arrays import Floats, Ints
from gaussgm.kalman.beliefs import Belief, Equation, Stepper, start_of
from gaussgm.kalman.moments import Moments
from gaussgm.kalman.passes import Passes
from gaussgm.models.system_parts import Parts

Reading: TypeAlias = tuple[Equation, Floats]


class Step(NamedTuple):
    """What happened at one time."""

    predicted: Belief  # before any of its readings
    readings: tuple[Reading, ...]
    move: Equation | None  # to the next, if there is one yet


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


def smoothed(steps: Sequence[Step]) -> tuple[Moments, Ints]:
    """The laws given every reading, and the row of them that each step has.

    The smoother takes one reading at a step, so each further one gets a step of its own, in which nothing moves.
    """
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
            A[last], shift[last], Q[last] = move
    return Passes(Parts(A, shift, Q, C, offset, R), start, values).smooth(), rows


def first_seen_through(steps: Sequence[Step], view: Equation) -> tuple[Floats, Floats]:
    """The mean and cov of an observation at the first step, given every reading."""
    mean, cov = smoothed(steps)[0].through(*(part[None] for part in view))
    return mean[0], cov[0]
