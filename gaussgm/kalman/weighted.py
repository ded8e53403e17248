"""A sum of weighted squares, M = sum of w[j] v[j] v[j]', held as its terms and changed only by the row rule.

It serves twice. A covariance is a sum of *sources*: x = sum of v[j] s[j], where the s[j] are independent, with
variances w[j] and means `sides[j]`. A precision is a sum of *rows*: v[j] x = `sides[j]` + noise of variance 1 / w[j].
A weight may be 0 or inf. M itself is never formed, so terms of any sizes keep their digits beside each other.
"""

import math
from typing import NamedTuple

import numpy as np

from gaussgm.core.arrays import Floats, Ints
from gaussgm.core.tolerances import CANCELLED, ROUNDING
from gaussgm.dense.rows import shares
from gaussgm.kalman.vectors import add_scaled, assign, dot, dot_sizes, fill, multiply, part, set_part, stride
from gaussgm.kalman.workspace import Memory, take, take_indices, take_vector
from gaussgm.runtime import (
    LANES,
    helper,
    inline,
    interpreted,
    largest,
    load,
    magnitudes,
    matrix_at,
    splat,
    sum_of,
    zero_within,
)

# Beyond these a weight is about to leave float64. A smaller one counts as 0.
LIGHTEST, HEAVIEST = 1e-300, 1e300
# Terms are gathered in classes of this width, which bounds the growth of any vector by as much.
CLASS_WIDTH = 16.0
# A pivot passes on at most this many times its own rounding. One that is mostly rounding would wipe out other terms.
INHERITED = 64.0
# What one product or rotation leaves of a zero. Beside a noisy reading, anything larger is real, and moves the mean.
NOISY_CANCELLED = 2 * ROUNDING
# A row with no noise would believe any lead, however small, so it is allowed the rounding of many steps.
EXACT_CANCELLED = 64 * CANCELLED


class Stack(NamedTuple):
    """Terms, by row. The last row is where `gather` collects."""

    vectors: Floats
    sides: Floats
    weights: Floats
    sizes: Floats  # the largest term that each entry of `vectors` was computed from
    leads: Floats  # scratch: each vector's product with the one being gathered on
    keys: Floats  # scratch: what decides the order of the terms
    units: Floats  # puts the entries of a vector on one scale. It steers pivots, and enters no result.


@inline
def take_stack(memory: Memory, at: int, capacity: int, d: int, sides: int) -> tuple[Stack, int]:
    vectors, at = take(memory, at, capacity + 1, d)
    own_sides, at = take(memory, at, capacity + 1, sides)
    weights, at = take_vector(memory, at, capacity + 1)
    sizes, at = take(memory, at, capacity + 1, d)
    leads, at = take_vector(memory, at, capacity + 1)
    keys, at = take_vector(memory, at, capacity + 1)
    units, at = take_vector(memory, at, d)
    return Stack(vectors, own_sides, weights, sizes, leads, keys, units), at


@inline
def product(vector: Floats, other: Floats) -> tuple[float, float]:
    """vector @ other, and the sum of the sizes of its terms."""
    if interpreted():
        return dot(vector, other), dot(np.abs(vector), np.abs(other))
    left, right = matrix_at(vector, 0, 1, len(other)), matrix_at(other, 0, 1, len(other))
    total = terms = splat(0.0)
    for i in range(0, len(other), LANES):
        term = load(left, 0, i) * load(right, 0, i)
        total, terms = total + term, terms + magnitudes(term)
    return sum_of(total), sum_of(terms)


@helper
def put(stack: Stack, j: int, vector: Floats, weight: float) -> None:
    """Make term j, with sides of zero."""
    for i in range(len(vector)):
        stack.vectors[j, i], stack.sizes[j, i] = vector[i], 0.0
    fill(stack.sides[j], 0.0)
    stack.weights[j] = weight


@inline
def swap_rows(matrix: Floats, j: int, k: int) -> None:
    for i in range(0, matrix.shape[1], stride(matrix.shape[1])):
        first, second = part(matrix, j, i), part(matrix, k, i)
        set_part(matrix, j, i, second)
        set_part(matrix, k, i, first)


@helper
def swap(stack: Stack, j: int, k: int) -> None:
    swap_rows(stack.vectors, j, k)
    swap_rows(stack.sides, j, k)
    swap_rows(stack.sizes, j, k)
    stack.weights[j], stack.weights[k] = stack.weights[k], stack.weights[j]
    stack.keys[j], stack.keys[k] = stack.keys[k], stack.keys[j]


@inline
def rotate(stack: Stack, p: int, j: int, a: float, sources: bool, tolerance: float) -> None:
    """The row rule on term p, whose lead is 1, and term j, whose lead is a and becomes 0. Their sum does not change.

        t = w_p + a^2 w_j,   c = w_p / t,   g = a w_j / t
        v_p, v_j = c v_p + g v_j, v_j - a v_p;   w_p, w_j = t, c w_j

    The sides of rows go as their vectors do. Those of sources go the other way: s_p + a s_j, and c s_j - g s_p.
    An entry of v_j becomes 0 if it is within `tolerance` of its terms.
    """
    vectors, sides, weights, sizes = stack.vectors, stack.sides, stack.weights, stack.sizes
    held, c, g = weights[p], 1.0, 0.0
    if held < math.inf:
        c, g, total = shares(a, weights[j], held)
        if total < math.inf:
            weights[p], weights[j] = total, c * weights[j]
        else:
            c, g, weights[p], weights[j] = 0.0, 1.0 / a, math.inf, held / a / a
    for i in range(0, vectors.shape[1], stride(vectors.shape[1])):
        u, v = part(vectors, p, i), part(vectors, j, i)
        size = largest(part(sizes, j, i), largest(magnitudes(u), part(sizes, p, i)) * abs(a))
        set_part(vectors, p, i, u * c + v * g)
        set_part(vectors, j, i, zero_within(v - u * a, size * tolerance))
        set_part(sizes, j, i, size)
    into_p, from_j, from_p, into_j = (1.0, a, g, c) if sources else (c, g, a, 1.0)
    for i in range(0, sides.shape[1], stride(sides.shape[1])):
        u, v = part(sides, p, i), part(sides, j, i)
        set_part(sides, p, i, u * into_p + v * from_j)
        set_part(sides, j, i, v * into_j - u * from_p)


@helper
def gather(stack: Stack, count: int, sources: bool, tolerance: float) -> None:
    """Rotate the `leads` of the first terms into the last, in order of `keys`: the lead over the vector's length.

    In that order, what is taken from a vector is never much longer than the vector itself.
    """
    last, keys, best = len(stack.weights) - 1, stack.keys, 0.0
    for j in range(count):
        best = max(best, keys[j])
    while best > 0.0:
        bound, best = best / CLASS_WIDTH, 0.0
        for j in range(count):
            if keys[j] >= bound and keys[j] > 0.0:
                rotate(stack, last, j, stack.leads[j], sources, tolerance)
                keys[j] = 0.0
            best = keys[j] if keys[j] > best else best


@helper
def normalise(stack: Stack, p: int, i: int, sources: bool) -> None:
    """Rescale term p so that entry i of its vector is 1."""
    a = stack.vectors[p, i]
    for k in range(stack.vectors.shape[1]):
        stack.vectors[p, k] /= a
        stack.sizes[p, k] = min(stack.sizes[p, k] / abs(a), INHERITED * abs(stack.vectors[p, k]))
    stack.weights[p] = stack.weights[p] * a * a
    # A row of no weight says nothing, and its sides would grow until they overflowed.
    scale = a if sources else 1.0 / a if stack.weights[p] >= LIGHTEST else 0.0
    for k in range(stack.sides.shape[1]):
        stack.sides[p, k] *= scale


@helper
def largest_entry(stack: Stack, j: int) -> int:
    vector, units, i = stack.vectors[j], stack.units, 0
    for k in range(len(units)):
        i = k if abs(vector[k]) * units[k] > abs(vector[i]) * units[i] else i
    return i


@inline
def _key(stack: Stack, j: int) -> float:
    return math.sqrt(min(max(stack.weights[j], LIGHTEST), HEAVIEST)) * dot_sizes(stack.vectors[j], stack.units)


@helper
def compress(stack: Stack, first: int, count: int, pivots: Ints, sources: bool) -> int:
    """Rotate terms first..count into a triangle, heaviest first. Returns where those that are left end.

    Term p gets a 1 in entry `pivots[p]`, which is its largest, and the later terms a 0. With pivots in a fixed order,
    a heavy term with a tiny entry would swamp the light ones.
    """
    vectors, keys, d = stack.vectors, stack.keys, stack.vectors.shape[1]
    for j in range(first, count):
        keys[j] = _key(stack, j)
    for p in range(first, min(count, d)):
        heaviest = p
        for j in range(p + 1, count):
            heaviest = j if keys[j] > keys[heaviest] else heaviest
        if keys[heaviest] == 0.0:
            return p
        swap(stack, p, heaviest)
        i = largest_entry(stack, p)
        normalise(stack, p, i, sources)
        for j in range(p + 1, count):
            if vectors[j, i] != 0.0:
                rotate(stack, p, j, vectors[j, i], sources, CANCELLED)
                vectors[p, i], vectors[j, i] = 1.0, 0.0
                keys[j] = _key(stack, j)
        pivots[p], stack.weights[p] = i, 0.0 if stack.weights[p] < LIGHTEST else stack.weights[p]
    return min(count, d)


@helper
def transform(stack: Stack, first: int, end: int, matrix: Floats, before: Floats) -> None:
    """Multiply vectors first..end by `matrix`, on the right. That and `before`, both d x d, are overwritten."""
    d, count = len(matrix), end - first
    vectors, sizes = matrix_at(stack.vectors, first * d, count, d), matrix_at(stack.sizes, first * d, count, d)
    old = matrix_at(before, 0, count, d)
    assign(old, vectors)
    multiply(vectors, old, matrix, 1.0, 0.0)
    for j in range(d):
        for i in range(0, d, stride(d)):
            set_part(before, j, i, magnitudes(part(before, j, i)))
            set_part(matrix, j, i, magnitudes(part(matrix, j, i)))
    multiply(sizes, old, matrix, 1.0, 0.0)
    for j in range(count):
        for i in range(0, d, stride(d)):
            set_part(vectors, j, i, zero_within(part(vectors, j, i), part(sizes, j, i) * CANCELLED))


class Factor(NamedTuple):
    """A covariance as the sum of variances[i] vectors[i] vectors[i]'. Taken in `order`, the vectors are a triangle."""

    vectors: Floats
    variances: Floats
    order: Ints
    priority: Floats  # the pivot is the largest variance times this
    floors: Floats  # scratch: the rounding in each variance


@inline
def take_factor(memory: Memory, at: int, size: int) -> tuple[Factor, int]:
    vectors, at = take(memory, at, size, size)
    variances, at = take_vector(memory, at, size)
    order, at = take_indices(memory, at, size)
    priority, at = take_vector(memory, at, size)
    floors, at = take_vector(memory, at, size)
    return Factor(vectors, variances, order, priority, floors), at


@inline
def factorise(factor: Factor, size: int) -> None:
    """L D L' of the matrix in `factor.vectors`, in place and with pivots. A variance within its rounding is 0."""
    matrix, variances, order, priority, floors = factor
    for i in range(size):
        order[i], floors[i] = i, ROUNDING * size * matrix[i, i]
    for done in range(size):
        best, most = done, -1.0
        for j in range(done, size):
            i = order[j]
            if matrix[i, i] > floors[i] and matrix[i, i] * priority[i] > most:
                best, most = j, matrix[i, i] * priority[i]
        p = order[best]
        order[best], order[done] = order[done], p
        variances[p] = variance = matrix[p, p] if most >= 0.0 else 0.0
        for j in range(size):
            i = order[j]
            real = j > done and variance > 0.0 and matrix[p, i] / floors[p] * matrix[p, i] > floors[i]
            matrix[p, i] = matrix[p, i] / variance if real else 0.0
        matrix[p, p] = 1.0
        for j in range(done + 1, size):
            i = order[j]
            if matrix[p, i] != 0.0:
                add_scaled(matrix[i], -matrix[p, i] * variance, matrix[p])
                floors[i] = max(floors[i], matrix[p, i] * matrix[p, i] * floors[p])


@inline
def decorrelate(factor: Factor, size: int, rows: Floats, rounded: bool) -> None:
    """rows = inv(L) rows, which makes their noises independent. If `rounded`, what cancels becomes 0."""
    for done in range(size):
        p = factor.order[done]
        for j in range(done + 1, size):
            i = factor.order[j]
            share = factor.vectors[p, i]
            if share != 0.0 and not rounded:
                add_scaled(rows[i], -share, rows[p])
            elif share != 0.0:
                for k in range(0, rows.shape[1], stride(rows.shape[1])):
                    taken = part(rows, p, k) * share
                    set_part(rows, i, k, zero_within(part(rows, i, k) - taken, magnitudes(taken) * CANCELLED))
