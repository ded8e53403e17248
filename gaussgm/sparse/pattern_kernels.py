"""One-pass rearrangements of a CSR matrix that SciPy would need several for."""

from gaussgm.core.arrays import Floats, Ints
from gaussgm.runtime import kernel


@kernel
def split_blocks(
    indptr: Ints,
    indices: Ints,
    values: Floats,
    offsets: Ints,
    blocks: Floats,
    off_indptr: Ints,
    off_indices: Ints,
    off_values: Floats,
) -> None:
    """Part a matrix into its dense diagonal blocks, which come in as zeros, and a CSR matrix of the rest."""
    block = kept = 0
    for node in range(len(offsets) - 1):
        start, stop = offsets[node], offsets[node + 1]
        for row in range(start, stop):
            for entry in range(indptr[row], indptr[row + 1]):
                column = indices[entry]
                if start <= column < stop:
                    blocks[block + column - start] = values[entry]
                else:
                    off_indices[kept], off_values[kept] = column, values[entry]
                    kept += 1
            off_indptr[row + 1] = kept
            block += stop - start


@kernel
def mirror_entries(indptr: Ints, indices: Ints, cursor: Ints, mirror: Ints) -> None:
    """For entry (i, j) of a sorted symmetric pattern, where (j, i) is. `cursor` comes in as a copy of `indptr`."""
    for entry in range(indptr[-1]):
        mirror[entry] = cursor[indices[entry]]
        cursor[indices[entry]] += 1


@kernel
def look_up(indptr: Ints, indices: Ints, rows: Ints, columns: Ints, found: Ints) -> None:
    """Where each (row, column) is stored in a sorted pattern, or -1."""
    for k in range(len(rows)):
        low, high = indptr[rows[k]], indptr[rows[k] + 1]
        end = high
        while low < high:
            middle = low + (high - low) // 2
            if indices[middle] < columns[k]:
                low = middle + 1
            else:
                high = middle
        found[k] = low if low < end and indices[low] == columns[k] else -1


@kernel
def dominance(indptr: Ints, indices: Ints, values: Floats, scale: Floats) -> float:
    """The largest share of its diagonal that a row's other entries add up to, once the columns are scaled."""
    worst = 0.0
    for row in range(len(scale)):
        own = others = 0.0
        for entry in range(indptr[row], indptr[row + 1]):
            value = values[entry] * scale[indices[entry]]
            if indices[entry] == row:
                own = value
            else:
                others += abs(value)
        if not own > 0.0:
            return 2.0
        worst = max(worst, others / own)
    return worst
