"""What the Kalman kernels work in: one block of memory that each carves into named arrays, and a few views."""

import functools
import random
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from gaussgm.core.arrays import Floats, Ints
from gaussgm.runtime import LANES, aligned_rows, inline, matrix_at, viewer

# Numbers and indices, of one length. A kernel's call costs time for every array that it is given, so it is given these.
Memory: TypeAlias = tuple[Floats, Ints]
# One element of a structured array.
Fields: TypeAlias = Any

_JITTERS = 1024


def _jitters() -> Floats:
    generator = random.Random(0)
    sizes = [0.5 + generator.random() for _ in range(_JITTERS // 2)]
    return np.array(sorted(sizes + [-size for size in sizes], key=lambda _: generator.random()))


_JITTER = _jitters()


@inline
def jitter(turn: int, i: int) -> float:
    """A number near 1 or -1, as if at random but always the same. It stands for one rounding error."""
    return float(_JITTER[((turn * (turn + 37) * 29 >> 3) + i) & (_JITTERS - 1)])


@viewer
def entry(stack: Floats, t: int, rows: int, columns: int) -> Floats:
    """The matrix for step t, from a stack with one for each step or one for all."""
    return matrix_at(stack, (t if len(stack) > 1 else 0) * rows * columns, rows, columns)


@inline
def take(memory: Memory, at: int, rows: int, columns: int) -> tuple[Floats, int]:
    """A matrix from this place on, and the next free place."""
    return matrix_at(memory[0], at, rows, columns), at + ((rows * columns + LANES - 1) & -LANES)


@inline
def take_vector(memory: Memory, at: int, size: int) -> tuple[Floats, int]:
    matrix, at = take(memory, at, 1, size)
    return matrix[0], at


@inline
def take_indices(memory: Memory, at: int, size: int) -> tuple[Ints, int]:
    return memory[1][at : at + size], at + ((size + LANES - 1) & -LANES)


@functools.lru_cache(256)
def size_for(layout: Callable[..., tuple[Any, int]], *sizes: int) -> int:
    """How much memory `layout(memory, 0, *sizes)` takes."""
    room = 1 << 14
    while True:
        try:
            end = layout((np.empty(room), np.empty(room, np.int64)), 0, *sizes)[1]
        except ValueError:  # a view did not fit
            end = 4 * room
        if end <= room:
            return end
        room = end


def new_memory(size: int) -> Memory:
    return aligned_rows(1, size)[0], np.empty(size, np.int64)


def memory_for(layout: Callable[..., tuple[Any, int]], *sizes: int) -> Memory:
    return new_memory(size_for(layout, *sizes))
