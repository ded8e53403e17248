"""Taking the opened fronts apart, and planning new ones over what they leave loose.

Variables go tier by tier, so that those of the latest factors end up at the root, where the next factors are likely to
arrive. Within a tier they go by approximate minimum degree. Each loose block stands for a clique.

A kernel that runs out of room has changed nothing that matters, and goes on when it is called again.
"""

from gaussgm.core.arrays import Ints
from gaussgm.runtime import helper, inline
from gaussgm.sparse.cliques import blocks as b
from gaussgm.sparse.cliques.blocks import allocate, loosen, member, open_path, push, whole_lanes

# Taking the two ends of a chain first would leave a tree as deep as the chain is long. As ties, its links go
# in a scattered order, and the depth is a logarithm.
TIED_DEGREE = 2
# A variable in more blocks than this waits for the end of its tier: scanning them at every step would be quadratic.
HUB_USES = 256
# This many blocks over the same variables are worth bundling.
BUNDLE = 4
# Members that one call visits before it lets Ctrl-C in.
BUDGET = 500_000
FRESH, DISMANTLED, INDEXED = range(3)


@inline
def holds_gone(cells: Ints, variables: Ints, block: int) -> bool:
    gone = False
    for k in range(cells[block + b.COUNT]):
        gone |= variables[cells[member(block, k)], b.TIER] == b.GONE
    return gone


@inline
def _unroot(cells: Ints, front: int) -> None:
    before, after = cells[front + b.PREVIOUS], cells[front + b.SIBLING]
    cells[before + b.SIBLING if before else b.ROOTS] = after
    if after:
        cells[after + b.PREVIOUS] = before


@inline
def _dismantle(cells: Ints, variables: Ints) -> int:
    """Free the opened fronts, leaving their pivots and their other children loose. Returns how many children."""
    orphans = 0
    while cells[b.OPENED]:
        front = cells[b.OPENED]
        cells[b.OPENED], dead = cells[front + b.NEXT], cells[front + b.STATE] == b.DEAD
        if cells[front + b.PARENT] == b.ROOT:
            _unroot(cells, front)
        if cells[front + b.SERIAL]:
            cells[b.FORGOTTEN] -= cells[front + b.DETERMINED]
        for k in range(0 if dead else cells[front + b.PIVOTS]):
            loosen(cells, variables, cells[member(front, k)])
        following = cells[front + b.CHILD]
        while following:
            child, following = following, cells[following + b.SIBLING]
            if cells[child + b.STATE] != b.LIVE:
                continue
            if dead or (cells[b.FORGETTING] and not cells[child + b.SERIAL] and holds_gone(cells, variables, child)):
                open_path(cells, child)
                cells[child + b.STATE] = cells[front + b.STATE]
            else:
                cells[child + b.PARENT] = 0
                push(cells, b.LOOSE_BLOCKS, child, b.SIBLING)
                orphans += 1
        push(cells, b.FREE + cells[front + b.CLASS], front, b.NEXT)
    return orphans


@helper
def _sift(variables: Ints, v: int, place: int, count: int) -> None:
    """Put v into the heap of `count` loose variables, starting from a vacant place."""
    key = variables[v, b.KEY]
    while True:
        other = place >> 1
        if not other or variables[variables[other, b.HEAP], b.KEY] <= key:
            other = 2 * place
            if other < count:
                other += variables[variables[other + 1, b.HEAP], b.KEY] < variables[variables[other, b.HEAP], b.KEY]
            if other > count or variables[variables[other, b.HEAP], b.KEY] >= key:
                break
        variables[place, b.HEAP] = variables[other, b.HEAP]
        variables[variables[place, b.HEAP], b.PLACE] = place
        place = other
    variables[place, b.HEAP], variables[v, b.PLACE] = v, place


@inline
def _set_key(variables: Ints, v: int, degree: int) -> None:
    """By tier, then degree. The golden ratio scatters ties."""
    degree = min(max(degree, TIED_DEGREE), 2**16)
    variables[v, b.KEY] = (variables[v, b.TIER] << 60) + (degree << 40) + (v * 2_654_435_769 & (2**32 - 1))


@helper
def _index(cells: Ints, variables: Ints, block: int) -> None:
    """List a loose block among the uses of its variables, and add to their degrees, for which COLUMN serves."""
    for k in range(cells[block + b.PIVOTS], cells[block + b.COUNT]):
        use = member(block, k)
        v = cells[use + b.VARIABLE]
        cells[use + b.BLOCK], cells[use + b.NEXT_USE] = block, variables[v, b.FIRST_USE]
        variables[v, b.FIRST_USE] = use
        variables[v, b.USES] += 1
        variables[v, b.COLUMN] += cells[block + b.COUNT] - cells[block + b.PIVOTS] - 1


@inline
def _index_all(cells: Ints, variables: Ints) -> None:
    for place in range(1, cells[b.LOOSE_VARIABLES] + 1):
        v = variables[place, b.HEAP]
        variables[v, b.FIRST_USE] = variables[v, b.USES] = variables[v, b.COLUMN] = 0
        variables[v, b.RANK] = 2**62 + v
    while cells[b.LOOSE_BLOCKS]:
        block = cells[b.LOOSE_BLOCKS]
        cells[b.LOOSE_BLOCKS] = cells[block + b.SIBLING]
        if cells[block + b.STATE] == b.DEAD:
            push(cells, b.FREE + cells[block + b.CLASS], block, b.NEXT)
        else:
            _index(cells, variables, block)
    for place in range(1, cells[b.LOOSE_VARIABLES] + 1):
        v = variables[place, b.HEAP]
        _set_key(variables, v, variables[v, b.COLUMN])
        _sift(variables, v, place, place)


@helper
def gather(cells: Ints, variables: Ints, block: int, count: int, mark: int) -> int:
    """Extend LIST, which has `count` variables, by those of a loose block. Returns the new count."""
    for k in range(cells[block + b.PIVOTS], cells[block + b.COUNT]):
        v = cells[member(block, k)]
        if variables[v, b.SEEN] != mark:
            variables[v, b.SEEN], variables[count, b.LIST] = mark, v
            count += 1
    return count


@inline
def parts_of(cells: Ints, block: int) -> int:
    """One bit for exact rows, and one for a potential."""
    return int(cells[block + b.EXACT] + 2 * (cells[block + b.POTENTIAL] > 0))


@helper
def new_front(cells: Ints, variables: Ints, count: int, pivots: int, parts: int) -> int:
    """A front over the first `count` of LIST, queued for elimination, or 0 if there is no room."""
    size = width = 0
    for k in range(count):
        size += variables[variables[k, b.LIST], b.DIM]
        width = size if k < pivots else width
    stride = whole_lanes(size + 1) * (2 if cells[b.LAYERS] else 1)
    rows = b.layer_size(size, stride) * (max(cells[b.LAYERS], 1) + 2 * (parts & 1))
    front = allocate(cells, count, rows + (parts >> 1) * (size + 1) * (stride + size))
    if not front:
        return 0
    for k in range(count):
        cells[member(front, k)] = variables[k, b.LIST]
    cells[front + b.PIVOTS], cells[front + b.WIDTH], cells[front + b.STRIDE] = pivots, width, stride
    cells[front + b.SIZE] = cells[front + b.HEIGHT] = size
    cells[front + b.EXACT] = parts & 1
    cells[front + b.POTENTIAL] = (parts >> 1) * (cells[front + b.ROWS] + rows)
    cells[cells[b.LAST_PLANNED] + b.NEXT if cells[b.FIRST_PLANNED] else b.FIRST_PLANNED] = front
    cells[b.LAST_PLANNED] = front
    cells[b.WORK] += (size + 4) ** 3 * (1 + 4 * cells[b.LAYERS])
    return front


@helper
def _scan(cells: Ints, variables: Ints, v: int, mark: int, step: int) -> int:
    """Take `step` from the OUTSIDE of each loose block of v. Returns their sum, and drops the uses that are over."""
    outside = before = 0
    use = variables[v, b.FIRST_USE]
    while use:
        block, following = cells[use + b.BLOCK], cells[use + b.NEXT_USE]
        if not cells[block + b.PARENT]:
            if cells[block + b.MARK] != mark:
                cells[block + b.MARK], cells[block + b.OUTSIDE] = mark, cells[block + b.COUNT] - cells[block + b.PIVOTS]
            cells[block + b.OUTSIDE] -= step
            outside, before = outside + max(cells[block + b.OUTSIDE], 0), use
        elif before:
            cells[before + b.NEXT_USE] = following
        else:
            variables[v, b.FIRST_USE] = following
        use = following
    return outside


@inline
def _clique(cells: Ints, variables: Ints, p: int) -> tuple[int, int]:
    """Put p and its neighbours in LIST. Returns their count, and how many come first because they can go with p.

    Each one's COLUMN ends as its number of neighbours outside the clique, some of which may be counted twice.
    """
    cells[b.CLOCK] += 1
    mark, count, pivots = cells[b.CLOCK], 1, 1
    variables[p, b.SEEN], variables[0, b.LIST] = mark, p
    _scan(cells, variables, p, mark, 2**40)
    use = variables[p, b.FIRST_USE]
    while use:
        count, use = gather(cells, variables, cells[use + b.BLOCK], count, mark), cells[use + b.NEXT_USE]
    for step in range(1, -1, -1):
        for k in range(1, count):
            v = variables[k, b.LIST]
            outside = variables[v, b.USES]
            variables[v, b.COLUMN] = outside if outside > HUB_USES else _scan(cells, variables, v, mark, step)
            if not (step or variables[v, b.COLUMN]) and variables[v, b.TIER] == variables[p, b.TIER]:
                variables[k, b.LIST], variables[pivots, b.LIST] = variables[pivots, b.LIST], v
                pivots += 1
    return count, pivots


@inline
def _eliminate_next(cells: Ints, variables: Ints) -> int:
    """Plan the front of the first variable in the heap. Returns its count of variables, or 0 if there is no room."""
    count, pivots = _clique(cells, variables, variables[1, b.HEAP])
    parts = 0
    for k in range(pivots):
        use = variables[variables[k, b.LIST], b.FIRST_USE]
        while use:
            parts, use = parts | parts_of(cells, cells[use + b.BLOCK]), cells[use + b.NEXT_USE]
    front = new_front(cells, variables, count, pivots, parts)
    if not front:
        return 0
    cells[front + b.LEVEL] = min(variables[variables[0, b.LIST], b.TIER], 0)
    for k in range(count):
        v = variables[k, b.LIST]
        place = variables[v, b.PLACE]
        if k >= pivots:
            if cells[front + b.LEVEL] == b.GONE and variables[v, b.TIER] != b.GONE:
                variables[v, b.TIER] = b.RECENT  # it is about to get a new factor, and may well go next
            _set_key(variables, v, variables[v, b.COLUMN] + count - pivots - 1)
            _sift(variables, v, place, cells[b.LOOSE_VARIABLES])
            continue
        use = variables[v, b.FIRST_USE]
        while use:
            child, use = cells[use + b.BLOCK], cells[use + b.NEXT_USE]
            if not cells[child + b.PARENT]:
                cells[child + b.PARENT] = front
                push(cells, front + b.CHILD, child, b.SIBLING)
                for m in range(cells[child + b.PIVOTS], cells[child + b.COUNT]):
                    variables[cells[member(child, m)], b.USES] -= 1
        cells[b.LOOSE_VARIABLES] -= 1
        if place <= cells[b.LOOSE_VARIABLES]:
            _sift(variables, variables[cells[b.LOOSE_VARIABLES] + 1, b.HEAP], place, cells[b.LOOSE_VARIABLES])
        cells[b.CLOCK] += 1
        variables[v, b.FRONT], variables[v, b.RANK] = front, cells[b.CLOCK]
        variables[v, b.PLACE] = variables[v, b.TIER] = 0
    _index(cells, variables, front)
    if count == pivots:
        if cells[b.ROOTS]:
            cells[cells[b.ROOTS] + b.PREVIOUS] = front
        cells[front + b.PARENT] = b.ROOT
        push(cells, b.ROOTS, front, b.SIBLING)
    return count


@helper
def plan(cells: Ints, variables: Ints, last_tier: int) -> int:
    """Queue fronts for the loose variables up to this tier. On CROWDED, `bundle` may be called before going on."""
    if cells[b.STAGE] == FRESH:
        cells[b.STAGE], cells[b.WORK] = DISMANTLED, 0
        if _dismantle(cells, variables) > 3 * cells[b.LOOSE_VARIABLES] + 2 * BUNDLE:
            return b.CROWDED
    if cells[b.STAGE] == DISMANTLED:
        cells[b.STAGE] = INDEXED
        _index_all(cells, variables)
    budget = BUDGET
    while cells[b.LOOSE_VARIABLES] and variables[variables[1, b.HEAP], b.TIER] <= last_tier:
        if budget < 0:
            return b.PAUSED
        count = _eliminate_next(cells, variables)
        if not count:
            return b.NO_ROOM
        budget -= count
    cells[b.STAGE], cells[b.FORGETTING] = FRESH, 0
    return b.DONE
