"""Array types, and index arithmetic that NumPy lacks."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = Any  # a scipy.sparse.csr_array; SciPy ships no type information
Seed: TypeAlias = "int | np.random.Generator | None"

LOG_2PI = float(np.log(2 * np.pi))


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A view for users. The arrays behind stay writable, or Numba would compile each kernel twice."""
    view = array.view()
    view.setflags(False)  # type: ignore[call-arg]  # several times quicker than with the keyword
    return view


def pointers(counts: Ints) -> Ints:
    """Where each of consecutive runs with these lengths starts, then the total."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def run_numbers(starts: Ints) -> Ints:
    """For each item, which run it is in: the row of each entry, given a CSR `indptr`."""
    return np.repeat(np.arange(len(starts) - 1, dtype=np.int32), np.diff(starts))


def ranges(starts: Ints, counts: Ints) -> Ints:
    """`arange(start, start + count)` for each pair, concatenated."""
    ends = pointers(counts)
    indices: Ints = np.repeat(starts - ends[:-1], counts) + np.arange(ends[-1])
    return indices


def gather_runs(starts: Ints, chosen: Ints) -> Ints:
    """The items of the chosen runs, in the order chosen."""
    return ranges(starts[chosen], starts[chosen + 1] - starts[chosen])


def block_entries(row_starts: Ints, heights: Ints, column_starts: Ints, widths: Ints) -> tuple[Ints, Ints]:
    """The row and column of every entry of some dense blocks, block by block in row-major order."""
    row_widths = np.repeat(widths, heights)
    return np.repeat(ranges(row_starts, heights), row_widths), ranges(np.repeat(column_starts, heights), row_widths)


def transposed(stack: Floats) -> Floats:
    return stack.swapaxes(-1, -2)


def at_steps(stack: Floats, steps: Ints | slice) -> Floats:
    """From a stack that has an entry for each step, or one for all."""
    return stack[steps] if len(stack) > 1 else stack


def diagonals(stack: Floats) -> Floats:
    return np.diagonal(stack, axis1=-2, axis2=-1)
