"""Double-double arithmetic: a number is the sum of a high and a low float, which gives it 32 digits (Dekker, 1971).

A *long* matrix of n rows is a float array of 2n: row 2i holds the high parts of row i, and row 2i + 1 the low ones.
One that is read by lanes must have a multiple of LANES columns.
The arithmetic serves floats, lanes and NumPy arrays alike. Its error is relative to the operands, not to the result.
"""

from typing import TypeAlias

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.core.tolerances import LONG_CANCELLED
from gaussgm.runtime import LANES, inline, matrix_at, viewer
from gaussgm.runtime.lanes import Lanes, Number, exact_product, load_whole, store_whole, unless_below

Pair: TypeAlias = tuple[float, float]
ZERO, ONE = (0.0, 0.0), (1.0, 0.0)


def lengthened(vector: Floats) -> Floats:
    return interleaved(vector, np.zeros(len(vector)))


def zeros(rows: int, columns: int) -> Floats:
    """A long matrix, with room for at least this many columns."""
    return np.zeros((2 * rows, -(-columns // LANES) * LANES))


def interleaved(high: Floats, low: Floats) -> Floats:
    """A long vector."""
    return np.column_stack([high, low]).ravel()


@inline
def tidied(x: tuple[Number, Number]) -> tuple[Number, Number]:
    """The same number, with all that a float can hold in its high part. The `rough_` operations leave this out."""
    high = x[0] + x[1]
    return high, x[1] - (high - x[0])


@inline
def rough_sum(x: tuple[Number, Number], y: tuple[Number, Number]) -> tuple[Number, Number]:
    total = x[0] + y[0]
    share = total - x[0]
    return total, ((x[0] - (total - share)) + (y[0] - share) + y[1]) + x[1]


@inline
def rough_product(x: tuple[Number, Number], a: Pair) -> tuple[Number, Number]:
    high, error = exact_product(x[0], a[0])
    return high, error + x[0] * a[1] + x[1] * a[0]


@inline
def plus(x: tuple[Number, Number], y: tuple[Number, Number]) -> tuple[Number, Number]:
    return tidied(rough_sum(x, y))


@inline
def times(x: tuple[Number, Number], a: Pair) -> tuple[Number, Number]:
    return tidied(rough_product(x, a))


@inline
def plus_product(x: tuple[Number, Number], y: tuple[Number, Number], a: Pair) -> tuple[Number, Number]:
    """x + y a."""
    return plus(x, rough_product(y, a))


@inline
def negated(a: Pair) -> Pair:
    return -a[0], -a[1]


@inline
def reciprocal(a: Pair) -> Pair:
    first = 1.0 / a[0]
    product, error = rough_product(a, (first, 0.0))
    return first, ((1.0 - product) - error) * first


@inline
def entry(long: Floats, i: int, j: int) -> Pair:
    return long[2 * i, j], long[2 * i + 1, j]


@inline
def set_entry(long: Floats, i: int, j: int, value: Pair) -> None:
    long[2 * i, j], long[2 * i + 1, j] = value


@inline
def load_pair(long: Floats, i: int, j: int) -> tuple[Lanes, Lanes]:
    return load_whole(long, 2 * i, j), load_whole(long, 2 * i + 1, j)


@inline
def store_pair(long: Floats, i: int, j: int, value: tuple[Lanes, Lanes]) -> None:
    store_whole(long, 2 * i, j, value[0])
    store_whole(long, 2 * i + 1, j, value[1])


@inline
def unless_cancelled(x: tuple[Lanes, Lanes], largest_term: Lanes) -> tuple[Lanes, Lanes]:
    """A sum, with zero where no more than rounding is left of it."""
    rounding = largest_term * LONG_CANCELLED
    return unless_below(x[0], x[0], rounding), unless_below(x[1], x[0], rounding)


@inline
def minus_product(x: tuple[Lanes, Lanes], y: tuple[Lanes, Lanes], a: Pair) -> tuple[Lanes, Lanes]:
    """x - y a."""
    return unless_cancelled(plus_product(x, y, negated(a)), x[0])


@inline
def subtract_multiple(target: Floats, i: int, a: Pair, source: Floats, k: int, start: int) -> None:
    """Row i of the target loses a times row k of the source, from the lane that holds column `start` on."""
    for j in range(start & -LANES, target.shape[1], LANES):
        store_pair(target, i, j, minus_product(load_pair(target, i, j), load_pair(source, k, j), a))


@viewer
def long_matrix(memory: Floats, start: int, rows: int, columns: int) -> Floats:
    """As `matrix_at`, where `start` counts pairs."""
    return matrix_at(memory, 2 * start, 2 * rows, columns)
