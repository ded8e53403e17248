"""The filter in covariance form, from each series' switch to its end."""

import math
from typing import Any, NamedTuple

from gaussgm.core.arrays import Floats
from gaussgm.kalman import steps
from gaussgm.kalman.maps import Map, set_map, take_map
from gaussgm.kalman.readings import UNSET, Readings, aim, read, take_readings
from gaussgm.kalman.records import (
    FILTERING_COVARIANCES,
    FOR_SMOOTHER,
    NOTHING,
    PREDICTED,
    SMOOTHING_COVARIANCES,
    Gains,
    Record,
    is_own,
    retreat,
)
from gaussgm.kalman.steps import TRUSTED, Law, take_law
from gaussgm.kalman.symmetric import add_upper
from gaussgm.kalman.vectors import assign, dot_sizes, fill
from gaussgm.kalman.workspace import Fields, Memory, entry, fetch_share, repeat_entry, take, take_vector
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

# Whether a covariance has settled is asked at one step in this many.
SETTLING_PERIOD = 8
# Variances within these bounds can be multiplied, which saves a logarithm at most steps.
SMALL, LARGE = 1e-150, 1e150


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
def _correct_covariance(
    parts: Parts, work: Forward, gains: Floats, precisions: Floats, probes: Floats, t: int
) -> float:
    """Take in each reading, for cov and the probe. Returns log det F, or NaN if F is not trusted."""
    law, readings, d = work.law, work.readings, len(work.spread)
    probe, log_det, determinant = law.means[len(law.means) - 1], 0.0, 1.0
    for i in range(len(precisions)):
        if d > LANES:
            fetch_share(parts.transition, t, i, len(precisions))
            fetch_share(parts.process_cov, t, i, len(precisions))
        if readings.seen[i]:
            row = readings.rows[i]
            F = steps.innovation(law.cov, row, readings.variances[i], work.spread)
            steps.correct_cov(law.cov, work.spread, F, gains[i])
            error = steps.correct_mean(probe, row, 0.0, gains[i])
            # Earlier readings of this step leave rounding of the predicted cov's size.
            terms = dot_sizes(row, work.deviations)
            if not (SMALL < F < LARGE and error * error + terms * terms <= TRUSTED * F):
                return math.nan
            precisions[i] = 1.0 / F
            probes[d + i], determinant = error * precisions[i], determinant * F
            if not SMALL < determinant < LARGE:
                log_det, determinant = log_det + math.log(determinant), 1.0
            state = steps.pinned_by(row, readings.variances[i])
            for k in range(d if state >= 0 else 0):
                law.cov[k, state] = law.cov[state, k] = work.deviations[state] = probe[state] = 0.0
    steps.shake(probe, work.deviations, 2 * t)
    assign(probes[:d], probe)
    return log_det + math.log(determinant)


@inline
def _correct_means(work: Forward, gains: Floats, precisions: Floats, errors: Floats, cursor: Fields) -> None:
    readings, count, squares = work.readings, 0, 0.0
    for i in range(len(precisions)):
        if readings.seen[i]:
            row = readings.rows[i]
            state = steps.pinned_by(row, readings.variances[i])
            for c in range(len(errors)):
                error = steps.correct_mean(work.law.means[c], row, readings.targets[i, c], gains[i])
                errors[c, i] = error * precisions[i]
                count, squares = count + 1, squares + error * errors[c, i]
                if state >= 0:
                    work.law.means[c, state] = readings.targets[i, c] / row[state]
    cursor["count"] += count
    cursor["squares"] += squares


@inline
def _write(record: Record, place: int, law: Law, settled: bool, for_smoother: bool) -> bool:
    """Returns whether the variances are trusted. The smoother judges its own, and shares settled ones."""
    sets, d = len(law.means) - 1, len(law.cov)
    assign(entry(record.means, place, sets, d), law.means)
    if settled:
        if not for_smoother:
            repeat_entry(record.cov, place, 1)
        return True
    cov = entry(record.cov, place, d, d)
    if for_smoother:
        assign(cov, law.cov)
        return True
    add_upper(cov, matrix_at(cov, 0, d, 0), 1.0, law.cov)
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
        changed = aim(readings, parts, t, now, work.units)
        read(readings, parts, t, now)
        settled = settled and not changed and t != cursor["origin"]
        watching = constant and not (settled or changed) and t % SETTLING_PERIOD == 0
        if not settled:
            shared = place
            steps.deviations_of(work.deviations, law.cov)
            steps.shake(law.means[sets], work.deviations, 2 * t + 1)
        recorded = what != NOTHING and t >= cursor["origin"] and is_own(cursor, shared)
        if watching:
            assign(work.earlier, law.cov)
        gains, precisions = entry(kept.gains, shared, p, d), entry(record.precisions, shared, 1, p)[0]
        for updated in range(2):
            if updated:
                if not settled:
                    probes = entry(kept.probes, place, 1, d + p)[0]
                    log_det = _correct_covariance(parts, work, gains, precisions, probes, t)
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
                set_map(work.transition, entry(parts.transition, t, d, d), True, False)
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
    tallies: Fields,
    record_arrays: tuple[Floats, ...],
    gain_arrays: tuple[Any, ...],
    what: int,
    memory: Memory,
    sizes: tuple[Size, Size, Size, Size],
    budget: int,
) -> int:
    """Take the series that are at this stage, for `budget` steps. `laws` has the means, a probe and cov at the switch.

    `sizes` count the states, the sensors, the correlated sensors and the data sets. Returns how many steps it did.
    """
    parts, record, kept, done = Parts(*part_arrays), Record(*record_arrays), Gains(*gain_arrays), 0
    d, sets = size_of(sizes[0]), size_of(sizes[3])
    work, _ = take_forward(memory, 0, d, size_of(sizes[1]), size_of(sizes[2]), sets)
    work.readings.seen[0] = UNSET
    fill(work.units, 1.0)
    if len(parts.transition) == 1:
        set_map(work.transition, entry(parts.transition, 0, d, d), True, True)
    for series in range(len(cursors)):
        cursor = cursors[series]
        if cursor["stage"] != FILTERING_COVARIANCES:
            continue
        if cursor["at"] == cursor["switch"]:
            law = entry(laws, series, sets + 1 + d, d)
            assign(work.law.means, law)
            assign(work.law.cov, matrix_at(law, (sets + 1) * d, d, d))
            tally = tallies[series]
            cursor["count"], cursor["squares"] = tally["count"], tally["squares"]
            cursor["log_det"] = tally["log_det"] + 2.0 * tally["log_volume"]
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
