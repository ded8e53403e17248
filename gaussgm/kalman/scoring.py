"""The backward pass in covariance form when it finds the gradient, and not the smoothed laws."""

from typing import Any, NamedTuple

from gaussgm.core.arrays import Floats
from gaussgm.kalman import steps
from gaussgm.kalman.gradient import Gradient, Terms, add_terms, recorrelate, take_terms
from gaussgm.kalman.maps import set_map
from gaussgm.kalman.readings import aim
from gaussgm.kalman.records import SMOOTHING_COVARIANCES, Gains, Record
from gaussgm.kalman.smoother import (
    Backward,
    begin,
    curvature_has_settled,
    hand_over,
    is_watching,
    move_back,
    resume,
    take_backward,
)
from gaussgm.kalman.vectors import add_outer, add_scaled, assign, dot, fill, row_times
from gaussgm.kalman.workspace import Fields, Memory, entry, take, take_vector
from gaussgm.models.system_parts import Parts
from gaussgm.runtime import (
    inline,
    kernel,
    on_lanes,
)


class Scoring(NamedTuple):
    backward: Backward
    sensed: Terms  # of the readings
    observed: Terms  # of y
    curvature: Floats  # N, after the readings of this step
    links: Floats  # h of each reading, as `steps.recall_curvature` defines it
    slope: Floats  # r of the next step


@inline
def take_scoring(memory: Memory, at: int, d: int, p: int, correlated: int, columns: int) -> tuple[Scoring, int]:
    backward, at = take_backward(memory, at, d, p, correlated, 1)
    sensed, at = take_terms(memory, at, p, columns, d)
    observed, at = take_terms(memory, at, p, columns, d)
    curvature, at = take(memory, at, d, d)
    links, at = take(memory, at, p, d)
    slope, at = take_vector(memory, at, d)
    return Scoring(backward, sensed, observed, curvature, links, slope), at


@inline
def _score_readings(work: Scoring, cov: Floats, gains: Floats, precisions: Floats, wants_pull: bool) -> None:
    """Back through the readings, for N, D and K.

    With P as it was before reading i, K_i = P h_i. For a later reading j, D_ij = -gain_i h_j, and h_j gains c_i D_ij.
    """
    backward, terms, links, p = work.backward, work.sensed, work.links, len(work.links)
    readings, before, full = backward.readings, backward.smoothed, terms.curvature.shape[1] == p
    assign(backward.later.cov, work.curvature)
    assign(before, cov)
    fill(terms.curvature, 0.0)
    fill(terms.pull, 0.0)
    for i in range(p - 1, -1, -1):
        if readings.seen[i]:
            row = readings.rows[i]
            own = steps.recall_curvature(backward.later.cov, row, precisions[i], gains[i], links[i], backward.change)
            terms.curvature[i, i if full else 0] = own
            for j in range(i + 1, p if full else 0):
                if readings.seen[j]:
                    terms.curvature[i, j] = terms.curvature[j, i] = -dot(gains[i], links[j])
                    add_scaled(links[j], terms.curvature[i, j], row)
            if wants_pull:
                add_outer(before, 1.0 / precisions[i], gains[i], gains[i])
                row_times(terms.pull[i], links[i], before)


@inline
def _score_span(
    parts: Parts,
    y: Floats,
    cursor: Fields,
    record: Record,
    kept: Gains,
    work: Scoring,
    out: Gradient,
    end: int,
) -> None:
    backward, (p, d), settled = work.backward, work.links.shape, False
    later, readings, slope = backward.later, backward.readings, backward.later.means[0]
    for t in range(cursor["at"] - 1, end - 1, -1):
        place, moving = cursor["place"] + t, t + 1 < cursor["length"]
        shared = kept.shared[place]
        cov, mean = entry(record.cov, shared, d, d), entry(record.means, place, 1, d)[0]
        gains, errors = entry(kept.gains, shared, p, d), entry(kept.errors, place, 1, p)
        settled = settled and kept.shared[place + 1] == shared
        aim(readings, parts, t, entry(y, cursor["first"] + t, 1, p), backward.units)
        if moving and len(parts.transition) > 1:
            set_map(backward.transition, entry(parts.transition, t, d, d), False, False)
        if moving:
            assign(work.slope, slope)
            move_back(backward, work.curvature, cov, settled, len(out.transition) > 0)
        else:
            fill(work.curvature, 0.0)
        if len(out.transition) or len(out.observation):
            steps.smooth_mean(mean, cov, slope, backward.change)
        if moving:
            add_terms(out.transition, out.shift, out.process_cov, t, Terms(work.slope, later.cov, backward.pull), mean)
        for i in range(p - 1, -1, -1):
            seen = readings.seen[i]
            work.sensed.slope[i] = steps.recall_slope(slope, readings.rows[i], errors[0, i], gains[i]) if seen else 0.0
        if not settled:
            watching = is_watching(kept, place, t, moving, settled)
            if watching:
                assign(backward.earlier, later.cov)
            _score_readings(work, cov, gains, entry(record.precisions, shared, 1, p)[0], len(out.observation) > 0)
            settled = watching and curvature_has_settled(backward)
        terms = work.sensed
        if len(readings.noise.variances):
            terms = work.observed
            recorrelate(terms, work.sensed, readings.noise)
        add_terms(out.observation, out.offset, out.observation_cov, t, terms, mean)


@kernel
@on_lanes
def score_covariances(
    part_arrays: tuple[Floats, ...],
    y: Floats,
    cursors: Fields,
    laters: Floats,
    record_arrays: tuple[Floats, ...],
    gain_arrays: tuple[Any, ...],
    gradient_arrays: tuple[Floats, ...],
    memory: Memory,
    sizes: tuple[int, int, int, int],
    budget: int,
) -> int:
    """As `smooth_covariances`, but it adds to the gradient. The last size counts the columns of D."""
    parts, record, kept, done = Parts(*part_arrays), Record(*record_arrays), Gains(*gain_arrays), 0
    out, (work, _) = Gradient(*gradient_arrays), take_scoring(memory, 0, *sizes)
    later = work.backward.later
    resume(parts, work.backward)
    for series in range(len(cursors)):
        cursor = cursors[series]
        if cursor["stage"] != SMOOTHING_COVARIANCES:
            continue
        end = begin(cursor, work.backward, budget - done)
        _score_span(parts, y, cursor, record, kept, work, out, end)
        done, cursor["at"] = done + cursor["at"] - end, end
        if end > cursor["switch"]:
            break
        hand_over(cursor, later, laters[series])
        if end == 0:
            terms = Terms(later.means[0], later.cov, later.cov)
            add_terms(out.transition[:0], out.initial_mean, out.initial_cov, 0, terms, work.slope)
    return int(done)
