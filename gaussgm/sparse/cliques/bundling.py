"""Merging loose blocks over the same variables ahead of planning, so that a change does not go through them all."""

from gaussgm.core.arrays import Ints
from gaussgm.runtime import helper, inline, kernel
from gaussgm.sparse.cliques import blocks as b
from gaussgm.sparse.cliques.blocks import member, push
from gaussgm.sparse.cliques.planning import BUNDLE, gather, holds_gone, new_front, parts_of


@inline
def _signature(cells: Ints, block: int) -> int:
    """A hash of a loose block's variables, in any order, and of how many times it has been bundled."""
    total = int(cells[block + b.LEVEL]) + 1
    for k in range(cells[block + b.PIVOTS], cells[block + b.COUNT]):
        scattered = cells[member(block, k)] * 1_103_515_245 % 2_147_483_647
        total += scattered * scattered % 1_099_511_627_689
    return total


@helper
def _spill(cells: Ints, slot: int) -> None:
    while cells[slot]:
        block = cells[slot]
        cells[slot] = cells[block + b.SIBLING]
        push(cells, b.LOOSE_BLOCKS, block, b.SIBLING)
    cells[slot + 2] = 0


@kernel
def bundle(cells: Ints, variables: Ints) -> int:
    """Put loose blocks with the same variables under fronts with no pivots, and those likewise, level upon level.

    A variable in n factors then costs log n to update. A bin holds a list of blocks, their signature and their rows.
    """
    status, waiting, cells[b.LOOSE_BLOCKS] = b.DONE, cells[b.LOOSE_BLOCKS], 0
    while waiting:
        block, waiting = waiting, cells[waiting + b.SIBLING]
        signature, size = _signature(cells, block), cells[block + b.SIZE] - cells[block + b.WIDTH]
        slot = b.BINS + 3 * (signature % b.BIN_COUNT)
        if cells[block + b.STATE] == b.DEAD or holds_gone(cells, variables, block):
            push(cells, b.LOOSE_BLOCKS, block, b.SIBLING)
            continue
        if cells[slot + 1] != signature:
            _spill(cells, slot)
        push(cells, slot, block, b.SIBLING)
        cells[slot + 1] = signature
        cells[slot + 2] += min(cells[block + b.HEIGHT], size) or max(size, 1)
        if cells[slot + 2] < BUNDLE * size:
            continue
        cells[b.CLOCK] += 1
        count = parts = 0
        while block:
            count, parts = gather(cells, variables, block, count, cells[b.CLOCK]), parts | parts_of(cells, block)
            block = cells[block + b.SIBLING]
        front = new_front(cells, variables, count, 0, parts) if size else 0
        if not front:
            status = b.NO_ROOM if size else status
            continue
        block = cells[front + b.CHILD] = cells[slot]
        cells[front + b.LEVEL] = cells[block + b.LEVEL] + 1
        while block:
            cells[block + b.PARENT], block = front, cells[block + b.SIBLING]
        cells[slot] = cells[slot + 2] = 0
        cells[front + b.SIBLING], waiting = waiting, front
    for slot in range(b.BINS, b.FIRST_BLOCK, 3):
        _spill(cells, slot)
    return status
