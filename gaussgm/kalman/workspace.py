"""What the Kalman kernels work in: one block of memory that each carves into named arrays, and a few views."""

import functools
import math
import random
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from gaussgm.core.arrays import Floats, Ints
from gaussgm.runtime import LANES, aligned_rows, copy_entries, inline, interpreted, matrix_at, prefetch, viewer

# Numbers and indices, of one length. A kernel's call costs time for every array that it is given, so it is given these.
Memory: TypeAlias = tuple[Floats, Ints]
# One element of a structured array.
Fields: TypeAlias = Any

# The place for a copy is fetched this many steps ahead, as stores that wait for memory hold up later loads. A matrix of
# more rows than this is quicker to overwrite unread.
FETCHED_AHEAD, FETCHED_ROWS = 4, 32
HUGE_PAGE = 2**18  # in entries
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
def fetch_share(stack: Floats, t: int, share: int, shares: int) -> None:
    """Ask memory for a share of the matrix of step t, so that it arrives during other work. It need not exist."""
    size = stack.shape[1] * stack.shape[2]
    if len(stack) > 1 and not interpreted():
        for k in range(share * LANES, size, shares * LANES):
            prefetch(stack, t * size + k)


@inline
def repeat_entry(stack: Floats, t: int, step: int) -> None:
    """Copy into step t the matrix of the step before, where time goes by `step`."""
    d = stack.shape[1]
    if d <= FETCHED_ROWS:
        fetch_share(stack, t + FETCHED_AHEAD * step, 0, 1)
    copy_entries(matrix_at(stack, t * d * d, d, d), matrix_at(stack, (t - step) * d * d, d, d))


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


def large_empty(*shape: int) -> Floats:
    """If it is large, it lies wholly in huge pages, where NumPy asks for them. Small ones cost more to touch first."""
    size = math.prod(shape)
    if size < 2 * HUGE_PAGE:
        return np.empty(shape)
    memory = np.empty(size + 2 * HUGE_PAGE)
    start = -memory.ctypes.data // memory.itemsize % HUGE_PAGE
    return memory[start : start + size].reshape(shape)


def new_memory(size: int) -> Memory:
    return aligned_rows(1, size)[0], np.empty(size, np.int64)


def memory_for(layout: Callable[..., tuple[Any, int]], *sizes: int) -> Memory:
    return new_memory(size_for(layout, *sizes))
