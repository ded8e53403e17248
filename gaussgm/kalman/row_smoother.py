"""The smoother in row form, from each series' switch back to its start.

The later observations are passed back as rows, and each step's predicted belief is conditioned on them. Nothing is
solved for from the next state, which would amplify rounding where there is no noise.

The sides of a belief here are the data sets, the probe, and then *tags*: fictitious data sets in which one target is 1
and all else is 0. Their innovations and means are the derivatives that `gradient` and the cross-covariances need.
"""

import math
from typing import Any, NamedTuple

from gaussgm.core.arrays import Floats
from gaussgm.core.tolerances import CANCELLED, EPSILON, ROUNDING
from gaussgm.kalman import row_steps
from gaussgm.kalman.diffuse import BLURRED, SHADOWS, Belief, take_belief
from gaussgm.kalman.gradient import Gradient, Terms, add_terms, recorrelate, take_terms
from gaussgm.kalman.readings import UNSET, Readings, aim, read, take_readings
from gaussgm.kalman.records import DONE, SMOOTHING_ROWS, Free, Record, retreat
from gaussgm.kalman.row_filter import write_free, write_law
from gaussgm.kalman.row_steps import Motion, take_motion
from gaussgm.kalman.steps import TRUSTED
from gaussgm.kalman.vectors import add_scaled, assign, dot, dot_sizes, fill, multiply
from gaussgm.kalman.weighted import Factor, Stack, compress, decorrelate, factorise, put, take_stack, transform
from gaussgm.kalman.workspace import Fields, Memory, entry, jitter, take, take_vector
from gaussgm.models.system_parts import Parts
from gaussgm.runtime import helper, inline, kernel, matrix_at, on_lanes

# The relative precision of a row that has been passed back over many steps.
PASSED_PRECISION = 64 * CANCELLED
# A probe of this many deviations per unit of rounding fails the test of trust where the error reaches BLURRED.
PROBE = EPSILON * math.sqrt(TRUSTED) / BLURRED
# Its square is this many times a variance where the error reaches the third digit.
RUINED = TRUSTED * (1e-3 / BLURRED) ** 2


class Merging(NamedTuple):
    belief: Belief
    rows: Stack
    readings: Readings
    motion: Motion
    errors: Floats  # of one row, for every side
    blurred: Floats  # the rows' vectors before they were multiplied by A
    moved: Terms
    sensed: Terms
    observed: Terms
    started: Terms


@inline
def take_merging(
    memory: Memory, at: int, d: int, p: int, correlated: int, sets: int, diffuse: int, tags: int, columns: int
) -> tuple[Merging, int]:
    """There may be no tags, d for the transition, or those and p for the readings and d for the start."""
    belief, at = take_belief(memory, at, d, diffuse, sets + 1 + tags)
    rows, at = take_stack(memory, at, d + p, d, sets + 1)
    readings, at = take_readings(memory, at, d, p, correlated, sets)
    motion, at = take_motion(memory, at, d, sets)
    errors, at = take_vector(memory, at, sets + 1 + tags)
    blurred, at = take(memory, at, d, d)
    moved, at = take_terms(memory, at, d, d, d)
    sensed, at = take_terms(memory, at, p, columns, d)
    observed, at = take_terms(memory, at, p, columns, d)
    started, at = take_terms(memory, at, d, d, d)
    return Merging(belief, rows, readings, motion, errors, blurred, moved, sensed, observed, started), at


@helper
def _rows_for(rows: Stack, law: Floats, later: Floats, noise: Factor, spread: Floats) -> None:
    """The d rows that would give a state N(m, P) the slope r and the curvature N that the covariance form found.

    With N = V' diag(w) V and r = V' rho, they are V x = V m + rho / w + noise, of covariance 1 / w - V P V'.
    """
    d, sets = len(spread), rows.sides.shape[1] - 1
    cov, vectors, sides = law[sets + 1 :], matrix_at(rows.vectors, 0, d, d), matrix_at(rows.sides, 0, d, sets + 1)
    assign(noise.vectors, later[sets + 1 :])
    # This gives N full rank, so that no part of r is lost. It outweighs rounding, so the probe must carry it.
    lift = 4 * ROUNDING * d
    for i in range(d):
        noise.vectors[i, i] *= 1 + lift
        noise.priority[i] = cov[i, i]
        for c in range(sets + 1):
            sides[i, c] = later[c, i]
        sides[i, sets] += math.sqrt(abs(noise.vectors[i, i]) * lift / EPSILON) * jitter(1, i)
    factorise(noise, d)
    decorrelate(noise, d, sides, False)
    assign(vectors, noise.vectors)
    for i in range(d):
        variance, rounding = 1.0 / noise.variances[i] if noise.variances[i] > 1e-290 else 0.0, 0.0
        if variance == 0.0:
            fill(vectors[i], 0.0)
        for k in range(d):
            rounding += abs(vectors[i, k]) * math.sqrt(cov[k, k])
        for c in range(sets + 1):
            sides[i, c] = sides[i, c] * variance + dot(vectors[i], law[c])
        sides[i, sets] += (math.sqrt(variance) + rounding) * jitter(0, i)
        rows.weights[i] = variance if variance > 0.0 else 1.0
    multiply(spread, vectors, cov, 1.0, 0.0)
    multiply(noise.vectors, spread, vectors.T, -1.0, 0.0)
    for i in range(d):
        noise.vectors[i, i] += rows.weights[i]
        noise.priority[i] = 1.0 / rows.weights[i]
    factorise(noise, d)
    decorrelate(noise, d, vectors, False)
    decorrelate(noise, d, sides, False)
    for i in range(d):
        rows.weights[i] = 1.0 / max(noise.variances[i], EPSILON * rows.weights[i])


@helper
def _load(belief: Belief, tally: Fields, sides: Floats, vectors: Floats, weights: Floats, free: Floats) -> None:
    """The predicted belief, from the filter's record."""
    tally["free"] = 0
    for j in range(len(vectors)):
        put(belief.sources, j, vectors[j], weights[j])
        for c in range(len(sides)):
            belief.sources.sides[j, c] = sides[c, j]
        if weights[j] == math.inf:
            tally["free"] += 1
            assign(belief.shadows[SHADOWS * j : SHADOWS * (j + 1)], free[j, 1:])


@helper
def _add_innovation(terms: Terms, tags: Floats, error: float, variance: float) -> None:
    for i in range(len(terms.slope)):
        share = tags[i] / variance
        terms.slope[i] += share * error
        if terms.curvature.shape[1] < len(terms.slope):
            terms.curvature[i, 0] += share * tags[i]
        elif share != 0.0:
            add_scaled(terms.curvature[i], share, tags)


@helper
def _clear(terms: Terms) -> None:
    fill(terms.slope, 0.0)
    fill(terms.curvature, 0.0)


@helper
def _find_pull(sources: Stack, first_tag: int, pull: Floats) -> None:
    for i in range(len(pull)):
        row_steps.mean_of(sources, first_tag + i, pull[i])


@inline
def _merge(
    work: Merging, tally: Fields, cursor: Fields, precisions: Floats, first_step: bool, gradient: object
) -> None:
    """Condition the belief on this step's readings and on the rows, and add those readings to the rows.

    The filter has decided rank. A reading that it found to repeat others is left out, and just as many free sources
    are determined here as it went on to determine.
    """
    rows, readings, errors, (p, d) = work.rows, work.readings, work.errors, work.readings.rows.shape
    passed, first_tag = cursor["rows"], work.rows.sides.shape[1]
    sensed_tag, started_tag = first_tag + d, first_tag + d + p
    for i in range(p):
        cursor["determined"] += readings.seen[i] and precisions[i] == 0.0
    lasting = tally["free"] - cursor["determined"]
    for turn in range(p + passed):
        j = turn - p
        if turn < p:
            if not readings.seen[turn] or (precisions[turn] == math.inf and readings.variances[turn] == 0.0):
                continue
            j, variance = cursor["rows"], readings.variances[turn]
            put(rows, j, readings.rows[turn], 1.0 / variance if variance > 0.0 else math.inf)
            assign(rows.sides[j, : first_tag - 1], readings.targets[turn])
            cursor["rows"] += 1
        if rows.weights[j] == 0.0:
            continue
        fill(errors, 0.0)
        assign(errors[:first_tag], rows.sides[j])
        if turn >= p and len(errors) > first_tag:
            assign(errors[first_tag:sensed_tag], work.blurred[j])
        if gradient is not None and turn < p:
            errors[sensed_tag + turn] = 1.0
        if gradient is not None and first_step:
            assign(errors[started_tag:], rows.vectors[j])
        precision = EPSILON if turn < p else PASSED_PRECISION if lasting else 0.0
        variance = 1.0 / rows.weights[j]
        variance = row_steps.condition(
            work.belief, tally, rows.vectors[j], variance, errors, precision, tally["free"] > lasting
        )
        if gradient is not None and 0.0 < variance < math.inf:
            _add_innovation(work.moved, errors[first_tag:], errors[0], variance)
            _add_innovation(work.sensed, errors[sensed_tag:], errors[0], variance)
            if first_step:
                _add_innovation(work.started, errors[started_tag:], errors[0], variance)


@helper
def _doubt(sources: Stack, rows: Stack, cursor: Fields, root: Floats, probe: Floats) -> float:
    """The largest square of the probe against its variance. `probe` is left holding the deviations."""
    side, worst = rows.sides.shape[1] - 1, 0.0
    row_steps.mean_of(sources, side, probe)
    for i in range(len(root)):
        variance = 0.0
        for j in range(len(root)):
            variance += root[j, i] * root[j, i]
        if probe[i] * probe[i] > worst * variance and (variance > 0.0 or cursor["switch"] < cursor["length"]):
            worst = probe[i] * probe[i] / variance if variance > 0.0 else math.inf
        probe[i] = math.sqrt(variance)
    return worst


@helper
def _shake(rows: Stack, count: int, deviations: Floats, turn: int) -> None:
    """Add the rounding of the rows, and of the terms that they were computed from, to the probe.

    Passed back over a gap, rows turn towards the modes that last. Their tiny leads on a mode that fades are lost in
    rounding, and matter if nothing else holds that mode.
    """
    for j in range(count):
        if 0.0 < rows.weights[j] < math.inf:
            size = dot_sizes(rows.vectors[j], deviations) + dot_sizes(rows.sizes[j], deviations)
            rows.sides[j, rows.sides.shape[1] - 1] += PROBE * jitter(turn, j) * size


@inline
def _score(work: Merging, out: Gradient, t: int, moving: bool, mean: Floats) -> None:
    sources, first_tag = work.belief.sources, work.rows.sides.shape[1]
    if len(out.observation):
        _find_pull(sources, first_tag + len(mean), work.sensed.pull)
    recorrelate(work.observed, work.sensed, work.readings.noise)
    add_terms(out.observation, out.offset, out.observation_cov, t, work.observed, mean)
    if moving:
        if len(out.transition):
            _find_pull(sources, first_tag, work.moved.pull)
        add_terms(out.transition, out.shift, out.process_cov, t, work.moved, mean)
    if t == 0:
        add_terms(out.transition[:0], out.initial_mean, out.initial_cov, 0, work.started, mean)


@kernel
@on_lanes
def smooth_rows(
    part_arrays: tuple[Floats, ...],
    y: Floats,
    cursors: Fields,
    laws: Floats,
    laters: Floats,
    record_arrays: tuple[Floats, ...],
    noise_roots: Floats,
    units: Floats,
    weights: Floats,
    free_arrays: tuple[Any, ...],
    tallies: Fields,
    gradient_arrays: tuple[Floats, ...] | None,
    memory: Memory,
    sizes: tuple[int, int, int, int, int, int, int],
    budget: int,
) -> int:
    """Over the filter's record, with `sizes` as for `take_merging`. `tallies` has one to work in. Returns its steps."""
    parts, record, free = Parts(*part_arrays), Record(*record_arrays), Free(*free_arrays)
    (work, _), tally, done = take_merging(memory, 0, *sizes), tallies[0], 0
    (_, sets, p), d, motion, rows, sources = y.shape, len(units), work.motion, work.rows, work.belief.sources
    work.readings.seen[0], fresh = UNSET, True
    for i in range(d):
        sources.units[i], rows.units[i] = units[i], 1.0 / units[i]
    for series in range(len(cursors)):
        cursor = cursors[series]
        if cursor["stage"] == SMOOTHING_ROWS and cursor["at"] == cursor["switch"]:
            cursor["rows"], cursor["determined"] = d * (cursor["switch"] < cursor["length"]), 0
            if cursor["rows"]:
                _rows_for(rows, laws[series], laters[series], motion.noise, motion.matrix)
                fresh = True
        while cursor["stage"] == SMOOTHING_ROWS:
            if done == budget:
                return done
            t = cursor["at"] - 1
            place, moving, now = cursor["place"] + t, t + 1 < cursor["length"], entry(y, cursor["first"] + t, sets, p)
            means, root = entry(record.means, place, sets, d), entry(record.cov, place, d, d)
            if moving:
                if fresh or len(parts.process_cov) > 1:
                    row_steps.split_noise(motion.noise, parts.process_cov, noise_roots, t, units)
                    fresh = False
                row_steps.blur(rows, cursor["rows"], entry(parts.shift, t, sets, d), motion.noise)
                if gradient_arrays is None and t + 1 < cursor["switch"]:
                    _shake(rows, cursor["rows"], motion.mean, t)
                assign(work.blurred, rows.vectors)
                assign(motion.matrix, entry(parts.transition, t, d, d))
                transform(rows, 0, cursor["rows"], motion.matrix, motion.before)
            aim(work.readings, parts, t, now, units)
            read(work.readings, parts, t, now)
            _load(work.belief, tally, means, root, weights[place], free.sources[min(t, len(free.counts) - 1), series])
            was_free = tally["free"] > 0
            if gradient_arrays is not None:
                for terms in (work.moved, work.sensed, work.started):
                    _clear(terms)
            _merge(work, tally, cursor, entry(record.precisions, place, 1, p)[0], t == 0, gradient_arrays)
            cursor["rows"] = compress(rows, 0, cursor["rows"], work.belief.pivots, False)
            write_law(sources, means, root)
            if was_free:
                tally["doubtful"] = False
                write_free(work.belief, tally, free, t, series)
            if moving and len(record.cross):  # Cov(x[t], x[t+1]) = V A' - K Q
                _find_pull(sources, sets + 1, work.moved.pull)
                cross = entry(record.cross, place, d, d)
                multiply(motion.matrix, root, entry(parts.transition, t, d, d).T, 1.0, 0.0)
                multiply(cross, root.T, motion.matrix, 1.0, 0.0)
                multiply(cross, work.moved.pull.T, entry(parts.process_cov, t, d, d), -1.0, 1.0)
            cursor["at"], cursor["stage"], done = t, SMOOTHING_ROWS if t else DONE, done + 1
            if gradient_arrays is not None:
                _score(work, Gradient(*gradient_arrays), t, moving, means[0])
            else:
                doubt = _doubt(sources, rows, cursor, root, motion.mean)
                _shake(rows, cursor["rows"], motion.mean, t + 1)
                if doubt > TRUSTED and cursor["switch"] < cursor["length"]:
                    retreat(cursor, cursor["switch"], d)
                    cursor["at"] = 0  # the record has been overwritten
                elif doubt > TRUSTED:
                    cursor["blurred"] = max(cursor["blurred"], t + 1)
                    cursor["lost"] = max(cursor["lost"], (t + 1) * (doubt > RUINED))
    return done
