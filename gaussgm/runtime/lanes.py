"""Eight entries of a row as one value, which compiles to vector registers. `lane_lowering` has the compiled forms.

A compiler vectorises a loop only if it is long, and the rows of a node are short. Lanes can be added,
subtracted and multiplied with each other. They can also be multiplied or divided by a float.
"""

from typing import TypeAlias, TypeVar

import numpy as np

from gaussgm.core.arrays import Floats

LANES = 8
Lanes: TypeAlias = Floats
Number = TypeVar("Number", float, Lanes)
SPLITTER = 2.0**27 + 1


def aligned_rows(rows: int, columns: int) -> Floats:
    """Scratch space in which lanes do not straddle cache lines, if `columns` is a multiple of LANES."""
    memory = np.empty(rows * columns + LANES)
    start = -memory.ctypes.data // memory.itemsize % LANES
    return memory[start : start + rows * columns].reshape(rows, columns)


def splat(value: float) -> Lanes:
    return np.full(LANES, value)


def load(matrix: Floats, i: int, j: int) -> Lanes:
    """matrix[i, j : j + LANES], with zeros past the end of the row. The entries of a row must be adjacent."""
    lanes, part = np.zeros(LANES), matrix[i, j : j + LANES]
    lanes[: len(part)] = part
    return lanes


def store(matrix: Floats, i: int, j: int, lanes: Lanes) -> None:
    """The reverse of `load`. Nothing is written past the end of the row."""
    part = matrix[i, j : j + LANES]
    part[:] = lanes[: len(part)]


def transpose_tile(out: Floats, matrix: Floats, i: int, j: int) -> None:
    """Mirror the LANES x LANES entries from matrix[i, j] on, or as many as there are, into `out`."""
    out[j : j + LANES, i : i + LANES] = matrix[i : i + LANES, j : j + LANES].T.copy()


def with_lane(lanes: Lanes, k: int, value: float) -> Lanes:
    """With lane k set to the value, if there is such a lane."""
    return np.where(np.arange(LANES) == k, value, lanes)


def copy_entries(out: Floats, matrix: Floats) -> None:
    """Between contiguous matrices of one shape. It calls the C library, whose copy aligns its stores."""
    out[:] = matrix


def magnitudes(lanes: Lanes) -> Lanes:
    return np.abs(lanes)


def sum_of(lanes: Lanes) -> float:
    return float(lanes.sum())


def largest(left: Lanes, right: Lanes) -> Lanes:
    return np.maximum(left, right)


def zero_within(lanes: Lanes, bounds: Lanes) -> Lanes:
    """0 where the size of an entry is under its bound."""
    return np.where(np.abs(lanes) < bounds, 0.0, lanes)


def load_whole(matrix: Floats, i: int, j: int) -> Lanes:
    """As `load`, where the row has all of these entries. That spares a mask."""
    assert j + LANES <= matrix.shape[1]
    return matrix[i, j : j + LANES].copy()


def store_whole(matrix: Floats, i: int, j: int, lanes: Lanes) -> None:
    matrix[i, j : j + LANES] = lanes


def prefetch(storage: Floats, start: int) -> None:
    """Hint that the lanes from this entry on will be wanted soon. The entry need not exist."""


def exact_product(x: Number, y: float) -> tuple[Number, Number]:
    """x y rounded, and what rounding left out. As Python this is Dekker's method; compiled, a fused multiply-add."""
    x_head, y_head = x * SPLITTER - (x * SPLITTER - x), y * SPLITTER - (y * SPLITTER - y)
    x_tail, y_tail, product = x - x_head, y - y_head, x * y
    return product, ((x_head * y_head - product) + x_head * y_tail + x_tail * y_head) + x_tail * y_tail


def unless_below(lanes: Lanes, sizes: Lanes, bounds: Lanes) -> Lanes:
    """Zero where |size| <= |bound|, and the lane elsewhere."""
    return np.where(np.abs(sizes) <= np.abs(bounds), 0.0, lanes)
