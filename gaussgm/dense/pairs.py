"""Double-double arithmetic: a number is the sum of a high and a low float, which gives it 32 digits (Dekker, 1971).

A *long* matrix of n rows is a float array of 2n: row 2i holds the high parts of row i, and row 2i + 1 the low ones.
The arithmetic serves floats, lanes and NumPy arrays alike. Its error is relative to the operands, not to the result.
"""

from typing import TypeAlias

import numpy as np

from gaussgm.core.arrays import Floats
from gaussgm.core.tolerances import LONG_CANCELLED
from gaussgm.runtime import LANES, inline, load, matrix_at, store, viewer
from gaussgm.runtime.lanes import Lanes, Number, exact_product, unless_below

Pair: TypeAlias = tuple[float, float]
ZERO, ONE = (0.0, 0.0), (1.0, 0.0)


def lengthened(matrix: Floats) -> Floats:
    long = np.zeros((2 * len(matrix), *matrix.shape[1:]))
    long[::2] = matrix
    return long


def interleaved(high: Floats, low: Floats) -> Floats:
    """A long vector."""
    return np.column_stack([high, low]).ravel()


@inline
def plus(x: tuple[Number, Number], y: tuple[Number, Number]) -> tuple[Number, Number]:
    total = x[0] + y[0]
    share = total - x[0]
    error = ((x[0] - (total - share)) + (y[0] - share)) + (x[1] + y[1])
    high = total + error
    return high, error - (high - total)


@inline
def _product(x: tuple[Number, Number], a: Pair) -> tuple[Number, Number]:
    """x a, whose low part may overlap the high one."""
    high, error = exact_product(x[0], a[0])
    return high, error + x[0] * a[1] + x[1] * a[0]


@inline
def times(x: tuple[Number, Number], a: Pair) -> tuple[Number, Number]:
    product, error = _product(x, a)
    high = product + error
    return high, error - (high - product)


@inline
def plus_product(x: tuple[Number, Number], y: tuple[Number, Number], a: Pair) -> tuple[Number, Number]:
    """x + y a."""
    return plus(x, _product(y, a))


@inline
def negated(a: Pair) -> Pair:
    return -a[0], -a[1]


@inline
def reciprocal(a: Pair) -> Pair:
    first = 1.0 / a[0]
    product, error = _product(a, (first, 0.0))
    return first, ((1.0 - product) - error) * first


@inline
def entry(long: Floats, i: int, j: int) -> Pair:
    return long[2 * i, j], long[2 * i + 1, j]


@inline
def set_entry(long: Floats, i: int, j: int, value: Pair) -> None:
    long[2 * i, j], long[2 * i + 1, j] = value


@inline
def load_pair(long: Floats, i: int, j: int) -> tuple[Lanes, Lanes]:
    return load(long, 2 * i, j), load(long, 2 * i + 1, j)


@inline
def store_pair(long: Floats, i: int, j: int, value: tuple[Lanes, Lanes]) -> None:
    store(long, 2 * i, j, value[0])
    store(long, 2 * i + 1, j, value[1])


@inline
def minus_product(x: tuple[Lanes, Lanes], y: tuple[Lanes, Lanes], a: Pair) -> tuple[Lanes, Lanes]:
    """x - y a, with zero where no more than rounding is left."""
    high, low = plus_product(x, y, negated(a))
    rounding = x[0] * LONG_CANCELLED
    return unless_below(high, high, rounding), unless_below(low, high, rounding)


@inline
def subtract_multiple(target: Floats, i: int, a: Pair, source: Floats, k: int, start: int) -> None:
    """Row i of the target loses a times row k of the source, from the lane that holds column `start` on."""
    for j in range(start & -LANES, target.shape[1], LANES):
        store_pair(target, i, j, minus_product(load_pair(target, i, j), load_pair(source, k, j), a))


@viewer
def long_matrix(memory: Floats, start: int, rows: int, columns: int) -> Floats:
    """As `matrix_at`, where `start` counts pairs."""
    return matrix_at(memory, 2 * start, 2 * rows, columns)
