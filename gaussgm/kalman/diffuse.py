"""The *free* sources of a belief, whose variance is inf, and the question of whether a row sees them.

No fixed threshold can say whether a product such as row @ source is zero, since rounding may have been amplified on the
way. So each free source has *shadows*: vectors that go through the same arithmetic, and get a jitter of the size of
every rounding error. A number is real if it stands well clear of its shadows.
"""

import math
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.tolerances import CANCELLED, EPSILON, ROUNDING
from gaussgm.kalman import volume
from gaussgm.kalman.rounding import Rounding, take_rounding
from gaussgm.kalman.vectors import add_scaled, assign, dot, dot_sizes, fill, multiply, part, set_part, stride
from gaussgm.kalman.weighted import Stack, normalise, rotate, swap, swap_rows, take_stack
from gaussgm.kalman.workspace import Fields, Memory, jitter, take, take_indices
from gaussgm.runtime import helper, inline, magnitudes, matrix_at, zero_within

# One shadow can be small by chance. That two are, by a factor of CLEAR, has a chance of about one in 100,000.
SHADOWS = 2
CLEAR = 64.0
# The shadow of a mode that dies faster than the filter forgets would outgrow it, and make it look like rounding.
LONGEST_SHADOW = 2.0**-14
# Laws are wrong by some dozens of epsilon over their clarity. Under the first they lose the sixth digit, and under the
# second, the third.
BLURRED, LOST = 1e-8, 1e-12

# The numbers that go with a belief.
TALLY = np.dtype(
    [
        ("free", np.int64),  # how many sources are; they come first
        ("determined", np.int64),  # how many were free, and have been observed
        ("doubtful", np.bool_),  # whether rounding could be hiding what the data say of the free ones
        ("rounded", np.bool_),  # whether a transition that is not of whole numbers has moved them
        ("shaken", np.bool_),  # whether they have ever been doubtful
        ("resumed", np.bool_),  # whether a pass was handed this belief, in place of a start
        ("clarity", np.float64),  # if so, the last reading's deviation over the size of its terms; otherwise 1
        ("blurred", np.int64),  # how many steps lead up to the last reading whose clarity was under BLURRED
        ("lost", np.int64),  # the same for LOST
        ("unchecked", np.int64),  # the steps since a reading was last predicted exactly
        ("count", np.int64),  # of the readings whose prediction had a variance that was finite and not 0
        ("squares", np.float64),  # the sum of their errors squared, over those variances
        ("log_det", np.float64),  # the sum of the logs of those variances
        ("log_stretch", np.float64),  # log |det| of the determining readings, as functions of the diffuse states
        ("faded", np.float64),  # the log of the most by which a deviation of the flat prior has fallen
        ("waited", np.int64),  # the steps since the last determining reading
        ("level", np.float64),  # the log of the flat prior's size at the start of that wait
        ("sunk", np.float64),  # the most that this has fallen in any wait
        ("stale", np.int64),  # how many steps lead up to the last determining reading, if it came after much had sunk
        ("fresh", np.int64),  # the same for those that came before
        ("log_volume", np.float64),  # the same if they are too few: the log of the volume that they span
    ],
    align=True,
)


class Belief(NamedTuple):
    """The law of a state in row form."""

    sources: Stack  # d of them between steps
    shadows: Floats  # (SHADOWS * diffuse states, d): those of source j start at row SHADOWS * j
    prior: Stack  # a term for each diffuse state, as in `volume`. The first have been determined.
    pivots: Ints
    rounding: Rounding


@inline
def take_belief(memory: Memory, at: int, d: int, diffuse: int, sides: int) -> tuple[Belief, int]:
    sources, at = take_stack(memory, at, 2 * d, d, sides)
    shadows, at = take(memory, at, SHADOWS * diffuse, d)
    prior, at = take_stack(memory, at, diffuse, d, 0)
    prior = Stack(prior.vectors, prior.sides, prior.weights, prior.sizes, prior.leads, prior.keys, sources.units)
    pivots, at = take_indices(memory, at, d)
    rounding, at = take_rounding(memory, at, d)
    return Belief(sources, shadows, prior, pivots, rounding), at


@inline
def is_lost(tally: Fields) -> bool:
    """If the transition is of whole numbers, the error is no more than that of rounding the observation's rows."""
    return bool(tally["rounded"] and tally["clarity"] < LOST)


@inline
def is_copy(row: Floats) -> bool:
    """Whether a product with this row has no rounding error."""
    count, size = 0, 1.0
    for k in range(len(row)):
        if row[k] != 0.0:
            count, size = count + 1, abs(row[k])
    return count <= 1 and size == 1.0


@helper
def move_shadows(belief: Belief, tally: Fields, A: Floats, error: Floats, before: Floats) -> None:
    """Before the sources move: shadow = A shadow + (the rounding in A) source. The last two are d x d scratch."""
    free = tally["free"]
    d, vectors = len(A), matrix_at(belief.sources.vectors, 0, free, len(A))
    for s in range(SHADOWS):
        for i in range(d):
            exact = is_copy(A[i])
            for k in range(d):
                tally["rounded"] |= A[i, k] % 1.0 != 0.0
                # Such as the cosine of a right angle. This product of entries has no units.
                rounded_zero = 0.0 < abs(A[i, k] * A[k, i]) <= CANCELLED * CANCELLED
                error[i, k] = (
                    0.0 if exact else A[i, k] * jitter(s + SHADOWS * i, k) * (1.0 if rounded_zero else EPSILON)
                )
        shadows, old = belief.shadows[s : SHADOWS * free : SHADOWS], matrix_at(before, 0, free, d)
        for j in range(free):
            assign(old[j], belief.shadows[SHADOWS * j + s])
        multiply(shadows, old, A.T, 1.0, 0.0)
        multiply(shadows, vectors, error.T, 1.0, 1.0)


@helper
def swap_free(belief: Belief, j: int, k: int) -> None:
    swap(belief.sources, j, k)
    for s in range(SHADOWS):
        swap_rows(belief.shadows, SHADOWS * j + s, SHADOWS * k + s)


@helper
def subtract(belief: Belief, j: int, a: float, vector: Floats) -> None:
    """Take a * vector from free source j."""
    vectors, row = belief.sources.vectors, matrix_at(vector, 0, 1, len(vector))
    for s in range(SHADOWS):
        for i in range(len(vector)):
            belief.shadows[SHADOWS * j + s, i] += EPSILON * jitter(s + SHADOWS * j, i) * a * vector[i]
    for i in range(0, len(vector), stride(len(vector))):
        own = part(vectors, j, i)
        set_part(vectors, j, i, zero_within(own - part(row, 0, i) * a, magnitudes(own) * CANCELLED))


@helper
def shorten_shadows(belief: Belief, free: int) -> None:
    units = belief.sources.units
    for row in range(SHADOWS * free):
        longest = LONGEST_SHADOW * dot_sizes(belief.sources.vectors[row // SHADOWS], units)
        size = dot_sizes(belief.shadows[row], units)
        if size > longest:
            for i in range(len(units)):
                belief.shadows[row, i] *= longest / size


@inline
def _is_real(belief: Belief, j: int, i: int) -> bool:
    """Whether entry i of free source j is."""
    noise = 0.0
    for s in range(SHADOWS):
        noise = max(noise, abs(belief.shadows[SHADOWS * j + s, i]))
    return bool(abs(belief.sources.vectors[j, i]) > CLEAR * noise)


@inline
def _largest_real_entry(belief: Belief, j: int) -> int:
    """Of free source j, or -1."""
    best, most = -1, 0.0
    for i in range(len(belief.pivots)):
        size = abs(belief.sources.vectors[j, i]) * belief.sources.units[i]
        if size > most and _is_real(belief, j, i):
            best, most = i, size
    return best


@helper
def move_prior(belief: Belief, tally: Fields, A: Floats, matrix: Floats, before: Floats) -> None:
    """After the sources have moved. A mode may fade as a term of the prior, or as an entry of a free source.

    Only what it loses while the start waits to be determined counts as `sunk`, which therefore has no units.
    """
    free, units = matrix_at(belief.sources.vectors, 0, tally["free"], len(A)), belief.sources.units
    least, total = volume.move(belief.prior, tally["determined"], A, free, belief.pivots, matrix, before)
    share = 1.0
    for j in range(len(free)):
        for i in range(len(A)):
            size = abs(free[j, i]) * units[i] / units[belief.pivots[j]]
            if 0.0 < size < share and _is_real(belief, j, i):
                share = size
    tally["faded"] = max(tally["faded"], -least - math.log(share))
    tally["waited"] += 1
    if tally["waited"] <= len(A):
        tally["level"] = total + math.log(share)
    tally["sunk"] = max(tally["sunk"], tally["level"] - total - math.log(share))


@helper
def separate(belief: Belief, tally: Fields, count: int) -> None:
    """Give each free source a pivot at which it is 1 and the other `count` sources are 0, or drop it if it has died.

    Flat plus anything is flat, so this changes no law. Without it they would all turn towards the slowest mode.
    """
    sources, shadows, d, p = belief.sources, belief.shadows, len(belief.pivots), 0
    while p < tally["free"]:
        i = _largest_real_entry(belief, p)
        if i < 0:
            tally["free"] -= 1
            swap_free(belief, p, tally["free"])
            fill(sources.vectors[tally["free"]], 0.0)
            sources.weights[tally["free"]] = 0.0
            continue
        pivot, a = sources.vectors[p], sources.vectors[p, i]
        normalise(sources, p, i, True)
        belief.pivots[p] = i
        tally["log_stretch"] += math.log(abs(a))
        for row in range(SHADOWS * p, SHADOWS * (p + 1)):
            lead = shadows[row, i]
            for k in range(d):
                shadows[row, k] = (shadows[row, k] - lead * pivot[k]) / a
        for j in range(tally["free"]):
            a = sources.vectors[j, i]
            if j != p:
                for s in range(SHADOWS):
                    own = shadows[SHADOWS * j + s]
                    if a != 0.0 or own[i] != 0.0:
                        add_scaled(own, -own[i], pivot)
                        add_scaled(own, -a, shadows[SHADOWS * p + s])
                if a != 0.0:
                    subtract(belief, j, a, pivot)
        for j in range(tally["free"], count):
            if sources.vectors[j, i] != 0.0:
                rotate(sources, p, j, sources.vectors[j, i], True, CANCELLED)
        p += 1
    shorten_shadows(belief, tally["free"])


@helper
def noise_in(belief: Belief, j: int, row: Floats, precision: float) -> float:
    """The error in row @ source j that comes from the row, whose entries have this relative precision."""
    source, units, largest, noise = belief.sources.vectors[j], belief.sources.units, 0.0, 0.0
    for i in range(len(row)):
        largest = max(largest, abs(row[i]) / units[i])
    for i in range(len(row)):
        rounded_zero = abs(row[i]) <= ROUNDING * largest * units[i]
        noise += abs(row[i] * source[i]) * (1.0 if rounded_zero else precision)
    return noise


@helper
def shadow_of(belief: Belief, j: int, row: Floats) -> float:
    """The error in row @ source j that comes from the source."""
    noise = 0.0
    for s in range(SHADOWS):
        noise = max(noise, abs(dot(belief.shadows[SHADOWS * j + s], row)))
    return noise


@helper
def span(belief: Belief, tally: Fields, row: Floats, t: int) -> None:
    """Count a determining reading in the volume that they span.

    Over a gap, what the free sources hold of a mode that fades sinks under the rounding of those that last.
    """
    tally["waited"] = 0
    if tally["sunk"] > -math.log(BLURRED):
        tally["stale"] = t + 1
    else:
        tally["fresh"] = t + 1
    tally["log_volume"] += volume.determine(belief.prior, tally["determined"], row)
    tally["determined"] += 1
    if tally["determined"] == len(belief.prior.keys) - 1:  # the same number, with less rounding
        tally["log_volume"] = tally["log_stretch"]
