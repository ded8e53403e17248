"""The filter in row form, from each series' start to its switch."""

import math
from typing import Any

from gaussgm.core.arrays import Floats
from gaussgm.kalman import row_steps
from gaussgm.kalman.diffuse import SHADOWS, Belief, take_belief
from gaussgm.kalman.readings import UNSET, Readings, take_readings
from gaussgm.kalman.records import (
    FAILED,
    FILTERED,
    FILTERING_COVARIANCES,
    FILTERING_ROWS,
    FOR_SMOOTHER,
    NOTHING,
    Free,
    Record,
)
from gaussgm.kalman.row_steps import FINE, Motion, take_motion
from gaussgm.kalman.start import UNSEEN, load_start, measure_units
from gaussgm.kalman.vectors import add_scaled, assign, fill
from gaussgm.kalman.weighted import Stack
from gaussgm.kalman.workspace import Fields, Memory, entry
from gaussgm.models.system_parts import Parts
from gaussgm.runtime import (
    helper,
    inline,
    kernel,
    on_lanes,
)


@inline
def take_row_work(
    memory: Memory, at: int, d: int, p: int, correlated: int, sets: int
) -> tuple[tuple[Readings, Motion], int]:
    readings, at = take_readings(memory, at, d, p, correlated, sets + SHADOWS)
    motion, at = take_motion(memory, at, d, sets)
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
        belief, _ = take_belief(beliefs, at, d, free.sources.shape[2], sets)
        if cursor["at"] == 0 and not tally["resumed"]:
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
