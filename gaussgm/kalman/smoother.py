"""The smoother in covariance form, from the end of each series back to its switch."""

import math
from typing import Any, NamedTuple

from gaussgm.core.arrays import Floats
from gaussgm.kalman import steps
from gaussgm.kalman.filter import SETTLING_PERIOD
from gaussgm.kalman.maps import Map, move_cov, move_mean, set_map, take_map
from gaussgm.kalman.readings import UNSET, Readings, aim, take_readings
from gaussgm.kalman.records import DONE, SMOOTHING_COVARIANCES, SMOOTHING_ROWS, Gains, Record, is_own, retreat
from gaussgm.kalman.steps import TRUSTED, Law, take_law
from gaussgm.kalman.vectors import assign, dot_sizes, fill, multiply, row_times
from gaussgm.kalman.workspace import Fields, Memory, entry, fetch_share, jitter, repeat_entry, take, take_vector
from gaussgm.models.system_parts import Parts
from gaussgm.runtime import (
    LANES,
    Size,
    inline,
    kernel,
    matrix_at,
    on_lanes,
    size_of,
)


class Backward(NamedTuple):
    later: Law  # r and N, before the readings of the step that was done last
    readings: Readings
    transition: Map
    earlier: Floats  # `later.cov` as it was a step ago
    smoothed: Floats
    pull: Floats  # N A P, with the N of the next step
    deviations: Floats
    change: Floats
    units: Floats


@inline
def take_backward(memory: Memory, at: int, d: int, p: int, correlated: int, sets: int) -> tuple[Backward, int]:
    later, at = take_law(memory, at, d, sets)
    readings, at = take_readings(memory, at, d, p, correlated, sets)
    transition, at = take_map(memory, at, d)
    earlier, at = take(memory, at, d, d)
    smoothed, at = take(memory, at, d, d)
    pull, at = take(memory, at, d, d)
    deviations, at = take_vector(memory, at, d)
    change, at = take_vector(memory, at, d)
    units, at = take_vector(memory, at, d)
    return Backward(later, readings, transition, earlier, smoothed, pull, deviations, change, units), at


@inline
def move_back(work: Backward, curvature: Floats, cov: Floats, settled: bool, wants_pull: bool) -> None:
    """r = A' r, and N = A' N A, which goes into `curvature`. That may be `later.cov`."""
    slopes = work.later.means
    for c in range(len(slopes) - settled):
        move_mean(work.transition, slopes[c])
    if not settled:
        move_cov(work.transition, curvature, work.later.cov, matrix_at(cov, 0, len(cov), 0), wants_pull)
        if wants_pull:
            multiply(work.pull, work.transition.product, cov, 1.0, 0.0)


@inline
def _smooth_covariance(work: Backward, smoothed: Floats, cov: Floats, probe: Floats) -> bool:
    """Fill `smoothed`, which may be `cov`, and say whether it is trusted. `probe` is the filter's."""
    row_times(work.change, work.later.means[len(work.later.means) - 1], cov)
    for i in range(len(cov)):
        error = probe[i] + work.change[i]
        work.change[i] = cov[i, i] + error * error
    steps.smooth_cov(smoothed, cov, work.later.cov, work.transition)
    trusted = True
    for i in range(len(cov)):
        trusted &= work.change[i] <= TRUSTED * smoothed[i, i]
    return trusted


@inline
def _recall_covariance(
    work: Backward, gains: Floats, precisions: Floats, probe_errors: Floats, t: int, coming: tuple[Floats, Floats]
) -> None:
    """Back through the readings, for N and the probe. Meanwhile it fetches the step before from the `coming` stacks."""
    later, readings = work.later, work.readings
    slope = later.means[len(later.means) - 1]
    for i in range(len(precisions) - 1, -1, -1):
        if len(slope) > LANES:
            fetch_share(coming[0], t - 1, i, len(precisions))
            fetch_share(coming[1], t - 1, i, len(precisions))
        if readings.seen[i]:
            terms = 0.0  # of K' N K, with the N that this step's later readings have left
            for k in range(len(slope)):
                terms += gains[i, k] * gains[i, k] * abs(later.cov[k, k])
            rounding = max(math.sqrt(terms), dot_sizes(gains[i], work.deviations))
            steps.recall_curvature(
                later.cov, readings.rows[i], precisions[i], gains[i], work.change, work.transition.before[0]
            )
            steps.recall_slope(slope, readings.rows[i], probe_errors[i] + rounding * jitter(t, i), gains[i])
    steps.shake(slope, work.deviations, 2 * t + 3)


@inline
def is_watching(kept: Gains, place: int, t: int, moving: bool, settled: bool) -> bool:
    return moving and not settled and t % SETTLING_PERIOD == 0 and kept.shared[place] < place


@inline
def curvature_has_settled(work: Backward) -> bool:
    steps.deviations_of(work.change, work.later.cov)
    return steps.has_settled(work.later.cov, work.earlier, work.change)


@inline
def _smooth_span(parts: Parts, y: Floats, cursor: Fields, record: Record, kept: Gains, work: Backward, end: int) -> int:
    """Steps from the cursor back to `end`, over the filter's record. Returns the first that is not trusted, or -1."""
    later, readings, sets, (p, d) = work.later, work.readings, len(work.later.means) - 1, work.readings.rows.shape
    settled = False
    for t in range(cursor["at"] - 1, end - 1, -1):
        place, moving = cursor["place"] + t, t + 1 < cursor["length"]
        shared = kept.shared[place]
        wanted = is_own(cursor, shared)
        crossing = moving and wanted and len(record.cross) > 0
        smoothed = entry(record.cov, place, d, d)
        cov, means = entry(record.cov, shared, d, d), entry(record.means, place, sets, d)
        gains, errors = entry(kept.gains, shared, p, d), entry(kept.errors, place, sets, p)
        settled = settled and kept.shared[place + 1] == shared
        aim(readings, parts, t, entry(y, cursor["first"] + t, sets, p), work.units)
        if moving and len(parts.transition) > 1:
            set_map(work.transition, entry(parts.transition, t, d, d), False, False)
        watching = is_watching(kept, place, t, moving, settled)
        if watching:
            assign(work.earlier, later.cov)
        if moving:
            move_back(work, later.cov, cov, settled, crossing)
        for c in range(sets):
            if wanted:
                steps.smooth_mean(means[c], cov, later.means[c], work.change)
            for i in range(p - 1, -1, -1):
                if readings.seen[i]:
                    steps.recall_slope(later.means[c], readings.rows[i], errors[c, i], gains[i])
        if not settled:
            probes = entry(kept.probes, shared, 1, d + p)[0]
            steps.deviations_of(work.deviations, later.cov)
            steps.shake(later.means[sets], work.deviations, 2 * t + 2)
            if wanted and not _smooth_covariance(work, smoothed, cov, probes):
                return t
            precisions = entry(record.precisions, shared, 1, p)[0]
            # The filter's covariances by step, unless they are another thread's.
            coming = parts.transition, record.cov[cursor["place"] : place if wanted else 0]
            _recall_covariance(work, gains, precisions, probes[d:], t, coming)
            if crossing:  # Cov(x[t], x[t+1]) = V A' - P A' N Q
                cross = entry(record.cross, place, d, d)
                multiply(cross, smoothed, work.transition.transposed.T, 1.0, 0.0)
                multiply(cross, work.pull.T, entry(parts.process_cov, t, d, d), -1.0, 1.0)
            settled = watching and curvature_has_settled(work)
        elif wanted:
            repeat_entry(record.cov, place, -1)
            if crossing:
                repeat_entry(record.cross, place, -1)
    return -1


@inline
def resume(parts: Parts, work: Backward) -> None:
    work.readings.seen[0] = UNSET
    fill(work.units, 1.0)
    if len(parts.transition) == 1:
        set_map(work.transition, entry(parts.transition, 0, len(work.units), len(work.units)), False, True)


@inline
def begin(cursor: Fields, work: Backward, budget: int) -> int:
    """Returns the step to go back to."""
    if cursor["at"] == cursor["length"]:
        fill(work.later.means, 0.0)
        fill(work.later.cov, 0.0)
    return int(max(cursor["switch"], cursor["at"] - budget))


@inline
def hand_over(cursor: Fields, later: Law, out: Floats) -> None:
    d = len(later.cov)
    assign(matrix_at(out, 0, len(later.means), d), later.means)
    assign(matrix_at(out, later.means.size, d, d), later.cov)
    cursor["stage"] = SMOOTHING_ROWS if cursor["switch"] else DONE


@kernel
@on_lanes
def smooth_covariances(
    part_arrays: tuple[Floats, ...],
    y: Floats,
    cursors: Fields,
    laters: Floats,
    record_arrays: tuple[Floats, ...],
    gain_arrays: tuple[Any, ...],
    memory: Memory,
    sizes: tuple[Size, Size, Size, Size],
    budget: int,
) -> int:
    """As `filter_covariances`, backwards. Each series leaves r, its probe and N at the switch in `laters`."""
    parts, record, kept, done = Parts(*part_arrays), Record(*record_arrays), Gains(*gain_arrays), 0
    d = size_of(sizes[0])
    work, _ = take_backward(memory, 0, d, size_of(sizes[1]), size_of(sizes[2]), size_of(sizes[3]))
    resume(parts, work)
    for series in range(len(cursors)):
        cursor = cursors[series]
        if cursor["stage"] != SMOOTHING_COVARIANCES:
            continue
        end = begin(cursor, work, budget - done)
        untrusted = _smooth_span(parts, y, cursor, record, kept, work, end)
        done, cursor["at"] = done + cursor["at"] - max(end, untrusted), end
        if untrusted >= 0:
            retreat(cursor, untrusted, d)
        elif end > cursor["switch"]:
            break
        else:
            hand_over(cursor, work.later, laters[series])
    return int(done)
