"""The Kalman steps in row form, which keeps its digits whatever the variances.

Forwards, a belief is a sum of sources. Backwards, the later observations are a sum of rows. `weighted` has both, and
each step on the one is the mirror of a step on the other:

    sources   predict: multiply by A, add the noise's sources     condition: gather on an observed row
    rows      retrodict: multiply by A, add the observed rows     blur: gather on a source of noise

A belief's sides are one mean for each data set.
"""

import math
from typing import NamedTuple

from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.tolerances import CANCELLED, EPSILON
from gaussgm.kalman import diffuse, rounding
from gaussgm.kalman.diffuse import BLURRED, CLEAR, SHADOWS, Belief
from gaussgm.kalman.readings import Readings, aim, read
from gaussgm.kalman.vectors import add_scaled, assign, dot, dot_sizes, fill, transpose
from gaussgm.kalman.weighted import (
    EXACT_CANCELLED,
    NOISY_CANCELLED,
    Factor,
    Stack,
    compress,
    factorise,
    gather,
    product,
    put,
    take_factor,
    transform,
)
from gaussgm.kalman.workspace import Fields, Memory, entry, jitter, take, take_vector
from gaussgm.models.system_parts import Parts
from gaussgm.runtime import helper, inline

FINE, IMPOSSIBLE, OVERFLOW = range(3)

# Real leads shrink from one direction to the next, as the terms of a Taylor series do. If the last is within this
# factor of rounding, the next may be under it.
GAP = 1e5
# Rotations mix the sources' means in units of their deviations, so one of more than this would spoil the heavy ones'.
FAR = 1024.0


class Motion(NamedTuple):
    """Scratch space for going from one step to another."""

    noise: Factor
    matrix: Floats
    before: Floats
    shift: Floats  # (sides, d)
    mean: Floats


@inline
def take_motion(memory: Memory, at: int, d: int, sides: int) -> tuple[Motion, int]:
    noise, at = take_factor(memory, at, d)
    matrix, at = take(memory, at, d, d)
    before, at = take(memory, at, d, d)
    shift, at = take(memory, at, sides, d)
    mean, at = take_vector(memory, at, d)
    return Motion(noise, matrix, before, shift, mean), at


@helper
def split_noise(noise: Factor, covs: Floats, roots: Floats, t: int, units: Floats) -> None:
    """The sources of step t's noise: the rows of its root if there are `roots`, and otherwise from its cov."""
    d = len(units)
    assign(noise.vectors, entry(roots if len(roots) else covs, t, d, d))
    for i in range(d):
        noise.priority[i] = units[i] * units[i]
        noise.variances[i] = dot_sizes(noise.vectors[i], units) > 0.0
    if not len(roots):
        factorise(noise, d)


@helper
def mean_of(sources: Stack, side: int, mean: Floats) -> None:
    fill(mean, 0.0)
    for j in range(len(mean)):
        add_scaled(mean, sources.sides[j, side], sources.vectors[j])


@helper
def _complete(sources: Stack, count: int, pivots: Ints) -> None:
    """Add sources of no variance until there is one for each state."""
    for i in range(len(pivots)):
        missing = count < len(pivots)
        for j in range(count if missing else 0):
            missing &= pivots[j] != i
        if missing:
            fill(sources.vectors[count], 0.0)
            fill(sources.sides[count], 0.0)
            sources.vectors[count, i], sources.weights[count], pivots[count] = 1.0, 0.0, i
            count += 1


@helper
def tidy(belief: Belief, tally: Fields, count: int, shift: Floats) -> None:
    """Reduce `count` sources to a triangle of d, and add `shift` to the mean.

    The mean is kept as the sources' own means. If it has grown along a heavy source, it then falls with that source's
    variance, by a product rather than a difference. A mean that is FAR from 0 goes round by way of `shift`.

    So does the mean of a source with no variance, which then makes way for one along a state. Left to turn with the
    system, it would hold a small state as a difference of large ones, such as a slope in the rounding of its level.
    """
    sources, pivots, d = belief.sources, belief.pivots, len(belief.pivots)
    for j in range(tally["free"], count):
        bound = FAR * math.sqrt(sources.weights[j])
        for c in range(len(shift)):
            if abs(sources.sides[j, c]) > bound:
                add_scaled(shift[c], sources.sides[j, c], sources.vectors[j])
                sources.sides[j, c] = 0.0
        if not bound:
            fill(sources.vectors[j], 0.0)
    if tally["free"]:
        diffuse.separate(belief, tally, count)
    _complete(sources, compress(sources, tally["free"], count, pivots, True), pivots)
    for j in range(d):
        fill(sources.sizes[j], 0.0)
        for c in range(len(shift)):
            part = shift[c, pivots[j]]
            if part != 0.0:
                add_scaled(shift[c], -part, sources.vectors[j])
            sources.sides[j, c] = 0.0 if j < tally["free"] else sources.sides[j, c] + part


@helper
def predict(belief: Belief, tally: Fields, A: Floats, shift: Floats, motion: Motion) -> None:
    """x' = A x + shift + noise: multiply each source by A, and add those of `motion.noise`."""
    sources, d = belief.sources, len(A)
    if tally["free"]:
        diffuse.move_shadows(belief, tally, A, motion.matrix, motion.before)
    transpose(motion.matrix, A)
    transform(sources, 0, d, motion.matrix, motion.before)
    assign(motion.shift, shift)
    for i in range(d):
        motion.mean[i] = abs(shift[0, i])
        for j in range(0 if shift[0, i] == 0.0 and diffuse.is_copy(A[i]) else d):
            motion.mean[i] += sources.sizes[j, i] * abs(sources.sides[j, 0])
    rounding.carry(belief.rounding, A, motion.mean, tally["unchecked"], motion.shift[0], motion.before)
    tally["unchecked"] += 1
    count = d
    for i in range(d):
        if motion.noise.variances[i] > 0.0:
            put(sources, count, motion.noise.vectors[i], motion.noise.variances[i])
            count += 1
    tidy(belief, tally, count, motion.shift)
    if tally["free"]:
        diffuse.move_prior(belief, tally, A, motion.matrix, motion.before)
        for j in range(tally["free"]):  # an error along a free source is none, and could grow without bound
            fill(motion.mean, 0.0)
            motion.mean[belief.pivots[j]] = 1.0
            rounding.correct(belief.rounding, motion.mean, sources.vectors[j], 0.0, 0.0)


@inline
def _find_leads(stack: Stack, count: int, other: Floats, tolerance: float) -> None:
    for j in range(count):
        lead, terms = product(stack.vectors[j], other)
        real = abs(lead) > tolerance * terms
        stack.leads[j], stack.keys[j] = (
            (lead, abs(lead) / dot_sizes(stack.vectors[j], stack.units)) if real else (0.0, 0.0)
        )


@helper
def _choose_free(belief: Belief, free: int, row: Floats, precision: float) -> int:
    """The free source that this row determines, or -1. The others are left out of the gathering."""
    sources, chosen, best = belief.sources, -1, 0.0
    for j in range(free):
        if sources.keys[j] > best:
            noise = 0.0
            if precision:
                noise = diffuse.noise_in(belief, j, row, precision) + diffuse.shadow_of(belief, j, row)
            if abs(sources.leads[j]) > CLEAR * noise:
                chosen, best = j, sources.keys[j]
        sources.keys[j] = 0.0
    if chosen >= 0:
        sources.keys[chosen] = best
    return chosen


@helper
def _is_doubtful(belief: Belief, free: int, chosen: int, row: Floats, variance: float) -> bool:
    """Whether the real leads on this row come too near the rounding in those of the free sources."""
    sources, haze, signal, possible = belief.sources, 0.0, variance, variance
    for j in range(len(row)):
        lead, terms = product(sources.vectors[j], row)
        if j < free and j != chosen and terms > 0.0:
            noise = CLEAR * (diffuse.shadow_of(belief, j, row) + EPSILON * terms)
            haze = max(haze, noise / terms if noise < terms else CLEAR * EPSILON)
        elif j >= free:
            signal += sources.weights[j] * lead * lead
            possible += sources.weights[j] * terms * terms
    if chosen >= 0:
        lead, terms = product(sources.vectors[chosen], row)
        signal, possible = lead * lead, terms * terms
    margin = min(GAP * haze, 1.0 / GAP)
    return bool(0.0 < signal < possible * margin * margin)


@helper
def _correct_free(belief: Belief, free: int, chosen: int, lead: float, row: Floats, precision: float) -> None:
    """source -= gain (row @ source), for those that stay free. If that lead is rounding, this stops it building up."""
    sources, shadows = belief.sources, belief.shadows
    gain = sources.vectors[len(sources.weights) - 1]
    for j in range(free):
        if j != chosen:
            noise = diffuse.noise_in(belief, j, row, precision)
            for s in range(SHADOWS):
                own = shadows[SHADOWS * j + s]
                if chosen >= 0:
                    add_scaled(own, -sources.leads[j] / lead, shadows[SHADOWS * chosen + s])
                add_scaled(own, noise * jitter(s + SHADOWS * j, free) - dot(own, row), gain)
            diffuse.subtract(belief, j, sources.leads[j], gain)


@helper
def condition(
    belief: Belief, tally: Fields, row: Floats, variance: float, errors: Floats, precision: float, may_determine: bool
) -> float:
    """Take in row x = target + noise. `errors` come in as the targets, and leave as the innovations.

    The noise is one more source, whose lead is 1 and whose mean is minus the target. Gathering every lead into it
    leaves a source that is known to be 0, and others that are independent of it. Its vector is the gain.

    `precision` is the row's own, or 0 if every lead on a free source is known to be real. Returns the innovations'
    variance, which is inf if the row determined a free source.
    """
    sources, d, free = belief.sources, len(row), tally["free"]
    last = len(sources.weights) - 1
    _find_leads(sources, d, row, NOISY_CANCELLED if variance > 0.0 else EXACT_CANCELLED)
    chosen = _choose_free(belief, free, row, precision if may_determine else math.inf) if free else -1
    if free:
        tally["doubtful"] = free > (chosen >= 0) and _is_doubtful(belief, free, chosen, row, variance)
    fill(sources.vectors[last], 0.0)
    fill(sources.sizes[last], 0.0)
    sources.weights[last] = variance
    for c in range(len(errors)):
        sources.sides[last, c] = -errors[c]
    gather(sources, d, True, NOISY_CANCELLED if variance > 0.0 else CANCELLED)
    for c in range(len(errors)):
        errors[c] = -sources.sides[last, c]
    if free:
        _correct_free(belief, free, chosen, sources.leads[max(chosen, 0)], row, precision)
        if chosen >= 0:
            tally["log_stretch"] += math.log(abs(sources.leads[chosen]))
            tally["free"] -= 1
            diffuse.swap_free(belief, chosen, free - 1)
        diffuse.shorten_shadows(belief, tally["free"])
    return float(sources.weights[last])


@helper
def _repeats(belief: Belief, free: int, row: Floats) -> bool:
    """Whether a row with no noise is predicted exactly."""
    sources = belief.sources
    _find_leads(sources, len(row), row, EXACT_CANCELLED)
    for j in range(free, len(row)):
        if sources.weights[j] * sources.leads[j] * sources.leads[j] > 0.0:
            return False
    return _choose_free(belief, free, row, EPSILON) < 0


@helper
def _agrees(
    belief: Belief, row: Floats, target: float, error: float, mean: Floats, transitions: Floats, t: int
) -> bool:
    """Whether an exact prediction and its reading, which has this `error`, differ by no more than their rounding.

    That includes the rounding of the time t, which is all that shows where a wave crosses zero.
    """
    sources, d = belief.sources, len(row)
    mean_of(sources, 0, mean)
    if t:
        A = entry(transitions, t - 1, d, d)
        for i in range(d):
            error += EPSILON * t * abs(row[i]) * (product(A[i], mean)[1] - abs(A[i, i] * mean[i]))
    for j in range(d):
        error += EPSILON * product(sources.vectors[j], row)[1] * abs(sources.sides[j, 0])
    return rounding.agrees(belief.rounding, row, mean, target - dot(row, mean), error, t)


@helper
def _possible_variance(sources: Stack, free: int, row: Floats) -> float:
    """That of row @ x if no terms cancelled."""
    total = 0.0
    for j in range(free, len(row)):
        terms = product(sources.vectors[j], row)[1]
        total += sources.weights[j] * terms * terms
    return total


@helper
def is_finite(sources: Stack, free: int) -> bool:
    total = 0.0
    for j in range(sources.vectors.shape[1]):
        total += sources.sides[j, 0] + (sources.weights[j] if j >= free else 0.0)
    return math.isfinite(total)


@inline
def update(
    belief: Belief, tally: Fields, readings: Readings, parts: Parts, t: int, y: Floats, precisions: Floats, mean: Floats
) -> int:
    """Condition on y[t], of shape (data sets, sensors). `precisions` get 1 over each innovation's variance.

    Returns FINE, or what went wrong. Only a single data set can be IMPOSSIBLE, as several are random draws.
    """
    sources, (sets, p) = belief.sources, y.shape
    aim(readings, parts, t, y, sources.units)
    for i in range(p):
        size = EPSILON * (abs(y[0, i]) + abs(entry(parts.offset, t, 1, p)[0, i]))
        for s in range(SHADOWS):
            readings.targets[i, sets + s] = size * jitter(SHADOWS * t + s, i)
    read(readings, parts, t, y)
    if not is_finite(sources, tally["free"]):
        return OVERFLOW
    for i in range(p):
        if not readings.seen[i]:
            continue
        row, errors, free, error = readings.rows[i], readings.targets[i, :sets], tally["free"], 0.0
        for s in range(SHADOWS):
            error = max(error, abs(readings.targets[i, sets + s]))
        if readings.variances[i] == 0.0 and _repeats(belief, free, row):
            variance, tally["unchecked"] = 0.0, 0
            if sets == 1 and not _agrees(belief, row, errors[0], error, mean, parts.transition, t):
                return IMPOSSIBLE
        else:
            possible = _possible_variance(sources, free, row) if tally["shaken"] else 0.0
            variance = condition(belief, tally, row, readings.variances[i], errors, EPSILON, True)
            rounding.correct(belief.rounding, row, sources.vectors[len(sources.weights) - 1], error * error, 0.0)
            tally["shaken"] |= tally["doubtful"]
            if tally["shaken"]:
                tally["clarity"] = math.sqrt(variance / (variance + possible)) if variance < math.inf else 0.0
                tally["blurred"] = t + 1 if tally["clarity"] < BLURRED else tally["blurred"]
                tally["lost"] = t + 1 if diffuse.is_lost(tally) else tally["lost"]
        precisions[i] = 1.0 / variance if variance > 0.0 else math.inf
        if tally["free"] < free:
            diffuse.span(belief, tally, row, t)
        elif variance > 0.0:
            tally["count"] += 1
            tally["squares"] += errors[0] / variance * errors[0]
            tally["log_det"] += math.log(variance)
    return FINE if math.isfinite(tally["squares"] + tally["log_det"]) else OVERFLOW


@helper
def blur(rows: Stack, count: int, shift: Floats, noise: Factor) -> None:
    """Turn rows on x' = u + shift + noise into rows on u.

    Each source of noise is an unknown, with one row of its own that says it is near 0. Gathering every lead into that
    row leaves the others free of it.
    """
    last, d = len(rows.weights) - 1, len(noise.variances)
    for j in range(count):
        for c in range(len(shift)):
            rows.sides[j, c] -= dot(rows.vectors[j], shift[c])
        fill(rows.sizes[j], 0.0)
    for i in range(d):
        if noise.variances[i] > 0.0:
            _find_leads(rows, count, noise.vectors[i], NOISY_CANCELLED)
            fill(rows.vectors[last], 0.0)
            fill(rows.sides[last], 0.0)
            fill(rows.sizes[last], 0.0)
            rows.weights[last] = 1.0 / noise.variances[i]
            gather(rows, count, False, CANCELLED)
