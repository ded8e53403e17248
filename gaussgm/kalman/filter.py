"""The filter's two loops. Each takes the series that are at its stage, until it has done `budget` steps."""

import math
from typing import Any, NamedTuple

from gaussgm.core.arrays import Floats
from gaussgm.kalman import row_steps, steps
from gaussgm.kalman.diffuse import SHADOWS, Belief, take_belief
from gaussgm.kalman.readings import UNSET, Readings, aim, read, take_readings
from gaussgm.kalman.records import (
    FAILED,
    FILTERED,
    FILTERING_COVARIANCES,
    FILTERING_ROWS,
    FOR_SMOOTHER,
    NOTHING,
    PREDICTED,
    SMOOTHING_COVARIANCES,
    Free,
    Gains,
    Record,
    retreat,
)
from gaussgm.kalman.row_steps import FINE, Motion, take_motion
from gaussgm.kalman.start import UNSEEN, load_start, measure_units
from gaussgm.kalman.steps import TRUSTED, Law, Map, take_law, take_map
from gaussgm.kalman.vectors import add_scaled, assign, fill, symmetrise
from gaussgm.kalman.weighted import Stack
from gaussgm.kalman.workspace import Fields, Memory, entry, take, take_vector
from gaussgm.models.system_parts import Parts
from gaussgm.runtime import (
    Size,
    helper,
    inline,
    kernel,
    matrix_at,
    on_lanes,
    size_of,
)

# Whether a covariance has settled is asked at one step in this many.
SETTLING_PERIOD = 8
# Variances within these bounds can be multiplied, which saves a logarithm at most steps.
SMALL, LARGE = 1e-150, 1e150


@inline
def take_row_work(
    memory: Memory, at: int, d: int, p: int, correlated: int, sets: int
) -> tuple[tuple[Readings, Motion], int]:
    readings, at = take_readings(memory, at, d, p, correlated, sets + SHADOWS)
    motion, at = take_motion(memory, at, d, sets + SHADOWS)
    return (readings, motion), at


@helper
def write_law(sources: Stack, means: Floats, root: Floats) -> None:
    """The means, and the sources that are not free, scaled so that cov = root' root."""
    for c in range(len(means)):
        row_steps.mean_of(sources, c, means[c])
    for j in range(len(root)):
        scale = math.sqrt(sources.weights[j]) if sources.weights[j] < math.inf else 0.0
        for i in range(len(root)):
            root[j, i] = scale * sources.vectors[j, i]


@helper
def write_cov(sources: Stack, means: Floats, cov: Floats, root: Floats) -> None:
    write_law(sources, means, root)
    fill(cov, 0.0)
    for j in range(len(cov)):
        for i in range(len(cov)):
            add_scaled(cov[i], root[j, i], root[j])


@helper
def write_free(belief: Belief, tally: Fields, free: Free, t: int, series: int) -> None:
    free.counts[t, series], free.doubtful[t, series] = tally["free"], tally["doubtful"]
    out = free.sources[t, series]
    fill(out, 0.0)
    for j in range(tally["free"]):
        assign(out[j, 0], belief.sources.vectors[j])
        assign(out[j, 1:], belief.shadows[SHADOWS * j :])


@helper
def _write_sources(sources: Stack, sides: Floats, vectors: Floats, weights: Floats) -> None:
    assign(vectors, sources.vectors)
    assign(weights, sources.weights)
    for c in range(len(sides)):
        for j in range(len(vectors)):
            sides[c, j] = sources.sides[j, c]


@kernel
@on_lanes
def filter_rows(
    part_arrays: tuple[Floats, ...],
    y: Floats,
    cursors: Fields,
    laws: Floats,
    record_arrays: tuple[Floats, ...],
    start: tuple[Floats, Floats, Floats],
    noise_roots: Floats,
    units: Floats,
    beliefs: Memory,
    tallies: Fields,
    weights: Floats,
    free_arrays: tuple[Any, ...],
    what: int,
    memory: Memory,
    correlated: int,
    budget: int,
) -> int:
    """Up to each series' switch, where its law goes into `laws`. It also stops where `free` has no more room.

    y is (steps, data sets, sensors). `units` start as zeros. Returns how many steps it did.
    """
    parts, record, free = Parts(*part_arrays), Record(*record_arrays), Free(*free_arrays)
    (_, sets, p), d, done = y.shape, len(units), 0
    (readings, motion), _ = take_row_work(memory, 0, d, p, correlated, sets)
    if units[0] == 0.0:
        fill(units, UNSEEN)
        measure_units(units, parts, motion.matrix)
    readings.seen[0], fresh = UNSET, True
    for series in range(len(cursors)):
        cursor, tally = cursors[series], tallies[series]
        if cursor["stage"] != FILTERING_ROWS:
            continue
        at = series * (len(beliefs[0]) // len(cursors))
        belief, _ = take_belief(beliefs, at, d, free.sources.shape[2], sets + SHADOWS)
        if cursor["at"] == 0:
            assign(belief.sources.units, units)
            load_start(belief, tally, start, motion.shift)
        for t in range(cursor["at"], cursor["length"]):
            if t >= cursor["earliest_switch"] and not tally["free"]:
                break
            n, recorded = t - cursor["origin"], what != NOTHING and t >= cursor["origin"]
            if done == budget or (recorded and tally["free"] and n >= len(free.counts)):
                return done
            place, fault = cursor["place"] + max(n, 0), FINE
            for updated in range(2):
                if updated:
                    now, precisions = entry(y, cursor["first"] + t, sets, p), entry(record.precisions, place, 1, p)
                    fault = row_steps.update(belief, tally, readings, parts, t, now, precisions[0], motion.mean)
                if recorded and updated == (what == FILTERED):
                    means, root = entry(record.means, place, sets, d), entry(record.cov, place, d, d)
                    if what == FOR_SMOOTHER:
                        _write_sources(belief.sources, means, root, weights[place])
                    else:
                        write_law(belief.sources, means, root)
                    if tally["free"]:
                        write_free(belief, tally, free, n, series)
            if fault != FINE:
                cursor["stage"], cursor["fault"] = FAILED, fault
                return done
            if t + 1 < cursor["length"]:
                if fresh or len(parts.process_cov) > 1:
                    row_steps.split_noise(motion.noise, parts.process_cov, noise_roots, t, units)
                    fresh = False
                A, shift = entry(parts.transition, t, d, d), entry(parts.shift, t, sets, d)
                row_steps.predict(belief, tally, A, shift, motion)
            cursor["at"], done = t + 1, done + 1
        cursor["stage"], cursor["switch"] = FILTERING_COVARIANCES, cursor["at"]
        write_cov(belief.sources, laws[series, :sets], laws[series, sets + 1 :], motion.matrix)
    return done


class Forward(NamedTuple):
    law: Law
    readings: Readings
    transition: Map
    deviations: Floats  # of the predicted state
    spread: Floats
    earlier: Floats  # the predicted cov of the step before
    units: Floats


@inline
def take_forward(memory: Memory, at: int, d: int, p: int, correlated: int, sets: int) -> tuple[Forward, int]:
    law, at = take_law(memory, at, d, sets)
    readings, at = take_readings(memory, at, d, p, correlated, sets)
    transition, at = take_map(memory, at, d)
    deviations, at = take_vector(memory, at, d)
    spread, at = take_vector(memory, at, d)
    earlier, at = take(memory, at, d, d)
    units, at = take_vector(memory, at, d)
    return Forward(law, readings, transition, deviations, spread, earlier, units), at


@inline
def _correct_covariance(work: Forward, gains: Floats, precisions: Floats, probes: Floats, t: int) -> float:
    """Take in each reading, for cov and the probe. Returns log det F, or NaN if F is not trusted."""
    law, readings, d = work.law, work.readings, len(work.spread)
    probe, log_det, determinant = law.means[len(law.means) - 1], 0.0, 1.0
    for i in range(len(precisions)):
        if readings.seen[i]:
            row = readings.rows[i]
            F = steps.innovation(law.cov, row, readings.variances[i], work.spread)
            steps.correct_cov(law.cov, work.spread, F, gains[i])
            error = steps.correct_mean(probe, row, 0.0, gains[i])
            # Earlier readings of this step leave rounding of the predicted cov's size.
            terms = 0.0
            for k in range(d):
                terms += abs(row[k]) * work.deviations[k]
            if not (SMALL < F < LARGE and error * error + terms * terms <= TRUSTED * F):
                return math.nan
            precisions[i] = 1.0 / F
            probes[d + i], determinant = error * precisions[i], determinant * F
            if not SMALL < determinant < LARGE:
                log_det, determinant = log_det + math.log(determinant), 1.0
            if readings.variances[i] == 0.0:
                steps.pin(law, row, work.deviations)
    steps.shake(probe, work.deviations, 2 * t)
    assign(probes[:d], probe)
    return log_det + math.log(determinant)


@inline
def _correct_means(work: Forward, gains: Floats, precisions: Floats, errors: Floats, cursor: Fields) -> None:
    readings, count, squares = work.readings, 0, 0.0
    for c in range(len(errors)):
        for i in range(len(precisions)):
            if readings.seen[i]:
                error = steps.correct_mean(work.law.means[c], readings.rows[i], readings.targets[i, c], gains[i])
                errors[c, i] = error * precisions[i]
                count, squares = count + 1, squares + error * errors[c, i]
    cursor["count"] += count
    cursor["squares"] += squares


@inline
def _write(record: Record, place: int, law: Law, settled: bool, for_smoother: bool) -> bool:
    """Returns whether the variances are trusted. The smoother judges its own, and shares settled ones."""
    sets, d = len(law.means) - 1, len(law.cov)
    assign(entry(record.means, place, sets, d), law.means)
    cov = entry(record.cov, place, d, d)
    if not (settled and for_smoother):
        assign(cov, entry(record.cov, place - 1, d, d) if settled else law.cov)
    if settled or for_smoother:
        return True
    symmetrise(cov, law.cov)
    return steps.is_trusted(law.means[sets], cov)


@inline
def _filter_span(
    parts: Parts, y: Floats, cursor: Fields, record: Record, kept: Gains, what: int, work: Forward, end: int
) -> int:
    """Steps from the cursor to `end`. Returns the first that is not trusted, or -1."""
    law, readings, sets, (p, d) = work.law, work.readings, len(work.law.means) - 1, work.readings.rows.shape
    constant = len(parts.transition) == len(parts.process_cov) == 1
    settled, shared, log_det = False, 0, 0.0
    for t in range(cursor["at"], end):
        now, place = entry(y, cursor["first"] + t, sets, p), cursor["place"] + max(t - cursor["origin"], 0)
        recorded = what != NOTHING and t >= cursor["origin"]
        changed = aim(readings, parts, t, now, work.units)
        read(readings, parts, t, now)
        settled = settled and not changed and t != cursor["origin"]
        watching = constant and not (settled or changed) and t % SETTLING_PERIOD == 0
        if not settled:
            shared = place
            steps.deviations_of(work.deviations, law.cov)
            steps.shake(law.means[sets], work.deviations, 2 * t + 1)
        if watching:
            assign(work.earlier, law.cov)
        gains, precisions = entry(kept.gains, shared, p, d), entry(record.precisions, shared, 1, p)[0]
        for updated in range(2):
            if updated:
                if not settled:
                    log_det = _correct_covariance(work, gains, precisions, entry(kept.probes, place, 1, d + p)[0], t)
                    if math.isnan(log_det):
                        return t
                _correct_means(work, gains, precisions, entry(kept.errors, place, sets, p), cursor)
            due = recorded and updated != (what == PREDICTED)
            if due and not _write(record, place, law, settled, what == FOR_SMOOTHER):
                return t
        cursor["log_det"] += log_det
        if what == FOR_SMOOTHER:
            kept.shared[place] = shared
        if t + 1 < cursor["length"]:
            if len(parts.transition) > 1:
                steps.set_map(work.transition, entry(parts.transition, t, d, d), True, False)
            shift, Q = entry(parts.shift, t, sets, d), entry(parts.process_cov, t, d, d)
            steps.predict(law, work.transition, shift, Q, settled)
            settled = settled or (watching and steps.has_settled(law.cov, work.earlier, work.deviations))
    return -1


@kernel
@on_lanes
def filter_covariances(
    part_arrays: tuple[Floats, ...],
    y: Floats,
    cursors: Fields,
    laws: Floats,
    record_arrays: tuple[Floats, ...],
    gain_arrays: tuple[Any, ...],
    what: int,
    memory: Memory,
    sizes: tuple[Size, Size, Size, Size],
    budget: int,
) -> int:
    """From each series' switch to its end. `laws` has its means, a probe of zeros and its cov at the switch.

    `sizes` count the states, the sensors, the correlated sensors and the data sets. Returns how many steps it did.
    """
    parts, record, kept, done = Parts(*part_arrays), Record(*record_arrays), Gains(*gain_arrays), 0
    d, p, sets = size_of(sizes[0]), size_of(sizes[1]), size_of(sizes[3])
    work, _ = take_forward(memory, 0, d, p, size_of(sizes[2]), sets)
    work.readings.seen[0] = UNSET
    fill(work.units, 1.0)
    if len(parts.transition) == 1:
        steps.set_map(work.transition, entry(parts.transition, 0, d, d), True, True)
    for series in range(len(cursors)):
        cursor = cursors[series]
        if cursor["stage"] != FILTERING_COVARIANCES:
            continue
        if cursor["at"] == cursor["switch"]:
            law = entry(laws, series, sets + 1 + d, d)
            assign(work.law.means, law)
            assign(work.law.cov, matrix_at(law, (sets + 1) * d, d, d))
            cursor["count"], cursor["squares"], cursor["log_det"] = 0, 0.0, 0.0
        end = min(cursor["length"], cursor["at"] + budget - done)
        untrusted = _filter_span(parts, y, cursor, record, kept, what, work, end)
        done += (end if untrusted < 0 else untrusted) - cursor["at"]
        if untrusted >= 0:
            retreat(cursor, untrusted, d)
        elif end < cursor["length"]:
            cursor["at"] = end
            break
        else:
            cursor["stage"], cursor["at"] = SMOOTHING_COVARIANCES, end
    return int(done)
