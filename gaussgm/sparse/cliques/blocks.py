"""How a clique tree lies in memory, and the kernels that mark changes on it.

A *block* is some rows [A z], with their variances, over a few variables. A *piece* is a block that the model gave. A
*front* is the triangle that the row rule makes of its children. Its first variables, the *pivots*, appear in no block
above it. Its rows over the others are all that its parent needs to know of the subtree (Kaess et al., iSAM2, 2012).

Blocks share one arena, which is read as integers (`cells`) or as floats (`numbers`). A block's number is the place of
its header, and 0 is no block. After the header come its members, one for each variable, and then its numbers.
In a tree of long numbers, each row has its low parts in the second half of its stride.
"""

from gaussgm.core.arrays import Floats, Ints
from gaussgm.dense.whitening import floats_in
from gaussgm.runtime import LANES, helper, inline, kernel, matrix_at, one_signature, viewer

# The tree's own fields, at the start of the arena.
END = 1  # of the part that has been handed out
CLOCK = 2  # for marks, and for the order of rows
STAGE = 3  # how far planning has come
LOOSE_VARIABLES, LOOSE_BLOCKS = 4, 5  # how many variables are no front's pivot; a list of the blocks with no parent
OPENED, ROOTS, FIRST_PLANNED, LAST_PLANNED = 6, 7, 8, 9  # lists of fronts
LAYERS = 10  # how many triangles of long numbers a front has; 0 for one of floats
FORGETTING = 11  # whether any variable is GONE
CONTRADICTED = 12  # the SERIAL of the latest exact row that earlier ones rule out
WORK = 13  # the steps that the planned fronts will take
FORGOTTEN = 14  # how many of the DETERMINED pivots live on only in pieces
POTENTIALS = 15  # whether any piece has been one
PRUNED, PRUNED_MOST = 16, 32  # what `prune` replaced, and the variables of what it made
FREE = 48  # a list of free blocks for each class of size
BINS, BIN_COUNT = 256, 256  # for sorting blocks by their variables
FIRST_BLOCK = BINS + 3 * BIN_COUNT

# A block's header.
CLASS, STATE, PARENT, CHILD, SIBLING, PREVIOUS, NEXT = range(7)  # NEXT links every list but those of siblings
COUNT, PIVOTS = 7, 8  # of variables
SIZE, WIDTH = 9, 10  # the columns of all its variables, and of its pivots
HEIGHT, STRIDE, ROWS = 11, 12, 13  # the shape and place of its rows, which their variances follow
EXACT, POTENTIAL = 14, 15  # whether it has an exact row; the place of its potential, or 0
SERIAL = 16  # a piece's rows are numbered from here. A front has 0.
MARK, OUTSIDE, LEVEL = 17, 18, 19  # for planning
DETERMINED, INDEFINITE = 20, 21  # how many pivots of the subtree are so
EVIDENCE = 22  # a float: the subtree's terms of the log evidence
HEADER = 23
# A member: its variable, its block, and the variable's next member among loose blocks.
VARIABLE, BLOCK, NEXT_USE, MEMBER = range(4)

LIVE, OPEN, DEAD = range(3)  # a block's STATE. The next plan takes an open front apart, and frees a dead subtree.
ROOT = -1  # as a PARENT

# The columns of the table of variables, whose row 0 is no variable. HEAP, LIST and ASKED are arrays in their own right.
DIM, FRONT, TIER, FIRST_USE, USES, SEEN, COLUMN, RANK, KEY, PLACE, HEAP, LIST, ASKED, VARIABLE_FIELDS = range(14)
GONE, ORDINARY, RECENT = -1, 0, 1  # tiers, in the order of elimination

# What a kernel returns.
DONE, PAUSED, NO_ROOM, CROWDED, UNFILLED, IN_DOUBT = range(0, -6, -1)
UNSURE, UNDETERMINED, NOT_DEFINITE, OVERFLOWED = range(-6, -10, -1)  # of a reading


@inline
def whole_lanes(count: int) -> int:
    return (count + LANES - 1) & -LANES


@inline
def member(block: int, k: int) -> int:
    return block + HEADER + MEMBER * k


@viewer
def rows_of(cells: Ints, numbers: Floats, block: int) -> Floats:
    return matrix_at(numbers, cells[block + ROWS], cells[block + HEIGHT], cells[block + STRIDE])


@inline
def variances_start(cells: Ints, block: int) -> int:
    return int(cells[block + ROWS] + cells[block + HEIGHT] * cells[block + STRIDE])


@inline
def layer_size(size: int, stride: int) -> int:
    """A triangle, its variances, and the diagonal of its subtree's J."""
    return size * stride + whole_lanes(2 * size)


@inline
def is_leftover(cells: Ints, front: int) -> bool:
    """Whether the rows that a front passes up are about to become a factor."""
    parent = cells[front + PARENT]
    return bool(cells[front + LEVEL] == GONE and (parent <= 0 or cells[parent + LEVEL] != GONE))


@helper
def allocate(cells: Ints, count: int, floats: int) -> int:
    """A block with a blank header, or 0 if there is no room. Sizes have three leading bits, so that many recur."""
    start = whole_lanes(HEADER + MEMBER * count)
    lanes, shift = whole_lanes(start + floats) // LANES, 0
    while lanes > 8:
        lanes, shift = (lanes + 1) >> 1, shift + 1
    size_class = 4 * shift + lanes
    block = int(cells[FREE + size_class])
    if block:
        cells[FREE + size_class] = cells[block + NEXT]
    else:
        block = int(cells[END])
        if block + (lanes * LANES << shift) > len(cells):
            return 0
        cells[END] += lanes * LANES << shift
    for k in range(HEADER):
        cells[block + k] = 0
    cells[block + CLASS], cells[block + COUNT], cells[block + ROWS] = size_class, count, block + start
    return block


@inline
def push(cells: Ints, head: int, block: int, link: int) -> None:
    cells[block + link] = cells[head]
    cells[head] = block


@helper
def open_path(cells: Ints, block: int) -> None:
    while block > 0 and cells[block + STATE] == LIVE:
        cells[block + STATE] = OPEN
        push(cells, OPENED, block, NEXT)
        block = cells[block + PARENT]


@helper
def loosen(cells: Ints, variables: Ints, v: int) -> None:
    """Have a variable eliminated afresh, and so the path from its front to the root."""
    if not variables[v, PLACE]:
        cells[LOOSE_VARIABLES] += 1
        variables[v, PLACE] = cells[LOOSE_VARIABLES]
        variables[cells[LOOSE_VARIABLES], HEAP] = v
        open_path(cells, variables[v, FRONT])


@kernel
def touch(cells: Ints, variables: Ints, chosen: Ints, tier: int) -> None:
    for v in chosen:
        loosen(cells, variables, v)
        variables[v, TIER] = tier


@helper
def _add_piece(
    cells: Ints, numbers: Floats, variables: Ints, count: int, rows: Floats, extra: Floats, is_potential: bool
) -> int:
    height, size = rows.shape[0], rows.shape[1] - 1
    stride = 2 * (size + 1) if cells[LAYERS] else size + 1
    piece = allocate(cells, count, height * (stride + 1))
    if not piece:
        return 0
    for k in range(count):
        v = cells[member(piece, k) + VARIABLE] = variables[k, ASKED]
        loosen(cells, variables, v)
        variables[v, TIER] = RECENT
    start = cells[piece + ROWS]
    for i in range(height):
        for j in range(stride):
            numbers[start + i * stride + j] = rows[i, j] if j <= size else 0.0
        numbers[start + height * stride + i] = extra[i]
        cells[piece + EXACT] |= extra[i] == 0.0 and not is_potential
    cells[piece + (POTENTIAL if is_potential else HEIGHT)] = start if is_potential else height
    cells[piece + SIZE], cells[piece + STRIDE], cells[piece + SERIAL] = size, stride, cells[CLOCK] + 1
    cells[CLOCK] += height
    cells[POTENTIALS] |= is_potential
    push(cells, LOOSE_BLOCKS, piece, SIBLING)
    return piece


@kernel
@one_signature
def add_piece(
    cells: Ints, numbers: Floats, variables: Ints, count: int, height: int, memory: bytearray, is_potential: bool
) -> int:
    """Add [A z] and its variances, or [J h] and its centre, over the first `count` ASKED. Returns 0 if full."""
    given = floats_in(memory)
    rows = matrix_at(given, 0, height, len(given) // height - 1)
    return _add_piece(cells, numbers, variables, count, rows, given[rows.size :], is_potential)


@kernel
def add_pieces(
    cells: Ints, numbers: Floats, variables: Ints, scopes: Ints, rows: Floats, extra: Floats, starts: Ints, pieces: Ints
) -> None:
    """As `add_piece`, while there is room, for each entry of `pieces` that is still 0, or -1 for a potential.

    `starts[k]` says where the k-th begins in `scopes`, `rows` and `extra`.
    """
    for k in range(len(pieces)):
        if pieces[k] <= 0:
            height = starts[k + 1, 2] - starts[k, 2]
            own = matrix_at(rows, starts[k, 1], height, (starts[k + 1, 1] - starts[k, 1]) // height)
            count = starts[k + 1, 0] - starts[k, 0]
            for m in range(count):
                variables[m, ASKED] = scopes[starts[k, 0] + m]
            piece = _add_piece(cells, numbers, variables, count, own, extra[starts[k, 2] :], pieces[k] < 0)
            if not piece:
                return
            pieces[k] = piece


@inline
def place_columns(cells: Ints, variables: Ints, front: int) -> None:
    """Set each variable's COLUMN to its first in this front."""
    column = 0
    for k in range(cells[front + COUNT]):
        v = cells[member(front, k) + VARIABLE]
        variables[v, COLUMN] = column
        column += variables[v, DIM]


@helper
def map_columns(cells: Ints, variables: Ints, block: int, first: int, places: Ints) -> None:
    """For each column of a block, from its member `first` on, the place that the variables' COLUMN gives it."""
    j = cells[block + WIDTH] if first else 0
    for k in range(first, cells[block + COUNT]):
        v = cells[member(block, k) + VARIABLE]
        for d in range(variables[v, DIM]):
            places[j] = variables[v, COLUMN] + d
            j += 1


@inline
def map_child(cells: Ints, variables: Ints, child: int, size: int, places: Ints) -> None:
    """For the columns that a child passes up to a front of this size, z among them."""
    map_columns(cells, variables, child, cells[child + PIVOTS], places)
    places[cells[child + SIZE]] = size


@kernel
def withdraw(cells: Ints, chosen: Ints) -> None:
    """Remove blocks, each with its subtree."""
    for block in chosen:
        if cells[block + PARENT]:
            open_path(cells, block)
        cells[block + STATE] = DEAD
